//! Reading a parsed ONNX node in the terms of a layer that was added by hand.

use tk_import::Attribute;

use super::{LayerDef, LayerOp, Network};
use crate::{Error, Result};

/// Operators in the order of the numbers of their [`LayerOp`]'s `kind`. A dash stands for none.
const KINDS: [&str; 6] = [
    "Relu Sigmoid Tanh LeakyRelu Elu Selu Softsign Softplus Clip HardSigmoid - ThresholdedRelu",
    "Add Mul Max Min Sub Div Pow - And Or Xor Equal Greater Less",
    "Exp Log Sqrt Reciprocal Abs Neg Sin Cos Tan - - - - - - - - Ceil Floor Erf Not Sign Round",
    "ReduceSum ReduceProd ReduceMax ReduceMin ReduceMean",
    "MaxPool AveragePool",
    "GlobalMaxPool GlobalAveragePool",
];

impl Network {
    /// A parsed layer's setting, by the name of the field of [`LayerOp`] or [`super::Window`]. A number is a list of one.
    pub fn parsed_setting(&self, layer: usize, name: &str) -> Result<Vec<i64>> {
        let layer = self.layers.get(layer).ok_or_else(|| Error::Invalid(format!("there is no layer {layer}")))?;
        let unknown =
            || Error::Unsupported(format!("reading the setting {name:?} of the parsed layer {:?}", layer.name));
        self.setting(layer, name).ok_or_else(unknown)
    }

    fn setting(&self, layer: &LayerDef, name: &str) -> Option<Vec<i64>> {
        let LayerOp::Parsed(parsed) = &layer.op else { return None };
        let op_type = parsed.op_type();
        let attributes = &parsed.0.attributes;
        let ints = |name: &str| match attributes.get(name)? {
            Attribute::Int(value) => Some(vec![*value]),
            Attribute::Ints(values) => Some(values.clone()),
            _ => None,
        };
        let shape = |tensor| Some(self.tensor(tensor).ok()?.shape);
        let fixed =
            |sizes: &[Option<usize>]| sizes.iter().map(|size| Some((*size)? as i64)).collect::<Option<Vec<_>>>();
        let size = || ints("kernel_shape").or_else(|| fixed(shape((*layer.inputs.get(1)?)?)?.get(2..)?));
        let window =
            |name: &str, default: i64, times: usize| ints(name).or_else(|| Some(vec![default; size()?.len() * times]));
        let is_convolution = matches!(op_type, "Conv" | "ConvTranspose");
        let is_windowed = is_convolution || matches!(op_type, "MaxPool" | "AveragePool");
        let pads_itself =
            matches!(attributes.get("auto_pad"), Some(Attribute::Text(mode)) if mode.starts_with(b"SAME"));
        match name {
            "kind" => {
                Some(vec![KINDS.iter().find_map(|kinds| kinds.split(' ').position(|kind| kind == op_type))? as i64])
            }
            "size" if is_windowed => size(),
            "strides" | "dilations" if is_windowed => window(name, 1, 1),
            "pre_padding" | "post_padding" if is_windowed && !pads_itself => {
                let mut pads = window("pads", 0, 2)?;
                let after = pads.split_off(pads.len() / 2);
                Some(if name == "pre_padding" { pads } else { after })
            }
            "groups" if is_convolution => ints("group").or(Some(vec![1])),
            "maps" if is_convolution => fixed(shape(*layer.outputs.first()?)?.get(1..2)?),
            "axis" if matches!(op_type, "Concat" | "Gather") => {
                let axis = ints(name).map_or(Some(0), |axis| axis.first().copied())?;
                let rank = shape((*layer.inputs.first()?)?)?.len();
                Some(vec![if axis < 0 { axis + rank as i64 } else { axis }])
            }
            _ => None,
        }
    }
}
