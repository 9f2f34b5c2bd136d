//! Normalizations and softmax.

use tk_ir::{DType, Dim, Op, ReduceKind, Result};

use super::{Operator, many, one};
use crate::build::{Builder, Ex, Val};
use crate::call::{Call, distinct_axes};
use crate::limits::{MOST_UNROLLED, at_most};

pub const OPERATORS: &[Operator] = &[
    many("BatchNormalization", "epsilon momentum spatial training_mode", batch_norm),
    one("GroupNormalization", "epsilon num_groups stash_type", |b, n| {
        let [x, scale, bias] = n.inputs()?;
        let groups = n.given_count("num_groups")?;
        group_norm(b, x, groups, [scale, bias], n.float("epsilon", 1e-5)?)
    }),
    one("Hardmax", "axis", |b, n| {
        on_rows(b, n, |b, x, axis| {
            let best = b.reduce(x, ReduceKind::ArgMax { last: false }, [axis])?;
            b.map(&x.shape, best.ex().equals(Ex::index(axis)).cast(x.dtype))
        })
    }),
    one("InstanceNormalization", "epsilon", |b, n| {
        let [x, scale, bias] = n.inputs()?;
        instance_norm(b, x, [scale, bias], n.float("epsilon", 1e-5)?)
    }),
    one("LRN", "alpha beta bias size", local_response),
    many("LayerNormalization", "axis epsilon stash_type", |b, n| layer_norm(b, n, true)),
    one("LogSoftmax", "axis", |b, n| on_rows(b, n, |b, x, axis| b.add(Op::Softmax { axis, log: true }, &[x]))),
    one("LpNormalization", "axis p", |b, n| {
        let x = n.input(0)?;
        let p = n.count("p", 2)?;
        let powers =
            b.each(if p == 1 { x.ex().wide().abs() } else { n.only("p", 2).map(|_| x.ex().wide().square())? })?;
        let sum = b.reduce(&powers, ReduceKind::Sum, [n.axis("axis", -1, x.rank())?])?.ex();
        b.each(
            sum.equals(0)
                .select(sum.same(0), x.ex().wide() / if p == 1 { sum.clone() } else { sum.sqrt() })
                .cast(x.dtype),
        )
    }),
    one("MeanVarianceNormalization", "across_channels axes epsilon normalize_variance", |b, n| {
        let x = n.input(0)?;
        // `across_channels` and `normalize_variance` are those of the experimental operator, before operator set 9.
        let usual = if n.flag("across_channels", false)? { vec![0, 1, 2, 3] } else { vec![0, 2, 3] };
        let axes = distinct_axes(&n.ints("axes")?.unwrap_or(usual), x.rank())?;
        let axes = if axes.is_empty() { (0..x.rank()).collect() } else { axes };
        let [mean, variance] = moments(b, x, &axes, true)?;
        let centred = x.ex().wide() - &mean;
        let deviation = variance.ex().sqrt() + n.float("epsilon", 1e-9)?;
        b.each(if n.flag("normalize_variance", true)? { centred / deviation } else { centred }.cast(x.dtype))
    }),
    many("RMSNormalization", "axis epsilon stash_type", |b, n| layer_norm(b, n, false)),
    one("Softmax", "axis", |b, n| on_rows(b, n, |b, x, axis| b.add(Op::Softmax { axis, log: false }, &[x]))),
];

/// Before operator set 13, all axes from `axis` on count as one.
fn on_rows(b: &mut Builder, n: &Call, f: fn(&mut Builder, &Val, usize) -> Result<Val>) -> Result<Val> {
    let x = n.input(0)?;
    let axis = n.axis("axis", if n.opset() < 13 { 1 } else { -1 }, x.rank())?;
    if n.opset() >= 13 || x.shape[axis + 1..].iter().all(|size| size.is(1)) {
        return f(b, x, axis);
    }
    let rows = b.as_matrix(x, axis)?;
    let result = f(b, &rows, 1)?;
    b.reshape(&result, &x.shape)
}

/// In training mode it normalizes by the batch's own statistics, and also gives the running ones after this batch.
fn batch_norm(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    let [x, _, _, mean, variance] = n.inputs()?;
    if !n.flag("training_mode", false)? {
        return Ok(vec![standardized(b, n, mean, variance)?]);
    }
    let others: Vec<usize> = (0..x.rank()).filter(|&axis| axis != 1).collect();
    let [own_mean, own_variance] = moments(b, x, &others, true)?;
    let own_mean = b.flatten(&own_mean)?;
    let own_variance = b.flatten(&own_variance)?;
    let momentum = n.float("momentum", 0.9)?;
    let running = |old: &Val, own: &Val| (old.ex().cast(own.dtype) * momentum + own * (1.0 - momentum)).cast(old.dtype);
    let y = standardized(b, n, &own_mean, &own_variance)?;
    Ok(vec![y, b.each(running(mean, &own_mean))?, b.each(running(variance, &own_variance))?])
}

