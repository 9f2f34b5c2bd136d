//! What ONNX Runtime's optimizers write into encoders: sequences packed without their padding, and biases and
//! attention by relative position.

use tk_ir::{CumulateKind, DType, Dim, Op, ReduceKind, Result, ensure};

use super::attention::{Mask, merge_heads, scores, split_heads, weighted};
use super::fused_attention::{Operands, attend, split_inputs};
use super::select::top_k;
use super::{ANY, MICROSOFT, Operator, many, one};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    one("GatedRelativePositionBias", "num_heads", gated_bias).of(MICROSOFT),
    one("LongformerAttention", "num_heads window", longformer).of(MICROSOFT),
    one("PackedAttention", "num_heads qkv_hidden_sizes scale", |b, n| {
        let [x, weights, bias] = n.inputs()?;
        let projected = b.add(Op::MatMul, &[x, weights, bias])?;
        packed_attention(b, n, &[&projected], None, 3)
    })
    .of(MICROSOFT),
    one("PackedMultiHeadAttention", "mask_filter_value num_heads scale", |b, n| {
        let inputs: Vec<&Val> = (0..3).filter_map(|position| n.optional(position)).collect();
        packed_attention(b, n, &inputs, n.optional(3), 4)
    })
    .of(MICROSOFT),
    one("RelativePositionBias", "is_bidirectional max_distance", relative_bias).of(MICROSOFT),
    many("RemovePadding", "", remove_padding).of(MICROSOFT),
    one("RestorePadding", "", |b, n| restored(b, n.input(0)?, n.input(1)?)).of(MICROSOFT),
    one("DisentangledAttention_TRT", "factor span", disentangled).of(ANY),
];

/// The first `count` tokens of `[batch, length, width]` in the order of `offsets`.
fn packed(b: &mut Builder, x: &Val, offsets: &Val, count: &Dim) -> Result<Val> {
    let [_, _, width] = x.dims()?;
    let tokens = b.as_matrix(x, 2)?;
    let offsets = b.flatten(offsets)?;
    b.map(&[count.clone(), width], tokens.along(0, offsets.at([Ex::index(0)]).cast(DType::I64)))
}

/// Packed tokens at their places in `[batch, length, ...]`, with zeros for the padding.
fn restored(b: &mut Builder, tokens: &Val, offsets: &Val) -> Result<Val> {
    let [batch, length] = offsets.dims()?;
    let count = &tokens.of_rank_from(2)?.shape[0];
    let zeros = b.map(&tokens.resized(0, &batch * &length), tokens.ex().same(0))?;
    let place = b.flatten(offsets)?.at([Ex::index(0)]).cast(DType::I64);
    let filled = super::indexing::scatter(b, &zeros, std::slice::from_ref(count), &[place], tokens, None)?;
    b.reshape(&filled, &[&[batch, length], &tokens.shape[1..]].concat())
}

fn remove_padding(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    let [x, lengths] = n.inputs()?;
    let [batch, length, _] = x.dims()?;
    let lengths = b.reshape(lengths, std::slice::from_ref(&batch))?;
    let lengths = b.each(lengths.ex().cast(DType::I64).clamp(0, &length))?;
    let grid = [batch.clone(), length];
    // A stable sort puts the real tokens first.
    let is_padding = b.map(&grid, Ex::index(1).ge(lengths.at([Ex::index(0)])).cast(DType::I32))?;
    let is_padding = b.flatten(&is_padding)?;
    let offsets = top_k(b, &is_padding, 0, is_padding.elements(), false)?;
    let offsets = b.reshape(&offsets, &grid)?;
    let ends = b.add(Op::Cumulate { kind: CumulateKind::Sum, axis: 0 }, &[&lengths])?;
    let starts = b.map(&[&batch + 1], Ex::index(0).gt(0).select(ends.at([Ex::index(0) - 1]), 0))?;
    let count = b.narrow(&starts, 0, batch, 1)?;
    let count = b.read_within(&count, 0, is_padding.elements().bounds().1.min(tk_ir::Symbol::UNBOUNDED))?.remove(0);
    let longest = b.reduce(&lengths, ReduceKind::Max, [0])?;
    let tokens = packed(b, x, &offsets, &count)?;
    Ok(vec![tokens, b.cast(&offsets, DType::I32)?, b.cast(&starts, DType::I32)?, b.cast(&longest, DType::I32)?])
}

/// Attention on the padded form. The offsets are input `first`, and the rows' starts and the scores' bias follow.
fn packed_attention(b: &mut Builder, n: &Call, inputs: &[&Val], bias: Option<&Val>, first: usize) -> Result<Val> {
    let offsets = n.input(first)?;
    let starts = n.input(first + 1)?;
    let [batch, _] = offsets.dims()?;
    let padded = inputs.iter().map(|tokens| restored(b, tokens, offsets)).collect::<Result<Vec<_>>>()?;
    let [queries, keys, values] = split_inputs(b, n, &padded, bias)?;
    let lengths = b.map(&[batch], starts.at([Ex::index(0) + 1]) - starts.at([Ex::index(0)]))?;
    let operands = Operands { padding: Some(&lengths), bias: n.optional(first + 2), ..Operands::default() };
    let [output, _] = attend(b, n, [&queries, &keys, &values], operands)?;
    packed(b, &output, offsets, &inputs[0].shape[0])
}

