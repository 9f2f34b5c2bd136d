//! Values that depend on weights alone, and their evaluation.

use std::collections::{BTreeSet, HashMap};

use tk_ir::{Graph, Op, Result, Sizes, Source, Tensor, ValueId, ensure};

/// A constant may grow to this many elements, or to twice its inputs. A larger one is computed in each run.
const GROWN_ELEMENTS: i64 = 1 << 22;

/// Whether a recipe that makes `factor` times as many elements as the `read` ones is still derived at load.
pub fn may_grow(read: i64, factor: f64) -> bool {
    factor <= 2.0 || read as f64 * factor <= GROWN_ELEMENTS as f64
}

/// For each value, whether it can be derived once, when an engine loads.
pub fn constant_values(graph: &Graph) -> Vec<bool> {
    let mut constant: Vec<bool> = graph.values().map(|value| graph.constant(value).is_some()).collect();
    let elements = |values: &[ValueId]| {
        values.iter().try_fold(0i64, |sum, &value| sum.checked_add(graph.ty(value).elements().as_const()?))
    };
    for node in graph.nodes() {
        if node.inputs.iter().all(|input| constant[input.index()])
            && let (Some(read), Some(written)) = (elements(&node.inputs), elements(&node.outputs))
            && written <= GROWN_ELEMENTS.max(read.saturating_mul(2))
            && node.op.is_pure()
            && node.op.is_static()
        {
            node.outputs.iter().for_each(|output| constant[output.index()] = true);
        }
    }
    constant
}

/// Runs the recipes of derived weights. It keeps nothing, so that each can be packed and dropped in turn.
#[derive(Clone, Copy)]
pub struct Constants<'a> {
    graph: &'a Graph,
}

impl<'a> Constants<'a> {
    pub fn new(graph: &'a Graph) -> Self {
        Self { graph }
    }

    pub fn get(&self, value: ValueId) -> Result<Tensor> {
        let mut recipe = BTreeSet::new();
        let mut known = HashMap::new();
        let mut pending = vec![value];
        while let Some(next) = pending.pop() {
            match self.graph.source(next) {
                Source::Constant { tensor, .. } => drop(known.insert(next, tensor.clone())),
                Source::Node(id) if recipe.insert(id.index()) => pending.extend(&self.graph.nodes()[id.index()].inputs),
                source => ensure!(!matches!(source, Source::Input(_)), "internal error: a weight depends on an input"),
            }
        }
        for node in recipe.into_iter().map(|position| &self.graph.nodes()[position]) {
            let inputs: Vec<&Tensor> = node.inputs.iter().map(|input| &known[input]).collect();
            let outputs = tk_reference::eval_node(node, &inputs, &mut Sizes::default())?;
            known.extend(node.outputs.iter().copied().zip(outputs));
        }
        Ok(known[&value].clone())
    }
}

/// Whether the op only readdresses its one input.
pub fn is_view(op: &Op) -> bool {
    matches!(op, Op::Reshape { .. } | Op::Transpose { .. } | Op::Slice { .. } | Op::Expand { .. })
}
