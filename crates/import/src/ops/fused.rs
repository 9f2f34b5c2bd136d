//! The fused nodes that ONNX Runtime's optimizer and TensorRT's tools write into models.

use tk_ir::{DType, Dim, Op, Result, ensure};

use super::attention::{Mask, merge_heads, scores, split_heads, weighted};
use super::elementwise::{activation, gelu};
use super::linear::gemm;
use super::movement::split_into;
use super::normalize::{group_norm, instance_norm, layer_norm, moments, normalized};
use super::window::conv;
use super::{ANY, MICROSOFT, Operator, many, one};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    many(
        "Attention",
        "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes scale unidirectional",
        projected_attention,
    )
    .of(MICROSOFT),
    one("BiasAdd", "", |b, n| n.inputs().and_then(|[x, bias, skip]| b.each(x + bias + skip))).of(MICROSOFT),
    one("BiasGelu", "", |b, n| b.each(gelu(&biased(n, 1)?, false))).of(MICROSOFT),
    one("BiasSplitGelu", "", |b, n| {
        let x = b.each(biased(n, 1)?)?;
        let half = x.dims::<3>()?[2].floor_div(2);
        let halves = split_into(b, &x, 2, &[half.clone(), half])?;
        b.each(&halves[0] * gelu(&halves[1].ex(), false))
    })
    .of(MICROSOFT),
    many("EmbedLayerNormalization", "epsilon mask_index_type", embed).of(MICROSOFT),
    one("FastGelu", "", |b, n| b.each(gelu(&biased(n, 1)?, true))).of(MICROSOFT),
    one("FusedConv", "activation activation_params auto_pad dilations group kernel_shape pads strides", |b, n| {
        let y = conv(b, n, n.input(0)?, n.input(1)?, n.optional(2))?;
        let given = n.floats("activation_params")?.unwrap_or_default();
        let y = n.optional(3).iter().fold(y.ex(), |y, &residual| y + residual);
        b.each(activated(n, y, [0, 1].map(|position| given.get(position).copied().map(f64::from)))?)
    })
    .of(MICROSOFT),
    one("FusedGemm", "activation activation_alpha activation_beta alpha beta transA transB", |b, n| {
        let y = gemm(b, n)?;
        let parameters = [n.optional_float("activation_alpha")?, n.optional_float("activation_beta")?];
        b.each(activated(n, y.ex(), parameters)?)
    })
    .of(MICROSOFT),
    one("FusedMatMul", "alpha transA transB transBatchA transBatchB", fused_matmul).of(MICROSOFT),
    one("Gelu", "", |b, n| b.each(gelu(&n.input(0)?.ex(), false))).of(MICROSOFT),
    one("GroupNorm", "activation channels_last epsilon groups", |b, n| {
        let [x, scale, bias] = n.inputs()?;
        let from = if n.flag("channels_last", true)? { 3 } else { 1 };
        let x = b.move_axis(x.of_rank_from(4)?, from, 1)?;
        let [scale, bias] = [b.cast(scale, x.dtype)?, b.cast(bias, x.dtype)?];
        let y = group_norm(b, &x, n.given_count("groups")?, [&scale, &bias], n.float("epsilon", 1e-5)?)?;
        let y = if n.flag("activation", false)? { b.each(&y * y.ex().sigmoid())? } else { y };
        b.move_axis(&y, 1, from)
    })
    .of(MICROSOFT),
    many("MultiHeadAttention", "mask_filter_value num_heads scale unidirectional", multi_head_attention).of(MICROSOFT),
    one("QuickGelu", "alpha", |b, n| {
        b.each(activation("Swish", &n.input(0)?.ex(), Some(n.float("alpha", 1.702)?), None)?)
    })
    .of(MICROSOFT),
    many("SimplifiedLayerNormalization", "axis epsilon stash_type", |b, n| layer_norm(b, n, false)).of(ANY),
    many("SkipLayerNormalization", "epsilon", |b, n| skip_norm(b, n, true)).of(MICROSOFT),
    many("SkipSimplifiedLayerNormalization", "epsilon", |b, n| skip_norm(b, n, false)).of(MICROSOFT),
    one("GroupNormalizationPlugin", "eps num_groups", |b, n| {
        let [x, scale, bias] = n.inputs()?;
        group_norm(b, x, n.given_count("num_groups")?, [scale, bias], n.float("eps", 1e-5)?)
    })
    .of(ANY),
    one("InstanceNormalization_TRT", "alpha bias epsilon relu scales", |b, n| {
        let x = n.needs("bias scales")?.input(0)?;
        let [scale, bias] = [n.floats("scales")?, n.floats("bias")?]
            .map(|values| b.cast(&Val::list(values.unwrap_or_default()), x.dtype));
        let y = instance_norm(b, x, [&scale?, &bias?], n.float("epsilon", 1e-5)?)?;
        if n.flag("relu", false)? {
            b.each(activation("LeakyRelu", &y.ex(), Some(n.float("alpha", 0.0)?), None)?)
        } else {
            Ok(y)
        }
    })
    .of(ANY),
];

