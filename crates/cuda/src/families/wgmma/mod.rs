//! Convolutions and products that TMA feeds (`wgmma.cuh`): by wgmma on sm_90a, and by mma.sync on later GPUs.

mod batched;
mod chain;
mod clocks;
mod instruction;
mod search;

use serde::{Deserialize, Serialize};
use tk_ir::Dim;
use tk_passes::View;

use super::norm_after::{Norm, Tiling};
use super::product::{PhaseShifts, Product, slot_of_column};
use crate::codegen::{Grid, Source, Tail};
use crate::launch::{Launch, TensorMap, Traversal};
use batched::Batched;
pub use chain::applies as can_chain;
pub use instruction::{Operands, declare_instruction};
pub use search::{candidates, estimate};

/// The weights that stay in L2 beside the rows and results that stream through it.
const PANEL_BYTES: usize = 10 << 20;
/// What mma.sync needs for its operands, which wgmma reads from shared memory.
const OPERAND_REGISTERS: usize = 16;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Mode {
    Matrix,
    Im2col,
    Halo,
    Batched,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    mode: Mode,
    groups: usize,
    slabs: usize,
    alternate: bool,
    columns: usize,
    row_bytes: usize,
    /// In halo mode, the slabs across a tile.
    slabs_x: usize,
    split: usize,
    stages: usize,
    resident: bool,
    blocks_per_sm: usize,
    /// In a chain, how the second product is cut.
    next: Option<chain::Next>,
}

/// What one launch does after the product.
#[derive(Clone, Copy)]
pub enum Follower<'a> {
    Nothing,
    /// The pointwise product that reads its result.
    Second(&'a Product<'a>),
    Norm(&'a Norm<'a>),
}

/// One spatial axis. A 1-D convolution has a trivial y axis.
#[derive(Clone)]
struct Axis {
    taps: usize,
    stride: usize,
    dilation: usize,
    pad: Dim,
    input: Dim,
    output: Dim,
    input_stride: Dim,
}

/// A product that TMA can feed.
struct TmaProduct<'a> {
    product: &'a Product<'a>,
    /// In a chain, the product after it.
    second: Option<&'a Product<'a>>,
    /// In a chain, the norm after it.
    norm: Option<&'a Norm<'a>>,
    channels: usize,
    columns: usize,
    /// The stride between rows, if they are plain.
    row_stride: Option<Dim>,
    /// x, y and perhaps z, if the input is an image that TMA can walk.
    axes: Option<Vec<Axis>>,
    /// The groups of a convolution. `channels` and `columns` are those of one.
    groups: usize,
    shifts: Option<&'a PhaseShifts>,
    /// If B is not weights.
    batched: Option<Batched>,
}

/// The product with each phase's own window, where tiles can keep to one phase and the shifts fit four bits each.
fn with_shifted_phases<'a>(product: &Product<'a>) -> Option<(Product<'a>, PhaseShifts)> {
    let fits = |by_phase: &Vec<usize>| by_phase.len() < 8 && by_phase.iter().all(|&shift| shift < 16);
    let (shifted, shifts) = product.with_shifted_phases()?;
    (shifts.columns.is_multiple_of(16) && shifts.by_axis.iter().all(fits)).then_some((shifted, shifts))
}

/// Calls `work` with the problem in the form that the kernel runs.
fn with_problem<T>(product: &Product, follower: Follower, work: impl FnOnce(&TmaProduct) -> Option<T>) -> Option<T> {
    let work = |problem: TmaProduct| match follower {
        Follower::Nothing => work(&problem),
        Follower::Second(second) => work(&TmaProduct { second: Some(second), ..problem }),
        Follower::Norm(norm) => work(&TmaProduct { norm: Some(norm), ..problem }),
    };
    match with_shifted_phases(product) {
        Some((shifted, shifts)) => work(TmaProduct { shifts: Some(&shifts), ..TmaProduct::of(&shifted)? }),
        None if product.packed => work(TmaProduct::of(product)?),
        None => work(TmaProduct::of(&product.with_columns_in_order())?),
    }
}

