use crate::{Dim, Expr, Symbol};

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
    /// `softmax(scale q kᵀ + mask) v`. Inputs: q `[b, h, s, d]`, k `[b, h, t, d]`, v `[b, h, t, e]`, and
    /// an optional mask of rank 4 that broadcasts to `[b, h, s, t]`. With `zero_nan`, weights that are
    /// NaN (a row masked whole) count as zero.
    Attention {
        scale: f32,
        zero_nan: bool,
    },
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
    /// Binds each symbol to one element of its I64 input, for the nodes after it. It has no output.
    BindSizes {
        symbols: Vec<Symbol>,
    },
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
            _ => Vec::new(),
        }
    }

    /// Whether equal inputs give equal outputs and nothing else happens, so that it may be folded or shared.
    pub fn is_pure(&self) -> bool {
        self.binds().is_empty()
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
            Self::Transpose { .. }
            | Self::Concat { .. }
            | Self::MatMul
            | Self::Attention { .. }
            | Self::Reduce { .. }
            | Self::Softmax { .. }
            | Self::Normalize { .. }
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
        format!("{self:?}").chars().take_while(char::is_ascii_alphanumeric).collect()
    }
}
