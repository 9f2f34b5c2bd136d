//! A range of layers, specialized for one set of sizes, and how it runs.

use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use tk_engine::arena::Layout;
use tk_engine::plan::is_plain_copy;
use tk_engine::queue::Interrupt;
use tk_engine::{Error, Result};
use tk_ir::{Op, Sizes};
use tk_passes::Kernel;

use crate::fallback::interpret;
use crate::kernels::{self, Stages};
use crate::loaded::LoadedProgram;
use crate::memory::Memory;
use crate::pool::{Team, Worker};
use crate::slices::Stretch;
use crate::stage::{Frame, Machine, Stage};

const CACHE_LINE: usize = 64;
const PAGE: usize = 4096;

/// The memory that kernels use while they run, besides their tensors.
#[derive(Default)]
pub struct Workspace {
    /// What the stages of one layer hand to each other.
    shared: Memory,
    /// For each thread.
    scratch: Memory,
    /// For each thread that runs slices apart.
    private: Memory,
}

/// One thread's part of [`Workspace::private`]. It starts with the reused buffers.
#[derive(Default)]
struct PrivateArea {
    shared_offset: usize,
    addresses_offset: usize,
    bytes: usize,
}

/// A chain of layers in a stretch.
struct SlicedChain {
    slice: Stages,
    /// For the last slice, if that is smaller.
    rest: Stages,
}

enum Work {
    Interpret {
        layer: usize,
    },
    /// `copies` has the buffers that it reads and writes, if it is a plain copy.
    Chain {
        stages: Stages,
        copies: Option<[usize; 2]>,
    },
    Sliced {
        stretch: Stretch,
        private: Layout,
        chains: Vec<SlicedChain>,
    },
}

pub struct Schedule {
    pub sizes: Sizes,
    /// Each with its first layer.
    work: Vec<(usize, Arc<Work>)>,
    shared_bytes: usize,
    scratch_bytes: usize,
    private: PrivateArea,
}

/// What a schedule runs on.
pub struct Runner<'a, 'pool> {
    pub team: &'a mut Team<'pool>,
    pub workspace: &'a mut Workspace,
    /// The address of each buffer.
    pub buffers: &'a mut [usize],
    pub interrupt: Interrupt<'a>,
}

/// The stages of the chain that starts at layer `first`, whose kernels are these.
fn specialize(
    loaded: &LoadedProgram,
    first: usize,
    chain: &[&Kernel],
    sizes: &Sizes,
    threads: usize,
) -> tk_ir::Result<Stages> {
    let machine = &Machine { threads, ..loaded.machine };
    let alone = |link: usize| {
        let layer = first + link;
        let picks = &loaded.program.layers[layer].picks;
        kernels::specialize((chain[link], picks), loaded.choices[layer], loaded.packed[layer], sizes, machine)
    };
    if chain.len() == 1 {
        return alone(0);
    }
    let in_chain = |link: usize| match &chain[link].op {
        Op::Map { expr, .. } => kernels::chained_map(chain[link], expr, sizes, machine),
        _ => Ok(alone(link)?.stages),
    };
    let stages = (0..chain.len()).map(in_chain).collect::<tk_ir::Result<_>>()?;
    Ok(Stages { stages: crate::chain::join(chain, stages, sizes, machine)?, shared: 0 })
}

impl Work {
    fn whole(loaded: &LoadedProgram, chain: Range<usize>, sizes: &Sizes) -> tk_ir::Result<Self> {
        let layers = &loaded.program.layers[chain.clone()];
        if layers[0].interpreted {
            return Ok(Self::Interpret { layer: chain.start });
        }
        let kernels: Vec<&Kernel> = layers.iter().map(|layer| &layer.kernel).collect();
        let copies = match kernels[..] {
            [kernel] if is_plain_copy(kernel) => Some([kernel.inputs[0].buffer.0, kernel.outputs[0].buffer.0]),
            _ => None,
        };
        Ok(Self::Chain { stages: specialize(loaded, chain.start, &kernels, sizes, loaded.machine.threads)?, copies })
    }

    fn sliced(loaded: &LoadedProgram, stretch: Stretch, sizes: &Sizes) -> tk_ir::Result<Self> {
        let all_threads = loaded.machine.threads;
        let sliced_chain = |chain: Range<usize>| {
            let for_images = |images: usize, threads: usize| {
                let layers = loaded.program.layers[chain.clone()].iter();
                let narrow = layers.map(|layer| stretch.narrow(&layer.kernel, images, sizes));
                let narrow = narrow.collect::<tk_ir::Result<Vec<_>>>()?;
                specialize(loaded, chain.start, &narrow.iter().collect::<Vec<_>>(), sizes, threads)
            };
            Ok(SlicedChain {
                slice: for_images(stretch.images, if stretch.apart { 1 } else { all_threads })?,
                rest: for_images(stretch.rest, all_threads)?,
            })
        };
        let chains = loaded.program.chains(stretch.layers.clone()).map(sliced_chain).collect::<tk_ir::Result<_>>()?;
        Ok(Self::Sliced { private: loaded.private_layout(&stretch), stretch, chains })
    }

