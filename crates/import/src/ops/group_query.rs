//! ONNX Runtime's GroupQueryAttention: attention over a KV cache whose rows each have a length of their own.

use tk_ir::{DType, Dim, Op, Result, ensure};

use super::attention::{Mask, merge_heads, scores, split_heads, weighted, zero_masked_rows};
use super::blocks::packed_code;
use super::movement::split_into;
use super::normalize::normalized;
use super::numbers::decoded;
use super::quantize::saturated;
use super::rotary::rotate;
use super::{MICROSOFT, Operator, many};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[many(
    "GroupQueryAttention",
    "causal do_rotary k_norm_epsilon k_quant_type kv_cache_bit_width kv_num_heads local_window_size num_heads \
     q_norm_epsilon qk_norm_epsilon qk_output rotary_interleaved scale sliding_window_cache smooth_softmax softcap \
     v_quant_type",
    group_query_attention,
)
.of(MICROSOFT)];

// The positions of the inputs. Those of the values follow those of the keys.
const PAST_KEYS: usize = 3;
const LAST_POSITIONS: usize = 5;
const TOTAL_LENGTH: usize = 6;
const COSINES: usize = 7;
const SINES: usize = 8;
const POSITION_IDS: usize = 9;
const BIAS: usize = 10;
const SINKS: usize = 11;
const KEY_SCALES: usize = 12;
const QUERY_NORM: usize = 14;
const QUERY_LENGTHS: usize = 16;

/// A 4-bit cache stores each code plus this.
const NIBBLE_OFFSET: i64 = 8;

/// Where the tokens of a step lie. The expressions are read with the batch on axis 0.
struct Timeline {
    /// The position of the first query.
    start: Ex,
    /// The position after the last real token. Queries from there on are padding.
    end: Ex,
    /// No row's `end` is greater.
    total: Dim,
    /// How many keys a query sees, its own included.
    window: Option<i64>,
    /// The length of a cache that drops the keys that have left the window.
    capacity: Option<Dim>,
}

impl Timeline {
    fn new(b: &mut Builder, n: &Call, asked: &Dim) -> Result<Self> {
        let total = b.read_size(n.input(TOTAL_LENGTH)?)?;
        let mut of_row = |value: &Val| b.flatten(value).map(|flat| flat.at([Ex::index(0)]).cast(DType::I64));
        let end = of_row(n.input(LAST_POSITIONS)?)? + 1;
        let fresh = n.optional(QUERY_LENGTHS).map_or(Ok(Ex::size(asked)), of_row)?;
        let window = Some(n.int("local_window_size", -1)?).filter(|&window| window > 0);
        let mut capacity = None;
        if n.flag("sliding_window_cache", false)? {
            let [_, _, rows, _] = n.input(PAST_KEYS)?.dims()?;
            let window = n.given_count("local_window_size")?;
            b.require_le(&window.into(), &rows, "the cache is shorter than local_window_size")?;
            capacity = Some(rows);
        }
        Ok(Self { start: (&end - fresh).max(0), end, total, window, capacity })
    }

    /// The position that the cache's first row holds after this many tokens. A full cache drops all that it can.
    fn origin(&self, tokens: &Ex) -> Ex {
        let Some((capacity, window)) = self.capacity.as_ref().zip(self.window) else { return Ex::int(0) };
        let dropped = Ex::size(capacity) - window + 1;
        ((tokens - capacity).max(0) + &dropped - 1) / &dropped * dropped
    }
}

/// The queries, keys and values of this step, each as `[batch, heads, length, width]`.
fn operands(b: &mut Builder, n: &Call) -> Result<[Val; 3]> {
    let heads = n.given_count("num_heads")?;
    let key_heads = n.given_count("kv_num_heads")?;
    ensure!(heads % key_heads == 0, "num_heads, {heads}, is no multiple of kv_num_heads, {key_heads}");
    let parts = if n.optional(1).is_some() {
        n.inputs::<3>()?.map(Val::clone).to_vec()
    } else {
        let [_, _, packed] = n.input(0)?.dims()?;
        let width = packed.floor_div(heads + 2 * key_heads);
        split_into(b, n.input(0)?, 2, &[&width * heads, &width * key_heads, &width * key_heads])?
    };
    Ok([
        split_heads(b, &parts[0], heads)?,
        split_heads(b, &parts[1], key_heads)?,
        split_heads(b, &parts[2], key_heads)?,
    ])
}

