//! Direct convolutions and matrix products of codes.
//!
//! A block of rows is first gathered into scratch memory as words, and then meets each panel in turn.

use std::ops::Range;

use tk_ir::{Result, Sizes};

use super::Coding;
use super::requantize::Requantize;
use crate::kernels::finish::Destination;
use crate::kernels::gemm::{Rows, Strip, TILE_ROWS, odd_lines};
use crate::kernels::lookahead::{Lookahead, Stream};
use crate::kernels::product::{Left, Right};
use crate::kernels::split::{Split, Work, blocks};
use crate::simd::{MAX_LANES, Vector};
use crate::stage::{Frame, Machine, Routine};

/// Weights up to this many words stay in the second-level cache, and are cheap to pass over again.
const RESIDENT_WORDS: usize = 40 << 10;
/// The words of a block's rows: with such weights they stay in the first-level cache, and else in the second.
const SMALL_BLOCK_WORDS: usize = 3 << 10;
const BLOCK_WORDS: usize = 56 << 10;
/// Whole tiles both of the micro-kernel and of the epilogue.
const BLOCK_UNIT: usize = 4 * TILE_ROWS;
/// The sums that wait for the epilogue.
const SUM_WORDS: usize = 4 << 10;

pub struct CodeProduct {
    left: Left,
    /// The channels of a group.
    channels: usize,
    /// The dense runs of a window that lies inside the image, as offsets and lengths.
    runs: Vec<(isize, usize)>,
    /// The codes of a tap in the padding.
    zeros: Vec<u8>,
    coding: Coding,
    right: Right,
    finish: Requantize,
    /// The words of a gathered row.
    row_words: usize,
    block_rows: usize,
    panels_at_once: usize,
    split: Split,
    resident: bool,
}

impl CodeProduct {
    /// The input is dense along its channels, or along the depth of a matrix.
    pub fn new(
        (left, coding): (Left, Coding),
        right: Right,
        (destination, column_axis): (&Destination, usize),
        sizes: &Sizes,
        machine: &Machine,
    ) -> Result<Self> {
        let panels = right.panels;
        let mut runs = Vec::<(isize, usize)>::new();
        let channels = match &left {
            Left::Matrix(view, ..) => view.shape[column_axis] / right.groups,
            Left::Image(sliding) => {
                let channels = sliding.input.shape[1] / right.groups;
                for &(_, offset) in &sliding.taps {
                    match runs.last_mut() {
                        Some((start, length)) if *start + *length as isize == offset => *length += channels,
                        _ => runs.push((offset, channels)),
                    }
                }
                channels
            }
        };
        let row_words = panels.micro.code_words(panels.steps);
        let resident = panels.padded_columns() * (row_words + 1) <= RESIDENT_WORDS;
        let words = if resident { SMALL_BLOCK_WORDS } else { BLOCK_WORDS };
        let block_rows = (words / row_words.max(1) / BLOCK_UNIT).clamp(1, 4) * BLOCK_UNIT + TILE_ROWS;
        let block_rows = block_rows.next_multiple_of(panels.micro.tile_rows());
        let panels_at_once = (SUM_WORDS / block_rows / panels.width).clamp(1, panels.count);
        let finish = Requantize::new(destination, column_axis, panels_at_once * panels.width + MAX_LANES, sizes)?;
        let work = Work { rows: finish.rows(), panels: &panels, groups: right.groups, copied: row_words, resident };
        let split = work.split(machine);
        let zeros = vec![0; channels];
        Ok(Self {
            left,
            channels,
            runs,
            zeros,
            coding,
            right,
            finish,
            row_words,
            block_rows,
            panels_at_once,
            split,
            resident,
        })
    }

    /// The scratch memory of a block's rows and sums. The micro-kernel's follows it.
    #[inline(always)]
    fn block_words(&self) -> usize {
        (self.block_rows * (odd_lines(self.row_words) + self.finish.pitch)).next_multiple_of(MAX_LANES)
    }

    #[inline(always)]
    fn own_words(&self) -> usize {
        let panels = &self.right.panels;
        self.block_words() + panels.micro.scratch(panels.steps, self.block_rows, panels).next_multiple_of(MAX_LANES)
    }

