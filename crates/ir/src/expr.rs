//! The scalar expression that a `Map` evaluates at each output position.

use crate::{DType, Dim, Result, Type, ensure};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ExprId(pub u32);

impl ExprId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

/// A number: the bits of an `f64` for float types, and of an `i64` for the others.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Literal {
    pub dtype: DType,
    pub bits: u64,
}

impl Literal {
    pub fn float(dtype: DType, value: f64) -> Self {
        match dtype {
            DType::F64 => Self { dtype, bits: value.to_bits() },
            _ if dtype.is_float() => Self { dtype, bits: f64::from(value as f32).to_bits() },
            _ => Self::integer(dtype, value as i64),
        }
    }

    pub fn integer(dtype: DType, value: i64) -> Self {
        if dtype.is_float() { Self::float(dtype, value as f64) } else { Self { dtype, bits: value as u64 } }
    }

    pub fn to_f64(self) -> f64 {
        if self.dtype.is_float() { f64::from_bits(self.bits) } else { self.bits as i64 as f64 }
    }

    pub fn to_i64(self) -> i64 {
        if self.dtype.is_float() { self.to_f64() as i64 } else { self.bits as i64 }
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Unary {
    Neg,
    Abs,
    Sign,
    /// Logical on booleans, bitwise on integers.
    Not,
    IsNan,
    Floor,
    Ceil,
    /// Halves go to the even neighbour.
    Round,
    Sqrt,
    Exp,
    Expm1,
    Log,
    Log1p,
    Erf,
    Sigmoid,
    Sin,
    Cos,
    Tan,
    Asin,
    Acos,
    Atan,
    Sinh,
    Cosh,
    Tanh,
    Asinh,
    Acosh,
    Atanh,
}

/// Both operands have one type. Integers wrap, and integer division by zero gives zero.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Binary {
    Add,
    Sub,
    Mul,
    /// Integers round toward zero.
    Div,
    /// Has the sign of the dividend.
    Rem,
    Pow,
    /// NaN if either operand is.
    Min,
    /// NaN if either operand is.
    Max,
    /// Logical on booleans, bitwise on integers; so are `Or` and `Xor`.
    And,
    Or,
    Xor,
    /// A shift by the type's width or more shifts every bit out; so it does in `Shr`.
    Shl,
    Shr,
    Equal,
    Less,
    LessEqual,
}

impl Binary {
    pub fn is_comparison(self) -> bool {
        matches!(self, Self::Equal | Self::Less | Self::LessEqual)
    }
}

/// One step of an expression. F16 and BF16 arithmetic may keep FP32 precision until a `Cast` or a store.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Scalar {
    /// The element of input `k` at the output position. Axes align at the right, and each has the
    /// output's size or is the constant 1.
    Input(usize),
    /// The element of an input at computed I64 coordinates, one per axis. Each is clamped into its
    /// axis, and an empty input reads as zero.
    Load(usize, Vec<ExprId>),
    /// The output position along an axis, as I64.
    Index(usize),
    /// A symbolic size, as I64.
    Size(Dim),
    Const(Literal),
    Unary(Unary, ExprId),
    Binary(Binary, ExprId, ExprId),
    /// Condition, value if true, value if false.
    Select(ExprId, ExprId, ExprId),
    /// Floats go to integers by truncating to I64 (saturating, NaN as zero) and then wrapping, and to
    /// U64 by saturating. Anything but zero is true. Between F32 and FP8 it is as [`crate::fp8`] says.
    Cast(DType, ExprId),
}

impl Scalar {
    pub fn operands(&self) -> Vec<ExprId> {
        match self {
            Self::Input(_) | Self::Index(_) | Self::Size(_) | Self::Const(_) => Vec::new(),
            Self::Load(_, coordinates) => coordinates.clone(),
            Self::Unary(_, a) | Self::Cast(_, a) => vec![*a],
            Self::Binary(_, a, b) => vec![*a, *b],
            Self::Select(a, b, c) => vec![*a, *b, *c],
        }
    }

    pub fn map_operands(&self, f: impl Fn(ExprId) -> ExprId) -> Self {
        match self {
            Self::Input(_) | Self::Index(_) | Self::Size(_) | Self::Const(_) => self.clone(),
            Self::Load(input, coordinates) => Self::Load(*input, coordinates.iter().map(|&id| f(id)).collect()),
            Self::Unary(op, a) => Self::Unary(*op, f(*a)),
            Self::Cast(dtype, a) => Self::Cast(*dtype, f(*a)),
            Self::Binary(op, a, b) => Self::Binary(*op, f(*a), f(*b)),
            Self::Select(a, b, c) => Self::Select(f(*a), f(*b), f(*c)),
        }
    }
}

/// Steps in evaluation order; the last one is the result.
#[derive(Clone, Default, PartialEq, Eq, Hash)]
pub struct Expr {
    pub steps: Vec<Scalar>,
}

impl Expr {
    /// Copies input 0.
    pub fn identity() -> Self {
        Self { steps: vec![Scalar::Input(0)] }
    }

    pub fn is_identity(&self) -> bool {
        self.steps == [Scalar::Input(0)]
    }

