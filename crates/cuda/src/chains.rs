//! Pairs of kernels that one launch can run, with the tensor between them kept on the chip.

use tk_ir::{Op, Origin};
use tk_passes::{Home, Kernel, Program, View};

use crate::families::{self, Chain, Setting};

/// Finds the chains of one program.
pub struct Finder<'a> {
    program: &'a Program,
    readers: Vec<Vec<usize>>,
    writers: Vec<Vec<usize>>,
    impure: Vec<usize>,
}

impl<'a> Finder<'a> {
    pub fn new(program: &'a Program) -> Self {
        let none = vec![Vec::new(); program.buffers.len()];
        let impure = (0..program.kernels.len()).filter(|&position| !program.kernels[position].op.is_pure()).collect();
        let mut this = Self { program, readers: none.clone(), writers: none, impure };
        for (position, kernel) in program.kernels.iter().enumerate() {
            kernel.reads().for_each(|view| this.readers[view.buffer.0].push(position));
            kernel.outputs.iter().for_each(|view| this.writers[view.buffer.0].push(position));
        }
        this
    }

    /// The chain that ends with kernel `last`, and the position of its first kernel. It runs in the place of `last`.
    pub fn ending_at(&self, last: usize, setting: &Setting) -> Option<(usize, Chain)> {
        let kernels = &self.program.kernels;
        let second = self.program.kernels.get(last)?;
        // A product sees 8-bit codes as floats, and their writer does not.
        let link = &second.inputs.first().map(|read| View { logical: read.dtype, ..read.clone() })?;
        let is_link = |views: &[View]| matches!(views, [view] if View { logical: view.dtype, ..view.clone() } == *link);
        // Attention reads its queries, keys and values as three views of one result.
        let linked = if matches!(second.op, Op::Attention(_)) { 3 } else { 1 };
        let position = match &self.writers[link.buffer.0][..] {
            &[writer] if linked > 1 => {
                second.reads().skip(linked).all(|view| view.buffer != link.buffer).then_some(writer)?
            }
            _ if linked > 1 => return None,
            writers => *writers.iter().find(|&&writer| writer < last && is_link(&kernels[writer].outputs))?,
        };
        let first = &kernels[position];
        let readers = &self.readers[link.buffer.0];
        let count = |sorted: &[usize], start: usize, end: usize| {
            sorted.partition_point(|&at| at < end) - sorted.partition_point(|&at| at < start)
        };
        let read_meanwhile = count(readers, position + 1, last + 1) > linked;
        let waits = count(&self.impure, position, last) > 0;
        // Long rows have scratch, which a chain does without.
        let has_one_result = second.outputs.len() == 1 || matches!(second.op, Op::Reduce { .. });
        (!read_meanwhile && !waits && has_one_result).then_some(())?;
        let keeps_input = readers.last() > Some(&last) || self.program.buffers[link.buffer.0].home != Home::Arena;
        let whole = Kernel {
            name: Origin::joined([&first.name, &second.name]),
            inputs: first.reads().chain(second.reads().skip(linked)).cloned().collect(),
            epilogue: None,
            outputs: second.outputs.iter().chain(keeps_input.then_some(&first.outputs[0])).cloned().collect(),
            ..first.clone()
        };
        let chain = Chain { parts: [first.clone(), second.clone()], keeps_input, whole };
        families::can_run(&chain, setting).then_some((position, chain))
    }
}