/// T5's bias: near distances have a bucket each, and far ones share buckets that grow logarithmically.
fn relative_bias(b: &mut Builder, n: &Call) -> Result<Val> {
    let [table, queries, keys] = n.inputs()?;
    let [buckets, heads] = table.dims()?;
    // The table is stored head by head, whatever its shape says.
    let table = b.reshape(table, &[heads.clone(), buckets.clone()])?;
    let buckets = buckets.as_const().ok_or_else(|| unsupported!("a number of buckets that varies"))?;
    let ahead = Ex::index(3) - Ex::index(2);
    let (buckets, first, distance) = match n.flag("is_bidirectional", false)? {
        true => (buckets / 2, ahead.gt(0).select(Ex::int(buckets / 2), 0), ahead.abs()),
        false => (buckets, Ex::int(0), (-ahead).max(0)),
    };
    let exact = buckets / 2;
    let farthest = n.given_count("max_distance")? as f64;
    ensure!(exact > 0 && farthest > exact as f64, "max_distance does not suit {buckets} buckets");
    // The least distance of each shared bucket is found here, so that no backend's logarithm decides it.
    let growth = |bucket: i64| (farthest / exact as f64).powf(bucket as f64 / (buckets - exact) as f64);
    crate::limits::at_most(buckets as usize, crate::limits::MOST_UNROLLED, "buckets")?;
    let edges = (1..buckets - exact).map(|bucket| (exact as f64 * growth(bucket) * (1.0 - 1e-12)).ceil() as i64);
    let bucket = edges.fold(distance.min(exact), |bucket, edge| bucket + distance.ge(edge).cast(DType::I64));
    let shape = [Dim::ONE, Dim::ONE, b.read_size(queries)?, b.read_size(keys)?];
    let bucket = b.map(&shape, first + bucket)?;
    b.map(&bucket.resized(1, heads), table.at([Ex::index(1), bucket.ex()]))
}

/// WavLM's bias, which each query scales by two gates.
fn gated_bias(b: &mut Builder, n: &Call) -> Result<Val> {
    let [queries, query_bias, positions, weights, bias, strengths] = n.inputs()?;
    let queries = n.optional(6).map_or(Ok(queries.clone()), |offsets| restored(b, queries, offsets))?;
    let queries = b.each(&queries + query_bias)?;
    let queries = split_heads(b, &queries, n.given_count("num_heads")?)?;
    let projected = b.add(Op::MatMul, &[&queries, weights, bias])?;
    let halves = [&projected.shape[..3], &[2.into(), projected.shape[3].floor_div(2)]].concat();
    let gates = b.reshape(&projected, &halves).and_then(|halves| b.sum(&halves, 4))?;
    let [update, reset] = [0, 1].map(|gate| gates.along(3, Ex::int(gate)).sigmoid());
    b.map(&queries.resized(3, &queries.shape[2]), (update * (reset * strengths - 1) + 2) * positions)
}

/// A token attends to those within its window and to the global ones. A global token attends to all, with weights of
/// its own. Both kinds of attention are taken for every token.
fn longformer(b: &mut Builder, n: &Call) -> Result<Val> {
    let [x, weights, bias, padding, global_weights, global_bias, flags] = n.inputs()?;
    let [batch, length, _] = x.dims()?;
    let is_global = |axis: usize| flags.at([Ex::index(0), Ex::index(axis)]).gt(0);
    let penalty = |axis: usize| padding.at([Ex::index(0), Ex::index(axis)]);
    let mut attend_to = |weights: &Val, bias: &Val, is_seen: Ex| {
        let projected = b.add(Op::MatMul, &[x, weights, bias])?;
        let [queries, keys, values] = split_inputs(b, n, &[projected], None)?;
        let logits = scores(b, n, &queries, &keys)?;
        let mut mask = Mask::new();
        let shape = [batch.clone(), Dim::ONE, length.clone(), length.clone()];
        mask.add(b, &shape, is_seen.select(penalty(3), f64::NEG_INFINITY))?;
        let masked = mask.added_to(b, &logits)?;
        let shares = b.add(Op::Softmax { axis: 3, log: false }, &[&masked])?;
        weighted(b, &shares, &values).and_then(|output| merge_heads(b, &output))
    };
    let is_near = (Ex::index(3) - Ex::index(2)).abs().le(n.given_count("window")?);
    let local = attend_to(weights, bias, is_near | is_global(3))?;
    let global = attend_to(global_weights, global_bias, Ex::truth(true))?;
    b.map(&local.shape, penalty(1).ge(0).select(is_global(1).select(&global, &local), 0))
}

/// DeBERTa's scores: those of content with content, content with position, and position with content.
fn disentangled(b: &mut Builder, n: &Call) -> Result<Val> {
    let [contents, by_query, by_key] = n.needs("factor")?.inputs()?;
    let [_, _, _] = contents.dims()?;
    let span = n.given_count("span")? as i64;
    let middle = span / 2;
    let behind = Ex::index(1) - Ex::index(2);
    // Beyond half the span, buckets grow logarithmically. The farthest distance must not round up into the next.
    let rate = (middle - 1) as f64 / ((2 * span - 1) as f64 / middle as f64).ln() * (1.0 - 1e-7);
    let far = ((behind.abs().wide() / middle).log() * rate).ceil().cast(DType::I64) + middle;
    let bucket = behind.abs().le(middle).select(&behind, behind.lt(0).select(-&far, &far));
    let column = (bucket + span).clamp(0, 2 * span - 1);
    let score = |table: &Val, token: usize| table.at([Ex::index(0), Ex::index(token), column.clone()]);
    b.map(&contents.shape, (contents + score(by_query, 1) + score(by_key, 2)) * n.float("factor", 1.0)?)
}
