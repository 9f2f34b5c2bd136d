//! Scalar expressions written with Rust's operators.

use std::collections::HashMap;
use std::ops::{Add, BitAnd, BitOr, BitXor, Div, Mul, Neg, Not, Range, Rem, Shl, Shr, Sub};
use std::rc::Rc;

use tk_ir::{Binary, DType, Dim, Expr, ExprId, Literal, Scalar, Unary};

use super::Val;

/// The value at one position of a `Map`. Types are checked when the node is added.
#[derive(Clone)]
pub struct Ex(Rc<Term>);

struct Term {
    dtype: DType,
    /// Its ids count in `operands`, and its input is `source`.
    step: Scalar,
    operands: Vec<Ex>,
    source: Option<Val>,
}

/// What may stand on the right of an operator. Numbers and sizes take the type of the left side.
pub trait Operand {
    fn like(self, dtype: DType) -> Ex;
}

macro_rules! operands {
    ($($rust:ty => |$value:ident, $dtype:pat_param| $ex:expr;)*) => { $(impl Operand for $rust {
        fn like(self, $dtype: DType) -> Ex {
            let $value = self;
            $ex
        }
    })* };
}
operands! {
    Ex => |ex, _| ex;
    &Ex => |ex, _| ex.clone();
    &Val => |value, _| value.ex();
    f64 => |value, dtype| Ex::literal(Literal::float(dtype, value));
    i64 => |value, dtype| Ex::literal(Literal::integer(dtype, value));
    i32 => |value, dtype| i64::from(value).like(dtype);
    usize => |value, dtype| (value as i64).like(dtype);
    Dim => |size, dtype| (&size).like(dtype);
    &Dim => |size, dtype| size.as_const().map_or_else(|| Ex::size(size).cast(dtype), |value| value.like(dtype));
}

macro_rules! functions {
    ($($method:ident $op:ident),*; $($binary_method:ident $binary_op:ident),*) => {
        $(pub fn $method(&self) -> Self { self.unary(Unary::$op) })*
        $(pub fn $binary_method(&self, other: impl Operand) -> Self { self.binary(Binary::$binary_op, other) })*
    };
}

impl Ex {
    fn new(dtype: DType, step: Scalar, operands: Vec<Self>) -> Self {
        Self(Rc::new(Term { dtype, step, operands, source: None }))
    }

    fn literal(literal: Literal) -> Self {
        Self::new(literal.dtype, Scalar::Const(literal), Vec::new())
    }

    pub(super) fn input(value: &Val) -> Self {
        Self(Rc::new(Term {
            dtype: value.dtype,
            step: Scalar::Input(0),
            operands: Vec::new(),
            source: Some(value.clone()),
        }))
    }

    pub(super) fn load(value: &Val, operands: Vec<Self>) -> Self {
        let step = Scalar::Load(0, (0..operands.len() as u32).map(ExprId).collect());
        Self(Rc::new(Term { dtype: value.dtype, step, operands, source: Some(value.clone()) }))
    }

    pub fn int(value: i64) -> Self {
        value.like(DType::I64)
    }

    pub fn truth(value: bool) -> Self {
        i64::from(value).like(DType::Bool)
    }

    pub fn size(size: &Dim) -> Self {
        size.as_const().map_or_else(|| Self::new(DType::I64, Scalar::Size(size.clone()), Vec::new()), Self::int)
    }

    pub fn index(axis: usize) -> Self {
        Self::new(DType::I64, Scalar::Index(axis), Vec::new())
    }

    pub fn indices(axes: Range<usize>) -> Vec<Self> {
        axes.map(Self::index).collect()
    }

    /// The row-major position of coordinates in a shape.
    pub fn flat_index(shape: &[Dim], coordinates: &[Self]) -> Self {
        shape.iter().zip(coordinates).fold(Self::int(0), |position, (size, at)| position * size + at)
    }

    /// The coordinates of this row-major position in a shape.
    pub fn coordinates(&self, shape: &[Dim]) -> Vec<Self> {
        let coordinate = |axis: usize| self / Dim::product(&shape[axis + 1..]);
        (0..shape.len()).map(|axis| if axis == 0 { coordinate(0) } else { coordinate(axis) % &shape[axis] }).collect()
    }

