use std::sync::Arc;

use bytes::Bytes;

use crate::{Append, Attention, Binary, Blocks, DType, Dim, Expr, Graph, Symbol, Type};

/// A sliding window, with one entry per spatial axis in each field.
///
/// Tap `k` of output position `o` lies at input position `o * stride + k * dilation - pad`. In a
/// transposed convolution, input and output change places in that formula.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Window {
    pub kernel: Vec<usize>,
    pub strides: Vec<usize>,
    pub dilations: Vec<usize>,
    /// The padding before the first element. The padding after the last follows from `output`.
    pub pads: Vec<Dim>,
    pub output: Vec<Dim>,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum PoolKind {
    Max,
    /// Divides by the number of taps inside the input.
    Average,
    /// Divides by the number of taps inside the padded input, which ends `pads_after` past the input.
    PaddedAverage {
        pads_after: Vec<Dim>,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum ReduceKind {
    Sum,
    Mean,
    Product,
    Max,
    Min,
    /// The I64 position along the single axis; `last` breaks ties toward the end.
    ArgMax {
        last: bool,
    },
    ArgMin {
        last: bool,
    },
}

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum CumulateKind {
    Sum,
    Product,
    LogSumExp,
}

/// One step of a recurrent layer, from the gates `x` of the step and `r = h R`, each cut into equal parts.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Cell {
    /// With `i, o, f, g = x + r`: `c = sigmoid(f) c + sigmoid(i) tanh(g)` and `h = sigmoid(o) tanh(c)`.
    Lstm,
    /// With `z = sigmoid(x0 + r0)` and `n = tanh(x2 + sigmoid(x1 + r1) (r2 + bias))`: `h = n + z (h - n)`.
    Gru,
}

/// The graphs inside an `If` or a `Loop`. They share the symbols of the outermost graph, get their
/// weights as inputs, and their inputs may have any sizes.
#[derive(Debug, Clone, PartialEq)]
pub struct Nested {
    pub graphs: Vec<Arc<Graph>>,
    pub outputs: Vec<Type>,
    /// An output's size that is one of these is bound to what the output turns out to have.
    pub symbols: Vec<Symbol>,
}

/// A user's operator, which the engine finds by name.
#[derive(Debug, Clone, PartialEq)]
pub struct Plugin {
    pub name: String,
    pub version: String,
    pub namespace: String,
    pub state: Bytes,
    pub outputs: Vec<Type>,
    /// By output: the input that it starts as a copy of. The plugin gets the output's address for both.
    pub aliases: std::collections::BTreeMap<usize, usize>,
}

/// What a node computes. Images are `[batch, channels, spatial...]`, whatever their layout in memory.
///
/// The weights and bias of `Conv`, `ConvTranspose` and `MatMul` may be of another float type than the
/// first input, which decides the output's type.
#[derive(Debug, Clone, PartialEq)]
pub enum Op {
    /// Evaluates `expr` at every position of `shape`.
    Map {
        shape: Vec<Dim>,
        expr: Expr,
    },
    Reshape {
        shape: Vec<Dim>,
    },
    /// Output axis `i` is input axis `perm[i]`.
    Transpose {
        perm: Vec<usize>,
    },
    /// Output position `i` is input position `start + i * step` on each axis, always in range.
    Slice {
        starts: Vec<Dim>,
        steps: Vec<i64>,
        shape: Vec<Dim>,
    },
    /// Repeats the axes whose size is 1 in this run. The rank stays.
    Expand {
        shape: Vec<Dim>,
    },
    Concat {
        axis: usize,
    },
    /// Inputs: image, weights `[out, in / groups, kernel...]`, and an optional bias `[out]`.
    Conv {
        window: Window,
        groups: usize,
    },
    /// Inputs: image, weights `[in, out / groups, kernel...]`, and an optional bias `[out]`.
    ConvTranspose {
        window: Window,
        groups: usize,
    },
    /// Inputs: `[..., m, k]`; `[k, n]`, or `[..., k, n]` with the same leading sizes; an optional bias `[n]`.
    MatMul,
    /// A product with weights of a few bits, which stay packed.
    BlockMatMul(Blocks),
    /// A product whose rows each choose one matrix of a stack, as in a mixture of experts.
    ///
    /// Inputs: `[tokens, slots, k]`, in at most 32 bits; the stack; and last the I64 choices `[tokens, slots]`, which are
    /// clamped to the stack. That is floats `[matrices, n, k]`, or the weights of a `BlockMatMul` with one more axis in
    /// front of each. The output is `[tokens, slots, n]`.
    RoutedMatMul(Option<Blocks>),
    Attention(Attention),
    Append(Append),
    Pool {
        kind: PoolKind,
        window: Window,
    },
    /// The sorted `axes` stay, with size 1.
    Reduce {
        kind: ReduceKind,
        axes: Vec<usize>,
    },
    Softmax {
        axis: usize,
        log: bool,
    },
    /// `(x - mean) / sqrt(variance + epsilon)` over the axes from `first_axis` on. Without `centre`
    /// the mean counts as zero. Scale and shift are a `Map` after it.
    Normalize {
        first_axis: usize,
        epsilon: f32,
        centre: bool,
    },
    /// A centred [`Op::Normalize`] of each of `groups` equal groups of an image's channels, with all their pixels.
    /// Only the passes form it, so it is never stored.
    GroupNormalize {
        groups: usize,
        epsilon: f32,
    },
    /// Binds each symbol to one element of its I64 input, for the nodes after it. It has no output.
    BindSizes {
        symbols: Vec<Symbol>,
    },
    /// The same bytes as another type of the same size.
    BitCast {
        dtype: DType,
    },
    /// Each element combined with all before it along the axis.
    Cumulate {
        kind: CumulateKind,
        axis: usize,
    },
    /// Inputs: data `[n, w]`, I64 rows `[m]`, updates `[m, w]`. In order, each update replaces its row of
    /// the data, or combines with it by `Add`, `Mul`, `Min` or `Max`. Rows outside `0..n` are skipped.
    Scatter {
        combine: Option<Binary>,
    },
    /// For each row of `[rows, n]`, the I64 positions of its first `k` elements in sorted order.
    /// Equal elements keep their order, and NaN is greater than every number.
    TopK {
        k: Dim,
        largest: bool,
    },
    /// The I64 positions of the true elements of a vector of booleans, whose number binds `count`.
    NonZero {
        count: Symbol,
    },
    /// Greedy non-maximum suppression. Inputs: F32 boxes `[groups, n, 4]` as `low, low, high, high`, best
    /// first; I64 labels `[groups, n]`; an F32 scalar threshold. The output says which boxes are kept: the
    /// first `limit` of each group whose label is not negative and whose intersection over union with
    /// each kept box of that label is at most the threshold. Boxes that do not intersect never suppress.
    Suppress {
        limit: Dim,
    },
    /// Inputs: gates `[steps, d, batch, parts h]`, weights `[d, h, parts h]`, I64 lengths `[batch]`, the first
    /// `h` as `[d, batch, h]`, and then the first `c` likewise (LSTM) or the bias `[d, h]` (GRU). `reverse` has
    /// an entry for each of the `d` directions. A row skips the steps from its length on, and they give zero.
    /// Outputs: each step's `h` as `[steps, d, batch, h]`, the last `h`, and for an LSTM the last `c`.
    Recurrent {
        cell: Cell,
        reverse: Vec<bool>,
    },
    /// A new random I64 scalar each time.
    Seed,
    /// Inputs: a boolean, then the inputs of both graphs. The first graph runs if it is true.
    If(Nested),
    /// Inputs: the most rounds (I64), whether to start, the `carried` values, and values that stay.
    /// The graph takes the round's number and the inputs from the third on. It gives whether to go on,
    /// the next carried values, and values to stack along a new first axis; all but the first are the
    /// outputs. Sizes of carried values that are among the symbols are bound again in each round.
    Loop {
        carried: usize,
        body: Nested,
    },
    Plugin(Plugin),
}

fn map_types(types: &[Type], f: &dyn Fn(&Dim) -> Dim) -> Vec<Type> {
    types.iter().map(|ty| ty.map_dims(f)).collect()
}

impl Nested {
    fn map_dims(&self, f: &dyn Fn(&Dim) -> Dim) -> Self {
        let graphs = self.graphs.iter().map(|graph| Arc::new(graph.map_dims(f))).collect();
        Self { graphs, outputs: map_types(&self.outputs, f), symbols: self.symbols.clone() }
    }
}

impl Window {
    pub fn taps(&self) -> usize {
        self.kernel.iter().product()
    }

    fn map_dims(&self, f: &dyn Fn(&Dim) -> Dim) -> Self {
        Self { pads: self.pads.iter().map(f).collect(), output: self.output.iter().map(f).collect(), ..self.clone() }
    }
}

impl Op {
    /// The symbols whose values this op finds in its data. Such a node is never dropped or reordered.
    pub fn binds(&self) -> Vec<Symbol> {
        match self {
            Self::BindSizes { symbols } => symbols.clone(),
            Self::NonZero { count } => vec![*count],
            Self::If(nested) | Self::Loop { body: nested, .. } => nested.symbols.clone(),
            _ => Vec::new(),
        }
    }

    /// How a product's weights are quantized, if they stay packed.
    pub fn blocks(&self) -> Option<Blocks> {
        match *self {
            Self::BlockMatMul(blocks) => Some(blocks),
            Self::RoutedMatMul(blocks) => blocks,
            _ => None,
        }
    }

    /// Those inputs of a product that make up its second operand: floats, or codes with their scales and zero points.
    pub fn weights<'a, T>(&self, inputs: &'a [T]) -> &'a [T] {
        match self {
            Self::BlockMatMul(_) => &inputs[1..],
            Self::RoutedMatMul(_) => &inputs[1..inputs.len() - 1],
            _ => &inputs[1..2],
        }
    }

    /// Whether equal inputs give equal outputs and nothing else happens, so that it may be folded or shared.
    pub fn is_pure(&self) -> bool {
        match self {
            Self::Seed | Self::Append(_) | Self::Plugin(_) | Self::If(_) | Self::Loop { .. } => false,
            _ => self.binds().is_empty(),
        }
    }

    /// This op with `f` applied to every size in it.
    pub fn map_dims(&self, f: &dyn Fn(&Dim) -> Dim) -> Self {
        let all = |dims: &[Dim]| dims.iter().map(f).collect();
        match self {
            Self::Map { shape, expr } => Self::Map { shape: all(shape), expr: expr.map_dims(f) },
            Self::Reshape { shape } => Self::Reshape { shape: all(shape) },
            Self::Expand { shape } => Self::Expand { shape: all(shape) },
            Self::Slice { starts, steps, shape } => {
                Self::Slice { starts: all(starts), steps: steps.clone(), shape: all(shape) }
            }
            Self::Conv { window, groups } => Self::Conv { window: window.map_dims(f), groups: *groups },
            Self::ConvTranspose { window, groups } => {
                Self::ConvTranspose { window: window.map_dims(f), groups: *groups }
            }
            Self::Pool { kind, window } => {
                let kind = match kind {
                    PoolKind::PaddedAverage { pads_after } => PoolKind::PaddedAverage { pads_after: all(pads_after) },
                    other => other.clone(),
                };
                Self::Pool { kind, window: window.map_dims(f) }
            }
            Self::Attention(attention) => Self::Attention(Attention {
                scores: attention.scores.map_dims(f),
                band: attention.band.map_dims(f),
                ..*attention
            }),
            Self::Append(Append { shape, expr, axis, length }) => {
                Self::Append(Append { shape: all(shape), expr: expr.map_dims(f), axis: *axis, length: f(length) })
            }
            Self::TopK { k, largest } => Self::TopK { k: f(k), largest: *largest },
            Self::Suppress { limit } => Self::Suppress { limit: f(limit) },
            Self::If(branches) => Self::If(branches.map_dims(f)),
            Self::Loop { carried, body } => Self::Loop { carried: *carried, body: body.map_dims(f) },
            Self::Plugin(plugin) => Self::Plugin(Plugin { outputs: map_types(&plugin.outputs, f), ..plugin.clone() }),
            Self::Transpose { .. }
            | Self::BitCast { .. }
            | Self::Cumulate { .. }
            | Self::Scatter { .. }
            | Self::NonZero { .. }
            | Self::Recurrent { .. }
            | Self::Seed
            | Self::Concat { .. }
            | Self::MatMul
            | Self::BlockMatMul(_)
            | Self::RoutedMatMul(_)
            | Self::Reduce { .. }
            | Self::Softmax { .. }
            | Self::Normalize { .. }
            | Self::GroupNormalize { .. }
            | Self::BindSizes { .. } => self.clone(),
        }
    }

    /// Whether no size in this op is symbolic.
    pub fn is_static(&self) -> bool {
        let symbolic = std::cell::Cell::new(false);
        self.map_dims(&|dim| {
            symbolic.set(symbolic.get() || dim.as_const().is_none());
            dim.clone()
        });
        !symbolic.get()
    }

    /// The variant's name.
    pub fn kind(&self) -> String {
        match self {
            Self::If(_) => "If".into(),
            Self::Loop { .. } => "Loop".into(),
            _ => format!("{self:?}").chars().take_while(char::is_ascii_alphanumeric).collect(),
        }
    }
}
