//! The layers of a decoder's step: products of few rows, packed weights, experts, and appends to a cache.

use tk_ir::{Append, Binary, Blocks, DType, Dim, Expr, Literal, Op, Result, Scalar, Tensor, Type, Unary, ValueId, fp8};

use super::builder::step;
use super::{Case, Cases};

/// It brings FP8 codes, which are up to 448, to about 1.
const FP8_SCALE: f32 = 0.02;

#[derive(Clone, Copy)]
enum Codes {
    None,
    Integers { bits: usize, block: usize, has_zeros: bool },
    Fp8,
}

/// The weights of experts.
#[derive(Clone, Copy)]
struct Stack {
    codes: Codes,
    is_input: bool,
}

#[derive(Clone, Copy)]
struct Mixture {
    tokens: usize,
    slots: usize,
    experts: usize,
    /// Of the input, and after each layer.
    widths: [usize; 3],
    /// Whether the number of tokens is a symbol.
    is_dynamic: bool,
}

impl Case {
    /// Codes, scales and perhaps zero points, for `rows` of weights.
    fn packed_weights(&mut self, rows: &[usize], depth: usize, blocks: Blocks, has_zeros: bool) -> Vec<Tensor> {
        let shape = [rows, &[depth * blocks.bits / 8]].concat();
        let codes = Tensor::new(&shape[..], (0..shape.iter().product()).map(|_| self.rng.u8(..)).collect());
        let per_block = [rows, &[depth / blocks.block]].concat();
        let scales = self.random(&per_block, 2.0 / (depth as f32).sqrt() / blocks.middle() as f32);
        let zeros = (0..scales.len()).map(|_| self.rng.usize(..1 << blocks.bits) as f32);
        let zeros = has_zeros.then(|| Tensor::new(per_block, zeros.collect()));
        [codes, scales].into_iter().chain(zeros).collect()
    }

    /// Every code but the two of NaN occurs.
    fn fp8_codes(&mut self, shape: &[usize]) -> Result<Tensor> {
        let codes = (0..shape.iter().product()).map(|_| self.rng.u8(..0x7f) | (self.rng.u8(..) & 0x80));
        Tensor::from_bytes(fp8::E4M3, shape, codes.collect::<Vec<u8>>())
    }

    fn depth_of(&self, x: ValueId) -> usize {
        self.shape(x).last().map_or(1, |size| size.constant_term() as usize)
    }

    fn constants(&mut self, tensors: Vec<Tensor>) -> Vec<ValueId> {
        tensors.into_iter().map(|tensor| self.graph.add_constant("", tensor)).collect()
    }

    fn given(&mut self, tensor: Tensor) -> ValueId {
        let ty = Type::new(tensor.dtype(), tensor.shape().iter().map(|&size| Dim::from(size)));
        self.inputs.push(tensor);
        self.graph.add_input(format!("input{}", self.inputs.len()), ty)
    }

    fn packed_dense(&mut self, x: ValueId, columns: usize, blocks: Blocks, has_zeros: bool) -> Result<ValueId> {
        let weights = self.packed_weights(&[columns], self.depth_of(x), blocks, has_zeros);
        let inputs = [vec![x], self.constants(weights)].concat();
        self.add(Op::BlockMatMul(blocks), &inputs)
    }

    /// A product with FP8 weights as `DequantizeLinear` gives them, with a scale for each block of a column.
    fn dense_of_fp8_weights(&mut self, x: ValueId, columns: usize, block: usize) -> Result<ValueId> {
        let depth = self.depth_of(x);
        let codes = self.fp8_codes(&[depth, columns])?;
        let scales = self.random(&[depth.div_ceil(block), columns], FP8_SCALE / (depth as f32).sqrt());
        let inputs = self.constants(vec![codes, scales]);
        let steps = vec![
            Scalar::Input(0),
            Scalar::Cast(DType::F32, step(0)),
            Scalar::Index(0),
            Scalar::Const(Literal::integer(DType::I64, block as i64)),
            Scalar::Binary(Binary::Div, step(2), step(3)),
            Scalar::Index(1),
            Scalar::Load(1, vec![step(4), step(5)]),
            Scalar::Binary(Binary::Mul, step(1), step(6)),
        ];
        let weights = self.map(&inputs, steps)?;
        let bias = self.weights(&[columns], 1);
        self.add(Op::MatMul, &[x, weights, bias])
    }

