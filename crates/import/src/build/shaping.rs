//! Short forms of the ops that most operators are made of.

use tk_ir::{Dim, Op, ReduceKind, Result, ensure};

use super::{Builder, Logic, Val};

impl Builder {
    pub fn reshape(&mut self, value: &Val, shape: &[Dim]) -> Result<Val> {
        if value.shape == shape { Ok(value.clone()) } else { self.add(Op::Reshape { shape: shape.to_vec() }, &[value]) }
    }

    pub fn flatten(&mut self, value: &Val) -> Result<Val> {
        self.reshape(value, &[value.elements()])
    }

    /// As a matrix whose columns are the axes from `axis` on.
    pub fn as_matrix(&mut self, value: &Val, axis: usize) -> Result<Val> {
        self.reshape(value, &[Dim::product(&value.shape[..axis]), Dim::product(&value.shape[axis..])])
    }

    /// As `[before, along, after]` an axis that may be known only while running.
    pub fn around(&mut self, value: &Val, axis: &Dim) -> Result<Val> {
        let mut parts = [Dim::ZERO, Dim::ZERO, Dim::ZERO];
        for (at, size) in value.shape.iter().enumerate() {
            let own = [Dim::product(&value.shape[..at]), size.clone(), Dim::product(&value.shape[at + 1..])];
            parts.iter_mut().zip(own).for_each(|(part, own)| *part = &*part + axis.equals(at) * own);
        }
        let parts = if axis.as_const().is_some() { parts.to_vec() } else { self.freeze(&parts)? };
        self.reshape(value, &parts)
    }

    /// Puts axes of size 1 in front.
    pub fn with_rank(&mut self, value: &Val, rank: usize) -> Result<Val> {
        ensure!(value.rank() <= rank, "{} has more than {rank} axes", **value);
        self.reshape(value, &[&vec![Dim::ONE; rank - value.rank()], &value.shape[..]].concat())
    }

    /// Puts axes of size 1 at the end, so that the value's first axis broadcasts as `axis` of `rank`.
    pub fn on_axis(&mut self, value: &Val, axis: usize, rank: usize) -> Result<Val> {
        ensure!(axis + value.rank() <= rank, "{} does not fit from axis {axis} of {rank}", **value);
        self.reshape(value, &[&value.shape[..], &vec![Dim::ONE; rank - axis - value.rank()]].concat())
    }

    pub fn insert_axis(&mut self, value: &Val, axis: usize) -> Result<Val> {
        self.reshape(value, &[&value.shape[..axis], &[Dim::ONE], &value.shape[axis..]].concat())
    }

    pub fn remove_axis(&mut self, value: &Val, axis: usize) -> Result<Val> {
        self.reshape(value, &[&value.shape[..axis], &value.shape[axis + 1..]].concat())
    }

    pub fn transpose(&mut self, value: &Val, perm: &[usize]) -> Result<Val> {
        if perm.iter().copied().eq(0..value.rank()) {
            return Ok(value.clone());
        }
        self.add(Op::Transpose { perm: perm.to_vec() }, &[value])
    }

    pub fn move_axis(&mut self, value: &Val, from: usize, to: usize) -> Result<Val> {
        let mut perm: Vec<usize> = (0..value.rank()).filter(|&axis| axis != from).collect();
        perm.insert(to, from);
        self.transpose(value, &perm)
    }

    /// Swaps the last two axes.
    pub fn flip_matrix(&mut self, value: &Val) -> Result<Val> {
        let rank = value.of_rank_from(2)?.rank();
        self.move_axis(value, rank - 1, rank - 2)
    }

    fn stride(&mut self, value: &Val, axis: usize, start: Dim, step: i64, length: Dim) -> Result<Val> {
        let mut starts = vec![Dim::ZERO; value.rank()];
        let mut steps = vec![1; value.rank()];
        starts[axis] = start;
        steps[axis] = step;
        self.add(Op::Slice { starts, steps, shape: value.resized(axis, length) }, &[value])
    }

    /// The part of an axis that has this start and length.
    pub fn narrow(&mut self, value: &Val, axis: usize, start: impl Into<Dim>, length: impl Into<Dim>) -> Result<Val> {
        let start = start.into();
        let length = length.into();
        let size = &value.shape[axis];
        if start.is(0) && length == *size {
            return Ok(value.clone());
        }
        self.require_le(&Dim::ZERO, start.minimum(&length), "a part starts before its axis")?;
        self.require_le(&(&start + &length), size, "a part ends after its axis")?;
        self.stride(value, axis, start, 1, length)
    }

    /// One position of an axis, without the axis.
    pub fn take(&mut self, value: &Val, axis: usize, position: impl Into<Dim>) -> Result<Val> {
        let part = self.narrow(value, axis, position, 1)?;
        self.remove_axis(&part, axis)
    }

    pub fn reverse(&mut self, value: &Val, axis: usize) -> Result<Val> {
        self.stride(value, axis, &value.shape[axis] - 1, -1, value.shape[axis].clone())
    }

    pub fn concat(&mut self, values: &[Val], axis: usize) -> Result<Val> {
        let filled: Vec<&Val> =
            values.iter().filter(|value| !value.shape.get(axis).is_some_and(|size| size.is(0))).collect();
        match (&filled[..], values) {
            ([], [first, ..]) => Ok(first.clone()),
            ([only], _) if axis < only.rank() => Ok((*only).clone()),
            _ => self.add(Op::Concat { axis }, &filled),
        }
    }

    /// Joins the values along a new axis.
    pub fn stack(&mut self, values: &[Val], axis: usize) -> Result<Val> {
        let parts = values.iter().map(|value| self.insert_axis(value.of_rank_from(axis)?, axis));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        self.concat(&parts, axis)
    }

    /// The axes stay, with size 1.
    pub fn reduce(&mut self, value: &Val, kind: ReduceKind, axes: impl IntoIterator<Item = usize>) -> Result<Val> {
        let mut axes: Vec<usize> = axes.into_iter().collect();
        axes.sort_unstable();
        if axes.is_empty() { Ok(value.clone()) } else { self.add(Op::Reduce { kind, axes }, &[value]) }
    }

    /// The axis goes.
    pub fn sum(&mut self, value: &Val, axis: usize) -> Result<Val> {
        let sum = self.reduce(value, ReduceKind::Sum, [axis])?;
        self.remove_axis(&sum, axis)
    }

    /// The product as NumPy's `matmul` defines it.
    pub fn matmul(&mut self, left: &Val, right: &Val) -> Result<Val> {
        if right.of_rank_from(1)?.rank() == 1 {
            let column = self.insert_axis(right, 1)?;
            let product = self.matmul(left, &column)?;
            return self.remove_axis(&product, product.rank() - 1);
        }
        if left.of_rank_from(1)?.rank() == 1 {
            let row = self.insert_axis(left, 0)?;
            let product = self.matmul(&row, right)?;
            return self.remove_axis(&product, product.rank() - 2);
        }
        let (left_batch, left_matrix) = left.shape.split_at(left.rank() - 2);
        let (right_batch, right_matrix) = right.shape.split_at(right.rank() - 2);
        let batch = self.broadcast_shapes(left_batch, right_batch)?;
        let left = self.expand(left, &[&batch, left_matrix].concat())?;
        let right = match right_batch.iter().all(|size| size.is(1)) && right_batch != batch {
            true => self.reshape(right, right_matrix)?,
            false => self.expand(right, &[&batch, right_matrix].concat())?,
        };
        self.add(Op::MatMul, &[&left, &right])
    }
}
