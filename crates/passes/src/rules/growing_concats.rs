//! Builds a concat on the one before it that joined some of the same parts, as in a dense block. All of them are then
//! slices of the last, and each part is written once.

use tk_ir::{Node, Op, Result, ValueId};

use crate::Rewriter;

pub fn extend_concat(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let Op::Concat { .. } = &node.op else { return Ok(None) };
    let [first, _, .., last] = node.inputs.as_slice() else { return Ok(None) };
    let graph = rewriter.old;
    // The latest concat of the same kind, before this one, that reads the part.
    let previous = |part: ValueId| {
        let readers = rewriter.uses.readers(part);
        let earlier = readers.partition_point(|&reader| graph.nodes()[reader].outputs.first() < node.outputs.first());
        readers[..earlier].iter().rev().map(|&reader| &graph.nodes()[reader]).find(|reader| reader.op == node.op)
    };
    let is_shorter = |other: &&Node| (2..node.inputs.len()).contains(&other.inputs.len());
    let parts = if let Some(start) =
        previous(*first).filter(is_shorter).filter(|other| node.inputs.starts_with(&other.inputs))
    {
        [&start.outputs, &node.inputs[start.inputs.len()..]].concat()
    } else if let Some(end) = previous(*last).filter(is_shorter).filter(|other| node.inputs.ends_with(&other.inputs)) {
        [&node.inputs[..node.inputs.len() - end.inputs.len()], &end.outputs].concat()
    } else {
        return Ok(None);
    };
    let parts: Vec<ValueId> = parts.into_iter().map(|part| rewriter.get(part)).collect();
    rewriter.add(&node.name, node.op.clone(), &parts).map(Some)
}
