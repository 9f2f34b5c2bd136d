//! What the graph alone tells of how large its values can be, and so whether FP16 holds them.

use half::f16;
use tk_ir::{Binary, Expr, ExprId, Graph, Node, Op, ReduceKind, Result, Scalar, Tensor, Unary, ValueId};

use crate::Constants;
use crate::constants::is_view;

/// A value whose typical size is under this has room in FP16 for elements 256 times as large.
const MODERATE: f64 = 256.0;

pub fn peak(values: &[f32]) -> f32 {
    f32::from_bits(values.iter().map(|value| value.abs().to_bits()).max().unwrap_or(0))
}

/// The largest magnitude, or infinity if an element is NaN.
fn peak_of(tensor: &Tensor) -> f64 {
    let magnitude = |value: &f16| value.to_bits() & 0x7fff;
    let peak = match tensor.as_slice::<f16>() {
        Some(halves) => f16::from_bits(halves.iter().map(magnitude).max().unwrap_or(0)).to_f32(),
        None => peak(&tensor.to_f32()),
    };
    if peak.is_nan() { f64::INFINITY } else { peak.into() }
}

/// Whether the step multiplies or divides by much, or brings in a large number. `reads` says which steps read a tensor.
fn has_large_factor(expr: &Expr, step: &Scalar, reads: &[bool]) -> bool {
    /// The coordinates of a resize are computed from the images' sizes.
    const LONGEST_AXIS: f64 = 65536.0;
    let is_on_data = step.operands().iter().any(|id| reads[id.index()]);
    let limit = if is_on_data || matches!(step, Scalar::Select(..)) { MODERATE } else { LONGEST_AXIS };
    let is_large =
        |id: &ExprId| matches!(expr[*id], Scalar::Const(own) if own.dtype.is_float() && own.to_f64().abs() > limit);
    let is_small_divisor = |id: &ExprId| !matches!(expr[*id], Scalar::Const(by) if by.to_f64().abs() >= 1.0);
    step.operands().iter().any(is_large) || matches!(step, Scalar::Binary(Binary::Div, _, by) if is_small_divisor(by))
}

/// Whether the result is about as large as the inputs. A power or an exponential may grow until a function saturates
/// it, as in GELU and Mish.
fn keeps_magnitude(expr: &Expr) -> bool {
    let mut reads: Vec<bool> = Vec::with_capacity(expr.steps.len());
    let mut grows: Vec<bool> = Vec::with_capacity(expr.steps.len());
    for step in &expr.steps {
        if has_large_factor(expr, step, &reads) {
            return false;
        }
        let of_operands = |flags: &[bool]| step.operands().iter().any(|id| flags[id.index()]);
        reads.push(matches!(step, Scalar::Input(_) | Scalar::Load(..)) || of_operands(&reads));
        grows.push(match step {
            Scalar::Unary(Unary::Sigmoid | Unary::Tanh | Unary::Erf, _) => false,
            Scalar::Unary(Unary::Exp | Unary::Expm1 | Unary::Sinh | Unary::Cosh | Unary::Tan, _) => true,
            Scalar::Binary(Binary::Mul, a, b) if a == b => true,
            Scalar::Binary(Binary::Pow, ..) => true,
            _ => of_operands(&grows),
        });
    }
    let is_large_literal = matches!(expr[expr.root()], Scalar::Const(own) if own.to_f64().abs() > MODERATE);
    !grows[expr.root().index()] && !is_large_literal
}

pub fn passes_through(op: &Op) -> bool {
    match op {
        Op::Map { expr, .. } => keeps_magnitude(expr),
        Op::Concat { .. } | Op::Pool { .. } | Op::Reduce { kind: ReduceKind::Mean | ReduceKind::Max, .. } => true,
        _ => is_view(op),
    }
}

/// For each value, whether it grows with the length of a sum that no weights bound: a product of two activations or a
/// reduction, until a norm, a softmax or a division by another such sum brings it back. Linear attention is made of them.
pub fn long_sums(graph: &Graph, constant: &[bool]) -> Vec<bool> {
    let mut long = vec![false; graph.values().len()];
    // Shares that add up to one make a product an average.
    let mut shares = vec![false; graph.values().len()];
    for node in graph.nodes() {
        let Some(output) = node.outputs.first().map(|output| output.index()) else { continue };
        let any = |flags: &[bool], inputs: &[ValueId]| inputs.iter().any(|input| flags[input.index()]);
        shares[output] = match &node.op {
            Op::Softmax { log, .. } => !log,
            op => passes_through(op) && node.inputs.iter().any(|input| shares[input.index()]),
        };
        long[output] = match &node.op {
            Op::MatMul => !any(constant, &node.inputs[..2]) && !any(&shares, &node.inputs[..2]),
            Op::Reduce { kind: ReduceKind::Sum, .. } => !constant[output] && !any(&shares, &node.inputs),
            Op::Cumulate { .. } => !constant[output],
            Op::Map { expr, .. } => keeps_length(expr, &|input| long[node.inputs[input].index()]),
            op => passes_through(op) && any(&long, &node.inputs),
        };
    }
    long
}

