use std::sync::{Mutex, MutexGuard};

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use tensorkiln::{Address, RunOptions, StreamHandle};

use crate::{HostArray, Result, refusal, signed};

#[pyclass(module = "tensorkiln._native", frozen)]
pub struct Engine(pub tensorkiln::Engine);

#[pymethods]
impl Engine {
    fn create_context(&self, py: Python, profile: usize) -> Result<Context> {
        Ok(Context(py.detach(|| self.0.create_context(profile))?.into()))
    }

    fn activation_bytes(&self, profile: usize) -> Result<usize> {
        Ok(self.0.activation_bytes(profile)?)
    }
}

/// A point in a stream.
#[pyclass(module = "tensorkiln._native", frozen)]
pub struct Marker(pub tensorkiln::Event);

#[pymethods]
impl Marker {
    fn wait(&self, py: Python) -> Result<()> {
        Ok(py.detach(|| self.0.wait())?)
    }
}

#[pyclass(module = "tensorkiln._native", frozen)]
pub struct Context(Mutex<tensorkiln::Context>);

impl Context {
    fn native(&self) -> Result<MutexGuard<'_, tensorkiln::Context>> {
        self.0.try_lock().map_err(|_| refusal("this context is in use; each thread needs one of its own"))
    }
}

#[pymethods]
impl Context {
    fn set_input_shape(&self, name: &str, shape: Vec<i64>) -> Result<()> {
        let sizes = shape.iter().map(|&size| usize::try_from(size)).collect::<std::result::Result<Vec<_>, _>>();
        let sizes = sizes.map_err(|_| refusal(format!("input {name:?} needs a real shape, not {shape:?}")))?;
        Ok(self.native()?.set_input_shape(name, &sizes)?)
    }

    fn tensor_shape(&self, name: &str) -> Result<Vec<i64>> {
        Ok(signed(&self.native()?.tensor_shape(name)?))
    }

    fn tensor_strides(&self, name: &str) -> Result<Vec<i64>> {
        Ok(signed(&self.native()?.tensor_strides(name)?))
    }

    fn unset_inputs(&self) -> Result<Vec<String>> {
        Ok(self.native()?.unset_inputs().into_iter().map(String::from).collect())
    }

    fn max_output_bytes(&self, name: &str) -> Result<Option<usize>> {
        Ok(self.native()?.max_output_bytes(name)?)
    }

    fn activation_bytes(&self) -> Result<usize> {
        Ok(self.native()?.activation_bytes()?)
    }

    fn set_tensor_address(&self, name: &str, address: Address) -> Result<()> {
        Ok(self.native()?.set_tensor_address(name, address)?)
    }

    fn tensor_address(&self, name: &str) -> Result<Address> {
        Ok(self.native()?.tensor_address(name)?)
    }

    /// A JSON list.
    fn layers(&self) -> Result<String> {
        Ok(self.native()?.layers()?.iter().map(tensorkiln::Layer::to_json).collect::<serde_json::Value>().to_string())
    }

    /// Starts a run. `allocator(output, shape, bytes)` gives an address or `None`. With `timed`, it
    /// waits and returns each layer's milliseconds.
    fn enqueue(&self, py: Python, stream: usize, allocator: Option<Py<PyAny>>, timed: bool) -> Result<Vec<f32>> {
        py.detach(|| {
            let mut raised = None;
            let mut times = Vec::new();
            let mut allocate = |output: usize, shape: &[usize], bytes: usize| {
                let Some(allocator) = &allocator else { return Ok(None) };
                Python::attach(|py| allocator.call1(py, (output, shape, bytes))?.extract(py)).map_err(|error| {
                    raised = Some(error);
                    tensorkiln::Error::Cancelled
                })
            };
            let mut options = RunOptions::default();
            options.allocator = Some(&mut allocate);
            options.layer_ms = timed.then_some(&mut times);
            // SAFETY: the package either owns the memory and keeps it, or passes on its user's promise.
            let result = unsafe { self.native()?.enqueue_with(StreamHandle(stream), options) };
            raised.map_or(Ok(()), Err)?;
            Ok(result.map(|()| times)?)
        })
    }

    /// Runs on host arrays, and returns each output's bytes and shape.
    fn run<'py>(&self, py: Python<'py>, inputs: Vec<HostArray>) -> Result<Vec<(Bound<'py, PyByteArray>, Vec<usize>)>> {
        let inputs = inputs.into_iter().map(HostArray::shared).collect::<Result<Vec<_>>>()?;
        let outputs = py.detach(|| -> Result<_> { Ok(self.native()?.run(&inputs)?) })?;
        outputs.iter().map(|output| Ok((crate::py_bytearray(py, output.bytes())?, output.shape().to_vec()))).collect()
    }
}
