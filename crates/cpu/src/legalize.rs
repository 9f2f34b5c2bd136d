//! What the CPU asks of the passes, and the copies that it adds where a kernel cannot take a view.
//!
//! Afterwards every kernel but a `Map` reads and writes FP32, and is dense along the axes that its
//! lanes run on; or else it reads codes or 16-bit weights, takes one element at a time, or is left to the interpreter.

use tk_engine::Options;
use tk_engine::plan::{expose_counts, is_bare_operand, is_instruction};
use tk_ir::{DType, Dim, Expr, Graph, Op, Origin, PoolKind, Result, Scalar, Sizes, Symbol, Type};
use tk_passes::{Buffer, BufferId, Constants, Epilogue, Home, Kernel, Program, Target, View};

use crate::kernels::integer::{MOST_DEPTH, MOST_TAPS, is_byte, reads_codes};
use crate::kernels::{AXES, packed_inputs, plain_mask, scalar};
use crate::row_order::lengthen_runs;
use crate::simd::Half;
use crate::{map, storage};

struct Cpu;

fn is_single(dtype: DType) -> bool {
    matches!(dtype, DType::F16 | DType::BF16 | DType::F32)
}

/// Whether there is a vector kernel for an op other than a `Map`, on a first input of this type.
fn has_kernel(op: &Op, dtype: DType) -> bool {
    (is_single(dtype) || (is_byte(dtype) && matches!(op, Op::Pool { kind: PoolKind::Max, .. })))
        && match op {
            Op::Conv { window, .. } | Op::ConvTranspose { window, .. } | Op::Pool { window, .. } => {
                (1..=AXES).contains(&window.kernel.len())
            }
            Op::MatMul | Op::Attention { .. } | Op::Reduce { .. } | Op::Softmax { .. } | Op::Normalize { .. } => true,
            Op::Recurrent { .. } | Op::BlockMatMul(_) | Op::RoutedMatMul(_) => true,
            _ => false,
        }
}

/// The axes along which a kernel's output must be dense.
fn dense_output_axes(op: &Op, rank: usize) -> Vec<usize> {
    match *op {
        Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Pool { .. } => vec![1],
        Op::MatMul | Op::BlockMatMul(_) | Op::RoutedMatMul(_) => vec![rank - 1],
        Op::Attention { .. } | Op::Recurrent { .. } => vec![rank - 1],
        Op::Scatter { .. } => vec![0, 1],
        Op::Softmax { axis, .. } => vec![axis],
        Op::Normalize { first_axis, .. } => (first_axis..rank).collect(),
        _ => Vec::new(),
    }
}

fn dense_input_axes(op: &Op, input: usize, view: &View) -> Vec<usize> {
    /// An image with so few channels is as fast to read from its planes.
    const PLANES: i64 = 4;
    match op {
        Op::Recurrent { .. } if input >= 3 => vec![view.rank() - 1],
        Op::Scatter { .. } if input == 2 => vec![1],
        _ if input == 1 && op.blocks().is_some() => vec![view.rank() - 1],
        _ if input > 0 => Vec::new(),
        Op::Conv { groups: 1, .. } if view.shape[1].bounds().1 <= PLANES && !is_byte(view.dtype) => Vec::new(),
        _ => dense_output_axes(op, view.rank()),
    }
}

fn is_dense(view: &View, axes: &[usize]) -> bool {
    view.merged_stride(axes.iter().copied()).is_some_and(|stride| stride.is(1))
}

pub fn is_depthwise(groups: usize, weights: &[Dim]) -> bool {
    groups > 1 && weights[0].is(groups as i64) && weights[1].is(1)
}

impl Target for Cpu {
    fn fuses_attention(&self, _key_width: usize, _value_width: usize) -> bool {
        true
    }

    fn keeps_attention_structure(&self) -> bool {
        true
    }

    fn picks_channels(&self) -> bool {
        true
    }