/// The first input plus another, if that is given.
fn biased(n: &Call, position: usize) -> Result<Ex> {
    Ok(n.optional(position).iter().fold(n.input(0)?.ex(), |x, &bias| x + bias))
}

fn activated(n: &Call, x: Ex, [alpha, beta]: [Option<f64>; 2]) -> Result<Ex> {
    match (n.text("activation")?, alpha.zip(beta)) {
        (None, _) => Ok(x),
        (Some("Clip"), Some((low, high))) => Ok(x.clamp(low, high)),
        (Some(name), _) => activation(name, &x, alpha, beta),
    }
}

fn fused_matmul(b: &mut Builder, n: &Call) -> Result<Val> {
    let mut operand = |position: usize, side: &str| {
        let mut x = n.input(position)?.clone();
        if x.rank() > 2 && n.flag(&format!("transBatch{side}"), false)? {
            x = b.move_axis(&x, 0, x.rank() - 2)?;
        }
        if x.rank() > 1 && n.flag(&format!("trans{side}"), false)? { b.flip_matrix(&x) } else { Ok(x) }
    };
    let left = operand(0, "A")?;
    let right = operand(1, "B")?;
    let alpha = n.float("alpha", 1.0)?;
    let product = b.matmul(&left, &right)?;
    if alpha == 1.0 { Ok(product) } else { b.each(&product * alpha) }
}

fn skip_norm(b: &mut Builder, n: &Call, centre: bool) -> Result<Vec<Val>> {
    let epsilon = n.float("epsilon", 1e-12)?;
    let last = n.input(0)?.of_rank_from(1)?.rank() - 1;
    let sum = b.map(&n.input(0)?.shape, biased(n, 3 + usize::from(centre))? + n.input(1)?)?;
    let y = normalized(b, &sum, last, epsilon, centre, n.input(2)?, n.optional(3).filter(|_| centre))?;
    let [mean, variance] = moments(b, &sum, &[last], centre)?;
    Ok(vec![y, b.map(&variance.shape, mean.ex())?, b.each(variance.ex().same(1) / (&variance + epsilon).sqrt())?, sum])
}

fn embed(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    let [batch, length] = n.input(0)?.dims()?;
    let [_, width] = n.input(2)?.dims()?;
    let ids = |position: usize| n.optional(position).map(|ids| ids.at(Ex::indices(0..2)).cast(DType::I64));
    let row = |table: usize, id: Option<Ex>| n.optional(table).zip(id).map(|(table, id)| table.at([id, Ex::index(2)]));
    let rows = [row(2, ids(0)), row(3, ids(8).or(Some(Ex::index(1)))), row(4, ids(1))];
    let sum =
        rows.into_iter().flatten().reduce(|sum, row| sum + row).ok_or_else(|| invalid!("it has no embeddings"))?;
    let sum = b.map(&[batch.clone(), length, width], sum)?;
    let y = normalized(b, &sum, 2, n.float("epsilon", 1e-12)?, true, n.input(5)?, n.optional(6))?;
    let lengths = match n.optional(7) {
        Some(mask) => b.each(mask.ex().equals(1).cast(DType::I32)).and_then(|ones| b.sum(&ones, 1))?,
        None => b.map(&[batch], Ex::int(0).cast(DType::I32))?,
    };
    Ok(vec![y, lengths, sum])
}