    /// Leaves anything in the rest of each row, where the weights are zero.
    #[inline(always)]
    unsafe fn gather<const TERMS: usize>(&self, group: usize, rows: Range<usize>, to: Rows, frame: &Frame) {
        let channels = self.channels;
        let flip = self.coding.flip();
        let place = |row: usize, step: usize| to.at(row, 0).cast::<u8>().add(step * (4 / TERMS));
        match &self.left {
            Left::Matrix(view, walk, _) => {
                let first = view.codes(frame).wrapping_add(group * channels);
                for (own, row) in rows.enumerate() {
                    recode::<TERMS>(first.wrapping_offset(walk.offset(row)), place(own, 0), channels, flip);
                }
            }
            Left::Image(sliding) => {
                let image = sliding.input.codes(frame).wrapping_add(group * channels);
                let mut pixel = sliding.pixel(rows.start);
                for row in 0..rows.len() {
                    let origin = image.wrapping_offset(sliding.origin(pixel));
                    let mut step = 0;
                    if sliding.interior_run(pixel) > 0 {
                        for &(offset, length) in &self.runs {
                            recode::<TERMS>(origin.wrapping_offset(offset), place(row, step), length, flip);
                            step += length;
                        }
                    } else {
                        for &(tap, offset) in &sliding.taps {
                            let inside = sliding.is_inside(pixel, tap);
                            let from = if inside { origin.wrapping_offset(offset) } else { self.zeros.as_ptr() };
                            recode::<TERMS>(from, place(row, step), channels, flip);
                            step += channels;
                        }
                    }
                    sliding.skip(&mut pixel, 1);
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn block<V: Vector>(&self, group: usize, rows: Range<usize>, own: Range<usize>, frame: &Frame) {
        let Right { place, start, ref panels, .. } = self.right;
        let packed = frame.floats(place).add(start + group * panels.floats());
        let left = Rows::new(frame.scratch, odd_lines(self.row_words));
        let sums = Rows::new(left.at(self.block_rows, 0), self.finish.pitch);
        V::outlined(
            #[inline(always)]
            || match self.coding.terms {
                2 => self.gather::<2>(group, rows.clone(), left, frame),
                _ => self.gather::<4>(group, rows.clone(), left, frame),
            },
        );
        let micro_scratch = frame.scratch.add(self.block_words());
        let mut lookahead = Lookahead::idle(packed);
        for first in own.clone().step_by(self.panels_at_once) {
            let together = first..own.end.min(first + self.panels_at_once);
            for panel in together.clone() {
                if !self.resident {
                    let next = packed.wrapping_add(panels.offset(panel) + (panels.depth + 1) * panels.pitch(panel));
                    lookahead.weights = Stream::weights(next, rows.len() * self.row_words / panels.depth.max(1));
                }
                let start = packed.add(panels.offset(panel));
                let output = sums.from(0, (panel - first) * panels.width);
                let pitch = panels.pitch(panel);
                let strip = Strip { bias: start, ..Strip::bare(left, self.row_words, start.add(pitch), pitch, output) };
                panels.micro.multiply_codes::<V>(&strip, rows.len(), &mut lookahead, micro_scratch);
            }
            let Range { start, end } = panels.columns_of(together);
            let before = group * panels.columns;
            let after = frame.after(self.own_words());
            self.finish.apply::<V>(sums.start, rows.clone(), before + start..before + end, &after);
        }
    }
}

/// Writes `count` codes as terms of words: bytes as they are, or widened to 16 bits.
#[inline(always)]
unsafe fn recode<const TERMS: usize>(from: *const u8, to: *mut u8, count: usize, flip: u8) {
    /// The last chunk overlaps the one before it.
    #[inline(always)]
    unsafe fn chunks<const TERMS: usize, const SIZE: usize>(from: *const u8, to: *mut u8, count: usize, flip: u8) {
        let mut at = 0;
        loop {
            let codes = from.add(at).cast::<[u8; SIZE]>().read();
            for (own, code) in codes.into_iter().enumerate() {
                match TERMS {
                    2 => to.cast::<i16>().add(at + own).write(i16::from((code ^ flip) as i8)),
                    _ => to.add(at + own).write(code ^ flip),
                }
            }
            if at + SIZE == count {
                return;
            }
            at = (at + SIZE).min(count - SIZE);
        }
    }
    match count {
        32.. => chunks::<TERMS, 32>(from, to, count, flip),
        16.. => chunks::<TERMS, 16>(from, to, count, flip),
        8.. => chunks::<TERMS, 8>(from, to, count, flip),
        1.. => chunks::<TERMS, 1>(from, to, count, flip),
        0 => {}
    }
}

impl Routine for CodeProduct {
    fn tasks(&self) -> usize {
        self.right.groups * self.split.rows * self.split.columns
    }

    fn scratch(&self) -> usize {
        self.own_words() + self.finish.scratch()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize, frame: &Frame) {
        let split = self.split;
        let panels = &self.right.panels;
        let group = task / (split.rows * split.columns);
        let task = task % (split.rows * split.columns);
        let (rows, own) =
            split.part(task, self.finish.rows(), panels, !self.resident && panels.columns > self.finish.rows());
        let Range { start, end } = panels.columns_of(own.clone());
        let before = group * panels.columns;
        self.finish.prepare::<V>(before + start..before + end, &frame.after(self.own_words()));
        let _tiles = panels.micro.begin();
        for block in blocks(rows, self.block_rows, panels.micro.tile_rows()) {
            self.block::<V>(group, block, own.clone(), frame);
        }
    }
}
