//! The shape flags: what to build for, and what to run.

use tensorkiln::{IoTensor, OptimizationProfile, Result, Tensor, shape_text};
use tk_ir::ensure;

use crate::args::{Args, about};
use crate::{Call, values};

pub type Shapes = Vec<(String, Vec<usize>)>;
const BOUNDS: [&str; 3] = ["minShapes", "optShapes", "maxShapes"];

/// The shapes to run: those of `--shapes`, or else the inputs whose first axis alone is dynamic, at `--batch`.
pub fn run_shapes(args: &Args, inputs: &[IoTensor]) -> Result<Shapes> {
    let lists = args.values("shapes").map(values::shapes).collect::<Result<Vec<_>>>().map_err(about("shapes"))?;
    let shapes = if lists.is_empty() { batched(inputs, args.number("batch")?) } else { lists.concat() };
    values::require_known(&shapes, inputs).map_err(about("shapes"))?;
    Ok(shapes)
}

/// The values that `--shapes`, or else a profile's flag, gives to an input that holds a shape.
pub fn shape_contents(args: &Args, input: &IoTensor) -> Option<Tensor> {
    let lists = ["shapes", "optShapes", "maxShapes", "minShapes"].into_iter().flat_map(|flag| args.values(flag));
    lists.flat_map(values::shapes).find_map(|shapes| values::contents(input, values::lookup(&shapes, &input.name)?))
}

fn batched(inputs: &[IoTensor], batch: Option<usize>) -> Shapes {
    let one = |input: &IoTensor| {
        let [None, rest @ ..] = input.shape.as_slice() else { return None };
        Some((input.name.clone(), [batch].iter().chain(rest).copied().collect::<Option<_>>()?))
    };
    inputs.iter().filter_map(one).collect()
}

/// The minimum, tuned and maximum shapes of each profile, as given.
fn given_bounds(args: &Args, inputs: &[IoTensor]) -> Result<Vec<[Shapes; 3]>> {
    let mut profiles: Vec<(usize, [Shapes; 3])> = Vec::new();
    for (flag, value) in args.in_order() {
        if flag == "profile" {
            profiles.push((values::number(value).map_err(about(flag))?, Default::default()));
        } else if let Some(bound) = BOUNDS.iter().position(|name| *name == flag) {
            if profiles.is_empty() {
                ensure!(!args.has("profile"), "--{flag} must follow the --profile=N that it belongs to");
                profiles.push(Default::default());
            }
            let shapes = values::shapes(value).map_err(about(flag))?;
            values::require_known(&shapes, inputs).map_err(about(flag))?;
            let last = profiles.len() - 1;
            profiles[last].1[bound].extend(shapes);
        }
    }
    profiles.sort_by_key(|profile| profile.0);
    let numbered = profiles.iter().enumerate().all(|(position, profile)| position == profile.0);
    ensure!(numbered, "--profile: the numbers must run from 0, with no gap or repeat");
    if profiles.is_empty() {
        let run = run_shapes(args, inputs)?;
        let limit = batched(inputs, args.number("maxBatch")?.filter(|_| !args.has("shapes")));
        let bounds = if limit.is_empty() {
            [run.clone(), run.clone(), run]
        } else {
            [batched(inputs, Some(1)), [limit.clone(), run].concat(), limit]
        };
        profiles.push((0, bounds));
    }
    Ok(profiles.into_iter().map(|profile| profile.1).collect())
}

pub fn profiles(call: &Call, inputs: &[IoTensor]) -> Result<Vec<OptimizationProfile>> {
    for flag in ["batch", "maxBatch"] {
        if call.args.has(flag) && (call.args.has("shapes") || batched(inputs, Some(1)).is_empty()) {
            call.console.warn(format!("--{flag} has no effect: the model and the shape flags set the batch size"));
        }
    }
    if BOUNDS.iter().any(|flag| call.args.has(flag)) && !call.args.has("shapes") {
        call.warn_unread("maxBatch", "the shape flags set the largest batch");
    }
    let one = |bounds: [Shapes; 3]| {
        let mut profile = OptimizationProfile::default();
        for input @ IoTensor { name, .. } in inputs {
            let is_shape = |numbers: &&Vec<usize>| values::contents(input, numbers).is_none();
            let given =
                |bound: usize| values::lookup(&bounds[bound], name).filter(is_shape).map(|shape| (bound, shape));
            let fill = |order: [usize; 3]| {
                let (from, shape) = order.into_iter().find_map(given)?;
                if from != order[0] {
                    call.console.warn(format!(
                        "{} is being broadcasted to {} for tensor {name}",
                        BOUNDS[from], BOUNDS[order[0]]
                    ));
                }
                Some(shape)
            };
            if let [Some(min), Some(opt), Some(max)] = [[0, 1, 2], [1, 2, 0], [2, 1, 0]].map(fill) {
                profile.set_shape(name, min, opt, max)?;
            }
        }
        Ok(profile)
    };
    given_bounds(&call.args, inputs)?.into_iter().map(one).collect()
}

/// The profile's usual shape for an input, or else its own with 1 on dynamic axes.
pub fn tuned_shape(input: &IoTensor, profile: &OptimizationProfile) -> Vec<usize> {
    let declared = || input.shape.iter().map(|size| size.unwrap_or(1)).collect();
    profile.shape(&input.name).map_or_else(declared, |range| range.opt.clone())
}

/// `NAME:1x3x224x224`, as the shape flags read it.
pub fn shape_argument(name: &str, shape: &[usize]) -> String {
    let quote = if name.contains([',', ' ']) { "'" } else { "" };
    format!("{quote}{name}{quote}:{}", shape_text(shape))
}
