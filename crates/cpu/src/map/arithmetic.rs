//! The meaning of each operation on each class of lanes.
//!
//! # Safety
//! For every `unsafe` function: the operands and the target cover the target's rows and columns, with
//! the classes of the types named.

use half::{bf16, f16};
use tk_ir::{Binary, DType, Unary, fp8};

use super::lanes::{Class, Lanes, Target};
use crate::simd::math::{Group, LARGEST_ANGLE, in_groups};
use crate::simd::{Half, Vector, each_vector};

/// The float functions that have no vector form.
fn library_function(op: Unary) -> Option<fn(f64) -> f64> {
    Some(match op {
        Unary::Neg => |x| -x,
        Unary::Abs => f64::abs,
        Unary::Sign => |x| if x == 0.0 { 0.0 } else { x.signum() },
        Unary::Floor => f64::floor,
        Unary::Ceil => f64::ceil,
        Unary::Round => f64::round_ties_even,
        Unary::Sqrt => f64::sqrt,
        Unary::Exp => f64::exp,
        Unary::Expm1 => f64::exp_m1,
        Unary::Log => f64::ln,
        Unary::Log1p => f64::ln_1p,
        Unary::Sin => f64::sin,
        Unary::Cos => f64::cos,
        Unary::Tan => f64::tan,
        Unary::Asin => f64::asin,
        Unary::Acos => f64::acos,
        Unary::Atan => f64::atan,
        Unary::Sinh => f64::sinh,
        Unary::Cosh => f64::cosh,
        Unary::Tanh => f64::tanh,
        _ => return None,
    })
}

pub fn has_unary(op: Unary, dtype: DType) -> bool {
    match Class::of(dtype) {
        _ if dtype == DType::U64 => matches!(op, Unary::Neg | Unary::Not),
        Class::Integer => matches!(op, Unary::Neg | Unary::Abs | Unary::Sign | Unary::Not),
        Class::Single if matches!(op, Unary::Not | Unary::IsNan | Unary::Erf | Unary::Sigmoid) => true,
        _ => library_function(op).is_some(),
    }
}

pub fn has_binary(op: Binary, dtype: DType) -> bool {
    use Binary::*;
    match dtype {
        DType::U64 => matches!(op, Add | Sub | Mul | And | Or | Xor | Shl | Shr | Equal),
        _ => op != Pow || dtype.is_float(),
    }
}

macro_rules! vectors {
    ($target:expr, [$($operand:ident),*] => $body:expr) => {
        $target.vectors::<V, _>([$($operand),*], #[inline(always)] |[$($operand),*]| $body)
    };
}

/// For the long chains of transcendental functions, in a function of their own so that they get all registers.
macro_rules! groups {
    ($target:expr, [$($operand:ident),*] => $body:expr) => {{
        let to = $target.flattened(&[$($operand),*]);
        V::outlined(#[inline(always)] move || for row in 0..to.rows {
            in_groups!(V, to.columns, to.lanes.at(row, 0), [$($operand in |column| $operand.at(row, column)),*] => $body);
        })
    }};
}

#[inline(always)]
fn truth<V: Vector>(mask: V::Mask) -> V {
    V::select(mask, V::splat(1.0), V::splat(0.0))
}

#[inline(always)]
fn flag(holds: bool) -> f32 {
    f32::from(u8::from(holds))
}

#[inline(always)]
pub unsafe fn unary<V: Vector>(op: Unary, class: Class, a: Lanes, to: Target) {
    let one = V::splat(1.0);
    match (class, op) {
        (Class::Single, Unary::Neg) => vectors!(to, [a] => V::splat(-0.0) - a),
        (Class::Single, Unary::Not) => vectors!(to, [a] => one - a),
        (Class::Single, Unary::IsNan) => vectors!(to, [a] => one - truth(a.equal(a))),
        (Class::Single, Unary::Sqrt) => vectors!(to, [a] => a.sqrt()),
        (Class::Single, Unary::Exp) => groups!(to, [a] => a.exp()),
        (Class::Single, Unary::Erf) => groups!(to, [a] => a.erf()),
        (Class::Single, Unary::Tanh) => groups!(to, [a] => a.tanh()),
        (Class::Single, Unary::Sigmoid) => groups!(to, [a] => Group::splat(1.0).times_sigmoid(a)),
        (Class::Single, Unary::Abs) => to.map(a, f32::abs),
        (Class::Single, Unary::Floor) => to.map(a, f32::floor),
        (Class::Single, Unary::Ceil) => to.map(a, f32::ceil),
        (Class::Single, Unary::Round) => vectors!(to, [a] => a.round()),
        (Class::Single, Unary::Log) if are_within::<V>(f32::MIN_POSITIVE, f32::MAX, a, to) => {
            groups!(to, [a] => a.ln())
        }
        (Class::Single, Unary::Log) => to.map(a, f32::ln),
        (Class::Single, Unary::Sin | Unary::Cos) if are_within::<V>(-LARGEST_ANGLE, LARGEST_ANGLE, a, to) => {
            let quarter_turns = if op == Unary::Cos { 1.0 } else { 0.0 };
            groups!(to, [a] => a.sin(quarter_turns));
        }
        (Class::Integer, _) => integer_unary(op, a, to),
        _ => library_unary(op, class, a, to),
    }
}

