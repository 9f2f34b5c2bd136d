//! `Refitter`. Each weight is replaced on its own, so only a stripped engine ever misses any.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, Mutex};

use tensorkiln::{DType, Result, StreamHandle, Tensor};
use tk_ir::ensure;

use crate::manifest::Refittable;
use crate::object::{Common, With, lock};
use crate::run::{self, Engine, Loaded};
use crate::table::{Call, Class, ERROR_RECORDER, LOGGER, MAX_THREADS, class, method, setting};
use crate::value::ok;
use crate::{Object, Value, Weights, enums};

/// New weights, which are read when the refit is done.
#[derive(Clone)]
struct Given {
    weights: Weights,
    is_on_device: bool,
    is_applied: bool,
}

pub(crate) struct Refitter {
    engine: Object,
    /// By the name that the program knows: the keys of the engine's weights, with their types and counts.
    catalogue: BTreeMap<String, Vec<(String, DType, usize)>>,
    /// By key.
    given: Mutex<BTreeMap<String, Given>>,
    /// By tensor, the greatest magnitudes that the next refit applies.
    new_ranges: Mutex<BTreeMap<String, f32>>,
}

pub(crate) fn new(common: Common, engine: &Object) -> Result<Object> {
    let own = engine.state::<Engine>()?;
    let manifest = &own.manifest;
    let names: BTreeMap<&str, &str> = manifest.weights.iter().map(|weight| (&*weight.key, &*weight.name)).collect();
    let is_for_refits = !manifest.weight_types.is_empty();
    let mut catalogue: BTreeMap<String, Vec<_>> = BTreeMap::new();
    for (key, values) in own.loaded().native.weights().filter(|weight| !weight.0.is_empty()) {
        let original = manifest.weight_types.get(key).and_then(|&number| DType::from_number(number));
        // The others are constants that layers made for themselves.
        if !is_for_refits || original.is_some() || names.contains_key(key) || !key.contains(") step ") {
            let name = names.get(key).copied().unwrap_or(key);
            catalogue.entry(name.into()).or_default().push((
                key.into(),
                original.unwrap_or(values.dtype()),
                values.len(),
            ));
        }
    }
    Ok(Object::new(
        common,
        Refitter { engine: engine.clone(), catalogue, given: Mutex::default(), new_ranges: Mutex::default() },
    ))
}

impl Refitter {
    fn engine(&self) -> Result<&With<Engine>> {
        self.engine.state()
    }

    fn named(&self, name: &str) -> Result<&[(String, DType, usize)]> {
        Ok(self.catalogue.get(name).ok_or_else(|| invalid!("the engine has no weight named {name:?}"))?)
    }

    /// With `only`, the others that share the name stay as they are.
    fn give(&self, name: &str, only: Option<&str>, weights: Weights, is_on_device: bool) -> Result<Value> {
        for (key, _, count) in self.named(name)?.iter().filter(|entry| only.is_none_or(|only| entry.0 == only)) {
            ensure!(weights.count() == *count, "{} values were given for {name:?}, which has {count}", weights.count());
            lock(&self.given).insert(key.clone(), Given { weights: weights.clone(), is_on_device, is_applied: false });
        }
        ok(true)
    }

