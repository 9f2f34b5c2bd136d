//! Runs layers against the builder, and keeps the value of each name.

mod squeeze;

use std::collections::{BTreeMap, HashMap, HashSet};

use tk_ir::{Result, Tensor, Type, ensure};

use crate::build::{Builder, Val, ranks_differ};
use crate::call::Call;
use crate::limits::{MOST_AXES, MOST_NESTING, at_most};
use crate::ops::{self, Operator};
use crate::order::{order, reads};
use crate::problem::within;
use crate::{Attribute, Block, Function, NEWEST_OPSET, Network, NetworkLayer, Plugins};

/// What a name stands for. An optional that has an element is that element.
#[derive(Clone)]
pub enum Item {
    Tensor(Val),
    Sequence(ops::Sequence),
    /// An optional tensor that is there in some runs.
    Maybe {
        present: Val,
        value: Val,
    },
    /// Strings, which a model may hold as long as nothing reads them.
    Strings,
    /// An input that is left out, or an empty optional.
    Absent,
}

impl Item {
    pub fn tensor(&self) -> Result<&Val> {
        if let Self::Tensor(value) = self {
            Ok(value)
        } else {
            Err(unsupported!("a sequence or optional in the place of a tensor"))
        }
    }

    pub fn tensors(items: &[Self]) -> Result<Vec<Val>> {
        items.iter().map(|item| item.tensor().cloned()).collect()
    }
}

/// Where the meaning of an operator comes from.
pub enum Meaning<'a> {
    Plugin(&'a dyn Plugins),
    Builtin(&'static Operator),
    Function(&'a Function),
}

pub struct Library<'a> {
    functions: HashMap<(&'a str, &'a str), &'a Function>,
    plugins: Option<&'a dyn Plugins>,
}

impl<'a> Library<'a> {
    pub fn new(network: &'a Network, plugins: Option<&'a dyn Plugins>) -> Self {
        let functions = network.functions.iter().map(|function| ((&*function.domain, &*function.name), function));
        Self { functions: functions.collect(), plugins }
    }

    /// Finds the layer's operator, and refuses attributes that it does not know.
    pub fn meaning(&self, layer: &NetworkLayer) -> Result<Meaning<'a>> {
        let builtin = ops::find(&layer.domain, &layer.op_type);
        let is_standard = layer.domain.is_empty() && builtin.is_some_and(Operator::is_standard);
        if let Some(plugins) = self.plugins.filter(|plugins| !is_standard && plugins.handles(layer)) {
            return Ok(Meaning::Plugin(plugins));
        }
        if is_standard && layer.opset > NEWEST_OPSET {
            return Err(unsupported!("operator set {}; export the model with {NEWEST_OPSET} or older", layer.opset));
        }
        let meaning = match (self.functions.get(&(&*layer.domain, &*layer.op_type)), builtin) {
            (Some(function), _) if !is_standard => Meaning::Function(function),
            (_, Some(operator)) => Meaning::Builtin(operator),
            _ => {
                let domain = if layer.domain.is_empty() { "ai.onnx" } else { &layer.domain };
                return Err(unsupported!(
                    "the operator {:?} of domain {domain:?}, for which no plugin is loaded",
                    layer.op_type
                ));
            }
        };
        let is_unknown = |name: &&String| match meaning {
            Meaning::Function(function) => !function.attributes.contains_key(*name),
            Meaning::Builtin(operator) => !operator.takes(name),
            Meaning::Plugin(_) => false,
        };
        let unknown: Vec<String> = layer.attributes.keys().filter(is_unknown).map(|name| format!("{name:?}")).collect();
        if unknown.is_empty() { Ok(meaning) } else { Err(unsupported!("the attribute {}", unknown.join(" and "))) }
    }
}

pub struct Scope<'a> {
    library: &'a Library<'a>,
    parent: Option<&'a Scope<'a>>,
    items: HashMap<String, Item>,
    /// What comes before the names of layers and weights: the callers of the functions around them.
    prefix: String,
    depth: usize,
}

