//! Launches a range of layers, as a CUDA graph where that pays.
//!
//! A graph is not tied to sizes or addresses: its nodes are updated in place. But the GPU cannot start until all
//! updates are made, whereas it works on the first of a row of single launches while the host prepares the rest. So
//! sizes that are new and change most layers go out one by one, and all others through a graph.

use std::collections::VecDeque;
use std::ops::Range;

use tk_engine::plan::Bindings;
use tk_engine::{Address, Result};

use super::loaded::LoadedProgram;
use crate::driver::{Bound, GraphBuilder, LaunchGraph, Stream};
use crate::layer::{Binder, LoadedLayer};
use crate::mailbox::Mailboxes;

/// Sizes that keep coming back get graphs of their own, up to this many.
const MOST_GRAPHS: usize = 8;
/// Sizes have come back if they were among this many of the latest.
const REMEMBERED_SIZES: usize = 16;
/// Updating a graph is quick if this many layers change at most, or else a third of them.
const FEW_LAYERS: usize = 16;
/// A profiled layer runs this many times in a row, so that its time is the one it has between its neighbours.
const PROFILE_REPEATS: usize = 8;

/// The layers to launch, with this run's sizes and addresses.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub program: &'a LoadedProgram,
    pub kernels: &'a Range<usize>,
    pub variant: usize,
    pub bindings: &'a Bindings,
    /// By buffer.
    pub addresses: &'a [Address],
    pub mailboxes: &'a Mailboxes,
}

impl<'a> Job<'a> {
    fn layers(self) -> impl Iterator<Item = &'a LoadedLayer> {
        self.program.variants[self.variant].layers[self.kernels.clone()].iter().flatten()
    }

    fn starts_early(self) -> bool {
        self.program.lowered.arch.has_dependent_launch()
    }

    fn bind<'b>(self, layer: &LoadedLayer, binder: &'b mut Binder) -> Result<&'b Bound> {
        layer.bind_into(binder, self.bindings, self.mailboxes, |buffer| self.addresses[buffer.0])
    }

    fn addresses_of(self, layer: &'a LoadedLayer) -> impl Iterator<Item = Address> {
        layer.buffers.iter().map(move |buffer| self.addresses[buffer.0])
    }

    fn is_resized(self, layer: &LoadedLayer, before: &Bindings) -> bool {
        let differs = |&symbol: &u32| before.sizes.get(symbol) != self.bindings.sizes.get(symbol);
        layer.symbols.iter().any(differs) || before.on_device != self.bindings.on_device
    }

    fn resizes_few(self, before: &Bindings) -> bool {
        let few = FEW_LAYERS.max(self.kernels.len() / 3);
        self.layers().filter(|layer| self.is_resized(layer, before)).nth(few).is_none()
    }

    fn add_to(self, builder: &mut GraphBuilder, binder: &mut Binder) -> Result<()> {
        let first = self.kernels.start;
        for (position, layer) in self.kernels.clone().zip(self.layers()) {
            let bound = self.bind(layer, binder)?;
            // What came before the range has ended.
            let waits_for = self.program.schedule.waits_for(position).iter();
            builder.add(bound, waits_for.filter_map(|earlier| earlier.checked_sub(first)))?;
        }
        Ok(())
    }

    /// # Safety
    /// For this and the next methods: every buffer has its full size, and outlives the work.
    unsafe fn launch_one_by_one(self, binder: &mut Binder, stream: &Stream) -> Result<()> {
        let entered = stream.gpu.enter()?;
        for layer in self.layers() {
            let bound = self.bind(layer, binder)?;
            // SAFETY: the caller vouches for the memory.
            unsafe { bound.launch_in(&entered, stream, self.starts_early()) }?;
        }
        Ok(())
    }

    /// Adds the layers to the graph that the stream is capturing.
    pub fn capture(self, binder: &mut Binder, stream: &Stream) -> Result<()> {
        stream.capture_layers(self.starts_early(), |builder| self.add_to(builder, binder))
    }

    /// Runs each layer alone, and pushes its milliseconds.
    pub unsafe fn time(self, binder: &mut Binder, stream: &Stream, times: &mut Vec<f32>) -> Result<()> {
        for layer in self.layers() {
            let bound = self.bind(layer, binder)?;
            if bound.is_empty() {
                times.push(0.0);
                continue;
            }
            // A layer that updates a tensor in place must run only once.
            let is_in_place = layer.buffers.iter().any(|a| {
                layer
                    .buffers
                    .iter()
                    .any(|b| a != b && self.addresses[a.0] == self.addresses[b.0] && self.addresses[a.0] != 0)
            });
            let repeats = if is_in_place { 1 } else { PROFILE_REPEATS };
            let graph = LaunchGraph::chain(&stream.gpu, bound, repeats, self.starts_early())?;
            // SAFETY: the caller vouches for the memory.
            unsafe {
                if !is_in_place {
                    graph.launch(stream)?;
                }
                let start = stream.mark()?;
                graph.launch(stream)?;
                times.push(stream.mark()?.ms_since(&start)? / repeats as f32);
            }
        }
        Ok(())
    }
}

/// A graph, with what its nodes now hold.
struct Instance {
    graph: LaunchGraph,
    variant: usize,
    bindings: Bindings,
    /// For each layer, the addresses of its buffers.
    addresses: Vec<Vec<Address>>,
}

