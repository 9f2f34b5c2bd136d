//! Random operators. Each element hashes its position with a key, so they run wherever a `Map` does.

use std::f64::consts::TAU;

use tk_ir::{CumulateKind, DType, Dim, Op, Result, Unary};

use super::{Operator, many, one};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    one("Bernoulli", "dtype seed", |b, n| {
        let x = n.input(0)?;
        let [draw, _] = draws(b, n, &n.input(0)?.shape)?;
        b.each(draw.lt(x.ex().cast(DType::F32)).cast(n.dtype("dtype", x.dtype)?))
    }),
    many("Dropout", "ratio seed", dropout),
    one("Multinomial", "dtype sample_size seed", multinomial),
    one("RandomNormal", "dtype mean scale seed shape", normal),
    one("RandomNormalLike", "dtype mean scale seed", normal),
    one("RandomUniform", "dtype high low seed shape", uniform),
    one("RandomUniformLike", "dtype high low seed", uniform),
];

/// The output function of the SplitMix64 generator, for the state `count` steps after `key`.
fn mixed(key: Ex, count: Ex) -> Ex {
    let state = key.cast(DType::U64) + (count.cast(DType::U64) + 1) * 0x9e37_79b9_7f4a_7c15_u64 as i64;
    let state = (&state ^ (&state >> 30)) * 0xbf58_476d_1ce4_e5b9_u64 as i64;
    let state = (&state ^ (&state >> 27)) * 0x94d0_49bb_1331_11eb_u64 as i64;
    &state ^ (&state >> 31)
}

/// Two independent F32 draws from `[0, 1)` for each position. With a seed, every run gives the same ones.
fn draws(b: &mut Builder, n: &Call, shape: &[Dim]) -> Result<[Ex; 2]> {
    let key = match n.has("seed") {
        true => {
            b.rounds.iter().fold(Ex::int(n.float("seed", 0.0)?.to_bits() as i64), |key, round| mixed(key, round.ex()))
        }
        false => b.add(Op::Seed, &[])?.ex(),
    };
    let bits = mixed(key, Ex::flat_index(shape, &Ex::indices(0..shape.len())));
    Ok([&bits >> 40, bits & 0xff_ffff].map(|bits| bits.cast(DType::F32) * 2f64.powi(-24)))
}

fn target(b: &mut Builder, n: &Call) -> Result<(Vec<Dim>, DType)> {
    match n.optional(0) {
        Some(like) => Ok((like.shape.clone(), n.dtype("dtype", like.dtype)?)),
        None => Ok((b.read_sizes(&n.given_list("shape", 0)?)?, n.dtype("dtype", DType::F32)?)),
    }
}

fn uniform(b: &mut Builder, n: &Call) -> Result<Val> {
    let (shape, dtype) = target(b, n)?;
    let low = n.float("low", 0.0)?;
    let [draw, _] = draws(b, n, &shape)?;
    b.map(&shape, (draw * (n.float("high", 1.0)? - low) + low).cast(dtype))
}

fn normal(b: &mut Builder, n: &Call) -> Result<Val> {
    let (shape, dtype) = target(b, n)?;
    let [radius, turn] = draws(b, n, &shape)?;
    let draw = ((-radius).log1p() * -2).sqrt() * (turn * TAU).unary(Unary::Cos);
    b.map(&shape, (draw * n.float("scale", 1.0)? + n.float("mean", 0.0)?).cast(dtype))
}

fn multinomial(b: &mut Builder, n: &Call) -> Result<Val> {
    let logits = b.widen(n.input(0)?)?;
    let samples = n.count("sample_size", 1)?;
    let [batch, classes] = logits.dims()?;
    let chances = b.add(Op::Softmax { axis: 1, log: false }, &[&logits])?;
    let totals = b.add(Op::Cumulate { kind: CumulateKind::Sum, axis: 1 }, &[&chances])?;
    let shape = [batch, samples.into(), classes.clone()];
    let [draw, _] = draws(b, n, &shape[..2])?;
    let point = draw.cast(totals.dtype) * totals.along(1, Ex::size(&(classes - 1)));
    let passed = b.map(&shape, totals.along(1, Ex::index(2)).le(point).cast(n.dtype("dtype", DType::I32)?))?;
    b.sum(&passed, 2)
}

fn dropout(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    let x = n.input(0)?;
    let Some(training) = n.optional(2).filter(|training| training.number() != Some(0.0)) else {
        return Ok(vec![x.clone(), b.map(&x.shape, if n.opset() < 10 { x.ex().same(1) } else { Ex::truth(true) })?]);
    };
    let [draw, _] = draws(b, n, &x.shape)?;
    let ratio =
        training.item(0).select(n.optional(1).map_or(draw.same(0.5), |ratio| ratio.item(0).cast(DType::F32)), 0);
    let kept = b.map(&x.shape, draw.ge(&ratio))?;
    Ok(vec![b.each(kept.ex().select(x / (ratio.same(1) - ratio).cast(x.dtype), 0))?, kept])
}
