//! Checks every kernel family against the interpreter, on small graphs with awkward sizes.

mod cases;
mod faults;
#[cfg(test)]
mod tests;
mod timings;

use std::collections::HashSet;
use std::sync::Arc;

use rayon::prelude::*;
use tk_engine::{Address, Observer, Options, Outputs, Precision, Profile, Result, Severity, ShapeRange};
use tk_ir::{Graph, Symbol, Tensor};
use tk_reference::compare::{Difference, compare_above};

use crate::arch::{Arch, Code};
use crate::chains::Finder;
use crate::driver::{Gpu, Memory, Module, Stream};
use crate::families::{self, Tactic};
use crate::plan::{Lowered, Plan, ProfilePlan};
use crate::{CudaBackend, compiler, service};
use cases::Case;
use faults::Fault;
pub use timings::time_models;

pub struct SelftestOutcome {
    pub failures: usize,
    /// A kernel faulted, which ends a process's use of the GPU. Another process can go on from this trial.
    pub resume_at: Option<usize>,
}

#[derive(Clone, Copy)]
struct Mode {
    name: &'static str,
    precision: Precision,
    /// For [`Difference::is_within`].
    tolerance: f64,
}

const FP16: Mode = Mode { name: "fp16", precision: Precision::FP16, tolerance: 3e-3 };
const BF16: Mode = Mode { name: "bf16", precision: Precision::BF16, tolerance: 2e-2 };
const TF32: Mode = Mode { name: "tf32", precision: Precision::TF32, tolerance: 3e-3 };
const FP32: Mode = Mode { name: "fp32", precision: Precision::FP32, tolerance: 1e-5 };

/// Random graphs are many layers deep.
const RANDOM_FP16: Mode = Mode { tolerance: 1e-2, ..FP16 };
const RANDOM_FP32: Mode = Mode { tolerance: 2e-5, ..FP32 };
const RANDOM_GRAPHS: u64 = 12;
/// When they are asked for by name.
const MANY_RANDOM_GRAPHS: u64 = 150;
const TRIALS_PER_THREAD: usize = 8;

/// One case with one tactic for each of its kernels.
struct Trial<'a> {
    name: String,
    case: &'a Case,
    mode: Mode,
    arch: Arch,
    choices: ProfilePlan,
    /// With this the kernels are broken on purpose, and the trial passes if the comparison notices.
    fault: Option<Fault>,
}

struct Warnings(std::sync::Mutex<Vec<String>>);

impl Observer for Warnings {
    fn log(&self, _: Severity, message: &str) {
        if message.starts_with("NVRTC") {
            self.0.lock().expect("no holder panics").push(message.into());
        }
    }

    fn progress(&self, _: &str, _: usize, _: usize) -> Result<()> {
        Ok(())
    }
}

/// All that the case's graph allows, with its own inputs as the opt.
fn profile_of(case: &Case) -> Profile {
    let range = |(port, tensor): (&tk_ir::Port, &Tensor)| {
        let bound = |pick: fn((i64, i64)) -> i64| {
            case.graph
                .ty(port.value)
                .shape
                .iter()
                .map(|size| pick(size.bounds()).min(Symbol::UNBOUNDED) as usize)
                .collect()
        };
        ShapeRange { min: bound(|bounds| bounds.0), opt: tensor.shape().to_vec(), max: bound(|bounds| bounds.1) }
    };
    Profile { inputs: case.graph.inputs().iter().zip(&case.inputs).map(range).collect() }
}

fn lower(case: &Case, mode: Mode, arch: Arch) -> Result<Lowered> {
    let mut lowered =
        Lowered::new(&case.graph, &Options::untuned(mode.precision, Vec::new()), &profile_of(case), arch)?;
    lowered.shares_weights |= case.shares_weights;
    Ok(lowered)
}

