//! CUDA graphs of kernels, which are made once and then updated in place.

use std::ptr::{null, null_mut};
use std::sync::Arc;

use cudarc::driver::sys::{self, CUgraph, CUgraphNode, CUstreamCaptureMode};
use tk_engine::{Result, StreamHandle};

use super::kernel::BoundKernel;
use super::{Bound, Gpu, Stream, call, call_in};

/// `CU_GRAPH_KERNEL_NODE_PORT_PROGRAMMATIC` and `CU_GRAPH_DEPENDENCY_TYPE_PROGRAMMATIC`.
const EARLY_START: sys::CUgraphEdgeData = sys::CUgraphEdgeData { from_port: 1, to_port: 0, type_: 1, reserved: [0; 5] };

const PLAIN: sys::CUgraphEdgeData = sys::CUgraphEdgeData { from_port: 0, type_: 0, ..EARLY_START };

/// A graph that is not instantiated.
pub(super) struct Template {
    gpu: Arc<Gpu>,
    handle: usize,
}

impl Template {
    fn new(gpu: &Arc<Gpu>) -> Result<Self> {
        let mut handle = null_mut();
        // SAFETY: the output is a live local.
        unsafe { call_in!(gpu, cuGraphCreate(&mut handle, 0)) }?;
        Ok(Self { gpu: gpu.clone(), handle: handle as usize })
    }

    /// What `work` puts in the stream that it is given.
    fn capture(gpu: &Arc<Gpu>, work: &mut dyn FnMut(&Stream) -> Result<()>) -> Result<Self> {
        let _entered = gpu.enter()?;
        let stream = Stream::new(gpu)?;
        let mut handle = null_mut();
        // SAFETY: the stream is ours, and the output is a live local.
        unsafe {
            call!(cuStreamBeginCapture_v2(stream.handle.0 as _, CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED))?;
            let worked = work(&stream);
            let ended = call!(cuStreamEndCapture(stream.handle.0 as _, &mut handle));
            let graph = ended.map(|()| Self { gpu: gpu.clone(), handle: handle as usize });
            worked.and(graph)
        }
    }
}

impl Drop for Template {
    fn drop(&mut self) {
        // SAFETY: the graph is ours.
        _ = unsafe { call_in!(self.gpu, cuGraphDestroy(self.handle as _)) };
    }
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
struct Node {
    handle: usize,
    is_kernel: bool,
}

/// Adds layers to a graph, one after another. The caller has entered the GPU's context.
pub struct GraphBuilder<'a> {
    gpu: &'a Arc<Gpu>,
    graph: CUgraph,
    /// What the layers that wait for no other layer wait for.
    entry: Vec<CUgraphNode>,
    /// For each layer, its nodes in order.
    nodes: Vec<Vec<Node>>,
    /// For each layer, the nodes that a later one waits for in its place: its last, or if it has none, those that it
    /// would have waited for.
    ends: Vec<Vec<Node>>,
    edges: Vec<(Node, Node)>,
}

impl<'a> GraphBuilder<'a> {
    pub(super) fn new(gpu: &'a Arc<Gpu>, graph: CUgraph, entry: Vec<CUgraphNode>) -> Self {
        Self { gpu, graph, entry, nodes: Vec::new(), ends: Vec::new(), edges: Vec::new() }
    }

    /// `waits_for` are earlier layers, by the order in which they were added.
    pub fn add(&mut self, layer: &Bound, waits_for: impl IntoIterator<Item = usize>) -> Result<()> {
        let mut before: Vec<Node> = Vec::new();
        for &node in waits_for.into_iter().flat_map(|earlier| &self.ends[earlier]) {
            if !before.contains(&node) {
                before.push(node);
            }
        }
        let mut nodes = Vec::new();
        for kernel in layer.kernels() {
            let node = self.add_node(kernel, before.is_empty())?;
            self.edges.extend(before.drain(..).map(|earlier| (earlier, node)));
            before.push(node);
            nodes.push(node);
        }
        self.nodes.push(nodes);
        self.ends.push(before);
        Ok(())
    }

    fn add_node(&self, kernel: &BoundKernel, is_root: bool) -> Result<Node> {
        let count = if is_root { self.entry.len() } else { 0 };
        let entry = if count > 0 { self.entry.as_ptr() } else { null() };
        let mut node = null_mut();
        // SAFETY: the graph and the entry nodes are live, and nothing that is launched into a capture runs.
        unsafe {
            if kernel.is_library() {
                let captured = Template::capture(self.gpu, &mut |stream| kernel.launch(stream, false))?;
                call!(cuGraphAddChildGraphNode(&mut node, self.graph, entry, count, captured.handle as _))?;
            } else {
                kernel.as_node(|params| call!(cuGraphAddKernelNode_v2(&mut node, self.graph, entry, count, params)))?;
            }
        }
        Ok(Node { handle: node as usize, is_kernel: !kernel.is_library() })
    }

