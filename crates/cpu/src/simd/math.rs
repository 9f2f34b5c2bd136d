//! Transcendental functions, within a few units in the last place. The coefficients are minimax fits
//! of the relative error, with the highest power first.

use super::Vector;

#[inline(always)]
fn polynomial<V: Vector, const N: usize>(x: V, coefficients: [f32; N]) -> V {
    let mut sum = V::splat(coefficients[0]);
    for &coefficient in &coefficients[1..] {
        sum = sum.mul_add(x, V::splat(coefficient));
    }
    sum
}

#[inline(always)]
pub fn clamp<V: Vector>(x: V, low: f32, high: f32) -> V {
    x.at_least(V::splat(low)).at_most(V::splat(high))
}

/// Results below about 1.7e-38 are zero.
#[inline(always)]
pub fn exp<V: Vector>(x: V) -> V {
    // Adding 1.5 * 2^23 rounds to an integer n and leaves it in the lowest bits. The 126 makes those the
    // exponent of 2^(n - 1), which stays finite up to the largest float; the polynomial is doubled.
    const ROUNDER: f32 = 12_582_912.0 + 126.0;
    const LN_2_HIGH: f32 = 355.0 / 512.0;
    const LN_2_LOW: f32 = (std::f64::consts::LN_2 - LN_2_HIGH as f64) as f32;
    let x = clamp(x, -87.3, 88.8);
    let rounded = x.mul_add(V::splat(std::f32::consts::LOG2_E), V::splat(ROUNDER));
    let n = rounded - V::splat(ROUNDER);
    let rest = n.mul_add(V::splat(-LN_2_LOW), n.mul_add(V::splat(-LN_2_HIGH), x));
    polynomial(rest, [0.016580567, 0.083796196, 0.33335274, 0.99998295, 1.9999994, 2.0]) * rounded.bits_to_exponent()
}

/// `numerator * sigmoid(x)`.
#[inline(always)]
pub fn times_sigmoid<V: Vector>(numerator: V, x: V) -> V {
    numerator / (V::splat(1.0) + exp(V::splat(0.0) - x))
}

/// An odd rational function that reaches exactly 1 by `limit`.
#[inline(always)]
fn saturating<V: Vector, const N: usize>(x: V, limit: f32, above: [f32; N], below: [f32; N]) -> V {
    let x = clamp(x, -limit, limit);
    let square = x * x;
    clamp(x * polynomial(square, above) / polynomial(square, below), -1.0, 1.0)
}

#[inline(always)]
pub fn erf<V: Vector>(x: V) -> V {
    let above = [2.066469e-6, 0.000285063, 0.0037383772, 0.05266818, 0.18966754, std::f32::consts::FRAC_2_SQRT_PI];
    saturating(x, 4.5, above, [3.8270016e-5, 0.0011573839, 0.014914339, 0.11381926, 0.5014213, 1.0])
}

#[inline(always)]
pub fn tanh<V: Vector>(x: V) -> V {
    let above = [1.38976946e-8, 2.0993879e-5, 0.0035187467, 0.1340047, 1.0];
    saturating(x, 11.0, above, [7.9965537e-7, 0.00033236525, 0.025964905, 0.4673379, 1.0])
}
