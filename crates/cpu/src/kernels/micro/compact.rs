//! FP32 arithmetic on weights that stay in 16 bits. A panel has one row of 16-bit numbers for each step.
//!
//! A few rows wait for memory, so they widen the weights in registers as these stream by. More rows share one
//! widened copy of the panel.

use crate::kernels::gemm::Strip;
use crate::simd::{Half, Vector, prefetch};

/// Up to this many rows, a copy costs more than widening twice does.
pub const FEW_ROWS: usize = 8;
const TILE_ROWS: usize = 4;
const MOST_VECTORS: usize = 4;
/// How far the stream of weights is fetched ahead. It runs on into the next panel, and the next layer.
pub const AHEAD_BYTES: usize = 4096;

#[inline(always)]
const fn vectors<V: Vector>() -> usize {
    V::REGISTERS / 8
}

/// Calls `visit` with each step of the strip's depth, and its weights.
#[inline(always)]
unsafe fn each_step<V: Vector>(half: Half, strip: &Strip, mut visit: impl FnMut(usize, [V; MOST_VECTORS])) {
    const LINE: usize = 64;
    let width = vectors::<V>() * V::LANES;
    for step in 0..strip.depth {
        let from = strip.weights.cast::<u16>().add(step * width);
        for line in 0..(2 * width).div_ceil(LINE) {
            prefetch(from.wrapping_byte_add(AHEAD_BYTES + line * LINE));
        }
        let mut weights = [V::splat(0.0); MOST_VECTORS];
        for v in 0..vectors::<V>() {
            weights[v] = V::load_narrow(from.add(v * V::LANES), half);
        }
        visit(step, weights);
    }
}

/// Writes the strip's weights as a panel of floats.
///
/// # Safety
/// The strip's weights are valid, and `to` has room for its depth times the width of a panel.
#[inline(always)]
pub unsafe fn widen<V: Vector>(half: Half, strip: &Strip, to: *mut f32) {
    V::outlined(
        #[inline(always)]
        || {
            let used = strip.columns.div_ceil(V::LANES);
            each_step::<V>(
                half,
                strip,
                #[inline(always)]
                |step, weights| {
                    for v in (0..vectors::<V>()).filter(|&v| v < used) {
                        weights[v].store(to.add((step * used + v) * V::LANES));
                    }
                },
            );
        },
    );
}

/// # Safety
/// As for [`Strip::multiply`].
#[inline(always)]
pub unsafe fn multiply_few<V: Vector>(half: Half, strip: &Strip, rows: usize) {
    for first in (0..rows).step_by(TILE_ROWS) {
        macro_rules! heights {
            ($($rows:literal)*) => {
                match (rows - first, half) {
                    $(($rows.., Half::F16) => V::outlined(#[inline(always)] || tile::<V, $rows>(Half::F16, strip, first)),
                    ($rows.., Half::BF16) => V::outlined(#[inline(always)] || tile::<V, $rows>(Half::BF16, strip, first)),)*
                    (0, _) => {}
                }
            };
        }
        heights!(4 3 2 1);
    }
}

#[inline(always)]
unsafe fn tile<V: Vector, const ROWS: usize>(half: Half, strip: &Strip, first: usize) {
    let mut sums = [[V::splat(0.0); MOST_VECTORS]; ROWS];
    let left = strip.left.from(first, 0);
    let offsets = strip.offsets;
    each_step::<V>(
        half,
        strip,
        #[inline(always)]
        |step, weights| {
            let offset = if offsets.is_null() { step as isize } else { *offsets.add(step) };
            for r in 0..ROWS {
                let factor = V::splat(*left.at(r, 0).wrapping_offset(offset));
                for v in 0..vectors::<V>() {
                    sums[r][v] = factor.mul_add(weights[v], sums[r][v]);
                }
            }
        },
    );
    strip.complete_all(sums, vectors::<V>(), first);
}
