//! The layers that only move elements: transposes, gathers and slices.

use tk_ir::ensure;

use super::{Expansion, Operand};
use crate::network::ops::*;
use crate::{DType, Error, Result};

impl Expansion {
    pub(super) fn transpose(&mut self, value: String, order: &Option<Vec<i64>>, rank: usize) -> String {
        let Some(order) = order else { return value };
        // TensorRT's permutations have eight entries, whatever the rank.
        let order: Vec<i64> = order.iter().take(rank).map(|&axis| self.axis(axis)).collect();
        self.op_with("Transpose", &[&value], &[("perm", self.batched(0, &order).into())])
    }

    pub(super) fn gather(
        &mut self,
        operands: &[Option<Operand>],
        ranks: [usize; 2],
        axis: i64,
        mode: GatherMode,
    ) -> Result<String> {
        let keys = self.whole_batches(operands);
        let from = keys[0].as_str();
        let at = self.cast(&keys[1], DType::I64);
        let along = [("axis", self.axis(axis).into())];
        let each_batch = [("batch_dims", self.batch.into())];
        Ok(match mode {
            GatherMode::Element => self.op_with("GatherElements", &[from, &at], &along),
            GatherMode::Nd => self.op_with("GatherND", &[from, &at], &each_batch),
            GatherMode::Default if self.batch == 0 => self.op_with("Gather", &[from, &at], &along),
            // Only GatherND takes other indices for each batch, and it picks along the first axis.
            GatherMode::Default => {
                let [rank, picks] = ranks.map(|rank| rank as i64);
                ensure!((-rank..rank).contains(&axis), "its axis is {axis}, but its input has {rank} axes");
                let axis = axis.rem_euclid(rank);
                let to_front = [axis].into_iter().chain(0..axis).chain(axis + 1..rank).collect();
                let back: Vec<i64> =
                    (picks..picks + axis).chain(0..picks).chain(picks + axis..picks + rank - 1).collect();
                let from = self.transpose(from.into(), &Some(to_front), rank as usize);
                let at = self.listed("Unsqueeze", &at, [-1]);
                let picked = self.op_with("GatherND", &[&from, &at], &each_batch);
                self.transpose(picked, &Some(back), (picks + rank - 1) as usize)
            }
        })
    }

    /// A shape that is given as an input.
    pub(super) fn shape_input(&mut self, shape: &Operand) -> Result<String> {
        ensure!(self.batch == 0, "shape tensors need an explicit batch");
        Ok(self.cast(&shape.key, DType::I64))
    }

    pub(super) fn slice(
        &mut self,
        x: &Operand,
        given: [&[i64]; 3],
        mode: SampleMode,
        inputs: [Option<&Operand>; 4],
    ) -> Result<String> {
        let rank = x.shape.len();
        let axes: Vec<i64> = (0..rank as i64).map(|axis| self.axis(axis)).collect();
        let [start, size, stride] = given;
        for (values, input) in given.iter().zip(inputs) {
            ensure!(input.is_some() || values.len() == rank, "its start, size and stride each need {rank} entries");
        }
        if inputs[..3].iter().any(Option::is_some) {
            if mode != SampleMode::StrictBounds {
                return Err(Error::Unsupported(format!("a slice in mode {mode:?} whose bounds are tensors")));
            }
            let mut list = |k: usize| match inputs[k] {
                Some(input) => self.shape_input(input),
                None => Ok(self.ints(given[k].iter().copied())),
            };
            let starts = list(0)?;
            let sizes = list(1)?;
            let steps = list(2)?;
            let span = self.op("Mul", &[&sizes, &steps]);
            let mut ends = self.op("Add", &[&starts, &span]);
            if inputs[2].is_some() || stride.iter().any(|&step| step < 0) {
                // To ONNX a negative end counts from the back.
                let zero = self.ints([0]);
                let front = self.ints([i64::MIN]);
                let negative = self.op("Less", &[&ends, &zero]);
                ends = self.op("Where", &[&negative, &front, &ends]);
            }
            let axes = self.ints(axes);
            return Ok(self.op("Slice", &[&x.key, &starts, &ends, &axes, &steps]));
        }
        let mut before = vec![0; rank];
        let mut after = vec![0; rank];
        for axis in (0..rank).filter(|&axis| size[axis] != 0) {
            ensure!(
                size[axis] > 0 && [start, size, stride].iter().all(|list| list[axis].unsigned_abs() < 1 << 31),
                "its size or stride on axis {axis} is out of range"
            );
            let last = start[axis] + (size[axis] - 1) * stride[axis];
            before[axis] = (-start[axis].min(last)).max(0);
            after[axis] = match x.shape[axis] {
                Some(length) => (start[axis].max(last) + 1 - length as i64).max(0),
                None if mode == SampleMode::StrictBounds => 0,
                None => return Err(Error::Unsupported(format!("a slice in mode {mode:?} of a dynamic axis"))),
            };
            ensure!(
                mode != SampleMode::StrictBounds || before[axis] + after[axis] == 0,
                "it reads outside its input on axis {axis}"
            );
        }
        let mut value = x.key.clone();
        if mode != SampleMode::StrictBounds {
            let pads = self.ints([self.batched(0, &before), self.batched(0, &after)].concat());
            let fill = inputs[3].map(|fill| self.weight(fill, x.dtype, [])).unwrap_or_default();
            let mode = ["", "wrap", "edge", "constant", "reflect"][mode as usize];
            value = self.op_with("Pad", &[&value, &pads, &fill], &[("mode", mode.into())]);
        }
        let first = |axis: usize| start[axis] + before[axis];
        let step = |axis: usize| if stride[axis] == 0 { 1 } else { stride[axis] };
        let count = |axis: usize| if stride[axis] == 0 { size[axis].min(1) } else { size[axis] };
        let end =
            |axis: usize| Some(first(axis) + count(axis) * step(axis)).filter(|&end| end >= 0).unwrap_or(i64::MIN);
        let lists = [
            self.ints((0..rank).map(first)),
            self.ints((0..rank).map(end)),
            self.ints(axes),
            self.ints((0..rank).map(step)),
        ];
        let sliced = self.op("Slice", &[&value, &lists[0], &lists[1], &lists[2], &lists[3]]);
        Ok(if stride.contains(&0) { self.listed("Expand", &sliced, size.iter().copied()) } else { sliced })
    }
}