    pub fn dtype(&self) -> DType {
        self.0.dtype
    }

    /// A number or size of this expression's type.
    pub fn same(&self, value: impl Operand) -> Self {
        value.like(self.dtype())
    }

    fn as_int(&self) -> Option<i64> {
        match self.0.step {
            Scalar::Const(literal) if matches!(literal.dtype, DType::I64 | DType::Bool) => Some(literal.to_i64()),
            _ => None,
        }
    }

    pub fn unary(&self, op: Unary) -> Self {
        let dtype = if op == Unary::IsNan { DType::Bool } else { self.dtype() };
        Self::new(dtype, Scalar::Unary(op, ExprId(0)), vec![self.clone()])
    }

    /// Index arithmetic that changes nothing is left out, so that bare indices stay bare.
    pub fn binary(&self, op: Binary, other: impl Operand) -> Self {
        let other = self.same(other);
        match (op, self.as_int(), other.as_int(), self.dtype()) {
            _ if self.dtype() != other.dtype() => {}
            (Binary::Add | Binary::Sub, _, Some(0), _) | (Binary::Mul | Binary::Div, _, Some(1), _) => {
                return self.clone();
            }
            (Binary::Mul, Some(0), ..) | (Binary::And, _, Some(1), DType::Bool) => return self.clone(),
            (Binary::Add, Some(0), ..) | (Binary::And, Some(1), _, DType::Bool) => return other,
            _ => {}
        }
        let dtype = if op.is_comparison() { DType::Bool } else { self.dtype() };
        Self::new(dtype, Scalar::Binary(op, ExprId(0), ExprId(1)), vec![self.clone(), other])
    }

    functions!(abs Abs, sqrt Sqrt, exp Exp, expm1 Expm1, log Log, log1p Log1p, floor Floor, ceil Ceil, round Round,
        erf Erf, tanh Tanh, sigmoid Sigmoid, is_nan IsNan;
        min Min, max Max, pow Pow, equals Equal, lt Less, le LessEqual);

    pub fn gt(&self, other: impl Operand) -> Self {
        self.same(other).lt(self)
    }

    pub fn ge(&self, other: impl Operand) -> Self {
        self.same(other).le(self)
    }

    pub fn clamp(&self, low: impl Operand, high: impl Operand) -> Self {
        self.max(low).min(high)
    }

    pub fn square(&self) -> Self {
        self * self
    }

    pub fn cast(&self, dtype: DType) -> Self {
        if self.dtype() == dtype {
            self.clone()
        } else {
            Self::new(dtype, Scalar::Cast(dtype, ExprId(0)), vec![self.clone()])
        }
    }

    /// As F32, unless it is F64.
    pub fn wide(&self) -> Self {
        self.cast(if self.dtype() == DType::F64 { DType::F64 } else { DType::F32 })
    }

    /// `yes` where this condition holds, and `no` elsewhere.
    pub fn select(&self, yes: impl Into<Self>, no: impl Operand) -> Self {
        let yes = yes.into();
        let no = yes.same(no);
        match self.as_int() {
            Some(0) => no,
            Some(_) => yes,
            None => {
                Self::new(yes.dtype(), Scalar::Select(ExprId(0), ExprId(1), ExprId(2)), vec![self.clone(), yes, no])
            }
        }
    }

    /// The option at this position, or the last one.
    pub fn pick(&self, options: impl IntoIterator<Item = Self>) -> Self {
        let mut options: Vec<Self> = options.into_iter().collect();
        let last = options.pop().unwrap_or_else(|| Self::int(0));
        options
            .into_iter()
            .enumerate()
            .rfold(last, |rest, (position, option)| self.equals(position).select(option, rest))
    }

    /// This index as I64, with negative ones counted from the end of an axis.
    pub fn position(&self, size: &Dim) -> Self {
        let index = self.cast(DType::I64);
        index.lt(0).select(&index + size, &index)
    }

    /// Whether this coordinate lies in `0..size`.
    pub fn is_inside(&self, size: impl Operand) -> Self {
        self.ge(0) & self.lt(size)
    }

