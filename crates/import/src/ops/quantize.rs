//! Quantization, integer products and packed codes.

use tk_ir::{Code, DType, Dim, Op, ReduceKind, Result, ensure, fp8};

use super::numbers::{converted, decoded, integer_range};
use super::window::{CONV, conv};
use super::{ANY, MICROSOFT, Operator, many, one};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;
use crate::limits::{MOST_AXES, at_most};

pub const OPERATORS: &[Operator] = &[
    one("ConvInteger", CONV, |b, n| integer_conv(b, n, [0, 2, 1, 3], None)),
    one("DequantizeLinear", "axis block_size output_dtype", dequantize),
    one("DequantizePacked", "format output_dtype shape", dequantize_blocks),
    many("DynamicQuantizeLinear", "", |b, n| dynamically_quantized(b, n.input(0)?).map(Vec::from)),
    one("MatMulInteger", "", |b, n| integer_matmul(b, n, [0, 2, 1, 3])),
    one("Pack", "axis bits group_size output_type radix", pack),
    one("QLinearConv", CONV, |b, n| {
        let sums = integer_conv(b, n, [0, 2, 3, 5], n.optional(8))?;
        let by_channel = b.flatten(n.input(4)?).and_then(|scale| b.on_axis(&scale, 1, sums.rank()))?;
        requantize(b, n, &sums, [n.input(1)?, &by_channel])
    }),
    one("QLinearMatMul", "", |b, n| {
        let sums = integer_matmul(b, n, [0, 2, 3, 5])?;
        let by_row = per_row(b, n.input(1)?)?;
        requantize(b, n, &sums, [&by_row, n.input(4)?])
    }),
    one("QuantizeLinear", "axis block_size output_dtype precision saturate", |b, n| quantize(b, n, DType::U8)),
    one("Unpack", "axis bits group_size radix", unpack),
    one("DequantizeLinear", "axis", dequantize).of(MICROSOFT),
    one("QuantizeLinear", "axis", |b, n| quantize(b, n, DType::U8)).of(MICROSOFT),
    one("TRT_FP8DequantizeLinear", "axis", dequantize).of(ANY),
    one("TRT_FP8QuantizeLinear", "axis", |b, n| quantize(b, n, DType::Coded(Code::F8E4M3))).of(ANY),
];

/// A scale or zero point at the output's position: one for all, one along an axis, or one for each block.
fn parameter(b: &mut Builder, n: &Call, value: &Val) -> Result<Ex> {
    if value.elements().is(1) {
        return Ok(decoded(b.reshape(value, &[])?.ex()));
    }
    let rank = n.input(0)?.rank();
    let block = n.count("block_size", 0)?;
    let axis = n.axis("axis", i64::from(rank > 1), rank)?;
    Ok(decoded(if block > 0 { value.along(axis, Ex::index(axis) / block) } else { b.on_axis(value, axis, rank)?.ex() }))
}

pub fn saturated(x: Ex, zero: Option<Ex>, to: DType, saturate: bool) -> Ex {
    let shifted = |x: Ex| zero.iter().fold(x, |x, zero| &x + zero.cast(x.dtype()));
    let x = match integer_range(to) {
        Some((low, high)) => {
            shifted(x.cast(if to.size() > 2 { DType::F64 } else { x.wide().dtype() }).round()).clamp(low, high)
        }
        None => shifted(x.wide()),
    };
    converted(&x, to, saturate, "up")
}

fn may_shift(zero_point: &Val) -> bool {
    zero_point.tensor().is_none_or(|zeros| zeros.bytes().iter().any(|&byte| byte != 0))
}

fn quantize(b: &mut Builder, n: &Call, default: DType) -> Result<Val> {
    let [x, scale] = n.inputs()?;
    let to = n.dtype("output_dtype", n.optional(2).map_or(default, |zero| zero.dtype))?;
    let real = n.dtype("precision", if scale.dtype.is_float() { scale.dtype } else { DType::F32 })?;
    let scale = parameter(b, n, scale)?;
    let zero = n.optional(2).filter(|zero| to != fp8::E4M3 || may_shift(zero));
    let zero = zero.map(|zero| parameter(b, n, zero)).transpose()?;
    let quotient = (x.ex().cast(real).wide() / scale.cast(real).wide()).cast(real);
    b.map(&x.shape, saturated(quotient, zero, to, n.flag("saturate", true)?))
}

