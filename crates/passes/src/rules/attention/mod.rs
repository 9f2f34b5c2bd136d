//! Recognizes attention that an exporter spelled out as products, masks and a softmax.

mod bands;
mod masks;
mod operands;
mod scores;
mod sinks;
mod widths;

use tk_ir::{Attention, Band, DType, Dim, Node, Op, Origin, Result, Scalar, Type, Unary, ValueId};

use super::view_chains::innermost_joined;
use super::{Operand, is_loaded, plain_operands};
use crate::constants::is_view;
use crate::trace::{decline, require};
use crate::{BufferId, Rewriter, Target, View};
pub use bands::BandFinder;
use masks::{InsideBand, mend_hidden_rows};
pub use operands::inline_score_operands;
use scores::{Link, Scores, WithoutBand, plain_masking, take_band};
use widths::Widening;
pub use widths::read_wide_heads;

/// The most nodes between two of attention's heavy ops.
const LONGEST_PATH: usize = 12;

struct Matcher<'a, 'b> {
    rewriter: &'b Rewriter<'a>,
    scale: f64,
    /// How many values a head has.
    values: Option<&'a Dim>,
    /// The nodes found so far, last first.
    nodes: Vec<&'a Node>,
    /// Whether the softmax's last weight is dropped.
    has_sink: bool,
}

impl<'a> Matcher<'a, '_> {
    fn private_producer(&self, value: ValueId) -> Option<&'a Node> {
        self.rewriter.old.producer(value).filter(|_| self.rewriter.uses.is_private(value))
    }

    fn shape(&self, value: ValueId) -> &'a [Dim] {
        &self.rewriter.old.ty(value).shape
    }

    /// Whether the node only cuts the axes before the last two in another way.
    fn regroups_heads(&self, node: &Node) -> bool {
        let last_two = |value: ValueId| self.shape(value).last_chunk::<2>();
        matches!(node.op, Op::Reshape { .. })
            && last_two(node.inputs[0]).is_some_and(|own| Some(own) == last_two(node.outputs[0]))
    }

    /// Whether the node repeats the scores of a single key for all of a mask's keys, as a broadcast must where it cannot
    /// tell that the two lengths are one. The product with the values demands that they are.
    fn fits_keys_to_mask(&self, node: &Node) -> bool {
        let Op::Expand { shape } = &node.op else { return false };
        let before = self.shape(node.inputs[0]).split_last().zip(shape.split_last());
        before.is_some_and(|((keys, rows), (_, same_rows))| rows == same_rows && Some(keys) == self.values)
    }

    /// The node as a map of its one input, which it does not broadcast.
    fn unary_link(&self, node: &'a Node) -> Option<Link<'a>> {
        let &[scores] = node.inputs.as_slice() else { return None };
        (self.shape(scores) == self.shape(node.outputs[0])).then_some(Link { map: node, scores })
    }

    /// The value before any multiplications by literals, which go into the scale.
    fn unscaled(&mut self, mut value: ValueId) -> ValueId {
        while let Some(link) = self.private_producer(value).and_then(|node| self.unary_link(node))
            && let Some(factor) = link.factor()
        {
            self.scale *= factor;
            self.nodes.push(link.map);
            value = link.scores;
        }
        value
    }

    /// The weights before `where(isnan(w), 0, w)`.
    fn before_nan_guard(&self, guard: &Node) -> Option<ValueId> {
        let (Scalar::Select(..), operands) = plain_operands(guard)? else { return None };
        let [Operand::Value(test), Operand::Literal(zero), Operand::Value(weights)] = operands[..] else { return None };
        let (Scalar::Unary(Unary::IsNan, _), tested) = plain_operands(self.private_producer(test)?)? else {
            return None;
        };
        let unshared = self.rewriter.uses.readers(weights).len() == 2 && !self.rewriter.uses.is_output(weights);
        (unshared && zero.to_f64() == 0.0 && tested == [Operand::Value(weights)]).then_some(weights)
    }

    /// The softmax that makes the second product's weights, and whether NaN is made zero in between.
    fn softmax(&mut self, product: &Node) -> Option<(&'a Node, bool)> {
        let mut weights = product.inputs[0];
        let mut is_shared = !self.rewriter.uses.is_private(weights);
        let mut zero_nan = false;
        for _ in 0..LONGEST_PATH {
            let node = self.rewriter.old.producer(weights)?;
            self.nodes.push(node);
            if let Op::Softmax { axis, log: false } = node.op {
                require(!is_shared, product, "something else reads the softmax's result")?;
                require(axis + 1 == self.shape(weights).len(), product, "the softmax is not along the keys")?;
                return Some((node, zero_nan));
            } else if let Some(unguarded) = self.before_nan_guard(node) {
                weights = unguarded;
                zero_nan = true;
            } else {
                let drops_sink = !self.has_sink && sinks::drops_last_column(node, self.shape(*node.inputs.first()?));
                (drops_sink || self.regroups_heads(node) || self.unary_link(node)?.is_cast()).then_some(())?;
                self.has_sink |= drops_sink;
                weights = node.inputs[0];
                is_shared |= !self.rewriter.uses.is_private(weights);
            }
        }
        None
    }

    /// The keys' scores among a softmax's input, and the sinks.
    fn without_sinks(&mut self, logits: ValueId) -> Option<(ValueId, Option<ValueId>)> {
        if !self.has_sink {
            return Some((logits, None));
        }
        let node = self.private_producer(logits)?;
        let (&Op::Concat { axis }, &[scores, sinks]) = (&node.op, &node.inputs[..]) else { return None };
        self.nodes.push(node);
        (self.shape(sinks)[axis..] == [Dim::ONE]).then_some((scores, Some(sinks)))
    }

    /// The product that `scores` come from, and the maps in between, first first.
    fn path_to_product(&self, scores: ValueId, budget: &mut usize) -> Option<(&'a Node, Vec<Link<'a>>)> {
        *budget = budget.checked_sub(1)?;
        let node = self.private_producer(scores)?;
        match &node.op {
            Op::MatMul if node.inputs.len() == 2 => Some((node, Vec::new())),
            Op::Map { shape, expr } => node.inputs.iter().find_map(|&input| {
                (self.shape(input) == shape && !is_loaded(expr, &node.inputs, input)).then_some(())?;
                let (product, mut links) = self.path_to_product(input, budget)?;
                links.push(Link { map: node, scores: input });
                Some((product, links))
            }),
            _ if self.regroups_heads(node) || self.fits_keys_to_mask(node) => {
                self.path_to_product(node.inputs[0], budget)
            }
            _ => None,
        }
    }
}

