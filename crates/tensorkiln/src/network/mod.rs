//! The model that users hold: parsed, built by hand, or parsed and then extended.

mod assemble;
mod caffe;
#[doc(hidden)]
pub mod custom;
mod expand;
mod ops;
mod parsed;
mod parser;
mod seeds;

use std::collections::{HashMap, HashSet};
use std::sync::Mutex;

use bytes::Bytes;
use tk_import::{Axis, Input};
use tk_ir::ensure;

pub use caffe::read_caffe_blob;
pub use ops::*;
pub use parser::{OnnxParser, ParserError};

use crate::error::name_list;
use crate::plugin::Lowering;
use crate::{DType, Error, IoTensor, Provenance, Result, Tensor, TensorFormat};

/// A tensor of one network. It outlasts renaming.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct TensorId(pub usize);

#[derive(Debug, Clone, PartialEq)]
pub struct LayerDef {
    pub name: String,
    pub op: LayerOp,
    /// `None` leaves an optional input out. A layer added by hand reads only tensors that existed before
    /// it, or that do not depend on it.
    pub inputs: Vec<Option<TensorId>>,
    /// F32 keeps the layer in FP32, and a 16-bit float keeps it out of INT8. The builder may choose a wider type.
    pub precision: Option<DType>,
    outputs: Vec<TensorId>,
}

impl LayerDef {
    pub fn outputs(&self) -> &[TensorId] {
        &self.outputs
    }
}

#[derive(Debug, Clone)]
struct Entry {
    /// What layers call it, which never changes.
    key: String,
    name: String,
    /// The type that it has as an input or output, if that was changed.
    io_type: Option<DType>,
    /// What one step stands for, if that type is I8 and the model's is a float.
    scale: Option<f32>,
    format: TensorFormat,
}

#[derive(Debug, Default)]
pub struct Network {
    /// Holds the name, inputs, weights, functions and metadata. Layers and outputs are added on assembly.
    model: tk_import::Network,
    tensors: Vec<Entry>,
    layers: Vec<LayerDef>,
    input_ids: Vec<TensorId>,
    output_ids: Vec<TensorId>,
    /// The parsed file.
    source: Option<Bytes>,
    /// Its inputs already have the axis that an implicit batch would add.
    is_caffe: bool,
    restructure: Option<custom::Restructure>,
    types: Mutex<assemble::Types>,
}

impl Clone for Network {
    fn clone(&self) -> Self {
        Self {
            model: self.model.clone(),
            tensors: self.tensors.clone(),
            layers: self.layers.clone(),
            input_ids: self.input_ids.clone(),
            output_ids: self.output_ids.clone(),
            source: self.source.clone(),
            is_caffe: self.is_caffe,
            restructure: self.restructure,
            types: Mutex::default(),
        }
    }
}

fn axes(shape: &[Option<usize>]) -> Vec<Axis> {
    shape.iter().map(|size| size.map_or(Axis::Dynamic(String::new()), Axis::Fixed)).collect()
}

fn sizes(input: &Input) -> Vec<Option<usize>> {
    input.shape.iter().flatten().map(|axis| if let Axis::Fixed(size) = axis { Some(*size) } else { None }).collect()
}

impl Network {
    pub fn name(&self) -> &str {
        &self.model.name
    }

    pub fn set_name(&mut self, name: &str) {
        self.model.name = name.into();
    }

    fn new_tensor(&mut self, key: String, name: String) -> TensorId {
        self.tensors.push(Entry { key, name, io_type: None, scale: None, format: TensorFormat::Linear });
        TensorId(self.tensors.len() - 1)
    }

    /// A tensor whose key no model is likely to use.
    fn fresh_tensor(&mut self, name: String) -> TensorId {
        self.new_tensor(format!("{name} (tensor {})", self.tensors.len()), name)
    }

    fn entry(&self, tensor: TensorId) -> Result<&Entry> {
        self.tensors.get(tensor.0).ok_or_else(|| Error::Invalid("that tensor belongs to another network".into()))
    }

