//! Fourier transforms, windows and mel filters.

use std::f64::consts::TAU;

use tk_ir::{DType, Dim, Result, Unary, ensure};

use super::fft::transform;
use super::{Operator, one};
use crate::build::{Builder, Ex, Logic, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    one("BlackmanWindow", "output_datatype periodic", |b, n| window(b, n, &[0.42, -0.5, 0.08])),
    one("DFT", "axis inverse onesided", dft),
    one("HammingWindow", "alpha beta output_datatype periodic", |b, n| {
        let old = [25.0 / 46.0, -21.0 / 46.0];
        window(b, n, &if n.opset() < 29 { old } else { [n.float("alpha", 0.54)?, -n.float("beta", 0.46)?] })
    }),
    one("HannWindow", "output_datatype periodic", |b, n| window(b, n, &[0.5, -0.5])),
    one("MelWeightMatrix", "output_datatype", mel_weights),
    one("STFT", "onesided", stft),
];

/// Transforms up to this length are taken in F64. Vocoders divide by the bins of such short frames to
/// find their phase, and in F32 the bins of a steady signal cancel to 0 / 0.
const LONGEST_IN_F64: i64 = 32;

fn widened(sample: Ex, length: &Dim) -> Ex {
    if length.bounds().1 <= LONGEST_IN_F64 { sample.cast(DType::F64) } else { sample.wide() }
}

fn window(b: &mut Builder, n: &Call, cosines: &[f64]) -> Result<Val> {
    let size = b.read_size(n.input(0)?)?;
    let angle = Ex::index(0).cast(DType::F64) * TAU / (&size - i64::from(!n.flag("periodic", true)?));
    let sum =
        (1..cosines.len()).fold(angle.same(cosines[0]), |sum, k| sum + (&angle * k).unary(Unary::Cos) * cosines[k]);
    b.map(&[size], sum.cast(n.dtype("output_datatype", DType::F32)?))
}

fn mel_weights(b: &mut Builder, n: &Call) -> Result<Val> {
    let [bands, length, rate, low, high] = n.inputs()?;
    let bands = b.read_size(bands)?;
    let length = b.read_size(length)?;
    // Mels are proportional to this logarithm, and the factor cancels.
    let [low, high] = [low, high].map(|hertz| (hertz.item(0).cast(DType::F64) / 700).log1p());
    let edge = |offset: i64| {
        let hertz = ((Ex::index(1) + offset).cast(DType::F64) * ((&high - &low) / (&bands + 2)) + &low).expm1() * 700;
        (hertz * (&length + 1) / rate.item(0).cast(DType::F64)).floor()
    };
    let bin = Ex::index(0).cast(DType::F64);
    let [left, centre, right] = [0, 1, 2].map(edge);
    let slope = bin.lt(&centre).select((&bin - &left) / (&centre - &left), (&right - &bin) / (&right - &centre));
    let weight = bin.equals(&centre).select(bin.same(1), slope.max(0));
    b.map(&[length.floor_div(2) + 1, bands.clone()], weight.cast(n.dtype("output_datatype", DType::F32)?))
}

fn parts_of(x: &Val) -> Result<usize> {
    let parts = x.of_rank_from(2)?.shape[x.rank() - 1].as_usize().filter(|parts| matches!(parts, 1 | 2));
    parts.ok_or_else(|| unsupported!("a signal, {}, whose last axis is not fixed at 1 or 2", **x))
}

fn dft(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let inverse = n.flag("inverse", false)?;
    let onesided = n.flag("onesided", false)?;
    let parts = parts_of(x)?;
    let axis = n.list("axis", 2)?.unwrap_or_else(|| Val::list(vec![if n.opset() < 20 { 1i64 } else { -2 }]));
    let axis = b.reshape(&axis, &[]).and_then(|axis| b.read_axes(&axis, x.rank()))?.remove(0);
    b.require(&axis.equals(x.rank() - 1), 0, "the last axis holds the real and imaginary parts")?;
    let series = b.around(x, &axis)?;
    let [outer, given, inner] = series.dims()?;
    let is_real_result = inverse && onesided;
    let length = n
        .optional(1)
        .map_or(Ok(if is_real_result { &given * 2 - 2 } else { given.clone() }), |length| b.read_size(length))?;
    let inner = inner.floor_div(parts);
    let at = Ex::index(1);
    let part = Ex::index(2);
    // A one-sided spectrum stands for its mirror image too, conjugated.
    let is_mirrored = if is_real_result { (&at * 2).gt(&length) } else { Ex::truth(false) };
    let at = is_mirrored.select(Ex::size(&length) - &at, &at);
    let element =
        widened(series.at([Ex::index(0) / &inner, at.clone(), Ex::index(0) % &inner * parts + &part]), &length);
    let element = (is_mirrored & part.equals(1)).select(-&element, &element);
    let signal =
        b.map(&[&outer * &inner, length.clone(), 2.into()], (at.lt(&given) & part.lt(parts)).select(element, 0))?;
    let spectrum =
        transform(b, &signal, inverse)?.at([Ex::index(0) * &inner + Ex::index(2), Ex::index(1), Ex::index(3)]);
    let bins = if onesided && !inverse { length.floor_div(2) + 1 } else { length.clone() };
    let parts = Dim::from(2 - i64::from(is_real_result));
    let result = b.map(
        &[outer, bins.clone(), inner, parts.clone()],
        if inverse { spectrum / &length } else { spectrum }.cast(x.dtype),
    )?;
    let sizes = x.shape[..x.rank() - 1].iter().enumerate().map(|(at, size)| axis.equals(at).choose(&bins, size));
    let shape: Vec<Dim> = sizes.chain([parts]).collect();
    let shape = if axis.as_const().is_some() { shape } else { b.freeze(&shape)? };
    b.reshape(&result, &shape)
}

fn stft(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = if n.input(0)?.rank() == 2 { b.insert_axis(n.input(0)?, 2)? } else { n.input(0)?.clone() };
    let [batch, samples, _] = x.dims()?;
    let parts = parts_of(&x)?;
    let step = b.read_size(n.input(1)?)?;
    let length = n
        .optional(3)
        .map_or(Ok(n.optional(2).map_or(samples.clone(), |window| window.elements())), |length| b.read_size(length))?;
    ensure!(!step.is(0), "frame_step is zero");
    n.optional(2)
        .map_or(Ok(()), |window| b.require(&window.elements(), &length, "the window is not as long as a frame"))?;
    b.require_le(&length, &samples, "the signal is shorter than a frame")?;
    let frames = ((samples - &length).floor_div(&step) + 1).maximum(0);
    let sample = widened(x.at([Ex::index(0), Ex::index(1) * &step + Ex::index(2), Ex::index(3)]), &length);
    let sample =
        n.optional(2).iter().fold(sample, |sample, window| &sample * window.at([Ex::index(2)]).cast(sample.dtype()));
    let framed =
        b.map(&[batch.clone(), frames.clone(), length.clone(), 2.into()], Ex::index(3).lt(parts).select(sample, 0))?;
    let rows = b.reshape(&framed, &[batch * frames, length.clone(), 2.into()])?;
    let spectrum = transform(b, &rows, false).and_then(|spectrum| b.reshape(&spectrum, &framed.shape))?;
    let bins = if n.flag("onesided", true)? { length.floor_div(2) + 1 } else { length };
    b.narrow(&spectrum, 2, 0, bins).and_then(|kept| b.cast(&kept, x.dtype))
}
