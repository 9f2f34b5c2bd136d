//! The program of one profile, and the sizes that it is tuned for.

use std::collections::{BTreeMap, HashMap};

use tk_engine::plan::{bodies, expose_counts};
use tk_engine::{Entry, Options, Profile, Result};
use tk_ir::{DType, Dim, Graph, Op, Port, Sizes, Symbol, Type};
use tk_passes::{Buffer, BufferId, Home, Kernel, Program, View};

use super::stored::{ProfilePlan, stale};
use crate::arch::Arch;
use crate::chains::Finder;
use crate::families::{self, Chain, Setting, Tactic};
use crate::target::GpuTarget;

/// What to plan for where a size depends on data.
const GUESSED_SIZE: i64 = 256;

/// A batch with no bound is also tuned for this many times its opt, unless a run already has this many operations,
/// which fill a GPU.
const LARGER_BATCH: i64 = 4;
const AMPLE_OPERATIONS: f64 = 1e11;

/// Gives each kernel that needs scratch memory an activation for it, as its last output. The list that a
/// `NonZero` writes is already that.
///
/// A kernel whose scratch would pass `limit` at the `largest` sizes gets none, which rules out the tactics that need it.
/// If it has no others, it gets its scratch all the same, and is returned with the bytes.
fn add_scratch(program: &mut Program, arch: Arch, limit: Option<u64>, largest: &Sizes) -> Vec<(String, u64)> {
    let mut over_limit = Vec::new();
    for kernel in program.kernels.iter_mut().filter(|kernel| !matches!(kernel.op, Op::NonZero { .. })) {
        let Some(families::Scratch { bytes, is_optional }) = families::scratch(kernel, arch) else { continue };
        let most = bytes.eval(largest).unwrap_or(0).max(0) as u64;
        if limit.is_some_and(|limit| most > limit) {
            if is_optional {
                continue;
            }
            over_limit.push((kernel.name.to_string(), most));
        }
        let (view, len) = View::dense(BufferId(program.buffers.len()), &Type::new(DType::U8, [bytes]), &[0], 1);
        program.buffers.push(Buffer { home: Home::Arena, dtype: DType::U8, len });
        kernel.outputs.push(view);
    }
    over_limit
}

/// If the graph extends a cache by rows of tokens, the sizes nearest `opt` at which it takes one token, as it will in
/// most runs.
fn one_token(graph: &Graph, opt: &Sizes) -> Option<Sizes> {
    let types = |ports: &[Port]| ports.iter().map(|port| graph.ty(port.value)).collect::<Vec<_>>();
    let inputs = types(graph.inputs());
    let extends = |output: &&Type| {
        let grows = |(before, after): (&Dim, &Dim)| {
            before != after && before.as_symbol().is_some_and(|past| after.mentions(past.id))
        };
        inputs.iter().any(|input| {
            input.rank() > 2 && input.rank() == output.rank() && input.shape.iter().zip(&output.shape).any(grows)
        })
    };
    types(graph.outputs()).into_iter().find(extends)?;
    let tokens = inputs.iter().find(|input| input.dtype.is_integer() && input.rank() == 2)?;
    let length = tokens.shape[1].as_symbol().filter(|length| length.min <= 1)?;
    let fewer = opt.get(length.id)? - 1;
    let mut sizes = opt.clone();
    sizes.set(length.id, 1);
    // A mask is as long as the past and the tokens together.
    let shortened = inputs.iter().flat_map(|input| &input.shape).filter_map(Dim::as_symbol).filter_map(|other| {
        let mut sizes = sizes.clone();
        sizes.set(other.id, Some(sizes.get(other.id)? - fewer).filter(|&size| size >= other.min.max(1))?);
        Some(sizes)
    });
    [sizes.clone()].into_iter().chain(shortened).find(|sizes| graph.check(sizes).is_ok())
}

/// `opt` with more items in the batch, if the first axis of the first input has no bound.
fn larger_batch(graph: &Graph, symbols: &[Symbol], opt: &Sizes) -> Option<Sizes> {
    let batch = graph.ty(graph.inputs().first()?.value).shape.first()?.as_symbol()?;
    symbols.iter().find(|symbol| symbol.id == batch.id && symbol.max >= Symbol::UNBOUNDED)?;
    let mut sizes = opt.clone();
    sizes.set(batch.id, opt.get(batch.id)? * LARGER_BATCH);
    Some(sizes)
}

fn count_flops(program: &Program) -> BTreeMap<Dim, usize> {
    let mut counts = BTreeMap::new();
    program.kernels.iter().for_each(|kernel| *counts.entry(kernel.flops()).or_default() += 1);
    counts
}

