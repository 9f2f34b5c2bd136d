//! Packs weights of any float type into panels of 16-bit numbers.

use super::MicroKernel;
use crate::kernels::pack::{Pack, pack_bias};
use crate::simd::Half;
use crate::stage::{Frame, Place, Stage, share};

/// The steps that are packed together, column by column, so that both sides stay in cache whatever their strides.
const BAND: usize = 32;

pub struct PackHalves(pub Pack);

impl PackHalves {
    pub fn stage(self) -> Stage {
        let tasks = self.0.task_count();
        // SAFETY: only the methods of `Stage` call it, whose callers vouch for the frame.
        Stage::new(tasks, 0, move |task, frame| unsafe {
            match (self.0.panels.micro, Half::of(self.0.weights.dtype)) {
                (MicroKernel::Halves(_), _) | (_, Some(Half::BF16)) => self.run(task, frame, |bits: u16| bits),
                (_, Some(half)) => self.run(task, frame, |bits: u16| Half::BF16.narrow(half.widen(bits))),
                (_, None) => self.run(task, frame, |weight: f32| Half::BF16.narrow(weight)),
            }
        })
    }

    unsafe fn run<T: Copy>(&self, task: usize, frame: &Frame, narrow: impl Fn(T) -> u16) {
        let Pack {
            ref weights, ref matrices, ref taps, channels, channel_stride, column_stride, panels, start, ..
        } = self.0;
        for at in share(matrices.count() * panels.count, self.0.task_count(), task) {
            let matrix = at / panels.count;
            let panel = at % panels.count;
            let pitch = panels.pitch(panel);
            let biases = frame.floats(Place::Shared).add(start + matrix * panels.floats() + panels.offset(panel));
            pack_bias(self.0.bias.as_ref(), matrix, &panels, panel, biases, frame);
            biases.add(pitch).write_bytes(0, pitch * panels.depth);
            let to = biases.add(pitch).cast::<u16>();
            // BF16 products take two steps of one column from a word.
            let is_paired = matches!(panels.micro, MicroKernel::Bf16(_));
            let first =
                frame.address(weights.place).cast::<T>().wrapping_offset(weights.offset + matrices.offset(matrix));
            for (position, &tap) in taps.iter().enumerate() {
                for band in (0..channels).step_by(BAND) {
                    for (own, column) in panels.columns_of(panel..panel + 1).enumerate() {
                        let from = first.wrapping_offset(tap + column as isize * column_stride);
                        for channel in band..channels.min(band + BAND) {
                            let step = position * channels + channel;
                            let place =
                                if is_paired { (step & !1) * pitch + 2 * own + step % 2 } else { step * pitch + own };
                            *to.add(place) = narrow(*from.offset(channel as isize * channel_stride));
                        }
                    }
                }
            }
        }
    }
}