impl Instance {
    fn new(job: Job, binder: &mut Binder, stream: &Stream) -> Result<Self> {
        Ok(Self {
            graph: LaunchGraph::new(&stream.gpu, job.starts_early(), |builder| job.add_to(builder, binder))?,
            variant: job.variant,
            bindings: job.bindings.clone(),
            addresses: job.layers().map(|layer| job.addresses_of(layer).collect()).collect(),
        })
    }

    fn is_outdated(&self, job: Job, position: usize, layer: &LoadedLayer) -> bool {
        !job.addresses_of(layer).eq(self.addresses[position].iter().copied()) || job.is_resized(layer, &self.bindings)
    }

    /// Whether the graph has a node for just the kernels that have work in this job, and no library's that changes.
    fn can_take(&self, job: Job) -> bool {
        let can_take = |(position, layer): (usize, &LoadedLayer)| {
            let busy = || layer.busy_kernels(job.bindings, |buffer| job.addresses[buffer.0]);
            !self.is_outdated(job, position, layer) || busy().is_ok_and(|busy| self.graph.can_replace(position, busy))
        };
        self.variant == job.variant && job.layers().enumerate().all(can_take)
    }

    fn update(&mut self, job: Job, binder: &mut Binder) -> Result<()> {
        for (position, layer) in job.layers().enumerate() {
            if self.is_outdated(job, position, layer) {
                self.graph.replace(position, job.bind(layer, binder)?)?;
                self.addresses[position].clear();
                self.addresses[position].extend(job.addresses_of(layer));
            }
        }
        self.bindings.clone_from(job.bindings);
        Ok(())
    }
}

/// How a run's sizes relate to those of the runs before.
enum History {
    /// The last run had them too.
    Repeated,
    /// A recent run had them.
    Returned,
    /// New, but close to the last run's. Such sizes, as those of a growing cache, never come back.
    Drifting,
    New,
}

enum Way {
    OneByOne,
    NewGraph,
    /// The instance at this position, updated.
    Graph(usize),
}

/// What one range of layers keeps between runs.
#[derive(Default)]
pub struct Replay {
    /// The latest first.
    instances: Vec<Instance>,
    /// The latest first, each with its variant.
    recent: VecDeque<(Bindings, usize)>,
}

impl Replay {
    pub fn variant(&self, program: &LoadedProgram, bindings: &Bindings) -> usize {
        let known = self.recent.iter().find(|(recent, _)| recent == bindings);
        known.map_or_else(|| program.variant_for(&bindings.sizes), |&(_, variant)| variant)
    }

    /// Notes the job's sizes, and tells how they relate to those before.
    fn note(&mut self, job: Job) -> History {
        let age = self.recent.iter().position(|(recent, _)| recent == job.bindings);
        let history = match age {
            Some(0) => History::Repeated,
            Some(_) => History::Returned,
            None if self.recent.front().is_some_and(|(latest, _)| job.resizes_few(latest)) => History::Drifting,
            None => History::New,
        };
        let entry = age.and_then(|age| self.recent.remove(age)).unwrap_or_else(|| (job.bindings.clone(), job.variant));
        self.recent.truncate(REMEMBERED_SIZES - 1);
        self.recent.push_front(entry);
        history
    }

    fn choose(&mut self, job: Job) -> Way {
        let history = self.note(job);
        let has_sizes = |instance: &Instance| instance.bindings == *job.bindings;
        if let Some(exact) = self.instances.iter().position(has_sizes) {
            if self.instances[exact].can_take(job) {
                return Way::Graph(exact);
            }
            self.instances.remove(exact);
            return Way::OneByOne;
        }
        let has_room = self.instances.len() < MOST_GRAPHS;
        if has_room && matches!(history, History::Repeated | History::Returned) {
            return Way::NewGraph;
        }
        let is_usable = |instance: &Instance| instance.can_take(job);
        let is_near = |instance: &Instance| job.resizes_few(&instance.bindings) && is_usable(instance);
        if let Some(near) = self.instances.iter().position(is_near) {
            return Way::Graph(near);
        }
        match history {
            // They are likely to stay, so they take over the oldest graph.
            History::Repeated => self.instances.iter().rposition(is_usable).map_or(Way::NewGraph, Way::Graph),
            History::Drifting if !job.layers().any(LoadedLayer::is_library) => {
                match self.instances.iter().position(is_usable) {
                    Some(latest) => Way::Graph(latest),
                    None if has_room => Way::NewGraph,
                    None => Way::OneByOne,
                }
            }
            _ => Way::OneByOne,
        }
    }

    /// # Safety
    /// Every buffer has its full size, and outlives the work.
    pub unsafe fn launch(&mut self, job: Job, binder: &mut Binder, stream: &Stream) -> Result<()> {
        let instance = match self.choose(job) {
            // SAFETY: the caller vouches for the memory.
            Way::OneByOne => return unsafe { job.launch_one_by_one(binder, stream) },
            Way::NewGraph => Instance::new(job, binder, stream)?,
            Way::Graph(position) => {
                // If the update fails halfway, the graph is dropped.
                let mut instance = self.instances.remove(position);
                instance.update(job, binder)?;
                instance
            }
        };
        self.instances.truncate(MOST_GRAPHS - 1);
        self.instances.insert(0, instance);
        // SAFETY: the nodes hold the job's addresses, which the caller vouches for.
        unsafe { self.instances[0].graph.launch(stream) }
    }
}
