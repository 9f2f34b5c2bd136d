//! Times the best few tactics of the heaviest layers again, each among its neighbours in the model.
//!
//! Alone, a kernel finds its weights and its output in L2, has every SM, and follows a copy of itself. In the model it
//! shares L2 and the SMs with other branches, and its shared memory decides how early the next kernel can start.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::sync::Arc;

use rayon::prelude::*;
use tk_engine::{Observer, Result, Severity, thread_pool};

use super::ahead::{Arrivals, compile_ahead};
use super::bench::Bench;
use super::contest::Contest;
use super::excerpt::{Choices, Excerpt};
use crate::driver::Gpu;
use crate::launch::Launch;
use crate::plan::Lowered;
use crate::schedule::Schedule;
use crate::service;

/// The model is timed in excerpts of about this length, with a few more kernels on either side.
const EXCERPT_MICROSECONDS: f32 = 300.0;
const MARGIN_KERNELS: usize = 2;
/// A longer kernel hardly notices its neighbours.
const LONGEST_MICROSECONDS: f32 = 1000.0;
/// Each rematch compiles more kernels, so only those with this share of the run get one.
const LEAST_SHARE: f32 = 0.01;
/// The share of its layers' time that a runner-up must save.
const LEAST_GAIN: f32 = 0.005;

/// A program at one of its points, with its chains joined.
pub struct Model<'a> {
    pub lowered: &'a Lowered,
    pub point: usize,
    pub lanes: usize,
    /// The position of each kernel's contest.
    pub contests: &'a [usize],
}

/// Cuts the kernels into consecutive ranges of about [`EXCERPT_MICROSECONDS`].
fn cut(microseconds: &[f32]) -> Vec<Range<usize>> {
    let total: f32 = microseconds.iter().sum();
    let length = total / (total / EXCERPT_MICROSECONDS).round().max(1.0);
    let mut ranges = Vec::new();
    let mut start = 0;
    let mut elapsed = 0.0;
    for (position, time) in microseconds.iter().enumerate() {
        elapsed += time;
        if elapsed > length || position + 1 == microseconds.len() {
            ranges.push(start..position + 1);
            start = position + 1;
            elapsed = 0.0;
        }
    }
    ranges
}

/// The `most` contests that get a rematch, heaviest first, by the kernels among which they do.
fn list_rematches(model: &Model, contests: &[Contest], most: usize) -> Vec<(Range<usize>, Vec<usize>)> {
    let time_of = |contest: usize| contests[contest].microseconds.unwrap_or(0.0);
    let microseconds: Vec<f32> = model.contests.iter().map(|&contest| time_of(contest)).collect();
    let total: f32 = microseconds.iter().sum();
    let mut totals: BTreeMap<usize, f32> = BTreeMap::new();
    for &contest in model.contests {
        *totals.entry(contest).or_default() += time_of(contest);
    }
    let is_open = |contest: usize| contests[contest].candidates.len() > 1 && time_of(contest) < LONGEST_MICROSECONDS;
    let mut heaviest: Vec<usize> =
        totals.keys().copied().filter(|&contest| is_open(contest) && totals[&contest] >= LEAST_SHARE * total).collect();
    heaviest.sort_by(|a, b| totals[b].total_cmp(&totals[a]));
    heaviest.truncate(most);

    let ranges = cut(&microseconds);
    let mut by_range: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
    for contest in heaviest {
        let layers_in = |&at: &usize| model.contests[ranges[at].clone()].iter().filter(|&&own| own == contest).count();
        let fullest = (0..ranges.len()).rev().max_by_key(layers_in).expect("a contest has a layer");
        by_range.entry(fullest).or_default().push(contest);
    }
    let with_margins = |range: &Range<usize>| {
        range.start.saturating_sub(MARGIN_KERNELS)..(range.end + MARGIN_KERNELS).min(microseconds.len())
    };
    by_range.into_iter().map(|(at, contests)| (with_margins(&ranges[at]), contests)).collect()
}

