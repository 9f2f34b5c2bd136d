//! The fast Fourier transform, made of `Map`s, a product and a loop, so that every backend runs it.
//!
//! A signal is `[rows, length, 2]`, with the real and imaginary parts on its last axis.

use std::f64::consts::{PI, TAU};

use tk_ir::{DType, Dim, Result, Unary};

use crate::build::{Builder, Ex, Logic, Val};

/// The factors of a constant length that are passes of their own.
const RADICES: [i64; 5] = [4, 2, 3, 5, 7];

/// A factor up to this size is transformed by one matrix product, which is quadratic but runs at the device's peak.
const LONGEST_PRODUCT: i64 = 512;

/// Longer transforms would overflow the squares of their positions.
const LONGEST_LOG2: u32 = 31;

/// The unscaled transform of each row.
pub fn transform(b: &mut Builder, signal: &Val, inverse: bool) -> Result<Val> {
    let mut rest = signal.shape[1].clone();
    let mut radices = Vec::new();
    while let Some(&radix) =
        RADICES.iter().find(|&&radix| !rest.is(0) && rest.as_const().is_some_and(|rest| rest % radix == 0))
    {
        rest = rest.floor_div(radix);
        radices.push(radix);
    }
    if rest.bounds().1 <= LONGEST_PRODUCT {
        mixed_radix(b, signal, rest, &radices, inverse)
    } else if rest.bounds().0 > LONGEST_PRODUCT {
        bluestein(b, signal, &Dim::ONE, inverse)
    } else {
        short_or_long(b, signal, inverse)
    }
}

/// For a length that varies: the product in the runs where it is short, and Bluestein's algorithm in the others.
/// The way that is not taken works on empty tensors.
fn short_or_long(b: &mut Builder, signal: &Val, inverse: bool) -> Result<Val> {
    let [rows, length, _] = signal.dims()?;
    let is_long = Dim::from(LONGEST_PRODUCT).is_below(&length);
    let short_length = length.minimum(LONGEST_PRODUCT) * (Dim::ONE - &is_long);
    let own_element = |value: &Val| value.at(Ex::indices(0..3));
    let short = b.map(&[rows, short_length.clone(), 2.into()], own_element(signal))?;
    let short = mixed_radix(b, &short, short_length, &[], inverse)?;
    let long = bluestein(b, signal, &is_long, inverse)?;
    b.map(&signal.shape, Ex::size(&is_long).equals(1).select(own_element(&long), own_element(&short)))
}

/// A table of `exp(i angle)` as `[count, 2]`. The F64 `angle` is a function of the first index.
fn unit_circle(b: &mut Builder, count: &Dim, angle: Ex, dtype: DType) -> Result<Val> {
    let point = Ex::index(1).pick([Unary::Cos, Unary::Sin].map(|part| angle.unary(part)));
    b.map(&[count.clone(), 2.into()], point.cast(dtype))
}

fn roots_of_unity(b: &mut Builder, length: &Dim, inverse: bool, dtype: DType) -> Result<Val> {
    let turn = if inverse { TAU } else { -TAU };
    unit_circle(b, length, Ex::index(0).cast(DType::F64) * turn / length, dtype)
}

/// What part `from` of a number is multiplied by to give part `to` of its product with the entry of a table.
fn coefficient(table: &Val, entry: Ex, from: Ex, to: Ex) -> Ex {
    let value = table.at([entry, &from ^ &to]);
    from.gt(to).select(-&value, &value)
}

/// The product of an element of this row of `signal` and an entry of a table, as the output's part.
fn times(signal: &Val, position: &Ex, table: &Val, entry: &Ex) -> Ex {
    let term = |part: i64| {
        let element = signal.at([Ex::index(0), position.clone(), Ex::int(part)]);
        element * coefficient(table, entry.clone(), Ex::int(part), Ex::index(2))
    };
    term(0) + term(1)
}

