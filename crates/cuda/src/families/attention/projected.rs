//! Self-attention over short sequences, in a chain with the product that makes its heads (`attention_projected.cuh`).

use serde::{Deserialize, Serialize};
use tk_ir::{DType, Dim, Op};
use tk_passes::View;

use super::Heads;
use super::wgmma::{PANEL_COLUMNS, PANEL_ROW_BYTES};
use crate::codegen::{Grid, Source};
use crate::families::product::{Product, packed_bias};
use crate::families::wgmma::{Operands, declare_instruction};
use crate::families::{Chain, Setting, ranked};
use crate::launch::{Format, Launch, TensorMap, Traversal};

/// A longer sequence's sums would not fit in the registers.
const MOST_TOKENS: usize = 128;
const SLAB_TOKENS: usize = 64;
/// Queries, keys and values.
const PARTS: usize = 3;
const BARRIER_BYTES: usize = 1024;
const MOST_STAGES: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    groups: usize,
    /// Whether each warpgroup has tiles of its own.
    alternate: bool,
    stages: usize,
    blocks_per_sm: usize,
}

impl Config {
    /// The tiles that a block works on at once.
    fn teams(&self) -> usize {
        if self.alternate { self.groups } else { 1 }
    }

    /// The block's threads, and a consumer's registers.
    fn budget(&self) -> (usize, usize) {
        if self.groups == 1 { (160, 168) } else { (384, 232) }
    }
}

/// Attention whose queries, keys and values are just the columns of a product.
pub struct Projected<'a> {
    product: Product<'a>,
    heads: Heads<'a>,
    /// For each head and part, its first column in the product.
    first_columns: Vec<usize>,
    /// In the product's input, from token to token and from sequence to sequence.
    strides: [Dim; 2],
}

impl<'a> Projected<'a> {
    pub fn of(chain: &'a Chain, setting: &'a Setting<'a>) -> Option<Self> {
        let [first, second] = &chain.parts;
        let heads = Heads::of(second, setting)?;
        let product = Product::of(first, setting)?;
        let (input, results) = (product.input(), &product.tail.output);
        let is_plain = first.op == Op::MatMul
            && first.epilogue.is_none()
            && first.inputs[1..].iter().all(|weights| setting.constant(weights).is_some())
            && product.packed
            && !product.shares_matrix()
            && results.is_row_major()
            && results.offset.is(0);
        let suits_tma = setting.arch.has_wgmma()
            && !setting.needs_long_positions(first)
            && input.dtype == heads.format.dtype()
            && input.is_aligned(product.channel_axis, 8)
            && product.channels.constant_term() > 0;
        let width = heads.key_width;
        let fits = heads.format.size() == 2
            && product.format == heads.format
            && width.is_multiple_of(16)
            && (1..=PANEL_COLUMNS).contains(&width)
            && (1..=MOST_TOKENS as i64).contains(&heads.scores[2].bounds().1);
        (is_plain && suits_tma && fits && !chain.keeps_input).then_some(())?;

        let parts = &second.inputs[..PARTS];
        let stride =
            |view: &View, axis: usize| if view.shape[axis].is(1) { Dim::ZERO } else { view.strides[axis].clone() };
        let walk = |view: &View| (view.buffer, view.shape.clone(), [2, 0].map(|axis| stride(view, axis)));
        let (buffer, shape, [by_token, by_sequence]) = walk(&parts[0]);
        (buffer == results.buffer && parts.iter().all(|view| walk(view) == walk(&parts[0]))).then_some(())?;

        let first_column = |head: usize, view: &View| (&view.offset + stride(view, 1) * head).as_usize();
        let first_columns = (0..shape[1].as_usize()?).flat_map(|head| parts.iter().map(move |view| (head, view)));
        let first_columns: Vec<usize> =
            first_columns.map(|(head, view)| first_column(head, view)).collect::<Option<_>>()?;
        let mut sorted = first_columns.clone();
        sorted.sort_unstable();
        sorted.into_iter().eq((0..product.columns.as_usize()?).step_by(width)).then_some(())?;

        let row_stride = input.merged_stride(product.row_axes.iter().copied()).filter(|own| own.bounds().0 > 0)?;
        let in_input =
            |stride: Dim| Some(stride.exact_div(&product.columns).filter(|rows| rows.bounds().0 >= 0)? * &row_stride);
        let strides = [in_input(by_token)?, in_input(by_sequence)?];
        let moves = strides.iter().zip([2, 0]).all(|(stride, axis)| shape[axis].is(1) || !stride.is(0));
        moves.then_some(Self { product, heads, first_columns, strides })
    }

    fn most_keys(&self) -> usize {
        self.heads.scores[2].bounds().1 as usize
    }

    fn tile_tokens(&self) -> usize {
        self.most_keys().next_multiple_of(SLAB_TOKENS)
    }

    fn tile_columns(&self) -> usize {
        PARTS * self.heads.key_width
    }

    fn tiles(&self) -> Dim {
        Dim::product(&self.heads.scores[..2])
    }

    fn depth(&self) -> usize {
        self.product.channels.constant_term() as usize
    }

    fn steps(&self) -> usize {
        self.depth().div_ceil(PANEL_COLUMNS)
    }

    fn shared_bytes(&self, config: &Config) -> usize {
        let stage_rows = self.tile_tokens() + self.tile_columns();
        let key_and_value_rows = 2 * self.tile_tokens() * config.teams();
        BARRIER_BYTES + (config.stages * stage_rows + key_and_value_rows) * PANEL_ROW_BYTES
    }

