//! The micro-kernels, which multiply a few rows by one panel of weights.
//!
//! Each owns the layout of its panels, the form of its left operand and any state of the processor that it needs.
//! Convolutions and products know them only through [`MicroKernel`].

// Without AMX, the enumeration of tile units is empty.
#![cfg_attr(not(target_arch = "x86_64"), allow(unused))]

mod compact;
mod pack_halves;
mod tiles;

use tk_ir::DType;

use super::gemm::{Bf16Pairs, Floats, Pairs, Panels, Quads, Strip, TILE_ROWS};
use super::lookahead::Lookahead;
use crate::simd::amx::{SIDE, TileUnit};
use crate::simd::{Half, Isa, Tiles, Vector, each_vector, with_tile_unit};
pub use pack_halves::PackHalves;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MicroKernel {
    Floats,
    /// FP32 arithmetic on weights that stay in 16 bits.
    Halves(Half),
    /// Both operands are rounded to BF16, with two steps of the depth in a word. The sums are FP32.
    Bf16(Option<Tiles>),
    /// Codes widened to 16 bits, two steps to a word.
    Pairs,
    /// Codes, four steps to a word.
    Quads(Option<Tiles>),
}

impl MicroKernel {
    /// For operands that are stored in these types, if the layer is not to be rounded to BF16.
    pub fn exact(input: DType, weights: DType, isa: Isa) -> Self {
        match input {
            DType::I8 | DType::U8 if isa.has_quads() => Self::Quads(isa.tiles()),
            DType::I8 | DType::U8 => Self::Pairs,
            _ => Half::of(weights).map_or(Self::Floats, Self::Halves),
        }
    }

    pub fn name(self, isa: Isa) -> String {
        match self {
            Self::Floats => isa.name(),
            Self::Halves(half) => format!("{} {half:?} weights", isa.name()).to_lowercase(),
            Self::Bf16(None) => format!("{} bf16", isa.name()),
            Self::Bf16(Some(_)) => "amx bf16".into(),
            Self::Pairs | Self::Quads(None) => format!("{} int8", isa.quad_name()),
            Self::Quads(Some(_)) => "amx int8".into(),
        }
    }

    #[inline(always)]
    fn tiles(self) -> Option<Tiles> {
        if let Self::Bf16(tiles) | Self::Quads(tiles) = self { tiles } else { None }
    }

    /// The steps of the depth that share a word of the panels.
    #[inline(always)]
    pub fn terms(self) -> usize {
        match self {
            Self::Floats => 1,
            Self::Halves(_) | Self::Bf16(_) | Self::Pairs => 2,
            Self::Quads(_) => 4,
        }
    }

    /// The depth is padded with zeros to a multiple of this, and may be cut into passes at one.
    #[inline(always)]
    pub fn step_multiple(self) -> usize {
        self.terms() * if self.tiles().is_some() { SIDE } else { 1 }
    }

    /// The rows of a panel that hold this many steps.
    #[inline(always)]
    pub fn weight_words(self, steps: usize) -> usize {
        match self {
            Self::Floats => steps,
            _ => steps.next_multiple_of(self.step_multiple()) / self.terms(),
        }
    }

    /// The words that [`MicroKernel::encode`] makes of this many floats. `None` if it reads floats where they lie.
    #[inline(always)]
    pub fn encoded_words(self, steps: usize) -> Option<usize> {
        matches!(self, Self::Bf16(_)).then(|| self.weight_words(steps))
    }

    /// The rows that it multiplies at a time. Tiles read up to a multiple of this many, whatever those hold.
    #[inline(always)]
    pub fn tile_rows(self) -> usize {
        if self.tiles().is_some() { 2 * SIDE } else { TILE_ROWS }
    }

    /// How many multiply-adds of vectors take as long as this many steps do for one row and one vector of columns.
    pub fn multiply_adds(self, steps: usize) -> f64 {
        /// Tiles wait for the second-level cache, so this is half of what their peak would give.
        const TILE_SPEEDUP: f64 = 4.0;
        match self {
            Self::Floats | Self::Halves(_) => steps as f64,
            _ if self.tiles().is_some() => self.weight_words(steps) as f64 / TILE_SPEEDUP,
            _ => self.weight_words(steps) as f64,
        }
    }

    pub fn panels(self, columns: usize, steps: usize, isa: Isa) -> Panels {
        let usual = Panels::new(columns, self.weight_words(steps), isa);
        let cut = match self {
            _ if self.tiles().is_some() => usual.cut(2 * SIDE, SIDE),
            Self::Halves(_) => usual.cut(usual.width, usual.width),
            _ => usual,
        };
        Panels { micro: self, steps, ..cut }
    }

