//! Merges convolutions or products that read one tensor in the same way, such as Q, K and V.

use std::collections::{HashMap, HashSet};

use tk_ir::{DType, Dim, Expr, ExprId, Graph, Literal, Node, Op, Origin, Result, Scalar, ValueId};

use super::integers::{Writer, sums_bytes, uncast};
use crate::constants::is_view;
use crate::trace::require;
use crate::{Rewriter, Target};

/// Each part must start at an address that wide loads accept.
const CHANNEL_MULTIPLE: i64 = 8;
/// Every part carries the names of all, so larger groups would cost the square of their size.
const MOST_SIBLINGS: usize = 16;
const WRITES_IN_PLACE: &str = "it writes into a concat or an output";

struct Sibling<'a> {
    product: &'a Node,
    /// The node that applies a function to the product, and that function. Its other inputs are weights with one
    /// number for each column, such as the scales of 8-bit codes.
    activation: Option<(&'a Node, &'a Expr)>,
}

impl<'a> Sibling<'a> {
    fn result(&self) -> ValueId {
        self.activation.map_or(self.product, |activation| activation.0).outputs[0]
    }

    /// What siblings must have in common.
    fn kind(&self, graph: &Graph, target: &dyn Target) -> impl PartialEq + use<'a> {
        let dtypes = |node: &Node| node.inputs.iter().map(|&input| graph.ty(input).dtype).collect::<Vec<_>>();
        let activation = self.activation.map(|(node, expr)| (expr, dtypes(node)));
        (&self.product.op, weight_form(graph, self.product), stays_fp32(graph, self.product, target), activation)
    }
}

/// Weights can be joined only if they have the same form.
#[derive(PartialEq)]
pub enum WeightForm {
    Plain,
    Blocks { codes: DType, has_zero_points: bool },
    Codes(DType),
}

pub fn weight_form(graph: &Graph, product: &Node) -> WeightForm {
    match weight_codes(graph, product) {
        Some(codes) => WeightForm::Codes(graph.ty(codes).dtype),
        None if matches!(product.op, Op::BlockMatMul(_)) => {
            WeightForm::Blocks { codes: graph.ty(product.inputs[1]).dtype, has_zero_points: product.inputs.len() > 3 }
        }
        None => WeightForm::Plain,
    }
}

fn weight_codes(graph: &Graph, product: &Node) -> Option<ValueId> {
    sums_bytes(graph, product).then(|| uncast(graph, product.inputs[1]))?
}

/// Whether the product is pinned to FP32, or its weights were left in FP32 because 16 bits do not hold them.
pub fn stays_fp32(graph: &Graph, product: &Node, target: &dyn Target) -> bool {
    let before_view =
        |&value: &ValueId| graph.producer(value).filter(|node| is_view(&node.op)).map(|node| node.inputs[0]);
    let stored = std::iter::successors(Some(product.inputs[1]), before_view).last();
    let is_wide = stored.and_then(|stored| graph.constant(stored)).is_some_and(|weights| weights.dtype() == DType::F32);
    (is_wide && target.narrow_type().is_some()) || product.name.layers().any(|layer| target.keeps_fp32(layer))
}

/// The inputs of one product that gives the results of all in the group, side by side.
pub fn joined_inputs(rewriter: &mut Rewriter, name: &Origin, group: &[&Node]) -> Result<Vec<ValueId>> {
    let (_, weight_axis) = channel_axes(rewriter.old, group[0]).expect("siblings are products");
    let mut inputs = vec![rewriter.get(group[0].inputs[0])];
    let graph = rewriter.old;
    if let Some(codes) = group.iter().map(|product| weight_codes(graph, product)).collect::<Option<Vec<_>>>() {
        let parts: Vec<ValueId> = codes.into_iter().map(|part| rewriter.get(part)).collect();
        let joined = rewriter.add(name, Op::Concat { axis: weight_axis }, &parts)?;
        inputs.push(Writer::new(&rewriter.new, joined).cast(DType::F32).add(rewriter, name)?);
        return Ok(inputs);
    }
    inputs.extend(joined_weights(rewriter, name, group, 1, weight_axis)?);
    // A bias, or scales and zero points.
    for input in [2, 3] {
        inputs.extend(joined_weights(rewriter, name, group, input, 0)?);
    }
    Ok(inputs)
}

