//! Linear models and support vector machines, and what they share with the trees: classes and transforms of scores.

use std::f64::consts::{PI, SQRT_2};

use tk_ir::{DType, Dim, Op, ReduceKind, Result, Tensor, ensure, memory};

use super::{ML, Operator, items, one};
use crate::Attribute;
use crate::build::{Builder, Ex, Round, Val};
use crate::call::Call;
use crate::scope::Item;

pub const OPERATORS: &[Operator] = &[
    items(
        "LinearClassifier",
        "classlabels_ints classlabels_strings coefficients intercepts multi_class post_transform",
        linear_classifier,
    )
    .of(ML),
    one("LinearRegressor", "coefficients intercepts post_transform targets", |b, n| {
        let scores = linear(b, n, n.count("targets", 1)?, "intercepts")?;
        Transform::of(n)?.apply(b, &scores)
    })
    .of(ML),
    items(
        "SVMClassifier",
        "classlabels_ints classlabels_strings coefficients kernel_params kernel_type post_transform prob_a prob_b rho \
         support_vectors vectors_per_class",
        svm_classifier,
    )
    .of(ML),
    one(
        "SVMRegressor",
        "coefficients kernel_params kernel_type n_supports one_class post_transform rho support_vectors",
        svm_regressor,
    )
    .of(ML),
];

/// `SOFTMAX_ZERO` leaves out the scores that are no larger than this.
const ZERO_SCORE: f64 = 1e-7;
/// The constant of Winitzki's inverse error function, by which ONNX's reference defines `PROBIT`.
const WINITZKI: f64 = 0.147;
// LIBSVM's limits, when it couples pairwise probabilities.
const LEAST_PROBABILITY: f64 = 1e-7;
const COUPLING_TOLERANCE: f64 = 0.005;
const MOST_COUPLING_ROUNDS: f64 = 100.0;

/// The numbers of an attribute, or of its twin that is a tensor. There are none if both are missing.
pub fn numbers(n: &Call, name: &str) -> Result<Vec<f64>> {
    let twin = format!("{name}_as_tensor");
    let name = if n.has(&twin) { &twin } else { name };
    match n.layer.attributes.get(name) {
        Some(Attribute::Tensor(tensor)) => Ok(tensor.to_f64()),
        _ => Ok(n.floats(name)?.into_iter().flatten().map(f64::from).collect()),
    }
}

/// The input as `[rows, features]` of F32, or of F64 if it is that.
pub fn as_rows(b: &mut Builder, x: &Val) -> Result<Val> {
    let x = b.with_rank(x, 2)?;
    b.widen(&x)
}

#[derive(Clone, Copy, PartialEq)]
pub enum Transform {
    None,
    Softmax,
    Logistic,
    SoftmaxZero,
    Probit,
}

impl Transform {
    const NAMES: &str = "NONE SOFTMAX LOGISTIC SOFTMAX_ZERO PROBIT";

    pub fn numbered(number: i64) -> Result<Self> {
        let all = [Self::None, Self::Softmax, Self::Logistic, Self::SoftmaxZero, Self::Probit];
        all.get(number as usize).copied().ok_or_else(|| unsupported!("post_transform={number}"))
    }

    pub fn of(n: &Call) -> Result<Self> {
        let name = n.choice("post_transform", Self::NAMES)?;
        Self::numbered(Self::NAMES.split(' ').take_while(|other| *other != name).count() as i64)
    }