    /// `None` in the shape is a dynamic size.
    pub fn add_input(&mut self, name: &str, dtype: DType, shape: &[Option<usize>]) -> Result<TensorId> {
        ensure!(self.inputs().iter().all(|input| input.name != name), "there is already an input named {name:?}");
        let id = self.fresh_tensor(name.into());
        self.model.inputs.push(Input { name: self.tensors[id.0].key.clone(), dtype, shape: Some(axes(shape)) });
        self.input_ids.push(id);
        Ok(id)
    }

    /// A constant for layers to read.
    pub fn add_weight(&mut self, weight: Tensor) -> TensorId {
        let id = self.fresh_tensor("weight".into());
        self.model.weights.insert(self.tensors[id.0].key.clone(), weight);
        id
    }

    /// Appends a layer, and gives its position. Its settings are checked when a shape is asked for or
    /// the network is built, since they may still change.
    pub fn add_layer(&mut self, op: LayerOp, inputs: &[Option<TensorId>]) -> Result<usize> {
        inputs.iter().flatten().try_for_each(|&input| self.entry(input).map(drop))?;
        ensure!(op.outputs() > 0, "a layer needs at least one output");
        let name = format!("(Unnamed Layer* {}) [{}]", self.layers.len(), op.kind());
        let suffix = |output: usize| if op.outputs() > 1 { format!("_{}", output + 1) } else { String::new() };
        let outputs =
            (0..op.outputs()).map(|output| self.fresh_tensor(format!("{name}_output{}", suffix(output)))).collect();
        self.layers.push(LayerDef { name, op, inputs: inputs.to_vec(), precision: None, outputs });
        Ok(self.layers.len() - 1)
    }

    /// [`Network::add_layer`] with no input left out. It gives the first output.
    pub fn add(&mut self, op: LayerOp, inputs: &[TensorId]) -> Result<TensorId> {
        let layer = self.add_layer(op, &inputs.iter().copied().map(Some).collect::<Vec<_>>())?;
        Ok(self.layers[layer].outputs[0])
    }

    pub fn layers(&self) -> &[LayerDef] {
        &self.layers
    }

    pub fn layer_mut(&mut self, position: usize) -> Result<&mut LayerDef> {
        self.forget_types(position);
        let count = self.layers.len();
        self.layers
            .get_mut(position)
            .ok_or_else(|| Error::Invalid(format!("there is no layer {position}: the network has {count}")))
    }

    pub fn mark_output(&mut self, tensor: TensorId) -> Result<()> {
        self.entry(tensor)?;
        if !self.output_ids.contains(&tensor) {
            self.output_ids.push(tensor);
        }
        Ok(())
    }

    pub fn unmark_output(&mut self, tensor: TensorId) {
        self.output_ids.retain(|&output| output != tensor);
    }

    pub fn input_ids(&self) -> &[TensorId] {
        &self.input_ids
    }

    pub fn output_ids(&self) -> &[TensorId] {
        &self.output_ids
    }

    pub fn find_tensor(&self, name: &str) -> Option<TensorId> {
        self.ends().chain((0..self.tensors.len()).map(TensorId)).find(|id| self.tensors[id.0].name == name)
    }

    pub fn tensor_name(&self, tensor: TensorId) -> Result<&str> {
        Ok(&self.entry(tensor)?.name)
    }

    pub fn set_tensor_name(&mut self, tensor: TensorId, name: &str) -> Result<()> {
        self.entry(tensor)?;
        ensure!(!name.is_empty(), "a tensor's name cannot be empty");
        self.tensors[tensor.0].name = name.into();
        Ok(())
    }

    /// The type that a tensor has if it is, or becomes, an input or output. Values are converted there.
    pub fn set_tensor_type(&mut self, tensor: TensorId, dtype: DType) -> Result<()> {
        self.entry(tensor)?;
        self.tensors[tensor.0].io_type = Some(dtype);
        Ok(())
    }

    /// How a tensor lies in device memory if it is, or becomes, an input or output.
    pub fn set_tensor_format(&mut self, tensor: TensorId, format: TensorFormat) -> Result<()> {
        self.entry(tensor)?;
        self.tensors[tensor.0].format = format;
        Ok(())
    }

    fn ends(&self) -> impl Iterator<Item = TensorId> {
        self.input_ids.iter().chain(&self.output_ids).copied()
    }

