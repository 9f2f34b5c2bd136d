//! Operators that read or write at positions given by a tensor.

use tk_ir::{Binary, DType, Dim, Op, Result, Symbol, Tensor, ensure, memory};

use super::assignment::assign_slice;
use super::{Operator, one};
use crate::build::{Builder, Ex, Logic, Ratio, Val};
use crate::call::Call;
use crate::limits::MOST_SYMBOLIC_ELEMENTS;

pub const OPERATORS: &[Operator] = &[
    one("Gather", "axis", |b, n| gather(b, n.input(0)?, n.input(1)?, n.axis("axis", 0, n.input(0)?.rank())?)),
    one("GatherElements", "axis", |b, n| {
        let [x, indices] = n.inputs()?;
        let axis = n.axis("axis", 0, x.rank())?;
        ensure!(indices.rank() == x.rank(), "{} and the indices {} differ in rank", **x, **indices);
        require_elements_inside(b, x, indices, axis)?;
        b.map(&indices.shape, x.along(axis, indices.ex().position(&x.shape[axis])))
    }),
    one("GatherND", "batch_dims", gather_nd),
    one("OneHot", "axis", one_hot),
    one("ReverseSequence", "batch_axis time_axis", |b, n| {
        let [x, lengths] = n.inputs()?;
        let batch = n.axis("batch_axis", 1, x.rank())?;
        let time = n.axis("time_axis", 0, x.rank())?;
        let length = lengths.at([Ex::index(batch)]).cast(DType::I64);
        let step = Ex::index(time);
        b.map(&x.shape, x.along(time, step.lt(&length).select(length - 1 - &step, &step)))
    }),
    one("Scatter", "axis", scatter_elements),
    one("ScatterElements", "axis reduction", scatter_elements),
    one("ScatterND", "reduction", scatter_nd),
    one("TensorScatter", "axis mode", tensor_scatter),
    one("Trilu", "upper", |b, n| {
        let x = n.input(0)?.of_rank_from(2)?;
        let k = n.optional(1).map_or_else(|| Ex::int(0), |k| k.item(0));
        let diagonal = Ex::index(x.rank() - 1) - Ex::index(x.rank() - 2);
        b.map(&x.shape, if n.flag("upper", true)? { diagonal.ge(k) } else { diagonal.le(k) }.select(x, 0))
    }),
];

/// Refuses the runs in which an index that is known while building lies outside its axis. The indices take turns
/// among the axes of `sizes`. Those that come from data cannot be checked here.
pub fn require_inside(b: &mut Builder, indices: &Val, sizes: &[Dim]) -> Result<()> {
    // The least size that each axis must have.
    let mut needed = vec![Dim::ZERO; sizes.len()];
    if let Some(tensor) = indices.tensor() {
        let mut reach = vec![0; sizes.len()];
        for (index, axis) in memory::elements(tensor, Tensor::to_i64).zip((0..sizes.len()).cycle()) {
            let own = if index < 0 { index.saturating_neg() } else { index.saturating_add(1) };
            reach[axis] = own.max(reach[axis]).min(Symbol::UNBOUNDED + 1);
        }
        needed = reach.into_iter().map(Dim::from).collect();
    } else if let Some(count) = indices.elements().as_usize().filter(|&count| count <= MOST_SYMBOLIC_ELEMENTS) {
        for (position, axis) in (0..count).zip((0..sizes.len()).cycle()) {
            if let Some(index) = indices.element(position).as_ref().and_then(Ratio::whole) {
                needed[axis] = needed[axis].maximum((index + 1).maximum(-index.clone()));
            }
        }
    }
    needed.iter().zip(sizes).try_for_each(|(needed, size)| b.require_le(needed, size, "an index is outside its axis"))
}

/// [`require_inside`] for indices that stand for themselves along the other axes.
fn require_elements_inside(b: &mut Builder, x: &Val, indices: &Val, axis: usize) -> Result<()> {
    for other in (0..x.rank()).filter(|&other| other != axis) {
        b.require_le(&indices.shape[other], &x.shape[other], "the indices are larger than the data")?;
    }
    require_inside(b, indices, &x.shape[axis..=axis])
}

pub fn gather(b: &mut Builder, x: &Val, indices: &Val, axis: usize) -> Result<Val> {
    let size = &x.of_rank_from(axis + 1)?.shape[axis];
    let shape = [&x.shape[..axis], &indices.shape, &x.shape[axis + 1..]].concat();
    ensure!(indices.dtype.is_integer(), "the indices are {}, but must be integers", indices.dtype);
    if let Some(tensor) = indices.tensor() {
        let most = size.bounds().1;
        let outside = memory::elements(tensor, Tensor::to_i64).find(|index| !(-most..most).contains(index));
        ensure!(outside.is_none(), "the index {} is outside axis {axis} of {}", outside.unwrap_or(0), **x);
    }
    if let Some(index) =
        indices.element(0).filter(|_| indices.elements().is(1)).as_ref().and_then(|index| index.whole())
    {
        let part = b.narrow(x, axis, index + index.is_below(0) * size, 1)?;
        return b.reshape(&part, &shape);
    }
    require_inside(b, indices, std::slice::from_ref(size))?;
    let after = axis + indices.rank();
    let position = indices.at(Ex::indices(axis..after)).position(size);
    b.map(&shape, x.at([Ex::indices(0..axis), vec![position], Ex::indices(after..shape.len())].concat()))
}

