//! Convolutions and matrix products as blocks of rows times packed panels.
//!
//! A row is an output pixel, and its depth runs over the taps and channels of its window. Windows
//! inside the image are read in place through a table of offsets. Only those of a tile that meets the
//! padding, or the end of a line, are first copied to scratch memory. A micro-kernel that does not read floats
//! gets all rows of a block there, in its own form.

use std::mem::MaybeUninit;
use std::ops::Range;

use super::finish::{Activation, Finish};
use super::gemm::{Panels, Rows, Strip, TILE_ROWS, odd_lines};
use super::lookahead::{Lookahead, Stream};
use super::micro::MicroKernel;
use super::sliding::{Pixel, Sliding};
use super::split::{Split, Work, blocks};
use crate::simd::{MAX_LANES, Vector, copy, each_vector};
use crate::stage::{Frame, Machine, Place, Routine};
use crate::strided::{Strided, Walk};

/// The words of each row in one pass over a block, after which the sums go through the output.
const PASS_DEPTH: usize = 768;
/// The floats of a block's left operand, which stays in the second-level cache for all panels.
const BLOCK_FLOATS: usize = 48 << 10;
/// Weights up to this size stay in the second-level cache, and are cheap to pass over again.
const RESIDENT_FLOATS: usize = 40 << 10;
/// Blocks are then this small, inputs and outputs together, and each fetches the next.
const SMALL_BLOCK_FLOATS: usize = 16 << 10;
const MAX_BLOCK_TILES: usize = 33;
/// The floats of output that a formula gets at a time, so that they are still in cache.
const FINISH_FLOATS: usize = 4096;
/// In shorter rows, a formula would spend its time on finding them.
const FINISH_COLUMNS: usize = 64;

pub enum Left {
    /// The view, its rows, and the stride of its depth.
    Matrix(Strided, Walk, isize),
    Image(Box<Sliding>),
}

/// Packed matrices: one for each group, or one for each `rows_per_matrix` rows.
pub struct Right {
    pub place: Place,
    pub start: usize,
    pub panels: Panels,
    pub groups: usize,
    pub rows_per_matrix: usize,
}

pub struct Product {
    left: Left,
    /// Where each step of the depth lies in a row; empty if they are consecutive.
    offsets: Vec<isize>,
    /// The channels of a group, and their stride.
    channels: (usize, isize),
    right: Right,
    finish: Finish,
    /// Each `segment` rows lie at constant strides and share their weights.
    segment: usize,
    /// In steps.
    pass_depth: usize,
    block_rows: usize,
    /// The words from one encoded row to the next, for a micro-kernel that encodes them.
    encoded_pitch: Option<usize>,
    /// Where the scratch memory holds the encoded rows, what the micro-kernel needs, and what the epilogue needs.
    encoded_start: usize,
    micro_start: usize,
    finish_start: usize,
    split: Split,
    /// Whether neighbouring tasks, which one thread runs, share their weights rather than their rows.
    weights_stay: bool,
    resident: bool,
}

/// Rows of a block that the micro-kernel reads in one way.
#[derive(Clone, Copy)]
struct Piece {
    left: Rows,
    offsets: *const isize,
    rows: usize,
}

