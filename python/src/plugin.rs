//! Plugins written in Python. The package's adapter turns these plain values into friendly ones.

use std::collections::BTreeMap;
use std::path::PathBuf;
use std::sync::Arc;

use pyo3::prelude::*;
use pyo3::types::{PyBytes, PyDict};
use tensorkiln::plugin::{
    self, Field, Plugin, PluginCreator, PluginOp, PluginOutputs, PluginTensor, SizeTensor, TensorType, foreign,
};
use tensorkiln::{Address, Error, StreamHandle};

use crate::{HostArray, Result, refusal};

/// A size that is known only when the engine runs. Arithmetic on it gives another.
#[pyclass(module = "tensorkiln", frozen, eq, from_py_object)]
#[derive(Clone, PartialEq)]
pub struct Size(plugin::Size);

#[derive(FromPyObject, IntoPyObject)]
enum AnySize {
    Fixed(i64),
    Dynamic(Size),
}

impl AnySize {
    fn new(size: plugin::Size) -> Self {
        size.as_const().map_or(Self::Dynamic(Size(size)), Self::Fixed)
    }

    fn get(self) -> plugin::Size {
        match self {
            Self::Fixed(size) => size.into(),
            Self::Dynamic(size) => size.0,
        }
    }
}

#[pymethods]
impl Size {
    fn __add__(&self, other: AnySize) -> AnySize {
        AnySize::new(&self.0 + other.get())
    }

    fn __radd__(&self, other: AnySize) -> AnySize {
        self.__add__(other)
    }

    fn __sub__(&self, other: AnySize) -> AnySize {
        AnySize::new(&self.0 - other.get())
    }

    fn __rsub__(&self, other: AnySize) -> AnySize {
        AnySize::new(other.get() - &self.0)
    }

    fn __mul__(&self, other: AnySize) -> AnySize {
        AnySize::new(&self.0 * other.get())
    }

    fn __rmul__(&self, other: AnySize) -> AnySize {
        self.__mul__(other)
    }

    fn __floordiv__(&self, other: AnySize) -> AnySize {
        AnySize::new(self.0.floor_div(other.get()))
    }

    fn __rfloordiv__(&self, other: AnySize) -> AnySize {
        AnySize::new(other.get().floor_div(&self.0))
    }

    #[staticmethod]
    #[pyo3(name = "_larger")]
    fn larger(a: AnySize, b: AnySize) -> AnySize {
        AnySize::new(a.get().maximum(b.get()))
    }

    /// The size that this output of a plugin holds.
    #[staticmethod]
    #[pyo3(name = "_held_by")]
    fn held_by(output: u16, most: AnySize) -> AnySize {
        AnySize::new(SizeTensor { output: output.into(), most: most.get() }.size())
    }

    #[pyo3(name = "_bounds")]
    fn bounds(&self) -> (i64, i64) {
        self.0.bounds()
    }

    fn __repr__(&self) -> String {
        self.0.to_string()
    }
}

fn plain(tensors: &[PluginTensor]) -> Vec<(i32, Vec<usize>, Address, bool)> {
    tensors.iter().map(|t| (t.dtype.number(), t.shape.clone(), t.address, t.on_host)).collect()
}

struct Adapter(Py<PyAny>);

impl Adapter {
    fn call<T>(&self, call: impl FnOnce(&Bound<PyAny>) -> PyResult<T>) -> tensorkiln::Result<T> {
        Python::attach(|py| {
            call(self.0.bind(py)).map_err(|error| {
                if error.is_instance_of::<crate::UnsupportedError>(py) {
                    return Error::Unsupported(error.value(py).to_string());
                }
                let place = error.traceback(py).and_then(|traceback| traceback.format().ok()).unwrap_or_default();
                Error::Invalid(format!("a Python plugin raised {error}\n{place}").trim_end().into())
            })
        })
    }
}

impl Plugin for Adapter {
    fn outputs(&mut self, inputs: &[TensorType]) -> tensorkiln::Result<Vec<TensorType>> {
        Ok(self.describe(inputs, &[])?.types)
    }

