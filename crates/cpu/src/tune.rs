//! Chooses for each convolution between the direct sum, Winograd's tiles and, where it is permitted, BF16.
//!
//! A cost model ranks the candidates, and those that it cannot tell apart are timed. A plan is the
//! list of choices as text, by convolution; a layer that it does not name gets the model's choice.
//! A workspace limit rules candidates out before any of that.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use tk_engine::{Error, Observer, Options, Race, Result, Severity, TimingCache, Winner};
use tk_ir::{Dim, Graph, Op, Sizes, Symbol, Window};
use tk_passes::{Constants, Home, View};

use crate::kernels::integer::reads_codes;
use crate::kernels::{self, Choice, LARGEST_SMALL_CODE, MicroKernel, Patch, Stages, Tile};
use crate::legalize::{CpuLayer, CpuProgram, is_depthwise};
use crate::memory::Memory;
use crate::pool::Pool;
use crate::stage::{Machine, Stage};
use crate::strided::{evaluate, evaluate_shape};

/// Roughly the last-level cache. Weights beyond it come from main memory in every run.
const CACHE_BYTES: usize = 24 << 20;

/// What packed weights cost beside their time in a run, so that near ties go to the smaller ones.
const LOAD_PER_MEGABYTE: Duration = Duration::from_micros(5);

/// A candidate is timed if its estimate is within this share of the best, for each level of optimization.
const DOUBT_PER_LEVEL: f64 = 0.1;

/// With fewer products in a sum, rounding the operands to BF16 costs as much as it gains.
const FEWEST_BF16_STEPS: usize = 16;

/// The first profile's sizes.
pub fn tuning_sizes(graph: &Graph, options: &Options) -> Sizes {
    /// The side of an image of which no profile says anything.
    const TYPICAL_SIDE: i64 = 256;
    let (symbols, mut sizes) = options.profiles[0].symbols(graph);
    let sides = graph.inputs().iter().flat_map(|port| graph.ty(port.value).shape.iter().skip(2));
    for side in sides.filter_map(|size| size.as_symbol()) {
        let is_open = symbols.iter().any(|symbol| symbol.id == side.id && symbol.max == Symbol::UNBOUNDED);
        if is_open && sizes.get(side.id) == Some(1) {
            sizes.set(side.id, TYPICAL_SIDE);
        }
    }
    sizes
}

#[derive(Clone, Copy)]
struct Candidate {
    choice: Choice,
    /// As the cost model estimates them.
    cycles: f64,
}

/// A convolution that has several candidates, at the sizes to tune for.
struct Contest<'a> {
    layer: &'a CpuLayer,
    key: String,
    /// The best first.
    ranked: Vec<Candidate>,
}

pub struct Tuner<'a> {
    program: &'a CpuProgram,
    machine: Machine,
    sizes: Sizes,
    /// Whether the model's weights are too many to stay in cache between runs.
    cold: bool,
    workspace_limit: Option<u64>,
}

impl<'a> Tuner<'a> {
    pub fn new(program: &'a CpuProgram, workspace_limit: Option<u64>, machine: Machine) -> Self {
        let sizes = program.tuning_sizes.clone();
        let prepacked = program.layers.iter().filter(|layer| program.is_prepacked(layer));
        let weights: usize = prepacked.filter_map(|layer| layer.kernel.inputs[1].elements().as_usize()).sum();
        // Transformed weights are about twice as many.
        let cold = 2 * weights * size_of::<f32>() > CACHE_BYTES;
        Self { program, machine, sizes, cold, workspace_limit }
    }

