//! Evaluates nodes on small tensors whose elements are formulas of sizes.
//!
//! Floats take part only while their arithmetic is exact, for sizes below 2^24.

use tk_ir::{Atom, Binary, DType, Dim, Expr, Node, Op, ReduceKind, Scalar, Sizes, Tensor, Type, Unary};

use super::Val;
use crate::limits::{MOST_MENTIONS, MOST_SYMBOLIC_ELEMENTS};

/// Fractions finer than one over this are taken to be rounded.
const FINEST: i64 = 256;

/// Conditions on sizes, as sizes that are 0 or 1.
pub trait Logic {
    fn is_below(&self, other: impl Into<Dim>) -> Dim;
    fn equals(&self, other: impl Into<Dim>) -> Dim;
    fn choose(&self, yes: impl Into<Dim>, no: impl Into<Dim>) -> Dim;
}

impl Logic for Dim {
    fn is_below(&self, other: impl Into<Dim>) -> Dim {
        match other.into() {
            other if other.proves_le(self) => Dim::ZERO,
            other if self.bounds().1 < other.bounds().0 => Dim::ONE,
            other => (other - self).maximum(0).minimum(1),
        }
    }

    fn equals(&self, other: impl Into<Dim>) -> Dim {
        let other = other.into();
        Dim::ONE - self.is_below(&other).maximum(other.is_below(self))
    }

    fn choose(&self, yes: impl Into<Dim>, no: impl Into<Dim>) -> Dim {
        self * yes + (Dim::ONE - self) * no
    }
}

/// The length of a size's formula, in atoms.
pub fn mentions(size: &Dim) -> usize {
    let inner = |atom: &Atom| match atom {
        Atom::Symbol(_) => 0,
        Atom::Div(pair) | Atom::Min(pair) | Atom::Max(pair) => mentions(&pair.0) + mentions(&pair.1),
    };
    size.terms().iter().flat_map(|term| &term.factors).map(|atom| 1 + inner(atom)).sum()
}

/// An element as a fraction with a positive denominator.
#[derive(Clone, PartialEq)]
pub struct Ratio {
    pub above: Dim,
    pub below: Dim,
}

impl From<Dim> for Ratio {
    fn from(above: Dim) -> Self {
        Self { above, below: Dim::ONE }
    }
}

impl Ratio {
    pub fn new(above: Dim, below: Dim) -> Self {
        above.exact_div(&below).map_or(Self { above, below }, Self::from)
    }

    pub fn from_f64(value: f64) -> Option<Self> {
        let below = (0..=FINEST.ilog2()).map(|shift| 1i64 << shift).find(|&by| (value * by as f64).fract() == 0.0)?;
        let above = value * below as f64;
        (above.abs() < f64::from(1 << 24)).then(|| Self { above: (above as i64).into(), below: below.into() })
    }

    pub fn as_f64(&self) -> Option<f64> {
        Some(self.above.as_const()? as f64 / self.below.as_const()? as f64)
    }

    pub fn whole(&self) -> Option<&Dim> {
        self.below.is(1).then_some(&self.above)
    }

    /// Whether a float holds it without rounding. Otherwise it is a quotient, and only its floor is sure.
    fn is_exact(&self) -> bool {
        self.below.as_const().is_some_and(|below| below > 0 && FINEST % below == 0)
    }

    fn floor(&self) -> Dim {
        self.above.floor_div(&self.below)
    }

    fn truncate(&self) -> Dim {
        self.above.maximum(0).floor_div(&self.below) - (-self.above.clone()).maximum(0).floor_div(&self.below)
    }
}

