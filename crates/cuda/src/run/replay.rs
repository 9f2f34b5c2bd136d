//! Launches a range of layers, as a CUDA graph where that pays.
//!
//! The GPU cannot start until all of a graph's nodes are updated, whereas it works on the first of a row of single
//! launches while the host prepares the rest. So sizes that are new and change most layers go out one by one, and all
//! others through a graph.

use std::collections::VecDeque;

use tk_engine::Result;
use tk_engine::plan::Bindings;

use super::instance::Instance;
use super::job::Job;
use super::loaded::LoadedProgram;
use crate::driver::Stream;
use crate::layer::{Binder, LoadedLayer};

/// Sizes that keep coming back get graphs of their own, up to this many.
const MOST_GRAPHS: usize = 8;
/// Sizes have come back if they were among this many of the latest.
const REMEMBERED_SIZES: usize = 16;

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
