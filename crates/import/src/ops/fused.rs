//! The fused nodes that ONNX Runtime's optimizer and TensorRT's tools write into models.

use tk_ir::{DType, Op, Result};

use super::alias::channels_first;
use super::elementwise::{activation, gelu};
use super::linear::gemm;
use super::movement::split_into;
use super::normalize::{group_norm, instance_norm, layer_norm, moments, normalized};
use super::numbers::{converted, decoded};
use super::window::{CONV, conv};
use super::{ANY, MICROSOFT, Operator, many, one};
use crate::Attribute;
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    one("BiasAdd", "", |b, n| n.inputs().and_then(|[x, bias, skip]| b.each(x + bias + skip))).of(MICROSOFT),
    many("BiasDropout", "seed", |b, n| {
        let x = b.each(biased(n, 1)?)?;
        let mut outputs = n.alias("Dropout").outputs(b, [Some(&x), n.optional(3), n.optional(4)])?;
        outputs[0] = b.each(n.optional(2).iter().fold(outputs[0].ex(), |y, &residual| y + residual))?;
        Ok(outputs)
    })
    .of(MICROSOFT),
    one("BiasSoftmax", "axis is_inner_broadcast", bias_softmax).of(MICROSOFT),
    one("BiasGelu", "", |b, n| b.each(gelu(&biased(n, 1)?, false))).of(MICROSOFT),
    one("BiasSplitGelu", "", |b, n| {
        let x = b.each(biased(n, 1)?)?;
        let half = x.dims::<3>()?[2].floor_div(2);
        let halves = split_into(b, &x, 2, &[half.clone(), half])?;
        b.each(&halves[0] * gelu(&halves[1].ex(), false))
    })
    .of(MICROSOFT),
    many("EmbedLayerNormalization", "epsilon mask_index_type", |b, n| {
        embed(b, n, n.optional(8), &|_, entry| Ok(entry))
    })
    .of(MICROSOFT),
    one("FastGelu", "", |b, n| b.each(gelu(&biased(n, 1)?, true))).of(MICROSOFT),
    one("FusedConv", FUSED_CONV, |b, n| fused_conv(b, n, false)).of(MICROSOFT),
    one(
        "FusedGemm",
        "activation activation_alpha activation_beta activation_gamma alpha beta transA transB",
        |b, n| gemm(b, n).and_then(|y| activated_product(b, n, &y)),
    )
    .of(MICROSOFT),
    one(
        "FusedMatMulActivation",
        "activation activation_alpha activation_axis activation_beta activation_gamma alpha transA transB transBatchA \
         transBatchB",
        |b, n| fused_matmul(b, n).and_then(|y| activated_product(b, n, &y)),
    )
    .of(MICROSOFT),
    one("FusedMatMul", "alpha transA transB transBatchA transBatchB", fused_matmul).of(MICROSOFT),
    one("Gelu", "", |b, n| b.each(gelu(&n.input(0)?.ex(), false))).of(MICROSOFT),
    one("GemmFastGelu", "", |b, n| {
        let product = b.matmul(n.input(0)?, n.input(1)?)?;
        b.each(gelu(&n.optional(2).iter().fold(product.ex(), |y, &bias| y + bias), true))
    })
    .of(MICROSOFT),
    one("GemmFloat8", "activation alpha beta dtype transA transB", float8_gemm).of(MICROSOFT),
    one("GroupNorm", GROUP_NORM, |b, n| activated_group_norm(b, n, n.input(0)?)).of(MICROSOFT),
    one("NhwcConv", CONV, |b, n| {
        // The weights have their channels last too.
        let weights = n.input(1)?.of_rank_from(3)?;
        let weights = b.move_axis(weights, weights.rank() - 1, 1)?;
        channels_first(b, n.input(0)?, true, |b, x| conv(b, n, x, &weights, n.optional(2)))
    })
    .of(MICROSOFT),
    one("NhwcFusedConv", FUSED_CONV, |b, n| fused_conv(b, n, true)).of(MICROSOFT),
    many("SkipGroupNorm", GROUP_NORM, skip_group_norm).of(MICROSOFT),
    one("TransposeMatMul", "alpha transA transB", fused_matmul).of(MICROSOFT),
    one("QuickGelu", "alpha", |b, n| {
        b.each(activation("Swish", &n.input(0)?.ex(), Some(n.float("alpha", 1.702)?), None)?)
    })
    .of(MICROSOFT),
    many("SimplifiedLayerNormalization", "axis epsilon stash_type", |b, n| layer_norm(b, n, false)).of(ANY),
    many("SkipLayerNormalization", "epsilon", |b, n| skip_norm(b, n, true)).of(MICROSOFT),
    many("SkipSimplifiedLayerNormalization", "epsilon", |b, n| skip_norm(b, n, false)).of(MICROSOFT),
    one("GroupNormalizationPlugin", "eps num_groups", |b, n| {
        let [x, scale, bias] = n.inputs()?;
        group_norm(b, x, n.given_count("num_groups")?, [scale, bias], n.float("eps", 1e-5)?)
    })
    .of(ANY),
    one("InstanceNormalization_TRT", "alpha bias epsilon relu scales", |b, n| {
        let x = n.needs("bias scales")?.input(0)?;
        let [scale, bias] = [n.floats("scales")?, n.floats("bias")?]
            .map(|values| b.cast(&Val::list(values.unwrap_or_default()), x.dtype));
        let y = instance_norm(b, x, [&scale?, &bias?], n.float("epsilon", 1e-5)?)?;
        if n.flag("relu", false)? {
            b.each(activation("LeakyRelu", &y.ex(), Some(n.float("alpha", 0.0)?), None)?)
        } else {
            Ok(y)
        }
    })
    .of(ANY),
];

