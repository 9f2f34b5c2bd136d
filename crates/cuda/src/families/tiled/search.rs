//! Enumerates the configurations of the general GEMM and ranks them by a model of an SM.

use std::collections::HashMap;

use super::operands::load_width;
use super::{Config, MOST_PARTIAL_SUMS, Partner, Strips, chain, prologue};
use crate::codegen::Tail;
use crate::families::norm_after::Norm;
use crate::families::product::Product;
use crate::families::ranked;

/// Rows, columns, and warps along the rows, the columns and K.
const SHAPES: [[usize; 5]; 30] = [
    [16, 32, 1, 2, 4],
    [32, 16, 2, 1, 4],
    [16, 64, 1, 4, 1],
    [16, 64, 1, 1, 4],
    [32, 32, 2, 2, 1],
    [32, 32, 1, 2, 4],
    [64, 16, 4, 1, 1],
    [64, 32, 4, 1, 1],
    [64, 32, 2, 1, 4],
    [32, 64, 2, 2, 1],
    [32, 64, 1, 2, 4],
    [64, 64, 2, 2, 1],
    [64, 64, 2, 2, 2],
    [64, 96, 2, 2, 2],
    [128, 16, 4, 1, 1],
    [128, 32, 4, 1, 1],
    [128, 64, 4, 1, 1],
    [128, 64, 2, 2, 2],
    [64, 128, 2, 2, 1],
    [128, 80, 4, 1, 2],
    [128, 96, 2, 2, 1],
    [128, 96, 2, 2, 2],
    [128, 128, 2, 4, 1],
    [128, 128, 2, 2, 1],
    [128, 128, 2, 2, 2],
    [128, 192, 2, 4, 1],
    [256, 32, 4, 1, 1],
    [256, 64, 4, 1, 1],
    [256, 128, 4, 2, 1],
    [128, 256, 2, 4, 1],
];
/// Rows, and warps along them, of a tile whose warps each have all of the columns.
const CHAIN_SHAPES: [[usize; 2]; 5] = [[32, 2], [64, 4], [64, 2], [128, 8], [128, 4]];
/// Clocks from a request to L2 until its data is in shared memory.
const LATENCY: f64 = 800.0;
/// The clocks that a second launch adds.
const LAUNCH: f64 = 3500.0;
const REGISTER_FILE: usize = 65536;
/// What an SM loads from L2, and what it moves through shared memory.
const LOADED_BYTES_PER_CLOCK: f64 = 44.0;
const SHARED_BYTES_PER_CLOCK: f64 = 128.0;

struct Search<'a> {
    product: &'a Product<'a>,
    /// The bytes of A in one load.
    piece: usize,
    second: Option<&'a Product<'a>>,
    prologue: Option<Tail>,
    norm: Option<&'a Norm<'a>>,
}

impl<'a> Search<'a> {
    fn new(product: &'a Product<'a>, partner: Partner<'a>) -> Self {
        let piece = load_width(product, product.input(), product.channel_axis) * product.format.size();
        let alone = Self { product, piece, second: None, prologue: None, norm: None };
        match partner {
            Partner::Nothing => alone,
            Partner::Prologue(map) => Self { piece: 16, prologue: Some(prologue::tail(map)), ..alone },
            Partner::Second(second) => Self { second: Some(second), ..alone },
            Partner::Norm(norm) => Self { norm: Some(norm), ..alone },
        }
    }

    fn is_alone(&self) -> bool {
        self.second.is_none() && self.prologue.is_none() && self.norm.is_none()
    }

    fn warp_tile(config: &Config) -> [usize; 2] {
        [config.rows / config.warps_m, config.columns / config.warps_n]
    }

    fn loads_of_a(&self, config: &Config) -> usize {
        config.stage_rows(self.product)[0] * config.row_bytes / self.piece
    }

