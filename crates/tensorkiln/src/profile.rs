//! From the shape ranges that users give to the complete profiles that an engine stores.

use std::collections::{BTreeMap, HashMap};

use tk_engine::Profile;
use tk_import::{Axis, Input};
use tk_ir::{Dim, Graph, Port, Sizes, Symbol, ensure};

use crate::error::name_list;
use crate::shape_search::nearest_valid;
use crate::{Error, Result, ShapeRange, UNBOUNDED, shape_text};

/// The shapes that inputs may take, and those to tune for. An input that is left out takes any shape.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct OptimizationProfile(BTreeMap<String, ShapeRange>);

impl OptimizationProfile {
    pub fn set_shape(&mut self, input: &str, min: &[usize], opt: &[usize], max: &[usize]) -> Result<()> {
        let ordered = |a: &[usize], b: &[usize]| a.len() == b.len() && a.iter().zip(b).all(|(a, b)| a <= b);
        let [least, tuned, most] = [min, opt, max].map(shape_text);
        ensure!(
            ordered(min, opt) && ordered(opt, max),
            "the shapes of {input:?} must have one rank and min <= opt <= max, but are {least}, {tuned} and {most}"
        );
        ensure!(max.iter().all(|&size| size <= UNBOUNDED), "the shape {most} of {input:?} is too large");
        self.0.insert(input.into(), ShapeRange { min: min.into(), opt: opt.into(), max: max.into() });
        Ok(())
    }

    pub fn shape(&self, input: &str) -> Option<&ShapeRange> {
        self.0.get(input)
    }
}

/// For each input that some profile bounds, the least and greatest size on each axis over all profiles.
pub(crate) fn union(
    profiles: &[OptimizationProfile],
    inputs: &[Input],
) -> Result<BTreeMap<String, Vec<(usize, usize)>>> {
    let mut union: BTreeMap<String, Vec<(usize, usize)>> = BTreeMap::new();
    for (name, ShapeRange { min, max, .. }) in profiles.iter().flat_map(|profile| &profile.0) {
        let Some(input) = inputs.iter().find(|input| input.name == *name) else {
            let names = name_list(inputs.iter().map(|input| &input.name));
            return Err(Error::Invalid(format!("a profile names {name:?}, but the inputs are {names}")));
        };
        let fixed = |axis: &Axis| if let Axis::Fixed(size) = axis { Some(*size) } else { None };
        let declared: Vec<_> =
            input.shape.as_ref().map_or(vec![None; min.len()], |shape| shape.iter().map(fixed).collect());
        for shape in [min, max] {
            let fits = |(fixed, size): (&Option<usize>, &usize)| fixed.is_none_or(|fixed| fixed == *size);
            ensure!(
                shape.len() == declared.len() && declared.iter().zip(shape).all(fits),
                "input {name:?} cannot be {}: the model declares it as {}, where only -1 may vary; \
                 for other sizes, export the model with dynamic axes",
                shape_text(shape),
                shape_text(&declared)
            );
        }
        let everywhere = profiles.iter().all(|profile| profile.0.contains_key(name));
        let start = |fixed: &Option<usize>| if fixed.is_some() || everywhere { (UNBOUNDED, 0) } else { (0, UNBOUNDED) };
        let bounds = union.entry(name.clone()).or_insert_with(|| declared.iter().map(start).collect());
        ensure!(bounds.len() == min.len(), "the profiles give {name:?} different ranks");
        for (axis, (low, high)) in bounds.iter_mut().enumerate() {
            *low = (*low).min(min[axis]);
            *high = (*high).max(max[axis]);
        }
    }
    Ok(union)
}

