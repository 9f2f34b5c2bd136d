//! Post-training quantization: puts quantize and dequantize steps around the products of a float graph.
//!
//! The result is a graph like that of a Q/DQ model, so any backend runs it, and the same rules make its
//! products 8-bit ones. Weights are signed, with a scale for each channel; in integers, a tensor that cannot be
//! negative is unsigned.

mod ranges;
mod rescale;

use std::collections::{BTreeMap, BTreeSet, HashMap};

use tk_ir::{Binary, DType, Dim, Graph, Node, Op, Origin, Result, Scalar, Source, Tensor, Unary, ValueId, fp8, memory};

pub use ranges::{Calibration, Ranges, read_cache, write_cache};
pub use rescale::{rescalable, rescale};

use crate::constants::is_view;
use crate::rules::integers::{Dequantized, Quantized, Term, channel_axes, side_chains};
use crate::{Constants, Rewriter, rewrite, rules};
use ranges::{Histogram, add_peaks};

/// With fewer input channels, 8-bit kernels gain nothing.
const FEWEST_CHANNELS: i64 = 16;

/// Runs a graph on each batch in turn, and hands over its outputs.
pub type Run<'a, E> = &'a dyn Fn(&Graph, &[Vec<Tensor>], &mut dyn FnMut(Vec<Tensor>)) -> Result<(), E>;

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Codes {
    Int8,
    Fp8,
}

impl std::fmt::Display for Codes {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(if *self == Self::Fp8 { "FP8" } else { "INT8" })
    }
}

impl Codes {
    fn dtype(self, is_unsigned: bool) -> DType {
        match self {
            Self::Fp8 => fp8::E4M3,
            Self::Int8 if is_unsigned => DType::U8,
            Self::Int8 => DType::I8,
        }
    }
}

/// A tensor that may be kept as codes.
struct Site {
    name: String,
    is_unsigned: bool,
}

/// What [`Quantizer::fit`] settled on.
pub struct Fit {
    pub graph: Graph,
    /// The relative error of the outputs on the batches.
    pub error: f64,
    /// The layers that were left in floating point to reach it, the most sensitive first.
    pub spared: Vec<String>,
}

pub struct Quantizer {
    pub codes: Codes,
    /// With batch norms folded.
    graph: Graph,
    /// The products that can be quantized, by position, with their weights as codes and scales.
    layers: BTreeMap<usize, [Tensor; 2]>,
    sites: BTreeMap<ValueId, Site>,
    /// For the sites that are results waiting for another product: the position of their own.
    waiting: HashMap<ValueId, usize>,
}

fn never_negative(graph: &Graph) -> Vec<bool> {
    let mut known = vec![false; graph.values().len()];
    for node in graph.nodes().iter().filter(|node| node.outputs.len() == 1) {
        known[node.outputs[0].index()] = match &node.op {
            Op::Map { expr, .. } => {
                let mut steps: Vec<bool> = Vec::new();
                for step in &expr.steps {
                    steps.push(match *step {
                        Scalar::Input(k) | Scalar::Load(k, _) => known[node.inputs[k].index()],
                        Scalar::Const(literal) => literal.to_f64() >= 0.0,
                        Scalar::Unary(op, _) => matches!(op, Unary::Abs | Unary::Exp | Unary::Sigmoid | Unary::Sqrt),
                        Scalar::Binary(Binary::Max, a, b) => steps[a.index()] || steps[b.index()],
                        Scalar::Binary(Binary::Add | Binary::Mul | Binary::Div | Binary::Min, a, b)
                        | Scalar::Select(_, a, b) => steps[a.index()] && steps[b.index()],
                        _ => false,
                    });
                }
                steps[expr.root().index()]
            }
            Op::Softmax { log, .. } => !log,
            op if is_view(op) || matches!(op, Op::Concat { .. } | Op::Pool { .. } | Op::Reduce { .. }) => {
                node.inputs.iter().all(|input| known[input.index()])
            }
            _ => false,
        };
    }
    known
}

fn largest_code(dtype: DType) -> f32 {
    match dtype {
        fp8::E4M3 => fp8::LARGEST,
        DType::U8 => 255.0,
        _ => 127.0,
    }
}

/// What a code of 1 stands for.
fn scale_for(range: f32, dtype: DType) -> f64 {
    f64::from(range / largest_code(dtype))
}

fn peak(values: &[f32]) -> f32 {
    values.iter().map(|value| value.abs()).filter(|size| size.is_finite()).fold(0.0, f32::max)
}

