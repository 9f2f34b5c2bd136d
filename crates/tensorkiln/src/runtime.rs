//! Loading an engine onto a device, and planning it again when no stored plan fits.

use std::cmp::Reverse;
use std::ops::Deref;
use std::path::Path;
use std::sync::{Arc, Mutex, PoisonError};

use tk_engine::{Backend, CacheEntry, EngineFile, Executable, RELEASE};

use crate::decoder::plan::{self as steps, LoadedSteps};
use crate::device::backend_for;
use crate::logger::Observing;
use crate::plugin::Creators;
use crate::{Context, Device, Error, Logger, Result, SerializedEngine, Severity};

/// Loads engines onto one device.
#[derive(Clone)]
pub struct Runtime {
    device: Device,
    logger: Arc<dyn Logger>,
    replan: bool,
}

impl Runtime {
    pub fn new(device: &Device, logger: Arc<dyn Logger>) -> Self {
        Self { device: device.clone(), logger, replan: true }
    }

    /// With `false`, an engine that would need planning fails to load, so that starting is always quick.
    pub fn allow_replan(mut self, replan: bool) -> Self {
        self.replan = replan;
        self
    }

    /// [`SerializedEngine::open`], then [`Runtime::deserialize`].
    pub fn load(&self, path: impl AsRef<Path>) -> Result<Engine> {
        self.deserialize(&SerializedEngine::open(path)?)
    }

    /// Uses the engine's plan for this device, or else the one in the cache folder, or else makes one
    /// from the stored graph and keeps it there.
    ///
    /// A decoder has two plans, one for [`crate::Decoder`] and one for contexts, and each is loaded when first used.
    pub fn deserialize(&self, serialized: &SerializedEngine) -> Result<Engine> {
        let engine = Engine { serialized: serialized.clone(), runtime: self.clone(), plans: Arc::default() };
        let fits =
            |target: &str| target.strip_prefix(steps::TARGET_PREFIX).is_some_and(|target| self.device.runs(target));
        if !serialized.file().plans.iter().any(|plan| fits(&plan.target) && plan.release == RELEASE) {
            engine.loaded()?;
        }
        Ok(engine)
    }

    /// Loads the best plan of those that are filed under `prefix`, or one that `make` makes.
    fn load_plan(
        &self,
        serialized: &SerializedEngine,
        prefix: &str,
        load: impl Fn(&dyn Backend, &[u8]) -> tk_engine::Result<Arc<Executable>>,
        make: impl Fn(&dyn Backend, &Observing) -> tk_engine::Result<Vec<u8>>,
    ) -> Result<Arc<Executable>> {
        let target = &self.device.info().target;
        let plans = serialized.file().plans.iter().filter_map(|plan| Some((plan.target.strip_prefix(prefix)?, plan)));
        // The device's own plan, and then PTX from the newest generation down.
        let mut fitting: Vec<_> = plans.filter(|(own, _)| self.device.runs(own)).collect();
        fitting.sort_by_key(|&(own, _)| Reverse((own == target, own.len(), own)));
        let mut why = format!("it was built for {}", serialized.targets().join(", "));
        for (own, plan) in fitting {
            if plan.release != RELEASE {
                why = format!("its plan is from tensorkiln {}", plan.release);
                continue;
            }
            match load(&*backend_for(own, Some(&self.device))?, &plan.bytes) {
                Err(tk_engine::Error::StalePlan(stale)) => why = stale,
                loaded => return Ok(loaded?),
            }
        }
        let backend = backend_for(target, Some(&self.device))?;
        let problem = format!("The engine has no plan that fits this {target} device ({why})");
        let cached = CacheEntry::plan(serialized.checksum(), prefix, self.device.info());
        match cached.as_ref().and_then(CacheEntry::read).map(|plan| load(&*backend, &plan)) {
            None | Some(Err(tk_engine::Error::StalePlan(_))) => {}
            Some(loaded) => {
                self.logger.log(Severity::Info, &format!("{problem}; using the one made earlier"));
                return Ok(loaded?);
            }
        }
        let advice = format!("`tensorkiln retarget ENGINE --target={target}` stores one in the engine");
        if !self.replan {
            return Err(Error::Invalid(format!("{problem}, and planning at load is forbidden; {advice}")));
        }
        self.logger.log(Severity::Warning, &format!("{problem}, so one is made now and cached; {advice}"));
        let plan = make(&*backend, &Observing(&*self.logger))?;
        if let Some(Err(error)) = cached.map(|cached| cached.write(&plan)) {
            let advice = "set TENSORKILN_CACHE to a folder that can be written";
            self.logger.log(Severity::Warning, &format!("The plan could not be cached ({error}); {advice}"));
        }
        Ok(load(&*backend, &plan)?)
    }
}

