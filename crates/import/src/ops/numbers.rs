//! Constants, ranges and conversions between element types.

use tk_ir::{Code, DType, Dim, Op, Result, Tensor, ensure};

use super::{Operator, one};
use crate::build::{Builder, Ex, Operand, Val};
use crate::call::Call;
use crate::limits::{MOST_AXES, at_most};

pub const OPERATORS: &[Operator] = &[
    one("BitCast", "to", |b, n| b.add(Op::BitCast { dtype: n.needs("to")?.dtype("to", DType::F32)? }, &[n.input(0)?])),
    one("Cast", "round_mode saturate to", |b, n| cast(b, n, n.needs("to")?.dtype("to", DType::F32)?)),
    one("CastLike", "round_mode saturate", |b, n| cast(b, n, n.input(1)?.dtype)),
    one("Constant", "sparse_value value value_float value_floats value_int value_ints", constant),
    one("ConstantOfShape", "value", |b, n| {
        let value = n.tensor("value")?.cloned().unwrap_or_else(|| Tensor::scalar(0f32));
        let shape = b.read_sizes(n.input(0)?)?;
        b.map(&shape, Val::from(value.reshaped([])?).ex())
    }),
    one("EyeLike", "dtype k", |b, n| {
        let shape = n.input(0)?.dims::<2>()?;
        let dtype = n.dtype("dtype", n.input(0)?.dtype)?;
        b.map(&shape, (Ex::index(1) - Ex::index(0)).equals(n.int("k", 0)?).cast(dtype))
    }),
    one("Range", "stash_type", range),
];

fn constant(_: &mut Builder, n: &Call) -> Result<Val> {
    ensure!(n.layer.attributes.len() == 1, "it must have exactly one value");
    let tensor = if let Some(tensor) = n.tensor("value")?.or(n.tensor("sparse_value")?) {
        tensor.clone()
    } else if let Some(values) = n.floats("value_floats")? {
        Tensor::new([values.len()], values)
    } else if let Some(values) = n.ints("value_ints")? {
        Tensor::new([values.len()], values)
    } else if n.has("value_int") {
        Tensor::scalar(n.int("value_int", 0)?)
    } else {
        Tensor::scalar(n.float("value_float", 0.0)? as f32)
    };
    at_most(tensor.shape().len(), MOST_AXES, "axes")?;
    Ok(Val::weight(n.layer.outputs.first().map_or("", String::as_str), tensor))
}

fn range(b: &mut Builder, n: &Call) -> Result<Val> {
    let given = n.inputs::<3>()?;
    ensure!(given[2].number() != Some(0.0), "delta is zero");
    let dtype = given[0].dtype;
    let working = if dtype.is_float() { n.dtype("stash_type", DType::F32)?.max(dtype) } else { DType::I64 };
    let [start, limit, delta] = given.map(|value| b.reshape(value, &[]).map(|value| value.ex().cast(working)));
    let start = start?;
    let delta = delta?;
    let span = limit? - &start;
    let count = match dtype.is_float() {
        true => (span / &delta).ceil().cast(DType::I64).max(0),
        false => (delta.lt(0).select(-&span, &span).max(0) + delta.abs() - 1) / delta.abs(),
    };
    let count = b.each(count)?;
    let count: Dim = b.read_size(&count)?;
    let offset =
        if given[2].number() == Some(1.0) { Ex::index(0).cast(working) } else { Ex::index(0).cast(working) * delta };
    b.map(&[count], if given[0].number() == Some(0.0) { offset } else { start + offset }.cast(dtype))
}

fn cast(b: &mut Builder, n: &Call, to: DType) -> Result<Val> {
    let x = n.input(0)?;
    if x.dtype == to {
        return Ok(x.clone());
    }
    let rounding = n.choice("round_mode", "up down nearest")?;
    b.each(converted(&decoded(x.ex()), to, n.flag("saturate", true)?, rounding))
}

/// The least and the greatest value of an integer type, coded or not.
pub fn integer_range(dtype: DType) -> Option<(f64, f64)> {
    let (bits, signed) = match dtype {
        DType::Coded(code @ (Code::I4 | Code::I2)) => (code.bits(), true),
        DType::Coded(code @ (Code::U4 | Code::U2)) => (code.bits(), false),
        _ => dtype.is_integer().then(|| (8 * dtype.size(), dtype.is_signed_integer()))?,
    };
    let count = 2f64.powi(bits as i32);
    Some(if signed { (-count / 2.0, count / 2.0 - 1.0) } else { (0.0, count - 1.0) })
}

/// A float format of a byte or less.
struct Format {
    mantissa_bits: u32,
    bias: i32,
    /// The greatest finite code.
    top: u8,
    nan: Option<u8>,
    infinity: Option<u8>,
}