/// Symmetric codes, and a scale for each position of the axis.
fn coded(weights: &Tensor, axis: usize, codes: Codes) -> Result<[Tensor; 2]> {
    let dtype = codes.dtype(false);
    let encode = |x: f32| if codes == Codes::Fp8 { fp8::encode(x) } else { x.round_ties_even() as i8 as u8 };
    let values = memory::converted(weights, Tensor::to_f32)?;
    let shape = weights.shape();
    let run = shape[axis + 1..].iter().product::<usize>();
    let mut scales = vec![f32::MIN_POSITIVE; shape[axis]];
    let runs = || values.chunks(run).zip((0..shape[axis]).cycle());
    runs().for_each(|(run, channel)| scales[channel] = scales[channel].max(peak(run) / largest_code(dtype)));
    let codes = runs().flat_map(|(run, channel)| run.iter().map(move |value| (value, channel)));
    let codes = codes.map(|(value, channel)| encode(value / scales[channel]));
    let codes = Tensor::from_bytes(dtype, shape, memory::collect(values.len(), codes)?)?;
    Ok([codes, Tensor::new([vec![shape[axis]], vec![1; shape.len() - axis - 1]].concat(), scales)])
}

fn is_worth_it(rewriter: &Rewriter, node: &Node) -> Option<usize> {
    let graph = rewriter.old;
    let axis = channel_axes(rewriter.old, node)?.0;
    let is_dense = !matches!(node.op, Op::Conv { groups: 2.., .. }) && graph.ty(node.outputs[0]).dtype == DType::F32;
    let is_float = |value: ValueId| {
        graph.producer(value).is_none_or(|node| node.inputs.iter().all(|&input| graph.ty(input).dtype.size() > 1))
    };
    let has_weights =
        rewriter.is_constant(node.inputs[1]) && !rewriter.is_constant(node.inputs[0]) && is_float(node.inputs[1]);
    let weights = graph.ty(node.inputs[1]);
    (is_dense && has_weights && weights.shape[1 - axis].bounds().0 >= FEWEST_CHANNELS && !weights.elements().is(0))
        .then_some(axis)
}

/// The multiply-adds of a product with weights, where each size that may vary is small.
fn typical_work(graph: &Graph, node: &Node, axis: usize) -> f64 {
    const TYPICAL_SIZE: i64 = 64;
    let typical =
        |size: Dim| size.substitute(&|symbol| TYPICAL_SIZE.clamp(symbol.min, symbol.max).into()).constant_term() as f64;
    let weights = graph.ty(node.inputs[1]);
    typical(graph.ty(node.outputs[0]).elements()) * typical(weights.elements()) / typical(weights.shape[axis].clone())
}

/// The positions of the products that are worth quantizing, each with the axis of its weights' channels.
fn worthy_layers(rewriter: &Rewriter, codes: Codes) -> BTreeMap<usize, usize> {
    /// Of the mean layer's work. A classifier's head rounds the result as much as a whole block does.
    const NEGLIGIBLE_SHARE: f64 = 0.01;
    let nodes = rewriter.old.nodes();
    let mut layers: BTreeMap<usize, usize> = nodes
        .iter()
        .enumerate()
        .filter_map(|(position, node)| Some((position, is_worth_it(rewriter, node)?)))
        .collect();
    // In INT8, a float layer would also keep the tensors around it from being codes.
    if codes == Codes::Fp8 {
        let work = |position: usize, axis: usize| typical_work(rewriter.old, &nodes[position], axis);
        let mean = layers.iter().map(|(&position, &axis)| work(position, axis)).sum::<f64>() / layers.len() as f64;
        layers.retain(|&position, &mut axis| work(position, axis) >= NEGLIGIBLE_SHARE * mean);
    }
    layers
}

impl Quantizer {
    /// `tensor_of` gives the name of a layer's output. Layers among `fp32_layers` stay as they are.
    pub fn new(
        graph: &Graph,
        tensor_of: &dyn Fn(&str) -> Option<String>,
        fp32_layers: &[String],
        codes: Codes,
    ) -> Result<Self> {
        let graph = rewrite(&rewrite(graph, rules::simplify)?, rules::fold_affine)?;
        let rewriter = Rewriter::new(&graph)?;
        let unsigned = never_negative(&graph);
        let site = |value: ValueId, reader: &Node| {
            let mut named = value;
            while let Some(view) = graph.producer(named).filter(|node| is_view(&node.op)) {
                named = view.inputs[0];
            }
            let name = match (graph.source(named), graph.producer(named)) {
                (Source::Input(position), _) => graph.inputs()[*position].name.clone(),
                // A value inside one of the model's layers has no name.
                (_, maker) => tensor_of(maker.filter(|maker| maker.name != reader.name)?.name.layers().next_back()?)?,
            };
            Some((value, Site { name, is_unsigned: unsigned[value.index()] }))
        };
        let worthy = worthy_layers(&rewriter, codes);
        let mut layers = BTreeMap::new();
        let mut sites = BTreeMap::new();
        let mut waiting = HashMap::new();
        for (position, node) in graph.nodes().iter().enumerate() {
            let is_pinned = node.name.layers().any(|layer| fp32_layers.iter().any(|pinned| pinned == layer));
            if let Some(&axis) = worthy.get(&position).filter(|_| !is_pinned)
                && let Some((value, site)) = site(node.inputs[0], node)
            {
                layers.insert(position, coded(&Constants::new(&graph).get(node.inputs[1])?, axis, codes)?);
                sites.insert(value, site);
            }
            // FP8 is too coarse for what is only added.
            for (values, product) in side_chains(&rewriter, node).into_iter().filter(|_| codes == Codes::Int8) {
                if let (Source::Node(id), Some((value, site))) =
                    (graph.source(product.outputs[0]), site(values[0], node))
                    && layers.contains_key(&id.index())
                {
                    waiting.insert(value, id.index());
                    sites.insert(value, site);
                }
            }
        }
        drop(rewriter);
        Ok(Self { codes, graph, layers, sites, waiting })
    }

