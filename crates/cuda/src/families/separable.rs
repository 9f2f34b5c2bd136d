//! A depthwise convolution or pool, and the pointwise convolution after it (`separable.cuh`).

use serde::{Deserialize, Serialize};
use tk_passes::Kernel;

use super::product::{Product, slot_of_column};
use super::{ranked, window};
use crate::codegen::{Grid, Source};
use crate::launch::Launch;

const THREADS: usize = 256;
/// The registers allow this many blocks on a multiprocessor.
const BLOCKS_PER_SM: usize = 2;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    patch: window::Config,
    /// The patches that each thread makes for a tile.
    passes: usize,
    /// A block has `chunks` times `width` columns.
    width: usize,
    chunks: usize,
}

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
        let on_tensor_cores = second.tensor_cores && second.input().dtype == second.format.dtype();
        (is_planar && is_pointwise && on_tensor_cores && second.packed && second.batch.is(1)).then_some(())?;
        let [channels, columns] =
            [&second.channels, &second.columns].map(|size| size.as_usize().filter(|&size| size > 0));
        Some(Self { first, second, channels: channels?, columns: columns? })
    }

    /// The bytes of a row of A or B.
    fn pitch(&self) -> usize {
        (self.channels * self.second.format.size()).next_multiple_of(32) + 16
    }

    /// The patches that the block's threads make together.
    fn at_once(&self, patch: &window::Config) -> usize {
        THREADS / (self.channels / patch.lanes)
    }

    fn tile_patches(&self, config: &Config) -> usize {
        self.at_once(&config.patch) * config.passes
    }

    fn slabs(&self, config: &Config) -> usize {
        (self.tile_patches(config) * config.patch.tile_y * config.patch.tile_x).div_ceil(16)
    }

    fn column_tiles(&self, config: &Config) -> usize {
        self.columns.div_ceil(config.width * config.chunks)
    }

    fn shared_bytes(&self, config: &Config) -> usize {
        (config.width * config.chunks + 16 * self.slabs(config)) * self.pitch()
    }

    fn blocks_per_sm(&self, config: &Config) -> usize {
        (self.second.setting.arch.shared_per_block() / (self.shared_bytes(config) + 1024)).min(BLOCKS_PER_SM)
    }

    fn clocks(&self, config: &Config) -> f64 {
        let setting = self.second.setting;
        let patch = &config.patch;
        let tiles = setting.size(&window::patches(self.first, patch)).div_ceil(self.tile_patches(config));
        let per_sm = (tiles * self.column_tiles(config)).div_ceil(setting.arch.multiprocessors);
        let (taps, loads) = window::window(self.first).map_or((1, 1), |window| {
            let axes = window.kernel.iter().zip(&window.strides).rev().zip([patch.tile_x, patch.tile_y]);
            (window.taps(), axes.map(|((size, stride), tile)| (tile - 1) * stride + size).product())
        });
        let depthwise =
            config.passes * (patch.lanes * patch.tile_y * patch.tile_x * (taps + 4) + loads * (patch.lanes + 4) + 40);
        let items = self.slabs(config) * config.chunks;
        let steps = self.pitch() / 32;
        let item = steps * (4 + config.width / 2) + 3 * config.width + 80;
        let issued = 2 * depthwise + items * item / 4;
        let waited =
            2 * depthwise + 600 * config.passes + items.div_ceil(THREADS / 32) * (steps * 30 + 400).max(2 * item);
        let weights = config.width * config.chunks * self.pitch() * per_sm.min(BLOCKS_PER_SM) / 100;
        (weights + (per_sm * issued).max(per_sm.div_ceil(self.blocks_per_sm(config)) * waited)) as f64
    }
}

pub fn candidates(first: &Kernel, second: &Product) -> Vec<Config> {
    let Some(problem) = Separable::of(first, second) else { return Vec::new() };
    let is_whole = |patch: &window::Config| {
        problem.channels.is_multiple_of(patch.lanes) && patch.lanes <= 8 && problem.at_once(patch) > 0
    };
    let snug = problem.columns.next_multiple_of(16);
    let mut estimates = Vec::new();
    for patch in window::patch_shapes(first, second.setting).into_iter().filter(is_whole) {
        let mut configs = Vec::new();
        for width in [16, 32, 48, 64].into_iter().filter(|&width| snug.is_multiple_of(width)) {
            for chunks in (1..=snug / width).filter(|&chunks| (snug / width).is_multiple_of(chunks)) {
                configs.extend([1, 2, 4, 8].map(|passes| Config { patch: patch.clone(), passes, width, chunks }));
            }
        }
        let fitting = configs.into_iter().filter(|config| problem.blocks_per_sm(config) > 0);
        // The model is rough, so each shape of patch gets few places.
        let best = ranked(fitting.map(|config| (problem.clocks(&config), config)).collect()).into_iter().take(2);
        estimates.extend(best.zip([1.0, 1.15]).map(|(config, penalty)| (problem.clocks(&config) * penalty, config)));
    }
    ranked(estimates)
}

pub fn emit(first: &Kernel, second: &Product, config: &Config, mut source: Source) -> Option<Launch> {
    let problem = Separable::of(first, second)?;
    let lanes = second.lanes(config.width);
    let column_tiles = problem.column_tiles(config);
    let row = problem.pitch() / second.format.size();
    let tiles = window::patches(first, &config.patch).ceil_div(problem.tile_patches(config));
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
        ("pitch", problem.pitch()),
        ("at_once", problem.at_once(&config.patch)),
        ("tile_patches", problem.tile_patches(config)),
        ("slabs", problem.slabs(config)),
        ("chunks", config.chunks),
        ("column_tiles", column_tiles),
    ]);
    second.declare_results(&mut source, lanes);
    let slots = second.setting.arch.multiprocessors * problem.blocks_per_sm(config);
    let grid = Grid {
        shared_bytes: problem.shared_bytes(config),
        resident_blocks: BLOCKS_PER_SM,
        ..Grid::new(tiles.minimum((slots / column_tiles).max(1)) * column_tiles, THREADS)
    };
    Some(source.finish("separable", grid))
}
