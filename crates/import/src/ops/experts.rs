//! Mixtures of experts. Every expert takes every token, in one product, and those not chosen count as zero.
//! That needs no sizes from the data.

use tk_ir::{Dim, Op, ReduceKind, Result, ensure};

use super::blocks::{code_bits, packed_code};
use super::elementwise::gelu;
use super::numbers::decoded;
use super::select::top_k;
use super::{MICROSOFT, Operator, one};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    one(
        "MoE",
        "activation_alpha activation_beta activation_type k normalize_routing_weights swiglu_fusion swiglu_limit \
         swiglu_limit_after_activation use_sparse_mixer",
        |b, n| mixture(b, n, float_layer, None),
    )
    .of(MICROSOFT),
    one(
        "QMoE",
        "accuracy_level activation_alpha activation_beta activation_type block_size expert_weight_bits \
         fc1_expert_weight_bits fc2_expert_weight_bits fc3_expert_weight_bits k normalize_routing_weights quant_type \
         swiglu_fusion swiglu_limit swiglu_limit_after_activation use_sparse_mixer weights_prepacked",
        |b, n| mixture(b, n, quantized_layer, n.optional(ROUTER_WEIGHTS)),
    )
    .of(MICROSOFT),
];

// The positions of QMoE's later inputs. Each layer has a zero point and a global scale.
const ZERO_POINTS: usize = 11;
const ROUTER_WEIGHTS: usize = 14;
const GLOBAL_SCALES: usize = 15;

/// The sparse mixer weighs an expert only against those whose logits are within this share of its own.
const MIXER_MARGIN: f64 = 0.02;

/// One linear layer of all experts.
struct Linear {
    /// `[experts, outputs, inputs]`.
    weights: Val,
    /// `[experts, outputs]`.
    bias: Option<Val>,
}

/// Reads the layer of this number, which has this many inputs, if it is there.
type Reader = fn(&mut Builder, &Call, usize, &Dim) -> Result<Option<Linear>>;

/// As `[experts, outputs, row]`. Older files give the same bytes with the last two sizes swapped.
fn in_rows(b: &mut Builder, weights: &Val, row: &Dim) -> Result<Val> {
    let [experts, first, second] = weights.dims()?;
    b.reshape(weights, &[experts, (first * second).floor_div(row), row.clone()])
}

fn float_layer(b: &mut Builder, n: &Call, number: usize, depth: &Dim) -> Result<Option<Linear>> {
    let Some(weights) = n.filled(2 + 2 * number) else { return Ok(None) };
    Ok(Some(Linear { weights: in_rows(b, weights, depth)?, bias: n.filled(3 + 2 * number).cloned() }))
}

fn quantized_layer(b: &mut Builder, n: &Call, number: usize, depth: &Dim) -> Result<Option<Linear>> {
    let Some(codes) = n.filled(2 + 3 * number) else { return Ok(None) };
    if n.int("weights_prepacked", -1)? > 0 {
        return Err(unsupported!("weights that are prepacked for another runtime's kernels"));
    }
    let is_integer = n.choice("quant_type", "int fp8")? == "int";
    let usual_bits = code_bits(n, "expert_weight_bits", 4)?;
    let bits = if is_integer { code_bits(n, &format!("fc{}_expert_weight_bits", number + 1), usual_bits)? } else { 8 };
    let codes = in_rows(b, codes, &(depth * bits).ceil_div(8))?;
    let [expert, output, input] = [0, 1, 2].map(Ex::index);
    let steps_and_scale = if is_integer {
        let scales = n.input(3 + 3 * number)?;
        let place = match &scales.shape[..] {
            [_, _, blocks] => {
                let block = Some(n.count("block_size", 0)?).filter(|&block| block > 0);
                vec![expert, output, &input / block.map_or_else(|| depth.ceil_div(blocks), Dim::from)]
            }
            _ => vec![expert, output],
        };
        let last = place.len() - 1;
        let zero = match n.filled(ZERO_POINTS + number) {
            Some(zeros) => packed_code(|byte| zeros.at([&place[..last], &[byte]].concat()), &place[last], bits),
            None => Ex::int(1 << (bits - 1)),
        };
        [packed_code(|byte| codes.along(2, byte), &input, bits) - zero, scales.at(place)]
    } else {
        let scale = match n.count("block_size", 0)? {
            0 => n.input(GLOBAL_SCALES + number % 2)?.at([expert]),
            block => n.input(3 + 3 * number)?.at([expert, output / block, input / block]),
        };
        [decoded(codes.ex()), scale]
    };
    let [steps, scale] = steps_and_scale.map(|factor| factor.wide());
    let weights = b.map(&codes.resized(2, depth), (steps * scale).cast(n.input(0)?.dtype))?;
    Ok(Some(Linear { weights, bias: n.filled(4 + 3 * number).cloned() }))
}

