//! Shares out the kernels that a build may compile. A model with hundreds of different layers would take minutes if each
//! had all of its candidates, and most of those layers hardly count in a run.

use std::collections::HashSet;
use std::hash::Hash;

/// How many kernels a build compiles for each contest on average, and for all together.
const SOURCES_PER_CONTEST: usize = 4;
const FEWEST_SOURCES: usize = 160;
const MOST_SOURCES: usize = 300;
/// Each rematch compiles more kernels.
const FEWEST_REMATCHES: usize = 6;
const MOST_REMATCHES: usize = 20;
/// Every winner is compiled again with its constants. With more contests than this at a point, those kernels crowd out
/// candidates and rematches.
const CROWDED_CONTESTS: usize = 80;
/// However many the best guesses are, the heaviest layers get this many more.
pub const FEWEST_ALTERNATIVES: usize = 40;

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct Budget {
    /// Of candidates.
    pub sources: usize,
    /// At each point.
    pub rematches: usize,
}

impl Budget {
    pub const AMPLE: Self = Self { sources: usize::MAX, rematches: MOST_REMATCHES };

    /// For this many contests at all `points` together.
    pub fn of(contests: usize, points: usize) -> Self {
        let crowding = (contests / points).saturating_sub(CROWDED_CONTESTS);
        let sources = (SOURCES_PER_CONTEST * contests).clamp(FEWEST_SOURCES, MOST_SOURCES);
        Self {
            sources: sources.saturating_sub(SOURCES_PER_CONTEST * crowding),
            rematches: MOST_REMATCHES.saturating_sub(crowding / 3).max(FEWEST_REMATCHES),
        }
    }
}

/// One contest's claim on the budget.
pub struct Claim<Source> {
    /// The time that its layers take together, in any unit.
    pub weight: f64,
    /// For each candidate, best guess first, the sources that it needs.
    pub candidates: Vec<Vec<Source>>,
}

/// For each claim, the candidates that are timed. The best guesses always are, and so is any candidate whose sources
/// another has paid for. The rest come in the order of what they may save, until there are `most` sources and
/// `alternatives` beyond the best guesses.
pub fn afford<Source: Hash + Eq>(claims: &[Claim<Source>], most: usize, alternatives: usize) -> Vec<Vec<usize>> {
    let mut wishes: Vec<(f64, &[Source])> = Vec::new();
    let mut bought: HashSet<&Source> = HashSet::new();
    for claim in claims {
        bought.extend(claim.candidates.first().into_iter().flatten());
        let later = claim.candidates.iter().enumerate().skip(1);
        wishes.extend(later.map(|(rank, sources)| (claim.weight / rank as f64, &sources[..])));
    }
    let most = most.max(bought.len() + alternatives);
    wishes.sort_by(|a, b| b.0.total_cmp(&a.0));
    for (_, sources) in wishes {
        if bought.len() >= most {
            break;
        }
        bought.extend(sources);
    }
    let timed = |claim: &Claim<Source>| {
        let is_paid_for = |&rank: &usize| claim.candidates[rank].iter().all(|source| bought.contains(source));
        (0..claim.candidates.len()).filter(is_paid_for).collect()
    };
    claims.iter().map(timed).collect()
}

#[cfg(test)]
mod tests {
    use super::{Budget, Claim, afford};

    fn claim(weight: f64, sources: &str) -> Claim<char> {
        Claim { weight, candidates: sources.chars().map(|source| vec![source]).collect() }
    }

    #[test]
    fn heavy_layers_come_first_and_shared_sources_are_free() {
        let claims = [claim(1.0, "xyzc"), claim(10.0, "abcd")];
        assert_eq!(afford(&claims, 0, 0), [[0], [0]]);
        assert_eq!(afford(&claims, 0, 1), [vec![0], vec![0, 1]]);
        assert_eq!(afford(&claims, 4, 0), [vec![0, 3], vec![0, 1, 2]]);
        assert_eq!(afford(&claims, 7, 0), [[0, 1, 2, 3], [0, 1, 2, 3]]);
    }

    #[test]
    fn many_layers_shrink_the_budget_but_many_points_do_not() {
        let [usual, crowded] = [80, 120].map(|contests| Budget::of(contests, 1));
        assert!(crowded.sources < usual.sources && crowded.rematches < usual.rematches);
        assert_eq!(Budget::of(3 * 80, 3), usual);
        assert!(Budget::of(10_000, 1).rematches > 0);
    }
}
