//! Top-k along the rows of a matrix (`top_k.cuh`).

use tk_ir::Dim;
use tk_passes::View;

use crate::codegen::{Grid, Source};
use crate::families::Setting;
use crate::launch::Launch;

/// Room for what the template declares itself, which is mostly its histogram.
const STATIC_SHARED_BYTES: usize = 2048;
/// Shared memory holds at least this many keys, in case k is larger than the one that was planned for.
const FEWEST_SHARED_KEYS: usize = 1024;
const LONGEST_SHORT_ROW: usize = 2048;
/// The template needs a thread for each bin of its histogram.
const SHORT_ROW_THREADS: usize = 256;
const LONG_ROW_THREADS: usize = 1024;

/// The size of the template's `Key`: a rank in whole words, and a position.
fn key_bytes(input: &View) -> usize {
    input.dtype.size().max(size_of::<u32>()) + size_of::<u32>()
}

pub fn scratch_bytes(input: &View, k: &Dim) -> Dim {
    &input.shape[0] * k * key_bytes(input)
}

pub fn emit(input: &View, k: &Dim, largest: bool, setting: &Setting, mut source: Source) -> Launch {
    let rows = &input.shape[0];
    let length = &input.shape[1];
    let wanted_bytes = setting.size(k).next_power_of_two().max(FEWEST_SHARED_KEYS) * key_bytes(input);
    let shared_bytes = wanted_bytes.min(setting.arch.shared_per_block() - STATIC_SHARED_BYTES);
    source.constants([("LARGEST", usize::from(largest)), ("SHARED_KEYS", shared_bytes / key_bytes(input))]);
    source.sizes([("k", k), ("length", length)]);
    let threads = if setting.size(length) > LONGEST_SHORT_ROW { LONG_ROW_THREADS } else { SHORT_ROW_THREADS };
    // One for each row, or none if k is zero.
    let blocks = rows * k.minimum(1);
    source.finish("top_k", Grid { shared_bytes, ..Grid::new(blocks, threads) })
}
