//! Spells out the ops whose result has a length that depends on data.

use tk_ir::{DType, Dim, Expr, Op, Type};
use tk_passes::{Buffer, BufferId, Home, Kernel, Program, View};

/// Splits each `NonZero` in three, so that only `BindSizes` and control flow bind sizes. Its kernel writes a list of
/// I64s with room for any result: the count, and then the positions. `BindSizes` reads the count, and a copy moves
/// the positions into the op's output.
pub fn expose_counts(program: &mut Program) {
    for mut kernel in std::mem::take(&mut program.kernels) {
        let Op::NonZero { count } = kernel.op else {
            program.kernels.push(kernel);
            continue;
        };
        let list_type = Type::new(DType::I64, [&kernel.inputs[0].shape[0] + 1]);
        let (list, len) = View::dense(BufferId(program.buffers.len()), &list_type, &[0], 1);
        program.buffers.push(Buffer { home: Home::Arena, dtype: DType::I64, len });

        let positions = std::mem::replace(&mut kernel.outputs[0], list.clone());
        let bind = Kernel {
            op: Op::BindSizes { symbols: vec![count] },
            inputs: vec![View { shape: vec![Dim::ONE], ..list.clone() }],
            outputs: Vec::new(),
            ..kernel.clone()
        };
        let copy = Kernel {
            op: Op::Map { shape: positions.shape.clone(), expr: Expr::identity() },
            math: DType::I64,
            inputs: vec![View { offset: Dim::ONE, shape: positions.shape.clone(), ..list }],
            outputs: vec![positions],
            ..kernel.clone()
        };
        program.kernels.extend([kernel, bind, copy]);
    }
}
