//! Every command and flag, with its help. No flag is silently ignored.

/// A set of commands.
pub type Commands = u16;
pub const EXEC: Commands = 1;
pub const RUN: Commands = 1 << 1;
pub const CHECK: Commands = 1 << 2;
pub const VERIFY: Commands = 1 << 3;
pub const INSPECT: Commands = 1 << 4;
pub const RETARGET: Commands = 1 << 5;
pub const REFIT: Commands = 1 << 6;
pub const DOCTOR: Commands = 1 << 7;
pub const SELFTEST: Commands = 1 << 8;
pub const GENERATE: Commands = 1 << 9;
const ALL: Commands = !0;
const MODEL: Commands = EXEC | VERIFY | CHECK;
const BUILD: Commands = EXEC | VERIFY;
const LOAD: Commands = EXEC | RUN | INSPECT;
const DEVICE: Commands = MODEL | LOAD | RETARGET | REFIT | GENERATE;

pub struct Command {
    pub id: Commands,
    pub name: &'static str,
    pub operands: &'static str,
    pub about: &'static str,
}

const fn command(id: Commands, name: &'static str, operands: &'static str, about: &'static str) -> Command {
    Command { id, name, operands, about }
}

#[rustfmt::skip]
pub const COMMANDS: &[Command] = &[
    command(EXEC, "", "", "With --onnx=MODEL or --loadEngine=ENGINE: build and time, as trtexec does"),
    command(RUN, "run", "ENGINE", "Run once on tensors from files"),
    command(GENERATE, "generate", "FOLDER", "Answer a prompt with a language model, or chat with it"),
    command(CHECK, "check", "MODEL", "List a model's inputs, outputs and problems, with no build"),
    command(VERIFY, "verify", "MODEL", "Build, and compare with the FP32 interpreter or an ONNX test folder"),
    command(INSPECT, "inspect", "ENGINE", "Show what an engine holds"),
    command(RETARGET, "retarget", "ENGINE", "Add or tune plans, with no ONNX file"),
    command(REFIT, "refit", "ENGINE", "Replace the weights, with no new tuning"),
    command(DOCTOR, "doctor", "", "Show what this machine has, and how to mend what is missing"),
    command(SELFTEST, "selftest", "[FILTER]", "Check every kernel family on the GPU"),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Effect {
    /// It works; the text is its help.
    Works(&'static str),
    /// What it asks for always holds.
    Implied(&'static str),
    /// It draws a warning with this reason.
    None(&'static str),
    /// It fails with this reason.
    Refused(&'static str),
}

pub struct Flag {
    /// Spellings, the usual one first, then `=PLACEHOLDER` if it takes a value. A `...` at the end lets it repeat.
    spec: &'static str,
    pub commands: Commands,
    pub effect: Effect,
}

impl Flag {
    pub fn names(&self) -> impl Iterator<Item = &'static str> + use<> {
        self.spec.split('=').next().unwrap_or_default().split(' ')
    }

    pub fn name(&self) -> &'static str {
        self.names().next().unwrap_or_default()
    }

    pub fn placeholder(&self) -> Option<&'static str> {
        Some(self.spec.split_once('=')?.1)
    }

    pub fn repeats(&self) -> bool {
        self.spec.ends_with("...")
    }
}

const fn flag(spec: &'static str, commands: Commands, help: &'static str) -> Flag {
    Flag { spec, commands, effect: Effect::Works(help) }
}

const fn implied(spec: &'static str, why: &'static str) -> Flag {
    Flag { spec, commands: MODEL, effect: Effect::Implied(why) }
}

const fn inert(spec: &'static str, why: &'static str) -> Flag {
    Flag { spec, commands: MODEL, effect: Effect::None(why) }
}

const fn refused(spec: &'static str, why: &'static str) -> Flag {
    Flag { spec, commands: MODEL, effect: Effect::Refused(why) }
}

const OWN_KERNELS: &str = "it selects among TensorRT's kernels";

#[rustfmt::skip]
pub const SECTIONS: &[(&str, &[Flag])] = &[
    ("Model and engine", &[
        flag("onnx=FILE", EXEC | REFIT | GENERATE, "The ONNX model"),
        flag("deploy=FILE", EXEC, "A Caffe network, as a .prototxt file"),
        flag("model=FILE", MODEL, "Its .caffemodel; without one the weights are made up, for timing"),
        flag("output=NAME[,NAME]...", MODEL, "The tensors to output, in place of the model's own"),
        flag("saveEngine=FILE", EXEC | RETARGET | REFIT, "Where to write the engine"),
        flag("loadEngine=FILE", EXEC, "Time this engine, with no build"),
        flag("skipInference buildOnly", EXEC, "Stop after the build"),
        flag("refitFromOnnx=FILE", EXEC, "Time the loaded engine with this model's weights"),
        flag("weights=FILE", REFIT, "New weights by name, in an .npz file"),
        flag("metadata=KEY:VALUE...", EXEC, "Store your own text in the engine"),
        flag("plugins staticPlugins dynamicPlugins=LIB...", DEVICE, "Load a library of custom operators"),
        flag("getPlanVersionOnly", EXEC, "Print the release that built the engine, and stop"),
        flag("noReplan", LOAD, "Fail, rather than plan at load, if no stored plan fits the device"),
        flag("inputs=PATH...", RUN | VERIFY, "A folder of input_K.pb or NAME.npy files, a .pb, .npy or .npz file, or NAME:FILE"),
        flag("outputs=PATH", RUN, "A folder, or an .npz or .npy file; without it the outputs are printed"),
        flag("tolerance=X", VERIFY, "The relative error allowed (1e-4 in exact FP32, 5e-2 for an 8-bit or BF16 model, otherwise 2e-2)"),
    ]),
    ("Shapes, as NAME:1x3x224x224[,NAME:...]", &[
        flag("minShapes=SHAPES...", MODEL, "The smallest shapes; with no shape flags an engine takes any shape"),
        flag("optShapes=SHAPES...", MODEL, "The shapes to tune for"),
        flag("maxShapes=SHAPES...", MODEL, "The largest shapes"),
        flag("shapes=SHAPES...", MODEL | INSPECT, "The shapes to run, and the profile if no other is given"),
        flag("profile=N...", MODEL, "Start profile N; its shape flags follow"),
        flag("useProfile=N", LOAD, "The profile to run"),
        flag("maxBatch=N", MODEL, "The largest size of a dynamic first axis, if no shapes are given"),
        flag("batch=N", MODEL, "The size to run on a dynamic first axis, if no shapes are given"),
    ]),
    ("Precision", &[
        flag("fp16", MODEL | GENERATE, "Permit FP16 storage between convolutions and products"),
        flag("bf16", MODEL | GENERATE, "Permit BF16 likewise"),
        flag("int8", MODEL, "Permit INT8, for the layers that have ranges"),
        flag("fp8", MODEL, "Permit FP8 (E4M3) in place of INT8, for the layers that have ranges"),
        flag("best", MODEL, "--fp16 and --int8, and for the CPU --bf16"),
        flag("calibData=DIR", BUILD, "Calibrate on .npy or .npz files, one batch each; `random` is for timing"),
        flag("calib=FILE", BUILD, "A calibration cache to read, or with --calibData to write if it is missing"),
        flag("calibMethod=NAME", BUILD, "minmax (the default), percentile or entropy"),
        flag("maxError=X", BUILD, "Keep sensitive layers out of 8 bits until the relative error is under X"),
        flag("weightBits=8|4", MODEL | GENERATE, "Quantize the weights of matrix products in blocks, and report their error"),
        flag("noTF32", MODEL | GENERATE, "Exact FP32 arithmetic"),
        flag("stronglyTyped", MODEL, "Keep the model's types, whatever --fp16 or --bf16 say"),
        flag("layerPrecisions=NAME:TYPE...", MODEL, "Keep layers in fp32, or with fp16 out of INT8; a name may hold one *"),
        flag("layerOutputTypes=NAME:TYPE...", MODEL, "The same"),
        flag("precisionConstraints=MODE", MODEL, "none, prefer, or obey, which fails on a type that cannot be had"),
        flag("inputIOFormats=TYPE:LAYOUT", MODEL, "The inputs' types and layouts, such as fp16:chw or fp16:hwc8: one for all, or one each"),
        flag("outputIOFormats=TYPE:LAYOUT", MODEL, "The outputs' types and layouts"),
    ]),
    ("Builder", &[
        flag("target=TARGETS...", EXEC | CHECK | RETARGET | INSPECT, "Plans by target, such as sm_80,sm_90,cpu; the GPUs need not be present"),
        flag("hardwareCompatibilityLevel=LEVEL", EXEC, "ampere+ adds a PTX plan for every GPU from sm_80 on"),
        flag("workspace=MiB", MODEL, "The most scratch memory for one layer"),
        flag("memPoolSize=workspace:SIZE", MODEL, "The same; SIZE is in MiB, or has a unit such as 2G or 512MiB"),
        flag("timingCacheFile=FILE", BUILD | RETARGET, "Reuse and extend the results of tuning"),
        flag("noBuilderCache", BUILD, "Ignore --timingCacheFile"),
        flag("errorOnTimingCacheMiss", BUILD, "Fail if anything had to be timed"),
        flag("builderOptimizationLevel=N", MODEL | GENERATE, "From 0 (no timing) to 5; the default is 3"),
        flag("heuristic", MODEL, "The same as level 0"),
        flag("tacticSources=LIST...", MODEL, "+cublas or +cublasLt lets the tuner also try cuBLASLt for plain products"),
        flag("maxAuxStreams=N", MODEL, "The most branches that run beside the main one"),
        flag("dumpPasses=DIR", DEVICE, "Write the graph after each pass, why rewrites did not fire, and the kernels' source"),
        flag("noHostFallback", MODEL, "Fail if a GPU plan would send tensor data to the host"),
    ]),
    ("Generating", &[
        flag("prompt=TEXT", GENERATE, "What to answer; without it, each line of standard input is a turn of a chat"),
        flag("system=TEXT", GENERATE, "The system message of the chat"),
        flag("noChatTemplate", GENERATE, "Continue the text as it is"),
        flag("maxNewTokens=N", GENERATE, "The longest answer (512)"),
        flag("temperature=X", GENERATE, "0 takes the best token; this and the next three default to the model's own settings"),
        flag("topK=N", GENERATE, "Draw among this many of the best tokens; 0 sets no limit"),
        flag("topP=X", GENERATE, "Draw among the fewest best tokens whose probabilities add up to X"),
        flag("repetitionPenalty=X", GENERATE, "Above 1, it lowers the scores of tokens that have occurred"),
        flag("seed=N", GENERATE, "Draw the same tokens each time"),
    ]),
    ("Timing", &[
        flag("iterations=N", EXEC, "At least this many timed runs (10)"),
        flag("duration=SECONDS", EXEC, "At least this long (3); -1 runs until interrupted"),
        flag("warmUp=MS", EXEC, "Untimed runs for this long (200)"),
        flag("loadInputs=NAME:FILE...", BUILD, "Raw bytes, .npy or .pb; with --fp16, layers that overflow on them stay in FP32"),
        flag("noDataTransfers", EXEC, "Do not copy inputs and outputs in each run"),
        flag("includeDataTransfers", EXEC, "Copy them, as is the default"),
        flag("exposeDMA", EXEC, "Do not overlap the copies with computation"),
        flag("noSpinWait", EXEC, "Sleep while waiting for the GPU"),
        flag("infStreams streams=N", EXEC, "Run this many contexts at once (1)"),
        flag("threads", EXEC, "One host thread for each of them"),
        flag("sleepTime=MS", EXEC, "Wait before the first run"),
        flag("idleTime=MS", EXEC, "Wait between runs"),
        flag("timeDeserialize", EXEC, "Time the loading, and stop"),
    ]),
    ("Reports", &[
        flag("avgRuns=N", EXEC, "Runs in each line of averages (10)"),
        flag("percentile=P[,P]", EXEC, "The percentiles to report (90,95,99)"),
        flag("dumpProfile", EXEC, "Each layer's time, tactic and share of the device's ceilings"),
        flag("dumpOutput", EXEC, "The outputs of the last run"),
        flag("dumpLayerInfo", EXEC, "The fused layers"),
        flag("dumpRefit", EXEC, "The weights that refit can replace by name"),
        flag("dumpOptimizationProfile", EXEC, "The profiles"),
        flag("dumpRawBindingsToFile", EXEC, "Each input and output as a .raw file in the current folder"),
        flag("exportTimes=FILE", EXEC, "Each run's times, as JSON"),
        flag("exportProfile=FILE", EXEC, "The layers' times, as JSON"),
        flag("exportOutput=FILE", EXEC, "The outputs, as JSON"),
        flag("exportLayerInfo=FILE", EXEC, "The fused layers, as JSON"),
        flag("profilingVerbosity nvtxMode=LEVEL", EXEC, "detailed gives layers as objects, and not only by name"),
        flag("json", INSPECT, "Print JSON"),
        flag("html=FILE", INSPECT, "Time the layers here, and write a page with the graph and a roofline plot"),
        flag("verbose", ALL, "Say more"),
        flag("help h", ALL, "Print this"),
        flag("version V", ALL, "Print the release"),
    ]),
    ("Device", &[
        flag("backend=auto|cuda|cpu", DEVICE, "auto takes a GPU if there is one; the default is TENSORKILN_BACKEND, or auto"),
        flag("device=N", DEVICE | DOCTOR | SELFTEST, "Which GPU (0)"),
        flag("report=FILE", SELFTEST, "Run a shorter test, time a few models, and write it all down for a bug report"),
        flag("from=N", SELFTEST, "Start at this test"),
        flag("cpuThreads=N", DEVICE, "How many threads the CPU backend uses (all cores)"),
    ]),
    ("", &[
        implied("explicitBatch explicitPrecision", "shapes and types are always explicit"),
        implied("useCudaGraph", "runs on a GPU are always replayed as CUDA graphs"),
        implied("useSpinWait", "waiting spins unless --noSpinWait is given"),
        implied("separateProfileRun", "layers are always timed in a run of their own"),
        implied("versionCompatible vc", "every engine loads in later releases"),
        implied("refit", "every engine can be refitted"),
        implied("allowGPUFallback", "no layer is placed on a DLA"),
        inert("calibProfile minShapesCalib optShapesCalib maxShapesCalib=VALUE...", "calibration takes its shapes from --calibData"),
        inert("int4", "4-bit weights always stay packed where there is a kernel, and --weightBits=4 quantizes float ones"),
        inert("sparsity=MODE", "there are no sparse kernels, and weights are left as they are"),
        inert("preview=LIST...", "it switches features of TensorRT"),
        inert("avgTiming minTiming maxTactics=N...", "--builderOptimizationLevel sets the effort of tuning"),
        inert("tilingOptimizationLevel l2LimitForTiling decomposableAttentions=VALUE...", OWN_KERNELS),
        inert("nativeInstanceNorm ni pluginInstanceNorm pi directIO distributiveIndependence", OWN_KERNELS),
        inert("noCompilationCache", "TENSORKILN_CACHE names the folder of compiled kernels"),
        inert("noCudaGraph", "runs on a GPU are always replayed as CUDA graphs"),
        inert("excludeLeanRuntime", "there is one runtime"),
        inert("useRuntime leanDLLPath tempdir tempfileControls=VALUE...", "there is one runtime"),
        inert("runtimePlatform=NAME", "an engine loads on every platform"),
        inert("asyncFileReader", "engine files are mapped"),
        inert("useManagedMemory", "inputs and outputs are in device memory"),
        inert("persistentCacheRatio=X", "the GPU's cache policy is left as it is"),
        inert("allocationStrategy=NAME", "activation memory follows the shapes in use"),
        inert("allowWeightStreaming", "all weights stay on the device"),
        inert("weightStreamingBudget=SIZE", "all weights stay on the device"),
        inert("monitorMemory timeRefit", "there is no such report"),
        refused("stripWeights weightless stripAllWeights", "an engine always holds its weights"),
        refused("uff uffInput=VALUE...", "UFF models are not read; convert the model to ONNX"),
        refused("uffNHWC", "UFF models are not read; convert the model to ONNX"),
        inert("ignoreParsedPluginLibs", "a model never makes tensorkiln load a library"),
        refused("setPluginsToSerialize safetyPlugins=LIB...", "an engine holds no host code; pass --plugins=LIB wherever it loads"),
        refused("enablePluginOverride", "standard operators are never replaced"),
        refused("useDLACore layerDeviceTypes=VALUE...", "there is no DLA backend; leave the flag out to use the GPU"),
        refused("buildDLAStandalone uint8AsymmetricQuantizationDLA reportCapabilityDLA adjustForDLA", "there is no DLA backend"),
        refused("safe consistency restricted dumpKernelText cpuOnly", "there is no safety runtime"),
        refused("markDebug saveDebugTensors saveAllDebugTensors=VALUE...", "`tensorkiln verify` finds the layer that departs"),
        refused("markUnfusedTensorsAsDebugTensors", "`tensorkiln verify` finds the layer that departs"),
        refused("loadRefOutputs refPair accuracyThreshold accuracyAlgorithm atol rtol=VALUE...", "`tensorkiln verify` compares outputs"),
        refused("tuneBuildRoutes tuneBuildRouteFile tuningSearch tuningCacheFile tuningResultFile tuningTimeOut setBuildRoute remoteAutoTuningConfig=VALUE...", "--builderOptimizationLevel sets the effort of tuning"),
        refused("saveAllEngines dryRun continue helpBuildRoute", "--builderOptimizationLevel sets the effort of tuning"),
    ]),
];

pub fn all() -> impl Iterator<Item = &'static Flag> {
    SECTIONS.iter().flat_map(|section| section.1)
}

pub fn help(command: &Command) -> String {
    let mut text = String::from("Usage:\n");
    for Command { name, operands, about, .. } in COMMANDS.iter().filter(|c| command.id == EXEC || c.id == command.id) {
        let words: Vec<_> = ["tensorkiln", name, operands, "[flags]"].into_iter().filter(|w| !w.is_empty()).collect();
        text += &format!("  {:<40}{about}\n", words.join(" "));
    }
    for (title, flags) in SECTIONS {
        let mut heading = format!("\n{title}:\n");
        for flag in flags.iter().filter(|flag| flag.commands & command.id != 0) {
            if let Effect::Works(help) = flag.effect {
                let value = flag.placeholder().map(|value| format!("={}", value.trim_end_matches('.')));
                let usage = format!("{}{}", flag.name(), value.unwrap_or_default());
                text += &format!("{}  --{usage:<38}{help}\n", std::mem::take(&mut heading));
            }
        }
    }
    if command.id == EXEC {
        text +=
            "\ntrtexec's other flags are known too: each says that it always holds, has no effect, or is refused.\n";
    }
    text
}
