//! Brings weights that are unsigned, or have a zero point, to the signed ones without any that kernels take.
//!
//! With `w - zero = signed + rest`, a product is that with `signed`, plus `rest` times the sum of each window.

use tk_ir::{Binary, DType, Dim, Expr, Literal, Node, Op, Result, Scalar, Type, ValueId};

use super::integers::{Dequantized, Term, Writer, channel_axes, coded_operands, may_round};
use crate::{Rewriter, Target};

pub fn sign_weights(rewriter: &mut Rewriter, node: &Node, target: &dyn Target) -> Result<Option<ValueId>> {
    let graph = rewriter.old;
    let name = &node.name;
    let ty = rewriter.old.ty(node.outputs[0]);
    let Some((weight_axis, axis)) = channel_axes(graph, node) else { return Ok(None) };
    let Some((input, weights, transpose)) = coded_operands(rewriter, node, weight_axis) else { return Ok(None) };
    let middle = if graph.ty(weights.codes).dtype == DType::U8 { 128.0 } else { 0.0 };
    let has_rest = !weights.zero.is_all(graph, middle);
    let mut shape = graph.ty(node.inputs[1]).shape.clone();
    // Groups would each need their own sums, which cost as much as the product. They go to floats.
    let in_floats = has_rest && matches!(node.op, Op::Conv { groups: 2.., .. });
    if !(has_rest || middle != 0.0)
        || (in_floats && ty.dtype != DType::I32)
        || !may_round(rewriter, node)
        || !target.multiplies_bytes(&node.op, &Type { dtype: DType::I8, shape: shape.clone() })
    {
        return Ok(None);
    }
    let mut renewed = |Dequantized { codes, zero, scale }: Dequantized| {
        let [zero, scale] =
            [zero, scale].map(|term| if let Term::Value(old) = term { Term::Value(rewriter.get(old)) } else { term });
        Dequantized { codes: rewriter.get(codes), zero, scale }
    };
    let input = renewed(input);
    let Dequantized { codes, zero, scale } = renewed(weights);
    let input = input.add(rewriter, name)?;
    let none = Term::Number(0.0);

    let mut correction = None;
    if has_rest && !in_floats {
        shape[weight_axis] = Dim::ONE;
        let expr = Expr { steps: vec![Scalar::Const(Literal::integer(DType::I8, 1))] };
        let ones = rewriter.add(name, Op::Map { shape, expr }, &[])?;
        let ones = Dequantized { codes: ones, zero: none, scale: Term::Number(1.0) }.add(rewriter, name)?;
        let totals = rewriter.add(name, node.op.clone(), &[input, ones])?;
        // What the middle code stands for, in each channel.
        let own_axis =
            if let Some(Node { op: Op::Transpose { perm }, .. }) = transpose { perm[weight_axis] } else { weight_axis };
        let mut shape = vec![Dim::ONE; graph.ty(weights.codes).rank()];
        shape[own_axis] = ty.shape[axis].clone();
        let expr = Expr { steps: vec![Scalar::Const(Literal::float(DType::F32, middle))] };
        let codes = rewriter.add(name, Op::Map { shape, expr }, &[])?;
        let rest = Dequantized { codes, zero, scale }.add(rewriter, name)?;
        let rest = rewriter.reshape(
            name,
            rest,
            [vec![ty.shape[axis].clone()], vec![Dim::ONE; ty.rank() - axis - 1]].concat(),
        )?;
        correction = Some([totals, rest]);
    }

    let weights = if in_floats {
        Dequantized { codes, zero, scale }
    } else {
        let signed =
            Writer::new(&rewriter.new, codes).cast(DType::I32).apply(&rewriter.new, Binary::Sub, Term::Number(middle));
        Dequantized { codes: signed.cast(DType::I8).add(rewriter, name)?, zero: none, scale }
    };
    let mut operands = vec![input, weights.add(rewriter, name)?];
    if let Some(transpose) = transpose {
        operands[1] = rewriter.add(&transpose.name, transpose.op.clone(), &operands[1..])?;
    }
    if let Some(&bias) = node.inputs.get(2) {
        let bias = rewriter.get(bias);
        operands.push(Writer::new(&rewriter.new, bias).cast(DType::F32).add(rewriter, name)?);
    }
    let product = rewriter.add(name, node.op.clone(), &operands)?;
    let mut writer = Writer::new(&rewriter.new, product);
    if let Some(factors) = correction {
        writer = writer.apply_product(&rewriter.new, Binary::Add, factors.map(Term::Value));
    }
    writer.cast(ty.dtype).add(rewriter, name).map(Some)
}
