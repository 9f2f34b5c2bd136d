//! What convolutions, pools and norms share.

use tk_import::Attribute;
use tk_ir::ensure;

use super::{Expansion, Operand};
use crate::network::ops::*;
use crate::{Error, Result};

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

    pub(super) fn window(window: &Window, pooling: bool) -> Result<Vec<(&'static str, Attribute)>> {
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

    pub(super) fn normalization(&mut self, x: &Operand, mask: u32, epsilon: f32, groups: i64) -> Result<String> {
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
}
