//! `IBuilderConfig`.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use tensorkiln::{Device, Result, Severity, TimingCache};

use super::Profile;
use crate::object::{Common, lock};
use crate::table::{Call, Class, class, constant, flag, getter, idle, method, property, setting};
use crate::value::ok;
use crate::{Object, Value, enums};

pub(super) struct Config {
    memory_bytes: u64,
    /// Whether each layer that was given a device asks for the DLA, by the layer's identity.
    devices: Mutex<BTreeMap<(usize, usize), bool>>,
}

pub(super) fn new(builder: &Common, device: &Device) -> Object {
    Object::new(
        builder.child("IBuilderConfig"),
        Config { memory_bytes: device.info().memory_bytes, devices: Mutex::default() },
    )
}

/// Whether any of these flags is set.
pub(super) fn has_flag(config: &Common, names: &str) -> bool {
    config.setting("flags").int() & enums::named("BuilderFlag").mask(names) != 0
}

pub(super) fn set_flag(config: &Common, name: &str, is_on: bool) {
    let mask = enums::named("BuilderFlag").mask(name);
    config.set("flags", config.setting("flags").int() & !mask | if is_on { mask } else { 0 });
}

fn devices(config: &Object) -> Result<MutexGuard<'_, BTreeMap<(usize, usize), bool>>> {
    Ok(lock(&config.state::<Config>()?.devices))
}

pub(super) fn wants_dla(config: &Object) -> Result<bool> {
    Ok(config.common().setting("default_device_type").is_true() || devices(config)?.values().any(|&is_dla| is_dla))
}

fn layer_key(call: &Call) -> Result<(usize, usize)> {
    let (network, _, position) = call.object("layer")?.identity();
    Ok((network, position))
}

fn workspace(call: &Call) -> Result<Value> {
    Ok(call.common().stored(0, "workspace").unwrap_or(call.state::<Config>()?.memory_bytes.into()))
}

fn add_profile(call: &Call) -> Result<Value> {
    Profile::of(call.object("profile")?)?.check()?;
    let mut profiles = call.common().setting("profiles").list().to_vec();
    let index = profiles.len();
    profiles.push(call.arg("profile").clone());
    call.common().set("profiles", Value::List(profiles));
    ok(index)
}

fn create_timing_cache(call: &Call) -> Result<Value> {
    let cache = TimingCache::from_bytes(call.arg("serialized_timing_cache").bytes()?).unwrap_or_else(|why| {
        call.common().log(Severity::Warning, &format!("{why}; starting with an empty one"));
        TimingCache::default()
    });
    ok(Object::new(call.common().child("ITimingCache"), Mutex::new(cache)))
}

fn set_tactic_sources(call: &Call) -> Result<Value> {
    let cublas = call.int("tactic_sources") & enums::named("TacticSource").mask("CUBLAS CUBLAS_LT");
    if cublas != call.int("tactic_sources") {
        call.common().no_effect("A tactic source other than cuBLAS", "convolutions always run on our own kernels");
    }
    call.common().set("tactic_sources", cublas);
    ok(true)
}

/// Those that always hold.
fn has_feature(call: &Call) -> bool {
    matches!(
        call.arg("feature").choice(),
        "PROFILE_SHARING_0806" | "ALIASED_PLUGIN_IO_10_03" | "RUNTIME_ACTIVATION_RESIZE_10_10"
    )
}

pub(super) const NO_DLA: &str = "there is no DLA backend";
const EFFORT: &str = "the optimization level sets the effort of tuning";
const TILES: &str = "the tuner chooses tiles";

