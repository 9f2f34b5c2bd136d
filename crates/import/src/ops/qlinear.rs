//! The operators that ONNX Runtime's quantizers write.
//!
//! Products sum their codes as `MatMulInteger` does. The others are a float operator between the forms of
//! `DequantizeLinear` and `QuantizeLinear`. The passes take both to the 8-bit kernels.

use tk_ir::{DType, Dim, Result, ensure};

use super::alias::channels_first;
use super::fused::embed;
use super::fused_attention::{Operands, attend_projected};
use super::quantize::{centred, dynamically_quantized, saturated};
use super::recurrent::{Kind, recurrent_layer};
use super::{MICROSOFT, Operator, many, one};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    many(
        "DynamicQuantizeLSTM",
        "activation_alpha activation_beta activations clip direction hidden_size input_forget",
        dynamic_lstm,
    )
    .of(MICROSOFT),
    one("DynamicQuantizeMatMul", "", |b, n| {
        let x = Codes::of_floats(b, n.input(0)?)?;
        let y = x.times(b, &Codes::at(n, 1)?, n.optional(4))?;
        b.cast(&y, n.input(0)?.dtype)
    })
    .of(MICROSOFT),
    one("MatMulInteger16", "", |b, n| {
        let [left, right] = n.inputs()?;
        let is_unsigned = left.dtype == DType::U16 && right.dtype == DType::U16;
        let sums = integer_product(b, [left, right], [None, None])?;
        b.cast(&sums, if is_unsigned { DType::U32 } else { DType::I32 })
    })
    .of(MICROSOFT),
    one("MatMulIntegerToFloat", "", |b, n| {
        let y = Codes::among(n, [0, 2, 4])?.times(b, &Codes::among(n, [1, 3, 5])?, n.optional(6))?;
        b.cast(&y, n.input(2)?.dtype)
    })
    .of(MICROSOFT),
    one("NhwcMaxPool", "auto_pad ceil_mode dilations kernel_shape pads strides", |b, n| {
        channels_first(b, n.input(0)?, true, |b, x| n.alias("MaxPool").lower(b, [x]))
    })
    .of(MICROSOFT),
    many(
        "QAttention",
        "do_rotary mask_filter_value num_heads past_present_share_buffer scale unidirectional",
        |b, n| {
            let projected = Codes::among(n, [0, 3, 6])?.times(b, &Codes::among(n, [1, 4, 7])?, n.optional(2))?;
            let projected = b.cast(&projected, n.input(3)?.dtype)?;
            attend_projected(
                b,
                n,
                &projected,
                n.optional(8),
                Operands { padding: n.optional(5), ..Operands::default() },
            )
        },
    )
    .of(MICROSOFT),
    many("QEmbedLayerNormalization", "epsilon", |b, n| {
        // The five tables are inputs 2 to 6. Their scales start at input 8, and their zero points at 13.
        let real = |table: usize, code: Ex| {
            let zero = n.input(table + 11)?.item(0).wide();
            Ok((code.wide() - zero) * n.input(table + 6)?.item(0).wide())
        };
        embed(b, n, None, &real)
    })
    .of(MICROSOFT),
    one("QGemm", "alpha transA transB", gemm).of(MICROSOFT),
    one("QLinearAdd", "", |b, n| binary(b, n, |left, right| left + right)).of(MICROSOFT),
    one(
        "QLinearAveragePool",
        "auto_pad ceil_mode channels_last count_include_pad kernel_shape pads strides",
        |b, n| unary(b, n, |b, x| n.alias("AveragePool").lower(b, [x])),
    )
    .of(MICROSOFT),
    one("QLinearConcat", "axis", |b, n| {
        let parts = (2..n.items.len().max(3)).step_by(3).map(|first| Codes::at(n, first)?.real(b));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let joined = n.alias("Concat").lower(b, &parts)?;
        quantized(b, n, &joined, 0, n.input(2)?.dtype)
    })
    .of(MICROSOFT),
    one("QLinearConv", "auto_pad channels_last dilations group kernel_shape pads strides", |b, n| {
        channels_first(b, n.input(0)?, n.flag("channels_last", false)?, |b, x| {
            let rest = (1..n.items.len()).map(|position| n.optional(position));
            Ok(n.alias("QLinearConv").outputs(b, [Some(x)].into_iter().chain(rest))?.remove(0))
        })
    })
    .of(MICROSOFT),
    one("QLinearGlobalAveragePool", "channels_last", |b, n| {
        unary(b, n, |b, x| n.alias("GlobalAveragePool").lower(b, [x]))
    })
    .of(MICROSOFT),
    one("QLinearLeakyRelu", "alpha", |b, n| unary(b, n, |b, x| n.alias("LeakyRelu").lower(b, [x]))).of(MICROSOFT),
    one("QLinearMul", "", |b, n| binary(b, n, |left, right| left * right)).of(MICROSOFT),
    one("QLinearReduceMean", "axes keepdims", |b, n| unary(b, n, |b, x| n.alias("ReduceMean").lower(b, [x])))
        .of(MICROSOFT),
    one("QLinearSigmoid", "", |b, n| unary(b, n, |b, x| b.each(x.ex().sigmoid()))).of(MICROSOFT),
    one("QLinearSoftmax", "axis opset", |b, n| {
        let softmax = n.alias("Softmax").opset(n.needs("opset")?.int("opset", 0)?);
        let softmax = softmax.with("axis", crate::Attribute::Int(n.int("axis", -1)?));
        unary(b, n, |b, x| softmax.lower(b, [x]))
    })
    .of(MICROSOFT),
    one("QLinearWhere", "", |b, n| {
        let yes = Codes::at(n, 1)?.real(b)?;
        let no = Codes::at(n, 4)?.real(b)?;
        let chosen = b.each(n.input(0)?.ex().select(&yes, &no))?;
        quantized(b, n, &chosen, 7, n.input(1)?.dtype)
    })
    .of(MICROSOFT),
];