/// A range for every input of the graph. Axes that share a symbol get the range that they have in common.
pub(crate) fn complete(profile: &OptimizationProfile, graph: &Graph) -> Result<Profile> {
    let mut given: HashMap<u32, [usize; 3]> = HashMap::new();
    for port in graph.inputs() {
        let Some(ShapeRange { min, opt, max }) = profile.shape(&port.name) else { continue };
        for (axis, dim) in graph.ty(port.value).shape.iter().enumerate() {
            let Some(symbol) = dim.as_symbol() else { continue };
            let [low, tuned, high] =
                given.entry(symbol.id).or_insert([symbol.min as usize, opt[axis], symbol.max as usize]);
            *low = (*low).max(min[axis]);
            *high = (*high).min(max[axis]);
            let shared = &graph.symbols()[symbol.id as usize];
            ensure!(
                low <= high,
                "axis {axis} of {:?} is the model's size {shared:?}, to which the profile gives other values elsewhere",
                port.name
            );
            *tuned = (*tuned).clamp(*low, *high);
        }
    }
    let mut tuned = Sizes::default();
    given.iter().for_each(|(&id, range)| tuned.set(id, range[1] as i64));
    let (usual, free) = guess_rest(graph, &tuned, usual_size);
    let (ones, _) = guess_rest(graph, &tuned, |_, _| 1);
    let sizes = match nearest_valid(graph, &usual, &free).or_else(|| nearest_valid(graph, &ones, &free)) {
        Some(sizes) => sizes,
        None if usual == ones => graph.check(&ones).map(|()| ones)?,
        None => ones,
    };
    let range = |port: &Port| {
        let shape = &graph.ty(port.value).shape;
        let bounds = |size: &Dim| match size.as_symbol().and_then(|symbol| given.get(&symbol.id)) {
            Some(&[min, _, max]) => (min, max),
            None => (size.bounds().0 as usize, size.bounds().1 as usize),
        };
        let (min, max) = shape.iter().map(bounds).unzip();
        ShapeRange { min, opt: sizes.shape(shape).unwrap_or_default(), max }
    };
    Ok(Profile { inputs: graph.inputs().iter().map(range).collect() })
}

/// Kernels tuned for a one-pixel image would be slow on real ones, so an axis that takes any size is tuned as one
/// item of a usual size: 256 tokens, 256x256 pixels, 32x32x32 voxels.
fn usual_size(axis: usize, dynamic_axes: usize) -> i64 {
    if axis == 0 { 1 } else { 1 << (16 / dynamic_axes.max(2)) }
}

/// `known` with a size for every other symbol of the inputs, and those symbols. `guess` takes the axis, and how many
/// of that input's axes after the first are dynamic.
fn guess_rest(graph: &Graph, known: &Sizes, guess: impl Fn(usize, usize) -> i64) -> (Sizes, Vec<Symbol>) {
    let mut sizes = known.clone();
    let mut guessed = Vec::new();
    for port in graph.inputs() {
        let shape = &graph.ty(port.value).shape;
        let dynamic_axes = shape.iter().skip(1).filter(|size| size.as_const().is_none()).count();
        for (axis, size) in shape.iter().enumerate() {
            if let Some(symbol) = size.as_symbol().filter(|symbol| sizes.get(symbol.id).is_none()) {
                sizes.set(symbol.id, guess(axis, dynamic_axes).clamp(symbol.min, symbol.max));
                guessed.push(symbol);
            }
        }
    }
    (sizes, guessed)
}

/// A profile to start from: a batch of 1 to 8 and usual sizes on the other dynamic axes, or the nearest that the
/// model accepts. It is empty if no input is dynamic, or no such sizes are found.
pub(crate) fn suggest(graph: &Graph) -> Result<OptimizationProfile> {
    const LARGEST_BATCH: i64 = 8;
    let solve = |guess: &dyn Fn(usize, usize) -> i64, bounded: &dyn Fn(Symbol) -> Symbol| {
        let (mut wanted, free) = guess_rest(graph, &Sizes::default(), guess);
        let free: Vec<Symbol> = free.into_iter().map(bounded).collect();
        for Symbol { id, min, max } in &free {
            wanted.set(*id, wanted.get(*id)?.clamp(*min, *max));
        }
        nearest_valid(graph, &wanted, &free)
    };
    let mut profile = OptimizationProfile::default();
    let Some(opt) = solve(&usual_size, &|symbol| symbol) else { return Ok(profile) };
    let tuned = |symbol: Symbol| opt.get(symbol.id).unwrap_or(1);
    let small = |axis, dynamic_axes| (usual_size(axis, dynamic_axes) / 8).max(1);
    let large = |axis, dynamic_axes| if axis == 0 { LARGEST_BATCH } else { 2 * usual_size(axis, dynamic_axes) };
    let min = solve(&small, &|symbol| Symbol { max: tuned(symbol), ..symbol }).unwrap_or(opt.clone());
    let max = solve(&large, &|symbol| Symbol { min: tuned(symbol), ..symbol }).unwrap_or(opt.clone());
    for port in graph.inputs() {
        let ty = graph.ty(port.value);
        if ty.shape.iter().any(|size| size.as_const().is_none()) {
            let [min, opt, max] = [&min, &opt, &max].map(|sizes| sizes.shape(&ty.shape).unwrap_or_default());
            profile.set_shape(&port.name, &min, &opt, &max)?;
        }
    }
    Ok(profile)
}
