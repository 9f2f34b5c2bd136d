//! The one driver of rewrites: it rebuilds a graph node by node, and a rule may replace each node.

use std::ops::Range;

use tk_ir::{Dim, Graph, Node, Op, Origin, Result, Source, Symbol, Tensor, Type, ValueId, ensure};

use crate::constants::constant_values;

/// Results up to this many elements are computed at once, so that later rules see their values.
const FOLDED_ELEMENTS: i64 = 1024;

/// Who reads each value.
pub struct Uses {
    /// The readers of all values in one list, and where each value's lie in it.
    readers: Vec<usize>,
    places: Vec<Range<usize>>,
    outputs: Vec<bool>,
}

impl Uses {
    pub fn new(graph: &Graph) -> Self {
        let mut counts = vec![0; graph.values().len()];
        let mut total = 0;
        graph.nodes().iter().flat_map(|node| &node.inputs).for_each(|input| counts[input.index()] += 1);
        let empty_place = |count: &usize| {
            total += count;
            total - count..total - count
        };
        let mut places: Vec<Range<usize>> = counts.iter().map(empty_place).collect();
        let mut readers = vec![0; total];
        let mut outputs = vec![false; places.len()];
        for (position, node) in graph.nodes().iter().enumerate() {
            for input in &node.inputs {
                let place = &mut places[input.index()];
                if readers[place.clone()].last() != Some(&position) {
                    readers[place.end] = position;
                    place.end += 1;
                }
            }
        }
        graph.outputs().iter().for_each(|port| outputs[port.value.index()] = true);
        Self { readers, places, outputs }
    }

    /// The positions of the nodes that read the value.
    pub fn readers(&self, value: ValueId) -> &[usize] {
        &self.readers[self.places[value.index()].clone()]
    }

    pub fn is_output(&self, value: ValueId) -> bool {
        self.outputs[value.index()]
    }

    /// Whether one node alone sees the value.
    pub fn is_private(&self, value: ValueId) -> bool {
        self.readers(value).len() == 1 && !self.is_output(value)
    }
}

/// Finds an equal node, for common subexpression elimination. Equal nodes have the same newest input, so the nodes
/// are kept in one linked list for each such input, latest first. Unlike a hash table's, the memory that this touches
/// stays in cache however large the graph is.
#[derive(Default)]
struct EqualNodes {
    /// By value, after the list of the nodes with no input.
    firsts: Vec<Option<u32>>,
    /// By node.
    nexts: Vec<Option<u32>>,
}

impl EqualNodes {
    const MOST_COMPARED: usize = 256;

    fn list(inputs: &[ValueId]) -> usize {
        inputs.iter().max().map_or(0, |newest| newest.index() + 1)
    }

    fn find<'a>(&self, graph: &'a Graph, op: &Op, inputs: &[ValueId]) -> Option<&'a Node> {
        let positions = std::iter::successors(*self.firsts.get(Self::list(inputs))?, |&at| self.nexts[at as usize]);
        let mut nodes = positions.take(Self::MOST_COMPARED).map(|at| &graph.nodes()[at as usize]);
        nodes.find(|node| node.inputs == inputs && node.op == *op)
    }

    fn insert(&mut self, position: usize, inputs: &[ValueId]) {
        let list = Self::list(inputs);
        self.firsts.resize(self.firsts.len().max(list + 1), None);
        self.nexts.resize(position, None);
        self.nexts.push(self.firsts[list].replace(position as u32));
    }
}

pub struct Rewriter<'a> {
    pub old: &'a Graph,
    pub uses: Uses,
    pub new: Graph,
    constant: Vec<bool>,
    moved: Vec<Option<ValueId>>,
    equal_nodes: EqualNodes,
}

impl<'a> Rewriter<'a> {
    pub fn new(old: &'a Graph) -> Result<Self> {
        Self::with_inputs(old, &Dim::clone, &[])
    }

