//! BF16 arithmetic, on vectors and on AMX's tiles, and tensors that are stored in BF16.

use tk_engine::Precision;
use tk_ir::Window;
use tk_passes::Kernel;

use super::convolutions::{convolution, matrix_product};
use super::rows::{banded_attention, masked_attention};
use super::*;
use crate::kernels::{Choice, has_weights};
use crate::legalize::{CpuProgram, is_depthwise};

/// For operands that BF16 holds, the results are as exact as those of FP32.
const EXACT: f64 = 1e-5;
/// For results that were rounded a few times on their way.
const ROUNDED: f64 = 8e-3;

fn choice(kernel: &Kernel) -> Choice {
    match kernel.op {
        Op::Conv { groups, .. } | Op::ConvTranspose { groups, .. } if is_depthwise(groups, &kernel.inputs[1].shape) => {
            Choice::Direct
        }
        Op::Attention(_) if kernel.inputs[1..3].iter().all(|view| view.is_unit(3)) => Choice::Bf16,
        ref op if has_weights(op) => Choice::Bf16,
        _ => Choice::Direct,
    }
}

/// Runs every layer that can in BF16, and returns how many write BF16.
fn check_in_bf16((mut case, output): (Case, ValueId), tolerance: f64) -> usize {
    case.graph.add_output("output", output);
    let expected = tk_reference::run(&case.graph, &case.inputs).unwrap();
    let choose = |program: &CpuProgram| Ok(program.layers.iter().map(|layer| choice(&layer.kernel)).collect());
    let mut options = options(&case.graph, &case.inputs);
    options.precision = Precision::BF16;
    let compile = || crate::compile(&case.graph, &options).unwrap();
    for machine in machines_with_tiles().filter(|machine| machine.isa.has_bf16()) {
        let mut session = crate::launcher::load(vec![compile()], &choose, machine).unwrap().session(0).unwrap();
        let found = run(&mut session, &case.graph, &case.inputs);
        let difference = tk_reference::compare::compare_above(&found[0], &expected[0], 1.0);
        assert!(difference.is_within(tolerance), "{difference} on {machine:?}\n{}", case.graph);
    }
    let mut program = compile();
    program.narrow_activations(&choose(&program).unwrap());
    program.layers.iter().filter(|layer| layer.kernel.outputs[0].dtype == DType::BF16).count()
}

#[test]
fn convolutions_of_every_geometry() {
    println!("{:?}", Isa::detect());
    for seed in 0..120 {
        check_in_bf16(convolution(Case::coarse(seed), seed, seed % 4 == 3), EXACT);
    }
}

/// A window that keeps the size of an image but for its strides.
fn same_window(image: &[usize], kernel: &[usize], stride: usize, dilation: usize) -> Window {
    Window {
        kernel: kernel.to_vec(),
        strides: vec![stride; image.len()],
        dilations: vec![dilation; image.len()],
        pads: kernel.iter().map(|taps| (taps / 2 * dilation).into()).collect(),
        output: image.iter().map(|&size| size.div_ceil(stride).into()).collect(),
    }
}

/// AMX reads these from their patches: lines that are cut or joined, several images, strides, taps that lie far apart,
/// three axes, groups, and more than one pass.
#[test]
fn convolutions_of_whole_tiles_of_channels() {
    struct Geometry {
        image: &'static [usize],
        kernel: &'static [usize],
        stride: usize,
        dilation: usize,
        groups: usize,
        channels: usize,
    }
    let usual = Geometry { image: &[], kernel: &[3, 3], stride: 1, dilation: 1, groups: 1, channels: 32 };
    let geometries = [
        Geometry { image: &[61, 21], ..usual },
        Geometry { image: &[9, 37], kernel: &[3, 1], dilation: 5, groups: 2, channels: 96, ..usual },
        Geometry { image: &[3300], kernel: &[2], dilation: 3, ..usual },
        Geometry { image: &[2500], kernel: &[3], dilation: 1100, ..usual },
        Geometry { image: &[3, 4, 20], kernel: &[2, 2, 3], dilation: 2, ..usual },
        Geometry { image: &[3, 22], channels: 192, ..usual },
        Geometry { image: &[7, 7], channels: 320, ..usual },
        Geometry { image: &[15, 14], stride: 2, channels: 64, ..usual },
        Geometry { image: &[20, 31], kernel: &[5, 1], stride: 3, dilation: 2, ..usual },
    ];
    for (seed, Geometry { image, kernel, stride, dilation, groups, channels }) in geometries.into_iter().enumerate() {
        let mut case = Case::coarse(seed as u64);
        let rank = image.len();
        let x = case.input(&[&[2], image, &[groups * channels]].concat());
        let x = case.add(Op::Transpose { perm: [0, rank + 1].into_iter().chain(1..=rank).collect() }, &[x]);
        let weights = case.constant(&[&[groups * 35, channels], kernel].concat());
        let y = case.add(Op::Conv { window: same_window(image, kernel, stride, dilation), groups }, &[x, weights]);
        let y = case.epilogue(y);
        check_in_bf16((case, y), EXACT);
    }
}

