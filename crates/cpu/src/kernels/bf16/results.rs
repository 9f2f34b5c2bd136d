//! From the bare sums of a BF16 product to its output, which like a residual may be FP32 or BF16.

use std::ops::Range;

use tk_ir::{DType, Result, Sizes};

use super::numbers::Numbers;
use crate::kernels::finish::{Activation, Destination};
use crate::kernels::gemm::{Rows, Strip};
use crate::map::Formula;
use crate::simd::{Half, MAX_LANES, Vector, prefetch};
use crate::stage::{Frame, Place};
use crate::strided::{Strided, Walk};

/// Rows of FP32 or BF16 numbers at a constant stride.
#[derive(Clone, Copy)]
pub struct Matrix {
    first: Numbers,
    stride: isize,
}

impl Matrix {
    #[inline(always)]
    fn at(self, row: isize, column: isize) -> *mut u8 {
        self.first.offset(row * self.stride + column).start
    }
}

pub struct Results {
    output: (Strided, Walk),
    residual: Option<(Strided, Walk)>,
    activation: Activation,
    /// Any other epilogue. Its input waits in the scratch memory, and it finds that by moving [`Place::Shared`] there.
    formula: Option<Formula>,
    /// The floats from one waiting row to the next.
    pitch: usize,
}

impl Results {
    /// A formula gets up to `pitch` columns at a time.
    pub fn new(destination: &Destination, column_axis: usize, pitch: usize, sizes: &Sizes) -> Result<Self> {
        let Destination { output, expr, operands } = destination;
        let with_rows = |view: Strided| (view.clone(), view.rows(column_axis));
        let mut results = Self {
            output: with_rows(output.clone()),
            residual: None,
            activation: Activation::None,
            formula: None,
            pitch,
        };
        if let Some((activation, residual)) = destination.in_registers(column_axis, &[DType::F32, DType::BF16]) {
            return Ok(Self { residual: residual.map(with_rows), activation, ..results });
        }
        let mut waiting = Strided { place: Place::Shared, dtype: DType::F32, offset: 0, ..output.clone() };
        let mut stride = pitch as isize;
        for axis in (0..output.rank()).rev().filter(|&axis| axis != column_axis && output.shape[axis] > 1) {
            waiting.strides[axis] = stride;
            stride *= output.shape[axis] as isize;
        }
        let inputs = [std::slice::from_ref(&waiting), operands].concat();
        results.formula = Some(Formula::new(expr, &inputs, output, Some(column_axis), sizes)?);
        Ok(results)
    }

    /// Each `run` rows can be one block.
    pub fn run(&self) -> usize {
        let views = [&self.output].into_iter().chain(&self.residual).filter(|_| self.formula.is_none());
        views.map(|(_, rows)| rows.run).min().unwrap_or(usize::MAX)
    }

    /// In floats, for blocks of this many rows.
    pub fn scratch(&self, rows: usize) -> usize {
        self.formula.as_ref().map_or(0, |formula| self.waiting_floats(rows) + formula.scratch())
    }

    #[inline(always)]
    fn waiting_floats(&self, rows: usize) -> usize {
        (rows * self.pitch).next_multiple_of(MAX_LANES)
    }

    /// Where the results go, from this row and column of the output on. It is the start of a formula's next block.
    #[inline(always)]
    pub fn target(&self, row: usize, column: usize, frame: &Frame) -> Target {
        let locate = |(view, rows): &(Strided, Walk)| Matrix {
            first: Numbers::of(view, frame).offset(rows.offset(row) + column as isize),
            stride: rows.stride,
        };
        let waiting = Matrix { first: Numbers::floats(frame.scratch), stride: self.pitch as isize };
        Target {
            output: if self.formula.is_some() { waiting } else { locate(&self.output) },
            residual: self.residual.as_ref().map(locate),
            activation: self.activation,
        }
    }

    #[inline(always)]
    pub fn has_formula(&self) -> bool {
        self.formula.is_some()
    }

    /// Applies any formula to the block that waits for it.
    ///
    /// # Safety
    /// As for [`Formula::apply`], after the block has gone to its [`Results::target`].
    #[inline(always)]
    pub unsafe fn apply<V: Vector>(&self, rows: Range<usize>, columns: Range<usize>, frame: &Frame) {
        if let Some(formula) = &self.formula {
            let shared = frame.scratch.wrapping_sub(rows.start * self.pitch + columns.start) as usize;
            let frame = Frame { shared, ..frame.after(self.waiting_floats(rows.len())) };
            formula.apply::<V>(rows, columns, &frame);
        }
    }
}

#[derive(Clone, Copy)]
pub struct Target {
    output: Matrix,
    residual: Option<Matrix>,
    activation: Activation,
}

impl Target {
    /// Makes a strip of bare sums store its results here itself, from this column on, if they and the residual
    /// are FP32.
    #[inline(always)]
    pub fn finishing(&self, strip: Strip, column: usize, bias: *const f32) -> Option<Strip> {
        let floats = |matrix: Matrix| {
            let rows = Rows { start: matrix.first.start.cast(), stride: matrix.stride };
            (!matrix.first.is_narrow()).then(|| rows.from(0, column))
        };
        let addend = self.residual.map_or(Some(Rows::NONE), floats)?;
        Some(Strip { bias, addend, activation: self.activation, output: floats(self.output)?, ..strip })
    }
}

