//! Convolutions of images with at most four channels, alone or with the max pool after them (`stem.cuh`).

use serde::{Deserialize, Serialize};
use tk_ir::{Dim, Op, PoolKind, Window};
use tk_passes::Kernel;

use super::product::{Product, slot_of_column};
use super::{ranked, wgmma, window};
use crate::codegen::{Grid, Source, VECTOR_BYTES, WARP_SIZE, emit, stored_type};
use crate::launch::{Format, Launch};

const MOST_CHANNELS: usize = 4;
const MOST_TAPS: usize = 128;
const MOST_POOL_TAPS: usize = 16;
/// The most pixels of a patch that a thread holds in registers.
const MOST_PASSES: usize = 16;
const MOST_CANDIDATES: usize = 8;
/// The rows and the K of one MMA of 16-bit operands.
const SLAB_ROWS: usize = 16;
const K_STEP: usize = 16;

#[derive(Clone, Copy)]
struct BlockShape {
    tile_y: usize,
    tile_x: usize,
    slabs: usize,
    /// In whole warpgroups.
    warps: usize,
}

const PLAIN_SHAPES: [BlockShape; 8] = [
    BlockShape { tile_y: 4, tile_x: 16, slabs: 1, warps: 4 },
    BlockShape { tile_y: 8, tile_x: 16, slabs: 1, warps: 8 },
    BlockShape { tile_y: 8, tile_x: 16, slabs: 1, warps: 4 },
    BlockShape { tile_y: 16, tile_x: 16, slabs: 1, warps: 8 },
    BlockShape { tile_y: 8, tile_x: 16, slabs: 2, warps: 4 },
    BlockShape { tile_y: 16, tile_x: 16, slabs: 2, warps: 4 },
    BlockShape { tile_y: 8, tile_x: 32, slabs: 1, warps: 4 },
    BlockShape { tile_y: 8, tile_x: 64, slabs: 1, warps: 8 },
];
/// The windows of 2 and 3 pixels with stride 2 over these tiles nearly fill the warps' slabs.
const POOLED_SHAPES: [BlockShape; 8] = [
    BlockShape { tile_y: 3, tile_x: 4, slabs: 1, warps: 4 },
    BlockShape { tile_y: 4, tile_x: 6, slabs: 1, warps: 8 },
    BlockShape { tile_y: 5, tile_x: 5, slabs: 1, warps: 4 },
    BlockShape { tile_y: 4, tile_x: 8, slabs: 1, warps: 12 },
    BlockShape { tile_y: 7, tile_x: 8, slabs: 1, warps: 8 },
    BlockShape { tile_y: 7, tile_x: 8, slabs: 2, warps: 4 },
    BlockShape { tile_y: 8, tile_x: 8, slabs: 1, warps: 8 },
    BlockShape { tile_y: 7, tile_x: 16, slabs: 1, warps: 8 },
];

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    /// In pixels that are stored.
    tile_y: usize,
    tile_x: usize,
    /// The filters of a block.
    columns: usize,
    /// The slabs of [`SLAB_ROWS`] pixels that a warp takes at a time.
    slabs: usize,
    warps: usize,
}

impl Config {
    fn threads(&self) -> usize {
        WARP_SIZE * self.warps
    }
}

/// The max pool after the convolution, in a chain.
#[derive(Clone, Copy)]
struct Pool<'a> {
    kernel: &'a Kernel,
    window: &'a Window,
}

impl<'a> Pool<'a> {
    fn after(product: &Product, kernel: &'a Kernel) -> Option<Self> {
        let Op::Pool { kind: PoolKind::Max, window } = &kernel.op else { return None };
        let link = &product.tail.output;
        let is_plain = !product.has_phases() && Format::of_operand(link.dtype).is_some() && link.is_unit(1);
        (is_plain && window.dilations == [1, 1] && window.taps() <= MOST_POOL_TAPS).then_some(Self { kernel, window })
    }
}

/// A convolution that this family can run.
struct Stem<'a> {
    product: &'a Product<'a>,
    window: &'a Window,
    pool: Option<Pool<'a>>,
    filters: usize,
}

/// The inputs under this many neighbouring windows.
fn reach(window: &Window, counts: [usize; 2]) -> [usize; 2] {
    [0, 1]
        .map(|axis| (counts[axis] - 1) * window.strides[axis] + (window.kernel[axis] - 1) * window.dilations[axis] + 1)
}