/// A thread rounds the rows for its first task alone. The second product finds those of the first in its scratch memory.
#[test]
fn wide_products_of_few_rows() {
    let mut case = Case::coarse(0);
    let weights = case.constant(&[96, 3072]);
    let [first, second] = [(); 2].map(|()| {
        let x = case.input(&[70, 96]);
        case.add(Op::MatMul, &[x, weights])
    });
    let both = case.add(Op::Concat { axis: 0 }, &[first, second]);
    check_in_bf16((case, both), EXACT);
}

#[test]
fn products_of_awkward_sizes() {
    for seed in 0..100 {
        check_in_bf16(matrix_product(Case::coarse(seed), seed), EXACT);
    }
}

#[test]
fn attention() {
    for seed in 0..40 {
        check_in_bf16(masked_attention(Case::coarse(seed), seed), ROUNDED);
        check_in_bf16(banded_attention(Case::coarse(seed), seed), ROUNDED);
    }
}

/// A convolution whose results are about as large as its inputs.
fn layer(case: &mut Case, x: ValueId, channels: usize, taps: usize) -> ValueId {
    let shape = case.shape(x);
    let weights = case.constant(&[channels, shape[1], taps, taps]);
    let weights = case.map(&[weights], |s| s.with(Binary::Div, s.input(0), (shape[1] as f64).sqrt() * taps as f64));
    case.add(Op::Conv { window: same_window(&shape[2..], &[taps, taps], 1, 1), groups: 1 }, &[x, weights])
}

#[test]
fn tensors_between_rounding_layers_are_stored_in_bf16() {
    for (seed, channels) in [32, 21, 72].into_iter().enumerate() {
        let mut case = Case::new(seed as u64);
        let x = case.input(&[2, 16, 11, 9]);
        let stream = layer(&mut case, x, channels, 3);
        let inner = layer(&mut case, stream, 40, 1);
        let inner = case.map(&[inner], |s| s.binary(Binary::Mul, s.input(0), s.unary(Unary::Sigmoid, s.input(0))));
        let branch = layer(&mut case, inner, channels, 3);
        let sum =
            case.map(&[branch, stream], |s| s.with(Binary::Max, s.binary(Binary::Add, s.input(0), s.input(1)), 0.0));
        let last = layer(&mut case, sum, channels, 1);
        let y = case.map(&[last, sum], |s| s.binary(Binary::Add, s.input(0), s.input(1)));
        // The input's copy, and the results of three convolutions.
        assert_eq!(check_in_bf16((case, y), ROUNDED), 4);
    }
}

#[test]
fn a_tensor_that_an_fp32_layer_reads_stays_fp32() {
    let mut case = Case::new(0);
    let x = case.input(&[1, 3, 6, 6]);
    let shared = layer(&mut case, x, 32, 3);
    let rounded = layer(&mut case, shared, 32, 3);
    let exact = case.add(Op::Softmax { axis: 1, log: false }, &[shared]);
    let y = case.map(&[rounded, exact], |s| s.binary(Binary::Mul, s.input(0), s.input(1)));
    assert_eq!(check_in_bf16((case, y), ROUNDED), 0);
}

#[test]
fn only_layers_that_may_round_take_bf16() {
    let mut case = Case::new(0);
    let mut x = case.input(&[40, 64]);
    for _ in 0..2 {
        let weights = case.constant(&[64, 64]);
        x = case.add(Op::MatMul, &[x, weights]);
    }
    case.graph.add_output("y", x);
    for isa in machines_with_tiles().map(|machine| machine.isa) {
        let rounds = |options: &Options| -> Vec<bool> {
            tactics(&case, options, isa).iter().map(|tactic| tactic.ends_with("bf16")).collect()
        };
        let mut options = options(&case.graph, &case.inputs);
        assert_eq!(rounds(&options), [false, false]);
        options.precision = Precision::BF16;
        options.fp32_layers = vec!["node 1".into()];
        assert_eq!(rounds(&options), [isa.has_bf16(), false]);
    }
}
