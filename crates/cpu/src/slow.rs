//! The parts of a model that will be slow here, each with its cause.

use tk_engine::plan::is_instruction;
use tk_ir::{DType, Op};
use tk_passes::{Kernel, View};

use crate::kernels::has_weights;
use crate::legalize::{CpuLayer, CpuProgram};

/// Up to this many elements, even the interpreter takes only microseconds.
const FEW_ELEMENTS: i64 = 256;

fn is_small(kernel: &Kernel) -> bool {
    kernel.reads().chain(&kernel.outputs).all(|view| view.elements().bounds().1 <= FEW_ELEMENTS)
}

impl CpuProgram {
    /// Whether a layer computes this large operand from constants alone, in every run.
    fn is_recomputed(&self, operand: &View) -> bool {
        let writes = |layer: &&CpuLayer| layer.kernel.outputs.iter().any(|output| output.buffer == operand.buffer);
        let from_constants = |layer: &CpuLayer| layer.kernel.reads().all(|view| self.is_constant(view));
        operand.elements().bounds().0 > FEW_ELEMENTS && self.layers.iter().find(writes).is_some_and(from_constants)
    }

    fn slowness(&self, layer: &CpuLayer) -> Option<String> {
        let kernel = &layer.kernel;
        if layer.interpreted && !is_instruction(&kernel.op) && !is_small(kernel) {
            let dtype = kernel.inputs.first().or(kernel.outputs.first()).map_or(DType::F32, |view| view.logical);
            let what = match kernel.op {
                Op::Map { .. } => "this element-wise expression".into(),
                _ => kernel.op.kind(),
            };
            return Some(format!("no kernel takes {what} in {dtype}, so the interpreter runs it on one thread"));
        }
        let is_recomputed = has_weights(&kernel.op) && self.is_recomputed(&kernel.inputs[1]);
        is_recomputed
            .then(|| "no kernel reads its weights as they are stored, so each run expands and packs them".into())
    }

    /// Each slow layer's name and the cause, with those of the programs inside it.
    pub fn slow_layers(&self) -> Vec<String> {
        let programs = self.with_bodies().into_iter();
        let layers = programs.flat_map(|program| program.layers.iter().map(move |layer| (program, layer)));
        layers
            .filter_map(|(program, layer)| Some(format!("{:?}: {}", layer.kernel.name, program.slowness(layer)?)))
            .collect()
    }
}
