use tk_ir::{DType, Dim, Op, Type};

use crate::BufferId;

/// A tensor inside a buffer. Offset and strides count elements. A stride may be zero or negative, and
/// that of an axis of size 1 means nothing.
#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub struct View {
    pub buffer: BufferId,
    /// As stored. An F32 tensor of the graph may be stored narrower, and then converts on load and store.
    pub dtype: DType,
    /// As the graph's ops see it.
    pub logical: DType,
    pub offset: Dim,
    pub shape: Vec<Dim>,
    pub strides: Vec<Dim>,
}

impl View {
    /// A tensor that fills `buffer` with its axes in `order`, outermost first, and the buffer's length.
    /// The innermost axis is padded to a multiple of `multiple`, unless it is shorter than that.
    pub fn dense(buffer: BufferId, ty: &Type, order: &[usize], multiple: usize) -> (Self, Dim) {
        let mut strides = vec![Dim::ONE; ty.rank()];
        let mut len = Dim::ONE;
        for (depth, &axis) in order.iter().rev().enumerate() {
            strides[axis] = len.clone();
            len = match ty.shape[axis].as_usize() {
                Some(size) if depth == 0 && size > multiple => size.next_multiple_of(multiple).into(),
                _ => len * &ty.shape[axis],
            };
        }
        (Self { buffer, dtype: ty.dtype, logical: ty.dtype, offset: Dim::ZERO, shape: ty.shape.clone(), strides }, len)
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn elements(&self) -> Dim {
        Dim::product(&self.shape)
    }

    /// Whether neighbours along the axis are neighbours in memory.
    pub fn is_unit(&self, axis: usize) -> bool {
        self.strides[axis].is(1) || self.shape[axis].is(1)
    }

    pub fn is_channels_last(&self) -> bool {
        self.rank() > 2 && self.is_unit(1)
    }

    pub fn is_row_major(&self) -> bool {
        self.merged_stride(0..self.rank()).is_some_and(|stride| stride.is(1) || self.elements().is(1))
    }

    /// The stride with which these axes, outermost first, walk as one axis.
    pub fn merged_stride(&self, axes: impl DoubleEndedIterator<Item = usize>) -> Option<Dim> {
        let mut axes = axes.rev().filter(|&axis| !self.shape[axis].is(1));
        let Some(innermost) = axes.next() else { return Some(Dim::ONE) };
        let mut span = &self.strides[innermost] * &self.shape[innermost];
        for axis in axes {
            (self.strides[axis] == span).then_some(())?;
            span = span * &self.shape[axis];
        }
        Some(self.strides[innermost].clone())
    }

    /// Whether every run along `axis` is dense and starts at a multiple of `elements`.
    pub fn is_aligned(&self, axis: usize, elements: usize) -> bool {
        let aligned = |dim: &Dim| dim.proves_multiple(elements as i64);
        let others = (0..self.rank()).filter(|&other| other != axis && !self.shape[other].is(1));
        self.is_unit(axis) && aligned(&self.offset) && others.map(|other| &self.strides[other]).all(aligned)
    }

    /// The axes from the largest stride to the smallest, with those that never move first.
    pub fn axis_order(&self) -> Vec<usize> {
        let mut order: Vec<usize> = (0..self.rank()).collect();
        order.sort_by_cached_key(|&axis| {
            let typical = self.strides[axis].substitute(&|symbol| 64.clamp(symbol.min, symbol.max).into());
            let moves = !self.shape[axis].is(1) && !typical.is(0);
            (moves, std::cmp::Reverse(typical.constant_term().unsigned_abs()))
        });
        order
    }

    /// This view as a `Map` of `shape` reads it: aligned at the right, with stride zero where it repeats.
    pub fn broadcast_to(&self, shape: &[Dim]) -> Self {
        let own = self
            .shape
            .iter()
            .zip(&self.strides)
            .map(|(size, stride)| if size.is(1) { Dim::ZERO } else { stride.clone() });
        let strides = std::iter::repeat_n(Dim::ZERO, shape.len() - self.rank()).chain(own).collect();
        Self { shape: shape.to_vec(), strides, ..self.clone() }
    }

    /// The result of a reshape, transpose, slice or expand, if strides can express it.
    pub fn apply(&self, op: &Op) -> Option<Self> {
        let shape = &self.shape;
        let strides = &self.strides;
        let mut offset = self.offset.clone();
        let (shape, strides) = match op {
            Op::Reshape { shape } => (shape.clone(), self.reshaped_strides(shape)?),
            Op::Transpose { perm } => perm.iter().map(|&axis| (shape[axis].clone(), strides[axis].clone())).unzip(),
            Op::Slice { starts, steps, shape } => {
                offset = starts.iter().zip(strides).fold(offset, |sum, (start, stride)| sum + start * stride);
                let step = |((stride, &step), size): ((&Dim, &i64), &Dim)| stride * if size.is(1) { 1 } else { step };
                (shape.clone(), strides.iter().zip(steps).zip(shape).map(step).collect())
            }
            Op::Expand { shape: full } => {
                let moves = |axis: usize| {
                    if shape[axis] == full[axis] { Dim::ONE } else { (&shape[axis] - 1).maximum(0).minimum(1) }
                };
                (full.clone(), (0..full.len()).map(|axis| &strides[axis] * moves(axis)).collect())
            }
            _ => return None,
        };
        Some(Self { offset, shape, strides, ..self.clone() })
    }

    fn reshaped_strides(&self, shape: &[Dim]) -> Option<Vec<Dim>> {
        // Runs of axes that walk as one, as (size, stride), with the innermost last.
        let mut runs: Vec<(Dim, Dim)> = Vec::new();
        for (size, stride) in self.shape.iter().zip(&self.strides).filter(|(size, _)| !size.is(1)) {
            match runs.last_mut() {
                Some(outer) if outer.1 == size * stride => *outer = (&outer.0 * size, stride.clone()),
                _ => runs.push((size.clone(), stride.clone())),
            }
        }
        let mut strides = vec![Dim::ZERO; shape.len()];
        let mut taken = Dim::ONE;
        let (mut size, mut stride) = runs.pop().unwrap_or((Dim::ONE, Dim::ONE));
        for (axis, new) in shape.iter().enumerate().rev() {
            if taken == size
                && !new.is(1)
                && let Some(outer) = runs.pop()
            {
                (size, stride) = outer;
                taken = Dim::ONE;
            }
            strides[axis] = &stride * &taken;
            taken = taken * new;
        }
        // The graph checks the element counts, so the outermost run needs no proof.
        runs.is_empty().then_some(strides)
    }
}
