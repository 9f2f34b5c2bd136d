//! Turns the markers of loops and conditionals into ONNX's `Loop` and `If`.
//!
//! TensorRT's networks are flat. A layer is inside a loop or a conditional if it depends on one of its ways in, other
//! than through one of its ways out.

use std::collections::{BTreeSet, HashMap, HashSet};

use tensorkiln::{Result, Tensor};
use tk_import::{Attribute, Block, Network, NetworkLayer as Node, reads};
use tk_ir::ensure;

pub(super) const DOMAIN: &str = "tensorkiln.markers";

#[derive(Debug, Clone, Copy, PartialEq)]
pub(super) enum Marker {
    /// The number of the present round.
    Round,
    /// Inputs: the first value, and the next.
    Recurrence,
    Count,
    While,
    LastValue,
    /// The values of all rounds, along a new first axis.
    Stack,
    Entry,
    Condition,
    /// Inputs: the value if the condition holds, and the other.
    Choice,
    Assertion,
}

use Marker::*;

const MARKERS: [Marker; 10] = [Round, Recurrence, Count, While, LastValue, Stack, Entry, Condition, Choice, Assertion];

/// A node's marker, and the number of its loop or conditional.
fn marker(node: &Node) -> Option<(Marker, i64)> {
    let Some(&Attribute::Int(scope)) = node.attributes.get("scope").filter(|_| node.domain == DOMAIN) else {
        return None;
    };
    Some((MARKERS.into_iter().find(|marker| format!("{marker:?}") == node.op_type)?, scope))
}

fn copy(from: &str, to: &str) -> Node {
    Node::new("Identity", &[from], &[to])
}

fn block(inputs: Vec<String>, layers: Vec<Node>, outputs: Vec<String>) -> Block {
    Block { inputs, layers, outputs, ..Block::default() }
}

/// The positions of the nodes inside a scope, but for its own markers.
fn inside(nodes: &[Node], scope: i64) -> BTreeSet<usize> {
    let own = |node: &Node| marker(node).filter(|marker| marker.1 == scope).map(|marker| marker.0);
    let mut readers: HashMap<&str, Vec<usize>> = HashMap::new();
    for (position, node) in nodes.iter().enumerate().filter(|(_, node)| own(node).is_none()) {
        reads(node).into_iter().for_each(|input| readers.entry(input).or_default().push(position));
    }
    let mut found = BTreeSet::new();
    let mut pending: Vec<&Node> =
        nodes.iter().filter(|node| matches!(own(node), Some(Round | Recurrence | Entry))).collect();
    while let Some(node) = pending.pop() {
        let readers = node.outputs.iter().filter_map(|output| readers.get(output.as_str())).flatten();
        pending.extend(readers.filter(|&&reader| found.insert(reader)).map(|&reader| &nodes[reader]));
    }
    found
}

/// A loop or conditional that has been taken out of the network.
struct Scope {
    number: i64,
    markers: Vec<Node>,
    body: Vec<Node>,
}

impl Scope {
    fn all(&self, kind: Marker) -> impl Iterator<Item = &Node> {
        self.markers.iter().filter(move |node| marker(node).is_some_and(|marker| marker.0 == kind))
    }

    /// The input of the marker of which there may be only one.
    fn only(&self, kind: Marker) -> Result<Option<&str>> {
        let second = self.all(kind).nth(1);
        ensure!(second.is_none(), "layer {:?} repeats a limit or a condition", second.map_or("", |node| &node.name));
        Ok(self.all(kind).next().map(|node| node.inputs[0].as_str()))
    }

    fn key(&self, role: &str) -> String {
        format!("(scope {}) {role}", self.number)
    }

    fn branches(&self, condition: &str) -> Node {
        let branch = |side: usize| {
            let result = |node: &Node| format!("{} (branch {side})", node.outputs[0]);
            let entries = self.all(Entry).map(|node| copy(&node.inputs[0], &node.outputs[0]));
            let exits = self.all(Choice).map(|node| copy(&node.inputs[side], &result(node)));
            block(
                Vec::new(),
                entries.chain(self.body.iter().cloned()).chain(exits).collect(),
                self.all(Choice).map(result).collect(),
            )
        };
        let outputs: Vec<&str> = self.all(Choice).map(|node| node.outputs[0].as_str()).collect();
        Node::new("If", &[condition], &outputs).with("then_branch", branch(0)).with("else_branch", branch(1))
    }

    /// Nodes that give `condition` as `result`, for this round and the values of this input of each recurrence.
    fn condition_at(&self, condition: &str, round: &str, input: usize, result: &str) -> Vec<Node> {
        let mut needed = HashSet::from([condition]);
        let mut nodes = vec![copy(condition, result)];
        let mut rest: Vec<&Node> = self.body.iter().collect();
        while let Some(found) =
            rest.iter().rposition(|node| node.outputs.iter().any(|output| needed.contains(output.as_str())))
        {
            let node = rest.swap_remove(found);
            needed.extend(reads(node));
            nodes.push(node.clone());
        }
        let renamed = |key: &String| format!("{key} (for {result})");
        let starts = self.all(Round).chain(self.all(Recurrence));
        let made: Vec<String> = starts.chain(&nodes[1..]).flat_map(|node| node.outputs.clone()).collect();
        let mut part = Network { layers: nodes, ..Network::default() };
        made.iter().filter(|key| !key.is_empty()).for_each(|key| part.rename_tensor(key, &renamed(key)));
        part.layers.extend(self.all(Round).map(|node| copy(round, &renamed(&node.outputs[0]))));
        part.layers.extend(self.all(Recurrence).map(|node| copy(&node.inputs[input], &renamed(&node.outputs[0]))));
        part.layers
    }

