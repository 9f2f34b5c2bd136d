//! Attention, a block of queries at a time, so that the scores never leave the cache.

use super::gemm::{Panels, Rows, TILE_ROWS, multiply_all};
use super::pack::Source;
use super::rowwise::{exponentiate, scale, subtract_maximum, sum};
use crate::simd::{MAX_LANES, Vector, each_vector};
use crate::stage::{Frame, Machine, Routine, share};
use crate::strided::Strided;

const BLOCK_ROWS: usize = 8 * TILE_ROWS;

pub struct Attention {
    /// Queries, keys and values. Queries, like the output, are dense along their last axis.
    inputs: [Strided; 3],
    mask: Option<Strided>,
    output: Strided,
    scale: f32,
    zero_nan: bool,
    mask_replaces: bool,
    keys: Panels,
    values: Panels,
    /// How many tasks share the queries of one head.
    parts: usize,
}

impl Attention {
    pub fn new(
        inputs: &[Strided],
        output: Strided,
        scale: f32,
        zero_nan: bool,
        mask_replaces: bool,
        machine: &Machine,
    ) -> Self {
        let query = &inputs[0].shape;
        let value = &inputs[2].shape;
        let heads = query[0] * query[1];
        let parts = if heads.is_multiple_of(machine.threads) { 1 } else { (2 * machine.threads).div_ceil(heads) };
        Self {
            mask: inputs.get(3).map(|mask| mask.broadcast_to(&[query[0], query[1], query[2], value[2]])),
            output,
            scale,
            zero_nan,
            mask_replaces,
            keys: Panels::new(value[2], query[3], machine.isa),
            values: Panels::new(value[3], value[2], machine.isa),
            parts: parts.min(query[2].div_ceil(4 * TILE_ROWS)),
            inputs: [0, 1, 2].map(|input| inputs[input].clone()),
        }
    }

    fn score_pitch(&self) -> usize {
        self.keys.columns.next_multiple_of(2 * MAX_LANES) + MAX_LANES
    }

    /// Turns a row of products into the logarithms of its weights, but for a constant.
    #[inline(always)]
    unsafe fn score<V: Vector>(&self, scores: *mut f32, mask: Option<(*mut f32, isize)>) {
        let length = self.keys.columns;
        match mask {
            None => scale::<V>(scores, length, self.scale),
            Some((mask, 1)) if self.mask_replaces => each_vector!(V, length, |at, count| {
                let mask = V::load_up_to(mask.add(at), count);
                let score = V::load(scores.add(at)) * V::splat(self.scale);
                V::select(mask.equal(V::splat(0.0)), score, mask).store(scores.add(at));
            }),
            Some((mask, 1)) => each_vector!(V, length, |at, count| {
                let mask = V::load_up_to(mask.add(at), count);
                V::load(scores.add(at)).mul_add(V::splat(self.scale), mask).store(scores.add(at));
            }),
            Some((mask, stride)) => {
                for at in 0..length {
                    let entry = *mask.offset(at as isize * stride);
                    let score = *scores.add(at) * self.scale;
                    *scores.add(at) = if self.mask_replaces && entry != 0.0 { entry } else { score + entry };
                }
            }
        }
        subtract_maximum::<V>(scores, scores, length);
    }

    /// The factor that makes a row's weights sum to one.
    #[inline(always)]
    unsafe fn normalizer<V: Vector>(&self, scores: *mut f32) -> f32 {
        let length = self.keys.columns;
        let sum = sum::<V>(scores, self.keys.columns);
        if length == 0 || (self.zero_nan && sum.is_nan()) {
            scores.write_bytes(0, length);
            return 1.0;
        }
        1.0 / sum
    }
}

impl Routine for Attention {
    fn tasks(&self) -> usize {
        self.output.shape[0] * self.output.shape[1] * self.parts
    }

    fn scratch(&self) -> usize {
        self.keys.floats() + self.values.floats() + BLOCK_ROWS * self.score_pitch()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize, frame: &Frame) {
        let head = task / self.parts;
        let heads = self.output.shape[1];
        let rows_of = |view: &Strided| {
            let offset = (head / heads) as isize * view.strides[0] + (head % heads) as isize * view.strides[1];
            Rows { start: view.floats(frame).wrapping_offset(offset), stride: view.strides[2] }
        };
        let [query, key, value] = &self.inputs;
        let keys = frame.scratch;
        let values = frame.scratch.add(self.keys.floats());
        let scores = Rows::new(values.add(self.values.floats()), self.score_pitch());
        for (view, depth_axis, panels, packed) in [(key, 3, &self.keys, keys), (value, 2, &self.values, values)] {
            let channel_stride = view.strides[depth_axis];
            let column_stride = view.strides[5 - depth_axis];
            let source = Source { start: rows_of(view).start, taps: &[0], channel_stride, column_stride };
            for panel in (0..panels.count).filter(|_| panels.columns > 0) {
                source.pack::<V>(panels, panel, packed);
            }
        }
        let rows = share(self.output.shape[2], self.parts, task % self.parts);
        let tiles = rows.len().div_ceil(TILE_ROWS);
        let blocks = rows.len().div_ceil(BLOCK_ROWS);
        for tiles in (0..blocks).map(|block| share(tiles, blocks, block)) {
            let block = tiles.start * TILE_ROWS..rows.len().min(tiles.end * TILE_ROWS);
            let first = rows.start + block.start;
            if self.keys.columns > 0 {
                multiply_all::<V>(rows_of(query).from(first, 0), block.len(), keys, &self.keys, scores);
            }
            for row in 0..block.len() {
                let mask = self.mask.as_ref().map(|mask| (rows_of(mask).at(first + row, 0), mask.strides[3]));
                self.score::<V>(scores.at(row, 0), mask);
            }
            for row in 0..block.len() {
                exponentiate::<V>(scores.at(row, 0), self.keys.padded_columns());
            }
            let mut factors = [0.0; BLOCK_ROWS];
            for (row, factor) in factors[..block.len()].iter_mut().enumerate() {
                *factor = self.normalizer::<V>(scores.at(row, 0));
            }
            let output = rows_of(&self.output).from(first, 0);
            multiply_all::<V>(scores, block.len(), values, &self.values, output);
            for (row, &factor) in factors[..block.len()].iter().enumerate() {
                scale::<V>(output.at(row, 0), self.values.columns, factor);
            }
        }
    }
}
