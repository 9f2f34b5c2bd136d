//! ONNX Runtime's attention operators for encoders and for the decoders that came before GroupQueryAttention.

use tk_ir::{DType, Dim, Op, Result, Unary, ensure};

use super::attention::{Mask, merge_heads, scores, split_heads, weighted};
use super::movement::split_into;
use super::rotary::{rotate, turned_channels};
use super::{MICROSOFT, Operator, many};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    many(
        "Attention",
        "do_rotary mask_filter_value num_heads past_present_share_buffer qkv_hidden_sizes rotary_embedding_dim scale \
         unidirectional",
        self_attention,
    )
    .of(MICROSOFT),
    many(
        "DecoderMaskedMultiHeadAttention",
        "mask_filter_value num_heads output_qk past_present_share_buffer scale",
        |b, n| {
            let [padding, bias, past_length, beams] = [3, 4, 7, 9].map(|position| n.filled(position));
            let operands = Operands { padding, bias, past_length, beams };
            multi_head_attention(b, n, n.filled(10), [n.optional(5), n.optional(6)], operands)
        },
    )
    .of(MICROSOFT),
    many(
        "DecoderMaskedSelfAttention",
        "do_rotary mask_filter_value num_heads past_present_share_buffer scale",
        self_attention,
    )
    .of(MICROSOFT),
    many("MultiHeadAttention", "mask_filter_value num_heads scale unidirectional", |b, n| {
        let [padding, bias, past_length, beams] = [4, 5, 8, 9].map(|position| n.optional(position));
        let operands = Operands { padding, bias, past_length, beams };
        multi_head_attention(b, n, n.filled(3), [n.optional(6), n.optional(7)], operands)
    })
    .of(MICROSOFT),
];

/// The base of the angles where `do_rotary` brings no tables.
const ROTARY_BASE: f64 = 10_000.0;

/// The optional inputs that these operators share, each at a position of its own.
#[derive(Clone, Copy, Default)]
pub struct Operands<'a> {
    /// Which keys are padding, in one of several forms.
    pub padding: Option<&'a Val>,
    /// It is added to the scores.
    pub bias: Option<&'a Val>,
    /// How much of the past is in use, if past and present are buffers of the greatest length.
    pub past_length: Option<&'a Val>,
    /// `[batch, beams, length]`: the beam whose cache holds each past token.
    pub beams: Option<&'a Val>,
}

impl Operands<'_> {
    /// The number of tokens before this step.
    fn start(&self, b: &mut Builder, past: Option<&Val>) -> Result<Dim> {
        match (past, self.past_length) {
            (None, _) => Ok(Dim::ZERO),
            (Some(_), Some(length)) => b.read_size(length),
            (Some(past), None) => Ok(past.dims::<4>()?[2].clone()),
        }
    }

    /// The keys or values to attend over, and the cache to hand on.
    fn cached(&self, b: &mut Builder, past: Option<&Val>, fresh: &Val) -> Result<[Val; 2]> {
        let Some(past) = past else { return Ok([fresh.clone(), fresh.clone()]) };
        if self.past_length.is_none() {
            let present = b.concat(&[past.clone(), fresh.clone()], 2)?;
            return Ok([present.clone(), present]);
        }
        let [_, _, _, _] = past.dims()?;
        let start = self.start(b, Some(past))?;
        let offset = Ex::index(2) - &start;
        let is_fresh = offset.is_inside(&fresh.shape[2]);
        let present = b.map(&past.shape, is_fresh.select(fresh.along(2, offset), past))?;
        let mut used = b.narrow(&present, 2, 0, start + &fresh.shape[2])?;
        if let Some(beams) = self.beams {
            let [_, count, _] = beams.dims()?;
            let row = Ex::index(0);
            let beam = beams.at([&row / &count, &row % &count, Ex::index(2)]).cast(DType::I64);
            let source = is_fresh.select(&row, &row / &count * &count + beam);
            used = b.map(&used.shape, used.along(0, source))?;
        }
        Ok([used, present])
    }
}

