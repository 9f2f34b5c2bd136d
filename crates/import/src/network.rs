//! The mutable model that every source fills: ONNX-shaped layers that refer to tensors by name.

use std::collections::{BTreeMap, BTreeSet};
use std::path::PathBuf;

use bytes::Bytes;
use tk_ir::{DType, Tensor};

/// The newest version of the standard operator set that is understood.
pub const NEWEST_OPSET: i64 = 29;

#[derive(Debug, Clone, Default, PartialEq)]
pub struct Network {
    pub name: String,
    pub inputs: Vec<Input>,
    pub weights: BTreeMap<String, Tensor>,
    /// In any order that has no cycle. Layers that no output needs are ignored.
    pub layers: Vec<NetworkLayer>,
    /// Names of tensors.
    pub outputs: Vec<String>,
    pub functions: Vec<Function>,
    pub metadata: Vec<(String, String)>,
    /// The program that wrote the model, with its version.
    pub producer: String,
    /// The files that external weights were read from.
    pub data_files: BTreeSet<PathBuf>,
    /// Whether even small float weights stay out of constant folding, so that a refit finds each under its name.
    pub keeps_weights: bool,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Input {
    pub name: String,
    pub dtype: DType,
    /// `None` if the model does not even say how many axes there are.
    pub shape: Option<Vec<Axis>>,
}

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Axis {
    Fixed(usize),
    /// Inputs whose axes share a name, other than the empty one, must agree in size there if the model needs it.
    Dynamic(String),
}

#[derive(Debug, Clone, Default, PartialEq)]
pub struct NetworkLayer {
    pub name: String,
    pub op_type: String,
    /// Empty for the standard operators.
    pub domain: String,
    /// The version of the domain's operator set that gives this layer its meaning.
    pub opset: i64,
    /// An empty name leaves an optional input or output out.
    pub inputs: Vec<String>,
    pub outputs: Vec<String>,
    pub attributes: BTreeMap<String, Attribute>,
}

#[derive(Debug, Clone, PartialEq)]
pub enum Attribute {
    Int(i64),
    Ints(Vec<i64>),
    Float(f32),
    Floats(Vec<f32>),
    /// Usually UTF-8, but plugins keep binary data here too.
    Text(Bytes),
    Texts(Vec<Bytes>),
    Tensor(Tensor),
    Block(Block),
    /// Inside a function: the caller's attribute of this name.
    Reference(String),
    /// A kind of value that no operator here reads, described for the message that refuses it.
    Other(String),
}

/// A branch, or the body of a loop or function. Branches and loops also see the tensors around them.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Block {
    pub inputs: Vec<String>,
    pub weights: BTreeMap<String, Tensor>,
    pub layers: Vec<NetworkLayer>,
    pub outputs: Vec<String>,
}

/// An operator that the model defines in terms of others.
#[derive(Debug, Clone, Default, PartialEq)]
pub struct Function {
    pub domain: String,
    /// With `:` and the overload after it, if it has one; so is the `op_type` of its callers.
    pub name: String,
    /// Every attribute that it takes, with its default.
    pub attributes: BTreeMap<String, Option<Attribute>>,
    pub body: Block,
}

impl NetworkLayer {
    /// An unnamed layer of the newest standard operator set.
    pub fn new(op_type: &str, inputs: &[&str], outputs: &[&str]) -> Self {
        let owned = |names: &[&str]| names.iter().map(|&name| name.into()).collect();
        let inputs = owned(inputs);
        let outputs = owned(outputs);
        Self { op_type: op_type.into(), opset: NEWEST_OPSET, inputs, outputs, ..Self::default() }
    }

    pub fn with(mut self, attribute: &str, value: impl Into<Attribute>) -> Self {
        self.attributes.insert(attribute.into(), value.into());
        self
    }

    /// Its name, or one made of its operator and first output if it has none.
    pub fn label(&self) -> String {
        match self.outputs.iter().find(|output| !output.is_empty()) {
            Some(output) if self.name.is_empty() => format!("{}_{output}", self.op_type),
            _ => self.name.clone(),
        }
    }

    pub(crate) fn blocks(&self) -> impl Iterator<Item = &Block> {
        self.attributes
            .values()
            .filter_map(|value| if let Attribute::Block(block) = value { Some(block) } else { None })
    }
}

macro_rules! attributes_from {
    ($($rust:ty => $variant:ident),*) => { $(impl From<$rust> for Attribute {
        fn from(value: $rust) -> Self {
            Self::$variant(value)
        }
    })* };
}
attributes_from!(i64 => Int, Vec<i64> => Ints, f32 => Float, Vec<f32> => Floats, Tensor => Tensor, Block => Block);

impl From<&str> for Attribute {
    fn from(text: &str) -> Self {
        Self::Text(Bytes::copy_from_slice(text.as_bytes()))
    }
}

impl Network {
    /// Gives a tensor another name wherever it is made or read.
    pub fn rename_tensor(&mut self, old: &str, new: &str) {
        let own = self.inputs.iter_mut().map(|input| &mut input.name).chain(&mut self.outputs);
        own.filter(|name| *name == old).for_each(|name| *name = new.into());
        if let Some(weight) = self.weights.remove(old) {
            self.weights.insert(new.into(), weight);
        }
        rename_in(&mut self.layers, old, new);
    }
}

fn rename_in(layers: &mut [NetworkLayer], old: &str, new: &str) {
    let rename =
        |names: &mut [String]| names.iter_mut().filter(|name| *name == old).for_each(|name| *name = new.into());
    for layer in layers {
        rename(&mut layer.inputs);
        rename(&mut layer.outputs);
        for attribute in layer.attributes.values_mut() {
            if let Attribute::Block(block) = attribute
                && !block.weights.contains_key(old)
                && !block.inputs.iter().any(|name| name == old)
            {
                rename(&mut block.outputs);
                rename_in(&mut block.layers, old, new);
            }
        }
    }
}
