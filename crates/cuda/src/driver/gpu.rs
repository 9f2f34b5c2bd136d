//! Finding and opening a GPU.

use std::ffi::{CStr, c_char};
use std::fmt;
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{CUdevice, CUdevice_attribute as Attribute, CUmemorytype, CUpointer_attribute, CUresult};
use tk_engine::{Address, DeviceInfo, Error, Result, StreamHandle};

use super::context::HeldContext;
use super::{Context, Entered, api, call, cublas, current_device, status};
use crate::arch::{Arch, Code};

/// A release of CUDA, as a driver or NVRTC reports it.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct CudaVersion {
    pub major: i32,
    pub minor: i32,
}

impl CudaVersion {
    pub const fn new(major: i32, minor: i32) -> Self {
        Self { major, minor }
    }
}

impl fmt::Display for CudaVersion {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        write!(out, "{}.{}", self.major, self.minor)
    }
}

const OLDEST_DRIVER: CudaVersion = CudaVersion::new(12, 0);
/// The first whose graphs have edges for programmatic dependent launch.
const OLDEST_DRIVER_FOR_DEPENDENT_LAUNCH: CudaVersion = CudaVersion::new(12, 3);

/// `CU_STREAM_PER_THREAD`. The handles up to it name default streams, of which each context has its own.
const LAST_DEFAULT_STREAM: usize = 2;

/// The newest CUDA that the driver supports, if there is a driver.
pub fn driver_version() -> Option<CudaVersion> {
    let mut version = 0;
    // SAFETY: the output is a live local.
    unsafe { call!(cuDriverGetVersion(&mut version)) }.ok()?;
    (version > 0).then_some(CudaVersion::new(version / 1000, version % 1000 / 10))
}

/// Why this process has no GPU at all. `None` if it has one, even one that cannot be used.
pub fn why_no_gpu() -> Option<&'static str> {
    if !api::is_installed() {
        return Some("no NVIDIA driver was found");
    }
    // SAFETY: it takes no pointer.
    let started = unsafe { status!(cuInit(0)) };
    if started.is(CUresult::CUDA_ERROR_STUB_LIBRARY) {
        return Some("libcuda.so.1 is the CUDA toolkit's stub, not a driver; take its folder off LD_LIBRARY_PATH");
    }
    let sees_none = started.is(CUresult::CUDA_ERROR_NO_DEVICE) || gpu_count().is_ok_and(|count| count == 0);
    sees_none.then_some("the NVIDIA driver sees no GPU")
}

fn gpu_count() -> Result<usize> {
    let mut count = 0;
    // SAFETY: the output is a live local.
    unsafe { call!(cuDeviceGetCount(&mut count)) }.map(|()| count as usize)
}

fn find_device(ordinal: usize) -> Result<CUdevice> {
    if let Some(why) = why_no_gpu() {
        return Err(Error::Device(why.into()));
    }
    // SAFETY: it takes no pointer.
    unsafe { call!(cuInit(0)) }?;
    let count = gpu_count()?;
    if ordinal >= count {
        return Err(Error::Device(format!("there is no GPU number {ordinal}; the driver sees {count}")));
    }
    let mut device = 0;
    // SAFETY: the output is a live local.
    unsafe { call!(cuDeviceGet(&mut device, ordinal as i32)) }.map(|()| device)
}

fn attribute(device: CUdevice, which: Attribute) -> Result<usize> {
    let mut value = 0;
    // SAFETY: the output is a live local.
    unsafe { call!(cuDeviceGetAttribute(&mut value, which, device)) }.map(|()| value as usize)
}

fn read_arch(device: CUdevice) -> Result<Arch> {
    let major = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    let minor = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
    let multiprocessors = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    Ok(Arch { version: (major * 10 + minor) as u32, code: Code::Native, multiprocessors })
}

fn read_info(device: CUdevice, arch: Arch) -> Result<DeviceInfo> {
    let mut name = [0 as c_char; 256];
    let mut memory_bytes = 0;
    // SAFETY: the outputs are live locals, and the name's last byte stays NUL.
    let name = unsafe {
        call!(cuDeviceTotalMem_v2(&mut memory_bytes, device))?;
        call!(cuDeviceGetName(name.as_mut_ptr(), name.len() as i32 - 1, device))?;
        CStr::from_ptr(name.as_ptr()).to_string_lossy().into()
    };
    let memory_hz = 1e3 * attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)? as f64;
    let bus_bytes = attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)? as f64 / 8.0;
    let mut info = DeviceInfo::new(name, arch.name(), arch.multiprocessors, memory_bytes as u64);
    // The bus moves data on both edges of its clock.
    info.memory_bandwidth = Some(2.0 * memory_hz * bus_bytes);
    Ok(info)
}

