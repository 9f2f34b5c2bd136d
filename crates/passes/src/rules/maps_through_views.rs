//! Moves a `Map` back through the reshapes and transposes between it and a heavy op, whose epilogue it can then be,
//! or another map, with which it can then merge. The map's other operands are rearranged the opposite way, which costs nothing.

use tk_ir::{Dim, Expr, Node, Op, Origin, Result, ValueId};

use super::integers::sums_bytes;
use super::maps::is_positional;
use crate::{BufferId, Rewriter, Target, View};

/// Window partitions take three views, and nothing real takes many more.
const LONGEST_CHAIN: usize = 6;

/// A heavy op or a map, and the views that lead from it to a map's input, nearest the map first.
struct Chain<'a> {
    anchor: &'a Node,
    views: Vec<&'a Node>,
}

fn chain_to<'a>(rewriter: &Rewriter<'a>, mut value: ValueId, target: &dyn Target) -> Option<Chain<'a>> {
    let graph = rewriter.old;
    let mut views = Vec::new();
    loop {
        let node = graph.producer(value).filter(|_| rewriter.uses.is_private(value) && !rewriter.is_constant(value))?;
        value = *node.inputs.first()?;
        match node.op {
            Op::Reshape { .. } | Op::Transpose { .. } if views.len() < LONGEST_CHAIN => views.push(node),
            Op::Map { .. } if !views.is_empty() => return Some(Chain { anchor: node, views }),
            Op::Map { .. } | Op::Concat { .. } => return None,
            _ => {
                let takes_epilogue = node.outputs.len() == 1 && target.takes_epilogue(&node.op, graph.ty(value).dtype);
                return takes_epilogue.then_some(Chain { anchor: node, views });
            }
        }
    }
}

/// The op that undoes a view.
fn inverse(rewriter: &Rewriter, view: &Node) -> Op {
    match &view.op {
        Op::Transpose { perm } => {
            let position = |axis: usize| perm.iter().position(|&moved| moved == axis).expect("it is a permutation");
            Op::Transpose { perm: (0..perm.len()).map(position).collect() }
        }
        _ => Op::Reshape { shape: rewriter.old.ty(view.inputs[0]).shape.clone() },
    }
}

/// Whether strides can take a row-major operand, stretched to `shape`, through `ops`.
fn stays_a_view(rewriter: &Rewriter, operand: ValueId, shape: &[Dim], ops: &[Op]) -> bool {
    let ty = rewriter.old.ty(operand);
    let row_major: Vec<usize> = (0..ty.rank()).collect();
    let view = View::dense(BufferId(0), ty, &row_major, 1).0.broadcast_to(shape);
    ops.iter().try_fold(view, |view, op| view.apply(op)).is_some()
}

/// The operand as the map reads it on the far side of `ops`. An operand that repeats stays as small as it was.
fn rearranged(rewriter: &mut Rewriter, name: &Origin, old: ValueId, shape: &[Dim], ops: &[Op]) -> Result<ValueId> {
    let ty = rewriter.old.ty(old);
    let mut value = rewriter.get(old);
    if ty.elements() == Dim::product(shape) {
        value = rewriter.reshape(name, value, shape.to_vec())?;
        return ops.iter().try_fold(value, |value, op| rewriter.add(name, op.clone(), &[value]));
    }
    let row_major: Vec<usize> = (0..ty.rank()).collect();
    let stretched = View::dense(BufferId(0), ty, &row_major, 1).0.broadcast_to(shape);
    let moved = ops.iter().try_fold(stretched, |view, op| view.apply(op)).expect("the caller checked it");
    let own_size = |axis: usize| if moved.strides[axis].is(0) { Dim::ONE } else { moved.shape[axis].clone() };
    let order = moved.axis_order();
    value = rewriter.reshape(name, value, order.iter().map(|&axis| own_size(axis)).collect())?;
    let back: Vec<usize> = (0..order.len()).filter_map(|axis| order.iter().position(|&own| own == axis)).collect();
    rewriter.transpose(name, value, &back)
}

