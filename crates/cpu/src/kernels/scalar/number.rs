//! The number types of the scalar kernels.

use tk_ir::DType;

pub fn is_number(dtype: DType) -> bool {
    matches!(dtype, DType::F32 | DType::F64 | DType::I8 | DType::U8 | DType::I32 | DType::I64)
}

/// Runs the body with `number` as the name of the Rust type. Booleans are bytes.
macro_rules! with_number {
    ($dtype:expr, |$number:ident| $body:expr) => {
        with_number!(@ $dtype, $number, $body, F32 f32, F64 f64, I8 i8, I32 i32, I64 i64)
    };
    (@ $dtype:expr, $number:ident, $body:expr, $($case:ident $type:ty),*) => {
        match $dtype {
            $(tk_ir::DType::$case => {
                type $number = $type;
                $body
            })*
            _ => {
                type $number = u8;
                $body
            }
        }
    };
}
pub(super) use with_number;

/// The type that sums are taken in: `f64`, or `i64` that wraps.
pub trait Wide: Copy {
    const ZERO: Self;
    const ONE: Self;
    fn plus(self, other: Self) -> Self;
    fn times(self, other: Self) -> Self;
    fn per(self, count: usize) -> Self;
    /// The logarithm of the sum of the exponentials. Integers only add.
    fn log_add(self, other: Self) -> Self;
}

impl Wide for f64 {
    const ZERO: Self = 0.0;
    const ONE: Self = 1.0;

    fn plus(self, other: Self) -> Self {
        self + other
    }

    fn times(self, other: Self) -> Self {
        self * other
    }

    fn per(self, count: usize) -> Self {
        self / count as f64
    }

    fn log_add(self, other: Self) -> Self {
        // Two infinities have no difference.
        let gap = if self == other { 0.0 } else { (self - other).abs() };
        self.max(other) + (-gap).exp().ln_1p()
    }
}

impl Wide for i64 {
    const ZERO: Self = 0;
    const ONE: Self = 1;

    fn plus(self, other: Self) -> Self {
        self.wrapping_add(other)
    }

    fn times(self, other: Self) -> Self {
        self.wrapping_mul(other)
    }

    fn per(self, count: usize) -> Self {
        self.checked_div(count as i64).unwrap_or(0)
    }

    fn log_add(self, other: Self) -> Self {
        self.plus(other)
    }
}

pub trait Number: Copy + PartialOrd + Send + Sync + 'static {
    type Wide: Wide;
    const LEAST: Self;
    const GREATEST: Self;
    fn widen(self) -> Self::Wide;
    fn narrow(wide: Self::Wide) -> Self;
    /// An integer in the order of the numbers, with NaN after all others.
    fn rank(self) -> i64;

    /// Whether it is strictly greater, or less, than `best`. NaN beats every number.
    #[inline(always)]
    fn beats(self, best: Self, greatest: bool) -> bool {
        let is_nan = |x: Self| x.partial_cmp(&x).is_none();
        (if greatest { self > best } else { self < best }) || (is_nan(self) && !is_nan(best))
    }
}

fn float_rank(value: f64) -> i64 {
    // Adding zero makes both zeros the same.
    let bits = (value + 0.0).to_bits() as i64;
    match bits {
        _ if value.is_nan() => i64::MAX,
        0.. => bits,
        _ => bits ^ i64::MAX,
    }
}

macro_rules! numbers {
    ($wide:ty, $least:ident, $greatest:ident, $rank:expr; $($type:ty),*) => {$(
        #[allow(clippy::unnecessary_cast)]
        impl Number for $type {
            type Wide = $wide;
            const LEAST: Self = Self::$least;
            const GREATEST: Self = Self::$greatest;

            fn widen(self) -> $wide {
                self as $wide
            }

            fn narrow(wide: $wide) -> Self {
                wide as Self
            }

            fn rank(self) -> i64 {
                $rank(self.widen())
            }
        }
    )*};
}
numbers!(f64, NEG_INFINITY, INFINITY, float_rank; f32, f64);
numbers!(i64, MIN, MAX, std::convert::identity; i8, u8, i32, i64);
