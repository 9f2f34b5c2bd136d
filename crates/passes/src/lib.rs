//! Rewrites, fusion, precision and layout: from the graph to kernels over strided views.
#![forbid(unsafe_code)]

mod program;
mod view;

pub use program::{Buffer, BufferId, Epilogue, Home, Kernel, Program, Target};
pub use view::View;
