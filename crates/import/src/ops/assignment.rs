//! `x[a:b:c, ...] = updates`, which exporters write as a `ScatterND` with constant indices.

use tk_ir::{Dim, Result};

use crate::build::{Builder, Ex, Val};

/// The positions that are assigned along one axis.
#[derive(Clone, Copy)]
struct Span {
    start: i64,
    step: i64,
    count: usize,
}

/// A span for each leading axis, if the indices list all their combinations in order.
fn spans(indices: &Val) -> Option<Vec<Span>> {
    let tensor = indices.tensor().filter(|tensor| !tensor.is_empty())?;
    let depth = *tensor.shape().last()?;
    let listed = tensor.to_i64();
    let total = listed.len() / depth;
    let mut spans = Vec::new();
    // The indices between two changes of the axis's coordinate.
    let mut period = 1;
    for axis in (0..depth).rev() {
        let coordinates = || listed[axis..].iter().step_by(depth).copied();
        let start = listed[axis];
        let end = listed[listed.len() - depth + axis];
        let step = coordinates().find(|&at| at != start).map_or(1, |next| next - start);
        (start >= 0 && step > 0 && end >= start).then_some(())?;
        let count = ((end - start) / step + 1) as usize;
        let expected = |position: usize| start + step * (position / period % count) as i64;
        coordinates().eq((0..total).map(expected)).then_some(())?;
        spans.insert(0, Span { start, step, count });
        period = period.checked_mul(count)?;
    }
    (period == total).then_some(spans)
}

/// `None` if the indices are not those of a slice. They must be known to lie inside `x`.
pub fn assign_slice(b: &mut Builder, x: &Val, indices: &Val, updates: &Val) -> Result<Option<Val>> {
    let Some(spans) = spans(indices).filter(|_| updates.dtype == x.dtype) else { return Ok(None) };
    let mut shape = x.shape.clone();
    shape.iter_mut().zip(&spans).for_each(|(size, span)| *size = span.count.into());
    let updates = b.reshape(updates, &shape)?;
    let partial: Vec<usize> = (0..spans.len()).filter(|&axis| shape[axis] != x.shape[axis]).collect();
    // As a concat, the updates can be computed straight into their place.
    if let [axis] = partial[..]
        && spans[axis].step == 1
    {
        let end = Dim::from(spans[axis].start) + spans[axis].count;
        let before = b.narrow(x, axis, 0, spans[axis].start)?;
        let after = b.narrow(x, axis, &end, &x.shape[axis] - &end)?;
        return b.concat(&[before, updates, after], axis).map(Some);
    }
    let mut place = Ex::indices(0..x.rank());
    let mut is_assigned = Ex::truth(true);
    for axis in partial {
        let Span { start, step, count } = spans[axis];
        let offset = Ex::index(axis) - start;
        is_assigned = is_assigned & offset.is_inside(step * count as i64) & (&offset % step).equals(0);
        place[axis] = offset / step;
    }
    b.map(&x.shape, is_assigned.select(updates.at(place), x)).map(Some)
}
