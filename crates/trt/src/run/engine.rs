//! `ICudaEngine`, by tensor name and by binding index, and its inspector.

use serde_json::json;
use tensorkiln::{IoTensor, Layer, Result, ShapeRange, UNBOUNDED};
use tk_ir::ensure;

use super::{Engine, bytes_of, context};
use crate::object::With;
use crate::table::{Call, Class, ERROR_RECORDER, LOGGER, Member, class, constant, getter, idle, method, setting};
use crate::value::ok;
use crate::{Object, Value, enums, stripped};

fn engine<'a>(call: &'a Call) -> Result<&'a With<Engine>> {
    call.state()
}

fn position(call: &Call) -> Result<usize> {
    engine(call)?.tensor_of(call)
}

fn tensor<'a>(call: &'a Call) -> Result<&'a IoTensor> {
    Ok(&engine(call)?.tensors[position(call)?])
}

fn shape(call: &Call) -> Result<Value> {
    Ok(engine(call)?.shape_of(position(call)?, &tensor(call)?.shape))
}

fn dtype(call: &Call) -> Result<Value> {
    enums::data_type(engine(call)?.dtype(position(call)?))
}

fn is_on_host(call: &Call) -> Result<Value> {
    ok(i64::from(engine(call)?.is_on_host(position(call)?)))
}

fn format(call: &Call) -> Result<Value> {
    ok(tensor(call)?.format as i64)
}

fn format_description(call: &Call) -> Result<Value> {
    let name = enums::named("TensorFormat").name_of(tensor(call)?.format as i64).unwrap_or_default();
    let layout = if name == "LINEAR" { "Row major linear" } else { name };
    let dtype = dtype(call)?.choice().replace("FLOAT", "FP32").replace("HALF", "FP16");
    ok(format!("{layout} {dtype} format (k{name})"))
}

fn vectorized_axis(call: &Call) -> Result<Value> {
    let IoTensor { format, shape, .. } = tensor(call)?;
    let axis = format.channel_axis(shape.len()).filter(|_| format.vector_size() > 1);
    ok(axis.map_or(-1, |axis| axis as i64) - i64::from(axis.is_some() && engine(call)?.implicit_batch > 0))
}

fn vector_size(call: &Call) -> Result<Value> {
    ok(tensor(call)?.format.vector_size())
}

fn element_bytes(call: &Call) -> Result<Value> {
    ok(tensor(call)?.dtype.size())
}

/// On an axis that takes any size, the tuned size stands for the largest, since programs allocate by it.
fn profile_shapes(call: &Call) -> Result<Value> {
    let loaded = engine(call)?.loaded();
    let range = loaded.native.profile(call.index("profile_index"))?.get(position(call)?);
    let name = &tensor(call)?.name;
    let ShapeRange { min, opt, max } = range.ok_or_else(|| invalid!("{name:?} is not an input"))?;
    let max = max.iter().zip(opt).map(|(&most, &tuned)| if most == UNBOUNDED { tuned } else { most }).collect();
    let engine = engine(call)?;
    let position = position(call)?;
    Ok(selected(call, [min, opt, &max].map(|shape| engine.shape_of(position, shape))))
}

fn profile_values(call: &Call) -> Result<Value> {
    let name = &tensor(call)?.name;
    let range =
        engine(call)?.manifest.shape_values.get(call.index("profile_index")).and_then(|profile| profile.get(name));
    let range = range.ok_or_else(|| invalid!("that profile gives no values for {name:?}, which may hold any"))?.clone();
    Ok(selected(
        call,
        range.map(|values| if call.find("select").is_some() { values.into() } else { Value::list_of(values) }),
    ))
}

/// The entry that the call selects, or else all three.
fn selected(call: &Call, range: [Value; 3]) -> Value {
    match call.find("select") {
        Some(select) => range.get(select.int() as usize).cloned().into(),
        None => Value::list_of(range),
    }
}

fn binding_index(call: &Call) -> Result<Value> {
    let engine = engine(call)?;
    ok((0..engine.bindings())
        .find(|&binding| engine.binding_name(binding) == call.text("name"))
        .map_or(-1, |binding| binding as i64))
}

fn serialize(call: &Call, excludes_weights: bool) -> Result<Value> {
    let engine = engine(call)?;
    let loaded = engine.loaded();
    if !excludes_weights && loaded.missing.is_empty() {
        return ok(bytes_of(&loaded.native));
    }
    let keys = if excludes_weights { engine.manifest.refittable_keys(false) } else { loaded.missing.clone() };
    ensure!(!keys.is_empty(), "only an engine that was built with BuilderFlag.REFIT can leave its weights out");
    ok(engine.common.watched(Value::None, |logger| {
        stripped::strip(&tensorkiln::Builder::new(&engine.device, logger), &loaded.native, &keys)
    })?)
}

fn weight_bytes(call: &Call) -> Result<Value> {
    let loaded = engine(call)?.loaded();
    let counts = |key: &str| call.arg("stat").choice() == "TOTAL_WEIGHTS_SIZE" || loaded.missing.contains(key);
    ok(loaded.native.weights().filter(|weight| counts(weight.0)).map(|weight| weight.1.bytes().len()).sum::<usize>())
}

