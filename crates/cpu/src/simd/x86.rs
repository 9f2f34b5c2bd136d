use std::arch::x86_64::*;

use super::{Half, Halves, Vector, Words, intrinsics, operators};

/// Defines an identity that the compiler may not move past another.
macro_rules! pin {
    ($name:ident, $feature:literal, $type:ty, $class:ident) => {
        #[inline]
        #[target_feature(enable = $feature)]
        fn $name(mut value: $type) -> $type {
            // SAFETY: there is no instruction.
            unsafe { std::arch::asm!("/* {} */", inout($class) value, options(nomem, nostack, preserves_flags)) };
            value
        }
    };
}
pin!(pin_256, "avx", __m256, ymm_reg);
pin!(pin_512, "avx512f", __m512, zmm_reg);

/// Defines a multiply-add of narrow numbers. As assembly it keeps its place, and needs no more than one spare register.
macro_rules! dot {
    ($name:ident, $feature:literal, $type:ty, $class:ident, $($line:literal),* $(; $spare:ident)?) => {
        /// # Safety
        /// The processor has the instructions.
        #[inline]
        #[target_feature(enable = $feature)]
        unsafe fn $name(mut sums: $type, left: $type, right: $type) -> $type {
            $(let $spare: $type;)?
            std::arch::asm!(
                $($line,)*
                sums = inout($class) sums, left = in($class) left, right = in($class) right, $($spare = out($class) $spare,)?
                options(nomem, nostack, preserves_flags)
            );
            $(let _ = $spare;)?
            sums
        }
    };
}
dot!(pairs_256, "avx", __m256, ymm_reg, "vpmaddwd {spare}, {left}, {right}", "vpaddd {sums}, {sums}, {spare}"; spare);
dot!(pairs_512, "avx512f", __m512, zmm_reg, "vpmaddwd {spare}, {left}, {right}", "vpaddd {sums}, {sums}, {spare}"; spare);
dot!(quads_256, "avx", __m256, ymm_reg, "{{vex}} vpdpbusd {sums}, {left}, {right}");
dot!(quads_512, "avx512f", __m512, zmm_reg, "vpdpbusd {sums}, {left}, {right}");
dot!(bf16_pairs_512, "avx512f", __m512, zmm_reg, "vdpbf16ps {sums}, {left}, {right}");

/// # Safety
/// The processor has AVX-512 BF16.
#[inline]
#[target_feature(enable = "avx512f")]
unsafe fn to_bf16_512(floats: __m512) -> __m256i {
    let halves: __m256i;
    std::arch::asm!(
        "vcvtneps2bf16 {}, {}",
        lateout(ymm_reg) halves, in(zmm_reg) floats, options(pure, nomem, nostack, preserves_flags)
    );
    halves
}

/// The bit that makes a NaN quiet. It keeps one from being cut to an infinity.
const QUIET: i32 = 1 << 22;
const TO_NEAREST: i32 = _MM_FROUND_TO_NEAREST_INT | _MM_FROUND_NO_EXC;
const TO_ZERO: i32 = _MM_FROUND_TO_ZERO | _MM_FROUND_NO_EXC;

#[derive(Clone, Copy)]
pub struct Avx2(__m256);

operators!(Avx2: Add add _mm256_add_ps, Sub sub _mm256_sub_ps, Mul mul _mm256_mul_ps, Div div _mm256_div_ps);

impl Vector for Avx2 {
    const LANES: usize = 8;
    const REGISTERS: usize = 16;
    type Mask = __m256;

    #[inline(never)]
    fn outlined<R>(body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the type is used only where its instruction set was detected.
        unsafe { enabled(body) }
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        Self(_mm256_loadu_ps(from))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        _mm256_storeu_ps(to, self.0);
    }

