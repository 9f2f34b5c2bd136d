//! Recognizes attention that an exporter spelled out as products, scales, a mask and a softmax.

use tk_ir::{Binary, DType, Dim, Expr, Literal, Node, Op, Result, Scalar, Unary, ValueId};

use super::{Operand, binary_forms, joined, plain_operands};
use crate::trace::{decline, require};
use crate::{Rewriter, Target};

/// Adding this to a score gives the same as putting it in the score's place.
const ABSORBS_SCORES: f64 = -1e30;

enum Mask {
    Added(ValueId),
    /// `fill` stands where the condition equals `masked_when`.
    Filled {
        condition: ValueId,
        masked_when: bool,
        fill: Literal,
    },
}

struct Matcher<'a, 'b> {
    rewriter: &'b Rewriter<'a>,
    scale: f64,
    names: Vec<&'a str>,
}

impl<'a> Matcher<'a, '_> {
    fn private_producer(&self, value: ValueId) -> Option<&'a Node> {
        self.rewriter.old.producer(value).filter(|_| self.rewriter.uses.is_private(value))
    }

    fn same_shape(&self, a: ValueId, b: ValueId) -> bool {
        self.rewriter.old.ty(a).shape == self.rewriter.old.ty(b).shape
    }

    /// The value before any multiplications by literals, which go into the scale.
    fn unscaled(&mut self, mut value: ValueId) -> ValueId {
        while let Some(node) = self.private_producer(value)
            && let Some(&(op @ (Binary::Mul | Binary::Div), source, Operand::Literal(by))) = binary_forms(node).first()
            && self.same_shape(source, value)
            && by.to_f64() > 0.0
        {
            self.scale *= if op == Binary::Mul { by.to_f64() } else { by.to_f64().recip() };
            self.names.push(&node.name);
            value = source;
        }
        value
    }

    /// The weights before `where(isnan(w), 0, w)`.
    fn before_nan_guard(&self, guarded: ValueId) -> Option<ValueId> {
        let (Scalar::Select(..), operands) = plain_operands(self.private_producer(guarded)?)? else { return None };
        let [Operand::Value(test), Operand::Literal(zero), Operand::Value(weights)] = operands[..] else { return None };
        let (Scalar::Unary(Unary::IsNan, _), tested) = plain_operands(self.private_producer(test)?)? else {
            return None;
        };
        let unshared = self.rewriter.uses.readers(weights).len() == 2 && !self.rewriter.uses.is_output(weights);
        (unshared && zero.to_f64() == 0.0 && tested == [Operand::Value(weights)]).then_some(weights)
    }

    fn scaled_product(&mut self, scores: ValueId) -> Option<&'a Node> {
        let before = (self.scale, self.names.len());
        let scores = self.unscaled(scores);
        let product = self.private_producer(scores).filter(|node| node.op == Op::MatMul && node.inputs.len() == 2);
        if product.is_none() {
            self.scale = before.0;
            self.names.truncate(before.1);
        }
        product
    }

    fn masked_product(&mut self, scores: ValueId) -> Option<(&'a Node, Option<Mask>)> {
        if let Some(product) = self.scaled_product(scores) {
            return Some((product, None));
        }
        let node = self.private_producer(scores)?;
        self.names.push(&node.name);
        let added = binary_forms(node).into_iter().filter_map(|form| match form {
            (Binary::Add, scores, Operand::Value(mask)) => Some((scores, Mask::Added(mask))),
            _ => None,
        });
        let filled = match plain_operands(node)? {
            (Scalar::Select(..), operands) => match operands[..] {
                [Operand::Value(condition), Operand::Literal(fill), Operand::Value(scores)] => {
                    Some((scores, condition, true, fill))
                }
                [Operand::Value(condition), Operand::Value(scores), Operand::Literal(fill)] => {
                    Some((scores, condition, false, fill))
                }
                _ => None,
            },
            _ => None,
        };
        let filled = filled.filter(|form| form.3.to_f64() <= ABSORBS_SCORES);
        let filled = filled
            .map(|(scores, condition, masked_when, fill)| (scores, Mask::Filled { condition, masked_when, fill }));
        added.chain(filled).find_map(|(unmasked, mask)| {
            self.same_shape(unmasked, scores).then_some(())?;
            Some((self.scaled_product(unmasked)?, Some(mask)))
        })
    }
}

