//! Operators that rearrange a tensor by its shape alone.
//!
//! Axes are sizes here, so that one lowering serves both constant axes and those given while running.

use tk_ir::{Dim, Op, Result, Symbol, ensure};

use super::{Operator, items, many, one};
use crate::build::{Builder, Ex, Logic, Val};
use crate::call::{Call, axis_of, distinct_axes};
use crate::limits::{MOST_AXES, at_most};

pub const OPERATORS: &[Operator] = &[
    one("CenterCropPad", "axes", center_crop_pad),
    one("Concat", "axis", |b, n| {
        let inputs = n.all_inputs()?;
        let rank = inputs.iter().map(|input| input.rank()).max().unwrap_or(0);
        b.concat(&inputs, n.needs("axis")?.axis("axis", 0, rank)?)
    }),
    one("DepthToSpace", "blocksize mode", depth_to_space),
    one("Expand", "", expand),
    one("Flatten", "axis", |b, n| {
        let x = n.input(0)?;
        let axis = n.int("axis", 1)?;
        b.as_matrix(x, if axis == x.rank() as i64 { x.rank() } else { axis_of(axis, x.rank())? })
    }),
    items("Identity", "", |_, n| Ok(n.items.clone())),
    one("Pad", "mode pads value", pad),
    one("Reshape", "allowzero", reshape),
    one("Shape", "end start", |b, n| {
        let shape = &n.input(0)?.shape;
        let rank = n.input(0)?.rank() as i64;
        let [start, end] =
            [n.int("start", 0)?, n.int("end", rank)?].map(|at| (if at < 0 { at + rank } else { at }).clamp(0, rank));
        b.vector(&shape[start as usize..end.max(start) as usize])
    }),
    one("Size", "", |b, n| b.map(&[], Ex::size(&n.input(0)?.elements()))),
    one("Slice", "axes ends starts", slice),
    one("SpaceToDepth", "blocksize mode", space_to_depth),
    many("Split", "axis num_outputs split", split),
    one("Squeeze", "axes", squeeze),
    one("Tile", "", tile),
    one("Transpose", "perm", |b, n| {
        let x = n.input(0)?;
        b.transpose(
            x,
            &distinct_axes(&n.ints("perm")?.unwrap_or_else(|| (0..x.rank() as i64).rev().collect()), x.rank())?,
        )
    }),
    one("Unsqueeze", "axes", unsqueeze),
];

fn expand(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let sizes = b.read_sizes(n.input(1)?)?;
    let shape = b.broadcast_shapes(&x.shape, &sizes)?;
    for (size, full) in sizes.iter().rev().zip(shape.iter().rev()) {
        let misfit = (size - 1) * (size - full);
        b.require(&misfit, 0, "a size to expand to is neither 1 nor that of the input")?;
    }
    b.expand(x, &shape)
}

fn are_constant(sizes: &[Dim]) -> bool {
    sizes.iter().all(|size| size.as_const().is_some())
}

/// For each of `rank` axes, 1 if it is listed and 0 if not.
pub fn listed(b: &mut Builder, axes: &[Dim], rank: usize) -> Result<Vec<Dim>> {
    let flags: Vec<Dim> =
        (0..rank).map(|at| axes.iter().fold(Dim::ZERO, |flag, axis| flag.maximum(axis.equals(at)))).collect();
    b.freeze(&flags)
}

/// The value that goes with the listed axis `at`, or `default` if it is not listed.
fn of_axis(axes: &[Dim], values: &[Dim], at: usize, default: &Dim) -> Dim {
    axes.iter().zip(values).fold(default.clone(), |sum, (axis, value)| sum + axis.equals(at) * (value - default))
}

/// The size at a position that may be known only while running.
fn size_at(shape: &[Dim], position: &Dim) -> Dim {
    shape.iter().enumerate().fold(Dim::ZERO, |sum, (at, size)| sum + position.equals(at) * size)
}

