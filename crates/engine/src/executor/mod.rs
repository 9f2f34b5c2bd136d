//! The one executor. It walks a plan's instructions for every backend, and owns all memory but the weights.

mod control;
mod frame;
mod placement;
mod scratch;

use std::sync::Arc;

use tk_ir::Sizes;

use crate::plan::{Bindings, Procedure};
use crate::queue::{CustomOp, Interrupt, Kernels, Launcher, Queue};
use crate::{Address, LayerInfo, Result, StreamHandle};
use frame::{Destination, Frame, Run};
use placement::{Headroom, Planner};
use scratch::Scratch;
pub use scratch::ScratchAllocator;

/// A loaded plan: immutable, and shared by its sessions.
pub struct Executable {
    /// By profile, or one for all.
    procedures: Vec<Procedure>,
    kernels: Arc<dyn Kernels>,
}

/// Says where each output goes. It is asked once per output and run, as soon as the shape is known.
pub trait Outputs {
    fn place(&mut self, output: usize, shape: &[usize]) -> Result<Address>;

    /// Asked instead, in a stream capture, for an output whose shape depends on data. `largest` bounds that shape,
    /// and [`Session::captured_sizes`] tells it once the captured graph has run.
    fn reserve(&mut self, output: usize, largest: &[usize]) -> Result<Address> {
        self.place(output, largest)
    }
}

/// What [`Session::enqueue`] does beyond a plain run.
#[derive(Default)]
pub struct Extras<'a> {
    /// The layers run one by one, the call waits, and each layer's milliseconds are pushed.
    pub layer_ms: Option<&'a mut Vec<f32>>,
    /// Gives this run its scratch memory.
    pub scratch_allocator: Option<&'a mut ScratchAllocator<'a>>,
    pub interrupt: Option<Interrupt<'a>>,
}

/// Makes a session's instance of a plugin, for the layer with this name and these types of inputs.
pub type PluginMaker<'a> = dyn Fn(&str, &tk_ir::Plugin, &[tk_ir::DType]) -> Result<Box<dyn CustomOp>> + 'a;

/// The scratch memory and launch state of one stream of runs.
pub struct Session {
    // The launcher's graphs go before the memory that they use, and that before the code and weights.
    launcher: Box<dyn Launcher>,
    frame: Frame,
    scratch: Scratch,
    headroom: Headroom,
    profile: usize,
    executable: Arc<Executable>,
}

fn never() -> bool {
    false
}

impl Executable {
    pub fn new(procedures: Vec<Procedure>, kernels: Arc<dyn Kernels>) -> Arc<Self> {
        Arc::new(Self { procedures, kernels })
    }

    pub fn procedure(&self, profile: usize) -> &Procedure {
        &self.procedures[profile.min(self.procedures.len() - 1)]
    }

    pub fn layers(&self, profile: usize) -> Vec<LayerInfo> {
        self.kernels.layers(self.procedure(profile).id)
    }

    /// The device memory that the weights take, for all profiles and sessions together.
    pub fn weight_bytes(&self) -> usize {
        self.kernels.weight_bytes()
    }

    /// A session for a plan without plugins.
    pub fn session(self: Arc<Self>, profile: usize) -> Result<Session> {
        self.session_with_plugins(profile, &|_, plugin, _| {
            Err(tk_ir::Error::Unsupported(format!("the plugin {:?} cannot run here", plugin.name)).into())
        })
    }

    pub fn session_with_plugins(self: Arc<Self>, profile: usize, make_plugin: &PluginMaker) -> Result<Session> {
        Ok(Session {
            launcher: self.kernels.clone().launcher(),
            frame: Frame::new(self.procedure(profile), &*self.kernels, make_plugin)?,
            scratch: Scratch::default(),
            headroom: Headroom::default(),
            profile,
            executable: self,
        })
    }

