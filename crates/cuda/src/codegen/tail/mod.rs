//! The epilogue that ends every kernel: a scalar expression over its result and other tensors, and the store.

mod activations;
mod lanes;
mod requantization;
mod writer;

use tk_ir::{Binary, DType, Dim, Expr, Op, Scalar};
use tk_passes::{Kernel, View};

/// What a function such as `exp` costs, in simple instructions.
const FUNCTION_INSTRUCTIONS: usize = 8;

/// Which operands are `Columns`: those that a thread loads once for all of its rows.
#[derive(Clone, PartialEq)]
enum Sharing {
    Nothing,
    Vectors,
    /// The tensors that repeat along all of these axes.
    Across(Vec<usize>),
}

#[derive(Clone)]
pub struct Tail {
    expr: Expr,
    /// `None` is the result of the kernel's op, or a half of a gated one. Those come first.
    inputs: Vec<Option<View>>,
    result: DType,
    sharing: Sharing,
    /// Whether the result is a sum of products, whose last bits mean nothing once it is quantized.
    is_sum: bool,
    pub output: View,
    /// In an append: where each entry of the first axis starts, and the stride that those count.
    starts: Option<(View, Dim)>,
}

impl Tail {
    pub fn of(kernel: &Kernel) -> Self {
        let mut output = kernel.outputs[0].clone();
        let mut starts = None;
        let operands = |views: &[View]| views.iter().cloned().map(Some).collect::<Vec<_>>();
        let (expr, inputs) = match (&kernel.op, &kernel.epilogue) {
            (Op::Map { expr, .. }, _) => (expr.clone(), operands(&kernel.inputs)),
            (Op::Append(op), _) => {
                let (own_starts, inputs) = kernel.inputs.split_last().expect("an append has its starts");
                starts = Some((own_starts.clone(), output.strides[op.axis].clone()));
                output.shape.clone_from(&op.shape);
                (op.expr.clone(), operands(inputs))
            }
            (_, Some(epilogue)) => (
                epilogue.expr.clone(),
                [vec![None; 1 + usize::from(epilogue.is_gated)], operands(&epilogue.operands)].concat(),
            ),
            (_, None) => (Expr::identity(), vec![None]),
        };
        let result = match &kernel.op {
            Op::Map { .. } | Op::Append(_) => DType::F32,
            Op::Reduce { kind: tk_ir::ReduceKind::ArgMax { .. } | tk_ir::ReduceKind::ArgMin { .. }, .. } => DType::I64,
            _ => kernel.inputs[0].logical,
        };
        let is_sum = matches!(kernel.op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul);
        Self { expr, inputs, result, sharing: Sharing::Nothing, is_sum, output, starts }
    }

    /// `expr` of a `result`, which is its input 0, and of `operands`.
    pub fn after(result: DType, expr: &Expr, operands: &[View], output: View) -> Self {
        let inputs = [None].into_iter().chain(operands.iter().cloned().map(Some)).collect();
        Self { expr: expr.clone(), inputs, result, sharing: Sharing::Nothing, is_sum: false, output, starts: None }
    }

    pub fn share_columns(&mut self) {
        self.sharing = Sharing::Vectors;
    }

    /// For a thread whose rows differ only along `axes`.
    pub fn share_across(&mut self, axes: Vec<usize>) {
        self.sharing = Sharing::Across(axes);
    }

    fn is_shared(&self, view: &View) -> bool {
        match &self.sharing {
            Sharing::Nothing => false,
            Sharing::Vectors => self.is_broadcast(view),
            Sharing::Across(axes) => {
                let stretched = view.broadcast_to(&self.output.shape);
                axes.iter().all(|&axis| stretched.strides[axis].is(0))
            }
        }
    }

    /// The operands that may be `Columns`.
    pub fn vectors(&self) -> impl Iterator<Item = &View> {
        self.inputs.iter().flatten().filter(|view| self.is_shared(view) && !view.elements().is(1))
    }

    /// Whether the view is a scalar or a vector that is stretched over the output.
    fn is_broadcast(&self, view: &View) -> bool {
        view.elements() != self.output.elements() && view.shape.iter().filter(|size| !size.is(1)).count() <= 1
    }

    /// Adds a vector along `axis` to the op's result, before all else.
    pub fn add_first(&mut self, vector: &View, axis: usize) {
        let trailing = self.output.rank() - 1 - axis;
        let pad = |first: &Dim, fill: Dim| [vec![first.clone()], vec![fill; trailing]].concat();
        let shape = pad(&vector.shape[0], Dim::ONE);
        let strides = pad(&vector.strides[0], Dim::ZERO);
        self.inputs.push(Some(View { shape, strides, logical: self.result, ..vector.clone() }));
        let mut expr = Expr::default();
        let result = expr.push(Scalar::Input(0));
        let added = expr.push(Scalar::Input(self.inputs.len() - 1));
        let sum = expr.push(Scalar::Binary(Binary::Add, result, added));
        let root = expr.inline(&self.expr, |expr, step| if step == Scalar::Input(0) { sum } else { expr.push(step) });
        self.expr = expr.rooted_at(root);
    }

    /// The output and the tensors that are read in step with it, all stretched to `shape`.
    pub fn views(&self, shape: &[Dim]) -> Vec<View> {
        let read = self
            .expr
            .steps
            .iter()
            .filter_map(|step| if let Scalar::Input(k) = step { self.inputs[*k].as_ref() } else { None });
        [&self.output].into_iter().chain(read).map(|view| view.broadcast_to(shape)).collect()
    }

    /// Whether it reads each tensor at the output's position, and never asks which that is.
    pub fn is_in_step(&self) -> bool {
        !self.expr.steps.iter().any(|step| matches!(step, Scalar::Load(..) | Scalar::Index(_)))
    }

    /// Whether it needs the results of both columns of a pair.
    pub fn swaps_neighbours(&self) -> bool {
        self.expr.steps.iter().any(|step| matches!(step, Scalar::Load(k, _) if self.inputs[*k].is_none()))
    }

    /// The axes whose positions the expression uses.
    pub fn pinned_axes(&self) -> Vec<usize> {
        self.expr
            .steps
            .iter()
            .filter_map(|step| if let Scalar::Index(axis) = step { Some(*axis) } else { None })
            .chain(self.starts.as_ref().map(|_| 0))
            .collect()
    }

    /// The bytes that are loaded for each result, not counting small tensors that stay in cache.
    pub fn operand_bytes(&self) -> usize {
        self.inputs.iter().flatten().filter(|view| !self.is_broadcast(view)).map(|view| view.dtype.size()).sum()
    }

    /// Roughly the instructions for each result.
    pub fn instructions(&self) -> usize {
        let cost = |step: &Scalar| match step {
            Scalar::Unary(..) | Scalar::Binary(Binary::Pow, ..) => FUNCTION_INSTRUCTIONS,
            Scalar::Binary(..) | Scalar::Select(..) | Scalar::Input(_) | Scalar::Load(..) => 1,
            _ => 0,
        };
        let computed = self.requantization().map_or(self.expr.steps.len(), |found| found.scaled.index() + 1);
        self.expr.steps[..computed].iter().map(cost).sum()
    }
}
