//! Runs kernels one by one: from the first that waits for the GPU on, or all of them for a profile.

use std::collections::HashMap;
use std::time::Instant;

use tk_engine::{Address, Outputs, Result};
use tk_ir::{Op, Sizes, ensure};
use tk_passes::{BufferId, Home, Kernel, View};

use super::nested::{self, Value};
use super::session::check_address;
use super::{LoadedProfile, Step, host};
use crate::driver::{LaunchGraph, Memory, Stream};

/// A profiled layer runs this many times in a row, so that its time is the one it has between its neighbours.
const PROFILE_REPEATS: usize = 8;

#[derive(Default)]
pub struct State {
    /// The activations whose size depends on data.
    late: HashMap<BufferId, Memory>,
    /// By kernel.
    nested: HashMap<usize, nested::State>,
}

pub struct Walk<'a> {
    pub profile: &'a LoadedProfile,
    pub sizes: Sizes,
    /// By buffer; `None` until its size is known.
    pub bases: Vec<Option<Address>>,
    pub outputs: &'a mut dyn Outputs,
    pub state: &'a mut State,
    pub stream: &'a Stream,
}

impl Walk<'_> {
    /// Memory that holds the whole buffer.
    pub fn base(&mut self, id: BufferId) -> Result<Address> {
        if let Some(base) = self.bases[id.0] {
            return Ok(base);
        }
        let graph = &self.profile.lowered.program.graph;
        let buffer = &self.profile.lowered.program.buffers[id.0];
        let len = buffer.len.eval(&self.sizes);
        ensure!(len.is_some(), "internal error: a tensor is used before its shape is known");
        let len = len.unwrap_or(0).max(0);
        let base = if let Home::Output(position) = buffer.home {
            let port = &graph.outputs()[position];
            check_address(
                self.outputs.place(position, &self.sizes.shape(&graph.ty(port.value).shape).unwrap_or_default())?,
                &port.name,
            )?
        } else {
            let memory =
                Memory::at_least(self.state.late.remove(&id), len as usize * buffer.dtype.size(), self.stream)?;
            self.state.late.entry(id).or_insert(memory).address
        };
        Ok(*self.bases[id.0].insert(base))
    }

    /// A view that is row-major.
    fn value(&mut self, view: &View) -> Result<Value> {
        let offset = view.offset.eval(&self.sizes).unwrap_or(0) * view.dtype.size() as i64;
        Ok(Value {
            address: self.base(view.buffer)?.wrapping_add_signed(offset),
            shape: self.sizes.shape(&view.shape).unwrap_or_default(),
        })
    }

    /// # Safety
    /// `from` holds a tensor of the view's type and shape.
    unsafe fn fill(&mut self, view: &View, from: Address) -> Result<()> {
        let Value { address, shape } = self.value(view)?;
        // SAFETY: the view lies in its buffer.
        unsafe { self.stream.copy(address, from, shape.iter().product::<usize>() * view.dtype.size()) }
    }

    /// Returns the kernel's milliseconds if it is `timed`.
    fn launch(&mut self, kernel: &Kernel, step: &Step, timed: bool) -> Result<f32> {
        // An op that binds sizes leaves its result in its scratch.
        let written = if kernel.op.binds().is_empty() { &kernel.outputs[..] } else { &kernel.outputs[1..] };
        kernel.reads().chain(written).try_for_each(|view| self.base(view.buffer).map(drop))?;
        let Some(bound) = step.bind(&self.sizes, |buffer| self.bases[buffer.0].unwrap_or(0))? else { return Ok(0.0) };
        let stream = self.stream;
        let early = self.profile.lowered.arch.has_dependent_launch();
        // SAFETY: every buffer has its full size. A kernel never reads what it wrote in an earlier launch, so it may repeat.
        unsafe {
            if !timed {
                return bound.launch(stream, early).map(|()| 0.0);
            }
            let graph = LaunchGraph::chain(&stream.gpu, &bound, PROFILE_REPEATS, early)?;
            graph.launch(stream)?;
            let start = stream.mark()?;
            graph.launch(stream)?;
            Ok(stream.mark()?.ms_since(&start)? / PROFILE_REPEATS as f32)
        }
    }

    /// The part of a layer that needs to see the GPU's results.
    fn consult(&mut self, position: usize, kernel: &Kernel, launched: bool) -> Result<()> {
        let profile = self.profile;
        let stream = self.stream;
        ensure!(
            !stream.is_capturing()?,
            "layer {:?} waits for the GPU, so this engine cannot run in a stream capture",
            kernel.name
        );
        match (&kernel.op, profile.nested.get(&position)) {
            (Op::NonZero { count }, _) if launched => {
                let list = self.base(kernel.outputs[1].buffer)?;
                // SAFETY: the kernel wrote a count, and that many positions after it.
                unsafe {
                    self.sizes.set(count.id, stream.read(list)?);
                    self.fill(&kernel.outputs[0], list + 8)?;
                }
            }
            (Op::If(body) | Op::Loop { body, .. }, Some(graphs)) => {
                let inputs = kernel.inputs.iter().map(|view| self.value(view)).collect::<Result<Vec<_>>>()?;
                let state = self.state.nested.entry(position).or_default();
                // SAFETY: the inputs are row-major views of live buffers, and each result is compared with its type before it is copied.
                unsafe {
                    let results = match kernel.op {
                        Op::Loop { carried, .. } => {
                            state.repeat(&graphs[0], (body, carried), &inputs, &self.sizes, stream)?
                        }
                        _ => state.choose(graphs, &inputs, &self.sizes, stream)?,
                    };
                    results.iter().zip(&body.outputs).try_for_each(|(result, ty)| {
                        nested::conform(&result.shape, ty, &body.symbols, &mut self.sizes)
                    })?;
                    results
                        .iter()
                        .zip(&kernel.outputs)
                        .try_for_each(|(result, view)| self.fill(view, result.address))?;
                }
            }
            _ => host::run(self, kernel)?,
        }
        Ok(profile.lowered.program.graph.check(&self.sizes)?)
    }

    /// # Safety
    /// Each of `bases` holds its whole buffer, and outlives the run.
    pub unsafe fn run(mut self, first: usize, mut layer_ms: Option<&mut Vec<f32>>) -> Result<()> {
        let profile = self.profile;
        let steps = profile.lowered.program.kernels.iter().zip(profile.steps(&self.sizes));
        for (position, (kernel, step)) in steps.enumerate().skip(first) {
            let mut ms = step.as_ref().map_or(Ok(0.0), |step| self.launch(kernel, step, layer_ms.is_some()))?;
            if step.is_none() || !kernel.op.binds().is_empty() {
                let started = Instant::now();
                self.consult(position, kernel, step.is_some())?;
                ms += 1e3 * started.elapsed().as_secs_f32();
            }
            layer_ms.iter_mut().for_each(|times| times.push(ms));
        }
        Ok(())
    }
}
