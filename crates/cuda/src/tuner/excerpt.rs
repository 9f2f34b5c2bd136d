//! Runs some neighbouring kernels of a model on random data, as they would run in the whole.

use std::collections::{BTreeMap, HashMap};

use tk_engine::arena::{self, Block};
use tk_engine::{Address, Result};
use tk_ir::Op;
use tk_passes::{BufferId, Home, View};

use super::bench::Bench;
use crate::driver::{LaunchGraph, Memory};
use crate::families;
use crate::launch::{Format, Launch};
use crate::layer::LoadedLayer;
use crate::plan::Lowered;
use crate::schedule::Schedule;
use crate::weights::Weights;

/// How often each graph is timed.
const ROUNDS: usize = 7;

/// Each kernel's position in the program, with the launches that it can have.
pub type Choices<'a> = Vec<(usize, Vec<&'a Launch>)>;

pub struct Excerpt<'a> {
    bench: &'a mut Bench,
    lowered: &'a Lowered,
    point: usize,
    schedule: &'a Schedule,
    choices: Choices<'a>,
    weights: Weights,
    addresses: HashMap<BufferId, Address>,
    _memories: Vec<Memory>,
}

impl<'a> Excerpt<'a> {
    /// No kernel of an excerpt writes integers, so every index and length stays the zero that is safe to use.
    pub fn can_run(lowered: &Lowered, position: usize) -> bool {
        let kernel = &lowered.program.kernels[position];
        let holds_operands = |view: &View| Format::of_operand(view.dtype).is_some();
        let selects = families::has_dedicated_kernel(&kernel.op) || matches!(kernel.op, Op::RoutedMatMul(_));
        lowered.can_time(kernel) && kernel.outputs.iter().all(holds_operands) && !selects
    }

    pub fn new(
        bench: &'a mut Bench,
        lowered: &'a Lowered,
        point: usize,
        schedule: &'a Schedule,
        choices: Choices<'a>,
    ) -> Result<Self> {
        let program = &lowered.program;
        let sizes = &lowered.points[point];
        let _entered = bench.stream.gpu.enter()?;
        let stages = choices.iter().flat_map(|(_, launches)| launches).flat_map(|launch| launch.stages());
        let weights = Weights::derive(program, stages.flat_map(Launch::memory), &bench.service, &bench.stream)?;

        // What the excerpt reads first has memory of its own. The rest shares an arena, so that as much stays in L2.
        let mut memories = Vec::new();
        let mut addresses = HashMap::new();
        let mut blocks: BTreeMap<BufferId, Block> = BTreeMap::new();
        let mut overwrites = Vec::new();
        for &(position, ref launches) in &choices {
            let overwrite = lowered.overwrite(position, launches.iter().copied().map(Some));
            overwrites.extend(overwrite.filter(|[output, _]| !blocks.contains_key(output)));
            let kernel = &program.kernels[position];
            let reads = kernel.reads().map(|view| (view.buffer, false));
            for (id, is_written) in reads.chain(kernel.outputs.iter().map(|view| (view.buffer, true))) {
                let buffer = &program.buffers[id.0];
                if matches!(buffer.home, Home::Constant(_)) || addresses.contains_key(&id) {
                    continue;
                }
                if is_written || blocks.contains_key(&id) {
                    let unused = Block { bytes: Bench::bytes_of(buffer, sizes), ..Block::default() };
                    blocks.entry(id).or_insert(unused).steps.push(position);
                } else {
                    let memory = bench.filled(program, id, sizes)?;
                    addresses.insert(id, memory.address);
                    memories.push(memory);
                }
            }
        }
        let (ids, mut blocks): (Vec<BufferId>, Vec<Block>) = blocks.into_iter().unzip();
        for [output, residual] in overwrites {
            if let Ok(block) = ids.binary_search(&output) {
                blocks[block].overwrites = ids.binary_search(&residual).ok();
            }
        }
        let layout = arena::plan_concurrent(&blocks, |earlier, later| schedule.ends_before(earlier, later));
        let arena = Memory::new(&bench.stream.gpu, layout.bytes)?;
        arena.clear(&bench.stream)?;
        addresses.extend(ids.into_iter().zip(layout.offsets.iter().map(|&offset| arena.address + offset as Address)));
        memories.push(arena);
        Ok(Self { bench, lowered, point, schedule, choices, weights, addresses, _memories: memories })
    }

