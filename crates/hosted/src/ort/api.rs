//! The part of ONNX Runtime's C API that the provider calls.
//!
//! Its functions lie in tables that only ever grow, so each is named here by its position in `OrtApi`, `OrtEpApi` or
//! `OrtModelEditorApi`. Those that version 24 added are called only if [`version`] is that.
#![allow(non_snake_case, clippy::too_many_arguments)]

use std::ffi::{c_char, c_int, c_void};
use std::ops::Deref;
use std::ptr::{NonNull, null_mut};
use std::sync::OnceLock;

use tensorkiln::{Error, Result, Severity};

use crate::foreign::{Text, c_text, caught, opaque};
use crate::options::reworded;

opaque!(Attribute, EpDevice, Graph, HardwareDevice, KernelContext, KernelDef, KernelDefBuilder, KernelRegistry, Log);
opaque!(MemoryDevice, MemoryInfo, Node, Pairs, SessionOptions, Support, SyncStream, TensorInfo, TypeInfo, Value);
opaque!(ValueInfo);

/// The first with providers that compile.
const OLDEST_VERSION: u32 = 23;
/// The first in which a provider has kernels, which copies between its memory and the host's need.
pub const KERNELS_VERSION: u32 = 24;

/// `OrtApiBase`.
#[repr(C)]
pub struct Base {
    get_api: extern "C" fn(u32) -> usize,
    get_version: extern "C" fn() -> Text,
}

static CORE: OnceLock<(usize, u32)> = OnceLock::new();

pub fn connect(base: &Base) -> Result<()> {
    let release = (base.get_version)().read();
    let minor = release.split('.').nth(1).and_then(|minor| minor.parse().ok()).unwrap_or(KERNELS_VERSION);
    let version = minor.min(KERNELS_VERSION);
    CORE.get_or_init(|| ((base.get_api)(version), version));
    tk_ir::ensure!(
        version >= OLDEST_VERSION,
        "tensorkiln needs ONNX Runtime 1.{OLDEST_VERSION}, but this is {release}"
    );
    Ok(())
}

/// The version of the API that both sides speak.
pub fn version() -> u32 {
    CORE.get().map_or(0, |core| core.1)
}

fn core() -> usize {
    CORE.get().expect("ONNX Runtime calls CreateEpFactories first").0
}

fn provider() -> usize {
    // SAFETY: it takes nothing, and gives a static table.
    unsafe { GetEpApi() }
}

fn editor() -> usize {
    // SAFETY: as above.
    unsafe { GetModelEditorApi() }
}

/// # Safety
/// `F` is the type of the function at this position.
unsafe fn function<F>(table: usize, position: usize) -> F {
    // SAFETY: the caller's promise.
    unsafe { (table as *const F).add(position).read() }
}

/// An `OrtStatus*`, which is null for success.
#[must_use]
#[repr(transparent)]
pub struct Status(*mut c_void);

impl Status {
    pub fn check(self) -> Result<()> {
        if self.0.is_null() {
            return Ok(());
        }
        // SAFETY: the status is ours, and is released once, after its message is copied.
        unsafe {
            let message = GetErrorMessage(self.0).read();
            ReleaseStatus(self.0);
            Err(Error::Invalid(format!("ONNX Runtime: {message}")))
        }
    }
}

/// Runs the body of a callback.
pub fn guarded(body: impl FnOnce() -> Result<()>) -> Status {
    const FAIL: c_int = 1;
    const INVALID_ARGUMENT: c_int = 2;
    let Err(error) = caught(body) else { return Status(null_mut()) };
    // Not ORT_EP_FAIL, on which the Python package would silently go on with another provider.
    let code = if matches!(error, Error::Invalid(_)) { INVALID_ARGUMENT } else { FAIL };
    // SAFETY: the message is copied.
    unsafe { CreateStatus(code, c_text(&format!("tensorkiln: {}", reworded(&error.to_string()))).as_ptr()) }
}

macro_rules! functions {
    ($($table:ident $position:literal $name:ident($($argument:ident: $type:ty),*) $(-> $result:ty)?;)*) => { $(
        /// # Safety
        /// The arguments are as ONNX Runtime's header asks.
        pub unsafe fn $name($($argument: $type),*) $(-> $result)? {
            // SAFETY: the position and the signature are the header's.
            unsafe { function::<unsafe extern "C" fn($($type),*) $(-> $result)?>($table(), $position)($($argument),*) }
        }
    )* };
}

type Name = *const c_char;
/// Where a function leaves an object that the caller must release.
type New<'a, T> = &'a mut *mut T;

