//! The CUDA driver, wrapped in types that free what they hold.
//!
//! Every method enters its GPU's context and leaves it again. Free functions, and [`Bound::push`], need the caller to
//! hold [`Gpu::enter`]. The driver is called only through the macros of [`api`].

mod api;
mod capture;
mod context;
mod cublas;
mod device;
mod gpu;
mod graph;
mod kernel;
mod resources;
mod tensor_map;

use api::{call, call_in, status};
pub use capture::{ConditionalKind, RelaxedCapture};
pub use context::{Context, Entered, current_device};
pub use cublas::has_cublas;
pub use gpu::{CudaVersion, Gpu, driver_version, why_no_gpu};
pub use graph::{GraphBuilder, LaunchGraph};
pub use kernel::{Bound, Code, FixedMap, Function, Module};
pub use resources::{Memory, Stream};
