//! What is left to do of a mask once its band is taken out: usually a padding mask, and the rows that it hides whole.

use tk_ir::{Band, Binary, DType, Dim, Expr, Literal, Node, Op, Origin, ReduceKind, Result, Scalar, ValueId};

use super::bands::BandFinder;
use super::scores::{Masking, with_rank_4};
use crate::Rewriter;
use crate::constants::is_view;
use crate::rules::maps::is_positional;
use crate::rules::simplify::{simplify_map, unexpanded};
use crate::rules::{Operand, plain_operands};

/// How far back a mask is followed.
const DEEPEST: usize = 5;

/// Speaks of the pairs of a query and a key that lie in `band`.
pub struct InsideBand<'a> {
    pub band: &'a Band,
    pub finder: &'a BandFinder,
}

impl InsideBand<'_> {
    /// A new value that broadcasts to the old one inside the band, and is smaller if it can be.
    pub fn simplify(&self, rewriter: &mut Rewriter, mask: ValueId) -> Result<ValueId> {
        let simpler = if self.band.is_unlimited() { None } else { self.simpler(rewriter, mask, DEEPEST)? };
        Ok(simpler.unwrap_or_else(|| rewriter.get(mask)))
    }

    fn simpler(&self, rewriter: &mut Rewriter, mask: ValueId, depth: usize) -> Result<Option<ValueId>> {
        let graph = rewriter.old;
        let ty = graph.ty(mask);
        let covers = |own: &Band| own.intersection(self.band) == *self.band;
        let banded = self.finder.find(graph, mask).and_then(|found| found.readings().find(|own| covers(&own.band)));
        if let Some(inside) = banded.and_then(|banded| banded.inside) {
            let expr = Expr { steps: vec![Scalar::Const(Literal::float(ty.dtype, inside))] };
            let op = Op::Map { shape: vec![Dim::ONE; ty.rank()], expr };
            return rewriter.add(&Origin::helper("a mask inside its band".into()), op, &[]).map(Some);
        }
        match graph.producer(mask).filter(|_| depth > 0) {
            Some(Node { op: Op::Expand { .. }, inputs, .. }) if unexpanded(graph, mask) == inputs[0] => {
                self.simpler(rewriter, inputs[0], depth - 1)
            }
            Some(node @ Node { op: Op::Map { shape, expr }, .. }) if !is_positional(expr) => {
                let before = rewriter.inputs(node);
                let mut inputs = before.clone();
                for (input, &old) in inputs.iter_mut().zip(&node.inputs) {
                    *input = self.simpler(rewriter, old, depth - 1)?.unwrap_or(*input);
                }
                if inputs == before {
                    return Ok(None);
                }
                let stretched = simplify_map(rewriter, &node.name, shape, expr, &inputs)?;
                Ok(Some(unexpanded(&rewriter.new, stretched)))
            }
            _ => Ok(None),
        }
    }
}

/// Whether each element of an added mask is zero or `fill`.
pub fn adds_only(rewriter: &Rewriter, mask: ValueId, fill: f64, finder: &BandFinder) -> bool {
    fn holds(
        rewriter: &Rewriter,
        mask: ValueId,
        is_allowed: &dyn Fn(f64) -> bool,
        finder: &BandFinder,
        depth: usize,
    ) -> bool {
        if finder
            .find(rewriter.old, mask)
            .is_some_and(|own| own.inside.is_some_and(is_allowed) && is_allowed(own.outside))
        {
            return true;
        }
        let Some(node) = rewriter.old.producer(mask).filter(|_| depth > 0) else { return false };
        let operand_holds = |operand: &Operand| match *operand {
            Operand::Literal(literal) => is_allowed(literal.to_f64()),
            Operand::Value(value) => holds(rewriter, value, is_allowed, finder, depth - 1),
        };
        match plain_operands(node) {
            Some((Scalar::Select(..), operands)) => operands[1..].iter().all(operand_holds),
            _ => is_view(&node.op) && operand_holds(&Operand::Value(node.inputs[0])),
        }
    }
    holds(rewriter, mask, &|number| number == 0.0 || number == fill, finder, DEEPEST)
}

/// Where a finite mask hides all of a query's keys, their scores tie, and the result is the mean of all values. Attention
/// within a band gives the mean of fewer, so this replaces those rows of `attended`.
///
/// `values` and `attended` are new, and the mask is old.
pub fn mend_hidden_rows(
    rewriter: &mut Rewriter,
    name: &Origin,
    masking: &Masking,
    values: ValueId,
    attended: ValueId,
) -> Result<ValueId> {
    // The largest of a row is negative if it is hidden whole.
    let mask = match *masking {
        Masking::Added(mask) => rewriter.get(mask),
        Masking::Filled { condition, masked_when, .. } => {
            let mut expr = Expr::identity();
            let test = expr.root();
            let [if_true, if_false] = [masked_when, !masked_when]
                .map(|hides| expr.push(Scalar::Const(Literal::float(DType::F32, -f64::from(hides)))));
            expr.push(Scalar::Select(test, if_true, if_false));
            let op = Op::Map { shape: rewriter.old.ty(condition).shape.clone(), expr };
            let condition = rewriter.get(condition);
            rewriter.add(name, op, &[condition])?
        }
    };
    let keys = rewriter.new.ty(mask).rank() - 1;
    let peaks = rewriter.add(name, Op::Reduce { kind: ReduceKind::Max, axes: vec![keys] }, &[mask])?;
    let mut expr = Expr::identity();
    let peak = expr.root();
    let zero = expr.push(Scalar::Const(Literal::float(rewriter.new.ty(peaks).dtype, 0.0)));
    expr.push(Scalar::Binary(Binary::Less, peak, zero));
    let hidden = rewriter.add(name, Op::Map { shape: rewriter.new.ty(peaks).shape.clone(), expr }, &[peaks])?;
    let hidden = with_rank_4(rewriter, name, hidden)?;
    let means = rewriter.add(name, Op::Reduce { kind: ReduceKind::Mean, axes: vec![2] }, &[values])?;

    let shape = rewriter.new.ty(attended).shape.clone();
    let mut expr = Expr::identity();
    let own = expr.root();
    let mut at: Vec<_> = (0..4).map(|axis| expr.push(Scalar::Index(axis))).collect();
    let heads_per_key = expr.push(Scalar::Size(shape[1].floor_div(&rewriter.new.ty(values).shape[1])));
    at[1] = expr.push(Scalar::Binary(Binary::Div, at[1], heads_per_key));
    let mean = expr.push(Scalar::Load(2, at));
    let is_hidden = expr.push(Scalar::Input(1));
    expr.push(Scalar::Select(is_hidden, mean, own));
    simplify_map(rewriter, name, &shape, &expr, &[attended, hidden, means])
}
