//! Layers that take or give positions.

use tensorkiln::network::LayerOp;
use tensorkiln::{DType, Result};
use tk_ir::ensure;

use super::axis_of;
use crate::network::{Site, add, attribute, layer};
use crate::table::{Class, Member};

const INDICES_TYPE: Member = attribute("indices_type: DataType = INT32");

fn as_indices(site: &Site, positions: &str, output: usize) -> Result<String> {
    let dtype = site.output_type("indices_type", output)?;
    ensure!(matches!(dtype, DType::I32 | DType::I64), "its indices are {dtype}, but must be INT32 or INT64");
    Ok(site.cast(positions, dtype))
}

fn gather(site: &Site) -> Result<Vec<String>> {
    let shared = site.int("num_elementwise_dims");
    let mode = site.choice("mode")?;
    if shared == 0 || mode == "ND" {
        let gathered = site.builtin(LayerOp::Gather { axis: site.int("axis"), mode: site.numbered("mode")? })?;
        if mode == "ND" {
            site.amend("GatherND", "batch_dims", shared + i64::from(site.has_batch));
        }
        return Ok(gathered);
    }
    ensure!(mode == "DEFAULT" && shared == 1, "it cannot have {shared} element-wise axes in the mode {mode}");
    ensure!(!site.has_batch, "element-wise axes need an explicit batch");
    // Each item of the first axis has indices of its own. Only GatherND takes such, and it picks along the next axis.
    let [data, indices] = [site.input(0)?, site.input(1)?];
    let rank = data.shape.len() as i64;
    let picks = indices.shape.len() as i64 - 1;
    let axis = axis_of(site.int("axis"), data.shape.len())? as i64;
    ensure!(axis > 0 && picks >= 0, "its first axis is element-wise, so it gathers along a later one");
    let items = site.op("Max", &[&site.sizes(&data.key, 0..1), &site.sizes(&indices.key, 0..1)]);
    let broadcast = |value: &str, others: i64| {
        site.op("Expand", &[value, &site.along("Concat", &[&items, &site.ints((0..others).map(|_| 1))], 0)])
    };
    let from =
        site.transpose(&broadcast(&data.key, rank - 1), [0, axis].into_iter().chain(1..axis).chain(axis + 1..rank));
    let at = site.listed("Unsqueeze", &broadcast(&site.indices(1)?, picks), [-1]);
    let picked = site.op_with("GatherND", &[&from, &at], &[("batch_dims", 1.into())]);
    let back = [0].into_iter().chain(picks + 1..picks + axis).chain(1..=picks).chain(picks + axis..picks + rank - 1);
    Ok(vec![site.transpose(&picked, back)])
}

fn top_k(site: &Site) -> Result<Vec<String>> {
    let axes = site.int("axes") as u32;
    ensure!(axes.is_power_of_two(), "the mask {axes:#b} must select one axis");
    let k = site.indices(1).map_or_else(|_| site.ints([site.int("k")]), |k| site.reshape(&k, [1]));
    let attributes = [
        ("axis", (i64::from(axes.ilog2()) + i64::from(site.has_batch)).into()),
        ("largest", i64::from(site.choice("op")? == "MAX").into()),
    ];
    let values = site.op_with("TopK", &[site.key(0)?, &k], &attributes);
    Ok(vec![values, as_indices(site, &site.next_output(), 1)?])
}

/// The positions of a vector's elements in order. Equal ones keep theirs.
fn sort(site: &Site, keys: &str, largest_first: bool) -> String {
    site.op_with("TopK", &[keys, &site.op("Shape", &[keys])], &[("largest", i64::from(largest_first).into())]);
    site.next_output()
}

/// Scores `[batch, boxes, classes]`, of which those past each item's limit never pass a threshold.
fn candidates(site: &Site) -> Result<String> {
    let given = site.input(1)?;
    ensure!(given.shape.len() == 3, "its scores need the axes batch, box and class");
    let scores = site.cast(&given.key, DType::F32);
    let limit = site.int("topk_box_limit");
    ensure!(limit > 0, "its limit on boxes is {limit}");
    if given.shape[1].zip(given.shape[2]).is_some_and(|(boxes, classes)| boxes * classes <= limit as usize) {
        return Ok(scores);
    }
    let flat = site.op("Flatten", &[&scores]);
    let best = site.op("TopK", &[&flat, &site.op("Min", &[&site.sizes(&flat, 1..2), &site.ints([limit])])]);
    let places = site.next_output();
    let none = site.op("Expand", &[&site.scalar(f64::NEG_INFINITY, DType::F32), &site.op("Shape", &[&flat])]);
    Ok(site
        .op("Reshape", &[&site.along("ScatterElements", &[&none, &places, &best], 1), &site.op("Shape", &[&scores])]))
}

