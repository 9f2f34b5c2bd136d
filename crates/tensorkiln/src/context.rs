//! The shapes, addresses and scratch memory of one stream of runs.

use bytes::Bytes;
use tk_engine::{EngineFile, Outputs, Session};
use tk_ir::{Dim, Sizes, ensure};

use crate::error::name_list;
use crate::{Address, DType, DeviceBuffer, Engine, Error, IoTensor, Layer, Result, ShapeRange, Stream, StreamHandle};
use crate::{Tensor, UNBOUNDED, shape_text};

/// Stands in for the null address of an empty tensor.
const DANGLING: Address = 256;
/// GPU kernels move this many bytes at a time.
const GPU_ALIGNMENT: usize = 16;

/// Gives the address for an output in one run, from its position, shape and size in bytes. `None`
/// leaves it to the address that was set.
pub type OutputAllocator<'a> = dyn FnMut(usize, &[usize], usize) -> Result<Option<Address>> + 'a;

/// What [`Context::enqueue_with`] does beyond a plain run.
#[derive(Default)]
#[non_exhaustive]
pub struct RunOptions<'a> {
    /// Asked once per output, as soon as its shape is known.
    pub allocator: Option<&'a mut OutputAllocator<'a>>,
    /// Runs the layers one by one, waits, and pushes each one's milliseconds, in the order of [`Context::layers`].
    pub layer_ms: Option<&'a mut Vec<f32>>,
}

/// Runs an engine. One context serves one thread at a time.
pub struct Context {
    /// The stream and the input and output buffers of [`Context::run`] on a GPU.
    staging: Option<(Stream, Vec<Option<DeviceBuffer>>)>,
    session: Box<dyn Session>,
    profile: usize,
    input_shapes: Vec<Option<Vec<usize>>>,
    /// Absent from a change of shape until the next run or query.
    sizes: Option<Sizes>,
    /// The inputs', then the outputs'. Zero is unset.
    addresses: Vec<Address>,
    /// The input addresses of the current run.
    sources: Vec<Address>,
    /// Those of the last run, if it had the present input shapes.
    output_shapes: Vec<Vec<usize>>,
    has_run: bool,
    engine: Engine,
}

fn byte_size(dtype: DType, shape: &[usize]) -> usize {
    shape.iter().fold(dtype.size(), |bytes, &size| bytes.saturating_mul(size))
}

fn usable(engine: &Engine, tensor: &IoTensor, shape: &[usize], address: Address) -> Result<Address> {
    let name = &tensor.name;
    if shape.contains(&0) {
        return Ok(DANGLING);
    }
    let alignment = if engine.device().is_cpu() { tensor.dtype.size() } else { GPU_ALIGNMENT };
    ensure!(address != 0, "tensor {name:?} has no address; set one before running");
    ensure!(address.is_multiple_of(alignment as u64), "the address of {name:?} is not a multiple of {alignment} bytes");
    Ok(address)
}

struct Placing<'a, 'b> {
    engine: &'a Engine,
    addresses: &'a [Address],
    shapes: &'a mut [Vec<usize>],
    allocator: Option<&'a mut OutputAllocator<'b>>,
    /// The backends' error type is narrower than the allocator's.
    failure: Option<Error>,
}

impl Outputs for Placing<'_, '_> {
    fn place(&mut self, output: usize, shape: &[usize]) -> tk_engine::Result<Address> {
        shape.clone_into(&mut self.shapes[output]);
        let tensor = &self.engine.outputs()[output];
        tensor.restore_shape(&mut self.shapes[output]);
        let allocated = match &mut self.allocator {
            Some(allocate) => allocate(output, &self.shapes[output], byte_size(tensor.dtype, shape)),
            None => Ok(None),
        };
        let address = allocated.map(|address| address.unwrap_or(self.addresses[output]));
        address.and_then(|address| usable(self.engine, tensor, shape, address)).map_err(|error| {
            self.failure = Some(error);
            tk_engine::Error::Cancelled
        })
    }
}

/// Zeroed host memory whose start suits any element type and vector width.
struct HostBuffer {
    memory: Vec<u8>,
    range: std::ops::Range<usize>,
}

impl HostBuffer {
    fn new(bytes: usize) -> Result<Self> {
        let memory = tk_ir::memory::zeroed::<u8>(bytes.saturating_add(64))?;
        let start = memory.as_ptr().align_offset(64);
        Ok(Self { memory, range: start..start + bytes })
    }

    fn bytes_mut(&mut self) -> &mut [u8] {
        &mut self.memory[self.range.clone()]
    }
}

