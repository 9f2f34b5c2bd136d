//! What operators are written with: a builder of nodes that folds constants and tracks sizes.

mod broadcast;
mod nested;
mod scalar;
mod shaping;
mod symbolic;
mod value;

use std::collections::{BTreeSet, HashMap, HashSet};

use tk_ir::{Check, DType, Dim, Graph, Node, Op, Result, Sizes, Symbol, Tensor, Type, ValueId, ensure};

pub use nested::{Body, Outcome, Round, ranks_differ};
pub use scalar::{Ex, Operand};
pub use symbolic::{Logic, Ratio};
pub use value::Val;

use crate::limits::*;

struct DraftNode {
    name: String,
    op: Op,
    inputs: Vec<Val>,
    outputs: Vec<Val>,
}

/// The nodes of one graph, dead ones included.
#[derive(Default)]
pub struct Draft {
    steps: Vec<DraftNode>,
    checks: Vec<Check>,
    /// The sizes read from each tensor so far, by their bounds.
    bound: HashMap<(Val, i64, i64), Vec<Dim>>,
}

#[derive(Default)]
pub struct Builder {
    draft: Draft,
    /// The name of the nodes being added.
    pub name: String,
    /// The numbers of the current rounds of the loops around them.
    pub rounds: Vec<Val>,
    symbols: Vec<String>,
    /// The sizes that each result of a dynamic broadcast is the greatest of.
    unions: HashMap<Dim, BTreeSet<Dim>>,
    /// Input sizes that are either 1 or the size beside them.
    pub repeating: Vec<(Dim, Dim)>,
    /// Whether other symbolic sizes must be equal where they meet, as in the trial graph of `axis_names`.
    pub equates_sizes: bool,
    /// See [`crate::Network::keeps_weights`].
    pub keeps_weights: bool,
    /// The F32 value that each of these 16-bit values was rounded from, unasked by the model.
    originals: HashMap<Val, Val>,
    work: usize,
    folded_bytes: usize,
}

impl Builder {
    pub fn symbol(&mut self, name: &str, min: i64, max: i64) -> Symbol {
        self.symbols.push(name.into());
        Symbol { id: self.symbols.len() as u32 - 1, min, max }
    }

    /// A size that the current layer finds while running.
    pub fn found_size(&mut self, min: i64, max: i64) -> Symbol {
        self.symbol(&format!("size {} of {}", self.symbols.len(), self.name), min, max.min(Symbol::UNBOUNDED))
    }

    /// Counts a layer or node against the limit.
    pub fn spend(&mut self) -> Result<()> {
        self.work += 1;
        at_most(self.work, MOST_NODES, "nodes, once functions and loops are spelled out")
    }

    pub fn require(&mut self, left: &Dim, right: impl Into<Dim>, what: &str) -> Result<()> {
        let check = Check { left: left.clone(), right: right.into(), what: what.into() };
        refute(&check)?;
        if check.left != check.right {
            self.draft.checks.push(Check { what: format!("node {:?}: {what}", self.name), ..check });
        }
        Ok(())
    }

    /// Keeps a check of another graph, with its own words.
    pub fn adopt_check(&mut self, left: Dim, right: Dim, what: &str) -> Result<()> {
        let check = Check { left, right, what: what.into() };
        refute(&check).map(|()| self.draft.checks.push(check))
    }

    pub fn require_le(&mut self, left: &Dim, right: impl Into<Dim>, what: &str) -> Result<()> {
        let right = right.into();
        ensure!(!(&right + 1).proves_le(left), "{what}: {left} against {right}");
        self.require(&left.maximum(&right), right, what)
    }

    /// Adds a node with one output.
    pub fn add(&mut self, op: Op, inputs: &[&Val]) -> Result<Val> {
        let value = self.add_many(op, inputs)?.remove(0);
        if value.shape.iter().all(|size| symbolic::mentions(size) <= MOST_MENTIONS) {
            return Ok(value);
        }
        let shape = self.freeze(&value.shape)?;
        self.add(Op::Reshape { shape }, &[&value])
    }

