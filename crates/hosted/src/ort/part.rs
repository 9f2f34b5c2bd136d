//! One fused node: when its engine is built, and how a call runs it.

use std::ffi::c_void;
use std::sync::{Arc, Mutex};

use tensorkiln::{Context, Engine, Error, Event, Network, OptimizationProfile, Result, RunOptions, Runtime};
use tensorkiln::{SerializedEngine, Severity, StreamHandle, UNBOUNDED, shape_text};
use tk_import::{Axis, Input};
use tk_ir::ensure;

use super::api::{self, KernelContext, Node, Status, Value, guarded};
use super::graph::{borrowed_tensor, names};
use super::memory::{Gpu, Place, has_passed};
use super::provider::Session;
use crate::foreign::lock;

/// A context, with the stream and the end of its last run on a GPU.
struct Lane {
    context: Context,
    last_run: Option<(StreamHandle, Arc<Event>)>,
}

impl Drop for Lane {
    fn drop(&mut self) {
        if let Some((_, end)) = &self.last_run {
            let _ = end.wait();
        }
    }
}

/// An engine, and the contexts that no call is using.
struct Loaded {
    idle: Mutex<Vec<Lane>>,
    engine: Engine,
}

impl Loaded {
    fn new(serialized: &SerializedEngine, session: &Session) -> Result<Arc<Self>> {
        let engine = Runtime::new(&session.device, session.logger.clone()).deserialize(serialized)?;
        Ok(Arc::new(Self { idle: Mutex::default(), engine }))
    }

    fn profile_for(&self, shapes: &[Vec<usize>]) -> Option<usize> {
        self.engine.options().profiles.iter().position(|profile| profile.holds(shapes.iter().map(Vec::as_slice)))
    }

    fn take_lane(&self, profile: usize, stream: StreamHandle) -> Result<Lane> {
        let is_free = |(last_stream, end): &(StreamHandle, Arc<Event>)| *last_stream == stream || has_passed(end);
        let suits = |lane: &Lane| lane.context.profile() == profile && lane.last_run.as_ref().is_none_or(is_free);
        let mut idle = lock(&self.idle);
        if let Some(found) = idle.iter().position(suits) {
            return Ok(idle.swap_remove(found));
        }
        drop(idle);
        Ok(Lane { context: self.engine.create_context(profile)?, last_run: None })
    }
}

#[derive(Default)]
struct State {
    loaded: Option<Arc<Loaded>>,
    /// Kept while a call may need another engine.
    network: Option<tk_import::Network>,
}

/// An `OrtNodeComputeInfo`.
#[repr(C)]
pub struct Part {
    version: u32,
    create_state: extern "C" fn(&Self, *const c_void, &mut *const c_void) -> Status,
    compute: extern "C" fn(&Self, *const c_void, &KernelContext) -> Status,
    release_state: extern "C" fn(&Self, *const c_void),
    optional: [usize; 16],
    /// For each of the engine's inputs, its position among the node's. The outputs are in the same order.
    sources: Vec<usize>,
    state: Mutex<State>,
    session: Arc<Session>,
}

/// The range of an input in the first engine, which is for one shape, or in the next, which is for any.
fn range_for(input: &mut Input, shape: &[usize], is_first: bool) -> [Vec<usize>; 3] {
    let fits = |(axis, size): (&Axis, &usize)| !matches!(axis, Axis::Fixed(fixed) if fixed != size);
    // What ONNX Runtime inferred for a tensor inside the model may be wrong.
    input.shape.take_if(|axes| axes.len() != shape.len() || !axes.iter().zip(shape).all(fits));
    let is_fixed =
        |axis: usize| is_first || input.shape.as_ref().is_some_and(|axes| matches!(axes[axis], Axis::Fixed(_)));
    let bound = |open: usize| (0..shape.len()).map(|axis| if is_fixed(axis) { shape[axis] } else { open }).collect();
    [bound(0), shape.to_vec(), bound(UNBOUNDED)]
}

