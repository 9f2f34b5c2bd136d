//! Arithmetic, logic and activations.

use std::f64::consts::{PI, SQRT_2};

use tk_ir::{Binary, DType, Result, Unary, ensure};

use super::{Operator, one};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    one("Abs", "", |b, n| unary(b, n, Unary::Abs)),
    one("Acos", "", |b, n| unary(b, n, Unary::Acos)),
    one("Acosh", "", |b, n| unary(b, n, Unary::Acosh)),
    one("Asin", "", |b, n| unary(b, n, Unary::Asin)),
    one("Asinh", "", |b, n| unary(b, n, Unary::Asinh)),
    one("Atan", "", |b, n| unary(b, n, Unary::Atan)),
    one("Atanh", "", |b, n| unary(b, n, Unary::Atanh)),
    one("BitwiseNot", "", |b, n| unary(b, n, Unary::Not)),
    one("Ceil", "", |b, n| rounding(b, n, Unary::Ceil)),
    one("Cos", "", |b, n| unary(b, n, Unary::Cos)),
    one("Cosh", "", |b, n| unary(b, n, Unary::Cosh)),
    one("Erf", "", |b, n| b.each(in_floats(n.input(0)?.ex(), Ex::erf))),
    one("Exp", "", |b, n| unary(b, n, Unary::Exp)),
    one("Expm1", "", |b, n| unary(b, n, Unary::Expm1)),
    one("Floor", "", |b, n| rounding(b, n, Unary::Floor)),
    one("IsInf", "detect_negative detect_positive", is_inf),
    one("IsNaN", "", |b, n| b.each(super::numbers::decoded(n.input(0)?.ex()).is_nan())),
    one("Log", "", |b, n| unary(b, n, Unary::Log)),
    one("Log1p", "", |b, n| unary(b, n, Unary::Log1p)),
    one("Neg", "", |b, n| unary(b, n, Unary::Neg)),
    one("Not", "", |b, n| unary(b, n, Unary::Not)),
    one("Reciprocal", "", |b, n| b.each(in_floats(n.input(0)?.ex(), |x| x.same(1) / x))),
    one("Round", "", |b, n| rounding(b, n, Unary::Round)),
    one("Sign", "", |b, n| unary(b, n, Unary::Sign)),
    one("Sin", "", |b, n| unary(b, n, Unary::Sin)),
    one("Sinh", "", |b, n| unary(b, n, Unary::Sinh)),
    one("Sqrt", "", |b, n| b.each(in_floats(n.input(0)?.ex(), Ex::sqrt))),
    one("Tan", "", |b, n| unary(b, n, Unary::Tan)),
    one("Add", "", |b, n| binary(b, n, Binary::Add)),
    one("And", "", |b, n| binary(b, n, Binary::And)),
    one("BitShift", "direction", |b, n| {
        let is_left = n.needs("direction")?.choice("direction", "LEFT RIGHT")? == "LEFT";
        binary(b, n, if is_left { Binary::Shl } else { Binary::Shr })
    }),
    one("BitwiseAnd", "", |b, n| binary(b, n, Binary::And)),
    one("BitwiseOr", "", |b, n| binary(b, n, Binary::Or)),
    one("BitwiseXor", "", |b, n| binary(b, n, Binary::Xor)),
    one("Div", "", |b, n| binary(b, n, Binary::Div)),
    one("Equal", "", |b, n| binary(b, n, Binary::Equal)),
    one("Greater", "", |b, n| pair(n).and_then(|[x, y]| b.each(x.gt(y)))),
    one("GreaterOrEqual", "", |b, n| pair(n).and_then(|[x, y]| b.each(x.ge(y)))),
    one("Less", "", |b, n| binary(b, n, Binary::Less)),
    one("LessOrEqual", "", |b, n| binary(b, n, Binary::LessEqual)),
    one("Max", "", |b, n| variadic(b, n, Binary::Max)),
    one("Mean", "", |b, n| variadic(b, n, Binary::Add).and_then(|sum| b.each(&sum / n.items.len()))),
    one("Min", "", |b, n| variadic(b, n, Binary::Min)),
    one("Mod", "fmod", modulo),
    one("Mul", "", |b, n| binary(b, n, Binary::Mul)),
    one("Or", "", |b, n| binary(b, n, Binary::Or)),
    one("Pow", "", power),
    one("Sub", "", |b, n| binary(b, n, Binary::Sub)),
    one("Sum", "", |b, n| variadic(b, n, Binary::Add)),
    one("Where", "", |b, n| n.inputs().and_then(|[condition, x, y]| b.each(condition.ex().select(x, y)))),
    one("Xor", "", |b, n| binary(b, n, Binary::Xor)),
    one("Affine", "alpha beta", activate),
    one("Celu", "alpha", activate),
    one("Clip", "max min", clip),
    one("Elu", "alpha", activate),
    one("GeGLU", "approximate", |b, n| b.each(gelu(&n.input(0)?.ex(), is_approximate(n)?) * n.input(1)?)),
    one("Gelu", "approximate", |b, n| b.each(gelu(&n.input(0)?.ex(), is_approximate(n)?))),
    one("HardSigmoid", "alpha beta", activate),
    one("HardSwish", "", activate),
    one("ImageScaler", "bias scale", image_scaler),
    one("LeakyRelu", "alpha", activate),
    one("Mish", "", activate),
    one("PRelu", "", |b, n| n.inputs().and_then(|[x, slope]| b.map(&x.shape, x.ex().lt(0).select(x * slope, x)))),
    one("ParametricSoftplus", "alpha beta", activate),
    one("Relu", "", activate),
    one("ScaledTanh", "alpha beta", activate),
    one("Selu", "alpha gamma", |b, n| {
        let alpha = n.float("alpha", 1.673_263_2)?;
        let gamma = n.float("gamma", 1.050_701)?;
        b.each(activation("Elu", &n.input(0)?.ex(), Some(alpha), None)? * gamma)
    }),
    one("Shrink", "bias lambd", |b, n| {
        let bias = n.float("bias", 0.0)?;
        let lambd = n.float("lambd", 0.5)?;
        b.each(in_floats(n.input(0)?.ex(), |x| x.lt(-lambd).select(x + bias, x.gt(lambd).select(x - bias, 0))))
    }),
    one("Sigmoid", "", activate),
    one("Softplus", "", activate),
    one("Softsign", "", activate),
    one("SwiGLU", "alpha", |b, n| {
        b.each(activation("Swish", &n.input(0)?.ex(), n.optional_float("alpha")?, None)? * n.input(1)?)
    }),
    one("Swish", "alpha", activate),
    one("Tanh", "", activate),
    one("ThresholdedRelu", "alpha", activate),
];

