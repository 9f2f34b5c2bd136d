//! `IExecutionContext`.

use std::sync::{Mutex, MutexGuard, TryLockError};

use tensorkiln::{Address, Layer, Result, StreamHandle};
use tk_ir::ensure;

use super::Engine;
use super::execution::{Execution, synchronize};
use crate::network::NO_COLLECTIVES;
use crate::object::With;
use crate::table::{
    Call, Class, ERROR_RECORDER, LOGGER, Type, class, getter, idle, idle_method, method, property, refused, setting,
};
use crate::value::ok;
use crate::{Object, Value};

struct Context {
    execution: Mutex<Execution>,
    engine: Object,
}

pub(super) fn new(engine: &Object, config: &Value) -> Result<Object> {
    let common = engine.common().child("IExecutionContext");
    common.set("runtime_config", config.clone());
    Ok(Object::new(common, Context { execution: Execution::new(engine.state()?)?.into(), engine: engine.clone() }))
}

fn open(context: &Object) -> Result<(MutexGuard<'_, Execution>, &With<Engine>)> {
    let context = context.state::<Context>()?;
    let execution = match context.execution.try_lock() {
        Ok(execution) => execution,
        Err(TryLockError::Poisoned(poisoned)) => poisoned.into_inner(),
        Err(TryLockError::WouldBlock) => {
            return Err(invalid!("this context is in use; each thread needs one of its own"));
        }
    };
    Ok((execution, context.engine.state()?))
}

pub(super) fn layers(context: &Object) -> Result<Vec<Layer>> {
    open(context)?.0.native.layers()
}

/// Does something with the tensor that the call names, or numbers as a binding.
fn with_tensor<T: Into<Value>>(
    call: &Call,
    work: impl FnOnce(&mut Execution, &With<Engine>, usize) -> Result<T>,
) -> Result<Value> {
    let (mut execution, engine) = open(call.this)?;
    ok(work(&mut execution, engine, engine.tensor_of(call)?)?)
}

fn set_shape(call: &Call) -> Result<Value> {
    with_tensor(call, |execution, engine, position| {
        let shape = engine.stored_shape(position, call.arg("shape").real_shape()?)?;
        execution.set_shape(engine, position, shape).map(|()| true)
    })
}

fn shape(call: &Call) -> Result<Value> {
    with_tensor(call, |execution, engine, position| Ok(engine.shape_of(position, &execution.shape(engine, position)?)))
}

fn strides(call: &Call) -> Result<Value> {
    with_tensor(call, |execution, engine, position| {
        if engine.packing(position).is_some() {
            let shape = engine.unpacked_shape(position, &execution.shape(engine, position)?);
            let strides: Vec<Option<usize>> =
                (1..=shape.len()).map(|next| shape[next..].iter().copied().product()).collect();
            return Ok(engine.shown_shape(&strides));
        }
        Ok(engine.shown_shape(&execution.native.tensor_strides(&engine.tensors[position].name)?))
    })
}

fn max_output_bytes(call: &Call) -> Result<Value> {
    with_tensor(call, |execution, engine, position| {
        let tensor = &engine.tensors[position];
        let largest = execution.native.max_output_bytes(&tensor.name)?;
        let known: Option<usize> = execution.shape(engine, position)?.into_iter().product();
        let bytes =
            largest.or(known.filter(|_| !engine.shape_inputs.is_empty()).map(|count| count * tensor.dtype.size()));
        bytes.ok_or_else(|| invalid!("the size of {:?} has no bound; give it an output allocator", tensor.name))
    })
}

/// The values of an input or an output that holds a shape.
fn shape_values(call: &Call) -> Result<Value> {
    with_tensor(call, |execution, engine, position| {
        let mut inputs = execution.shape_values(engine)?;
        let values = match position.checked_sub(engine.inputs) {
            Some(output) => execution.native.output_values_given(output, &inputs)?,
            None => inputs[position].take(),
        };
        Ok(values
            .ok_or_else(|| invalid!("the values of {:?} are not known before a run", engine.tensors[position].name))?
            .to_i64())
    })
}

fn unset_inputs(call: &Call) -> Result<Value> {
    let (execution, engine) = open(call.this)?;
    Ok(Value::list_of(execution.native.unset_inputs().into_iter().chain(execution.unset_shape_inputs(engine))))
}

fn set_profile(call: &Call, profile: usize, stream: i64) -> Result<Value> {
    let (mut execution, engine) = open(call.this)?;
    ensure!(profile < engine.profiles, "there is no profile {}: the engine has {}", profile as i64, engine.profiles);
    execution.renew(engine, profile, StreamHandle(stream as usize))?;
    ok(true)
}

/// Without a size, the memory is as large as the engine's `device_memory_size`.
fn set_scratch(call: &Call, memory: &Value, size: &Value) -> Result<Value> {
    let (mut execution, engine) = open(call.this)?;
    let bytes = size.given().map_or_else(|| engine.activation_bytes(), |size| Ok(size.int().max(0) as usize))?;
    ok(execution.set_scratch(memory.is_true().then_some((memory.int() as Address, bytes)))?)
}

