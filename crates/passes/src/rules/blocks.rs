//! Products with packed weights: their bias, and their form on a target that has no kernel for them.

use tk_ir::{Binary, Blocks, DType, Expr, ExprId, Literal, Node, Op, Result, Scalar, ValueId, fp8};

use crate::trace::decline;
use crate::{Rewriter, Target};

/// Adds the bias of a `MatMul`, if it has one, to the packed product that takes its place.
pub fn add_bias(rewriter: &mut Rewriter, matmul: &Node, product: ValueId) -> Result<ValueId> {
    let Some(&bias) = matmul.inputs.get(2) else { return Ok(product) };
    let result = rewriter.old.ty(matmul.outputs[0]);
    let sum = Scalar::Binary(Binary::Add, ExprId(0), ExprId(2));
    let expr = Expr { steps: vec![Scalar::Input(0), Scalar::Input(1), Scalar::Cast(result.dtype, ExprId(1)), sum] };
    let bias = rewriter.get(bias);
    rewriter.add(&matmul.name, Op::Map { shape: result.shape.clone(), expr }, &[product, bias])
}

/// Makes the weights a recipe, which widens them when the engine loads.
pub fn widen_blocks(rewriter: &mut Rewriter, node: &Node, target: &dyn Target) -> Result<Option<ValueId>> {
    let Some(blocks) = node.op.blocks() else { return Ok(None) };
    let graph = rewriter.old;
    let codes = graph.ty(node.inputs[1]);
    let is_pinned = node.name.layers().any(|layer| target.keeps_fp32(layer));
    if target.multiplies_blocks(&node.op, graph.ty(node.inputs[0]).dtype, codes.dtype) && !is_pinned {
        return Ok(None);
    }
    decline::<()>(node, "its weights are widened, since the target has no kernel for them in this precision");

    let inputs = rewriter.inputs(node);
    let packed = node.op.weights(&inputs);
    let types = [codes.dtype, graph.ty(node.inputs[2]).dtype];
    let has_zeros = packed.len() > 2;
    let depth = (&codes.shape[codes.rank() - 1] * 8).floor_div(blocks.bits);
    let is_routed = matches!(node.op, Op::RoutedMatMul(_));
    let (shape, expr) = match is_routed {
        true => ([&codes.shape[..2], &[depth]].concat(), weight(blocks, types, has_zeros, &[0, 1], 2)),
        false => (vec![depth, codes.shape[0].clone()], weight(blocks, types, has_zeros, &[1], 0)),
    };
    let weights = rewriter.add(&node.name, Op::Map { shape, expr }, packed)?;
    let product = match is_routed {
        true => rewriter.add(&node.name, Op::RoutedMatMul(None), &[inputs[0], weights, inputs[inputs.len() - 1]]),
        false => rewriter.add(&node.name, Op::MatMul, &[inputs[0], weights]),
    };
    product.map(Some)
}

/// A widened weight, from the codes, the scales and the zero points. Its positions along `row_axes` name their row.
fn weight(
    blocks: Blocks,
    [code_type, scale_type]: [DType; 2],
    has_zeros: bool,
    row_axes: &[usize],
    depth_axis: usize,
) -> Expr {
    let mut expr = Expr::default();
    let with = |expr: &mut Expr, op: Binary, value: ExprId, number: usize| {
        let number = expr.push(Scalar::Const(Literal::integer(DType::I64, number as i64)));
        expr.push(Scalar::Binary(op, value, number))
    };
    let row: Vec<ExprId> = row_axes.iter().map(|&axis| expr.push(Scalar::Index(axis))).collect();
    let load = |input: usize, position: ExprId| Scalar::Load(input, [&row[..], &[position]].concat());
    let position = expr.push(Scalar::Index(depth_axis));
    let block = with(&mut expr, Binary::Div, position, blocks.block);
    let steps = if code_type == fp8::E4M3 {
        let code = expr.push(load(0, position));
        let value = expr.push(Scalar::Cast(DType::F32, code));
        expr.push(Scalar::Cast(scale_type, value))
    } else {
        let bit = with(&mut expr, Binary::Mul, position, blocks.bits);
        let byte_position = with(&mut expr, Binary::Shr, bit, 3);
        let shift = with(&mut expr, Binary::And, bit, 7);
        let byte = expr.push(load(0, byte_position));
        let byte = expr.push(Scalar::Cast(DType::I64, byte));
        let shifted = expr.push(Scalar::Binary(Binary::Shr, byte, shift));
        let code = with(&mut expr, Binary::And, shifted, (1 << blocks.bits) - 1);
        let code = expr.push(Scalar::Cast(scale_type, code));
        let middle = Scalar::Const(Literal::float(scale_type, blocks.middle() as f64));
        let zero = expr.push(if has_zeros { load(2, block) } else { middle });
        expr.push(Scalar::Binary(Binary::Sub, code, zero))
    };
    let scale = expr.push(load(1, block));
    expr.push(Scalar::Binary(Binary::Mul, steps, scale));
    expr
}
