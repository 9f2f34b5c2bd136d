//! Chooses each kernel's tactic: enumerate, rank, compile the best few, check their output, and time them.

mod bench;

use std::collections::HashMap;
use std::sync::Arc;

use rayon::prelude::*;
use tk_engine::{Observer, Options, Result, Severity, TimingCache};
use tk_ir::Dim;
use tk_passes::{Home, Kernel, View};

use crate::driver::Gpu;
use crate::families::{self, Setting, Tactic};
use crate::launch::Launch;
use crate::plan::{Lowered, ProfilePlan};
use crate::{compiler, service};
pub use bench::Bench;

/// How many candidates each optimization level times.
const TIMED: [usize; 6] = [1, 4, 8, 16, 32, 64];
/// A kernel that moves less takes as long as a launch, whatever its tactic.
const FEWEST_TIMED_BYTES: usize = 16 << 10;
const DEFAULT_LANES: usize = 8;

/// One or more kernels that differ only in where their tensors lie.
struct Problem<'a> {
    key: String,
    kernel: &'a Kernel,
    point: usize,
    /// The choice is the first.
    candidates: Vec<Tactic>,
}

/// Everything that a kernel's speed and its candidates depend on, as a key of the timing cache.
fn cache_key(kernel: &Kernel, setting: &Setting) -> String {
    let describe = |view: &View| {
        let constant = matches!(setting.buffers[view.buffer.0].home, Home::Constant(_));
        let alignment = (0..4).rev().find(|power| view.offset.proves_multiple(1 << power));
        let shape: Vec<usize> = view.shape.iter().map(|size: &Dim| setting.size(size)).collect();
        format!(
            "{} {} {constant} {alignment:?} {shape:?} {:?} {:?}",
            view.dtype, view.logical, view.shape, view.strides
        )
    };
    let views: Vec<String> = kernel.reads().chain(&kernel.outputs).map(describe).collect();
    let epilogue = kernel.epilogue.as_ref().map(|epilogue| &epilogue.expr);
    let text =
        format!("{:?} {:?} {epilogue:?} {views:?} {}", kernel.op, setting.arithmetic(kernel), setting.long_positions);
    format!(
        "{}x{}/{}",
        setting.arch.name(),
        setting.arch.multiprocessors,
        &blake3::hash(text.as_bytes()).to_hex()[..24]
    )
}

/// Leaves each problem with its fastest right candidate first.
fn time(lowered: &Lowered, gpu: &Arc<Gpu>, problems: &mut [&mut Problem], observer: &dyn Observer) -> Result<()> {
    let emit = |problem: &&mut Problem| {
        let setting = lowered.setting(problem.point);
        let launch = |tactic| {
            families::emit(problem.kernel, tactic, &setting, setting.general_source())
                .expect("a candidate can be emitted")
        };
        problem.candidates.iter().map(launch).collect()
    };
    let launches: Vec<Vec<Launch>> = problems.par_iter().map(emit).collect();
    let sources = launches.iter().flatten().map(|launch| launch.source.as_str()).chain([service::SOURCE]);
    let mut bench =
        Bench::new(gpu, lowered.arch, compiler::compile(lowered.arch, sources, "Compiling candidates", observer)?)?;
    let total = problems.len();
    for (done, (problem, launches)) in problems.iter_mut().zip(&launches).enumerate() {
        let reference = problem.candidates.iter().position(|tactic| matches!(tactic, Tactic::Tiled(_))).unwrap_or(0);
        let times =
            bench.race(&lowered.program, problem.kernel, &lowered.points[problem.point], launches, reference)?;
        for (tactic, time) in problem.candidates.iter().zip(&times) {
            match time {
                Some(time) => {
                    observer.log(Severity::Verbose, &format!("{}: {time:.2} us with {tactic}", problem.kernel.name))
                }
                None => observer.log(
                    Severity::Warning,
                    &format!("{}: {tactic} disagrees with the other kernels and is not used", problem.kernel.name),
                ),
            }
        }
        let fastest =
            (0..times.len()).min_by(|&a, &b| times[a].unwrap_or(f32::MAX).total_cmp(&times[b].unwrap_or(f32::MAX)));
        problem.candidates.swap(0, fastest.unwrap_or(reference));
        observer.progress("Timing kernels", done + 1, total)?;
    }
    Ok(())
}

pub fn tune(
    lowered: &Lowered,
    gpu: Option<&Arc<Gpu>>,
    options: &Options,
    timings: &mut TimingCache,
    observer: &dyn Observer,
) -> Result<ProfilePlan> {
    let (mut problems, mut by_key) = (Vec::new(), HashMap::new());
    let mut problem_of = |point: usize, kernel| {
        *by_key.entry(cache_key(kernel, &lowered.setting(point))).or_insert_with_key(|key| {
            problems.push(Problem { key: key.clone(), kernel, point, candidates: Vec::new() });
            problems.len() - 1
        })
    };
    let kernels = &lowered.program.kernels;
    let chosen: Vec<Vec<usize>> = (0..lowered.points.len())
        .map(|point| kernels.iter().map(|kernel| problem_of(point, kernel)).collect())
        .collect();
    let timed = TIMED[usize::from(options.optimization_level).min(TIMED.len() - 1)];
    problems.par_iter_mut().for_each(|problem| {
        let all = families::candidates(problem.kernel, &lowered.setting(problem.point));
        let cached = timings.get(&problem.key).and_then(|text| all.iter().find(|tactic| tactic.to_string() == *text));
        let (kernel, setting) = (problem.kernel, lowered.setting(problem.point));
        let runs = lowered.can_time(kernel)
            && setting.size(&kernel.flops()) > 0
            && setting.size(&kernel.bytes()) >= FEWEST_TIMED_BYTES;
        problem.candidates = cached
            .map_or_else(|| all[..all.len().min(if runs { timed } else { 1 })].to_vec(), |tactic| vec![tactic.clone()]);
    });
    let mut open: Vec<&mut Problem> = problems.iter_mut().filter(|problem| problem.candidates.len() > 1).collect();
    if let Some(gpu) = gpu.filter(|_| !open.is_empty()) {
        time(lowered, gpu, &mut open, observer)?;
        timings.extend(open.iter().map(|problem| (problem.key.clone(), problem.candidates[0].to_string())));
    }
    let tactics = chosen
        .iter()
        .map(|point| point.iter().map(|&problem| problems[problem].candidates[0].clone()).collect())
        .collect();
    let nested =
        lowered.nested.iter().map(|(_, inner)| tune(inner, gpu, options, timings, observer)).collect::<Result<_>>()?;
    Ok(ProfilePlan {
        lanes: options.max_aux_streams.map_or(DEFAULT_LANES, |aux| aux.min(63) as usize + 1),
        tactics,
        nested,
    })
}
