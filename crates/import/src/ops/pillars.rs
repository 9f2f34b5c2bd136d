//! TensorRT's plugins for PointPillars, which detects objects in point clouds.
//!
//! The plugins list pillars and boxes in whatever order their threads finish. Here the order is that of the grid.

use std::f64::consts::TAU;

use tk_ir::{DType, Dim, ReduceKind, Result, Tensor, ensure};

use super::indexing::scatter;
use super::select::top_k;
use super::{ANY, Operator, many, one};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    many(
        "DecodeBbox3DPlugin",
        "anchor_bottom_height anchors dir_limit_offset dir_offset num_dir_bins point_cloud_range score_thresh",
        decode_boxes,
    )
    .of(ANY),
    one("PillarScatterPlugin", "dense_shape", scatter_pillars).of(ANY),
    many(
        "VoxelGeneratorPlugin",
        "max_num_points_per_voxel max_voxels point_cloud_range voxel_feature_num voxel_size",
        gather_pillars,
    )
    .of(ANY),
];

/// The cell of a point that lies outside the grid. It sorts last.
const NO_CELL: i64 = i32::MAX as i64;

fn exactly<const N: usize>(n: &Call, name: &str) -> Result<[f64; N]> {
    let values = n.needs(name)?.floats(name)?.unwrap_or_default();
    ensure!(values.len() == N, "{name} has {} values, but must have {N}", values.len());
    Ok(std::array::from_fn(|at| values[at].into()))
}

/// The true elements of each row of `[batch, length]`, gathered at its front.
struct Listed {
    positions: Val,
    /// I32, `[batch]`.
    counts: Val,
}

impl Listed {
    fn new(b: &mut Builder, shape: &[Dim], is_true: Ex, most: &Dim) -> Result<Self> {
        let flags = b.map(shape, is_true.cast(DType::I32))?;
        let positions = top_k(b, &flags, 1, shape[1].minimum(most), true)?;
        let counts = b.sum(&flags, 1).and_then(|counts| b.each(counts.ex().min(most)))?;
        Ok(Self { positions, counts })
    }

    fn position(&self) -> Ex {
        self.positions.at(Ex::indices(0..2))
    }

    fn is_used(&self) -> Ex {
        Ex::index(1).lt(self.counts.at([Ex::index(0)]).cast(DType::I64))
    }
}

/// A point's features are its own values, its offset from its pillar's mean, and that from the pillar's centre.
fn gather_pillars(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    let [points, lengths] = n.inputs()?;
    let [batch, length, width] = points.dims()?;
    let range: [f64; 6] = exactly(n, "point_cloud_range")?;
    let sides: [f64; 3] = exactly(n, "voxel_size")?;
    let pillars = Dim::from(n.given_count("max_voxels")?);
    let members = Dim::from(n.given_count("max_num_points_per_voxel")?);
    let columns = ((range[3] - range[0]) / sides[0]).round_ties_even() as i32;

    let coordinate = |axis: usize| points.along(2, Ex::int(axis as i64));
    let is_given = Ex::index(1).lt(lengths.at([Ex::index(0)]).cast(DType::I64));
    let is_inside = (0..3)
        .fold(is_given, |all, axis| all & coordinate(axis).ge(range[axis]) & coordinate(axis).lt(range[axis + 3]));
    let [column, row] = [0, 1].map(|axis| ((coordinate(axis) - range[axis]) / sides[axis]).floor().cast(DType::I64));
    let cells = b.map(&[batch.clone(), length.clone()], is_inside.select(row * columns + column, NO_CELL))?;
    let order = top_k(b, &cells, 1, length.clone(), false)?;
    let sorted = b.map(&cells.shape, cells.along(1, order.ex()))?;
    let is_first = Ex::index(1).equals(0) | !sorted.ex().equals(sorted.along(1, Ex::index(1) - 1));
    let starts = Listed::new(b, &cells.shape, is_first & sorted.ex().lt(NO_CELL), &pillars)?;

    let cell = sorted.along(1, starts.position());
    let place = [&cell % columns, &cell / columns, Ex::int(0)];
    let member = starts.position() + Ex::index(2);
    let is_member = starts.is_used() & member.lt(&length) & sorted.along(1, member.clone()).equals(&cell);
    let shape = [batch.clone(), pillars.clone(), members, width.clone()];
    let own = points.at([Ex::index(0), order.along(1, member), Ex::index(3)]);
    let own = b.map(&shape, is_member.select(own, 0))?;
    let present = b.map(&own.resized(3, 1), is_member.cast(own.dtype))?;
    let sums = b.reduce(&own, ReduceKind::Sum, [2])?;
    let counts = b.reduce(&present, ReduceKind::Sum, [2])?;
    let extra = Ex::index(3) - &width;
    let axis = &extra % 3;
    let centres = (0..3).map(|axis| (place[axis].cast(own.dtype) + 0.5) * sides[axis] + range[axis]);
    let origin = extra.lt(3).select(sums.along(3, axis.clone()) / &counts, axis.pick(centres));
    let feature = extra.lt(0).select(own.along(3, Ex::index(3)), own.along(3, axis) - origin);
    let features =
        b.map(&own.resized(3, n.given_count("voxel_feature_num")?), present.ex().gt(0).select(feature, 0))?;
    let [column, row, _] = place;
    let coordinates = starts.is_used().select(Ex::index(2).pick([Ex::int(0), Ex::int(0), row, column]), 0);
    Ok(vec![features, b.map(&[batch, pillars, 4.into()], coordinates.cast(DType::I32))?, starts.counts])
}

