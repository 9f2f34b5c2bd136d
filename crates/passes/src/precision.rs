//! Which tensors are stored in 16 bits.
//!
//! Only the operands of convolutions and products are, and what flows to one such layer from another, or from a
//! norm, through ops that keep its magnitude. Whatever feeds a norm, a softmax, a sum or an output stays wide, and so do
//! sums that no weights bound, with the products that read them. The exception is an image that is known to be moderate
//! on its way to a norm, where the memory traffic matters most.

use half::slice::HalfFloatSliceExt;
use half::{bf16, f16};
use tk_ir::{Binary, DType, Graph, Node, Op, Result, Scalar, Source, Tensor, ValueId, fp8, memory, parallel};

use crate::constants::is_view;
use crate::magnitudes::{is_image_norm, long_sums, moderate_values, passes_through, peak};
use crate::rules::integers::{byte_operands, quantizer, sums_bytes};
use crate::{Constants, Rewriter, Target};

const F16_MAX: f32 = 65504.0;
/// Below this peak, a row of weights would lose more than a few bits to FP16's subnormals.
const F16_SMALLEST_PEAK: f32 = 1e-5;

fn is_product(op: &Op) -> bool {
    matches!(op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul | Op::RoutedMatMul(None))
}

/// How many of the op's first inputs go to tensor cores.
pub fn operand_count(op: &Op) -> usize {
    match op {
        Op::Attention { .. } => 3,
        Op::BlockMatMul(_) | Op::RoutedMatMul(Some(_)) => 1,
        _ if is_product(op) => 2,
        _ => 0,
    }
}

/// Whether `narrow` neither overflows nor flushes the weights. A later scale may enlarge any row.
fn fits(weights: &Tensor, narrow: DType) -> bool {
    let Some(values) = weights.as_slice::<f32>().filter(|values| !values.is_empty()) else { return false };
    if narrow == DType::BF16 {
        return peak(values) <= bf16::MAX.to_f32();
    }
    let rows = values.chunks(values.len() / weights.shape().first().copied().unwrap_or(1));
    let count = rows.len();
    let mut faint = 0;
    let mut peaks = rows.map(peak).inspect(|&peak| faint += usize::from(peak > 0.0 && peak < F16_SMALLEST_PEAK));
    // Trained models have a few dead channels, whose weights have decayed to nothing.
    peaks.all(|peak| peak <= F16_MAX) && faint * 2 < count
}

fn narrowed(weights: &Tensor, narrow: DType) -> Result<Tensor> {
    let values = weights.as_slice::<f32>().unwrap_or_default();
    if narrow == DType::BF16 {
        let halves = memory::collect(values.len(), values.iter().map(|&x| bf16::from_f32(x)))?;
        return Ok(Tensor::new(weights.shape(), halves));
    }
    let mut halves = memory::zeroed::<f16>(values.len())?;
    halves.convert_from_f32_slice(values);
    Ok(Tensor::new(weights.shape(), halves))
}

/// The nodes that take the value as their weights, perhaps through views; `None` if anything else reads it.
fn weight_readers<'a>(rewriter: &Rewriter<'a>, value: ValueId) -> Option<Vec<&'a Node>> {
    let mut products = Vec::new();
    let mut pending = vec![value];
    while let Some(value) = pending.pop() {
        (!rewriter.uses.is_output(value)).then_some(())?;
        for node in rewriter.uses.readers(value).iter().map(|&position| &rewriter.old.nodes()[position]) {
            if is_view(&node.op) {
                pending.push(node.outputs[0]);
            } else {
                (is_product(&node.op) && node.inputs[0] != value && node.inputs.get(2) != Some(&value)).then_some(())?;
                products.push(node);
            }
        }
    }
    Some(products)
}

pub fn narrow_weights(graph: &Graph, narrow: DType, fp32_layers: &[String]) -> Result<Graph> {
    let mut rewriter = Rewriter::new(graph)?;
    let is_pinned = |node: &Node| node.name.layers().any(|layer| fp32_layers.iter().any(|pinned| pinned == layer));
    let mut weights = Vec::new();
    for value in graph.values() {
        if let Source::Constant { name, tensor } = graph.source(value)
            && let Some(readers) = weight_readers(&rewriter, value)
            && !readers.iter().any(|node| is_pinned(node) || is_rescaled(&rewriter, node, tensor))
        {
            weights.push((value, name, tensor));
        }
    }
    let tensors = weights.iter().map(|&(_, _, tensor)| tensor).collect();
    let halves = parallel::map(tensors, |tensor| fits(tensor, narrow).then(|| narrowed(tensor, narrow)));
    for ((value, name, _), halves) in weights.into_iter().zip(halves) {
        if let Some(halves) = halves {
            let new = rewriter.new.add_constant(name, halves?);
            rewriter.replace(value, new);
        }
    }
    graph.nodes().iter().try_for_each(|node| rewriter.copy(node))?;
    rewriter.finish()
}

/// Whether a batch norm after the node may enlarge a row of its weights that is too faint to round first.
fn is_rescaled(rewriter: &Rewriter, node: &Node, weights: &Tensor) -> bool {
    let scales = |&position: &usize| match &rewriter.old.nodes()[position] {
        Node { op: Op::Map { expr, .. }, inputs, .. } => {
            matches!(expr[expr.root()], Scalar::Binary(Binary::Mul | Binary::Div, ..))
                && inputs.iter().any(|&input| rewriter.is_constant(input))
        }
        _ => false,
    };
    let values = weights.as_slice::<f32>().unwrap_or_default();
    let row = (values.len() / weights.shape().first().map_or(1, |&rows| rows.max(1))).max(1);
    rewriter.uses.readers(node.outputs[0]).iter().any(scales)
        && values.chunks(row).map(peak).any(|peak| peak > 0.0 && peak < F16_SMALLEST_PEAK)
}

