//! Convolutions and products with constant weights on sm_90a (`wgmma.cuh`).

mod chain;
mod search;

use serde::{Deserialize, Serialize};
use tk_ir::Dim;
use tk_passes::View;

use super::product::{Product, slot_of_column};
use crate::codegen::{Grid, Source, emit};
use crate::launch::{Format, Launch, TensorMap, Traversal};
pub use chain::applies as can_chain;
pub use search::candidates;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
enum Mode {
    Matrix,
    Im2col,
    Halo,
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

/// A product that the tensor copy engine can feed.
struct Problem<'a> {
    product: &'a Product<'a>,
    /// In a chain, the product after it.
    second: Option<&'a Product<'a>>,
    channels: usize,
    columns: usize,
    /// The stride between rows, if they are plain.
    row_stride: Option<Dim>,
    /// x, then y, if the input is an image that the copy engine can walk.
    axes: Option<[Axis; 2]>,
}

impl<'a> Problem<'a> {
    fn of(product: &'a Product<'a>, second: Option<&'a Product<'a>>) -> Option<Self> {
        let input = product.input();
        let format = product.format;
        let usable = product.setting.arch.has_wgmma()
            && product.tensor_cores
            && product.packed
            && product.batch.is(1)
            && !product.scatters;
        let forward = input
            .shape
            .iter()
            .zip(&input.strides)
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
        let image = product.channel_axis == 1 && matches!(input.rank(), 3 | 4);
        let axes = image.then(|| [axis(0), axis(1)]).filter(|axes| axes.iter().all(|axis| axis.fits_im2col(product)));
        let channels = product.channels.as_usize().filter(|&channels| channels > 0)?;
        Some(Self {
            product,
            second,
            channels,
            columns: product.columns.as_usize().filter(|&columns| columns > 0)?,
            row_stride,
            axes,
        })
    }

    fn channel_blocks(&self, config: &Config) -> usize {
        (self.channels * self.product.format.size()).div_ceil(config.row_bytes)
    }

    fn taps_per_step(&self, config: &Config) -> usize {
        if config.mode == Mode::Halo { self.product.taps() } else { 1 }
    }

    fn steps(&self, config: &Config) -> usize {
        self.channel_blocks(config) * self.product.taps() / self.taps_per_step(config)
    }

    /// In halo mode: the output pixels of a tile, and the input pixels of its patch, along x and y.
    fn patch(&self, config: &Config) -> Option<([usize; 2], [usize; 2])> {
        let axes = self.axes.as_ref().filter(|_| config.mode == Mode::Halo)?;
        let tile = [8 * config.slabs_x, config.rows() / 8 / config.slabs_x];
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
        chained.unwrap_or(self.columns.div_ceil(config.columns))
    }

    fn tiles(&self, config: &Config) -> Dim {
        let patches = self.patch_counts(config).map(|counts| Dim::product(&counts) * &self.product.input().shape[0]);
        patches.unwrap_or_else(|| self.product.rows.ceil_div(config.rows())) * self.column_tiles(config)
    }

    /// The bytes of A and of B in one step.
    fn step_bytes(&self, config: &Config) -> [usize; 2] {
        let rows = self.patch(config).map_or(config.rows(), |(_, patch)| patch[0] * patch[1]);
        [rows, self.taps_per_step(config) * config.columns].map(|rows| rows * config.row_bytes)
    }

    fn weight_slots(&self, config: &Config) -> usize {
        if config.resident { self.steps(config) } else { config.stages }
    }

    fn shared_bytes(&self, config: &Config) -> usize {
        let [a, b] = self.step_bytes(config).map(|bytes| bytes.next_multiple_of(1024));
        let staged = |product: &Product, width: usize| width / product.lanes(width) * staged_pitch(product, width);
        let next = self.second.zip(config.next).map_or([0; 2], |(second, next)| {
            [next.chunks * staged(second, next.width), next.columns() * config.columns * second.format.size()]
        });
        1024 + (config.groups * (staged(self.product, config.columns) + next[0])).next_multiple_of(1024)
            + config.stages * a
            + self.weight_slots(config) * b
            + (config.split - 1) * config.rows() * config.columns * 4
            + next[1]
    }

    /// The most blocks in the grid. With resident weights a block must keep to its columns.
    fn block_limit(&self, config: &Config) -> usize {
        let slots = self.product.setting.arch.multiprocessors * config.blocks_per_sm;
        let column_tiles = self.column_tiles(config);
        if config.resident || config.next.is_some() { (slots / column_tiles).max(1) * column_tiles } else { slots }
    }