/// Whether the view only splits the rows of the product's result. The product can have those axes itself.
fn splits_rows(rewriter: &Rewriter, anchor: &Node, view: &Node) -> bool {
    let (Op::MatMul, Op::Reshape { shape }) = (&anchor.op, &view.op) else { return false };
    let graph = rewriter.old;
    let Some(columns) = graph.ty(anchor.outputs[0]).shape.last() else { return false };
    graph.ty(anchor.inputs[1]).rank() == 2
        && shape.len() >= 2
        && shape.last() == Some(columns)
        && !sums_bytes(graph, anchor)
}

fn apply(rewriter: &mut Rewriter, node: &Node, expr: &Expr, subject: usize, chain: &Chain) -> Result<Option<ValueId>> {
    let graph = rewriter.old;
    let shape = &graph.ty(node.outputs[0]).shape;
    let others = || (0..node.inputs.len()).filter(|&input| input != subject);
    let undo: Vec<Op> = chain.views.iter().map(|view| inverse(rewriter, view)).collect();
    let passes = |ops: &[Op]| others().all(|input| stays_a_view(rewriter, node.inputs[input], shape, ops));
    let nearest = chain.views[chain.views.len() - 1];
    let crossed = match () {
        _ if passes(&undo) => undo.len(),
        _ if splits_rows(rewriter, chain.anchor, nearest) && passes(&undo[..undo.len() - 1]) => undo.len() - 1,
        _ => return Ok(None),
    };
    let source = if crossed == undo.len() {
        rewriter.get(chain.anchor.outputs[0])
    } else {
        let mut operands = rewriter.inputs(chain.anchor);
        let mut rows = graph.ty(nearest.outputs[0]).shape.clone();
        let last = rows.len() - 1;
        rows[last] = graph.ty(chain.anchor.inputs[1]).shape[0].clone();
        operands[0] = rewriter.reshape(&nearest.name, operands[0], rows)?;
        rewriter.add(&chain.anchor.name, Op::MatMul, &operands)?
    };
    let mut inputs = vec![source; node.inputs.len()];
    for input in others() {
        inputs[input] = rearranged(rewriter, &node.name, node.inputs[input], shape, &undo[..crossed])?;
    }
    let op = Op::Map { shape: rewriter.new.ty(source).shape.clone(), expr: expr.clone() };
    let mapped = rewriter.add(&node.name, op, &inputs)?;
    let mut redo = chain.views[..crossed].iter().rev();
    redo.try_fold(mapped, |value, view| rewriter.add(&view.name, view.op.clone(), &[value])).map(Some)
}

pub fn map_before_views(rewriter: &mut Rewriter, node: &Node, target: &dyn Target) -> Result<Option<ValueId>> {
    let graph = rewriter.old;
    let Op::Map { shape, expr } = &node.op else { return Ok(None) };
    // Codes stay codes up to the product that reads them.
    let makes_codes =
        rewriter.uses.readers(node.outputs[0]).iter().any(|&reader| sums_bytes(graph, &graph.nodes()[reader]));
    if is_positional(expr) || makes_codes {
        return Ok(None);
    }
    let whole = (0..node.inputs.len()).filter(|&input| graph.ty(node.inputs[input]).shape == *shape);
    let chains: Vec<(usize, Chain)> =
        whole.filter_map(|input| Some((input, chain_to(rewriter, node.inputs[input], target)?))).collect();
    if chains.iter().any(|(_, chain)| chain.views.is_empty()) {
        // It is an epilogue already.
        return Ok(None);
    }
    let is_heavy = |chain: &Chain| !matches!(chain.anchor.op, Op::Map { .. });
    let latest = chains.iter().max_by_key(|(_, chain)| (is_heavy(chain), chain.anchor.outputs[0]));
    latest.map_or(Ok(None), |(subject, chain)| apply(rewriter, node, expr, *subject, chain))
}
