//! From flags to a network and a builder configuration.

use std::path::Path;

use tensorkiln::network::TensorId;
use tensorkiln::{BuilderConfig, DType, Device, Error, Network, Result, TimingCache};
use tk_ir::ensure;

use crate::args::Args;
use crate::tensor_files::has_extension;
use crate::{Call, inputs, int8, shapes, values};

/// Applies `--inputIOFormats` or `--outputIOFormats`.
fn set_io_formats(args: &Args, flag: &str, network: &mut Network, tensors: &[TensorId]) -> Result<()> {
    let one = |item: &str| {
        let (dtype, layouts) = item.split_once(':').map_or((None, item), |(dtype, layouts)| (Some(dtype), layouts));
        Ok((dtype.map(values::dtype).transpose()?, values::format(layouts)?))
    };
    let Some(types) = args.parsed(flag, |text| values::items(text).map(one).collect::<Result<Vec<_>>>())? else {
        return Ok(());
    };
    ensure!(
        types.len() == 1 || types.len() == tensors.len(),
        "--{flag} has {} entries, for {} tensors",
        types.len(),
        tensors.len()
    );
    for (&tensor, (dtype, format)) in tensors.iter().zip(types.into_iter().cycle()) {
        dtype.map_or(Ok(()), |dtype| network.set_tensor_type(tensor, dtype))?;
        network.set_tensor_format(tensor, format)?;
    }
    Ok(())
}

fn caffe(call: &Call, deploy: &Path) -> Result<Network> {
    let read = |path: &Path| {
        tk_import::check_file_size(path.metadata().map_err(Error::file("read", path))?.len())?;
        std::fs::read(path).map_err(Error::file("read", path))
    };
    let mut network = Network::default();
    let weights = call.args.path("model");
    if weights.is_none() {
        call.console.warn("With no --model the weights are made up: the engine is good for timing only");
    }
    network.parse_caffe(&read(deploy)?, weights.as_deref().map(read).transpose()?)?;
    Ok(network)
}

pub fn onnx(call: &Call, model: &Path) -> Result<Network> {
    let network = Network::from_onnx_file(model)?;
    network.data_files().try_for_each(|file| call.files.will_read(file, "the model's weights"))?;
    Ok(network)
}

pub fn network(call: &Call, model: &Path) -> Result<Network> {
    let is_caffe = call.args.has("deploy") || has_extension(model, "prototxt");
    ensure!(
        is_caffe || !call.args.has("model"),
        "--model names the weights of a Caffe network, and goes with --deploy"
    );
    let mut network = if is_caffe { caffe(call, model)? } else { onnx(call, model)? };
    if call.args.has("output") {
        network.output_ids().to_vec().into_iter().for_each(|output| network.unmark_output(output));
    }
    for name in call.args.values("output").flat_map(values::items).map(values::unquote) {
        let unknown = || Error::Invalid(format!("--output: the model has no tensor named {name:?}"));
        network.mark_output(network.find_tensor(name).ok_or_else(unknown)?)?;
    }
    let inputs = network.input_ids().to_vec();
    let outputs = network.output_ids().to_vec();
    set_io_formats(&call.args, "inputIOFormats", &mut network, &inputs)?;
    set_io_formats(&call.args, "outputIOFormats", &mut network, &outputs)?;
    // A layer that is asked to be a 16-bit float stays out of INT8 and FP8.
    for flag in LAYER_FLAGS.into_iter().filter(|_| int8::is_asked_for(call)) {
        let wanted = layer_types(&call.args, flag)?;
        for position in 0..network.layers().len() {
            let types = values::lookup(&wanted, &network.layers()[position].name);
            if let Some(&dtype) =
                types.and_then(|types| types.iter().find(|dtype| matches!(dtype, DType::F16 | DType::BF16)))
            {
                network.layer_mut(position)?.precision = Some(dtype);
            }
        }
    }
    Ok(network)
}

const LAYER_FLAGS: [&str; 2] = ["layerPrecisions", "layerOutputTypes"];

fn layer_types(args: &Args, flag: &str) -> Result<Vec<(String, Vec<DType>)>> {
    args.pairs(flag, |types| types.split('+').map(values::dtype).collect())
}

/// The layers that `--layerPrecisions` and `--layerOutputTypes` keep in FP32.
fn fp32_layers(call: &Call, network: &Network, config: &BuilderConfig) -> Result<Vec<String>> {
    let obey = call.args.choice("precisionConstraints", &["none", "prefer", "obey"])? == Some("obey");
    let mut kept = Vec::new();
    for flag in LAYER_FLAGS.into_iter().filter(|flag| call.args.has(flag)) {
        let layers: Vec<String> = network.layers().iter().map(|layer| layer.name.clone()).collect();
        let wanted = layer_types(&call.args, flag)?;
        for (pattern, types) in &wanted {
            let permitted = |dtype: &DType| match dtype {
                DType::F16 => config.precision.fp16,
                DType::BF16 => config.precision.bf16,
                DType::I8 => config.int8.is_some(),
                _ => true,
            };
            let problem = if !layers.iter().any(|layer| values::matches(pattern, layer)) {
                format!("no layer is named {pattern:?}")
            } else if let Some(&dtype) = types.iter().find(|dtype| !permitted(dtype)) {
                format!("{pattern:?} cannot be {} in this build", values::type_name(dtype))
            } else {
                continue;
            };
            ensure!(!obey, "--{flag}: {problem}");
            call.console.warn(format!("--{flag}: {problem}"));
        }
        let wide = |layer: &String| values::lookup(&wanted, layer).is_some_and(|types| types.contains(&DType::F32));
        kept.extend(layers.into_iter().filter(wide));
    }
    Ok(kept)
}

