//! What the crate that answers TensorRT's API needs of a network: layers of its own, and the weights.

use std::fmt::Debug;
use std::sync::Arc;

pub use super::expand::{Expansion, Operand};
use super::{Network, TensorId};
use crate::{Result, Tensor, shape_inputs};

/// A layer that says itself which ONNX operators it stands for.
pub trait CustomLayer: Debug + Send + Sync {
    /// What an unnamed layer is called after.
    fn kind(&self) -> &str;

    fn outputs(&self) -> usize;

    /// How many of the first inputs decide the outputs' types. The others may depend on the layer itself.
    fn typed_inputs(&self) -> usize;

    /// Adds the operators, and names the value of each output.
    fn expand(&self, expansion: &mut Expansion, operands: &[Option<Operand>]) -> Result<Vec<String>>;
}

#[derive(Debug, Clone)]
pub struct CustomOp(pub Arc<dyn CustomLayer>);

impl PartialEq for CustomOp {
    fn eq(&self, other: &Self) -> bool {
        Arc::ptr_eq(&self.0, &other.0)
    }
}

/// Rewrites the operators of all layers together, for what no layer can say alone, such as a loop.
pub type Restructure = fn(&mut tk_import::Network) -> Result<()>;

/// The entry of an engine's metadata that tells of [`Network::keep_weights`].
pub(crate) const KEEPS_WEIGHTS: &str = "keeps_weights";

#[doc(hidden)]
impl Network {
    pub fn restructure_with(&mut self, restructure: Restructure) {
        self.restructure = Some(restructure);
    }

    /// Keeps even small weights from being folded into others, so that a refit finds each under its name.
    pub fn keep_weights(&mut self) {
        self.model.keeps_weights = true;
    }

    /// The name under which an engine stores a weight, and its values.
    pub fn weight(&self, tensor: TensorId) -> Option<(&str, &Tensor)> {
        let (name, weight) = self.model.weights.get_key_value(&self.entry(tensor).ok()?.key)?;
        Some((name, weight))
    }

    pub fn named_weights(&self) -> impl Iterator<Item = (&str, &Tensor)> {
        self.model.weights.iter().map(|(name, weight)| (name.as_str(), weight))
    }

    pub fn replace_weight(&mut self, tensor: TensorId, weight: Tensor) -> Result<()> {
        let key = self.entry(tensor)?.key.clone();
        self.model.weights.insert(key, weight);
        self.forget_types(0);
        Ok(())
    }

    /// What one step stands for, if the tensor is a float in the model and I8 outside it.
    pub fn set_tensor_scale(&mut self, tensor: TensorId, scale: f32) -> Result<()> {
        self.entry(tensor)?;
        self.tensors[tensor.0].scale = Some(scale);
        Ok(())
    }

    /// A tensor's type in the model, whatever it has as an input or output.
    pub fn own_type(&self, tensor: TensorId) -> Option<crate::DType> {
        self.tensor(tensor).ok()?;
        self.original_type(tensor, self.input_ids.iter().position(|&input| input == tensor))
    }

    /// The name of an input's dynamic axis. Axes that share a name have one size.
    pub fn axis_name(&mut self, tensor: TensorId, axis: usize) -> Option<&mut String> {
        self.forget_types(0);
        let input = self.input_ids.iter().position(|&id| id == tensor)?;
        match self.model.inputs[input].shape.as_mut()?.get_mut(axis)? {
            tk_import::Axis::Dynamic(name) => Some(name),
            tk_import::Axis::Fixed(_) => None,
        }
    }

    /// The positions of the inputs whose values alone decide some shape.
    pub fn shape_inputs(&self) -> Result<Vec<usize>> {
        let settings = tk_import::Settings { plugins: Some(&self.plugins()), ..Default::default() };
        Ok(shape_inputs::find(&self.assemble(false)?.lower(&settings)?))
    }
}
