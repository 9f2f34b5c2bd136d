//! The micro-kernel for AMX. Up to 32 rows by 32 columns of sums stay in four tiles for the whole depth.

use std::mem::MaybeUninit;

use crate::kernels::gemm::Strip;
use crate::kernels::lookahead::Lookahead;
use crate::simd::amx::{SIDE, TileUnit};
use crate::simd::{Vector, prefetch};

const WIDTH: usize = 2 * SIDE;
/// The rows of sums that go through the epilogue together.
const ROWS_AT_ONCE: usize = 4;
const WORD: isize = size_of::<f32>() as isize;

#[repr(align(64))]
struct Sums(MaybeUninit<[f32; WIDTH * WIDTH]>);

/// The strip's depth counts words, and is a multiple of [`SIDE`]. With `CODES`, the words are quads of bytes.
/// Otherwise it may have an offset for each [`SIDE`] words.
///
/// # Safety
/// As for [`Strip::multiply`], with the tiles configured. The left operand can be read up to a multiple of [`SIDE`] rows.
#[inline(always)]
pub unsafe fn multiply<V: Vector, U: TileUnit, const CODES: bool>(strip: &Strip, rows: usize, ahead: &mut Lookahead) {
    V::outlined(
        #[inline(always)]
        || {
            let mut sums = Sums(MaybeUninit::uninit());
            let sums = sums.0.as_mut_ptr().cast::<f32>();
            for first in (0..rows).step_by(WIDTH) {
                let height = WIDTH.min(rows - first);
                match (height > SIDE, strip.columns > SIDE) {
                    (true, true) => block::<U, CODES, true, true>(strip, first, sums, ahead),
                    (true, false) => block::<U, CODES, true, false>(strip, first, sums, ahead),
                    (false, true) => block::<U, CODES, false, true>(strip, first, sums, ahead),
                    (false, false) => block::<U, CODES, false, false>(strip, first, sums, ahead),
                }
                if CODES {
                    store_as_floats::<V>(strip, sums, first, height);
                    continue;
                }
                let whole = height - height % ROWS_AT_ONCE;
                for row in (0..whole).step_by(ROWS_AT_ONCE) {
                    complete::<V, ROWS_AT_ONCE>(strip, sums.add(row * WIDTH), first + row);
                }
                for row in whole..height {
                    complete::<V, 1>(strip, sums.add(row * WIDTH), first + row);
                }
            }
        },
    );
}

#[inline(always)]
unsafe fn store_as_floats<V: Vector>(strip: &Strip, sums: *const f32, first: usize, rows: usize) {
    for column in (0..strip.columns).step_by(V::LANES) {
        let bias = V::load(strip.bias.add(column));
        let output = strip.output.from(first, column);
        for row in 0..rows {
            V::load(sums.add(row * WIDTH + column)).add_words(bias).words_to_floats().store(output.at(row, 0));
        }
    }
}

#[inline(always)]
unsafe fn complete<V: Vector, const ROWS: usize>(strip: &Strip, sums: *const f32, first: usize) {
    /// As many of the narrowest vectors as a row has.
    const MOST_VECTORS: usize = WIDTH / 4;
    let mut tile = [[V::splat(0.0); MOST_VECTORS]; ROWS];
    for r in 0..ROWS {
        for v in 0..WIDTH / V::LANES {
            if v * V::LANES < strip.columns {
                tile[r][v] = V::load(sums.add(r * WIDTH + v * V::LANES));
            }
        }
    }
    strip.complete_all(tile, WIDTH / V::LANES, first);
}

#[inline(always)]
unsafe fn dot<U: TileUnit, const CODES: bool, const SUMS: usize, const LEFT: usize, const RIGHT: usize>() {
    if CODES { U::dot_quads::<SUMS, LEFT, RIGHT>() } else { U::dot_bf16::<SUMS, LEFT, RIGHT>() }
}

/// Asks for a row of the output and of the addend.
#[inline(always)]
fn fetch_results<const WIDE: bool>(strip: &Strip, row: usize) {
    for column in [0, SIDE].into_iter().take(1 + usize::from(WIDE)) {
        prefetch(strip.output.at(row, column));
        if !strip.addend.start.is_null() && strip.addend.start != strip.output.start {
            prefetch(strip.addend.at(row, column));
        }
    }
}

/// Stores the bare products of the rows from `first` on, [`WIDTH`] apart. It is two tiles high if `TALL`, and two
/// tiles wide if `WIDE`.
#[inline(always)]
unsafe fn block<U: TileUnit, const CODES: bool, const TALL: bool, const WIDE: bool>(
    strip: &Strip,
    first: usize,
    sums: *mut f32,
    ahead: &mut Lookahead,
) {
    let pitch = if WIDE { WIDTH } else { SIDE };
    let left_stride = strip.left.stride * WORD;
    let right_stride = pitch as isize * WORD;
    let mut next_rows = first + WIDTH..first + WIDTH + if ahead.output.0 > 0 { WIDTH } else { 0 };
    let rows_at_a_step = WIDTH.div_ceil((strip.depth / SIDE).max(1));
    U::zero::<0>();
    U::zero::<1>();
    U::zero::<2>();
    U::zero::<3>();
    for word in (0..strip.depth).step_by(SIDE) {
        let weights = strip.weights.add(word * pitch);
        let offset = if CODES || strip.offsets.is_null() { word as isize } else { *strip.offsets.add(word / SIDE) };
        U::load::<4>(strip.left.at(first, 0).wrapping_offset(offset), left_stride);
        U::load::<6>(weights, right_stride);
        dot::<U, CODES, 0, 4, 6>();
        if WIDE {
            U::load::<7>(weights.add(SIDE), right_stride);
            dot::<U, CODES, 1, 4, 7>();
        }
        if TALL {
            U::load::<5>(strip.left.at(first + SIDE, 0).wrapping_offset(offset), left_stride);
            dot::<U, CODES, 2, 5, 6>();
        }
        if TALL && WIDE {
            dot::<U, CODES, 3, 5, 7>();
        }
        ahead.weights.fetch_lines();
        ahead.activations.fetch_lines();
        next_rows.by_ref().take(rows_at_a_step).for_each(|row| fetch_results::<WIDE>(strip, row));
    }
    let stride = WIDTH as isize * WORD;
    U::store::<0>(sums, stride);
    if WIDE {
        U::store::<1>(sums.add(SIDE), stride);
    }
    if TALL {
        U::store::<2>(sums.add(SIDE * WIDTH), stride);
    }
    if TALL && WIDE {
        U::store::<3>(sums.add(SIDE * WIDTH + SIDE), stride);
    }
}
