//! Walks the tiles of the images: transforms their inputs, and transforms and stores their outputs.

use std::ops::Range;

use super::{Winograd, transform};
use crate::kernels::gemm::Rows;
use crate::kernels::lookahead::Runs;
use crate::simd::Vector;
use crate::stage::Frame;
use crate::strided::Strided;

/// The strides of a view's images, lines and pixels.
#[inline(always)]
fn image_strides(view: &Strided) -> [isize; 3] {
    [view.strides[0], if view.rank() == 4 { view.strides[2] } else { 0 }, view.strides[view.rank() - 1]]
}

/// The pixels of one tile in one view.
#[derive(Clone, Copy)]
struct Patch {
    start: *mut f32,
    steps: [isize; 2],
}

impl Patch {
    #[inline(always)]
    fn at(self, y: usize, x: usize, channel: usize) -> *mut f32 {
        self.start.wrapping_offset(y as isize * self.steps[0] + x as isize * self.steps[1] + channel as isize)
    }
}

/// A tile: its image, and its numbers down and across.
#[derive(Clone, Copy)]
struct Cursor {
    image: usize,
    down: usize,
    across: usize,
}

impl Winograd {
    #[inline(always)]
    fn cursor(&self, tile: usize) -> Cursor {
        let [down, across] = [0, 1].map(|axis| self.axes[axis].starts.len());
        Cursor { image: tile / across / down, down: tile / across % down, across: tile % across }
    }

    /// The tile's image and first output; then moves on to the next tile.
    #[inline(always)]
    fn advance(&self, at: &mut Cursor) -> [usize; 3] {
        let [down, across] = &self.axes;
        let first = [at.image, down.starts[at.down], across.starts[at.across]];
        *at = if at.across + 1 < across.starts.len() {
            Cursor { across: at.across + 1, ..*at }
        } else if at.down + 1 < down.starts.len() {
            Cursor { image: at.image, down: at.down + 1, across: 0 }
        } else {
            Cursor { image: at.image + 1, down: 0, across: 0 }
        };
        first
    }

    /// Finds the tiles of a view from their first pixels.
    #[inline(always)]
    fn patches(&self, view: &Strided, frame: &Frame) -> impl Fn([isize; 3]) -> Patch + use<> {
        let start = view.floats(frame);
        let [image, line, pixel] = image_strides(view);
        let steps = [line * self.axes[0].spacing as isize, pixel * self.axes[1].spacing as isize];
        move |[n, y, x]| Patch { start: start.wrapping_offset(n * image + y * line + x * pixel), steps }
    }

    /// Writes product `p` of the `t`th of `tiles` to row `t` of `to`, `p * plane` floats on.
    #[inline(always)]
    pub(super) unsafe fn transform_inputs<V: Vector, const DOWN: usize, const ACROSS: usize>(
        &self,
        tiles: Range<usize>,
        to: Rows,
        plane: usize,
        frame: &Frame,
    ) {
        let [down, across] = &self.axes;
        let channels = self.input.shape[1];
        let stride = self.tile.stride as isize;
        let mut cursor = self.cursor(tiles.start);
        let patch_at = self.patches(&self.input, frame);
        for row in 0..tiles.len() {
            let [image, y, x] = self.advance(&mut cursor).map(|at| at as isize);
            let y = y * stride + down.first_tap;
            let x = x * stride + across.first_tap;
            let patch = patch_at([image, y, x]);
            let inside = |i: usize, j: usize| {
                (i * down.spacing).wrapping_add_signed(y) < down.inputs
                    && (j * across.spacing).wrapping_add_signed(x) < across.inputs
            };
            let whole = if inside(0, 0) && inside(DOWN - 1, ACROSS - 1) { channels - channels % V::LANES } else { 0 };
            for channel in (0..whole).step_by(V::LANES) {
                transform::tile_inputs::<V, DOWN, ACROSS>(
                    to.at(row, channel),
                    plane,
                    #[inline(always)]
                    |i, j| V::load(patch.at(i, j, channel)),
                );
            }
            for channel in (whole..channels).step_by(V::LANES) {
                transform::tile_inputs::<V, DOWN, ACROSS>(
                    to.at(row, channel),
                    plane,
                    #[inline(always)]
                    |i, j| match inside(i, j) {
                        true => V::load_up_to(patch.at(i, j, channel), channels - channel),
                        false => V::splat(0.0),
                    },
                );
            }
        }
    }

