//! Products of few rows, and products with packed weights (`skinny.cuh`).

use serde::{Deserialize, Serialize};
use tk_ir::{Blocks, DType, Dim, Op};
use tk_passes::{Kernel, View};

use super::product::{GATE_COLUMNS, PackedMatrix, Product, packed_bias};
use super::{Setting, ranked};
use crate::codegen::{Domain, Grid, Source, Tail, WARP_SIZE, coalesce, emit, stored_type};
use crate::launch::{Format, Launch};

/// With more rows than this, the other families waste little of their tiles.
const MOST_ROWS: usize = 32;
/// Up to this many rows, nothing else is worth trying on weights of [`LARGE_BYTES`].
const FEW_ROWS: usize = 16;
const LARGE_BYTES: usize = 1 << 20;
const SHORTEST_DEPTH: usize = 256;
/// The bytes of a row of weights that a thread reads at a step.
const RUN_BYTES: usize = 16;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    /// Of 16 rows of weights.
    slabs: usize,
    /// Of 8 rows of the input.
    tiles: usize,
    warps: usize,
    /// The steps of weights that a thread has on their way.
    depth: usize,
}

struct Skinny<'a> {
    kernel: &'a Kernel,
    setting: &'a Setting<'a>,
    format: Format,
    blocks: Option<Blocks>,
    rows: Dim,
    row_stride: Dim,
    /// Of the result, which in a gated product has half as many as the weights.
    columns: usize,
    depth: usize,
}

/// Whether a thread's run of codes has one scale.
pub fn takes_blocks(blocks: Blocks) -> bool {
    blocks.block.is_multiple_of(8 * RUN_BYTES / blocks.bits)
}

/// The stride of the input's rows, if the kernel can walk them.
pub fn row_stride(input: &View) -> Option<Dim> {
    let last = input.rank() - 1;
    input.merged_stride(0..last).filter(|_| input.is_aligned(last, RUN_BYTES / input.dtype.size()))
}

impl<'a> Skinny<'a> {
    fn of(kernel: &'a Kernel, setting: &'a Setting<'a>) -> Option<Self> {
        let blocks = match kernel.op {
            Op::BlockMatMul(blocks) => Some(blocks),
            Op::MatMul if kernel.inputs[1..].iter().all(|view| setting.constant(view).is_some()) => {
                Product::of(kernel, setting).filter(|product| product.packed)?;
                None
            }
            _ => return None,
        };
        let (format, true) = setting.arithmetic(kernel)? else { return None };
        let input = &kernel.inputs[0];
        let (depth, rows) = input.shape.split_last()?;
        (format.size() > 1 && input.dtype == format.dtype()).then_some(())?;
        Some(Self {
            kernel,
            setting,
            format,
            blocks,
            rows: Dim::product(rows),
            row_stride: row_stride(input)?,
            columns: kernel.outputs[0].shape.last()?.as_usize()?,
            depth: depth.as_usize().filter(|depth| (depth * format.size()).is_multiple_of(RUN_BYTES))?,
        })
    }

    fn bits(&self) -> usize {
        self.blocks.map_or(8 * self.format.size(), |blocks| blocks.bits)
    }

    fn halves(&self) -> usize {
        1 + usize::from(self.kernel.is_gated())
    }

    /// The runs in a row of weights.
    fn runs(&self) -> usize {
        self.depth * self.bits() / (8 * RUN_BYTES)
    }

    fn column_tiles(&self, slabs: usize) -> usize {
        self.columns.div_ceil(16 * slabs / self.halves())
    }

    fn declare_weights(&self, source: &mut Source) -> Option<()> {
        let inputs = &self.kernel.inputs;
        let (weights, row_runs, lanes) = match self.blocks {
            Some(_) => ((&inputs[1]).into(), self.runs(), 2),
            None => {
                let PackedMatrix { pointer, pitch, lanes } = Product::of(self.kernel, self.setting)?.pack_matrix();
                (pointer, pitch * self.format.size() / RUN_BYTES, lanes)
            }
        };
        source.pointer("weights", DType::U8, weights);
        source.sizes([("runs", self.runs()), ("row_runs", row_runs)]);
        source.sizes([("gate_run", if self.blocks.is_some() { self.columns } else { GATE_COLUMNS })]);
        let block = self.blocks.map_or(self.depth, |blocks| blocks.block);
        source.constants([("BITS", self.bits()), ("SLOT_LANES", lanes)]);
        source.constants([("BLOCK_RUNS", self.blocks.map_or(1, |_| block * self.bits() / (8 * RUN_BYTES)))]);
        source.sizes([("row_blocks", self.depth / block.max(1))]);

        // A pointer that the kernel has no use for names the input.
        let quantization = inputs.get(2..).filter(|_| self.blocks.is_some()).unwrap_or_default();
        let scale_type = quantization.first().map_or(DType::F16, |scales| scales.dtype);
        emit!(source, "using Scale = {};", stored_type(scale_type));
        for (position, name) in ["scales", "zeros"].into_iter().enumerate() {
            source.pointer(name, scale_type, quantization.get(position).unwrap_or(&inputs[0]));
        }
        let bias = inputs.get(2).filter(|_| self.blocks.is_none());
        let all = self.columns * self.halves();
        let packed = |bias| packed_bias(Some(bias), self.setting, Format::F32, (all, all + 1), &[[0, 0]]);
        source.pointer("bias", DType::F32, bias.map_or_else(|| (&inputs[0]).into(), packed));
        source.constants([("HAS_ZEROS", quantization.len() > 1), ("HAS_BIAS", bias.is_some())]);
        Some(())
    }

