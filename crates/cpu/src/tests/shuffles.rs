use tk_ir::Window;

use super::*;

fn convolution(case: &mut Case, x: ValueId, outputs: usize, [kernel, stride]: [usize; 2], depthwise: bool) -> ValueId {
    let shape = case.shape(x);
    let pads = dims(&[kernel / 2; 2]);
    let output = dims(&[2, 3].map(|axis| shape[axis].div_ceil(stride)));
    let window = Window { kernel: vec![kernel; 2], strides: vec![stride; 2], dilations: vec![1; 2], pads, output };
    let groups = if depthwise { outputs } else { 1 };
    let operands = [x, case.constant(&[outputs, shape[1] / groups, kernel, kernel]), case.constant(&[outputs])];
    let y = case.add(Op::Conv { window, groups }, &operands);
    case.map(&[y], |s| s.unary(Unary::Tanh, s.with(Binary::Mul, s.input(0), 0.2)))
}

fn shuffled(case: &mut Case, halves: [ValueId; 2]) -> ValueId {
    let joined = case.add(Op::Concat { axis: 1 }, &halves);
    let shape = case.shape(joined);
    let split = case.add(Op::Reshape { shape: dims(&[shape[0], 2, shape[1] / 2, shape[2], shape[3]]) }, &[joined]);
    let swapped = case.add(Op::Transpose { perm: vec![0, 2, 1, 3, 4] }, &[split]);
    case.add(Op::Reshape { shape: dims(&shape) }, &[swapped])
}

/// Two stages of ShuffleNetV2, and a last convolution with this kernel.
fn model(shape: [usize; 4], half: usize, last_kernel: usize) -> Case {
    let mut case = Case::new(half as u64);
    let x = case.input(&shape);
    let mut x = convolution(&mut case, x, 6, [3, 1], false);
    for _ in 0..2 {
        let channels = case.shape(x)[1];
        let left = convolution(&mut case, x, channels, [3, 2], true);
        let halves =
            [convolution(&mut case, left, half, [1, 1], false), convolution(&mut case, x, half, [1, 1], false)];
        let right = convolution(&mut case, halves[1], half, [3, 2], true);
        x = shuffled(&mut case, [halves[0], right]);
        for _ in 0..3 {
            let shape = dims(&[&[case.shape(x)[0], half], &case.shape(x)[2..]].concat());
            let [kept, changed] = [0, half].map(|start| {
                case.add(Op::Slice { starts: dims(&[0, start, 0, 0]), steps: vec![1; 4], shape: shape.clone() }, &[x])
            });
            let changed = convolution(&mut case, changed, half, [1, 1], false);
            x = shuffled(&mut case, [kept, changed]);
        }
    }
    let y = convolution(&mut case, x, 5, [last_kernel, 1], false);
    let y = case.add(Op::Transpose { perm: vec![0, 2, 3, 1] }, &[y]);
    case.graph.add_output("y", y);
    case
}

#[test]
fn channel_shuffles_copy_nothing() {
    for (shape, half, last_kernel) in
        [([2, 3, 21, 18], 7, 1), ([1, 3, 4, 3], 29, 1), ([5, 3, 90, 90], 10, 1), ([2, 3, 9, 9], 6, 3)]
    {
        let Case { graph, inputs, .. } = model(shape, half, last_kernel);
        let program = crate::compile(&graph, &options(&graph, &inputs)).unwrap();
        let copies = program.layers.iter().filter(|layer| !matches!(layer.kernel.op, Op::Conv { .. }));
        let copies: Vec<String> = copies.map(|layer| layer.kernel.name.to_string()).collect();
        assert_eq!(copies.len(), usize::from(last_kernel > 1), "{copies:?} in {graph}");
        check_runs(&graph, &[inputs]);
    }
}