fn standardized(b: &mut Builder, n: &Call, mean: &Val, variance: &Val) -> Result<Val> {
    let [x, scale, bias] = n.inputs()?;
    let wide = |value: &Val| value.ex().cast(x.ex().wide().dtype());
    let factor = wide(scale) / (wide(variance) + n.float("epsilon", 1e-5)?).sqrt();
    let shift = wide(bias) - wide(mean) * &factor;
    let [factor, shift] = [factor, shift].map(|coefficient| {
        let coefficient = b.each(coefficient.cast(x.dtype))?;
        b.on_axis(&coefficient, usize::from(x.rank() > 1), x.rank())
    });
    let scaled = b.map(&x.shape, x * &factor?)?;
    b.map(&x.shape, &scaled + &shift?)
}

/// The mean, or zero without `centre`, and the mean square distance from it.
pub fn moments(b: &mut Builder, x: &Val, axes: &[usize], centre: bool) -> Result<[Val; 2]> {
    let x = b.widen(x)?;
    let mean = if centre { b.reduce(&x, ReduceKind::Mean, axes.to_vec())? } else { Val::scalar(x.dtype, 0.0) };
    let squares = b.each((&x - &mean).square())?;
    Ok([mean, b.reduce(&squares, ReduceKind::Mean, axes.to_vec())?])
}

/// Normalizes over the axes from `first_axis` on, then scales and shifts.
pub fn normalized(
    b: &mut Builder,
    x: &Val,
    first_axis: usize,
    epsilon: f64,
    centre: bool,
    scale: &Val,
    bias: Option<&Val>,
) -> Result<Val> {
    let plain = b.add(Op::Normalize { first_axis, epsilon: epsilon as f32, centre }, &[x])?;
    b.map(&x.shape, bias.into_iter().fold(plain.ex().cast(scale.dtype) * scale, |y, bias| y + bias))
}

pub fn layer_norm(b: &mut Builder, n: &Call, centre: bool) -> Result<Vec<Val>> {
    let x = n.input(0)?;
    let epsilon = n.float("epsilon", 1e-5)?;
    let axis = n.axis("axis", -1, x.rank())?;
    let mut outputs = vec![normalized(b, x, axis, epsilon, centre, n.input(1)?, n.optional(2))?];
    if n.wants(1) || n.wants(2) {
        let stash = n.dtype("stash_type", DType::F32)?;
        let [mean, variance] = moments(b, x, &(axis..x.rank()).collect::<Vec<_>>(), centre)?;
        outputs.extend(centre.then(|| b.cast(&mean, stash)).transpose()?);
        outputs.push(b.each((variance.ex().same(1) / (&variance + epsilon).sqrt()).cast(stash))?);
    }
    Ok(outputs)
}

pub fn instance_norm(b: &mut Builder, x: &Val, [scale, bias]: [&Val; 2], epsilon: f64) -> Result<Val> {
    let scale = b.on_axis(scale, 1, x.rank())?;
    let bias = b.on_axis(bias, 1, x.rank())?;
    normalized(b, x, 2, epsilon, true, &scale, Some(&bias))
}

/// The scale and bias are per channel, or per group as in operator set 18.
pub fn group_norm(b: &mut Builder, x: &Val, groups: usize, affine: [&Val; 2], epsilon: f64) -> Result<Val> {
    let channels = &x.of_rank_from(2)?.shape[1];
    let groups = Dim::from(groups);
    let width = channels.floor_div(&groups);
    let grouped = b.reshape(x, &[x.shape[0].clone(), groups.clone(), &width * Dim::product(&x.shape[2..])])?;
    let plain = b.add(Op::Normalize { first_axis: 2, epsilon: epsilon as f32, centre: true }, &[&grouped])?;
    let plain = b.reshape(&plain, &x.shape)?;
    let [scale, bias] = affine.map(|value| {
        let mut value = b.flatten(value)?;
        if value.shape[0] == groups && groups != *channels {
            value = b.map(std::slice::from_ref(channels), value.at([Ex::index(0) / &width]))?;
        }
        b.on_axis(&value, 1, x.rank())
    });
    b.map(&x.shape, &plain * &scale? + &bias?)
}

fn local_response(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?.of_rank_from(2)?;
    let size = n.given_count("size")?;
    at_most(size, MOST_UNROLLED, "channels in the window")?;
    let mut sum = x.ex().wide().square();
    for offset in (0..size as i64).map(|tap| tap - (size as i64 - 1) / 2).filter(|&offset| offset != 0) {
        let channel = Ex::index(1) + offset;
        sum = sum + channel.is_inside(&x.shape[1]).select(x.along(1, channel).wide().square(), 0);
    }
    let base = sum * (n.float("alpha", 1e-4)? / size as f64) + n.float("bias", 1.0)?;
    let divisor = match n.float("beta", 0.75)? {
        0.75 => (&base * base.sqrt()).sqrt(),
        beta => base.pow(beta),
    };
    b.map(&x.shape, (x.ex().wide() / divisor).cast(x.dtype))
}
