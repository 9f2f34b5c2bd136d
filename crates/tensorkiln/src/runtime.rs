//! Loading an engine onto a device, and planning it again when no stored plan fits.

use std::cmp::Reverse;
use std::ops::Deref;
use std::path::Path;
use std::sync::Arc;

use bytes::Bytes;
use tk_engine::{Backend, CacheEntry, EngineFile, Executable, RELEASE};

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
    pub fn deserialize(&self, serialized: &SerializedEngine) -> Result<Engine> {
        let EngineFile { graph, options, plans, .. } = serialized.file();
        let target = &self.device.info().target;
        let load = |backend: Arc<dyn Backend>, plan: Bytes| {
            let executable = backend.load(graph, options, &plan)?;
            let plugins = Arc::new(Creators::find(&executable, options.profiles.len())?);
            Ok(Engine { serialized: serialized.clone(), device: self.device.clone(), executable, plugins })
        };
        // The device's own plan, and then PTX from the newest generation down.
        let mut fitting: Vec<_> = plans.iter().filter(|plan| self.device.runs(&plan.target)).collect();
        fitting.sort_by_key(|plan| Reverse((plan.target == *target, plan.target.len(), &plan.target)));
        let mut why = format!("it was built for {}", serialized.targets().join(", "));
        for plan in fitting {
            if plan.release != RELEASE {
                why = format!("its plan is from tensorkiln {}", plan.release);
                continue;
            }
            match load(backend_for(&plan.target, Some(&self.device))?, plan.bytes.clone()) {
                Err(tk_engine::Error::StalePlan(stale)) => why = stale,
                loaded => return Ok(loaded?),
            }
        }
        let backend = backend_for(target, Some(&self.device))?;
        let problem = format!("The engine has no plan that fits this {target} device ({why})");
        let cached = CacheEntry::plan(serialized.checksum(), self.device.info());
        match cached.as_ref().and_then(CacheEntry::read).map(|plan| load(backend.clone(), plan.into())) {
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
        let plan = backend.plan(graph, options, &mut Default::default(), &Observing(&*self.logger))?;
        if let Some(Err(error)) = cached.map(|cached| cached.write(&plan)) {
            let advice = "set TENSORKILN_CACHE to a folder that can be written";
            self.logger.log(Severity::Warning, &format!("The plan could not be cached ({error}); {advice}"));
        }
        Ok(load(backend.clone(), plan.into())?)
    }
}

/// An engine that is loaded on a device. It is immutable; clones share it, on any thread.
#[derive(Clone)]
pub struct Engine {
    serialized: SerializedEngine,
    device: Device,
    pub(crate) executable: Arc<Executable>,
    pub(crate) plugins: Arc<Creators>,
}

impl Deref for Engine {
    type Target = SerializedEngine;

    fn deref(&self) -> &SerializedEngine {
        &self.serialized
    }
}

impl Engine {
    pub fn device(&self) -> &Device {
        &self.device
    }

    /// Each thread or stream of runs needs a context of its own.
    pub fn create_context(&self, profile: usize) -> Result<Context> {
        let _entered = self.device.enter()?;
        Context::new(self, profile)
    }

    /// The activation memory of a context at the profile's largest shapes, or at the tuned size on
    /// an axis that has no limit.
    pub fn activation_bytes(&self, profile: usize) -> Result<usize> {
        Ok(self.executable.activation_bytes(profile, &self.largest_sizes(profile)?))
    }

    /// The device memory that the weights take. All profiles and contexts share it.
    pub fn weight_bytes(&self) -> usize {
        self.executable.weight_bytes()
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
