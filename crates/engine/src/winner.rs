//! The entries of a timing cache, and the timings that lead to them.

use std::fmt;
use std::time::Duration;

use crate::{Error, Result};

/// Stands before the hash in the entry of a tactic that a user assigned.
const ASSIGNED: char = '#';

/// An entry of a timing cache.
#[derive(Debug, Clone, PartialEq)]
pub struct Winner {
    /// Early releases stored none for the CPU.
    pub microseconds: Option<f32>,
    /// The backend's text for it, or [`ASSIGNED`] and the hash of that.
    tactic: String,
}

/// The number by which users name a tactic.
pub fn tactic_hash(tactic: &str) -> u64 {
    u64::from_le_bytes(*blake3::hash(tactic.as_bytes()).as_bytes().first_chunk().expect("a hash has 32 bytes"))
}

impl Winner {
    pub fn timed(tactic: &impl fmt::Display, microseconds: f32) -> Self {
        Self { microseconds: Some(microseconds), tactic: tactic.to_string() }
    }

    pub fn assigned(hash: u64, microseconds: f32) -> Self {
        Self { microseconds: Some(microseconds), tactic: format!("{ASSIGNED}{hash:x}") }
    }

    pub fn read(entry: &str) -> Self {
        let timed = entry.split_once(" us ").and_then(|(time, tactic)| Some(Self::timed(&tactic, time.parse().ok()?)));
        timed.unwrap_or_else(|| Self { microseconds: None, tactic: entry.into() })
    }

    fn assigned_hash(&self) -> Option<u64> {
        u64::from_str_radix(self.tactic.strip_prefix(ASSIGNED)?, 16).ok()
    }

    pub fn hash(&self) -> u64 {
        self.assigned_hash().unwrap_or_else(|| tactic_hash(&self.tactic))
    }

    /// Its position among a layer's candidates. A release may drop a tactic that once won, but one that a user
    /// assigned must be there.
    pub fn find(&self, layer: &impl fmt::Display, candidates: &[impl fmt::Display]) -> Result<Option<usize>> {
        let hash = self.hash();
        let position = candidates.iter().position(|candidate| tactic_hash(&candidate.to_string()) == hash);
        if position.is_none() && self.assigned_hash().is_some() {
            let why = format!("the timing cache assigns the tactic {hash:#x} to {layer}, which has no such tactic");
            return Err(Error::Model(tk_ir::Error::Invalid(why)));
        }
        Ok(position)
    }
}

impl fmt::Display for Winner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.microseconds {
            Some(time) => write!(f, "{time} us {}", self.tactic),
            None => f.write_str(&self.tactic),
        }
    }
}

/// The candidates that were timed for one entry of a timing cache.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Race {
    pub key: String,
    /// One of the layers that share the entry.
    pub layer: tk_ir::Origin,
    pub times: Vec<(String, Duration)>,
}
