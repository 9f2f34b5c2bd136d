//! The CPU backend: FP32, BF16 and INT8 kernels over channels-last images, on a pool of threads.
//!
//! Loading runs the passes, makes every kernel legal and packs the weights. A session's launcher specializes
//! the layers for the sizes that it meets. What has no kernel here runs in the interpreter.

// A kernel is one unsafe function throughout; its contract is stated once, under `# Safety`.
#![allow(unsafe_op_in_unsafe_fn)]
// Indexed loops over fixed bounds are what unrolls into registers.
#![allow(clippy::needless_range_loop)]

mod chain;
mod describe;
mod device;
mod fallback;
mod fuse;
mod kernels;
mod launcher;
mod legalize;
mod loaded;
mod map;
mod memory;
mod picks;
mod pool;
mod row_order;
mod schedule;
mod simd;
mod slices;
mod slow;
mod stage;
mod storage;
mod strided;
#[cfg(test)]
mod tests;
mod tune;

use std::sync::Arc;

use tk_engine::plan::bodies;
use tk_engine::{Backend, Device, Entry, Executable, LayerInfo, Observer, Options, Result, Severity, TimingCache};
use tk_ir::{Graph, Sizes, Symbol};

use legalize::CpuProgram;
use simd::Isa;
use stage::Machine;
use tune::Tuner;

pub struct CpuBackend {
    machine: Machine,
    device: Arc<device::Host>,
}

impl CpuBackend {
    /// With `None` or zero, it uses as many threads as the process may run at once.
    pub fn new(threads: Option<usize>) -> Self {
        const MOST_THREADS: usize = 1024;
        let available = || std::thread::available_parallelism().map_or(1, usize::from);
        let threads = threads.filter(|&threads| threads > 0).unwrap_or_else(available).min(MOST_THREADS);
        Self::on(Machine { isa: Isa::detect()[0], threads })
    }

    /// The layers that will be slow, each with its cause.
    pub fn slow_layers(graph: &Graph, options: &Options) -> Result<Vec<String>> {
        Ok(compile(graph, options)?.slow_layers())
    }

    /// What narrower types would gain on this processor, one sentence for each.
    pub fn prospects(&self) -> [&'static str; 2] {
        let isa = self.machine.isa;
        let bf16 = match (isa.tiles().is_some(), isa.has_bf16()) {
            (true, _) => "BF16 runs on AMX, at up to 16 times the multiplications of FP32: build with --bf16",
            (_, true) => "BF16 runs on AVX-512, at up to twice the multiplications of FP32: build with --bf16",
            _ => "BF16 has no instructions here: --bf16 only halves the size of the weights",
        };
        let int8 = match (isa.tiles().is_some(), isa.has_quads()) {
            (true, _) => "INT8 runs on AMX, at up to 32 times the multiplications of FP32: build with --int8",
            (_, true) => "INT8 has dot products, at up to 4 times the multiplications of FP32: build with --int8",
            _ => "INT8 has no dot products here: --int8 gains little but a smaller engine",
        };
        [bf16, int8]
    }

    fn on(machine: Machine) -> Self {
        Self { machine, device: Arc::new(device::Host::new(machine)) }
    }
}

/// One program serves all profiles, so that they share their packed weights.
fn compile(graph: &Graph, options: &Options) -> Result<CpuProgram> {
    let mut widest: Vec<Symbol> = Vec::new();
    for symbol in options.profiles.iter().flat_map(|profile| profile.symbols(graph).0) {
        match widest.iter_mut().find(|known| known.id == symbol.id) {
            Some(known) => (known.min, known.max) = (known.min.min(symbol.min), known.max.max(symbol.max)),
            None => widest.push(symbol),
        }
    }
    compile_with_bodies(graph, &widest, &tune::tuning_sizes(graph, options), options)
}

fn compile_entries(entries: &[Entry], options: &Options) -> Result<Vec<CpuProgram>> {
    entries.iter().map(|entry| compile_with_bodies(&entry.graph, &[], &entry.points[0], options)).collect()
}

fn compile_with_bodies(
    graph: &Graph,
    symbols: &[Symbol],
    tuning_sizes: &Sizes,
    options: &Options,
) -> Result<CpuProgram> {
    let mut program = legalize::compile(graph, symbols, tuning_sizes, options)?;
    program.pick_channels();
    program.form_chains();
    program.overwrite_residuals();
    let graphs = program.layers.iter().flat_map(|layer| bodies(&layer.kernel.op));
    program.bodies =
        graphs.map(|body| compile_with_bodies(body, symbols, tuning_sizes, options)).collect::<Result<_>>()?;
    Ok(program)
}

impl Backend for CpuBackend {
    fn target(&self) -> String {
        device::TARGET.into()
    }

    fn device(&self) -> Option<Arc<dyn Device>> {
        Some(self.device.clone())
    }

    fn plan(
        &self,
        graph: &Graph,
        options: &Options,
        timings: &mut TimingCache,
        observer: &dyn Observer,
    ) -> Result<Vec<u8>> {
        let program = compile(graph, options)?;
        if let [first, others @ ..] = &program.slow_layers()[..] {
            let more = format!(" (and {} more, which `tensorkiln check` lists)", others.len());
            let more = if others.is_empty() { "" } else { &more };
            observer.log(Severity::Warning, &format!("Slow on the CPU: {first}{more}"));
        }
        if options.precision.bf16 && !self.machine.isa.has_bf16() {
            observer.log(Severity::Info, "This processor has no BF16 instructions, so its arithmetic stays FP32");
        }
        Tuner::new(&program, options.workspace_limit, self.machine).plan(options.optimization_level, timings, observer)
    }

    fn describe(&self, graph: &Graph, options: &Options, plan: &[u8], _profile: usize) -> Result<Vec<LayerInfo>> {
        let mut program = compile(graph, options)?;
        let choices = Tuner::new(&program, options.workspace_limit, self.machine).choices(plan)?;
        program.narrow_activations(&choices);
        Ok(describe::layers(&program, &choices, self.machine.isa))
    }

    fn load(&self, graph: &Graph, options: &Options, plan: &[u8]) -> Result<Arc<Executable>> {
        let choose = |program: &CpuProgram| Tuner::new(program, options.workspace_limit, self.machine).choices(plan);
        launcher::load(vec![compile(graph, options)?], &choose, self.machine)
    }

    fn plan_entries(
        &self,
        entries: &[Entry],
        options: &Options,
        timings: &mut TimingCache,
        observer: &dyn Observer,
    ) -> Result<Vec<u8>> {
        let mut plan = Vec::new();
        for program in compile_entries(entries, options)? {
            let tuner = Tuner::new(&program, options.workspace_limit, self.machine);
            plan.extend(tuner.plan(options.optimization_level, timings, observer)?);
            plan.push(b'\n');
        }
        Ok(plan)
    }

    fn load_entries(&self, entries: &[Entry], options: &Options, plan: &[u8]) -> Result<Arc<Executable>> {
        let choose = |program: &CpuProgram| Tuner::new(program, options.workspace_limit, self.machine).choices(plan);
        launcher::load(compile_entries(entries, options)?, &choose, self.machine)
    }
}