impl Format {
    fn of(code: Code) -> Option<Self> {
        let (mantissa_bits, bias, top, nan, infinity) = match code {
            Code::F8E4M3 => (3, 7, 0x7e, Some(0x7f), None),
            Code::F8E4M3Fnuz => (3, 8, 0x7f, Some(0x80), None),
            Code::F8E5M2 => (2, 15, 0x7b, Some(0x7e), Some(0x7c)),
            Code::F8E5M2Fnuz => (2, 16, 0x7f, Some(0x80), None),
            Code::F8E8M0 => (0, 127, 0xfe, Some(0xff), None),
            Code::F6E2M3 => (3, 1, 0x1f, None, None),
            Code::F6E3M2 => (2, 3, 0x1f, None, None),
            Code::F4E2M1 => (1, 1, 0x7, None, None),
            Code::I4 | Code::U4 | Code::I2 | Code::U2 => return None,
        };
        Some(Self { mantissa_bits, bias, top, nan, infinity })
    }

    /// The value of a code without its sign, as if no code were special.
    fn magnitude(&self, code: u32) -> f64 {
        let exponent = (code >> self.mantissa_bits) as i32;
        let steps = 1 << self.mantissa_bits;
        let fraction = f64::from(code % steps) / f64::from(steps);
        match exponent {
            0 if self.mantissa_bits > 0 => fraction * 2f64.powi(1 - self.bias),
            _ => (1.0 + fraction) * 2f64.powi(exponent - self.bias),
        }
    }
}

/// The bit that holds a float code's sign, or one past the byte if it has none.
fn sign_bit(code: Code) -> u32 {
    if code == Code::F8E8M0 { 0x100 } else { 1 << (code.bits() - 1) }
}

/// A coded number as F32 or I32. Other types stay.
pub fn decoded(x: Ex) -> Ex {
    let DType::Coded(code) = x.dtype() else { return x };
    if code == Code::F8E4M3 {
        return x.cast(DType::F32);
    }
    let bits = x.cast(DType::U8);
    let Some(format) = Format::of(code) else {
        let sign = if matches!(code, Code::I4 | Code::I2) { sign_bit(code) as i32 } else { 0 };
        return (bits.cast(DType::I32) ^ sign) - sign;
    };
    let value = |bits: u32| {
        let magnitude = match (bits % sign_bit(code)) as u8 {
            _ if format.nan == Some(bits as u8) => f32::NAN,
            rest if format.infinity == Some(rest) => f32::INFINITY,
            rest if rest > format.top => f32::NAN,
            rest => format.magnitude(rest.into()) as f32,
        };
        if bits < sign_bit(code) { magnitude } else { -magnitude }
    };
    Val::list((0..1 << code.bits()).map(value).collect()).at([bits.cast(DType::I64)])
}

/// A cast to any type. `saturate` and `rounding` are those of ONNX's `Cast`.
pub fn converted(x: &Ex, to: DType, saturate: bool, rounding: &str) -> Ex {
    let DType::Coded(code) = to else { return x.cast(to) };
    let Some(format) = Format::of(code) else {
        // Integers wrap. A float out of range has no defined result, and gives zero as in ONNX's reference.
        let range = integer_range(to).filter(|_| x.dtype().is_float());
        let x = range.map_or(x.clone(), |(low, high)| (x.gt(low - 1.0) & x.lt(high + 1.0)).select(x, 0));
        return (x.cast(DType::I32) & ((1 << code.bits()) - 1)).cast(DType::U8).cast(to);
    };
    let x = x.wide();
    if code == Code::F8E4M3 && saturate && x.dtype() == DType::F32 {
        return x.cast(to);
    }
    let top = i64::from(format.top);
    let above = |edge: f64| if x.dtype() == DType::F64 { edge.next_up() } else { (edge as f32).next_up().into() };
    // The least magnitude that rounds to more than each code.
    let edge = |below: u32| {
        let low = format.magnitude(below);
        let high = format.magnitude(below + 1);
        match (code, rounding) {
            (Code::F8E8M0, "up") => above(low),
            (Code::F8E8M0, "down") => high,
            _ if code == Code::F8E8M0 || below % 2 == 1 => low.midpoint(high),
            _ => above(low.midpoint(high)),
        }
    };
    let edges = Tensor::new([top as usize + 1], (0..=top as u32).map(edge).collect());
    let edges = Val::from(tk_reference::cast(&edges, x.dtype()).expect("a few hundred bytes"));
    let size = x.abs();
    let mut rounded = Ex::int(0);
    for step in (0..=(top + 1).ilog2()).rev().map(|bit| 1i64 << bit) {
        rounded = size.ge(edges.at([&rounded + (step - 1)])).select(&rounded + step, &rounded);
    }
    let beyond = format.infinity.or(format.nan).filter(|_| !saturate).map_or(top, i64::from);
    let mut bits = rounded.gt(top).select(Ex::int(beyond), &rounded);
    if code == Code::F8E8M0 {
        bits = (size.lt(format.magnitude(0)) & Ex::truth(!saturate)).select(Ex::int(beyond), bits);
    } else {
        let has_negative_zero = Ex::truth(format.nan != Some(0x80));
        let is_negative = (x.lt(0) | (1.0.like(x.dtype()) / &x).lt(0)) & (bits.gt(0) | has_negative_zero);
        bits = is_negative.select(&bits | i64::from(sign_bit(code)), &bits);
    }
    let nan = format.nan.map_or(i64::from(sign_bit(code)), i64::from);
    x.is_nan().select(Ex::int(nan), bits).cast(DType::U8).cast(to)
}