struct Found<'a> {
    name: Origin,
    scale: f32,
    zero_nan: bool,
    product: &'a Node,
    links: Vec<Link<'a>>,
    queries: ValueId,
    transposed_keys: ValueId,
    sinks: Option<ValueId>,
    /// Of the keys and of the values, if the target has no kernel for their own widths.
    widenings: Option<[Widening; 2]>,
}

fn find<'a>(rewriter: &Rewriter<'a>, node: &Node, target: &dyn Target) -> Option<Found<'a>> {
    (node.op == Op::MatMul && node.inputs.len() == 2).then_some(())?;
    let graph = rewriter.old;
    let ty = graph.ty(node.outputs[0]);
    let values = graph.ty(node.inputs[1]).shape.iter().nth_back(1);
    let mut matcher = Matcher { rewriter, scale: 1.0, values, nodes: Vec::new(), has_sink: false };
    let (softmax, zero_nan) = matcher.softmax(node)?;
    require(ty.rank() >= 3, node, "it has no axis of heads or of a batch")?;
    let (scores, sinks) = matcher.without_sinks(softmax.inputs[0])?;
    require(sinks.is_none() || target.keeps_attention_structure(), node, "the target's kernel takes no sinks")?;
    let (product, mut links) = matcher
        .path_to_product(scores, &mut (4 * LONGEST_PATH))
        .or_else(|| decline(node, "the scores do not come from an unshared product"))?;
    matcher.nodes.extend(links.iter().rev().map(|link| link.map));
    matcher.nodes.push(product);
    let factors: Vec<f64> = links.iter().map_while(Link::factor).collect();
    links.drain(..factors.len());
    matcher.scale = factors.iter().product();
    let queries = matcher.unscaled(product.inputs[0]);
    let transposed_keys = matcher.unscaled(product.inputs[1]);

    let operands = [queries, transposed_keys, node.inputs[1]].map(|value| graph.ty(value));
    let matrices = |own: &Type| Dim::product(&own.shape[..own.rank() - 2]);
    let is_alike = operands.iter().all(|own| own.dtype == ty.dtype && own.rank() >= 3 && matrices(own) == matrices(ty));
    let is_supported = matches!(ty.dtype, DType::F16 | DType::BF16 | DType::F32);
    require(is_alike && is_supported, node, "queries, keys and values differ in type or in their leading axes")?;
    let [key_width, value_width] = [operands[0], operands[2]].map(|own| own.shape[own.rank() - 1].as_usize());
    let widths = [key_width?, value_width?];
    require(!widths.contains(&0), node, "its heads are empty")?;
    let widenings = (!target.fuses_attention(widths[0], widths[1])).then(|| widths.map(Widening::of));
    let has_kernel = widenings.is_none_or(|[keys, values]| target.fuses_attention(keys.wide, values.wide));
    require(has_kernel, node, "the target has no kernel for these head widths in this precision")?;
    let name = Origin::joined(matcher.nodes.iter().rev().map(|node| &node.name).chain([&node.name]));
    require(!name.layers().any(|layer| target.keeps_fp32(layer)), node, "a part of it is pinned to FP32")?;
    Some(Found {
        name,
        scale: matcher.scale as f32,
        zero_nan,
        product,
        links,
        queries,
        transposed_keys,
        sinks,
        widenings,
    })
}

