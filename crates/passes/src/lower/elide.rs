//! Removes a copy by moving its source's whole buffer into its destination.

use tk_ir::Op;

use super::drafts::{Draft, Drafts, Slot, SlotId};
use crate::{Home, Target, View};

/// How the whole buffer behind a copy's source would move.
struct Placement {
    /// The slot that owns the buffer, and its view.
    slot: SlotId,
    root: View,
    /// What that slot becomes.
    moved: Slot,
}

/// Follows `from` back to the activation buffer that it rearranges, and undoes each rearrangement on `to`.
fn placement(drafts: &mut Drafts, mut from: SlotId, mut to: SlotId) -> Option<Placement> {
    loop {
        let (parent, op) = match drafts.slots[from.0].clone() {
            Slot::Root(root) => {
                let unchanged = Op::Transpose { perm: (0..root.rank()).collect() };
                let is_activation = drafts.buffers[root.buffer.0].home == Home::Arena;
                return is_activation.then_some(Placement { slot: from, root, moved: Slot::Derived(to, unchanged) });
            }
            Slot::Derived(parent, op) => (parent, op),
        };
        let inverse = match op {
            Op::Reshape { .. } => Op::Reshape { shape: drafts.view(parent)?.shape },
            Op::Transpose { perm } => {
                let mut inverse = vec![0; perm.len()];
                perm.iter().enumerate().for_each(|(new, &old)| inverse[old] = new);
                Op::Transpose { perm: inverse }
            }
            _ => return None,
        };
        from = parent;
        to = drafts.derive(to, inverse)?;
    }
}

/// Whether the backend can still run the kernel, now that some of its tensors lie in the buffer of `moved_to`.
fn still_works(drafts: &Drafts, draft: &Draft, moved_to: &View, target: &dyn Target) -> bool {
    let holds = |slot: SlotId, accepts: &dyn Fn(&View) -> bool| {
        drafts.view(slot).is_some_and(|view| view.buffer != moved_to.buffer || accepts(&view))
    };
    draft.inputs.iter().enumerate().all(|(input, &slot)| holds(slot, &|view| target.reads(&draft.op, input, view)))
        && draft.outputs.iter().all(|&slot| holds(slot, &|view| target.writes(&draft.op, view)))
        && draft.reads().all(|slot| holds(slot, &|_| true))
}

pub fn remove_copies(drafts: &mut Drafts, target: &dyn Target) {
    // For each buffer, the kernels that read or write it.
    let mut users = vec![Vec::new(); drafts.buffers.len()];
    // A buffer cannot be written before the sizes that it depends on are bound. So each kernel that binds one starts
    // an epoch, and a buffer moves only if all its users are in the epoch of the copy.
    let mut epochs = Vec::new();
    let mut epoch = 0;
    for (position, draft) in drafts.kernels.iter().flatten().enumerate() {
        epoch += usize::from(!draft.op.binds().is_empty());
        epochs.push(if draft.op.binds().is_empty() { Some(epoch) } else { None });
        draft.slots().filter_map(|slot| drafts.view(slot)).for_each(|view| users[view.buffer.0].push(position));
    }
    for position in std::mem::take(&mut drafts.copies).into_iter().rev() {
        let Some(copy) = &drafts.kernels[position] else { continue };
        let from = copy.inputs[0];
        let to = copy.outputs[0];
        let Some(destination) = drafts.view(to) else { continue };
        let Some(Placement { slot, root, moved }) = placement(drafts, from, to) else { continue };
        let others = || {
            users[root.buffer.0]
                .iter()
                .filter(|&&user| user != position)
                .filter_map(|&user| drafts.kernels[user].as_ref())
        };
        let in_root = |slot: SlotId| drafts.view(slot).is_some_and(|view| view.buffer == root.buffer);
        let retypes_for_others = destination.dtype != root.dtype && others().any(|draft| draft.reads().any(in_root));
        let same_epoch = users[root.buffer.0].iter().all(|&user| epochs[user] == epochs[position]);
        if destination.buffer == root.buffer || retypes_for_others || !same_epoch {
            continue;
        }
        let all_work = |drafts: &Drafts| {
            let others = users[root.buffer.0].iter().filter(|&&user| user != position);
            let mut others = others.filter_map(|&user| drafts.kernels[user].as_ref());
            others.all(|draft| still_works(drafts, draft, &destination, target))
        };
        if drafts.try_move(slot, moved, all_work) {
            drafts.kernels[position] = None;
            let moved = std::mem::take(&mut users[root.buffer.0]);
            users[destination.buffer.0].extend(moved);
        }
    }
}
