//! Attention, a block of queries at a time, so that the scores never leave the cache.
//!
//! A task serves the query heads that share one head of keys and values. With many queries it packs that head for the
//! matrix product. With few, as in decoding, it reads the head where it lies, once for all of them.

mod in_place;
mod rounded;
mod weights;

use std::ops::Range;

use tk_ir::{Result, Sizes};

use super::gemm::{Panels, Rows, Strip, TILE_ROWS};
use super::lookahead::Lookahead;
use super::micro::MicroKernel;
use super::pack::Source;
use super::rowwise::scale;
use crate::simd::amx::SIDE;
use crate::simd::{Half, MAX_LANES, Vector, each_vector};
use crate::stage::{Frame, Machine, Routine, share};
use crate::strided::Strided;
use in_place::Head;
use weights::Weights;
pub use weights::plain_mask;

const BLOCK_ROWS: usize = 8 * TILE_ROWS;
/// Up to this many queries for each head of keys, packing costs more than it gains.
const FEW_ROWS: usize = 16;
/// Positions among the inputs.
const KEYS: usize = 1;
const VALUES: usize = 2;

pub struct Attention {
    /// Queries, like the output, are dense along their last axis. So are keys and values that are not FP32.
    inputs: [Strided; 3],
    output: Strided,
    weights: Weights,
    keys: Panels,
    values: Panels,
    /// The query heads for each head of keys.
    group: usize,
    is_packed: bool,
    /// How many tasks share one head of keys.
    parts: usize,
}

impl Attention {
    /// `micro` is for many queries. With BF16, the keys and values are dense along their last axis.
    pub fn new(
        op: &tk_ir::Attention,
        micro: MicroKernel,
        inputs: &[Strided],
        output: Strided,
        sizes: &Sizes,
        machine: &Machine,
    ) -> Result<Self> {
        let [batch, heads, queries, key_width] = [0, 1, 2, 3].map(|axis| inputs[0].shape[axis]);
        let [key_heads, keys, value_width] = [1, 2, 3].map(|axis| inputs[2].shape[axis]);
        let group = heads / key_heads;
        let is_dense = |view: &Strided| view.strides[3] == 1 || view.shape[3] == 1;
        let is_packed = group * queries > FEW_ROWS || !inputs[1..3].iter().all(is_dense);
        let all_heads = batch * key_heads;
        let parts = match is_packed {
            _ if all_heads.is_multiple_of(machine.threads) => 1,
            true => (2 * machine.threads).div_ceil(all_heads).min(group * queries.div_ceil(4 * TILE_ROWS)),
            false => (machine.threads / all_heads).clamp(1, group),
        };
        Ok(Self {
            weights: Weights::new(op, [batch, heads, queries, keys], &inputs[3..], sizes)?,
            output,
            keys: micro.panels(keys, key_width, machine.isa),
            values: micro.panels(value_width, keys, machine.isa),
            group,
            is_packed,
            parts,
            inputs: [0, 1, 2].map(|input| inputs[input].clone()),
        })
    }

    /// The floats of the packed keys and values, and of a widened copy of one of them on its way there.
    fn packed_floats(&self) -> usize {
        let narrow = self.inputs[1..].iter().filter(|view| Half::of(view.dtype).is_some());
        let widened = narrow.map(|view| (view.shape[2] * view.shape[3]).next_multiple_of(MAX_LANES)).max();
        if self.is_packed { self.keys.floats() + self.values.floats() + widened.unwrap_or(0) } else { 0 }
    }

    fn score_floats(&self) -> usize {
        self.weights.pitch() * if self.is_packed { BLOCK_ROWS } else { FEW_ROWS }
    }

    #[inline(always)]
    fn is_rounded(&self) -> bool {
        self.is_packed && matches!(self.keys.micro, MicroKernel::Bf16(_))
    }

    /// The floats of a block's sums for the output, and of rounded rows: a block's, or a panel of keys.
    #[inline(always)]
    fn rounding_floats(&self) -> [usize; 2] {
        let rows = BLOCK_ROWS.max(2 * self.keys.width);
        let rounded = (rows * rounded::pitch(&self.keys)).max(BLOCK_ROWS * rounded::pitch(&self.values));
        if self.is_rounded() { [BLOCK_ROWS * self.values.padded_columns(), rounded] } else { [0, 0] }
    }