impl Linear {
    /// From `[tokens, inputs]` to `[tokens, experts, outputs]`.
    fn for_each_expert(&self, b: &mut Builder, tokens: &Val) -> Result<Val> {
        let [experts, outputs, _] = self.weights.dims()?;
        let weights = b.as_matrix(&self.weights, 2).and_then(|weights| b.flip_matrix(&weights))?;
        let bias = self.bias.as_ref().map(|bias| b.flatten(bias)).transpose()?;
        let y = b.add(Op::MatMul, &[tokens, &weights].into_iter().chain(&bias).collect::<Vec<_>>())?;
        b.reshape(&y, &[tokens.shape[0].clone(), experts, outputs])
    }

    /// From `[tokens, experts, inputs]` to the sum over the experts, each with its share of `[tokens, experts]`.
    fn mixed(&self, b: &mut Builder, hidden: &Val, shares: &Val) -> Result<Val> {
        let share = b.insert_axis(shares, 2)?.ex();
        // An expert that is not chosen must not count even if it overflows.
        let weighed = b.map(&hidden.shape, share.equals(0).select(&share, hidden * &share))?;
        let weighed = b.as_matrix(&weighed, 1)?;
        let weights = b.flip_matrix(&self.weights).and_then(|weights| b.as_matrix(&weights, 2))?;
        let y = b.matmul(&weighed, &weights)?;
        let Some(bias) = &self.bias else { return Ok(y) };
        let bias = b.matmul(shares, bias)?;
        b.map(&y.shape, &y + &bias)
    }
}

/// Each expert's place among `[tokens, experts]`, the greatest logit first. Equal ones keep their order.
fn ranks(b: &mut Builder, logits: &Val) -> Result<Val> {
    let order = top_k(b, logits, 1, logits.shape[1].clone(), true)?;
    top_k(b, &order, 1, logits.shape[1].clone(), false)
}

fn softmax_among(b: &mut Builder, logits: &Val, counts: Ex) -> Result<Val> {
    let kept = b.map(&logits.shape, counts.select(logits, f64::NEG_INFINITY))?;
    b.add(Op::Softmax { axis: 1, log: false }, &[&kept])
}

/// Phi-3.5-MoE's routing: the best two, each weighed among those that are left and come near it.
fn sparse_mixer(b: &mut Builder, logits: &Val, rank: &Ex) -> Result<Val> {
    let mut share = logits.ex().same(0);
    for place in 0..2 {
        let left = b.each(rank.ge(place).select(logits, f64::NEG_INFINITY))?;
        let best = b.reduce(&left, ReduceKind::Max, [1])?;
        let is_far = ((&best - logits) / logits.ex().abs().max(&best)).gt(MIXER_MARGIN);
        share = rank.equals(place).select(&softmax_among(b, &left, !is_far)?, share);
    }
    b.each(share)
}

