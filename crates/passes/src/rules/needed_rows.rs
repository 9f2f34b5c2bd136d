//! Computes only the rows that are read. A classifier takes one token from its last block, and a language model the
//! last token's scores, but their exports make all tokens first.

use std::collections::HashMap;

use tk_ir::{Attention, Band, Binary, Dim, Expr, Graph, Node, Op, Result, Scalar, Symbol, ValueId};

use super::integers::sums_bytes;
use crate::Rewriter;
use crate::rewrite::slice_along;

/// A part of an axis. Reshapes may have joined that axis with its neighbours, so a tensor's axis `axis` is
/// `[before, length, after]`, and the part is `size` positions of `length` from `start` on.
#[derive(Clone, PartialEq)]
struct Cut {
    axis: usize,
    before: Dim,
    length: Dim,
    after: Dim,
    start: Dim,
    size: Dim,
}

impl Cut {
    /// What a slice keeps, if that is one run on one axis, and half of it at most.
    fn of_slice(graph: &Graph, node: &Node) -> Option<Self> {
        let Op::Slice { starts, steps, shape } = &node.op else { return None };
        let whole = &graph.ty(node.inputs[0]).shape;
        let axes: Vec<usize> = (0..shape.len()).filter(|&axis| shape[axis] != whole[axis]).collect();
        let &[axis] = axes.as_slice() else { return None };
        let is_small = shape[axis].bounds().1 <= whole[axis].bounds().1 / 2;
        (is_small && steps.iter().all(|&step| step == 1)).then(|| Self {
            axis,
            before: Dim::ONE,
            length: whole[axis].clone(),
            after: Dim::ONE,
            start: starts[axis].clone(),
            size: shape[axis].clone(),
        })
    }

    fn on_axis(&self, axis: usize) -> Self {
        Self { axis, ..self.clone() }
    }

    fn has_own_axis(&self) -> bool {
        self.before.is(1) && self.after.is(1)
    }

    fn shape_of(&self, whole: &[Dim]) -> Vec<Dim> {
        let mut shape = whole.to_vec();
        shape[self.axis] = &self.before * &self.size * &self.after;
        shape
    }

    /// The same elements of the tensor that was reshaped from `source` to `shape`.
    fn before_reshape(&self, shape: &[Dim], source: &[Dim]) -> Option<Self> {
        let outer = Dim::product(&shape[..self.axis]) * &self.before;
        let inner = Dim::product(&shape[self.axis + 1..]) * &self.after;
        (0..source.len()).find_map(|axis| {
            let before = outer.exact_div(&Dim::product(&source[..axis]))?;
            let after = inner.exact_div(&Dim::product(&source[axis + 1..]))?;
            (&before * &self.length * &after == source[axis]).then(|| Self { axis, before, after, ..self.clone() })
        })
    }

    /// What an expression over `rank` axes reads of its input `input`. `None` stands for all of it.
    fn of_operand(&self, expr: &Expr, input: usize, rank: usize, operand: &[Dim]) -> Option<Self> {
        let axis = (self.axis + operand.len()).checked_sub(rank)?;
        (expr.steps.contains(&Scalar::Input(input)) && !operand[axis].is(1)).then(|| self.on_axis(axis))
    }

    /// The expression for the cut's positions alone. It has none if it also loads from an operand that is cut, or
    /// counts along joined axes.
    fn of_expression(&self, expr: &Expr) -> Option<Expr> {
        let is_also_loaded =
            |step: &Scalar| matches!(step, Scalar::Load(input, _) if expr.steps.contains(&Scalar::Input(*input)));
        let position = Scalar::Index(self.axis);
        if expr.steps.iter().any(is_also_loaded) || (expr.steps.contains(&position) && !self.has_own_axis()) {
            return None;
        }
        let mut shifted = Expr::default();
        let root = shifted.inline(expr, |shifted, step| {
            let is_position = step == position;
            let own = shifted.push(step);
            if !is_position || self.start.is(0) {
                return own;
            }
            let start = shifted.push(Scalar::Size(self.start.clone()));
            shifted.push(Scalar::Binary(Binary::Add, own, start))
        });
        Some(shifted.rooted_at(root))
    }

    /// The cut of a value that was made whole.
    fn take(&self, rewriter: &mut Rewriter, reader: &Node, old: ValueId) -> Result<ValueId> {
        let whole = &rewriter.old.ty(old).shape;
        let mut apart = whole.clone();
        let mut axis = self.axis;
        if !self.has_own_axis() {
            apart.splice(axis..=axis, [&self.before, &self.length, &self.after].map(Dim::clone));
            axis += 1;
        }
        let slice = slice_along(&apart, axis, self.start.clone(), self.size.clone());
        let value = rewriter.get(old);
        let value = rewriter.reshape(&reader.name, value, apart)?;
        let value = rewriter.add(&reader.name, slice, &[value])?;
        rewriter.reshape(&reader.name, value, self.shape_of(whole))
    }
}

/// How a node makes a cut of its result: its op, and the cut of each input that it needs. `None` is a whole input.
struct Narrowed {
    op: Op,
    inputs: Vec<Option<Cut>>,
}