/// Stockham's passes, one for each radix. The factor `rest` of the length is a matrix product, which comes first.
fn mixed_radix(b: &mut Builder, signal: &Val, rest: Dim, radices: &[i64], inverse: bool) -> Result<Val> {
    let [rows, length, _] = signal.dims()?;
    let roots = roots_of_unity(b, &length, inverse, signal.dtype)?;
    let mut x = signal.clone();
    if !rest.is(1) {
        let stride = if radices.is_empty() { Dim::ONE } else { length.floor_div(&rest) };
        let pairs = &rest * 2;
        let columns = x.at([Ex::index(0), Ex::index(1) + Ex::index(2) / 2 * &stride, Ex::index(2) % 2]);
        let columns = b.map(&[rows, stride.clone(), pairs.clone()], columns)?;
        let from = Ex::index(0);
        let to = Ex::index(1);
        let root = (&from / 2) * (&to / 2) * &stride % &length;
        let matrix = b.map(&[pairs.clone(), pairs], coefficient(&roots, root, from % 2, to % 2))?;
        x = b.matmul(&columns, &matrix).and_then(|product| b.reshape(&product, &signal.shape))?;
    }
    // The length of the transforms that are complete so far.
    let mut done = rest;
    for &radix in radices {
        let span = &done * radix;
        let at = Ex::index(1);
        let first = &at / &span * &done + &at % &done;
        let phase = &at % &span * length.floor_div(&span);
        let tap = |tap: i64| times(&x, &(&first + length.floor_div(radix) * tap), &roots, &(&phase * tap % &length));
        x = b.map(&signal.shape, (1..radix).map(tap).fold(x.along(1, first.clone()), |sum, term| sum + term))?;
        done = span;
    }
    Ok(x)
}

/// A length `2^passes` that may be known only while running.
struct PowerOfTwo {
    half: Dim,
    passes: Dim,
}

impl PowerOfTwo {
    /// The least that is at least twice `length`.
    fn twice(length: &Dim) -> Self {
        let mut power = Self { half: Dim::ONE, passes: Dim::ONE };
        for step in (0..LONGEST_LOG2).map(|bit| 1i64 << bit) {
            let doubles = Dim::from(step).is_below(length);
            power.half = power.half + &doubles * step;
            power.passes = power.passes + doubles;
        }
        power
    }

    fn length(&self) -> Dim {
        &self.half * 2
    }

    /// The forward transform, as Stockham's passes of radix 2 in a loop.
    fn transform(&self, b: &mut Builder, signal: &Val, roots: &Val) -> Result<Val> {
        let (mut carried, _) = b.repeat(&self.passes, std::slice::from_ref(signal), |b, pass, carried| {
            let x = &carried[0];
            let at = Ex::index(1);
            let done = Ex::int(1) << pass;
            let first = (((&at >> pass) >> 1) << pass) + (&at & (&done - 1));
            let phase = (&at & (done * 2 - 1)) * (Ex::size(&self.half) >> pass);
            let butterfly = x.along(1, first.clone()) + times(x, &(first + &self.half), roots, &phase);
            Ok((vec![b.map(&x.shape, butterfly)?], Vec::new()))
        })?;
        Ok(carried.remove(0))
    }
}

/// Bluestein's algorithm, for any length. Since `2 j k = j² + k² - (k - j)²`, the transform is a convolution with a
/// chirp between two multiplications by it, and transforms of a power of two do the convolution.
/// In a run where `is_needed` is 0, the result has no rows.
fn bluestein(b: &mut Builder, signal: &Val, is_needed: &Dim, inverse: bool) -> Result<Val> {
    let [rows, length, _] = signal.dims()?;
    b.require_le(&length, 1i64 << LONGEST_LOG2, "the transform is too long")?;
    let rows = rows * is_needed;
    let mut power = PowerOfTwo::twice(&length);
    power.passes = power.passes * is_needed;
    let padded = power.length();
    let roots = roots_of_unity(b, &padded, false, signal.dtype)?;

    // The square is reduced as an integer, so that the angle stays exact.
    let square = Ex::index(0).square() % (&length * 2);
    let half_turn = if inverse { PI } else { -PI };
    let chirp = unit_circle(b, &length, square.cast(DType::F64) * half_turn / &length, signal.dtype)?;

    // The filter is the chirp's conjugate, at positive and negative lags.
    let at = Ex::index(1);
    let lag = at.min(Ex::size(&padded) - &at);
    let entry = chirp.at([lag.clone(), Ex::index(2)]);
    let conjugate = Ex::index(2).equals(0).select(&entry, -&entry);
    let filter = b.map(&[Dim::ONE, padded.clone(), 2.into()], lag.lt(&length).select(conjugate, 0))?;
    let filter = power.transform(b, &filter, &roots)?;
    let filter = b.remove_axis(&filter, 0)?;

    let shape = [rows.clone(), padded.clone(), 2.into()];
    let modulated = b.map(&shape, at.lt(&length).select(times(signal, &at, &chirp, &at), 0))?;
    let spectrum = power.transform(b, &modulated, &roots)?;
    let filtered = b.map(&shape, times(&spectrum, &at, &filter, &at))?;
    // A forward transform that is read backwards is the inverse one.
    let convolved = power.transform(b, &filtered, &roots)?;
    let backwards = (Ex::size(&padded) - &at) & (&padded - 1);
    b.map(&[rows, length, 2.into()], times(&convolved, &backwards, &chirp, &at) / padded)
}
