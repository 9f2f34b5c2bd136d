//! Turning a network into the importer's form, and finding its tensors' types on the way.

use std::collections::{HashMap, HashSet};
use std::sync::PoisonError;

use tk_import::{Axis, Input, NetworkLayer, Settings};
use tk_ir::{Dim, Type, ensure};

use super::expand::{Expansion, Operand, Purpose};
use super::{LayerDef, LayerOp, Network, TensorId, axes, sizes};
use crate::{DType, Error, IoTensor, Result, Tensor};

/// The values of constants with no more elements than this are followed, since they may be axes or sizes.
const MOST_FOLLOWED: usize = 64;

type Known = (DType, Vec<Option<usize>>);

/// What has been worked out since the last change.
#[derive(Debug, Default)]
pub(super) struct Types {
    /// For layers added by hand: the outputs' types, found from the inputs' types alone. That is quick
    /// and settles ranks, but follows the contents of shape tensors only where they are constant.
    local: HashMap<usize, Vec<(Known, Option<Tensor>)>>,
    /// Each output's layer and its position there, for the first `indexed` layers.
    producers: HashMap<TensorId, (usize, usize)>,
    indexed: usize,
    /// By key, from lowering all parsed layers.
    parsed: Option<HashMap<String, Type>>,
    /// By key, from lowering the given number of layers.
    whole: Option<(usize, HashMap<String, Type>)>,
}

fn known(ty: &Type) -> Known {
    (ty.dtype, ty.shape.iter().map(Dim::as_usize).collect())
}

impl Types {
    fn local(&self, tensor: TensorId) -> Option<&(Known, Option<Tensor>)> {
        let (layer, output) = self.producers.get(&tensor)?;
        self.local.get(layer)?.get(*output)
    }
}

fn is_parsed(layer: &LayerDef) -> bool {
    matches!(layer.op, LayerOp::Parsed(_))
}

impl Network {
    /// Call before anything that the layer at `position`, or a later one, depends on changes.
    pub(super) fn forget_types(&mut self, position: usize) {
        let types = self.types.get_mut().unwrap_or_else(PoisonError::into_inner);
        let changed = self.layers.get(position).filter(|layer| position > 0 && !is_parsed(layer));
        // An earlier layer may have been pointed at this one's output since it was added.
        let is_read = |layer: &LayerDef| {
            self.layers.iter().any(|other| other.inputs.iter().flatten().any(|id| layer.outputs.contains(id)))
        };
        match changed {
            Some(layer) if !is_read(layer) => drop(types.local.remove(&position)),
            Some(_) => types.local.clear(),
            None => *types = Types::default(),
        }
        types.whole = None;
    }

    fn key(&self, tensor: TensorId) -> Result<&str> {
        Ok(&self.entry(tensor)?.key)
    }

    fn parsed_layer(&self, layer: &LayerDef, parsed: &NetworkLayer) -> Result<NetworkLayer> {
        let inputs = layer.inputs.iter().map(|input| Ok(input.map_or(Ok(""), |id| self.key(id))?.to_owned()));
        Ok(NetworkLayer { name: layer.name.clone(), inputs: inputs.collect::<Result<_>>()?, ..parsed.clone() })
    }

    /// The type of a tensor whose layer, if it was added by hand, has been through [`Network::settle`].
    fn settled(&self, types: &mut Types, tensor: TensorId) -> Result<Known> {
        let key = self.key(tensor)?;
        if let Some(input) = self.model.inputs.iter().find(|input| input.name == key && input.shape.is_some()) {
            return Ok((input.dtype, sizes(input)));
        } else if let Some(weight) = self.model.weights.get(key) {
            return Ok((weight.dtype(), weight.shape().iter().copied().map(Some).collect()));
        } else if let Some((found, _)) = types.local(tensor) {
            return Ok(found.clone());
        }
        if types.parsed.is_none() {
            let mut model = self.model.clone();
            for layer in &self.layers {
                if let LayerOp::Parsed(parsed) = &layer.op {
                    model.layers.push(self.parsed_layer(layer, &parsed.0)?);
                }
            }
            types.parsed = Some(model.tensor_types(&Settings { plugins: Some(&self.plugins()), ..Default::default() }));
        }
        let found = types.parsed.as_ref().and_then(|parsed| parsed.get(key)).map(known);
        found.ok_or_else(|| {
            Error::Invalid(format!("the type of {:?} is not known before a build", self.tensors[tensor.0].name))
        })
    }

