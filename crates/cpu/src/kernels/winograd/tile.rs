//! The sizes of Winograd's tiles, which of them suit a convolution, and how they cover an image.

use std::fmt;

use tk_ir::{Result, Sizes, Window};
use tk_passes::View;

use crate::kernels::integer;
use crate::kernels::sliding::Line;

/// With fewer input channels, the transforms cost more than the products that they save.
const FEWEST_CHANNELS: i64 = 8;
const FEWEST_STRIDED_CHANNELS: i64 = 32;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Tile {
    /// Down and across.
    pub(super) outputs: [usize; 2],
    pub(super) stride: usize,
}

impl fmt::Display for Tile {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "winograd {}x{}", self.outputs[0], self.outputs[1])
    }
}

impl Tile {
    /// The tiles that could pay for a convolution of one group.
    pub fn candidates(window: &Window, input: &View) -> Vec<Self> {
        if integer::is_byte(input.dtype) {
            let sides = integer::tile_sides(window, input.shape[1].as_usize().unwrap_or(0));
            return sides.into_iter().map(|side| Self { outputs: [side; 2], stride: 1 }).collect();
        }
        let fewest_channels = input.shape[1].bounds().0;
        let is_halving = window.strides == [2, 2] && window.dilations == [1, 1];
        let tiles: &[[usize; 2]] = match window.kernel[..] {
            _ if !input.is_channels_last() || fewest_channels < FEWEST_CHANNELS => &[],
            [3, 3] if is_halving && fewest_channels >= FEWEST_STRIDED_CHANNELS => &[[2, 2], [4, 4]],
            _ if window.strides.iter().any(|&stride| stride != 1) => &[],
            // A tile of 6x6 is left out: its rounding error is more than twice that of 4x6.
            [3, 3] => &[[2, 2], [4, 2], [4, 4], [4, 6]],
            [1, 3] | [3] => &[[1, 4], [1, 6]],
            [3, 1] => &[[4, 1], [6, 1]],
            _ => &[],
        };
        tiles.iter().map(|&outputs| Self { outputs, stride: window.strides[0] }).collect()
    }

    /// The outputs down a tile.
    pub fn height(self) -> usize {
        self.outputs[0]
    }

    /// The inputs of a tile, down and across.
    #[inline(always)]
    pub(super) fn sizes(self) -> [usize; 2] {
        self.outputs.map(|outputs| if outputs == 1 { 1 } else { (outputs - 1) * self.stride + 3 })
    }

    #[inline(always)]
    pub fn products(self) -> usize {
        self.sizes()[0] * self.sizes()[1]
    }

    /// How many tiles cover one image.
    pub fn count(self, window: &Window, sizes: &Sizes) -> Result<usize> {
        let [_, down, across] = Line::all(window, sizes)?;
        Ok(starts(&down, self.outputs[0]).len() * starts(&across, self.outputs[1]).len())
    }
}

/// The distance between the positions of a tile.
pub fn spacing(line: &Line) -> usize {
    line.taps.get(1).map_or(1, |second| (second - line.taps[0]) as usize)
}

/// The first output of each tile. With dilation, the tiles interleave.
pub fn starts(line: &Line, outputs: usize) -> Vec<usize> {
    (0..line.output).filter(|start| start % (outputs * spacing(line)) < spacing(line)).collect()
}
