//! The layers that can be added by hand, with TensorRT's meanings. Choices are in TensorRT's order.

use serde::Deserialize;

use crate::DType;
use crate::plugin::PluginOp;

macro_rules! choices {
    ($($(#[$doc:meta])* $name:ident { $first:ident $(, $rest:ident)* })*) => { $(
        $(#[$doc])*
        #[derive(Debug, Clone, Copy, Default, PartialEq, Eq, Deserialize)]
        #[serde(try_from = "usize")]
        #[non_exhaustive]
        pub enum $name { #[default] $first, $($rest),* }

        impl TryFrom<usize> for $name {
            type Error = String;

            fn try_from(number: usize) -> Result<Self, String> {
                let known = [Self::$first, $(Self::$rest),*];
                known.get(number).copied().ok_or_else(|| format!("unsupported: {} number {number}", stringify!($name)))
            }
        }
    )* };
}

choices! {
    Activation {
        Relu, Sigmoid, Tanh, LeakyRelu, Elu, Selu, Softsign, Softplus, Clip, HardSigmoid, ScaledTanh, ThresholdedRelu,
        GeluErf, GeluTanh
    }
    ElementWise { Sum, Prod, Max, Min, Sub, Div, Pow, FloorDiv, And, Or, Xor, Equal, Greater, Less }
    Unary {
        Exp, Log, Sqrt, Recip, Abs, Neg, Sin, Cos, Tan, Sinh, Cosh, Asin, Acos, Atan, Asinh, Acosh, Atanh, Ceil, Floor,
        Erf, Not, Sign, Round, IsInf, IsNaN
    }
    Reduce { Sum, Prod, Max, Min, Avg }
    Pooling { Max, Average }
    ScaleMode { Uniform, Channel, ElementWise }
    MatrixOperation { None, Transpose, Vector }
    TopK { Max, Min }
    PaddingMode { ExplicitRoundDown, ExplicitRoundUp, SameUpper, SameLower, CaffeRoundDown, CaffeRoundUp }
    Interpolation { Nearest, Linear, Cubic }
    CoordinateTransformation { AlignCorners, Asymmetric, HalfPixel }
    Rounding { HalfUp, HalfDown, Floor, Ceil }
    /// What a slice reads outside its input.
    SampleMode { StrictBounds, Wrap, Clamp, Fill, Reflect }
    GatherMode { Default, Element, Nd }
}

impl Activation {
    /// The `alpha` and `beta` of a layer that is given none.
    #[doc(hidden)]
    pub fn usual_parameters(self) -> (f32, f32) {
        match self {
            Self::LeakyRelu => (0.01, 0.0),
            Self::Selu => (1.673_263_2, 1.050_701),
            Self::HardSigmoid => (0.2, 0.5),
            Self::Clip => (f32::MIN, f32::MAX),
            _ => (1.0, 1.0),
        }
    }
}

/// A sliding window over the last axes. An empty list means 1 for strides and dilations, and 0 for padding.
#[derive(Debug, Clone, Default, PartialEq, Eq, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Window {
    pub size: Vec<i64>,
    pub strides: Vec<i64>,
    pub dilations: Vec<i64>,
    pub pre_padding: Vec<i64>,
    pub post_padding: Vec<i64>,
    pub padding_mode: PaddingMode,
}

impl Window {
    pub fn new(size: &[i64], stride: i64, padding: i64) -> Self {
        let each = |value| vec![value; size.len()];
        Self {
            size: size.into(),
            strides: each(stride),
            pre_padding: each(padding),
            post_padding: each(padding),
            ..Self::default()
        }
    }
}

/// What a layer computes. Weights are inputs like any other, in any shape that has the right count.
/// `axes` is a bit mask. An axis that is `None` is the third from the end, or else the first.
#[derive(Debug, Clone, PartialEq, Deserialize)]
#[serde(tag = "op")]
#[non_exhaustive]
pub enum LayerOp {
    /// Inputs: image, weights `[maps, channels / groups, size...]`, optional bias.
    Convolution {
        maps: i64,
        groups: i64,
        #[serde(flatten)]
        window: Window,
    },
    /// Inputs: image, weights `[channels, maps / groups, size...]`, optional bias.
    Deconvolution {
        maps: i64,
        groups: i64,
        #[serde(flatten)]
        window: Window,
    },
    Pooling {
        kind: Pooling,
        average_excludes_padding: bool,
        #[serde(flatten)]
        window: Window,
    },
    /// Flattens the last three axes and gives `[..., maps, 1, 1]`. Inputs: data, weights `[maps, inputs]`, optional bias.
    FullyConnected {
        maps: i64,
    },
    /// `alpha` and `beta` default to what they are in ONNX, and to 1 for a softplus or scaled tanh.
    Activation {
        kind: Activation,
        alpha: Option<f32>,
        beta: Option<f32>,
    },
    /// `(x * scale + shift) ^ power`. Inputs: x, and the optional shift, scale and power.
    Scale {
        mode: ScaleMode,
        axis: Option<i64>,
    },
    ElementWise {
        kind: ElementWise,
    },
    Unary {
        kind: Unary,
    },
    MatrixMultiply {
        left: MatrixOperation,
        right: MatrixOperation,
    },
    /// Gives a weight a shape.
    Constant {
        shape: Vec<i64>,
    },
    Concatenation {
        axis: Option<i64>,
    },
    Softmax {
        axes: Option<u32>,
    },
    /// A transpose, a reshape and a transpose, each optional. A second input replaces `shape`.
    Shuffle {
        first_transpose: Option<Vec<i64>>,
        shape: Option<Vec<i64>>,
        second_transpose: Option<Vec<i64>>,
        zero_is_placeholder: bool,
    },
    /// Optional inputs 1 to 3 replace `start`, `size` and `stride`; input 4 is the value to fill with.
    Slice {
        start: Vec<i64>,
        size: Vec<i64>,
        stride: Vec<i64>,
        mode: SampleMode,
    },
    /// To the shape in a second input, or else to `shape`, or else by `scales`.
    Resize {
        shape: Option<Vec<i64>>,
        scales: Option<Vec<f32>>,
        mode: Interpolation,
        transformation: CoordinateTransformation,
        rounding: Rounding,
        cubic_coefficient: f32,
    },
    Reduce {
        kind: Reduce,
        axes: u32,
        keep_dims: bool,
    },
    /// Gives the values and their I32 positions.
    TopK {
        kind: TopK,
        k: i64,
        axes: u32,
    },
    Gather {
        axis: i64,
        mode: GatherMode,
    },
    /// The input's shape, as I64.
    Shape,
    Identity,
    Cast {
        #[serde(deserialize_with = "onnx_type")]
        to: DType,
    },
    /// Inputs: condition, then, else.
    Select,
    /// Pads the last axes with zeros; negative amounts crop.
    Padding {
        pre_padding: Vec<i64>,
        post_padding: Vec<i64>,
    },
    /// Inputs: data, slopes.
    ParametricRelu,
    /// Inputs: data, scale, bias. With several groups, it normalizes each group of channels.
    Normalization {
        axes: u32,
        epsilon: f32,
        groups: i64,
    },
    /// To I8. Inputs: data, scale, optional zero point.
    Quantize {
        axis: Option<i64>,
    },
    Dequantize {
        axis: Option<i64>,
    },
    Einsum {
        equation: String,
    },
    Lrn {
        size: i64,
        alpha: f32,
        beta: f32,
        k: f32,
    },
    #[serde(skip)]
    Plugin(PluginOp),
    /// A node of a parsed model.
    #[serde(skip)]
    Parsed(ParsedOp),
    #[doc(hidden)]
    #[serde(skip)]
    Custom(super::custom::CustomOp),
}

/// An ONNX operator with its attributes.
#[derive(Debug, Clone, PartialEq)]
pub struct ParsedOp(pub(crate) Box<tk_import::NetworkLayer>);

impl ParsedOp {
    pub fn op_type(&self) -> &str {
        &self.0.op_type
    }

    #[doc(hidden)]
    pub fn node(&self) -> &tk_import::NetworkLayer {
        &self.0
    }

    #[doc(hidden)]
    pub fn node_mut(&mut self) -> &mut tk_import::NetworkLayer {
        &mut self.0
    }
}

fn onnx_type<'de, D: serde::Deserializer<'de>>(deserializer: D) -> Result<DType, D::Error> {
    DType::from_number(i32::deserialize(deserializer)?)
        .ok_or_else(|| serde::de::Error::custom("unsupported: that type"))
}

impl LayerOp {
    pub(crate) fn outputs(&self) -> usize {
        match self {
            Self::TopK { .. } => 2,
            Self::Plugin(plugin) => plugin.outputs,
            Self::Parsed(parsed) => parsed.0.outputs.len(),
            Self::Custom(custom) => custom.0.outputs(),
            _ => 1,
        }
    }

    /// How many of the first inputs decide the outputs' types.
    pub(crate) fn typed_inputs(&self) -> usize {
        if let Self::Custom(custom) = self { custom.0.typed_inputs() } else { usize::MAX }
    }

    /// The number of TensorRT's `LayerType` that is nearest, or 51 for an ONNX operator that has none.
    pub fn layer_type(&self) -> u8 {
        const KINDS: &[(u8, &str)] = &[
            (0, "Convolution Conv"),
            (1, "Cast"),
            (2, "Activation Relu Sigmoid Tanh LeakyRelu Elu Selu Softsign Softplus Clip HardSigmoid HardSwish Gelu"),
            (3, "Pooling MaxPool AveragePool GlobalMaxPool GlobalAveragePool"),
            (4, "Lrn LRN"),
            (5, "Scale BatchNormalization"),
            (6, "Softmax"),
            (7, "Deconvolution ConvTranspose"),
            (8, "Concatenation Concat"),
            (9, "ElementWise Add Sub Mul Div Pow Max Min Sum And Or Xor Equal Greater Less"),
            (11, "Unary Exp Log Sqrt Reciprocal Abs Neg Sin Cos Tan Ceil Floor Erf Not Sign Round"),
            (12, "Padding"),
            (13, "Shuffle Reshape Transpose Flatten Squeeze Unsqueeze"),
            (14, "Reduce ReduceSum ReduceMean ReduceMax ReduceMin ReduceProd"),
            (15, "TopK"),
            (16, "Gather GatherElements GatherND"),
            (17, "MatrixMultiply MatMul Gemm"),
            (19, "Constant"),
            (20, "Identity"),
            (21, "Plugin"),
            (22, "Slice Split Pad Expand"),
            (23, "Shape"),
            (24, "ParametricRelu PRelu"),
            (25, "Resize Upsample"),
            (30, "Select Where"),
            (32, "Quantize QuantizeLinear"),
            (33, "Dequantize DequantizeLinear"),
            (38, "Einsum"),
            (45, "Normalization LayerNormalization InstanceNormalization GroupNormalization"),
            (50, "FullyConnected"),
        ];
        let kind = self.kind();
        KINDS.iter().find(|(_, names)| names.split(' ').any(|name| name == kind)).map_or(51, |entry| entry.0)
    }

    /// The variant's name, or a parsed node's operator.
    pub fn kind(&self) -> String {
        match self {
            Self::Parsed(parsed) => parsed.op_type().into(),
            Self::Custom(custom) => custom.0.kind().into(),
            _ => format!("{self:?}").chars().take_while(char::is_ascii_alphanumeric).collect(),
        }
    }
}