    fn expand(
        &self,
        types: &mut Types,
        layer: &LayerDef,
        purpose: Purpose,
    ) -> Result<(Expansion, Vec<Option<Operand>>)> {
        let mut operand = |id: TensorId| -> Result<_> {
            let (dtype, shape) = self.settled(types, id)?;
            let key = self.key(id)?;
            let value = self.model.weights.get(key).or_else(|| types.local(id)?.1.as_ref()).cloned();
            Ok(Operand { key: key.into(), dtype, shape, value })
        };
        let count = if purpose == Purpose::Types { layer.op.typed_inputs() } else { usize::MAX };
        let operands = layer
            .inputs
            .iter()
            .take(count)
            .map(|input| input.map(&mut operand).transpose())
            .collect::<Result<Vec<_>>>()?;
        let outputs = layer.outputs.iter().map(|id| self.tensors[id.0].key.clone()).collect();
        let named = |why| format!("layer {:?}: {why}", layer.name);
        let expansion = Expansion::of(layer, &operands, outputs, purpose).map_err(|error| match error {
            Error::Unsupported(why) => Error::Unsupported(named(why)),
            Error::OutOfMemory { .. } => error,
            other => Error::Invalid(named(other.to_string())),
        })?;
        Ok((expansion, operands))
    }

    /// Finds the local types of a layer that was added by hand, and first those of the layers that it reads.
    fn settle(&self, types: &mut Types, layer: usize) -> Result<()> {
        for (position, layer) in
            self.layers.iter().enumerate().skip(types.indexed).filter(|(_, layer)| !is_parsed(layer))
        {
            types.producers.extend(layer.outputs.iter().enumerate().map(|(output, &id)| (id, (position, output))));
        }
        types.indexed = self.layers.len();
        let mut pending = vec![layer];
        while let Some(&position) = pending.last() {
            let layer = &self.layers[position];
            ensure!(pending.len() <= self.layers.len(), "layer {:?} depends on its own output", layer.name);
            let mut sources = layer
                .inputs
                .iter()
                .take(layer.op.typed_inputs())
                .flatten()
                .filter_map(|input| types.producers.get(input));
            if let Some(&(source, _)) = sources.find(|(source, _)| !types.local.contains_key(source)) {
                pending.push(source);
                continue;
            }
            if !is_parsed(layer) && !types.local.contains_key(&position) {
                let (Expansion { layers, weights, outputs, stand_ins, .. }, operands) =
                    self.expand(types, layer, Purpose::Types)?;
                let mut alone = tk_import::Network { layers, weights, outputs, ..Default::default() };
                for Operand { key, dtype, shape, value } in operands.into_iter().flatten().chain(stand_ins) {
                    if let Some(value) = value {
                        alone.weights.insert(key, value);
                    } else if alone.inputs.iter().all(|input| input.name != key) {
                        alone.inputs.push(Input { name: key, dtype, shape: Some(axes(&shape)) });
                    }
                }
                let graph = alone.lower(&Settings { plugins: Some(&self.plugins()), ..Default::default() })?;
                let describe = |port: &tk_ir::Port| {
                    let value = graph.constant(port.value).filter(|value| value.len() <= MOST_FOLLOWED);
                    (known(graph.ty(port.value)), value.cloned())
                };
                types.local.insert(position, graph.outputs().iter().map(describe).collect());
            }
            pending.pop();
        }
        Ok(())
    }

    /// All layers, with tensors under their keys.
    fn layered(&self, types: &mut Types, batch: bool) -> Result<tk_import::Network> {
        let mut model = self.model.clone();
        for (position, _) in self.layers.iter().enumerate().filter(|(_, layer)| !is_parsed(layer)) {
            self.settle(types, position)?;
        }
        for layer in &self.layers {
            if let LayerOp::Parsed(parsed) = &layer.op {
                ensure!(!batch, "a parsed model has its own batch axis, and takes no implicit one");
                model.layers.push(self.parsed_layer(layer, &parsed.0)?);
            } else {
                let (expansion, _) =
                    self.expand(types, layer, if batch { Purpose::Batches } else { Purpose::Values })?;
                model.layers.extend(expansion.layers);
                model.weights.extend(expansion.weights);
            }
        }
        for input in model.inputs.iter_mut().filter(|_| batch) {
            input.shape.get_or_insert_default().insert(0, Axis::Dynamic("batch".into()));
        }
        model.outputs = self.output_ids.iter().map(|id| self.tensors[id.0].key.clone()).collect();
        self.restructure.map_or(Ok(()), |restructure| restructure(&mut model))?;
        Ok(model)
    }

