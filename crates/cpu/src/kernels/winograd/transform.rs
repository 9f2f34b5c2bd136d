//! The transforms of Winograd's F(m, 3), which gives m outputs from `A = m + 2` products.
//!
//! The polynomials are evaluated at zero, at pairs of opposite points and at infinity, in that order.
//! A pair shares its even and odd sums. `A = 1` is an axis with a kernel of 1, which passes through.
//! An odd `A = 2m + 1` is an axis of stride 2: its even inputs meet the outer two weights, which is
//! F(m, 2) at the same points but zero, and its odd inputs meet the middle weight and pass through.
//! All coefficients are constants once the loops are unrolled.

use crate::simd::Vector;

/// The positive points. Near-reciprocal pairs keep the rounding error lowest, and these are exact in binary.
const fn points(size: usize) -> &'static [f32] {
    match size {
        4 => &[1.0],
        6 => &[0.625, 1.5],
        8 => &[1.0, 0.5, 2.0],
        _ => &[],
    }
}

pub const fn outputs(size: usize) -> usize {
    match size {
        1 => 1,
        _ if size % 2 == 1 => size / 2,
        _ => size - 2,
    }
}

/// For each pair, the product of `x² - p²` over the other pairs, by powers of `x²`; then that over all.
const fn products(size: usize) -> [[f32; 4]; 4] {
    let points = points(size);
    let mut products = [[1.0, 0.0, 0.0, 0.0]; 4];
    let mut left_out = 0;
    while left_out <= points.len() {
        let mut pair = 0;
        while pair < points.len() {
            if pair != left_out {
                let [a, b, c, d] = products[left_out];
                let square = points[pair] * points[pair];
                products[left_out] = [-square * a, a - square * b, b - square * c, c - square * d];
            }
            pair += 1;
        }
        left_out += 1;
    }
    products
}

/// The sum of every other value from `first` on, weighted by a monic polynomial of this degree.
#[inline(always)]
fn alternate_sum<V: Vector>(values: &[V], first: usize, coefficients: [f32; 4], degree: usize) -> V {
    let mut sum = values[first + 2 * degree];
    for power in 0..degree {
        sum = values[first + 2 * power].mul_add(V::splat(coefficients[power]), sum);
    }
    sum
}

#[inline(always)]
pub fn input<V: Vector, const A: usize>(values: [V; A]) -> [V; A] {
    match A {
        5 => strided_input::<V, A, 4>(values),
        9 => strided_input::<V, A, 6>(values),
        _ => dense_input(values),
    }
}

/// The first [`outputs`] of the result are meaningful.
#[inline(always)]
pub fn output<V: Vector, const A: usize>(values: [V; A]) -> [V; A] {
    match A {
        5 => strided_output::<V, A, 4>(values),
        9 => strided_output::<V, A, 6>(values),
        _ => dense_output(values),
    }
}

/// The even values, after a zero for the point that is left out.
#[inline(always)]
fn evens<V: Vector, const A: usize, const DENSE: usize>(values: [V; A]) -> [V; DENSE] {
    let mut evens = [V::splat(-0.0); DENSE];
    for at in 1..DENSE {
        evens[at] = values[2 * at - 2];
    }
    evens
}

#[inline(always)]
fn strided_input<V: Vector, const A: usize, const DENSE: usize>(mut values: [V; A]) -> [V; A] {
    let transformed = dense_input(evens::<V, A, DENSE>(values));
    for at in 1..DENSE {
        values[2 * at - 2] = transformed[at];
    }
    values
}

#[inline(always)]
fn strided_output<V: Vector, const A: usize, const DENSE: usize>(values: [V; A]) -> [V; A] {
    let sums = dense_output(evens::<V, A, DENSE>(values));
    let mut result = values;
    for at in 0..outputs(A) {
        result[at] = sums[at] + values[2 * at + 1];
    }
    result
}