/// Input `input` of every product in the group, joined along `axis`. A missing bias is zero, and types that differ
/// become FP32.
fn joined_weights(
    rewriter: &mut Rewriter,
    name: &Origin,
    group: &[&Node],
    input: usize,
    axis: usize,
) -> Result<Option<ValueId>> {
    let graph = rewriter.old;
    let dtypes: Vec<DType> =
        group.iter().filter_map(|product| Some(graph.ty(*product.inputs.get(input)?).dtype)).collect();
    let Some(&first) = dtypes.first() else { return Ok(None) };
    let dtype = if dtypes.iter().all(|&dtype| dtype == first) { first } else { DType::F32 };
    let mut parts = Vec::new();
    for product in group {
        let part = match product.inputs.get(input) {
            Some(&part) if graph.ty(part).dtype == dtype => rewriter.get(part),
            Some(&part) => {
                let expr = Expr { steps: vec![Scalar::Input(0), Scalar::Cast(dtype, ExprId(0))] };
                let narrow = rewriter.get(part);
                rewriter.add(name, Op::Map { shape: graph.ty(part).shape.clone(), expr }, &[narrow])?
            }
            None => {
                let (channel_axis, _) = channel_axes(graph, product).expect("siblings are products");
                let shape = vec![graph.ty(product.outputs[0]).shape[channel_axis].clone()];
                let expr = Expr { steps: vec![Scalar::Const(Literal::float(dtype, 0.0))] };
                rewriter.add(name, Op::Map { shape, expr }, &[])?
            }
        };
        parts.push(part);
    }
    rewriter.add(name, Op::Concat { axis }, &parts).map(Some)
}

/// The channel axes of the output and of the weights.
fn channel_axes(graph: &Graph, product: &Node) -> Option<(usize, usize)> {
    match product.op {
        Op::Conv { groups: 1, .. } => Some((1, 0)),
        Op::MatMul if graph.ty(product.inputs[1]).rank() == 2 => Some((graph.ty(product.outputs[0]).rank() - 1, 1)),
        Op::BlockMatMul(_) => Some((graph.ty(product.outputs[0]).rank() - 1, 0)),
        _ => None,
    }
}

fn sibling<'a>(rewriter: &Rewriter<'a>, product: &'a Node, target: &dyn Target) -> Option<Sibling<'a>> {
    let graph = rewriter.old;
    let uses = &rewriter.uses;
    let axis = channel_axes(graph, product)?.0;
    let output = product.outputs[0];
    let weighted =
        product.inputs[1..].iter().all(|&input| rewriter.is_constant(input)) && !rewriter.is_constant(output);
    let pinned = product.name.layers().any(|layer| target.keeps_fp32(layer));
    let shares_input = uses.readers(product.inputs[0]).len() > 1;
    (weighted && shares_input).then_some(())?;
    require(!pinned, product, "it is pinned to FP32")?;
    let has_codes = sums_bytes(graph, product);
    let joins_codes = product.op == Op::MatMul && target.launches_are_costly();
    require(!has_codes || joins_codes, product, "it multiplies 8-bit codes")?;
    let channels = &graph.ty(output).shape[axis];
    // Codes may be made into bytes again.
    let multiple = if has_codes { 2 * CHANNEL_MULTIPLE } else { CHANNEL_MULTIPLE };
    require(
        channels.proves_multiple(multiple),
        product,
        format_args!("its channels are not a multiple of {multiple}"),
    )?;
    require(!uses.is_output(output), product, WRITES_IN_PLACE)?;
    let activation = match &graph.nodes()[*uses.readers(output).first()?] {
        node @ Node { op: Op::Map { expr, .. }, .. } if uses.is_private(output) => {
            let positional = expr.steps.iter().any(|step| matches!(step, Scalar::Load(..) | Scalar::Index(_)));
            let is_by_column =
                |&input: &ValueId| rewriter.is_constant(input) && graph.ty(input).shape == [channels.clone()];
            let result = graph.ty(node.outputs[0]);
            let fits = match has_codes {
                true => node.inputs[1..].iter().all(is_by_column) && result.shape == graph.ty(output).shape,
                false => node.inputs.len() == 1 && result == graph.ty(output),
            };
            let plain = fits && !positional;
            // Any other map would lose its place as this product's epilogue.
            require(plain, product, "it would lose its epilogue")?;
            Some((node, expr))
        }
        _ => None,
    };
    let found = Sibling { product, activation };
    // A part of the merged tensor cannot also be written into a concat or an output.
    let placed =
        uses.readers(found.result()).iter().any(|&reader| matches!(graph.nodes()[reader].op, Op::Concat { .. }));
    require(!placed && !uses.is_output(found.result()), product, WRITES_IN_PLACE)?;
    Some(found)
}

