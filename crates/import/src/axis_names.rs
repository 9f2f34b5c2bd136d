//! Decides which of the input axes that share a name must have one size.
//!
//! Exporters give the same name to axes that need not agree, such as the lengths of a source and of a target. One
//! symbol for each name makes the best graph, so a trial graph with a symbol for each axis shows which of them meet.

use std::collections::{BTreeSet, HashMap};

use tk_ir::{Check, Dim, Graph, Op, Scalar, Sizes, Symbol};

use crate::{Axis, Input};

/// A model with more inputs has caches or states among them, whose names are meant.
const MOST_INPUTS: usize = 8;
/// Any size above 1, to try checks with.
const TRIAL_SIZE: i64 = 12;

/// The position of an input, and one of its axes.
pub type Place = (usize, usize);

/// Axes share a symbol if they have the same name and the same number here. A missing one counts as zero.
#[derive(Default)]
pub struct Groups(HashMap<Place, usize>);

fn dynamic_axes(input: &Input) -> impl Iterator<Item = (usize, &str)> {
    input.shape.iter().flatten().enumerate().filter_map(|(axis, size)| match size {
        Axis::Dynamic(name) => Some((axis, name.as_str())),
        Axis::Fixed(_) => None,
    })
}

fn named_axes(inputs: &[Input]) -> Vec<(Place, &str)> {
    let axes = inputs
        .iter()
        .enumerate()
        .flat_map(|(at, input)| dynamic_axes(input).map(move |(axis, name)| ((at, axis), name)));
    axes.filter(|(_, name)| !name.is_empty()).collect()
}

/// The axes that may be 1 and repeat, each with the axis that it repeats along. Such is the only dynamic axis of
/// an input, like a diffusion model's time step, if an input with more axes has its name.
pub fn repeating_axes(inputs: &[Input]) -> Vec<(Place, Place)> {
    let axes = named_axes(inputs);
    let rank = |place: Place| inputs[place.0].shape.as_ref().map(Vec::len);
    let along = |&(place, name): &(Place, &str)| {
        let full = axes.iter().find(|other| other.1 == name && rank(other.0) > rank(place))?;
        (dynamic_axes(&inputs[place.0]).count() == 1).then_some((place, full.0))
    };
    axes.iter().filter_map(along).collect()
}

impl Groups {
    pub fn of(&self, place: Place) -> usize {
        self.0.get(&place).copied().unwrap_or(0)
    }

    /// Every input apart, for the trial graph, if the model has names to doubt.
    pub fn apart(inputs: &[Input]) -> Option<Self> {
        let axes = named_axes(inputs);
        let apart = Self(axes.iter().map(|&(place, _)| (place, place.0)).collect());
        (inputs.len() <= MOST_INPUTS && apart.splits_a_name(inputs)).then_some(apart)
    }

    fn splits_a_name(&self, inputs: &[Input]) -> bool {
        let axes = named_axes(inputs);
        axes.iter().any(|one| axes.iter().any(|other| one.1 == other.1 && self.of(one.0) != self.of(other.0)))
    }

    /// The groups of the axes that meet in the trial graph, unless they are just those of the names.
    pub fn found_in(trial: &Graph, inputs: &[Input]) -> Option<Self> {
        let symbol = |(input, axis): Place| trial.ty(trial.inputs()[input].value).shape[axis].as_symbol();
        let repeating = repeating_axes(inputs).into_iter().filter_map(|(place, _)| symbol(place));
        let mut meetings = Meetings { groups: (0..trial.symbols().len()).collect(), repeating: repeating.collect() };
        meetings.visit(trial);
        let group = |(place, _): (Place, &str)| Some((place, meetings.groups[symbol(place)?.id as usize]));
        let groups = Self(named_axes(inputs).into_iter().filter_map(group).collect());
        groups.splits_a_name(inputs).then_some(groups)
    }
}

struct Meetings {
    /// The group of each symbol.
    groups: Vec<usize>,
    repeating: Vec<Symbol>,
}

impl Meetings {
    fn visit(&mut self, graph: &Graph) {
        for Check { left, right, .. } in graph.checks() {
            self.join(left, right);
        }
        for node in graph.nodes() {
            match &node.op {
                Op::If(nested) | Op::Loop { body: nested, .. } => {
                    nested.graphs.iter().for_each(|inner| self.visit(inner))
                }
                // An input that is read along an axis of the output is meant to be as long.
                Op::Map { shape, expr } => {
                    for step in &expr.steps {
                        let Scalar::Load(input, coordinates) = step else { continue };
                        for (size, &coordinate) in graph.ty(node.inputs[*input]).shape.iter().zip(coordinates) {
                            if let Scalar::Index(axis) = expr[coordinate] {
                                self.join(size, &shape[axis]);
                            }
                        }
                    }
                }
                _ => {}
            }
        }
    }

    /// Joins the symbols of two sizes that must be equal, but for one that may repeat and leaves them so at 1.
    fn join(&mut self, left: &Dim, right: &Dim) {
        let mut symbols = BTreeSet::new();
        (left - right).visit_symbols(&mut |symbol| symbols.extend([symbol.id]));
        let holds_at_one = |single: u32| {
            let mut sizes = Sizes::default();
            symbols.iter().for_each(|&id| sizes.set(id, if id == single { 1 } else { TRIAL_SIZE }));
            (left - right).eval(&sizes) == Some(0)
        };
        let is_free = |id: u32| self.repeating.iter().any(|symbol| symbol.id == id) && holds_at_one(id);
        let joined: BTreeSet<usize> =
            symbols.iter().filter(|&&id| !is_free(id)).map(|&id| self.groups[id as usize]).collect();
        if let Some(&first) = joined.first().filter(|_| joined.len() > 1) {
            self.groups.iter_mut().filter(|group| joined.contains(group)).for_each(|group| *group = first);
        }
    }
}
