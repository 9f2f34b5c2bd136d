//! The command with no subcommand: build or load, then time, with trtexec's steps and lines.

use std::path::Path;
use std::time::{Duration, Instant};

use serde_json::{Value, json};
use tensorkiln::{Device, Engine, Error, IoTensor, Layer, Result, SerializedEngine, Tensor, shape_text};
use tk_ir::ensure;

use crate::console::{g, mebibytes};
use crate::inputs::OpenAxes;
use crate::profile::Profile;
use crate::report::{self, Summary};
use crate::timing::{self, Lane, Schedule};
use crate::{Call, build, inputs, inspect, int8, values};

/// Flags that only a build reads, and flags that only a run reads.
const BUILD_FLAGS: &str = "minShapes optShapes maxShapes profile maxBatch fp16 bf16 best noTF32 stronglyTyped layerPrecisions \
    layerOutputTypes precisionConstraints inputIOFormats outputIOFormats target hardwareCompatibilityLevel workspace memPoolSize \
    timingCacheFile errorOnTimingCacheMiss builderOptimizationLevel heuristic maxAuxStreams noHostFallback metadata \
    int8 fp8 calib calibData calibMethod maxError tacticSources noBuilderCache";
const RUN_FLAGS: &str = "dumpProfile dumpOutput dumpRawBindingsToFile exportTimes exportProfile exportOutput \
    iterations duration warmUp avgRuns percentile infStreams threads noDataTransfers includeDataTransfers exposeDMA \
    noSpinWait sleepTime idleTime";

struct Settings {
    schedule: Schedule,
    delay: Duration,
    streams: usize,
    runs_per_average: usize,
    percentiles: Vec<f64>,
    detailed: bool,
}

impl Settings {
    /// Read before the build, so that a typing mistake costs no time.
    fn new(call: &Call) -> Result<Self> {
        let args = &call.args;
        let time = |flag: &str, default: f64| -> Result<f64> {
            let value = args.number(flag)?.unwrap_or(default);
            let forever = flag == "duration" && value == -1.0;
            ensure!(forever || (0.0..1e9).contains(&value), "--{flag}: {value} is out of range");
            Ok(if forever { f64::INFINITY } else { value })
        };
        let count = |flag: &str, default: usize| -> Result<usize> {
            let value = args.number(flag)?.unwrap_or(default);
            ensure!(value > 0, "--{flag} must be at least 1");
            Ok(value)
        };
        let percent = |text: &str| values::number::<f64>(text.trim_end_matches('%'));
        let percentiles = args.parsed("percentile", |list| values::items(list).map(percent).collect())?;
        let percentiles: Vec<f64> = percentiles.unwrap_or(vec![90.0, 95.0, 99.0]);
        ensure!(percentiles.iter().all(|p| (0.0..=100.0).contains(p)), "--percentile: each must be from 0 to 100");
        let verbosity =
            args.choice("profilingVerbosity", &["layer_names_only", "detailed", "none", "default", "verbose"])?;
        Ok(Self {
            schedule: Schedule {
                iterations: args.number("iterations")?.unwrap_or(10),
                seconds: time("duration", 3.0)?,
                warm_up_ms: time("warmUp", 200.0)?,
                idle: Duration::from_secs_f64(time("idleTime", 0.0)? / 1e3),
                transfers: !args.has("noDataTransfers") || args.has("includeDataTransfers"),
                overlap: !args.has("exposeDMA"),
                spin: !args.has("noSpinWait"),
                threads: args.has("threads"),
            },
            delay: Duration::from_secs_f64(time("sleepTime", 0.0)? / 1e3),
            streams: count("infStreams", 1)?,
            runs_per_average: count("avgRuns", 10)?,
            percentiles,
            detailed: matches!(verbosity, Some("detailed" | "verbose")),
        })
    }
}

fn section(call: &Call, title: &str, entries: &[(&str, String)]) {
    call.console.info(format!("=== {title} ==="));
    entries.iter().for_each(|(key, value)| call.console.info(format!("{key}: {value}")));
}

