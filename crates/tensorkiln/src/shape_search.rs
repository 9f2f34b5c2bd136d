//! Finds input sizes that a model accepts, for the axes of which the user said nothing.
//!
//! A model may need five rows for its top-k, an even length, or a mask as long as two other inputs together. All of
//! that is among the graph's checks, so this is a local search that mends one failing check at a time.

use std::collections::HashSet;

use tk_ir::{Check, Graph, Sizes, Symbol};

const MOST_MOVES: usize = 64;
/// How far from its present value a size is tried one by one.
const SCAN_REACH: i64 = 1 << 14;
/// How many of the values that mend a check are then judged by all checks.
const MOST_CANDIDATES: usize = 64;

/// By how much the check fails, if its symbols are bound and it does.
fn shortfall(check: &Check, sizes: &Sizes) -> Option<i64> {
    let difference = check.left.eval(sizes)?.saturating_sub(check.right.eval(sizes)?);
    (difference != 0).then_some(difference)
}

fn mentions(check: &Check, symbol: Symbol) -> bool {
    let mut found = false;
    for side in [&check.left, &check.right] {
        side.visit_symbols(&mut |other| found |= other.id == symbol.id);
    }
    found
}

fn with(sizes: &Sizes, symbol: Symbol, value: i64) -> Sizes {
    let mut changed = sizes.clone();
    changed.set(symbol.id, value);
    changed
}

/// Values of one symbol with which the check holds. None is zero, since an empty tensor is no use for tuning.
fn mending_values(check: &Check, sizes: &Sizes, symbol: Symbol) -> Vec<i64> {
    let present = sizes.get(symbol.id).unwrap_or(1);
    let missing = shortfall(check, sizes).unwrap_or(0);
    let near = (1..SCAN_REACH).flat_map(|distance| [present + distance, present - distance]);
    let far = [present.saturating_add(missing), present.saturating_sub(missing)];
    let powers = (0..Symbol::UNBOUNDED.ilog2()).map(|bit| 1 << bit);
    let mut trial = sizes.clone();
    let mut mends = |value: &i64| {
        trial.set(symbol.id, *value);
        (symbol.min.max(1)..=symbol.max).contains(value) && shortfall(check, &trial).is_none()
    };
    let mut values: Vec<i64> = near.filter(&mut mends).take(MOST_CANDIDATES).collect();
    values.extend(far.into_iter().chain(powers).filter(mends));
    values
}

/// Sizes near `wanted` that pass the graph's checks. Only the `free` symbols change, each within its bounds.
pub(crate) fn nearest_valid(graph: &Graph, wanted: &Sizes, free: &[Symbol]) -> Option<Sizes> {
    let failures = |sizes: &Sizes| graph.checks().iter().filter(|check| shortfall(check, sizes).is_some()).count();
    let mut sizes = wanted.clone();
    let mut visited = HashSet::new();
    for _ in 0..MOST_MOVES {
        let Some(check) = graph.checks().iter().find(|check| shortfall(check, &sizes).is_some()) else {
            return Some(sizes);
        };
        visited.insert(sizes.clone());
        let mut moves = Vec::new();
        for &symbol in free.iter().filter(|&&symbol| mentions(check, symbol)) {
            let target = wanted.get(symbol.id)?;
            for value in mending_values(check, &sizes, symbol) {
                moves.push((with(&sizes, symbol, value), value.abs_diff(target)));
            }
        }
        moves.retain(|(next, _)| !visited.contains(next));
        sizes = moves.into_iter().min_by_key(|(next, distance)| (failures(next), *distance))?.0;
    }
    None
}

#[cfg(test)]
mod tests {
    use tk_ir::Dim;

    use super::*;

    fn solved(equations: impl Fn([Dim; 3]) -> Vec<(Dim, Dim)>) -> Option<[i64; 3]> {
        let mut graph = Graph::default();
        let symbols = ["a", "b", "c"].map(|name| graph.add_symbol(name, 0, Symbol::UNBOUNDED));
        for (left, right) in equations(symbols.map(Dim::from)) {
            graph.require_equal(left, right, String::new()).unwrap();
        }
        let mut ones = Sizes::default();
        symbols.iter().for_each(|symbol| ones.set(symbol.id, 1));
        let sizes = nearest_valid(&graph, &ones, &symbols)?;
        Some(symbols.map(|symbol| sizes.get(symbol.id).unwrap()))
    }

    #[test]
    fn minima_multiples_and_sums_are_met() {
        assert_eq!(solved(|[a, ..]| vec![(a.minimum(100_000), 100_000.into())]), Some([100_000, 1, 1]));
        assert_eq!(solved(|[a, ..]| vec![(a.modulo(4), Dim::ZERO), (a.modulo(6), Dim::ZERO)]), Some([12, 1, 1]));
        assert_eq!(solved(|[a, b, c]| vec![(&a + b, c), (a.modulo(2), Dim::ZERO)]), Some([2, 1, 3]));
    }

    #[test]
    fn checks_that_contradict_each_other_have_no_solution() {
        assert_eq!(solved(|[a, ..]| vec![(a.modulo(2), Dim::ZERO), (a.modulo(4), Dim::ONE)]), None);
    }
}
