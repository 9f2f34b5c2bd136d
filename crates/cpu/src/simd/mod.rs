//! One vector interface over the instruction sets. Kernels are written once against [`Vector`].
//!
//! The vector types are private to this module, and [`Isa::run`] is the only way to code that is
//! generic over them. An `Isa` comes only from detection, which is why vector arithmetic is safe.
//! Such code must be `#[inline(always)]`, closures too, or it is compiled for the baseline processor.

pub mod amx;
mod halves;
pub mod math;
#[cfg(target_arch = "aarch64")]
mod neon;
mod portable;
mod words;
#[cfg(target_arch = "x86_64")]
mod x86;

use std::ops::{Add, Div, Mul, Sub};

pub use halves::{Half, Halves};
pub use words::{UNSIGNED_QUADS, Words};

/// The lanes of the widest vector, and the floats in a cache line.
pub const MAX_LANES: usize = 16;

/// # Safety
/// For every `unsafe` method: the floats that it touches are valid. They need no vector alignment.
#[allow(clippy::missing_safety_doc)]
pub trait Vector: Halves + Add<Output = Self> + Sub<Output = Self> + Mul<Output = Self> + Div<Output = Self> {
    const LANES: usize;
    const REGISTERS: usize;
    type Mask: Copy;

    /// Runs `body` as a function of its own, compiled for this instruction set.
    fn outlined<R>(body: impl FnOnce() -> R) -> R;

    fn splat(value: f32) -> Self;
    unsafe fn load(from: *const f32) -> Self;
    unsafe fn store(self, to: *mut f32);
    /// Loads fewer floats than there are lanes; the other lanes are zero.
    unsafe fn load_part(from: *const f32, count: usize) -> Self;
    unsafe fn store_part(self, to: *mut f32, count: usize);

    /// `self * factor + addend`.
    fn mul_add(self, factor: Self, addend: Self) -> Self;
    /// The same value, but computed in the order of the source. The compiler's own order for a matrix
    /// tile ends one step with the sum that starts the next, and so stalls.
    #[inline(always)]
    fn in_order(self) -> Self {
        self
    }
    /// Exchanges lanes that are `distance` apart, a power of two.
    fn swap(self, distance: usize) -> Self;
    /// The maximum. It is NaN where `self` is, and unspecified where only `low` is.
    fn at_least(self, low: Self) -> Self;
    /// The minimum, with NaN as in [`Vector::at_least`].
    fn at_most(self, high: Self) -> Self;
    fn sqrt(self) -> Self;
    /// Shifts the lowest bits of each lane into the place of the exponent.
    fn bits_to_exponent(self) -> Self;

    fn less(self, other: Self) -> Self::Mask;
    fn equal(self, other: Self) -> Self::Mask;
    fn select(mask: Self::Mask, if_true: Self, if_false: Self) -> Self;

    /// Combines the lanes pairwise.
    #[inline(always)]
    fn fold(mut self, combine: impl Fn(Self, Self) -> Self) -> f32 {
        for level in (0..Self::LANES.ilog2()).rev() {
            self = combine(self, self.swap(1 << level));
        }
        let mut lanes = [0.0; MAX_LANES];
        // SAFETY: the array holds the widest vector.
        unsafe { self.store(lanes.as_mut_ptr()) };
        lanes[0]
    }

    /// The vector whose lane `k` combines all lanes of `vectors[k]`. It takes far fewer steps than folding each.
    #[inline(always)]
    fn fold_each(mut vectors: [Self; MAX_LANES], combine: impl Fn(Self, Self) -> Self) -> Self {
        const POSITIONS: [u32; MAX_LANES] = [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13, 14, 15];
        // SAFETY: the array holds the widest vector.
        let positions = unsafe { Self::load(POSITIONS.as_ptr().cast()) };
        // Each level merges neighbouring vectors: the first keeps the lanes whose position lacks the level's bit.
        macro_rules! levels {
            ($($level:literal)*) => {$(
                let is_first = positions.bit_field($level, 1).words_to_floats().equal(Self::splat(0.0));
                for pair in 0..Self::LANES >> ($level + 1) {
                    let kept = Self::select(is_first, vectors[2 * pair], vectors[2 * pair + 1]);
                    let moved = Self::select(is_first, vectors[2 * pair + 1], vectors[2 * pair]);
                    vectors[pair] = combine(kept, moved.swap(1 << $level));
                }
            )*};
        }
        levels!(0 1 2 3);
        vectors[0]
    }

    /// Loads `count` floats, or a whole vector if there are that many.
    #[inline(always)]
    unsafe fn load_up_to(from: *const f32, count: usize) -> Self {
        if count >= Self::LANES { Self::load(from) } else { Self::load_part(from, count) }
    }

    #[inline(always)]
    unsafe fn store_up_to(self, to: *mut f32, count: usize) {
        if count >= Self::LANES { self.store(to) } else { self.store_part(to, count) }
    }

