//! Chooses each kernel's tactic: enumerate, rank, compile the best few, check their output, and time them.
//! Two kernels become one chain where that timed faster, or with nothing timed, where the cost models say so.

mod ahead;
mod bench;
mod budget;
mod chain_choice;
mod contest;
mod excerpt;
mod in_model;
mod spills;

use std::collections::{HashMap, HashSet};
use std::sync::Arc;
use std::time::Duration;

use rayon::prelude::*;
use tk_engine::{Observer, Options, Race, Result, Severity, TimingCache, thread_pool};

use crate::chains::Finder;
use crate::driver::Gpu;
use crate::families::{self, Chain, Tactic};
use crate::launch::Launch;
use crate::plan::{Lowered, ProfilePlan};
use crate::service;
use ahead::compile_ahead;
use bench::Bench;
use budget::{Budget, Claim};
use chain_choice::{Ends, best_chains};
use contest::Contest;
pub use spills::compile_without_spills;

/// How many candidates each optimization level times.
const TIMED_AT_LEVEL: [usize; 6] = [1, 4, 8, 10, 32, 64];
/// The levels up to the default one have a [`Budget`].
const BUDGETED_LEVELS: usize = 4;
/// How many more than the fastest it times again in the model, and how much slower than that they may be.
const RUNNERS_UP_AT_LEVEL: [usize; 6] = [0, 0, 0, 3, 6, 10];
const RUNNER_UP_RATIO: f32 = 1.25;
/// How many branches of a model may run side by side.
const DEFAULT_LANES: usize = 8;
const MOST_LANES: usize = 64;
/// The share of its parts' time that a chain must save.
const LEAST_GAIN: f32 = 0.02;
/// Where both can run, a `Tiled` kernel does worse among a model's layers than alone, and a `Wgmma` one does not.
const TILED_HANDICAP: f32 = 1.1;

/// Drops the candidates that would take the build past `most` sources, and gives the launches of the rest.
fn launches_within(contests: &mut [&mut Contest], most: usize) -> Result<Vec<Vec<Launch>>> {
    let launches: Vec<Vec<Launch>> =
        thread_pool()?.install(|| contests.par_iter().map(|contest| contest.launches()).collect());
    let claims = contests.iter().zip(&launches).map(|(contest, own)| Claim {
        weight: contest.weight(),
        candidates: own
            .iter()
            .map(|launch| launch.stages().into_iter().filter_map(Launch::own_source).collect())
            .collect(),
    });
    let timed = budget::afford(&claims.collect::<Vec<_>>(), most, budget::FEWEST_ALTERNATIVES);
    let kept = contests.iter_mut().zip(launches).zip(timed).map(|((contest, launches), ranks)| {
        contest.candidates = ranks.iter().map(|&rank| contest.candidates[rank].clone()).collect();
        launches.into_iter().enumerate().filter(|(rank, _)| ranks.contains(rank)).map(|(_, launch)| launch).collect()
    });
    Ok(kept.collect())
}

fn sources_of(launches: &[Launch]) -> impl Iterator<Item = &str> {
    launches.iter().flat_map(Launch::stages).filter_map(Launch::own_source)
}

/// Times a contest's candidates, and keeps the fastest and its runners-up.
fn race(
    bench: &mut Bench,
    lowered: &Lowered,
    contest: &mut Contest,
    launches: &[Launch],
    runners_up: usize,
    observer: &dyn Observer,
) -> Result<()> {
    let name = &contest.kernel.name;
    let candidates = &contest.candidates;
    // The others must agree with the general family, if it takes part.
    let is_general = |tactic: &Tactic| matches!(tactic, Tactic::Tiled(config) if config.is_plain());
    let reference = candidates.iter().position(is_general).unwrap_or(0);
    let times = bench.race(&lowered.program, contest.kernel, contest.setting.sizes, launches, reference)?;
    for (tactic, time) in candidates.iter().zip(&times) {
        match time {
            Some(time) => observer.log(Severity::Verbose, &format!("{name}: {time:.2} us with {tactic}")),
            None => observer
                .log(Severity::Warning, &format!("{name}: {tactic} disagrees with the other kernels and is not used")),
        }
    }
    let finished = |(tactic, microseconds): (&Tactic, &Option<f32>)| {
        Some((tactic.to_string(), Duration::try_from_secs_f32((*microseconds)? / 1e6).ok()?))
    };
    let finishers = candidates.iter().zip(&times).filter_map(finished).collect();
    observer.timed(Race { key: contest.key.clone(), layer: name.clone(), times: finishers });
    let timed = times.iter().enumerate().filter_map(|(candidate, time)| Some((candidate, (*time)?)));
    let has_wgmma = candidates.iter().any(|tactic| matches!(tactic, Tactic::Wgmma(_)));
    let in_a_model = |&(candidate, time): &(usize, f32)| match candidates[candidate] {
        Tactic::Tiled(_) if has_wgmma => time * TILED_HANDICAP,
        _ => time,
    };
    let mut ranking: Vec<(usize, f32)> = timed.collect();
    ranking.sort_by(|a, b| in_a_model(a).total_cmp(&in_a_model(b)));
    let (fastest, time) = ranking.first().copied().unwrap_or((reference, f32::MAX));
    let close = ranking.iter().skip(1).filter(|(_, own)| *own < time * RUNNER_UP_RATIO).take(runners_up);
    let kept: Vec<usize> = [fastest].into_iter().chain(close.map(|&(candidate, _)| candidate)).collect();
    contest.settle(&kept, time);
    Ok(())
}

