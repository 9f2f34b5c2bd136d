//! The graph that draws a token from a step's scores.

use tk_ir::{CumulateKind, DType, Dim, Graph, Op, ReduceKind, Result, Symbol, Type};

use crate::build::{Builder, Ex, Val};

/// The bits of a token's flags: it has occurred in its row, it is never chosen, or it is not chosen first.
pub const SEEN: u8 = 1;
pub const BANNED: u8 = 2;
pub const BANNED_FIRST: u8 = 4;

/// Inputs:
/// 0. the scores, F32 `[batch, vocabulary]`
/// 1. the flags, U8 like the scores
/// 2. F32 `[3]`: the temperature (0 for the best token), top-p, and the repetition penalty
/// 3. I64 `[batch]`: each row's seed
/// 4. nothing, but its length is the number of tokens drawn before
/// 5. nothing, but its length is top-k, or 0 for no limit on top-k and top-p
///
/// Outputs: the token, I64 `[batch, 1]`, and the flags with that token seen.
pub struct Sampling {
    pub graph: Graph,
}

/// SplitMix64's finalizer.
fn mixed(bits: Ex) -> Ex {
    let bits = (&bits ^ (&bits >> 30)) * (0xbf58_476d_1ce4_e5b9_u64 as i64);
    let bits = (&bits ^ (&bits >> 27)) * (0x94d0_49bb_1331_11eb_u64 as i64);
    &bits ^ (&bits >> 31)
}

/// The best of `score + noise` is a draw from the scores' softmax.
fn gumbel_noise(seed: Ex, counter: Ex) -> Ex {
    const BITS: i64 = 23;
    const GOLDEN_RATIO: u64 = 0x9e37_79b9_7f4a_7c15;
    let bits = mixed(mixed(seed.cast(DType::U64)) + (counter.cast(DType::U64) + 1) * (GOLDEN_RATIO as i64));
    let uniform = ((bits >> (64 - BITS)).cast(DType::I32).cast(DType::F32) + 0.5) / (1 << BITS);
    -(-uniform.log()).log()
}

/// The least score of each row that top-k and top-p keep, as `[batch, 1]`.
fn least_kept(b: &mut Builder, scores: &Val, k: &Dim, top_p: Ex) -> Result<Val> {
    let order = b.add(Op::TopK { k: k.maximum(1), largest: true }, &[scores])?;
    let sorted = b.map(&order.shape, scores.along(1, order.ex()))?;
    let shares = b.add(Op::Softmax { axis: 1, log: false }, &[&sorted])?;
    let sums = b.add(Op::Cumulate { kind: CumulateKind::Sum, axis: 1 }, &[&shares])?;
    let is_kept = (&sums - &shares).lt(top_p) | Ex::index(1).equals(0);
    let kept = b.map(&sorted.shape, is_kept.select(&sorted, f64::INFINITY))?;
    b.reduce(&kept, ReduceKind::Min, [1])
}

impl Sampling {
    pub(super) fn new(vocabulary: usize) -> Result<Self> {
        let mut b = Builder::default();
        b.name = "sampling".into();
        let batch = Dim::from(b.symbol("batch", 1, Symbol::UNBOUNDED));
        let drawn = Dim::from(b.symbol("drawn", 0, Symbol::UNBOUNDED));
        let k = Dim::from(b.symbol("top-k", 0, vocabulary as i64));
        let shape = [batch.clone(), vocabulary.into()];
        let inputs = [
            ("scores", Type::new(DType::F32, &shape)),
            ("flags", Type::new(DType::U8, &shape)),
            ("settings", Type::new(DType::F32, [3])),
            ("seeds", Type::new(DType::I64, [&batch])),
            ("drawn", Type::new(DType::U8, [&drawn])),
            ("top-k", Type::new(DType::U8, [&k])),
        ];
        let inputs = inputs.map(|(name, ty)| (name.to_string(), Val::new(ty)));
        let [scores, flags, settings, seeds, ..] = inputs.each_ref().map(|(_, value)| value);
        let [temperature, top_p, penalty] = [0, 1, 2].map(|at| settings.item(at));

        let has = |flag: Ex| (flags.ex().cast(DType::I32) & flag.cast(DType::I32)).gt(0);
        let flag = |bits: u8| Ex::int(bits.into());
        let is_banned = has(Ex::size(&drawn).equals(0).select(flag(BANNED | BANNED_FIRST), flag(BANNED)));
        let penalized = has(flag(SEEN)).select(scores.ex().gt(0).select(scores / &penalty, scores * &penalty), scores);
        let is_random = temperature.gt(0);
        let tempered = penalized / is_random.select(&temperature, 1);
        let scores = b.map(&shape, (!is_banned).select(tempered, f64::NEG_INFINITY))?;

        let least = least_kept(&mut b, &scores, &k, top_p)?;
        let is_kept = Ex::size(&k).equals(0) | scores.ex().ge(&least);
        let noise = gumbel_noise(seeds.at([Ex::index(0)]), Ex::size(&drawn) * vocabulary + Ex::index(1));
        let noisy = b.map(&shape, is_kept.select(&scores + is_random.select(noise, 0), f64::NEG_INFINITY))?;
        let token = b.reduce(&noisy, ReduceKind::ArgMax { last: false }, [1])?;
        let seen = b.map(&shape, flags | Ex::index(1).equals(&token).cast(DType::U8))?;
        Ok(Self { graph: b.finish(&inputs, &[("token".into(), token), ("flags".into(), seen)])? })
    }
}
