//! Winograd's convolution, for kernels of 3x3, 1x3 and 3x1 with stride 1 and any dilation, and 3x3 with stride 2.
//!
//! A task transforms a block of input tiles. For each panel of output channels it then multiplies the
//! block by the weights, once for each product of a tile, and transforms the results back while they
//! are in cache. With too few tiles to share out, all are transformed first and the tasks take panels.

mod transform;
mod weights;

use std::fmt;
use std::ops::Range;

use tk_ir::{Result, Sizes, Window};
use tk_passes::View;

use super::Stages;
use super::finish::{Destination, Finish};
use super::gemm::{Panels, Rows, Strip, TILE_ROWS, odd_lines};
use super::integer;
use super::lookahead::{Lookahead, Runs, Stream};
use super::sliding::{Line, spatial};
use super::split::Work;
use crate::simd::{MAX_LANES, Vector};
use crate::stage::{Frame, Machine, Place, Routine, share};
use crate::strided::Strided;
use weights::TransformWeights;

/// Weights up to this size stay in the second-level cache, and are cheap to pass over again.
const RESIDENT_FLOATS: usize = 48 << 10;
/// The tiles of a block, with such weights and with larger ones.
const RESIDENT_TILES: usize = 2 * TILE_ROWS;
const STREAMING_TILES: usize = 4 * TILE_ROWS;
/// The products that are transformed back together, which spreads the cost of finding each tile.
const PRODUCT_FLOATS: usize = 20 << 10;
/// How far the weights are fetched ahead, at least.
const AHEAD_FLOATS: usize = 1024;
/// Images from this size on are fetched a block ahead.
const FETCHED_FLOATS: usize = 256 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tile {
    /// Down and across.
    outputs: [usize; 2],
    stride: usize,
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "winograd {}x{}", self.outputs[0], self.outputs[1])
    }
}

