//! Runs on tensors in the host's memory, and waits for the results.

use bytes::Bytes;
use tk_ir::ensure;

use super::{Context, OutputAllocator, RunOptions, byte_size};
use crate::error::name_list;
use crate::{Address, Device, DeviceBuffer, IoTensor, Result, Stream, StreamHandle, Tensor, TensorFormat};

/// Zeroed host memory whose start suits any element type and vector width.
struct HostBuffer {
    memory: Vec<u8>,
    range: std::ops::Range<usize>,
}

impl HostBuffer {
    fn new(bytes: usize) -> Result<Self> {
        const ALIGNMENT: usize = 64;
        let memory = tk_ir::memory::zeroed::<u8>(bytes.saturating_add(ALIGNMENT))?;
        let start = memory.as_ptr().align_offset(ALIGNMENT);
        Ok(Self { memory, range: start..start + bytes })
    }

    fn address(&mut self) -> Address {
        self.memory[self.range.clone()].as_mut_ptr() as Address
    }
}

/// The stream of host runs on a GPU, and a buffer for each input and then each output.
pub struct Staging {
    stream: Stream,
    buffers: Vec<Option<DeviceBuffer>>,
}

/// Makes `kept` hold at least `bytes`, and gives its address. It grows by half at least, so that it seldom has to.
pub(crate) fn reserve(kept: &mut Option<DeviceBuffer>, bytes: usize, device: &Device) -> Result<Address> {
    let present = kept.as_ref().map(DeviceBuffer::bytes);
    if present.is_none_or(|present| present < bytes) {
        *kept = None;
        let roomy = present.map_or(bytes, |present| bytes.max(present + present / 2));
        *kept = Some(device.allocate(roomy).or_else(|_| device.allocate(bytes))?);
    }
    Ok(kept.as_ref().map_or(0, DeviceBuffer::address))
}

/// Decides where on the host each output goes.
struct HostOutputs<'a, 'b> {
    tensors: &'a [IoTensor],
    allocator: &'a mut OutputAllocator<'b>,
    /// By output, for those that the allocator did not take.
    own: Vec<Option<HostBuffer>>,
}

impl HostOutputs<'_, '_> {
    fn place(&mut self, output: usize, shape: &[usize], bytes: usize) -> Result<Address> {
        let is_row_major = self.tensors[output].format == TensorFormat::Linear;
        let given = if is_row_major { (self.allocator)(output, shape, bytes)? } else { None };
        match given {
            Some(address) => Ok(address),
            None => Ok(self.own[output].insert(HostBuffer::new(bytes)?).address()),
        }
    }
}

