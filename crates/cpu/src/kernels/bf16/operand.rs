//! The left operand of a BF16 product, a block of rows at a time.

use std::ops::Range;

use super::numbers::{Numbers, copy, pad};
use super::patch::Patch;
use crate::kernels::gemm::{Panels, Rows, odd_lines};
use crate::kernels::product::Left;
use crate::kernels::split::blocks;
use crate::simd::amx::SIDE;
use crate::simd::{MAX_LANES, Vector};
use crate::stage::Frame;
use crate::strided::{Strided, Walk};

enum Source {
    /// `steps` says where each step of the depth lies in a row, unless they are consecutive.
    Matrix { view: Strided, rows: Walk, steps: Vec<isize> },
    /// Tiles are loaded from the patch, each this many words from an output's own pixel.
    InPlace { patch: Patch, tiles: Vec<isize> },
    /// Each window is copied from the patch in these runs, which count from the output's own pixel.
    Windows { patch: Patch, places: Vec<u32>, runs: Vec<Range<usize>> },
}

pub struct Operand {
    source: Source,
    steps: usize,
    /// The distance in the input from one group to the next.
    group_stride: isize,
    pub block_rows: usize,
    /// The words from one row to the next.
    pitch: usize,
    /// Where the scratch memory holds the rows, and floats that are on their way there. A patch comes first.
    rows_start: usize,
    gathered_start: usize,
    pub scratch: usize,
}

/// Joins the taps that lie side by side.
fn runs_of(offsets: Vec<usize>, channels: usize) -> Vec<Range<usize>> {
    let mut runs: Vec<Range<usize>> = Vec::new();
    for offset in offsets {
        match runs.last_mut() {
            Some(run) if run.end == offset => run.end += channels,
            _ => runs.push(offset..offset + channels),
        }
    }
    runs
}

/// Whether the micro-kernel reads the windows of an image where they lie in its patch.
pub fn reads_in_place(left: &Left, groups: usize, panels: &Panels) -> bool {
    let Left::Image(sliding) = left else { return false };
    panels.micro.has_tiles() && panels.steps > 0 && Patch::suits_tiles(sliding.input.shape[1] / groups)
}

/// The numbers that are written for each row of the operand.
pub fn copied_steps(left: &Left, groups: usize, panels: &Panels) -> usize {
    match left {
        Left::Image(sliding) if reads_in_place(left, groups, panels) => {
            sliding.input.shape[1] / groups * Patch::pixels_per_output(&sliding.lines)
        }
        _ => panels.steps,
    }
}

impl Operand {
    /// With `picks`, a matrix's depth is those of its columns. `block_rows` is a multiple of the micro-kernel's rows.
    pub fn new((left, picks): (Left, &[usize]), groups: usize, panels: &Panels, block_rows: usize) -> Self {
        let steps = panels.steps;
        let is_in_place = reads_in_place(&left, groups, panels);
        let mut pitch = odd_lines(panels.depth + MAX_LANES);
        let (source, group_stride) = match left {
            Left::Matrix(view, rows, stride) => {
                let columns = if picks.is_empty() { (0..steps).collect() } else { picks.to_vec() };
                let is_dense = picks.is_empty() && (stride == 1 || steps == 1);
                let offsets = columns.into_iter().filter(|_| !is_dense).map(|column| column as isize * stride);
                (Source::Matrix { view, rows, steps: offsets.collect() }, steps as isize * stride)
            }
            Left::Image(sliding) => {
                let channels = sliding.input.shape[1] / groups;
                let group_stride = channels as isize * sliding.input.strides[1];
                let patch = Patch::new(*sliding, channels, block_rows, is_in_place);
                let taps = patch.tap_offsets();
                if is_in_place {
                    pitch = patch.pixel_pitch / 2;
                    let tiles = taps.into_iter().flat_map(|tap| (tap / 2..(tap + channels) / 2).step_by(SIDE));
                    (Source::InPlace { tiles: tiles.map(|word| word as isize).collect(), patch }, group_stride)
                } else {
                    (Source::Windows { places: patch.places(), runs: runs_of(taps, channels), patch }, group_stride)
                }
            }
        };
        let (patch_words, gathered_floats) = match &source {
            Source::Matrix { steps, .. } => (0, steps.len()),
            Source::InPlace { patch, .. } | Source::Windows { patch, .. } => (patch.words(), patch.gathered_floats()),
        };
        let gathered_start = patch_words + if is_in_place { 0 } else { block_rows * pitch };
        let rows_start = if is_in_place { 0 } else { patch_words };
        let scratch = gathered_start + gathered_floats.next_multiple_of(MAX_LANES);
        Self { source, steps, group_stride, block_rows, pitch, rows_start, gathered_start, scratch }
    }

