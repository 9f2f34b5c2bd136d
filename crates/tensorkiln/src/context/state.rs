//! Outputs that feed inputs in the next run, in memory that the context keeps.

use tk_ir::{Dim, ensure};

use super::host::reserve;
use super::{Context, byte_size};
use crate::{Address, Device, DeviceBuffer, Error, Result, ShapeRange, StreamHandle, Tensor, TensorFormat, shape_text};

/// A state gets room for the profile's largest shape at once, unless that takes more than this.
const MOST_RESERVED_BYTES: usize = 1 << 30;

pub struct State {
    input: usize,
    output: usize,
    /// Holds the present value.
    memory: Option<DeviceBuffer>,
    /// Takes the next value, if that cannot be written over the present one.
    spare: Option<DeviceBuffer>,
    /// Whether the last run wrote to `spare`.
    has_moved: bool,
    /// Whether the value is zeros that are still to be written.
    is_fresh: bool,
    /// The shape that the user gave it to start from.
    first_shape: Option<Vec<usize>>,
    reserved_bytes: usize,
    updates_in_place: bool,
}

#[derive(Default)]
pub struct States {
    all: Vec<State>,
    /// Whether the present run is being captured.
    is_captured: bool,
}

impl States {
    pub fn has_input(&self, input: usize) -> bool {
        self.all.iter().any(|state| state.input == input)
    }

    pub fn has_output(&self, output: usize) -> bool {
        self.all.iter().any(|state| state.output == output)
    }

    /// If the input is a state's, makes that start over from zeros of this shape.
    pub fn start_from(&mut self, input: usize, shape: &[usize]) {
        if let Some(state) = self.all.iter_mut().find(|state| state.input == input) {
            state.first_shape = Some(shape.to_vec());
            state.is_fresh = true;
        }
    }

    /// Where the output goes in this run, if it is a state's. `shapes` are those of the inputs.
    pub fn place(
        &mut self,
        output: usize,
        shape: &[usize],
        bytes: usize,
        shapes: &[Option<Vec<usize>>],
        device: &Device,
    ) -> Result<Option<Address>> {
        let Some(state) = self.all.iter_mut().find(|state| state.output == output) else { return Ok(None) };
        let keeps_shape = shapes[state.input].as_deref() == Some(shape);
        ensure!(keeps_shape || !self.is_captured, "a state that changes its shape cannot run in a stream capture");
        // A state of fixed shape keeps its address even if the run must copy it first, so that a captured graph works.
        let present =
            state.memory.as_ref().filter(|memory| keeps_shape || (state.updates_in_place && memory.bytes() >= bytes));
        state.has_moved = present.is_none();
        match present {
            Some(memory) => Ok(Some(memory.address())),
            None => {
                // A value that grows in place only moves when it has outgrown its memory.
                let roomy = if state.updates_in_place { 2 * bytes } else { bytes };
                reserve(&mut state.spare, roomy.max(state.reserved_bytes), device).map(Some)
            }
        }
    }
}

impl Context {
    /// Makes the value of `output` that of `input` in the next run, as a streaming model or a KV cache needs. The
    /// context keeps it on the device, and neither tensor takes an address any more.
    ///
    /// It starts as zeros: with the profile's least size on an axis that grows, and on other dynamic axes the size
    /// that the other inputs imply. [`Context::set_input_shape`] and [`Context::write_state`] choose another start.
    pub fn add_state(&mut self, output: &str, input: &str) -> Result<()> {
        let inputs = self.engine.inputs();
        let input_position = self.position(input)?;
        ensure!(input_position < inputs.len(), "{input:?} is an output, but a state feeds an input");
        let output_position = self.engine.outputs().iter().position(|tensor| tensor.name == output);
        let output_position =
            output_position.ok_or_else(|| Error::Invalid(format!("the engine has no output named {output:?}")))?;
        ensure!(!self.states.has_input(input_position), "{input:?} already belongs to a state");
        ensure!(!self.states.has_output(output_position), "{output:?} already belongs to a state");

        let read = &inputs[input_position];
        let written = &self.engine.outputs()[output_position];
        let may_agree = |sizes: (&Option<usize>, &Option<usize>)| !matches!(sizes, (Some(a), Some(b)) if a != b);
        ensure!(
            read.dtype == written.dtype
                && read.shape.len() == written.shape.len()
                && read.shape.iter().zip(&written.shape).all(may_agree),
            "{output:?} is {} {}, so it cannot feed {input:?}, which is {} {}",
            written.dtype,
            shape_text(&written.shape),
            read.dtype,
            shape_text(&read.shape)
        );
        if read.format != TensorFormat::Linear || written.format != TensorFormat::Linear {
            return Err(Error::Unsupported(format!("the state {input:?}, which is not row-major")));
        }

        let graph = &self.engine.file().graph;
        let largest = self.engine.largest_sizes(self.profile)?;
        let bytes_of = |port: &tk_ir::Port| {
            largest.shape(&graph.ty(port.value).shape).map_or(0, |shape| byte_size(read.dtype, &shape))
        };
        let most_bytes = bytes_of(&graph.inputs()[input_position]).max(bytes_of(&graph.outputs()[output_position]));
        self.states.all.push(State {
            input: input_position,
            output: output_position,
            memory: None,
            spare: None,
            has_moved: false,
            is_fresh: true,
            first_shape: self.input_shapes[input_position].clone(),
            reserved_bytes: if most_bytes <= MOST_RESERVED_BYTES { most_bytes } else { 0 },
            updates_in_place: self.engine.loaded()?.executable.updates_in_place(
                self.profile,
                input_position,
                output_position,
            ),
        });
        self.session.reserve_whole_profile();
        Ok(())
    }

