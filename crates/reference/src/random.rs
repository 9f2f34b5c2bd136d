//! Seeded random graphs, for comparing the passes and the backends with the interpreter.
//!
//! They are chains of the blocks that models are made of, at awkward sizes. Values stay near 1 and
//! every function is continuous, so that small rounding errors give small differences.

use tk_ir::{Binary, CumulateKind, DType, Dim, Expr, ExprId, Graph, Literal, Op, PoolKind, ReduceKind, Result, Scalar};
use tk_ir::{Sizes, Tensor, Type, Unary, ValueId, Window};

const CHANNELS: [usize; 12] = [1, 3, 4, 8, 12, 16, 16, 17, 24, 32, 40, 72];
const LENGTHS: [usize; 9] = [1, 2, 3, 5, 7, 8, 9, 13, 16];
/// A larger result is dropped, which keeps each graph quick to interpret.
const MOST_ELEMENTS: i64 = 30_000;

/// A graph of F32 tensors, and inputs for it. Each seed always gives the same.
pub fn graph(seed: u64) -> (Graph, Vec<Tensor>) {
    let random = fastrand::Rng::with_seed(seed);
    let mut maker = Maker { graph: Graph::default(), inputs: Vec::new(), sizes: Sizes::default(), random };
    maker.fill().expect("the blocks are valid");
    (maker.graph, maker.inputs)
}

/// The values of a graph stay near 1, so an output that cancels to nothing still has the rounding errors of that size.
pub const MAGNITUDE: f64 = 1.0;

/// A block gives `None` if it does not suit the value.
type Block = fn(&mut Maker, ValueId) -> Result<Option<ValueId>>;

const BLOCKS: [Block; 24] = [
    Maker::conv,
    Maker::conv,
    Maker::conv,
    Maker::deconv,
    Maker::pool,
    Maker::linear,
    Maker::linear,
    Maker::attention,
    Maker::affine,
    Maker::activation,
    Maker::residual,
    Maker::branches,
    Maker::shuffle,
    Maker::slice,
    Maker::transpose,
    Maker::reshape,
    Maker::reduce,
    Maker::gate,
    Maker::softmax,
    Maker::normalize,
    Maker::upsample,
    Maker::repeat,
    Maker::running_mean,
    Maker::select_rows,
];

struct Maker {
    graph: Graph,
    inputs: Vec<Tensor>,
    sizes: Sizes,
    random: fastrand::Rng,
}

fn real(value: f64) -> Scalar {
    Scalar::Const(Literal::float(DType::F32, value))
}

fn apply(expr: &mut Expr, op: Binary, left: ExprId, right: Scalar) -> ExprId {
    let right = expr.push(right);
    expr.push(Scalar::Binary(op, left, right))
}

impl Maker {
    fn below(&mut self, count: usize) -> usize {
        self.random.usize(..count)
    }

    fn one_in(&mut self, count: usize) -> bool {
        self.below(count) == 0
    }

    fn pick<T: Clone>(&mut self, options: &[T]) -> T {
        options[self.below(options.len())].clone()
    }

    fn tensor(&mut self, shape: &[usize], centre: f32, reach: f32) -> Tensor {
        let values = (0..shape.iter().product()).map(|_| centre + reach * (self.below(2001) as f32 / 1000.0 - 1.0));
        Tensor::new(shape, values.collect())
    }

    fn constant(&mut self, shape: &[usize], centre: f32, reach: f32) -> ValueId {
        let tensor = self.tensor(shape, centre, reach);
        self.graph.add_constant(format!("w{}", self.graph.values().len()), tensor)
    }

    /// Weights that keep the variance, and perhaps a bias.
    fn weights(&mut self, x: ValueId, shape: &[usize], fan_in: usize, outputs: usize) -> Vec<ValueId> {
        let weights = self.constant(shape, 0.0, (3.0 / fan_in as f32).sqrt());
        [x, weights].into_iter().chain((!self.one_in(3)).then(|| self.constant(&[outputs], 0.0, 0.5))).collect()
    }