impl<'a> TmaProduct<'a> {
    fn of(product: &'a Product<'a>) -> Option<Self> {
        let input = product.input();
        let format = product.format;
        let batched = Batched::of(product);
        let has_aligned_groups = product.batch.is(1) || product.channels.proves_multiple(16 / format.size() as i64);
        let arch = product.setting.arch;
        let suits_mma_sync = arch.has_tma() && product.packed && !product.shares_matrix();
        let usable = (arch.has_wgmma() || suits_mma_sync)
            && product.tensor_cores
            && (batched.is_some() || (product.packed && has_aligned_groups))
            && !product.scatters;
        let forward = input
            .shape
            .iter()
            .zip(&input.strides)
            .skip(product.batch_axes.len())
            .all(|(size, stride)| size.is(1) || (stride.bounds().0 >= 0 && !stride.is(0)));
        let aligned = input.dtype == format.dtype() && input.is_aligned(product.channel_axis, 16 / format.size());
        (usable && forward && aligned && !product.setting.needs_long_positions(product.kernel)).then_some(())?;
        let row_stride = input.merged_stride(product.row_axes.iter().copied()).filter(|_| product.window.is_none());
        let axis = |from_end: usize| {
            let unit = Axis {
                taps: 1,
                stride: 1,
                dilation: 1,
                pad: Dim::ZERO,
                input: Dim::ONE,
                output: Dim::ONE,
                input_stride: Dim::ZERO,
            };
            let Some(own) = (input.rank() - 2).checked_sub(from_end + 1) else { return unit };
            let size = input.shape[own + 2].clone();
            let input_stride = input.strides[own + 2].clone();
            let plain = Axis { input: size.clone(), output: size, input_stride, ..unit };
            product.window.as_ref().map_or(plain.clone(), |window| Axis {
                taps: window.kernel[own],
                stride: window.strides[own],
                dilation: window.dilations[own],
                pad: window.pads[own].clone(),
                output: window.output[own].clone(),
                ..plain
            })
        };
        let is_image = batched.is_none() && product.channel_axis == 1 && matches!(input.rank(), 3..=5);
        let spatial = input.rank().max(4) - 2;
        let axes: Option<Vec<Axis>> = is_image.then(|| (0..spatial).map(axis).collect());
        let axes = axes.filter(|axes| axes.iter().all(|axis| axis.fits_im2col(product, spatial)));
        let channels = product.channels.as_usize().filter(|&channels| channels > 0)?;
        Some(Self {
            product,
            second: None,
            norm: None,
            channels,
            columns: product.columns.as_usize().filter(|&columns| columns > 0)?,
            row_stride,
            axes,
            groups: if batched.is_some() { 1 } else { product.batch.as_usize()? },
            shifts: None,
            batched,
        })
    }

    fn has_wgmma(&self) -> bool {
        self.product.setting.arch.has_wgmma()
    }

    /// The most shared memory of all blocks on an SM, with the kilobyte that the system takes for each.
    fn shared_per_sm(&self) -> usize {
        self.product.setting.arch.shared_per_block() + 1024
    }

    fn channel_blocks(&self, config: &Config) -> usize {
        (self.channels * self.product.format.size()).div_ceil(config.row_bytes)
    }

    fn taps_per_step(&self, config: &Config) -> usize {
        if config.mode == Mode::Halo { self.plane_taps() } else { 1 }
    }

    fn plane_taps(&self) -> usize {
        self.axes.as_ref().map_or(1, |axes| axes[0].taps * axes[1].taps)
    }

    fn steps(&self, config: &Config) -> usize {
        self.channel_blocks(config) * self.product.taps() / self.taps_per_step(config)
    }

    /// In halo mode, the pixels across a slab. An image of one line has no room for squares.
    fn slab_width(&self) -> usize {
        if self.axes.as_ref().is_some_and(|axes| axes[1].output.is(1)) { 64 } else { 8 }
    }

    /// In halo mode: the output pixels of a tile, and the input pixels of its patch, along x and y.
    fn patch(&self, config: &Config) -> Option<([usize; 2], [usize; 2])> {
        let axes = self.axes.as_ref().filter(|_| config.mode == Mode::Halo)?;
        let across = self.slab_width() * config.slabs_x;
        let tile = [across, config.rows() / across];
        Some((tile, [0, 1].map(|at| tile[at] + (axes[at].taps - 1) * axes[at].dilation)))
    }

