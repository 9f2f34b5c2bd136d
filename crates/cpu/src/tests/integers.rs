//! The kernels that read codes. Their sums are exact and their epilogues keep the model's order, so codes must be equal.

use tk_ir::{PoolKind, Window};

use super::convolutions::{random_window, then_read_as_image};
use super::*;
use crate::kernels::integer::reads_codes;
use crate::kernels::{Choice, MicroKernel, Tile};

fn limits(dtype: DType) -> [f64; 2] {
    if dtype == DType::U8 { [0.0, 255.0] } else { [-128.0, 127.0] }
}

/// Over the whole range, and often at its ends, where instructions that saturate go wrong.
fn codes(random: &mut Random, dtype: DType, shape: &[usize]) -> Tensor {
    let mut byte = |_| if random.within(0..2) == 0 { random.pick(&[0, 127, 128, 255]) } else { random.0.u8(..) };
    Tensor::from_bytes(dtype, shape.to_vec(), (0..shape.iter().product()).map(&mut byte).collect::<Vec<u8>>()).unwrap()
}

fn coded_input(case: &mut Case, shape: &[usize]) -> ValueId {
    let dtype = case.random.pick(&[DType::U8, DType::I8]);
    let tensor = codes(&mut case.random, dtype, shape);
    case.given(tensor)
}

/// The product of an input and weights that are both plain casts.
fn product(case: &mut Case, op: Op, x: ValueId, weights: Tensor) -> ValueId {
    let weights = case.graph.add_constant("", weights);
    let operands = [x, weights].map(|codes| case.map(&[codes], |s| s.cast(DType::F32, s.input(0))));
    case.add(op, &operands)
}

fn quantized(s: &Steps, x: ExprId, scale: f64, zero: f64, dtype: DType) -> ExprId {
    let [low, high] = limits(dtype);
    let steps = s.unary(Unary::Round, s.with(Binary::Div, x, scale));
    s.cast(dtype, s.with(Binary::Min, s.with(Binary::Max, s.with(Binary::Add, steps, zero), low), high))
}

fn dequantized(s: &Steps, codes: ExprId, scale: f64, zero: f64) -> ExprId {
    s.with(Binary::Mul, s.with(Binary::Sub, s.cast(DType::F32, codes), zero), scale)
}

/// One of the epilogues of quantized models, or one that the steps in registers cannot take whole.
fn requantize(case: &mut Case, sums: ValueId, axis: usize, depth: usize) -> ValueId {
    let shape = case.shape(sums);
    let kind = case.random.within(0..9);
    let by_channel = [vec![shape[axis]], vec![1; shape.len() - axis - 1]].concat();
    let scale = case.constant(&by_channel);
    let bias = case.constant(&by_channel);
    let residual = coded_input(case, &shape);
    let residual =
        if axis == 1 && shape.len() > 2 && kind != 8 { then_read_as_image(case, residual) } else { residual };
    let to = case.random.pick(&[DType::U8, DType::I8]);
    let unit = 1e-4 / (depth as f64).sqrt();
    case.map(&[sums, scale, bias, residual], |s| {
        let scaled = |sums: ExprId| s.binary(Binary::Mul, sums, s.with(Binary::Mul, s.input(1), unit));
        let y = s.binary(Binary::Add, scaled(s.input(0)), s.input(2));
        let residual = dequantized(s, s.input(3), 0.01, 3.0);
        match kind {
            0 => s.input(0),
            1 => s.with(Binary::Max, y, 0.0),
            2 => quantized(s, s.with(Binary::Max, y, 0.0), 0.03, 0.0, to),
            3 | 8 => quantized(s, s.with(Binary::Max, s.binary(Binary::Add, residual, y), 0.0), 0.03, 5.0, to),
            4 => {
                let y = dequantized(s, quantized(s, y, 0.02, -7.0, DType::I8), 0.02, -7.0);
                quantized(s, s.binary(Binary::Add, y, residual), 0.04, 1.0, to)
            }
            5 => {
                let bias = s.cast(DType::I32, s.with(Binary::Mul, s.input(2), 1000.0));
                let sums = s.binary(Binary::Add, s.cast(DType::I32, s.with(Binary::Sub, s.input(0), 0.5)), bias);
                quantized(s, scaled(s.cast(DType::F32, sums)), 0.03, 9.0, to)
            }
            6 => quantized(s, s.binary(Binary::Mul, y, s.with(Binary::Max, y, 0.5)), 0.05, 2.0, to),
            _ => s.binary(Binary::Sub, y, s.binary(Binary::Mul, residual, s.input(2))),
        }
    })
}

