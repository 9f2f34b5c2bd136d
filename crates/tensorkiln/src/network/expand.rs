//! Each layer that can be added by hand, as ONNX operators.

use std::collections::BTreeMap;

use tk_import::{Attribute, NetworkLayer};
use tk_ir::ensure;

use super::LayerDef;
use super::ops::*;
use crate::plugin::{INSTANCE, PluginOp};
use crate::{DType, Error, Result, Tensor};

/// An input of a layer, without the implicit batch axis.
pub(super) struct Operand {
    pub key: String,
    pub dtype: DType,
    pub shape: Vec<Option<usize>>,
}

#[derive(Default)]
pub(super) struct Expansion {
    pub layers: Vec<NetworkLayer>,
    pub weights: BTreeMap<String, Tensor>,
    pub outputs: Vec<String>,
    name: String,
    /// 1 if tensors have a batch axis in front that the layer's settings do not count, and otherwise 0.
    batch: i64,
}

type Attributes<'a> = &'a [(&'a str, Attribute)];

fn default_axis(rank: i64) -> i64 {
    (rank - 3).max(0)
}

fn single_axis(mask: u32) -> Result<i64> {
    ensure!(mask.is_power_of_two(), "the mask {mask:#b} must select one axis");
    Ok(mask.ilog2().into())
}

impl Expansion {
    pub fn of(layer: &LayerDef, operands: &[Option<Operand>], outputs: Vec<String>, batch: bool) -> Result<Self> {
        ensure!(
            outputs.len() == layer.op.outputs(),
            "its operation has another number of outputs than it was added with"
        );
        let mut this = Self { outputs, name: layer.name.clone(), batch: batch.into(), ..Self::default() };
        let result = this.expand(&layer.op, operands)?;
        this.finish(0, &result);
        Ok(this)
    }

    fn fresh(&self) -> String {
        format!("{} step {}", self.outputs[0], self.layers.len() + self.weights.len())
    }

    fn finish(&mut self, output: usize, value: &str) {
        self.layers.push(NetworkLayer {
            name: self.name.clone(),
            ..NetworkLayer::new("Identity", &[value], &[&self.outputs[output]])
        });
    }

    fn op_with(&mut self, op_type: &str, inputs: &[&str], attributes: Attributes) -> String {
        let output = self.fresh();
        let attributes = attributes.iter().map(|(name, value)| (name.to_string(), value.clone())).collect();
        self.layers.push(NetworkLayer {
            name: self.name.clone(),
            attributes,
            ..NetworkLayer::new(op_type, inputs, &[&output])
        });
        output
    }

    fn op(&mut self, op_type: &str, inputs: &[&str]) -> String {
        self.op_with(op_type, inputs, &[])
    }

    fn constant(&mut self, tensor: Tensor) -> String {
        let key = self.fresh();
        self.weights.insert(key.clone(), tensor);
        key
    }

    fn ints(&mut self, values: impl IntoIterator<Item = i64>) -> String {
        let values: Vec<i64> = values.into_iter().collect();
        self.constant(Tensor::new([values.len()], values))
    }

    fn scalar(&mut self, value: f32, dtype: DType) -> String {
        self.constant(tk_reference::scalar(dtype, value.into()))
    }

    fn cast(&mut self, value: &str, to: DType) -> String {
        self.op_with("Cast", &[value], &[("to", i64::from(to.number()).into())])
    }

    /// An op whose second input is a list of integers.
    fn listed(&mut self, op_type: &str, value: &str, list: impl IntoIterator<Item = i64>) -> String {
        let list = self.ints(list);
        self.op(op_type, &[value, &list])
    }

    fn weight(&mut self, weight: &Operand, dtype: DType, shape: impl IntoIterator<Item = i64>) -> String {
        let converted = if weight.dtype == dtype { weight.key.clone() } else { self.cast(&weight.key, dtype) };
        self.listed("Reshape", &converted, shape)
    }

    /// `values`, after `first` where there is a batch axis.
    fn batched<T: Copy>(&self, first: T, values: &[T]) -> Vec<T> {
        std::iter::repeat_n(first, self.batch as usize).chain(values.iter().copied()).collect()
    }

    /// Constants have a batch axis of one. This repeats them for the layers that do not broadcast.
    fn whole_batches(&mut self, operands: &[Option<Operand>]) -> Vec<String> {
        let operands: Vec<&Operand> = operands.iter().flatten().collect();
        if self.batch == 0 || operands.len() < 2 {
            return operands.iter().map(|operand| operand.key.clone()).collect();
        }
        let sizes: Vec<String> =
            operands.iter().map(|operand| self.op_with("Shape", &[&operand.key], &[("end", 1.into())])).collect();
        let batch = self.op("Max", &sizes.iter().map(String::as_str).collect::<Vec<_>>());
        let repeat = |operand: &&Operand| {
            let ones = self.ints(vec![1; operand.shape.len()]);
            let shape = self.op_with("Concat", &[&batch, &ones], &[("axis", 0.into())]);
            self.op("Expand", &[&operand.key, &shape])
        };
        operands.iter().map(repeat).collect()
    }

    fn axis(&self, axis: i64) -> i64 {
        if axis < 0 { axis } else { axis + self.batch }
    }

    fn axes(&self, mask: u32) -> Vec<i64> {
        (0..32).filter(|bit| mask >> bit & 1 == 1).map(|axis| self.axis(axis)).collect()
    }

    fn transpose(&mut self, value: String, order: &Option<Vec<i64>>, rank: usize) -> String {
        let Some(order) = order else { return value };
        // TensorRT's permutations have eight entries, whatever the rank.
        let order: Vec<i64> = order.iter().take(rank).map(|&axis| self.axis(axis)).collect();
        self.op_with("Transpose", &[&value], &[("perm", self.batched(0, &order).into())])
    }

    fn gather(
        &mut self,
        operands: &[Option<Operand>],
        ranks: [usize; 2],
        axis: i64,
        mode: GatherMode,
    ) -> Result<String> {
        let keys = self.whole_batches(operands);
        let from = keys[0].as_str();
        let at = self.cast(&keys[1], DType::I64);
        let along = [("axis", self.axis(axis).into())];
        let each_batch = [("batch_dims", self.batch.into())];
        Ok(match mode {
            GatherMode::Element => self.op_with("GatherElements", &[from, &at], &along),
            GatherMode::Nd => self.op_with("GatherND", &[from, &at], &each_batch),
            GatherMode::Default if self.batch == 0 => self.op_with("Gather", &[from, &at], &along),
            // Only GatherND takes other indices for each batch, and it picks along the first axis.
            GatherMode::Default => {
                let [rank, picks] = ranks.map(|rank| rank as i64);
                ensure!((-rank..rank).contains(&axis), "its axis is {axis}, but its input has {rank} axes");
                let axis = axis.rem_euclid(rank);
                let to_front = [axis].into_iter().chain(0..axis).chain(axis + 1..rank).collect();
                let back: Vec<i64> =
                    (picks..picks + axis).chain(0..picks).chain(picks + axis..picks + rank - 1).collect();
                let from = self.transpose(from.into(), &Some(to_front), rank as usize);
                let at = self.listed("Unsqueeze", &at, [-1]);
                let picked = self.op_with("GatherND", &[&from, &at], &each_batch);
                self.transpose(picked, &Some(back), (picks + rank - 1) as usize)
            }
        })
    }

    /// A shape that is given as an input.
    fn shape_input(&mut self, shape: &Operand) -> Result<String> {
        ensure!(self.batch == 0, "shape tensors need an explicit batch");
        Ok(self.cast(&shape.key, DType::I64))
    }

    /// Applies an operator over `[batch, channels, spatial...]` to a tensor with any axes before the channels.
    fn on_images(
        &mut self,
        x: &Operand,
        spatial: usize,
        apply: impl FnOnce(&mut Self, &str) -> String,
    ) -> Result<String> {
        ensure!(x.shape.len() > spatial, "its input has {} axes, but needs channels and {spatial} more", x.shape.len());
        let leading = (x.shape.len() - spatial - 1) as i64 + self.batch;
        if leading == 1 {
            return Ok(apply(self, &x.key));
        }
        let front = self.op_with("Shape", &[&x.key], &[("end", leading.into())]);
        let reshaped = |this: &mut Self, value: &str, front: &str, start: i64| {
            let back = this.op_with("Shape", &[value], &[("start", start.into())]);
            let shape = this.op_with("Concat", &[front, &back], &[("axis", 0.into())]);
            this.op("Reshape", &[value, &shape])
        };
        let any = self.ints([-1]);
        let images = reshaped(self, &x.key, &any, leading);
        let result = apply(self, &images);
        Ok(reshaped(self, &result, &front, 1))
    }

    fn window(window: &Window, pooling: bool) -> Result<Vec<(&'static str, Attribute)>> {
        let rank = window.size.len();
        let full = |values: &[i64], default: i64, what: &str| -> Result<Vec<i64>> {
            ensure!(
                values.is_empty() || values.len() == rank,
                "it has {} {what} for a window of {rank} axes",
                values.len()
            );
            Ok(if values.is_empty() { vec![default; rank] } else { values.to_vec() })
        };
        let mut attributes = vec![
            ("kernel_shape", window.size.clone().into()),
            ("strides", full(&window.strides, 1, "strides")?.into()),
            ("dilations", full(&window.dilations, 1, "dilations")?.into()),
        ];
        let pads = [full(&window.pre_padding, 0, "paddings")?, full(&window.post_padding, 0, "paddings")?].concat();
        match window.padding_mode {
            PaddingMode::SameUpper => attributes.push(("auto_pad", "SAME_UPPER".into())),
            PaddingMode::SameLower => attributes.push(("auto_pad", "SAME_LOWER".into())),
            PaddingMode::ExplicitRoundDown | PaddingMode::CaffeRoundDown => attributes.push(("pads", pads.into())),
            _ if pooling => attributes.extend([("pads", pads.into()), ("ceil_mode", 1.into())]),
            _ => return Err(Error::Unsupported("a convolution that rounds its output size up".into())),
        }
        Ok(attributes)
    }

    fn activation(&mut self, kind: Activation, alpha: Option<f32>, beta: Option<f32>, x: &Operand) -> String {
        let usual = match kind {
            Activation::LeakyRelu => (0.01, 0.0),
            Activation::Selu => (1.673_263_2, 1.050_701),
            Activation::HardSigmoid => (0.2, 0.5),
            Activation::Clip => (f32::MIN, f32::MAX),
            _ => (1.0, 1.0),
        };
        let alpha = alpha.unwrap_or(usual.0);
        let beta = beta.unwrap_or(usual.1);
        let a = ("alpha", Attribute::from(alpha));
        let b = ("beta", Attribute::from(beta));
        let name = format!("{kind:?}");
        match kind {
            Activation::Relu | Activation::Sigmoid | Activation::Tanh | Activation::Softsign => {
                self.op(&name, &[&x.key])
            }
            Activation::LeakyRelu | Activation::Elu | Activation::ThresholdedRelu => {
                self.op_with(&name, &[&x.key], &[a])
            }
            Activation::HardSigmoid => self.op_with(&name, &[&x.key], &[a, b]),
            Activation::Selu => self.op_with(&name, &[&x.key], &[a, ("gamma", b.1)]),
            Activation::GeluErf => self.op("Gelu", &[&x.key]),
            Activation::GeluTanh => self.op_with("Gelu", &[&x.key], &[("approximate", "tanh".into())]),
            Activation::Clip | Activation::Softplus | Activation::ScaledTanh => {
                let alpha = self.scalar(alpha, x.dtype);
                let beta = self.scalar(beta, x.dtype);
                if kind == Activation::Clip {
                    return self.op("Clip", &[&x.key, &alpha, &beta]);
                }
                let scaled = self.op("Mul", &[&x.key, &beta]);
                let curved = self.op(name.trim_start_matches("Scaled"), &[&scaled]);
                self.op("Mul", &[&curved, &alpha])
            }
        }
    }

    fn element_wise(&mut self, kind: ElementWise, a: &Operand, b: &Operand) -> Result<String> {
        ensure!(
            a.shape.len() == b.shape.len(),
            "its inputs have {} and {} axes, which must agree",
            a.shape.len(),
            b.shape.len()
        );
        let [a, b] = &self.alike(a, b);
        Ok(match kind {
            ElementWise::Sum => self.op("Add", &[&a.key, &b.key]),
            ElementWise::Prod => self.op("Mul", &[&a.key, &b.key]),
            ElementWise::FloorDiv if a.dtype.is_float() => {
                let quotient = self.op("Div", &[&a.key, &b.key]);
                self.op("Floor", &[&quotient])
            }
            ElementWise::FloorDiv => {
                let rest = self.op("Mod", &[&a.key, &b.key]);
                let multiple = self.op("Sub", &[&a.key, &rest]);
                self.op("Div", &[&multiple, &b.key])
            }
            _ => self.op(&format!("{kind:?}"), &[&a.key, &b.key]),
        })
    }

    /// Two floats, or two integers, in the wider of their types.
    fn alike(&mut self, a: &Operand, b: &Operand) -> [Operand; 2] {
        let mixes = (a.dtype.is_float() && b.dtype.is_float()) || (a.dtype.is_integer() && b.dtype.is_integer());
        [a, b].map(|operand| {
            let dtype =
                if mixes { std::cmp::max_by_key(a.dtype, b.dtype, |dtype| dtype.size()) } else { operand.dtype };
            let key = if dtype == operand.dtype { operand.key.clone() } else { self.cast(&operand.key, dtype) };
            Operand { key, dtype, shape: operand.shape.clone() }
        })
    }

    fn matrix_multiply(&mut self, operands: [Operand; 2], operations: [MatrixOperation; 2]) -> Result<String> {
        let mut factors = Vec::new();
        let mut dropped = Vec::new();
        for (side, (Operand { key, shape, .. }, operation)) in operands.into_iter().zip(operations).enumerate() {
            let rank = shape.len() as i64;
            let vector_axis = side as i64 - 2;
            ensure!(
                rank >= 2 || operation == MatrixOperation::Vector,
                "input {side} has {rank} axes, but is not marked as a vector"
            );
            factors.push(match operation {
                MatrixOperation::None => key,
                MatrixOperation::Transpose => {
                    self.transpose(key, &Some((0..rank - 2).chain([rank - 1, rank - 2]).collect()), shape.len())
                }
                MatrixOperation::Vector => {
                    dropped.push(vector_axis);
                    self.listed("Unsqueeze", &key, [vector_axis])
                }
            });
        }
        let product = self.op("MatMul", &[&factors[0], &factors[1]]);
        Ok(if dropped.is_empty() { product } else { self.listed("Squeeze", &product, dropped) })
    }

    fn slice(
        &mut self,
        x: &Operand,
        given: [&[i64]; 3],
        mode: SampleMode,
        inputs: [Option<&Operand>; 4],
    ) -> Result<String> {
        let rank = x.shape.len();
        let axes: Vec<i64> = (0..rank as i64).map(|axis| self.axis(axis)).collect();
        let [start, size, stride] = given;
        for (values, input) in given.iter().zip(inputs) {
            ensure!(input.is_some() || values.len() == rank, "its start, size and stride each need {rank} entries");
        }
        if inputs[..3].iter().any(Option::is_some) {
            if mode != SampleMode::StrictBounds {
                return Err(Error::Unsupported(format!("a slice in mode {mode:?} whose bounds are tensors")));
            }
            let mut list = |k: usize| match inputs[k] {
                Some(input) => self.shape_input(input),
                None => Ok(self.ints(given[k].iter().copied())),
            };
            let starts = list(0)?;
            let sizes = list(1)?;
            let steps = list(2)?;
            let span = self.op("Mul", &[&sizes, &steps]);
            let mut ends = self.op("Add", &[&starts, &span]);
            if inputs[2].is_some() || stride.iter().any(|&step| step < 0) {
                // To ONNX a negative end counts from the back.
                let zero = self.ints([0]);
                let front = self.ints([i64::MIN]);
                let negative = self.op("Less", &[&ends, &zero]);
                ends = self.op("Where", &[&negative, &front, &ends]);
            }
            let axes = self.ints(axes);
            return Ok(self.op("Slice", &[&x.key, &starts, &ends, &axes, &steps]));
        }
        let mut before = vec![0; rank];
        let mut after = vec![0; rank];
        for axis in (0..rank).filter(|&axis| size[axis] != 0) {
            ensure!(
                size[axis] > 0 && [start, size, stride].iter().all(|list| list[axis].unsigned_abs() < 1 << 31),
                "its size or stride on axis {axis} is out of range"
            );
            let last = start[axis] + (size[axis] - 1) * stride[axis];
            before[axis] = (-start[axis].min(last)).max(0);
            after[axis] = match x.shape[axis] {
                Some(length) => (start[axis].max(last) + 1 - length as i64).max(0),
                None if mode == SampleMode::StrictBounds => 0,
                None => return Err(Error::Unsupported(format!("a slice in mode {mode:?} of a dynamic axis"))),
            };
            ensure!(
                mode != SampleMode::StrictBounds || before[axis] + after[axis] == 0,
                "it reads outside its input on axis {axis}"
            );
        }
        let mut value = x.key.clone();
        if mode != SampleMode::StrictBounds {
            let pads = self.ints([self.batched(0, &before), self.batched(0, &after)].concat());
            let fill = inputs[3].map(|fill| self.weight(fill, x.dtype, [])).unwrap_or_default();
            let mode = ["", "wrap", "edge", "constant", "reflect"][mode as usize];
            value = self.op_with("Pad", &[&value, &pads, &fill], &[("mode", mode.into())]);
        }
        let first = |axis: usize| start[axis] + before[axis];
        let step = |axis: usize| if stride[axis] == 0 { 1 } else { stride[axis] };
        let count = |axis: usize| if stride[axis] == 0 { size[axis].min(1) } else { size[axis] };
        let end =
            |axis: usize| Some(first(axis) + count(axis) * step(axis)).filter(|&end| end >= 0).unwrap_or(i64::MIN);
        let lists = [
            self.ints((0..rank).map(first)),
            self.ints((0..rank).map(end)),
            self.ints(axes),
            self.ints((0..rank).map(step)),
        ];
        let sliced = self.op("Slice", &[&value, &lists[0], &lists[1], &lists[2], &lists[3]]);
        Ok(if stride.contains(&0) { self.listed("Expand", &sliced, size.iter().copied()) } else { sliced })
    }

    fn normalization(&mut self, x: &Operand, mask: u32, epsilon: f32, groups: i64) -> Result<String> {
        let rank = x.shape.len() as i64 + self.batch;
        let mut value = x.key.clone();
        let axes = self.axes(mask);
        let mut first = axes.first().copied().unwrap_or(rank);
        if !axes.iter().copied().eq(first..rank) || first == rank {
            return Err(Error::Unsupported("normalizing axes that are not the last ones".into()));
        } else if groups > 1 {
            value = self.listed("Reshape", &value, [0, groups, -1]);
            first = 2;
        }
        let one = self.scalar(1.0, x.dtype);
        let one = self.listed("Reshape", &one, [1]);
        Ok(self.op_with("LayerNormalization", &[&value, &one], &[("axis", first.into()), ("epsilon", epsilon.into())]))
    }

    fn plugin(&mut self, plugin: &PluginOp, operands: &[Option<Operand>]) -> String {
        let lends_axis = plugin.wants_batch_axis && self.batch == 0;
        let adapt = |this: &mut Self, op_type: &str, value: &str| {
            if lends_axis { this.listed(op_type, value, [0]) } else { value.into() }
        };
        let inputs = self.whole_batches(operands).iter().map(|input| adapt(self, "Unsqueeze", input)).collect();
        let outputs: Vec<String> = self.outputs.iter().map(|output| format!("{output} from the plugin")).collect();
        let node = NetworkLayer {
            name: self.name.clone(),
            domain: "plugin".into(),
            inputs,
            outputs: outputs.clone(),
            ..NetworkLayer::new(&plugin.name, &[], &[])
        };
        self.layers.push(node.with(INSTANCE, plugin.identity()));
        for (position, output) in outputs.iter().enumerate().skip(1) {
            let value = adapt(self, "Squeeze", output);
            self.finish(position, &value);
        }
        adapt(self, "Squeeze", &outputs[0])
    }

    fn expand(&mut self, op: &LayerOp, operands: &[Option<Operand>]) -> Result<String> {
        let optional = |position: usize| operands.get(position).and_then(Option::as_ref);
        let input = |position: usize| {
            optional(position).ok_or_else(|| Error::Invalid(format!("its input {position} is missing")))
        };
        let all: Vec<&str> = operands.iter().flatten().map(|operand| operand.key.as_str()).collect();
        let x = input(0)?;
        let rank = x.shape.len() as i64;
        Ok(match op {
            LayerOp::Convolution { maps, groups, window } | LayerOp::Deconvolution { maps, groups, window } => {
                ensure!(
                    *groups > 0 && *maps > 0 && maps % groups == 0,
                    "{maps} output maps do not make {groups} groups"
                );
                let (name, front) = match op {
                    LayerOp::Convolution { .. } => ("Conv", [*maps, -1]),
                    _ => ("ConvTranspose", [-1, maps / groups]),
                };
                let kernel = self.weight(input(1)?, x.dtype, front.iter().chain(&window.size).copied());
                let bias = optional(2).map(|bias| self.weight(bias, x.dtype, [*maps])).unwrap_or_default();
                let attributes = [Self::window(window, false)?, vec![("group", (*groups).into())]].concat();
                self.on_images(x, window.size.len(), |this, images| {
                    this.op_with(name, &[images, &kernel, &bias], &attributes)
                })?
            }
            LayerOp::Pooling { kind, average_excludes_padding, window } => {
                let mut attributes = Self::window(window, true)?;
                if *kind == Pooling::Average {
                    attributes.push(("count_include_pad", i64::from(!average_excludes_padding).into()));
                }
                self.on_images(x, window.size.len(), |this, images| {
                    this.op_with(&format!("{kind:?}Pool"), &[images], &attributes)
                })?
            }
            LayerOp::FullyConnected { maps } => {
                let weights = self.weight(input(1)?, x.dtype, [*maps, -1]);
                let bias = optional(2).map(|bias| self.weight(bias, x.dtype, [*maps])).unwrap_or_default();
                self.on_images(x, 2, |this, images| {
                    let rows = this.op("Flatten", &[images]);
                    let product = this.op_with("Gemm", &[&rows, &weights, &bias], &[("transB", 1.into())]);
                    this.listed("Unsqueeze", &product, [2, 3])
                })?
            }
            LayerOp::Activation { kind, alpha, beta } => self.activation(*kind, *alpha, *beta, x),
            LayerOp::Scale { mode, axis } => {
                let axis = axis.unwrap_or(default_axis(rank));
                ensure!(*mode == ScaleMode::Uniform || (0..rank).contains(&axis), "its input has no axis {axis}");
                let rest = x.shape.iter().skip(axis as usize + 1);
                let rest = rest.map(|size| size.filter(|_| *mode == ScaleMode::ElementWise).unwrap_or(1) as i64);
                let shape: Vec<i64> =
                    if *mode == ScaleMode::Uniform { vec![] } else { [-1].into_iter().chain(rest).collect() };
                let mut value = x.key.clone();
                for (position, name) in [(2, "Mul"), (1, "Add"), (3, "Pow")] {
                    if let Some(weight) = optional(position) {
                        let weight = self.weight(weight, x.dtype, shape.clone());
                        value = self.op(name, &[&value, &weight]);
                    }
                }
                value
            }
            LayerOp::ElementWise { kind } => self.element_wise(*kind, x, input(1)?)?,
            LayerOp::Unary { kind: Unary::Recip } => self.op("Reciprocal", &[&x.key]),
            LayerOp::Unary { kind } => self.op(&format!("{kind:?}"), &[&x.key]),
            LayerOp::MatrixMultiply { left, right } => {
                let operands = self.alike(x, input(1)?);
                self.matrix_multiply(operands, [*left, *right])?
            }
            LayerOp::Constant { shape } => {
                let shape = self.ints(self.batched(1, shape));
                self.op_with("Reshape", &[&x.key, &shape], &[("allowzero", 1.into())])
            }
            LayerOp::Concatenation { axis } => {
                let widest = operands
                    .iter()
                    .flatten()
                    .map(|operand| operand.dtype)
                    .max_by_key(|dtype| dtype.size())
                    .unwrap_or(x.dtype);
                let parts: Vec<String> =
                    self.whole_batches(operands).iter().map(|part| self.cast(part, widest)).collect();
                let axis = self.axis(axis.unwrap_or(default_axis(rank)));
                self.op_with("Concat", &parts.iter().map(String::as_str).collect::<Vec<_>>(), &[("axis", axis.into())])
            }
            LayerOp::Softmax { axes } => {
                let axis = self.axis(axes.map_or(Ok(default_axis(rank)), single_axis)?);
                self.op_with("Softmax", &[&x.key], &[("axis", axis.into())])
            }
            LayerOp::Shuffle { first_transpose, shape, second_transpose, zero_is_placeholder } => {
                let mut value = self.transpose(x.key.clone(), first_transpose, x.shape.len());
                let (shape, rank) = match (optional(1), shape) {
                    (Some(shape), _) => {
                        (Some(self.shape_input(shape)?), shape.shape.first().copied().flatten().unwrap_or(0))
                    }
                    (None, Some(shape)) => (Some(self.ints(self.batched(0, shape))), shape.len()),
                    (None, None) => (None, x.shape.len()),
                };
                if let Some(shape) = shape {
                    let literal_zero = !zero_is_placeholder && self.batch == 0;
                    value =
                        self.op_with("Reshape", &[&value, &shape], &[("allowzero", i64::from(literal_zero).into())]);
                }
                self.transpose(value, second_transpose, rank)
            }
            LayerOp::Slice { start, size, stride, mode } => {
                self.slice(x, [start, size, stride], *mode, [1, 2, 3, 4].map(optional))?
            }
            LayerOp::Resize { shape, scales, mode, transformation, rounding, cubic_coefficient } => {
                let (scales, sizes) = match (optional(1), shape, scales) {
                    (Some(shape), ..) => (String::new(), self.shape_input(shape)?),
                    (None, Some(shape), _) => (String::new(), self.ints(shape.iter().copied())),
                    (None, None, Some(scales)) => {
                        (self.constant(Tensor::new([scales.len()], scales.clone())), String::new())
                    }
                    (None, None, None) => return Ok(x.key.clone()),
                };
                let attributes = [
                    ("axes", (0..rank).map(|axis| self.axis(axis)).collect::<Vec<_>>().into()),
                    ("mode", ["nearest", "linear", "cubic"][*mode as usize].into()),
                    (
                        "coordinate_transformation_mode",
                        ["align_corners", "asymmetric", "half_pixel"][*transformation as usize].into(),
                    ),
                    (
                        "nearest_mode",
                        ["round_prefer_ceil", "round_prefer_floor", "floor", "ceil"][*rounding as usize].into(),
                    ),
                    ("cubic_coeff_a", (*cubic_coefficient).into()),
                ];
                self.op_with("Resize", &[&x.key, "", &scales, &sizes], &attributes)
            }
            LayerOp::Reduce { kind, axes, keep_dims } => {
                let name = format!("Reduce{kind:?}").replace("Avg", "Mean");
                let axes = self.ints(self.axes(*axes));
                self.op_with(
                    &name,
                    &[&x.key, &axes],
                    &[("keepdims", i64::from(*keep_dims).into()), ("noop_with_empty_axes", 1.into())],
                )
            }
            LayerOp::TopK { kind, k, axes } => {
                let k = match optional(1) {
                    Some(k) => self.weight(k, DType::I64, [1]),
                    None => self.ints([*k]),
                };
                let attributes = [
                    ("axis", self.axis(single_axis(*axes)?).into()),
                    ("largest", i64::from(*kind == TopK::Max).into()),
                ];
                let values = self.op_with("TopK", &[&x.key, &k], &attributes);
                let positions = format!("{values} positions");
                self.layers.iter_mut().rev().take(1).for_each(|layer| layer.outputs.push(positions.clone()));
                let positions = self.cast(&positions, DType::I32);
                self.finish(1, &positions);
                values
            }
            LayerOp::Gather { axis, mode } => {
                self.gather(operands, [x.shape.len(), input(1)?.shape.len()], *axis, *mode)?
            }
            LayerOp::Shape => {
                ensure!(self.batch == 0, "shape tensors need an explicit batch");
                self.op("Shape", &[&x.key])
            }
            LayerOp::Identity => x.key.clone(),
            LayerOp::Cast { to } => self.cast(&x.key, *to),
            LayerOp::Select => self.op("Where", &all),
            LayerOp::Padding { pre_padding, post_padding } => {
                let pads = self.ints([&pre_padding[..], post_padding].concat());
                let axes = self.ints(-(pre_padding.len() as i64)..0);
                self.op("Pad", &[&x.key, &pads, "", &axes])
            }
            LayerOp::ParametricRelu => {
                let slopes = self.cast(&input(1)?.key, x.dtype);
                self.op("PRelu", &[&x.key, &slopes])
            }
            LayerOp::Normalization { axes, epsilon, groups } => {
                let mut value = self.normalization(x, *axes, *epsilon, *groups)?;
                let shape = self.op("Shape", &[&x.key]);
                let [scale, bias] = [input(1)?, input(2)?];
                // A scale with one entry for each group applies before the groups are split into channels again.
                let per_group = *groups > 1 && scale.shape.get(1) == Some(&Some(*groups as usize));
                if !per_group {
                    value = self.op("Reshape", &[&value, &shape]);
                }
                for (name, operand) in [("Mul", scale), ("Add", bias)] {
                    let operand = if per_group {
                        self.weight(operand, x.dtype, [-1, 1])
                    } else {
                        self.cast(&operand.key, x.dtype)
                    };
                    value = self.op(name, &[&value, &operand]);
                }
                self.op("Reshape", &[&value, &shape])
            }
            LayerOp::Quantize { axis } | LayerOp::Dequantize { axis } => {
                let scale = input(1)?;
                let shape = || if scale.shape.iter().all(|&size| size == Some(1)) { vec![] } else { vec![-1] };
                let scales = self.weight(scale, scale.dtype, shape());
                let zero = optional(2).map(|zero| self.weight(zero, DType::I8, shape()));
                let mut attributes = vec![("axis", self.axis(axis.unwrap_or(0)).into())];
                if let LayerOp::Quantize { .. } = op {
                    attributes.push(("output_dtype", i64::from(DType::I8.number()).into()));
                }
                self.op_with(
                    &format!("{}Linear", op.kind()),
                    &[&x.key, &scales, &zero.unwrap_or_default()],
                    &attributes,
                )
            }
            LayerOp::Einsum { equation } => {
                ensure!(self.batch == 0, "an einsum needs an explicit batch");
                self.op_with("Einsum", &all, &[("equation", equation.as_str().into())])
            }
            LayerOp::Lrn { size, alpha, beta, k } => {
                let attributes = [
                    ("size", (*size).into()),
                    ("alpha", (*alpha).into()),
                    ("beta", (*beta).into()),
                    ("bias", (*k).into()),
                ];
                self.on_images(x, 2, |this, images| this.op_with("LRN", &[images], &attributes))?
            }
            LayerOp::Plugin(plugin) => self.plugin(plugin, operands),
            LayerOp::Parsed(_) => return Err(Error::Invalid("a parsed operator stays in its own layer".into())),
        })
    }
}
