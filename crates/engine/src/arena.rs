//! Places activations in one block of memory, reusing it wherever lifetimes allow.

use std::ops::Range;

/// Every offset is a multiple of this.
pub const ALIGNMENT: usize = 256;

/// A buffer, with the steps that use it in ascending order.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Block {
    pub bytes: usize,
    pub steps: Vec<usize>,
}

#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Layout {
    /// By block.
    pub offsets: Vec<usize>,
    pub bytes: usize,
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
        let start =
            tightest.or(gaps.last().filter(|gap| gap.end == layout.bytes)).map_or(layout.bytes, |gap| gap.start);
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
        (0..length).map(|step| Block { bytes: 1000, steps: vec![step, step + 1] }).collect()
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
    fn live_blocks_never_overlap() {
        let block = |i: usize| Block { bytes: 1 + i * 7919 % 5000, steps: vec![i / 2, i / 2 + i * 31 % 9] };
        let blocks: Vec<Block> = (0..300).map(block).collect();
        let Layout { offsets, bytes } = plan(&blocks);
        for (a, b) in (0..300).flat_map(|b| (0..b).map(move |a| (a, b))) {
            let apart = offsets[a] + blocks[a].bytes <= offsets[b] || offsets[b] + blocks[b].bytes <= offsets[a];
            assert!(apart || blocks[a].steps[1] < blocks[b].steps[0], "{a} and {b}");
        }
        assert!(bytes < 60_000, "{bytes}");
    }
}