impl Product {
    pub fn new(left: Left, right: Right, finish: Finish, machine: &Machine) -> Self {
        let panels = right.panels;
        let rows = finish.rows();
        let mut segment = finish.run().min(right.rows_per_matrix);
        let (channels, taps) = match &left {
            Left::Matrix(_, walk, stride) => {
                segment = segment.min(walk.run);
                ((panels.steps, *stride), vec![0])
            }
            Left::Image(sliding) => {
                let channels = (sliding.input.shape[1] / right.groups, sliding.input.strides[1]);
                (channels, sliding.taps.iter().map(|&(_, offset)| offset).collect())
            }
        };
        let each_channel = |tap: isize| (0..channels.0 as isize).map(move |channel| tap + channel * channels.1);
        let mut offsets: Vec<isize> = taps.into_iter().flat_map(each_channel).collect();
        if offsets.iter().copied().eq(0..offsets.len() as isize) {
            offsets.clear();
        }

        let micro = panels.micro;
        let row_words = |steps: usize| micro.encoded_words(steps).unwrap_or(steps);
        // One tile of a matrix reads its weights once, so it should read them in order.
        let is_one_tile = rows.min(right.rows_per_matrix) <= TILE_ROWS
            && matches!(left, Left::Matrix(..))
            && micro != MicroKernel::Floats;
        let passes = if is_one_tile { 1 } else { row_words(panels.steps).div_ceil(PASS_DEPTH).max(1) };
        let pass_depth = panels.steps.div_ceil(passes).next_multiple_of(MAX_LANES.max(micro.step_multiple()));
        let resident = panels.floats() <= RESIDENT_FLOATS;
        let block_rows = if resident {
            SMALL_BLOCK_FLOATS / (pass_depth + panels.columns)
        } else {
            BLOCK_FLOATS / row_words(pass_depth).max(1)
        };
        let block_tiles = (block_rows / TILE_ROWS).clamp(2, MAX_BLOCK_TILES);
        let block_rows = block_tiles * TILE_ROWS;
        let weights_stay =
            !resident && panels.columns > rows.min(right.rows_per_matrix) && right.rows_per_matrix >= rows;
        // In a wide image most windows are read in place.
        let is_narrow_image = matches!(&left, Left::Image(sliding) if sliding.width() < 5 * TILE_ROWS);
        let encoded_pitch = micro.encoded_words(pass_depth).map(|words| odd_lines(words + MAX_LANES));
        let copied = if is_narrow_image { panels.depth } else { 0 };
        let split = Work { rows, panels: &panels, groups: right.groups, copied, resident }.split(machine);
        let copied_rows = match (encoded_pitch, &left) {
            (Some(_), _) => 1,
            (None, Left::Image(_)) => block_rows,
            (None, Left::Matrix(..)) => 0,
        };
        let encoded_start = copied_rows * (pass_depth + MAX_LANES);
        let micro_start = encoded_start + block_rows * encoded_pitch.unwrap_or(0);
        let finish_start = micro_start + micro.scratch(pass_depth, rows, &panels);
        Self {
            left,
            offsets,
            channels,
            right,
            finish,
            segment,
            pass_depth,
            block_rows,
            encoded_pitch,
            encoded_start,
            micro_start,
            finish_start,
            split,
            weights_stay,
            resident,
        }
    }

    /// Reads these steps of a matrix's depth, unless there are none.
    pub fn picking(mut self, picks: &[usize]) -> Self {
        if !picks.is_empty() {
            self.offsets = picks.iter().map(|&pick| pick as isize * self.channels.1).collect();
        }
        self
    }

    /// The floats from one copied window to the next. The extra line spreads rows over the cache sets.
    fn window_pitch(&self) -> usize {
        self.pass_depth + MAX_LANES
    }

    /// Computes some rows of some panels.
    #[inline(always)]
    unsafe fn compute<V: Vector>(&self, group: usize, rows: Range<usize>, panels: Range<usize>, frame: &Frame) {
        let mut row = rows.start;
        while row < rows.end {
            let count = (self.segment - row % self.segment).min(rows.end - row);
            let matrix = group + row / self.right.rows_per_matrix;
            self.multiply::<V>((group, matrix), row..row + count, panels.clone(), frame);
            row += count;
        }
    }

    /// Computes rows that lie at constant strides, with some panels of one of the packed matrices.
    ///
    /// # Safety
    /// As for [`Routine::run`]. No other thread computes the same results.
    #[inline(always)]
    pub unsafe fn multiply<V: Vector>(
        &self,
        group_and_matrix: (usize, usize),
        rows: Range<usize>,
        panels: Range<usize>,
        frame: &Frame,
    ) {
        for block in blocks(rows, self.block_rows, TILE_ROWS) {
            self.block::<V>(group_and_matrix, block, panels.clone(), frame);
        }
    }

