//! Facts about the graph that decide fusion and layout.

use tk_ir::{Graph, Node, Op, Source, ValueId};

use crate::Target;
use crate::constants::is_view;
use crate::rewrite::Uses;
use crate::rules::integers::byte_operands;
use crate::rules::{gated_halves, is_loaded, loads_only_neighbours};

pub fn takes_image(op: &Op) -> bool {
    matches!(op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Pool { .. } | Op::GroupNormalize { .. })
}

/// For each value, whether it reaches a convolution or pool with its axes as they are.
pub fn wants_channels_last(graph: &Graph) -> Vec<bool> {
    let mut wants = vec![false; graph.values().len()];
    for node in graph.nodes().iter().rev() {
        if takes_image(&node.op) {
            wants[node.inputs[0].index()] = true;
        } else if matches!(node.op, Op::Map { .. } | Op::Slice { .. } | Op::Concat { .. })
            && wants[node.outputs[0].index()]
        {
            let rank = graph.ty(node.outputs[0]).rank();
            node.inputs.iter().for_each(|&input| wants[input.index()] |= graph.ty(input).rank() == rank);
        }
    }
    wants
}

/// For each value, whether a product with weights reads its last axis as rows.
pub fn wants_aligned_rows(graph: &Graph) -> Vec<bool> {
    let mut wants = vec![false; graph.values().len()];
    let row = |value: ValueId| graph.ty(value).shape.last();
    for node in graph.nodes().iter().rev() {
        match node.op {
            Op::MatMul if graph.ty(node.inputs[1]).rank() == 2 => wants[node.inputs[0].index()] = true,
            Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. }
                if row(node.inputs[0]) == row(node.outputs[0]) =>
            {
                wants[node.inputs[0].index()] |= wants[node.outputs[0].index()]
            }
            _ => {}
        }
    }
    wants
}

/// The node whose kernel a `Map` ends.
#[derive(Clone)]
pub struct Anchor {
    pub position: usize,
    /// The map's inputs that the kernel has in registers: its result, or the halves of a gated product.
    pub results: Vec<ValueId>,
}

/// By node position.
pub struct Epilogues {
    pub anchors: Vec<Option<Anchor>>,
    /// Whether this node waits for its epilogue's turn, or is a cast that no kernel needs.
    pub deferred: Vec<bool>,
}

/// Whether the node's kernel can end with a map.
fn takes(graph: &Graph, node: &Node, target: &dyn Target) -> bool {
    let ends_attention = matches!(node.op, Op::Attention(_)) && target.ends_attention_with_map();
    ends_attention || node.inputs.first().is_some_and(|&input| target.takes_epilogue(&node.op, graph.ty(input).dtype))
}

/// A map that could end several kernels ends the one that can start last, so that the others run beside it.
pub fn epilogues(graph: &Graph, constant: &[bool], target: &dyn Target) -> Epilogues {
    let uses = Uses::new(graph);
    let count = graph.nodes().len();
    let mut found = Epilogues { anchors: vec![None; count], deferred: skipped_casts(graph, constant, target) };
    let mut depths = vec![0usize; graph.values().len()];
    for (position, node) in graph.nodes().iter().enumerate() {
        let launches = !is_view(&node.op) && !matches!(node.op, Op::Map { .. });
        let depth = node.inputs.iter().map(|input| depths[input.index()]).max().unwrap_or(0) + usize::from(launches);
        node.outputs.iter().for_each(|output| depths[output.index()] = depth);
        let Op::Map { shape, expr } = &node.op else { continue };
        if found.deferred[position] {
            continue;
        }
        if let Some((whole, halves)) = gated_halves(graph, &uses, constant, node, target) {
            let positions = [whole, halves[0], halves[1]].map(|value| match graph.source(value) {
                Source::Node(id) => id.index(),
                _ => unreachable!("they are a product and its slices"),
            });
            positions.iter().for_each(|&position| found.deferred[position] = true);
            found.anchors[position] = Some(Anchor { position: positions[0], results: halves.into() });
            continue;
        }
        let swaps = |product: &Node, value: ValueId| {
            let has_weights = product.op == Op::MatMul
                && graph.ty(product.inputs[1]).rank() == 2
                && constant[product.inputs[1].index()];
            target.swaps_neighbours() && has_weights && loads_only_neighbours(node, value)
        };
        let anchor = |&value: &ValueId| {
            let &Source::Node(id) = graph.source(value) else { return None };
            let producer = &graph.nodes()[id.index()];
            let fuses = !is_view(&producer.op)
                && !matches!(producer.op, Op::Map { .. } | Op::Concat { .. })
                && producer.outputs.len() == 1
                && producer.op.is_pure()
                && !constant[value.index()]
                && uses.is_private(value)
                && graph.ty(value).shape == *shape
                && (!is_loaded(expr, &node.inputs, value) || swaps(producer, value))
                && takes(graph, producer, target);
            fuses.then_some((depths[value.index()], id.index()))
        };
        if let Some((_, anchor)) = node.inputs.iter().filter_map(anchor).max() {
            found.anchors[position] = Some(Anchor { position: anchor, results: graph.nodes()[anchor].outputs.clone() });
            found.deferred[anchor] = true;
        }
    }
    found
}

/// By node position: the casts that only 8-bit kernels read, which take the source instead.
fn skipped_casts(graph: &Graph, constant: &[bool], target: &dyn Target) -> Vec<bool> {
    let uses = Uses::new(graph);
    let reads_codes = |&reader: &usize| byte_operands(graph, constant, &graph.nodes()[reader], target).is_some();
    let is_unneeded = |&value: &ValueId| {
        !uses.is_output(value) && !uses.readers(value).is_empty() && uses.readers(value).iter().all(reads_codes)
    };
    graph.nodes().iter().map(|node| node.outputs.first().is_some_and(is_unneeded)).collect()
}