fn dequantize(b: &mut Builder, n: &Call) -> Result<Val> {
    let [x, scale] = n.inputs()?;
    let to = n.dtype("output_dtype", if scale.dtype.is_float() { scale.dtype } else { DType::F32 })?;
    let mut steps = decoded(x.ex()).cast(DType::F32);
    if let Some(zero) = n.optional(2).filter(|zero| may_shift(zero)) {
        steps = steps - parameter(b, n, zero)?.cast(DType::F32);
    }
    let scale = parameter(b, n, scale)?.cast(DType::F32);
    b.map(&x.shape, (steps * scale).cast(to))
}

/// U8 codes that span the tensor's range, with their scale and zero point.
pub fn dynamically_quantized(b: &mut Builder, x: &Val) -> Result<[Val; 3]> {
    let [low, high] = [ReduceKind::Min, ReduceKind::Max]
        .map(|kind| b.reduce(x, kind, 0..x.rank()).and_then(|edge| b.reshape(&edge, &[])));
    let low = low?.ex().min(0);
    let high = high?.ex().max(0);
    let scale = b.each(high.equals(&low).select(low.same(1), (&high - &low) / 255))?;
    let zero = b.each(saturated(-low / &scale, None, DType::U8, true))?;
    Ok([b.each(saturated(x / &scale, Some(zero.ex()), DType::U8, true))?, scale, zero])
}

pub fn centred(b: &mut Builder, x: &Val, zero: Option<Val>) -> Result<Val> {
    let wide = |value: &Val| if value.dtype.is_coded() { decoded(value.ex()) } else { value.ex().cast(DType::I32) };
    b.map(&x.shape, zero.iter().fold(wide(x), |x, zero| x - wide(zero)))
}

/// A vector that belongs to the rows of a matrix, as a column.
fn per_row(b: &mut Builder, value: &Val) -> Result<Val> {
    if value.rank() == 1 && !value.elements().is(1) { b.insert_axis(value, 1) } else { Ok(value.clone()) }
}

/// `positions` are those of the first operand, its zero point, the second, and its zero point.
fn integer_matmul(b: &mut Builder, n: &Call, positions: [usize; 4]) -> Result<Val> {
    let zero = n.optional(positions[1]).map(|zero| per_row(b, zero)).transpose()?;
    let left = centred(b, n.input(positions[0])?, zero)?;
    let right = centred(b, n.input(positions[2])?, n.optional(positions[3]).cloned())?;
    b.matmul(&left, &right)
}

fn integer_conv(b: &mut Builder, n: &Call, positions: [usize; 4], bias: Option<&Val>) -> Result<Val> {
    let x = centred(b, n.input(positions[0])?, n.optional(positions[1]).cloned())?;
    let weights = n.input(positions[2])?;
    let zero = n.optional(positions[3]).map(|zero| b.on_axis(zero, 0, weights.rank())).transpose()?;
    let weights = centred(b, weights, zero)?;
    conv(b, n, &x, &weights, bias)
}

fn requantize(b: &mut Builder, n: &Call, sums: &Val, scales: [&Val; 2]) -> Result<Val> {
    let factor = scales[0].ex().wide() * scales[1].ex().wide() / n.input(6)?.ex().wide();
    let zero = n.input(7)?;
    b.map(&sums.shape, saturated(sums.ex().cast(factor.dtype()) * factor, Some(decoded(zero.ex())), zero.dtype, true))
}

/// The radix, the digits in a group, and the bits that a group takes.
fn packing(n: &Call) -> Result<(i64, usize, usize)> {
    let (radix, digits) = match n.has("bits") {
        true => (1 << n.count("bits", 1)?.min(9), 1),
        false => (n.given_count("radix")? as i64, n.given_count("group_size")?),
    };
    let span = radix.checked_pow(digits as u32).filter(|_| (2..=256).contains(&radix));
    Ok((
        radix,
        digits,
        (span.ok_or_else(|| invalid!("the codes are too wide or too narrow"))? - 1).ilog2() as usize + 1,
    ))
}

/// Each run of `digits` base-`radix` digits along the last axis, as a number. `x` holds `held` digits in
/// each element; digits past its end are zero.
fn regroup(b: &mut Builder, x: &Val, radix: i64, held: usize, digits: usize, count: Dim) -> Result<Val> {
    let last = x.rank() - 1;
    let place = Ex::index(last) * digits + Ex::index(last + 1);
    let weight = |power: Ex| Ex::int(radix).pow(power);
    let digit = x.along(last, &place / held).cast(DType::I64) / weight(&place % held) % radix;
    let terms = place.lt(&x.shape[last] * held).select(digit * weight(Ex::index(last + 1)), 0);
    let terms = b.map(&[x.resized(last, count), vec![digits.into()]].concat(), terms)?;
    b.sum(&terms, last + 1)
}

