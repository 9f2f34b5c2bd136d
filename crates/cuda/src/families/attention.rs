//! Fused attention (`attention.cuh` and `attention_wgmma.cuh`).

use serde::{Deserialize, Serialize};
use tk_ir::{Dim, Op};
use tk_passes::{Kernel, View};

use super::wgmma::{Operands, declare_instruction};
use super::{Setting, ranked};
use crate::codegen::{Domain, Grid, Source, Tail, emit, float_literal, stored_type};
use crate::launch::{Format, Launch, TensorMap, Traversal};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    wgmma: bool,
    queries: usize,
    keys: usize,
    split: usize,
    stages: usize,
}

fn widths(kernel: &Kernel) -> Option<(usize, usize)> {
    Some((kernel.inputs[0].shape[3].as_usize()?, kernel.inputs[2].shape[3].as_usize()?))
}

/// How many different rows of the mask a thread holds.
fn mask_rows(kernel: &Kernel) -> usize {
    let repeats =
        |mask: &View| mask.rank() < 2 || mask.shape[mask.rank() - 2].is(1) || mask.strides[mask.rank() - 2].is(0);
    kernel.inputs.get(3).map_or(0, |mask| if repeats(mask) { 1 } else { 2 })
}

impl Config {
    fn threads(&self) -> usize {
        self.queries * self.split * 2
    }

    fn shared_bytes(&self, (key_width, value_width): (usize, usize), format: Format) -> usize {
        if self.wgmma {
            let [key_panels, value_panels] = [key_width, value_width].map(|width| width.div_ceil(64));
            return (self.queries * key_panels + self.stages * self.keys * (key_panels + value_panels) + 1) * 128;
        }
        let key_pitch = (key_width * format.size()).next_multiple_of(32) + 16;
        let columns = value_width.next_multiple_of(16);
        let ring = self.queries * key_pitch + self.stages * self.keys * (key_pitch + columns * format.size() + 16);
        ring.max((self.split - 1) * (columns / 2 + 4) * self.queries * 8)
    }

    /// How many blocks the registers should allow on a multiprocessor.
    fn resident_blocks(&self, kernel: &Kernel, value_width: usize, format: Format) -> usize {
        if !self.wgmma {
            return if value_width <= 64 && format.size() == 2 { 512 / self.threads() } else { 1 };
        }
        let registers = self.keys * (2 + mask_rows(kernel)) / 4 + value_width.next_multiple_of(64) / 2 + 32;
        65536 / registers.max(96).next_multiple_of(8) / self.threads() * usize::from(registers < 256)
    }
}

/// Each with its estimate. The chunks are as short as their number allows.
fn wgmma_configs(kernel: &Kernel, setting: &Setting, widths: (usize, usize), format: Format) -> Vec<(f64, Config)> {
    let moves = |view: &View| {
        (0..3).all(|axis| view.shape[axis].is(1) || (view.strides[axis].bounds().0 >= 0 && !view.strides[axis].is(0)))
    };
    if !setting.arch.has_wgmma()
        || format.size() != 2
        || setting.needs_long_positions(kernel)
        || !kernel.inputs[..3].iter().all(moves)
    {
        return Vec::new();
    }
    let [batch, heads, rows] = [0, 1, 2].map(|axis| setting.size(&kernel.inputs[0].shape[axis]));
    let length = setting.size(&kernel.inputs[1].shape[2]).max(1);
    let mut counts = [64, 128, 256].map(|longest| length.div_ceil(longest)).to_vec();
    counts.dedup();
    let shapes = counts.into_iter().flat_map(|chunks| [(64, chunks), (128, chunks)]);
    let estimates = shapes.map(|(queries, chunks)| {
        let keys = length.div_ceil(chunks).next_multiple_of(16);
        let stages = chunks.min(2);
        let rounds = (batch * heads * rows.div_ceil(queries)).div_ceil(setting.arch.multiprocessors);
        let busy = rounds * chunks * (keys + 16) * (queries + 40) / 2;
        (busy.max(chunks * (keys + 16) * 150) as f64, Config { wgmma: true, queries, keys, split: 1, stages })
    });
    let fits = |config: &Config| {
        config.resident_blocks(kernel, widths.1, format) > 0
            && config.shared_bytes(widths, format) <= setting.arch.shared_per_block()
    };
    estimates.filter(|(_, config)| fits(config)).collect()
}

