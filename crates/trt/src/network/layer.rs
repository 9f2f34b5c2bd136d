//! `ILayer`, and the kinds of member of which the table's layers are made.

use std::collections::BTreeMap;
use std::sync::Arc;

use tensorkiln::network::custom::{CustomLayer, CustomOp, Expansion, Operand};
use tensorkiln::network::{LayerDef, LayerOp, TensorId};
use tensorkiln::{DType, Result};
use tk_ir::ensure;

use super::{Definition, Site, has_flag, of, parsed, tensor_id, tensor_value};
use crate::table::{self, Call, Class, Member, Type, class, getter, method, property};
use crate::value::ok;
use crate::{Object, Value, Weights, enums};

/// No layer has more inputs than this.
const MOST_INPUTS: usize = 1 << 16;

/// What the layers of a class compute.
#[derive(Clone, Copy)]
pub(crate) struct LayerKind {
    /// The name of its `LayerType`.
    pub layer_type: &'static str,
    /// What an unnamed layer is called after.
    label: &'static str,
    /// Gives the value of each output, as ONNX operators.
    expand: fn(&Site) -> Result<Vec<String>>,
    /// The most outputs that it can have, and how many of them it shows with its present settings.
    outputs: (usize, fn(&Layer) -> usize),
    typed_inputs: usize,
    pub takes_implicit_batch: bool,
    /// The class that `get_layer` gives, if not its own.
    shown_as: Option<&'static str>,
}

/// A class of layers with one output.
pub(crate) const fn layer(
    names: &'static str,
    (layer_type, label): (&'static str, &'static str),
    members: &'static [Member],
    expand: fn(&Site) -> Result<Vec<String>>,
) -> Class {
    let kind = LayerKind {
        layer_type,
        label,
        expand,
        outputs: (1, |_| 1),
        typed_inputs: usize::MAX,
        takes_implicit_batch: true,
        shown_as: None,
    };
    class(names, members).under("ILayer").as_layer(kind)
}

impl Class {
    pub const fn kind(&self) -> LayerKind {
        self.layer.expect("the class is a layer")
    }

    pub const fn with_outputs(self, most: usize, shown: fn(&Layer) -> usize) -> Self {
        self.as_layer(LayerKind { outputs: (most, shown), ..self.kind() })
    }

    /// Later inputs may depend on the layer's own output.
    pub const fn typed_by(self, typed_inputs: usize) -> Self {
        self.as_layer(LayerKind { typed_inputs, ..self.kind() })
    }

    /// It came with explicit batches, and takes no other.
    pub const fn explicit(self) -> Self {
        self.as_layer(LayerKind { takes_implicit_batch: false, ..self.kind() })
    }

    /// The class itself is not a layer, but stands for one of the class `shown_as`.
    pub const fn standing_for(self, shown_as: &'static str) -> Self {
        let mut class = self.as_layer(LayerKind { shown_as: Some(shown_as), ..self.kind() });
        class.base = None;
        class
    }
}

/// What a program has said of a layer.
#[derive(Clone, Default)]
pub(crate) struct Layer {
    /// `None` if it was parsed.
    pub class: Option<&'static Class>,
    /// Whether the network holds its operation in another form, as it does a plugin's.
    pub is_opaque: bool,
    /// Those that are absent have the table's defaults.
    settings: BTreeMap<&'static str, Value>,
    /// By input, with the name of the role.
    pub weights: BTreeMap<usize, (Weights, &'static str)>,
    pub precision: Option<DType>,
    pub output_types: BTreeMap<usize, DType>,
    /// The number of its loop or conditional.
    pub scope: usize,
    pub is_strongly_typed: bool,
    /// For an INT8 output that stands for floats: what one step is.
    pub scale: Option<f32>,
}

impl Layer {
    pub fn new(class: &'static Class) -> Self {
        Self { class: Some(class), ..Self::default() }
    }

    pub fn get(&self, name: &'static str) -> Value {
        let default = || table::default_of(self.class.map_or("ILayer", Class::name), name);
        self.settings.get(name).cloned().unwrap_or_else(default)
    }

    pub fn set(&mut self, name: &'static str, value: impl Into<Value>) {
        self.settings.insert(name, value.into());
    }

    pub fn unset(&mut self, name: &'static str) {
        self.settings.remove(name);
    }

    pub fn is_set(&self, name: &'static str) -> bool {
        self.settings.get(name).is_some_and(|value| !value.is_none())
    }

    pub fn kind(&self) -> LayerKind {
        self.class.expect("the layer was added by hand").kind()
    }

