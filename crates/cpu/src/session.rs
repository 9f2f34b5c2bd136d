//! Runs a loaded model. Sizes that it has met lately cost no shape work and no allocation.

use std::ops::Range;
use std::sync::Arc;
use std::time::Instant;

use tk_engine::arena::Layout;
use tk_engine::{Address, Outputs, Result, Session, StreamHandle};
use tk_ir::{Node, Op, Sizes, Tensor};
use tk_passes::{Home, Kernel, View};

use crate::executable::{Loaded, Segment};
use crate::fallback::{gather, scatter};
use crate::kernels::{self, Stages};
use crate::memory::Memory;
use crate::stage::Stage;
use crate::strided::evaluate_shape;

/// How many sets of sizes each segment stays specialized for.
const REMEMBERED: usize = 16;

/// A segment, specialized for its sizes.
struct Schedule {
    sizes: Sizes,
    layout: Layout,
    output_shapes: Vec<Vec<usize>>,
    /// By chain; empty for a layer that is interpreted.
    layers: Vec<Stages>,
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
}

impl Schedule {
    fn new(loaded: &Loaded, segment: &Segment, sizes: &Sizes) -> Result<Self> {
        let graph = &loaded.legal.graph;
        graph.check(sizes)?;
        let (machine, all) = (&loaded.machine, &loaded.legal.layers);
        let alone = |position: usize| match &all[position] {
            layer if layer.interpreted => Ok(Stages::default()),
            layer => {
                kernels::specialize(&layer.kernel, loaded.choices[position], loaded.packed[position], sizes, machine)
            }
        };
        let link = |position: usize| match &all[position].kernel {
            kernel @ Kernel { op: Op::Map { expr, .. }, .. } => kernels::chained_map(kernel, expr, sizes, machine),
            _ => Ok(alone(position)?.stages),
        };
        let specialize = |chain: Range<usize>| {
            if chain.len() == 1 {
                return alone(chain.start);
            }
            let kernels: Vec<&Kernel> = all[chain.clone()].iter().map(|layer| &layer.kernel).collect();
            let stages = chain.map(link).collect::<tk_ir::Result<_>>()?;
            Ok(Stages { stages: crate::chain::join(&kernels, stages, sizes, machine)?, shared: 0 })
        };
        let layers = loaded.legal.chains(segment.layers.clone()).map(specialize).collect::<tk_ir::Result<Vec<_>>>()?;
        let shape =
            |&(output, _): &(usize, usize)| evaluate_shape(&graph.ty(graph.outputs()[output].value).shape, sizes);
        Ok(Self {
            sizes: sizes.clone(),
            layout: loaded.layout(segment, sizes)?,
            output_shapes: segment.outputs.iter().map(shape).collect::<tk_ir::Result<_>>()?,
            shared_bytes: layers.iter().map(|layer| layer.shared.saturating_mul(size_of::<f32>())).max().unwrap_or(0),
            scratch_bytes: layers.iter().flat_map(|layer| &layer.stages).map(Stage::scratch_bytes).max().unwrap_or(0),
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
            loaded,
        }
    }

    /// Makes the first schedule of a segment the one for `sizes`, and gives its buffers their addresses.
    fn enter(&mut self, position: usize, sizes: &Sizes, outputs: &mut dyn Outputs) -> Result<()> {
        let (segment, SegmentState { schedules, arena }) =
            (&self.loaded.segments[position], &mut self.segments[position]);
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
        for (&(buffer, _), &offset) in segment.activations.iter().zip(&schedule.layout.offsets) {
            self.buffers[buffer] = arena.at(offset) as usize;
        }
        for (&(output, buffer), shape) in segment.outputs.iter().zip(&schedule.output_shapes) {
            self.buffers[buffer] = outputs.place(output, shape)? as usize;
        }
        Ok(())
    }

    /// # Safety
    /// The kernel's inputs have been written.
    unsafe fn interpret(&self, kernel: &Kernel, sizes: &mut Sizes) -> Result<Vec<Tensor>> {
        let read = |view: &View| match &self.loaded.constants[view.buffer.0] {
            Some(whole) if view.is_row_major() && view.offset.is(0) && view.elements().is(whole.len() as i64) => {
                Ok(tk_reference::cast(&whole.reshaped(evaluate_shape(&view.shape, sizes)?)?, view.logical))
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
        let (mut team, mut sizes) = (loaded.pool.team(), std::borrow::Cow::Borrowed(sizes));
        for &(input, buffer) in &self.inputs {
            self.buffers[buffer] = inputs[input] as usize;
        }
        self.enter(0, &sizes, outputs)?;
        for (index, segment) in loaded.segments.iter().enumerate() {
            for (at, chain) in loaded.legal.chains(segment.layers.clone()).enumerate() {
                let layer = &loaded.legal.layers[chain.start];
                let start = layer_ms.is_some().then(Instant::now);
                if layer.interpreted {
                    let results = self.interpret(&layer.kernel, sizes.to_mut())?;
                    if index > 0 && at == 0 {
                        self.enter(index, &sizes, outputs)?;
                    }
                    for (result, view) in results.iter().zip(&layer.kernel.outputs) {
                        scatter(result, view, &sizes, &self.buffers)?;
                    }
                }
                let schedule = &self.segments[index].schedules[0];
                for stage in &schedule.layers[at].stages {
                    stage.run(
                        &mut team,
                        &self.buffers,
                        self.shared.at(0) as usize,
                        &self.scratch,
                        schedule.scratch_bytes,
                    );
                }
                if let Some((times, start)) = layer_ms.as_mut().zip(start) {
                    times.push(start.elapsed().as_secs_f32() * 1e3);
                }
            }
        }
        Ok(())
    }
}
