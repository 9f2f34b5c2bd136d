//! Reductions, running totals and losses.

use tk_ir::{CumulateKind, DType, Dim, Op, ReduceKind, Result};

use super::elementwise::in_floats;
use super::movement::{drop_axes, listed, padded};
use super::{Operator, many, one};
use crate::build::{Builder, Ex, Logic, Val};
use crate::call::Call;

const REDUCE: &str = "axes keepdims noop_with_empty_axes";
const POSITION: &str = "axis keepdims select_last_index";

pub const OPERATORS: &[Operator] = &[
    one("ArgMax", POSITION, |b, n| position(b, n, ReduceKind::ArgMax { last: n.flag("select_last_index", false)? })),
    one("ArgMin", POSITION, |b, n| position(b, n, ReduceKind::ArgMin { last: n.flag("select_last_index", false)? })),
    one("CumProd", "exclusive reverse", |b, n| running(b, n, CumulateKind::Product)),
    one("CumSum", "exclusive reverse", |b, n| running(b, n, CumulateKind::Sum)),
    one("GlobalAveragePool", "", |b, n| global(b, n.input(0)?, ReduceKind::Mean)),
    one("GlobalLpPool", "p", |b, n| {
        let x = n.input(0)?;
        let p = n.float("p", 2.0)?;
        let powers = b.each(x.ex().wide().abs().pow(p))?;
        let sum = global(b, &powers, ReduceKind::Sum)?;
        b.each(sum.ex().pow(p.recip()).cast(x.dtype))
    }),
    one("GlobalMaxPool", "", |b, n| global(b, n.input(0)?, ReduceKind::Max)),
    one("LogCumSumExp", "axis", |b, n| {
        let x = n.input(0)?;
        b.add(Op::Cumulate { kind: CumulateKind::LogSumExp, axis: n.axis("axis", 0, x.rank())? }, &[x])
    }),
    one("NegativeLogLikelihoodLoss", "ignore_index reduction", |b, n| loss(b, n, n.input(0)?)),
    one("ReduceL1", REDUCE, |b, n| summed(b, n, Ex::abs, Ex::clone)),
    one("ReduceL2", REDUCE, |b, n| summed(b, n, Ex::square, |sum| in_floats(sum.clone(), Ex::sqrt))),
    one("ReduceLogSum", REDUCE, |b, n| summed(b, n, Ex::clone, |sum| in_floats(sum.clone(), Ex::log))),
    one("ReduceLogSumExp", REDUCE, log_sum_exp),
    one("ReduceMax", REDUCE, |b, n| plain(b, n, ReduceKind::Max)),
    one("ReduceMean", REDUCE, |b, n| plain(b, n, ReduceKind::Mean)),
    one("ReduceMin", REDUCE, |b, n| plain(b, n, ReduceKind::Min)),
    one("ReduceProd", REDUCE, |b, n| plain(b, n, ReduceKind::Product)),
    one("ReduceSum", REDUCE, |b, n| plain(b, n, ReduceKind::Sum)),
    one("ReduceSumSquare", REDUCE, |b, n| summed(b, n, Ex::square, Ex::clone)),
    many("SoftmaxCrossEntropyLoss", "ignore_index reduction", |b, n| {
        let logs = b.add(Op::Softmax { axis: 1, log: true }, &[n.input(0)?])?;
        Ok(vec![loss(b, n, &logs)?, logs])
    }),
];

/// The axes of a reduction, as a flag for each axis of the input.
struct Axes {
    flags: Vec<Dim>,
    /// How many axes the result lacks.
    dropped: usize,
}

impl Axes {
    fn of(b: &mut Builder, n: &Call) -> Result<Self> {
        let rank = n.input(0)?.rank();
        let axes = match n.list("axes", 1)?.filter(|axes| !axes.elements().is(0)) {
            Some(axes) => b.read_axes(&axes, rank)?,
            None if n.flag("noop_with_empty_axes", false)? => Vec::new(),
            None => (0..rank).map(Dim::from).collect(),
        };
        Ok(Self { flags: listed(b, &axes, rank)?, dropped: if n.flag("keepdims", true)? { 0 } else { axes.len() } })
    }

    fn reduce(&self, b: &mut Builder, x: &Val, kind: ReduceKind) -> Result<Val> {
        let mut result = b.reduce(x, kind, (0..x.rank()).filter(|&axis| self.flags[axis].is(1)))?;
        // An axis that is chosen while running is cut in two, one of size 1, and the second is reduced.
        for (axis, flag) in self.flags.iter().enumerate().filter(|(_, flag)| flag.as_const().is_none()) {
            let size = &x.shape[axis];
            let mut shape = result.shape.clone();
            let parts = b.freeze(&[flag.choose(1, size), flag.choose(size, 1)])?;
            shape.splice(axis..=axis, parts);
            let cut = b.reshape(&result, &shape)?;
            let reduced = b.reduce(&cut, kind, [axis + 1])?;
            result = b.remove_axis(&reduced, axis + 1)?;
        }
        Ok(result)
    }

