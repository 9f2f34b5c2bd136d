//! The order in which a product takes its rows.
//!
//! The weights are read once for each run of rows that lie at a constant stride. PyTorch's `MultiheadAttention` sees
//! its input as `[time, batch, channels]`, where such a run would be only as long as the batch.

use tk_ir::{Dim, Op, Scalar};
use tk_passes::{Kernel, View};

/// Makes the longest axis of rows the innermost, unless all rows are one run already.
pub fn lengthen_runs(kernel: &mut Kernel) {
    let shares_weights = match kernel.op {
        Op::MatMul => kernel.inputs[1].rank() == 2,
        Op::BlockMatMul(_) => true,
        _ => false,
    };
    let reads_positions = |step: &Scalar| matches!(step, Scalar::Index(_) | Scalar::Load(..));
    let is_positional = kernel.epilogue.iter().any(|epilogue| epilogue.expr.steps.iter().any(reads_positions));
    if !shares_weights || is_positional || kernel.inputs[0].rank() != kernel.outputs[0].rank() {
        return;
    }
    let [input, output] = [&mut kernel.inputs[0], &mut kernel.outputs[0]];
    let columns = input.rank() - 1;
    if [&*input, &*output].iter().all(|view| view.merged_stride(0..columns).is_some()) {
        return;
    }
    let Some(longest) = (0..columns).max_by_key(|&axis| input.shape[axis].bounds().1) else { return };
    let operands = kernel.epilogue.iter_mut().flat_map(|epilogue| &mut epilogue.operands);
    for view in [input, output].into_iter().chain(operands).filter(|view| view.rank() > 1) {
        let shape = [vec![Dim::ONE; columns + 1 - view.rank()], view.shape.clone()].concat();
        let View { mut shape, mut strides, .. } = view.broadcast_to(&shape);
        shape.swap(longest, columns - 1);
        strides.swap(longest, columns - 1);
        *view = View { shape, strides, ..view.clone() };
    }
}