    fn multiplies_bytes(&self, op: &Op, weights: &Type) -> bool {
        /// Narrower groups spend more on gathering their codes than they gain.
        const GROUP_CHANNELS: i64 = 8;
        let shape: Option<Vec<i64>> = weights.shape.iter().map(Dim::as_const).collect();
        let is_known = weights.dtype == DType::I8 && has_kernel(op, DType::F32);
        let Some(shape) = shape.filter(|shape| is_known && !shape.contains(&0)) else { return false };
        let taps = || shape[2..].iter().product::<i64>();
        match *op {
            Op::Conv { groups, .. } if is_depthwise(groups, &weights.shape) => taps() <= MOST_TAPS,
            Op::Conv { groups, .. } => (groups == 1 || shape[1] >= GROUP_CHANNELS) && shape[1] * taps() <= MOST_DEPTH,
            Op::ConvTranspose { groups: 1, .. } => shape[0] * taps() <= MOST_DEPTH,
            Op::MatMul => shape.len() == 2 && shape[0] <= MOST_DEPTH,
            _ => false,
        }
    }

    fn multiplies_blocks(&self, _op: &Op, input: DType, codes: DType) -> bool {
        is_single(input) && codes == DType::U8
    }

    fn sums_integers_in_floats(&self) -> bool {
        true
    }

    fn takes_epilogue(&self, op: &Op, dtype: DType) -> bool {
        is_single(dtype)
            && has_kernel(op, dtype)
            && !matches!(op, Op::Reduce { .. } | Op::Attention { .. } | Op::Recurrent { .. } | Op::RoutedMatMul(_))
    }

    fn reads(&self, op: &Op, input: usize, view: &View) -> bool {
        if is_instruction(op) {
            return is_bare_operand(view);
        }
        let is_image = matches!(op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Pool { .. });
        let is_coded = *op == Op::MatMul && is_byte(view.dtype);
        !(is_image || is_coded) || is_dense(view, &dense_input_axes(op, input, view))
    }

    fn writes(&self, op: &Op, view: &View) -> bool {
        !is_instruction(op) || is_bare_operand(view)
    }
}

pub struct CpuLayer {
    pub kernel: Kernel,
    /// Whether it has no kernel here. The interpreter runs it, or if it is an instruction, the executor.
    pub interpreted: bool,
    /// Whether it runs in a chain with the next layer.
    pub feeds_next: bool,
    /// For a pointwise convolution that reads only some channels of its input: those, in the order of its weights.
    pub picks: Vec<usize>,
    /// Whether it may round its operands, and its result, to BF16.
    pub may_round: bool,
}

impl CpuLayer {
    fn new(kernel: Kernel, interpreted: bool) -> Self {
        Self { kernel, interpreted, feeds_next: false, picks: Vec::new(), may_round: false }
    }
}

/// The layers of one graph, in forms that this backend's kernels take.
pub struct CpuProgram {
    pub graph: Graph,
    /// A constant's buffer may have another type than its value, which is then converted.
    pub buffers: Vec<Buffer>,
    pub layers: Vec<CpuLayer>,
    /// The sizes to tune for.
    pub tuning_sizes: Sizes,
    /// The graphs inside its `If`s and `Loop`s, in order.
    pub bodies: Vec<CpuProgram>,
}

pub fn compile(graph: &Graph, symbols: &[Symbol], tuning_sizes: &Sizes, options: &Options) -> Result<CpuProgram> {
    let mut lowered = tk_passes::compile(graph, symbols, &Cpu)?;
    expose_counts(&mut lowered);
    storage::widen_activations(&mut lowered);
    let Program { graph, buffers, kernels } = lowered;
    let mut program =
        CpuProgram { graph, buffers, layers: Vec::new(), tuning_sizes: tuning_sizes.clone(), bodies: Vec::new() };
    for kernel in kernels {
        let is_pinned = kernel.name.layers().any(|layer| options.fp32_layers.iter().any(|pinned| pinned == layer));
        let is_permitted = options.precision.bf16 && is_single(kernel.math);
        let is_bf16 = kernel.inputs.iter().take(2).all(|operand| operand.logical == DType::BF16);
        let first = program.layers.len();
        program.add(kernel);
        program.layers[first..].iter_mut().for_each(|layer| layer.may_round = is_bf16 || (is_permitted && !is_pinned));
    }
    Ok(program)
}

