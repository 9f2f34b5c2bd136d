//! `Builder`, its profiles and timing caches.

mod build;
mod config;
mod int8;
mod timing_cache;

pub(crate) use build::warn_of_flags;
use std::collections::BTreeMap;
use std::sync::Mutex;

use tensorkiln::{Device, OptimizationProfile, Result};
use tk_ir::ensure;

use crate::object::{Common, lock};
use crate::table::{
    Call, Class, ERROR_RECORDER, LOGGER, MAX_THREADS, Member, class, constant, getter, idle, method, property, setting,
};
use crate::value::ok;
use crate::{Object, Value, network, run};

/// The least, the tuned and the greatest, by input.
type Ranges = BTreeMap<String, [Option<Vec<i64>>; 3]>;

#[derive(Clone, Default)]
struct Profile {
    shapes: Ranges,
    /// Of the inputs that hold shapes.
    values: Ranges,
}

fn complete(name: &str, range: &[Option<Vec<i64>>; 3]) -> Result<[Vec<i64>; 3]> {
    let [Some(least), Some(tuned), Some(most)] = range.clone() else {
        return Err(invalid!("{name:?} needs a least, a tuned and a greatest entry"));
    };
    let is_ordered = |a: &[i64], b: &[i64]| a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a <= b);
    ensure!(
        is_ordered(&least, &tuned) && is_ordered(&tuned, &most),
        "the entries of {name:?} must have one length and min <= opt <= max, but are {least:?}, {tuned:?} and {most:?}"
    );
    Ok([least, tuned, most])
}

impl Profile {
    fn of(object: &Object) -> Result<Self> {
        let profiles = lock(&object.state::<Builder>()?.profiles);
        profiles.get(&object.part).cloned().ok_or_else(|| invalid!("a profile is needed"))
    }

    fn native(&self) -> Result<OptimizationProfile> {
        let mut profile = OptimizationProfile::default();
        for (name, range) in &self.shapes {
            let [least, tuned, most] = complete(name, range)?.map(|shape| Value::Ints(shape).real_shape());
            profile.set_shape(name, &least?, &tuned?, &most?)?;
        }
        Ok(profile)
    }

    fn shape_values(&self) -> Result<BTreeMap<String, [Vec<i64>; 3]>> {
        self.values.iter().map(|(name, range)| Ok((name.clone(), complete(name, range)?))).collect()
    }

    fn check(&self) -> Result<()> {
        self.native().and(self.shape_values()).map(drop)
    }
}

pub(crate) struct Builder {
    pub device: Device,
    /// By part, from 1.
    profiles: Mutex<BTreeMap<usize, Profile>>,
    /// Takes the settings that version 7 gives to the builder.
    config: Object,
}

pub(crate) fn new(common: Common, device: Device) -> Object {
    let config = config::new(&common, &device);
    Object::new(common, Builder { device, profiles: Mutex::default(), config })
}

fn builder<'a>(call: &'a Call) -> Result<&'a Builder> {
    Ok(call.state::<Builder>()?)
}

/// The shapes or the values of the profile of the call, as the member's note says.
fn with_ranges<T>(call: &Call, work: impl FnOnce(&mut Ranges) -> T) -> Result<T> {
    let mut profiles = lock(&builder(call)?.profiles);
    let profile = profiles.entry(call.this.part).or_default();
    Ok(work(if call.note() == VALUES { &mut profile.values } else { &mut profile.shapes }))
}

const VALUES: &str = "values";

fn set_range(call: &Call) -> Result<Value> {
    let range = ["min", "opt", "max"].map(|name| Some(call.arg(name).ints().to_vec()));
    let [least, ..] = complete(call.text("input"), &range)?;
    ensure!(call.note() == VALUES || least.iter().all(|&size| size >= 0), "{least:?} is not a real shape");
    with_ranges(call, |ranges| ranges.insert(call.text("input").into(), range))?;
    ok(true)
}

fn set_entry(call: &Call) -> Result<Value> {
    ensure!(call.index("select") < 3, "{} is not a selector", call.int("select"));
    let entry = Some(call.arg("entry").ints().into());
    with_ranges(call, |ranges| ranges.entry(call.text("input").into()).or_default()[call.index("select")] = entry)?;
    ok(true)
}

fn range(call: &Call) -> Result<Vec<Vec<i64>>> {
    with_ranges(call, |ranges| ranges.get(call.text("input")).into_iter().flatten().flatten().cloned().collect())
}

fn entry(call: &Call) -> Result<Value> {
    ok(with_ranges(call, |ranges| ranges.get(call.text("input"))?.get(call.index("select"))?.clone())?)
}

/// One of version 7's settings on the builder, which stands for the flag in its note.
const fn mode(text: &'static str, flag: &'static str) -> Member {
    let get = |call: &Call| ok(config::has_flag(builder(call)?.config.common(), call.note()));
    let set =
        |call: &Call| ok(config::set_flag(builder(call)?.config.common(), call.note(), call.arg("value").is_true()));
    property(text, get, set).noting(flag)
}

/// One of version 7's settings on the builder, which the configuration has under the same name.
const fn forwarded(text: &'static str) -> Member {
    fn forward(call: &Call) -> Result<Value> {
        let function = crate::table::find(&call.function.key.replace("Builder.", "IBuilderConfig."))?;
        function.call(&builder(call)?.config, call.find("value").cloned().into_iter().collect())
    }
    property(text, forward, forward)
}

