//! Products with packed weights, on a target that has no kernel for them.

use tk_ir::{Binary, DType, Expr, ExprId, Literal, Node, Op, Result, Scalar, ValueId};

use crate::trace::decline;
use crate::{Rewriter, Target};

/// Makes the weights a recipe, which widens them when the engine loads.
pub fn widen_blocks(rewriter: &mut Rewriter, node: &Node, target: &dyn Target) -> Result<Option<ValueId>> {
    let Op::BlockMatMul(blocks) = node.op else { return Ok(None) };
    let graph = rewriter.old;
    let input = graph.ty(node.inputs[0]);
    let is_pinned = node.name.layers().any(|layer| target.keeps_fp32(layer));
    if target.multiplies_blocks(blocks, input.dtype) && !is_pinned {
        return Ok(None);
    }
    decline::<()>(node, "its weights are widened, since the target has no kernel for them in this precision");

    let mut expr = Expr::default();
    let with = |expr: &mut Expr, op: Binary, value: ExprId, number: usize| {
        let number = expr.push(Scalar::Const(Literal::integer(DType::I64, number as i64)));
        expr.push(Scalar::Binary(op, value, number))
    };
    let [row, column] = [0, 1].map(|axis| expr.push(Scalar::Index(axis)));
    let bit = with(&mut expr, Binary::Mul, row, blocks.bits);
    let byte_position = with(&mut expr, Binary::Shr, bit, 3);
    let shift = with(&mut expr, Binary::And, bit, 7);
    let byte = expr.push(Scalar::Load(0, vec![column, byte_position]));
    let byte = expr.push(Scalar::Cast(DType::I64, byte));
    let shifted = expr.push(Scalar::Binary(Binary::Shr, byte, shift));
    let code = with(&mut expr, Binary::And, shifted, (1 << blocks.bits) - 1);

    let scale_type = graph.ty(node.inputs[2]).dtype;
    let code = expr.push(Scalar::Cast(scale_type, code));
    let block = with(&mut expr, Binary::Div, row, blocks.block);
    let zero = expr.push(match node.inputs.get(3) {
        Some(_) => Scalar::Load(2, vec![column, block]),
        None => Scalar::Const(Literal::float(scale_type, blocks.middle() as f64)),
    });
    let steps = expr.push(Scalar::Binary(Binary::Sub, code, zero));
    let scale = expr.push(Scalar::Load(1, vec![column, block]));
    expr.push(Scalar::Binary(Binary::Mul, steps, scale));

    let inputs = rewriter.inputs(node);
    let shape = vec![
        (graph.ty(node.inputs[1]).shape[1].clone() * 8).floor_div(blocks.bits),
        graph.ty(node.inputs[1]).shape[0].clone(),
    ];
    let weights = rewriter.add(&node.name, Op::Map { shape, expr }, &inputs[1..])?;
    rewriter.add(&node.name, Op::MatMul, &[inputs[0], weights]).map(Some)
}
