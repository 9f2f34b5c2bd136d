//! The state of an execution context, and its runs.

use std::sync::Arc;

use tensorkiln::{Address, DType, Device, IoTensor, Result, RunOptions, Stream, StreamHandle, Tensor};
use tk_ir::ensure;

use super::memory::{ALIGNMENT, Buffer, Pieces};
use super::{Engine, Loaded};
use crate::object::{Common, With};
use crate::table::{ADDRESS, Type};
use crate::{Value, Weights, enums};

/// What a context knows of one input or output.
#[derive(Default)]
pub(super) struct Binding {
    /// The program's. For a tensor on the host it may be in either memory.
    pub address: Address,
    shape: Option<Vec<usize>>,
    /// Those of an input that holds a shape, if they were given in place of an address.
    pub values: Option<Tensor>,
    pub allocator: Value,
    pub is_muted: bool,
    /// The device's copy of a tensor on the host, or a tensor that only a debug listener sees.
    own: Buffer,
    /// Where the last run put an output, and its shape there.
    placed: (Address, Vec<usize>),
}

pub(super) struct Execution {
    /// It comes first, so that it ends before the memory that it uses.
    pub native: tensorkiln::Context,
    loaded: Arc<Loaded>,
    pub bindings: Vec<Binding>,
    scratch: Option<(Address, usize)>,
    pieces: Pieces,
    /// The layers' names and milliseconds in the last run, until a profiler is told.
    pub times: Vec<(String, f32)>,
}

fn borrow(device: &Device, stream: StreamHandle) -> Stream {
    // SAFETY: TensorRT's API requires a live stream.
    unsafe { device.borrow_stream(stream) }
}

pub(super) fn synchronize(device: &Device, stream: StreamHandle) -> Result<()> {
    borrow(device, stream).synchronize()
}

fn create(engine: &With<Engine>, loaded: &Loaded, profile: usize) -> Result<tensorkiln::Context> {
    let mut native = loaded.native.create_context(profile)?;
    let host = engine.common.front.host;
    native.set_interrupt(move || host.is_interrupted());
    Ok(native)
}

fn byte_count(tensor: &IoTensor, shape: &[usize]) -> usize {
    shape.iter().product::<usize>() * tensor.dtype.size()
}

impl Execution {
    pub fn new(engine: &With<Engine>) -> Result<Self> {
        let loaded = engine.loaded();
        let bindings = engine.tensors.iter().map(|_| Binding::default()).collect();
        Ok(Self {
            native: create(engine, &loaded, 0)?,
            loaded,
            bindings,
            scratch: None,
            pieces: Pieces::default(),
            times: Vec::new(),
        })
    }

    /// Moves to another profile, or to the weights of a refit. Shapes are kept only within a profile.
    pub fn renew(&mut self, engine: &With<Engine>, profile: usize, stream: StreamHandle) -> Result<()> {
        let keeps_shapes = profile == self.native.profile();
        let loaded = engine.loaded();
        if keeps_shapes && Arc::ptr_eq(&loaded, &self.loaded) {
            return Ok(());
        }
        synchronize(&engine.device, stream)?;
        self.native = create(engine, &loaded, profile)?;
        self.loaded = loaded;
        for (binding, tensor) in self.bindings.iter_mut().zip(&engine.tensors) {
            binding.shape.take_if(|_| !keeps_shapes);
            binding.shape.as_ref().map_or(Ok(()), |shape| self.native.set_input_shape(&tensor.name, shape))?;
            self.native.set_tensor_address(&tensor.name, binding.address)?;
        }
        self.set_scratch(self.scratch)
    }

    pub fn set_scratch(&mut self, block: Option<(Address, usize)>) -> Result<()> {
        // SAFETY: TensorRT's API requires device memory of this size that nothing else uses during a run.
        unsafe { self.native.set_scratch(block) }?;
        self.scratch = block;
        Ok(())
    }

    pub fn set_shape(&mut self, engine: &Engine, position: usize, shape: Vec<usize>) -> Result<()> {
        self.native.set_input_shape(&engine.tensors[position].name, &shape)?;
        self.bindings[position].shape = Some(shape);
        Ok(())
    }

    pub fn set_address(&mut self, engine: &Engine, position: usize, address: Address) -> Result<()> {
        self.native.set_tensor_address(&engine.tensors[position].name, address)?;
        self.bindings[position].address = address;
        Ok(())
    }