    fn describe(
        &mut self,
        inputs: &[TensorType],
        shape_inputs: &[Vec<plugin::Size>],
    ) -> tensorkiln::Result<PluginOutputs> {
        /// The types, the upper bound of each size tensor, and the input of each aliased output.
        type Described = (Vec<(i32, Vec<AnySize>)>, BTreeMap<usize, AnySize>, BTreeMap<usize, usize>);
        let plain = |sizes: &Vec<plugin::Size>| sizes.iter().cloned().map(AnySize::new).collect::<Vec<_>>();
        self.call(|plugin| {
            let inputs: Vec<_> = inputs.iter().map(|ty| (ty.dtype.number(), plain(&ty.shape))).collect();
            let shape_inputs: Vec<_> = shape_inputs.iter().map(plain).collect();
            let (types, size_tensors, aliases): Described =
                plugin.call_method1("describe", (inputs, shape_inputs))?.extract()?;
            let typed = |(dtype, shape): (i32, Vec<AnySize>)| {
                Ok(TensorType::new(crate::dtype(dtype)?, shape.into_iter().map(AnySize::get)))
            };
            let declared = |(output, most): (usize, AnySize)| SizeTensor { output, most: most.get() };
            Ok(PluginOutputs {
                types: types.into_iter().map(typed).collect::<PyResult<_>>()?,
                size_tensors: size_tensors.into_iter().map(declared).collect(),
                aliases,
            })
        })
    }

    fn state(&mut self) -> tensorkiln::Result<Vec<u8>> {
        self.call(|plugin| plugin.call_method0("state")?.extract())
    }

    fn prepare(&mut self, inputs: &[PluginTensor], outputs: &[PluginTensor]) -> tensorkiln::Result<usize> {
        self.call(|plugin| plugin.call_method1("prepare", (plain(inputs), plain(outputs)))?.extract())
    }

    unsafe fn enqueue(
        &mut self,
        inputs: &[PluginTensor],
        outputs: &[PluginTensor],
        workspace: Address,
        stream: StreamHandle,
    ) -> tensorkiln::Result<()> {
        self.call(|plugin| plugin.call_method1("run", (plain(inputs), plain(outputs), workspace, stream.0)).map(drop))
    }
}

impl PluginCreator for Adapter {
    fn create(&self, layer: &str, fields: &BTreeMap<String, Field>) -> tensorkiln::Result<Box<dyn Plugin>> {
        self.call(|creator| {
            let py = creator.py();
            let plain = PyDict::new(creator.py());
            for (name, field) in fields {
                match field {
                    Field::Numbers(tensor) => plain
                        .set_item(name, (tensor.dtype().number(), tensor.shape(), PyBytes::new(py, tensor.bytes()))),
                    Field::Text(text) => plain.set_item(name, PyBytes::new(py, text)),
                }?;
            }
            Ok(Box::new(Self(creator.call_method1("create", (layer, plain))?.unbind())) as _)
        })
    }

    fn restore(&self, layer: &str, state: &[u8]) -> tensorkiln::Result<Box<dyn Plugin>> {
        self.call(|creator| {
            Ok(Box::new(Self(creator.call_method1("restore", (layer, PyBytes::new(creator.py(), state)))?.unbind()))
                as _)
        })
    }
}

#[pyfunction]
pub fn register_plugin(name: &str, version: &str, creator: Py<PyAny>) {
    plugin::register(name, version, Arc::new(Adapter(creator)));
}

#[pyfunction]
pub fn deregister_plugin(name: &str, version: &str) -> bool {
    plugin::deregister(name, version)
}

#[pyfunction]
pub fn library_creators() -> Vec<[String; 2]> {
    foreign::library_creators()
}

#[pyfunction]
pub fn load_plugin_library(path: PathBuf) -> Result<()> {
    // SAFETY: the user asked for this library's code to run.
    Ok(unsafe { plugin::load_library(path) }?)
}

#[derive(FromPyObject)]
enum GivenField {
    Numbers(HostArray),
    Text(Vec<u8>),
}

/// A plugin for one layer that is added by hand.
#[pyclass(module = "tensorkiln._native", name = "PluginInstance", frozen)]
pub struct Instance {
    pub op: PluginOp,
    #[pyo3(get)]
    outputs: usize,
    pub per_item: bool,
}

#[pymethods]
impl Instance {
    #[new]
    fn new(name: &str, version: &str, outputs: usize, adapter: Py<PyAny>) -> Self {
        Self { op: PluginOp::new(name, version, outputs, Box::new(Adapter(adapter))), outputs, per_item: false }
    }

    /// From a creator that a C or C++ library registered.
    #[staticmethod]
    fn from_library(name: &str, version: &str, layer: &str, fields: Vec<(String, GivenField)>) -> Result<Self> {
        let field = |(name, given)| match given {
            GivenField::Numbers(array) => Ok((name, Field::Numbers(array.copied()?))),
            GivenField::Text(text) => Ok((name, Field::Text(text))),
        };
        let creator = foreign::find_in_library(name, version);
        let creator = creator.ok_or_else(|| refusal(format!("no library has the plugin {name:?}")))?;
        let plugin = creator.create_from(layer, &fields.into_iter().map(field).collect::<Result<Vec<_>>>()?)?;
        let outputs = plugin.output_count;
        let per_item = plugin.per_item;
        Ok(Self { op: PluginOp::new(name, version, outputs, plugin), outputs, per_item })
    }
}