/// Attends over heads of `[batch, heads, length, width]`, with the masks of ONNX Runtime's nodes.
fn attend(b: &mut Builder, n: &Call, [queries, keys, values]: [&Val; 3], padding: Option<&Val>) -> Result<Val> {
    let logits = scores(b, n, queries, keys)?;
    let mut mask = Mask::new();
    let [batch, _, asked, total] = logits.dims()?;
    let zero = logits.ex().same(0);
    let key = Ex::index(3);
    if let Some(padding) = padding {
        let entry = |at: &[Ex]| padding.at(at.to_vec()).cast(DType::I64);
        let (rows, is_open) = match padding.rank() {
            1 => {
                let has_starts = Ex::size(&padding.shape[0]).equals(&batch * 2);
                (
                    Dim::ONE,
                    key.lt(entry(&[Ex::index(0)])) & key.ge(has_starts.select(entry(&[Ex::index(0) + &batch]), 0)),
                )
            }
            2 => (Dim::ONE, entry(&[Ex::index(0), key.clone()]).gt(0)),
            3 => (asked.clone(), entry(&[Ex::index(0), Ex::index(2), key.clone()]).gt(0)),
            _ => return Err(unsupported!("a mask of type {}", **padding)),
        };
        mask.add(
            b,
            &[batch, Dim::ONE, rows, total.clone()],
            is_open.select(&zero, n.float("mask_filter_value", -1e4)?),
        )?;
    }
    if n.flag("unidirectional", false)? {
        let is_seen = key.le(Ex::index(2) + (&total - &asked));
        mask.add(b, &[asked, total], is_seen.select(&zero, f64::NEG_INFINITY))?;
    }
    if let Some(bias) = n.optional(5) {
        mask.add(b, &bias.shape, bias.ex())?;
    }
    let masked = mask.added_to(b, &logits)?;
    let weights = b.add(Op::Softmax { axis: 3, log: false }, &[&masked])?;
    weighted(b, &weights, values).and_then(|output| merge_heads(b, &output))
}

fn projected_attention(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    n.only("do_rotary", 0).and(n.only("past_present_share_buffer", 0))?;
    let [x, weights] = n.inputs()?;
    let heads = n.given_count("num_heads")?;
    let projected = b.add(Op::MatMul, &[x, weights].into_iter().chain(n.optional(2)).collect::<Vec<_>>())?;
    let widths = match n.has("qkv_hidden_sizes") {
        true => n.counts("qkv_hidden_sizes", 3, 1)?.into_iter().map(Dim::from).collect(),
        false => vec![projected.dims::<3>()?[2].floor_div(3); 3],
    };
    let mut parts = split_into(b, projected.of_rank_from(3)?, 2, &widths)?;
    for (position, part) in parts.iter_mut().enumerate() {
        *part = split_heads(b, part, heads)?;
        if let Some(past) = n.optional(4).filter(|_| position > 0) {
            *part =
                b.take(past.of_rank_from(5)?, 0, position - 1).and_then(|past| b.concat(&[past, part.clone()], 2))?;
        }
    }
    let output = attend(b, n, [&parts[0], &parts[1], &parts[2]], n.optional(3))?;
    Ok([output].into_iter().chain(n.wants(1).then(|| b.stack(&parts[1..], 0)).transpose()?).collect())
}

fn multi_head_attention(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    if n.optional(8).or(n.optional(9)).is_some() || n.wants(3) {
        return Err(unsupported!("past_sequence_length, cache_indirection or the output qk"));
    }
    let heads = n.given_count("num_heads")?;
    let mut parts = Vec::new();
    let mut start = Dim::ZERO;
    for given in (0..3).filter_map(|position| n.filled(position)) {
        match given.rank() {
            // Packed as `[batch, length, heads, parts, width]`.
            5 => {
                for part in 0..given.shape[3].as_usize().unwrap_or(0).min(3) {
                    let flat = [given.shape[0].clone(), given.shape[1].clone(), &given.shape[2] * &given.shape[4]];
                    parts.push(b.take(given, 3, part).and_then(|part| b.reshape(&part, &flat))?);
                }
            }
            _ => parts.push(given.clone()),
        }
    }
    ensure!(parts.len() == 3, "the inputs do not hold a query, a key and a value");
    // Keys and values that already have heads come from a cache, and have their bias.
    for (position, part) in parts.iter_mut().enumerate().filter(|(_, part)| part.rank() == 3) {
        if let Some(bias) = n.filled(3) {
            let own = b.flatten(bias).and_then(|bias| b.narrow(&bias, 0, &start, &part.shape[2]))?;
            *part = b.each(&*part + &own)?;
        }
        start = start + &part.shape[2];
        *part = split_heads(b, part, heads)?;
        if let Some(past) = n.optional(5 + position).filter(|_| position > 0) {
            *part = b.concat(&[past.clone(), part.clone()], 2)?;
        }
    }
    parts[0] = attend(b, n, [&parts[0], &parts[1], &parts[2]], n.optional(4))?;
    Ok(parts)
}
