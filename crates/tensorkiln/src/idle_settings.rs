//! The settings of a build that can do nothing in it. Each draws a warning, in every front.

use std::collections::HashSet;

use crate::device::CPU;
use crate::{BuilderConfig, DType, Network, Precision};

/// A warning for each setting that has no effect on a build of this network for these targets.
pub(crate) fn warnings(network: &Network, config: &BuilderConfig, targets: &[String]) -> Vec<String> {
    let mut warnings = Vec::new();
    let mut warn = |is_idle: bool, what: &str, why: &str| {
        if is_idle {
            warnings.push(format!("{what} has no effect: {why}"));
        }
    };
    let Precision { fp16, bf16, .. } = config.precision;
    let no_cpu = targets.iter().all(|target| target != CPU);
    warn(no_cpu && fp16 && bf16, "BF16", "a GPU engine has one 16-bit type, and FP16 is permitted too");
    warn(!fp16 && !config.samples.is_empty(), "Giving samples", "they find overflows of FP16, which is not permitted");

    let no_gpu = targets.iter().all(|target| target == CPU);
    let why = "the engine is for the CPU alone";
    warn(no_gpu && config.cublas, "cuBLASLt as a tactic source", why);
    warn(no_gpu && config.max_aux_streams.is_some_and(|count| count > 0), "Permitting auxiliary streams", why);
    warn(no_gpu && config.ampere_plus, "Compatibility with Ampere and later", why);

    let names: HashSet<&str> = network.layers().iter().map(|layer| layer.name.as_str()).collect();
    for name in config.fp32_layers.iter().filter(|name| !names.contains(name.as_str())) {
        warn(true, &format!("Keeping {name:?} in FP32"), "the network has no layer of that name");
    }
    for (dtype, is_permitted) in [(DType::F16, fp16), (DType::BF16, bf16)] {
        // Such a layer still stays out of INT8, and a model of that type has it anyway.
        let acts = is_permitted || config.int8.is_some() || network.inputs().iter().any(|input| input.dtype == dtype);
        if let Some(layer) = network.layers_in(&[dtype]).next() {
            warn(
                !acts,
                &format!("Asking for {dtype} in layers such as {layer:?}"),
                "the build does not permit that type",
            );
        }
    }
    if let Some(int8) = &config.int8 {
        warn(int8.random && int8.max_error.is_some(), "The limit on the INT8 error", "the calibration data is made up");
    }
    warnings
}
