//! Products of few rows, products with packed weights, and routed ones (`skinny_tile.cuh`).

use std::sync::Arc;

use serde::{Deserialize, Serialize};
use tk_ir::{Blocks, DType, Dim, Op, fp8};
use tk_passes::{Home, Kernel, View};

use super::product::{GATE_COLUMNS, PackedMatrix, Product, packed_bias};
use super::routes::{MOST_TILE_ROWS, Routes};
use super::{Setting, ranked};
use crate::codegen::{Domain, Grid, Source, Tail, WARP_SIZE, access_width, coalesce, emit, stored_type};
use crate::launch::{Format, Launch, Packing, Pointer};

/// With more rows than this, the other families waste little of their tiles.
const MOST_ROWS: usize = 32;
/// Up to this many rows, nothing else is worth trying on weights of [`LARGE_BYTES`].
const FEW_ROWS: usize = 16;
const LARGE_BYTES: usize = 1 << 20;
const SHORTEST_DEPTH: usize = 256;
/// The bytes of a row of weights that a thread reads at a step.
const RUN_BYTES: usize = 16;
/// The most registers for a thread's step of input.
const MOST_INPUT_WORDS: usize = 64;
/// A ring is sized so that this many warps share an SM.
const RING_WARPS: usize = 16;
const FEWEST_RING_STEPS: usize = 3;
const MOST_RING_STEPS: usize = 8;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    /// Of 16 rows of weights.
    slabs: usize,
    /// Of 8 rows of the input.
    tiles: usize,
    warps: usize,
    /// The steps of weights that a thread has on their way.
    depth: usize,
    /// Whether they come through shared memory.
    #[serde(default)]
    ring: bool,
}

struct Skinny<'a> {
    kernel: &'a Kernel,
    setting: &'a Setting<'a>,
    format: Format,
    tensor_cores: bool,
    blocks: Option<Blocks>,
    routes: Option<Routes<'a>>,
    rows: Dim,
    /// Of the result, which in a gated product has half as many as the weights.
    columns: Dim,
    depth: Dim,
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

/// Whether the kernel can read this input of a routed product where it lies.
pub fn reads_routed(op: &Op, input: usize, view: &View) -> bool {
    match input {
        0 => view.is_unit(2),
        1 if op.blocks().is_none() => view.is_row_major(),
        _ => tk_engine::plan::is_bare_operand(view),
    }
}

impl<'a> Skinny<'a> {
    fn of(kernel: &'a Kernel, setting: &'a Setting<'a>) -> Option<Self> {
        let (format, tensor_cores) = setting.arithmetic(kernel)?;
        let input = &kernel.inputs[0];
        let (depth, rows) = input.shape.split_last()?;
        let routes = Routes::of(kernel);
        match kernel.op {
            Op::BlockMatMul(_) | Op::RoutedMatMul(_) => {}
            Op::MatMul if kernel.inputs[1..].iter().all(|view| setting.constant(view).is_some()) => {
                Product::of(kernel, setting).filter(|product| product.packed && input.dtype == format.dtype())?;
                (depth * format.size()).proves_multiple(RUN_BYTES as i64).then_some(())?;
            }
            _ => return None,
        }
        let is_walkable = routes.is_some() || (tensor_cores && row_stride(input).is_some());
        (format.size() > 1 && is_walkable).then_some(())?;
        Some(Self {
            kernel,
            setting,
            format,
            tensor_cores,
            blocks: kernel.op.blocks(),
            routes,
            rows: Dim::product(rows),
            columns: kernel.outputs[0].shape.last()?.clone(),
            depth: depth.clone(),
        })
    }

    fn bits(&self) -> usize {
        self.blocks.map_or(8 * self.format.size(), |blocks| blocks.bits)
    }

    fn halves(&self) -> usize {
        1 + usize::from(self.kernel.is_gated())
    }

    /// The weights in a run.
    fn run_length(&self) -> usize {
        8 * RUN_BYTES / self.bits()
    }

