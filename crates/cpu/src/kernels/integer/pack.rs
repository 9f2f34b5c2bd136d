//! Packs 8-bit weights into panels of words.

use super::Coding;
use super::winograd::transform_weights;
use crate::kernels::pack::Pack;
use crate::simd::Vector;
use crate::stage::{Frame, Place, Routine, share};

/// In place of biases, a panel's first row holds the words that undo the shift of the coding.
pub struct PackCodes {
    pub pack: Pack,
    pub coding: Coding,
    /// The side of a Winograd tile's outputs. The depth then runs over its products instead of the taps.
    pub tile: Option<usize>,
}

impl PackCodes {
    /// Packs the column that starts at `from`, whose words lie `pitch` apart after the one at `to`.
    #[inline(always)]
    unsafe fn column<const TERMS: usize>(&self, from: *const i8, to: *mut i32, pitch: usize) {
        let Pack { ref taps, channels, channel_stride, .. } = self.pack;
        let weight = |tap: isize, channel: usize| i16::from(*from.offset(tap + channel as isize * channel_stride));
        let put = |step: usize, value: i16| {
            let word = to.add((1 + step / TERMS) * pitch);
            match TERMS {
                2 => word.cast::<i16>().add(step % TERMS).write(value),
                _ => word.cast::<i8>().add(step % TERMS).write(value as i8),
            }
        };
        let mut total = 0;
        if let Some(side) = self.tile {
            for channel in 0..channels {
                let window: [i16; 9] = std::array::from_fn(|tap| weight(taps[tap], channel));
                total += window.iter().copied().map(i32::from).sum::<i32>();
                transform_weights(side, window, |product, value| put(product * channels + channel, value));
            }
        } else {
            for (position, &tap) in taps.iter().enumerate() {
                for channel in 0..channels {
                    total += i32::from(weight(tap, channel));
                    put(position * channels + channel, weight(tap, channel));
                }
            }
        }
        *to = -self.coding.shift * total;
    }
}

impl Routine for PackCodes {
    fn tasks(&self) -> usize {
        self.pack.tasks()
    }

    unsafe fn run<V: Vector>(&self, task: usize, frame: &Frame) {
        let Pack { ref weights, ref matrices, panels, column_stride, start, .. } = self.pack;
        for at in share(matrices.count() * panels.count, self.tasks(), task) {
            let matrix = at / panels.count;
            let panel = at % panels.count;
            let to = frame.floats(Place::Shared).add(start + matrix * panels.floats() + panels.offset(panel));
            let first = weights.codes(frame).wrapping_offset(matrices.offset(matrix));
            let pitch = panels.pitch(panel);
            to.write_bytes(0, pitch * (panels.depth + 1));
            for (own, column) in panels.columns_of(panel..panel + 1).enumerate() {
                let from = first.wrapping_offset(column as isize * column_stride).cast();
                let to = to.add(own).cast();
                match self.coding.terms {
                    2 => self.column::<2>(from, to, pitch),
                    _ => self.column::<4>(from, to, pitch),
                }
            }
        }
    }
}
