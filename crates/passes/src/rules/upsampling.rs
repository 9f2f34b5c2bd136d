//! Makes one transposed convolution of nearest-neighbour upsampling and the convolution after it.
//!
//! The large image is then never written, and the taps that fall on copies of one pixel become one: after doubling, a
//! 3x3 window has four taps in place of nine.

use tk_ir::{Binary, DType, Dim, Expr, ExprId, Node, Op, Origin, Result, Scalar, Tensor, ValueId, Window};

use super::integers::sums_bytes;
use crate::Rewriter;

/// The table that adds taps up grows with the square of their number.
const MOST_TAPS: usize = 256;

/// The `factor` of a coordinate that is `position along axis / factor`.
fn divisor(expr: &Expr, coordinate: ExprId, axis: usize) -> Option<usize> {
    let literal =
        |id: ExprId| if let Scalar::Const(literal) = expr[id] { usize::try_from(literal.to_i64()).ok() } else { None };
    match expr[coordinate] {
        Scalar::Index(own) if own == axis => Some(1),
        Scalar::Binary(Binary::Mul, position, by) if literal(by) == Some(1) => divisor(expr, position, axis),
        Scalar::Binary(Binary::Div, position, by) => {
            Some(divisor(expr, position, axis)? * literal(by).filter(|&by| by > 0)?)
        }
        _ => None,
    }
}

/// How often the node repeats each pixel of its input along each spatial axis, if that is all it does.
pub fn repeats(rewriter: &Rewriter, node: &Node) -> Option<Vec<usize>> {
    let Op::Map { shape, expr } = &node.op else { return None };
    let &[input] = node.inputs.as_slice() else { return None };
    let Scalar::Load(0, coordinates) = &expr[expr.root()] else { return None };
    let small = &rewriter.old.ty(input).shape;
    (small.len() == shape.len()).then_some(())?;
    let factor = |axis: usize| divisor(expr, coordinates[axis], axis).filter(|&by| &small[axis] * by == shape[axis]);
    let factors: Vec<usize> = (0..shape.len()).map(factor).collect::<Option<_>>()?;
    (factors[..2] == [1, 1]).then(|| factors[2..].to_vec())
}

/// As `[old taps, new taps]`, one where the old tap is a term of the new one.
fn tap_sums(old: &[usize], new: &[usize], factors: &[usize]) -> Tensor {
    let counts = [old, new].map(|kernel| kernel.iter().product::<usize>());
    let is_term = |at: usize| {
        let mut old_rest = at / counts[1];
        let mut new_rest = at % counts[1];
        (0..old.len()).rev().all(|axis| {
            // A transposed convolution walks its taps the other way.
            let first = old[axis] - 1 - old_rest % old[axis];
            let is_covered = (first..first + factors[axis]).contains(&(new_rest % new[axis]));
            old_rest /= old[axis];
            new_rest /= new[axis];
            is_covered
        })
    };
    Tensor::new(counts, (0..counts[0] * counts[1]).map(|at| f32::from(is_term(at))).collect())
}

pub fn absorb_upsampling(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let graph = rewriter.old;
    let Op::Conv { window, groups: 1 } = &node.op else { return Ok(None) };
    let Some(resize) = graph.producer(node.inputs[0]).filter(|_| rewriter.uses.is_private(node.inputs[0])) else {
        return Ok(None);
    };
    let Some(factors) = repeats(rewriter, resize) else { return Ok(None) };
    let weights = graph.ty(node.inputs[1]);
    let axes = 0..factors.len();
    let kernel: Vec<usize> = axes.clone().map(|axis| window.kernel[axis] + factors[axis] - 1).collect();
    let pads: Vec<Dim> = axes.clone().map(|axis| Dim::from(window.kernel[axis] - 1) - &window.pads[axis]).collect();
    let is_plain = axes.clone().all(|axis| window.strides[axis] == 1 && window.dilations[axis] == 1)
        && pads.iter().all(|pad| pad.as_usize().is_some())
        && matches!(weights.dtype, DType::F16 | DType::BF16 | DType::F32)
        && rewriter.is_constant(node.inputs[1])
        && !sums_bytes(graph, node);
    let taps: usize = kernel.iter().product();
    // Larger weights would be computed in every run.
    let stays_constant =
        crate::constants::may_grow(weights.elements().constant_term(), taps as f64 / window.taps() as f64);
    if !is_plain || taps > MOST_TAPS || !stays_constant {
        return Ok(None);
    }

    let name = Origin::joined([&resize.name, &node.name]);
    let mut inputs = rewriter.inputs(node);
    inputs[0] = rewriter.get(resize.inputs[0]);
    let rows = rewriter.reshape(&name, inputs[1], vec![Dim::product(&weights.shape[..2]), window.taps().into()])?;
    let table = rewriter.new.add_constant("", tap_sums(&window.kernel, &kernel, &factors));
    let sums = rewriter.add(&name, Op::MatMul, &[rows, table])?;
    let shape = weights.shape[..2].iter().cloned().chain(kernel.iter().map(|&size| size.into())).collect();
    let sums = rewriter.reshape(&name, sums, shape)?;
    let swapped: Vec<usize> = [1, 0].into_iter().chain(2..weights.rank()).collect();
    inputs[1] = rewriter.transpose(&name, sums, &swapped)?;
    let window = Window { kernel, strides: factors, pads, ..window.clone() };
    rewriter.add(&name, Op::ConvTranspose { window, groups: 1 }, &inputs).map(Some)
}
