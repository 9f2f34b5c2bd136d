//! Chooses each kernel's tactic: enumerate, rank, compile the best few, check their output, and time them.
//! Two kernels become one chain where that timed faster.

mod bench;
mod problem;

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::Arc;

use rayon::prelude::*;
use tk_engine::{Observer, Options, Result, Severity, TimingCache, thread_pool};

use crate::chains::Finder;
use crate::driver::Gpu;
use crate::families::{Chain, Tactic};
use crate::launch::Launch;
use crate::plan::{Lowered, ProfilePlan};
use crate::{compiler, service};
use bench::Bench;
use problem::Problem;

/// How many candidates each optimization level times.
const TIMED: [usize; 6] = [1, 4, 8, 12, 32, 64];
const DEFAULT_LANES: usize = 8;
/// The share of its parts' time that a chain must save.
const LEAST_GAIN: f32 = 0.02;

fn time(lowered: &Lowered, gpu: &Arc<Gpu>, problems: &mut [&mut Problem], observer: &dyn Observer) -> Result<()> {
    let launches: Vec<Vec<Launch>> =
        thread_pool()?.install(|| problems.par_iter().map(|problem| problem.launches()).collect());
    let sources =
        launches.iter().flatten().flat_map(Launch::stages).filter_map(Launch::own_source).chain([service::SOURCE]);
    let mut bench =
        Bench::new(gpu, lowered.arch, compiler::compile(lowered.arch, sources, "Compiling candidates", observer)?)?;
    let total = problems.len();
    for (done, (problem, launches)) in problems.iter_mut().zip(&launches).enumerate() {
        let name = &problem.kernel.name;
        let candidates = &problem.candidates;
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

/// The chains that together save the most, of which no two share a kernel. They come in the order of their last
/// kernels, and a kernel ends at most one, so they form trees.
fn best_chains(ends: &[(usize, usize)], saving: impl Fn(usize) -> Option<f32>) -> Vec<usize> {
    // By first kernel: its best chain, and what that saves beyond the chains that it rules out.
    let mut best: BTreeMap<usize, (usize, f32)> = BTreeMap::new();
    for (at, &(first, last)) in ends.iter().enumerate().rev() {
        let [own, later] = [first, last].map(|kernel| best.get(&kernel).map_or(0.0, |&(_, net)| net));
        best.extend(saving(at).filter(|saving| saving - later > own).map(|saving| (first, (at, saving - later))));
    }
    let mut taken = HashSet::new();
    best.into_iter()
        .filter(|&(first, (at, _))| !taken.contains(&first) && taken.insert(ends[at].1))
        .map(|(_, (at, _))| at)
        .collect()
}

pub fn tune(
    lowered: &Lowered,
    gpu: Option<&Arc<Gpu>>,
    options: &Options,
    timings: &mut TimingCache,
    observer: &dyn Observer,
) -> Result<ProfilePlan> {
    let kernels = &lowered.program.kernels;
    let finder = Finder::new(&lowered.program);
    let chain_at = |last: usize| finder.ending_at(last, &lowered.setting(0)).map(|(first, chain)| (first, last, chain));
    let chains: Vec<(usize, usize, Chain)> = (0..kernels.len()).filter_map(chain_at).collect();
    let mut problems = Vec::new();
    let mut by_key = HashMap::new();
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
    let chain_slots = chains.iter().enumerate().flat_map(|(at, chain)| [chain.0, chain.1, kernels.len() + at]);
    let in_chains: HashSet<usize> = chain_slots.flat_map(|slot| tables.iter().map(move |table| table[slot])).collect();
    thread_pool()?.install(|| {
        problems.par_iter_mut().enumerate().for_each(|(at, problem)| {
            problem.enumerate(
                timings,
                if lowered.can_time(problem.kernel) { timed } else { 1 },
                in_chains.contains(&at),
            )
        });
    });
    let mut open: Vec<&mut Problem> = problems.iter_mut().filter(|problem| problem.is_open).collect();
    if let Some(gpu) = gpu.filter(|_| !open.is_empty()) {
        time(lowered, gpu, &mut open, observer)?;
        timings.extend(open.iter().filter_map(|problem| problem.cache_entry()));
    }

    let time_of = |table: &[usize], slot: usize| problems[table[slot]].microseconds;
    let totals: Vec<f32> =
        tables.iter().map(|table| (0..kernels.len()).filter_map(|slot| time_of(table, slot)).sum()).collect();
    // As a share of the whole run, so that every point counts alike.
    let saving = |at: usize| {
        let share = |(table, total): (&Vec<usize>, &f32)| {
            let [first, last, both] = [chains[at].0, chains[at].1, kernels.len() + at].map(|slot| time_of(table, slot));
            Some(((first? + last?) * (1.0 - LEAST_GAIN) - both?) / total)
        };
        tables.iter().zip(&totals).map(share).sum()
    };
    let mut slots: Vec<Option<usize>> = (0..kernels.len()).map(Some).collect();
    let mut ends = Vec::new();
    for at in best_chains(&chains.iter().map(|chain| (chain.0, chain.1)).collect::<Vec<_>>(), saving) {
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

#[cfg(test)]
mod tests {
    use super::best_chains;

    #[test]
    fn two_lesser_chains_beat_the_one_between_them() {
        let ends = [(0, 1), (1, 2), (2, 3), (3, 4)];
        assert_eq!(best_chains(&ends, |at| [Some(2.0), Some(3.0), Some(2.0), None][at]), [0, 2]);
        assert_eq!(best_chains(&ends, |at| Some([2.0, 5.0, 2.0, -1.0][at])), [1]);
    }

    #[test]
    fn a_kernel_starts_only_its_best_chain() {
        assert_eq!(best_chains(&[(0, 1), (0, 2)], |at| Some([2.0, 1.0][at])), [0]);
    }
}
