//! The input under a box of a convolution's outputs, padded and rounded to BF16 once for all taps.
//!
//! The patch is a stack of planes. In a plane, each tap of each output lies a fixed distance from that output's own
//! pixel, whatever the strides and dilations. So AMX loads a tile straight from it, across the ends of lines too: the
//! few rows that stand for no output are computed and dropped.

use std::ops::Range;

use tk_ir::DType;

use super::numbers::{Numbers, zero};
use crate::kernels::gemm::odd_lines;
use crate::kernels::sliding::{Line, Sliding, combinations};
use crate::simd::amx::SIDE;
use crate::simd::{MAX_LANES, Vector};

/// The steps of the depth in a row of a tile.
const TILE_STEPS: usize = 2 * SIDE;

/// Evenly spaced input positions that serve some of an axis's taps.
struct Strand {
    /// Its first tap.
    first: isize,
    /// How many of its positions further on its last tap lies.
    reach: usize,
}

/// The positions along one axis that a patch holds.
struct Axis {
    /// The input positions from one of a strand to the next.
    spacing: usize,
    /// A strand's positions from one output to the next.
    advance: usize,
    strands: Vec<Strand>,
    /// The strand of each tap, and its position there.
    taps: Vec<(usize, usize)>,
}

impl Axis {
    /// Taps share a strand if they fall on its positions, and if that many outputs leave no gap between them.
    fn new(line: &Line, spacing: usize, outputs: usize) -> Self {
        let advance = line.step / spacing;
        let mut strands: Vec<Strand> = Vec::new();
        let mut taps = vec![(0, 0); line.taps.len()];
        let mut ascending: Vec<usize> = (0..taps.len()).collect();
        ascending.sort_by_key(|&tap| line.taps[tap]);
        for tap in ascending {
            let distance = |strand: &Strand| line.taps[tap].abs_diff(strand.first);
            let serves = |strand: &Strand| {
                distance(strand) % spacing == 0 && distance(strand) / spacing <= strand.reach + outputs * advance
            };
            let own = strands.iter().position(serves).unwrap_or(strands.len());
            if own == strands.len() {
                strands.push(Strand { first: line.taps[tap], reach: 0 });
            }
            strands[own].reach = distance(&strands[own]) / spacing;
            taps[tap] = (own, strands[own].reach);
        }
        Self { spacing, advance, strands, taps }
    }

    /// The positions of a strand that this many outputs read.
    #[inline(always)]
    fn extent(&self, outputs: usize, reach: usize) -> usize {
        (outputs - 1) * self.advance + reach + 1
    }

    fn longest(&self, outputs: usize) -> usize {
        self.extent(outputs, self.strands.iter().map(|strand| strand.reach).max().unwrap_or(0))
    }
}

/// Outputs that follow each other: whole sheets, whole lines of one sheet, or a part of one line. A sheet is an image, or
/// one slice of a volume.
#[derive(Clone, Copy)]
pub struct Extent {
    sheets: usize,
    height: usize,
    width: usize,
}

impl Extent {
    #[inline(always)]
    pub fn outputs(self) -> usize {
        self.sheets * self.height * self.width
    }
}

/// The size of nearly equal parts of `total`, none over `most`.
#[inline(always)]
fn even_part(total: usize, most: usize) -> usize {
    total.div_ceil(total.div_ceil(most))
}

pub struct Patch {
    pub sliding: Sliding,
    channels: usize,
    /// The largest box. Any other has the same places as the start of this one.
    pub largest: Extent,
    vertical: Axis,
    horizontal: Axis,
    /// These count 16-bit numbers.
    pub pixel_pitch: usize,
    line_pitch: usize,
    sheet_pitch: usize,
    plane_pitch: usize,
}

impl Patch {
    /// Whether tiles can be loaded from a patch with this many channels.
    pub fn suits_tiles(channels: usize) -> bool {
        channels > 0 && channels.is_multiple_of(TILE_STEPS)
    }

    /// Roughly the pixels that a patch holds for each output.
    pub fn pixels_per_output([z, y, x]: &[Line; 3]) -> usize {
        z.taps.len() * y.step.min(y.taps.len()) * x.step.min(x.taps.len())
    }

