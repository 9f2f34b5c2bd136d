//! The ops that have one kernel each, and so nothing to tune. All work on row-major tensors.
//!
//! Their templates get the inputs as `in0`, `in1`, ..., and the outputs as `out0`, ... and `scratch`. `Stored` is the
//! first input's type in memory, and `Value` its type in registers.

mod nms;
mod recurrent;
mod scan;
mod scatter;
mod top_k;

use tk_ir::{DType, Dim, Op};
use tk_passes::Kernel;

use super::Setting;
use crate::codegen::{Source, define_value, emit, stored_type};
use crate::launch::Launch;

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

/// The bytes of scratch memory that the kernel takes as its last output.
pub fn scratch_bytes(kernel: &Kernel) -> Option<Dim> {
    let first = kernel.inputs.first()?;
    match &kernel.op {
        Op::NonZero { .. } => Some(scan::nonzero_scratch_bytes(first)),
        Op::TopK { k, .. } => Some(top_k::scratch_bytes(first, k)),
        Op::Suppress { limit } => Some(nms::scratch_bytes(first, limit)),
        _ => None,
    }
}

fn declare_tensors(kernel: &Kernel, source: &mut Source) {
    for (position, view) in kernel.inputs.iter().enumerate() {
        source.pointer(&format!("in{position}"), view.dtype, view);
    }
    let mut results = &kernel.outputs[..];
    if scratch_bytes(kernel).is_some()
        && let [others @ .., scratch] = results
    {
        source.pointer("scratch", DType::U8, scratch);
        results = others;
    }
    // A result whose size the kernel itself finds has no memory yet, so it goes to scratch.
    if kernel.op.binds().is_empty() {
        for (position, view) in results.iter().enumerate() {
            source.pointer(&format!("out{position}"), view.dtype, view);
        }
    }
}

pub fn emit(kernel: &Kernel, setting: &Setting, mut source: Source) -> Option<Launch> {
    let first = &kernel.inputs[0];
    declare_tensors(kernel, &mut source);
    define_value(&mut source, first.dtype);
    emit!(source, "using Stored = {};", stored_type(first.dtype));
    match &kernel.op {
        Op::Cumulate { kind, axis } => Some(scan::emit_cumulate(first, *kind, *axis, setting, source)),
        Op::NonZero { .. } => Some(scan::emit_nonzero(first, source)),
        Op::TopK { k, largest } => Some(top_k::emit(first, k, *largest, setting, source)),
        Op::Suppress { limit } => Some(nms::emit(first, limit, source)),
        Op::Scatter { combine } => Some(scatter::emit(kernel, *combine, setting, source)),
        Op::Recurrent { cell, reverse } => recurrent::emit(kernel, *cell, reverse, source),
        _ => None,
    }
}