    /// The ranges of the tensors that can be quantized, over the batches.
    pub fn calibrate<E: From<tk_ir::Error>>(
        &self,
        batches: &[Vec<Tensor>],
        method: Calibration,
        run: Run<E>,
    ) -> Result<Ranges, E> {
        let each = |tap: fn(&mut Graph, ValueId) -> Result<ValueId>, visit: &mut dyn FnMut(usize, &[f32])| {
            let mut tapped = self.graph.clone();
            for &value in self.sites.keys() {
                let output = tap(&mut tapped, value)?;
                tapped.add_output(format!("calibration {}", value.0), output);
            }
            run(&tapped, batches, &mut |outputs| {
                let taps = outputs[self.graph.outputs().len()..].iter().enumerate();
                taps.for_each(|(site, tensor)| visit(site, tensor.as_slice().unwrap_or_default()));
            })
        };
        let mut peaks = vec![0f32; self.sites.len()];
        each(add_peaks, &mut |site, values| peaks[site] = peaks[site].max(peak(values)))?;
        let mut histograms: Vec<Histogram> = peaks.into_iter().map(Histogram::new).collect();
        if method != Calibration::MinMax {
            each(|_, whole| Ok(whole), &mut |site, values| histograms[site].add(values))?;
        }
        let mut ranges = Ranges::new();
        for (site, histogram) in self.sites.values().zip(histograms) {
            let range = ranges.entry(site.name.clone()).or_default();
            *range = range.max(histogram.range(method, if site.is_unsigned { 256 } else { 128 }));
        }
        Ok(ranges)
    }

    fn range(&self, ranges: &Ranges, value: ValueId) -> Option<f32> {
        ranges.get(&self.sites.get(&value)?.name).copied().filter(|range| range.is_normal() && *range > 0.0)
    }

    /// The positions of the layers whose input has a range.
    fn covered(&self, ranges: &Ranges) -> BTreeSet<usize> {
        self.layers
            .keys()
            .copied()
            .filter(|&at| self.range(ranges, self.graph.nodes()[at].inputs[0]).is_some())
            .collect()
    }

    /// How many layers these ranges quantize, and how many could be.
    pub fn coverage(&self, ranges: &Ranges) -> (usize, usize) {
        (self.covered(ranges).len(), self.layers.len())
    }

    /// The positions and names of the layers that these ranges quantize.
    pub fn layers(&self, ranges: &Ranges) -> Vec<(usize, &Origin)> {
        self.covered(ranges).into_iter().map(|at| (at, &self.graph.nodes()[at].name)).collect()
    }

    /// Leaves the layers at these positions in floating point from now on.
    pub fn spare(&mut self, positions: &BTreeSet<usize>) {
        self.layers.retain(|position, _| !positions.contains(position));
    }

    /// [`Quantizer::apply`] as it would be after [`Quantizer::spare`].
    pub fn apply_except(&self, ranges: &Ranges, positions: &BTreeSet<usize>) -> Result<Graph> {
        self.quantized(ranges, &(&self.covered(ranges) - positions))
    }

    /// The graph with every layer quantized that has a range.
    pub fn apply(&self, ranges: &Ranges) -> Result<Graph> {
        self.quantized(ranges, &self.covered(ranges))
    }