    /// The queries or outputs of one head, which counts through the whole batch.
    #[inline(always)]
    fn rows_of(&self, view: &Strided, head: usize, frame: &Frame) -> Rows {
        Rows { start: view.floats(frame).wrapping_offset(head_offset(view, head)), stride: view.strides[2] }
    }

    /// One head of the keys or values in FP32: its start, and the strides of its last two axes.
    #[inline(always)]
    unsafe fn floats_of<V: Vector>(&self, view: &Strided, head: usize, frame: &Frame) -> (*mut f32, [isize; 2]) {
        let Some(half) = Half::of(view.dtype) else {
            return (self.rows_of(view, head, frame).start, [view.strides[2], view.strides[3]]);
        };
        let width = view.shape[3];
        let first = view.start::<u16>(frame).wrapping_offset(head_offset(view, head));
        let widened = frame.scratch.add(self.keys.floats() + self.values.floats());
        for row in 0..view.shape[2] {
            let from = first.offset(row as isize * view.strides[2]);
            each_vector!(V, width, |at, count| {
                V::load_narrow_up_to(from.add(at), half, count).store_up_to(widened.add(row * width + at), count);
            });
        }
        (widened, [width as isize, 1])
    }

    /// Packs one head of the keys, and one of the values after it.
    #[inline(always)]
    unsafe fn pack<V: Vector>(&self, head: usize, spare: *mut f32, frame: &Frame) {
        let mut to = frame.scratch;
        for (input, panels) in [(KEYS, &self.keys), (VALUES, &self.values)] {
            let (start, [stride, inner]) = self.floats_of::<V>(&self.inputs[input], head, frame);
            if V::MAY_MULTIPLY_BF16 && self.is_rounded() {
                match input {
                    KEYS => rounded::pack_keys::<V>(Rows { start, stride }, panels, to, spare),
                    _ => rounded::pack_values::<V>(Rows { start, stride }, panels, to),
                }
            } else {
                let [channel_stride, column_stride] = if input == KEYS { [inner, stride] } else { [stride, inner] };
                let source = Source { start, taps: &[0], channel_stride, column_stride };
                for panel in 0..panels.count {
                    source.pack::<V>(panels, panel, to);
                }
            }
            to = to.add(panels.floats());
        }
    }

    #[inline(always)]
    unsafe fn run_packed<V: Vector>(&self, key_head: usize, part: usize, scores: Rows, frame: &Frame) {
        let keys = (frame.scratch.cast_const(), &self.keys);
        let values = (frame.scratch.add(self.keys.floats()).cast_const(), &self.values);
        let sums = Rows::new(scores.start.add(self.score_floats()), self.values.padded_columns());
        let spare = sums.start.add(self.rounding_floats()[0]);
        self.pack::<V>(key_head, spare, frame);
        let _tiles = self.keys.micro.begin();
        let tile_rows = if self.keys.micro.has_tiles() { SIDE } else { TILE_ROWS };
        let queries = self.output.shape[2];
        let tiles = queries.div_ceil(tile_rows);
        let blocks = queries.div_ceil(BLOCK_ROWS).next_multiple_of(self.parts.div_ceil(self.group)).min(tiles);
        // Tasks take blocks in turn, since a band makes the later ones longer.
        for unit in (part..self.group * blocks).step_by(self.parts) {
            let head = key_head * self.group + unit % self.group;
            let Range { start, end } = share(tiles, blocks, unit / self.group);
            let block = start * tile_rows..queries.min(end * tile_rows);
            let seen = self.weights.seen_by(block.clone());
            let last_panel = |key: usize| (key / self.keys.width).min(self.keys.count - 1);
            let own = last_panel(seen.start)..last_panel(seen.end - 1) + 1;
            let left = self.rows_of(&self.inputs[0], head, frame).from(block.start, 0);
            multiply::<V>((left, block.len()), keys, (own, 0..self.keys.steps), scores, spare);
            let mut factors = [0.0; BLOCK_ROWS];
            let rows = head * queries + block.start..head * queries + block.end;
            self.weights.exponentiate::<V>(scores, rows, seen.clone(), &mut factors, &self.formula_frame(frame));
            let output = self.rows_of(&self.output, head, frame).from(block.start, 0);
            // Whole tiles would not fit the output.
            let sums = if self.is_rounded() { sums } else { output };
            multiply::<V>((scores, block.len()), values, (0..self.values.count, seen), sums, spare);
            for (row, &factor) in factors[..block.len()].iter().enumerate() {
                each_vector!(V, self.values.columns, |at, count| {
                    (V::load_up_to(sums.at(row, at), count) * V::splat(factor)).store_up_to(output.at(row, at), count);
                });
            }
        }
    }

