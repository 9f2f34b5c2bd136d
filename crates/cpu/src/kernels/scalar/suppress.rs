//! Greedy non-maximum suppression (NMS). The kept boxes lie in one array for each field, so that a box is compared
//! with a vector of them at a time.

use crate::simd::{MAX_LANES, Vector};
use crate::stage::{Frame, Routine};
use crate::strided::Strided;

/// The four coordinates, the area, and the label as two floats.
const FIELDS: usize = 7;

/// The operands are those of [`tk_ir::Op::Suppress`].
pub struct Suppress {
    boxes: Strided,
    labels: Strided,
    threshold: Strided,
    output: Strided,
    limit: usize,
}

fn area(corners: [f32; 4]) -> f32 {
    (corners[2] - corners[0]).max(0.0) * (corners[3] - corners[1]).max(0.0)
}

impl Suppress {
    pub fn new(inputs: Vec<Strided>, output: Strided, limit: usize) -> Self {
        let [boxes, labels, threshold] = [0, 1, 2].map(|input| inputs[input].clone());
        Self { limit: limit.min(output.shape[1]), boxes, labels, threshold, output }
    }

    fn pitch(&self) -> usize {
        self.limit.next_multiple_of(MAX_LANES)
    }
}

impl Routine for Suppress {
    fn tasks(&self) -> usize {
        self.output.shape[0]
    }

    fn scratch(&self) -> usize {
        FIELDS * self.pitch()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, group: usize, frame: &Frame) {
        let field = |field: usize| frame.scratch.add(field * self.pitch());
        let [low_y, low_x, high_y, high_x, areas] = [0, 1, 2, 3, 4].map(field);
        let kept_labels = field(5).cast::<i64>();
        let threshold = *self.threshold.floats(frame);
        let mut kept = 0;
        for position in 0..self.output.shape[1] {
            let offset = |view: &Strided| group as isize * view.strides[0] + position as isize * view.strides[1];
            let label = *self.labels.start::<i64>(frame).offset(offset(&self.labels));
            let first = self.boxes.floats(frame).offset(offset(&self.boxes));
            let own = [0, 1, 2, 3].map(|corner| *first.offset(corner * self.boxes.strides[2]));
            let own_area = area(own);
            let mut is_kept = label >= 0 && kept < self.limit;
            let mut compared = 0;
            while is_kept && compared < kept {
                // The loop has no early end, so that it becomes vectors.
                let end = kept.min(compared + 4 * MAX_LANES);
                for other in compared..end {
                    let shared = area([
                        own[0].max(*low_y.add(other)),
                        own[1].max(*low_x.add(other)),
                        own[2].min(*high_y.add(other)),
                        own[3].min(*high_x.add(other)),
                    ]);
                    let overlaps = shared / (own_area + *areas.add(other) - shared) > threshold;
                    is_kept &= !((*kept_labels.add(other) == label) & (shared > 0.0) & overlaps);
                }
                compared = end;
            }
            *self.output.start::<u8>(frame).offset(offset(&self.output)) = u8::from(is_kept);
            if is_kept {
                (0..4).for_each(|corner| *field(corner).add(kept) = own[corner]);
                *areas.add(kept) = own_area;
                *kept_labels.add(kept) = label;
                kept += 1;
            }
        }
    }
}