/// The weight of each expert for each token, which is zero for those not chosen.
fn shares(b: &mut Builder, n: &Call, given: Option<&Val>) -> Result<Val> {
    let logits = n.input(1)?.of_rank_from(2)?;
    let logits = b.as_matrix(logits, logits.rank() - 1).and_then(|logits| b.widen(&logits))?;
    let k = n.count("k", 1)?;
    b.require_le(&k.into(), &logits.shape[1], "k is more than the number of experts")?;
    let rank = ranks(b, &logits)?.ex();
    if n.flag("use_sparse_mixer", false)? {
        ensure!(k == 2, "the sparse mixer needs k=2, not {k}");
        return sparse_mixer(b, &logits, &rank);
    }
    let all = match given {
        Some(given) => b.reshape(given, &logits.shape).and_then(|given| b.widen(&given))?,
        None => b.add(Op::Softmax { axis: 1, log: false }, &[&logits])?,
    };
    let chosen = b.each(rank.lt(k).select(&all, 0))?;
    if !n.flag("normalize_routing_weights", false)? {
        return Ok(chosen);
    }
    let sum = b.reduce(&chosen, ReduceKind::Sum, [1])?;
    b.each(sum.ex().equals(0).select(&chosen, &chosen / &sum))
}

fn swiglu(n: &Call, gate: Ex, linear: Ex) -> Result<Ex> {
    let alpha = n.float("activation_alpha", 1.0)?;
    let limit = n.float("swiglu_limit", f32::INFINITY)?;
    let swish = |x: Ex| (&x * alpha).sigmoid() * x;
    let gate =
        if n.flag("swiglu_limit_after_activation", false)? { swish(gate).min(limit) } else { swish(gate.min(limit)) };
    Ok(gate * (linear.clamp(-limit, limit) + n.float("activation_beta", 0.0)?))
}

/// The activation of the first layer's result, `[tokens, experts, width]`, which gates the third layer's.
fn activated(b: &mut Builder, n: &Call, first: &Val, third: Option<&Val>) -> Result<Val> {
    let kind = n.choice("activation_type", "relu gelu silu swiglu identity relu2 geglu")?;
    let mut shape = first.shape.clone();
    let mut x = first.ex();
    let mut linear = third.map(Val::ex);
    if matches!(kind, "swiglu" | "geglu") && third.is_none() {
        shape[2] = shape[2].floor_div(2);
        let channel = Ex::index(2);
        let [gate_channel, linear_channel] = match n.int("swiglu_fusion", 0)? {
            // Files from before this attribute are interleaved.
            0 | 1 => [&channel * 2, &channel * 2 + 1],
            2 => [channel.clone(), channel + &shape[2]],
            other => return Err(unsupported!("swiglu_fusion={other}")),
        };
        x = first.along(2, gate_channel);
        linear = Some(first.along(2, linear_channel));
    }
    let y = match (kind, &linear) {
        ("swiglu", Some(linear)) => return b.map(&shape, swiglu(n, x, linear.clone())?),
        ("relu", _) => x.max(0),
        ("relu2", _) => x.max(0).square(),
        ("gelu" | "geglu", _) => gelu(&x, true),
        ("silu", _) => x.sigmoid() * x,
        _ => x,
    };
    b.map(&shape, linear.into_iter().fold(y, |y, linear| y * linear))
}

fn mixture(b: &mut Builder, n: &Call, read: Reader, given_shares: Option<&Val>) -> Result<Val> {
    let x = n.input(0)?.of_rank_from(2)?;
    let tokens = b.as_matrix(x, x.rank() - 1)?;
    let missing = || invalid!("the weights of the first two layers must be given");
    let first = read(b, n, 0, &tokens.shape[1])?.ok_or_else(missing)?.for_each_expert(b, &tokens)?;
    let third = read(b, n, 2, &tokens.shape[1])?.map(|third| third.for_each_expert(b, &tokens)).transpose()?;
    let hidden = activated(b, n, &first, third.as_ref())?;
    let shares = shares(b, n, given_shares)?;
    let shares = b.cast(&shares, x.dtype)?;
    let y = read(b, n, 1, &hidden.shape[2])?.ok_or_else(missing)?.mixed(b, &hidden, &shares)?;
    b.reshape(&y, &x.shape)
}
