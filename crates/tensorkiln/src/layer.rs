//! What an engine's launches are, for reports.

use std::collections::HashSet;

use tk_engine::{LayerInfo, TensorInfo};
use tk_ir::{Dim, Sizes};

use crate::DType;

#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct LayerTensor {
    pub name: String,
    /// As stored.
    pub dtype: DType,
    /// `None` where the size depends on data.
    pub shape: Vec<Option<usize>>,
    pub channels_last: bool,
}

/// One launch, which may hold several layers of the model.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Layer {
    /// The model's layers, as `a + b + c`. No two launches have the same name.
    pub name: String,
    /// The names of the model's layers in it. A copy that the compiler added has none.
    pub model_layers: Vec<String>,
    pub kind: String,
    /// The kernel and its tuned configuration.
    pub tactic: String,
    pub inputs: Vec<LayerTensor>,
    pub outputs: Vec<LayerTensor>,
    /// Arithmetic operations in one run, unless that depends on data.
    pub flops: Option<f64>,
    /// Memory traffic, with each operand read once and each result written once.
    pub bytes: Option<f64>,
    /// The device's ceiling for this layer's kind of arithmetic, per second, where known.
    pub peak_flops: Option<f64>,
    /// Whether a GPU plan runs it on the host.
    pub on_host: bool,
}

impl Layer {
    pub(crate) fn all(layers: Vec<LayerInfo>, sizes: &Sizes) -> Vec<Self> {
        let size = |dim: &Dim| Some(dim.eval(sizes)?.max(0) as usize);
        let tensor = |TensorInfo { name, dtype, shape, channels_last }| LayerTensor {
            name,
            dtype,
            shape: shape.iter().map(size).collect(),
            channels_last,
        };
        let mut taken = HashSet::new();
        let describe = |(position, layer): (usize, LayerInfo)| {
            // Tools join the profile and the layer list by name.
            let name =
                Some(layer.name.to_string()).filter(|name| !name.is_empty()).unwrap_or_else(|| layer.kind.clone());
            Self {
                name: if taken.insert(name.clone()) { name } else { format!("{name} #{position}") },
                model_layers: layer.name.layers().map(String::from).collect(),
                kind: layer.kind,
                tactic: layer.tactic,
                inputs: layer.inputs.into_iter().map(tensor).collect(),
                outputs: layer.outputs.into_iter().map(tensor).collect(),
                flops: size(&layer.flops).map(|flops| flops as f64),
                bytes: size(&layer.bytes).map(|bytes| bytes as f64),
                peak_flops: layer.peak_flops,
                on_host: layer.on_host,
            }
        };
        layers.into_iter().enumerate().map(describe).collect()
    }

    /// The layer in the form of TensorRT's engine inspector.
    pub fn to_json(&self) -> serde_json::Value {
        let tensor = |tensor: &LayerTensor| {
            let layout = if tensor.channels_last { "Channel major" } else { "Row major linear" };
            let dtype = match tensor.dtype {
                DType::F32 => "FP32".into(),
                DType::F16 => "FP16".into(),
                other => format!("{other:?}").replace('I', "Int").replace('U', "UInt").replace("F64", "FP64"),
            };
            serde_json::json!({
                "Name": tensor.name,
                "Location": if self.on_host { "Host" } else { "Device" },
                "Dimensions": tensor.shape.iter().map(|size| size.map_or(-1, |size| size as i64)).collect::<Vec<_>>(),
                "Format/Datatype": format!("{layout} {dtype} format"),
            })
        };
        serde_json::json!({
            "Name": self.name,
            "LayerType": self.kind,
            "Inputs": self.inputs.iter().map(tensor).collect::<Vec<_>>(),
            "Outputs": self.outputs.iter().map(tensor).collect::<Vec<_>>(),
            "ParameterType": self.kind,
            "TacticName": self.tactic,
            "TacticValue": format!("0x{}", &blake3::hash(self.tactic.as_bytes()).to_hex()[..16]),
            "Metadata": self.model_layers.iter().map(|name| format!("[ONNX Layer: {name}]")).collect::<String>(),
            "Flops": self.flops,
            "Bytes": self.bytes,
        })
    }
}
