use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys;
use tk_engine::Result;

use super::{Bound, Gpu, Stream, call, call_in};

/// `CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC` and `CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC`.
const EARLY_START: sys::CUgraphEdgeData = sys::CUgraphEdgeData { from_port: 1, to_port: 0, type_: 1, reserved: [0; 5] };

const PLAIN: sys::CUgraphEdgeData = sys::CUgraphEdgeData { from_port: 0, type_: 0, ..EARLY_START };

/// An instantiated CUDA graph of kernels.
pub struct LaunchGraph {
    gpu: Arc<Gpu>,
    graph: usize,
    executable: usize,
    /// For each layer, the nodes from its last launch back to its first.
    nodes: Vec<Vec<usize>>,
}

impl LaunchGraph {
    /// Each edge is a launch and a later one that waits for it. With `early`, edges allow dependent launch.
    pub fn new<'a>(
        gpu: &Arc<Gpu>,
        launches: impl IntoIterator<Item = &'a Bound>,
        edges: &[(usize, usize)],
        early: bool,
    ) -> Result<Self> {
        let _entered = gpu.enter()?;
        let mut graph = null_mut();
        let mut executable = null_mut();
        // SAFETY: outputs are locals, handles come from the calls before, and each array has one entry an edge.
        unsafe {
            call!(cuGraphCreate(&mut graph, 0))?;
            let mut this = Self { gpu: gpu.clone(), graph: graph as usize, executable: 0, nodes: Vec::new() };
            let mut from_library = Vec::new();
            for layer in launches {
                let mut stages = Vec::new();
                for launch in layer.stages_backward() {
                    let mut node = null_mut();
                    if launch.is_library() {
                        let captured = Self::capture(gpu, launch)?;
                        call!(cuGraphAddChildGraphNode(&mut node, graph, null(), 0, captured.graph as _))?;
                    } else {
                        launch.as_node(|params| call!(cuGraphAddKernelNode_v2(&mut node, graph, null(), 0, params)))?;
                    }
                    stages.push(node as usize);
                }
                this.nodes.push(stages);
                from_library.push(layer.is_library());
            }
            let between = edges.iter().map(|&(from, to)| {
                let kind = if from_library[from] || from_library[to] { PLAIN } else { EARLY_START };
                (this.nodes[from][0], this.nodes[to][this.nodes[to].len() - 1], kind)
            });
            let within = this.nodes.iter().flat_map(|stages| stages.windows(2));
            let edges: Vec<_> = between.chain(within.map(|pair| (pair[1], pair[0], EARLY_START))).collect();
            let from: Vec<_> = edges.iter().map(|edge| edge.0 as sys::CUgraphNode).collect();
            let to: Vec<_> = edges.iter().map(|edge| edge.1 as sys::CUgraphNode).collect();
            if early && !edges.is_empty() {
                let kinds: Vec<_> = edges.iter().map(|edge| edge.2).collect();
                call!(cuGraphAddDependencies_v2(graph, from.as_ptr(), to.as_ptr(), kinds.as_ptr(), edges.len()))?;
            } else if !edges.is_empty() {
                call!(cuGraphAddDependencies(graph, from.as_ptr(), to.as_ptr(), edges.len()))?;
            }
            call!(cuGraphInstantiateWithFlags(&mut executable, graph, 0))?;
            this.executable = executable as usize;
            Ok(this)
        }
    }

    /// The kernels of a library call, in a graph that is not instantiated.
    fn capture(gpu: &Arc<Gpu>, launch: &Bound) -> Result<Self> {
        let stream = Stream::new(gpu)?;
        let mut graph = null_mut();
        // SAFETY: the stream is ours, and nothing that is launched into a capture runs.
        unsafe {
            call!(cuStreamBeginCapture_v2(
                stream.handle.0 as _,
                sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED
            ))?;
            let launched = launch.launch(&stream, false);
            call!(cuStreamEndCapture(stream.handle.0 as _, &mut graph))?;
            launched.and(Ok(Self { gpu: gpu.clone(), graph: graph as usize, executable: 0, nodes: Vec::new() }))
        }
    }

    /// One launch after another, for timing it.
    pub fn chain(gpu: &Arc<Gpu>, launch: &Bound, repeats: usize, early: bool) -> Result<Self> {
        let edges: Vec<(usize, usize)> = (1..repeats).map(|next| (next - 1, next)).collect();
        Self::new(gpu, std::iter::repeat_n(launch, repeats), &edges, early)
    }

    /// Changes one launch of our own for the runs from now on.
    pub fn replace(&mut self, position: usize, launch: &Bound) -> Result<()> {
        launch.stages_backward().zip(&self.nodes[position]).try_for_each(|(launch, &node)| {
            // SAFETY: the node belongs to the graph that the executable came from.
            launch.as_node(|params| unsafe {
                call_in!(self.gpu, cuGraphExecKernelNodeSetParams_v2(self.executable as _, node as _, params))
            })
        })
    }

    /// # Safety
    /// As for [`Bound::launch`], for every launch in the graph.
    pub unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the caller vouches for the kernels.
        unsafe { call_in!(self.gpu, cuGraphLaunch(self.executable as _, stream.handle.0 as _)) }
    }
}

impl Drop for LaunchGraph {
    fn drop(&mut self) {
        // SAFETY: both are ours. The driver frees a running graph when it ends, and refuses a null one.
        unsafe {
            _ = call_in!(self.gpu, cuGraphExecDestroy(self.executable as _));
            _ = call_in!(self.gpu, cuGraphDestroy(self.graph as _));
        }
    }
}
