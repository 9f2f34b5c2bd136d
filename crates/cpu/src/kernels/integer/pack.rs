//! Packs 8-bit weights into panels of words.

use super::Coding;
use super::winograd::transform_weights;
use crate::kernels::micro::MicroKernel;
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

/// A type that a panel holds weights in. Only Winograd's need more than a byte.
trait Narrowed {
    fn narrowed(weight: i16) -> Self;
}

impl Narrowed for i16 {
    fn narrowed(weight: i16) -> Self {
        weight
    }
}

impl Narrowed for i8 {
    fn narrowed(weight: i16) -> Self {
        weight as i8
    }
}

impl PackCodes {
    /// Packs the column that starts at `from` into groups of `TERMS` steps, which lie `pitch` groups apart from `to` on.
    /// Returns the sum of its weights.
    #[inline(always)]
    unsafe fn column<const TERMS: usize, Code: Narrowed>(
        &self,
        from: *const i8,
        to: *mut [Code; TERMS],
        pitch: usize,
    ) -> i32 {
        let Pack { ref taps, channels, channel_stride, .. } = self.pack;
        let weight = |tap: isize, channel: usize| i16::from(*from.offset(tap + channel as isize * channel_stride));
        let put = |step: usize, value: i16| (*to.add(step / TERMS * pitch))[step % TERMS] = Code::narrowed(value);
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
        total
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
                let groups = to.add(pitch);
                let total = match (self.coding.terms, panels.micro) {
                    (2, MicroKernel::NarrowPairs) => self.column(from, groups.cast::<[i8; 2]>().add(own), pitch),
                    (2, _) => self.column(from, groups.cast::<[i16; 2]>().add(own), pitch),
                    _ => self.column(from, groups.cast::<[i8; 4]>().add(own), pitch),
                };
                *to.add(own).cast::<i32>() = -self.coding.shift * total;
            }
        }
    }
}
