//! Reads an epilogue as steps on one running value, which can stay in registers.

use tk_ir::{Binary, DType, Expr, ExprId, Scalar, Unary};

use super::is_byte;
use crate::kernels::finish::Activation;
use crate::map::is_clamped;
use crate::strided::{Strided, Walk};

#[derive(Debug, Clone, Copy)]
pub enum Operand {
    Number(f32),
    /// One of [`Steps::vectors`].
    Vector(usize),
}

#[derive(Debug, Clone)]
pub enum Operation {
    Add(Operand),
    Sub(Operand),
    Mul(Operand),
    Div(Operand),
    Round,
    Truncate,
    Activate(Activation),
    /// Adds `(view - zero) * scale`, for a view of floats or codes that is dense along the columns.
    AddTensor {
        view: Strided,
        rows: Walk,
        zero: f32,
        scale: f32,
    },
    /// Adds the product of the operand and a view of floats that has one value for each row.
    AddOuter {
        view: Strided,
        rows: Walk,
        factor: Operand,
    },
}

#[derive(Clone, Default)]
pub struct Steps {
    pub steps: Vec<Operation>,
    /// Expressions whose value depends on the column alone.
    pub vectors: Vec<Expr>,
    /// Whether the running value is known to be a whole number.
    is_whole: bool,
}

pub struct Reader<'a> {
    expr: &'a Expr,
    /// The sums and the operands, with the output's shape.
    inputs: &'a [Strided],
    column_axis: usize,
    dtypes: Vec<DType>,
    /// By step: whether it differs between rows.
    varies: Vec<bool>,
}

impl<'a> Reader<'a> {
    pub fn new(expr: &'a Expr, inputs: &'a [Strided], column_axis: usize) -> Self {
        let mut varies: Vec<bool> = Vec::new();
        for step in &expr.steps {
            varies.push(match *step {
                Scalar::Input(0) | Scalar::Index(_) | Scalar::Load(..) => true,
                Scalar::Input(k) => inputs[k].rows(column_axis).spreads(),
                _ => step.operands().iter().any(|id| varies[id.index()]),
            });
        }
        let dtypes = expr.dtypes(&inputs.iter().map(|input| input.dtype).collect::<Vec<_>>());
        Self { expr, inputs, column_axis, dtypes, varies }
    }

    /// The steps of the whole expression, if it has that form.
    pub fn whole(&self) -> Option<Steps> {
        self.steps(self.expr.root())
    }

    /// As many steps as lead to a float, and the expression that is left with that float as `Input(0)`.
    pub fn leading(&self) -> (Steps, Expr) {
        let split = |cut: ExprId| {
            let steps = self.steps(cut).filter(|_| self.dtypes[cut.index()] == DType::F32)?;
            // The sums themselves become an input that does not exist, which shows if the rest reads them.
            let mut rest = self.expr.clone();
            let gone = Scalar::Input(self.inputs.len());
            rest.steps.iter_mut().filter(|step| **step == Scalar::Input(0)).for_each(|step| *step = gone.clone());
            rest.steps[cut.index()] = Scalar::Input(0);
            let rest = rest.rooted_at(rest.root());
            (!rest.steps.contains(&gone)).then_some((steps, rest))
        };
        (0..=self.expr.root().0).rev().map(ExprId).find_map(split).unwrap_or((Steps::default(), self.expr.clone()))
    }

