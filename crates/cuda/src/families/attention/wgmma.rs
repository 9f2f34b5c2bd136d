//! Attention on wgmma (`attention_wgmma.cuh`).

use serde::{Deserialize, Serialize};
use tk_ir::Dim;
use tk_passes::View;

use super::Heads;
use crate::codegen::{Grid, Source};
use crate::families::wgmma::{Operands, declare_instruction};
use crate::launch::{Launch, TensorMap, Traversal};

/// The most columns of one wgmma.
const WIDEST: usize = 256;
pub const PANEL_COLUMNS: usize = 64;
pub const PANEL_ROW_BYTES: usize = 128;
const REGISTER_FILE: usize = 65536;
const BARRIER_BYTES: usize = 256;
/// What a consumer needs beside its scores, weights and sums.
const SPARE_REGISTERS: usize = 30;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    /// Warpgroups of 64 queries.
    groups: usize,
    keys: usize,
    stages: usize,
    blocks_per_sm: usize,
    /// Whether a unit of work is a late and an early tile of queries.
    paired: bool,
}

/// Into how many parts values of this width are cut, if they can be.
pub fn value_parts(width: usize) -> Option<usize> {
    let parts = width.div_ceil(WIDEST);
    width.is_multiple_of(8 * parts).then_some(parts)
}

/// Each way to fill a multiprocessor: warpgroups, blocks, threads, and a consumer's registers.
const OCCUPANCIES: [(usize, usize, usize, usize); 6] =
    [(1, 1, 160, 248), (1, 2, 160, 168), (1, 3, 160, 128), (2, 1, 384, 232), (2, 2, 288, 96), (3, 1, 512, 160)];

impl Config {
    fn queries(&self) -> usize {
        64 * self.groups
    }

    /// The block's threads, and a consumer's registers.
    fn budget(&self) -> Option<(usize, usize)> {
        let own = OCCUPANCIES.iter().find(|way| way.0 == self.groups && way.1 == self.blocks_per_sm)?;
        Some((own.2, own.3))
    }

    fn has_one_chunk(&self, heads: &Heads) -> bool {
        heads.scores[3].bounds().1 <= self.keys as i64
    }

    fn own_values(heads: &Heads) -> usize {
        heads.value_width / value_parts(heads.value_width).unwrap_or(1)
    }

    /// With several chunks, one's scores are live beside the other's weights and the sums.
    fn needed_registers(&self, heads: &Heads) -> usize {
        let scores = self.keys / 2;
        let weights = self.keys / 4;
        let sums = Self::own_values(heads) / 2;
        let live = if self.has_one_chunk(heads) { scores.max(weights + sums) } else { scores + weights + sums };
        live + SPARE_REGISTERS
    }

    /// Short tiles need the next one's queries before they let go of their own.
    fn query_stages(&self, heads: &Heads) -> usize {
        1 + usize::from(self.has_one_chunk(heads))
    }

    fn shared_bytes(&self, heads: &Heads) -> usize {
        let [key_panels, value_panels] =
            [heads.key_width, Self::own_values(heads)].map(|width| width.div_ceil(PANEL_COLUMNS));
        let rows = self.query_stages(heads) * self.queries() * key_panels
            + self.stages * self.keys * (key_panels + value_panels);
        rows * PANEL_ROW_BYTES + BARRIER_BYTES
    }

    fn head_units(&self, heads: &Heads) -> Dim {
        heads.scores[2].ceil_div(self.queries() * (1 + usize::from(self.paired)))
    }

    fn units(&self, heads: &Heads) -> Dim {
        Dim::product(&heads.scores[..2]) * self.head_units(heads) * (heads.value_width / Self::own_values(heads))
    }

    fn clocks(&self, heads: &Heads) -> f64 {
        let sms = heads.setting.arch.multiprocessors;
        let units = heads.setting.size(&self.units(heads)).max(1);
        let together = units.div_ceil(sms).min(self.blocks_per_sm);
        let tiles = (units.div_ceil(sms * together) * (1 + usize::from(self.paired))) as f64;
        let longest = heads.chunks(heads.sizes()[2].saturating_sub(self.queries()), self.queries(), self.keys) as f64;
        let mean = heads.mean_chunks(self.queries(), self.keys);
        let chunks = if self.paired { tiles * mean } else { longest + (tiles - 1.0) * mean.midpoint(longest) };
        // For one warpgroup and chunk. A wgmma that reads both operands from shared memory has a floor.
        let keys = self.keys as f64;
        let products = heads.key_width.div_ceil(16) as f64 * (keys / 2.0).max(16.0 + keys / 4.0)
            + keys * Self::own_values(heads) as f64 / 32.0;
        let softmax =
            keys * if heads.has_expression() { 6.0 } else { 4.6 } + Self::own_values(heads) as f64 / 2.0 + 80.0;
        let warpgroups = (self.groups * together) as f64;
        // Fitted on an H100: the softmax of one warpgroup is never hidden, however many take turns.
        let chunk = 0.85 * warpgroups * products.max(softmax) + 1.2 * softmax;
        chunks * chunk + tiles * 900.0 + 500.0
    }
}

