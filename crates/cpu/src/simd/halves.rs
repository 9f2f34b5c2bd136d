//! The 16-bit floats: how a vector loads, stores and multiplies them. Rounding is to the nearest, and ties to even.

use half::{bf16, f16};
use tk_ir::DType;

use super::words::{build, count, element};
use super::{MAX_LANES, Words};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Half {
    F16,
    BF16,
}

impl Half {
    pub fn of(dtype: DType) -> Option<Self> {
        match dtype {
            DType::F16 => Some(Self::F16),
            DType::BF16 => Some(Self::BF16),
            _ => None,
        }
    }

    #[inline(always)]
    pub fn widen(self, bits: u16) -> f32 {
        match self {
            Self::F16 => f16::from_bits(bits).to_f32(),
            Self::BF16 => f32::from_bits(u32::from(bits) << 16),
        }
    }

    #[inline(always)]
    pub fn narrow(self, value: f32) -> u16 {
        match self {
            Self::F16 => f16::from_f32(value).to_bits(),
            Self::BF16 => bf16::from_f32(value).to_bits(),
        }
    }
}

/// The provided methods are plain loops, which an instruction set may replace.
///
/// # Safety
/// For every `unsafe` method: the elements that it touches are valid. They need no vector alignment.
#[allow(clippy::missing_safety_doc)]
pub trait Halves: Words {
    /// Whether any processor with these vectors [multiplies BF16](super::Isa::has_bf16).
    const MAY_MULTIPLY_BF16: bool = false;

    /// One 16-bit float for each lane.
    #[inline(always)]
    unsafe fn load_narrow(from: *const u16, half: Half) -> Self {
        build(|at| half.widen(*from.add(at)))
    }

    #[inline(always)]
    unsafe fn store_narrow(self, to: *mut u16, half: Half) {
        (0..count::<Self, f32>()).for_each(|at| *to.add(at) = half.narrow(element(&self, at)));
    }

    /// Stores an operand of [`Halves::dot_bf16`], for which subnormal numbers may become zero. The instruction set
    /// must multiply BF16.
    #[inline(always)]
    unsafe fn store_bf16_operand(self, to: *mut u16) {
        self.store_narrow(to, Half::BF16);
    }

    /// The same for `count` elements, if there are more lanes.
    #[inline(always)]
    unsafe fn store_bf16_operand_up_to(self, to: *mut u16, count: usize) {
        self.store_narrow_up_to(to, Half::BF16, count);
    }

    /// Adds to each float the two products of the BF16 numbers in its lane. The instruction set must multiply BF16.
    #[inline(always)]
    unsafe fn dot_bf16(self, left: Self, right: Self) -> Self {
        let product = |at: usize| Half::BF16.widen(element(&left, at)) * Half::BF16.widen(element(&right, at));
        build(|at| element::<Self, f32>(&self, at) + product(2 * at + 1) + product(2 * at))
    }

    /// As [`Halves::load_narrow`], of `count` elements if there are more lanes. The other lanes are zero.
    #[inline(always)]
    unsafe fn load_narrow_up_to(from: *const u16, half: Half, count: usize) -> Self {
        if count >= self::count::<Self, f32>() {
            return Self::load_narrow(from, half);
        }
        let mut elements = [0; MAX_LANES];
        from.copy_to_nonoverlapping(elements.as_mut_ptr(), count);
        Self::load_narrow(elements.as_ptr(), half)
    }

    #[inline(always)]
    unsafe fn store_narrow_up_to(self, to: *mut u16, half: Half, count: usize) {
        if count >= self::count::<Self, f32>() {
            return self.store_narrow(to, half);
        }
        let mut elements = [0; MAX_LANES];
        self.store_narrow(elements.as_mut_ptr(), half);
        to.copy_from_nonoverlapping(elements.as_ptr(), count);
    }

    /// The nearest numbers that the 16-bit type holds.
    #[inline(always)]
    fn round_to(self, half: Half) -> Self {
        let mut elements = [0; MAX_LANES];
        // SAFETY: the array holds the widest vector.
        unsafe {
            self.store_narrow(elements.as_mut_ptr(), half);
            Self::load_narrow(elements.as_ptr(), half)
        }
    }
}