#[inline(always)]
fn dense_input<V: Vector, const A: usize>(values: [V; A]) -> [V; A] {
    let points = const { points(A) };
    let products = const { products(A) };
    let mut result = values;
    let pairs = points.len();
    for pair in 0..pairs {
        let odd = alternate_sum(&values, 1, products[pair], pairs - 1);
        let even = alternate_sum(&values, 2, products[pair], pairs - 1);
        result[2 * pair + 1] = odd.mul_add(V::splat(points[pair]), even);
        result[2 * pair + 2] = odd.mul_add(V::splat(-points[pair]), even);
    }
    if A > 1 {
        result[0] = alternate_sum(&values, 0, products[pairs], pairs);
        result[A - 1] = alternate_sum(&values, 1, products[pairs], pairs);
    }
    result
}

#[inline(always)]
fn dense_output<V: Vector, const A: usize>(values: [V; A]) -> [V; A] {
    let points = const { points(A) };
    let mut result = values;
    for pair in 0..points.len() {
        let plus = values[2 * pair + 1];
        let minus = values[2 * pair + 2];
        let sum = plus + minus;
        let difference = plus - minus;
        let mut power = 1.0;
        for at in 0..outputs(A) {
            let term = if at % 2 == 0 { sum } else { difference };
            result[at] = match (pair, at) {
                (0, 1..) if at == A - 3 => term.mul_add(V::splat(power), values[A - 1]),
                (0, 1..) => term * V::splat(power),
                _ => term.mul_add(V::splat(power), result[at]),
            };
            power *= points[pair];
        }
    }
    result
}

/// For each product, the factors of the three weights.
pub fn weight_factors(size: usize) -> Vec<Vec<f32>> {
    if size == 1 {
        return vec![vec![1.0]];
    }
    let strided = size % 2 == 1;
    let pairs = points(outputs(size) + 2).iter().flat_map(|&point| [f64::from(point), -f64::from(point)]);
    let finite: Vec<f64> = (!strided).then_some(0.0).into_iter().chain(pairs).collect();
    let row = |&point: &f64| {
        let scale: f64 = finite.iter().filter(|&&other| other != point).map(|other| point - other).product();
        let powers = if strided { [1.0, 0.0, point] } else { [1.0, point, point * point] };
        let middle = strided.then(|| vec![0.0, 1.0, 0.0]);
        std::iter::once(powers.map(|power| (power / scale) as f32).to_vec()).chain(middle)
    };
    finite.iter().flat_map(row).chain([vec![0.0, 0.0, 1.0]]).collect()
}

/// Transforms a tile along both axes, and stores its products' operands `plane` floats apart.
#[inline(always)]
pub unsafe fn tile_inputs<V: Vector, const DOWN: usize, const ACROSS: usize>(
    to: *mut f32,
    plane: usize,
    load: impl Fn(usize, usize) -> V,
) {
    let mut lines = [std::mem::MaybeUninit::<[V; ACROSS]>::uninit(); DOWN];
    for i in 0..DOWN {
        let mut line = [V::splat(0.0); ACROSS];
        for j in 0..ACROSS {
            line[j] = load(i, j);
        }
        lines[i].write(input(line));
    }
    for j in 0..ACROSS {
        let mut column = [V::splat(0.0); DOWN];
        for i in 0..DOWN {
            column[i] = lines[i].assume_init_ref()[j];
        }
        let column = input(column);
        for i in 0..DOWN {
            column[i].store(to.add((i * ACROSS + j) * plane));
        }
    }
}

/// Gives `complete` each line of the tile's outputs in turn.
#[inline(always)]
pub unsafe fn tile_outputs<V: Vector, const DOWN: usize, const ACROSS: usize>(
    from: *const f32,
    plane: usize,
    complete: impl Fn(usize, &mut [V; ACROSS]),
) {
    let mut lines = [[std::mem::MaybeUninit::<V>::uninit(); ACROSS]; DOWN];
    for j in 0..ACROSS {
        let mut column = [V::splat(0.0); DOWN];
        for i in 0..DOWN {
            column[i] = V::load(from.add((i * ACROSS + j) * plane));
        }
        let column = output(column);
        for i in 0..outputs(DOWN) {
            lines[i][j].write(column[i]);
        }
    }
    for i in 0..outputs(DOWN) {
        let mut line = [V::splat(0.0); ACROSS];
        for j in 0..ACROSS {
            line[j] = lines[i][j].assume_init();
        }
        complete(i, &mut output(line));
    }
}