/// The elements of the op's result, if it is small and anything is known of them.
pub fn evaluate(op: &Op, inputs: &[&Val], ty: &Type) -> Option<Vec<Option<Ratio>>> {
    let shape = Sizes::default().shape(&ty.shape)?;
    let count = ty.elements().as_usize()?;
    let has_sizes = inputs.iter().any(|input| input.holds_sizes());
    let joins_integers = matches!(op, Op::Concat { .. }) && ty.dtype.is_integer();
    (count <= MOST_SYMBOLIC_ELEMENTS && is_tracked(ty.dtype)).then_some(())?;
    let contents: Vec<Option<Ratio>> = match op {
        Op::Map { expr, .. } if has_sizes || !op.is_static() => {
            let dtypes = expr.dtypes(&inputs.iter().map(|input| input.dtype).collect::<Vec<_>>());
            (0..count).map(|position| element(expr, &dtypes, inputs, &coordinates(position, &shape))).collect()
        }
        Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } | Op::Expand { .. } | Op::Concat { .. }
            if has_sizes || joins_integers =>
        {
            moved(op, inputs)?
        }
        Op::Reduce { kind, .. } if has_sizes && count == 1 => {
            let op = match kind {
                ReduceKind::Sum => Binary::Add,
                ReduceKind::Product => Binary::Mul,
                ReduceKind::Max => Binary::Max,
                ReduceKind::Min => Binary::Min,
                _ => return None,
            };
            let elements = (0..inputs[0].elements().as_usize()?).map(|position| inputs[0].element(position));
            vec![elements.reduce(|a, b| binary(op, &a?, &b?, ty.dtype))?]
        }
        _ => return None,
    };
    contents.iter().any(Option::is_some).then_some(contents)
}

fn is_tracked(dtype: DType) -> bool {
    matches!(dtype, DType::Bool | DType::I32 | DType::I64 | DType::F32 | DType::F64)
}

fn coordinates(position: usize, shape: &[usize]) -> Vec<usize> {
    (0..shape.len()).map(|axis| position / shape[axis + 1..].iter().product::<usize>() % shape[axis]).collect()
}

/// Moves the elements' numbers with the interpreter, to see where each one goes.
fn moved(op: &Op, inputs: &[&Val]) -> Option<Vec<Option<Ratio>>> {
    let mut elements = Vec::new();
    let mut numbers = Vec::new();
    for input in inputs {
        let first = elements.len() as i64;
        let count = input.elements().as_usize()?;
        (count <= MOST_SYMBOLIC_ELEMENTS).then_some(())?;
        elements.extend((0..count).map(|position| input.element(position)));
        numbers.push(Tensor::new(Sizes::default().shape(&input.shape)?, (first..first + count as i64).collect()));
    }
    let node = Node { name: "".into(), op: op.clone(), inputs: Vec::new(), outputs: Vec::new() };
    let moved = tk_reference::eval_node(&node, &numbers.iter().collect::<Vec<_>>(), &mut Sizes::default()).ok()?;
    Some(moved[0].to_i64().into_iter().map(|number| elements[number as usize].clone()).collect())
}

