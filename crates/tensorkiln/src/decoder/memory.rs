//! The device memory that a decoder's steps read and write.

use tk_engine::Outputs;
use tk_import::decoder::{StateKind, Step, Yield};

use crate::{Address, Device, DeviceBuffer, Result, Stream};

/// A cache grows by this many positions at least.
const CACHE_GRANULE: usize = 512;

/// A tensor in memory that grows with it.
#[derive(Default)]
pub struct Kept {
    buffer: Option<DeviceBuffer>,
    pub shape: Vec<usize>,
}

impl Kept {
    pub fn address(&self) -> Address {
        self.buffer.as_ref().map_or(0, DeviceBuffer::address)
    }

    fn bytes(&self) -> usize {
        self.buffer.as_ref().map_or(0, DeviceBuffer::bytes)
    }

    /// What it held is lost.
    pub fn reserve(&mut self, shape: &[usize], bytes: usize, device: &Device) -> Result<Address> {
        shape.clone_into(&mut self.shape);
        crate::context::reserve(&mut self.buffer, bytes.max(1), device)
    }

    pub fn write(&mut self, shape: &[usize], bytes: &[u8], device: &Device, stream: &Stream) -> Result<()> {
        let address = self.reserve(shape, bytes.len(), device)?;
        // SAFETY: the memory has room, and a device has read pageable memory when the call returns.
        unsafe { stream.upload(address, bytes) }
    }

    pub fn clear(&mut self, stream: &Stream) -> Result<()> {
        self.buffer.as_mut().map_or(Ok(()), |buffer| stream.clear(buffer))
    }

    /// Keeps what it holds, with zeros after that.
    fn extend(&mut self, bytes: usize, device: &Device, stream: &Stream) -> Result<()> {
        let mut larger = device.allocate(bytes)?;
        // The CPU's memory comes as zeros, and takes no room until it is touched.
        if !device.is_cpu() {
            stream.clear(&mut larger)?;
        }
        // SAFETY: the new memory is the larger, and freeing the old waits for the device.
        unsafe { stream.copy(larger.address(), self.address(), self.bytes()) }?;
        self.buffer = Some(larger);
        Ok(())
    }
}

pub struct State {
    pub kind: StateKind,
    pub value: Kept,
    /// Takes the next value of all but a cache.
    spare: Kept,
}

impl State {
    pub fn new(kind: StateKind) -> Self {
        Self { kind, value: Kept::default(), spare: Kept::default() }
    }

    /// After a step that gave it a value.
    pub fn advance(&mut self) {
        if matches!(self.kind, StateKind::Carried | StateKind::Fixed) {
            std::mem::swap(&mut self.value, &mut self.spare);
        }
    }
}

/// Where the outputs of a step go.
pub struct Results<'a> {
    pub step: &'a Step,
    pub token: Address,
    pub scores: Address,
    pub states: &'a mut [State],
    /// The positions after this step, and those that the request may reach.
    pub positions: usize,
    pub planned_positions: usize,
    pub device: &'a Device,
    pub stream: &'a Stream,
    /// Why an output got no memory.
    pub failure: Option<crate::Error>,
}

impl Results<'_> {
    fn place_state(&mut self, state: usize, shape: &[usize], bytes: usize) -> Result<Address> {
        let State { kind, value, spare } = &mut self.states[state];
        let wanted = match kind {
            StateKind::Carried | StateKind::Fixed => return spare.reserve(shape, bytes, self.device),
            StateKind::StaticCache => bytes,
            // A request that may run long mostly ends sooner, so its caches start small and double.
            StateKind::Cache => {
                let roomy = self.planned_positions.min(2 * self.positions.max(CACHE_GRANULE));
                bytes / self.positions * roomy.max(self.positions).next_multiple_of(CACHE_GRANULE)
            }
        };
        if value.bytes() < bytes.max(1) {
            value.extend(wanted.max(1), self.device, self.stream)?;
        }
        Ok(value.address())
    }
}

impl Outputs for Results<'_> {
    fn place(&mut self, output: usize, shape: &[usize]) -> tk_engine::Result<Address> {
        let graph = &self.step.graph;
        let bytes = shape.iter().product::<usize>() * graph.ty(graph.outputs()[output].value).dtype.size();
        match self.step.yields[output] {
            Yield::Token => Ok(self.token),
            Yield::Scores => Ok(self.scores),
            Yield::State(state) => self.place_state(state, shape, bytes).map_err(|error| {
                self.failure = Some(error);
                tk_engine::Error::Cancelled
            }),
        }
    }
}

/// Outputs whose memory is ready.
pub struct Ready<'a>(pub &'a [Address]);

impl Outputs for Ready<'_> {
    fn place(&mut self, output: usize, _shape: &[usize]) -> tk_engine::Result<Address> {
        Ok(self.0[output])
    }
}
