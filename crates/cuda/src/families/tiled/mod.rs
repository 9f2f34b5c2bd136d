//! The general implicit GEMM, on mma.sync or FMA (`tiled.cuh`).

mod chain;
mod operands;
mod prologue;
mod search;
mod strips;

use serde::{Deserialize, Serialize};
use tk_ir::{Dim, Op};
use tk_passes::Kernel;

use super::norm_after::{Norm, Tiling};
use super::product::Product;
use crate::arch::Arch;
use crate::codegen::{Grid, Source};
use crate::launch::Launch;
pub use prologue::applies as takes_prologue;
pub use search::{candidates, estimate};
use strips::Strips;

/// The most sums that the blocks of a split leave in scratch memory: about two small tiles for each SM.
const MOST_PARTIAL_SUMS: usize = 1 << 20;
/// A product with fewer terms is never worth a second launch.
const FEWEST_SPLIT_TERMS: i64 = 1024;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    rows: usize,
    columns: usize,
    warps_m: usize,
    warps_n: usize,
    warps_k: usize,
    row_bytes: usize,
    stages: usize,
    /// The blocks that share a tile's steps. With more than one, a second launch adds their sums.
    split: usize,
    #[serde(default)]
    strips: bool,
    /// In a chain, the columns of the second product that a warp makes at a time.
    #[serde(default)]
    next: Option<usize>,
    /// If blocks are persistent, how many an SM holds.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    persistent: Option<usize>,
}

/// What one launch does besides the product.
#[derive(Clone, Copy)]
pub enum Partner<'a> {
    Nothing,
    /// The map that makes its input.
    Prologue(&'a Kernel),
    /// The pointwise product that reads its result.
    Second(&'a Product<'a>),
    /// The norm of its rows, which must fit in one tile.
    Norm(&'a Norm<'a>),
}

pub fn can_chain(first: &Product, second: &Product) -> bool {
    chain::first_width(first, second).is_some()
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Whole,
    Partial,
    Final,
}

impl Config {
    fn threads(&self) -> usize {
        32 * self.warps_m * self.warps_n * self.warps_k
    }

    /// Where the sets of warps along K meet.
    fn meeting_bytes(&self) -> usize {
        (self.warps_k - 1) * self.rows * self.columns * 4
    }

    /// Whether it is the family's simplest form, which the others are checked against.
    pub fn is_plain(&self) -> bool {
        !self.strips && self.persistent.is_none()
    }

    fn strips(&self, product: &Product) -> Strips {
        self.strips.then(|| Strips::of(product)).flatten().unwrap_or(Strips::NONE)
    }

    /// The rows of A and of B in a stage.
    fn stage_rows(&self, product: &Product) -> [usize; 2] {
        let strips = self.strips(product);
        [strips.rows(self.rows), strips.taps * self.columns]
    }

    fn shared_bytes(&self, product: &Product) -> usize {
        let zeros = if self.strips { 16 } else { 0 };
        let ring = self.stages * self.stage_rows(product).iter().sum::<usize>() * self.row_bytes;
        (ring + zeros).max(self.meeting_bytes())
    }

    fn tiles(&self, product: &Product) -> Dim {
        &product.batch * product.rows.ceil_div(self.rows) * product.columns.ceil_div(self.columns)
    }

    fn steps(&self, product: &Product) -> Dim {
        (&product.channels * (product.taps() / self.strips(product).taps))
            .ceil_div(self.row_bytes / product.format.size())
    }

    /// The split in a run. Larger shapes than those tuned for fill the GPU with less, and must fit in the scratch.
    fn parts(&self, product: &Product) -> Dim {
        let fitting =
            Dim::from(MOST_PARTIAL_SUMS / (self.rows * self.columns)).floor_div(self.tiles(product).maximum(1));
        fitting.minimum(self.split).maximum(1)
    }
}

