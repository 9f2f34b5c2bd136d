//! Takes a split back through the concats and reshapes before it, to the tensors that were joined.
//! Detection heads join their outputs only to split them again.

use tk_ir::{Dim, Graph, Node, Op, Result, ValueId};

use crate::Rewriter;
use crate::trace::decline;

const DEEPEST: usize = 4;

/// How to make a cut of a value without making the value.
enum Route<'a> {
    Part(ValueId),
    Through(&'a Node, Vec<Route<'a>>),
}

fn route<'a>(graph: &'a Graph, value: ValueId, cut: (usize, &Dim, &Dim), depth: usize) -> Option<Route<'a>> {
    let node = graph.producer(value).filter(|_| depth < DEEPEST)?;
    let (axis, start, size) = cut;
    let passes = match &node.op {
        Op::Concat { axis: joined } if *joined == axis => {
            let mut at = Dim::ZERO;
            let mut parts = node.inputs.iter().map(|&part| (part, &graph.ty(part).shape[axis]));
            let found = parts.find(|&(_, own)| {
                let next = &at + own;
                std::mem::replace(&mut at, next) == *start && own == size
            });
            return found.map(|(part, _)| Route::Part(part));
        }
        Op::Concat { .. } => true,
        Op::Reshape { shape } => graph.ty(node.inputs[0]).shape.get(..=axis) == Some(&shape[..=axis]),
        _ => false,
    };
    let routes = node.inputs.iter().map(|&input| route(graph, input, cut, depth + 1).filter(|_| passes));
    Some(Route::Through(node, passes.then(|| routes.collect::<Option<_>>())??))
}

fn follow(rewriter: &mut Rewriter, route: &Route, axis: usize, size: &Dim) -> Result<ValueId> {
    let (node, routes) = match route {
        Route::Part(part) => return Ok(rewriter.get(*part)),
        Route::Through(node, routes) => (node, routes),
    };
    let inputs = routes.iter().map(|route| follow(rewriter, route, axis, size)).collect::<Result<Vec<_>>>()?;
    let mut op = node.op.clone();
    if let Op::Reshape { shape } = &mut op {
        shape[axis] = size.clone();
    }
    rewriter.add(&node.name, op, &inputs)
}

pub fn split_before_concat(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let Op::Slice { starts, steps, shape } = &node.op else { return Ok(None) };
    let graph = rewriter.old;
    let whole = node.inputs[0];
    let cut: Vec<usize> =
        (0..shape.len()).filter(|&axis| shape[axis] != graph.ty(whole).shape[axis] || steps[axis] != 1).collect();
    let &[axis] = cut.as_slice() else { return Ok(None) };
    let only_split =
        rewriter.uses.readers(whole).iter().all(|&reader| matches!(graph.nodes()[reader].op, Op::Slice { .. }));
    match route(graph, whole, (axis, &starts[axis], &shape[axis]), 0).filter(|_| steps[axis] == 1) {
        Some(route) if matches!(route, Route::Part(_)) || (only_split && !rewriter.uses.is_output(whole)) => {
            follow(rewriter, &route, axis, &shape[axis]).map(Some)
        }
        Some(_) => Ok(decline(node, "the joined tensor is also needed whole")),
        None => Ok(None),
    }
}
