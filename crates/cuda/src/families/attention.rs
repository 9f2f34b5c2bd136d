//! Fused attention (`attention.cuh`).

use serde::{Deserialize, Serialize};
use tk_ir::{Dim, Op};
use tk_passes::Kernel;

use super::{Setting, ranked};
use crate::codegen::{Domain, Grid, Source, Tail, emit, float_literal, stored_type};
use crate::launch::{Format, Launch};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    queries: usize,
    keys: usize,
    split: usize,
    stages: usize,
}

fn widths(kernel: &Kernel) -> Option<(usize, usize)> {
    Some((kernel.inputs[0].shape[3].as_usize()?, kernel.inputs[2].shape[3].as_usize()?))
}

impl Config {
    fn threads(&self) -> usize {
        self.queries * self.split * 2
    }

    fn shared_bytes(&self, (key_width, value_width): (usize, usize), format: Format) -> usize {
        let (key_pitch, columns) =
            ((key_width * format.size()).next_multiple_of(32) + 16, value_width.next_multiple_of(16));
        let ring = self.queries * key_pitch + self.stages * self.keys * (key_pitch + columns * format.size() + 16);
        ring.max((self.split - 1) * (columns / 2 + 4) * self.queries * 8)
    }
}

pub fn candidates(kernel: &Kernel, setting: &Setting) -> Vec<Config> {
    let (Some(widths), Some((format, true))) = (widths(kernel), setting.arithmetic(kernel)) else { return Vec::new() };
    if kernel.inputs[..3].iter().any(|view| view.dtype != format.dtype() || !view.is_aligned(3, 16 / format.size())) {
        return Vec::new();
    }
    let [batch, heads, rows] = [0, 1, 2].map(|axis| setting.size(&kernel.inputs[0].shape[axis]));
    let length = setting.size(&kernel.inputs[1].shape[2]).max(1);
    let shapes = [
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
    ];
    let mut estimates = Vec::new();
    for (queries, keys, split) in shapes {
        let chunks = length.div_ceil(keys);
        for stages in if chunks > 1 && split > 1 { vec![(chunks + 1).min(4), 2] } else { vec![2] } {
            let config = Config { queries, keys, split, stages };
            if config.shared_bytes(widths, format) <= setting.arch.shared_per_block() {
                let rounds = (batch * heads * rows.div_ceil(queries)).div_ceil(setting.arch.multiprocessors);
                let busy = rounds * chunks * keys * (queries + 24);
                estimates.push((busy.max(chunks * keys / split * 200) as f64, config));
            }
        }
    }
    ranked(estimates).into_iter().take(8).collect()
}

pub fn emit(kernel: &Kernel, config: &Config, setting: &Setting, mut source: Source) -> Option<Launch> {
    let Op::Attention { scale, zero_nan } = kernel.op else { return None };
    let (widths, format, tail) = (widths(kernel)?, setting.arithmetic(kernel)?.0, Tail::of(kernel));
    let (shape, keys) = (&tail.output.shape, &kernel.inputs[1].shape[2]);
    let axes = || (0..4).map(|axis| vec![axis]).collect();
    let scores = Domain::new(&[&shape[..3], std::slice::from_ref(keys)].concat(), axes(), 2);
    let mask = kernel.inputs.get(3).map(|mask| mask.broadcast_to(&scores.shape));
    for (name, view) in ["q", "k", "v", "mask"]
        .into_iter()
        .zip(kernel.inputs[..3].iter().chain([mask.as_ref().unwrap_or(&kernel.inputs[0])]))
    {
        source.pointer(name, view.dtype, view);
        source.sizes(
            ["batch", "head", "row", "key"]
                .iter()
                .zip(&view.strides)
                .map(|(axis, stride)| (format!("{name}_{axis}"), stride)),
        );
    }
    let tiles = shape[2].ceil_div(config.queries);
    source.sizes([("heads", &shape[1]), ("queries", &shape[2]), ("keys", keys), ("query_tiles", &tiles)]);
    source.constants([
        ("KEY_WIDTH", widths.0),
        ("VALUE_WIDTH", widths.1),
        ("KEYS", config.keys),
        ("SPLIT", config.split),
    ]);
    source.constants([("STAGES", config.stages), ("ZERO_NAN", zero_nan.into()), ("MASKED", mask.is_some().into())]);
    source.constants([("MASK_WIDTH", mask.as_ref().map_or(1, |mask| scores.width(mask)))]);
    let mask_type = stored_type(mask.map_or(format.dtype(), |mask| mask.dtype));
    emit!(source, "using Operand = {};\nusing Mask = {mask_type};", stored_type(format.dtype()));
    emit!(source, "DEVICE float scale() {{ return {}; }}", float_literal(scale));
    let domain = Domain::new(shape, axes(), 2);
    domain.declare(&mut source);
    emit!(source, "DEVICE Place locate(const Args& a, idx batch, idx head, idx query, idx column) {{");
    emit!(source, "  return {{{{batch, head, query, column}}, query < a.queries() ? 2 : 0}};\n}}");
    tail.emit(&mut source, &domain);
    let grid = Grid::new(Dim::product(&shape[..2]) * tiles, config.threads());
    let resident_blocks = if widths.1 <= 64 && format.size() == 2 { 512 / config.threads() } else { 1 };
    Some(
        source.finish("attention", Grid { shared_bytes: config.shared_bytes(widths, format), resident_blocks, ..grid }),
    )
}
