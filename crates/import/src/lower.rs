//! From a network to a graph.

use std::collections::{BTreeMap, HashMap, HashSet};

use tk_ir::{Dim, Error, Graph, Result, Symbol, Type, ensure};

use crate::axis_names::{Groups, Place, repeating_axes};
use crate::build::{Builder, Val};
use crate::limits::{MOST_AXES, at_most};
use crate::order::{order, reads};
use crate::problem::within;
use crate::scope::{Item, Library, Meaning, Scope};
use crate::{Axis, Input, Network, NetworkLayer, Plugins, Problem, Problems};

#[derive(Default)]
pub struct Settings<'a> {
    /// The least and greatest size of each axis, by input name. Without an entry, a dynamic axis takes
    /// any size from 0 up.
    pub ranges: BTreeMap<String, Vec<(usize, usize)>>,
    pub plugins: Option<&'a dyn Plugins>,
}

impl Network {
    /// The layers whose operator or attributes are unknown. Shapes and types are not looked at.
    pub fn problems(&self, plugins: Option<&dyn Plugins>) -> Vec<Problem> {
        let library = Library::new(self, plugins);
        let positions = match order(&self.layers, Some(&self.outputs[..]).filter(|outputs| !outputs.is_empty())) {
            Ok(positions) => positions,
            Err(error) => return Problems::from(error).0,
        };
        let mut problems = Vec::new();
        let mut seen = HashSet::new();
        for position in positions {
            let mut pending = vec![&self.layers[position]];
            while let Some(layer) = pending.pop() {
                match library.meaning(layer) {
                    Ok(Meaning::Function(function)) if seen.insert((&function.domain, &function.name)) => {
                        pending.extend(&function.body.layers);
                    }
                    Ok(_) => {}
                    Err(error) => problems.push(Problem::at(position, layer, error)),
                }
                pending.extend(layer.blocks().flat_map(|block| &block.layers));
            }
        }
        problems
    }

    /// The graph that computes the outputs, or every problem that can be found.
    pub fn lower(&self, settings: &Settings) -> Result<Graph, Problems> {
        if self.outputs.is_empty() {
            return Err(invalid!("the network has no outputs").into());
        }
        let by_name = self.lower_grouped(settings, &Groups::default(), Builder::default())?;
        Ok(self.lower_with_names_split(settings, &by_name).unwrap_or(by_name))
    }

    /// A graph that also takes different sizes under one axis name, if the model allows any.
    fn lower_with_names_split(&self, settings: &Settings, by_name: &Graph) -> Option<Graph> {
        let mut sizes = by_name.inputs().iter().flat_map(|input| &by_name.ty(input.value).shape);
        let apart = Groups::apart(&self.inputs).filter(|_| sizes.any(|size| size.as_const().is_none()))?;
        let mut b = Builder::default();
        b.equates_sizes = true;
        let trial = self.lower_grouped(settings, &apart, b).ok()?;
        self.lower_grouped(settings, &Groups::found_in(&trial, &self.inputs)?, Builder::default()).ok()
    }

    fn lower_grouped(&self, settings: &Settings, groups: &Groups, mut b: Builder) -> Result<Graph, Problems> {
        let library = Library::new(self, settings.plugins);
        let (mut scope, inputs) = self.enter(&library, &mut b, settings, groups)?;
        let positions = order(&self.layers, Some(&self.outputs))?;
        let problems = self.lower_layers(&mut scope, &mut b, &positions, self.problems(settings.plugins));
        if !problems.is_empty() {
            return Err(Problems(problems));
        }
        let output = |name: &String| match scope.get(name)? {
            Item::Tensor(value) => Ok((name.clone(), value)),
            _ => Err(unsupported!("the output {name:?} is not a tensor")),
        };
        Ok(b.finish(&inputs, &self.outputs.iter().map(output).collect::<Result<Vec<_>>>()?)?)
    }

    /// The type of every tensor that can be lowered, whether or not an output needs it.
    pub fn tensor_types(&self, settings: &Settings) -> HashMap<String, Type> {
        let library = Library::new(self, settings.plugins);
        let mut b = Builder::default();
        let Ok((mut scope, _)) = self.enter(&library, &mut b, settings, &Groups::default()) else {
            return HashMap::new();
        };
        self.lower_layers(&mut scope, &mut b, &order(&self.layers, None).unwrap_or_default(), Vec::new());
        scope.types()
    }