/// A tensor that stands for `(codes - zero) * scale`.
struct Codes {
    codes: Val,
    scale: Val,
    zero: Option<Val>,
}

/// A scale or zero point. One that serves a whole tensor adds no axis to it.
fn parameter(b: &mut Builder, value: &Val) -> Result<Val> {
    if value.elements().is(1) { b.reshape(value, &[]) } else { Ok(value.clone()) }
}

fn integer_product(b: &mut Builder, [left, right]: [&Val; 2], zeros: [Option<&Val>; 2]) -> Result<Val> {
    let [left_zero, right_zero] = zeros.map(|zero| zero.map(|zero| parameter(b, zero)).transpose());
    let left = centred(b, left, left_zero?)?;
    let right = centred(b, right, right_zero?)?;
    b.matmul(&left, &right)
}

impl Codes {
    /// From the positions of the codes, the scale and the zero point among the inputs.
    fn among(n: &Call, [codes, scale, zero]: [usize; 3]) -> Result<Self> {
        Ok(Self { codes: n.input(codes)?.clone(), scale: n.input(scale)?.clone(), zero: n.optional(zero).cloned() })
    }

    /// From three inputs in a row.
    fn at(n: &Call, first: usize) -> Result<Self> {
        Self::among(n, [first, first + 1, first + 2])
    }

    fn of_floats(b: &mut Builder, x: &Val) -> Result<Self> {
        let x = b.widen(x)?;
        let [codes, scale, zero] = dynamically_quantized(b, &x)?;
        Ok(Self { codes, scale, zero: Some(zero) })
    }

    fn real(&self, b: &mut Builder) -> Result<Val> {
        let mut steps = self.codes.ex().wide();
        if let Some(zero) = self.zero.as_ref().filter(|zero| zero.number() != Some(0.0)) {
            steps = steps - parameter(b, zero)?.ex().wide();
        }
        let scale = parameter(b, &self.scale)?;
        b.map(&self.codes.shape, steps * scale.ex().wide())
    }

    fn sums(&self, b: &mut Builder, right: &Self) -> Result<Val> {
        integer_product(b, [&self.codes, &right.codes], [self.zero.as_ref(), right.zero.as_ref()])
    }

    /// What one unit of [`Codes::sums`] stands for.
    fn unit(&self, b: &mut Builder, right: &Self) -> Result<Val> {
        let left = parameter(b, &self.scale)?;
        let right = parameter(b, &right.scale)?;
        b.each(left.ex().wide() * right.ex().wide())
    }

