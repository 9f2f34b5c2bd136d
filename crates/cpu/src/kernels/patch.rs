//! The input under a rectangle of a convolution's outputs, rounded to BF16 once for all taps.
//!
//! AMX loads a tile's rows at any stride, so it reads the pixels under one tap where they lie in the patch.

use std::collections::BTreeSet;
use std::ops::Range;

use super::gemm::{Rows, odd_lines};
use super::micro::{MicroKernel, round_to_bf16};
use super::sliding::{Pixel, Sliding, combinations};
use crate::simd::Vector;
use crate::simd::amx::SIDE;

/// The words of a patch, and the floats of its results. Both stay in the second-level cache for all panels.
const PATCH_WORDS: usize = 48 << 10;
const RESULT_FLOATS: usize = 64 << 10;
/// In shorter lines the tiles would be mostly empty.
const NARROWEST: usize = 20;

pub struct Patch {
    /// The most outputs of one rectangle.
    width: usize,
    height: usize,
    channels: usize,
    pixel_words: usize,
    /// The input pixels of a line, counted from the first output's position.
    columns: Range<isize>,
    /// Likewise the input lines of one plane. Those that a dilation skips are left out.
    lines: Vec<isize>,
    planes: usize,
    /// Where each tile's worth of the depth lies, in words from an output's own pixel.
    offsets: Vec<isize>,
}

impl Patch {
    /// For groups of this many input channels and `results` output channels, if their windows overlap and suit tiles.
    pub fn new(sliding: &Sliding, micro: MicroKernel, [channels, results]: [usize; 2], tallest: usize) -> Option<Self> {
        let [z, y, x] = &sliding.lines;
        let has_whole_tiles = matches!(micro, MicroKernel::Bf16(Some(_))) && channels.is_multiple_of(2 * SIDE);
        let overlaps = y.step == 1 && x.step == 1 && y.taps.len() * x.taps.len() > 1 && !z.taps.is_empty();
        (has_whole_tiles && overlaps && channels > 0 && sliding.input.strides[1] == 1 && x.output >= NARROWEST)
            .then_some(())?;

        let pixel_words = if channels > 4 * SIDE { odd_lines(channels / 2) } else { channels / 2 };
        let pixels = (PATCH_WORDS / pixel_words / z.taps.len()).min(RESULT_FLOATS / results.max(1));
        let width = x.output.min((pixels / y.taps.len()).next_multiple_of(2 * SIDE).max(2 * SIDE));
        let lines_under =
            |height: usize| -> BTreeSet<isize> { y.taps.iter().flat_map(|&tap| tap..tap + height as isize).collect() };
        let fits = |&height: &usize| width == x.output && lines_under(height).len() * width <= pixels;
        let height = (2..=tallest.min(y.output)).take_while(fits).last().unwrap_or(1);
        let columns = *x.taps.iter().min()?..x.taps.iter().max()? + width as isize;
        let lines: Vec<isize> = lines_under(height).into_iter().collect();

        let planes: Vec<isize> = (0..z.taps.len() as isize).collect();
        let mut offsets = Vec::new();
        for [plane, line, column] in combinations([&planes, &y.taps, &x.taps]) {
            let line = plane * lines.len() as isize + lines.binary_search(&line).ok()? as isize;
            let pixel = line * columns.len() as isize + column - columns.start;
            offsets.extend((0..channels / 2).step_by(SIDE).map(|word| pixel * pixel_words as isize + word as isize));
        }
        Some(Self { width, height, channels, pixel_words, columns, lines, planes: planes.len(), offsets })
    }

    fn line_words(&self) -> usize {
        self.columns.len() * self.pixel_words
    }

    /// Its size, with room for the rows that the last tiles read past the end.
    pub fn words(&self) -> usize {
        self.planes * self.lines.len() * self.line_words() + 2 * SIDE * self.pixel_words
    }

    /// The first rectangle of these outputs: whole lines of one plane, or a part of one line.
    #[inline(always)]
    pub fn first_rectangle(&self, sliding: &Sliding, rows: Range<usize>) -> Range<usize> {
        let [_, line, column] = sliding.pixel(rows.start).at;
        let lines = (rows.len() / sliding.width()).min(self.height).min(sliding.lines[1].output - line);
        let count = match column == 0 && lines > 1 {
            true => lines * sliding.width(),
            false => rows.len().min(sliding.width() - column).min(self.width),
        };
        rows.start..rows.start + count
    }

    /// The left operand for one line of the rectangle.
    #[inline(always)]
    pub fn line(&self, patch: *mut f32, line: usize) -> Rows {
        Rows::new(patch.wrapping_add(line * self.line_words()), self.pixel_words)
    }

    /// The offsets of the tiles from this step of the depth on.
    #[inline(always)]
    pub fn offsets_from(&self, step: usize) -> *const isize {
        self.offsets[step / (2 * SIDE)..].as_ptr()
    }

    /// Fills the patch for a rectangle of `width` by `height` outputs from `first` on. Padding becomes zeros.
    ///
    /// # Safety
    /// `image` is the group's first channel in the input, `patch` has room for [`Patch::words`], and the rectangle
    /// came from [`Patch::first_rectangle`].
    #[inline(always)]
    pub unsafe fn encode<V: Vector>(
        &self,
        (sliding, image): (&Sliding, *const f32),
        first: Pixel,
        [width, height]: [usize; 2],
        patch: *mut f32,
    ) {
        let [z, y, _] = &sliding.lines;
        let origin = image.wrapping_offset(sliding.origin(first));
        let is_inside = |axis: usize, tap: isize| {
            (first.at[axis] * sliding.lines[axis].step).wrapping_add_signed(tap) < sliding.size[axis]
        };
        let columns = self.columns.start..self.columns.end - (self.width - width) as isize;
        for (at_plane, &plane) in z.taps.iter().enumerate() {
            for (at_line, &line) in self.lines.iter().enumerate() {
                if !y.taps.iter().any(|&tap| (tap..tap + height as isize).contains(&line)) {
                    continue;
                }
                let has_line = is_inside(0, plane) && is_inside(1, line);
                let from = origin.wrapping_offset(plane * sliding.strides[0] + line * sliding.strides[1]);
                let to = self.line(patch, at_plane * self.lines.len() + at_line);
                for (at, column) in columns.clone().enumerate() {
                    let halves = to.at(at, 0).cast::<u16>();
                    if has_line && is_inside(2, column) {
                        round_to_bf16::<V>(from.wrapping_offset(column * sliding.strides[2]), halves, self.channels);
                    } else {
                        halves.write_bytes(0, self.channels);
                    }
                }
            }
        }
    }
}