/// Names the inputs of a tile, down and across, as constants.
macro_rules! with_sizes {
    ($tile:expr, |$down:ident, $across:ident| $body:expr) => {
        with_sizes!(@ $tile, $down, $across, $body, 4 4, 6 4, 6 6, 6 8, 1 6, 1 8, 6 1, 8 1, 5 5, 9 9)
    };
    (@ $tile:expr, $down:ident, $across:ident, $body:expr, $($y:literal $x:literal),*) => {
        match $tile.sizes() {
            $([$y, $x] => {
                const $down: usize = $y;
                const $across: usize = $x;
                V::outlined(#[inline(always)] || $body)
            })*
            _ => unreachable!("tiles come from `Tile::candidates`"),
        }
    };
}

impl Tile {
    /// The tiles that could pay for a convolution of one group.
    pub fn candidates(window: &Window, input: &View) -> Vec<Self> {
        if integer::is_byte(input.dtype) {
            let sides = integer::tile_sides(window, input.shape[1].as_usize().unwrap_or(0));
            return sides.into_iter().map(|side| Self { outputs: [side; 2], stride: 1 }).collect();
        }
        let tiles: &[[usize; 2]] = match window.kernel[..] {
            _ if !input.is_channels_last() || input.shape[1].bounds().0 < 8 => &[],
            [3, 3] if window.strides == [2, 2] && window.dilations == [1, 1] && input.shape[1].bounds().0 >= 32 => {
                &[[2, 2], [4, 4]]
            }
            _ if window.strides.iter().any(|&stride| stride != 1) => &[],
            // A tile of 6x6 is left out: its rounding error is more than twice that of 4x6.
            [3, 3] => &[[2, 2], [4, 2], [4, 4], [4, 6]],
            [1, 3] | [3] => &[[1, 4], [1, 6]],
            [3, 1] => &[[4, 1], [6, 1]],
            _ => &[],
        };
        tiles.iter().map(|&outputs| Self { outputs, stride: window.strides[0] }).collect()
    }

    /// The outputs down a tile.
    pub fn height(self) -> usize {
        self.outputs[0]
    }

    /// The inputs of a tile, down and across.
    #[inline(always)]
    fn sizes(self) -> [usize; 2] {
        self.outputs.map(|outputs| if outputs == 1 { 1 } else { (outputs - 1) * self.stride + 3 })
    }

    #[inline(always)]
    pub fn products(self) -> usize {
        self.sizes()[0] * self.sizes()[1]
    }

    /// How many tiles cover one image.
    pub fn count(self, window: &Window, sizes: &Sizes) -> Result<usize> {
        let [_, down, across] = Line::all(window, sizes)?;
        Ok(starts(&down, self.outputs[0]).len() * starts(&across, self.outputs[1]).len())
    }

    pub fn pack(self, weights: &Strided, bias: Option<&Strided>, machine: &Machine) -> Stages {
        let routine = TransformWeights::new(weights, bias, self, machine.isa);
        Stages { shared: routine.floats(), stages: vec![machine.stage(routine)] }
    }
}

/// The distance between the positions of a tile.
fn spacing(line: &Line) -> usize {
    line.taps.get(1).map_or(1, |second| (second - line.taps[0]) as usize)
}

/// The first output of each tile. With dilation, the tiles interleave.
fn starts(line: &Line, outputs: usize) -> Vec<usize> {
    (0..line.output).filter(|start| start % (outputs * spacing(line)) < spacing(line)).collect()
}

struct Axis {
    starts: Vec<usize>,
    spacing: usize,
    /// Where a tile's first input lies, from its first output.
    first_tap: isize,
    inputs: usize,
    outputs: usize,
}

/// The strides of a view's images, lines and pixels.
#[inline(always)]
fn image_strides(view: &Strided) -> [isize; 3] {
    [view.strides[0], if view.rank() == 4 { view.strides[2] } else { 0 }, view.strides[view.rank() - 1]]
}

/// The pixels of one tile in one view.
#[derive(Clone, Copy)]
struct Patch {
    start: *mut f32,
    steps: [isize; 2],
}

impl Patch {
    #[inline(always)]
    fn at(self, y: usize, x: usize, channel: usize) -> *mut f32 {
        self.start.wrapping_offset(y as isize * self.steps[0] + x as isize * self.steps[1] + channel as isize)
    }
}

/// A tile: its image, and its numbers down and across.
#[derive(Clone, Copy)]
struct Cursor([usize; 3]);

#[derive(Clone, Copy, PartialEq)]
enum Part {
    Whole,
    /// Transforms all tiles into the shared memory.
    Inputs,
    Rest,
}

pub struct Winograd {
    part: Part,
    tile: Tile,
    input: Strided,
    axes: [Axis; 2],
    packed: Place,
    panels: Panels,
    finish: Finish,
    tiles: usize,
    block_tiles: usize,
    tile_parts: usize,
    column_parts: usize,
    fetches_ahead: bool,
}

impl Winograd {
    /// The input is dense along its channels.
    pub fn stages(
        (tile, window): (Tile, &Window),
        input: &Strided,
        packed: Place,
        destination: &Destination,
        sizes: &Sizes,
        machine: &Machine,
    ) -> Result<Stages> {
        let lines = Line::all(window, sizes)?;
        let size = spatial(&input.shape[2..], 1);
        let axis = |axis: usize| {
            let line = &lines[axis + 1];
            let starts = starts(line, tile.outputs[axis]);
            let spacing = spacing(line);
            Axis { starts, spacing, first_tap: line.taps[0], inputs: size[axis + 1], outputs: line.output }
        };
        let panels = Panels::new(destination.output.shape[1], tile.products() * input.shape[1], machine.isa);
        let tiles = input.shape[0] * tile.count(window, sizes)?;
        let row_tiles = tiles.div_ceil(TILE_ROWS);

        let resident = panels.floats() <= RESIDENT_FLOATS;
        // A one-dimensional tile is a fraction of the size.
        let block_tiles =
            if resident { RESIDENT_TILES } else { STREAMING_TILES } * if tile.outputs.contains(&1) { 2 } else { 1 };
        let tasks = machine.tasks(tiles * panels.floats() / machine.isa.lanes());
        let blocks = tiles.div_ceil(block_tiles);
        let by_panels = !resident && blocks < 2 * machine.threads && panels.count > 1 && tasks > 1;
        let fetches_ahead = !by_panels && input.elements() >= FETCHED_FLOATS;
        let routine = |part: Part, block_tiles: usize, tile_parts: usize, column_parts: usize| -> Result<Self> {
            let input = input.clone();
            let axes = [0, 1].map(axis);
            let finish = Finish::new(destination, 1, sizes)?;
            Ok(Self {
                part,
                tile,
                input,
                axes,
                packed,
                panels,
                finish,
                tiles,
                block_tiles,
                tile_parts,
                column_parts,
                fetches_ahead,
            })
        };
        if !by_panels {
            let parts = tasks.min(blocks.next_multiple_of(machine.threads)).min(row_tiles);
            return Ok(Stages { stages: vec![machine.stage(routine(Part::Whole, block_tiles, parts, 1)?)], shared: 0 });
        }
        let split = Work { rows: tiles, panels: &panels, groups: 1, copies: false, resident }.split(machine);
        let inputs = routine(Part::Inputs, 0, tiles.min(2 * machine.threads), 1)?;
        let rest = routine(Part::Rest, 2 * block_tiles, split.rows, split.columns)?;
        let shared = tile.products() * rest.transformed_plane(tiles);
        Ok(Stages { stages: vec![machine.stage(inputs), machine.stage(rest)], shared })
    }

    /// The floats between the transformed tiles of one product.
    #[inline(always)]
    fn channel_pitch(&self) -> usize {
        let channels = self.input.shape[1].next_multiple_of(MAX_LANES);
        if channels.is_multiple_of(256) { channels + MAX_LANES } else { channels }
    }

    #[inline(always)]
    fn transformed_plane(&self, tiles: usize) -> usize {
        odd_lines(tiles * self.channel_pitch())
    }

    #[inline(always)]
    fn panels_at_once(&self) -> usize {
        (PRODUCT_FLOATS / (self.tile.products() * self.block_tiles * self.panels.width).max(1)).max(1)
    }

    fn product_floats(&self) -> usize {
        self.tile.products() * odd_lines(self.block_tiles * (self.panels_at_once() + 1) * self.panels.width)
    }

    fn own_floats(&self) -> usize {
        let transformed = self.tile.products() * self.transformed_plane(self.block_tiles);
        self.product_floats() + if self.part == Part::Whole { transformed } else { 0 }
    }

    #[inline(always)]
    fn cursor(&self, tile: usize) -> Cursor {
        let [down, across] = [0, 1].map(|axis| self.axes[axis].starts.len());
        Cursor([tile / across / down, tile / across % down, tile % across])
    }

    /// The tile's image and first output; then moves on to the next tile.
    #[inline(always)]
    fn advance(&self, Cursor(at): &mut Cursor) -> [usize; 3] {
        let [down, across] = &self.axes;
        let first = [at[0], down.starts[at[1]], across.starts[at[2]]];
        *at = match *at {
            [image, y, x] if x + 1 < across.starts.len() => [image, y, x + 1],
            [image, y, _] if y + 1 < down.starts.len() => [image, y + 1, 0],
            [image, ..] => [image + 1, 0, 0],
        };
        first
    }

    /// Finds the tiles of a view from their first pixels.
    #[inline(always)]
    fn patches(&self, view: &Strided, frame: &Frame) -> impl Fn([isize; 3]) -> Patch + use<> {
        let start = view.floats(frame);
        let [image, line, pixel] = image_strides(view);
        let steps = [line * self.axes[0].spacing as isize, pixel * self.axes[1].spacing as isize];
        move |[n, y, x]| Patch { start: start.wrapping_offset(n * image + y * line + x * pixel), steps }
    }

    /// Writes product `p` of the `t`th of `tiles` to row `t` of `to`, `p * plane` floats on.
    #[inline(always)]
    unsafe fn transform_inputs<V: Vector, const DOWN: usize, const ACROSS: usize>(
        &self,
        tiles: Range<usize>,
        to: Rows,
        plane: usize,
        frame: &Frame,
    ) {
        let [down, across] = &self.axes;
        let channels = self.input.shape[1];
        let stride = self.tile.stride as isize;
        let mut cursor = self.cursor(tiles.start);
        let patch_at = self.patches(&self.input, frame);
        for row in 0..tiles.len() {
            let [image, y, x] = self.advance(&mut cursor).map(|at| at as isize);
            let y = y * stride + down.first_tap;
            let x = x * stride + across.first_tap;
            let patch = patch_at([image, y, x]);
            let inside = |i: usize, j: usize| {
                (i * down.spacing).wrapping_add_signed(y) < down.inputs
                    && (j * across.spacing).wrapping_add_signed(x) < across.inputs
            };
            let whole = if inside(0, 0) && inside(DOWN - 1, ACROSS - 1) { channels - channels % V::LANES } else { 0 };
            for channel in (0..whole).step_by(V::LANES) {
                transform::tile_inputs::<V, DOWN, ACROSS>(
                    to.at(row, channel),
                    plane,
                    #[inline(always)]
                    |i, j| V::load(patch.at(i, j, channel)),
                );
            }
            for channel in (whole..channels).step_by(V::LANES) {
                transform::tile_inputs::<V, DOWN, ACROSS>(
                    to.at(row, channel),
                    plane,
                    #[inline(always)]
                    |i, j| match inside(i, j) {
                        true => V::load_up_to(patch.at(i, j, channel), channels - channel),
                        false => V::splat(0.0),
                    },
                );
            }
        }
    }

    /// Completes some panels' channels from their products, which lie as in [`Self::transform_inputs`].
    #[inline(always)]
    unsafe fn transform_outputs<V: Vector, const DOWN: usize, const ACROSS: usize>(
        &self,
        tiles: Range<usize>,
        panels: Range<usize>,
        (products, plane): (Rows, usize),
        frame: &Frame,
    ) {
        let [down, across] = &self.axes;
        let columns = self.panels.columns_of(panels);
        let height = transform::outputs(DOWN);
        let width = transform::outputs(ACROSS);
        let bias = frame.floats(self.packed).add(self.panels.floats() + columns.start);
        let activation = self.finish.activation;
        let mut cursor = self.cursor(tiles.start);
        let output_at = self.patches(&self.finish.output, frame);
        let residual_at = self.finish.residual.as_ref().map(|(view, _)| self.patches(view, frame));
        for row in 0..tiles.len() {
            let first @ [_, y, x] = self.advance(&mut cursor);
            let first = first.map(|at| at as isize);
            let output = output_at(first);
            let residual = residual_at.as_ref().map(|at| at(first));
            let inside =
                |i: usize, j: usize| y + i * down.spacing < down.outputs && x + j * across.spacing < across.outputs;
            for at in (0..columns.len()).step_by(V::LANES) {
                let channel = columns.start + at;
                let count = columns.len() - at;
                let bias = V::load(bias.add(at));
                macro_rules! complete {
                    ($count:expr, $inside:expr) => {
                        transform::tile_outputs::<V, DOWN, ACROSS>(
                            products.at(row, at),
                            plane,
                            #[inline(always)]
                            |i, values| {
                                for j in 0..width {
                                    values[j] = values[j] + bias;
                                    if let Some(residual) = residual
                                        && $inside(i, j)
                                    {
                                        values[j] = values[j] + V::load_up_to(residual.at(i, j, channel), $count);
                                    }
                                }
                                activation.apply_all(&mut values[..width]);
                                for j in 0..width {
                                    if $inside(i, j) {
                                        values[j].store_up_to(output.at(i, j, channel), $count);
                                    }
                                }
                            },
                        )
                    };
                }
                if count >= V::LANES && inside(height - 1, width - 1) {
                    complete!(V::LANES, |_, _| true);
                } else {
                    complete!(count, inside);
                }
            }
        }
    }

    /// The lines of the image, the residual and the output that these tiles will bring into the cache.
    #[inline(always)]
    fn upcoming(&self, mut tiles: Range<usize>, frame: &Frame) -> Runs {
        let [down, across] = &self.axes;
        let [height, width] = self.tile.outputs;
        let mut runs = Runs::default();
        while self.fetches_ahead && !tiles.is_empty() {
            let mut cursor = self.cursor(tiles.start);
            let count = (across.starts.len() - cursor.0[2]).min(tiles.len());
            // Interleaved tiles cover a stretch of the line together, and each takes its share of it.
            let x = (cursor.0[2] + across.spacing - 1) * width;
            let [image, y, _] = self.advance(&mut cursor).map(|at| at as isize);
            let x = x as isize;
            let stride = self.tile.stride;
            let input = (
                &self.input,
                [y * stride as isize + down.first_tap, x * stride as isize],
                self.tile.sizes()[0],
                stride,
            );
            let results = self.finish.residual.iter().map(|(view, _)| view).chain([&self.finish.output]);
            for (view, [y, x], lines, stride) in
                std::iter::once(input).chain(results.map(|view| (view, [y, x], height, 1)))
            {
                let patch = self.patches(view, frame)([image, y, x]);
                let pixel = image_strides(view)[2].max(0) as usize;
                (0..lines).for_each(|line| runs.push(patch.at(line, 0, 0), count * width * stride * pixel));
            }
            tiles.start += count;
        }
        runs
    }

    /// Everything after the input transform, for a block of tiles and some panels.
    #[inline(always)]
    unsafe fn multiply<V: Vector>(&self, tiles: Range<usize>, own: Range<usize>, from: (Rows, usize), frame: &Frame) {
        let (transformed, transformed_plane) = from;
        let channels = self.input.shape[1];
        let mut upcoming = self.upcoming(tiles.end..self.tiles.min(tiles.end + tiles.len()), frame);
        for first in own.clone().step_by(self.panels_at_once()) {
            let panels = first..own.end.min(first + self.panels_at_once());
            let columns = self.panels.columns_of(panels.clone()).len().next_multiple_of(V::LANES);
            let products = Rows::new(frame.scratch, columns);
            let plane = odd_lines(tiles.len() * columns);
            for panel in panels.clone() {
                let pitch = self.panels.pitch(panel);
                for product in 0..self.tile.products() {
                    let weights =
                        frame.floats(self.packed).add(self.panels.offset(panel) + (product * channels + 1) * pitch);
                    let output = products.from(0, product * plane + (panel - first) * self.panels.width);
                    let strip =
                        Strip::bare(transformed.from(0, product * transformed_plane), channels, weights, pitch, output);
                    let ahead = weights.wrapping_add(AHEAD_FLOATS.max(channels * pitch));
                    let fetches = Stream::fetches(tiles.len(), channels, pitch);
                    let next = transformed.at(0, (product + 1) * transformed_plane);
                    let activations = upcoming
                        .take(fetches)
                        .unwrap_or_else(|| Stream::over(next, tiles.len() * self.channel_pitch(), fetches));
                    let mut lookahead =
                        Lookahead { weights: Stream::weights(ahead, tiles.len()), activations, output: (0, 0) };
                    strip.multiply::<V, false>(tiles.len(), &mut lookahead);
                }
            }
            with_sizes!(self.tile, |DOWN, ACROSS| {
                self.transform_outputs::<V, DOWN, ACROSS>(tiles.clone(), panels.clone(), (products, plane), frame)
            });
        }
        if self.finish.has_formula() {
            self.apply_formula::<V>(tiles, self.panels.columns_of(own), &frame.after(self.own_floats()));
        }
    }

    /// Hands the formula the longest runs of pixels that the tiles cover.
    unsafe fn apply_formula<V: Vector>(&self, tiles: Range<usize>, columns: Range<usize>, frame: &Frame) {
        let [down, across] = &self.axes;
        let [height, width] = self.tile.outputs;
        let mut tile = tiles.start;
        while tile < tiles.end {
            let mut cursor = self.cursor(tile);
            let count = if across.spacing == 1 { (across.starts.len() - cursor.0[2]).min(tiles.end - tile) } else { 1 };
            let [image, y, x] = self.advance(&mut cursor);
            let (runs, length) = if across.spacing == 1 { (1, count * width) } else { (width, 1) };
            for y in (y..down.outputs).step_by(down.spacing).take(height) {
                let line = (image * down.outputs + y) * across.outputs;
                for x in (x..across.outputs).step_by(across.spacing).take(runs) {
                    self.finish.apply::<V>(line + x..line + across.outputs.min(x + length), columns.clone(), frame);
                }
            }
            tile += count;
        }
    }
}

impl Routine for Winograd {
    fn tasks(&self) -> usize {
        self.tile_parts * self.column_parts
    }

    fn scratch(&self) -> usize {
        self.own_floats() + self.finish.scratch()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize, frame: &Frame) {
        let unit = if self.part == Part::Inputs { 1 } else { TILE_ROWS };
        let units = share(self.tiles.div_ceil(unit), self.tile_parts, task % self.tile_parts);
        let panels = share(self.panels.count, self.column_parts, task / self.tile_parts);
        let blocks = if self.part == Part::Inputs { 1 } else { units.len().div_ceil(self.block_tiles / unit) };
        for block in (0..blocks).map(|block| share(units.len(), blocks, block)) {
            let tiles = (units.start + block.start) * unit..self.tiles.min((units.start + block.end) * unit);
            let (start, first, rows) = match self.part {
                Part::Whole => (frame.scratch.add(self.product_floats()), 0, tiles.len()),
                _ => (frame.floats(Place::Shared), tiles.start, self.tiles),
            };
            let transformed = Rows::new(start, self.channel_pitch()).from(first, 0);
            let plane = self.transformed_plane(rows);
            if self.part != Part::Rest {
                with_sizes!(self.tile, |DOWN, ACROSS| {
                    self.transform_inputs::<V, DOWN, ACROSS>(tiles.clone(), transformed, plane, frame)
                });
            }
            if self.part != Part::Inputs {
                self.multiply::<V>(tiles, panels.clone(), (transformed, plane), frame);
            }
        }
    }
}