fn unary(b: &mut Builder, n: &Call, op: Unary) -> Result<Val> {
    b.each(n.input(0)?.ex().unary(op))
}

fn rounding(b: &mut Builder, n: &Call, op: Unary) -> Result<Val> {
    if n.input(0)?.dtype.is_integer() { n.input(0).cloned() } else { unary(b, n, op) }
}

/// Applies a function of floats to integers too.
pub fn in_floats(x: Ex, f: impl FnOnce(&Ex) -> Ex) -> Ex {
    if x.dtype().is_float() { f(&x) } else { f(&x.cast(DType::F64)).cast(x.dtype()) }
}

fn pair(n: &Call) -> Result<[Ex; 2]> {
    let [x, y] = n.inputs()?;
    ensure!(x.dtype == y.dtype, "its inputs are {} and {}, but must be of one type", x.dtype, y.dtype);
    Ok([x.ex(), y.ex()])
}

fn binary(b: &mut Builder, n: &Call, op: Binary) -> Result<Val> {
    let [x, y] = pair(n)?;
    b.each(x.binary(op, y))
}

fn variadic(b: &mut Builder, n: &Call, op: Binary) -> Result<Val> {
    let inputs = n.all_inputs()?;
    inputs[1..].iter().try_fold(inputs[0].clone(), |result, next| b.each(result.ex().binary(op, next)))
}

fn modulo(b: &mut Builder, n: &Call) -> Result<Val> {
    let [x, y] = pair(n)?;
    b.each(if n.flag("fmod", false)? { x % y } else { x.modulo(y) })
}

