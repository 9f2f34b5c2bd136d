//! A kernel's epilogue: a residual and a simple activation in registers, and any other expression as a
//! pass over each block of the output while that is still in cache.

use std::ops::Range;

use tk_ir::{Binary, DType, Expr, ExprId, Result, Scalar, Sizes};

use super::gemm::Rows;
use crate::map::Formula;
use crate::simd::Vector;
use crate::stage::Frame;
use crate::strided::{Strided, Walk};

#[derive(Debug, Clone, Copy, PartialEq)]
pub enum Activation {
    None,
    Floor(f32),
    Clamp(f32, f32),
    /// The slope below zero, which is above 0 and at most 1.
    Leaky(f32),
}

impl Activation {
    #[inline(always)]
    pub fn apply_all<V: Vector>(self, values: &mut [V]) {
        macro_rules! each {
            (|$x:ident| $body:expr) => {
                for value in values {
                    let $x = *value;
                    *value = $body;
                }
            };
        }
        match self {
            Self::None => {}
            Self::Floor(low) => each!(|x| x.at_least(V::splat(low))),
            Self::Clamp(low, high) => each!(|x| x.at_least(V::splat(low)).at_most(V::splat(high))),
            Self::Leaky(slope) => each!(|x| x.at_least(x * V::splat(slope))),
        }
    }

    /// The activation that step `id` computes, and the step that it applies to.
    pub fn recognize(expr: &Expr, id: ExprId) -> Option<(Self, ExprId)> {
        let number = |id: ExprId| match expr[id] {
            Scalar::Const(literal) if literal.dtype.is_float() => Some(literal.to_f64() as f32).filter(|x| !x.is_nan()),
            _ => None,
        };
        let with_number = |id: ExprId, wanted: Binary| match expr[id] {
            Scalar::Binary(op, a, b) if op == wanted => number(b).zip(Some(a)).or(number(a).zip(Some(b))),
            _ => None,
        };
        if let Some((low, x)) = with_number(id, Binary::Max) {
            let below = with_number(x, Binary::Min).filter(|(high, _)| low <= *high);
            return Some(below.map_or((Self::Floor(low), x), |(high, x)| (Self::Clamp(low, high), x)));
        }
        if let Some((high, x)) = with_number(id, Binary::Min) {
            let (low, x) = with_number(x, Binary::Max).unwrap_or((f32::NEG_INFINITY, x));
            return Some((Self::Clamp(low, high), x));
        }
        let Scalar::Select(condition, if_true, if_false) = expr[id] else { return None };
        let Scalar::Binary(Binary::Less | Binary::LessEqual, a, b) = expr[condition] else { return None };
        let (x, negative, positive) = match (number(a), number(b)) {
            (_, Some(0.0)) => (a, if_true, if_false),
            (Some(0.0), _) => (b, if_false, if_true),
            _ => return None,
        };
        let (slope, scaled) = with_number(negative, Binary::Mul)?;
        (scaled == x && positive == x && slope > 0.0 && slope <= 1.0).then_some((Self::Leaky(slope), x))
    }
}

/// If the epilogue is an activation of the result, or of its sum with an operand: both of those.
pub fn in_registers(expr: &Expr) -> Option<(Activation, Option<usize>)> {
    let (activation, inner) = Activation::recognize(expr, expr.root()).unwrap_or((Activation::None, expr.root()));
    match expr[inner] {
        Scalar::Input(0) => Some((activation, None)),
        Scalar::Binary(Binary::Add, a, b) => match (&expr[a], &expr[b]) {
            (&Scalar::Input(0), &Scalar::Input(k @ 1..)) | (&Scalar::Input(k @ 1..), &Scalar::Input(0)) => {
                Some((activation, Some(k - 1)))
            }
            _ => None,
        },
        _ => None,
    }
}

/// Where a kernel's result goes, and the expression that it passes through as `Input(0)`.
#[derive(Clone)]
pub struct Destination {
    pub output: Strided,
    pub expr: Expr,
    pub operands: Vec<Strided>,
}

