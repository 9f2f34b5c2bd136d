//! Quantizing a float network to INT8 or FP8.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use tk_engine::{EngineFile, Observer, Plan, RELEASE};
use tk_ir::{Graph, ensure};
pub use tk_passes::quantize::Calibration;
use tk_passes::quantize::{Codes, Quantizer, Ranges, read_cache, write_cache};

use crate::builder::lower;
use crate::logger::Observing;
use crate::network::LayerDef;
use crate::{BackendKind, Builder, BuilderConfig, Device, DeviceOptions, Logger, Network, Options, Precision};
use crate::{Result, Runtime, SerializedEngine, Severity, Tensor};

/// Where the ranges of 8-bit tensors come from. Without any, layers stay in floating point. A model with
/// its own quantize and dequantize nodes needs none of this.
#[derive(Debug, Clone, Default)]
#[non_exhaustive]
pub struct Int8 {
    /// Typical inputs, each in the network's order.
    pub batches: Vec<Vec<Tensor>>,
    /// The greatest magnitude of tensors, by name. If there are any, the batches only measure the error.
    pub ranges: BTreeMap<String, f32>,
    pub method: Calibration,
    /// The most sensitive layers stay in floating point until the outputs' relative error on the batches is under this.
    pub max_error: Option<f64>,
    /// The batches are made up, so the engine is good for timing alone. Its metadata says so.
    pub random: bool,
    /// Quantize to FP8 (E4M3) instead of integers. GPUs from sm_89 on multiply it; elsewhere it only rounds.
    pub fp8: bool,
}

impl Int8 {
    fn codes(&self) -> Codes {
        if self.fp8 { Codes::Fp8 } else { Codes::Int8 }
    }

    /// The entry of the engine's metadata that warns of made-up ranges.
    pub(crate) fn mark(&self) -> Option<(String, String)> {
        self.random
            .then(|| (self.codes().to_string().to_lowercase(), "calibrated on random data, for timing only".into()))
    }

    /// Adds the ranges of a TensorRT calibration cache.
    pub fn read_cache(&mut self, text: &str) -> Result<()> {
        self.ranges.extend(read_cache(text)?);
        Ok(())
    }
}

struct Silent;

impl Logger for Silent {
    fn log(&self, _: Severity, _: &str) {}
}

/// Runs a graph in FP32 on the CPU, so that ranges and errors are the same for every target.
fn run(
    graph: &Graph,
    batches: &[Vec<Tensor>],
    (options, builder): (&Options, &Builder),
    take: &mut dyn FnMut(Vec<Tensor>),
) -> Result<()> {
    let host = DeviceOptions { backend: Some(BackendKind::Cpu), cpu_threads: builder.device.cpu_threads, ordinal: 0 };
    let device = Device::open(&host, &Silent)?;
    // Timing kernels would take longer than the runs, and make the ranges differ between builds.
    let mut options = options.clone();
    options.precision = Precision::FP32;
    options.optimization_level = 0;
    let backend = crate::device::backend_for(crate::device::CPU, Some(&device))?;
    let bytes = backend.plan(graph, &options, &mut Default::default(), &Observing(&Silent))?.into();
    let plans = vec![Plan { target: backend.target(), release: RELEASE.into(), bytes }];
    let file = EngineFile { provenance: Default::default(), options, graph: graph.clone(), plans };
    let engine = Runtime::new(&device, Arc::new(Silent)).deserialize(&SerializedEngine::encode(&file)?)?;
    let mut context = engine.create_context(0)?;
    for (number, batch) in batches.iter().enumerate() {
        Observing(&*builder.logger).progress("Measuring INT8 batches", number, batches.len())?;
        if context.profile() != engine.profile_for(batch) {
            context = engine.create_context(engine.profile_for(batch))?;
        }
        let outputs = context.run(batch);
        take(outputs.map_err(|why| match why {
            crate::Error::Invalid(why) => crate::Error::Invalid(format!("calibration batch {number}: {why}")),
            other => other,
        })?);
    }
    Ok(())
}

/// By layer, the name of its first output.
pub(crate) fn output_names(network: &Network) -> HashMap<String, String> {
    let named =
        |layer: &LayerDef| Some((layer.name.clone(), network.tensor_name(*layer.outputs().first()?).ok()?.into()));
    network.layers().iter().filter_map(named).collect()
}

