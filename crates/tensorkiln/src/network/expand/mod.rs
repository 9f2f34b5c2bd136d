//! Each layer that can be added by hand, as ONNX operators.

mod arithmetic;
mod images;
mod layers;
mod movement;

use std::collections::BTreeMap;

use tk_import::plugins::SHAPE_INPUTS;
use tk_import::{Attribute, NetworkLayer};
use tk_ir::ensure;

use super::{LayerDef, LayerOp};
use crate::plugin::{INSTANCE, PluginOp};
use crate::{DType, Result, Tensor};

/// An input of a layer, without the implicit batch axis.
#[derive(Clone)]
pub struct Operand {
    pub key: String,
    pub dtype: DType,
    pub shape: Vec<Option<usize>>,
    /// Known for weights and small constants.
    pub value: Option<Tensor>,
}

/// What a layer is expanded for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Purpose {
    Types,
    Values,
    /// Values, with an implicit batch axis.
    Batches,
}

/// The ONNX operators of one layer.
#[derive(Default)]
pub struct Expansion {
    pub layers: Vec<NetworkLayer>,
    pub(super) weights: BTreeMap<String, Tensor>,
    pub(super) outputs: Vec<String>,
    /// Tensors of which only the type matters.
    pub(super) stand_ins: Vec<Operand>,
    /// Whether only the outputs' types are wanted.
    pub is_for_types: bool,
    name: String,
    /// 1 if tensors have a batch axis in front that the layer's settings do not count, and otherwise 0.
    pub batch: i64,
}

