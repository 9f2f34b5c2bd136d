//! Reductions, softmax and norms whose rows span blocks, and group norms (`split_rows.cuh`).

use serde::{Deserialize, Serialize};
use tk_ir::{Dim, Op};
use tk_passes::{Kernel, View};

use super::rows::{declare_kind, declare_read, reduced_axes};
use super::{Setting, ranked};
use crate::codegen::{Domain, Grid, Source, Tail, coalesce, emit};
use crate::launch::Launch;

/// As in the kernel.
const IN_FLIGHT: usize = 4;
/// The most blocks that the parts of all rows make together, unless the rows alone make more.
const MOST_BLOCKS: usize = 512;
/// The most rows in one block's slab.
const MOST_SLAB_ROWS: usize = 256;
/// The largest cluster that every Hopper card can place.
const LARGEST_CLUSTER: usize = 8;
/// Shorter rows fit in the registers of one block, and may be the end of a chain, which has no scratch.
const LONG_DENSE_ROW: i64 = 32768;
const LONG_STRIDED_ROW: i64 = 2048;
/// With less work than this for each row, sharing it out costs more than it saves.
const FEWEST_BATCHES: usize = 2;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Parts {
    /// One launch, in which a cluster of this many blocks shares a row.
    Cluster(usize),
    /// Two launches of about this many blocks.
    Blocks(usize),
}

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    /// The runs in a slab.
    runs: usize,
    threads: usize,
    #[serde(flatten)]
    parts: Parts,
}

#[derive(Clone, Copy, PartialEq)]
enum Stage {
    Whole,
    Partial,
    Final,
}

/// A kernel's tensor as `[outer, items, channels]`.
struct SplitRows<'a> {
    kernel: &'a Kernel,
    input: View,
    tail: Tail,
    /// The outer groups come first, then those of the items, and last the channels', unless rows are dense.
    domain: Domain,
    outer_groups: usize,
    /// Whether neighbours in memory are neighbours in a row, so that runs lie along it.
    dense: bool,
    /// The neighbouring lanes, over one or more runs, that belong to one row.
    row_width: usize,
}

fn gcd(a: usize, b: usize) -> usize {
    if b == 0 { a } else { gcd(b, a % b) }
}

impl<'a> SplitRows<'a> {
    fn of(kernel: &'a Kernel) -> Option<Self> {
        let reduced = reduced_axes(kernel)?;
        let shape = &kernel.inputs[0].shape;
        let input = kernel.inputs[0].broadcast_to(shape);
        let mut tail = Tail::of(kernel);
        let views = [tail.views(shape), vec![input.clone()]].concat();
        let pinned = tail.pinned_axes();
        let order = input.axis_order();
        let in_order = |inside: bool| -> Vec<usize> {
            order.iter().copied().filter(|axis| reduced.contains(axis) == inside).collect()
        };
        let mut within = coalesce(in_order(true), &views, &pinned);
        let (mut groups, channels, group_width) = match kernel.op {
            Op::GroupNormalize { groups, .. } => (vec![vec![0]], Some(vec![1]), shape[1].as_usize()? / groups),
            _ => {
                let mut kept = coalesce(in_order(false), &views, &pinned);
                let channels = kept.pop_if(|innermost| innermost.last() == order.last());
                (kept, channels, 1)
            }
        };
        [&mut groups, &mut within].into_iter().filter(|part| part.is_empty()).for_each(|part| part.push(Vec::new()));
        let outer_groups = groups.len();
        let dense = channels.is_none();
        groups.append(&mut within);
        groups.extend(channels);
        let mut domain = Domain::new(shape, groups, 8);
        domain.lanes = domain.width(&input);
        if !dense {
            tail.share_across(reduced);
        }
        let row_width = if dense { domain.lanes } else { group_width };
        Some(Self { kernel, input, tail, domain, outer_groups, dense, row_width })
    }

    fn reduces(&self) -> bool {
        matches!(self.kernel.op, Op::Reduce { .. })
    }

    fn item_groups(&self) -> std::ops::Range<usize> {
        self.outer_groups..self.domain.groups.len() - usize::from(!self.dense)
    }

    fn outer(&self) -> Dim {
        self.domain.steps(0..self.outer_groups)
    }

    fn items(&self) -> Dim {
        self.domain.steps(self.item_groups())
    }

    /// The runs across the channels.
    fn runs(&self) -> Dim {
        self.domain.steps(self.item_groups().end..self.domain.groups.len())
    }

    fn slot_width(&self) -> usize {
        gcd(self.row_width, self.domain.lanes)
    }