/// The first candidates that each bring a family or a setting that none before them had.
fn varied(candidates: Vec<Tactic>, most: usize) -> Vec<Tactic> {
    let mut seen = HashSet::new();
    let mut rest = candidates;
    let features = |tactic: &Tactic| {
        let text = tactic.to_string();
        let family = text.split(' ').next().unwrap_or_default().to_string();
        text.split(' ')
            .filter(|word| !word.starts_with("stages"))
            .map(|word| format!("{family} {word}"))
            .collect::<Vec<_>>()
    };
    let mut picked = Vec::new();
    while picked.len() < most && !rest.is_empty() {
        let novelty = |tactic: &Tactic| {
            if picked.is_empty() {
                1
            } else {
                features(tactic).iter().filter(|feature| !seen.contains(*feature)).count()
            }
        };
        let Some(best) =
            (0..rest.len()).rev().max_by_key(|&at| novelty(&rest[at])).filter(|&at| novelty(&rest[at]) > 0)
        else {
            break;
        };
        seen.extend(features(&rest[best]));
        picked.push(rest.remove(best));
    }
    picked
}

/// For each kernel, the tactic whose turn it is in this round.
fn choose(lowered: &mut Lowered, most: usize, round: usize) -> Result<ProfilePlan> {
    let nested = lowered.nested.iter_mut().map(|(_, inner)| choose(inner, most, round)).collect::<Result<_>>()?;
    let finder = Finder::new(&lowered.program);
    let mut taken = HashSet::new();
    let mut chains = Vec::new();
    // Rounds take turns: chains from the front, chains from the back, and none.
    let count = lowered.program.kernels.len();
    for last in
        (0..count).filter(|_| round % 3 != 2).map(|at| if round.is_multiple_of(3) { at } else { count - 1 - at })
    {
        if let Some((first, _)) = finder.ending_at(last, &lowered.setting(0))
            && !taken.contains(&first)
            && !taken.contains(&last)
        {
            taken.extend([first, last]);
            chains.push(last);
        }
    }
    let mut plan = ProfilePlan { lanes: 4, chains, tactics: Vec::new(), nested };
    lowered.adopt(&plan)?;
    let pick = |(position, kernel)| {
        let tactics =
            varied(families::candidates(kernel, &lowered.setting(0).with_chain(lowered.chain(position))), most);
        tactics[round % tactics.len()].clone()
    };
    plan.tactics = vec![lowered.program.kernels.iter().enumerate().map(pick).collect(); lowered.points.len()];
    Ok(plan)
}

/// `targets` lists each target and precision with the number of tactics to try for a kernel.
fn trials<'a>(cases: &'a [Case], targets: &[(Arch, Mode, usize)], filter: &str) -> Result<Vec<Trial<'a>>> {
    let mut trials = Vec::new();
    for (case, &(arch, mode, most)) in cases.iter().flat_map(|case| targets.iter().map(move |target| (case, target))) {
        let name = format!("{} {} {}", case.name, mode.name, arch.name());
        if !name.contains(filter) || (!case.multiplies() && (mode.name != "fp32" || arch != targets[0].0)) {
            continue;
        }
        let lowered = lower(case, mode, arch)?;
        let rounds = lowered
            .program
            .kernels
            .iter()
            .map(|kernel| varied(families::candidates(kernel, &lowered.setting(0)), most).len());
        for round in 0..rounds.max().unwrap_or(1) {
            trials.push(Trial {
                name: format!("{name} #{round}"),
                case,
                mode,
                arch,
                choices: choose(&mut lower(case, mode, arch)?, most, round)?,
                fault: None,
            });
        }
    }
    Ok(trials)
}

/// A trial of the first case with each fault.
fn broken_trials<'a>(cases: &'a [Case], arch: Arch, filter: &str) -> Result<Vec<Trial<'a>>> {
    let mut broken = Vec::new();
    for fault in Fault::ALL {
        // BF16 has the widest tolerance.
        let mode = Mode { precision: Precision::FP32, ..BF16 };
        let name = format!("a kernel that {} is noticed", fault.description());
        let choices = choose(&mut lower(&cases[0], mode, arch)?, 1, 0)?;
        broken.push(Trial { name, case: &cases[0], mode, arch, choices, fault: Some(fault) });
    }
    broken.retain(|trial| trial.name.contains(filter));
    Ok(broken)
}

