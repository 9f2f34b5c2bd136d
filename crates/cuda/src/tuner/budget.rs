//! Shares out the kernels that a build may compile. A model with hundreds of different layers would take minutes if each
//! had all of its candidates, and most of those layers hardly count in a run.

use std::collections::HashSet;
use std::hash::Hash;

/// One contest's claim on the budget.
pub struct Claim<Source> {
    /// The time that its layers take together, in any unit.
    pub weight: f64,
    /// For each candidate, best guess first, the sources that it needs.
    pub candidates: Vec<Vec<Source>>,
}

/// For each claim, the candidates that are timed. The best guesses always are, and so is any candidate whose sources
/// another has paid for. The rest come in the order of what they may save, until there are `most` sources.
pub fn afford<Source: Hash + Eq>(claims: &[Claim<Source>], most: usize) -> Vec<Vec<usize>> {
    let mut wishes: Vec<(f64, &[Source])> = Vec::new();
    let mut bought: HashSet<&Source> = HashSet::new();
    for claim in claims {
        bought.extend(claim.candidates.first().into_iter().flatten());
        let later = claim.candidates.iter().enumerate().skip(1);
        wishes.extend(later.map(|(rank, sources)| (claim.weight / rank as f64, &sources[..])));
    }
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
    use super::{Claim, afford};

    fn claim(weight: f64, sources: &str) -> Claim<char> {
        Claim { weight, candidates: sources.chars().map(|source| vec![source]).collect() }
    }

    #[test]
    fn heavy_layers_come_first_and_shared_sources_are_free() {
        let claims = [claim(1.0, "xyzc"), claim(10.0, "abcd")];
        assert_eq!(afford(&claims, 0), [[0], [0]]);
        assert_eq!(afford(&claims, 4), [vec![0, 3], vec![0, 1, 2]]);
        assert_eq!(afford(&claims, 7), [[0, 1, 2, 3], [0, 1, 2, 3]]);
    }
}
