//! The kernels of `control.cuh`, which let a CUDA graph branch and loop without the host.

use std::sync::Arc;

use tk_engine::queue::Condition;
use tk_engine::{Address, Result};

use crate::compiler::{self, Images};
use crate::driver::{Bound, ConditionalKind, CudaVersion, Function, Gpu, Module, Stream, driver_version};

pub const SOURCE: &str = include_str!("../kernels/control.cuh");

/// From this version on, conditional nodes can be nested and captured.
const FIRST_DRIVER: CudaVersion = CudaVersion::new(12, 4);

pub struct ControlKernels {
    _module: Module,
    decide_branch: Function,
    start_loop: Function,
    end_round: Function,
    stack_layer: Function,
}

impl ControlKernels {
    /// `None` if the plan has no control flow, or if the driver or the plan's compiler is too old.
    pub fn load(gpu: &Arc<Gpu>, images: &Images) -> Option<Self> {
        let image = images.get(&compiler::key(SOURCE)).filter(|_| driver_version() >= Some(FIRST_DRIVER))?;
        let module = Module::load(gpu, image).ok()?;
        Some(Self {
            decide_branch: module.function(c"decide_branch", 0).ok()?,
            start_loop: module.function(c"start_loop", 0).ok()?,
            end_round: module.function(c"end_round", 0).ok()?,
            stack_layer: module.function(c"stack_layer", 0).ok()?,
            _module: module,
        })
    }

    /// Adds a conditional node to the stream's capture. `body` fills it through the stream that it is given. A loop
    /// ends early once the I64 at `stop` is set.
    ///
    /// # Safety
    /// The condition's addresses and `stop` are valid whenever the graph runs.
    pub unsafe fn capture(
        &self,
        condition: Condition,
        stop: Address,
        stream: &Stream,
        body: &mut dyn FnMut(&Stream) -> Result<()>,
    ) -> Result<()> {
        let handle = stream.conditional_handle()?;
        // SAFETY: the caller vouches for the addresses, which are all that these kernels touch.
        let launch = |function, words: &[u64], stream: &Stream| unsafe {
            Bound::plain(function, 1, 1, words).launch(stream, false)
        };
        match condition {
            Condition::Is { flag, value } => {
                launch(self.decide_branch, &[handle, flag, value.into()], stream)?;
                stream.capture_conditional(handle, ConditionalKind::If, body)
            }
            Condition::While { round, most, starts, goes_on } => {
                launch(self.start_loop, &[handle, round, most, starts, stop], stream)?;
                stream.capture_conditional(handle, ConditionalKind::While, &mut |inner| {
                    body(inner)?;
                    launch(self.end_round, &[handle, round, most, goes_on, stop], inner)
                })
            }
        }
    }

    /// Copies `bytes` to the layer of `stack` that the I64 at `round` names, or with no round to its start.
    ///
    /// # Safety
    /// The stack has room for `rounds` layers, and all three addresses are valid when the kernel runs.
    pub unsafe fn stack_layer(
        &self,
        stack: Address,
        layer: Address,
        bytes: usize,
        round: Option<Address>,
        rounds: usize,
        stream: &Stream,
    ) -> Result<()> {
        const THREADS: usize = 256;
        const BYTES_PER_THREAD: usize = 16;
        const MOST_BLOCKS: usize = 4096;
        let blocks = bytes.div_ceil(THREADS * BYTES_PER_THREAD).clamp(1, MOST_BLOCKS);
        let words = [stack, layer, bytes as u64, round.unwrap_or_default(), rounds as u64];
        // SAFETY: the caller vouches for the memory.
        unsafe { Bound::plain(self.stack_layer, blocks as u32, THREADS as u32, &words).launch(stream, false) }
    }
}
