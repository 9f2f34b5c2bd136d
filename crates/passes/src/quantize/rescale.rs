//! New ranges for the tensors of a graph that has been quantized.

use std::collections::{BTreeMap, BTreeSet};

use tk_ir::{Graph, Node, Result, Source, ValueId};

use super::{Ranges, scale_for};
use crate::constants::is_view;
use crate::rules::integers::{Dequantized, Quantized, Term};
use crate::{Rewriter, rewrite};

/// Gives the name of a layer's output.
type TensorOf<'a> = &'a dyn Fn(&str) -> Option<String>;

/// The name of the model's tensor that the value is, or is a view of.
fn name_of(graph: &Graph, mut value: ValueId, tensor_of: TensorOf) -> Option<String> {
    while let Some(view) = graph.producer(value).filter(|node| is_view(&node.op)) {
        value = view.inputs[0];
    }
    match graph.source(value) {
        Source::Input(position) => Some(graph.inputs()[*position].name.clone()),
        _ => tensor_of(graph.producer(value)?.name.layers().next_back()?),
    }
}

/// The codes that follow from `ranges`, with their tensors' names. A tensor is left out if anything but a plain
/// dequantization sees its codes, since that would not know of a new range.
fn codes(rewriter: &Rewriter, ranges: &Ranges, tensor_of: TensorOf) -> BTreeMap<ValueId, String> {
    let graph = rewriter.old;
    let mut found = BTreeMap::new();
    let mut exposed = BTreeSet::new();
    for node in graph.nodes() {
        let Some(step) = Quantized::of(graph, node) else { continue };
        let Some(name) = name_of(graph, step.source, tensor_of) else { continue };
        let codes = node.outputs[0];
        let undoes = |&reader: &usize| {
            let undone = graph.nodes()[reader].outputs.first().and_then(|&value| Dequantized::of(graph, value));
            undone.is_some_and(|undone| undone.codes == codes && undone.scale == Term::Number(step.scale))
        };
        let follows_range = ranges.get(&name).is_some_and(|&range| scale_for(range, step.dtype) == step.scale);
        if follows_range && !rewriter.uses.is_output(codes) && rewriter.uses.readers(codes).iter().all(undoes) {
            found.insert(codes, name);
        } else {
            exposed.insert(name);
        }
    }
    found.retain(|_, name| !exposed.contains(name));
    found
}

/// The names of the tensors that [`rescale`] can give another range.
pub fn rescalable(graph: &Graph, ranges: &Ranges, tensor_of: TensorOf) -> Result<BTreeSet<String>> {
    Ok(codes(&Rewriter::new(graph)?, ranges, tensor_of).into_values().collect())
}

/// The graph that was quantized with the ranges `old`, as it is with those of `new` in their place.
pub fn rescale(graph: &Graph, old: &Ranges, new: &Ranges, tensor_of: TensorOf) -> Result<Graph> {
    let names = codes(&Rewriter::new(graph)?, old, tensor_of);
    let new_scale = |codes: ValueId| Some(scale_for(*new.get(names.get(&codes)?)?, graph.ty(codes).dtype));
    rewrite(graph, |rewriter: &mut Rewriter, node: &Node| {
        let output = node.outputs[0];
        if let (Some(scale), Some(step)) = (new_scale(output), Quantized::of(graph, node)) {
            let source = rewriter.get(step.source);
            return Quantized { source, scale, ..step }.add(rewriter, &node.name).map(Some);
        }
        let Some(step) = Dequantized::of(graph, output) else { return Ok(None) };
        let Some(scale) = new_scale(step.codes) else { return Ok(None) };
        let zero = match step.zero {
            Term::Value(zero) => Term::Value(rewriter.get(zero)),
            number => number,
        };
        let codes = rewriter.get(step.codes);
        Dequantized { codes, zero, scale: Term::Number(scale) }.add(rewriter, &node.name).map(Some)
    })
}
