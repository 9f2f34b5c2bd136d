//! The general operators of `com.microsoft`, which tf2onnx and the export helpers for PyTorch write.

use tk_ir::{DType, Dim, Op, ReduceKind, Result, ensure};

use super::indexing::gather;
use super::{MICROSOFT, Operator, many, one};
use crate::Attribute;
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    one("CDist", "metric", |b, n| {
        let [left, right] = n.inputs()?;
        let [_, width] = left.dims()?;
        b.require(&width, &right.dims::<2>()?[1], "the points differ in width")?;
        let left = b.insert_axis(left, 1)?;
        let squares = b.each((&left - right).square())?;
        let sums = b.sum(&squares, 2)?;
        if n.choice("metric", "sqeuclidean euclidean")? == "euclidean" { b.each(sums.ex().sqrt()) } else { Ok(sums) }
    })
    .of(MICROSOFT),
    one("ComplexMul", "", |b, n| complex_product(b, n, 1.0)).of(MICROSOFT),
    one("ComplexMulConj", "", |b, n| complex_product(b, n, -1.0)).of(MICROSOFT),
    one("ConvTransposeWithDynamicPads", "auto_pad dilations group kernel_shape output_padding strides", |b, n| {
        let mut y = n.alias("ConvTranspose").outputs(b, [n.optional(0), n.optional(1), n.optional(3)])?.remove(0);
        let Some(pads) = n.optional(2) else { return Ok(y) };
        let spatial = y.rank() - 2;
        let pads = b.reshape(pads, &[(2 * spatial).into()]).and_then(|pads| b.read_sizes(&pads))?;
        for axis in 0..spatial {
            y = b.narrow(&y, axis + 2, &pads[axis], &y.shape[axis + 2] - &pads[axis] - &pads[axis + spatial])?;
        }
        Ok(y)
    })
    .of(MICROSOFT),
    one("ExpandDims", "", |b, n| {
        let axis = b.flatten(n.input(1)?).and_then(|axis| b.cast(&axis, DType::I64))?;
        n.alias("Unsqueeze").lower(b, [n.input(0)?, &axis])
    })
    .of(MICROSOFT),
    one("GatherND", "", |b, n| n.alias("GatherND").lower(b, n.inputs::<2>()?)).of(MICROSOFT),
    one("Inverse", "", inverse).of(MICROSOFT),
    one("Irfft", "normalized onesided signal_ndim", inverse_real_fft).of(MICROSOFT),
    one("MemcpyFromHost", "", |_, n| n.input(0).cloned()),
    one("MemcpyToHost", "", |_, n| n.input(0).cloned()),
    one("Pad", "mode", |b, n| {
        let pads = b.flatten(n.input(1)?)?;
        n.alias("Pad").lower(b, [n.input(0)?, &pads].into_iter().chain(n.optional(2)))
    })
    .of(MICROSOFT),
    one("Range", "", |b, n| {
        let [start, limit] = n.inputs()?;
        n.alias("Range").lower(b, [start, limit, n.optional(2).unwrap_or(&Val::scalar(start.dtype, 1.0))])
    })
    .of(MICROSOFT),
    one("Rfft", "normalized onesided signal_ndim", real_fft).of(MICROSOFT),
    one("TorchEmbedding", "", |b, n| gather(b, n.input(0)?, n.input(1)?, 0)).of(MICROSOFT),
    one("Trilu", "upper", |b, n| n.alias("Trilu").lower(b, [n.input(0)?].into_iter().chain(n.optional(1))))
        .of(MICROSOFT),
    one("UnfoldTensor", "dim size step", unfold).of(MICROSOFT),
    many("Unique", "", |b, n| {
        let mut outputs = n.alias("Unique").with("sorted", Attribute::Int(0)).outputs(b, [n.optional(0)])?;
        // It does not give the first position of each value.
        outputs.remove(1);
        Ok(outputs)
    })
    .of(MICROSOFT),
];

/// The last axis holds the real and the imaginary part. `sign` is -1 for the conjugate of the second factor.
fn complex_product(b: &mut Builder, n: &Call, sign: f64) -> Result<Val> {
    let mut parts = |position: usize| -> Result<[Val; 2]> {
        let x = n.input(position)?.of_rank_from(1)?;
        b.require(&x.shape[x.rank() - 1], 2, "complex numbers have two parts")?;
        Ok([b.take(x, x.rank() - 1, 0)?, b.take(x, x.rank() - 1, 1)?])
    };
    let [left_real, left_imaginary] = parts(0)?;
    let [right_real, right_imaginary] = parts(1)?;
    let real = b.each(&left_real * &right_real - &left_imaginary * &right_imaginary * sign)?;
    let imaginary = b.each(&left_imaginary * &right_real + &left_real * &right_imaginary * sign)?;
    let last = real.rank();
    b.stack(&[real, imaginary], last)
}

