use super::*;

const TYPES: [DType; 12] = {
    use DType::*;
    [Bool, I8, I16, I32, I64, U8, U16, U32, U64, F16, F32, F64]
};

fn typed_input(case: &mut Case, dtype: DType, shape: &[usize]) -> ValueId {
    let mut values = case.random.tensor(shape).to_f32();
    if !dtype.is_float() {
        values.iter_mut().step_by(2).for_each(|x| *x *= 200.0);
    }
    case.given(tk_reference::cast(&Tensor::new(shape, values), dtype).unwrap())
}

/// Whether the graph accepts the step on operands of this type.
fn is_typed(step: Scalar, dtype: DType) -> bool {
    Expr { steps: vec![Scalar::Input(0), step] }.check(&[&Type::new(dtype, [1])], 1).is_ok()
}

#[test]
fn every_operation_on_every_type() {
    use {Binary::*, Unary::*};
    let first = ExprId(0);
    for dtype in TYPES {
        let mut case = Case::new(dtype.size() as u64);
        let a = typed_input(&mut case, dtype, &[3, 21]);
        let b = typed_input(&mut case, dtype, &[3, 1]);
        let mut results = Vec::new();
        for op in
            [Neg, Abs, Sign, Not, IsNan, Floor, Ceil, Round, Sqrt, Exp, Expm1, Log, Erf, Sigmoid, Sin, Tanh, Asinh]
        {
            if is_typed(Scalar::Unary(op, first), dtype) {
                results.push(case.map(&[a], |s| s.unary(op, s.input(0))));
            }
        }
        for op in [Add, Sub, Mul, Div, Rem, Pow, Min, Max, And, Or, Xor, Shl, Equal, Less, LessEqual] {
            if is_typed(Scalar::Binary(op, first, first), dtype) {
                results.push(case.map(&[a, b], |s| s.binary(op, s.input(0), s.input(1))));
            }
        }
        results.extend(TYPES.map(|to| case.map(&[a], |s| s.cast(to, s.input(0)))));
        let chosen =
            case.map(&[a, b], |s| s.push(Scalar::Select(s.cast(DType::Bool, s.input(0)), s.input(1), s.input(0))));
        results.into_iter().for_each(|result| case.graph.add_output("result", result));
        case.check(chosen);
    }
}

#[test]
fn transcendentals_are_accurate_over_their_whole_range() {
    let special = [0.0, -0.0, 1e-20, 88.7, 88.8, -86.9, 1e30, -1e30, f32::INFINITY, f32::NEG_INFINITY, f32::NAN];
    let sweep = (-4000..4000).flat_map(|step| [step as f32 * 0.003, step as f32 * 0.0217]);
    let values: Vec<f32> = sweep.chain(special).collect();
    for op in [Unary::Exp, Unary::Erf, Unary::Tanh, Unary::Sigmoid] {
        let mut case = Case::new(0);
        let x = case.given(Tensor::new([values.len()], values.clone()));
        let y = case.map(&[x], |s| s.unary(op, s.input(0)));
        case.graph.add_output("y", y);
        let expected = tk_reference::run(&case.graph, &case.inputs).unwrap()[0].to_f32();
        for machine in machines() {
            let loaded = CpuBackend::on(machine).load(&case.graph, &options(&case.graph, &case.inputs), &[]).unwrap();
            let found = run(&mut loaded.session(0).unwrap(), &case.graph, &case.inputs)[0].to_f32();
            for ((x, found), &expected) in values.iter().zip(found).zip(&expected) {
                let close = (found - expected).abs() <= 5e-7 * expected.abs() + 2e-38 && x.abs() < 100.0;
                let same = found == expected || (found.is_nan() && expected.is_nan());
                assert!(same || close, "{op:?}({x}) is {found}, not {expected}, on {machine:?}");
            }
        }
    }
}

#[test]
fn any_layouts_and_broadcasts() {
    for seed in 0..80 {
        let mut case = Case::new(seed);
        let mut shape: Vec<usize> =
            (0..case.random.within(0..5)).map(|_| case.random.pick(&[1, 2, 3, 5, 18])).collect();
        if let Some(size) = shape.get_mut(seed as usize % 4) {
            *size = case.random.pick(&[0, 67, 67, 1100]);
        }
        let thin: Vec<usize> = shape.iter().map(|&size| case.random.pick(&[1, size])).collect();
        let inputs = [case.permuted_input(&shape), case.permuted_input(&thin)];
        let y = case.map(&inputs, |s| s.binary(Binary::Sub, s.input(0), s.unary(Unary::Exp, s.input(1))));
        case.check(y);
    }
}

#[test]
fn loads_at_computed_coordinates() {
    for seed in 0..80 {
        let mut case = Case::new(seed);
        let shape = [0; 3].map(|_| case.random.pick(&[1, 4, 19, 40]));
        let source = [0, 1, 2].map(|axis| case.random.pick(&[shape[axis], shape[axis], 3, 25, seed as usize % 9]));
        let inputs = [case.permuted_input(&source), typed_input(&mut case, DType::I32, &shape[seed as usize % 3..])];
        let kinds = [0; 3].map(|_| case.random.within(0..5));
        let y = case.map_over(dims(&shape), &inputs, |s| {
            let coordinate = |axis: usize| {
                let index = s.push(Scalar::Index(axis));
                match kinds[axis] {
                    0 => s.cast(DType::I64, s.input(1)),
                    1 => s.cast(DType::I64, s.with(Binary::Mul, s.cast(DType::F32, index), 0.7)),
                    2 => s.binary(Binary::Sub, s.push(Scalar::Index((axis + 1) % 3)), index),
                    _ => index,
                }
            };
            s.push(Scalar::Load(0, (0..3).map(coordinate).collect()))
        });
        case.check(y);
    }
}

#[test]
fn sizes_that_the_data_decides() {
    let mut case = Case::new(3);
    let x = case.input(&[40]);
    let count = case.graph.add_symbol("count", 0, 40);
    let positive = case.map(&[x], |s| s.binary(Binary::Less, s.number(DType::F32, 0.0), s.input(0)));
    let doubled = case.map(&[x], |s| s.with(Binary::Mul, s.input(0), 2.0));
    let found = case.add(Op::NonZero { count }, &[positive]);
    let picked = case.map(&[found, doubled], |s| s.push(Scalar::Load(1, vec![s.input(0)])));
    let joined = case.add(Op::Concat { axis: 0 }, &[doubled, picked]);
    [found, joined, doubled].into_iter().for_each(|output| case.graph.add_output("output", output));
    let none = Tensor::new([40], vec![-1.0f32; 40]);
    let runs = [case.inputs[0].clone(), none, case.random.tensor(&[40]), case.inputs[0].clone()];
    check_runs(&case.graph, &runs.map(|input| vec![input]));
}
