//! Choosing a device, and its memory, streams and events as types that free themselves.

use std::str::FromStr;
use std::sync::Arc;

use tk_cpu::CpuBackend;
use tk_cuda::CudaBackend;
use tk_engine::{Backend, EventHandle};
use tk_ir::ensure;

use crate::{Address, DeviceInfo, Error, Logger, Result, Severity, StreamHandle};

pub(crate) const CPU: &str = "cpu";

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum BackendKind {
    /// CUDA if there is a GPU, and otherwise the CPU. A GPU that cannot be used is an error.
    Auto,
    /// Fails if there is no GPU.
    Cuda,
    Cpu,
}

impl FromStr for BackendKind {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self> {
        match name.trim().to_lowercase().as_str() {
            "auto" | "" => Ok(Self::Auto),
            "cuda" | "gpu" => Ok(Self::Cuda),
            CPU => Ok(Self::Cpu),
            _ => Err(Error::Invalid(format!("{name:?} is not a backend; use auto, cuda or cpu"))),
        }
    }
}

#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct DeviceOptions {
    /// `None` reads the variable `TENSORKILN_BACKEND`, and without it means [`BackendKind::Auto`].
    pub backend: Option<BackendKind>,
    /// Which GPU.
    pub ordinal: usize,
    /// `None` uses every core.
    pub cpu_threads: Option<usize>,
}

impl DeviceOptions {
    /// The defaults, but with the GPU that this thread chose through CUDA, if it has chosen one.
    pub fn current() -> Self {
        Self { ordinal: tk_cuda::current_device().unwrap_or(0), ..Self::default() }
    }
}

/// A GPU or the CPU. Clones share it.
#[derive(Clone)]
pub struct Device {
    backend: Arc<dyn Backend>,
    gpu: Option<Arc<CudaBackend>>,
    raw: Arc<dyn tk_engine::Device>,
    /// Also for the work that a GPU leaves to the host.
    pub(crate) cpu_threads: Option<usize>,
}

/// A backend that plans for `target`, whether or not such a device is present.
pub(crate) fn backend_for(target: &str, present: Option<&Device>) -> Result<Arc<dyn Backend>> {
    Ok(match present {
        Some(device) if device.runs(target) => {
            let portable = device.gpu.as_ref().filter(|_| device.info().target != target);
            match portable {
                Some(gpu) => Arc::new(gpu.with_target(target)?),
                None => device.backend.clone(),
            }
        }
        _ if target == CPU => Arc::new(CpuBackend::new(None)),
        _ => Arc::new(CudaBackend::for_target(target)?),
    })
}

fn suggest_the_cpu(error: tk_engine::Error) -> Error {
    Error::Device(format!("{error}. To use the CPU instead, ask for it, such as with TENSORKILN_BACKEND=cpu"))
}

impl Device {
    /// Opens a device, and logs which.
    ///
    /// A GPU works in the calling thread's CUDA context if that is on the same GPU, and otherwise in the primary
    /// context. No call, on any thread, changes which context is current there.
    pub fn open(options: &DeviceOptions, logger: &dyn Logger) -> Result<Self> {
        let from_environment = || {
            let name = std::env::var("TENSORKILN_BACKEND").unwrap_or_default();
            name.parse().map_err(|error| Error::Invalid(format!("TENSORKILN_BACKEND: {error}")))
        };
        ensure!(options.cpu_threads != Some(0), "the CPU needs at least one thread");
        let kind = options.backend.map_or_else(from_environment, Ok)?;
        // A GPU that cannot be used is an error, since the caller may be about to pass addresses in its memory.
        let no_gpu = if kind == BackendKind::Auto && options.ordinal == 0 { tk_cuda::why_no_gpu() } else { None };
        let gpu = match kind {
            BackendKind::Cpu => None,
            BackendKind::Auto if no_gpu.is_some() => None,
            BackendKind::Auto => Some(CudaBackend::open(options.ordinal).map_err(suggest_the_cpu)?),
            BackendKind::Cuda => Some(CudaBackend::open(options.ordinal)?),
        };
        let gpu = gpu.map(Arc::new);
        let why = no_gpu.map(|why| format!(": {why}")).unwrap_or_default();
        let backend: Arc<dyn Backend> = match &gpu {
            Some(gpu) => gpu.clone(),
            None => Arc::new(CpuBackend::new(options.cpu_threads)),
        };
        let raw = backend.device().ok_or_else(|| Error::Device("the backend has no device".into()))?;
        let DeviceInfo { name, target, .. } = raw.info();
        logger.log(Severity::Info, &format!("Using the {target} backend on {name}{why}"));
        Ok(Self { backend, gpu, raw, cpu_threads: options.cpu_threads })
    }

