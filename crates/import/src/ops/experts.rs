//! Mixtures of experts. Each token has a slot for each expert that it chooses, and only those experts are read.

use tk_ir::{Blocks, DType, Dim, Op, ReduceKind, Result, ensure, fp8};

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
    /// Floats `[experts, outputs, inputs]`, or codes with their scales and zero points.
    weights: Vec<Val>,
    blocks: Option<Blocks>,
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
    Ok(Some(Linear {
        weights: vec![in_rows(b, weights, depth)?],
        blocks: None,
        bias: n.filled(3 + 2 * number).cloned(),
    }))
}

/// A quantized layer's weights, as functions of a position along the last axis of `[experts, outputs, inputs]`.
struct Quantized<'a> {
    codes: Val,
    bits: usize,
    is_integer: bool,
    /// The inputs that share a scale.
    block: Dim,
    scales: &'a Val,
    /// The outputs that share a scale, unless all do.
    scale_rows: Option<usize>,
    zeros: Option<&'a Val>,
}

impl<'a> Quantized<'a> {
    fn read(b: &mut Builder, n: &'a Call, number: usize, depth: &Dim) -> Result<Self> {
        if n.int("weights_prepacked", -1)? > 0 {
            return Err(unsupported!("weights that are prepacked for another runtime's kernels"));
        }
        let is_integer = n.choice("quant_type", "int fp8")? == "int";
        let usual_bits = code_bits(n, "expert_weight_bits", 4)?;
        let own_bits = format!("fc{}_expert_weight_bits", number + 1);
        let bits = if is_integer { code_bits(n, &own_bits, usual_bits)? } else { 8 };
        let codes = in_rows(b, n.input(2 + 3 * number)?, &(depth * bits).ceil_div(8))?;
        let given_block = Some(n.count("block_size", 0)?).filter(|&block| block > 0);
        let scale_rows = if is_integer { Some(1) } else { given_block };
        let scales = n.input(if scale_rows.is_some() { 3 + 3 * number } else { GLOBAL_SCALES + number % 2 })?;
        let block = match &scales.shape[..] {
            [_, _, blocks] => given_block.map_or_else(|| depth.ceil_div(blocks), Dim::from),
            _ => depth.clone(),
        };
        let zeros = n.filled(ZERO_POINTS + number).filter(|_| is_integer);
        Ok(Self { codes, bits, is_integer, block, scales, scale_rows, zeros })
    }

    /// Where the scale of a block is, and its zero point before that was packed.
    fn place(&self, block: Ex) -> Vec<Ex> {
        let [expert, output] = [0, 1].map(Ex::index);
        match self.scale_rows {
            None => vec![expert],
            Some(1) if self.scales.rank() == 2 => vec![expert, output],
            Some(1) => vec![expert, output, block],
            Some(rows) => vec![expert, output / rows, block],
        }
    }

    fn zero_point(&self, block: Ex) -> Option<Ex> {
        let zeros = self.zeros?;
        let place = self.place(block);
        let (last, others) = place.split_last()?;
        Some(packed_code(|byte| zeros.at([others, &[byte]].concat()), last, self.bits))
    }

    /// Their form, if backends can read the codes as they are.
    fn blocks(&self, depth: &Dim) -> Option<Blocks> {
        let blocks = Blocks { bits: self.bits, block: self.block.as_usize()?, rounds_input: false };
        let has_codes = self.codes.dtype == if self.is_integer { DType::U8 } else { fp8::E4M3 };
        let has_scales = matches!(self.scales.dtype, DType::F16 | DType::BF16 | DType::F32);
        (has_codes && has_scales && blocks.is_valid_for(depth.as_usize()?)).then_some(blocks)
    }

    fn packed(&self, b: &mut Builder, depth: &Dim) -> Result<Vec<Val>> {
        let shape = self.codes.resized(2, depth.floor_div(&self.block));
        let scales = match self.scales.shape == shape {
            true => self.scales.clone(),
            false => b.map(&shape, self.scales.at(self.place(Ex::index(2))))?,
        };
        let zeros = self.zero_point(Ex::index(2)).map(|zero| b.map(&shape, zero.cast(scales.dtype))).transpose()?;
        Ok([self.codes.clone(), scales].into_iter().chain(zeros).collect())
    }

    fn widened(&self, b: &mut Builder, depth: &Dim, dtype: DType) -> Result<Val> {
        let input = Ex::index(2);
        let block = &input / &self.block;
        let steps = if self.is_integer {
            let zero = self.zero_point(block.clone()).unwrap_or_else(|| Ex::int(1 << (self.bits - 1)));
            packed_code(|byte| self.codes.along(2, byte), &input, self.bits) - zero
        } else {
            decoded(self.codes.ex())
        };
        let scale = self.scales.at(self.place(block));
        b.map(&self.codes.resized(2, depth), (steps.wide() * scale.wide()).cast(dtype))
    }
}

fn quantized_layer(b: &mut Builder, n: &Call, number: usize, depth: &Dim) -> Result<Option<Linear>> {
    if n.filled(2 + 3 * number).is_none() {
        return Ok(None);
    }
    let quantized = Quantized::read(b, n, number, depth)?;
    let blocks = quantized.blocks(depth);
    let weights = match blocks {
        Some(_) => quantized.packed(b, depth)?,
        None => vec![quantized.widened(b, depth, n.input(0)?.dtype)?],
    };
    Ok(Some(Linear { weights, blocks, bias: n.filled(4 + 3 * number).cloned() }))
}

