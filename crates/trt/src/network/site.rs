//! One layer while it is expanded: its settings, its inputs, and the ONNX operators that it has added.

use std::cell::RefCell;

use tensorkiln::network::LayerOp;
use tensorkiln::network::custom::{Expansion, Operand};
use tensorkiln::{DType, Result, Tensor};
use tk_import::Attribute;

use super::Layer;

/// Values are named by their keys.
pub(crate) struct Site<'a> {
    pub layer: &'a Layer,
    pub operands: &'a [Option<Operand>],
    /// Whether tensors have a batch axis in front that the settings do not count.
    pub has_batch: bool,
    pub is_for_types: bool,
    expansion: RefCell<&'a mut Expansion>,
}

/// The layer's settings and inputs.
impl<'a> Site<'a> {
    pub(super) fn new(layer: &'a Layer, expansion: &'a mut Expansion, operands: &'a [Option<Operand>]) -> Self {
        let has_batch = expansion.batch != 0;
        Self { layer, operands, has_batch, is_for_types: expansion.is_for_types, expansion: expansion.into() }
    }

    pub fn optional(&self, input: usize) -> Option<&'a Operand> {
        self.operands.get(input)?.as_ref()
    }

    pub fn input(&self, input: usize) -> Result<&'a Operand> {
        self.optional(input).ok_or_else(|| invalid!("its input {input} is missing"))
    }

    pub fn key(&self, input: usize) -> Result<&'a str> {
        Ok(&self.input(input)?.key)
    }

    /// Empty if the input is left out, as in ONNX.
    pub fn optional_key(&self, input: usize) -> &'a str {
        self.optional(input).map_or("", |operand| &operand.key)
    }

    pub fn int(&self, name: &'static str) -> i64 {
        self.layer.get(name).int()
    }

    pub fn optional_int(&self, name: &'static str) -> Option<i64> {
        self.layer.get(name).given().map(crate::Value::int)
    }

    pub fn is(&self, name: &'static str) -> bool {
        self.layer.get(name).is_true()
    }

    pub fn float(&self, name: &'static str) -> f32 {
        self.layer.get(name).float() as f32
    }

    pub fn dims(&self, name: &'static str) -> Vec<i64> {
        self.layer.get(name).ints().into()
    }

    pub fn optional_dims(&self, name: &'static str) -> Option<Vec<i64>> {
        self.layer.is_set(name).then(|| self.dims(name))
    }

    /// The name of an enumerator.
    pub fn choice(&self, name: &'static str) -> Result<&'static str> {
        let choice = self.layer.get(name).choice();
        Some(choice)
            .filter(|choice| !choice.is_empty())
            .ok_or_else(|| invalid!("its {name} is {}, which is no choice", self.int(name)))
    }

    /// An enumerator as the one of `LayerOp` that has its number.
    pub fn numbered<T: TryFrom<usize>>(&self, name: &'static str) -> Result<T> {
        T::try_from(self.int(name) as usize)
            .map_err(|_| unsupported!("{} as its {name}", self.layer.get(name).choice()))
    }

    /// A setting that is an output's type. Before there were such settings, programs set the output's type itself.
    pub fn output_type(&self, name: &'static str, output: usize) -> Result<DType> {
        match self.layer.output_types.get(&output) {
            Some(&dtype) if !self.layer.is_set(name) => Ok(dtype),
            _ => self.layer.get(name).dtype(),
        }
    }
}