const FUSED_CONV: &str = "activation activation_params auto_pad dilations group kernel_shape pads strides";
const GROUP_NORM: &str = "activation channels_last epsilon groups";

/// The default of `Selu`, which must take the place of the `alpha` of a `Gemm`.
const SELU_ALPHA: f32 = 1.673_263_2;

/// The first input plus another, if that is given.
fn biased(n: &Call, position: usize) -> Result<Ex> {
    Ok(n.optional(position).iter().fold(n.input(0)?.ex(), |x, &bias| x + bias))
}

fn activated(n: &Call, x: Ex, [alpha, beta]: [Option<f64>; 2]) -> Result<Ex> {
    match (n.text("activation")?, alpha.zip(beta)) {
        (None, _) => Ok(x),
        (Some("Clip"), Some((low, high))) => Ok(x.clamp(low, high)),
        (Some(name), _) => activation(name, &x, alpha, beta),
    }
}

fn activated_product(b: &mut Builder, n: &Call, y: &Val) -> Result<Val> {
    match n.text("activation")? {
        Some("Selu") => {
            let selu = n.alias("Selu").with("alpha", Attribute::Float(SELU_ALPHA));
            selu.renaming("activation_alpha", "alpha").renaming("activation_gamma", "gamma").lower(b, [y])
        }
        Some("Softmax") => n.alias("Softmax").renaming("activation_axis", "axis").lower(b, [y]),
        _ => {
            b.each(activated(n, y.ex(), [n.optional_float("activation_alpha")?, n.optional_float("activation_beta")?])?)
        }
    }
}

fn fused_conv(b: &mut Builder, n: &Call, has_channels_last: bool) -> Result<Val> {
    let y = channels_first(b, n.input(0)?, has_channels_last, |b, x| conv(b, n, x, n.input(1)?, n.optional(2)))?;
    let given = n.floats("activation_params")?.unwrap_or_default();
    let y = n.optional(3).iter().fold(y.ex(), |y, &residual| y + residual);
    b.each(activated(n, y, [0, 1].map(|position| given.get(position).copied().map(f64::from)))?)
}

fn float8_gemm(b: &mut Builder, n: &Call) -> Result<Val> {
    let scaled = |x: Ex, scale: usize| n.optional(scale).iter().fold(x, |x, scale| x * scale.item(0).wide());
    let left = b.each(scaled(decoded(n.input(0)?.ex()).wide(), 3))?;
    let right = b.each(scaled(decoded(n.input(1)?.ex()).wide(), 4))?;
    let addend = n.optional(2).map(|addend| b.widen(addend)).transpose()?;
    let gemm = n.alias("Gemm").with("beta", Attribute::Float(n.float("beta", 0.0)? as f32));
    let y = gemm.lower(b, [&left, &right].into_iter().chain(&addend))?.ex();
    let y = match n.choice("activation", "NONE RELU GELU")? {
        "RELU" => y.max(0),
        "GELU" => gelu(&y, true),
        _ => y,
    };
    b.each(converted(&scaled(y, 5), n.dtype("dtype", DType::F32)?, true, "up"))
}

/// The rows of the bias repeat: each for a run of rows if the broadcast is inner, and else all in turn.
fn bias_softmax(b: &mut Builder, n: &Call) -> Result<Val> {
    let [x, bias] = n.needs("is_inner_broadcast")?.inputs()?;
    let rows = b.as_matrix(x, n.axis("axis", 1, x.rank())?)?;
    let [count, width] = rows.dims()?;
    let distinct = bias.elements().floor_div(&width);
    let bias = b.reshape(bias, &[distinct.clone(), width])?;
    let row = match n.flag("is_inner_broadcast", false)? {
        true => Ex::index(0) / count.floor_div(distinct),
        false => Ex::index(0) % distinct,
    };
    let sums = b.map(&rows.shape, &rows + bias.along(0, row))?;
    b.add(Op::Softmax { axis: 1, log: false }, &[&sums]).and_then(|y| b.reshape(&y, &x.shape))
}