fn print_options(call: &Call, settings: &Settings, device: &Device) {
    let args = &call.args;
    let schedule = &settings.schedule;
    let info = device.info();
    let text = |flag| args.value(flag).unwrap_or_default().to_owned();
    let switch = |on: bool| if on { "Enabled" } else { "Disabled" }.to_owned();
    let permitted = |flag: &&str| match *flag {
        "bf16" => args.has(flag) || (args.has("best") && device.is_cpu()),
        "int8" => args.has(flag) || (args.has("best") && !args.has("fp8")),
        "fp8" => args.has(flag) && !args.has("int8"),
        _ => args.has(flag) || args.has("best"),
    };
    let narrow = ["fp16", "bf16", "int8", "fp8"].into_iter().filter(permitted).filter(|_| !args.has("stronglyTyped"));
    let precision = narrow.fold("FP32".to_owned(), |all, name| all + "+" + &name.to_uppercase());
    let format = if args.has("onnx") {
        "ONNX"
    } else if args.has("deploy") {
        "Caffe"
    } else {
        "*"
    };
    section(call, "Model Options", &[("Format", format.into()), ("Model", text("onnx") + &text("deploy"))]);
    let engines = [("Save engine", text("saveEngine")), ("Load engine", text("loadEngine"))];
    section(
        call,
        "Build Options",
        &[[("Precision", precision), ("TF32", switch(!args.has("noTF32")))], engines].concat(),
    );
    section(call, "System Options", &[("Device", args.value("device").unwrap_or("0").into())]);
    let inference = [
        ("Iterations", schedule.iterations.to_string()),
        ("Duration", format!("{}s (+ {}ms warm up)", g(schedule.seconds), g(schedule.warm_up_ms))),
        ("Inference Streams", settings.streams.to_string()),
        ("Data transfers", switch(schedule.transfers)),
    ];
    section(call, "Inference Options", &inference);
    section(call, "Reporting Options", &[("Averages", format!("{} inferences", settings.runs_per_average))]);
    let mut hardware = vec![("Selected Device", info.name.clone())];
    match info.target.strip_prefix("sm_").and_then(|digits| digits.parse::<u32>().ok()) {
        Some(sm) => hardware.extend([
            ("Compute Capability", format!("{}.{}", sm / 10, sm % 10)),
            ("SMs", info.processors.to_string()),
            ("Device Global Memory", format!("{} MiB", info.memory_bytes >> 20)),
        ]),
        None => hardware.push(("Threads", info.processors.to_string())),
    }
    section(call, "Device Information", &hardware);
    let (major, minor, patch) = tensorkiln::TENSORRT_INTERFACE;
    call.console.info(format!("tensorkiln version: {}, with the interface of", tensorkiln::VERSION));
    call.console.info(format!("TensorRT version: {major}.{minor}.{patch}"));
}

/// Does one step; a failure gets the line that scripts look for.
fn step<T>(call: &Call, failure: &str, work: impl FnOnce() -> Result<T>) -> Result<(T, String)> {
    let start = Instant::now();
    let result = work();
    call.console.clear_progress();
    Ok((result.inspect_err(|_| call.console.error(failure))?, g(start.elapsed().as_secs_f64())))
}

fn build_engine(call: &Call, model: &Path, device: &Device) -> Result<SerializedEngine> {
    let destination = call.args.path("saveEngine");
    if let Some(path) = &destination {
        ensure!(!path.is_dir(), "--saveEngine: {} is a folder; name a file", path.display());
    }
    let (network, seconds) = step(
        call,
        if call.args.has("onnx") { "Failed to parse onnx file" } else { "Failed to parse the Caffe model" },
        || build::network(call, model),
    )?;
    call.console.info(format!("Finished parsing network model. Parse time: {seconds}"));
    let mut config = build::config_on(device, call, &network)?;
    int8::write_cache(call, &call.builder(device), &network, &mut config)?;
    let (engine, seconds) = step(call, "Engine could not be created from network", || {
        build::with_timing_cache(call, |cache| call.builder(device).build_with_cache(&network, &config, cache))
    })?;
    call.console.info(format!("Engine built in {seconds} sec."));
    call.console.info(format!("Created engine with size: {} MiB", mebibytes(engine.as_bytes().len())));
    destination.map_or(Ok(()), |path| engine.save(path))?;
    Ok(engine)
}

