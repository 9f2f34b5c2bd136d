//! GPU memory for outputs, used again and again. Freeing it would wait for every stream on the GPU.

use std::collections::HashMap;
use std::sync::{Arc, Mutex, PoisonError, Weak};

use pyo3::prelude::*;
use tensorkiln::{Address, DeviceBuffer};

use crate::Result;
use crate::dlpack::Buffer;

/// Idle memory is kept up to this size, or up to a few of the buffer that comes back if that is more.
const MOST_IDLE_BYTES: usize = 1 << 30;
const MOST_IDLE_LARGE_BUFFERS: usize = 4;

#[derive(Default)]
struct Idle {
    /// By size.
    buffers: HashMap<usize, Vec<DeviceBuffer>>,
    bytes: usize,
}

/// Memory that goes back to its pool when it is dropped. By then the run that wrote it has ended.
pub struct Lease {
    buffer: Option<DeviceBuffer>,
    pool: Weak<Mutex<Idle>>,
}

impl Lease {
    pub fn address(&self) -> Address {
        self.buffer.as_ref().map_or(0, DeviceBuffer::address)
    }
}

impl Drop for Lease {
    fn drop(&mut self) {
        let (Some(buffer), Some(pool)) = (self.buffer.take(), self.pool.upgrade()) else { return };
        let mut idle = pool.lock().unwrap_or_else(PoisonError::into_inner);
        if idle.bytes + buffer.bytes() <= MOST_IDLE_BYTES.max(MOST_IDLE_LARGE_BUFFERS * buffer.bytes()) {
            idle.bytes += buffer.bytes();
            idle.buffers.entry(buffer.bytes()).or_default().push(buffer);
        }
    }
}

/// Rounds up by a quarter at most, so that outputs of similar sizes share buffers.
fn size_class(bytes: usize) -> usize {
    const SMALLEST: usize = 512;
    let step = (bytes.next_power_of_two() / 8).max(SMALLEST);
    bytes.max(1).next_multiple_of(step)
}

#[pyclass(module = "tensorkiln._native", frozen)]
pub struct OutputPool {
    device: tensorkiln::Device,
    ordinal: usize,
    idle: Arc<Mutex<Idle>>,
}

impl OutputPool {
    pub fn new(device: tensorkiln::Device, ordinal: usize) -> Self {
        Self { device, ordinal, idle: Arc::default() }
    }
}

#[pymethods]
impl OutputPool {
    fn take(&self, bytes: usize) -> Result<Buffer> {
        let bytes = size_class(bytes);
        let mut idle = self.idle.lock().unwrap_or_else(PoisonError::into_inner);
        let buffer = match idle.buffers.get_mut(&bytes).and_then(Vec::pop) {
            Some(buffer) => {
                idle.bytes -= bytes;
                buffer
            }
            None => self.device.allocate(bytes).or_else(|_| {
                *idle = Idle::default();
                self.device.allocate(bytes)
            })?,
        };
        Ok(Buffer::new(Lease { buffer: Some(buffer), pool: Arc::downgrade(&self.idle) }, self.ordinal))
    }
}