fn check_driver(arch: Arch, name: &str) -> Result<()> {
    let needed = if arch.has_dependent_launch() { OLDEST_DRIVER_FOR_DEPENDENT_LAUNCH } else { OLDEST_DRIVER };
    match driver_version() {
        Some(version) if version < needed => Err(Error::Device(format!(
            "the driver supports CUDA {version}, and the {name} needs {needed} or later; update the driver"
        ))),
        _ => Ok(()),
    }
}

pub struct Gpu {
    ordinal: usize,
    device: CUdevice,
    /// Unless the caller had a context, this is set at the first use, since a build with nothing to time needs none.
    context: OnceLock<HeldContext>,
    pub(super) cublas: OnceLock<Option<cublas::Owned>>,
    pub arch: Arch,
    pub info: DeviceInfo,
    pub clock_hz: f64,
}

impl Gpu {
    /// Joins the calling thread's context if it is on that device, so that the caller's memory and
    /// streams are valid in it, and the primary context otherwise.
    pub fn open(ordinal: usize) -> Result<Arc<Self>> {
        let device = find_device(ordinal)?;
        let arch = read_arch(device)?;
        let info = read_info(device, arch)?;
        check_driver(arch, &info.name)?;
        let clock_hz = 1e3 * attribute(device, Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)? as f64;
        let context = match Context::current().filter(|_| current_device() == Some(ordinal)) {
            Some(callers) => HeldContext::join(callers, device)?.into(),
            None => OnceLock::new(),
        };
        Ok(Arc::new(Self { ordinal, device, context, cublas: OnceLock::new(), arch, info, clock_hz }))
    }

    /// Makes our context the calling thread's until the result is dropped. Calls may nest.
    pub fn enter(&self) -> Result<Entered> {
        if let Some(held) = self.context.get() {
            return held.context.enter();
        }
        let primary = HeldContext::primary(self.device)?;
        self.context.get_or_init(|| primary).context.enter()
    }

    /// [`Self::enter`], for work that the caller puts into `stream`.
    ///
    /// A caller in another context on this GPU means that context's default stream, which nothing orders with ours.
    /// So we wait for theirs before the work, and for ours after it.
    pub fn enter_for(&self, stream: StreamHandle) -> Result<Entered> {
        let callers = Context::current().filter(|_| stream.0 <= LAST_DEFAULT_STREAM);
        let ours = self.context.get().map(|held| held.context);
        if callers.is_none() || callers == ours || current_device() != Some(self.ordinal) {
            return self.enter();
        }
        // SAFETY: a default stream always exists, and the caller's context is current.
        unsafe { call!(cuStreamSynchronize(stream.0 as _)) }?;
        let mut entered = self.enter()?;
        entered.waits_for = Some(stream);
        Ok(entered)
    }

    /// Whether the caller has destroyed or reset our context.
    pub fn is_lost(&self) -> bool {
        self.context.get().is_some_and(|held| !held.context.is_alive())
    }

    /// Whether the address is in a GPU's own or managed memory, and not in the host's.
    pub fn is_device_memory(&self, address: Address) -> bool {
        let Ok(_entered) = self.enter() else { return false };
        pointer_attribute::<u32>(address, CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            .is_some_and(|kind| kind != CUmemorytype::CU_MEMORYTYPE_HOST as u32)
    }

    /// Whether this GPU's kernels may use the address.
    pub fn reaches(&self, address: Address) -> bool {
        use CUpointer_attribute::*;
        let Ok(_entered) = self.enter() else { return false };
        let Some(kind) = pointer_attribute::<u32>(address, CU_POINTER_ATTRIBUTE_MEMORY_TYPE) else {
            // The driver does not know it, so it is ordinary host memory.
            return attribute(self.device, Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS)
                .is_ok_and(|on| on != 0);
        };
        let is_pinned = kind == CUmemorytype::CU_MEMORYTYPE_HOST as u32;
        let is_here = || pointer_attribute(address, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL) == Some(self.device);
        // Another GPU's memory is mapped into our context if it is managed, or if peer access is on.
        let is_mapped = || pointer_attribute::<Address>(address, CU_POINTER_ATTRIBUTE_DEVICE_POINTER).is_some();
        is_pinned || is_here() || is_mapped()
    }
}

fn pointer_attribute<T: bytemuck::Pod>(address: Address, which: CUpointer_attribute) -> Option<T> {
    let mut value = 0u64;
    // SAFETY: the address is only looked up, and the attributes that we ask for fit in eight bytes.
    unsafe { call!(cuPointerGetAttribute((&raw mut value).cast(), which, address)) }.ok()?;
    Some(bytemuck::pod_read_unaligned(&value.to_ne_bytes()[..size_of::<T>()]))
}

impl Drop for Gpu {
    fn drop(&mut self) {
        if let Some(handle) = self.cublas.take() {
            match self.enter() {
                Ok(_entered) => drop(handle),
                // Its memory went with the context.
                Err(_) => std::mem::forget(handle),
            }
        }
    }
}