/// The program of one profile.
#[derive(Clone)]
pub struct Lowered {
    pub program: Program,
    pub arch: Arch,
    tf32: bool,
    cublas: bool,
    /// By kernel, once a plan is adopted.
    chains: HashMap<usize, Chain>,
    /// The profile's max, with the opt for sizes that it does not bound.
    largest: Sizes,
    /// The arithmetic of the kernels before chains are joined, each amount with the number that have it.
    flops: BTreeMap<Dim, usize>,
    /// The sizes that tactics are chosen for: the profile's opt, and others across its range.
    pub points: Vec<Sizes>,
    /// The point with the most work.
    heaviest: usize,
    /// See [`Setting::shares_weights`].
    pub shares_weights: bool,
    /// The symbols whose values in `points` are guesses that may not suit each other.
    guessed: Vec<u32>,
    /// The graphs inside each `If` and `Loop`, with the position of its kernel.
    pub nested: Vec<(usize, Lowered)>,
    /// The layers, nested ones too, that no tactic runs within the workspace limit, with the bytes that they take.
    pub over_workspace: Vec<(String, u64)>,
}

impl Lowered {
    pub fn new(graph: &Graph, options: &Options, profile: &Profile, arch: Arch) -> Result<Self> {
        let (symbols, opt) = profile.symbols(graph);
        let guessed =
            if graph.check(&opt).is_ok() { Vec::new() } else { symbols.iter().map(|symbol| symbol.id).collect() };
        Self::within(graph, &GpuTarget { arch, options }, &symbols, opt, guessed)
    }

    pub fn of_entry(Entry { graph, points }: &Entry, options: &Options, arch: Arch) -> Result<Self> {
        let mut this = Self::within(graph, &GpuTarget { arch, options }, &[], points[0].clone(), Vec::new())?;
        this.shares_weights = true;
        // The first point also has the guesses for sizes that depend on data.
        for point in &points[1..] {
            let mut sizes = this.points[0].clone();
            for (id, size) in (0..graph.symbols().len() as u32).filter_map(|id| Some((id, point.get(id)?))) {
                sizes.set(id, size);
            }
            this.add_point(sizes);
        }
        Ok(this)
    }

    fn within(
        graph: &Graph,
        target: &GpuTarget,
        symbols: &[Symbol],
        mut opt: Sizes,
        mut guessed: Vec<u32>,
    ) -> Result<Self> {
        let mut program = tk_passes::compile(graph, symbols, target)?;
        let arch = target.arch;
        expose_counts(&mut program);
        for symbol in program.kernels.iter().flat_map(|kernel| kernel.op.binds()) {
            opt.set(symbol.id, GUESSED_SIZE.max(symbol.min).min(symbol.max));
            guessed.push(symbol.id);
        }
        let mut nested = Vec::new();
        for (position, kernel) in program.kernels.iter().enumerate() {
            for graph in bodies(&kernel.op) {
                nested.push((position, Self::within(graph, target, symbols, opt.clone(), guessed.clone())?));
            }
        }
        let at = |pick: fn(&Symbol) -> i64| {
            let mut sizes = opt.clone();
            symbols
                .iter()
                .filter(|symbol| symbol.max < Symbol::UNBOUNDED)
                .for_each(|symbol| sizes.set(symbol.id, pick(symbol)));
            sizes
        };
        let smallest = at(|symbol| symbol.min.max(1).min(symbol.max));
        let largest = at(|symbol| symbol.max);
        let mut over_workspace = add_scratch(&mut program, arch, target.options.workspace_limit, &largest);
        over_workspace.extend(nested.iter().flat_map(|(_, inner)| inner.over_workspace.clone()));
        let mut this = Self {
            over_workspace,
            flops: count_flops(&program),
            program,
            arch,
            tf32: target.uses_tf32(),
            cublas: target.options.cublas,
            chains: HashMap::new(),
            largest: largest.clone(),
            points: vec![opt],
            heaviest: 0,
            shares_weights: false,
            guessed,
            nested,
        };
        let one_token = one_token(graph, &this.points[0]);
        this.shares_weights = one_token.is_some();
        let may_grow =
            one_token.is_none() && this.guessed.is_empty() && this.work(&this.points[0]) < AMPLE_OPERATIONS.log2();
        let larger_batch = larger_batch(graph, symbols, &this.points[0]).filter(|_| may_grow);
        for point in [smallest, largest].into_iter().chain(one_token).chain(larger_batch) {
            let apart = this.points.iter().all(|other| (this.work(other) - this.work(&point)).abs() >= 1.0);
            if apart && this.program.graph.check(&point).is_ok() {
                this.add_point(point);
            }
        }
        Ok(this)
    }

    fn add_point(&mut self, sizes: Sizes) {
        if self.work(&sizes) > self.work(&self.points[self.heaviest]) {
            self.heaviest = self.points.len();
        }
        self.points.push(sizes);
    }