    fn size(&mut self, options: &[usize]) -> Dim {
        let size = self.pick(options) as i64;
        if !self.one_in(4) {
            return size.into();
        }
        let symbol = self.graph.add_symbol(format!("n{}", self.graph.symbols().len()), (size - 3).max(1), size + 40);
        self.sizes.set(symbol.id, size);
        symbol.into()
    }

    fn input(&mut self, shape: Vec<Dim>) -> ValueId {
        let tensor = self.tensor(&self.sizes.shape(&shape).unwrap_or_default(), 0.0, 1.5);
        self.inputs.push(tensor);
        self.graph.add_input(format!("x{}", self.inputs.len()), Type { dtype: DType::F32, shape })
    }

    fn shape(&self, x: ValueId) -> Vec<Dim> {
        self.graph.ty(x).shape.clone()
    }

    fn add(&mut self, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        self.graph.add(format!("{}{}", op.kind(), self.graph.nodes().len()), op, inputs)
    }

    /// A `Map` of the first input's shape. `build` starts from that input's element.
    fn map(&mut self, inputs: &[ValueId], build: impl FnOnce(&mut Expr, ExprId) -> ExprId) -> Result<ValueId> {
        let mut expr = Expr::identity();
        let root = build(&mut expr, ExprId(0));
        self.add(Op::Map { shape: self.shape(inputs[0]), expr: expr.rooted_at(root) }, inputs)
    }

    fn binary(&mut self, op: Binary, x: ValueId, y: ValueId) -> Result<ValueId> {
        self.map(&[x, y], |expr, x| apply(expr, op, x, Scalar::Input(1)))
    }

    fn with(&mut self, op: Binary, x: ValueId, literal: f64) -> Result<ValueId> {
        self.map(&[x], |expr, x| apply(expr, op, x, real(literal)))
    }

    fn unary(&mut self, op: Unary, x: ValueId) -> Result<ValueId> {
        self.map(&[x], |expr, x| expr.push(Scalar::Unary(op, x)))
    }

    fn fill(&mut self) -> Result<()> {
        let batch = self.size(&[1, 1, 2, 3]);
        let channels = Dim::from(self.pick(&CHANNELS));
        let shape = match self.below(8) {
            0 | 1 => vec![batch, self.size(&[1, 5, 17, 33, 70]), channels],
            2 => vec![batch, channels, self.size(&LENGTHS[..4]), self.size(&LENGTHS[..4]), self.size(&LENGTHS[..5])],
            _ => vec![batch, channels, self.size(&LENGTHS), self.size(&LENGTHS)],
        };
        let mut values = vec![self.input(shape)];
        let blocks = 2 + self.below(9);
        while values.len() <= blocks {
            let x = if self.one_in(6) { self.pick(&values) } else { values[values.len() - 1] };
            let result = self.pick(&BLOCKS)(self, x)?;
            values.extend(result.filter(|&y| {
                self.graph.ty(y).elements().eval(&self.sizes).is_some_and(|count| count <= MOST_ELEMENTS)
            }));
        }
        for (position, &value) in values.iter().enumerate().rev() {
            if position == blocks || self.one_in(5) {
                self.graph.add_output(format!("y{position}"), value);
            }
        }
        Ok(())
    }

    /// The channels of an image of one to three spatial axes.
    fn channels(&self, x: ValueId) -> Option<usize> {
        let ty = self.graph.ty(x);
        ty.shape.get(1)?.as_usize().filter(|&channels| (3..=5).contains(&ty.rank()) && channels <= 256)
    }

