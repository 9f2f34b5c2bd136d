//! The launches for one set of shapes, up to the first layer that waits for the GPU. They go out one
//! by one at first, and as a graph once the shapes recur.

use tk_engine::arena::Layout;
use tk_engine::{Address, Result};
use tk_ir::Sizes;
use tk_passes::{BufferId, Home};

use super::LoadedProfile;
use crate::driver::{Bound, LaunchGraph, Stream};

pub struct Replay {
    pub sizes: Sizes,
    /// `None` where it depends on data.
    pub output_shapes: Vec<Option<Vec<usize>>>,
    /// By buffer; right for activations alone.
    pub activations: Vec<Address>,
    /// The inputs and outputs that the launches now point at.
    addresses: Vec<Address>,
    /// By kernel; `None` has nothing to do.
    launches: Vec<Option<Bound>>,
    graph: Option<LaunchGraph>,
}

impl Replay {
    pub fn new(profile: &LoadedProfile, sizes: &Sizes, layout: &Layout, arena: Address) -> Self {
        let graph = &profile.lowered.program.graph;
        Self {
            sizes: sizes.clone(),
            output_shapes: graph.outputs().iter().map(|port| sizes.shape(&graph.ty(port.value).shape)).collect(),
            activations: layout.offsets.iter().map(|&offset| arena + offset as u64).collect(),
            addresses: Vec::new(),
            launches: Vec::new(),
            graph: None,
        }
    }

    fn point_at(&mut self, profile: &LoadedProfile, addresses: &[Address]) -> Result<()> {
        let program = &profile.lowered.program;
        let port = |buffer: BufferId| match program.buffers[buffer.0].home {
            Home::Input(position) => Some(position),
            Home::Output(position) => Some(program.graph.inputs().len() + position),
            _ => None,
        };
        // If this fails halfway, the next run starts afresh.
        let before = std::mem::take(&mut self.addresses);
        let mut launches = std::mem::take(&mut self.launches);
        let mut graph = self.graph.take();
        let fresh = launches.is_empty();
        launches.resize(profile.unbroken, None);
        for (position, (kernel, step)) in
            program.kernels.iter().zip(profile.steps(&self.sizes)[..profile.unbroken].iter().flatten()).enumerate()
        {
            if fresh
                || kernel
                    .reads()
                    .chain(&kernel.outputs)
                    .filter_map(|view| port(view.buffer))
                    .any(|at| before[at] != addresses[at])
            {
                launches[position] = step
                    .bind(&self.sizes, |buffer| port(buffer).map_or(self.activations[buffer.0], |at| addresses[at]))?;
                graph.take_if(|_| step.is_library());
                if let (Some(graph), Some(launch)) = (&mut graph, &launches[position]) {
                    graph.replace(position, launch)?;
                }
            }
        }
        self.addresses = addresses.to_vec();
        self.launches = launches;
        self.graph = graph;
        Ok(())
    }

    /// # Safety
    /// `addresses` hold the inputs and then the outputs, and they and the arena outlive the run.
    pub unsafe fn run(&mut self, profile: &LoadedProfile, addresses: &[Address], stream: &Stream) -> Result<()> {
        let recurs = !self.launches.is_empty();
        let early = profile.lowered.arch.has_dependent_launch();
        if !recurs || self.addresses != addresses {
            self.point_at(profile, addresses)?;
        }
        // A graph cannot be launched into a capture, but single launches join it.
        let capturing = stream.is_capturing()?;
        if recurs && !capturing && self.graph.is_none() && self.launches.iter().all(Option::is_some) {
            let edges: Vec<_> =
                profile.schedule.edges.iter().copied().filter(|edge| edge.1 < profile.unbroken).collect();
            self.graph = Some(LaunchGraph::new(&stream.gpu, self.launches.iter().flatten(), &edges, early)?);
        }
        // SAFETY: the caller vouches for the memory, and the profile's owner holds the code and weights.
        unsafe {
            match self.graph.as_ref().filter(|_| !capturing) {
                Some(graph) => graph.launch(stream),
                None => self.launches.iter().flatten().try_for_each(|launch| launch.launch(stream, early)),
            }
        }
    }
}
