//! The part of Triton's backend API that is called, as `tritonbackend.h` and `tritonserver.h` declare it.
#![allow(non_snake_case, clippy::too_many_arguments)]

use std::ffi::{c_char, c_int, c_void};
use std::ptr::null_mut;
use std::sync::LazyLock;

use serde_json::Value;
use tensorkiln::{DType, Error, Result, Severity};

use crate::foreign::{Text, c_text, caught, opaque, slice};
use crate::options::reworded;

opaque!(Backend, Input, Instance, Message, Model, Output, Request, Response, State);

// Kinds of memory.
pub const HOST_MEMORY: c_int = 0;
pub const GPU_MEMORY: c_int = 2;

/// Each type with its number in `TRITONSERVER_DataType`, and its name in a configuration.
const TYPES: [(DType, c_int, &str); 13] = [
    (DType::Bool, 1, "TYPE_BOOL"),
    (DType::U8, 2, "TYPE_UINT8"),
    (DType::U16, 3, "TYPE_UINT16"),
    (DType::U32, 4, "TYPE_UINT32"),
    (DType::U64, 5, "TYPE_UINT64"),
    (DType::I8, 6, "TYPE_INT8"),
    (DType::I16, 7, "TYPE_INT16"),
    (DType::I32, 8, "TYPE_INT32"),
    (DType::I64, 9, "TYPE_INT64"),
    (DType::F16, 10, "TYPE_FP16"),
    (DType::F32, 11, "TYPE_FP32"),
    (DType::F64, 12, "TYPE_FP64"),
    (DType::BF16, 14, "TYPE_BF16"),
];

/// Its number and its name.
pub fn data_type(dtype: DType) -> Result<(c_int, &'static str)> {
    let found = TYPES.iter().find(|entry| entry.0 == dtype).map(|&(_, number, name)| (number, name));
    found.ok_or_else(|| Error::Unsupported(format!("inputs and outputs of {dtype}, which Triton lacks")))
}

/// A `TRITONSERVER_Error*`, which is null for success.
#[must_use]
#[repr(transparent)]
pub struct Status(*mut c_void);

impl Status {
    pub const OK: Self = Self(null_mut());

    pub fn of(error: &Error) -> Self {
        let code = match error {
            Error::Invalid(_) => 3,
            Error::OutOfMemory { .. } => 4,
            Error::Unsupported(_) => 5,
            Error::Interrupted => 7,
            _ => 1,
        };
        // SAFETY: the message is copied.
        unsafe { TRITONSERVER_ErrorNew(code, c_text(&reworded(&error.to_string())).as_ptr()) }
    }

    pub fn as_ptr(&self) -> *mut c_void {
        self.0
    }

    pub fn check(self) -> Result<()> {
        // SAFETY: the error is alive until `self` is dropped.
        if self.0.is_null() { Ok(()) } else { Err(Error::Invalid(unsafe { TRITONSERVER_ErrorMessage(self.0) }.read())) }
    }
}

impl Drop for Status {
    fn drop(&mut self) {
        if !self.0.is_null() {
            // SAFETY: the error is ours, and is not used again.
            unsafe { TRITONSERVER_ErrorDelete(self.0) }
        }
    }
}

/// Runs the body of an entry point.
pub fn guarded(body: impl FnOnce() -> Result<()>) -> Status {
    caught(body).map_or_else(|error| Status::of(&error), |()| Status::OK)
}