    /// The values of an input that the program has on the host.
    fn host_values(&mut self, engine: &With<Engine>, input: usize) -> Result<Option<Tensor>> {
        let Binding { address, values, .. } = &self.bindings[input];
        let address = *address;
        if values.is_some() || address == 0 || !engine.is_on_host(input) || !engine.device.is_host_memory(address) {
            return Ok(values.clone());
        }
        let tensor = &engine.tensors[input];
        let Some(shape) = self.native.tensor_shape(&tensor.name)?.into_iter().collect::<Option<Vec<_>>>() else {
            return Ok(None);
        };
        // SAFETY: TensorRT's API requires the tensor at its address.
        let memory = unsafe { Weights::buffer(address as usize, byte_count(tensor, &shape), None) };
        Ok(Some(Tensor::from_bytes(tensor.dtype, shape, memory.bytes()?.to_vec())?))
    }

    /// By input, the values of those that hold shapes, where the host has them.
    pub fn shape_values(&mut self, engine: &With<Engine>) -> Result<Vec<Option<Tensor>>> {
        let mut values = vec![None; engine.inputs];
        for &input in &engine.shape_inputs {
            values[input] = self.host_values(engine, input)?;
        }
        Ok(values)
    }

    pub fn shape(&mut self, engine: &With<Engine>, position: usize) -> Result<Vec<Option<usize>>> {
        let has_allocator = !self.bindings[position].allocator.is_none();
        if let Some(output) = position.checked_sub(engine.inputs)
            && (has_allocator || !engine.shape_inputs.is_empty())
            && self.native.unset_inputs().is_empty()
        {
            let values = self.shape_values(engine)?;
            let shape = self.native.output_shape_given(output, &values)?;
            // A size that depends on data stays unknown, since that is how programs know to ask their allocator.
            if has_allocator || !shape.contains(&None) {
                return Ok(shape);
            }
        }
        self.native.tensor_shape(&engine.tensors[position].name)
    }

    /// The inputs that hold shapes, and have neither values nor an address.
    pub fn unset_shape_inputs<'a>(&'a self, engine: &'a Engine) -> impl Iterator<Item = &'a str> {
        let is_unset = |&&input: &&usize| self.bindings[input].address == 0 && self.bindings[input].values.is_none();
        engine.shape_inputs.iter().filter(is_unset).map(|&input| engine.tensors[input].name.as_str())
    }

    /// Checks the values of inputs on the host against their profile, and copies them to the device.
    fn upload(&mut self, engine: &With<Engine>, stream: &Stream) -> Result<()> {
        for input in (0..engine.inputs).filter(|&input| engine.is_on_host(input)) {
            let name = &engine.tensors[input].name;
            let Some(values) = self.host_values(engine, input)? else { continue };
            let profile = self.native.profile();
            if let Some([least, _, most]) =
                engine.manifest.shape_values.get(profile).and_then(|profile| profile.get(name))
            {
                let given = values.to_i64();
                let is_inside = given
                    .iter()
                    .zip(least.iter().zip(most))
                    .all(|(value, (least, most))| (least..=most).contains(&value));
                ensure!(
                    is_inside,
                    "input {name:?} holds {given:?}, but profile {profile} is from {least:?} to {most:?}"
                );
            }
            ensure!(!stream.is_capturing()?, "{name:?} is on the host, so the run cannot be captured");
            let address = self.bindings[input].own.reserve(&engine.device, values.bytes().len())?;
            // SAFETY: the buffer has room, and the driver has read ordinary host memory when the call returns.
            unsafe { stream.upload(address, values.bytes()) }?;
            self.native.set_tensor_address(name, address)?;
        }
        Ok(())
    }

