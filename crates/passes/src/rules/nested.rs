//! Moves the weights of an `If` or a `Loop` into its graphs, so that each can be compiled on its own.

use std::sync::Arc;

use tk_ir::{Graph, Nested, Op, Result, Tensor};

use crate::{Constants, Rewriter};

/// The graph with each input that has a tensor replaced by it.
fn with_constants(graph: &Graph, tensors: &[Option<Tensor>]) -> Result<Arc<Graph>> {
    let mut rewriter = Rewriter::with_inputs(graph, &Clone::clone, tensors)?;
    graph.nodes().iter().try_for_each(|node| rewriter.copy(node))?;
    rewriter.finish().map(Arc::new)
}

pub fn sink_weights(graph: &Graph) -> Result<Graph> {
    let mut rewriter = Rewriter::new(graph)?;
    for node in graph.nodes() {
        // A node has one input more than its graphs, at the front; those from `first` on never change.
        let (nested, first) = match &node.op {
            Op::If(branches) => (branches, 1),
            Op::Loop { carried, body } => (body, 2 + carried),
            _ => {
                rewriter.copy(node)?;
                continue;
            }
        };
        let sinks = |position: usize| position >= first && rewriter.is_constant(node.inputs[position]);
        let tensor =
            |position: usize| sinks(position).then(|| Constants::new(graph).get(node.inputs[position])).transpose();
        let tensors = (1..node.inputs.len()).map(tensor).collect::<Result<Vec<_>>>()?;
        let graphs = nested.graphs.iter().map(|graph| with_constants(graph, &tensors)).collect::<Result<_>>()?;
        let nested = Nested { graphs, ..nested.clone() };
        let op =
            if let Op::Loop { carried, .. } = node.op { Op::Loop { carried, body: nested } } else { Op::If(nested) };
        let inputs =
            (0..node.inputs.len()).filter(|&position| !sinks(position)).map(|position| node.inputs[position]).collect();
        rewriter.copy(&tk_ir::Node { op, inputs, ..node.clone() })?;
    }
    rewriter.finish()
}