/// If each head of `[b, h, t, d]` is a repeat of one of fewer heads, the new value that holds those, and their number.
fn before_repeat(rewriter: &Rewriter, heads: ValueId) -> Option<(ValueId, usize)> {
    let graph = &rewriter.new;
    let earlier = |node: &&Node| graph.producer(node.inputs[0]).filter(|_| !matches!(node.op, Op::Expand { .. }));
    let views: Vec<&Node> = std::iter::successors(graph.producer(heads), earlier)
        .take_while(|node| is_view(&node.op))
        .take(LONGEST_PATH)
        .collect();
    let (Node { op: Op::Expand { shape: repeated }, inputs, outputs, .. }, after) = views.split_last()? else {
        return None;
    };
    let dense = View::dense(BufferId(0), graph.ty(outputs[0]), &(0..repeated.len()).collect::<Vec<_>>(), 1).0;
    let seen = after.iter().rev().try_fold(dense, |view, node| view.apply(&node.op))?;
    (seen.is_row_major() && seen.elements() == Dim::product(repeated)).then_some(())?;
    let source = &graph.ty(inputs[0]).shape;
    let axis = (0..source.len()).find(|&axis| source[axis] != repeated[axis])?;
    let is_one_axis = source[axis].is(1) && source[axis + 1..] == repeated[axis + 1..];
    let repeats_whole_heads = Dim::product(&source[axis..]) == Dim::product(&seen.shape[2..]);
    let repeats = repeated[axis].as_usize().filter(|&repeats| repeats > 0)?;
    let all = seen.shape[1].as_usize().filter(|all| all.is_multiple_of(repeats))?;
    (is_one_axis && repeats_whole_heads).then_some((inputs[0], all / repeats))
}

/// The leading axes of the old values as a batch and heads. Where an exporter joined those two, they are split again.
fn batch_and_heads(rewriter: &Rewriter, values: ValueId, target: &dyn Target) -> [Dim; 2] {
    let shape = &rewriter.old.ty(values).shape;
    let (heads, batch) = shape[..shape.len() - 2].split_last().expect("attention has a leading axis");
    let joined =
        innermost_joined(rewriter.old, values).filter(|_| batch.is_empty() && target.keeps_attention_structure());
    match joined.and_then(|own| Some([heads.exact_div(&own)?, own])) {
        Some(split) if split[1].as_const().is_some() => split,
        _ => [Dim::product(batch), heads.clone()],
    }
}

