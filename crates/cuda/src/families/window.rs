//! Pools and depthwise convolutions (`window.cuh`).

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tk_ir::{DType, Dim, Op, PoolKind, Window};
use tk_passes::{Kernel, View};

use super::product::packed_bias;
use super::{Setting, ranked};
use crate::codegen::{Domain, Grid, Source, Tail, define_value, emit, stored_type};
use crate::launch::{Format, Launch, Packing, Pointer};

const THREADS: usize = 128;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    pub lanes: usize,
    pub tile_y: usize,
    pub tile_x: usize,
}

pub fn window(kernel: &Kernel) -> Option<&Window> {
    match &kernel.op {
        Op::Pool { window, .. } | Op::Conv { window, .. } => Some(window),
        _ => None,
    }
}

pub fn applies(kernel: &Kernel, setting: &Setting) -> bool {
    let own = match &kernel.op {
        Op::Pool { .. } => true,
        Op::Conv { groups, .. } => {
            let single = [&kernel.inputs[0], &kernel.outputs[0]].iter().all(|view| view.shape[1].is(*groups as i64));
            single
                && *groups > 1
                && Format::of(kernel.math).is_some()
                && kernel.inputs[1..].iter().all(|view| setting.constant(view).is_some())
        }
        _ => false,
    };
    own && window(kernel).is_some_and(|window| (1..=3).contains(&window.kernel.len()))
}

/// What one thread can make.
pub fn patch_shapes(kernel: &Kernel, setting: &Setting) -> Vec<Config> {
    let Some(window) = window(kernel) else { return Vec::new() };
    let input = &kernel.inputs[0];
    let output = &kernel.outputs[0];
    let most = if matches!(kernel.op, Op::Pool { kind: PoolKind::Max, .. }) { 16 } else { 8 };
    let widest = (16 / input.dtype.size()).min(most).min(setting.size(&output.shape[1]).next_power_of_two());
    let overlaps =
        |axis: usize| window.kernel[axis] > window.strides[axis] && window.dilations[axis] <= 2 && window.taps() <= 64;
    let rank = window.kernel.len();
    let mut shapes = Vec::new();
    for lanes in [widest, widest / 2, widest / 4].into_iter().filter(|&lanes| lanes == widest || lanes >= 2) {
        for (tile_y, tile_x) in [(1, 1), (1, 2), (2, 2), (4, 1), (2, 4), (4, 2), (4, 4)] {
            let tiles = (tile_x == 1 || overlaps(rank - 1)) && (tile_y == 1 || (rank > 1 && overlaps(rank - 2)));
            if tiles && lanes * tile_y * tile_x <= 32 {
                shapes.push(Config { lanes, tile_y, tile_x });
            }
        }
    }
    shapes
}

pub fn candidates(kernel: &Kernel, setting: &Setting) -> Vec<Config> {
    // Larger tiles load less, until they leave the multiprocessors short of threads.
    let estimate = |config: Config| {
        let Config { lanes, tile_y, tile_x } = config;
        let threads = (setting.size(&kernel.outputs[0].elements()) / (lanes * tile_y * tile_x)).max(1) as f64;
        let shortage = ((setting.arch.multiprocessors * 256) as f64 / threads).max(1.0);
        let loads = (1.0 + 2.0 / tile_y as f64) * (1.0 + 2.0 / tile_x as f64) * (0.3 + 1.0 / lanes as f64);
        ((4.0 + loads) * shortage, config)
    };
    ranked(patch_shapes(kernel, setting).into_iter().map(estimate).collect()).into_iter().take(10).collect()
}

/// The weights as `[tap][channel]`, and the bias.
fn declare_weights(kernel: &Kernel, setting: &Setting, source: &mut Source) -> Option<()> {
    let weights: &View = &kernel.inputs[1];
    let channels = weights.shape[0].as_usize()?;
    let taps = window(kernel)?.taps();
    let pitch = channels.next_multiple_of(8);
    let start = |tap: usize| {
        let digits = (2..weights.rank()).rev().scan(tap as i64, |rest, axis| {
            let size = weights.shape[axis].constant_term();
            let digit = *rest % size;
            *rest /= size;
            Some(digit * weights.strides[axis].constant_term())
        });
        [weights.offset.constant_term() + digits.sum::<i64>(), (tap * pitch) as i64]
    };
    let packing = Packing {
        source: setting.constant(weights),
        format: Format::F32,
        len: taps * pitch,
        runs: (0..taps).map(start).collect(),
        run_length: channels,
        run_stride: weights.strides[0].constant_term(),
    };
    source.pointer("weights", DType::F32, Pointer::Packed(Arc::new(packing)));
    source.pointer(
        "bias",
        DType::F32,
        packed_bias(kernel.inputs.get(2), setting, Format::F32, (channels, pitch), &[[0, 0]]),
    );
    source.sizes([("weight_pitch", pitch)]);
    Some(())
}

