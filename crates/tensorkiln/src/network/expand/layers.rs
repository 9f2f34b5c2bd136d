//! The ONNX operators of each kind of layer.

use tk_ir::ensure;

use super::{Expansion, Operand};
use crate::network::ops::*;
use crate::{DType, Error, Result, Tensor};

fn default_axis(rank: i64) -> i64 {
    (rank - 3).max(0)
}

fn single_axis(mask: u32) -> Result<i64> {
    ensure!(mask.is_power_of_two(), "the mask {mask:#b} must select one axis");
    Ok(mask.ilog2().into())
}

impl Expansion {
    /// Adds the operators of `op`, and names its first output.
    pub fn expand(&mut self, op: &LayerOp, operands: &[Option<Operand>]) -> Result<String> {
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
                let attributes = [Self::window(window, name)?, vec![("group", (*groups).into())]].concat();
                self.on_images(x, window.size.len(), |this, images| {
                    this.op_with(name, &[images, &kernel, &bias], &attributes)
                })?
            }
            LayerOp::Pooling { kind, average_excludes_padding, window } => {
                let mut attributes = Self::window(window, "Pool")?;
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
                let positions = self.next_output();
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
                let scale = input(1)?;
                let bias = input(2)?;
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
            LayerOp::Parsed(_) | LayerOp::Custom(_) => {
                return Err(Error::Invalid("that operator stays in its own layer".into()));
            }
        })
    }
}