    #[inline(always)]
    unsafe fn load_part(from: *const f32, count: usize) -> Self {
        static MASKS: [i32; 16] = [-1, -1, -1, -1, -1, -1, -1, -1, 0, 0, 0, 0, 0, 0, 0, 0];
        Self(_mm256_maskload_ps(from, _mm256_loadu_si256(MASKS.as_ptr().add(8 - count).cast())))
    }

    // In pieces, since AMD processors before Zen 4 run the masked store as microcode.
    #[inline(always)]
    unsafe fn store_part(self, mut to: *mut f32, count: usize) {
        let mut rest = _mm256_castps256_ps128(self.0);
        if count & 4 != 0 {
            _mm_storeu_ps(to, rest);
            rest = _mm256_extractf128_ps::<1>(self.0);
            to = to.add(4);
        }
        if count & 2 != 0 {
            _mm_storeu_si64(to.cast(), _mm_castps_si128(rest));
            rest = _mm_movehl_ps(rest, rest);
            to = to.add(2);
        }
        if count & 1 != 0 {
            _mm_store_ss(to, rest);
        }
    }

    // The minimum and maximum instructions give their second operand if either is NaN.
    intrinsics! {
        fn splat(value: f32) -> Self = Self(_mm256_set1_ps(value));
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm256_fmadd_ps(self.0, factor.0, addend.0));
        fn at_least(self, low: Self) -> Self = Self(_mm256_max_ps(low.0, self.0));
        fn at_most(self, high: Self) -> Self = Self(_mm256_min_ps(high.0, self.0));
        fn sqrt(self) -> Self = Self(_mm256_sqrt_ps(self.0));
        fn in_order(self) -> Self = Self(pin_256(self.0));
        fn swap(self, distance: usize) -> Self = Self(match distance {
            1 => _mm256_permute_ps::<0b10_11_00_01>(self.0),
            2 => _mm256_permute_ps::<0b01_00_11_10>(self.0),
            _ => _mm256_permute2f128_ps::<1>(self.0, self.0),
        });
        fn bits_to_exponent(self) -> Self =
            Self(_mm256_castsi256_ps(_mm256_slli_epi32::<23>(_mm256_castps_si256(self.0))));
        fn less(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_LT_OQ>(self.0, other.0);
        fn equal(self, other: Self) -> __m256 = _mm256_cmp_ps::<_CMP_EQ_OQ>(self.0, other.0);
        fn select(mask: __m256, if_true: Self, if_false: Self) -> Self =
            Self(_mm256_blendv_ps(if_false.0, if_true.0, mask));
    }
}

impl Avx2 {
    intrinsics! {
        fn bits(self) -> __m256i = _mm256_castps_si256(self.0);
        fn of(bits: __m256i) -> Self = Self(_mm256_castsi256_ps(bits));
    }
}

impl Words for Avx2 {
    #[inline(always)]
    unsafe fn load_codes(from: *const u8, signed: bool) -> Self {
        let bytes = _mm_loadu_si64(from);
        Self(_mm256_cvtepi32_ps(if signed { _mm256_cvtepi8_epi32(bytes) } else { _mm256_cvtepu8_epi32(bytes) }))
    }

    #[inline(always)]
    unsafe fn store_codes(self, to: *mut u8) {
        let low_bytes = _mm256_shuffle_epi8(_mm256_cvttps_epi32(self.0), _mm256_set1_epi32(0x0c08_0400));
        _mm_storeu_si32(to.cast(), _mm256_castsi256_si128(low_bytes));
        _mm_storeu_si32(to.add(4).cast(), _mm256_extracti128_si256::<1>(low_bytes));
    }

    #[inline(always)]
    unsafe fn load_halves(from: *const u8, flip: u8) -> Self {
        Self::of(_mm256_cvtepi8_epi16(_mm_xor_si128(_mm_loadu_si128(from.cast()), _mm_set1_epi8(flip as i8))))
    }

    #[inline(always)]
    unsafe fn dot_quads(self, left: Self, right: Self) -> Self {
        Self(quads_256(self.0, left.0, right.0))
    }

