//! Four lanes in plain Rust, which the compiler maps to whatever the baseline processor has.

use std::array::from_fn;

use super::{Halves, Vector, Words};

#[derive(Clone, Copy)]
pub struct Portable([f32; 4]);

impl Portable {
    #[inline(always)]
    fn zip<R>(self, other: Self, f: impl Fn(f32, f32) -> R) -> [R; 4] {
        let a = self.0;
        let b = other.0;
        [f(a[0], b[0]), f(a[1], b[1]), f(a[2], b[2]), f(a[3], b[3])]
    }
}

macro_rules! operators {
    ($($operator:ident $method:ident),*) => {$(
        impl std::ops::$operator for Portable {
            type Output = Self;
            #[inline(always)]
            fn $method(self, other: Self) -> Self {
                Self(self.zip(other, <f32 as std::ops::$operator>::$method))
            }
        }
    )*};
}
operators!(Add add, Sub sub, Mul mul, Div div);

impl Words for Portable {}

impl Halves for Portable {
    const MAY_MULTIPLY_BF16: bool = cfg!(test);
}

impl Vector for Portable {
    const LANES: usize = 4;
    const REGISTERS: usize = 16;
    type Mask = [bool; 4];

    #[inline(never)]
    fn outlined<R>(body: impl FnOnce() -> R) -> R {
        body()
    }

    #[inline(always)]
    fn splat(value: f32) -> Self {
        Self([value; 4])
    }

    #[inline(always)]
    unsafe fn load(from: *const f32) -> Self {
        Self(from.cast::<[f32; 4]>().read())
    }

    #[inline(always)]
    unsafe fn store(self, to: *mut f32) {
        to.cast::<[f32; 4]>().write(self.0);
    }

    unsafe fn load_part(from: *const f32, count: usize) -> Self {
        Self(from_fn(|lane| if lane < count { *from.add(lane) } else { 0.0 }))
    }

    unsafe fn store_part(self, to: *mut f32, count: usize) {
        to.copy_from_nonoverlapping(self.0.as_ptr(), count);
    }

    #[inline(always)]
    fn mul_add(self, factor: Self, addend: Self) -> Self {
        self * factor + addend
    }

    #[inline(always)]
    fn at_least(self, low: Self) -> Self {
        Self(self.zip(low, |x, low| if low > x { low } else { x }))
    }

    #[inline(always)]
    fn at_most(self, high: Self) -> Self {
        Self(self.zip(high, |x, high| if high < x { high } else { x }))
    }

    #[inline(always)]
    fn swap(self, distance: usize) -> Self {
        Self(from_fn(|lane| self.0[lane ^ distance]))
    }

    #[inline(always)]
    fn sqrt(self) -> Self {
        Self(self.0.map(f32::sqrt))
    }

    #[inline(always)]
    fn bits_to_exponent(self) -> Self {
        Self(self.0.map(|x| f32::from_bits(x.to_bits() << 23)))
    }

    #[inline(always)]
    fn less(self, other: Self) -> [bool; 4] {
        self.zip(other, |a, b| a < b)
    }

    #[inline(always)]
    fn equal(self, other: Self) -> [bool; 4] {
        self.zip(other, |a, b| a == b)
    }

    #[inline(always)]
    fn select(mask: [bool; 4], if_true: Self, if_false: Self) -> Self {
        Self(from_fn(|lane| if mask[lane] { if_true.0[lane] } else { if_false.0[lane] }))
    }
}

#[cfg(not(any(target_arch = "aarch64", target_arch = "x86_64")))]
#[inline(always)]
pub unsafe fn transpose_4x4(from: *const f32, from_stride: isize, to: *mut f32, to_stride: isize) {
    for (r, c) in (0..16).map(|at| (at / 4, at % 4)) {
        *to.offset(c * to_stride + r) = *from.offset(r * from_stride + c);
    }
}
