//! The network that users hold, the model readers, and lowering to the graph.
//!
//! ONNX's names and the quirks of its operator sets end here.
#![forbid(unsafe_code)]

mod limits;
mod network;
mod onnx;
mod problem;

pub use network::{Attribute, Axis, Block, Function, Input, Layer, NEWEST_OPSET, Network};
pub use onnx::{read_tensor, write_tensor};
pub use problem::{Problem, Problems};