    /// Whether a layer may and can round to BF16, and has sums that are long enough.
    fn takes_bf16(&self, layer: &CpuLayer) -> bool {
        let kernel = &layer.kernel;
        if !(layer.may_round && self.machine.isa.has_bf16()) || layer.interpreted {
            return false;
        }
        if let Op::Attention(_) = kernel.op {
            let is_wide = |view: &View| view.is_unit(3) && view.shape[3].bounds().0 >= FEWEST_BF16_STEPS as i64;
            return kernel.inputs[1..3].iter().all(is_wide);
        }
        if !kernels::has_weights(&kernel.op) {
            return false;
        }
        let weights = &kernel.inputs[1].shape;
        let steps = match kernel.op {
            Op::Conv { groups, .. } | Op::ConvTranspose { groups, .. } if is_depthwise(groups, weights) => {
                return false;
            }
            Op::Conv { .. } => Dim::product(&weights[1..]),
            Op::ConvTranspose { groups, .. } => weights[0].floor_div(groups),
            Op::MatMul => weights[weights.len() - 2].clone(),
            _ => return false,
        };
        self.program.is_prepacked(layer) && steps.as_usize().is_some_and(|steps| steps >= FEWEST_BF16_STEPS)
    }

    /// The direct sum that suits the layer's weights.
    pub fn direct(&self, layer: &CpuLayer) -> Choice {
        let kernel = &layer.kernel;
        let isa = self.machine.isa;
        let lacks_quads = reads_codes(kernel) && !isa.has_quads() && isa.has_byte_pairs();
        let are_small = || {
            let Home::Constant(value) = self.program.buffers[kernel.inputs[1].buffer.0].home else { return None };
            let weights = Constants::new(&self.program.graph).get(value).ok()?;
            Some(weights.as_slice::<i8>()?.iter().map(|code| code.unsigned_abs()).max()? <= LARGEST_SMALL_CODE)
        };
        let multiplies = match kernel.op {
            Op::Conv { groups, .. } | Op::ConvTranspose { groups, .. } => {
                !is_depthwise(groups, &kernel.inputs[1].shape)
            }
            _ => kernel.op == Op::MatMul,
        };
        let applies = lacks_quads && multiplies && self.program.is_prepacked(layer);
        if applies && are_small() == Some(true) { Choice::SmallCodes } else { Choice::Direct }
    }

    fn contest(&self, layer: &'a CpuLayer) -> Option<Contest<'a>> {
        let kernel = &layer.kernel;
        let Op::Conv { window, groups: 1 } = &kernel.op else { return None };
        let tiles = Tile::candidates(window, &kernel.inputs[0]);
        // Transformed codes take 16 bits, which would halve the speed of quads.
        let is_coded = reads_codes(kernel);
        let takes_bf16 = self.takes_bf16(layer);
        if (tiles.is_empty() && !takes_bf16)
            || !self.program.is_prepacked(layer)
            || (is_coded && self.machine.isa.has_quads())
        {
            return None;
        }
        let output = evaluate_shape(&kernel.outputs[0].shape, &self.sizes).ok()?;
        let channels = kernel.inputs[1].shape[1].as_usize()?;
        if output.contains(&0) {
            return None;
        }
        let candidates = tiles.into_iter().map(Choice::Winograd).chain(takes_bf16.then_some(Choice::Bf16));
        let candidates = std::iter::once(self.direct(layer)).chain(candidates);
        let words = if is_coded { channels / 2 } else { channels };
        let estimated =
            candidates.map(|choice| Some(Candidate { choice, cycles: self.estimate(choice, window, words, &output)? }));
        let mut ranked: Vec<Candidate> = estimated.collect::<Option<_>>()?;
        ranked.sort_by(|a, b| a.cycles.total_cmp(&b.cycles));
        let is_narrowed = self.keep_within_workspace(layer, &mut ranked);
        let Window { kernel: kernel_size, strides, dilations, .. } = window;
        let state = if self.cold { "cold" } else { "hot" };
        let kind = match (is_coded, takes_bf16) {
            (true, _) => "int8 conv".into(),
            (_, true) => format!("{} conv", Choice::Bf16.micro_kernel(kernel, self.machine.isa).name(self.machine.isa)),
            _ => "conv".into(),
        };
        let key = format!(
            "{kind} {kernel_size:?} by {strides:?} dilated {dilations:?} from {channels} to {output:?} {state}"
        );
        // The winner among fewer candidates is another entry of the timing cache.
        let names: Vec<String> = ranked.iter().map(|candidate| candidate.choice.to_string()).collect();
        let key = if is_narrowed { format!("{key} among {}", names.join(", ")) } else { key };
        Some(Contest { layer, key, ranked })
    }

    fn uncontested(&self, layer: &CpuLayer) -> Choice {
        if self.takes_bf16(layer) { Choice::Bf16 } else { self.direct(layer) }
    }

    /// The bytes of temporary memory that a layer takes on all threads together, at the sizes to tune for.
    fn workspace(&self, layer: &CpuLayer, choice: Choice) -> Option<u64> {
        // Nothing is run, so any address will do for the weights.
        let packed = self.program.is_prepacked(layer).then_some(0);
        let Stages { stages, shared } =
            kernels::specialize((&layer.kernel, &layer.picks), choice, packed, &self.sizes, &self.machine).ok()?;
        let per_thread = stages.iter().map(Stage::scratch_bytes).max().unwrap_or(0);
        Some((shared * size_of::<f32>() + per_thread * self.machine.threads) as u64)
    }

    /// Drops the candidates that are over the workspace limit, or all but the smallest. Says whether any went.
    fn keep_within_workspace(&self, layer: &CpuLayer, ranked: &mut Vec<Candidate>) -> bool {
        let Some(limit) = self.workspace_limit else { return false };
        let needs: Vec<u64> =
            ranked.iter().map(|candidate| self.workspace(layer, candidate.choice).unwrap_or(u64::MAX)).collect();
        let allowed = needs.iter().copied().min().unwrap_or(0).max(limit);
        let mut own_needs = needs.iter();
        ranked.retain(|_| own_needs.next().is_some_and(|&need| need <= allowed));
        ranked.len() < needs.len()
    }

    /// One warning for all the layers that no tactic keeps within the workspace limit.
    fn warn_of_workspace(&self, observer: &dyn Observer) {
        let Some(limit) = self.workspace_limit else { return };
        let excess = |layer: &'a CpuLayer| {
            let choice = self.contest(layer).map_or(self.uncontested(layer), |contest| contest.ranked[0].choice);
            self.workspace(layer, choice).filter(|&need| need > limit).map(|need| (need, &layer.kernel.name))
        };
        let over: Vec<_> = self.program.layers.iter().filter(|layer| !layer.interpreted).filter_map(excess).collect();
        if let Some((need, name)) = over.iter().max() {
            let count = over.len();
            let warning = format!(
                "No tactic fits the workspace limit of {limit} bytes in {count} layers, which take their smallest; \
                 {name:?} needs the most, {need} bytes"
            );
            observer.log(Severity::Warning, &warning);
        }
    }

