//! Layers between floats and codes.

use tensorkiln::{DType, Result};
use tk_import::Attribute;
use tk_ir::{Code, ensure};

use super::axis_of;
use crate::network::{Site, add, attribute, layer};
use crate::table::{Class, Member};

const BLOCKS: &[Member] = &[attribute("axis: i32 = -1"), attribute("block_shape: dims = ()")];

fn typed(dtype: DType) -> (&'static str, Attribute) {
    ("output_dtype", i64::from(dtype.number()).into())
}

/// One scale for each block along an axis, as one for each element of `like`.
fn spread(site: &Site, scales: &str, like: &str, axis: usize, block: i64) -> String {
    let blocks = site.op("Div", &[&site.count_to(&site.size(like, axis as i64)), &site.number(block)]);
    site.along("Gather", &[scales, &blocks], axis as i64)
}

/// The axes that are divided into blocks, each with the size of a block.
fn blocked_axes(shape: &[Option<usize>], block_shape: &[i64]) -> Result<Vec<(usize, i64)>> {
    ensure!(block_shape.len() == shape.len(), "its blocks {block_shape:?} need {} axes", shape.len());
    let sized = |(axis, &block): (usize, &i64)| match (block, shape[axis]) {
        (-1, Some(size)) => Ok((axis, size as i64)),
        (-1, None) => Err(unsupported!("a block that spans the dynamic axis {axis}")),
        (1.., _) => Ok((axis, block)),
        _ => Err(invalid!("{block} is not the size of a block")),
    };
    block_shape.iter().enumerate().filter(|(_, block)| **block != 1).map(sized).collect()
}

/// `QuantizeLinear` or `DequantizeLinear`, with one scale, a scale for each channel, or one for each block.
fn scaled(site: &Site, op_type: &str, codes: DType, to: DType) -> Result<Vec<String>> {
    let x = site.input(0)?;
    let scale = site.input(1)?;
    let rank = x.shape.len();
    let long_axes: Vec<usize> = (0..scale.shape.len()).filter(|&axis| scale.shape[axis] != Some(1)).collect();
    let zero = site.optional(2).map(|zero| site.cast(&zero.key, codes));
    let mut parameters: Vec<String> = [scale.key.clone()].into_iter().chain(zero).collect();
    let mut attributes = vec![typed(to)];
    let mut adapt =
        |change: &dyn Fn(&str) -> String| parameters.iter_mut().for_each(|parameter| *parameter = change(parameter));
    let has_own_rank = scale.shape.len() == rank;
    match long_axes[..] {
        [] => adapt(&|parameter| site.reshape(parameter, [])),
        [long] if !has_own_rank || scale.shape[long] == x.shape[long] => {
            let axis = if site.layer.is_set("axis") && !has_own_rank { axis_of(site.int("axis"), rank)? } else { long };
            attributes.push(("axis", (axis as i64 + i64::from(site.has_batch)).into()));
            adapt(&|parameter| site.reshape(parameter, [-1]));
        }
        _ => {
            ensure!(
                has_own_rank && !site.has_batch,
                "scales for blocks need an explicit batch, and the input's {rank} axes"
            );
            let mut block_shape = site.dims("block_shape");
            if block_shape.is_empty() {
                let block = |(size, scales): (&Option<usize>, &Option<usize>)| {
                    size.zip(*scales).map_or(1, |(size, scales)| size.div_ceil(scales.max(1)) as i64)
                };
                block_shape = x.shape.iter().zip(&scale.shape).map(block).collect();
            }
            // ONNX has blocks along one axis.
            let mut blocked = blocked_axes(&x.shape, &block_shape)?;
            let (axis, block) = blocked.pop().unwrap_or((0, 1));
            attributes.extend([("axis", (axis as i64).into()), ("block_size", block.into())]);
            for (axis, block) in blocked {
                adapt(&|parameter| spread(site, parameter, &x.key, axis, block));
            }
        }
    }
    let inputs: Vec<&str> = [&x.key].into_iter().chain(&parameters).map(String::as_str).collect();
    Ok(vec![site.op_with(op_type, &inputs, &attributes)])
}

/// The F32 values that `x` has after a round trip through codes of this type.
pub(super) fn round_trip(site: &Site, x: &str, scale: &str, codes: DType) -> String {
    let scale = site.reshape(&site.cast(scale, DType::F32), []);
    let quantized = site.op_with("QuantizeLinear", &[&site.cast(x, DType::F32), &scale], &[typed(codes)]);
    site.op("DequantizeLinear", &[&quantized, &scale])
}

/// A tensor in blocks, each of which is scaled so that its peak is the greatest code.
pub(super) struct Quantized {
    pub codes: String,
    pub scales: String,
    /// What one unit of each code stands for, in F32.
    pub units: String,
}

