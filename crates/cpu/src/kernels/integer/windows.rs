//! Depthwise convolutions and maximum pools of codes, with the channels in the lanes.

use tk_ir::{DType, Result, Sizes};

use super::requantize::Requantize;
use crate::kernels::finish::Destination;
use crate::kernels::gemm::{Rows, odd_lines};
use crate::kernels::sliding::{Pixel, Sliding};
use crate::simd::{Vector, each_vector};
use crate::stage::{Frame, Machine, Place, Routine, share};

/// The pixels that go to the epilogue together.
const BLOCK: usize = 8;

pub struct CodeWindows {
    sliding: Sliding,
    /// The place, start and pitch of float weights: an unused row, and then one for each tap. A pool has none.
    weights: Option<(Place, usize, usize)>,
    finish: Requantize,
    tasks: usize,
}

impl CodeWindows {
    pub fn new(
        sliding: Sliding,
        weights: Option<(Place, usize, usize)>,
        destination: &Destination,
        sizes: &Sizes,
        machine: &Machine,
    ) -> Result<Self> {
        let finish = Requantize::new(destination, 1, odd_lines(sliding.input.shape[1]), sizes)?;
        let vectors = finish.rows() * sliding.input.shape[1].div_ceil(machine.isa.lanes());
        let tasks = machine.tasks(vectors * (sliding.taps.len() + 4)).min(finish.rows().div_ceil(BLOCK));
        Ok(Self { sliding, weights, finish, tasks })
    }

    /// The sums, and then a list of taps.
    #[inline(always)]
    fn own_floats(&self) -> usize {
        BLOCK * self.finish.pitch + odd_lines(self.sliding.taps.len() * size_of::<(isize, usize)>() / size_of::<f32>())
    }

    /// Neighbouring pixels, of which the same taps lie inside the image.
    #[inline(always)]
    unsafe fn span<V: Vector, const PIXELS: usize, const SIGNED: bool>(&self, pixel: Pixel, sums: Rows, frame: &Frame) {
        let sliding = &self.sliding;
        let list = frame.scratch.add(BLOCK * self.finish.pitch).cast::<(isize, usize)>();
        let mut inside = 0;
        let is_interior = sliding.interior_run(pixel) > 0;
        for (position, &(tap, offset)) in sliding.taps.iter().enumerate() {
            list.add(inside).write((offset, position + 1));
            inside += usize::from(is_interior || sliding.is_inside(pixel, tap));
        }
        let taps = std::slice::from_raw_parts(list, inside);
        let advance = sliding.advance();
        let origin = sliding.input.codes(frame).wrapping_offset(sliding.origin(pixel));
        let weights = self.weights.map(|(place, start, pitch)| Rows::new(frame.floats(place).add(start), pitch));
        each_vector!(V, sliding.input.shape[1], |channel, count| {
            let mut results = [V::splat(if SIGNED && weights.is_none() { -128.0 } else { 0.0 }); PIXELS];
            macro_rules! combine {
                ($offset:ident, |$result:ident, $x:ident| $body:expr) => {
                    for at in 0..PIXELS {
                        let from = origin.wrapping_offset($offset + at as isize * advance).add(channel);
                        let $result = results[at];
                        let $x = V::load_codes_up_to(from, SIGNED, count);
                        results[at] = $body;
                    }
                };
            }
            if let Some(weights) = weights {
                for &(offset, row) in taps {
                    let weight = V::load(weights.at(row, channel));
                    combine!(offset, |sum, x| x.mul_add(weight, sum));
                }
            } else {
                for &(offset, _) in taps {
                    combine!(offset, |most, x| most.at_least(x));
                }
            }
            for at in 0..PIXELS {
                results[at].store(sums.at(at, channel));
            }
        });
    }
}

impl Routine for CodeWindows {
    fn tasks(&self) -> usize {
        self.tasks
    }

    fn scratch(&self) -> usize {
        self.own_floats() + self.finish.scratch()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize, frame: &Frame) {
        let sliding = &self.sliding;
        let own = share(self.finish.rows(), self.tasks, task);
        let channels = sliding.input.shape[1];
        let after = frame.after(self.own_floats());
        self.finish.prepare::<V>(0..channels, &after);
        let mut pixel = sliding.pixel(own.start);
        for first in own.clone().step_by(BLOCK) {
            let count = BLOCK.min(own.end - first);
            let mut done = 0;
            while done < count {
                let sums = Rows::new(frame.scratch, self.finish.pitch).from(done, 0);
                macro_rules! dispatch {
                    ($signed:literal: $($pixels:literal)*) => {
                        match sliding.interior_run(pixel).clamp(1, count - done) {
                            $($pixels.. => (V::outlined(#[inline(always)] || self.span::<V, $pixels, $signed>(pixel, sums, frame)), $pixels).1,)*
                            0 => 1,
                        }
                    };
                }
                let pixels =
                    if sliding.input.dtype == DType::I8 { dispatch!(true: 8 4 2 1) } else { dispatch!(false: 8 4 2 1) };
                sliding.skip(&mut pixel, pixels);
                done += pixels;
            }
            self.finish.apply::<V>(frame.scratch, first..first + count, 0..channels, &after);
        }
    }
}