/// Drops the `count` flagged axes, which must have size 1.
pub fn drop_axes(b: &mut Builder, x: &Val, flags: &[Dim], count: usize) -> Result<Val> {
    ensure!(count <= x.rank(), "{} does not have {count} axes", **x);
    let mut shape = vec![Dim::ZERO; x.rank() - count];
    let mut kept = Dim::ZERO;
    for (size, flag) in x.shape.iter().zip(flags) {
        b.require(&flag.choose(size, 1), 1, "an axis to remove is not of size 1")?;
        let stays = Dim::ONE - flag;
        shape.iter_mut().enumerate().for_each(|(at, sum)| *sum = &*sum + kept.equals(at) * &stays * size);
        kept = kept + stays;
    }
    let shape = if are_constant(flags) { shape } else { b.freeze(&shape)? };
    b.reshape(x, &shape)
}

fn squeeze(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let axes = match n.list("axes", 1)?.filter(|axes| !axes.elements().is(0)) {
        Some(axes) => b.read_axes(&axes, x.rank())?,
        None => {
            for size in x.shape.iter().filter(|size| !size.is(1)) {
                b.require(&size.equals(1), 0, "Squeeze without axes would drop a dynamic axis; list its axes")?;
            }
            (0..x.rank()).filter(|&axis| x.shape[axis].is(1)).map(Dim::from).collect()
        }
    };
    let flags = listed(b, &axes, x.rank())?;
    drop_axes(b, x, &flags, axes.len())
}

fn unsqueeze(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let axes = n.given_list("axes", 1)?;
    let rank = x.rank() + axes.elements().as_usize().unwrap_or(1);
    at_most(rank, MOST_AXES, "axes")?;
    let axes = b.read_axes(&axes, rank)?;
    let mut shape = Vec::new();
    let mut taken = Dim::ZERO;
    for flag in listed(b, &axes, rank)? {
        shape.push(flag.choose(1, size_at(&x.shape, &taken)));
        taken = taken + 1 - flag;
    }
    let shape = if are_constant(&axes) { shape } else { b.freeze(&shape)? };
    b.reshape(x, &shape)
}

fn reshape(b: &mut Builder, n: &Call) -> Result<Val> {
    let [x, given] = n.inputs()?;
    let copies = !n.flag("allowzero", false)?;
    let sizes = b.read_within(given, -1, Symbol::UNBOUNDED)?;
    at_most(sizes.len(), MOST_AXES, "axes")?;
    // A size that is computed from shapes stands for itself. One read from data may be 0 or -1.
    let is_data = |axis: usize| given.tensor().is_none() && given.element(axis).is_none();
    let mut shape = Vec::new();
    let mut inferred = Vec::new();
    for (axis, size) in sizes.iter().enumerate() {
        let is_code = is_data(axis) || size.as_const().is_some();
        ensure!(
            size.bounds().1 >= -1 && !(size.is(0) && copies && axis >= x.rank()),
            "{sizes:?} is not a shape for {}",
            **x
        );
        inferred.push(if is_code { size.is_below(0) } else { Dim::ZERO });
        shape.push(match x.shape.get(axis) {
            Some(old) if is_code && copies => size.maximum(0) + size.equals(0) * old + &inferred[axis],
            _ if is_code => size.maximum(0) + &inferred[axis],
            _ => size.clone(),
        });
    }
    ensure!(inferred.iter().filter(|flag| flag.is(1)).count() <= 1, "{sizes:?} has more than one -1");
    let from_data = (0..sizes.len()).any(is_data);
    let shape = if from_data { b.freeze(&shape)? } else { shape };
    let rest = x.elements().floor_div(Dim::product(&shape));
    let shape: Vec<Dim> = shape.iter().zip(&inferred).map(|(size, flag)| flag.choose(&rest, size)).collect();
    let shape = if from_data { b.freeze(&shape)? } else { shape };
    b.reshape(x, &shape)
}

