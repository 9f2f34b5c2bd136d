//! Kernels that take one element at a time, in any of the usual number types, on views of any strides.

mod number;
mod scan;
mod scatter;
mod suppress;
mod top_k;

use tk_ir::{DType, Op, Result, Sizes};
use tk_passes::Kernel;

use crate::stage::{Frame, Machine, Stage};
use crate::strided::{Strided, evaluate};
use number::with_number;
use suppress::Suppress;

/// Whether one of these kernels takes the op with a first input of this type.
pub fn has_kernel(op: &Op, dtype: DType) -> bool {
    match op {
        Op::Suppress { .. } | Op::NonZero { .. } | Op::Scatter { combine: None } => true,
        Op::Reduce { kind, .. } if dtype == DType::Bool => scan::picks_element(*kind),
        Op::TopK { .. } | Op::Scatter { .. } | Op::Cumulate { .. } | Op::Reduce { .. } => number::is_number(dtype),
        _ => false,
    }
}

/// The stages of a kernel that [`has_kernel`] accepts, whose output is not empty.
pub fn stages(
    kernel: &Kernel,
    inputs: Vec<Strided>,
    output: Strided,
    sizes: &Sizes,
    machine: &Machine,
) -> Result<Vec<Stage>> {
    let first = inputs[0].clone();
    Ok(vec![match kernel.op {
        Op::TopK { largest, .. } => with_number!(first.dtype, |T| top_k::stage::<T>(first, output, largest, machine)),
        Op::Cumulate { kind, axis } => {
            with_number!(first.dtype, |T| scan::cumulate::<T>(kind, axis, first, output, machine))
        }
        Op::Reduce { kind, ref axes } => {
            with_number!(first.dtype, |T| scan::reduce::<T>(kind, axes, first, output, machine))
        }
        Op::Scatter { combine } => return Ok(scatter::stages(combine, inputs, output, machine)),
        Op::Suppress { ref limit } => {
            machine.stage(Suppress::new(inputs, output, evaluate(limit, sizes)?.max(0) as usize))
        }
        _ => list_positions(first, output),
    }])
}

/// Writes the number of true flags, and then their positions, as [`tk_engine::plan::expose_counts`] asks.
fn list_positions(flags: Strided, list: Strided) -> Stage {
    // SAFETY: only the methods of `Stage` call it, whose callers vouch for the frame. The list is dense, with room for
    // one more element than there are flags.
    Stage::new(1, 0, move |_, frame: &Frame| unsafe {
        let first = flags.start::<u8>(frame);
        let list = list.start::<i64>(frame);
        let mut count = 0;
        for position in 0..flags.shape[0] {
            // With no branch: a position that is not wanted is overwritten by the next.
            list.add(count + 1).write(position as i64);
            count += usize::from(*first.offset(position as isize * flags.strides[0]) != 0);
        }
        list.write(count as i64);
    })
}
