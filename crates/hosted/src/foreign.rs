//! What both hosts' C interfaces need.

use std::ffi::{CStr, CString, c_char};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Mutex, MutexGuard, PoisonError};

use tensorkiln::{Error, Result};

/// Declares types that only the host can look into.
macro_rules! opaque {
    ($($name:ident),*) => { $(
        #[repr(C)]
        pub struct $name([u8; 0]);
    )* };
}
pub(crate) use opaque;

/// A string that the host lends, or null.
#[derive(Clone, Copy, Default)]
#[repr(transparent)]
pub struct Text(*const c_char);

impl Text {
    /// Call it while the object that gave the string is alive.
    pub fn read(self) -> String {
        // SAFETY: only the host fills one in, with a string that ends in NUL.
        if self.0.is_null() { String::new() } else { unsafe { CStr::from_ptr(self.0) }.to_string_lossy().into() }
    }
}

pub fn c_text(text: &str) -> CString {
    CString::new(text.replace('\0', " ")).unwrap_or_default()
}

/// The host may pass null for an empty array.
///
/// # Safety
/// `start` points to `length` elements that outlive `'a`.
pub unsafe fn slice<'a, T>(start: *const T, length: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(start, length) } }
}

/// Turns a panic, which must not reach the host, into an error.
pub fn caught<T>(body: impl FnOnce() -> Result<T>) -> Result<T> {
    let panicked = |_| Err(Error::Device("internal error: tensorkiln panicked, which is a bug".into()));
    catch_unwind(AssertUnwindSafe(body)).unwrap_or_else(panicked)
}

pub fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
