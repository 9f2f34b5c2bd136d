//! `tensorkiln run`: one run on tensors from files.

use std::path::{Path, PathBuf};

use tensorkiln::{Error, IoTensor, Result, SerializedEngine, Tensor, shape_text};

use crate::console::say;
use crate::tensor_files::{self, has_extension, stem};
use crate::{Call, args, report, values};

/// A tensor, where it came from, and the names that it may go by, the most telling first.
pub struct Found {
    file: PathBuf,
    names: Vec<String>,
    tensor: Tensor,
}

pub fn in_file(file: &Path) -> Result<Vec<Found>> {
    let found = |(name, tensor): tensor_files::Named| {
        let name = if name.is_empty() { stem(file) } else { name };
        Found { file: file.to_owned(), names: vec![name, stem(file)], tensor }
    };
    Ok(tensor_files::read(file)?.into_iter().map(found).collect())
}

/// The folder's tensors whose file names `wanted` accepts.
pub fn in_folder(folder: &Path, wanted: impl Fn(&str) -> bool) -> Result<Vec<Found>> {
    let files = tensor_files::list(folder)?.into_iter().filter(|file| wanted(&stem(file)));
    Ok(files.map(|file| in_file(&file)).collect::<Result<Vec<_>>>()?.into_iter().flatten().collect())
}

/// Everything that `--inputs` names.
pub fn given_inputs(call: &Call) -> Result<Vec<Found>> {
    let mut found = Vec::new();
    for value in call.args.values("inputs") {
        let items = if args::path(value).exists() { vec![value] } else { values::items(value).collect() };
        for item in items {
            let path = args::path(item);
            match values::pair(item) {
                _ if path.is_dir() => found.extend(in_folder(&path, |stem| !stem.starts_with("output"))?),
                Ok((name, file)) if !path.exists() && args::path(file).is_file() => {
                    let file = args::path(file);
                    let (_, tensor) = tensor_files::read_one(&file)?;
                    found.push(Found { file, names: vec![name.into()], tensor });
                }
                _ => found.extend(in_file(&path)?),
            }
        }
    }
    Ok(found)
}

/// Puts the tensors in the order of `wanted`: by name, or else by the K of `input_K`, `output_K` or
/// `arr_K`. A lone tensor fits a lone place whatever its name.
pub fn arrange(found: Vec<Found>, wanted: &[IoTensor]) -> Result<Vec<Tensor>> {
    let names: Vec<&String> = wanted.iter().map(|tensor| &tensor.name).collect();
    let mut placed: Vec<Option<Found>> = names.iter().map(|_| None).collect();
    let lone = found.len() == 1 && names.len() == 1;
    for one in found {
        let by_name = || one.names.iter().find_map(|name| names.iter().position(|other| *other == name));
        let number =
            || ["input_", "output_", "arr_"].iter().find_map(|prefix| one.names[0].strip_prefix(prefix)?.parse().ok());
        let Some(position) = by_name().or_else(number).filter(|&position| position < names.len()).or(lone.then_some(0))
        else {
            let name = &one.names[0];
            let file = one.file.display();
            return Err(Error::Invalid(format!(
                "{name:?} in {file} is none of {names:?}; say which it is, as in --inputs=NAME:FILE"
            )));
        };
        if let Some(other) = &placed[position] {
            return Err(Error::Invalid(format!(
                "both {} and {} give {:?}",
                other.file.display(),
                one.file.display(),
                names[position]
            )));
        }
        placed[position] = Some(one);
    }
    let take = |(one, IoTensor { name, dtype, shape, .. }): (Option<Found>, &IoTensor)| {
        let missing =
            || Error::Invalid(format!("no file gives {name:?} ({dtype} {}); add it with --inputs", shape_text(shape)));
        one.map(|one| one.tensor).ok_or_else(missing)
    };
    placed.into_iter().zip(wanted).map(take).collect()
}

fn print(output: &IoTensor, tensor: &Tensor) {
    const MOST_VALUES: usize = 200;
    say(format!("{}: {} {}", output.name, tensor.dtype(), shape_text(tensor.shape())));
    let values = report::values_text(tensor);
    let row = if tensor.shape().len() > 1 { tensor.shape()[tensor.shape().len() - 1] } else { values.len() };
    values[..values.len().min(MOST_VALUES)].chunks(row.max(1)).for_each(|row| say(format!("  {}", row.join(" "))));
    if values.len() > MOST_VALUES {
        say(format!("  ... {} more; --outputs=FILE.npz writes them all", values.len() - MOST_VALUES));
    }
}

pub fn run(call: &Call) -> Result<()> {
    let serialized = SerializedEngine::open(call.args.operand())?;
    let found = given_inputs(call)?;
    let extension = if found.iter().all(|one| has_extension(&one.file, "pb")) { "pb" } else { "npy" };
    let destination = call.args.path("outputs");
    found.iter().try_for_each(|one| call.files.will_read(&one.file, "an input"))?;
    let inputs = arrange(found, serialized.inputs())?;

    let profile = call.args.number("useProfile")?.unwrap_or(serialized.profile_for(&inputs));
    let engine = call.runtime(&call.device()?).deserialize(&serialized)?;
    call.console.clear_progress();
    let outputs = engine.create_context(profile)?.run(&inputs)?;
    match destination {
        Some(path) => tensor_files::write(&call.files, &path, extension, engine.outputs(), &outputs)?,
        None => engine.outputs().iter().zip(&outputs).for_each(|(output, tensor)| print(output, tensor)),
    }
    Ok(())
}