    fn finish(&self, b: &mut Builder, result: &Val) -> Result<Val> {
        if self.dropped == 0 { Ok(result.clone()) } else { drop_axes(b, result, &self.flags, self.dropped) }
    }
}

fn plain(b: &mut Builder, n: &Call, kind: ReduceKind) -> Result<Val> {
    let axes = Axes::of(b, n)?;
    let result = axes.reduce(b, n.input(0)?, kind)?;
    axes.finish(b, &result)
}

fn summed(b: &mut Builder, n: &Call, before: fn(&Ex) -> Ex, after: fn(&Ex) -> Ex) -> Result<Val> {
    let x = n.input(0)?;
    let axes = Axes::of(b, n)?;
    let terms = b.each(before(&if x.dtype.is_float() { x.ex().wide() } else { x.ex() }))?;
    let sum = axes.reduce(b, &terms, ReduceKind::Sum)?;
    let result = b.each(after(&sum.ex()).cast(x.dtype))?;
    axes.finish(b, &result)
}

fn log_sum_exp(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = b.widen(n.input(0)?)?;
    let axes = Axes::of(b, n)?;
    let top = axes.reduce(b, &x, ReduceKind::Max)?.ex();
    let shift = b.each(top.abs().lt(f64::INFINITY).select(&top, 0))?;
    let terms = b.map(&x.shape, (&x - &shift).exp())?;
    let sum = axes.reduce(b, &terms, ReduceKind::Sum)?;
    let result = b.map(&sum.shape, (sum.ex().log() + &shift).cast(n.input(0)?.dtype))?;
    axes.finish(b, &result)
}

fn global(b: &mut Builder, x: &Val, kind: ReduceKind) -> Result<Val> {
    b.reduce(x, kind, 2..x.rank())
}

fn position(b: &mut Builder, n: &Call, kind: ReduceKind) -> Result<Val> {
    let axis = n.axis("axis", 0, n.input(0)?.rank())?;
    let found = b.reduce(n.input(0)?, kind, [axis])?;
    if n.flag("keepdims", true)? { Ok(found) } else { b.remove_axis(&found, axis) }
}

fn running(b: &mut Builder, n: &Call, kind: CumulateKind) -> Result<Val> {
    let [x, axis] = n.inputs()?;
    let reverse = n.flag("reverse", false)?;
    let axis = b.reshape(axis, &[])?;
    let axis = b.read_axes(&axis, x.rank())?.remove(0);
    let (mut rows, axis) = match axis.as_usize() {
        Some(axis) => (x.clone(), axis),
        None => (b.around(x, &axis)?, 1),
    };
    rows = if reverse { b.reverse(&rows, axis)? } else { rows };
    if n.flag("exclusive", false)? {
        let before: Vec<Dim> = (0..rows.rank()).map(|at| usize::from(at == axis).into()).collect();
        rows =
            padded(b, &rows, &before, &rows.shape, "constant", x.ex().same(i64::from(kind == CumulateKind::Product)))?;
    }
    rows = b.add(Op::Cumulate { kind, axis }, &[&rows])?;
    rows = if reverse { b.reverse(&rows, axis)? } else { rows };
    b.reshape(&rows, &x.shape)
}

fn loss(b: &mut Builder, n: &Call, logs: &Val) -> Result<Val> {
    let targets = n.input(1)?.of_rank_from(1)?;
    let class = targets.ex().cast(DType::I64);
    let mut coordinates = Ex::indices(0..targets.rank());
    coordinates.insert(1, class.clone());
    let log = logs.at(coordinates).wide();
    let counts = if n.has("ignore_index") { !class.equals(n.int("ignore_index", 0)?) } else { Ex::truth(true) };
    let weight = n.optional(2).map_or_else(|| log.same(1), |weights| weights.at([class]).wide());
    let losses = counts.select(-log * &weight, 0);
    let weights = counts.select(weight, 0);
    let mut total = |each: Ex| {
        let each = b.map(&targets.shape, each)?;
        let sum = b.reduce(&each, ReduceKind::Sum, 0..each.rank())?;
        b.reshape(&sum, &[]).map(|sum| sum.ex())
    };
    let result = match n.choice("reduction", "mean sum none")? {
        "mean" => total(losses)? / total(weights)?,
        "sum" => total(losses)?,
        _ => losses,
    };
    b.each(result.cast(logs.dtype))
}
