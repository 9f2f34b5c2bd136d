use std::arch::aarch64::*;

use super::{Half, Halves, Vector, Words, intrinsics, operators};

#[derive(Clone, Copy)]
pub struct Neon(float32x4_t);

operators!(Neon: Add add vaddq_f32, Sub sub vsubq_f32, Mul mul vmulq_f32, Div div vdivq_f32);

#[inline]
#[target_feature(enable = "neon")]
unsafe fn signed_dot(mut sums: float32x4_t, left: float32x4_t, right: float32x4_t) -> float32x4_t {
    std::arch::asm!(
        ".arch_extension dotprod",
        "sdot {:v}.4s, {:v}.16b, {:v}.16b",
        inout(vreg) sums, in(vreg) left, in(vreg) right,
        options(nomem, nostack, preserves_flags)
    );
    sums
}

impl Words for Neon {
    #[inline(always)]
    unsafe fn dot_quads(self, left: Self, right: Self) -> Self {
        Self(signed_dot(self.0, left.0, right.0))
    }

    intrinsics! {
        fn round(self) -> Self = Self(vrndnq_f32(self.0));
        fn dot_pairs(self, left: Self, right: Self) -> Self = {
            let left = vreinterpretq_s16_f32(left.0);
            let right = vreinterpretq_s16_f32(right.0);
            let pairs = vpaddq_s32(vmull_s16(vget_low_s16(left), vget_low_s16(right)), vmull_high_s16(left, right));
            Self(vreinterpretq_f32_s32(vaddq_s32(vreinterpretq_s32_f32(self.0), pairs)))
        };
    }
}

impl Halves for Neon {
    #[inline(always)]
    unsafe fn load_narrow(from: *const u16, half: Half) -> Self {
        let bits = vld1_u16(from);
        if half == Half::BF16 {
            return Self(vreinterpretq_f32_u32(vshll_n_u16::<16>(bits)));
        }
        let floats: float32x4_t;
        std::arch::asm!("fcvtl {:v}.4s, {:v}.4h", lateout(vreg) floats, in(vreg) bits, options(pure, nomem, nostack));
        Self(floats)
    }
}

impl Vector for Neon {
    const LANES: usize = 4;
    const REGISTERS: usize = 32;
    type Mask = uint32x4_t;

    #[inline(never)]
    fn outlined<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        Self(vld1q_f32(from))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        vst1q_f32(to, self.0);
    }

    #[inline(always)]
    unsafe fn load_part(from: *const f32, count: usize) -> Self {
        Self::load([0, 1, 2, 3].map(|lane| if lane < count { *from.add(lane) } else { 0.0 }).as_ptr())
    }

    #[inline(always)]
    unsafe fn store_part(self, mut to: *mut f32, count: usize) {
        let mut rest = vget_low_f32(self.0);
        if count & 2 != 0 {
            vst1_f32(to, rest);
            rest = vget_high_f32(self.0);
            to = to.add(2);
        }
        if count & 1 != 0 {
            vst1_lane_f32::<0>(to, rest);
        }
    }

    intrinsics! {
        fn splat(value: f32) -> Self = Self(vdupq_n_f32(value));
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(vfmaq_f32(addend.0, self.0, factor.0));
        fn at_least(self, low: Self) -> Self = Self(vmaxq_f32(self.0, low.0));
        fn at_most(self, high: Self) -> Self = Self(vminq_f32(self.0, high.0));
        fn swap(self, distance: usize) -> Self =
            Self(if distance == 1 { vrev64q_f32(self.0) } else { vextq_f32::<2>(self.0, self.0) });
        fn sqrt(self) -> Self = Self(vsqrtq_f32(self.0));
        fn bits_to_exponent(self) -> Self =
            Self(vreinterpretq_f32_u32(vshlq_n_u32::<23>(vreinterpretq_u32_f32(self.0))));
        fn less(self, other: Self) -> uint32x4_t = vcltq_f32(self.0, other.0);
        fn equal(self, other: Self) -> uint32x4_t = vceqq_f32(self.0, other.0);
        fn select(mask: uint32x4_t, if_true: Self, if_false: Self) -> Self =
            Self(vbslq_f32(mask, if_true.0, if_false.0));
    }
}

#[inline(always)]
pub unsafe fn transpose_4x4(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize) {
    let [a, b, c, d] = [0, 1, 2, 3].map(|row| vld1q_f32(from.offset(row * from_stride)));
    let even = vzipq_f32(a, c);
    let odd = vzipq_f32(b, d);
    let low = vzipq_f32(even.0, odd.0);
    let high = vzipq_f32(even.1, odd.1);
    for (row, values) in [(0, low.0), (1, low.1), (2, high.0), (3, high.1)] {
        vst1q_f32(to.offset(row * to_stride), values);
    }
}