    pub fn add_many(&mut self, op: Op, inputs: &[&Val]) -> Result<Vec<Val>> {
        self.spend()?;
        let mut unproved = Vec::new();
        let types = op.infer(&inputs.iter().map(|input| &***input).collect::<Vec<&Type>>(), &mut unproved)?;
        unproved.iter().try_for_each(refute)?;
        for ty in &types {
            at_most(ty.rank(), MOST_AXES, "axes")?;
            let least = ty.shape.iter().fold(1i64, |count, size| count.saturating_mul(size.bounds().0.max(1)));
            ensure!(least <= Symbol::UNBOUNDED, "a tensor of type {ty} does not fit in memory");
        }
        if let Some(constants) = self.fold(&op, inputs, &types)? {
            return Ok(constants);
        }
        if let [ty] = &types[..]
            && let Some(contents) = symbolic::evaluate(&op, inputs, ty)
        {
            if let Some(known) = self.spell_out(ty, &contents)? {
                return Ok(vec![known]);
            }
            return Ok(self.record(op, inputs, vec![Val::holding(ty.clone(), contents)]));
        }
        Ok(self.record(op, inputs, types.into_iter().map(Val::new).collect()))
    }

    fn record(&mut self, op: Op, inputs: &[&Val], outputs: Vec<Val>) -> Vec<Val> {
        let inputs = inputs.iter().copied().cloned().collect();
        self.draft.steps.push(DraftNode { name: self.name.clone(), op, inputs, outputs: outputs.clone() });
        outputs
    }

    fn fold(&mut self, op: &Op, inputs: &[&Val], types: &[Type]) -> Result<Option<Vec<Val>>> {
        let most = if self.folded_bytes < MOST_FOLDED_BYTES { MOST_FOLDED_ELEMENTS } else { MOST_SYMBOLIC_ELEMENTS };
        let tensors: Option<Vec<&Tensor>> = inputs.iter().map(|input| input.tensor()).collect();
        let small = |ty: &Type| ty.elements().as_usize().is_some_and(|count| count <= most);
        // Quantized weights keep their form, for the 8-bit kernels.
        let has_codes = inputs.iter().any(|input| {
            matches!(input.dtype, DType::I8 | DType::U8 | tk_ir::fp8::E4M3)
                && input.rank() > 1
                && input.elements().bounds().0 > MOST_SYMBOLIC_ELEMENTS as i64
        });
        if self.keeps_weights && inputs.iter().any(|input| input.dtype.is_float() && !input.name().is_empty()) {
            return Ok(None);
        }
        let Some(tensors) = tensors.filter(|_| !has_codes && op.is_pure() && types.iter().all(small) && op.is_static())
        else {
            return Ok(None);
        };
        let node = Node { name: (&self.name).into(), op: op.clone(), inputs: Vec::new(), outputs: Vec::new() };
        let results = tk_reference::eval_node(&node, &tensors, &mut Sizes::default())?;
        self.folded_bytes += results.iter().map(|result| result.bytes().len()).sum::<usize>();
        Ok(Some(results.into_iter().map(Val::from).collect()))
    }

    /// A value that reads nothing, if the contents are all constants or all whole sizes.
    fn spell_out(&mut self, ty: &Type, contents: &[Option<Ratio>]) -> Result<Option<Val>> {
        let shape = Sizes::default().shape(&ty.shape).unwrap_or_default();
        let ratios = || contents.iter().map(Option::as_ref);
        let constant = |tensor: Tensor| Ok(Some(tk_reference::cast(&tensor, ty.dtype)?.into()));
        if ty.dtype.is_float() {
            let values: Option<Vec<f64>> = ratios().map(|ratio| ratio?.as_f64()).collect();
            return values.map_or(Ok(None), |values| constant(Tensor::new(shape, values)));
        }
        let Some(sizes) = ratios().map(|ratio| ratio?.whole()).collect::<Option<Vec<&Dim>>>() else { return Ok(None) };
        if let Some(values) = sizes.iter().map(|size| size.as_const()).collect::<Option<Vec<i64>>>() {
            return constant(Tensor::new(shape, values));
        }
        let position = Ex::flat_index(&ty.shape, &Ex::indices(0..ty.rank()));
        let (expr, _) = position.pick(sizes.into_iter().map(Ex::size)).cast(ty.dtype).emit();
        let value = Val::holding(ty.clone(), contents.to_vec());
        Ok(self.record(Op::Map { shape: ty.shape.clone(), expr }, &[], vec![value]).pop())
    }

