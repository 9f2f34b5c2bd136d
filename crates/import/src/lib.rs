//! The network that users hold, the model readers, and lowering to the graph.
//!
//! ONNX's names and the quirks of its operator sets end here.
#![forbid(unsafe_code)]

/// An [`tk_ir::Error::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)+) => { tk_ir::Error::Invalid(format!($($message)+)) };
}

/// An [`tk_ir::Error::Unsupported`] with a formatted message.
macro_rules! unsupported {
    ($($message:tt)+) => { tk_ir::Error::Unsupported(format!($($message)+)) };
}

mod axis_names;
mod build;
mod caffe;
mod call;
pub mod decoder;
mod limits;
mod lower;
mod network;
mod numbers;
mod onnx;
mod ops;
mod order;
pub mod plugins;
mod problem;
mod scope;

pub use caffe::read_caffe_blob;
pub use limits::check_file_size;
pub use lower::Settings;
pub use network::{Attribute, Axis, Block, Function, Input, NEWEST_OPSET, Network, NetworkLayer};
pub use onnx::{read_tensor, unpack_codes, write_tensor};
pub use ops::supports_operator;
pub use order::reads;
pub use plugins::Plugins;
pub use problem::{Problem, Problems};
