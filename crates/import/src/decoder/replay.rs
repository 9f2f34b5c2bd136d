//! Builds a graph again with other inputs and sizes, so that what they decide is folded away.

use std::collections::HashMap;

use tk_ir::{Dim, Graph, Nested, Node, Op, Result, Source, Symbol, Tensor, ValueId};

use super::ports::Ports;
use crate::build::{Builder, Val};

/// Gives a node's result, or `None` to have the node copied.
pub type Hook<'a> = dyn FnMut(&mut Replay, &Node, &Values) -> Result<Option<Val>> + 'a;

/// The new value of each old one that has been reached.
pub struct Values(Vec<Option<Val>>);

impl std::ops::Index<ValueId> for Values {
    type Output = Val;

    fn index(&self, value: ValueId) -> &Val {
        self.0[value.index()].as_ref().expect("a value is made before it is read")
    }
}

pub struct Replay {
    pub builder: Builder,
    /// What stands for a symbol, by its id.
    sizes: HashMap<u32, Dim>,
}

impl Replay {
    /// The graph's symbols keep their ids.
    pub fn new(graph: &Graph) -> Self {
        let mut builder = Builder::default();
        for name in graph.symbols() {
            builder.symbol(name, 0, Symbol::UNBOUNDED);
        }
        Self { builder, sizes: HashMap::new() }
    }

    pub fn size(&self, size: &Dim) -> Dim {
        size.substitute(&|symbol| self.sizes.get(&symbol.id).cloned().unwrap_or_else(|| symbol.into()))
    }

    /// Lets `new` stand for `old` from now on, if that is a symbol that nothing stands for yet.
    pub fn define(&mut self, old: &Dim, new: Dim) {
        if let Some(symbol) = old.as_symbol() {
            self.sizes.entry(symbol.id).or_insert(new);
        }
    }

    /// A new input of the same type as an old value.
    pub fn like(&self, graph: &Graph, value: ValueId) -> Val {
        Val::new(graph.ty(value).map_dims(&|size| self.size(size)))
    }

    pub fn run(&mut self, graph: &Graph, inputs: &[Val], hook: &mut Hook) -> Result<Values> {
        let given = |value: ValueId| match graph.source(value) {
            Source::Input(position) => Some(inputs[*position].clone()),
            Source::Constant { name, tensor } => Some(Val::weight(name, tensor.clone())),
            Source::Node(_) => None,
        };
        let mut values = Values(graph.values().map(given).collect());
        for node in graph.nodes() {
            self.builder.name = node.name.to_string();
            let results = match hook(self, node, &values)? {
                Some(result) => vec![result],
                None => self.copy(node, &node.inputs.iter().map(|&input| values[input].clone()).collect::<Vec<_>>())?,
            };
            for (output, result) in node.outputs.iter().zip(results) {
                values.0[output.index()] = Some(result);
            }
        }
        for check in graph.checks() {
            self.builder.adopt_check(self.size(&check.left), self.size(&check.right), &check.what)?;
        }
        Ok(values)
    }

    fn copy(&mut self, node: &Node, inputs: &[Val]) -> Result<Vec<Val>> {
        match (&node.op, inputs.first().and_then(Val::tensor)) {
            (Op::If(branches), Some(condition)) => self.inline(branches, condition.bytes()[0] != 0, &inputs[1..]),
            (Op::BindSizes { symbols }, Some(sizes)) => {
                for (&symbol, size) in symbols.iter().zip(sizes.to_i64()) {
                    self.define(&symbol.into(), size.into());
                }
                Ok(Vec::new())
            }
            (op, _) => {
                let op = op.map_dims(&|size| self.size(size));
                self.builder.add_many(op, &inputs.iter().collect::<Vec<_>>())
            }
        }
    }

    fn inline(&mut self, branches: &Nested, condition: bool, inputs: &[Val]) -> Result<Vec<Val>> {
        let branch = &branches.graphs[usize::from(!condition)];
        let values = self.run(branch, inputs, &mut |_, _, _| Ok(None))?;
        let results: Vec<Val> = branch.outputs().iter().map(|port| values[port.value].clone()).collect();
        for (declared, result) in branches.outputs.iter().zip(&results) {
            for (size, found) in declared.shape.iter().zip(&result.shape) {
                if size.as_symbol().is_some_and(|symbol| branches.symbols.contains(&symbol)) {
                    self.define(size, found.clone());
                }
            }
        }
        Ok(results)
    }
}

/// The model with a merged decoder's branch chosen, and every position scored. Its ports stay as they are.
pub fn with_flags(model: &Graph, ports: &Ports, uses_cache: bool) -> Result<Graph> {
    let flags = [(ports.branch_flag, u8::from(uses_cache)), (ports.scored_count, 0)];
    let mut replay = Replay::new(model);
    let declared: Vec<(String, Val)> =
        model.inputs().iter().map(|port| (port.name.clone(), replay.like(model, port.value))).collect();
    let mut inputs: Vec<Val> = declared.iter().map(|(_, input)| input.clone()).collect();
    for (input, value) in flags.into_iter().filter_map(|(input, value)| Some((input?, value))) {
        let flag = tk_reference::cast(&Tensor::new(vec![1; inputs[input].rank()], vec![value]), inputs[input].dtype)?;
        inputs[input] = flag.into();
    }
    let values = replay.run(model, &inputs, &mut |_, _, _| Ok(None))?;
    let outputs: Vec<(String, Val)> =
        model.outputs().iter().map(|port| (port.name.clone(), values[port.value].clone())).collect();
    replay.builder.finish(&declared, &outputs)
}
