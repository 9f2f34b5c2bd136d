//! Threads for one piece of work. Rayon's global pool would panic where threads are refused, and hang in a forked child.

use std::io::Write;

use rayon::{ThreadPool, ThreadPoolBuilder};

use crate::files::in_pieces;
use crate::{Error, Result};

/// One thread for each core, until it is dropped.
pub fn thread_pool() -> Result<ThreadPool> {
    ThreadPoolBuilder::new().build().map_err(|why| Error::Device(format!("cannot start threads: {why}")))
}

/// BLAKE3, on all cores if that pays.
pub fn hash(bytes: &[u8]) -> blake3::Hash {
    const WORTH_THREADS: usize = 4 << 20;
    match (bytes.len() >= WORTH_THREADS).then(thread_pool) {
        Some(Ok(pool)) => pool.install(|| blake3::Hasher::new().update_rayon(bytes).finalize()),
        _ => blake3::hash(bytes),
    }
}

/// [`hash`] of bytes that are not read again soon, and so need not stay in memory if they are mapped.
pub fn hash_in_passing(bytes: &[u8]) -> blake3::Hash {
    let mut hasher = blake3::Hasher::new();
    in_pieces(bytes, |piece| hasher.write_all(piece)).expect("hashing does not fail");
    hasher.finalize()
}