impl<'a> Scope<'a> {
    pub fn new(library: &'a Library<'a>) -> Self {
        Self { library, parent: None, items: HashMap::new(), prefix: String::new(), depth: 0 }
    }

    fn child(&'a self) -> Result<Self> {
        at_most(self.depth + 1, MOST_NESTING, "branches, loops and functions inside each other")?;
        Ok(Self { parent: Some(self), prefix: self.prefix.clone(), depth: self.depth + 1, ..Self::new(self.library) })
    }

    pub fn define(&mut self, name: &str, item: Item) {
        self.items.insert(name.into(), item);
    }

    pub fn define_weights(&mut self, weights: &BTreeMap<String, Tensor>) -> Result<()> {
        for (name, tensor) in weights {
            at_most(tensor.shape().len(), MOST_AXES, "axes")?;
            self.define(name, Item::Tensor(Val::weight(&format!("{}{name}", self.prefix), tensor.clone())));
        }
        Ok(())
    }

    pub fn get(&self, name: &str) -> Result<Item> {
        match (self.items.get(name), self.parent) {
            _ if name.is_empty() => Ok(Item::Absent),
            (Some(Item::Strings), _) => Err(unsupported!("the tensor {name:?}, which holds strings")),
            (Some(item), _) => Ok(item.clone()),
            (None, Some(parent)) => parent.get(name),
            (None, None) => Err(invalid!("nothing makes the tensor {name:?}")),
        }
    }

    pub fn types(&self) -> HashMap<String, Type> {
        let typed = |(name, item): (&String, &Item)| match item {
            Item::Tensor(value) => Some((name.clone(), Type::clone(value))),
            _ => None,
        };
        self.items.iter().filter_map(typed).collect()
    }

    /// Lowers the first of `layers`, and returns how many are done. An `If` whose branches differ in rank
    /// takes the layers after it into both, as many as it needs for the ranks to agree again.
    pub fn step(&mut self, b: &mut Builder, layers: &[&NetworkLayer], outputs: &[String]) -> Result<usize> {
        if let Some(done) = self.squeeze_both_ways(b, layers, outputs) {
            return Ok(done);
        }
        let mut result = self.lower(b, layers[0]);
        let mut taken = 1;
        while result == Err(ranks_differ()) && layers[0].op_type == "If" && taken < layers.len() {
            taken = layers.len().min(2 * taken);
            result = self.fork(b, &layers[..taken], &layers[taken..], outputs);
        }
        result.map(|()| taken)
    }

    fn fork(
        &mut self,
        b: &mut Builder,
        layers: &[&NetworkLayer],
        later: &[&NetworkLayer],
        outputs: &[String],
    ) -> Result<()> {
        let needed: HashSet<&str> =
            later.iter().flat_map(|layer| reads(layer)).chain(outputs.iter().map(String::as_str)).collect();
        let names: Vec<String> = layers
            .iter()
            .flat_map(|layer| &layer.outputs)
            .filter(|name| needed.contains(name.as_str()))
            .cloned()
            .collect();
        let call = self.prepare(b, layers[0])?;
        let results = ops::branch(b, call.input(0)?, &|b, holds| {
            let mut scope = self.child()?;
            let block = call.block(ops::branch_name(holds))?;
            let inputs = block.outputs.clone();
            let outputs = call.layer.outputs.clone();
            let exit = NetworkLayer { inputs, outputs, ..NetworkLayer::new("Identity", &[], &[]) };
            scope.define_weights(&block.weights)?;
            scope.run_layers(b, &[&in_order(block)?[..], &[&exit], &layers[1..]].concat(), &names)
        })?;
        names.iter().zip(results).for_each(|(name, item)| self.define(name, item));
        Ok(())
    }

