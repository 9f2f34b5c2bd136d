//! `tensorkiln inspect`: what an engine holds, as text, JSON or a page.

use std::sync::Arc;

use serde_json::{Value, json};
use tensorkiln::{BackendKind, Device, DeviceOptions, Runtime, Severity, StderrLogger, TensorFormat};
use tensorkiln::{IoTensor, Layer, Result, SerializedEngine, ShapeRange, UNBOUNDED, shape_text};

use crate::console::{mebibytes, say};
use crate::inputs::OpenAxes;
use crate::profile::{self, Profile};
use crate::timing::Lane;
use crate::{Call, build, files, inputs};

pub fn layer_line(layer: &Layer) -> String {
    let place = if layer.on_host { ", on the host" } else { "" };
    format!("{} | {}{place} | {} | {}", layer.name, layer.kind, profile::signature(layer), layer.tactic)
}

/// The largest shape, with `None` on an axis that takes any size.
fn limit(range: &ShapeRange) -> Vec<Option<usize>> {
    range.max.iter().map(|&size| (size != UNBOUNDED).then_some(size)).collect()
}

pub fn profile_lines(engine: &SerializedEngine) -> Vec<String> {
    let mut lines = Vec::new();
    for (number, profile) in engine.options().profiles.iter().enumerate() {
        for (input, range) in engine.inputs().iter().zip(&profile.inputs) {
            let min = shape_text(&range.min);
            let opt = shape_text(&range.opt);
            let max = shape_text(&limit(range)).replace("-1", "ANY");
            lines.push(format!("Profile {number}, {}: min {min}, opt {opt}, max {max}", input.name));
        }
    }
    lines
}

/// The plan to describe: the preferred one if the engine has it, or else its last, which is for the newest GPU.
pub fn main_target<'a>(engine: &'a SerializedEngine, preferred: &'a str) -> &'a str {
    let targets = engine.targets();
    if targets.contains(&preferred) { preferred } else { targets.last().copied().unwrap_or(preferred) }
}

fn weight_bytes(engine: &SerializedEngine) -> usize {
    engine.weights().map(|(_, weight)| weight.bytes().len()).sum()
}

fn precision(engine: &SerializedEngine) -> Vec<&'static str> {
    let precision = engine.options().precision;
    let all = [("FP32", true), ("TF32", precision.tf32), ("FP16", precision.fp16), ("BF16", precision.bf16)];
    all.into_iter().filter(|entry| entry.1).map(|entry| entry.0).collect()
}

/// Known only if this machine can load the target's plan.
fn activation_bytes(call: &Call, engine: &SerializedEngine, target: &str) -> Option<usize> {
    let logger = Arc::new(StderrLogger(Severity::Error));
    let mut options = DeviceOptions::default();
    options.backend = Some(if target == "cpu" { BackendKind::Cpu } else { BackendKind::Cuda });
    let device = Device::open(&options, &*logger).ok().filter(|device| device.info().target == target)?;
    let loaded = Runtime::new(&device, logger).allow_replan(false).deserialize(engine).ok()?;
    loaded.activation_bytes(call.profile().ok()?).ok()
}

fn to_json(engine: &SerializedEngine, target: &str, layers: &[Layer], activations: Option<usize>) -> Value {
    let provenance = engine.provenance();
    let options = engine.options();
    let tensors = |tensors: &[IoTensor]| -> Value {
        let one = |IoTensor { name, dtype, shape, format, .. }: &IoTensor| json!({ "name": name, "type": dtype.to_string(), "shape": shape, "format": format!("{format:?}") });
        tensors.iter().map(one).collect()
    };
    let range = |(input, range): (&IoTensor, &ShapeRange)| {
        (input.name.clone(), json!({ "min": range.min, "opt": range.opt, "max": limit(range) }))
    };
    let profiles =
        options.profiles.iter().map(|profile| Value::from_iter(engine.inputs().iter().zip(&profile.inputs).map(range)));
    json!({
        "name": provenance.name,
        "release": provenance.release,
        "modelHash": provenance.model_hash,
        "modelMetadata": provenance.model_metadata,
        "metadata": provenance.metadata,
        "inputs": tensors(engine.inputs()),
        "outputs": tensors(engine.outputs()),
        "profiles": profiles.collect::<Value>(),
        "targets": engine.targets(),
        "options": {
            "precision": precision(engine),
            "optimizationLevel": options.optimization_level,
            "workspaceLimit": options.workspace_limit,
            "hostFallback": options.host_fallback,
            "maxAuxStreams": options.max_aux_streams,
            "cublas": options.cublas,
            "fp32Layers": options.fp32_layers,
        },
        "fileBytes": engine.as_bytes().len(),
        "weightBytes": weight_bytes(engine),
        "activationBytes": activations,
        "layersTarget": target,
        "layers": layers.iter().map(Layer::to_json).collect::<Value>(),
    })
}

