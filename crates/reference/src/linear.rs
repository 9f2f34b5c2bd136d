//! Matrix products and attention.

use tk_ir::{Result, Tensor, ensure};

use crate::column::{Column, Number};
use crate::walk::{self, Walk};
use crate::{movement, reduce};

/// Adds `a [m, k]` times `b [k, n]` to `c [m, n]`.
pub fn add_product<T: Number>(a: &[T], b: &[T], c: &mut [T], k: usize, n: usize) {
    // A block of `b` stays in cache while every row of `a` passes over it.
    const WIDTH: usize = 256;
    const DEPTH: usize = 64;
    for left in (0..n).step_by(WIDTH) {
        let width = WIDTH.min(n - left);
        let b_row = |row: usize| &b[row * n + left..][..width];
        for top in (0..k).step_by(DEPTH) {
            for (a, c) in a.chunks_exact(k).zip(c.chunks_exact_mut(n)) {
                let c = &mut c[left..left + width];
                let (fours, rest) = a[top..k.min(top + DEPTH)].as_chunks::<4>();
                for (a, row) in fours.iter().zip((top..).step_by(4)) {
                    let b = [b_row(row), b_row(row + 1), b_row(row + 2), b_row(row + 3)];
                    for (j, c) in c.iter_mut().enumerate() {
                        let term = |i: usize| a[i].times(b[i][j]);
                        *c = c.plus(term(0).plus(term(1)).plus(term(2).plus(term(3))));
                    }
                }
                for (a, row) in rest.iter().zip(top + 4 * fours.len()..) {
                    c.iter_mut().zip(b_row(row)).for_each(|(c, &b)| *c = c.plus(a.times(b)));
                }
            }
        }
    }
}

pub fn matmul(inputs: &[&Tensor]) -> Result<Tensor> {
    if inputs[0].dtype().is_float() { matmul_as::<f64>(inputs) } else { matmul_as::<i64>(inputs) }
}

fn matmul_as<T: Number>(inputs: &[&Tensor]) -> Result<Tensor> {
    let left = inputs[0].shape();
    let right = inputs[1].shape();
    let k = right[right.len() - 2];
    let n = right[right.len() - 1];
    ensure!(left[left.len() - 1] == k, "inner sizes differ: {left:?} x {right:?}");
    let shape = [&left[..left.len() - 1], &[n]].concat();
    let a = T::all(inputs[0])?;
    let b = T::all(inputs[1])?;
    let mut c = walk::filled(&shape, T::default())?;
    if let Some(bias) = inputs.get(2) {
        c.iter_mut().zip(T::all(bias)?.iter().cycle()).for_each(|(c, &bias)| *c = bias);
    }
    if !a.is_empty() && !b.is_empty() {
        let m = a.len() / k / (b.len() / (k * n));
        for ((a, b), c) in a.chunks(m * k).zip(b.chunks(k * n)).zip(c.chunks_mut(m * n)) {
            add_product(a, b, c, k, n);
        }
    }
    T::column(c).into_tensor(inputs[0].dtype(), &shape)
}

pub fn attention(inputs: &[&Tensor], scale: f32, zero_nan: bool, mask_replaces: bool) -> Result<Tensor> {
    let &[batch, heads, s, d] = inputs[0].shape() else { unreachable!("the graph checks the rank") };
    let t = inputs[2].shape()[2];
    let e = inputs[2].shape()[3];
    let q = f64::all(inputs[0])?;
    let v = f64::all(inputs[2])?;
    let k = f64::all(&movement::transpose(inputs[1], &[0, 1, 3, 2])?)?;
    let mut mask = match inputs.get(3) {
        Some(mask) => {
            Some((f64::all(mask)?, Walk::new(&[batch, heads, s, t], &walk::broadcast_strides(mask.shape(), 4), 0)))
        }
        None => None,
    };
    let shape = [batch, heads, s, e];
    let mut output = walk::filled(&shape, 0.0)?;
    for head in (0..batch * heads).filter(|_| t > 0) {
        let mut weights = walk::filled(&[s, t], 0.0)?;
        add_product(&q[head * s * d..][..s * d], &k[head * d * t..][..d * t], &mut weights, d, t);
        weights.iter_mut().for_each(|weight| *weight *= f64::from(scale));
        if let Some((mask, walk)) = &mut mask {
            for row in weights.chunks_mut(t) {
                for (weight, at) in row.iter_mut().zip(walk.take(t)) {
                    let entry = mask[at as usize];
                    *weight = if mask_replaces && entry != 0.0 { entry } else { *weight + entry };
                }
            }
        }
        weights.chunks_mut(t).for_each(|row| reduce::softmax_row(row, false));
        weights.iter_mut().filter(|weight| zero_nan && weight.is_nan()).for_each(|weight| *weight = 0.0);
        add_product(&weights, &v[head * t * e..][..t * e], &mut output[head * s * e..][..s * e], t, e);
    }
    Column::Float(output).into_tensor(inputs[0].dtype(), &shape)
}
