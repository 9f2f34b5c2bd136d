//! Weights that stay in 16 bits, and models of 16-bit floats.

use super::*;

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
