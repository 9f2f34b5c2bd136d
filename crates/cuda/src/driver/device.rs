//! The raw [`Device`] interface. Each `unsafe` method's callers uphold the trait's contract.

use std::ptr::null_mut;

use cudarc::driver::sys::{CUresult, CUstreamCaptureStatus};
use tk_engine::{Address, Device, DeviceInfo, Error, EventHandle, Result, StreamHandle};

use super::api::Status;
use super::{Gpu, RelaxedCapture, call_in, status};

const NON_BLOCKING: u32 = 1;
const BLOCKING_SYNC: u32 = 1;

fn allocation(status: Status, place: &'static str, bytes: usize) -> Result<()> {
    if status.is(CUresult::CUDA_ERROR_OUT_OF_MEMORY) {
        Err(Error::OutOfMemory { place, bytes })
    } else {
        status.check()
    }
}

/// Enters the context and calls the driver.
macro_rules! entered {
    ($gpu:expr, $($call:tt)+) => {
        // SAFETY: handles and ranges are valid by the trait's contract, and outputs are live locals.
        unsafe { call_in!($gpu, $($call)+) }
    };
}

impl Device for Gpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, bytes: usize) -> Result<Address> {
        let mut address = 0;
        let _entered = self.enter()?;
        let _relaxed = RelaxedCapture::begin()?;
        // SAFETY: the output is a live local.
        allocation(unsafe { status!(cuMemAlloc_v2(&mut address, bytes.max(1))) }, "GPU", bytes).map(|()| address)
    }

    unsafe fn free(&self, address: Address) {
        _ = entered!(self, cuMemFree_v2(address));
    }

    fn allocate_pinned(&self, bytes: usize) -> Result<*mut u8> {
        let mut pointer = null_mut();
        let _entered = self.enter()?;
        // SAFETY: the output is a live local.
        allocation(unsafe { status!(cuMemHostAlloc(&mut pointer, bytes.max(1), 0)) }, "pinned host", bytes)
            .map(|()| pointer.cast())
    }

    unsafe fn free_pinned(&self, pointer: *mut u8) {
        _ = entered!(self, cuMemFreeHost(pointer.cast()));
    }

    unsafe fn upload(&self, to: Address, from: *const u8, bytes: usize, stream: StreamHandle) -> Result<()> {
        if bytes == 0 { Ok(()) } else { entered!(self, cuMemcpyHtoDAsync_v2(to, from.cast(), bytes, stream.0 as _)) }
    }

    unsafe fn download(&self, to: *mut u8, from: Address, bytes: usize, stream: StreamHandle) -> Result<()> {
        if bytes == 0 { Ok(()) } else { entered!(self, cuMemcpyDtoHAsync_v2(to.cast(), from, bytes, stream.0 as _)) }
    }

    unsafe fn copy_within(&self, to: Address, from: Address, bytes: usize, stream: StreamHandle) -> Result<()> {
        entered!(self, cuMemcpyDtoDAsync_v2(to, from, bytes, stream.0 as _))
    }

    unsafe fn clear(&self, address: Address, bytes: usize, stream: StreamHandle) -> Result<()> {
        if bytes == 0 { Ok(()) } else { entered!(self, cuMemsetD8Async(address, 0, bytes, stream.0 as _)) }
    }

    fn create_stream(&self) -> Result<StreamHandle> {
        let mut stream = null_mut();
        entered!(self, cuStreamCreate(&mut stream, NON_BLOCKING)).map(|()| StreamHandle(stream as usize))
    }

    unsafe fn destroy_stream(&self, stream: StreamHandle) {
        _ = entered!(self, cuStreamDestroy_v2(stream.0 as _));
    }

    unsafe fn synchronize(&self, stream: StreamHandle) -> Result<()> {
        entered!(self, cuStreamSynchronize(stream.0 as _))
    }

    unsafe fn is_capturing(&self, stream: StreamHandle) -> Result<bool> {
        const NOT_CAPTURING: CUstreamCaptureStatus = CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut status = NOT_CAPTURING;
        entered!(self, cuStreamIsCapturing(stream.0 as _, &mut status)).map(|()| status != NOT_CAPTURING)
    }

    fn create_event(&self, spin: bool) -> Result<EventHandle> {
        let mut event = null_mut();
        entered!(self, cuEventCreate(&mut event, if spin { 0 } else { BLOCKING_SYNC }))
            .map(|()| EventHandle(event as usize))
    }

    unsafe fn destroy_event(&self, event: EventHandle) {
        _ = entered!(self, cuEventDestroy_v2(event.0 as _));
    }

    unsafe fn record(&self, event: EventHandle, stream: StreamHandle) -> Result<()> {
        entered!(self, cuEventRecord(event.0 as _, stream.0 as _))
    }

    unsafe fn wait_in_stream(&self, stream: StreamHandle, event: EventHandle) -> Result<()> {
        entered!(self, cuStreamWaitEvent(stream.0 as _, event.0 as _, 0))
    }

    unsafe fn wait(&self, event: EventHandle) -> Result<()> {
        entered!(self, cuEventSynchronize(event.0 as _))
    }

    unsafe fn has_passed(&self, event: EventHandle) -> Result<bool> {
        let _entered = self.enter()?;
        // Otherwise the query would break a capture that is going on in any thread.
        let _relaxed = RelaxedCapture::begin()?;
        // SAFETY: the event is live by the trait's contract.
        let status = unsafe { status!(cuEventQuery(event.0 as _)) };
        if status.is(CUresult::CUDA_ERROR_NOT_READY) { Ok(false) } else { status.check().map(|()| true) }
    }

    unsafe fn elapsed_ms(&self, start: EventHandle, end: EventHandle) -> Result<f32> {
        let mut ms = 0.0;
        entered!(self, cuEventElapsedTime(&mut ms, start.0 as _, end.0 as _)).map(|()| ms)
    }
}
