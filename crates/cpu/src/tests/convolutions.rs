use tk_ir::{PoolKind, Window};

use super::*;

/// A window of this kernel with random steps and padding, and the shape of an image that suits it.
fn window(random: &mut Random, kernel: Vec<usize>, transposed: bool) -> (Window, Vec<usize>) {
    let rank = kernel.len();
    let strides: Vec<usize> = (0..rank).map(|_| random.pick(&[1, 1, 2, 3])).collect();
    let dilations: Vec<usize> = (0..rank).map(|_| random.pick(&[1, 1, 2])).collect();
    let mut pads = Vec::new();
    let mut output = Vec::new();
    let mut image = Vec::new();
    for axis in 0..rank {
        let span = (kernel[axis] - 1) * dilations[axis] + 1;
        let before = random.within(0..span + 1);
        let after = random.within(0..span);
        let size = random.within(1..if axis + 1 == rank { 60 / rank } else { 7 });
        let size = if transposed { size } else { size.max(span.saturating_sub(before + after)) };
        output.push(match transposed {
            true => ((size - 1) * strides[axis] + span + 1).saturating_sub(before + after).max(1),
            false => (size + before + after - span) / strides[axis] + 1,
        });
        pads.push(before);
        image.push(size);
    }
    (Window { kernel, strides, dilations, pads: dims(&pads), output: dims(&output) }, image)
}

pub fn random_window(random: &mut Random, transposed: bool) -> (Window, Vec<usize>) {
    let kernel = (0..random.pick(&[1, 2, 2, 2, 3])).map(|_| random.pick(&[1, 1, 2, 3, 3, 4])).collect();
    window(random, kernel, transposed)
}

/// Keeps the output channels-last, as it is between two layers, by pooling single pixels.
pub fn then_read_as_image(case: &mut Case, x: ValueId) -> ValueId {
    let output = case.graph.ty(x).shape[2..].to_vec();
    let ones = vec![1; output.len()];
    let pads = vec![Dim::ZERO; output.len()];
    let window = Window { kernel: ones.clone(), strides: ones.clone(), dilations: ones, pads, output };
    case.add(Op::Pool { kind: PoolKind::Max, window }, &[x])
}

pub fn convolution(mut case: Case, seed: u64, transposed: bool) -> (Case, ValueId) {
    let (window, image) = random_window(&mut case.random, transposed);
    let (groups, inputs, outputs) = match case.random.within(0..4) {
        0 => (case.random.pick(&[2, 8, 19, 37]), 1, 1),
        1 => (case.random.within(2..4), case.random.within(1..10), case.random.within(1..20)),
        _ => (1, case.random.pick(&[1, 3, 8, 17, 67]), case.random.pick(&[1, 5, 16, 23, 40, 71])),
    };
    let batch = case.random.within(1..3);
    let x = case.permuted_input(&[&[batch, groups * inputs], &image[..]].concat());
    let channels = if transposed { [groups * inputs, outputs] } else { [groups * outputs, inputs] };
    let shape = [&channels, &window.kernel[..]].concat();
    let weights = if seed.is_multiple_of(5) { case.permuted_input(&shape) } else { case.constant(&shape) };
    let operands = [x, weights, case.constant(&[groups * outputs])];
    let op = if transposed { Op::ConvTranspose { window, groups } } else { Op::Conv { window, groups } };
    let y = case.add(op, &operands[..2 + usize::from(!seed.is_multiple_of(3))]);
    let y = case.epilogue(y);
    let y = if seed.is_multiple_of(2) { then_read_as_image(&mut case, y) } else { y };
    (case, y)
}

#[test]
fn convolutions_of_every_geometry() {
    (0..200).map(|seed| convolution(Case::new(seed), seed, false)).for_each(|(case, y)| case.check(y));
}

#[test]
fn transposed_convolutions_of_every_geometry() {
    (0..120).map(|seed| convolution(Case::new(seed), seed, true)).for_each(|(case, y)| case.check(y));
}

#[test]
fn pools_of_every_geometry() {
    for seed in 0..90 {
        let mut case = Case::new(seed);
        let (window, image) = random_window(&mut case.random, false);
        let pads_after = dims(&vec![case.random.within(0..3); image.len()]);
        let kind = case.random.pick(&[PoolKind::Max, PoolKind::Average, PoolKind::PaddedAverage { pads_after }]);
        let channels = case.random.pick(&[1, 3, 16, 21]);
        let x = case.permuted_input(&[&[2, channels], &image[..]].concat());
        let y = case.add(Op::Pool { kind, window }, &[x]);
        let y = case.epilogue(y);
        case.check(y);
    }
}

pub fn matrix_product(mut case: Case, seed: u64) -> (Case, ValueId) {
    let m = case.random.pick(&[0, 1, 5, 7, 13, 49, 211]);
    let k = case.random.pick(&[0, 1, 3, 16, 65, 801, 1601]);
    let n = case.random.pick(&[0, 1, 9, 24, 33, 64, 130]);
    let batch = case.random.pick(&[&[][..], &[], &[3], &[2, 2]]);
    let a = case.permuted_input(&[batch, &[m, k]].concat());
    let shape = [if seed.is_multiple_of(2) { batch } else { &[] }, &[k, n]].concat();
    let b = if seed.is_multiple_of(3) { case.permuted_input(&shape) } else { case.constant(&shape) };
    let bias = case.constant(&[n]);
    let y = case.add(Op::MatMul, &[a, b, bias][..2 + usize::from(seed % 5 > 1)]);
    let y = case.epilogue(y);
    (case, y)
}

#[test]
fn matrix_products_of_awkward_sizes() {
    (0..120).map(|seed| matrix_product(Case::new(seed), seed)).for_each(|(case, y)| case.check(y));
}

#[test]
fn sixteen_bit_weights_and_activations() {
    for (activations, weights) in [(DType::F32, DType::F16), (DType::F16, DType::F16), (DType::BF16, DType::F32)] {
        let mut case = Case::new(1);
        let a = case.random.tensor(&[9, 20]);
        let b = case.random.tensor(&[20, 11]);
        let a = case.given(tk_reference::cast(&a, activations).unwrap());
        let b = case.graph.add_constant("", tk_reference::cast(&b, weights).unwrap());
        let y = case.add(Op::MatMul, &[a, b]);
        let y = case.map(&[y], |s| s.binary(Binary::Max, s.input(0), s.number(activations, 0.0)));
        case.check(y);
    }
}

#[test]
fn one_session_follows_changing_sizes() {
    let mut case = Case::new(2);
    let [batch, height, width] = [0, 1, 1].map(|min| Dim::from(case.graph.add_symbol("size", min, 50)));
    let x = case.graph.add_input("x", Type::new(DType::F32, [batch, 8.into(), height.clone(), width.clone()]));
    let window = Window {
        kernel: vec![3, 3],
        strides: vec![1, 1],
        dilations: vec![1, 1],
        pads: dims(&[1, 1]),
        output: vec![height, width],
    };
    let weights = case.constant(&[8, 8, 3, 3]);
    let y = case.add(Op::Conv { window: window.clone(), groups: 1 }, &[x, weights]);
    let y = case.add(Op::Conv { window, groups: 1 }, &[y, weights]);
    case.graph.add_output("y", y);
    let shapes = [[1, 8, 20, 20], [3, 8, 50, 31], [0, 8, 4, 4], [1, 8, 1, 1], [1, 8, 20, 20]];
    check_runs(&case.graph, &shapes.map(|shape| vec![case.random.tensor(&shape)]));
}
