//! Views with their sizes known.

use tk_ir::{DType, Dim, Error, Result, Sizes};
use tk_passes::View;

use crate::stage::{Frame, Place};

pub fn is_byte(dtype: DType) -> bool {
    matches!(dtype, DType::I8 | DType::U8)
}

pub fn evaluate(dim: &Dim, sizes: &Sizes) -> Result<isize> {
    let unknown = || Error::Unsupported(format!("the size {dim} is needed before the data that decides it"));
    Ok(dim.eval(sizes).ok_or_else(unknown)? as isize)
}

pub fn evaluate_all(dims: &[Dim], sizes: &Sizes) -> Result<Vec<isize>> {
    dims.iter().map(|dim| evaluate(dim, sizes)).collect()
}

pub fn evaluate_shape(dims: &[Dim], sizes: &Sizes) -> Result<Vec<usize>> {
    dims.iter().map(|dim| Ok(evaluate(dim, sizes)?.max(0) as usize)).collect()
}

/// Offset and strides count elements. An axis of size 1 has stride zero.
#[derive(Debug, Clone, PartialEq)]
pub struct Strided {
    pub place: Place,
    pub dtype: DType,
    pub offset: isize,
    pub shape: Vec<usize>,
    pub strides: Vec<isize>,
}

impl Strided {
    pub fn new(view: &View, sizes: &Sizes) -> Result<Self> {
        let shape = evaluate_shape(&view.shape, sizes)?;
        let mut strides = evaluate_all(&view.strides, sizes)?;
        strides.iter_mut().zip(&shape).filter(|(_, size)| **size == 1).for_each(|(stride, _)| *stride = 0);
        let place = Place::Buffer(view.buffer.0);
        let offset = evaluate(&view.offset, sizes)?;
        Ok(Self { place, dtype: view.dtype, offset, shape, strides })
    }

    pub fn rank(&self) -> usize {
        self.shape.len()
    }

    pub fn elements(&self) -> usize {
        self.shape.iter().product()
    }

    /// The first element, of a view whose elements have the size of `T`.
    #[inline(always)]
    pub fn start<T>(&self, frame: &Frame) -> *mut T {
        frame.address(self.place).cast::<T>().wrapping_offset(self.offset)
    }

    /// The first element, of a view of floats.
    #[inline(always)]
    pub fn floats(&self, frame: &Frame) -> *mut f32 {
        frame.floats(self.place).wrapping_offset(self.offset)
    }

    /// The first element, of a view of bytes.
    #[inline(always)]
    pub fn codes(&self, frame: &Frame) -> *const u8 {
        frame.address(self.place).wrapping_offset(self.offset)
    }

    /// Whether vectors of floats or codes can be loaded and stored along this axis.
    pub fn has_lanes(&self, axis: usize) -> bool {
        matches!(self.dtype, DType::F32 | DType::I8 | DType::U8) && (self.strides[axis] == 1 || self.shape[axis] == 1)
    }

    /// Aligned at the right, with stride zero where it repeats.
    pub fn broadcast_to(&self, shape: &[usize]) -> Self {
        let strides = [&vec![0; shape.len() - self.rank()][..], &self.strides].concat();
        Self { shape: shape.to_vec(), strides, ..self.clone() }
    }

    /// Keeps `count` positions of an axis, `step` apart from `start` on.
    pub fn subsample(&mut self, axis: usize, start: usize, step: usize, count: usize) {
        self.offset += start as isize * self.strides[axis];
        self.strides[axis] *= step as isize;
        self.shape[axis] = count;
    }

    /// These axes, outermost first, as one flat index.
    pub fn walk(&self, axes: impl IntoIterator<Item = usize>) -> Walk {
        let mut walk = Walk { outer: Vec::new(), run: 1, stride: 0 };
        for (size, stride) in axes.into_iter().map(|axis| (self.shape[axis], self.strides[axis])) {
            if size == 1 {
                continue;
            } else if walk.run == 1 || walk.stride == size as isize * stride {
                walk.run *= size;
            } else {
                walk.outer.insert(0, (std::mem::replace(&mut walk.run, size), walk.stride));
            }
            walk.stride = stride;
        }
        walk
    }

    /// Every axis but one, as one flat index.
    pub fn rows(&self, column_axis: usize) -> Walk {
        self.walk((0..self.rank()).filter(|&axis| axis != column_axis))
    }
}

/// Turns a flat index over several axes into an offset.
#[derive(Debug, Clone)]
pub struct Walk {
    /// Sizes and strides, innermost first.
    outer: Vec<(usize, isize)>,
    /// The offsets of each `run` indices in a row lie `stride` apart.
    pub run: usize,
    pub stride: isize,
}

impl Walk {
    pub fn count(&self) -> usize {
        self.outer.iter().fold(self.run, |count, (size, _)| count * size)
    }

    /// Whether any two indices differ in their offsets.
    pub fn spreads(&self) -> bool {
        self.stride != 0 || self.outer.iter().any(|&(_, stride)| stride != 0)
    }

    #[inline(always)]
    pub fn offset(&self, index: usize) -> isize {
        if self.outer.is_empty() {
            return index as isize * self.stride;
        }
        let mut offset = (index % self.run) as isize * self.stride;
        let mut rest = index / self.run;
        for &(size, stride) in &self.outer {
            offset += (rest % size) as isize * stride;
            rest /= size;
        }
        offset
    }
}
