//! Takes a constant pad into the window of the convolution or pool that reads it, as models from TensorFlow and causal
//! convolutions need.

use tk_ir::{Binary, Dim, Expr, ExprId, Graph, Node, Op, PoolKind, Result, Scalar, ValueId, Window};

use crate::Rewriter;
use crate::trace::require;

/// A tensor with `fill` around it.
struct Padded {
    source: ValueId,
    before: Vec<Dim>,
    after: Vec<Dim>,
    fill: f64,
}

fn size(expr: &Expr, id: ExprId) -> Option<Dim> {
    match &expr[id] {
        Scalar::Size(size) => Some(size.clone()),
        Scalar::Const(literal) => Some(literal.to_i64().into()),
        _ => None,
    }
}

/// How far the coordinate lies behind the position along `axis`.
fn lag(expr: &Expr, coordinate: ExprId, axis: usize) -> Option<Dim> {
    match expr[coordinate] {
        Scalar::Index(own) if own == axis => Some(Dim::ZERO),
        Scalar::Binary(Binary::Sub, index, by) if expr[index] == Scalar::Index(axis) => size(expr, by),
        _ => None,
    }
}

/// The axes at whose start and at whose end a condition turns false, if it tests nothing else.
fn tested_edges(expr: &Expr, condition: ExprId, at: &[ExprId], shape: &[Dim]) -> Option<[Vec<usize>; 2]> {
    let axis_of = |coordinate: ExprId| at.iter().position(|&own| own == coordinate);
    let [mut starts, mut ends] = [Vec::new(), Vec::new()];
    let mut pending = vec![condition];
    while let Some(term) = pending.pop() {
        match expr[term] {
            Scalar::Const(truth) if truth.to_i64() != 0 => {}
            Scalar::Binary(Binary::And, a, b) => pending.extend([a, b]),
            Scalar::Binary(Binary::LessEqual, limit, x) if size(expr, limit)?.is(0) => starts.push(axis_of(x)?),
            Scalar::Binary(Binary::Less, x, limit) if size(expr, limit)? == shape[axis_of(x)?] => {
                ends.extend(axis_of(x))
            }
            _ => return None,
        }
    }
    Some([starts, ends])
}

fn padded(graph: &Graph, value: ValueId) -> Option<Padded> {
    let Node { op: Op::Map { shape, expr }, inputs, .. } = graph.producer(value)? else { return None };
    let Scalar::Select(condition, element, fill) = expr[expr.root()] else { return None };
    let (Scalar::Load(input, at), Scalar::Const(fill)) = (&expr[element], &expr[fill]) else { return None };
    let source = inputs[*input];
    let inner = &graph.ty(source).shape;
    (inner.len() == shape.len()).then_some(())?;
    let axes = || 0..shape.len();
    let before: Vec<Dim> = axes().map(|axis| lag(expr, at[axis], axis)).collect::<Option<_>>()?;
    let after: Vec<Dim> = axes().map(|axis| &shape[axis] - &inner[axis] - &before[axis]).collect();
    let [starts, ends] = tested_edges(expr, condition, at, inner)?;
    let fills = |amounts: &[Dim], tested: &[usize]| {
        axes().all(|axis| amounts[axis].is(0) || (Dim::ZERO.proves_le(&amounts[axis]) && tested.contains(&axis)))
    };
    (fills(&before, &starts) && fills(&after, &ends)).then_some(Padded { source, before, after, fill: fill.to_f64() })
}

/// Whether a ReLU made the value.
fn is_never_negative(graph: &Graph, value: ValueId) -> bool {
    let Some(Node { op: Op::Map { expr, .. }, .. }) = graph.producer(value) else { return false };
    let Scalar::Binary(Binary::Max, _, floor) = expr[expr.root()] else { return false };
    matches!(expr[floor], Scalar::Const(floor) if floor.to_f64() >= 0.0)
}

/// Whether every position of the window has a tap inside the image.
fn always_touches(window: &Window, image: &[Dim]) -> bool {
    (0..image.len()).all(|axis| {
        let last_start = (&window.output[axis] - 1) * window.strides[axis] - &window.pads[axis];
        window.dilations[axis] == 1
            && window.pads[axis].proves_le(&(Dim::from(window.kernel[axis]) - 1))
            && last_start.proves_le(&(&image[axis] - 1))
    })
}

/// Whether no tap falls outside the image.
fn stays_inside(window: &Window, image: &[Dim]) -> bool {
    (0..image.len()).all(|axis| {
        let last_tap =
            (&window.output[axis] - 1) * window.strides[axis] + (window.kernel[axis] - 1) * window.dilations[axis];
        window.pads[axis].is(0) && last_tap.proves_le(&(&image[axis] - 1))
    })
}

/// The node's op with the pad in its window. `pad` has the axes of the node's image.
fn absorbing(graph: &Graph, node: &Node, pad: &Padded) -> Option<Op> {
    let (Op::Conv { window: own, .. } | Op::Pool { window: own, .. }) = &node.op else { return None };
    let spares_channels = pad.before[..2].iter().chain(&pad.after[..2]).all(|amount| amount.is(0));
    require(spares_channels, node, "the pad before it adds channels or images")?;
    let sum = |a: &[Dim], b: &[Dim]| a.iter().zip(b).map(|(a, b)| a + b).collect::<Vec<_>>();
    let window = Window { pads: sum(&own.pads, &pad.before[2..]), ..own.clone() };
    let whole = &graph.ty(node.inputs[0]).shape[2..];
    let inner: Vec<Dim> =
        whole.iter().zip(sum(&pad.before[2..], &pad.after[2..])).map(|(all, pads)| all - pads).collect();
    let op = match &node.op {
        &Op::Conv { groups, .. } if pad.fill == 0.0 => Some(Op::Conv { window, groups }),
        Op::Pool { kind: PoolKind::Max, .. } => {
            let never_wins = pad.fill == f64::NEG_INFINITY || (pad.fill <= 0.0 && is_never_negative(graph, pad.source));
            (never_wins && always_touches(&window, &inner)).then_some(Op::Pool { kind: PoolKind::Max, window })
        }
        Op::Pool { .. } if pad.fill == 0.0 && stays_inside(own, whole) => {
            Some(Op::Pool { kind: PoolKind::PaddedAverage { pads_after: pad.after[2..].to_vec() }, window })
        }
        _ => None,
    };
    require(op.is_some(), node, "its own padding would not act like the pad before it")?;
    op
}

pub fn absorb_pad(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let graph = rewriter.old;
    if !matches!(node.op, Op::Conv { .. } | Op::Pool { .. }) {
        return Ok(None);
    }
    // A channels-last model pads before it transposes.
    let (image, perm) = match graph.producer(node.inputs[0]) {
        Some(Node { op: Op::Transpose { perm }, inputs, .. }) => (inputs[0], perm.clone()),
        _ => (node.inputs[0], (0..graph.ty(node.inputs[0]).rank()).collect()),
    };
    let Some(pad) = padded(graph, image) else { return Ok(None) };
    let permuted = |amounts: &[Dim]| perm.iter().map(|&axis| amounts[axis].clone()).collect();
    let pad = Padded { before: permuted(&pad.before), after: permuted(&pad.after), ..pad };
    let Some(op) = absorbing(graph, node, &pad) else { return Ok(None) };
    let mut inputs = rewriter.inputs(node);
    let source = rewriter.get(pad.source);
    inputs[0] = rewriter.transpose(&node.name, source, &perm)?;
    rewriter.add(&node.name, op, &inputs).map(Some)
}
