//! From the rewritten graph to kernels over strided views.
//!
//! The first step gives each computed value a buffer of its own, and copies wherever a concat, an
//! output or a kernel needs the data elsewhere. The second removes each copy whose source can be
//! written straight to its destination.

mod analysis;
mod drafts;
mod elide;

use tk_ir::{DType, Dim, Expr, Graph, Node, Op, Origin, Result, Scalar, ValueId};

use crate::constants::{constant_values, is_view};
use crate::precision::{self, Precisions, operand_count};
use crate::rewrite::slice_along;
use crate::rules::integers::byte_operands;
use crate::{Home, Program, Target};
use analysis::Anchor;
use drafts::{Draft, Drafts, SlotId};

struct Lowering<'a> {
    graph: &'a Graph,
    target: &'a dyn Target,
    constant: Vec<bool>,
    precisions: Precisions,
    wants_channels_last: Vec<bool>,
    wants_aligned_rows: Vec<bool>,
    slots: Vec<Option<SlotId>>,
    /// The copies made for kernels that could not read a value as it lay.
    conversions: std::collections::HashMap<(ValueId, Vec<usize>, DType), SlotId>,
    drafts: Drafts,
}

pub fn lower(graph: Graph, target: &dyn Target) -> Result<Program> {
    let constant = constant_values(&graph);
    let epilogues = analysis::epilogues(&graph, &constant, target);
    let mut lowering = Lowering {
        graph: &graph,
        target,
        precisions: precision::assign(&graph, &constant, target)?,
        constant,
        wants_channels_last: analysis::wants_channels_last(&graph),
        wants_aligned_rows: analysis::wants_aligned_rows(&graph),
        slots: vec![None; graph.values().len()],
        conversions: Default::default(),
        drafts: Drafts::default(),
    };
    for (position, port) in graph.inputs().iter().enumerate() {
        lowering.slots[port.value.index()] =
            Some(lowering.drafts.row_major(Home::Input(position), graph.ty(port.value)));
    }

    for (position, node) in graph.nodes().iter().enumerate() {
        if !epilogues.deferred[position] {
            lowering.node(position, node, epilogues.anchors[position].as_ref());
        }
    }
    for (position, port) in graph.outputs().iter().enumerate() {
        if graph.producer(port.value).is_some_and(|node| matches!(node.op, Op::Append(_))) {
            continue;
        }
        let from = lowering.slot(port.value);
        let to = lowering.drafts.row_major(Home::Output(position), graph.ty(port.value));
        lowering.drafts.copy(Origin::helper(format!("{} (output)", port.name)), from, to);
    }
    let mut drafts = lowering.drafts;
    elide::remove_copies(&mut drafts, target);
    let (buffers, kernels) = drafts.finish();
    Ok(Program { graph, buffers, kernels })
}

fn row_major(rank: usize) -> Vec<usize> {
    (0..rank).collect()
}

fn channels_last(rank: usize) -> Vec<usize> {
    [0].into_iter().chain(2..rank).chain([1]).collect()
}

/// Queries outside heads, as the product after attention reads them.
const ATTENTION_ORDER: [usize; 4] = [0, 2, 1, 3];

/// The order in memory that the axes of a computed value are likely to get, outermost first.
pub fn natural_order(graph: &Graph, value: ValueId) -> Vec<usize> {
    const MOST_MAPS: usize = 8;
    let shape = &graph.ty(value).shape;
    let before_map = |node: &&Node| {
        let source = node.inputs.iter().find(|&&input| graph.ty(input).shape == *shape);
        graph.producer(*source.filter(|_| matches!(node.op, Op::Map { .. }))?)
    };
    match std::iter::successors(graph.producer(value), before_map).take(MOST_MAPS).last().map(|node| &node.op) {
        Some(op) if analysis::takes_image(op) => channels_last(shape.len()),
        Some(Op::Attention(_)) => ATTENTION_ORDER.into(),
        _ => row_major(shape.len()),
    }
}

