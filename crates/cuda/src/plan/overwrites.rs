//! Finds the kernels that may write their result over the residual that they add. The two then take the room of one
//! in L2, and the spent residual is never written back to memory.

use tk_engine::plan::coincide;
use tk_ir::Scalar;
use tk_passes::{BufferId, Home, Kernel, View};

use super::lowered::Lowered;
use crate::launch::Launch;

/// The buffers of the epilogue's operands that lie as the kernel's output does, and are read element by element.
fn residuals(kernel: &Kernel) -> Vec<BufferId> {
    let Some(epilogue) = &kernel.epilogue else { return Vec::new() };
    let gathers = epilogue.expr.steps.iter().any(|step| matches!(step, Scalar::Load(..)));
    let in_step = epilogue.operands.iter().filter(|operand| !gathers && coincide(operand, &kernel.outputs[0]));
    in_step.map(|operand| operand.buffer).collect()
}

impl Lowered {
    /// An output of the kernel, and a residual that each of these launches of it may overwrite with that output.
    /// Whether anything else still needs the residual is for the arena to find.
    pub fn overwrite<'a>(
        &self,
        position: usize,
        launches: impl Iterator<Item = Option<&'a Launch>> + Clone,
    ) -> Option<[BufferId; 2]> {
        let whole = &self.program.kernels[position];
        let parts = self.chain(position).map_or(std::slice::from_ref(whole), |chain| &chain.parts);
        let is_activation = |buffer: BufferId| self.program.buffers[buffer.0].home == Home::Arena;
        let is_used_once = |buffer: BufferId| {
            whole.reads().chain(&whole.outputs).filter(|view: &&View| view.buffer == buffer).count() == 1
        };
        let of_part = |part: &Kernel| {
            let output = part.outputs.first()?.buffer;
            let stores_in_step =
                |launch: Option<&Launch>| launch.is_some_and(|own| own.stored_in_step.contains(&output));
            let residual = residuals(part).into_iter().find(|&own| is_activation(own) && is_used_once(own))?;
            let can = is_activation(output) && is_used_once(output) && launches.clone().all(stores_in_step);
            can.then_some([output, residual])
        };
        parts.iter().find_map(of_part)
    }
}