fn evaluates(expr: &Expr, inputs: &[View], output: &View) -> bool {
    map::supports(expr, &inputs.iter().map(|view| view.dtype).collect::<Vec<_>>(), output.dtype, output.rank())
}

fn evaluates_scores(op: &tk_ir::Attention, kernel: &Kernel) -> bool {
    let scores = View { dtype: DType::F32, ..kernel.outputs[0].clone() };
    evaluates(&op.scores, &[std::slice::from_ref(&scores), &kernel.inputs[3..]].concat(), &scores)
}

fn conversion(from: DType, to: DType) -> Expr {
    let mut expr = Expr::identity();
    if from != to {
        expr.push(Scalar::Cast(to, expr.root()));
    }
    expr
}

impl CpuProgram {
    /// It and all the programs inside it, each before its own bodies.
    pub fn with_bodies(&self) -> Vec<&Self> {
        [self].into_iter().chain(self.bodies.iter().flat_map(Self::with_bodies)).collect()
    }

    pub fn is_constant(&self, view: &View) -> bool {
        matches!(self.buffers[view.buffer.0].home, Home::Constant(_))
    }

    /// Whether the layer's weights are packed once, at load.
    pub fn is_prepacked(&self, layer: &CpuLayer) -> bool {
        let is_static = |view: &View| {
            view.shape.iter().chain(&view.strides).chain([&view.offset]).all(|dim| dim.as_const().is_some())
        };
        let weights = &layer.kernel.inputs[packed_inputs(&layer.kernel)];
        !layer.interpreted
            && !weights.is_empty()
            && weights.iter().all(|view| self.is_constant(view) && is_static(view))
    }

    fn add(&mut self, mut kernel: Kernel) {
        let first_type = kernel.inputs.first().map(|first| first.logical);
        let is_scalar =
            |dtype: DType| scalar::has_kernel(&kernel.op, if is_single(dtype) { DType::F32 } else { dtype });
        match &kernel.op {
            Op::Map { expr, .. } => {
                let interpreted = !evaluates(expr, &kernel.inputs, &kernel.outputs[0]);
                self.layers.push(CpuLayer::new(kernel, interpreted));
            }
            // The passes leave its rows a plain copy, which the evaluator always takes.
            Op::Append(_) => self.layers.push(CpuLayer::new(kernel, false)),
            Op::BitCast { .. } => {
                // As integers, all bits survive the copy.
                let bits =
                    [DType::U8, DType::U16, DType::U32, DType::I64][kernel.inputs[0].dtype.size().ilog2() as usize];
                let [input, output] = [kernel.inputs.remove(0), kernel.outputs.remove(0)].map(|view| View {
                    dtype: bits,
                    logical: bits,
                    ..view
                });
                self.add_map(kernel.name, Expr::identity(), vec![input], output);
            }
            Op::Attention(op) if !evaluates_scores(op, &kernel) => self.layers.push(CpuLayer::new(kernel, true)),
            Op::Recurrent { .. } if first_type.is_some_and(is_single) => self.add_plain(kernel),
            op if first_type.is_some_and(|dtype| has_kernel(op, dtype)) => self.add_fused(kernel),
            _ if first_type.is_some_and(is_scalar) => self.add_plain(kernel),
            _ => self.layers.push(CpuLayer::new(kernel, true)),
        }
    }

