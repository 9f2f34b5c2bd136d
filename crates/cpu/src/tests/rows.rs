use tk_ir::ReduceKind;
use tk_ir::{Attention, Band, PlainMask};

use super::*;

fn random_shape(random: &mut Random) -> Vec<usize> {
    (0..random.within(1..4)).map(|_| random.pick(&[1, 2, 7, 16, 37, 70])).collect()
}

#[test]
fn softmax_and_normalization_on_any_axis() {
    for seed in 0..80 {
        let mut case = Case::new(seed);
        let shape = random_shape(&mut case.random);
        let axis = case.random.within(0..shape.len());
        let flag = seed % 4 < 2;
        let x = case.permuted_input(&shape);
        let op = match seed % 2 {
            0 => Op::Softmax { axis, log: flag },
            _ => Op::Normalize { first_axis: axis, epsilon: 1e-3, centre: flag },
        };
        let y = case.add(op, &[x]);
        let y = case.epilogue(y);
        case.check(y);
    }
}

#[test]
fn reductions_over_any_axes() {
    use ReduceKind::*;
    for seed in 0..140 {
        let mut case = Case::new(seed);
        let last = seed.is_multiple_of(2);
        let kind = [Sum, Mean, Product, Max, Min, ArgMax { last }, ArgMin { last }][seed as usize % 7];
        let mut shape = random_shape(&mut case.random);
        let mut axes: Vec<usize> = (0..shape.len()).filter(|_| case.random.pick(&[true, false])).collect();
        if !matches!(kind, Sum | Mean | Max | Min) {
            axes = vec![case.random.within(0..shape.len())];
        }
        if seed % 20 == 0 {
            shape[0] = 0;
        }
        let x = case.permuted_input(&shape);
        // Whole numbers tie, and the root of a negative one is NaN.
        let x = case.map(&[x], |s| match seed % 3 {
            0 => s.unary(Unary::Round, s.input(0)),
            1 => s.unary(Unary::Sqrt, s.with(Binary::Add, s.input(0), 1.98)),
            _ => s.input(0),
        });
        let y = case.add(Op::Reduce { kind, axes }, &[x]);
        case.check(y);
    }
}

pub fn masked_attention(mut case: Case, seed: u64) -> (Case, ValueId) {
    let s = case.random.pick(&[1, 7, 53]);
    let t = case.random.pick(&[0, 1, 2, 19, 70]);
    let d = case.random.pick(&[1, 8, 33]);
    let e = case.random.pick(&[3, 24, 64]);
    let mut inputs = [[2, 2, s, d], [2, 2, t, d], [2, 2, t, e]].map(|shape| case.permuted_input(&shape)).to_vec();
    if !seed.is_multiple_of(4) {
        let shape = case.random.pick(&[[2, 1, 1, t], [1, 2, s, t], [2, 2, s, 1]]);
        let mask = case.permuted_input(&shape);
        inputs.push(case.map(&[mask], |s| {
            let hidden = s.number(DType::F32, f64::NEG_INFINITY);
            s.push(Scalar::Select(s.with(Binary::Less, s.input(0), 0.0), hidden, s.input(0)))
        }));
    }
    let form = if inputs.len() > 3 {
        [PlainMask::Added, PlainMask::Replacing][usize::from(seed >= 20)]
    } else {
        PlainMask::Absent
    };
    let scores = form.expression(DType::F32);
    let op = Attention { scale: 0.3, scores, band: Band::default(), zero_nan: !seed.is_multiple_of(3) };
    let y = case.add(Op::Attention(op), &inputs);
    (case, y)
}

#[test]
fn attention_with_masks_and_rows_masked_whole() {
    (0..40).map(|seed| masked_attention(Case::new(seed), seed)).for_each(|(case, y)| case.check(y));
}

pub fn banded_attention(mut case: Case, seed: u64) -> (Case, ValueId) {
    let [heads, key_heads] = case.random.pick(&[[1, 1], [6, 2], [5, 1]]);
    let batch = case.random.within(1..3);
    let s = case.random.pick(&[1, 1, 2, 59]);
    let t = case.random.pick(&[1, 17, 75, 150]);
    let [d, e] = case.random.pick(&[[64, 64], [5, 83], [40, 8]]);
    let dtype = if seed.is_multiple_of(3) { DType::F16 } else { DType::F32 };
    let shapes = [[batch, heads, s, d], [batch, key_heads, t, d], [batch, key_heads, t, e]];
    let tensors = shapes.map(|shape| tk_reference::cast(&case.random.tensor(&shape), dtype).unwrap());
    let mut inputs = tensors.map(|tensor| case.given(tensor)).to_vec();
    let mut scores = Expr::identity();
    if seed.is_multiple_of(2) {
        // A soft cap, and then a mask by each row's length.
        let lengths = (0..batch).map(|_| case.random.within(1..t + 1) as i64).collect();
        inputs.push(case.given(Tensor::new([batch, 1, 1, 1], lengths)));
        let steps = Steps::default();
        let capped = steps.unary(Unary::Tanh, steps.input(0));
        let is_seen = steps.binary(Binary::Less, steps.push(Scalar::Index(3)), steps.input(1));
        steps.push(Scalar::Select(is_seen, capped, steps.number(dtype, f64::NEG_INFINITY)));
        scores = steps.0.into_inner();
    }
    let past = t as i64 - s as i64;
    let [low, high] =
        case.random.pick(&[[None, None], [None, Some(past)], [Some(past - 20), Some(past)], [Some(70), None]]);
    let band = Band { low: low.map(Dim::from), high: high.map(Dim::from) };
    let y = case.add(Op::Attention(Attention { scale: 0.1, scores, band, zero_nan: !seed.is_multiple_of(5) }), &inputs);
    (case, y)
}

#[test]
fn attention_with_grouped_heads_bands_and_expressions() {
    for seed in 0..90 {
        let (mut case, y) = banded_attention(Case::new(seed), seed);
        case.graph.add_output("y", y);
        case.check_compiled();
    }
}