    /// The floats of scratch memory that [`MicroKernel::multiply`] needs for a pass of this many steps.
    pub fn scratch(self, steps: usize, rows: usize, panels: &Panels) -> usize {
        if matches!(self, Self::Halves(_)) && rows > compact::FEW_ROWS { steps * panels.width } else { 0 }
    }

    /// Readies this thread for [`MicroKernel::multiply`], until the result is dropped.
    #[inline(always)]
    pub fn begin(self) -> Option<Configured> {
        // SAFETY: a `Tiles` comes only from detection.
        self.tiles().inspect(|&tiles| unsafe { with_tile_unit!(tiles, |Unit| Unit::configure()) }).map(Configured)
    }

    /// Turns a row of floats into a row of the left operand.
    ///
    /// # Safety
    /// The micro-kernel has [`MicroKernel::encoded_words`], and `to` has room for those and one more vector.
    #[inline(always)]
    pub unsafe fn encode<V: Vector>(self, from: *const f32, to: *mut f32, steps: usize) {
        round_to_bf16::<V>(from, to.cast(), steps);
        self.pad_bf16(to.cast(), steps);
    }

    /// Ends a row of this many BF16 numbers with zeros, since even a weight of zero would not hide a NaN.
    ///
    /// # Safety
    /// As for [`MicroKernel::encode`].
    #[inline(always)]
    pub unsafe fn pad_bf16(self, row: *mut u16, steps: usize) {
        if steps & (self.step_multiple() - 1) != 0 {
            row.add(steps).write_bytes(0, steps.next_multiple_of(self.step_multiple()) - steps);
        }
    }

    /// Computes a strip of floats. Its depth counts steps, and its left operand is encoded if the micro-kernel does that.
    ///
    /// # Safety
    /// As for [`Strip::multiply`], after [`MicroKernel::begin`], with the [`MicroKernel::scratch`] that it asked for.
    #[inline(always)]
    pub unsafe fn multiply<V: Vector>(self, mut strip: Strip, rows: usize, ahead: &mut Lookahead, scratch: *mut f32) {
        match self {
            Self::Bf16(tiles) => {
                strip.depth = self.weight_words(strip.depth);
                if let Some(tiles) = tiles {
                    with_tile_unit!(tiles, |Unit| tiles::multiply::<V, Unit, false>(&strip, rows, ahead));
                } else if V::MAY_MULTIPLY_BF16 {
                    strip.cover::<V, true, Bf16Pairs>(rows, ahead);
                }
                return;
            }
            Self::Halves(half) if rows <= compact::FEW_ROWS => return compact::multiply_few::<V>(half, &strip, rows),
            Self::Halves(half) => {
                compact::widen::<V>(half, &strip, scratch);
                strip.weights = scratch;
            }
            _ => {}
        }
        strip.cover::<V, true, Floats>(rows, ahead);
    }

    /// Computes a strip of codes, whose depth counts words. Its bias is words too, and its sums are stored as floats.
    ///
    /// # Safety
    /// As for [`Strip::multiply`], after [`MicroKernel::begin`].
    #[inline(always)]
    pub unsafe fn multiply_codes<V: Vector>(self, strip: &Strip, rows: usize, ahead: &mut Lookahead) {
        match self {
            Self::Quads(Some(tiles)) => {
                with_tile_unit!(tiles, |Unit| tiles::multiply::<V, Unit, true>(strip, rows, ahead))
            }
            Self::Quads(None) => strip.cover::<V, false, Quads>(rows, ahead),
            _ => strip.cover::<V, false, Pairs>(rows, ahead),
        }
    }
}

/// This thread's tiles, from their configuration to their release.
pub struct Configured(Tiles);

impl Drop for Configured {
    fn drop(&mut self) {
        // SAFETY: the tiles were configured.
        unsafe { with_tile_unit!(self.0, |Unit| Unit::release()) }
    }
}

/// Writes whole vectors, with zeros after the last number.
///
/// # Safety
/// The instruction set multiplies BF16, and `to` has room.
#[inline(always)]
pub unsafe fn round_to_bf16<V: Vector>(from: *const f32, to: *mut u16, length: usize) {
    if V::MAY_MULTIPLY_BF16 {
        each_vector!(V, length, |at, count| V::load_up_to(from.add(at), count).store_bf16_operand(to.add(at)));
    }
}
