//! The stored forms of the timing cache, and of the kernels and plans in the cache folder.

use std::io;
use std::path::PathBuf;

use prost::Message;

use crate::envelope::Envelope;
use crate::{DeviceInfo, FormatError, RELEASE, TimingCache, cache_dir, write_atomically};

const TIMINGS: Envelope = Envelope { magic: *b"\x89TKT\r\n\x1a\n", version: 1 };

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

/// A file in the cache folder: the hash of its contents, and then the contents.
pub struct CacheEntry(pub PathBuf);

impl CacheEntry {
    /// The place for the plan of one engine, device and release. `kind` tells an engine's plans apart.
    pub fn plan(engine_checksum: &[u8; 32], kind: &str, device: &DeviceInfo) -> Option<Self> {
        let place = format!("{RELEASE}\n{kind}{}\n{}\n{}", device.target, device.name, device.processors);
        let key = blake3::keyed_hash(engine_checksum, place.as_bytes()).to_hex();
        Some(Self(cache_dir()?.join("plans").join(&key[..32])))
    }

    /// A damaged entry counts as absent.
    pub fn read(&self) -> Option<Vec<u8>> {
        let entry = std::fs::read(&self.0).ok()?;
        let (hash, contents) = entry.split_first_chunk::<32>()?;
        (blake3::hash(contents) == *hash).then(|| contents.to_vec())
    }

    pub fn write(&self, contents: &[u8]) -> io::Result<()> {
        write_atomically(&self.0, &[blake3::hash(contents).as_bytes(), contents].concat())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Every cut and every flipped bit.
    fn damaged(bytes: &[u8]) -> impl Iterator<Item = Vec<u8>> {
        let flipped = |bit: usize| {
            let mut flipped = bytes.to_vec();
            flipped[bit / 8] ^= 1 << (bit % 8);
            flipped
        };
        (0..bytes.len()).map(|length| bytes[..length].to_vec()).chain((0..bytes.len() * 8).map(flipped))
    }

    #[test]
    fn any_damage_to_a_timing_cache_is_noticed() {
        let timings = TimingCache::from([("conv 3x3".into(), "tile 128".into())]);
        let bytes = encode_timings(&timings);
        assert_eq!(decode_timings(&bytes), Ok(timings));
        damaged(&bytes).for_each(|bytes| assert!(decode_timings(&bytes).is_err(), "{bytes:?}"));
    }

    #[test]
    fn a_damaged_entry_is_absent_until_it_is_written_again() {
        let folder = tempfile::tempdir().unwrap();
        let entry = CacheEntry(folder.path().join("kernels/key"));
        entry.write(b"code").unwrap();
        for bytes in damaged(&std::fs::read(&entry.0).unwrap()) {
            std::fs::write(&entry.0, &bytes).unwrap();
            assert_eq!(entry.read(), None, "{bytes:?}");
        }
        entry.write(b"code").unwrap();
        assert_eq!(entry.read().unwrap(), b"code");
    }
}