    /// Makes the next run start from zeros in every state, with the shapes that they first had. After a run that
    /// failed, their values mean nothing until this is called.
    pub fn reset_states(&mut self) {
        for state in &mut self.states.all {
            state.is_fresh = true;
            self.input_shapes[state.input].clone_from(&state.first_shape);
        }
        self.forget_sizes();
    }

    fn state_of(&self, input: &str) -> Result<usize> {
        let position = self.position(input)?;
        let state = self.states.all.iter().position(|state| state.input == position);
        state.ok_or_else(|| Error::Invalid(format!("{input:?} is not the input of a state")))
    }

    /// Gives the state of this input a value. The last run must have ended.
    pub fn write_state(&mut self, input: &str, value: &Tensor) -> Result<()> {
        let state = self.state_of(input)?;
        let position = self.states.all[state].input;
        let dtype = self.engine.inputs()[position].dtype;
        ensure!(value.dtype() == dtype, "input {input:?} is {}, but must be {dtype}; convert it", value.dtype());
        self.set_shape(position, value.shape())?;
        let device = self.engine.device();
        // SAFETY: the default stream always exists, and the value outlives the wait.
        unsafe {
            self.states.all[state].upload(value.bytes(), StreamHandle::default(), device)?;
            device.borrow_stream(StreamHandle::default()).synchronize()
        }
    }

    /// The value that this input will have in the next run. The last run must have ended.
    pub fn read_state(&mut self, input: &str) -> Result<Tensor> {
        let state = &self.states.all[self.state_of(input)?];
        let shape = self.input_shapes[state.input].clone().unwrap_or_else(|| self.default_state_shape(state));
        let dtype = self.engine.inputs()[state.input].dtype;
        let bytes = byte_size(dtype, &shape);
        let value = match state.memory.as_ref().filter(|_| !state.is_fresh) {
            // SAFETY: the memory holds a tensor of the input's shape.
            Some(memory) => unsafe { self.engine.device().read(memory.address(), bytes) }?,
            None => tk_ir::memory::zeroed(bytes)?,
        };
        Ok(Tensor::from_bytes(dtype, shape, value)?)
    }

    fn default_state_shape(&self, state: &State) -> Vec<usize> {
        let file = self.engine.file();
        let graph = &file.graph;
        let ShapeRange { min, opt, .. } = &file.options.profiles[self.profile].inputs[state.input];
        let implied = |dim: &Dim| {
            let known =
                graph.inputs().iter().zip(&self.input_shapes).filter_map(|(port, shape)| Some((port, shape.as_ref()?)));
            let mut sizes = known.flat_map(|(port, shape)| graph.ty(port.value).shape.iter().zip(shape));
            sizes.find(|(other, _)| *other == dim).map(|(_, &size)| size)
        };
        let read = &graph.ty(graph.inputs()[state.input].value).shape;
        let written = &graph.ty(graph.outputs()[state.output].value).shape;
        let size = |axis: usize| {
            let Some(symbol) = read[axis].as_symbol() else { return min[axis] };
            let grows = written[axis] != read[axis] && written[axis].mentions(symbol.id);
            implied(&read[axis]).unwrap_or(if grows { min[axis] } else { opt[axis] })
        };
        (0..read.len()).map(size).collect()
    }

    /// Gives the states that have no shape yet their default one, and checks the others.
    pub(super) fn shape_states(&mut self) -> Result<()> {
        for state in 0..self.states.all.len() {
            let state = &self.states.all[state];
            match &self.input_shapes[state.input] {
                // A run may leave a state larger than the profile allows.
                Some(shape) => self.check_shape(state.input, shape)?,
                None => self.set_shape(state.input, &self.default_state_shape(state))?,
            }
        }
        Ok(())
    }

    /// Makes the states the sources of their inputs.
    ///
    /// # Safety
    /// The stream is the device's, and the sizes are bound.
    pub(super) unsafe fn feed_states(&mut self, stream: StreamHandle) -> Result<()> {
        if self.states.all.is_empty() {
            return Ok(());
        }
        let device = self.engine.device();
        // SAFETY: the caller vouches for the stream.
        self.states.is_captured = unsafe { device.borrow_stream(stream) }.is_capturing()?;
        for position in 0..self.states.all.len() {
            let input = self.states.all[position].input;
            let shape = self.input_shapes[input].as_deref().unwrap_or_default();
            let state = &mut self.states.all[position];
            if state.is_fresh {
                ensure!(
                    !self.states.is_captured,
                    "a state starts outside a stream capture; run once or write it first"
                );
                let zeros = tk_ir::memory::zeroed(byte_size(self.engine.inputs()[input].dtype, shape))?;
                // SAFETY: the caller vouches for the stream.
                unsafe { state.upload(&zeros, stream, device) }?;
            }
            self.sources[input] = state.memory.as_ref().map_or(0, DeviceBuffer::address);
        }
        Ok(())
    }

    /// After a run, makes the states' outputs their values.
    pub(super) fn advance_states(&mut self) {
        for state in &mut self.states.all {
            if state.has_moved {
                std::mem::swap(&mut state.memory, &mut state.spare);
            }
            let shape = self.input_shapes[state.input].get_or_insert_default();
            if *shape != self.output_shapes[state.output] {
                shape.clone_from(&self.output_shapes[state.output]);
                self.sizes = None;
            }
        }
    }
}

impl State {
    /// # Safety
    /// The stream is the device's.
    unsafe fn upload(&mut self, value: &[u8], stream: StreamHandle, device: &Device) -> Result<()> {
        let address = reserve(&mut self.memory, value.len().max(self.reserved_bytes), device)?;
        // SAFETY: the memory has room, and a device has read pageable memory when the call returns.
        unsafe { device.borrow_stream(stream).upload(address, value) }?;
        self.is_fresh = false;
        Ok(())
    }
}