fn print(engine: &SerializedEngine, target: &str, layers: &[Layer], activations: Option<usize>) {
    let provenance = engine.provenance();
    let options = engine.options();
    say(format!(
        "Engine {:?}, built by tensorkiln {} for {}",
        provenance.name,
        provenance.release,
        engine.targets().join(", ")
    ));
    if !provenance.model_hash.is_empty() {
        say(format!("Model BLAKE3: {}", provenance.model_hash));
    }
    say(format!(
        "Size: {} MiB, with {} MiB of weights",
        mebibytes(engine.as_bytes().len()),
        mebibytes(weight_bytes(engine))
    ));
    say(match activations {
        Some(bytes) => format!("Activations: {} MiB for each context on {target}", mebibytes(bytes)),
        None => format!("Activations: shown on a machine that can load the plan for {target}"),
    });
    say(format!("Precision: {}; optimization level {}", precision(engine).join("+"), options.optimization_level));
    options.workspace_limit.inspect(|&limit| say(format!("Workspace limit: {} MiB", mebibytes(limit as usize))));
    options.fp32_layers.iter().for_each(|layer| say(format!("Kept in FP32: {layer}")));
    for (role, tensors) in [("Input", engine.inputs()), ("Output", engine.outputs())] {
        for IoTensor { name, dtype, shape, format, .. } in tensors {
            let layout = if *format == TensorFormat::Linear { String::new() } else { format!(", as {format:?}") };
            say(format!("{role} {name}: {dtype} {}{layout}", shape_text(shape)));
        }
    }
    profile_lines(engine).into_iter().for_each(say);
    for (owner, entries) in [("Model metadata", &provenance.model_metadata), ("Metadata", &provenance.metadata)] {
        entries.iter().for_each(|(key, value)| say(format!("{owner} {key}: {value}")));
    }
    say(format!("{} layers for {target}:", layers.len()));
    layers.iter().for_each(|layer| say(format!("  {}", layer_line(layer))));
}

/// The engine's description and its layers' times on this device, inside the page's template.
fn page(call: &Call, serialized: &SerializedEngine) -> Result<String> {
    let engine = call.runtime(&call.device()?).deserialize(serialized)?;
    call.console.clear_progress();
    let mut lane = Lane::new(&engine, call.profile()?, &inputs::for_run(call, &engine, OpenAxes::One)?, true)?;
    let times = lane.layer_times(10, 1.0)?;
    let layers = lane.context.layers()?;
    let device = engine.device().info();
    let data = json!({
        "engine": to_json(&engine, &device.target, &layers, Some(lane.context.activation_bytes()?)),
        "device": { "name": device.name, "bandwidth": device.memory_bandwidth },
        "profile": Profile::new(layers, &times, device).to_json(),
    });
    // With every `<` escaped, no name can end the script element; the page shows names through textContent only.
    Ok(include_str!("page.html").replace("{\"data\":null}", &data.to_string().replace('<', "\\u003c")))
}

pub fn inspect(call: &Call) -> Result<()> {
    let engine = SerializedEngine::open(call.args.operand())?;
    if let Some(path) = call.args.path("html") {
        call.warn_unread("json target", "--html describes the plan that runs on this machine, as a page");
        files::write_file(&path, page(call, &engine)?)?;
        say(format!("Wrote {}", path.display()));
        return Ok(());
    }
    call.warn_unread("shapes noReplan backend device cpuThreads", "nothing is run without --html");
    let chosen = build::targets(&call.args).pop();
    let target = chosen.as_deref().unwrap_or_else(|| main_target(&engine, ""));
    let layers = engine.layers(target, call.profile()?).or_else(|error| match error {
        // A plan of another release cannot be described, but all the rest can.
        tensorkiln::Error::Device(why) => {
            call.console.warn(format!("the layers are not listed: {why}; `tensorkiln retarget` renews the plan"));
            Ok(Vec::new())
        }
        other => Err(other),
    })?;
    let activations = activation_bytes(call, &engine, target);
    if call.args.has("json") {
        say(format!("{:#}", to_json(&engine, target, &layers, activations)));
    } else {
        print(&engine, target, &layers, activations);
    }
    Ok(())
}
