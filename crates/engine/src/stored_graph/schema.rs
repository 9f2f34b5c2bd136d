//! The stored graph's protobuf messages. Tags and the numbers in the tables below never change.
//!
//! A field whose name ends in `dim` or `dims` holds positions in [`Stored::dims`].

use bytes::Bytes;
use prost::Message;
use tk_ir::{Binary, Cell, CumulateKind, ReduceKind, Unary};

/// A choice is stored as its position in its table, so new ones go at the end.
pub const UNARIES: [Unary; 27] = {
    use Unary::*;
    [
        Neg, Abs, Sign, Not, IsNan, Floor, Ceil, Round, Sqrt, Exp, Expm1, Log, Log1p, Erf, Sigmoid, Sin, Cos, Tan,
        Asin, Acos, Atan, Sinh, Cosh, Tanh, Asinh, Acosh, Atanh,
    ]
};
pub const BINARIES: [Binary; 16] = {
    use Binary::*;
    [Add, Sub, Mul, Div, Rem, Pow, Min, Max, And, Or, Xor, Shl, Shr, Equal, Less, LessEqual]
};
pub const REDUCTIONS: [ReduceKind; 9] = {
    use ReduceKind::*;
    [
        Sum,
        Mean,
        Product,
        Max,
        Min,
        ArgMax { last: false },
        ArgMax { last: true },
        ArgMin { last: false },
        ArgMin { last: true },
    ]
};
pub const CUMULATIONS: [CumulateKind; 3] = [CumulateKind::Sum, CumulateKind::Product, CumulateKind::LogSumExp];
pub const CELLS: [Cell; 2] = [Cell::Lstm, Cell::Gru];

/// The numbers of `Entry::kind`.
pub mod entry {
    pub const INPUT: u32 = 1;
    pub const CONSTANT: u32 = 2;
    pub const MAP: u32 = 3;
    pub const RESHAPE: u32 = 4;
    pub const TRANSPOSE: u32 = 5;
    pub const SLICE: u32 = 6;
    pub const EXPAND: u32 = 7;
    pub const CONCAT: u32 = 8;
    pub const CONV: u32 = 9;
    pub const CONV_TRANSPOSE: u32 = 10;
    pub const MAT_MUL: u32 = 11;
    // 12 is reserved. No release stored it.
    pub const MAX_POOL: u32 = 13;
    pub const AVERAGE_POOL: u32 = 14;
    pub const PADDED_AVERAGE_POOL: u32 = 15;
    pub const REDUCE: u32 = 16;
    pub const SOFTMAX: u32 = 17;
    pub const NORMALIZE: u32 = 18;
    pub const BIND_SIZES: u32 = 19;
    pub const BIT_CAST: u32 = 20;
    pub const CUMULATE: u32 = 21;
    pub const SCATTER: u32 = 22;
    pub const TOP_K: u32 = 23;
    pub const NON_ZERO: u32 = 24;
    pub const SUPPRESS: u32 = 25;
    pub const RECURRENT: u32 = 26;
    pub const SEED: u32 = 27;
    pub const IF: u32 = 28;
    pub const LOOP: u32 = 29;
    pub const PLUGIN: u32 = 30;
    pub const BLOCK_MAT_MUL: u32 = 31;
    /// With the fields of `BLOCK_MAT_MUL`, which are zero for floats.
    pub const ROUTED_MAT_MUL: u32 = 32;
}

/// The numbers of `Step::kind`.
pub mod step {
    pub const INPUT: u32 = 1;
    pub const LOAD: u32 = 2;
    pub const INDEX: u32 = 3;
    pub const SIZE: u32 = 4;
    pub const CONST: u32 = 5;
    pub const UNARY: u32 = 6;
    pub const BINARY: u32 = 7;
    pub const SELECT: u32 = 8;
    pub const CAST: u32 = 9;
}

/// The numbers of `Atom::kind`.
pub mod atom {
    pub const SYMBOL: u32 = 1;
    pub const DIV: u32 = 2;
    pub const MIN: u32 = 3;
    pub const MAX: u32 = 4;
}

#[derive(Clone, PartialEq, Message)]
pub struct Stored {
    #[prost(string, repeated, tag = "1")]
    pub symbol_names: Vec<String>,
    #[prost(message, repeated, tag = "2")]
    pub dims: Vec<Dim>,
    #[prost(message, optional, tag = "3")]
    pub graph: Option<Graph>,
}