/// For each rank, every kernel's launch. A contest in `open` has its candidate of that rank, and any other its winner.
fn launches_by_rank(model: &Model, contests: &[Contest], open: &BTreeSet<usize>) -> Result<Vec<Vec<Option<Launch>>>> {
    let ranks = open.iter().map(|&contest| contests[contest].candidates.len()).max().unwrap_or(0);
    let emit = |rank: usize| {
        let tactic = |contest: &usize| {
            let candidates = &contests[*contest].candidates;
            candidates.get(rank).filter(|_| open.contains(contest)).unwrap_or(&candidates[0]).clone()
        };
        model.lowered.emit_at(model.point, &model.contests.iter().map(tactic).collect::<Vec<_>>())
    };
    thread_pool()?.install(|| (0..ranks).into_par_iter().map(emit).collect())
}

/// For some of a contest's candidates, the microseconds that a layer loses with each, against the first of them.
type Losses<'a> = &'a mut dyn FnMut(&[usize]) -> Result<Vec<f32>>;

/// The rank of the winner among `count`. Two graphs of the same kernels differ by chance, so a runner-up must save
/// `least_gain` twice. `report` gets each runner-up's loss.
fn decide(count: usize, least_gain: f32, losses: Losses, report: &dyn Fn(usize, f32)) -> Result<usize> {
    let ranks: Vec<usize> = (0..count).collect();
    let first = losses(&ranks)?;
    ranks[1..].iter().for_each(|&rank| report(rank, first[rank]));
    let gainers = ranks.into_iter().filter(|&rank| -first[rank] > least_gain);
    let Some(best) = gainers.min_by(|&a, &b| first[a].total_cmp(&first[b])) else { return Ok(0) };
    let gain = losses(&[best, 0])?[1];
    report(best, -gain);
    Ok(if gain > least_gain { best } else { 0 })
}

fn sources_in<'a>(choices: &Choices<'a>) -> Vec<&'a str> {
    let stages = choices.iter().flat_map(|(_, own)| own).flat_map(|launch| launch.stages());
    stages.filter_map(Launch::own_source).collect()
}

/// Puts first, in `most` of the contests that have runners-up, the candidate with which the model is fastest.
pub fn rematch(
    model: &Model,
    gpu: &Arc<Gpu>,
    contests: &mut [Contest],
    most: usize,
    observer: &dyn Observer,
) -> Result<()> {
    let Model { lowered, contests: contest_of, .. } = *model;
    let rematches = list_rematches(model, contests, most);
    let open: BTreeSet<usize> = rematches.iter().flat_map(|(_, contests)| contests).copied().collect();
    if open.is_empty() || contest_of.len() == 1 {
        return Ok(());
    }
    let launches = launches_by_rank(model, contests, &open)?;
    // For each kernel that an excerpt can run, its launch with each candidate.
    let choices_in = |kernels: &Range<usize>| {
        let choices = |position: usize| {
            let contest = contest_of[position];
            let ranks = if open.contains(&contest) { contests[contest].candidates.len() } else { 1 };
            let own: Option<Vec<&Launch>> = launches[..ranks].iter().map(|all| all[position].as_ref()).collect();
            Some((position, own?))
        };
        kernels.clone().filter(|&position| Excerpt::can_run(lowered, position)).filter_map(choices).collect()
    };
    let choices: Vec<Choices> = rematches.iter().map(|(kernels, _)| choices_in(kernels)).collect();
    let needed: Vec<&str> = [service::SOURCE].into_iter().chain(choices.iter().flat_map(sources_in)).collect();
    // The other layers' winners fill the kernel cache while the GPU is busy.
    let settled = launches[0].iter().flatten().flat_map(Launch::stages).filter_map(Launch::own_source);
    let winners = compile_ahead(lowered.arch, needed.into_iter().chain(settled), observer, |arrivals| {
        let excerpts = rematches.iter().map(|(_, in_excerpt)| &in_excerpt[..]).zip(choices).collect();
        race_excerpts(model, gpu, arrivals, contests, excerpts, observer)
    })?;
    for (contest, rank) in winners {
        contests[contest].crown(rank);
    }
    Ok(())
}

