//! Attention sinks: one more score in each row's softmax, whose weight is then dropped.

use tk_ir::{Band, Binary, Dim, Expr, Literal, Node, Op, Origin, Result, Scalar, ValueId};

use super::scores::{Scores, WithoutBand, size_step};
use crate::Rewriter;

/// Whether the node only drops the last column of a tensor with the shape `whole`.
pub fn drops_last_column(node: &Node, whole: &[Dim]) -> bool {
    let Op::Slice { starts, steps, shape } = &node.op else { return false };
    let is_prefix = starts.iter().all(|start| start.is(0)) && steps.iter().all(|&step| step == 1);
    let split = shape.split_last().zip(whole.split_last());
    is_prefix && split.is_some_and(|((kept, rows), (columns, all_rows))| rows == all_rows && kept + 1 == *columns)
}

/// Whether every query would see a key that stands before all the others.
pub fn sees_sink(taken: &WithoutBand) -> bool {
    let reaches_first = taken.band.high.as_ref().is_none_or(|high| Dim::ZERO.proves_le(high));
    taken.band.low.is_none() && reaches_first && taken.hides_rows.is_none()
}

/// Keys or values `[b, g, t, d]` after a row of zeros, which stands for the sink.
pub fn after_zeros(rewriter: &mut Rewriter, name: &Origin, rows: ValueId) -> Result<ValueId> {
    let ty = rewriter.new.ty(rows);
    let mut shape = ty.shape.clone();
    shape[2] = Dim::ONE;
    let expr = Expr { steps: vec![Scalar::Const(Literal::float(ty.dtype, 0.0))] };
    let zeros = rewriter.add(name, Op::Map { shape, expr }, &[])?;
    rewriter.add(name, Op::Concat { axis: 2 }, &[zeros, rows])
}

/// Moves the scores and their band on by one key, and makes the new value `sinks`, `[b, h, s, 1]`, the first key's score.
pub fn score_sink_first(rewriter: &Rewriter, scores: &mut Scores, band: &mut Band, sinks: ValueId) {
    let mut expr = Expr::identity();
    let [batch, head, query, column] = [0, 1, 2, 3].map(|axis| expr.push(Scalar::Index(axis)));
    let [zero, one] = [Dim::ZERO, Dim::ONE].map(|number| expr.push(size_step(&number)));
    let key = expr.push(Scalar::Binary(Binary::Sub, column, one));
    let place = [batch, head, query, key];
    let of_key = expr.inline(&scores.expr, |expr, step| match step {
        Scalar::Index(3) => key,
        Scalar::Input(input @ 1..) => {
            let rank = rewriter.new.ty(scores.operands[input - 1]).rank();
            expr.push(Scalar::Load(input, place[4 - rank..].to_vec()))
        }
        step => expr.push(step),
    });
    scores.operands.push(sinks);
    let of_sink = expr.push(Scalar::Input(scores.operands.len()));
    let is_sink = expr.push(Scalar::Binary(Binary::Equal, column, zero));
    let score = expr.push(Scalar::Select(is_sink, of_sink, of_key));
    scores.expr = expr.rooted_at(score);
    band.high = band.high.as_ref().map(|high| high + 1);
}