fn element(expr: &Expr, dtypes: &[DType], inputs: &[&Val], position: &[usize]) -> Option<Ratio> {
    let read = |input: &Val, at: &[i64]| {
        let mut flat = 0;
        for (size, &at) in input.shape.iter().zip(at) {
            let size = size.as_const().filter(|&size| size > 0)?;
            flat = flat * size + at.clamp(0, size - 1);
        }
        input.element(flat as usize)
    };
    let position: Vec<i64> = position.iter().map(|&at| at as i64).collect();
    let mut values: Vec<Option<Ratio>> = Vec::with_capacity(dtypes.len());
    for (step, &dtype) in expr.steps.iter().zip(dtypes) {
        let value = |id: &tk_ir::ExprId| values[id.index()].as_ref();
        let evaluate = || match step {
            Scalar::Input(k) => read(inputs[*k], &position[position.len() - inputs[*k].rank()..]),
            Scalar::Load(k, at) => {
                read(inputs[*k], &at.iter().map(|id| value(id)?.whole()?.as_const()).collect::<Option<Vec<_>>>()?)
            }
            Scalar::Index(axis) => Some(Dim::from(position[*axis]).into()),
            Scalar::Size(size) => Some(size.clone().into()),
            Scalar::Const(literal) if dtype.is_float() => Ratio::from_f64(literal.to_f64()),
            Scalar::Const(literal) => Some(Dim::from(literal.to_i64()).into()),
            Scalar::Unary(op, a) => unary(*op, value(a)?, dtype),
            Scalar::Binary(op, a, b) => binary(*op, value(a)?, value(b)?, dtypes[a.index()]),
            Scalar::Select(condition, yes, no) => match value(condition)?.whole()? {
                condition if condition.is(1) => value(yes).cloned(),
                condition if condition.is(0) => value(no).cloned(),
                condition => Some(condition.choose(value(yes)?.whole()?, value(no)?.whole()?).into()),
            },
            Scalar::Cast(DType::Bool, a) => Some((Dim::ONE - value(a)?.above.equals(0)).into()),
            Scalar::Cast(_, a) => {
                let a = value(a)?;
                let fits = |size: &Dim| dtype == DType::I64 || size.constant_term().unsigned_abs() < 1 << 24;
                let whole = || a.whole().cloned().unwrap_or_else(|| a.truncate()).into();
                fits(&a.above).then(|| if dtype.is_float() { a.clone() } else { whole() })
            }
        };
        let is_short = |ratio: &Ratio| mentions(&ratio.above) + mentions(&ratio.below) <= MOST_MENTIONS;
        values.push(evaluate().filter(|ratio| is_tracked(dtype) && is_short(ratio)));
    }
    values.pop()?
}

fn unary(op: Unary, a: &Ratio, dtype: DType) -> Option<Ratio> {
    let negated = Ratio { above: -a.above.clone(), ..a.clone() };
    Some(match op {
        Unary::Neg => negated,
        Unary::Abs => Ratio { above: a.above.maximum(negated.above), ..negated },
        Unary::Not if dtype == DType::Bool => (Dim::ONE - &a.above).into(),
        Unary::Floor => a.floor().into(),
        Unary::Ceil => a.above.ceil_div(&a.below).into(),
        Unary::Round => a.whole()?.clone().into(),
        _ => return None,
    })
}

fn binary(op: Binary, a: &Ratio, b: &Ratio, dtype: DType) -> Option<Ratio> {
    (a.is_exact() && b.is_exact()).then_some(())?;
    let x = &a.above * &b.below;
    let y = &b.above * &a.below;
    let below = &a.below * &b.below;
    let exact = |above: Dim| Some(Ratio::new(above, below.clone())).filter(Ratio::is_exact);
    // A divisor that is a size is zero only for an empty tensor, where a scale such as `height / old_height` is moot.
    let quotient = || (y.bounds().0 >= 0 && !(y.is(0) && dtype.is_float())).then(|| Ratio::new(x.clone(), y.clone()));
    match op {
        Binary::Add => exact(&x + &y),
        Binary::Sub => exact(&x - &y),
        Binary::Mul => exact(&a.above * &b.above),
        Binary::Min => exact(x.minimum(&y)),
        Binary::Max => exact(x.maximum(&y)),
        Binary::Div if dtype.is_float() => quotient(),
        Binary::Div => Some(quotient()?.truncate().into()),
        Binary::Rem => exact(&x - quotient()?.truncate() * &y),
        Binary::Pow if b.whole()?.is(2) => Some(a.whole().map(|a| a * a)?.into()),
        Binary::And if dtype == DType::Bool => Some(x.minimum(&y).into()),
        Binary::Or if dtype == DType::Bool => Some(x.maximum(&y).into()),
        Binary::Xor if dtype == DType::Bool => Some((Dim::ONE - x.equals(&y)).into()),
        Binary::Equal => Some(x.equals(&y).into()),
        Binary::Less => Some(x.is_below(&y).into()),
        Binary::LessEqual => Some((Dim::ONE - y.is_below(&x)).into()),
        _ => None,
    }
}
