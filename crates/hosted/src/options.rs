//! Build options as text, under the names of ONNX Runtime's TensorRT provider. Triton's users know them too.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::sync::Arc;

use tensorkiln::{Builder, BuilderConfig, Device, Error, Int8, Logger, Network, OptimizationProfile, Result};
use tensorkiln::{SerializedEngine, Severity, TimingCache};
use tk_ir::ensure;

use crate::calibration_table;

/// The options that nothing has read yet.
#[derive(Default)]
pub struct Given(pub BTreeMap<String, String>);

impl Given {
    pub fn text(&mut self, name: &str) -> Option<String> {
        self.0.remove(name).map(|value| value.trim().to_owned()).filter(|value| !value.is_empty())
    }

    pub fn flag(&mut self, name: &str) -> Result<Option<bool>> {
        let read = |value: String| match value.to_lowercase().as_str() {
            "1" | "true" => Ok(true),
            "0" | "false" => Ok(false),
            _ => Err(Error::Invalid(format!("{name} must be true or false, not {value:?}"))),
        };
        self.text(name).map(read).transpose()
    }

    pub fn is_on(&mut self, name: &str) -> Result<bool> {
        Ok(self.flag(name)?.unwrap_or(false))
    }

    pub fn number<T: FromStr>(&mut self, name: &str) -> Result<Option<T>> {
        let refusal =
            |value: &str| Error::Invalid(format!("{name} must be a whole number in its range, not {value:?}"));
        self.text(name).map(|value| value.parse().map_err(|_| refusal(&value))).transpose()
    }

    pub fn warn_of_unread(self, logger: &dyn Logger) {
        if !self.0.is_empty() {
            let names: Vec<_> = self.0.into_keys().collect();
            logger.log(Severity::Warning, &format!("These options have no effect: {}", names.join(", ")));
        }
    }

    /// Reads `a:1x3,b:2`. A name that comes again gives its shape in the next profile.
    fn shapes(&mut self, name: &str) -> Result<BTreeMap<String, Vec<Vec<usize>>>> {
        let mut shapes = BTreeMap::<_, Vec<_>>::new();
        for item in self.text(name).unwrap_or_default().split(',').map(str::trim).filter(|item| !item.is_empty()) {
            let read = |(input, sizes): (&str, &str)| {
                let shape = sizes.split('x').map(|size| size.trim().parse().ok()).collect::<Option<Vec<usize>>>()?;
                Some((input.to_owned(), shape))
            };
            let refusal = || Error::Invalid(format!("{name}: {item:?} is not of the form input:1x3x224x224"));
            let (input, shape) = item.rsplit_once(':').and_then(read).ok_or_else(refusal)?;
            shapes.entry(input).or_default().push(shape);
        }
        Ok(shapes)
    }

    fn profiles(&mut self) -> Result<(Vec<String>, Vec<OptimizationProfile>)> {
        let min = self.shapes("trt_profile_min_shapes")?;
        let opt = self.shapes("trt_profile_opt_shapes")?;
        let max = self.shapes("trt_profile_max_shapes")?;
        let count = min.values().next().map_or(0, Vec::len);
        let agrees = |shapes: &&BTreeMap<String, Vec<_>>| {
            shapes.keys().eq(min.keys()) && shapes.values().all(|shapes| shapes.len() == count)
        };
        ensure!(
            [&min, &opt, &max].iter().all(agrees),
            "trt_profile_min_shapes, trt_profile_opt_shapes and trt_profile_max_shapes must name the same inputs, \
             each as often"
        );
        let mut profiles = vec![OptimizationProfile::default(); count];
        for (number, profile) in profiles.iter_mut().enumerate() {
            for input in min.keys() {
                profile.set_shape(input, &min[input][number], &opt[input][number], &max[input][number])?;
            }
        }
        Ok((min.into_keys().collect(), profiles))
    }

    /// A table's name is relative to `folder`.
    fn int8(&mut self, folder: &Path) -> Result<Option<Int8>> {
        if !self.is_on("trt_int8_enable")? {
            return Ok(None);
        }
        let mut int8 = Int8::default();
        if let Some(name) = self.text("trt_int8_calibration_table_name") {
            let path = folder.join(name);
            let table = std::fs::read(&path).map_err(Error::file("read", &path))?;
            if self.is_on("trt_int8_use_native_calibration_table")? {
                int8.read_cache(&String::from_utf8_lossy(&table))?;
            } else {
                let advice = "for TensorRT's own cache, set trt_int8_use_native_calibration_table";
                let refusal = || Error::Invalid(format!("{} is not a FlatBuffers table; {advice}", path.display()));
                int8.ranges = calibration_table::read(&table).ok_or_else(refusal)?;
            }
        }
        Ok(Some(int8))
    }
}