    /// The fewest runs that hold whole rows.
    fn run_multiple(&self) -> usize {
        self.row_width / self.slot_width()
    }

    fn slab_rows(&self, config: &Config) -> usize {
        config.runs * self.domain.lanes / self.row_width
    }

    /// Three numbers, or one and a position.
    fn summary_bytes(&self) -> usize {
        if self.reduces() { 16 } else { 3 * self.input.logical.size().max(4) }
    }

    fn shared_bytes(&self, config: &Config) -> usize {
        let slots = self.domain.lanes / self.slot_width();
        (2 * self.slab_rows(config) + config.threads * slots) * self.summary_bytes()
    }

    fn slabs(&self, config: &Config) -> Dim {
        self.runs().ceil_div(config.runs)
    }

    /// The items that a block loads at once.
    fn batch_items(config: &Config) -> usize {
        IN_FLIGHT * (config.threads / config.runs)
    }

    fn parts(&self, config: &Config) -> Dim {
        match config.parts {
            Parts::Cluster(blocks) => blocks.into(),
            Parts::Blocks(blocks) => {
                let filling = Dim::from(blocks).floor_div((self.outer() * self.slabs(config)).maximum(1));
                filling.minimum(self.items().ceil_div(Self::batch_items(config))).maximum(1)
            }
        }
    }

    fn batches(&self, config: &Config) -> Dim {
        self.items().ceil_div(self.parts(config) * Self::batch_items(config))
    }

    /// Microseconds, roughly, on an H100.
    fn estimate(&self, config: &Config, setting: &Setting) -> f64 {
        let size = |dim: Dim| setting.size(&dim) as f64;
        let parts = size(self.parts(config));
        let blocks = size(self.outer() * self.slabs(config)) * parts;
        let passes = if self.reduces() { 1.0 } else { 2.0 };
        let run_bytes = (self.domain.lanes * self.input.dtype.size()) as f64;
        let slab_bytes = run_bytes * config.runs as f64;
        let sector_waste = if self.dense { 1.0 } else { 1.0 + 24.0 / slab_bytes };
        let bytes = size(self.input.elements()) * self.input.dtype.size() as f64 * (2.0 * passes - 1.0) * sector_waste;
        let sms = setting.arch.multiprocessors as f64;
        let streaming = bytes / 22e3 * (blocks / sms).ceil() / blocks;
        let waves = (blocks * config.threads as f64 / (sms * 1024.0)).ceil();
        let waiting = passes * waves * (size(self.batches(config)) * 0.6 + 0.5);
        let meeting = match config.parts {
            Parts::Cluster(1) => 0.0,
            Parts::Cluster(_) => 0.5,
            Parts::Blocks(_) => 1.8 + parts * self.slab_rows(config) as f64 / config.threads as f64 * 0.12,
        };
        streaming.max(waiting) + 0.3 * streaming.min(waiting) + meeting
    }

    fn emit(&self, config: &Config, stage: Stage, mut source: Source) -> Option<Launch> {
        let domain = &self.domain;
        let cluster = if let Parts::Cluster(blocks) = config.parts { blocks } else { 1 };
        let parts = self.parts(config);
        declare_kind(self.kernel, &mut source)?;
        source.constants([("STAGE", stage as usize), ("CLUSTER", cluster), ("SUMMARY_BYTES", self.summary_bytes())]);
        source.constants([("V", domain.lanes), ("RUNS", config.runs)]);
        source.constants([("SLOT_WIDTH", self.slot_width()), ("ROW_SLOTS", self.run_multiple())]);
        source.sizes([("items", self.items()), ("runs", self.runs()), ("slabs", self.slabs(config))]);
        source.sizes([("parts", parts.clone()), ("batches", self.batches(config))]);
        let scratch = if stage == Stage::Whole { &self.tail.output } else { self.kernel.outputs.get(1)? };
        source.pointer("scratch", tk_ir::DType::U8, scratch);

        domain.declare(&mut source);
        let spread = domain.spread(&mut source, "outer", 0..self.outer_groups)
            + &domain.spread(&mut source, "item", self.item_groups())
            + &domain.spread(&mut source, "run", self.item_groups().end..domain.groups.len());
        emit!(source, "DEVICE Place locate(const Args& a, idx outer, idx item, idx run) {{");
        emit!(source, "  Place p;\n{spread}  p.count = V;\n  return p;\n}}");
        declare_read(&self.input, domain, &mut source);
        let result_lanes = if self.dense && self.reduces() { 1 } else { domain.lanes };
        self.tail.emit(&mut source, &Domain { lanes: result_lanes, ..domain.clone() });

        let is_spread = stage == Stage::Partial || (stage == Stage::Final && !self.reduces());
        let blocks = self.outer() * self.slabs(config) * if is_spread { parts } else { Dim::ONE };
        let blocks = if self.reduces() { blocks } else { blocks * self.items().minimum(1) };
        let grid = Grid { cluster, shared_bytes: self.shared_bytes(config), ..Grid::new(blocks, config.threads) };
        Some(source.finish("split_rows", grid))
    }
}