impl Trial<'_> {
    /// The work for the host.
    fn prepare(&self, gpu: &Arc<Gpu>) -> Result<(Lowered, Plan)> {
        let (lowered, plan) = self.build()?;
        // The driver compiles PTX as it loads it, and keeps the result. Here that happens on all cores.
        for image in plan.images.values().filter(|_| self.arch.is_ptx()) {
            drop(Module::load(gpu, image));
        }
        Ok((lowered, plan))
    }

    /// Any message from the compiler is a failure: it may have serialized the tensor cores.
    fn build(&self) -> Result<(Lowered, Plan)> {
        let mut lowered = lower(self.case, self.mode, self.arch)?;
        let warnings = Warnings(Default::default());
        tk_ir::ensure!(lowered.host_layers().is_empty(), "a layer would run on the host");
        lowered.adopt(&self.choices)?;
        let sources = lowered.sources(&self.choices)?;
        let all = sources.iter().map(String::as_str).chain([service::SOURCE]);
        let mut images = compiler::compile(self.arch, all, "", &warnings)?;
        for (fault, source) in self.fault.iter().flat_map(|fault| sources.iter().map(move |source| (fault, source))) {
            let broken = compiler::compile(self.arch, [fault.inject(source)?.as_str()], "", &warnings)?;
            images.extend(broken.into_values().map(|image| (compiler::key(source), image)));
        }
        let warnings = warnings.0.into_inner().expect("no holder panics");
        tk_ir::ensure!(warnings.is_empty(), "{}", warnings.join("\n"));
        Ok((lowered, Plan { multiprocessors: self.arch.multiprocessors, profiles: vec![self.choices.clone()], images }))
    }

    /// The worst difference in any output, launched directly and then as a graph at new addresses.
    fn run(&self, gpu: &Arc<Gpu>, (lowered, plan): (Lowered, Plan)) -> Result<Difference> {
        let expected = self.case.expected()?;
        let graph = &self.case.graph;
        let stream = Stream::new(gpu)?;
        let mut session = crate::run::load(gpu, vec![lowered], &plan)?.session(0)?;
        let sizes = graph.bind(&self.case.inputs.iter().map(Tensor::shape).collect::<Vec<_>>())?;
        let upload = |tensor: &Tensor| {
            Memory::new(gpu, tensor.bytes().len())
                .and_then(|memory| memory.write(0, tensor.bytes(), &stream).map(|()| memory))
        };
        let inputs = self.case.inputs.iter().map(upload).collect::<Result<Vec<_>>>()?;
        let addresses: Vec<Address> = inputs.iter().map(|memory| memory.address).collect();
        let mut runs: Vec<_> = (0..3)
            .map(|_| Results { graph, stream: &stream, placed: vec![None; expected.len()], memories: Vec::new() })
            .collect();
        for results in &mut runs {
            // SAFETY: the inputs were uploaded whole, `Results` sizes the outputs, and all outlive the reads below.
            unsafe { session.enqueue(&sizes, &addresses, results, stream.handle, Default::default()) }?;
        }
        let mut worst = Difference::default();
        for (results, (position, want)) in
            runs.iter().flat_map(|results| expected.iter().enumerate().map(move |output| (results, output)))
        {
            let Some((memory, shape)) = &results.placed[position] else {
                return Err(tk_ir::Error::Invalid(format!("output {position} was never placed")).into());
            };
            let got = Tensor::from_bytes(want.dtype(), &shape[..], results.memories[*memory].read(&stream)?)?;
            let difference = compare_above(&got, want, self.case.floor);
            tk_ir::ensure!(
                difference.compared == want.len(),
                "output {position} has another shape, or should hold NaN"
            );
            if difference.error() > worst.error() {
                worst = difference;
            }
        }
        Ok(worst)
    }
}

/// Outputs that start as NaN, so that an element which no kernel wrote shows.
struct Results<'a> {
    graph: &'a Graph,
    stream: &'a Stream,
    placed: Vec<Option<(usize, Vec<usize>)>>,
    memories: Vec<Memory>,
}

impl Outputs for Results<'_> {
    fn place(&mut self, output: usize, shape: &[usize]) -> Result<Address> {
        let bytes = shape.iter().product::<usize>() * self.graph.ty(self.graph.outputs()[output].value).dtype.size();
        let memory = Memory::new(&self.stream.gpu, bytes)?;
        memory.write(0, &vec![0xff; bytes], self.stream)?;
        self.placed[output] = Some((self.memories.len(), shape.to_vec()));
        self.memories.push(memory);
        Ok(self.memories[self.memories.len() - 1].address)
    }
}

