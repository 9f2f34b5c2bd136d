//! The executor's queue on a CUDA stream.

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicI64, Ordering};
use std::time::Instant;

use tk_engine::queue::{Allocation, Condition, Interrupt, Launcher, Launches, Mirror, Queue, Recording, Work};
use tk_engine::{Address, Device, Error, Result, StreamHandle};
use tk_ir::ensure;

use super::host;
use super::job::Job;
use super::loaded::LoadedModel;
use super::replay::Replay;
use crate::control::ControlKernels;
use crate::driver::{Gpu, LaunchGraph, Memory, RelaxedCapture, Stream};
use crate::layer::Binder;
use crate::mailbox::Mailboxes;

/// The widest access of a kernel.
const ADDRESS_ALIGNMENT: Address = 16;

/// A number in pinned memory, which both the host and the GPU can reach.
struct PinnedWord {
    gpu: Arc<Gpu>,
    address: Address,
}

impl PinnedWord {
    fn new(gpu: &Arc<Gpu>, value: i64) -> Result<Self> {
        let word = Self { gpu: gpu.clone(), address: gpu.allocate_pinned(size_of::<i64>())? as Address };
        word.set(value);
        Ok(word)
    }

    fn atomic(&self) -> &AtomicI64 {
        // SAFETY: the memory is ours and aligned, and the host only touches it through this.
        unsafe { AtomicI64::from_ptr(self.address as *mut i64) }
    }

    fn set(&self, value: i64) {
        self.atomic().store(value, Ordering::SeqCst);
    }
}

impl Mirror for PinnedWord {
    fn address(&self) -> Address {
        self.address
    }

    fn value(&self) -> i64 {
        self.atomic().load(Ordering::SeqCst)
    }
}

impl Drop for PinnedWord {
    fn drop(&mut self) {
        // SAFETY: the memory is ours, and the driver waits for the work that uses it.
        unsafe { self.gpu.free_pinned(self.address as *mut u8) }
    }
}

/// What a session keeps between runs.
#[derive(Default)]
struct State {
    /// By procedure and first kernel.
    replays: HashMap<(usize, usize), Replay>,
    binder: Binder,
    mailboxes: Mailboxes,
    /// Present once a loop has been put in a graph. Such loops look at it now and then, and end if it is not zero.
    stop: Option<PinnedWord>,
}

pub struct GpuLauncher {
    state: State,
    model: Arc<LoadedModel>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Mode {
    Running,
    Capturing,
    /// Capturing the body of a conditional node.
    CapturingBody,
}

struct GpuQueue<'a> {
    model: &'a LoadedModel,
    state: &'a mut State,
    stream: &'a Stream,
    mode: Mode,
    interrupt: Interrupt<'a>,
}

impl GpuLauncher {
    pub fn new(model: Arc<LoadedModel>) -> Self {
        Self { state: State::default(), model }
    }
}

impl Launcher for GpuLauncher {
    unsafe fn with_queue(&mut self, stream: StreamHandle, interrupt: Interrupt, work: Work) -> Result<()> {
        let _entered = self.model.gpu.enter()?;
        let _relaxed = RelaxedCapture::begin()?;
        // SAFETY: the caller's stream outlives this call.
        let stream = &unsafe { Stream::borrowed(&self.model.gpu, stream) };
        let mode = if stream.is_capturing()? { Mode::Capturing } else { Mode::Running };
        work(&mut GpuQueue { model: &self.model, state: &mut self.state, stream, mode, interrupt })
    }
}

impl Allocation for Memory {
    fn address(&self) -> Address {
        self.address
    }
}

impl Recording for LaunchGraph {
    unsafe fn replay(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller vouches for the memory and the stream.
        unsafe { self.launch_in(stream) }
    }
}

impl<'a> GpuQueue<'a> {
    fn control(&self) -> Result<&'a ControlKernels> {
        self.model.control.as_ref().ok_or_else(|| Error::Device("internal error: no control kernels are loaded".into()))
    }

    /// Calls `work` with a queue on a stream that is capturing.
    fn capture_on(&mut self, stream: &Stream, mode: Mode, work: Work) -> Result<()> {
        work(&mut GpuQueue { model: self.model, state: self.state, stream, mode, interrupt: self.interrupt })
    }
}