type Attributes<'a> = &'a [(&'a str, Attribute)];

impl Expansion {
    pub(super) fn of(
        layer: &LayerDef,
        operands: &[Option<Operand>],
        outputs: Vec<String>,
        purpose: Purpose,
    ) -> Result<Self> {
        ensure!(
            outputs.len() == layer.op.outputs(),
            "its operation has another number of outputs than it was added with"
        );
        let batch = (purpose == Purpose::Batches).into();
        let is_for_types = purpose == Purpose::Types;
        let mut this = Self { outputs, name: layer.name.clone(), batch, is_for_types, ..Self::default() };
        let results = match &layer.op {
            LayerOp::Custom(custom) => custom.0.expand(&mut this, operands)?,
            op => vec![this.expand(op, operands)?],
        };
        results.iter().enumerate().for_each(|(output, result)| this.finish(output, result));
        Ok(this)
    }

    fn fresh(&self) -> String {
        format!("{} step {}", self.outputs[0], self.layers.len() + self.weights.len() + self.stand_ins.len())
    }

    /// A tensor of this type, for an expansion that is only for types.
    pub fn stand_in(&mut self, dtype: DType, shape: Vec<Option<usize>>) -> String {
        let key = self.fresh();
        self.stand_ins.push(Operand { key: key.clone(), dtype, shape, value: None });
        key
    }

    /// Gives the last operator one more output.
    pub fn next_output(&mut self) -> String {
        let Some(layer) = self.layers.last_mut() else { return String::new() };
        let output = format!("{} output {}", layer.outputs[0], layer.outputs.len());
        layer.outputs.push(output.clone());
        output
    }

    fn finish(&mut self, output: usize, value: &str) {
        self.layers.push(NetworkLayer {
            name: self.name.clone(),
            ..NetworkLayer::new("Identity", &[value], &[&self.outputs[output]])
        });
    }

    pub fn op_with(&mut self, op_type: &str, inputs: &[&str], attributes: Attributes) -> String {
        let output = self.fresh();
        let attributes = attributes.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
        self.layers.push(NetworkLayer {
            name: self.name.clone(),
            attributes,
            ..NetworkLayer::new(op_type, inputs, &[&output])
        });
        output
    }

    pub fn op(&mut self, op_type: &str, inputs: &[&str]) -> String {
        self.op_with(op_type, inputs, &[])
    }

    pub fn constant(&mut self, tensor: Tensor) -> String {
        let key = self.fresh();
        self.weights.insert(key.clone(), tensor);
        key
    }

    pub fn ints(&mut self, values: impl IntoIterator<Item = i64>) -> String {
        let values: Vec<i64> = values.into_iter().collect();
        self.constant(Tensor::new([values.len()], values))
    }

    pub fn scalar(&mut self, value: f32, dtype: DType) -> String {
        self.constant(tk_reference::scalar(dtype, value.into()))
    }

    pub fn cast(&mut self, value: &str, to: DType) -> String {
        self.op_with("Cast", &[value], &[("to", i64::from(to.number()).into())])
    }

    /// An op whose second input is a list of integers.
    pub fn listed(&mut self, op_type: &str, value: &str, list: impl IntoIterator<Item = i64>) -> String {
        let list = self.ints(list);
        self.op(op_type, &[value, &list])
    }

    pub fn weight(&mut self, weight: &Operand, dtype: DType, shape: impl IntoIterator<Item = i64>) -> String {
        let converted = if weight.dtype == dtype { weight.key.clone() } else { self.cast(&weight.key, dtype) };
        self.listed("Reshape", &converted, shape)
    }

    /// `values`, after `first` where there is a batch axis.
    fn batched<T: Copy>(&self, first: T, values: &[T]) -> Vec<T> {
        std::iter::repeat_n(first, self.batch as usize).chain(values.iter().copied()).collect()
    }

    /// Constants have a batch axis of one. This repeats them for the layers that do not broadcast.
    pub fn whole_batches(&mut self, operands: &[Option<Operand>]) -> Vec<String> {
        let operands: Vec<&Operand> = operands.iter().flatten().collect();
        if self.batch == 0 || operands.len() < 2 {
            return operands.iter().map(|operand| operand.key.clone()).collect();
        }
        let sizes: Vec<String> =
            operands.iter().map(|operand| self.op_with("Shape", &[&operand.key], &[("end", 1.into())])).collect();
        let batch = self.op("Max", &sizes.iter().map(String::as_str).collect::<Vec<_>>());
        let repeat = |operand: &&Operand| {
            let ones = self.ints(vec![1; operand.shape.len()]);
            let shape = self.op_with("Concat", &[&batch, &ones], &[("axis", 0.into())]);
            self.op("Expand", &[&operand.key, &shape])
        };
        operands.iter().map(repeat).collect()
    }

    pub fn axis(&self, axis: i64) -> i64 {
        if axis < 0 { axis } else { axis + self.batch }
    }

    pub fn axes(&self, mask: u32) -> Vec<i64> {
        (0..32).filter(|bit| mask >> bit & 1 == 1).map(|axis| self.axis(axis)).collect()
    }

    fn plugin(&mut self, plugin: &PluginOp, operands: &[Option<Operand>]) -> String {
        let lends_axis = plugin.wants_batch_axis && self.batch == 0;
        let adapt = |this: &mut Self, op_type: &str, value: &str| {
            if lends_axis { this.listed(op_type, value, [0]) } else { value.into() }
        };
        let inputs = self.whole_batches(operands).iter().map(|input| adapt(self, "Unsqueeze", input)).collect();
        let outputs: Vec<String> = self.outputs.iter().map(|output| format!("{output} from the plugin")).collect();
        let node = NetworkLayer {
            name: self.name.clone(),
            domain: "plugin".into(),
            inputs,
            outputs: outputs.clone(),
            ..NetworkLayer::new(&plugin.name, &[], &[])
        };
        let from_the_end: Vec<i64> = (-(plugin.shape_inputs as i64)..0).collect();
        self.layers.push(node.with(INSTANCE, plugin.identity()).with(SHAPE_INPUTS, from_the_end));
        for (position, output) in outputs.iter().enumerate().skip(1) {
            let value = adapt(self, "Squeeze", output);
            self.finish(position, &value);
        }
        adapt(self, "Squeeze", &outputs[0])
    }
}
