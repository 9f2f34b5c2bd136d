//! A depthwise convolution or pool, and the pointwise convolution after it (`separable.cuh`).

use serde::{Deserialize, Serialize};
use tk_passes::Kernel;

use super::product::{Product, slot_of_column};
use super::{ranked, window};
use crate::codegen::{Grid, Source, VECTOR_BYTES, WARP_SIZE};
use crate::launch::{Format, Launch};

const THREADS: usize = 256;
/// The registers allow this many blocks on an SM.
const BLOCKS_PER_SM: usize = 2;
/// What the driver takes of an SM's shared memory for each block.
const RESERVED_SHARED_BYTES: usize = 1024;
/// The rows and the bytes of K of one `mma.sync`.
const SLAB_ROWS: usize = 16;
const K_STEP_BYTES: usize = 32;
const MOST_LANES: usize = 8;
/// The estimates are rough, so each shape of patch gets only two candidates, and its second ranks lower.
const PENALTIES: [f64; 2] = [1.0, 1.15];

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    patch: window::Config,
    /// The patches that each thread makes for a tile.
    passes: usize,
    /// A block has `chunks` times `width` columns.
    width: usize,
    chunks: usize,
}

/// A pair of layers that this family can run.
struct Separable<'a> {
    first: &'a Kernel,
    second: &'a Product<'a>,
    channels: usize,
    columns: usize,
}

impl<'a> Separable<'a> {
    fn of(first: &'a Kernel, second: &'a Product<'a>) -> Option<Self> {
        let is_planar = window::applies(first, second.setting) && window::window(first)?.kernel.len() <= 2;
        let is_pointwise = second.window.is_none() && second.channel_axis == 1 && !second.has_phases();
        let on_tensor_cores =
            second.tensor_cores && second.input().dtype == second.format.dtype() && second.format != Format::E4m3;
        let channels = second.channels.as_usize().filter(|&channels| channels > 0)?;
        let columns = second.columns.as_usize().filter(|&columns| columns > 0)?;
        let applies = is_planar && is_pointwise && on_tensor_cores && second.packed && second.batch.is(1);
        applies.then_some(Self { first, second, channels, columns })
    }

    /// The bytes of a row of A or B. The extra vector avoids bank conflicts.
    fn pitch(&self) -> usize {
        (self.channels * self.second.format.size()).next_multiple_of(K_STEP_BYTES) + VECTOR_BYTES
    }

    /// The patches that the block's threads make together.
    fn at_once(&self, patch: &window::Config) -> usize {
        THREADS / (self.channels / patch.lanes)
    }

    fn tile_patches(&self, config: &Config) -> usize {
        self.at_once(&config.patch) * config.passes
    }

    fn slabs(&self, config: &Config) -> usize {
        (self.tile_patches(config) * config.patch.tile_y * config.patch.tile_x).div_ceil(SLAB_ROWS)
    }

    fn column_tiles(&self, config: &Config) -> usize {
        self.columns.div_ceil(config.width * config.chunks)
    }

    fn shared_bytes(&self, config: &Config) -> usize {
        (config.width * config.chunks + SLAB_ROWS * self.slabs(config)) * self.pitch()
    }

    fn blocks_per_sm(&self, config: &Config) -> usize {
        (self.second.setting.arch.shared_per_block() / (self.shared_bytes(config) + RESERVED_SHARED_BYTES))
            .min(BLOCKS_PER_SM)
    }

    /// Roughly the instructions with which a thread makes its patches of one tile.
    fn depthwise_instructions(&self, config: &Config) -> usize {
        const PER_RESULT: usize = 4;
        const PER_LOAD: usize = 4;
        const PER_PATCH: usize = 40;
        let patch = &config.patch;
        let window = window::window(self.first);
        let taps = window.map_or(1, |window| window.taps());
        let loads: usize = window.map_or(1, |window| {
            let axes = window.kernel.iter().zip(&window.strides).rev().zip([patch.tile_x, patch.tile_y]);
            axes.map(|((size, stride), tile)| (tile - 1) * stride + size).product()
        });
        config.passes * (patch.results() * (taps + PER_RESULT) + loads * (patch.lanes + PER_LOAD) + PER_PATCH)
    }