/// The bytes that a split needs, if the kernel is a product with few results and many terms.
pub fn scratch_bytes(kernel: &Kernel, arch: Arch) -> Option<Dim> {
    let weights = kernel.inputs.get(1)?;
    let terms = match kernel.op {
        Op::Conv { .. } => Dim::product(&weights.shape[1..]),
        Op::MatMul => weights.shape[weights.rank() - 2].clone(),
        _ => return None,
    };
    // Hopper's own kernels split within a cluster, but only where one operand is weights.
    let has_better = arch.has_wgmma() && (kernel.op != Op::MatMul || weights.rank() == 2);
    let most_results = kernel.outputs[0].elements().bounds().1;
    let is_narrow = most_results <= (MOST_PARTIAL_SUMS / 4) as i64;
    (is_narrow && !has_better && terms.bounds().1 >= FEWEST_SPLIT_TERMS).then(|| (MOST_PARTIAL_SUMS * 4).into())
}

fn emit_stage(
    product: &Product,
    partner: Partner,
    config: &Config,
    stage: Stage,
    mut source: Source,
) -> Option<Launch> {
    let strips = config.strips(product);
    let loaded = strips.as_loaded(product);
    let parts = config.parts(product);
    let steps = config.steps(product);
    source.constants([("BM", config.rows), ("BN", config.columns), ("STAGE", stage as usize)]);
    source.constants([("WARPS_M", config.warps_m), ("WARPS_N", config.warps_n), ("WARPS_K", config.warps_k)]);
    source.constants([("ROW_BYTES", config.row_bytes), ("STAGES", config.stages)]);
    source.constants([("A_ROWS", strips.rows(config.rows)), ("TAPS", strips.taps), ("DILATION", strips.dilation)]);
    source.constants([("PAD", strips.pad)]);
    source.constants([("TENSOR_CORES", product.tensor_cores), ("HAS_BIAS", product.packed)]);
    source.constants([("PERSISTENT", config.persistent.is_some())]);
    source.sizes([
        ("tiles", config.tiles(product)),
        ("row_tiles", product.rows.ceil_div(config.rows)),
        ("column_tiles", product.columns.ceil_div(config.columns)),
    ]);
    source.sizes([("line", product.input().shape.last()?)]);
    source.sizes([("depth", &product.channels * loaded.taps()), ("part_steps", steps.ceil_div(&parts))]);
    let blocks = match config.persistent {
        Some(per_sm) => config.tiles(product).minimum(per_sm * product.setting.arch.multiprocessors),
        None => config.tiles(product) * if stage == Stage::Partial { parts.clone() } else { Dim::ONE },
    };
    source.sizes([("steps", &steps), ("parts", &parts), ("blocks", &blocks)]);
    let scratch = if stage == Stage::Whole { &product.tail.output } else { product.kernel.outputs.get(1)? };
    source.pointer("scratch", product.format.sum_type(), scratch);
    product.declare_results(&mut source, product.lanes(config.columns / config.warps_n));
    operands::declare_weights(product, config.row_bytes, strips.taps, &mut source);
    match partner {
        Partner::Prologue(map) => prologue::declare(map, &loaded, &mut source),
        _ => operands::declare_input(&loaded, strips.pad > 0, &mut source),
    }
    if let Partner::Second(second) = partner {
        chain::declare(second, config.columns, config.next?, &mut source)?;
    }
    if let Partner::Norm(norm) = partner {
        let tiling =
            Tiling { columns: config.columns, lanes: product.lanes(config.columns), threads: config.threads() };
        norm.declare(product, tiling, &mut source)?;
    }
    let resident_blocks = config.persistent.unwrap_or(1);
    let shared_bytes = if stage == Stage::Final { config.meeting_bytes() } else { config.shared_bytes(product) };
    let grid = Grid { shared_bytes, resident_blocks, ..Grid::new(blocks, config.threads()) };
    let is_made_once = !matches!(partner, Partner::Second(_));
    let stored_in_step = is_made_once.then_some(product.tail.output.buffer).into_iter().collect();
    Some(Launch { stored_in_step, ..source.finish("tiled", grid) })
}

pub fn emit(product: &Product, partner: Partner, config: &Config, source: Source) -> Option<Launch> {
    if config.split == 1 {
        return emit_stage(product, partner, config, Stage::Whole, source);
    }
    let before = emit_stage(product, partner, config, Stage::Partial, source.for_earlier_stage())?;
    Some(Launch { before: Some(Box::new(before)), ..emit_stage(product, partner, config, Stage::Final, source)? })
}
