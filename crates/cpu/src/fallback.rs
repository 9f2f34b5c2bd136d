//! Runs a kernel in the interpreter: gathers its views into tensors, and scatters the results.

use tk_engine::Result;
use tk_ir::{Node, Sizes, Tensor, memory};
use tk_passes::{Kernel, View};

use crate::stage::Place;
use crate::strided::{Strided, evaluate_shape};

/// Calls `visit` with each dense run of a view: its address, its place in row-major order, and its bytes.
fn each_run(view: &Strided, buffers: &[usize], mut visit: impl FnMut(*mut u8, usize, usize)) {
    let Place::Buffer(buffer) = view.place else { return };
    let walk = view.walk(0..view.rank());
    let size = view.dtype.size();
    let run = if walk.stride == 1 { walk.run.max(1) } else { 1 };
    for index in (0..view.elements()).step_by(run) {
        let address = (buffers[buffer] as *mut u8).wrapping_offset((view.offset + walk.offset(index)) * size as isize);
        visit(address, index * size, run * size);
    }
}

/// # Safety
/// `buffers` holds the view.
unsafe fn gather(view: &View, sizes: &Sizes, buffers: &[usize]) -> Result<Tensor> {
    let strided = Strided::new(view, sizes)?;
    let bytes = strided.shape.iter().fold(view.dtype.size(), |bytes, &size| bytes.saturating_mul(size));
    let mut data = memory::reserve::<u8>(bytes)?;
    each_run(&strided, buffers, |from, _, bytes| data.extend_from_slice(std::slice::from_raw_parts(from, bytes)));
    Ok(tk_reference::cast(&Tensor::from_bytes(view.dtype, strided.shape, data)?, view.logical)?)
}

/// # Safety
/// `buffers` holds the view, and nothing else uses it.
unsafe fn scatter(tensor: &Tensor, view: &View, sizes: &Sizes, buffers: &[usize]) -> Result<()> {
    let strided = Strided::new(view, sizes)?;
    let tensor = tk_reference::cast(tensor, view.dtype)?;
    let found = tensor.shape();
    let planned = &strided.shape;
    tk_ir::ensure!(found == planned, "a result is {found:?}, but its place is {planned:?}");
    each_run(&strided, buffers, |to, at, bytes| to.copy_from_nonoverlapping(tensor.bytes()[at..].as_ptr(), bytes));
    Ok(())
}

/// `constants` has, by buffer, the tensors of those that are constants.
///
/// # Safety
/// `buffers` holds the kernel's views, and its inputs have been written.
pub unsafe fn interpret(kernel: &Kernel, constants: &[Option<Tensor>], sizes: &Sizes, buffers: &[usize]) -> Result<()> {
    let read = |view: &View| match &constants[view.buffer.0] {
        Some(whole) if view.is_row_major() && view.offset.is(0) && view.elements().is(whole.len() as i64) => {
            Ok(tk_reference::cast(&whole.reshaped(evaluate_shape(&view.shape, sizes)?)?, view.logical)?)
        }
        _ => gather(view, sizes, buffers),
    };
    let inputs = kernel.inputs.iter().map(read).collect::<Result<Vec<_>>>()?;
    let node = Node { name: kernel.name.clone(), op: kernel.op.clone(), inputs: Vec::new(), outputs: Vec::new() };
    let results = tk_reference::eval_node(&node, &inputs.iter().collect::<Vec<_>>(), &mut sizes.clone())?;
    results.iter().zip(&kernel.outputs).try_for_each(|(result, view)| scatter(result, view, sizes, buffers))
}
