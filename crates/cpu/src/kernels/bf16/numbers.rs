//! Runs of FP32 or BF16 numbers on their way into an operand. All of these write whole cache lines, so the
//! destination needs one to spare, and must be written from its start to its end.

use tk_ir::DType;

use crate::simd::{Half, MAX_LANES, Vector, each_vector};
use crate::stage::Frame;
use crate::strided::Strided;

/// The 16-bit numbers in a cache line.
const LINE: usize = 2 * MAX_LANES;
type Line = [u16; LINE];

/// The address of FP32 or BF16 numbers.
#[derive(Clone, Copy)]
pub struct Numbers {
    pub start: *mut u8,
    pub dtype: DType,
}

impl Numbers {
    #[inline(always)]
    pub fn floats(start: *const f32) -> Self {
        Self { start: start.cast_mut().cast(), dtype: DType::F32 }
    }

    /// The first element of a view.
    #[inline(always)]
    pub fn of(view: &Strided, frame: &Frame) -> Self {
        Self { start: frame.address(view.place), dtype: view.dtype }.offset(view.offset)
    }

    #[inline(always)]
    pub fn is_narrow(self) -> bool {
        self.dtype == DType::BF16
    }

    #[inline(always)]
    pub fn bytes(self, elements: isize) -> isize {
        elements * if self.is_narrow() { 2 } else { 4 }
    }

    #[inline(always)]
    pub fn offset(self, elements: isize) -> Self {
        Self { start: self.start.wrapping_offset(self.bytes(elements)), ..self }
    }

    /// Writes `length` of them as BF16.
    ///
    /// # Safety
    /// The instruction set multiplies BF16, the numbers are valid, and `to` has room.
    #[inline(always)]
    pub unsafe fn round<V: Vector>(self, to: *mut u16, length: usize) {
        if !self.is_narrow() {
            let from = self.start.cast::<f32>();
            return each_vector!(V, length, |at, count| {
                V::load_up_to(from.add(at), count).store_bf16_operand(to.add(at));
            });
        }
        let from = self.start.cast::<u16>();
        let whole = length - length % LINE;
        copy(from, to, whole);
        each_vector!(V, length % LINE, |at, count| {
            V::load_narrow_up_to(from.add(whole + at), Half::BF16, count).store_bf16_operand(to.add(whole + at));
        });
    }
}

/// Keeps a loop over a few lines from becoming a call, which would cost more than they do.
#[inline(always)]
fn stay_inline() {
    std::sync::atomic::compiler_fence(std::sync::atomic::Ordering::SeqCst);
}

/// # Safety
/// Both runs are valid up to the end of their last line, and do not overlap.
#[inline(always)]
pub unsafe fn copy(from: *const u16, to: *mut u16, length: usize) {
    for line in 0..length.div_ceil(LINE) {
        to.cast::<Line>().add(line).write(from.cast::<Line>().add(line).read());
        stay_inline();
    }
}

/// # Safety
/// The run is valid up to the end of its last line.
#[inline(always)]
pub unsafe fn zero(to: *mut u16, length: usize) {
    for line in 0..length.div_ceil(LINE) {
        to.cast::<Line>().add(line).write([0; LINE]);
        stay_inline();
    }
}

/// Ends a row of this many steps with zeros, since even a weight of zero would not hide a NaN.
///
/// # Safety
/// As for [`zero`].
#[inline(always)]
pub unsafe fn pad(row: *mut u16, steps: usize) {
    zero(row.add(steps), steps.next_multiple_of(LINE) - steps);
}
