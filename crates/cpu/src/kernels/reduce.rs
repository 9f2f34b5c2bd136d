//! Reductions of floats over any axes and strides. The lanes run along a reduced axis if one is dense,
//! and otherwise along the kept axis with the smallest stride. Where there are fewer results than threads,
//! each is reduced in parts.

use std::ops::Range;

use tk_ir::ReduceKind;

use super::Stages;
use super::rowwise::sum;
use crate::simd::{MAX_LANES, Vector, each_vector};
use crate::stage::{Frame, Machine, Place, Routine, share};
use crate::strided::{Strided, Walk};

/// The kept positions that one piece of work covers, when the lanes run along them.
const STRIP: usize = 4 * MAX_LANES;
/// Sums start afresh after this many terms, so that the rounding error grows slowly.
const TERMS: usize = 256;

#[derive(Clone)]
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
    /// With more than one, the totals of the parts go to [`Place::Shared`], and a second stage joins them.
    parts: usize,
    joins: bool,
}

impl Reduce {
    pub fn stages(kind: ReduceKind, axes: &[usize], input: Strided, output: Strided, machine: &Machine) -> Stages {
        let by_stride = |mut axes: Vec<usize>| {
            axes.sort_by_key(|&axis| std::cmp::Reverse(input.strides[axis]));
            axes
        };
        let mut kept = by_stride((0..input.rank()).filter(|axis| !axes.contains(axis)).collect());
        let dense = kept.iter().position(|&axis| input.strides[axis] == 1).filter(|_| !finds_position(kind));
        let lanes = dense.map(|at| kept.remove(at)).map(|axis| (input.shape[axis], output.strides[axis]));
        let reduced = input.walk(by_stride(axes.to_vec()));
        let kept = [&input, &output].map(|view| view.walk(kept.clone()));
        let mut reduce = Self { kind, input, output, reduced, kept, lanes, tasks: 0, parts: 1, joins: false };
        let tasks = machine.tasks(reduce.input.elements() / 2);
        let results = reduce.pieces();
        if lanes.is_some() || finds_position(kind) || results >= machine.threads.min(tasks) {
            reduce.tasks = tasks.min(results);
            return Stages { stages: vec![machine.stage(reduce)], shared: 0 };
        }
        let parts = machine.threads.min(tasks);
        let joining = Self { tasks: 1, parts, joins: true, ..reduce.clone() };
        let stages = vec![machine.stage(Self { tasks: results * parts, parts, ..reduce }), machine.stage(joining)];
        Stages { stages, shared: results * parts * size_of::<f64>() / size_of::<f32>() }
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
            ReduceKind::Max | ReduceKind::ArgMax { .. } => f32::NEG_INFINITY,
            ReduceKind::Min | ReduceKind::ArgMin { .. } => f32::INFINITY,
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
            ReduceKind::Sum | ReduceKind::Mean => a + b,
            _ if a.is_nan() || b.is_nan() => f64::NAN,
            ReduceKind::Max | ReduceKind::ArgMax { .. } => a.max(b),
            ReduceKind::Min | ReduceKind::ArgMin { .. } => a.min(b),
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

    /// Combines a dense run, in several vectors so that their latencies overlap.
    #[inline(always)]
    unsafe fn fold_run<V: Vector>(&self, from: *const f32, length: usize, combine: impl Fn(V, V) -> V) -> f32 {
        const VECTORS: usize = 4;
        let identity = self.identity();
        let mut partials = [V::splat(identity); VECTORS];
        let whole = length - length % (VECTORS * V::LANES);
        for start in (0..whole).step_by(VECTORS * V::LANES) {
            for v in 0..VECTORS {
                partials[v] = combine(partials[v], V::load(from.add(start + v * V::LANES)));
            }
        }
        let mut partial = combine(combine(partials[0], partials[1]), combine(partials[2], partials[3]));
        each_vector!(V, length - whole, |at, count| {
            partial = combine(partial, V::load_up_to(from.add(whole + at), count).first(count, identity));
        });
        partial.fold(combine)
    }

    /// The total of some terms of one result.
    #[inline(always)]
    unsafe fn total<V: Vector>(&self, from: *const f32, terms: Range<usize>) -> f64 {
        let Walk { run, stride, .. } = self.reduced;
        let mut total = f64::from(self.identity());
        let mut first = terms.start;
        while first < terms.end {
            let length = (run - first % run).min(terms.end - first);
            let from = from.offset(self.reduced.offset(first));
            first += length;
            let partial = match self.kind {
                _ if stride != 1 => {
                    let terms = (0..length).map(|at| f64::from(*from.offset(at as isize * stride)));
                    total = terms.fold(total, |a, b| self.combine_numbers(a, b));
                    continue;
                }
                ReduceKind::Product => self.fold_run(from, length, V::mul),
                ReduceKind::Max | ReduceKind::ArgMax { .. } => self.fold_run(from, length, V::maximum),
                ReduceKind::Min | ReduceKind::ArgMin { .. } => self.fold_run(from, length, V::minimum),
                ReduceKind::Sum | ReduceKind::Mean => sum::<V>(from, length),
            };
            total = self.combine_numbers(total, partial.into());
        }
        total
    }

    /// The position of the extreme along the one reduced axis. NaN beats every number.
    #[inline(always)]
    unsafe fn position<V: Vector>(&self, from: *const f32) -> i64 {
        let extreme = self.total::<V>(from, 0..self.reduced.run) as f32;
        let is_extreme = |&at: &usize| {
            let value = *from.offset(at as isize * self.reduced.stride);
            value == extreme || value.is_nan()
        };
        let mut positions = 0..self.reduced.run;
        let is_last = matches!(self.kind, ReduceKind::ArgMax { last: true } | ReduceKind::ArgMin { last: true });
        if is_last { positions.rfind(is_extreme) } else { positions.find(is_extreme) }.unwrap_or(0) as i64
    }

    #[inline(always)]
    unsafe fn run_part<V: Vector>(&self, task: usize, frame: &Frame) {
        let totals = frame.address(Place::Shared).cast::<f64>();
        if !self.joins {
            let from = self.input.floats(frame).offset(self.kept[0].offset(task / self.parts));
            *totals.add(task) = self.total::<V>(from, share(self.reduced.count(), self.parts, task % self.parts));
            return;
        }
        for result in 0..self.pieces() {
            let parts = (0..self.parts).map(|part| *totals.add(result * self.parts + part));
            let total = parts.fold(self.identity().into(), |a, b| self.combine_numbers(a, b));
            *self.output.floats(frame).offset(self.kept[1].offset(result)) = self.result(total);
        }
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
        if self.parts > 1 {
            return self.run_part::<V>(task, frame);
        }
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
                None if finds_position(self.kind) => *output.cast::<i64>().offset(at) = self.position::<V>(from),
                None => *output.offset(at) = self.result(self.total::<V>(from, 0..self.reduced.count())),
            }
        }
    }
}
