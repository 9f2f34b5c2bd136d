use std::sync::Arc;

use tk_engine::arena::Layout;
use tk_engine::{Address, Outputs, Result, Session, StreamHandle};
use tk_ir::{Sizes, ensure};
use tk_passes::Home;

use super::replay::Replay;
use super::{Loaded, stepwise};
use crate::driver::{Memory, Stream};
use crate::plan::Lowered;

/// The shapes for which a session keeps its launches and graphs.
const REMEMBERED_SHAPES: usize = 16;
/// The widest access of a kernel.
const ADDRESS_ALIGNMENT: Address = 16;

pub struct GpuSession {
    loaded: Arc<Loaded>,
    profile: usize,
    arena: Option<Memory>,
    /// The most recently used is last.
    replays: Vec<Replay>,
    /// By buffer, for those whose size depends on data.
    late_buffers: Vec<Option<Memory>>,
    /// The inputs, then the outputs.
    addresses: Vec<Address>,
}

pub fn check_address(address: Address, name: &str) -> Result<Address> {
    ensure!(
        address.is_multiple_of(ADDRESS_ALIGNMENT),
        "the address of {name:?} must be a multiple of {ADDRESS_ALIGNMENT} bytes"
    );
    Ok(address)
}

pub fn check_length(lowered: &Lowered, len: i64) -> Result<()> {
    let fits = lowered.long_positions || len <= Lowered::SHORT_LIMIT;
    ensure!(fits, "a tensor of {len} elements needs an engine whose profile names shapes this large");
    Ok(())
}

impl GpuSession {
    pub fn new(loaded: Arc<Loaded>, profile: usize) -> Self {
        Self { loaded, profile, arena: None, replays: Vec::new(), late_buffers: Vec::new(), addresses: Vec::new() }
    }

    /// Lays out the activations, and grows the arena to hold them.
    fn reserve(&mut self, sizes: &Sizes) -> Result<(Layout, Address)> {
        let profile = &self.loaded.profiles[self.profile];
        let program = &profile.lowered.program;
        program.graph.check(sizes)?;
        let activations = program.buffers.iter().filter(|buffer| !matches!(buffer.home, Home::Constant(_)));
        activations
            .filter_map(|buffer| buffer.len.eval(sizes))
            .try_for_each(|len| check_length(&profile.lowered, len))?;
        let layout = profile.schedule.arena(program, sizes);
        if self.arena.as_ref().is_none_or(|arena| arena.bytes < layout.bytes) {
            self.replays.clear();
            self.arena = None;
            self.arena = Some(Memory::new(&self.loaded.gpu, layout.bytes)?);
        }
        Ok((layout, self.arena.as_ref().map_or(0, |arena| arena.address)))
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
        let loaded = self.loaded.clone();
        let profile = &loaded.profiles[self.profile];
        loaded.gpu.enter()?;
        // SAFETY: the caller's stream outlives this call.
        let stream = unsafe { Stream::borrowed(&loaded.gpu, stream) };
        let graph = &profile.lowered.program.graph;
        inputs
            .iter()
            .zip(graph.inputs())
            .try_for_each(|(&address, port)| check_address(address, &port.name).map(drop))?;

        if let Some(known) =
            self.replays.iter().rposition(|replay| replay.sizes == *sizes).filter(|_| layer_ms.is_none())
        {
            self.replays[known..].rotate_left(1);
        } else {
            let (layout, arena) = self.reserve(sizes)?;
            if layer_ms.is_some() || profile.steps(sizes).iter().any(Option::is_none) {
                let memory = stepwise::Places { inputs, outputs, layout: &layout, arena, late: &mut self.late_buffers };
                // SAFETY: the caller vouches for its tensors, and the arena holds this layout.
                return unsafe { stepwise::run(profile, sizes.clone(), memory, &stream, layer_ms) };
            }
            if self.replays.len() == REMEMBERED_SHAPES {
                self.replays.remove(0);
            }
            self.replays.push(Replay::new(profile, sizes, &layout, arena));
        }
        let replay = self.replays.last_mut().expect("one was just found or added");
        self.addresses.clear();
        self.addresses.extend(inputs);
        for (position, (shape, port)) in replay.output_shapes.iter().zip(graph.outputs()).enumerate() {
            self.addresses.push(check_address(outputs.place(position, shape)?, &port.name)?);
        }
        // SAFETY: the caller vouches for its tensors, and replays are dropped with the arena that they use.
        unsafe { replay.run(profile, &self.addresses, &stream) }
    }
}