/// The number of rows that the padding mask needs, and whether it leaves a key open.
fn open_keys(padding: &Val, [batch, _, asked, total]: &[Dim; 4]) -> Result<(Dim, Ex)> {
    let entry = |at: &[Ex]| padding.at(at.to_vec()).cast(DType::I64);
    let row = Ex::index(0);
    let query = Ex::index(2);
    let key = Ex::index(3);
    Ok(match padding.rank() {
        // The ends of the rows, and perhaps their starts after that.
        1 => {
            let has_starts = Ex::size(&padding.shape[0]).equals(batch * 2);
            let start = has_starts.select(entry(&[&row + batch]), 0);
            (Dim::ONE, key.lt(entry(&[row])) & key.ge(start))
        }
        2 => (Dim::ONE, entry(&[row, key]).gt(0)),
        3 => (asked.clone(), entry(&[row, query, key]).gt(0)),
        // A square of the greatest length, as in Megatron's GPT-2.
        4 => (asked.clone(), entry(&[row, Ex::int(0), query + (total - asked), key]).gt(0)),
        _ => return Err(unsupported!("a mask of type {}", **padding)),
    })
}

/// Attends over heads of `[batch, heads, length, width]`. It gives the result with its heads merged, and the scores.
pub fn attend(b: &mut Builder, n: &Call, [queries, keys, values]: [&Val; 3], operands: Operands) -> Result<[Val; 2]> {
    let logits = scores(b, n, queries, keys)?;
    let sizes = logits.dims()?;
    let [batch, _, asked, total] = sizes.clone();
    let zero = logits.ex().same(0);
    let mut mask = Mask::new();
    if let Some(padding) = operands.padding {
        let (rows, is_open) = open_keys(padding, &sizes)?;
        let term = is_open.select(&zero, n.float("mask_filter_value", -1e4)?);
        mask.add(b, &[batch, Dim::ONE, rows, total.clone()], term)?;
    }
    if n.flag("unidirectional", false)? {
        let is_seen = Ex::index(3).le(Ex::index(2) + (&total - &asked));
        mask.add(b, &[asked, total], is_seen.select(&zero, f64::NEG_INFINITY))?;
    }
    if let Some(bias) = operands.bias {
        mask.add(b, &bias.shape, bias.ex())?;
    }
    let masked = mask.added_to(b, &logits)?;
    let weights = b.add(Op::Softmax { axis: 3, log: false }, &[&masked])?;
    let output = weighted(b, &weights, values)?;
    Ok([merge_heads(b, &output)?, masked])
}

fn self_attention(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    let [x, weights] = n.inputs()?;
    let projected = b.add(Op::MatMul, &[x, weights].into_iter().chain(n.optional(2)).collect::<Vec<_>>())?;
    let past_length = n.flag("past_present_share_buffer", false)?.then(|| n.input(6)).transpose()?;
    let operands = Operands { padding: n.optional(3), bias: n.optional(5), past_length, beams: n.optional(8) };
    attend_projected(b, n, &projected, n.optional(4), operands)
}

/// Queries, keys and values that lie side by side in `[batch, length, all]`.
fn split_projected(b: &mut Builder, n: &Call, projected: &Val) -> Result<Vec<Val>> {
    let [_, _, all] = projected.dims()?;
    let widths = match n.has("qkv_hidden_sizes") {
        true => n.counts("qkv_hidden_sizes", 3, 1)?.into_iter().map(Dim::from).collect(),
        false => vec![all.floor_div(3); 3],
    };
    split_into(b, projected, 2, &widths)
}

