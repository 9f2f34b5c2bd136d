//! Enlarges an image one axis at a time.
//!
//! A linear or cubic resize blends a few rows, each of which is a blend along the other axes. When many rows of the
//! result share those, they are worth storing. The arithmetic stays the same.

use tk_ir::{Expr, ExprId, Node, Op, Result, Scalar, ValueId};

use super::simplify::simplify_map;
use crate::Rewriter;

/// Storing a blend of rows pays if it spares this many loads.
const FEWEST_SPARED_LOADS: i64 = 8;

/// How a step varies along the axis.
#[derive(Clone, Copy, PartialEq)]
enum Variation {
    None,
    /// Only by reading the source's row at this coordinate.
    Row(ExprId),
    Any,
}

fn variations(expr: &Expr, axis: usize) -> Vec<Variation> {
    let mut found: Vec<Variation> = Vec::new();
    for step in &expr.steps {
        let of = |id: &ExprId| found[id.index()];
        let joined = |a: Variation, b: Variation| match (a, b) {
            (Variation::None, other) | (other, Variation::None) => other,
            _ if a == b => a,
            _ => Variation::Any,
        };
        let variation = match step {
            Scalar::Index(own) if *own == axis => Variation::Any,
            Scalar::Input(_) => Variation::Any,
            Scalar::Load(_, place) => {
                let is_one_row = place.iter().enumerate().all(|(own, id)| own == axis || of(id) == Variation::None);
                if is_one_row { Variation::Row(place[axis]) } else { Variation::Any }
            }
            _ => step.operands().iter().map(of).fold(Variation::None, joined),
        };
        found.push(variation);
    }
    found
}

/// The blend of one of the source's rows, and the rest of `expr`, which loads that blend from a second input.
fn split(expr: &Expr, axis: usize, rank: usize) -> Option<[Expr; 2]> {
    let variations = variations(expr, axis);
    let mixing = expr.steps.iter().zip(&variations).filter(|(_, variation)| **variation == Variation::Any);
    let is_row = |id: &ExprId| matches!(variations[id.index()], Variation::Row(_));
    let blends: Vec<ExprId> = mixing.flat_map(|(step, _)| step.operands()).filter(is_row).collect();

    // With every load moved to the same row, equal blends become one step.
    let mut first = Expr::default();
    let mut second = Expr::default();
    let mut in_first: Vec<ExprId> = Vec::new();
    let mut in_second: Vec<ExprId> = Vec::new();
    for (position, step) in expr.steps.iter().enumerate() {
        let mut moved = step.map_operands(|id| in_first[id.index()]);
        if let Scalar::Load(_, place) = &mut moved {
            place[axis] = first.push(Scalar::Index(axis));
        }
        in_first.push(first.push(moved));
        let kept = match variations[position] {
            Variation::Row(row) if blends.contains(&ExprId(position as u32)) => {
                let mut place: Vec<ExprId> = (0..rank).map(|own| second.push(Scalar::Index(own))).collect();
                place[axis] = in_second[row.index()];
                Scalar::Load(1, place)
            }
            _ => step.map_operands(|id| in_second[id.index()]),
        };
        in_second.push(second.push(kept));
    }
    let blend = in_first[blends.first()?.index()];
    let are_equal = blends.iter().all(|id| in_first[id.index()] == blend);
    are_equal.then(|| [first.rooted_at(blend), second.rooted_at(in_second[expr.root().index()])])
}

fn loads(expr: &Expr) -> i64 {
    expr.steps.iter().filter(|step| matches!(step, Scalar::Load(..))).count() as i64
}

pub fn may_blend_rows(op: &Op) -> bool {
    matches!(op, Op::Map { expr, .. } if loads(expr) >= 4)
}

pub fn separate_axes(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let (Op::Map { shape, expr }, &[source]) = (&node.op, &node.inputs[..]) else { return Ok(None) };
    let small = &rewriter.old.ty(source).shape;
    if !may_blend_rows(&node.op) || small.len() != shape.len() {
        return Ok(None);
    }
    for axis in 0..shape.len() {
        let (least, most) = small[axis].bounds();
        let growth = shape[axis].bounds().1 / most.max(1);
        let Some([first, second]) = (least > 0 && growth > 1).then(|| split(expr, axis, shape.len())).flatten() else {
            continue;
        };
        if loads(&first) < 2 || growth.saturating_mul(loads(&first)) < FEWEST_SPARED_LOADS {
            continue;
        }
        let mut between = shape.clone();
        between[axis] = small[axis].clone();
        let source = rewriter.get(source);
        let rows = rewriter.add(&node.name, Op::Map { shape: between, expr: first }, &[source])?;
        return simplify_map(rewriter, &node.name, shape, &second, &[source, rows]).map(Some);
    }
    Ok(None)
}