    /// The tiles along x and y in halo mode.
    fn patch_counts(&self, config: &Config) -> Option<[Dim; 2]> {
        let axes = self.axes.as_ref()?;
        let tile = self.patch(config)?.0;
        Some([0, 1].map(|at| axes[at].output.ceil_div(tile[at])))
    }

    fn column_tiles(&self, config: &Config) -> usize {
        let chained = self
            .second
            .zip(config.next)
            .map(|(second, next)| second.setting.size(&second.columns).div_ceil(next.columns()));
        chained.unwrap_or(self.groups * self.columns.div_ceil(config.columns))
    }

    /// The column tiles of a panel, if the weights would not stay in L2 from one wave of tiles to the next.
    fn panel_tiles(&self, config: &Config) -> Option<usize> {
        let tile_bytes = config.columns * self.channels * self.product.taps() * self.product.format.size();
        let all = self.column_tiles(config);
        // With a narrower panel, a wave would read more rows than it saves in weights.
        let widest = (PANEL_BYTES / tile_bytes).max(self.product.setting.arch.multiprocessors.isqrt());
        let moves_freely = !self.keeps_to_its_columns(config) && self.matrices().is(1);
        (moves_freely && all > widest).then(|| all.div_ceil(all.div_ceil(widest)))
    }

    /// How many products of two activations there are.
    fn matrices(&self) -> Dim {
        if self.batched.is_some() { self.product.batch.clone() } else { Dim::ONE }
    }

    fn tiles(&self, config: &Config) -> Dim {
        let depth = self.axes.as_ref().and_then(|axes| axes.get(2)).map_or(Dim::ONE, |z| z.output.clone());
        let planes = depth * &self.product.input().shape[0];
        let patches = self.patch_counts(config).map(|counts| Dim::product(&counts) * planes);
        patches.unwrap_or_else(|| self.product.rows.ceil_div(config.rows()) * self.matrices())
            * self.column_tiles(config)
    }

    /// The bytes of A and of B in one step.
    fn step_bytes(&self, config: &Config) -> [usize; 2] {
        let rows = self.patch(config).map_or(config.rows(), |(_, patch)| patch[0] * patch[1]);
        [rows, self.taps_per_step(config) * config.columns].map(|rows| rows * config.row_bytes)
    }

    fn weight_slots(&self, config: &Config) -> usize {
        if config.resident { self.steps(config) } else { config.stages }
    }

    /// In a split, the neighbouring columns that one block finishes.
    fn owned_together(&self, config: &Config) -> usize {
        (4 * self.product.lanes(config.columns)).max(self.product.column_multiple())
    }

    /// In a split, the most that a block receives: the other blocks' sums of its own runs of columns.
    fn incoming_bytes(&self, config: &Config) -> usize {
        let run = self.owned_together(config);
        (config.columns / run).div_ceil(config.split) * run * (config.split - 1) * config.rows() * 4
    }

    fn shared_bytes(&self, config: &Config) -> usize {
        let [a, b] = self.step_bytes(config).map(|bytes| bytes.next_multiple_of(1024));
        let staged_of = |tail: &Tail, width: usize, lanes: usize| width / lanes * staged_pitch(tail, lanes);
        let staged = |product: &Product, width: usize| staged_of(&product.tail, width, product.lanes(width));
        let lanes = self.product.lanes(config.columns);
        let of_norm = self.norm.map_or(0, |norm| staged_of(&norm.ending.tail, config.columns, lanes));
        let next = self.second.zip(config.next).map_or([0; 2], |(second, next)| {
            [next.chunks * staged(second, next.width), next.columns() * config.columns * second.format.size()]
        });
        1024 + (config.groups * (staged(self.product, config.columns) + next[0] + of_norm)).next_multiple_of(1024)
            + config.stages * a
            + self.weight_slots(config) * b
            + self.incoming_bytes(config)
            + next[1]
    }

    /// Whether all tiles of a block must have the same columns.
    fn keeps_to_its_columns(&self, config: &Config) -> bool {
        config.resident || self.second.is_some() || self.norm.is_some()
    }

    /// Whether the norm after the product, if there is one, can share its rows among such blocks.
    fn suits_norm(&self, config: &Config) -> bool {
        let rows = self.block_limit(config) * config.groups * config.slabs * 64;
        self.norm.is_none_or(|norm| config.split == 1 && norm.allows(config.columns, rows))
    }

