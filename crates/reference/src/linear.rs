//! Matrix products.

use tk_ir::{Blocks, DType, Result, Tensor, ensure, fp8, memory};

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

/// Weights `[..., n, k]`, of which one row is widened at a time.
enum WeightRows<'a> {
    Floats(&'a Tensor),
    Codes { codes: &'a [u8], blocks: Blocks, values: Vec<f64>, scales: Vec<f64>, zeros: Option<Vec<f64>> },
}

impl<'a> WeightRows<'a> {
    fn new(weights: &[&'a Tensor], blocks: Option<Blocks>) -> Result<Self> {
        let Some(blocks) = blocks else { return Ok(Self::Floats(weights[0])) };
        let zeros = weights.get(2).map(|zeros| f64::all(zeros)).transpose()?;
        let is_centred = weights[0].dtype() == fp8::E4M3 || zeros.is_some();
        let middle = if is_centred { 0.0 } else { blocks.middle() as f64 };
        let every_code = Tensor::from_bytes(weights[0].dtype(), [256], (0..=u8::MAX).collect::<Vec<_>>())?;
        let values = crate::cast(&every_code, DType::F32)?.to_f64().into_iter().map(|value| value - middle).collect();
        Ok(Self::Codes { codes: weights[0].bytes(), blocks, values, scales: f64::all(weights[1])?, zeros })
    }

    /// `row` counts through all matrices.
    fn widened(&self, row: usize, depth: usize) -> Result<Vec<f64>> {
        match self {
            Self::Floats(weights) => {
                let row_bytes = depth * weights.dtype().size();
                let bytes = weights.bytes()[row * row_bytes..][..row_bytes].to_vec();
                f64::all(&Tensor::from_bytes(weights.dtype(), [depth], bytes)?)
            }
            Self::Codes { codes, blocks, values, scales, zeros } => {
                let weight = |at: usize| {
                    let bit = at * blocks.bits;
                    let code = usize::from(codes[bit / 8] >> (bit % 8)) % (1 << blocks.bits);
                    let zero = zeros.as_ref().map_or(0.0, |zeros| zeros[at / blocks.block]);
                    (values[code] - zero) * scales[at / blocks.block]
                };
                memory::collect(depth, (row * depth..(row + 1) * depth).map(weight))
            }
        }
    }
}

/// Multiplies each row of `input` by the matrix that `matrix_of` names for it.
fn multiply_rows(
    input: &Tensor,
    weights: &[&Tensor],
    blocks: Option<Blocks>,
    matrix_of: impl Fn(usize) -> usize,
) -> Result<Tensor> {
    let (&depth, rows) = input.shape().split_last().expect("the graph checks the rank");
    let columns = weights[0].shape()[weights[0].shape().len() - 2];
    let shape = [rows, &[columns]].concat();
    let left = f64::all(input)?;
    let weights = WeightRows::new(weights, blocks)?;
    let mut sums = walk::filled(&shape, 0.0)?;
    let row_count = left.len().checked_div(depth).unwrap_or(0);
    let mut order = memory::collect(row_count, 0..row_count)?;
    order.sort_unstable_by_key(|&row| matrix_of(row));
    for group in order.chunk_by(|&a, &b| matrix_of(a) == matrix_of(b)) {
        for column in 0..columns {
            let weights = weights.widened(matrix_of(group[0]) * columns + column, depth)?;
            for &row in group {
                let terms = left[row * depth..].iter().zip(&weights).map(|(x, weight)| x * weight);
                sums[row * columns + column] = terms.sum();
            }
        }
    }
    f64::column(sums).into_tensor(input.dtype(), &shape)
}

pub fn block_matmul(inputs: &[&Tensor], blocks: Blocks) -> Result<Tensor> {
    multiply_rows(inputs[0], &inputs[1..], Some(blocks), |_| 0)
}

pub fn routed_matmul(inputs: &[&Tensor], blocks: Option<Blocks>) -> Result<Tensor> {
    let (choices, stacks) = inputs[1..].split_last().expect("the graph checks the arity");
    let choices = choices.to_i64();
    let matrices = stacks[0].shape()[0] as i64;
    ensure!(matrices > 0, "there is no matrix to choose");
    multiply_rows(inputs[0], stacks, blocks, |row| choices[row].clamp(0, matrices - 1) as usize)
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