    /// In cycles, for two vector multiply-adds a cycle.
    fn estimate(&self, choice: Choice, window: &Window, channels: usize, output: &[usize]) -> Option<f64> {
        /// The cycles to find a tile.
        const TILE: f64 = 100.0;
        /// The cycles to find one run of taps in a patch of BF16 numbers, and to copy one of very few channels there.
        const FIND_RUN: f64 = 3.0;
        const SINGLE_FLOAT: f64 = 1.5;
        /// Fewer rows take as long as this many.
        const FEWEST_ROWS: usize = 4;
        /// Arithmetic and the streaming of weights overlap, but for this share of the shorter.
        const UNHIDDEN_SHARE: f64 = 0.4;
        // The cycles to transform one vector of one product, in either direction.
        let transform = if window.taps() == 3 { 4.0 } else { 6.0 };
        let lanes = self.machine.isa.lanes();
        let threads = self.machine.threads as f64;
        let (rows, products) = match choice {
            Choice::Winograd(tile) => (output[0] * tile.count(window, &self.sizes).ok()?, tile.products()),
            _ => (output[0] * output[2..].iter().product::<usize>(), window.taps()),
        };
        let [inputs, outputs] = [channels, output[1]].map(|channels| channels.div_ceil(lanes) as f64);
        let rows = rows.max(FEWEST_ROWS) as f64;
        let micro =
            if choice == Choice::Bf16 { MicroKernel::Bf16(self.machine.isa.tiles()) } else { MicroKernel::Floats };
        let steps = products * channels;
        let products = products as f64;
        let overhead = match choice {
            Choice::Direct | Choice::SmallCodes => inputs / 2.0,
            Choice::Winograd(_) => transform * (inputs + outputs) + TILE / products,
            Choice::Bf16 => {
                // A patch is rounded once for all taps.
                let pixels = window.strides.iter().zip(&window.kernel).map(|(stride, taps)| stride.min(taps));
                let pixel = if channels < lanes / 2 { SINGLE_FLOAT * channels as f64 } else { 2.0 * inputs };
                let line = *window.kernel.last()? as f64;
                let is_in_place = micro.has_tiles() && Patch::suits_tiles(channels);
                let copying = if is_in_place { 0.0 } else { FIND_RUN / line + (channels / 2) as f64 / lanes as f64 };
                pixels.product::<usize>() as f64 * pixel / products + copying
            }
        };
        let arithmetic = rows * (micro.multiply_adds(steps) * outputs / 2.0 + products * overhead) / threads;
        let bytes_per_cycle = if self.cold { 8.0 } else { 16.0 } * (threads / 2.0).sqrt();
        let streaming =
            micro.weight_words(steps) as f64 * outputs * (lanes * size_of::<f32>()) as f64 / bytes_per_cycle;
        Some(arithmetic.max(streaming) + UNHIDDEN_SHARE * arithmetic.min(streaming))
    }

