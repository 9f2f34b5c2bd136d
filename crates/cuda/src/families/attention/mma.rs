//! Attention on mma.sync (`attention.cuh`).

use serde::{Deserialize, Serialize};
use tk_ir::Dim;

use super::Heads;
use crate::codegen::{Grid, Source};
use crate::launch::Launch;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    queries: usize,
    keys: usize,
    /// The warps that share the same queries.
    split: usize,
    stages: usize,
}

/// Queries, keys and split.
const SHAPES: [(usize, usize, usize); 11] = [
    (16, 128, 8),
    (16, 128, 4),
    (16, 64, 4),
    (32, 128, 4),
    (32, 64, 2),
    (64, 64, 2),
    (64, 64, 1),
    (128, 64, 1),
    (112, 64, 1),
    (64, 32, 1),
    (32, 32, 1),
];

impl Config {
    fn threads(&self) -> usize {
        self.queries * self.split * 2
    }

    fn shared_bytes(&self, heads: &Heads) -> usize {
        let size = heads.format.size();
        let key_pitch = (heads.key_width * size).next_multiple_of(32) + 16;
        let columns = heads.value_width.next_multiple_of(16);
        let ring = self.queries * key_pitch + self.stages * self.keys * (key_pitch + columns * size + 16);
        let merging = (self.split - 1) * (columns / 2 + 4) * self.queries * 8;
        ring.max(merging)
    }
}

/// Each configuration that fits, with its clocks.
pub fn estimates(heads: &Heads) -> Vec<(f64, Config)> {
    let arch = heads.setting.arch;
    let [batch, count, rows, length] = heads.sizes();
    let widths = (heads.key_width + heads.value_width).max(128) as f64 / 128.0;
    let mut estimates = Vec::new();
    for (queries, keys, split) in SHAPES {
        let chunks = length.div_ceil(keys);
        let depths = if chunks > 1 && split > 1 { vec![(chunks + 1).min(4), 2] } else { vec![2] };
        let configs = depths.into_iter().map(|stages| Config { queries, keys, split, stages });
        for config in configs.filter(|config| config.shared_bytes(heads) <= arch.shared_per_block()) {
            let rounds = (batch * count * rows.div_ceil(queries)).div_ceil(arch.multiprocessors);
            let busy = (rounds * keys * (queries + 24)) as f64 * heads.mean_chunks(queries, keys) * widths / 6.0;
            let waiting = (chunks * keys / split) as f64 * 33.0;
            estimates.push((busy.max(waiting), config));
        }
    }
    estimates
}

pub fn emit(heads: &Heads, config: &Config, mut source: Source) -> Launch {
    for (name, view) in ["q", "k", "v"].into_iter().zip(&heads.kernel.inputs) {
        source.pointer(name, view.dtype, view);
        let axes = ["batch", "head", "row"].iter().zip(&view.strides);
        source.sizes(axes.map(|(axis, stride)| (format!("{name}_{axis}"), stride)));
    }
    source.constants([("SPLIT", config.split), ("STAGES", config.stages)]);
    heads.declare(config.queries, config.keys, &mut source);
    let blocks = Dim::product(&heads.scores[..2]) * heads.scores[2].ceil_div(config.queries);
    let is_light = heads.value_width <= 64 && heads.format.size() == 2;
    let grid = Grid {
        shared_bytes: config.shared_bytes(heads),
        resident_blocks: if is_light { 512 / config.threads() } else { 1 },
        ..Grid::new(blocks, config.threads())
    };
    source.finish("attention", grid)
}
