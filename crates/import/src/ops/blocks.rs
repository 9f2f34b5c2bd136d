//! Weights of a few bits with a scale for each block, as ONNX Runtime's weight quantizers store them.

use tk_ir::{Blocks, DType, Dim, Op, Result, ensure};

use super::numbers::decoded;
use super::{MICROSOFT, Operator, one};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    one("GatherBlockQuantized", "bits block_size gather_axis quantize_axis", gather_blocks).of(MICROSOFT),
    one("MatMulBnb4", "K N block_size quant_type training_mode transB", bitsandbytes_matmul).of(MICROSOFT),
    one("MatMulNBits", "K N accuracy_level bits block_size weight_prepacked", block_matmul).of(MICROSOFT),
];

/// The `accuracy_level` at which MatMulNBits may round its activations to 8 bits.
const INT8_ACCURACY: i64 = 4;

/// The magnitudes of bitsandbytes' FP4 codes, in twelfths. The fourth bit is the sign.
const FP4_TWELFTHS: [f32; 8] = [0.0, 0.0625, 8.0, 12.0, 4.0, 6.0, 2.0, 3.0];

/// The values of the NF4 codes, which are quantiles of a normal distribution (QLoRA, appendix E).
const NF4: [f32; 16] = [
    -1.0,
    -0.6961928,
    -0.52507305,
    -0.3949175,
    -0.28444138,
    -0.18477343,
    -0.091050036,
    0.0,
    0.0795803,
    0.1609302,
    0.2461123,
    0.33791524,
    0.44070983,
    0.562617,
    0.72295684,
    1.0,
];

/// The width of a code, which an attribute gives.
pub fn code_bits(n: &Call, name: &str, default: usize) -> Result<usize> {
    let bits = n.count(name, default as i64)?;
    ensure!(bits <= 8, "{name} is {bits}, but must be 8 or less");
    Ok(bits)
}

/// The I64 code at `position` of a row of bytes, where the first code is in the lowest bits.
pub fn packed_code(byte: impl Fn(Ex) -> Ex, position: &Ex, bits: usize) -> Ex {
    let byte = |at: Ex| byte(at).cast(DType::I64);
    let shifted = if 8 % bits == 0 {
        byte(position / (8 / bits)) >> (position % (8 / bits) * bits)
    } else {
        let first = position * bits / 8;
        (byte(first.clone()) | (byte(first + 1) << 8)) >> (position * bits % 8)
    };
    shifted & ((1 << bits) - 1)
}

/// The usual MatMulNBits, whose codes backends can read as they are.
fn packed_product(b: &mut Builder, n: &Call, blocks: Blocks, [depth, columns]: [usize; 2]) -> Result<Val> {
    let [x, codes, scales] = n.inputs()?;
    let per_block = [columns, depth / blocks.block].map(Dim::from);
    let codes = b.reshape(codes, &[columns, depth * blocks.bits / 8].map(Dim::from))?;
    let scales = b.reshape(scales, &per_block)?;
    let zeros = match n.optional(3) {
        Some(zeros) if zeros.dtype == DType::U8 => {
            let packed = b.reshape(zeros, &[columns.into(), zeros.elements().floor_div(columns)])?;
            let code = packed_code(|byte| packed.along(1, byte), &Ex::index(1), blocks.bits);
            Some(b.map(&per_block, code.cast(scales.dtype))?)
        }
        Some(zeros) => Some(b.reshape(zeros, &per_block)?),
        None => None,
    };
    b.add(Op::BlockMatMul(blocks), &[x, &codes, &scales].into_iter().chain(&zeros).collect::<Vec<_>>())
}