impl<'a> Stem<'a> {
    fn of(product: &'a Product<'a>, pool: Option<&'a Kernel>) -> Option<Self> {
        let window = product.window.as_ref()?;
        let applies = (1..=MOST_CHANNELS).contains(&product.channels.as_usize()?)
            && Format::of(product.input().dtype).is_some()
            && product.packed
            && product.batch.is(1)
            && !product.scatters
            && product.tensor_cores
            && product.format.size() == size_of::<u16>()
            && window.kernel.len() == 2
            && window.taps() <= MOST_TAPS;
        if !applies {
            return None;
        }
        let pool = match pool {
            Some(kernel) => Some(Pool::after(product, kernel)?),
            None => None,
        };
        let filters = product.columns.as_usize().filter(|&filters| filters > 0)?;
        Some(Self { product, window, pool, filters })
    }

    /// The convolution's pixels in a tile.
    fn tile(&self, config: &Config) -> [usize; 2] {
        let stored = [config.tile_y, config.tile_x];
        self.pool.map_or(stored, |pool| reach(pool.window, stored))
    }

    fn tile_counts(&self, config: &Config) -> [Dim; 2] {
        let stored = &self.pool.map_or(self.window, |pool| pool.window).output;
        [stored[0].ceil_div(config.tile_y), stored[1].ceil_div(config.tile_x)]
    }

    fn tiles(&self, config: &Config) -> Dim {
        Dim::product(&self.tile_counts(config)) * &self.product.input().shape[0] * self.filters.div_ceil(config.columns)
    }

    fn patch_pixels(&self, config: &Config) -> usize {
        reach(self.window, self.tile(config)).iter().product()
    }

    /// A plane of the patch in shared memory holds two channels.
    fn planes(&self) -> usize {
        self.product.setting.size(&self.product.channels).div_ceil(2)
    }

    /// The elements of one column tile's weights. Half a step of K is four taps of one plane.
    fn weights(&self, config: &Config) -> usize {
        let half_steps = self.window.taps().div_ceil(4) * self.planes();
        half_steps.div_ceil(2) * K_STEP * config.columns
    }

    fn shared_bytes(&self, config: &Config) -> usize {
        const BANKS: usize = 32;
        const ALIGNMENT: usize = 128;
        let weights = self.weights(config) * size_of::<u16>();
        let patch = self.patch_pixels(config).next_multiple_of(BANKS) * size_of::<u32>() * self.planes();
        let pooled_pixels = self.pool.map_or(0, |_| self.tile(config).iter().product());
        let results = pooled_pixels * config.columns * self.product.tail.output.dtype.size();
        [weights, patch, results].iter().map(|bytes| bytes.next_multiple_of(ALIGNMENT)).sum()
    }

    /// The occupancy: the least that shared memory, registers and the limit on warps allow.
    fn blocks_per_sm(&self, config: &Config) -> usize {
        const RESERVED_SHARED_BYTES: usize = 1024;
        const REGISTERS_PER_SM: usize = 64 << 10;
        const REGISTER_GRANULE: usize = 8;
        /// For addresses, operands and the epilogue.
        const OTHER_REGISTERS: usize = 72;
        const MOST_WARPS_PER_SM: usize = 32;
        let patch_registers = self.patch_pixels(config).div_ceil(config.threads()) * MOST_CHANNELS;
        let sum_registers = config.slabs * config.columns / 2;
        let registers = (sum_registers + patch_registers + OTHER_REGISTERS).next_multiple_of(REGISTER_GRANULE);
        let by_registers = (REGISTERS_PER_SM / (registers * config.threads())).max(1);
        let block_bytes = self.shared_bytes(config) + RESERVED_SHARED_BYTES;
        let by_shared_memory = self.product.setting.arch.shared_per_block() / block_bytes;
        by_shared_memory.min(by_registers).min(MOST_WARPS_PER_SM / config.warps)
    }

    /// A rough time, good only for ranking candidates.
    fn clocks(&self, config: &Config) -> f64 {
        const PRODUCTS_PER_CLOCK: usize = 1000;
        const RESULTS_PER_CLOCK: usize = 20;
        const CLOCKS_PER_TILE: usize = 100;
        let setting = self.product.setting;
        let rows_at_once = SLAB_ROWS * config.slabs * config.warps;
        let rows = self.tile(config).iter().product::<usize>().next_multiple_of(rows_at_once);
        // Warps that multiply on their own read the weights once for all their slabs.
        let reads = if setting.arch.has_wgmma() { 2 * config.slabs } else { 2 + config.slabs };
        let multiplying = rows * self.weights(config) / PRODUCTS_PER_CLOCK * reads / (2 * config.slabs);
        let storing = rows * config.columns / RESULTS_PER_CLOCK;
        let per_tile = self.patch_pixels(config) + multiplying + storing + CLOCKS_PER_TILE;
        let tiles_per_sm = setting.size(&self.tiles(config)).div_ceil(setting.arch.multiprocessors);
        (tiles_per_sm * per_tile) as f64
    }
}