    /// Applies `size` to the inputs' sizes, and makes a constant of each input that has one in `fixed`.
    pub fn with_inputs(old: &'a Graph, size: &dyn Fn(&Dim) -> Dim, fixed: &[Option<Tensor>]) -> Result<Self> {
        let mut new = Graph::default();
        let mut moved = vec![None; old.values().len()];
        for name in old.symbols() {
            new.add_symbol(name, 0, Symbol::UNBOUNDED);
        }
        for (position, port) in old.inputs().iter().enumerate() {
            let ty = old.ty(port.value);
            moved[port.value.index()] = Some(match fixed.get(position) {
                Some(Some(tensor)) => new.add_constant(&port.name, tensor.clone()),
                _ => new.add_input(&port.name, Type::new(ty.dtype, ty.shape.iter().map(size))),
            });
        }
        for check in old.checks() {
            new.require_equal(size(&check.left), size(&check.right), check.what.clone())?;
        }
        Ok(Self {
            old,
            uses: Uses::new(old),
            new,
            constant: constant_values(old),
            moved,
            equal_nodes: EqualNodes::default(),
        })
    }

    /// Whether an old value depends on weights alone.
    pub fn is_constant(&self, old: ValueId) -> bool {
        self.constant[old.index()]
    }

    /// The new value that stands for an old one.
    pub fn get(&mut self, old: ValueId) -> ValueId {
        *self.moved[old.index()].get_or_insert_with(|| match self.old.source(old) {
            Source::Constant { name, tensor } => self.new.add_constant(name, tensor.clone()),
            _ => unreachable!("a value is moved before its readers"),
        })
    }

    pub fn inputs(&mut self, node: &Node) -> Vec<ValueId> {
        node.inputs.iter().map(|&input| self.get(input)).collect()
    }

    pub fn replace(&mut self, old: ValueId, new: ValueId) {
        self.moved[old.index()] = Some(new);
    }

    /// Adds a node with one output, unless it can be folded or an equal one exists.
    pub fn add(&mut self, name: &Origin, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        Ok(self.add_node(name, op, inputs)?[0])
    }

    fn add_node(&mut self, name: &Origin, op: Op, inputs: &[ValueId]) -> Result<Vec<ValueId>> {
        if !op.is_pure() {
            return Ok(self.new.add_node(name, op, inputs)?.to_vec());
        }
        if let Some(equal) = self.equal_nodes.find(&self.new, &op, inputs) {
            return Ok(equal.outputs.clone());
        }
        let outputs = self.new.add_node(name, op, inputs)?.to_vec();
        self.equal_nodes.insert(self.new.nodes().len() - 1, inputs);
        Ok(match self.fold_last() {
            Some(tensors) => tensors.into_iter().map(|tensor| self.new.add_constant("", tensor)).collect(),
            None => outputs,
        })
    }

    fn fold_last(&self) -> Option<Vec<Tensor>> {
        let node = self.new.nodes().last()?;
        let small = |&value| self.new.ty(value).elements().as_const().is_some_and(|count| count <= FOLDED_ELEMENTS);
        let inputs: Vec<&Tensor> = node.inputs.iter().map(|&input| self.new.constant(input)).collect::<Option<_>>()?;
        // Quantized weights keep their form, for the 8-bit kernels.
        let is_codes = |&value: &ValueId| {
            let ty = self.new.ty(value);
            crate::rules::integers::is_byte(ty.dtype) && ty.rank() > 1
        };
        let widens_codes = node.inputs.first().is_some_and(is_codes) && !node.outputs.iter().all(is_codes);
        (node.outputs.iter().all(small) && node.op.is_static() && !widens_codes).then_some(())?;
        tk_reference::eval_node(node, &inputs, &mut Default::default()).ok()
    }

    pub fn reshape(&mut self, name: &Origin, value: ValueId, shape: Vec<Dim>) -> Result<ValueId> {
        if self.new.ty(value).shape == shape { Ok(value) } else { self.add(name, Op::Reshape { shape }, &[value]) }
    }

    pub fn transpose(&mut self, name: &Origin, value: ValueId, perm: &[usize]) -> Result<ValueId> {
        if perm.is_sorted() { Ok(value) } else { self.add(name, Op::Transpose { perm: perm.to_vec() }, &[value]) }
    }

