//! `tensorkiln._native`: the Rust API, one to one, for the package's Python code. It is private, and
//! trusts that code with raw addresses. Types are ONNX's numbers, and -1 is a dynamic size.

mod build;
mod decode;
mod dlpack;
mod network;
mod plugin;
mod recycle;
mod run;
mod trt;
mod watch;
mod wording;

use std::ffi::OsString;
use std::path::PathBuf;

use bytes::Bytes;
use pyo3::create_exception;
use pyo3::exceptions::{PyMemoryError, PyOSError, PyRuntimeError};
use pyo3::prelude::*;
use pyo3::types::{PyByteArray, PyBytes};
use tensorkiln::{DType, IoTensor, Tensor};
// Linking it makes this module ONNX Runtime's provider library too.
use tensorkiln_hosted as _;
use tk_ir::memory;

create_exception!(tensorkiln, Error, PyRuntimeError, "A model, an input or a call was refused, or the device failed.");
create_exception!(tensorkiln, UnsupportedError, Error, "The request is valid, but tensorkiln cannot do it.");

/// Either side's error, so that `?` works on both.
pub struct Failure(PyErr);
type Result<T> = std::result::Result<T, Failure>;

impl From<tensorkiln::Error> for Failure {
    fn from(error: tensorkiln::Error) -> Self {
        let message = wording::for_python(&error.to_string());
        Self(match error {
            tensorkiln::Error::Unsupported(_) => UnsupportedError::new_err(message),
            tensorkiln::Error::OutOfMemory { .. } => PyMemoryError::new_err(message),
            tensorkiln::Error::File { cause, .. } => PyOSError::new_err((cause.raw_os_error(), message)),
            _ => Error::new_err(message),
        })
    }
}

impl From<tk_ir::Error> for Failure {
    fn from(error: tk_ir::Error) -> Self {
        tensorkiln::Error::from(error).into()
    }
}

impl From<PyErr> for Failure {
    fn from(error: PyErr) -> Self {
        Self(error)
    }
}

impl From<Failure> for PyErr {
    fn from(failure: Failure) -> Self {
        failure.0
    }
}

fn refusal(message: impl ToString) -> Failure {
    Failure(Error::new_err(message.to_string()))
}

fn dtype(number: i32) -> Result<DType> {
    DType::from_number(number).ok_or_else(|| refusal(format!("{number} is not the number of a type")))
}

fn signed(shape: &[Option<usize>]) -> Vec<i64> {
    shape.iter().map(|size| size.map_or(-1, |size| size as i64)).collect()
}

/// PyO3's own constructors panic where Python refuses the memory.
fn py_bytes<'py>(py: Python<'py>, bytes: &[u8]) -> Result<Bound<'py, PyBytes>> {
    Ok(PyBytes::new_with(py, bytes.len(), filler(bytes)).map_err(|_| tk_ir::Error::OutOfMemory(bytes.len()))?)
}

fn py_bytearray<'py>(py: Python<'py>, bytes: &[u8]) -> Result<Bound<'py, PyByteArray>> {
    Ok(PyByteArray::new_with(py, bytes.len(), filler(bytes)).map_err(|_| tk_ir::Error::OutOfMemory(bytes.len()))?)
}

fn filler(bytes: &[u8]) -> impl FnOnce(&mut [u8]) -> PyResult<()> {
    |room| {
        room.copy_from_slice(bytes);
        Ok(())
    }
}

/// A name, a type and a shape.
type Description = (String, i32, Vec<i64>);

fn describe(tensor: &IoTensor) -> Description {
    (tensor.name.clone(), tensor.dtype.number(), signed(&tensor.shape))
}

/// Dense host memory: the object that owns it, its address and length, and its type and shape.
#[derive(FromPyObject)]
pub struct HostArray(Py<PyAny>, usize, usize, i32, Vec<usize>);

impl AsRef<[u8]> for HostArray {
    fn as_ref(&self) -> &[u8] {
        let Self(_owner, address, length, ..) = self;
        // SAFETY: the package takes both numbers from the NumPy array that this value keeps alive.
        if *length == 0 { &[] } else { unsafe { std::slice::from_raw_parts(*address as *const u8, *length) } }
    }
}

impl HostArray {
    /// Shares the memory, and keeps its owner alive.
    fn shared(self) -> Result<Tensor> {
        Ok(Tensor::from_bytes(dtype(self.3)?, self.4.clone(), Bytes::from_owner(self))?)
    }

    fn copied(&self) -> Result<Tensor> {
        Ok(Tensor::from_bytes(dtype(self.3)?, self.4.clone(), memory::copied(self.as_ref())?)?)
    }
}

/// Runs the `tensorkiln` command.
#[pyfunction]
fn main(py: Python, line: Vec<OsString>) -> u8 {
    py.detach(|| tensorkiln_cli::main(line))
}

/// Where compiled kernels and plans are kept.
#[pyfunction]
fn cache_folder() -> Option<PathBuf> {
    tk_engine::cache_dir()
}

#[pymodule]
fn _native(module: &Bound<PyModule>) -> PyResult<()> {
    let python_path = module.py().import("sys")?.getattr("path")?.try_iter()?;
    tk_cuda::set_python_path(python_path.filter_map(|folder| folder.ok()?.extract().ok()).collect());
    module.add("VERSION", tensorkiln::VERSION)?;
    module.add("TENSORRT_INTERFACE", tensorkiln::TENSORRT_INTERFACE)?;
    module.add("UNBOUNDED", tensorkiln::UNBOUNDED)?;
    module.add("Error", module.py().get_type::<Error>())?;
    module.add("UnsupportedError", module.py().get_type::<UnsupportedError>())?;
    module.add_function(wrap_pyfunction!(main, module)?)?;
    module.add_function(wrap_pyfunction!(cache_folder, module)?)?;
    module.add_function(wrap_pyfunction!(plugin::register_plugin, module)?)?;
    module.add_function(wrap_pyfunction!(plugin::library_creators, module)?)?;
    module.add_function(wrap_pyfunction!(plugin::load_plugin_library, module)?)?;
    module.add_function(wrap_pyfunction!(plugin::deregister_plugin, module)?)?;
    module.add_function(wrap_pyfunction!(trt::trt_call, module)?)?;
    module.add_class::<trt::Handle>()?;
    module.add_class::<plugin::Instance>()?;
    module.add_class::<plugin::Size>()?;
    module.add_class::<network::Network>()?;
    module.add_class::<build::Device>()?;
    module.add_class::<build::TimingCache>()?;
    module.add_class::<build::Serialized>()?;
    module.add_class::<run::Engine>()?;
    module.add_class::<run::Context>()?;
    module.add_class::<run::Marker>()?;
    module.add_class::<decode::Decoder>()?;
    module.add_class::<recycle::OutputPool>()?;
    module.add_class::<dlpack::Borrowed>()?;
    module.add_class::<dlpack::Buffer>()
}
