//! LSTM and GRU layers (`recurrent.cuh`).

use tk_ir::Cell;
use tk_passes::Kernel;

use crate::codegen::{Grid, Source, WARP_SIZE, emit};
use crate::launch::Launch;

/// The shared memory that a kernel may declare statically, less a margin.
const STATIC_SHARED_BYTES: usize = 46 << 10;
/// An LSTM has four gates, and a GRU three.
const MOST_GATES: usize = 4;
const FEWEST_THREADS: usize = 128;
const MOST_THREADS: usize = 1024;

/// `None` if the hidden size is not a constant, or too large for shared memory.
pub fn emit(kernel: &Kernel, cell: Cell, reverse: &[bool], mut source: Source) -> Option<Launch> {
    let gates = &kernel.inputs[0];
    let steps = &gates.shape[0];
    let directions = &gates.shape[1];
    let batch = &gates.shape[2];
    let hidden = kernel.inputs[3].shape[2].as_usize().filter(|&hidden| hidden > 0)?;
    let columns = MOST_GATES * hidden;
    // The two states, and a partial product for each column or thread.
    let shared_values = 2 * hidden + columns.max(MOST_THREADS);
    if shared_values * gates.dtype.size().max(size_of::<f32>()) > STATIC_SHARED_BYTES {
        return None;
    }
    let reversed_bits = reverse.iter().rev().fold(0, |bits, &reversed| bits * 2 + usize::from(reversed));
    source.constants([("LSTM", (cell == Cell::Lstm).into()), ("HIDDEN", hidden), ("REVERSED", reversed_bits)]);
    source.sizes([("steps", steps), ("batch", batch)]);
    emit!(source, "DEVICE Stored* memory_out(const Args& a) {{ return a.out{}; }}", kernel.outputs.len() - 1);
    let threads = columns.next_multiple_of(WARP_SIZE).clamp(FEWEST_THREADS, MOST_THREADS);
    Some(source.finish("recurrent", Grid::new(directions * batch, threads)))
}
