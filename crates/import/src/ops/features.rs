//! The feature operators of classical machine learning that work on numbers.

use tk_ir::{Binary, DType, Dim, ReduceKind, Result, Tensor, ensure};

use super::indexing::{gather, scatter};
use super::{ML, Operator, one};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;
use crate::limits::{MOST_UNROLLED, at_most};

pub const OPERATORS: &[Operator] = &[
    one(
        "TfIdfVectorizer",
        "max_gram_length max_skip_count min_gram_length mode ngram_counts ngram_indexes pool_int64s weights",
        count_grams,
    ),
    one("ArrayFeatureExtractor", "", |b, n| {
        let x = b.with_rank(n.input(0)?, n.input(0)?.rank().max(2))?;
        let positions = b.flatten(n.input(1)?)?;
        gather(b, &x, &positions, x.rank() - 1)
    })
    .of(ML),
    one("Binarizer", "threshold", |b, n| {
        let x = n.input(0)?;
        b.each(x.ex().wide().gt(n.float("threshold", 0.0)?).cast(x.dtype))
    })
    .of(ML),
    one("Scaler", "offset scale", |b, n| {
        let [offset, scale] =
            [n.floats("offset")?.unwrap_or(vec![0.0]), n.floats("scale")?.unwrap_or(vec![1.0])].map(Val::list);
        b.each((n.input(0)?.ex().cast(DType::F32) - &offset) * &scale)
    })
    .of(ML),
];

/// How often each of the `[grams, length]` occurs in each row, as `[grams, rows]`.
fn occurrences(b: &mut Builder, rows: &Val, grams: &Val, length: usize, skips: usize) -> Result<Val> {
    let place = |word: usize| Ex::index(3) + (Ex::index(2) + 1) * word;
    let is_word = |word: usize| {
        rows.at([Ex::index(1), place(word)]).cast(DType::I64).equals(grams.along(1, Ex::int(word as i64)))
    };
    let matches = (0..length).map(is_word).fold(place(length - 1).lt(&rows.shape[1]), |all, word| all & word);
    let strides = if length == 1 { 1 } else { skips + 1 };
    let shape = [grams.shape[0].clone(), rows.shape[0].clone(), strides.into(), rows.shape[1].clone()];
    let matches = b.map(&shape, matches.cast(DType::F32))?;
    b.reduce(&matches, ReduceKind::Sum, [2, 3]).and_then(|counts| b.reshape(&counts, &shape[..2]))
}

fn count_grams(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.needs("mode ngram_counts ngram_indexes pool_int64s")?.input(0)?;
    let [pool, starts, slots] =
        [n.ints("pool_int64s")?, n.ints("ngram_counts")?, n.ints("ngram_indexes")?].map(Option::unwrap_or_default);
    let rows = b.with_rank(x.of_rank_from(1)?, 2)?;
    let lengths = n.given_count("min_gram_length")?..=n.given_count("max_gram_length")?;
    at_most(starts.len(), MOST_UNROLLED, "words in a gram")?;
    let width = Dim::from(slots.iter().max().map_or(0, |last| last.saturating_add(1)));
    let mut counts = b.map(&[width.clone(), rows.shape[0].clone()], Ex::int(0).cast(DType::F32))?;
    let mut slots = &slots[..];
    for (length, (&start, end)) in
        (1..).zip(starts.iter().zip(starts.iter().skip(1).copied().chain([pool.len() as i64])))
    {
        let words = pool.get(start as usize..end as usize).unwrap_or_default();
        ensure!(
            words.len() % length == 0 && words.len() / length <= slots.len(),
            "ngram_counts does not suit the pool"
        );
        let own;
        (own, slots) = slots.split_at(words.len() / length);
        if lengths.contains(&length) {
            let grams = Tensor::new([own.len(), length], words.to_vec()).into();
            let found = occurrences(b, &rows, &grams, length, n.count("max_skip_count", 0)?)?;
            let own = Val::list(own.to_vec());
            counts = scatter(b, &counts, &own.shape, &[own.ex()], &found, Some(Binary::Add))?;
        }
    }
    let counts = b.flip_matrix(&counts)?;
    let weight = Val::list(n.floats("weights")?.unwrap_or(vec![1.0]));
    let weighted = match n.choice("mode", "TF IDF TFIDF")? {
        "TF" => counts,
        "IDF" => b.each(counts.ex().min(1) * &weight)?,
        _ => b.each(&counts * &weight)?,
    };
    b.reshape(&weighted, &x.resized(x.rank() - 1, width))
}