/// Queries (`side` 0) or keys (1) after their RMS norm and rotary embedding.
fn prepared(b: &mut Builder, n: &Call, time: &Timeline, mut x: Val, side: usize) -> Result<Val> {
    if let Some(scale) = n.optional(QUERY_NORM + side) {
        let own = n.optional_float(["q_norm_epsilon", "k_norm_epsilon"][side])?;
        x = normalized(b, &x, 3, own.unwrap_or(n.float("qk_norm_epsilon", 1e-6)?), false, scale, None)?;
    }
    if !n.flag("do_rotary", false)? {
        return Ok(x);
    }
    let tables = [n.input(COSINES)?, n.input(SINES)?];
    let [positions, pairs] = tables[0].dims()?;
    if n.optional(POSITION_IDS).or(n.optional(QUERY_LENGTHS)).is_none() {
        b.require_le(&time.total, positions, "the sequence is longer than the rotary tables")?;
    }
    let position = match n.optional(POSITION_IDS) {
        Some(ids) => {
            let ids = b.with_rank(ids, 2)?;
            let id = |row: Ex, token: Ex| ids.at([row, token]).cast(DType::I64);
            // Of a first prompt, only the first position counts.
            let is_prompt = Ex::size(&time.total).equals(&x.shape[2]) & Ex::truth(n.optional(QUERY_LENGTHS).is_none());
            is_prompt.select(id(Ex::int(0), Ex::int(0)) + Ex::index(2), id(Ex::index(0), Ex::index(2)))
        }
        None => &time.start + Ex::index(2),
    };
    let angle = |pair: Ex| tables.map(|table| table.at([position.clone(), pair.clone()]));
    rotate(b, &x, &(pairs * 2), n.flag("rotary_interleaved", false)?, angle)
}

/// How a cache stores its numbers.
struct Storage {
    dtype: DType,
    /// It broadcasts to the cache. Floats have none.
    scale: Option<Val>,
    holds_nibbles: bool,
}

impl Storage {
    fn new(b: &mut Builder, n: &Call, fresh: &Val, side: usize) -> Result<Self> {
        let [_, heads, _, width] = fresh.dims()?;
        let shape = match n.choice(["k_quant_type", "v_quant_type"][side], "NONE PER_TENSOR PER_CHANNEL")? {
            "NONE" => return Ok(Self { dtype: fresh.dtype, scale: None, holds_nibbles: false }),
            "PER_TENSOR" => Vec::new(),
            _ => vec![heads, Dim::ONE, width],
        };
        let holds_nibbles = n.int("kv_cache_bit_width", 8)? == 4;
        let dtype = n.input(PAST_KEYS + side)?.dtype;
        Ok(Self { dtype, scale: Some(b.reshape(n.input(KEY_SCALES + side)?, &shape)?), holds_nibbles })
    }

    fn encode(&self, b: &mut Builder, x: &Val) -> Result<Val> {
        let Some(scale) = &self.scale else { return Ok(x.clone()) };
        let steps = x.ex().wide() / scale.ex().wide();
        if !self.holds_nibbles {
            return b.map(&x.shape, saturated(steps, None, self.dtype, true));
        }
        let codes = b.map(&x.shape, (steps.round() + NIBBLE_OFFSET).clamp(0, 15).cast(DType::U8))?;
        let [low, high] = [0, 1].map(|half| codes.along(3, Ex::index(3) * 2 + half));
        b.map(&x.resized(3, x.shape[3].ceil_div(2)), (low | (high << 4)).cast(self.dtype))
    }

    /// `like` gives the type and the width.
    fn decode(&self, b: &mut Builder, cache: &Val, like: &Val) -> Result<Val> {
        let Some(scale) = &self.scale else { return Ok(cache.clone()) };
        let steps = match self.holds_nibbles {
            true => packed_code(|byte| cache.along(3, byte), &Ex::index(3), 4) - NIBBLE_OFFSET,
            false => decoded(cache.ex()),
        };
        b.map(&cache.resized(3, &like.shape[3]), (steps.wide() * scale.ex().wide()).cast(like.dtype))
    }
}