    intrinsics! {
        fn round(self) -> Self = Self(_mm256_round_ps::<TO_NEAREST>(self.0));
        fn truncate(self) -> Self = Self(_mm256_round_ps::<TO_ZERO>(self.0));
        fn words_to_floats(self) -> Self = Self(_mm256_cvtepi32_ps(self.bits()));
        fn add_words(self, other: Self) -> Self = Self::of(_mm256_add_epi32(self.bits(), other.bits()));
        fn sub_words(self, other: Self) -> Self = Self::of(_mm256_sub_epi32(self.bits(), other.bits()));
        fn scale_words(self, factor: i32, shift: i32) -> Self =
            Self::of(_mm256_sra_epi32(_mm256_mullo_epi32(self.bits(), _mm256_set1_epi32(factor)), _mm_cvtsi32_si128(shift)));
        fn bit_field(self, shift: u32, mask: u32) -> Self =
            Self::of(_mm256_and_si256(_mm256_srl_epi32(self.bits(), _mm_cvtsi32_si128(shift as i32)), _mm256_set1_epi32(mask as i32)));
        fn byte_pairs(self, signed: Self) -> Self = Self::of(_mm256_maddubs_epi16(self.bits(), signed.bits()));
        fn add_halves(self, other: Self) -> Self = Self::of(_mm256_add_epi16(self.bits(), other.bits()));
        fn sub_halves(self, other: Self) -> Self = Self::of(_mm256_sub_epi16(self.bits(), other.bits()));
        fn dot_pairs(self, left: Self, right: Self) -> Self = Self(pairs_256(self.0, left.0, right.0));
    }
}

impl Halves for Avx2 {
    #[inline(always)]
    unsafe fn load_narrow(from: *const u16, half: Half) -> Self {
        let bits = _mm_loadu_si128(from.cast());
        match half {
            Half::F16 => Self(_mm256_cvtph_ps(bits)),
            Half::BF16 => Self::of(_mm256_slli_epi32::<16>(_mm256_cvtepu16_epi32(bits))),
        }
    }

    #[inline(always)]
    unsafe fn store_narrow(self, to: *mut u16, half: Half) {
        if half == Half::F16 {
            return _mm_storeu_si128(to.cast(), _mm256_cvtps_ph::<_MM_FROUND_TO_NEAREST_INT>(self.0));
        }
        let rounded = self.add_words(Self::of(_mm256_set1_epi32(0x7fff))).add_words(self.bit_field(16, 1));
        let quiet = Self::of(_mm256_or_si256(self.bits(), _mm256_set1_epi32(QUIET)));
        let words = _mm256_srli_epi32::<16>(Self::select(self.equal(self), rounded, quiet).bits());
        _mm_storeu_si128(
            to.cast(),
            _mm_packus_epi32(_mm256_castsi256_si128(words), _mm256_extracti128_si256::<1>(words)),
        );
    }
}

#[derive(Clone, Copy)]
pub struct Avx512(__m512);

operators!(Avx512: Add add _mm512_add_ps, Sub sub _mm512_sub_ps, Mul mul _mm512_mul_ps, Div div _mm512_div_ps);

impl Vector for Avx512 {
    const LANES: usize = 16;
    const REGISTERS: usize = 32;
    type Mask = __mmask16;

    #[inline(never)]
    fn outlined<R>(body: impl FnOnce() -> R) -> R {
        #[target_feature(enable = "avx2,fma,f16c,avx512f,avx512vl,avx512bw")]
        fn enabled<R>(body: impl FnOnce() -> R) -> R {
            body()
        }
        // SAFETY: the type is used only where its instruction set was detected.
        unsafe { enabled(body) }
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        Self(_mm512_loadu_ps(from))
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        _mm512_storeu_ps(to, self.0);
    }

