//! Makes one gather of a roll and the views around it, as shifted windows have them. Each roll is two copies, and
//! a window partition one more; the gather is at most one, and merges into a map that reads it.

use tk_ir::{Binary, DType, Dim, Expr, ExprId, Literal, Node, Op, Result, Scalar, ValueId};

use super::simplify::cut;
use crate::Rewriter;

/// Two rolls and a window partition take five.
const LONGEST_CHAIN: usize = 12;

/// A node that only moves the elements of `source`.
struct Move<'a> {
    node: &'a Node,
    source: ValueId,
}

/// The source of a concat of two slices of one tensor, which nothing else reads.
fn rolled(rewriter: &Rewriter, node: &Node) -> Option<ValueId> {
    let &Op::Concat { axis } = &node.op else { return None };
    let &[first, second] = node.inputs.as_slice() else { return None };
    let (source, _) = cut(rewriter.old, first, axis)?;
    let is_private = [first, second].iter().all(|&part| rewriter.uses.is_private(part));
    // A gather along the last axis could not load wide.
    let is_outer = axis + 1 < rewriter.old.ty(source).rank();
    (cut(rewriter.old, second, axis)?.0 == source && is_private && is_outer).then_some(source)
}

fn as_move<'a>(rewriter: &Rewriter<'a>, node: &'a Node) -> Option<Move<'a>> {
    let last_size = |value: ValueId| rewriter.old.ty(value).shape.last();
    let source = match &node.op {
        Op::Reshape { shape } if shape.last() == last_size(node.inputs[0]) => node.inputs[0],
        Op::Transpose { perm } if perm.last() == Some(&perm.len().wrapping_sub(1)) => node.inputs[0],
        _ => rolled(rewriter, node)?,
    };
    Some(Move { node, source })
}

/// The move that alone reads the value.
fn next_move<'a>(rewriter: &Rewriter<'a>, value: ValueId) -> Option<Move<'a>> {
    let nodes = rewriter.old.nodes();
    let next = match *rewriter.uses.readers(value) {
        [view] => &nodes[view],
        [slice, _] => &nodes[*rewriter.uses.readers(*nodes[slice].outputs.first()?).first()?],
        _ => return None,
    };
    let readers = if matches!(next.op, Op::Concat { .. }) { 2 } else { 1 };
    let is_alone = rewriter.uses.readers(value).len() == readers && !rewriter.uses.is_output(value);
    as_move(rewriter, next).filter(|next| next.source == value && is_alone)
}

/// Builds the coordinates of a gather.
struct Coordinates(Expr);

impl Coordinates {
    fn with_size(&mut self, op: Binary, position: ExprId, size: &Dim) -> ExprId {
        let literal = size.as_const().map(|size| Scalar::Const(Literal::integer(DType::I64, size)));
        let size = self.0.push(literal.unwrap_or(Scalar::Size(size.clone())));
        self.0.push(Scalar::Binary(op, position, size))
    }

    /// The position in `from` of the element that a reshape puts at `at` in `to`. The last axis stays as it is.
    fn before_reshape(&mut self, at: &[ExprId], from: &[Dim], to: &[Dim]) -> Vec<ExprId> {
        let rows = at.len() - 1;
        let mut flat = self.0.push(Scalar::Const(Literal::integer(DType::I64, 0)));
        for (&position, size) in at[..rows].iter().zip(to) {
            let earlier = self.with_size(Binary::Mul, flat, size);
            flat = self.0.push(Scalar::Binary(Binary::Add, earlier, position));
        }
        let mut found = vec![at[rows]];
        for size in from[..from.len() - 1].iter().rev() {
            found.push(self.with_size(Binary::Rem, flat, size));
            flat = self.with_size(Binary::Div, flat, size);
        }
        found.reverse();
        found
    }

    fn before(&mut self, rewriter: &Rewriter, step: &Move, mut at: Vec<ExprId>) -> Option<Vec<ExprId>> {
        let graph = rewriter.old;
        match &step.node.op {
            Op::Reshape { shape } if !shape.is_empty() => {
                Some(self.before_reshape(&at, &graph.ty(step.source).shape, shape))
            }
            Op::Transpose { perm } => {
                (0..perm.len()).map(|axis| Some(at[perm.iter().position(|&moved| moved == axis)?])).collect()
            }
            &Op::Concat { axis } => {
                let first_size = &graph.ty(step.node.inputs[0]).shape[axis];
                let first_start = cut(graph, step.node.inputs[0], axis)?.1;
                let second_start = cut(graph, step.node.inputs[1], axis)?.1;
                let is_in_first = self.with_size(Binary::Less, at[axis], first_size);
                let in_first = self.with_size(Binary::Add, at[axis], &first_start);
                let in_second = self.with_size(Binary::Add, at[axis], &(second_start - first_size));
                at[axis] = self.0.push(Scalar::Select(is_in_first, in_first, in_second));
                Some(at)
            }
            _ => None,
        }
    }
}

/// Matches at the last move of a chain.
pub fn gather_rolls(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let result = node.outputs[0];
    let Some(last) = as_move(rewriter, node).filter(|_| next_move(rewriter, result).is_none()) else { return Ok(None) };
    let earlier = |later: &Move| {
        as_move(rewriter, rewriter.old.producer(later.source)?).filter(|_| next_move(rewriter, later.source).is_some())
    };
    let chain: Vec<Move> = std::iter::successors(Some(last), earlier).take(LONGEST_CHAIN).collect();
    let has_roll = chain.iter().any(|step| matches!(step.node.op, Op::Concat { .. }));
    if !has_roll || rewriter.is_constant(result) {
        return Ok(None);
    }
    let shape = rewriter.old.ty(result).shape.clone();
    let mut coordinates = Coordinates(Expr::default());
    let own = (0..shape.len()).map(|axis| coordinates.0.push(Scalar::Index(axis))).collect();
    let Some(at) = chain.iter().try_fold(own, |at, step| coordinates.before(rewriter, step, at)) else {
        return Ok(None);
    };
    let root = coordinates.0.push(Scalar::Load(0, at));
    let source = rewriter.get(chain[chain.len() - 1].source);
    rewriter.add(&node.name, Op::Map { shape, expr: coordinates.0.rooted_at(root) }, &[source]).map(Some)
}
