//! Runs the candidates for one kernel on random data.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::sync::Arc;

use tk_engine::Result;
use tk_ir::{Op, Sizes};
use tk_passes::{Buffer, BufferId, Home, Kernel, Program};

use crate::arch::Arch;
use crate::compiler::{self, Images};
use crate::driver::{Bound, Gpu, LaunchGraph, Memory, Stream};
use crate::launch::{Format, Launch};
use crate::layer::{LoadedLayer, Modules};
use crate::mailbox::Mailboxes;
use crate::service::{self, Service};
use crate::weights::Weights;

/// A timed graph repeats its kernel until it takes about this long, as the layers of a model follow each other.
const GRAPH_MICROSECONDS: f32 = 200.0;
const FEWEST_REPEATS: usize = 2;
const MOST_REPEATS: usize = 12;
/// How often the graph is timed. The fastest time counts.
const REPLAYS: usize = 3;

pub struct Bench {
    pub stream: Stream,
    pub service: Service,
    pub modules: Modules,
    pub images: Images,
    pub mailboxes: Mailboxes,
    /// Whether kernels overlap by programmatic dependent launch, as they will in the model.
    pub dependent_launch: bool,
}

impl Bench {
    pub fn new(gpu: &Arc<Gpu>, arch: Arch, images: Images) -> Result<Self> {
        let service = Service::load(gpu, &images[&compiler::key(service::SOURCE)])?;
        let stream = Stream::new(gpu)?;
        let modules = Modules::new(gpu, &images)?;
        Ok(Self {
            stream,
            service,
            modules,
            images,
            mailboxes: Mailboxes::default(),
            dependent_launch: arch.has_dependent_launch(),
        })
    }

    pub fn add(&mut self, images: Images) -> Result<()> {
        self.modules.preload(&images)?;
        self.images.extend(images);
        Ok(())
    }

    pub fn bytes_of(buffer: &Buffer, sizes: &Sizes) -> usize {
        buffer.len.eval(sizes).unwrap_or(0).max(0) as usize * buffer.dtype.size()
    }

    /// Operands become random, and all else zero.
    fn fill(&self, program: &Program, buffer: BufferId, memory: &Memory) -> Result<()> {
        match Format::of_operand(program.buffers[buffer.0].dtype) {
            Some(format) => self.service.fill_random(memory, format, buffer.0, &self.stream),
            None => memory.clear(&self.stream),
        }
    }

    pub fn filled(&self, program: &Program, buffer: BufferId, sizes: &Sizes) -> Result<Memory> {
        let memory = Memory::new(&self.stream.gpu, Self::bytes_of(&program.buffers[buffer.0], sizes))?;
        self.fill(program, buffer, &memory).map(|()| memory)
    }

    /// Each launch's microseconds, or `None` if its output differs from that of launch `reference`.
    pub fn race(
        &mut self,
        program: &Program,
        kernel: &Kernel,
        sizes: &Sizes,
        launches: &[Launch],
        reference: usize,
    ) -> Result<Vec<Option<f32>>> {
        let _entered = self.stream.gpu.enter()?;
        let weights = Weights::derive(
            program,
            launches.iter().flat_map(Launch::stages).flat_map(Launch::memory),
            &self.service,
            &self.stream,
        )?;
        let layers =
            launches.iter().map(|launch| LoadedLayer::new(launch.clone(), &weights, &mut self.modules, &self.images));
        let layers = layers.collect::<Result<Vec<_>>>()?;
        self.mailboxes.open(&self.stream.gpu, layers.iter().filter_map(LoadedLayer::mailbox))?;
        let mut memories = HashMap::new();
        for view in kernel
            .reads()
            .chain(&kernel.outputs)
            .filter(|view| !matches!(program.buffers[view.buffer.0].home, Home::Constant(_)))
        {
            if let Entry::Vacant(entry) = memories.entry(view.buffer) {
                entry.insert(self.filled(program, view.buffer, sizes)?);
            }
        }
        if let (Op::RoutedMatMul(_), [_, stack, .., choices]) = (&kernel.op, &kernel.inputs[..])
            && let Some(memory) = memories.get(&choices.buffer)
        {
            // Zeros would send all rows to one matrix.
            let matrices = stack.shape[0].eval(sizes).unwrap_or(1).max(1);
            let in_turn: Vec<i64> = (0..matrices).cycle().take(memory.bytes / size_of::<i64>()).collect();
            memory.write(0, bytemuck::cast_slice(&in_turn), &self.stream)?;
        }
        let output = kernel.outputs[0].buffer;
        let got = &memories[&output];
        let want = self.filled(program, output, sizes)?;
        // Launches once, and gives a rough time. `None` if there is nothing to launch at these sizes.
        let run = |layer: &LoadedLayer, into: &Memory| -> Result<Option<(Bound, f32)>> {
            // A chain names the buffer between its parts even if it never stores there.
            let address = |buffer| {
                if buffer == output { Some(into) } else { memories.get(&buffer) }.map_or(0, |memory| memory.address)
            };
            let Some(bound) = layer.bind(sizes, &self.mailboxes, address)? else {
                return Ok(None);
            };
            let start = self.stream.mark()?;
            // SAFETY: every buffer has its full size, and outlives the wait for the event.
            unsafe { bound.launch(&self.stream, false) }?;
            Ok(Some((bound, 1e3 * self.stream.mark()?.ms_since(&start)?)))
        };
        run(&layers[reference], &want)?;
        let mut times = Vec::new();
        let mut repeats = None;
        for layer in &layers {
            self.fill(program, output, got)?;
            let (bound, rough) = match run(layer, got) {
                Ok(Some(ran)) => ran,
                Ok(None) => return Ok(vec![Some(0.0); layers.len()]),
                // The library has no kernel for some shapes.
                Err(_) if layer.is_library() => {
                    times.push(Some(f32::MAX));
                    continue;
                }
                Err(error) => return Err(error),
            };
            let format = Format::of_operand(program.buffers[output.0].dtype);
            let agrees =
                format.map_or(Ok(true), |format| self.service.agree(got, &want, format, kernel.math, &self.stream))?;
            let repeats =
                *repeats.get_or_insert(((GRAPH_MICROSECONDS / rough) as usize).clamp(FEWEST_REPEATS, MOST_REPEATS));
            times.push(if agrees { Some(self.time(&bound, repeats)?) } else { None });
        }
        Ok(times)
    }

    fn time(&self, bound: &Bound, repeats: usize) -> Result<f32> {
        let graph = LaunchGraph::chain(&self.stream.gpu, bound, repeats, self.dependent_launch)?;
        let mut marks = Vec::new();
        for _ in 0..=REPLAYS {
            // SAFETY: the caller's buffers outlive the wait for the last event.
            unsafe { graph.launch(&self.stream) }?;
            marks.push(self.stream.mark()?);
        }
        marks
            .windows(2)
            .try_fold(f32::MAX, |best, pair| Ok(best.min(1e3 * pair[1].ms_since(&pair[0])? / repeats as f32)))
    }
}