    #[inline(always)]
    unsafe fn load_part(from: *const f32, count: usize) -> Self {
        Self(_mm512_maskz_loadu_ps((1 << count) - 1, from))
    }

    #[inline(always)]
    unsafe fn store_part(self, to: *mut f32, count: usize) {
        _mm512_mask_storeu_ps(to, (1 << count) - 1, self.0);
    }

    intrinsics! {
        fn splat(value: f32) -> Self = Self(_mm512_set1_ps(value));
        fn mul_add(self, factor: Self, addend: Self) -> Self = Self(_mm512_fmadd_ps(self.0, factor.0, addend.0));
        fn at_least(self, low: Self) -> Self = Self(_mm512_max_ps(low.0, self.0));
        fn at_most(self, high: Self) -> Self = Self(_mm512_min_ps(high.0, self.0));
        fn sqrt(self) -> Self = Self(_mm512_sqrt_ps(self.0));
        fn in_order(self) -> Self = Self(pin_512(self.0));
        fn swap(self, distance: usize) -> Self = Self(match distance {
            1 => _mm512_permute_ps::<0b10_11_00_01>(self.0),
            2 => _mm512_permute_ps::<0b01_00_11_10>(self.0),
            4 => _mm512_shuffle_f32x4::<0b10_11_00_01>(self.0, self.0),
            _ => _mm512_shuffle_f32x4::<0b01_00_11_10>(self.0, self.0),
        });
        fn bits_to_exponent(self) -> Self =
            Self(_mm512_castsi512_ps(_mm512_slli_epi32::<23>(_mm512_castps_si512(self.0))));
        fn less(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_LT_OQ>(self.0, other.0);
        fn equal(self, other: Self) -> __mmask16 = _mm512_cmp_ps_mask::<_CMP_EQ_OQ>(self.0, other.0);
        fn select(mask: __mmask16, if_true: Self, if_false: Self) -> Self =
            Self(_mm512_mask_blend_ps(mask, if_false.0, if_true.0));
    }
}

impl Avx512 {
    /// The first `count` lanes, or all.
    #[inline(always)]
    fn first_lanes(count: usize) -> __mmask16 {
        ((1u32 << count.min(Self::LANES)) - 1) as __mmask16
    }

    intrinsics! {
        fn widened(bits: __m256i, half: Half) -> Self = match half {
            Half::F16 => Self(_mm512_cvtph_ps(bits)),
            Half::BF16 => Self::of(_mm512_slli_epi32::<16>(_mm512_cvtepu16_epi32(bits))),
        };
        fn bits(self) -> __m512i = _mm512_castps_si512(self.0);
        fn of(bits: __m512i) -> Self = Self(_mm512_castsi512_ps(bits));
    }
}

impl Words for Avx512 {
    #[inline(always)]
    unsafe fn load_codes(from: *const u8, signed: bool) -> Self {
        let bytes = _mm_loadu_si128(from.cast());
        Self(_mm512_cvtepi32_ps(if signed { _mm512_cvtepi8_epi32(bytes) } else { _mm512_cvtepu8_epi32(bytes) }))
    }

    #[inline(always)]
    unsafe fn store_codes(self, to: *mut u8) {
        _mm_storeu_si128(to.cast(), _mm512_cvtepi32_epi8(_mm512_cvttps_epi32(self.0)));
    }

    #[inline(always)]
    unsafe fn load_halves(from: *const u8, flip: u8) -> Self {
        Self::of(_mm512_cvtepi8_epi16(_mm256_xor_si256(_mm256_loadu_si256(from.cast()), _mm256_set1_epi8(flip as i8))))
    }

    #[inline(always)]
    unsafe fn dot_quads(self, left: Self, right: Self) -> Self {
        Self(quads_512(self.0, left.0, right.0))
    }

