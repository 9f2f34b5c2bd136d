//! The CUDA driver, wrapped in types that free what they hold.

mod cublas;
mod device;
mod graph;
mod kernel;
mod resources;
mod tensor_map;

use std::ffi::{CStr, c_char};
use std::sync::{Arc, OnceLock};

use cudarc::driver::sys::{self, CUdevice_attribute as Attribute, CUresult};
use tk_engine::{DeviceInfo, Error, Result};

use crate::arch::Arch;
pub use cublas::has_cublas;
pub use graph::LaunchGraph;
pub use kernel::{Bound, Code, Function, Module};
pub use resources::{Memory, Stream};

fn check(status: CUresult, call: &str) -> Result<()> {
    if status == CUresult::CUDA_SUCCESS {
        return Ok(());
    }
    if status == CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION {
        return Err(Error::StalePlan("its PTX is from an NVRTC that is newer than the driver".into()));
    }
    let error = cudarc::driver::DriverError(status);
    let text = error.error_string().map(CStr::to_string_lossy).unwrap_or_default();
    Err(Error::Device(format!("CUDA: {text} ({status:?} in {call})")))
}

/// Calls a driver function and checks its status.
macro_rules! call {
    ($function:ident($($argument:expr),* $(,)?)) => {
        $crate::driver::check(cudarc::driver::sys::$function($($argument),*), stringify!($function))
    };
}
use call;

/// The number of the GPU that the calling thread's context is on, if it has one.
pub fn current_device() -> Option<usize> {
    let mut context = std::ptr::null_mut();
    let mut device = 0;
    // SAFETY: the library is present, and the outputs are live locals.
    let found = unsafe {
        sys::is_culib_present()
            && call!(cuCtxGetCurrent(&mut context)).is_ok()
            && !context.is_null()
            && call!(cuCtxGetDevice(&mut device)).is_ok()
    };
    found.then_some(device as usize)
}

/// The newest major and minor version of CUDA that the driver supports, if there is a driver.
pub fn driver_version() -> Option<(i32, i32)> {
    let mut version = 0;
    // SAFETY: the library is present, and the output is a live local.
    let found = unsafe { sys::is_culib_present() && call!(cuDriverGetVersion(&mut version)).is_ok() };
    (found && version > 0).then_some((version / 1000, version % 1000 / 10))
}

pub struct Gpu {
    device: sys::CUdevice,
    /// The context of the thread that opened the device, if it had one there that is not the primary one.
    joined: Option<sys::CUcontext>,
    /// Retained at the first use, since a build with nothing to time needs no context.
    primary: OnceLock<Result<usize, String>>,
    cublas: OnceLock<Option<cublas::Owned>>,
    pub arch: Arch,
    pub info: DeviceInfo,
    pub clock_hz: f64,
}

// SAFETY: the driver lets any thread use a context.
unsafe impl Send for Gpu {}
// SAFETY: as above; the driver does its own locking.
unsafe impl Sync for Gpu {}

impl Gpu {
    /// Joins the calling thread's context if it is on that device, so that the caller's memory and
    /// streams are valid in it, and the primary context otherwise.
    pub fn open(ordinal: usize) -> Result<Arc<Self>> {
        // SAFETY: the library is known to be present before any call into it, and every pointer is to
        // a live local of the type and size that the function writes.
        unsafe {
            if !sys::is_culib_present() {
                return Err(Error::Device("no NVIDIA driver was found".into()));
            }
            let mut version = 0;
            let mut count = 0;
            let mut device = 0;
            call!(cuInit(0))?;
            call!(cuDriverGetVersion(&mut version))?;
            call!(cuDeviceGetCount(&mut count))?;
            if ordinal >= count as usize {
                return Err(Error::Device(format!("there is no GPU number {ordinal}; the driver sees {count}")));
            }
            call!(cuDeviceGet(&mut device, ordinal as i32))?;
            let attribute = |which: Attribute| {
                let mut value = 0;
                call!(cuDeviceGetAttribute(&mut value, which, device)).map(|()| value as usize)
            };
            let capability = attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)? * 10
                + attribute(Attribute::CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?;
            // Edges with dependent launch came with 12.3.
            let needed = if capability >= 90 { 12030 } else { 12000 };
            if version < needed {
                let name = |version: i32| format!("{}.{}", version / 1000, version % 1000 / 10);
                return Err(Error::Device(format!(
                    "the driver supports CUDA {}, and this GPU needs {} or later",
                    name(version),
                    name(needed)
                )));
            }
            let processors = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
            let arch = Arch { version: capability as u32, portable: false, multiprocessors: processors };
            let mut name = [0 as c_char; 256];
            let mut memory = 0;
            call!(cuDeviceGetName(name.as_mut_ptr(), 255, device))?;
            call!(cuDeviceTotalMem_v2(&mut memory, device))?;
            let memory_khz = attribute(Attribute::CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE)? as f64;
            let bus_bits = attribute(Attribute::CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH)? as f64;
            let name = CStr::from_ptr(name.as_ptr()).to_string_lossy().into();
            let mut info = DeviceInfo::new(name, arch.name(), processors, memory as u64);
            info.memory_bandwidth = Some(2e3 * memory_khz * bus_bits / 8.0);
            let clock_hz = 1e3 * attribute(Attribute::CU_DEVICE_ATTRIBUTE_CLOCK_RATE)? as f64;
            let mut gpu =
                Self { device, joined: None, primary: OnceLock::new(), cublas: OnceLock::new(), arch, info, clock_hz };
            // A primary context stays current after its last holder has let go, so it is retained, never joined.
            if current_device() == Some(ordinal) {
                let mut context = std::ptr::null_mut();
                call!(cuCtxGetCurrent(&mut context))?;
                gpu.joined = (context != gpu.primary()?).then_some(context);
            }
            Ok(Arc::new(gpu))
        }
    }

    fn primary(&self) -> Result<sys::CUcontext> {
        let retained = self.primary.get_or_init(|| {
            let mut context = std::ptr::null_mut();
            // SAFETY: the output is a live local.
            let status = unsafe { call!(cuDevicePrimaryCtxRetain(&mut context, self.device)) };
            status.map(|()| context as usize).map_err(|error| error.to_string())
        });
        retained.clone().map(|context| context as _).map_err(Error::Device)
    }

    /// Whether kernels may use the address. Our context must be current.
    pub fn reaches(&self, address: u64) -> bool {
        let mut kind = 0u32;
        let mut pageable = 0;
        let which = sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
        // SAFETY: the address is only looked up, and the outputs are live locals of the types that are written.
        unsafe {
            sys::cuPointerGetAttribute((&raw mut kind).cast(), which, address) != CUresult::CUDA_ERROR_INVALID_VALUE
                || call!(cuDeviceGetAttribute(
                    &mut pageable,
                    Attribute::CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS,
                    self.device
                ))
                .is_ok_and(|()| pageable != 0)
        }
    }

    /// Makes our context the calling thread's.
    pub fn enter(&self) -> Result<()> {
        let context = self.joined.map_or_else(|| self.primary(), Ok)?;
        // SAFETY: the driver validates the handle.
        unsafe { call!(cuCtxSetCurrent(context)) }
    }
}

impl Drop for Gpu {
    fn drop(&mut self) {
        self.cublas.take();
        if let Some(Ok(_)) = self.primary.get() {
            // SAFETY: this pairs with the retain in `primary`, and whatever used the context held this `Gpu`.
            unsafe { sys::cuDevicePrimaryCtxRelease_v2(self.device) };
        }
    }
}
