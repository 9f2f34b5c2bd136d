//! The graphs of the self-test.

mod attention;

use std::sync::OnceLock;

use tk_ir::{
    Binary, Cell, CumulateKind, DType, Dim, Expr, Graph, Literal, Op, PoolKind, ReduceKind, Result, Scalar, Tensor,
    Type, Unary, ValueId, Window,
};

pub struct Case {
    pub name: String,
    pub graph: Graph,
    pub inputs: Vec<Tensor>,
    /// For [`tk_reference::compare::compare_above`].
    pub floor: f64,
    expected: OnceLock<Result<Vec<Tensor>>>,
    seed: u64,
}

/// Kernel, stride and dilation for each spatial axis.
type Geometry<'a> = &'a [(usize, usize, usize)];

impl Case {
    pub fn expected(&self) -> Result<&[Tensor]> {
        self.expected.get_or_init(|| tk_reference::run(&self.graph, &self.inputs)).as_deref().map_err(Clone::clone)
    }

    /// Whether the precision flags can change it.
    pub fn multiplies(&self) -> bool {
        self.graph.nodes().iter().any(|node| {
            matches!(node.op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul | Op::Attention { .. })
        })
    }

    fn random(&mut self, shape: &[usize], scale: f32) -> Tensor {
        let values = (0..shape.iter().product::<usize>()).map(|_| {
            self.seed = self.seed.wrapping_mul(6364136223846793005).wrapping_add(1442695040888963407);
            ((self.seed >> 40) as f32 / (1 << 23) as f32 - 1.0) * scale
        });
        Tensor::new(shape, values.collect())
    }