    fn input_map(&self, config: &Config) -> Option<TensorMap> {
        let input = self.product.input();
        let format = self.product.format;
        let (outer, traversal) = match (config.mode, &self.axes) {
            (Mode::Matrix, _) => {
                (vec![(self.product.rows.clone(), self.row_stride.clone()?)], Traversal::Tiled(vec![config.rows()]))
            }
            (_, None) => return None,
            (_, Some(axes)) => {
                let im2col = || Traversal::Im2col {
                    lower: axes.each_ref().map(|axis| -axis.pad.clone()),
                    upper: axes.each_ref().map(Axis::upper_corner),
                    steps: axes.each_ref().map(|axis| axis.stride),
                    pixels: config.rows(),
                };
                let spatial = axes.iter().map(|axis| (axis.input.clone(), axis.input_stride.clone()));
                let outer = spatial.chain([(input.shape[0].clone(), input.strides[0].clone())]).collect();
                (
                    outer,
                    self.patch(config).map_or_else(im2col, |(_, patch)| Traversal::Tiled(vec![patch[0], patch[1], 1])),
                )
            }
        };
        let stride = |(size, stride): &(Dim, Dim)| if size.is(1) { 16.into() } else { stride * format.size() };
        let sizes = [self.channels.into()].into_iter().chain(outer.iter().map(|(size, _)| size.clone())).collect();
        Some(TensorMap {
            base: input.into(),
            format,
            sizes,
            strides: outer.iter().map(stride).collect(),
            row_bytes: config.row_bytes,
            traversal,
        })
    }

