//! What convolutions, pools and norms share.

use tk_import::Attribute;
use tk_ir::ensure;

use super::{Expansion, Operand};
use crate::network::ops::*;
use crate::{DType, Result};

impl Expansion {
    /// Applies an operator over `[batch, channels, spatial...]` to a tensor with any axes before the channels.
    pub(super) fn on_images(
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

    /// The attributes of a `Conv`, `ConvTranspose` or `Pool`.
    pub(super) fn window(window: &Window, op_type: &str) -> Result<Vec<(&'static str, Attribute)>> {
        let rank = window.size.len();
        let full = |values: &[i64], default: i64, what: &str| -> Result<Vec<i64>> {
            ensure!(
                values.is_empty() || values.len() == rank,
                "it has {} {what} for a window of {rank} axes",
                values.len()
            );
            Ok(if values.is_empty() { vec![default; rank] } else { values.to_vec() })
        };
        let strides = full(&window.strides, 1, "strides")?;
        let dilations = full(&window.dilations, 1, "dilations")?;
        let mut before = full(&window.pre_padding, 0, "paddings")?;
        let mut after = full(&window.post_padding, 0, "paddings")?;
        let extent = |axis: usize| (window.size[axis] - 1).saturating_mul(dilations[axis]).saturating_add(1);
        let mut attributes = vec![
            ("kernel_shape", window.size.clone().into()),
            ("strides", strides.clone().into()),
            ("dilations", dilations.clone().into()),
        ];
        let mode = window.padding_mode;
        if op_type == "Conv" && matches!(mode, PaddingMode::CaffeRoundDown | PaddingMode::CaffeRoundUp) {
            after.clone_from(&before);
        }
        // ONNX's ceil_mode is Caffe's rule: it drops a last window that starts in the padding.
        let may_start_in_padding = (0..rank).any(|axis| after[axis].saturating_add(strides[axis]) > extent(axis));
        match (mode, op_type) {
            (PaddingMode::SameUpper | PaddingMode::SameLower, "ConvTranspose") => {
                for axis in 0..rank {
                    let total = extent(axis).saturating_sub(strides[axis]).max(0);
                    before[axis] = if mode == PaddingMode::SameUpper { total / 2 } else { total - total / 2 };
                    after[axis] = total - before[axis];
                }
            }
            (PaddingMode::SameUpper | PaddingMode::SameLower, _) => {
                let name = if mode == PaddingMode::SameUpper { "SAME_UPPER" } else { "SAME_LOWER" };
                attributes.push(("auto_pad", name.into()));
                return Ok(attributes);
            }
            (PaddingMode::ExplicitRoundDown | PaddingMode::CaffeRoundDown, _) | (_, "ConvTranspose") => {}
            (_, "Pool") if mode == PaddingMode::CaffeRoundUp || !may_start_in_padding => {
                attributes.push(("ceil_mode", 1.into()));
            }
            _ => after.iter_mut().zip(&strides).for_each(|(after, stride)| *after = after.saturating_add(stride - 1)),
        }
        attributes.push(("pads", [before, after].concat().into()));
        Ok(attributes)
    }

    pub(super) fn normalization(&mut self, x: &Operand, mask: u32, epsilon: f32, groups: i64) -> Result<String> {
        let rank = x.shape.len() as i64 + self.batch;
        let mut value = x.key.clone();
        let axes = self.axes(mask);
        let mut first = axes.first().copied().unwrap_or(rank);
        if !axes.iter().copied().eq(first..rank) || first == rank {
            ensure!(groups == 1 && first < rank, "it needs an axis, and with groups all those after the channels");
            let wide = self.cast(&value, DType::F32);
            let mean = self.listed("ReduceMean", &wide, axes.clone());
            let centred = self.op("Sub", &[&wide, &mean]);
            let squares = self.op("Mul", &[&centred, &centred]);
            let variance = self.listed("ReduceMean", &squares, axes);
            let epsilon = self.scalar(epsilon, DType::F32);
            let variance = self.op("Add", &[&variance, &epsilon]);
            let deviation = self.op("Sqrt", &[&variance]);
            let normal = self.op("Div", &[&centred, &deviation]);
            return Ok(self.cast(&normal, x.dtype));
        } else if groups > 1 {
            value = self.listed("Reshape", &value, [0, groups, -1]);
            first = 2;
        }
        let one = self.scalar(1.0, x.dtype);
        let one = self.listed("Reshape", &one, [1]);
        Ok(self.op_with("LayerNormalization", &[&value, &one], &[("axis", first.into()), ("epsilon", epsilon.into())]))
    }
}