    /// Sums, two slices of operands, addresses, and what waits to be stored in shared memory.
    fn registers(&self, config: &Config) -> usize {
        let [rows, columns] = Self::warp_tile(config);
        let loads_of_b = config.stage_rows(self.product)[1] * config.row_bytes / 16;
        let loads = (self.loads_of_a(config) + loads_of_b).div_ceil(config.threads());
        let is_staged = !self.product.setting.arch.has_async_copies() || self.piece < 4;
        let for_prologue = self.prologue.as_ref().map_or(0, |map| {
            let lanes = 16 / self.product.format.size();
            let for_piece = lanes * map.operand_bytes() / 4 + 4;
            self.loads_of_a(config).div_ceil(config.threads()) * for_piece + lanes * map.vectors().count()
        });
        let for_strips = if config.strips { rows / 16 + 8 } else { 0 };
        let in_loop = rows * columns / 32 + (rows + columns) / 2 + loads * if is_staged { 5 } else { 2 };
        (in_loop + for_prologue + for_strips).max(self.registers_of_second(config)) + 24
    }

    /// The first product's results and the weights for eight columns, and the second's sums and operands.
    fn registers_of_second(&self, config: &Config) -> usize {
        let Some((second, width)) = self.second.zip(config.next) else { return 0 };
        let [rows, depth] = Self::warp_tile(config);
        let results = rows * depth * second.format.size() / 128;
        let handing_over = rows * depth / 32 + results;
        let weights = depth * second.format.size() / 16;
        handing_over.max(results + 2 * weights + rows * width * (4 + second.tail.operand_bytes()) / 128) + 16
    }

    /// The clocks of a tile's epilogue, which in a chain has the second product in it.
    fn epilogue_clocks(&self, config: &Config) -> f64 {
        let clocks = |product: &Product, columns: usize, is_stored: bool| {
            let bytes = usize::from(is_stored) * product.tail.output.dtype.size() + product.tail.operand_bytes();
            (config.rows * columns) as f64
                * (bytes as f64 / LOADED_BYTES_PER_CLOCK).max(product.tail.instructions() as f64 / 80.0)
        };
        let keeps_input = self.product.setting.chain.is_some_and(|chain| chain.keeps_input);
        if let Some(norm) = self.norm {
            return clocks(self.product, config.columns, keeps_input)
                + 2.0 * clocks(&norm.ending, config.columns, true);
        }
        let Some((second, width)) = self.second.zip(config.next) else {
            return clocks(self.product, config.columns, true);
        };
        let setting = second.setting;
        let columns = setting.size(&second.columns).next_multiple_of(width);
        let weight_bytes = (columns * config.columns * second.format.size()) as f64;
        let rate = setting.arch.typical_flops_per_clock(Some(second.format.size())) as f64;
        let products = 2.0 * (config.rows * columns * config.columns) as f64 / rate;
        // Each warp reads all of the weights, and all but one find them in L1.
        let weights = weight_bytes * (1.0 / LOADED_BYTES_PER_CLOCK + config.warps_m as f64 / SHARED_BYTES_PER_CLOCK);
        clocks(self.product, config.columns, keeps_input) + products.max(weights) + clocks(second, columns, true)
    }

    fn blocks_per_sm(&self, config: &Config) -> usize {
        let by_registers = REGISTER_FILE / (self.registers(config).min(255).next_multiple_of(8) * config.threads());
        let by_shared = self.product.setting.arch.shared_per_block() / config.shared_bytes(self.product);
        by_registers.min(by_shared).min(1024 / config.threads())
    }

    fn fits(&self, config: &Config) -> bool {
        let product = self.product;
        let slices = config.row_bytes / 32;
        // The compiler saves some of a plain kernel's, by loading a slice in parts.
        let is_plain = !config.strips && self.is_alone();
        let most_registers = if is_plain { 272 } else { 232 };
        self.blocks_per_sm(config) > 0
            && self.registers(config) <= most_registers
            && self.loads_of_a(config) <= 32 * config.threads()
            && slices.is_multiple_of(config.warps_k)
            && (config.warps_k == 1 || product.tensor_cores)
            && Self::warp_tile(config)[1].is_multiple_of(product.column_multiple())
    }