pub(super) const CONFIG: Class = class(
    "IBuilderConfig",
    &[
        // TF32 starts on.
        setting("flags: u32 = 64"),
        flag("set_flag(flag: BuilderFlag)", "flags"),
        flag("clear_flag(flag: BuilderFlag)", "flags"),
        flag("get_flag(flag: BuilderFlag) -> bool", "flags"),
        setting("quantization_flags: u32 = 0"),
        flag("set_quantization_flag(flag: QuantizationFlag)", "quantization_flags"),
        flag("clear_quantization_flag(flag: QuantizationFlag)", "quantization_flags"),
        flag("get_quantization_flag(flag: QuantizationFlag) -> bool", "quantization_flags"),
        method("reset()", |call| {
            devices(call.this)?.clear();
            ok(call.common().reset())
        }),
        setting("builder_optimization_level: i32 = 3"),
        setting("max_aux_streams: i32 = -1"),
        setting("hardware_compatibility_level: HardwareCompatibilityLevel = NONE"),
        setting("engine_capability: EngineCapability = STANDARD"),
        setting("progress_monitor: IProgressMonitor?"),
        setting("int8_calibrator: IInt8Calibrator?"),
        // Layers are always described in detail, and an engine loads on every operating system.
        setting("profiling_verbosity: ProfilingVerbosity = LAYER_NAMES_ONLY"),
        setting("runtime_platform: RuntimePlatform = SAME_AS_BUILD"),
        property("max_workspace_size: size", workspace, |call| ok(call.common().set("workspace", call.int("value")))),
        method("set_memory_pool_limit(pool: MemoryPoolType, pool_size: size)", |call| {
            match call.arg("pool").choice() {
                "WORKSPACE" => ok(call.common().set("workspace", call.int("pool_size"))),
                pool => {
                    ok(call.common().no_effect(&format!("A limit on MemoryPoolType.{pool}"), "there is no such pool"))
                }
            }
        }),
        method("get_memory_pool_limit(pool: MemoryPoolType) -> size", |call| {
            if call.arg("pool").choice() == "WORKSPACE" { workspace(call) } else { ok(0) }
        }),
        method("add_optimization_profile(profile: IOptimizationProfile?) -> i32", add_profile),
        getter("num_optimization_profiles|NbOptimizationProfiles: i32", |call| {
            ok(call.common().setting("profiles").list().len())
        }),
        method("set_calibration_profile(profile: IOptimizationProfile?) -> bool", |call| {
            call.common().set("calibration_profile", call.arg("profile").clone());
            ok(true)
        }),
        method("get_calibration_profile() -> IOptimizationProfile", |call| {
            Ok(call.common().setting("calibration_profile"))
        }),
        method("create_timing_cache(serialized_timing_cache: bytes?) -> ITimingCache", create_timing_cache),
        method("set_timing_cache(cache: ITimingCache, ignore_mismatch: bool = false) -> bool", |call| {
            call.common().set("timing_cache", call.arg("cache").clone());
            ok(true)
        }),
        method("get_timing_cache() -> ITimingCache", |call| Ok(call.common().setting("timing_cache"))),
        method("set_tactic_sources(tactic_sources: u32) -> bool", set_tactic_sources),
        method("get_tactic_sources() -> u32", |call| ok(call.common().setting("tactic_sources").int())),
        method("set_preview_feature(feature: PreviewFeature, enable: bool)", |call| {
            ok((call.arg("enable").is_true() != has_feature(call))
                .then(|| call.no_effect("it switches features of TensorRT")))
        }),
        method("get_preview_feature(feature: PreviewFeature) -> bool", |call| ok(has_feature(call))),
        setting("default_device_type: DeviceType = GPU"),
        idle("DLA_core: i32 = -1", NO_DLA),
        method("set_device_type(layer: ILayer?, device_type: DeviceType)", |call| {
            ok(devices(call.this)?.extend([(layer_key(call)?, call.arg("device_type").is_true())]))
        }),
        method("get_device_type(layer: ILayer?) -> DeviceType", |call| {
            let own = devices(call.this)?.get(&layer_key(call)?).map(|&is_dla| i64::from(is_dla));
            ok(own.unwrap_or(call.common().setting("default_device_type").int()))
        }),
        method("is_device_type_set(layer: ILayer?) -> bool", |call| {
            ok(devices(call.this)?.contains_key(&layer_key(call)?))
        }),
        method("reset_device_type(layer: ILayer?)", |call| ok(devices(call.this)?.remove(&layer_key(call)?).map(drop))),
        method("can_run_on_DLA(layer: ILayer?) -> bool", |_| ok(false)),
        idle("avg_timing_iterations: i32 = 1", EFFORT),
        idle("min_timing_iterations: i32 = 1", EFFORT),
        idle("max_num_tactics|MaxNbTactics: i32 = -1", EFFORT),
        idle("tiling_optimization_level: TilingOptimizationLevel = NONE", TILES),
        idle("l2_limit_for_tiling: i64 = -1", TILES),
        idle("profile_stream: stream = 0", "tuning has a stream of its own"),
        idle("algorithm_selector: IAlgorithmSelector?", "the tuner chooses tactics, and a timing cache repeats them"),
        idle("remote_auto_tuning_config: text = ''", "tuning is done on the builder's device"),
        idle("build_route: text = ''", "tensorkiln has one way to build"),
        constant("all_build_routes: text = ''"),
        idle("plugins_to_serialize: texts = ()", "an engine holds no libraries; load them before the engine"),
        method("-|getNbPluginsToSerialize() -> i32", |call| {
            ok(call.common().setting("plugins_to_serialize").list().len())
        }),
        method("-|getPluginToSerialize(index: i32) -> text", |call| {
            ok(call.common().setting("plugins_to_serialize").list().get(call.index("index")).cloned())
        }),
    ],
);