    /// Adds the edges. With `early`, those between kernels allow programmatic dependent launch.
    pub(super) fn connect(&self, early: bool) -> Result<()> {
        if self.edges.is_empty() {
            return Ok(());
        }
        let from: Vec<_> = self.edges.iter().map(|edge| edge.0.handle as CUgraphNode).collect();
        let to: Vec<_> = self.edges.iter().map(|edge| edge.1.handle as CUgraphNode).collect();
        let kind = |(from, to): &(Node, Node)| if from.is_kernel && to.is_kernel { EARLY_START } else { PLAIN };
        let kinds: Vec<_> = self.edges.iter().map(kind).collect();
        // SAFETY: the nodes are the graph's, and each array has one entry an edge.
        unsafe {
            if early {
                call!(cuGraphAddDependencies_v2(self.graph, from.as_ptr(), to.as_ptr(), kinds.as_ptr(), from.len()))
            } else {
                call!(cuGraphAddDependencies(self.graph, from.as_ptr(), to.as_ptr(), from.len()))
            }
        }
    }

    /// The nodes that no other waits for.
    pub(super) fn exits(&self) -> Vec<CUgraphNode> {
        let awaited: std::collections::BTreeSet<Node> = self.edges.iter().map(|edge| edge.0).collect();
        let exits = self.nodes.iter().flatten().filter(|node| !awaited.contains(node));
        exits.map(|node| node.handle as CUgraphNode).collect()
    }
}

/// An instantiated CUDA graph.
pub struct LaunchGraph {
    template: Template,
    executable: usize,
    /// For each layer, its nodes in order. A captured graph lists none.
    nodes: Vec<Vec<Node>>,
}

impl LaunchGraph {
    /// A graph of the layers that `fill` adds. With `early`, its edges allow programmatic dependent launch.
    pub fn new(gpu: &Arc<Gpu>, early: bool, fill: impl FnOnce(&mut GraphBuilder) -> Result<()>) -> Result<Self> {
        let _entered = gpu.enter()?;
        let template = Template::new(gpu)?;
        let mut builder = GraphBuilder::new(gpu, template.handle as _, Vec::new());
        fill(&mut builder)?;
        builder.connect(early)?;
        Self::instantiate(template, builder.nodes)
    }

    /// A graph of what `work` puts in the stream that it is given.
    pub fn capture(gpu: &Arc<Gpu>, work: &mut dyn FnMut(&Stream) -> Result<()>) -> Result<Self> {
        Self::instantiate(Template::capture(gpu, work)?, Vec::new())
    }

    /// One launch after another, for timing it.
    pub fn chain(gpu: &Arc<Gpu>, layer: &Bound, repeats: usize, early: bool) -> Result<Self> {
        Self::new(gpu, early, |builder| (0..repeats).try_for_each(|repeat| builder.add(layer, repeat.checked_sub(1))))
    }

    fn instantiate(template: Template, nodes: Vec<Vec<Node>>) -> Result<Self> {
        let mut executable = null_mut();
        // SAFETY: the graph is live, and the output is a live local.
        unsafe { call_in!(template.gpu, cuGraphInstantiateWithFlags(&mut executable, template.handle as _, 0)) }?;
        Ok(Self { template, executable: executable as usize, nodes })
    }

    /// Whether [`LaunchGraph::replace`] can give a layer this many kernels.
    pub fn can_replace(&self, layer: usize, kernels: usize) -> bool {
        self.nodes[layer].len() == kernels && self.nodes[layer].iter().all(|node| node.is_kernel)
    }

    /// Changes a layer's grids and arguments for the launches from now on. The caller has entered the GPU's context.
    pub fn replace(&mut self, layer: usize, bound: &Bound) -> Result<()> {
        assert!(self.can_replace(layer, bound.kernels().len()));
        bound.kernels().iter().zip(&self.nodes[layer]).try_for_each(|(kernel, node)| {
            // SAFETY: the node belongs to the graph that the executable came from.
            kernel.as_node(|params| unsafe {
                call!(cuGraphExecKernelNodeSetParams_v2(self.executable as _, node.handle as _, params))
            })
        })
    }

    /// # Safety
    /// As for [`Bound::launch`], for every launch in the graph.
    pub unsafe fn launch(&self, stream: &Stream) -> Result<()> {
        // SAFETY: the same promise.
        unsafe { self.launch_in(stream.handle) }
    }

    /// # Safety
    /// As for [`LaunchGraph::launch`], and the handle is that of a stream on the graph's GPU.
    pub unsafe fn launch_in(&self, stream: StreamHandle) -> Result<()> {
        // SAFETY: the caller vouches for the kernels.
        unsafe { call_in!(self.template.gpu, cuGraphLaunch(self.executable as _, stream.0 as _)) }
    }
}

impl Drop for LaunchGraph {
    fn drop(&mut self) {
        // SAFETY: it is ours, and the driver frees a running graph when it ends.
        _ = unsafe { call_in!(self.template.gpu, cuGraphExecDestroy(self.executable as _)) };
    }
}
