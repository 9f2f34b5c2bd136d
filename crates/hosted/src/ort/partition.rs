//! Chooses the nodes to take, in parts that can each become one engine.

use std::collections::{BTreeMap, HashMap, HashSet};

use tensorkiln::{Error, Result};
use tk_import::{Network, Settings};

use super::api::{self, Graph, Node, ValueInfo};
use super::graph::{self, Reader};

/// The options that leave nodes to other providers.
pub struct Limits {
    pub excluded_ops: Vec<String>,
    pub least_nodes: usize,
    pub most_rounds: usize,
}

pub struct Partition<'a> {
    pub parts: Vec<Vec<&'a Node>>,
    /// The nodes that are left, each with the reason.
    pub refused: Vec<(&'a Node, String)>,
}

/// A value that a node reads or makes.
struct Edge<'a> {
    value: &'a ValueInfo,
    name: String,
}

/// Nodes are known by their positions, which are in an order in which they can run.
struct Partitioner<'a> {
    reader: Reader,
    nodes: Vec<&'a Node>,
    reads: Vec<Vec<Edge<'a>>>,
    makes: Vec<Vec<Edge<'a>>>,
    producers: HashMap<String, usize>,
    /// By value. The graph's outputs count as read by a node past the last.
    consumers: HashMap<String, Vec<usize>>,
    /// With no reason, the node is not ours to take.
    refused: BTreeMap<usize, Option<String>>,
}

fn edges(values: Vec<&ValueInfo>) -> Result<Vec<Edge<'_>>> {
    values.into_iter().map(|value| Ok(Edge { value, name: value.name()?.read() })).collect()
}

impl<'a> Partitioner<'a> {
    fn new(graph: &'a Graph) -> Result<Self> {
        let nodes: Vec<&Node> = graph.nodes()?.into_iter().flatten().collect();
        let reads = nodes.iter().map(|node| edges(graph::reads(node)?)).collect::<Result<Vec<_>>>()?;
        let outputs = |node: &&'a Node| edges(node.outputs()?.into_iter().flatten().collect());
        let makes = nodes.iter().map(outputs).collect::<Result<Vec<_>>>()?;
        let mut producers = HashMap::new();
        let mut consumers = HashMap::<_, Vec<_>>::new();
        for node in 0..nodes.len() {
            producers.extend(makes[node].iter().map(|edge| (edge.name.clone(), node)));
            reads[node].iter().for_each(|edge| consumers.entry(edge.name.clone()).or_default().push(node));
        }
        for name in graph::names(&graph.outputs()?)? {
            consumers.entry(name).or_default().push(nodes.len());
        }
        // SAFETY: no network outlives the partitioner, which borrows the graph.
        let reader = unsafe { Reader::sharing_weights(graph) }?;
        Ok(Self { reader, nodes, reads, makes, producers, consumers, refused: BTreeMap::new() })
    }

    /// Fails for what can be seen in the node alone: its operator, its attributes and its constants.
    fn check_node(&self, node: usize, limits: &Limits) -> Result<()> {
        let layer = self.reader.layer(self.nodes[node])?;
        if limits.excluded_ops.contains(&layer.op_type) {
            return Err(Error::Invalid("trt_op_types_to_exclude names it".into()));
        }
        for edge in &self.reads[node] {
            if edge.value.is_constant()? {
                self.reader.weight(edge.value)?;
            }
        }
        let problems = Network { layers: vec![layer], ..Network::default() }.problems(None);
        problems.into_iter().next().map_or(Ok(()), |problem| Err(problem.error.into()))
    }

    /// Groups the nodes that are not refused by how often a path to them leaves our nodes. So no path leaves a part
    /// and comes back to it.
    fn parts(&self) -> Vec<Vec<usize>> {
        let is_taken = |node: usize| !self.refused.contains_key(&node);
        let mut levels = vec![0; self.nodes.len()];
        let mut parts = BTreeMap::<usize, Vec<usize>>::new();
        for node in 0..self.nodes.len() {
            let sources = self.reads[node].iter().filter_map(|edge| self.producers.get(&edge.name));
            let after = |&source: &usize| levels[source] + usize::from(is_taken(source) && !is_taken(node));
            levels[node] = sources.map(after).max().unwrap_or(0);
            if is_taken(node) {
                parts.entry(levels[node]).or_default().push(node);
            }
        }
        parts.into_values().collect()
    }