/// Attention for some of its queries. They still see all keys.
fn narrow_attention(attention: &Attention, shapes: &[&[Dim]], cut: &Cut) -> Option<Narrowed> {
    const QUERY_AXIS: usize = 2;
    (cut.axis == QUERY_AXIS && cut.has_own_axis()).then_some(())?;
    let shifted = |limit: &Option<Dim>| limit.as_ref().map(|limit| limit + &cut.start);
    let band = Band { low: shifted(&attention.band.low), high: shifted(&attention.band.high) };
    let of_scores = (3..shapes.len()).map(|input| cut.of_operand(&attention.scores, input - 2, 4, shapes[input]));
    Some(Narrowed {
        op: Op::Attention(Attention { scores: cut.of_expression(&attention.scores)?, band, ..*attention }),
        inputs: [Some(cut.clone()), None, None].into_iter().chain(of_scores).collect(),
    })
}

fn narrow(graph: &Graph, node: &Node, cut: &Cut) -> Option<Narrowed> {
    let shapes: Vec<&[Dim]> = node.inputs.iter().map(|&input| &graph.ty(input).shape[..]).collect();
    let rank = graph.ty(node.outputs[0]).rank();
    let of_first = |op: Op, cut: Cut| {
        let mut inputs = vec![None; shapes.len()];
        inputs[0] = Some(cut);
        Narrowed { op, inputs }
    };
    let keeps_rows_apart = match &node.op {
        Op::Map { shape, expr } => {
            let inputs = shapes.iter().enumerate().map(|(input, own)| cut.of_operand(expr, input, rank, own)).collect();
            return Some(Narrowed {
                op: Op::Map { shape: cut.shape_of(shape), expr: cut.of_expression(expr)? },
                inputs,
            });
        }
        Op::Reshape { shape } => {
            return Some(of_first(Op::Reshape { shape: cut.shape_of(shape) }, cut.before_reshape(shape, shapes[0])?));
        }
        Op::Transpose { perm } => return Some(of_first(node.op.clone(), cut.on_axis(perm[cut.axis]))),
        Op::Attention(attention) => return narrow_attention(attention, &shapes, cut),
        Op::MatMul if shapes[1].len() > 2 => cut.axis + 2 == rank,
        Op::MatMul | Op::BlockMatMul(_) => cut.axis + 1 < rank,
        Op::Normalize { first_axis, .. } => cut.axis < *first_axis,
        Op::Softmax { axis, .. } => cut.axis != *axis,
        Op::Reduce { axes, .. } => !axes.contains(&cut.axis),
        _ => false,
    };
    keeps_rows_apart.then(|| of_first(node.op.clone(), cut.clone()))
}

/// For each node whose readers all want the same cut of its result, how it makes that cut alone.
fn find_narrowed(rewriter: &Rewriter) -> Vec<Option<Narrowed>> {
    let graph = rewriter.old;
    // What the readers so far want of each value. `None` is all of it.
    let mut wanted: HashMap<ValueId, Option<Cut>> = graph.outputs().iter().map(|port| (port.value, None)).collect();
    // A size that is found in the data is not known yet to the nodes before.
    let late: Vec<Symbol> = graph.nodes().iter().flat_map(|node| node.op.binds()).collect();
    let is_early = |cut: &Cut| !late.iter().any(|symbol| cut.start.mentions(symbol.id) || cut.size.mentions(symbol.id));
    let visit = |node: &Node| {
        let sliced = Cut::of_slice(graph, node).filter(is_early);
        let narrowed = match node.outputs[..] {
            [result] if !rewriter.is_constant(result) => {
                wanted.get(&result).and_then(|cut| narrow(graph, node, cut.as_ref()?))
            }
            _ => None,
        };
        for (position, &input) in node.inputs.iter().enumerate() {
            let own = narrowed.as_ref().map_or_else(|| sliced.clone(), |own| own.inputs[position].clone());
            let agreed = wanted.entry(input).or_insert_with(|| own.clone());
            if *agreed != own {
                *agreed = None;
            }
        }
        narrowed
    };
    let mut narrowed: Vec<Option<Narrowed>> = graph.nodes().iter().rev().map(visit).collect();
    narrowed.reverse();
    narrowed
}

pub fn compute_needed_rows(graph: &Graph) -> Result<Graph> {
    let mut rewriter = Rewriter::new(graph)?;
    let narrowed = find_narrowed(&rewriter);
    // The old values of which only a cut is made.
    let mut cuts: HashMap<ValueId, ValueId> = HashMap::new();
    for (node, narrowed) in graph.nodes().iter().zip(narrowed) {
        let reads_cut = node.inputs.iter().any(|input| cuts.contains_key(input));
        // Before the first product there is little to save, and other rules know slices where they stand.
        let multiplies = matches!(node.op, Op::MatMul | Op::BlockMatMul(_) | Op::Attention(_));
        // A slice must not come between 8-bit codes and their product.
        match narrowed.filter(|_| reads_cut || (multiplies && !sums_bytes(graph, node))) {
            Some(Narrowed { op, inputs }) => {
                let input = |(&old, cut): (&ValueId, Option<Cut>)| match (cuts.get(&old), cut) {
                    (Some(&made), _) => Ok(made),
                    (None, Some(cut)) => cut.take(&mut rewriter, node, old),
                    (None, None) => Ok(rewriter.get(old)),
                };
                let inputs = node.inputs.iter().zip(inputs).map(input).collect::<Result<Vec<_>>>()?;
                cuts.insert(node.outputs[0], rewriter.add(&node.name, op, &inputs)?);
            }
            // This is the slice that asked for the cut.
            None if reads_cut => rewriter.replace(node.outputs[0], cuts[&node.inputs[0]]),
            None => rewriter.copy(node)?,
        }
    }
    rewriter.finish()
}
