//! Scans, scatter, top-k, NMS, NonZero, LSTM and GRU.

use tk_ir::{Binary, Cell, CumulateKind, DType, Op, Result, Tensor};

use super::Cases;

impl Cases {
    pub(super) fn dedicated(&mut self) -> Result<()> {
        self.add("scans and scatter", |c| {
            let x = c.input(&[3, 700, 5]);
            let counts = c.typed_input(DType::I32, &[2, 1000], &[], 50.0);
            let inputs = [c.input(&[37, 600]), c.typed_input(DType::I64, &[900], &[], 45.0), c.input(&[900, 600])];
            let scans =
                [(CumulateKind::Sum, counts, 1), (CumulateKind::LogSumExp, x, 1), (CumulateKind::Product, x, 2)];
            let mut outputs = scans
                .into_iter()
                .map(|(kind, x, axis)| c.add(Op::Cumulate { kind, axis }, &[x]))
                .collect::<Result<Vec<_>>>()?;
            outputs.extend([
                c.add(Op::Scatter { combine: None }, &inputs)?,
                c.add(Op::Scatter { combine: Some(Binary::Add) }, &inputs)?,
            ]);
            outputs.push(c.add(Op::BitCast { dtype: DType::I32 }, &[x])?);
            Ok(outputs)
        })?;
        self.add("selection", |c| {
            let scores = c.input(&[2, 40000]);
            let ties = c.typed_input(DType::I64, &[5, 333], &[], 9.0);
            let selections = [(scores, 7, true), (scores, 33000, false), (ties, 100, true), (ties, 333, false)];
            let mut outputs = selections
                .into_iter()
                .map(|(x, k, largest)| c.add(Op::TopK { k: k.into(), largest }, &[x]))
                .collect::<Result<Vec<_>>>()?;
            let corners = c.input(&[3, 900, 4]);
            let labels = c.typed_input(DType::I64, &[3, 900], &[], 3.0);
            let [sizes, threshold] = [Tensor::new([4], vec![0f32, 0.0, 1.5, 1.5]), Tensor::scalar(0.5f32)]
                .map(|tensor| c.graph.add_constant("", tensor));
            let boxes = c.binary(Binary::Add, corners, sizes)?;
            for limit in [900, 50] {
                outputs.push(c.add(Op::Suppress { limit: limit.into() }, &[boxes, labels, threshold])?);
            }
            let flags = c.reshape(outputs[4], &[2700])?;
            let count = c.graph.add_symbol("count", 0, 2700);
            let positions = c.add(Op::NonZero { count }, &[flags])?;
            outputs.push(c.binary(Binary::Mul, positions, positions)?);
            Ok(outputs)
        })?;
        self.add("recurrence", |c| {
            let lengths = c.graph.add_constant("", Tensor::new([3], vec![6i64, 0, 4]));
            let mut outputs = Vec::new();
            for (cell, parts, hidden) in [(Cell::Lstm, 4, 300), (Cell::Gru, 3, 21)] {
                let extra = if cell == Cell::Lstm { c.input(&[2, 3, hidden]) } else { c.input(&[2, hidden]) };
                let inputs = [
                    c.input(&[6, 2, 3, parts * hidden]),
                    c.weights(&[2, hidden, parts * hidden], hidden),
                    lengths,
                    c.input(&[2, 3, hidden]),
                    extra,
                ];
                outputs.extend(c.graph.add_node(
                    "cell",
                    Op::Recurrent { cell, reverse: vec![false, true] },
                    &inputs,
                )?);
            }
            Ok(outputs)
        })
    }
}
