//! Adds nodes to the graph that a stream is capturing, whether that graph is the caller's or ours.

use std::ptr::{null, null_mut};

use cudarc::driver::sys::{self, CUgraph, CUgraphConditionalNodeType, CUgraphNode, CUstreamCaptureMode};
use tk_engine::{Error, Result};

use super::{GraphBuilder, Stream, call, call_in};

/// `CU_STREAM_SET_CAPTURE_DEPENDENCIES`.
const SET_DEPENDENCIES: u32 = 1;
const RELAXED: CUstreamCaptureMode = CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED;

pub enum ConditionalKind {
    If,
    While,
}

/// While it lives, this thread may allocate memory even if it or another thread is capturing. By default the driver
/// forbids that, because a graph would not repeat the allocation; ours are meant to outlast the graph.
pub struct RelaxedCapture(CUstreamCaptureMode);

impl RelaxedCapture {
    pub fn begin() -> Result<Self> {
        let mut mode = RELAXED;
        // SAFETY: the mode is a live local.
        unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut mode)) }.map(|()| Self(mode))
    }
}

impl Drop for RelaxedCapture {
    fn drop(&mut self) {
        // SAFETY: the mode is live.
        _ = unsafe { call!(cuThreadExchangeStreamCaptureMode(&mut self.0)) };
    }
}

impl Stream {
    /// The graph that is being captured, and the nodes that the stream's next work waits for.
    fn capture_state(&self) -> Result<(CUgraph, Vec<CUgraphNode>)> {
        let mut status = sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_NONE;
        let mut graph = null_mut();
        let mut nodes = null();
        let mut count = 0;
        let stream = self.handle.0 as _;
        // SAFETY: the outputs are live locals, and the driver's list lasts until the next call on this stream.
        unsafe {
            call_in!(
                self.gpu,
                cuStreamGetCaptureInfo_v2(stream, &mut status, null_mut(), &mut graph, &mut nodes, &mut count)
            )?;
            if status != sys::CUstreamCaptureStatus::CU_STREAM_CAPTURE_STATUS_ACTIVE {
                return Err(Error::Device("the stream's capture has failed before this run".into()));
            }
            Ok((graph, if count == 0 { Vec::new() } else { std::slice::from_raw_parts(nodes, count).to_vec() }))
        }
    }

    /// Makes the stream's next work wait for these nodes of its graph, and no others.
    fn continue_after(&self, nodes: &mut [CUgraphNode]) -> Result<()> {
        let stream = self.handle.0 as _;
        // SAFETY: the list has this length, and the driver checks its nodes.
        unsafe {
            call_in!(
                self.gpu,
                cuStreamUpdateCaptureDependencies(stream, nodes.as_mut_ptr(), nodes.len(), SET_DEPENDENCIES)
            )
        }
    }

    /// Captures the layers that `fill` adds. Unlike launches in the stream, they keep their parallel branches.
    pub fn capture_layers(&self, early: bool, fill: impl FnOnce(&mut GraphBuilder) -> Result<()>) -> Result<()> {
        let _entered = self.gpu.enter()?;
        let (graph, entry) = self.capture_state()?;
        let mut builder = GraphBuilder::new(&self.gpu, graph, entry);
        fill(&mut builder)?;
        builder.connect(early)?;
        let mut exits = builder.exits();
        if exits.is_empty() { Ok(()) } else { self.continue_after(&mut exits) }
    }

    /// A handle through which a kernel steers a conditional node of the graph that is being captured.
    pub fn conditional_handle(&self) -> Result<u64> {
        let _entered = self.gpu.enter()?;
        let (graph, _) = self.capture_state()?;
        let mut context = null_mut();
        let mut handle = 0;
        // SAFETY: the graph is live, and the outputs are live locals.
        unsafe {
            call!(cuCtxGetCurrent(&mut context))?;
            call!(cuGraphConditionalHandleCreate(&mut handle, graph, context, 0, 0))?;
        }
        Ok(handle)
    }

    /// Captures a conditional node, whose body is what `body` puts in the stream that it is given.
    pub fn capture_conditional(
        &self,
        handle: u64,
        kind: ConditionalKind,
        body: &mut dyn FnMut(&Stream) -> Result<()>,
    ) -> Result<()> {
        let _entered = self.gpu.enter()?;
        let (graph, entry) = self.capture_state()?;
        let inner = Stream::new(&self.gpu)?;
        let mut node = null_mut();
        // SAFETY: zeros are valid parameters, and the driver wants them in every unused field. It leaves a list of
        // one body graph, which the node owns. The inner stream is ours.
        unsafe {
            let mut params: sys::CUgraphNodeParams = std::mem::zeroed();
            params.type_ = sys::CUgraphNodeType::CU_GRAPH_NODE_TYPE_CONDITIONAL;
            let conditional = &mut params.__bindgen_anon_1.conditional;
            conditional.handle = handle;
            conditional.size = 1;
            conditional.type_ = match kind {
                ConditionalKind::If => CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_IF,
                ConditionalKind::While => CUgraphConditionalNodeType::CU_GRAPH_COND_TYPE_WHILE,
            };
            call!(cuCtxGetCurrent(&mut conditional.ctx))?;
            call!(cuGraphAddNode(&mut node, graph, entry.as_ptr(), entry.len(), &mut params))?;
            self.continue_after(&mut [node])?;

            let mut body_graph = *params.__bindgen_anon_1.conditional.phGraph_out;
            call!(cuStreamBeginCaptureToGraph(inner.handle.0 as _, body_graph, null(), null(), 0, RELAXED))?;
            let filled = body(&inner);
            filled.and(call!(cuStreamEndCapture(inner.handle.0 as _, &mut body_graph)))
        }
    }
}
