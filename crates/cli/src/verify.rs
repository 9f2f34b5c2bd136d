//! `tensorkiln verify`: is the engine's answer right, and if not, where does it go wrong?

use std::path::{Path, PathBuf};

use tensorkiln::{
    BuilderConfig, DType, Departure, Device, Engine, Error, Network, Result, Tensor, TimingCache, difference,
};
use tk_ir::ensure;

use crate::console::say;
use crate::inputs::OpenAxes;
use crate::{Call, build, inputs, inspect, int8, run};

/// The default tolerances: in exact FP32, with TF32 or a type that the builder narrowed, and for a model that
/// itself rounds to 8 bits of precision, where one rounding that falls the other way is a whole step.
const EXACT_TOLERANCE: f64 = 1e-4;
const NARROWED_TOLERANCE: f64 = 2e-2;
const EIGHT_BIT_TOLERANCE: f64 = 5e-2;

struct Trial {
    title: String,
    inputs: Vec<Tensor>,
    expected: Vec<Tensor>,
}

impl Trial {
    fn interpreted(title: &str, inputs: Vec<Tensor>, network: &Network) -> Result<Self> {
        let expected = network.interpret(&inputs)?;
        Ok(Self { title: format!("{title}, against the interpreter"), inputs, expected })
    }
}

/// The data sets of an ONNX test folder. Stored outputs that came from another program's random numbers are no use.
fn stored_trials(folder: &Path, engine: &Engine, network: &Network, is_random: bool) -> Result<Vec<Trial>> {
    let sets = (0..).map(|number| folder.join(format!("test_data_set_{number}"))).take_while(|set| set.is_dir());
    let trial = |set: PathBuf| {
        let read = |role: &str, wanted| run::arrange(run::in_folder(&set, |stem| stem.starts_with(role))?, wanted);
        let inputs = read("input", engine.inputs())?;
        if is_random {
            return Trial::interpreted(&set.display().to_string(), inputs, network);
        }
        let title = format!("{}, against the stored outputs", set.display());
        Ok(Trial { title, inputs, expected: read("output", engine.outputs())? })
    };
    sets.map(trial).collect()
}

fn is_all_nan(tensor: &Tensor) -> bool {
    !tensor.is_empty() && tk_ir::memory::elements(tensor, Tensor::to_f64).all(f64::is_nan)
}

fn magnitudes(tensor: &Tensor) -> Result<Tensor> {
    if !tensor.dtype().is_float() {
        return Ok(tensor.clone());
    }
    let values = Tensor::new(tensor.shape(), tensor.to_f64().into_iter().map(f64::abs).collect());
    Ok(tk_reference::cast(&values, tensor.dtype())?)
}

fn own_trial(call: &Call, engine: &Engine, network: &Network) -> Result<Trial> {
    if call.args.has("inputs") {
        if !engine.options().precision.fp16 {
            call.warn_unread("loadInputs", "--inputs gives the inputs");
        }
        return Trial::interpreted("given inputs", run::arrange(run::given_inputs(call)?, engine.inputs())?, network);
    }
    let inputs = inputs::for_run(call, engine, OpenAxes::AsTuned)?;
    if call.args.has("loadInputs") {
        return Trial::interpreted("loaded inputs", inputs, network);
    }
    let trial = Trial::interpreted("made-up inputs", inputs, network)?;
    if !trial.expected.iter().any(is_all_nan) {
        return Ok(trial);
    }
    // The model may take a root or a logarithm of its input.
    let positive = trial.inputs.iter().map(magnitudes).collect::<Result<_>>()?;
    Trial::interpreted("made-up positive inputs", positive, network)
}

