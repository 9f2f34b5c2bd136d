//! Reductions, softmax and normalization. Each moves its axes to the end and works on rows.

use std::f64::consts::LN_2;

use tk_ir::{CumulateKind, DType, ReduceKind, Result, Tensor, memory};

use crate::column::{Column, Number, integer_limits, order_flip};
use crate::movement::transpose;
use crate::walk;

fn is_nan<T: PartialOrd>(x: &T) -> bool {
    x.partial_cmp(x).is_none()
}

/// Whether `x` is strictly greater (or less) than `best`. NaN beats every number.
pub fn beats<T: PartialOrd>(x: T, best: T, greatest: bool) -> bool {
    (if greatest { x > best } else { x < best }) || (is_nan(&x) && !is_nan(&best))
}

fn axes_last(rank: usize, axes: &[usize]) -> Vec<usize> {
    (0..rank).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect()
}

/// Lets `f` change the elements, as rows along `axis`.
fn along(input: &Tensor, axis: usize, f: impl FnOnce(&mut Column, usize)) -> Result<Tensor> {
    let rank = input.shape().len();
    let rows = transpose(input, &axes_last(rank, &[axis]))?;
    let mut values = Column::whole(&rows)?;
    f(&mut values, input.shape()[axis].max(1));
    let back: Vec<usize> = (0..axis).chain([rank - 1]).chain(axis..rank - 1).collect();
    transpose(&values.into_tensor(rows.dtype(), rows.shape())?, &back)
}

pub fn reduce(input: &Tensor, kind: ReduceKind, axes: &[usize]) -> Result<Tensor> {
    let mut shape = input.shape().to_vec();
    let dtype = input.dtype();
    let length = axes.iter().map(|&axis| std::mem::replace(&mut shape[axis], 1)).product();
    let rows = walk::count(&shape)?;
    let result = match Column::whole(&transpose(input, &axes_last(shape.len(), axes))?)? {
        Column::Float(values) => reduce_rows(&values, rows, length, kind, (f64::NEG_INFINITY, f64::INFINITY), |x| x),
        Column::Integer(values) => {
            let flip = order_flip(dtype);
            reduce_rows(&values, rows, length, kind, integer_limits(dtype), |x| x ^ flip)
        }
    };
    let positions = matches!(kind, ReduceKind::ArgMax { .. } | ReduceKind::ArgMin { .. });
    result?.into_tensor(if positions { DType::I64 } else { dtype }, &shape)
}

fn reduce_rows<T: Number>(
    values: &[T],
    rows: usize,
    length: usize,
    kind: ReduceKind,
    limits: (T, T),
    key: impl Fn(T) -> T,
) -> Result<Column> {
    let rows = (0..rows).map(|row| &values[row * length..][..length]);
    let sum = |row: &[T]| row.iter().copied().fold(T::default(), T::plus);
    let winner = |row: &[T], greatest: bool, last: bool| {
        (0..length).reduce(|best, i| {
            let x = key(row[i]);
            let y = key(row[best]);
            if beats(x, y, greatest) || (last && !beats(y, x, greatest)) { i } else { best }
        })
    };
    let each = |value: &dyn Fn(&[T]) -> T| memory::collect(rows.len(), rows.clone().map(value)).map(T::column);
    match kind {
        ReduceKind::Sum => each(&sum),
        ReduceKind::Mean => each(&|row| sum(row).per(length)),
        ReduceKind::Product => each(&|row| row.iter().copied().fold(T::ONE, T::times)),
        ReduceKind::Max => each(&|row| winner(row, true, false).map_or(limits.0, |i| row[i])),
        ReduceKind::Min => each(&|row| winner(row, false, false).map_or(limits.1, |i| row[i])),
        ReduceKind::ArgMax { last } | ReduceKind::ArgMin { last } => {
            let greatest = matches!(kind, ReduceKind::ArgMax { .. });
            let positions = rows.map(|row| winner(row, greatest, last).unwrap_or(0) as i64);
            memory::collect(positions.len(), positions).map(Column::Integer)
        }
    }
}

pub fn softmax_row(row: &mut [f64], log: bool) {
    let top = row.iter().copied().fold(f64::NEG_INFINITY, f64::max);
    let sum: f64 = row.iter().map(|x| (x - top).exp()).sum();
    row.iter_mut().for_each(|x| *x = if log { *x - top - sum.ln() } else { (*x - top).exp() / sum });
}

pub fn softmax(input: &Tensor, axis: usize, log: bool) -> Result<Tensor> {
    along(input, axis, |values, length| {
        if let Column::Float(values) = values {
            values.chunks_mut(length).for_each(|row| softmax_row(row, log));
        }
    })
}

pub fn cumulate(input: &Tensor, kind: CumulateKind, axis: usize) -> Result<Tensor> {
    fn scan<T: Copy>(values: &mut [T], length: usize, f: fn(T, T) -> T) {
        values.chunks_mut(length).for_each(|row| (1..length).for_each(|i| row[i] = f(row[i - 1], row[i])));
    }
    let log_add = |a: f64, b: f64| if a == b { a + LN_2 } else { a.max(b) + (-(a - b).abs()).exp().ln_1p() };
    along(input, axis, |values, length| match (values, kind) {
        (Column::Float(values), CumulateKind::Sum) => scan(values, length, f64::plus),
        (Column::Float(values), CumulateKind::Product) => scan(values, length, f64::times),
        (Column::Float(values), CumulateKind::LogSumExp) => scan(values, length, log_add),
        (Column::Integer(values), CumulateKind::Product) => scan(values, length, i64::times),
        (Column::Integer(values), _) => scan(values, length, i64::plus),
    })
}

pub fn normalize(input: &Tensor, first_axis: usize, epsilon: f32, centre: bool) -> Result<Tensor> {
    normalize_rows(input, input.shape()[first_axis..].iter().product(), epsilon, centre)
}

pub fn normalize_groups(image: &Tensor, groups: usize, epsilon: f32) -> Result<Tensor> {
    normalize_rows(image, image.shape()[1..].iter().product::<usize>() / groups, epsilon, true)
}

fn normalize_rows(input: &Tensor, length: usize, epsilon: f32, centre: bool) -> Result<Tensor> {
    let mut values = f64::all(input)?;
    for row in values.chunks_mut(length.max(1)) {
        let mean = if centre { row.iter().sum::<f64>().per(length) } else { 0.0 };
        let variance = row.iter().map(|x| (x - mean) * (x - mean)).sum::<f64>().per(length);
        let deviation = (variance + f64::from(epsilon)).sqrt();
        row.iter_mut().for_each(|x| *x = (*x - mean) / deviation);
    }
    Column::Float(values).into_tensor(input.dtype(), input.shape())
}
