//! Row-major walks over strided data.

use tk_ir::{Error, Result, Symbol, memory};

fn too_large(shape: &[usize]) -> Error {
    Error::Invalid(format!("a tensor of shape {shape:?} does not fit in memory"))
}

/// The number of elements. The other axes of an empty tensor are limited too, so that strides never overflow.
pub fn count(shape: &[usize]) -> Result<usize> {
    let span = shape.iter().try_fold(1usize, |span, &size| span.checked_mul(size.max(1)));
    span.filter(|&span| span <= Symbol::UNBOUNDED as usize).ok_or_else(|| too_large(shape))?;
    Ok(shape.iter().product())
}

pub fn filled<T: Clone>(shape: &[usize], value: T) -> Result<Vec<T>> {
    let mut values = memory::reserve(count(shape)?)?;
    values.resize(shape.iter().product(), value);
    Ok(values)
}

pub fn strides(shape: &[usize]) -> Vec<i64> {
    (0..shape.len()).map(|axis| shape[axis + 1..].iter().product::<usize>() as i64).collect()
}

/// The strides with which `shape` repeats to fill `rank` axes, aligned at the right.
pub fn broadcast_strides(shape: &[usize], rank: usize) -> Vec<i64> {
    let own = shape.iter().zip(strides(shape)).map(|(&size, stride)| if size == 1 { 0 } else { stride });
    std::iter::repeat_n(0, rank - shape.len()).chain(own).collect()
}

/// The offsets of the positions of a shape, in row-major order.
pub struct Walk {
    /// Size and stride, innermost first, with axes that walk as one merged.
    axes: Vec<(usize, i64)>,
    position: Vec<usize>,
    offset: i64,
}

impl Walk {
    pub fn new(shape: &[usize], strides: &[i64], offset: i64) -> Self {
        let mut axes = vec![(1, 0)];
        for (&size, &stride) in shape.iter().zip(strides).rev().filter(|(size, _)| **size != 1) {
            match axes.last_mut() {
                Some(inner) if inner.0 == 1 => *inner = (size, stride),
                Some(inner) if inner.1 * inner.0 as i64 == stride => inner.0 *= size,
                _ => axes.push((size, stride)),
            }
        }
        Self { position: vec![0; axes.len()], axes, offset }
    }

    /// Advances by `count` positions, calling `run(first offset, stride, length)` for each straight stretch.
    pub fn runs(&mut self, mut count: usize, mut run: impl FnMut(i64, i64, usize)) {
        let (size, stride) = self.axes[0];
        while count > 0 {
            let length = count.min(size - self.position[0]);
            run(self.offset, stride, length);
            count -= length;
            let mut carry = length;
            for (position, &(size, stride)) in self.position.iter_mut().zip(&self.axes) {
                *position += carry;
                self.offset += stride * carry as i64;
                if *position < size {
                    break;
                }
                *position = 0;
                carry = 1;
                self.offset -= stride * size as i64;
            }
        }
    }

    pub fn take(&mut self, count: usize) -> Vec<i64> {
        let mut offsets = Vec::with_capacity(count);
        self.runs(count, |first, stride, length| offsets.extend((0..length as i64).map(|i| first + i * stride)));
        offsets
    }
}
