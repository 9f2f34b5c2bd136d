//! How the values of a tile are held, and the loops over them.

use tk_ir::DType;

use crate::simd::{Vector, each_vector};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Class {
    /// `f32`. Booleans are 0 or 1 in these lanes too, so that choosing between floats stays in vectors.
    Single,
    /// `f64`.
    Double,
    /// `i64`, within the range of the value's own type, or the bits of a U64.
    Integer,
}

impl Class {
    pub fn of(dtype: DType) -> Self {
        use DType::*;
        match dtype {
            Bool | F16 | BF16 | F32 => Self::Single,
            F64 => Self::Double,
            I8 | I16 | I32 | I64 | U8 | U16 | U32 | U64 | Coded(_) => Self::Integer,
        }
    }
}

/// One value over a tile. If it is the same all along a row, `column_mask` is zero, and the row holds
/// one element, or one whole vector of [`Class::Single`].
#[derive(Clone, Copy)]
pub struct Lanes {
    pub start: *mut u8,
    /// In elements; zero if all rows are the same.
    pub row_stride: isize,
    pub column_mask: usize,
}

impl Lanes {
    #[inline(always)]
    pub unsafe fn at<T>(&self, row: usize, column: usize) -> *mut T {
        self.start.cast::<T>().offset(row as isize * self.row_stride).add(column & self.column_mask)
    }
}

/// The elements that an instruction computes.
#[derive(Clone, Copy)]
pub struct Target {
    pub lanes: Lanes,
    pub rows: usize,
    pub columns: usize,
}

/// # Safety
/// For every method: the target and the operands cover its rows and columns with the types named.
impl Target {
    /// The same elements as one row, if those of the target and of each operand follow on without a gap.
    #[inline(always)]
    pub fn flattened(self, operands: &[Lanes]) -> Self {
        let follows = |lanes: &Lanes| lanes.row_stride as usize == self.columns & lanes.column_mask;
        let flat = self.lanes.column_mask != 0 && follows(&self.lanes) && operands.iter().all(follows);
        if flat { Self { rows: 1, columns: self.rows * self.columns, ..self } } else { self }
    }

    /// Sets each element from its row and column.
    #[inline(always)]
    pub unsafe fn fill<T>(self, value: impl Fn(usize, usize) -> T) {
        if self.columns == 1 {
            return (0..self.rows).for_each(|row| *self.lanes.at(row, 0) = value(row, 0));
        }
        for row in 0..self.rows {
            let to = self.lanes.at::<T>(row, 0);
            for column in 0..self.columns {
                *to.add(column) = value(row, column);
            }
        }
    }

    #[inline(always)]
    pub unsafe fn map<A: Copy, R>(self, a: Lanes, f: impl Fn(A) -> R) {
        if self.columns == 1 {
            return (0..self.rows).for_each(|row| *self.lanes.at(row, 0) = f(*a.at(row, 0)));
        }
        for row in 0..self.rows {
            let from = a.at::<A>(row, 0);
            let to = self.lanes.at::<R>(row, 0);
            for column in 0..self.columns {
                *to.add(column) = f(*from.add(if a.column_mask == 0 { 0 } else { column }));
            }
        }
    }

    #[inline(always)]
    pub unsafe fn zip<A: Copy, R>(self, a: Lanes, b: Lanes, f: impl Fn(A, A) -> R) {
        for row in 0..self.rows {
            let to = self.lanes.at::<R>(row, 0);
            let left = a.at::<A>(row, 0);
            let right = b.at::<A>(row, 0);
            // One loop for each operand that may be the same all along the row, so that each can be vectorized.
            match (a.column_mask, b.column_mask, *left, *right) {
                (0, 0, x, y) => (0..self.columns).for_each(|column| *to.add(column) = f(x, y)),
                (0, _, x, _) => (0..self.columns).for_each(|column| *to.add(column) = f(x, *right.add(column))),
                (_, 0, _, y) => (0..self.columns).for_each(|column| *to.add(column) = f(*left.add(column), y)),
                _ => (0..self.columns).for_each(|column| *to.add(column) = f(*left.add(column), *right.add(column))),
            }
        }
    }

    #[inline(always)]
    pub unsafe fn vectors<V: Vector, const N: usize>(mut self, operands: [Lanes; N], f: impl Fn([V; N]) -> V) {
        self = self.flattened(&operands);
        for row in 0..self.rows {
            let to = self.lanes.at::<f32>(row, 0);
            each_vector!(V, self.columns, |column, count| {
                let mut values = [V::splat(0.0); N];
                for (value, operand) in values.iter_mut().zip(&operands) {
                    *value = V::load_up_to(operand.at(row, column), count);
                }
                f(values).store_up_to(to.add(column), count);
            });
        }
    }
}