    /// The registers that a run fills once it is widened.
    fn run_words(&self) -> usize {
        self.run_length() * self.format.size() / size_of::<u32>()
    }

    /// The runs in a row of weights.
    fn runs(&self) -> Dim {
        self.depth.ceil_div(self.run_length())
    }

    fn column_tiles(&self, slabs: usize) -> Dim {
        self.columns.ceil_div(16 * slabs / self.halves())
    }

    /// The elements in one load of the input.
    fn input_width(&self) -> usize {
        let input = &self.kernel.inputs[0];
        let strides = (0..input.rank() - 1).filter(|&axis| !input.shape[axis].is(1)).map(|axis| &input.strides[axis]);
        access_width(input, self.run_length(), strides.chain([&self.depth]))
    }

    fn is_ragged(&self) -> bool {
        !self.depth.proves_multiple(self.run_length() as i64)
    }

    /// The bytes of one thread's step in a ring, if cp.async can bring the operands as they are.
    fn slot_bytes(&self, config: &Config) -> Option<usize> {
        let input_bytes = self.kernel.inputs[0].dtype.size();
        let weights = self.kernel.op.weights(&self.kernel.inputs);
        let is_constant = |view: &View| matches!(self.setting.buffers[view.buffer.0].home, Home::Constant(_));
        let is_whole = self.input_width() * input_bytes == RUN_BYTES && !self.is_ragged();
        let is_packed =
            self.kernel.op == Op::MatMul || self.blocks.is_some() || self.setting.constant(&weights[0]).is_some();
        let applies = self.setting.arch.has_async_copies() && self.tensor_cores && is_whole && is_packed;
        let scale_words = if self.blocks.is_some() { weights.len() - 1 } else { 0 };
        let of_weights = 2 * config.slabs * (RUN_BYTES + scale_words * size_of::<u32>());
        (applies && weights.iter().all(is_constant))
            .then(|| of_weights + config.tiles * self.run_length() * input_bytes)
    }

    fn shared_bytes(&self, config: &Config) -> usize {
        let partial_sums = config.warps * 8 * config.tiles * (16 * config.slabs + 4) * size_of::<f32>();
        let slot_bytes = self.slot_bytes(config).filter(|_| config.ring).unwrap_or(0);
        partial_sums.max(config.depth * config.warps * WARP_SIZE * slot_bytes)
    }

    /// The configuration with a ring in place of its registers, if those cannot hold all of its `steps` at once.
    fn with_ring(&self, config: &Config, steps: usize) -> Option<Config> {
        let room = self.setting.arch.shared_per_block() / (RING_WARPS * WARP_SIZE * self.slot_bytes(config)?);
        // The next kernel must find room on the SM, to load its own first weights.
        let applies = steps > config.depth && config.warps < RING_WARPS && room >= FEWEST_RING_STEPS;
        applies.then(|| Config { depth: room.min(MOST_RING_STEPS).min(steps), ring: true, ..*config })
    }

    fn declare_input(&self, source: &mut Source) -> Option<()> {
        let input = &self.kernel.inputs[0];
        emit!(source, "using Operand = {};", stored_type(self.format.dtype()));
        emit!(source, "using Input = {};", stored_type(input.dtype));
        source.pointer("input", input.dtype, input);
        match self.routes {
            Some(_) => source.sizes([
                ("slots", &input.shape[1]),
                ("token_stride", &input.strides[0]),
                ("slot_stride", &input.strides[1]),
            ]),
            None => source.sizes([("input_stride", row_stride(input)?)]),
        }
        source.constants([("INPUT_WIDTH", self.input_width()), ("RAGGED", self.is_ragged().into())]);
        Some(())
    }

