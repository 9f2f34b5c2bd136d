//! Places activations in one block of memory, reusing it wherever lifetimes allow.

use std::ops::Range;

/// Every offset is a multiple of this.
pub const ALIGNMENT: usize = 256;

/// A buffer, with the steps that use it in ascending order.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Block {
    pub bytes: usize,
    pub steps: Vec<usize>,
    /// A block that its first step reads, and may write this one over if no other step still needs it.
    pub overwrites: Option<usize>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Layout {
    /// By block.
    pub offsets: Vec<usize>,
    pub bytes: usize,
}

/// Whether the first step of `new` is the only one that may use `old` while `new` is in use.
fn can_overwrite(new: &Block, old: &Block, ends_before: impl Fn(usize, usize) -> bool) -> bool {
    let (&shared, later) = new.steps.split_first().expect("a block that is placed has a step");
    let Some((&last, earlier)) = old.steps.split_last().filter(|(_, earlier)| !earlier.is_empty()) else {
        return false;
    };
    new.bytes <= old.bytes
        && last == shared
        && earlier.iter().all(|&step| ends_before(step, shared))
        && later.iter().all(|&step| ends_before(shared, step))
}

/// For steps that run one after another.
pub fn plan(blocks: &[Block]) -> Layout {
    plan_concurrent(blocks, |earlier, later| earlier < later)
}

/// For steps that may overlap. `ends_before(a, b)` says that step `a` is sure to end before `b`
/// starts; it must be transitive.
pub fn plan_concurrent(blocks: &[Block], ends_before: impl Fn(usize, usize) -> bool) -> Layout {
    let mut order: Vec<usize> =
        (0..blocks.len()).filter(|&at| blocks[at].bytes > 0 && !blocks[at].steps.is_empty()).collect();
    order.sort_by_key(|&at| blocks[at].steps[0]);
    // The arena so far, cut into spans, each with the block that had it last.
    let mut spans: Vec<(Range<usize>, usize)> = Vec::new();
    let mut layout = Layout { offsets: vec![0; blocks.len()], bytes: 0 };
    for at in order {
        let bytes = blocks[at].bytes.checked_next_multiple_of(ALIGNMENT).unwrap_or(usize::MAX);
        let is_free = |owner: usize| {
            blocks[owner].steps.iter().rev().all(|&a| blocks[at].steps.iter().all(|&b| ends_before(a, b)))
        };
        let mut gaps: Vec<Range<usize>> = Vec::new();
        for (span, _) in spans.iter().filter(|(_, owner)| is_free(*owner)) {
            match gaps.last_mut() {
                Some(gap) if gap.end == span.start => gap.end = span.end,
                _ => gaps.push(span.clone()),
            }
        }
        let tightest = gaps.iter().filter(|gap| gap.len() >= bytes).min_by_key(|gap| gap.len());
        let free = tightest.or(gaps.last().filter(|gap| gap.end == layout.bytes)).map_or(layout.bytes, |gap| gap.start);
        let spent = blocks[at].overwrites.filter(|&other| can_overwrite(&blocks[at], &blocks[other], &ends_before));
        let start = spent.map_or(free, |other| layout.offsets[other]);
        let end = start.saturating_add(bytes);
        spans.retain_mut(|(span, _)| {
            if (start..end).contains(&span.start) {
                span.start = end;
            }
            span.start < span.end
        });
        spans.insert(spans.partition_point(|(span, _)| span.start < start), (start..end, at));
        layout.offsets[at] = start;
        layout.bytes = layout.bytes.max(end);
    }
    layout
}

#[cfg(test)]
mod tests {
    use super::*;

    fn chain(length: usize) -> Vec<Block> {
        (0..length).map(|step| Block { bytes: 1000, steps: vec![step, step + 1], overwrites: None }).collect()
    }

    #[test]
    fn a_chain_needs_two_buffers() {
        assert_eq!(plan(&chain(50)).bytes, 2048);
    }

    #[test]
    fn steps_that_may_overlap_share_nothing() {
        assert_eq!(plan_concurrent(&chain(5), |_, _| false).bytes, 5 * 1024);
    }

    #[test]
    fn a_block_overwrites_another_only_when_nothing_else_needs_that() {
        let shares = |old_steps: &[usize], new_bytes: usize, overlapping: [usize; 2]| {
            let old = Block { bytes: 1000, steps: old_steps.into(), overwrites: None };
            let new = Block { bytes: new_bytes, steps: vec![2, 4], overwrites: Some(0) };
            let meanwhile = Block { bytes: 10, steps: vec![3], overwrites: None };
            let offsets = plan_concurrent(&[old, new, meanwhile], |a, b| a < b && [a, b] != overlapping).offsets;
            assert!(!(offsets[1]..offsets[1] + new_bytes).contains(&offsets[2]));
            offsets[0] == offsets[1]
        };
        assert!(shares(&[0, 1, 2], 1000, [0, 0]));
        assert!(!shares(&[0, 2, 3], 1000, [0, 0]));
        assert!(!shares(&[0, 3], 1000, [0, 0]));
        assert!(!shares(&[0, 1, 2], 2000, [0, 0]));
        assert!(!shares(&[0, 1, 2], 1000, [1, 2]));
        assert!(!shares(&[0, 1, 2], 1000, [2, 4]));
    }

    #[test]
    fn live_blocks_never_overlap() {
        let block =
            |i: usize| Block { bytes: 1 + i * 7919 % 5000, steps: vec![i / 2, i / 2 + i * 31 % 9], overwrites: None };
        let blocks: Vec<Block> = (0..300).map(block).collect();
        let Layout { offsets, bytes } = plan(&blocks);
        for (a, b) in (0..300).flat_map(|b| (0..b).map(move |a| (a, b))) {
            let apart = offsets[a] + blocks[a].bytes <= offsets[b] || offsets[b] + blocks[b].bytes <= offsets[a];
            assert!(apart || blocks[a].steps[1] < blocks[b].steps[0], "{a} and {b}");
        }
        assert!(bytes < 60_000, "{bytes}");
    }
}