    fn clocks(&self, config: &Config) -> f64 {
        let product = self.product;
        let setting = product.setting;
        let [rows, columns, row_bytes] = [config.rows, config.columns, config.row_bytes].map(|size| size as f64);
        let [warp_rows, warp_columns] = Self::warp_tile(config).map(|size| size as f64);
        let blocks = setting.size(&config.tiles(product)).max(1) * config.split;
        let per_sm = blocks.div_ceil(setting.arch.multiprocessors);
        let together = per_sm.min(self.blocks_per_sm(config));
        let steps = setting.size(&config.steps(product)).div_ceil(config.split) as f64;

        // What one step of one block takes of the SM's arithmetic, shared memory, path to L2 and instruction slots.
        let size = product.format.size();
        let rate = setting.arch.typical_flops_per_clock(product.tensor_cores.then_some(size)) as f64;
        let taps = config.strips(product).taps as f64;
        let [rows_of_a, rows_of_b] = config.stage_rows(product).map(|rows| rows as f64);
        let products = 2.0 * taps * rows * columns * row_bytes / size as f64 / rate;
        let read = taps * (config.warps_m * config.warps_n) as f64 * (warp_rows + warp_columns);
        let shared = (read + rows_of_a + rows_of_b) * row_bytes / SHARED_BYTES_PER_CLOCK;
        let made = rows_of_a * row_bytes / size as f64;
        let bytes_of_a = made * self.prologue.as_ref().map_or(size, Tail::operand_bytes) as f64;
        let loads = (bytes_of_a + rows_of_b * row_bytes) / LOADED_BYTES_PER_CLOCK;
        let mapping = self.prologue.as_ref().map_or(0.0, |map| made * map.instructions() as f64 / 80.0);
        let issued = self.loads_of_a(config) as f64 / 12.0 + taps * config.threads() as f64 / 4.0 + mapping;
        let step = products.max(shared).max(loads).max(issued) + 0.15 * (products + shared + issued);
        let epilogue = self.epilogue_clocks(config);
        let busy = per_sm as f64 * (steps * step + epilogue * if together > 1 { 0.5 } else { 1.0 });

        // A block alone also waits: for its loads, and for each warp's own instructions in turn.
        let alone = (products + issued) * 128.0 / config.threads().min(256) as f64 + 90.0;
        let in_flight = if self.prologue.is_some() { 1 } else { config.stages - 1 };
        let chunks =
            self.second.zip(config.next).map_or(0, |(second, width)| setting.size(&second.columns).div_ceil(width));
        let waiting = steps * alone.max(LATENCY / in_flight as f64) + (2 + chunks) as f64 * LATENCY + epilogue;
        let waiting = per_sm.div_ceil(together) as f64 * waiting;
        let gathering = if config.split > 1 {
            LAUNCH + config.split as f64 * rows * columns * 4.0 / LOADED_BYTES_PER_CLOCK
        } else {
            0.0
        };
        // What persistent blocks save in latency, they mostly lose by their fixed shares of the tiles.
        let handicap = if config.persistent.is_some() { 1.05 } else { 1.0 };
        handicap * (busy.max(waiting) + 0.25 * busy.min(waiting)) + gathering
    }

    /// The tiles, with one length of step and depth of ring.
    fn shapes(&self) -> Vec<Config> {
        let product = self.product;
        let plain = |[rows, columns, warps_m, warps_n, warps_k]: [usize; 5]| Config {
            rows,
            columns,
            warps_m,
            warps_n,
            warps_k,
            row_bytes: 128,
            stages: 2,
            split: 1,
            strips: false,
            next: None,
            persistent: None,
        };
        if let Some(norm) = self.norm {
            let width = norm.columns().next_multiple_of(16);
            let shapes = CHAIN_SHAPES.into_iter().filter(|_| width <= chain::MOST_COLUMNS);
            return shapes.map(|[rows, warps]| plain([rows, width, warps, 1, 1])).collect();
        }
        let shapes: Vec<Config> = match self.second.map(|second| chain::first_width(product, second)) {
            None => SHAPES.map(plain).into(),
            Some(None) => Vec::new(),
            Some(Some(width)) => CHAIN_SHAPES
                .into_iter()
                .flat_map(|[rows, warps]| {
                    [32, 64].map(|next| Config { next: Some(next), ..plain([rows, width, warps, 1, 1]) })
                })
                .collect(),
        };
        // Hopper's own kernels reuse pixels, and a prologue would be computed again for each tap.
        let has_strips =
            Strips::of(product).is_some() && (self.prologue.is_some() || !product.setting.arch.has_wgmma());
        let ways = [false, true]
            .into_iter()
            .filter(|&strips| if strips { has_strips } else { !has_strips || self.prologue.is_none() });
        ways.flat_map(|strips| shapes.iter().map(move |shape| Config { strips, ..shape.clone() })).collect()
    }