impl Context {
    pub(crate) fn new(engine: &Engine, profile: usize) -> Result<Self> {
        let fixed = |range: &ShapeRange| (range.min == range.max).then(|| range.min.clone());
        Ok(Self {
            input_shapes: engine.profile(profile)?.iter().map(fixed).collect(),
            session: engine.executable.clone().session(profile)?,
            staging: None,
            profile,
            sizes: None,
            addresses: vec![0; engine.inputs().len() + engine.outputs().len()],
            sources: Vec::new(),
            output_shapes: vec![Vec::new(); engine.outputs().len()],
            has_run: false,
            engine: engine.clone(),
        })
    }

    pub fn engine(&self) -> &Engine {
        &self.engine
    }

    pub fn profile(&self) -> usize {
        self.profile
    }

    /// The position among the inputs and then the outputs.
    fn position(&self, name: &str) -> Result<usize> {
        let names = || self.engine.inputs().iter().chain(self.engine.outputs()).map(|tensor| &tensor.name);
        names().position(|other| other == name).ok_or_else(|| {
            Error::Invalid(format!("the engine has no tensor named {name:?}; it has {}", name_list(names())))
        })
    }

    /// Fails outside the profile. An input with only one possible shape needs no call.
    pub fn set_input_shape(&mut self, name: &str, shape: &[usize]) -> Result<()> {
        let input = self.position(name)?;
        ensure!(input < self.input_shapes.len(), "{name:?} is an output; only inputs take a shape");
        self.set_shape(input, shape)
    }

    fn set_shape(&mut self, input: usize, shape: &[usize]) -> Result<()> {
        if self.input_shapes[input].as_deref() == Some(shape) {
            return Ok(());
        }
        let tensor = &self.engine.inputs()[input];
        let profile = self.profile;
        let ShapeRange { min, max, .. } = &self.engine.profile(profile)?[input];
        let refuse =
            |why: String| Err(Error::Invalid(format!("input {:?} is {}, but {why}", tensor.name, shape_text(shape))));
        let fits = |(fixed, size): (&Option<usize>, &usize)| fixed.is_none_or(|fixed| fixed == *size);
        if shape.len() != tensor.shape.len() || !tensor.shape.iter().zip(shape).all(fits) {
            let advice = "for other sizes, build from a dynamic model with --minShapes and --maxShapes";
            return refuse(format!("the engine takes {}; {advice}", shape_text(&tensor.shape)));
        } else if shape.iter().zip(max).any(|(size, max)| size > max) {
            return refuse(format!("profile {profile} ends at {}; build with larger --maxShapes", shape_text(max)));
        } else if shape.iter().zip(min).any(|(size, min)| size < min) {
            return refuse(format!("profile {profile} starts at {}; build with smaller --minShapes", shape_text(min)));
        } else if byte_size(tensor.dtype, shape) >= UNBOUNDED {
            return refuse("that is more than any device holds".into());
        }
        shape.clone_into(self.input_shapes[input].get_or_insert_default());
        self.sizes = None;
        self.has_run = false;
        Ok(())
    }

    /// The names of the inputs that still need a shape.
    pub fn unset_inputs(&self) -> Vec<&str> {
        let inputs = self.engine.inputs().iter().zip(&self.input_shapes);
        inputs.filter(|(_, shape)| shape.is_none()).map(|(input, _)| input.name.as_str()).collect()
    }

    fn bind(&mut self) -> Result<&Sizes> {
        if self.sizes.is_none() {
            let Some(shapes) = self.input_shapes.iter().map(Option::as_deref).collect::<Option<Vec<_>>>() else {
                let name = self.unset_inputs()[0];
                return Err(Error::Invalid(format!("input {name:?} is dynamic; set its shape before running")));
            };
            let stored: Vec<_> =
                self.engine.inputs().iter().zip(shapes).map(|(input, shape)| input.stored_shape(shape)).collect();
            self.sizes = Some(self.engine.file().graph.bind(&stored.iter().map(Vec::as_slice).collect::<Vec<_>>())?);
        }
        Ok(self.sizes.get_or_insert_default())
    }

    /// The stored sizes of an output with all that is known put in.
    fn output_dims(&mut self, output: usize) -> Result<Vec<Dim>> {
        let sizes = if self.unset_inputs().is_empty() { self.bind()?.clone() } else { Sizes::default() };
        let graph = &self.engine.file().graph;
        let known = |dim: &Dim| dim.substitute(&|symbol| sizes.get(symbol.id).map_or(symbol.into(), Dim::from));
        Ok(graph.ty(graph.outputs()[output].value).shape.iter().map(known).collect())
    }

