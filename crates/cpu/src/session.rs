//! Runs a loaded model. Sizes that it has met lately cost no shape work and no allocation.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use tk_engine::arena::Layout;
use tk_engine::{Address, Outputs, Result, Session, StreamHandle};
use tk_ir::{Node, Op, Sizes, Tensor};
use tk_passes::{Home, Kernel, View};

use crate::executable::{Loaded, Segment};
use crate::fallback::{gather, scatter};
use crate::kernels::{self, Stages};
use crate::memory::Memory;
use crate::pool::Team;
use crate::slices::Stretch;
use crate::stage::{Frame, Machine, Stage};
use crate::strided::evaluate_shape;

/// How many sets of sizes each segment stays specialized for.
const REMEMBERED: usize = 16;

/// A segment, specialized for its sizes.
struct Schedule {
    sizes: Sizes,
    layout: Layout,
    output_shapes: Vec<Vec<usize>>,
    stretches: Vec<Stretch>,
    /// A thread that runs slices apart has `private_bytes` of its own. They hold the reused buffers, as laid
    /// out for each stretch, and from the two `private_areas` on its shared memory and its buffers' addresses.
    private: Vec<Layout>,
    private_areas: (usize, usize),
    private_bytes: usize,
    /// By chain; empty for a layer that is interpreted. The second is for the last slice of a stretch, if that is smaller.
    layers: Vec<[Stages; 2]>,
    shared_bytes: usize,
    scratch_bytes: usize,
}

#[derive(Default)]
struct SegmentState {
    /// The latest first.
    schedules: Vec<Schedule>,
    arena: Memory,
}

pub struct CpuSession {
    loaded: Arc<Loaded>,
    /// The address of each buffer.
    buffers: Vec<usize>,
    /// Each graph input that is read, with its buffer.
    inputs: Vec<(usize, usize)>,
    segments: Vec<SegmentState>,
    shared: Memory,
    scratch: Memory,
    private: Memory,
}

/// The stages of the chain that starts at layer `first`, whose kernels are these.
fn specialize(
    loaded: &Loaded,
    first: usize,
    chain: &[&Kernel],
    sizes: &Sizes,
    threads: usize,
) -> tk_ir::Result<Stages> {
    let machine = &Machine { threads, ..loaded.machine };
    let alone = |at: usize| {
        kernels::specialize(
            (chain[at], &loaded.legal.layers[first + at].picks),
            loaded.choices[first + at],
            loaded.packed[first + at],
            sizes,
            machine,
        )
    };
    let link = |at: usize| match &chain[at].op {
        Op::Map { expr, .. } => kernels::chained_map(chain[at], expr, sizes, machine),
        _ => Ok(alone(at)?.stages),
    };
    match chain.len() {
        _ if loaded.legal.layers[first].interpreted => Ok(Stages::default()),
        1 => alone(0),
        links => {
            let stages = (0..links).map(link).collect::<tk_ir::Result<_>>()?;
            Ok(Stages { stages: crate::chain::join(chain, stages, sizes, machine)?, shared: 0 })
        }
    }
}

impl Schedule {
    fn new(loaded: &Loaded, segment: &Segment, sizes: &Sizes) -> Result<Self> {
        let graph = &loaded.legal.graph;
        graph.check(sizes)?;
        let stretches = loaded.stretches(segment.layers.clone(), sizes);
        let threads = loaded.machine.threads;
        let specialize = |chain: Range<usize>| {
            let kernels = || loaded.legal.layers[chain.clone()].iter().map(|layer| &layer.kernel);
            let Some(stretch) = stretches.iter().find(|stretch| stretch.layers.contains(&chain.start)) else {
                return Ok([
                    specialize(loaded, chain.start, &kernels().collect::<Vec<_>>(), sizes, threads)?,
                    Stages::default(),
                ]);
            };
            let slice = |images: usize, threads: usize| {
                let narrow =
                    kernels().map(|kernel| stretch.narrow(kernel, images, sizes)).collect::<tk_ir::Result<Vec<_>>>()?;
                specialize(loaded, chain.start, &narrow.iter().collect::<Vec<_>>(), sizes, threads)
            };
            Ok([slice(stretch.images, if stretch.apart { 1 } else { threads })?, slice(stretch.rest, threads)?])
        };
        let layers = loaded.legal.chains(segment.layers.clone()).map(specialize).collect::<tk_ir::Result<Vec<_>>>()?;
        let shared_bytes =
            layers.iter().flatten().map(|layer| layer.shared.saturating_mul(size_of::<f32>())).max().unwrap_or(0);
        let private: Vec<Layout> = stretches.iter().map(|stretch| loaded.private_layout(segment, stretch)).collect();
        let arena = private.iter().map(|layout| layout.bytes).max().unwrap_or(0);
        let table = arena.saturating_add(shared_bytes).saturating_add(63) & !63;
        let end = table.saturating_add(loaded.legal.buffers.len() * size_of::<usize>() + 4095) & !4095;
        let private_bytes = if stretches.iter().any(|stretch| stretch.apart) { end } else { 0 };
        let shape =
            |&(output, _): &(usize, usize)| evaluate_shape(&graph.ty(graph.outputs()[output].value).shape, sizes);
        Ok(Self {
            sizes: sizes.clone(),
            layout: loaded.layout(segment, &stretches, sizes)?,
            output_shapes: segment.outputs.iter().map(shape).collect::<tk_ir::Result<_>>()?,
            shared_bytes,
            scratch_bytes: layers
                .iter()
                .flatten()
                .flat_map(|layer| &layer.stages)
                .map(Stage::scratch_bytes)
                .max()
                .unwrap_or(0),
            stretches,
            private,
            private_areas: (arena, table),
            private_bytes,
            layers,
        })
    }
}

