//! Engines without their weights, which a refit must bring before they run.
//!
//! Such a file is [`MAGIC`], the length of a header in eight bytes, the header as JSON, and an ordinary engine whose
//! named float weights are zeros, with the ranges of those zeros left out.

use std::collections::{BTreeMap, BTreeSet};

use bytes::Bytes;
use serde::{Deserialize, Serialize};
use tensorkiln::{Builder, Result, SerializedEngine, Tensor};
use tk_ir::memory;

const MAGIC: &[u8] = b"\x89TKS\r\n\x1a\n";

#[derive(Serialize, Deserialize)]
struct Header {
    /// The keys of the weights that were left out.
    weights: BTreeSet<String>,
    /// In order: how many bytes are kept, and how many zeros follow them.
    gaps: Vec<(usize, usize)>,
}

/// The engine without the weights of these keys.
pub(crate) fn strip(builder: &Builder, engine: &SerializedEngine, keys: &BTreeSet<String>) -> Result<Bytes> {
    let mut zeros = BTreeMap::new();
    for (key, weight) in engine.weights().filter(|(key, weight)| keys.contains(*key) && weight.dtype().is_float()) {
        let bytes = memory::zeroed::<u8>(weight.bytes().len())?;
        zeros.insert(key.to_owned(), Tensor::from_bytes(weight.dtype(), [weight.len()], bytes)?);
    }
    let blank = builder.refit_weights(engine, &zeros)?;
    let file = blank.as_bytes();
    let place = |weight: &Tensor| {
        let start = weight.bytes().as_ptr().addr().checked_sub(file.as_ptr().addr())?;
        (start + weight.bytes().len() <= file.len()).then_some((start, weight.bytes().len()))
    };
    let stripped = blank.weights().filter(|(key, _)| zeros.contains_key(*key));
    let places: BTreeMap<usize, usize> =
        stripped.filter(|(_, weight)| !weight.is_empty()).filter_map(|(_, weight)| place(weight)).collect();
    let mut header = Header { weights: zeros.into_keys().collect(), gaps: Vec::new() };
    let mut kept = Vec::new();
    let mut end = 0;
    for (start, length) in places {
        header.gaps.push((start - end, length));
        kept.push(&file[end..start]);
        end = start + length;
    }
    let header = serde_json::to_vec(&header).map_err(|why| invalid!("{why}"))?;
    Ok([MAGIC, &(header.len() as u64).to_le_bytes(), &header, &kept.concat(), &file[end..]].concat().into())
}

/// An engine of either kind, with the keys of the weights that it lacks.
pub(crate) fn open(file: &[u8]) -> Result<(SerializedEngine, BTreeSet<String>)> {
    let Some(rest) = file.strip_prefix(MAGIC) else {
        return Ok((SerializedEngine::from_bytes(memory::copied(file)?)?, BTreeSet::new()));
    };
    let damaged = || invalid!("cannot load the stripped engine: it is damaged; copy or build it again");
    let (length, rest) = rest.split_first_chunk().ok_or_else(damaged)?;
    let (header, mut rest) = rest.split_at_checked(u64::from_le_bytes(*length) as usize).ok_or_else(damaged)?;
    let header: Header = serde_json::from_slice(header).map_err(|_| damaged())?;
    let length = header.gaps.iter().try_fold(rest.len(), |length, gap| length.checked_add(gap.1));
    let mut whole = memory::zeroed::<u8>(length.ok_or_else(damaged)?)?;
    let mut end = 0;
    for (kept, zeros) in header.gaps {
        whole[end..][..kept.min(rest.len())].copy_from_slice(rest.split_off(..kept).ok_or_else(damaged)?);
        end += kept + zeros;
    }
    whole[end..].copy_from_slice(rest);
    Ok((SerializedEngine::from_bytes(whole)?, header.weights))
}
