//! Takes a group norm back to the image that it was reshaped from, where its input and output can be channels-last.

use tk_ir::{Dim, Graph, Node, Op, Origin, Result, ValueId};

use super::maps::is_positional;
use crate::Rewriter;

/// A block of the kernel holds whole groups.
const WIDEST_GROUP: usize = 256;

/// Whether the constant has one value, or one for each group, of a tensor whose axis 1 of `rank` counts groups.
fn varies_by_group(graph: &Graph, constant: ValueId, rank: usize) -> bool {
    let shape = &graph.ty(constant).shape;
    shape.iter().enumerate().all(|(axis, size)| size.is(1) || axis + rank - shape.len() == 1)
}

/// Whether the node only scales and shifts each group, as the instance norm that exporters put here does.
fn is_per_group(rewriter: &Rewriter, node: &Node) -> bool {
    let Op::Map { shape, expr } = &node.op else { return false };
    let is_coefficient =
        |&input: &ValueId| rewriter.is_constant(input) && varies_by_group(rewriter.old, input, shape.len());
    !is_positional(expr)
        && node.inputs.first().is_some_and(|&input| rewriter.old.ty(input).shape == *shape)
        && node.inputs[1..].iter().all(is_coefficient)
}

/// A coefficient of each group, repeated for the group's channels and shaped to broadcast over an image of `rank`.
fn for_each_channel(
    rewriter: &mut Rewriter,
    name: &Origin,
    old: ValueId,
    [groups, width]: [usize; 2],
    rank: usize,
) -> Result<ValueId> {
    let value = rewriter.get(old);
    let column = rewriter.reshape(name, value, vec![rewriter.old.ty(old).elements(), Dim::ONE])?;
    let repeated = rewriter.add(name, Op::Expand { shape: vec![groups.into(), width.into()] }, &[column])?;
    let mut shape = vec![Dim::ONE; rank - 1];
    shape[0] = (groups * width).into();
    // Unlike a view, a map is derived once, as a dense vector.
    let dense = Op::Map { shape: vec![groups.into(), width.into()], expr: tk_ir::Expr::identity() };
    let dense = rewriter.add(name, dense, &[repeated])?;
    rewriter.reshape(name, dense, shape)
}

/// Matches at the reshape that ends `reshape(normalize(reshape(image)))`.
pub fn fuse_group_norm(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let graph = rewriter.old;
    let Op::Reshape { shape } = &node.op else { return Ok(None) };
    let before = |node: &Node| graph.producer(node.inputs[0]).filter(|_| rewriter.uses.is_private(node.inputs[0]));
    let mut maps = Vec::new();
    let mut earlier = before(node);
    while let Some(map) = earlier.filter(|node| is_per_group(rewriter, node)) {
        maps.push(map);
        earlier = before(map);
    }
    let Some(norm @ &Node { op: Op::Normalize { first_axis: 2, epsilon, centre: true }, .. }) = earlier else {
        return Ok(None);
    };
    let Some(Node { op: Op::Reshape { shape: grouped }, inputs, .. }) = graph.producer(norm.inputs[0]) else {
        return Ok(None);
    };
    if shape.len() < 3 || graph.ty(inputs[0]).shape != *shape || grouped[0] != shape[0] {
        return Ok(None);
    }
    let (Some(channels), Some(groups @ 1..)) = (shape[1].as_usize(), grouped[1].as_usize()) else { return Ok(None) };
    let width = channels / groups;
    let op = match (groups, width) {
        _ if width == 0 || !channels.is_multiple_of(groups) => return Ok(None),
        (1, _) => Op::Normalize { first_axis: 1, epsilon, centre: true },
        (_, 1) => Op::Normalize { first_axis: 2, epsilon, centre: true },
        (_, ..=WIDEST_GROUP) => Op::GroupNormalize { groups, epsilon },
        _ => return Ok(None),
    };
    let image = rewriter.get(inputs[0]);
    let mut result = rewriter.add(&norm.name, op, &[image])?;
    for map in maps.into_iter().rev() {
        let Op::Map { expr, .. } = &map.op else { unreachable!("only maps were collected") };
        let mut operands = vec![result];
        for &coefficient in &map.inputs[1..] {
            operands.push(for_each_channel(rewriter, &map.name, coefficient, [groups, width], shape.len())?);
        }
        result = rewriter.add(&map.name, Op::Map { shape: shape.clone(), expr: expr.clone() }, &operands)?;
    }
    Ok(Some(result))
}
