//! Element-wise fusion.

use std::collections::HashMap;

use tk_ir::{Dim, Expr, ExprId, Graph, Node, Op, Origin, Result, Scalar, ValueId};

use super::integers::sums_bytes;
use crate::Rewriter;
use crate::trace::decline;

/// Limits on a merged expression, which bound compile time and registers.
const MOST_STEPS: usize = 256;
const MOST_READS: usize = 16;

/// Whether the expression reads `value` at computed coordinates.
pub fn is_loaded(expr: &Expr, inputs: &[ValueId], value: ValueId) -> bool {
    expr.steps.iter().any(|step| matches!(step, Scalar::Load(k, _) if inputs[*k] == value))
}

/// Whether the result depends on where an element lies, so that the map cannot move through a view.
pub fn is_positional(expr: &Expr) -> bool {
    expr.steps.iter().any(|step| matches!(step, Scalar::Load(..) | Scalar::Index(_)))
}

/// For each node, the last `Map` of the group that it merges into. A `Map` joins the group that holds
/// all of its readers, so nothing is computed twice.
fn group_roots(rewriter: &Rewriter) -> Vec<usize> {
    let nodes = rewriter.old.nodes();
    let mut roots: Vec<usize> = (0..nodes.len()).collect();
    let mut costs = vec![(0, 0); nodes.len()];
    let stored = super::integers::stored_codes(rewriter);
    for (position, node) in nodes.iter().enumerate().rev() {
        let Op::Map { shape, expr } = &node.op else { continue };
        let value = node.outputs[0];
        let readers = rewriter.uses.readers(node.outputs[0]);
        let root = readers.first().map_or(position, |&reader| roots[reader]);
        let takes = |&reader: &usize| match &nodes[reader].op {
            Op::Map { shape: other, expr } => {
                roots[reader] == root && other == shape && !is_loaded(expr, &nodes[reader].inputs, value)
            }
            _ => false,
        };
        let merged = (costs[root].0 + expr.steps.len(), (costs[root].1 + node.inputs.len()).saturating_sub(1));
        let fits = merged.0 <= MOST_STEPS && merged.1 <= MOST_READS && !stored[value.index()];
        if fits && readers.iter().all(takes) && !rewriter.uses.is_output(value) && !rewriter.is_constant(value) {
            roots[position] = root;
            costs[root] = merged;
        } else {
            costs[position] = (expr.steps.len(), node.inputs.len());
        }
    }
    roots
}

fn merge(rewriter: &mut Rewriter, members: &[&Node]) -> Result<()> {
    let mut merged = Expr::default();
    let mut inputs = Vec::new();
    let mut results: HashMap<ValueId, ExprId> = HashMap::new();
    for node in members {
        let Op::Map { expr, .. } = &node.op else { unreachable!("groups hold maps") };
        let mut position = |k: usize| {
            inputs.iter().position(|&other| other == node.inputs[k]).unwrap_or_else(|| {
                inputs.push(node.inputs[k]);
                inputs.len() - 1
            })
        };
        let result = merged.inline(expr, |merged, step| match step {
            Scalar::Input(k) if results.contains_key(&node.inputs[k]) => results[&node.inputs[k]],
            Scalar::Input(k) => merged.push(Scalar::Input(position(k))),
            Scalar::Load(k, coordinates) => merged.push(Scalar::Load(position(k), coordinates)),
            step => merged.push(step),
        });
        results.insert(node.outputs[0], result);
    }
    let output = members[members.len() - 1].outputs[0];
    let op = Op::Map { shape: rewriter.old.ty(output).shape.clone(), expr: merged.rooted_at(results[&output]) };
    let inputs: Vec<ValueId> = inputs.into_iter().map(|input| rewriter.get(input)).collect();
    let new = rewriter.add(&Origin::joined(members.iter().map(|node| &node.name)), op, &inputs)?;
    rewriter.replace(output, new);
    Ok(())
}

