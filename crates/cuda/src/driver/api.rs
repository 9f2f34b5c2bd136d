//! Loads the driver and calls its functions.
//!
//! cudarc supplies the types and signatures, but its own wrappers must not be called. They prefer `libcuda.so`, which
//! may be the toolkit's stub, they panic on a missing symbol, and they return an enum that a newer driver can overflow.

use std::ffi::{CStr, c_char, c_uint};
use std::sync::LazyLock;

use cudarc::driver::sys::CUresult;
use libloading::Library;
use tk_engine::{Error, Result};

const LIBRARY_NAME: &str = if cfg!(windows) { "nvcuda.dll" } else { "libcuda.so.1" };

// SAFETY: the file is NVIDIA's driver, whose initializers have no preconditions.
static LIBRARY: LazyLock<Option<Library>> = LazyLock::new(|| unsafe { Library::new(LIBRARY_NAME) }.ok());

pub fn is_installed() -> bool {
    LIBRARY.is_some()
}

/// What a driver function returned, which may be a code that is newer than [`CUresult`].
#[derive(Clone, Copy)]
pub struct Status {
    /// `None` if the driver lacks the function.
    pub code: Option<c_uint>,
    pub function: &'static str,
}

impl Status {
    pub fn is(self, known: CUresult) -> bool {
        self.code == Some(known as c_uint)
    }

    pub fn check(self) -> Result<()> {
        if self.is(CUresult::CUDA_SUCCESS) { Ok(()) } else { Err(self.error()) }
    }

    #[cold]
    fn error(self) -> Error {
        let function = self.function;
        let Some(code) = self.code else {
            return Error::Device(format!("CUDA: the driver has no {function}; update it"));
        };
        if self.is(CUresult::CUDA_ERROR_UNSUPPORTED_PTX_VERSION) {
            return Error::StalePlan("its PTX is from an NVRTC that is newer than the driver".into());
        }
        if self.is(CUresult::CUDA_ERROR_INVALID_IMAGE) || self.is(CUresult::CUDA_ERROR_NO_BINARY_FOR_GPU) {
            return Error::StalePlan("the driver refuses its code, which may be from a newer CUDA".into());
        }
        let text = describe("cuGetErrorString", code).unwrap_or_else(|| "unknown error".into());
        let name = describe("cuGetErrorName", code).unwrap_or_else(|| format!("code {code}"));
        let advice = if self.is(CUresult::CUDA_ERROR_INVALID_HANDLE) {
            "; a stream must belong to the CUDA context that was current when the engine was loaded"
        } else {
            ""
        };
        Error::Device(format!("CUDA: {text} ({name} in {function}){advice}"))
    }
}

/// Asks `cuGetErrorName` or `cuGetErrorString` about a status.
fn describe(function: &str, code: c_uint) -> Option<String> {
    type Describe = unsafe extern "C" fn(c_uint, *mut *const c_char) -> c_uint;
    let mut text = std::ptr::null();
    // SAFETY: both functions have this signature, and leave a static string or null.
    unsafe {
        LIBRARY.as_ref()?.get::<Describe>(function).ok()?(code, &mut text);
        (!text.is_null()).then(|| CStr::from_ptr(text).to_string_lossy().into())
    }
}

pub fn address_of(function: &str) -> Option<usize> {
    // SAFETY: the symbol is read as an address, and not called.
    unsafe { LIBRARY.as_ref()?.get::<*const ()>(function) }.ok().map(|symbol| *symbol as usize)
}

/// The type of one of cudarc's wrappers, from which that of the driver's function follows.
pub trait Signature {
    type Foreign;

    /// # Safety
    /// The address is that of the driver function which `self` wraps.
    unsafe fn at(self, address: usize) -> Self::Foreign;
}

/// Implements [`Signature`] for every number of arguments up to that given.
macro_rules! signatures {
    () => {};
    ($first:ident $($rest:ident)*) => {
        impl<$first, $($rest),*> Signature for unsafe fn($first, $($rest),*) -> CUresult {
            type Foreign = unsafe extern "C" fn($first, $($rest),*) -> c_uint;

            unsafe fn at(self, address: usize) -> Self::Foreign {
                // SAFETY: the caller vouches for the function, and a `CUresult` is an unsigned int.
                unsafe { std::mem::transmute::<usize, Self::Foreign>(address) }
            }
        }
        signatures!($($rest)*);
    };
}
signatures!(A B C D E F G H I J K L M N O);

/// Calls a driver function, and gives its [`Status`].
macro_rules! status {
    (@type_of $argument:expr) => { _ };
    ($function:ident($($argument:expr),* $(,)?)) => {{
        use $crate::driver::api::{Signature, Status, address_of, status};
        static ADDRESS: std::sync::LazyLock<Option<usize>> =
            std::sync::LazyLock::new(|| address_of(stringify!($function)));
        let wrapper: unsafe fn($(status!(@type_of $argument)),*) -> _ = cudarc::driver::sys::$function;
        let code = match *ADDRESS {
            Some(address) => Some(Signature::at(wrapper, address)($($argument),*)),
            None => None,
        };
        Status { code, function: stringify!($function) }
    }};
}
pub(crate) use status;

/// Calls a driver function and checks its status. If the function needs a context, the caller has entered it.
macro_rules! call {
    ($($call:tt)+) => { $crate::driver::api::status!($($call)+).check() };
}
pub(crate) use call;

/// Like [`call`], inside the context of a GPU.
macro_rules! call_in {
    ($gpu:expr, $($call:tt)+) => { $gpu.enter().and_then(|_entered| $crate::driver::api::call!($($call)+)) };
}
pub(crate) use call_in;
