//! What the passes hand to a backend: kernels that read and write strided views of buffers.

use tk_ir::{DType, Dim, Expr, Graph, Op, Origin, Type, ValueId};

use crate::View;

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct BufferId(pub usize);

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Home {
    /// The caller's memory for the graph input at this position.
    Input(usize),
    /// The caller's memory for the graph output at this position. Later kernels may read it.
    Output(usize),
    /// A row-major value of [`Program::graph`] that depends on weights alone. The interpreter derives it.
    Constant(ValueId),
    /// Activations, live from the first kernel that writes a part to the last that reads one.
    Arena,
}

#[derive(Debug, Clone, PartialEq)]
pub struct Buffer {
    pub home: Home,
    pub dtype: DType,
    /// In elements, padding included. Padding holds anything, NaN too.
    pub len: Dim,
}

/// A `Map` fused after a kernel's op. `Input(0)` is the op's result, and input `k + 1` is `operands[k]`.
#[derive(Debug, Clone, PartialEq)]
pub struct Epilogue {
    pub expr: Expr,
    pub operands: Vec<View>,
    /// With this, inputs 0 and 1 are the two halves of a product's columns, and the operands follow them. The
    /// kernel's output is as wide as one half.
    pub is_gated: bool,
}

/// One launch. `op` is never a reshape, transpose, slice, expand or concat: those became addressing,
/// or a `Map` that copies. Outputs may have any strides, and never share a buffer with what the kernel reads.
#[derive(Debug, Clone, PartialEq)]
pub struct Kernel {
    pub name: Origin,
    pub op: Op,
    /// The type to which a convolution, product or attention may round its operands.
    pub math: DType,
    pub inputs: Vec<View>,
    pub epilogue: Option<Epilogue>,
    pub outputs: Vec<View>,
}

#[derive(Debug, Clone)]
pub struct Program {
    /// The rewritten graph, with the inputs, outputs and symbols of the original. It holds the
    /// recipes of the constants and the checks on sizes.
    pub graph: Graph,
    pub buffers: Vec<Buffer>,
    /// In an order in which they can run.
    pub kernels: Vec<Kernel>,
}

/// What a backend tells the passes about itself.
pub trait Target {
    /// The 16-bit type for tensors between convolutions and products, if any.
    fn narrow_type(&self) -> Option<DType> {
        None
    }

    /// Whether the user pinned this layer of the model to FP32.
    fn keeps_fp32(&self, _layer: &str) -> bool {
        false
    }

    /// The channels of a pixel, and for tensor cores the rows that a product reads, are padded to a multiple of this many bytes.
    fn channel_alignment(&self) -> usize {
        1
    }

    /// Whether a pointwise convolution absorbs a `Map` that gathers its input's channels by a table. Shuffled
    /// channels then stay where they were written.
    fn picks_channels(&self) -> bool {
        false
    }

    /// Whether to form [`Op::Attention`] for these head widths.
    fn fuses_attention(&self, _key_width: usize, _value_width: usize) -> bool {
        false
    }

    /// Whether its attention takes a band, grouped heads and any expression on the scores. If not, it gets at most a
    /// [`tk_ir::PlainMask`].
    fn keeps_attention_structure(&self) -> bool {
        false
    }

    /// Whether its attention takes an epilogue. No map is moved through views to become one.
    fn ends_attention_with_map(&self) -> bool {
        false
    }

    /// Whether a product with constant weights takes a gated [`Epilogue`] whose result has this many columns.
    fn gates_products(&self, _width: usize) -> bool {
        false
    }

    /// Whether the epilogue of a product with constant weights may load its result from the other column of an even and
    /// odd pair.
    fn swaps_neighbours(&self) -> bool {
        false
    }

    /// Whether even the smallest kernel takes long enough that cheap values are better computed twice.
    fn launches_are_costly(&self) -> bool {
        false
    }

    /// Whether to give image layers the forms that suit tensor cores and channels-last memory: [`Op::GroupNormalize`],
    /// grouped convolutions with wider groups, and transposed convolutions in place of upsampling.
    fn prefers_tensor_core_forms(&self) -> bool {
        false
    }