    /// The inputs and outputs that are not row-major.
    pub(crate) fn formats(&self) -> HashMap<&str, TensorFormat> {
        let entries = self.ends().map(|id| &self.tensors[id.0]).filter(|entry| entry.format != TensorFormat::Linear);
        entries.map(|entry| (entry.name.as_str(), entry.format)).collect()
    }

    /// [`Network::set_tensor_type`] for an input or output, by name.
    pub fn set_io_type(&mut self, name: &str, dtype: DType) -> Result<()> {
        let found = self.ends().find(|id| self.tensors[id.0].name == name).ok_or_else(|| {
            let names = name_list(self.ends().map(|id| &self.tensors[id.0].name));
            Error::Invalid(format!("the network has no input or output named {name:?}; it has {names}"))
        })?;
        self.set_tensor_type(found, dtype)
    }

    /// Declares another shape for an input.
    pub fn set_input_shape(&mut self, tensor: TensorId, shape: &[Option<usize>]) -> Result<()> {
        let name = self.tensor_name(tensor)?;
        let input = self.input_ids.iter().position(|&id| id == tensor);
        let input =
            input.ok_or_else(|| Error::Invalid(format!("{name:?} is not an input, so its shape is derived")))?;
        self.model.inputs[input].shape = Some(axes(shape));
        self.forget_types(0);
        Ok(())
    }

    pub fn inputs(&self) -> Vec<IoTensor> {
        let describe = |(id, input): (&TensorId, &Input)| {
            let Entry { name, io_type, format, .. } = &self.tensors[id.0];
            IoTensor { name: name.clone(), dtype: io_type.unwrap_or(input.dtype), shape: sizes(input), format: *format }
        };
        self.input_ids.iter().zip(&self.model.inputs).map(describe).collect()
    }

    pub fn output_names(&self) -> Vec<String> {
        self.output_ids.iter().map(|id| self.tensors[id.0].name.clone()).collect()
    }

    pub(crate) fn plugins(&self) -> Lowering<'_> {
        let instances = self
            .layers
            .iter()
            .filter_map(|layer| if let LayerOp::Plugin(op) = &layer.op { Some(op) } else { None })
            .collect();
        Lowering { instances, floats: vec![DType::F32, DType::F16, DType::BF16] }
    }

    pub(crate) fn layers_in(&self, types: &[DType]) -> impl Iterator<Item = String> {
        self.layers
            .iter()
            .filter(|layer| layer.precision.is_some_and(|dtype| types.contains(&dtype)))
            .map(|layer| layer.name.clone())
    }

    pub(crate) fn provenance(&self) -> Provenance {
        let hash = |bytes: &Bytes| tk_engine::hash_in_passing(bytes).to_hex().to_string();
        let mut provenance = Provenance::default();
        provenance.name = self.model.name.clone();
        provenance.model_hash = self.source.as_ref().map(hash).unwrap_or_default();
        provenance.model_metadata = self.model.metadata.iter().cloned().collect();
        provenance.metadata.extend(self.model.keeps_weights.then(|| (custom::KEEPS_WEIGHTS.into(), "yes".into())));
        provenance
    }

    /// The network up to and including these layers: its outputs are those of them that feed no other.
    pub(crate) fn beginning<'a>(&self, layers: impl Iterator<Item = &'a str>) -> Option<Self> {
        let wanted: HashSet<&str> = layers.collect();
        let chosen: Vec<&LayerDef> = self.layers.iter().filter(|layer| wanted.contains(layer.name.as_str())).collect();
        let producers: HashMap<TensorId, &LayerDef> =
            self.layers.iter().flat_map(|layer| layer.outputs.iter().map(move |&output| (output, layer))).collect();
        let mut read = HashSet::new();
        let mut pending = chosen.clone();
        while let Some(layer) = pending.pop() {
            pending.extend(
                layer
                    .inputs
                    .iter()
                    .flatten()
                    .filter(|&&input| read.insert(input))
                    .filter_map(|input| producers.get(input)),
            );
        }
        let last = chosen.iter().filter(|layer| !layer.outputs.iter().any(|output| read.contains(output)));
        let output_ids: Vec<TensorId> = last.flat_map(|layer| layer.outputs.first().copied()).collect();
        (!output_ids.is_empty()).then(|| Self { output_ids, source: None, ..self.clone() })
    }
}
