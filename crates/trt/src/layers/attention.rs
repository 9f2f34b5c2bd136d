//! Attention, rotary embeddings and KV caches.
//!
//! An `IAttention` is two layers. The first has the inputs and the settings, and the second only shows the output.

use tensorkiln::network::LayerOp;
use tensorkiln::{DType, Result};
use tk_ir::ensure;

use super::quantization::round_trip;
use crate::network::{self, Layer, NAMED, Site, add, add_from, attribute, change, input, layer, read, tensor_value};
use crate::table::{Call, Class, class, constant, getter, method, property};
use crate::value::ok;
use crate::{Value, enums};

const MASK: usize = 3;
const QUANTIZE_SCALE: usize = 4;
const QUERY_LENGTHS: usize = 5;
const KEY_LENGTHS: usize = 6;

fn causal_kind(is_causal: &Value) -> Value {
    enums::choice("CausalMaskKind", if is_causal.is_true() { "UPPER_LEFT" } else { "NONE" })
}

fn add_attention(call: &Call) -> Result<Value> {
    let position = add_from(call)?;
    let mut definition = network::of(call.this)?;
    if let Some(is_causal) = call.find("causal") {
        definition.change(position, |layer| layer.set("causal_kind", causal_kind(is_causal)))?;
    }
    let result = definition.layer_def(position)?.outputs()[0];
    definition.add_layer(Layer::new(&OUTPUT), &[Some(result)])?;
    ok(call.this.part("IAttention", position))
}

/// For each token of the queries or the keys: its sequence, its position there, and that sequence's length. Each is
/// `[batch or 1, tokens]`.
struct Tokens {
    sequence: String,
    position: String,
    length: String,
}

impl Tokens {
    /// Of `[batch, heads, tokens, width]`, with each sequence's length if they differ.
    fn padded(site: &Site, x: &str, lengths: Option<String>) -> Self {
        let count = site.size(x, 2);
        let shape = site.along("Concat", &[&site.sizes(x, 0..1), &site.sizes(x, 2..3)], 0);
        let whole = |part: &str| site.op("Expand", &[part, &shape]);
        Self {
            sequence: whole(&site.on_axis(&site.count_to(&site.size(x, 0)), 0, 2)),
            position: whole(&site.count_to(&count)),
            length: whole(&lengths.map_or(count, |lengths| site.on_axis(&lengths, 0, 2))),
        }
    }

    /// Of `[tokens, heads, width]`, whose sequences start at `offsets`. Tokens after the last have no length.
    fn packed(site: &Site, x: &str, offsets: &str) -> Self {
        let numbers = site.count_to(&site.size(x, 0));
        let ends = site.part(offsets, 0, 1..i64::MAX);
        let has_ended = site.cast(&site.op("LessOrEqual", &[&ends, &site.on_axis(&numbers, 0, 2)]), DType::I64);
        let sequence = site.op_with("ReduceSum", &[&has_ended, &site.ints([1])], &[("keepdims", 0.into())]);
        let start = site.op("Gather", &[offsets, &sequence]);
        let end =
            site.op("Gather", &[&site.along("Concat", &[&ends, &site.part(offsets, 0, -1..i64::MAX)], 0), &sequence]);
        Self { position: site.op("Sub", &[&numbers, &start]), length: site.op("Sub", &[&end, &start]), sequence }
            .in_one_row(site)
    }

    fn map(self, change: impl Fn(&str) -> String) -> Self {
        Self { sequence: change(&self.sequence), position: change(&self.position), length: change(&self.length) }
    }

    fn in_one_row(self, site: &Site) -> Self {
        self.map(|part| site.reshape(part, [1, -1]))
    }
}

/// Which keys each query sees, as booleans `[batch or 1, 1, queries, keys]`.
fn visible(site: &Site, queries: Tokens, keys: Tokens) -> Result<String> {
    let queries = queries.map(|part| site.listed("Unsqueeze", part, [1, 3]));
    let keys = keys.map(|part| site.listed("Unsqueeze", part, [1, 2]));
    let is_same = site.op("Equal", &[&queries.sequence, &keys.sequence]);
    let is_visible = site.op("And", &[&is_same, &site.op("Less", &[&keys.position, &keys.length])]);
    let last = match site.choice("causal_kind")? {
        "NONE" => return Ok(is_visible),
        "UPPER_LEFT" => queries.position,
        _ => site.op("Add", &[&queries.position, &site.op("Sub", &[&keys.length, &queries.length])]),
    };
    Ok(site.op("And", &[&is_visible, &site.op("LessOrEqual", &[&keys.position, &last])]))
}