    /// On scores of `[rows, classes]`.
    pub fn apply(self, b: &mut Builder, scores: &Val) -> Result<Val> {
        let softmax = Op::Softmax { axis: 1, log: false };
        match self {
            Self::None => Ok(scores.clone()),
            Self::Softmax => b.add(softmax, &[scores]),
            Self::Logistic => b.each(scores.ex().sigmoid()),
            Self::SoftmaxZero => {
                let counts = scores.ex().abs().gt(ZERO_SCORE);
                let kept = b.each(counts.select(scores, f64::NEG_INFINITY))?;
                let shares = b.add(softmax, &[&kept])?;
                b.each(counts.select(&shares, 0))
            }
            Self::Probit => {
                let x = scores * 2 - 1;
                let log = (-x.square()).log1p();
                let middle = &log * 0.5 + 2.0 / (PI * WINITZKI);
                let size = ((middle.square() - log / WINITZKI).sqrt() - middle).sqrt() * SQRT_2;
                b.each(x.lt(0).select(-&size, size))
            }
        }
    }
}

pub struct Classes {
    pub count: usize,
    /// There are none if the classes are named by strings.
    labels: Option<Val>,
}

impl Classes {
    /// `integers` is the name of the attribute that holds the labels if they are integers.
    pub fn of(n: &Call, integers: &str) -> Result<Self> {
        if let Some(labels) = n.ints(integers)?.filter(|labels| !labels.is_empty()) {
            return Ok(Self { count: labels.len(), labels: Some(Val::list(labels)) });
        }
        let count = |value: &Attribute| if let Attribute::Texts(names) = value { Some(names.len()) } else { None };
        let count = n.attribute("classlabels_strings", "names", count)?.filter(|&count| count > 0);
        Ok(Self { count: count.ok_or_else(|| invalid!("it names no classes"))?, labels: None })
    }

    /// The label of the first class with the greatest merit, and the scores to show.
    pub fn outputs(&self, b: &mut Builder, merits: &Val, shown: &Val) -> Result<Vec<Item>> {
        let best = b.reduce(merits, ReduceKind::ArgMax { last: false }, [1])?;
        let best = b.flatten(&best)?;
        let label = self.labels.as_ref().map(|labels| b.each(labels.at([best.ex()]))).transpose()?;
        Ok(vec![label.map_or(Item::Strings, Item::Tensor), Item::Tensor(b.cast(shown, DType::F32)?)])
    }
}

fn features(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = as_rows(b, n.input(0)?)?;
    b.cast(&x, DType::F32)
}

/// An attribute's numbers in this many rows.
fn matrix(n: &Call, name: &str, rows: usize) -> Result<Val> {
    let values = n.needs(name)?.floats(name)?.unwrap_or_default();
    ensure!(rows > 0 && values.len() % rows == 0, "the {} values of {name} do not make {rows} rows", values.len());
    Ok(Tensor::new([rows, values.len() / rows], values).into())
}

/// `x` times the transpose of `weights`, plus the numbers of the attribute `offsets`.
fn weighed(b: &mut Builder, n: &Call, x: &Val, weights: &Val, offsets: &str) -> Result<Val> {
    let weights = b.flip_matrix(weights)?;
    let product = b.matmul(x, &weights)?;
    match n.floats(offsets)?.filter(|offsets| !offsets.is_empty()) {
        Some(offsets) => b.map(&product.shape, &product + &Val::list(offsets)),
        None => Ok(product),
    }
}

fn linear(b: &mut Builder, n: &Call, targets: usize, offsets: &str) -> Result<Val> {
    let x = features(b, n)?;
    weighed(b, n, &x, &matrix(n, "coefficients", targets)?, offsets)
}

/// The scores of two classes from the margin of the second, `[rows, 1]`.
fn opposed(b: &mut Builder, margin: &Val) -> Result<Val> {
    b.map(&margin.resized(1, 2), Ex::index(1).pick([-margin, margin.ex()]))
}

fn linear_classifier(b: &mut Builder, n: &Call) -> Result<Vec<Item>> {
    let classes = Classes::of(n, "classlabels_ints")?;
    let rows = Some(numbers(n, "intercepts")?.len()).filter(|&rows| rows > 0).unwrap_or(classes.count);
    let scores = linear(b, n, rows, "intercepts")?;
    let scores = if rows == 1 && classes.count == 2 { opposed(b, &scores)? } else { scores };
    let shown = Transform::of(n)?.apply(b, &scores)?;
    classes.outputs(b, &scores, &shown)
}

