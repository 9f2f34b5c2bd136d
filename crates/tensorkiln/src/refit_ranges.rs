//! New dynamic ranges in an INT8 engine. Its kernels have their scales compiled in, so it is planned again.

use std::collections::{BTreeMap, HashMap};

use serde::{Deserialize, Serialize};
use tk_ir::{Graph, ensure};
use tk_passes::quantize::{Ranges, rescalable, rescale};

use crate::{Builder, Error, Provenance, Result, SerializedEngine, TimingCache};

/// The entry of an engine's metadata that holds a [`Record`] as JSON.
const KEY: &str = "tensorkiln.ranges";

/// The tensors whose ranges a refit can change.
#[derive(Default, Serialize, Deserialize)]
struct Record {
    ranges: Ranges,
    /// By layer: which of those tensors it makes.
    outputs: BTreeMap<String, String>,
}

impl Record {
    fn read(provenance: &Provenance) -> Result<Self> {
        let damaged = |why| Error::Invalid(format!("the engine's metadata {KEY:?}: {why}"));
        provenance.metadata.get(KEY).map_or(Ok(Self::default()), |json| serde_json::from_str(json).map_err(damaged))
    }

    fn write(&self, provenance: &mut Provenance) {
        if !self.ranges.is_empty() {
            provenance.metadata.extend(serde_json::to_string(self).map(|json| (KEY.into(), json)));
        }
    }
}

/// Notes what a later refit needs. `outputs` has the name of each layer's output.
pub(crate) fn record(
    graph: &Graph,
    ranges: &Ranges,
    outputs: HashMap<String, String>,
    provenance: &mut Provenance,
) -> Result<()> {
    let names = rescalable(graph, ranges, &|layer| outputs.get(layer).cloned())?;
    let record = Record {
        ranges: names.iter().map(|name| (name.clone(), ranges[name])).collect(),
        outputs: outputs.into_iter().filter(|(_, tensor)| names.contains(tensor)).collect(),
    };
    record.write(provenance);
    Ok(())
}

impl SerializedEngine {
    /// The greatest magnitudes that [`Builder::refit_ranges`] can change, by tensor.
    #[doc(hidden)]
    pub fn refittable_ranges(&self) -> Result<BTreeMap<String, f32>> {
        Ok(Record::read(self.provenance())?.ranges)
    }
}

impl Builder {
    /// The engine with some of [`SerializedEngine::refittable_ranges`] replaced.
    #[doc(hidden)]
    pub fn refit_ranges(&self, engine: &SerializedEngine, ranges: &BTreeMap<String, f32>) -> Result<SerializedEngine> {
        let mut record = Record::read(engine.provenance())?;
        for (name, range) in ranges {
            ensure!(record.ranges.contains_key(name), "the engine has no INT8 tensor named {name:?}");
            ensure!(range.is_normal() && *range > 0.0, "the range of {name:?} is {range}, but must be above zero");
        }
        let mut file = engine.file().clone();
        file.graph = rescale(&file.graph, &record.ranges, ranges, &|layer| record.outputs.get(layer).cloned())?;
        record.ranges.extend(ranges.clone());
        record.write(&mut file.provenance);
        let targets: Vec<String> = engine.targets().into_iter().map(String::from).collect();
        file.plans.clear();
        self.add_plans(&mut file, &targets, &mut TimingCache::default())?;
        SerializedEngine::encode(&file)
    }
}