/// The products spelled out, for scores that are not only a softmax. `mask` is empty, boolean or added.
fn spelled_out(site: &Site, [query, key, value]: [&str; 3], mask: &str, is_added: bool) -> Result<String> {
    let dtype = site.input(0)?.dtype;
    let group = site.op("Div", &[&site.size(query, 1), &site.size(key, 1)]);
    let heads = site.op("Div", &[&site.count_to(&site.size(query, 1)), &group]);
    let [key, value] = [key, value].map(|shared| site.along("Gather", &[shared, &heads], 1));
    let mut scores = site.op("MatMul", &[query, &site.transpose(&key, [0, 1, 3, 2])]);
    let is_softmax = site.choice("norm_op")? == "SOFTMAX";
    if is_added {
        scores = site.op("Add", &[&scores, mask]);
    } else if !mask.is_empty() {
        scores =
            site.op("Where", &[mask, &scores, &site.scalar(if is_softmax { f64::NEG_INFINITY } else { 0.0 }, dtype)]);
    }
    if is_softmax {
        scores = site.along("Softmax", &[&scores], -1);
    }
    if let Some(scale) = site.optional(QUANTIZE_SCALE) {
        ensure!(site.layer.is_set("normalization_quantize_to_type"), "it has a scale to quantize by, but no type");
        let codes = site.layer.get("normalization_quantize_to_type").dtype()?;
        scores = site.cast(&round_trip(site, &scores, &scale.key, codes), dtype);
    }
    Ok(site.op("MatMul", &[&scores, &value]))
}

fn attention(site: &Site) -> Result<Vec<String>> {
    let given = [site.key(0)?, site.key(1)?, site.key(2)?];
    let dtype = site.input(0)?.dtype;
    let packs_queries = site.choice("query_form")? == "PACKED_NHD";
    let packs_keys = site.choice("key_value_form")? == "PACKED_NHD";
    let is_packed = packs_queries || packs_keys;
    // If either side is packed, all sequences lie in one row, and a mask keeps them apart.
    let in_rows = |x: &str, is_own_packed: bool| match is_own_packed {
        true => site.listed("Unsqueeze", &site.transpose(x, [1, 0, 2]), [0]),
        false if is_packed => site.reshape_to(
            &site.transpose(x, [1, 0, 2, 3]),
            &[&site.ints([1]), &site.sizes(x, 1..2), &site.ints([-1]), &site.sizes(x, 3..4)],
        ),
        false => x.into(),
    };
    let operands = [in_rows(given[0], packs_queries), in_rows(given[1], packs_keys), in_rows(given[2], packs_keys)];
    let tokens = |x: &str, is_own_packed: bool, lengths: Result<String>| match is_own_packed {
        true => lengths
            .map(|offsets| Tokens::packed(site, x, &offsets))
            .map_err(|_| invalid!("a packed form needs its lengths")),
        false if is_packed => Ok(Tokens::padded(site, x, lengths.ok()).in_one_row(site)),
        false => Ok(Tokens::padded(site, x, lengths.ok())),
    };
    let causal = site.choice("causal_kind")?;
    let is_plain = site.choice("norm_op")? == "SOFTMAX" && site.optional(QUANTIZE_SCALE).is_none();
    let is_simply_causal = causal == "UPPER_LEFT" && is_plain;
    let mut mask = site.optional_key(MASK).to_owned();
    let is_added = site.optional(MASK).is_some_and(|mask| mask.dtype != DType::Bool);
    ensure!(mask.is_empty() || (causal == "NONE" && !is_packed), "it cannot have a mask and be causal or packed too");
    let needs_mask = is_packed || site.optional(KEY_LENGTHS).is_some() || (causal != "NONE" && !is_simply_causal);
    if needs_mask {
        let offsets =
            if packs_queries { site.indices(QUERY_LENGTHS) } else { Err(invalid!("padded queries have no lengths")) };
        let seen = visible(
            site,
            tokens(given[0], packs_queries, offsets)?,
            tokens(given[1], packs_keys, site.indices(KEY_LENGTHS))?,
        )?;
        mask = match (mask.is_empty(), is_added) {
            (true, _) => seen,
            (false, true) => site.op("Where", &[&seen, &mask, &site.scalar(f64::NEG_INFINITY, dtype)]),
            (false, false) => site.op("And", &[&seen, &mask]),
        };
    }
    let [query, key, value] = operands.each_ref().map(String::as_str);
    let result = if is_plain {
        // TensorRT leaves the scaling of the scores to the program.
        let attributes = [("scale", 1f32.into()), ("is_causal", i64::from(is_simply_causal && !needs_mask).into())];
        site.op_with("Attention", &[query, key, value, &mask], &attributes)
    } else {
        spelled_out(site, [query, key, value], &mask, is_added)?
    };
    Ok(vec![match packs_queries {
        true => site.transpose(&site.listed("Squeeze", &result, [0]), [1, 0, 2]),
        false if is_packed => {
            let sizes = [1..2, 0..1, 2..3].map(|axes| site.sizes(given[0], axes));
            site.transpose(
                &site.reshape_to(&result, &[&sizes[0], &sizes[1], &sizes[2], &site.sizes(&result, 3..4)]),
                [1, 0, 2, 3],
            )
        }
        false => result,
    }])
}