fn pack(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let (radix, digits, bits) = packing(n)?;
    let word = n.dtype("output_type", DType::U8)?;
    let axis = n.axis("axis", -1, x.rank())?;
    let word_bits = 8 * word.size();
    let rows = b.move_axis(x, axis, x.rank() - 1)?;
    let count = x.shape[axis].ceil_div(digits);
    let groups = regroup(b, &rows, radix, 1, digits, count.clone())?;
    let words = regroup(b, &groups, 2, bits, word_bits, (count * bits).ceil_div(word_bits))?;
    b.cast(&words, word).and_then(|words| b.move_axis(&words, x.rank() - 1, axis))
}

fn unpack(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let (radix, digits, bits) = packing(n)?;
    let count = b.read_size(n.input(1)?)?;
    let axis = n.axis("axis", -1, x.rank())?;
    let rows = b.move_axis(x, axis, x.rank() - 1)?;
    let groups = regroup(b, &rows, 2, 8 * x.dtype.size(), bits, count.ceil_div(digits))?;
    let codes = regroup(b, &groups, radix, digits, 1, count)?;
    b.cast(&codes, DType::U8).and_then(|codes| b.move_axis(&codes, x.rank() - 1, axis))
}

/// The GGUF formats whose blocks hold 32 elements.
fn dequantize_blocks(b: &mut Builder, n: &Call) -> Result<Val> {
    const NONLINEAR: [i8; 16] = [-127, -104, -83, -65, -49, -35, -22, -10, 1, 13, 25, 38, 53, 69, 89, 113];
    let formats = "gguf:q4_0 gguf:q4_1 gguf:q5_0 gguf:q5_1 gguf:q8_0 gguf:q8_1 gguf:iq4_nl gguf:mxfp4";
    let sizes = n.needs("format shape")?.ints("shape")?.unwrap_or_default();
    let to = n.dtype("output_dtype", DType::F32)?;
    at_most(sizes.len(), MOST_AXES, "axes")?;
    let shape = b.read_sizes(&Val::list(sizes))?;
    let count = Dim::product(&shape).floor_div(32);
    if n.input(0)?.elements().is(0) {
        return b.cast(n.input(0)?, to).and_then(|nothing| b.reshape(&nothing, &shape));
    }
    let format = &n.choice("format", formats)?["gguf:".len()..];
    let has_offset = format.ends_with("_1");
    let has_fifth_bits = format.starts_with("q5");
    let header = if format == "mxfp4" { 1 } else { 2 + 2 * i64::from(has_offset) + 4 * i64::from(has_fifth_bits) };
    let blocks =
        b.reshape(n.input(0)?, &[count.clone(), (header + if format.starts_with("q8") { 32 } else { 16 }).into()])?;
    ensure!(blocks.dtype == DType::U8, "the blocks are {}, but must be u8", blocks.dtype);
    let at = Ex::index(1);
    let byte = |position: Ex| blocks.along(1, position);
    let mut half = |first: i64| {
        let [low, high] = [first, first + 1].map(|position| byte(Ex::int(position)).cast(DType::U16));
        let bits = b.map(&[count.clone(), Dim::ONE], low | (high << 8))?;
        b.add(Op::BitCast { dtype: DType::F16 }, &[&bits]).map(|half| half.ex().wide())
    };
    let nibble = (byte(&at % 16 + header).cast(DType::I64) >> (&at / 16 * 4)) & 15;
    let fifth = (byte(&at / 8 + (header - 4)).cast(DType::I64) >> (&at % 8)) & 1;
    let code = if has_fifth_bits { &nibble | (fifth << 4) } else { nibble };
    let coded = |bits: Ex, code: Code| decoded(bits.cast(DType::U8).cast(DType::Coded(code)));
    let values = match format {
        "mxfp4" => coded(code, Code::F4E2M1) * coded(byte(Ex::int(0)), Code::F8E8M0),
        "iq4_nl" => Val::list(NONLINEAR.to_vec()).at([code]).wide() * half(0)?,
        "q8_0" | "q8_1" => byte(at + header).cast(DType::I8).wide() * half(0)?,
        _ if has_offset => code.wide() * half(0)? + half(2)?,
        _ => (code - if has_fifth_bits { 16 } else { 8 }).wide() * half(0)?,
    };
    let values = b.map(&[count, 32.into()], values.cast(to))?;
    b.reshape(&values, &shape)
}