    fn stages(&self) -> impl Iterator<Item = &Stages> {
        let (whole, sliced) = match self {
            Self::Interpret { .. } => (None, &[][..]),
            Self::Chain { stages, .. } => (Some(stages), &[][..]),
            Self::Sliced { chains, .. } => (None, &chains[..]),
        };
        whole.into_iter().chain(sliced.iter().flat_map(|chain| [&chain.slice, &chain.rest]))
    }

    /// How many layers of a profile it is.
    fn chains(&self) -> usize {
        if let Self::Sliced { chains, .. } = self { chains.len() } else { 1 }
    }
}

/// Does the work, and adds its milliseconds to `total` if there is one.
fn timed<T>(total: Option<&mut f32>, work: impl FnOnce() -> T) -> T {
    let Some(total) = total else { return work() };
    let start = Instant::now();
    let result = work();
    *total += start.elapsed().as_secs_f32() * 1e3;
    result
}

impl Schedule {
    /// This schedule's work for a chain, if that is the same at other sizes.
    fn reusable(&self, loaded: &LoadedProgram, chain: &Range<usize>, sizes: &Sizes) -> Option<Arc<Work>> {
        let (_, work) = &self.work[self.work.binary_search_by_key(&chain.start, |(first, _)| *first).ok()?];
        let mut symbols = loaded.symbols[chain.clone()].iter().flatten();
        let is_same = symbols.all(|&symbol| self.sizes.get(symbol) == sizes.get(symbol));
        (is_same && !matches!(**work, Work::Sliced { .. })).then(|| work.clone())
    }

    /// It shares what it can with an `earlier` schedule of the same layers. From one token of a decoder to the next, only
    /// attention changes.
    pub fn new(loaded: &LoadedProgram, layers: Range<usize>, sizes: &Sizes, earlier: Option<&Self>) -> Result<Self> {
        let mut stretches = loaded.stretches(layers.clone(), sizes).into_iter().peekable();
        let mut work = Vec::new();
        let mut covered = layers.start;
        for chain in loaded.program.chains(layers) {
            if let Some(stretch) = stretches.next_if(|stretch| stretch.layers.start == chain.start) {
                covered = stretch.layers.end;
                work.push((chain.start, Arc::new(Work::sliced(loaded, stretch, sizes)?)));
            } else if chain.start >= covered {
                let known = earlier.and_then(|earlier| earlier.reusable(loaded, &chain, sizes));
                work.push((chain.start, known.map_or_else(|| Work::whole(loaded, chain, sizes).map(Arc::new), Ok)?));
            }
        }
        let all_stages = || work.iter().flat_map(|(_, work)| work.stages());
        let shared_floats = all_stages().map(|stages| stages.shared).max().unwrap_or(0);
        let shared_bytes = shared_floats.saturating_mul(size_of::<f32>());
        let scratch_bytes = all_stages().flat_map(|stages| &stages.stages).map(Stage::scratch_bytes).max().unwrap_or(0);
        let reused_bytes = work.iter().filter_map(|(_, work)| match &**work {
            Work::Sliced { stretch, private, .. } if stretch.apart => Some(private.bytes),
            _ => None,
        });
        let private = reused_bytes.max().map_or_else(PrivateArea::default, |shared_offset| {
            let addresses_offset = (shared_offset + shared_bytes).next_multiple_of(CACHE_LINE);
            let end = addresses_offset + loaded.program.buffers.len() * size_of::<usize>();
            PrivateArea { shared_offset, addresses_offset, bytes: end.next_multiple_of(PAGE) }
        });
        Ok(Self { sizes: sizes.clone(), work, shared_bytes, scratch_bytes, private })
    }