    /// An I64 vector that holds these sizes.
    pub fn vector(&mut self, sizes: &[Dim]) -> Result<Val> {
        self.map(&[sizes.len().into()], Ex::index(0).pick(sizes.iter().map(Ex::size)))
    }

    /// The elements of a small tensor as sizes. Those that depend on data are read while running,
    /// and must then lie in `min..=max`.
    pub fn read_within(&mut self, value: &Val, min: i64, max: i64) -> Result<Vec<Dim>> {
        if let Some(tensor) = value.tensor() {
            return Ok(tensor.to_i64().into_iter().map(Dim::from).collect());
        }
        let count = value.elements().as_usize();
        let count = count.ok_or_else(|| unsupported!("a list of sizes or axes, {}, whose length varies", **value))?;
        at_most(count, MOST_UNROLLED, "sizes in a tensor")?;
        let known: Vec<Option<Dim>> = (0..count).map(|at| value.element(at)?.whole().cloned()).collect();
        if known.iter().all(Option::is_some) {
            return Ok(known.into_iter().flatten().collect());
        }
        let key = (value.clone(), min, max);
        if let Some(sizes) = self.draft.bound.get(&key) {
            return Ok(sizes.clone());
        }
        let symbols = self.bind(value, count, min, max)?;
        let sizes: Vec<Dim> = known.into_iter().zip(symbols).map(|(known, bound)| known.unwrap_or(bound)).collect();
        self.draft.bound.insert(key, sizes.clone());
        Ok(sizes)
    }

    fn bind(&mut self, value: &Val, count: usize, min: i64, max: i64) -> Result<Vec<Dim>> {
        let symbols: Vec<Symbol> = (0..count).map(|_| self.found_size(min, max)).collect();
        let value = self.cast(value, DType::I64)?;
        self.add_many(Op::BindSizes { symbols: symbols.clone() }, &[&value])?;
        Ok(symbols.into_iter().map(Dim::from).collect())
    }

    /// Elements that are never negative, such as a shape.
    pub fn read_sizes(&mut self, value: &Val) -> Result<Vec<Dim>> {
        let sizes = self.read_within(value, 0, Symbol::UNBOUNDED)?;
        let possible = |size: &Dim| size.bounds().1 >= 0 && size.bounds().0 <= Symbol::UNBOUNDED;
        ensure!(sizes.iter().all(possible), "{sizes:?} are not possible sizes");
        Ok(sizes)
    }

    pub fn read_size(&mut self, value: &Val) -> Result<Dim> {
        let value = self.reshape(value, &[])?;
        Ok(self.read_sizes(&value)?.remove(0))
    }

    /// Elements of either sign, such as positions. Huge ones are brought to a size that no axis exceeds.
    pub fn read_offsets(&mut self, value: &Val) -> Result<Vec<Dim>> {
        const REACH: i64 = Symbol::UNBOUNDED;
        let count = value.elements().as_usize().unwrap_or(0);
        let is_known = value.tensor().is_some() || (0..count).all(|at| value.element(at).is_some());
        let value = if is_known { value.clone() } else { self.each(value.ex().cast(DType::I64).clamp(-REACH, REACH))? };
        let clamped = |offset: Dim| offset.as_const().map_or(offset, |offset| offset.clamp(-REACH, REACH).into());
        Ok(self.read_within(&value, -REACH, REACH)?.into_iter().map(clamped).collect())
    }

