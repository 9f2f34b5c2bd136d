//! The micro-kernels, which multiply a few rows by one panel of weights.
//!
//! Each owns the layout of its panels, and any state of the processor that it needs.
//! Convolutions and products know them only through [`MicroKernel`].

// Without AMX, the enumeration of tile units is empty.
#![cfg_attr(not(target_arch = "x86_64"), allow(unused))]

mod blocks;
mod compact;
mod pack_halves;
mod tiles;

use tk_ir::DType;

use super::gemm::{Bf16Pairs, Floats, Pairs, Panels, Quads, SmallQuads, Strip, TILE_ROWS};
use super::lookahead::Lookahead;
use crate::simd::amx::{SIDE, TileUnit};
use crate::simd::{Half, Isa, Tiles, Vector, with_tile_unit};
pub use blocks::BlockForm;
use compact::{Sixteen, multiply_or_widen};
pub use pack_halves::PackHalves;

/// Two products of such a weight and a byte fit in 16 bits. Quantizers keep to it when told to reduce the range.
pub const LARGEST_SMALL_CODE: u8 = 64;
/// Widening a panel in each run takes a few percent longer, so it is kept for the matrices that fill a model's memory.
const MOST_WIDENED_CODES: usize = 512 << 10;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum MicroKernel {
    Floats,
    /// FP32 arithmetic on weights that stay in 16 bits.
    Halves(Half),
    /// Weights of 4 or 8 bits with a scale for each block.
    Blocks(BlockForm),
    /// Both operands are rounded to BF16, with two steps of the depth in a word. The sums are FP32.
    Bf16(Option<Tiles>),
    /// Codes widened to 16 bits, two steps to a word.
    Pairs,
    /// The same for a large matrix, whose weights stay bytes until their panel is needed. [`MicroKernel::panels`] picks it.
    NarrowPairs,
    /// Codes, four steps to a word.
    Quads(Option<Tiles>),
    /// The same without VNNI, for weights up to [`LARGEST_SMALL_CODE`].
    SmallQuads,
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
            Self::Blocks(BlockForm { bits, dots: None, .. }) => format!("{} {bits}-bit blocks", isa.name()),
            Self::Blocks(BlockForm { bits, .. }) => format!("{} int8 by {bits}-bit blocks", isa.quad_name()),
            Self::Bf16(None) => format!("{} bf16", isa.name()),
            Self::Bf16(Some(_)) => "amx bf16".into(),
            Self::Pairs | Self::NarrowPairs | Self::Quads(None) => format!("{} int8", isa.quad_name()),
            Self::Quads(Some(_)) => "amx int8".into(),
            Self::SmallQuads => format!("{} int8 by 7-bit weights", isa.name()),
        }
    }

    #[inline(always)]
    fn tiles(self) -> Option<Tiles> {
        if let Self::Bf16(tiles) | Self::Quads(tiles) = self { tiles } else { None }
    }

    #[inline(always)]
    pub fn has_tiles(self) -> bool {
        self.tiles().is_some()
    }

    /// The depth may be cut into passes at a multiple of this. But for blocks, it is also padded to one with zeros.
    #[inline(always)]
    pub fn step_multiple(self) -> usize {
        match self {
            Self::Floats => 1,
            Self::Halves(_) | Self::Bf16(None) | Self::Pairs => 2,
            Self::NarrowPairs | Self::Quads(None) | Self::SmallQuads => 4,
            Self::Bf16(Some(_)) => 2 * SIDE,
            Self::Quads(Some(_)) => 4 * SIDE,
            // One block may end within a row of words.
            Self::Blocks(form) => 2 * form.block,
        }
    }

    /// The rows of a panel that hold this many steps.
    #[inline(always)]
    pub fn weight_words(self, steps: usize) -> usize {
        let words = match self {
            Self::Floats => steps,
            Self::Halves(_) | Self::Bf16(_) | Self::Pairs => steps.div_ceil(2),
            Self::NarrowPairs | Self::Quads(_) | Self::SmallQuads => steps.div_ceil(4),
            Self::Blocks(form) => form.weight_words(steps),
        };
        if self.has_tiles() { words.next_multiple_of(SIDE) } else { words }
    }

    /// The words in a row of the left operand, if that is codes.
    #[inline(always)]
    pub fn code_words(self, steps: usize) -> usize {
        if self == Self::NarrowPairs { Self::Pairs.weight_words(steps) } else { self.weight_words(steps) }
    }

    /// The words that [`MicroKernel::encode`] makes of this many floats. `None` if it reads floats where they lie.
    #[inline(always)]
    pub fn encoded_words(self, steps: usize) -> Option<usize> {
        if let Self::Blocks(form) = self { form.encoded_words(steps) } else { None }
    }

    /// Whether it widens its weights to FP32.
    fn widens(self) -> bool {
        matches!(self, Self::Halves(_) | Self::Blocks(BlockForm { dots: None, .. }))
    }

    /// The rows that it multiplies at a time. Tiles read up to a multiple of this many, whatever those hold.
    #[inline(always)]
    pub fn tile_rows(self) -> usize {
        if self.has_tiles() { 2 * SIDE } else { TILE_ROWS }
    }

    /// How many multiply-adds of vectors take as long as this many steps do for one row and one vector of columns.
    pub fn multiply_adds(self, steps: usize) -> f64 {
        /// Tiles wait for the second-level cache, so this is half of what their peak would give.
        const TILE_SPEEDUP: f64 = 4.0;
        match self {
            _ if self.widens() => steps as f64,
            Self::NarrowPairs => self.code_words(steps) as f64,
            _ if self.has_tiles() => self.weight_words(steps) as f64 / TILE_SPEEDUP,
            _ => self.encoded_words(steps).unwrap_or(self.weight_words(steps)) as f64,
        }
    }

    pub fn panels(self, columns: usize, steps: usize, isa: Isa) -> Panels {
        if self == Self::Pairs && columns * steps > MOST_WIDENED_CODES {
            return Self::NarrowPairs.panels(columns, steps, isa);
        }
        let usual = Panels::new(columns, self.weight_words(steps), isa);
        let cut = match self {
            _ if self.has_tiles() => usual.cut(2 * SIDE, SIDE),
            _ if self.widens() => usual.cut(usual.width, usual.width),
            Self::Blocks(_) => usual.cut(blocks::DOT_VECTORS * isa.lanes(), blocks::DOT_VECTORS * isa.lanes()),
            _ => usual,
        };
        Panels { micro: self, steps, ..cut }
    }

    /// The floats of scratch memory that it needs for a pass of this many steps.
    pub fn scratch(self, steps: usize, rows: usize, panels: &Panels) -> usize {
        match self {
            Self::NarrowPairs => self.code_words(steps) * panels.width.max(panels.pitch(panels.count - 1)),
            _ if self.widens() && rows > compact::FEW_ROWS => steps * panels.width,
            _ => 0,
        }
    }

    /// Readies this thread for products of BF16 numbers or of codes, until the result is dropped.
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
        if let Self::Blocks(form) = self {
            form.encode::<V>(from, to, steps);
        }
    }

    /// Computes a strip of floats. Its depth counts steps, and its left operand is encoded if the micro-kernel does that.
    ///
    /// # Safety
    /// As for [`Strip::multiply`], with the [`MicroKernel::scratch`] that it asked for.
    #[inline(always)]
    pub unsafe fn multiply<V: Vector>(self, strip: Strip, rows: usize, ahead: &mut Lookahead, scratch: *mut f32) {
        let floats = match self {
            Self::Blocks(form @ BlockForm { dots: Some(_), .. }) => {
                form.multiply::<V>(&strip, rows);
                None
            }
            Self::Blocks(form) => multiply_or_widen::<V>(form, &strip, rows, scratch),
            Self::Halves(Half::F16) => multiply_or_widen::<V>(Sixteen::<false>, &strip, rows, scratch),
            Self::Halves(Half::BF16) => multiply_or_widen::<V>(Sixteen::<true>, &strip, rows, scratch),
            _ => Some(strip.weights),
        };
        if let Some(weights) = floats {
            Strip { weights, ..strip }.cover::<V, true, Floats>(rows, ahead);
        }
    }

    /// Computes a strip of BF16 numbers, whose depth counts words. AMX stores only bare sums. It leaves the vector units
    /// idle, so it calls `meanwhile` at each of its steps.
    ///
    /// # Safety
    /// As for [`Strip::multiply`], after [`MicroKernel::begin`]. With tiles, both the left operand and the output have
    /// room for whole ones.
    #[inline(always)]
    pub unsafe fn sum_bf16<V: Vector>(
        self,
        strip: &Strip,
        rows: usize,
        ahead: &mut Lookahead,
        meanwhile: impl FnMut(),
    ) {
        match self.tiles() {
            Some(tiles) => with_tile_unit!(tiles, |Unit| tiles::sum_bf16::<Unit>(strip, rows, ahead, meanwhile)),
            None => sum_bf16_on_vectors::<V>(strip, rows, ahead),
        }
    }

    /// Computes a strip of codes, whose depth counts words. Its bias is words too, and its sums are stored as floats.
    ///
    /// # Safety
    /// As for [`Strip::multiply`], after [`MicroKernel::begin`], with the [`MicroKernel::scratch`] that it asked for.
    #[inline(always)]
    pub unsafe fn multiply_codes<V: Vector>(
        self,
        strip: &Strip,
        rows: usize,
        ahead: &mut Lookahead,
        scratch: *mut f32,
    ) {
        match self {
            Self::Quads(Some(tiles)) => {
                with_tile_unit!(tiles, |Unit| tiles::multiply_codes::<V, Unit>(strip, rows, ahead))
            }
            Self::Quads(None) => strip.cover::<V, false, Quads>(rows, ahead),
            Self::SmallQuads => strip.cover::<V, false, SmallQuads>(rows, ahead),
            _ => {
                let weights = if self == Self::NarrowPairs { widen_codes::<V>(strip, scratch) } else { strip.weights };
                Strip { weights, ..*strip }.cover::<V, false, Pairs>(rows, ahead);
            }
        }
    }
}

/// Turns a panel of [`MicroKernel::NarrowPairs`] into one of [`MicroKernel::Pairs`], whose weights are in the same order.
#[inline(always)]
unsafe fn widen_codes<V: Vector>(strip: &Strip, to: *mut f32) -> *const f32 {
    for word in (0..strip.depth * strip.columns).step_by(V::LANES) {
        V::load_halves(strip.weights.cast::<u8>().add(2 * word), 0).store(to.add(word));
    }
    to
}

/// It is compiled once for all callers.
#[inline(never)]
unsafe fn sum_bf16_on_vectors<V: Vector>(strip: &Strip, rows: usize, ahead: &mut Lookahead) {
    if V::MAY_MULTIPLY_BF16 {
        strip.cover::<V, true, Bf16Pairs>(rows, ahead);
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
