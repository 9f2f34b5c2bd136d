//! `tensorkiln check`: what a model takes and gives, and what stands in its way, with no build.

use tensorkiln::{IoTensor, OptimizationProfile, Result, ShapeRange, shape_text};

use crate::console::say;
use crate::{Call, build, shapes};

/// A profile as flags, unless it is empty.
fn as_flags(profile: &OptimizationProfile, inputs: &[IoTensor]) -> Option<String> {
    let flag = |name: &str, bound: fn(&ShapeRange) -> &[usize]| {
        let dynamic = inputs
            .iter()
            .filter_map(|input| Some(shapes::shape_argument(&input.name, bound(profile.shape(&input.name)?))));
        let shapes = dynamic.collect::<Vec<_>>().join(",");
        // Single quotes keep a name from the model as text in a POSIX shell.
        let plain = shapes.chars().all(|c| c.is_alphanumeric() || "_-.:,/".contains(c));
        let quoted = if plain { shapes } else { format!("'{}'", shapes.replace('\'', r"'\''")) };
        (!quoted.is_empty()).then(|| format!("--{name}={quoted}"))
    };
    Some(
        [
            flag("minShapes", |range| &range.min)?,
            flag("optShapes", |range| &range.opt)?,
            flag("maxShapes", |range| &range.max)?,
        ]
        .join(" "),
    )
}

pub fn check(call: &Call) -> Result<()> {
    call.warn_unread("backend device cpuThreads", "a check uses no device; --target names the GPU to check for");
    let network = build::network(call, &call.args.operand())?;
    let show = |role: &str, tensors: &[IoTensor]| {
        tensors
            .iter()
            .for_each(|tensor| say(format!("{role} {}: {} {}", tensor.name, tensor.dtype, shape_text(&tensor.shape))));
    };
    show("Input", &network.inputs());
    let config = build::config(call, &network)?;
    let findings = network.check(&config)?;
    show("Output", &findings.outputs);
    if let Some(flags) =
        as_flags(&findings.suggested_profile, &network.inputs()).filter(|_| config.profiles == [Default::default()])
    {
        say("With no shape flags the engine takes any shape. To tune for yours, adapt these:");
        say(format!("  {flags}"));
    }
    findings.host_layers.iter().for_each(|layer| say(format!("On a GPU, this runs on the host: {layer}")));
    findings.slow_cpu_layers.iter().for_each(|layer| say(format!("On the CPU, this is slow: {layer}")));
    say(format!("All {} nodes can be built.", network.layers().len()));
    Ok(())
}