    fn window(&mut self, x: ValueId, keeps_size: bool) -> Window {
        let image = &self.shape(x)[2..];
        let tiles =
            !keeps_size && image.len() == 2 && image.iter().all(|size| size.proves_multiple(8)) && self.one_in(2);
        let (mut kernel, mut strides, mut dilations, mut pads, mut output) =
            <(Vec<_>, Vec<_>, Vec<_>, Vec<_>, Vec<_>)>::default();
        let usual = self.pick(&[1, 1, 3, 3, 3, 2, 5]);
        let usual_stride = self.pick(&[1, 1, 2, 3]);
        for size in image {
            let taps = if self.one_in(6) || image.len() == 3 { self.pick(&[1, 3]) } else { usual };
            let (taps, stride, dilation) = if tiles {
                (8, 8, 1)
            } else {
                (taps, if keeps_size { 1 } else { usual_stride }, self.pick(&[1, 1, 1, 2]))
            };
            let reach = (taps - 1) * dilation;
            let is_padded = !tiles && (keeps_size || size.bounds().0 <= reach as i64 || !self.one_in(4));
            let padding = if is_padded { reach } else { 0 };
            output.push((size + padding - reach - 1).floor_div(stride) + 1);
            pads.push(Dim::from(padding / 2));
            kernel.push(taps);
            strides.push(stride);
            dilations.push(dilation);
        }
        Window { kernel, strides, dilations, pads, output }
    }

    fn conv_to(&mut self, x: ValueId, window: Window, channels: usize, filters: usize) -> Result<ValueId> {
        let groups = self.pick(&[1, 1, 1, 2, 4, channels]);
        let groups = if channels.is_multiple_of(groups) && filters.is_multiple_of(groups) { groups } else { 1 };
        let shape = [&[filters, channels / groups], &window.kernel[..]].concat();
        let inputs = self.weights(x, &shape, channels / groups * window.taps(), filters);
        self.add(Op::Conv { window, groups }, &inputs)
    }

    /// Often a batch norm and an activation.
    fn tail(&mut self, mut x: ValueId) -> Result<Option<ValueId>> {
        for block in [Self::affine, Self::activation] {
            x = if self.one_in(3) { x } else { block(self, x)?.unwrap_or(x) };
        }
        Ok(Some(x))
    }

    fn conv(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        let Some(channels) = self.channels(x) else { return Ok(None) };
        let window = self.window(x, false);
        let filters = if self.one_in(3) { channels } else { self.pick(&CHANNELS) };
        self.conv_to(x, window, channels, filters).and_then(|y| self.tail(y))
    }

    fn deconv(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        let Some(channels) = self.channels(x) else { return Ok(None) };
        let mut window = self.window(x, true);
        let stride = self.pick(&[1, 2, 2]);
        let groups = self.pick(&[1, 1, channels]);
        window.strides.fill(stride);
        window.output.iter_mut().for_each(|size| *size = &*size * stride);
        let filters = if groups == 1 { self.pick(&CHANNELS) } else { channels };
        let shape = [&[channels, filters / groups], &window.kernel[..]].concat();
        let inputs = self.weights(x, &shape, channels / groups * window.taps(), filters);
        self.add(Op::ConvTranspose { window, groups }, &inputs).and_then(|y| self.tail(y))
    }

    fn pool(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        let Some(window) = self.channels(x).map(|_| self.window(x, false)) else { return Ok(None) };
        let kind =
            self.pick(&[PoolKind::Max, PoolKind::Average, PoolKind::PaddedAverage { pads_after: window.pads.clone() }]);
        // A dilated window may miss the image.
        let is_dense = window.dilations.iter().all(|&dilation| dilation == 1);
        is_dense.then(|| self.add(Op::Pool { kind, window }, &[x])).transpose()
    }

    /// The size of the last axis of a matrix.
    fn width(&self, x: ValueId) -> Option<usize> {
        self.graph.ty(x).shape.last()?.as_usize().filter(|&width| self.graph.ty(x).rank() > 1 && width <= 512)
    }

    fn project(&mut self, x: ValueId, width: usize, columns: usize) -> Result<ValueId> {
        let is_transposed = self.one_in(3);
        let mut inputs =
            self.weights(x, &if is_transposed { [columns, width] } else { [width, columns] }, width, columns);
        if is_transposed {
            inputs[1] = self.add(Op::Transpose { perm: vec![1, 0] }, &[inputs[1]])?;
        }
        self.add(Op::MatMul, &inputs)
    }

    fn linear(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        let columns = self.pick(&CHANNELS);
        let Some(width) = self.width(x) else { return Ok(None) };
        self.project(x, width, columns).and_then(|y| self.tail(y))
    }