fn activated_group_norm(b: &mut Builder, n: &Call, x: &Val) -> Result<Val> {
    let [_, scale, bias] = n.inputs()?;
    let scale = b.cast(scale, x.dtype)?;
    let bias = b.cast(bias, x.dtype)?;
    channels_first(b, x, n.flag("channels_last", true)?, |b, x| {
        let y = group_norm(b, x, n.given_count("groups")?, [&scale, &bias], n.float("epsilon", 1e-5)?)?;
        if n.flag("activation", false)? { b.each(&y * y.ex().sigmoid()) } else { Ok(y) }
    })
}

fn skip_group_norm(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    let x = n.input(0)?;
    let [_, _, _, _] = x.dims()?;
    let channel = Ex::index(if n.flag("channels_last", true)? { 3 } else { 1 });
    let skip = n.input(3)?;
    let skip = if skip.rank() == 2 { skip.at([Ex::index(0), channel.clone()]) } else { skip.ex() };
    let sum = b.map(&x.shape, n.optional(4).iter().fold(x + skip, |sum, bias| sum + bias.at([channel.clone()])))?;
    Ok(vec![activated_group_norm(b, n, &sum)?, sum])
}

fn fused_matmul(b: &mut Builder, n: &Call) -> Result<Val> {
    let mut operand = |position: usize, side: &str| {
        let mut x = n.input(position)?.clone();
        if x.rank() > 2 && n.flag(&format!("transBatch{side}"), false)? {
            x = b.move_axis(&x, 0, x.rank() - 2)?;
        }
        if x.rank() > 1 && n.flag(&format!("trans{side}"), false)? { b.flip_matrix(&x) } else { Ok(x) }
    };
    let left = operand(0, "A")?;
    let right = operand(1, "B")?;
    let alpha = n.float("alpha", 1.0)?;
    let product = b.matmul(&left, &right)?;
    if alpha == 1.0 { Ok(product) } else { b.each(&product * alpha) }
}

fn skip_norm(b: &mut Builder, n: &Call, centre: bool) -> Result<Vec<Val>> {
    let epsilon = n.float("epsilon", 1e-12)?;
    let last = n.input(0)?.of_rank_from(1)?.rank() - 1;
    let sum = b.map(&n.input(0)?.shape, biased(n, 3 + usize::from(centre))? + n.input(1)?)?;
    let y = normalized(b, &sum, last, epsilon, centre, n.input(2)?, n.optional(3).filter(|_| centre))?;
    let [mean, variance] = moments(b, &sum, &[last], centre)?;
    Ok(vec![y, b.map(&variance.shape, mean.ex())?, b.each(variance.ex().same(1) / (&variance + epsilon).sqrt())?, sum])
}

/// `real` gives the number that an entry of the table at an input position stands for.
pub fn embed(
    b: &mut Builder,
    n: &Call,
    positions: Option<&Val>,
    real: &dyn Fn(usize, Ex) -> Result<Ex>,
) -> Result<Vec<Val>> {
    let [batch, length] = n.input(0)?.dims()?;
    let [_, width] = n.input(2)?.dims()?;
    let id = |ids: &Val| ids.at(Ex::indices(0..2)).cast(DType::I64);
    let row = |table: usize, id: Ex| real(table, n.input(table)?.at([id, Ex::index(2)]));
    let mut sum = row(2, id(n.input(0)?))? + row(3, positions.map_or(Ex::index(1), id))?;
    if let Some(segments) = n.optional(1).filter(|_| n.optional(4).is_some()) {
        sum = sum + row(4, id(segments))?;
    }
    let sum = b.map(&[batch.clone(), length, width], sum)?;
    let scale = b.each(real(5, n.input(5)?.ex())?)?;
    let shift = n.optional(6).map(|shift| b.each(real(6, shift.ex())?)).transpose()?;
    let y = normalized(b, &sum, 2, n.float("epsilon", 1e-12)?, true, &scale, shift.as_ref())?;
    let lengths = match n.optional(7) {
        Some(mask) => b.each(mask.ex().equals(1).cast(DType::I32)).and_then(|ones| b.sum(&ones, 1))?,
        None => b.map(&[batch], Ex::int(0).cast(DType::I32))?,
    };
    Ok(vec![y, lengths, sum])
}
