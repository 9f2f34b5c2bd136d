//! Chooses each kernel's tactic: enumerate, rank, compile the best few, check their output, and time them.
//! Two kernels become one chain where that timed faster.

mod bench;
mod problem;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use rayon::prelude::*;
use tk_engine::{Observer, Options, Result, Severity, TimingCache};

use crate::chains::{Chain, Finder};
use crate::driver::Gpu;
use crate::families::Tactic;
use crate::launch::Launch;
use crate::plan::{Lowered, ProfilePlan};
use crate::{compiler, service};
use bench::Bench;
use problem::Problem;

/// How many candidates each optimization level times.
const TIMED: [usize; 6] = [1, 4, 8, 16, 32, 64];
const DEFAULT_LANES: usize = 8;
/// The share of its parts' time that a chain must save.
const LEAST_GAIN: f32 = 0.02;

fn time(lowered: &Lowered, gpu: &Arc<Gpu>, problems: &mut [&mut Problem], observer: &dyn Observer) -> Result<()> {
    let launches: Vec<Vec<Launch>> = problems.par_iter().map(|problem| problem.launches()).collect();
    let sources = launches.iter().flatten().filter_map(Launch::own_source).chain([service::SOURCE]);
    let mut bench =
        Bench::new(gpu, lowered.arch, compiler::compile(lowered.arch, sources, "Compiling candidates", observer)?)?;
    let total = problems.len();
    for (done, (problem, launches)) in problems.iter_mut().zip(&launches).enumerate() {
        let (name, candidates) = (&problem.kernel.name, &problem.candidates);
        let reference = candidates.iter().position(|tactic| matches!(tactic, Tactic::Tiled(_))).unwrap_or(0);
        let times = bench.race(&lowered.program, problem.kernel, problem.setting.sizes, launches, reference)?;
        for (tactic, time) in candidates.iter().zip(&times) {
            match time {
                Some(time) => observer.log(Severity::Verbose, &format!("{name}: {time:.2} us with {tactic}")),
                None => observer.log(
                    Severity::Warning,
                    &format!("{name}: {tactic} disagrees with the other kernels and is not used"),
                ),
            }
        }
        let timed = times.iter().enumerate().filter_map(|(candidate, time)| Some((candidate, (*time)?)));
        let (fastest, time) = timed.min_by(|a, b| a.1.total_cmp(&b.1)).unwrap_or((reference, f32::MAX));
        problem.settle(fastest, time);
        observer.progress("Timing kernels", done + 1, total)?;
    }
    Ok(())
}

/// The chains that save the most, of which no two share a kernel. `gain` is the share of time that one saves.
fn best_chains(chains: &[(usize, usize, Chain)], gain: impl Fn(usize) -> Option<f32>) -> Vec<usize> {
    let mut worthwhile: Vec<(usize, f32)> =
        (0..chains.len()).filter_map(|at| Some((at, gain(at).filter(|&gain| gain >= LEAST_GAIN)?))).collect();
    worthwhile.sort_by(|a, b| b.1.total_cmp(&a.1));
    let mut taken = HashSet::new();
    worthwhile.retain(|&(at, _)| {
        let (first, last, _) = chains[at];
        !taken.contains(&first) && !taken.contains(&last) && taken.insert(first) && taken.insert(last)
    });
    worthwhile.into_iter().map(|(at, _)| at).collect()
}

pub fn tune(
    lowered: &Lowered,
    gpu: Option<&Arc<Gpu>>,
    options: &Options,
    timings: &mut TimingCache,
    observer: &dyn Observer,
) -> Result<ProfilePlan> {
    let (kernels, finder) = (&lowered.program.kernels, Finder::new(&lowered.program));
    let chain_at = |last: usize| finder.ending_at(last, &lowered.setting(0)).map(|(first, chain)| (first, last, chain));
    let chains: Vec<(usize, usize, Chain)> = (0..kernels.len()).filter_map(chain_at).collect();
    let (mut problems, mut by_key) = (Vec::new(), HashMap::new());
    // For each point: the problem of each kernel, and then of each chain.
    let mut tables: Vec<Vec<usize>> = Vec::new();
    for point in 0..lowered.points.len() {
        let singles = kernels.iter().map(|kernel| Problem::new(kernel, lowered.setting(point)));
        let pairs =
            chains.iter().map(|(.., chain)| Problem::new(&chain.whole, lowered.setting(point).with_chain(Some(chain))));

        let numbered = singles.chain(pairs).map(|problem| {
            *by_key.entry(problem.key.clone()).or_insert_with(|| {
                problems.push(problem);
                problems.len() - 1
            })
        });
        tables.push(numbered.collect());
    }
    let timed = TIMED[usize::from(options.optimization_level).min(TIMED.len() - 1)];
    problems
        .par_iter_mut()
        .for_each(|problem| problem.enumerate(timings, if lowered.can_time(problem.kernel) { timed } else { 1 }));
    let mut open: Vec<&mut Problem> = problems.iter_mut().filter(|problem| problem.candidates.len() > 1).collect();
    if let Some(gpu) = gpu.filter(|_| !open.is_empty()) {
        time(lowered, gpu, &mut open, observer)?;
        timings.extend(open.iter().filter_map(|problem| problem.cache_entry()));
    }

    let gain = |at: usize| {
        let share = |table: &Vec<usize>| {
            let [first, last, both] =
                [chains[at].0, chains[at].1, kernels.len() + at].map(|slot| problems[table[slot]].microseconds);
            Some((1.0 - both? / (first? + last?)) / tables.len() as f32)
        };
        tables.iter().map(share).sum()
    };
    let (mut slots, mut ends): (Vec<Option<usize>>, _) = ((0..kernels.len()).map(Some).collect(), Vec::new());
    for at in best_chains(&chains, gain) {
        (slots[chains[at].0], slots[chains[at].1]) = (None, Some(kernels.len() + at));
        ends.push(chains[at].1);
    }
    let tactics = tables
        .iter()
        .map(|table| slots.iter().flatten().map(|&slot| problems[table[slot]].candidates[0].clone()).collect())
        .collect();
    let nested =
        lowered.nested.iter().map(|(_, inner)| tune(inner, gpu, options, timings, observer)).collect::<Result<_>>()?;
    let lanes = options.max_aux_streams.map_or(DEFAULT_LANES, |aux| aux.min(63) as usize + 1);
    Ok(ProfilePlan { lanes, chains: ends, tactics, nested })
}
