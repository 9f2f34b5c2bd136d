//! `IRNNv2Layer`, as a stack of ONNX's recurrent operators.

use tensorkiln::{Result, Tensor};
use tk_import::Attribute;
use tk_ir::ensure;

use crate::network::{self, Site, add, attribute, input, layer, this_layer};
use crate::table::{Call, Class, getter, method};
use crate::value::ok;
use crate::{Value, enums};

const HIDDEN_STATE: usize = 1;
const CELL_STATE: usize = 2;
const LENGTHS: usize = 3;
const FIRST_WEIGHT: usize = 4;
const GATES: usize = 7;

/// The input that holds a gate's matrix or bias, for the layer's input (`is_w`) or for its state.
fn slot(layer: usize, gate: usize, is_w: bool, is_bias: bool) -> usize {
    FIRST_WEIGHT + ((layer * GATES + gate) * 2 + usize::from(is_w)) * 2 + usize::from(is_bias)
}

fn slot_of(call: &Call) -> Result<usize> {
    let most = 2 * this_layer(call)?.get("num_layers").int();
    ensure!((0..most).contains(&call.int("layer_index")), "it has no layer {}", call.int("layer_index"));
    ensure!(call.index("gate") < GATES, "{} is not a gate", call.int("gate"));
    Ok(slot(
        call.index("layer_index"),
        call.index("gate"),
        call.arg("is_w").is_true(),
        call.function.name.contains("bias"),
    ))
}

fn set_gate(call: &Call, name: &str) -> Result<Value> {
    let slot = slot_of(call)?;
    ok(network::of(call.this)?.set_weights(call.this.part, slot, "ANY", call.arg(name).weights())?)
}

fn gate(call: &Call) -> Result<Value> {
    ok(this_layer(call)?.weights.remove(&slot_of(call)?).map_or(Value::None.weights(), |weights| weights.0))
}

struct Stack<'a, 'b> {
    site: &'a Site<'b>,
    dtype: tensorkiln::DType,
    /// In ONNX's order.
    gates: &'static [&'static str],
    directions: i64,
    hidden: i64,
}

impl Stack<'_, '_> {
    /// The values of all gates and directions of one layer, as `[directions, gates * hidden, columns]`.
    fn joined(&self, level: i64, is_w: bool, is_bias: bool) -> Result<String> {
        let Self { site, hidden, .. } = *self;
        let is_skipped = level == 0 && is_w && !is_bias && site.choice("input_mode")? == "SKIP";
        let mut parts = Vec::new();
        for layer in level * self.directions..(level + 1) * self.directions {
            for gate in self.gates {
                let given = site.optional(slot(
                    layer as usize,
                    enums::named("RNNGateType").number(gate) as usize,
                    is_w,
                    is_bias,
                ));
                let values = match given {
                    _ if is_skipped => {
                        site.op("EyeLike", &[&site.op("ConstantOfShape", &[&site.ints([hidden, hidden])])])
                    }
                    Some(given) => given.key.clone(),
                    None if is_bias => site.constant(Tensor::new([hidden as usize], vec![0f32; hidden as usize])),
                    None => return Err(invalid!("the gate {gate} of its layer {layer} has no weights")),
                };
                parts.push(site.reshape(&site.cast(&values, self.dtype), [hidden, -1]));
            }
        }
        let joined = site.along("Concat", &parts.iter().map(String::as_str).collect::<Vec<_>>(), 0);
        Ok(site.reshape(&joined, [self.directions, self.gates.len() as i64 * hidden, -1]))
    }
}