/// Prints each output's error, and says whether all are within the tolerance. Fails if agreement would prove nothing.
fn agrees(engine: &Engine, got: &[Tensor], trial: &Trial, tolerance: f64) -> Result<bool> {
    say(format!("{}:", trial.title));
    let mut passed = true;
    let mut unproved = Vec::new();
    for ((output, got), expected) in engine.outputs().iter().zip(got).zip(&trial.expected) {
        let difference = difference(got, expected);
        let verdict = if got.shape() != expected.shape() {
            format!("its shape is {:?}, and should be {:?}", got.shape(), expected.shape())
        } else if !difference.is_within(tolerance) && difference.worst.is_some() {
            format!("{difference} (too large)")
        } else if !difference.is_within(tolerance) {
            format!("error {:.1e} (too large)", difference.error())
        } else if expected.is_empty() {
            "empty".into()
        } else if difference.compared == 0 {
            unproved.push(&output.name);
            "nothing but NaN, as expected".into()
        } else {
            format!("error {:.1e} (ok)", difference.error())
        };
        say(format!("  {}: {verdict}", output.name));
        passed &= difference.is_within(tolerance);
    }
    if passed {
        let advice = "give typical inputs with --inputs";
        ensure!(
            unproved.is_empty(),
            "nothing was compared in {unproved:?}, which the model itself fills with NaN; {advice}"
        );
        ensure!(!got.iter().all(Tensor::is_empty), "nothing was compared, since every output is empty; {advice}");
    }
    Ok(passed)
}

fn narrows(config: &BuilderConfig) -> bool {
    config.precision.fp16 || config.precision.bf16 || config.int8.is_some()
}

fn uses_tf32(config: &BuilderConfig, device: &Device) -> bool {
    config.precision.tf32 && !device.is_cpu()
}

fn default_tolerance(network: &Network, config: &BuilderConfig, device: &Device) -> Result<f64> {
    Ok(match network.coarsest_type(config)? {
        DType::F32 if !narrows(config) && !uses_tf32(config, device) => EXACT_TOLERANCE,
        DType::F32 | DType::F16 => NARROWED_TOLERANCE,
        _ => EIGHT_BIT_TOLERANCE,
    })
}

fn explain(departure: Option<Departure>, config: &BuilderConfig, device: &Device) -> String {
    let Some(Departure { layer, error, .. }) = departure else {
        return "no layer departs from the interpreter when the network ends there".into();
    };
    let advice = if narrows(config) {
        "--layerPrecisions=NAME:fp32 keeps a layer in FP32, and a build with --loadInputs finds those that overflow"
    } else if uses_tf32(config, device) {
        "--noTF32 makes FP32 arithmetic exact"
    } else {
        "the engine has the model's own types, so either this layer magnifies rounding errors or tensorkiln has a bug"
    };
    format!("the first layer that departs, by {error:.1e}, is\n{}\n{advice}", inspect::layer_line(&layer))
}

fn verify_with(call: &Call, cache: &mut TimingCache) -> Result<()> {
    let operand = call.args.operand();
    let model = if operand.is_dir() { operand.join("model.onnx") } else { operand.clone() };
    let mut network = build::network(call, &model)?;
    let is_random = network.seed_random_layers();
    let device = call.device()?;
    let mut config = build::config_on(&device, call, &network)?;
    let tolerance = call.args.number("tolerance")?.map_or_else(|| default_tolerance(&network, &config, &device), Ok)?;
    ensure!(tolerance >= 0.0 && tolerance.is_finite(), "--tolerance must be a number from zero up");
    let builder = call.builder(&device);
    int8::write_cache(call, &builder, &network, &mut config)?;
    let engine = call.runtime(&device).deserialize(&builder.build_with_cache(&network, &config, cache)?)?;
    call.console.clear_progress();

    let has_inputs = call.args.has("inputs") || call.args.has("loadInputs");
    let mut trials = if has_inputs { Vec::new() } else { stored_trials(&operand, &engine, &network, is_random)? };
    if trials.is_empty() {
        trials.push(own_trial(call, &engine, &network)?);
    }
    for trial in trials {
        let mut context = engine.create_context(engine.profile_for(&trial.inputs))?;
        let got = context.run(&trial.inputs)?;
        if !agrees(&engine, &got, &trial, tolerance)? {
            let layers = context.layers()?;
            let departure = builder.find_departure(&network, &config, cache, &layers, &trial.inputs, tolerance)?;
            call.console.clear_progress();
            let place = explain(departure, &config, &device);
            return Err(Error::Invalid(format!("the error is over {tolerance:.1e}; {place}")));
        }
    }
    say(format!("All outputs are within {tolerance:.1e}."));
    Ok(())
}

pub fn verify(call: &Call) -> Result<()> {
    build::with_timing_cache(call, |cache| verify_with(call, cache))
}
