//! The types in which tensors lie between layers. The model's inputs, outputs and large constants stay as they are.
//!
//! Those of an FP16 or BF16 model become FP32, so that no layer converts them; a `Cast` still rounds. Once each layer
//! has its kernel, a tensor that one of them would round to BF16 is stored so, if all its users can take that.

use tk_engine::plan::is_instruction;
use tk_ir::{DType, Op};
use tk_passes::{Home, Kernel, Program, View};

use crate::kernels::{Choice, has_weights};
use crate::legalize::{CpuLayer, CpuProgram};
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

/// Whether the evaluator reads the view in whole rows as it writes this output. It transposes only FP32 quickly.
fn is_read_in_rows(view: &View, output: &View) -> bool {
    let columns = |view: &View| (0..view.rank()).rfind(|&axis| view.strides[axis].is(1) && !view.shape[axis].is(1));
    view.rank() == output.rank() && columns(view) == columns(output)
}

impl CpuProgram {
    /// `choices` are by layer.
    pub fn narrow_activations(&mut self, choices: &[Choice]) {
        let mut is_rounded = vec![false; self.buffers.len()];
        let mut is_taken: Vec<bool> =
            self.buffers.iter().map(|buffer| buffer.home == Home::Arena && buffer.dtype == DType::F32).collect();
        for (layer, &choice) in self.layers.iter().zip(choices) {
            let CpuLayer { kernel, interpreted, feeds_next, picks, may_round } = layer;
            let multiplies = choice == Choice::Bf16 && has_weights(&kernel.op);
            let evaluates = matches!(kernel.op, Op::Map { .. }) && *may_round && !interpreted;
            for (input, view) in kernel.reads().enumerate() {
                let takes = if multiplies && input < kernel.inputs.len() {
                    let depth_axis = if kernel.op == Op::MatMul { view.rank() - 1 } else { 1 };
                    let rounds = input == 0 && picks.is_empty() && view.is_unit(depth_axis);
                    is_rounded[view.buffer.0] |= rounds;
                    rounds
                } else {
                    (multiplies || evaluates) && is_read_in_rows(view, &kernel.outputs[0])
                };
                is_taken[view.buffer.0] &= takes && view.dtype == DType::F32;
            }
            // What a chain passes on never leaves the cache.
            for view in &kernel.outputs {
                is_taken[view.buffer.0] &= (multiplies || evaluates) && !feeds_next && view.dtype == DType::F32;
            }
        }
        let narrows = |buffer: usize| is_rounded[buffer] && is_taken[buffer];
        let views = self.layers.iter_mut().flat_map(|layer| views_mut(&mut layer.kernel));
        views.filter(|view| narrows(view.buffer.0)).for_each(|view| view.dtype = DType::BF16);
        let buffers = self.buffers.iter_mut().enumerate();
        buffers.filter(|&(buffer, _)| narrows(buffer)).for_each(|(_, buffer)| buffer.dtype = DType::BF16);
    }
}