    /// Takes those of a model's weights that the engine has, and says how many that was.
    pub fn give_all<'a>(&self, weights: impl Iterator<Item = (&'a str, &'a Tensor)>) -> Result<usize> {
        let known = weights.filter(|weight| self.catalogue.contains_key(weight.0) && Weights::of(weight.1).is_ok());
        known.map(|(name, values)| self.give(name, None, Weights::of(values)?, false).map(|_| 1)).sum()
    }

    fn given(&self, name: &str) -> Result<Given> {
        let key = &self.named(name)?[0].0;
        lock(&self.given).get(key).cloned().ok_or_else(|| invalid!("no weights have been given for {name:?}"))
    }

    fn missing(&self) -> Result<BTreeSet<String>> {
        let given = lock(&self.given);
        Ok(self.engine()?.loaded().missing.iter().filter(|key| !given.contains_key(*key)).cloned().collect())
    }

    fn names_of(&self, keys: &BTreeSet<String>) -> Vec<&String> {
        self.catalogue
            .iter()
            .filter(|entry| entry.1.iter().any(|own| keys.contains(&own.0)))
            .map(|entry| entry.0)
            .collect()
    }

    /// The greatest magnitude of an INT8 tensor.
    fn range(&self, name: &str) -> Result<f64> {
        let own = self.engine()?.loaded().native.refittable_ranges()?;
        let range = lock(&self.new_ranges).get(name).or(own.get(name)).copied().ok_or_else(|| {
            let advice = "an engine that was built with BuilderFlag.REFIT lists those that it quantizes";
            invalid!("{name:?} is not a tensor with a refittable dynamic range; {advice}")
        })?;
        Ok(range.into())
    }

    /// Codes are symmetric, so the bound that is further from zero counts.
    fn set_range(&self, name: &str, bounds: &[Value]) -> Result<Value> {
        self.range(name)?;
        let [least, most] = bounds else { return Err(invalid!("a dynamic range is two numbers")) };
        let [least, most] = [least, most].map(|bound| bound.float() as f32);
        let magnitude = least.abs().max(most.abs());
        ensure!(least <= most && magnitude.is_normal(), "from {least} to {most} is not a dynamic range");
        lock(&self.new_ranges).insert(name.into(), magnitude);
        ok(true)
    }

    /// The weights of layers that the engine still has.
    fn of_layers(&self) -> Result<impl Iterator<Item = &Refittable>> {
        Ok(self.engine()?.manifest.weights.iter().filter(|weight| self.catalogue.contains_key(&weight.name)))
    }
}

fn refitter<'a>(call: &'a Call) -> Result<&'a With<Refitter>> {
    call.state()
}

/// A list of layers' names, and one of their roles.
fn layers_and_roles<'a>(weights: impl Iterator<Item = &'a Refittable>) -> Result<Value> {
    let (layers, roles) =
        weights.map(|weight| (Value::from(&weight.layer), enums::choice("WeightsRole", &weight.role))).unzip();
    Ok(Value::list_of([Value::List(layers), Value::List(roles)]))
}

fn set_weights(call: &Call) -> Result<Value> {
    let refitter = refitter(call)?;
    let layer = call.text("layer_name");
    let role = call.arg("role").choice();
    let weight = refitter.of_layers()?.find(|weight| weight.layer == layer && (weight.role == role || role == "ANY"));
    let advice = "an engine knows its layers' weights if it was built with BuilderFlag.REFIT";
    let weight = weight.ok_or_else(|| invalid!("the layer {layer:?} has no {role} weights; {advice}"))?;
    refitter.give(&weight.name, Some(&weight.key), call.arg("weights").weights(), false)
}

/// Contexts take the new weights at their next run.
fn refit(call: &Call) -> Result<Value> {
    let refitter = refitter(call)?;
    let engine = refitter.engine()?;
    let missing = refitter.names_of(&refitter.missing()?);
    ensure!(missing.is_empty(), "the engine was stripped, and these weights are still missing: {missing:?}");
    if let Some(stream) = call.find("stream_handle") {
        // SAFETY: TensorRT's API requires a live stream.
        unsafe { engine.device.borrow_stream(StreamHandle(stream.int() as usize)) }.synchronize()?;
    }
    let mut weights = BTreeMap::new();
    for (key, given) in lock(&refitter.given).iter().filter(|given| !given.1.is_applied) {
        weights.insert(key.clone(), run::read_weights(&engine.device, &given.weights, given.is_on_device)?);
    }
    let old = engine.loaded();
    let ranges = lock(&refitter.new_ranges).clone();
    let serialized = refitter.common.watched(Value::None, |logger| {
        let builder = tensorkiln::Builder::new(&engine.device, logger);
        let refitted = builder.refit_weights(&old.native, &weights)?;
        if ranges.is_empty() { Ok(refitted) } else { builder.refit_ranges(&refitted, &ranges) }
    })?;
    let native = run::deserialize(&refitter.common, &engine.device, &serialized)?;
    *lock(&engine.loaded) = Arc::new(Loaded { native, missing: BTreeSet::new() });
    lock(&refitter.new_ranges).clear();
    // Weights that nothing keeps may be freed from now on.
    lock(&refitter.given).values_mut().for_each(|given| given.is_applied = given.weights.keeper().is_none());
    ok(true)
}

