//! `Runtime`, and the engines that it loads.

mod context;
mod engine;
mod execution;
mod memory;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex};

use bytes::Bytes;
use tensorkiln::{Address, DType, Device, IoTensor, PackedTensor, Result, SerializedEngine, Severity, Tensor};

use crate::manifest::Manifest;
use crate::object::{Common, With, lock};
use crate::table::{Class, ERROR_RECORDER, LOGGER, MAX_THREADS, class, constant, flag, idle, method, setting};
use crate::value::{is_packed, ok};
use crate::{Object, Value, enums, stripped};

/// An engine's weights as they are now. A refit replaces it.
pub(crate) struct Loaded {
    pub native: tensorkiln::Engine,
    /// The keys of the weights that a stripped engine still lacks.
    pub missing: BTreeSet<String>,
}

pub(crate) struct Engine {
    pub device: Device,
    pub manifest: Manifest,
    pub loaded: Mutex<Arc<Loaded>>,
    /// The inputs, the outputs, and then the outputs that only a debug listener sees.
    tensors: Vec<IoTensor>,
    /// By name, those that are bytes here and have four bits for the program.
    packed: BTreeMap<String, PackedTensor>,
    inputs: usize,
    /// Without those last outputs.
    shown: usize,
    profiles: usize,
    /// Zero if the batch is explicit.
    implicit_batch: usize,
    /// The positions of the inputs that hold shapes.
    shape_inputs: Vec<usize>,
    has_warned_of_int64: AtomicBool,
}

pub(crate) fn bytes_of(engine: &SerializedEngine) -> Bytes {
    struct Owner(SerializedEngine);
    impl AsRef<[u8]> for Owner {
        fn as_ref(&self) -> &[u8] {
            self.0.as_bytes()
        }
    }
    Bytes::from_owner(Owner(engine.clone()))
}

/// Programs size their buffers for two such elements in a byte, where an engine from another front has one.
fn check_types(engine: &SerializedEngine) -> Result<()> {
    match engine.inputs().iter().chain(engine.outputs()).find(|tensor| is_packed(tensor.dtype)) {
        Some(tensor) => {
            Err(unsupported!("{:?} is an input or output of four bits; build the engine through this API", tensor.name))
        }
        None => Ok(()),
    }
}

pub(crate) fn deserialize(
    common: &Common,
    device: &Device,
    serialized: &SerializedEngine,
) -> Result<tensorkiln::Engine> {
    common.watched(Value::None, |logger| tensorkiln::Runtime::new(device, logger).deserialize(serialized))
}

/// The outputs, with the sizes that follow from shape inputs whose profiles leave them only one value.
fn settled_outputs(engine: &SerializedEngine, manifest: &Manifest) -> Vec<IoTensor> {
    let only_value = |input: &IoTensor| {
        let [least, ..] = manifest.shape_values.first()?.get(&input.name)?;
        let mut ranges = manifest.shape_values.iter().map(|profile| profile.get(&input.name));
        ranges.all(|range| range.is_some_and(|range| range.iter().all(|values| values == least))).then_some(())?;
        let values = tk_reference::cast(&Tensor::new([least.len()], least.clone()), input.dtype).ok()?;
        values.reshaped(input.shape.iter().copied().collect::<Option<Vec<_>>>()?).ok()
    };
    let values: Vec<Option<Tensor>> = engine.inputs().iter().map(only_value).collect();
    let mut outputs = engine.outputs().to_vec();
    // Values that do not suit the network are reported by the run.
    if let Ok(shapes) = engine.output_shapes_given(&values) {
        outputs.iter_mut().zip(shapes).for_each(|(output, shape)| output.shape = shape);
    }
    outputs
}

