//! The operators of NVIDIA's Model Optimizer. Their codes are exact, and the arithmetic on them is in wider floats.

use tk_ir::{Code, DType, ReduceKind, Result};

use super::numbers::{converted, decoded};
use super::{ANY, Operator, many, one};
use crate::Attribute;
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    one("DequantizeLinear", "axis block_size output_dtype", |b, n| scaled(b, n, "DequantizeLinear", None)).of(TRT),
    one("QuantizeLinear", "axis block_size output_dtype", |b, n| scaled(b, n, "QuantizeLinear", None)).of(TRT),
    many("TRT_FP4DynamicQuantize", "axis block_size scale_type", |b, n| {
        let blocks = Blocks::of(n, FP4, FP4_MOST, 16)?;
        let overall = b.reshape(n.input(1)?, &[])?;
        blocks.quantize(b, n.input(0)?, overall.ex().wide(), n.dtype("scale_type", FP8)?)
    })
    .of(ANY),
    one("TRT_FP4QDQ", "block_size", rounded_to_fp4).of(ANY),
    one("TRT_INT4DequantizeLinear", "axis block_size", |b, n| scaled(b, n, "DequantizeLinear", None)).of(ANY),
    one("TRT_INT4QuantizeLinear", "axis block_size", |b, n| scaled(b, n, "QuantizeLinear", Some(INT4))).of(ANY),
    one("TRT_MXFP8DequantizeLinear", "axis block_size output_dtype", |b, n| {
        microscaled(b, n, "DequantizeLinear", DType::F32)
    })
    .of(ANY),
    many("TRT_MXFP8DynamicQuantize", "axis block_size output_dtype", |b, n| {
        n.only("output_dtype", FP8.number().into())?;
        Blocks::of(n, FP8, FP8_MOST, 32)?.quantize(b, n.input(0)?, Ex::int(1).wide(), POWER_OF_TWO)
    })
    .of(ANY),
    one("TRT_MXFP8QuantizeLinear", "axis block_size output_dtype", |b, n| microscaled(b, n, "QuantizeLinear", FP8))
        .of(ANY),
];

const TRT: &str = "trt";
const INT4: DType = DType::Coded(Code::I4);
const FP4: DType = DType::Coded(Code::F4E2M1);
const FP8: DType = DType::Coded(Code::F8E4M3);
const POWER_OF_TWO: DType = DType::Coded(Code::F8E8M0);
const FP4_MOST: f64 = 6.0;
const FP8_MOST: f64 = 448.0;

fn type_attribute(dtype: DType) -> Attribute {
    Attribute::Int(dtype.number().into())
}

/// The standard operator `name`. Where the scale has the input's rank, the shapes tell the axis and the block size.
fn scaled(b: &mut Builder, n: &Call, name: &str, to: Option<DType>) -> Result<Val> {
    let [x, scale] = n.inputs()?;
    let mut operator = n.alias(name);
    if let Some(to) = to {
        operator = operator.with("output_dtype", type_attribute(to));
    }
    let blocked = (0..x.rank()).find(|&axis| scale.rank() == x.rank() && scale.shape[axis] != x.shape[axis]);
    if let Some(axis) = blocked.filter(|_| x.rank() > 1)
        && let Some(block) = x.shape[axis].ceil_div(&scale.shape[axis]).as_const()
    {
        operator = operator.with("axis", Attribute::Int(axis as i64));
        operator = operator.with("block_size", Attribute::Int(n.int("block_size", block)?));
    }
    operator.lower(b, [x, scale].into_iter().chain(n.optional(2)))
}

/// The standard operator `name`, with scales that are powers of two. Files store their exponents as U8.
fn microscaled(b: &mut Builder, n: &Call, name: &str, to: DType) -> Result<Val> {
    let [x, scale] = n.inputs()?;
    let scale = if scale.dtype == DType::U8 { b.cast(scale, POWER_OF_TWO)? } else { scale.clone() };
    let operator = n.alias(name).with("output_dtype", type_attribute(n.dtype("output_dtype", to)?));
    let operator = operator.with("axis", Attribute::Int(n.int("axis", -1)?));
    operator.with("block_size", Attribute::Int(n.int("block_size", 32)?)).lower(b, [x, &scale])
}

/// Blocks along an axis, each of which is scaled so that its peak is the greatest code.
struct Blocks {
    axis: usize,
    size: usize,
    dtype: DType,
    most: f64,
}

impl Blocks {
    fn of(n: &Call, dtype: DType, most: f64, usual_size: i64) -> Result<Self> {
        Ok(Self {
            axis: n.axis("axis", -1, n.input(0)?.rank())?,
            size: n.count("block_size", usual_size)?,
            dtype,
            most,
        })
    }

    /// What one unit of a code stands for, at the output's position.
    fn unit(&self, scales: &Val, overall: &Ex) -> Ex {
        decoded(scales.along(self.axis, Ex::index(self.axis) / self.size)).wide() * overall
    }

    /// The codes, and the blocks' scales in units of `overall`. A power of two is rounded up, so nothing is clipped.
    fn quantize(&self, b: &mut Builder, x: &Val, overall: Ex, scale_type: DType) -> Result<Vec<Val>> {
        let shape = [x.resized(self.axis, x.shape[self.axis].ceil_div(self.size)), vec![self.size.into()]].concat();
        let member = x.along(self.axis, Ex::index(self.axis) * self.size + Ex::index(x.rank()));
        let sizes = b.map(&shape, member.wide().abs())?;
        let peaks = b.reduce(&sizes, ReduceKind::Max, [x.rank()]).and_then(|peaks| b.remove_axis(&peaks, x.rank()))?;
        let scales = b.each(converted(&(&peaks / self.most / &overall), scale_type, true, "up"))?;
        let unit = self.unit(&scales, &overall);
        let steps = unit.gt(0).select(x.ex().wide() / &unit, 0);
        Ok(vec![b.map(&x.shape, converted(&steps, self.dtype, true, "up"))?, scales])
    }
}

/// Weights that are still floats, rounded to NVFP4 as Model Optimizer's last step would.
fn rounded_to_fp4(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let blocks = Blocks::of(n, FP4, FP4_MOST, 16)?;
    let sizes = b.each(x.ex().wide().abs())?;
    let peak = b.reduce(&sizes, ReduceKind::Max, 0..x.rank()).and_then(|peak| b.reshape(&peak, &[]))?;
    let overall = peak.ex().gt(0).select(&peak / FP4_MOST / FP8_MOST, 1);
    let parts = blocks.quantize(b, x, overall.clone(), FP8)?;
    b.map(&x.shape, (decoded(parts[0].ex()) * blocks.unit(&parts[1], &overall)).cast(x.dtype))
}