    /// A constant stack of floats in the operands' format, with its rows padded to whole runs.
    fn packed_stack(&self) -> Option<Pointer> {
        let stack = &self.kernel.inputs[1];
        let source = Some(self.setting.constant(stack)?);
        let depth = self.depth.as_usize()?;
        let pitch = depth.next_multiple_of(self.run_length());
        let rows = (&stack.shape[0] * &stack.shape[1]).as_usize()?;
        let run = |row: usize| [stack.offset.constant_term() + (row * depth) as i64, (row * pitch) as i64];
        let runs = (0..rows).map(run).collect();
        let packing =
            Packing { source, format: self.format, len: rows * pitch, runs, run_length: depth, run_stride: 1 };
        Some(Pointer::Packed(Arc::new(packing)))
    }

    fn declare_weights(&self, source: &mut Source) -> Option<()> {
        let inputs = &self.kernel.inputs;
        let (stored, quantization) = self.kernel.op.weights(inputs).split_first()?;
        let (weights, row_runs, lanes) = match self.kernel.op {
            Op::MatMul => {
                let PackedMatrix { pointer, pitch, lanes } = Product::of(self.kernel, self.setting)?.pack_matrix();
                (pointer, (pitch / self.run_length()).into(), lanes)
            }
            Op::RoutedMatMul(None) => (self.packed_stack().unwrap_or_else(|| stored.into()), self.runs(), 2),
            _ => (stored.into(), self.runs(), 2),
        };
        let is_constant = match &weights {
            Pointer::Packed(_) => true,
            Pointer::Mailbox => false,
            Pointer::Buffer(buffer, _) => {
                self.blocks.is_some() && matches!(self.setting.buffers[buffer.0].home, Home::Constant(_))
            }
        };
        emit!(source, "using Weight = {};", stored_type(stored.dtype));
        source.pointer("weights", DType::U8, weights);
        source.constants([("CONSTANT_WEIGHTS", is_constant), ("IS_FP8", stored.dtype == fp8::E4M3)]);
        let width =
            if is_constant { self.run_length() } else { access_width(stored, self.run_length(), [&self.depth]) };
        source.constants([("BITS", self.bits()), ("SLOT_LANES", lanes), ("WEIGHT_WIDTH", width)]);
        source.sizes([("depth", &self.depth), ("runs", &self.runs()), ("row_runs", &row_runs)]);
        source.sizes([("gate_run", if self.blocks.is_some() { self.columns.clone() } else { GATE_COLUMNS.into() })]);
        source.constants([("BLOCK_RUNS", self.blocks.map_or(1, |blocks| blocks.block / self.run_length()))]);
        source.sizes([("row_blocks", self.blocks.map_or(Dim::ONE, |blocks| self.depth.floor_div(blocks.block)))]);

        // A pointer that the kernel has no use for names the input.
        let scale_type = quantization.first().map_or(DType::F16, |scales| scales.dtype);
        emit!(source, "using Scale = {};", stored_type(scale_type));
        for (position, name) in ["scales", "zeros"].into_iter().enumerate() {
            source.pointer(name, scale_type, quantization.get(position).unwrap_or(&inputs[0]));
        }
        let bias = inputs.get(2).filter(|_| self.kernel.op == Op::MatMul);
        let all = self.setting.size(&self.columns) * self.halves();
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
        let bytes = setting.size(&(&skinny.columns * skinny.runs())) * skinny.halves() * RUN_BYTES;
        let fills_the_gpu = 2 * setting.size(&skinny.column_tiles(1)) >= setting.arch.multiprocessors;
        setting.size(&skinny.rows) <= FEW_ROWS && bytes >= LARGE_BYTES && fills_the_gpu
    })
}