    fn clocks(&self, config: &Config) -> f64 {
        const LAUNCH: f64 = 3000.0;
        const L2_BYTES_PER_CLOCK: f64 = 6000.0;
        let sms = self.heads.setting.arch.multiprocessors;
        let tiles = self.heads.setting.size(&self.tiles()).max(1);
        let slabs = self.tile_tokens() / SLAB_TOKENS;
        let multiplying = (2 * slabs * self.tile_columns()) as f64;
        let step_bytes = (self.tile_tokens() + self.tile_columns()) * PANEL_ROW_BYTES;
        let loading = (step_bytes * tiles.min(sms)) as f64 / L2_BYTES_PER_CLOCK;
        let product = self.steps() as f64 * multiplying.max(loading);
        let attention = (slabs * config.teams() / config.groups) as f64 * (900.0 + 8.0 * self.most_keys() as f64);
        let rounds = tiles.div_ceil(sms) as f64;
        let overlaps = config.teams() * config.blocks_per_sm > 1;
        let pace = if overlaps { product.max((product + attention) / 2.0) } else { product + attention };
        LAUNCH + product + attention + (rounds - 1.0) * pace
    }

    /// Each configuration with its clocks.
    fn estimates(&self) -> Vec<(f64, Config)> {
        let ways = match self.tile_tokens() {
            SLAB_TOKENS => [(1, false, 2), (2, true, 1)],
            _ => [(2, false, 1), (2, true, 1)],
        };
        // Each block also takes a kilobyte for the system.
        let room = self.heads.setting.arch.shared_per_block() + 1024;
        let deepest = |(groups, alternate, blocks_per_sm)| {
            let mut configs = (2..=MOST_STAGES).rev().map(|stages| Config { groups, alternate, stages, blocks_per_sm });
            configs.find(|config| (self.shared_bytes(config) + 1024) * blocks_per_sm <= room)
        };
        ways.into_iter().filter_map(deepest).map(|config| (self.clocks(&config), config)).collect()
    }

    pub fn candidates(&self) -> Vec<Config> {
        ranked(self.estimates())
    }

    /// The clocks of the best configuration, by the model.
    pub fn estimate(&self) -> Option<f64> {
        self.estimates().into_iter().map(|(clocks, _)| clocks).reduce(f64::min)
    }

    /// The clocks of the attention as a kernel of its own.
    pub fn attention_estimate(&self) -> Option<f64> {
        super::wgmma::estimates(&self.heads).into_iter().map(|(clocks, _)| clocks).reduce(f64::min)
    }

    /// The product's input, in boxes of one sequence.
    fn token_map(&self) -> TensorMap {
        let [sequences, _, tokens, _] = &self.heads.scores;
        let format = self.heads.format;
        TensorMap {
            base: self.product.input().into(),
            format,
            sizes: vec![self.depth().into(), tokens.maximum(1), sequences.maximum(1)],
            strides: self.strides.iter().map(|stride| (stride * format.size()).maximum(16)).collect(),
            row_bytes: PANEL_ROW_BYTES,
            traversal: Traversal::Tiled(vec![self.tile_tokens(), 1]),
        }
    }

    /// Declares the weights as `[head][part][column][channel]`, and the bias likewise.
    fn declare_weights(&self, source: &mut Source) {
        let (width, format) = (self.heads.key_width, self.heads.format);
        let columns = self.first_columns.len() * width;
        let moves: Vec<[usize; 2]> =
            self.first_columns.iter().zip((0..).step_by(width)).map(|(&from, to)| [from, to]).collect();
        let mut by_source = moves.clone();
        by_source.sort_unstable();
        let pitch = self.depth().next_multiple_of(32 / format.size());
        let weights =
            self.product.pack(columns * pitch, |_, column, _| (by_source[column / width][1] + column % width) * pitch);
        source.streams(&weights);
        let map = TensorMap {
            base: weights,
            format,
            sizes: vec![pitch.into(), columns.into()],
            strides: vec![(pitch * format.size()).into()],
            row_bytes: PANEL_ROW_BYTES,
            traversal: Traversal::Tiled(vec![self.tile_columns()]),
        };
        source.map("weights", map);
        let bias =
            packed_bias(self.product.kernel.inputs.get(2), self.heads.setting, Format::F32, (width, columns), &moves);
        source.pointer("bias", DType::F32, bias);
    }

    pub fn emit(&self, config: &Config, mut source: Source) -> Launch {
        let (threads, registers) = config.budget();
        let format = self.heads.format;
        let keys = self.most_keys().next_multiple_of(16);
        source.map("tokens", self.token_map());
        self.declare_weights(&mut source);
        let slabs = self.tile_tokens() / SLAB_TOKENS * config.teams() / config.groups;
        source.constants([("GROUPS", config.groups), ("SLABS", slabs), ("ALTERNATE", config.alternate.into())]);
        source.constants([("STAGES", config.stages), ("REGISTERS", registers)]);
        source.sizes([("tiles", self.tiles()), ("steps", self.steps().into())]);
        source.line("using Sum = float;");
        declare_instruction(&mut source, format, self.tile_columns(), Operands::Shared);
        declare_instruction(&mut source, format, self.heads.value_width, Operands::RegistersAndTransposed);
        // With as many keys as a head has columns, this one would clash with the last.
        source.line("namespace scoring {");
        declare_instruction(&mut source, format, keys, Operands::Registers);
        source.line("}");
        self.heads.declare(self.tile_tokens(), keys, &mut source);
        let most_blocks = self.heads.setting.arch.multiprocessors * config.blocks_per_sm;
        let blocks = self.tiles().minimum(most_blocks) * self.heads.scores[2].minimum(1);
        let shared_bytes = self.shared_bytes(config);
        source.finish(
            "attention_projected",
            Grid { shared_bytes, resident_blocks: config.blocks_per_sm, ..Grid::new(blocks, threads) },
        )
    }
}
