//! Plugins behind C structures, which cbindgen puts into `tensorkiln.h` with their comments.
//!
//! The command and the Python module each hold their own copy of this crate, while plugin libraries
//! register with the C library. So creators that are not known here are asked for there.

use std::collections::BTreeMap;
use std::ffi::{CStr, CString, c_char, c_void};
use std::path::Path;

use libloading::Library;

use super::{Field, Plugin, PluginCreator, PluginOutputs, PluginTensor, Size, SizeTensor, TensorType};
use crate::{Address, DType, Error, Result, StreamHandle};

pub const MAX_RANK: usize = 8;
/// ONNX's number for strings.
const TEXT: i32 = 8;

/// -1 is a size that is dynamic, or not known yet.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Shape {
    pub rank: i32,
    pub sizes: [i64; MAX_RANK],
}

impl Shape {
    pub fn new(sizes: impl ExactSizeIterator<Item = i64>) -> Result<Self> {
        if sizes.len() > MAX_RANK {
            return Err(Error::Unsupported(format!("{} axes in the C API, which takes {MAX_RANK}", sizes.len())));
        }
        let mut shape = Self { rank: sizes.len() as i32, ..Self::default() };
        shape.sizes.iter_mut().zip(sizes).for_each(|(slot, size)| *slot = size);
        Ok(shape)
    }

    pub fn sizes(&self) -> Result<&[i64]> {
        self.sizes.get(..self.rank as usize).ok_or_else(|| Error::Invalid(format!("{} is not a rank", self.rank)))
    }
}

/// cbindgen:field-names=[element, shape]
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct Type {
    pub dtype: i32,
    pub shape: Shape,
}

pub fn dtype(number: i32) -> Result<DType> {
    DType::from_number(number).ok_or_else(|| Error::Invalid(format!("{number} is not the number of a type")))
}

/// Arithmetic on sizes that are not known at the build. Each is a number that lasts for one call of `outputs`. The
/// operations are 0 sum, 1 product, 2 max, 3 min, 4 difference, 5 equal, 6 less, 7 floor and 8 ceiling division.
#[repr(C)]
pub struct Sizes {
    constant: extern "C" fn(sizes: &mut Sizes, value: i64) -> i64,
    combine: extern "C" fn(sizes: &mut Sizes, operation: i32, a: i64, b: i64) -> i64,
    bounds: extern "C" fn(sizes: &mut Sizes, size: i64, least: &mut i64, most: &mut i64),
    made: Box<Made>,
    /// The values of the layer's shape inputs, as the numbers of sizes.
    shape_inputs: *const Shape,
    shape_input_count: usize,
    /// Says that this output, an integer with no axes, holds a size of at most `most`, and gives that size. An output
    /// that has it gets room for `most`, and is written without gaps.
    size_tensor: extern "C" fn(sizes: &mut Sizes, output: usize, most: i64) -> i64,
    /// Says that this output is that input changed in place. `enqueue` then gets one address for both.
    alias: extern "C" fn(sizes: &mut Sizes, output: usize, input: usize),
}

/// The library's own record of one call.
#[derive(Default)]
struct Made {
    sizes: Vec<Size>,
    outputs: PluginOutputs,
}

impl Sizes {
    fn new() -> Self {
        Self {
            constant: Self::constant,
            combine: Self::combine,
            bounds: Self::bounds,
            made: Box::default(),
            shape_inputs: std::ptr::null(),
            shape_input_count: 0,
            size_tensor: Self::size_tensor,
            alias: Self::alias,
        }
    }

    fn add(&mut self, size: Size) -> i64 {
        self.made.sizes.push(size);
        self.made.sizes.len() as i64 - 1
    }

    fn add_all(&mut self, sizes: &[Size]) -> Result<Shape> {
        Shape::new(sizes.iter().map(|size| self.add(size.clone())))
    }

    fn get(&self, number: i64) -> Option<&Size> {
        self.made.sizes.get(number as usize)
    }

    extern "C" fn constant(&mut self, value: i64) -> i64 {
        self.add(value.into())
    }

    extern "C" fn combine(&mut self, operation: i32, a: i64, b: i64) -> i64 {
        let (Some(a), Some(b)) = (self.get(a), self.get(b)) else { return -1 };
        let less = |a: &Size, b: &Size| (b - a).maximum(0).minimum(1);
        let result = match operation {
            0 => a + b,
            1 => a * b,
            2 => a.maximum(b),
            3 => a.minimum(b),
            4 => a - b,
            5 => Size::ONE - less(a, b) - less(b, a),
            6 => less(a, b),
            7 => a.floor_div(b),
            8 => a.ceil_div(b),
            _ => return -1,
        };
        self.add(result)
    }