/// How to build, and where to keep the results.
pub struct BuildOptions {
    config: BuilderConfig,
    /// The inputs that the profiles name.
    pub profiled_inputs: Vec<String>,
    pub profiles: Vec<OptimizationProfile>,
    plan_folder: Option<PathBuf>,
    plan_prefix: String,
    timing_cache: Option<PathBuf>,
}

impl BuildOptions {
    pub fn read(given: &mut Given) -> Result<Self> {
        let cache_path = given.text("trt_engine_cache_path").map(PathBuf::from);
        let named_folder = cache_path.clone().unwrap_or_else(|| ".".into());
        let plan_folder = match given.flag("trt_engine_cache_enable")? {
            Some(false) => None,
            Some(true) => Some(named_folder.clone()),
            None => cache_path.or_else(|| Some(tk_engine::cache_dir()?.join("plans"))),
        };
        let timing_cache = given.is_on("trt_timing_cache_enable")?.then(|| {
            let folder = given.text("trt_timing_cache_path").map_or(named_folder.clone(), PathBuf::from);
            folder.join("tensorkiln.timing")
        });
        let plan_prefix = given.text("trt_engine_cache_prefix").unwrap_or_else(|| "tensorkiln".into()) + "_";

        let mut config = BuilderConfig::default();
        config.precision.fp16 = given.is_on("trt_fp16_enable")?;
        config.precision.bf16 = given.is_on("trt_bf16_enable")?;
        config.precision.tf32 = given.flag("use_tf32")?.unwrap_or(true);
        config.int8 = given.int8(&named_folder)?;
        config.workspace_limit = given.number("trt_max_workspace_size")?.filter(|&bytes| bytes > 0);
        config.ampere_plus = given.is_on("trt_engine_hw_compatible")?;
        // -1 leaves it to the builder.
        config.max_aux_streams = given.number::<i32>("trt_auxiliary_streams")?.and_then(|most| most.try_into().ok());
        if let Some(level) = given.number("trt_builder_optimization_level")? {
            ensure!(level <= 5, "trt_builder_optimization_level must be from 0 to 5, not {level}");
            config.optimization_level = level;
        }
        // A run is always a CUDA graph, and a norm always works in FP32.
        for name in ["trt_cuda_graph_enable", "trt_layer_norm_fp32_fallback"] {
            if given.flag(name)? == Some(false) {
                given.0.insert(format!("{name}=false"), String::new());
            }
        }
        let (profiled_inputs, profiles) = given.profiles()?;
        Ok(Self { config, profiled_inputs, profiles, plan_folder, plan_prefix, timing_cache })
    }

    pub fn build(
        &self,
        network: &Network,
        profiles: Vec<OptimizationProfile>,
        device: &Device,
        logger: Arc<dyn Logger>,
    ) -> Result<SerializedEngine> {
        let mut config = self.config.clone();
        config.profiles = profiles;
        let stored = self.timing_cache.as_ref().map(|path| TimingCache::load(path, &*logger));
        let mut timings = stored.transpose()?.unwrap_or_default();
        let builder = Builder::new(device, logger.clone());
        let engine = match &self.plan_folder {
            Some(folder) => builder.build_with_plan_cache(network, &config, &mut timings, folder, &self.plan_prefix),
            None => builder.build_with_cache(network, &config, &mut timings),
        };
        if let Some(Err(error)) = self.timing_cache.as_ref().map(|path| timings.save(path)) {
            logger.log(Severity::Warning, &format!("The timing cache was not saved: {error}"));
        }
        engine
    }
}

/// The library's messages advise in terms of the command's flags.
pub fn reworded(message: &str) -> String {
    let calibration = "typical inputs with --calibData=DIR or a calibrator, or this model's cache with --calib=FILE";
    let message = message.replace(calibration, "this model's table with trt_int8_calibration_table_name");
    message.replace("--minShapes", "trt_profile_min_shapes").replace("--maxShapes", "trt_profile_max_shapes")
}