/// Compiles and times the candidates of each contest, and settles it.
fn time(
    lowered: &Lowered,
    gpu: &Arc<Gpu>,
    contests: &mut [&mut Contest],
    level: usize,
    budget: Budget,
    observer: &dyn Observer,
) -> Result<()> {
    let launches = launches_within(contests, budget.sources)?;
    let sources = [service::SOURCE].into_iter().chain(launches.iter().flat_map(|own| sources_of(own)));
    let total = contests.len();
    compile_ahead(lowered.arch, sources, observer, |mut arrivals| {
        let mut bench = Bench::new(gpu, lowered.arch, arrivals.take([service::SOURCE], &|_, _| Ok(()))?)?;
        for (done, (contest, launches)) in contests.iter_mut().zip(&launches).enumerate() {
            bench.add(arrivals.take(sources_of(launches), &|_, _| Ok(()))?)?;
            race(&mut bench, lowered, contest, launches, RUNNERS_UP_AT_LEVEL[level], observer)?;
            observer.progress("Timing kernels", done + 1, total)?;
        }
        Ok(())
    })
}

/// The contests of the kernels and of the chains, at one of the points (sets of sizes) that a profile is tuned for.
/// They are positions in the list of distinct contests.
struct Point {
    kernels: Vec<usize>,
    chains: Vec<usize>,
}

/// The distinct contests, and which of them each point needs.
fn list_contests<'a>(lowered: &'a Lowered, chains: &'a [Chain]) -> (Vec<Contest<'a>>, Vec<Point>) {
    let mut contests: Vec<Contest> = Vec::new();
    let mut by_key = HashMap::new();
    let mut position_of = |contest: Contest<'a>| {
        let position = *by_key.entry(contest.key.clone()).or_insert_with(|| {
            contests.push(contest);
            contests.len() - 1
        });
        contests[position].layers += 1;
        position
    };
    let mut points = Vec::new();
    for point in 0..lowered.points.len() {
        let setting = lowered.setting(point);
        let of_kernels = lowered.program.kernels.iter().map(|kernel| Contest::new(kernel, setting));
        let of_chains = chains.iter().map(|chain| Contest::new(&chain.whole, setting.with_chain(Some(chain))));
        points.push(Point {
            kernels: of_kernels.map(&mut position_of).collect(),
            chains: of_chains.map(&mut position_of).collect(),
        });
    }
    (contests, points)
}

/// The chains that timed faster than their parts, as positions in `ends`.
fn winning_chains(ends: &[Ends], contests: &[Contest], points: &[Point]) -> Vec<usize> {
    let time_of = |contest: usize| contests[contest].microseconds;
    let total_at = |point: &Point| point.kernels.iter().copied().filter_map(time_of).sum();
    let totals: Vec<f32> = points.iter().map(total_at).collect();
    // A saving is a share of the whole run, so that every point counts alike.
    let saving = |chain: usize| {
        let Ends { first, last } = ends[chain];
        let share = |(point, total): (&Point, &f32)| {
            let apart = time_of(point.kernels[first])? + time_of(point.kernels[last])?;
            let together = time_of(point.chains[chain])?;
            Some((apart * (1.0 - LEAST_GAIN) - together) / total)
        };
        points.iter().zip(&totals).map(share).sum()
    };
    best_chains(ends, saving)
}