    /// Adds a kernel that has no epilogue, and whose operands may be of any type. Its 16-bit floats become FP32, unless
    /// it only moves them.
    fn add_plain(&mut self, mut kernel: Kernel) {
        let only_moves = kernel.op == Op::Scatter { combine: None };
        let wanted = |view: &View| if is_single(view.dtype) && !only_moves { DType::F32 } else { view.dtype };
        for input in 0..kernel.inputs.len() {
            let view = &kernel.inputs[input];
            let axes = dense_input_axes(&kernel.op, input, view);
            let name = Origin::helper(format!("{} (input {input})", kernel.name));
            kernel.inputs[input] = self.readable(view, wanted(view), &axes, name);
        }
        let mut copies = Vec::new();
        for output in &mut kernel.outputs {
            let axes = dense_output_axes(&kernel.op, output.rank());
            if output.dtype != wanted(output) || !is_dense(output, &axes) {
                let result = self.temporary(output, wanted(output), &axes);
                copies.push((result.clone(), std::mem::replace(output, result)));
            }
        }
        let name = Origin::helper(format!("{} (output)", kernel.name));
        self.layers.push(CpuLayer::new(kernel, false));
        for (result, output) in copies {
            self.add_map(name.clone(), conversion(result.dtype, output.dtype), vec![result], output);
        }
    }

    /// A 16-bit type if one holds all these constants exactly, and else FP32. Scales that were derived from 16-bit
    /// weights often fit, and they are a fifth of the bytes of 4-bit blocks.
    fn narrowest_type(&self, views: &[View]) -> DType {
        if Half::of(views[0].logical).is_some() {
            return views[0].logical;
        }
        let holds = |half: Half, view: &View| {
            let Home::Constant(value) = self.buffers[view.buffer.0].home else { return false };
            let tensor = Constants::new(&self.graph).get(value).ok();
            let values = tensor.as_ref().and_then(|tensor| tensor.as_slice::<f32>());
            values.is_some_and(|values| values.iter().all(|&value| half.widen(half.narrow(value)) == value))
        };
        let fits = |(_, half): &(DType, Half)| views.iter().all(|view| holds(*half, view));
        [(DType::BF16, Half::BF16), (DType::F16, Half::F16)]
            .into_iter()
            .find(fits)
            .map_or(DType::F32, |(dtype, _)| dtype)
    }