fn converts_on_store(op: &Op) -> bool {
    let computes = matches!(
        op,
        Op::Map { .. } | Op::Reduce { .. } | Op::Softmax { .. } | Op::Normalize { .. } | Op::GroupNormalize { .. }
    );
    computes || passes_through(op) || operand_count(op) > 0
}

pub struct Precisions {
    /// The type in which each value is stored.
    pub storage: Vec<DType>,
    /// The type to which each node rounds its operands.
    pub math: Vec<DType>,
}

fn math_type(graph: &Graph, constant: &[bool], node: &Node, target: &dyn Target) -> Result<DType> {
    if let Some([_, weights]) = byte_operands(graph, constant, node, target) {
        return Ok(graph.ty(weights).dtype);
    }
    let Some(own) = node.inputs.first().map(|&input| graph.ty(input).dtype) else { return Ok(DType::F32) };
    let Some(narrow) = target.narrow_type().filter(|_| own == DType::F32 && operand_count(&node.op) > 0) else {
        return Ok(own);
    };
    if node.name.layers().any(|layer| target.keeps_fp32(layer)) {
        return Ok(own);
    }
    for &operand in &node.inputs[..operand_count(&node.op)] {
        let wide_constant = constant[operand.index()] && graph.ty(operand).dtype == DType::F32;
        if wide_constant && !fits(&Constants::new(graph).get(operand)?, narrow) {
            return Ok(own);
        }
    }
    Ok(narrow)
}

pub fn assign(graph: &Graph, constant: &[bool], target: &dyn Target) -> Result<Precisions> {
    let mut storage: Vec<DType> = graph.values().map(|value| graph.ty(value).dtype).collect();
    let mut math =
        graph.nodes().iter().map(|node| math_type(graph, constant, node, target)).collect::<Result<Vec<_>>>()?;
    let Some(narrow) = target.narrow_type() else { return Ok(Precisions { storage, math }) };

    // BF16 has the range of FP32.
    let unbounded = if narrow == DType::F16 { long_sums(graph, constant) } else { vec![false; storage.len()] };
    for (node, math) in graph.nodes().iter().zip(&mut math).filter(|(node, _)| is_product(&node.op)) {
        if *math == narrow && node.inputs[..2].iter().any(|operand| unbounded[operand.index()]) {
            *math = graph.ty(node.inputs[0]).dtype;
        }
    }

    let count = storage.len();
    let has_image_norm = graph.nodes().iter().any(|node| is_image_norm(graph, node));
    let moderate = if has_image_norm { moderate_values(graph, constant)? } else { vec![false; count] };
    let mut from_product = vec![false; count];
    let mut operand = vec![false; count];
    let mut needs_wide = vec![false; count];
    for (node, &math) in graph.nodes().iter().zip(&math) {
        let flows = passes_through(&node.op) && node.inputs.iter().any(|input| from_product[input.index()]);
        let multiplies = operand_count(&node.op) > 0 && math == narrow && !sums_bytes(graph, node);
        let starts = multiplies || matches!(node.op, Op::Normalize { .. });
        node.outputs.iter().for_each(|output| from_product[output.index()] = flows || starts);
    }
    let mut feeds_products = vec![false; count];
    for [codes, _] in graph.nodes().iter().filter_map(|node| byte_operands(graph, constant, node, target)) {
        feeds_products[codes.index()] = true;
    }
    let mut leaves = vec![false; count];
    graph.outputs().iter().for_each(|port| leaves[port.value.index()] = true);
    for (node, &math) in graph.nodes().iter().zip(&math).rev() {
        let Some(output) = node.outputs.first().map(|output| output.index()) else { continue };
        let pinned = node.name.layers().any(|layer| target.keeps_fp32(layer));
        let tolerated = !leaves[output]
            && !pinned
            && (operand[output] || (from_product[output] && !needs_wide[output] && !unbounded[output]));
        if tolerated && storage[output] == DType::F32 && converts_on_store(&node.op) {
            storage[output] = narrow;
        }
        let gathers = matches!(&node.op, Op::Map { expr, .. } if matches!(expr[expr.root()], Scalar::Load(..)) && node.inputs.len() == 1);
        let moves = is_view(&node.op) || matches!(node.op, Op::Concat { .. }) || gathers;
        // What is rounded to FP8 would have been a 16-bit operand without that.
        let makes_fp8 = storage[output] == fp8::E4M3 && quantizer(graph, node).is_some();
        for (position, input) in node.inputs.iter().map(|input| input.index()).enumerate() {
            if (position < operand_count(&node.op) && math == narrow) || (makes_fp8 && feeds_products[output]) {
                operand[input] = true;
            } else if moves {
                operand[input] |= operand[output];
                leaves[input] |= leaves[output] && is_view(&node.op);
                needs_wide[input] |= !tolerated;
            } else if is_image_norm(graph, node) {
                needs_wide[input] |= pinned || !moderate[input];
            } else {
                needs_wide[input] |= !(tolerated && passes_through(&node.op));
            }
        }
    }
    Ok(Precisions { storage, math })
}