pub fn merge_maps(graph: &Graph) -> Result<Graph> {
    let mut rewriter = Rewriter::new(graph)?;
    let mut groups = vec![Vec::new(); graph.nodes().len()];
    group_roots(&rewriter).into_iter().zip(graph.nodes()).for_each(|(root, node)| groups[root].push(node));
    for members in &groups {
        match members.as_slice() {
            [] => {}
            [alone] => rewriter.copy(alone)?,
            _ => merge(&mut rewriter, members)?,
        }
    }
    rewriter.finish()
}

/// Applies a `Map` of a concat and constants to each part instead, where it fuses with what made the part.
pub fn map_before_concat(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let Op::Map { shape, expr } = &node.op else { return Ok(None) };
    let variable: Vec<usize> = (0..node.inputs.len()).filter(|&k| !rewriter.is_constant(node.inputs[k])).collect();
    let positional = is_positional(expr);
    let &[subject] = variable.as_slice() else { return Ok(None) };
    if positional {
        return Ok(None);
    }
    let inputs = rewriter.inputs(node);
    let Some(Node { name, op: Op::Concat { axis }, inputs: parts, .. }) =
        rewriter.new.producer(inputs[subject]).cloned()
    else {
        return Ok(None);
    };
    // Parts that others read too are already in memory, and one pass over the whole costs less than several.
    let original = rewriter.old.producer(node.inputs[subject]).filter(|node| matches!(node.op, Op::Concat { .. }));
    let shared = original.is_some_and(|concat| concat.inputs.iter().any(|&part| !rewriter.uses.is_private(part)));
    if shared || !rewriter.uses.is_private(node.inputs[subject]) {
        return Ok(decline(node, "something else reads the concat or one of its parts"));
    }
    if rewriter.new.ty(inputs[subject]).shape != *shape {
        return Ok(decline(node, "it broadcasts the concat"));
    }
    let mut start = Dim::ZERO;
    let mut mapped = Vec::new();
    for part in parts {
        let part_shape = rewriter.new.ty(part).shape.clone();
        let mut operands = inputs.clone();
        for (k, operand) in operands.iter_mut().enumerate() {
            let own = &rewriter.new.ty(*operand).shape;
            if k == subject {
                *operand = part;
            } else if let Some(own_axis) = (axis + own.len()).checked_sub(shape.len()).filter(|&at| !own[at].is(1)) {
                *operand = rewriter.narrow(&node.name, *operand, own_axis, start.clone(), part_shape[axis].clone())?;
            }
        }
        start = start + &part_shape[axis];
        mapped.push(rewriter.add(&node.name, Op::Map { shape: part_shape, expr: expr.clone() }, &operands)?);
    }
    rewriter.add(&name, Op::Concat { axis }, &mapped).map(Some)
}

/// Applies a function of one reshaped tensor before the reshape, where it fuses with what made the tensor.
pub fn map_before_reshape(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let Op::Map { shape, expr } = &node.op else { return Ok(None) };
    let &[reshaped] = node.inputs.as_slice() else { return Ok(None) };
    let Some(Node { op: Op::Reshape { shape: own }, inputs, name, .. }) = rewriter.old.producer(reshaped) else {
        return Ok(None);
    };
    let positional = is_positional(expr);
    // Codes stay codes up to the product that reads them.
    let stays = positional
        || rewriter
            .uses
            .readers(node.outputs[0])
            .iter()
            .any(|&reader| sums_bytes(rewriter.old, &rewriter.old.nodes()[reader]));
    if stays || own != shape {
        return Ok(None);
    }
    if !rewriter.uses.is_private(reshaped) || !rewriter.uses.is_private(inputs[0]) {
        return Ok(decline(node, "something else reads the tensor, before or after the reshape"));
    }
    let source = rewriter.get(inputs[0]);
    let op = Op::Map { shape: rewriter.old.ty(inputs[0]).shape.clone(), expr: expr.clone() };
    let mapped = rewriter.add(&node.name, op, &[source])?;
    rewriter.reshape(name, mapped, shape.clone()).map(Some)
}
