//! Builds whose plans are kept in a folder, for the fronts that meet the same model at every start.

use std::path::Path;

use tk_engine::{CacheEntry, EngineFile, Plan, RELEASE, stored_graph};

use crate::{Builder, BuilderConfig, DeviceInfo, Network, Result, SerializedEngine, Severity, TimingCache};

/// A plan holds no weights, so they are no part of its key: a model that was trained further finds its old plan.
fn plan_key(file: &EngineFile, target: &str, device: &DeviceInfo) -> String {
    let place = format!("{RELEASE}\n{target}\n{}\n{}\n{:?}", device.name, device.processors, file.options);
    let structure = blake3::hash(&stored_graph::encode(&file.graph).0);
    blake3::keyed_hash(structure.as_bytes(), place.as_bytes()).to_hex()[..32].into()
}

impl Builder {
    /// [`Builder::build_with_cache`], which takes each plan from `folder` if an earlier build of the same graph left it
    /// there, and otherwise leaves it there. The files' names start with `prefix`.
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
        for target in self.targets_of(config) {
            let key = plan_key(&file, &target, self.device.info());
            let entry = CacheEntry(folder.join(format!("{prefix}{key}_{target}.plan")));
            if let Some(bytes) = entry.read() {
                self.logger.log(Severity::Info, &format!("Using the cached plan {}", entry.0.display()));
                file.plans.push(Plan { target, release: RELEASE.into(), bytes: bytes.into() });
                continue;
            }
            self.add_plans(&mut file, std::slice::from_ref(&target), timings)?;
            let made = file.plans.iter().find(|plan| plan.target == target);
            if let Some(Err(error)) = made.map(|plan| entry.write(&plan.bytes)) {
                self.logger.log(Severity::Warning, &format!("{} was not written: {error}", entry.0.display()));
            }
        }
        SerializedEngine::encode(&file)
    }
}
