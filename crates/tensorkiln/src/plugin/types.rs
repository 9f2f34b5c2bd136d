//! Finding float types that a plugin takes, when it refuses the network's own.

use super::{Plugin, PluginOutputs, Size, TensorType};
use crate::{DType, Error, Result};

/// With more inputs to convert than this, only converting them all is tried.
const MOST_MIXED: usize = 8;

/// The inputs with some of their floats in type `to`, fewest first.
fn conversions(inputs: &[TensorType], to: DType) -> impl Iterator<Item = Vec<TensorType>> {
    let is_other_float = |&at: &usize| inputs[at].dtype.is_float() && ![to, DType::F64].contains(&inputs[at].dtype);
    let floats: Vec<usize> = (0..inputs.len()).filter(is_other_float).collect();
    let chosen = |mask: u32| (0..).zip(&floats).filter(|(bit, _)| mask >> bit & 1 == 1).map(|(_, &at)| at).collect();
    let mut choices: Vec<Vec<usize>> =
        if floats.len() > MOST_MIXED { vec![floats.clone()] } else { (1..1 << floats.len()).map(chosen).collect() };
    choices.sort_by_key(Vec::len);
    choices.into_iter().map(move |choice| {
        let mut converted = inputs.to_vec();
        choice.into_iter().for_each(|at| converted[at].dtype = to);
        converted
    })
}

/// The first types of inputs that the plugin takes, and its outputs for them. Floats may become any of `permitted`.
pub(super) fn agree(
    plugin: &mut dyn Plugin,
    inputs: &[TensorType],
    shape_inputs: &[Vec<Size>],
    permitted: &[DType],
) -> Result<(Vec<DType>, PluginOutputs)> {
    let mut refusal = None;
    for offer in [inputs.to_vec()].into_iter().chain(permitted.iter().flat_map(|&to| conversions(inputs, to))) {
        match plugin.describe(&offer, shape_inputs) {
            Err(Error::Unsupported(why)) => refusal = refusal.or(Some(why)),
            outputs => return Ok((offer.iter().map(|input| input.dtype).collect(), outputs?)),
        }
    }
    let may_need_fp16 = !permitted.contains(&DType::F16) && inputs.iter().any(|input| input.dtype == DType::F32);
    let advice = if may_need_fp16 { "; if it needs FP16, permit that in the build" } else { "" };
    Err(Error::Unsupported(refusal.unwrap_or_default() + advice))
}
