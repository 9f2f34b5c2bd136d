//! Copies the data, and then applies the updates in order. Threads share out the rows of the result, so that the
//! updates of one row never race.

use std::ops::Range;

use tk_ir::Binary;

use super::number::{Number, Wide, with_number};
use crate::stage::{Frame, Machine, Stage, share};
use crate::strided::Strided;

/// The data and the output are row-major, and the updates are dense along their rows.
pub fn stages(combine: Option<Binary>, inputs: Vec<Strided>, output: Strided, machine: &Machine) -> Vec<Stage> {
    let [data, rows, updates] = [0, 1, 2].map(|input| inputs[input].clone());
    let scatter = Scatter { rows, updates, output: output.clone() };
    let updating = match (combine, data.dtype.size()) {
        (Some(op), _) => with_number!(data.dtype, |T| scatter.stage(machine, move |old: T, new: T| match op {
            Binary::Add => T::narrow(old.widen().plus(new.widen())),
            Binary::Mul => T::narrow(old.widen().times(new.widen())),
            _ if new.beats(old, op == Binary::Max) => new,
            _ => old,
        })),
        (None, 1) => scatter.stage(machine, |_, new: u8| new),
        (None, 2) => scatter.stage(machine, |_, new: u16| new),
        (None, 4) => scatter.stage(machine, |_, new: u32| new),
        (None, _) => scatter.stage(machine, |_, new: u64| new),
    };
    let size = data.dtype.size();
    let bytes = data.elements() * size;
    let tasks = machine.tasks(bytes / 16);
    // SAFETY: only the methods of `Stage` call it, whose callers vouch for the frame.
    let copying = Stage::new(tasks, 0, move |task, frame: &Frame| unsafe {
        let Range { start, end } = share(bytes, tasks, task);
        let [from, to] = [&data, &output].map(|view| frame.address(view.place).offset(view.offset * size as isize));
        if from != to {
            to.add(start).copy_from_nonoverlapping(from.add(start), end - start);
        }
    });
    vec![copying, updating]
}

struct Scatter {
    rows: Strided,
    updates: Strided,
    output: Strided,
}

impl Scatter {
    fn stage<T: Copy>(self, machine: &Machine, combine: impl Fn(T, T) -> T + Send + Sync + 'static) -> Stage {
        /// With narrower rows, reading the list of rows is most of the work, and each task would repeat it.
        const SHARED_WIDTH: usize = 16;
        let Self { rows, updates, output } = self;
        let width = output.shape[1];
        let tasks = if width < SHARED_WIDTH { 1 } else { machine.tasks(updates.elements() / 2).min(machine.threads) };
        // SAFETY: only the methods of `Stage` call it, whose callers vouch for the frame.
        Stage::new(tasks, 0, move |task, frame: &Frame| unsafe {
            let own = share(output.shape[0], tasks, task);
            let targets = rows.start::<i64>(frame);
            let first_update = updates.start::<T>(frame);
            let first_row = output.start::<T>(frame);
            for update in 0..rows.shape[0] as isize {
                // A negative row becomes too large.
                let row = *targets.offset(update * rows.strides[0]) as usize;
                if own.contains(&row) {
                    let from = first_update.offset(update * updates.strides[0]);
                    let to = first_row.add(row * width);
                    (0..width).for_each(|column| *to.add(column) = combine(*to.add(column), *from.add(column)));
                }
            }
        })
    }
}
