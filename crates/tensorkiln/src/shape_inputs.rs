//! Inputs that hold shapes. Given their values, the host works out the shapes of a run before it starts.

use std::collections::{BTreeSet, HashMap};

use tk_ir::{DType, Graph, Op, Port, Sizes, Source, ValueId};

use crate::{IoTensor, Result, SerializedEngine, Tensor};

/// No shape has more elements than this.
const MOST_ELEMENTS: usize = 64;

/// What a value is computed from, by position in the graph.
#[derive(Default)]
struct Recipe {
    inputs: BTreeSet<usize>,
    nodes: BTreeSet<usize>,
}

/// `None` unless the value comes from constants, sizes and a few integers among the inputs.
fn recipe(graph: &Graph, value: ValueId) -> Option<Recipe> {
    let mut recipe = Recipe::default();
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        let ty = graph.ty(value);
        let is_small = ty.elements().as_usize().is_some_and(|count| count <= MOST_ELEMENTS);
        match graph.source(value) {
            Source::Constant { .. } => {}
            Source::Input(_) if is_small && ty.rank() <= 1 && matches!(ty.dtype, DType::I32 | DType::I64) => {
                recipe.inputs.extend(graph.inputs().iter().position(|port| port.value == value));
            }
            Source::Node(id) if is_small => {
                let node = &graph.nodes()[id.index()];
                (node.op.is_pure() && node.op.binds().is_empty()).then_some(())?;
                if recipe.nodes.insert(id.index()) {
                    pending.extend(&node.inputs);
                }
            }
            _ => return None,
        }
    }
    Some(recipe)
}

/// The positions of the inputs whose values alone decide some size.
pub(crate) fn find(graph: &Graph) -> Vec<usize> {
    let binders = graph.nodes().iter().filter(|node| matches!(node.op, Op::BindSizes { .. }));
    let inputs = binders.filter_map(|node| recipe(graph, node.inputs[0])).flat_map(|recipe| recipe.inputs);
    inputs.collect::<BTreeSet<_>>().into_iter().collect()
}

/// `None` if the value needs an input that is not given, or a size that only a run finds.
pub(crate) fn evaluate(graph: &Graph, value: ValueId, inputs: &[Option<Tensor>], sizes: &mut Sizes) -> Option<Tensor> {
    let recipe = recipe(graph, value)?;
    let mut known = HashMap::new();
    for input in recipe.inputs {
        known.insert(graph.inputs()[input].value, inputs.get(input)?.clone()?);
    }
    for node in recipe.nodes.into_iter().map(|position| &graph.nodes()[position]) {
        let operands = node.inputs.iter().map(|input| known.get(input).or(graph.constant(*input)));
        let results = tk_reference::eval_node(node, &operands.collect::<Option<Vec<_>>>()?, sizes).ok()?;
        known.extend(node.outputs.iter().copied().zip(results));
    }
    known.get(&value).or(graph.constant(value)).cloned()
}

/// Adds the sizes that the given inputs decide. It fails if they break one of the graph's checks.
pub(crate) fn bind(graph: &Graph, inputs: &[Option<Tensor>], sizes: &mut Sizes) -> Result<()> {
    for node in graph.nodes().iter().filter(|node| matches!(node.op, Op::BindSizes { .. })) {
        if let Some(values) = evaluate(graph, node.inputs[0], inputs, sizes) {
            tk_reference::eval_node(node, &[&values], sizes)?;
        }
    }
    Ok(graph.check(sizes)?)
}

impl SerializedEngine {
    /// The positions of the inputs whose values alone decide some shape.
    #[doc(hidden)]
    pub fn shape_inputs(&self) -> Vec<usize> {
        find(&self.file().graph)
    }

    /// The outputs' shapes, as far as these values of inputs settle them.
    #[doc(hidden)]
    pub fn output_shapes_given(&self, inputs: &[Option<Tensor>]) -> Result<Vec<Vec<Option<usize>>>> {
        let graph = &self.file().graph;
        let mut sizes = Sizes::default();
        bind(graph, inputs, &mut sizes)?;
        let shape = |(port, output): (&Port, &IoTensor)| {
            let dims = &graph.ty(port.value).shape;
            let mut shape = dims.iter().map(|dim| dim.eval(&sizes)?.try_into().ok()).collect();
            output.restore_shape(&mut shape);
            shape
        };
        Ok(graph.outputs().iter().zip(self.outputs()).map(shape).collect())
    }
}