impl Context {
    /// Runs on row-major host tensors, given in the order of [`crate::SerializedEngine::inputs`], and waits for the
    /// outputs. The inputs and outputs of states are left out.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        // SAFETY: the allocator gives no address.
        Ok(unsafe { self.run_into(inputs, &mut |_, _, _| Ok(None)) }?.into_iter().flatten().collect())
    }

    /// [`Context::run`], with an allocator that may give host memory for each row-major output. The result has an entry
    /// for every output of the engine, which is `None` for those and for states.
    ///
    /// # Safety
    /// Each address has room for the bytes that were asked for, and nothing else uses it until the call returns, but
    /// for the inputs.
    pub unsafe fn run_into(
        &mut self,
        inputs: &[Tensor],
        allocator: &mut OutputAllocator,
    ) -> Result<Vec<Option<Tensor>>> {
        let engine = self.engine.clone();
        let positions: Vec<usize> = (0..engine.inputs().len()).filter(|&input| !self.states.has_input(input)).collect();
        ensure!(
            inputs.len() == positions.len(),
            "{} inputs were given, but the engine takes {}",
            inputs.len(),
            name_list(positions.iter().map(|&input| &engine.inputs()[input].name))
        );
        let mut packed = Vec::new();
        for (&position, given) in positions.iter().zip(inputs) {
            let input @ IoTensor { name, dtype, .. } = &engine.inputs()[position];
            ensure!(given.dtype() == *dtype, "input {name:?} is {}, but must be {dtype}; convert it", given.dtype());
            self.set_shape(position, given.shape())?;
            packed.push((position, input.pack(given)?));
        }
        self.bind()?;
        let own = engine.outputs().iter().map(|_| None).collect();
        let mut outputs = HostOutputs { tensors: engine.outputs(), allocator, own };
        // SAFETY: the caller vouches for the allocator's memory.
        unsafe {
            if engine.device().is_cpu() {
                self.run_directly(&packed, &mut outputs)?;
            } else {
                self.run_staged(&packed, &mut outputs)?;
            }
        }
        let results = outputs.own.into_iter().zip(engine.outputs()).zip(&self.output_shapes);
        let unpack = |((own, output), shape): ((Option<HostBuffer>, &IoTensor), &Vec<usize>)| {
            own.map(|HostBuffer { memory, range }| output.unpack(shape, Bytes::from(memory).slice(range))).transpose()
        };
        results.map(unpack).collect()
    }

    /// # Safety
    /// As for [`Context::run_into`]. The inputs, each with its position, have the types and shapes that were set.
    unsafe fn run_directly(&mut self, inputs: &[(usize, Tensor)], outputs: &mut HostOutputs) -> Result<()> {
        for (position, input) in inputs {
            self.sources[*position] = input.bytes().as_ptr() as Address;
        }
        let mut allocate = |output, shape: &[usize], bytes| outputs.place(output, shape, bytes).map(Some);
        let options = RunOptions { allocator: Some(&mut allocate), ..RunOptions::default() };
        // SAFETY: each output has the size asked for, and the CPU finishes before it returns.
        unsafe { self.launch(StreamHandle::default(), options) }
    }

    /// # Safety
    /// As for [`Context::run_directly`].
    unsafe fn run_staged(&mut self, inputs: &[(usize, Tensor)], outputs: &mut HostOutputs) -> Result<()> {
        let mut staging = match self.staging.take() {
            Some(staging) => staging,
            None => Staging {
                stream: self.engine.device().create_stream()?,
                buffers: self.addresses.iter().map(|_| None).collect(),
            },
        };
        // SAFETY: the same promise, and the wait comes before anything is dropped.
        let enqueued = unsafe { self.enqueue_staged(&mut staging, inputs, outputs) };
        let waited = staging.stream.synchronize();
        self.staging = Some(staging);
        enqueued.and(waited)
    }

    /// # Safety
    /// As for [`Context::run_directly`], and all arguments outlive the stream's work.
    unsafe fn enqueue_staged(
        &mut self,
        Staging { stream, buffers }: &mut Staging,
        inputs: &[(usize, Tensor)],
        outputs: &mut HostOutputs,
    ) -> Result<()> {
        let engine = self.engine.clone();
        let (input_buffers, output_buffers) = buffers.split_at_mut(engine.inputs().len());
        for (position, input) in inputs {
            self.sources[*position] = reserve(&mut input_buffers[*position], input.bytes().len(), engine.device())?;
            // SAFETY: the buffer has room.
            unsafe { stream.upload(self.sources[*position], input.bytes()) }?;
        }
        let mut allocate =
            |output: usize, _: &[usize], bytes| reserve(&mut output_buffers[output], bytes, engine.device()).map(Some);
        let options = RunOptions { allocator: Some(&mut allocate), ..RunOptions::default() };
        // SAFETY: each buffer has room for its tensor.
        unsafe { self.launch(stream.handle(), options) }?;
        if let Some(interrupt) = &self.interrupt {
            // SAFETY: the stream is the device's. A download would wait too, but could not be interrupted.
            unsafe { self.session.wait_for_loops(stream.handle(), interrupt) }?;
        }
        for (output, (tensor, shape)) in engine.outputs().iter().zip(&self.output_shapes).enumerate() {
            let Some(buffer) = output_buffers[output].as_ref().filter(|_| !self.states.has_output(output)) else {
                continue;
            };
            let bytes = byte_size(tensor.dtype, &tensor.stored_shape(shape));
            let address = outputs.place(output, shape, bytes)?;
            if bytes > 0 {
                // SAFETY: the run filled this many bytes, and the host's side has room for them.
                unsafe {
                    stream.download(std::slice::from_raw_parts_mut(address as *mut u8, bytes), buffer.address())
                }?;
            }
        }
        Ok(())
    }
}
