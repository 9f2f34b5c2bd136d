//! Products of FP8 codes. Small whole numbers and scales that are powers of two make their sums exact on every GPU.

use tk_ir::{Binary, DType, Literal, Op, Result, Scalar, Tensor, Unary, ValueId, fp8};

use super::builder::{Geometry, HALVING, POINT, SQUARE, step};
use super::{Case, Cases};

/// Where a 16-bit rounding comes first, a code may be its neighbour, which is up to an eighth away.
const ONE_CODE_OFF: f64 = 0.125 / tk_reference::compare::ELEMENT_ALLOWANCE;

impl Case {
    fn codes_of(&mut self, x: ValueId) -> Result<ValueId> {
        self.map(&[x], vec![Scalar::Input(0), Scalar::Cast(fp8::E4M3, step(0))])
    }

    fn widened(&mut self, codes: ValueId) -> Result<ValueId> {
        self.map(&[codes], vec![Scalar::Input(0), Scalar::Cast(DType::F32, step(0))])
    }

    /// Rounds to a whole number, and then to FP8 and back.
    fn whole_codes(&mut self, x: ValueId) -> Result<ValueId> {
        let whole = self.unary(Unary::Round, x)?;
        let codes = self.codes_of(whole)?;
        self.widened(codes)
    }

    /// Dequantized weights, whose scales lie along `axis`.
    fn fp8_weights(&mut self, shape: &[usize], axis: usize) -> Result<ValueId> {
        let whole = tk_reference::cast(&self.random(shape, 3.0), DType::I8)?;
        let codes = tk_reference::cast(&tk_reference::cast(&whole, DType::F32)?, fp8::E4M3)?;
        let terms = codes.len() / shape[axis];
        let scale = |channel: usize| 0.5f32.powi(terms.ilog2() as i32 / 2 + channel as i32 % 3);
        let along = [vec![shape[axis]], vec![1; shape.len() - axis - 1]].concat();
        let scales = Tensor::new(along, (0..shape[axis]).map(scale).collect());
        let inputs = [codes, scales].map(|tensor| self.graph.add_constant("", tensor));
        let widen = [Scalar::Input(0), Scalar::Cast(DType::F32, step(0))];
        self.map(&inputs, [&widen[..], &[Scalar::Input(1), Scalar::Binary(Binary::Mul, step(1), step(2))]].concat())
    }

    fn fp8_conv(&mut self, x: ValueId, filters: usize, geometry: Geometry) -> Result<ValueId> {
        let window = self.window(x, geometry, false);
        let channels = self.shape(x)[1].constant_term() as usize;
        let weights = self.fp8_weights(&[&[filters, channels][..], &window.kernel].concat(), 0)?;
        self.add(Op::Conv { window, groups: 1 }, &[x, weights])
    }

    fn fp8_dense(&mut self, x: ValueId, columns: usize) -> Result<ValueId> {
        let depth = self.shape(x).last().map_or(1, |size| size.constant_term() as usize);
        let weights = self.fp8_weights(&[depth, columns], 1)?;
        self.add(Op::MatMul, &[x, weights])
    }
}

impl Cases {
    pub(super) fn fp8(&mut self) -> Result<()> {
        self.add("fp8 conversions", |c| {
            let sizes = (0..0x7e).flat_map(|code| {
                let middle = fp8::decode(code).midpoint(fp8::decode(code + 1));
                [fp8::decode(code), middle.next_down(), middle, middle.next_up()]
            });
            let values: Vec<f32> = sizes.chain([448.0, 1e9, f32::INFINITY]).flat_map(|size| [size, -size]).collect();
            let x = c.input(&[values.len()]);
            c.inputs[0] = Tensor::new([values.len()], values);
            let codes = c.codes_of(x)?;
            // A product makes the case run for every target.
            let matrix = c.input(&[4, 8]);
            Ok(vec![codes, c.widened(codes)?, c.dense(matrix, 8)?])
        })?;
        self.add("fp8 convolutions", |c| {
            let mut x = c.typed_input(DType::F32, &[2, 144, 23, 28], &[], 8.0);
            for (filters, geometry) in [(56, SQUARE), (272, POINT), (40, HALVING)] {
                x = c.whole_codes(x)?;
                x = c.fp8_conv(x, filters, geometry)?;
            }
            Ok(vec![c.codes_of(x)?])
        })?;
        self.add("fp8 gated product", |c| {
            let x = c.typed_input(DType::F32, &[300, 1008], &[], 3.0);
            let x = c.whole_codes(x)?;
            let gate = c.fp8_dense(x, 352)?;
            let gate = c.relu(gate)?;
            let up = c.fp8_dense(x, 352)?;
            let gated = c.binary(Binary::Mul, gate, up)?;
            let gated = c.whole_codes(gated)?;
            Ok(vec![c.fp8_dense(gated, 77)?])
        })?;
        self.add("fp8 attention block", |c| {
            const SHAPE: [usize; 4] = [2, 150, 3, 64];
            c.tolerance = ONE_CODE_OFF;
            let x = c.input(&[2, 150, 192]);
            let normed = c.add(Op::Normalize { first_axis: 2, epsilon: 1e-5, centre: true }, &[x])?;
            let codes = c.codes_of(normed)?;
            let x = c.widened(codes)?;
            let mut heads = |order: [usize; 4]| {
                let projected = c.fp8_dense(x, 192)?;
                let split = c.reshape(projected, &SHAPE)?;
                c.transpose(split, &order)
            };
            let queries = heads([0, 2, 1, 3])?;
            let keys = heads([0, 2, 3, 1])?;
            let values = heads([0, 2, 1, 3])?;
            let scores = c.add(Op::MatMul, &[queries, keys])?;
            // A sharp softmax would multiply the effect of a code that is one off.
            let scale = Scalar::Const(Literal::float(DType::F32, 0.125 / 8.0));
            let scores =
                c.map(&[scores], vec![Scalar::Input(0), scale, Scalar::Binary(Binary::Mul, step(0), step(1))])?;
            let shares = c.add(Op::Softmax { axis: 3, log: false }, &[scores])?;
            let mixed = c.add(Op::MatMul, &[shares, values])?;
            let mixed = c.transpose(mixed, &[0, 2, 1, 3])?;
            let mixed = c.reshape(mixed, &[2, 150, 192])?;
            let codes = c.codes_of(mixed)?;
            let mixed = c.widened(codes)?;
            let projected = c.fp8_dense(mixed, 192)?;
            Ok(vec![c.binary(Binary::Add, projected, normed)?])
        })
    }
}
