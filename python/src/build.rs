use std::collections::BTreeMap;
use std::path::PathBuf;

use pyo3::prelude::*;
use pyo3::types::PyBytes;
use tensorkiln::{
    Builder, BuilderConfig, Calibration, DeviceOptions, IoTensor, OptimizationProfile, Runtime, SerializedEngine,
    StreamHandle,
};

use crate::network::Network;
use crate::recycle::OutputPool;
use crate::run::{Engine, Marker};
use crate::watch::watched;
use crate::{Description, HostArray, Result, describe, refusal};

/// The smallest, tuned and largest shape.
type Range = (Vec<usize>, Vec<usize>, Vec<usize>);

#[derive(FromPyObject)]
pub struct Config {
    tf32: bool,
    fp16: bool,
    bf16: bool,
    profiles: Vec<BTreeMap<String, Range>>,
    workspace: Option<u64>,
    optimization_level: u8,
    cublas: bool,
    host_fallback: bool,
    max_aux_streams: Option<u32>,
    fp32_layers: Vec<String>,
    samples: Vec<Vec<HostArray>>,
    targets: Vec<String>,
    ampere_plus: bool,
    metadata: BTreeMap<String, String>,
    implicit_batch: Option<u32>,
    int8: Option<Int8>,
    weight_bits: Option<u8>,
}

#[derive(FromPyObject)]
struct Int8 {
    batches: Vec<Vec<HostArray>>,
    cache: String,
    ranges: BTreeMap<String, f32>,
    method: String,
    max_error: Option<f64>,
    fp8: bool,
}

fn tensors(batches: Vec<Vec<HostArray>>) -> Result<Vec<Vec<tensorkiln::Tensor>>> {
    batches.into_iter().map(|batch| batch.into_iter().map(HostArray::shared).collect()).collect()
}

impl Int8 {
    fn into_native(self) -> Result<tensorkiln::Int8> {
        let mut int8 = tensorkiln::Int8::default();
        if !self.cache.is_empty() {
            int8.read_cache(&self.cache)?;
        }
        int8.ranges.extend(self.ranges);
        int8.batches = tensors(self.batches)?;
        int8.max_error = self.max_error;
        int8.fp8 = self.fp8;
        int8.method = match self.method.as_str() {
            "minmax" => Calibration::MinMax,
            "percentile" => Calibration::Percentile,
            "entropy" => Calibration::Entropy,
            other => return Err(refusal(format!("{other:?} is none of minmax, percentile and entropy"))),
        };
        Ok(int8)
    }
}

impl Config {
    fn into_native(self) -> Result<BuilderConfig> {
        let mut config = BuilderConfig::default();
        config.precision.tf32 = self.tf32;
        config.precision.fp16 = self.fp16;
        config.precision.bf16 = self.bf16;
        for ranges in self.profiles {
            let mut profile = OptimizationProfile::default();
            ranges.iter().try_for_each(|(name, (min, opt, max))| profile.set_shape(name, min, opt, max))?;
            config.profiles.push(profile);
        }
        config.workspace_limit = self.workspace;
        config.optimization_level = self.optimization_level;
        config.cublas = self.cublas;
        config.host_fallback = self.host_fallback;
        config.max_aux_streams = self.max_aux_streams;
        config.fp32_layers = self.fp32_layers;
        config.samples = tensors(self.samples)?;
        config.weight_bits = self.weight_bits;
        config.int8 = self.int8.map(Int8::into_native).transpose()?;
        config.targets = self.targets;
        config.ampere_plus = self.ampere_plus;
        config.metadata = self.metadata;
        config.implicit_batch = self.implicit_batch;
        Ok(config)
    }
}

#[pyclass(module = "tensorkiln._native")]
pub struct TimingCache(tensorkiln::TimingCache);

#[pymethods]
impl TimingCache {
    #[new]
    fn new(bytes: &[u8]) -> Result<Self> {
        Ok(Self(tensorkiln::TimingCache::from_bytes(bytes)?))
    }