/// The axes of the signal, among those of a tensor whose last axis holds the parts of its numbers.
fn signal_axes(n: &Call, x: &Val) -> Result<std::ops::Range<usize>> {
    n.only("normalized", 0)?;
    n.only("onesided", 1)?;
    let count = n.count("signal_ndim", 1)?;
    ensure!(count < x.rank(), "signal_ndim is {count}, which is more axes than the input has");
    Ok(x.rank() - 1 - count..x.rank() - 1)
}

fn fourier(b: &mut Builder, n: &Call, x: &Val, axis: usize, inverse: bool, onesided: bool) -> Result<Val> {
    let dft = n.alias("DFT").with("inverse", Attribute::Int(inverse.into()));
    let dft = dft.with("onesided", Attribute::Int(onesided.into()));
    Ok(dft.outputs(b, [Some(x), None, Some(&Val::scalar(DType::I64, axis as f64))])?.remove(0))
}

fn real_fft(b: &mut Builder, n: &Call) -> Result<Val> {
    let signal = n.input(0)?;
    let mut x = b.insert_axis(signal, signal.rank())?;
    let axes = signal_axes(n, &x)?;
    for axis in axes.clone().rev() {
        x = fourier(b, n, &x, axis, false, axis + 1 == axes.end)?;
    }
    Ok(x)
}

fn inverse_real_fft(b: &mut Builder, n: &Call) -> Result<Val> {
    let mut x = n.input(0)?.clone();
    let axes = signal_axes(n, &x)?;
    for axis in axes.clone() {
        x = fourier(b, n, &x, axis, true, axis + 1 == axes.end)?;
    }
    b.remove_axis(&x, axes.end)
}

/// PyTorch's `unfold`: windows along an axis, whose elements go on a new last axis.
fn unfold(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let axis = n.axis("dim", -1, x.rank())?;
    let size = Dim::from(n.given_count("size")?);
    let step = n.count("step", 1)?;
    b.require_le(&size, &x.shape[axis], "the window is longer than the axis")?;
    let count = (&x.shape[axis] - &size).floor_div(step) + 1;
    b.map(&[x.resized(axis, count), vec![size]].concat(), x.along(axis, Ex::index(axis) * step + Ex::index(x.rank())))
}

/// Gauss-Jordan elimination on the matrix beside the identity, with the largest pivot of each column.
fn inverse(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?.of_rank_from(2)?;
    let size = &x.shape[x.rank() - 1];
    b.require(&x.shape[x.rank() - 2], size, "the matrices are not square")?;
    let square = [Dim::product(&x.shape[..x.rank() - 2]), size.clone(), size.clone()];
    let matrices = b.widen(x).and_then(|x| b.reshape(&x, &square))?;
    let row = Ex::index(1);
    let column = Ex::index(2);
    let identity = b.map(&square, row.equals(&column).cast(matrices.dtype))?;
    let both = b.concat(&[matrices, identity], 2)?;
    let (last, _) = b.repeat(size, &[both], |b, round, carried| {
        let k = round.ex();
        let entry = |row: &Ex, column: &Ex| carried[0].at([Ex::index(0), row.clone(), column.clone()]);
        let candidates = b.map(&square[..2], row.ge(&k).select(entry(&row, &k).abs(), -1))?;
        let best = b.add(Op::Reduce { kind: ReduceKind::ArgMax { last: false }, axes: vec![1] }, &[&candidates])?;
        let best = best.along(1, Ex::int(0));
        let pivot_row = entry(&best, &column) / entry(&best, &k);
        let source = row.equals(&best).select(&k, &row);
        let reduced = entry(&source, &column) - entry(&source, &k) * &pivot_row;
        Ok((vec![b.map(&carried[0].shape, row.equals(&k).select(pivot_row, reduced))?], Vec::new()))
    })?;
    let inverses = b.narrow(&last[0], 2, size, size).and_then(|inverses| b.cast(&inverses, x.dtype))?;
    b.reshape(&inverses, &x.shape)
}