/// The kernel of each row with each of the support vectors, as `[rows, vectors]`.
fn kernel(b: &mut Builder, n: &Call, count: usize) -> Result<Val> {
    let x = features(b, n)?;
    let vectors = matrix(n, "support_vectors", count)?;
    let parameters = numbers(n, "kernel_params")?;
    let [gamma, offset, degree] = [0, 1, 2].map(|at| parameters.get(at).copied().unwrap_or(0.0));
    let kind = n.choice("kernel_type", "LINEAR POLY RBF SIGMOID")?;
    if kind == "RBF" {
        b.require(&x.shape[1], &vectors.shape[1], "the input and the support vectors differ in width")?;
        let rows = b.insert_axis(&x, 1)?;
        let squares = b.each((&rows - &vectors).square())?;
        let distances = b.sum(&squares, 2)?;
        return b.each((&distances * -gamma).exp());
    }
    let vectors = b.flip_matrix(&vectors)?;
    let products = b.matmul(&x, &vectors)?;
    match kind {
        "POLY" => b.each((&products * gamma + offset).pow(degree)),
        "SIGMOID" => b.each((&products * gamma + offset).tanh()),
        _ => Ok(products),
    }
}

fn svm_regressor(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = match n.count("n_supports", 0)? {
        0 => features(b, n)?,
        count => kernel(b, n, count)?,
    };
    let mut score = weighed(b, n, &x, &matrix(n, "coefficients", 1)?, "rho")?;
    if n.flag("one_class", false)? {
        score = b.each(score.ex().gt(0).select(score.ex().same(1), -1))?;
    }
    Transform::of(n)?.apply(b, &score)
}

/// The weight of each support vector in the duel of each pair of classes, as `[pairs, vectors]`.
fn duel_weights(n: &Call, counts: &[usize]) -> Result<Val> {
    let total: usize = counts.iter().sum();
    let given = n.needs("coefficients")?.floats("coefficients")?.unwrap_or_default();
    ensure!(given.len() == (counts.len() - 1) * total, "the coefficients do not suit vectors_per_class");
    let owners: Vec<usize> = counts.iter().enumerate().flat_map(|(class, &count)| vec![class; count]).collect();
    let pairs = (0..counts.len()).flat_map(|first| (first + 1..counts.len()).map(move |second| (first, second)));
    // A vector has a coefficient against each class but its own.
    let weight = |(first, second): (usize, usize), vector: usize| match owners[vector] {
        owner if owner == first => given[(second - 1) * total + vector],
        owner if owner == second => given[first * total + vector],
        _ => 0.0,
    };
    let shape = [counts.len() * (counts.len() - 1) / 2, total];
    let weights = pairs.flat_map(|pair| (0..total).map(move |vector| weight(pair, vector)));
    Ok(Tensor::new(shape, memory::collect(shape[0] * total, weights)?).into())
}

/// `[rows, classes, classes]`: each class's result against each other, from that of the first of each pair.
fn against_each(b: &mut Builder, results: &Val, classes: usize) -> Result<Val> {
    let [own, other] = [1, 2].map(Ex::index);
    let first = own.min(&other);
    let pair = &first * (Ex::int(2 * classes as i64 - 3) - &first) / 2 + own.max(&other) - 1;
    let result = results.along(1, pair);
    let result = own.lt(&other).select(&result, result.same(1) - &result);
    b.map(&[results.shape[0].clone(), classes.into(), classes.into()], (!own.equals(other)).select(result, 0))
}