fn merge(rewriter: &mut Rewriter, group: &[Sibling]) -> Result<()> {
    let graph = rewriter.old;
    let first = &group[0];
    let (axis, _) = channel_axes(graph, first.product).expect("siblings are products");
    let nodes =
        group.iter().flat_map(|sibling| [Some(sibling.product), sibling.activation.map(|activation| activation.0)]);
    let name = Origin::joined(nodes.flatten().map(|node| &node.name));
    let products: Vec<&Node> = group.iter().map(|sibling| sibling.product).collect();
    let inputs = joined_inputs(rewriter, &name, &products)?;
    let mut merged = rewriter.add(&name, first.product.op.clone(), &inputs)?;
    if let Some((map, expr)) = first.activation {
        let maps: Vec<&Node> = group.iter().filter_map(|sibling| Some(sibling.activation?.0)).collect();
        let mut inputs = vec![merged];
        for input in 1..map.inputs.len() {
            inputs.extend(joined_weights(rewriter, &name, &maps, input, 0)?);
        }
        let shape = rewriter.new.ty(merged).shape.clone();
        merged = rewriter.add(&name, Op::Map { shape, expr: expr.clone() }, &inputs)?;
    }
    let mut start = Dim::ZERO;
    for sibling in group {
        let channels = &graph.ty(sibling.result()).shape[axis];
        let part = rewriter.narrow(&name, merged, axis, start.clone(), channels.clone())?;
        rewriter.replace(sibling.result(), part);
        start = start + channels;
    }
    Ok(())
}

pub fn merge_siblings(graph: &Graph, target: &dyn Target) -> Result<Graph> {
    let mut rewriter = Rewriter::new(graph)?;
    // The recipes of weights go first, since a merged node needs those of its later members.
    let (recipes, nodes): (Vec<&Node>, Vec<&Node>) =
        graph.nodes().iter().partition(|node| node.outputs.first().is_some_and(|&output| rewriter.is_constant(output)));
    recipes.into_iter().try_for_each(|node| rewriter.copy(node))?;
    let mut groups: HashMap<ValueId, Vec<Vec<Sibling>>> = HashMap::new();
    for next in nodes.iter().filter_map(|node| sibling(&rewriter, node, target)) {
        let groups = groups.entry(next.product.inputs[0]).or_default();
        match groups.iter_mut().rfind(|group| group[0].kind(graph, target) == next.kind(graph, target)) {
            Some(group) if group.len() < MOST_SIBLINGS => group.push(next),
            _ => groups.push(vec![next]),
        }
    }
    let by_first: HashMap<ValueId, &[Sibling]> =
        groups.values().flatten().map(|group| (group[0].product.outputs[0], &group[..])).collect();
    let mut merged: HashSet<ValueId> = HashSet::new();
    for node in nodes {
        if node.outputs.first().is_some_and(|output| merged.contains(output)) {
            continue;
        }
        if let Some(group @ [_, _, ..]) = node.outputs.first().and_then(|output| by_first.get(output)) {
            merge(&mut rewriter, group)?;
            merged.extend(group.iter().flat_map(|sibling| [sibling.product.outputs[0], sibling.result()]));
        } else {
            rewriter.copy(node)?;
        }
    }
    rewriter.finish()
}
