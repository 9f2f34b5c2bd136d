//! Finds the end of an epilogue that quantizes to 8 bits, which the GPU does with a few packed instructions.

use tk_ir::{Binary, DType, ExprId, Scalar, Unary};

use super::Tail;

/// `round_and_shift` in `common.cuh` is exact for zero points up to this size.
const LARGEST_ZERO_POINT: f64 = 256.0;

/// The expression ends in `saturate(round(scaled) + zero_point)`.
#[derive(Clone, Copy)]
pub struct Requantization {
    pub scaled: ExprId,
    pub zero_point: i64,
}

/// A step of the form `operand op literal`.
#[derive(Clone, Copy)]
struct WithLiteral {
    op: Binary,
    operand: ExprId,
    literal: f64,
}

impl WithLiteral {
    fn is(self, op: Binary, literal: f64) -> bool {
        self.op == op && self.literal == literal
    }
}

impl Tail {
    fn with_literal(&self, id: ExprId) -> Option<WithLiteral> {
        let Scalar::Binary(op, operand, right) = self.expr[id] else { return None };
        let Scalar::Const(literal) = self.expr[right] else { return None };
        Some(WithLiteral { op, operand, literal: literal.to_f64() })
    }

    /// What the expression clamps to the range of the output's bytes and then casts, if it ends so.
    fn saturated(&self) -> Option<ExprId> {
        let range = match self.output.dtype {
            DType::U8 => 0.0..=255.0,
            DType::I8 => -128.0..=127.0,
            _ => return None,
        };
        let Scalar::Cast(_, clamped) = self.expr[self.expr.root()] else { return None };
        let outer = self.with_literal(clamped)?;
        let inner = self.with_literal(outer.operand)?;
        let has = |op: Binary, bound: f64| outer.is(op, bound) || inner.is(op, bound);
        (has(Binary::Max, *range.start()) && has(Binary::Min, *range.end())).then_some(inner.operand)
    }

    pub(super) fn requantization(&self) -> Option<Requantization> {
        let saturated = self.saturated()?;
        let adds_zero_point = |step: &WithLiteral| {
            step.op == Binary::Add && step.literal.fract() == 0.0 && step.literal.abs() <= LARGEST_ZERO_POINT
        };
        let shift = self.with_literal(saturated).filter(adds_zero_point);
        let rounded = shift.map_or(saturated, |shift| shift.operand);
        let Scalar::Unary(Unary::Round, scaled) = self.expr[rounded] else { return None };
        Some(Requantization { scaled, zero_point: shift.map_or(0, |shift| shift.literal as i64) })
    }

    /// A ReLU that can be left out: only a requantization to unsigned bytes reads it, and that saturates at zero.
    pub(super) fn needless_relu(&self) -> Option<ExprId> {
        let found = self.requantization().filter(|found| found.zero_point == 0 && self.output.dtype == DType::U8)?;
        let division = self.with_literal(found.scaled).filter(|step| step.op == Binary::Div && step.literal > 0.0)?;
        let relu = division.operand;
        let is_relu = self.with_literal(relu)?.is(Binary::Max, 0.0);
        let readers = self.expr.steps.iter().filter(|step| step.operands().contains(&relu)).count();
        (is_relu && readers == 1).then_some(relu)
    }
}
