//! Runs one kernel in the interpreter, between a download and an upload.

use tk_engine::{Device, Result};
use tk_ir::{Node, Op, Sizes, Tensor, ValueId, ensure, memory};
use tk_passes::{BufferId, Constants, Home, Kernel, View};

use super::stepwise::Walk;

/// The view's shape, and the position in its buffer of each element in row-major order.
fn positions(view: &View, sizes: &Sizes) -> Result<(Vec<usize>, Vec<usize>)> {
    let shape = sizes.shape(&view.shape);
    ensure!(shape.is_some(), "internal error: a host layer's shape is not known");
    let shape = shape.unwrap_or_default();
    let mut positions = vec![view.offset.eval(sizes).unwrap_or(0)];
    for (&size, stride) in shape.iter().zip(&view.strides) {
        let stride = stride.eval(sizes).unwrap_or(0);
        let along = positions.iter().flat_map(|&start| (0..size as i64).map(move |at| start + at * stride));
        positions = memory::collect(positions.len() * size, along)?;
    }
    Ok((shape, positions.into_iter().map(|position| position as usize).collect()))
}

fn download(walk: &mut Walk, id: BufferId) -> Result<Vec<u8>> {
    let base = walk.base(id)?;
    let buffer = &walk.profile.lowered.program.buffers[id.0];
    let stream = walk.stream;
    let mut bytes = memory::zeroed(buffer.len.eval(&walk.sizes).unwrap_or(0).max(0) as usize * buffer.dtype.size())?;
    // SAFETY: both sides have the buffer's length, and the wait comes before `bytes` is used.
    unsafe { stream.gpu.download(bytes.as_mut_ptr(), base, bytes.len(), stream.handle) }?;
    stream.synchronize().map(|()| bytes)
}

fn evaluate(name: &str, op: Op, inputs: &[Tensor], outputs: usize, sizes: &mut Sizes) -> Result<Vec<Tensor>> {
    let ids = |count: usize| (0..count as u32).map(ValueId).collect();
    let node = Node { name: name.into(), op, inputs: ids(inputs.len()), outputs: ids(outputs) };
    Ok(tk_reference::eval_node(&node, &inputs.iter().collect::<Vec<_>>(), sizes)?)
}

pub fn run(walk: &mut Walk, kernel: &Kernel) -> Result<()> {
    let program = &walk.profile.lowered.program;
    let mut inputs = Vec::new();
    for view in kernel.reads() {
        let whole = match program.buffers[view.buffer.0].home {
            Home::Constant(value) => Constants::new(&program.graph).get(value)?.bytes().clone(),
            _ => download(walk, view.buffer)?.into(),
        };
        let (shape, positions) = positions(view, &walk.sizes)?;
        let size = view.dtype.size();
        let bytes = positions.iter().flat_map(|&position| &whole[position * size..][..size]).copied();
        let bytes = memory::collect(positions.len() * size, bytes)?;
        inputs.push(tk_reference::cast(&Tensor::from_bytes(view.dtype, shape, bytes)?, view.logical)?);
    }
    let operands = inputs.split_off(kernel.inputs.len());
    let mut results = evaluate(&kernel.name, kernel.op.clone(), &inputs, kernel.outputs.len(), &mut walk.sizes)?;
    program.graph.check(&walk.sizes)?;
    if let Some(epilogue) = &kernel.epilogue {
        let op = Op::Map { shape: kernel.outputs[0].shape.clone(), expr: epilogue.expr.clone() };
        results = evaluate(&kernel.name, op, &[results, operands].concat(), 1, &mut walk.sizes)?;
    }
    for (view, result) in kernel.outputs.iter().zip(results) {
        // Other layers may have written other parts of the buffer.
        let mut whole = download(walk, view.buffer)?;
        let size = view.dtype.size();
        let result = tk_reference::cast(&result, view.dtype)?;
        for (position, element) in positions(view, &walk.sizes)?.1.into_iter().zip(result.bytes().chunks(size)) {
            whole[position * size..][..size].copy_from_slice(element);
        }
        // SAFETY: the base holds the whole buffer, and the driver has read pageable memory when the call returns.
        unsafe { walk.stream.gpu.upload(walk.base(view.buffer)?, whole.as_ptr(), whole.len(), walk.stream.handle) }?;
    }
    Ok(())
}
