//! Products of floats with dequantized FP8 weights. With few rows they take as long as reading the weights does, so the
//! codes stay as they are.

use std::ops::Range;

use tk_ir::{Binary, Blocks, DType, Expr, ExprId, Graph, Literal, Node, Op, Result, Scalar, ValueId, fp8};

use super::add_bias;
use crate::constants::is_view;
use crate::magnitudes::peak;
use crate::trace::require;
use crate::{Constants, Rewriter, Target};

/// A product that always has more rows than this is bound by arithmetic, and is faster on widened weights.
const MOST_ROWS: i64 = 64;
/// The greatest scale must lie here, so that FP16 neither overflows nor flushes the weights.
const HALF_SCALES: Range<f32> = 2.5e-7..128.0;

/// A matrix that a `Map` makes by scaling FP8 codes.
struct Dequantized<'a> {
    map: &'a Node,
    codes: ValueId,
    /// Of the map's inputs.
    scale: Expr,
    /// The map's axis that the product sums along.
    depth_axis: usize,
}

/// The step before any conversions to floats.
fn before_casts(expr: &Expr, mut id: ExprId) -> ExprId {
    while let Scalar::Cast(DType::F16 | DType::BF16 | DType::F32, source) = expr[id] {
        id = source;
    }
    id
}

impl<'a> Dequantized<'a> {
    /// Looks through transposes and casts.
    fn of(graph: &'a Graph, weights: ValueId, depth_axis: usize) -> Option<Self> {
        let map = graph.producer(weights)?;
        let (shape, expr) = match &map.op {
            Op::Transpose { perm } => return Self::of(graph, map.inputs[0], perm[depth_axis]),
            Op::Map { shape, expr } => (shape, expr),
            _ => return None,
        };
        let whole_input = |id: ExprId| match expr[before_casts(expr, id)] {
            Scalar::Input(k) => Some(map.inputs[k]).filter(|&input| graph.ty(input).shape == *shape),
            _ => None,
        };
        let Scalar::Binary(Binary::Mul, value, scale) = expr[before_casts(expr, expr.root())] else {
            return Self::of(graph, whole_input(expr.root())?, depth_axis);
        };
        let codes = whole_input(value).filter(|&codes| graph.ty(codes).dtype == fp8::E4M3)?;
        Some(Self { map, codes, scale: expr.rooted_at(scale), depth_axis })
    }

    /// How many neighbours along the depth are known to share a scale.
    fn block(&self, graph: &Graph, depth: usize) -> usize {
        let is_position = |id: &ExprId| self.scale[*id] == Scalar::Index(self.depth_axis);
        let run_of = |step: &Scalar| match step {
            Scalar::Input(k) => {
                let shape = &graph.ty(self.map.inputs[*k]).shape;
                let own_axis = (self.depth_axis + shape.len()).checked_sub(2);
                own_axis.filter(|&axis| !shape[axis].is(1)).map(|_| 1)
            }
            Scalar::Binary(Binary::Div, position, divisor) if is_position(position) => match &self.scale[*divisor] {
                Scalar::Const(divisor) => Some((divisor.to_f64() as usize).min(depth)),
                _ => Some(1),
            },
            step => step.operands().iter().any(is_position).then_some(1),
        };
        let runs: Vec<usize> = self.scale.steps.iter().filter_map(run_of).collect();
        match runs[..] {
            [] => depth,
            [block] => block,
            _ => 1,
        }
    }

    /// The scales `[n, k / block]`: those of each block's first weight.
    fn scales(&self, rewriter: &mut Rewriter, block: usize) -> Result<ValueId> {
        let mut expr = Expr::default();
        let mut inputs = Vec::new();
        let mut position = |k: usize| {
            inputs.push(rewriter.get(self.map.inputs[k]));
            inputs.len() - 1
        };
        let root = expr.inline(&self.scale, |expr, step| match step {
            Scalar::Index(axis) if axis == self.depth_axis => {
                let number = expr.push(step);
                let length = expr.push(Scalar::Const(Literal::integer(DType::I64, block as i64)));
                expr.push(Scalar::Binary(Binary::Mul, number, length))
            }
            Scalar::Input(k) => expr.push(Scalar::Input(position(k))),
            Scalar::Load(k, coordinates) => expr.push(Scalar::Load(position(k), coordinates)),
            step => expr.push(step),
        });
        let mut shape = rewriter.old.ty(self.codes).shape.clone();
        shape[self.depth_axis] = shape[self.depth_axis].floor_div(block);
        let scales = rewriter.add(&self.map.name, Op::Map { shape, expr: expr.rooted_at(root) }, &inputs)?;
        self.with_depth_last(rewriter, scales)
    }

    fn with_depth_last(&self, rewriter: &mut Rewriter, matrix: ValueId) -> Result<ValueId> {
        rewriter.transpose(&self.map.name, matrix, &[1 - self.depth_axis, self.depth_axis])
    }
}

/// Whether the value is made from FP8 codes.
fn is_dequantized(graph: &Graph, value: ValueId) -> bool {
    graph.producer(value).is_some_and(|node| match &node.op {
        Op::Map { .. } => node.inputs.iter().any(|&input| graph.ty(input).dtype == fp8::E4M3),
        op => is_view(op) && is_dequantized(graph, node.inputs[0]),
    })
}

fn find<'a>(rewriter: &Rewriter<'a>, node: &Node, target: &dyn Target) -> Option<(Dequantized<'a>, Blocks)> {
    let graph = rewriter.old;
    let (Op::MatMul, &[input, weights, ..]) = (&node.op, &node.inputs[..]) else { return None };
    let has_weights = graph.ty(weights).rank() == 2 && rewriter.is_constant(weights) && !rewriter.is_constant(input);
    (has_weights && !is_dequantized(graph, input)).then_some(())?;
    let found = Dequantized::of(graph, weights, 0)?;
    let depth = graph.ty(weights).shape[0].as_usize()?;
    let blocks = Blocks { bits: 8, block: found.block(graph, depth), rounds_input: false };
    require(blocks.is_valid_for(depth), node, "its scales are not for whole blocks of 16 weights along the sum")?;
    let has_kernel = target.multiplies_blocks(&Op::BlockMatMul(blocks), graph.ty(input).dtype, fp8::E4M3);
    require(has_kernel, node, "the target has no kernel for FP8 weights in this precision")?;
    require(!node.name.layers().any(|layer| target.keeps_fp32(layer)), node, "it is pinned to FP32")?;
    let fewest_rows = graph.ty(input).elements().bounds().0 / depth as i64;
    require(fewest_rows <= MOST_ROWS, node, "it always has many rows")?;
    Some((found, blocks))
}

pub fn keep_fp8_weights(rewriter: &mut Rewriter, node: &Node, target: &dyn Target) -> Result<Option<ValueId>> {
    let Some((found, blocks)) = find(rewriter, node, target) else { return Ok(None) };
    let scales = found.scales(rewriter, blocks.block)?;
    let greatest_scale = peak(&Constants::new(&rewriter.new).get(scales)?.to_f32());
    if require(HALF_SCALES.contains(&greatest_scale), node, "its weights are out of the range of FP16").is_none() {
        return Ok(None);
    }
    let codes = rewriter.get(found.codes);
    let codes = found.with_depth_last(rewriter, codes)?;
    let input = rewriter.get(node.inputs[0]);
    let product = rewriter.add(&node.name, Op::BlockMatMul(blocks), &[input, codes, scales])?;
    add_bias(rewriter, node, product).map(Some)
}