    /// Whether a plan for `target` fits: it is this device's own, or PTX of this or an earlier generation.
    pub fn runs(&self, target: &str) -> bool {
        let version = |name: &str, prefix| name.strip_prefix(prefix)?.parse::<u32>().ok();
        let own = &self.info().target;
        target == own
            || target == self.backend.target()
            || version(target, "compute_").is_some_and(|needed| Some(needed) <= version(own, "sm_"))
    }

    /// Makes the GPU's context current until the result is dropped, so that plugins launch their kernels in it.
    pub(crate) fn enter(&self) -> Result<Option<tk_cuda::Entered>> {
        Ok(self.gpu.as_deref().map_or(Ok(None), CudaBackend::enter)?)
    }

    /// The same for a run, which it also orders with the caller's work if that is in another context.
    pub(crate) fn enter_for(&self, stream: StreamHandle) -> Result<Option<tk_cuda::Entered>> {
        Ok(self.gpu.as_ref().map_or(Ok(None), |gpu| gpu.enter_for(stream))?)
    }

    /// Whether the caller has destroyed or reset the CUDA context that this device works in.
    #[doc(hidden)]
    pub fn is_lost(&self) -> bool {
        self.gpu.as_deref().is_some_and(CudaBackend::is_lost)
    }

    pub fn info(&self) -> &DeviceInfo {
        self.raw.info()
    }

    /// On the CPU, device addresses are host pointers, and all work ends before its call returns.
    pub fn is_cpu(&self) -> bool {
        self.info().target == CPU
    }

    pub fn allocate(&self, bytes: usize) -> Result<DeviceBuffer> {
        Ok(DeviceBuffer { address: self.raw.allocate(bytes)?, bytes, device: self.raw.clone() })
    }

    /// Zeroed host memory that copies can overlap with computation.
    pub fn allocate_pinned(&self, bytes: usize) -> Result<PinnedBuffer> {
        let pointer = self.raw.allocate_pinned(bytes.max(1))?;
        // SAFETY: the allocation is at least this long, and ours alone.
        unsafe { pointer.write_bytes(0, bytes) };
        Ok(PinnedBuffer { pointer, bytes, device: self.raw.clone() })
    }

    /// Copies device memory to the host, after the default stream's work.
    ///
    /// # Safety
    /// `address` holds this many bytes on this device.
    pub unsafe fn read(&self, address: Address, bytes: usize) -> Result<Vec<u8>> {
        ensure!(address != 0, "the address to read is null");
        let mut copy = tk_ir::memory::zeroed(bytes)?;
        // SAFETY: the default stream always exists, and the copy outlives the wait.
        unsafe {
            let stream = self.borrow_stream(StreamHandle::default());
            stream.download(&mut copy, address).and(stream.synchronize())?;
        }
        Ok(copy)
    }

    /// Whether the host may read the address, as opposed to a GPU's own memory.
    #[doc(hidden)]
    pub fn is_host_memory(&self, address: Address) -> bool {
        self.gpu.as_ref().is_none_or(|gpu| !gpu.is_device_memory(address))
    }

    pub fn create_stream(&self) -> Result<Stream> {
        Ok(Stream { handle: self.raw.create_stream()?, owned: true, device: self.raw.clone() })
    }

    /// Borrows a `cudaStream_t` that the caller made.
    ///
    /// # Safety
    /// It is a stream of this device, or zero, and outlives the result.
    pub unsafe fn borrow_stream(&self, handle: StreamHandle) -> Stream {
        Stream { handle, owned: false, device: self.raw.clone() }
    }

    /// With `spin`, waiting for the event keeps a core busy and wakes sooner.
    pub fn create_event(&self, spin: bool) -> Result<Event> {
        Ok(Event { handle: self.raw.create_event(spin)?, device: self.raw.clone() })
    }
}

/// Device memory, aligned to 256 bytes.
pub struct DeviceBuffer {
    address: Address,
    bytes: usize,
    device: Arc<dyn tk_engine::Device>,
}

impl DeviceBuffer {
    pub fn address(&self) -> Address {
        self.address
    }

    pub fn bytes(&self) -> usize {
        self.bytes
    }
}

impl Drop for DeviceBuffer {
    fn drop(&mut self) {
        // SAFETY: the device allocated it, and whoever used the address promised to keep the buffer meanwhile.
        unsafe { self.device.free(self.address) }
    }
}

/// Page-locked host memory.
pub struct PinnedBuffer {
    pointer: *mut u8,
    bytes: usize,
    device: Arc<dyn tk_engine::Device>,
}

// SAFETY: it owns its memory, as a box does.
unsafe impl Send for PinnedBuffer {}

impl std::ops::Deref for PinnedBuffer {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        // SAFETY: the memory is owned, initialized and this long.
        unsafe { std::slice::from_raw_parts(self.pointer, self.bytes) }
    }
}

impl std::ops::DerefMut for PinnedBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as above, and `self` is borrowed exclusively.
        unsafe { std::slice::from_raw_parts_mut(self.pointer, self.bytes) }
    }
}