fn recurrent(site: &Site) -> Result<Vec<String>> {
    let x = site.input(0)?;
    let levels = site.int("num_layers");
    let hidden = site.int("hidden_size");
    let is_sized = (1..1 << 10).contains(&levels) && (1..1 << 20).contains(&hidden);
    ensure!(is_sized && x.shape.len() >= 2, "it needs layers, a hidden size, and an input of steps and features");
    let directions = if site.choice("direction")? == "BIDIRECTION" { 2 } else { 1 };
    let mut attributes: Vec<(&str, Attribute)> = vec![
        ("hidden_size", hidden.into()),
        ("direction", if directions == 2 { "bidirectional" } else { "forward" }.into()),
    ];
    let (op_type, gates): (_, &[&str]) = match site.choice("op")? {
        "LSTM" => ("LSTM", &["INPUT", "OUTPUT", "FORGET", "CELL"]),
        "GRU" => {
            attributes.push(("linear_before_reset", 1.into()));
            ("GRU", &["UPDATE", "RESET", "HIDDEN"])
        }
        curve => {
            let name = if curve == "RELU" { "Relu" } else { "Tanh" };
            attributes.push(("activations", Attribute::Texts(vec![name.into(); directions as usize])));
            ("RNN", &["INPUT"])
        }
    };
    if site.is_for_types {
        // The weights may not have been given yet.
        let front = &x.shape[..x.shape.len() - 2];
        let like = |sizes: [Option<usize>; 2]| site.stand_in(x.dtype, [front, &sizes].concat());
        let state = [Some((levels * directions) as usize), Some(hidden as usize)];
        return Ok(vec![like([x.shape[front.len()], Some((directions * hidden) as usize)]), like(state), like(state)]);
    }
    let stack = Stack { site, dtype: x.dtype, gates, directions, hidden };
    let front = site.sizes(&x.key, 0..-2);
    let state_shape = site.ints([levels * directions, hidden]);
    let steps_first = |value: &str| {
        site.transpose(&site.reshape_to(value, &[&site.ints([-1]), &site.sizes(value, -2..i64::MAX)]), [1, 0, 2])
    };
    let state = |input: usize| {
        let given = site.cast(&site.optional(input)?.key, x.dtype);
        Some(steps_first(&site.op("Expand", &[&given, &site.along("Concat", &[&front, &state_shape], 0)])))
    };
    let states = [state(HIDDEN_STATE), state(CELL_STATE)];
    let lengths = site.optional(LENGTHS).map(|lengths| site.reshape(&site.op("Expand", &[&lengths.key, &front]), [-1]));
    let carried = if op_type == "LSTM" { 2 } else { 1 };
    let mut values = steps_first(&x.key);
    let mut finals = vec![Vec::new(); carried];
    for level in 0..levels {
        let biases = site.along("Concat", &[&stack.joined(level, true, true)?, &stack.joined(level, false, true)?], 1);
        let mut inputs = vec![values, stack.joined(level, true, false)?, stack.joined(level, false, false)?];
        inputs.extend([site.reshape(&biases, [directions, -1]), lengths.clone().unwrap_or_default()]);
        let own = |state: &String| site.part(state, 0, level * directions..(level + 1) * directions);
        inputs.extend(states[..carried].iter().map(|state| state.as_ref().map(own).unwrap_or_default()));
        let outputs = site.op_with(op_type, &inputs.iter().map(String::as_str).collect::<Vec<_>>(), &attributes);
        finals.iter_mut().for_each(|parts| parts.push(site.next_output()));
        values = site.reshape(&site.transpose(&outputs, [0, 2, 1, 3]), [0, 0, directions * hidden]);
    }
    let restore = |value: &str| {
        let items_first = site.transpose(value, [1, 0, 2]);
        site.reshape_to(&items_first, &[&front, &site.sizes(&items_first, 1..3)])
    };
    let last =
        |parts: &Vec<String>| restore(&site.along("Concat", &parts.iter().map(String::as_str).collect::<Vec<_>>(), 0));
    Ok(vec![restore(&values), last(&finals[0]), last(&finals[carried - 1])])
}

pub(super) const CLASSES: &[Class] = &[layer(
    "IRNNv2Layer",
    ("RNN_V2", "RNN"),
    &[
        add("add_rnn_v2|addRNNv2(input: ITensor, layer_count@num_layers: i32, hidden_size: i32, max_seq_length: i32, \
             op: RNNOperation)"),
        attribute("num_layers|LayerCount: i32").read_only(),
        attribute("hidden_size: i32").read_only(),
        attribute("max_seq_length: i32").read_only(),
        getter("data_length: i32", |call| {
            let definition = network::of(call.this)?;
            let x = definition.layer_def(call.this.part)?.inputs[0].ok_or_else(|| invalid!("it has no input"))?;
            ok(definition.network.tensor(x)?.shape.last().copied().flatten())
        }),
        attribute("op|Operation: RNNOperation"),
        attribute("input_mode: RNNInputMode = LINEAR"),
        attribute("direction: RNNDirection = UNIDIRECTION"),
        input("hidden_state: ITensor", HIDDEN_STATE),
        input("cell_state: ITensor", CELL_STATE),
        input("seq_lengths|SequenceLengths: ITensor", LENGTHS),
        method("set_weights_for_gate(layer_index: i32, gate: RNNGateType, is_w: bool, weights: weights)", |call| {
            set_gate(call, "weights")
        }),
        method("set_bias_for_gate(layer_index: i32, gate: RNNGateType, is_w: bool, bias: weights)", |call| {
            set_gate(call, "bias")
        }),
        method("get_weights_for_gate(layer_index: i32, gate: RNNGateType, is_w: bool) -> weights", gate),
        method("get_bias_for_gate(layer_index: i32, gate: RNNGateType, is_w: bool) -> weights", gate),
    ],
    recurrent,
)
.with_outputs(3, |layer| if layer.get("op").choice() == "LSTM" { 3 } else { 2 })];
