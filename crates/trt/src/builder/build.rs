//! From TensorRT's settings to a build.

use std::collections::BTreeSet;

use tensorkiln::network::{LayerOp, TensorId};
use tensorkiln::{BuilderConfig, DType, Result, SerializedEngine};
use tk_ir::ensure;

use super::config::{NO_DLA, has_flag, wants_dla};
use super::timing_cache::{cache_of, log_race};
use super::{Builder, Profile, int8};
use crate::manifest::{Manifest, Refittable};
use crate::network::{self, Definition};
use crate::object::Common;
use crate::{Object, Value, enums};

const REFIT: &str = "REFIT REFIT_IDENTICAL REFIT_INDIVIDUAL STRIP_PLAN";

/// The other flags that act, and those that ask for what always holds.
const HONOURED: &str = "FP16 BF16 INT8 TF32 DISABLE_TIMING_CACHE ERROR_ON_TIMING_CACHE_MISS ENABLE_TACTIC_HEURISTIC \
                        VERSION_COMPATIBLE EXCLUDE_LEAN_RUNTIME GPU_FALLBACK STRICT_TYPES OBEY_PRECISION_CONSTRAINTS \
                        PREFER_PRECISION_CONSTRAINTS EDITABLE_TIMING_CACHE";

const NO_MODE: &str = "tensorkiln has no such mode";

/// Warns of the flags in `mask` other than those that are `honoured`.
pub(crate) fn warn_of_flags(common: &Common, mask: i64, (choices, what): (&str, &str), honoured: &str) {
    let choices = enums::named(choices);
    let idle = mask & !choices.mask(honoured);
    let mut unknown = 0u64;
    for bit in (0..64).filter(|bit| idle >> bit & 1 == 1) {
        match choices.name_of(bit) {
            Some(name) => common.no_effect(&format!("{}.{name}", choices.name()), NO_MODE),
            None => unknown |= 1 << bit,
        }
    }
    if unknown != 0 {
        common.no_effect(&format!("Setting the {what} flags {unknown:#x}"), NO_MODE);
    }
}

/// One build's objects. The definition is a copy, which the build may change.
struct Job<'a> {
    builder: &'a Common,
    network: &'a Common,
    config: &'a Common,
    definition: Definition,
    implicit_batch: Option<u32>,
    profiles: Vec<Profile>,
}

impl<'a> Job<'a> {
    fn new(builder: &'a Object, network: &'a Object, config: &'a Object) -> Result<Self> {
        let capability = config.common().setting("engine_capability");
        if wants_dla(config)? {
            return Err(unsupported!("{NO_DLA}"));
        } else if capability.is_true() {
            return Err(unsupported!(
                "EngineCapability.{}; there is no safety runtime, and {NO_DLA}",
                capability.choice()
            ));
        }
        let definition = network::of(network)?.clone();
        let profiles = config
            .common()
            .setting("profiles")
            .list()
            .iter()
            .map(|profile| Profile::of(profile.object()?))
            .collect::<Result<_>>()?;
        let implicit_batch = definition.implicit_batch(network.common());
        Ok(Self {
            builder: builder.common(),
            network: network.common(),
            config: config.common(),
            definition,
            implicit_batch,
            profiles,
        })
    }

    fn permits(&self, precision: &str) -> bool {
        has_flag(self.config, precision) && !network::has_flag(self.network, "STRONGLY_TYPED")
    }

    fn warn_of_idle_settings(&self) {
        let config = self.config;
        warn_of_flags(
            config,
            config.setting("flags").int(),
            ("BuilderFlag", "builder"),
            &format!("{HONOURED} {REFIT}"),
        );
        let honoured = "EXPLICIT_BATCH STRONGLY_TYPED EXPLICIT_PRECISION PREFER_JIT_PYTHON_PLUGINS";
        warn_of_flags(
            config,
            self.network.setting("flags").int(),
            ("NetworkDefinitionCreationFlag", "network"),
            honoured,
        );
        warn_of_flags(config, config.setting("quantization_flags").int(), ("QuantizationFlag", "quantization"), "");
        let warn = |is_idle: bool, what: &str, why: &str| is_idle.then(|| config.no_effect(what, why));
        let has_calibrator = !config.setting("int8_calibrator").is_none();
        if has_flag(config, "INT8") {
            warn(
                !has_calibrator && !config.setting("calibration_profile").is_none(),
                "The calibration profile",
                "there is no calibrator",
            );
        } else {
            let why = "BuilderFlag.INT8 is not set";
            warn(has_calibrator || !self.definition.ranges.is_empty(), "A calibrator or dynamic range", why);
            warn(
                self.definition.layers.values().any(|layer| layer.precision == Some(DType::I8)),
                "A layer's INT8 precision",
                why,
            );
        }
        let narrow = "FP16 BF16 INT8";
        warn(has_flag(config, narrow) && !self.permits(narrow), "A precision flag", "the network is strongly typed");
        match self.implicit_batch {
            Some(_) => warn(!self.profiles.is_empty(), "An optimization profile", "the network has an implicit batch"),
            None => warn(
                self.builder.setting("max_batch_size").int() > 1,
                "max_batch_size",
                "the network has an explicit batch; give it a profile",
            ),
        };
    }