    extern "C" fn bounds(&mut self, number: i64, least: &mut i64, most: &mut i64) {
        (*least, *most) = self.get(number).map_or((0, -1), Size::bounds);
    }

    extern "C" fn size_tensor(&mut self, output: usize, most: i64) -> i64 {
        let Some(most) = self.get(most).cloned() else { return -1 };
        let tensor = SizeTensor { output, most };
        let number = self.add(tensor.size());
        self.made.outputs.size_tensors.retain(|other| other.output != output);
        self.made.outputs.size_tensors.push(tensor);
        number
    }

    extern "C" fn alias(&mut self, output: usize, input: usize) {
        self.made.outputs.aliases.insert(output, input);
    }
}

/// Null for success, or else a message.
type Status = *const c_char;

/// One use of an operator. Any one thread at a time may call it. Its functions return NULL for success, and
/// otherwise a message.
/// cbindgen:field-names=[self, output_count, per_item, outputs, state, prepare, enqueue, destroy]
#[repr(C)]
pub struct ForeignPlugin {
    this: *mut c_void,
    pub output_count: usize,
    /// Whether it takes the first axis of its tensors for the batch.
    pub per_item: bool,
    /// At the build. The shapes hold the numbers of sizes.
    outputs: unsafe extern "C" fn(
        plugin: *mut c_void,
        sizes: *mut Sizes,
        inputs: *const Type,
        count: usize,
        outputs: *mut Type,
    ) -> Status,
    /// What `restore` needs. The bytes last until the plugin's next call.
    state: unsafe extern "C" fn(plugin: *mut c_void, data: *mut *const c_void, size: *mut usize) -> Status,
    /// Before the first run, and when shapes change.
    prepare: unsafe extern "C" fn(
        plugin: *mut c_void,
        inputs: *const Type,
        count: usize,
        outputs: *const Type,
        workspace: *mut usize,
    ) -> Status,
    enqueue: unsafe extern "C" fn(
        plugin: *mut c_void,
        inputs: *const *const c_void,
        outputs: *const *mut c_void,
        workspace: *mut c_void,
        stream: *mut c_void,
    ) -> Status,
    destroy: unsafe extern "C" fn(plugin: *mut c_void),
}

// SAFETY: the header requires that a plugin may be used by any one thread at a time.
unsafe impl Send for ForeignPlugin {}

/// # Safety
/// `status` is null or a C string.
unsafe fn checked(status: Status) -> Result<()> {
    if status.is_null() {
        return Ok(());
    }
    // SAFETY: the caller's promise.
    let message = unsafe { CStr::from_ptr(status) }.to_string_lossy();
    Err(message
        .strip_prefix("unsupported: ")
        .map_or_else(|| Error::Invalid(message.to_string()), |why| Error::Unsupported(why.into())))
}

impl Plugin for ForeignPlugin {
    fn outputs(&mut self, inputs: &[TensorType]) -> Result<Vec<TensorType>> {
        Ok(self.describe(inputs, &[])?.types)
    }

    fn describe(&mut self, inputs: &[TensorType], shape_inputs: &[Vec<Size>]) -> Result<PluginOutputs> {
        let mut sizes = Sizes::new();
        let numbered = |ty: &TensorType| Ok(Type { dtype: ty.dtype.number(), shape: sizes.add_all(&ty.shape)? });
        let inputs = inputs.iter().map(numbered).collect::<Result<Vec<_>>>()?;
        let shape_inputs = shape_inputs.iter().map(|values| sizes.add_all(values)).collect::<Result<Vec<_>>>()?;
        sizes.shape_inputs = shape_inputs.as_ptr();
        sizes.shape_input_count = shape_inputs.len();
        let mut outputs = vec![Type::default(); self.output_count];
        // SAFETY: the header's contract for this function, with arrays of the stated lengths.
        unsafe { checked((self.outputs)(self.this, &mut sizes, inputs.as_ptr(), inputs.len(), outputs.as_mut_ptr())) }?;
        let size = |&number: &i64| {
            sizes.get(number).cloned().ok_or_else(|| Error::Invalid("the plugin left a size unset".into()))
        };
        let typed = |ty: &Type| {
            Ok(TensorType {
                dtype: dtype(ty.dtype)?,
                shape: ty.shape.sizes()?.iter().map(size).collect::<Result<_>>()?,
            })
        };
        let types = outputs.iter().map(typed).collect::<Result<_>>()?;
        Ok(PluginOutputs { types, ..sizes.made.outputs })
    }

