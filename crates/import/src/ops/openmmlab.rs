//! The plugins that OpenMMLab's exporters name. Those that cut out regions are in `regions`.

use bytes::Bytes;
use tk_ir::{DType, Op, Result};

use super::{ANY, Operator, many, one};
use crate::Attribute;
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    one("GatherTopk", "", |b, n| {
        let [x, indices] = n.inputs()?;
        let rank = indices.of_rank_from(1)?.rank();
        let shape = [&indices.shape[..], &x.of_rank_from(rank)?.shape[rank..]].concat();
        b.map(&shape, x.along(rank - 1, indices.at(Ex::indices(0..rank)).cast(DType::I64)))
    })
    .of(ANY),
    one("GridPriorsTRT", "stride_h stride_w", grid_priors).of(ANY),
    one("MMCVDeformConv2d", "bias deform_groups dilation groups im2col_step padding stride", |b, n| {
        n.only("bias", 0)?;
        let [x, offsets, weights] = n.inputs()?;
        deformable_conv(b, n, [Some(x), Some(weights), Some(offsets), None, None])
    })
    .of(ANY),
    one("MMCVModulatedDeformConv2d", "deform_groups dilation groups padding stride", |b, n| {
        let [x, offsets, mask, weights] = n.inputs()?;
        deformable_conv(b, n, [Some(x), Some(weights), Some(offsets), n.filled(4), Some(mask)])
    })
    .of(ANY),
    one("MMCVMultiScaleDeformableAttention", "im2col_step", |b, n| {
        let heads = n.alias("MultiscaleDeformableAttnPlugin_TRT").lower(b, n.inputs::<5>()?)?;
        let [batch, queries, count, width] = heads.dims()?;
        b.reshape(&heads, &[batch, queries, count * width])
    })
    .of(ANY),
    many("ScaledDotProductAttentionTRT", "", |b, n| {
        let [queries, keys, values] = n.inputs()?;
        let [_, _, width] = queries.dims()?;
        let queries = b.each(queries / queries.ex().same(width).sqrt())?;
        let scores = b.flip_matrix(keys).and_then(|keys| b.matmul(&queries, &keys))?;
        let masked = b.each(n.optional(3).iter().fold(scores.ex(), |scores, &mask| scores + mask))?;
        let weights = b.add(Op::Softmax { axis: 2, log: false }, &[&masked])?;
        Ok(vec![b.matmul(&weights, values)?, weights])
    })
    .of(ANY),
    many(
        "TRTBatchedNMS",
        "background_label_id clip_boxes iou_threshold is_normalized keep_topk num_classes return_index score_threshold \
         topk",
        batched_nms,
    )
    .of(ANY),
    one("TRTBicubicInterpolate", "align_corners scale_factor", |b, n| {
        let factors = n.needs("scale_factor")?.floats("scale_factor")?.unwrap_or_default();
        let scales = Val::list([vec![1.0, 1.0], factors].concat());
        let corners = if n.flag("align_corners", false)? { "align_corners" } else { "half_pixel" };
        let resize =
            n.alias("Resize").with("mode", word("cubic")).with("coordinate_transformation_mode", word(corners));
        Ok(resize.outputs(b, [n.optional(0), None, Some(&scales)])?.remove(0))
    })
    .of(ANY),
    one("TRTInstanceNormalization", "epsilon", |b, n| n.alias("InstanceNormalization").lower(b, n.inputs::<3>()?))
        .of(ANY),
    one("grid_sampler", "align_corners interpolation_mode padding_mode", |b, n| {
        let named = |attribute: &str, names: [&'static str; 3]| {
            let name = names.get(n.count(attribute, 0)?).copied();
            name.map(word).ok_or_else(|| invalid!("{attribute} must be 0, 1 or 2"))
        };
        let sample = n.alias("GridSample").with("mode", named("interpolation_mode", ["linear", "nearest", "cubic"])?);
        sample
            .with("padding_mode", named("padding_mode", ["zeros", "border", "reflection"])?)
            .lower(b, n.inputs::<2>()?)
    })
    .of(ANY),
];

fn word(text: &'static str) -> Attribute {
    Attribute::Text(Bytes::from_static(text.as_bytes()))
}

/// `inputs` are in the order of `DeformConv`.
fn deformable_conv(b: &mut Builder, n: &Call, inputs: [Option<&Val>; 5]) -> Result<Val> {
    // An attribute holds one value for both axes, one for each, or each of those twice.
    let pair = |name: &str, default: i64| match n.ints(name)?.unwrap_or(vec![default])[..] {
        [both] => Ok(vec![both; 2]),
        [rows, columns] | [rows, _, columns, _] => Ok(vec![rows, columns]),
        _ => Err(invalid!("{name} must have a value for each of two axes")),
    };
    let conv = n.alias("DeformConv").renaming("groups", "group").renaming("deform_groups", "offset_group");
    let conv = conv.with("strides", Attribute::Ints(pair("stride", 1)?));
    let conv = conv.with("dilations", Attribute::Ints(pair("dilation", 1)?));
    let conv = conv.with("pads", Attribute::Ints(pair("padding", 0)?.repeat(2)));
    Ok(conv.outputs(b, inputs)?.remove(0))
}

/// Each base anchor at each cell of a grid, whose height and width are the lengths of two inputs.
fn grid_priors(b: &mut Builder, n: &Call) -> Result<Val> {
    let [anchors, rows, columns] = n.inputs()?;
    let [count, _] = anchors.dims()?;
    let shape = [rows.of_rank_from(1)?.shape[0].clone(), columns.of_rank_from(1)?.shape[0].clone(), count, 4.into()];
    let down = Ex::index(0) * n.given_count("stride_h")?;
    let across = Ex::index(1) * n.given_count("stride_w")?;
    let priors = b.map(&shape, anchors + (Ex::index(3) % 2).pick([across, down]).cast(anchors.dtype))?;
    b.as_matrix(&priors, 3)
}

/// TensorRT's batched NMS, with the scores beside the boxes. Sides never count the pixel of their end.
fn batched_nms(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    let [boxes, scores] = n.inputs()?;
    let candidates = n.int("topk", -1)?;
    let mut nms = n.alias("BatchedNMSDynamic_TRT");
    for (from, to) in [
        ("background_label_id", "backgroundLabelId"),
        ("iou_threshold", "iouThreshold"),
        ("keep_topk", "keepTopK"),
        ("num_classes", "numClasses"),
        ("score_threshold", "scoreThreshold"),
    ] {
        nms = n.needs(from).map(|_| nms.renaming(from, to))?;
    }
    let nms = nms.with("topK", Attribute::Int(if candidates > 0 { candidates } else { i32::MAX.into() }));
    let nms = nms.with("shareLocation", Attribute::Int(0)).with("clipBoxes", Attribute::Int(n.int("clip_boxes", 1)?));
    let found = nms.outputs(b, [Some(boxes), Some(scores)])?;
    let scores = b.insert_axis(&found[2], 2)?;
    let mut outputs = vec![b.concat(&[found[1].clone(), scores], 2)?, b.cast(&found[3], DType::I32)?];
    outputs.extend(found.get(4).cloned());
    Ok(outputs)
}