    #[staticmethod]
    fn load(path: PathBuf, watcher: &Bound<PyAny>) -> Result<Self> {
        watched(watcher, |logger| tensorkiln::TimingCache::load(path, &*logger)).map(Self)
    }

    fn save(&self, path: PathBuf) -> Result<()> {
        Ok(self.0.save(path)?)
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> Bound<'py, PyBytes> {
        PyBytes::new(py, &self.0.to_bytes())
    }

    fn merge(&mut self, other: &Self) {
        self.0.merge(&other.0);
    }

    fn __len__(&self) -> usize {
        self.0.len()
    }
}

#[pyclass(module = "tensorkiln._native", frozen)]
pub struct Serialized(pub SerializedEngine);

#[pymethods]
impl Serialized {
    #[new]
    fn new(py: Python, bytes: HostArray) -> Result<Self> {
        let bytes = tk_ir::memory::copied(bytes.as_ref())?;
        Ok(Self(py.detach(|| SerializedEngine::from_bytes(bytes))?))
    }

    #[staticmethod]
    fn open(py: Python, path: PathBuf) -> Result<Self> {
        Ok(Self(py.detach(|| SerializedEngine::open(path))?))
    }

    fn save(&self, py: Python, path: PathBuf) -> Result<()> {
        Ok(py.detach(|| self.0.save(path))?)
    }

    fn to_bytes<'py>(&self, py: Python<'py>) -> Result<Bound<'py, PyBytes>> {
        crate::py_bytes(py, self.0.as_bytes())
    }

    fn inputs(&self) -> Vec<Description> {
        self.0.inputs().iter().map(describe).collect()
    }

    fn outputs(&self) -> Vec<Description> {
        self.0.outputs().iter().map(describe).collect()
    }

    /// For each input and output: its format's number, the axis of its channels, and the size of its vectors.
    fn formats(&self) -> Vec<(u8, Option<usize>, usize)> {
        let facts = |IoTensor { format, shape, .. }: &IoTensor| {
            (*format as u8, format.channel_axis(shape.len()), format.vector_size())
        };
        self.0.inputs().iter().chain(self.0.outputs()).map(facts).collect()
    }

    fn profiles(&self) -> Vec<Vec<Range>> {
        let range = |range: &tensorkiln::ShapeRange| (range.min.clone(), range.opt.clone(), range.max.clone());
        self.0.options().profiles.iter().map(|profile| profile.inputs.iter().map(range).collect()).collect()
    }

    fn targets(&self) -> Vec<&str> {
        self.0.targets()
    }

    fn name(&self) -> &str {
        &self.0.provenance().name
    }

    fn implicit_batch(&self) -> u32 {
        self.0.provenance().implicit_batch
    }

    /// The model's, overlaid with the user's.
    fn metadata(&self) -> BTreeMap<&String, &String> {
        self.0.provenance().model_metadata.iter().chain(&self.0.provenance().metadata).collect()
    }

    fn weight_names(&self) -> Vec<&str> {
        self.0.weights().map(|weight| weight.0).filter(|name| !name.is_empty()).collect()
    }
}

#[pyclass(module = "tensorkiln._native", frozen)]
pub struct Device(pub tensorkiln::Device, usize);

impl Device {
    fn stream(&self, stream: usize) -> tensorkiln::Stream {
        // SAFETY: the package passes on its user's promise that the number is a live stream.
        unsafe { self.0.borrow_stream(StreamHandle(stream)) }
    }
}

#[pymethods]
impl Device {
    #[new]
    fn new(backend: Option<&str>, ordinal: usize, cpu_threads: Option<usize>, watcher: &Bound<PyAny>) -> Result<Self> {
        let mut options = DeviceOptions::default();
        options.backend = backend.map(str::parse).transpose()?;
        options.ordinal = ordinal;
        options.cpu_threads = cpu_threads;
        Ok(Self(watched(watcher, |logger| tensorkiln::Device::open(&options, &*logger))?, ordinal))
    }

