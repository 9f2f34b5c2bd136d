//! `tensorkiln check`: what a model takes and gives, and what stands in its way, with no build.

use tensorkiln::{IoTensor, Result, shape_text};

use crate::console::say;
use crate::{Call, build};

/// Shape flags to start from: a batch of 1 to 8, and usual sizes on the other dynamic axes.
fn suggestion(inputs: &[IoTensor]) -> Option<String> {
    let flag = |name: &str, batch: usize, other: usize| {
        let dynamic = inputs.iter().filter(|input| input.shape.contains(&None)).map(|input| {
            let sizes = input
                .shape
                .iter()
                .enumerate()
                .map(|(axis, size)| size.unwrap_or(if axis == 0 { batch } else { other }));
            build::shape_argument(&input.name, &sizes.collect::<Vec<_>>())
        });
        let shapes = dynamic.collect::<Vec<_>>().join(",");
        // Single quotes keep a name from the model as text in a POSIX shell.
        let plain = shapes.chars().all(|c| c.is_alphanumeric() || "_-.:,/".contains(c));
        let quoted = if plain { shapes } else { format!("'{}'", shapes.replace('\'', r"'\''")) };
        (!quoted.is_empty()).then(|| format!("--{name}={quoted}"))
    };
    Some([flag("minShapes", 1, 32)?, flag("optShapes", 1, 256)?, flag("maxShapes", 8, 512)?].join(" "))
}

pub fn check(call: &Call) -> Result<()> {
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
    if let Some(flags) = suggestion(&network.inputs()).filter(|_| config.profiles == [Default::default()]) {
        say("With no shape flags the engine takes any shape. To tune for yours, adapt these:");
        say(format!("  {flags}"));
    }
    findings.host_layers.iter().for_each(|layer| say(format!("On a GPU, this runs on the host: {layer}")));
    say(format!("All {} nodes can be built.", network.layers().len()));
    Ok(())
}
