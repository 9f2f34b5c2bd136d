//! A model of how many clocks a wgmma configuration takes.
//!
//! Its numbers were fitted to the times of 11,000 candidates for 1,500 layers on an H100, so that each layer's best
//! ranks first. They are not the hardware's own: a rate also stands for what overlaps with it.

use super::{Config, TmaProduct};
use crate::codegen::Tail;
use crate::families::product::Product;

/// Fixed costs: of a launch, of each SM that takes part, of another block on an SM, of a tile and of a step.
const LAUNCH: f64 = 1720.0;
const PER_SM: f64 = 0.7;
const PER_NEIGHBOUR: f64 = 1220.0;
const PER_TILE: f64 = 180.0;
const PER_STEP: f64 = 32.0;
/// A block that fills its SM keeps the next kernel from starting early.
const CROWDING: f64 = 200.0;
/// From a request until its data is in shared memory, and the same while every SM streams.
const LATENCY: f64 = 1460.0;
const BUSY_LATENCY: f64 = 2150.0;
/// Until the blocks that share a row have each other's moments.
const MAIL_LATENCY: f64 = 1500.0;
/// What one SM loads in a clock, and all of them together.
const BYTES_PER_CLOCK: f64 = 147.0;
const L2_BYTES_PER_CLOCK: f64 = 7330.0;
/// TMA takes as long for a shorter row.
const LEAST_ROW_BYTES: f64 = 150.0;
/// How much slower than TMA's bytes an epilogue's are.
const EPILOGUE_SLOWDOWN: f64 = 2.5;
/// The instructions of an epilogue that an SM runs in a clock.
const INSTRUCTIONS_PER_CLOCK: f64 = 67.0;
/// What it costs the blocks of a split to add up their parts.
const GATHERING: f64 = 285.0;
const GATHERED_BYTES_PER_CLOCK: f64 = 13.0;

/// The time of two things that overlap, but for `exposed` of the shorter.
fn overlapping(a: f64, b: f64, exposed: f64) -> f64 {
    a.max(b) + exposed * a.min(b)
}

fn arithmetic(tail: &Tail, results: f64) -> f64 {
    results * (2 + tail.instructions()) as f64 / INSTRUCTIONS_PER_CLOCK
}

