//! The CUDA backend: our own kernels, compiled by NVRTC, chosen by timing and run as one CUDA graph.
//!
//! A plan holds each kernel's tactic and machine code. Loading runs the passes and the source
//! generator again and finds the code by the hash of its source, so a plan either fits exactly or is stale.

mod arch;
mod backend;
mod chains;
mod codegen;
mod compiler;
mod control;
mod driver;
mod dump;
mod families;
mod geometry;
mod launch;
mod layer;
mod libraries;
mod mailbox;
mod nvrtc;
mod plan;
mod run;
mod schedule;
mod selftest;
mod service;
mod target;
mod tuner;
mod weights;

pub use arch::multiplies_fp8;
pub use backend::CudaBackend;
pub use driver::{Context as CudaContext, CudaVersion, Entered, current_device, driver_version, why_no_gpu};
pub use libraries::set_python_path;
pub use nvrtc::nvrtc_version;
pub use selftest::{SelftestOutcome, selftest, time_models};
