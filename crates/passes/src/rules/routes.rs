//! Products with matrices that are gathered from a stack of weights, as PyTorch exports a mixture of experts.

use tk_ir::{DType, Dim, Expr, Graph, Node, Op, Result, Scalar, ValueId};

use super::add_bias;
use crate::Rewriter;
use crate::trace::decline;

/// `stack[choice]`, where the choice is the same for a whole matrix.
struct Gathered<'a> {
    node: &'a Node,
    stack: ValueId,
    /// It reads the node's inputs.
    choice: Expr,
    is_transposed: bool,
}

impl<'a> Gathered<'a> {
    fn of(graph: &'a Graph, value: ValueId) -> Option<Self> {
        let node = graph.producer(value)?;
        let row_axis = graph.ty(value).rank().checked_sub(2)?;
        let (shape, expr) = match &node.op {
            Op::Transpose { perm } if perm.iter().copied().eq((0..row_axis).chain([row_axis + 1, row_axis])) => {
                let inner = Self::of(graph, node.inputs[0])?;
                return Some(Self { is_transposed: !inner.is_transposed, ..inner });
            }
            Op::Map { shape, expr } => (shape, expr),
            _ => return None,
        };
        let Scalar::Load(stack, place) = &expr[expr.root()] else { return None };
        let &[choice, row, column] = &place[..] else { return None };
        let stack = node.inputs[*stack];
        let choice = expr.rooted_at(choice);
        let is_whole = expr[row] == Scalar::Index(row_axis)
            && expr[column] == Scalar::Index(row_axis + 1)
            && graph.ty(stack).shape[1..] == shape[row_axis..];
        let varies_within = |step: &Scalar| match *step {
            Scalar::Index(axis) => axis >= row_axis,
            Scalar::Input(input) => !graph.ty(node.inputs[input]).shape.iter().rev().take(2).all(|size| size.is(1)),
            _ => false,
        };
        let is_one_choice = !choice.steps.iter().any(varies_within);
        (is_whole && is_one_choice).then_some(Self { node, stack, choice, is_transposed: false })
    }

    /// The choices, for matrices with these leading sizes.
    fn choices(&self, rewriter: &mut Rewriter, leading: &[Dim]) -> Result<ValueId> {
        let mut expr = self.choice.clone();
        let mut inputs = Vec::new();
        // The stack is left out, or it would be kept on the device a second time.
        for step in &mut expr.steps {
            if let Scalar::Input(input) | Scalar::Load(input, _) = step {
                inputs.push(rewriter.get(self.node.inputs[*input]));
                *input = inputs.len() - 1;
            }
        }
        let shape = [leading, &[Dim::ONE, Dim::ONE]].concat();
        rewriter.add(&self.node.name, Op::Map { shape, expr }, &inputs)
    }
}

pub fn may_gather_matrices(op: &Op) -> bool {
    matches!(op, Op::Map { expr, .. } if matches!(&expr[expr.root()], Scalar::Load(_, place) if place.len() == 3))
}

/// Multiplies each vector by its matrix where that lies in the stack, rather than by a copy of it.
pub fn route_product(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    if node.op != Op::MatMul {
        return Ok(None);
    }
    let graph = rewriter.old;
    let gathered_on = |side: usize| {
        let gathered = Gathered::of(graph, node.inputs[side])?;
        let stacked = graph.ty(gathered.stack).elements().as_const().filter(|&count| count > 0)?;
        // A stack that is no weight is packed in each run, which is worth it only if the copies would be as large.
        let pays = rewriter.is_constant(gathered.stack) || graph.ty(node.inputs[side]).elements().bounds().1 >= stacked;
        (pays && !rewriter.is_constant(node.inputs[side])).then_some((gathered, side))
    };
    let Some((gathered, side)) = [1, 0].into_iter().find_map(gathered_on) else { return Ok(None) };
    let result = graph.ty(node.outputs[0]);
    let (leading, last_two) = result.shape.split_at(result.rank() - 2);
    let matrices = graph.ty(node.inputs[side]);
    let vectors = node.inputs[1 - side];
    let is_single = matches!(matrices.dtype, DType::F16 | DType::BF16 | DType::F32);
    let has_one_type = [graph.ty(vectors), result].iter().all(|ty| ty.dtype == matrices.dtype);
    let has_equal_ranks = graph.ty(vectors).rank() == matrices.rank();
    if !is_single || !has_one_type || !has_equal_ranks {
        return Ok(None);
    }
    if !last_two[1 - side].is(1) {
        return Ok(decline(node, "each gathered matrix meets several vectors"));
    }

    let name = &node.name;
    // The op wants each matrix's depth last.
    let has_depth_last = (side == 0) != gathered.is_transposed;
    let stack = rewriter.get(gathered.stack);
    let stack = rewriter.transpose(name, stack, if has_depth_last { &[0, 1, 2] } else { &[0, 2, 1] })?;
    let depth = rewriter.new.ty(stack).shape[2].clone();
    let rows = Dim::product(leading);
    let choices = gathered.choices(rewriter, leading)?;
    let choices = rewriter.reshape(name, choices, vec![rows.clone(), Dim::ONE])?;
    let vectors = rewriter.get(vectors);
    let vectors = rewriter.reshape(name, vectors, vec![rows, Dim::ONE, depth])?;
    let product = rewriter.add(name, Op::RoutedMatMul(None), &[vectors, stack, choices])?;
    let product = rewriter.reshape(name, product, result.shape.clone())?;
    add_bias(rewriter, node, product).map(Some)
}
