//! Winograd's 3x3 convolution in integers, which gives the very sums of the direct one.
//!
//! The transforms are scaled to whole numbers, so that the transformed codes and weights fit 16 bits.
//! All later arithmetic may wrap: it yields 4 times the sum for a tile of 2x2, and 576 times for 4x4,
//! modulo 2^32. The odd part of that factor has an inverse, and the even part limits the depth.

use std::ops::Range;

use tk_ir::{Result, Sizes, Window};

use super::requantize::Requantize;
use super::{Coding, PackCodes};
use crate::kernels::finish::Destination;
use crate::kernels::gemm::{Pairs, Panels, Rows, Strip, TILE_ROWS, odd_lines};
use crate::kernels::lookahead::{Lookahead, Stream};
use crate::kernels::pack::Pack;
use crate::kernels::sliding::Line;
use crate::kernels::split::{Split, Work, blocks};
use crate::simd::{MAX_LANES, Vector};
use crate::stage::{Frame, Machine, Place, Routine};
use crate::strided::Strided;

/// Weights up to this many words stay in the second-level cache.
const RESIDENT_WORDS: usize = 48 << 10;
/// The products that are transformed back together.
const PRODUCT_WORDS: usize = 16 << 10;
/// How far the weights are fetched ahead, at least.
const AHEAD_WORDS: usize = 1024;
/// Times 9 this is 1, modulo 2^32.
const NINTH: i32 = 0x38e3_8e39;

/// The sides of the tiles that are exact for an input of so many channels, whatever the codes and weights.
pub fn tile_sides(window: &Window, channels: usize) -> Vec<usize> {
    let is_plain = window.kernel == [3, 3] && window.strides == [1, 1] && window.dilations == [1, 1];
    let fills_vectors = channels >= 2 * MAX_LANES && channels.is_multiple_of(2);
    let greatest_sum = channels.saturating_mul(9 * 128 * 128);
    let exact = [(2, 2), (4, 6)].into_iter().filter(|&(_, lost_bits)| greatest_sum < 1 << (31 - lost_bits));
    exact.filter(|_| is_plain && fills_vectors).map(|(side, _)| side).collect()
}

/// Gives `put` each product's number and weight.
#[inline(always)]
pub fn transform_weights(side: usize, window: [i16; 9], put: impl Fn(usize, i16)) {
    #[inline(always)]
    fn both_ways<const N: usize>(factors: [[i16; 3]; N], window: [i16; 9], put: impl Fn(usize, i16)) {
        for (i, down) in factors.iter().enumerate() {
            let line = [0, 1, 2].map(|x| down[0] * window[x] + down[1] * window[3 + x] + down[2] * window[6 + x]);
            for (j, across) in factors.iter().enumerate() {
                put(i * N + j, across[0] * line[0] + across[1] * line[1] + across[2] * line[2]);
            }
        }
    }
    match side {
        2 => both_ways([[2, 0, 0], [1, 1, 1], [1, -1, 1], [0, 0, 2]], window, put),
        // The last row would be 24, which overflows; `outputs` supplies the missing 4.
        _ => both_ways([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 6]], window, put),
    }
}

/// Transforms one line of a tile's inputs, in halves.
#[inline(always)]
fn inputs<V: Vector, const N: usize>(d: [V; N]) -> [V; N] {
    let mut t = d;
    if N == 4 {
        t[0] = d[0].sub_halves(d[2]);
        t[1] = d[1].add_halves(d[2]);
        t[2] = d[2].sub_halves(d[1]);
        t[3] = d[1].sub_halves(d[3]);
        return t;
    }
    let even = d[4].sub_halves(d[2]);
    let odd = d[3].sub_halves(d[1]);
    let mut fourfold = [d[2], d[1], d[0].sub_halves(d[2]), odd];
    for x in &mut fourfold {
        *x = x.add_halves(*x).add_halves(x.add_halves(*x));
    }
    let far = d[4].sub_halves(fourfold[0]);
    let near = d[3].sub_halves(fourfold[1]);
    let twice_odd = odd.add_halves(odd);
    t[0] = fourfold[2].add_halves(even);
    t[5] = d[5].sub_halves(d[3]).sub_halves(fourfold[3]);
    t[1] = far.add_halves(near);
    t[2] = far.sub_halves(near);
    t[3] = even.add_halves(twice_odd);
    t[4] = even.sub_halves(twice_odd);
    t
}

/// Transforms one line of products back, in words. The last two results mean nothing.
#[inline(always)]
fn outputs<V: Vector, const N: usize>(m: [V; N]) -> [V; N] {
    let mut y = m;
    let sum = m[1].add_words(m[2]);
    let difference = m[1].sub_words(m[2]);
    if N == 4 {
        y[0] = m[0].add_words(sum);
        y[1] = difference.sub_words(m[3]);
        return y;
    }
    let far_sum = m[3].add_words(m[4]);
    let far_difference = m[3].sub_words(m[4]).scale_words(2, 0);
    y[0] = m[0].add_words(sum).add_words(far_sum);
    y[1] = difference.add_words(far_difference);
    y[2] = sum.add_words(far_sum.scale_words(4, 0));
    y[3] = difference.add_words(far_difference.add_words(m[5]).scale_words(4, 0));
    y
}