    /// Their positions in the program.
    pub fn kernels(&self) -> impl Iterator<Item = usize> {
        self.choices.iter().map(|&(position, _)| position)
    }

    /// The positions in the excerpt that a kernel waits for. A kernel that was left out passes on its own waits.
    fn waits_of(&self, kernel: usize) -> Vec<usize> {
        let mut found = Vec::new();
        let mut pending = self.schedule.waits_for(kernel).to_vec();
        let mut seen = Vec::new();
        while let Some(earlier) = pending.pop() {
            match self.choices.binary_search_by_key(&earlier, |&(position, _)| position) {
                Ok(at) => found.push(at),
                Err(0) => {}
                Err(_) if seen.contains(&earlier) => {}
                Err(_) => {
                    seen.push(earlier);
                    pending.extend(self.schedule.waits_for(earlier));
                }
            }
        }
        found
    }

    /// The excerpt in which each kernel has the launch that `choice_of` gives for its position.
    pub fn graph(&mut self, choice_of: impl Fn(usize) -> usize) -> Result<LaunchGraph> {
        let gpu = self.bench.stream.gpu.clone();
        let _entered = gpu.enter()?;
        let mut layers = Vec::new();
        // Each launch was made for other neighbours, whose weights may be packed differently.
        let mut next_weights = None;
        for (position, launches) in self.choices.iter().rev() {
            let mut launch = launches[choice_of(*position)].clone();
            launch.redirect_prefetch(&mut next_weights);
            next_weights = self.lowered.prefetched_weights(&launch).or(next_weights);
            let mut layer = LoadedLayer::new(launch, &self.weights, &mut self.bench.modules, &self.bench.images)?;
            layer.lane = self.schedule.lane(*position);
            self.bench.mailboxes.open(&gpu, layer.mailbox())?;
            // A chain names the buffer between its parts even if it never stores there.
            let address = |buffer| self.addresses.get(&buffer).copied().unwrap_or(0);
            layers.push(
                layer.bind(&self.lowered.points[self.point], &self.bench.mailboxes, address)?.unwrap_or_default(),
            );
        }
        LaunchGraph::new(&gpu, self.bench.dependent_launch, |builder| {
            let mut in_order = self.kernels().zip(layers.iter().rev());
            in_order.try_for_each(|(position, layer)| builder.add(layer, self.waits_of(position)))
        })
    }

    /// For each of this excerpt's graphs, the microseconds that it takes longer than the first. They take turns, so that
    /// a change of the clock affects all alike.
    pub fn race(&self, graphs: &[LaunchGraph]) -> Result<Vec<f32>> {
        let stream = &self.bench.stream;
        let mut marks = Vec::new();
        for graph in graphs.iter().cycle().take((1 + ROUNDS) * graphs.len()) {
            // SAFETY: every buffer has its full size, and outlives the wait for the last event.
            unsafe { graph.launch(stream) }?;
            marks.push(stream.mark()?);
        }
        let after_warm_up = marks[graphs.len() - 1..].windows(2);
        let times = after_warm_up.map(|pair| Ok(1e3 * pair[1].ms_since(&pair[0])?)).collect::<Result<Vec<f32>>>()?;
        let median_loss = |graph: usize| {
            let mut losses: Vec<f32> = times.chunks(graphs.len()).map(|round| round[graph] - round[0]).collect();
            *losses.select_nth_unstable_by(ROUNDS / 2, f32::total_cmp).1
        };
        Ok((0..graphs.len()).map(median_loss).collect())
    }
}
