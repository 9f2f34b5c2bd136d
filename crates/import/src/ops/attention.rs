//! Attention and its relatives. They are spelled out as products and a softmax, which the passes fuse.

use tk_ir::{DType, Dim, Op, Result, Window, ensure};

use super::control::step_of;
use super::{MICROSOFT, Operator, many, one};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;
use crate::scope::Item;

pub const OPERATORS: &[Operator] = &[
    many(
        "Attention",
        "is_causal kv_num_heads left_window_size q_num_heads qk_matmul_output_mode right_window_size scale softcap \
         softmax_precision",
        attention,
    ),
    many("CausalConvWithState", "activation dilation", causal_conv),
    one("FlexAttention", "prob_mod scale score_mod softmax_precision", flex_attention).of("ai.onnx.preview"),
    many("LinearAttention", "chunk_size kv_num_heads q_num_heads scale update_rule v_num_heads", linear_attention),
    many("CausalConvWithState", "activation dilation ndim", |b, n| n.only("ndim", 1).and_then(|()| causal_conv(b, n)))
        .of(MICROSOFT),
    many("LinearAttention", "chunk_size kv_num_heads q_num_heads scale update_rule", linear_attention).of(MICROSOFT),
];

/// `[batch, length, heads width]` as `[batch, length, heads, width]`.
pub fn with_heads(b: &mut Builder, x: &Val, heads: usize) -> Result<Val> {
    let [batch, length, hidden] = x.dims()?;
    b.reshape(x, &[batch, length, heads.into(), hidden.floor_div(heads)])
}

/// `[batch, length, heads width]` as `[batch, heads, length, width]`.
pub fn split_heads(b: &mut Builder, x: &Val, heads: usize) -> Result<Val> {
    let x = with_heads(b, x, heads)?;
    b.transpose(&x, &[0, 2, 1, 3])
}

pub fn merge_heads(b: &mut Builder, x: &Val) -> Result<Val> {
    let [batch, heads, length, width] = x.dims()?;
    let moved = b.transpose(x, &[0, 2, 1, 3])?;
    b.reshape(&moved, &[batch, length, heads * width])
}

/// Repeats each head on axis 1 for its group.
fn share_heads(b: &mut Builder, x: &Val, heads: &Dim) -> Result<Val> {
    if x.of_rank_from(2)?.shape[1] == *heads {
        return Ok(x.clone());
    }
    let grouped = b.insert_axis(x, 2)?;
    let repeated = b.expand(&grouped, &grouped.resized(2, heads.floor_div(&x.shape[1])))?;
    b.reshape(&repeated, &x.resized(1, heads))
}

/// `x` times the attribute `scale`, or over the root of its last size if that is missing or zero.
fn scaled(b: &mut Builder, n: &Call, x: &Val, width: &Dim) -> Result<Val> {
    match (n.float("scale", 0.0)?, width.as_const()) {
        (0.0, Some(width)) => b.each(x * (width as f64).sqrt().recip()),
        (0.0, None) => b.each(x / x.ex().same(width).sqrt()),
        (scale, _) => b.each(x * scale),
    }
}

/// The scaled products of queries and keys, both `[batch, heads, length, width]`.
pub fn scores(b: &mut Builder, n: &Call, queries: &Val, keys: &Val) -> Result<Val> {
    let [_, heads, _, width] = queries.dims()?;
    let [_, _, _, _] = keys.dims()?;
    let queries = scaled(b, n, queries, &width)?;
    let keys = share_heads(b, keys, &heads)?;
    let keys = b.flip_matrix(&keys)?;
    b.matmul(&queries, &keys)
}

pub fn weighted(b: &mut Builder, weights: &Val, values: &Val) -> Result<Val> {
    let heads = &weights.shape[1];
    let weights = b.cast(weights, values.dtype)?;
    let values = share_heads(b, values, heads)?;
    b.matmul(&weights, &values)
}

/// Zeros for the NaN weights of a row that is masked whole.
pub fn zero_masked_rows(b: &mut Builder, weights: &Val) -> Result<Val> {
    let is_masked_whole = b.each(weights.ex().is_nan())?;
    b.each(is_masked_whole.ex().select(weights.ex().same(0), weights))
}

/// A mask that is built up term by term, no larger than its terms need.
pub struct Mask {
    shape: Vec<Dim>,
    sum: Option<Ex>,
}

impl Mask {
    pub fn new() -> Self {
        Self { shape: vec![Dim::ONE; 4], sum: None }
    }

    /// `shape` broadcasts to `[batch, heads, queries, keys]`, and has the axes that the term varies along.
    pub fn add(&mut self, b: &mut Builder, shape: &[Dim], term: Ex) -> Result<()> {
        self.shape = b.broadcast_shapes(&self.shape, shape)?;
        self.sum = Some(self.sum.iter().fold(term, |term, sum| sum + term));
        Ok(())
    }