pub(crate) fn load(
    parent: &Common,
    device: Device,
    serialized: &SerializedEngine,
    missing: BTreeSet<String>,
) -> Result<Object> {
    check_types(serialized)?;
    let manifest = Manifest::read(serialized)?;
    let tensors = [serialized.inputs(), &settled_outputs(serialized, &manifest)].concat();
    tensors.iter().try_for_each(|tensor| enums::data_type(tensor.dtype).map(drop))?;
    let engine = Engine {
        loaded: Mutex::new(Arc::new(Loaded { native: deserialize(parent, &device, serialized)?, missing })),
        device,
        inputs: serialized.inputs().len(),
        shown: tensors.len() - manifest.hidden_outputs.min(serialized.outputs().len()),
        profiles: serialized.options().profiles.len(),
        implicit_batch: serialized.provenance().implicit_batch as usize,
        shape_inputs: serialized.shape_inputs(),
        has_warned_of_int64: AtomicBool::new(false),
        tensors,
        packed: serialized.packed_tensors()?,
        manifest,
    };
    Ok(Object::new(parent.child("ICudaEngine"), engine))
}

impl Engine {
    fn packing(&self, position: usize) -> Option<&PackedTensor> {
        self.packed.get(&self.tensors[position].name)
    }

    fn dtype(&self, position: usize) -> DType {
        self.packing(position).map_or(self.tensors[position].dtype, PackedTensor::dtype)
    }

    fn unpacked_shape<T: Copy + Into<Option<usize>>>(&self, position: usize, stored: &[T]) -> Vec<Option<usize>> {
        let stored: Vec<Option<usize>> = stored.iter().map(|&size| size.into()).collect();
        self.packing(position).map(|packing| packing.shape(&stored)).unwrap_or(stored)
    }

    fn stored_shape(&self, position: usize, shape: Vec<usize>) -> Result<Vec<usize>> {
        let Some(packing) = self.packing(position) else { return Ok(shape) };
        let IoTensor { name, shape: own, .. } = &self.tensors[position];
        let own = || tensorkiln::shape_text(&packing.shape(own));
        packing.stored_shape(&shape).ok_or_else(|| invalid!("{name:?} cannot be {shape:?}: the engine has {}", own()))
    }
}

impl With<Engine> {
    pub fn loaded(&self) -> Arc<Loaded> {
        lock(&self.loaded).clone()
    }

    fn names(&self) -> impl Iterator<Item = &str> {
        self.tensors[..self.shown].iter().map(|tensor| tensor.name.as_str())
    }

    fn find(&self, name: &str) -> Option<usize> {
        self.names().position(|own| own == name)
    }

    fn position(&self, name: &str) -> Result<usize> {
        self.find(name).ok_or_else(|| {
            invalid!("the engine has no tensor named {name:?}; it has {:?}", Vec::from_iter(self.names()))
        })
    }

    /// Each profile repeats all bindings.
    fn binding_name(&self, binding: usize) -> String {
        let name = &self.tensors[binding % self.shown].name;
        match binding / self.shown {
            0 => name.clone(),
            profile => format!("{name} [profile {profile}]"),
        }
    }

    /// The number of bindings. Whoever asks was written for version 7 or 8.
    fn bindings(&self) -> usize {
        let wide = self.tensors[..self.inputs].iter().find(|input| input.dtype == DType::I64);
        if let Some(IoTensor { name, .. }) = wide.filter(|_| !self.common.front.is_version_chosen)
            && !self.has_warned_of_int64.swap(true, Ordering::Relaxed)
        {
            let message = format!(
                "This program uses the bindings of TensorRT 7 and 8, which made 64-bit inputs 32-bit, but {name:?} is \
                 INT64 here: 32-bit data gives wrong results. Build and run with TENSORKILN_TENSORRT_VERSION=8.6.1 in \
                 Python, or compile with -DTENSORKILN_TENSORRT_MAJOR=8"
            );
            self.common.log(Severity::Error, &message);
        }
        self.shown * self.profiles
    }

    fn bound(&self, binding: i64) -> Result<usize> {
        tk_ir::ensure!((binding as usize) < self.bindings(), "there is no binding {binding}");
        Ok(binding as usize % self.shown)
    }

    /// The position of the tensor that the call's first argument names, or numbers as a binding.
    fn tensor_of(&self, call: &crate::table::Call) -> Result<usize> {
        call.find("name").map_or_else(|| self.bound(call.int("binding")), |name| self.position(name.text()))
    }