    intrinsics! {
        fn round(self) -> Self = Self(_mm512_roundscale_ps::<TO_NEAREST>(self.0));
        fn truncate(self) -> Self = Self(_mm512_roundscale_ps::<TO_ZERO>(self.0));
        fn words_to_floats(self) -> Self = Self(_mm512_cvtepi32_ps(self.bits()));
        fn add_words(self, other: Self) -> Self = Self::of(_mm512_add_epi32(self.bits(), other.bits()));
        fn sub_words(self, other: Self) -> Self = Self::of(_mm512_sub_epi32(self.bits(), other.bits()));
        fn scale_words(self, factor: i32, shift: i32) -> Self =
            Self::of(_mm512_sra_epi32(_mm512_mullo_epi32(self.bits(), _mm512_set1_epi32(factor)), _mm_cvtsi32_si128(shift)));
        fn bit_field(self, shift: u32, mask: u32) -> Self =
            Self::of(_mm512_and_si512(_mm512_srl_epi32(self.bits(), _mm_cvtsi32_si128(shift as i32)), _mm512_set1_epi32(mask as i32)));
        fn byte_pairs(self, signed: Self) -> Self = Self::of(_mm512_maddubs_epi16(self.bits(), signed.bits()));
        fn add_halves(self, other: Self) -> Self = Self::of(_mm512_add_epi16(self.bits(), other.bits()));
        fn sub_halves(self, other: Self) -> Self = Self::of(_mm512_sub_epi16(self.bits(), other.bits()));
        fn dot_pairs(self, left: Self, right: Self) -> Self = Self(pairs_512(self.0, left.0, right.0));
    }
}

impl Halves for Avx512 {
    const MAY_MULTIPLY_BF16: bool = true;

    #[inline(always)]
    unsafe fn load_narrow(from: *const u16, half: Half) -> Self {
        Self::widened(_mm256_loadu_si256(from.cast()), half)
    }

    #[inline(always)]
    unsafe fn load_narrow_up_to(from: *const u16, half: Half, count: usize) -> Self {
        Self::widened(_mm256_maskz_loadu_epi16(Self::first_lanes(count), from.cast()), half)
    }

    #[inline(always)]
    unsafe fn store_narrow(self, to: *mut u16, half: Half) {
        if half == Half::F16 {
            return _mm256_storeu_si256(to.cast(), _mm512_cvtps_ph::<TO_NEAREST>(self.0));
        }
        let rounded = self.add_words(Self::of(_mm512_set1_epi32(0x7fff))).add_words(self.bit_field(16, 1));
        let quiet = Self::of(_mm512_or_si512(self.bits(), _mm512_set1_epi32(QUIET)));
        let words = _mm512_srli_epi32::<16>(Self::select(self.equal(self), rounded, quiet).bits());
        _mm256_storeu_si256(to.cast(), _mm512_cvtepi32_epi16(words));
    }

    #[inline(always)]
    unsafe fn store_bf16_operand(self, to: *mut u16) {
        _mm256_storeu_si256(to.cast(), to_bf16_512(self.0));
    }

    #[inline(always)]
    unsafe fn store_bf16_operand_up_to(self, to: *mut u16, count: usize) {
        _mm256_mask_storeu_epi16(to.cast(), Self::first_lanes(count), to_bf16_512(self.0));
    }

    #[inline(always)]
    unsafe fn dot_bf16(self, left: Self, right: Self) -> Self {
        Self(bf16_pairs_512(self.0, left.0, right.0))
    }
}

#[inline(always)]
pub unsafe fn transpose_4x4(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize) {
    let [mut a, mut b, mut c, mut d] = [0, 1, 2, 3].map(|row| _mm_loadu_ps(from.offset(row * from_stride)));
    _MM_TRANSPOSE4_PS(&mut a, &mut b, &mut c, &mut d);
    for (row, values) in [(0, a), (1, b), (2, c), (3, d)] {
        _mm_storeu_ps(to.offset(row * to_stride), values);
    }
}