/// A polynomial, whose atoms refer only to earlier ones.
#[derive(Clone, PartialEq, Message)]
pub struct Dim {
    #[prost(sint64, tag = "1")]
    pub constant: i64,
    #[prost(message, repeated, tag = "2")]
    pub terms: Vec<Term>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Term {
    #[prost(sint64, tag = "1")]
    pub coefficient: i64,
    #[prost(message, repeated, tag = "2")]
    pub factors: Vec<Atom>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Atom {
    #[prost(uint32, tag = "1")]
    pub kind: u32,
    #[prost(message, optional, tag = "2")]
    pub symbol: Option<Symbol>,
    #[prost(uint32, tag = "3")]
    pub left_dim: u32,
    #[prost(uint32, tag = "4")]
    pub right_dim: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Symbol {
    #[prost(uint32, tag = "1")]
    pub id: u32,
    #[prost(sint64, tag = "2")]
    pub min: i64,
    #[prost(sint64, tag = "3")]
    pub max: i64,
}

/// `dtype` is the number of ONNX's `TensorProto.DataType`.
#[derive(Clone, PartialEq, Message)]
pub struct Type {
    #[prost(int32, tag = "1")]
    pub dtype: i32,
    #[prost(uint32, repeated, tag = "2")]
    pub dims: Vec<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Graph {
    #[prost(message, repeated, tag = "1")]
    pub entries: Vec<Entry>,
    #[prost(message, repeated, tag = "2")]
    pub outputs: Vec<Output>,
    #[prost(message, repeated, tag = "3")]
    pub checks: Vec<Check>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Output {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(uint32, tag = "2")]
    pub value: u32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Check {
    #[prost(uint32, tag = "1")]
    pub left_dim: u32,
    #[prost(uint32, tag = "2")]
    pub right_dim: u32,
    #[prost(string, tag = "3")]
    pub what: String,
}

/// An input, a constant or a node. Each adds its values to the graph's list, and uses the fields that it needs.
#[derive(Clone, PartialEq, Message)]
pub struct Entry {
    #[prost(uint32, tag = "1")]
    pub kind: u32,
    #[prost(string, tag = "2")]
    pub name: String,
    #[prost(uint32, repeated, tag = "3")]
    pub inputs: Vec<u32>,
    #[prost(message, repeated, tag = "4")]
    pub types: Vec<Type>,
    #[prost(uint64, tag = "5")]
    pub number: u64,
    #[prost(uint32, tag = "6")]
    pub choice: u32,
    #[prost(bool, tag = "7")]
    pub flag: bool,
    #[prost(float, tag = "8")]
    pub real: f32,
    #[prost(uint64, repeated, tag = "9")]
    pub axes: Vec<u64>,
    #[prost(uint32, repeated, tag = "10")]
    pub dims: Vec<u32>,
    #[prost(uint32, repeated, tag = "11")]
    pub start_dims: Vec<u32>,
    #[prost(sint64, repeated, tag = "12")]
    pub strides: Vec<i64>,
    #[prost(message, repeated, tag = "13")]
    pub steps: Vec<Step>,
    #[prost(message, optional, tag = "14")]
    pub window: Option<Window>,
    #[prost(message, repeated, tag = "15")]
    pub symbols: Vec<Symbol>,
    #[prost(message, repeated, tag = "16")]
    pub graphs: Vec<Graph>,
    #[prost(bool, repeated, tag = "17")]
    pub flags: Vec<bool>,
    #[prost(message, optional, tag = "18")]
    pub plugin: Option<Plugin>,
    /// The layers that a node stands for, unless that is just `name`.
    #[prost(string, repeated, tag = "19")]
    pub layers: Vec<String>,
}

/// What stands between the layers in the name of a fused node.
pub const LAYER_SEPARATOR: &str = " + ";

#[derive(Clone, PartialEq, Message)]
pub struct Step {
    #[prost(uint32, tag = "1")]
    pub kind: u32,
    #[prost(uint32, repeated, tag = "2")]
    pub operands: Vec<u32>,
    #[prost(uint64, tag = "3")]
    pub number: u64,
    #[prost(int32, tag = "4")]
    pub dtype: i32,
}

#[derive(Clone, PartialEq, Message)]
pub struct Window {
    #[prost(uint32, repeated, tag = "1")]
    pub kernel: Vec<u32>,
    #[prost(uint32, repeated, tag = "2")]
    pub strides: Vec<u32>,
    #[prost(uint32, repeated, tag = "3")]
    pub dilations: Vec<u32>,
    #[prost(uint32, repeated, tag = "4")]
    pub pad_dims: Vec<u32>,
    #[prost(uint32, repeated, tag = "5")]
    pub output_dims: Vec<u32>,
}

#[derive(Clone, PartialEq, Message)]
pub struct Plugin {
    #[prost(string, tag = "1")]
    pub name: String,
    #[prost(string, tag = "2")]
    pub version: String,
    #[prost(string, tag = "3")]
    pub namespace: String,
    #[prost(bytes = "bytes", tag = "4")]
    pub state: Bytes,
    #[prost(btree_map = "uint32, uint32", tag = "5")]
    pub aliases: std::collections::BTreeMap<u32, u32>,
}
