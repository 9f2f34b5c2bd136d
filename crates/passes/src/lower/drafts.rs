//! Kernels whose tensors can still move: each tensor is a buffer, or a view op applied to another tensor.

use std::cell::RefCell;

use tk_ir::{DType, Expr, Op, Origin, Type};

use crate::{Buffer, BufferId, Epilogue, Home, Kernel, View};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct SlotId(pub usize);

#[derive(Clone)]
pub enum Slot {
    /// A whole buffer.
    Root(View),
    Derived(SlotId, Op),
}

pub struct Draft {
    pub name: Origin,
    pub op: Op,
    pub math: DType,
    /// Whether its inputs are the 8-bit sources of the casts that its op reads in the graph.
    pub sums_codes: bool,
    pub inputs: Vec<SlotId>,
    pub epilogue: Option<(Expr, Vec<SlotId>)>,
    /// As in [`Epilogue`].
    pub is_gated: bool,
    pub outputs: Vec<SlotId>,
}

impl Draft {
    pub fn reads(&self) -> impl Iterator<Item = SlotId> {
        self.inputs.iter().chain(self.epilogue.iter().flat_map(|epilogue| &epilogue.1)).copied()
    }

    pub fn slots(&self) -> impl Iterator<Item = SlotId> {
        self.reads().chain(self.outputs.iter().copied())
    }
}

#[derive(Default)]
pub struct Drafts {
    pub buffers: Vec<Buffer>,
    pub slots: Vec<Slot>,
    /// `None` where a copy was removed.
    pub kernels: Vec<Option<Draft>>,
    /// The positions of the copies that lowering made.
    pub copies: Vec<usize>,
    resolved: RefCell<Resolved>,
}

/// The views that were worked out, so that a long chain of slices or concats is walked once and not for each link.
#[derive(Default)]
struct Resolved {
    /// By slot: the root that it lay in, and its view. It holds for as long as that root has not moved.
    views: Vec<Option<(SlotId, View)>>,
    /// The slots that were resolved since a root last moved.
    since_move: Vec<SlotId>,
}

impl Drafts {
    fn add_slot(&mut self, slot: Slot) -> SlotId {
        self.slots.push(slot);
        self.resolved.get_mut().views.push(None);
        SlotId(self.slots.len() - 1)
    }

    pub fn buffer(&mut self, home: Home, ty: &Type, stored: DType, order: &[usize], multiple: usize) -> SlotId {
        let (view, len) = View::dense(BufferId(self.buffers.len()), ty, order, multiple);
        self.buffers.push(Buffer { home, dtype: stored, len });
        self.add_slot(Slot::Root(View { dtype: stored, ..view }))
    }

    pub fn row_major(&mut self, home: Home, ty: &Type) -> SlotId {
        self.buffer(home, ty, ty.dtype, &(0..ty.rank()).collect::<Vec<_>>(), 1)
    }

    pub fn derive(&mut self, parent: SlotId, op: Op) -> Option<SlotId> {
        self.view(parent)?.apply(&op)?;
        Some(self.add_slot(Slot::Derived(parent, op)))
    }

    pub fn view(&self, mut slot: SlotId) -> Option<View> {
        let mut resolved = self.resolved.borrow_mut();
        let mut links = Vec::new();
        let (root, mut view) = loop {
            match (&self.slots[slot.0], &resolved.views[slot.0]) {
                (Slot::Root(view), _) => break (slot, view.clone()),
                (_, Some((root, view))) if matches!(self.slots[root.0], Slot::Root(_)) => break (*root, view.clone()),
                (Slot::Derived(parent, op), _) => {
                    links.push((slot, op));
                    slot = *parent;
                }
            }
        };
        for (slot, op) in links.into_iter().rev() {
            view = view.apply(op)?;
            resolved.views[slot.0] = Some((root, view.clone()));
            resolved.since_move.push(slot);
        }
        Some(view)
    }

    /// Makes a root part of another buffer, and keeps it there if `works` then holds. Says whether it did.
    pub fn try_move(&mut self, root: SlotId, place: Slot, works: impl FnOnce(&Self) -> bool) -> bool {
        self.resolved.get_mut().since_move.clear();
        let before = std::mem::replace(&mut self.slots[root.0], place);
        if works(self) {
            return true;
        }
        self.slots[root.0] = before;
        let Resolved { views, since_move } = self.resolved.get_mut();
        since_move.drain(..).for_each(|slot| views[slot.0] = None);
        false
    }

    pub fn push(&mut self, draft: Draft) {
        self.kernels.push(Some(draft));
    }

    pub fn copy(&mut self, name: Origin, from: SlotId, to: SlotId) {
        let View { shape, logical, .. } = self.view(to).expect("slots are checked when derived");
        let op = Op::Map { shape, expr: Expr::identity() };
        self.copies.push(self.kernels.len());
        self.push(Draft {
            name,
            op,
            math: logical,
            sums_codes: false,
            inputs: vec![from],
            epilogue: None,
            is_gated: false,
            outputs: vec![to],
        });
    }

    /// The kernels, and the buffers that they use.
    pub fn finish(self) -> (Vec<Buffer>, Vec<Kernel>) {
        let mut buffers = Vec::new();
        let mut renumbered = vec![None; self.buffers.len()];
        let mut resolve = |slots: &[SlotId]| -> Vec<View> {
            let resolved = slots.iter().map(|&slot| {
                let view = self.view(slot).expect("slots are checked when they move");
                let buffer = *renumbered[view.buffer.0].get_or_insert_with(|| {
                    buffers.push(self.buffers[view.buffer.0].clone());
                    BufferId(buffers.len() - 1)
                });
                View { buffer, ..view }
            });
            resolved.collect()
        };
        let kernels = self.kernels.iter().flatten().map(|draft| Kernel {
            name: draft.name.clone(),
            op: draft.op.clone(),
            math: draft.math,
            inputs: resolve(&draft.inputs)
                .into_iter()
                .map(|view| if draft.sums_codes { View { logical: DType::F32, ..view } } else { view })
                .collect(),
            epilogue: draft.epilogue.as_ref().map(|(expr, operands)| Epilogue {
                expr: expr.clone(),
                operands: resolve(operands),
                is_gated: draft.is_gated,
            }),
            outputs: resolve(&draft.outputs),
        });
        let kernels = kernels.collect();
        (buffers, kernels)
    }
}