/// The chains that the cost models favour at the sizes of the first point, as positions in `ends`.
fn likely_chains(
    lowered: &Lowered,
    ends: &[Ends],
    chains: &[Chain],
    contests: &[Contest],
    points: &[Point],
) -> Result<Vec<usize>> {
    let point = &points[0];
    let distinct: HashMap<usize, &Chain> = point.chains.iter().copied().zip(chains).collect();
    let estimate = |(contest, chain)| (contest, families::estimated_saving(chain, &lowered.setting(0)));
    let savings: HashMap<usize, Option<f64>> =
        thread_pool()?.install(|| distinct.into_par_iter().map(estimate).collect());
    let runs_at_all_points = |chain: usize| points.iter().all(|own| !contests[own.chains[chain]].candidates.is_empty());
    Ok(best_chains(ends, |chain| Some(savings[&point.chains[chain]].filter(|_| runs_at_all_points(chain))? as f32)))
}

/// Without a GPU, what the timing cache lacks gets its best guess.
pub fn tune(
    lowered: &Lowered,
    gpu: Option<&Arc<Gpu>>,
    options: &Options,
    timings: &mut TimingCache,
    observer: &dyn Observer,
) -> Result<ProfilePlan> {
    let finder = Finder::new(&lowered.program);
    let mut chains = Vec::new();
    let mut ends = Vec::new();
    for last in 0..lowered.program.kernels.len() {
        if let Some((first, chain)) = finder.ending_at(last, &lowered.setting(0)) {
            chains.push(chain);
            ends.push(Ends { first, last });
        }
    }
    let (mut contests, points) = list_contests(lowered, &chains);

    let mut in_chains = HashSet::new();
    for point in &points {
        in_chains.extend(point.chains.iter().copied());
        in_chains.extend(ends.iter().flat_map(|ends| [point.kernels[ends.first], point.kernels[ends.last]]));
    }
    let level = usize::from(options.optimization_level).min(TIMED_AT_LEVEL.len() - 1);
    thread_pool()?.install(|| {
        contests.par_iter_mut().enumerate().try_for_each(|(position, contest)| {
            let most = if lowered.can_time(contest.kernel) { TIMED_AT_LEVEL[level] } else { 1 };
            contest.enumerate(timings, most, in_chains.contains(&position))
        })
    })?;
    let mut untimed: Vec<&mut Contest> = contests.iter_mut().filter(|contest| contest.needs_timing).collect();
    let budget = if level < BUDGETED_LEVELS { Budget::of(untimed.len(), points.len()) } else { Budget::AMPLE };
    if let Some(gpu) = gpu.filter(|_| !untimed.is_empty()) {
        time(lowered, gpu, &mut untimed, level, budget, observer)?;
    }

    let is_timed = |point: &Point| point.chains.iter().any(|&chain| contests[chain].microseconds.is_some());
    let chosen = match points.iter().any(is_timed) {
        true => winning_chains(&ends, &contests, &points),
        false => likely_chains(lowered, &ends, &chains, &contests, &points)?,
    };
    let contests_at = |point: &Point| -> Vec<usize> {
        // A chain takes the place of its last kernel, and its first goes.
        let mut launches: Vec<Option<usize>> = point.kernels.iter().copied().map(Some).collect();
        for &chain in &chosen {
            launches[ends[chain].first] = None;
            launches[ends[chain].last] = Some(point.chains[chain]);
        }
        launches.into_iter().flatten().collect()
    };
    let by_point: Vec<Vec<usize>> = points.iter().map(contests_at).collect();
    let nested =
        lowered.nested.iter().map(|(_, inner)| tune(inner, gpu, options, timings, observer)).collect::<Result<_>>()?;
    let mut plan = ProfilePlan {
        lanes: options.max_aux_streams.map_or(DEFAULT_LANES, |aux| (aux as usize).min(MOST_LANES - 1) + 1),
        chains: chosen.iter().map(|&chain| ends[chain].last).collect(),
        tactics: Vec::new(),
        nested,
    };
    if let Some(gpu) =
        gpu.filter(|_| contests.iter().any(|contest| contest.candidates.len() > 1 && contest.needs_timing))
    {
        let mut joined = lowered.clone();
        joined.adopt(&plan)?;
        for (point, own) in by_point.iter().enumerate() {
            let model = in_model::Model { lowered: &joined, point, lanes: plan.lanes, contests: own };
            in_model::rematch(&model, gpu, &mut contests, budget.rematches, observer)?;
        }
    }
    timings.extend(contests.iter().filter(|contest| contest.needs_timing).filter_map(Contest::cache_entry));
    let winner = |&contest: &usize| contests[contest].candidates[0].clone();
    plan.tactics = by_point.iter().map(|own| own.iter().map(winner).collect()).collect();
    Ok(plan)
}
