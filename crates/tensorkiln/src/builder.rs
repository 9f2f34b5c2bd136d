//! From a network to an engine.

use std::collections::BTreeMap;
use std::sync::Arc;

use tk_engine::{EngineFile, Plan, RELEASE};
use tk_ir::{Graph, ensure};
use tk_passes::WeightError;

use crate::device::backend_for;
use crate::logger::{Collecting, Observing};
use crate::network::custom::KEEPS_WEIGHTS;
use crate::{DType, Device, Logger, Network, OptimizationProfile, Options, Precision, Result};
use crate::{SerializedEngine, Severity, Tensor, TimingCache, decoder, format, four_bits, idle_settings, profile};

/// The entry of an engine's metadata that holds [`BuilderConfig::weight_bits`].
pub(crate) const WEIGHT_BITS_KEY: &str = "tensorkiln.weight_bits";

/// The choices of one build.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct BuilderConfig {
    /// What convolutions and products may use. TF32 starts on.
    pub precision: Precision,
    /// With none, dynamic inputs take any shape.
    pub profiles: Vec<OptimizationProfile>,
    /// The most scratch memory, in bytes, that one layer may use.
    pub workspace_limit: Option<u64>,
    /// From 0 (no timing) to 5; 3 is the default.
    pub optimization_level: u8,
    /// Whether a GPU plan may send tensor data to the host for ops that have no GPU kernel.
    pub host_fallback: bool,
    /// The most branches that may run beside the main one; `None` leaves it to the backend.
    pub max_aux_streams: Option<u32>,
    /// Lets the tuner also try cuBLASLt for plain products, if it is installed.
    pub cublas: bool,
    /// Names of layers that stay in FP32 whatever `precision` permits.
    pub fp32_layers: Vec<String>,
    /// Real inputs, each in the order of the network's. With FP16 the builder runs them, and keeps in
    /// FP32 the layers that would overflow.
    pub samples: Vec<Vec<Tensor>>,
    /// What to plan for, such as `sm_80` or `cpu`, present or not. Empty means the builder's device.
    pub targets: Vec<String>,
    /// Whether a build for a GPU adds a `compute_80` plan: PTX, which any GPU from Ampere on loads with no NVRTC.
    pub ampere_plus: bool,
    /// Your own text, which the engine keeps.
    pub metadata: BTreeMap<String, String>,
    /// For programs written for implicit batch: every tensor of a network built by hand gets one more
    /// axis in front, of at most this size.
    pub implicit_batch: Option<u32>,
    /// Permits INT8, or FP8, in a float model.
    pub int8: Option<crate::Int8>,
    /// Quantizes the float weights of matrix products to 4 or 8 bits, with a scale for each block of 32.
    pub weight_bits: Option<u8>,
    /// Whether inputs and outputs of four bits become bytes that hold two elements each.
    #[doc(hidden)]
    pub packs_four_bits: bool,
}

impl Default for BuilderConfig {
    fn default() -> Self {
        Self {
            precision: Precision::TF32,
            profiles: Vec::new(),
            workspace_limit: None,
            optimization_level: 3,
            host_fallback: true,
            max_aux_streams: None,
            cublas: false,
            fp32_layers: Vec::new(),
            samples: Vec::new(),
            targets: Vec::new(),
            ampere_plus: false,
            metadata: BTreeMap::new(),
            implicit_batch: None,
            int8: None,
            weight_bits: None,
            packs_four_bits: false,
        }
    }
}

/// Builds engines, and times their kernels on its device.
#[derive(Clone)]
pub struct Builder {
    pub(crate) device: Device,
    pub(crate) logger: Arc<dyn Logger>,
}

pub(crate) fn narrow_type(precision: Precision) -> Option<DType> {
    precision.fp16.then_some(DType::F16).or(precision.bf16.then_some(DType::BF16))
}

