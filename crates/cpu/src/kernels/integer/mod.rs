//! Kernels that read 8-bit codes. Their sums are exact over the whole range of the codes.
//!
//! A product packs two 16-bit or four 8-bit steps of its depth into a word, which then takes the place
//! of a float in the panels and in the micro-kernel. The sums of a block go to scratch memory as
//! floats, and [`Requantize`] takes them from there through the epilogue.

mod pack;
mod product;
mod requantize;
mod steps;
mod windows;
mod winograd;

use tk_ir::DType;
use tk_passes::Kernel;

use super::micro::MicroKernel;
use crate::simd::UNSIGNED_QUADS;
pub use crate::strided::is_byte;
pub use pack::PackCodes;
pub use product::CodeProduct;
pub use windows::CodeWindows;
pub use winograd::{CodeWinograd, tile_sides};

/// The greatest depth whose sums fit a word, whatever the codes.
pub const MOST_DEPTH: i64 = 1 << 16;
/// The same for a depthwise convolution, which sums in floats.
pub const MOST_TAPS: i64 = 1 << 9;

/// Whether a kernel other than a `Map` is one of this module's.
pub fn reads_codes(kernel: &Kernel) -> bool {
    kernel.inputs.first().is_some_and(|input| is_byte(input.dtype))
}

/// How the codes of an input become the left operand of the micro-kernel.
#[derive(Debug, Clone, Copy)]
pub struct Coding {
    /// The steps of the depth in a word: 2 or 4.
    pub terms: usize,
    /// What the instruction needs added to each code, to take it as signed or as unsigned. Each column's
    /// sums start at a value that takes this out again.
    shift: i32,
}

impl Coding {
    /// `None` for floats.
    pub fn new(input: DType, micro: MicroKernel) -> Option<Self> {
        let has_quads = matches!(micro, MicroKernel::Quads(_) | MicroKernel::SmallQuads);
        let is_unsigned = has_quads && UNSIGNED_QUADS;
        let shift = match input {
            DType::I8 => 128 * i32::from(is_unsigned),
            DType::U8 => -128 * i32::from(!is_unsigned),
            _ => return None,
        };
        Some(Self { terms: if has_quads { 4 } else { 2 }, shift })
    }

    /// The exclusive or that applies the shift.
    #[inline(always)]
    fn flip(self) -> u8 {
        self.shift as u8
    }
}
