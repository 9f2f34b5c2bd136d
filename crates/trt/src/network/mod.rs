//! `INetworkDefinition`. Its tensors, layers, loops and conditionals are numbered parts of it.

mod layer;
mod parsed;
mod site;
mod tensor;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Mutex, MutexGuard};

pub(crate) use layer::*;
pub(crate) use parsed::roles as parsed_roles;
pub(crate) use site::Site;
use tensorkiln::network::TensorId;
use tensorkiln::{DType, Result};
use tk_ir::{Code, ensure};

use crate::object::{Common, lock};
use crate::table::{
    Call, Class, ERROR_RECORDER, LOGGER, class, constant, flag, getter, idle_method, method, property, setting,
};
use crate::value::ok;
use crate::{Object, Value, Weights, enums, layers};

/// Tensors are kept by the numbers of their ids.
#[derive(Clone, Default)]
pub(crate) struct Definition {
    pub network: tensorkiln::Network,
    /// By position. A parsed layer has an entry only once a program has changed it.
    pub layers: BTreeMap<usize, Layer>,
    /// How many loops and conditionals there are.
    pub scopes: usize,
    pub is_parsed: bool,
    pub is_caffe: bool,
    /// The greatest magnitude of tensors, for INT8.
    pub ranges: BTreeMap<usize, f32>,
    pub debugged: BTreeSet<usize>,
    pub on_host: BTreeSet<usize>,
    pub weight_names: Vec<(Weights, String)>,
    pub marked_refittable: BTreeSet<String>,
}

pub(crate) fn new(builder: &Object, flags: i64) -> Object {
    let common = builder.common().child("INetworkDefinition");
    common.set("flags", flags);
    common.set("builder", builder.clone());
    let mut definition = Definition::default();
    definition.network.restructure_with(layers::restructure);
    Object::new(common, Mutex::new(definition))
}

/// The network that an object is, or is a part of.
pub(crate) fn of(object: &Object) -> Result<MutexGuard<'_, Definition>> {
    Ok(lock(object.state::<Mutex<Definition>>()?))
}

pub(crate) fn has_flag(network: &Common, name: &str) -> bool {
    network.setting("flags").int() & enums::named("NetworkDefinitionCreationFlag").mask(name) != 0
}

impl Definition {
    pub fn may_have_implicit_batch(&self, common: &Common) -> bool {
        !self.is_parsed && !has_flag(common, "EXPLICIT_BATCH")
    }

    /// The largest batch, if tensors do not show that axis.
    pub fn implicit_batch(&self, common: &Common) -> Option<u32> {
        let largest = common.setting("builder").object().ok()?.common().stored(0, "max_batch_size");
        let is_implicit = self.may_have_implicit_batch(common) && (self.is_caffe || largest.is_some());
        is_implicit.then(|| largest.map_or(1, |size| size.int().clamp(1, u32::MAX.into()) as u32))
    }

    pub fn ends(&self) -> Vec<TensorId> {
        [self.network.input_ids(), self.network.output_ids()].concat()
    }

    pub fn narrow_indices(&mut self) -> Result<()> {
        for id in self.ends() {
            if self.network.tensor(id).is_ok_and(|tensor| tensor.dtype == DType::I64) {
                self.network.set_tensor_type(id, DType::I32)?;
            }
        }
        Ok(())
    }

    fn has_weights_named(&self, name: &str) -> bool {
        self.weight_names.iter().any(|named| named.1 == name)
            || self.network.named_weights().any(|named| named.0 == name)
    }
}

/// Without strong typing, floats of eight or four bits leave the network as FP32 unless the program says otherwise.
fn mark_output(call: &Call) -> Result<Value> {
    with_tensor(call, |definition, id| {
        let is_open = !has_flag(call.common(), "STRONGLY_TYPED") && call.common().stored(id.0, "dtype").is_none();
        let is_narrow = |dtype| matches!(dtype, DType::Coded(Code::F8E4M3 | Code::F4E2M1));
        if is_open && definition.network.tensor(id).is_ok_and(|tensor| is_narrow(tensor.dtype)) {
            definition.network.set_tensor_type(id, DType::F32)?;
        }
        definition.network.mark_output(id)
    })
}

pub(crate) fn tensor_value(network: &Object, id: Option<&TensorId>) -> Result<Value> {
    ok(id.map(|id| network.part("ITensor", id.0)))
}

/// The id of an argument, which must belong to the network of the call.
pub(crate) fn tensor_id(call: &Call, tensor: &Value) -> Result<TensorId> {
    let tensor = tensor.object()?;
    ensure!(tensor.class() == "ITensor", "a tensor is needed, not an object of the class {}", tensor.class());
    ensure!(tensor.shares_whole_with(call.this), "that tensor belongs to another network");
    Ok(TensorId(tensor.part))
}

fn with_tensor<T: Into<Value>>(
    call: &Call,
    change: impl FnOnce(&mut Definition, TensorId) -> Result<T>,
) -> Result<Value> {
    let id = tensor_id(call, call.arg("tensor"))?;
    ok(change(&mut *of(call.this)?, id)?)
}

fn new_scope(call: &Call, class: &'static str, label: &str) -> Result<Value> {
    let mut definition = of(call.this)?;
    definition.scopes += 1;
    call.common().store(definition.scopes, "name", format!("(Unnamed {label}* {})", definition.scopes - 1).into());
    ok(call.this.part(class, definition.scopes))
}