fn report_times(call: &Call) -> Result<Value> {
    let times = std::mem::take(&mut open(call.this)?.0.times);
    let profiler = call.common().setting("profiler");
    ensure!(!profiler.is_none(), "the context has no profiler");
    for (layer, milliseconds) in times {
        profiler.call("report_layer_time", &[layer.into(), f64::from(milliseconds).into()], Type::Unit)?;
    }
    ok(true)
}

/// One run. Without a stream it waits for the end.
fn run(call: &Call) -> Result<Value> {
    let settings = call.common();
    let stream = StreamHandle(call.find("stream_handle").map_or(0, Value::int) as usize);
    let (mut execution, engine) = open(call.this)?;
    execution.enqueue(engine, settings, stream)?;
    let event = call.find("input_consumed").cloned().unwrap_or_else(|| settings.setting("input_consumed"));
    Execution::record(engine, &event, stream)?;
    let listener = settings.setting("debug_listener");
    let debugged = if listener.is_none() { Vec::new() } else { execution.debug_tensors(engine, stream)? };
    let is_timed = !execution.times.is_empty();
    drop(execution);
    if call.find("stream_handle").is_none() || !debugged.is_empty() {
        synchronize(&engine.device, stream)?;
    }
    for arguments in debugged {
        listener.call("process_debug_tensor", &arguments, Type::Unit)?;
    }
    if is_timed && settings.setting("enqueue_emits_profile").is_true() {
        report_times(call)?;
    }
    ok(true)
}

/// A list of bindings holds the tensors of the present profile, alone or after those of the earlier ones.
fn run_bindings(call: &Call) -> Result<Value> {
    let (mut execution, engine) = open(call.this)?;
    let given = call.arg("bindings").ints();
    let count = engine.shown;
    if call.function.name != "execute_v2" {
        engine.bindings();
    }
    ensure!(given.len() >= count, "{} bindings were given, but the engine has {count}", given.len());
    let first = execution.native.profile() * count;
    for (position, &address) in given.get(first..first + count).unwrap_or(&given[..count]).iter().enumerate() {
        execution.set_address(engine, position, address as Address)?;
    }
    for input in (0..engine.inputs).filter(|_| engine.implicit_batch > 0) {
        let batch = call.find("batch_size").map_or(1, Value::int).max(0) as usize;
        let item = engine.tensors[input].shape.iter().skip(1).flatten().copied();
        execution.set_shape(engine, input, [batch].into_iter().chain(item).collect())?;
    }
    drop(execution);
    run(call)
}

/// The position of a debug tensor.
fn debugged(engine: &Engine, name: &str) -> Result<usize> {
    let position =
        engine.tensors.iter().position(|tensor| tensor.name == name && engine.manifest.debug_tensors.contains(name));
    position.ok_or_else(|| invalid!("{name:?} was not marked as a debug tensor"))
}

fn keep(call: &Call, name: &str) -> Result<Value> {
    call.common().set(call.note(), call.arg(name).clone());
    ok(true)
}

fn kept(call: &Call) -> Result<Value> {
    Ok(call.common().setting(call.note()))
}

