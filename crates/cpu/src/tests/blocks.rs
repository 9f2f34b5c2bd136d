//! Products with packed blocks of weights, and the rows of a KV cache.

use tk_ir::{Append, Blocks};

use super::*;

/// Each block reaches 127 times a power of two, and has only whole multiples of that, so 8 bits hold it exactly.
fn exact_blocks(random: &mut Random, shape: &[usize], block: usize) -> Tensor {
    let mut values = Vec::new();
    while values.len() < shape.iter().product() {
        let unit = random.pick(&[0.0, 1.0 / 64.0, 1.0 / 128.0, 1.0 / 1024.0]);
        let peak = random.within(0..block);
        values.extend((0..block).map(|at| unit * if at == peak { -127.0 } else { random.0.i8(-127..).into() }));
    }
    Tensor::new::<f32>(shape, values)
}

fn product(seed: u64, rows: usize) -> (Case, Blocks) {
    let mut case = if seed.is_multiple_of(3) { Case::new(seed) } else { Case::coarse(seed) };
    let blocks = Blocks {
        bits: case.random.pick(&[4, 8]),
        block: case.random.pick(&[16, 32, 48, 128]),
        rounds_input: !seed.is_multiple_of(4),
    };
    let count = case.random.pick(&[1, 3, 2500 / blocks.block]);
    let depth = count * blocks.block;
    let columns = case.random.pick(&[1, 31, 64, 150]);
    let x = exact_blocks(&mut case.random, &[rows, depth], blocks.block);
    let mut inputs = vec![case.given(x)];
    let bytes = depth * blocks.bits / 8;
    let codes = Tensor::new([columns, bytes], (0..columns * bytes).map(|_| case.random.0.u8(..)).collect());
    let scales =
        case.random.tensor(&[columns, count]).to_f32().iter().map(|scale| scale / blocks.middle() as f32).collect();
    let zeros = (0..columns * count).map(|_| case.random.within(0..1 << blocks.bits) as f32).collect();
    let dtype = if seed % 3 == 1 { DType::F16 } else { DType::F32 };
    inputs.push(case.graph.add_constant("", codes));
    for per_block in [scales, zeros].into_iter().take(case.random.within(1..3)) {
        let tensor = tk_reference::cast(&Tensor::new::<f32>([columns, count], per_block), dtype).unwrap();
        inputs.push(case.graph.add_constant("", tensor));
    }
    let y = case.add(Op::BlockMatMul(blocks), &inputs);
    let y = case.epilogue(y);
    case.graph.add_output("y", y);
    (case, blocks)
}

#[test]
fn packed_products_of_every_form() {
    for seed in 0..140 {
        let (case, blocks) = product(seed, [1, 2, 3, 4, 7, 11, 205][seed as usize % 7]);
        let layers =
            CpuBackend::new(Some(1)).describe(&case.graph, &options(&case.graph, &case.inputs), &[], 0).unwrap();
        assert!(layers.iter().any(|layer| layer.tactic.contains(&format!("{}-bit blocks", blocks.bits))), "{layers:?}");
        case.check_compiled();
    }
}

#[test]
fn a_nan_survives_the_rounding_of_its_block() {
    for seed in 1..4 {
        let (mut case, _) = product(seed, 2);
        let mut values = case.inputs[0].to_f32();
        values[5] = f32::NAN;
        case.inputs[0] = Tensor::new(case.inputs[0].shape(), values);
        case.check_compiled();
    }
}

#[test]
fn appended_rows_land_at_each_entrys_start_and_leave_the_rest() {
    let mut case = Case::new(0);
    let rows = case.permuted_input(&[3, 2, 4, 19]);
    let starts = case.given(Tensor::new([3], vec![0i64, 5, 2]));
    let steps = Steps::default();
    steps.with(Binary::Mul, steps.input(0), 2.0);
    let op = Append { shape: dims(&[3, 2, 4, 19]), expr: steps.0.into_inner(), axis: 2, length: 9.into() };
    let cache = case.add(Op::Append(op), &[rows, starts]);
    case.graph.add_output("cache", cache);
    let expected = tk_reference::run(&case.graph, &case.inputs).unwrap()[0].to_f32();
    for machine in machines() {
        let loaded = CpuBackend::on(machine).load(&case.graph, &options(&case.graph, &case.inputs), &[]).unwrap();
        let found = run(&mut loaded.session(0).unwrap(), &case.graph, &case.inputs)[0].to_f32();
        for (position, &expected) in expected.iter().enumerate() {
            // The cache lies with its rows outermost, and the test's outputs start as NaN.
            let found = found[(position / 19 % 9 * 6 + position / 19 / 9) * 19 + position % 19];
            assert!(if expected == 0.0 { found.is_nan() } else { found == expected }, "{position} on {machine:?}");
        }
    }
}