fn parse_caffe(call: &Call) -> Result<Value> {
    let weights = call.arg("model").given().map(|model| model.bytes()).transpose()?;
    let mut definition = of(call.this)?;
    definition.network.parse_caffe(call.arg("deploy").bytes()?, weights.map(tk_ir::memory::copied).transpose()?)?;
    for output in definition.network.output_ids().to_vec() {
        definition.network.unmark_output(output);
    }
    definition.is_caffe = true;
    ok(true)
}

const UNFUSED: &str = "a listener sees only the tensors that are marked one by one";

const NETWORK: Class = class(
    "INetworkDefinition",
    &[
        ERROR_RECORDER,
        LOGGER,
        setting("builder: Builder&").read_only(),
        setting("flags: u32").read_only(),
        flag("get_flag(flag: NetworkDefinitionCreationFlag) -> bool", "flags"),
        property(
            "name: text",
            |call| ok(of(call.this)?.network.name()),
            |call| ok(of(call.this)?.network.set_name(call.text("value"))),
        ),
        getter("has_implicit_batch_dimension|hasImplicitBatchDimension: bool", |call| {
            ok(of(call.this)?.implicit_batch(call.common()).is_some())
        }),
        constant("has_explicit_precision|hasExplicitPrecision: bool = false"),
        getter("num_inputs|NbInputs: i32", |call| ok(of(call.this)?.network.input_ids().len())),
        getter("num_outputs|NbOutputs: i32", |call| ok(of(call.this)?.network.output_ids().len())),
        getter("num_layers|NbLayers: i32", |call| ok(of(call.this)?.network.layers().len())),
        method("get_input(index: i32) -> ITensor", |call| {
            tensor_value(call.this, of(call.this)?.network.input_ids().get(call.index("index")))
        }),
        method("get_output(index: i32) -> ITensor", |call| {
            tensor_value(call.this, of(call.this)?.network.output_ids().get(call.index("index")))
        }),
        method("get_layer(index: i32) -> ILayer", |call| {
            ok(of(call.this)?.layer_object(call.this, call.index("index")))
        }),
        method("add_input(name: text, dtype: DataType, shape: dims) -> ITensor", |call| {
            let shape = call.arg("shape").dynamic_shape();
            let id = of(call.this)?.network.add_input(call.text("name"), call.arg("dtype").dtype()?, &shape)?;
            tensor_value(call.this, Some(&id))
        }),
        method("add_loop() -> ILoop", |call| new_scope(call, "ILoop", "Loop")),
        method("add_if_conditional() -> IIfConditional", |call| new_scope(call, "IIfConditional", "Conditional")),
        method("mark_output(tensor: ITensor)", mark_output),
        method("unmark_output(tensor: ITensor)", |call| {
            with_tensor(call, |definition, id| Ok(definition.network.unmark_output(id)))
        }),
        method("mark_output_for_shapes(tensor: ITensor) -> bool", |call| {
            with_tensor(call, |definition, id| {
                definition.on_host.insert(id.0);
                definition.network.mark_output(id).map(|()| true)
            })
        }),
        method("unmark_output_for_shapes(tensor: ITensor) -> bool", |call| {
            with_tensor(call, |definition, id| {
                definition.network.unmark_output(id);
                Ok(definition.on_host.remove(&id.0))
            })
        }),
        // What no output needs is left out of an engine anyway.
        method("remove_tensor(tensor: ITensor)", |call| {
            with_tensor(call, |definition, id| {
                let is_read = definition.network.layers().iter().any(|layer| layer.inputs.contains(&Some(id)));
                ensure!(!is_read && !definition.ends().contains(&id), "the tensor is in use");
                Ok(())
            })
        }),
        method("mark_debug(tensor: ITensor) -> bool", |call| {
            with_tensor(call, |definition, id| {
                definition.debugged.insert(id.0);
                Ok(true)
            })
        }),
        method("unmark_debug(tensor: ITensor) -> bool", |call| {
            with_tensor(call, |definition, id| Ok(definition.debugged.remove(&id.0)))
        }),
        method("is_debug_tensor(tensor: ITensor) -> bool", |call| {
            with_tensor(call, |definition, id| Ok(definition.debugged.contains(&id.0)))
        }),
        idle_method("mark_unfused_tensors_as_debug_tensors() -> bool", UNFUSED),
        method("unmark_unfused_tensors_as_debug_tensors() -> bool", |_| ok(true)),
        method("set_weights_name(weights: weights, name: text) -> bool", |call| {
            let mut definition = of(call.this)?;
            let weights = call.arg("weights").weights();
            definition.weight_names.retain(|named| !named.0.is_same_array(&weights));
            ensure!(
                !definition.has_weights_named(call.text("name")),
                "other weights are named {:?}",
                call.text("name")
            );
            definition.weight_names.push((weights, call.text("name").into()));
            ok(true)
        }),
        method("mark_weights_refittable(name: text) -> bool", |call| {
            let mut definition = of(call.this)?;
            ensure!(definition.has_weights_named(call.text("name")), "no weights are named {:?}", call.text("name"));
            definition.marked_refittable.insert(call.text("name").into());
            ok(true)
        }),
        method("unmark_weights_refittable(name: text) -> bool", |call| {
            ok(of(call.this)?.marked_refittable.remove(call.text("name")))
        }),
        method("are_weights_marked_refittable(name: text) -> bool", |call| {
            ok(of(call.this)?.marked_refittable.contains(call.text("name")))
        }),
        method("_parse_caffe(deploy: bytes, model: bytes?) -> bool", parse_caffe).slow(),
        method("_find_tensor(name: text) -> ITensor", |call| {
            tensor_value(call.this, of(call.this)?.network.find_tensor(call.text("name")).as_ref())
        }),
    ],
);

pub(crate) const CLASSES: &[Class] = &[tensor::TENSOR, LAYER, NETWORK];