/// The rank of the winner of each contest. An excerpt comes with the contests that it decides.
fn race_excerpts(
    model: &Model,
    gpu: &Arc<Gpu>,
    mut arrivals: Arrivals,
    contests: &[Contest],
    excerpts: Vec<(&[usize], Choices)>,
    observer: &dyn Observer,
) -> Result<BTreeMap<usize, usize>> {
    let Model { lowered, point, lanes, contests: contest_of } = *model;
    let schedule = Schedule::new(&lowered.program, lanes);
    let total = excerpts.iter().map(|(in_excerpt, _)| in_excerpt.len()).sum();
    let mut winners: BTreeMap<usize, usize> = BTreeMap::new();
    let mut bench = Bench::new(gpu, lowered.arch, arrivals.take([service::SOURCE], &|_, _| Ok(()))?)?;
    for (in_excerpt, choices) in excerpts {
        let progress = |done, total| observer.progress("Compiling runners-up", done, total);
        bench.add(arrivals.take(sources_in(&choices), &progress)?)?;
        let mut excerpt = Excerpt::new(&mut bench, lowered, point, &schedule, choices)?;
        for &contest in in_excerpt {
            let rank_at = |position: usize, rank: usize| match contest_of[position] {
                own if own == contest => rank,
                other => winners.get(&other).copied().unwrap_or(0),
            };
            let layers = excerpt.kernels().filter(|&position| contest_of[position] == contest).count();
            let mut losses = |ranks: &[usize]| {
                let graphs = ranks.iter().map(|&rank| excerpt.graph(|position| rank_at(position, rank)));
                let graphs = graphs.collect::<Result<Vec<_>>>()?;
                Ok(excerpt.race(&graphs)?.iter().map(|loss| loss / layers as f32).collect())
            };
            let Contest { kernel, candidates, microseconds, .. } = &contests[contest];
            let report = |rank: usize, loss: f32| {
                let line = format!("{}: {loss:+.2} us in the model with {}", kernel.name, candidates[rank]);
                observer.log(Severity::Verbose, &line);
            };
            let least_gain = LEAST_GAIN * microseconds.unwrap_or(0.0);
            let winner = if layers > 0 { decide(candidates.len(), least_gain, &mut losses, &report)? } else { 0 };
            winners.insert(contest, winner);
            observer.progress("Timing runners-up", winners.len(), total)?;
        }
    }
    Ok(winners)
}

#[cfg(test)]
mod tests {
    use super::{EXCERPT_MICROSECONDS, cut, decide};

    /// The winner if the candidates take these times in the first race, and those in the second.
    fn winner(races: [[f32; 3]; 2]) -> usize {
        let mut races = races.into_iter();
        let mut losses = |ranks: &[usize]| {
            let times = races.next().expect("there are two races at most");
            Ok(ranks.iter().map(|&rank| times[rank] - times[ranks[0]]).collect())
        };
        decide(3, 0.1, &mut losses, &|_, _| {}).unwrap()
    }

    #[test]
    fn a_runner_up_must_win_twice_and_by_enough() {
        assert_eq!(winner([[5.0, 4.5, 4.0], [5.0, 5.0, 4.8]]), 2);
        assert_eq!(winner([[5.0, 4.5, 4.0], [5.0, 4.0, 5.2]]), 0);
        assert_eq!(winner([[5.0, 4.95, 6.0], [5.0, 4.0, 4.0]]), 0);
        assert_eq!(winner([[5.0, f32::NAN, 4.0], [5.0, 4.0, f32::NAN]]), 0);
    }

    #[test]
    fn excerpts_cover_the_model_and_a_short_one_stays_whole() {
        assert_eq!(cut(&[EXCERPT_MICROSECONDS / 4.0; 5]).len(), 1);
        assert_eq!(cut(&[EXCERPT_MICROSECONDS * 0.6; 5]), [0..2, 2..4, 4..5]);
    }
}
