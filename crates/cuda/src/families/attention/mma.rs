//! Attention on mma.sync (`attention.cuh`).

use serde::{Deserialize, Serialize};
use tk_ir::{DType, Dim, Op};
use tk_passes::Kernel;

use super::Heads;
use crate::arch::Arch;
use crate::codegen::{Grid, Source, WARP_SIZE};
use crate::launch::Launch;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    queries: usize,
    keys: usize,
    /// The warps that share the same queries.
    split: usize,
    stages: usize,
    /// The blocks of a cluster, which share the same queries too.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    cluster: Option<usize>,
}

/// With no more queries than one warp takes, blocks share out the keys.
const FEW_QUERIES: usize = 16;
/// A block's share of the keys must be worth the second launch that joins the shares.
const FEWEST_SHARED_KEYS: usize = 384;
/// The most blocks in a cluster, and the most warps.
const WIDEST_CLUSTER: usize = 8;
const MOST_CLUSTER_WARPS: usize = 32;
/// The widest values that this kernel has the registers for.
const WIDEST_VALUES: usize = 160;

/// Room for the state of one warp on each SM, if the kernel is attention of few queries to many keys.
pub fn scratch_bytes(kernel: &Kernel, arch: Arch) -> Option<Dim> {
    let (Op::Attention(_), [queries, _, values, ..]) = (&kernel.op, &kernel.inputs[..]) else { return None };
    let widths = [queries, values].map(|view| view.shape[3].bounds().1 as usize);
    let applies = queries.shape[2].bounds().1 <= FEW_QUERIES as i64
        && values.shape[2].bounds().1 >= 2 * FEWEST_SHARED_KEYS as i64
        && widths.iter().all(|&width| width <= WIDEST_VALUES);
    let floats = widths[1].next_multiple_of(16) / 2 + 4;
    applies.then(|| (arch.multiprocessors * WARP_SIZE * floats * size_of::<f32>()).into())
}

/// Queries, keys and split.
const SHAPES: [(usize, usize, usize); 12] = [
    (16, 128, 8),
    (16, 128, 4),
    (16, 64, 4),
    (16, 32, 2),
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
        let merging = match self.queries {
            FEW_QUERIES => self.split * FEW_QUERIES * (columns + 4) * size_of::<f32>(),
            _ => 0,
        };
        let merging = merging.max((self.split - 1) * (columns / 2 + 4) * self.queries * 8);
        ring.max(merging)
    }
}

/// Each configuration that fits, with its clocks.
pub fn estimates(heads: &Heads) -> Vec<(f64, Config)> {
    let arch = heads.setting.arch;
    let [batch, count, rows, length] = heads.sizes();
    let widths = (heads.key_width + heads.value_width).max(128) as f64 / 128.0;
    let mut estimates = Vec::new();
    for (queries, keys, split) in SHAPES.into_iter().filter(|shape| heads.scratch().is_none() || shape.0 == FEW_QUERIES)
    {
        let tiles = batch * count * rows.div_ceil(queries);
        let widest = (2 * arch.multiprocessors / tiles).clamp(1, WIDEST_CLUSTER).min(MOST_CLUSTER_WARPS / split);
        let may_cluster = arch.has_clusters() && queries == FEW_QUERIES && widest > 1 && length > keys;
        for cluster in [None].into_iter().chain(may_cluster.then(|| Some(1 << widest.ilog2()))) {
            let blocks = cluster.unwrap_or(1);
            let chunks = length.div_ceil(keys * blocks);
            let depths = if chunks > 1 && split > 1 { vec![(chunks + 1).min(4), 2] } else { vec![2] };
            let configs = depths.into_iter().map(|stages| Config { queries, keys, split, stages, cluster });
            for config in configs.filter(|config| config.shared_bytes(heads) <= arch.shared_per_block()) {
                let rounds = (tiles * blocks).div_ceil(arch.multiprocessors);
                let own_chunks = (heads.mean_chunks(queries, keys) / blocks as f64).max(1.0);
                let busy = (rounds * keys * (queries + 24)) as f64 * own_chunks * widths / 6.0;
                let waiting = (chunks * keys / split) as f64 * 33.0;
                estimates.push((busy.max(waiting), config));
            }
        }
    }
    estimates
}

pub fn emit(heads: &Heads, config: &Config, source: Source) -> Launch {
    let tiles = Dim::product(&heads.scores[..2]) * heads.scores[2].ceil_div(config.queries);
    if heads.scratch().is_none() {
        return emit_stage(heads, config, Stage::Whole, [tiles, Dim::ONE], source);
    }
    let filling = Dim::from(heads.setting.arch.multiprocessors).floor_div(tiles.maximum(1));
    let shares = heads.scores[3].floor_div(FEWEST_SHARED_KEYS).minimum(filling).maximum(1);
    // Shares are worth their launch only if they are more than a cluster's blocks.
    let outnumber = (&shares - config.cluster.unwrap_or(1)).maximum(0).minimum(1);
    let shares = if config.cluster.is_some() { (shares - 1) * outnumber + 1 } else { shares };
    // With one share, the second launch does it all.
    let sharing_blocks = &tiles * &shares * (&shares - 1).minimum(1);
    let before = emit_stage(heads, config, Stage::Share, [sharing_blocks, shares.clone()], source.for_earlier_stage());
    Launch { before: Some(Box::new(before)), ..emit_stage(heads, config, Stage::Join, [tiles, shares], source) }
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Whole,
    Share,
    Join,
}

fn emit_stage(heads: &Heads, config: &Config, stage: Stage, [blocks, shares]: [Dim; 2], mut source: Source) -> Launch {
    source.constants([("STAGE", stage as usize)]);
    source.sizes([("shares", shares)]);
    source.pointer("scratch", DType::F32, heads.scratch().unwrap_or(&heads.kernel.outputs[0]));
    for (name, view) in ["q", "k", "v"].into_iter().zip(&heads.kernel.inputs) {
        source.pointer(name, view.dtype, view);
        let axes = ["batch", "head", "row"].iter().zip(&view.strides);
        source.sizes(axes.map(|(axis, stride)| (format!("{name}_{axis}"), stride)));
    }
    let cluster = config.cluster.filter(|_| stage != Stage::Share).unwrap_or(1);
    source.constants([("SPLIT", config.split), ("STAGES", config.stages), ("CLUSTER", cluster)]);
    heads.declare(config.queries, config.keys, &mut source);
    let is_light = heads.value_width <= 64 && heads.format.size() == 2;
    let grid = Grid {
        shared_bytes: config.shared_bytes(heads),
        resident_blocks: if is_light { 512 / config.threads() } else { 1 },
        cluster,
        ..Grid::new(blocks, config.threads())
    };
    source.finish("attention", grid)
}
