//! Evaluates a scalar expression over strided views, one step at a time on tiles that stay in cache.
//!
//! The axes are merged into columns, a run of rows, and outer axes that are fixed within a tile. A
//! value is computed only along the directions in which it varies, so the index arithmetic of a resize
//! or a gather costs once per row, and its loads become copies of whole rows.

mod arithmetic;
mod chain;
mod compile;
mod evaluate;
mod lanes;

use std::ops::Range;

use tk_ir::{Expr, Result, Sizes};

pub use compile::{Formula, is_clamped, supports};

use crate::simd::{MAX_LANES, Vector};
use crate::stage::{Frame, Machine, Routine, share};
use crate::strided::Strided;

/// The elements of one value in a tile.
const TILE: usize = 1024;

/// A `Map` that is a layer of its own.
pub struct Map {
    formula: Formula,
    row_parts: usize,
    column_parts: usize,
}

impl Map {
    /// With a `column_axis`, its rows are the other axes in order.
    pub fn new(
        expr: &Expr,
        inputs: &[Strided],
        output: &Strided,
        column_axis: Option<usize>,
        sizes: &Sizes,
        machine: &Machine,
    ) -> Result<Self> {
        let formula = Formula::new(expr, inputs, output, column_axis, sizes)?;
        let tasks = machine.tasks(output.elements() * (expr.steps.len() + 3) / 6);
        let row_parts = tasks.min(formula.rows());
        let column_parts = (tasks / row_parts).min(formula.columns.div_ceil(MAX_LANES));
        Ok(Self { formula, row_parts, column_parts })
    }
}

impl Routine for Map {
    fn tasks(&self) -> usize {
        self.row_parts * self.column_parts
    }

    fn scratch(&self) -> usize {
        self.formula.scratch()
    }

    #[inline(always)]
    unsafe fn run<V: Vector>(&self, task: usize, frame: &Frame) {
        let formula = &self.formula;
        let parts = self.column_parts;
        if let Some((start, end)) = frame.pixels {
            return formula.apply::<V>(start..end, 0..formula.columns, frame);
        }
        let Range { start, end } = share(formula.columns.div_ceil(MAX_LANES), parts, task % parts);
        let columns = start * MAX_LANES..formula.columns.min(end * MAX_LANES);
        formula.apply::<V>(share(formula.rows(), self.row_parts, task / parts), columns, frame);
    }
}
