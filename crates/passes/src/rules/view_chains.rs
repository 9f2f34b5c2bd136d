//! Respells a chain of views so that it joins axes only in its last step.
//!
//! A reshape that joins axes which lie apart in memory is a copy, even if a later one splits them again. Exporters write
//! such pairs around `bmm`, and for unfolding patches.

use tk_ir::{Dim, Graph, Node, Op, Result, ValueId};

use crate::lower::natural_order;
use crate::{BufferId, Rewriter, View};

const LONGEST_CHAIN: usize = 12;

/// A factor of an axis of the source, of which `size` positions from `start` are kept.
#[derive(Clone)]
struct Factor {
    whole: Dim,
    start: Dim,
    size: Dim,
}

/// What a chain of views makes of its source. Factors go by their position in `factors`.
struct Rearrangement {
    factors: Vec<Factor>,
    /// All of them, outermost in the source first.
    source: Vec<usize>,
    /// Those of each axis of the result, outermost first. A factor of which one position is kept is in none.
    axes: Vec<Vec<usize>>,
}

impl Rearrangement {
    fn of(shape: &[Dim]) -> Self {
        let whole = |size: &Dim| Factor { whole: size.clone(), start: Dim::ZERO, size: size.clone() };
        let own = |axis: usize| if shape[axis].is(1) { Vec::new() } else { vec![axis] };
        Self {
            factors: shape.iter().map(whole).collect(),
            source: (0..shape.len()).collect(),
            axes: (0..shape.len()).map(own).collect(),
        }
    }

    /// Takes an inner factor of this size out of `outer`.
    fn split(&mut self, outer: usize, size: &Dim) -> Option<usize> {
        let Factor { whole, start, size: kept } = &self.factors[outer];
        self.factors[outer] =
            Factor { whole: whole.exact_div(size)?, start: start.exact_div(size)?, size: kept.exact_div(size)? };
        let inner = self.factors.len();
        self.factors.push(Factor { whole: size.clone(), start: Dim::ZERO, size: size.clone() });
        let place = self.source.iter().position(|&factor| factor == outer)?;
        self.source.insert(place + 1, inner);
        Some(inner)
    }

    fn reshape(&mut self, shape: &[Dim]) -> Option<()> {
        let mut rest = self.axes.concat();
        self.axes = vec![Vec::new(); shape.len()];
        for (axis, size) in shape.iter().enumerate().rev() {
            let mut missing = size.clone();
            while !missing.is(1) {
                let &innermost = rest.last()?;
                let taken = match missing.exact_div(&self.factors[innermost].size) {
                    Some(_) => rest.pop()?,
                    None => self.split(innermost, &missing)?,
                };
                missing = missing.exact_div(&self.factors[taken].size)?;
                self.axes[axis].insert(0, taken);
            }
        }
        rest.is_empty().then_some(())
    }

    /// Only an axis's outermost factor can be cut.
    fn slice(&mut self, axis: usize, start: &Dim, size: &Dim) -> Option<()> {
        let Some((&outer, inner)) = self.axes[axis].split_first() else { return size.is(1).then_some(()) };
        let step = Dim::product(inner.iter().map(|&factor| &self.factors[factor].size));
        let factor = &mut self.factors[outer];
        factor.start = &factor.start + start.exact_div(&step)?;
        factor.size = size.exact_div(&step)?;
        if factor.size.is(1) {
            self.axes[axis].remove(0);
        }
        Some(())
    }

    fn then(mut self, op: &Op) -> Option<Self> {
        match op {
            Op::Reshape { shape } => self.reshape(shape)?,
            Op::Transpose { perm } => self.axes = perm.iter().map(|&axis| self.axes[axis].clone()).collect(),
            Op::Slice { starts, shape, .. } => {
                (0..shape.len()).try_for_each(|axis| self.slice(axis, &starts[axis], &shape[axis]))?
            }
            _ => return None,
        }
        Some(self)
    }