/// Declares `locate` and the tail, for runs of `lanes` channels.
pub fn declare_results(kernel: &Kernel, lanes: usize, source: &mut Source) -> Domain {
    let tail = Tail::of(kernel);
    let shape = &tail.output.shape;
    let rank = tail.output.rank() - 2;
    let axes = [0].into_iter().chain(2..rank + 2).chain([1]);
    let domain = Domain::new(shape, axes.map(|axis| vec![axis]).collect(), lanes);
    source.constants([("V", lanes)]);
    source.sizes([("channels", &shape[1])]);
    domain.declare(source);
    let spatial = ["z", "y", "x"][3 - rank..].join(", ");
    emit!(source, "DEVICE Place locate(const Args& a, idx image, idx z, idx y, idx x, idx channel, int count) {{");
    emit!(source, "  return {{{{image, {spatial}, channel}}, count}};\n}}");
    tail.emit(source, &domain);
    domain
}

/// The patches that cover the output.
pub fn patches(kernel: &Kernel, config: &Config) -> Dim {
    let shape = &kernel.outputs[0].shape;
    let tiles = shape[2..].iter().rev().zip([config.tile_x, config.tile_y, 1]);
    tiles.fold(shape[0].clone(), |count, (size, tile)| count * size.ceil_div(tile))
}

/// Declares what `taps.cuh` needs.
pub fn declare(kernel: &Kernel, config: &Config, setting: &Setting, source: &mut Source) -> Option<()> {
    let window = window(kernel)?;
    let input = &kernel.inputs[0];
    let shape = &kernel.outputs[0].shape;
    let rank = window.kernel.len();
    let domain = declare_results(kernel, config.lanes, source);
    let (kind, pads_after) = match &kernel.op {
        Op::Pool { kind: PoolKind::Max, .. } => (0, None),
        Op::Pool { kind: PoolKind::Average, .. } => (1, None),
        Op::Pool { kind: PoolKind::PaddedAverage { pads_after }, .. } => (2, Some(pads_after)),
        _ => (3, None),
    };
    if kind == 3 {
        declare_weights(kernel, setting, source)?;
    } else {
        ["weights", "bias"].iter().for_each(|unused| source.pointer(unused, DType::F32, input));
        source.sizes([("weight_pitch", 0)]);
    }
    source.pointer("input", input.dtype, input);
    let whole = shape[1].proves_multiple(config.lanes as i64);
    source.constants([("KIND", kind), ("TILE_Y", config.tile_y), ("TILE_X", config.tile_x)]);
    source.constants([("INPUT_WIDTH", domain.width(input)), ("WHOLE_RUNS", whole.into())]);

    for (slot, (name, tile)) in [("z", 1), ("y", config.tile_y), ("x", config.tile_x)].into_iter().enumerate() {
        let axis = (slot + rank).checked_sub(3);
        let number = |values: &[usize]| axis.map_or(1, |axis| values[axis]);
        let size = |values: &[Dim], absent: i32| axis.map_or(absent.into(), |axis| values[axis].clone());
        let numbers = [("SIZE", &window.kernel), ("STRIDE", &window.strides), ("DILATION", &window.dilations)];
        source.constants(numbers.map(|(what, values)| (format!("{what}_{}", name.to_uppercase()), number(values))));

        let sizes = [
            ("in", size(&input.shape[2..], 1)),
            ("out", size(&window.output, 1)),
            ("tiles", size(&window.output, 1).ceil_div(tile)),
            ("stride", size(&input.strides[2..], 0)),
            ("pad", size(&window.pads, 0)),
            ("pad_after", pads_after.map_or(Dim::ZERO, |pads| size(pads, 0))),
        ];
        source.sizes(sizes.map(|(what, dim)| (format!("{what}_{name}"), dim)));
    }
    source.sizes([("patches", patches(kernel, config)), ("channel_runs", shape[1].ceil_div(config.lanes))]);
    source.sizes([("image_stride", &input.strides[0]), ("channel_stride", &input.strides[1])]);
    define_value(source, input.logical);
    emit!(source, "using Input = {};", stored_type(input.dtype));
    Some(())
}

pub fn emit(kernel: &Kernel, config: &Config, setting: &Setting, mut source: Source) -> Option<Launch> {
    declare(kernel, config, setting, &mut source)?;
    let runs = patches(kernel, config) * kernel.outputs[0].shape[1].ceil_div(config.lanes);
    Some(source.finish("window", Grid::new(runs.ceil_div(THREADS), THREADS)))
}