/// Checks every machine and every tile, and that no layer fell back to floats or the interpreter.
fn check_exactly(mut case: Case, output: ValueId) {
    case.graph.add_output("y", output);
    let expected = tk_reference::run(&case.graph, &case.inputs).unwrap();
    let compile = || crate::compile(&case.graph, &options(&case.graph, &case.inputs)).unwrap();
    let mut tiles = vec![None];
    for layer in compile().layers {
        assert!(
            !layer.interpreted && (!crate::kernels::has_weights(&layer.kernel.op) || reads_codes(&layer.kernel)),
            "{}",
            case.graph
        );
        if let Op::Conv { window, groups: 1 } = &layer.kernel.op {
            tiles.extend(Tile::candidates(window, &layer.kernel.inputs[0]).into_iter().map(Some));
        }
    }
    for (machine, tile) in machines_with_tiles().flat_map(|machine| tiles.iter().map(move |&tile| (machine, tile))) {
        if tile.is_none() || !machine.isa.has_quads() {
            let program = compile();
            let choices =
                program.layers.iter().map(|layer| tile.filter(|_| matches!(layer.kernel.op, Op::Conv { .. })));
            let choices = choices.map(|tile| tile.map_or(Choice::Direct, Choice::Winograd)).collect();
            let loaded = crate::launcher::load(vec![program], &|_| Ok(Vec::clone(&choices)), machine).unwrap();
            let found = run(&mut loaded.session(0).unwrap(), &case.graph, &case.inputs);
            let pairs = found[0].to_f64().into_iter().zip(expected[0].to_f64());
            let wrong = pairs.enumerate().find(|(_, (found, expected))| found != expected);
            assert!(
                wrong.is_none() && found[0].shape() == expected[0].shape(),
                "{wrong:?} with {tile:?} on {machine:?}\n{}",
                case.graph
            );
        }
    }
}

fn check_image(mut case: Case, sums: ValueId, depth: usize) {
    let y = requantize(&mut case, sums, 1, depth);
    let y = if case.random.within(0..4) > 0 { then_read_as_image(&mut case, y) } else { y };
    check_exactly(case, y);
}

#[test]
fn convolutions_of_codes() {
    let names: Vec<String> = machines_with_tiles()
        .map(|Machine { isa, .. }| MicroKernel::exact(DType::U8, DType::I8, isa).name(isa))
        .collect();
    println!("instruction sets: {}", names.join(", "));
    for seed in 0..150 {
        let mut case = Case::new(seed);
        let transposed = seed % 5 == 0;
        let (window, image) = random_window(&mut case.random, transposed);
        let (groups, inputs, outputs) = match case.random.within(0..5) {
            0 if !transposed => (case.random.pick(&[2, 8, 19, 37]), 1, 1),
            1 if !transposed => (case.random.within(2..4), case.random.within(8..12), case.random.within(1..20)),
            _ => (1, case.random.pick(&[1, 3, 8, 17, 67]), case.random.pick(&[1, 5, 16, 23, 40, 71])),
        };
        let batch = case.random.within(1..3);
        let depth = inputs * window.taps();
        let x = coded_input(&mut case, &[&[batch, groups * inputs], &image[..]].concat());
        let channels = if transposed { [inputs, outputs] } else { [groups * outputs, inputs] };
        let weights = codes(&mut case.random, DType::I8, &[&channels, &window.kernel[..]].concat());
        let op = if transposed { Op::ConvTranspose { window, groups } } else { Op::Conv { window, groups } };
        let sums = product(&mut case, op, x, weights);
        check_image(case, sums, depth);
    }
}

