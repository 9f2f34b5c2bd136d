//! The first `k` elements of each row in sorted order, which for `k` as long as the row is a sort.

use super::number::Number;
use crate::stage::{Frame, Machine, Stage, share};
use crate::strided::Strided;

/// An element's rank and then its position, so that equal elements keep their order.
type Entry = i128;

/// Candidates gather until there are this many more than twice `k`. Then the best `k` stay, and the last of those
/// turns most later elements away with one comparison.
const SPARE_ENTRIES: usize = 64;
const CYCLES_PER_ELEMENT: usize = 4;

pub fn stage<T: Number>(input: Strided, output: Strided, largest: bool, machine: &Machine) -> Stage {
    let [rows, length] = [input.shape[0], input.shape[1]];
    let k = output.shape[1];
    let capacity = length.min(2 * k + SPARE_ENTRIES);
    let tasks = machine.tasks(rows * CYCLES_PER_ELEMENT * (length + k * k.ilog2() as usize)).min(rows);
    // Inverting all bits reverses the order.
    let flip = if largest { -1 } else { 0 };
    // SAFETY: only the methods of `Stage` call it, whose callers vouch for the frame. Any bits are valid entries.
    Stage::new(tasks, capacity * size_of::<Entry>() / size_of::<f32>(), move |task, frame: &Frame| unsafe {
        let entries = std::slice::from_raw_parts_mut(frame.scratch.cast::<Entry>(), capacity);
        for row in share(rows, tasks, task) {
            let values = input.start::<T>(frame).offset(row as isize * input.strides[0]);
            let mut count = 0;
            let mut worst_wanted = i64::MAX;
            for position in 0..length {
                let rank = (*values.offset(position as isize * input.strides[1])).rank() ^ flip;
                if rank > worst_wanted {
                    continue;
                }
                if count == capacity {
                    worst_wanted = (keep_best(entries, k) >> 64) as i64;
                    count = k;
                }
                entries[count] = Entry::from(rank) << 64 | position as Entry;
                count += 1;
            }
            keep_best(&mut entries[..count], k);
            entries[..k].sort_unstable();
            let positions = output.start::<i64>(frame).offset(row as isize * output.strides[0]);
            for (place, &entry) in entries[..k].iter().enumerate() {
                *positions.offset(place as isize * output.strides[1]) = entry as i64;
            }
        }
    })
}

/// Moves the `k` least entries to the front, and returns the greatest of those.
fn keep_best(entries: &mut [Entry], k: usize) -> Entry {
    *entries.select_nth_unstable(k - 1).1
}
