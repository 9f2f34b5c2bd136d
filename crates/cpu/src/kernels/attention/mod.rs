//! Attention, a block of queries at a time, so that the scores never leave the cache.
//!
//! A task serves the query heads that share one head of keys and values. With many queries it packs that head for the
//! matrix product. With few, as in decoding, it reads the head where it lies, once for all of them.

mod in_place;
mod weights;

use std::ops::Range;

use tk_ir::{Result, Sizes};

use super::gemm::{Panels, Rows, Strip, TILE_ROWS};
use super::lookahead::Lookahead;
use super::pack::Source;
use super::rowwise::scale;
use crate::simd::{Half, MAX_LANES, Vector, each_vector};
use crate::stage::{Frame, Machine, Routine, share};
use crate::strided::Strided;
use in_place::Head;
use weights::Weights;
pub use weights::plain_mask;

const BLOCK_ROWS: usize = 8 * TILE_ROWS;
/// Up to this many queries for each head of keys, packing costs more than it gains.
const FEW_ROWS: usize = 16;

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
    pub fn new(
        op: &tk_ir::Attention,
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
            keys: Panels::new(keys, key_width, machine.isa),
            values: Panels::new(value_width, keys, machine.isa),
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

    /// The queries or outputs of one head, which counts through the whole batch.
    #[inline(always)]
    fn rows_of(&self, view: &Strided, head: usize, frame: &Frame) -> Rows {
        Rows { start: view.floats(frame).wrapping_offset(head_offset(view, head)), stride: view.strides[2] }
    }

    /// Packs one head of the keys or values, whose depth runs along `depth_axis`.
    #[inline(always)]
    unsafe fn pack<V: Vector>(
        &self,
        view: &Strided,
        head: usize,
        depth_axis: usize,
        (panels, to): (&Panels, *mut f32),
        frame: &Frame,
    ) {
        let mut start = view.floats(frame).wrapping_offset(head_offset(view, head));
        let mut strides = [view.strides[2], view.strides[3]];
        if let Some(half) = Half::of(view.dtype) {
            let width = view.shape[3];
            let first = view.start::<u16>(frame).wrapping_offset(head_offset(view, head));
            start = frame.scratch.add(self.keys.floats() + self.values.floats());
            for row in 0..view.shape[2] {
                let from = first.offset(row as isize * strides[0]);
                each_vector!(V, width, |at, count| {
                    V::load_narrow_up_to(from.add(at), half, count).store_up_to(start.add(row * width + at), count);
                });
            }
            strides = [width as isize, 1];
        }
        let source = Source {
            start,
            taps: &[0],
            channel_stride: strides[depth_axis - 2],
            column_stride: strides[3 - depth_axis],
        };
        for panel in 0..panels.count {
            source.pack::<V>(panels, panel, to);
        }
    }

    #[inline(always)]
    unsafe fn run_packed<V: Vector>(&self, key_head: usize, part: usize, scores: Rows, frame: &Frame) {
        let [query, key, value] = &self.inputs;
        let keys = frame.scratch;
        let values = frame.scratch.add(self.keys.floats());
        for (view, depth_axis, packed) in [(key, 3, (&self.keys, keys)), (value, 2, (&self.values, values))] {
            self.pack::<V>(view, key_head, depth_axis, packed, frame);
        }
        let queries = self.output.shape[2];
        let tiles = queries.div_ceil(TILE_ROWS);
        let blocks = queries.div_ceil(BLOCK_ROWS).next_multiple_of(self.parts.div_ceil(self.group)).min(tiles);
        // Tasks take blocks in turn, since a band makes the later ones longer.
        for unit in (part..self.group * blocks).step_by(self.parts) {
            let head = key_head * self.group + unit % self.group;
            let Range { start, end } = share(tiles, blocks, unit / self.group);
            let block = start * TILE_ROWS..queries.min(end * TILE_ROWS);
            let seen = self.weights.seen_by(block.clone());
            let last_panel = |key: usize| (key / self.keys.width).min(self.keys.count - 1);
            let own = last_panel(seen.start)..last_panel(seen.end - 1) + 1;
            let left = self.rows_of(query, head, frame).from(block.start, 0);
            multiply::<V>((left, block.len()), keys, &self.keys, (own, 0..self.keys.depth), scores);
            let mut factors = [0.0; BLOCK_ROWS];
            let rows = head * queries + block.start..head * queries + block.end;
            self.weights.exponentiate::<V>(scores, rows, seen.clone(), &mut factors, &self.formula_frame(frame));
            let output = self.rows_of(&self.output, head, frame).from(block.start, 0);
            multiply::<V>((scores, block.len()), values, &self.values, (0..self.values.count, seen), output);
            for (row, &factor) in factors[..block.len()].iter().enumerate() {
                scale::<V>(output.at(row, 0), self.values.columns, factor);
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
    fn formula_frame<'a>(&self, frame: &Frame<'a>) -> Frame<'a> {
        frame.after(self.packed_floats() + self.score_floats())
    }
}

/// `head` counts through the whole batch.
#[inline(always)]
fn head_offset(view: &Strided, head: usize) -> isize {
    (head / view.shape[1]) as isize * view.strides[0] + (head % view.shape[1]) as isize * view.strides[1]
}

/// The product of some rows with some panels, over a part of the depth.
#[inline(always)]
unsafe fn multiply<V: Vector>(
    (left, rows): (Rows, usize),
    packed: *const f32,
    panels: &Panels,
    (own, depth): (Range<usize>, Range<usize>),
    output: Rows,
) {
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
        self.packed_floats() + self.score_floats() + self.weights.scratch()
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