/// Whether the result still grows with the inputs that are long sums.
fn keeps_length(expr: &Expr, is_long: &dyn Fn(usize) -> bool) -> bool {
    let mut long: Vec<bool> = Vec::with_capacity(expr.steps.len());
    for step in &expr.steps {
        long.push(match step {
            Scalar::Input(input) | Scalar::Load(input, _) => is_long(*input),
            Scalar::Binary(Binary::Div, _, divisor) if long[divisor.index()] => false,
            Scalar::Binary(op, ..) if op.is_comparison() => false,
            Scalar::Unary(Unary::Sigmoid | Unary::Tanh | Unary::Erf | Unary::Sin | Unary::Cos | Unary::Log, _) => false,
            _ => step.operands().iter().any(|operand| long[operand.index()]),
        });
    }
    long[expr.root().index()]
}

/// Whether the node normalizes an image over its pixels: an instance norm or a group norm.
pub fn is_image_norm(graph: &Graph, node: &Node) -> bool {
    match node.op {
        Op::GroupNormalize { .. } => true,
        Op::Normalize { first_axis: 2, .. } => graph.ty(node.inputs[0]).rank() > 3,
        _ => false,
    }
}

/// For each value, whether it is known to be moderate. That is so for the result of a norm, and for what convolutions
/// with moderate weights make of it. An input may be of any size, and so may a residual stream that starts at one.
pub fn moderate_values(graph: &Graph, constant: &[bool]) -> Result<Vec<bool>> {
    let mut sizes = vec![f64::INFINITY; graph.values().len()];
    for node in graph.nodes().iter().filter(|node| node.outputs.len() == 1 && !constant[node.outputs[0].index()]) {
        let is_known = |input: &ValueId| constant[input.index()] || sizes[input.index()].is_finite();
        // Weights are read only where the answer depends on them.
        let of_inputs = || -> Result<Vec<f64>> {
            let size = |&input: &ValueId| match constant[input.index()] {
                true => Ok(peak_of(&Constants::new(graph).get(input)?)),
                false => Ok(sizes[input.index()]),
            };
            node.inputs.iter().map(size).collect()
        };
        sizes[node.outputs[0].index()] = match &node.op {
            Op::Normalize { .. } | Op::GroupNormalize { .. } => 1.0,
            _ if !node.inputs.iter().all(is_known) => f64::INFINITY,
            Op::Conv { window, groups } | Op::ConvTranspose { window, groups } => {
                let channels = graph.ty(node.inputs[0]).shape[1].bounds().1 as f64 / *groups as f64;
                let inputs = of_inputs()?;
                // Terms of mixed signs add up as the root of their number. Taking every weight as the largest
                // leaves room for those that do not.
                inputs[0] * inputs[1] * (channels * window.taps() as f64).sqrt() + inputs.get(2).unwrap_or(&0.0)
            }
            Op::Map { expr, .. } => size_of_expression(expr, &of_inputs()?),
            op if passes_through(op) => of_inputs()?.into_iter().fold(0.0, f64::max),
            _ => f64::INFINITY,
        };
    }
    Ok(sizes.into_iter().map(|size| size <= MODERATE).collect())
}

fn size_of_expression(expr: &Expr, inputs: &[f64]) -> f64 {
    let mut sizes: Vec<f64> = Vec::with_capacity(expr.steps.len());
    for step in &expr.steps {
        let of = |id: &tk_ir::ExprId| sizes[id.index()];
        let size = match step {
            Scalar::Input(input) | Scalar::Load(input, _) => inputs[*input],
            Scalar::Const(literal) => literal.to_f64().abs(),
            Scalar::Unary(Unary::Sigmoid | Unary::Tanh | Unary::Erf, _) => 1.0,
            Scalar::Unary(Unary::Neg | Unary::Abs, x) | Scalar::Cast(_, x) => of(x),
            Scalar::Binary(Binary::Add | Binary::Sub, a, b) => of(a) + of(b),
            Scalar::Binary(Binary::Mul, a, b) => of(a) * of(b),
            Scalar::Binary(Binary::Div, a, b) if matches!(expr[*b], Scalar::Const(_)) => of(a) / of(b),
            Scalar::Binary(Binary::Min | Binary::Max, a, b) | Scalar::Select(_, a, b) => of(a).max(of(b)),
            _ => f64::INFINITY,
        };
        // Zero times an unknown size is unknown.
        sizes.push(if size.is_nan() { f64::INFINITY } else { size });
    }
    sizes[expr.root().index()]
}