    #[inline(always)]
    unsafe fn run_in_place<V: Vector>(&self, key_head: usize, part: usize, scores: Rows, frame: &Frame) {
        let [query, key, value] = &self.inputs;
        let queries = self.output.shape[2];
        let own = share(self.group, self.parts, part);
        let rows = (key_head * self.group + own.start) * queries..(key_head * self.group + own.end) * queries;
        let mut left = [std::ptr::null_mut(); FEW_ROWS];
        let mut outputs = left;
        for (own, row) in rows.clone().enumerate() {
            left[own] = self.rows_of(query, row / queries, frame).at(row % queries, 0);
            outputs[own] = self.rows_of(&self.output, row / queries, frame).at(row % queries, 0);
        }
        let seen = self.weights.seen_by(0..queries);
        Head::new(key, head_offset(key, key_head), frame).score::<V>(&left[..rows.len()], seen.clone(), scores);
        let mut factors = [0.0; BLOCK_ROWS];
        self.weights.exponentiate::<V>(scores, rows.clone(), seen.clone(), &mut factors, &self.formula_frame(frame));
        Head::new(value, head_offset(value, key_head), frame).weigh::<V>(scores, seen, &outputs[..rows.len()]);
        for (&output, factor) in outputs[..rows.len()].iter().zip(factors) {
            scale::<V>(output, self.values.columns, factor);
        }
    }

    #[inline(always)]
    fn formula_start(&self) -> usize {
        self.packed_floats() + self.score_floats() + self.rounding_floats().iter().sum::<usize>()
    }

    #[inline(always)]
    fn formula_frame<'a>(&self, frame: &Frame<'a>) -> Frame<'a> {
        frame.after(self.formula_start())
    }
}

/// `head` counts through the whole batch.
#[inline(always)]
fn head_offset(view: &Strided, head: usize) -> isize {
    (head / view.shape[1]) as isize * view.strides[0] + (head % view.shape[1]) as isize * view.strides[1]
}

/// The product of some rows with some panels, over a part of the depth. `spare` is for rounded rows.
#[inline(always)]
unsafe fn multiply<V: Vector>(
    (left, rows): (Rows, usize),
    (packed, panels): (*const f32, &Panels),
    (own, depth): (Range<usize>, Range<usize>),
    output: Rows,
    spare: *mut f32,
) {
    if V::MAY_MULTIPLY_BF16 && panels.micro != MicroKernel::Floats {
        return rounded::multiply::<V>((left, rows), (packed, panels), (own, depth), output, spare);
    }
    for panel in own {
        let columns = panels.columns_of(panel..panel + 1);
        let weights = packed.add(panels.offset(panel) + (1 + depth.start) * panels.pitch(panel));
        Strip::bare(left.from(0, depth.start), depth.len(), weights, columns.len(), output.from(0, columns.start))
            .multiply::<V, false>(rows, &mut Lookahead::idle(weights));
    }
}

impl Routine for Attention {
    fn tasks(&self) -> usize {
        self.inputs[2].shape[0] * self.inputs[2].shape[1] * self.parts
    }

    fn scratch(&self) -> usize {
        self.formula_start() + self.weights.scratch()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize, frame: &Frame) {
        let key_head = task / self.parts;
        let part = task % self.parts;
        let scores = Rows::new(frame.scratch.add(self.packed_floats()), self.weights.pitch());
        if self.keys.columns == 0 {
            for head in (key_head * self.group..(key_head + 1) * self.group).filter(|_| part == 0) {
                let output = self.rows_of(&self.output, head, frame);
                (0..self.output.shape[2]).for_each(|row| output.at(row, 0).write_bytes(0, self.values.columns));
            }
        } else if self.is_packed {
            self.run_packed::<V>(key_head, part, scores, frame);
        } else {
            self.run_in_place::<V>(key_head, part, scores, frame);
        }
    }
}