/// The probability of each class from those of each against each, by the second method of Wu, Lin and Weng (2004).
/// It stops where LIBSVM does, since that changes the third digit.
fn coupled(b: &mut Builder, pairwise: &Val, classes: usize) -> Result<Val> {
    let reversed = b.flip_matrix(pairwise)?;
    let diagonal = b.each(reversed.ex().square()).and_then(|squares| b.sum(&squares, 2))?;
    let is_diagonal = Ex::index(1).equals(Ex::index(2));
    let form = b.map(&pairwise.shape, is_diagonal.select(diagonal.at(Ex::indices(0..2)), -(pairwise * &reversed)))?;
    // How far the gradient of the quadratic form is from its value, for each class.
    let residuals = |b: &mut Builder, shares: &Val| {
        let terms = b.map(&form.shape, &form * shares.at([Ex::index(0), Ex::index(2)]))?;
        let gradient = b.sum(&terms, 2)?;
        let value = b.each(&gradient * shares).and_then(|terms| b.reduce(&terms, ReduceKind::Sum, [1]))?;
        b.each(&value - &gradient)
    };
    let round = |b: &mut Builder, _: &Val, carried: &[Val]| {
        let errors = residuals(b, &carried[0]).and_then(|errors| b.each(errors.ex().abs()))?;
        let worst = b.reduce(&errors, ReduceKind::Max, [1])?;
        let goes_on = b.each(worst.ex().ge(COUPLING_TOLERANCE / classes as f64))?;
        let (carried, _) = b.repeat(&Dim::from(classes), carried, |b, class, shares| {
            let change = residuals(b, &shares[0])?.along(1, class.ex()) / diagonal.along(1, class.ex());
            let change = goes_on.ex().select(change, 0);
            let next = (Ex::index(1).equals(class).select(&change, 0) + &shares[0]) / (change + 1);
            Ok((vec![b.map(&diagonal.shape, next)?], Vec::new()))
        })?;
        let pending = b.cast(&goes_on, DType::I32).and_then(|ones| b.reduce(&ones, ReduceKind::Sum, [0]))?;
        Ok(Round { more: Some(b.each(pending.ex().gt(0))?), carried, stacked: Vec::new() })
    };
    let even = b.map(&diagonal.shape, diagonal.ex().same(1.0 / classes as f64))?;
    let (mut last, _) = b.looped(&Val::scalar(DType::I64, MOST_COUPLING_ROUNDS), None, &[even], &round)?;
    Ok(last.remove(0))
}

fn svm_classifier(b: &mut Builder, n: &Call) -> Result<Vec<Item>> {
    let classes = Classes::of(n, "classlabels_ints")?;
    let transform = Transform::of(n)?;
    let counts = n.counts("vectors_per_class", classes.count, 0)?;
    let total: usize = counts.iter().sum();
    if total == 0 {
        let scores = linear(b, n, classes.count, "rho")?;
        let shown = transform.apply(b, &scores)?;
        return classes.outputs(b, &scores, &shown);
    }
    ensure!(classes.count > 1, "it has only one class");
    let kernel = kernel(b, n, total)?;
    let margins = weighed(b, n, &kernel, &duel_weights(n, &counts)?, "rho")?;
    let wins = b.each(margins.ex().gt(0).cast(DType::F32))?;
    let votes = against_each(b, &wins, classes.count).and_then(|wins| b.sum(&wins, 2))?;
    let scores = match n.floats("prob_a")?.filter(|slopes| !slopes.is_empty()) {
        Some(slopes) => {
            let offsets = Val::list(n.needs("prob_b")?.floats("prob_b")?.unwrap_or_default());
            let chance = (-(&margins * &Val::list(slopes) + &offsets)).sigmoid();
            let chances = b.map(&margins.shape, chance.clamp(LEAST_PROBABILITY, 1.0 - LEAST_PROBABILITY))?;
            let pairwise = against_each(b, &chances, classes.count)?;
            coupled(b, &pairwise, classes.count)?
        }
        None if classes.count == 2 => opposed(b, &margins)?,
        None => margins,
    };
    let shown = transform.apply(b, &scores)?;
    classes.outputs(b, &votes, &shown)
}