/// Each target and precision, with the number of tactics to try for a kernel. `own` is the backend's target.
fn targets(own: Arch, is_brief: bool) -> Vec<(Arch, Mode, usize)> {
    if is_brief {
        return vec![(own, FP16, 2), (own, FP32, 1)];
    }
    let mut targets = vec![(own, FP16, 6), (own, TF32, 2), (own, FP32, 3), (own, BF16, 1)];
    let older = [80, 75].into_iter().filter(|&version| version < own.version && !own.is_ptx());
    targets.extend(older.map(|version| (Arch { version, code: Code::Portable, ..own }, FP16, 3)));
    if own.has_wgmma() {
        // These are the kernels of the later generations.
        targets.push((Arch { code: Code::Portable, ..own }, FP16, 3));
    }
    targets
}

/// Runs the trials whose names contain `filter`, from number `first` on, and reports a line for each. Unless it is
/// brief, it tries more tactics and precisions, and the kernels of other generations through PTX.
pub fn selftest(
    ordinal: usize,
    filter: &str,
    first: usize,
    is_brief: bool,
    report: &mut dyn FnMut(&str),
) -> Result<SelftestOutcome> {
    let (gpu, own) = CudaBackend::open(ordinal)?.into_parts();
    crate::nvrtc::Nvrtc::for_this_machine(own)?;
    let cases = cases::all()?;
    let random = cases::random(if filter.starts_with("random") { MANY_RANDOM_GRAPHS } else { RANDOM_GRAPHS });
    let targets = targets(own, is_brief);
    let mut all = broken_trials(&cases, own, filter)?;
    all.extend(trials(&cases, &targets, filter)?);
    all.extend(trials(&random, &[(own, RANDOM_FP16, 2), (own, RANDOM_FP32, 1)], filter)?);
    let trials = all;
    tk_ir::ensure!(!trials.is_empty(), "no test's name contains {filter:?}");
    let trials = trials.get(first..).unwrap_or_default();
    let pool = tk_engine::thread_pool()?;
    // Otherwise all threads would wait for the one that interprets their case.
    let mut used: Vec<&Case> = trials.iter().map(|trial| trial.case).collect();
    used.dedup_by_key(|case| std::ptr::from_ref(*case));
    pool.install(|| used.par_iter().with_max_len(1).for_each(|case| drop(case.expected())));
    // In batches, so that results come while the rest compile.
    let (sender, batches) = std::sync::mpsc::sync_channel(1);
    let prepare = |trial: &Trial| trial.prepare(&gpu);
    let prepare_batch =
        |batch: &[Trial]| pool.install(|| batch.par_iter().with_max_len(1).map(prepare).collect::<Vec<_>>());
    let mut unprepared = trials.chunks(TRIALS_PER_THREAD * pool.current_num_threads());
    std::thread::scope(|scope| {
        scope.spawn(move || unprepared.try_for_each(|batch| sender.send(prepare_batch(batch)).ok()));
        let outcome = run_trials(&gpu, trials.iter().zip(batches.into_iter().flatten()), report);
        Ok(SelftestOutcome { resume_at: outcome.resume_at.map(|done| first + done), ..outcome })
    })
}

/// Reports a line for each trial, until a kernel faults.
fn run_trials<'a>(
    gpu: &Arc<Gpu>,
    trials: impl Iterator<Item = (&'a Trial<'a>, Result<(Lowered, Plan)>)>,
    report: &mut dyn FnMut(&str),
) -> SelftestOutcome {
    let mut failures = 0;
    for (position, (trial, built)) in trials.enumerate() {
        let tolerance = trial.mode.tolerance.max(trial.case.tolerance);
        let failure = match built.and_then(|built| trial.run(gpu, built)) {
            Ok(difference) if difference.is_within(tolerance) == trial.fault.is_none() => {
                report(&format!("ok      {} (error {:.1e})", trial.name, difference.error()));
                continue;
            }
            Ok(difference) => format!("{difference}, allowed {tolerance:.0e}"),
            Err(error) => error.to_string(),
        };
        failures += 1;
        let tactics: Vec<String> = trial.choices.tactics[0].iter().map(Tactic::to_string).collect();
        report(&format!("FAILED  {}: {failure} [{}]", trial.name, tactics.join("; ")));
        if Stream::new(gpu).and_then(|stream| stream.synchronize()).is_err() {
            return SelftestOutcome { failures, resume_at: Some(position + 1) };
        }
    }
    SelftestOutcome { failures, resume_at: None }
}