impl Drop for PinnedBuffer {
    fn drop(&mut self) {
        // SAFETY: the device allocated it, and no borrow is left.
        unsafe { self.device.free_pinned(self.pointer) }
    }
}

/// A queue of work on a device.
pub struct Stream {
    handle: StreamHandle,
    owned: bool,
    device: Arc<dyn tk_engine::Device>,
}

fn same_device(a: &Arc<dyn tk_engine::Device>, b: &Arc<dyn tk_engine::Device>) -> Result<()> {
    ensure!(Arc::ptr_eq(a, b), "streams and events work together only if one Device made them");
    Ok(())
}

impl Stream {
    pub fn handle(&self) -> StreamHandle {
        self.handle
    }

    /// Waits until all work so far has ended.
    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live and this device's.
        Ok(unsafe { self.device.synchronize(self.handle) }?)
    }

    /// Whether its work is being captured in a CUDA graph.
    pub fn is_capturing(&self) -> Result<bool> {
        // SAFETY: the stream is live and this device's.
        Ok(unsafe { self.device.is_capturing(self.handle) }?)
    }

    /// Starts a copy to the device.
    ///
    /// # Safety
    /// `to` has room on this device, and both sides stay valid until the stream has passed the copy.
    pub unsafe fn upload(&self, to: Address, from: &[u8]) -> Result<()> {
        if !from.is_empty() {
            // SAFETY: the caller's promise.
            unsafe { self.device.upload(to, from.as_ptr(), from.len(), self.handle) }?;
        }
        Ok(())
    }

    /// Starts a copy to the host.
    ///
    /// # Safety
    /// `from` holds as many bytes on this device. Both sides stay valid, and `to` untouched, until
    /// the stream has passed the copy.
    pub unsafe fn download(&self, to: &mut [u8], from: Address) -> Result<()> {
        if !to.is_empty() {
            // SAFETY: the caller's promise.
            unsafe { self.device.download(to.as_mut_ptr(), from, to.len(), self.handle) }?;
        }
        Ok(())
    }

    /// Starts a copy within the device.
    ///
    /// # Safety
    /// Both ranges are this device's and do not overlap. They stay valid until the stream has passed the copy.
    pub unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        if bytes > 0 {
            // SAFETY: the caller's promise.
            unsafe { self.device.copy_within(to, from, bytes, self.handle) }?;
        }
        Ok(())
    }

    /// Starts to fill the buffer with zeros.
    pub(crate) fn clear(&self, buffer: &mut DeviceBuffer) -> Result<()> {
        // SAFETY: the range is the buffer's, and freeing it waits for the device.
        Ok(unsafe { self.device.clear(buffer.address, buffer.bytes, self.handle) }?)
    }

    /// Makes the event stand for this point of the stream.
    pub fn record(&self, event: &mut Event) -> Result<()> {
        same_device(&self.device, &event.device)?;
        // SAFETY: both handles are live and this device's.
        Ok(unsafe { self.device.record(event.handle, self.handle) }?)
    }

    /// [`Stream::record`] for a `cudaEvent_t` that the caller made.
    ///
    /// # Safety
    /// It is a live event of this device.
    #[doc(hidden)]
    pub unsafe fn record_borrowed(&self, event: usize) -> Result<()> {
        // SAFETY: the caller's promise.
        Ok(unsafe { self.device.record(EventHandle(event), self.handle) }?)
    }

    /// Makes later work on this stream wait for the event.
    pub fn wait_for(&self, event: &Event) -> Result<()> {
        same_device(&self.device, &event.device)?;
        // SAFETY: both handles are live and this device's.
        Ok(unsafe { self.device.wait_in_stream(self.handle, event.handle) }?)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.owned {
            // Waiting lets the buffers that are dropped after a stream go safely, on error paths too.
            let _ = self.synchronize();
            // SAFETY: the device made it, and it is not used again.
            unsafe { self.device.destroy_stream(self.handle) }
        }
    }
}

/// A point in a stream.
pub struct Event {
    handle: EventHandle,
    device: Arc<dyn tk_engine::Device>,
}

impl Event {
    /// Waits until the stream has passed it.
    pub fn wait(&self) -> Result<()> {
        // SAFETY: the event is live and this device's.
        Ok(unsafe { self.device.wait(self.handle) }?)
    }

    /// Whether the stream has passed it. This never waits.
    pub fn has_passed(&self) -> Result<bool> {
        // SAFETY: the event is live and this device's.
        Ok(unsafe { self.device.has_passed(self.handle) }?)
    }

    /// The device's time between two events that have passed.
    pub fn milliseconds_since(&self, earlier: &Self) -> Result<f32> {
        same_device(&self.device, &earlier.device)?;
        // SAFETY: both events are live and this device's.
        Ok(unsafe { self.device.elapsed_ms(earlier.handle, self.handle) }?)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the device made it, and it is not used again.
        unsafe { self.device.destroy_event(self.handle) }
    }
}