    fn quantized(&self, ranges: &Ranges, chosen: &BTreeSet<usize>) -> Result<Graph> {
        let graph = &self.graph;
        let mut rewriter = Rewriter::new(&self.graph)?;
        for (position, node) in graph.nodes().iter().enumerate() {
            let is_chosen = chosen.contains(&position);
            let mut inputs = rewriter.inputs(node);
            for (k, &value) in node.inputs.iter().enumerate() {
                let readers = rewriter.uses.readers(value);
                // A residual reads the codes too, if that spares the float tensor.
                let all_can =
                    || readers.iter().all(|at| chosen.contains(at) || matches!(graph.nodes()[*at].op, Op::Map { .. }));
                let has_codes = readers.iter().chain(self.waiting.get(&value)).any(|at| chosen.contains(at));
                let spares_floats =
                    self.codes == Codes::Int8 && has_codes && all_can() && !rewriter.uses.is_output(value);
                let reads_codes = (is_chosen && k == 0) || spares_floats;
                // Equal nodes are shared, and products need none: so it is named for the map that keeps it.
                let keeper =
                    readers.iter().map(|&at| &graph.nodes()[at]).find(|reader| matches!(reader.op, Op::Map { .. }));
                if let Some(range) = self.range(ranges, value).filter(|_| reads_codes) {
                    let dtype = self.codes.dtype(self.sites[&value].is_unsigned);
                    let maker = &graph.producer(value).unwrap_or(node).name;
                    let scale = scale_for(range, dtype);
                    let codes = Quantized { source: inputs[k], scale, zero: 0.0, dtype }.add(&mut rewriter, maker)?;

                    inputs[k] = Dequantized { codes, zero: Term::Number(0.0), scale: Term::Number(scale) }
                        .add(&mut rewriter, &keeper.unwrap_or(node).name)?;
                }
            }
            if is_chosen {
                let [codes, scales] =
                    self.layers[&position].clone().map(|tensor| rewriter.new.add_constant("", tensor));
                inputs[1] = Dequantized { codes, zero: Term::Number(0.0), scale: Term::Value(scales) }
                    .add(&mut rewriter, &node.name)?;
            }
            let outputs = rewriter.new.add_node(&node.name, node.op.clone(), &inputs)?.to_vec();
            node.outputs.iter().zip(outputs).for_each(|(&old, new)| rewriter.replace(old, new));
        }
        rewriter.finish()
    }

    /// Quantizes and measures the error. If that is over `most`, it spares the fewest of the layers that
    /// do the most harm, each judged alone on the first batch, that bring it under.
    pub fn fit<E: From<tk_ir::Error>>(
        &self,
        ranges: &Ranges,
        batches: &[Vec<Tensor>],
        most: Option<f64>,
        run: Run<E>,
    ) -> Result<Fit, E> {
        let mut exact = Vec::new();
        run(&self.graph, batches, &mut |outputs| exact.push(outputs))?;
        let measure = |chosen: &[usize], batches: &[Vec<Tensor>]| -> Result<Fit, E> {
            let graph = self.quantized(ranges, &chosen.iter().copied().collect())?;
            let mut exact = exact.iter();
            let mut sums = vec![(0.0, 0.0); graph.outputs().len()];
            run(&graph, batches, &mut |outputs| {
                for ((found, expected), (off, size)) in
                    outputs.iter().zip(exact.next().into_iter().flatten()).zip(&mut sums)
                {
                    let [found, expected] = [found, expected].map(|tensor| memory::elements(tensor, Tensor::to_f64));
                    let pairs = found.chain(std::iter::repeat(0.0)).zip(expected);
                    pairs
                        .filter(|pair| pair.1.is_finite())
                        .for_each(|(a, b)| (*off, *size) = (*off + (a - b).powi(2), *size + b * b));
                }
            })?;
            let errors = sums.into_iter().map(|(off, size)| if off == 0.0 { 0.0 } else { (off / size).sqrt() });
            Ok(Fit {
                graph,
                error: errors.max_by(|a, b| a.abs().total_cmp(&b.abs())).unwrap_or(0.0),
                spared: Vec::new(),
            })
        };
        let layers: Vec<usize> = self.covered(ranges).into_iter().collect();
        let whole = measure(&layers, batches)?;
        let most = most.unwrap_or(f64::INFINITY);
        if whole.error <= most || most == f64::INFINITY {
            return Ok(whole);
        }
        let harm = |&layer: &usize| Ok((measure(&[layer], &batches[..1])?.error, layer));
        let mut ranked = layers.iter().map(harm).collect::<Result<Vec<_>, E>>()?;
        ranked.sort_by(|a, b| b.0.abs().total_cmp(&a.0.abs()));
        let ranked: Vec<usize> = ranked.into_iter().map(|entry| entry.1).collect();
        let mut too_few = 0;
        let mut enough = ranked.len();
        let mut best = Fit { graph: self.graph.clone(), error: 0.0, spared: Vec::new() };
        while enough - too_few > 1 {
            let middle = too_few.midpoint(enough);
            match measure(&ranked[middle..], batches)? {
                fit if fit.error <= most => (enough, best) = (middle, fit),
                _ => too_few = middle,
            }
        }
        Ok(Fit { spared: ranked[..enough].iter().map(|&at| self.graph.nodes()[at].name.to_string()).collect(), ..best })
    }
}
