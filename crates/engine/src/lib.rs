//! The plan, its executor, what a backend provides, and the engine file.

pub mod arena;
mod backend;
mod caches;
mod constant_ids;
mod device;
mod engine_file;
mod envelope;
mod executor;
mod files;
mod options;
pub mod plan;
pub mod queue;
pub mod stored_graph;
mod threads;
mod winner;

pub use backend::{Backend, Entry, LayerInfo, Observer, Severity, TensorInfo, TimingCache};
pub use caches::{CacheEntry, decode_timings, encode_timings};
pub use constant_ids::{ConstantId, ConstantIds};
pub use device::{Address, Device, DeviceInfo, EventHandle, StreamHandle};
pub use engine_file::{EngineFile, FORMAT_VERSION, IoFormat, Plan, Provenance};
pub use envelope::FormatError;
pub use executor::{Executable, Extras, Outputs, PluginMaker, ScratchAllocator, Session};
pub use files::{cache_dir, map_file, map_file_unless, release_mapped, unnamed_copy, write_atomically};
pub use options::{Options, Precision, Profile, ShapeRange};
pub use threads::{hash, hash_in_passing, thread_pool};
pub use winner::{Race, Winner, tactic_hash};

/// This release's version.
pub const RELEASE: &str = env!("CARGO_PKG_VERSION");

#[derive(Debug, thiserror::Error)]
pub enum Error {
    #[error(transparent)]
    Model(#[from] tk_ir::Error),
    /// The device, its driver or its compiler is missing or failed.
    #[error("{0}")]
    Device(String),
    #[error("out of {place} memory: {bytes} bytes were needed")]
    OutOfMemory { place: &'static str, bytes: usize },
    /// The stored plan does not fit this device or release. Planning again mends it.
    #[error("the stored plan does not fit: {0}")]
    StalePlan(String),
    #[error("the build was cancelled")]
    Cancelled,
    #[error("the run was interrupted")]
    Interrupted,
}

pub type Result<T, E = Error> = std::result::Result<T, E>;