impl Part {
    fn new<'a>(
        node: &Node,
        inputs: impl Iterator<Item = &'a String>,
        state: State,
        session: &Arc<Session>,
    ) -> Result<Self> {
        extern "C" fn create_state(_: &Part, _context: *const c_void, state: &mut *const c_void) -> Status {
            *state = std::ptr::null();
            guarded(|| Ok(()))
        }
        extern "C" fn compute(this: &Part, _state: *const c_void, context: &KernelContext) -> Status {
            guarded(|| this.run(context))
        }
        extern "C" fn release_state(_: &Part, _state: *const c_void) {}
        let given = names(&node.inputs()?)?;
        let source = |name: &String| {
            let missing = || Error::Invalid(format!("the engine takes {name:?}, which its node does not have"));
            given.iter().position(|other| other == name).ok_or_else(missing)
        };
        Ok(Self {
            version: api::version(),
            create_state,
            compute,
            release_state,
            optional: [0; 16],
            sources: inputs.map(source).collect::<Result<_>>()?,
            state: state.into(),
            session: session.clone(),
        })
    }

    pub fn with_engine(node: &Node, engine: &SerializedEngine, session: &Arc<Session>) -> Result<Self> {
        let outputs = names(&node.outputs()?)?;
        ensure!(
            engine.outputs().iter().map(|output| &output.name).eq(&outputs),
            "the engine has other outputs than its node"
        );
        let state = State { loaded: Some(Loaded::new(engine, session)?), network: None };
        Self::new(node, engine.inputs().iter().map(|input| &input.name), state, session)
    }

    /// A part that builds when it sees the shapes.
    pub fn deferred(node: &Node, network: tk_import::Network, session: &Arc<Session>) -> Result<Self> {
        let inputs: Vec<String> = network.inputs.iter().map(|input| input.name.clone()).collect();
        Self::new(node, inputs.iter(), State { loaded: None, network: Some(network) }, session)
    }

    /// The engine and its profile. Other calls wait while it builds.
    fn engine_for(&self, shapes: &[Vec<usize>]) -> Result<(Arc<Loaded>, usize)> {
        let State { loaded, network } = &mut *lock(&self.state);
        let profile = loaded.as_ref().and_then(|loaded| loaded.profile_for(shapes));
        if let Some(network) = network.as_ref().filter(|_| profile.is_none()) {
            let is_first = loaded.is_none();
            let mut network = network.clone();
            let mut profile = OptimizationProfile::default();
            for (input, shape) in network.inputs.iter_mut().zip(shapes) {
                let [min, opt, max] = range_for(input, shape, is_first);
                profile.set_shape(&input.name, &min, &opt, &max)?;
            }
            let these: Vec<_> = shapes.iter().map(|shape| shape_text(shape)).collect();
            let kind = if is_first { "for" } else { "for any shapes, tuned for" };
            self.session.logger.log(Severity::Info, &format!("Building an engine {kind} {}", these.join(", ")));
            let serialized = self.session.build(&Network::from_imported(network), vec![profile])?;
            *loaded = Some(Loaded::new(&serialized, &self.session)?);
        }
        // Where no profile holds the shapes, the first one's context says why.
        Ok((loaded.clone().expect("a part has an engine or a network"), profile.unwrap_or(0)))
    }

    fn run(&self, call: &KernelContext) -> Result<()> {
        let inputs = self.sources.iter().map(|&source| call.input(source)).collect::<Result<Vec<_>>>()?;
        let (types, shapes): (Vec<_>, Vec<_>) =
            inputs.iter().map(|input| input.type_and_shape()).collect::<Result<_>>()?;
        let (loaded, profile) = self.engine_for(&shapes)?;
        for (input, number) in loaded.engine.inputs().iter().zip(types) {
            ensure!(input.dtype.number() == number, "input {:?} must be {}", input.name, input.dtype);
        }
        let gpu = self.session.gpu.as_deref();
        let stream = StreamHandle(if gpu.is_some() { call.stream()? } else { 0 });
        let mut lane = loaded.take_lane(profile, stream)?;
        let mut place_output = |output: usize, shape: &[usize], bytes: usize| {
            let value = call.output(output, shape)?;
            ensure!(value.bytes()? == bytes, "output {output} has another type in the engine than in the model");
            value.address().map(Some)
        };
        let result = match gpu {
            Some(gpu) => start_on_gpu(&mut lane, &inputs, &shapes, &mut place_output, gpu, stream),
            None => run_on_host(&mut lane.context, &inputs, &mut place_output),
        };
        lock(&loaded.idle).push(lane);
        result
    }
}

type PlaceOutput<'a> = tensorkiln::OutputAllocator<'a>;

fn run_on_host(context: &mut Context, inputs: &[&Value], place_output: &mut PlaceOutput) -> Result<()> {
    // SAFETY: the tensors are dropped before the call ends, and each output has the size that was asked for.
    unsafe {
        let tensors = inputs.iter().map(|input| borrowed_tensor(input)).collect::<Result<Vec<_>>>()?;
        context.run_into(&tensors, place_output).map(drop)
    }
}

fn start_on_gpu<'a>(
    lane: &mut Lane,
    inputs: &[&Value],
    shapes: &[Vec<usize>],
    place_output: &'a mut PlaceOutput<'a>,
    gpu: &Gpu,
    stream: StreamHandle,
) -> Result<()> {
    let engine = lane.context.engine().clone();
    for ((port, value), shape) in engine.inputs().iter().zip(inputs).zip(shapes) {
        let is_here = shape.contains(&0) || Place::of_tensor(value) == Place::Gpu(gpu.ordinal);
        ensure!(is_here, "input {:?} is not on GPU {}", port.name, gpu.ordinal);
        lane.context.set_input_shape(&port.name, shape)?;
        lane.context.set_tensor_address(&port.name, value.address()?)?;
    }
    let mut options = RunOptions::default();
    options.allocator = Some(place_output);
    // SAFETY: ONNX Runtime orders all use of the tensors with this stream, the pool keeps freed ones until the mark,
    // and the lane serves no other stream before that.
    let (started, borrowed) = unsafe { (lane.context.enqueue_with(stream, options), gpu.device.borrow_stream(stream)) };
    // A run that fails halfway has still started some kernels.
    let marked = gpu.mark_run(&borrowed).map(|end| lane.last_run = Some((stream, end)));
    started.and(marked)
}