    fn op(&self) -> LayerOp {
        LayerOp::Custom(CustomOp(Arc::new(self.clone())))
    }
}

impl std::fmt::Debug for Layer {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.class.map_or("ILayer", Class::name))
    }
}

impl CustomLayer for Layer {
    fn kind(&self) -> &str {
        self.kind().label
    }

    /// A plugin tells the number itself.
    fn outputs(&self) -> usize {
        self.settings.get("output_count").map_or(self.kind().outputs.0, |count| count.int() as usize)
    }

    fn typed_inputs(&self) -> usize {
        self.kind().typed_inputs
    }

    fn expand(&self, expansion: &mut Expansion, operands: &[Option<Operand>]) -> Result<Vec<String>> {
        ensure!(expansion.batch == 0 || self.kind().takes_implicit_batch, "it needs a network with an explicit batch");
        (self.kind().expand)(&Site::new(self, expansion, operands))
    }
}

impl Definition {
    pub fn layer_def(&self, position: usize) -> Result<&LayerDef> {
        self.network.layers().get(position).ok_or_else(|| invalid!("there is no layer {position}"))
    }

    /// The layer, if it was added by hand.
    pub fn own_layer(&self, position: usize) -> Option<&Layer> {
        self.layers.get(&position).filter(|layer| layer.class.is_some())
    }

    fn layer_type(&self, position: usize) -> Result<&'static str> {
        let parsed = || self.layer_def(position).map(parsed::layer_type);
        self.own_layer(position).map_or_else(parsed, |layer| Ok(layer.kind().layer_type))
    }

    pub fn layer_object(&self, network: &Object, position: usize) -> Option<Object> {
        let layer_type = self.layer_type(position).ok()?;
        let is_of_type = |class: &&Class| class.layer.is_some_and(|kind| kind.layer_type == layer_type);
        let class =
            self.own_layer(position).and_then(|layer| layer.class).or_else(|| table::classes().find(is_of_type));
        Some(network.part(class.map_or("ILayer", |class| class.kind().shown_as.unwrap_or(class.name())), position))
    }

    /// Changes a layer, and hands the result to the network.
    pub fn change(&mut self, position: usize, change: impl FnOnce(&mut Layer)) -> Result<()> {
        let own = self.network.layer_mut(position)?;
        let layer = self.layers.entry(position).or_default();
        change(layer);
        let is_asked =
            |dtype: &DType| layer.precision.iter().chain(layer.output_types.values()).any(|asked| asked == dtype);
        own.precision = [DType::F32, DType::F16, DType::BF16].into_iter().find(is_asked);
        if layer.class.is_some() && !layer.is_opaque {
            own.op = layer.op();
        }
        Ok(())
    }

    pub fn connect(&mut self, position: usize, input: usize, tensor: Option<TensorId>) -> Result<()> {
        ensure!(input < MOST_INPUTS, "{} is not the number of an input", input as i64);
        let inputs = &mut self.network.layer_mut(position)?.inputs;
        inputs.resize(inputs.len().max(input + 1), None);
        inputs[input] = tensor;
        self.layers.get_mut(&position).map(|layer| layer.weights.remove(&input));
        Ok(())
    }

    /// The values are copied now.
    fn add_weight(&mut self, weights: &Weights, role: &str) -> Result<Option<TensorId>> {
        let is_present = weights.count() > 0 || role == "CONSTANT";
        is_present.then(|| Ok(self.network.add_weight(weights.to_tensor()?))).transpose()
    }

    pub fn set_weights(&mut self, position: usize, input: usize, role: &'static str, weights: Weights) -> Result<()> {
        let id = self.add_weight(&weights, role)?;
        self.connect(position, input, id)?;
        self.change(position, |layer| drop(layer.weights.insert(input, (weights, role))))
    }

    pub fn add_layer(&mut self, layer: Layer, inputs: &[Option<TensorId>]) -> Result<usize> {
        let position = self.network.add_layer(layer.op(), inputs)?;
        self.layers.insert(position, layer);
        Ok(position)
    }

    /// Without the weights, which TensorRT does not count as inputs.
    pub fn layer_inputs(&self, position: usize) -> Result<Vec<Option<TensorId>>> {
        let is_weight = |input: usize| self.own_layer(position).is_some_and(|layer| layer.weights.contains_key(&input));
        let inputs = self.layer_def(position)?.inputs.iter().enumerate();
        let mut inputs: Vec<_> = inputs.map(|(input, id)| id.filter(|_| !is_weight(input))).collect();
        while inputs.pop_if(|last| last.is_none()).is_some() {}
        Ok(inputs)
    }

    pub fn layer_outputs(&self, position: usize) -> Result<&[TensorId]> {
        let outputs = self.layer_def(position)?.outputs();
        let shown = self.own_layer(position).map_or(usize::MAX, |layer| (layer.kind().outputs.1)(layer));
        Ok(&outputs[..shown.min(outputs.len())])
    }
}