/// A position that may count from the end, clamped to `low..=high`.
fn place(offset: &Dim, size: &Dim, low: i64, high: Dim) -> Dim {
    // Exporters write "to the end" as the greatest integer of either width.
    match offset.as_const() {
        Some(far) if far >= i32::MAX.into() && size.as_const().is_none() => high,
        Some(far) if far <= (-i32::MAX).into() && size.as_const().is_none() => low.into(),
        _ => (offset + offset.is_below(0) * size).maximum(low).minimum(high),
    }
}

/// The first position and the span of a forward slice between constant offsets. The formulas name the size once, so
/// those of a chain of crops do not grow. The first position of an empty slice may lie past the axis.
fn constant_crop(start: i64, end: i64, size: &Dim) -> (Dim, Dim) {
    const FAR: i64 = i32::MAX as i64;
    let start = if start <= -FAR { 0 } else { start };
    if start >= FAR || end <= -FAR {
        return (Dim::ZERO, Dim::ZERO);
    }
    let span = match (start, end) {
        (0.., FAR..) => size - start,
        (0.., 0..) => size.minimum(end) - start,
        (0.., ..0) => size + end - start,
        (..0, FAR..) => size.minimum(-start),
        (..0, ..0) => (size + end).minimum(end - start),
        (..0, 0..) => size.minimum(end) - (size + start).maximum(0),
    };
    let first = if start < 0 { (size + start).maximum(0) } else { start.into() };
    (first, span)
}

fn slice(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let starts = b.read_offsets(&n.given_list("starts", 1)?)?;
    let ends = b.read_offsets(&n.given_list("ends", 2)?)?;
    let axes = n.list("axes", 3)?.unwrap_or_else(|| Val::list((0..starts.len() as i64).collect()));
    let axes = b.read_axes(&axes, x.rank())?;
    let steps = n.optional(4).map_or_else(|| Ok(vec![Dim::ONE; starts.len()]), |steps| b.read_offsets(steps))?;
    ensure!(
        [ends.len(), axes.len(), steps.len()] == [starts.len(); 3],
        "starts, ends, axes and steps differ in length"
    );
    let mut firsts = Vec::new();
    let mut lengths = Vec::new();
    for (((start, end), step), axis) in starts.iter().zip(&ends).zip(&steps).zip(&axes) {
        b.require(&step.equals(0), 0, "a step is zero")?;
        let size = size_at(&x.shape, axis);
        if let [Some(start), Some(end), Some(step @ 1..), None] = [start, end, step, &size].map(Dim::as_const) {
            let (first, span) = constant_crop(start, end, &size);
            firsts.push(first);
            lengths.push(span.maximum(0).ceil_div(step));
            continue;
        }
        let backward = step.is_below(0);
        let ahead = place(start, &size, 0, size.clone());
        let behind = place(start, &size, 0, &size - 1);
        let span =
            backward.choose(&behind - place(end, &size, -1, &size - 1), place(end, &size, 0, size.clone()) - &ahead);
        lengths.push(span.maximum(0).ceil_div(step.maximum(-step.clone()).maximum(1)));
        firsts.push(backward.choose(behind.maximum(0), ahead));
    }
    if !are_constant(&axes) || !are_constant(&steps) {
        let frozen = b.freeze(&[firsts, lengths].concat())?;
        firsts = frozen[..axes.len()].to_vec();
        lengths = frozen[axes.len()..].to_vec();
    }
    let each_axis = |values: &[Dim], default: &dyn Fn(usize) -> Dim| -> Vec<Dim> {
        (0..x.rank()).map(|at| of_axis(&axes, values, at, &default(at))).collect()
    };
    let starts = each_axis(&firsts, &|_| Dim::ZERO);
    let steps = each_axis(&steps, &|_| Dim::ONE);
    let shape = each_axis(&lengths, &|at| x.shape[at].clone());
    let shape = if are_constant(&axes) { shape } else { b.freeze(&shape)? };
    match steps.iter().map(Dim::as_const).collect::<Option<Vec<i64>>>() {
        Some(steps) if shape == x.shape && steps.iter().all(|&step| step == 1) => Ok(x.clone()),
        Some(steps) => b.add(Op::Slice { starts, steps, shape }, &[x]),
        None => b.map(&shape, x.at((0..x.rank()).map(|axis| Ex::index(axis) * &steps[axis] + &starts[axis]))),
    }
}

