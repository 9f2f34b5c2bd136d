//! Decides whether an output can be written over an input that has the same address.

use tk_ir::{Dim, Graph, Op, Scalar};
use tk_passes::{Buffer, BufferId, Home, Kernel, View};

use super::KernelInfo;

/// One kernel's write to an output.
struct Write {
    kernel: usize,
    /// No byte before this offset is written.
    first_byte: Dim,
    /// The buffers of which it reads just the bytes that it then writes, element by element.
    reads_in_step: Vec<BufferId>,
    is_copy: bool,
}

/// The reads of one input.
struct Reads {
    buffer: BufferId,
    bytes: Dim,
    kernels: Vec<usize>,
}

/// Which kernels touch a procedure's inputs and outputs, and how.
pub struct PortAccesses {
    /// `None` for an input that nothing reads.
    inputs: Vec<Option<Reads>>,
    outputs: Vec<Vec<Write>>,
}

/// Whether the views put every element at the same bytes of their buffers.
pub fn coincide(a: &View, b: &View) -> bool {
    let same_steps = || (0..a.rank()).all(|axis| a.shape[axis].is(1) || a.strides[axis] == b.strides[axis]);
    a.dtype == b.dtype && a.offset == b.offset && a.shape == b.shape && same_steps()
}

/// Whether the kernel has nothing to do when its input's and its output's buffers have the same address.
pub fn is_plain_copy(kernel: &Kernel) -> bool {
    match (&kernel.op, &kernel.inputs[..], &kernel.outputs[..]) {
        (Op::Map { expr, .. }, [input], [output]) => expr.is_identity() && coincide(input, output),
        _ => false,
    }
}

fn reads_in_step(kernel: &Kernel, output: &View) -> Vec<BufferId> {
    let Op::Map { expr, .. } = &kernel.op else { return Vec::new() };
    let is_in_step = |(position, input): (usize, &View)| {
        let is_gathered = expr.steps.iter().any(|step| matches!(step, Scalar::Load(source, _) if *source == position));
        !is_gathered && coincide(input, output)
    };
    let all_in_step = |buffer: &BufferId| {
        kernel.inputs.iter().enumerate().filter(|(_, input)| input.buffer == *buffer).all(is_in_step)
    };
    kernel.inputs.iter().map(|input| input.buffer).filter(all_in_step).collect()
}

impl PortAccesses {
    pub fn new(graph: &Graph, buffers: &[Buffer], kernels: &[KernelInfo]) -> Self {
        let mut inputs: Vec<Option<Reads>> = graph.inputs().iter().map(|_| None).collect();
        let mut outputs: Vec<Vec<Write>> = graph.outputs().iter().map(|_| Vec::new()).collect();
        for (position, KernelInfo { kernel, is_chained, .. }) in kernels.iter().enumerate() {
            for view in kernel.reads() {
                let buffer = &buffers[view.buffer.0];
                let Home::Input(input) = buffer.home else { continue };
                let unread =
                    || Reads { buffer: view.buffer, bytes: &buffer.len * buffer.dtype.size(), kernels: Vec::new() };
                inputs[input].get_or_insert_with(unread).kernels.push(position);
            }
            for view in &kernel.outputs {
                let Home::Output(output) = buffers[view.buffer.0].home else { continue };
                let goes_forward = view.strides.iter().all(|stride| stride.bounds().0 >= 0);
                outputs[output].push(Write {
                    kernel: position,
                    first_byte: if goes_forward { &view.offset * view.dtype.size() } else { Dim::ZERO },
                    reads_in_step: if *is_chained { Vec::new() } else { reads_in_step(kernel, view) },
                    is_copy: !is_chained && is_plain_copy(kernel),
                });
            }
        }
        Self { inputs, outputs }
    }

    /// Whether no write to the output can change what a kernel reads of the input.
    pub fn can_share(&self, input: usize, output: usize, ends_before: impl Fn(usize, usize) -> bool) -> bool {
        let Some(reads) = &self.inputs[input] else { return true };
        self.outputs[output].iter().all(|write| {
            let is_in_step = write.reads_in_step.contains(&reads.buffer);
            let changes_nothing = is_in_step && write.is_copy;
            let appends = reads.bytes.proves_le(&write.first_byte);
            let comes_first =
                |&reader: &usize| if reader == write.kernel { is_in_step } else { ends_before(reader, write.kernel) };
            changes_nothing || appends || reads.kernels.iter().all(comes_first)
        })
    }
}