/// The bytes that two launches need, if the kernel's rows can be long enough for them.
pub fn scratch_bytes(kernel: &Kernel) -> Option<Dim> {
    let rows = SplitRows::of(kernel)?;
    let length = rows.items() * if rows.dense { rows.domain.lanes } else { 1 };
    let is_grouped = matches!(kernel.op, Op::GroupNormalize { .. });
    let longest_short = if rows.dense { LONG_DENSE_ROW } else { LONG_STRIDED_ROW };
    (is_grouped || length.bounds().1 > longest_short).then_some(())?;
    let across = (rows.runs() * rows.domain.lanes).ceil_div(rows.row_width);
    let slab_rows = across.bounds().1.min(MOST_SLAB_ROWS as i64);
    // One summary for each row and for the padding of the last slab, or else one for each row of each block.
    let summaries = rows.outer() * (across + slab_rows) + slab_rows * MOST_BLOCKS as i64;
    Some(summaries * rows.summary_bytes())
}

/// Whether these kernels are likely to beat those that keep a row within a block.
pub fn is_likely_faster(kernel: &Kernel, setting: &Setting) -> bool {
    SplitRows::of(kernel).is_some_and(|rows| {
        let items = setting.size(&rows.items());
        if rows.dense {
            items > 4096 && setting.size(&rows.outer()) < setting.arch.multiprocessors
        } else {
            items > 1024
        }
    })
}

pub fn candidates(kernel: &Kernel, setting: &Setting) -> Vec<Config> {
    let Some(rows) = SplitRows::of(kernel) else { return Vec::new() };
    let is_grouped = matches!(kernel.op, Op::GroupNormalize { .. });
    let shortest = FEWEST_BATCHES * IN_FLIGHT * if rows.dense { 256 } else { 16 };
    if !is_grouped && setting.size(&rows.items()) < shortest {
        return Vec::new();
    }
    let sms = setting.arch.multiprocessors;
    let clusters = [1, 2, 4, LARGEST_CLUSTER].into_iter().filter(|&blocks| blocks == 1 || setting.arch.has_wgmma());
    let launches = [sms, 2 * sms].into_iter().filter(|_| kernel.outputs.len() > 1);
    let all_parts: Vec<Parts> =
        clusters.map(Parts::Cluster).chain(launches.map(|blocks| Parts::Blocks(blocks.min(MOST_BLOCKS)))).collect();

    let all_runs = setting.size(&rows.runs()).max(1);
    let mut widths =
        [2, 4, 8, 16, 32].map(|runs: usize| runs.min(all_runs).next_multiple_of(rows.run_multiple())).to_vec();
    widths.dedup();
    let mut estimates = Vec::new();
    for (runs, threads) in widths.into_iter().flat_map(|runs| [(runs, 256), (runs, 512)]) {
        for &parts in &all_parts {
            let config = Config { runs, threads, parts };
            let fits = rows.shared_bytes(&config) <= setting.arch.shared_per_block();
            if fits && runs <= threads && rows.slab_rows(&config) <= MOST_SLAB_ROWS {
                estimates.push((rows.estimate(&config, setting), config));
            }
        }
    }
    // The model is rough, so a way of sharing rows that is already among the best makes room for the others.
    estimates.sort_by(|a, b| a.0.total_cmp(&b.0));
    for at in (0..estimates.len()).rev() {
        let alike = estimates[..at].iter().filter(|better| better.1.parts == estimates[at].1.parts).count();
        estimates[at].0 *= 1.1f64.powi(alike as i32);
    }
    ranked(estimates).into_iter().take(6).collect()
}

pub fn emit(kernel: &Kernel, config: &Config, source: Source) -> Option<Launch> {
    let rows = SplitRows::of(kernel)?;
    if let Parts::Cluster(_) = config.parts {
        return rows.emit(config, Stage::Whole, source);
    }
    let before = rows.emit(config, Stage::Partial, source.for_earlier_stage())?;
    Some(Launch { before: Some(Box::new(before)), ..rows.emit(config, Stage::Final, source)? })
}
