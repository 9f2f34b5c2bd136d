//! Replaces a chain of reshapes and transposes by one of them, where one does the same.

use tk_ir::{Node, Op, Result, ValueId};

use crate::{BufferId, Rewriter, View};

const LONGEST_CHAIN: usize = 6;

pub fn shorten_views(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let rearranges = |node: &&Node| matches!(node.op, Op::Reshape { .. } | Op::Transpose { .. });
    let earlier = |node: &&Node| rewriter.old.producer(node.inputs[0]).filter(rearranges);
    let mut chain: Vec<&Node> =
        std::iter::successors(Some(node).filter(rearranges), earlier).take(LONGEST_CHAIN).collect();
    chain.reverse();
    for links in (0..chain.len()).map(|first| &chain[first..]) {
        let source = links[0].inputs[0];
        let ty = rewriter.old.ty(source);
        let dense = View::dense(BufferId(0), ty, &(0..ty.rank()).collect::<Vec<_>>(), 1).0;
        let Some(result) = links.iter().try_fold(dense.clone(), |view, link| view.apply(&link.op)) else { continue };
        if let Some(perm) = permutation(&dense, &result) {
            let source = rewriter.get(source);
            return rewriter.transpose(&node.name, source, &perm).map(Some);
        }
        if result.is_row_major() {
            let source = rewriter.get(source);
            return rewriter.reshape(&node.name, source, result.shape).map(Some);
        }
    }
    Ok(None)
}

fn permutation(source: &View, result: &View) -> Option<Vec<usize>> {
    (source.rank() == result.rank()).then_some(())?;
    let mut perm = Vec::new();
    for (size, stride) in result.shape.iter().zip(&result.strides) {
        let same = |&axis: &usize| source.shape[axis] == *size && (size.is(1) || source.strides[axis] == *stride);
        let axis = (0..source.rank()).filter(|axis| !perm.contains(axis)).find(same)?;
        perm.push(axis);
    }
    Some(perm)
}
