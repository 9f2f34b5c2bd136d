//! Takes the 32-bit products of 8-bit numbers that no 8-bit kernel has taken, such as those of two activations or
//! those whose result is used unscaled, to F32 products. These are cut so short that their sums are exact.

use tk_ir::{Binary, DType, Dim, Expr, Graph, Node, Op, Result, Scalar, Tensor, Type, Unary, ValueId, memory};

use super::integers::{Dequantized, Term, Writer, channel_axes, coded_operands, limits, may_round};
use crate::constants::is_view;
use crate::{Rewriter, Target};

/// F32 holds every sum of this many products of numbers up to 255.
const EXACT_DEPTH: usize = 256;

/// The codes and the zero point, if the value is their difference.
fn centred(graph: &Graph, value: ValueId) -> Option<Dequantized> {
    Dequantized::of(graph, value).filter(|found| {
        let dtype = graph.ty(found.codes).dtype;
        let (low, high) = limits(dtype);
        let is_code = match found.zero {
            Term::Number(zero) => (low..=high).contains(&zero),
            Term::Value(zero) => graph.ty(zero).dtype == dtype,
        };
        is_code && found.scale == Term::Number(1.0)
    })
}

fn is_small(graph: &Graph, value: ValueId) -> bool {
    match graph.producer(value) {
        Some(node) if is_view(&node.op) => is_small(graph, node.inputs[0]),
        Some(_) => centred(graph, value).is_some(),
        None => {
            graph.constant(value).is_some_and(|all| memory::elements(all, Tensor::to_f64).all(|x| x.abs() <= 255.0))
        }
    }
}

/// A part of an old operand along an axis, as F32. Codes keep the form that the 8-bit kernels look for.
fn part(rewriter: &mut Rewriter, node: &Node, input: usize, axis: usize, [start, size]: [Dim; 2]) -> Result<ValueId> {
    let graph = rewriter.old;
    let operand = node.inputs[input];
    let from_end = graph.ty(operand).rank() - 1 - axis;
    let is_same_along = |found: &Dequantized| match found.zero {
        Term::Number(_) => true,
        Term::Value(zero) => graph.ty(zero).shape.iter().nth_back(from_end).is_none_or(|size| size.is(1)),
    };
    let found = centred(graph, operand).filter(is_same_along);
    let mut whole = rewriter.get(found.map_or(operand, |found| found.codes));
    if size != graph.ty(operand).shape[axis] {
        whole = rewriter.narrow(&node.name, whole, axis, start, size)?;
    }
    let Some(Dequantized { zero, scale, .. }) = found else {
        return Writer::new(&rewriter.new, whole).cast(DType::F32).add(rewriter, &node.name);
    };
    let zero = if let Term::Value(old) = zero { Term::Value(rewriter.get(old)) } else { zero };
    Dequantized { codes: whole, zero, scale }.add(rewriter, &node.name)
}

/// Whether [`super::integers::multiply_codes`] takes the product as it is.
fn has_code_kernel(rewriter: &Rewriter, node: &Node, target: &dyn Target) -> bool {
    let weights = Type { dtype: DType::I8, shape: rewriter.old.ty(node.inputs[1]).shape.clone() };
    channel_axes(rewriter.old, node).is_some_and(|(axis, _)| coded_operands(rewriter, node, axis).is_some())
        && may_round(rewriter, node)
        && target.multiplies_bytes(&node.op, &weights)
}

pub fn sum_in_floats(rewriter: &mut Rewriter, node: &Node, target: &dyn Target) -> Result<Option<ValueId>> {
    let graph = rewriter.old;
    let ty = graph.ty(node.outputs[0]);
    // The axes of both operands that the sum runs along, and the products for each position on them.
    let (axes, taps) = match &node.op {
        _ if ty.dtype != DType::I32 => return Ok(None),
        Op::MatMul => ([ty.rank() - 1, graph.ty(node.inputs[1]).rank() - 2], 1),
        Op::Conv { window, .. } => ([1, 1], window.taps()),
        _ => return Ok(None),
    };
    if !node.inputs[..2].iter().all(|&input| is_small(graph, input)) || has_code_kernel(rewriter, node, target) {
        return Ok(None);
    }
    let depth = &graph.ty(node.inputs[1]).shape[axes[1]];
    let step = EXACT_DEPTH / taps.max(1);
    let pieces: Vec<Option<[Dim; 2]>> = match depth.as_usize() {
        _ if may_round(rewriter, node) || depth.bounds().1 <= step as i64 => vec![None],
        Some(depth) if step > 0 && !matches!(node.op, Op::Conv { groups: 2.., .. }) => {
            (0..depth).step_by(step).map(|start| Some([start.into(), step.min(depth - start).into()])).collect()
        }
        _ => return Ok(None),
    };
    let mut total = None;
    for piece in pieces {
        let [left, right] = [0, 1].map(|input| {
            let whole = [Dim::ZERO, graph.ty(node.inputs[input]).shape[axes[input]].clone()];
            part(rewriter, node, input, axes[input], piece.clone().unwrap_or(whole))
        });
        let mut inputs = vec![rewriter.add(&node.name, node.op.clone(), &[left?, right?])?];
        let mut expr = Expr::identity();
        let rounded = expr.push(Scalar::Unary(Unary::Round, expr.root()));
        let sums = expr.push(Scalar::Cast(DType::I32, rounded));
        if let Some(total) = total {
            inputs.push(total);
            let earlier = expr.push(Scalar::Input(1));
            expr.push(Scalar::Binary(Binary::Add, sums, earlier));
        }
        total = Some(rewriter.add(&node.name, Op::Map { shape: ty.shape.clone(), expr }, &inputs)?);
    }
    let (Some(total), Some(&bias)) = (total, node.inputs.get(2)) else { return Ok(total) };
    let bias = rewriter.get(bias);
    let spatial = if node.op == Op::MatMul { 0 } else { ty.rank() - 2 };
    let shape = [vec![rewriter.new.ty(bias).elements()], vec![Dim::ONE; spatial]].concat();
    let bias = Term::Value(rewriter.reshape(&node.name, bias, shape)?);
    Writer::new(&rewriter.new, total).apply(&rewriter.new, Binary::Add, bias).add(rewriter, &node.name).map(Some)
}