    /// With more blocks than this on an SM, they hide each other's first loads.
    const MOST_PERSISTENT_BLOCKS: usize = 2;

    fn made_persistent(&self, config: &Config) -> Option<Config> {
        let arch = self.product.setting.arch;
        let per_sm = self.blocks_per_sm(config);
        let is_alone = self.is_alone() && config.split == 1 && config.warps_k == 1;
        let loads_meanwhile = arch.has_async_copies() && self.piece >= 4 && !arch.has_wgmma();
        let has_turns = self.product.setting.size(&config.tiles(self.product)) > per_sm * arch.multiprocessors;
        let applies = is_alone && loads_meanwhile && has_turns && per_sm <= Self::MOST_PERSISTENT_BLOCKS;
        applies.then(|| Config { persistent: Some(per_sm), ..config.clone() })
    }

    /// The shape with each length of step, depth of ring and split.
    fn variants(&self, shape: Config) -> Vec<Config> {
        let Config { rows, columns, warps_k, .. } = shape;
        let product = self.product;
        let setting = product.setting;
        let mut found = Vec::new();
        for row_bytes in if warps_k == 4 { [128, 256] } else { [64, 128] } {
            let shape = Config { row_bytes, ..shape.clone() };
            let tiles = setting.size(&shape.tiles(product)).max(1);
            let steps = setting.size(&shape.steps(product)).max(1);
            let most_tiles = usize::try_from(shape.tiles(product).bounds().1).unwrap_or(0);
            let can_split = self.is_alone()
                && product.kernel.outputs.len() > 1
                && most_tiles.saturating_mul(rows * columns) <= MOST_PARTIAL_SUMS;
            let filling =
                (setting.arch.multiprocessors / tiles).min(steps / 4).min(MOST_PARTIAL_SUMS / (tiles * rows * columns));
            let splits = [1].into_iter().chain([filling].into_iter().filter(|&split| can_split && split > 1));
            let depths: &[usize] =
                if setting.arch.has_async_copies() && self.prologue.is_none() { &[2, 3, 4, 6] } else { &[2] };
            for (split, &stages) in splits.flat_map(|split| depths.iter().map(move |stages| (split, stages))) {
                found.push(Config { split, stages: stages.min(steps.div_ceil(split) + 1), ..shape.clone() });
            }
        }
        found.dedup();
        found.retain(|config| self.fits(config));
        let persistent: Vec<Config> = found.iter().filter_map(|config| self.made_persistent(config)).collect();
        found.extend(persistent);
        found
    }

    fn estimates(&self) -> Vec<(f64, Config)> {
        let configs = self.shapes().into_iter().flat_map(|shape| self.variants(shape));
        configs.map(|config| (self.clocks(&config), config)).collect()
    }
}

/// The clocks of the best configuration.
pub fn estimate(product: &Product, partner: Partner) -> Option<f64> {
    Search::new(product, partner).estimates().into_iter().map(|(clocks, _)| clocks).reduce(f64::min)
}

pub fn candidates(product: &Product, partner: Partner) -> Vec<Config> {
    let mut estimates = Search::new(product, partner).estimates();
    estimates.sort_by(|a, b| a.0.total_cmp(&b.0));
    // The model is rough, so near twins of a better candidate make room for other shapes.
    let mut seen = HashMap::new();
    for (estimate, config) in &mut estimates {
        let better: &mut i32 = seen
            .entry((
                config.rows,
                config.columns,
                config.threads(),
                config.split > 1,
                config.strips,
                config.persistent.is_some(),
            ))
            .or_default();
        *estimate *= 1.12f64.powi(*better);
        *better += 1;
    }
    let mut best = ranked(estimates);
    // A model that misjudges strips must not keep the best tiles without them from being timed.
    for place in [1, 3, 5] {
        if best.iter().take(place + 1).filter(|config| !config.strips).count() <= place / 2
            && let Some(found) = best.iter().skip(place).position(|config| !config.strips)
        {
            best[place..=place + found].rotate_right(1);
        }
    }
    best.truncate(64);
    best
}
