//! A plan's contents, and the program that it belongs to.

use std::collections::HashMap;

use serde::{Deserialize, Serialize};
use tk_engine::{Error, Options, Profile, Result};
use tk_ir::{DType, Dim, Graph, Op, Sizes, Symbol, Type};
use tk_passes::{Buffer, BufferId, Home, Kernel, Program, View};

use crate::arch::Arch;
use crate::chains::{Chain, Finder};
use crate::codegen::{Form, Source};
use crate::compiler::Images;
use crate::families::{self, Setting, Tactic};
use crate::launch::Launch;
use crate::target::GpuTarget;

/// What to plan for where a size depends on data.
const GUESSED_SIZE: i64 = 256;
/// From about this many bytes on, the start of a tensor has left L2 when its end is written.
const OUTGROWS_L2: usize = 8 << 20;

#[derive(Serialize, Deserialize)]
pub struct Plan {
    /// Grids are sized for this many.
    pub multiprocessors: usize,
    pub profiles: Vec<ProfilePlan>,
    #[serde(skip)]
    pub images: Images,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct ProfilePlan {
    /// How many branches may run side by side.
    pub lanes: usize,
    /// The last kernel of each pair that runs as one.
    pub chains: Vec<usize>,
    /// For each of [`Lowered::points`], a tactic for each kernel that is left once chains are joined.
    pub tactics: Vec<Vec<Tactic>>,
    /// For each of [`Lowered::nested`].
    pub nested: Vec<ProfilePlan>,
}

impl Plan {
    /// A line of JSON, which lists the images' keys and lengths, and then the images.
    pub fn encode(&self) -> Vec<u8> {
        let index: Vec<(&String, usize)> = self.images.iter().map(|(key, image)| (key, image.len())).collect();
        let mut bytes = serde_json::to_vec(&(self, index)).expect("a plan is plain data");
        bytes.push(b'\n');
        self.images.values().for_each(|image| bytes.extend(image));
        bytes
    }