    /// The first `count` lanes, and `filler` in the others.
    #[inline(always)]
    fn first(self, count: usize, filler: f32) -> Self {
        const POSITIONS: [f32; MAX_LANES] = [0., 1., 2., 3., 4., 5., 6., 7., 8., 9., 10., 11., 12., 13., 14., 15.];
        if count >= Self::LANES {
            return self;
        }
        // SAFETY: the array holds the widest vector.
        let positions = unsafe { Self::load(POSITIONS.as_ptr()) };
        Self::select(positions.less(Self::splat(count as f32)), self, Self::splat(filler))
    }

    /// NaN if either operand is.
    #[inline(always)]
    fn maximum(self, other: Self) -> Self {
        Self::select(other.equal(other), self.at_least(other), other)
    }

    /// NaN if either operand is.
    #[inline(always)]
    fn minimum(self, other: Self) -> Self {
        Self::select(other.equal(other), self.at_most(other), other)
    }
}

/// Runs the body with `at` at the start of each vector of `length` floats, and `count` floats in it.
/// The body is compiled twice, so that whole vectors pay for no test.
macro_rules! each_vector {
    ($vector:ty, $length:expr, |$at:ident, $count:ident| $body:expr) => {{
        let length: usize = $length;
        let mut $at: usize = 0;
        while $at + <$vector>::LANES <= length {
            let $count = <$vector>::LANES;
            $body;
            $at += <$vector>::LANES;
        }
        if $at < length {
            let $count = length % <$vector>::LANES;
            $body;
        }
    }};
}
pub(crate) use each_vector;

/// # Safety
/// Both runs of floats are valid, and they do not overlap in part.
#[inline(always)]
pub unsafe fn copy<V: Vector>(from: *const f32, to: *mut f32, length: usize) {
    each_vector!(V, length, |at, count| V::load_up_to(from.add(at), count).store_up_to(to.add(at), count));
}

/// Sets `to[c * to_stride + r]` to `from[r * from_stride + c]`.
///
/// # Safety
/// Both matrices are valid, and they do not overlap.
#[inline(always)]
pub unsafe fn transpose(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize, size: [usize; 2]) {
    #[cfg(target_arch = "aarch64")]
    use neon::transpose_4x4;
    #[cfg(not(any(target_arch = "aarch64", target_arch = "x86_64")))]
    use portable::transpose_4x4;
    #[cfg(target_arch = "x86_64")]
    use x86::transpose_4x4;

    let [rows, columns] = size.map(|size| size as isize);
    for c in (0..columns & !3).step_by(4) {
        for r in (0..rows & !3).step_by(4) {
            transpose_4x4(from.offset(r * from_stride + c), from_stride, to.offset(c * to_stride + r), to_stride);
        }
    }
    for c in 0..columns {
        for r in if c < columns & !3 { rows & !3 } else { 0 }..rows {
            *to.offset(c * to_stride + r) = *from.offset(r * from_stride + c);
        }
    }
}

/// Asks for a cache line in the second-level cache. Any address will do.
#[inline(always)]
#[allow(unused_variables)]
pub fn prefetch<T>(address: *const T) {
    #[cfg(target_arch = "x86_64")]
    // SAFETY: a prefetch never faults, and SSE is part of x86-64.
    unsafe {
        std::arch::x86_64::_mm_prefetch::<{ std::arch::x86_64::_MM_HINT_T1 }>(address.cast());
    }
    #[cfg(target_arch = "aarch64")]
    // SAFETY: a prefetch never faults and changes nothing.
    unsafe {
        std::arch::asm!("prfm pldl2keep, [{}]", in(reg) address, options(nostack, readonly, preserves_flags));
    }
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
enum Kind {
    #[cfg(target_arch = "x86_64")]
    Avx512,
    #[cfg(target_arch = "x86_64")]
    Avx2,
    #[cfg(target_arch = "aarch64")]
    Neon,
    Portable,
}

/// A closure that is generic over the vector type, for [`Isa::run`].
pub trait VectorJob {
    /// # Safety
    /// Each job states its own conditions.
    unsafe fn run<V: Vector>(self);
}

/// An instruction set that this processor has.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Isa {
    kind: Kind,
    quads: bool,
    bf16: bool,
    tiles: Option<Tiles>,
}

/// What provides [`amx::TileUnit`].
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Tiles {
    #[cfg(target_arch = "x86_64")]
    Amx,
    #[cfg(test)]
    Emulated,
}

/// Runs the body with `unit` as the name of the type for these [`Tiles`].
macro_rules! with_tile_unit {
    ($tiles:expr, |$unit:ident| $body:expr) => {
        match $tiles {
            #[cfg(target_arch = "x86_64")]
            $crate::simd::Tiles::Amx => {
                type $unit = $crate::simd::amx::Amx;
                $body
            }
            #[cfg(test)]
            $crate::simd::Tiles::Emulated => {
                type $unit = $crate::simd::amx::Emulated;
                $body
            }
        }
    };
}
pub(crate) use with_tile_unit;