/// Sums that are complete but not yet stored. AMX stores them a few rows at a time, while it multiplies the next ones.
pub struct Unstored<'a> {
    pub target: Target,
    /// The rows and columns of the target that are left.
    pub rows: Range<usize>,
    pub columns: Range<usize>,
    /// The sums of a row of the target are those of row `places[row]`.
    pub sums: Rows,
    pub places: &'a [u32],
    pub bias: *const f32,
    /// The results that lie this many rows and columns further on are fetched meanwhile.
    pub ahead: [isize; 2],
}

/// The bytes of a residual's numbers, where there is none.
const NO_RESIDUAL: usize = 0;

impl Unstored<'_> {
    #[inline(always)]
    pub fn none(target: Target) -> Self {
        Self { target, rows: 0..0, columns: 0..0, sums: Rows::NONE, places: &[], bias: std::ptr::null(), ahead: [0; 2] }
    }

    /// Stores up to this many rows.
    ///
    /// # Safety
    /// The instruction set multiplies BF16, all that the fields name is valid, and no other thread has these results.
    #[inline(always)]
    pub unsafe fn store<V: Vector>(&mut self, most: usize) {
        let rows = self.rows.start..self.rows.start + most.min(self.rows.len());
        self.rows.start = rows.end;
        if !rows.is_empty() {
            self.store_rows::<V>(rows);
        }
    }

    unsafe fn store_rows<V: Vector>(&self, rows: Range<usize>) {
        let Target { output, residual, .. } = self.target;
        macro_rules! by_bytes {
            ($($output:literal $residual:tt),*) => {
                match (output.first.bytes(1), residual.map_or(NO_RESIDUAL, |residual| residual.first.bytes(1) as usize)) {
                    $(($output, $residual) => {
                        V::outlined(#[inline(always)] || self.store_as::<V, $output, $residual>(rows))
                    })*
                    _ => unreachable!("the numbers are FP32 or BF16"),
                }
            };
        }
        by_bytes!(2 NO_RESIDUAL, 2 2, 2 4, 4 NO_RESIDUAL, 4 2, 4 4)
    }

    /// The parameters are the bytes of a number.
    #[inline(always)]
    unsafe fn store_as<V: Vector, const OUTPUT: usize, const RESIDUAL: usize>(&self, rows: Range<usize>) {
        let length = self.columns.len();
        let mut column = 0;
        while column + 2 * V::LANES <= length {
            self.store_vectors::<V, OUTPUT, RESIDUAL, 2>(rows.clone(), column, V::LANES);
            column += 2 * V::LANES;
        }
        while column < length {
            self.store_vectors::<V, OUTPUT, RESIDUAL, 1>(rows.clone(), column, length - column);
            column += V::LANES;
        }
    }

    /// Stores `VECTORS` neighbours in each row, of up to `count` numbers each.
    #[inline(always)]
    unsafe fn store_vectors<V: Vector, const OUTPUT: usize, const RESIDUAL: usize, const VECTORS: usize>(
        &self,
        rows: Range<usize>,
        column: usize,
        count: usize,
    ) {
        let Target { output, residual, activation } = self.target;
        let residual = residual.unwrap_or(output);
        let [mut to, mut added] =
            [output, residual].map(|matrix| matrix.at(rows.start as isize, (self.columns.start + column) as isize));
        let [to_stride, added_stride] = [output, residual].map(|matrix| matrix.first.bytes(matrix.stride));
        let [to_ahead, added_ahead] =
            [output, residual].map(|matrix| matrix.first.bytes(self.ahead[0] * matrix.stride + self.ahead[1]));
        let sums = Rows { start: self.sums.at(0, column), ..self.sums };
        let mut bias = [V::splat(0.0); VECTORS];
        for v in 0..VECTORS {
            bias[v] = V::load(self.bias.add(column + v * V::LANES));
        }
        for &place in &self.places[rows] {
            let mut values = bias;
            for v in 0..VECTORS {
                let at = v * V::LANES;
                values[v] = values[v] + V::load(sums.at(place as usize, at));
                values[v] = match RESIDUAL {
                    NO_RESIDUAL => values[v],
                    2 => values[v] + V::load_narrow_up_to(added.cast::<u16>().add(at), Half::BF16, count),
                    _ => values[v] + V::load_up_to(added.cast::<f32>().add(at), count),
                };
                if v == 0 || OUTPUT == 4 {
                    prefetch(to.wrapping_offset(to_ahead).wrapping_add(at * OUTPUT));
                }
                if RESIDUAL != NO_RESIDUAL && (v == 0 || RESIDUAL == 4) {
                    prefetch(added.wrapping_offset(added_ahead).wrapping_add(at * RESIDUAL));
                }
            }
            activation.apply_all(&mut values);
            for v in 0..VECTORS {
                match OUTPUT {
                    2 => values[v].store_bf16_operand_up_to(to.cast::<u16>().add(v * V::LANES), count),
                    _ => values[v].store_up_to(to.cast::<f32>().add(v * V::LANES), count),
                }
            }
            to = to.wrapping_offset(to_stride);
            added = added.wrapping_offset(added_stride);
        }
    }
}
