//! Copies between the host and a GPU: those of a session's inputs and outputs, and those between providers' nodes.

use std::ffi::{CStr, c_int, c_void};
use std::sync::Arc;

use tensorkiln::{Error, Result, Stream, StreamHandle};

use super::NAME;
use super::api::{self, KernelContext, KernelRegistry, MemoryDevice, Owned, Status, SyncStream, Value, guarded};
use super::memory::{Gpu, Place};
use super::streams::{self, release};
use crate::foreign::slice;

/// Only a copy within the GPU is left running, since ONNX Runtime may free or read the host's side at once.
fn copy(to: &Value, from: &Value, gpu: &Gpu, stream: &Stream) -> Result<()> {
    let bytes = from.bytes()?;
    tk_ir::ensure!(to.bytes()? == bytes, "a tensor of {bytes} bytes cannot be copied to one of another size");
    if bytes == 0 {
        return Ok(());
    }
    let target = to.address()?;
    let source = from.address()?;
    // SAFETY: both tensors have this many bytes, in the places that they name.
    unsafe {
        match (Place::of_tensor(to), Place::of_tensor(from)) {
            (Place::Host, _) => stream.download(std::slice::from_raw_parts_mut(target as *mut u8, bytes), source)?,
            (_, Place::Host) => stream.upload(target, slice(source as *const u8, bytes))?,
            _ => return stream.copy(target, source, bytes).and(gpu.mark_run(stream).map(drop)),
        }
    }
    stream.synchronize()
}

/// An `OrtDataTransferImpl`.
#[repr(C)]
pub struct Transfer {
    version: u32,
    release: extern "C" fn(Option<Box<Self>>),
    can_copy: extern "C" fn(&Self, &MemoryDevice, &MemoryDevice) -> bool,
    copy_tensors: extern "C" fn(&Self, *const &Value, *const &Value, *const Option<&SyncStream>, usize) -> Status,
    optional: [usize; 16],
    gpus: Vec<Arc<Gpu>>,
}

impl Transfer {
    pub fn new(gpus: Vec<Arc<Gpu>>) -> Self {
        extern "C" fn can_copy(this: &Transfer, from: &MemoryDevice, to: &MemoryDevice) -> bool {
            this.gpu_for(Place::of(from), Place::of(to)).is_some()
        }
        extern "C" fn copy_tensors(
            this: &Transfer,
            sources: *const &Value,
            targets: *const &Value,
            streams: *const Option<&SyncStream>,
            count: usize,
        ) -> Status {
            let stream_count = if streams.is_null() { 0 } else { count };
            // SAFETY: each array that is given has `count` entries.
            let (sources, targets, streams) =
                unsafe { (slice(sources, count), slice(targets, count), slice(streams, stream_count)) };
            let one = |at: usize| this.copy(targets[at], sources[at], streams.get(at).copied().flatten());
            guarded(|| (0..count).try_for_each(one))
        }
        Self { version: api::version(), release, can_copy, copy_tensors, optional: [0; 16], gpus }
    }

    fn gpu_for(&self, from: Place, to: Place) -> Option<&Gpu> {
        match (from, to) {
            (Place::Host | Place::Gpu(_), Place::Gpu(ordinal)) | (Place::Gpu(ordinal), Place::Host) => {
                self.gpus.iter().find(|gpu| gpu.ordinal == ordinal).map(AsRef::as_ref)
            }
            _ => None,
        }
    }

    fn copy(&self, to: &Value, from: &Value, given: Option<&SyncStream>) -> Result<()> {
        let gpu = self.gpu_for(Place::of_tensor(from), Place::of_tensor(to));
        let gpu = gpu.ok_or_else(|| Error::Invalid("neither tensor of a copy is on one of our GPUs".into()))?;
        let stream = streams::borrow(&gpu.device, given);
        copy(to, from, gpu, &stream)?;
        if given.is_none() { stream.synchronize() } else { Ok(()) }
    }
}

/// An `OrtKernelImpl` for `MemcpyFromHost` and `MemcpyToHost`. Without them, ONNX Runtime would hand the output of a
/// CPU node to an engine as it is.
#[repr(C)]
struct CopyKernel {
    version: u32,
    flags: u32,
    compute: extern "C" fn(&Self, &KernelContext) -> Status,
    release: extern "C" fn(Option<Box<Self>>),
    optional: [usize; 16],
    gpu: Arc<Gpu>,
}

extern "C" fn compute(this: &CopyKernel, context: &KernelContext) -> Status {
    guarded(|| {
        let from = context.input(0)?;
        let to = context.output(0, &from.type_and_shape()?.1)?;
        // SAFETY: the stream is this GPU's, and lasts for the run.
        copy(to, from, &this.gpu, &unsafe { this.gpu.device.borrow_stream(StreamHandle(context.stream()?)) })
    })
}

extern "C" fn create_kernel(gpu: *const Gpu, _info: *const c_void, made: &mut *mut CopyKernel) -> Status {
    guarded(|| {
        // SAFETY: the pointer is from the `Arc` that the registry's provider holds.
        let gpu = unsafe {
            Arc::increment_strong_count(gpu);
            Arc::from_raw(gpu)
        };
        let kernel = CopyKernel { version: api::version(), flags: 0, compute, release, optional: [0; 16], gpu };
        *made = Box::into_raw(Box::new(kernel));
        Ok(())
    })
}

/// The caller keeps `gpu` as long as the registry.
pub fn copy_kernels(gpu: &Arc<Gpu>) -> Result<Owned<KernelRegistry>> {
    const HOST_INPUT: c_int = -2;
    const HOST_OUTPUT: c_int = -1;
    const ON_DEVICE: c_int = 0;
    // SAFETY: the output is a live local.
    let registry = Owned::new(|made| unsafe { api::CreateKernelRegistry(made) })?;
    // SAFETY: the strings are static, the definition is copied, and `create_kernel` has the header's signature.
    let add = |op_type: &CStr, input: c_int, output: c_int| unsafe {
        let builder = Owned::new(|made| api::CreateKernelDefBuilder(made))?;
        api::KernelDefBuilder_SetOperatorType(&builder, op_type.as_ptr()).check()?;
        api::KernelDefBuilder_SetDomain(&builder, c"".as_ptr()).check()?;
        api::KernelDefBuilder_SetSinceVersion(&builder, 1, 1).check()?;
        api::KernelDefBuilder_SetExecutionProvider(&builder, NAME.as_ptr()).check()?;
        api::KernelDefBuilder_SetInputMemType(&builder, 0, input).check()?;
        api::KernelDefBuilder_SetOutputMemType(&builder, 0, output).check()?;
        let kernel = Owned::new(|made| api::KernelDefBuilder_Build(&builder, made))?;
        api::KernelRegistry_AddKernel(&registry, &kernel, create_kernel as *const c_void, Arc::as_ptr(gpu).cast())
            .check()
    };
    add(c"MemcpyFromHost", HOST_INPUT, ON_DEVICE)?;
    add(c"MemcpyToHost", ON_DEVICE, HOST_OUTPUT)?;
    Ok(registry)
}
