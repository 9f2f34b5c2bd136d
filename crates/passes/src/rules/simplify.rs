//! Local clean-ups: ops that do nothing, literals, and joins of what was split.

use tk_ir::{
    Binary, DType, Dim, Expr, ExprId, Graph, Literal, Node, Op, Origin, ReduceKind, Result, Scalar, Tensor, ValueId,
};

use super::{Operand, binary_forms};
use crate::Rewriter;

pub fn simplify(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let inputs = rewriter.inputs(node);
    let keeps_shape = |graph: &Graph, shape: &[Dim]| graph.ty(inputs[0]).shape == shape;
    match &node.op {
        Op::Map { shape, expr } => simplify_map(rewriter, &node.name, shape, expr, &inputs).map(Some),
        Op::Reshape { shape } | Op::Expand { shape } if keeps_shape(&rewriter.new, shape) => Ok(Some(inputs[0])),
        Op::Slice { steps, shape, .. } if steps.iter().all(|&step| step == 1) && keeps_shape(&rewriter.new, shape) => {
            Ok(Some(inputs[0]))
        }
        Op::Concat { axis } => simplify_concat(rewriter, &node.name, *axis, &inputs).map(Some),
        &Op::Softmax { axis, .. } => {
            let Some(logits) = before_shift(rewriter.old, node.inputs[0], axis) else { return Ok(None) };
            let logits = rewriter.get(logits);
            rewriter.add(&node.name, node.op.clone(), &[logits]).map(Some)
        }
        _ => Ok(None),
    }
}

/// The `x` of `x - max(x)` along the axis. A softmax subtracts that itself.
fn before_shift(graph: &Graph, shifted: ValueId, axis: usize) -> Option<ValueId> {
    let &[(Binary::Sub, logits, Operand::Value(peak))] = &binary_forms(graph.producer(shifted)?)[..] else {
        return None;
    };
    let reduction = graph.producer(peak)?;
    let is_peak = matches!(&reduction.op, Op::Reduce { kind: ReduceKind::Max, axes } if axes[..] == [axis]);
    (is_peak && reduction.inputs == [logits] && graph.ty(logits) == graph.ty(shifted)).then_some(logits)
}

fn literal(tensor: &Tensor) -> Option<Literal> {
    match tensor.dtype() {
        DType::Bool if !tensor.is_empty() && tensor.bytes().iter().all(|&byte| byte == tensor.bytes()[0]) => {
            Some(Literal::integer(DType::Bool, tensor.bytes()[0].into()))
        }
        _ if tensor.len() != 1 => None,
        dtype @ (DType::F16 | DType::BF16 | DType::F32 | DType::F64) => Some(Literal::float(dtype, tensor.to_f64()[0])),
        dtype @ (DType::I8 | DType::U8 | DType::I32 | DType::I64) => Some(Literal::integer(dtype, tensor.to_i64()[0])),
        _ => None,
    }
}

/// An earlier step with this one's value. Exporters spell a mask that hides nothing as `position >= 0`.
fn identical_step(expr: &mut Expr, step: &Scalar) -> Option<ExprId> {
    let truth = Scalar::Const(Literal::integer(DType::Bool, 1));
    let zero = Scalar::Const(Literal::integer(DType::I64, 0));
    match *step {
        Scalar::Binary(Binary::LessEqual, a, b) if expr[a] == zero && matches!(expr[b], Scalar::Index(_)) => {
            Some(expr.push(truth))
        }
        Scalar::Binary(Binary::And, a, b) if expr[a] == truth => Some(b),
        Scalar::Binary(Binary::And, a, b) if expr[b] == truth => Some(a),
        _ => None,
    }
}

/// Turns uniform constants into literals, and drops repeated and unread inputs.
pub fn simplify_map(
    rewriter: &mut Rewriter,
    name: &Origin,
    shape: &[Dim],
    old: &Expr,
    inputs: &[ValueId],
) -> Result<ValueId> {
    let computed = least_map(rewriter, name, shape, old, inputs)?;
    let repeats = rewriter.new.ty(computed).shape != shape;
    if repeats { rewriter.add(name, Op::Expand { shape: shape.to_vec() }, &[computed]) } else { Ok(computed) }
}

