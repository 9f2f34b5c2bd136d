//! A loaded model: its layers, constants and packed weights.

use std::collections::HashSet;
use std::ops::Range;
use std::sync::Arc;

use tk_engine::arena::{self, Block, Layout};
use tk_engine::{Executable, Result, Session};
use tk_ir::{Sizes, Tensor};
use tk_passes::{Constants, Home, View};

use crate::kernels::{self, Stages};
use crate::legalize::Legal;
use crate::memory::Memory;
use crate::pool::Pool;
use crate::session::CpuSession;
use crate::slices::Stretch;
use crate::stage::{Machine, Stage};
use crate::strided::evaluate;
use crate::tune::Choice;

/// Layers that run with the same symbols bound. Every segment but the first starts with a layer that
/// binds more, and whose outputs are the first that can depend on them.
pub struct Segment {
    pub layers: Range<usize>,
    /// The activations that this segment is the first to use, each with its first and last chain.
    pub activations: Vec<(usize, [usize; 2])>,
    /// The graph's outputs that it is the first to use, each with its buffer.
    pub outputs: Vec<(usize, usize)>,
}

pub struct Loaded {
    pub legal: Legal,
    pub machine: Machine,
    pub pool: Arc<Pool>,
    pub segments: Vec<Segment>,
    /// By buffer, for those that layers read as they are.
    pub constants: Vec<Option<Tensor>>,
    /// By layer.
    pub choices: Vec<Choice>,
    /// By layer, the address of its packed weights.
    pub packed: Vec<Option<usize>>,
    pub packed_bytes: Vec<usize>,
    /// What `packed` points into.
    _weights: Memory,
}

fn segments(legal: &Legal) -> Vec<Segment> {
    let mut segments = vec![Segment { layers: 0..0, activations: Vec::new(), outputs: Vec::new() }];
    let mut owners: Vec<Option<(usize, usize)>> = vec![None; legal.buffers.len()];
    let chains = legal.chains(0..legal.layers.len());
    for (position, step) in chains.flat_map(|chain| chain.clone().map(move |position| (position, chain.start))) {
        let layer = &legal.layers[position];
        if !layer.kernel.op.binds().is_empty() {
            segments.push(Segment { layers: position..position, activations: Vec::new(), outputs: Vec::new() });
        }
        let current = segments.len() - 1;
        segments[current].layers.end = position + 1;
        for buffer in layer.kernel.reads().chain(&layer.kernel.outputs).map(|view| view.buffer.0) {
            match (legal.buffers[buffer].home, owners[buffer]) {
                (Home::Arena, Some((segment, at))) => segments[segment].activations[at].1[1] = step,
                (Home::Arena, None) => {
                    owners[buffer] = Some((current, segments[current].activations.len()));
                    segments[current].activations.push((buffer, [step; 2]));
                }
                (Home::Output(output), None) => {
                    owners[buffer] = Some((current, 0));
                    segments[current].outputs.push((output, buffer));
                }
                _ => {}
            }
        }
    }
    segments
}

fn constant(legal: &Legal, view: &View) -> Result<Option<Tensor>> {
    let buffer = &legal.buffers[view.buffer.0];
    let Home::Constant(value) = buffer.home else { return Ok(None) };
    Ok(Some(tk_reference::cast(&Constants::new(&legal.graph).get(value)?, buffer.dtype)?))
}

/// Gives back the engine file's pages under the weights that a constant is made from, so that a loaded
/// model does not hold them twice.
fn release_sources(legal: &Legal, view: &View) {
    let Home::Constant(value) = legal.buffers[view.buffer.0].home else { return };
    let mut pending = vec![value];
    let mut seen = HashSet::new();
    while let Some(value) = pending.pop() {
        legal.graph.constant(value).inspect(|tensor| tk_engine::release_mapped(tensor.bytes()));
        let inputs = legal.graph.producer(value).into_iter().flat_map(|node| &node.inputs);
        pending.extend(inputs.filter(|&&input| seen.insert(input)));
    }
}