    /// Joins the plan's chains. The plan's tactics are for the kernels as they are after this.
    pub fn adopt(&mut self, plan: &ProfilePlan) -> Result<()> {
        let finder = Finder::new(&self.program);
        let mut kernels: Vec<Option<(Kernel, Option<Chain>)>> =
            self.program.kernels.iter().map(|kernel| Some((kernel.clone(), None))).collect();
        for &last in &plan.chains {
            let (first, chain) = finder.ending_at(last, &self.setting(0)).ok_or_else(stale)?;
            kernels[first] = None;
            kernels[last] = Some((chain.whole.clone(), Some(chain)));
        }
        for (position, (kernel, inner)) in self.nested.iter_mut().enumerate() {
            *kernel = kernels[..*kernel].iter().flatten().count();
            inner.adopt(plan.nested.get(position).ok_or_else(stale)?)?;
        }
        self.program.kernels.clear();
        for (position, (kernel, chain)) in kernels.into_iter().flatten().enumerate() {
            self.program.kernels.push(kernel);
            self.chains.extend(chain.map(|chain| (position, chain)));
        }
        Ok(())
    }

    pub fn chain(&self, position: usize) -> Option<&Chain> {
        self.chains.get(&position)
    }

    /// The binary logarithm of the arithmetic in a run. A run takes the tactics of the point nearest in this.
    pub fn work(&self, sizes: &Sizes) -> f64 {
        // A kernel whose size depends on data counts as it does at the opt point.
        let known = |flops: &Dim| flops.eval(sizes).or_else(|| flops.eval(&self.points[0])).unwrap_or(0) as f64;
        self.flops.iter().map(|(flops, &count)| known(flops) * count as f64).sum::<f64>().max(1.0).log2()
    }

    pub fn setting(&self, point: usize) -> Setting<'_> {
        Setting {
            arch: self.arch,
            tf32: self.tf32,
            cublas: self.cublas,
            chain: None,
            buffers: &self.program.buffers,
            sizes: &self.points[point],
            largest: &self.largest,
            has_larger_point: point != self.heaviest,
            shares_weights: self.shares_weights,
        }
    }

    /// Whether the kernel is safe to run, on made-up data, at the sizes of a point.
    pub fn can_time(&self, kernel: &Kernel) -> bool {
        let mut trusted = true;
        let dims = |view: &View| {
            [&view.shape[..], &view.strides, &[view.offset.clone(), self.program.buffers[view.buffer.0].len.clone()]]
                .concat()
        };
        for dim in kernel.reads().chain(&kernel.outputs).flat_map(dims) {
            dim.visit_symbols(&mut |symbol| {
                trusted &= !self.guessed.contains(&symbol.id) && self.points[0].get(symbol.id).is_some()
            });
        }
        trusted
    }

    /// The layers that have no GPU kernel, with their ops. A seed moves no tensor, and is not among them.
    pub fn host_layers(&self) -> Vec<(String, String)> {
        let hosted = |kernel: &&Kernel| {
            !kernel.outputs.is_empty()
                && !kernel.inputs.is_empty()
                && families::candidates(kernel, &self.setting(0)) == [Tactic::Host]
        };
        let plain = |kernel: &&Kernel| !matches!(kernel.op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul);
        let own = self
            .program
            .kernels
            .iter()
            .filter(plain)
            .filter(hosted)
            .map(|kernel| (kernel.name.to_string(), kernel.op.kind()));
        own.chain(self.nested.iter().flat_map(|(_, inner)| inner.host_layers())).collect()
    }
}

#[cfg(test)]
mod tests {
    use tk_engine::{Precision, ShapeRange};
    use tk_ir::Tensor;

    use super::*;

    /// The batches that a product is tuned for, if it takes those up to `most`.
    fn tuned_batches(most: i64) -> Vec<i64> {
        let mut graph = Graph::default();
        let batch = graph.add_symbol("batch", 1, Symbol::UNBOUNDED);
        let x = graph.add_input("x", Type::new(DType::F32, [batch.into(), Dim::from(64)]));
        let weights = graph.add_constant("w", Tensor::new([64, 64], vec![1f32; 64 * 64]));
        let y = graph.add("product", Op::MatMul, &[x, weights]).unwrap();
        graph.add_output("y", y);
        let range = ShapeRange { min: vec![1, 64], opt: vec![1, 64], max: vec![most as usize, 64] };
        let options = Options::untuned(Precision::FP16, Vec::new());
        let lowered = Lowered::new(&graph, &options, &Profile { inputs: vec![range] }, Arch::parse("sm_90").unwrap());
        lowered.unwrap().points.iter().filter_map(|sizes| sizes.get(batch.id)).collect()
    }

    #[test]
    fn a_batch_with_no_bound_is_also_tuned_for_more_items() {
        assert_eq!(tuned_batches(Symbol::UNBOUNDED), [1, LARGER_BATCH]);
        assert_eq!(tuned_batches(32), [1, 32]);
    }
}