functions! {
    core 0 CreateStatus(code: c_int, message: Name) -> Status;
    core 2 GetErrorMessage(status: *mut c_void) -> Text;
    core 62 GetDimensions(info: &TensorInfo, sizes: *mut i64, rank: usize) -> Status;
    core 63 GetSymbolicDimensions(info: &TensorInfo, names: *mut Text, rank: usize) -> Status;
    core 65 GetTensorTypeAndShape(value: &Value, info: New<TensorInfo>) -> Status;
    core 90 KernelContext_GetInput(context: &KernelContext, input: usize, value: &mut Option<&Value>) -> Status;
    core 91 KernelContext_GetOutput(
        context: &KernelContext, output: usize, shape: *const i64, rank: usize, value: &mut Option<&Value>
    ) -> Status;
    core 93 ReleaseStatus(status: *mut c_void);
    core 211 CreateOpAttr(name: Name, data: *const c_void, length: c_int, kind: c_int, made: New<Attribute>) -> Status;
    core 247 Logger_LogMessage(log: &Log, level: c_int, message: Name, file: Name, line: c_int, function: Name) -> Status;
    core 272 ReadOpAttr(attribute: &Attribute, kind: c_int, data: *mut c_void, room: usize, bytes: &mut usize) -> Status;
    core 291 GetModelEditorApi() -> usize;
    core 295 CreateKeyValuePairs(pairs: New<Pairs>);
    core 296 AddKeyValuePair(pairs: &Pairs, key: Name, value: Name);
    core 297 GetKeyValue(pairs: &Pairs, key: Name) -> Text;
    core 298 GetKeyValuePairs(pairs: &Pairs, keys: &mut *const Text, values: &mut *const Text, count: &mut usize);
    core 307 HardwareDevice_Type(device: &HardwareDevice) -> c_int;
    core 317 GetEpApi() -> usize;
    core 320 CreateMemoryInfo_V2(
        name: Name, kind: c_int, vendor: u32, ordinal: i32, memory: c_int, alignment: usize, allocator: c_int,
        info: New<MemoryInfo>
    ) -> Status;
    core 337 Graph_GetOperatorSets(graph: &Graph, domains: *mut Text, versions: *mut i64, count: usize) -> Status;
    core 362 OpAttr_GetTensorAttributeAsOrtValue(attribute: &Attribute, value: New<Value>) -> Status;
    core 366 Node_GetSubgraphs(node: &Node, graphs: *mut Option<&Graph>, count: usize, names: *mut Text) -> Status;
    core 379 GetSessionOptionsConfigEntries(options: &SessionOptions, entries: New<Pairs>) -> Status;
    core 384 SyncStream_GetHandle(stream: &SyncStream) -> usize;
    core 390 TensorTypeAndShape_HasShape(info: &TensorInfo) -> bool;

    provider 0 CreateEpDevice(
        factory: *const c_void, hardware: &HardwareDevice, metadata: &Pairs, options: &Pairs, device: New<EpDevice>
    ) -> Status;
    provider 2 EpGraphSupportInfo_AddNodesToFuse(
        support: &Support, nodes: *const &Node, count: usize, options: &FusionOptions
    ) -> Status;
    provider 5 EpDevice_AddAllocatorInfo(device: *mut EpDevice, info: &MemoryInfo) -> Status;
    provider 6 MemoryInfo_GetMemoryDevice(info: &MemoryInfo) -> &MemoryDevice;
    provider 7 Value_GetMemoryDevice(value: &Value) -> &MemoryDevice;
    provider 9 MemoryDevice_GetDeviceType(device: &MemoryDevice) -> c_int;
    provider 10 MemoryDevice_GetMemoryType(device: &MemoryDevice) -> c_int;
    provider 11 MemoryDevice_GetVendorId(device: &MemoryDevice) -> u32;
    provider 12 MemoryDevice_GetDeviceId(device: &MemoryDevice) -> u32;
    provider 16 CreateHardwareDevice(
        kind: c_int, vendor: u32, id: u32, vendor_name: Name, metadata: &Pairs, device: New<HardwareDevice>
    ) -> Status;
    provider 18 CreateKernelRegistry(registry: New<KernelRegistry>) -> Status;
    provider 20 KernelRegistry_AddKernel(
        registry: &KernelRegistry, kernel: &KernelDef, create: *const c_void, state: *const c_void
    ) -> Status;
    provider 21 CreateKernelDefBuilder(builder: New<KernelDefBuilder>) -> Status;
    provider 23 KernelDefBuilder_SetOperatorType(builder: &KernelDefBuilder, op_type: Name) -> Status;
    provider 24 KernelDefBuilder_SetDomain(builder: &KernelDefBuilder, domain: Name) -> Status;
    provider 25 KernelDefBuilder_SetSinceVersion(builder: &KernelDefBuilder, first: c_int, last: c_int) -> Status;
    provider 26 KernelDefBuilder_SetExecutionProvider(builder: &KernelDefBuilder, name: Name) -> Status;
    provider 27 KernelDefBuilder_SetInputMemType(builder: &KernelDefBuilder, input: usize, memory: c_int) -> Status;
    provider 28 KernelDefBuilder_SetOutputMemType(builder: &KernelDefBuilder, output: usize, memory: c_int) -> Status;
    provider 32 KernelDefBuilder_Build(builder: &KernelDefBuilder, kernel: New<KernelDef>) -> Status;

    editor 6 CreateNode(
        op_type: Name, domain: Name, name: Name, inputs: *const Name, input_count: usize, outputs: *const Name,
        output_count: usize, attributes: *mut *mut Attribute, attribute_count: usize, node: New<Node>
    ) -> Status;
}