fn update_cache(site: &Site) -> Result<Vec<String>> {
    site.choice("cache_mode")?;
    let [cache, update] = [site.key(0)?, site.key(1)?];
    if site.choice("update_form")? == "PADDED_BHND" {
        return Ok(vec![site.op("TensorScatter", &[cache, update, &site.indices(2)?])]);
    }
    let offsets = site.indices(3).map_err(|_| invalid!("a packed update needs its lengths"))?;
    let [start, end] = [0..-1, 1..i64::MAX].map(|range| site.on_axis(&site.part(&offsets, 0, range), 0, 2));
    let position = site.op("Sub", &[&site.count_to(&site.size(cache, 2)), &site.on_axis(&site.indices(2)?, 0, 2)]);
    let token = site.op("Add", &[&start, &position]);
    let is_new = site.op("And", &[&site.op("GreaterOrEqual", &[&token, &start]), &site.op("Less", &[&token, &end])]);
    let values = site.op("Gather", &[update, &site.op("Where", &[&is_new, &token, &site.number(0)])]);
    Ok(vec![
        site.op("Where", &[&site.listed("Unsqueeze", &is_new, [1, 3]), &site.transpose(&values, [0, 2, 1, 3]), cache]),
    ])
}

const BOUNDARY: &str = "IAttentionBoundaryLayer";

const OUTPUT: Class = layer("IAttentionOutputLayer", ("ATTENTION_OUTPUT", "AttentionOutput"), &[], |site| {
    site.builtin(LayerOp::Identity)
})
.under(BOUNDARY);

pub(super) const CLASSES: &[Class] = &[
    layer(
        "IAttention",
        ("ATTENTION_INPUT", "AttentionInput"),
        &[
            add("add_attention(query: ITensor, key: ITensor, value: ITensor, norm_op: AttentionNormalizationOp, \
                 causal: bool)")
            .got_by(add_attention),
            add("add_attention_v2(query: ITensor, key: ITensor, value: ITensor, norm_op: AttentionNormalizationOp, \
                 causal_kind: CausalMaskKind)")
            .got_by(add_attention),
            attribute("norm_op|NormalizationOperation: AttentionNormalizationOp"),
            attribute("causal_kind: CausalMaskKind = NONE"),
            property(
                "causal: bool",
                |call| ok(read(call, "causal_kind")?.is_true()),
                |call| change(call, |layer| layer.set("causal_kind", causal_kind(call.arg("value")))),
            ),
            // Attention is fused where it can be, and never refused.
            attribute("decomposable: bool = false"),
            attribute("query_form: AttentionIOForm = PADDED_BHND"),
            attribute("key_value_form: AttentionIOForm = PADDED_BHND"),
            attribute("normalization_quantize_to_type: DataType = FLOAT"),
            input("mask: ITensor", MASK),
            input("normalization_quantize_scale: ITensor", QUANTIZE_SCALE),
            input("query_lengths: ITensor?", QUERY_LENGTHS),
            input("key_value_lengths: ITensor?", KEY_LENGTHS),
            constant("num_outputs|NbOutputs: i32 = 1"),
            method("get_output(index: i32) -> ITensor", |call| {
                tensor_value(
                    call.this,
                    network::of(call.this)?.layer_outputs(call.this.part + 1)?.get(call.index("index")),
                )
            }),
        ],
        attention,
    )
    .sharing(&[NAMED])
    .standing_for("IAttentionInputLayer")
    .explicit(),
    class(
        BOUNDARY,
        &[getter("attention: IAttention", |call| {
            ok(call.this.part("IAttention", call.this.part - usize::from(call.this.class() == OUTPUT.name())))
        })],
    )
    .under("ILayer"),
    class("IAttentionInputLayer", &[]).under(BOUNDARY),
    OUTPUT,
    layer(
        "IRotaryEmbeddingLayer",
        ("ROTARY_EMBEDDING", "RotaryEmbedding"),
        &[
            add("add_rotary_embedding(input: ITensor, cos_cache: ITensor, sin_cache: ITensor, interleaved: bool, \
                 rotary_embedding_dim: i32)"),
            attribute("interleaved: bool"),
            attribute("rotary_embedding_dim: i32"),
        ],
        |site| {
            let attributes = ["interleaved", "rotary_embedding_dim"].map(|name| (name, site.int(name).into()));
            let inputs = [site.key(0)?, site.key(1)?, site.key(2)?, &site.indices(3).unwrap_or_default()];
            Ok(vec![site.op_with("RotaryEmbedding", &inputs, &attributes)])
        },
    )
    .explicit(),
    layer(
        "IKVCacheUpdateLayer",
        ("KV_CACHE_UPDATE", "KVCacheUpdate"),
        &[
            add("add_kv_cache_update|addKVCacheUpdate(cache: ITensor, update: ITensor, write_indices: ITensor, \
                 cache_mode: KVCacheMode)"),
            attribute("cache_mode: KVCacheMode"),
            attribute("update_form: AttentionIOForm = PADDED_BHND"),
            input("update_lengths: ITensor?", 3),
        ],
        update_cache,
    )
    .explicit(),
];
