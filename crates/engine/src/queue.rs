//! What a backend gives the executor: kernels, memory, and a queue that takes work.
//!
//! # Safety
//! For every `unsafe` method here, each address holds what the method says, on the backend's device, and stays
//! valid until the queue has passed the work.
#![allow(clippy::missing_safety_doc)]

use std::ops::Range;
use std::sync::Arc;

use tk_ir::{Origin, Sizes, ensure};
use tk_passes::BufferId;

use crate::arena::Block;
use crate::plan::{Bindings, Region};
use crate::{Address, Error, LayerInfo, Result, StreamHandle};

/// The code and weights of a plan, on the device. All sessions share them. A `procedure` is a
/// [`crate::plan::Procedure::id`].
pub trait Kernels: Send + Sync {
    fn launcher(self: Arc<Self>) -> Box<dyn Launcher>;

    /// The address of a constant that is read as it is; `None` if it is only read in a packed form.
    fn constant(&self, procedure: usize, buffer: BufferId) -> Option<Address>;

    /// The device memory that the constants take, packed forms included.
    fn weight_bytes(&self) -> usize;

    fn layers(&self, procedure: usize) -> Vec<LayerInfo>;

    /// Whether an activation that kernel `earlier` uses last can make room for one that `later` uses first.
    fn ends_before(&self, procedure: usize, earlier: usize, later: usize) -> bool;

    /// Whether kernel `earlier` has wholly ended before any part of `later` starts, whatever the sizes.
    fn never_overlap(&self, procedure: usize, earlier: usize, later: usize) -> bool {
        self.ends_before(procedure, earlier, later)
    }

    /// Corrects the sizes and lifetimes of a region's activations, for a backend that interleaves its kernels.
    fn adjust_blocks(&self, _procedure: usize, _region: &Region, _sizes: &Sizes, _blocks: &mut [Block]) {}
}

/// Device memory, aligned to 256 bytes. Dropping it is safe while work that uses it is still queued.
pub trait Allocation: Send {
    fn address(&self) -> Address;
}

/// Work for the executor to do on a queue.
pub type Work<'a> = &'a mut dyn FnMut(&mut dyn Queue) -> Result<()>;

/// Says whether to stop the run. It is called often, so it must be quick.
pub type Interrupt<'a> = &'a dyn Fn() -> bool;

/// What one session keeps between runs to launch kernels quickly.
pub trait Launcher: Send {
    /// Calls `work` with a queue on the stream, which must be one of this device's. The queue asks `interrupt` while
    /// it works or waits for long.
    unsafe fn with_queue(&mut self, stream: StreamHandle, interrupt: Interrupt, work: Work) -> Result<()>;
}

/// A range of one procedure's kernels, with all that they need to run.
pub struct Launches<'a> {
    pub procedure: usize,
    pub kernels: Range<usize>,
    pub bindings: &'a Bindings,
    /// By buffer. The backend may change them while it works, but leaves them as they were.
    pub addresses: &'a mut [Address],
    /// If set, each layer is timed, and its milliseconds are pushed.
    pub layer_ms: Option<&'a mut Vec<f32>>,
}

/// What decides, on the device, whether recorded work runs.
#[derive(Debug, Clone, Copy)]
pub enum Condition {
    /// It runs once if the boolean at `flag` has this value.
    Is { flag: Address, value: bool },
    /// It runs while the I64 at `round`, which counts from zero, is under the I64 at `most`, and a boolean
    /// holds: the one at `starts` before the first round, and the one at `goes_on` after each.
    While { round: Address, most: Address, starts: Address, goes_on: Address },
}

fn no_graphs() -> Error {
    Error::Device("internal error: this device has no graphs".into())
}

/// The work of one run, in order: a CUDA stream, or the CPU's threads.
pub trait Queue {
    fn stream(&self) -> StreamHandle;

    fn allocate(&mut self, bytes: usize) -> Result<Box<dyn Allocation>>;

    /// Whether dropping an [`Allocation`] waits for all of the device's work, other people's too.
    fn freeing_waits(&self) -> bool;

    /// Fails if kernels cannot use the caller's memory for the tensor with this name.
    fn check_address(&self, _address: Address, _name: &str) -> Result<()> {
        Ok(())
    }

    /// Every buffer that the kernels use has its address and its full size.
    unsafe fn launch(&mut self, launches: Launches) -> Result<()>;

    /// The two ranges do not overlap.
    unsafe fn copy(&mut self, to: Address, from: Address, bytes: usize) -> Result<()>;

    /// `from` is free again when the call returns.
    unsafe fn write(&mut self, to: Address, from: &[u8]) -> Result<()>;

    /// Waits for the queue, and reads.
    unsafe fn read(&mut self, to: &mut [u8], from: Address) -> Result<()>;

    fn wait(&mut self) -> Result<()>;

    /// Waits for the queue if loops may be running on the device. An interrupt ends them, and fails the call.
    fn wait_for_loops(&mut self) -> Result<()> {
        Ok(())
    }

    /// Fails in a capture.
    fn ensure_may_wait(&self, layer: &Origin) -> Result<()> {
        ensure!(
            !self.is_capturing(),
            "layer {layer:?} waits for the GPU, so this engine cannot run in a stream capture"
        );
        Ok(())
    }

    /// Whether work is recorded in a graph instead of being done. Then nothing may wait.
    fn is_capturing(&self) -> bool {
        false
    }

    /// While capturing: makes each launch of the graph copy the I64 at `from` to `mirror`. If there is none yet, it
    /// is made.
    unsafe fn mirror(&mut self, _mirror: &mut Option<Box<dyn Mirror>>, _from: Address) -> Result<()> {
        Err(no_graphs())
    }

    /// Whether [`Queue::conditional`] works.
    fn has_conditionals(&self) -> bool {
        false
    }

    /// While capturing: records `body` so that the device decides whether and how often it runs.
    unsafe fn conditional(&mut self, _condition: Condition, _body: Work) -> Result<()> {
        Err(no_graphs())
    }

    /// While capturing: copies to `stack + bytes * round`, for the I64 at `round`, unless that is `rounds` or more.
    unsafe fn stack(
        &mut self,
        _stack: Address,
        _from: Address,
        _bytes: usize,
        _round: Address,
        _rounds: usize,
    ) -> Result<()> {
        Err(no_graphs())
    }

    /// Captures `work` in a graph of the queue's own, without running it.
    unsafe fn record(&mut self, _work: Work) -> Result<Box<dyn Recording>> {
        Err(no_graphs())
    }
}

/// A number that the device writes to the host's memory.
pub trait Mirror: Send {
    fn address(&self) -> Address;

    /// The latest that has arrived, or [`i64::MAX`] before the first.
    fn value(&self) -> i64;
}

/// Work that was captured by [`Queue::record`].
pub trait Recording: Send {
    /// All memory that it was recorded with is still in place, and a queue on the stream is open.
    unsafe fn replay(&self, stream: StreamHandle) -> Result<()>;
}

/// A row-major tensor on the device.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct DeviceTensor {
    pub address: Address,
    pub shape: Vec<usize>,
}

/// One session's instance of a plugin.
pub trait CustomOp: Send {
    /// Called before the first run and when shapes change. Returns the bytes of workspace needed.
    fn prepare(&mut self, inputs: &[DeviceTensor], outputs: &[DeviceTensor]) -> Result<usize>;

    /// The tensors have the shapes that were last prepared.
    unsafe fn enqueue(
        &mut self,
        inputs: &[DeviceTensor],
        outputs: &[DeviceTensor],
        workspace: Address,
        stream: StreamHandle,
    ) -> Result<()>;
}
