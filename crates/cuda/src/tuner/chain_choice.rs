//! Chooses among chains that compete for the same kernels.

use std::collections::{BTreeMap, HashSet};

/// The positions of a chain's two kernels in the program.
#[derive(Clone, Copy)]
pub struct Ends {
    pub first: usize,
    pub last: usize,
}

#[derive(Clone, Copy)]
struct Best {
    chain: usize,
    /// What the chain saves beyond the chains that it rules out.
    net_saving: f32,
}

/// The positions in `chains` of those that together save the most, of which no two share a kernel.
///
/// The chains come in the order of their last kernels, and a kernel ends at most one. So they form trees, and this is
/// the dynamic program for a maximum-weight matching in a forest.
pub fn best_chains(chains: &[Ends], saving: impl Fn(usize) -> Option<f32>) -> Vec<usize> {
    // For each kernel, the best chain that starts at it.
    let mut best_from: BTreeMap<usize, Best> = BTreeMap::new();
    for (chain, ends) in chains.iter().enumerate().rev() {
        let Some(saving) = saving(chain) else { continue };
        let net_saving_from = |kernel: usize| best_from.get(&kernel).map_or(0.0, |best| best.net_saving);
        let net_saving = saving - net_saving_from(ends.last);
        if net_saving > net_saving_from(ends.first) {
            best_from.insert(ends.first, Best { chain, net_saving });
        }
    }
    let mut taken = HashSet::new();
    let mut chosen = Vec::new();
    for (first, best) in best_from {
        if !taken.contains(&first) && taken.insert(chains[best.chain].last) {
            chosen.push(best.chain);
        }
    }
    chosen
}

#[cfg(test)]
mod tests {
    use super::{Ends, best_chains};

    #[test]
    fn two_lesser_chains_beat_the_one_between_them() {
        let ends = [0, 1, 2, 3].map(|first| Ends { first, last: first + 1 });
        assert_eq!(best_chains(&ends, |at| [Some(2.0), Some(3.0), Some(2.0), None][at]), [0, 2]);
        assert_eq!(best_chains(&ends, |at| Some([2.0, 5.0, 2.0, -1.0][at])), [1]);
    }

    #[test]
    fn a_kernel_starts_only_its_best_chain() {
        assert_eq!(best_chains(&[1, 2].map(|last| Ends { first: 0, last }), |at| Some([2.0, 1.0][at])), [0]);
    }
}