    /// TensorRT tests its condition before each round, and ONNX after. So it is worked out for the first round outside
    /// the loop, and for the next at the end of the body.
    fn repetition(&self, model: &mut Network) -> Result<Node> {
        let count = self.only(Count)?;
        let condition = self.only(While)?;
        ensure!(count.or(condition).is_some(), "the loop of layer {:?} has no trip limit", self.markers[0].name);
        let [round, goes_on, first, again] = ["round", "goes on", "first", "again"].map(|role| self.key(role));
        let mut layers: Vec<Node> = self.all(Round).map(|node| copy(&round, &node.outputs[0])).collect();
        layers.extend(self.body.iter().cloned());
        match condition {
            Some(condition) => {
                let [zero, one, next] = ["zero", "one", "next round"].map(|role| self.key(role));
                model.weights.extend([(zero.clone(), Tensor::scalar(0i64)), (one.clone(), Tensor::scalar(1i64))]);
                model.layers.extend(self.condition_at(condition, &zero, 0, &first));
                layers.push(Node::new("Add", &[&round, &one], &[&next]));
                layers.extend(self.condition_at(condition, &next, 1, &again));
            }
            None => layers.push(copy(&goes_on, &again)),
        }
        let last = |key: &str| format!("{key} (last)");
        let mut repetition = Node::new("Loop", &[count.unwrap_or_default(), condition.map_or("", |_| &first)], &[]);
        let mut body = block(vec![round, goes_on], layers, vec![again]);
        for node in self.all(Recurrence).chain(self.all(Stack)) {
            let output = &node.outputs[0];
            let result = format!("{output} (of a round)");
            body.layers.push(copy(&node.inputs[node.inputs.len() - 1], &result));
            body.outputs.push(result);
            let is_carried = node.inputs.len() == 2;
            repetition.outputs.push(if is_carried { last(output) } else { output.clone() });
            repetition.inputs.extend(is_carried.then(|| node.inputs[0].clone()));
            body.inputs.extend(is_carried.then(|| output.clone()));
        }
        for node in self.all(LastValue) {
            let source = last(
                self.recurrence_behind(&node.inputs[0])
                    .ok_or_else(|| invalid!("layer {:?} needs the output of a recurrence of its loop", node.name))?,
            );
            model.layers.push(copy(&source, &node.outputs[0]));
        }
        Ok(repetition.with("body", body))
    }

    /// The recurrence of which `key` is only a copy.
    fn recurrence_behind<'a>(&'a self, mut key: &'a str) -> Option<&'a str> {
        while self.all(Recurrence).all(|node| node.outputs[0] != key) {
            key = &self.body.iter().find(|node| node.op_type == "Identity" && node.outputs[0] == key)?.inputs[0];
        }
        Some(key)
    }
}

/// Takes out a scope that has no other inside it.
fn innermost(model: &mut Network) -> Result<Option<Scope>> {
    let scope_of = |node: &Node| marker(node).filter(|marker| marker.0 != Assertion).map(|marker| marker.1);
    let numbers: BTreeSet<i64> = model.layers.iter().filter_map(scope_of).collect();
    if numbers.is_empty() {
        return Ok(None);
    }
    let mut candidates = numbers.into_iter().map(|number| (number, inside(&model.layers, number)));
    let found =
        candidates.find(|(_, inside)| inside.iter().all(|&position| scope_of(&model.layers[position]).is_none()));
    let (number, inside) =
        found.ok_or_else(|| invalid!("two loops or conditionals each lie partly inside the other"))?;
    let mut scope = Scope { number, markers: Vec::new(), body: Vec::new() };
    for (position, node) in std::mem::take(&mut model.layers).into_iter().enumerate() {
        if scope_of(&node) == Some(number) {
            scope.markers.push(node);
        } else if inside.contains(&position) {
            if marker(&node).is_some() {
                return Err(unsupported!("the assertion {:?}, which is inside a loop or a conditional", node.name));
            }
            scope.body.push(node);
        } else {
            model.layers.push(node);
        }
    }
    Ok(Some(scope))
}

/// Only what an output needs is lowered. So the first output is passed through a branch that is always taken, whose
/// other side reads the assertions.
fn keep_assertions(model: &mut Network) {
    let assertions: Vec<Node> = model.layers.extract_if(.., |node| marker(node).is_some()).collect();
    let Some(output) = model.outputs.first().cloned().filter(|_| !assertions.is_empty()) else { return };
    let [unchecked, always] = ["unchecked", "always"].map(|role| format!("{output} ({role})"));
    let made = model.layers.iter_mut().flat_map(|node| &mut node.outputs).find(|key| **key == output);
    let Some(made) = made else { return };
    made.clone_from(&unchecked);
    model.weights.insert(always.clone(), tk_reference::scalar(tensorkiln::DType::Bool, 1.0));
    let side = |outputs: Vec<String>| block(Vec::new(), Vec::new(), outputs);
    let checks = side(assertions.into_iter().flat_map(|node| node.inputs).collect());
    model.layers.push(
        Node::new("If", &[&always], &[&output]).with("then_branch", side(vec![unchecked])).with("else_branch", checks),
    );
}

pub(crate) fn restructure(model: &mut Network) -> Result<()> {
    while let Some(scope) = innermost(model)? {
        let Some(exit) = scope.all(Choice).chain(scope.all(LastValue)).chain(scope.all(Stack)).next() else { continue };
        let node = match (scope.all(Choice).next(), scope.only(Condition)?) {
            (Some(_), Some(condition)) => scope.branches(condition),
            (Some(_), None) => return Err(invalid!("the conditional of layer {:?} has no condition", exit.name)),
            (None, _) => scope.repetition(model)?,
        };
        model.layers.push(Node { name: exit.name.clone(), ..node });
    }
    keep_assertions(model);
    Ok(())
}