    /// Carries on past a layer that fails, skipping those that depend on it.
    fn lower_layers(
        &self,
        scope: &mut Scope,
        b: &mut Builder,
        positions: &[usize],
        mut problems: Vec<Problem>,
    ) -> Vec<Problem> {
        let refused: HashSet<usize> = problems.iter().filter_map(|problem| problem.index).collect();
        let mut missing: HashSet<&str> = HashSet::new();
        let layers: Vec<&NetworkLayer> = positions.iter().map(|&position| &self.layers[position]).collect();
        let mut next = 0;
        while let Some((&position, &layer)) = positions.get(next).zip(layers.get(next)) {
            let can_run = !refused.contains(&position) && reads(layer).iter().all(|name| !missing.contains(name));
            let done = can_run.then(|| scope.step(b, &layers[next..], &self.outputs));
            let done =
                done.and_then(|done| done.map_err(|error| problems.push(Problem::at(position, layer, error))).ok());
            missing.extend(layer.outputs.iter().filter(|_| done.is_none()).map(String::as_str));
            next += done.unwrap_or(1);
        }
        problems.sort_by_key(|problem| problem.index);
        problems
    }

    fn enter<'a>(
        &self,
        library: &'a Library,
        b: &mut Builder,
        settings: &Settings,
        groups: &Groups,
    ) -> Result<(Scope<'a>, Vec<(String, Val)>)> {
        b.keeps_weights = self.keeps_weights;
        let mut scope = Scope::new(library);
        let mut inputs: Vec<(String, Val)> = Vec::new();
        let mut named = HashMap::new();
        scope.define_weights(&self.weights)?;
        for input in &self.inputs {
            let context = |error: Error| within(error, &format!("input {:?}", input.name));
            ensure!(scope.get(&input.name).is_err(), "the input name {:?} is empty or taken", input.name);
            let mut shape: Vec<Dim> = Vec::new();
            for (position, (name, min, max)) in axes(input, settings).map_err(context)?.into_iter().enumerate() {
                // Exporters repeat a name within one input without meaning that the sizes agree.
                let key = (name, min, max, groups.of((inputs.len(), position)));
                let shared = named.get(&key).filter(|size| !name.is_empty() && !shape.contains(size));
                let size = shared.cloned().unwrap_or_else(|| match name {
                    _ if min == max => min.into(),
                    "" => b.symbol(&format!("{}[{position}]", input.name), min, max).into(),
                    _ => b.symbol(name, min, max).into(),
                });
                named.entry(key).or_insert_with(|| size.clone());
                shape.push(size);
            }
            let value = Val::new(Type { dtype: input.dtype, shape });
            scope.define(&input.name, Item::Tensor(value.clone()));
            inputs.push((input.name.clone(), value));
        }
        let size = |(input, axis): Place| inputs[input].1.shape[axis].clone();
        let pairs = repeating_axes(&self.inputs).into_iter().map(|(single, full)| (size(single), size(full)));
        // Sizes with different ranges broadcast either way, like those with different names.
        b.repeating = pairs.filter(|(single, full)| single.bounds() == full.bounds()).collect();
        Ok((scope, inputs))
    }
}

/// The name and bounds of each axis.
fn axes<'a>(input: &'a Input, settings: &Settings) -> Result<Vec<(&'a str, i64, i64)>> {
    let ranges = settings.ranges.get(&input.name);
    let rank = input.shape.as_ref().map(Vec::len).or(ranges.map(Vec::len));
    let rank = rank.ok_or_else(|| invalid!("the model does not give its number of axes, so give its shape"))?;
    at_most(rank, MOST_AXES, "axes")?;
    ensure!(ranges.is_none_or(|ranges| ranges.len() == rank), "it has {rank} axes, but the shapes given for it do not");
    let axis = |position: usize| {
        let range = ranges.map(|ranges| ranges[position]);
        let unbounded = Symbol::UNBOUNDED as usize;
        let any = (0, unbounded);
        let (name, (min, max)) = match input.shape.as_ref().map(|shape| &shape[position]) {
            Some(&Axis::Fixed(size)) => {
                ensure!(range.is_none_or(|range| range == (size, size)), "the model fixes axis {position} at {size}");
                ("", (size, size))
            }
            Some(Axis::Dynamic(name)) => (name.as_str(), range.unwrap_or(any)),
            None => ("", range.unwrap_or(any)),
        };
        ensure!(min <= max.min(unbounded), "axis {position} cannot run from {min} to {max}");
        Ok((name, min as i64, max.min(unbounded) as i64))
    };
    (0..rank).map(axis).collect()
}
