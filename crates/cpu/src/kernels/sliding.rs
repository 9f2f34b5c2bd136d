//! The geometry of a window that slides over an image. Images of fewer axes count as three-dimensional.

use std::ops::Range;

use tk_ir::{Result, Sizes, Window};

use crate::strided::{Strided, evaluate_all, evaluate_shape};

pub const AXES: usize = 3;

/// The spatial axes, with `filler` for the missing outer ones.
pub fn spatial<T: Copy>(values: &[T], filler: T) -> [T; AXES] {
    std::array::from_fn(|axis| (axis + values.len()).checked_sub(AXES).map_or(filler, |own| values[own]))
}

/// One axis of a window: tap `k` of output `o` lies at input position `o * step + taps[k]`.
#[derive(Debug, Clone)]
pub struct Line {
    pub output: usize,
    pub step: usize,
    pub taps: Vec<isize>,
}

impl Line {
    pub fn all(window: &Window, sizes: &Sizes) -> Result<[Self; AXES]> {
        let kernel = spatial(&window.kernel, 1);
        let steps = spatial(&window.strides, 1);
        let dilations = spatial(&window.dilations, 1);
        let pads = spatial(&evaluate_all(&window.pads, sizes)?, 0);
        let output = spatial(&evaluate_shape(&window.output, sizes)?, 1);
        Ok(std::array::from_fn(|axis| Self {
            output: output[axis],
            step: steps[axis],
            taps: (0..kernel[axis]).map(|tap| (tap * dilations[axis]) as isize - pads[axis]).collect(),
        }))
    }

    /// The outputs whose taps all lie inside an input of this size.
    fn interior(&self, size: usize) -> Range<usize> {
        let step = self.step as isize;
        let start = self.taps.iter().map(|tap| (step - 1 - tap).div_euclid(step)).fold(0, isize::max);
        let ends = self.taps.iter().map(|tap| (size as isize - 1 - tap).div_euclid(step) + 1);
        start as usize..ends.fold(self.output as isize, isize::min).max(start) as usize
    }
}

/// Every choice of one item for each axis, in row-major order.
pub fn combinations<T: Copy>(axes: [&[T]; AXES]) -> Vec<[T; AXES]> {
    let [z, y, x] = axes;
    z.iter().flat_map(|&z| y.iter().flat_map(move |&y| x.iter().map(move |&x| [z, y, x]))).collect()
}

/// An output position.
#[derive(Clone, Copy)]
pub struct Pixel {
    pub image: usize,
    pub at: [usize; AXES],
}

pub struct Sliding {
    pub input: Strided,
    pub lines: [Line; AXES],
    pub size: [usize; AXES],
    pub strides: [isize; AXES],
    pub interior: [Range<usize>; AXES],
    /// Each tap's position on each axis, and its offset in the input.
    pub taps: Vec<([isize; AXES], isize)>,
}

impl Sliding {
    pub fn new(input: &Strided, lines: [Line; AXES]) -> Self {
        let size = spatial(&input.shape[2..], 1);
        let strides = spatial(&input.strides[2..], 0);
        let with_offset = |tap: [isize; AXES]| (tap, tap.iter().zip(strides).map(|(at, stride)| at * stride).sum());
        let taps = combinations(lines.each_ref().map(|line| &line.taps[..])).into_iter().map(with_offset).collect();
        let interior = std::array::from_fn(|axis| lines[axis].interior(size[axis]));
        Self { input: input.clone(), lines, size, strides, interior, taps }
    }

    /// The outputs along the innermost axis.
    #[inline(always)]
    pub fn width(&self) -> usize {
        self.lines[2].output
    }

    /// How far the input moves from one output to the next along the innermost axis.
    #[inline(always)]
    pub fn advance(&self) -> isize {
        self.lines[2].step as isize * self.strides[2]
    }

    #[inline(always)]
    pub fn pixel(&self, index: usize) -> Pixel {
        let [depth, height, width] = [0, 1, 2].map(|axis| self.lines[axis].output);
        let line = index / width;
        let plane = index / width / height;
        Pixel { image: plane / depth, at: [plane % depth, line % height, index % width] }
    }

    /// Moves on by `count` outputs in row-major order.
    #[inline(always)]
    pub fn skip(&self, pixel: &mut Pixel, count: usize) {
        pixel.at[2] += count;
        while pixel.at[2] >= self.width() {
            pixel.at[2] -= self.width();
            pixel.at[1] += 1;
            if pixel.at[1] == self.lines[1].output {
                pixel.at[0] += 1;
                pixel.at[1] = 0;
                if pixel.at[0] == self.lines[0].output {
                    pixel.image += 1;
                    pixel.at[0] = 0;
                }
            }
        }
    }

    /// The offset in the input that a pixel's taps count from.
    #[inline(always)]
    pub fn origin(&self, pixel: Pixel) -> isize {
        let along = |axis: usize| (pixel.at[axis] * self.lines[axis].step) as isize * self.strides[axis];
        pixel.image as isize * self.input.strides[0] + along(0) + along(1) + along(2)
    }

    /// How many outputs from this one on, in its line, have all their taps inside the input.
    #[inline(always)]
    pub fn interior_run(&self, pixel: Pixel) -> usize {
        let inside = |axis: usize| self.interior[axis].contains(&pixel.at[axis]);
        if inside(0) && inside(1) && inside(2) { self.interior[2].end - pixel.at[2] } else { 0 }
    }

    #[inline(always)]
    pub fn is_inside(&self, pixel: Pixel, tap: [isize; AXES]) -> bool {
        let inside =
            |axis: usize| (pixel.at[axis] * self.lines[axis].step).wrapping_add_signed(tap[axis]) < self.size[axis];
        inside(0) & inside(1) & inside(2)
    }
}
