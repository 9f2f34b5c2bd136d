//! Element types, tensors, symbolic sizes, scalar expressions and the graph.
//!
//! Adding a node computes its type, so an ill-typed graph cannot be built. Nodes are stored in the
//! order in which they run. Tensors are row-major here; layout is the business of the backends.
#![forbid(unsafe_code)]

mod attention;
mod decoding;
mod dim;
mod dtype;
mod expr;
pub mod fp8;
mod graph;
mod infer;
pub mod memory;
mod op;
mod origin;
pub mod parallel;
mod tensor;
mod text;

pub use attention::{Attention, Band, PlainMask};
pub use decoding::{Append, Blocks};
pub use dim::{Atom, Dim, Sizes, Symbol, Term};
pub use dtype::{Code, DType};
pub use expr::{Binary, Expr, ExprId, Literal, Scalar, Unary};
pub use graph::{Check, Graph, Node, NodeId, Port, Source, Type, ValueId};
pub use op::{Cell, CumulateKind, Nested, Op, Plugin, PoolKind, ReduceKind, Window};
pub use origin::Origin;
pub use tensor::{Element, Tensor};

#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The model or its input breaks a rule.
    #[error("{0}")]
    Invalid(String),
    /// The model is valid, but we cannot run it.
    #[error("unsupported: {0}")]
    Unsupported(String),
    #[error("out of host memory: {0} bytes were needed")]
    OutOfMemory(usize),
}

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Returns [`Error::Invalid`] with a formatted message unless the condition holds.
#[macro_export]
macro_rules! ensure {
    ($condition:expr, $($message:tt)+) => {
        if !$condition {
            return Err($crate::Error::Invalid(format!($($message)+)).into());
        }
    };
}