fn is_gpu(call: &Call) -> Result<Value> {
    ok(!builder(call)?.device.is_cpu())
}

fn build_engine(call: &Call) -> Result<Value> {
    let config = call.arg("config").object().unwrap_or(&builder(call)?.config);
    let (serialized, _) = build::build(call.this, call.object("network")?, config)?;
    ok(run::load(call.common(), builder(call)?.device.clone(), &serialized, Default::default())?)
}

fn build_serialized(call: &Call) -> Result<Value> {
    let config = call.object("config")?;
    let (serialized, strippable) = build::build(call.this, call.object("network")?, config)?;
    if !config::has_flag(config.common(), "STRIP_PLAN") {
        return ok(run::bytes_of(&serialized));
    }
    let device = &builder(call)?.device;
    ok(call.common().watched(Value::None, |logger| {
        crate::stripped::strip(&tensorkiln::Builder::new(device, logger), &serialized, &strippable)
    })?)
}

const BUILDER: Class = class(
    "Builder|IBuilder",
    &[
        ERROR_RECORDER,
        LOGGER,
        MAX_THREADS,
        setting("gpu_allocator: IGpuAllocator?"),
        getter("platform_has_fast_fp16|platformHasFastFp16: bool", is_gpu),
        getter("platform_has_tf32|platformHasTf32: bool", is_gpu),
        constant("platform_has_fast_int8|platformHasFastInt8: bool = true"),
        constant("num_DLA_cores|NbDLACores: i32 = 0"),
        constant("max_DLA_batch_size: i32 = 0"),
        setting("max_batch_size: i32 = 1"),
        method("reset()", |call| {
            builder(call)?.config.common().reset();
            ok(call.common().reset())
        }),
        method("create_network|createNetworkV2,createNetwork(flags: u32 = 0) -> INetworkDefinition", |call| {
            ok(network::new(call.this, call.int("flags")))
        }),
        method("create_builder_config() -> IBuilderConfig", |call| {
            ok(config::new(call.common(), &builder(call)?.device))
        }),
        method("create_optimization_profile() -> IOptimizationProfile", |call| {
            let mut profiles = lock(&builder(call)?.profiles);
            let part = profiles.len() + 1;
            profiles.insert(part, Profile::default());
            ok(call.this.part("IOptimizationProfile", part))
        }),
        method(
            "build_serialized_network|-(network: INetworkDefinition, config: IBuilderConfig) -> bytes",
            build_serialized,
        )
        .slow(),
        method(
            "build_engine,build_engine_with_config,build_cuda_engine|buildEngineWithConfig,buildCudaEngine\
             (network: INetworkDefinition, config: IBuilderConfig = none) -> ICudaEngine",
            build_engine,
        )
        .slow(),
        method("is_network_supported(network: INetworkDefinition, config: IBuilderConfig) -> bool", |call| {
            build::check(call.this, call.object("network")?, call.object("config")?).and(ok(true))
        })
        .slow(),
        mode("fp16_mode|Fp16Mode,Half2Mode: bool", "FP16"),
        mode("int8_mode: bool", "INT8"),
        mode("strict_type_constraints: bool", "STRICT_TYPES"),
        mode("refittable: bool", "REFIT"),
        mode("debug_sync: bool", "DEBUG"),
        forwarded("max_workspace_size: size"),
        forwarded("int8_calibrator: IInt8Calibrator?"),
        forwarded("engine_capability: EngineCapability"),
        forwarded("default_device_type: DeviceType"),
        forwarded("DLA_core: i32"),
        forwarded("min_timing_iterations|MinFindIterations: i32"),
        forwarded("avg_timing_iterations|AverageFindIterations: i32"),
        // Every layer runs on the GPU anyway.
        method("-|allowGPUFallback(allowed: bool)", |_| ok(())),
    ],
);

const PROFILE: Class = class(
    "IOptimizationProfile",
    &[
        method("_set_shape(input: text, min: dims, opt: dims, max: dims) -> bool", set_range).raising(),
        method("_set_shape_input(input: text, min: ints, opt: ints, max: ints) -> bool", set_range)
            .noting(VALUES)
            .raising(),
        method("get_shape|-(input: text) -> list", |call| Ok(Value::list_of(range(call)?))),
        method("get_shape_input|-(input: text) -> list", |call| {
            Ok(Value::list_of(range(call)?.into_iter().map(Value::list_of)))
        })
        .noting(VALUES),
        method("-|setDimensions(input: text, select: OptProfileSelector, entry: dims) -> bool", set_entry),
        method("-|getDimensions(input: text, select: OptProfileSelector) -> dims", entry),
        method(
            "-|setShapeValues,setShapeValuesV2(input: text, select: OptProfileSelector, entry: ints) -> bool",
            set_entry,
        )
        .noting(VALUES),
        method("_shape_values(input: text, select: OptProfileSelector) -> ints", entry).noting(VALUES),
        method("-|getNbShapeValues(input: text) -> i32", |call| {
            ok(range(call)?.first().map_or(-1, |values| values.len() as i64))
        })
        .noting(VALUES),
        method("-|isValid() -> bool", |call| ok(Profile::of(call.this)?.check().is_ok())),
        idle("extra_memory_target: f32 = 1", "profiles share their weights"),
    ],
);

pub(crate) const CLASSES: &[Class] = &[PROFILE, timing_cache::TIMING_CACHE, config::CONFIG, BUILDER];