pub struct CodeWinograd {
    side: usize,
    input: Strided,
    /// Down and across: the first tap's position, the outputs, and the tiles.
    first_tap: [isize; 2],
    outputs: [usize; 2],
    tiles: [usize; 2],
    /// The codes of a pixel in the padding.
    zeros: Vec<u8>,
    coding: Coding,
    packed: Place,
    panels: Panels,
    finish: Requantize,
    block_tiles: usize,
    panels_at_once: usize,
    split: Split,
}

fn panels(side: usize, [outputs, inputs]: [usize; 2], machine: &Machine) -> Panels {
    Panels::new(outputs, (side + 2).pow(2) * inputs / 2, machine.isa)
}

impl CodeWinograd {
    /// `direct` is how the direct convolution would pack the weights.
    pub fn pack(side: usize, direct: Pack, coding: Coding) -> PackCodes {
        let panels = panels(side, [direct.panels.columns, direct.channels], &direct.machine);
        PackCodes { pack: Pack { panels, ..direct }, coding, tile: Some(side) }
    }

    /// The input is dense along its channels, and its coding has two terms.
    pub fn new(
        (side, window): (usize, &Window),
        (input, coding): (&Strided, Coding),
        packed: Place,
        destination: &Destination,
        sizes: &Sizes,
        machine: &Machine,
    ) -> Result<Self> {
        let [_, down, across] = Line::all(window, sizes)?;
        let first_tap = [down.taps[0], across.taps[0]];
        let outputs = [down.output, across.output];
        let tiles = outputs.map(|outputs| outputs.div_ceil(side));
        let channels = input.shape[1];
        let panels = panels(side, [destination.output.shape[1], channels], machine);
        let resident = panels.floats() <= RESIDENT_WORDS;
        let block_tiles = TILE_ROWS * if resident { 2 } else { 5 };
        let panels_at_once = (PRODUCT_WORDS / ((side + 2).pow(2) * block_tiles * panels.width)).clamp(1, panels.count);
        let finish = Requantize::new(destination, 1, panels_at_once * panels.width + MAX_LANES, sizes)?;
        let rows = input.shape[0] * tiles[0] * tiles[1];
        let split = Work { rows, panels: &panels, groups: 1, copied: panels.depth, resident }.split(machine);
        let input = input.clone();
        let zeros = vec![0; channels];
        Ok(Self {
            side,
            input,
            first_tap,
            outputs,
            tiles,
            zeros,
            coding,
            packed,
            panels,
            finish,
            block_tiles,
            panels_at_once,
            split,
        })
    }

    /// The words from one product's transformed tiles to the next one's, and the same for their results.
    #[inline(always)]
    fn planes(&self) -> [usize; 2] {
        [odd_lines(self.input.shape[1] / 2), self.finish.pitch].map(|pitch| odd_lines(self.block_tiles * pitch))
    }

    /// Where the results and the sums start in the scratch memory, and where they end.
    #[inline(always)]
    fn areas(&self) -> [usize; 3] {
        let [transformed, results] = self.planes().map(|plane| (self.side + 2).pow(2) * plane);
        let sums = odd_lines(self.block_tiles * self.side * self.side * self.finish.pitch);
        [transformed, transformed + results, transformed + results + sums]
    }

    /// A tile's image and first output.
    #[inline(always)]
    fn locate(&self, tile: usize) -> [usize; 3] {
        let [down, across] = self.tiles;
        [tile / across / down, tile / across % down * self.side, tile % across * self.side]
    }

    #[inline(always)]
    unsafe fn transform_inputs<V: Vector, const N: usize>(&self, tiles: Range<usize>, to: Rows, frame: &Frame) {
        let Strided { shape, strides, .. } = &self.input;
        let plane = self.planes()[0];
        let flip = self.coding.flip();
        for (row, tile) in tiles.enumerate() {
            let [image, top, left] = self.locate(tile);
            let mut pixels = [[self.zeros.as_ptr(); N]; N];
            let image = self.input.codes(frame).wrapping_offset(image as isize * strides[0]);
            for i in 0..N {
                for j in 0..N {
                    let y = (top + i) as isize + self.first_tap[0];
                    let x = (left + j) as isize + self.first_tap[1];
                    if (y as usize) < shape[2] && (x as usize) < shape[3] {
                        pixels[i][j] = image.offset(y * strides[2] + x * strides[3]);
                    }
                }
            }
            // The last vector overlaps the one before it.
            for channel in (0..shape[1]).step_by(2 * V::LANES).map(|channel| channel.min(shape[1] - 2 * V::LANES)) {
                let mut lines = [[V::splat(0.0); N]; N];
                for j in 0..N {
                    let mut column = [V::splat(0.0); N];
                    for i in 0..N {
                        column[i] = V::load_halves(pixels[i][j].add(channel), flip);
                    }
                    for (line, value) in lines.iter_mut().zip(inputs(column)) {
                        line[j] = value;
                    }
                }
                for i in 0..N {
                    for (j, value) in inputs(lines[i]).into_iter().enumerate() {
                        value.store(to.at(row, channel / 2 + (i * N + j) * plane));
                    }
                }
            }
        }
    }