fn three_by_three(pads: [usize; 2], output: [usize; 2]) -> Op {
    let ones = vec![1; 2];
    let pads = dims(&pads);
    let output = dims(&output);
    Op::Conv { window: Window { kernel: vec![3; 2], strides: ones.clone(), dilations: ones, pads, output }, groups: 1 }
}

#[test]
fn winograd_gives_the_direct_sums() {
    for seed in 0..24 {
        let mut case = Case::new(seed);
        let ([inputs, outputs], side) =
            case.random.pick(&[([32, 16], 30), ([38, 43], 16), ([70, 150], 9), ([260, 7], 5)]);
        let [pads, image, output] =
            [0..3, side / 2..side, side / 2..side].map(|range| [0, 1].map(|_| case.random.within(range.clone())));
        let x = coded_input(&mut case, &[1 + seed as usize % 2, inputs, image[0], image[1]]);
        let weights = codes(&mut case.random, DType::I8, &[outputs, inputs, 3, 3]);
        let sums = product(&mut case, three_by_three(pads, output), x, weights);
        check_image(case, sums, 9 * inputs);
    }
}

#[test]
fn the_greatest_sums_do_not_overflow() {
    // The most channels of each tile, and then the greatest depth.
    for (channels, tiles) in [(226, 2), (228, 1), (3640, 1), (3642, 0), (7281, 0)] {
        let op = &three_by_three([0, 0], [4, 4]);
        let Op::Conv { window, .. } = op else { unreachable!() };
        assert_eq!(crate::kernels::integer::tile_sides(window, channels).len(), tiles);
        for (dtype, code) in [(DType::U8, 255), (DType::U8, 0), (DType::I8, 128)] {
            let mut case = Case::new(0);
            let x = case.given(Tensor::from_bytes(dtype, vec![1, channels, 6, 6], vec![code; channels * 36]).unwrap());
            let weights =
                Tensor::new([2, channels, 3, 3], [vec![-128i8; channels * 9], vec![127; channels * 9]].concat());
            let sums = product(&mut case, op.clone(), x, weights);
            check_exactly(case, sums);
        }
    }
}

#[test]
fn seven_bit_weights_take_byte_pairs_and_larger_ones_do_not() {
    for (seed, largest) in (0..24).zip([64, 65].into_iter().cycle()) {
        let mut case = Case::new(seed);
        let (window, image) = random_window(&mut case.random, false);
        let (op, input, shape) = match seed % 4 < 2 {
            true => (Op::MatMul, vec![13, 67], vec![67, 23]),
            false => {
                let weights = [vec![23, 17], window.kernel.clone()].concat();
                (Op::Conv { window, groups: 1 }, [vec![2, 17], image].concat(), weights)
            }
        };
        let x = coded_input(&mut case, &input);
        let weights = (0..shape.iter().product()).map(|_| case.random.pick(&[largest, -largest, 3i8])).collect();
        let sums = product(&mut case, op, x, Tensor::new(shape, weights));
        case.graph.add_output("y", sums);
        let expected = tk_reference::run(&case.graph, &case.inputs).unwrap();
        for machine in machines_with_tiles() {
            let program = crate::compile(&case.graph, &options(&case.graph, &case.inputs)).unwrap();
            let tuner = crate::tune::Tuner::new(&program, None, machine);
            let choices: Vec<Choice> = program.layers.iter().map(|layer| tuner.direct(layer)).collect();
            let loaded = crate::launcher::load(vec![program], &|_| Ok(choices.clone()), machine).unwrap();
            let found = run(&mut loaded.session(0).unwrap(), &case.graph, &case.inputs);
            assert_eq!(found[0].to_f64(), expected[0].to_f64(), "seed {seed} on {machine:?}");
            let is_small = largest == 64 && machine.isa.has_byte_pairs() && !machine.isa.has_quads();
            assert_eq!(choices.contains(&Choice::SmallCodes), is_small, "seed {seed} on {machine:?}");
        }
    }
}