/// Queries, keys or values, in boxes of `rows` by 64.
fn panel_map(view: &View, format: Format, rows: usize) -> TensorMap {
    let stride = |axis: usize| if view.shape[axis].is(1) { 16.into() } else { &view.strides[axis] * format.size() };
    TensorMap {
        base: view.into(),
        format,
        sizes: view.shape.iter().rev().map(|size| size.clone().maximum(1)).collect(),
        strides: [2, 1, 0].map(stride).into(),
        row_bytes: 128,
        traversal: Traversal::Tiled(vec![rows, 1, 1]),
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
            let config = Config { wgmma: false, queries, keys, split, stages };
            if config.shared_bytes(widths, format) <= setting.arch.shared_per_block() {
                let rounds = (batch * heads * rows.div_ceil(queries)).div_ceil(setting.arch.multiprocessors);
                let busy = rounds * chunks * keys * (queries + 24);
                estimates.push((busy.max(chunks * keys / split * 200) as f64, config));
            }
        }
    }
    // The two models are not alike enough to rule out one kind.
    estimates.sort_by(|a, b| a.0.total_cmp(&b.0));
    let wgmma = wgmma_configs(kernel, setting, widths, format);
    estimates.truncate(if wgmma.is_empty() { 8 } else { 6 });
    ranked([estimates, wgmma].concat())
}

pub fn emit(kernel: &Kernel, config: &Config, setting: &Setting, mut source: Source) -> Option<Launch> {
    let Op::Attention { scale, zero_nan, .. } = kernel.op else { return None };
    let widths = widths(kernel)?;
    let format = setting.arithmetic(kernel)?.0;
    let tail = Tail::of(kernel);
    let shape = &tail.output.shape;
    let keys = &kernel.inputs[1].shape[2];
    let axes = || (0..4).map(|axis| vec![axis]).collect();
    let scores = Domain::new(&[&shape[..3], std::slice::from_ref(keys)].concat(), axes(), 2);
    let mask = kernel.inputs.get(3).map(|mask| mask.broadcast_to(&scores.shape));
    for (name, view) in ["q", "k", "v", "mask"]
        .into_iter()
        .zip(kernel.inputs[..3].iter().chain([mask.as_ref().unwrap_or(&kernel.inputs[0])]))
    {
        if config.wgmma && name != "mask" {
            source.map(name, panel_map(view, format, if name == "q" { config.queries } else { config.keys }));
            continue;
        }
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
    source.constants([
        ("MASK_ROWS", mask_rows(kernel).max(1)),
        ("MASK_WIDTH", mask.as_ref().map_or(1, |mask| scores.width(mask))),
    ]);
    let mask_type = stored_type(mask.map_or(format.dtype(), |mask| mask.dtype));
    emit!(source, "using Operand = {};\nusing Mask = {mask_type};", stored_type(format.dtype()));
    emit!(source, "DEVICE float scale() {{ return {}; }}", float_literal(scale));
    let domain = Domain::new(shape, axes(), 2);
    domain.declare(&mut source);
    emit!(source, "DEVICE Place locate(const Args& a, idx batch, idx head, idx query, idx column) {{");
    emit!(source, "  return {{{{batch, head, query, column}}, query < a.queries() ? 2 : 0}};\n}}");
    tail.emit(&mut source, &domain);
    if config.wgmma {
        source.line("using Sum = float;");
        declare_instruction(&mut source, format, config.keys, Operands::Shared);
        declare_instruction(&mut source, format, 64, Operands::RegistersAndTransposed);
    }
    let grid = Grid {
        shared_bytes: config.shared_bytes(widths, format),
        resident_blocks: config.resident_blocks(kernel, widths.1, format),
        ..Grid::new(Dim::product(&shape[..2]) * tiles, config.threads())
    };
    Some(source.finish(if config.wgmma { "attention_wgmma" } else { "attention" }, grid))
}
