//! Quantizes the weights of products to a few bits, with a scale for each block.

use std::cell::RefCell;
use std::sync::Arc;

use half::f16;
use tk_ir::{Blocks, DType, Graph, Nested, Node, Op, Result, Tensor, ValueId, memory};

use crate::rules::integers::sums_bytes;
use crate::{Constants, Rewriter, rewrite, rules};

const BLOCK: usize = 32;
/// A smaller matrix saves nothing that matters, and may be a table that must stay exact.
const FEWEST_WEIGHTS: usize = 1 << 12;
/// Scales are kept in FP16 if the greatest lies here, so that the others keep their bits too.
const HALF_SCALES: std::ops::Range<f32> = 1e-3..6e4;

/// What quantizing did to one product's weights.
pub struct WeightError {
    pub layer: String,
    /// The sums of the squares of the changes, and of the weights.
    pub changes: f64,
    pub weights: f64,
}

/// The scale that gives the block's greatest magnitude the lowest code, which has no positive twin.
fn scale_of(block: &[f32; BLOCK], blocks: Blocks) -> f32 {
    let extreme = block.iter().copied().fold(0f32, |extreme, x| if x.abs() > extreme.abs() { x } else { extreme });
    -extreme / blocks.middle() as f32
}

/// The codes and the scales of a matrix `[k, n]` or a stack `[matrices, n, k]`, or `None` if a weight is not finite.
fn quantized(matrix: &Tensor, blocks: Blocks, error: &mut WeightError) -> Result<Option<[Tensor; 2]>> {
    let (rows, depth, [depth_stride, column_stride]) = match *matrix.shape() {
        [depth, columns] => (vec![columns], depth, [columns, 1]),
        [matrices, columns, depth] => (vec![matrices, columns], depth, [1, depth]),
        _ => unreachable!("it is a matrix or a stack"),
    };
    let columns: usize = rows.iter().product();
    let with_row = |length: usize| [&rows[..], &[length]].concat();
    let values = matrix.to_f32();
    if !values.iter().all(|value| value.is_finite()) {
        return Ok(None);
    }
    let middle = blocks.middle() as f32;
    let fits_half = HALF_SCALES.contains(&(crate::magnitudes::peak(&values) / middle));
    let mut codes = memory::zeroed::<u8>(values.len() * blocks.bits / 8)?;
    let mut scales = memory::zeroed::<f32>(values.len() / BLOCK)?;
    for (first, column) in (0..depth).step_by(BLOCK).flat_map(|first| (0..columns).map(move |column| (first, column))) {
        let block: [f32; BLOCK] =
            std::array::from_fn(|row| values[(first + row) * depth_stride + column * column_stride]);
        let exact = scale_of(&block, blocks);
        let scale = if fits_half { f16::from_f32(exact).to_f32() } else { exact };
        let start = column * depth + first;
        scales[start / BLOCK] = scale;
        for (at, weight) in (start..).zip(block) {
            let steps =
                if scale == 0.0 { 0.0 } else { (weight / scale).round_ties_even().clamp(-middle, middle - 1.0) };
            codes[at * blocks.bits / 8] |= ((steps + middle) as u8) << (at * blocks.bits % 8);
            error.changes += f64::from(steps * scale - weight).powi(2);
            error.weights += f64::from(weight).powi(2);
        }
    }
    let scales = Tensor::new(with_row(depth / BLOCK), scales);
    let scales = tk_reference::cast(&scales, if fits_half { DType::F16 } else { DType::F32 })?;
    Ok(Some([Tensor::new(with_row(depth * blocks.bits / 8), codes), scales]))
}

struct Quantizer<'a> {
    blocks: Blocks,
    fp32_layers: &'a [String],
    errors: RefCell<Vec<WeightError>>,
}

impl Quantizer<'_> {
    fn product(&self, rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
        let graph = rewriter.old;
        let &[input, weights, ..] = &node.inputs[..] else { return Ok(None) };
        let ty = graph.ty(weights);
        let ((Op::MatMul, [depth, _]) | (Op::RoutedMatMul(None), [_, _, depth])) = (&node.op, &ty.shape[..]) else {
            return Ok(None);
        };
        let is_large = ty.elements().as_usize().is_some_and(|count| count >= FEWEST_WEIGHTS);
        let is_pinned = node.name.layers().any(|layer| self.fp32_layers.iter().any(|pinned| pinned == layer));
        let applies = rewriter.is_constant(weights)
            && !rewriter.is_constant(input)
            && depth.proves_multiple(BLOCK as i64)
            && matches!(ty.dtype, DType::F16 | DType::BF16 | DType::F32)
            && !sums_bytes(graph, node);
        if !applies || !is_large || is_pinned {
            return Ok(None);
        }
        let mut error = WeightError { layer: node.name.to_string(), changes: 0.0, weights: 0.0 };
        let Some(packed) = quantized(&Constants::new(graph).get(weights)?, self.blocks, &mut error)? else {
            return Ok(None);
        };
        self.errors.borrow_mut().push(error);
        let [codes, scales] = packed.map(|tensor| rewriter.new.add_constant("", tensor));
        let input = rewriter.get(input);
        if node.op == Op::RoutedMatMul(None) {
            let choices = rewriter.get(node.inputs[2]);
            let op = Op::RoutedMatMul(Some(self.blocks));
            return rewriter.add(&node.name, op, &[input, codes, scales, choices]).map(Some);
        }
        let product = rewriter.add(&node.name, Op::BlockMatMul(self.blocks), &[input, codes, scales])?;
        rules::add_bias(rewriter, node, product).map(Some)
    }

    fn graph(&self, graph: &Graph) -> Result<Graph> {
        let graph = rewrite(&rules::sink_weights(graph)?, rules::route_product)?;
        let graph = rewrite(&graph, |rewriter, node| self.product(rewriter, node))?;
        let mut rewriter = Rewriter::new(&graph)?;
        for node in graph.nodes() {
            let within = |nested: &Nested| {
                let graphs = nested.graphs.iter().map(|graph| self.graph(graph).map(Arc::new));
                graphs.collect::<Result<_>>().map(|graphs| Nested { graphs, ..nested.clone() })
            };
            let op = match &node.op {
                Op::If(branches) => Op::If(within(branches)?),
                Op::Loop { carried, body } => Op::Loop { carried: *carried, body: within(body)? },
                op => op.clone(),
            };
            rewriter.copy(&Node { op, ..node.clone() })?;
        }
        rewriter.finish()
    }
}

/// The graph with the float matrices of its products in `bits`, which is 4 or 8, and what that did to each.
pub fn quantize_weights(graph: &Graph, bits: usize, fp32_layers: &[String]) -> Result<(Graph, Vec<WeightError>)> {
    // Rounding the activations to 8 bits in blocks adds little to the error of weights in 4.
    let blocks = Blocks { bits, block: BLOCK, rounds_input: bits == 4 };
    let quantizer = Quantizer { blocks, fp32_layers, errors: RefCell::default() };
    Ok((quantizer.graph(graph)?, quantizer.errors.into_inner()))
}
