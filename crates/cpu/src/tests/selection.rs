//! The recurrent layers and the scalar kernels.

use tk_ir::{Cell, CumulateKind, ReduceKind};

use super::*;

const TYPES: [DType; 7] = [DType::F32, DType::F16, DType::F64, DType::I8, DType::U8, DType::I32, DType::I64];

impl Case {
    /// Small whole numbers with many ties, in a random layout. With `has_nan`, some floats are NaN.
    fn whole_numbers(&mut self, shape: &[usize], dtype: DType, has_nan: bool) -> ValueId {
        let x = self.permuted_input(shape);
        self.map(&[x], |s| {
            let whole = s.unary(Unary::Round, s.with(Binary::Mul, s.input(0), 2.0));
            let is_nan = s.with(Binary::Less, s.input(0), if has_nan { -1.98 } else { -2.0 });
            s.cast(dtype, s.push(Scalar::Select(is_nan, s.number(DType::F32, f64::NAN), whole)))
        })
    }

    fn positions(&mut self, shape: &[usize], range: Range<i64>) -> ValueId {
        let values = (0..shape.iter().product()).map(|_| self.random.0.i64(range.clone())).collect();
        self.given(Tensor::new(shape, values))
    }
}

#[test]
fn recurrent_layers_in_both_directions_with_lengths() {
    for seed in 0..60 {
        let mut case = Case::new(seed);
        let (cell, parts) = [(Cell::Lstm, 4), (Cell::Gru, 3)][seed as usize % 2];
        let reverse = case.random.pick(&[&[false][..], &[true], &[false, true]]).to_vec();
        let directions = reverse.len();
        let steps = case.random.pick(&[0, 1, 2, 5]);
        let batch = case.random.pick(&[1, 1, 3, 53]);
        let hidden = case.random.pick(&[1, 19, 24, 200]);
        let gates = case.permuted_input(&[steps, directions, batch, parts * hidden]);
        let shape = [directions, hidden, parts * hidden];
        let weights = if seed % 3 == 0 { case.permuted_input(&shape) } else { case.constant(&shape) };
        let weights = case.map(&[weights], |s| s.with(Binary::Div, s.input(0), (hidden as f64).sqrt()));
        let lengths = case.positions(&[batch], steps as i64 / 2 - 1..steps as i64 + 2);
        let state = case.permuted_input(&[directions, batch, hidden]);
        let extra = case.permuted_input(&if cell == Cell::Lstm {
            vec![directions, batch, hidden]
        } else {
            vec![directions, hidden]
        });
        let op = Op::Recurrent { cell, reverse };
        for output in case.graph.add_node("layer", op, &[gates, weights, lengths, state, extra]).unwrap().to_vec() {
            let perm = (0..case.shape(output).len()).rev().collect();
            let output = if seed % 5 == 0 { case.add(Op::Transpose { perm }, &[output]) } else { output };
            case.graph.add_output(format!("{output:?}"), output);
        }
        case.check_compiled();
    }
}

#[test]
fn top_k_keeps_ties_in_order_and_nan_last() {
    for seed in 0..56 {
        let mut case = Case::new(seed);
        let length = case.random.pick(&[1, 9, 300, 2000]);
        let k = case.random.pick(&[0, 1, 5, length]).min(length);
        let x = if seed < 42 {
            case.whole_numbers(&[3, length], TYPES[seed as usize % 7], true)
        } else {
            case.input(&[3, length])
        };
        let y = case.add(Op::TopK { k: k.into(), largest: seed % 2 == 0 }, &[x]);
        case.graph.add_output("y", y);
        case.check_compiled();
    }
}

#[test]
fn scatters_with_repeated_and_missing_rows() {
    for seed in 0..70 {
        let mut case = Case::new(seed);
        let combine =
            [None, Some(Binary::Add), Some(Binary::Mul), Some(Binary::Min), Some(Binary::Max)][seed as usize % 5];
        let [rows, updates, width] = case.random.pick(&[[9, 12, 1], [5, 0, 3], [400, 300, 90]]);
        let data = case.whole_numbers(&[rows, width], TYPES[seed as usize % 7], true);
        let targets = case.positions(&[updates], -1..rows as i64 + 1);
        let updates = case.whole_numbers(&[updates, width], TYPES[seed as usize % 7], true);
        let y = case.add(Op::Scatter { combine }, &[data, targets, updates]);
        case.graph.add_output("y", y);
        case.check_compiled();
    }
}

#[test]
fn suppression_by_label_up_to_a_limit() {
    for seed in 0..12 {
        let mut case = Case::new(seed);
        let count = case.random.pick(&[1, 20, 900]);
        let boxes = case.permuted_input(&[3, count, 4]);
        let labels = case.positions(&[3, count], -1..3);
        let threshold = case.given(Tensor::scalar(0.1 * (seed % 4) as f32));
        let limit = case.random.pick(&[0, 7, 1000]).into();
        let y = case.add(Op::Suppress { limit }, &[boxes, labels, threshold]);
        case.graph.add_output("y", y);
        case.check_compiled();
    }
}

