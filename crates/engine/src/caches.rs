//! The stored forms of the timing cache, and of plans that were made when an engine was loaded.

use std::io;
use std::path::PathBuf;

use prost::Message;

use crate::envelope::Envelope;
use crate::{DeviceInfo, FormatError, RELEASE, TimingCache, cache_dir, write_atomically};

const TIMINGS: Envelope = Envelope { magic: *b"\x89TKT\r\n\x1a\n", version: 1 };
const PLAN: Envelope = Envelope { magic: *b"\x89TKP\r\n\x1a\n", version: 1 };

#[derive(Message)]
struct Timings {
    #[prost(btree_map = "string, string", tag = "1")]
    winners: TimingCache,
}

pub fn encode_timings(timings: &TimingCache) -> Vec<u8> {
    TIMINGS.wrap(&Timings { winners: timings.clone() }.encode_to_vec())
}

pub fn decode_timings(bytes: &[u8]) -> Result<TimingCache, FormatError> {
    Ok(Timings::decode(TIMINGS.open(bytes)?.head)?.winners)
}

/// The place in the cache folder for the plan of one engine, device and release.
pub struct CachedPlan(PathBuf);

impl CachedPlan {
    pub fn locate(engine_checksum: &[u8; 32], device: &DeviceInfo) -> Option<Self> {
        let place = format!("{RELEASE}\n{}\n{}\n{}", device.target, device.name, device.processors);
        let key = blake3::keyed_hash(engine_checksum, place.as_bytes()).to_hex();
        Some(Self(cache_dir()?.join("plans").join(&key[..32])))
    }

    /// A damaged entry counts as absent.
    pub fn read(&self) -> Option<Vec<u8>> {
        Some(PLAN.open(&std::fs::read(&self.0).ok()?).ok()?.head.to_vec())
    }

    pub fn write(&self, plan: &[u8]) -> io::Result<()> {
        write_atomically(&self.0, &PLAN.wrap(plan))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_cut_and_every_flipped_bit_of_a_timing_cache_is_noticed() {
        let timings = TimingCache::from([("conv 3x3".into(), "tile 128".into())]);
        let bytes = encode_timings(&timings);
        assert_eq!(decode_timings(&bytes), Ok(timings));
        for length in 0..bytes.len() {
            assert!(decode_timings(&bytes[..length]).is_err(), "cut at {length}");
        }
        for bit in 0..bytes.len() * 8 {
            let mut flipped = bytes.clone();
            flipped[bit / 8] ^= 1 << (bit % 8);
            assert!(decode_timings(&flipped).is_err(), "bit {bit}");
        }
    }
}