    /// Declares `locate` and the tail, for runs of two columns.
    fn declare_results(&self, source: &mut Source) {
        let tail = Tail::of(self.kernel);
        let shape = &tail.output.shape;
        let last = shape.len() - 1;
        let mut groups = coalesce(0..last, &tail.views(shape), &tail.pinned_axes());
        groups.push(vec![last]);
        let domain = Domain::new(shape, groups, 2);
        domain.declare(source);
        let spread = domain.spread(source, "row", 0..domain.lane_group);
        let count = domain.count(source, "column");
        emit!(source, "DEVICE Place locate(const Args& a, idx row, idx column) {{\n  Place p;");
        emit!(source, "  p.count = row < a.rows() && column < a.columns() ? {count} : 0;");
        emit!(source, "{spread}  p.at[{}] = column;\n  return p;\n}}", domain.lane_group);
        tail.emit(source, &domain);
    }
}

/// Whether the other families need not be tried. The tuner would flatter them, since it finds the weights in L2.
pub fn is_sure_to_win(kernel: &Kernel, setting: &Setting) -> bool {
    Skinny::of(kernel, setting).is_some_and(|skinny| {
        let bytes = skinny.columns * skinny.halves() * skinny.runs() * RUN_BYTES;
        let fills_the_gpu = 2 * skinny.column_tiles(1) >= setting.arch.multiprocessors;
        setting.size(&skinny.rows) <= FEW_ROWS && bytes >= LARGE_BYTES && fills_the_gpu
    })
}

pub fn candidates(kernel: &Kernel, setting: &Setting) -> Vec<Config> {
    let Some(skinny) = Skinny::of(kernel, setting) else { return Vec::new() };
    let rows = setting.size(&skinny.rows).max(1);
    // These tactics must not be left with far more rows than they were chosen for.
    let stays_few = setting.has_larger_point || skinny.rows.bounds().1 <= 2 * MOST_ROWS as i64;
    if skinny.blocks.is_none() && (rows > MOST_ROWS || !stays_few || skinny.depth < SHORTEST_DEPTH) {
        return Vec::new();
    }
    let tiles = rows.div_ceil(8).next_power_of_two().min(4);
    let mut estimates = Vec::new();
    for (slabs, warps) in [1, 2, 4].into_iter().flat_map(|slabs| [(slabs, 8), (slabs, 4)]) {
        let steps = skinny.runs().div_ceil(4 * warps).max(1);
        // The registers that hold the weights on their way leave room for two blocks on an SM.
        let most_steps = if skinny.blocks.is_some() || tiles * slabs > 4 { 4 } else { 8 } / slabs;
        let config = Config { slabs, tiles, warps, depth: steps.next_power_of_two().min(most_steps) };
        if config.shared_bytes() > setting.arch.shared_per_block() {
            continue;
        }
        // In units of a step of one slab: a block's fixed cost, its weights, and the input that it reads with them.
        let input = rows.min(8 * tiles) as f64 * 8.0 * skinny.format.size() as f64 / (16 * skinny.bits()) as f64;
        let block = 24.0 + (steps * warps) as f64 * (slabs as f64 + input / 2.0);
        let blocks = skinny.column_tiles(slabs) * rows.div_ceil(8 * tiles);
        let in_turn = blocks.div_ceil(setting.arch.multiprocessors) as f64 * block;
        let waiting = 48.0 * steps.div_ceil(config.depth) as f64;
        estimates.push((in_turn + waiting, config));
    }
    ranked(estimates)
}

impl Config {
    fn shared_bytes(&self) -> usize {
        self.warps * 8 * self.tiles * (16 * self.slabs + 4) * size_of::<f32>()
    }
}

pub fn emit(kernel: &Kernel, config: &Config, setting: &Setting, mut source: Source) -> Option<Launch> {
    let skinny = Skinny::of(kernel, setting)?;
    let row_tiles = skinny.rows.ceil_div(8 * config.tiles);
    source.constants([("SLABS", config.slabs), ("TILES", config.tiles), ("DEPTH", config.depth)]);
    source.constants([("GATED", kernel.is_gated())]);
    source.sizes([("rows", &skinny.rows), ("row_tiles", &row_tiles), ("input_stride", &skinny.row_stride)]);
    source.sizes([("columns", skinny.columns)]);
    emit!(source, "using Operand = {};", stored_type(skinny.format.dtype()));
    source.pointer("input", skinny.format.dtype(), &kernel.inputs[0]);
    skinny.declare_weights(&mut source)?;
    skinny.declare_results(&mut source);
    let threads = config.warps * WARP_SIZE;
    let is_light = config.tiles * config.slabs <= 4 && (skinny.blocks.is_none() || config.tiles == 1);
    let grid = Grid {
        shared_bytes: config.shared_bytes(),
        resident_blocks: if is_light { 512 } else { 256 } / threads,
        ..Grid::new(row_tiles * skinny.column_tiles(config.slabs), threads)
    };
    Some(source.finish("skinny", grid))
}
