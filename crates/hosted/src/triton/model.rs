//! One version of a model: finding its file, building it if that is ONNX, and loading it on each device.

use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use tensorkiln::{BackendKind, Device, DeviceOptions, Engine, Error, Logger, Network, OptimizationProfile, Result};
use tensorkiln::{Runtime, SerializedEngine};

use super::api::{self, ModelLogger};
use super::config::{Config, declared_shape, list};
use super::generation;
use crate::foreign::lock;
use crate::options::BuildOptions;

const USUAL_FILES: [&str; 3] = ["model.plan", "model.engine", "model.onnx"];

/// Where an instance runs.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub enum Place {
    Cpu,
    Gpu(usize),
    /// `KIND_MODEL`, which leaves it to `TENSORKILN_BACKEND`.
    Any,
}

impl Place {
    pub fn of(instance: &api::Instance) -> Result<Self> {
        Ok(match instance.kind()? {
            1 => Self::Cpu,
            2 => Self::Gpu(instance.ordinal()? as usize),
            _ => Self::Any,
        })
    }

    /// Triton fills in the groups before a model loads.
    fn of_first_group(config: &Config) -> Self {
        let group = &config.0["instance_group"][0];
        match group["kind"].as_str() {
            Some("KIND_CPU") => Self::Cpu,
            Some("KIND_GPU") => {
                Self::Gpu(list(&group["gpus"]).first().and_then(|gpu| gpu.as_u64()).unwrap_or(0) as usize)
            }
            _ => Self::Any,
        }
    }

    pub fn open(self, cpu_threads: Option<usize>, logger: &dyn Logger) -> Result<Device> {
        let mut options = DeviceOptions::default();
        options.cpu_threads = cpu_threads;
        (options.backend, options.ordinal) = match self {
            Self::Cpu => (Some(BackendKind::Cpu), 0),
            Self::Gpu(ordinal) => (Some(BackendKind::Cuda), ordinal),
            Self::Any => (None, 0),
        };
        Device::open(&options, logger)
    }
}

pub struct Model {
    pub config: Config,
    pub logger: Arc<dyn Logger>,
    serialized: SerializedEngine,
    cpu_threads: Option<usize>,
    /// The instances on one device share its weights.
    engines: Mutex<HashMap<Place, Engine>>,
}

fn find_file(folder: &Path, config: &Config) -> Result<PathBuf> {
    let named = config.0["default_model_filename"].as_str().filter(|name| !name.is_empty());
    // Triton itself writes a usual name there, which need not be that of the file.
    let names = match named {
        Some(name) if !USUAL_FILES.contains(&name) => vec![name],
        _ => named.into_iter().chain(USUAL_FILES).collect(),
    };
    let missing = || Error::Invalid(format!("{} holds none of {names:?}", folder.display()));
    let path = names.iter().map(|name| folder.join(name)).find(|path| path.exists()).ok_or_else(missing)?;
    // A model with external data may be a folder.
    Ok(if path.is_dir() { path.join("model.onnx") } else { path })
}

/// The batch sizes and the fixed sizes of the configuration. If it leaves a size open, the engine takes any shape.
fn profile_from(config: &Config, network: &Network) -> Option<OptimizationProfile> {
    let mut profile = OptimizationProfile::default();
    let batch_axes = usize::from(config.max_batch() > 0);
    for input in network.inputs() {
        let own = input.shape.get(batch_axes..)?;
        let entry = config.entry("input", &input.name).or(config.state("input", &input.name));
        let declared = entry.map(declared_shape).filter(|declared| declared.len() == own.len());
        let size = |axis: usize| own[axis].or_else(|| declared.as_ref()?[axis]);
        let sizes = (0..own.len()).map(size).collect::<Option<Vec<_>>>()?;
        let batch = |rows: usize| input.shape.iter().take(batch_axes).map(move |fixed| fixed.unwrap_or(rows));
        let [min, opt, max] =
            [1, config.usual_batch(), config.max_batch()].map(|rows| [batch(rows).collect(), sizes.clone()].concat());
        profile.set_shape(&input.name, &min, &opt, &max).ok()?;
    }
    Some(profile)
}

impl Model {
    pub fn load(raw: &api::Model) -> Result<Self> {
        let logger: Arc<dyn Logger> = Arc::new(ModelLogger(raw.name()?.read()));
        let mut config = Config(raw.config()?);
        let mut given = config.options()?;
        let cpu_threads = given.number("cpu_threads")?;
        let path = find_file(&Path::new(&raw.folder()?).join(raw.version()?.to_string()), &config)?;
        let serialized = if path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("onnx")) {
            let options = BuildOptions::read(&mut given)?;
            let network = Network::from_onnx_file(&path)?;
            let derived = || profile_from(&config, &network).filter(|_| !config.is_decoupled()).into_iter().collect();
            let profiles = if options.profiles.is_empty() { derived() } else { options.profiles.clone() };
            let device = Place::of_first_group(&config).open(cpu_threads, &*logger)?;
            options.build(&network, profiles, &device, logger.clone())?
        } else {
            SerializedEngine::open(&path)?
        };
        given.warn_of_unread(&*logger);
        if config.is_decoupled() {
            generation::complete(&mut config)?;
            raw.set_config(&config.0)?;
        } else if raw.completes_config()? {
            let setting = raw.backend()?.map_or(Ok(None), |backend| backend.setting("default-max-batch-size"))?;
            config.complete(&serialized, setting.and_then(|rows| rows.parse().ok()).unwrap_or(0))?;
            config.check(&serialized)?;
            raw.set_config(&config.0)?;
        } else {
            config.check(&serialized)?;
        }
        Ok(Self { config, logger, serialized, cpu_threads, engines: Mutex::default() })
    }

    pub fn engine_at(&self, place: Place) -> Result<Engine> {
        let mut engines = lock(&self.engines);
        if let Some(engine) = engines.get(&place) {
            return Ok(engine.clone());
        }
        let device = place.open(self.cpu_threads, &*self.logger)?;
        let engine = Runtime::new(&device, self.logger.clone()).deserialize(&self.serialized)?;
        Ok(engines.entry(place).or_insert(engine).clone())
    }
}