/// Self-attention after its projection. The past holds the keys, then the values, on its first axis.
pub fn attend_projected(
    b: &mut Builder,
    n: &Call,
    projected: &Val,
    past: Option<&Val>,
    operands: Operands,
) -> Result<Vec<Val>> {
    if operands.past_length.is_none() {
        n.only("past_present_share_buffer", 0)?;
    }
    let heads = n.given_count("num_heads")?;
    let parts = split_projected(b, n, projected)?;
    let [queries, keys, values] = [0, 1, 2].map(|part| split_heads(b, &parts[part], heads));
    let mut queries = queries?;
    let mut keys = keys?;
    let [past_keys, past_values] = [0, 1].map(|side| past.map(|past| b.take(past.of_rank_from(5)?, 0, side)));
    let past_keys = past_keys.transpose()?;
    if n.flag("do_rotary", false)? {
        let position = (Ex::index(2) + operands.start(b, past_keys.as_ref())?).wide();
        let turned = turned_channels(n, &queries)?;
        let angle = |pair: Ex| {
            let angle = &position / position.same(ROTARY_BASE).pow(pair.wide() * 2 / &turned);
            [Unary::Cos, Unary::Sin].map(|op| angle.unary(op))
        };
        queries = rotate(b, &queries, &turned, false, angle)?;
        keys = rotate(b, &keys, &turned, false, angle)?;
    }
    let [keys, present_keys] = operands.cached(b, past_keys.as_ref(), &keys)?;
    let [values, present_values] = operands.cached(b, past_values.transpose()?.as_ref(), &values?)?;
    let [output, _] = attend(b, n, [&queries, &keys, &values], operands)?;
    let present = n.wants(1).then(|| b.stack(&[present_keys, present_values], 0)).transpose()?;
    Ok([output].into_iter().chain(present).collect())
}

/// The queries, keys and values as `[batch, heads, length, width]`, from any of the ways to pack them.
pub fn split_inputs(b: &mut Builder, n: &Call, inputs: &[Val], bias: Option<&Val>) -> Result<[Val; 3]> {
    let mut parts = Vec::new();
    for given in inputs {
        match &given.shape[..] {
            [batch, length, heads, count, width] => {
                for part in 0..count.as_usize().unwrap_or(0).min(3) {
                    let part = b.take(given, 3, part)?;
                    parts.push(b.reshape(&part, &[batch.clone(), length.clone(), heads * width])?);
                }
            }
            [_, _, _] if inputs.len() == 1 => parts = split_projected(b, n, given)?,
            _ => parts.push(given.clone()),
        }
    }
    ensure!(parts.len() == 3, "the inputs do not hold a query, a key and a value");
    let mut start = Dim::ZERO;
    // Keys and values that already have heads come from a cache, and have their bias.
    for part in parts.iter_mut().filter(|part| part.rank() == 3) {
        if let Some(bias) = bias {
            let own = b.flatten(bias).and_then(|bias| b.narrow(&bias, 0, &start, &part.shape[2]))?;
            *part = b.each(&*part + &own)?;
        }
        start = start + &part.shape[2];
        *part = split_heads(b, part, n.given_count("num_heads")?)?;
    }
    parts.iter().try_for_each(|part| part.dims::<4>().map(drop))?;
    Ok(std::array::from_fn(|part| parts[part].clone()))
}

fn multi_head_attention(
    b: &mut Builder,
    n: &Call,
    bias: Option<&Val>,
    [past_keys, past_values]: [Option<&Val>; 2],
    operands: Operands,
) -> Result<Vec<Val>> {
    let inputs: Vec<Val> = (0..3).filter_map(|position| n.filled(position)).cloned().collect();
    let [queries, keys, values] = split_inputs(b, n, &inputs, bias)?;
    let [keys, present_keys] = operands.cached(b, past_keys, &keys)?;
    let [values, present_values] = operands.cached(b, past_values, &values)?;
    let [output, scores] = attend(b, n, [&queries, &keys, &values], operands)?;
    Ok(vec![output, present_keys, present_values, scores])
}