/// Whether all values are numbers between these two, of which 1 is one.
#[inline(always)]
unsafe fn are_within<V: Vector>(low: f32, high: f32, a: Lanes, to: Target) -> bool {
    let mut least = V::splat(1.0);
    let mut greatest = least;
    for row in 0..to.rows {
        each_vector!(V, to.columns, |column, count| {
            let values = V::load_up_to(a.at(row, column), count).first(count, 1.0);
            least = least.at_most(values);
            greatest = greatest.maximum(values);
        });
    }
    low <= least.fold(V::at_most) && greatest.fold(V::maximum) <= high
}

unsafe fn integer_unary(op: Unary, a: Lanes, to: Target) {
    match op {
        Unary::Neg => to.map(a, i64::wrapping_neg),
        Unary::Abs => to.map(a, i64::wrapping_abs),
        Unary::Sign => to.map(a, i64::signum),
        _ => to.map(a, |x: i64| !x),
    }
}

unsafe fn library_unary(op: Unary, class: Class, a: Lanes, to: Target) {
    let Some(function) = library_function(op) else { return };
    if class == Class::Double { to.map(a, function) } else { to.map(a, |x: f32| function(x.into()) as f32) }
}

#[inline(always)]
pub unsafe fn binary<V: Vector>(op: Binary, class: Class, a: Lanes, b: Lanes, to: Target) {
    match (class, op) {
        (Class::Single, Binary::Add) => vectors!(to, [a, b] => a + b),
        (Class::Single, Binary::Sub) => vectors!(to, [a, b] => a - b),
        (Class::Single, Binary::Mul | Binary::And) => vectors!(to, [a, b] => a * b),
        (Class::Single, Binary::Div) => vectors!(to, [a, b] => a / b),
        (Class::Single, Binary::Min) => vectors!(to, [a, b] => a.minimum(b)),
        (Class::Single, Binary::Max | Binary::Or) => vectors!(to, [a, b] => a.maximum(b)),
        (Class::Single, Binary::Xor) => vectors!(to, [a, b] => (a - b) * (a - b)),
        (Class::Single, Binary::Equal) => vectors!(to, [a, b] => truth(a.equal(b))),
        (Class::Single, Binary::Less) => vectors!(to, [a, b] => truth(a.less(b))),
        (Class::Single, Binary::LessEqual) => vectors!(to, [a, b] => truth::<V>(a.less(b)) + truth(a.equal(b))),
        (Class::Single, _) => float_library(op, a, b, to),
        (Class::Double, _) => double_binary(op, a, b, to),
        (Class::Integer, _) => V::outlined(
            #[inline(always)]
            || index_arithmetic(op, a, b, to),
        ),
    }
}

#[inline(always)]
pub unsafe fn times_sigmoid<V: Vector>(a: Lanes, b: Lanes, to: Target) {
    if a.start == b.start && (a.row_stride, a.column_mask) == (b.row_stride, b.column_mask) {
        groups!(to, [a] => a.times_sigmoid(a));
    } else {
        groups!(to, [a, b] => a.times_sigmoid(b));
    }
}

#[inline(never)]
pub unsafe fn shift_unsigned_right(a: Lanes, b: Lanes, to: Target) {
    to.zip(a, b, |x: u64, y| if y < 64 { x >> y } else { 0 });
}

unsafe fn double_binary(op: Binary, a: Lanes, b: Lanes, to: Target) {
    match op {
        Binary::Add => to.zip(a, b, |x: f64, y| x + y),
        Binary::Sub => to.zip(a, b, |x: f64, y| x - y),
        Binary::Mul => to.zip(a, b, |x: f64, y| x * y),
        Binary::Div => to.zip(a, b, |x: f64, y| x / y),
        Binary::Rem => to.zip(a, b, |x: f64, y| x % y),
        Binary::Pow => to.zip(a, b, f64::powf),
        Binary::Min => to.zip(a, b, |x: f64, y| if x < y || x.is_nan() { x } else { y }),
        Binary::Max => to.zip(a, b, |x: f64, y| if x > y || x.is_nan() { x } else { y }),
        _ => compare::<f64>(op, a, b, to),
    }
}

/// The integer operations that coordinates are made of, for which vectors pay.
#[inline(always)]
unsafe fn index_arithmetic(op: Binary, a: Lanes, b: Lanes, to: Target) {
    match op {
        Binary::Add => to.zip(a, b, i64::wrapping_add),
        Binary::Sub => to.zip(a, b, i64::wrapping_sub),
        Binary::And => to.zip(a, b, |x: i64, y| x & y),
        Binary::Less => to.zip(a, b, |x: i64, y| flag(x < y)),
        // Narrow unsigned values are not negative here, so one shift serves both kinds.
        Binary::Shr => to.zip(a, b, |x: i64, y| x >> (y as u64).min(63)),
        _ => integer_binary(op, a, b, to),
    }
}

