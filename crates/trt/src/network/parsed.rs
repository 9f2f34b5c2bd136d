//! A parsed ONNX node in the terms of TensorRT's layers.

use tensorkiln::network::{LayerDef, LayerOp, TensorId};
use tensorkiln::{DType, Network, Result, Tensor};
use tk_import::Attribute;
use tk_ir::ensure;

use crate::{Weights, enums};

/// The name of the `LayerType` that is nearest.
pub(super) fn layer_type(layer: &LayerDef) -> &'static str {
    const LAST_SHARED: u8 = 49;
    let number = layer.op.layer_type();
    if number <= LAST_SHARED { enums::named("LayerType").name_of(number.into()).unwrap_or("ONNX") } else { "ONNX" }
}

/// The inputs of a node that are its weights, with their roles.
pub(crate) fn roles(layer: &LayerDef) -> &'static [(usize, &'static str)] {
    match layer.op.kind().as_str() {
        "Conv" | "ConvTranspose" => &[(1, "KERNEL"), (2, "BIAS")],
        _ => &[],
    }
}

fn weight_at(network: &Network, layer: &LayerDef, input: usize) -> Result<Option<(TensorId, Tensor)>> {
    let Some(&Some(id)) = layer.inputs.get(input) else { return Ok(None) };
    let (_, weight) = network
        .weight(id)
        .ok_or_else(|| unsupported!("input {input} of {:?} is computed, and not a weight", layer.name))?;
    Ok(Some((id, weight.clone())))
}

fn set_weight_at(network: &mut Network, position: usize, input: usize, values: Tensor) -> Result<()> {
    let layer = &network.layers()[position];
    let id = match weight_at(network, layer, input)? {
        _ if values.is_empty() => None,
        None => Some(network.add_weight(values)),
        Some((id, old)) => {
            ensure!(values.len() == old.len(), "{} weights were given for {}", values.len(), old.len());
            let new = tk_reference::cast(&values, old.dtype())?.reshaped(old.shape())?;
            // A weight that nothing else reads keeps its name, for a refit.
            if network.layers().iter().flat_map(|layer| &layer.inputs).filter(|&&input| input == Some(id)).count() == 1
            {
                return network.replace_weight(id, new);
            }
            Some(network.add_weight(new))
        }
    };
    let inputs = &mut network.layer_mut(position)?.inputs;
    inputs.resize(inputs.len().max(input + 1), None);
    inputs[input] = id;
    Ok(())
}

fn attribute<'a>(layer: &'a LayerDef, name: &str) -> Option<&'a Attribute> {
    if let LayerOp::Parsed(parsed) = &layer.op { parsed.node().attributes.get(name) } else { None }
}

/// A batch norm is `x * scale + shift`.
struct Affine {
    scale: Vec<f32>,
    shift: Vec<f32>,
    mean: Vec<f32>,
    deviation: Vec<f32>,
}

impl Affine {
    fn of(network: &Network, layer: &LayerDef) -> Result<Self> {
        let read = |input| {
            Ok::<_, tensorkiln::Error>(weight_at(network, layer, input)?.map_or(Vec::new(), |weight| weight.1.to_f32()))
        };
        let epsilon = if let Some(&Attribute::Float(epsilon)) = attribute(layer, "epsilon") { epsilon } else { 1e-5 };
        let deviation: Vec<f32> = read(4)?.iter().map(|variance| (variance + epsilon).sqrt()).collect();
        let scale: Vec<f32> = read(1)?.iter().zip(&deviation).map(|(gamma, deviation)| gamma / deviation).collect();
        let mean = read(3)?;
        let shift =
            read(2)?.iter().zip(mean.iter().zip(&scale)).map(|(beta, (mean, scale))| beta - mean * scale).collect();
        Ok(Self { scale, shift, mean, deviation })
    }

    fn write(&self, network: &mut Network, position: usize) -> Result<()> {
        let count = self.mean.len();
        ensure!(self.scale.len() == count && self.shift.len() == count, "the layer takes {count} weights");
        let gamma = (0..count).map(|channel| self.scale[channel] * self.deviation[channel]).collect();
        let beta = (0..count).map(|channel| self.shift[channel] + self.mean[channel] * self.scale[channel]).collect();
        set_weight_at(network, position, 1, Tensor::new::<f32>([count], gamma))?;
        set_weight_at(network, position, 2, Tensor::new::<f32>([count], beta))
    }
}

fn no_such(layer: &LayerDef, role: &str) -> tensorkiln::Error {
    unsupported!("the {role} weights of the parsed layer {:?}", layer.name)
}

pub(super) fn weights(network: &Network, position: usize, role: &str) -> Result<Weights> {
    let layer = &network.layers()[position];
    let vector = |values: Vec<f32>| Some(Tensor::new([values.len()], values));
    let tensor = match (layer.op.kind().as_str(), role, attribute(layer, "value")) {
        ("Constant", "CONSTANT", Some(Attribute::Tensor(value))) => Some(value.clone()),
        ("BatchNormalization", "SCALE", _) => vector(Affine::of(network, layer)?.scale),
        ("BatchNormalization", "SHIFT", _) => vector(Affine::of(network, layer)?.shift),
        ("BatchNormalization", "ANY", _) => None,
        _ => {
            let (input, _) = roles(layer).iter().find(|entry| entry.1 == role).ok_or_else(|| no_such(layer, role))?;
            weight_at(network, layer, *input)?.map(|weight| weight.1)
        }
    };
    tensor.map_or(Ok(Weights::prototype(DType::F32, 0)), |tensor| Weights::of(&tensor))
}

pub(super) fn set_weights(network: &mut Network, position: usize, role: &str, values: Tensor) -> Result<()> {
    let layer = &network.layers()[position];
    match (layer.op.kind().as_str(), role, attribute(layer, "value")) {
        ("Constant", "CONSTANT", Some(Attribute::Tensor(old))) => {
            let new = tk_reference::cast(&values, old.dtype())?.reshaped(old.shape())?;
            if let LayerOp::Parsed(parsed) = &mut network.layer_mut(position)?.op {
                parsed.node_mut().attributes.insert("value".into(), new.into());
            }
            Ok(())
        }
        ("BatchNormalization", "SCALE", _) => {
            Affine { scale: values.to_f32(), ..Affine::of(network, layer)? }.write(network, position)
        }
        ("BatchNormalization", "SHIFT", _) => {
            Affine { shift: values.to_f32(), ..Affine::of(network, layer)? }.write(network, position)
        }
        _ => {
            let (input, _) = roles(layer).iter().find(|entry| entry.1 == role).ok_or_else(|| no_such(layer, role))?;
            set_weight_at(network, position, *input, values)
        }
    }
}
