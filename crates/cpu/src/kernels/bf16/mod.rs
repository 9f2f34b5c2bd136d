//! Convolutions and matrix products whose operands are rounded to BF16. Their input, residual and output may each be
//! stored in FP32 or in BF16.
//!
//! A block of rows is rounded once and stays in the second-level cache, while the panels of weights pass by. It is
//! multiplied in chunks, whose sums go through the scratch memory.

pub mod numbers;
mod operand;
mod patch;
mod results;

use std::ops::Range;

use tk_ir::{Result, Sizes};

use super::finish::Destination;
use super::gemm::{Rows, Strip, TILE_ROWS};
use super::lookahead::{Lookahead, Stream};
use super::product::{Left, Right};
use super::split::{Split, Work};
use crate::simd::Vector;
use crate::simd::amx::SIDE;
use crate::stage::{Frame, Machine, Routine};
use operand::Operand;
pub use patch::Patch;
use results::{Results, Unstored};

/// Weights of up to this many words stay in the second-level cache, and are cheap to pass over again.
const RESIDENT_WORDS: usize = 40 << 10;
/// Blocks are then small, inputs and outputs together, and each fetches the next.
const SMALL_BLOCK_WORDS: usize = 16 << 10;
const MOST_BLOCK_ROWS: usize = 1024;
/// A formula gets this many floats at a time, so that they are still in cache.
const FORMULA_FLOATS: usize = 4096;
/// In shorter rows, it would spend its time on finding them.
const FORMULA_COLUMNS: usize = 64;
/// Results are fetched this many chunks before they are stored.
const CHUNKS_AHEAD: usize = 2;

/// The sizes that suit a micro-kernel and the caches of the processors that have it.
struct Blocking {
    chunk_rows: usize,
    /// The words of a block's left operand.
    block_words: usize,
}

impl Blocking {
    const TILES: Self = Self { chunk_rows: 2 * SIDE, block_words: 200 << 10 };
    const VECTORS: Self = Self { chunk_rows: 8 * TILE_ROWS, block_words: 96 << 10 };
}

pub struct Bf16Product {
    operand: Operand,
    right: Right,
    results: Results,
    rows: usize,
    /// Each `segment` rows lie at constant strides and share their weights.
    segment: usize,
    /// See [`Operand::places`].
    places: Vec<u32>,
    /// The outputs of the largest block that are multiplied together.
    chunks: Vec<Range<usize>>,
    /// The sums of a chunk and a panel take turns in two slots of this many floats, whose rows have this pitch.
    slot_floats: usize,
    slot_pitch: usize,
    /// A formula gets the results of this many panels together.
    panels_at_once: usize,
    split: Split,
    /// Tasks start at multiples of this many rows.
    task_unit: usize,
    tasks_of_a_thread: usize,
    /// Whether neighbouring tasks, which one thread runs, share their weights rather than their rows.
    weights_stay: bool,
    resident: bool,
    /// Whether all tasks have the same block of rows, so that a thread rounds it once.
    keeps_operand: bool,
    /// See [`Lookahead::passes_rows`].
    passes_rows: bool,
}

/// Cuts outputs into runs whose places span at most this many rows.
fn chunks_of(places: &[u32], rows: usize) -> Vec<Range<usize>> {
    let chunk_from = |start: usize| {
        let end = *places.get(start)? as usize + rows;
        Some(start..places.partition_point(|&place| (place as usize) < end))
    };
    std::iter::successors(chunk_from(0), |chunk| chunk_from(chunk.end)).collect()
}

