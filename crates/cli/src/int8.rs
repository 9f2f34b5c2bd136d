//! The flags of INT8 and FP8: calibration data, and TensorRT's calibration cache.

use tensorkiln::{
    Builder, BuilderConfig, Calibration, Error, Int8, IoTensor, Network, OptimizationProfile, Result, Tensor,
};
use tk_ir::ensure;

use crate::args::{self, about};
use crate::{Call, files, made_up, run, shapes, tensor_files};

fn batches(call: &Call, source: &str, inputs: &[IoTensor], profile: &OptimizationProfile) -> Result<Vec<Vec<Tensor>>> {
    if source == "random" {
        let shapes: Vec<_> = inputs.iter().map(|input| shapes::tuned_shape(input, profile)).collect();
        let batch = (0..inputs.len()).map(|position| made_up::input(inputs, &shapes, position));
        return Ok(vec![batch.collect::<Result<_>>()?]);
    }
    let path = args::path(source);
    let files = if path.is_dir() { tensor_files::list(&path)? } else { vec![path] };
    ensure!(!files.is_empty(), "{source} holds no .npy, .npz or .pb files");
    files.iter().try_for_each(|file| call.files.will_read(file, "calibration data"))?;
    files.iter().map(|file| run::arrange(run::in_file(file)?, inputs)).collect()
}

pub fn is_asked_for(call: &Call) -> bool {
    ["int8", "fp8", "best"].into_iter().any(|flag| call.args.has(flag))
}

pub fn settings(call: &Call, network: &Network, profile: &OptimizationProfile) -> Result<Option<Int8>> {
    let args = &call.args;
    if !is_asked_for(call) || args.has("stronglyTyped") {
        call.warn_unread("calib calibData calibMethod maxError", "the build permits neither INT8 nor FP8");
        return Ok(None);
    }
    let mut int8 = Int8::default();
    int8.fp8 = args.has("fp8") && !args.has("int8");
    if args.has("int8") {
        call.warn_unread("fp8", "calibration gives one kind of codes, and --int8 decides it");
    }
    int8.batches =
        args.parsed("calibData", |source| batches(call, source, &network.inputs(), profile))?.unwrap_or_default();
    int8.random = args.value("calibData") == Some("random");
    int8.max_error = args.number("maxError")?;
    int8.method = match args.choice("calibMethod", &["minmax", "percentile", "entropy"])? {
        Some("percentile") => Calibration::Percentile,
        Some("entropy") => Calibration::Entropy,
        _ => Calibration::MinMax,
    };
    if let Some(path) = args.path("calib").filter(|path| path.exists() || int8.batches.is_empty()) {
        int8.read_cache(&std::fs::read_to_string(&path).map_err(Error::file("read", &path))?)
            .map_err(about("calib"))?;
    }
    if int8.batches.is_empty() || !int8.ranges.is_empty() {
        call.warn_unread("calibMethod", "no ranges are measured, which takes --calibData and no existing --calib");
    }
    Ok(Some(int8))
}

/// Calibrates into the file of `--calib`, if that is still to be made.
pub fn write_cache(call: &Call, builder: &Builder, network: &Network, config: &mut BuilderConfig) -> Result<()> {
    let (Some(path), Some(int8)) = (call.args.path("calib").filter(|path| !path.exists()), &config.int8) else {
        return Ok(());
    };
    ensure!(!int8.random, "--calib: ranges from random data are not worth keeping; leave one of the two out");
    let text = builder.calibrate(network, config)?;
    files::write_file(&path, &text)?;
    call.console.info(format!("Wrote the calibration cache {}", path.display()));
    config.int8.get_or_insert_default().read_cache(&text)
}
