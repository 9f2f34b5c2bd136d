//! Scalar operations as CUDA C++.

use tk_ir::{Binary, DType, Dim, Expr, Literal, Scalar, Unary, fp8};

use super::{float_literal, stored_type, value_type};

/// The least and the greatest value of an integer.
#[derive(Clone, Copy)]
struct Interval {
    low: i64,
    high: i64,
}

impl Interval {
    fn around_zero(magnitude: i64) -> Self {
        Self { low: -magnitude, high: magnitude }
    }

    fn magnitude(self) -> i64 {
        self.low.abs().max(self.high.abs())
    }

    fn union(self, other: Self) -> Self {
        Self { low: self.low.min(other.low), high: self.high.max(other.high) }
    }

    fn of_binary(op: Binary, a: Self, b: Self) -> Option<Self> {
        match op {
            Binary::Add => Some(Self { low: a.low + b.low, high: a.high + b.high }),
            Binary::Sub => Some(Self { low: a.low - b.high, high: a.high - b.low }),
            Binary::Mul => Some(Self::around_zero(a.magnitude() * b.magnitude())),
            Binary::Div | Binary::Rem => Some(Self::around_zero(a.magnitude())),
            Binary::Min | Binary::Max => Some(a.union(b)),
            _ => None,
        }
    }
}

/// For each I64 step, whether its value provably fits in 32 bits, where the arithmetic is far cheaper.
pub fn fits_32_bits(expr: &Expr, dtypes: &[DType], shape: &[Dim], long_positions: bool) -> Vec<bool> {
    let limit = i64::from(i32::MAX);
    let highest_position = if long_positions { i64::MAX } else { limit };
    // Only the steps that fit have one.
    let mut intervals: Vec<Option<Interval>> = Vec::new();
    for (step, &dtype) in expr.steps.iter().zip(dtypes) {
        let interval = || match step {
            Scalar::Index(axis) => Some(Interval { low: 0, high: shape[*axis].bounds().1.min(highest_position) }),
            Scalar::Size(dim) => {
                let (low, high) = dim.bounds();
                Some(Interval { low, high })
            }
            Scalar::Const(literal) => Some(Interval { low: literal.to_i64(), high: literal.to_i64() }),
            Scalar::Binary(op, a, b) => Interval::of_binary(*op, intervals[a.index()]?, intervals[b.index()]?),
            Scalar::Select(_, a, b) => Some(intervals[a.index()]?.union(intervals[b.index()]?)),
            _ => None,
        };
        let fits = |interval: &Interval| dtype == DType::I64 && interval.low >= -limit && interval.high <= limit;
        intervals.push(interval().filter(fits));
    }
    intervals.iter().map(Option::is_some).collect()
}

pub fn literal(literal: Literal) -> String {
    match literal.dtype {
        DType::F64 => format!("__longlong_as_double({:#x}ull)", literal.bits),
        dtype if dtype.is_float() => float_literal(literal.to_f64() as f32),
        _ => format!("{:#x}ull", literal.bits),
    }
}

/// With `quick`, the result is about to be rounded to 16 bits, and may be a few FP32 steps off.
pub fn unary(op: Unary, dtype: DType, x: &str, quick: bool) -> String {
    let quick = quick && dtype != DType::F64;
    let function = match op {
        Unary::Neg if dtype.is_float() => "-",
        Unary::Neg => "0 - u64",
        Unary::Not if dtype == DType::Bool => "!",
        Unary::Not => "~",
        Unary::IsNan => return format!("{x} != {x}"),
        Unary::Abs if dtype.is_float() => "fabs",
        Unary::Abs => "integer_abs",
        Unary::Sign => "sign_of",
        Unary::Round => "rint",
        Unary::Sigmoid if quick => "quick_sigmoid",
        Unary::Erf if quick => "quick_erf",
        other => return format!("{}({x})", format!("{other:?}").to_lowercase()),
    };
    format!("{function}({x})")
}

/// Both operands are of the C++ type `ty`.
pub fn binary(op: Binary, dtype: DType, ty: &str, a: &str, b: &str) -> String {
    let infix = |symbol: &str| format!("{a} {symbol} {b}");
    let call = |function: &str| format!("{function}<{ty}>({a}, {b})");
    let wrapping = |symbol: &str| if dtype.is_float() { infix(symbol) } else { format!("u64({a}) {symbol} u64({b})") };
    match op {
        Binary::Add => wrapping("+"),
        Binary::Sub => wrapping("-"),
        Binary::Mul => wrapping("*"),
        Binary::Div if dtype.is_float() => infix("/"),
        Binary::Rem if dtype.is_float() => format!("fmod({a}, {b})"),
        Binary::Pow if dtype.is_float() => format!("pow({a}, {b})"),
        Binary::Div => call("integer_div"),
        Binary::Rem => call("integer_rem"),
        Binary::Pow => call("integer_pow"),
        Binary::Min => call("minimum"),
        Binary::Max => call("maximum"),
        Binary::Shl => call("shift_left"),
        Binary::Shr => call("shift_right"),
        Binary::And => infix("&"),
        Binary::Or => infix("|"),
        Binary::Xor => infix("^"),
        Binary::Equal => infix("=="),
        Binary::Less => infix("<"),
        Binary::LessEqual => infix("<="),
    }
}

pub fn cast(from: DType, to: DType, x: &str) -> String {
    match to {
        fp8::E4M3 if from.is_float() => format!("narrow_e4m3({x})"),
        DType::F32 if from == fp8::E4M3 => format!("widen_e4m3({x})"),
        DType::Bool => format!("{x} != 0"),
        DType::F16 | DType::BF16 => format!("widen(narrow<{}>(float({x})))", stored_type(to)),
        _ if from.is_float() && !to.is_float() => format!("truncated<{}>({x})", value_type(to)),
        _ => x.into(),
    }
}
