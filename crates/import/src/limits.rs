//! The limits that keep a damaged or hostile model from exhausting time, memory or the stack.

/// The size of a sparse weight once it is made dense.
pub const MOST_SPARSE_BYTES: usize = 1 << 31;
