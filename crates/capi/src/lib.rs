//! The C library. cbindgen makes `include/tensorkiln.h` of these functions and their comments: see `tests/header.rs`.
//!
//! Pointers arrive as references, boxes and the wrappers below, so the header's rule that they are
//! valid is what makes every function sound. Each catches panics.

mod build;
mod network;
mod plugin;
mod run;
mod serialized;
mod trt;

use std::cell::RefCell;
use std::ffi::{CStr, CString, c_char, c_void};
use std::ops::ControlFlow;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, Mutex};

use api::plugin::foreign::{Shape, Type, c_text};
use api::{Error, IoTensor, Result, Severity};
// Linking it makes this library an ONNX Runtime provider and a Triton backend too.
use tensorkiln_hosted as _;

thread_local! {
    static LAST_ERROR: RefCell<CString> = RefCell::default();
    static LAST_TEXT: RefCell<CString> = RefCell::default();
    static LAST_BLOB: RefCell<Vec<f32>> = RefCell::default();
    static LAST_BYTES: RefCell<Vec<u8>> = RefCell::default();
}

/// What a function returns when it fails.
trait Outcome {
    const FAILURE: Self;
}

impl Outcome for () {
    const FAILURE: Self = ();
}

impl Outcome for bool {
    const FAILURE: Self = false;
}

impl Outcome for i64 {
    const FAILURE: Self = -1;
}

impl<T> Outcome for *const T {
    const FAILURE: Self = std::ptr::null();
}

impl<T> Outcome for Option<T> {
    const FAILURE: Self = None;
}

/// Runs the body of an exported function, and keeps its error or panic for `tk_last_error`.
fn guarded<T: Outcome>(body: impl FnOnce() -> Result<T>) -> T {
    let message = match catch_unwind(AssertUnwindSafe(body)) {
        Ok(Ok(value)) => return value,
        Ok(Err(error)) => error.to_string(),
        Err(_) => "internal error: tensorkiln panicked, which is a bug".into(),
    };
    let _ = LAST_ERROR.try_with(|last| last.replace(c_text(&message)));
    T::FAILURE
}

fn invalid(message: impl ToString) -> Error {
    Error::Invalid(message.to_string())
}

fn boxed<T>(value: T) -> Result<Option<Box<T>>> {
    Ok(Some(Box::new(value)))
}

fn free<T>(_: Option<Box<T>>) -> Result<()> {
    Ok(())
}

/// Text for the caller, which lasts until this thread is next given some.
fn lend(text: &str) -> *const c_char {
    LAST_TEXT.with_borrow_mut(|last| {
        *last = c_text(text);
        last.as_ptr()
    })
}

/// A C string, or null.
#[repr(transparent)]
#[derive(Clone, Copy)]
struct Text(*const c_char);

impl Text {
    fn optional(&self) -> Result<Option<&str>> {
        // SAFETY: the header requires a C string wherever the pointer is not null.
        let text = (!self.0.is_null()).then(|| unsafe { CStr::from_ptr(self.0) });
        text.map(|text| text.to_str().map_err(|_| invalid(format!("{text:?} is not UTF-8")))).transpose()
    }

    fn get(&self) -> Result<&str> {
        self.optional()?.ok_or_else(|| invalid("a string is null"))
    }
}

/// The start of an array whose length is another argument.
#[repr(transparent)]
struct Array<T>(*const T);

impl<T> Array<T> {
    fn get(&self, length: usize) -> Result<&[T]> {
        match (length, self.0.is_null()) {
            (0, _) => Ok(&[]),
            (_, true) => Err(invalid("an array is null")),
            // SAFETY: the header requires this many elements.
            _ => Ok(unsafe { std::slice::from_raw_parts(self.0, length) }),
        }
    }
}

fn to_shape<T: Copy + Into<Option<usize>>>(sizes: &[T]) -> Result<Shape> {
    Shape::new(sizes.iter().map(|&size| size.into().map_or(-1, |size| size as i64)))
}

fn dynamic_sizes(shape: &Shape) -> Result<Vec<Option<usize>>> {
    Ok(shape.sizes()?.iter().map(|&size| size.try_into().ok()).collect())
}

fn real_sizes(shape: &Shape) -> Result<Vec<usize>> {
    let sizes = dynamic_sizes(shape)?;
    sizes
        .iter()
        .copied()
        .collect::<Option<_>>()
        .ok_or_else(|| invalid(format!("{} is not a real shape", api::shape_text(&sizes))))
}

fn to_type(tensor: &IoTensor) -> Result<Type> {
    Ok(Type { dtype: tensor.dtype.number(), shape: to_shape(&tensor.shape)? })
}

/// Either callback may be NULL. They are called from any thread, one at a time. Severity runs from 0 (internal
/// error) to 4 (verbose), and `progress` cancels a build by returning false. A NULL logger prints warnings.
#[repr(C)]
#[derive(Clone, Copy)]
struct Logger {
    user: *mut c_void,
    log: Option<extern "C" fn(user: *mut c_void, severity: i32, message: *const c_char)>,
    progress: Option<extern "C" fn(user: *mut c_void, phase: *const c_char, done: usize, total: usize) -> bool>,
}

// SAFETY: the header says that the callbacks are called from any thread, one at a time.
unsafe impl Send for Logger {}

struct OneAtATime(Mutex<Logger>);

impl api::Logger for OneAtATime {
    fn log(&self, severity: Severity, message: &str) {
        if let Ok(Logger { user, log: Some(log), .. }) = self.0.lock().as_deref() {
            log(*user, severity as i32, c_text(message).as_ptr());
        }
    }

    fn progress(&self, phase: &str, done: usize, total: usize) -> ControlFlow<()> {
        match self.0.lock().as_deref() {
            Ok(Logger { user, progress: Some(progress), .. })
                if !progress(*user, c_text(phase).as_ptr(), done, total) =>
            {
                ControlFlow::Break(())
            }
            _ => ControlFlow::Continue(()),
        }
    }
}

fn logging(logger: Option<&Logger>) -> Arc<dyn api::Logger> {
    match logger {
        Some(logger) => Arc::new(OneAtATime(Mutex::new(*logger))),
        None => Arc::new(api::StderrLogger(Severity::Warning)),
    }
}

#[unsafe(no_mangle)]
extern "C" fn tk_last_error() -> *const c_char {
    guarded(|| Ok(LAST_ERROR.with_borrow(|last| last.as_ptr())))
}

#[unsafe(no_mangle)]
extern "C" fn tk_version() -> *const c_char {
    guarded(|| Ok(lend(api::VERSION)))
}
