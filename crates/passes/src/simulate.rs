//! Runs a [`Program`] in the interpreter, rounding as its types say. It shows without a GPU what the
//! choices of precision cost, and fails if a kernel reads what nothing wrote or writes an element twice.

use tk_ir::{DType, Dim, Error, Node, Op, Result, Sizes, Tensor, ensure};
use tk_reference::{cast, eval_node};

use crate::precision::operand_count;
use crate::rewrite::slice_along;
use crate::{Constants, Home, Kernel, Program, View};

struct Memory {
    bytes: Vec<u8>,
    /// By element.
    written: Vec<bool>,
}

struct Machine<'a> {
    program: &'a Program,
    inputs: &'a [Tensor],
    sizes: Sizes,
    buffers: Vec<Option<Memory>>,
}

/// The outputs of the program for inputs that lie inside the bounds that it was compiled for.
pub fn simulate(program: &Program, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    let graph = &program.graph;
    let buffers = program.buffers.iter().map(|_| None).collect();
    let sizes = graph.bind(&inputs.iter().map(Tensor::shape).collect::<Vec<_>>())?;
    let mut machine = Machine { program, inputs, sizes, buffers };
    for kernel in &program.kernels {
        machine.launch(kernel).map_err(|error| Error::Invalid(format!("kernel {:?}: {error}", kernel.name)))?;
    }
    let output = |(position, port): (usize, &tk_ir::Port)| {
        let buffer = program.buffers.iter().position(|buffer| buffer.home == Home::Output(position));
        let buffer = crate::BufferId(buffer.ok_or_else(|| Error::Invalid(format!("nothing writes {:?}", port.name)))?);
        let ty = graph.ty(port.value);
        machine.read(&View::dense(buffer, ty, &(0..ty.rank()).collect::<Vec<_>>(), 1).0)
    };
    graph.outputs().iter().enumerate().map(output).collect()
}

impl Machine<'_> {
    fn number(&self, size: &Dim) -> Result<i64> {
        size.eval(&self.sizes).ok_or_else(|| Error::Invalid(format!("the size {size} is not bound yet")))
    }

    /// The view's shape, the offset of each of its elements, and the memory that they lie in.
    fn locate(&mut self, view: &View) -> Result<(Vec<usize>, Vec<usize>, &mut Memory)> {
        let mut shape = Vec::new();
        let mut offsets = vec![self.number(&view.offset)?];
        for (size, stride) in view.shape.iter().zip(&view.strides) {
            let size = self.number(size)?.max(0);
            let stride = self.number(stride)?;
            offsets = offsets.iter().flat_map(|offset| (0..size).map(move |at| offset + at * stride)).collect();
            shape.push(size as usize);
        }
        let buffer = &self.program.buffers[view.buffer.0];
        let length = self.number(&buffer.len)?.max(0);
        ensure!(view.dtype == buffer.dtype, "a view of {} lies in a buffer of {}", view.dtype, buffer.dtype);
        ensure!(offsets.iter().all(|offset| (0..length).contains(offset)), "{view:?} leaves its buffer");
        let given = |tensor: &Tensor| Memory { bytes: tensor.bytes().to_vec(), written: vec![true; tensor.len()] };
        let memory = match (self.buffers[view.buffer.0].take(), buffer.home) {
            (Some(memory), _) => memory,
            (None, Home::Input(position)) => given(&self.inputs[position]),
            (None, Home::Constant(value)) => given(&Constants::new(&self.program.graph).get(value)?),
            (None, _) => {
                Memory { bytes: vec![0; length as usize * buffer.dtype.size()], written: vec![false; length as usize] }
            }
        };
        ensure!(
            memory.written.len() == length as usize,
            "a buffer of {length} elements holds {}",
            memory.written.len()
        );
        Ok((
            shape,
            offsets.into_iter().map(|offset| offset as usize).collect(),
            self.buffers[view.buffer.0].insert(memory),
        ))
    }

    fn read(&mut self, view: &View) -> Result<Tensor> {
        let (shape, offsets, memory) = self.locate(view)?;
        let size = view.dtype.size();
        ensure!(offsets.iter().all(|&offset| memory.written[offset]), "nothing has written all of {view:?}");
        let bytes: Vec<u8> =
            offsets.iter().flat_map(|offset| &memory.bytes[offset * size..][..size]).copied().collect();
        cast(&Tensor::from_bytes(view.dtype, shape, bytes)?, view.logical)
    }

    fn write(&mut self, view: &View, tensor: &Tensor) -> Result<()> {
        let (shape, offsets, memory) = self.locate(view)?;
        let size = view.dtype.size();
        ensure!((view.logical, &shape[..]) == (tensor.dtype(), tensor.shape()), "{tensor:?} does not fit {view:?}");
        for (offset, element) in offsets.into_iter().zip(cast(tensor, view.dtype)?.bytes().chunks(size)) {
            ensure!(!std::mem::replace(&mut memory.written[offset], true), "{view:?} overwrites an element");
            memory.bytes[offset * size..][..size].copy_from_slice(element);
        }
        Ok(())
    }

    fn eval(&mut self, kernel: &Kernel, op: Op, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let node = Node { name: kernel.name.clone(), op, inputs: Vec::new(), outputs: Vec::new() };
        eval_node(&node, &inputs.iter().collect::<Vec<_>>(), &mut self.sizes)
    }

    fn launch(&mut self, kernel: &Kernel) -> Result<()> {
        let mut inputs = kernel.inputs.iter().map(|view| self.read(view)).collect::<Result<Vec<_>>>()?;
        for operand in inputs
            .iter_mut()
            .take(if kernel.math.is_float() { operand_count(&kernel.op) } else { 0 })
            .filter(|operand| operand.dtype() == DType::F32)
        {
            *operand = cast(&cast(operand, kernel.math)?, DType::F32)?;
        }
        let mut results = self.eval(kernel, kernel.op.clone(), &inputs)?;
        self.program.graph.check(&self.sizes)?;
        if let Some(epilogue) = &kernel.epilogue {
            if epilogue.is_gated {
                let shape = &kernel.outputs[0].shape;
                let last = shape.len() - 1;
                let halves =
                    [Dim::ZERO, shape[last].clone()].map(|start| slice_along(shape, last, start, shape[last].clone()));
                let halves = halves.into_iter().map(|half| self.eval(kernel, half, &results));
                results = halves.collect::<Result<Vec<_>>>()?.concat();
            }
            results.extend(epilogue.operands.iter().map(|view| self.read(view)).collect::<Result<Vec<_>>>()?);
            results = self.eval(
                kernel,
                Op::Map { shape: kernel.outputs[0].shape.clone(), expr: epilogue.expr.clone() },
                &results,
            )?;
        }
        kernel.outputs.iter().zip(&results).try_for_each(|(view, result)| self.write(view, result))
    }
}
