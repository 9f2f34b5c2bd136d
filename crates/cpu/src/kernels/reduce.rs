//! Reductions of floats over any axes and strides. The lanes run along a reduced axis if one is dense,
//! and otherwise along the kept axis with the smallest stride.

use tk_ir::ReduceKind;

use super::rowwise::sum;
use crate::simd::{MAX_LANES, Vector, each_vector};
use crate::stage::{Frame, Machine, Routine, share};
use crate::strided::{Strided, Walk};

/// The kept positions that one piece of work covers, when the lanes run along them.
const STRIP: usize = 4 * MAX_LANES;
/// Sums start afresh after this many terms, so that the rounding error grows slowly.
const TERMS: usize = 256;

pub struct Reduce {
    kind: ReduceKind,
    input: Strided,
    output: Strided,
    reduced: Walk,
    /// The kept axes in the input and the output, less the lanes' axis.
    kept: [Walk; 2],
    /// The size of a kept axis that is dense in the input, and its stride in the output.
    lanes: Option<(usize, isize)>,
    tasks: usize,
}

impl Reduce {
    pub fn new(kind: ReduceKind, axes: &[usize], input: Strided, output: Strided, machine: &Machine) -> Self {
        let by_stride = |mut axes: Vec<usize>| {
            axes.sort_by_key(|&axis| std::cmp::Reverse(input.strides[axis]));
            axes
        };
        let mut kept = by_stride((0..input.rank()).filter(|axis| !axes.contains(axis)).collect());
        let dense = kept.iter().position(|&axis| input.strides[axis] == 1).filter(|_| !finds_position(kind));
        let lanes = dense.map(|at| kept.remove(at)).map(|axis| (input.shape[axis], output.strides[axis]));
        let reduced = input.walk(by_stride(axes.to_vec()));
        let kept = [&input, &output].map(|view| view.walk(kept.clone()));
        let mut reduce = Self { kind, input, output, reduced, kept, lanes, tasks: 0 };
        reduce.tasks = machine.tasks(reduce.input.elements() / 2).min(reduce.pieces());
        reduce
    }

    fn strips(&self) -> usize {
        self.lanes.map_or(1, |(size, _)| size.div_ceil(STRIP))
    }

    fn pieces(&self) -> usize {
        self.kept[0].count() * self.strips()
    }

    fn identity(&self) -> f32 {
        match self.kind {
            ReduceKind::Product => 1.0,
            ReduceKind::Max => f32::NEG_INFINITY,
            ReduceKind::Min => f32::INFINITY,
            _ => 0.0,
        }
    }

    #[inline(always)]
    fn combine<V: Vector>(&self, a: V, b: V) -> V {
        match self.kind {
            ReduceKind::Product => a * b,
            ReduceKind::Max => a.maximum(b),
            ReduceKind::Min => a.minimum(b),
            _ => a + b,
        }
    }

    fn combine_numbers(&self, a: f64, b: f64) -> f64 {
        match self.kind {
            ReduceKind::Product => a * b,
            ReduceKind::Max | ReduceKind::Min if a.is_nan() || b.is_nan() => f64::NAN,
            ReduceKind::Max => a.max(b),
            ReduceKind::Min => a.min(b),
            _ => a + b,
        }
    }

    fn result(&self, total: f64) -> f32 {
        (if self.kind == ReduceKind::Mean { total / self.reduced.count() as f64 } else { total }) as f32
    }

    /// Reduces `width` neighbouring results at once.
    #[inline(always)]
    unsafe fn strip<V: Vector>(&self, from: *const f32, width: usize, to: *mut f32, stride: isize) {
        let mut totals = [f64::from(self.identity()); STRIP];
        let terms = self.reduced.count();
        for first in (0..terms).step_by(TERMS) {
            let mut partial = [self.identity(); STRIP];
            for term in first..terms.min(first + TERMS) {
                let from = from.offset(self.reduced.offset(term));
                let partial = partial.as_mut_ptr();
                each_vector!(V, width, |at, count| {
                    self.combine(V::load(partial.add(at)), V::load_up_to(from.add(at), count)).store(partial.add(at));
                });
            }
            for (total, partial) in totals[..width].iter_mut().zip(partial) {
                *total = self.combine_numbers(*total, partial.into());
            }
        }
        for (at, &total) in totals[..width].iter().enumerate() {
            *to.offset(at as isize * stride) = self.result(total);
        }
    }

    #[inline(always)]
    unsafe fn single<V: Vector>(&self, from: *const f32) -> f32 {
        let Walk { run, stride, .. } = &self.reduced;
        let identity = self.identity();
        let mut total = f64::from(identity);
        for first in (0..self.reduced.count()).step_by((*run).max(1)) {
            let from = from.offset(self.reduced.offset(first));
            if *stride != 1 {
                let terms = (0..*run).map(|at| f64::from(*from.offset(at as isize * stride)));
                total = terms.fold(total, |a, b| self.combine_numbers(a, b));
            } else if matches!(self.kind, ReduceKind::Sum | ReduceKind::Mean) {
                total += f64::from(sum::<V>(from, *run));
            } else {
                let mut partial = V::splat(identity);
                each_vector!(V, *run, |at, count| {
                    partial = self.combine(partial, V::load_up_to(from.add(at), count).first(count, identity));
                });
                let partial = partial.fold(
                    #[inline(always)]
                    |a, b| self.combine(a, b),
                );
                total = self.combine_numbers(total, partial.into());
            }
        }
        self.result(total)
    }

    /// The position of the extreme along the one reduced axis. NaN beats every number.
    unsafe fn position(&self, from: *const f32) -> i64 {
        let (sign, last) = match self.kind {
            ReduceKind::ArgMin { last } => (-1.0, last),
            kind => (1.0, kind == ReduceKind::ArgMax { last: true }),
        };
        let beats = |x: f32, y: f32| x > y || (x.is_nan() && !y.is_nan());
        let values = (0..self.reduced.run).map(|at| (at, sign * *from.offset(at as isize * self.reduced.stride)));
        let winner = values.reduce(
            |best, next| {
                if beats(next.1, best.1) || (last && !beats(best.1, next.1)) { next } else { best }
            },
        );
        winner.map_or(0, |(at, _)| at as i64)
    }
}

pub fn finds_position(kind: ReduceKind) -> bool {
    matches!(kind, ReduceKind::ArgMax { .. } | ReduceKind::ArgMin { .. })
}

impl Routine for Reduce {
    fn tasks(&self) -> usize {
        self.tasks
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize, frame: &Frame) {
        for piece in share(self.pieces(), self.tasks, task) {
            let index = piece / self.strips();
            let lane = piece % self.strips() * STRIP;
            let from = self.input.floats(frame).wrapping_offset(self.kept[0].offset(index));
            let output = frame.floats(self.output.place);
            let at = self.output.offset + self.kept[1].offset(index);
            match self.lanes {
                Some((size, stride)) => {
                    let to = output.offset(at + lane as isize * stride);
                    self.strip::<V>(from.wrapping_add(lane), STRIP.min(size - lane), to, stride);
                }
                None if finds_position(self.kind) => *output.cast::<i64>().offset(at) = self.position(from),
                None => *output.offset(at) = self.single::<V>(from),
            }
        }
    }
}
