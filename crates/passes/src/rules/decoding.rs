//! Rewrites that save launches and reads in the step of a decoder.

use tk_ir::{Append, Attention, Band, Binary, DType, Dim, Expr, Literal, Node, Op, Result, Scalar, ValueId};

use crate::Rewriter;
use crate::trace::decline;

fn integer(expr: &mut Expr, value: usize) -> tk_ir::ExprId {
    expr.push(Scalar::Const(Literal::integer(DType::I64, value as i64)))
}

/// Computes a cache's new rows, such as rotated keys, in the kernel that stores them.
pub fn append_map(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let (Op::Append(append), &[rows, starts]) = (&node.op, &node.inputs[..]) else { return Ok(None) };
    let Some(map @ Node { op: Op::Map { shape, expr }, .. }) = rewriter.old.producer(rows) else { return Ok(None) };
    if !append.expr.is_identity() || *shape != append.shape || !rewriter.uses.is_private(rows) {
        return Ok(None);
    }
    let mut inputs = rewriter.inputs(map);
    inputs.push(rewriter.get(starts));
    let name = tk_ir::Origin::joined([&map.name, &node.name]);
    rewriter.add(&name, Op::Append(Append { expr: expr.clone(), ..append.clone() }), &inputs).map(Some)
}

/// With one query, the heads that share their keys become the queries of one head, so that the cache is read once.
pub fn stack_grouped_heads(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let Op::Attention(op) = &node.op else { return Ok(None) };
    let graph = rewriter.old;
    let queries = &graph.ty(node.inputs[0]).shape;
    let keys = &graph.ty(node.inputs[1]).shape;
    let group = queries[1].floor_div(&keys[1]).as_usize().filter(|&group| group > 1 && queries[2].is(1));
    let Some(group) = group else { return Ok(None) };
    let sees_first = op.band.low.as_ref().is_none_or(|low| low.proves_le(&Dim::ZERO));
    let sees_last = op.band.high.as_ref().is_none_or(|high| (&keys[2] - 1).proves_le(high));
    if !sees_first || !sees_last {
        return Ok(decline(node, "its band hides keys from the one query"));
    }

    let mut inputs = rewriter.inputs(node);
    let stacked = vec![queries[0].clone(), keys[1].clone(), group.into(), queries[3].clone()];
    inputs[0] = rewriter.reshape(&node.name, inputs[0], stacked)?;
    let mut scores = Expr::default();
    let head = |expr: &mut Expr| {
        let [key_head, member] = [1, 2].map(|axis| expr.push(Scalar::Index(axis)));
        let group = integer(expr, group);
        let first = expr.push(Scalar::Binary(Binary::Mul, key_head, group));
        expr.push(Scalar::Binary(Binary::Add, first, member))
    };
    let coordinate = |expr: &mut Expr, axis: usize| match axis {
        1 => head(expr),
        2 => integer(expr, 0),
        _ => expr.push(Scalar::Index(axis)),
    };
    let root = scores.inline(&op.scores, |expr, step| match step {
        Scalar::Index(axis) => coordinate(expr, axis),
        Scalar::Input(input @ 1..) => {
            let shape = &graph.ty(node.inputs[input + 2]).shape;
            if shape.len() < 3 || shape[shape.len() - 3].is(1) {
                return expr.push(step);
            }
            let place = (4 - shape.len()..4).map(|axis| coordinate(expr, axis)).collect();
            expr.push(Scalar::Load(input, place))
        }
        step => expr.push(step),
    });
    let op = Op::Attention(Attention { scores: scores.rooted_at(root), band: Band::default(), ..*op });
    let attended = rewriter.add(&node.name, op, &inputs)?;
    rewriter.reshape(&node.name, attended, graph.ty(node.outputs[0]).shape.clone()).map(Some)
}
