//! The inputs of a timed or verified run: made up, or those of `--loadInputs`.

use std::path::{Path, PathBuf};

use tensorkiln::{
    Error, IoTensor, OptimizationProfile, Result, SerializedEngine, ShapeRange, Tensor, UNBOUNDED, shape_text,
};
use tk_ir::ensure;

use crate::args::{self, about};
use crate::{Call, made_up, shapes, tensor_files, values};

/// What an axis that takes any size gets, if the model allows it.
#[derive(Clone, Copy, PartialEq)]
pub enum OpenAxes {
    /// As in trtexec.
    One,
    AsTuned,
}

/// The shape to run for each input, and whether it had to be guessed.
fn shapes_to_run(call: &Call, engine: &SerializedEngine, open_axes: OpenAxes) -> Result<(Vec<Vec<usize>>, Vec<bool>)> {
    let flags = shapes::run_shapes(&call.args, engine.inputs())?;
    let ranges = engine.profile(call.profile()?)?;
    let from_flags =
        |input: &IoTensor| values::lookup(&flags, &input.name).filter(|shape| values::contents(input, shape).is_none());
    let default = |range: &ShapeRange| {
        let size = |(&opt, &max)| if max == UNBOUNDED && open_axes == OpenAxes::One { 1 } else { opt };
        range.opt.iter().zip(&range.max).map(size).collect()
    };
    let inputs = engine.inputs().iter().zip(ranges);
    let wanted: Vec<_> =
        inputs.map(|(input, range)| from_flags(input).cloned().unwrap_or_else(|| default(range))).collect();
    let given: Vec<bool> = engine.inputs().iter().map(|input| from_flags(input).is_some()).collect();
    let guessed = ranges.iter().zip(&given).map(|(range, given)| !given && range.max.contains(&UNBOUNDED)).collect();
    // Where no shapes suit the model, the run says why.
    Ok((engine.nearest_shapes(call.profile()?, &wanted, &given).unwrap_or(wanted), guessed))
}

fn files(call: &Call, inputs: &[IoTensor]) -> Result<Vec<(String, PathBuf)>> {
    let files = call.args.pairs("loadInputs", |file| Ok(args::path(file)))?;
    values::require_known(&files, inputs).map_err(about("loadInputs"))?;
    Ok(files)
}

/// A tensor file, or else raw bytes of this shape, in the input's layout.
fn load(file: &Path, input @ IoTensor { name, dtype, .. }: &IoTensor, shape: &[usize]) -> Result<Tensor> {
    if tensor_files::is_tensor_file(file) {
        let tensor = tensor_files::read_one(file)?.1;
        ensure!(
            tensor.dtype() == *dtype,
            "{} holds {}, but input {name:?} must be {dtype}",
            file.display(),
            tensor.dtype()
        );
        return Ok(tensor);
    }
    input
        .unpack(shape, std::fs::read(file).map_err(Error::file("read", file))?)
        .map_err(|why| Error::Invalid(format!("Unexpected file size for input file: {}: {why}", file.display())))
}

pub fn for_run(call: &Call, engine: &SerializedEngine, open_axes: OpenAxes) -> Result<Vec<Tensor>> {
    let files = files(call, engine.inputs())?;
    let (all_shapes, guessed) = shapes_to_run(call, engine, open_axes)?;
    let one = |(position, input): (usize, &IoTensor)| {
        let shape = &all_shapes[position];
        let name = &input.name;
        let file = values::lookup(&files, &input.name);
        if let Some(contents) = shapes::shape_contents(&call.args, input).filter(|_| file.is_none()) {
            call.console.info(format!("Using the values of the shape flags for input {name}"));
            return Ok(contents);
        }
        call.console.info(match file {
            Some(file) => format!("Using values loaded from {} for input {name}", file.display()),
            None => format!("Using random values for input {name}"),
        });
        if guessed[position]
            && open_axes == OpenAxes::One
            && !file.is_some_and(|file| tensor_files::is_tensor_file(file))
        {
            call.console.warn(format!(
                "Dynamic dimensions required for input: {name}, but no shapes were provided. \
                 Automatically overriding shape to: {} for this run; the engine still takes any shape",
                shape_text(shape)
            ));
        }
        file.map_or_else(|| made_up::input(engine.inputs(), &all_shapes, position), |file| load(file, input, shape))
    };
    engine.inputs().iter().enumerate().map(one).collect()
}

/// The files of `--loadInputs` as a sample for the builder, if every input has one.
pub fn sample(call: &Call, inputs: &[IoTensor], profile: &OptimizationProfile) -> Result<Option<Vec<Tensor>>> {
    let files = files(call, inputs)?;
    let given = shapes::run_shapes(&call.args, inputs)?;
    let one = |input: &IoTensor| {
        let shape = values::lookup(&given, &input.name).cloned().unwrap_or_else(|| shapes::tuned_shape(input, profile));
        Some(load(values::lookup(&files, &input.name)?, input, &shape))
    };
    inputs.iter().map(one).collect::<Option<Result<_>>>().transpose()
}