/// The graph in the model's own types, and the options that go with it.
pub(crate) fn lower(network: &Network, config: &BuilderConfig) -> Result<(Graph, Options)> {
    ensure!(
        config.optimization_level <= 5,
        "the optimization level is {}, but must be from 0 to 5",
        config.optimization_level
    );
    let model = network.assemble(config.implicit_batch.is_some())?;
    ensure!(!model.outputs.is_empty(), "the network has no outputs; mark at least one");
    let mut profiles = config.profiles.clone();
    if profiles.is_empty() {
        profiles.push(OptimizationProfile::default());
    }
    if let Some(batch) = config.implicit_batch {
        ensure!(config.profiles.is_empty(), "a network with an implicit batch takes no profiles");
        for input in network.inputs() {
            let shape =
                |batch: u32| [Some(batch as usize)].iter().chain(&input.shape).flatten().copied().collect::<Vec<_>>();
            profiles[0].set_shape(&input.name, &shape(1), &shape(batch), &shape(batch))?;
        }
    }
    let ranges = profile::union(&profiles, &model.inputs)?;
    let mut plugins = network.plugins();
    let Precision { fp16, bf16, .. } = config.precision;
    plugins.floats.retain(|&dtype| (fp16 || dtype != DType::F16) && (bf16 || dtype != DType::BF16));
    let graph = model.lower(&tk_import::Settings { ranges, plugins: Some(&plugins) })?;
    let profiles = profiles.iter().map(|given| profile::complete(given, &graph)).collect::<Result<_>>()?;
    let mut options = Options::untuned(config.precision, profiles);
    options.workspace_limit = config.workspace_limit;
    options.optimization_level = config.optimization_level;
    options.host_fallback = config.host_fallback;
    options.max_aux_streams = config.max_aux_streams;
    options.cublas = config.cublas;
    options.fp32_layers = config.fp32_layers.iter().cloned().chain(network.layers_in(&[DType::F32])).collect();
    Ok((graph, options))
}

impl Builder {
    pub fn new(device: &Device, logger: Arc<dyn Logger>) -> Self {
        Self { device: device.clone(), logger }
    }

    pub fn build(&self, network: &Network, config: &BuilderConfig) -> Result<SerializedEngine> {
        self.build_with_cache(network, config, &mut TimingCache::default())
    }

    /// Takes the tuning results that the cache has, and adds those that it lacks.
    pub fn build_with_cache(
        &self,
        network: &Network,
        config: &BuilderConfig,
        cache: &mut TimingCache,
    ) -> Result<SerializedEngine> {
        self.warn_of_idle_settings(network, config);
        self.build_unaudited(network, config, cache)
    }

    pub(crate) fn warn_of_idle_settings(&self, network: &Network, config: &BuilderConfig) {
        for warning in idle_settings::warnings(network, config, &self.or_own(&config.targets)) {
            self.logger.log(Severity::Warning, &warning);
        }
    }

    /// [`Self::build_with_cache`] with no warnings of idle settings, for a part of a network that has had them.
    pub(crate) fn build_unaudited(
        &self,
        network: &Network,
        config: &BuilderConfig,
        cache: &mut TimingCache,
    ) -> Result<SerializedEngine> {
        let mut file = self.unplanned(network, config, cache)?;
        self.add_plans(&mut file, &self.targets_of(config), cache)?;
        SerializedEngine::encode(&file)
    }

    /// The targets that a build plans for, each once.
    pub(crate) fn targets_of(&self, config: &BuilderConfig) -> Vec<String> {
        let mut targets = self.or_own(&config.targets);
        if config.ampere_plus && targets.iter().any(|target| target.starts_with("sm_")) {
            targets.push("compute_80".into());
        }
        targets.sort();
        targets.dedup();
        targets
    }

    /// The engine with new plans for these targets, or for the builder's device if none is named.
    /// Its other plans stay.
    pub fn retarget(
        &self,
        engine: &SerializedEngine,
        targets: &[String],
        cache: &mut TimingCache,
    ) -> Result<SerializedEngine> {
        let mut file = engine.file().clone();
        self.add_plans(&mut file, &self.or_own(targets), cache)?;
        SerializedEngine::encode(&file)
    }

    pub(crate) fn or_own(&self, targets: &[String]) -> Vec<String> {
        if targets.is_empty() { vec![self.device.info().target.clone()] } else { targets.to_vec() }
    }

