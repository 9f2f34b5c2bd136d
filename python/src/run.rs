use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use std::time::{Duration, Instant};

use pyo3::prelude::*;
use pyo3::types::PyByteArray;
use tensorkiln::{Address, RunOptions, StreamHandle};

use crate::{HostArray, Result, refusal, signed, wording};

#[pyclass(module = "tensorkiln._native", frozen)]
pub struct Engine(pub tensorkiln::Engine);

#[pymethods]
impl Engine {
    fn create_context(&self, py: Python, profile: usize) -> Result<Context> {
        let mut context = py.detach(|| self.0.create_context(profile))?;
        let watch = Arc::new(RunWatch::default());
        let signals = watch.clone();
        context.set_interrupt(move || signals.is_interrupted());
        Ok(Context { native: context.into(), watch })
    }

    fn activation_bytes(&self, profile: usize) -> Result<usize> {
        Ok(self.0.activation_bytes(profile)?)
    }

    fn weight_bytes(&self) -> usize {
        self.0.weight_bytes()
    }

    /// The layers' times, as the command's tables and as a JSON list.
    fn profile(&self, py: Python, inputs: Option<Vec<HostArray>>, runs: usize) -> Result<(String, String)> {
        let inputs = inputs.map(|inputs| inputs.into_iter().map(HostArray::shared).collect()).transpose()?;
        let profile = py.detach(|| tensorkiln_cli::Profile::measure(&self.0, inputs, runs))?;
        let mut lines = Vec::new();
        profile.print(&mut |line| lines.push(wording::for_python(line)));
        Ok((lines.join("\n"), profile.to_json().to_string()))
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

    fn has_passed(&self) -> Result<bool> {
        Ok(self.0.has_passed()?)
    }
}

/// Calls into Python from a run, which holds no GIL, and keeps what Python raises.
#[derive(Default)]
struct RunWatch {
    raised: Mutex<Option<PyErr>>,
    /// When the run began, or last let Python handle its signals.
    last_look: Mutex<Option<Instant>>,
}

fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl RunWatch {
    fn call<T>(&self, work: impl FnOnce(Python) -> PyResult<T>) -> tensorkiln::Result<T> {
        Python::attach(work).map_err(|error| {
            *lock(&self.raised) = Some(error);
            tensorkiln::Error::Interrupted
        })
    }

    fn is_interrupted(&self) -> bool {
        /// Taking the GIL may mean waiting for other threads, so short runs never do.
        const PERIOD: Duration = Duration::from_millis(100);
        let now = Instant::now();
        let is_due = lock(&self.last_look).take_if(|last| now - *last >= PERIOD).is_some();
        lock(&self.last_look).get_or_insert(now);
        is_due && self.call(|py| py.check_signals()).is_err()
    }
}

/// An output's position, bytes and shape.
type Converted<'py> = (usize, Bound<'py, PyByteArray>, Vec<usize>);

#[pyclass(module = "tensorkiln._native", frozen)]
pub struct Context {
    native: Mutex<tensorkiln::Context>,
    watch: Arc<RunWatch>,
}

impl Context {
    fn native(&self) -> Result<MutexGuard<'_, tensorkiln::Context>> {
        self.native.try_lock().map_err(|_| refusal("this context is in use; each thread needs one of its own"))
    }

    /// Does a run without the GIL. What Python raised during it comes before the run's own error.
    fn run_detached<T: Send>(
        &self,
        py: Python,
        run: impl FnOnce(&mut tensorkiln::Context) -> tensorkiln::Result<T> + Send,
    ) -> Result<T> {
        py.detach(|| {
            let mut context = self.native()?;
            *lock(&self.watch.last_look) = None;
            let result = run(&mut context);
            lock(&self.watch.raised).take().map_or(Ok(()), Err)?;
            Ok(result?)
        })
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

    fn set_scratch(&self, address: Address, bytes: usize) -> Result<()> {
        // SAFETY: the package passes on its user's promise.
        Ok(unsafe { self.native()?.set_scratch((address != 0).then_some((address, bytes))) }?)
    }

    fn add_state(&self, output: &str, input: &str) -> Result<()> {
        Ok(self.native()?.add_state(output, input)?)
    }

    fn reset_states(&self) -> Result<()> {
        self.native()?.reset_states();
        Ok(())
    }

    fn write_state(&self, input: &str, value: HostArray) -> Result<()> {
        Ok(self.native()?.write_state(input, &value.shared()?)?)
    }

    /// Its bytes and its shape.
    fn read_state<'py>(&self, py: Python<'py>, input: &str) -> Result<(Bound<'py, PyByteArray>, Vec<usize>)> {
        let value = self.native()?.read_state(input)?;
        Ok((crate::py_bytearray(py, value.bytes())?, value.shape().to_vec()))
    }

    fn has_captured_shapes(&self) -> Result<bool> {
        Ok(self.native()?.has_captured_shapes())
    }

    /// Starts a run. `allocator(output, shape, bytes)` gives an address or `None`, and `scratch(bytes)` an address.
    /// With `timed`, it waits and returns each layer's milliseconds.
    #[pyo3(signature = (stream, allocator, timed, scratch=None))]
    fn enqueue(
        &self,
        py: Python,
        stream: usize,
        allocator: Option<Py<PyAny>>,
        timed: bool,
        scratch: Option<Py<PyAny>>,
    ) -> Result<Vec<f32>> {
        self.run_detached(py, |context| {
            let mut times = Vec::new();
            let mut allocate = |output: usize, shape: &[usize], bytes: usize| match &allocator {
                Some(allocator) => self.watch.call(|py| allocator.call1(py, (output, shape, bytes))?.extract(py)),
                None => Ok(None),
            };
            let mut allocate_scratch = scratch
                .as_ref()
                .map(|scratch| |bytes: usize| self.watch.call(|py| scratch.call1(py, (bytes,))?.extract(py)));
            let mut options = RunOptions::default();
            options.allocator = Some(&mut allocate);
            options.scratch_allocator = allocate_scratch.as_mut().map(|allocate| allocate as _);
            options.layer_ms = timed.then_some(&mut times);
            // SAFETY: the package either owns the memory and keeps it, or passes on its user's promise.
            unsafe { context.enqueue_with(StreamHandle(stream), options) }.map(|()| times)
        })
    }

    /// Runs on host arrays. `allocator(output, shape, bytes)` gives the host address of each row-major output. The
    /// others are returned, each as its position, bytes and shape.
    fn run<'py>(&self, py: Python<'py>, inputs: Vec<HostArray>, allocator: Py<PyAny>) -> Result<Vec<Converted<'py>>> {
        let inputs = inputs.into_iter().map(HostArray::shared).collect::<Result<Vec<_>>>()?;
        let outputs = self.run_detached(py, |context| {
            let mut allocate = |output: usize, shape: &[usize], bytes: usize| {
                self.watch.call(|py| allocator.call1(py, (output, shape, bytes))?.extract(py))
            };
            // SAFETY: the package gives arrays of the shapes that are asked for, and keeps them.
            unsafe { context.run_into(&inputs, &mut allocate) }
        })?;
        let converted = outputs.iter().enumerate().filter_map(|(position, output)| Some((position, output.as_ref()?)));
        converted
            .map(|(position, output)| Ok((position, crate::py_bytearray(py, output.bytes())?, output.shape().to_vec())))
            .collect()
    }
}
