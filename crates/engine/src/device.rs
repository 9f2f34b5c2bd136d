use crate::Result;

/// An address in a device's memory. On the CPU it is a host pointer.
pub type Address = u64;

/// A `CUstream`; zero is the default stream. The CPU ignores it and works before it returns.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Hash)]
pub struct StreamHandle(pub usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct EventHandle(pub usize);

#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct DeviceInfo {
    pub name: String,
    /// What plans for this device are filed under: `cpu`, or such as `sm_90`.
    pub target: String,
    /// Multiprocessors, or threads.
    pub processors: usize,
    pub memory_bytes: u64,
    /// Bytes per second, where the device tells.
    pub memory_bandwidth: Option<f64>,
}

impl DeviceInfo {
    #[doc(hidden)]
    pub fn new(name: String, target: String, processors: usize, memory_bytes: u64) -> Self {
        Self { name, target, processors, memory_bytes, memory_bandwidth: None }
    }
}

/// Memory, streams and events, as raw handles. The public API wraps each in a type that frees it.
///
/// # Safety
/// For every `unsafe` method: handles and addresses came from this device and are live, and each
/// memory range is valid, and not otherwise in use, until the stream has passed the operation.
#[allow(clippy::missing_safety_doc)]
pub trait Device: Send + Sync {
    fn info(&self) -> &DeviceInfo;

    /// Aligned to 256 bytes, and never null.
    fn allocate(&self, bytes: usize) -> Result<Address>;
    unsafe fn free(&self, address: Address);
    /// Host memory that copies can overlap with.
    fn allocate_pinned(&self, bytes: usize) -> Result<*mut u8>;
    unsafe fn free_pinned(&self, pointer: *mut u8);
    unsafe fn upload(&self, to: Address, from: *const u8, bytes: usize, stream: StreamHandle) -> Result<()>;
    unsafe fn download(&self, to: *mut u8, from: Address, bytes: usize, stream: StreamHandle) -> Result<()>;
    /// Copies between ranges that do not overlap. The default is for a device whose memory is the host's.
    unsafe fn copy_within(&self, to: Address, from: Address, bytes: usize, stream: StreamHandle) -> Result<()> {
        // SAFETY: the same contract.
        unsafe { self.upload(to, from as *const u8, bytes, stream) }
    }
    /// Fills with zeros.
    unsafe fn clear(&self, address: Address, bytes: usize, stream: StreamHandle) -> Result<()>;

    fn create_stream(&self) -> Result<StreamHandle>;
    unsafe fn destroy_stream(&self, stream: StreamHandle);
    unsafe fn synchronize(&self, stream: StreamHandle) -> Result<()>;
    unsafe fn is_capturing(&self, _stream: StreamHandle) -> Result<bool> {
        Ok(false)
    }

    /// With `spin`, waiting for the event keeps a core busy and wakes sooner.
    fn create_event(&self, spin: bool) -> Result<EventHandle>;
    unsafe fn destroy_event(&self, event: EventHandle);
    unsafe fn record(&self, event: EventHandle, stream: StreamHandle) -> Result<()>;
    /// Makes the stream's later work wait for the event.
    unsafe fn wait_in_stream(&self, stream: StreamHandle, event: EventHandle) -> Result<()>;
    unsafe fn wait(&self, event: EventHandle) -> Result<()>;
    unsafe fn has_passed(&self, _event: EventHandle) -> Result<bool> {
        Ok(true)
    }
    unsafe fn elapsed_ms(&self, start: EventHandle, end: EventHandle) -> Result<f32>;
}
