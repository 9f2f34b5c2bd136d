//! BF16 arithmetic, on vectors and on AMX's tiles, and weights that stay in 16 bits.

use tk_engine::Precision;
use tk_ir::Window;

use super::convolutions::{convolution, matrix_product};
use super::*;
use crate::kernels::{Choice, has_weights};
use crate::legalize::{CpuProgram, is_depthwise};

/// The operands are numbers that BF16 holds, so the results are as exact as those of FP32.
fn check_in_bf16((mut case, output): (Case, ValueId)) {
    case.graph.add_output("output", output);
    let expected = tk_reference::run(&case.graph, &case.inputs).unwrap();
    let choice = |kernel: &tk_passes::Kernel| match kernel.op {
        Op::Conv { groups, .. } | Op::ConvTranspose { groups, .. } if is_depthwise(groups, &kernel.inputs[1].shape) => {
            Choice::Direct
        }
        ref op if has_weights(op) => Choice::Bf16,
        _ => Choice::Direct,
    };
    let choose = |program: &CpuProgram| Ok(program.layers.iter().map(|layer| choice(&layer.kernel)).collect());
    for machine in machines_with_tiles().filter(|machine| machine.isa.has_bf16()) {
        let program = crate::compile(&case.graph, &options(&case.graph, &case.inputs)).unwrap();
        let mut session = crate::launcher::load(vec![program], &choose, machine).unwrap().session(0).unwrap();
        let found = run(&mut session, &case.graph, &case.inputs);
        assert_close(&found[0], &expected[0], &|| format!("{machine:?}\n{}", case.graph));
    }
}

#[test]
fn bf16_convolutions_of_every_geometry() {
    println!("{:?}", Isa::detect());
    (0..120).for_each(|seed| check_in_bf16(convolution(Case::coarse(seed), seed, seed % 4 == 3)));
}

/// These suit AMX's patches: lines that are cut or joined, dilations, three axes, groups, and more than one pass.
#[test]
fn bf16_convolutions_of_whole_tiles_of_channels() {
    struct Geometry {
        image: &'static [usize],
        kernel: &'static [usize],
        dilation: usize,
        groups: usize,
        channels: usize,
    }
    let geometries = [
        Geometry { image: &[41, 21], kernel: &[3, 3], dilation: 1, groups: 1, channels: 32 },
        Geometry { image: &[9, 37], kernel: &[3, 1], dilation: 5, groups: 2, channels: 96 },
        Geometry { image: &[3300], kernel: &[2], dilation: 3, groups: 1, channels: 32 },
        Geometry { image: &[3, 4, 20], kernel: &[2, 2, 3], dilation: 2, groups: 1, channels: 32 },
        Geometry { image: &[3, 22], kernel: &[3, 3], dilation: 1, groups: 1, channels: 192 },
    ];
    for (seed, Geometry { image, kernel, dilation, groups, channels }) in geometries.into_iter().enumerate() {
        let mut case = Case::coarse(seed as u64);
        let rank = image.len();
        let x = case.input(&[&[2], image, &[groups * channels]].concat());
        let x = case.add(Op::Transpose { perm: [0, rank + 1].into_iter().chain(1..=rank).collect() }, &[x]);
        let weights = case.constant(&[&[groups * 35, channels], kernel].concat());
        let window = Window {
            kernel: kernel.to_vec(),
            strides: vec![1; rank],
            dilations: vec![dilation; rank],
            pads: kernel.iter().map(|taps| (taps / 2 * dilation).into()).collect(),
            output: image.iter().map(|&size| size.into()).collect(),
        };
        let y = case.add(Op::Conv { window, groups }, &[x, weights]);
        let y = case.epilogue(y);
        check_in_bf16((case, y));
    }
}

#[test]
fn bf16_products_of_awkward_sizes() {
    (0..100).for_each(|seed| check_in_bf16(matrix_product(Case::coarse(seed), seed)));
}

