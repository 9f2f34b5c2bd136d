//! Copies weights into the panels that the matrix product streams through.

use super::gemm::Panels;
use crate::simd::{Vector, copy, transpose};
use crate::stage::{Frame, Machine, Place, Routine, share};
use crate::strided::{Strided, Walk};

/// A matrix whose depth runs over taps and, within each, over channels.
#[derive(Clone, Copy)]
pub struct Source<'a> {
    pub start: *const f32,
    pub taps: &'a [isize],
    pub channel_stride: isize,
    pub column_stride: isize,
}

impl Source<'_> {
    /// Writes all rows of a panel but its biases.
    ///
    /// # Safety
    /// The source has the depth and columns of `panels`, and `packed` has room for them.
    #[inline(always)]
    pub unsafe fn pack<V: Vector>(&self, panels: &Panels, panel: usize, packed: *mut f32) {
        let columns = panels.columns_of(panel..panel + 1);
        let pitch = panels.pitch(panel);
        let channels = panels.depth / self.taps.len().max(1);
        let to = packed.add(panels.offset(panel) + pitch);
        if columns.len() < pitch {
            to.write_bytes(0, pitch * panels.depth);
        }
        for (tap, &offset) in self.taps.iter().enumerate() {
            let from = self.start.wrapping_offset(offset + columns.start as isize * self.column_stride);
            let to = to.add(tap * channels * pitch);
            if self.channel_stride == 1 {
                transpose(from, self.column_stride, to, pitch as isize, [columns.len(), channels]);
                continue;
            }
            for channel in 0..channels {
                let from = from.wrapping_offset(channel as isize * self.channel_stride);
                let to = to.add(channel * pitch);
                if self.column_stride == 1 {
                    copy::<V>(from, to, columns.len());
                } else {
                    (0..columns.len()).for_each(|at| *to.add(at) = *from.offset(at as isize * self.column_stride));
                }
            }
        }
    }
}

/// Packs equal matrices one after another, into [`Place::Shared`] from `start` on.
pub struct Pack {
    pub weights: Strided,
    /// From a matrix's number to its first weight.
    pub matrices: Walk,
    pub taps: Vec<isize>,
    pub channels: usize,
    pub channel_stride: isize,
    pub column_stride: isize,
    /// Either one matrix's biases, which all share, or those of each in turn.
    pub bias: Option<Strided>,
    pub panels: Panels,
    /// In floats.
    pub start: usize,
    pub machine: Machine,
}

impl Pack {
    pub fn end(&self) -> usize {
        self.start + self.matrices.count() * self.panels.floats()
    }

    pub fn task_count(&self) -> usize {
        self.machine.tasks(self.end() - self.start).min(self.matrices.count() * self.panels.count)
    }
}

impl Routine for Pack {
    fn tasks(&self) -> usize {
        self.task_count()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize, frame: &Frame) {
        let Self { panels, channel_stride, column_stride, .. } = *self;
        for at in share(self.matrices.count() * panels.count, self.tasks(), task) {
            let matrix = at / panels.count;
            let panel = at % panels.count;
            let packed = frame.floats(Place::Shared).add(self.start + matrix * panels.floats());
            let start = self.weights.floats(frame).wrapping_offset(self.matrices.offset(matrix));
            Source { start, taps: &self.taps, channel_stride, column_stride }.pack::<V>(&panels, panel, packed);
            pack_bias(self.bias.as_ref(), matrix, &panels, panel, packed.add(panels.offset(panel)), frame);
        }
    }
}

/// # Safety
/// The frame holds the bias, and `to` has room for a row of the panel.
pub unsafe fn pack_bias(
    bias: Option<&Strided>,
    matrix: usize,
    panels: &Panels,
    panel: usize,
    to: *mut f32,
    frame: &Frame,
) {
    to.write_bytes(0, panels.pitch(panel));
    if let Some(bias) = bias {
        let first = matrix * panels.columns % bias.shape[0];
        for (at, column) in panels.columns_of(panel..panel + 1).enumerate() {
            *to.add(at) = *bias.floats(frame).offset((first + column) as isize * bias.strides[0]);
        }
    }
}