    /// The shape of an input or output, with `None` where it is not known yet. Outputs are known once
    /// all input shapes are set, or after a run where they depend on data.
    pub fn tensor_shape(&mut self, name: &str) -> Result<Vec<Option<usize>>> {
        let position = self.position(name)?;
        let known = |shape: &[usize]| shape.iter().copied().map(Some).collect();
        let size = |dim: &Dim| Some(dim.as_const()?.max(0) as usize);
        Ok(match position.checked_sub(self.input_shapes.len()) {
            None => self.input_shapes[position].as_deref().map_or(self.engine.inputs()[position].shape.clone(), known),
            Some(output) if self.has_run => known(&self.output_shapes[output]),
            Some(output) => {
                let mut shape = self.output_dims(output)?.iter().map(size).collect();
                self.engine.outputs()[output].restore_shape(&mut shape);
                shape
            }
        })
    }

    /// The step in device memory along each axis of [`Context::tensor_shape`], in the vectors of the tensor's format.
    pub fn tensor_strides(&mut self, name: &str) -> Result<Vec<Option<usize>>> {
        let position = self.position(name)?;
        let shape = self.tensor_shape(name)?;
        let engine = &self.engine;
        let inputs = engine.inputs();
        Ok(inputs.get(position).unwrap_or_else(|| &engine.outputs()[position - inputs.len()]).strides(&shape))
    }

    /// The room that an output needs for the present input shapes, whatever the data. It is `None`
    /// if there is no bound; such an output needs an allocator.
    pub fn max_output_bytes(&mut self, name: &str) -> Result<Option<usize>> {
        let output = self.position(name)?.checked_sub(self.input_shapes.len());
        let output = output.ok_or_else(|| Error::Invalid(format!("{name:?} is an input")))?;
        let largest: Vec<_> = self.output_dims(output)?.iter().map(|dim| dim.bounds().1.max(0) as usize).collect();
        Ok(Some(byte_size(self.engine.outputs()[output].dtype, &largest)).filter(|&bytes| bytes < UNBOUNDED))
    }

    /// The device address of an input or output, for all later runs.
    pub fn set_tensor_address(&mut self, name: &str, address: Address) -> Result<()> {
        let position = self.position(name)?;
        self.addresses[position] = address;
        Ok(())
    }

    /// Zero if none was set.
    pub fn tensor_address(&self, name: &str) -> Result<Address> {
        Ok(self.addresses[self.position(name)?])
    }

    /// The fused layers, at the present input shapes, or at the tuned ones until all are set.
    pub fn layers(&mut self) -> Result<Vec<Layer>> {
        let all_set = self.unset_inputs().is_empty();
        let sizes = if all_set { self.bind()?.clone() } else { self.engine.tuned_sizes(self.profile)? };
        let EngineFile { graph, options, .. } = self.engine.file();
        Ok(Layer::all(self.engine.backend.describe(graph, options, &self.engine.plan, self.profile)?, &sizes))
    }

    /// The activation memory for the present input shapes.
    pub fn activation_bytes(&mut self) -> Result<usize> {
        let executable = self.engine.executable.clone();
        let profile = self.profile;
        Ok(executable.activation_bytes(profile, self.bind()?))
    }

    /// Starts a run on the stream. With unchanged shapes it allocates nothing.
    ///
    /// # Safety
    /// Each address holds, or has room for, a tensor of its type, shape and format on the engine's
    /// device, and no output overlaps another tensor. Until the stream has passed the run, that memory
    /// and the context stay alive, and the context runs on no other stream.
    pub unsafe fn enqueue(&mut self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the same promise.
        unsafe { self.enqueue_with(stream, RunOptions::default()) }
    }

    /// [`Context::enqueue`] with an allocator for the outputs, or with layer times.
    ///
    /// # Safety
    /// As for [`Context::enqueue`], the allocator's addresses included.
    pub unsafe fn enqueue_with(&mut self, stream: StreamHandle, options: RunOptions) -> Result<()> {
        self.sources.clear();
        self.sources.extend(&self.addresses[..self.input_shapes.len()]);
        // SAFETY: the same promise.
        unsafe { self.launch(stream, options) }
    }

    /// Runs on the inputs at `self.sources`, under the contract of [`Context::enqueue`].
    unsafe fn launch(&mut self, stream: StreamHandle, options: RunOptions) -> Result<()> {
        self.bind()?;
        let engine = &self.engine;
        let _entered = engine.device().enter_for(stream)?;
        for ((source, input), shape) in
            self.sources.iter_mut().zip(engine.inputs()).zip(self.input_shapes.iter().flatten())
        {
            *source = usable(engine, input, shape, *source)?;
        }
        let mut placing = Placing {
            engine,
            addresses: &self.addresses[self.sources.len()..],
            shapes: &mut self.output_shapes,
            allocator: options.allocator,
            failure: None,
        };
        let sizes = self.sizes.get_or_insert_default();
        // SAFETY: the sizes are bound for shapes inside the profile, and the caller vouches for the memory.
        let result = unsafe { self.session.enqueue(sizes, &self.sources, &mut placing, stream, options.layer_ms) };
        self.has_run = result.is_ok();
        result.map_err(|error| placing.failure.unwrap_or(error.into()))
    }