    /// The `free` axes are symbolic.
    fn typed_input(&mut self, dtype: DType, shape: &[usize], free: &[usize], scale: f32) -> ValueId {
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

    fn input(&mut self, shape: &[usize]) -> ValueId {
        self.typed_input(DType::F32, shape, &[], 1.0)
    }

    fn weights(&mut self, shape: &[usize], fan_in: usize) -> ValueId {
        let tensor = self.random(shape, (3.0 / fan_in as f32).sqrt());
        self.graph.add_constant("", tensor)
    }

    fn add(&mut self, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        self.graph.add(format!("node{}", self.graph.nodes().len()), op, inputs)
    }

    fn shape(&self, value: ValueId) -> Vec<Dim> {
        self.graph.ty(value).shape.clone()
    }

    fn map(&mut self, inputs: &[ValueId], steps: Vec<Scalar>) -> Result<ValueId> {
        self.add(Op::Map { shape: self.shape(inputs[0]), expr: Expr { steps } }, inputs)
    }

    fn unary(&mut self, op: Unary, x: ValueId) -> Result<ValueId> {
        self.map(&[x], vec![Scalar::Input(0), Scalar::Unary(op, step(0))])
    }

    fn binary(&mut self, op: Binary, a: ValueId, b: ValueId) -> Result<ValueId> {
        self.map(&[a, b], vec![Scalar::Input(0), Scalar::Input(1), Scalar::Binary(op, step(0), step(1))])
    }

    fn relu(&mut self, x: ValueId) -> Result<ValueId> {
        self.map(
            &[x],
            vec![
                Scalar::Input(0),
                Scalar::Const(Literal::float(DType::F32, 0.0)),
                Scalar::Binary(Binary::Max, step(0), step(1)),
            ],
        )
    }

    fn window(&self, x: ValueId, geometry: Geometry, transposed: bool) -> Window {
        let reach = |axis: usize| (geometry[axis].0 - 1) * geometry[axis].2;
        let output = |(axis, size): (usize, &Dim)| match transposed {
            true => size * geometry[axis].1,
            false => (size - 1 - reach(axis) % 2).floor_div(geometry[axis].1) + 1,
        };
        Window {
            kernel: geometry.iter().map(|axis| axis.0).collect(),
            strides: geometry.iter().map(|axis| axis.1).collect(),
            dilations: geometry.iter().map(|axis| axis.2).collect(),
            pads: (0..geometry.len()).map(|axis| (reach(axis) / 2).into()).collect(),
            output: self.shape(x)[2..].iter().enumerate().map(output).collect(),
        }
    }

    fn convolve(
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

    fn conv(&mut self, x: ValueId, filters: usize, geometry: Geometry) -> Result<ValueId> {
        self.convolve(x, filters, geometry, 1, false)
    }

    /// A convolution of 8-bit codes, requantized by powers of two so that every backend agrees exactly.
    fn integer_conv(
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

    fn pool(&mut self, x: ValueId, kind: PoolKind, geometry: Geometry) -> Result<ValueId> {
        self.add(Op::Pool { kind, window: self.window(x, geometry, false) }, &[x])
    }

    fn upsample(&mut self, x: ValueId, factors: [usize; 2]) -> Result<ValueId> {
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
    fn group_norm(&mut self, x: ValueId, groups: usize) -> Result<ValueId> {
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

    fn dense(&mut self, x: ValueId, columns: usize) -> Result<ValueId> {
        let depth = self.shape(x).last().map_or(1, |size| size.constant_term() as usize);
        let inputs = [x, self.weights(&[depth, columns], depth), self.weights(&[columns], 8)];
        self.add(Op::MatMul, &inputs)
    }

    fn reshape(&mut self, x: ValueId, shape: &[usize]) -> Result<ValueId> {
        self.add(Op::Reshape { shape: shape.iter().map(|&size| size.into()).collect() }, &[x])
    }

    fn transpose(&mut self, x: ValueId, perm: &[usize]) -> Result<ValueId> {
        self.add(Op::Transpose { perm: perm.to_vec() }, &[x])
    }

    fn channels(&mut self, x: ValueId, start: usize, count: usize) -> Result<ValueId> {
        let mut shape = self.shape(x);
        let mut starts = vec![Dim::ZERO; 4];
        shape[1] = count.into();
        starts[1] = start.into();
        self.add(Op::Slice { starts, steps: vec![1; 4], shape }, &[x])
    }
}

fn step(position: u32) -> tk_ir::ExprId {
    tk_ir::ExprId(position)
}

const POINT: Geometry = &[(1, 1, 1), (1, 1, 1)];
const SQUARE: Geometry = &[(3, 1, 1), (3, 1, 1)];
const HALVING: Geometry = &[(3, 2, 1), (3, 2, 1)];

#[derive(Default)]
struct Cases(Vec<Case>);

impl Cases {
    fn add(&mut self, name: &str, build: impl FnOnce(&mut Case) -> Result<Vec<ValueId>>) -> Result<()> {
        let mut case = Case {
            name: name.into(),
            graph: Graph::default(),
            inputs: Vec::new(),
            floor: 0.0,
            expected: OnceLock::new(),
            seed: 1,
        };
        build(&mut case)?
            .into_iter()
            .enumerate()
            .for_each(|(position, value)| case.graph.add_output(format!("output{position}"), value));
        self.0.push(case);
        Ok(())
    }

    fn convolutions(&mut self) -> Result<()> {
        /// Name, input, filters, geometry, groups, and whether it is transposed.
        type Layer<'a> = (&'a str, &'a [usize], usize, Geometry<'a>, usize, bool);
        let plain: [Layer; _] = [
            ("conv 1x1 deep", &[1, 520, 7, 7], 72, POINT, 1, false),
            ("conv 3x3 narrow", &[2, 16, 19, 21], 16, SQUARE, 1, false),
            ("conv 3x3 many tiles", &[5, 32, 90, 101], 32, SQUARE, 1, false),
            ("conv 3x3 strided odd", &[2, 58, 15, 14], 29, HALVING, 1, false),
            ("conv 1x1 strided", &[2, 64, 14, 13], 128, &[(1, 2, 1), (1, 2, 1)], 1, false),
            ("conv 3x1 dilated", &[1, 128, 17, 20], 80, &[(3, 1, 2), (1, 1, 1)], 1, false),
            ("conv stem 7x7", &[2, 3, 45, 38], 64, &[(7, 2, 1), (7, 2, 1)], 1, false),
            ("conv stem 3x3", &[1, 3, 33, 70], 13, HALVING, 1, false),
            ("conv stem grey", &[2, 1, 21, 30], 32, &[(5, 1, 1), (3, 1, 2)], 1, false),
            ("conv 1-D", &[3, 40, 77], 24, &[(5, 1, 1)], 1, false),
            ("conv 3-D", &[1, 16, 5, 6, 7], 20, &[(3, 1, 1), (2, 2, 1), (3, 1, 2)], 1, false),
            ("conv grouped", &[2, 36, 9, 8], 30, SQUARE, 3, false),
            ("conv 3-D dense", &[2, 32, 7, 18, 19], 40, &[(3, 1, 1); 3], 1, false),
            ("conv 3-D strided", &[2, 24, 9, 10, 11], 32, &[(3, 2, 1); 3], 1, false),
            ("conv 3-D transposed", &[1, 16, 3, 9, 5], 16, &[(4, 2, 1); 3], 1, true),
            ("conv grouped narrow", &[2, 96, 19, 17], 96, SQUARE, 24, false),
            ("conv grouped wide", &[2, 120, 15, 14], 216, HALVING, 3, false),
            ("conv grouped pointwise", &[2, 96, 9, 7], 48, POINT, 2, false),
            ("conv depthwise multiplied", &[1, 24, 12, 15], 48, SQUARE, 24, false),
            ("conv depthwise", &[2, 40, 13, 11], 40, SQUARE, 40, false),
            ("conv depthwise 5x5 odd", &[1, 58, 12, 15], 58, &[(5, 2, 1), (5, 2, 1)], 58, false),
            ("conv transposed", &[2, 32, 9, 11], 20, HALVING, 1, true),
            ("conv transposed odd", &[2, 16, 7, 5], 9, &[(2, 2, 1), (4, 3, 1)], 1, true),
            ("conv transposed grouped", &[1, 12, 5, 6], 6, &[(4, 3, 1), (2, 2, 2)], 2, true),
        ];
        for (name, shape, filters, geometry, groups, transposed) in plain {
            self.add(name, |c| {
                let x = c.input(shape);
                Ok(vec![c.convolve(x, filters, geometry, groups, transposed)?])
            })?;
        }
        self.add("conv transposed inside", |c| {
            let x = c.input(&[2, 32, 9, 11]);
            let x = c.convolve(x, 20, HALVING, 1, true)?;
            Ok(vec![c.conv(x, 8, SQUARE)?])
        })?;
        self.add("conv upsampled", |c| {
            let x = c.input(&[2, 40, 11, 9]);
            let x = c.upsample(x, [2, 2])?;
            let x = c.conv(x, 48, SQUARE)?;
            let x = c.relu(x)?;
            let x = c.upsample(x, [1, 3])?;
            let x = c.conv(x, 32, &[(3, 1, 1), (5, 1, 1)])?;
            Ok(vec![c.conv(x, 8, POINT)?])
        })?;
        self.add("conv dense block", |c| {
            let x = c.input(&[1, 16, 13, 15]);
            let mut parts = vec![c.conv(x, 32, SQUARE)?];
            for _ in 0..4 {
                let all = c.add(Op::Concat { axis: 1 }, &parts)?;
                parts.push(c.conv(all, 16, SQUARE)?);
            }
            Ok(vec![parts[4]])
        })?;
        self.add("conv group norms", |c| {
            let mut x = c.typed_input(DType::F32, &[2, 16, 37, 41], &[0, 2], 1.0);
            for (channels, groups) in [(60, 6), (64, 16), (24, 24), (40, 1)] {
                x = c.conv(x, channels, POINT)?;
                x = c.group_norm(x, groups)?;
            }
            Ok(vec![x])
        })?;
        self.add("conv 3x3 residual", |c| {
            let x = c.typed_input(DType::F32, &[2, 128, 15, 17], &[0, 2, 3], 1.0);
            let y = c.conv(x, 128, SQUARE)?;
            let y = c.relu(y)?;
            let z = c.conv(y, 128, SQUARE)?;
            let z = c.binary(Binary::Add, z, y)?;
            Ok(vec![c.conv(z, 17, POINT)?])
        })?;
        self.add("conv bottlenecks", |c| {
            let x = c.input(&[3, 24, 50, 47]);
            let x = c.conv(x, 160, HALVING)?;
            let y = c.conv(x, 40, POINT)?;
            let y = c.conv(y, 40, SQUARE)?;
            let y = c.relu(y)?;
            let y = c.conv(y, 160, POINT)?;
            let y = c.binary(Binary::Add, y, x)?;
            Ok(vec![c.conv(y, 8, SQUARE)?])
        })?;
        for (name, dtype) in [("conv uint8", DType::U8), ("conv int8", DType::I8)] {
            self.add(name, |c| {
                let mut codes = c.typed_input(dtype, &[2, 144, 13, 18], &[], 127.0);
                for (filters, geometry) in [(64, SQUARE), (272, POINT), (40, HALVING)] {
                    codes = c.integer_conv(codes, filters, geometry, None)?;
                }
                Ok(vec![codes])
            })?;
            self.add(&format!("{name} bottleneck"), |c| {
                let x = c.typed_input(dtype, &[3, 32, 70, 67], &[], 127.0);
                let x = c.integer_conv(x, 224, POINT, None)?;
                let y = c.integer_conv(x, 40, POINT, None)?;
                let y = c.integer_conv(y, 48, SQUARE, None)?;
                let y = c.integer_conv(y, 224, POINT, Some(x))?;
                let y = c.pool(y, PoolKind::Max, HALVING)?;
                Ok(vec![c.integer_conv(y, 24, POINT, None)?])
            })?;
        }
        self.add("conv stem pooled", |c| {
            let x = c.typed_input(DType::F32, &[3, 3, 150, 171], &[0, 3], 1.0);
            let x = c.conv(x, 72, &[(7, 2, 1), (5, 2, 1)])?;
            let x = c.pool(x, PoolKind::Max, &[(3, 2, 1), (2, 2, 1)])?;
            let x = c.unary(Unary::Tanh, x)?;
            Ok(vec![c.conv(x, 8, HALVING)?])
        })?;
        self.add("conv separable", |c| {
            let x = c.typed_input(DType::F32, &[3, 24, 61, 75], &[0, 2], 1.0);
            let x = c.conv(x, 24, SQUARE)?;
            let x = c.pool(x, PoolKind::Average, SQUARE)?;
            let x = c.conv(x, 88, POINT)?;
            let y = c.convolve(x, 88, SQUARE, 88, false)?;
            let y = c.relu(y)?;
            let y = c.conv(y, 88, POINT)?;
            let y = c.binary(Binary::Add, y, x)?;
            let y = c.convolve(y, 88, &[(5, 2, 1), (3, 2, 1)], 88, false)?;
            Ok(vec![c.conv(y, 21, POINT)?])
        })?;
        self.add("conv with run-time weights", |c| {
            let inputs = [c.input(&[2, 6, 7, 5]), c.input(&[6, 3, 3, 3]), c.input(&[6])];
            let [forward, backward] = [false, true].map(|transposed| c.window(inputs[0], HALVING, transposed));
            Ok(vec![
                c.add(Op::Conv { window: forward, groups: 2 }, &inputs)?,
                c.add(Op::ConvTranspose { window: backward, groups: 2 }, &inputs)?,
            ])
        })?;
        self.add("network", |c| {
            let x = c.input(&[2, 3, 40, 36]);
            let x = c.conv(x, 24, HALVING)?;
            let x = c.pool(x, PoolKind::Max, HALVING)?;
            let left = c.conv(x, 58, POINT)?;
            let right = c.conv(x, 58, SQUARE)?;
            let x = c.add(Op::Concat { axis: 1 }, &[left, right])?;
            let x = c.reshape(x, &[2, 2, 58, 10, 9])?;
            let x = c.transpose(x, &[0, 2, 1, 3, 4])?;
            let x = c.reshape(x, &[2, 116, 10, 9])?;
            let left = c.channels(x, 0, 58)?;
            let right = c.channels(x, 58, 58)?;
            let right = c.conv(right, 58, POINT)?;
            let right = c.convolve(right, 58, SQUARE, 58, false)?;
            let right = c.conv(right, 58, POINT)?;
            let right = c.unary(Unary::Sigmoid, right)?;
            let x = c.add(Op::Concat { axis: 1 }, &[left, right])?;
            let x = c.add(Op::Reduce { kind: ReduceKind::Mean, axes: vec![2, 3] }, &[x])?;
            let x = c.reshape(x, &[2, 116])?;
            let x = c.dense(x, 10)?;
            Ok(vec![c.add(Op::Softmax { axis: 1, log: false }, &[x])?])
        })
    }

    fn products(&mut self) -> Result<()> {
        for (name, rows, depth, columns) in [("product one row", 1, 1000, 333), ("product many tiles", 4500, 200, 584)]
        {
            self.add(name, |c| {
                let x = c.input(&[rows, depth]);
                let y = c.dense(x, columns)?;
                let y = c.unary(Unary::Erf, y)?;
                Ok(vec![c.dense(y, 8)?])
            })?;
        }
        self.add("product deep", |c| {
            let x = c.input(&[700, 2000]);
            let y = c.dense(x, 328)?;
            let residual = c.input(&[700, 328]);
            Ok(vec![c.binary(Binary::Add, y, residual)?])
        })?;
        self.add("product gated", |c| {
            let x = c.input(&[150, 1000]);
            let [gate, up] = [c.dense(x, 352)?, c.dense(x, 352)?];
            let gate = c.unary(Unary::Sigmoid, gate)?;
            let gated = c.binary(Binary::Mul, gate, up)?;
            let scale = c.weights(&[352], 1);
            let gated = c.binary(Binary::Mul, gated, scale)?;
            Ok(vec![c.dense(gated, 8)?])
        })?;
        self.add("product batched", |c| {
            let inputs = [c.input(&[2, 3, 37, 50]), c.input(&[2, 3, 50, 21])];
            Ok(vec![c.add(Op::MatMul, &inputs)?])
        })?;
        Ok(())
    }

    fn generated(&mut self) -> Result<()> {
        self.add("pools", |c| {
            let x = c.input(&[2, 20, 13, 12]);
            let volume = c.input(&[1, 3, 5, 6, 7]);
            let padded = PoolKind::PaddedAverage { pads_after: vec![Dim::ONE; 2] };
            let large = c.pool(x, PoolKind::Average, &[(9, 2, 1), (9, 1, 1)])?;
            Ok(vec![
                c.pool(x, PoolKind::Max, &[(3, 1, 2), (5, 1, 1)])?,
                c.pool(x, padded, HALVING)?,
                large,
                c.pool(volume, PoolKind::Max, &[(2, 2, 1); 3])?,
            ])
        })?;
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
        self.add("residuals and norms", |c| {
            let x = c.input(&[5, 17, 200]);
            let added = c.input(&[17, 200]);
            let sum = c.binary(Binary::Add, x, added)?;
            let normal = c.add(Op::Normalize { first_axis: 2, epsilon: 1e-5, centre: true }, &[sum])?;
            let again = c.binary(Binary::Sub, x, added)?;
            let weights = c.add(Op::Softmax { axis: 1, log: false }, &[again])?;
            Ok(vec![sum, normal, weights])
        })?;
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
        })?;
        self.add("integers and doubles", |c| {
            let matrices = [[2, 9, 30], [2, 30, 7]].map(|shape| c.typed_input(DType::I32, &shape, &[], 200.0));
            let operands =
                [&[2, 4, 6, 5][..], &[4, 2, 3, 3], &[4]].map(|shape| c.typed_input(DType::F64, shape, &[], 1.0));
            let [forward, backward] = [false, true].map(|transposed| c.window(operands[0], HALVING, transposed));
            let transposed = c.add(Op::ConvTranspose { window: backward, groups: 2 }, &operands)?;
            Ok(vec![
                c.add(Op::MatMul, &matrices)?,
                c.add(Op::Conv { window: forward, groups: 2 }, &operands)?,
                transposed,
            ])
        })?;
        self.add("maps", |c| {
            let x = c.input(&[9, 24]);
            let rows = c.typed_input(DType::I64, &[31, 1], &[], 14.0);
            let expr =
                Expr { steps: vec![Scalar::Input(1), Scalar::Index(1), Scalar::Load(0, vec![step(0), step(1)])] };
            let mut outputs = vec![
                c.add(Op::Map { shape: vec![31.into(), 24.into()], expr }, &[x, rows])?,
                c.transpose(x, &[1, 0])?,
                c.unary(Unary::Tanh, x)?,
            ];
            for (dtype, op) in [
                (DType::I8, Binary::Div),
                (DType::I64, Binary::Rem),
                (DType::F64, Binary::Less),
                (DType::U16, Binary::Shl),
            ] {
                let [a, b] = [100.0, 20.0].map(|scale| c.typed_input(dtype, &[7, 12], &[], scale));
                outputs.push(c.binary(op, a, b)?);
            }
            Ok(outputs)
        })
    }
}

/// A random graph's values stay near 1, but it may end in the mean of a norm, which is nothing but rounding.
const RANDOM_FLOOR: f64 = 0.05;

pub fn random(count: u64) -> Vec<Case> {
    let case = |seed| {
        let (graph, inputs) = tk_reference::random::graph(seed);
        Case {
            name: format!("random graph {seed}"),
            graph,
            inputs,
            floor: RANDOM_FLOOR,
            expected: OnceLock::new(),
            seed,
        }
    };
    (0..count).map(case).collect()
}

/// The first is the one that takes the faults.
pub fn all() -> Result<Vec<Case>> {
    let mut cases = Cases::default();
    cases.add("softmax of small shares", |c| {
        let x = c.input(&[super::faults::ROWS, 1000]);
        Ok(vec![c.add(Op::Softmax { axis: 1, log: false }, &[x])?])
    })?;
    cases.convolutions()?;
    cases.products()?;
    cases.attention()?;
    cases.generated()?;
    Ok(cases.0)
}