/// Adding operators.
impl Site<'_> {
    /// Expands one of the network's own layers over these inputs.
    pub fn builtin_of(&self, op: LayerOp, operands: &[Option<Operand>]) -> Result<String> {
        self.expansion.borrow_mut().expand(&op, operands)
    }

    pub fn builtin(&self, op: LayerOp) -> Result<Vec<String>> {
        Ok(vec![self.builtin_of(op, self.operands)?])
    }

    /// Gives an attribute to the last operator of this type.
    pub fn amend(&self, op_type: &str, name: &str, value: impl Into<Attribute>) {
        if let Some(node) = self.expansion.borrow_mut().layers.iter_mut().rfind(|node| node.op_type == op_type) {
            node.attributes.insert(name.into(), value.into());
        }
    }

    /// Changes the last operator.
    pub fn edit_last(&self, edit: impl FnOnce(&mut tk_import::NetworkLayer)) {
        self.expansion.borrow_mut().layers.last_mut().map(edit);
    }

    pub fn op_with(&self, op_type: &str, inputs: &[&str], attributes: &[(&str, Attribute)]) -> String {
        self.expansion.borrow_mut().op_with(op_type, inputs, attributes)
    }

    pub fn op(&self, op_type: &str, inputs: &[&str]) -> String {
        self.op_with(op_type, inputs, &[])
    }

    /// An operator whose only attribute is an axis.
    pub fn along(&self, op_type: &str, inputs: &[&str], axis: i64) -> String {
        self.op_with(op_type, inputs, &[("axis", axis.into())])
    }

    /// Gives the last operator one more output.
    pub fn next_output(&self) -> String {
        self.expansion.borrow_mut().next_output()
    }

    /// The inputs' keys, with constants repeated along an implicit batch.
    pub fn whole_batches(&self) -> Vec<String> {
        self.expansion.borrow_mut().whole_batches(self.operands)
    }

    pub fn stand_in(&self, dtype: DType, shape: Vec<Option<usize>>) -> String {
        self.expansion.borrow_mut().stand_in(dtype, shape)
    }

    pub fn constant(&self, tensor: Tensor) -> String {
        self.expansion.borrow_mut().constant(tensor)
    }

    pub fn ints(&self, values: impl IntoIterator<Item = i64>) -> String {
        self.expansion.borrow_mut().ints(values)
    }

    /// An I64 scalar.
    pub fn number(&self, value: i64) -> String {
        self.constant(Tensor::scalar(value))
    }

    pub fn scalar(&self, value: f64, dtype: DType) -> String {
        self.constant(tk_reference::scalar(dtype, value))
    }

    pub fn cast(&self, value: &str, to: DType) -> String {
        self.expansion.borrow_mut().cast(value, to)
    }

    /// An input as I64.
    pub fn indices(&self, input: usize) -> Result<String> {
        Ok(self.cast(self.key(input)?, DType::I64))
    }

    /// An operator whose second input is a list of integers.
    pub fn listed(&self, op_type: &str, value: &str, list: impl IntoIterator<Item = i64>) -> String {
        self.op(op_type, &[value, &self.ints(list)])
    }

    pub fn reshape(&self, value: &str, shape: impl IntoIterator<Item = i64>) -> String {
        self.listed("Reshape", value, shape)
    }

    /// To the sizes that these vectors hold, one after the other.
    pub fn reshape_to(&self, value: &str, parts: &[&str]) -> String {
        self.op_with("Reshape", &[value, &self.along("Concat", parts, 0)], &[("allowzero", 1.into())])
    }

    pub fn transpose(&self, value: &str, order: impl IntoIterator<Item = i64>) -> String {
        self.op_with("Transpose", &[value], &[("perm", Vec::from_iter(order).into())])
    }

    /// The sizes of some axes, as a vector.
    pub fn sizes(&self, value: &str, axes: std::ops::Range<i64>) -> String {
        self.op_with("Shape", &[value], &[("start", axes.start.into()), ("end", axes.end.into())])
    }

    /// The size of one axis, as a scalar.
    pub fn size(&self, value: &str, axis: i64) -> String {
        self.element(&self.op("Shape", &[value]), axis)
    }

    pub fn element(&self, vector: &str, position: i64) -> String {
        self.op("Gather", &[vector, &self.number(position)])
    }

    pub fn part(&self, value: &str, axis: i64, range: std::ops::Range<i64>) -> String {
        self.op("Slice", &[value, &self.ints([range.start]), &self.ints([range.end]), &self.ints([axis])])
    }

    /// The I64 numbers from zero up to a scalar.
    pub fn count_to(&self, end: &str) -> String {
        self.op("Range", &[&self.number(0), end, &self.number(1)])
    }

    /// A vector as the axis `axis` of a tensor whose other axes have one element.
    pub fn on_axis(&self, vector: &str, axis: usize, rank: usize) -> String {
        self.listed("Unsqueeze", vector, (0..rank).filter(|&other| other != axis).map(|other| other as i64))
    }
}