/// The queries, the transposed keys and the values as new values, with heads that the target takes.
fn wide_operands(rewriter: &mut Rewriter, found: &Found, values: ValueId) -> Result<Vec<ValueId>> {
    let operands = [found.queries, found.transposed_keys, values];
    let Some([of_keys, of_values]) = found.widenings else { return Ok(operands.map(|old| rewriter.get(old)).into()) };
    let last = operands.map(|operand| rewriter.old.ty(operand).rank() - 1);
    let widenings = [of_keys, of_keys, of_values];
    let axes = [last[0], last[1] - 1, last[2]];
    let paths = [0, 1, 2].map(|at| widenings[at].path(rewriter, operands[at], axes[at]));
    // One product may make all three, and would run twice if only some took a wider one.
    let all_widen = of_keys.narrow == of_values.narrow && paths.iter().all(|path| path.product(rewriter).is_some());
    widenings
        .iter()
        .zip(&paths)
        .map(|(widening, path)| widening.widen(rewriter, &found.name, path, all_widen))
        .collect()
}

pub fn fuse_attention(
    rewriter: &mut Rewriter,
    node: &Node,
    target: &dyn Target,
    finder: &BandFinder,
) -> Result<Option<ValueId>> {
    let Some(found) = find(rewriter, node, target) else { return Ok(None) };
    let name = &found.name;
    let product = rewriter.old.ty(found.product.outputs[0]);
    let leading = batch_and_heads(rewriter, node.inputs[1], target);
    let mut operands = wide_operands(rewriter, &found, node.inputs[1])?;
    for operand in &mut operands {
        let own = &rewriter.new.ty(*operand).shape;
        *operand = rewriter.reshape(name, *operand, [&leading, &own[own.len() - 2..]].concat())?;
    }
    let queries = operands[0];
    let mut keys = rewriter.transpose(name, operands[1], &[0, 1, 3, 2])?;
    let mut values = operands[2];
    let shape = [&rewriter.new.ty(queries).shape[..3], &rewriter.new.ty(values).shape[2..3]].concat();

    let (band, scores, hides_rows) = if target.keeps_attention_structure() {
        if let Some((few_keys, heads)) = before_repeat(rewriter, keys)
            && let Some((few_values, _)) = before_repeat(rewriter, values).filter(|found| found.1 == heads)
        {
            for (all, few) in [(&mut keys, few_keys), (&mut values, few_values)] {
                let mut shape = rewriter.new.ty(*all).shape.clone();
                shape[1] = heads.into();
                *all = rewriter.reshape(name, few, shape)?;
            }
        }
        let WithoutBand { mut band, links, hides_rows } = Some(take_band(rewriter, &found.links, &shape, finder))
            .filter(|taken| found.sinks.is_none() || sinks::sees_sink(taken))
            .unwrap_or_else(|| WithoutBand { band: Band::default(), links: found.links.clone(), hides_rows: None });
        let mut scores = Scores::compose(rewriter, &links, &shape, &InsideBand { band: &band, finder })?;
        if let Some(old) = found.sinks {
            let column = rewriter.get(old);
            let column = rewriter.reshape(name, column, [&shape[..3], &[Dim::ONE]].concat())?;
            sinks::score_sink_first(rewriter, &mut scores, &mut band, column);
            keys = sinks::after_zeros(rewriter, name, keys)?;
            values = sinks::after_zeros(rewriter, name, values)?;
        }
        (band, scores, hides_rows)
    } else {
        let Some(mask) = plain_masking(rewriter, &found.links, &product.shape).filter(|_| product.rank() <= 4) else {
            return Ok(decline(
                node,
                "the target's kernel takes a scale and one mask, and more is done to these scores",
            ));
        };
        (Band::default(), Scores::plain(rewriter, name, mask, product.dtype)?, None)
    };
    let op = Op::Attention(Attention { scale: found.scale, scores: scores.expr, band, zero_nan: found.zero_nan });
    let mut attended = rewriter.add(name, op, &[&[queries, keys, values], &scores.operands[..]].concat())?;
    if let Some(masking) = hides_rows {
        attended = mend_hidden_rows(rewriter, &node.name, &masking, values, attended)?;
    }
    if let Some([_, widening]) = found.widenings {
        attended = rewriter.narrow(name, attended, 3, Dim::ZERO, widening.narrow.into())?;
    }
    rewriter.reshape(name, attended, rewriter.old.ty(node.outputs[0]).shape.clone()).map(Some)
}