    fn header(&self) -> String {
        format!("cpu {}", self.machine.isa.name())
    }

    /// The plan for this program and the programs inside it.
    pub fn plan(&self, level: u8, timings: &mut TimingCache, observer: &dyn Observer) -> Result<Vec<u8>> {
        let mut plan = self.header() + &self.choose(level, timings, observer)?;
        for body in &self.program.with_bodies()[1..] {
            // A branch that these sizes do not suit cannot be timed at them.
            let level = if body.graph.check(&body.tuning_sizes).is_ok() { level } else { 0 };
            plan += &Tuner::new(body, self.workspace_limit, self.machine).choose(level, timings, observer)?;
        }
        Ok(plan.into_bytes())
    }

    /// A line of the plan for each convolution that has a choice.
    fn choose(&self, level: u8, timings: &mut TimingCache, observer: &dyn Observer) -> Result<String> {
        let contests = self.program.layers.iter().filter_map(|layer| self.contest(layer));
        let contests: BTreeMap<String, Contest> = contests.map(|contest| (contest.key.clone(), contest)).collect();
        self.warn_of_workspace(observer);
        let mut plan = String::new();
        for (done, (key, Contest { layer, ranked, .. })) in contests.iter().enumerate() {
            observer.progress("Timing convolutions", done, contests.len())?;
            let doubt = 1.0 + DOUBT_PER_LEVEL * f64::from(level);
            let close = ranked.iter().filter(|candidate| candidate.cycles <= ranked[0].cycles * doubt);
            let close: Vec<Choice> = close.map(|candidate| candidate.choice).collect();
            let cache_key = format!("{} on {} threads: {key}", self.header(), self.machine.threads);
            let all: Vec<Choice> = ranked.iter().map(|candidate| candidate.choice).collect();
            let name = match timings.get(&cache_key) {
                Some(entry) => all[Winner::read(entry).find(&layer.kernel.name, &all)?.unwrap_or(0)],
                None if close.len() == 1 || level == 0 => all[0],
                None => {
                    let times = self.time(layer, &close, 2 * usize::from(level) + 1)?;
                    let named: Vec<_> = close.iter().map(Choice::to_string).zip(times.iter().copied()).collect();
                    let report: Vec<_> = named.iter().map(|(name, time)| format!("{name} {time:.1?}")).collect();
                    observer.log(Severity::Verbose, &format!("{key}: {}", report.join(", ")));
                    observer.timed(Race { key: cache_key.clone(), layer: layer.kernel.name.clone(), times: named });
                    let (time, best) = times.into_iter().zip(close).min_by_key(|&(time, _)| time).unwrap_or_default();
                    timings.insert(cache_key, Winner::timed(&best, time.as_secs_f32() * 1e6).to_string());
                    best
                }
            };
            plan += &format!("\n{key}: {name}");
        }
        observer.progress("Timing convolutions", contests.len(), contests.len())?;
        Ok(plan)
    }