    /// With `layer_ms`, each chain's milliseconds are pushed.
    ///
    /// # Safety
    /// The runner's buffers hold the layers' tensors at the schedule's sizes, and the inputs have been written.
    pub unsafe fn run(
        &self,
        loaded: &LoadedProgram,
        mut runner: Runner,
        mut layer_ms: Option<&mut Vec<f32>>,
    ) -> Result<()> {
        let threads = loaded.machine.threads;
        runner.workspace.shared.reserve(self.shared_bytes)?;
        runner.workspace.scratch.reserve(self.scratch_bytes.saturating_mul(threads))?;
        runner.workspace.private.reserve(self.private.bytes.saturating_mul(threads))?;
        for (_, work) in &self.work {
            let times = layer_ms.as_deref_mut().map_or(&mut [][..], |times| {
                let known = times.len();
                times.resize(known + work.chains(), 0.0);
                &mut times[known..]
            });
            runner.check_interrupt()?;
            match &**work {
                Work::Interpret { layer } => {
                    let kernel = &loaded.program.layers[*layer].kernel;
                    timed(times.first_mut(), || interpret(kernel, &loaded.constants, &self.sizes, runner.buffers))?;
                }
                // An output that shares its input's memory already holds what would be copied.
                Work::Chain { copies: Some([from, to]), .. } if runner.buffers[*from] == runner.buffers[*to] => {}
                Work::Chain { stages, .. } => timed(times.first_mut(), || self.run_together(stages, &mut runner)),
                Work::Sliced { stretch, private, chains } => {
                    if stretch.apart {
                        self.run_slices_apart(stretch, private, chains, &mut runner, times);
                    }
                    self.run_slices_together(stretch, chains, &mut runner, times)?;
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// As for [`Schedule::run`], with the workspace reserved and the layers before these run.
    unsafe fn run_together(&self, stages: &Stages, runner: &mut Runner) {
        let Workspace { shared, scratch, .. } = &*runner.workspace;
        for stage in &stages.stages {
            stage.run(runner.team, (runner.buffers, &self.sizes), shared.at(0) as usize, scratch, self.scratch_bytes);
        }
    }

    /// Runs, one after another and each on all threads, the slices that did not run apart.
    ///
    /// # Safety
    /// As for [`Schedule::run_together`].
    unsafe fn run_slices_together(
        &self,
        stretch: &Stretch,
        chains: &[SlicedChain],
        runner: &mut Runner,
        times: &mut [f32],
    ) -> Result<()> {
        let rest_start = stretch.batch - stretch.rest;
        let start = if stretch.apart { rest_start } else { 0 };
        let whole_slices = (start..rest_start).step_by(stretch.images);
        for first in whole_slices.chain((stretch.rest > 0).then_some(rest_start)) {
            runner.check_interrupt()?;
            stretch.moving.iter().for_each(|&(buffer, bytes)| runner.buffers[buffer] += first * bytes);
            for (position, chain) in chains.iter().enumerate() {
                let stages = if first == rest_start { &chain.rest } else { &chain.slice };
                timed(times.get_mut(position), || self.run_together(stages, runner));
            }
            stretch.moving.iter().for_each(|&(buffer, bytes)| runner.buffers[buffer] -= first * bytes);
        }
        Ok(())
    }

    /// Runs each whole slice on one thread. The chains share the time that passes as they share the work.
    ///
    /// # Safety
    /// As for [`Schedule::run_together`].
    unsafe fn run_slices_apart(
        &self,
        stretch: &Stretch,
        layout: &Layout,
        chains: &[SlicedChain],
        runner: &mut Runner,
        times: &mut [f32],
    ) {
        let nanoseconds: Vec<AtomicU64> = times.iter().map(|_| 0.into()).collect();
        let start = Instant::now();
        let addresses = &*runner.buffers;
        let workspace = &*runner.workspace;
        runner.team.run((stretch.batch - stretch.rest) / stretch.images, &|slice, Worker { thread, .. }| {
            let own = workspace.private.at(thread * self.private.bytes);
            let table = own.add(self.private.addresses_offset).cast::<usize>();
            let buffers = std::slice::from_raw_parts_mut(table, addresses.len());
            buffers.copy_from_slice(addresses);
            stretch.moving.iter().for_each(|&(buffer, bytes)| buffers[buffer] += slice * stretch.images * bytes);
            for (&(buffer, _), offset) in stretch.reused.iter().zip(&layout.offsets) {
                buffers[buffer] = own as usize + offset;
            }
            let scratch = workspace.scratch.at(thread * self.scratch_bytes).cast();
            let shared = own as usize + self.private.shared_offset;
            let frame =
                Frame { buffers, sizes: &self.sizes, shared, scratch, continues: false, bands: &[], pixels: None };
            for (position, chain) in chains.iter().enumerate() {
                let timer = nanoseconds.get(position).map(|total| (total, Instant::now()));
                chain.slice.stages.iter().for_each(|stage| stage.run_alone(&frame));
                if let Some((total, start)) = timer {
                    total.fetch_add(start.elapsed().as_nanos() as u64, Relaxed);
                }
            }
        });
        let work = nanoseconds.iter().map(|total| total.load(Relaxed) as f32);
        let ms_per_nanosecond = start.elapsed().as_secs_f32() * 1e3 / work.clone().sum::<f32>().max(1.0);
        times.iter_mut().zip(work).for_each(|(time, work)| *time += work * ms_per_nanosecond);
    }
}

impl Runner<'_, '_> {
    fn check_interrupt(&self) -> Result<()> {
        if (self.interrupt)() { Err(Error::Interrupted) } else { Ok(()) }
    }
}