    /// Adds a vector kernel with one output.
    fn add_fused(&mut self, mut kernel: Kernel) {
        lengthen_runs(&mut kernel);
        let result_type = kernel.inputs[0].logical;
        let is_coded = reads_codes(&kernel);
        // Codes are read as they are, but for the weights of a depthwise convolution.
        let coded_inputs = match kernel.op {
            _ if !is_coded => 0,
            Op::Conv { groups, .. } if is_depthwise(groups, &kernel.inputs[1].shape) => 1,
            _ => 2,
        };
        let scale_type = kernel.op.blocks().map(|_| self.narrowest_type(&kernel.op.weights(&kernel.inputs)[1..]));
        for input in coded_inputs..kernel.inputs.len() {
            let view = &kernel.inputs[input];
            let axes = dense_input_axes(&kernel.op, input, view);
            let dtype = match (&kernel.op, input) {
                (Op::RoutedMatMul(_), _) if input + 1 == kernel.inputs.len() => view.dtype,
                (Op::MatMul | Op::RoutedMatMul(None), 1) if self.is_constant(view) && is_single(view.dtype) => {
                    view.dtype
                }
                (Op::BlockMatMul(_) | Op::RoutedMatMul(Some(_)), 1) => view.dtype,
                (Op::BlockMatMul(_) | Op::RoutedMatMul(_), 2..) => scale_type.unwrap_or(DType::F32),
                (Op::Attention(_), 1 | 2) if is_dense(view, &[3]) => view.dtype,
                (Op::Attention(op), 3..) if plain_mask(op).is_none() => view.dtype,
                _ => DType::F32,
            };
            let name = Origin::helper(format!("{} (input {input})", kernel.name));
            kernel.inputs[input] = self.readable(view, dtype, &axes, name);
        }
        let output = kernel.outputs[0].clone();
        let axes = dense_output_axes(&kernel.op, output.rank());
        let is_position = matches!(kernel.op, Op::Reduce { .. }) && output.dtype == DType::I64;
        let writable = (output.dtype == DType::F32 || is_position) && is_dense(&output, &axes);
        let fusable = |Epilogue { expr, operands, .. }: &Epilogue| {
            let positional = expr.steps.iter().any(|step| matches!(step, Scalar::Index(_) | Scalar::Load(..)));
            evaluates(expr, &[&[View { dtype: DType::F32, ..output.clone() }], &operands[..]].concat(), &output)
                && is_single(result_type)
                && !(positional && matches!(kernel.op, Op::ConvTranspose { .. }))
        };
        let fusable =
            kernel.epilogue.as_ref().is_none_or(fusable) && (output.dtype == DType::F32 || is_coded) || is_position;
        if (writable || is_coded) && fusable {
            return self.layers.push(CpuLayer::new(kernel, false));
        }

        // The kernel writes where it can, and a map moves the result on, with any epilogue that is left.
        let result = self.temporary(&output, DType::F32, &axes);
        let name = Origin::helper(format!("{} (output)", kernel.name));
        let mut expr = conversion(DType::F32, result_type);
        let mut inputs = vec![result.clone()];
        if let Some(epilogue) = kernel.epilogue.take_if(|_| !fusable) {
            let rounded = expr.root();
            let root = expr
                .inline(&epilogue.expr, |expr, step| if step == Scalar::Input(0) { rounded } else { expr.push(step) });
            expr = expr.rooted_at(root);
            inputs.extend(epilogue.operands);
        }
        kernel.outputs[0] = result;
        self.layers.push(CpuLayer::new(kernel, false));
        self.add_map(name, expr, inputs, output);
    }

    fn add_map(&mut self, name: Origin, expr: Expr, inputs: Vec<View>, output: View) {
        let op = Op::Map { shape: output.shape.clone(), expr };
        self.add(Kernel { name, op, math: output.logical, inputs, epilogue: None, outputs: vec![output] });
    }

    fn add_buffer(&mut self, home: Home, dtype: DType, len: Dim) -> BufferId {
        self.buffers.push(Buffer { home, dtype, len });
        BufferId(self.buffers.len() - 1)
    }

    /// A new tensor of the same shape, with `inner` innermost and the other axes in the same order.
    fn temporary(&mut self, like: &View, dtype: DType, inner: &[usize]) -> View {
        let outer = like.axis_order().into_iter().filter(|axis| !inner.contains(axis));
        let mut strides = vec![Dim::ZERO; like.rank()];
        let mut len = Dim::ONE;
        for axis in outer.chain(inner.iter().copied()).rev() {
            strides[axis] = len.clone();
            len = len * &like.shape[axis];
        }
        let buffer = self.add_buffer(Home::Arena, dtype, len);
        let shape = like.shape.clone();
        View { buffer, dtype, logical: dtype, offset: Dim::ZERO, shape, strides }
    }

    fn readable(&mut self, view: &View, dtype: DType, axes: &[usize], name: Origin) -> View {
        if is_dense(view, axes) && view.dtype == dtype {
            return view.clone();
        }
        if is_dense(view, axes) && self.is_constant(view) {
            let Buffer { home, len, .. } = self.buffers[view.buffer.0].clone();
            return View { buffer: self.add_buffer(home, dtype, len), dtype, logical: dtype, ..view.clone() };
        }
        let copy = self.temporary(view, dtype, axes);
        self.add_map(name, conversion(view.dtype, dtype), vec![view.clone()], copy.clone());
        copy
    }
}