    /// The nodes that keep this part from being an engine.
    fn faults(&self, part: &[usize], limits: &Limits) -> Result<Vec<(usize, String)>> {
        let all = |why: String| Ok(part.iter().map(|&node| (node, why.clone())).collect());
        let is_inside = |node: &usize| part.binary_search(node).is_ok();
        let enters = |edge: &&Edge| !self.producers.get(&edge.name).is_some_and(is_inside);
        let leaves = |edge: &&Edge| !self.consumers.get(&edge.name).into_iter().flatten().all(is_inside);
        let mut faults = Vec::new();
        let mut outputs = Vec::new();
        for &node in part {
            outputs.extend(self.makes[node].iter().filter(leaves).map(|edge| edge.name.clone()));
            for edge in self.reads[node].iter().filter(enters).chain(self.makes[node].iter().filter(leaves)) {
                if let (false, Err(why)) = (edge.value.is_constant()?, graph::boundary(edge.value)) {
                    faults.push((node, why.to_string()));
                }
            }
        }
        if !faults.is_empty() {
            return Ok(faults);
        } else if part.len() < limits.least_nodes {
            return all("its part has fewer nodes than trt_min_subgraph_size".into());
        }
        let mut network =
            self.reader.network(&part.iter().map(|&node| self.nodes[node]).collect::<Vec<_>>(), outputs)?;
        // An unknown rank is tried as a scalar's, which is also how version 23 shows a scalar. What is then invalid may
        // be the guess's fault, and waits for the first run.
        let is_guess = network.inputs.iter().any(|input| input.shape.is_none());
        network.inputs.iter_mut().for_each(|input| _ = input.shape.get_or_insert_default());
        for problem in network.lower(&Settings::default()).err().into_iter().flat_map(|problems| problems.0) {
            match problem.index {
                _ if is_guess && !matches!(problem.error, tk_ir::Error::Unsupported(_)) => {}
                Some(layer) => faults.push((part[layer], problem.error.to_string())),
                None => return all(problem.error.to_string()),
            }
        }
        Ok(faults)
    }

    /// Refusing a node moves the parts' edges, and lets the nodes after it be checked, so this goes in rounds.
    fn settle(&mut self, limits: &Limits) -> Result<Vec<Vec<usize>>> {
        let mut sound = HashSet::new();
        for _ in 0..limits.most_rounds {
            let parts = self.parts();
            let mut faults = Vec::new();
            for part in &parts {
                let found = if sound.contains(part) { Vec::new() } else { self.faults(part, limits)? };
                if found.is_empty() {
                    sound.insert(part.clone());
                }
                faults.extend(found);
            }
            if faults.is_empty() {
                return Ok(parts);
            }
            self.refused.extend(faults.into_iter().map(|(node, why)| (node, Some(why))));
        }
        let (settled, others): (Vec<_>, Vec<_>) = self.parts().into_iter().partition(|part| sound.contains(part));
        let why = "trt_max_partition_iterations was reached";
        self.refused.extend(others.into_iter().flatten().map(|node| (node, Some(why.into()))));
        Ok(settled)
    }
}

/// `is_spoken_for` tells the nodes that are neither to be taken nor reported.
pub fn partition<'a>(
    graph: &'a Graph,
    limits: &Limits,
    is_spoken_for: impl Fn(&Node) -> Result<bool>,
) -> Result<Partition<'a>> {
    let mut partitioner = Partitioner::new(graph)?;
    for node in 0..partitioner.nodes.len() {
        if is_spoken_for(partitioner.nodes[node])? {
            partitioner.refused.insert(node, None);
        } else if let Err(why) = partitioner.check_node(node, limits) {
            partitioner.refused.insert(node, Some(why.to_string()));
        }
    }
    // Bodies are offered before the graph around them. One that we know whole waits to be taken with its If or Loop.
    // Version 23 gives the same name to a part of a body and a part outside it, so there no body is entered.
    if (partitioner.refused.is_empty() || api::version() < api::KERNELS_VERSION) && graph::is_body(graph)? {
        return Ok(Partition { parts: Vec::new(), refused: Vec::new() });
    }
    let parts = partitioner.settle(limits)?;
    let Partitioner { nodes, refused, .. } = partitioner;
    Ok(Partition {
        parts: parts.iter().map(|part| part.iter().map(|&node| nodes[node]).collect()).collect(),
        refused: refused.into_iter().filter_map(|(node, why)| Some((nodes[node], why?))).collect(),
    })
}
