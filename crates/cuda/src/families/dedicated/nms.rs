//! Non-maximum suppression (`suppress.cuh`).

use tk_ir::Dim;
use tk_passes::View;

use crate::codegen::{Grid, Source};
use crate::launch::Launch;

const THREADS: usize = 256;
/// The size of the template's `Box`.
const BOX_BYTES: usize = 24;

/// The most boxes that one group can keep.
fn most_kept(boxes: &View, limit: &Dim) -> Dim {
    limit.minimum(&boxes.shape[1]).maximum(0)
}

pub fn scratch_bytes(boxes: &View, limit: &Dim) -> Dim {
    &boxes.shape[0] * most_kept(boxes, limit) * BOX_BYTES
}

pub fn emit(boxes: &View, limit: &Dim, mut source: Source) -> Launch {
    let groups = boxes.shape[0].clone();
    source.sizes([("length", &boxes.shape[1]), ("limit", &most_kept(boxes, limit))]);
    source.finish("suppress", Grid::new(groups, THREADS))
}
