use std::collections::HashSet;

use crate::{DType, Dim, Error, Op, Origin, Result, Sizes, Symbol, Tensor, ensure};

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct ValueId(pub u32);

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct NodeId(pub u32);

impl ValueId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

impl NodeId {
    pub fn index(self) -> usize {
        self.0 as usize
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct Type {
    pub dtype: DType,
    pub shape: Vec<Dim>,
}

impl Type {
    pub fn new(dtype: DType, shape: impl IntoIterator<Item = impl Into<Dim>>) -> Self {
        Self { dtype, shape: shape.into_iter().map(Into::into).collect() }
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn elements(&self) -> Dim {
        Dim::product(&self.shape)
    }

    pub fn map_dims(&self, f: &dyn Fn(&Dim) -> Dim) -> Self {
        Self::new(self.dtype, self.shape.iter().map(f))
    }
}

#[derive(Debug, Clone, PartialEq)]
pub enum Source {
    /// The graph input at this position.
    Input(usize),
    /// A weight. The name is the model's, or empty for a constant that we made.
    Constant {
        name: String,
        tensor: Tensor,
    },
    Node(NodeId),
}

#[derive(Debug, Clone, PartialEq)]
pub struct Node {
    pub name: Origin,
    pub op: Op,
    pub inputs: Vec<ValueId>,
    pub outputs: Vec<ValueId>,
}

/// A named input or output. Several outputs may share a value, which may be an input or a constant.
#[derive(Debug, Clone, PartialEq)]
pub struct Port {
    pub name: String,
    pub value: ValueId,
}

/// Something that could not be proved about the sizes: `left == right` must hold in every run.
#[derive(Debug, Clone, PartialEq)]
pub struct Check {
    pub left: Dim,
    pub right: Dim,
    pub what: String,
}

#[derive(Clone, Default, PartialEq)]
pub struct Graph {
    values: Vec<(Type, Source)>,
    nodes: Vec<Node>,
    inputs: Vec<Port>,
    outputs: Vec<Port>,
    symbols: Vec<String>,
    checks: Vec<Check>,
    checked: HashSet<(Dim, Dim)>,
}

impl Graph {
    pub fn add_symbol(&mut self, name: impl Into<String>, min: i64, max: i64) -> Symbol {
        self.symbols.push(name.into());
        Symbol { id: self.symbols.len() as u32 - 1, min, max }
    }

    fn add_value(&mut self, ty: Type, source: Source) -> ValueId {
        self.values.push((ty, source));
        ValueId(self.values.len() as u32 - 1)
    }

    /// Each size of an input is a constant or a bare symbol.
    pub fn add_input(&mut self, name: impl Into<String>, ty: Type) -> ValueId {
        let value = self.add_value(ty, Source::Input(self.inputs.len()));
        self.inputs.push(Port { name: name.into(), value });
        value
    }

    pub fn add_constant(&mut self, name: impl Into<String>, tensor: Tensor) -> ValueId {
        let ty = Type::new(tensor.dtype(), tensor.shape().iter().copied());
        self.add_value(ty, Source::Constant { name: name.into(), tensor })
    }

    /// Appends a node. Sizes that must agree, and might not, become run-time checks.
    pub fn add_node(&mut self, name: impl Into<Origin>, op: Op, inputs: &[ValueId]) -> Result<&[ValueId]> {
        let name = name.into();
        ensure!(inputs.iter().all(|input| input.index() < self.values.len()), "node {name:?} reads an unknown value");
        let named = |error| match error {
            Error::Invalid(why) => Error::Invalid(format!("node {name:?} ({}): {why}", op.kind())),
            Error::Unsupported(why) => Error::Unsupported(format!("node {name:?} ({}): {why}", op.kind())),
            Error::OutOfMemory(_) => error,
        };
        let mut unproved = Vec::new();
        let types: Vec<&Type> = inputs.iter().map(|&input| self.ty(input)).collect();
        let types = op.infer(&types, &mut unproved).map_err(named)?;
        for Check { left, right, what } in unproved {
            self.require_equal(left, right, format!("node {name:?}: {what}"))?;
        }
        let id = NodeId(self.nodes.len() as u32);
        let outputs = types.into_iter().map(|ty| self.add_value(ty, Source::Node(id))).collect();
        self.nodes.push(Node { name, op, inputs: inputs.to_vec(), outputs });
        Ok(&self.nodes[id.index()].outputs)
    }

    /// [`Graph::add_node`] for an op with one output.
    pub fn add(&mut self, name: impl Into<Origin>, op: Op, inputs: &[ValueId]) -> Result<ValueId> {
        Ok(self.add_node(name, op, inputs)?[0])
    }

    pub fn add_output(&mut self, name: impl Into<String>, value: ValueId) {
        self.outputs.push(Port { name: name.into(), value });
    }

    /// Fails now if the sizes can never agree, and otherwise in any run where they do not.
    pub fn require_equal(&mut self, left: Dim, right: Dim, what: String) -> Result<()> {
        let (low, high) = (&left - &right).bounds();
        ensure!((low..=high).contains(&0), "{what}: {left} against {right}");
        if left != right && self.checked.insert((left.clone(), right.clone())) {
            self.checks.push(Check { left, right, what });
        }
        Ok(())
    }

    pub(crate) fn map_dims(&self, f: &dyn Fn(&Dim) -> Dim) -> Self {
        let mut graph = self.clone();
        graph.values.iter_mut().for_each(|(ty, _)| *ty = ty.map_dims(f));
        graph.nodes.iter_mut().for_each(|node| node.op = node.op.map_dims(f));
        graph.checks.iter_mut().for_each(|check| (check.left, check.right) = (f(&check.left), f(&check.right)));
        graph
    }

    pub fn ty(&self, value: ValueId) -> &Type {
        &self.values[value.index()].0
    }

    pub fn source(&self, value: ValueId) -> &Source {
        &self.values[value.index()].1
    }

    pub fn constant(&self, value: ValueId) -> Option<&Tensor> {
        if let Source::Constant { tensor, .. } = self.source(value) { Some(tensor) } else { None }
    }

    pub fn producer(&self, value: ValueId) -> Option<&Node> {
        if let Source::Node(id) = self.source(value) { Some(&self.nodes[id.index()]) } else { None }
    }

    pub fn values(&self) -> impl DoubleEndedIterator<Item = ValueId> + ExactSizeIterator + use<> {
        (0..self.values.len() as u32).map(ValueId)
    }

    pub fn nodes(&self) -> &[Node] {
        &self.nodes
    }

    pub fn inputs(&self) -> &[Port] {
        &self.inputs
    }

    pub fn outputs(&self) -> &[Port] {
        &self.outputs
    }

    /// The symbols' names, by id.
    pub fn symbols(&self) -> &[String] {
        &self.symbols
    }

    pub fn checks(&self) -> &[Check] {
        &self.checks
    }

    /// Finds the symbols' values from the shapes of all inputs, and runs the checks that they decide.
    pub fn bind(&self, shapes: &[&[usize]]) -> Result<Sizes> {
        ensure!(shapes.len() == self.inputs.len(), "{} inputs given, {} needed", shapes.len(), self.inputs.len());
        let mut sizes = Sizes::default();
        for (Port { name, value }, shape) in self.inputs.iter().zip(shapes) {
            let ty = self.ty(*value);
            ensure!(shape.len() == ty.rank(), "input {name:?} is {shape:?}, but must have {} axes", ty.rank());
            for (axis, (dim, &size)) in ty.shape.iter().zip(*shape).enumerate() {
                let (low, high) = dim.eval(&sizes).map_or_else(|| dim.bounds(), |known| (known, known));
                let allowed = || if low == high { low.to_string() } else { format!("{low} to {high}") };
                let size = size as i64;
                ensure!(
                    (low..=high).contains(&size),
                    "input {name:?} is {shape:?}, but axis {axis} must be {}",
                    allowed()
                );
                if let Some(symbol) = dim.as_symbol() {
                    sizes.set(symbol.id, size);
                }
            }
        }
        self.check(&sizes)?;
        Ok(sizes)
    }

    /// Runs the checks whose symbols are bound. Executors call it again after each op that binds more.
    pub fn check(&self, sizes: &Sizes) -> Result<()> {
        for Check { left, right, what } in &self.checks {
            if let (Some(left), Some(right)) = (left.eval(sizes), right.eval(sizes)) {
                ensure!(left == right, "the input shapes do not suit the model: {what}: {left} against {right}");
            }
        }
        Ok(())
    }
}