fn activation_bytes(call: &Call) -> Result<Value> {
    ok(engine(call)?.activation_bytes()?)
}

fn profile_activation_bytes(call: &Call) -> Result<Value> {
    ok(engine(call)?.loaded().native.activation_bytes(call.index("profile_index"))?)
}

fn tuned_layers(engine: &With<Engine>) -> Result<Vec<Layer>> {
    engine.loaded().native.create_context(0)?.layers()
}

const fn old(text: &'static str, action: crate::table::Action) -> Member {
    method(text, action).old()
}

const NO_STREAMING: &str = "weights always stay on the device";

pub(super) const ENGINE: Class = class(
    "ICudaEngine",
    &[
        ERROR_RECORDER,
        LOGGER,
        getter("name: text", |call| ok(&engine(call)?.loaded().native.provenance().name)),
        getter("num_layers|NbLayers: i32", |call| ok(tuned_layers(engine(call)?)?.len())),
        getter("num_optimization_profiles|NbOptimizationProfiles: i32", |call| ok(engine(call)?.profiles)),
        getter("has_implicit_batch_dimension|hasImplicitBatchDimension: bool", |call| {
            ok(engine(call)?.implicit_batch > 0)
        }),
        constant("refittable|isRefittable: bool = true"),
        constant("engine_capability: EngineCapability = STANDARD"),
        constant("profiling_verbosity: ProfilingVerbosity = DETAILED"),
        // Branches run side by side within one CUDA graph, and take no streams of the program's.
        constant("num_aux_streams|NbAuxStreams: i32 = 0"),
        getter("tactic_sources: u32", |call| {
            ok(if engine(call)?.loaded().native.options().cublas {
                enums::named("TacticSource").mask("CUBLAS_LT")
            } else {
                0
            })
        }),
        getter("hardware_compatibility_level: HardwareCompatibilityLevel", |call| {
            ok(i64::from(engine(call)?.loaded().native.targets().contains(&"compute_80")))
        }),
        getter("device_memory_size: size", activation_bytes),
        getter("device_memory_size_v2: i64", activation_bytes),
        method("get_device_memory_size_for_profile(profile_index: i32) -> size", profile_activation_bytes),
        method("get_device_memory_size_for_profile_v2(profile_index: i32) -> i64", profile_activation_bytes),
        method("get_engine_stat(stat: EngineStat) -> i64", weight_bytes),
        constant("streamable_weights_size: i64 = 0"),
        constant("minimum_weight_streaming_budget: i64 = 0"),
        constant("weight_streaming_scratch_memory_size: i64 = 0"),
        method("get_weight_streaming_automatic_budget() -> i64", |_| ok(0)),
        idle("weight_streaming_budget: i64 = 0", NO_STREAMING),
        idle("weight_streaming_budget_v2: i64 = 0", NO_STREAMING),
        method("serialize() -> bytes", |call| serialize(call, false)).slow(),
        method("create_serialization_config() -> ISerializationConfig", |call| {
            ok(Object::new(call.common().child("ISerializationConfig"), ()))
        }),
        method("serialize_with_config(config: ISerializationConfig) -> bytes", |call| {
            let flags = call.object("config")?.common().setting("flags").int();
            serialize(call, flags & enums::named("SerializationFlag").mask("EXCLUDE_WEIGHTS") != 0)
        })
        .slow(),
        method("create_runtime_config() -> IRuntimeConfig", |call| {
            ok(Object::new(call.common().child("IRuntimeConfig"), ()))
        }),
        method("_create_context(config: IRuntimeConfig = none) -> IExecutionContext", |call| {
            ok(context::new(call.this, call.arg("config"))?)
        })
        .slow(),
        method("create_execution_context_without_device_memory() -> IExecutionContext", |call| {
            ok(context::new(call.this, &Value::None)?)
        })
        .slow(),
        method("create_engine_inspector() -> EngineInspector", |call| {
            ok(Object::new(call.common().child("EngineInspector"), call.this.clone()))
        }),
        getter("num_io_tensors|NbIOTensors: i32", |call| ok(engine(call)?.shown)),
        method("get_tensor_name|getIOTensorName(index: i32) -> text", |call| {
            ok(engine(call)?
                .names()
                .nth(call.index("index"))
                .ok_or_else(|| invalid!("there is no tensor {}", call.int("index")))?)
        }),
        method("get_tensor_mode|getTensorIOMode(name: text) -> TensorIOMode", |call| {
            let engine = engine(call)?;
            let mode = engine
                .find(call.text("name"))
                .map_or("NONE", |position| if position < engine.inputs { "INPUT" } else { "OUTPUT" });
            Ok(enums::choice("TensorIOMode", mode))
        }),
        method("get_tensor_shape(name: text) -> dims&", shape),
        method("get_tensor_dtype|getTensorDataType(name: text) -> DataType", dtype),
        method("get_tensor_location(name: text) -> TensorLocation", is_on_host),
        method("is_shape_inference_io|isShapeInferenceIO(name: text) -> bool", is_on_host),
        method("get_tensor_format(name: text, profile_index: i32 = 0) -> TensorFormat", format),
        method("get_tensor_format_desc(name: text, profile_index: i32 = 0) -> text", format_description),
        method("get_tensor_vectorized_dim(name: text, profile_index: i32 = 0) -> i32", vectorized_axis),
        method("get_tensor_components_per_element(name: text, profile_index: i32 = 0) -> i32", vector_size),
        method("get_tensor_bytes_per_component(name: text, profile_index: i32 = 0) -> i32", element_bytes),
        method("get_tensor_profile_shape|-(name: text, profile_index: i32) -> list", profile_shapes),
        method("-|getProfileShape(name: text, profile_index: i32, select: OptProfileSelector) -> dims", profile_shapes),
        method("get_tensor_profile_values|-(name: text, profile_index: i32) -> list", profile_values),
        method("_profile_values(name: text, profile_index: i32, select: OptProfileSelector) -> ints", profile_values),
        method("get_aliased_input_tensor(name: text) -> text", |call| {
            ok(engine(call)?.manifest.aliases.get(call.text("name")))
        }),
        method("is_debug_tensor(name: text) -> bool", |call| {
            ok(engine(call)?.manifest.debug_tensors.contains(call.text("name")))
        }),
        getter("num_bindings|NbBindings: i32", |call| ok(engine(call)?.bindings())).old(),
        getter("max_batch_size: i32", |call| ok(engine(call)?.implicit_batch.max(1))).old(),
        old("get_binding_index(name: text) -> i32", binding_index),
        old("get_binding_name(binding: i32) -> text", |call| {
            position(call).and_then(|_| ok(engine(call)?.binding_name(call.index("binding"))))
        }),
        old("binding_is_input(binding: i32) -> bool", |call| ok(position(call)? < engine(call)?.inputs)),
        old("get_binding_shape|getBindingDimensions(binding: i32) -> dims&", shape),
        old("get_binding_dtype|getBindingDataType(binding: i32) -> DataType", dtype),
        old("get_location(binding: i32) -> TensorLocation", is_on_host),
        old("is_shape_binding(binding: i32) -> bool", is_on_host),
        old("is_execution_binding(binding: i32) -> bool", |call| ok(!is_on_host(call)?.is_true())),
        old("get_binding_format(binding: i32) -> TensorFormat", format),
        old("get_binding_format_desc(binding: i32) -> text", format_description),
        old("get_binding_vectorized_dim(binding: i32) -> i32", vectorized_axis),
        old("get_binding_components_per_element(binding: i32) -> i32", vector_size),
        old("get_binding_bytes_per_component(binding: i32) -> i32", element_bytes),
        old("get_profile_shape|-(profile_index: i32, binding: i32) -> list", profile_shapes),
        old("get_profile_shape_input|-(profile_index: i32, binding: i32) -> list", profile_values),
        method(
            "-|getProfileDimensions(binding: i32, profile_index: i32, select: OptProfileSelector) -> dims",
            profile_shapes,
        ),
    ],
);