    fn state(&mut self) -> Result<Vec<u8>> {
        let mut data = std::ptr::null();
        let mut length = 0;
        // SAFETY: the header's contract: the plugin points to that many bytes, until its next call.
        unsafe {
            checked((self.state)(self.this, &mut data, &mut length))?;
            Ok(if length == 0 { Vec::new() } else { std::slice::from_raw_parts(data.cast::<u8>(), length).to_vec() })
        }
    }

    fn prepare(&mut self, inputs: &[PluginTensor], outputs: &[PluginTensor]) -> Result<usize> {
        let typed = |tensor: &PluginTensor| {
            Ok(Type { dtype: tensor.dtype.number(), shape: Shape::new(tensor.shape.iter().map(|&size| size as i64))? })
        };
        let types = inputs.iter().chain(outputs).map(typed).collect::<Result<Vec<_>>>()?;
        let mut bytes = 0;
        tk_ir::ensure!(
            outputs.len() == self.output_count,
            "the plugin has another number of outputs than at the build"
        );
        // SAFETY: the header's contract for this function, with arrays of the stated lengths.
        unsafe {
            checked((self.prepare)(self.this, types.as_ptr(), inputs.len(), types[inputs.len()..].as_ptr(), &mut bytes))
        }?;
        Ok(bytes)
    }

    unsafe fn enqueue(
        &mut self,
        inputs: &[PluginTensor],
        outputs: &[PluginTensor],
        workspace: Address,
        stream: StreamHandle,
    ) -> Result<()> {
        let addresses: Vec<usize> = inputs.iter().chain(outputs).map(|tensor| tensor.address as usize).collect();
        // SAFETY: the header's contract, and the caller's promise about the addresses.
        unsafe {
            checked((self.enqueue)(
                self.this,
                addresses.as_ptr().cast(),
                addresses[inputs.len()..].as_ptr().cast(),
                workspace as *mut c_void,
                stream.0 as *mut c_void,
            ))
        }
    }
}

impl Drop for ForeignPlugin {
    fn drop(&mut self) {
        // SAFETY: this value owns the plugin.
        unsafe { (self.destroy)(self.this) }
    }
}

/// A named list: a weight, or a node's attribute. TK_TEXT has no NUL at its end.
/// cbindgen:field-names=[name, element, data, count]
#[repr(C)]
pub struct ForeignField {
    pub name: *const c_char,
    pub dtype: i32,
    pub data: *const c_void,
    pub count: usize,
}

/// It lives for good, and any thread may call it. Its functions return NULL for success, and otherwise a message.
/// cbindgen:field-names=[self, create, restore]
#[repr(C)]
#[derive(Clone, Copy)]
pub struct ForeignCreator {
    pub this: *mut c_void,
    create: unsafe extern "C" fn(
        creator: *mut c_void,
        layer: *const c_char,
        fields: *const ForeignField,
        count: usize,
        plugin: *mut ForeignPlugin,
    ) -> Status,
    restore: unsafe extern "C" fn(
        creator: *mut c_void,
        layer: *const c_char,
        state: *const c_void,
        size: usize,
        plugin: *mut ForeignPlugin,
    ) -> Status,
}

// SAFETY: the header requires that a creator lives for good and may be called from any thread.
unsafe impl Send for ForeignCreator {}
// SAFETY: as above.
unsafe impl Sync for ForeignCreator {}

/// Text for C, cut at a NUL if it has one.
pub fn c_text(text: &str) -> CString {
    CString::new(text.split('\0').next().unwrap_or_default()).unwrap_or_default()
}

/// # Safety
/// `make` returns a status, and fills in the plugin if that is null.
unsafe fn made(make: impl FnOnce(*mut ForeignPlugin) -> Status) -> Result<Box<ForeignPlugin>> {
    let mut plugin = Box::new_uninit();
    // SAFETY: the caller's promise.
    unsafe { checked(make(plugin.as_mut_ptr())).map(|()| plugin.assume_init()) }
}