    /// One layer of experts, with its bias.
    fn routed(&mut self, x: ValueId, choices: ValueId, rows: [usize; 2], stack: Stack) -> Result<ValueId> {
        let depth = self.depth_of(x);
        let whole = [rows[0], rows[1], depth];
        let (blocks, tensors) = match stack.codes {
            Codes::None => (None, vec![self.random(&whole, (3.0 / depth as f32).sqrt())]),
            Codes::Integers { bits, block, has_zeros } => {
                let blocks = Blocks { bits, block, rounds_input: false };
                (Some(blocks), self.packed_weights(&rows, depth, blocks, has_zeros))
            }
            Codes::Fp8 => {
                let scales = self.random(&[rows[0], rows[1], 1], FP8_SCALE / (depth as f32).sqrt());
                (Some(Blocks { bits: 8, block: depth, rounds_input: false }), vec![self.fp8_codes(&whole)?, scales])
            }
        };
        let weights = match stack.is_input {
            true => tensors.into_iter().map(|tensor| self.given(tensor)).collect(),
            false => self.constants(tensors),
        };
        let y = self.add(Op::RoutedMatMul(blocks), &[&[x], &weights[..], &[choices]].concat())?;
        let bias = self.weights(&rows, 1);
        let mut steps: Vec<Scalar> = (0..3).map(Scalar::Index).collect();
        steps.extend([
            Scalar::Load(1, vec![step(0), step(1)]),
            Scalar::Load(2, vec![step(3), step(2)]),
            Scalar::Input(0),
            Scalar::Binary(Binary::Add, step(5), step(4)),
        ]);
        self.map(&[y, choices, bias], steps)
    }

    /// Two layers of experts. The choices crowd toward the first, and some lie outside the stack on either side.
    fn mixture(&mut self, shape: Mixture, stack: Stack) -> Result<Vec<ValueId>> {
        let Mixture { tokens, slots, experts, widths: [width, hidden, columns], is_dynamic } = shape;
        let x = self.typed_input(DType::F32, &[tokens, 1, width], if is_dynamic { &[0] } else { &[] }, 1.0);
        let count = self.shape(x)[0].clone();
        let skewed = |_| (self.rng.f32().powi(2) * (experts + 2) as f32) as i64 - 1;
        let choices = Tensor::new([tokens, slots], (0..tokens * slots).map(skewed).collect());
        self.inputs.push(choices);
        let choices = self.graph.add_input("choices", Type::new(DType::I64, [count.clone(), slots.into()]));
        let x = self.unary(Unary::Erf, x)?;
        let x = self.add(Op::Expand { shape: vec![count, slots.into(), width.into()] }, &[x])?;
        let y = self.routed(x, choices, [experts, hidden], stack)?;
        let y = self.unary(Unary::Tanh, y)?;
        Ok(vec![self.routed(y, choices, [experts, columns], stack)?])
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
    fn experts(&mut self) -> Result<()> {
        let four_bits = Codes::Integers { bits: 4, block: 32, has_zeros: false };
        let with_zeros = |bits, block| Codes::Integers { bits, block, has_zeros: true };
        // Up to 32 rows are grouped by the product itself.
        let forms = [
            ("of one token", Codes::None, [1, 4, 7], [1096, 200, 37]),
            ("of 32 odd rows", Codes::None, [16, 2, 5], [75, 34, 21]),
            ("of 33 rows", Codes::None, [11, 3, 1100], [24, 8, 5]),
            ("of many rows", Codes::None, [203, 3, 9], [136, 72, 50]),
            ("in 4 bits", four_bits, [3, 2, 6], [1120, 96, 37]),
            ("in 4 bits of many rows", with_zeros(4, 64), [130, 2, 5], [192, 128, 19]),
            ("in 8 bits", with_zeros(8, 16), [23, 2, 7], [208, 48, 33]),
            ("in FP8", Codes::Fp8, [9, 2, 3], [304, 80, 18]),
            ("as inputs", Codes::None, [20, 2, 3], [72, 27, 10]),
            ("in 4 bits as inputs", four_bits, [2, 2, 3], [64, 32, 9]),
        ];
        for (position, (name, codes, [tokens, slots, experts], widths)) in forms.into_iter().enumerate() {
            let shape = Mixture { tokens, slots, experts, widths, is_dynamic: position % 2 == 0 };
            let stack = Stack { codes, is_input: name.ends_with("inputs") };
            self.add(&format!("decoding experts {name}"), |c| c.mixture(shape, stack))?;
        }
        Ok(())
    }

    pub fn decoding(&mut self) -> Result<()> {
        self.experts()?;
        for (name, block, shape) in [("by column", 4096, [1, 1, 1104]), ("in blocks", 32, [3, 9, 224])] {
            self.add(&format!("decoding FP8 weights {name}"), |c| {
                let y = c.feed_forward(&shape, 320, &|c, x, columns| c.dense_of_fp8_weights(x, columns, block))?;
                Ok(vec![c.dense_of_fp8_weights(y, 37, block)?])
            })?;
        }
        for (name, shape, hidden) in
            [("one row", [1, 1, 1096], 2336), ("13 rows", [13, 1, 520], 1120), ("30 rows", [2, 15, 384], 640)]
        {
            self.add(&format!("decoding products of {name}"), |c| {
                c.shares_weights = true;
                Ok(vec![c.feed_forward(&shape, hidden, &Case::dense)?])
            })?;
        }
        let forms = [
            (4, 32, false, [1, 1, 4256]),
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