    /// A tensor's name, type and shape as the network stands.
    pub fn tensor(&self, tensor: TensorId) -> Result<IoTensor> {
        let entry = self.entry(tensor)?;
        let types = &mut *self.types.lock().unwrap_or_else(PoisonError::into_inner);
        let producer = self.layers.iter().rposition(|layer| layer.outputs.contains(&tensor));
        let by_hand = producer.filter(|&layer| !is_parsed(&self.layers[layer]));
        by_hand.map_or(Ok(()), |layer| self.settle(types, layer))?;
        let (dtype, mut shape) = self.settled(types, tensor)?;
        if by_hand.is_some() && shape.contains(&None) {
            if types.whole.as_ref().is_none_or(|whole| whole.0 != self.layers.len()) {
                // Another layer may still lack a setting, which is no concern of this tensor's.
                let whole = self.layered(types, false).map(|model| {
                    model.tensor_types(&Settings { plugins: Some(&self.plugins()), ..Default::default() })
                });
                types.whole = Some((self.layers.len(), whole.unwrap_or_default()));
            }
            shape = types.whole.as_ref().and_then(|whole| whole.1.get(&entry.key)).map_or(shape, |ty| known(ty).1);
        }
        Ok(IoTensor { name: entry.name.clone(), dtype: entry.io_type.unwrap_or(dtype), shape, format: entry.format })
    }

    /// The network for the importer, with inputs and outputs under their names and in their types.
    pub(crate) fn assemble(&self, implicit_batch: bool) -> Result<tk_import::Network> {
        let batch = implicit_batch && !self.is_caffe;
        let mut model = self.layered(&mut self.types.lock().unwrap_or_else(PoisonError::into_inner), batch)?;
        let mut seen = HashSet::new();
        let mut names = HashSet::new();
        let mut ends = Vec::new();
        for &id in self.input_ids.iter().chain(&self.output_ids).filter(|&&id| seen.insert(id)) {
            let entry = &self.tensors[id.0];
            ensure!(names.insert(&entry.name), "two inputs or outputs are named {:?}", entry.name);
            let input = self.input_ids.iter().position(|&input| input == id);
            let converted = match entry.io_type {
                Some(dtype) if self.original_type(id, input).is_none_or(|own| own != dtype) => Some(dtype),
                _ => None,
            };
            if converted.is_some() || entry.key != entry.name {
                ends.push((entry, input, converted));
            }
        }
        // First the names are vacated, and then they are taken.
        let inner = |key: &str| format!("{key} (inner)");
        let vacated: HashSet<&String> = ends.iter().flat_map(|(entry, ..)| [&entry.key, &entry.name]).collect();
        vacated.into_iter().for_each(|key| model.rename_tensor(key, &inner(key)));
        for (entry, input, converted) in ends {
            let inside = inner(&entry.key);
            let name = &entry.name;
            let Some(dtype) = converted else {
                model.rename_tensor(&inside, name);
                continue;
            };
            let scale = format!("{name} (scale)");
            let is_scaled = entry.scale.is_some() && dtype == DType::I8;
            model.weights.extend(entry.scale.map(|step| (scale.clone(), Tensor::scalar(step))));
            let cast = |from: &str, to: &str, dtype: DType| {
                let number = i64::from(dtype.number());
                let op_type = if dtype.is_float() { "DequantizeLinear" } else { "QuantizeLinear" };
                match is_scaled {
                    true => NetworkLayer::new(op_type, &[from, &scale], &[to]).with("output_dtype", number),
                    false => NetworkLayer::new("Cast", &[from], &[to]).with("to", number),
                }
            };
            model.outputs.iter_mut().filter(|output| **output == inside).for_each(|output| output.clone_from(name));
            let layer = match input.map(|input| &mut model.inputs[input]) {
                Some(input) => {
                    input.name.clone_from(name);
                    cast(name, &inside, std::mem::replace(&mut input.dtype, dtype))
                }
                None => cast(&inside, name, dtype),
            };
            model.layers.push(layer);
        }
        Ok(model)
    }

    /// The inputs and outputs that are floats in the model, but I8 outside it with no scale.
    pub(crate) fn floats_as_bytes(&self) -> impl Iterator<Item = &str> {
        let is_float = |id: &TensorId| {
            self.original_type(*id, self.input_ids.iter().position(|input| input == id)).is_some_and(DType::is_float)
        };
        let bytes = self
            .ends()
            .filter(|id| self.tensors[id.0].io_type == Some(DType::I8) && self.tensors[id.0].scale.is_none());
        bytes.filter(is_float).map(|id| self.tensors[id.0].name.as_str())
    }

    pub(super) fn original_type(&self, tensor: TensorId, input: Option<usize>) -> Option<DType> {
        let derived =
            || Some(self.settled(&mut self.types.lock().unwrap_or_else(PoisonError::into_inner), tensor).ok()?.0);
        input.map(|input| self.model.inputs[input].dtype).or_else(derived)
    }
}
