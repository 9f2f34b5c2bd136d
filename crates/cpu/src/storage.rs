//! Keeps the 16-bit tensors of an FP16 or BF16 model in FP32 between its layers, so that no layer converts them.
//! The model's inputs, outputs and large constants stay as they are, and a `Cast` still rounds.

use tk_engine::plan::is_instruction;
use tk_ir::{DType, Op};
use tk_passes::{Home, Kernel, Program, View};

use crate::simd::Half;

/// Up to this size a constant, such as a bias, is widened when the engine loads.
const SMALL_CONSTANT: usize = 1 << 14;

pub fn views_mut(kernel: &mut Kernel) -> impl Iterator<Item = &mut View> {
    let operands = kernel.epilogue.iter_mut().flat_map(|epilogue| &mut epilogue.operands);
    kernel.inputs.iter_mut().chain(operands).chain(&mut kernel.outputs)
}

pub fn widen_activations(program: &mut Program) {
    let may_widen = |buffer: &tk_passes::Buffer| match buffer.home {
        _ if Half::of(buffer.dtype).is_none() => false,
        Home::Arena => true,
        Home::Constant(_) => buffer.len.as_usize().is_some_and(|len| len <= SMALL_CONSTANT),
        Home::Input(_) | Home::Output(_) => false,
    };
    let mut widens: Vec<bool> = program.buffers.iter().map(may_widen).collect();
    for kernel in &program.kernels {
        let moves_bytes = matches!(kernel.op, Op::BitCast { .. } | Op::Scatter { combine: None });
        if moves_bytes || is_instruction(&kernel.op) {
            kernel.reads().chain(&kernel.outputs).for_each(|view| widens[view.buffer.0] = false);
        }
    }
    let views = program.kernels.iter_mut().flat_map(views_mut);
    views.filter(|view| widens[view.buffer.0]).for_each(|view| view.dtype = DType::F32);
    let buffers = program.buffers.iter_mut().zip(widens);
    buffers.filter(|(_, widens)| *widens).for_each(|(buffer, _)| buffer.dtype = DType::F32);
}
