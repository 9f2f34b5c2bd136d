//! Softmax and normalization, over dense rows.

use super::finish::Finish;
use crate::simd::{Vector, each_vector, math};
use crate::stage::{Frame, Machine, Routine, share};
use crate::strided::{Strided, Walk};

/// The sum of `term` over a row, in blocks so that the rounding error grows slowly with the length.
///
/// # Safety
/// `term` is sound for each vector of `0..length`, given its start and its count of floats.
#[inline(always)]
pub unsafe fn sum_of<V: Vector>(length: usize, term: impl Fn(usize, usize) -> V) -> f32 {
    const BLOCK: usize = 2048;
    let mut total = 0.0;
    for start in (0..length).step_by(BLOCK) {
        // Two sums in turn halve the chain of dependent additions.
        let (mut sum, mut other) = (V::splat(0.0), V::splat(0.0));
        each_vector!(V, BLOCK.min(length - start), |at, count| {
            (sum, other) = (other + term(start + at, count).first(count, 0.0), sum);
        });
        total += f64::from((sum + other).fold(|a, b| a + b));
    }
    total as f32
}

/// Sets each `to[i]` to `f(from[i])`.
#[inline(always)]
unsafe fn transform<V: Vector>(from: *const f32, to: *mut f32, length: usize, f: impl Fn(V) -> V) {
    each_vector!(V, length, |at, count| f(V::load_up_to(from.add(at), count)).store_up_to(to.add(at), count));
}

/// Writes `exp(x - max)` for a row, and returns the maximum and the sum. A NaN makes the sum NaN.
///
/// # Safety
/// Both rows are valid, and they are the same or apart.
#[inline(always)]
pub unsafe fn exponentiate<V: Vector>(from: *const f32, to: *mut f32, length: usize) -> (f32, f32) {
    let mut top = V::splat(f32::NEG_INFINITY);
    each_vector!(V, length, |at, count| {
        top = top.at_least(V::load_up_to(from.add(at), count).first(count, f32::NEG_INFINITY));
    });
    let top = top.fold(|a, b| if a > b { a } else { b });
    let sum = sum_of(
        length,
        #[inline(always)]
        |at, count| {
            let weight = math::exp(V::load_up_to(from.add(at), count) - V::splat(top));
            weight.store_up_to(to.add(at), count);
            weight
        },
    );
    (top, sum)
}

/// # Safety
/// The row is valid.
#[inline(always)]
pub unsafe fn scale<V: Vector>(row: *mut f32, length: usize, factor: f32) {
    each_vector!(V, length, |at, count| {
        (V::load_up_to(row.add(at), count) * V::splat(factor)).store_up_to(row.add(at), count);
    });
}

#[derive(Clone, Copy)]
pub enum Function {
    Softmax { log: bool },
    Normalize { epsilon: f32, centre: bool },
}

pub struct Rowwise {
    function: Function,
    input: (Strided, Walk),
    output_rows: Walk,
    length: usize,
    /// Its columns are the last of `axes`, so that several of its rows may make one of ours.
    finish: Finish,
    tasks: usize,
}

impl Rowwise {
    /// Both views are dense along `axes`.
    pub fn new(function: Function, input: Strided, axes: &[usize], finish: Finish, machine: &Machine) -> Self {
        let others = || (0..finish.output.rank()).filter(|axis| !axes.contains(axis));
        let (input_rows, output_rows) = (input.walk(others()), finish.output.walk(others()));
        let (rows, length) = (input_rows.count(), input.elements() / input_rows.count());
        let tasks = machine.tasks(rows * (length + 40)).min(rows);
        Self { function, input: (input, input_rows), output_rows, length, finish, tasks }
    }

    #[inline(always)]
    unsafe fn row<V: Vector>(&self, from: *const f32, to: *mut f32) {
        macro_rules! inlined {
            (|$($parameter:ident),*| $body:expr) => { std::convert::identity(#[inline(always)] |$($parameter),*| $body) };
        }
        let length = self.length;
        match self.function {
            Function::Softmax { log } => {
                let (top, sum) = exponentiate::<V>(from, to, length);
                if log {
                    let (top, logarithm) = (V::splat(top), V::splat(sum.ln()));
                    transform::<V>(from, to, length, inlined!(|x| x - top - logarithm));
                } else {
                    scale::<V>(to, length, 1.0 / sum);
                }
            }
            Function::Normalize { epsilon, centre } => {
                let value = inlined!(|at, count| V::load_up_to(from.add(at), count));
                let mean = V::splat(if centre { sum_of(length, value) / length as f32 } else { 0.0 });
                let squares =
                    sum_of(length, inlined!(|at, count| (value(at, count) - mean) * (value(at, count) - mean)));
                let factor = V::splat(1.0 / (squares / length as f32 + epsilon).sqrt());
                transform::<V>(from, to, length, inlined!(|x| (x - mean) * factor));
            }
        }
    }
}

impl Routine for Rowwise {
    fn tasks(&self) -> usize {
        self.tasks
    }

    fn scratch(&self) -> usize {
        self.finish.scratch()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize, frame: &Frame) {
        const FINISH_FLOATS: usize = 4096;
        let (input, input_rows) = &self.input;
        let rows = share(input_rows.count(), self.tasks, task);
        let (parts, batch) = (self.finish.rows() / input_rows.count(), FINISH_FLOATS.div_ceil(self.length));
        for first in rows.clone().step_by(batch) {
            let end = rows.end.min(first + batch);
            for row in first..end {
                let to = self.finish.output.floats(frame).offset(self.output_rows.offset(row));
                self.row::<V>(input.floats(frame).offset(input_rows.offset(row)), to);
            }
            self.finish.apply::<V>(first * parts..end * parts, 0..self.length / parts, frame);
        }
    }
}