macro_rules! with_vector {
    ($isa:expr, |$vector:ident| $body:expr) => {
        with_vector!(@ $isa, $vector, $body,
            #[cfg(target_arch = "x86_64")] Avx512 x86::Avx512,
            #[cfg(target_arch = "x86_64")] Avx2 x86::Avx2,
            #[cfg(target_arch = "aarch64")] Neon neon::Neon,
            Portable portable::Portable)
    };
    (@ $isa:expr, $vector:ident, $body:expr, $($(#[$only:meta])? $kind:ident $type:ty),*) => {
        match $isa.kind {
            $($(#[$only])? Kind::$kind => {
                type $vector = $type;
                $body
            })*
        }
    };
}

impl Isa {
    /// The fastest first; never empty.
    pub fn detect() -> Vec<Self> {
        let mut found = Vec::new();
        // Each set comes with all the extensions that this processor has, and then with fewer.
        let mut add = |kind: Kind, quads: bool, bf16: bool, tiles: Option<Tiles>| {
            let extended = Self { kind, quads, bf16, tiles };
            found.extend([extended, Self { tiles: None, ..extended }]);
            found.push(Self { kind, quads: false, bf16: false, tiles: None });
        };
        #[cfg(target_arch = "x86_64")]
        if is_x86_feature_detected!("avx2") && is_x86_feature_detected!("fma") && is_x86_feature_detected!("f16c") {
            if is_x86_feature_detected!("avx512f")
                && is_x86_feature_detected!("avx512vl")
                && is_x86_feature_detected!("avx512bw")
            {
                let quads = is_x86_feature_detected!("avx512vnni");
                let bf16 = is_x86_feature_detected!("avx512bf16");
                add(Kind::Avx512, quads, bf16, (quads && bf16 && amx::is_usable()).then_some(Tiles::Amx));
            }
            add(Kind::Avx2, is_x86_feature_detected!("avxvnni"), false, None);
        }
        #[cfg(target_arch = "aarch64")]
        add(Kind::Neon, std::arch::is_aarch64_feature_detected!("dotprod"), false, None);
        // The tests reach the layouts of quads and of BF16 on any processor.
        add(Kind::Portable, cfg!(test), cfg!(test), None);
        found.dedup();
        found
    }

    /// The best set that could have AMX, with an emulation of it.
    #[cfg(test)]
    pub fn with_emulated_tiles() -> Option<Self> {
        let host = Self::detect().into_iter().find(|isa| isa.quads && isa.bf16 && UNSIGNED_QUADS)?;
        Some(Self { tiles: Some(Tiles::Emulated), ..host })
    }

    pub fn name(self) -> String {
        format!("{:?}", self.kind).to_lowercase()
    }

    /// Whether one instruction sums four products of bytes: VNNI, or Arm's dot product.
    pub fn has_quads(self) -> bool {
        self.quads
    }

    /// Whether one instruction sums two products of BF16 numbers.
    pub fn has_bf16(self) -> bool {
        self.bf16
    }

    /// A set with tiles has quads and BF16 too.
    pub fn tiles(self) -> Option<Tiles> {
        self.tiles
    }

    /// Whether [`Words::byte_pairs`] is one instruction.
    pub fn has_byte_pairs(self) -> bool {
        UNSIGNED_QUADS && (self.kind != Kind::Portable || cfg!(test))
    }

    /// The name with what multiplies quads of bytes in vectors.
    pub fn quad_name(self) -> String {
        let extension = if UNSIGNED_QUADS && self.kind != Kind::Portable { " vnni" } else { " dot" };
        format!("{}{}", self.name(), if self.quads { extension } else { "" })
    }

    pub fn lanes(self) -> usize {
        with_vector!(self, |V| V::LANES)
    }

    pub fn registers(self) -> usize {
        with_vector!(self, |V| V::REGISTERS)
    }

    /// # Safety
    /// As for the job's [`VectorJob::run`].
    pub unsafe fn run(self, job: impl VectorJob) {
        with_vector!(self, |V| V::outlined(
            #[inline(always)]
            || job.run::<V>()
        ))
    }
}

/// Implements the arithmetic operators of a vector type by its intrinsics.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! operators {
    ($vector:ty: $($operator:ident $method:ident $intrinsic:ident),*) => {$(
        impl std::ops::$operator for $vector {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                // SAFETY: the type is used only where its instruction set was detected.
                Self(unsafe { $intrinsic(self.0, other.0) })
            }
        }
    )*};
}

/// Implements safe methods of [`Vector`] whose bodies are intrinsics that touch no memory.
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
macro_rules! intrinsics {
    ($(fn $method:ident $parameters:tt -> $result:ty = $body:expr;)*) => {$(
        #[inline(always)]
        fn $method $parameters -> $result {
            // SAFETY: the type is used only where its instruction set was detected.
            unsafe { $body }
        }
    )*};
}
#[cfg(any(target_arch = "x86_64", target_arch = "aarch64"))]
use {intrinsics, operators};
