//! Prefix sums and their like (`cumulate.cuh`), and NonZero, which is built on one (`nonzero.cuh`).

use tk_ir::{CumulateKind, Dim};
use tk_passes::View;

use crate::codegen::{Grid, Source};
use crate::families::Setting;
use crate::launch::Launch;

const CUMULATE_THREADS: usize = 256;
const NONZERO_THREADS: usize = 1024;
/// A shorter line is not worth a whole block.
const SHORTEST_BLOCK_LINE: usize = 64;
/// With this many lines, one thread for each is parallel enough.
const MANY_LINES: usize = 1024;

pub fn emit_cumulate(input: &View, kind: CumulateKind, axis: usize, setting: &Setting, mut source: Source) -> Launch {
    let length = &input.shape[axis];
    let inner = Dim::product(&input.shape[axis + 1..]);
    let lines = Dim::product(&input.shape[..axis]) * &inner;
    // Along the innermost axis, only a block's loads are coalesced.
    let by_block = setting.size(length) >= SHORTEST_BLOCK_LINE && (inner.is(1) || setting.size(&lines) < MANY_LINES);
    // The numbers of the template's `Kind`.
    let kind: usize = match kind {
        CumulateKind::Sum => 0,
        CumulateKind::Product => 1,
        CumulateKind::LogSumExp => 2,
    };
    source.constants([("KIND", kind), ("BY_BLOCK", by_block.into())]);
    source.sizes([("lines", &lines), ("length", length), ("inner", &inner)]);
    let lines_per_block = if by_block { 1 } else { CUMULATE_THREADS };
    source.finish("cumulate", Grid::new(lines.ceil_div(lines_per_block), CUMULATE_THREADS))
}

/// Room for the count, and for every position.
pub fn nonzero_scratch_bytes(flags: &View) -> Dim {
    (&flags.shape[0] + 1) * size_of::<i64>()
}

pub fn emit_nonzero(flags: &View, mut source: Source) -> Launch {
    source.sizes([("length", &flags.shape[0])]);
    source.finish("nonzero", Grid::new(Dim::ONE, NONZERO_THREADS))
}