    pub fn decode(bytes: &[u8]) -> Result<Self> {
        let end = bytes.iter().position(|&byte| byte == b'\n').ok_or_else(stale)?;
        let (mut plan, index): (Self, Vec<(String, usize)>) =
            serde_json::from_slice(&bytes[..end]).map_err(|_| stale())?;
        let mut rest = &bytes[end + 1..];
        for (key, len) in index {
            plan.images.insert(key, rest.split_off(..len).ok_or_else(stale)?.to_vec());
        }
        Ok(plan)
    }
}

pub fn stale() -> Error {
    Error::StalePlan("its kernels are those of another release".into())
}

/// Gives each kernel that needs scratch memory an activation for it, as its last output.
fn add_scratch(program: &mut Program) {
    for kernel in &mut program.kernels {
        if let Some(bytes) = families::scratch_bytes(kernel) {
            let (view, len) = View::dense(BufferId(program.buffers.len()), &Type::new(DType::U8, [bytes]), &[0], 1);
            program.buffers.push(Buffer { home: Home::Arena, dtype: DType::U8, len });
            kernel.outputs.push(view);
        }
    }
}

/// The program of one profile.
pub struct Lowered {
    pub program: Program,
    pub arch: Arch,
    tf32: bool,
    cublas: bool,
    /// By kernel, once a plan is adopted.
    chains: HashMap<usize, Chain>,
    /// The profile's max, with the opt for sizes that it does not bound.
    largest: Sizes,
    /// The sizes that tactics are chosen for: the profile's opt, and others across its range.
    pub points: Vec<Sizes>,
    /// The symbols whose values in `points` are guesses that may not suit each other.
    guessed: Vec<u32>,
    /// The graphs inside each `If` and `Loop`, with the position of its kernel.
    pub nested: Vec<(usize, Lowered)>,
}

impl Lowered {
    pub fn new(graph: &Graph, options: &Options, profile: &Profile, arch: Arch) -> Result<Self> {
        let (symbols, opt) = profile.symbols(graph);
        let guessed =
            if graph.check(&opt).is_ok() { Vec::new() } else { symbols.iter().map(|symbol| symbol.id).collect() };
        Self::within(graph, &GpuTarget { arch, options }, &symbols, opt, guessed)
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
        add_scratch(&mut program);
        for symbol in program.kernels.iter().flat_map(|kernel| kernel.op.binds()) {
            opt.set(symbol.id, GUESSED_SIZE.max(symbol.min).min(symbol.max));
            guessed.push(symbol.id);
        }
        let mut nested = Vec::new();
        for (position, kernel) in program.kernels.iter().enumerate() {
            let (Op::If(inner) | Op::Loop { body: inner, .. }) = &kernel.op else { continue };
            for graph in &inner.graphs {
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
        let mut this = Self {
            program,
            arch,
            tf32: target.uses_tf32(),
            cublas: target.options.cublas,
            chains: HashMap::new(),
            largest: largest.clone(),
            points: vec![opt],
            guessed,
            nested,
        };
        for point in [smallest, largest] {
            let apart = this.points.iter().all(|other| (this.work(other) - this.work(&point)).abs() >= 1.0);
            if apart && this.program.graph.check(&point).is_ok() {
                this.points.push(point);
            }
        }
        Ok(this)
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
        let known = |flops: Dim| {
            flops.substitute(&|symbol| sizes.get(symbol.id).or(self.points[0].get(symbol.id)).unwrap_or(1).into())
        };
        self.program
            .kernels
            .iter()
            .map(|kernel| known(kernel.flops()).constant_term() as f64)
            .sum::<f64>()
            .max(1.0)
            .log2()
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

    /// The layers that have no GPU kernel, with their ops. Reading sizes waits for the GPU, but moves no tensor.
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
            .map(|kernel| (kernel.name.clone(), kernel.op.kind()));
        own.chain(self.nested.iter().flat_map(|(_, inner)| inner.host_layers())).collect()
    }

    /// The source of every launch, those of nested graphs too.
    pub fn sources(&self, plan: &ProfilePlan) -> Result<Vec<String>> {
        let mut sources: Vec<String> = self
            .launches(plan)?
            .iter()
            .flatten()
            .flatten()
            .flat_map(Launch::stages)
            .filter_map(|launch| launch.own_source().map(String::from))
            .collect();
        for ((_, inner), plan) in self.nested.iter().zip(&plan.nested) {
            sources.extend(inner.sources(plan)?);
        }
        Ok(sources)
    }

    /// For each point and kernel; `None` launches nothing itself.
    pub fn launches(&self, plan: &ProfilePlan) -> Result<Vec<Vec<Option<Launch>>>> {
        let kernels = &self.program.kernels;
        if plan.tactics.len() != self.points.len() || plan.tactics.iter().any(|tactics| tactics.len() != kernels.len())
        {
            return Err(stale());
        }
        let constants = self.program.buffers.iter().filter(|buffer| matches!(buffer.home, Home::Constant(_)));
        // Weights that cannot all stay in L2 are fetched into it by the product before the one that needs them.
        let weights_spill =
            constants.map(|buffer| buffer.len.constant_term() as usize * buffer.dtype.size()).sum::<usize>()
                > 3 * OUTGROWS_L2;
        let at_point = |(point, tactics): (usize, &Vec<Tactic>)| {
            let setting = self.setting(point);
            let mut launches = Vec::new();
            let mut ahead = None;
            for (position, ((kernel, tactic), form)) in
                kernels.iter().zip(tactics).zip(self.directions(&setting)).enumerate().rev()
            {
                let prefetch = ahead.take_if(|_| matches!(tactic, Tactic::Wgmma(_)));
                let launch = families::emit(
                    kernel,
                    tactic,
                    &setting.with_chain(self.chain(position)),
                    Source::new(form).prefetching(prefetch),
                );
                if launch.is_none() && !matches!(tactic, Tactic::Host | Tactic::Nested) {
                    return Err(stale());
                }
                crate::dump::write_sources(position, kernel, tactic, launch.as_ref())?;
                ahead = launch
                    .as_ref()
                    .and_then(Launch::streamed_weights)
                    .filter(|weights| weights_spill && weights.bytes() <= OUTGROWS_L2)
                    .or(ahead);
                launches.push(launch);
            }
            launches.reverse();
            Ok(launches)
        };
        plan.tactics.iter().enumerate().map(at_point).collect()
    }

    /// Each kernel that reads a large tensor goes against the kernel that touched it last.
    fn directions(&self, setting: &Setting) -> Vec<Form> {
        let mut last = vec![Form::Backward; self.program.buffers.len()];
        let bytes = |view: &View| setting.size(&view.elements()) * view.dtype.size();
        let direct = |kernel: &Kernel| {
            let activations = kernel.reads().filter(|view| self.program.buffers[view.buffer.0].home == Home::Arena);
            let largest = activations.max_by_key(|view| bytes(view)).filter(|view| bytes(view) >= OUTGROWS_L2);
            let form = if largest.is_some_and(|view| last[view.buffer.0] == Form::Forward) {
                Form::Backward
            } else {
                Form::Forward
            };
            kernel.reads().chain(&kernel.outputs).for_each(|view| last[view.buffer.0] = form);
            form
        };
        self.program.kernels.iter().map(direct).collect()
    }
}