    /// Starts a run. `settings` are the context's.
    pub fn enqueue(&mut self, engine: &With<Engine>, settings: &Common, handle: StreamHandle) -> Result<()> {
        self.renew(engine, self.native.profile(), handle)?;
        ensure!(self.loaded.missing.is_empty(), "the engine was stripped of its weights; refit it first");
        let stream = borrow(&engine.device, handle);
        self.upload(engine, &stream)?;
        let mut downloads = Vec::new();
        let mut place = |output: usize, shape: &[usize], bytes: usize| {
            let position = engine.inputs + output;
            let binding = &mut self.bindings[position];
            let mut address = binding.address;
            if !binding.allocator.is_none() {
                let name = Value::from(&engine.tensors[position].name);
                let arguments = [name.clone(), address.into(), bytes.max(1).into(), ALIGNMENT.into(), handle.0.into()];
                address = binding.allocator.call("reallocate_output_async", &arguments, ADDRESS)?.int() as Address;
                let shape = Value::shape(&engine.unpacked_shape(position, shape));
                binding.allocator.call("notify_shape", &[name, shape], Type::Unit)?;
                address = if address == 0 { binding.address } else { address };
            }
            let is_for_host = address != 0 && engine.is_on_host(position) && engine.device.is_host_memory(address);
            downloads.extend(is_for_host.then_some((position, address, bytes)));
            if is_for_host || position >= engine.shown || (address == 0 && engine.is_on_host(position)) {
                address = binding.own.reserve(&engine.device, bytes)?;
            }
            binding.placed.0 = address;
            shape.clone_into(&mut binding.placed.1);
            Ok(Some(address))
        };
        let allocator = [settings.setting("temporary_allocator"), settings.setting("gpu_allocator")]
            .into_iter()
            .find(|allocator| !allocator.is_none());
        let mut taken = 0;
        let mut take_scratch = allocator.as_ref().filter(|_| self.scratch.is_none()).map(|allocator| {
            |bytes: usize| {
                taken += 1;
                self.pieces.take(taken - 1, bytes, allocator, handle)
            }
        });
        let is_profiled = !settings.setting("profiler").is_none();
        let mut times = Vec::new();
        let mut options = RunOptions::default();
        options.allocator = Some(&mut place);
        options.scratch_allocator = take_scratch.as_mut().map(|take| take as _);
        options.layer_ms = is_profiled.then_some(&mut times);
        // SAFETY: TensorRT's API requires of the program's addresses what a run does, and our own buffers have room.
        unsafe { self.native.enqueue_with(handle, options) }?;
        if is_profiled {
            self.times = self.native.layers()?.into_iter().map(|layer| layer.name).zip(times).collect();
        }
        for &(position, address, bytes) in downloads.iter().filter(|download| download.2 > 0) {
            // SAFETY: the program's memory has room for the output, and the wait below ends the copy.
            unsafe {
                stream.download(
                    std::slice::from_raw_parts_mut(address as *mut u8, bytes),
                    self.bindings[position].own.address(),
                )
            }?;
        }
        if !downloads.is_empty() || settings.setting("debug_sync").is_true() {
            stream.synchronize()?;
        }
        Ok(())
    }

    /// Tells the program that the inputs are free again, once the stream has got this far.
    pub fn record(engine: &Engine, event: &Value, stream: StreamHandle) -> Result<()> {
        match event.int() as usize {
            0 => Ok(()),
            // SAFETY: TensorRT's API requires a live event.
            event if !engine.device.is_cpu() => unsafe { borrow(&engine.device, stream).record_borrowed(event) },
            _ => Ok(()),
        }
    }

    /// The arguments of a debug listener for each tensor that it wants.
    pub fn debug_tensors(&self, engine: &Engine, stream: StreamHandle) -> Result<Vec<[Value; 6]>> {
        let describe = |(position, (binding, tensor)): (usize, (&Binding, &IoTensor))| {
            let (address, shape) = &binding.placed;
            let location = enums::choice("TensorLocation", "DEVICE");
            Ok([
                (*address).into(),
                location,
                enums::data_type(engine.dtype(position))?,
                Value::shape(&engine.unpacked_shape(position, shape)),
                (&tensor.name).into(),
                stream.0.into(),
            ])
        };
        let is_wanted = |(_, (binding, tensor)): &(usize, (&Binding, &IoTensor))| {
            !binding.is_muted && engine.manifest.debug_tensors.contains(&tensor.name)
        };
        self.bindings.iter().zip(&engine.tensors).enumerate().filter(is_wanted).map(describe).collect()
    }

    pub fn set_values(&mut self, engine: &Engine, input: usize, values: &[i64]) -> Result<()> {
        let IoTensor { name, dtype, shape, .. } = &engine.tensors[input];
        ensure!(
            input < engine.inputs && matches!(dtype, DType::I32 | DType::I64),
            "{name:?} is not an input that holds a shape"
        );
        let shape: Vec<usize> = shape.iter().flatten().copied().collect();
        self.bindings[input].values =
            Some(tk_reference::cast(&Tensor::new([values.len()], values.to_vec()), *dtype)?.reshaped(shape)?);
        Ok(())
    }
}
