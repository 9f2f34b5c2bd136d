//! Operators that sort or pick elements by their values.

use tk_ir::{CumulateKind, DType, Dim, Op, ReduceKind, Result, Symbol, Tensor, ensure, memory};

use super::indexing::{gather, scatter};
use super::{Operator, many, one};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    one("Compress", "axis", |b, n| {
        let (x, axis) = axis_or_flat(b, n)?;
        let kept = positions_of(b, n.input(1)?, Symbol::UNBOUNDED)?;
        gather(b, &x, &kept, axis)
    }),
    one("Det", "", determinant),
    one("NonZero", "", |b, n| {
        let x = b.each(super::numbers::decoded(n.input(0)?.ex()).cast(DType::Bool))?;
        let found = positions_of(b, &x, Symbol::UNBOUNDED)?;
        b.map(&[x.rank().into(), found.elements()], Ex::index(0).pick(found.ex().coordinates(&x.shape)))
    }),
    many("TopK", "axis k largest sorted", |b, n| {
        let x = n.input(0)?;
        let k = b.read_size(&n.given_list("k", 1)?)?;
        let axis = n.axis("axis", -1, x.rank())?;
        let positions = top_k(b, x, axis, k, n.flag("largest", true)?)?;
        Ok(vec![b.map(&positions.shape, x.along(axis, positions.ex()))?, positions])
    }),
    many("Unique", "axis sorted", unique),
];

fn axis_or_flat(b: &mut Builder, n: &Call) -> Result<(Val, usize)> {
    let x = n.input(0)?;
    if n.has("axis") { Ok((x.clone(), n.axis("axis", 0, x.rank())?)) } else { Ok((b.flatten(x)?, 0)) }
}

/// The row-major positions of the true elements, of which there are `most` at most.
pub fn positions_of(b: &mut Builder, mask: &Val, most: i64) -> Result<Val> {
    if let Some(mask) = mask.tensor() {
        let positions = || (0i64..).zip(memory::elements(mask, Tensor::to_i64)).filter(|entry| entry.1 != 0);
        return Ok(Val::list(memory::collect(positions().count(), positions().map(|entry| entry.0))?));
    }
    let most_found = mask.elements().bounds().1.min(most).max(0);
    let mask = b.flatten(mask)?;
    let count = b.found_size(0, most_found);
    b.add(Op::NonZero { count }, &[&mask])
}

/// The positions along an axis of the first `k` elements in sorted order. Equal ones keep their order.
pub fn top_k(b: &mut Builder, x: &Val, axis: usize, k: Dim, largest: bool) -> Result<Val> {
    let last = x.rank() - 1;
    let moved = b.move_axis(x, axis, last)?;
    let rows = b.as_matrix(&moved, last)?;
    let positions = b.add(Op::TopK { k: k.clone(), largest }, &[&rows])?;
    b.reshape(&positions, &moved.resized(last, k)).and_then(|positions| b.move_axis(&positions, last, axis))
}

fn ascending(b: &mut Builder, x: &Val) -> Result<Val> {
    top_k(b, x, 0, x.elements(), false)
}

fn unique(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    let (x, axis) = axis_or_flat(b, n)?;
    let rows = b.move_axis(&x, axis, 0).and_then(|moved| b.as_matrix(&moved, 1))?;
    let [count, width] = rows.dims()?;
    let here = Ex::index(0);
    let each_row = std::slice::from_ref(&count);
    // Stable sorts by each column, from the last, put the rows in dictionary order.
    let unsorted = b.map(each_row, here.clone())?;
    let (order, _) = b.repeat(&width, &[unsorted], |b, round, order| {
        let keys = b.map(each_row, rows.at([order[0].ex(), Ex::size(&width) - 1 - round]))?;
        let moves = ascending(b, &keys)?;
        Ok((vec![b.each(order[0].at([moves.ex()]))?], Vec::new()))
    })?;
    let sorted = |at: Ex| rows.at([order[0].at([at]), Ex::index(1)]);
    let differs = b.map(&rows.shape, (!sorted(here.clone()).equals(sorted(&here - 1))).cast(DType::I64))?;
    let differences = b.sum(&differs, 1)?;
    let is_first = b.each(differences.ex().gt(0) | here.equals(0))?;
    let starts = positions_of(b, &is_first, Symbol::UNBOUNDED)?;
    let steps = b.cast(&is_first, DType::I64)?;
    let groups =
        b.add(Op::Cumulate { kind: CumulateKind::Sum, axis: 0 }, &[&steps]).and_then(|groups| b.each(&groups - 1))?;
    let mut inverse = scatter(b, &steps, each_row, &[order[0].ex()], &groups, None)?;
    let mut firsts = b.each(order[0].at([starts.ex()]))?;
    let mut counts = b.each((&here + 1).lt(starts.elements()).select(starts.at([&here + 1]), &count) - &starts)?;
    if !n.flag("sorted", true)? {
        let by_arrival = ascending(b, &firsts)?;
        let places = ascending(b, &by_arrival)?;
        inverse = b.each(places.at([inverse.ex()]))?;
        firsts = b.each(firsts.at([by_arrival.ex()]))?;
        counts = b.each(counts.at([by_arrival.ex()]))?;
    }
    Ok(vec![gather(b, &x, &firsts, axis)?, firsts, inverse, counts])
}

/// Gaussian elimination with the largest pivot of each column.
fn determinant(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?.of_rank_from(2)?;
    let batch = &x.shape[..x.rank() - 2];
    let size = &x.shape[x.rank() - 1];
    ensure!(x.dtype.is_float(), "the matrices are {}, but must be floats", x.dtype);
    let shape = [Dim::product(batch), size.clone(), size.clone()];
    let matrices = b.widen(x).and_then(|x| b.reshape(&x, &shape))?;
    let ones = b.map(&shape[..1], matrices.ex().same(1))?;
    let (last, _) = b.repeat(size, &[matrices, ones], |b, round, carried| {
        let k = round.ex();
        let row = Ex::index(1);
        let entry = |row: &Ex, column: &Ex| carried[0].at([Ex::index(0), row.clone(), column.clone()]);
        let candidates = b.map(&shape[..2], row.ge(&k).select(entry(&row, &k).abs(), -1))?;
        let best = b.reduce(&candidates, ReduceKind::ArgMax { last: false }, [1])?.at([Ex::index(0), Ex::int(0)]);
        let pivot = entry(&best, &k);
        let source = row.equals(&best).select(&k, &row);
        let factor = pivot.equals(0).select(pivot.same(0), entry(&source, &k) / &pivot);
        let reduced = b.map(&shape, entry(&source, &Ex::index(2)) - factor * entry(&best, &Ex::index(2)))?;
        Ok((vec![reduced, b.each(&carried[1] * best.equals(&k).select(&pivot, -&pivot))?], Vec::new()))
    })?;
    b.cast(&last[1], x.dtype).and_then(|product| b.reshape(&product, batch))
}
