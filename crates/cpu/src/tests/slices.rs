use tk_ir::{ReduceKind, Window};

use super::*;
use crate::loaded::Loader;
use crate::pool::Pool;

const SHAPE: [usize; 4] = [11, 8, 96, 96];

/// Two convolutions around a step of this kind, and a residual from before the first.
fn model(kind: usize) -> Case {
    let mut case = Case::new(kind as u64);
    let pointwise = |case: &mut Case, x: ValueId| {
        let ones = vec![1; 2];
        let weights = case.constant(&[8, 8, 1, 1]);
        let window = Window {
            kernel: ones.clone(),
            strides: ones.clone(),
            dilations: ones,
            pads: dims(&[0, 0]),
            output: dims(&SHAPE[2..]),
        };
        case.add(Op::Conv { window, groups: 1 }, &[x, weights])
    };
    let input = case.input(&SHAPE);
    let x = pointwise(&mut case, input);
    let mirrored = |s: &Steps, axis: usize| {
        let mut at: Vec<ExprId> = (0..4).map(|axis| s.push(Scalar::Index(axis))).collect();
        at[axis] = s.binary(Binary::Sub, s.number(DType::I64, (SHAPE[axis] - 1) as f64), at[axis]);
        s.push(Scalar::Load(0, at))
    };
    let y = match kind {
        0 => case.add(Op::Softmax { axis: 1, log: false }, &[x]),
        1 => case.map(&[x], |s| mirrored(s, 2)),
        2 | 3 => {
            let most = case
                .add(Op::Reduce { kind: ReduceKind::Max, axes: if kind == 2 { vec![2, 3] } else { vec![0] } }, &[x]);
            case.map(&[x, most], |s| s.binary(Binary::Sub, s.input(0), s.input(1)))
        }
        4 => case.map(&[x], |s| mirrored(s, 0)),
        5 => case.add(Op::Softmax { axis: 0, log: false }, &[x]),
        6 => case.add(Op::Slice { starts: dims(&[10, 0, 0, 0]), steps: vec![-1, 1, 1, 1], shape: dims(&SHAPE) }, &[x]),
        _ => case.map(&[x], |s| s.binary(Binary::Add, s.input(0), s.cast(DType::F32, s.push(Scalar::Index(0))))),
    };
    let y = pointwise(&mut case, y);
    let y = case.map(&[y, x], |s| s.binary(Binary::Add, s.input(0), s.input(1)));
    let y = pointwise(&mut case, y);
    let y = case.map(&[y, input], |s| s.binary(Binary::Mul, s.input(0), s.input(1)));
    case.graph.add_output("y", y);
    case
}

#[test]
fn only_layers_that_keep_images_apart_run_in_slices() {
    for kind in 0..8 {
        let Case { graph, inputs, .. } = model(kind);
        for threads in [1, 3] {
            let program = crate::compile(&graph, &options(&graph, &inputs)).unwrap();
            let layers = program.layers.len();
            let machine = Machine { isa: Isa::detect()[0], threads };
            let mut loader = Loader::default();
            loader.add(program, vec![Default::default(); layers], machine).unwrap();
            let loaded = &loader.finish(Pool::shared(threads)).unwrap().programs[0];
            let stretches = loaded.stretches(0..layers, &graph.bind(&[&SHAPE]).unwrap());
            let covers_all = stretches
                .iter()
                .any(|stretch| stretch.layers == (0..layers) && stretch.rest > 0 && stretch.apart == (threads > 1));
            assert_eq!(covers_all, kind < 3, "{graph}");
        }
        check_runs(&graph, &[inputs]);
    }
}