fn quantizer(network: &Network, graph: &Graph, options: &Options, codes: Codes) -> Result<Quantizer> {
    let outputs = output_names(network);
    Ok(Quantizer::new(graph, &|layer| outputs.get(layer).cloned(), &options.fp32_layers, codes)?)
}

fn measure(quantizer: &Quantizer, int8: &Int8, host: (&Options, &Builder)) -> Result<Ranges> {
    quantizer.calibrate(&int8.batches, int8.method, &|graph, batches, take| run(graph, batches, host, take))
}

impl Builder {
    /// The ranges that the batches of [`BuilderConfig::int8`] give, as a TensorRT calibration cache.
    pub fn calibrate(&self, network: &Network, config: &BuilderConfig) -> Result<String> {
        let int8 = config.int8.clone().unwrap_or_default();
        let (graph, options) = lower(network, config)?;
        ensure!(!int8.batches.is_empty(), "calibration needs at least one batch");
        Ok(write_cache(
            &measure(&quantizer(network, &graph, &options, int8.codes())?, &int8, (&options, self))?,
            int8.method,
        ))
    }

    /// The graph as [`BuilderConfig::int8`] asks for it.
    pub(crate) fn quantize(
        &self,
        network: &Network,
        config: &BuilderConfig,
        graph: Graph,
        options: &Options,
        cache: &mut crate::TimingCache,
    ) -> Result<Graph> {
        let Some(int8) = &config.int8 else { return Ok(graph) };
        ensure!(
            int8.max_error.is_none() || !int8.batches.is_empty(),
            "a limit on the error needs calibration data to measure it on"
        );
        ensure!(int8.max_error.is_none_or(|most| most >= 0.0), "the limit on the error must be zero or more");
        let codes = int8.codes();
        let mut quantizer = quantizer(network, &graph, options, codes)?;
        let needs_ranges = int8.ranges.is_empty() && !int8.batches.is_empty();
        let ranges = if needs_ranges { measure(&quantizer, int8, (options, self))? } else { int8.ranges.clone() };
        let (covered, possible) = quantizer.coverage(&ranges);
        let has_own_scales = graph
            .nodes()
            .iter()
            .flat_map(|node| &node.outputs)
            .any(|&value| matches!(graph.ty(value).dtype, crate::DType::I8 | crate::DType::U8 | tk_ir::fp8::E4M3));
        if covered < possible && !(has_own_scales && ranges.is_empty()) {
            let advice =
                "give typical inputs with --calibData=DIR or a calibrator, or this model's cache with --calib=FILE";
            let count = possible - covered;
            self.logger.log(
                Severity::Warning,
                &format!("{codes}: {count} of {possible} layers have no range and stay in floating point; {advice}"),
            );
        }
        if covered == 0 {
            return Ok(graph);
        } else if int8.random {
            let warning = format!("{codes}: the ranges come from random data, so this engine is for timing only");
            self.logger.log(Severity::Warning, &warning);
        }
        let targets = self.or_own(&config.targets);
        for target in targets.iter().filter(|target| int8.fp8 && !tk_cuda::multiplies_fp8(target)) {
            let warning =
                format!("FP8: {target} has no FP8 arithmetic, so layers that are rounded to it gain no speed");
            self.logger.log(Severity::Warning, &warning);
        }
        let spared = self.faster_in_floats((&graph, options), (&quantizer, &ranges), &targets, cache)?;
        if !spared.is_empty() {
            let count = spared.len();
            self.logger.log(
                Severity::Info,
                &format!("{codes}: {count} of {covered} layers are faster in floating point, and stay so"),
            );
        }
        if spared.len() == covered {
            return Ok(graph);
        }
        quantizer.spare(&spared);
        if int8.random || int8.batches.is_empty() {
            return Ok(quantizer.apply(&ranges)?);
        }
        let fit = quantizer.fit(&ranges, &int8.batches, int8.max_error, &|graph, batches, take| {
            run(graph, batches, (options, self), take)
        })?;
        fit.spared
            .iter()
            .for_each(|layer| self.logger.log(Severity::Info, &format!("{codes}: {layer} stays in floating point")));
        let count = covered - spared.len() - fit.spared.len();
        let error = fit.error;
        self.logger.log(
            Severity::Info,
            &format!("{codes}: {count} layers quantized; relative error {error:.4} on the calibration data"),
        );
        Ok(fit.graph)
    }
}
