//! Pools and depthwise convolutions (`window.cuh`).

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tk_ir::{DType, Dim, Op, PoolKind, Window};
use tk_passes::{Kernel, View};

use super::product::packed_bias;
use super::{Setting, ranked};
use crate::codegen::{Domain, Grid, Source, Tail, VECTOR_BYTES, define_value, emit, stored_type};
use crate::launch::{Format, Launch, Packing, Pointer};

const THREADS: usize = 128;
const MOST_LANES_OF_SUMS: usize = 8;
/// Maxima stay packed in their registers, so a thread can take more.
const MOST_LANES_OF_MAXIMA: usize = 16;
/// The results that a thread holds in registers.
const MOST_RESULTS: usize = 32;
/// The largest window that is `SMALL` in `taps.cuh`.
const MOST_UNROLLED_TAPS: usize = 64;
const MOST_CANDIDATES: usize = 10;

/// `Kind` in `taps.cuh`, in the same order.
#[derive(Clone, Copy, PartialEq)]
enum Kind {
    Max,
    Average,
    PaddedAverage,
    Depthwise,
}

/// What one thread makes: `lanes` channels of a patch of pixels.
#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    pub lanes: usize,
    pub tile_y: usize,
    pub tile_x: usize,
}

impl Config {
    pub fn results(&self) -> usize {
        self.lanes * self.tile_y * self.tile_x
    }
}

pub fn window(kernel: &Kernel) -> Option<&Window> {
    match &kernel.op {
        Op::Pool { window, .. } | Op::Conv { window, .. } => Some(window),
        _ => None,
    }
}

pub fn applies(kernel: &Kernel, setting: &Setting) -> bool {
    let is_per_channel = match &kernel.op {
        Op::Pool { .. } => true,
        Op::Conv { groups, .. } => {
            let is_depthwise =
                [&kernel.inputs[0], &kernel.outputs[0]].iter().all(|view| view.shape[1].is(*groups as i64));
            is_depthwise
                && *groups > 1
                && Format::of(kernel.math).is_some()
                && kernel.inputs[1..].iter().all(|view| setting.constant(view).is_some())
        }
        _ => false,
    };
    is_per_channel && window(kernel).is_some_and(|window| (1..=3).contains(&window.kernel.len()))
}

/// The patches that one thread can make.
pub fn patch_shapes(kernel: &Kernel, setting: &Setting) -> Vec<Config> {
    let Some(window) = window(kernel) else { return Vec::new() };
    let is_max = matches!(kernel.op, Op::Pool { kind: PoolKind::Max, .. });
    let most_lanes = if is_max { MOST_LANES_OF_MAXIMA } else { MOST_LANES_OF_SUMS };
    let channels = setting.size(&kernel.outputs[0].shape[1]);
    let widest = (VECTOR_BYTES / kernel.inputs[0].dtype.size()).min(most_lanes).min(channels.next_power_of_two());
    // A tile of several pixels pays only where their windows share inputs.
    let overlaps = |axis: usize| {
        window.kernel[axis] > window.strides[axis] && window.dilations[axis] <= 2 && window.taps() <= MOST_UNROLLED_TAPS
    };
    let rank = window.kernel.len();
    let tiles: &[_] = match rank {
        1 => &[(1, 1), (1, 2), (1, 4), (1, 8), (1, 16)],
        _ => &[(1, 1), (1, 2), (2, 2), (4, 1), (2, 4), (4, 2), (4, 4)],
    };
    let mut shapes = Vec::new();
    for lanes in [widest, widest / 2, widest / 4].into_iter().filter(|&lanes| lanes == widest || lanes >= 2) {
        for &(tile_y, tile_x) in tiles {
            let config = Config { lanes, tile_y, tile_x };
            let pays_across = tile_x == 1 || overlaps(rank - 1);
            let pays_down = tile_y == 1 || (rank > 1 && overlaps(rank - 2));
            if pays_across && pays_down && config.results() <= MOST_RESULTS {
                shapes.push(config);
            }
        }
    }
    shapes
}

/// Larger patches load less for each result, until they leave the SMs short of threads.
pub fn candidates(kernel: &Kernel, setting: &Setting) -> Vec<Config> {
    const THREADS_TO_FILL_SM: usize = 256;
    /// Costs are in units of one load instruction.
    const COST_OF_ELEMENT: f64 = 0.3;
    const COST_OF_RESULT: f64 = 4.0;
    // The inputs that are read along one axis, for each output. An image's window counts as 3 by 3.
    let taps = match window(kernel).as_ref().map(|window| &window.kernel[..]) {
        Some(&[taps]) => [1, taps],
        _ => [3, 3],
    };
    let reads = |taps: usize, tile: usize| 1.0 + (taps - 1) as f64 / tile as f64;
    let estimate = |config: Config| {
        let threads = (setting.size(&kernel.outputs[0].elements()) / config.results()).max(1) as f64;
        let shortage = ((setting.arch.multiprocessors * THREADS_TO_FILL_SM) as f64 / threads).max(1.0);
        let loads = reads(taps[0], config.tile_y)
            * reads(taps[1], config.tile_x)
            * (COST_OF_ELEMENT + 1.0 / config.lanes as f64);
        ((COST_OF_RESULT + loads) * shortage, config)
    };
    let estimates = patch_shapes(kernel, setting).into_iter().map(estimate).collect();
    ranked(estimates).into_iter().take(MOST_CANDIDATES).collect()
}

/// The weights as `[tap][channel]`, and the bias.
fn declare_weights(kernel: &Kernel, setting: &Setting, source: &mut Source) -> Option<()> {
    let weights: &View = &kernel.inputs[1];
    let channels = weights.shape[0].as_usize()?;
    let taps = window(kernel)?.taps();
    let pitch = channels.next_multiple_of(MOST_LANES_OF_SUMS);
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
    let kind = match &kernel.op {
        Op::Pool { kind: PoolKind::Max, .. } => Kind::Max,
        Op::Pool { kind: PoolKind::Average, .. } => Kind::Average,
        Op::Pool { kind: PoolKind::PaddedAverage { .. }, .. } => Kind::PaddedAverage,
        _ => Kind::Depthwise,
    };
    let pads_after = match &kernel.op {
        Op::Pool { kind: PoolKind::PaddedAverage { pads_after }, .. } => Some(pads_after),
        _ => None,
    };
    if kind == Kind::Depthwise {
        declare_weights(kernel, setting, source)?;
    } else {
        // The template names these even where it does not read them.
        ["weights", "bias"].iter().for_each(|unused| source.pointer(unused, DType::F32, input));
        source.sizes([("weight_pitch", 0)]);
    }
    source.pointer("input", input.dtype, input);
    let whole = shape[1].proves_multiple(config.lanes as i64);
    source.constants([("KIND", kind as usize), ("TILE_Y", config.tile_y), ("TILE_X", config.tile_x)]);
    source.constants([("INPUT_WIDTH", domain.width(input)), ("WHOLE_RUNS", whole.into())]);

    // The template always has three spatial axes. Those that the window lacks have size 1.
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