impl CpuSession {
    pub fn new(loaded: Arc<Loaded>) -> Self {
        let address =
            |constant: &Option<Tensor>| constant.as_ref().map_or(0, |tensor| tensor.bytes().as_ptr() as usize);
        let input = |(id, buffer): (usize, &tk_passes::Buffer)| match buffer.home {
            Home::Input(position) => Some((position, id)),
            _ => None,
        };
        Self {
            buffers: loaded.constants.iter().map(address).collect(),
            inputs: loaded.legal.buffers.iter().enumerate().filter_map(input).collect(),
            segments: loaded.segments.iter().map(|_| SegmentState::default()).collect(),
            shared: Memory::default(),
            scratch: Memory::default(),
            private: Memory::default(),
            loaded,
        }
    }

    /// Makes the first schedule of a segment the one for `sizes`, and gives its buffers their addresses.
    fn enter(&mut self, position: usize, sizes: &Sizes, outputs: &mut dyn Outputs) -> Result<()> {
        let segment = &self.loaded.segments[position];
        let SegmentState { schedules, arena } = &mut self.segments[position];
        match schedules.iter().position(|schedule| schedule.sizes == *sizes) {
            Some(known) => schedules[..=known].rotate_right(1),
            None => {
                schedules.insert(0, Schedule::new(&self.loaded, segment, sizes)?);
                schedules.truncate(REMEMBERED);
            }
        }
        let schedule = &schedules[0];
        arena.reserve(schedule.layout.bytes)?;
        self.shared.reserve(schedule.shared_bytes)?;
        self.scratch.reserve(schedule.scratch_bytes.saturating_mul(self.loaded.pool.threads()))?;
        self.private.reserve(schedule.private_bytes.saturating_mul(self.loaded.pool.threads()))?;
        for (&(buffer, _), &offset) in segment.activations.iter().zip(&schedule.layout.offsets) {
            self.buffers[buffer] = arena.at(offset) as usize;
        }
        for (&(output, buffer), shape) in segment.outputs.iter().zip(&schedule.output_shapes) {
            self.buffers[buffer] = outputs.place(output, shape)? as usize;
        }
        Ok(())
    }

    /// Runs a segment's chain number `at`, or the whole stretch that starts with it. Returns how many chains ran.
    ///
    /// # Safety
    /// The segment has been entered, and the chains before this one have run.
    unsafe fn run_from(
        &mut self,
        segment: usize,
        (at, layer): (usize, usize),
        team: &mut Team,
        layer_ms: Option<&mut Vec<f32>>,
    ) -> usize {
        let schedule = &self.segments[segment].schedules[0];
        let found = schedule.stretches.iter().zip(&schedule.private).find(|found| found.0.layers.start == layer);
        let (chains, images, sliced, batch, moving) = match found {
            Some((Stretch { layers, batch, images, rest, moving, .. }, _)) => {
                (self.loaded.legal.chains(layers.clone()).count(), *images, batch - rest, *batch, &moving[..])
            }
            None => (1, 1, 1, 1, &[][..]),
        };
        let mut times = layer_ms.map(|times| {
            let known = times.len();
            times.resize(known + chains, 0.0);
            &mut times[known..]
        });
        let chains = &schedule.layers[at..at + chains];
        let apart = found.filter(|found| found.0.apart);
        if let Some(stretch) = apart {
            self.run_apart(schedule, stretch, chains, team, times.as_deref_mut());
        }
        let together = (if apart.is_some() { sliced } else { 0 }..sliced).step_by(images).map(|first| (first, 0));
        for (first, size) in together.chain((sliced < batch).then_some((sliced, 1))) {
            moving.iter().for_each(|&(buffer, bytes)| self.buffers[buffer] += first * bytes);
            for (own, chain) in chains.iter().enumerate() {
                let start = times.is_some().then(Instant::now);
                for stage in &chain[size].stages {
                    stage.run(team, &self.buffers, self.shared.at(0) as usize, &self.scratch, schedule.scratch_bytes);
                }
                if let Some((times, start)) = times.as_mut().zip(start) {
                    times[own] += start.elapsed().as_secs_f32() * 1e3;
                }
            }
            moving.iter().for_each(|&(buffer, bytes)| self.buffers[buffer] -= first * bytes);
        }
        chains.len()
    }