    pub(crate) fn unplanned(
        &self,
        network: &Network,
        config: &BuilderConfig,
        cache: &mut TimingCache,
    ) -> Result<EngineFile> {
        let (graph, mut options) = lower(network, config)?;
        if options.precision.fp16 && !config.samples.is_empty() {
            let mut is_cancelled = false;
            let samples = config.samples.iter().enumerate().map_while(|(done, sample)| {
                is_cancelled = self.logger.progress("Measuring FP16 samples", done, config.samples.len()).is_break();
                (!is_cancelled).then_some(sample)
            });
            match tk_passes::overflowing_layers(&graph, &options.fp32_layers, samples) {
                _ if is_cancelled => return Err(crate::Error::Cancelled),
                Ok(overflows) => {
                    for tk_passes::Overflow { layer, reason } in overflows {
                        self.logger.log(Severity::Warning, &format!("Keeping {layer} in FP32: {reason}"));
                        options.fp32_layers.push(layer);
                    }
                }
                Err(tk_ir::Error::Unsupported(why)) => {
                    self.logger.log(Severity::Warning, &format!("The samples were not measured: {why}"))
                }
                Err(error) => return Err(error.into()),
            }
        }
        for name in network.floats_as_bytes() {
            let why = "its values are converted as they are, with no scale";
            self.logger.log(Severity::Warning, &format!("{name:?} is a float in the model and INT8 outside it: {why}"));
        }
        let mut floats = options.clone();
        floats.fp32_layers.extend(network.layers_in(&[DType::F16, DType::BF16]));
        let mut graph = self.quantize(network, config, graph, &floats, cache)?;
        if let Some(bits) = config.weight_bits {
            graph = self.quantize_weights(&graph, bits, &options)?;
        }
        let mut provenance = network.provenance();
        provenance.formats = format::apply(&network.formats(), &mut graph, &mut options)?;
        if config.packs_four_bits {
            four_bits::pack(&mut graph, &mut options, &mut provenance)?;
        }
        let graph = tk_passes::prepare_for_storage(&graph, narrow_type(options.precision), &options.fp32_layers)?;
        if let Some(int8) = config.int8.as_ref().filter(|_| provenance.metadata.contains_key(KEEPS_WEIGHTS)) {
            crate::refit_ranges::record(&graph, &int8.ranges, crate::int8::output_names(network), &mut provenance)?;
        }
        provenance.release = RELEASE.into();
        provenance.metadata.extend(config.metadata.clone());
        provenance.metadata.extend(config.int8.as_ref().and_then(crate::Int8::mark));
        provenance.metadata.extend(config.weight_bits.map(|bits| (WEIGHT_BITS_KEY.into(), bits.to_string())));
        provenance.implicit_batch = config.implicit_batch.unwrap_or(0);
        Ok(EngineFile { provenance, options, graph, plans: Vec::new() })
    }

    fn quantize_weights(&self, graph: &Graph, bits: u8, options: &Options) -> Result<Graph> {
        ensure!(matches!(bits, 4 | 8), "weights are quantized to 4 or 8 bits, not to {bits}");
        let (graph, errors) = tk_passes::quantize_weights(graph, bits.into(), &options.fp32_layers)?;
        let relative = |changes: f64, weights: f64| (changes / weights.max(f64::MIN_POSITIVE)).sqrt();
        let own = |error: &WeightError| relative(error.changes, error.weights);
        let Some(worst) = errors.iter().max_by(|a, b| own(a).total_cmp(&own(b))) else {
            let why = "no matrix product has large float weights whose rows are a multiple of 32";
            self.logger.log(Severity::Warning, &format!("The bits of the weights have no effect: {why}"));
            return Ok(graph);
        };
        let all =
            relative(errors.iter().map(|error| error.changes).sum(), errors.iter().map(|error| error.weights).sum());
        let message = format!(
            "Quantized the weights of {} products to {bits} bits; their relative error is {all:.2e}, and at most {:.2e}, in {:?}",
            errors.len(),
            own(worst),
            worst.layer
        );
        self.logger.log(Severity::Info, &message);
        Ok(graph)
    }

    pub(crate) fn add_plans(&self, file: &mut EngineFile, targets: &[String], cache: &mut TimingCache) -> Result<()> {
        // Every name is checked before any time goes into tuning.
        let mut backends = BTreeMap::new();
        for target in targets {
            let backend = backend_for(target, Some(&self.device))?;
            backends.insert(backend.target(), backend);
        }
        let mut steps = None;
        if tk_import::decoder::is_decoder(&file.graph) {
            // The model still runs as it is, and a `Decoder` reports the same cause.
            let declined = |error: &crate::Error| self.logger.log(Severity::Verbose, &error.to_string());
            steps = decoder::plan::derive(file).inspect_err(declined).ok();
        }
        let observer = Collecting { observer: Observing(&*self.logger), races: Default::default() };
        for (target, backend) in backends {
            self.logger.log(Severity::Verbose, &format!("Planning {} nodes for {target}", file.graph.nodes().len()));
            let mut plans =
                vec![(target.clone(), backend.plan(&file.graph, &file.options, &mut cache.entries, &observer)?)];
            if let Some((_, entries)) = &steps {
                let bytes = backend.plan_entries(entries, &file.options, &mut cache.entries, &observer)?;
                plans.push((format!("{}{target}", decoder::plan::TARGET_PREFIX), bytes));
            }
            for (target, bytes) in plans {
                file.plans.retain(|plan| plan.target != target);
                file.plans.push(Plan { target, release: RELEASE.into(), bytes: bytes.into() });
            }
        }
        if let Some(races) = &mut cache.races {
            races.extend(observer.races.into_inner().unwrap_or_default());
        }
        file.plans.sort_by(|a, b| a.target.cmp(&b.target));
        Ok(())
    }
}