impl Queue for GpuQueue<'_> {
    fn stream(&self) -> StreamHandle {
        self.stream.handle
    }

    fn allocate(&mut self, bytes: usize) -> Result<Box<dyn Allocation>> {
        Ok(Box::new(Memory::new(&self.model.gpu, bytes)?))
    }

    fn freeing_waits(&self) -> bool {
        true
    }

    /// A kernel that met a host address would fault, and ruin the context for the whole process.
    fn check_address(&self, address: Address, name: &str) -> Result<()> {
        ensure!(
            address.is_multiple_of(ADDRESS_ALIGNMENT),
            "the address of {name:?} must be a multiple of {ADDRESS_ALIGNMENT} bytes"
        );
        // Memory that a capture allocates does not exist before its graph runs.
        ensure!(
            self.is_capturing() || self.model.gpu.reaches(address),
            "the address of {name:?} is not in this GPU's memory or in pinned memory; copy the tensor to the engine's GPU"
        );
        Ok(())
    }

    unsafe fn launch(&mut self, launches: Launches) -> Result<()> {
        let Launches { procedure, kernels, bindings, addresses, layer_ms } = launches;
        let program = &self.model.programs[procedure];
        let replay = self.state.replays.entry((procedure, kernels.start)).or_default();
        let variant = replay.variant(program, bindings);
        if program.variants[variant].layers[kernels.start].is_none() {
            let program = &program.lowered.program;
            let kernel = &program.kernels[kernels.start];
            self.ensure_may_wait(&kernel.name)?;
            self.wait()?;
            let started = Instant::now();
            // SAFETY: the caller vouches for the buffers.
            unsafe { host::run(program, kernel, bindings, addresses, self.stream) }?;
            layer_ms.into_iter().for_each(|times| times.push(started.elapsed().as_secs_f32() * 1e3));
            return Ok(());
        }
        let mailboxes = &mut self.state.mailboxes;
        mailboxes.open(&self.model.gpu, program.mailbox_lanes.iter().copied())?;
        let job = Job { program, kernels: &kernels, variant, bindings, addresses, mailboxes };
        let binder = &mut self.state.binder;
        // SAFETY: the caller vouches for the buffers, and the model holds the code and the weights.
        unsafe {
            match layer_ms {
                Some(times) => job.time(binder, self.stream, times),
                None if self.mode == Mode::Running => replay.launch(job, binder, self.stream),
                None => job.capture(binder, self.stream),
            }
        }
    }

    unsafe fn copy(&mut self, to: Address, from: Address, bytes: usize) -> Result<()> {
        // SAFETY: the caller vouches for the ranges.
        unsafe {
            // A kernel starts sooner than a copy node, which counts in every round of a loop.
            if self.mode == Mode::CapturingBody {
                self.control()?.stack_layer(to, from, bytes, None, 1, self.stream)
            } else {
                self.stream.copy(to, from, bytes)
            }
        }
    }

    unsafe fn write(&mut self, to: Address, from: &[u8]) -> Result<()> {
        // SAFETY: the caller vouches for the destination, and the driver has read pageable memory when it returns.
        unsafe { self.model.gpu.upload(to, from.as_ptr(), from.len(), self.stream.handle) }
    }

    unsafe fn read(&mut self, to: &mut [u8], from: Address) -> Result<()> {
        // The copy itself would block until a loop has ended.
        self.wait_for_loops()?;
        // SAFETY: the caller vouches for the source, and the wait comes before `to` is used.
        unsafe { self.model.gpu.download(to.as_mut_ptr(), from, to.len(), self.stream.handle) }?;
        self.stream.synchronize()
    }

    fn wait(&mut self) -> Result<()> {
        self.wait_for_loops()?;
        self.stream.synchronize()
    }

    fn wait_for_loops(&mut self) -> Result<()> {
        let Some(stop) = &self.state.stop else { return Ok(()) };
        while !self.stream.is_idle()? {
            if (self.interrupt)() {
                stop.set(1);
                let ended = self.stream.synchronize();
                stop.set(0);
                return ended.and(Err(Error::Interrupted));
            }
            std::thread::yield_now();
        }
        Ok(())
    }

    fn is_capturing(&self) -> bool {
        self.mode != Mode::Running
    }

    unsafe fn mirror(&mut self, mirror: &mut Option<Box<dyn Mirror>>, from: Address) -> Result<()> {
        let mirror = match mirror {
            Some(mirror) => mirror,
            None => mirror.insert(Box::new(PinnedWord::new(&self.model.gpu, i64::MAX)?)),
        };
        // SAFETY: both sides hold one I64, and the caller keeps the mirror as long as the graph may run.
        unsafe { self.model.gpu.download(mirror.address() as *mut u8, from, size_of::<i64>(), self.stream.handle) }
    }

    fn has_conditionals(&self) -> bool {
        self.model.control.is_some()
    }

    unsafe fn conditional(&mut self, condition: Condition, body: Work) -> Result<()> {
        if matches!(condition, Condition::While { .. }) && self.state.stop.is_none() {
            self.state.stop = Some(PinnedWord::new(&self.model.gpu, 0)?);
        }
        let stop = self.state.stop.as_ref().map_or(0, |stop| stop.address);
        let control = self.control()?;
        let stream = self.stream;
        // SAFETY: the caller vouches for the condition, and the flag lasts as long as the session.
        unsafe {
            control.capture(condition, stop, stream, &mut |inner| self.capture_on(inner, Mode::CapturingBody, body))
        }
    }

    unsafe fn stack(
        &mut self,
        stack: Address,
        from: Address,
        bytes: usize,
        round: Address,
        rounds: usize,
    ) -> Result<()> {
        // SAFETY: the caller vouches for the memory.
        unsafe { self.control()?.stack_layer(stack, from, bytes, Some(round), rounds, self.stream) }
    }

    unsafe fn record(&mut self, work: Work) -> Result<Box<dyn Recording>> {
        let gpu = &self.model.gpu;
        Ok(Box::new(LaunchGraph::capture(gpu, &mut |stream| self.capture_on(stream, Mode::Capturing, work))?))
    }
}