pub fn candidates(product: &Product, pool: Option<&Kernel>) -> Vec<Config> {
    let Some(stem) = Stem::of(product, pool) else { return Vec::new() };
    // A tile is within a factor of two of the filters. The narrowest and the widest also take those beyond them.
    let is_snug = |&columns: &usize| columns < 2 * stem.filters.max(9) && columns * 2 >= stem.filters.min(64);
    let shapes = if pool.is_some() { POOLED_SHAPES } else { PLAIN_SHAPES };
    let configs = [16, 32, 64].into_iter().filter(is_snug).flat_map(|columns| {
        shapes.map(|BlockShape { tile_y, tile_x, slabs, warps }| Config { tile_y, tile_x, columns, slabs, warps })
    });
    let fits =
        |config: &Config| stem.blocks_per_sm(config) > 0 && stem.patch_pixels(config) <= MOST_PASSES * config.threads();
    let estimates = configs.filter(fits).map(|config| (stem.clocks(&config), config)).collect();
    ranked(estimates).into_iter().take(MOST_CANDIDATES).collect()
}

fn declare_pool(Pool { kernel, window }: Pool, config: &Config, source: &mut Source) {
    let link = kernel.inputs[0].dtype;
    for (axis, (name, tile)) in [("Y", config.tile_y), ("X", config.tile_x)].into_iter().enumerate() {
        let numbers = [("POOLED", tile), ("SIZE", window.kernel[axis]), ("STRIDE", window.strides[axis])];
        source.constants(numbers.map(|(what, value)| (format!("{what}_{name}"), value)));
    }
    source.sizes([("out_y", &window.output[0]), ("out_x", &window.output[1])]);
    emit!(source, "using Link = {};", stored_type(link));
    window::declare_results(kernel, VECTOR_BYTES / link.size(), source);
}

pub fn emit(product: &Product, pool: Option<&Kernel>, config: &Config, mut source: Source) -> Option<Launch> {
    let stem = Stem::of(product, pool)?;
    let input = product.input();
    let lanes = product.lanes(config.columns);
    let column_tiles = stem.filters.div_ceil(config.columns);
    let per_tile = stem.weights(config);
    let taps = product.taps();
    // Where a weight goes: the row of its step and column, the swizzled half of that row, and then tap and channel.
    let place = |run: usize, channel: usize| {
        let column = run / taps;
        let tap = run % taps;
        let slot = slot_of_column(column % config.columns, lanes);
        let half_step = tap / 4 * stem.planes() + channel / 2;
        let row = column / config.columns * per_tile + (half_step / 2 * config.columns + slot) * K_STEP;
        let half_of_row = (half_step ^ (slot / 4)) % 2;
        row + half_of_row * (K_STEP / 2) + tap % 4 * 2 + channel % 2
    };
    let runs = product.pack(column_tiles * per_tile, |_, column, tap| column * taps + tap);
    source.pointer("weights", product.format.dtype(), runs.in_pieces(1, place)?);
    source.pointer("input", input.dtype, input);
    emit!(source, "using Input = {};", stored_type(input.dtype));
    source.constants([("BN", config.columns), ("SLABS", config.slabs), ("CHANNELS", product.channels.as_usize()?)]);
    let window = stem.window;
    let tiles = stem.tiles(config);
    let counts = stem.tile_counts(config);
    for (axis, (name, stored)) in [("y", config.tile_y), ("x", config.tile_x)].into_iter().enumerate() {
        let step = stem.pool.map_or(1, |pool| pool.window.strides[axis]);
        let lead = stem.pool.map_or(Dim::ZERO, |pool| pool.window.pads[axis].clone());
        let numbers = [
            ("TILE", stem.tile(config)[axis]),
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
    if let Some(pool) = stem.pool {
        source.begin_next();
        declare_pool(pool, config, &mut source);
    }
    // The grid is a multiple of the column tiles, so that a persistent block keeps its columns.
    let resident_blocks = stem.blocks_per_sm(config);
    let slots = (product.setting.arch.multiprocessors * resident_blocks / column_tiles).max(1) * column_tiles;
    let grid = Grid {
        shared_bytes: stem.shared_bytes(config),
        resident_blocks,
        ..Grid::new(tiles.minimum(slots), config.threads())
    };
    Some(source.finish("stem", grid))
}