impl Lowering<'_> {
    fn slot(&mut self, value: ValueId) -> SlotId {
        *self.slots[value.index()]
            .get_or_insert_with(|| self.drafts.row_major(Home::Constant(value), self.graph.ty(value)))
    }

    fn activation(&mut self, value: ValueId, order: &[usize], stored: DType) -> SlotId {
        let ty = self.graph.ty(value);
        let holds_pixels = ty.rank() > 2 && order == channels_last(ty.rank());
        let holds_rows =
            self.wants_aligned_rows[value.index()] && order.last().is_some_and(|axis| axis + 1 == ty.rank());
        let padded = holds_pixels || (holds_rows && self.target.prefers_tensor_core_forms());
        let multiple = if padded { (self.target.channel_alignment() / stored.size()).max(1) } else { 1 };
        self.drafts.buffer(Home::Arena, ty, stored, order, multiple)
    }

    fn define(&mut self, value: ValueId, order: &[usize]) -> SlotId {
        let slot = self.activation(value, order, self.precisions.storage[value.index()]);
        self.slots[value.index()] = Some(slot);
        slot
    }

    /// A cache lies in its output's memory, with the axis that grows outermost.
    fn define_cache(&mut self, value: ValueId, axis: usize) -> SlotId {
        let ty = self.graph.ty(value);
        let output = self.graph.outputs().iter().position(|port| port.value == value);
        let order: Vec<usize> = [axis].into_iter().chain((0..ty.rank()).filter(|&other| other != axis)).collect();
        let slot = self.drafts.buffer(
            output.map_or(Home::Arena, Home::Output),
            ty,
            self.target.cache_type(ty.dtype),
            &order,
            1,
        );
        self.slots[value.index()] = Some(slot);
        slot
    }

    /// The layout of a value that can have any: what its readers want, or else that of its largest source.
    fn inherited_order(&mut self, node: &Node) -> Vec<usize> {
        let value = node.outputs[0];
        let graph = self.graph;
        let ty = graph.ty(value);
        if self.wants_channels_last[value.index()] {
            return channels_last(ty.rank());
        }
        let sources =
            node.inputs.iter().filter(|&&input| !self.constant[input.index()] && graph.ty(input).rank() == ty.rank());
        let sources: Vec<_> = sources.filter_map(|input| self.drafts.view(self.slots[input.index()]?)).collect();
        let moving = |view: &crate::View| {
            view.shape.iter().zip(&view.strides).filter(|(size, stride)| !size.is(1) && !stride.is(0)).count()
        };
        let Some(source) = sources.iter().rev().max_by_key(|view| moving(view)) else { return row_major(ty.rank()) };
        let order = source.axis_order();
        let moved = |order: &[usize]| {
            order[..]
                .iter()
                .copied()
                .filter(|&axis| !source.shape[axis].is(1) && !source.strides[axis].is(0))
                .collect::<Vec<_>>()
        };
        let usual = [Some(row_major(ty.rank())), (ty.rank() > 2).then(|| channels_last(ty.rank()))];
        usual.into_iter().flatten().find(|usual| moved(usual) == moved(&order)).unwrap_or(order)
    }

    fn node(&mut self, position: usize, node: &Node, anchor: Option<&Anchor>) {
        let constant = node.outputs.first().is_some_and(|output| self.constant[output.index()]);
        match (&node.op, anchor) {
            (op, _) if is_view(op) => self.view(node, constant),
            _ if constant => {}
            (Op::Concat { axis }, _) => self.concat(node, *axis),
            (_, Some(anchor)) => self.kernel(anchor.position, Some((node, &anchor.results))),
            _ => self.kernel(position, None),
        }
    }

    fn view(&mut self, node: &Node, constant: bool) {
        let source = self.slot(node.inputs[0]);
        let value = node.outputs[0];
        self.slots[value.index()] = self.drafts.derive(source, node.op.clone());
        if self.slots[value.index()].is_some() || constant {
            return;
        }
        // A reshape that strides cannot express.
        let rank = self.graph.ty(value).rank();
        let shape = &self.graph.ty(node.inputs[0]).shape;
        let preferred = self.wants_channels_last[value.index()].then(|| channels_last(rank));
        for order in preferred.into_iter().chain([row_major(rank)]) {
            let reshaped = self.define(value, &order);
            if let Some(destination) = self.drafts.derive(reshaped, Op::Reshape { shape: shape.clone() }) {
                return self.drafts.copy(node.name.clone(), source, destination);
            }
        }
        unreachable!("a row-major tensor takes any shape");
    }

    fn concat(&mut self, node: &Node, axis: usize) {
        let order = self.inherited_order(node);
        let whole = self.define(node.outputs[0], &order);
        let mut start = Dim::ZERO;
        for &input in &node.inputs {
            let size = &self.graph.ty(input).shape[axis];
            let place = slice_along(&self.graph.ty(node.outputs[0]).shape, axis, start.clone(), size.clone());
            let from = self.slot(input);
            let to = self.drafts.derive(whole, place).expect("every slice is a view");
            self.drafts.copy(node.name.clone(), from, to);
            start = start + size;
        }
    }

    /// The value as the node's kernel can read it.
    fn readable(&mut self, node: &Node, input: usize, math: DType) -> SlotId {
        let value = byte_operands(self.graph, &self.constant, node, self.target)
            .map_or(node.inputs[input], |codes| codes[input]);
        let ty = self.graph.ty(value);
        let slot = self.slot(value);
        let view = self.drafts.view(slot).expect("slots are checked when derived");
        let packed =
            self.constant[value.index()] && matches!(node.op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul);
        if packed || self.target.reads(&node.op, input, &view) {
            return slot;
        }
        if self.constant[value.index()] {
            let derived = self.drafts.row_major(Home::Constant(value), ty);
            if self.drafts.view(derived).is_some_and(|view| self.target.reads(&node.op, input, &view)) {
                return derived;
            }
        }
        let order =
            if input == 0 && analysis::takes_image(&node.op) { channels_last(ty.rank()) } else { row_major(ty.rank()) };
        let stored = if input < operand_count(&node.op) && ty.dtype == DType::F32 { math } else { ty.dtype };
        let key = (value, order, stored);
        if !self.conversions.contains_key(&key) {
            let copy = self.activation(value, &key.1, stored);
            self.drafts.copy(Origin::helper(format!("{} (input {input})", node.name)), slot, copy);
            self.conversions.insert(key.clone(), copy);
        }
        self.conversions[&key]
    }

    /// `ending` is the map that ends the kernel, with those of its inputs that the kernel makes.
    fn kernel(&mut self, position: usize, ending: Option<(&Node, &[ValueId])>) {
        let map = ending.map(|(map, _)| map);
        let node = &self.graph.nodes()[position];
        let math = self.precisions.math[position];
        let inputs = (0..node.inputs.len()).map(|input| self.readable(node, input, math)).collect();
        let results = &map.unwrap_or(node).outputs;
        let outputs = results.iter().map(|&value| {
            let rank = self.graph.ty(value).rank();
            let order = match node.op {
                _ if analysis::takes_image(&node.op) && node.outputs.len() == 1 => channels_last(rank),
                Op::Append(ref append) => return self.define_cache(value, append.axis),
                Op::Attention { .. } => ATTENTION_ORDER.into(),
                Op::Map { .. } | Op::Reduce { .. } | Op::Softmax { .. } | Op::Normalize { .. } => {
                    self.inherited_order(node)
                }
                _ => row_major(rank),
            };
            self.define(value, &order)
        });
        let outputs = outputs.collect();
        let epilogue = ending.map(|(map, results)| self.epilogue(map, results));
        let is_gated = ending.is_some_and(|(_, results)| results.len() > 1);
        let name = Origin::joined([Some(node), map].into_iter().flatten().map(|node| &node.name));
        let sums_codes = byte_operands(self.graph, &self.constant, node, self.target).is_some();
        self.drafts.push(Draft { name, op: node.op.clone(), math, sums_codes, inputs, epilogue, is_gated, outputs });
    }

    /// The map's expression with `results` as its first inputs, and its other inputs.
    fn epilogue(&mut self, map: &Node, results: &[ValueId]) -> (Expr, Vec<SlotId>) {
        let Op::Map { expr, .. } = &map.op else { unreachable!("epilogues are maps") };
        let operands: Vec<ValueId> = map.inputs.iter().copied().filter(|input| !results.contains(input)).collect();
        let renumbered = |k: usize| {
            results.iter().chain(&operands).position(|&input| input == map.inputs[k]).expect("each is listed")
        };
        let steps = expr.steps.iter().map(|step| match step {
            Scalar::Input(k) => Scalar::Input(renumbered(*k)),
            Scalar::Load(k, coordinates) => Scalar::Load(renumbered(*k), coordinates.clone()),
            step => step.clone(),
        });
        (Expr { steps: steps.collect() }, operands.iter().map(|&operand| self.slot(operand)).collect())
    }
}