/// The quotient and the remainder, which are zero for a divisor of zero. Most divisions of coordinates need no divider.
#[inline(always)]
fn divide(x: i64, y: i64) -> (i64, i64) {
    match y {
        0 => (0, 0),
        _ if (0..y).contains(&x) => (0, x),
        _ if x >= 0 && y > 0 && y & (y - 1) == 0 => (x >> y.trailing_zeros(), x & (y - 1)),
        _ => (x.wrapping_div(y), x.wrapping_rem(y)),
    }
}

#[inline(never)]
unsafe fn integer_binary(op: Binary, a: Lanes, b: Lanes, to: Target) {
    match op {
        Binary::Mul => to.zip(a, b, i64::wrapping_mul),
        Binary::Div => to.zip(a, b, |x, y| divide(x, y).0),
        Binary::Rem => to.zip(a, b, |x, y| divide(x, y).1),
        Binary::Min => to.zip(a, b, i64::min),
        Binary::Max => to.zip(a, b, i64::max),
        Binary::Or => to.zip(a, b, |x: i64, y| x | y),
        Binary::Xor => to.zip(a, b, |x: i64, y| x ^ y),
        Binary::Shl => to.zip(a, b, |x: i64, y| if (y as u64) < 64 { x << y } else { 0 }),
        _ => compare::<i64>(op, a, b, to),
    }
}

#[inline(never)]
unsafe fn float_library(op: Binary, a: Lanes, b: Lanes, to: Target) {
    if op == Binary::Rem { to.zip(a, b, |x: f32, y| x % y) } else { to.zip(a, b, f32::powf) }
}

unsafe fn compare<T: Copy + PartialOrd>(op: Binary, a: Lanes, b: Lanes, to: Target) {
    match op {
        Binary::Equal => to.zip(a, b, |x: T, y| flag(x == y)),
        Binary::Less => to.zip(a, b, |x: T, y| flag(x < y)),
        _ => to.zip(a, b, |x: T, y| flag(x <= y)),
    }
}

#[inline(always)]
pub unsafe fn select<V: Vector>(class: Class, condition: Lanes, a: Lanes, b: Lanes, to: Target) {
    if class == Class::Single {
        vectors!(to, [condition, a, b] => V::select(condition.equal(V::splat(0.0)), b, a));
    } else {
        to.fill(|row, column| *if *condition.at::<f32>(row, column) == 0.0 { b } else { a }.at::<u64>(row, column));
    }
}

/// The cast of floats that are in the range of a code, or NaN.
#[inline(always)]
pub fn to_code<V: Vector>(x: V) -> V {
    V::select(x.equal(x), x.truncate() + V::splat(0.0), V::splat(0.0))
}

/// Integers still need [`wrap`].
#[inline(always)]
pub unsafe fn cast<V: Vector>((source, from): (DType, Class), (dtype, class): (DType, Class), a: Lanes, to: Target) {
    match (from, dtype, class) {
        (Class::Single, fp8::E4M3, _) => return to.map(a, |x: f32| i64::from(fp8::encode(x))),
        (_, DType::F32, _) if source == fp8::E4M3 => return to.map(a, |code: i64| fp8::decode(code as u8)),
        (Class::Single, DType::F32, _) => return vectors!(to, [a] => a),
        (Class::Single, DType::F16, _) => return vectors!(to, [a] => a.round_to(Half::F16)),
        (Class::Single, DType::BF16, _) => return vectors!(to, [a] => a.round_to(Half::BF16)),
        (_, DType::I8 | DType::U8, Class::Single) => return vectors!(to, [a] => to_code(a)),
        _ => {}
    }
    cast_each(from, dtype, a, to);
}

#[inline(never)]
unsafe fn cast_each(from: Class, dtype: DType, a: Lanes, to: Target) {
    macro_rules! from {
        ($source:ty) => {
            match dtype {
                DType::Bool => to.map(a, |x: $source| flag(x != 0 as $source)),
                DType::F16 => to.map(a, |x: $source| f16::from_f64(x as f64).to_f32()),
                DType::BF16 => to.map(a, |x: $source| bf16::from_f32(x as f32).to_f32()),
                DType::F32 => to.map(a, |x: $source| x as f32),
                DType::F64 => to.map(a, |x: $source| x as f64),
                _ => to.map(a, |x: $source| x as i64),
            }
        };
    }
    match from {
        Class::Single => from!(f32),
        Class::Double => from!(f64),
        Class::Integer => from!(i64),
    }
}

/// Brings integers back into the range of their type.
pub unsafe fn wrap(dtype: DType, values: Target) {
    let spare = 64 - 8 * dtype.size();
    if dtype.is_signed_integer() {
        values.map(values.lanes, |x: i64| x << spare >> spare);
    } else {
        values.map(values.lanes, |x: u64| x << spare >> spare);
    }
}
