//! Folds a per-channel scale or shift (a batch norm, a bias) into the convolution or product before it.

use tk_ir::{Binary, DType, Dim, Expr, Literal, Node, Op, Origin, Result, Scalar, ValueId};

use super::{Operand, binary_forms};
use crate::Rewriter;
use crate::constants::is_view;
use crate::trace::{decline, require};

/// The output's channel axis, and the weights' axis that goes with it.
fn channel_axes(op: &Op, rank: usize) -> Option<(usize, usize)> {
    match op {
        Op::Conv { .. } => Some((1, 0)),
        Op::ConvTranspose { groups: 1, .. } => Some((1, 1)),
        Op::MatMul => Some((rank - 1, 1)),
        _ => None,
    }
}

/// The longest chain of steps that is folded. Each makes a copy of the weights when an engine loads, and a longer
/// chain is better merged into one `Map`.
const MOST_FOLDED_STEPS: usize = 16;

/// Whether the old value is a product with constant weights, with nothing after it but a few folded steps.
fn has_constant_weights(rewriter: &Rewriter, mut value: ValueId) -> bool {
    for _ in 0..MOST_FOLDED_STEPS {
        let Some(node) = rewriter.old.producer(value).filter(|node| !is_view(&node.op)) else { break };
        let mut variable = node.inputs.iter().filter(|&&input| !rewriter.is_constant(input));
        match (variable.next(), variable.next(), &node.op) {
            (Some(&input), None, Op::Map { .. }) => value = input,
            (Some(&input), None, _) => {
                return input == node.inputs[0] && !super::integers::sums_bytes(rewriter.old, node);
            }
            _ => return false,
        }
    }
    false
}

/// `result` is the old value that `node` reads, and `product` is the new node that makes it.
fn can_fold(rewriter: &Rewriter, node: &Node, result: ValueId, product: &Node) -> Option<()> {
    let keeps_shape = rewriter.old.ty(result) == rewriter.old.ty(node.outputs[0]);
    let has_one_matrix = product.op != Op::MatMul || rewriter.new.ty(product.inputs[1]).rank() == 2;
    require(keeps_shape, node, "it broadcasts the product's result")?;
    require(rewriter.uses.is_private(result), node, "something else reads the product's result")?;
    require(has_constant_weights(rewriter, result), node, "the product has no constant float weights")?;
    require(has_one_matrix, node, "the product's weights have a batch axis")
}

pub fn fold_affine(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let ty = rewriter.old.ty(node.outputs[0]);
    for (op, value, operand) in binary_forms(node) {
        let new = rewriter.get(value);
        if let Some(product) = rewriter.new.producer(new).cloned()
            && let Some((axis, weight_axis)) = channel_axes(&product.op, ty.rank())
            && matches!(op, Binary::Add | Binary::Sub | Binary::Mul | Binary::Div)
            && matches!(ty.dtype, DType::F16 | DType::BF16 | DType::F32)
            && !matches!(operand, Operand::Value(other) if !rewriter.is_constant(other))
            && can_fold(rewriter, node, value, &product).is_some()
        {
            match per_channel(rewriter, &node.name, operand, &ty.shape, axis)? {
                Some(factor) => return fold(rewriter, &node.name, product, op, factor, weight_axis).map(Some),
                None => return Ok(decline(node, "its constant is not one ordinary number for each channel")),
            }
        }
    }
    Ok(None)
}

/// The operand as one value per channel, if it is constant and varies along no other axis.
fn per_channel(
    rewriter: &mut Rewriter,
    name: &Origin,
    operand: Operand,
    shape: &[Dim],
    axis: usize,
) -> Result<Option<ValueId>> {
    let channels = vec![shape[axis].clone()];
    let (step, inputs) = match operand {
        Operand::Literal(literal) if literal.to_f64().is_normal() => (Scalar::Const(literal), Vec::new()),
        Operand::Value(value) if rewriter.is_constant(value) => {
            let ty = rewriter.old.ty(value);
            let lead = shape.len() - ty.rank();
            if ty.shape.iter().enumerate().any(|(own, size)| own + lead != axis && !size.is(1)) {
                return Ok(None);
            }
            let value = rewriter.get(value);
            let flat = rewriter.reshape(name, value, vec![ty.elements()])?;
            if ty.elements() == channels[0] {
                return Ok(Some(flat));
            }
            (Scalar::Input(0), vec![flat])
        }
        _ => return Ok(None),
    };
    rewriter.add(name, Op::Map { shape: channels, expr: Expr { steps: vec![step] } }, &inputs).map(Some)
}

/// `left op right` in FP32; an absent `left` is zero.
fn combine(
    rewriter: &mut Rewriter,
    name: &Origin,
    op: Binary,
    left: Option<ValueId>,
    right: ValueId,
) -> Result<ValueId> {
    let mut expr = Expr::default();
    let first = if left.is_some() { Scalar::Input(1) } else { Scalar::Const(Literal::float(DType::F32, 0.0)) };
    let [a, b] = [first, Scalar::Input(0)].map(|step| {
        let read = expr.push(step);
        expr.push(Scalar::Cast(DType::F32, read))
    });
    expr.push(Scalar::Binary(op, a, b));
    let shape = rewriter.new.ty(left.unwrap_or(right)).shape.clone();
    rewriter.add(name, Op::Map { shape, expr }, &[right].into_iter().chain(left).collect::<Vec<_>>())
}

fn fold(
    rewriter: &mut Rewriter,
    name: &Origin,
    product: Node,
    op: Binary,
    factor: ValueId,
    weight_axis: usize,
) -> Result<ValueId> {
    let mut weights = product.inputs[1];
    let bias = product.inputs.get(2).copied();
    let scales = matches!(op, Binary::Mul | Binary::Div);
    if scales {
        let mut shape = vec![Dim::ONE; rewriter.new.ty(weights).rank()];
        shape[weight_axis] = rewriter.new.ty(factor).elements();
        let factor = rewriter.reshape(name, factor, shape)?;
        weights = combine(rewriter, name, op, Some(weights), factor)?;
    }
    let bias = match bias {
        None if scales => None,
        None if op == Binary::Add => Some(factor),
        _ => Some(combine(rewriter, name, op, bias, factor)?),
    };
    let inputs: Vec<ValueId> = [product.inputs[0], weights].into_iter().chain(bias).collect();
    rewriter.add(&Origin::joined([&product.name, name]), product.op, &inputs)
}