impl Bf16Product {
    /// With `picks`, a matrix's depth is those of its columns.
    pub fn new(
        (left, picks): (Left, &[usize]),
        right: Right,
        (destination, column_axis): (&Destination, usize),
        sizes: &Sizes,
        machine: &Machine,
    ) -> Result<Self> {
        let panels = right.panels;
        let Blocking { chunk_rows, block_words } =
            if panels.micro.has_tiles() { Blocking::TILES } else { Blocking::VECTORS };
        let rows = destination.output.rows(column_axis).count();
        let resident = panels.floats() <= RESIDENT_WORDS;
        let copied = operand::copied_steps(&left, right.groups, &panels);
        let row_words = copied.div_ceil(2).max(1);
        let block_rows = match (resident, &left) {
            (false, _) => block_words / row_words,
            (true, Left::Matrix(..)) => SMALL_BLOCK_WORDS / (row_words + panels.columns),
            // The lines above and below a patch are rounded for it alone, so it should not be low.
            (true, Left::Image(_)) => 2 * SMALL_BLOCK_WORDS / row_words,
        };
        let block_rows = block_rows.min(MOST_BLOCK_ROWS).min(rows).max(1).next_multiple_of(chunk_rows);
        let is_matrix = matches!(left, Left::Matrix(..));
        let operand = Operand::new((left, picks), right.groups, &panels, block_rows);
        let places = operand.places();
        let chunks = chunks_of(&places, chunk_rows);

        let widest = (0..panels.count).map(|panel| panels.pitch(panel)).max().unwrap_or(0);
        let panels_at_once = (FORMULA_FLOATS / block_rows.min(rows)).max(FORMULA_COLUMNS).div_ceil(panels.width);
        let groups = (0..panels.count).step_by(panels_at_once);
        let widths = groups.map(|first| panels.columns_of(first..panels.count.min(first + panels_at_once)).len());
        let results = Results::new(destination, column_axis, widths.max().unwrap_or(0), sizes)?;

        let segment = results.run().min(right.rows_per_matrix);
        let work = Work { rows, panels: &panels, groups: right.groups, copied, resident };
        let is_one_block = right.groups == 1 && !resident && rows <= segment && operand.holds(rows);
        let split = if is_one_block { work.split_keeping_rows(machine) } else { work.split(machine) };
        Ok(Self {
            rows,
            segment,
            keeps_operand: is_one_block && split.rows == 1,
            passes_rows: is_matrix && !resident,
            slot_floats: chunk_rows * widest,
            slot_pitch: widest,
            task_unit: operand.task_unit(rows / split.rows),
            tasks_of_a_thread: (right.groups * split.rows * split.columns).div_ceil(machine.threads),
            weights_stay: !resident
                && panels.columns > rows.min(right.rows_per_matrix)
                && right.rows_per_matrix >= rows,
            places,
            chunks,
            panels_at_once,
            split,
            resident,
            operand,
            results,
            right,
        })
    }

    /// Where the scratch memory holds what the epilogue needs.
    #[inline(always)]
    fn results_start(&self) -> usize {
        (self.operand.scratch + 2 * self.slot_floats).next_multiple_of(SIDE)
    }

    /// A task's rows and panels.
    #[inline(always)]
    fn part(&self, task: usize) -> (Range<usize>, Range<usize>) {
        let task = task % (self.split.rows * self.split.columns);
        let (rows, panels) = self.split.part(task, self.rows, &self.right.panels, self.weights_stay);
        let nearest = |row: usize| (row + self.task_unit / 2) / self.task_unit * self.task_unit;
        (nearest(rows.start)..nearest(rows.end), panels)
    }

    /// The weights that this thread is likely to need after a task, in words from the start of the task's matrix.
    #[inline(always)]
    fn weights_after(&self, task: usize) -> usize {
        let panels = &self.right.panels;
        let first_panel = |task: usize| panels.offset(self.part(task).1.start);
        if !self.resident && !(task + 1).is_multiple_of(self.tasks_of_a_thread) {
            return first_panel(task + 1);
        }
        // The next layer's weights follow these, and are often cut in the same way.
        panels.floats() + first_panel(task - task % self.tasks_of_a_thread)
    }