fn open_engine(call: &Call, path: &Path, device: &Device) -> Result<SerializedEngine> {
    ensure!(
        !call.args.has("saveEngine"),
        "--saveEngine and --loadEngine do not go together; `tensorkiln retarget` rewrites an engine"
    );
    call.warn_unread(&format!("onnx deploy model output {BUILD_FLAGS}"), "the loaded engine is already built");
    let (engine, seconds) = step(call, "Engine set up failed", || SerializedEngine::open(path))?;
    call.console.info(format!("Engine loaded in {seconds} sec."));
    call.console.info(format!("Loaded engine with size: {} MiB", mebibytes(engine.as_bytes().len())));
    match call.args.path("refitFromOnnx") {
        Some(model) => call.builder(device).refit(&engine, &build::onnx(call, &model)?),
        None => Ok(engine),
    }
}

fn report_layers(
    call: &Call,
    settings: &Settings,
    engine: &SerializedEngine,
    layers: impl FnOnce() -> Result<Vec<Layer>>,
) -> Result<()> {
    if !call.args.has("dumpLayerInfo") && !call.args.has("exportLayerInfo") {
        return Ok(());
    }
    let layers = layers()?;
    let bindings: Vec<&str> =
        engine.inputs().iter().chain(engine.outputs()).map(|tensor| tensor.name.as_str()).collect();
    if call.args.has("dumpLayerInfo") {
        call.console.info("Layer Information:");
        call.console.info("Layers:");
        layers.iter().for_each(|layer| call.console.info(inspect::layer_line(layer)));
        call.console.info(format!("Bindings:\n{}", bindings.join("\n")));
    }
    let entry = |layer: &Layer| if settings.detailed { layer.to_json() } else { layer.name.as_str().into() };
    let json = json!({ "Layers": layers.iter().map(entry).collect::<Value>(), "Bindings": bindings });
    call.args.path("exportLayerInfo").map_or(Ok(()), |path| report::write_json(&path, &json))
}

fn report_tensors(call: &Call, engine: &Engine, inputs: &[Tensor], outputs: &[Tensor]) -> Result<()> {
    if call.args.has("dumpOutput") {
        call.console.info("Output Tensors:");
        for (output, tensor) in engine.outputs().iter().zip(outputs) {
            call.console.info(format!("{}: ({})", output.name, shape_text(tensor.shape())));
            call.console.info(report::values_text(tensor).join(" "));
        }
    }
    if let Some(path) = call.args.path("exportOutput") {
        report::write_json(&path, &report::outputs_json(engine.outputs(), outputs))?;
    }
    if call.args.has("dumpRawBindingsToFile") {
        let mut taken = std::collections::HashSet::new();
        for (role, described, tensors) in [("input", engine.inputs(), inputs), ("output", engine.outputs(), outputs)] {
            for (described @ IoTensor { name, .. }, tensor) in described.iter().zip(tensors) {
                let name = report::file_stem(name, &mut taken);
                let sizes: String = tensor.shape().iter().map(|size| format!("{size}.")).collect();
                let file = format!("{name}.{role}.{sizes}{}.raw", values::type_name(tensor.dtype()));
                call.files.write(Path::new(&file), "dumpRawBindingsToFile", described.pack(tensor)?.bytes())?;
            }
        }
    }
    Ok(())
}