/// The coordinates in `sizes` that the last axis of `indices` holds, at the output's first axes.
fn listed_coordinates(b: &mut Builder, indices: &Val, sizes: &[Dim]) -> Result<Vec<Ex>> {
    let last = indices.of_rank_from(1)?.rank() - 1;
    let depth =
        indices.shape[last].as_usize().ok_or_else(|| unsupported!("indices {} whose last size varies", **indices))?;
    ensure!(depth <= sizes.len(), "the indices {} have more coordinates than the data has axes", **indices);
    require_inside(b, indices, &sizes[..depth])?;
    Ok((0..depth).map(|k| indices.along(last, Ex::int(k as i64)).position(&sizes[k])).collect())
}

fn gather_nd(b: &mut Builder, n: &Call) -> Result<Val> {
    let [x, indices] = n.inputs()?;
    let batch = n.count("batch_dims", 0)?;
    ensure!(batch < x.rank().min(indices.rank()), "batch_dims is {batch}, which leaves no axes");
    let listed = listed_coordinates(b, indices, &x.shape[batch..])?;
    let outer = indices.rank() - 1;
    let shape = [&indices.shape[..outer], &x.shape[batch + listed.len()..]].concat();
    b.map(&shape, x.at([Ex::indices(0..batch), listed, Ex::indices(outer..shape.len())].concat()))
}

fn one_hot(b: &mut Builder, n: &Call) -> Result<Val> {
    let [indices, depth, values] = n.inputs()?;
    let axis = n.axis("axis", -1, indices.rank() + 1)?;
    let depth = b.cast(depth, DType::I64)?;
    let depth = b.read_size(&depth)?;
    let indices = b.insert_axis(indices, axis)?;
    let is_hot = indices.ex().position(&depth).equals(Ex::index(axis));
    b.map(&indices.resized(axis, &depth), is_hot.select(values.item(1), values.item(0)))
}

/// Writes `updates` into `x`, at the coordinates of its first axes that each position of `places` gives.
pub fn scatter(
    b: &mut Builder,
    x: &Val,
    places: &[Dim],
    coordinates: &[Ex],
    updates: &Val,
    combine: Option<Binary>,
) -> Result<Val> {
    let inside = super::window::all_inside(coordinates, &x.shape);
    let rows = b.map(places, inside.select(Ex::flat_index(&x.shape, coordinates), -1))?;
    let rows = b.flatten(&rows)?;
    let data = b.as_matrix(x, coordinates.len())?;
    let updates = b.reshape(updates, &[rows.elements(), data.shape[1].clone()])?;
    let result = b.add(Op::Scatter { combine }, &[&data, &rows, &updates])?;
    b.reshape(&result, &x.shape)
}

const REDUCTIONS: &str = "none add mul min max mean";

/// A scatter with the layer's `reduction`.
fn reducing(b: &mut Builder, n: &Call, places: &[Dim], coordinates: &[Ex]) -> Result<Val> {
    let [x, _, updates] = n.inputs()?;
    let combine = match n.choice("reduction", REDUCTIONS)? {
        "none" => None,
        "add" => Some(Binary::Add),
        "mul" => Some(Binary::Mul),
        "min" => Some(Binary::Min),
        "max" => Some(Binary::Max),
        _ => {
            let wide = if x.dtype.is_float() { x.ex().wide().dtype() } else { DType::I64 };
            let mut total = |term: fn(Ex) -> Ex| {
                let first = b.map(&x.shape, term(x.ex().cast(wide)))?;
                let rest = b.map(&updates.shape, term(updates.ex().cast(wide)))?;
                scatter(b, &first, places, coordinates, &rest, Some(Binary::Add))
            };
            let sum = total(|term| term)?.ex();
            let count = total(|term| term.same(1))?;
            let sum = if x.dtype.is_float() { sum } else { &sum - sum.modulo(&count) };
            return b.each((sum / &count).cast(x.dtype));
        }
    };
    scatter(b, x, places, coordinates, updates, combine)
}

fn scatter_elements(b: &mut Builder, n: &Call) -> Result<Val> {
    let [x, indices] = n.inputs()?;
    let axis = n.axis("axis", 0, x.rank())?;
    let mut coordinates = Ex::indices(0..x.rank());
    ensure!(indices.rank() == x.rank(), "{} and the indices {} differ in rank", **x, **indices);
    require_elements_inside(b, x, indices, axis)?;
    coordinates[axis] = indices.ex().position(&x.shape[axis]);
    reducing(b, n, &indices.shape, &coordinates)
}

fn scatter_nd(b: &mut Builder, n: &Call) -> Result<Val> {
    let [x, indices] = n.inputs()?;
    let coordinates = listed_coordinates(b, indices, &x.shape)?;
    if n.choice("reduction", REDUCTIONS)? == "none"
        && let Some(assigned) = assign_slice(b, x, indices, n.input(2)?)?
    {
        return Ok(assigned);
    }
    reducing(b, n, &indices.shape[..indices.rank() - 1], &coordinates)
}

fn tensor_scatter(b: &mut Builder, n: &Call) -> Result<Val> {
    let [cache, update] = n.inputs()?;
    let axis = n.axis("axis", -2, cache.rank())?;
    ensure!(update.rank() == cache.rank(), "{} and the update {} differ in rank", **cache, **update);
    let offset = Ex::index(axis) - n.optional(2).map_or_else(|| Ex::int(0), |starts| starts.at([Ex::index(0)]));
    let offset =
        if n.choice("mode", "linear circular")? == "circular" { offset.modulo(&cache.shape[axis]) } else { offset };
    b.map(&cache.shape, offset.is_inside(&update.shape[axis]).select(update.along(axis, offset), cache))
}