    /// Axes of a tensor of rank `rank`, counted from the front.
    pub fn read_axes(&mut self, value: &Val, rank: usize) -> Result<Vec<Dim>> {
        if let Some(tensor) = value.tensor() {
            let axes = crate::call::distinct_axes(&tensor.to_i64(), rank)?;
            return Ok(axes.into_iter().map(Dim::from).collect());
        }
        ensure!(rank > 0 || value.elements().is(0), "a scalar has no axes");
        let axes = self.each(value.ex().position(&rank.into()))?;
        self.read_within(&axes, 0, rank as i64 - 1)
    }

    /// The same sizes as bare symbols, which keeps the formulas built on them short.
    pub fn freeze(&mut self, sizes: &[Dim]) -> Result<Vec<Dim>> {
        let is_plain = |size: &Dim| size.as_const().is_some() || size.as_symbol().is_some();
        let formulas: Vec<Dim> = sizes.iter().filter(|size| !is_plain(size)).cloned().collect();
        if formulas.is_empty() {
            return Ok(sizes.to_vec());
        }
        let vector = self.vector(&formulas)?;
        let mut symbols = self.bind(&vector, formulas.len(), 0, Symbol::UNBOUNDED)?.into_iter();
        Ok(sizes.iter().filter_map(|size| if is_plain(size) { Some(size.clone()) } else { symbols.next() }).collect())
    }

    pub fn finish(self, inputs: &[(String, Val)], outputs: &[(String, Val)]) -> Result<Graph> {
        let mut graph = Graph::default();
        for name in self.symbols {
            graph.add_symbol(name, 0, 0);
        }
        self.draft.write(graph, inputs, outputs)
    }
}

fn refute(Check { left, right, what }: &Check) -> Result<()> {
    let (low, high) = (left - right).bounds();
    ensure!((low..=high).contains(&0), "{what}: {left} against {right}");
    Ok(())
}

impl Draft {
    /// The steps that the outputs or later sizes depend on, in order.
    fn live<'a>(&self, outputs: impl Iterator<Item = &'a Val>) -> Vec<&DraftNode> {
        let mut needed: HashSet<Val> = outputs.cloned().collect();
        let mut steps = Vec::new();
        for step in self.steps.iter().rev() {
            if step.outputs.iter().any(|output| needed.contains(output)) || !step.op.binds().is_empty() {
                needed.extend(step.inputs.iter().cloned());
                steps.push(step);
            }
        }
        steps.reverse();
        steps
    }

    fn write(&self, mut graph: Graph, inputs: &[(String, Val)], outputs: &[(String, Val)]) -> Result<Graph> {
        let mut ids: HashMap<Val, ValueId> = HashMap::new();
        for (name, value) in inputs {
            ids.insert(value.clone(), graph.add_input(name, Type::clone(value)));
        }
        let id_of = |graph: &mut Graph, ids: &mut HashMap<Val, ValueId>, value: &Val| match value.tensor() {
            Some(tensor) => {
                *ids.entry(value.clone()).or_insert_with(|| graph.add_constant(value.name(), tensor.clone()))
            }
            None => ids[value],
        };
        for step in self.live(outputs.iter().map(|output| &output.1)) {
            let inputs: Vec<ValueId> = step.inputs.iter().map(|input| id_of(&mut graph, &mut ids, input)).collect();
            let results = graph.add_node(&step.name, step.op.clone(), &inputs)?;
            ids.extend(step.outputs.iter().cloned().zip(results.iter().copied()));
        }
        for (name, value) in outputs {
            let id = id_of(&mut graph, &mut ids, value);
            graph.add_output(name, id);
        }
        self.checks.iter().cloned().try_for_each(|check| graph.require_equal(check.left, check.right, check.what))?;
        Ok(graph)
    }
}
