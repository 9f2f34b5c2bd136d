use std::io::ErrorKind;
use std::path::Path;

use tk_engine::{FormatError, Race, Winner, decode_timings, encode_timings, write_atomically};

use crate::{Error, Logger, Result, Severity};

/// The winners of earlier tuning. A build that finds its layers here times nothing, and gives the
/// same bytes every time.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TimingCache {
    pub(crate) entries: tk_engine::TimingCache,
    /// What builds have timed, if that was asked for. It is not stored.
    pub(crate) races: Option<Vec<Race>>,
}

impl TimingCache {
    /// Empty bytes give an empty cache.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        match decode_timings(bytes) {
            Ok(entries) => Ok(Self { entries, races: None }),
            Err(FormatError::Empty) => Ok(Self::default()),
            Err(why) => Err(Error::Invalid(format!("cannot use the timing cache: {why}"))),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        encode_timings(&self.entries)
    }

    /// A missing file gives an empty cache, and so does an unusable one, with a warning.
    pub fn load(path: impl AsRef<Path>, logger: &dyn Logger) -> Result<Self> {
        let path = path.as_ref();
        Self::from_bytes(&read_if_present(path)?).or_else(|why| {
            logger.log(Severity::Warning, &format!("{}: {why}; starting with an empty one", path.display()));
            Ok(Self::default())
        })
    }

    /// Writes the cache, with whatever other builds have put in the file meanwhile. A damaged file is
    /// replaced, but one that another program or a newer release wrote is refused.
    pub fn save(&self, path: impl AsRef<Path>) -> Result<()> {
        let path = path.as_ref();
        let mut timings = match decode_timings(&read_if_present(path)?) {
            Err(why @ (FormatError::Foreign | FormatError::Newer { .. })) => {
                return Err(Error::Invalid(format!("{} is left as it was: {why}; name another file", path.display())));
            }
            stored => stored.unwrap_or_default(),
        };
        timings.extend(self.entries.clone());
        write_atomically(path, &encode_timings(&timings)).map_err(Error::file("write", path))
    }

    /// Adds the other cache's entries.
    pub fn merge(&mut self, other: &Self) {
        self.entries.extend(other.entries.clone());
    }

    pub fn len(&self) -> usize {
        self.entries.len()
    }

    pub fn is_empty(&self) -> bool {
        self.entries.is_empty()
    }
}

/// For editing a cache through TensorRT's API.
#[doc(hidden)]
impl TimingCache {
    /// Makes builds note what they time, for [`TimingCache::take_races`].
    pub fn keep_races(&mut self) {
        self.races.get_or_insert_default();
    }

    pub fn take_races(&mut self) -> Vec<Race> {
        self.races.take().unwrap_or_default()
    }

    /// The entries that choose a tactic, with their keys.
    pub fn winners(&self) -> impl Iterator<Item = (&str, Winner)> {
        let tactics = self.entries.iter().filter(|(key, _)| !key.contains(crate::int8_race::KEY_MARK));
        tactics.map(|(key, entry)| (key.as_str(), Winner::read(entry)))
    }

    pub fn set_winner(&mut self, key: &str, winner: Option<Winner>) {
        match winner {
            Some(winner) => self.entries.insert(key.into(), winner.to_string()),
            None => self.entries.remove(key),
        };
    }
}

/// The bytes by which users name a key.
pub fn key_hash(key: &str) -> [u8; 16] {
    *blake3::hash(key.as_bytes()).as_bytes().first_chunk().expect("a hash has 32 bytes")
}

fn read_if_present(path: &Path) -> Result<Vec<u8>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        other => other.map_err(Error::file("read", path)),
    }
}