    #[inline(always)]
    unsafe fn block<V: Vector>(
        &self,
        (group, matrix): (usize, usize),
        rows: Range<usize>,
        own: Range<usize>,
        frame: &Frame,
    ) {
        let Right { place, start, ref panels, .. } = self.right;
        let packed = frame.floats(place).add(start + matrix * panels.floats());
        let micro = panels.micro;
        let weights =
            |panel: usize, word: usize| packed.wrapping_add(panels.offset(panel) + (word + 1) * panels.pitch(panel));
        let (output, residual) = self.finish.locate(rows.start, frame);
        let first_column = group * panels.columns;
        let mut unfinished = own.start;
        let mut storage = [MaybeUninit::<Piece>::uninit(); MAX_BLOCK_TILES];
        for k in (0..panels.steps.max(1)).step_by(self.pass_depth.max(1)) {
            let depth = k..panels.steps.min(k + self.pass_depth);
            let words = micro.weight_words(k)..micro.weight_words(depth.end);
            let is_first = k == 0;
            let is_last = depth.end == panels.steps;
            let pieces = self.pieces::<V>(group, rows.clone(), depth.clone(), &mut storage, frame);
            let mut lookahead = Lookahead::idle(packed);
            let own_columns = panels.columns_of(own.clone()).len();
            lookahead.output_rows = if self.resident { rows.len() } else { TILE_ROWS };
            if self.resident {
                let (start, floats) = self.next_input(rows.clone(), frame);
                lookahead.activations = Stream::during(start, floats, [rows.len(), words.len(), own_columns]);
            }
            for panel in own.clone() {
                let next = match panel + 1 {
                    next if next < own.end || (is_last && next < panels.count) => {
                        weights(next, if next < own.end { words.start } else { 0 })
                    }
                    _ => weights(own.start, if is_last { 0 } else { words.end }),
                };
                lookahead.weights = Stream::weights(next, rows.len());
                let columns = panels.columns_of(panel..panel + 1);
                let mut row = 0;
                let column = first_column + columns.start;
                for piece in pieces {
                    let strip = Strip {
                        left: piece.left,
                        offsets: piece.offsets,
                        depth: depth.len(),
                        weights: weights(panel, words.start),
                        bias: if is_first { packed.add(panels.offset(panel)) } else { std::ptr::null() },
                        columns: columns.len(),
                        addend: if is_first { residual } else { output }.from(row, column),
                        activation: if is_last { self.finish.activation } else { Activation::None },
                        output: output.from(row, column),
                    };
                    micro.multiply::<V>(
                        strip,
                        piece.rows,
                        &mut lookahead,
                        frame.scratch.wrapping_add(self.micro_start),
                    );
                    row += piece.rows;
                }
                let Range { start, end } = panels.columns_of(unfinished..panel + 1);
                let is_enough = end - start >= FINISH_COLUMNS && (end - start) * rows.len() >= FINISH_FLOATS;
                if is_last && (panel + 1 == own.end || is_enough) {
                    let columns = first_column + start..first_column + end;
                    self.finish.apply::<V>(rows.clone(), columns, &frame.after(self.finish_start));
                    unfinished = panel + 1;
                }
            }
        }
    }

    /// What the block after `rows` reads that this one does not, supposing that it is as large: its start and its floats.
    #[inline(always)]
    fn next_input(&self, rows: Range<usize>, frame: &Frame) -> (*const f32, usize) {
        let (start, stride) = match &self.left {
            // Rows that are mostly skipped would fill the cache with what is never read.
            Left::Matrix(view, walk, _)
                if !self.offsets.is_empty() && walk.stride > 2 * self.offsets.len() as isize =>
            {
                (view.floats(frame), 0)
            }
            Left::Matrix(view, walk, _) => (view.floats(frame).wrapping_offset(walk.offset(rows.end)), walk.stride),
            Left::Image(sliding) => {
                let newest = sliding.origin(sliding.pixel(rows.end)) + sliding.taps.last().map_or(0, |tap| tap.1);
                (sliding.input.floats(frame).wrapping_offset(newest), sliding.advance())
            }
        };
        (start.cast_const(), rows.len() * stride.max(0) as usize)
    }