    /// The most blocks in the grid.
    fn block_limit(&self, config: &Config) -> usize {
        let slots = self.product.setting.arch.multiprocessors * config.blocks_per_sm;
        let column_tiles = self.column_tiles(config);
        if self.keeps_to_its_columns(config) { (slots / column_tiles).max(1) * column_tiles } else { slots }
    }

    fn input_map(&self, config: &Config) -> Option<TensorMap> {
        let input = self.product.input();
        let format = self.product.format;
        let (outer, traversal) = match (config.mode, &self.axes) {
            (Mode::Matrix, _) => {
                (vec![(self.product.rows.clone(), self.row_stride.clone()?)], Traversal::Tiled(vec![config.rows()]))
            }
            (Mode::Batched, _) => {
                return Some(self.batched.as_ref()?.map_of_a(self.product, self.row_stride.as_ref()?, config));
            }
            (_, None) => return None,
            (_, Some(axes)) => {
                let im2col = || Traversal::Im2col {
                    lower: axes.iter().map(|axis| -axis.pad.clone()).collect(),
                    upper: axes.iter().map(Axis::upper_corner).collect(),
                    steps: axes.iter().map(|axis| axis.stride).collect(),
                    pixels: config.rows(),
                };
                let spatial = axes.iter().map(|axis| (axis.input.clone(), axis.input_stride.clone()));
                let outer = spatial.chain([(input.shape[0].clone(), input.strides[0].clone())]).collect();
                (
                    outer,
                    self.patch(config).map_or_else(im2col, |(_, patch)| {
                        Traversal::Tiled([patch.to_vec(), vec![1; axes.len() - 1]].concat())
                    }),
                )
            }
        };
        let stride = |(size, stride): &(Dim, Dim)| if size.is(1) { 16.into() } else { stride * format.size() };
        let sizes = [(self.groups * self.channels).into()]
            .into_iter()
            .chain(outer.iter().map(|(size, _)| size.clone()))
            .collect();
        Some(TensorMap {
            base: input.into(),
            format,
            sizes,
            strides: outer.iter().map(stride).collect(),
            row_bytes: config.row_bytes,
            traversal,
        })
    }

    /// The rows of the packed weights that one group has for each tap.
    fn group_slots(&self, lanes: usize) -> usize {
        self.columns.next_multiple_of(4 * lanes)
    }

    /// The weights as `[tap][group][slot][channel]`, with the columns in the order of `fragments.cuh`.
    fn weight_map(&self, [row_bytes, columns, taps_per_box]: [usize; 3], lanes: usize, depth: usize) -> TensorMap {
        let format = self.product.format;
        let taps = self.product.taps();
        let pitch = depth.next_multiple_of(32 / format.size());
        let slots = self.groups * self.group_slots(lanes);
        let slot = |group: usize, column: usize| group * self.group_slots(lanes) + slot_of_column(column, lanes);
        TensorMap {
            base: self
                .product
                .pack(taps * slots * pitch, |group, column, tap| (tap * slots + slot(group, column)) * pitch),
            format,
            sizes: [pitch, slots, taps].map(Dim::from).into(),
            strides: [pitch, slots * pitch].map(|stride| Dim::from(stride * format.size())).into(),
            row_bytes,
            traversal: Traversal::Tiled(vec![columns, taps_per_box]),
        }
    }
}

impl Axis {
    /// How far past the last pixel the last window starts.
    fn upper_corner(&self) -> Dim {
        (&self.output - 1) * self.stride - &self.pad - (&self.input - 1)
    }

    /// Corners and offsets have 8 bits in an image, and 5 in a volume. Symbolic corners differ between shapes by less
    /// than a stride.
    fn fits_im2col(&self, product: &Product, spatial: usize) -> bool {
        let reach = if spatial == 2 { 112 } else { 15usize.saturating_sub(self.stride) };
        let small =
            |dim: &Dim| dim.eval(product.setting.sizes).is_some_and(|corner| corner.unsigned_abs() <= reach as u64);
        self.stride <= 8 && (self.taps - 1) * self.dilation <= reach && small(&self.pad) && small(&self.upper_corner())
    }
}