    fn attention(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        let (Some(width), [batch, length, _]) = (self.width(x), &self.shape(x)[..]) else { return Ok(None) };
        if length.eval(&self.sizes).is_none_or(|length| length > 100) {
            return Ok(None);
        }
        let heads = self.pick(&[1, 2, 3]);
        let depth = self.pick(&[4, 8, 16, 24, 64]);
        let mut operand = |perm: [usize; 4]| {
            let flat = self.project(x, width, heads * depth)?;
            let split = self
                .add(Op::Reshape { shape: vec![batch.clone(), length.clone(), heads.into(), depth.into()] }, &[flat])?;
            self.add(Op::Transpose { perm: perm.into() }, &[split])
        };
        let queries = operand([0, 2, 1, 3])?;
        let keys = operand([0, 2, 3, 1])?;
        let values = operand([0, 2, 1, 3])?;
        let products = self.add(Op::MatMul, &[queries, keys])?;
        let mut scores = self.with(Binary::Div, products, (depth as f64).sqrt())?;
        if !self.one_in(3) {
            let mut expr = Expr::default();
            let key = expr.push(Scalar::Index(3));
            let is_causal = self.one_in(2);
            let is_seen = apply(
                &mut expr,
                Binary::LessEqual,
                key,
                if is_causal { Scalar::Index(2) } else { Scalar::Size(length.floor_div(2)) },
            );
            let [open, shut] =
                [0.0, self.pick(&[-1e4, f32::MIN.into(), f64::NEG_INFINITY])].map(|bias| expr.push(real(bias)));
            expr.push(Scalar::Select(is_seen, open, shut));
            let shape =
                vec![batch.clone(), Dim::ONE, if is_causal { length.clone() } else { Dim::ONE }, length.clone()];
            scores = self.add(Op::Map { shape, expr }, &[]).and_then(|mask| self.binary(Binary::Add, scores, mask))?;
        }
        let weights = self.add(Op::Softmax { axis: 3, log: false }, &[scores])?;
        let attended = self.add(Op::MatMul, &[weights, values])?;
        let moved = self.add(Op::Transpose { perm: vec![0, 2, 1, 3] }, &[attended])?;
        self.add(Op::Reshape { shape: vec![batch.clone(), length.clone(), (heads * depth).into()] }, &[moved]).map(Some)
    }

    fn axis(&mut self, x: ValueId) -> usize {
        let rank = self.graph.ty(x).rank();
        let any = self.below(rank);
        self.pick(&[1.min(rank - 1), rank - 1, any])
    }

    fn affine(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        let axis = self.axis(x);
        let shape = self.shape(x);
        let Some(size) = shape[axis].as_usize() else { return Ok(None) };
        let own = [vec![size], vec![1; shape.len() - axis - 1]].concat();
        let scale = self.constant(&own, 1.0, 0.4);
        let shift = self.constant(&own, 0.0, 0.5);
        let scales = self.pick(&[Binary::Mul, Binary::Mul, Binary::Div]);
        let shifts = self.pick(&[Binary::Add, Binary::Sub]);
        self.binary(scales, x, scale).and_then(|scaled| self.binary(shifts, scaled, shift)).map(Some)
    }

    fn activation(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        Ok(Some(match self.below(6) {
            0 => self.unary(Unary::Tanh, x)?,
            1 => self.unary(Unary::Sigmoid, x).and_then(|gate| self.binary(Binary::Mul, x, gate))?,
            2 => self.with(Binary::Max, x, -0.5).and_then(|y| self.with(Binary::Min, y, 1.5))?,
            3 => self
                .unary(Unary::Erf, x)
                .and_then(|y| self.with(Binary::Add, y, 1.0))
                .and_then(|y| self.binary(Binary::Mul, y, x))?,
            _ => self.with(Binary::Max, x, 0.0)?,
        }))
    }

