//! What an engine remembers for TensorRT's API alone. It is JSON in the engine's metadata, and absent if all is default.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use tensorkiln::{BuilderConfig, Result, SerializedEngine};

const KEY: &str = "tensorrt";

/// A weight that a refit can replace.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(crate) struct Refittable {
    pub layer: String,
    /// The name of a `WeightsRole`.
    pub role: String,
    /// What the program calls it, which several may share.
    pub name: String,
    /// What the engine stores it under.
    pub key: String,
}

#[derive(Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct Manifest {
    /// For each profile, the least, tuned and greatest values of the inputs that hold shapes.
    pub shape_values: Vec<BTreeMap<String, [Vec<i64>; 3]>>,
    /// Inputs and outputs that the program placed on the host.
    pub on_host: BTreeSet<String>,
    pub debug_tensors: BTreeSet<String>,
    /// Outputs that exist only for a debug listener. They come after the others.
    pub hidden_outputs: usize,
    /// The input that an output replaces.
    pub aliases: BTreeMap<String, String>,
    pub weights: Vec<Refittable>,
    /// ONNX's number for the type in which the network had each float weight, by key. Only a build for refits has them.
    pub weight_types: BTreeMap<String, i32>,
    pub layer_metadata: BTreeMap<String, String>,
}

impl Manifest {
    pub fn write(&self, config: &mut BuilderConfig) {
        if *self != Self::default() {
            config.metadata.extend(serde_json::to_string(self).map(|json| (KEY.into(), json)));
        }
    }

    pub fn read(engine: &SerializedEngine) -> Result<Self> {
        let parse =
            |json: &String| serde_json::from_str(json).map_err(|why| invalid!("the engine's metadata {KEY:?}: {why}"));
        engine.provenance().metadata.get(KEY).map_or(Ok(Self::default()), parse)
    }
}

impl Manifest {
    /// The keys of the weights that the program gave, or with `only_of_layers` of those that it marked.
    pub fn refittable_keys(&self, only_of_layers: bool) -> BTreeSet<String> {
        let all = self.weight_types.keys().filter(|_| !only_of_layers);
        self.weights.iter().map(|weight| &weight.key).chain(all).cloned().collect()
    }
}