/// `overall`, if it is not empty, is a factor of all scales.
pub(super) fn quantize_blocks(
    site: &Site,
    x: &str,
    blocks: &[(usize, i64)],
    overall: &str,
    [codes, scale_type]: [DType; 2],
) -> Result<Quantized> {
    let greatest = match codes {
        DType::Coded(Code::F4E2M1) => 6.0,
        DType::Coded(Code::F8E4M3) => 448.0,
        _ => return Err(invalid!("it quantizes to FP4 or FP8, not to {codes}")),
    };
    let x = site.cast(x, DType::F32);
    let mut peaks = site.op("Abs", &[&x]);
    for &(axis, block) in blocks {
        let axis = axis as i64;
        let count = site.op("Div", &[&site.sizes(&peaks, axis..axis + 1), &site.ints([block])]);
        let parts =
            [&site.sizes(&peaks, 0..axis), &count, &site.ints([block]), &site.sizes(&peaks, axis + 1..i64::MAX)];
        let split = site.reshape_to(&peaks, &parts.map(String::as_str));
        peaks = site.op_with("ReduceMax", &[&split, &site.ints([axis + 1])], &[("keepdims", 0.into())]);
    }
    let one = site.scalar(1.0, DType::F32);
    let overall = if overall.is_empty() { one.clone() } else { site.reshape(&site.cast(overall, DType::F32), []) };
    let wanted = site.op("Div", &[&site.op("Div", &[&peaks, &site.scalar(greatest, DType::F32)]), &overall]);
    let scales = site.cast(&wanted, scale_type);
    let mut units = site.op("Mul", &[&site.cast(&scales, DType::F32), &overall]);
    for &(axis, block) in blocks {
        units = spread(site, &units, &x, axis, block);
    }
    let zero = site.scalar(0.0, DType::F32);
    let steps = site.op("Where", &[&site.op("Greater", &[&units, &zero]), &site.op("Div", &[&x, &units]), &zero]);
    Ok(Quantized { codes: site.op_with("QuantizeLinear", &[&steps, &one], &[typed(codes)]), scales, units })
}

fn dynamic_quantize(site: &Site) -> Result<Vec<String>> {
    let x = site.input(0)?;
    let mut block_shape = site.dims("block_shape");
    if block_shape.is_empty() {
        block_shape = vec![1; x.shape.len()];
        block_shape[axis_of(site.int("axis"), x.shape.len())?] = site.int("block_size");
    }
    let types = [site.output_type("to_type", 0)?, site.output_type("scale_type", 1)?];
    let quantized = quantize_blocks(site, &x.key, &blocked_axes(&x.shape, &block_shape)?, site.optional_key(1), types)?;
    Ok(vec![quantized.codes, quantized.scales])
}

pub(super) const CLASSES: &[Class] = &[
    layer(
        "IQuantizeLayer",
        ("QUANTIZE", "Quantize"),
        &[
            add("add_quantize(input: ITensor, scale: ITensor, output_type@to_type: DataType = none)"),
            attribute("to_type: DataType = INT8"),
        ],
        |site| {
            let codes = Some(site.output_type("to_type", 0)?).filter(|codes| !codes.is_float()).unwrap_or(DType::I8);
            scaled(site, "QuantizeLinear", codes, codes)
        },
    )
    .sharing(&[BLOCKS]),
    layer(
        "IDequantizeLayer",
        ("DEQUANTIZE", "Dequantize"),
        &[
            add("add_dequantize(input: ITensor, scale: ITensor, output_type@to_type: DataType = none)"),
            attribute("to_type: DataType = FLOAT"),
        ],
        |site| {
            let scales = site.input(1)?.dtype;
            let to = if site.layer.is_set("to_type") || !scales.is_float() {
                site.layer.get("to_type").dtype()?
            } else {
                scales
            };
            scaled(site, "DequantizeLinear", site.input(0)?.dtype, to)
        },
    )
    .sharing(&[BLOCKS]),
    layer(
        "IDynamicQuantizeLayer",
        ("DYNAMIC_QUANTIZE", "DynamicQuantize"),
        &[
            add("add_dynamic_quantize(input: ITensor, axis: i32, block_size: i32, output_type@to_type: DataType, \
                 scale_type: DataType)"),
            add("add_dynamic_quantize_v2(input: ITensor, block_shape: dims, output_type@to_type: DataType, \
                 scale_type: DataType)"),
            attribute("block_size: i32 = 16"),
            attribute("to_type: DataType = FP4"),
            attribute("scale_type: DataType = FP8"),
        ],
        dynamic_quantize,
    )
    .sharing(&[BLOCKS])
    .with_outputs(2, |_| 2)
    .explicit(),
];