    /// Makes a part of the depth of a block's rows readable.
    #[inline(always)]
    unsafe fn pieces<'a, V: Vector>(
        &self,
        group: usize,
        rows: Range<usize>,
        depth: Range<usize>,
        storage: &'a mut [MaybeUninit<Piece>; MAX_BLOCK_TILES],
        frame: &Frame,
    ) -> &'a [Piece] {
        let first_channel = (group * self.channels.0) as isize * self.channels.1;
        if let Some(pitch) = self.encoded_pitch {
            let left = Rows::new(frame.scratch.add(self.encoded_start), pitch);
            V::outlined(
                #[inline(always)]
                || self.encode::<V>(first_channel, rows.clone(), depth, left, frame),
            );
            return std::slice::from_ref(storage[0].write(Piece { left, offsets: std::ptr::null(), rows: rows.len() }));
        }
        let in_place = |start: *mut f32, stride: isize, rows: usize| match self.offsets.get(depth.start) {
            Some(_) => Piece { left: Rows { start, stride }, offsets: self.offsets.as_ptr().add(depth.start), rows },
            None => Piece { left: Rows { start, stride }.from(0, depth.start), offsets: std::ptr::null(), rows },
        };
        let sliding = match &self.left {
            Left::Matrix(view, walk, _) => {
                let start = view.floats(frame).wrapping_offset(walk.offset(rows.start) + first_channel);
                return std::slice::from_ref(storage[0].write(in_place(start, walk.stride, rows.len())));
            }
            Left::Image(sliding) => sliding,
        };
        let image = sliding.input.floats(frame).wrapping_offset(first_channel);
        // Copying single floats costs more than a low tile does, so then only the border is copied.
        let exact = self.copies_singly::<V>() && sliding.interior[2].len() >= 3 * TILE_ROWS;
        let mut copies = Rows::new(frame.scratch, self.window_pitch());
        let mut pixel = sliding.pixel(rows.start);
        let mut left = rows.len();
        let mut count = 0;
        let mut was_copied = false;
        while left > 0 {
            let inside = sliding.interior_run(pixel);
            let direct = if inside >= left || exact { inside.min(left) } else { inside - inside % TILE_ROWS };
            if direct > 0 {
                storage[count].write(in_place(image.wrapping_offset(sliding.origin(pixel)), sliding.advance(), direct));
                sliding.skip(&mut pixel, direct);
                left -= direct;
                count += 1;
                was_copied = false;
                continue;
            }
            if !was_copied {
                storage[count].write(Piece { left: copies, offsets: std::ptr::null(), rows: 0 });
                count += 1;
                was_copied = true;
            }
            for _ in 0..if exact { 1 } else { left.min(TILE_ROWS) } {
                self.copy_window::<V>(sliding, image, pixel, depth.clone(), copies.start);
                sliding.skip(&mut pixel, 1);
                storage[count - 1].assume_init_mut().rows += 1;
                left -= 1;
                copies = copies.from(1, 0);
            }
        }
        std::slice::from_raw_parts(storage.as_ptr().cast(), count)
    }

    /// Gives a part of the depth of some rows the micro-kernel's form. Rows that are not dense are gathered first.
    #[inline(always)]
    unsafe fn encode<V: Vector>(
        &self,
        first_channel: isize,
        rows: Range<usize>,
        depth: Range<usize>,
        to: Rows,
        frame: &Frame,
    ) {
        let Left::Matrix(view, walk, _) = &self.left else { unreachable!("only matrices have weights in blocks") };
        let gathered = frame.scratch;
        for (own, row) in rows.enumerate() {
            let start = view.floats(frame).wrapping_offset(walk.offset(row) + first_channel);
            let offsets = self.offsets.get(depth.clone()).unwrap_or_default();
            offsets.iter().enumerate().for_each(|(step, &offset)| *gathered.add(step) = *start.offset(offset));
            let floats = if offsets.is_empty() { start.wrapping_add(depth.start) } else { gathered };
            self.right.panels.micro.encode::<V>(floats, to.at(own, 0), depth.len());
        }
    }

    /// Visits each tap in a part of a window's depth, with its first float unless it lies in the padding, its first step
    /// in the part, and its number of steps.
    #[inline(always)]
    fn each_tap(
        &self,
        sliding: &Sliding,
        image: *const f32,
        pixel: Pixel,
        depth: Range<usize>,
        mut visit: impl FnMut(Option<*const f32>, usize, usize),
    ) {
        let (channels, stride) = self.channels;
        let origin = image.wrapping_offset(sliding.origin(pixel));
        let mut at = 0;
        let mut channel = depth.start % channels;
        for &(tap, offset) in &sliding.taps[depth.start / channels..depth.end.div_ceil(channels)] {
            let count = (channels - channel).min(depth.len() - at);
            let from = origin.wrapping_offset(offset + channel as isize * stride);
            visit(sliding.is_inside(pixel, tap).then_some(from), at, count);
            at += count;
            channel = 0;
        }
    }

    #[inline(always)]
    fn copies_singly<V: Vector>(&self) -> bool {
        self.channels.1 != 1 || self.channels.0 < V::LANES / 2
    }

    #[inline(always)]
    unsafe fn copy_window<V: Vector>(
        &self,
        sliding: &Sliding,
        image: *const f32,
        pixel: Pixel,
        depth: Range<usize>,
        to: *mut f32,
    ) {
        let (channels, stride) = self.channels;
        let origin = image.wrapping_offset(sliding.origin(pixel));
        if depth.is_empty() {
            return;
        }
        if self.copies_singly::<V>() && depth.len() == self.right.panels.steps {
            for (at, &(tap, offset)) in sliding.taps.iter().enumerate() {
                let inside = sliding.is_inside(pixel, tap);
                let to = to.add(at * channels);
                // Volatile, or the compiler makes calls and vector loops of these few floats.
                for channel in 0..channels {
                    to.add(channel).write_volatile(if inside {
                        *origin.wrapping_offset(offset + channel as isize * stride)
                    } else {
                        0.0
                    });
                }
            }
            return;
        }
        self.each_tap(
            sliding,
            image,
            pixel,
            depth,
            #[inline(always)]
            |from, at, count| {
                let to = to.add(at);
                match from {
                    // Whole vectors: the next tap overwrites the excess, and the row has a line to spare.
                    None => each_vector!(V, count, |at, _count| V::splat(0.0).store(to.add(at))),
                    Some(from) if stride == 1 => copy::<V>(from, to, count),
                    Some(from) => (0..count).for_each(|at| *to.add(at) = *from.offset(at as isize * stride)),
                }
            },
        );
    }
}

impl Routine for Product {
    fn tasks(&self) -> usize {
        self.right.groups * self.split.rows * self.split.columns
    }

    fn scratch(&self) -> usize {
        self.finish_start + self.finish.scratch()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize, frame: &Frame) {
        let Split { rows: row_parts, columns: column_parts } = self.split;
        let group = task / (row_parts * column_parts);
        let task = task % (row_parts * column_parts);
        let (rows, panels) = self.split.part(task, self.finish.rows(), &self.right.panels, self.weights_stay);
        let (groups, rows, panels) = match frame.pixels {
            Some((start, end)) => (0..self.right.groups, start..end, 0..self.right.panels.count),
            None => (group..group + 1, rows, panels),
        };
        for group in groups {
            self.compute::<V>(group, rows.clone(), panels.clone(), frame);
        }
    }
}
