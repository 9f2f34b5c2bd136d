//! A record of what each pass made, and of why a rewrite did not fire.
//!
//! It belongs to the thread, so that a rule at any depth can add to it. Unless [`record`] is running, it costs nothing.

use std::cell::RefCell;
use std::fmt::{self, Display};

use tk_ir::Node;

/// What one pass did.
#[derive(Hash)]
pub struct PassRecord {
    pub name: &'static str,
    /// For each node that the pass nearly rewrote, why it did not.
    pub refusals: Vec<String>,
    /// The graph or program afterwards, as text.
    pub result: String,
}

impl Display for PassRecord {
    fn fmt(&self, out: &mut fmt::Formatter) -> fmt::Result {
        self.refusals.iter().try_for_each(|refusal| writeln!(out, "declined {refusal}"))?;
        out.write_str(&self.result)
    }
}

#[derive(Default)]
struct Trace {
    passes: Vec<PassRecord>,
    /// Those of the pass that is running.
    refusals: Vec<String>,
}

thread_local! {
    static TRACE: RefCell<Option<Trace>> = const { RefCell::new(None) };
}

/// Does the work, and also gives a record of the passes that it finished.
pub fn record<T>(work: impl FnOnce() -> T) -> (T, Vec<PassRecord>) {
    let outer = TRACE.replace(Some(Trace::default()));
    let result = work();
    (result, TRACE.replace(outer).unwrap_or_default().passes)
}

pub(crate) fn end_pass(name: &'static str, result: impl Display) {
    TRACE.with_borrow_mut(|trace| {
        if let Some(Trace { passes, refusals }) = trace {
            passes.push(PassRecord { name, refusals: std::mem::take(refusals), result: result.to_string() });
        }
    });
}

/// Notes why a node is left as it is, and gives `None`. It is for near misses, not for every node of another kind.
pub(crate) fn decline<T>(node: &Node, why: impl Display) -> Option<T> {
    TRACE.with_borrow_mut(|trace| {
        if let Some(trace) = trace {
            trace.refusals.push(format!("{:?}: {why}", node.name));
        }
    });
    None
}

/// For use with `?`: [`decline`] unless the condition holds.
pub(crate) fn require(condition: bool, node: &Node, otherwise: impl Display) -> Option<()> {
    if condition { Some(()) } else { decline(node, otherwise) }
}