impl Linear {
    /// From `[tokens, slots, inputs]` to `[tokens, slots, outputs]`, with the experts `[tokens, slots]`.
    fn apply(&self, b: &mut Builder, x: &Val, chosen: &Val) -> Result<Val> {
        let inputs: Vec<&Val> = [x].into_iter().chain(&self.weights).chain([chosen]).collect();
        let y = b.add(Op::RoutedMatMul(self.blocks), &inputs)?;
        let Some(bias) = &self.bias else { return Ok(y) };
        let bias = b.reshape(bias, &self.weights[0].shape[..2])?;
        let expert = b.insert_axis(chosen, 2)?.ex();
        b.map(&y.shape, &y + bias.at([expert, Ex::index(2)]).cast(y.dtype))
    }
}

fn softmax_among(b: &mut Builder, logits: &Val, counts: Ex) -> Result<Val> {
    let kept = b.map(&logits.shape, counts.select(logits, f64::NEG_INFINITY))?;
    b.add(Op::Softmax { axis: 1, log: false }, &[&kept])
}

/// Phi-3.5-MoE's routing: the best two, each weighed among those that are left and come near it.
fn sparse_mixer(b: &mut Builder, logits: &Val, chosen: &Val) -> Result<Val> {
    let is_best = Ex::index(1).equals(chosen.along(1, Ex::int(0)));
    let others = b.map(&logits.shape, (!is_best).select(logits, f64::NEG_INFINITY))?;
    let mut shares = Vec::new();
    for left in [logits, &others] {
        let best = b.reduce(left, ReduceKind::Max, [1])?;
        let is_far = ((&best - logits) / logits.ex().abs().max(&best)).gt(MIXER_MARGIN);
        shares.push(softmax_among(b, left, !is_far)?.along(1, chosen.ex()));
    }
    b.map(&chosen.shape, Ex::index(1).pick(shares))
}

/// The experts that each token chooses, and their weights. Both are `[tokens, k]`.
fn route(b: &mut Builder, n: &Call, given: Option<&Val>) -> Result<[Val; 2]> {
    let logits = n.input(1)?.of_rank_from(2)?;
    let logits = b.as_matrix(logits, logits.rank() - 1).and_then(|logits| b.widen(&logits))?;
    let k = n.count("k", 1)?;
    b.require_le(&k.into(), &logits.shape[1], "k is more than the number of experts")?;
    let chosen = top_k(b, &logits, 1, k.into(), true)?;
    if n.flag("use_sparse_mixer", false)? {
        ensure!(k == 2, "the sparse mixer needs k=2, not {k}");
        let shares = sparse_mixer(b, &logits, &chosen)?;
        return Ok([chosen, shares]);
    }
    let normalizes = n.flag("normalize_routing_weights", false)?;
    let softmax = |b: &mut Builder, logits: &Val| b.add(Op::Softmax { axis: 1, log: false }, &[logits]);
    let of_chosen = |b: &mut Builder, all: &Val| b.map(&chosen.shape, all.along(1, chosen.ex()).wide());
    let shares = match given {
        None if normalizes => of_chosen(b, &logits).and_then(|logits| softmax(b, &logits))?,
        None => softmax(b, &logits).and_then(|all| of_chosen(b, &all))?,
        Some(given) => {
            let shares = b.reshape(given, &logits.shape).and_then(|all| of_chosen(b, &all))?;
            let sum = b.reduce(&shares, ReduceKind::Sum, [1])?;
            if normalizes { b.each(sum.ex().equals(0).select(&shares, &shares / &sum))? } else { shares }
        }
    };
    Ok([chosen, shares])
}

fn swiglu(n: &Call, gate: Ex, linear: Ex) -> Result<Ex> {
    let alpha = n.float("activation_alpha", 1.0)?;
    let limit = n.float("swiglu_limit", f32::INFINITY)?;
    let swish = |x: Ex| (&x * alpha).sigmoid() * x;
    let gate =
        if n.flag("swiglu_limit_after_activation", false)? { swish(gate).min(limit) } else { swish(gate.min(limit)) };
    Ok(gate * (linear.clamp(-limit, limit) + n.float("activation_beta", 0.0)?))
}

/// The activation of the first layer's result, `[tokens, slots, width]`, which gates the third layer's.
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
    let [count, width] = tokens.dims()?;
    let [chosen, shares] = route(b, n, given_shares)?;
    let layer = |b: &mut Builder, number: usize, input: &Val| {
        let Some(linear) = read(b, n, number, &input.shape[2])? else { return Ok(None) };
        let logits = n.input(1)?;
        let scored = &logits.shape[logits.rank() - 1];
        b.require(
            &linear.weights[0].shape[0],
            scored,
            "the router and the weights differ in their numbers of experts",
        )?;
        linear.apply(b, input, &chosen).map(Some)
    };
    let missing = || invalid!("the weights of the first two layers must be given");
    let tokens = b.insert_axis(&tokens, 1)?;
    let slots = b.expand(&tokens, &[count, chosen.shape[1].clone(), width])?;
    let first = layer(b, 0, &slots)?.ok_or_else(missing)?;
    let third = layer(b, 2, &slots)?;
    let hidden = activated(b, n, &first, third.as_ref())?;
    let results = layer(b, 1, &hidden)?.ok_or_else(missing)?;
    let share = b.insert_axis(&shares, 2)?.ex();
    // An expert with no share must not count even if it overflows.
    let weighed = b.map(&results.shape, share.equals(0).select(&share, results.ex().wide() * &share))?;
    let y = b.sum(&weighed, 1).and_then(|y| b.cast(&y, x.dtype))?;
    b.reshape(&y, &x.shape)
}
