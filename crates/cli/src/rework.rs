//! `tensorkiln retarget` and `tensorkiln refit`: a new engine from an old one.

use tensorkiln::{Error, Result, SerializedEngine};

use crate::console::say;
use crate::{Call, build, tensor_files};

pub fn retarget(call: &Call) -> Result<()> {
    let path = call.args.operand();
    let targets = build::targets(&call.args);
    let builder = call.builder(&call.device()?);
    let engine = SerializedEngine::open(&path)?;
    let retargeted = build::with_timing_cache(call, |cache| builder.retarget(&engine, &targets, cache))?;
    let destination = call.args.path("saveEngine").unwrap_or(path);
    retargeted.save(&destination)?;
    say(format!("{} has plans for {}", destination.display(), retargeted.targets().join(", ")));
    Ok(())
}

pub fn refit(call: &Call) -> Result<()> {
    let args = &call.args;
    let usage =
        || Error::Invalid("refit needs --saveEngine=FILE, and either --onnx=MODEL or --weights=FILE.npz".into());
    let destination = args.path("saveEngine").ok_or_else(usage)?;
    let builder = call.builder(&call.device()?);
    let engine = SerializedEngine::open(args.operand())?;
    let refitted = match (args.path("onnx"), args.path("weights")) {
        (Some(model), None) => builder.refit(&engine, &build::onnx(call, &model)?)?,
        (None, Some(weights)) => {
            builder.refit_weights(&engine, &tensor_files::read(&weights)?.into_iter().collect())?
        }
        _ => return Err(usage()),
    };
    refitted.save(&destination)?;
    say(format!("{} has the new weights", destination.display()));
    Ok(())
}
