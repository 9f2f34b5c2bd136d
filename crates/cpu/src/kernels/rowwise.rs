//! Softmax and normalization, over dense rows.

use super::finish::Finish;
use super::gemm::Rows;
use crate::simd::math::{Group, in_groups};
use crate::simd::{Vector, each_vector};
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
    let mut start = 0;
    while start < length {
        // Two sums in turn halve the chain of dependent additions.
        let mut sum = V::splat(0.0);
        let mut other = V::splat(0.0);
        each_vector!(V, BLOCK.min(length - start), |at, count| {
            let newest = other + term(start + at, count).first(count, 0.0);
            other = sum;
            sum = newest;
        });
        total += f64::from((sum + other).fold(V::add));
        start += BLOCK;
    }
    total as f32
}

/// Sets each `to[i]` to `f(from[i])`.
#[inline(always)]
unsafe fn transform<V: Vector>(from: *const f32, to: *mut f32, length: usize, f: impl Fn(V) -> V) {
    each_vector!(V, length, |at, count| f(V::load_up_to(from.add(at), count)).store_up_to(to.add(at), count));
}

/// Writes each element of a row less the greatest.
///
/// # Safety
/// Both rows are valid, and they are the same or apart.
#[inline(always)]
pub unsafe fn subtract_maximum<V: Vector>(from: *const f32, to: *mut f32, length: usize) {
    let mut top = V::splat(f32::NEG_INFINITY);
    each_vector!(V, length, |at, count| {
        top = top.at_least(V::load_up_to(from.add(at), count).first(count, f32::NEG_INFINITY));
    });
    let top = V::splat(top.fold(V::at_least));
    transform::<V>(
        from,
        to,
        length,
        #[inline(always)]
        |x| x - top,
    );
}

/// # Safety
/// The floats are valid.
pub unsafe fn exponentiate<V: Vector>(floats: *mut f32, length: usize) {
    V::outlined(
        #[inline(always)]
        || in_groups!(V, length, floats, [x in |at| floats.add(at)] => x.exp()),
    );
}

/// # Safety
/// The row is valid.
#[inline(always)]
pub unsafe fn sum<V: Vector>(row: *const f32, length: usize) -> f32 {
    sum_of(
        length,
        #[inline(always)]
        |at, count| V::load_up_to(row.add(at), count),
    )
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
        let mut others: Vec<usize> = (0..input.rank()).filter(|axis| !axes.contains(axis)).collect();
        if !finish.has_formula() {
            others.sort_by_key(|&axis| std::cmp::Reverse(input.strides[axis]));
        }
        let input_rows = input.walk(others.clone());
        let output_rows = finish.output.walk(others);
        let rows = input_rows.count();
        let length = input.elements() / input_rows.count();
        let tasks = machine.tasks(rows * (length + 40)).min(rows);
        Self { function, input: (input, input_rows), output_rows, length, finish, tasks }
    }

    /// Each pass covers all the rows, so that short ones overlap in the processor.
    #[inline(always)]
    unsafe fn rows<V: Vector>(&self, from: Rows, to: Rows, rows: usize) {
        macro_rules! inlined {
            (|$($parameter:ident),*| $body:expr) => { std::convert::identity(#[inline(always)] |$($parameter),*| $body) };
        }
        let length = self.length;
        match self.function {
            Function::Softmax { log } => {
                for row in 0..rows {
                    subtract_maximum::<V>(from.at(row, 0), to.at(row, 0), length);
                }
                let (runs, run) = if to.stride == length as isize { (1, rows * length) } else { (rows, length) };
                for row in (0..runs).filter(|_| !log) {
                    exponentiate::<V>(to.at(row, 0), run);
                }
                for row in (0..rows).map(|row| to.at(row, 0)) {
                    if log {
                        let weight = inlined!(|at, count| Group([V::load_up_to(row.add(at), count)]).exp().0[0]);
                        let logarithm = V::splat(sum_of(length, weight).ln());
                        transform::<V>(row, row, length, inlined!(|x| x - logarithm));
                    } else {
                        scale::<V>(row, length, 1.0 / sum::<V>(row, length));
                    }
                }
            }
            Function::Normalize { epsilon, centre } => {
                for row in 0..rows {
                    let from = from.at(row, 0);
                    let to = to.at(row, 0);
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
        let parts = self.finish.rows() / input_rows.count();
        let batch = FINISH_FLOATS.div_ceil(self.length);
        let run = input_rows.run.min(self.output_rows.run);
        let mut end = rows.start;
        while end < rows.end {
            let first = end;
            end = rows.end.min(first + batch.min(run - first % run));
            let locate = |view: &Strided, rows: &Walk| Rows {
                start: view.floats(frame).offset(rows.offset(first)),
                stride: rows.stride,
            };
            self.rows::<V>(locate(input, input_rows), locate(&self.finish.output, &self.output_rows), end - first);
            self.finish.apply::<V>(first * parts..end * parts, 0..self.length / parts, frame);
        }
    }
}
