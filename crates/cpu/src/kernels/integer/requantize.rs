//! The epilogue of a kernel that reads codes: from a block of sums to the output.
//!
//! Scales, zero points, a bias, residuals, simple activations and rounding are steps on eight rows in
//! registers, in the order of the model. Any other part of the expression goes to a formula.

use std::ops::Range;

use tk_ir::{DType, Expr, Result, Scalar, Sizes};

use super::steps::{Operand, Operation, Reader, Steps};
use crate::kernels::finish::Destination;
use crate::map::Formula;
use crate::simd::{MAX_LANES, Vector, each_vector};
use crate::stage::{Frame, Place};
use crate::strided::{Strided, Walk};

pub struct Requantize {
    output: Strided,
    output_rows: Walk,
    /// The floats from one row of sums to the next.
    pub pitch: usize,
    steps: Vec<Operation>,
    /// They fill the start of the scratch memory, `vector_floats` apart.
    vectors: Vec<Formula>,
    vector_floats: usize,
    /// It finds the results of the steps in [`Place::Shared`], which is moved onto the sums.
    rest: Option<Formula>,
    /// Each `run` rows lie at a constant stride in all the views.
    run: usize,
}

/// Rows of floats or codes.
#[derive(Clone, Copy)]
struct Block {
    start: *mut u8,
    /// In elements.
    stride: isize,
    dtype: DType,
}

impl Block {
    #[inline(always)]
    fn of(view: &Strided, rows: &Walk, row: usize, frame: &Frame) -> Self {
        let element = view.offset + rows.offset(row);
        let size = if view.dtype == DType::F32 { 4 } else { 1 };
        Self {
            start: frame.address(view.place).wrapping_offset(element * size),
            stride: rows.stride,
            dtype: view.dtype,
        }
    }

    #[inline(always)]
    fn at<T>(self, row: usize, column: usize) -> *mut T {
        self.start.cast::<T>().wrapping_offset(row as isize * self.stride + column as isize)
    }
}

impl Requantize {
    /// `pitch` is a multiple of the lanes.
    pub fn new(destination: &Destination, column_axis: usize, pitch: usize, sizes: &Sizes) -> Result<Self> {
        let Destination { output, expr, operands } = destination;
        let mut strides = vec![1; output.rank()];
        let mut span = pitch;
        for axis in (0..output.rank()).rev().filter(|&axis| axis != column_axis) {
            strides[axis] = span as isize;
            span *= output.shape[axis];
        }
        let sums = Strided { place: Place::Shared, dtype: DType::F32, offset: 0, shape: output.shape.clone(), strides };
        let aligned = |(k, operand): (usize, &Strided)| match expr.steps.contains(&Scalar::Input(k + 1)) {
            true => operand.broadcast_to(&output.shape),
            false => operand.clone(),
        };
        let inputs: Vec<Strided> = [sums.clone()].into_iter().chain(operands.iter().enumerate().map(aligned)).collect();
        let given = [std::slice::from_ref(&sums), operands].concat();
        let formula = |expr: &Expr, output: &Strided| Formula::new(expr, &given, output, Some(column_axis), sizes);

        let reader = Reader::new(expr, &inputs, column_axis);
        let (Steps { steps, vectors, .. }, rest) = match reader.whole().filter(|_| output.has_lanes(column_axis)) {
            Some(steps) => (steps, None),
            None => {
                let (steps, mut rest) = reader.leading();
                if rest.is_identity() && output.dtype != DType::F32 {
                    rest.push(Scalar::Cast(output.dtype, rest.root()));
                }
                (steps, Some(formula(&rest, output)?))
            }
        };
        let one_row = (0..output.rank()).map(|axis| if axis == column_axis { output.shape[axis] } else { 1 });
        let one_row = Strided { shape: one_row.collect(), ..sums.clone() };
        let runs = steps.iter().filter_map(|step| {
            if let Operation::AddTensor { rows, .. } | Operation::AddOuter { rows, .. } = step {
                Some(rows.run)
            } else {
                None
            }
        });
        let output_rows = output.rows(column_axis);
        Ok(Self {
            run: runs.fold(output_rows.run, usize::min),
            vectors: vectors.iter().map(|vector| formula(vector, &one_row)).collect::<Result<_>>()?,
            vector_floats: output.shape[column_axis].next_multiple_of(MAX_LANES) + MAX_LANES,
            output: output.clone(),
            output_rows,
            pitch,
            steps,
            rest,
        })
    }

    pub fn rows(&self) -> usize {
        self.output_rows.count()
    }

    pub fn scratch(&self) -> usize {
        let formulas = self.vectors.iter().chain(&self.rest).map(Formula::scratch);
        self.vectors.len() * self.vector_floats + formulas.max().unwrap_or(0)
    }

