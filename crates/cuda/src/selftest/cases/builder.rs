//! Adds inputs, weights and layers to the graph of a case.

use tk_ir::{Binary, DType, Dim, Expr, Literal, Op, PoolKind, Result, Scalar, Tensor, Type, Unary, ValueId, Window};

use super::Case;

/// A window along one axis.
#[derive(Clone, Copy)]
pub struct Taps {
    size: usize,
    stride: usize,
    dilation: usize,
}

pub const fn taps(size: usize) -> Taps {
    Taps { size, stride: 1, dilation: 1 }
}

impl Taps {
    pub const fn strided(self, stride: usize) -> Self {
        Self { stride, ..self }
    }

    pub const fn dilated(self, dilation: usize) -> Self {
        Self { dilation, ..self }
    }
}

/// An entry for each spatial axis.
pub type Geometry<'a> = &'a [Taps];

pub const POINT: Geometry = &[taps(1); 2];
pub const SQUARE: Geometry = &[taps(3); 2];
pub const HALVING: Geometry = &[taps(3).strided(2); 2];

pub fn step(position: u32) -> tk_ir::ExprId {
    tk_ir::ExprId(position)
}

impl Case {
    /// Uniform from `-scale` to `scale`.
    pub(super) fn random(&mut self, shape: &[usize], scale: f32) -> Tensor {
        let values = (0..shape.iter().product::<usize>()).map(|_| (2.0 * self.rng.f32() - 1.0) * scale);
        Tensor::new(shape, values.collect())
    }

    /// The `free` axes are symbolic.
    pub(super) fn typed_input(&mut self, dtype: DType, shape: &[usize], free: &[usize], scale: f32) -> ValueId {
        let size = |axis: usize| {
            if free.contains(&axis) {
                self.graph.add_symbol("size", 1, 4 * shape[axis] as i64).into()
            } else {
                Dim::from(shape[axis])
            }
        };
        let ty = Type::new(dtype, (0..shape.len()).map(size));
        let tensor = tk_reference::cast(&self.random(shape, scale), dtype).expect("the cases are small");
        self.inputs.push(tensor);
        self.graph.add_input(format!("input{}", self.inputs.len()), ty)
    }

    pub(super) fn input(&mut self, shape: &[usize]) -> ValueId {
        self.typed_input(DType::F32, shape, &[], 1.0)
    }

    pub(super) fn weights(&mut self, shape: &[usize], fan_in: usize) -> ValueId {
        let tensor = self.random(shape, (3.0 / fan_in as f32).sqrt());
        self.graph.add_constant("", tensor)
    }

    pub(super) fn add(&mut self, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        self.graph.add(format!("node{}", self.graph.nodes().len()), op, inputs)
    }

    pub(super) fn shape(&self, value: ValueId) -> Vec<Dim> {
        self.graph.ty(value).shape.clone()
    }

    pub(super) fn map(&mut self, inputs: &[ValueId], steps: Vec<Scalar>) -> Result<ValueId> {
        self.add(Op::Map { shape: self.shape(inputs[0]), expr: Expr { steps } }, inputs)
    }

    pub(super) fn unary(&mut self, op: Unary, x: ValueId) -> Result<ValueId> {
        self.map(&[x], vec![Scalar::Input(0), Scalar::Unary(op, step(0))])
    }

    pub(super) fn binary(&mut self, op: Binary, a: ValueId, b: ValueId) -> Result<ValueId> {
        self.map(&[a, b], vec![Scalar::Input(0), Scalar::Input(1), Scalar::Binary(op, step(0), step(1))])
    }

    pub(super) fn relu(&mut self, x: ValueId) -> Result<ValueId> {
        self.map(
            &[x],
            vec![
                Scalar::Input(0),
                Scalar::Const(Literal::float(DType::F32, 0.0)),
                Scalar::Binary(Binary::Max, step(0), step(1)),
            ],
        )
    }

    pub(super) fn window(&self, x: ValueId, geometry: Geometry, transposed: bool) -> Window {
        let reach = |axis: usize| (geometry[axis].size - 1) * geometry[axis].dilation;
        let output = |(axis, size): (usize, &Dim)| match transposed {
            true => size * geometry[axis].stride,
            false => (size - 1 - reach(axis) % 2).floor_div(geometry[axis].stride) + 1,
        };
        Window {
            kernel: geometry.iter().map(|axis| axis.size).collect(),
            strides: geometry.iter().map(|axis| axis.stride).collect(),
            dilations: geometry.iter().map(|axis| axis.dilation).collect(),
            pads: (0..geometry.len()).map(|axis| (reach(axis) / 2).into()).collect(),
            output: self.shape(x)[2..].iter().enumerate().map(output).collect(),
        }
    }

    pub(super) fn convolve(
        &mut self,
        x: ValueId,
        filters: usize,
        geometry: Geometry,
        groups: usize,
        transposed: bool,
    ) -> Result<ValueId> {
        let window = self.window(x, geometry, transposed);
        let channels = self.shape(x)[1].constant_term() as usize;
        let lead = if transposed { [channels, filters / groups] } else { [filters, channels / groups] };
        let inputs = [
            x,
            self.weights(&[&lead[..], &window.kernel].concat(), channels / groups * window.taps()),
            self.weights(&[filters], 8),
        ];
        self.add(if transposed { Op::ConvTranspose { window, groups } } else { Op::Conv { window, groups } }, &inputs)
    }

    pub(super) fn conv(&mut self, x: ValueId, filters: usize, geometry: Geometry) -> Result<ValueId> {
        self.convolve(x, filters, geometry, 1, false)
    }