/// Finds one of the server's functions. A program that embeds the server may not have made them global.
fn address_of(name: &str) -> usize {
    // SAFETY: both names end in NUL. Nothing is loaded, and a null handle means the global scope.
    let address = unsafe {
        let server = libc::dlopen(c"libtritonserver.so".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        libc::dlsym(server, c_text(name).as_ptr())
    };
    assert!(!address.is_null(), "this Triton has no {name}");
    address as usize
}

macro_rules! functions {
    ($($name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => { $(
        /// # Safety
        /// The arguments are as Triton's header asks.
        pub unsafe fn $name($($argument: $type),*) $(-> $result)? {
            static ADDRESS: LazyLock<usize> = LazyLock::new(|| address_of(stringify!($name)));
            // SAFETY: the signature is the header's.
            unsafe { std::mem::transmute::<usize, unsafe extern "C" fn($($type),*) $(-> $result)?>(*ADDRESS)($($argument),*) }
        }
    )* };
}

type Name = *const c_char;

functions! {
    TRITONSERVER_ErrorNew(code: c_int, message: Name) -> Status;
    TRITONSERVER_ErrorDelete(error: *mut c_void);
    TRITONSERVER_ErrorMessage(error: *mut c_void) -> Text;
    TRITONSERVER_LogMessage(level: c_int, file: Name, line: c_int, message: Name) -> Status;
    TRITONSERVER_MessageNewFromSerializedJson(message: &mut *mut Message, json: *const u8, bytes: usize) -> Status;
    TRITONSERVER_MessageSerializeToJson(message: *mut Message, json: &mut *const u8, bytes: &mut usize) -> Status;
    TRITONSERVER_MessageDelete(message: *mut Message) -> Status;

    TRITONBACKEND_BackendConfig(backend: &Backend, config: &mut *mut Message) -> Status;
    TRITONBACKEND_ModelRepository(model: &Model, kind: &mut c_int, folder: &mut Text) -> Status;
    TRITONBACKEND_ModelConfig(model: &Model, version: u32, config: &mut *mut Message) -> Status;
    TRITONBACKEND_ModelSetConfig(model: &Model, version: u32, config: *mut Message) -> Status;
    TRITONBACKEND_ModelSetState(model: &Model, state: *mut c_void) -> Status;
    TRITONBACKEND_ModelInstanceSetState(instance: &Instance, state: *mut c_void) -> Status;
    TRITONBACKEND_ModelInstanceProfileName(instance: &Instance, position: u32, name: &mut Text) -> Status;
    TRITONBACKEND_ModelInstanceReportStatistics(
        instance: &Instance, request: &Request, success: bool, start: u64, compute_start: u64, compute_end: u64, end: u64
    ) -> Status;
    TRITONBACKEND_ModelInstanceReportBatchStatistics(
        instance: &Instance, rows: u64, start: u64, compute_start: u64, compute_end: u64, end: u64
    ) -> Status;

    TRITONBACKEND_RequestInput(request: &Request, name: Name, input: &mut *const Input) -> Status;
    TRITONBACKEND_RequestInputName(request: &Request, position: u32, name: &mut Text) -> Status;
    TRITONBACKEND_RequestOutputName(request: &Request, position: u32, name: &mut Text) -> Status;
    TRITONBACKEND_RequestRelease(request: &Request, flags: u32) -> Status;
    TRITONBACKEND_InputProperties(
        input: *const Input, name: &mut Text, data_type: &mut c_int, shape: &mut *const i64, rank: &mut u32,
        bytes: &mut u64, buffers: &mut u32
    ) -> Status;
    TRITONBACKEND_InputBuffer(
        input: *const Input, position: u32, address: &mut u64, bytes: &mut u64, memory: &mut c_int, ordinal: &mut i64
    ) -> Status;

    TRITONBACKEND_ResponseNew(response: &mut *mut Response, request: &Request) -> Status;
    TRITONBACKEND_ResponseOutput(
        response: *mut Response, output: &mut *mut Output, name: Name, data_type: c_int, shape: *const i64, rank: u32
    ) -> Status;
    TRITONBACKEND_OutputBuffer(
        output: *mut Output, address: &mut u64, bytes: u64, memory: &mut c_int, ordinal: &mut i64
    ) -> Status;
    TRITONBACKEND_ResponseSetStringParameter(response: *mut Response, name: Name, value: Name) -> Status;
    TRITONBACKEND_ResponseSend(response: *mut Response, flags: u32, error: *mut c_void) -> Status;
    TRITONBACKEND_ResponseDelete(response: *mut Response) -> Status;
    TRITONBACKEND_StateNew(
        state: &mut *mut State, request: &Request, name: Name, data_type: c_int, shape: *const i64, rank: u32
    ) -> Status;
    TRITONBACKEND_StateBuffer(
        state: *mut State, address: &mut u64, bytes: u64, memory: &mut c_int, ordinal: &mut i64
    ) -> Status;
    TRITONBACKEND_StateUpdate(state: *mut State) -> Status;
}

/// Methods for the functions that take an object and give one value.
macro_rules! getters {
    ($($owner:ident { $($name:ident: $function:ident -> $result:ty;)* })*) => { $(impl $owner { $(
        pub fn $name(&self) -> Result<$result> {
            functions! { $function(owner: &$owner, result: *mut c_void) -> Status; }
            let mut result: $result = Default::default();
            // SAFETY: the result's type is the header's, and it lives as long as the object.
            unsafe { $function(self, (&raw mut result).cast()) }.check().map(|()| result)
        }
    )* })* };
}

getters! {
    Model {
        name: TRITONBACKEND_ModelName -> Text;
        version: TRITONBACKEND_ModelVersion -> u64;
        backend: TRITONBACKEND_ModelBackend -> Option<&Backend>;
        completes_config: TRITONBACKEND_ModelAutoCompleteConfig -> bool;
        state: TRITONBACKEND_ModelState -> *mut c_void;
    }
    Instance {
        model: TRITONBACKEND_ModelInstanceModel -> Option<&Model>;
        kind: TRITONBACKEND_ModelInstanceKind -> c_int;
        ordinal: TRITONBACKEND_ModelInstanceDeviceId -> i32;
        profile_count: TRITONBACKEND_ModelInstanceProfileCount -> u32;
        state: TRITONBACKEND_ModelInstanceState -> *mut c_void;
    }
    Request {
        flags: TRITONBACKEND_RequestFlags -> u32;
        is_cancelled: TRITONBACKEND_RequestIsCancelled -> bool;
        input_count: TRITONBACKEND_RequestInputCount -> u32;
        output_count: TRITONBACKEND_RequestOutputCount -> u32;
    }
}

/// The version of the configuration's schema.
const CONFIG_VERSION: u32 = 1;

/// # Safety
/// The message is alive.
unsafe fn json_of(message: *mut Message) -> Result<Value> {
    let mut start = std::ptr::null();
    let mut bytes = 0;
    // SAFETY: the text lives as long as the message.
    let text = unsafe {
        TRITONSERVER_MessageSerializeToJson(message, &mut start, &mut bytes).check()?;
        slice(start, bytes)
    };
    serde_json::from_slice(text).map_err(|why| Error::Invalid(format!("Triton's configuration is not JSON: {why}")))
}

impl Backend {
    /// The value of `--backend-config=BACKEND,NAME=VALUE`.
    pub fn setting(&self, name: &str) -> Result<Option<String>> {
        let mut message = null_mut();
        // SAFETY: the backend keeps the message.
        let config =
            unsafe { TRITONBACKEND_BackendConfig(self, &mut message).check().and_then(|()| json_of(message)) }?;
        Ok(config["cmdline"][name].as_str().map(String::from))
    }
}

impl Model {
    pub fn folder(&self) -> Result<String> {
        let mut folder = Text::default();
        // SAFETY: the outputs are live locals.
        unsafe { TRITONBACKEND_ModelRepository(self, &mut 0, &mut folder) }.check().map(|()| folder.read())
    }

    pub fn config(&self) -> Result<Value> {
        let mut message = null_mut();
        // SAFETY: the message is ours, and is deleted after it is read.
        unsafe {
            TRITONBACKEND_ModelConfig(self, CONFIG_VERSION, &mut message).check()?;
            let config = json_of(message);
            TRITONSERVER_MessageDelete(message).check().and(config)
        }
    }

    pub fn set_config(&self, config: &Value) -> Result<()> {
        let json = config.to_string();
        let mut message = null_mut();
        // SAFETY: the text is copied, and the message is ours to delete after the call.
        unsafe {
            TRITONSERVER_MessageNewFromSerializedJson(&mut message, json.as_ptr(), json.len()).check()?;
            let result = TRITONBACKEND_ModelSetConfig(self, CONFIG_VERSION, message).check();
            TRITONSERVER_MessageDelete(message).check().and(result)
        }
    }
}

/// The `count` names that one of the functions above gives by position.
pub fn names<T>(owner: &T, count: u32, name_at: unsafe fn(&T, u32, &mut Text) -> Status) -> Result<Vec<String>> {
    let name = |position| {
        let mut name = Text::default();
        // SAFETY: the output is a live local, and Triton checks the position.
        unsafe { name_at(owner, position, &mut name) }.check().map(|()| name.read())
    };
    (0..count).map(name).collect()
}

/// The time in nanoseconds, by the clock of Triton's statistics.
pub fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the output is a live local.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// Writes to the server's log, after a model's name.
pub struct ModelLogger(pub String);

impl tensorkiln::Logger for ModelLogger {
    fn log(&self, severity: Severity, message: &str) {
        let level = match severity {
            Severity::Info => 0,
            Severity::Warning => 1,
            Severity::Verbose => 3,
            _ => 2,
        };
        let message = c_text(&format!("{}: {}", self.0, reworded(message)));
        // SAFETY: the strings outlive the call.
        drop(unsafe { TRITONSERVER_LogMessage(level, c"tensorkiln".as_ptr(), 0, message.as_ptr()) });
    }
}