/// The keys (`side` 0) or values (1) to attend over, and the cache to hand on.
fn cached(b: &mut Builder, n: &Call, time: &Timeline, fresh: &Val, side: usize) -> Result<[Val; 2]> {
    let storage = Storage::new(b, n, fresh, side)?;
    let added = storage.encode(b, fresh)?;
    let past = n.optional(PAST_KEYS + side);
    let mut past_length = Dim::ZERO;
    if let Some(past) = past {
        let sizes = past.dims::<4>()?;
        for axis in [0, 1, 3] {
            b.require(&sizes[axis], &added.shape[axis], "the cache does not suit the keys and values")?;
        }
        past_length = sizes[2].clone();
    }
    // A layer that reads another layer's cache brings no keys of its own.
    let first_added = time.start.max(&time.end - &added.shape[2]);
    let past_origin = time.origin(&time.start);
    let rows = |b: &mut Builder, origin: &Ex, length: &Dim| {
        let position = origin + Ex::index(2);
        let offset = &position - &first_added;
        let new = offset.lt(&added.shape[2]).select(added.along(2, offset.clone()), 0);
        let row = past.map_or(new.clone(), |past| offset.lt(0).select(past.along(2, position - &past_origin), new));
        b.map(&added.resized(2, length), row)
    };
    if let Some(capacity) = &time.capacity {
        let staged = rows(b, &past_origin, &(capacity + &added.shape[2]))?;
        return Ok([storage.decode(b, &staged, fresh)?, rows(b, &time.origin(&time.end), capacity)?]);
    }
    if n.optional(QUERY_LENGTHS).is_none() {
        b.require_le(
            &time.total,
            &past_length + &added.shape[2],
            "the total length is more than the past and the new keys",
        )?;
    }
    // A past that is longer than the total is a buffer of the greatest length, and the present is one too.
    let present = rows(b, &past_origin, &past_length.maximum(&time.total))?;
    let used = b.narrow(&present, 2, 0, &time.total)?;
    Ok([storage.decode(b, &used, fresh)?, present])
}

/// The sinks are one more key, of zeros, whose score is the sink and whose value is zero.
fn with_sink_row(b: &mut Builder, x: &Val) -> Result<Val> {
    let zeros = b.map(&x.resized(2, 1), x.ex().same(0))?;
    b.concat(&[x.clone(), zeros], 2)
}

fn mask(b: &mut Builder, n: &Call, time: &Timeline, logits: &Val, sink: Option<Ex>) -> Result<Mask> {
    let [batch, heads, asked, columns] = logits.dims()?;
    let query = &time.start + Ex::index(2);
    let key = time.origin(&time.start) + Ex::index(3);
    let mut is_seen = key.lt(&time.end);
    if n.flag("causal", true)? {
        is_seen = is_seen & key.le(&query);
    }
    if let Some(window) = time.window {
        is_seen = is_seen & key.gt(query - window);
    }
    let mut shape = vec![batch, Dim::ONE, asked, columns.clone()];
    let mut term = logits.ex().same(0);
    if let Some(bias) = n.optional(BIAS) {
        [_, shape[1], _, _] = bias.dims()?;
        term = bias.along(3, key).cast(logits.dtype);
    }
    term = is_seen.select(term, f64::NEG_INFINITY);
    if let Some(sink) = sink {
        shape[1] = heads;
        term = Ex::index(3).equals(columns - 1).select(sink.cast(logits.dtype), term);
    }
    let mut mask = Mask::new();
    mask.add(b, &shape, term)?;
    Ok(mask)
}

fn group_query_attention(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    let [queries, keys, values] = operands(b, n)?;
    let time = Timeline::new(b, n, &queries.shape[2])?;
    let queries = prepared(b, n, &time, queries, 0)?;
    let keys = prepared(b, n, &time, keys, 1)?;
    let [mut keys, present_keys] = cached(b, n, &time, &keys, 0)?;
    let [mut values, present_values] = cached(b, n, &time, &values, 1)?;
    let length = keys.shape[2].clone();
    let sink = match n.optional(SINKS) {
        Some(sinks) => Some(b.flatten(sinks)?.at([Ex::index(1)])),
        None => (n.int("smooth_softmax", 0)? == 1).then(|| Ex::int(0)),
    };
    if sink.is_some() {
        keys = with_sink_row(b, &keys)?;
        values = with_sink_row(b, &values)?;
    }

    let raw = scores(b, n, &queries, &keys)?;
    let cap = n.float("softcap", 0.0)?;
    let capped = if cap > 0.0 { b.each((&raw / cap).tanh() * cap)? } else { raw };
    let masked = mask(b, n, &time, &capped, sink)?.added_to(b, &capped)?;
    let mut weights = b.add(Op::Softmax { axis: 3, log: false }, &[&masked])?;
    // The window of a padding token may hold no real key.
    if time.window.is_some() {
        weights = zero_masked_rows(b, &weights)?;
    }
    let output = weighted(b, &weights, &values)?;
    let mut outputs = vec![merge_heads(b, &output)?, present_keys, present_values];
    match n.int("qk_output", 0)? {
        0 => {}
        stage @ (1 | 2) if time.capacity.is_none() => {
            let seen_scores = masked.ex().gt(f64::NEG_INFINITY).select(&masked, 0);
            let shown = if stage == 1 { b.each(seen_scores)? } else { weights };
            outputs.push(b.narrow(&shown, 3, 0, length)?);
        }
        stage => return Err(unsupported!("qk_output={stage} with this cache")),
    }
    Ok(outputs)
}
