//! Inputs for timing: random ones, or those of `--loadInputs`.

use std::path::{Path, PathBuf};

use half::{bf16, f16};
use tensorkiln::{
    DType, Error, IoTensor, OptimizationProfile, Result, SerializedEngine, Tensor, UNBOUNDED, shape_text,
};
use tk_ir::ensure;

use crate::args::{self, about};
use crate::{Call, build, tensor_files, values};

/// Uniform values from a fixed seed, in trtexec's ranges: floats from -1 to 1, and any byte for the rest.
pub fn random(dtype: DType, shape: &[usize], seed: usize) -> Result<Tensor> {
    let mut bytes =
        tk_ir::memory::zeroed::<u8>(shape.iter().fold(dtype.size(), |bytes, &size| bytes.saturating_mul(size)))?;
    let mut state = (seed as u64 + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    for element in bytes.chunks_exact_mut(dtype.size()) {
        state = state.wrapping_mul(6_364_136_223_846_793_005).wrapping_add(1_442_695_040_888_963_407);
        let float = (state >> 40) as f32 / (1 << 23) as f32 - 1.0;
        let bits = match dtype {
            DType::Bool => state >> 63,
            DType::F16 => f16::from_f32(float).to_bits().into(),
            DType::BF16 => bf16::from_f32(float).to_bits().into(),
            DType::F32 => float.to_bits().into(),
            DType::F64 => f64::from(float).to_bits(),
            _ if dtype.is_signed_integer() => (state as i64 >> 56) as u64,
            _ => state >> 56,
        };
        element.copy_from_slice(&bits.to_le_bytes()[..element.len()]);
    }
    Ok(Tensor::from_bytes(dtype, shape, bytes)?)
}

/// The shape to time for each input: as given, or else as tuned, or 1 on an axis that takes any size.
fn shapes(call: &Call, engine: &SerializedEngine) -> Result<Vec<(Vec<usize>, bool)>> {
    let given = build::run_shapes(&call.args, engine.inputs())?;
    let inputs = engine.inputs().iter().zip(engine.profile(call.profile()?)?);
    let shapes = inputs.map(|(input, range)| match values::lookup(&given, &input.name) {
        Some(shape) => (shape.clone(), false),
        None => {
            let sizes = range.opt.iter().zip(&range.max).map(|(&opt, &max)| if max == UNBOUNDED { 1 } else { opt });
            (sizes.collect(), range.max.contains(&UNBOUNDED))
        }
    });
    Ok(shapes.collect())
}

fn files(call: &Call, inputs: &[IoTensor]) -> Result<Vec<(String, PathBuf)>> {
    let files = build::pairs(&call.args, "loadInputs", |file| Ok(args::path(file)))?;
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

pub fn for_timing(call: &Call, engine: &SerializedEngine) -> Result<Vec<Tensor>> {
    let files = files(call, engine.inputs())?;
    let one = |(position, (input, (shape, guessed))): (usize, (&IoTensor, (Vec<usize>, bool)))| {
        let name = &input.name;
        let file = values::lookup(&files, &input.name);
        if let Some(contents) = build::shape_contents(&call.args, input).filter(|_| file.is_none()) {
            call.console.info(format!("Using the values of the shape flags for input {name}"));
            return Ok(contents);
        }
        call.console.info(match file {
            Some(file) => format!("Using values loaded from {} for input {name}", file.display()),
            None => format!("Using random values for input {name}"),
        });
        if guessed && !file.is_some_and(|file| tensor_files::is_tensor_file(file)) {
            call.console.warn(format!(
                "Dynamic dimensions required for input: {name}, but no shapes were provided. \
                 Automatically overriding shape to: {}",
                shape_text(&shape)
            ));
        }
        file.map_or_else(|| random(input.dtype, &shape, position), |file| load(file, input, &shape))
    };
    engine.inputs().iter().zip(shapes(call, engine)?).enumerate().map(one).collect()
}

/// The profile's usual shape for an input, or else its own with 1 on dynamic axes.
pub fn tuned_shape(input: &IoTensor, profile: &OptimizationProfile) -> Vec<usize> {
    let declared = || input.shape.iter().map(|size| size.unwrap_or(1)).collect();
    profile.shape(&input.name).map_or_else(declared, |range| range.opt.clone())
}

/// The files of `--loadInputs` as a sample for the builder, if every input has one.
pub fn sample(call: &Call, inputs: &[IoTensor], profile: &OptimizationProfile) -> Result<Option<Vec<Tensor>>> {
    let files = files(call, inputs)?;
    let given = build::run_shapes(&call.args, inputs)?;
    let one = |input: &IoTensor| {
        let shape = values::lookup(&given, &input.name).cloned().unwrap_or_else(|| tuned_shape(input, profile));
        Some(load(values::lookup(&files, &input.name)?, input, &shape))
    };
    inputs.iter().map(one).collect::<Option<Result<_>>>().transpose()
}
