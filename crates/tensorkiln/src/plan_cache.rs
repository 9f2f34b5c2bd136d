//! Builds whose plans are kept in a folder, for the fronts that meet the same model at every start.

use std::path::Path;

use tk_engine::{CacheEntry, EngineFile, Plan, RELEASE, stored_graph};

use crate::{Builder, BuilderConfig, DeviceInfo, Network, Provenance, Result, SerializedEngine, Severity, TimingCache};

/// A plan holds no weights, so they are no part of its key: a model that was trained further finds its old plan.
fn plan_key(file: &EngineFile, targets: &[String], device: &DeviceInfo) -> String {
    let Provenance { metadata, model_metadata, .. } = &file.provenance;
    let setting = (RELEASE, targets, &device.name, device.processors, &file.options, metadata, model_metadata);
    let structure = blake3::hash(&stored_graph::encode(&file.graph).0);
    blake3::keyed_hash(structure.as_bytes(), format!("{setting:?}").as_bytes()).to_hex()[..32].into()
}

/// A line of JSON with each plan's target and length, and then their bytes.
fn encode(plans: &[Plan]) -> Vec<u8> {
    let index: Vec<_> = plans.iter().map(|plan| (&plan.target, plan.bytes.len())).collect();
    let mut entry = format!("{}\n", serde_json::json!(index)).into_bytes();
    plans.iter().for_each(|plan| entry.extend_from_slice(&plan.bytes));
    entry
}

fn decode(entry: Vec<u8>) -> Option<Vec<Plan>> {
    let (index, mut rest) = entry.split_at(entry.iter().position(|&byte| byte == b'\n')? + 1);
    let plan = |(target, length): (String, usize)| {
        Some(Plan { target, release: RELEASE.into(), bytes: rest.split_off(..length)?.to_vec().into() })
    };
    serde_json::from_slice::<Vec<_>>(index).ok()?.into_iter().map(plan).collect()
}

impl Builder {
    /// [`Builder::build_with_cache`], which takes its plans from `folder` if an earlier build of the same graph left them
    /// there, and otherwise leaves them there. The file's name starts with `prefix`.
    #[doc(hidden)]
    pub fn build_with_plan_cache(
        &self,
        network: &Network,
        config: &BuilderConfig,
        timings: &mut TimingCache,
        folder: &Path,
        prefix: &str,
    ) -> Result<SerializedEngine> {
        self.warn_of_idle_settings(network, config);
        let mut file = self.unplanned(network, config, timings)?;
        let targets = self.targets_of(config);
        let entry = CacheEntry(folder.join(format!("{prefix}{}.plan", plan_key(&file, &targets, self.device.info()))));
        if let Some(plans) = entry.read().and_then(decode) {
            self.logger.log(Severity::Info, &format!("Using the cached plan {}", entry.0.display()));
            file.plans = plans;
        } else {
            self.add_plans(&mut file, &targets, timings)?;
            if let Err(error) = entry.write(&encode(&file.plans)) {
                self.logger.log(Severity::Warning, &format!("{} was not written: {error}", entry.0.display()));
            }
        }
        SerializedEngine::encode(&file)
    }
}