    /// Runs on row-major host tensors, given in the order of [`crate::SerializedEngine::inputs`], and waits for the outputs.
    pub fn run(&mut self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let engine = self.engine.clone();
        let names = || name_list(engine.inputs().iter().map(|input| &input.name));
        ensure!(
            inputs.len() == engine.inputs().len(),
            "{} inputs were given, but the engine takes {}",
            inputs.len(),
            names()
        );
        for (position, (given, IoTensor { name, dtype, .. })) in inputs.iter().zip(engine.inputs()).enumerate() {
            ensure!(given.dtype() == *dtype, "input {name:?} is {}, but must be {dtype}; convert it", given.dtype());
            self.set_shape(position, given.shape())?;
        }
        self.bind()?;
        let inputs = engine.inputs().iter().zip(inputs).map(|(input, given)| input.pack(given));
        let inputs = inputs.collect::<Result<Vec<_>>>()?;
        let results = if engine.device().is_cpu() { self.run_in_place(&inputs)? } else { self.run_staged(&inputs)? };
        let outputs = results.into_iter().zip(engine.outputs()).zip(&self.output_shapes);
        outputs
            .map(|((HostBuffer { memory, range }, output), shape)| {
                output.unpack(shape, Bytes::from(memory).slice(range))
            })
            .collect()
    }

    fn run_in_place(&mut self, inputs: &[Tensor]) -> Result<Vec<HostBuffer>> {
        let mut results: Vec<Option<HostBuffer>> = self.output_shapes.iter().map(|_| None).collect();
        let mut allocate = |output: usize, _: &[usize], bytes| {
            Ok(Some(results[output].insert(HostBuffer::new(bytes)?).bytes_mut().as_mut_ptr() as Address))
        };
        self.sources.clear();
        self.sources.extend(inputs.iter().map(|input| input.bytes().as_ptr() as Address));
        // SAFETY: the inputs have the types and shapes that were set, each output is a new buffer of the
        // size asked for, and the CPU finishes before it returns.
        unsafe { self.launch(StreamHandle::default(), RunOptions { allocator: Some(&mut allocate), layer_ms: None }) }?;
        results.into_iter().map(|result| result.map_or_else(|| HostBuffer::new(0), Ok)).collect()
    }

    fn run_staged(&mut self, inputs: &[Tensor]) -> Result<Vec<HostBuffer>> {
        let engine = self.engine.clone();
        let (stream, mut buffers) = match self.staging.take() {
            Some(staging) => staging,
            None => (engine.device().create_stream()?, self.addresses.iter().map(|_| None).collect()),
        };
        let mut results = Vec::new();
        let mut enqueue = || -> Result<()> {
            let mut room = |position: usize, bytes: usize| -> Result<Address> {
                let slot: &mut Option<DeviceBuffer> = &mut buffers[position];
                let fitting = slot.take().filter(|buffer| buffer.bytes() >= bytes);
                Ok(slot.insert(fitting.map_or_else(|| engine.device().allocate(bytes), Ok)?).address())
            };
            self.sources.clear();
            for (position, input) in inputs.iter().enumerate() {
                self.sources.push(room(position, input.bytes().len())?);
                // SAFETY: the buffer has room, and both sides outlive the wait below.
                unsafe { stream.upload(self.sources[position], input.bytes()) }?;
            }
            let mut allocate = |output: usize, _: &[usize], bytes| room(inputs.len() + output, bytes).map(Some);
            // SAFETY: each buffer has room for its tensor, and outlives the wait below.
            unsafe { self.launch(stream.handle(), RunOptions { allocator: Some(&mut allocate), layer_ms: None }) }?;
            for (position, (output, shape)) in engine.outputs().iter().zip(&self.output_shapes).enumerate() {
                let bytes = byte_size(output.dtype, &output.stored_shape(shape));
                results.push(HostBuffer::new(bytes)?);
                // SAFETY: the run filled this many bytes there, and `results` is not touched before the wait below.
                unsafe { stream.download(results[position].bytes_mut(), room(inputs.len() + position, bytes)?) }?;
            }
            Ok(())
        };
        let outcome = enqueue().and(stream.synchronize());
        self.staging = Some((stream, buffers));
        outcome.map(|()| results)
    }
}
