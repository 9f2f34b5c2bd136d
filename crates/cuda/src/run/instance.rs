//! A CUDA graph that is not tied to sizes or addresses: its nodes are updated in place.

use tk_engine::plan::Bindings;
use tk_engine::{Address, Result};

use super::job::Job;
use crate::driver::{LaunchGraph, Stream};
use crate::layer::{Binder, LoadedLayer};

/// A graph, with what its nodes now hold.
pub struct Instance {
    pub graph: LaunchGraph,
    variant: usize,
    pub bindings: Bindings,
    /// For each layer, the addresses of its buffers.
    addresses: Vec<Vec<Address>>,
}

impl Instance {
    pub fn new(job: Job, binder: &mut Binder, stream: &Stream) -> Result<Self> {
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
    pub fn can_take(&self, job: Job) -> bool {
        let can_take = |(position, layer): (usize, &LoadedLayer)| {
            let busy = || layer.busy_kernels(job.bindings, |buffer| job.addresses[buffer.0]);
            !self.is_outdated(job, position, layer) || busy().is_ok_and(|busy| self.graph.can_replace(position, busy))
        };
        self.variant == job.variant && job.layers().enumerate().all(can_take)
    }

    pub fn update(&mut self, job: Job, binder: &mut Binder) -> Result<()> {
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
