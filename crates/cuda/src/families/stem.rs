//! Convolutions of images with at most four channels, alone or with the maximum pool after them (`stem.cuh`).

use serde::{Deserialize, Serialize};
use tk_ir::{Dim, Op, PoolKind, Window};
use tk_passes::Kernel;

use super::product::{Product, slot_of_column};
use super::{ranked, wgmma, window};
use crate::codegen::{Grid, Source, emit, stored_type};
use crate::launch::{Format, Launch};

/// The most pixels of a patch that a thread holds in registers.
const MOST_PASSES: usize = 16;
/// Tile, slabs, and warps in whole warpgroups.
type Shape = ([usize; 2], usize, usize);
const PLAIN_SHAPES: [Shape; 8] = [
    ([4, 16], 1, 4),
    ([8, 16], 1, 8),
    ([8, 16], 1, 4),
    ([16, 16], 1, 8),
    ([8, 16], 2, 4),
    ([16, 16], 2, 4),
    ([8, 32], 1, 4),
    ([8, 64], 1, 8),
];
/// The windows of 2 and 3 pixels with stride 2 over these tiles nearly fill the warps' slabs.
const POOLED_SHAPES: [Shape; 8] = [
    ([3, 4], 1, 4),
    ([4, 6], 1, 8),
    ([5, 5], 1, 4),
    ([4, 8], 1, 12),
    ([7, 8], 1, 8),
    ([7, 8], 2, 4),
    ([8, 8], 1, 8),
    ([7, 16], 1, 8),
];

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    /// In pixels that are stored.
    tile_y: usize,
    tile_x: usize,
    columns: usize,
    slabs: usize,
    warps: usize,
}

struct Stem<'a> {
    product: &'a Product<'a>,
    window: &'a Window,
    pool: Option<(&'a Kernel, &'a Window)>,
    filters: usize,
}

/// The inputs under this many neighbouring windows.
fn reach(window: &Window, counts: [usize; 2]) -> [usize; 2] {
    [0, 1]
        .map(|axis| (counts[axis] - 1) * window.strides[axis] + (window.kernel[axis] - 1) * window.dilations[axis] + 1)
}

impl<'a> Stem<'a> {
    fn of(product: &'a Product<'a>, pool: Option<&'a Kernel>) -> Option<Self> {
        let few = product.channels.as_usize().is_some_and(|channels| (1..=4).contains(&channels));
        let applies = few
            && Format::of(product.input().dtype).is_some()
            && product.packed
            && product.batch.is(1)
            && !product.scatters
            && product.tensor_cores
            && product.format.size() == 2;
        let window =
            product.window.as_ref().filter(|window| applies && window.kernel.len() == 2 && window.taps() <= 128)?;
        let pool = match pool.map(|pool| (pool, &pool.op)) {
            None => None,
            Some((pool, Op::Pool { kind: PoolKind::Max, window })) => {
                let link = &product.tail.output;
                let is_plain = !product.has_phases() && Format::of_operand(link.dtype).is_some() && link.is_unit(1);
                (is_plain && window.dilations == [1, 1] && window.taps() <= 16).then_some(Some((pool, window)))?
            }
            Some(_) => return None,
        };
        Some(Self { product, window, pool, filters: product.columns.as_usize().filter(|&filters| filters > 0)? })
    }

    /// The convolution's pixels in a tile.
    fn tile(&self, config: &Config) -> [usize; 2] {
        let stored = [config.tile_y, config.tile_x];
        self.pool.map_or(stored, |(_, pool)| reach(pool, stored))
    }

    fn tile_counts(&self, config: &Config) -> [Dim; 2] {
        let stored = &self.pool.map_or(self.window, |(_, pool)| pool).output;
        [stored[0].ceil_div(config.tile_y), stored[1].ceil_div(config.tile_x)]
    }

    fn tiles(&self, config: &Config) -> Dim {
        Dim::product(&self.tile_counts(config)) * &self.product.input().shape[0] * self.filters.div_ceil(config.columns)
    }

    fn patch_pixels(&self, config: &Config) -> usize {
        reach(self.window, self.tile(config)).iter().product()
    }

    fn planes(&self) -> usize {
        self.product.setting.size(&self.product.channels).div_ceil(2)
    }

    /// The elements of one column tile's weights.
    fn weights(&self, config: &Config) -> usize {
        (self.window.taps().div_ceil(4) * self.planes()).div_ceil(2) * 16 * config.columns
    }

    fn shared_bytes(&self, config: &Config) -> usize {
        let results =
            self.tile(config).iter().product::<usize>() * config.columns * self.product.tail.output.dtype.size();
        let parts = [
            self.weights(config) * 2,
            self.patch_pixels(config).next_multiple_of(32) * 4 * self.planes(),
            self.pool.map_or(0, |_| results),
        ];
        parts.iter().map(|bytes| bytes.next_multiple_of(128)).sum()
    }

    fn blocks_per_sm(&self, config: &Config) -> usize {
        let patch = self.patch_pixels(config).div_ceil(32 * config.warps) * 4;
        let registers = config.slabs * config.columns / 2 + patch + 72;
        let fitting = self.product.setting.arch.shared_per_block() / (self.shared_bytes(config) + 1024);
        fitting.min((2048 / registers.next_multiple_of(8) / config.warps).max(1)).min(32 / config.warps)
    }

