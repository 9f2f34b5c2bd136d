//! Convolutions of images with at most four channels (`stem.cuh`).

use serde::{Deserialize, Serialize};
use tk_ir::Window;

use super::product::{Product, slot_of_column};
use super::ranked;
use crate::codegen::{Grid, Source};
use crate::launch::{Format, Launch};

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    tile_y: usize,
    tile_x: usize,
    columns: usize,
    slabs: usize,
    warps: usize,
}

impl Config {
    fn patch_pixels(&self, window: &Window) -> usize {
        let reach = |axis: usize, tile: usize| {
            (tile - 1) * window.strides[axis] + (window.kernel[axis] - 1) * window.dilations[axis] + 1
        };
        reach(0, self.tile_y) * reach(1, self.tile_x)
    }

    /// The elements of one column tile's weights.
    fn weights(&self, window: &Window) -> usize {
        window.taps().next_multiple_of(4) * 4 * self.columns
    }

    fn shared_bytes(&self, window: &Window) -> usize {
        self.weights(window) * 2 + self.patch_pixels(window) * 8
    }
}

fn window<'a>(product: &'a Product) -> Option<&'a Window> {
    let few = product.channels.as_usize().is_some_and(|channels| (1..=4).contains(&channels));
    let applies = few
        && Format::of(product.input().dtype).is_some()
        && product.packed
        && product.batch.is(1)
        && !product.scatters
        && product.tensor_cores
        && product.format.size() == 2;
    product.window.as_ref().filter(|window| applies && window.kernel.len() == 2 && window.taps() <= 128)
}

pub fn candidates(product: &Product) -> Vec<Config> {
    let (Some(window), setting) = (window(product), product.setting) else { return Vec::new() };
    let filters = setting.size(&product.columns);
    let [images, height, width] =
        [&product.input().shape[0], &window.output[0], &window.output[1]].map(|size| setting.size(size));
    let mut estimates = Vec::new();
    for columns in
        [16, 32, 64].into_iter().filter(|&columns| columns < 2 * filters.max(9) && columns * 2 >= filters.min(64))
    {
        for (tile_y, tile_x, slabs, warps) in [
            (4, 16, 1, 4),
            (8, 16, 1, 8),
            (8, 16, 2, 4),
            (16, 16, 2, 4),
            (16, 16, 2, 8),
            (8, 32, 2, 4),
            (4, 64, 2, 4),
            (8, 64, 2, 8),
            (28, 16, 2, 7),
        ] {
            let config = Config { tile_y, tile_x, columns, slabs, warps };
            let blocks = images * height.div_ceil(tile_y) * width.div_ceil(tile_x) * filters.div_ceil(columns);
            let work =
                config.shared_bytes(window) / 30 + tile_y * tile_x * (config.weights(window) / 1500 + columns / 16);
            if config.shared_bytes(window) <= setting.arch.shared_per_block() {
                estimates.push(((blocks.div_ceil(setting.arch.multiprocessors) * work) as f64, config));
            }
        }
    }
    ranked(estimates).into_iter().take(10).collect()
}

pub fn emit(product: &Product, config: &Config, mut source: Source) -> Option<Launch> {
    let (window, input, lanes) = (window(product)?, product.input(), product.lanes(config.columns));
    let (column_tiles, per_tile) = (product.columns.as_usize()?.div_ceil(config.columns), config.weights(window));
    let place = |_, column: usize, tap: usize| {
        let slot = slot_of_column(column % config.columns, lanes);
        column / config.columns * per_tile
            + ((tap / 4 * config.columns / 16 + slot / 16) * 32 + slot % 8 * 4 + tap % 4) * 8
            + slot / 8 % 2 * 4
    };
    source.pointer("weights", product.format.dtype(), product.pack(column_tiles * per_tile, place));
    source.pointer("input", input.dtype, input);
    source.constants([("BN", config.columns), ("SLABS", config.slabs), ("CHANNELS", product.channels.as_usize()?)]);
    let mut blocks = &input.shape[0] * column_tiles;
    for (axis, (name, tile)) in [("y", config.tile_y), ("x", config.tile_x)].into_iter().enumerate() {
        let numbers = [
            ("TILE", tile),
            ("TAPS", window.kernel[axis]),
            ("STRIDE", window.strides[axis]),
            ("DILATION", window.dilations[axis]),
        ];
        source.constants(numbers.map(|(what, value)| (format!("{what}_{}", name.to_uppercase()), value)));
        let tiles = window.output[axis].ceil_div(tile);
        let sizes = [
            ("in", &input.shape[axis + 2]),
            ("stride", &input.strides[axis + 2]),
            ("out", &window.output[axis]),
            ("pad", &window.pads[axis]),
            ("tiles", &tiles),
        ];
        source.sizes(sizes.map(|(what, size)| (format!("{what}_{name}"), size)));
        blocks = blocks * tiles;
    }
    source.sizes([
        ("image_stride", &input.strides[0]),
        ("channel_stride", &input.strides[1]),
        ("column_tiles", &column_tiles.into()),
    ]);
    product.declare_results(&mut source, lanes);
    let grid = Grid {
        shared_bytes: config.shared_bytes(window),
        resident_blocks: 16 / config.warps,
        ..Grid::new(blocks, 32 * config.warps)
    };
    Some(source.finish("stem", grid))
}
