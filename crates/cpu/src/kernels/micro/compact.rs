//! FP32 arithmetic on weights that stay narrow in memory: 16-bit floats, with one row of them for each step, or
//! [blocks of codes](super::blocks).
//!
//! A few rows wait for memory, so they widen the weights in registers as these stream by. More rows share one
//! widened copy of the panel.

use super::blocks::BlockForm;
use crate::kernels::gemm::Strip;
use crate::simd::{Half, Vector, prefetch};

/// Up to this many rows, a copy costs more than widening twice does.
pub const FEW_ROWS: usize = 8;
const TILE_ROWS: usize = 4;
const MOST_VECTORS: usize = 4;

/// Fetches as many bytes of the stream of weights as are read now. It runs on into the next panel, and the next layer.
#[inline(always)]
pub fn fetch_ahead(now: *const u8, bytes: usize) {
    const AHEAD_BYTES: usize = 4096;
    const LINE: usize = 64;
    for line in 0..bytes.div_ceil(LINE) {
        prefetch(now.wrapping_add(AHEAD_BYTES + line * LINE));
    }
}

/// The width of a panel.
#[inline(always)]
const fn vectors<V: Vector>() -> usize {
    V::REGISTERS / 8
}

pub trait Narrow: Copy {
    /// Calls `visit` with each step of the strip's depth, and its weights.
    ///
    /// # Safety
    /// The strip's weights are a panel of this form.
    unsafe fn each_step<V: Vector>(self, strip: &Strip, visit: impl FnMut(usize, [V; MOST_VECTORS]));
}

#[derive(Clone, Copy)]
pub struct Sixteen<const IS_BF16: bool>;

impl<const IS_BF16: bool> Narrow for Sixteen<IS_BF16> {
    #[inline(always)]
    unsafe fn each_step<V: Vector>(self, strip: &Strip, mut visit: impl FnMut(usize, [V; MOST_VECTORS])) {
        let width = vectors::<V>() * V::LANES;
        for step in 0..strip.depth {
            let from = strip.weights.cast::<u16>().add(step * width);
            fetch_ahead(from.cast(), width * size_of::<u16>());
            let mut weights = [V::splat(0.0); MOST_VECTORS];
            for v in 0..vectors::<V>() {
                weights[v] = V::load_narrow(from.add(v * V::LANES), if IS_BF16 { Half::BF16 } else { Half::F16 });
            }
            visit(step, weights);
        }
    }
}

impl Narrow for BlockForm {
    #[inline(always)]
    unsafe fn each_step<V: Vector>(self, strip: &Strip, mut visit: impl FnMut(usize, [V; MOST_VECTORS])) {
        let width = vectors::<V>() * V::LANES;
        let bits = self.bits as u32;
        let mut block = strip.weights.cast::<u8>();
        let mut step = 0;
        while step < strip.depth {
            fetch_ahead(block, width * self.header_bytes());
            let mut scales = [(V::splat(0.0), V::splat(0.0)); MOST_VECTORS];
            for v in 0..vectors::<V>() {
                scales[v] = self.scales(block, v * V::LANES, width);
            }
            let mut words = block.add(width * self.header_bytes()).cast::<f32>();
            for _ in 0..self.code_words() {
                fetch_ahead(words.cast(), width * size_of::<f32>());
                let mut shift = 0;
                while shift < u32::BITS {
                    let mut weights = [V::splat(0.0); MOST_VECTORS];
                    for v in 0..vectors::<V>() {
                        let codes = V::load(words.add(v * V::LANES)).bit_field(shift, (1 << bits) - 1);
                        weights[v] = codes.words_to_floats().mul_add(scales[v].0, scales[v].1);
                    }
                    visit(step, weights);
                    step += 1;
                    shift += bits;
                }
                words = words.add(width);
            }
            block = words.cast();
        }
    }
}

/// Computes a strip of a few rows and returns `None`. For more, it returns the weights as a panel of floats in `scratch`.
///
/// # Safety
/// As for [`Strip::multiply`]. For more than [`FEW_ROWS`], `scratch` has room for the depth times the width of a panel.
#[inline(always)]
pub unsafe fn multiply_or_widen<V: Vector>(
    form: impl Narrow,
    strip: &Strip,
    rows: usize,
    scratch: *mut f32,
) -> Option<*const f32> {
    if rows > FEW_ROWS {
        V::outlined(
            #[inline(always)]
            || widen::<V>(form, strip, scratch),
        );
        return Some(scratch);
    }
    for first in (0..rows).step_by(TILE_ROWS) {
        macro_rules! heights {
            ($($rows:literal)*) => {
                match rows - first {
                    $($rows.. => V::outlined(#[inline(always)] || tile::<V, $rows>(form, strip, first)),)*
                    0 => {}
                }
            };
        }
        heights!(4 3 2 1);
    }
    None
}

#[inline(always)]
unsafe fn widen<V: Vector>(form: impl Narrow, strip: &Strip, to: *mut f32) {
    let used = strip.columns.div_ceil(V::LANES);
    form.each_step::<V>(
        strip,
        #[inline(always)]
        |step, weights| {
            for v in 0..vectors::<V>() {
                if v < used {
                    weights[v].store(to.add((step * used + v) * V::LANES));
                }
            }
        },
    );
}

#[inline(always)]
unsafe fn tile<V: Vector, const ROWS: usize>(form: impl Narrow, strip: &Strip, first: usize) {
    let mut sums = [[V::splat(0.0); MOST_VECTORS]; ROWS];
    let left = strip.left.from(first, 0);
    let offsets = strip.offsets;
    form.each_step::<V>(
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