    /// Reads a plan, and gives the choice of each layer.
    pub fn choices(&self, plan: &[u8]) -> Result<Vec<Choice>> {
        let plan = String::from_utf8_lossy(plan);
        let mut lines = plan.lines();
        let header = self.header();
        if let Some(made_for) = lines.next().filter(|&line| line != header) {
            return Err(Error::StalePlan(format!("it was tuned for {made_for:?}, and this is {header:?}")));
        }
        let planned: BTreeMap<&str, &str> = lines.filter_map(|line| line.split_once(": ")).collect();
        let choose = |Contest { key, ranked, .. }: Contest| {
            let name = planned.get(key.as_str()).copied();
            let named = ranked.iter().find(|candidate| name == Some(candidate.choice.to_string().as_str()));
            named.unwrap_or(&ranked[0]).choice
        };
        Ok(self
            .program
            .layers
            .iter()
            .map(|layer| self.contest(layer).map_or(self.uncontested(layer), choose))
            .collect())
    }

    /// The least time of each candidate, with its share of the time to load. They take turns, so that a busy spell
    /// hurts all alike.
    fn time(&self, layer: &CpuLayer, candidates: &[Choice], rounds: usize) -> Result<Vec<Duration>> {
        let kernel = &layer.kernel;
        let machine = &self.machine;
        let pool = Pool::shared(self.machine.threads);
        let mut buffers = vec![0; self.program.buffers.len()];
        let mut memories = Vec::new();
        for view in kernel.reads().chain(&kernel.outputs) {
            let bytes = evaluate(&self.program.buffers[view.buffer.0].len, &self.sizes)?.max(0) as usize;
            memories.push(resident(bytes.saturating_mul(view.dtype.size()))?);
            buffers[view.buffer.0] = memories[memories.len() - 1].at(0) as usize;
        }
        let packed_bytes =
            |&choice: &Choice| Ok(kernels::pack(kernel, choice, &self.sizes, machine)?.shared * size_of::<f32>());
        let sizes = candidates.iter().map(packed_bytes).collect::<Result<Vec<_>>>()?;
        let largest = sizes.iter().copied().max().unwrap_or(0);
        let weights = resident(largest)?;
        let evictor = resident(if self.cold { 2 * CACHE_BYTES } else { 0 })?;
        let specialize = |&choice: &Choice| {
            kernels::specialize((kernel, &layer.picks), choice, Some(weights.at(0) as usize), &self.sizes, machine)
        };
        let all: Vec<Stages> = candidates.iter().map(specialize).collect::<tk_ir::Result<_>>()?;
        let scratch_bytes = all.iter().flat_map(|one| &one.stages).map(Stage::scratch_bytes).max().unwrap_or(0);
        let scratch = resident(scratch_bytes * machine.threads)?;
        let shared = resident(all.iter().map(|one| one.shared * size_of::<f32>()).max().unwrap_or(0))?;
        let mut best = vec![Duration::MAX; all.len()];
        let mut team = pool.team();
        for _ in 0..rounds {
            for (candidate, best) in all.iter().zip(&mut best) {
                // As in a real run, the activations start in cache, and the weights of a large model do not.
                for memory in
                    [&evictor, &scratch, &shared].into_iter().chain([&memories[0], &memories[memories.len() - 1]])
                {
                    team.run(machine.threads, &|part, _| memory.touch(part, machine.threads));
                }
                let start = Instant::now();
                for stage in &candidate.stages {
                    // SAFETY: every buffer of the kernel and every block was allocated above at its full size.
                    unsafe {
                        stage.run(&mut team, (&buffers, &self.sizes), shared.at(0) as usize, &scratch, scratch_bytes)
                    };
                }
                *best = start.elapsed().min(*best);
            }
        }
        Ok(best
            .into_iter()
            .zip(sizes)
            .map(|(time, bytes)| time + LOAD_PER_MEGABYTE.mul_f64(bytes as f64 / 1e6))
            .collect())
    }
}

/// Zeros with pages of their own, since untouched ones would all share one page in the cache.
fn resident(bytes: usize) -> Result<Memory> {
    let memory = Memory::new(bytes)?;
    // SAFETY: the memory is new and this large.
    unsafe { memory.at(0).write_bytes(0, bytes) };
    Ok(memory)
}
