//! A GPU as ONNX Runtime sees it: its memory, and an allocator for that.

use std::collections::{HashMap, VecDeque};
use std::ffi::c_int;
use std::sync::{Arc, Mutex};

use tensorkiln::{Address, Device, DeviceBuffer, Event, Result, Stream};

use super::api::{self, MemoryDevice, MemoryInfo, Owned, Value};
use crate::foreign::{caught, lock};

pub const NVIDIA: u32 = 0x10DE;
/// In both `OrtHardwareDeviceType` and `OrtMemoryInfoDeviceType`.
pub const CPU: c_int = 0;
pub const GPU: c_int = 1;
const DEFAULT_MEMORY: c_int = 0;
/// An allocation waits for the GPU once this many blocks of its size are free but still in use there.
const MOST_BUSY_BLOCKS: usize = 8;

/// Where a tensor lies.
#[derive(Clone, Copy, PartialEq)]
pub enum Place {
    Host,
    Gpu(usize),
    /// Another vendor's device.
    Foreign,
}

impl Place {
    pub fn of(memory: &MemoryDevice) -> Self {
        // SAFETY: these functions only read the object.
        unsafe {
            let kind = api::MemoryDevice_GetDeviceType(memory);
            if kind == CPU || api::MemoryDevice_GetMemoryType(memory) != DEFAULT_MEMORY {
                Self::Host
            } else if kind == GPU && api::MemoryDevice_GetVendorId(memory) == NVIDIA {
                Self::Gpu(api::MemoryDevice_GetDeviceId(memory) as usize)
            } else {
                Self::Foreign
            }
        }
    }

    pub fn of_tensor(value: &Value) -> Self {
        // SAFETY: every tensor has a device.
        Self::of(unsafe { api::Value_GetMemoryDevice(value) })
    }
}

/// ONNX Runtime frees a tensor as soon as its last reader is in a stream. So a free block serves again only after the
/// runs that were under way then.
struct FreeBlock {
    buffer: DeviceBuffer,
    readers: Vec<Arc<Event>>,
}

#[derive(Default)]
struct Pool {
    lent: HashMap<Address, DeviceBuffer>,
    /// By size, oldest first.
    free: HashMap<usize, VecDeque<FreeBlock>>,
    /// The ends of the runs that may not have ended.
    runs: Vec<Arc<Event>>,
}

pub fn has_passed(event: &Event) -> bool {
    // After a fault, nothing runs any more.
    event.has_passed().unwrap_or(true)
}

pub struct Gpu {
    pub device: Device,
    pub ordinal: usize,
    pub memory: Owned<MemoryInfo>,
    pool: Mutex<Pool>,
}

impl Gpu {
    pub fn new(device: Device, ordinal: usize) -> Result<Self> {
        // With the CUDA provider's name and device, tensors that are bound as "cuda" are ours.
        let name = c"Cuda".as_ptr();
        // SAFETY: the name is static, and the output is a live local.
        let create =
            |made: &mut _| unsafe { api::CreateMemoryInfo_V2(name, GPU, NVIDIA, ordinal as i32, 0, 0, 0, made) };
        Ok(Self { device, ordinal, memory: Owned::new(create)?, pool: Mutex::default() })
    }

    /// Notes that the work in the stream so far may use our memory, and gives its end.
    pub fn mark_run(&self, stream: &Stream) -> Result<Arc<Event>> {
        let mut end = self.device.create_event(true)?;
        stream.record(&mut end)?;
        let end = Arc::new(end);
        let mut pool = lock(&self.pool);
        pool.runs.retain(|run| !has_passed(run));
        pool.runs.push(end.clone());
        Ok(end)
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        // Four sizes for each power of two keep the pool small when shapes change.
        let bytes = bytes.next_multiple_of((bytes.next_power_of_two() / 8).max(512));
        let reusable = {
            let mut pool = lock(&self.pool);
            let free = pool.free.entry(bytes).or_default();
            let is_idle = free.front().is_some_and(|block| block.readers.iter().all(|run| has_passed(run)));
            if is_idle || free.len() >= MOST_BUSY_BLOCKS { free.pop_front() } else { None }
        };
        let buffer = match reusable {
            Some(FreeBlock { buffer, readers }) => readers.iter().try_for_each(|run| run.wait()).map(|()| buffer)?,
            None => self.device.allocate(bytes).or_else(|_| {
                self.trim();
                self.device.allocate(bytes)
            })?,
        };
        let address = buffer.address();
        lock(&self.pool).lent.insert(address, buffer);
        Ok(address)
    }

    fn free(&self, address: Address) {
        let mut pool = lock(&self.pool);
        if let Some(buffer) = pool.lent.remove(&address) {
            let readers = pool.runs.clone();
            pool.free.entry(buffer.bytes()).or_default().push_back(FreeBlock { buffer, readers });
        }
    }

    /// Gives the free blocks back to the driver, which waits for the work that uses them.
    pub fn trim(&self) {
        let free = std::mem::take(&mut lock(&self.pool).free);
        drop(free);
    }
}

/// An `OrtAllocator`.
#[repr(C)]
pub struct Allocator {
    version: u32,
    allocate: extern "C" fn(&Self, usize) -> Address,
    free: extern "C" fn(&Self, Address),
    info: extern "C" fn(&Self) -> &MemoryInfo,
    reserve: extern "C" fn(&Self, usize) -> Address,
    optional: [usize; 16],
    gpu: Arc<Gpu>,
}

impl Allocator {
    pub fn new(gpu: Arc<Gpu>) -> Self {
        extern "C" fn allocate(this: &Allocator, bytes: usize) -> Address {
            caught(|| this.gpu.allocate(bytes)).unwrap_or(0)
        }
        extern "C" fn free(this: &Allocator, address: Address) {
            this.gpu.free(address);
        }
        extern "C" fn info(this: &Allocator) -> &MemoryInfo {
            &this.gpu.memory
        }
        Self { version: api::version(), allocate, free, info, reserve: allocate, optional: [0; 16], gpu }
    }
}

impl Drop for Allocator {
    fn drop(&mut self) {
        self.gpu.trim();
    }
}
