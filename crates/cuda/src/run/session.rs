use std::sync::Arc;

use tk_engine::{Address, Outputs, Result, Session, StreamHandle};
use tk_ir::{Graph, Sizes, ensure};
use tk_passes::Home;

use super::replay::Replay;
use super::stepwise::{self, Walk};
use super::{Loaded, LoadedProfile};
use crate::driver::{Memory, Stream};

/// The shapes for which a session keeps its launches and graphs.
const REMEMBERED_SHAPES: usize = 16;
/// The widest access of a kernel.
const ADDRESS_ALIGNMENT: Address = 16;

pub fn check_address(address: Address, name: &str) -> Result<Address> {
    ensure!(
        address.is_multiple_of(ADDRESS_ALIGNMENT),
        "the address of {name:?} must be a multiple of {ADDRESS_ALIGNMENT} bytes"
    );
    Ok(address)
}

/// A kernel that met a host address would fault, and ruin the context for the whole process.
fn check_reach(
    graph: &Graph,
    addresses: &[Address],
    reached: &mut Vec<Address>,
    sizes: &Sizes,
    stream: &Stream,
) -> Result<()> {
    reached.resize(addresses.len(), 0);
    for ((&address, known), port) in addresses.iter().zip(reached).zip(graph.inputs().iter().chain(graph.outputs())) {
        if address != *known && address != 0 {
            let is_empty = graph.ty(port.value).shape.iter().any(|size| size.eval(sizes) == Some(0));
            // Memory that a capture allocates does not exist before its graph runs.
            ensure!(
                is_empty || stream.gpu.reaches(address) || stream.is_capturing()?,
                "the address of {:?} is not in this GPU's memory or in pinned memory; copy the tensor to the engine's GPU",
                port.name
            );
            *known = if is_empty { 0 } else { address };
        }
    }
    Ok(())
}

/// The memory and launches that one program keeps between runs.
#[derive(Default)]
pub struct Runner {
    arena: Option<Memory>,
    /// The most recently used is last.
    replays: Vec<Replay>,
    /// The inputs, then the outputs.
    addresses: Vec<Address>,
    /// Those of them that the GPU was last found to reach.
    reached: Vec<Address>,
    stepwise: stepwise::State,
}

impl Runner {
    /// Makes the replay for these sizes the last, and grows the arena to hold their activations.
    fn prepare(&mut self, profile: &LoadedProfile, sizes: &Sizes, stream: &Stream) -> Result<()> {
        if let Some(known) = self.replays.iter().rposition(|replay| replay.sizes == *sizes) {
            self.replays[known..].rotate_left(1);
            return Ok(());
        }
        let program = &profile.lowered.program;
        program.graph.check(sizes)?;
        let layout = profile.schedule.arena(program, sizes);
        let kept = self.arena.take().filter(|arena| arena.bytes >= layout.bytes);
        if kept.is_none() {
            self.replays.clear();
        } else if self.replays.len() == REMEMBERED_SHAPES {
            self.replays.remove(0);
        }
        let arena = self.arena.insert(kept.map_or_else(|| Memory::new(&stream.gpu, layout.bytes), Ok)?);
        self.replays.push(Replay::new(profile, sizes, &layout, arena.address));
        Ok(())
    }

    /// # Safety
    /// As for [`Session::enqueue`]; and every call has the same profile.
    pub unsafe fn run(
        &mut self,
        profile: &LoadedProfile,
        sizes: &Sizes,
        inputs: &[Address],
        outputs: &mut dyn Outputs,
        stream: &Stream,
        layer_ms: Option<&mut Vec<f32>>,
    ) -> Result<()> {
        self.prepare(profile, sizes, stream)?;
        let program = &profile.lowered.program;
        let replay = self.replays.last_mut().expect("one was just prepared");
        self.addresses.clear();
        self.addresses.extend(inputs);
        for (position, (shape, port)) in replay.output_shapes.iter().zip(program.graph.outputs()).enumerate() {
            self.addresses.push(
                shape.as_ref().map_or(Ok(0), |shape| check_address(outputs.place(position, shape)?, &port.name))?,
            );
        }
        check_reach(&program.graph, &self.addresses, &mut self.reached, sizes, stream)?;
        let done = if layer_ms.is_some() { 0 } else { profile.unbroken };
        // SAFETY: the caller vouches for its tensors, and replays are dropped with the arena that they use.
        unsafe {
            if done > 0 {
                replay.run(profile, &self.addresses, stream)?;
            }
            if done < program.kernels.len() {
                let bases = program.buffers.iter().enumerate().map(|(id, buffer)| match buffer.home {
                    Home::Input(position) => Some(inputs[position]),
                    Home::Output(position) => {
                        replay.output_shapes[position].as_ref().map(|_| self.addresses[inputs.len() + position])
                    }
                    Home::Constant(_) => Some(profile.weights.buffer(tk_passes::BufferId(id)).unwrap_or(0)),
                    Home::Arena => buffer.len.eval(sizes).map(|_| replay.activations[id]),
                });
                let walk = Walk {
                    profile,
                    sizes: sizes.clone(),
                    bases: bases.collect(),
                    outputs,
                    state: &mut self.stepwise,
                    stream,
                };
                walk.run(done, layer_ms)?;
            }
        }
        Ok(())
    }
}

pub struct GpuSession {
    runner: Runner,
    loaded: Arc<Loaded>,
    profile: usize,
}

impl GpuSession {
    pub fn new(loaded: Arc<Loaded>, profile: usize) -> Self {
        Self { runner: Runner::default(), loaded, profile }
    }
}

impl Session for GpuSession {
    unsafe fn enqueue(
        &mut self,
        sizes: &Sizes,
        inputs: &[Address],
        outputs: &mut dyn Outputs,
        stream: StreamHandle,
        layer_ms: Option<&mut Vec<f32>>,
    ) -> Result<()> {
        let gpu = &self.loaded.gpu;
        let profile = &self.loaded.profiles[self.profile];
        let _entered = gpu.enter()?;
        let ports = profile.lowered.program.graph.inputs();
        inputs.iter().zip(ports).try_for_each(|(&address, port)| check_address(address, &port.name).map(drop))?;
        // SAFETY: the caller's stream outlives this call, and the caller vouches for its tensors.
        unsafe { self.runner.run(profile, sizes, inputs, outputs, &Stream::borrowed(gpu, stream), layer_ms) }
    }
}