pub fn split_into(b: &mut Builder, x: &Val, axis: usize, lengths: &[Dim]) -> Result<Vec<Val>> {
    let mut start = Dim::ZERO;
    let mut parts = Vec::new();
    for length in lengths {
        parts.push(b.narrow(x, axis, &start, length)?);
        start = start + length;
    }
    b.require(&start, &x.shape[axis], "the parts do not add up to the axis")?;
    Ok(parts)
}

fn split(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    let x = n.input(0)?;
    let count = n.layer.outputs.len();
    let axis = n.axis("axis", 0, x.rank())?;
    ensure!(n.count("num_outputs", count as i64)? == count && count > 0, "num_outputs is not the number of outputs");
    let lengths = match n.list("split", 1)?.filter(|lengths| !lengths.elements().is(0)) {
        Some(lengths) => b.read_sizes(&lengths)?,
        None => {
            let size = &x.shape[axis];
            let part = x.shape[axis].ceil_div(count);
            (0..count).map(|at| if at + 1 < count { part.clone() } else { size - &part * at }).collect()
        }
    };
    split_into(b, x, axis, &lengths)
}

fn tile(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let repeats = b.read_sizes(n.input(1)?)?;
    ensure!(repeats.len() == x.rank(), "{repeats:?} does not give a count for each axis of {}", **x);
    let shape: Vec<Dim> = x.shape.iter().zip(&repeats).map(|(size, count)| size * count).collect();
    if x.shape.iter().zip(&repeats).all(|(size, count)| size.is(1) || count.is(1)) {
        return b.expand(x, &shape);
    }
    let wrapped = |axis: usize| if repeats[axis].is(1) { Ex::index(axis) } else { Ex::index(axis) % &x.shape[axis] };
    b.map(&shape, x.at((0..x.rank()).map(wrapped)))
}

/// Pads each axis by `before` and up to `shape`. Negative amounts crop first.
pub fn padded(b: &mut Builder, x: &Val, before: &[Dim], shape: &[Dim], mode: &str, fill: Ex) -> Result<Val> {
    if x.shape == shape && before.iter().all(|amount| amount.is(0)) {
        return Ok(x.clone());
    }
    let mut coordinates = Vec::new();
    let mut inside = Ex::truth(true);
    for (axis, (size, before)) in x.shape.iter().zip(before).enumerate() {
        let at = Ex::index(axis) - before;
        let first = (-before.clone()).maximum(0);
        let kept = (&shape[axis] - before).minimum(size) - &first;
        let is_unchanged = before.is(0) && *size == shape[axis];
        if !is_unchanged && matches!(mode, "edge" | "wrap" | "reflect") {
            b.require_le(&shape[axis].minimum(1), kept.maximum(0), "an empty axis has nothing to pad with")?;
        }
        if !is_unchanged && mode == "reflect" {
            // ONNX's own example reflects by as much as the axis has.
            let widest = before.maximum(&shape[axis] - before - size);
            b.require_le(&widest, &kept, "a pad to reflect is wider than its axis")?;
        }
        coordinates.push(match mode {
            _ if is_unchanged => at,
            "edge" => at,
            "wrap" => (at - &first).modulo(&kept) + &first,
            "reflect" => {
                let period = (&kept * 2 - 2).maximum(1);
                let phase = (at - &first).abs() % &period;
                phase.min(phase.same(&period) - &phase) + &first
            }
            _ => {
                inside = inside & at.is_inside(size);
                at
            }
        });
    }
    b.map(shape, inside.select(x.at(coordinates), fill))
}