    /// A rough time, good only for ranking candidates. An SM is bound either by issuing instructions or by latency.
    fn clocks(&self, config: &Config) -> f64 {
        const SCHEDULERS_PER_SM: usize = 4;
        const WARPS: usize = THREADS / WARP_SIZE;
        const LOAD_LATENCY: usize = 600;
        const STEP_LATENCY: usize = 30;
        const EPILOGUE_LATENCY: usize = 400;
        const WEIGHT_BYTES_PER_CLOCK: usize = 100;
        let setting = self.second.setting;
        let tiles = setting.size(&window::patches(self.first, &config.patch)).div_ceil(self.tile_patches(config));
        let tiles_per_sm = (tiles * self.column_tiles(config)).div_ceil(setting.arch.multiprocessors);
        let depthwise = WARPS / SCHEDULERS_PER_SM * self.depthwise_instructions(config);

        // An item is one warp's share of the GEMM: a slab of rows by a chunk of columns.
        let items = self.slabs(config) * config.chunks;
        let steps = self.pitch() / K_STEP_BYTES;
        let step_instructions = 4 + config.width / 2;
        let epilogue_instructions = 3 * config.width + 80;
        let item_instructions = steps * step_instructions + epilogue_instructions;
        let item_latency = (steps * STEP_LATENCY + EPILOGUE_LATENCY).max(2 * item_instructions);

        let tile_issue = depthwise + items * item_instructions / SCHEDULERS_PER_SM;
        let tile_latency = depthwise + LOAD_LATENCY * config.passes + items.div_ceil(WARPS) * item_latency;
        let waves = tiles_per_sm.div_ceil(self.blocks_per_sm(config));
        let weight_bytes = config.width * config.chunks * self.pitch() * tiles_per_sm.min(BLOCKS_PER_SM);
        (weight_bytes / WEIGHT_BYTES_PER_CLOCK + (tiles_per_sm * tile_issue).max(waves * tile_latency)) as f64
    }
}

pub fn candidates(first: &Kernel, second: &Product) -> Vec<Config> {
    let Some(separable) = Separable::of(first, second) else { return Vec::new() };
    let is_whole = |patch: &window::Config| {
        separable.channels.is_multiple_of(patch.lanes) && patch.lanes <= MOST_LANES && separable.at_once(patch) > 0
    };
    let padded_columns = separable.columns.next_multiple_of(16);
    let mut estimates = Vec::new();
    for patch in window::patch_shapes(first, second.setting).into_iter().filter(is_whole) {
        let mut configs = Vec::new();
        for width in [16, 32, 48, 64].into_iter().filter(|&width| padded_columns.is_multiple_of(width)) {
            for chunks in (1..=padded_columns / width).filter(|&chunks| (padded_columns / width).is_multiple_of(chunks))
            {
                configs.extend([1, 2, 4, 8].map(|passes| Config { patch: patch.clone(), passes, width, chunks }));
            }
        }
        let fitting = configs.into_iter().filter(|config| separable.blocks_per_sm(config) > 0);
        let best = ranked(fitting.map(|config| (separable.clocks(&config), config)).collect()).into_iter();
        estimates.extend(best.zip(PENALTIES).map(|(config, penalty)| (separable.clocks(&config) * penalty, config)));
    }
    ranked(estimates)
}

/// How often the best configuration computes the first layer: once for each tile of the second's columns.
pub fn repeats(first: &Kernel, second: &Product) -> Option<usize> {
    Some(Separable::of(first, second)?.column_tiles(candidates(first, second).first()?))
}

pub fn emit(first: &Kernel, second: &Product, config: &Config, mut source: Source) -> Option<Launch> {
    let separable = Separable::of(first, second)?;
    let lanes = second.lanes(config.width);
    let column_tiles = separable.column_tiles(config);
    let row = separable.pitch() / second.format.size();
    let tiles = window::patches(first, &config.patch).ceil_div(separable.tile_patches(config));
    window::declare(first, &config.patch, second.setting, &mut source)?;
    source.begin_next();
    let len = column_tiles * config.chunks * config.width * row;
    source.pointer(
        "weights",
        second.format.dtype(),
        second.pack(len, |_, column, _| slot_of_column(column, lanes) * row),
    );
    source.constants([("BN", config.width)]);
    source.sizes([("tiles", &tiles)]);
    source.sizes([
        ("pitch", separable.pitch()),
        ("at_once", separable.at_once(&config.patch)),
        ("tile_patches", separable.tile_patches(config)),
        ("slabs", separable.slabs(config)),
        ("chunks", config.chunks),
        ("column_tiles", column_tiles),
    ]);
    second.declare_results(&mut source, lanes);
    let slots = second.setting.arch.multiprocessors * separable.blocks_per_sm(config);
    let grid = Grid {
        shared_bytes: separable.shared_bytes(config),
        resident_blocks: BLOCKS_PER_SM,
        ..Grid::new(tiles.minimum((slots / column_tiles).max(1)) * column_tiles, THREADS)
    };
    Some(source.finish("separable", grid))
}