    /// For groups of this many channels, and boxes of up to `most` outputs.
    pub fn new(sliding: Sliding, channels: usize, most: usize, is_for_tiles: bool) -> Self {
        let [z, y, x] = &sliding.lines;
        let largest = Extent {
            sheets: (most / (x.output * y.output)).clamp(1, sliding.input.shape[0] * z.output),
            height: (most / x.output).clamp(1, y.output),
            width: most.min(x.output),
        };
        let vertical = Axis::new(y, y.step, largest.height);
        // With few channels, a window is copied faster if its taps lie side by side.
        let keeps_order = channels < TILE_STEPS && x.taps.len() >= x.step;
        let horizontal = Axis::new(x, if keeps_order { 1 } else { x.step }, largest.width);
        let is_spread = is_for_tiles && channels > 2 * TILE_STEPS;
        let pixel_pitch = if is_spread { 2 * odd_lines(channels / 2) } else { channels };
        let line_pitch = horizontal.longest(largest.width) * pixel_pitch;
        let sheet_pitch = vertical.longest(largest.height) * line_pitch;
        let plane_pitch = largest.sheets * sheet_pitch;
        Self { sliding, channels, largest, vertical, horizontal, pixel_pitch, line_pitch, sheet_pitch, plane_pitch }
    }

    /// The pixel of each output of the largest box, counted through a plane.
    pub fn places(&self) -> Vec<u32> {
        let Extent { sheets, height, width } = self.largest;
        let columns = self.horizontal.longest(width);
        let lines = self.vertical.longest(height);
        let starts = (0..sheets).flat_map(|sheet| (0..height).map(move |line| (sheet * lines + line) * columns));
        starts.flat_map(|start| (0..width).map(move |x| (start + x * self.horizontal.advance) as u32)).collect()
    }

    /// Where each tap lies, in numbers from an output's own pixel.
    pub fn tap_offsets(&self) -> Vec<usize> {
        let slices: Vec<(usize, usize)> = (0..self.sliding.lines[0].taps.len()).map(|slice| (slice, 0)).collect();
        let offset = |[(slice, _), (rows, down), (columns, right)]: [(usize, usize); 3]| {
            self.plane(slice, rows, columns) + down * self.line_pitch + right * self.pixel_pitch
        };
        combinations([&slices, &self.vertical.taps, &self.horizontal.taps]).into_iter().map(offset).collect()
    }

    /// The start of the plane for a tap along the depth of a volume, and a strand of each other axis.
    #[inline(always)]
    fn plane(&self, slice: usize, rows: usize, columns: usize) -> usize {
        ((slice * self.vertical.strands.len() + rows) * self.horizontal.strands.len() + columns) * self.plane_pitch
    }

    /// Its size in words, with room for the rows that the last tiles read past the end.
    pub fn words(&self) -> usize {
        let numbers = self.plane(self.sliding.lines[0].taps.len(), 0, 0) + 2 * SIDE * self.pixel_pitch;
        (numbers / 2 + 2 * MAX_LANES).next_multiple_of(MAX_LANES)
    }

    /// The floats in which [`Patch::fill`] brings together the channels of a line, if those lie in planes.
    pub fn gathered_floats(&self) -> usize {
        if self.has_dense_channels() { 0 } else { self.line_pitch }
    }

    #[inline(always)]
    fn has_dense_channels(&self) -> bool {
        self.sliding.input.strides[1] == 1 || self.channels == 1
    }

    /// The first box of these outputs.
    #[inline(always)]
    pub fn first_box(&self, rows: Range<usize>) -> Extent {
        let [_, line, column] = self.sliding.pixel(rows.start).at;
        let height = self.sliding.lines[1].output;
        let width = self.sliding.width();
        let sheets = rows.len() / (height * width);
        let lines = (rows.len() / width).min(height - line);
        if self.largest.sheets > 1 && line == 0 && column == 0 && sheets > 0 {
            Extent { sheets: even_part(sheets, self.largest.sheets), height, width }
        } else if self.largest.width == width && column == 0 && lines > 0 {
            Extent { sheets: 1, height: even_part(lines, self.largest.height), width }
        } else {
            Extent { sheets: 1, height: 1, width: rows.len().min(width - column).min(self.largest.width) }
        }
    }

