//! Reductions, softmax and norms.

use tk_ir::{Binary, DType, Op, ReduceKind, Result, Tensor, Unary};

use super::Cases;

impl Cases {
    pub(super) fn rows(&mut self) -> Result<()> {
        self.add("reductions", |c| {
            let x = c.input(&[3, 70, 36]);
            let integers = c.typed_input(DType::I64, &[5, 301], &[], 9.0);
            let kinds = [
                (ReduceKind::Sum, x, vec![0, 2]),
                (ReduceKind::Max, x, vec![1]),
                (ReduceKind::ArgMin { last: false }, x, vec![1]),
            ];
            let on_integers =
                [(ReduceKind::ArgMax { last: true }, integers, vec![1]), (ReduceKind::Sum, integers, vec![0, 1])];
            kinds.into_iter().chain(on_integers).map(|(kind, x, axes)| c.add(Op::Reduce { kind, axes }, &[x])).collect()
        })?;
        self.add("softmax and norms", |c| {
            let x = c.input(&[5, 17, 96]);
            let long = c.typed_input(DType::F32, &[2, 40001], &[1], 3.0);
            let scale = c.weights(&[96], 1);
            let normal = c.add(Op::Normalize { first_axis: 2, epsilon: 1e-5, centre: true }, &[x])?;
            let rms = c.add(Op::Normalize { first_axis: 1, epsilon: 1e-5, centre: false }, &[x])?;
            Ok(vec![
                c.binary(Binary::Mul, normal, scale)?,
                rms,
                c.add(Op::Softmax { axis: 1, log: true }, &[x])?,
                c.add(Op::Softmax { axis: 1, log: false }, &[long])?,
            ])
        })?;
        for (name, shape) in [("long dense rows", [3, 1, 70_004]), ("long strided rows", [2, 5003, 44])] {
            self.add(name, |c| {
                let x = c.typed_input(DType::F32, &shape, &[0], 3.0);
                let counts = c.typed_input(DType::I64, &shape, &[], 90.0);
                let axis = if shape[1] == 1 { 2 } else { 1 };
                let reduce = |kind| Op::Reduce { kind, axes: vec![axis] };
                let rows_last = c.transpose(x, &[0, 3 - axis, axis])?;
                let far = c.graph.add_constant("", Tensor::new([shape[2]], vec![20f32; shape[2]]));
                let far_from_zero = c.binary(Binary::Add, x, far)?;
                Ok(vec![
                    c.add(reduce(ReduceKind::Mean), &[far_from_zero])?,
                    c.add(reduce(ReduceKind::Min), &[x])?,
                    c.add(reduce(ReduceKind::Sum), &[counts])?,
                    c.add(reduce(ReduceKind::ArgMax { last: true }), &[counts])?,
                    c.add(Op::Softmax { axis, log: false }, &[x])?,
                    c.add(Op::Normalize { first_axis: 1, epsilon: 1e-5, centre: true }, &[far_from_zero])?,
                    c.add(Op::Normalize { first_axis: 2, epsilon: 1e-5, centre: false }, &[rows_last])?,
                ])
            })?;
        }
        self.add("reductions of maps", |c| {
            let mut outputs = Vec::new();
            for (shape, axis) in [([3, 17, 30], 2), ([2, 2100, 12], 1)] {
                let x = c.input(&shape);
                let squares = c.binary(Binary::Mul, x, x)?;
                outputs.push(c.add(Op::Reduce { kind: ReduceKind::Sum, axes: vec![axis] }, &[squares])?);
                let kept = c.unary(Unary::Abs, x)?;
                outputs.extend([
                    kept,
                    c.add(Op::Reduce { kind: ReduceKind::ArgMax { last: false }, axes: vec![axis] }, &[kept])?,
                ]);
            }
            Ok(outputs)
        })?;
        // A product that is less than 32 deep reads FP32, which leaves it to `Tiled`.
        let products = [("narrow", 150, 24, 40), ("wide", 90, 48, 328), ("of many rows", 9000, 48, 512)];
        for (name, rows, depth, columns) in products {
            self.add(&format!("products and norms {name}"), |c| {
                let x = c.typed_input(DType::F32, &[2, rows, depth], &[1], 1.0);
                let far = c.graph.add_constant("", Tensor::new([columns], vec![20f32; columns]));
                let stream = c.dense(x, columns)?;
                let stream = c.binary(Binary::Add, stream, far)?;
                let normal = c.add(Op::Normalize { first_axis: 2, epsilon: 1e-5, centre: true }, &[stream])?;
                let scale = c.weights(&[columns], 1);
                let normal = c.binary(Binary::Mul, normal, scale)?;
                let narrow = c.dense(normal, depth - 8)?;
                let update = c.dense(narrow, columns)?;
                let sum = c.binary(Binary::Sub, update, stream)?;
                let rms = c.add(Op::Normalize { first_axis: 2, epsilon: 1e-5, centre: false }, &[sum])?;
                Ok(vec![narrow, rms])
            })?;
        }
        self.add("residuals and norms", |c| {
            let x = c.input(&[5, 17, 200]);
            let added = c.input(&[17, 200]);
            let sum = c.binary(Binary::Add, x, added)?;
            let normal = c.add(Op::Normalize { first_axis: 2, epsilon: 1e-5, centre: true }, &[sum])?;
            let again = c.binary(Binary::Sub, x, added)?;
            let weights = c.add(Op::Softmax { axis: 1, log: false }, &[again])?;
            Ok(vec![sum, normal, weights])
        })
    }
}