    /// Writes the sums of `count` tiles side by side, as lines that are `count` tiles long.
    #[inline(always)]
    unsafe fn transform_outputs<V: Vector, const N: usize>(
        &self,
        (results, count): (Rows, usize),
        panels: Range<usize>,
        sums: Rows,
        frame: &Frame,
    ) {
        let plane = self.planes()[1];
        let side = N - 2;
        for panel in panels.clone() {
            let shifts = frame.floats(self.packed).add(self.panels.offset(panel));
            for own in (0..self.panels.pitch(panel)).step_by(V::LANES) {
                let column = (panel - panels.start) * self.panels.width + own;
                let shift = V::load(shifts.add(own));
                for tile in 0..count {
                    let mut lines = [[shift; N]; N];
                    for j in 0..N {
                        let mut products = [shift; N];
                        for i in 0..N {
                            products[i] = V::load(results.at(tile, column + (i * N + j) * plane));
                        }
                        for (line, value) in lines.iter_mut().zip(outputs(products)) {
                            line[j] = value;
                        }
                    }
                    for i in 0..side {
                        let line = outputs(lines[i]);
                        for j in 0..side {
                            let sum = if N == 4 { line[j].scale_words(1, 2) } else { line[j].scale_words(NINTH, 6) };
                            sum.add_words(shift)
                                .words_to_floats()
                                .store(sums.at((i * count + tile) * side + j, column));
                        }
                    }
                }
            }
        }
    }

    #[inline(always)]
    unsafe fn block<V: Vector, const N: usize>(&self, tiles: Range<usize>, own: Range<usize>, frame: &Frame) {
        let panels = &self.panels;
        let depth = self.input.shape[1] / 2;
        let side = N - 2;
        let [transformed_plane, result_plane] = self.planes();
        let [results, sums, end] = self.areas();
        let transformed = Rows::new(frame.scratch, odd_lines(depth));
        let after = frame.after(end);
        let [results, sums] = [results, sums].map(|area| Rows::new(frame.scratch.add(area), self.finish.pitch));
        V::outlined(
            #[inline(always)]
            || self.transform_inputs::<V, N>(tiles.clone(), transformed, frame),
        );
        for first in own.clone().step_by(self.panels_at_once) {
            let together = first..own.end.min(first + self.panels_at_once);
            for product in 0..N * N {
                for panel in together.clone() {
                    let pitch = panels.pitch(panel);
                    let left = transformed.from(0, product * transformed_plane);
                    let weights = frame.floats(self.packed).add(panels.offset(panel) + (product * depth + 1) * pitch);
                    let output = results.from(0, product * result_plane + (panel - first) * panels.width);
                    let ahead = Stream::weights(weights.wrapping_add(AHEAD_WORDS.max(depth * pitch)), tiles.len());
                    let mut lookahead = Lookahead { weights: ahead, ..Lookahead::idle(weights) };
                    Strip::bare(left, depth, weights, pitch, output)
                        .cover::<V, false, Pairs>(tiles.len(), &mut lookahead);
                }
            }
            let mut tile = tiles.start;
            while tile < tiles.end {
                let [image, y, x] = self.locate(tile);
                let [height, width] = self.outputs;
                let from = results.from(tile - tiles.start, 0);
                let count = (self.tiles[1] - x / side).min(tiles.end - tile);
                V::outlined(
                    #[inline(always)]
                    || self.transform_outputs::<V, N>((from, count), together.clone(), sums, frame),
                );
                for line in 0..side.min(height - y) {
                    let start = (image * height + y + line) * width;
                    let rows = start + x..start + width.min(x + count * side);
                    let columns = panels.columns_of(together.clone());
                    self.finish.apply::<V>(sums.at(line * count * side, 0), rows, columns, &after);
                }
                tile += count;
            }
        }
    }
}

impl Routine for CodeWinograd {
    fn tasks(&self) -> usize {
        self.split.rows * self.split.columns
    }

    fn scratch(&self) -> usize {
        self.areas()[2] + self.finish.scratch()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize, frame: &Frame) {
        let all = self.input.shape[0] * self.tiles[0] * self.tiles[1];
        let (tiles, own) = self.split.part(task, all, &self.panels, self.panels.columns > all);
        self.finish.prepare::<V>(self.panels.columns_of(own.clone()), &frame.after(self.areas()[2]));
        for block in blocks(tiles, self.block_tiles, TILE_ROWS) {
            match self.side {
                2 => self.block::<V, 4>(block, own.clone(), frame),
                _ => self.block::<V, 6>(block, own.clone(), frame),
            }
        }
    }
}