/// `OrtNodeFusionOptions`.
#[repr(C)]
pub struct FusionOptions {
    pub version: u32,
    pub drops_constant_initializers: bool,
}

/// Methods for the functions of `OrtApi` that take an object and give one value.
macro_rules! getters {
    ($($owner:ident { $($position:literal $name:ident -> $result:ty;)* })*) => { $(impl $owner { $(
        pub fn $name(&self) -> Result<$result> {
            let mut result: $result = Default::default();
            // SAFETY: the position and the result's type are the header's, and the result lives as long as the object.
            let get = unsafe { function::<extern "C" fn(&Self, *mut c_void) -> Status>(core(), $position) };
            get(self, (&raw mut result).cast()).check().map(|()| result)
        }
    )* })* };
}

getters! {
    Attribute { 363 kind -> c_int; 364 name -> Text; }
    Graph { 334 model_path -> Text; 336 opset_count -> usize; 346 parent -> Option<&Node>; }
    KernelContext { 193 stream -> usize; }
    Node {
        349 name -> Text;
        350 op_type -> Text;
        351 domain -> Text;
        365 subgraph_count -> usize;
        368 provider_name -> Text;
    }
    TensorInfo { 60 element_type -> i32; 61 rank -> usize; }
    TypeInfo { 55 tensor_info -> Option<&TensorInfo>; 56 kind -> c_int; }
    Value { 51 address -> u64; 318 bytes -> usize; }
    ValueInfo {
        289 name -> Text;
        290 type_info -> Option<&TypeInfo>;
        326 initializer -> Option<&Value>;
        331 is_constant -> bool;
        332 is_from_outer_scope -> bool;
    }
}

/// Methods for the pairs of functions that give the length of a list and fill it. An optional item may be null.
macro_rules! lists {
    ($($owner:ident { $($position:literal $name:ident -> $item:ty;)* })*) => { $(impl $owner { $(
        pub fn $name(&self) -> Result<Vec<Option<&$item>>> {
            let mut count = 0;
            // SAFETY: the positions are the header's, and the list has the length that the first function gave.
            unsafe {
                function::<extern "C" fn(&Self, &mut usize) -> Status>(core(), $position)(self, &mut count).check()?;
                let mut items = vec![None; count];
                let fill = function::<extern "C" fn(&Self, *mut Option<&$item>, usize) -> Status>(core(), $position + 1);
                fill(self, items.as_mut_ptr(), count).check().map(|()| items)
            }
        }
    )* })* };
}

lists! {
    Graph { 338 inputs -> ValueInfo; 340 outputs -> ValueInfo; 342 initializers -> ValueInfo; 344 nodes -> Node; }
    Node { 353 inputs -> ValueInfo; 355 outputs -> ValueInfo; 357 implicit_inputs -> ValueInfo; 359 attributes -> Attribute; }
}

pub trait Release {
    /// The table and the position of the function that releases one.
    const FUNCTION: (fn() -> usize, usize);
}

macro_rules! released_by {
    ($($type:ident: $table:ident $position:literal),*) => {
        $(impl Release for $type { const FUNCTION: (fn() -> usize, usize) = ($table, $position); })*
    };
}

released_by!(MemoryInfo: core 94, Value: core 96, TensorInfo: core 99, Attribute: core 212, Pairs: core 300);
released_by!(HardwareDevice: provider 17, KernelRegistry: provider 19, KernelDefBuilder: provider 22, KernelDef: provider 33);

/// An object of ONNX Runtime's that is ours to release.
pub struct Owned<T: Release>(NonNull<T>);

