//! From the shape ranges that users give to the complete profiles that an engine stores.

use std::collections::{BTreeMap, HashMap};

use tk_engine::Profile;
use tk_import::{Axis, Input};
use tk_ir::{Graph, Symbol, ensure};

use crate::error::name_list;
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
        let start = |fixed: &Option<usize>| if fixed.is_some() || everywhere { (UNBOUNDED, 0) } else { (1, UNBOUNDED) };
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
    let with_guess = |guess: &dyn Fn(usize, usize) -> usize| {
        let mut sizes = given.clone();
        let inputs = graph.inputs().iter().map(|port| {
            let shape = &graph.ty(port.value).shape;
            let free = shape.iter().skip(1).filter(|dim| dim.as_const().is_none()).count();
            let axes = shape.iter().enumerate().map(|(axis, dim)| match dim.as_symbol() {
                Some(Symbol { id, min, max }) => {
                    let min = min as usize;
                    let max = max as usize;
                    *sizes.entry(id).or_insert([min, guess(axis, free).clamp(min, max), max])
                }
                None => [dim.as_usize().unwrap_or(0); 3],
            });
            let axes: Vec<[usize; 3]> = axes.collect();
            let [min, opt, max] = [0, 1, 2].map(|bound| axes.iter().map(|axis| axis[bound]).collect());
            ShapeRange { min, opt, max }
        });
        Profile { inputs: inputs.collect() }
    };
    let bind =
        |profile: &Profile| graph.bind(&profile.inputs.iter().map(|range| range.opt.as_slice()).collect::<Vec<_>>());
    // Kernels tuned for a one-pixel image would be slow on real ones, so an axis that takes any size is
    // tuned as one item of a usual size: 256 tokens, 256x256 pixels, 32x32x32 voxels.
    let usual = with_guess(&|axis, free| if axis == 0 { 1 } else { 1 << (16 / free.max(2)) });
    if bind(&usual).is_ok() {
        return Ok(usual);
    }
    let smallest = with_guess(&|_, _| 1);
    if usual == smallest {
        bind(&smallest)?;
    }
    Ok(smallest)
}