fn range(call: &Call) -> Result<f64> {
    refitter(call)?.range(call.text("tensor_name"))
}

pub(crate) const CLASSES: &[Class] = &[class(
    "Refitter|IRefitter",
    &[
        ERROR_RECORDER,
        LOGGER,
        MAX_THREADS,
        // Weights are always checked for their count, and for overflow.
        setting("weights_validation: bool = true"),
        method("get_all_weights() -> texts", |call| Ok(Value::list_of(refitter(call)?.catalogue.keys()))),
        method("get_missing_weights() -> texts", |call| {
            Ok(Value::list_of(refitter(call)?.names_of(&refitter(call)?.missing()?)))
        }),
        method("get_all|-() -> list", |call| layers_and_roles(refitter(call)?.of_layers()?)),
        method("get_missing|-() -> list", |call| {
            let missing = refitter(call)?.missing()?;
            layers_and_roles(refitter(call)?.of_layers()?.filter(|weight| missing.contains(&weight.key)))
        }),
        method("set_weights(layer_name: text, role: WeightsRole, weights: weights) -> bool", set_weights),
        method("set_named_weights(name: text, weights: weights, location: TensorLocation = HOST) -> bool", |call| {
            refitter(call)?.give(
                call.text("name"),
                None,
                call.arg("weights").weights(),
                call.arg("location").choice() == "DEVICE",
            )
        }),
        method("get_named_weights(weights_name: text) -> weights", |call| {
            ok(refitter(call)?.given(call.text("weights_name"))?.weights)
        }),
        method("get_weights_location(weights_name: text) -> TensorLocation", |call| {
            ok(i64::from(!refitter(call)?.given(call.text("weights_name"))?.is_on_device))
        }),
        method("unset_named_weights(weights_name: text) -> bool", |call| {
            let keys = refitter(call)?.named(call.text("weights_name"))?;
            let mut given = lock(&refitter(call)?.given);
            ok(keys.iter().filter_map(|key| given.remove(&key.0)).count() > 0)
        }),
        method("get_weights_prototype(weights_name: text) -> weights", |call| {
            let (_, dtype, count) = refitter(call)?.named(call.text("weights_name"))?[0];
            ok(Weights::prototype(dtype, count))
        }),
        method("refit_cuda_engine() -> bool", refit).slow(),
        method("refit_cuda_engine_async(stream_handle: stream) -> bool", refit).slow(),
        method("get_tensors_with_dynamic_range() -> texts", |call| {
            Ok(Value::list_of(refitter(call)?.engine()?.loaded().native.refittable_ranges()?.keys()))
        }),
        method("set_dynamic_range|-(tensor_name: text, range: floats) -> bool", |call| {
            refitter(call)?.set_range(call.text("tensor_name"), call.arg("range").list())
        }),
        method("get_dynamic_range|-(tensor_name: text) -> floats", |call| {
            range(call).map(|magnitude| Value::list_of([-magnitude, magnitude]))
        }),
        method("-|setDynamicRange(tensor_name: text, min: f32, max: f32) -> bool", |call| {
            refitter(call)?.set_range(call.text("tensor_name"), &[call.arg("min").clone(), call.arg("max").clone()])
        }),
        method("-|getDynamicRangeMin(tensor_name: text) -> f32", |call| ok(-range(call)?)),
        method("-|getDynamicRangeMax(tensor_name: text) -> f32", |call| ok(range(call)?)),
    ],
)];