fn power(b: &mut Builder, n: &Call) -> Result<Val> {
    let [base, exponent] = n.inputs()?;
    let x = base.ex();
    let shape = b.broadcast_shapes(&base.shape, &exponent.shape)?;
    let result = match exponent.number() {
        Some(1.0) => x,
        Some(2.0) => x.square(),
        Some(3.0) => x.square() * &x,
        _ if base.dtype.is_integer() && exponent.dtype.is_float() => {
            in_floats(x, |x| x.pow(exponent.ex().cast(DType::F64)))
        }
        _ if base.dtype.is_float() && base.dtype != exponent.dtype => {
            x.wide().pow(exponent.ex().cast(x.wide().dtype())).cast(base.dtype)
        }
        _ => x.pow(exponent.ex().cast(base.dtype)),
    };
    b.map(&shape, result)
}

fn is_inf(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = super::numbers::decoded(n.input(0)?.ex());
    let positive = x.equals(f64::INFINITY) & Ex::truth(n.flag("detect_positive", true)?);
    b.each(positive | (x.equals(f64::NEG_INFINITY) & Ex::truth(n.flag("detect_negative", true)?)))
}

fn clip(b: &mut Builder, n: &Call) -> Result<Val> {
    let input = n.input(0)?;
    let mut x = input.ex();
    for (name, position, op) in [("min", 1, Binary::Max), ("max", 2, Binary::Min)] {
        if let Some(bound) = n.optional_float(name)? {
            x = x.binary(op, bound);
        } else if let Some(bound) = n.filled(position) {
            x = x.binary(op, &b.reshape(bound, &[])?);
        }
    }
    b.map(&input.shape, x)
}

fn image_scaler(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let bias = b.on_axis(&Val::list(n.floats("bias")?.unwrap_or_else(|| vec![0.0])), 1, x.rank())?;
    b.each(x * n.float("scale", 1.0)? + bias.ex().cast(x.dtype))
}

fn is_approximate(n: &Call) -> Result<bool> {
    Ok(n.choice("approximate", "none tanh")? == "tanh")
}

pub fn gelu(x: &Ex, approximate: bool) -> Ex {
    let step =
        if approximate { ((x + x.square() * x * 0.044715) * (2.0 / PI).sqrt()).tanh() } else { (x / SQRT_2).erf() };
    x * (step + 1) * 0.5
}

fn activate(b: &mut Builder, n: &Call) -> Result<Val> {
    b.each(activation(&n.layer.op_type, &n.input(0)?.ex(), n.optional_float("alpha")?, n.optional_float("beta")?)?)
}

/// The activations that recurrent layers name too.
pub fn activation(name: &str, x: &Ex, alpha: Option<f64>, beta: Option<f64>) -> Result<Ex> {
    let softplus = |x: &Ex| x.max(0) + (-x.abs()).exp().log1p();
    let scale = alpha.unwrap_or(1.0);
    Ok(match name.to_ascii_lowercase().as_str() {
        "affine" => x * scale + beta.unwrap_or(0.0),
        "celu" => x.lt(0).select((x / scale).expm1() * scale, x),
        "elu" => x.lt(0).select(x.expm1() * scale, x),
        "hardsigmoid" => (x * alpha.unwrap_or(0.2) + beta.unwrap_or(0.5)).clamp(0, 1),
        "hardswish" => x * (x * (1.0 / 6.0) + 0.5).clamp(0, 1),
        "leakyrelu" => x.lt(0).select(x * alpha.unwrap_or(0.01), x),
        "mish" => x * softplus(x).tanh(),
        "parametricsoftplus" => softplus(&(x * beta.unwrap_or(1.0))) * scale,
        "relu" => x.max(0),
        "scaledtanh" => (x * beta.unwrap_or(1.0)).tanh() * scale,
        "sigmoid" => x.sigmoid(),
        "softplus" => softplus(x),
        "softsign" => x / (x.abs() + 1),
        "swish" if scale == 1.0 => x * x.sigmoid(),
        "swish" => x * (x * scale).sigmoid(),
        "tanh" => x.tanh(),
        "thresholdedrelu" => x.gt(scale).select(x, 0),
        _ => return Err(unsupported!("the activation {name:?}")),
    })
}
