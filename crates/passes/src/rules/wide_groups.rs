//! Joins the narrow groups of a convolution into groups that fill a tensor-core tile. The weights between channels of
//! different groups are zero: multiplying them costs less than tiles that are mostly padding.

use tk_ir::{DType, Dim, Expr, Literal, Node, Op, Result, Scalar, Tensor, ValueId};

use super::integers::sums_bytes;
use crate::Rewriter;
use crate::constants::may_grow;

/// 64 bytes of 16-bit channels: two steps of a tensor core, and two sectors of memory.
const WANTED_CHANNELS: usize = 32;
/// Enough for 16-byte accesses to 16-bit data.
const MULTIPLE: usize = 8;

/// How many groups of `channels` inputs and `filters` outputs to join.
fn joined_groups(groups: usize, channels: usize, filters: usize) -> Option<usize> {
    let is_aligned = |&count: &usize| {
        groups.is_multiple_of(count) && [channels, filters].iter().all(|each| (count * each).is_multiple_of(MULTIPLE))
    };
    let counts = (1..=groups.min(WANTED_CHANNELS)).filter(is_aligned);
    let widest = counts.clone().rfind(|count| count * channels <= WANTED_CHANNELS);
    widest.or(counts.min()).filter(|&count| count > 1)
}

pub fn widen_groups(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let Op::Conv { window, groups: groups @ 2.. } = &node.op else { return Ok(None) };
    let weights = rewriter.old.ty(node.inputs[1]);
    let (Some(all_filters), Some(channels)) = (weights.shape[0].as_usize(), weights.shape[1].as_usize()) else {
        return Ok(None);
    };
    let filters = all_filters / groups;
    let is_depthwise = channels == 1 && filters == 1;
    let is_plain = weights.dtype.is_float() && weights.dtype != DType::F64 && !sums_bytes(rewriter.old, node);
    if is_depthwise || !is_plain || !rewriter.is_constant(node.inputs[1]) {
        return Ok(None);
    }
    let stays_constant = |&count: &usize| may_grow(weights.elements().constant_term(), count as f64);
    let Some(count) = joined_groups(*groups, channels, filters).filter(stays_constant) else { return Ok(None) };

    let name = &node.name;
    let mut inputs = rewriter.inputs(node);
    let taps = Dim::from(channels * window.taps());
    let rows = rewriter.reshape(name, inputs[1], vec![all_filters.into(), Dim::ONE, taps.clone()])?;
    let is_own = (0..all_filters * count).map(|at| at / count / filters % count == at % count);
    let is_own = Tensor::from_bytes(DType::Bool, [all_filters, count, 1], is_own.map(u8::from).collect::<Vec<_>>())?;
    let is_own = rewriter.new.add_constant("", is_own);
    let mut expr = Expr::default();
    let [weight, own, zero] = [Scalar::Input(0), Scalar::Input(1), Scalar::Const(Literal::float(weights.dtype, 0.0))]
        .map(|step| expr.push(step));
    expr.push(Scalar::Select(own, weight, zero));
    let shape = vec![all_filters.into(), count.into(), taps];
    let blocks = rewriter.add(name, Op::Map { shape, expr }, &[rows, is_own])?;
    let mut shape = weights.shape.clone();
    shape[1] = (count * channels).into();
    inputs[1] = rewriter.reshape(name, blocks, shape)?;
    rewriter.add(name, Op::Conv { window: window.clone(), groups: groups / count }, &inputs).map(Some)
}
