//! Transforms a convolution's weights and packs them, with one run of the depth for each product of a tile.

use super::{Tile, transform};
use crate::kernels::gemm::Panels;
use crate::kernels::pack::{Source, pack_bias};
use crate::simd::{Isa, MAX_LANES, Vector};
use crate::stage::{Frame, Place, Routine};
use crate::strided::Strided;

pub struct TransformWeights {
    weights: Strided,
    bias: Option<Strided>,
    panels: Panels,
    taps: Vec<isize>,
    /// For each product of a tile, the factor of each tap.
    factors: Vec<Vec<f32>>,
    isa: Isa,
}

impl TransformWeights {
    pub fn new(weights: &Strided, bias: Option<&Strided>, tile: Tile, isa: Isa) -> Self {
        let [rows, columns] = tile.sizes().map(transform::weight_factors);
        let outer = |row: &[f32], column: &[f32]| row.iter().flat_map(|y| column.iter().map(move |x| y * x)).collect();
        let factors: Vec<_> = rows.iter().flat_map(|row| columns.iter().map(|column| outer(row, column))).collect();
        let taps = weights.walk(2..weights.rank());
        Self {
            weights: weights.clone(),
            bias: bias.cloned(),
            panels: Panels::new(weights.shape[0], factors.len() * weights.shape[1], isa),
            taps: (0..taps.count()).map(|tap| taps.offset(tap)).collect(),
            factors,
            isa,
        }
    }

    /// The panels, whose own rows of biases stay unused, and then the biases of all columns.
    pub fn floats(&self) -> usize {
        self.panels.floats() + self.panels.padded_columns().next_multiple_of(MAX_LANES)
    }

    /// One panel's weights, before the transform.
    fn plain(&self, columns: usize) -> Panels {
        Panels::single(columns, self.taps.len() * self.weights.shape[1], self.isa)
    }
}

impl Routine for TransformWeights {
    fn tasks(&self) -> usize {
        self.panels.count
    }

    fn scratch(&self) -> usize {
        self.plain(2 * self.panels.width).floats()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, panel: usize, frame: &Frame) {
        let panels = &self.panels;
        let packed = frame.floats(Place::Shared);
        let columns = panels.columns_of(panel..panel + 1);
        let pitch = panels.pitch(panel);
        let column_stride = self.weights.strides[0];
        let channel_stride = self.weights.strides[1];
        let start = self.weights.floats(frame).offset(columns.start as isize * column_stride);
        let source = Source { start, taps: &self.taps, channel_stride, column_stride };
        source.pack::<V>(&self.plain(columns.len()), 0, frame.scratch);
        pack_bias(self.bias.as_ref(), 0, panels, panel, packed.add(panels.floats() + columns.start), frame);
        let from = frame.scratch.add(pitch);
        let to = packed.add(panels.offset(panel) + pitch);
        let plane = self.weights.shape[1] * pitch;
        for (product, factors) in self.factors.iter().enumerate() {
            for at in (0..plane).step_by(V::LANES) {
                let mut sum = V::splat(0.0);
                for (tap, &factor) in factors.iter().enumerate() {
                    sum = V::load(from.add(tap * plane + at)).mul_add(V::splat(factor), sum);
                }
                sum.store(to.add(product * plane + at));
            }
        }
    }
}
