//! Reuse of a window's pixels in shared memory: one strip of pixels serves all the taps along the last axis.

use tk_ir::Dim;

use crate::families::product::Product;

/// Each tap has its own tile of weights in every stage.
const MOST_TAPS: usize = 11;
const LONGEST_REACH: usize = 64;

/// The window's last axis.
#[derive(Clone, Copy)]
pub struct Strips {
    pub taps: usize,
    pub dilation: usize,
    pub pad: i64,
}

impl Strips {
    /// Each step has its own rows.
    pub const NONE: Self = Self { taps: 1, dilation: 1, pad: 0 };

    /// Neighbouring results must read neighbouring pixels, also from one line to the next.
    pub fn of(product: &Product) -> Option<Self> {
        let window = product.window.as_ref().filter(|_| product.tensor_cores && product.packed && !product.scatters)?;
        let last = window.kernel.len() - 1;
        let strips =
            Self { taps: window.kernel[last], dilation: window.dilations[last], pad: window.pads[last].as_const()? };
        let keeps_lines = window.strides[last] == 1 && window.output[last] == product.input().shape[last + 2];
        (keeps_lines && (2..=MOST_TAPS).contains(&strips.taps) && strips.reach() <= LONGEST_REACH).then_some(strips)
    }

    /// The pixels that a strip has beyond its tile's.
    fn reach(self) -> usize {
        (self.taps - 1) * self.dilation
    }

    /// The rows of A in a stage. They end where the swizzle repeats.
    pub fn rows(self, tile_rows: usize) -> usize {
        (tile_rows + self.reach()).next_multiple_of(8)
    }

    /// The product as its rows of A load, which is with one tap along the last axis.
    pub fn as_loaded<'a>(self, product: &Product<'a>) -> Product<'a> {
        let mut loaded = product.clone();
        if let Some(window) = loaded.window.as_mut().filter(|_| self.taps > 1) {
            let last = window.kernel.len() - 1;
            window.kernel[last] = 1;
            window.pads[last] = Dim::ZERO;
        }
        loaded
    }
}
