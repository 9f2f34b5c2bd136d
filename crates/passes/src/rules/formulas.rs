//! Computes ranges, sizes and the masks made of them inside the maps that read them.
//!
//! With dynamic shapes these are no constants, and each would be a launch of its own that does next to nothing.

use tk_ir::{Binary, DType, Dim, Expr, ExprId, Graph, Literal, Node, Op, Result, Scalar, ValueId};

use super::simplify::{simplify_map, unexpanded};
use crate::Rewriter;

/// A formula is computed again for each element of each reader, so it must be short.
const MOST_STEPS: usize = 16;

/// An integer or boolean tensor whose elements follow from their positions and the sizes alone.
struct Formula<'a> {
    expr: &'a Expr,
    /// As the reader sees it.
    shape: &'a [Dim],
    /// For each axis of the expression, the axis of `shape` that it became. One of size 1 may have none.
    axes: Vec<Option<usize>>,
}

fn long_axes(shape: &[Dim]) -> impl Iterator<Item = (usize, &Dim)> {
    shape.iter().enumerate().filter(|(_, size)| !size.is(1))
}

/// The formula of a value, which may have gained or lost axes of size 1 since it was computed.
fn formula(graph: &Graph, value: ValueId) -> Option<Formula<'_>> {
    let shape = &graph.ty(value).shape;
    let mut node = graph.producer(value)?;
    if let Op::Reshape { .. } = node.op {
        node = graph.producer(node.inputs[0])?;
    }
    let Op::Map { shape: computed, expr } = &node.op else { return None };
    let is_slow = |step: &Scalar| matches!(step, Scalar::Binary(Binary::Div | Binary::Rem | Binary::Pow, ..));
    let is_cheap = node.inputs.is_empty()
        && expr.steps.len() <= MOST_STEPS
        && !expr.steps.iter().any(is_slow)
        && !expr.dtypes(&[]).iter().any(|dtype| dtype.is_float());
    if !is_cheap || !long_axes(computed).map(|axis| axis.1).eq(long_axes(shape).map(|axis| axis.1)) {
        return None;
    }
    let mut axes = vec![None; computed.len()];
    for ((from, _), (to, _)) in long_axes(computed).zip(long_axes(shape)) {
        axes[from] = Some(to);
    }
    Some(Formula { expr, shape, axes })
}

/// For each axis of the formula's tensor, the axis of the reader that walks it. `None` if the step reads at other
/// positions, which might have to be clamped.
fn walked_axes(formula: &Formula, step: &Scalar, reader: &Expr, shape: &[Dim]) -> Option<Vec<usize>> {
    let walker = |axis: usize| {
        let walker = match step {
            _ if formula.shape[axis].is(1) => return Some(0),
            Scalar::Load(_, coordinates) => match reader[coordinates[axis]] {
                Scalar::Index(walker) => walker,
                _ => return None,
            },
            _ => (axis + shape.len()).checked_sub(formula.shape.len())?,
        };
        (shape[walker] == formula.shape[axis]).then_some(walker)
    };
    (0..formula.shape.len()).map(walker).collect()
}

fn inline(formula: &Formula, walkers: &[usize], expr: &mut Expr) -> ExprId {
    expr.inline(formula.expr, |expr, step| match step {
        Scalar::Index(axis) => expr.push(match formula.axes[axis] {
            Some(axis) => Scalar::Index(walkers[axis]),
            None => Scalar::Const(Literal::integer(DType::I64, 0)),
        }),
        step => expr.push(step),
    })
}

pub fn inline_formulas(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let Op::Map { shape, expr: old } = &node.op else { return Ok(None) };
    let inputs = rewriter.inputs(node);
    // Those of fixed size are weights, which are computed once.
    let formula_of =
        |input: usize| formula(&rewriter.new, inputs[input]).filter(|_| !rewriter.is_constant(node.inputs[input]));
    let formulas: Vec<Option<Formula>> = (0..inputs.len()).map(formula_of).collect();
    // An earlier map may have turned out to be the same along an axis.
    let reads_repeats = inputs.iter().any(|&input| unexpanded(&rewriter.new, input) != input);
    if formulas.iter().all(Option::is_none) && !reads_repeats {
        return Ok(None);
    }
    let mut kept = Vec::new();
    let mut expr = Expr::default();
    let root = expr.inline(old, |expr, step| {
        let (Scalar::Input(input) | Scalar::Load(input, _)) = step else { return expr.push(step) };
        if let Some(formula) = &formulas[input]
            && let Some(walkers) = walked_axes(formula, &step, expr, shape)
        {
            return inline(formula, &walkers, expr);
        }
        let position = kept.iter().position(|&other| other == inputs[input]).unwrap_or_else(|| {
            kept.push(inputs[input]);
            kept.len() - 1
        });
        expr.push(match step {
            Scalar::Load(_, coordinates) => Scalar::Load(position, coordinates),
            _ => Scalar::Input(position),
        })
    });
    simplify_map(rewriter, &node.name, shape, &expr.rooted_at(root), &kept).map(Some)
}