    /// Another value of the same shape.
    fn sibling(&mut self, x: ValueId) -> Result<ValueId> {
        let is_plain = |size: &Dim| size.as_const().is_some() || size.as_symbol().is_some();
        let y = match (self.channels(x), self.width(x)) {
            _ if self.one_in(6) && self.shape(x).iter().all(is_plain) => self.input(self.shape(x)),
            (_, Some(width)) if self.graph.ty(x).rank() < 4 => self.project(x, width, width)?,
            (Some(channels), _) => {
                let window = self.window(x, true);
                self.conv_to(x, window, channels, channels)?
            }
            _ => x,
        };
        Ok(self.tail(y)?.unwrap_or(y))
    }

    fn residual(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        let left = self.sibling(x)?;
        let right = if self.one_in(3) { self.sibling(x)? } else { x };
        let op = self.pick(&[Binary::Add, Binary::Add, Binary::Sub, Binary::Max]);
        self.binary(op, left, right).and_then(|sum| self.tail(sum))
    }

    fn branches(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        let axis = self.axis(x);
        let count = 2 + self.below(2);
        let parts =
            (0..count).map(|_| if self.one_in(4) { Ok(x) } else { self.sibling(x) }).collect::<Result<Vec<_>>>()?;
        self.add(Op::Concat { axis }, &parts).and_then(|joined| self.tail(joined))
    }

    fn shuffle(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        let shape = self.shape(x);
        let Some(channels) = self.channels(x) else { return Ok(None) };
        let joined = self.sibling(x).and_then(|other| self.add(Op::Concat { axis: 1 }, &[x, other]))?;
        let split = self
            .add(Op::Reshape { shape: [&shape[..1], &[2.into(), channels.into()], &shape[2..]].concat() }, &[joined])?;
        let swapped =
            self.add(Op::Transpose { perm: [0, 2, 1].into_iter().chain(3..=shape.len()).collect() }, &[split])?;
        self.add(Op::Reshape { shape: self.shape(joined) }, &[swapped]).map(Some)
    }

    fn slice(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        let axis = self.axis(x);
        let mut shape = self.shape(x);
        let size = shape[axis].clone();
        let mut starts = vec![Dim::ZERO; shape.len()];
        let mut steps = vec![1; shape.len()];
        let half = size.ceil_div(2);
        (starts[axis], steps[axis], shape[axis]) = self.pick(&[
            (Dim::ZERO, 1, half.clone()),
            (&size - &half, 1, half.clone()),
            (Dim::ZERO, 2, half),
            (&size - 1, -1, size),
        ]);
        self.add(Op::Slice { starts, steps, shape }, &[x]).map(Some)
    }

    fn transpose(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        let mut perm: Vec<usize> = (0..self.graph.ty(x).rank()).collect();
        let moved = perm.remove(self.axis(x));
        perm.insert(self.axis(x), moved);
        self.add(Op::Transpose { perm }, &[x]).map(Some)
    }

    /// Merges two axes, or cuts one in two.
    fn reshape(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        let mut shape = self.shape(x);
        let factor = self.pick(&[1, 2, 2, 3, 4]);
        let axis = self.below(shape.len());
        if axis > 0 && shape.len() > 2 && self.one_in(2) {
            let inner = shape.remove(axis);
            shape[axis - 1] = &shape[axis - 1] * inner;
        } else if shape.len() < 5 && shape[axis].proves_multiple(factor) {
            shape[axis] = shape[axis].floor_div(factor);
            shape.insert(axis + self.below(2), factor.into());
        }
        self.add(Op::Reshape { shape }, &[x]).map(Some)
    }

    fn reduce(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        let axis = self.axis(x);
        let rank = self.graph.ty(x).rank();
        let axes = if self.one_in(2) {
            vec![axis]
        } else {
            (axis..rank).filter(|&other| other == axis || !self.one_in(3)).collect()
        };
        let kind = self.pick(&[ReduceKind::Mean, ReduceKind::Max, ReduceKind::Min]);
        self.add(Op::Reduce { kind, axes }, &[x]).map(Some)
    }

    /// Squeeze and excitation.
    fn gate(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        let mean = self.add(
            Op::Reduce {
                kind: ReduceKind::Mean,
                axes: (2.min(self.shape(x).len() - 1)..self.shape(x).len()).collect(),
            },
            &[x],
        )?;
        let gate = self.sibling(mean).and_then(|mixed| self.unary(Unary::Sigmoid, mixed))?;
        self.binary(Binary::Mul, x, gate).map(Some)
    }