    /// Splits the source into its factors, cuts them, orders them and joins them into `shape`.
    fn ops(&self, shape: &[Dim]) -> [Op; 4] {
        let of_each =
            |field: fn(&Factor) -> &Dim| self.source.iter().map(|&at| field(&self.factors[at]).clone()).collect();
        let kept = self.axes.concat();
        let dropped = self.source.iter().filter(|factor| !kept.contains(factor));
        let place = |factor: &usize| self.source.iter().position(|other| other == factor);
        [
            Op::Reshape { shape: of_each(|factor| &factor.whole) },
            Op::Slice {
                starts: of_each(|factor| &factor.start),
                steps: vec![1; self.source.len()],
                shape: of_each(|factor| &factor.size),
            },
            Op::Transpose { perm: dropped.chain(&kept).filter_map(place).collect() },
            Op::Reshape { shape: shape.to_vec() },
        ]
    }
}

fn is_link(node: &&Node) -> bool {
    match &node.op {
        Op::Slice { steps, .. } => steps.iter().all(|&step| step == 1),
        op => matches!(op, Op::Reshape { .. } | Op::Transpose { .. }),
    }
}

/// The views that lead to the value, first first.
fn chain_to(graph: &Graph, value: ValueId) -> Vec<&Node> {
    let earlier = |node: &&Node| graph.producer(node.inputs[0]).filter(is_link);
    let mut chain: Vec<&Node> =
        std::iter::successors(graph.producer(value).filter(is_link), earlier).take(LONGEST_CHAIN).collect();
    chain.reverse();
    chain
}

/// The longest end of the chain that can be followed, by its first link.
fn follow(graph: &Graph, chain: &[&Node]) -> Option<(usize, Rearrangement)> {
    (0..chain.len()).find_map(|first| {
        let source = Rearrangement::of(&graph.ty(chain[first].inputs[0]).shape);
        Some((first, chain[first..].iter().try_fold(source, |so_far, link| so_far.then(&link.op))?))
    })
}

/// If views joined several axes into the value's first, the size of the innermost.
pub fn innermost_joined(graph: &Graph, value: ValueId) -> Option<Dim> {
    let (_, found) = follow(graph, &chain_to(graph, value))?;
    let [_, .., innermost] = found.axes.first()?[..] else { return None };
    Some(found.factors[innermost].size.clone())
}

/// How many of the ops would copy.
fn copies<'a>(graph: &Graph, source: ValueId, ops: impl Iterator<Item = &'a Op>) -> usize {
    let mut view = View::dense(BufferId(0), graph.ty(source), &natural_order(graph, source), 1).0;
    let mut count = 0;
    for op in ops {
        view = view.apply(op).unwrap_or_else(|| {
            let Op::Reshape { shape } = op else { unreachable!("strides express the other views") };
            count += 1;
            let row_major: Vec<usize> = (0..shape.len()).collect();
            View::dense(BufferId(0), &tk_ir::Type::new(view.dtype, shape.clone()), &row_major, 1).0
        });
    }
    count
}

/// Matches at each view that something other than a view reads.
pub fn join_axes_last(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let graph = rewriter.old;
    let result = node.outputs[0];
    let goes_on = rewriter.uses.readers(result).iter().all(|&reader| is_link(&&graph.nodes()[reader]));
    if !is_link(&node) || (goes_on && !rewriter.uses.is_output(result)) || rewriter.is_constant(result) {
        return Ok(None);
    }
    let chain = chain_to(graph, result);
    let source = chain[0].inputs[0];
    let old_ops = || chain.iter().map(|link| &link.op);
    let old_copies = copies(graph, source, old_ops());
    let Some((first, found)) = (old_copies > 0).then(|| follow(graph, &chain)).flatten() else { return Ok(None) };
    let ops = found.ops(&graph.ty(result).shape);
    if copies(graph, source, old_ops().take(first).chain(&ops)) >= old_copies {
        return Ok(None);
    }
    let start = rewriter.get(chain[first].inputs[0]);
    let is_idle = |op: &Op| matches!(op, Op::Slice { .. }) && found.factors.iter().all(|own| own.size == own.whole);
    ops.into_iter()
        .filter(|op| !is_idle(op))
        .try_fold(start, |value, op| rewriter.add(&node.name, op, &[value]))
        .map(Some)
}