    /// The matrix product in F32, plus a float bias.
    fn times(&self, b: &mut Builder, right: &Self, bias: Option<&Val>) -> Result<Val> {
        let sums = self.sums(b, right)?;
        let product = sums.ex().wide() * &self.unit(b, right)?;
        b.map(&sums.shape, bias.iter().fold(product, |product, bias| product + bias.ex().wide()))
    }
}

/// Quantizes by the scale at input `position` and the zero point after it. Without that, the codes are of `dtype`.
fn quantized(b: &mut Builder, n: &Call, x: &Val, position: usize, dtype: DType) -> Result<Val> {
    let scale = b.reshape(n.input(position)?, &[])?;
    let zero = n.optional(position + 1).map(|zero| b.reshape(zero, &[])).transpose()?;
    let dtype = zero.as_ref().map_or(dtype, |zero| zero.dtype);
    b.map(&x.shape, saturated(x / scale.ex().wide(), zero.map(|zero| zero.ex()), dtype, true))
}

fn unary(b: &mut Builder, n: &Call, f: impl FnOnce(&mut Builder, &Val) -> Result<Val>) -> Result<Val> {
    let x = Codes::at(n, 0)?;
    channels_first(b, n.input(0)?, n.flag("channels_last", false)?, |b, codes| {
        let real = Codes { codes: codes.clone(), ..x }.real(b)?;
        let y = f(b, &real)?;
        quantized(b, n, &y, 3, codes.dtype)
    })
}

fn binary(b: &mut Builder, n: &Call, f: fn(&Val, &Val) -> Ex) -> Result<Val> {
    let left = Codes::at(n, 0)?.real(b)?;
    let right = Codes::at(n, 3)?.real(b)?;
    let y = b.each(f(&left, &right))?;
    quantized(b, n, &y, 6, n.input(0)?.dtype)
}

fn gemm(b: &mut Builder, n: &Call) -> Result<Val> {
    let mut operand = |first: usize, attribute: &str| -> Result<Codes> {
        let mut matrix = Codes::at(n, first)?;
        if n.flag(attribute, false)? {
            matrix.codes = b.flip_matrix(&matrix.codes)?;
        }
        Ok(matrix)
    };
    let left = operand(0, "transA")?;
    let right = operand(3, "transB")?;
    let sums = left.sums(b, &right)?;
    let unit = left.unit(b, &right)?;
    let unit = b.each(&unit * n.float("alpha", 1.0)?)?;
    // The bias counts in the same unit as the sums.
    let total = n.optional(6).iter().fold(sums.ex().wide(), |total, bias| total + bias.ex().wide());
    let y = b.map(&sums.shape, total * &unit)?;
    if n.optional(7).is_some() { quantized(b, n, &y, 7, left.codes.dtype) } else { Ok(y) }
}

/// The inputs of all steps are projected in 8 bits. The recurrence runs in floats, where ONNX Runtime also rounds
/// the state at each step.
fn dynamic_lstm(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    // Weights are `[directions, depth, gates]`, with a scale for each direction or for each of its gates.
    let mut weights = |positions: [usize; 3]| -> Result<Codes> {
        let Codes { codes, scale, zero } = Codes::among(n, positions)?;
        let [directions, _, gates] = codes.dims()?;
        let mut by_gate = |value: &Val| {
            ensure!(value.rank() <= 2, "a scale or zero point is {}, but has 2 axes at most", **value);
            let value = b.on_axis(value, 0, 2)?;
            let value = b.insert_axis(&value, 1)?;
            b.expand(&value, &[directions.clone(), Dim::ONE, gates.clone()])
        };
        Ok(Codes { scale: by_gate(&scale)?, zero: zero.as_ref().map(by_gate).transpose()?, codes })
    };
    let projection = weights([1, 8, 9])?;
    let recurrence = weights([2, 10, 11])?.real(b)?;
    recurrent_layer(b, n, Kind::Lstm, &recurrence, &|b, x, bias| {
        let mut side_by_side = |value: &Val| b.move_axis(value, 0, 1).and_then(|moved| b.as_matrix(&moved, 1));
        let projection = Codes {
            codes: side_by_side(&projection.codes)?,
            scale: side_by_side(&projection.scale)?,
            zero: projection.zero.as_ref().map(side_by_side).transpose()?,
        };
        Codes::of_floats(b, x)?.times(b, &projection, Some(bias))
    })
}