    fn is_on_host(&self, position: usize) -> bool {
        self.shape_inputs.contains(&position) || self.manifest.on_host.contains(&self.tensors[position].name)
    }

    /// A shape without its implicit batch axis.
    fn shown_shape<T: Copy + Into<Option<usize>>>(&self, shape: &[T]) -> Value {
        Value::shape(shape.get(usize::from(self.implicit_batch > 0)..).unwrap_or_default())
    }

    /// A tensor's shape as the program knows it.
    fn shape_of<T: Copy + Into<Option<usize>>>(&self, position: usize, stored: &[T]) -> Value {
        self.shown_shape(&self.unpacked_shape(position, stored))
    }

    fn activation_bytes(&self) -> Result<usize> {
        let loaded = self.loaded();
        (0..self.profiles).try_fold(0, |most, profile| Ok(loaded.native.activation_bytes(profile)?.max(most)))
    }
}

/// A copy of weights that may be in a GPU's memory.
pub(crate) fn read_weights(
    device: &Device,
    weights: &crate::Weights,
    is_on_device: bool,
) -> Result<tensorkiln::Tensor> {
    if !is_on_device || weights.count() == 0 {
        return weights.to_tensor();
    }
    // SAFETY: TensorRT's API requires this many elements at the address.
    weights.tensor_from(unsafe { device.read(weights.address() as Address, weights.byte_count()?) }?)
}

/// A lean runtime serves the engines of its own release, and so does this one.
fn load_runtime(call: &crate::table::Call) -> Result<Value> {
    let path = call.text("path");
    std::fs::File::open(path).map_err(|why| invalid!("cannot open {path}: {why}"))?;
    call.common().no_effect(&format!("The library {path}"), "this runtime loads the engines of every earlier release");
    ok(Object::new(call.common().child("Runtime"), ()))
}

const NO_FILES: &str = "loading an engine writes no temporary files";

const RUNTIME: Class = class(
    "Runtime|IRuntime",
    &[
        ERROR_RECORDER,
        LOGGER,
        MAX_THREADS,
        setting("gpu_allocator: IGpuAllocator?"),
        constant("num_DLA_cores|NbDLACores: i32 = 0"),
        idle("DLA_core: i32 = -1", "there is no DLA backend"),
        idle("temporary_directory: text?", NO_FILES),
        idle("tempfile_control_flags: u32 = 3", NO_FILES),
        // An engine never holds code for the host, so either choice is met.
        setting("engine_host_code_allowed: bool = false"),
        method("load_runtime(path: text) -> Runtime", load_runtime),
        method("_deserialize(serialized_engine: bytes) -> ICudaEngine", |call| {
            let (serialized, missing) = stripped::open(call.arg("serialized_engine").bytes()?)?;
            ok(load(call.common(), call.common().open_device()?, &serialized, missing)?)
        })
        .slow(),
    ],
);

const SERIALIZATION_CONFIG: Class = class(
    "ISerializationConfig",
    &[
        setting("flags: u32 = 0"),
        flag("set_flag(flag: SerializationFlag) -> bool", "flags"),
        flag("clear_flag(flag: SerializationFlag) -> bool", "flags"),
        flag("get_flag(flag: SerializationFlag) -> bool", "flags"),
    ],
);

/// A context takes memory when it needs some and has been given none, which meets every strategy.
const RUNTIME_CONFIG: Class = class(
    "IRuntimeConfig",
    &[
        method(
            "set_execution_context_allocation_strategy(strategy: ExecutionContextAllocationStrategy = STATIC)",
            |call| ok(call.common().set("strategy", call.int("strategy"))),
        ),
        method("get_execution_context_allocation_strategy() -> ExecutionContextAllocationStrategy", |call| {
            ok(call.common().setting("strategy").int())
        }),
    ],
);

pub(crate) const CLASSES: &[Class] =
    &[SERIALIZATION_CONFIG, RUNTIME_CONFIG, context::CONTEXT, engine::INSPECTOR, engine::ENGINE, RUNTIME];
