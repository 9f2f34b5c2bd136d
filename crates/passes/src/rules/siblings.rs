//! Merges convolutions or products that read one tensor in the same way, such as Q, K and V.

use std::collections::{HashMap, HashSet};

use tk_ir::{DType, Dim, Expr, Graph, Node, Op, Result, Scalar, ValueId};

use super::joined;
use crate::trace::require;
use crate::{Rewriter, Target};

/// Each part must start at an address that wide loads accept.
const CHANNEL_MULTIPLE: i64 = 8;
/// Every part carries the names of all, so larger groups would cost the square of their size.
const MOST_SIBLINGS: usize = 16;
const WRITES_IN_PLACE: &str = "it writes into a concat or an output";

struct Sibling<'a> {
    product: &'a Node,
    /// The node that applies a function of the product alone, and that function.
    activation: Option<(&'a Node, &'a Expr)>,
}

impl Sibling<'_> {
    fn result(&self) -> ValueId {
        self.activation.map_or(self.product, |activation| activation.0).outputs[0]
    }

    fn kind(&self, graph: &Graph) -> (&Op, Vec<DType>, Option<&Expr>) {
        let dtypes = self.product.inputs.iter().map(|&input| graph.ty(input).dtype).collect();
        (&self.product.op, dtypes, self.activation.map(|activation| activation.1))
    }
}

/// The channel axes of the output and of the weights.
fn channel_axes(graph: &Graph, product: &Node) -> Option<(usize, usize)> {
    match product.op {
        Op::Conv { groups: 1, .. } => Some((1, 0)),
        Op::MatMul if graph.ty(product.inputs[1]).rank() == 2 => Some((graph.ty(product.outputs[0]).rank() - 1, 1)),
        _ => None,
    }
}

fn sibling<'a>(rewriter: &Rewriter<'a>, product: &'a Node, target: &dyn Target) -> Option<Sibling<'a>> {
    let graph = rewriter.old;
    let uses = &rewriter.uses;
    let axis = channel_axes(graph, product)?.0;
    let output = product.outputs[0];
    let weighted =
        product.inputs[1..].iter().all(|&input| rewriter.is_constant(input)) && !rewriter.is_constant(output);
    let pinned = product.name.split(" + ").any(|layer| target.keeps_fp32(layer));
    let shares_input = uses.readers(product.inputs[0]).len() > 1;
    (weighted && shares_input).then_some(())?;
    require(!pinned, product, "it is pinned to FP32")?;
    require(!super::integers::sums_bytes(graph, product), product, "it multiplies 8-bit codes")?;
    let is_aligned = graph.ty(output).shape[axis].proves_multiple(CHANNEL_MULTIPLE);
    require(is_aligned, product, format_args!("its channels are not a multiple of {CHANNEL_MULTIPLE}"))?;
    require(!uses.is_output(output), product, WRITES_IN_PLACE)?;
    let activation = match &graph.nodes()[*uses.readers(output).first()?] {
        node @ Node { op: Op::Map { expr, .. }, .. } if uses.is_private(output) => {
            let positional = expr.steps.iter().any(|step| matches!(step, Scalar::Load(..) | Scalar::Index(_)));
            let plain = node.inputs.len() == 1 && !positional && graph.ty(node.outputs[0]) == graph.ty(output);
            // Any other map would lose its place as this product's epilogue.
            require(plain, product, "it would lose its epilogue")?;
            Some((node, expr))
        }
        _ => None,
    };
    let found = Sibling { product, activation };
    // A part of the merged tensor cannot also be written into a concat or an output.
    let placed =
        uses.readers(found.result()).iter().any(|&reader| matches!(graph.nodes()[reader].op, Op::Concat { .. }));
    require(!placed && !uses.is_output(found.result()), product, WRITES_IN_PLACE)?;
    Some(found)
}

fn merge(rewriter: &mut Rewriter, group: &[Sibling]) -> Result<()> {
    let graph = rewriter.old;
    let first = &group[0];
    let (axis, weight_axis) = channel_axes(graph, first.product).expect("siblings are products");
    let nodes =
        group.iter().flat_map(|sibling| [Some(sibling.product), sibling.activation.map(|activation| activation.0)]);
    let name = joined(nodes.flatten().map(|node| node.name.as_str()));
    let mut inputs = vec![rewriter.get(first.product.inputs[0])];
    for (k, axis) in [(1, weight_axis), (2, 0)].into_iter().take(first.product.inputs.len() - 1) {
        let parts: Vec<ValueId> = group.iter().map(|sibling| rewriter.get(sibling.product.inputs[k])).collect();
        inputs.push(rewriter.add(&name, Op::Concat { axis }, &parts)?);
    }
    let mut merged = rewriter.add(&name, first.product.op.clone(), &inputs)?;
    if let Some((_, expr)) = first.activation {
        let shape = rewriter.new.ty(merged).shape.clone();
        merged = rewriter.add(&name, Op::Map { shape, expr: expr.clone() }, &[merged])?;
    }
    let mut start = Dim::ZERO;
    for sibling in group {
        let channels = &graph.ty(sibling.result()).shape[axis];
        let part = rewriter.narrow(&name, merged, axis, start.clone(), channels.clone())?;
        rewriter.replace(sibling.result(), part);
        start = start + channels;
    }
    Ok(())
}

pub fn merge_siblings(graph: &Graph, target: &dyn Target) -> Result<Graph> {
    let mut rewriter = Rewriter::new(graph)?;
    // The recipes of weights go first, since a merged node needs those of its later members.
    let (recipes, nodes): (Vec<&Node>, Vec<&Node>) =
        graph.nodes().iter().partition(|node| node.outputs.first().is_some_and(|&output| rewriter.is_constant(output)));
    recipes.into_iter().try_for_each(|node| rewriter.copy(node))?;
    let mut groups: HashMap<ValueId, Vec<Vec<Sibling>>> = HashMap::new();
    for next in nodes.iter().filter_map(|node| sibling(&rewriter, node, target)) {
        let groups = groups.entry(next.product.inputs[0]).or_default();
        match groups.iter_mut().rfind(|group| group[0].kind(graph) == next.kind(graph)) {
            Some(group) if group.len() < MOST_SIBLINGS => group.push(next),
            _ => groups.push(vec![next]),
        }
    }
    let by_first: HashMap<ValueId, &[Sibling]> =
        groups.values().flatten().map(|group| (group[0].product.outputs[0], &group[..])).collect();
    let mut merged: HashSet<ValueId> = HashSet::new();
    for node in nodes {
        if node.outputs.first().is_some_and(|output| merged.contains(output)) {
            continue;
        }
        if let Some(group @ [_, _, ..]) = node.outputs.first().and_then(|output| by_first.get(output)) {
            merge(&mut rewriter, group)?;
            merged.extend(group.iter().flat_map(|sibling| [sibling.product.outputs[0], sibling.result()]));
        } else {
            rewriter.copy(node)?;
        }
    }
    rewriter.finish()
}