    /// Appends a step, or finds its twin. Finish with [`Expr::rooted_at`].
    pub fn push(&mut self, step: Scalar) -> ExprId {
        let position = self.steps.iter().position(|other| *other == step).unwrap_or_else(|| {
            self.steps.push(step);
            self.steps.len() - 1
        });
        ExprId(position as u32)
    }

    pub fn root(&self) -> ExprId {
        ExprId(self.steps.len() as u32 - 1)
    }

    /// The steps that `root` needs, with `root` last.
    pub fn rooted_at(&self, root: ExprId) -> Self {
        let mut live = vec![false; root.index() + 1];
        live[root.index()] = true;
        for position in (0..live.len()).rev() {
            if live[position] {
                self.steps[position].operands().into_iter().for_each(|id| live[id.index()] = true);
            }
        }
        let mut steps = Vec::new();
        let mut moved = Vec::new();
        for (step, live) in self.steps.iter().zip(live) {
            moved.push(ExprId(steps.len() as u32));
            if live {
                steps.push(step.map_operands(|id| moved[id.index()]));
            }
        }
        Self { steps }
    }

    /// Appends `other` and returns its result. `place` adds each step, whose operands are already ours.
    pub fn inline(&mut self, other: &Self, mut place: impl FnMut(&mut Self, Scalar) -> ExprId) -> ExprId {
        let mut moved: Vec<ExprId> = Vec::with_capacity(other.steps.len());
        for step in &other.steps {
            let step = step.map_operands(|id| moved[id.index()]);
            moved.push(place(self, step));
        }
        moved[other.root().index()]
    }

    /// The type of each step, for an expression that [`Expr::check`] has accepted.
    pub fn dtypes(&self, inputs: &[DType]) -> Vec<DType> {
        let mut dtypes: Vec<DType> = Vec::with_capacity(self.steps.len());
        for step in &self.steps {
            dtypes.push(match step {
                Scalar::Input(k) | Scalar::Load(k, _) => inputs[*k],
                Scalar::Index(_) | Scalar::Size(_) => DType::I64,
                Scalar::Const(literal) => literal.dtype,
                Scalar::Unary(Unary::IsNan, _) => DType::Bool,
                Scalar::Binary(op, ..) if op.is_comparison() => DType::Bool,
                Scalar::Unary(_, a) | Scalar::Binary(_, a, _) | Scalar::Select(_, a, _) => dtypes[a.index()],
                Scalar::Cast(dtype, _) => *dtype,
            });
        }
        dtypes
    }

    /// Verifies the expression for an output of rank `rank`, and returns the result's type.
    pub fn check(&self, inputs: &[&Type], rank: usize) -> Result<DType> {
        ensure!(!self.steps.is_empty(), "the expression is empty");
        for (position, step) in self.steps.iter().enumerate() {
            let sound = match step {
                Scalar::Input(k) => inputs.get(*k).is_some_and(|input| input.rank() <= rank),
                Scalar::Load(k, coordinates) => inputs.get(*k).is_some_and(|input| input.rank() == coordinates.len()),
                Scalar::Index(axis) => *axis < rank,
                _ => true,
            };
            ensure!(sound && step.operands().iter().all(|id| id.index() < position), "{step:?} is out of range");
        }
        let dtypes = self.dtypes(&inputs.iter().map(|input| input.dtype).collect::<Vec<_>>());
        for step in &self.steps {
            let found: Vec<DType> = step.operands().iter().map(|id| dtypes[id.index()]).collect();
            let sound = match step {
                Scalar::Load(..) => found.iter().all(|&dtype| dtype == DType::I64),
                Scalar::Cast(to, _) if to.is_coded() || found[0].is_coded() => {
                    let ends = [*to, found[0]];
                    ends.contains(&DType::U8) || (ends.contains(&crate::fp8::E4M3) && ends.contains(&DType::F32))
                }
                Scalar::Unary(..) | Scalar::Binary(..) if found[0].is_coded() => false,
                Scalar::Unary(Unary::Not, _) => !found[0].is_float(),
                Scalar::Unary(Unary::Neg | Unary::Abs | Unary::Sign, _) => found[0] != DType::Bool,
                Scalar::Unary(..) => found[0].is_float(),
                Scalar::Binary(..) if found[0] != found[1] => false,
                Scalar::Binary(Binary::And | Binary::Or | Binary::Xor, ..) => !found[0].is_float(),
                Scalar::Binary(Binary::Shl | Binary::Shr, ..) => found[0].is_integer(),
                Scalar::Binary(op, ..) => op.is_comparison() || found[0] != DType::Bool,
                Scalar::Select(..) => found[0] == DType::Bool && found[1] == found[2],
                _ => true,
            };
            ensure!(sound, "{step:?} does not take operands of types {found:?}");
        }
        Ok(dtypes[self.root().index()])
    }

    pub fn map_dims(&self, f: &dyn Fn(&Dim) -> Dim) -> Self {
        let map = |step: &Scalar| if let Scalar::Size(dim) = step { Scalar::Size(f(dim)) } else { step.clone() };
        Self { steps: self.steps.iter().map(map).collect() }
    }
}

impl std::ops::Index<ExprId> for Expr {
    type Output = Scalar;
    fn index(&self, id: ExprId) -> &Scalar {
        &self.steps[id.index()]
    }
}