fn tactics(case: &Case, options: &Options, isa: Isa) -> Vec<String> {
    let layers = CpuBackend::on(Machine { isa, threads: 1 }).describe(&case.graph, options, &[], 0).unwrap();
    layers.into_iter().map(|layer| layer.tactic).collect()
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

#[test]
fn sixteen_bit_weights_stay_so_for_any_number_of_rows() {
    for seed in 0..24 {
        let mut case = Case::new(seed);
        let rows = [1, 2, 3, 7, 9, 230][seed as usize % 6];
        let [depth, columns] = case.random.pick(&[[301, 70], [1601, 17], [130, 193]]);
        let x = case.permuted_input(&[rows, depth]);
        let weights = case.random.tensor(&[columns, depth]);
        let dtype = case.random.pick(&[DType::F16, DType::BF16]);
        let weights = case.graph.add_constant("", tk_reference::cast(&weights, dtype).unwrap());
        let weights = case.add(Op::Transpose { perm: vec![1, 0] }, &[weights]);
        let bias = case.constant(&[columns]);
        let y = case.add(Op::MatMul, &[x, weights, bias]);
        let y = case.epilogue(y);
        case.graph.add_output("y", y);
        let loaded = CpuBackend::new(Some(1)).load(&case.graph, &options(&case.graph, &case.inputs), &[]).unwrap();
        assert!(loaded.weight_bytes() < 2 * (depth + 4) * columns.next_multiple_of(64) + 64);
        check_runs(&case.graph, &[case.inputs]);
    }
}

#[test]
fn casts_to_sixteen_bits_round_as_the_interpreter_does() {
    let edges =
        [0.0, -0.0, 65519.9, 65520.0, 6e-8, 2.9e-8, 1e-40, f32::MAX, f32::INFINITY, f32::from_bits(0x7f80_0001)];
    let ties = (0..64).map(|step| 1.0 + step as f32 / 2048.0);
    let values: Vec<f32> = edges.into_iter().chain(ties).collect();
    for dtype in [DType::F16, DType::BF16] {
        let mut case = Case::new(0);
        let x = case.given(Tensor::new([values.len()], values.clone()));
        let narrow = case.map(&[x], |s| s.cast(dtype, s.input(0)));
        let wide = case.map(&[narrow], |s| s.cast(DType::F32, s.input(0)));
        let rounded = case.map(&[x], |s| s.cast(DType::F32, s.cast(dtype, s.unary(Unary::Neg, s.input(0)))));
        [narrow, wide, rounded].into_iter().for_each(|value| case.graph.add_output(format!("{value:?}"), value));
        let expected = tk_reference::run(&case.graph, &case.inputs).unwrap();
        for machine in machines() {
            let loaded = CpuBackend::on(machine).load(&case.graph, &options(&case.graph, &case.inputs), &[]).unwrap();
            let found = run(&mut loaded.session(0).unwrap(), &case.graph, &case.inputs);
            let text = |tensors: &[Tensor]| format!("{:?}", tensors.iter().map(Tensor::to_f32).collect::<Vec<_>>());
            assert_eq!(text(&found), text(&expected), "{machine:?}");
        }
    }
}

#[test]
fn a_sixteen_bit_model_has_no_conversions_between_its_layers() {
    let mut case = Case::new(0);
    let halves = |case: &mut Case, shape: &[usize]| tk_reference::cast(&case.random.tensor(shape), DType::F16).unwrap();
    let input = halves(&mut case, &[5, 20]);
    let mut x = case.given(input);
    for _ in 0..3 {
        let weights = halves(&mut case, &[20, 20]);
        let weights = case.graph.add_constant("", weights);
        x = case.add(Op::MatMul, &[x, weights]);
        x = case.add(Op::Normalize { first_axis: 1, epsilon: 1e-5, centre: true }, &[x]);
    }
    // Six layers, and one conversion at each end.
    case.graph.add_output("y", x);
    assert_eq!(tactics(&case, &options(&case.graph, &case.inputs), Isa::detect()[0]).len(), 8);
    check_runs(&case.graph, &[case.inputs]);
}
