use tk_ir::{PoolKind, Window};

use super::*;

/// A square window, padded to keep the size but for its stride.
fn window(case: &Case, x: ValueId, kernel: usize, stride: usize) -> Window {
    let output = case.graph.ty(x).shape[2..].iter().map(|size| size.ceil_div(stride)).collect();
    Window {
        kernel: vec![kernel; 2],
        strides: vec![stride; 2],
        dilations: vec![1; 2],
        pads: dims(&[kernel / 2; 2]),
        output,
    }
}

fn conv(case: &mut Case, x: ValueId, [outputs, groups]: [usize; 2], kernel: usize, stride: usize) -> ValueId {
    let inputs = case.graph.ty(x).shape[1].as_usize().unwrap() / groups;
    let weights = case.constant(&[outputs, inputs, kernel, kernel]);
    let window = window(case, x, kernel, stride);
    case.add(Op::Conv { window, groups }, &[x, weights])
}

fn relu(case: &mut Case, x: ValueId) -> ValueId {
    case.map(&[x], |s| s.with(Binary::Max, s.input(0), 0.0))
}

/// Checks a model on images of several sizes, the first large enough to chain, and returns its tactics.
fn check(channels: usize, model: impl Fn(&mut Case, ValueId) -> ValueId) -> Vec<String> {
    let mut case = Case::new(0);
    let [batch, height, width] = [0, 1, 1].map(|min| Dim::from(case.graph.add_symbol("size", min, 400)));
    let x = case.graph.add_input("x", Type::new(DType::F32, [batch, channels.into(), height, width]));
    let y = model(&mut case, x);
    case.graph.add_output("y", y);
    let sizes = [[2, 75, 83], [1, 45, 300], [5, 3, 9], [1, 2, 2], [0, 4, 4]];
    let runs = sizes.map(|[batch, height, width]| vec![case.random.tensor(&[batch, channels, height, width])]);
    check_runs(&case.graph, &runs);
    let layers = CpuBackend::new(None).describe(&case.graph, &options(&case.graph, &runs[0]), &[], 0).unwrap();
    layers.into_iter().map(|layer| layer.tactic).collect()
}

#[test]
fn an_inverted_residual_block_is_one_chain() {
    for (kernel, stride) in [(3, 1), (3, 2), (5, 1)] {
        let tactics = check(3, |case, x| {
            let x = conv(case, x, [6, 1], 1, 1);
            let y = conv(case, x, [90, 1], 1, 1);
            let y = relu(case, y);
            let y = conv(case, y, [90, 90], kernel, stride);
            let y = relu(case, y);
            let y = conv(case, y, [6, 1], 1, 1);
            let y = if stride == 1 { case.map(&[y, x], |s| s.binary(Binary::Add, s.input(0), s.input(1))) } else { y };
            conv(case, y, [2, 1], 1, 1)
        });
        assert!(tactics.iter().any(|tactic| tactic.ends_with("chain of 3")), "{tactics:?}");
    }
}

#[test]
fn a_stem_chains_with_its_pool() {
    let tactics = check(3, |case, x| {
        let y = conv(case, x, [24, 3], 3, 1);
        let window = window(case, y, 3, 2);
        case.add(Op::Pool { kind: PoolKind::Max, window }, &[y])
    });
    assert!(tactics.iter().any(|tactic| tactic.ends_with("chain of 2")), "{tactics:?}");
}

#[test]
fn an_upsampler_chains_with_the_copy_to_its_output() {
    let tactics = check(5, |case, x| {
        let output = case.graph.ty(x).shape[2..].iter().map(|size| size * 2 - 1).collect();
        let weights = case.constant(&[5, 7, 3, 3]);
        let window = Window { output, ..window(case, x, 3, 2) };
        case.add(Op::ConvTranspose { window, groups: 1 }, &[x, weights])
    });
    assert!(tactics.iter().any(|tactic| tactic.ends_with("chain of 2")), "{tactics:?}");
}

#[test]
fn a_residual_is_overwritten_only_at_its_last_use() {
    for reads_it_later in [false, true] {
        let mut case = Case::new(0);
        let x = case.input(&[1, 4, 9, 9]);
        let first = conv(&mut case, x, [16, 1], 1, 1);
        let y = conv(&mut case, first, [8, 1], 1, 1);
        let y = conv(&mut case, y, [16, 1], 3, 1);
        let sum = case.map(&[y, first], |s| s.with(Binary::Max, s.binary(Binary::Add, s.input(0), s.input(1)), 0.0));
        let mut y = conv(&mut case, sum, [16, 1], 1, 1);
        if reads_it_later {
            y = case.map(&[y, first], |s| s.binary(Binary::Mul, s.input(0), s.input(1)));
        }
        case.graph.add_output("y", y);
        let layers = CpuBackend::new(None).describe(&case.graph, &options(&case.graph, &case.inputs), &[], 0).unwrap();
        let in_place = layers.iter().any(|layer| layer.inputs.iter().any(|input| input.name == layer.outputs[0].name));
        assert_eq!(in_place, !reads_it_later);
        check_runs(&case.graph, &[case.inputs]);
    }
}
