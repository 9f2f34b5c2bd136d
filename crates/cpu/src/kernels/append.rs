//! Computes the new rows of a KV cache straight into their places.

use tk_ir::{Dim, Result, Sizes};
use tk_passes::View;

use crate::map::Formula;
use crate::simd::Vector;
use crate::stage::{Frame, Machine, Place, Routine, share};
use crate::strided::{Strided, evaluate, evaluate_shape};

pub struct Append {
    /// It writes to [`Place::Shared`], which is moved onto the first new row of each entry of the batch.
    formula: Formula,
    shape: Vec<usize>,
    axis: usize,
    starts: Strided,
    cache: Strided,
    /// It is evaluated in each run, so that one routine serves a cache as it grows.
    length: Dim,
    tasks: usize,
}

impl Append {
    /// `None` if there are no new elements.
    pub fn new(
        op: &tk_ir::Append,
        inputs: &[Strided],
        view: &View,
        sizes: &Sizes,
        machine: &Machine,
    ) -> Result<Option<Self>> {
        let mut cache = Strided::new(view, sizes)?;
        let shape = evaluate_shape(&op.shape, sizes)?;
        // A cache that has one row now has no stride to the next.
        cache.strides[op.axis] = evaluate(&view.strides[op.axis], sizes)?;
        let rows = Strided { place: Place::Shared, shape: shape.clone(), ..cache.clone() };
        let Some((starts, operands)) = inputs.split_last().filter(|_| rows.elements() > 0) else { return Ok(None) };
        let formula = Formula::new(&op.expr, operands, &rows, Some(shape.len() - 1), sizes)?;
        let tasks = machine.tasks(rows.elements() * (op.expr.steps.len() + 3) / 6);
        Ok(Some(Self {
            formula,
            shape,
            axis: op.axis,
            starts: starts.clone(),
            cache,
            length: op.length.clone(),
            tasks,
        }))
    }
}

impl Routine for Append {
    fn tasks(&self) -> usize {
        self.tasks
    }

    fn scratch(&self) -> usize {
        self.formula.scratch()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize, frame: &Frame) {
        let last = self.shape.len() - 1;
        let per_entry: usize = self.shape[1..last].iter().product();
        let own = share(self.shape[0] * per_entry, self.tasks, task);
        let room = self.length.eval(frame.sizes).unwrap_or(0) - self.shape[self.axis] as i64;
        for entry in own.start / per_entry..own.end.div_ceil(per_entry) {
            let start = *self.starts.start::<i64>(frame).offset(entry as isize * self.starts.strides[0]);
            // The op forbids rows past the cache's end; they must not reach other memory.
            if !(0..=room).contains(&start) {
                continue;
            }
            let offset = start as isize * self.cache.strides[self.axis] * self.cache.dtype.size() as isize;
            let shared = frame.address(self.cache.place).wrapping_offset(offset) as usize;
            let rows = own.start.max(entry * per_entry)..own.end.min((entry + 1) * per_entry);
            self.formula.apply::<V>(rows, 0..self.shape[last], &Frame { shared, ..*frame });
        }
    }
}