    /// Computes a block whose left operand is ready. `afterwards` is as for [`Bf16Product::weights_after`], and
    /// `has_next` says whether this thread is likely to go on with the rows that follow.
    #[inline(always)]
    unsafe fn block<V: Vector>(
        &self,
        (group, matrix): (usize, usize),
        (rows, own): (Range<usize>, Range<usize>),
        (afterwards, has_next): (usize, bool),
        frame: &Frame,
    ) {
        /// AMX stores this many rows of results at each of its steps.
        const ROWS_AT_A_STEP: usize = 8;
        let Right { place, start, ref panels, .. } = self.right;
        let packed = frame.floats(place).add(start + matrix * panels.floats());
        let chunks = &self.chunks[..self.chunks.partition_point(|chunk| chunk.start < rows.len())];
        let results_frame = frame.after(self.results_start());
        let mut lookahead = Lookahead::idle(packed);
        lookahead.passes_rows = self.passes_rows;
        lookahead.output_rows = if self.resident { rows.len() } else { TILE_ROWS };
        let (next_input, bytes) = self.operand.next_input(rows.clone(), frame);
        let bytes = if has_next { bytes } else { 0 };
        let work = [rows.len(), panels.depth, panels.columns_of(own.clone()).len()];
        lookahead.activations = Stream::during(next_input.cast(), bytes / size_of::<f32>(), work);

        let (left, offsets) = self.operand.rows_and_offsets(frame);
        let slot = |slot: usize| frame.scratch.add(self.operand.scratch + slot * self.slot_floats);
        let mut slots = [slot(0), slot(1)];
        let mut first = own.start;
        while first < own.end {
            let end =
                if self.results.has_formula() { (first + 1).next_multiple_of(self.panels_at_once) } else { own.end };
            let together = first..end.min(own.end);
            first = together.end;
            let all_columns = panels.columns_of(together.clone());
            let first_column = group * panels.columns + all_columns.start;
            let target = self.results.target(rows.start, first_column, &results_frame);
            let mut unstored = Unstored::none(target);
            for panel in together {
                let columns = panels.columns_of(panel..panel + 1);
                let bias = packed.add(panels.offset(panel));
                let weights = bias.add(panels.pitch(panel));
                let next = if panel + 1 < own.end { panels.offset(panel + 1) } else { afterwards };
                lookahead.weights = Stream::weights(packed.wrapping_add(next), rows.len());
                let bare = Strip { offsets, ..Strip::bare(left, panels.depth, weights, columns.len(), Rows::NONE) };
                let first_own = columns.start - all_columns.start;
                // Vectors have their sums in registers already, and need no detour for results that stay FP32.
                if let Some(strip) = target.finishing(bare, first_own, bias).filter(|_| !panels.micro.has_tiles()) {
                    panels.micro.sum_bf16::<V>(&strip, rows.len(), &mut lookahead, || {});
                    continue;
                }
                for (number, chunk) in chunks.iter().enumerate() {
                    let outputs = chunk.start..chunk.end.min(rows.len());
                    let places = self.places[outputs.start] as usize..self.places[outputs.end - 1] as usize + 1;
                    slots.reverse();
                    let sums = Rows::new(slots[0], self.slot_pitch);
                    panels.micro.sum_bf16::<V>(
                        &Strip { left: left.from(places.start, 0), output: sums, ..bare },
                        places.len(),
                        &mut lookahead,
                        #[inline(always)]
                        || unstored.store::<V>(ROWS_AT_A_STEP),
                    );
                    unstored.store::<V>(usize::MAX);
                    unstored = Unstored {
                        target,
                        rows: outputs,
                        columns: first_own..first_own + columns.len(),
                        sums: Rows { start: sums.start.wrapping_sub(places.start * self.slot_pitch), ..sums },
                        places: &self.places,
                        bias,
                        ahead: self.ahead((chunks, number), (&own, panel), rows.len()),
                    };
                }
            }
            unstored.store::<V>(usize::MAX);
            self.results.apply::<V>(rows.clone(), first_column..first_column + all_columns.len(), &results_frame);
        }
    }

    /// The rows and columns from one chunk of one panel to the one that comes [`CHUNKS_AHEAD`] later.
    #[inline(always)]
    fn ahead(
        &self,
        (chunks, chunk): (&[Range<usize>], usize),
        (own, panel): (&Range<usize>, usize),
        block_rows: usize,
    ) -> [isize; 2] {
        if self.results.has_formula() {
            return [0, 0];
        }
        let mut later_chunk = chunk + CHUNKS_AHEAD;
        let mut later_panel = panel;
        let mut later_block = 0;
        while later_chunk >= chunks.len() {
            later_chunk -= chunks.len();
            later_panel += 1;
            if later_panel == own.end {
                later_panel = own.start;
                later_block += block_rows;
            }
        }
        let rows = (later_block + chunks[later_chunk].start) as isize - chunks[chunk].start as isize;
        [rows, (later_panel as isize - panel as isize) * self.right.panels.width as isize]
    }
}

impl Routine for Bf16Product {
    fn tasks(&self) -> usize {
        self.right.groups * self.split.rows * self.split.columns
    }

    fn scratch(&self) -> usize {
        self.results_start() + self.results.scratch(self.operand.block_rows)
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize, frame: &Frame) {
        if !V::MAY_MULTIPLY_BF16 {
            return;
        }
        let panels = &self.right.panels;
        let group = task / (self.split.rows * self.split.columns);
        let (groups, (rows, own)) = match frame.pixels {
            Some((start, end)) => (0..self.right.groups, (start..end, 0..panels.count)),
            None => (group..group + 1, self.part(task)),
        };
        let _tiles = panels.micro.begin();
        for group in groups {
            let mut row = rows.start;
            while row < rows.end {
                let end = row + (self.segment - row % self.segment).min(rows.end - row);
                let is_ready = self.keeps_operand && frame.continues;
                let block = if is_ready { row..end } else { self.operand.prepare::<V>(group, row..end, frame) };
                let matrix = group + row / self.right.rows_per_matrix;
                row = block.end;
                let is_last = row == rows.end || self.resident;
                let afterwards = if is_last { self.weights_after(task) } else { panels.offset(own.start) };
                let has_next = row < self.rows;
                self.block::<V>((group, matrix), (block, own.clone()), (afterwards, has_next), frame);
            }
        }
    }
}
