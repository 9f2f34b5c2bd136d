use std::sync::Arc;

use cudarc::driver::sys::CUresult;
use tk_engine::{Address, Device, EventHandle, Result, StreamHandle};

use super::{Gpu, call_in, status};

pub struct Memory {
    gpu: Arc<Gpu>,
    pub address: Address,
    pub bytes: usize,
}

impl Memory {
    pub fn new(gpu: &Arc<Gpu>, bytes: usize) -> Result<Self> {
        Ok(Self { gpu: gpu.clone(), address: gpu.allocate(bytes)?, bytes })
    }

    pub fn clear(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the range is this allocation.
        unsafe { call_in!(self.gpu, cuMemsetD8Async(self.address, 0, self.bytes, stream.handle.0 as _)) }
    }

    pub fn write(&self, offset: usize, data: &[u8], stream: &Stream) -> Result<()> {
        assert!(offset + data.len() <= self.bytes);
        // SAFETY: the range is checked, and the driver has read pageable memory when the call returns.
        unsafe { self.gpu.upload(self.address + offset as u64, data.as_ptr(), data.len(), stream.handle) }
    }

    pub fn read(&self, stream: &Stream) -> Result<Vec<u8>> {
        let mut data = tk_ir::memory::zeroed(self.bytes)?;
        // SAFETY: both sides are `bytes` long, and the copy ends before `data` is used.
        unsafe { self.gpu.download(data.as_mut_ptr(), self.address, self.bytes, stream.handle) }?;
        stream.synchronize().map(|()| data)
    }
}

impl Drop for Memory {
    fn drop(&mut self) {
        // SAFETY: the address is ours, and the driver waits for the work that uses it.
        unsafe { self.gpu.free(self.address) }
    }
}

pub struct Stream {
    pub gpu: Arc<Gpu>,
    pub handle: StreamHandle,
    owned: bool,
}

impl Stream {
    pub fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        Ok(Self { gpu: gpu.clone(), handle: gpu.create_stream()?, owned: true })
    }

    /// # Safety
    /// The handle is a stream of this GPU's context, and outlives the result.
    pub unsafe fn borrowed(gpu: &Arc<Gpu>, handle: StreamHandle) -> Self {
        Self { gpu: gpu.clone(), handle, owned: false }
    }

    pub fn synchronize(&self) -> Result<()> {
        // SAFETY: the stream is live.
        unsafe { self.gpu.synchronize(self.handle) }
    }

    /// # Safety
    /// Both ranges are live until the copy has run.
    pub unsafe fn copy(&self, to: Address, from: Address, bytes: usize) -> Result<()> {
        if bytes == 0 {
            return Ok(());
        }
        // SAFETY: the caller vouches for the ranges.
        unsafe { call_in!(self.gpu, cuMemcpyDtoDAsync_v2(to, from, bytes, self.handle.0 as _)) }
    }

    /// Whether all work so far has ended.
    pub fn is_idle(&self) -> Result<bool> {
        let _entered = self.gpu.enter()?;
        // SAFETY: the stream is live.
        let status = unsafe { status!(cuStreamQuery(self.handle.0 as _)) };
        if status.is(CUresult::CUDA_ERROR_NOT_READY) { Ok(false) } else { status.check().map(|()| true) }
    }

    pub fn is_capturing(&self) -> Result<bool> {
        // SAFETY: the stream is live.
        unsafe { self.gpu.is_capturing(self.handle) }
    }

    /// An event at the stream's present end.
    pub fn mark(&self) -> Result<Event> {
        let event = Event { gpu: self.gpu.clone(), handle: self.gpu.create_event(true)? };
        // SAFETY: both are live.
        unsafe { self.gpu.record(event.handle, self.handle) }.map(|()| event)
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        if self.owned {
            // SAFETY: the stream is ours.
            unsafe { self.gpu.destroy_stream(self.handle) }
        }
    }
}

pub struct Event {
    gpu: Arc<Gpu>,
    handle: EventHandle,
}

impl Event {
    /// Waits for this event.
    pub fn ms_since(&self, start: &Self) -> Result<f32> {
        // SAFETY: both events are live and were recorded.
        unsafe { self.gpu.wait(self.handle).and_then(|()| self.gpu.elapsed_ms(start.handle, self.handle)) }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        // SAFETY: the event is ours.
        unsafe { self.gpu.destroy_event(self.handle) }
    }
}
