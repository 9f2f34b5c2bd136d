//! The CPU backend: FP32 and INT8 kernels over channels-last images, on a pool of threads.
//!
//! Loading runs the passes, makes every kernel legal and packs the weights. A session specializes the
//! layers for the sizes that it meets. What has no kernel here runs in the interpreter.

// A kernel is one unsafe function throughout; its contract is stated once, under `# Safety`.
#![allow(unsafe_op_in_unsafe_fn)]
// Indexed loops over fixed bounds are what unrolls into registers.
#![allow(clippy::needless_range_loop)]

mod chain;
mod device;
mod executable;
mod fallback;
mod fuse;
mod kernels;
mod legalize;
mod map;
mod memory;
mod picks;
mod pool;
mod session;
mod simd;
mod slices;
mod stage;
mod strided;
#[cfg(test)]
mod tests;
mod tune;

use std::ops::Range;
use std::sync::Arc;

use tk_engine::{Backend, Device, Executable, LayerInfo, Observer, Options, Result, TensorInfo, TimingCache};
use tk_ir::{DType, Dim, Graph, Symbol};
use tk_passes::{Home, Kernel, View};

use executable::Loaded;
use legalize::Legal;
use pool::Pool;
use simd::Isa;
use stage::Machine;
use tune::Tuner;

const TARGET: &str = "cpu";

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

    fn on(machine: Machine) -> Self {
        Self { machine, device: Arc::new(device::Host::new(machine)) }
    }
}

/// One program serves all profiles, so that they share their packed weights.
fn compile(graph: &Graph, options: &Options) -> Result<Legal> {
    let mut widest: Vec<Symbol> = Vec::new();
    for symbol in options.profiles.iter().flat_map(|profile| profile.symbols(graph).0) {
        match widest.iter_mut().find(|known| known.id == symbol.id) {
            Some(known) => (known.min, known.max) = (known.min.min(symbol.min), known.max.max(symbol.max)),
            None => widest.push(symbol),
        }
    }
    let mut legal = legalize::compile(graph, &widest)?;
    legal.pick_channels();
    legal.form_chains(&tune::tuning_sizes(graph, options));
    legal.overwrite_residuals();
    Ok(legal)
}

fn tensor_info(legal: &Legal, view: &View) -> TensorInfo {
    let name = match legal.buffers[view.buffer.0].home {
        Home::Input(position) => legal.graph.inputs()[position].name.clone(),
        Home::Output(position) => legal.graph.outputs()[position].name.clone(),
        Home::Constant(_) => format!("constant {}", view.buffer.0),
        Home::Arena => format!("activation {}", view.buffer.0),
    };
    let channels_last = view.is_channels_last() && !view.is_row_major();
    TensorInfo { name, dtype: view.dtype, shape: view.shape.clone(), channels_last }
}

impl Backend for CpuBackend {
    fn target(&self) -> String {
        TARGET.into()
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
        Tuner::new(&compile(graph, options)?, options, self.machine).plan(options.optimization_level, timings, observer)
    }

    fn describe(&self, graph: &Graph, options: &Options, plan: &[u8], _profile: usize) -> Result<Vec<LayerInfo>> {
        let legal = compile(graph, options)?;
        let choices = Tuner::new(&legal, options, self.machine).choices(plan)?;
        let describe = |chain: Range<usize>| {
            let layers = &legal.layers[chain.clone()];
            let choice = choices[chain.start];
            let kernels = || layers.iter().map(|layer| &layer.kernel);
            let last = &layers[layers.len() - 1];
            let passed = || layers.iter().filter(|layer| layer.feeds_next).map(|layer| &layer.kernel.outputs[0]);
            let inputs = kernels().flat_map(Kernel::reads).filter(|view| passed().all(|other| other != *view));
            let spared = passed().fold(Dim::ZERO, |sum, view| sum + view.elements() * (2 * view.dtype.size()));
            let is_coded = kernels().any(|kernel| kernel.math == DType::I8 && kernels::has_weights(&kernel.op));
            let isa = if is_coded { self.machine.isa.integer_name() } else { self.machine.isa.name() };
            LayerInfo {
                name: kernels().map(|kernel| kernel.name.as_str()).collect::<Vec<_>>().join(" + "),
                kind: layers[0].kernel.op.kind(),
                tactic: match choice {
                    _ if last.interpreted => "interpreter".into(),
                    _ if layers.len() > 1 => format!("{isa} chain of {}", layers.len()),
                    Some(tile) => format!("{isa} {tile}"),
                    None => isa,
                },
                inputs: inputs.map(|view| tensor_info(&legal, view)).collect(),
                outputs: last.kernel.outputs.iter().map(|view| tensor_info(&legal, view)).collect(),
                flops: kernels().fold(Dim::ZERO, |sum, kernel| sum + kernel.flops()),
                bytes: kernels().fold(-spared, |sum, kernel| sum + kernel.bytes()),
                peak_flops: None,
                on_host: false,
            }
        };
        Ok(legal.chains(0..legal.layers.len()).map(describe).collect())
    }

    fn load(&self, graph: &Graph, options: &Options, plan: &[u8]) -> Result<Arc<dyn Executable>> {
        let legal = compile(graph, options)?;
        let choices = Tuner::new(&legal, options, self.machine).choices(plan)?;
        Ok(Arc::new(Loaded::new(legal, choices, self.machine, Pool::shared(self.machine.threads))?))
    }
}