#[test]
fn large_weights_stay_bytes() {
    for isa in Isa::detect() {
        let panels = MicroKernel::exact(DType::U8, DType::I8, isa).panels(1024, 1024, isa);
        assert_eq!(panels.floats() * size_of::<f32>(), 1024 * (1024 + size_of::<i32>()), "{isa:?}");
    }
    // Every remainder of the depth in a word, and last panels that are narrower or wider than the others.
    for (seed, (inputs, outputs)) in (0..).zip([(329, 537), (330, 553), (331, 583), (332, 576)]) {
        let mut case = Case::new(seed);
        let rows = case.random.pick(&[1, 7, 109]);
        let x = coded_input(&mut case, &[rows, 3 * inputs]);
        let weights = codes(&mut case.random, DType::I8, &[3 * inputs, outputs]);
        let sums = product(&mut case, Op::MatMul, x, weights);
        let y = requantize(&mut case, sums, 1, 3 * inputs);
        check_exactly(case, y);

        let mut case = Case::new(seed);
        let x = coded_input(&mut case, &[1, inputs, 2, 4]);
        let weights = codes(&mut case.random, DType::I8, &[outputs, inputs, 3, 3]);
        let sums = product(&mut case, three_by_three([1, 1], [2, 4]), x, weights);
        check_image(case, sums, 9 * inputs);
    }
}

#[test]
fn matrix_products_of_codes() {
    for seed in 0..60 {
        let mut case = Case::new(seed);
        let m = case.random.pick(&[0, 1, 5, 7, 13, 49, 131]);
        let k = case.random.pick(&[2, 3, 16, 65, 801]);
        let n = case.random.pick(&[1, 9, 24, 33, 64, 230]);
        let batch = case.random.pick(&[&[][..], &[], &[2]]);
        let x = coded_input(&mut case, &[batch, &if seed % 4 == 0 { [k, m] } else { [m, k] }].concat());
        let perm = (0..batch.len()).chain([batch.len() + 1, batch.len()]).collect();
        let x = if seed % 4 == 0 { case.add(Op::Transpose { perm }, &[x]) } else { x };
        let x = if seed % 4 == 1 {
            let shape = case.shape(x);
            let flat = coded_input(&mut case, &[shape.iter().product()]);
            case.add(Op::Reshape { shape: dims(&shape) }, &[flat])
        } else {
            x
        };
        let weights = codes(&mut case.random, DType::I8, &[k, n]);
        let sums = product(&mut case, Op::MatMul, x, weights);
        let y = requantize(&mut case, sums, batch.len() + 1, k);
        check_exactly(case, y);
    }
}

#[test]
fn maximum_pools_of_codes() {
    for seed in 0..30 {
        let mut case = Case::new(seed);
        let (window, image) = random_window(&mut case.random, false);
        let channels = case.random.pick(&[1, 3, 16, 37]);
        let x = coded_input(&mut case, &[&[2, channels], &image[..]].concat());
        let y = case.add(Op::Pool { kind: PoolKind::Max, window }, &[x]);
        let y = if seed % 3 > 0 { then_read_as_image(&mut case, y) } else { y };
        check_exactly(case, y);
    }
}

#[test]
fn zero_points_fill_the_padding() {
    for seed in 0..8 {
        let mut case = Case::new(seed);
        let inputs = if seed % 2 == 0 { 3 } else { 32 };
        let x = case.input(&[2, inputs, 9, 21]);
        let x = case.map(&[x], |s| quantized(s, s.input(0), 1.0 / 64.0, 101.0, DType::U8));
        let weights = codes(&mut case.random, DType::I8, &[20, inputs, 3, 3]);
        let weights = case.graph.add_constant("", weights);
        // Powers of two keep the interpreter's floats exact.
        let [x, weights] = [(x, 101.0), (weights, 0.0)]
            .map(|(codes, zero)| case.map(&[codes], |s| dequantized(s, s.input(0), 1.0 / 64.0, zero)));
        let y = case.add(three_by_three([1, 1], [9, 21]), &[x, weights]);
        check_exactly(case, y);
    }
}

