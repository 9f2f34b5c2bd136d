//! A pointwise convolution of a concat is a sum of convolutions of its parts. Each form has cases in which it moves
//! less memory than the other.

use tk_ir::{Binary, DType, Dim, Expr, Node, Op, Origin, Result, Scalar, ValueId, Window};

use super::integers::sums_bytes;
use super::siblings::stays_fp32;
use super::upsampling::repeats;
use super::{Operand, binary_forms};
use crate::{Rewriter, Target};

/// Each part of a concat must start at an address that wide loads accept.
const CHANNEL_MULTIPLE: usize = 8;

/// Whether the node is a convolution of single pixels, with constant float weights and the usual precision.
fn is_pointwise(rewriter: &Rewriter, node: &Node, target: &dyn Target) -> bool {
    let graph = rewriter.old;
    let Op::Conv { window, groups: 1 } = &node.op else { return false };
    window.taps() == 1
        && window.strides.iter().all(|&stride| stride == 1)
        && window.pads.iter().all(|pad| pad.is(0))
        && window.output == graph.ty(node.inputs[0]).shape[2..]
        && node.inputs[1..].iter().all(|&input| rewriter.is_constant(input))
        && !rewriter.is_constant(node.inputs[0])
        && matches!(graph.ty(node.outputs[0]).dtype, DType::F16 | DType::BF16 | DType::F32)
        && !sums_bytes(graph, node)
        && !stays_fp32(graph, node, target)
}

/// The node that makes the old value, if one node alone reads that.
fn private_producer<'a>(rewriter: &Rewriter<'a>, value: ValueId) -> Option<&'a Node> {
    rewriter.old.producer(value).filter(|_| rewriter.uses.is_private(value))
}

/// The new values side by side along the second axis, which has the channels of an image and of weights.
fn join_channels(rewriter: &mut Rewriter, name: &Origin, parts: &[ValueId]) -> Result<ValueId> {
    if let &[part] = parts { Ok(part) } else { rewriter.add(name, Op::Concat { axis: 1 }, parts) }
}

/// The sum of two new values of one shape, in `dtype`.
fn sum(rewriter: &mut Rewriter, name: &Origin, terms: [ValueId; 2], dtype: DType) -> Result<ValueId> {
    let mut expr = Expr::default();
    let [a, b] = [0, 1].map(|input| {
        let read = expr.push(Scalar::Input(input));
        if rewriter.new.ty(terms[input]).dtype == dtype { read } else { expr.push(Scalar::Cast(dtype, read)) }
    });
    expr.push(Scalar::Binary(Binary::Add, a, b));
    let shape = rewriter.new.ty(terms[0]).shape.clone();
    rewriter.add(name, Op::Map { shape, expr }, &terms)
}

/// Makes one convolution of two that widen their inputs and are added, as where a bottleneck's shortcut is projected.
/// Neither wide result is then stored.
pub fn join_summed(rewriter: &mut Rewriter, node: &Node, target: &dyn Target) -> Result<Option<ValueId>> {
    let graph = rewriter.old;
    let Some(&(Binary::Add, left, Operand::Value(right))) = binary_forms(node).first() else { return Ok(None) };
    let result = graph.ty(node.outputs[0]);
    let term = |value: ValueId| {
        private_producer(rewriter, value)
            .filter(|conv| is_pointwise(rewriter, conv, target) && graph.ty(value) == result)
    };
    let (Some(first), Some(second)) = (term(left), term(right)) else { return Ok(None) };
    let convs = [first, second];
    let channels = convs.map(|conv| graph.ty(conv.inputs[0]).shape[1].constant_term() as usize);
    let widens = Dim::from(channels[0] + channels[1]).proves_le(&result.shape[1]);
    let is_alike = graph.ty(first.inputs[1]).dtype == graph.ty(second.inputs[1]).dtype;
    // Only a layer's result can be written into a concat in place, and only into one part of it.
    let can_share = first.inputs[0] != second.inputs[0]
        && convs.iter().all(|conv| graph.producer(conv.inputs[0]).is_some())
        && channels.iter().all(|count| count.is_multiple_of(CHANNEL_MULTIPLE));
    if !widens || !is_alike || !can_share {
        return Ok(None);
    }

    let name = Origin::joined([&first.name, &second.name, &node.name]);
    let [own, other] = convs.map(|conv| rewriter.inputs(conv));
    let image = join_channels(rewriter, &name, &[own[0], other[0]])?;
    let weights = join_channels(rewriter, &name, &[own[1], other[1]])?;
    let bias = match (own.get(2), other.get(2)) {
        (Some(&a), Some(&b)) => Some(sum(rewriter, &name, [a, b], DType::F32)?),
        (a, b) => a.or(b).copied(),
    };
    let inputs: Vec<ValueId> = [image, weights].into_iter().chain(bias).collect();
    rewriter.add(&name, first.op.clone(), &inputs).map(Some)
}

/// Where a part of a convolution's input is an upsampled image, as in a feature pyramid, convolves the small image and
/// upsamples the result. That becomes an epilogue of the other parts' convolution, so no large copy is stored.
pub fn convolve_before_upsampling(
    rewriter: &mut Rewriter,
    node: &Node,
    target: &dyn Target,
) -> Result<Option<ValueId>> {
    let graph = rewriter.old;
    let Op::Conv { window, .. } = &node.op else { return Ok(None) };
    let joins_channels = |concat: &&Node| concat.op == Op::Concat { axis: 1 } && concat.inputs.len() > 1;
    let Some(concat) = private_producer(rewriter, node.inputs[0]).filter(joins_channels) else { return Ok(None) };
    let result = graph.ty(node.outputs[0]);
    let channels = |part: &ValueId| graph.ty(*part).shape[1].clone();
    let upsampling = |(position, part): (usize, &ValueId)| {
        let resize = private_producer(rewriter, *part)?;
        let copies: usize = repeats(rewriter, resize)?.into_iter().product();
        (copies > 1 && result.shape[1].proves_le(&(channels(part) * copies))).then_some((position, resize))
    };
    let is_fixed = concat.inputs.iter().all(|part| channels(part).as_usize().is_some_and(|count| count > 0));
    let found = concat.inputs.iter().enumerate().find_map(upsampling);
    let Some((position, resize)) = found.filter(|_| is_fixed && is_pointwise(rewriter, node, target)) else {
        return Ok(None);
    };
    let Op::Map { expr, .. } = &resize.op else { unreachable!("an upsampling is a map") };

    let inputs = rewriter.inputs(node);
    let mut parts = rewriter.inputs(concat);
    let mut weights = Vec::new();
    let mut start = Dim::ZERO;
    for part in &concat.inputs {
        weights.push(rewriter.narrow(&node.name, inputs[1], 1, start.clone(), channels(part))?);
        start = start + channels(part);
    }
    parts.remove(position);
    let small = [rewriter.get(resize.inputs[0]), weights.remove(position)];
    let small_window = Window { output: graph.ty(resize.inputs[0]).shape[2..].to_vec(), ..window.clone() };
    let small = rewriter.add(&node.name, Op::Conv { window: small_window, groups: 1 }, &small)?;
    let rest = [join_channels(rewriter, &concat.name, &parts)?, join_channels(rewriter, &node.name, &weights)?];
    let large = rewriter.add(&node.name, node.op.clone(), &[&rest, &inputs[2..]].concat())?;
    let upsampled =
        rewriter.add(&resize.name, Op::Map { shape: result.shape.clone(), expr: expr.clone() }, &[small])?;
    sum(rewriter, &node.name, [large, upsampled], result.dtype).map(Some)
}