fn scatter_pillars(b: &mut Builder, n: &Call) -> Result<Val> {
    let [features, coordinates, counts] = n.needs("dense_shape")?.inputs()?;
    let [batch, pillars, channels] = features.dims()?;
    let grid = n.counts("dense_shape", 2, 1)?;
    let zeros = b.map(&[batch.clone(), grid[0].into(), grid[1].into(), channels], features.ex().same(0))?;
    let is_used = Ex::index(1).lt(counts.at([Ex::index(0)]).cast(DType::I64));
    let [row, column] = [2, 3].map(|part| coordinates.along(2, Ex::int(part)).cast(DType::I64));
    let place = [is_used.select(Ex::index(0), -1), row, column];
    let image = scatter(b, &zeros, &[batch, pillars], &place, features, None)?;
    b.move_axis(&image, 3, 1)
}

/// Each class has two anchors at each cell. A box is its centre, its size, its yaw, its class and its score.
fn decode_boxes(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    let [logits, offsets, directions] = n.needs("anchor_bottom_height anchors dir_offset score_thresh")?.inputs()?;
    let [batch, rows, columns, _] = logits.dims()?;
    let range: [f64; 6] = exactly(n, "point_cloud_range")?;
    let bottoms = n.floats("anchor_bottom_height")?.unwrap_or_default();
    let kinds = 2 * bottoms.len();
    let anchors = n.floats("anchors")?.unwrap_or_default();
    let anchors = Val::from(Tensor::new([anchors.len()], anchors).reshaped([kinds, 4])?);
    let count = &rows * &columns * kinds;
    let mut by_anchor = |x: &Val, width: usize| b.reshape(x, &[batch.clone(), count.clone(), width.into()]);
    let logits = by_anchor(logits, bottoms.len())?;
    let offsets = by_anchor(offsets, 7)?;
    let directions = by_anchor(directions, 2)?;
    let best = b.reduce(&logits, ReduceKind::Max, [2])?;
    let classes = b.reduce(&logits, ReduceKind::ArgMax { last: false }, [2])?;
    let passes = best.along(2, Ex::int(0)).sigmoid().ge(n.float("score_thresh", 0.0)?);
    let kept = Listed::new(b, &logits.shape[..2], passes, &count)?;

    let read = |x: &Val, part: usize| x.at([Ex::index(0), kept.position(), Ex::int(part as i64)]).cast(DType::F32);
    let kind = kept.position() % kinds;
    let cell = kept.position() / kinds;
    let [length, width, height, turn] = [0, 1, 2, 3].map(|part| anchors.at([kind.clone(), Ex::int(part)]));
    let diagonal = (length.square() + width.square()).sqrt();
    let on_ground = |axis: usize, at: Ex, cells: &Dim| {
        at.wide() * (range[axis + 3] - range[axis]) / (cells - 1) + range[axis] + read(&offsets, axis) * &diagonal
    };
    // The direction's logits choose among the turns that the offset cannot tell apart.
    let period = TAU / n.given_count("num_dir_bins")? as f64;
    let angle = read(&offsets, 6) + turn;
    let periods = ((&angle - n.float("dir_offset", 0.0)?) / period + n.float("dir_limit_offset", 0.0)?).floor();
    let parts = [
        on_ground(0, &cell % &columns, &columns),
        on_ground(1, &cell / &columns, &rows),
        (read(&offsets, 2) + 0.5) * &height + Val::list(bottoms).at([kind / 2]),
        read(&offsets, 3).exp() * length,
        read(&offsets, 4).exp() * width,
        read(&offsets, 5).exp() * height,
        angle + (read(&directions, 0).le(read(&directions, 1)).wide() - periods) * period,
        read(&classes, 0),
        read(&best, 0).sigmoid(),
    ];
    let shape = [batch, count, parts.len().into()];
    Ok(vec![b.map(&shape, kept.is_used().select(Ex::index(2).pick(parts), 0))?, kept.counts])
}