    fn softmax(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        let op = Op::Softmax { axis: self.axis(x), log: self.one_in(4) };
        self.add(op, &[x]).map(Some)
    }

    fn normalize(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        // So large an epsilon keeps short rows from magnifying errors.
        let axis = self.axis(x);
        let centre = !self.one_in(3);
        let epsilon = 0.25;
        if self.one_in(2) {
            return self.add(Op::Normalize { first_axis: axis, epsilon, centre }, &[x]).and_then(|y| self.tail(y));
        }
        let mean = Op::Reduce { kind: ReduceKind::Mean, axes: vec![axis] };
        let centred =
            if centre { self.add(mean.clone(), &[x]).and_then(|mean| self.binary(Binary::Sub, x, mean))? } else { x };
        let variance = self.binary(Binary::Mul, centred, centred).and_then(|squares| self.add(mean, &[squares]))?;
        let deviation =
            self.with(Binary::Add, variance, epsilon.into()).and_then(|sum| self.unary(Unary::Sqrt, sum))?;
        self.binary(Binary::Div, centred, deviation).and_then(|y| self.tail(y))
    }

    /// Nearest enlargement, or padding with the edge, along one axis.
    fn upsample(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        let axis = self.axis(x);
        let mut shape = self.shape(x);
        let mut expr = Expr::default();
        let mut at: Vec<ExprId> = (0..shape.len()).map(|axis| expr.push(Scalar::Index(axis))).collect();
        let (op, size) = self.pick(&[(Binary::Div, &shape[axis] * 2), (Binary::Sub, &shape[axis] + 3)]);
        at[axis] = apply(&mut expr, op, at[axis], Scalar::Const(Literal::integer(DType::I64, 2)));
        shape[axis] = size;
        expr.push(Scalar::Load(0, at));
        self.add(Op::Map { shape, expr }, &[x]).map(Some)
    }

    fn repeat(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        let shape = self
            .shape(x)
            .into_iter()
            .map(|size| if size.is(1) { self.pick(&[1, 2, 3]).into() } else { size })
            .collect();
        self.add(Op::Expand { shape }, &[x]).map(Some)
    }

    fn running_mean(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        let axis = self.axis(x);
        let sums = self.add(Op::Cumulate { kind: CumulateKind::Sum, axis }, &[x])?;
        self.map(&[sums], |expr, sum| {
            let position = expr.push(Scalar::Index(axis));
            let position = expr.push(Scalar::Cast(DType::F32, position));
            let count = apply(expr, Binary::Add, position, real(1.0));
            expr.push(Scalar::Binary(Binary::Div, sum, count))
        })
        .map(Some)
    }

    /// The rows that a new input picks, whose number is known only while running and may be zero.
    fn select_rows(&mut self, x: ValueId) -> Result<Option<ValueId>> {
        if !self.one_in(3) {
            return Ok(None);
        }
        let length = self.pick(&[1, 3, 5]);
        let mut shape = self.shape(x);
        let mut expr = Expr::default();
        let scores = self.input(vec![length.into()]);
        let count = self.graph.add_symbol("found", 0, length);
        self.sizes.set(
            count.id,
            self.inputs[self.inputs.len() - 1].to_f32().iter().filter(|&&score| score < 0.5).count() as i64,
        );
        let mask = self.map(&[scores], |expr, score| apply(expr, Binary::Less, score, real(0.5)))?;
        let rows = self.add(Op::NonZero { count }, &[mask])?;
        let mut at: Vec<ExprId> = (0..shape.len()).map(|axis| expr.push(Scalar::Index(axis))).collect();
        at[0] = expr.push(Scalar::Load(1, vec![at[0]]));
        shape[0] = count.into();
        expr.push(Scalar::Load(0, at));
        let picked = self.add(Op::Map { shape, expr }, &[x, rows])?;
        // One more row keeps later reductions from being empty.
        self.add(Op::Concat { axis: 0 }, &[picked, x]).map(Some)
    }
}
