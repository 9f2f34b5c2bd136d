//! The calls of TensorRT's API. `tk_trt` has the table that gives each its meaning, and `tensorkiln.trt._forward` the
//! Python forms of its values.

use std::any::Any;
use std::cell::{Cell, RefCell};
use std::sync::Arc;
use std::time::{Duration, Instant};

use pyo3::IntoPyObjectExt;
use pyo3::exceptions::PyTypeError;
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{PyFloat, PyList, PyTuple};
use tensorkiln::{Error, Logger, Severity};
use tk_trt::table::{self, Role, Type};
use tk_trt::{Callback, Front, Host, Object, Value, Weights, Work};

use crate::watch::watched;
use crate::{Failure, Result};

thread_local! {
    /// What Python raised inside the present call, which that call raises in turn.
    static RAISED: RefCell<Option<PyErr>> = const { RefCell::new(None) };
    /// When the present call first asked about signals, or last let Python handle them.
    static LAST_LOOK: Cell<Option<Instant>> = const { Cell::new(None) };
}

/// Runs Python's code from inside a call.
fn in_python<T>(work: impl FnOnce(Python) -> PyResult<T>) -> tensorkiln::Result<T> {
    Python::try_attach(work).ok_or(Error::Interrupted)?.map_err(|error| {
        RAISED.with_borrow_mut(|raised| _ = raised.get_or_insert(error));
        Error::Interrupted
    })
}

fn forward(py: Python<'_>) -> PyResult<&Bound<'_, PyModule>> {
    static MODULE: PyOnceLock<Py<PyModule>> = PyOnceLock::new();
    Ok(MODULE.get_or_try_init(py, || py.import("tensorkiln.trt._forward").map(Bound::unbind))?.bind(py))
}

/// One of the library's objects, inside an instance of its Python class.
#[pyclass(module = "tensorkiln._native", name = "TrtObject", frozen)]
pub struct Handle(Object);

#[pymethods]
impl Handle {
    /// The object whose methods make the first others.
    #[new]
    fn new(major_version: u32, is_version_chosen: bool) -> Self {
        Self(tk_trt::root(Front { major_version, is_version_chosen, host: &PythonHost }))
    }

    /// It holds the name of the class.
    fn identity(&self) -> (usize, &'static str, usize) {
        self.0.identity()
    }

    fn plugin(&self, instance: &crate::plugin::Instance) -> Self {
        Self(tk_trt::plugin_instance(&self.0, instance.op.clone(), instance.per_item))
    }
}

struct UsersObject(Py<PyAny>);

impl Callback for UsersObject {
    fn call(&self, method: &str, arguments: &[Value], result: Type) -> tensorkiln::Result<Value> {
        in_python(|py| {
            let arguments =
                arguments.iter().map(|argument| lift(py, argument, Type::Dims)).collect::<PyResult<Vec<_>>>()?;
            lower(&self.0.bind(py).call_method1(method, PyTuple::new(py, arguments)?)?, result)
        })
    }
}

/// Streams and addresses come as all sorts of objects that `int()` takes.
fn integer(value: &Bound<PyAny>) -> PyResult<i64> {
    value.extract().or_else(|_| forward(value.py())?.call_method1("integer", (value,))?.extract())
}

fn lower(value: &Bound<PyAny>, ty: Type) -> PyResult<Value> {
    let each = |ty: Type| value.try_iter()?.map(|item| lower(&item?, ty)).collect::<PyResult<_>>().map(Value::List);
    let array =
        |how: &str| forward(value.py())?.call_method1(how, (value,))?.extract::<(Py<PyAny>, i64, usize, usize)>();
    Ok(match ty {
        Type::Int("void*" | "cudaStream_t" | "cudaEvent_t") if value.is_none() => Value::Int(0),
        _ if value.is_none() => Value::None,
        Type::Unit | Type::List => Value::None,
        Type::Bool => value.is_truthy()?.into(),
        Type::Int(_) | Type::Enum(_) => integer(value)?.into(),
        Type::Number if !value.is_instance_of::<PyFloat>() && value.extract::<i64>().is_ok() => integer(value)?.into(),
        Type::Float(_) | Type::Number => {
            value.extract::<f64>().or_else(|error| value.extract().map(|[only]: [f64; 1]| only).or(Err(error)))?.into()
        }
        Type::Text => value
            .extract::<String>()
            .or_else(|_| value.py().import("os")?.call_method1("fsdecode", (value,))?.extract())?
            .into(),
        Type::Dims | Type::Permutation => {
            Value::Ints(value.try_iter()?.map(|size| size?.extract()).collect::<PyResult<_>>()?)
        }
        Type::Ints => Value::Ints(value.try_iter()?.map(|item| integer(&item?)).collect::<PyResult<_>>()?),
        Type::Floats => each(Type::Float(""))?,
        Type::Texts => each(Type::Text)?,
        Type::Tensors => each(Type::Object("ITensor"))?,
        Type::Weights | Type::Bytes => {
            let (owner, data_type, address, count) =
                array(if matches!(ty, Type::Bytes) { "buffer_parts" } else { "weights_parts" })?;
            // SAFETY: the package takes the numbers from the owner's array, or passes on its user's promise.
            unsafe { Weights::borrowed(data_type, address, count, Some(Arc::new(owner))) }
                .map_err(Failure::from)?
                .into()
        }
        Type::Object(class) => {
            let handle = value.getattr("_handle").ok().and_then(|handle| handle.cast_into::<Handle>().ok());
            let wrong = || PyTypeError::new_err(format!("an {class} is needed, not {}", value.get_type()));
            handle.ok_or_else(wrong)?.get().0.clone().into()
        }
        Type::Callback(_) => Value::Callback(Arc::new(UsersObject(value.clone().unbind()))),
    })
}

/// `ty` tells the kinds of list of integers apart.
fn lift<'py>(py: Python<'py>, value: &Value, ty: Type) -> PyResult<Bound<'py, PyAny>> {
    let forward = forward(py)?;
    match value {
        Value::None => py.None().into_bound_py_any(py),
        Value::Bool(value) => value.into_bound_py_any(py),
        Value::Int(value) => value.into_bound_py_any(py),
        Value::Float(value) => value.into_bound_py_any(py),
        Value::Text(text) => text.into_bound_py_any(py),
        Value::Enum(choices, number) => forward.call_method1("enumerator", (choices.name(), number)),
        Value::Ints(values) if matches!(ty, Type::Ints) => values.into_bound_py_any(py),
        Value::Ints(values) => {
            forward.call_method1(if matches!(ty, Type::Permutation) { "Permutation" } else { "Dims" }, (values,))
        }
        Value::List(values) => {
            PyList::new(py, values.iter().map(|value| lift(py, value, ty)).collect::<PyResult<Vec<_>>>()?)?
                .into_bound_py_any(py)
        }
        Value::Weights(weights) => {
            let owner = weights.keeper().and_then(|keeper| keeper.downcast_ref::<Py<PyAny>>());
            forward.call_method1("weights", (owner, weights.data_type(), weights.address(), weights.count()))
        }
        Value::Bytes(bytes) => forward.call_method1("IHostMemory", (crate::py_bytes(py, bytes)?,)),
        Value::Object(object) => forward.call_method1("wrap", (Handle(object.clone()),)),
        Value::Callback(callback) => {
            (&**callback as &dyn Any).downcast_ref::<UsersObject>().map(|own| &own.0).into_bound_py_any(py)
        }
    }
}