impl Config {
    fn rows(&self) -> usize {
        64 * self.slabs * if self.alternate { 1 } else { self.groups }
    }

    /// The block's threads, how many such blocks fit in the register file, and a consumer's registers.
    fn register_budget(&self, problem: &TmaProduct) -> (usize, usize, usize) {
        let with_operands = |sums: usize, product: &Product| sums + (sums * product.tail.operand_bytes() / 4).min(64);
        let chained = problem.second.zip(self.next).map_or(0, |(second, next)| {
            self.columns * second.format.size() / 8 + with_operands(next.width / 2, second).max(self.columns / 2) + 24
        });
        let wanted = with_operands(self.slabs * self.columns / 2, problem.product).max(chained) + 44;
        let wanted = wanted + if problem.has_wgmma() { 0 } else { OPERAND_REGISTERS };
        let options: &[_] = match self.groups {
            1 => &[(160, 4, 96), (160, 3, 128), (160, 2, 168), (160, 1, 248)],
            // Only sm_90a can move the producer's registers to the consumers.
            2 if !problem.has_wgmma() => &[(288, 2, 96), (288, 1, 168)],
            2 => &[(288, 2, 96), (288, 1, 168), (384, 1, 232)],
            _ => &[(416, 1, 128), (512, 1, 160)],
        };
        *options.iter().find(|option| option.2 >= wanted).unwrap_or(&options[options.len() - 1])
    }
}

/// The bytes from one run's vectors to the next in `staged.cuh`. An odd number of 16 keeps a quad in different banks.
fn staged_pitch(tail: &Tail, lanes: usize) -> usize {
    let run = |view: &View| (view.dtype.size() * lanes).next_multiple_of(4);
    match tail.vectors().map(run).sum::<usize>() {
        0 => 0,
        bytes => bytes.next_multiple_of(16) | 16,
    }
}

/// Declares what `wgmma_tiles.cuh` needs to know of each spatial axis.
fn declare_axes(problem: &TmaProduct, config: &Config, source: &mut Source) {
    let axes = problem.axes.as_deref().filter(|_| config.mode != Mode::Matrix).unwrap_or_default();
    source.constants([("VOLUME", axes.len() == 3), ("SHIFTED", problem.shifts.is_some())]);
    source.sizes([("phase_columns", problem.shifts.map_or(1, |shifts| shifts.columns))]);
    for (at, name) in ["x", "y", "z"].into_iter().enumerate() {
        let axis = axes.get(at);
        let taps = axis.map_or(1, |axis| axis.taps);
        let dilation = axis.map_or(1, |axis| axis.dilation);
        let is_unrolled = config.mode == Mode::Halo && at < 2;
        let unrolled =
            if is_unrolled { [("TAPS", taps), ("DILATION", dilation)] } else { [("TAPS", 1), ("DILATION", 1)] };
        source.constants(unrolled.map(|(what, value)| (format!("{what}_{}", name.to_uppercase()), value)));
        let shifts =
            problem.shifts.and_then(|shifts| shifts.by_axis.iter().nth_back(at)).map_or(&[0][..], Vec::as_slice);
        let tiles = problem.patch_counts(config).and_then(|counts| counts.get(at).cloned());
        let sizes = [
            ("stepped_taps", if is_unrolled { Dim::ONE } else { taps.into() }),
            ("dilation", dilation.into()),
            ("stride", axis.map_or(1, |axis| axis.stride).into()),
            ("pad", axis.map_or(Dim::ZERO, |axis| axis.pad.clone())),
            ("out", axis.map_or(Dim::ONE, |axis| axis.output.clone())),
            ("tiles", tiles.unwrap_or(Dim::ONE)),
            ("phases", shifts.len().into()),
            ("shifts", shifts.iter().rev().fold(0, |bits, shift| bits << 4 | shift).into()),
        ];
        source.sizes(sizes.map(|(what, dim): (&str, Dim)| (format!("{what}_{name}"), dim)));
    }
}

pub fn emit(product: &Product, follower: Follower, config: &Config, source: Source) -> Option<Launch> {
    with_problem(product, follower, |problem| emit_problem(problem, config, source))
}

