//! Matrix products.

use tk_ir::{Blocks, Result, Tensor, ensure};

use crate::column::Number;
use crate::walk;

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

/// Widens one column of weights at a time.
pub fn block_matmul(inputs: &[&Tensor], blocks: Blocks) -> Result<Tensor> {
    let (&depth, rows) = inputs[0].shape().split_last().expect("the graph checks the rank");
    let columns = inputs[1].shape()[0];
    let shape = [rows, &[columns]].concat();
    let left = f64::all(inputs[0])?;
    let scales = f64::all(inputs[2])?;
    let zeros = inputs.get(3).map(|zeros| f64::all(zeros)).transpose()?;
    let mut sums = walk::filled(&shape, 0.0)?;
    let mut weights = walk::filled(&[depth], 0.0)?;
    for column in (0..columns).filter(|_| depth > 0) {
        for (at, weight) in (column * depth..).zip(&mut weights) {
            let bit = at * blocks.bits;
            let code = usize::from(inputs[1].bytes()[bit / 8] >> (bit % 8)) % (1 << blocks.bits);
            let zero = zeros.as_ref().map_or(blocks.middle() as f64, |zeros| zeros[at / blocks.block]);
            *weight = (code as f64 - zero) * scales[at / blocks.block];
        }
        for (row, left) in left.chunks(depth).enumerate() {
            sums[row * columns + column] = left.iter().zip(&weights).map(|(x, weight)| x * weight).sum();
        }
    }
    f64::column(sums).into_tensor(inputs[0].dtype(), &shape)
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
