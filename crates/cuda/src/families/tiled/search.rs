//! Enumerates the configurations of the general GEMM and ranks them by a model of an SM.

use std::collections::HashMap;

use super::operands::load_width;
use super::{Config, MOST_PARTIAL_SUMS};
use crate::families::product::Product;
use crate::families::ranked;

/// Rows, columns, and warps along the rows, the columns and K.
const SHAPES: [[usize; 5]; 25] = [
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
    [128, 16, 4, 1, 1],
    [128, 32, 4, 1, 1],
    [128, 64, 4, 1, 1],
    [128, 64, 2, 2, 2],
    [64, 128, 2, 2, 1],
    [128, 96, 2, 2, 1],
    [128, 128, 2, 4, 1],
    [128, 128, 2, 2, 1],
    [256, 32, 4, 1, 1],
    [256, 64, 4, 1, 1],
    [256, 128, 4, 2, 1],
    [128, 256, 2, 4, 1],
];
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
}

impl Search<'_> {
    fn warp_tile(config: &Config) -> [usize; 2] {
        [config.rows / config.warps_m, config.columns / config.warps_n]
    }

    fn loads_of_a(&self, config: &Config) -> usize {
        config.rows * config.row_bytes / self.piece
    }

    /// Sums, two slices of operands, addresses, and what waits to be stored in shared memory.
    fn registers(&self, config: &Config) -> usize {
        let [rows, columns] = Self::warp_tile(config);
        let loads = (self.loads_of_a(config) + config.columns * config.row_bytes / 16).div_ceil(config.threads());
        let is_staged = !self.product.setting.arch.has_async_copies() || self.piece < 4;
        rows * columns / 32 + (rows + columns) / 2 + loads * if is_staged { 5 } else { 2 } + 24
    }

    fn blocks_per_sm(&self, config: &Config) -> usize {
        let by_registers = REGISTER_FILE / (self.registers(config).min(255).next_multiple_of(8) * config.threads());
        let by_shared = self.product.setting.arch.shared_per_block() / config.shared_bytes();
        by_registers.min(by_shared).min(1024 / config.threads())
    }

    fn fits(&self, config: &Config) -> bool {
        let product = self.product;
        let slices = config.row_bytes / 32;
        self.blocks_per_sm(config) > 0
            && self.registers(config) <= 272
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
        let products = 2.0 * rows * columns * row_bytes / size as f64 / rate;
        let read = (config.warps_m * config.warps_n) as f64 * (warp_rows + warp_columns);
        let shared = (read + rows + columns) * row_bytes / SHARED_BYTES_PER_CLOCK;
        let loads = (rows + columns) * row_bytes / LOADED_BYTES_PER_CLOCK;
        let issued = self.loads_of_a(config) as f64 / 12.0 + config.threads() as f64 / 4.0;
        let step = products.max(shared).max(loads).max(issued) + 0.15 * (products + shared + issued);
        let stored = (product.tail.output.dtype.size() + product.tail.operand_bytes()) as f64;
        let epilogue =
            rows * columns * (stored / LOADED_BYTES_PER_CLOCK).max(product.tail.instructions() as f64 / 80.0);
        let busy = per_sm as f64 * (steps * step + epilogue * if together > 1 { 0.5 } else { 1.0 });

        // A block alone also waits: for its loads, and for each warp's own instructions in turn.
        let alone = (products + issued) * 128.0 / config.threads().min(256) as f64 + 90.0;
        let waiting = steps * alone.max(LATENCY / (config.stages - 1) as f64) + 2.0 * LATENCY + epilogue;
        let waiting = per_sm.div_ceil(together) as f64 * waiting;
        let gathering = if config.split > 1 {
            LAUNCH + config.split as f64 * rows * columns * 4.0 / LOADED_BYTES_PER_CLOCK
        } else {
            0.0
        };
        busy.max(waiting) + 0.25 * busy.min(waiting) + gathering
    }

    /// The shape with each length of step, depth of ring and split.
    fn variants(&self, [rows, columns, warps_m, warps_n, warps_k]: [usize; 5]) -> Vec<Config> {
        let product = self.product;
        let setting = product.setting;
        let mut found = Vec::new();
        for row_bytes in if warps_k == 4 { [128, 256] } else { [64, 128] } {
            let shape = Config { rows, columns, warps_m, warps_n, warps_k, row_bytes, stages: 2, split: 1 };
            let tiles = setting.size(&shape.tiles(product)).max(1);
            let steps = setting.size(&shape.steps(product)).max(1);
            let most_tiles = usize::try_from(shape.tiles(product).bounds().1).unwrap_or(0);
            let can_split =
                product.kernel.outputs.len() > 1 && most_tiles.saturating_mul(rows * columns) <= MOST_PARTIAL_SUMS;
            let filling =
                (setting.arch.multiprocessors / tiles).min(steps / 4).min(MOST_PARTIAL_SUMS / (tiles * rows * columns));
            let splits = [1].into_iter().chain([filling].into_iter().filter(|&split| can_split && split > 1));
            let depths: &[usize] = if setting.arch.has_async_copies() { &[2, 3, 4, 6] } else { &[2] };
            for (split, &stages) in splits.flat_map(|split| depths.iter().map(move |stages| (split, stages))) {
                found.push(Config { split, stages: stages.min(steps.div_ceil(split) + 1), ..shape.clone() });
            }
        }
        found.dedup();
        found.retain(|config| self.fits(config));
        found
    }
}

pub fn candidates(product: &Product) -> Vec<Config> {
    let piece = load_width(product, product.input(), product.channel_axis) * product.format.size();
    let search = Search { product, piece };
    let configs = SHAPES.into_iter().flat_map(|shape| search.variants(shape));
    let mut estimates: Vec<(f64, Config)> = configs.map(|config| (search.clocks(&config), config)).collect();
    estimates.sort_by(|a, b| a.0.total_cmp(&b.0));
    // The model is rough, so near twins of a better candidate make room for other shapes.
    let mut seen = HashMap::new();
    for (estimate, config) in &mut estimates {
        let better: &mut i32 =
            seen.entry((config.rows, config.columns, config.threads(), config.split > 1)).or_default();
        *estimate *= 1.12f64.powi(*better);
        *better += 1;
    }
    ranked(estimates).into_iter().take(64).collect()
}