/// Adds a layer of the class that lists the call. Tensors become its inputs in order, and the rest its settings.
pub(crate) fn add_from(call: &Call) -> Result<usize> {
    let class = call.function.listed_in;
    let mut layer = Layer::new(class);
    layer.scope = call.this.part;
    layer.is_strongly_typed = has_flag(call.common(), "STRONGLY_TYPED");
    let mut definition = of(call.this)?;
    let mut inputs = Vec::new();
    for (parameter, value) in call.arguments() {
        match parameter.ty {
            Type::Object(_) => inputs.push(Some(tensor_id(call, value)?)),
            Type::Tensors => {
                for tensor in value.list() {
                    inputs.push(Some(tensor_id(call, tensor)?));
                }
            }
            Type::Weights => {
                let role =
                    table::property_of(class.name(), parameter.setting).map_or("ANY", |getter| getter.member.note);
                layer.weights.insert(inputs.len(), (value.weights(), role));
                inputs.push(definition.add_weight(&value.weights(), role)?);
            }
            _ if value.is_none() => {}
            _ => layer.set(parameter.setting, value.clone()),
        }
    }
    definition.add_layer(layer, &inputs)
}

/// A method of the network that adds a layer of this class.
pub(crate) const fn add(text: &'static str) -> Member {
    method(text, |call| ok(call.this.part(call.function.listed_in.name(), add_from(call)?))).of("INetworkDefinition")
}

/// What the program has said of the layer of the call.
pub(crate) fn this_layer(call: &Call) -> Result<Layer> {
    Ok(of(call.this)?.layers.get(&call.this.part).cloned().unwrap_or_default())
}

/// Changes what the layer of the call computes.
pub(crate) fn change(call: &Call, change: impl FnOnce(&mut Layer)) -> Result<Value> {
    let mut definition = of(call.this)?;
    let position = call.this.part;
    let Some(class) = definition.own_layer(position).and_then(|layer| layer.class) else {
        return Err(unsupported!(
            "changing the settings of the parsed layer {:?}",
            definition.layer_def(position)?.name
        ));
    };
    ensure!(class.name() == call.function.listed_in.name(), "the layer is of the class {}", class.name());
    ok(definition.change(position, change)?)
}

/// The setting `name` of the layer of the call. For a parsed layer, the member's note says what to read.
pub(crate) fn read(call: &Call, name: &'static str) -> Result<Value> {
    let definition = of(call.this)?;
    if let Some(layer) = definition.own_layer(call.this.part) {
        return Ok(layer.get(name));
    }
    let values =
        definition.network.parsed_setting(call.this.part, if call.note().is_empty() { name } else { call.note() })?;
    if matches!(call.function.result.ty, Type::Dims) { ok(values) } else { ok(values.first().copied()) }
}

/// A layer's setting. If it stands for an input too, giving it a value disconnects that input.
pub(crate) const fn attribute(text: &'static str) -> Member {
    property(
        text,
        |call| read(call, call.function.name),
        |call| {
            change(call, |layer| layer.set(call.function.name, call.arg("value").clone()))?;
            match call.function.member.input {
                Some(input) => ok(of(call.this)?.connect(call.this.part, input, None)?),
                None => ok(()),
            }
        },
    )
}

/// A layer's weights, which are its input `input`.
pub(crate) const fn weights(text: &'static str, input: usize, role: &'static str) -> Member {
    let get: table::Action = |call| {
        let definition = of(call.this)?;
        let input = call.function.member.input.unwrap_or_default();
        match definition.own_layer(call.this.part) {
            Some(layer) => ok(layer.weights.get(&input).map_or(Value::None.weights(), |weights| weights.0.clone())),
            None => ok(parsed::weights(&definition.network, call.this.part, call.note())?),
        }
    };
    let set: table::Action = |call| {
        let mut definition = of(call.this)?;
        let weights = call.arg("value").weights();
        ok(match definition.own_layer(call.this.part) {
            Some(_) => definition.set_weights(
                call.this.part,
                call.function.member.input.unwrap_or_default(),
                call.note(),
                weights,
            )?,
            None => parsed::set_weights(&mut definition.network, call.this.part, call.note(), weights.to_tensor()?)?,
        })
    };
    property(text, get, set).at_input(input).noting(role)
}

