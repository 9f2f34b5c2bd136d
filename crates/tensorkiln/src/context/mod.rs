//! The shapes, addresses and scratch memory of one stream of runs.

mod host;
mod state;

use std::cell::Cell;

use tk_engine::{Extras, Outputs, Session};
use tk_ir::{Dim, Sizes, ensure};

use crate::error::name_list;
use crate::{Address, DType, Engine, Error, IoTensor, Layer, Result, ShapeRange, StreamHandle, UNBOUNDED, shape_text};
use crate::{Tensor, shape_inputs};
use host::Staging;
pub(crate) use host::reserve;
use state::States;

/// Stands in for the null address of an empty tensor.
const DANGLING: Address = 256;
/// GPU kernels move this many bytes at a time.
const GPU_ALIGNMENT: usize = 16;

/// Gives the address for an output in one run, from its position, shape and size in bytes. `None`
/// leaves it to the address that was set.
pub type OutputAllocator<'a> = dyn FnMut(usize, &[usize], usize) -> Result<Option<Address>> + 'a;

/// Gives this many bytes of device memory, aligned to 16. They must stay valid until the stream has passed the run.
pub type ScratchAllocator<'a> = dyn FnMut(usize) -> Result<Address> + 'a;

/// What [`Context::enqueue_with`] does beyond a plain run.
#[derive(Default)]
#[non_exhaustive]
pub struct RunOptions<'a> {
    /// Asked once per output, as soon as its shape is known. In a stream capture, an output whose shape depends on
    /// data is asked for with its largest shape.
    pub allocator: Option<&'a mut OutputAllocator<'a>>,
    /// Runs the layers one by one, waits, and pushes each one's milliseconds, in the order of [`Context::layers`].
    pub layer_ms: Option<&'a mut Vec<f32>>,
    /// Asked for this run's scratch memory, in one piece or a few, in place of memory that the context keeps.
    pub scratch_allocator: Option<&'a mut ScratchAllocator<'a>>,
}

/// What the last run told about the outputs, if it had the present input shapes.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Outcome {
    None,
    Shapes,
    /// It was captured, and each launch of the graph finds the shapes that depend on data anew.
    Captured,
}

/// Runs an engine. One context serves one thread at a time.
pub struct Context {
    staging: Option<Staging>,
    session: Session,
    states: States,
    interrupt: Option<Box<dyn Fn() -> bool + Send>>,
    /// The size of the caller's scratch block, if that is too small for some of the profile's shapes.
    tight_scratch_bytes: Option<usize>,
    /// The sizes that such a block was last found to suffice for.
    scratch_suits: Option<Sizes>,
    profile: usize,
    input_shapes: Vec<Option<Vec<usize>>>,
    /// Absent from a change of shape until the next run or query.
    sizes: Option<Sizes>,
    /// The inputs', then the outputs'. Zero is unset.
    addresses: Vec<Address>,
    /// The input addresses of the current run.
    sources: Vec<Address>,
    /// Those of the last run.
    output_shapes: Vec<Vec<usize>>,
    outcome: Outcome,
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

fn aligned_scratch(address: Address) -> Result<Address> {
    ensure!(address != 0, "the address of the scratch memory is null");
    let is_aligned = address.is_multiple_of(GPU_ALIGNMENT as Address);
    ensure!(is_aligned, "the address of the scratch memory is not a multiple of {GPU_ALIGNMENT} bytes");
    Ok(address)
}

/// Keeps a callback's error, which the executor's type cannot hold, and gives one that ends the run.
fn set_aside(error: Error, failure: &Cell<Option<Error>>) -> tk_engine::Error {
    failure.set(Some(error));
    tk_engine::Error::Cancelled
}

/// Tells the executor where the outputs go.
struct Placing<'a, 'b> {
    engine: &'a Engine,
    addresses: &'a [Address],
    input_shapes: &'a [Option<Vec<usize>>],
    shapes: &'a mut [Vec<usize>],
    states: &'a mut States,
    allocator: Option<&'a mut OutputAllocator<'b>>,
    outcome: Outcome,
    failure: &'a Cell<Option<Error>>,
}

impl Placing<'_, '_> {
    fn find_address(&mut self, output: usize, stored_shape: &[usize]) -> Result<Address> {
        let tensor = &self.engine.outputs()[output];
        let bytes = byte_size(tensor.dtype, stored_shape);
        let shape = &mut self.shapes[output];
        stored_shape.clone_into(shape);
        tensor.restore_shape(shape);
        let mut address = self.states.place(output, shape, bytes, self.input_shapes, self.engine.device())?;
        if let (None, Some(allocate)) = (address, &mut self.allocator) {
            address = allocate(output, shape, bytes)?;
        }
        usable(self.engine, tensor, stored_shape, address.unwrap_or(self.addresses[output]))
    }
}

impl Outputs for Placing<'_, '_> {
    fn place(&mut self, output: usize, shape: &[usize]) -> tk_engine::Result<Address> {
        self.find_address(output, shape).map_err(|error| set_aside(error, self.failure))
    }