// SAFETY: these objects are plain data that no thread owns, and nothing changes one once it is shared.
unsafe impl<T: Release> Send for Owned<T> {}
// SAFETY: as above.
unsafe impl<T: Release> Sync for Owned<T> {}

impl<T: Release> Owned<T> {
    pub fn new(create: impl FnOnce(New<T>) -> Status) -> Result<Self> {
        let mut made = null_mut();
        create(&mut made).check()?;
        NonNull::new(made).map(Self).ok_or_else(|| Error::Invalid("ONNX Runtime made no object".into()))
    }

    pub fn as_ptr(&self) -> *mut T {
        self.0.as_ptr()
    }
}

impl<T: Release> Deref for Owned<T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: it is alive until it is dropped.
        unsafe { self.0.as_ref() }
    }
}

impl<T: Release> Drop for Owned<T> {
    fn drop(&mut self) {
        let (table, position) = T::FUNCTION;
        // SAFETY: this is the type's own function, and the object is not used again.
        unsafe { function::<extern "C" fn(*mut T)>(table(), position)(self.as_ptr()) }
    }
}

impl Pairs {
    pub fn of(entries: &[(&str, &str)]) -> Result<Owned<Self>> {
        let pairs = Owned::new(|made| {
            // SAFETY: the output is a live local.
            unsafe { CreateKeyValuePairs(made) };
            Status(null_mut())
        })?;
        for (key, value) in entries {
            // SAFETY: both strings are copied.
            unsafe { AddKeyValuePair(&pairs, c_text(key).as_ptr(), c_text(value).as_ptr()) };
        }
        Ok(pairs)
    }

    pub fn get(&self, key: &str) -> String {
        // SAFETY: the key outlives the call.
        unsafe { GetKeyValue(self, c_text(key).as_ptr()) }.read()
    }

    pub fn entries(&self) -> Vec<(String, String)> {
        let mut keys = std::ptr::null();
        let mut values = std::ptr::null();
        let mut count = 0;
        // SAFETY: both arrays have this many strings, which live as long as the object.
        let (keys, values) = unsafe {
            GetKeyValuePairs(self, &mut keys, &mut values, &mut count);
            (crate::foreign::slice(keys, count), crate::foreign::slice(values, count))
        };
        keys.iter().zip(values).map(|(key, value)| (key.read(), value.read())).collect()
    }
}

impl TensorInfo {
    /// -1 where a size is not known.
    pub fn sizes(&self) -> Result<Vec<i64>> {
        let mut sizes = vec![0; self.rank()?];
        // SAFETY: the list has the length that is given.
        unsafe { GetDimensions(self, sizes.as_mut_ptr(), sizes.len()) }.check().map(|()| sizes)
    }
}

impl Value {
    /// A tensor's element type, as ONNX numbers it, and its shape.
    pub fn type_and_shape(&self) -> Result<(i32, Vec<usize>)> {
        // SAFETY: the output is a live local.
        let info = Owned::new(|made| unsafe { GetTensorTypeAndShape(self, made) })?;
        Ok((info.element_type()?, info.sizes()?.into_iter().map(|size| size as usize).collect()))
    }
}

impl KernelContext {
    pub fn input(&self, input: usize) -> Result<&Value> {
        let mut value = None;
        // SAFETY: the output is a live local, and the value lives as long as the context.
        unsafe { KernelContext_GetInput(self, input, &mut value) }.check()?;
        value.ok_or_else(|| Error::Invalid(format!("input {input} is missing")))
    }

    pub fn output(&self, output: usize, shape: &[usize]) -> Result<&Value> {
        let mut value = None;
        // SAFETY: as above. The sizes are under 2^63, so they read the same as signed numbers.
        unsafe { KernelContext_GetOutput(self, output, shape.as_ptr().cast(), shape.len(), &mut value) }.check()?;
        value.ok_or_else(|| Error::Invalid(format!("output {output} is missing")))
    }
}

/// A session's logger, which outlives its providers.
pub struct SessionLogger(pub &'static Log);

impl tensorkiln::Logger for SessionLogger {
    fn log(&self, severity: Severity, message: &str) {
        let level = match severity {
            Severity::Verbose => 0,
            Severity::Info => 1,
            Severity::Warning => 2,
            _ => 3,
        };
        let message = c_text(&reworded(message));
        // SAFETY: the strings outlive the call.
        let _ = unsafe { Logger_LogMessage(self.0, level, message.as_ptr(), c"tensorkiln".as_ptr(), 0, c"".as_ptr()) }
            .check();
    }
}