/// A layer's optional input, as a property.
pub(crate) const fn input(text: &'static str, input: usize) -> Member {
    let get: table::Action = |call| input_at(call, call.function.member.input.unwrap_or_default());
    property(text, get, |call| connect(call, call.function.member.input.unwrap_or_default(), "value")).at_input(input)
}

pub(crate) fn input_at(call: &Call, input: usize) -> Result<Value> {
    tensor_value(call.this, of(call.this)?.layer_inputs(call.this.part)?.get(input).and_then(Option::as_ref))
}

/// Makes the argument `name` an input of the layer of the call.
pub(crate) fn connect(call: &Call, input: usize, name: &str) -> Result<Value> {
    let tensor = call.arg(name).given().map(|tensor| tensor_id(call, tensor)).transpose()?;
    of(call.this)?.connect(call.this.part, input, tensor)?;
    ok(true)
}

/// Changes what a program has said of any layer, parsed or not.
fn annotate(call: &Call, change: impl FnOnce(&mut Layer)) -> Result<Value> {
    ok(of(call.this)?.change(call.this.part, change)?)
}

pub(crate) fn layer_type(call: &Call) -> Result<Value> {
    Ok(enums::choice("LayerType", of(call.this)?.layer_type(call.this.part)?))
}

fn output_type(call: &Call) -> Result<Value> {
    let index = call.index("index");
    if let Some(&dtype) = this_layer(call)?.output_types.get(&index) {
        return enums::data_type(dtype);
    }
    let definition = of(call.this)?;
    let output = definition
        .layer_outputs(call.this.part)?
        .get(index)
        .ok_or_else(|| invalid!("the layer has no output {index}"))?;
    enums::data_type(definition.network.tensor(*output)?.dtype)
}

pub(crate) const NO_COLLECTIVES: &str = "running one network on several GPUs";

/// What an attention has in common with layers.
pub(crate) const NAMED: &[Member] = &[
    property(
        "name: text",
        |call| ok(&of(call.this)?.layer_def(call.this.part)?.name),
        |call| ok(call.text("value").clone_into(&mut of(call.this)?.network.layer_mut(call.this.part)?.name)),
    ),
    property(
        "metadata: text = ''",
        |call| ok(this_layer(call)?.get("metadata").text()),
        |call| annotate(call, |layer| layer.set("metadata", call.text("value"))),
    ),
    table::constant("num_ranks|NbRanks: i32 = 1")
        .set_by(|call| if call.int("value") == 1 { ok(()) } else { Err(unsupported!("{NO_COLLECTIVES}")) }),
    getter("num_inputs|NbInputs: i32", |call| ok(of(call.this)?.layer_inputs(call.this.part)?.len())),
    method("get_input(index: i32) -> ITensor", |call| input_at(call, call.index("index"))),
    method("set_input(index: i32, tensor: ITensor) -> bool", |call| connect(call, call.index("index"), "tensor")),
];

pub(super) const LAYER: Class = class(
    "ILayer",
    &[
        getter("type: LayerType", layer_type),
        getter("num_outputs|NbOutputs: i32", |call| ok(of(call.this)?.layer_outputs(call.this.part)?.len())),
        method("get_output(index: i32) -> ITensor", |call| {
            tensor_value(call.this, of(call.this)?.layer_outputs(call.this.part)?.get(call.index("index")))
        }),
        property(
            "precision: DataType?",
            |call| enums::data_type(this_layer(call)?.precision.unwrap_or(DType::F32)),
            |call| {
                let dtype = call.arg("value").given().map(Value::dtype).transpose()?;
                annotate(call, |layer| layer.precision = dtype)
            },
        ),
        getter("precision_is_set|precisionIsSet: bool", |call| ok(this_layer(call)?.precision.is_some())),
        method("reset_precision()", |call| annotate(call, |layer| layer.precision = None)),
        method("set_output_type(index: i32, dtype: DataType)", |call| {
            let dtype = call.arg("dtype").dtype()?;
            let count = of(call.this)?.layer_outputs(call.this.part)?.len();
            ensure!(call.index("index") < count, "the layer has no output {}", call.int("index"));
            annotate(call, |layer| layer.output_types.extend([(call.index("index"), dtype)]))
        }),
        method("get_output_type(index: i32) -> DataType", output_type),
        method("output_type_is_set(index: i32) -> bool", |call| {
            ok(this_layer(call)?.output_types.contains_key(&call.index("index")))
        }),
        method("reset_output_type(index: i32)", |call| {
            annotate(call, |layer| layer.output_types.retain(|&index, _| index != call.index("index")))
        }),
    ],
)
.sharing(&[NAMED]);