    /// The weights as `[tap][slot][channel]`, with the columns in the order of `fragments.cuh`.
    fn weight_map(&self, [row_bytes, columns, taps_per_box]: [usize; 3], lanes: usize, depth: usize) -> TensorMap {
        let format = self.product.format;
        let taps = self.product.taps();
        let pitch = depth.next_multiple_of(32 / format.size());
        let slots = self.columns.next_multiple_of(4 * lanes);
        TensorMap {
            base: self
                .product
                .pack(taps * slots * pitch, |_, column, tap| (tap * slots + slot_of_column(column, lanes)) * pitch),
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

    /// Corners and offsets have 8 bits. Symbolic corners differ between shapes by less than a stride.
    fn fits_im2col(&self, product: &Product) -> bool {
        let small = |dim: &Dim| dim.eval(product.setting.sizes).is_some_and(|corner| corner.abs() <= 112);
        self.stride <= 8 && (self.taps - 1) * self.dilation <= 112 && small(&self.pad) && small(&self.upper_corner())
    }
}

impl Config {
    fn rows(&self) -> usize {
        64 * self.slabs * if self.alternate { 1 } else { self.groups }
    }

    /// The block's threads, how many such blocks fit in the register file, and a consumer's registers.
    fn register_budget(&self, problem: &Problem) -> (usize, usize, usize) {
        let with_operands = |sums: usize, product: &Product| sums + (sums * product.tail.operand_bytes() / 4).min(64);
        let chained = problem.second.zip(self.next).map_or(0, |(second, next)| {
            self.columns * second.format.size() / 8 + with_operands(next.width / 2, second).max(self.columns / 2) + 24
        });
        let wanted = with_operands(self.slabs * self.columns / 2, problem.product).max(chained) + 44;
        let options: &[_] = match self.groups {
            1 => &[(160, 4, 96), (160, 3, 128), (160, 2, 168), (160, 1, 248)],
            _ => &[(288, 2, 96), (288, 1, 168), (384, 1, 232)],
        };
        *options.iter().find(|option| option.2 >= wanted).unwrap_or(&options[options.len() - 1])
    }
}

/// The bytes from one run's vectors to the next in `staged.cuh`. An odd number of 16 keeps a quad in different banks.
fn staged_pitch(product: &Product, columns: usize) -> usize {
    let run = |view: &View| (view.dtype.size() * product.lanes(columns)).next_multiple_of(4);
    match product.tail.vectors().map(run).sum::<usize>() {
        0 => 0,
        bytes => bytes.next_multiple_of(16) | 16,
    }
}

/// Where the instruction finds A, and how B lies.
#[derive(Clone, Copy, PartialEq)]
pub enum Operands {
    Shared,
    Registers,
    /// With the columns of B as neighbours, which only 16-bit types allow.
    RegistersAndTransposed,
}

pub fn declare_instruction(source: &mut Source, format: Format, columns: usize, operands: Operands) {
    let sums = columns / 2;
    let (shape_and_types, scales) = match format {
        Format::F16 => ("k16.f32.f16.f16", ", 1, 1"),
        Format::Bf16 => ("k16.f32.bf16.bf16", ", 1, 1"),
        Format::F32 | Format::Tf32 => ("k8.f32.tf32.tf32", ", 1, 1"),
        Format::I8 => ("k32.s32.s8.s8", ""),
        Format::U8 => ("k32.s32.u8.s8", ""),
    };
    let list =
        |items: std::ops::Range<usize>, item: &dyn Fn(usize) -> String| items.map(item).collect::<Vec<_>>().join(", ");
    let number = |i: usize| format!("%{i}");
    let constraint = if format.size() == 1 { "r" } else { "f" };
    let (parameter, a, a_operands) = match operands {
        Operands::Shared => ("u64 a", number(sums + 1), "\"l\"(a)".into()),
        _ => (
            "const u32 (&a)[4]",
            format!("{{{}}}", list(sums + 1..sums + 5, &number)),
            list(0..4, &|i| format!("\"r\"(a[{i}])")),
        ),
    };
    let layouts = match operands {
        _ if format.size() != 2 => "",
        Operands::Shared => ", 0, 0",
        Operands::Registers => ", 0",
        Operands::RegistersAndTransposed => ", 1",
    };
    let (d, d_operands) = (list(0..sums, &number), list(0..sums, &|i| format!("\"+{constraint}\"(d[{i}])")));
    emit!(source, "DEVICE void wgmma(Sum (&d)[{sums}], {parameter}, u64 b) {{");
    emit!(
        source,
        "  asm volatile(\"wgmma.mma_async.sync.aligned.m64n{columns}{shape_and_types} {{{d}}}, {a}, %{sums}, 1{scales}{layouts};\""
    );
    emit!(source, "    : {d_operands} : \"l\"(b), {a_operands});\n}}");
}

pub fn emit(product: &Product, second: Option<&Product>, config: &Config, mut source: Source) -> Option<Launch> {
    let problem = Problem::of(product, second)?;
    let lanes = product.lanes(config.columns);
    let (threads, resident_blocks, registers) = config.register_budget(&problem);
    source.map("input", problem.input_map(config)?);
    source.map(
        "weights",
        problem.weight_map([config.row_bytes, config.columns, problem.taps_per_step(config)], lanes, problem.channels),
    );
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
    ]);
    source.constants([("SPLIT", config.split), ("REGISTERS", registers)]);
    let mut vectors = [product].into_iter().chain(second).flat_map(|product| product.tail.vectors());
    let are_weights = vectors.all(|view| product.setting.constant(view).is_some());
    source.constants([("STAGED_PITCH", staged_pitch(product, config.columns)), ("STAGES_WEIGHTS", are_weights.into())]);
    for (at, name) in ["x", "y"].into_iter().enumerate() {
        let axis = problem.axes.as_ref().map(|axes| &axes[at]);
        let (taps, dilation) = axis.map_or((1, 1), |axis| (axis.taps, axis.dilation));
        let unrolled = if config.mode == Mode::Halo {
            [("TAPS", taps), ("DILATION", dilation)]
        } else {
            [("TAPS", 1), ("DILATION", 1)]
        };
        source.constants(unrolled.map(|(what, value)| (format!("{what}_{}", name.to_uppercase()), value)));
        let sizes = [
            ("taps", taps.into()),
            ("dilation", dilation.into()),
            ("stride", axis.map_or(1, |axis| axis.stride).into()),
            ("pad", axis.map_or(Dim::ZERO, |axis| axis.pad.clone())),
            ("out", axis.map_or(Dim::ONE, |axis| axis.output.clone())),
            ("tiles", problem.patch_counts(config).map_or(Dim::ONE, |counts| counts[at].clone())),
        ];
        source.sizes(sizes.map(|(what, dim): (&str, Dim)| (format!("{what}_{name}"), dim)));
    }
    let tiles = problem.tiles(config);
    source.sizes([("tiles", &tiles)]);
    source.sizes([
        ("stages", config.stages),
        ("resident", config.resident.into()),
        ("weight_slots", problem.weight_slots(config)),
    ]);
    source.sizes([("steps", problem.steps(config)), ("channel_blocks", problem.channel_blocks(config))]);
    source.sizes([("column_tiles", problem.column_tiles(config))]);
    product.declare_results(&mut source, lanes);
    declare_instruction(&mut source, product.format, config.columns, Operands::Shared);
    if let Some(second) = second {
        source.begin_next();
        chain::declare(second, config.next?, (config.columns, lanes), product.setting.chain?.keeps_input, &mut source)?;
    }
    let blocks = if config.split > 1 { tiles } else { tiles.minimum(problem.block_limit(config)) };
    Some(source.finish(
        "wgmma",
        Grid { blocks, threads, resident_blocks, cluster: config.split, shared_bytes: problem.shared_bytes(config) },
    ))
}