impl TmaProduct<'_> {
    /// A cluster lies within a GPC, and those have 16 or 18 multiprocessors. What it does not divide stays idle.
    fn usable_multiprocessors(&self, cluster: usize) -> usize {
        let all = self.product.setting.arch.multiprocessors;
        if cluster <= 2 { all } else { all * 10 / 11 / cluster * cluster }
    }

    /// The tensor cores' time for one step. A narrow instruction waits for its rows.
    fn step_clocks(&self, config: &Config) -> f64 {
        let columns = config.columns as f64;
        let instructions = (self.taps_per_step(config) * config.row_bytes / 32 * config.rows() / 64) as f64;
        if self.has_wgmma() {
            return instructions * (columns / 2.0).max(17.0 + columns / 4.0) + 14.0;
        }
        // With mma.sync, each warp reads all of the weights from shared memory, once for its slabs.
        let rate = self.product.setting.arch.typical_flops_per_clock(Some(2)) as f64;
        instructions * (2.0 * 64.0 * 16.0 * columns / rate).max(16.0 + columns / config.slabs as f64)
    }

    /// The time of a tile's loads and stores after its products, and of its whole epilogue, if TMA moves `rate` bytes
    /// in a clock.
    fn epilogue_clocks(&self, config: &Config, rate: f64) -> [f64; 2] {
        let traffic = |product: &Product, width: usize, columns: usize| {
            let size = product.tail.output.dtype.size();
            // A quad that stores less than a sector at a time wastes requests.
            let waste = if size == 1 { (10.0 / product.lanes(width) as f64).max(1.0) } else { 1.0 };
            (config.rows() * columns * (size + product.tail.operand_bytes())) as f64 * waste * EPILOGUE_SLOWDOWN / rate
        };
        let results = (config.rows() * config.columns) as f64;
        let mut moving = traffic(self.product, config.columns, config.columns);
        let mut computing = arithmetic(&self.product.tail, results);
        if let Some((second, next)) = self.second.zip(config.next) {
            let results = (config.rows() * next.columns()) as f64;
            let products = results * config.columns as f64 / 1300.0 + next.chunks as f64 * 470.0;
            moving = traffic(second, next.width, next.columns());
            computing += 1.3 * arithmetic(&second.tail, results) + products;
        }
        if let Some(norm) = self.norm {
            let keeps_input = self.product.setting.chain.is_some_and(|chain| chain.keeps_input);
            let waiting = if self.column_tiles(config) > 1 { MAIL_LATENCY } else { 0.0 };
            // Without the store of the norm's input, about a third of the product's traffic is left.
            moving =
                moving / if keeps_input { 1.0 } else { 3.0 } + traffic(&norm.ending, config.columns, config.columns);
            return [moving, moving.max(computing) + arithmetic(&norm.ending.tail, results) + waiting];
        }
        let runs = config.columns / self.owned_together(config);
        let own_share = runs.div_ceil(config.split) as f64 / runs as f64;
        [moving, moving.max(computing) * own_share]
    }

    pub(super) fn clocks(&self, config: &Config, tiles: usize) -> f64 {
        let sms = self.usable_multiprocessors(config.split);
        let blocks = if config.split > 1 { tiles * config.split } else { tiles.min(self.block_limit(config)) };
        let busy_sms = blocks.min(sms);
        let rounds = (tiles * config.split).div_ceil(blocks) as f64;
        let together = blocks.div_ceil(sms);
        let per_sm = ((tiles * config.split).div_ceil(busy_sms) as f64).max(rounds);
        let steps = self.steps(config).div_ceil(config.split) as f64;
        let stages = config.stages as f64;

        let [a, b] = self.step_bytes(config).map(|bytes| bytes as f64);
        let a = a * (LEAST_ROW_BYTES / config.row_bytes as f64).max(1.0);
        // The first weights arrive before the kernel's turn.
        let b = b * if config.resident { 0.17 / rounds } else { 1.0 - 0.2 * (stages / (steps * rounds)).min(1.0) };
        let rate = BYTES_PER_CLOCK.min(L2_BYTES_PER_CLOCK / busy_sms as f64);
        let step_load = (a + b) / rate;
        let loads = steps * step_load;
        let products = steps * self.step_clocks(config);
        let main = overlapping(products, loads, 0.57);
        let [moving, epilogue] = self.epilogue_clocks(config, rate);
        let busy = if config.alternate || (together > 1 && rounds > 1.0) {
            per_sm * main.max(epilogue).max(loads + moving) + epilogue.min(main)
        } else {
            per_sm * (main + epilogue + PER_TILE)
        };

        // A stage is held while it loads and through two steps' products.
        let waiting = if rounds > 2.0 {
            rounds * (steps * BUSY_LATENCY + 2.0 * products) / stages
        } else {
            (rounds * steps / (stages - 1.0).max(1.0) - 1.0).max(0.0) * LATENCY * f64::from(rounds * steps > stages)
        };
        let gathering = GATHERING + self.incoming_bytes(config) as f64 / GATHERED_BYTES_PER_CLOCK;
        let is_crowded = 2 * self.shared_bytes(config) * together > self.shared_per_sm() && 2 * blocks > sms;
        let starting = LAUNCH + PER_SM * busy_sms as f64 + PER_NEIGHBOUR * (together - 1) as f64 + 1.2 * step_load;
        starting
            + overlapping(busy, waiting, 0.16)
            + PER_STEP * steps * rounds
            + gathering * f64::from(config.split > 1)
            + CROWDING * f64::from(is_crowded)
    }
}