fn pad(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let mode = n.choice("mode", "constant reflect edge wrap")?;
    let amounts = b.read_offsets(&n.given_list("pads", 1)?)?;
    let axes = n.optional(3).cloned().unwrap_or_else(|| Val::list((0..x.rank() as i64).collect()));
    let axes = b.read_axes(&axes, x.rank())?;
    ensure!(amounts.len() == 2 * axes.len(), "{amounts:?} is not two pads for each of {} axes", axes.len());
    let side = |amounts: &[Dim]| (0..x.rank()).map(|at| of_axis(&axes, amounts, at, &Dim::ZERO)).collect::<Vec<_>>();
    let before = side(&amounts[..axes.len()]);
    let after = side(&amounts[axes.len()..]);
    let shape: Vec<Dim> = (0..x.rank()).map(|axis| &x.shape[axis] + &before[axis] + &after[axis]).collect();
    let shape = if are_constant(&axes) { shape } else { b.freeze(&shape)? };
    shape.iter().try_for_each(|size| b.require_le(&Dim::ZERO, size, "the pads remove more than the axis has"))?;
    let fill = match n.filled(2) {
        Some(value) => b.reshape(value, &[])?.ex(),
        None => x.ex().same(n.float("value", 0.0)?),
    };
    padded(b, x, &before, &shape, mode, fill)
}

fn center_crop_pad(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let sizes = b.read_sizes(n.input(1)?)?;
    let axes = distinct_axes(&n.ints("axes")?.unwrap_or_else(|| (0..x.rank() as i64).collect()), x.rank())?;
    ensure!(axes.len() == sizes.len(), "{sizes:?} does not give a size for each of the axes {axes:?}");
    let mut before = vec![Dim::ZERO; x.rank()];
    let mut shape = x.shape.clone();
    for (axis, size) in axes.into_iter().zip(sizes) {
        before[axis] = (&size - &shape[axis]).maximum(0).floor_div(2) - (&shape[axis] - &size).maximum(0).floor_div(2);
        shape[axis] = size;
    }
    padded(b, x, &before, &shape, "constant", x.ex().same(0))
}

fn shuffle(b: &mut Builder, x: &Val, parts: [&Dim; 6], perm: [usize; 6], shape: [Dim; 4]) -> Result<Val> {
    let parts = b.reshape(x, &parts.map(Dim::clone))?;
    let moved = b.transpose(&parts, &perm)?;
    b.reshape(&moved, &shape)
}

fn depth_to_space(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let block = &Dim::from(n.given_count("blocksize")?);
    let [batch, channels, height, width] = &x.dims()?;
    let depth = &channels.floor_div(block * block);
    let shape = [batch.clone(), depth.clone(), height * block, width * block];
    match n.choice("mode", "DCR CRD")? {
        "DCR" => shuffle(b, x, [batch, block, block, depth, height, width], [0, 3, 4, 1, 5, 2], shape),
        _ => shuffle(b, x, [batch, depth, block, block, height, width], [0, 1, 4, 2, 5, 3], shape),
    }
}

fn space_to_depth(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let block = &Dim::from(n.given_count("blocksize")?);
    let [batch, channels, height, width] = &x.dims()?;
    let rows = &height.floor_div(block);
    let columns = &width.floor_div(block);
    let perm = if n.choice("mode", "DCR CRD")? == "DCR" { [0, 3, 5, 1, 2, 4] } else { [0, 1, 3, 5, 2, 4] };
    let shape = [batch.clone(), channels * block * block, rows.clone(), columns.clone()];
    shuffle(b, x, [batch, channels, rows, block, columns, block], perm, shape)
}
