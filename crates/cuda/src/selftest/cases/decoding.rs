//! The layers of a decoder's step: products of few rows, packed weights, and appends to a cache.

use tk_ir::{Append, Binary, Blocks, DType, Expr, Op, Result, Scalar, Tensor, Unary, ValueId};

use super::builder::step;
use super::{Case, Cases};

impl Case {
    fn packed_dense(&mut self, x: ValueId, columns: usize, blocks: Blocks, has_zeros: bool) -> Result<ValueId> {
        let depth = self.shape(x).last().map_or(1, |size| size.constant_term() as usize);
        let bytes = depth * blocks.bits / 8;
        let codes = Tensor::new([columns, bytes], (0..columns * bytes).map(|_| self.rng.u8(..)).collect());
        let per_block = [columns, depth / blocks.block];
        let scales = self.random(&per_block, 2.0 / (depth as f32).sqrt() / blocks.middle() as f32);
        let zeros = (0..scales.len()).map(|_| self.rng.usize(..1 << blocks.bits) as f32);
        let zeros = has_zeros.then(|| Tensor::new(per_block, zeros.collect()));
        let weights = [codes, scales].into_iter().chain(zeros).map(|tensor| self.graph.add_constant("", tensor));
        let inputs: Vec<ValueId> = [x].into_iter().chain(weights).collect();
        self.add(Op::BlockMatMul(blocks), &inputs)
    }

    /// A gated feed-forward block with a residual. Its norm makes the input of the products an operand.
    pub(super) fn feed_forward(
        &mut self,
        shape: &[usize],
        hidden: usize,
        dense: &dyn Fn(&mut Self, ValueId, usize) -> Result<ValueId>,
    ) -> Result<ValueId> {
        let residual = self.input(shape);
        let x = self.add(Op::Normalize { first_axis: shape.len() - 1, epsilon: 1e-5, centre: false }, &[residual])?;
        let gate = dense(self, x, hidden)?;
        let up = dense(self, x, hidden)?;
        let gate = self.unary(Unary::Sigmoid, gate)?;
        let gated = self.binary(Binary::Mul, gate, up)?;
        let y = dense(self, gated, shape[shape.len() - 1])?;
        self.binary(Binary::Add, y, residual)
    }
}

impl Cases {
    pub fn decoding(&mut self) -> Result<()> {
        for (name, shape, hidden) in
            [("one row", [1, 1, 1096], 2336), ("13 rows", [13, 1, 520], 1120), ("30 rows", [2, 15, 384], 640)]
        {
            self.add(&format!("decoding products of {name}"), |c| {
                c.shares_weights = true;
                Ok(vec![c.feed_forward(&shape, hidden, &Case::dense)?])
            })?;
        }
        let forms = [
            (4, 32, false, [1, 1, 1120]),
            (4, 64, true, [3, 25, 192]),
            (8, 16, false, [11, 1, 208]),
            (8, 32, true, [1, 2, 96]),
        ];
        for (bits, block, has_zeros, shape) in forms {
            self.add(&format!("decoding {bits} bits in blocks of {block}"), |c| {
                let blocks = Blocks { bits, block, rounds_input: false };
                let y = c.feed_forward(&shape, 320, &|c, x, columns| c.packed_dense(x, columns, blocks, has_zeros))?;
                Ok(vec![c.packed_dense(y, 37, blocks, has_zeros)?])
            })?;
        }
        self.add("decoding append", |c| {
            let rows = c.input(&[3, 2, 5, 24]);
            let rows = c.unary(Unary::Erf, rows)?;
            let starts = c.graph.add_constant("", Tensor::new([3], vec![4i64, 0, 11]));
            let op = Append { shape: c.shape(rows), expr: Expr::identity(), axis: 2, length: 16.into() };
            let cache = c.add(Op::Append(op), &[rows, starts])?;
            // Only the rows that were written have values.
            let mut steps: Vec<Scalar> = (0..4).map(Scalar::Index).collect();
            steps.extend([Scalar::Load(1, vec![step(0)]), Scalar::Binary(Binary::Add, step(4), step(2))]);
            steps
                .extend([Scalar::Load(0, vec![step(0), step(1), step(5), step(3)]), Scalar::Cast(DType::F32, step(6))]);
            Ok(vec![c.add(Op::Map { shape: c.shape(rows), expr: Expr { steps } }, &[cache, starts])?])
        })
    }
}
