//! Runs one kernel in the interpreter, between a download and an upload.

use tk_engine::plan::Bindings;
use tk_engine::{Address, Device, Result};
use tk_ir::{Node, Op, Tensor, ValueId, memory};
use tk_passes::{BufferId, Constants, Home, Kernel, Program, View};

use crate::driver::Stream;

/// The view's shape, and the position in its buffer of each element in row-major order.
fn positions(view: &View, bindings: &Bindings) -> Result<(Vec<usize>, Vec<usize>)> {
    let mut shape = Vec::new();
    bindings.shape_into(&view.shape, &mut shape)?;
    let mut positions = vec![bindings.value(&view.offset)?];
    for (&size, stride) in shape.iter().zip(&view.strides) {
        let stride = bindings.value(stride)?;
        let along = positions.iter().flat_map(|&start| (0..size as i64).map(move |at| start + at * stride));
        positions = memory::collect(positions.len() * size, along)?;
    }
    Ok((shape, positions.into_iter().map(|position| position as usize).collect()))
}

fn evaluate(kernel: &Kernel, op: Op, inputs: &[Tensor], outputs: usize, bindings: &Bindings) -> Result<Vec<Tensor>> {
    let ids = |count: usize| (0..count as u32).map(ValueId).collect();
    let node = Node { name: kernel.name.clone(), op, inputs: ids(inputs.len()), outputs: ids(outputs) };
    Ok(tk_reference::eval_node(&node, &inputs.iter().collect::<Vec<_>>(), &mut bindings.sizes.clone())?)
}

/// # Safety
/// `addresses` hold, by buffer, the whole of each one that the kernel uses, apart from the constants.
pub unsafe fn run(
    program: &Program,
    kernel: &Kernel,
    bindings: &Bindings,
    addresses: &[Address],
    stream: &Stream,
) -> Result<()> {
    let download = |id: BufferId| -> Result<Vec<u8>> {
        let buffer = &program.buffers[id.0];
        let mut bytes = memory::zeroed(bindings.capacity(&buffer.len)? * buffer.dtype.size())?;
        // SAFETY: both sides have the buffer's length, and the wait comes before `bytes` is used.
        unsafe { stream.gpu.download(bytes.as_mut_ptr(), addresses[id.0], bytes.len(), stream.handle) }?;
        stream.synchronize().map(|()| bytes)
    };
    let mut inputs = Vec::new();
    for view in kernel.reads() {
        let whole = match program.buffers[view.buffer.0].home {
            Home::Constant(value) => Constants::new(&program.graph).get(value)?.bytes().clone(),
            _ => download(view.buffer)?.into(),
        };
        let (shape, positions) = positions(view, bindings)?;
        let size = view.dtype.size();
        let bytes = positions.iter().flat_map(|&position| &whole[position * size..][..size]).copied();
        let bytes = memory::collect(positions.len() * size, bytes)?;
        inputs.push(tk_reference::cast(&Tensor::from_bytes(view.dtype, shape, bytes)?, view.logical)?);
    }
    let operands = inputs.split_off(kernel.inputs.len());
    let mut results = evaluate(kernel, kernel.op.clone(), &inputs, kernel.outputs.len(), bindings)?;
    if let Some(epilogue) = &kernel.epilogue {
        let op = Op::Map { shape: kernel.outputs[0].shape.clone(), expr: epilogue.expr.clone() };
        results = evaluate(kernel, op, &[results, operands].concat(), 1, bindings)?;
    }
    for (view, result) in kernel.outputs.iter().zip(results) {
        // Other layers may have written other parts of the buffer.
        let mut whole = download(view.buffer)?;
        let size = view.dtype.size();
        let result = tk_reference::cast(&result, view.dtype)?;
        for (position, element) in positions(view, bindings)?.1.into_iter().zip(result.bytes().chunks(size)) {
            whole[position * size..][..size].copy_from_slice(element);
        }
        // SAFETY: the address holds the whole buffer, and the driver has read pageable memory when the call returns.
        unsafe { stream.gpu.upload(addresses[view.buffer.0], whole.as_ptr(), whole.len(), stream.handle) }?;
    }
    Ok(())
}
