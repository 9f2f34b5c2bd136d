//! Turns ONNX models into tuned engines and runs them on NVIDIA GPUs and CPUs.
//!
//! ```
//! use std::sync::Arc;
//! use tensorkiln::*;
//!
//! # fn main() -> Result<()> {
//! # let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/shapes/shapes.onnx");
//! let logger = Arc::new(StderrLogger(Severity::Warning));
//! let device = Device::open(&DeviceOptions::default(), &*logger)?;
//!
//! let mut profile = OptimizationProfile::default();
//! profile.set_shape("image", &[1, 1, 28, 28], &[8, 1, 28, 28], &[32, 1, 28, 28])?;
//! let mut config = BuilderConfig::default();
//! config.precision.fp16 = true;
//! config.profiles.push(profile);
//! let serialized = Builder::new(&device, logger.clone()).build(&Network::from_onnx_file(model)?, &config)?;
//!
//! let engine = Runtime::new(&device, logger).deserialize(&serialized)?;
//! let images = Tensor::new([2, 1, 28, 28], vec![0f32; 2 * 28 * 28]);
//! let outputs = engine.create_context(0)?.run(&[images])?;
//! assert_eq!(outputs[0].shape(), [2, 4]);
//! # Ok(())
//! # }
//! ```

mod builder;
mod check;
mod context;
mod decoder;
mod device;
mod error;
mod format;
mod four_bits;
mod idle_settings;
mod int8;
mod int8_race;
mod layer;
mod logger;
pub mod network;
mod plan_cache;
pub mod plugin;
mod profile;
mod refit;
mod refit_ranges;
mod runtime;
mod serialized;
mod shape_inputs;
mod shape_search;
mod timing_cache;
mod verify;

pub use builder::{Builder, BuilderConfig};
pub use check::Findings;
pub use context::{Context, OutputAllocator, RunOptions, ScratchAllocator};
pub use decoder::{Decoder, Finish, GenerationOptions, Token};
pub use device::{BackendKind, Device, DeviceBuffer, DeviceOptions, Event, PinnedBuffer, Stream};
pub use error::{Error, Result, shape_text};
pub use format::TensorFormat;
#[doc(hidden)]
pub use four_bits::PackedTensor;
pub use int8::{Calibration, Int8};
pub use layer::{Layer, LayerTensor};
pub use logger::{Logger, StderrLogger};
pub use network::{Network, OnnxParser, ParserError};
pub use profile::OptimizationProfile;
pub use runtime::{Engine, Runtime};
pub use serialized::{IoTensor, SerializedEngine, UNBOUNDED};
pub use timing_cache::TimingCache;
pub use tk_engine::{Address, DeviceInfo, Options, Precision, Profile, Provenance, Severity, ShapeRange, StreamHandle};
pub use tk_ir::{DType, Element, Tensor};
#[doc(hidden)]
pub use verify::difference;
pub use verify::{Departure, relative_error};

/// What editing a [`TimingCache`] needs.
#[doc(hidden)]
pub mod timing {
    pub use tk_engine::{Race, Winner, tactic_hash};

    pub use crate::timing_cache::key_hash;
}

/// Compiles the manual's examples.
#[cfg(doctest)]
#[doc = include_str!("../../../docs/rust.md")]
struct Manual;

/// This release's version.
pub const VERSION: &str = tk_engine::RELEASE;

/// The version of TensorRT that the command and the bindings report to programs that ask.
pub const TENSORRT_INTERFACE: (u32, u32, u32) = (10, 3, 0);