    fn reserve(&mut self, output: usize, largest: &[usize]) -> tk_engine::Result<Address> {
        ensure!(!self.states.has_output(output), "a state whose shape depends on data cannot run in a stream capture");
        self.outcome = Outcome::Captured;
        self.place(output, largest)
    }
}

impl Context {
    pub(crate) fn new(engine: &Engine, profile: usize) -> Result<Self> {
        let fixed = |range: &ShapeRange| (range.min == range.max).then(|| range.min.clone());
        let loaded = engine.loaded()?;
        Ok(Self {
            input_shapes: engine.profile(profile)?.iter().map(fixed).collect(),
            session: loaded.plugins.session(loaded.executable.clone(), profile, engine.device().is_cpu())?,
            states: States::default(),
            interrupt: None,
            tight_scratch_bytes: None,
            scratch_suits: None,
            staging: None,
            profile,
            sizes: None,
            addresses: vec![0; engine.inputs().len() + engine.outputs().len()],
            sources: vec![0; engine.inputs().len()],
            output_shapes: vec![Vec::new(); engine.outputs().len()],
            outcome: Outcome::None,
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

    /// Fails outside the profile. An input with only one possible shape needs no call. For the input of a state, the
    /// state starts over from zeros of this shape.
    pub fn set_input_shape(&mut self, name: &str, shape: &[usize]) -> Result<()> {
        let input = self.position(name)?;
        ensure!(input < self.input_shapes.len(), "{name:?} is an output; only inputs take a shape");
        self.set_shape(input, shape)?;
        self.states.start_from(input, shape);
        Ok(())
    }

    fn set_shape(&mut self, input: usize, shape: &[usize]) -> Result<()> {
        if self.input_shapes[input].as_deref() == Some(shape) {
            return Ok(());
        }
        self.check_shape(input, shape)?;
        shape.clone_into(self.input_shapes[input].get_or_insert_default());
        self.forget_sizes();
        Ok(())
    }

    fn forget_sizes(&mut self) {
        self.sizes = None;
        self.outcome = Outcome::None;
    }

    fn check_shape(&self, input: usize, shape: &[usize]) -> Result<()> {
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
        Ok(())
    }

    /// The names of the inputs that still need a shape.
    pub fn unset_inputs(&self) -> Vec<&str> {
        let is_unset = |&input: &usize| self.input_shapes[input].is_none() && !self.states.has_input(input);
        (0..self.input_shapes.len()).filter(is_unset).map(|input| self.engine.inputs()[input].name.as_str()).collect()
    }

    fn bind(&mut self) -> Result<&Sizes> {
        if self.sizes.is_none() {
            if let Some(name) = self.unset_inputs().first() {
                return Err(Error::Invalid(format!("input {name:?} is dynamic; set its shape before running")));
            }
            self.shape_states()?;
            let shapes = self.input_shapes.iter().flatten();
            let stored: Vec<_> =
                self.engine.inputs().iter().zip(shapes).map(|(input, shape)| input.stored_shape(shape)).collect();
            self.sizes = Some(self.engine.file().graph.bind(&stored.iter().map(Vec::as_slice).collect::<Vec<_>>())?);
        }
        Ok(self.sizes.get_or_insert_default())
    }

    /// The stored sizes of an output with all that is known put in.
    fn output_dims(&mut self, output: usize) -> Result<Vec<Dim>> {
        let sizes = if self.unset_inputs().is_empty() { self.bind()?.clone() } else { Sizes::default() };
        Ok(self.output_dims_at(output, &sizes))
    }

    fn output_dims_at(&self, output: usize, sizes: &Sizes) -> Vec<Dim> {
        let graph = &self.engine.file().graph;
        let known = |dim: &Dim| dim.substitute(&|symbol| sizes.get(symbol.id).map_or(symbol.into(), Dim::from));
        graph.ty(graph.outputs()[output].value).shape.iter().map(known).collect()
    }

    /// The shape of an input or output, with `None` where it is not known yet. Outputs are known once
    /// all input shapes are set, or after a run where they depend on data. If that run was captured, they are
    /// those of the graph's latest launch, which must have ended.
    pub fn tensor_shape(&mut self, name: &str) -> Result<Vec<Option<usize>>> {
        let position = self.position(name)?;
        let known = |shape: &[usize]| shape.iter().copied().map(Some).collect();
        let size = |dim: &Dim| Some(dim.as_const()?.max(0) as usize);
        Ok(match position.checked_sub(self.input_shapes.len()) {
            None => self.input_shapes[position].as_deref().map_or(self.engine.inputs()[position].shape.clone(), known),
            Some(output) if self.outcome == Outcome::Shapes => known(&self.output_shapes[output]),
            Some(output) => {
                let dims = match self.outcome {
                    Outcome::Captured => self.output_dims_at(output, &self.session.captured_sizes()),
                    _ => self.output_dims(output)?,
                };
                let mut shape = dims.iter().map(size).collect();
                self.engine.outputs()[output].restore_shape(&mut shape);
                shape
            }
        })
    }

    /// The shape of an output, given the values of the inputs that hold shapes, by position among all inputs.
    #[doc(hidden)]
    pub fn output_shape_given(&mut self, output: usize, values: &[Option<Tensor>]) -> Result<Vec<Option<usize>>> {
        let mut sizes = self.bind()?.clone();
        shape_inputs::bind(&self.engine.file().graph, values, &mut sizes)?;
        let mut shape = self.output_dims_at(output, &sizes).iter().map(Dim::as_usize).collect();
        self.engine.outputs()[output].restore_shape(&mut shape);
        Ok(shape)
    }

    /// The values of an output, if shapes and those inputs decide them.
    #[doc(hidden)]
    pub fn output_values_given(&mut self, output: usize, values: &[Option<Tensor>]) -> Result<Option<Tensor>> {
        let mut sizes = self.bind()?.clone();
        let graph = &self.engine.file().graph;
        shape_inputs::bind(graph, values, &mut sizes)?;
        Ok(shape_inputs::evaluate(graph, graph.outputs()[output].value, values, &mut sizes))
    }

    /// Whether the last run was captured with an output whose shape depends on data.
    #[doc(hidden)]
    pub fn has_captured_shapes(&self) -> bool {
        self.outcome == Outcome::Captured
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

    /// The device address of an input or output, for all later runs. An output may have an input's address, and
    /// then replaces it: in place where the model allows that, and otherwise after the run has copied the input.
    pub fn set_tensor_address(&mut self, name: &str, address: Address) -> Result<()> {
        let position = self.position(name)?;
        let is_state = match position.checked_sub(self.input_shapes.len()) {
            None => self.states.has_input(position),
            Some(output) => self.states.has_output(output),
        };
        ensure!(address == 0 || !is_state, "{name:?} belongs to a state, whose memory the context keeps");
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
        Ok(Layer::all(self.engine.loaded()?.executable.layers(self.profile), &sizes))
    }

    /// The activation memory for the present input shapes.
    pub fn activation_bytes(&mut self) -> Result<usize> {
        let executable = self.engine.loaded()?.executable.clone();
        let profile = self.profile;
        Ok(executable.activation_bytes(profile, self.bind()?))
    }

    /// Makes later runs keep their activations in the caller's block, given as its address and size, so that contexts
    /// which never run at once can share one. `None` goes back to the context's own memory. A run fails if the block
    /// is smaller than both [`Context::activation_bytes`] and [`Engine::activation_bytes`]. What those do not count,
    /// such as tensors whose size depends on data, is allocated if the block has no room left.
    ///
    /// # Safety
    /// The block is this device's memory, and nothing else uses it while a run does.
    pub unsafe fn set_scratch(&mut self, block: Option<(Address, usize)>) -> Result<()> {
        block.map(|(address, _)| aligned_scratch(address)).transpose()?;
        let ample = if block.is_some() { self.engine.activation_bytes(self.profile)? } else { 0 };
        self.tight_scratch_bytes = block.map(|(_, bytes)| bytes).filter(|&bytes| bytes < ample);
        self.scratch_suits = None;
        self.session.lend_scratch(block);
        Ok(())
    }

    fn check_scratch(&mut self) -> Result<()> {
        if let Some(bytes) = self.tight_scratch_bytes.filter(|_| self.scratch_suits != self.sizes) {
            let needed = self.activation_bytes()?;
            ensure!(needed <= bytes, "the scratch memory has {bytes} bytes, but these shapes need {needed}");
            self.scratch_suits.clone_from(&self.sizes);
        }
        Ok(())
    }

    /// Runs call `interrupt` between layers on the CPU and between the rounds of loops, and fail with
    /// [`Error::Interrupted`] once it returns true. It should be quick.
    pub fn set_interrupt(&mut self, interrupt: impl Fn() -> bool + Send + 'static) {
        self.interrupt = Some(Box::new(interrupt));
    }

    /// Starts a run on the stream. With unchanged shapes it allocates nothing.
    ///
    /// # Safety
    /// Each address holds, or has room for, a tensor of its type, shape and format on the engine's
    /// device, and no two outputs overlap. Until the stream has passed the run, that memory and the
    /// context stay alive, and the context runs on no other stream. A captured run counts for each launch of its graph.
    pub unsafe fn enqueue(&mut self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the same promise.
        unsafe { self.enqueue_with(stream, RunOptions::default()) }
    }

    /// [`Context::enqueue`] with an allocator for the outputs, or with layer times.
    ///
    /// # Safety
    /// As for [`Context::enqueue`], the allocator's addresses included.
    pub unsafe fn enqueue_with(&mut self, stream: StreamHandle, options: RunOptions) -> Result<()> {
        self.sources.copy_from_slice(&self.addresses[..self.input_shapes.len()]);
        // SAFETY: the same promise.
        unsafe { self.launch(stream, options) }
    }

    /// Runs on the inputs at `self.sources`, under the contract of [`Context::enqueue`].
    unsafe fn launch(&mut self, stream: StreamHandle, options: RunOptions) -> Result<()> {
        self.bind()?;
        self.check_scratch()?;
        let _entered = self.engine.device().enter_for(stream)?;
        // SAFETY: the caller vouches for the stream.
        unsafe { self.feed_states(stream) }?;
        let engine = &self.engine;
        let inputs = engine.inputs().iter().zip(self.input_shapes.iter().flatten());
        for (source, (input, shape)) in self.sources.iter_mut().zip(inputs) {
            *source = usable(engine, input, shape, *source)?;
        }
        let failure = Cell::new(None);
        let mut placing = Placing {
            engine,
            addresses: &self.addresses[self.sources.len()..],
            input_shapes: &self.input_shapes,
            shapes: &mut self.output_shapes,
            states: &mut self.states,
            allocator: options.allocator,
            outcome: Outcome::Shapes,
            failure: &failure,
        };
        let mut scratch_allocator = options.scratch_allocator.map(|allocate| {
            |bytes| allocate(bytes).and_then(aligned_scratch).map_err(|error| set_aside(error, &failure))
        });
        let extras = Extras {
            layer_ms: options.layer_ms,
            scratch_allocator: scratch_allocator.as_mut().map(|allocate| allocate as _),
            interrupt: self.interrupt.as_deref().map(|interrupt| interrupt as _),
        };
        let sizes = self.sizes.get_or_insert_default();
        // SAFETY: the sizes are bound for shapes inside the profile, and the caller vouches for the memory.
        let result = unsafe { self.session.enqueue(sizes, &self.sources, &mut placing, stream, extras) };
        self.outcome = if result.is_ok() { placing.outcome } else { Outcome::None };
        result.map_err(|error| failure.take().unwrap_or(error.into()))?;
        self.advance_states();
        Ok(())
    }
}
