//! The ops that let a decoder run at the speed of memory: weights that stay packed, and a KV cache that stays put.

use crate::{Dim, Expr};

/// How the weights of an [`crate::Op::BlockMatMul`] are quantized.
///
/// Inputs: `[..., m, k]`; U8 codes `[n, k * bits / 8]`, with the first code of a byte in its lowest bits; float scales
/// `[n, k / block]`; and optionally zero points like the scales. A weight is `(code - zero point) * scale`.
///
/// With 8 bits the codes may instead be of the type [`crate::fp8::E4M3`]. They have no zero points.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub struct Blocks {
    /// 4 or 8.
    pub bits: usize,
    /// The neighbours along `k` that share a scale: a multiple of 16 that divides `k`.
    pub block: usize,
    /// Whether the model allows the first input to be rounded to 8 bits, with a scale for each of its blocks.
    pub rounds_input: bool,
}

impl Blocks {
    pub fn is_valid_for(self, depth: usize) -> bool {
        matches!(self.bits, 4 | 8)
            && self.block > 0
            && self.block.is_multiple_of(16)
            && depth.is_multiple_of(self.block)
    }

    /// The zero point of weights that have none of their own.
    pub fn middle(self) -> usize {
        1 << (self.bits - 1)
    }
}

/// Writes new rows into a KV cache, and leaves the others as its memory holds them.
///
/// The rows are a `Map` of all inputs but the last, which is I64 `[batch]` and says where along `axis` the rows of each
/// entry of axis 0 start. They must end within `length`. The result is a graph output that the caller keeps from run to
/// run. It lies with `axis` outermost, so a longer cache begins with a shorter one, and may be stored in 16 bits. The
/// interpreter has no earlier run, and gives zeros for the other rows. Only decoders' steps have it, so it is never stored.
#[derive(Debug, Clone, PartialEq)]
pub struct Append {
    pub shape: Vec<Dim>,
    pub expr: Expr,
    pub axis: usize,
    pub length: Dim,
}
