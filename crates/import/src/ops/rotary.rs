//! Rotary position embeddings.

use tk_ir::{DType, Dim, Result, Unary};

use super::attention::with_heads;
use super::{MICROSOFT, Operator, many, one};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    one("RotaryEmbedding", "interleaved num_heads rotary_embedding_dim", standard),
    many("GemmaRotaryEmbedding", "", |b, n| {
        let [angles, queries, turned_queries, keys, turned_keys] = n.inputs()?;
        let angles = b.insert_axis(angles.of_rank_from(3)?, 1)?;
        let [cosine, sine] = [Unary::Cos, Unary::Sin].map(|op| angles.ex().unary(op).cast(queries.dtype));
        let rotated = |x: &Val, turned: &Val| x * &cosine + turned * &sine;
        Ok(vec![b.each(rotated(queries, turned_queries))?, b.each(rotated(keys, turned_keys))?])
    })
    .of(MICROSOFT),
    one("RotaryEmbedding", "interleaved is_packed_batching num_heads rotary_embedding_dim scale", microsoft)
        .of(MICROSOFT),
];

/// Turns pairs among the first `turned` channels on the last of four axes. A pair is two neighbours if
/// `interleaved`, and else a channel of each half. `angle` gives the cosine and sine for a pair's number.
pub fn rotate(b: &mut Builder, x: &Val, turned: &Dim, interleaved: bool, angle: impl Fn(Ex) -> [Ex; 2]) -> Result<Val> {
    let [_, _, _, width] = x.dims()?;
    b.require_le(turned, &width, "the rotary embedding is wider than a head")?;
    let channel = Ex::index(3);
    let half = turned.floor_div(2);
    let (pair, is_first, reach) = match interleaved {
        true => (&channel / 2, (&channel % 2).equals(0), Dim::ONE),
        false => (&channel % &half, channel.lt(&half), half),
    };
    let [cosine, sine] = angle(pair).map(|factor| factor.cast(x.dtype));
    let partner = x.along(3, is_first.select(&channel + &reach, &channel - &reach));
    let rotated = x * cosine + is_first.select(-&partner, &partner) * sine;
    b.map(&x.shape, if *turned == width { rotated } else { channel.lt(turned).select(rotated, x) })
}

/// The attribute `rotary_embedding_dim`, where 0 stands for the whole head.
pub fn turned_channels(n: &Call, x: &Val) -> Result<Dim> {
    let [_, _, _, width] = x.dims()?;
    let turned = n.count("rotary_embedding_dim", 0)?;
    Ok(if turned > 0 { turned.into() } else { width })
}

/// The axis of the tokens once the input has its heads on an axis of their own.
fn time_axis(input: &Val) -> usize {
    if input.rank() == 3 { 1 } else { 2 }
}

fn standard(b: &mut Builder, n: &Call) -> Result<Val> {
    let [input, cosines, sines] = n.inputs()?;
    let x = if input.rank() == 3 { with_heads(b, input, n.given_count("num_heads")?)? } else { input.clone() };
    let place = vec![Ex::index(0), Ex::index(time_axis(input))];
    let row = n.optional(3).map_or(place.clone(), |positions| vec![positions.at(place).cast(DType::I64)]);
    let angle = |pair: Ex| [cosines, sines].map(|table| table.at(row.iter().chain([&pair]).cloned()));
    let y = rotate(b, &x, &turned_channels(n, &x)?, n.flag("interleaved", false)?, angle)?;
    b.reshape(&y, &input.shape)
}

fn microsoft(b: &mut Builder, n: &Call) -> Result<Val> {
    let [input, positions, cosines, sines] = n.inputs()?;
    let scale = n.float("scale", 1.0)?;
    if scale != 1.0 {
        return Err(unsupported!("scale={scale}, to which ONNX Runtime's kernels give no meaning"));
    }
    let [_, pairs] = cosines.dims()?;
    let x = match (&input.shape[..], n.count("num_heads", 0)?) {
        ([batch, length, hidden], 0) => {
            b.reshape(input, &[batch.clone(), length.clone(), hidden.floor_div(&pairs * 2), &pairs * 2])?
        }
        ([_, _, _], heads) => with_heads(b, input, heads)?,
        _ => input.clone(),
    };
    let turned = turned_channels(n, &x)?;
    b.require_le(&turned, &pairs * 2, "the tables are narrower than the rotary embedding")?;
    let token = Ex::index(time_axis(input));
    // A single position is that of the first token.
    let position = match positions.rank() {
        2 => positions.at([Ex::index(0), token]).cast(DType::I64),
        _ => positions.item(0).cast(DType::I64) + token,
    };
    let angle = |pair: Ex| [cosines, sines].map(|table| table.at([position.clone(), pair.clone()]));
    let y = rotate(b, &x, &turned, n.flag("interleaved", false)?, angle)?;
    b.reshape(&y, &input.shape)
}
