//! Recognizes a layer norm or an RMS norm that an exporter spelled out as means, squares and a root.

use tk_ir::{Binary, DType, Graph, Node, Op, Origin, ReduceKind, Result, Scalar, Unary, ValueId};

use super::{Operand, binary_forms, plain_operands};
use crate::Rewriter;
use crate::trace::require;

/// Each method gives what a value was computed from, if it was computed in that way.
struct Matcher<'a> {
    graph: &'a Graph,
    names: Vec<&'a Origin>,
}

impl<'a> Matcher<'a> {
    fn step<T>(&mut self, value: ValueId, read: impl FnOnce(&'a Node) -> Option<T>) -> Option<T> {
        let node = self.graph.producer(value)?;
        let unbroadcast =
            node.inputs.first().is_some_and(|&input| self.graph.ty(input).shape == self.graph.ty(value).shape);
        let found = read(node).filter(|_| unbroadcast || matches!(node.op, Op::Reduce { .. }))?;
        self.names.push(&node.name);
        Some(found)
    }

    fn mean(&mut self, value: ValueId) -> Option<(ValueId, &'a [usize])> {
        self.step(value, |node| match &node.op {
            Op::Reduce { kind: ReduceKind::Mean, axes } => Some((node.inputs[0], &axes[..])),
            _ => None,
        })
    }

    fn with_literal(&mut self, value: ValueId, wanted: Binary) -> Option<(ValueId, f64)> {
        self.step(value, |node| match *binary_forms(node).first()? {
            (op, source, Operand::Literal(literal)) if op == wanted => Some((source, literal.to_f64())),
            _ => None,
        })
    }

    fn square(&mut self, value: ValueId) -> Option<ValueId> {
        self.step(value, |node| match *binary_forms(node).first()? {
            (Binary::Mul, source, Operand::Value(other)) if source == other => Some(source),
            (Binary::Pow, source, Operand::Literal(power)) if power.to_f64() == 2.0 => Some(source),
            _ => None,
        })
    }

    fn root(&mut self, value: ValueId) -> Option<ValueId> {
        self.step(value, |node| match plain_operands(node)? {
            (Scalar::Unary(Unary::Sqrt, _), operands) if operands == [Operand::Value(*node.inputs.first()?)] => {
                Some(node.inputs[0])
            }
            _ => None,
        })
    }

    fn reciprocal(&mut self, value: ValueId) -> Option<ValueId> {
        self.step(value, |node| match plain_operands(node).as_ref().map(|(root, operands)| (root, &operands[..]))? {
            (Scalar::Binary(Binary::Div, ..), &[Operand::Literal(one), Operand::Value(source)])
                if one.to_f64() == 1.0 =>
            {
                Some(source)
            }
            _ => None,
        })
    }

    /// The `x` of `x - mean(x)`.
    fn uncentred(&mut self, value: ValueId, axes: &[usize]) -> Option<ValueId> {
        let (source, mean) = self.step(value, |node| match *binary_forms(node).first()? {
            (Binary::Sub, source, Operand::Value(mean)) => Some((source, mean)),
            _ => None,
        })?;
        (self.mean(mean)? == (source, axes)).then_some(source)
    }

    /// The axes and epsilon of `x / sqrt(mean(x²) + epsilon)`, where `other` is the divisor or its reciprocal.
    fn quotient(&mut self, op: Binary, x: ValueId, other: ValueId) -> Option<(&'a [usize], f64)> {
        let deviation = match op {
            Binary::Div => other,
            Binary::Mul => self.reciprocal(other)?,
            _ => return None,
        };
        let (variance, epsilon) = self.root(deviation).and_then(|sum| self.with_literal(sum, Binary::Add))?;
        let (squares, axes) = self.mean(variance)?;
        require(
            self.square(squares)? == x,
            self.graph.producer(deviation)?,
            "it divides another tensor than it measures",
        )?;
        Some((axes, epsilon))
    }
}

pub fn fuse_norm(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let graph = rewriter.old;
    let ty = rewriter.old.ty(node.outputs[0]);
    for (op, x, other) in binary_forms(node).into_iter().filter(|form| graph.ty(form.1) == ty && ty.dtype != DType::F64)
    {
        let Operand::Value(other) = other else { continue };
        let mut matcher = Matcher { graph, names: vec![&node.name] };
        let Some((axes, epsilon)) = matcher.quotient(op, x, other) else { continue };
        let matched = matcher.names.len();
        let uncentred = matcher.uncentred(x, axes);
        matcher.names.truncate(if uncentred.is_some() { usize::MAX } else { matched });
        let name = Origin::joined(matcher.names.into_iter().rev());
        let source = rewriter.get(uncentred.unwrap_or(x));
        let perm: Vec<usize> = (0..ty.rank()).filter(|axis| !axes.contains(axis)).chain(axes.iter().copied()).collect();
        let back: Vec<usize> = (0..ty.rank()).filter_map(|axis| perm.iter().position(|&moved| moved == axis)).collect();
        let op =
            Op::Normalize { first_axis: ty.rank() - axes.len(), epsilon: epsilon as f32, centre: uncentred.is_some() };
        let rows = rewriter.transpose(&name, source, &perm)?;
        let normalized = rewriter.add(&name, op, &[rows])?;
        return rewriter.transpose(&name, normalized, &back).map(Some);
    }
    Ok(None)
}
