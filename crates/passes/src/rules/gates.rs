//! Gated linear units, such as SwiGLU and GEGLU: a map of the two halves of one product's columns. A kernel can make
//! both halves of a result together, and store only what the map makes of them.

use tk_ir::{DType, Dim, Graph, Node, Op, Origin, Result, ValueId};

use super::is_loaded;
use super::siblings::{joined_inputs, stays_fp32, weight_form};
use super::simplify::cut;
use crate::rewrite::Uses;
use crate::{Rewriter, Target};

/// Whether the node is a product with constant weights whose results can be half of `width` gated pairs.
fn can_gate(
    graph: &Graph,
    is_constant: &dyn Fn(ValueId) -> bool,
    node: &Node,
    width: &Dim,
    target: &dyn Target,
) -> bool {
    let is_float = |&input: &ValueId| matches!(graph.ty(input).dtype, DType::F16 | DType::BF16 | DType::F32);
    (matches!(node.op, Op::BlockMatMul(_)) || (node.op == Op::MatMul && node.inputs.iter().all(is_float)))
        && graph.ty(node.inputs[1]).rank() == 2
        && !is_constant(node.inputs[0])
        && node.inputs[1..].iter().all(|&input| is_constant(input))
        && width.as_usize().is_some_and(|width| target.gates_products(width))
}

/// The inputs that the map reads in step with its result, and that nothing else reads.
fn private_inputs(graph: &Graph, uses: &Uses, map: &Node) -> Vec<ValueId> {
    let Op::Map { shape, expr } = &map.op else { return Vec::new() };
    let is_own = |&input: &ValueId| {
        uses.is_private(input) && graph.ty(input).shape == *shape && !is_loaded(expr, &map.inputs, input)
    };
    map.inputs.iter().copied().filter(is_own).collect()
}

/// The product whose two halves only this map reads, and those halves in order.
pub fn gated_halves(
    graph: &Graph,
    uses: &Uses,
    constant: &[bool],
    map: &Node,
    target: &dyn Target,
) -> Option<(ValueId, [ValueId; 2])> {
    let inputs = private_inputs(graph, uses, map);
    let shape = &graph.ty(*inputs.first()?).shape;
    let (width, rows) = shape.split_last()?;
    inputs.iter().find_map(|&first| {
        let (whole, _) = cut(graph, first, rows.len()).filter(|(_, start)| start.is(0))?;
        let &second = inputs.iter().find(|&&other| cut(graph, other, rows.len()) == Some((whole, width.clone())))?;
        let is_all =
            graph.ty(whole).shape[rows.len()] == width * 2 && uses.readers(whole).len() == 2 && !uses.is_output(whole);
        let has_kernel = can_gate(graph, &|value| constant[value.index()], graph.producer(whole)?, width, target);
        (is_all && has_kernel).then_some((whole, [first, second]))
    })
}

/// Makes halves of two products that read one tensor and feed one map, such as the gate and up projections.
pub fn join_gates(rewriter: &mut Rewriter, node: &Node, target: &dyn Target) -> Result<Option<ValueId>> {
    let graph = rewriter.old;
    let Some(width) = graph.ty(node.outputs[0]).shape.last() else { return Ok(None) };
    let products: Vec<&Node> = private_inputs(graph, &rewriter.uses, node)
        .into_iter()
        .filter_map(|input| graph.producer(input))
        .filter(|product| can_gate(graph, &|value| rewriter.is_constant(value), product, width, target))
        .collect();
    let &[first, second] = products.as_slice() else { return Ok(None) };
    let are_alike = first.op == second.op && weight_form(graph, first) == weight_form(graph, second);
    if !are_alike
        || first.inputs[0] != second.inputs[0]
        || products.iter().any(|product| stays_fp32(graph, product, target))
    {
        return Ok(None);
    }
    let name = Origin::joined([&first.name, &second.name]);
    let operands = joined_inputs(rewriter, &name, &products)?;
    let whole = rewriter.add(&name, first.op.clone(), &operands)?;
    let axis = rewriter.new.ty(whole).rank() - 1;
    let mut inputs = rewriter.inputs(node);
    for (product, start) in [(first, Dim::ZERO), (second, width.clone())] {
        let half = rewriter.narrow(&name, whole, axis, start, width.clone())?;
        let places = inputs.iter_mut().zip(&node.inputs).filter(|(_, old)| **old == product.outputs[0]);
        places.for_each(|(input, _)| *input = half);
    }
    rewriter.add(&node.name, node.op.clone(), &inputs).map(Some)
}
