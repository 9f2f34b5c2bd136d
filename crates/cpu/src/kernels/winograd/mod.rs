//! Winograd's convolution, for kernels of 3x3, 1x3 and 3x1 with stride 1 and any dilation, and 3x3 with stride 2.
//!
//! A task transforms a block of input tiles. For each panel of output channels it then multiplies the
//! block by the weights, once for each product of a tile, and transforms the results back while they
//! are in cache. With too few tiles to share out, all are transformed first and the tasks take panels.

mod images;
mod tile;
mod transform;
mod weights;

use std::ops::Range;

use tk_ir::{Result, Sizes, Window};

use super::Stages;
use super::finish::{Destination, Finish};
use super::gemm::{Panels, Rows, Strip, TILE_ROWS, odd_lines};
use super::lookahead::{Lookahead, Stream};
use super::sliding::{Line, spatial};
use super::split::Work;
use crate::simd::{MAX_LANES, Vector};
use crate::stage::{Frame, Machine, Place, Routine, share};
use crate::strided::Strided;
pub use tile::Tile;
use tile::{spacing, starts};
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
    pub fn pack(self, weights: &Strided, bias: Option<&Strided>, machine: &Machine) -> Stages {
        let routine = TransformWeights::new(weights, bias, self, machine.isa);
        Stages { shared: routine.floats(), stages: vec![machine.stage(routine)] }
    }
}

/// How the tiles lie along one axis of the image.
struct Axis {
    starts: Vec<usize>,
    spacing: usize,
    /// Where a tile's first input lies, from its first output.
    first_tap: isize,
    inputs: usize,
    outputs: usize,
}

/// What one stage does.
#[derive(Clone, Copy, PartialEq)]
enum Part {
    Whole,
    /// Transforms all tiles into the shared memory.
    Inputs,
    /// Multiplies the tiles in the shared memory, and transforms the results back.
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
        let split = Work { rows: tiles, panels: &panels, groups: 1, copied: 0, resident }.split(machine);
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
                    let mut lookahead = Lookahead {
                        weights: Stream::weights(ahead, tiles.len()),
                        activations,
                        ..Lookahead::idle(ahead)
                    };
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