pub(super) const CONTEXT: Class = class(
    "IExecutionContext",
    &[
        ERROR_RECORDER,
        LOGGER,
        getter("engine: ICudaEngine&", |call| ok(call.state::<Context>()?.engine.clone())),
        method("get_runtime_config() -> IRuntimeConfig", kept).noting("runtime_config"),
        setting("name: text = ''"),
        setting("debug_sync: bool = false"),
        setting("profiler: IProfiler?"),
        setting("enqueue_emits_profile: bool = true"),
        method("report_to_profiler() -> bool", report_times),
        idle("persistent_cache_limit: size = 0", "no part of the L2 cache is set aside"),
        // There are no NVTX ranges, which is within every limit on their detail.
        setting("nvtx_verbosity: ProfilingVerbosity = DETAILED"),
        idle_method("set_aux_streams|-(aux_streams: ints)", "branches run side by side within one CUDA graph"),
        refused("set_communicator(communicator: Opaque?) -> bool", NO_COLLECTIVES),
        property(
            "active_optimization_profile|OptimizationProfile: i32",
            |call| ok(open(call.this)?.0.native.profile()),
            |call| set_profile(call, call.index("value"), 0),
        )
        .slow(),
        method("set_optimization_profile_async(profile_index: i32, stream_handle: stream = 0) -> bool", |call| {
            set_profile(call, call.index("profile_index"), call.int("stream_handle"))
        })
        .slow(),
        method("set_input_shape(name: text, shape: dims) -> bool", set_shape),
        method("set_binding_shape|setBindingDimensions(binding: i32, shape: dims) -> bool", set_shape),
        method("get_tensor_shape(name: text) -> dims&", shape),
        method("get_binding_shape|getBindingDimensions(binding: i32) -> dims&", shape),
        method("get_tensor_strides(name: text) -> dims", strides),
        method("get_strides(binding: i32) -> dims", strides),
        method("get_max_output_size(name: text) -> i64", max_output_bytes),
        method("set_shape_input|-(binding: i32, shape: ints) -> bool", |call| {
            with_tensor(call, |execution, engine, input| {
                execution.set_values(engine, input, call.arg("shape").ints()).map(|()| true)
            })
        }),
        method("get_shape|-(binding: i32) -> ints", shape_values),
        method("infer_shapes() -> texts", unset_inputs),
        getter("all_binding_shapes_specified|allInputDimensionsSpecified: bool", |call| {
            ok(open(call.this)?.0.native.unset_inputs().is_empty())
        }),
        getter("all_shape_inputs_specified|allInputShapesSpecified: bool", |call| {
            let (execution, engine) = open(call.this)?;
            ok(execution.unset_shape_inputs(engine).count() == 0)
        }),
        method(
            "set_tensor_address|setTensorAddress,setInputTensorAddress,setOutputTensorAddress\
             (name: text, memory: address) -> bool",
            |call| {
                with_tensor(call, |execution, engine, position| {
                    execution.bindings[position].values = None;
                    execution.set_address(engine, position, call.int("memory") as Address).map(|()| true)
                })
            },
        ),
        method("get_tensor_address|getTensorAddress,getOutputTensorAddress(name: text) -> address", |call| {
            with_tensor(call, |execution, _, position| Ok(execution.bindings[position].address))
        }),
        method("set_output_allocator(name: text, output_allocator: IOutputAllocator?) -> bool", |call| {
            with_tensor(call, |execution, engine, position| {
                ensure!(position >= engine.inputs, "{:?} is not an output", call.text("name"));
                execution.bindings[position].allocator = call.arg("output_allocator").clone();
                Ok(true)
            })
        }),
        method("get_output_allocator(name: text) -> IOutputAllocator", |call| {
            with_tensor(call, |execution, _, position| Ok(execution.bindings[position].allocator.clone()))
        }),
        setting("temporary_allocator|TemporaryStorageAllocator: IGpuAllocator?"),
        method("update_device_memory_size_for_shapes() -> size", |call| {
            ok(open(call.this)?.0.native.activation_bytes()?)
        }),
        method("set_device_memory|setDeviceMemory,setDeviceMemoryV2(memory: address, size: i64 = none)", |call| {
            set_scratch(call, call.arg("memory"), call.arg("size"))
        }),
        setting("device_memory|-: address = 0")
            .set_by(|call| set_scratch(call, call.arg("value"), &Value::None).and(call.store())),
        method("set_input_consumed_event(event: event) -> bool", |call| keep(call, "event")).noting("input_consumed"),
        method("get_input_consumed_event() -> event", |call| ok(kept(call)?.int())).noting("input_consumed"),
        method("set_debug_listener(listener: IDebugListener?) -> bool", |call| keep(call, "listener"))
            .noting("debug_listener"),
        method("get_debug_listener() -> IDebugListener", kept).noting("debug_listener"),
        method("set_tensor_debug_state(name: text, flag: bool) -> bool", |call| {
            let (mut execution, engine) = open(call.this)?;
            execution.bindings[debugged(engine, call.text("name"))?].is_muted = !call.arg("flag").is_true();
            ok(true)
        }),
        method("get_debug_state(name: text) -> bool", |call| {
            let (execution, engine) = open(call.this)?;
            ok(!execution.bindings[debugged(engine, call.text("name"))?].is_muted)
        }),
        method("set_all_tensors_debug_state(flag: bool) -> bool", |call| {
            open(call.this)?.0.bindings.iter_mut().for_each(|binding| binding.is_muted = !call.arg("flag").is_true());
            ok(true)
        }),
        idle(
            "unfused_tensors_debug_state: bool = false",
            "a listener sees only the tensors that are marked one by one",
        ),
        method("execute_async_v3|enqueueV3(stream_handle: stream) -> bool", run).slow(),
        method("execute_v2|-(bindings: ints) -> bool", run_bindings).slow(),
        method("execute|-(batch_size: i32 = 1, bindings: ints = none) -> bool", run_bindings).slow(),
        method(
            "execute_async_v2|-(bindings: ints, stream_handle: stream, input_consumed: event = 0) -> bool",
            run_bindings,
        )
        .slow(),
        method(
            "execute_async|-(batch_size: i32 = 1, bindings: ints = none, stream_handle: stream = 0, \
             input_consumed: event = 0) -> bool",
            run_bindings,
        )
        .slow(),
        method("_binding_count(spans_profiles: bool) -> i32", |call| {
            let (execution, engine) = open(call.this)?;
            ok(engine.shown * if call.arg("spans_profiles").is_true() { execution.native.profile() + 1 } else { 1 })
        }),
        method("_value_count(binding: i32) -> i32", |call| {
            with_tensor(call, |_, engine, position| {
                Ok(engine.tensors[position].shape.iter().flatten().product::<usize>())
            })
        }),
    ],
);