    pub fn added_to(&self, b: &mut Builder, scores: &Val) -> Result<Val> {
        let Some(sum) = &self.sum else { return Ok(scores.clone()) };
        let mask = b.map(&self.shape, sum.clone())?;
        b.map(&scores.shape, scores + &mask)
    }
}

fn standard_mask(b: &mut Builder, n: &Call, scores: &Val) -> Result<Mask> {
    let [batch, _, queries, keys] = scores.dims()?;
    let mut mask = Mask::new();
    let allow = |allowed: Ex| allowed.select(scores.ex().same(0), f64::NEG_INFINITY);
    let query = Ex::index(2);
    let key = Ex::index(3);
    if let Some(given) = n.optional(3) {
        let given = b.with_rank(given, 4)?;
        let additive = |entry: Ex| if given.dtype == DType::Bool { allow(entry) } else { entry.cast(scores.dtype) };
        let term = match &given.shape[3] {
            length if *length == keys => additive(given.ex()),
            length => key.lt(length).select(additive(given.at(Ex::indices(0..4))), f64::NEG_INFINITY),
        };
        mask.add(b, &given.resized(3, &keys), term)?;
    }
    let mut rows = Dim::ONE;
    let mut offset = n.optional(4).map_or(Ex::int(0), |past| Ex::size(&past.shape[2]));
    if let Some(lengths) = n.optional(6) {
        let length = b.flatten(lengths)?.at([Ex::index(0)]);
        rows = batch;
        offset = &length - &queries;
        mask.add(b, &[rows.clone(), Dim::ONE, Dim::ONE, keys.clone()], allow(key.lt(length)))?;
    }
    let back = query + offset - key;
    let left = n.int("left_window_size", -1)?;
    let right = if n.flag("is_causal", false)? { 0 } else { n.int("right_window_size", -1)? };
    let limits = [(left >= 0).then(|| back.le(left)), (right >= 0).then(|| back.ge(-right))];
    if let Some(allowed) = limits.into_iter().flatten().reduce(|a, b| a & b) {
        mask.add(b, &[rows, Dim::ONE, queries, keys], allow(allowed))?;
    }
    Ok(mask)
}

fn attention(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    let is_flat = n.input(0)?.rank() == 3;
    let mut operand = |position: usize, heads: &str, past: Option<&Val>| {
        let x = if is_flat {
            split_heads(b, n.input(position)?, n.given_count(heads)?)?
        } else {
            n.input(position)?.clone()
        };
        past.map_or(Ok(x.clone()), |past| past.dims::<4>().and_then(|_| b.concat(&[past.clone(), x], 2)))
    };
    let queries = operand(0, "q_num_heads", None)?;
    let keys = operand(1, "kv_num_heads", n.optional(4))?;
    let values = operand(2, "kv_num_heads", n.optional(5))?;
    let raw = scores(b, n, &queries, &keys)?;
    let cap = n.float("softcap", 0.0)?;
    let capped = if cap > 0.0 { b.each((&raw / cap).tanh() * cap)? } else { raw.clone() };
    let masked = standard_mask(b, n, &capped)?.added_to(b, &capped)?;
    let logits = b.cast(&masked, n.dtype("softmax_precision", masked.dtype)?)?;
    let mut weights = b.add(Op::Softmax { axis: 3, log: false }, &[&logits])?;
    if masked != capped {
        weights = zero_masked_rows(b, &weights)?;
    }
    let output = weighted(b, &weights, &values)?;
    let output = if is_flat { merge_heads(b, &output)? } else { output };
    let stages = [raw, capped, masked, weights];
    let shown = stages
        .get(n.count("qk_matmul_output_mode", 0)?)
        .ok_or_else(|| invalid!("qk_matmul_output_mode is not 0 to 3"))?;
    Ok(vec![output, keys, values, b.cast(shown, queries.dtype)?])
}

fn flex_attention(b: &mut Builder, n: &Call) -> Result<Val> {
    let [queries, keys, values] = n.inputs()?;
    let real = n.dtype("softmax_precision", queries.ex().wide().dtype())?;
    let modified = |b: &mut Builder, name: &str, x: Val| {
        let results =
            if n.has(name) { n.scope.enter(b, n.block(name)?, vec![Item::Tensor(x.clone())])? } else { return Ok(x) };
        ensure!(results.len() == 1, "{name} must give one value");
        b.reshape(results[0].tensor()?, &x.shape)
    };
    let logits = scores(b, n, queries, keys).and_then(|logits| b.cast(&logits, real))?;
    let logits = modified(b, "score_mod", logits)?;
    let weights = b.add(Op::Softmax { axis: 3, log: false }, &[&logits])?;
    let weights = modified(b, "prob_mod", weights)?;
    weighted(b, &weights, values)
}