fn block_matmul(b: &mut Builder, n: &Call) -> Result<Val> {
    n.only("weight_prepacked", 0)?;
    let [x, codes, scales] = n.inputs()?;
    let bits = code_bits(n, "bits", 4)?;
    let block = n.given_count("block_size")?;
    let depth = n.given_count("K")?;
    let columns = n.given_count("N")?;
    let biased = |product: Ex| n.optional(5).iter().fold(product, |product, &bias| product + bias);
    // Empty weights stand for a projection that is left out.
    if codes.elements().is(0) {
        let last = x.of_rank_from(1)?.rank() - 1;
        return b.map(&x.resized(last, columns), biased(x.ex().same(0)));
    }
    let blocks = Blocks { bits, block, rounds_input: n.int("accuracy_level", 0)? == INT8_ACCURACY };
    let are_weights = [Some(codes), Some(scales), n.optional(3)].iter().flatten().all(|input| input.tensor().is_some());
    if blocks.is_valid_for(depth) && are_weights && n.filled(4).is_none() && x.rank() > 1 {
        let product = packed_product(b, n, blocks, [depth, columns])?;
        return b.each(biased(product.ex()));
    }
    let row = Ex::index(0);
    let column = Ex::index(1);
    let group = match n.filled(4) {
        Some(groups) => b.flatten(groups)?.at([row.clone()]).cast(DType::I64),
        None => &row / block,
    };
    let mut by_column = |value: &Val| b.reshape(value, &[columns.into(), value.elements().floor_div(columns)]);
    let code = |packed: Val, at: &Ex| packed_code(|byte| packed.at([column.clone(), byte]), at, bits).cast(x.dtype);
    let zero = match n.optional(3) {
        Some(zeros) if zeros.dtype == DType::U8 => code(by_column(zeros)?, &group),
        Some(zeros) => by_column(zeros)?.at([column.clone(), group.clone()]),
        None => x.ex().same(1 << (bits - 1)),
    };
    let weights = (code(by_column(codes)?, &row) - zero) * by_column(scales)?.at([column.clone(), group]);
    let weights = b.map(&[depth.into(), columns.into()], weights)?;
    let product = b.matmul(x, &weights)?;
    b.each(biased(product.ex()))
}

fn bitsandbytes_matmul(b: &mut Builder, n: &Call) -> Result<Val> {
    let [x, codes, scales] = n.inputs()?;
    let block = n.given_count("block_size")?;
    let depth = Dim::from(n.given_count("K")?);
    let columns = Dim::from(n.given_count("N")?);
    let values = match n.needs("quant_type")?.int("quant_type", 0)? {
        0 => [12.0, -12.0].iter().flat_map(|unit| FP4_TWELFTHS.map(|twelfths| twelfths / unit)).collect(),
        1 => NF4.to_vec(),
        other => return Err(unsupported!("quant_type={other}; the choices are 0 (FP4) and 1 (NF4)")),
    };
    let count = &depth * &columns;
    b.require_le(&count.ceil_div(2), codes.elements(), "the weights are fewer than K times N")?;
    b.require_le(&count.ceil_div(block), scales.elements(), "the scales are fewer than the blocks")?;
    // The codes run through `[N, K]` without a break, and the first of a pair is the high half of its byte.
    let (shape, position) = if n.flag("transB", true)? {
        ([depth.clone(), columns], Ex::index(1) * &depth + Ex::index(0))
    } else {
        ([columns, depth.clone()], Ex::index(0) * &depth + Ex::index(1))
    };
    let codes = b.flatten(codes)?;
    let code = packed_code(|byte| codes.at([byte]), &(&position ^ 1), 4);
    let scale = b.flatten(scales)?.at([position / block]);
    let weights = b.map(&shape, (Val::list(values).at([code]) * scale.wide()).cast(x.dtype))?;
    b.matmul(x, &weights)
}

/// Only the rows that are asked for are widened, so the table stays as small as it is in the file.
fn gather_blocks(b: &mut Builder, n: &Call) -> Result<Val> {
    let [table, indices, scales] = n.inputs()?;
    let gathered = n.axis("gather_axis", 0, table.rank())?;
    let quantized = n.axis("quantize_axis", 1, table.rank())?;
    let last = table.rank() - 1;
    let is_packed = table.dtype == DType::U8;
    let bits = code_bits(n, "bits", 4)?;
    let sizes =
        if is_packed { table.resized(last, (&table.shape[last] * 8).floor_div(bits)) } else { table.shape.clone() };
    let shape = [&sizes[..gathered], &indices.shape, &sizes[gathered + 1..]].concat();

    let after = gathered + indices.rank();
    let row = indices.at(Ex::indices(gathered..after)).position(&sizes[gathered]);
    let place = [Ex::indices(0..gathered), vec![row.clone()], Ex::indices(after..shape.len())].concat();
    let mut block = place.clone();
    block[quantized] = match n.int("block_size", 128)? {
        0 => Ex::int(0),
        _ => &place[quantized] / n.count("block_size", 128)?,
    };
    let code = |codes: &Val, at: &[Ex]| {
        let byte = |position: Ex| codes.at([&at[..last], &[position]].concat());
        if is_packed { packed_code(byte, &at[last], bits) } else { decoded(codes.at(at.to_vec())) }.wide()
    };
    let steps = match n.optional(3) {
        Some(zeros) => code(table, &place) - code(zeros, &block),
        None if is_packed => code(table, &place) - (1 << (bits - 1)),
        None => code(table, &place),
    };
    let value = steps * decoded(scales.at(block)).wide();
    b.map(&shape, row.is_inside(&sizes[gathered]).select(value, 0).cast(scales.dtype))
}