fn suppression(site: &Site) -> Result<Vec<String>> {
    let scores = site.transpose(&candidates(site)?, [0, 2, 1]);
    let given = site.input(0)?;
    let mut boxes = site.cast(&given.key, DType::F32);
    if given.shape.len() == 3 {
        boxes = site.listed("Unsqueeze", &boxes, [2]);
    }
    // Each class of each item becomes an item of its own, since ONNX shares boxes between classes.
    let shape = site.along("Concat", &[&site.op("Shape", &[&scores]), &site.ints([4])], 0);
    let boxes = site.op("Expand", &[&site.transpose(&boxes, [0, 2, 1, 3]), &shape]);
    let groups = site.op("Mul", &[&site.sizes(&scores, 0..1), &site.sizes(&scores, 1..2)]);
    let count = site.sizes(&scores, 2..3);
    let boxes = site.reshape_to(&boxes, &[&groups, &count, &site.ints([4])]);
    let grouped = site.reshape_to(&scores, &[&groups, &site.ints([1]), &count]);
    let threshold = |input| {
        site.optional(input).map_or_else(|| site.scalar(0.0, DType::F32), |given| site.cast(&given.key, DType::F32))
    };
    let is_centred = site.choice("bounding_box_format")? == "CENTER_SIZES";
    let inputs = [&boxes, &grouped, &site.indices(2)?, &threshold(3), &threshold(4)];
    let kept = site.op_with(
        "NonMaxSuppression",
        &inputs.map(String::as_str),
        &[("center_point_box", i64::from(is_centred).into())],
    );

    let classes = site.size(&scores, 1);
    let kept = site.op("Gather", &[&kept, &sort(site, &site.op("GatherND", &[&grouped, &kept]), true)]);
    let group = site.part(&kept, 1, 0..1);
    let item = site.op("Div", &[&group, &classes]);
    let rows = site.along("Concat", &[&item, &site.op("Mod", &[&group, &classes]), &site.part(&kept, 1, 2..3)], 1);
    let rows = site.op("Gather", &[&rows, &sort(site, &site.listed("Squeeze", &item, [1]), false)]);
    Ok(vec![as_indices(site, &rows, 0)?, site.cast(&site.size(&rows, 0), DType::I32)])
}

pub(super) const CLASSES: &[Class] = &[
    layer(
        "IGatherLayer",
        ("GATHER", "Gather"),
        &[
            add("add_gather(input: ITensor, indices: ITensor, axis: i32)"),
            add("add_gather_v2(input: ITensor, indices: ITensor, mode: GatherMode)"),
            attribute("axis|GatherAxis: i32 = 0"),
            attribute("mode: GatherMode = DEFAULT"),
            attribute("num_elementwise_dims|NbElementWiseDims: i32 = 0"),
        ],
        gather,
    ),
    layer(
        "IScatterLayer",
        ("SCATTER", "Scatter"),
        &[
            add("add_scatter(data: ITensor, indices: ITensor, updates: ITensor, mode: ScatterMode)"),
            attribute("axis: i32 = 0"),
            attribute("mode: ScatterMode"),
        ],
        |site| {
            let inputs = [site.key(0)?, &site.indices(1)?, &site.cast(site.key(2)?, site.input(0)?.dtype)];
            Ok(vec![match site.choice("mode")? {
                "ELEMENT" => site.along("ScatterElements", &inputs, site.int("axis")),
                _ => site.op("ScatterND", &inputs),
            }])
        },
    )
    .explicit(),
    layer(
        "IOneHotLayer",
        ("ONE_HOT", "OneHot"),
        &[add("add_one_hot(indices: ITensor, values: ITensor, depth: ITensor, axis: i32)"), attribute("axis: i32")],
        |site| Ok(vec![site.along("OneHot", &[site.key(0)?, site.key(2)?, site.key(1)?], site.int("axis"))]),
    )
    .explicit(),
    layer(
        "ITopKLayer",
        ("TOPK", "TopK"),
        &[
            add(
                "add_topk|addTopK(input: ITensor, op: TopKOperation, k: i32, axes: u32, indices_type: DataType = none)",
            ),
            attribute("op|Operation: TopKOperation"),
            attribute("k: i32").at_input(1),
            attribute("axes|ReduceAxes: u32"),
            INDICES_TYPE,
        ],
        top_k,
    )
    .with_outputs(2, |_| 2),
    layer(
        "INonZeroLayer",
        ("NON_ZERO", "NonZero"),
        &[add("add_non_zero(input: ITensor, indices_type: DataType = none)"), INDICES_TYPE],
        |site| Ok(vec![as_indices(site, &site.op("NonZero", &[site.key(0)?]), 0)?]),
    )
    .explicit(),
    layer(
        "INMSLayer",
        ("NMS", "NMS"),
        &[
            add("add_nms|addNMS(boxes: ITensor, scores: ITensor, max_output_boxes_per_class: ITensor, \
                 indices_type: DataType = none)"),
            attribute("bounding_box_format: BoundingBoxFormat = CORNER_PAIRS"),
            attribute("topk_box_limit|TopKBoxLimit: i32 = 5000"),
            INDICES_TYPE,
        ],
        suppression,
    )
    .with_outputs(2, |_| 2)
    .explicit(),
];