fn causal_conv(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    let [x, weights] = n.inputs()?;
    let dilation = n.count("dilation", 1)?;
    let [_, _, length] = x.dims()?;
    let [channels, _, taps] = weights.dims()?;
    let sizes = channels.as_usize().zip(taps.as_usize()).filter(|sizes| (1..1 << 31).contains(&sizes.1));
    let (groups, taps) = sizes.ok_or_else(|| unsupported!("weights of the shape {:?}", weights.shape))?;
    let history = (taps - 1) * dilation;
    let past = b.map(&x.resized(2, history), n.optional(3).map_or(x.ex().same(0), Val::ex))?;
    let whole = b.concat(&[past, x.clone()], 2)?;
    let window = Window {
        kernel: vec![taps],
        strides: vec![1],
        dilations: vec![dilation],
        pads: vec![Dim::ZERO],
        output: vec![length.clone()],
    };
    let y =
        b.add(Op::Conv { window, groups }, &[&whole, weights].into_iter().chain(n.optional(2)).collect::<Vec<_>>())?;
    let y = if n.choice("activation", "none silu swish")? == "none" { y } else { b.each(&y * y.ex().sigmoid())? };
    Ok(vec![y, b.narrow(&whole, 2, length, history)?])
}

fn linear_attention(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    let rule = n.choice("update_rule", "gated_delta linear gated delta")?;
    let query_heads = n.given_count("q_num_heads")?;
    let key_heads = n.given_count("kv_num_heads")?;
    let heads = Some(n.count("v_num_heads", 0)?).filter(|&heads| heads > 0).unwrap_or(key_heads);
    let output_heads = query_heads.max(heads);
    // Each series becomes `[time, batch, heads, width]`.
    let mut series = |position: usize, own: usize, shared: usize| {
        let x = b.widen(n.input(position)?).and_then(|x| split_heads(b, &x, own))?;
        share_heads(b, &x, &shared.into()).and_then(|x| b.move_axis(&x, 2, 0))
    };
    let queries = series(0, query_heads, output_heads)?;
    let keys = series(1, key_heads, heads)?;
    let values = series(2, heads, heads)?;
    let decays = rule.contains("gated").then(|| series(4, heads, heads)).transpose()?;
    let rate_heads =
        if n.optional(5).is_some_and(|rates| rates.shape.last().is_some_and(|size| size.is(1))) { 1 } else { heads };
    let rates = rule.contains("delta").then(|| series(5, rate_heads, heads)).transpose()?;
    let [steps, batch, _, key_width] = keys.dims()?;
    let [_, _, _, value_width] = values.dims()?;
    let shape = [batch, heads.into(), key_width.clone(), value_width];
    let first = b.map(&shape, n.optional(3).map_or(keys.ex().same(0), |past| past.ex().cast(keys.dtype)))?;
    let (last, stacked) = b.repeat(&steps, &[first], |b, step, state| {
        let mut now = |series: &Val, axis: usize| step_of(b, series, step).and_then(|x| b.insert_axis(&x, axis));
        let query = now(&queries, 3)?;
        let key = now(&keys, 3)?;
        let mut value = now(&values, 2)?.ex();
        let [decay, rate] = [&decays, &rates].map(|series| series.as_ref().map(|series| now(series, 3)).transpose());
        let state = b.each(decay?.iter().fold(state[0].ex(), |state, decay| state * decay.ex().exp()))?;
        let read = |b: &mut Builder, state: &Val, by: &Val| {
            b.each(state * by).and_then(|terms| b.reduce(&terms, tk_ir::ReduceKind::Sum, [2]))
        };
        if let Some(rate) = rate? {
            value = (value - &read(b, &state, &key)?) * &rate;
        }
        let state = b.map(&shape, &state + &key * value)?;
        let shared = share_heads(b, &state, &output_heads.into())?;
        let output = read(b, &shared, &query).and_then(|output| b.as_matrix(&output, 1))?;
        Ok((vec![state.clone()], [output].into_iter().chain(n.wants(2).then_some(state)).collect()))
    })?;
    let state_type = n.optional(3).unwrap_or(n.input(0)?).dtype;
    let output = scaled(b, n, &stacked[0], &key_width).and_then(|output| b.move_axis(&output, 0, 1))?;
    let mut outputs = vec![b.cast(&output, n.input(0)?.dtype)?, b.cast(&last[0], state_type)?];
    if let Some(states) = stacked.get(1) {
        outputs.push(b.move_axis(states, 0, 1).and_then(|states| b.cast(&states, state_type))?);
    }
    Ok(outputs)
}