    /// Fills the patch for a box that starts at output `first`. Padding becomes zeros.
    ///
    /// # Safety
    /// `image` is the group's first channel in the input, `patch` has room for [`Patch::words`] and `gathered` for
    /// [`Patch::gathered_floats`], and the box came from [`Patch::first_box`].
    #[inline(always)]
    pub unsafe fn fill<V: Vector>(
        &self,
        image: Numbers,
        (first, extent): (usize, Extent),
        patch: *mut u16,
        gathered: *mut f32,
    ) {
        let sliding = &self.sliding;
        let position = |axis: usize, output: usize, tap: isize| (output * sliding.lines[axis].step) as isize + tap;
        let is_inside = |axis: usize, position: isize| (position as usize) < sliding.size[axis];
        // Planes are written in order, since each line may spill into the next.
        for (slice, &slice_tap) in sliding.lines[0].taps.iter().enumerate() {
            for (rows, vertical) in self.vertical.strands.iter().enumerate() {
                for (columns, horizontal) in self.horizontal.strands.iter().enumerate() {
                    let pixels = self.horizontal.extent(extent.width, horizontal.reach);
                    for sheet in 0..extent.sheets {
                        let pixel = sliding.pixel(first + sheet * extent.height * extent.width);
                        let z = position(0, pixel.at[0], slice_tap);
                        let x = position(2, pixel.at[2], horizontal.first);
                        let inside = self.inside_columns(x, pixels);
                        let start = patch.add(self.plane(slice, rows, columns) + sheet * self.sheet_pitch);
                        for line in 0..self.vertical.extent(extent.height, vertical.reach) {
                            let y = position(1, pixel.at[1] + line, vertical.first);
                            let from = image.offset(
                                pixel.image as isize * sliding.input.strides[0]
                                    + z * sliding.strides[0]
                                    + y * sliding.strides[1]
                                    + x * sliding.strides[2],
                            );
                            let inside = if is_inside(0, z) && is_inside(1, y) { inside.clone() } else { 0..0 };
                            self.fill_line::<V>(from, inside, pixels, start.add(line * self.line_pitch), gathered);
                        }
                    }
                }
            }
        }
    }

    /// Which of a strand's `pixels` lie inside the input, if the first is at position `x`.
    #[inline(always)]
    fn inside_columns(&self, x: isize, pixels: usize) -> Range<usize> {
        let first_from = |edge: isize| ((edge - x).max(0) as usize).div_ceil(self.horizontal.spacing).min(pixels);
        first_from(0)..first_from(self.sliding.size[2] as isize)
    }

    #[inline(always)]
    unsafe fn fill_line<V: Vector>(
        &self,
        from: Numbers,
        inside: Range<usize>,
        pixels: usize,
        to: *mut u16,
        gathered: *mut f32,
    ) {
        let channels = self.channels;
        let stride = self.sliding.strides[2] * self.horizontal.spacing as isize;
        let from = from.offset(inside.start as isize * stride);
        let first = to.add(inside.start * self.pixel_pitch);
        zero(to, inside.start * self.pixel_pitch);
        if !self.has_dense_channels() {
            debug_assert_eq!(from.dtype, DType::F32);
            for channel in 0..channels {
                let plane = from.offset(channel as isize * self.sliding.input.strides[1]).start.cast::<f32>();
                for pixel in 0..inside.len() {
                    *gathered.add(pixel * self.pixel_pitch + channel) = *plane.offset(pixel as isize * stride);
                }
            }
            Numbers::floats(gathered).round::<V>(first, inside.len() * self.pixel_pitch);
        } else if stride == channels as isize && self.pixel_pitch == channels {
            from.round::<V>(first, inside.len() * channels);
        } else {
            for pixel in 0..inside.len() {
                from.offset(pixel as isize * stride).round::<V>(first.add(pixel * self.pixel_pitch), channels);
            }
        }
        zero(to.add(inside.end * self.pixel_pitch), (pixels - inside.end) * self.pixel_pitch);
    }
}