impl Loaded {
    pub fn new(legal: Legal, choices: Vec<Choice>, machine: Machine, pool: Arc<Pool>) -> Result<Self> {
        let mut constants = vec![None; legal.buffers.len()];
        let mut packings: Vec<(usize, Stages)> = Vec::new();
        for (position, layer) in legal.layers.iter().enumerate() {
            let packed_inputs = if legal.is_prepacked(layer) { 1..layer.kernel.inputs.len() } else { 0..0 };
            if !packed_inputs.is_empty() {
                packings
                    .push((position, kernels::pack(&layer.kernel, choices[position], &Sizes::default(), &machine)?));
            }
            for (_, view) in layer.kernel.reads().enumerate().filter(|(input, _)| !packed_inputs.contains(input)) {
                if constants[view.buffer.0].is_none() {
                    constants[view.buffer.0] = constant(&legal, view)?;
                }
            }
        }

        // One block in the order of use, so that fetching ahead runs on into the next layer's weights.
        let weights = Memory::new(packings.iter().map(|(_, packing)| packing.shared * size_of::<f32>()).sum())?;
        let stages = packings.iter().flat_map(|(_, packing)| &packing.stages);
        let scratch_bytes = stages.map(Stage::scratch_bytes).max().unwrap_or(0);
        let scratch = Memory::new(scratch_bytes * pool.threads())?;
        let mut packed = vec![None; legal.layers.len()];
        let mut buffers = vec![0; legal.buffers.len()];
        let mut address = weights.at(0) as usize;
        let mut team = pool.team();
        let mut packed_bytes = vec![0; legal.layers.len()];
        for (position, packing) in packings {
            let mut sources = Vec::new();
            for view in &legal.layers[position].kernel.inputs[1..] {
                sources.extend(constant(&legal, view)?);
                buffers[view.buffer.0] = sources.last().map_or(0, |tensor: &Tensor| tensor.bytes().as_ptr() as usize);
            }
            for stage in &packing.stages {
                // SAFETY: `sources` keeps the weights alive, and both blocks were sized for these stages.
                unsafe { stage.run(&mut team, &buffers, address, &scratch, scratch_bytes) };
            }
            release_sources(&legal, &legal.layers[position].kernel.inputs[1]);
            packed[position] = Some(address);
            packed_bytes[position] = packing.shared * size_of::<f32>();
            address += packed_bytes[position];
        }
        drop(team);
        Ok(Self {
            segments: segments(&legal),
            legal,
            machine,
            pool,
            constants,
            choices,
            packed,
            packed_bytes,
            _weights: weights,
        })
    }

    /// Where a segment's activations lie in its arena.
    pub fn layout(&self, segment: &Segment, stretches: &[Stretch], sizes: &Sizes) -> Result<Layout> {
        let stretch_at = |step: usize| stretches.iter().find(|stretch| stretch.layers.contains(&step));
        let block = |&(buffer, [first, last]): &(usize, [usize; 2])| {
            if let Some(stretch) = stretch_at(first)
                && let Some((_, bytes)) = stretch.reused.iter().find(|reused| reused.0 == buffer)
            {
                return Ok(Block {
                    bytes: bytes * if stretch.apart { stretch.rest } else { stretch.images },
                    steps: vec![first, last],
                });
            }
            // Every slice passes through all of its stretch.
            let steps = [
                stretch_at(first).map_or(first, |stretch| stretch.layers.start),
                stretch_at(last).map_or(last, |stretch| stretch.layers.end - 1),
            ];
            let buffer = &self.legal.buffers[buffer];
            let bytes = (evaluate(&buffer.len, sizes)?.max(0) as usize).saturating_mul(buffer.dtype.size());
            Ok(Block { bytes, steps: steps.to_vec() })
        };
        Ok(arena::plan(&segment.activations.iter().map(block).collect::<Result<Vec<_>>>()?))
    }

    /// Where a stretch's reused buffers lie in the memory of a thread that runs its slices apart.
    pub fn private_layout(&self, segment: &Segment, stretch: &Stretch) -> Layout {
        let block = |&(buffer, bytes): &(usize, usize)| {
            let steps = segment.activations.iter().filter(|known| known.0 == buffer).flat_map(|known| known.1);
            Block { bytes: bytes * stretch.images * usize::from(stretch.apart), steps: steps.collect() }
        };
        arena::plan(&stretch.reused.iter().map(block).collect::<Vec<_>>())
    }
}

impl Executable for Loaded {
    fn session(self: Arc<Self>, _profile: usize) -> Result<Box<dyn Session>> {
        Ok(Box::new(CpuSession::new(self)))
    }

    fn activation_bytes(&self, _profile: usize, sizes: &Sizes) -> usize {
        let bytes = |segment: &Segment| {
            let stretches = self.stretches(segment.layers.clone(), sizes);
            let private =
                stretches.iter().map(|stretch| self.private_layout(segment, stretch).bytes).max().unwrap_or(0);
            Some(self.layout(segment, &stretches, sizes).ok()?.bytes.saturating_add(private * self.machine.threads))
        };
        self.segments.iter().filter_map(bytes).fold(0, usize::saturating_add)
    }
}