/// An engine that is loaded on a device. It is immutable; clones share it, on any thread.
#[derive(Clone)]
pub struct Engine {
    serialized: SerializedEngine,
    runtime: Runtime,
    plans: Arc<LoadedPlans>,
}

pub(crate) struct Loaded {
    pub executable: Arc<Executable>,
    pub plugins: Creators,
}

#[derive(Default)]
struct LoadedPlans {
    model: Mutex<Option<Arc<Loaded>>>,
    steps: Mutex<Option<Arc<LoadedSteps>>>,
}

fn load_once<T>(place: &Mutex<Option<Arc<T>>>, load: impl FnOnce() -> Result<T>) -> Result<Arc<T>> {
    let mut place = place.lock().unwrap_or_else(PoisonError::into_inner);
    match &*place {
        Some(loaded) => Ok(loaded.clone()),
        None => Ok(place.insert(Arc::new(load()?)).clone()),
    }
}

impl Deref for Engine {
    type Target = SerializedEngine;

    fn deref(&self) -> &SerializedEngine {
        &self.serialized
    }
}

impl Engine {
    pub fn device(&self) -> &Device {
        &self.runtime.device
    }

    pub(crate) fn loaded(&self) -> Result<Arc<Loaded>> {
        load_once(&self.plans.model, || {
            let EngineFile { graph, options, .. } = self.file();
            let executable = self.runtime.load_plan(
                self,
                "",
                |backend, plan| backend.load(graph, options, plan),
                |backend, observer| backend.plan(graph, options, &mut Default::default(), observer),
            )?;
            Ok(Loaded { plugins: Creators::find(&executable, options.profiles.len())?, executable })
        })
    }

    pub(crate) fn steps(&self) -> Result<Arc<LoadedSteps>> {
        load_once(&self.plans.steps, || {
            let options = &self.file().options;
            let (steps, entries) = steps::derive(self.file())?;
            let executable = self.runtime.load_plan(
                self,
                steps::TARGET_PREFIX,
                |backend, plan| backend.load_entries(&entries, options, plan),
                |backend, observer| backend.plan_entries(&entries, options, &mut Default::default(), observer),
            )?;
            Ok(LoadedSteps { steps, executable })
        })
    }

    /// Each thread or stream of runs needs a context of its own.
    pub fn create_context(&self, profile: usize) -> Result<Context> {
        let _entered = self.device().enter()?;
        Context::new(self, profile)
    }

    /// The activation memory of a context at the profile's largest shapes, or at the tuned size on
    /// an axis that has no limit.
    pub fn activation_bytes(&self, profile: usize) -> Result<usize> {
        Ok(self.loaded()?.executable.activation_bytes(profile, &self.largest_sizes(profile)?))
    }

    /// The device memory that the weights take. All profiles and contexts share it.
    pub fn weight_bytes(&self) -> usize {
        let steps = self.plans.steps.lock().unwrap_or_else(PoisonError::into_inner).clone();
        let model = match steps {
            Some(_) => self.plans.model.lock().unwrap_or_else(PoisonError::into_inner).clone(),
            None => self.loaded().ok(),
        };
        let executables =
            steps.iter().map(|steps| &steps.executable).chain(model.iter().map(|model| &model.executable));
        executables.map(|executable| executable.weight_bytes()).sum()
    }

    pub(crate) fn largest_sizes(&self, profile: usize) -> Result<tk_ir::Sizes> {
        let mut sizes = self.tuned_sizes(profile)?;
        let (symbols, _) = self.file().options.profiles[profile].symbols(&self.file().graph);
        for symbol in symbols.iter().filter(|symbol| symbol.max < tk_ir::Symbol::UNBOUNDED) {
            sizes.set(symbol.id, symbol.max);
        }
        Ok(sizes)
    }
}
