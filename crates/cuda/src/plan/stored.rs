//! What an engine stores for one target: the tuner's choices, and machine code.

use serde::{Deserialize, Serialize};
use tk_engine::{Error, Result};

use crate::compiler::Images;
use crate::families::Tactic;

#[derive(Serialize, Deserialize)]
pub struct Plan {
    /// Grids are sized for this many.
    pub multiprocessors: usize,
    pub profiles: Vec<ProfilePlan>,
    #[serde(skip)]
    pub images: Images,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ProfilePlan {
    /// How many branches may run side by side.
    pub lanes: usize,
    /// The last kernel of each pair that runs as one.
    pub chains: Vec<usize>,
    /// For each of [`super::Lowered::points`], a tactic for each kernel that is left once chains are joined.
    pub tactics: Vec<Vec<Tactic>>,
    /// For each of [`super::Lowered::nested`].
    pub nested: Vec<ProfilePlan>,
}

impl Plan {
    /// A line of JSON, which lists the images' keys and lengths, and then the images.
    pub fn encode(&self) -> Vec<u8> {
        let index: Vec<(&String, usize)> = self.images.iter().map(|(key, image)| (key, image.len())).collect();
        let mut bytes = serde_json::to_vec(&(self, index)).expect("a plan is plain data");
        bytes.push(b'\n');
        self.images.values().for_each(|image| bytes.extend(image));
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let end = bytes.iter().position(|&byte| byte == b'\n').ok_or_else(stale)?;
        let (mut plan, index): (Self, Vec<(String, usize)>) =
            serde_json::from_slice(&bytes[..end]).map_err(|_| stale())?;
        let mut rest = &bytes[end + 1..];
        for (key, len) in index {
            plan.images.insert(key, rest.split_off(..len).ok_or_else(stale)?.to_vec());
        }
        Ok(plan)
    }
}

pub fn stale() -> Error {
    Error::StalePlan("its kernels are those of another release".into())
}