    fn clocks(&self, config: &Config) -> f64 {
        let setting = self.product.setting;
        let rows = self.tile(config).iter().product::<usize>().next_multiple_of(16 * config.slabs * config.warps);
        // Warps that multiply on their own read the weights once for all their slabs.
        let reads = if setting.arch.has_wgmma() { 2 * config.slabs } else { 2 + config.slabs };
        let products = rows * self.weights(config) / 1000 * reads / (2 * config.slabs);
        let tile = self.patch_pixels(config) + products + rows * config.columns / 20 + 100;
        (setting.size(&self.tiles(config)).div_ceil(setting.arch.multiprocessors) * tile) as f64
    }
}

pub fn candidates(product: &Product, pool: Option<&Kernel>) -> Vec<Config> {
    let Some(problem) = Stem::of(product, pool) else { return Vec::new() };
    let is_snug = |&columns: &usize| columns < 2 * problem.filters.max(9) && columns * 2 >= problem.filters.min(64);
    let shapes = if pool.is_some() { POOLED_SHAPES } else { PLAIN_SHAPES };
    let configs = [16, 32, 64].into_iter().filter(is_snug).flat_map(|columns| {
        shapes.map(|([tile_y, tile_x], slabs, warps)| Config { tile_y, tile_x, columns, slabs, warps })
    });
    let fits = |config: &Config| {
        problem.blocks_per_sm(config) > 0 && problem.patch_pixels(config) <= MOST_PASSES * 32 * config.warps
    };
    ranked(configs.filter(fits).map(|config| (problem.clocks(&config), config)).collect()).into_iter().take(8).collect()
}

fn declare_pool((kernel, pool): (&Kernel, &Window), config: &Config, source: &mut Source) {
    let link = kernel.inputs[0].dtype;
    for (axis, (name, tile)) in [("Y", config.tile_y), ("X", config.tile_x)].into_iter().enumerate() {
        let numbers = [("POOLED", tile), ("SIZE", pool.kernel[axis]), ("STRIDE", pool.strides[axis])];
        source.constants(numbers.map(|(what, value)| (format!("{what}_{name}"), value)));
    }
    source.sizes([("out_y", &pool.output[0]), ("out_x", &pool.output[1])]);
    emit!(source, "using Link = {};", stored_type(link));
    window::declare_results(kernel, 16 / link.size(), source);
}

pub fn emit(product: &Product, pool: Option<&Kernel>, config: &Config, mut source: Source) -> Option<Launch> {
    let problem = Stem::of(product, pool)?;
    let input = product.input();
    let lanes = product.lanes(config.columns);
    let column_tiles = problem.filters.div_ceil(config.columns);
    let per_tile = problem.weights(config);
    let taps = product.taps();
    let place = |run: usize, channel: usize| {
        let column = run / taps;
        let tap = run % taps;
        let slot = slot_of_column(column % config.columns, lanes);
        let half = tap / 4 * problem.planes() + channel / 2;
        let row = column / config.columns * per_tile + (half / 2 * config.columns + slot) * 16;
        row + (half ^ (slot / 4)) % 2 * 8 + tap % 4 * 2 + channel % 2
    };
    let runs = product.pack(column_tiles * per_tile, |_, column, tap| column * taps + tap);
    source.pointer("weights", product.format.dtype(), runs.in_pieces(1, place)?);
    source.pointer("input", input.dtype, input);
    emit!(source, "using Input = {};", stored_type(input.dtype));
    source.constants([("BN", config.columns), ("SLABS", config.slabs), ("CHANNELS", product.channels.as_usize()?)]);
    let window = problem.window;
    let tiles = problem.tiles(config);
    let counts = problem.tile_counts(config);
    for (axis, (name, stored)) in [("y", config.tile_y), ("x", config.tile_x)].into_iter().enumerate() {
        let (step, lead) =
            problem.pool.map_or((1, Dim::ZERO), |(_, pool)| (pool.strides[axis], pool.pads[axis].clone()));
        let numbers = [
            ("TILE", problem.tile(config)[axis]),
            ("ADVANCE", stored * step),
            ("TAPS", window.kernel[axis]),
            ("STRIDE", window.strides[axis]),
            ("DILATION", window.dilations[axis]),
        ];
        source.constants(numbers.map(|(what, value)| (format!("{what}_{}", name.to_uppercase()), value)));
        let sizes = [
            ("in", &input.shape[axis + 2]),
            ("stride", &input.strides[axis + 2]),
            ("out", &window.output[axis]),
            ("pad", &window.pads[axis]),
            ("lead", &lead),
            ("tiles", &counts[axis]),
        ];
        source.sizes(sizes.map(|(what, size)| (format!("{what}_{name}"), size)));
    }
    source.sizes([
        ("image_stride", &input.strides[0]),
        ("channel_stride", &input.strides[1]),
        ("column_tiles", &column_tiles.into()),
        ("tiles", &tiles),
    ]);
    product.declare_results(&mut source, lanes);
    if product.setting.arch.has_wgmma() {
        source.line("#define WGMMA");
        wgmma::declare_instruction(&mut source, product.format, config.columns, wgmma::Operands::Registers);
    }
    if let Some(pool) = problem.pool {
        source.begin_next();
        declare_pool(pool, config, &mut source);
    }
    // A block keeps to its columns.
    let resident_blocks = problem.blocks_per_sm(config);
    let slots = (product.setting.arch.multiprocessors * resident_blocks / column_tiles).max(1) * column_tiles;
    let grid = Grid {
        shared_bytes: problem.shared_bytes(config),
        resident_blocks,
        ..Grid::new(tiles.minimum(slots), 32 * config.warps)
    };
    Some(source.finish("stem", grid))
}
