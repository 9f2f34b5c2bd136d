//! `Squeeze` without axes, on an axis whose size is 1 only in some runs.
//!
//! A graph's ranks are fixed, so the layers after it go into two branches, one with the axis and one without, until
//! their results agree again. Where they do not, the operator itself refuses the runs in which the axis is 1.

use std::collections::HashSet;

use tk_ir::{Dim, Result, ensure};

use super::{Item, Scope};
use crate::NetworkLayer;
use crate::build::{Builder, Draft, Ex, Val};
use crate::order::reads;

/// The most layers in the branches.
const MOST_BRANCHED: usize = 8;
/// The most layers to look through for them.
const MOST_PASSED: usize = 64;

fn lists_no_axes(layer: &NetworkLayer) -> bool {
    let is_squeeze = layer.op_type == "Squeeze" && layer.domain.is_empty();
    is_squeeze && layer.attributes.is_empty() && layer.inputs.iter().skip(1).all(String::is_empty)
}

/// The layers that go into the branches, the `Squeeze` first.
struct Fork<'a> {
    x: Val,
    axis: usize,
    layers: Vec<&'a NetworkLayer>,
}

impl Scope<'_> {
    /// If the first of `layers` is such a `Squeeze`, lowers it with some that follow, and returns how many are done.
    pub(super) fn squeeze_both_ways(
        &mut self,
        b: &mut Builder,
        layers: &[&NetworkLayer],
        outputs: &[String],
    ) -> Option<usize> {
        let input = layers[0].inputs.first().filter(|_| lists_no_axes(layers[0]))?;
        let x = self.get(input).ok()?.tensor().ok()?.clone();
        let may_be_one = |size: &Dim| !size.is(1) && (size.bounds().0..=size.bounds().1).contains(&1);
        let mut fork = Fork { axis: x.shape.iter().position(may_be_one)?, x, layers: Vec::new() };
        let mut made: Vec<&String> = Vec::new();
        for (position, &layer) in layers.iter().enumerate().take(MOST_PASSED) {
            if position > 0 && (lists_no_axes(layer) || fork.layers.len() == MOST_BRANCHED) {
                return None;
            }
            // Unrelated layers stay outside, where constants and sizes remain known.
            if position > 0 && !reads(layer).iter().any(|name| made.iter().any(|own| own == name)) {
                self.lower(b, layer).ok()?;
                continue;
            }
            fork.layers.push(layer);
            made.extend(layer.outputs.iter().filter(|name| !name.is_empty()));
            let read_later: HashSet<&str> = layers[position + 1..].iter().flat_map(|layer| reads(layer)).collect();
            let is_needed = |name: &&String| read_later.contains(name.as_str()) || outputs.contains(name);
            let names: Vec<&String> = made.iter().copied().filter(is_needed).collect();
            if names.is_empty() {
                return None;
            }
            let is_final = |name: &str| self.depth == 0 && !read_later.contains(name);
            if let Ok(results) = self.branches(b, &fork, &names, &is_final) {
                names.iter().zip(results).for_each(|(name, value)| self.define(name, Item::Tensor(value)));
                return Some(position + 1);
            }
        }
        None
    }

    /// The named results of the fork's layers, if the `Squeeze` is given `x`.
    fn branch(&self, b: &mut Builder, fork: &Fork, x: Val, names: &[&String]) -> Result<Vec<Val>> {
        let mut scope = self.child()?;
        scope.define(&fork.layers[0].inputs[0], Item::Tensor(x));
        fork.layers.iter().try_for_each(|layer| scope.lower(b, layer))?;
        names.iter().map(|name| scope.get(name)?.tensor().cloned()).collect()
    }

    /// The results in the shapes that they have with the axis. One that `is_final` may keep an axis that it should lose.
    fn branches(
        &self,
        b: &mut Builder,
        fork: &Fork,
        names: &[&String],
        is_final: &dyn Fn(&str) -> bool,
    ) -> Result<Vec<Val>> {
        let size = &fork.x.shape[fork.axis];
        let mark = b.mark();
        let mut with_axis = Draft::default();
        let kept = b.inside(&mut with_axis, |b| self.branch(b, fork, fork.x.clone(), names))?;
        ensure!(kept.iter().all(|value| value.may_leave_a_branch(mark)), "a result is a size, or has one from data");
        let mut without_axis = Draft::default();
        let dropped = b.inside(&mut without_axis, |b| {
            let x = b.reshape(&fork.x, &fork.x.resized(fork.axis, 1))?;
            let mut results = self.branch(b, fork, x, names)?;
            for ((result, like), name) in results.iter_mut().zip(&kept).zip(names) {
                if !is_final(name) {
                    ensure!(result.rank() == like.rank(), "the ranks differ");
                    for (own, other) in result.shape.iter().zip(&like.shape) {
                        b.require(own, other, "Squeeze without axes dropped a dynamic axis; list its axes")?;
                    }
                }
                *result = b.reshape(result, &like.shape)?;
            }
            Ok(results)
        })?;
        let is_one = b.map(&[], Ex::size(size).equals(1))?;
        b.join(&is_one, mark, [(without_axis, dropped), (with_axis, kept)])
    }
}
