//! `tensorkiln verify`: is the engine's answer right, and if not, where does it go wrong?

use std::path::{Path, PathBuf};

use tensorkiln::{Engine, Error, Result, Tensor, TimingCache, relative_error};
use tk_ir::ensure;

use crate::console::say;
use crate::{Call, build, inputs, inspect, int8, run, values};

struct Trial {
    title: String,
    inputs: Vec<Tensor>,
    /// Those of an ONNX test folder.
    expected: Option<Vec<Tensor>>,
}

fn stored_trials(folder: &Path, engine: &Engine) -> Result<Vec<Trial>> {
    let sets = (0..).map(|number| folder.join(format!("test_data_set_{number}"))).take_while(|set| set.is_dir());
    let trial = |set: PathBuf| {
        let read = |role: &str, wanted| run::arrange(run::in_folder(&set, |stem| stem.starts_with(role))?, wanted);
        Ok(Trial {
            title: set.display().to_string(),
            inputs: read("input", engine.inputs())?,
            expected: Some(read("output", engine.outputs())?),
        })
    };
    sets.map(trial).collect()
}

fn own_trial(call: &Call, engine: &Engine) -> Result<Trial> {
    if call.args.has("inputs") {
        return Ok(Trial {
            title: "given inputs".into(),
            inputs: run::arrange(run::given_inputs(call)?, engine.inputs())?,
            expected: None,
        });
    }
    if call.args.has("loadInputs") {
        return Ok(Trial { title: "loaded inputs".into(), inputs: inputs::for_timing(call, engine)?, expected: None });
    }
    let shapes = build::run_shapes(&call.args, engine.inputs())?;
    let inputs = engine.inputs().iter().zip(engine.profile(0)?).enumerate();
    let inputs = inputs.map(|(seed, (input, range))| {
        inputs::random(input.dtype, values::lookup(&shapes, &input.name).unwrap_or(&range.opt), seed)
    });
    Ok(Trial { title: "random inputs".into(), inputs: inputs.collect::<Result<_>>()?, expected: None })
}

fn verify_with(call: &Call, cache: &mut TimingCache) -> Result<()> {
    let operand = call.args.operand();
    let network = build::network(call, &if operand.is_dir() { operand.join("model.onnx") } else { operand.clone() })?;
    let mut config = build::config(call, &network)?;
    let device = call.device()?;
    let precision = config.precision;
    let exact = !(precision.fp16 || precision.bf16 || config.int8.is_some() || (precision.tf32 && !device.is_cpu()));
    let tolerance = call.args.number("tolerance")?.unwrap_or(if exact { 1e-4 } else { 2e-2 });
    ensure!(tolerance >= 0.0, "--tolerance must be zero or more");
    let builder = call.builder(&device);
    int8::write_cache(call, &builder, &network, &mut config)?;
    let engine = call.runtime(&device).deserialize(&builder.build_with_cache(&network, &config, cache)?)?;
    call.console.clear_progress();

    let mut trials = if call.args.has("inputs") { Vec::new() } else { stored_trials(&operand, &engine)? };
    if trials.is_empty() {
        trials.push(own_trial(call, &engine)?);
    }
    for Trial { title, inputs, expected } in trials {
        let mut context = engine.create_context(engine.profile_for(&inputs))?;
        let got = context.run(&inputs)?;
        say(format!("{title}, against {}:", if expected.is_some() { "the stored outputs" } else { "the interpreter" }));
        let mut passed = true;
        for ((output, got), expected) in
            engine.outputs().iter().zip(&got).zip(expected.map_or_else(|| network.interpret(&inputs), Ok)?)
        {
            let error = relative_error(got, &expected);
            passed &= error <= tolerance;
            say(format!(
                "  {}: relative error {error:.1e} ({})",
                output.name,
                if error <= tolerance { "ok" } else { "too large" }
            ));
        }
        if !passed {
            let departure = builder.find_departure(&network, &config, cache, &context.layers()?, &inputs, tolerance)?;
            call.console.clear_progress();
            let place = match departure {
                Some(found) => format!(
                    "the first layer that departs, by {:.1e}, is\n{}\n--layerPrecisions=NAME:fp32 keeps a layer in FP32, and a build with --loadInputs finds those that overflow",
                    found.error,
                    inspect::layer_line(&found.layer)
                ),
                None => "no layer departs from the interpreter when the network ends there".into(),
            };
            return Err(Error::Invalid(format!("the error is over {tolerance:.1e}; {place}")));
        }
    }
    say(format!("All outputs are within {tolerance:.1e}."));
    Ok(())
}

pub fn verify(call: &Call) -> Result<()> {
    build::with_timing_cache(call, |cache| verify_with(call, cache))
}