    fn native_config(&self) -> Result<BuilderConfig> {
        let setting = |name| self.config.setting(name);
        let level = setting("builder_optimization_level").int();
        ensure!((0..=5).contains(&level), "builder_optimization_level is {level}, but must be from 0 to 5");
        let mut native = BuilderConfig::default();
        native.precision.tf32 = has_flag(self.config, "TF32");
        native.precision.fp16 = self.permits("FP16");
        native.precision.bf16 = self.permits("BF16");
        native.workspace_limit = setting("workspace").given().and_then(|bytes| bytes.int().try_into().ok());
        native.optimization_level = if has_flag(self.config, "ENABLE_TACTIC_HEURISTIC") { 0 } else { level as u8 };
        native.cublas = setting("tactic_sources").is_true();
        native.max_aux_streams = setting("max_aux_streams").int().try_into().ok();
        native.ampere_plus = setting("hardware_compatibility_level").choice() == "AMPERE_PLUS";
        native.implicit_batch = self.implicit_batch;
        native.packs_four_bits = true;
        if self.implicit_batch.is_none() {
            native.profiles = self.profiles.iter().map(Profile::native).collect::<Result<_>>()?;
        }
        Ok(native)
    }

    /// The weights of layers, by layer and role.
    fn layer_weights(&self) -> Vec<(Refittable, DType)> {
        let Definition { network, weight_names, marked_refittable, .. } = &self.definition;
        let mut found = Vec::new();
        for (position, layer) in network.layers().iter().enumerate() {
            let own = self.definition.own_layer(position);
            let given =
                own.iter().flat_map(|own| &own.weights).map(|(&input, (weights, role))| (input, *role, Some(weights)));
            let parsed =
                network::parsed_roles(layer).iter().filter(|_| own.is_none()).map(|&(input, role)| (input, role, None));
            for (input, role, weights) in given.chain(parsed) {
                let Some((key, values)) = layer.inputs.get(input).and_then(|id| network.weight((*id)?)) else {
                    continue;
                };
                let named = weights.map(|weights| {
                    let named = weight_names.iter().find(|named| named.0.is_same_array(weights));
                    named.map_or_else(|| format!("{} {role}", layer.name), |named| named.1.clone())
                });
                let name = named.unwrap_or_else(|| key.into());
                if !has_flag(self.config, "REFIT_INDIVIDUAL") || marked_refittable.contains(&name) {
                    found.push((
                        Refittable { layer: layer.name.clone(), role: role.into(), name, key: key.into() },
                        values.dtype(),
                    ));
                }
            }
        }
        found.extend(self.parsed_constants(&found));
        found
    }

    /// TensorRT's parser makes a constant layer of every other weight of a model, and names it after the weight.
    fn parsed_constants(&self, with_roles: &[(Refittable, DType)]) -> Vec<(Refittable, DType)> {
        let Definition { network, marked_refittable, .. } = &self.definition;
        let mut seen: BTreeSet<&str> = with_roles.iter().map(|weight| weight.0.key.as_str()).collect();
        let layers = network.layers().iter().filter(|layer| matches!(layer.op, LayerOp::Parsed(_)));
        let weights = layers.flat_map(|layer| layer.inputs.iter().flatten()).filter_map(|&id| network.weight(id));
        let is_wanted = |key: &str| !has_flag(self.config, "REFIT_INDIVIDUAL") || marked_refittable.contains(key);
        let constant =
            |key: &str| Refittable { layer: key.into(), role: "CONSTANT".into(), name: key.into(), key: key.into() };
        weights
            .filter(|(key, values)| values.dtype().is_float() && is_wanted(key) && seen.insert(key))
            .map(|(key, values)| (constant(key), values.dtype()))
            .collect()
    }

