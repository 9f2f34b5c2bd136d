//! The integer side of a vector: each lane as a 32-bit word, or as two 16-bit halves or four bytes.

use super::MAX_LANES;

/// Whether [`Words::dot_quads`] takes its left bytes as unsigned, as VNNI does. Arm's are signed.
pub const UNSIGNED_QUADS: bool = cfg!(not(target_arch = "aarch64"));

/// Integer arithmetic wraps. The provided methods are plain loops, which an instruction set may replace.
///
/// # Safety
/// For every `unsafe` method: the bytes that it touches are valid. They need no alignment.
#[allow(clippy::missing_safety_doc)]
pub trait Words: Copy {
    /// One byte for each lane, as a float.
    #[inline(always)]
    unsafe fn load_codes(from: *const u8, signed: bool) -> Self {
        let code = |at: usize| if signed { f32::from(*from.add(at) as i8) } else { f32::from(*from.add(at)) };
        build(code)
    }

    /// Stores whole numbers from -128 to 255 as one byte each.
    #[inline(always)]
    unsafe fn store_codes(self, to: *mut u8) {
        (0..count::<Self, f32>()).for_each(|at| *to.add(at) = element::<Self, f32>(&self, at) as i32 as u8);
    }

    /// One signed byte for each half, after an exclusive or with `flip`.
    #[inline(always)]
    unsafe fn load_halves(from: *const u8, flip: u8) -> Self {
        build(|at| i16::from((*from.add(at) ^ flip) as i8))
    }

    /// Floats to the nearest whole number, and halves to the even one.
    #[inline(always)]
    fn round(self) -> Self {
        zip(self, self, |x: f32, _| x.round_ties_even())
    }

    #[inline(always)]
    fn truncate(self) -> Self {
        zip(self, self, |x: f32, _| x.trunc())
    }

    #[inline(always)]
    fn words_to_floats(self) -> Self {
        zip(self, self, |x: i32, _| (x as f32).to_bits() as i32)
    }

    #[inline(always)]
    fn add_words(self, other: Self) -> Self {
        zip(self, other, i32::wrapping_add)
    }

    #[inline(always)]
    fn sub_words(self, other: Self) -> Self {
        zip(self, other, i32::wrapping_sub)
    }

    /// `self * factor >> shift`, with the sign kept.
    #[inline(always)]
    fn scale_words(self, factor: i32, shift: i32) -> Self {
        zip(self, self, |x: i32, _| x.wrapping_mul(factor) >> shift)
    }

    /// The bits of each word that `mask` selects after a shift to the right.
    #[inline(always)]
    fn bit_field(self, shift: u32, mask: u32) -> Self {
        zip(self, self, |x: u32, _| (x >> shift) & mask)
    }

    /// Sets each half to the two products of its bytes, which must fit. Those of `signed` are signed.
    #[inline(always)]
    fn byte_pairs(self, signed: Self) -> Self {
        let product =
            |at: usize| i16::from(element::<Self, u8>(&self, at)) * i16::from(element::<Self, i8>(&signed, at));
        build(|at| product(2 * at).saturating_add(product(2 * at + 1)))
    }

    #[inline(always)]
    fn add_halves(self, other: Self) -> Self {
        zip(self, other, i16::wrapping_add)
    }

    #[inline(always)]
    fn sub_halves(self, other: Self) -> Self {
        zip(self, other, i16::wrapping_sub)
    }

    /// Adds to each word the two products of its signed halves.
    #[inline(always)]
    fn dot_pairs(self, left: Self, right: Self) -> Self {
        let product =
            |at: usize| i32::from(element::<Self, i16>(&left, at)) * i32::from(element::<Self, i16>(&right, at));
        self.add_words(build(|at| product(2 * at).wrapping_add(product(2 * at + 1))))
    }

    /// Adds to each word the four products of its bytes. Those of `right` are signed.
    ///
    /// # Safety
    /// The instruction set [has quads](super::Isa::has_quads).
    #[inline(always)]
    unsafe fn dot_quads(self, left: Self, right: Self) -> Self {
        let product = |at: usize| {
            let byte = element::<Self, u8>(&left, at);
            let left = if UNSIGNED_QUADS { i32::from(byte) } else { i32::from(byte as i8) };
            left * i32::from(element::<Self, i8>(&right, at))
        };
        self.add_words(build(|at| (4 * at..4 * at + 4).map(product).sum::<i32>()))
    }

    /// As [`Words::load_codes`], of `count` bytes if there are more lanes.
    #[inline(always)]
    unsafe fn load_codes_up_to(from: *const u8, signed: bool, count: usize) -> Self {
        if count >= self::count::<Self, f32>() {
            return Self::load_codes(from, signed);
        }
        let mut bytes = [0; MAX_LANES];
        from.copy_to_nonoverlapping(bytes.as_mut_ptr(), count);
        Self::load_codes(bytes.as_ptr(), signed)
    }

    #[inline(always)]
    unsafe fn store_codes_up_to(self, to: *mut u8, count: usize) {
        if count >= self::count::<Self, f32>() {
            return self.store_codes(to);
        }
        let mut bytes = [0; MAX_LANES];
        self.store_codes(bytes.as_mut_ptr());
        to.copy_from_nonoverlapping(bytes.as_ptr(), count);
    }
}

#[inline(always)]
pub(super) const fn count<V, T>() -> usize {
    size_of::<V>() / size_of::<T>()
}

#[inline(always)]
pub(super) fn element<V: Words, T: Copy>(vector: &V, at: usize) -> T {
    // SAFETY: the index is wrapped into the vector, and any bits of one are valid numbers.
    unsafe { std::ptr::from_ref(vector).cast::<T>().add(at % count::<V, T>()).read_unaligned() }
}

#[inline(always)]
pub(super) fn build<V: Words, T>(element: impl Fn(usize) -> T) -> V {
    let mut vector = std::mem::MaybeUninit::<V>::uninit();
    // SAFETY: the elements fill the vector, and any bits are a valid one.
    unsafe {
        for at in 0..count::<V, T>() {
            vector.as_mut_ptr().cast::<T>().add(at).write_unaligned(element(at));
        }
        vector.assume_init()
    }
}

#[inline(always)]
fn zip<V: Words, T: Copy>(a: V, b: V, combine: impl Fn(T, T) -> T) -> V {
    build(|at| combine(element(&a, at), element(&b, at)))
}
