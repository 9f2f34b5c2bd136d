//! Windows that keep the channels apart: depthwise convolutions and pools, with channels in the lanes.

use std::ops::Range;

use super::finish::Finish;
use super::gemm::Rows;
use super::sliding::{AXES, Pixel, Sliding};
use crate::simd::{MAX_LANES, Vector, each_vector};
use crate::stage::{Frame, Machine, Place, Routine, share};

/// The pixels that share each load of a weight.
const BLOCK: usize = 8;

pub enum Combine {
    /// From `start` on, a row of biases and then one of weights for each tap, `pitch` floats apart.
    Weighted {
        place: Place,
        start: usize,
        pitch: usize,
    },
    Max,
    /// Divides by the number of taps within these input positions.
    Average([Range<isize>; AXES]),
}

pub struct Channelwise {
    sliding: Sliding,
    combine: Combine,
    finish: Finish,
    tasks: usize,
}

#[derive(Clone, Copy)]
struct Tap {
    offset: isize,
    weights: *const f32,
    /// Its position along the line.
    x: isize,
}

/// Neighbouring pixels with the same taps inside the image.
struct Span<'a> {
    input: Rows,
    taps: &'a [Tap],
    bias: *const f32,
    divisor: f32,
    residual: Rows,
    output: Rows,
}

const WEIGHTED: u8 = 0;
const MAX: u8 = 1;
const AVERAGE: u8 = 2;

impl Channelwise {
    pub fn new(sliding: Sliding, combine: Combine, finish: Finish, machine: &Machine) -> Self {
        let vectors = finish.rows() * sliding.input.shape[1].div_ceil(machine.isa.lanes());
        let tasks = machine.tasks(vectors * (sliding.taps.len() + 2)).min(finish.rows() / sliding.width());
        Self { sliding, combine, finish, tasks }
    }

    /// Room for two lists of taps.
    fn list_floats(&self) -> usize {
        (2 * self.sliding.taps.len() * size_of::<Tap>() / size_of::<f32>()).next_multiple_of(MAX_LANES)
    }

    #[inline(always)]
    unsafe fn line<V: Vector>(&self, line: usize, frame: &Frame) {
        let sliding = &self.sliding;
        let width = self.sliding.width();
        let (bias, pitch) = match self.combine {
            Combine::Weighted { place, start, pitch } => (frame.floats(place).add(start).cast_const(), pitch),
            _ => (std::ptr::null(), 0),
        };
        let mut pixel = sliding.pixel(line * width);
        let list = frame.scratch.cast::<Tap>();
        let mut count = 0;
        for (position, &([z, y, x], offset)) in sliding.taps.iter().enumerate() {
            if sliding.is_inside(pixel, [z, y, 0]) {
                list.add(count).write(Tap { offset, weights: bias.wrapping_add((position + 1) * pitch), x });
                count += 1;
            }
        }
        let taps = std::slice::from_raw_parts(list, count);
        let edge_list = list.add(count);
        let input = Rows {
            start: sliding.input.floats(frame).wrapping_offset(sliding.origin(pixel)),
            stride: sliding.advance(),
        };
        let (output, residual) = self.finish.locate(line * width, frame);
        while pixel.at[2] < width {
            let x = pixel.at[2];
            let (pixels, taps) = if sliding.interior[2].contains(&x) {
                let left = sliding.interior[2].end - x;
                (if left >= 2 * BLOCK { BLOCK } else { left.div_ceil(left.div_ceil(BLOCK)) }, taps)
            } else {
                let inside = |tap: &&Tap| (x * sliding.lines[2].step).wrapping_add_signed(tap.x) < sliding.size[2];
                let count =
                    taps.iter().filter(inside).enumerate().map(|(at, &tap)| edge_list.add(at).write(tap)).count();
                (1, std::slice::from_raw_parts(edge_list, count))
            };
            let span = Span {
                input: Rows { start: input.at(x, 0), ..input },
                taps,
                bias,
                divisor: self.divisor(pixel),
                residual: residual.from(x, 0),
                output: output.from(x, 0),
            };
            macro_rules! dispatch {
                ($kind:ident: $($pixels:literal)*) => {
                    match pixels {
                        $($pixels.. => (V::outlined(#[inline(always)] || self.span::<V, $kind, $pixels>(&span)), $pixels).1,)*
                        0 => 1,
                    }
                };
            }
            pixel.at[2] += match self.combine {
                Combine::Weighted { .. } => dispatch!(WEIGHTED: 8 7 6 5 4 3 2 1),
                Combine::Max => dispatch!(MAX: 4 1),
                Combine::Average(_) => dispatch!(AVERAGE: 4 1),
            };
        }
        let channels = 0..sliding.input.shape[1];
        self.finish.apply::<V>(line * width..(line + 1) * width, channels, &frame.after(self.list_floats()));
    }

    #[inline(always)]
    fn divisor(&self, pixel: Pixel) -> f32 {
        let Combine::Average(counted) = &self.combine else { return 1.0 };
        let along = |axis: usize| {
            let line = &self.sliding.lines[axis];
            line.taps
                .iter()
                .filter(|&tap| counted[axis].contains(&((pixel.at[axis] * line.step) as isize + tap)))
                .count()
        };
        (along(0) * along(1) * along(2)) as f32
    }

    #[inline(always)]
    unsafe fn span<V: Vector, const KIND: u8, const PIXELS: usize>(&self, span: &Span) {
        let Span { input, taps, bias, divisor, residual, output } = *span;
        each_vector!(V, self.sliding.input.shape[1], |channel, count| {
            let first = match KIND {
                WEIGHTED => V::load(bias.add(channel)),
                MAX => V::splat(f32::NEG_INFINITY),
                _ => V::splat(0.0),
            };
            let mut results = [first; PIXELS];
            for tap in taps {
                let weight = if KIND == WEIGHTED { V::load(tap.weights.add(channel)) } else { first };
                for (pixel, result) in results.iter_mut().enumerate() {
                    let x = V::load_up_to(input.at(pixel, channel).wrapping_offset(tap.offset), count);
                    *result = match KIND {
                        WEIGHTED => x.mul_add(weight, *result),
                        MAX => result.maximum(x),
                        _ => *result + x,
                    };
                }
            }
            if KIND == AVERAGE {
                for result in &mut results {
                    *result = *result / V::splat(divisor);
                }
            }
            if !residual.start.is_null() {
                for (pixel, result) in results.iter_mut().enumerate() {
                    *result = *result + V::load_up_to(residual.at(pixel, channel), count);
                }
            }
            self.finish.activation.apply_all(&mut results);
            for (pixel, result) in results.iter().enumerate() {
                result.store_up_to(output.at(pixel, channel), count);
            }
        });
    }
}

impl Routine for Channelwise {
    fn tasks(&self) -> usize {
        self.tasks
    }

    fn scratch(&self) -> usize {
        self.list_floats() + self.finish.scratch()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize, frame: &Frame) {
        let width = self.sliding.width();
        let own = || share(self.finish.rows() / width, self.tasks, task);
        for line in frame.pixels.map_or_else(own, |(start, end)| start / width..end / width) {
            self.line::<V>(line, frame);
        }
    }
}
