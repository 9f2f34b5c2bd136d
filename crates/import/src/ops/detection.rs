//! Non-maximum suppression, as ONNX and TensorRT's plugins define it.

use tk_ir::{DType, Dim, Op, Result, ensure};

use super::select::{positions_of, top_k};
use super::{ANY, Operator, many, one};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

const BATCHED: &str = "backgroundLabelId caffeSemantics clipBoxes iouThreshold isNormalized keepTopK numClasses scoreBits \
                       scoreThreshold shareLocation topK";

pub const OPERATORS: &[Operator] = &[
    one("NonMaxSuppression", "center_point_box", standard),
    many("BatchedNMSDynamic_TRT", BATCHED, |b, n| batched(b, n, true)).of(ANY),
    many("BatchedNMS_TRT", BATCHED, |b, n| batched(b, n, false)).of(ANY),
    many(
        "EfficientNMS_TRT",
        "background_class box_coding class_agnostic iou_threshold max_output_boxes score_activation score_threshold",
        efficient,
    )
    .of(ANY),
];

/// EfficientNMS looks at this many of an image's best candidates.
const MOST_CANDIDATES: i64 = 5000;

type Corners = [Ex; 4];

fn corners(read: impl Fn(Ex) -> Ex) -> Corners {
    [0, 1, 2, 3].map(|part| read(Ex::int(part)).cast(DType::F32))
}

fn from_centre([x, y, width, height]: Corners) -> Corners {
    [&x - &width * 0.5, &y - &height * 0.5, x + width * 0.5, y + height * 0.5]
}

fn ordered([x0, y0, x1, y1]: Corners) -> Corners {
    [x0.min(&x1), y0.min(&y1), x0.max(x1), y0.max(y1)]
}

/// Which of the sorted candidates stay. `labels` and `boxes` are read at the positions of `shape`, whose
/// last axis runs over the candidates of one group.
fn suppress(b: &mut Builder, shape: &[Dim], boxes: Corners, labels: Ex, overlap: Ex, limit: Dim) -> Result<Val> {
    let labels = b.map(shape, labels).and_then(|labels| b.as_matrix(&labels, shape.len() - 1))?;
    let boxes = b.map(&[shape, &[4.into()]].concat(), Ex::index(shape.len()).pick(boxes))?;
    let boxes = b.reshape(&boxes, &[&labels.shape[..], &[4.into()]].concat())?;
    let overlap = b.map(&[], overlap.cast(DType::F32))?;
    b.add(Op::Suppress { limit }, &[&boxes, &labels, &overlap]).and_then(|kept| b.reshape(&kept, shape))
}

fn standard(b: &mut Builder, n: &Call) -> Result<Val> {
    let [boxes, scores] = n.inputs()?;
    let [batch, classes, count] = scores.dims()?;
    let [_, listed, _] = boxes.dims()?;
    b.require(&count, listed, "the boxes and the scores differ in number")?;
    let limit = match n.filled(2) {
        Some(limit) => b.reshape(limit, &[]).and_then(|limit| b.read_offsets(&limit))?[0].maximum(0).minimum(&count),
        None => Dim::ZERO,
    };
    let order = top_k(b, scores, 2, count, true)?;
    let which = order.at(Ex::indices(0..3));
    let given = corners(|part| boxes.at([Ex::index(0), which.clone(), part]));
    let given = if n.flag("center_point_box", false)? { from_centre(given) } else { ordered(given) };
    let passes =
        n.filled(4).map_or(Ex::truth(true), |least| scores.along(2, which).gt(least.item(0).cast(scores.dtype)));
    let overlap = n.filled(3).map_or(Ex::int(0), |overlap| overlap.item(0));
    let kept = suppress(b, &order.shape, given, passes.select(Ex::int(0), -1), overlap, limit.clone())?;
    let found = positions_of(b, &kept, (batch * classes * limit).bounds().1)?;
    let at = found.at([Ex::index(0)]).coordinates(&order.shape);
    b.map(&[found.elements(), 3.into()], Ex::index(1).pick([at[0].clone(), at[1].clone(), order.at(at)]))
}

/// The box of an anchor and class, from `[batch, anchors, 4]` or `[batch, anchors, classes or 1, 4]`.
fn box_of(boxes: &Val, anchor: &Ex, class: &Ex) -> Corners {
    let class = (boxes.rank() == 4).then_some(class);
    corners(|part| boxes.at([Ex::index(0), anchor.clone()].into_iter().chain(class.cloned()).chain([part])))
}

/// The survivors of `[batch, candidates]` in rows of fixed length.
struct Detections {
    shape: [Dim; 2],
    counts: Val,
    /// The candidate that each row holds, if it is used.
    candidate: Ex,
    is_used: Ex,
}

impl Detections {
    /// Takes the kept candidates with the greatest `priority` first.
    fn new(b: &mut Builder, kept: &Val, priority: Ex, rows: usize) -> Result<Self> {
        let priority = b.map(&kept.shape, kept.ex().select(priority.cast(DType::F32), f64::NEG_INFINITY))?;
        let order = top_k(b, &priority, 1, kept.shape[1].minimum(rows), true)?;
        let counts = b.cast(kept, DType::I32).and_then(|ones| b.reduce(&ones, tk_ir::ReduceKind::Sum, [1]))?;
        let counts = b.each(counts.ex().min(rows))?;
        let is_used = Ex::index(1).lt(counts.along(1, Ex::int(0)).cast(DType::I64));
        Ok(Self {
            shape: [kept.shape[0].clone(), rows.into()],
            counts,
            candidate: order.at(Ex::indices(0..2)),
            is_used,
        })
    }