impl ForeignCreator {
    /// [`PluginCreator::create`], with the fields in a given order.
    pub fn create_from(&self, layer: &str, fields: &[(String, Field)]) -> Result<Box<ForeignPlugin>> {
        let names: Vec<CString> = fields.iter().map(|(name, _)| c_text(name)).collect();
        let field = |(name, (_, field)): (&CString, &(String, Field))| match field {
            Field::Text(text) => {
                ForeignField { name: name.as_ptr(), dtype: TEXT, data: text.as_ptr().cast(), count: text.len() }
            }
            Field::Numbers(t) => ForeignField {
                name: name.as_ptr(),
                dtype: t.dtype().number(),
                data: t.bytes().as_ptr().cast(),
                count: t.len(),
            },
        };
        let fields: Vec<ForeignField> = names.iter().zip(fields).map(field).collect();
        // SAFETY: the header's contract; all that the fields point to outlives the call.
        unsafe {
            made(|plugin| (self.create)(self.this, c_text(layer).as_ptr(), fields.as_ptr(), fields.len(), plugin))
        }
    }
}

impl PluginCreator for ForeignCreator {
    fn create(&self, layer: &str, fields: &BTreeMap<String, Field>) -> Result<Box<dyn Plugin>> {
        Ok(self.create_from(layer, &Vec::from_iter(fields.clone()))?)
    }

    fn restore(&self, layer: &str, state: &[u8]) -> Result<Box<dyn Plugin>> {
        // Plugins read their state through casts, so it must be aligned.
        let words: Vec<u64> = bytemuck::pod_collect_to_vec(state);
        // SAFETY: the header's contract.
        Ok(unsafe {
            made(|plugin| (self.restore)(self.this, c_text(layer).as_ptr(), words.as_ptr().cast(), state.len(), plugin))
        }?)
    }
}

/// tensorkiln's C library, if something in this process has loaded it.
fn c_library() -> Option<Library> {
    let name = libloading::library_filename("tensorkiln");
    #[cfg(windows)]
    let library = libloading::os::windows::Library::open_already_loaded(name);
    #[cfg(unix)]
    // SAFETY: nothing new is loaded, so no initializer runs.
    let library = unsafe { libloading::os::unix::Library::open(Some(name), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
    library.ok().map(Library::from)
}

pub fn find_in_library(name: &str, version: &str) -> Option<ForeignCreator> {
    type Find = unsafe extern "C" fn(*const c_char, *const c_char) -> *const ForeignCreator;
    let library = c_library()?;
    // SAFETY: that is the function's signature, and it returns null or a creator that lives for good.
    let creator = unsafe {
        *library.get::<Find>("tk_plugin_creator_find").ok()?(c_text(name).as_ptr(), c_text(version).as_ptr())
            .as_ref()?
    };
    Some(creator)
}

/// The names and versions of the C library's creators.
pub fn library_creators() -> Vec<[String; 2]> {
    type At = unsafe extern "C" fn(usize, *mut *const c_char, *mut *const c_char) -> *const ForeignCreator;
    let Some(library) = c_library() else { return Vec::new() };
    let at = |index| {
        let mut name = std::ptr::null();
        let mut version = std::ptr::null();
        // SAFETY: that is the function's signature, and with a creator it gives two strings that live for good.
        unsafe {
            library.get::<At>("tk_plugin_creator_at").ok()?(index, &mut name, &mut version).as_ref()?;
            Some([name, version].map(|text| CStr::from_ptr(text).to_string_lossy().into_owned()))
        }
    };
    (0..).map_while(at).collect()
}

pub(super) unsafe fn load_library(path: &Path) -> Result<()> {
    // The loader searches its own path for a bare name, where people mean the file in this folder.
    let path = if path.is_file() { Path::new(".").join(path) } else { path.to_owned() };
    let failure = |why: &dyn std::fmt::Display| {
        let advice = "a plugin library must be compiled against tensorkiln's headers and linked with -ltensorkiln";
        Error::Invalid(format!("cannot load {}: {why}; {advice}", path.display()))
    };
    // SAFETY: the caller's promise.
    let library = unsafe { Library::new(&path) };
    std::mem::forget(library.map_err(|error| failure(std::error::Error::source(&error).unwrap_or(&error)))?);
    c_library().map(drop).ok_or_else(|| failure(&"it does not use libtensorkiln"))
}