    /// The scratch memory that these sizes need, without that of plugins and of tensors whose size depends on data.
    pub fn activation_bytes(&self, profile: usize, sizes: &Sizes) -> usize {
        self.stack_bytes(self.procedure(profile), &sizes.clone().into())
    }

    fn stack_bytes(&self, procedure: &Procedure, bindings: &Bindings) -> usize {
        let region_bytes = |region| Planner { kernels: &*self.kernels, procedure, region }.bytes(bindings).ok();
        let own = procedure.regions.iter().filter_map(region_bytes).fold(0, usize::saturating_add);
        let callees = procedure.instructions.iter().flat_map(|instruction| instruction.callees());
        let deepest = callees.map(|callee| self.stack_bytes(callee, bindings)).max();
        own.saturating_add(deepest.unwrap_or(0))
    }

    /// Whether the output is computed right over the input when both have one address. If not, that still works,
    /// but the run first copies the input.
    pub fn updates_in_place(&self, profile: usize, input: usize, output: usize) -> bool {
        frame::can_share(self.procedure(profile), &*self.kernels, input, output)
    }
}

impl Session {
    /// Takes scratch memory from the caller's block from now on, or with `None` allocates it again. What does not
    /// fit in the block is still allocated.
    pub fn lend_scratch(&mut self, block: Option<(Address, usize)>) {
        self.scratch.lend(block);
    }

    /// Sizes scratch memory for the profile's largest shapes, so that runs with growing shapes do not allocate.
    pub fn reserve_whole_profile(&mut self) {
        self.headroom = Headroom::WholeProfile;
    }

    /// Starts one run. `sizes` comes from [`tk_ir::Graph::bind`], for shapes inside the session's profile.
    ///
    /// # Safety
    /// Each input and output address holds a row-major tensor of its type and shape on the device, and stays valid
    /// until the stream has passed the run, as does scratch memory that the caller gave. No two outputs overlap.
    /// The session's previous run is on the same stream, or ends before this one starts.
    pub unsafe fn enqueue(
        &mut self,
        sizes: &Sizes,
        inputs: &[Address],
        outputs: &mut dyn Outputs,
        stream: StreamHandle,
        mut extras: Extras,
    ) -> Result<()> {
        let procedure = self.executable.procedure(self.profile);
        let is_borrowing = self.scratch.is_lent() || extras.scratch_allocator.is_some();
        let interrupt = extras.interrupt.unwrap_or(&never);
        let mut run = Run {
            kernels: &*self.executable.kernels,
            scratch: &mut self.scratch,
            allocator: extras.scratch_allocator,
            headroom: if is_borrowing { Headroom::None } else { self.headroom },
            interrupt,
        };
        let mut work = |queue: &mut dyn Queue| {
            tk_ir::ensure!(
                !(queue.is_capturing() && extras.layer_ms.is_some()),
                "layers cannot be timed in a stream capture"
            );
            run.scratch.begin_run(queue)?;
            self.frame.start(procedure, sizes, inputs, queue)?;
            let destination = Destination::Caller(&mut *outputs);
            // SAFETY: the caller vouches for its tensors.
            unsafe { self.frame.execute(procedure, destination, queue, &mut run, extras.layer_ms.as_deref_mut()) }
        };
        // SAFETY: the caller vouches for the stream.
        unsafe { self.launcher.with_queue(stream, interrupt, &mut work) }
    }

    /// Waits for the stream if loops may be running on the device. An interrupt ends them, and fails the call.
    ///
    /// # Safety
    /// The stream is one of the device's.
    pub unsafe fn wait_for_loops(&mut self, stream: StreamHandle, interrupt: Interrupt) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.launcher.with_queue(stream, interrupt, &mut |queue| queue.wait_for_loops()) }
    }

    /// The sizes of the last run, which was captured, with the counts that the latest launch of its graph found.
    /// Before any launch they are the largest.
    pub fn captured_sizes(&self) -> Sizes {
        self.frame.captured_sizes()
    }
}
