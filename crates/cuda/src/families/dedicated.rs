//! Ops with a kernel of their own, over row-major tensors: scans, selection, scatter and recurrence.

use tk_ir::{Cell, CumulateKind, DType, Dim, Op};
use tk_passes::Kernel;

use super::Setting;
use crate::codegen::{Grid, Source, combination, define_value, emit, stored_type};
use crate::launch::Launch;

/// What a kernel may declare without asking.
const STATIC_SHARED_BYTES: usize = 46 << 10;
/// A kept box in `suppress.cuh`.
const BOX_BYTES: usize = 24;

pub fn handles(op: &Op) -> bool {
    matches!(
        op,
        Op::Cumulate { .. }
            | Op::NonZero { .. }
            | Op::TopK { .. }
            | Op::Suppress { .. }
            | Op::Scatter { .. }
            | Op::Recurrent { .. }
    )
}

fn key_bytes(kernel: &Kernel) -> usize {
    kernel.inputs[0].dtype.size().max(4) + 4
}

/// The bytes of scratch memory that the kernel takes as its last output.
pub fn scratch_bytes(kernel: &Kernel) -> Option<Dim> {
    let shape = &kernel.inputs.first()?.shape;
    match &kernel.op {
        Op::NonZero { .. } => Some((&shape[0] + 1) * 8),
        Op::TopK { k, .. } => Some(&shape[0] * k * key_bytes(kernel)),
        Op::Suppress { limit } => Some(&shape[0] * limit.minimum(&shape[1]).maximum(0) * BOX_BYTES),
        _ => None,
    }
}

/// `blocks`, or none if there is no `work`.
fn unless_empty(blocks: &Dim, work: &Dim) -> Dim {
    blocks * work.minimum(1)
}

pub fn emit(kernel: &Kernel, setting: &Setting, mut source: Source) -> Option<Launch> {
    let first = &kernel.inputs[0];
    let results = kernel.outputs.len() - usize::from(scratch_bytes(kernel).is_some());
    kernel.inputs.iter().enumerate().for_each(|(k, view)| source.pointer(&format!("in{k}"), view.dtype, view));
    kernel.outputs[results..].iter().for_each(|view| source.pointer("scratch", DType::U8, view));
    let known = if kernel.op.binds().is_empty() { results } else { 0 };
    kernel.outputs[..known]
        .iter()
        .enumerate()
        .for_each(|(k, view)| source.pointer(&format!("out{k}"), view.dtype, view));
    define_value(&mut source, first.dtype);
    emit!(source, "using Stored = {};", stored_type(first.dtype));
    let shape = &first.shape;
    let (template, grid) = match &kernel.op {
        Op::Cumulate { kind, axis } => {
            let length = &shape[*axis];
            let inner = Dim::product(&shape[axis + 1..]);
            let lines = Dim::product(&shape[..*axis]) * &inner;
            let by_block = setting.size(length) >= 64 && (inner.is(1) || setting.size(&lines) < 1024);
            let kind = [CumulateKind::Sum, CumulateKind::Product, CumulateKind::LogSumExp]
                .iter()
                .position(|known| known == kind)?;
            source.constants([("KIND", kind), ("BY_BLOCK", by_block.into())]);
            source.sizes([("lines", &lines), ("length", length), ("inner", &inner)]);
            ("cumulate", Grid::new(lines.ceil_div(if by_block { 1 } else { 256 }), 256))
        }
        Op::NonZero { .. } => {
            source.sizes([("length", &shape[0])]);
            ("nonzero", Grid::new(Dim::ONE, 1024))
        }
        Op::TopK { k, largest } => {
            let room = (setting.arch.shared_per_block() - 2048)
                .min(setting.size(k).next_power_of_two().max(1024) * key_bytes(kernel));
            source.constants([("LARGEST", usize::from(*largest)), ("SHARED_KEYS", room / key_bytes(kernel))]);
            source.sizes([("k", k), ("length", &shape[1])]);
            let threads = if setting.size(&shape[1]) > 2048 { 1024 } else { 256 };
            ("top_k", Grid { shared_bytes: room, ..Grid::new(unless_empty(&shape[0], k), threads) })
        }
        Op::Suppress { limit } => {
            source.sizes([("length", &shape[1]), ("limit", &limit.minimum(&shape[1]).maximum(0))]);
            ("suppress", Grid::new(shape[0].clone(), 256))
        }
        Op::Scatter { combine } => {
            // Every patch reads all the indices, so there are only about as many as multiprocessors.
            let patch_width = shape[1].minimum(512).maximum(1);
            let across = shape[1].ceil_div(&patch_width);
            let patch_height = (&shape[0] * &across).ceil_div(2 * setting.arch.multiprocessors).maximum(1);
            source.sizes([("height", &shape[0]), ("width", &shape[1]), ("updates", &kernel.inputs[1].shape[0])]);
            source.sizes([("patch_width", &patch_width), ("patch_height", &patch_height), ("patches_across", &across)]);
            let combined = combine.map_or("y".into(), |op| combination(op, first.dtype, "x", "y"));
            emit!(source, "DEVICE Value combined(Value x, Value y) {{ return Value({combined}); }}");
            ("scatter", Grid::new(shape[0].ceil_div(patch_height) * across, 256))
        }
        Op::Recurrent { cell, reverse } => {
            let hidden = kernel.inputs[3].shape[2].as_usize().filter(|&hidden| hidden > 0)?;
            let lstm = *cell == Cell::Lstm;
            ((2 * hidden + (4 * hidden).max(1024)) * first.dtype.size().max(4) <= STATIC_SHARED_BYTES).then_some(())?;
            let reversed = reverse.iter().rev().fold(0, |bits, &reversed| bits * 2 + usize::from(reversed));
            source.constants([("LSTM", lstm.into()), ("HIDDEN", hidden), ("REVERSED", reversed)]);
            source.sizes([("steps", &shape[0]), ("batch", &shape[2])]);
            emit!(source, "DEVICE Stored* memory_out(const Args& a) {{ return a.out{}; }}", results - 1);
            ("recurrent", Grid::new(&shape[1] * &shape[2], (4 * hidden).next_multiple_of(32).clamp(128, 1024)))
        }
        _ => return None,
    };
    Some(source.finish(template, grid))
}
