//! Puts layers in an order in which they can run.

use std::collections::{HashMap, HashSet};

use tk_ir::{Result, ensure};

use crate::{Block, NetworkLayer};

/// The tensors that a layer reads, with those that its blocks take from around them.
pub fn reads(layer: &NetworkLayer) -> Vec<&str> {
    let own = layer.inputs.iter().map(String::as_str).filter(|name| !name.is_empty());
    own.chain(layer.blocks().flat_map(captures)).collect()
}

fn captures(block: &Block) -> Vec<&str> {
    let made = block.layers.iter().flat_map(|layer| &layer.outputs);
    let own: HashSet<&str> = block.inputs.iter().chain(block.weights.keys()).chain(made).map(String::as_str).collect();
    let read = block.layers.iter().flat_map(reads).chain(block.outputs.iter().map(String::as_str));
    read.filter(|name| !own.contains(name)).collect()
}

/// The positions of the layers that `outputs` need, or of all. Layers that are in order stay so.
pub fn order(layers: &[NetworkLayer], outputs: Option<&[String]>) -> Result<Vec<usize>> {
    let mut makers = HashMap::new();
    for (position, layer) in layers.iter().enumerate() {
        for name in layer.outputs.iter().filter(|name| !name.is_empty()) {
            ensure!(makers.insert(name.as_str(), position).is_none(), "two nodes make the tensor {name:?}");
        }
    }
    let sources = |layer| reads(layer).into_iter().filter_map(|name| makers.get(name).copied()).collect();
    let sources: Vec<Vec<usize>> = layers.iter().map(sources).collect();
    let mut needed = vec![outputs.is_none(); layers.len()];
    let mut pending: Vec<usize> =
        outputs.into_iter().flatten().filter_map(|name| makers.get(name.as_str()).copied()).collect();
    while let Some(position) = pending.pop() {
        if !std::mem::replace(&mut needed[position], true) {
            pending.extend(&sources[position]);
        }
    }
    let mut sorted = Vec::new();
    let mut entered = vec![false; layers.len()];
    let mut done = vec![false; layers.len()];
    let mut pending: Vec<(usize, bool)> =
        (0..layers.len()).rev().filter(|&at| needed[at]).map(|at| (at, false)).collect();
    while let Some((position, is_ready)) = pending.pop() {
        if is_ready {
            done[position] = true;
            sorted.push(position);
        } else if !done[position] {
            ensure!(!entered[position], "node {:?} depends on its own output", layers[position].label());
            entered[position] = true;
            pending.push((position, true));
            pending.extend(sources[position].iter().rev().map(|&source| (source, false)));
        }
    }
    Ok(sorted)
}