    /// Runs each whole slice of a stretch on one thread. The chains share the time that passes as they share the work.
    ///
    /// # Safety
    /// As for [`CpuSession::run_from`].
    unsafe fn run_apart(
        &self,
        schedule: &Schedule,
        (stretch, layout): (&Stretch, &Layout),
        chains: &[[Stages; 2]],
        team: &mut Team,
        times: Option<&mut [f32]>,
    ) {
        let nanoseconds: Vec<AtomicU64> = times.iter().flat_map(|times| times.iter()).map(|_| 0.into()).collect();
        let start = Instant::now();
        let (shared, table) = schedule.private_areas;
        let addresses = &self.buffers;
        let private = &self.private;
        let scratch = &self.scratch;
        team.run((stretch.batch - stretch.rest) / stretch.images, &|slice, thread| {
            let own = private.at(thread * schedule.private_bytes);
            let buffers = std::slice::from_raw_parts_mut(own.add(table).cast::<usize>(), addresses.len());
            buffers.copy_from_slice(addresses);
            stretch.moving.iter().for_each(|&(buffer, bytes)| buffers[buffer] += slice * stretch.images * bytes);
            for (&(buffer, _), offset) in stretch.reused.iter().zip(&layout.offsets) {
                buffers[buffer] = own as usize + offset;
            }
            let scratch = scratch.at(thread * schedule.scratch_bytes).cast();
            let frame = Frame { buffers, shared: own as usize + shared, scratch, bands: &[], pixels: None };
            for (position, [chain, _]) in chains.iter().enumerate() {
                let timer = nanoseconds.get(position).map(|total| (total, Instant::now()));
                chain.stages.iter().for_each(|stage| stage.run_alone(&frame));
                timer.inspect(|(total, start)| _ = total.fetch_add(start.elapsed().as_nanos() as u64, Relaxed));
            }
        });
        let work = nanoseconds.iter().map(|total| total.load(Relaxed) as f32);
        let per_nanosecond = start.elapsed().as_secs_f32() * 1e3 / work.clone().sum::<f32>().max(1.0);
        times.into_iter().flatten().zip(work).for_each(|(time, work)| *time += work * per_nanosecond);
    }

    /// # Safety
    /// The kernel's inputs have been written.
    unsafe fn interpret(&self, kernel: &Kernel, sizes: &mut Sizes) -> Result<Vec<Tensor>> {
        let read = |view: &View| match &self.loaded.constants[view.buffer.0] {
            Some(whole) if view.is_row_major() && view.offset.is(0) && view.elements().is(whole.len() as i64) => {
                Ok(tk_reference::cast(&whole.reshaped(evaluate_shape(&view.shape, sizes)?)?, view.logical)?)
            }
            _ => gather(view, sizes, &self.buffers),
        };
        let inputs = kernel.inputs.iter().map(read).collect::<Result<Vec<_>>>()?;
        let node = Node { name: kernel.name.clone(), op: kernel.op.clone(), inputs: Vec::new(), outputs: Vec::new() };
        Ok(tk_reference::eval_node(&node, &inputs.iter().collect::<Vec<_>>(), sizes)?)
    }
}

impl Session for CpuSession {
    unsafe fn enqueue(
        &mut self,
        sizes: &Sizes,
        inputs: &[Address],
        outputs: &mut dyn Outputs,
        _: StreamHandle,
        mut layer_ms: Option<&mut Vec<f32>>,
    ) -> Result<()> {
        let loaded = Arc::clone(&self.loaded);
        let mut team = loaded.pool.team();
        let mut sizes = std::borrow::Cow::Borrowed(sizes);
        for &(input, buffer) in &self.inputs {
            self.buffers[buffer] = inputs[input] as usize;
        }
        self.enter(0, &sizes, outputs)?;
        for (index, segment) in loaded.segments.iter().enumerate() {
            let mut done = 0;
            for (at, chain) in loaded.legal.chains(segment.layers.clone()).enumerate() {
                let layer = &loaded.legal.layers[chain.start];
                if layer.interpreted {
                    let start = Instant::now();
                    let results = self.interpret(&layer.kernel, sizes.to_mut())?;
                    if index > 0 && at == 0 {
                        self.enter(index, &sizes, outputs)?;
                    }
                    for (result, view) in results.iter().zip(&layer.kernel.outputs) {
                        scatter(result, view, &sizes, &self.buffers)?;
                    }
                    layer_ms.iter_mut().for_each(|times| times.push(start.elapsed().as_secs_f32() * 1e3));
                } else if at >= done {
                    done = at + self.run_from(index, (at, chain.start), &mut team, layer_ms.as_deref_mut());
                }
            }
        }
        Ok(())
    }
}