    fn prepare(&'a self, b: &mut Builder, layer: &'a NetworkLayer) -> Result<Call<'a>> {
        b.spend()?;
        b.name = format!("{}{}", self.prefix, layer.label());
        Ok(Call { layer, items: layer.inputs.iter().map(|name| self.get(name)).collect::<Result<_>>()?, scope: self })
    }

    /// Lowers a branch or a loop's body, which sees the names of this scope.
    pub fn enter(&self, b: &mut Builder, block: &Block, arguments: Vec<Item>) -> Result<Vec<Item>> {
        self.child()?.run(b, block, arguments)
    }

    fn lower(&mut self, b: &mut Builder, layer: &NetworkLayer) -> Result<()> {
        let call = self.prepare(b, layer)?;

        let results: Vec<Item> = match self.library.meaning(layer)? {
            Meaning::Builtin(operator) => operator.lower(b, call)?,
            Meaning::Function(function) => self.call(b, function, call)?,
            Meaning::Plugin(plugins) => {
                let inputs: Vec<&Val> = (0..call.items.len()).filter_map(|position| call.optional(position)).collect();
                crate::plugins::call(b, plugins, layer, &inputs)?.into_iter().map(Item::Tensor).collect()
            }
        };
        self.define_outputs(layer, results)
    }

    fn define_outputs(&mut self, layer: &NetworkLayer, results: Vec<Item>) -> Result<()> {
        let named = layer.outputs.iter().rposition(|name| !name.is_empty()).map_or(0, |last| last + 1);
        ensure!(named <= results.len(), "it has {} outputs here, not {named}", results.len());
        layer.outputs.iter().zip(results).for_each(|(name, item)| self.define(name, item));
        Ok(())
    }

    fn call(&self, b: &mut Builder, function: &Function, call: Call) -> Result<Vec<Item>> {
        let mut body = function.body.clone();
        let mut arguments = call.items;
        let argument =
            |name: &str| call.layer.attributes.get(name).or(function.attributes.get(name)?.as_ref()).cloned();
        substitute(&mut body, &argument);
        arguments.resize(arguments.len().max(body.inputs.len()), Item::Absent);
        Scope { parent: None, prefix: format!("{}/", b.name), ..self.child()? }.run(b, &body, arguments)
    }

    fn run(mut self, b: &mut Builder, block: &Block, arguments: Vec<Item>) -> Result<Vec<Item>> {
        ensure!(
            arguments.len() == block.inputs.len(),
            "its body takes {} inputs, not {}",
            block.inputs.len(),
            arguments.len()
        );
        self.define_weights(&block.weights)?;
        block.inputs.iter().zip(arguments).for_each(|(name, item)| self.define(name, item));
        self.run_layers(b, &in_order(block)?, &block.outputs)
    }

    fn run_layers(&mut self, b: &mut Builder, mut layers: &[&NetworkLayer], outputs: &[String]) -> Result<Vec<Item>> {
        while let [layer, ..] = layers {
            let caller = b.name.clone();
            let done = self.step(b, layers, outputs);
            b.name = caller;
            let place = || format!("node {:?} ({})", layer.label(), layer.op_type);
            layers = &layers
                [done.map_err(|error| if error == ranks_differ() { error } else { within(error, &place()) })?..];
        }
        outputs.iter().map(|name| self.get(name)).collect()
    }
}

fn in_order(block: &Block) -> Result<Vec<&NetworkLayer>> {
    Ok(order(&block.layers, Some(&block.outputs))?.into_iter().map(|position| &block.layers[position]).collect())
}

/// Replaces references to a function's attributes by the caller's values, and drops those that have none.
fn substitute(block: &mut Block, argument: &dyn Fn(&str) -> Option<Attribute>) {
    for layer in &mut block.layers {
        layer.attributes.retain(|_, value| match value {
            Attribute::Reference(name) => argument(name).map(|given| *value = given).is_some(),
            Attribute::Block(block) => {
                substitute(block, argument);
                true
            }
            _ => true,
        });
    }
}