/// A logger in the form that [`watched`] and a device take.
#[pyclass(frozen)]
struct Watcher(Arc<dyn Logger>);

#[pymethods]
impl Watcher {
    fn log(&self, severity: usize, message: &str) {
        use Severity::*;
        self.0.log([InternalError, Error, Warning, Info, Verbose][severity], message);
    }

    fn progress(&self, phase: &str, done: usize, total: usize) -> bool {
        self.0.progress(phase, done, total).is_continue() && RAISED.with_borrow(Option::is_none)
    }
}

struct PythonHost;

impl Host for PythonHost {
    /// The native API's, so that all engines share the CPU's threads.
    fn open_device(&self, logger: Arc<dyn Logger>) -> tensorkiln::Result<tensorkiln::Device> {
        let opened = in_python(|py| match forward(py)?.call_method1("open_device", (Watcher(logger),)) {
            Ok(device) => Ok(Ok(device.cast_into::<crate::build::Device>()?.get().0.clone())),
            Err(error) if error.is_instance_of::<crate::Error>(py) => {
                Ok(Err(Error::Device(error.value(py).to_string())))
            }
            Err(error) => Err(error),
        });
        opened?
    }

    fn watch(&self, logger: Arc<dyn Logger>, work: Work) -> tensorkiln::Result<()> {
        in_python(|py| Ok(watched(Bound::new(py, Watcher(logger))?.as_any(), |logger| Ok(work(logger)))?))?
    }

    fn is_interrupted(&self) -> bool {
        /// Taking the GIL may mean waiting for other threads, so short runs never do.
        const PERIOD: Duration = Duration::from_millis(100);
        let now = Instant::now();
        let last = LAST_LOOK.get().unwrap_or(now);
        let is_due = now - last >= PERIOD;
        LAST_LOOK.set(Some(if is_due { now } else { last }));
        is_due && in_python(|py| py.check_signals()).is_err()
    }
}

/// Calls a function of the table. A method that fails logs why and returns what stands for a failure. A property
/// raises, unless it is read and only not known yet.
#[pyfunction]
#[pyo3(signature = (handle, key, *arguments))]
pub fn trt_call<'py>(handle: &Handle, key: &str, arguments: &Bound<'py, PyTuple>) -> Result<Bound<'py, PyAny>> {
    let py = arguments.py();
    let function = table::find(key)?;
    let lowered =
        arguments.iter().zip(&function.parameters).map(|(argument, parameter)| match lower(&argument, parameter.ty)? {
            Value::None if !parameter.may_be_none() => {
                Err(PyTypeError::new_err(format!("{key}: {} cannot be None", parameter.name)))
            }
            value => Ok(value),
        });
    let lowered = lowered.collect::<PyResult<Vec<_>>>()?;
    let outer = RAISED.take();
    LAST_LOOK.set(None);
    let result = if function.is_slow() {
        py.detach(|| function.call(&handle.0, lowered))
    } else {
        function.call(&handle.0, lowered)
    };
    let value = match result {
        Err(_) if RAISED.with_borrow(Option::is_some) => Ok(Value::None),
        Err(error @ Error::Unsupported(_)) if function.role == Role::Getter => Err(error),
        Err(error) if function.role == Role::Setter || function.raises() => Err(error),
        Err(error) => Ok(function.fail(&handle.0, &error)),
        Ok(value) => Ok(value),
    };
    RAISED.replace(outer).map_or(Ok(()), Err)?;
    Ok(lift(py, &value?, function.result.ty)?)
}