    /// `size` positions along `axis`, from `start`.
    pub fn narrow(&mut self, name: &Origin, value: ValueId, axis: usize, start: Dim, size: Dim) -> Result<ValueId> {
        let op = slice_along(&self.new.ty(value).shape, axis, start, size);
        self.add(name, op, &[value])
    }

    pub fn copy(&mut self, node: &Node) -> Result<()> {
        self.copy_as(node, node.op.clone())
    }

    fn copy_as(&mut self, node: &Node, op: Op) -> Result<()> {
        let inputs = self.inputs(node);
        let outputs = self.add_node(&node.name, op, &inputs)?;
        node.outputs.iter().zip(outputs).for_each(|(&old, new)| self.replace(old, new));
        Ok(())
    }

    fn with_outputs(mut self) -> Graph {
        for port in self.old.outputs() {
            let value = self.get(port.value);
            self.new.add_output(&port.name, value);
        }
        self.new
    }

    pub fn finish(self) -> Result<Graph> {
        let graph = self.with_outputs();
        if live_nodes(&graph).contains(&false) { prune(&graph) } else { Ok(graph) }
    }
}

pub fn slice_along(shape: &[Dim], axis: usize, start: Dim, size: Dim) -> Op {
    let mut starts = vec![Dim::ZERO; shape.len()];
    let mut shape = shape.to_vec();
    starts[axis] = start;
    shape[axis] = size;
    Op::Slice { starts, steps: vec![1; shape.len()], shape }
}

/// Applies a rule to each node that has one output. The rule returns the value that replaces it, if any.
/// At a near miss it says why not, with [`crate::trace::decline`].
pub fn rewrite(graph: &Graph, rule: impl Fn(&mut Rewriter, &Node) -> Result<Option<ValueId>>) -> Result<Graph> {
    let mut rewriter = Rewriter::new(graph)?;
    for node in graph.nodes() {
        let replacement = if node.outputs.len() == 1 { rule(&mut rewriter, node)? } else { None };
        let Some(new) = replacement else {
            rewriter.copy(node)?;
            continue;
        };
        let before = graph.ty(node.outputs[0]);
        let after = rewriter.new.ty(new);
        let kept = (before.dtype, before.rank()) == (after.dtype, after.rank());
        ensure!(kept, "internal error: a rewrite of node {:?} made {after} of {before}", node.name);
        rewriter.replace(node.outputs[0], new);
    }
    rewriter.finish()
}

fn live_nodes(graph: &Graph) -> Vec<bool> {
    let mut needed = vec![false; graph.values().len()];
    let mut live = vec![false; graph.nodes().len()];
    graph.outputs().iter().for_each(|port| needed[port.value.index()] = true);
    for (node, live) in graph.nodes().iter().zip(&mut live).rev() {
        *live = !node.op.binds().is_empty() || node.outputs.iter().any(|output| needed[output.index()]);
        node.inputs.iter().for_each(|input| needed[input.index()] |= *live);
    }
    live
}

/// Drops the nodes and constants that no output needs.
pub fn prune(graph: &Graph) -> Result<Graph> {
    let mut rewriter = Rewriter::new(graph)?;
    for (node, _) in graph.nodes().iter().zip(live_nodes(graph)).filter(|(_, live)| *live) {
        let inputs = rewriter.inputs(node);
        let outputs = rewriter.new.add_node(&node.name, node.op.clone(), &inputs)?.to_vec();
        node.outputs.iter().zip(outputs).for_each(|(&old, new)| rewriter.replace(old, new));
    }
    Ok(rewriter.with_outputs())
}

/// Gives `symbols` their new bounds. One whose bounds meet becomes a constant.
pub fn specialize(graph: &Graph, symbols: &[Symbol]) -> Result<Graph> {
    let narrowed = |old: Symbol| symbols.iter().copied().find(|new| new.id == old.id).unwrap_or(old).into();
    let size = |dim: &Dim| dim.substitute(&narrowed);
    let mut rewriter = Rewriter::with_inputs(graph, &size, &[])?;
    for node in graph.nodes() {
        rewriter.copy_as(node, node.op.map_dims(&size))?;
    }
    rewriter.finish()
}
