use std::io::ErrorKind;
use std::path::Path;

use tk_engine::{FormatError, decode_timings, encode_timings, write_atomically};

use crate::{Error, Logger, Result, Severity};

/// The winners of earlier tuning. A build that finds its layers here times nothing, and gives the
/// same bytes every time.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct TimingCache(pub(crate) tk_engine::TimingCache);

impl TimingCache {
    /// Empty bytes give an empty cache.
    pub fn from_bytes(bytes: &[u8]) -> Result<Self> {
        match decode_timings(bytes) {
            Ok(timings) => Ok(Self(timings)),
            Err(FormatError::Empty) => Ok(Self::default()),
            Err(why) => Err(Error::Invalid(format!("cannot use the timing cache: {why}"))),
        }
    }

    pub fn to_bytes(&self) -> Vec<u8> {
        encode_timings(&self.0)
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
        timings.extend(self.0.clone());
        write_atomically(path, &encode_timings(&timings)).map_err(Error::file("write", path))
    }

    /// Adds the other cache's entries.
    pub fn merge(&mut self, other: &Self) {
        self.0.extend(other.0.clone());
    }

    pub fn len(&self) -> usize {
        self.0.len()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }
}

fn read_if_present(path: &Path) -> Result<Vec<u8>> {
    match std::fs::read(path) {
        Err(error) if error.kind() == ErrorKind::NotFound => Ok(Vec::new()),
        other => other.map_err(Error::file("read", path)),
    }
}
