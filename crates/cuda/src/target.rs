//! What the passes need to know about this backend.

use tk_engine::Options;
use tk_engine::plan::{is_bare_operand, is_instruction};
use tk_ir::{DType, Op, Type, fp8};
use tk_passes::{Target, View};

use crate::arch::Arch;
use crate::families::{GATE_COLUMNS, has_dedicated_kernel, reads_routed, skinny_row_stride, takes_blocks, value_parts};

/// Images with fewer channels are read as they lie, since a copy would cost more than it saves.
const FEW_CHANNELS: i64 = 12;
/// Likewise the inner size of a product.
const SHORT_ROW: i64 = 32;

fn is_plain(view: &View) -> bool {
    view.is_row_major() && view.dtype == view.logical
}

pub struct GpuTarget<'a> {
    pub arch: Arch,
    pub options: &'a Options,
}

impl GpuTarget<'_> {
    pub fn uses_tf32(&self) -> bool {
        self.options.precision.tf32 && self.arch.has_tf32()
    }

    fn is_operand_type(&self, view: &View) -> bool {
        view.logical != DType::F32 || view.dtype == self.narrow_type().unwrap_or(DType::F32)
    }
}

impl Target for GpuTarget<'_> {
    fn narrow_type(&self) -> Option<DType> {
        let precision = self.options.precision;
        let bf16 = (precision.bf16 && self.arch.has_tf32()).then_some(DType::BF16);
        precision.fp16.then_some(DType::F16).or(bf16)
    }

    fn keeps_fp32(&self, layer: &str) -> bool {
        self.options.fp32_layers.iter().any(|pinned| pinned == layer)
    }

    fn channel_alignment(&self) -> usize {
        16
    }

    fn fuses_attention(&self, key_width: usize, value_width: usize) -> bool {
        let tensor_cores = self.arch.has_fp16_mma() && (self.narrow_type().is_some() || self.uses_tf32());
        let widest = match self.narrow_type() {
            Some(_) if self.arch.has_wgmma() && value_parts(value_width).is_some() => 512,
            Some(_) if self.arch.has_tf32() => 160,
            _ => 128,
        };
        tensor_cores && [key_width, value_width].iter().all(|width| width % 8 == 0 && (8..=widest).contains(width))
    }

    fn keeps_attention_structure(&self) -> bool {
        true
    }

    fn ends_attention_with_map(&self) -> bool {
        true
    }

    fn gates_products(&self, width: usize) -> bool {
        width > 0 && width.is_multiple_of(GATE_COLUMNS)
    }

    fn swaps_neighbours(&self) -> bool {
        true
    }

    fn launches_are_costly(&self) -> bool {
        true
    }

    fn prefers_tensor_core_forms(&self) -> bool {
        true
    }

    fn multiplies_bytes(&self, op: &Op, weights: &Type) -> bool {
        let channels = match op {
            Op::Conv { groups: 1, .. } => &weights.shape[1],
            Op::ConvTranspose { groups: 1, .. } => &weights.shape[0],
            Op::MatMul if weights.rank() == 2 => &weights.shape[0],
            _ => return false,
        };
        let has_instruction =
            if weights.dtype == fp8::E4M3 { self.arch.has_fp8_mma() } else { self.arch.has_fp16_mma() };
        has_instruction && channels.as_const().is_some_and(|channels| channels >= 16)
    }

    fn multiplies_blocks(&self, op: &Op, input: DType, codes: DType) -> bool {
        let math = if input == DType::F32 { self.narrow_type().unwrap_or(input) } else { input };
        let is_routed = matches!(op, Op::RoutedMatMul(_));
        let has_kernel = match math {
            DType::F16 => true,
            DType::BF16 => is_routed || (codes == fp8::E4M3 && self.arch.has_tf32()),
            DType::F32 => is_routed || (codes == fp8::E4M3 && self.uses_tf32()),
            _ => false,
        };
        has_kernel && self.arch.has_fp16_mma() && op.blocks().is_some_and(takes_blocks)
    }

    /// Keys and values are attention's operands, unless a layer is pinned, which may be for their sake.
    fn cache_type(&self, dtype: DType) -> DType {
        self.narrow_type().filter(|_| dtype == DType::F32 && self.options.fp32_layers.is_empty()).unwrap_or(dtype)
    }

    fn takes_epilogue(&self, op: &Op, dtype: DType) -> bool {
        match op {
            Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul | Op::BlockMatMul(_) | Op::RoutedMatMul(_) => {
                matches!(dtype, DType::F16 | DType::BF16 | DType::F32)
            }
            Op::Pool { window, .. } => window.kernel.len() <= 3,
            _ => {
                matches!(op, Op::Reduce { .. } | Op::Softmax { .. } | Op::Normalize { .. } | Op::GroupNormalize { .. })
            }
        }
    }

    fn reads(&self, op: &Op, input: usize, view: &View) -> bool {
        let aligned = |axis: usize| view.is_aligned(axis, 16 / view.dtype.size());
        let under = |axis: usize, limit: i64| view.shape[axis].as_const().is_none_or(|size| size < limit);
        match (op, input) {
            (Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Pool { .. }, 0) if under(1, FEW_CHANNELS) => true,
            (Op::Conv { window, groups: 1 } | Op::ConvTranspose { window, groups: 1 }, 0) => {
                self.is_operand_type(view) && if window.taps() == 1 { view.is_unit(1) } else { aligned(1) }
            }
            (Op::Conv { groups, .. }, 0) if !view.shape[1].is(*groups as i64) => {
                self.is_operand_type(view) && aligned(1)
            }
            (Op::Conv { .. } | Op::ConvTranspose { .. } | Op::Pool { .. } | Op::GroupNormalize { .. }, 0) => {
                view.is_unit(1)
            }
            (Op::MatMul, 0) => {
                let last = view.rank() - 1;
                under(last, SHORT_ROW) || (view.is_unit(last) && self.is_operand_type(view))
            }
            (Op::BlockMatMul(_), 0) => skinny_row_stride(view).is_some() && self.is_operand_type(view),
            (Op::BlockMatMul(_), _) => is_bare_operand(view),
            (Op::RoutedMatMul(_), _) => reads_routed(op, input, view) && (input > 0 || self.is_operand_type(view)),
            (Op::Attention { .. }, ..3) => aligned(3) && self.is_operand_type(view),
            // A bias that is gathered by position comes with its heads innermost.
            (Op::Attention { .. }, _) => {
                view.rank() < 2
                    || (view.rank() - 2..view.rank()).any(|axis| view.is_unit(axis) || view.strides[axis].is(0))
            }
            (Op::BitCast { .. }, _) => view.dtype == view.logical,
            _ if is_instruction(op) => is_bare_operand(view),
            _ => !has_dedicated_kernel(op) || is_plain(view),
        }
    }

    fn writes(&self, op: &Op, view: &View) -> bool {
        if is_instruction(op) { is_bare_operand(view) } else { is_plain(view) || !has_dedicated_kernel(op) }
    }
}
