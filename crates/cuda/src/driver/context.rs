//! CUDA contexts. We are a guest on the caller's thread: its current context is the same after every call.

use std::marker::PhantomData;
use std::ptr::null_mut;

use cudarc::driver::sys::{CUcontext, CUdevice};
use tk_engine::{Error, Result, StreamHandle};

use super::call;

/// Names a context without keeping it alive.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Context {
    handle: usize,
    /// The driver reuses the handle of a destroyed context, and keeps that of one that was reset, but never its id.
    id: u64,
}

fn current_handle() -> Result<CUcontext> {
    let mut handle = null_mut();
    // SAFETY: the output is a live local.
    unsafe { call!(cuCtxGetCurrent(&mut handle)) }.map(|()| handle)
}

/// The number of the GPU that the calling thread's context is on, if it has one.
pub fn current_device() -> Option<usize> {
    current_handle().ok().filter(|handle| !handle.is_null())?;
    let mut device = 0;
    // SAFETY: the output is a live local.
    unsafe { call!(cuCtxGetDevice(&mut device)) }.ok().map(|()| device as usize)
}

impl Context {
    fn from_handle(handle: CUcontext) -> Result<Self> {
        let mut id = 0;
        // SAFETY: the output is a live local, and the driver answers with an error for a destroyed context.
        unsafe { call!(cuCtxGetId(handle, &mut id)) }?;
        Ok(Self { handle: handle as usize, id })
    }

    /// The calling thread's context, unless it has none or that has been destroyed.
    pub fn current() -> Option<Self> {
        let handle = current_handle().ok().filter(|handle| !handle.is_null())?;
        Self::from_handle(handle).ok()
    }

    /// Unique for the life of the process.
    pub fn id(self) -> u64 {
        self.id
    }

    pub(super) fn is_alive(self) -> bool {
        Self::from_handle(self.handle as _).is_ok_and(|now| now == self)
    }

    /// Makes this the calling thread's context until the result is dropped.
    ///
    /// It fails once the context is gone. That also keeps us from freeing its memory, whose addresses may by then
    /// belong to someone else.
    pub fn enter(self) -> Result<Entered> {
        if !self.is_alive() {
            let message = "the CUDA context that the engine was loaded in has been destroyed or reset; load it again";
            return Err(Error::Device(message.into()));
        }
        let pushed = current_handle()? as usize != self.handle;
        if pushed {
            // SAFETY: the context is alive.
            unsafe { call!(cuCtxPushCurrent_v2(self.handle as _)) }?;
        }
        Ok(Entered { pushed, waits_for: None, _on_this_thread: PhantomData })
    }
}

/// Gives the thread its previous context back when it is dropped.
#[must_use = "the context is left as soon as this is dropped"]
pub struct Entered {
    pushed: bool,
    /// A stream to wait for before the context is left.
    pub(super) waits_for: Option<StreamHandle>,
    _on_this_thread: PhantomData<*const ()>,
}

impl Drop for Entered {
    fn drop(&mut self) {
        if let Some(stream) = self.waits_for {
            // SAFETY: it is a default stream, which always exists. A kernel's fault also fails every later call.
            _ = unsafe { call!(cuStreamSynchronize(stream.0 as _)) };
        }
        if self.pushed {
            let mut popped = null_mut();
            // SAFETY: this pairs with the push in `enter`, on the same thread, and the output is a live local.
            _ = unsafe { call!(cuCtxPopCurrent_v2(&mut popped)) };
        }
    }
}

/// The context that we work in on one GPU.
pub struct HeldContext {
    pub context: Context,
    /// The device, if this is its primary context. Any other context is the caller's to keep alive.
    retained: Option<CUdevice>,
}

impl HeldContext {
    /// Retains the primary context, which is the one that the CUDA runtime uses.
    pub fn primary(device: CUdevice) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the output is a live local.
        unsafe { call!(cuDevicePrimaryCtxRetain(&mut handle, device)) }?;
        // From here on, a failure releases the context again.
        let mut held = Self { context: Context { handle: 0, id: 0 }, retained: Some(device) };
        held.context = Context::from_handle(handle)?;
        Ok(held)
    }

    /// Joins a context of the caller's on this device.
    pub fn join(context: Context, device: CUdevice) -> Result<Self> {
        let mut flags = 0;
        let mut primary_exists = 0;
        // SAFETY: the outputs are live locals.
        unsafe { call!(cuDevicePrimaryCtxGetState(device, &mut flags, &mut primary_exists)) }?;
        // Only retaining the primary context tells its handle. To create it for that would cost hundreds of megabytes.
        if primary_exists != 0 {
            let primary = Self::primary(device)?;
            if primary.context == context {
                return Ok(primary);
            }
        }
        Ok(Self { context, retained: None })
    }
}

impl Drop for HeldContext {
    fn drop(&mut self) {
        if let Some(device) = self.retained {
            // SAFETY: this pairs with the retain in `primary`, which a reset does not undo.
            _ = unsafe { call!(cuDevicePrimaryCtxRelease_v2(device)) };
        }
    }
}