fn infer(call: &Call, settings: &Settings, engine: &Engine) -> Result<()> {
    let args = &call.args;
    let console = &call.console;
    let schedule = &settings.schedule;
    let ((inputs, mut lanes), _) = step(call, "Inference set up failed", || {
        let inputs = inputs::for_run(call, engine, OpenAxes::One)?;
        let lanes = (0..settings.streams).map(|_| Lane::new(engine, call.profile()?, &inputs, schedule.spin));
        let lanes = lanes.collect::<Result<Vec<_>>>()?;
        Ok((inputs, lanes))
    })?;
    let context = &mut lanes[0].context;
    console.info(format!(
        "Created execution context with device memory size: {} MiB",
        mebibytes(context.activation_bytes()?)
    ));
    for (role, tensors) in [("Input", engine.inputs()), ("Output", engine.outputs())] {
        for IoTensor { name, .. } in tensors {
            console.info(format!(
                "{role} binding for {name} with dimensions {} is created.",
                shape_text(&context.tensor_shape(name)?)
            ));
        }
    }
    report_layers(call, settings, engine, || context.layers())?;

    console.info("Starting inference");
    std::thread::sleep(settings.delay);
    let ((warm_up, runs), _) = step(call, "Error occurred during inference", || timing::measure(&mut lanes, schedule))?;
    let Settings { runs_per_average, ref percentiles, streams, .. } = *settings;
    let warm_up_ms = schedule.warm_up_ms;
    let on_cpu = engine.device().is_cpu();
    Summary { warm_up: &warm_up, warm_up_ms, runs: &runs, runs_per_average, percentiles, streams, on_cpu }
        .print(console);
    if let Some(path) = args.path("exportTimes") {
        report::write_json(&path, &report::times_json(&runs))?;
    }
    let lane = &mut lanes[0];
    report_tensors(call, engine, &inputs, &lane.outputs()?)?;
    if args.has("dumpProfile") || args.has("exportProfile") {
        let times = lane.layer_times(schedule.iterations, schedule.seconds)?;
        let profile = Profile::new(lane.context.layers()?, &times, engine.device().info());
        if args.has("dumpProfile") {
            profile.print(&mut |line| console.info(line));
        }
        args.path("exportProfile").map_or(Ok(()), |path| report::write_json(&path, &profile.to_json()))?;
    }
    Ok(())
}

pub fn exec(call: &Call) -> Result<()> {
    let args = &call.args;
    let console = &call.console;
    let Some(source) = args.path("loadEngine").or(args.path("onnx")).or(args.path("deploy")) else {
        return Err(Error::Invalid(
            "Model missing or format not recognized; give --onnx=MODEL or --loadEngine=ENGINE".into(),
        ));
    };
    ensure!(!args.has("onnx") || !args.has("deploy"), "--onnx and --deploy each name a model; give one");
    let loading = args.has("loadEngine");
    for flag in ["getPlanVersionOnly", "refitFromOnnx"] {
        ensure!(loading || !args.has(flag), "--{flag} needs --loadEngine");
    }
    if args.has("getPlanVersionOnly") {
        console.info(format!(
            "Plan was created with tensorkiln version {}",
            SerializedEngine::open(source)?.provenance().release
        ));
        return Ok(());
    }
    let settings = Settings::new(call)?;
    let device = call.device()?;
    print_options(call, &settings, &device);
    let serialized = if loading { open_engine(call, &source, &device)? } else { build_engine(call, &source, &device)? };
    if args.has("dumpOptimizationProfile") {
        inspect::profile_lines(&serialized).into_iter().for_each(|line| console.info(line));
    }
    if args.has("dumpRefit") {
        for (name, tensor) in serialized.weights().filter(|weight| !weight.0.is_empty()) {
            console.info(format!("{name}: {} {}", tensor.dtype(), shape_text(tensor.shape())));
        }
    }

    let targets = serialized.targets();
    let here = device.info().target.as_str();
    let runs_here = loading || targets.iter().any(|target| device.runs(target));
    if args.has("skipInference") || !runs_here {
        if !args.has("skipInference") {
            console.info(format!(
                "Skipping inference: the engine is for {}, and this device is {here}",
                targets.join(", ")
            ));
        }
        call.warn_unread(&format!("{RUN_FLAGS} timeDeserialize"), "nothing is run");
        if loading {
            call.warn_unread("shapes batch", "nothing is run");
        }
        if loading || !serialized.options().precision.fp16 {
            call.warn_unread("loadInputs", "nothing is run");
        }
        return report_layers(call, &settings, &serialized, || {
            serialized.layers(inspect::main_target(&serialized, here), call.profile()?)
        });
    }
    let (engine, seconds) = step(call, "Engine set up failed", || call.runtime(&device).deserialize(&serialized))?;
    console.info(format!("Engine deserialized in {seconds} sec."));
    if args.has("timeDeserialize") {
        call.warn_unread(RUN_FLAGS, "--timeDeserialize stops after loading");
        return report_layers(call, &settings, &serialized, || engine.create_context(call.profile()?)?.layers());
    }
    if args.has("includeDataTransfers") {
        call.warn_unread("noDataTransfers", "--includeDataTransfers is given too");
    } else if args.has("noDataTransfers") {
        call.warn_unread("exposeDMA", "--noDataTransfers leaves the copies out");
    }
    infer(call, &settings, &engine)
}