    fn outputs(self, b: &mut Builder, boxes: Corners, score: Ex, class: Ex, no_class: i64) -> Result<Vec<Val>> {
        let boxes = self.is_used.select(Ex::index(2).pick(boxes).cast(score.dtype()), 0);
        let boxes = b.map(&[&self.shape[..], &[4.into()]].concat(), boxes)?;
        let scores = b.map(&self.shape, self.is_used.select(score, 0))?;
        Ok(vec![self.counts, boxes, scores, b.map(&self.shape, self.is_used.select(class, no_class))?])
    }
}

fn efficient(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    let [boxes, scores] = n.needs("iou_threshold score_threshold")?.inputs()?;
    let [_, anchors, classes] = scores.dims()?;
    let rows = n.given_count("max_output_boxes")?;
    let is_centred = n.flag("box_coding", false)?;
    let is_agnostic = n.flag("class_agnostic", false)?;
    let score = if n.flag("score_activation", false)? { scores.ex().sigmoid() } else { scores.ex() };
    let counts = score.ge(n.float("score_threshold", 0.0)?) & !Ex::index(2).equals(n.int("background_class", -1)?);
    let scores = b.each(counts.select(score, f64::NEG_INFINITY)).and_then(|scores| b.as_matrix(&scores, 1))?;
    let order = top_k(b, &scores, 1, (&anchors * &classes).minimum(MOST_CANDIDATES), true)?;
    let candidate = |position: Ex| {
        let flat = order.along(1, position);
        let anchor = &flat / &classes;
        let class = &flat % &classes;
        let given = box_of(boxes, &anchor, &class);
        let decoded = match n.optional(2).map(|anchors| box_of(anchors, &anchor, &class)) {
            Some([x, y, width, height]) if is_centred => {
                let [dx, dy, dw, dh] = given;
                [dx * &width + x, dy * &height + y, dw.exp() * width, dh.exp() * height]
            }
            Some(anchor) => {
                let given = ordered(given);
                let anchor = ordered(anchor);
                std::array::from_fn(|part| &given[part] + &anchor[part])
            }
            None => given,
        };
        (if is_centred { from_centre(decoded) } else { decoded }, scores.along(1, flat), class)
    };
    let (given, score, class) = candidate(Ex::index(1));
    let labels = score.gt(f64::NEG_INFINITY).select(if is_agnostic { Ex::int(0) } else { class }, -1);
    // An overlap equal to the threshold suppresses here.
    let overlap = Val::scalar(DType::F32, (n.float("iou_threshold", 0.0)? as f32).next_down().into()).ex();
    let kept = suppress(b, &order.shape, ordered(given), labels, overlap, rows.into())?;
    let detections = Detections::new(b, &kept, Ex::int(0), rows)?;
    let (given, score, class) = candidate(detections.candidate.clone());
    detections.outputs(b, given, score, class.cast(DType::I32), 0)
}

fn batched(b: &mut Builder, n: &Call, is_dynamic: bool) -> Result<Vec<Val>> {
    let [boxes, scores] = n.needs("iouThreshold scoreThreshold")?.inputs()?;
    let scores = b.reshape(scores, &scores.of_rank_from(3)?.shape[..3]).and_then(|scores| b.flip_matrix(&scores))?;
    let [_, classes, anchors] = scores.dims()?;
    let is_normalized = n.flag("isNormalized", true)?;
    b.require(&classes, n.given_count("numClasses")?, "numClasses does not match the scores")?;
    let is_shared = boxes.dims::<4>()?[2].is(1);
    ensure!(is_shared || !n.flag("shareLocation", true)?, "shareLocation is set, but the boxes are {}", **boxes);
    if !is_normalized {
        n.only("caffeSemantics", 1)?;
    }
    let each = anchors.minimum(n.given_count("topK")?);
    let rows = n.given_count("keepTopK")?;
    let order = top_k(b, &scores, 2, each.clone(), true)?;
    let anchor = order.at(Ex::indices(0..3));
    let class = Ex::index(1);
    let [x0, y0, x1, y1] = ordered(box_of(boxes, &anchor, &class));
    let margin = i64::from(!is_normalized);
    let sorted = b.map(&order.shape, scores.along(2, anchor))?;
    let counts = sorted.ex().gt(n.float("scoreThreshold", 0.0)?) & !class.equals(n.int("backgroundLabelId", -1)?);
    let overlap = Val::scalar(DType::F32, n.float("iouThreshold", 0.0)?).ex();
    let kept = suppress(
        b,
        &order.shape,
        [x0, y0, x1 + margin, y1 + margin],
        counts.select(Ex::int(0), -1),
        overlap,
        rows.into(),
    )?;
    let kept = b.as_matrix(&kept, 1)?;
    let sorted = b.as_matrix(&sorted, 1)?;
    let order = b.as_matrix(&order, 1)?;
    let detections = Detections::new(b, &kept, sorted.ex(), rows)?;
    let class = &detections.candidate / &each;
    let score = sorted.along(1, detections.candidate.clone());
    let anchor = order.along(1, detections.candidate.clone());
    let given = box_of(boxes, &anchor, &class);
    // OpenMMLab's variant also gives each box's position among those of its image.
    let position = if is_shared { anchor } else { &class * &anchors + anchor };
    let position = detections.is_used.select(position, -1).cast(DType::I32);
    let positions = n.flag("return_index", false)?.then(|| b.map(&detections.shape, position)).transpose()?;
    let given = if n.flag("clipBoxes", true)? { given.map(|edge| edge.clamp(0, 1)) } else { given };
    let mut outputs = detections.outputs(b, given, score, class.cast(scores.dtype), -1)?;
    outputs[0] = if is_dynamic { outputs[0].clone() } else { b.flatten(&outputs[0])? };
    outputs.extend(positions);
    Ok(outputs)
}