    /// Completes some panels' channels from their products, which lie as in [`Self::transform_inputs`].
    #[inline(always)]
    pub(super) unsafe fn transform_outputs<V: Vector, const DOWN: usize, const ACROSS: usize>(
        &self,
        tiles: Range<usize>,
        panels: Range<usize>,
        (products, plane): (Rows, usize),
        frame: &Frame,
    ) {
        let [down, across] = &self.axes;
        let columns = self.panels.columns_of(panels);
        let height = transform::outputs(DOWN);
        let width = transform::outputs(ACROSS);
        let bias = frame.floats(self.packed).add(self.panels.floats() + columns.start);
        let activation = self.finish.activation;
        let mut cursor = self.cursor(tiles.start);
        let output_at = self.patches(&self.finish.output, frame);
        let residual_at = self.finish.residual.as_ref().map(|(view, _)| self.patches(view, frame));
        for row in 0..tiles.len() {
            let first @ [_, y, x] = self.advance(&mut cursor);
            let first = first.map(|at| at as isize);
            let output = output_at(first);
            let residual = residual_at.as_ref().map(|at| at(first));
            let inside =
                |i: usize, j: usize| y + i * down.spacing < down.outputs && x + j * across.spacing < across.outputs;
            for at in (0..columns.len()).step_by(V::LANES) {
                let channel = columns.start + at;
                let count = columns.len() - at;
                let bias = V::load(bias.add(at));
                macro_rules! complete {
                    ($count:expr, $inside:expr) => {
                        transform::tile_outputs::<V, DOWN, ACROSS>(
                            products.at(row, at),
                            plane,
                            #[inline(always)]
                            |i, values| {
                                for j in 0..width {
                                    values[j] = values[j] + bias;
                                    if let Some(residual) = residual
                                        && $inside(i, j)
                                    {
                                        values[j] = values[j] + V::load_up_to(residual.at(i, j, channel), $count);
                                    }
                                }
                                activation.apply_all(&mut values[..width]);
                                for j in 0..width {
                                    if $inside(i, j) {
                                        values[j].store_up_to(output.at(i, j, channel), $count);
                                    }
                                }
                            },
                        )
                    };
                }
                if count >= V::LANES && inside(height - 1, width - 1) {
                    complete!(V::LANES, |_, _| true);
                } else {
                    complete!(count, inside);
                }
            }
        }
    }

    /// The lines of the image, the residual and the output that these tiles will bring into the cache.
    #[inline(always)]
    pub(super) fn upcoming(&self, mut tiles: Range<usize>, frame: &Frame) -> Runs {
        let [down, across] = &self.axes;
        let [height, width] = self.tile.outputs;
        let mut runs = Runs::default();
        while self.fetches_ahead && !tiles.is_empty() {
            let mut cursor = self.cursor(tiles.start);
            let count = (across.starts.len() - cursor.across).min(tiles.len());
            // Interleaved tiles cover a stretch of the line together, and each takes its share of it.
            let x = (cursor.across + across.spacing - 1) * width;
            let [image, y, _] = self.advance(&mut cursor).map(|at| at as isize);
            let x = x as isize;
            let stride = self.tile.stride;
            let input = (
                &self.input,
                [y * stride as isize + down.first_tap, x * stride as isize],
                self.tile.sizes()[0],
                stride,
            );
            let results = self.finish.residual.iter().map(|(view, _)| view).chain([&self.finish.output]);
            for (view, [y, x], lines, stride) in
                std::iter::once(input).chain(results.map(|view| (view, [y, x], height, 1)))
            {
                let patch = self.patches(view, frame)([image, y, x]);
                let pixel = image_strides(view)[2].max(0) as usize;
                (0..lines).for_each(|line| runs.push(patch.at(line, 0, 0), count * width * stride * pixel));
            }
            tiles.start += count;
        }
        runs
    }

    /// Hands the formula the longest runs of pixels that the tiles cover.
    pub(super) unsafe fn apply_formula<V: Vector>(&self, tiles: Range<usize>, columns: Range<usize>, frame: &Frame) {
        let [down, across] = &self.axes;
        let [height, width] = self.tile.outputs;
        let mut tile = tiles.start;
        while tile < tiles.end {
            let mut cursor = self.cursor(tile);
            let count =
                if across.spacing == 1 { (across.starts.len() - cursor.across).min(tiles.end - tile) } else { 1 };
            let [image, y, x] = self.advance(&mut cursor);
            let (runs, length) = if across.spacing == 1 { (1, count * width) } else { (width, 1) };
            for y in (y..down.outputs).step_by(down.spacing).take(height) {
                let line = (image * down.outputs + y) * across.outputs;
                for x in (x..across.outputs).step_by(across.spacing).take(runs) {
                    self.finish.apply::<V>(line + x..line + across.outputs.min(x + length), columns.clone(), frame);
                }
            }
            tile += count;
        }
    }
}