fn emit_problem(problem: &TmaProduct, config: &Config, mut source: Source) -> Option<Launch> {
    let TmaProduct { product, second, norm, .. } = *problem;
    let lanes = product.lanes(config.columns);
    let (threads, resident_blocks, registers) = config.register_budget(problem);
    source.map("input", problem.input_map(config)?);
    let weight_box = [config.row_bytes, config.columns, problem.taps_per_step(config)];
    let map_of_b = match &problem.batched {
        Some(batched) => batched.map_of_b(product, config),
        None => problem.weight_map(weight_box, lanes, problem.channels),
    };
    source.streams(&map_of_b.base);
    source.map("weights", map_of_b);
    batched::declare(problem.batched.as_ref(), &mut source);
    source.constants([
        ("MODE", config.mode as usize),
        ("GROUPS", config.groups),
        ("SLABS", config.slabs),
        ("BN", config.columns),
    ]);
    source.constants([
        ("ALTERNATE", config.alternate.into()),
        ("ROW_BYTES", config.row_bytes),
        ("SLABS_X", config.slabs_x),
        ("SLAB_WIDTH", if config.mode == Mode::Halo { problem.slab_width() } else { 8 }),
    ]);
    let registers = registers - if problem.has_wgmma() { 0 } else { OPERAND_REGISTERS };
    source.constants([("SPLIT", config.split), ("REGISTERS", registers)]);
    let endings = [product].into_iter().chain(second).chain(norm.map(|norm| &norm.ending));
    let mut vectors = endings.flat_map(|product| product.tail.vectors());
    let are_weights = vectors.all(|view| product.setting.constant(view).is_some());
    source.constants([("STAGED_PITCH", staged_pitch(&product.tail, lanes)), ("STAGES_WEIGHTS", are_weights.into())]);
    // Windows read a pixel several times, and would miss it.
    source.constants([("SPENDS_ROWS", source.spends_input() && config.mode == Mode::Matrix)]);
    declare_axes(problem, config, &mut source);
    source.constants([("GROUPED", problem.groups > 1), ("PANELED", problem.panel_tiles(config).is_some())]);
    source.sizes([("panel_tiles", problem.panel_tiles(config).unwrap_or(1))]);
    source.sizes([("group_channels", problem.channels), ("group_slots", problem.group_slots(lanes))]);
    source.sizes([("group_tiles", problem.columns.div_ceil(config.columns))]);
    let tiles = problem.tiles(config);
    source.sizes([("tiles", &tiles)]);
    source.sizes([
        ("stages", config.stages),
        ("resident", config.resident.into()),
        ("weight_slots", problem.weight_slots(config)),
    ]);
    source.sizes([("steps", problem.steps(config)), ("channel_blocks", problem.channel_blocks(config))]);
    source.sizes([("column_tiles", problem.column_tiles(config)), ("most_blocks", problem.block_limit(config))]);
    product.in_tiles_of(config.columns).declare_results(&mut source, lanes);
    let is_transposed = problem.batched.as_ref().is_some_and(|batched| batched.is_transposed);
    let operands = if is_transposed { Operands::SharedAndTransposed } else { Operands::Shared };
    if problem.has_wgmma() {
        declare_instruction(&mut source, product.format, config.columns, operands);
    } else {
        source.line("#define USES_MMA_SYNC");
    }
    if let Some(second) = second {
        chain::declare(second, config.next?, (config.columns, lanes), product.setting.chain?.keeps_input, &mut source)?;
    }
    if let Some(norm) = norm {
        problem.suits_norm(config).then_some(())?;
        norm.declare(product, Tiling { columns: config.columns, lanes, threads: 128 * config.groups }, &mut source)?;
        source.constants([("STAGED_PITCH", staged_pitch(&norm.ending.tail, lanes))]);
    }
    let blocks = if config.split > 1 { tiles } else { tiles.minimum(problem.block_limit(config)) };
    let grid =
        Grid { blocks, threads, resident_blocks, cluster: config.split, shared_bytes: problem.shared_bytes(config) };
    let repeats_first = second.is_some() && problem.column_tiles(config) > 1;
    let made_once = [product].into_iter().filter(|_| !repeats_first).chain(second);
    let stored_in_step = made_once.map(|product| product.tail.output.buffer).collect();
    Some(Launch { stored_in_step, ..source.finish("wgmma", grid) })
}
