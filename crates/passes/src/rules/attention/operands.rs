//! Computes a mask or a bias inside attention, where the tensors that it is made of are much smaller than it.

use tk_ir::{Attention, Binary, DType, Dim, Expr, ExprId, Graph, Literal, Node, Op, Result, Scalar, Unary, ValueId};

use super::scores::{lined_up_shape, size_step};
use crate::Rewriter;
use crate::rules::is_loaded;

/// The steps run for every score, and the operands take registers.
const MOST_STEPS: usize = 12;
const MOST_OPERANDS: usize = 3;
/// What a size is taken to be, as far as its bounds allow, when memory is compared.
const TYPICAL_SIZE: i64 = 128;

fn typical_bytes(graph: &Graph, value: ValueId) -> i64 {
    let ty = graph.ty(value);
    let elements = ty.elements().substitute(&|symbol| TYPICAL_SIZE.clamp(symbol.min, symbol.max).into());
    elements.constant_term().saturating_mul(ty.dtype.size() as i64)
}

fn is_cheap(step: &Scalar) -> bool {
    match step {
        Scalar::Unary(op, _) => matches!(op, Unary::Neg | Unary::Abs | Unary::Not),
        Scalar::Binary(op, ..) => !matches!(op, Binary::Div | Binary::Rem | Binary::Pow),
        step => !matches!(step, Scalar::Load(..)),
    }
}

/// The map that makes an operand, perhaps in a shape with more axes.
struct Maker<'a> {
    node: &'a Node,
    shape: &'a [Dim],
    expr: &'a Expr,
    /// The operand's own shape, with four axes.
    seen: Vec<Dim>,
    /// The map's first axis that is part of the queries, and its first that is part of the keys.
    splits: [usize; 2],
}

impl<'a> Maker<'a> {
    fn of(rewriter: &Rewriter<'a>, operand: ValueId) -> Option<Self> {
        let graph = rewriter.old;
        let own = &graph.ty(operand).shape;
        let seen = [&vec![Dim::ONE; 4usize.checked_sub(own.len())?], &own[..]].concat();
        let mut makers = std::iter::successors(graph.producer(operand), |node| graph.producer(*node.inputs.first()?));
        let node = makers.find(|node| !matches!(node.op, Op::Reshape { .. }))?;
        let Op::Map { shape, expr } = &node.op else { return None };
        let read: i64 = node.inputs.iter().map(|&input| typical_bytes(graph, input)).sum();
        let pays = !seen[2].is(1) && !rewriter.is_constant(operand) && read <= typical_bytes(graph, operand) / 3 * 2;
        let are_narrow = node.inputs.iter().all(|&input| graph.ty(input).dtype.size() <= 4);
        (pays && are_narrow && expr.steps.len() <= MOST_STEPS && expr.steps.iter().all(is_cheap)).then_some(())?;
        let start_of = |size: &Dim, end: usize| (0..end).rfind(|&start| Dim::product(&shape[start..end]) == *size);
        let keys = start_of(&seen[3], shape.len())?;
        Some(Self { node, shape, expr, splits: [start_of(&seen[2], keys)?, keys], seen })
    }

    /// The position along each of the map's axes, in terms of the scores'.
    fn coordinates(&self, expr: &mut Expr) -> Vec<ExprId> {
        let zero = Scalar::Const(Literal::integer(DType::I64, 0));
        let [batch, head, query, key] =
            [0, 1, 2, 3].map(|axis| expr.push(if self.seen[axis].is(1) { zero.clone() } else { Scalar::Index(axis) }));
        let heads = expr.push(size_step(&self.seen[1]));
        let first_head = expr.push(Scalar::Binary(Binary::Mul, batch, heads));
        let leading = expr.push(Scalar::Binary(Binary::Add, first_head, head));
        let [queries, keys] = self.splits;
        let mut at = vec![leading; self.shape.len()];
        for (mut rest, axes) in [(leading, 0..queries), (query, queries..keys), (key, keys..self.shape.len())] {
            for axis in axes.clone().rev() {
                let size = expr.push(size_step(&self.shape[axis]));
                at[axis] = if axis == axes.start { rest } else { expr.push(Scalar::Binary(Binary::Rem, rest, size)) };
                rest = expr.push(Scalar::Binary(Binary::Div, rest, size));
            }
        }
        at
    }

    /// Appends its expression, and its inputs to the attention's `operands`.
    fn inline(&self, rewriter: &mut Rewriter, scores: &mut Expr, operands: &mut Vec<ValueId>) -> Result<ExprId> {
        let at = self.coordinates(scores);
        let mut reads = Vec::new();
        for &input in &self.node.inputs {
            let ty = rewriter.old.ty(input);
            let value = rewriter.get(input);
            let number = operands.len() + 1;
            let (operand, read) = match lined_up_shape(ty, self.shape, &self.seen) {
                Some(shape) => (rewriter.reshape(&self.node.name, value, shape)?, Scalar::Input(number)),
                // A load clamps its coordinates, which broadcasts an axis of size 1.
                None => (value, Scalar::Load(number, at[at.len() - ty.rank()..].to_vec())),
            };
            operands.push(operand);
            reads.push(read);
        }
        Ok(scores.inline(self.expr, |scores, step| match step {
            Scalar::Input(input) => scores.push(reads[input].clone()),
            Scalar::Index(axis) => at[axis],
            step => scores.push(step),
        }))
    }
}

pub fn inline_score_operands(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let Op::Attention(op) = &node.op else { return Ok(None) };
    // In the expression the scores are input 0, in the place of the values.
    let inputs = &node.inputs[2..];
    let maker = |&operand: &ValueId| Maker::of(rewriter, operand).filter(|_| !is_loaded(&op.scores, inputs, operand));
    let makers: Vec<Option<Maker>> = inputs[1..].iter().map(maker).collect();
    let count: usize = makers.iter().map(|maker| maker.as_ref().map_or(1, |maker| maker.node.inputs.len())).sum();
    if count > MOST_OPERANDS || makers.iter().all(Option::is_none) {
        return Ok(None);
    }

    let mut scores = Expr::identity();
    let mut operands = Vec::new();
    // For each input of the old expression: what computes it, or else its new number.
    let mut moved = vec![Err(0)];
    for (&operand, maker) in inputs[1..].iter().zip(&makers) {
        moved.push(match maker {
            Some(maker) => Ok(maker.inline(rewriter, &mut scores, &mut operands)?),
            None => {
                operands.push(rewriter.get(operand));
                Err(operands.len())
            }
        });
    }
    let root = scores.inline(&op.scores, |scores, step| match step {
        Scalar::Input(input) => moved[input].unwrap_or_else(|number| scores.push(Scalar::Input(number))),
        Scalar::Load(input, at) => scores.push(Scalar::Load(moved[input].expect_err("what is loaded stays"), at)),
        step => scores.push(step),
    });
    let op = Op::Attention(Attention { scores: scores.rooted_at(root), ..op.clone() });
    let inputs = [&rewriter.inputs(node)[..3], &operands].concat();
    rewriter.add(&node.name, op, &inputs).map(Some)
}