#[test]
fn a_float_layer_between_codes_runs_as_a_chain() {
    let mut case = Case::new(0);
    let x = coded_input(&mut case, &[2, 16, 130, 130]);
    let x = then_read_as_image(&mut case, x);
    let x = case.map(&[x], |s| dequantized(s, s.input(0), 0.25, 3.0));
    let Op::Conv { window, .. } = three_by_three([1, 1], [130, 130]) else { unreachable!() };
    let y = case.add(Op::Pool { kind: PoolKind::Max, window }, &[x]);
    let y = case.map(&[y], |s| quantized(s, s.unary(Unary::Neg, s.input(0)), 0.7, 5.0, DType::I8));
    let y = then_read_as_image(&mut case, y);
    let mut graph = case.graph.clone();
    graph.add_output("y", y);
    let program = crate::compile(&graph, &options(&graph, &case.inputs)).unwrap();
    assert_eq!(program.chains(0..program.layers.len()).map(|chain| chain.len()).max(), Some(3));
    check_exactly(case, y);
}

#[test]
fn weights_may_be_unsigned_and_have_zero_points() {
    for seed in 0..16 {
        let mut case = Case::new(seed);
        let dtype = [DType::U8, DType::I8][seed as usize % 2];
        let Op::Conv { window, .. } = three_by_three([1, 1], [5, 9]) else { unreachable!() };
        let (op, input, weights, zeros): (Op, &[usize], &[usize], &[usize]) = match seed / 2 % 4 {
            0 => (Op::Conv { window, groups: 1 }, &[2, 6, 5, 9], &[20, 6, 3, 3], &[20, 1, 1, 1]),
            1 => (Op::Conv { window, groups: 6 }, &[2, 6, 5, 9], &[6, 1, 3, 3], &[6, 1, 1, 1]),
            2 => (Op::MatMul, &[7, 40], &[40, 19], &[19]),
            _ => (Op::MatMul, &[2, 7, 40], &[40, 19], &[]),
        };
        let x = coded_input(&mut case, input);
        let wide = if seed < 8 { DType::F32 } else { DType::I32 };
        let [weights, zeros] =
            [weights, zeros].map(|shape| case.graph.add_constant("", codes(&mut case.random, dtype, shape)));
        let x = case.map(&[x], |s| s.binary(Binary::Sub, s.cast(wide, s.input(0)), s.number(wide, 11.0)));
        let weights =
            case.map(&[weights, zeros], |s| s.binary(Binary::Sub, s.cast(wide, s.input(0)), s.cast(wide, s.input(1))));
        let y = case.add(op, &[x, weights]);
        let y = case.map(&[y], |s| s.with(Binary::Mul, s.cast(DType::F32, s.input(0)), 0.37));
        if seed / 2 % 4 != 1 {
            check_exactly(case, y);
            continue;
        }
        case.graph.add_output("y", y);
        assert!(
            crate::compile(&case.graph, &options(&case.graph, &case.inputs))
                .unwrap()
                .layers
                .iter()
                .all(|layer| !layer.interpreted)
        );
        check_runs(&case.graph, &[case.inputs]);
    }
}

#[test]
fn unscaled_sums_past_the_range_of_floats_are_exact() {
    for seed in 0..8 {
        let mut case = Case::new(seed);
        let is_convolution = seed % 2 == 0;
        let shapes: [&[usize]; 2] =
            if is_convolution { [&[1, 70, 6, 6], &[5, 70, 3, 3]] } else { [&[7, 901], &[901, 19]] };
        let operands = [0, 1].map(|operand| {
            let shape = shapes[operand];
            let codes = Tensor::new(shape, (0..shape.iter().product()).map(|_| case.random.0.u8(200..)).collect());
            let is_constant = operand == 1 && seed % 4 < 2;
            let codes = if is_constant { case.graph.add_constant("", codes) } else { case.given(codes) };
            let zero = if seed < 4 { 0.0 } else { 3.0 };
            case.map(&[codes], |s| s.binary(Binary::Sub, s.cast(DType::I32, s.input(0)), s.number(DType::I32, zero)))
        });
        let ones = vec![1, 1];
        let window = Window {
            kernel: vec![3, 3],
            strides: ones.clone(),
            dilations: ones,
            pads: dims(&[1, 1]),
            output: dims(&[6, 6]),
        };
        let y = case.add(if is_convolution { Op::Conv { window, groups: 1 } } else { Op::MatMul }, &operands);
        case.graph.add_output("y", y);
        case.check_compiled();
    }
}