struct Found {
    name: String,
    op: Op,
    queries: ValueId,
    transposed_keys: ValueId,
    mask: Option<Mask>,
}

fn find(rewriter: &Rewriter, node: &Node, target: &dyn Target) -> Option<Found> {
    (node.op == Op::MatMul && node.inputs.len() == 2).then_some(())?;
    let graph = rewriter.old;
    let ty = rewriter.old.ty(node.outputs[0]);
    let mut matcher = Matcher { rewriter, scale: 1.0, names: Vec::new() };
    let unguarded = matcher.before_nan_guard(node.inputs[0]);
    let softmax = graph.producer(unguarded.unwrap_or(node.inputs[0]))?;
    let Op::Softmax { axis, log: false } = softmax.op else { return None };
    require(rewriter.uses.is_private(node.inputs[0]), node, "something else reads the softmax's result")?;
    require(axis == ty.rank() - 1, node, "the softmax is not along the keys")?;
    require(matches!(ty.rank(), 3 | 4), node, "it has neither three nor four axes")?;
    matcher.names.push(&softmax.name);
    let (scores, mask) = matcher
        .masked_product(softmax.inputs[0])
        .or_else(|| decline(node, "the scores are not an unshared product with a scale and a mask"))?;
    matcher.names.push(&scores.name);
    let queries = matcher.unscaled(scores.inputs[0]);
    let transposed_keys = matcher.unscaled(scores.inputs[1]);
    let alike = |value: ValueId| (graph.ty(value).dtype, graph.ty(value).rank()) == (ty.dtype, ty.rank());
    let width = |value: ValueId| graph.ty(value).shape[ty.rank() - 1].as_usize();
    let narrow_enough = matches!(ty.dtype, DType::F16 | DType::BF16 | DType::F32);
    ([queries, transposed_keys, node.inputs[1]].into_iter().all(alike) && narrow_enough).then_some(())?;
    let has_kernel = target.fuses_attention(width(queries)?, width(node.inputs[1])?);
    require(has_kernel, node, "the target has no kernel for these head widths in this precision")?;
    let name = joined(matcher.names.into_iter().rev().chain([node.name.as_str()]));
    let mask_replaces = matches!(mask, Some(Mask::Filled { .. }));
    let op = Op::Attention { scale: matcher.scale as f32, zero_nan: unguarded.is_some(), mask_replaces };
    (!name.split(" + ").any(|layer| target.keeps_fp32(layer))).then_some(Found {
        name,
        op,
        queries,
        transposed_keys,
        mask,
    })
}

fn additive(rewriter: &mut Rewriter, name: &str, mask: Mask) -> Result<ValueId> {
    match mask {
        Mask::Added(mask) => Ok(rewriter.get(mask)),
        Mask::Filled { condition, masked_when, fill } => {
            let mut expr = Expr::default();
            let test = expr.push(Scalar::Input(0));
            let [fill, zero] = [fill, Literal::float(fill.dtype, 0.0)].map(|literal| expr.push(Scalar::Const(literal)));
            expr.push(if masked_when { Scalar::Select(test, fill, zero) } else { Scalar::Select(test, zero, fill) });
            let shape = rewriter.old.ty(condition).shape.clone();
            let condition = rewriter.get(condition);
            rewriter.add(name, Op::Map { shape, expr }, &[condition])
        }
    }
}

pub fn fuse_attention(rewriter: &mut Rewriter, node: &Node, target: &dyn Target) -> Result<Option<ValueId>> {
    let Some(Found { name, op, queries, transposed_keys, mask }) = find(rewriter, node, target) else {
        return Ok(None);
    };
    let mut inputs: Vec<ValueId> = [queries, transposed_keys, node.inputs[1]].map(|value| rewriter.get(value)).into();
    inputs.extend(mask.map(|mask| additive(rewriter, &name, mask)).transpose()?);
    for input in &mut inputs {
        let shape = &rewriter.new.ty(*input).shape;
        let shape = [&vec![Dim::ONE; 4 - shape.len()], &shape[..]].concat();
        *input = rewriter.reshape(&name, *input, shape)?;
    }
    inputs[1] = rewriter.transpose(&name, inputs[1], &[0, 1, 3, 2])?;
    let attended = rewriter.add(&name, op, &inputs)?;
    rewriter.reshape(&name, attended, rewriter.old.ty(node.outputs[0]).shape.clone()).map(Some)
}
