//! Makes the turned copy of a tensor in a rotary embedding a gather, which merges with the map that reads it.

use tk_ir::{Binary, DType, Dim, Expr, ExprId, Graph, Literal, Node, Op, Result, Scalar, Unary, ValueId};

use super::simplify::cut;
use crate::Rewriter;

/// The value before any reshapes.
fn unreshaped(graph: &Graph, value: ValueId) -> ValueId {
    let source =
        |&value: &ValueId| Some(graph.producer(value).filter(|node| matches!(node.op, Op::Reshape { .. }))?.inputs[0]);
    std::iter::successors(Some(value), source).last().unwrap_or(value)
}

fn negated(graph: &Graph, value: ValueId) -> Option<ValueId> {
    let Node { op: Op::Map { shape, expr }, inputs, .. } = graph.producer(value)? else { return None };
    let is_negation = matches!(expr.steps[..], [Scalar::Input(0), Scalar::Unary(Unary::Neg, _)]);
    (is_negation && graph.ty(inputs[0]).shape == *shape).then(|| inputs[0])
}

/// Each element along `axis` of `whole` changes places with the one `distance` away, and the later one is negated.
struct Turn {
    whole: ValueId,
    axis: usize,
    distance: usize,
}

/// `concat(-high, low)` of a tensor's halves.
fn turned_halves(graph: &Graph, node: &Node) -> Option<Turn> {
    let (&Op::Concat { axis }, &[first, low]) = (&node.op, &node.inputs[..]) else { return None };
    let shape = &graph.ty(node.outputs[0]).shape;
    let (whole, half) = cut(graph, negated(graph, first)?, axis)?;
    let are_halves = cut(graph, low, axis) == Some((whole, Dim::ZERO))
        && graph.ty(whole).shape == *shape
        && graph.ty(low).shape[axis] == half
        && shape[axis] == &half * 2;
    are_halves.then_some(Turn { whole, axis, distance: half.as_usize()? })
}

/// If the value is every second element of a tensor, in their order, that tensor and the first one's position.
fn alternate_elements(graph: &Graph, value: ValueId) -> Option<(ValueId, Dim)> {
    let Node { op: Op::Slice { starts, steps, shape }, inputs, .. } = graph.producer(unreshaped(graph, value))? else {
        return None;
    };
    let whole = &graph.ty(inputs[0]).shape;
    let last = shape.len().checked_sub(1)?;
    let keeps_rows = shape[..last] == whole[..last] && steps[..last].iter().all(|&step| step == 1);
    let alternates = whole[last] == &shape[last] * 2 && (steps[last] == 2 || shape[last].is(1));
    (keeps_rows && alternates).then(|| (unreshaped(graph, inputs[0]), starts[last].clone()))
}

/// `stack(-odd, even)` of a tensor's elements, flattened again.
fn turned_pairs(graph: &Graph, node: &Node) -> Option<Turn> {
    let Op::Reshape { shape } = &node.op else { return None };
    let stack = graph.producer(node.inputs[0])?;
    let (&Op::Concat { axis }, &[first, even]) = (&stack.op, &stack.inputs[..]) else { return None };
    let is_innermost = |&part: &ValueId| matches!(&graph.ty(part).shape[axis..], [size] if size.is(1));
    let (whole, start) = alternate_elements(graph, negated(graph, unreshaped(graph, first))?)?;
    let are_pairs = start.is(1)
        && alternate_elements(graph, even) == Some((whole, Dim::ZERO))
        && stack.inputs.iter().all(is_innermost)
        && shape.last()?.proves_multiple(2);
    are_pairs.then_some(Turn { whole, axis: shape.len() - 1, distance: 1 })
}

pub fn with_integer(expr: &mut Expr, op: Binary, value: ExprId, integer: usize) -> ExprId {
    let integer = expr.push(Scalar::Const(Literal::integer(DType::I64, integer as i64)));
    expr.push(Scalar::Binary(op, value, integer))
}

pub fn gather_turned(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let graph = rewriter.old;
    let turn = turned_halves(graph, node).or_else(|| turned_pairs(graph, node));
    let Some(Turn { whole, axis, distance }) = turn.filter(|turn| turn.distance > 0) else { return Ok(None) };
    let shape = &graph.ty(node.outputs[0]).shape;

    // These spellings show that neighbours stay together, so that the gather can load wide.
    let mut expr = Expr::default();
    let mut at: Vec<_> = (0..shape.len()).map(|axis| expr.push(Scalar::Index(axis))).collect();
    let own = at[axis];
    at[axis] = if distance == 1 {
        with_integer(&mut expr, Binary::Xor, own, 1)
    } else {
        let further = with_integer(&mut expr, Binary::Add, own, distance);
        with_integer(&mut expr, Binary::Rem, further, 2 * distance)
    };
    let is_earlier = expr.push(Scalar::Binary(Binary::Less, own, at[axis]));
    let partner = expr.push(Scalar::Load(0, at));
    let opposite = expr.push(Scalar::Unary(Unary::Neg, partner));
    expr.push(Scalar::Select(is_earlier, opposite, partner));
    let whole = rewriter.get(whole);
    let whole = rewriter.reshape(&node.name, whole, shape.clone())?;
    rewriter.add(&node.name, Op::Map { shape: shape.clone(), expr }, &[whole]).map(Some)
}
