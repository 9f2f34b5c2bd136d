//! Running totals along an axis, and the reductions of types that have no vector kernel.

use tk_ir::{CumulateKind, DType, ReduceKind};

use super::number::{Number, Wide};
use crate::stage::{Frame, Machine, Stage, share};
use crate::strided::Strided;

const CYCLES_PER_ELEMENT: usize = 3;

/// Whether the result is one of the elements, or its position.
pub fn picks_element(kind: ReduceKind) -> bool {
    !matches!(kind, ReduceKind::Sum | ReduceKind::Mean | ReduceKind::Product)
}

pub fn cumulate<T: Number>(
    kind: CumulateKind,
    axis: usize,
    input: Strided,
    output: Strided,
    machine: &Machine,
) -> Stage {
    /// Neighbouring lines go together, so that an outer axis is walked a cache line at a time.
    const LINES: usize = 16;
    let lines = [&input, &output].map(|view| view.rows(axis));
    let count = lines[0].count();
    let tasks = machine.tasks(input.elements() * CYCLES_PER_ELEMENT).min(count);
    let together = if input.strides[axis] == 1 { 1 } else { LINES };
    // SAFETY: only the methods of `Stage` call it, whose callers vouch for the frame.
    Stage::new(tasks, 0, move |task, frame: &Frame| unsafe {
        let own = share(count, tasks, task);
        let mut states = [(input.start::<T>(frame), output.start::<T>(frame), T::Wide::ZERO); LINES];
        for first in own.clone().step_by(together) {
            let states = &mut states[..together.min(own.end - first)];
            for (line, (from, to, total)) in (first..).zip(&mut *states) {
                *from = input.start::<T>(frame).offset(lines[0].offset(line));
                *to = output.start::<T>(frame).offset(lines[1].offset(line));
                *total = from.read().widen();
                to.write(from.read());
            }
            for position in 1..input.shape[axis] as isize {
                for (from, to, total) in &mut *states {
                    let value = from.offset(position * input.strides[axis]).read().widen();
                    *total = match kind {
                        CumulateKind::Sum => total.plus(value),
                        CumulateKind::Product => total.times(value),
                        CumulateKind::LogSumExp => total.log_add(value),
                    };
                    to.offset(position * output.strides[axis]).write(T::narrow(*total));
                }
            }
        }
    })
}

pub fn reduce<T: Number>(
    kind: ReduceKind,
    axes: &[usize],
    input: Strided,
    output: Strided,
    machine: &Machine,
) -> Stage {
    let kept = [&input, &output].map(|view| view.walk((0..view.rank()).filter(|axis| !axes.contains(axis))));
    let reduced = input.walk(axes.iter().copied());
    let count = kept[0].count();
    let length = reduced.count();
    let tasks = machine.tasks(input.elements() * CYCLES_PER_ELEMENT).min(count);
    let greatest = if input.dtype == DType::Bool { T::narrow(T::Wide::ONE) } else { T::GREATEST };
    let empty_extreme = if kind == ReduceKind::Max { T::LEAST } else { greatest };
    // SAFETY: only the methods of `Stage` call it, whose callers vouch for the frame.
    Stage::new(tasks, 0, move |task, frame: &Frame| unsafe {
        for result in share(count, tasks, task) {
            let from = input.start::<T>(frame).wrapping_offset(kept[0].offset(result));
            let values = (0..length).map(|position| *from.offset(reduced.offset(position)));
            let wide = values.clone().map(T::widen);
            let winner = |greatest: bool, last: bool| {
                let wins = |x: T, best: T| x.beats(best, greatest) || (last && !best.beats(x, greatest));
                values.clone().enumerate().reduce(|best, next| if wins(next.1, best.1) { next } else { best })
            };
            let value = match kind {
                ReduceKind::Sum => T::narrow(wide.fold(T::Wide::ZERO, Wide::plus)),
                ReduceKind::Mean => T::narrow(wide.fold(T::Wide::ZERO, Wide::plus).per(length)),
                ReduceKind::Product => T::narrow(wide.fold(T::Wide::ONE, Wide::times)),
                ReduceKind::Max | ReduceKind::Min => {
                    winner(kind == ReduceKind::Max, false).map_or(empty_extreme, |(_, value)| value)
                }
                ReduceKind::ArgMax { last } | ReduceKind::ArgMin { last } => {
                    let position =
                        winner(kind == ReduceKind::ArgMax { last }, last).map_or(0, |(position, _)| position);
                    *output.start::<i64>(frame).offset(kept[1].offset(result)) = position as i64;
                    continue;
                }
            };
            *output.start::<T>(frame).offset(kept[1].offset(result)) = value;
        }
    })
}