/// The layers as JSON, at the shapes of the inspector's context if it has one.
fn inspected(call: &Call) -> Result<Vec<serde_json::Value>> {
    let engine = call.state::<Object>()?.state::<Engine>()?;
    let layers =
        call.common().setting("execution_context").object().map_or_else(|_| tuned_layers(engine), context::layers)?;
    let describe = |layer: &Layer| {
        let mut described = layer.to_json();
        let notes: Vec<&str> = layer
            .model_layers
            .iter()
            .filter_map(|name| engine.manifest.layer_metadata.get(name))
            .map(String::as_str)
            .collect();
        if !notes.is_empty() {
            described["Metadata"] = notes.join("\n").into();
        }
        described
    };
    Ok(layers.iter().map(describe).collect())
}

fn one_line(layer: &serde_json::Value) -> String {
    ["Name", "LayerType", "TacticName"]
        .map(|key| format!("{key}: {}", layer[key].as_str().unwrap_or_default()))
        .join(", ")
}

fn is_json(call: &Call) -> bool {
    call.arg("format").choice() == "JSON"
}

pub(super) const INSPECTOR: Class = class(
    "EngineInspector|IEngineInspector",
    &[
        ERROR_RECORDER,
        setting("execution_context: IExecutionContext?"),
        method("get_layer_information(layer_index: i32, format: LayerInformationFormat) -> text", |call| {
            let layers = inspected(call)?;
            let layer = layers
                .get(call.index("layer_index"))
                .ok_or_else(|| invalid!("there is no layer {}", call.int("layer_index")))?;
            ok(if is_json(call) { layer.to_string() } else { one_line(layer) })
        }),
        method("get_engine_information(format: LayerInformationFormat) -> text", |call| {
            let layers = inspected(call)?;
            let names: Vec<&str> = call.state::<Object>()?.state::<Engine>()?.names().collect();
            ok(match is_json(call) {
                true => json!({"Layers": layers, "Bindings": names}).to_string(),
                false => layers.iter().map(one_line).collect::<Vec<_>>().join("\n"),
            })
        }),
    ],
);