    /// A convolution of 8-bit codes, requantized by powers of two so that every backend agrees exactly.
    pub(super) fn integer_conv(
        &mut self,
        codes: ValueId,
        filters: usize,
        geometry: Geometry,
        residual: Option<ValueId>,
    ) -> Result<ValueId> {
        let dtype = self.graph.ty(codes).dtype;
        let window = self.window(codes, geometry, false);
        let shape = [&[filters, self.shape(codes)[1].constant_term() as usize][..], &window.kernel].concat();
        let weights = tk_reference::cast(&self.random(&shape, 20.0), DType::I8).expect("the cases are small");
        let scales =
            Tensor::new([filters, 1, 1], (0..filters).map(|filter| 0.5f32.powi(8 + filter as i32 % 3)).collect());
        let [weights, scales] = [weights, scales].map(|tensor| self.graph.add_constant("", tensor));
        let widen = || vec![Scalar::Input(0), Scalar::Cast(DType::F32, step(0))];
        let operands = [self.map(&[codes], widen())?, self.map(&[weights], widen())?];
        let sums = self.add(Op::Conv { window, groups: 1 }, &operands)?;
        let mut scaled = self.binary(Binary::Mul, sums, scales)?;
        if let Some(residual) = residual {
            let halve =
                vec![Scalar::Const(Literal::float(DType::F32, 0.5)), Scalar::Binary(Binary::Mul, step(1), step(2))];
            let added = self.map(&[residual], [widen(), halve].concat())?;
            scaled = self.binary(Binary::Add, scaled, added)?;
        }
        let low = if dtype == DType::U8 { 0.0 } else { -128.0 };
        let limit = |limit| Scalar::Const(Literal::float(DType::F32, limit));
        let rounded = [Scalar::Input(0), Scalar::Unary(Unary::Round, step(0)), limit(low), limit(low + 255.0)];
        let clamped = [Scalar::Binary(Binary::Max, step(1), step(2)), Scalar::Binary(Binary::Min, step(4), step(3))];
        self.map(&[scaled], [&rounded[..], &clamped, &[Scalar::Cast(dtype, step(5))]].concat())
    }

    pub(super) fn pool(&mut self, x: ValueId, kind: PoolKind, geometry: Geometry) -> Result<ValueId> {
        self.add(Op::Pool { kind, window: self.window(x, geometry, false) }, &[x])
    }

    pub(super) fn upsample(&mut self, x: ValueId, factors: [usize; 2]) -> Result<ValueId> {
        let mut shape = self.shape(x);
        let mut expr = Expr::default();
        let mut coordinates: Vec<_> = (0..4).map(|axis| expr.push(Scalar::Index(axis))).collect();
        for (axis, factor) in [2, 3].into_iter().zip(factors) {
            shape[axis] = &shape[axis] * factor;
            let factor = expr.push(Scalar::Const(Literal::integer(DType::I64, factor as i64)));
            coordinates[axis] = expr.push(Scalar::Binary(Binary::Div, coordinates[axis], factor));
        }
        expr.push(Scalar::Load(0, coordinates));
        self.add(Op::Map { shape, expr }, &[x])
    }

    /// As exporters spell it, with a scale for each group and then one for each channel.
    pub(super) fn group_norm(&mut self, x: ValueId, groups: usize) -> Result<ValueId> {
        let shape = self.shape(x);
        let grouped = vec![shape[0].clone(), groups.into(), Dim::product(&shape[1..]).floor_div(groups)];
        let x = self.add(Op::Reshape { shape: grouped }, &[x])?;
        let x = self.add(Op::Normalize { first_axis: 2, epsilon: 1e-5, centre: true }, &[x])?;
        let by_group = self.weights(&[groups, 1], 1);
        let x = self.binary(Binary::Mul, x, by_group)?;
        let by_channel = self.weights(&[shape[1].constant_term() as usize, 1, 1], 1);
        let x = self.add(Op::Reshape { shape }, &[x])?;
        self.binary(Binary::Mul, x, by_channel)
    }

    pub(super) fn dense(&mut self, x: ValueId, columns: usize) -> Result<ValueId> {
        let depth = self.shape(x).last().map_or(1, |size| size.constant_term() as usize);
        let inputs = [x, self.weights(&[depth, columns], depth), self.weights(&[columns], 8)];
        self.add(Op::MatMul, &inputs)
    }

    /// With FP16 weights, as the builder stores them. The passes that join products leave FP32 ones apart in 16-bit modes.
    pub(super) fn narrow_dense(&mut self, x: ValueId, columns: usize) -> Result<ValueId> {
        let depth = self.shape(x).last().map_or(1, |size| size.constant_term() as usize);
        let wide = self.random(&[depth, columns], (3.0 / depth as f32).sqrt());
        let weights = self.graph.add_constant("", tk_reference::cast(&wide, DType::F16)?);
        let bias = self.weights(&[columns], 8);
        self.add(Op::MatMul, &[x, weights, bias])
    }

    pub(super) fn reshape(&mut self, x: ValueId, shape: &[usize]) -> Result<ValueId> {
        self.add(Op::Reshape { shape: shape.iter().map(|&size| size.into()).collect() }, &[x])
    }

    pub(super) fn transpose(&mut self, x: ValueId, perm: &[usize]) -> Result<ValueId> {
        self.add(Op::Transpose { perm: perm.to_vec() }, &[x])
    }

    pub(super) fn channels(&mut self, x: ValueId, start: usize, count: usize) -> Result<ValueId> {
        let mut shape = self.shape(x);
        let mut starts = vec![Dim::ZERO; 4];
        shape[1] = count.into();
        starts[1] = start.into();
        self.add(Op::Slice { starts, steps: vec![1; 4], shape }, &[x])
    }
}