    #[staticmethod]
    fn current_ordinal() -> usize {
        DeviceOptions::current().ordinal
    }

    /// The id of the calling thread's CUDA context.
    #[staticmethod]
    fn current_context() -> Option<u64> {
        tk_cuda::CudaContext::current().map(tk_cuda::CudaContext::id)
    }

    #[getter]
    fn is_lost(&self) -> bool {
        self.0.is_lost()
    }

    #[getter]
    fn ordinal(&self) -> usize {
        self.1
    }

    #[getter]
    fn target(&self) -> &str {
        &self.0.info().target
    }

    #[getter]
    fn memory_bytes(&self) -> u64 {
        self.0.info().memory_bytes
    }

    /// `plans` is a folder that keeps plans between builds.
    #[pyo3(signature = (network, config, cache, watcher, plans=None))]
    fn build(
        &self,
        network: &Network,
        config: Config,
        cache: &mut TimingCache,
        watcher: &Bound<PyAny>,
        plans: Option<PathBuf>,
    ) -> Result<Serialized> {
        let config = config.into_native()?;
        let build = |logger| {
            let builder = Builder::new(&self.0, logger);
            match plans {
                Some(folder) => builder.build_with_plan_cache(&network.0, &config, &mut cache.0, &folder, ""),
                None => builder.build_with_cache(&network.0, &config, &mut cache.0),
            }
        };
        watched(watcher, build).map(Serialized)
    }

    /// The engine with the weights of a network that differs from its own in nothing else.
    fn refit_to(&self, engine: &Serialized, network: &Network, watcher: &Bound<PyAny>) -> Result<Serialized> {
        watched(watcher, |logger| Builder::new(&self.0, logger).refit(&engine.0, &network.0)).map(Serialized)
    }

    fn calibrate(&self, network: &Network, config: Config, watcher: &Bound<PyAny>) -> Result<String> {
        let config = config.into_native()?;
        watched(watcher, |logger| Builder::new(&self.0, logger).calibrate(&network.0, &config))
    }

    fn read<'py>(&self, py: Python<'py>, address: u64, bytes: usize) -> Result<Bound<'py, PyBytes>> {
        // SAFETY: the package passes on its user's promise that the address holds a batch.
        crate::py_bytes(py, &unsafe { self.0.read(address, bytes) }?)
    }

    fn refit(
        &self,
        engine: &Serialized,
        weights: BTreeMap<String, HostArray>,
        watcher: &Bound<PyAny>,
    ) -> Result<Serialized> {
        let weights = weights.into_iter().map(|(name, weight)| Ok((name, weight.shared()?))).collect::<Result<_>>()?;
        watched(watcher, |logger| Builder::new(&self.0, logger).refit_weights(&engine.0, &weights)).map(Serialized)
    }

    fn load(&self, engine: &Serialized, replan: bool, watcher: &Bound<PyAny>) -> Result<Engine> {
        watched(watcher, |logger| Runtime::new(&self.0, logger).allow_replan(replan).deserialize(&engine.0)).map(Engine)
    }

    fn output_pool(&self) -> OutputPool {
        OutputPool::new(self.0.clone(), self.1)
    }

    fn is_capturing(&self, stream: usize) -> Result<bool> {
        Ok(self.stream(stream).is_capturing()?)
    }

    fn synchronize(&self, py: Python, stream: usize) -> Result<()> {
        Ok(py.detach(|| self.stream(stream).synchronize())?)
    }

    /// The present end of the stream.
    fn mark(&self, stream: usize) -> Result<Marker> {
        let mut event = self.0.create_event(true)?;
        self.stream(stream).record(&mut event)?;
        Ok(Marker(event))
    }

    fn wait_in_stream(&self, stream: usize, marker: &Marker) -> Result<()> {
        Ok(self.stream(stream).wait_for(&marker.0)?)
    }
}
