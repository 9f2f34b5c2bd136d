//! The limits that keep a damaged or hostile model from exhausting time, memory or the stack.

use tk_ir::{Error, Result};

/// A model's own file, without external data. Protobuf libraries write no more than half of this.
const MOST_FILE_BYTES: u64 = 1 << 32;
/// The size of a sparse weight once it is made dense.
pub const MOST_SPARSE_BYTES: usize = 1 << 31;
/// All the weights that are made up for a Caffe network that comes without its own.
pub const MOST_MADE_UP_BYTES: usize = 1 << 31;
/// Layers and nodes together, counting each call of a function and each unrolled round of a loop.
pub const MOST_NODES: usize = 2_000_000;
pub const MOST_AXES: usize = 32;
/// Branches, loops and functions inside each other.
pub const MOST_NESTING: usize = 24;
/// A node of constants is computed while importing if its result has no more elements than this.
pub const MOST_FOLDED_ELEMENTS: usize = 4096;
/// All folded results together. Past it, only tensors as small as shapes are folded.
pub const MOST_FOLDED_BYTES: usize = 1 << 28;
/// A tensor with no more elements than this can hold symbolic sizes.
pub const MOST_SYMBOLIC_ELEMENTS: usize = 64;
/// A size whose formula has more atoms than this is computed while running.
pub const MOST_MENTIONS: usize = 200;
/// The taps, rounds or parts that one layer may spell out one by one.
pub const MOST_UNROLLED: usize = 256;

/// Refuses a `count` of `what` that is more than `most`.
pub fn at_most(count: usize, most: usize, what: &str) -> Result<()> {
    if count <= most { Ok(()) } else { Err(Error::Unsupported(format!("more than {most} {what}"))) }
}

/// Refuses a model file of this many bytes, if it is too large to be one.
pub fn check_file_size(bytes: u64) -> Result<()> {
    let refusal =
        || unsupported!("a model file of more than {MOST_FILE_BYTES} bytes; save its weights as external data");
    if bytes <= MOST_FILE_BYTES { Ok(()) } else { Err(refusal()) }
}
