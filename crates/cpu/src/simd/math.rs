//! Transcendental functions, within a few units in the last place. The coefficients are minimax fits
//! of the relative error, with the highest power first.

use std::ops::{Add, Div, Mul, Sub};

use super::Vector;

/// Up to here, [`Group::sin`] takes multiples of a quarter turn off an angle without rounding them.
pub const LARGEST_ANGLE: f32 = 6000.0;

/// Vectors that take each step together. One alone would leave the processor waiting on its long chain.
#[derive(Clone, Copy)]
pub struct Group<V, const N: usize>(pub [V; N]);

/// The group whose member `at` is the body.
macro_rules! each {
    (|$at:ident| $body:expr) => {{
        let mut members = [V::splat(0.0); N];
        for $at in 0..N {
            members[$at] = $body;
        }
        Group(members)
    }};
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl<V: Vector, const N: usize> $operator for Group<V, N> {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                each!(|at| self.0[at].$method(other.0[at]))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl<V: Vector, const N: usize> Group<V, N> {
    #[inline(always)]
    pub fn splat(value: f32) -> Self {
        Self([V::splat(value); N])
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        each!(|at| self.0[at].mul_add(factor.0[at], addend.0[at]).in_order())
    }

    #[inline(always)]
    fn round(self) -> Self {
        each!(|at| self.0[at].round())
    }

    #[inline(always)]
    fn clamp(self, low: f32, high: f32) -> Self {
        each!(|at| self.0[at].at_least(V::splat(low)).at_most(V::splat(high)))
    }

    #[inline(always)]
    fn polynomial<const TERMS: usize>(self, coefficients: [f32; TERMS]) -> Self {
        let mut sum = Self::splat(coefficients[0]);
        for &coefficient in &coefficients[1..] {
            sum = sum.mul_add(self, Self::splat(coefficient));
        }
        sum
    }

    /// Results below about 1.7e-38 are zero.
    #[inline(always)]
    pub fn exp(self) -> Self {
        // Adding 1.5 * 2^23 rounds to an integer n and leaves it in the lowest bits. The 126 makes those the
        // exponent of 2^(n - 1), which stays finite up to the largest float; the polynomial is doubled.
        const ROUNDER: f32 = 12_582_912.0 + 126.0;
        const LN_2_HIGH: f32 = 355.0 / 512.0;
        const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
        let x = self.clamp(-87.3, 88.8);
        let rounded = x.mul_add(Self::splat(std::f32::consts::LOG2_E), Self::splat(ROUNDER));
        let n = rounded - Self::splat(ROUNDER);
        let rest = n.mul_add(Self::splat(-LN_2_LOW), n.mul_add(Self::splat(-LN_2_HIGH), x));
        let power = each!(|at| rounded.0[at].bits_to_exponent());
        rest.polynomial([0.016580567, 0.083796196, 0.33335274, 0.99998295, 1.9999994, 2.0]) * power
    }

    /// `self * sigmoid(x)`.
    #[inline(always)]
    pub fn times_sigmoid(self, x: Self) -> Self {
        self / (Self::splat(1.0) + (Self::splat(0.0) - x).exp())
    }

    /// The logarithm of positive normal numbers.
    #[inline(always)]
    pub fn ln(self) -> Self {
        // Less the bits of √½, a float's exponent and mantissa are those of `2^n m`, with `m` between √½ and √2.
        let root_of_half = V::splat(std::f32::consts::FRAC_1_SQRT_2);
        let bits = each!(|at| self.0[at].sub_words(root_of_half));
        let n = each!(|at| bits.0[at].scale_words(1, 23).words_to_floats());
        let m = each!(|at| bits.0[at].bit_field(0, (1 << 23) - 1).add_words(root_of_half));
        // `ln m = 2 atanh s`, whose series has converged after five terms.
        let s = (m - Self::splat(1.0)) / (m + Self::splat(1.0));
        let series = (s * s).polynomial([2.0 / 9.0, 2.0 / 7.0, 2.0 / 5.0, 2.0 / 3.0, 2.0]);
        n.mul_add(Self::splat(std::f32::consts::LN_2), s * series)
    }

    /// The sine of the angle plus `quarter_turns`, which is 0 or 1.
    #[inline(always)]
    pub fn sin(self, quarter_turns: f32) -> Self {
        /// π/2 in parts, of which all but the last have few enough bits for exact products.
        const QUARTER: [f32; 4] = [201.0 / 128.0, 2029.0 / 4_194_304.0, 2594.0 / 34_359_738_368.0, 2.563_344e-12];
        /// Taylor's series, whose next term is under 1e-9 up to π/2.
        const SERIES: [f32; 6] =
            [1.605_904_4e-10, -2.505_210_8e-8, 2.755_732e-6, -1.0 / 5040.0, 1.0 / 120.0, -1.0 / 6.0];
        let half_turns =
            self.mul_add(Self::splat(std::f32::consts::FRAC_1_PI), Self::splat(quarter_turns / 2.0)).round();
        let quarters = half_turns + half_turns - Self::splat(quarter_turns);
        let mut rest = self;
        for part in QUARTER {
            rest = rest - quarters * Self::splat(part);
        }
        let square = rest * rest;
        let sine = (square * rest).mul_add(square.polynomial(SERIES), rest);
        // Each half turn changes the sign.
        let odd = half_turns - (half_turns * Self::splat(0.5)).round() * Self::splat(2.0);
        sine * (odd * odd).mul_add(Self::splat(-2.0), Self::splat(1.0))
    }

    /// An odd rational function that reaches exactly 1 by `limit`.
    #[inline(always)]
    fn saturating<const TERMS: usize>(self, limit: f32, above: [f32; TERMS], below: [f32; TERMS]) -> Self {
        let x = self.clamp(-limit, limit);
        let square = x * x;
        (x * square.polynomial(above) / square.polynomial(below)).clamp(-1.0, 1.0)
    }

    #[inline(always)]
    pub fn erf(self) -> Self {
        let above = [2.066469e-6, 0.000285063, 0.0037383772, 0.05266818, 0.18966754, std::f32::consts::FRAC_2_SQRT_PI];
        self.saturating(4.5, above, [3.8270016e-5, 0.0011573839, 0.014914339, 0.11381926, 0.5014213, 1.0])
    }

    #[inline(always)]
    pub fn tanh(self) -> Self {
        let above = [1.38976946e-8, 2.0993879e-5, 0.0035187467, 0.1340047, 1.0];
        self.saturating(11.0, above, [7.9965537e-7, 0.00033236525, 0.025964905, 0.4673379, 1.0])
    }
}

/// Sets `length` floats at `to` to the body, which gets a [`Group`] for each operand. An operand is a
/// function from a position to the address of its vector.
macro_rules! in_groups {
    ($vector:ty, $length:expr, $to:expr, [$($value:ident in $operand:expr),*] => $body:expr) => {{
        let length: usize = $length;
        let to: *mut f32 = $to;
        let mut start: usize = 0;
        while start + 4 * <$vector>::LANES <= length {
            in_groups!(@ $vector, 4, <$vector>::LANES, start, to, $($value $operand),*; $body);
        }
        if start + 2 * <$vector>::LANES <= length {
            in_groups!(@ $vector, 2, <$vector>::LANES, start, to, $($value $operand),*; $body);
        }
        while start < length {
            in_groups!(@ $vector, 1, length - start, start, to, $($value $operand),*; $body);
        }
    }};
    (@ $vector:ty, $members:literal, $count:expr, $start:ident, $to:ident, $($value:ident $operand:expr),*; $body:expr) => {{
        $(
            let mut group = $crate::simd::math::Group::<$vector, $members>::splat(0.0);
            for member in 0..$members {
                group.0[member] = <$vector>::load_up_to($operand($start + member * <$vector>::LANES), $count);
            }
            let $value = group;
        )*
        let result = $body;
        for member in 0..$members {
            result.0[member].store_up_to($to.add($start + member * <$vector>::LANES), $count);
        }
        $start += $members * <$vector>::LANES;
    }};
}
pub(crate) use in_groups;