    fn steps(&self, id: ExprId) -> Option<Steps> {
        let dtype = self.dtypes[id.index()];
        let is_whole = |number: f32| number.fract() == 0.0 || number.is_infinite();
        if let Some((activation, x)) = Activation::recognize(self.expr, id).filter(|_| dtype == DType::F32) {
            let keeps_whole = match activation {
                Activation::Floor(low) => is_whole(low),
                Activation::Clamp(low, high) => is_whole(low) && is_whole(high),
                _ => false,
            };
            return Some(self.steps(x)?.then(Operation::Activate(activation), keeps_whole));
        }
        match self.expr[id] {
            Scalar::Input(0) => Some(Steps { is_whole: true, ..Steps::default() }),
            Scalar::Unary(Unary::Round, x) if dtype == DType::F32 => {
                Some(Steps { is_whole: true, ..self.steps(x)?.then(Operation::Round, true) })
            }
            Scalar::Cast(DType::F32, x) => self.steps(x),
            Scalar::Cast(_, x) => {
                let steps = self.steps(x)?;
                // A word holds a sum, and what a zero point or a bias makes of it.
                let is_sum = steps
                    .steps
                    .iter()
                    .all(|step| matches!(step, Operation::Add(_) | Operation::Sub(_) | Operation::AddOuter { .. }));
                let fits = if is_byte(dtype) { is_clamped(self.expr, x, dtype) } else { dtype == DType::I32 && is_sum };
                let steps = if steps.is_whole { steps } else { steps.then(Operation::Truncate, true) };
                fits.then_some(Steps { is_whole: true, ..steps })
            }
            Scalar::Binary(op, a, b) if dtype == DType::F32 || (dtype == DType::I32 && op == Binary::Add) => {
                let orders =
                    [(a, b), (b, a)].into_iter().take(1 + usize::from(matches!(op, Binary::Add | Binary::Mul)));
                if let Some((view, factor)) = self.outer(b).filter(|_| op == Binary::Add) {
                    let mut steps = self.steps(a)?;
                    let rows = view.rows(self.column_axis);
                    let factor = steps.vector(self.expr, factor);
                    return Some(steps.then(Operation::AddOuter { view, rows, factor }, false));
                }
                let is_simple = |other: ExprId| !self.varies[other.index()] || self.tensor(other).is_some();
                let (x, other) = orders.into_iter().find(|&(_, other)| is_simple(other))?;
                let mut steps = self.steps(x)?;
                if self.varies[other.index()] {
                    return Some(steps.then(self.tensor(other).filter(|_| op == Binary::Add)?, false));
                }
                let operand = self.number(other).map_or_else(|| steps.vector(self.expr, other), Operand::Number);
                let keeps_whole = dtype == DType::I32 || matches!(operand, Operand::Number(number) if is_whole(number));
                Some(match op {
                    Binary::Add => steps.then(Operation::Add(operand), keeps_whole),
                    Binary::Sub => steps.then(Operation::Sub(operand), keeps_whole),
                    Binary::Mul => steps.then(Operation::Mul(operand), keeps_whole),
                    Binary::Div => steps.then(Operation::Div(operand), false),
                    _ => return None,
                })
            }
            _ => None,
        }
    }

    fn number(&self, id: ExprId) -> Option<f32> {
        match self.expr[id] {
            Scalar::Const(literal) => Some(literal.to_f64() as f32),
            Scalar::Cast(DType::F32, x) => self.number(x),
            _ => None,
        }
    }

    /// The factors of this value, if one depends on the row alone and the other on the column alone.
    fn outer(&self, id: ExprId) -> Option<(Strided, ExprId)> {
        let Scalar::Binary(Binary::Mul, by_row, by_column) = self.expr[id] else { return None };
        let Scalar::Input(k @ 1..) = self.expr[by_row] else { return None };
        let is_by_row = self.varies[by_row.index()] && self.inputs[k].strides[self.column_axis] == 0;
        (is_by_row && self.inputs[k].dtype == DType::F32 && !self.varies[by_column.index()])
            .then(|| (self.inputs[k].clone(), by_column))
    }

    /// The step that adds this value, if it is an operand or its dequantized codes.
    fn tensor(&self, mut id: ExprId) -> Option<Operation> {
        (self.dtypes[id.index()] == DType::F32).then_some(())?;
        let mut peel = |wanted: Binary| match self.expr[id] {
            Scalar::Binary(op, x, number) if op == wanted => self.number(number).inspect(|_| id = x),
            _ => None,
        };
        let scale = peel(Binary::Mul).unwrap_or(1.0);
        let zero = peel(Binary::Sub).unwrap_or(0.0);
        let id = if let Scalar::Cast(_, codes) = self.expr[id] { codes } else { id };
        let Scalar::Input(k @ 1..) = self.expr[id] else { return None };
        let view = self.inputs[k].clone();
        let rows = self.inputs[k].rows(self.column_axis);
        let is_plain = view.has_lanes(self.column_axis) && !view.dtype.is_coded();
        is_plain.then_some(Operation::AddTensor { view, rows, zero, scale })
    }
}

impl Steps {
    fn then(mut self, step: Operation, keeps_whole: bool) -> Self {
        self.steps.push(step);
        Self { is_whole: self.is_whole && keeps_whole, ..self }
    }

    fn vector(&mut self, expr: &Expr, id: ExprId) -> Operand {
        let mut vector = expr.rooted_at(id);
        vector.push(Scalar::Cast(DType::F32, vector.root()));
        self.vectors.push(vector);
        Operand::Vector(self.vectors.len() - 1)
    }
}