impl Destination {
    /// The activation and any residual, if those are all of the expression, and the residual is dense and of these types.
    pub fn in_registers(&self, column_axis: usize, dtypes: &[DType]) -> Option<(Activation, Option<Strided>)> {
        let (activation, residual) = in_registers(&self.expr)?;
        let residual = residual.map(|operand| self.operands[operand].broadcast_to(&self.output.shape));
        let is_dense = |view: &Strided| view.strides[column_axis] == 1 || view.shape[column_axis] == 1;
        residual.iter().all(|view| dtypes.contains(&view.dtype) && is_dense(view)).then_some((activation, residual))
    }

    /// Keeps some positions of an axis. The expression must use neither indices nor loads.
    pub fn subsample(&mut self, axis: usize, start: usize, step: usize, count: usize) {
        for operand in &mut self.operands {
            *operand = operand.broadcast_to(&self.output.shape);
            operand.subsample(axis, start, step, count);
        }
        self.output.subsample(axis, start, step, count);
    }
}

/// A destination seen as rows of dense columns.
pub struct Finish {
    pub output: Strided,
    output_rows: Walk,
    pub residual: Option<(Strided, Walk)>,
    pub activation: Activation,
    formula: Option<Formula>,
}

impl Finish {
    /// For a kernel that adds the residual and applies the activation itself.
    pub fn new(destination: &Destination, column_axis: usize, sizes: &Sizes) -> Result<Self> {
        let Some((activation, residual)) = destination.in_registers(column_axis, &[DType::F32]) else {
            return Self::by_formula(destination, column_axis, sizes);
        };
        let output = &destination.output;
        let residual = residual.map(|view| (view.clone(), view.rows(column_axis)));
        Ok(Self { output: output.clone(), output_rows: output.rows(column_axis), residual, activation, formula: None })
    }

    /// For a kernel that only stores its result and calls [`Finish::apply`].
    pub fn by_formula(destination: &Destination, column_axis: usize, sizes: &Sizes) -> Result<Self> {
        let Destination { output, expr, operands } = destination;
        let inputs = [std::slice::from_ref(output), operands].concat();
        let formula = (!expr.is_identity()).then(|| Formula::new(expr, &inputs, output, Some(column_axis), sizes));
        Ok(Self {
            output: output.clone(),
            output_rows: output.rows(column_axis),
            residual: None,
            activation: Activation::None,
            formula: formula.transpose()?,
        })
    }

    pub fn rows(&self) -> usize {
        self.output_rows.count()
    }

    /// Each `run` rows lie at a constant stride in both the output and the residual.
    pub fn run(&self) -> usize {
        self.residual.as_ref().map_or(usize::MAX, |(_, rows)| rows.run).min(self.output_rows.run)
    }

    pub fn has_formula(&self) -> bool {
        self.formula.is_some()
    }

    pub fn scratch(&self) -> usize {
        self.formula.as_ref().map_or(0, Formula::scratch)
    }

    /// The output and the residual, from `row` to the end of its run.
    #[inline(always)]
    pub fn locate(&self, row: usize, frame: &Frame) -> (Rows, Rows) {
        let locate = |view: &Strided, rows: &Walk| Rows {
            start: view.floats(frame).wrapping_offset(rows.offset(row)),
            stride: rows.stride,
        };
        let residual = self.residual.as_ref().map_or(Rows::NONE, |(view, rows)| locate(view, rows));
        (locate(&self.output, &self.output_rows), residual)
    }

    /// Completes a block that the kernel has stored.
    ///
    /// # Safety
    /// As for [`Formula::apply`].
    #[inline(always)]
    pub unsafe fn apply<V: Vector>(&self, rows: Range<usize>, columns: Range<usize>, frame: &Frame) {
        if let Some(formula) = &self.formula {
            formula.apply::<V>(rows, columns, frame);
        }
    }
}