    #[inline(always)]
    fn formula_frame<'a>(&self, shared: *mut f32, frame: &Frame<'a>) -> Frame<'a> {
        Frame { shared: shared as usize, ..frame.after(self.vectors.len() * self.vector_floats) }
    }

    /// Computes the operands that depend on the column alone.
    ///
    /// # Safety
    /// As for [`Formula::apply`].
    pub unsafe fn prepare<V: Vector>(&self, columns: Range<usize>, frame: &Frame) {
        for (position, vector) in self.vectors.iter().enumerate() {
            let frame = self.formula_frame(frame.scratch.add(position * self.vector_floats), frame);
            vector.apply::<V>(0..1, columns.clone(), &frame);
        }
    }

    /// Completes a block of the output from its sums, which it may overwrite.
    ///
    /// # Safety
    /// As for [`Formula::apply`]. The rows of sums hold whole vectors, and the scratch memory is as
    /// [`Requantize::prepare`] left it for these columns.
    pub unsafe fn apply<V: Vector>(&self, sums: *mut f32, rows: Range<usize>, columns: Range<usize>, frame: &Frame) {
        let mut row = rows.start;
        let mut run_end = rows.start;
        while row < rows.end && !(self.steps.is_empty() && self.rest.is_some()) {
            if row == run_end {
                run_end = rows.end.min((row + 1).next_multiple_of(self.run));
            }
            let sums = sums.add((row - rows.start) * self.pitch).wrapping_sub(columns.start);
            macro_rules! dispatch {
                ($($rows:literal)*) => {
                    match run_end - row {
                        $($rows.. => (V::outlined(#[inline(always)] || self.tile::<V, $rows>(sums, row, &columns, frame)), $rows).1,)*
                        0 => 1,
                    }
                };
            }
            row += dispatch!(8 6 4 2 1);
        }
        if let Some(rest) = &self.rest {
            let frame = self.formula_frame(sums.wrapping_sub(rows.start * self.pitch + columns.start), frame);
            rest.apply::<V>(rows, columns, &frame);
        }
    }

    #[inline(always)]
    unsafe fn operand<V: Vector>(&self, operand: Operand, column: usize, frame: &Frame) -> V {
        match operand {
            Operand::Number(number) => V::splat(number),
            Operand::Vector(which) => V::load(frame.scratch.add(which * self.vector_floats + column)),
        }
    }

    /// `sums` is where column zero of `row` would be.
    #[inline(always)]
    unsafe fn tile<V: Vector, const ROWS: usize>(
        &self,
        sums: *mut f32,
        row: usize,
        columns: &Range<usize>,
        frame: &Frame,
    ) {
        let sums = Block { start: sums.cast(), stride: self.pitch as isize, dtype: DType::F32 };
        let output = if self.rest.is_some() { sums } else { Block::of(&self.output, &self.output_rows, row, frame) };
        // The latest tensor that was added, so that the usual single one is found only once.
        let mut found = (std::ptr::null(), sums);
        each_vector!(V, columns.len(), |at, count| {
            let column = columns.start + at;
            let mut values = [V::splat(0.0); ROWS];
            macro_rules! each {
                (|$x:ident, $r:ident| $body:expr) => {
                    for $r in 0..ROWS {
                        let $x = values[$r];
                        values[$r] = $body;
                    }
                };
                ($operator:tt $operand:expr) => {{
                    let other = self.operand::<V>($operand, column, frame);
                    each!(|x, r| x $operator other)
                }};
            }
            each!(|_x, r| V::load(sums.at(r, column)));
            for step in &self.steps {
                match *step {
                    Operation::Add(operand) => each!(+ operand),
                    Operation::Sub(operand) => each!(-operand),
                    Operation::Mul(operand) => each!(*operand),
                    Operation::Div(operand) => each!(/ operand),
                    Operation::Round => each!(|x, r| x.round()),
                    Operation::Truncate => each!(|x, r| x.truncate()),
                    Operation::Activate(activation) => activation.apply_all(&mut values),
                    Operation::AddOuter { ref view, ref rows, factor } => {
                        let from = Block::of(view, rows, row, frame);
                        let factor = self.operand::<V>(factor, column, frame);
                        each!(|x, r| x + V::splat(*from.at(r, 0)) * factor);
                    }
                    Operation::AddTensor { ref view, ref rows, zero, scale } => {
                        if !std::ptr::eq(found.0, view) {
                            found = (view, Block::of(view, rows, row, frame));
                        }
                        let from = found.1;
                        let zero = V::splat(zero);
                        let scale = V::splat(scale);
                        match from.dtype {
                            DType::F32 => each!(|x, r| x + (V::load_up_to(from.at(r, column), count) - zero) * scale),
                            DType::U8 => {
                                each!(|x, r| x + (V::load_codes_up_to(from.at(r, column), false, count) - zero) * scale)
                            }
                            _ => {
                                each!(|x, r| x + (V::load_codes_up_to(from.at(r, column), true, count) - zero) * scale)
                            }
                        }
                    }
                }
            }
            if output.dtype == DType::F32 {
                for r in 0..ROWS {
                    values[r].store_up_to(output.at(r, column), count);
                }
            } else {
                for r in 0..ROWS {
                    values[r].store_codes_up_to(output.at(r, column), count);
                }
            }
        });
    }
}
