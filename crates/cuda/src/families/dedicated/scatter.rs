//! Scatter of whole rows (`scatter.cuh`).

use tk_ir::Binary;
use tk_passes::Kernel;

use crate::codegen::{Grid, Source, combination, emit};
use crate::families::Setting;
use crate::launch::Launch;

const THREADS: usize = 256;
const WIDEST_PATCH: usize = 512;
/// The block of every patch reads all the indices, so there are only enough patches to keep the GPU busy.
const PATCHES_PER_SM: usize = 2;

pub fn emit(kernel: &Kernel, combine: Option<Binary>, setting: &Setting, mut source: Source) -> Launch {
    let data = &kernel.inputs[0];
    let height = &data.shape[0];
    let width = &data.shape[1];
    let updates = &kernel.inputs[1].shape[0];
    let patch_width = width.minimum(WIDEST_PATCH).maximum(1);
    let across = width.ceil_div(&patch_width);
    let patch_height = (height * &across).ceil_div(PATCHES_PER_SM * setting.arch.multiprocessors).maximum(1);
    source.sizes([("height", height), ("width", width), ("updates", updates)]);
    source.sizes([("patch_width", &patch_width), ("patch_height", &patch_height), ("patches_across", &across)]);
    let combined = combine.map_or("y".into(), |op| combination(op, data.dtype, "x", "y"));
    emit!(source, "DEVICE Value combined(Value x, Value y) {{ return Value({combined}); }}");
    source.finish("scatter", Grid::new(height.ceil_div(patch_height) * across, THREADS))
}