/// The same, but with a size of 1 on each axis along which nothing varies.
pub fn least_map(
    rewriter: &mut Rewriter,
    name: &Origin,
    shape: &[Dim],
    old: &Expr,
    inputs: &[ValueId],
) -> Result<ValueId> {
    let graph = &rewriter.new;
    let mut expr = Expr::default();
    let mut kept = Vec::new();
    let mut position = |value: ValueId| {
        kept.iter().position(|&other| other == value).unwrap_or_else(|| {
            kept.push(value);
            kept.len() - 1
        })
    };
    let root = expr.inline(&old.rooted_at(old.root()), |expr, step| {
        let known = if let Scalar::Input(k) | Scalar::Load(k, _) = step {
            graph
                .constant(if step == Scalar::Input(k) { unexpanded(graph, inputs[k]) } else { inputs[k] })
                .and_then(literal)
        } else {
            None
        };
        if let Some(same) = identical_step(expr, &step) {
            return same;
        }
        expr.push(match (known, step) {
            (Some(literal), _) => Scalar::Const(literal),
            (_, Scalar::Input(k)) => Scalar::Input(position(unexpanded(graph, inputs[k]))),
            (_, Scalar::Load(k, coordinates)) => Scalar::Load(position(inputs[k]), coordinates),
            (_, Scalar::Size(size)) if size.as_const().is_some() => {
                Scalar::Const(Literal::integer(DType::I64, size.constant_term()))
            }
            (_, step) => step,
        })
    });
    let expr = expr.rooted_at(root);
    let copies = match (expr.steps.as_slice(), kept.as_slice()) {
        ([Scalar::Input(0)], [input]) => graph.ty(*input).shape == shape,
        ([Scalar::Input(0), Scalar::Cast(dtype, _)], [input]) => {
            graph.ty(*input).shape == shape && graph.ty(*input).dtype == *dtype
        }
        _ => false,
    };
    if copies {
        return Ok(kept[0]);
    }
    let varies = |axis: usize| {
        expr.steps.iter().any(|step| match step {
            Scalar::Input(k) => {
                let own = &graph.ty(kept[*k]).shape;
                (axis + own.len()).checked_sub(shape.len()).is_some_and(|at| !own[at].is(1))
            }
            step => *step == Scalar::Index(axis),
        })
    };
    let least: Vec<Dim> =
        (0..shape.len()).map(|axis| if varies(axis) { shape[axis].clone() } else { Dim::ONE }).collect();
    rewriter.add(name, Op::Map { shape: least, expr }, &kept)
}

/// The value before an expand that a map's own broadcasting does as well.
pub fn unexpanded(graph: &Graph, value: ValueId) -> ValueId {
    let Some(Node { op: Op::Expand { shape }, inputs, .. }) = graph.producer(value) else { return value };
    let plain = graph.ty(inputs[0]).shape.iter().zip(shape).all(|(size, full)| size.is(1) || size == full);
    if plain { inputs[0] } else { value }
}

/// The source and start of a slice that cuts along `axis` alone.
pub fn cut(graph: &Graph, part: ValueId, axis: usize) -> Option<(ValueId, Dim)> {
    let Node { op: Op::Slice { starts, steps, shape }, inputs, .. } = graph.producer(part)? else { return None };
    let whole = &graph.ty(inputs[0]).shape;
    let plain = (0..shape.len()).all(|other| steps[other] == 1 && (other == axis || shape[other] == whole[other]));
    plain.then(|| (inputs[0], starts[axis].clone()))
}

/// Drops empty parts, and takes neighbouring slices of one tensor in one piece.
fn simplify_concat(rewriter: &mut Rewriter, name: &Origin, axis: usize, inputs: &[ValueId]) -> Result<ValueId> {
    let mut parts: Vec<ValueId> = Vec::new();
    for &part in inputs {
        let graph = &rewriter.new;
        let size = |value: ValueId| graph.ty(value).shape[axis].clone();
        if let Some(&last) = parts.last()
            && let (Some((source, start)), Some(next)) = (cut(graph, last, axis), cut(graph, part, axis))
            && next == (source, &start + size(last))
        {
            let both = size(last) + size(part);
            let merged =
                if both == size(source) { source } else { rewriter.narrow(name, source, axis, start, both)? };
            parts.pop();
            parts.push(merged);
        } else if !size(part).is(0) {
            parts.push(part);
        }
    }
    match parts.as_slice() {
        [] => Ok(inputs[0]),
        [only] => Ok(*only),
        _ => rewriter.add(name, Op::Concat { axis }, &parts),
    }
}

/// A concat of equal parts whose axis is then split by part is a stack. In that form the parts can be
/// written straight into their places after a channel shuffle.
pub fn stack_before_shuffle(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let Op::Reshape { shape } = &node.op else { return Ok(None) };
    let name = &node.name;
    let joined = rewriter.get(node.inputs[0]);
    let Some(Node { op: Op::Concat { axis }, inputs: parts, .. }) = rewriter.new.producer(joined).cloned() else {
        return Ok(None);
    };
    let first = &rewriter.new.ty(parts[0]).shape;
    let equal = parts.iter().all(|&part| rewriter.new.ty(part).shape == *first);
    if !equal
        || !rewriter.uses.is_private(node.inputs[0])
        || *shape != [&first[..axis], &[parts.len().into()], &first[axis..]].concat()
    {
        return Ok(None);
    }
    let mut layer = shape.to_vec();
    layer[axis] = Dim::ONE;
    let layers = parts.iter().map(|&part| rewriter.reshape(name, part, layer.clone())).collect::<Result<Vec<_>>>()?;
    rewriter.add(name, Op::Concat { axis }, &layers).map(Some)
}