#[test]
fn running_totals_and_reductions_of_every_type() {
    use ReduceKind::*;
    for seed in 0..140 {
        let mut case = Case::new(seed);
        let dtype = TYPES[seed as usize % 7];
        let axis = case.random.within(0..3);
        let last = seed % 4 < 2;
        let op = match seed % 2 {
            0 => Op::Reduce {
                kind: case.random.pick(&[Sum, Mean, Product, Max, Min, ArgMax { last }, ArgMin { last }]),
                axes: vec![axis],
            },
            _ if dtype.is_float() && last => Op::Cumulate { kind: CumulateKind::LogSumExp, axis },
            _ => Op::Cumulate { kind: case.random.pick(&[CumulateKind::Sum, CumulateKind::Product]), axis },
        };
        let x = case.whole_numbers(&[3, 7, 6], dtype, true);
        let y = case.add(op, &[x]);
        case.graph.add_output("y", y);
        case.check_compiled();
    }
}

#[test]
fn long_reductions_are_shared_between_threads() {
    for (seed, kind) in (0..).zip([ReduceKind::Mean, ReduceKind::Max, ReduceKind::Min, ReduceKind::Max]) {
        let mut case = Case::new(seed);
        let x = if seed == 3 {
            case.whole_numbers(&[2, 301, 150], DType::F32, true)
        } else {
            case.permuted_input(&[2, 301, 150])
        };
        let y = case.add(Op::Reduce { kind, axes: (seed as usize % 2..3).collect() }, &[x]);
        case.check(y);
    }
}

#[test]
fn shifts_and_bit_casts() {
    for (seed, dtype) in (0..).zip([DType::U8, DType::I16, DType::I32, DType::U32, DType::I64, DType::U64]) {
        let mut case = Case::new(seed);
        let values = case.positions(&[200], -70_000..70_000);
        let amounts = case.positions(&[200], -2..70);
        let ops = [Binary::Shl, Binary::Shr, Binary::Mul, Binary::Div, Binary::Rem];
        for op in ops.into_iter().take(if dtype == DType::U64 { 3 } else { 5 }) {
            let y =
                case.map(&[values, amounts], |s| s.binary(op, s.cast(dtype, s.input(0)), s.cast(dtype, s.input(1))));
            case.graph.add_output(format!("{op:?}"), y);
        }
        let floats = case.permuted_input(&[5, 9]);
        let bits = case.add(Op::BitCast { dtype: DType::I32 }, &[floats]);
        case.graph.add_output("bits", bits);
        case.check_compiled();
    }
}

#[test]
fn loads_at_a_shifted_column_clamp_at_both_ends() {
    for shift in [-40, -1, 0, 3, 10, 11, 60] {
        let mut case = Case::new(0);
        let x = case.input(&[3, 47]);
        let y = case.map_over(dims(&[3, 37]), &[x], |s| {
            let [row, column] = [0, 1].map(|axis| s.push(Scalar::Index(axis)));
            let by_row = s.binary(Binary::Add, row, s.number(DType::I64, shift.into()));
            s.push(Scalar::Load(0, vec![row, s.binary(Binary::Add, by_row, column)]))
        });
        case.check(y);
    }
}

#[test]
fn sines_cosines_and_logarithms_of_small_and_large_numbers() {
    let each_function = |scale: f64| [Unary::Sin, Unary::Cos, Unary::Log].map(|op| (scale, op));
    for (scale, op) in [1e-37, 1e-3, 2.0, 2900.0, 1e9].into_iter().flat_map(each_function) {
        let mut case = Case::new(0);
        let x = case.input(&[3001]);
        let y = case.map(&[x], |s| {
            let x = s.with(Binary::Mul, s.input(0), scale);
            s.unary(op, if op == Unary::Log { s.unary(Unary::Abs, x) } else { x })
        });
        case.graph.add_output("y", y);
        let expected = tk_reference::run(&case.graph, &case.inputs).unwrap()[0].to_f32();
        for machine in machines() {
            let loaded = CpuBackend::on(machine).load(&case.graph, &options(&case.graph, &case.inputs), &[]).unwrap();
            let found = run(&mut loaded.session(0).unwrap(), &case.graph, &case.inputs)[0].to_f32();
            let is_close = |(found, expected): (&f32, &f32)| (found - expected).abs() <= 5e-7 * expected.abs();
            assert!(found.iter().zip(&expected).all(is_close), "{op:?} of {scale} on {machine:?}");
        }
    }
}
