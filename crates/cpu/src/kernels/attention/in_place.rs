//! The two products of attention for a few queries, on keys and values that stay where they lie, such as in a KV cache.
//! All queries take a few rows of the head while those are in the first-level cache.

use std::ops::Range;

use crate::kernels::gemm::Rows;
use crate::simd::{Half, MAX_LANES, Vector, each_vector};
use crate::stage::Frame;
use crate::strided::Strided;

const VALUES_AT_ONCE: usize = 32;
/// The vectors of an output that are summed together, which hides their latency.
const VECTORS: usize = 4;

/// One head of keys or values, whose rows are dense.
#[derive(Clone, Copy)]
pub struct Head {
    start: *const u8,
    /// In bytes.
    stride: isize,
    width: usize,
    half: Option<Half>,
}

/// Runs the body in a function of its own, with `head` as a copy of the head whose type is a constant.
macro_rules! specialized {
    ($head:ident, $body:expr) => {
        specialized!(@ $head, $body, (None) (Some(Half::F16)) (Some(Half::BF16)))
    };
    (@ $head:ident, $body:expr, $(($($half:tt)*))*) => {
        match $head.half {
            $($($half)* => V::outlined(#[inline(always)] || {
                let $head = Head { half: $($half)*, ..$head };
                $body
            }),)*
        }
    };
}

impl Head {
    #[inline(always)]
    pub fn new(view: &Strided, offset: isize, frame: &Frame) -> Self {
        let size = view.dtype.size() as isize;
        let start = frame.address(view.place).wrapping_offset((view.offset + offset) * size);
        Self { start, stride: view.strides[2] * size, width: view.shape[3], half: Half::of(view.dtype) }
    }

    #[inline(always)]
    unsafe fn load<V: Vector>(self, row: usize, at: usize, count: usize) -> V {
        let row = self.start.offset(row as isize * self.stride);
        match self.half {
            Some(half) => V::load_narrow_up_to(row.cast::<u16>().add(at), half, count),
            None => V::load_up_to(row.cast::<f32>().add(at), count),
        }
    }

    /// Writes the products of each query with these keys.
    ///
    /// # Safety
    /// The queries and keys are valid, and each row of scores has a vector to spare.
    #[inline(always)]
    pub unsafe fn score<V: Vector>(self, queries: &[*mut f32], keys: Range<usize>, scores: Rows) {
        let head = self;
        specialized!(head, {
            for first in keys.clone().step_by(V::LANES) {
                for (row, query) in queries.iter().enumerate() {
                    let mut sums = [V::splat(0.0); MAX_LANES];
                    each_vector!(V, head.width, |at, count| {
                        let factors = V::load_up_to(query.add(at), count);
                        for lane in 0..V::LANES {
                            let key = (first + lane).min(keys.end - 1);
                            sums[lane] = factors.mul_add(head.load(key, at, count), sums[lane]);
                        }
                    });
                    V::fold_each(sums, V::add).store(scores.at(row, first));
                }
            }
        });
    }

    /// Sets each output to the sum of these values, times its row of weights.
    ///
    /// # Safety
    /// The weights, values and outputs are valid.
    #[inline(always)]
    pub unsafe fn weigh<V: Vector>(self, weights: Rows, values: Range<usize>, outputs: &[*mut f32]) {
        let head = self;
        outputs.iter().for_each(|output| output.write_bytes(0, head.width));
        specialized!(head, {
            for first in values.clone().step_by(VALUES_AT_ONCE) {
                let some = first..values.end.min(first + VALUES_AT_ONCE);
                for (row, &output) in outputs.iter().enumerate() {
                    let weights = weights.at(row, 0);
                    let whole = head.width - head.width % (VECTORS * V::LANES);
                    for at in (0..whole).step_by(VECTORS * V::LANES) {
                        head.accumulate::<V, VECTORS>(weights, some.clone(), output, at, V::LANES);
                    }
                    each_vector!(V, head.width - whole, |at, count| {
                        head.accumulate::<V, 1>(weights, some.clone(), output, whole + at, count);
                    });
                }
            }
        });
    }

    /// Adds to `N` vectors of an output from `at` on, each of `count` floats.
    #[inline(always)]
    unsafe fn accumulate<V: Vector, const N: usize>(
        self,
        weights: *const f32,
        values: Range<usize>,
        output: *mut f32,
        at: usize,
        count: usize,
    ) {
        let mut sums = [V::splat(0.0); N];
        for value in values {
            let weight = V::splat(*weights.add(value));
            for v in 0..N {
                sums[v] = weight.mul_add(self.load(value, at + v * V::LANES, count), sums[v]);
            }
        }
        for v in 0..N {
            let place = output.add(at + v * V::LANES);
            (V::load_up_to(place, count) + sums[v]).store_up_to(place, count);
        }
    }
}