fn workspace(call: &Call) -> Result<Option<u64>> {
    let mut limit = call.args.parsed("workspace", values::size)?;
    for (pool, size) in call.args.pairs("memPoolSize", values::size)? {
        match pool.as_str() {
            "workspace" => {
                call.warn_unread("workspace", "--memPoolSize sets the limit");
                limit = Some(size);
            }
            "dlaSRAM" | "dlaLocalDRAM" | "dlaGlobalDRAM" | "tacticSharedMem" => {
                call.console.warn(format!("--memPoolSize={pool} has no effect: there is no such pool"));
            }
            _ => return Err(Error::Invalid(format!("--memPoolSize: {pool:?} is not a pool; use workspace:SIZE"))),
        }
    }
    Ok(limit)
}

pub fn targets(args: &Args) -> Vec<String> {
    args.values("target").flat_map(values::items).map(str::to_lowercase).collect()
}

pub fn config(call: &Call, network: &Network) -> Result<BuilderConfig> {
    let args = &call.args;
    let mut config = BuilderConfig::default();
    config.precision.tf32 = !args.has("noTF32");
    if !args.has("stronglyTyped") {
        config.precision.fp16 = args.has("fp16") || args.has("best");
        config.precision.bf16 = args.has("bf16");
    } else {
        call.warn_unread("fp16 bf16 int8 fp8 best", "--stronglyTyped keeps the model's types");
    }
    config.profiles = shapes::profiles(call, &network.inputs())?;
    if config.precision.fp16 && args.has("loadInputs") {
        config.samples.extend(inputs::sample(call, &network.inputs(), &config.profiles[0])?);
        if config.samples.is_empty() {
            call.console.warn("No overflows of FP16 are looked for, since --loadInputs does not give every input");
        }
    }
    config.int8 = int8::settings(call, network, &config.profiles[0])?;
    config.weight_bits = args.number("weightBits")?;
    config.workspace_limit = workspace(call)?;
    let level = args.number("builderOptimizationLevel")?.or(args.has("heuristic").then_some(0));
    if args.has("builderOptimizationLevel") {
        call.warn_unread("heuristic", "--builderOptimizationLevel sets the level");
    }
    config.optimization_level = level.unwrap_or(config.optimization_level);
    config.cublas = tries_cublas(call)?;
    config.host_fallback = !args.has("noHostFallback");
    config.max_aux_streams = args.number::<i32>("maxAuxStreams")?.and_then(|count| count.try_into().ok());
    config.fp32_layers = fp32_layers(call, network, &config)?;
    config.targets = targets(args);
    config.ampere_plus =
        args.choice("hardwareCompatibilityLevel", &["none", "ampere+", "sameComputeCapability"])? == Some("ampere+");
    for entry in args.values("metadata") {
        let (key, value) = entry
            .split_once([':', '='])
            .ok_or_else(|| Error::Invalid(format!("--metadata: {entry:?} is not KEY:VALUE")))?;
        config.metadata.insert(key.into(), value.into());
    }
    Ok(config)
}

/// [`config`] for a build on this device. A GPU has one 16-bit type, so `--best` permits BF16 only for the CPU.
pub fn config_on(device: &Device, call: &Call, network: &Network) -> Result<BuilderConfig> {
    let mut config = config(call, network)?;
    let is_for_cpu =
        config.targets.iter().any(|target| target == "cpu") || (config.targets.is_empty() && device.is_cpu());
    config.precision.bf16 |= is_for_cpu && call.args.has("best") && !call.args.has("stronglyTyped");
    Ok(config)
}

/// Does `work` with the cache of `--timingCacheFile`. What was timed is saved even if the work fails.
pub fn with_timing_cache<T>(call: &Call, work: impl FnOnce(&mut TimingCache) -> Result<T>) -> Result<T> {
    let path = call.args.path("timingCacheFile").filter(|_| !call.args.has("noBuilderCache"));
    let mut cache = path.as_ref().map_or(Ok(TimingCache::default()), |path| TimingCache::load(path, &*call.console))?;
    let known = cache.len();
    let result = work(&mut cache);
    call.console.clear_progress();
    if let Some(path) = path {
        match cache.save(&path) {
            Ok(()) => call.console.info(format!("Saved {} timings in {}", cache.len(), path.display())),
            Err(error) => call.console.warn(format!("The timing cache was not saved: {error}")),
        }
    }
    let missed = cache.len() - known;
    ensure!(
        missed == 0 || !call.args.has("errorOnTimingCacheMiss"),
        "--errorOnTimingCacheMiss: {missed} layers had to be timed"
    );
    result
}

/// Reads `--tacticSources`. Only cuBLASLt can be added, and nothing is there to remove.
fn tries_cublas(call: &Call) -> Result<bool> {
    let mut wanted = false;
    for entry in call.args.values("tacticSources").flat_map(|list| list.split(',')).map(str::trim) {
        let (sign, name) = entry.split_at_checked(1).unwrap_or_default();
        ensure!(matches!(sign, "+" | "-"), "--tacticSources: {entry:?} must start with + or -");
        match name.to_uppercase().as_str() {
            "CUBLAS" | "CUBLAS_LT" | "CUBLASLT" => wanted |= sign == "+",
            "CUDNN" | "EDGE_MASK_CONVOLUTIONS" | "JIT_CONVOLUTIONS" => call
                .console
                .warn(format!("--tacticSources={entry} has no effect: convolutions always run on our own kernels")),
            _ => ensure!(false, "--tacticSources: there is no source named {name:?}"),
        }
    }
    Ok(wanted)
}
