use tk_ir::{Binary, PoolKind, ReduceKind, Window};

use super::*;

fn counting(shape: &[usize]) -> Tensor {
    Tensor::new(shape, (1..=shape.iter().product::<usize>()).map(|x| x as f32).collect())
}

fn eval(op: Op, inputs: &[&Tensor]) -> Vec<f32> {
    eval_op(&op, inputs, &mut Sizes::default()).unwrap()[0].to_f32()
}

fn line(kernel: usize, stride: usize, pad: i64, output: i64) -> Window {
    let pads = vec![pad.into()];
    let output = vec![output.into()];
    Window { kernel: vec![kernel], strides: vec![stride], dilations: vec![1], pads, output }
}

#[test]
fn maps_broadcast_across_chunks() {
    let mut expr = Expr::identity();
    let a = expr.root();
    let b = expr.push(Scalar::Input(1));
    expr.push(Scalar::Binary(Binary::Mul, a, b));
    let product = eval(Op::Map { shape: vec![3.into(), 1001.into()], expr }, &[&counting(&[3, 1]), &counting(&[1001])]);
    assert!(product.iter().enumerate().all(|(i, &x)| x == ((i / 1001 + 1) * (i % 1001 + 1)) as f32));
}

#[test]
fn casts_wrap_and_round() {
    let x = Tensor::new([4], vec![300.7f32, -1.5, f32::NAN, 2049.0]);
    assert_eq!(cast(&x, DType::U8).unwrap().to_i64(), [44, 255, 0, 1]);
    assert_eq!(cast(&x, DType::F16).unwrap().to_f32()[3], 2048.0);
}

#[test]
fn elements_move() {
    let x = counting(&[2, 3]);
    assert_eq!(eval(Op::Transpose { perm: vec![1, 0] }, &[&x]), [1.0, 4.0, 2.0, 5.0, 3.0, 6.0]);
    let slice = Op::Slice { starts: vec![0.into(), 2.into()], steps: vec![1, -2], shape: vec![2.into(), 2.into()] };
    assert_eq!(eval(slice, &[&x]), [3.0, 1.0, 6.0, 4.0]);
    assert_eq!(eval(Op::Concat { axis: 1 }, &[&counting(&[2, 1]), &x]), [1.0, 1.0, 2.0, 3.0, 2.0, 4.0, 5.0, 6.0]);
}

#[test]
fn windows_slide() {
    let x = counting(&[1, 1, 4]);
    let w = counting(&[1, 1, 3]);
    assert_eq!(eval(Op::Conv { window: line(3, 2, 1, 2), groups: 1 }, &[&x, &w, &counting(&[1])]), [9.0, 21.0]);
    assert_eq!(eval(Op::ConvTranspose { window: line(3, 2, 1, 4), groups: 1 }, &[&x, &w]), [2.0, 5.0, 4.0, 9.0]);
    assert_eq!(eval(Op::Pool { kind: PoolKind::Average, window: line(3, 2, 1, 3) }, &[&x]), [1.5, 3.0, 4.0]);
    let kind = PoolKind::PaddedAverage { pads_after: vec![1.into()] };
    assert_eq!(eval(Op::Pool { kind, window: line(3, 2, 1, 3) }, &[&x]), [1.0, 3.0, 2.0]);
}

#[test]
fn products_and_reductions_sum() {
    assert_eq!(eval(Op::MatMul, &[&counting(&[2, 1, 5]), &counting(&[5, 2])]), [95.0, 110.0, 220.0, 260.0]);
    assert_eq!(eval(Op::Reduce { kind: ReduceKind::Mean, axes: vec![0, 2] }, &[&counting(&[2, 2, 2])]), [3.5, 5.5]);
}