    /// What the engine must remember. Tensors that a debug listener wants become outputs.
    fn manifest(&mut self) -> Result<Manifest> {
        let mut manifest = Manifest::default();
        if self.profiles.iter().any(|profile| !profile.values.is_empty()) {
            manifest.shape_values = self.profiles.iter().map(Profile::shape_values).collect::<Result<_>>()?;
        }
        if has_flag(self.config, REFIT) {
            self.definition.network.keep_weights();
            manifest.weights = self.layer_weights().into_iter().map(|weight| weight.0).collect();
            let named = self.definition.network.named_weights().filter(|named| named.1.dtype().is_float());
            manifest.weight_types = named.map(|(key, values)| (key.into(), values.dtype().number())).collect();
        }
        let ends = self.definition.ends();
        let Definition { network, debugged, on_host, layers, .. } = &mut self.definition;
        for id in debugged.iter().copied().map(TensorId) {
            manifest.debug_tensors.insert(network.tensor_name(id)?.into());
            if !network.output_ids().contains(&id) {
                ensure!(!ends.contains(&id), "the input {:?} cannot be a debug tensor", network.tensor_name(id)?);
                manifest.hidden_outputs += 1;
                network.mark_output(id)?;
            }
        }
        let name = |id: TensorId| network.tensor_name(id).map(String::from);
        manifest.on_host =
            ends.iter().filter(|id| on_host.contains(&id.0)).map(|&id| name(id)).collect::<Result<_>>()?;
        for (&position, layer) in layers.iter() {
            let own = &network.layers()[position];
            if layer.is_set("metadata") {
                manifest.layer_metadata.insert(own.name.clone(), layer.get("metadata").text().into());
            }
            if layer.class.is_some_and(|class| class.name() == "IKVCacheUpdateLayer")
                && let Some(cache) =
                    own.inputs[0].filter(|cache| ends.contains(cache) && ends.contains(&own.outputs()[0]))
            {
                manifest.aliases.insert(name(own.outputs()[0])?, name(cache)?);
            }
        }
        Ok(manifest)
    }
}

/// Whether a build would get as far as tuning.
pub(super) fn check(builder: &Object, network: &Object, config: &Object) -> Result<()> {
    let job = Job::new(builder, network, config)?;
    job.native_config()?;
    job.definition.network.shape_inputs().map(drop)
}

/// The engine, and the keys of the weights that a stripped one would lack.
pub(super) fn build(
    builder: &Object,
    network: &Object,
    config: &Object,
) -> Result<(SerializedEngine, BTreeSet<String>)> {
    let device = &builder.state::<Builder>()?.device;
    let mut job = Job::new(builder, network, config)?;
    let mut native = job.native_config()?;
    job.warn_of_idle_settings();
    if job.permits("INT8") {
        let profile = job
            .config
            .setting("calibration_profile")
            .object()
            .map_or(Ok(job.profiles.first().cloned()), |given| Profile::of(given).map(Some))?;
        int8::prepare(&mut job.definition, job.config, (device, profile.unwrap_or_default()), &mut native)?;
    }
    let manifest = job.manifest()?;
    manifest.write(&mut native);

    let given = Some(job.config.setting("timing_cache"))
        .filter(|_| !has_flag(job.config, "DISABLE_TIMING_CACHE"))
        .unwrap_or(Value::None);
    let mut cache: tensorkiln::TimingCache =
        given.object().map_or(Ok(Default::default()), |cache| cache_of(cache).map(|cache| cache.clone()))?;
    let known = cache.len();
    if has_flag(job.config, "EDITABLE_TIMING_CACHE") {
        cache.keep_races();
    }
    let network = &job.definition.network;
    let engine = job.builder.watched(job.config.setting("progress_monitor"), |logger| {
        tensorkiln::Builder::new(device, logger).build_with_cache(network, &native, &mut cache)
    })?;
    cache.take_races().iter().for_each(|race| log_race(job.builder, race));
    if let Ok(given) = given.object() {
        cache_of(given)?.merge(&cache);
    }
    let missed = cache.len() - known;
    ensure!(
        missed == 0 || !has_flag(job.config, "ERROR_ON_TIMING_CACHE_MISS"),
        "ERROR_ON_TIMING_CACHE_MISS: {missed} layers had to be timed"
    );
    let strippable = manifest.refittable_keys(has_flag(job.config, "REFIT_INDIVIDUAL"));
    Ok((engine, strippable))
}