    /// The remainder with the sign of the divisor.
    pub fn modulo(&self, divisor: impl Operand) -> Self {
        let divisor = self.same(divisor);
        let rest = self % &divisor;
        let opposed = (rest.lt(0) & divisor.gt(0)) | (rest.gt(0) & divisor.lt(0));
        opposed.select(&rest + &divisor, &rest)
    }

    /// The steps, and the values that they read. Constants of one element become literals.
    pub(super) fn emit(&self) -> (Expr, Vec<Val>) {
        let mut emitter = Emitter::default();
        let root = emitter.emit(self);
        (emitter.expr.rooted_at(root), emitter.inputs)
    }

    /// The values that are read at the output's position.
    pub(super) fn broadcast_inputs(&self) -> Vec<Val> {
        let mut pending = vec![self];
        let mut seen = std::collections::HashSet::new();
        let mut found = Vec::new();
        while let Some(ex) = pending.pop() {
            if seen.insert(Rc::as_ptr(&ex.0)) {
                found.extend(ex.0.source.iter().filter(|_| matches!(ex.0.step, Scalar::Input(_))).cloned());
                pending.extend(ex.0.operands.iter().rev());
            }
        }
        found
    }
}

#[derive(Default)]
struct Emitter {
    expr: Expr,
    inputs: Vec<Val>,
    emitted: HashMap<*const Term, ExprId>,
    steps: HashMap<Scalar, ExprId>,
}

impl Emitter {
    fn emit(&mut self, ex: &Ex) -> ExprId {
        if let Some(&id) = self.emitted.get(&Rc::as_ptr(&ex.0)) {
            return id;
        }
        let operands: Vec<ExprId> = ex.0.operands.iter().map(|operand| self.emit(operand)).collect();
        let step = match (ex.0.step.map_operands(|id| operands[id.index()]), &ex.0.source) {
            (Scalar::Input(_), Some(value)) => match value.tensor().filter(|tensor| tensor.len() == 1) {
                Some(one) if value.dtype.is_float() => Scalar::Const(Literal::float(value.dtype, one.to_f64()[0])),
                Some(one) => Scalar::Const(Literal::integer(value.dtype, one.to_i64()[0])),
                None => Scalar::Input(self.input(value)),
            },
            (Scalar::Load(_, coordinates), Some(value)) => Scalar::Load(self.input(value), coordinates),
            (step, _) => step,
        };
        let id = *self.steps.entry(step).or_insert_with_key(|step| {
            self.expr.steps.push(step.clone());
            self.expr.root()
        });
        self.emitted.insert(Rc::as_ptr(&ex.0), id);
        id
    }

    fn input(&mut self, value: &Val) -> usize {
        self.inputs.iter().position(|other| other == value).unwrap_or_else(|| {
            self.inputs.push(value.clone());
            self.inputs.len() - 1
        })
    }
}

impl From<&Ex> for Ex {
    fn from(ex: &Ex) -> Self {
        ex.clone()
    }
}

impl From<&Val> for Ex {
    fn from(value: &Val) -> Self {
        value.ex()
    }
}

macro_rules! operators {
    ($($name:ident $method:ident $op:ident),*) => {
        $(operators!(@binary $name $method $op: Ex, &Ex, &Val);)*
        operators!(@unary Neg neg: Ex, &Ex, &Val);
        operators!(@unary Not not: Ex, &Ex, &Val);
    };
    (@binary $name:ident $method:ident $op:ident: $($left:ty),*) => { $(impl<T: Operand> $name<T> for $left {
        type Output = Ex;
        fn $method(self, other: T) -> Ex {
            Ex::from(self).binary(Binary::$op, other)
        }
    })* };
    (@unary $name:ident $method:ident: $($left:ty),*) => { $(impl $name for $left {
        type Output = Ex;
        fn $method(self) -> Ex {
            Ex::from(self).unary(Unary::$name)
        }
    })* };
}
operators!(Add add Add, Sub sub Sub, Mul mul Mul, Div div Div, Rem rem Rem, BitAnd bitand And, BitOr bitor Or,
    BitXor bitxor Xor, Shl shl Shl, Shr shr Shr);