/// Each configuration that fits, with its clocks.
pub fn estimates(heads: &Heads) -> Vec<(f64, Config)> {
    let setting = heads.setting;
    let moves = |view: &View| {
        (0..3).all(|axis| view.shape[axis].is(1) || (view.strides[axis].bounds().0 >= 0 && !view.strides[axis].is(0)))
    };
    let suits_tma = heads.kernel.inputs[..3].iter().all(moves) && !setting.needs_long_positions(heads.kernel);
    if !setting.arch.has_wgmma() || heads.format.size() != 2 || !suits_tma || value_parts(heads.value_width).is_none() {
        return Vec::new();
    }
    let length = heads.sizes()[3];
    // Chunks are as short as their number allows. Under a band they line up with the tiles instead.
    let snug = |longest: usize| length.div_ceil(length.div_ceil(longest)).next_multiple_of(16);
    let is_banded = !heads.op.band.is_unlimited();
    let mut lengths = [32, 64, 80, 96, 128, 176, WIDEST]
        .map(|longest| if is_banded && length > longest { longest } else { snug(longest) })
        .to_vec();
    lengths.dedup();
    let mut estimates = Vec::new();
    for (groups, blocks_per_sm, threads, registers) in OCCUPANCIES {
        // Each instruction must also fit in the registers that the block starts with.
        let widest = 2 * (REGISTER_FILE / (threads * blocks_per_sm)).min(registers).saturating_sub(SPARE_REGISTERS);
        let fitting = |&keys: &usize| {
            let configs = [3, 2].map(|stages| Config { groups, keys, stages, blocks_per_sm, paired: false });
            // Each block also takes a kilobyte for the system.
            let fits = |config: &Config| {
                (config.shared_bytes(heads) + 1024) * blocks_per_sm <= setting.arch.shared_per_block() + 1024
            };
            let deepest = if length > 4 * keys { 0 } else { 1 };
            configs.into_iter().skip(deepest).find(fits).filter(|config| {
                config.needed_registers(heads) <= registers && keys.max(Config::own_values(heads)) <= widest
            })
        };
        for config in lengths.iter().rev().filter_map(fitting).take(if groups == 1 { 1 } else { 3 }) {
            let can_pair =
                heads.op.band.high.is_some() && heads.op.band.low.is_none() && heads.sizes()[2] > config.queries();
            let paired = can_pair.then(|| Config { paired: true, ..config.clone() });
            estimates.extend(paired.into_iter().chain([config]).map(|config| (config.clocks(heads), config)));
        }
    }
    estimates
}

/// Queries, keys or values, in boxes of `rows` by one panel.
fn panel_map(heads: &Heads, view: &View, rows: usize) -> TensorMap {
    let stride = |axis: usize| {
        if view.shape[axis].is(1) { 16.into() } else { (&view.strides[axis] * heads.format.size()).maximum(16) }
    };
    TensorMap {
        base: view.into(),
        format: heads.format,
        sizes: view.shape.iter().rev().map(|size| size.maximum(1)).collect(),
        strides: [2, 1, 0].map(stride).into(),
        row_bytes: PANEL_ROW_BYTES,
        traversal: Traversal::Tiled(vec![rows, 1, 1]),
    }
}

pub fn emit(heads: &Heads, config: &Config, mut source: Source) -> Option<Launch> {
    let (threads, registers) = config.budget()?;
    let boxes = [("q", config.queries()), ("k", config.keys), ("v", config.keys)];
    for ((name, rows), view) in boxes.into_iter().zip(&heads.kernel.inputs) {
        source.map(name, panel_map(heads, view, rows));
    }
    source.constants([
        ("GROUPS", config.groups),
        ("REGISTERS", registers),
        ("VALUE_PARTS", value_parts(heads.value_width)?),
    ]);
    source.constants([("STAGES", config.stages), ("QUERY_STAGES", config.query_stages(heads))]);
    let loads_early = config.needed_registers(heads) + heads.operand_registers(config.keys) <= registers;
    // With wider heads the products alone keep the tensor cores busy.
    let takes_turns = config.groups > 1 && heads.key_width <= 128;
    source.constants([("PAIRED", config.paired), ("ONE_CHUNK", config.has_one_chunk(heads))]);
    source.constants([("LOADS_EARLY", loads_early), ("TAKES_TURNS", takes_turns)]);
    let units = config.units(heads);
    source.sizes([("units", &units), ("head_units", &config.head_units(heads))]);
    source.line("using Sum = float;");
    declare_instruction(&mut source, heads.format, config.keys, Operands::Shared);
    declare_instruction(&mut source, heads.format, Config::own_values(heads), Operands::RegistersAndTransposed);
    heads.declare(config.queries(), config.keys, &mut source);
    let blocks = units.minimum(heads.setting.arch.multiprocessors * config.blocks_per_sm);
    let grid = Grid {
        shared_bytes: config.shared_bytes(heads),
        resident_blocks: config.blocks_per_sm,
        ..Grid::new(blocks, threads)
    };
    Some(source.finish("attention_wgmma", grid))
}