    /// Whether `op` has a kernel for these I8 weights and a U8 or I8 input, or for these FP8 weights and an FP8 input.
    /// Such a kernel's `math` is the type of the weights, its views of both have the logical type F32, and its result is
    /// the sum as F32, which for integers is exact. [`Target::reads`] is asked about the input as a plain 8-bit view.
    fn multiplies_bytes(&self, _op: &Op, _weights: &Type) -> bool {
        false
    }

    /// Whether the other 32-bit products of 8-bit numbers are better taken as exact F32 ones.
    fn sums_integers_in_floats(&self) -> bool {
        false
    }

    /// Whether there is a kernel for an op with [`Op::blocks`], on a first input and codes of these types. If not, the
    /// weights are widened when the engine loads.
    fn multiplies_blocks(&self, _op: &Op, _input: DType, _codes: DType) -> bool {
        false
    }

    /// The type in which the result of an [`Op::Append`] is stored. All graphs that share a cache must get the same.
    fn cache_type(&self, dtype: DType) -> DType {
        dtype
    }

    /// Whether `op`, on a first input of this type, takes an epilogue.
    fn takes_epilogue(&self, op: &Op, dtype: DType) -> bool;

    /// Whether `op` can read its input number `input` from `view`. If not, it gets a dense copy:
    /// channels-last for the image of a convolution or pool, and row-major otherwise. The constants
    /// of convolutions and products are not asked about.
    fn reads(&self, op: &Op, input: usize, view: &View) -> bool;

    /// Whether `op` should write straight into `view`, to spare a copy. Its own layout is not asked about.
    fn writes(&self, _op: &Op, _view: &View) -> bool {
        true
    }
}

impl Kernel {
    /// The inputs, then the epilogue's operands.
    pub fn reads(&self) -> impl Iterator<Item = &View> {
        self.inputs.iter().chain(self.epilogue.iter().flat_map(|epilogue| &epilogue.operands))
    }

    pub fn is_gated(&self) -> bool {
        self.epilogue.as_ref().is_some_and(|epilogue| epilogue.is_gated)
    }

    /// Twice the multiply-accumulates of a convolution or product, and one per element otherwise.
    pub fn flops(&self) -> Dim {
        let shape = |input: usize| &self.inputs[input].shape;
        let Some(results) = self.outputs.first().map(View::elements) else { return Dim::ZERO };
        match &self.op {
            Op::Conv { .. } => results * Dim::product(&shape(1)[1..]) * 2,
            Op::ConvTranspose { .. } => self.inputs[0].elements() * Dim::product(&shape(1)[1..]) * 2,
            Op::Append(op) => Dim::product(&op.shape),
            Op::MatMul | Op::BlockMatMul(_) | Op::RoutedMatMul(_) => {
                results * &shape(0)[shape(0).len() - 1] * if self.is_gated() { 4 } else { 2 }
            }
            // A band is taken to hide half of the keys, as a causal one does.
            Op::Attention(op) => {
                (results + self.inputs[0].elements()) * &shape(1)[2] * (1 + usize::from(op.band.is_unlimited()))
            }
            _ => results,
        }
    }

    /// Each operand read once and each result written once.
    pub fn bytes(&self) -> Dim {
        if let Op::Append(op) = &self.op {
            return Dim::product(&op.shape) * 2 * self.outputs[0].dtype.size();
        }
        let mut views: Vec<View> = self.reads().chain(&self.outputs).cloned().collect();
        if let Op::RoutedMatMul(_) = self.op {
            // The rows are taken to choose as many matrices as they can.
            let (choices, stacks) = views[1..self.inputs.len()].split_last_mut().expect("the choices are last");
            stacks.iter_mut().for_each(|stack| stack.shape[0] = stack.shape[0].minimum(choices.elements()));
        }
        views.iter().fold(Dim::ZERO, |sum, view| {
            let stored = view.shape.iter().zip(&view.strides).filter(|(_, stride)| !stride.is(0));
            sum + Dim::product(stored.map(|(size, _)| size)) * view.dtype.size()
        })
    }
}