pub fn candidates(kernel: &Kernel, setting: &Setting) -> Vec<Config> {
    let Some(skinny) = Skinny::of(kernel, setting) else { return Vec::new() };
    let all_rows = setting.size(&skinny.rows).max(1);
    // Routed rows are taken to spread evenly over the matrices.
    let matrices = skinny.routes.as_ref().map_or(1, |routes| setting.size(routes.matrices).clamp(1, all_rows));
    let rows = all_rows.div_ceil(matrices);
    // These tactics must not be left with far more rows than they were chosen for.
    let stays_few = setting.has_larger_point || skinny.rows.bounds().1 <= 2 * MOST_ROWS as i64;
    if kernel.op == Op::MatMul && (rows > MOST_ROWS || !stays_few || setting.size(&skinny.depth) < SHORTEST_DEPTH) {
        return Vec::new();
    }
    // Some matrices get more rows than the mean.
    let wanted_rows = if matrices > 1 { rows + rows / 2 } else { rows };
    let most_tiles = (MOST_TILE_ROWS / 8).min(MOST_INPUT_WORDS / skinny.run_words());
    let tiles = wanted_rows.div_ceil(8).next_power_of_two().min(most_tiles);
    let mut estimates = Vec::new();
    for (slabs, warps) in [1, 2, 4].into_iter().flat_map(|slabs| [(slabs, 8), (slabs, 4)]).chain([(1, 16), (2, 16)]) {
        let steps = setting.size(&skinny.runs()).div_ceil(4 * warps).max(1);
        // The registers that hold the weights on their way leave room for two blocks on an SM.
        let most_steps = if skinny.blocks.is_some() || tiles * slabs > 4 { 4 } else { 8 } / slabs;
        // Plain FMA is slower than memory, and its code is long.
        let most_steps = if skinny.tensor_cores { most_steps } else { 1 };
        let plain = Config { slabs, tiles, warps, depth: steps.next_power_of_two().min(most_steps), ring: false };
        // In units of a step of one slab: a block's fixed cost, its weights, and the input that it reads with them.
        let input = rows.min(8 * tiles) as f64 * 8.0 * skinny.format.size() as f64 / (16 * skinny.bits()) as f64;
        let block = 24.0 + (steps * warps) as f64 * (slabs as f64 + input / 2.0);
        let blocks = setting.size(&skinny.column_tiles(slabs)) * matrices * rows.div_ceil(8 * tiles);
        let in_turn = blocks.div_ceil(setting.arch.multiprocessors) as f64 * block;
        let fits = |config: &Config| skinny.shared_bytes(config) <= setting.arch.shared_per_block();
        for config in [plain.clone()].into_iter().chain(skinny.with_ring(&plain, steps)).filter(fits) {
            let waiting = 48.0 * steps.div_ceil(config.depth) as f64;
            estimates.push((in_turn + waiting, config));
        }
    }
    ranked(estimates)
}

pub fn emit(kernel: &Kernel, config: &Config, setting: &Setting, mut source: Source) -> Option<Launch> {
    let skinny = Skinny::of(kernel, setting)?;
    let tile_rows = 8 * config.tiles;
    let routes = skinny.routes.as_ref();
    let row_tiles = routes.map_or_else(|| skinny.rows.ceil_div(tile_rows), |routes| routes.row_tiles(tile_rows));
    let before = routes.and_then(|routes| routes.sorting(tile_rows, source.for_earlier_stage())).map(Box::new);
    source.constants([("SLABS", config.slabs), ("TILES", config.tiles), ("DEPTH", config.depth)]);
    source.constants([("GATED", kernel.is_gated()), ("TENSOR_CORES", skinny.tensor_cores), ("RING", config.ring)]);
    source.sizes([("rows", &skinny.rows), ("row_tiles", &row_tiles), ("columns", &skinny.columns)]);
    routes.inspect(|routes| routes.declare(&mut source));
    skinny.declare_input(&mut source)?;
    skinny.declare_weights(&mut source)?;
    skinny.declare_results(&mut source);
    let threads = config.warps * WARP_SIZE;
    let has_light_codes = config.tiles == 1 && skinny.run_words() <= 16;
    let is_light = config.tiles * config.slabs <= 4 && (skinny.blocks.is_none() || has_light_codes);
    let grid = Grid {
        shared_bytes: skinny.shared_bytes(config),
        resident_blocks: (if is_light { 512 } else { 256 } / threads).max(1),
        ..Grid::new(row_tiles * skinny.column_tiles(config.slabs), threads)
    };
    Some(Launch { before, ..source.finish(if routes.is_some() { "routed" } else { "skinny" }, grid) })
}