    #[inline(always)]
    fn patch(&self) -> Option<&Patch> {
        match &self.source {
            Source::Matrix { .. } => None,
            Source::InPlace { patch, .. } | Source::Windows { patch, .. } => Some(patch),
        }
    }

    /// Whether these rows, which are all that there are, make one block.
    pub fn holds(&self, rows: usize) -> bool {
        self.patch().map_or(self.block_rows, |patch| patch.largest.outputs()) >= rows
    }

    /// The row that holds each output of a block, in ascending order.
    pub fn places(&self) -> Vec<u32> {
        match &self.source {
            Source::InPlace { patch, .. } => patch.places(),
            _ => (0..self.block_rows as u32).collect(),
        }
    }

    /// Parts of a sheet or of a line would each be a block of their own, so tasks of this many rows should have whole ones.
    pub fn task_unit(&self, rows: usize) -> usize {
        let Some(Patch { sliding, .. }) = self.patch() else { return 1 };
        let sheet = sliding.width() * sliding.lines[1].output;
        [(sheet, 4), (sliding.width(), 1)].into_iter().find(|(unit, few)| rows >= few * unit).map_or(1, |unit| unit.0)
    }

    /// The block's rows, and where their tiles lie unless those are consecutive.
    #[inline(always)]
    pub fn rows_and_offsets(&self, frame: &Frame) -> (Rows, *const isize) {
        let offsets = if let Source::InPlace { tiles, .. } = &self.source { tiles.as_ptr() } else { std::ptr::null() };
        (Rows::new(frame.scratch.wrapping_add(self.rows_start), self.pitch), offsets)
    }

    /// What the block after `rows` reads that this one does not, supposing that it is as large: its start and its bytes.
    #[inline(always)]
    pub fn next_input(&self, rows: Range<usize>, frame: &Frame) -> (*const u8, usize) {
        let (view, offset, stride) = match &self.source {
            // Rows that are mostly skipped would fill the cache with what is never read.
            Source::Matrix { view, rows: walk, .. } if walk.stride > 2 * self.steps as isize => (view, 0, 0),
            Source::Matrix { view, rows: walk, .. } => (view, walk.offset(rows.end), walk.stride),
            Source::InPlace { patch, .. } | Source::Windows { patch, .. } => {
                let sliding = &patch.sliding;
                let newest = sliding.origin(sliding.pixel(rows.end)) + sliding.taps.last().map_or(0, |tap| tap.1);
                (&sliding.input, newest, sliding.advance() * sliding.lines[1].step as isize)
            }
        };
        let start = Numbers::of(view, frame).offset(offset);
        (start.start, rows.len() * start.bytes(stride.max(0)) as usize)
    }

    /// Prepares the first block of these rows in the scratch memory, and returns it.
    ///
    /// # Safety
    /// As for [`crate::stage::Routine::run`], with an instruction set that multiplies BF16.
    pub unsafe fn prepare<V: Vector>(&self, group: usize, rows: Range<usize>, frame: &Frame) -> Range<usize> {
        V::outlined(
            #[inline(always)]
            || {
                let (to, _) = self.rows_and_offsets(frame);
                let gathered = frame.scratch.add(self.gathered_start);
                let first_channel = group as isize * self.group_stride;
                let patch = match &self.source {
                    Source::InPlace { patch, .. } | Source::Windows { patch, .. } => patch,
                    Source::Matrix { view, rows: walk, steps } => {
                        let block = blocks(rows, self.block_rows, SIDE).next().expect("there are rows");
                        let matrix = Numbers::of(view, frame).offset(first_channel);
                        for (own, row) in block.clone().enumerate() {
                            let mut from = matrix.offset(walk.offset(row));
                            if !steps.is_empty() {
                                let floats = from.start.cast::<f32>();
                                steps
                                    .iter()
                                    .enumerate()
                                    .for_each(|(step, &at)| *gathered.add(step) = *floats.offset(at));
                                from = Numbers::floats(gathered);
                            }
                            from.round::<V>(to.at(own, 0).cast(), self.steps);
                            pad(to.at(own, 0).cast(), self.steps);
                        }
                        return block;
                    }
                };
                let extent = patch.first_box(rows.clone());
                let image = Numbers::of(&patch.sliding.input, frame).offset(first_channel);
                let pixels = frame.scratch.cast::<u16>();
                patch.fill::<V>(image, (rows.start, extent), pixels, gathered);
                if let Source::Windows { places, runs, .. } = &self.source {
                    for (own, &place) in places[..extent.outputs()].iter().enumerate() {
                        let window = pixels.add(place as usize * patch.pixel_pitch);
                        let mut end = to.at(own, 0).cast::<u16>();
                        for run in runs {
                            copy(window.add(run.start), end, run.end - run.start);
                            end = end.add(run.end - run.start);
                        }
                        pad(to.at(own, 0).cast(), self.steps);
                    }
                }
                rows.start..rows.start + extent.outputs()
            },
        )
    }
}
