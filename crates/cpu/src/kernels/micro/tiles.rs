//! The micro-kernel for AMX. Up to 32 rows by 32 columns of sums stay in four tiles for the whole depth.

use std::mem::MaybeUninit;

use crate::kernels::gemm::{Rows, Strip};
use crate::kernels::lookahead::Lookahead;
use crate::simd::Vector;
use crate::simd::amx::{SIDE, TileUnit};

const WIDTH: usize = 2 * SIDE;
const WORD: isize = size_of::<f32>() as isize;

#[repr(align(64))]
struct Sums(MaybeUninit<[f32; WIDTH * WIDTH]>);

/// See [`super::MicroKernel::multiply_codes`]. The strip's depth is a multiple of [`SIDE`].
///
/// # Safety
/// As for [`Strip::multiply`], with the tiles configured. The left operand can be read up to a multiple of [`SIDE`] rows.
#[inline(always)]
pub unsafe fn multiply_codes<V: Vector, U: TileUnit>(strip: &Strip, rows: usize, ahead: &mut Lookahead) {
    V::outlined(
        #[inline(always)]
        || {
            let mut sums = Sums(MaybeUninit::uninit());
            let sums = Rows::new(sums.0.as_mut_ptr().cast(), WIDTH);
            for first in (0..rows).step_by(WIDTH) {
                let height = WIDTH.min(rows - first);
                any_block::<U, true>(strip, first..first + height, sums, ahead, &mut || {});
                for column in (0..strip.columns).step_by(V::LANES) {
                    let bias = V::load(strip.bias.add(column));
                    let output = strip.output.from(first, column);
                    for row in 0..height {
                        V::load(sums.at(row, column)).add_words(bias).words_to_floats().store(output.at(row, 0));
                    }
                }
            }
        },
    );
}

/// See [`super::MicroKernel::sum_bf16`]. The strip's depth is a multiple of [`SIDE`], and it may have an offset for
/// each [`SIDE`] words.
///
/// # Safety
/// As for [`multiply_codes`]. The output has room for whole tiles.
#[inline(always)]
pub unsafe fn sum_bf16<U: TileUnit>(strip: &Strip, rows: usize, ahead: &mut Lookahead, mut meanwhile: impl FnMut()) {
    for first in (0..rows).step_by(WIDTH) {
        any_block::<U, false>(
            strip,
            first..rows.min(first + WIDTH),
            strip.output.from(first, 0),
            ahead,
            &mut meanwhile,
        );
    }
}

#[inline(always)]
unsafe fn any_block<U: TileUnit, const CODES: bool>(
    strip: &Strip,
    rows: std::ops::Range<usize>,
    sums: Rows,
    ahead: &mut Lookahead,
    meanwhile: &mut impl FnMut(),
) {
    match (rows.len() > SIDE, strip.columns > SIDE) {
        (true, true) => block::<U, CODES, true, true>(strip, rows.start, sums, ahead, meanwhile),
        (true, false) => block::<U, CODES, true, false>(strip, rows.start, sums, ahead, meanwhile),
        (false, true) => block::<U, CODES, false, true>(strip, rows.start, sums, ahead, meanwhile),
        (false, false) => block::<U, CODES, false, false>(strip, rows.start, sums, ahead, meanwhile),
    }
}

#[inline(always)]
unsafe fn dot<U: TileUnit, const CODES: bool, const SUMS: usize, const LEFT: usize, const RIGHT: usize>() {
    if CODES { U::dot_quads::<SUMS, LEFT, RIGHT>() } else { U::dot_bf16::<SUMS, LEFT, RIGHT>() }
}

#[inline(always)]
unsafe fn load_rows<U: TileUnit, const TILE: usize>(from: *const f32, stride: isize, in_passing: bool) {
    if in_passing { U::load_in_passing::<TILE>(from, stride) } else { U::load::<TILE>(from, stride) }
}

/// Stores the products of the rows from `first` on. It is two tiles high if `TALL`, and two tiles wide if `WIDE`.
#[inline(always)]
unsafe fn block<U: TileUnit, const CODES: bool, const TALL: bool, const WIDE: bool>(
    strip: &Strip,
    first: usize,
    sums: Rows,
    ahead: &mut Lookahead,
    meanwhile: &mut impl FnMut(),
) {
    let Strip { left, offsets, depth, weights, .. } = *strip;
    let pitch = if WIDE { WIDTH } else { SIDE };
    let left_stride = left.stride * WORD;
    let right_stride = pitch as isize * WORD;
    U::zero::<0>();
    U::zero::<1>();
    U::zero::<2>();
    U::zero::<3>();
    let mut own_ahead = *ahead;
    for word in (0..depth).step_by(SIDE) {
        let weights = weights.add(word * pitch);
        let offset = if CODES || offsets.is_null() { word as isize } else { *offsets.add(word / SIDE) };
        load_rows::<U, 4>(left.at(first, 0).wrapping_offset(offset), left_stride, own_ahead.passes_rows);
        U::load::<6>(weights, right_stride);
        dot::<U, CODES, 0, 4, 6>();
        if WIDE {
            U::load::<7>(weights.add(SIDE), right_stride);
            dot::<U, CODES, 1, 4, 7>();
        }
        if TALL {
            load_rows::<U, 5>(left.at(first + SIDE, 0).wrapping_offset(offset), left_stride, own_ahead.passes_rows);
            dot::<U, CODES, 2, 5, 6>();
        }
        if TALL && WIDE {
            dot::<U, CODES, 3, 5, 7>();
        }
        own_ahead.weights.fetch_lines();
        own_ahead.activations.fetch_lines();
        meanwhile();
    }
    *ahead = own_ahead;
    let stride = sums.stride * WORD;
    U::store::<0>(sums.at(0, 0), stride);
    if WIDE {
        U::store::<1>(sums.at(0, SIDE), stride);
    }
    if TALL {
        U::store::<2>(sums.at(SIDE, 0), stride);
    }
    if TALL && WIDE {
        U::store::<3>(sums.at(SIDE, SIDE), stride);
    }
}
