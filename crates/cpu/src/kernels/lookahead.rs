//! Software prefetching that the matrix product does for what comes after it.

use std::ops::Range;

use super::gemm::TILE_ROWS;
use crate::simd::amx::SIDE;
use crate::simd::{MAX_LANES, prefetch};

const LINE_BYTES: usize = 64;

/// Addresses to fetch into the cache, `step` bytes apart.
#[derive(Clone, Copy)]
pub struct Stream {
    next: *const u8,
    step: usize,
    /// AMX takes this many whole lines at each of its steps.
    lines: usize,
}

impl Stream {
    /// Stays at one address.
    #[inline(always)]
    pub fn idle(at: *const f32) -> Self {
        Self { next: at.cast(), step: 0, lines: 0 }
    }

    /// Keeps pace with the weights that `rows` rows pass over.
    #[inline(always)]
    pub fn weights(next: *const f32, rows: usize) -> Self {
        let step = 128usize.div_ceil(rows.div_ceil(TILE_ROWS).max(2));
        Self { next: next.cast(), step, lines: (2 * SIDE).div_ceil(rows.div_ceil(2 * SIDE).max(1)) }
    }

    /// How many activation fetches a product of this size makes. Each may take a cache line.
    #[inline(always)]
    pub fn fetches(rows: usize, depth: usize, columns: usize) -> usize {
        rows.div_ceil(TILE_ROWS) * (depth / 4) * columns.div_ceil(MAX_LANES)
    }

    /// Covers as much of a run of floats as that many fetches can.
    #[inline(always)]
    pub fn over(start: *const f32, floats: usize, fetches: usize) -> Self {
        Self {
            next: start.cast(),
            step: (floats * size_of::<f32>()).div_ceil(fetches.max(1)).min(LINE_BYTES),
            lines: 0,
        }
    }

    /// The same during a product of this size, on vectors or on AMX.
    #[inline(always)]
    pub fn during(start: *const f32, floats: usize, [rows, depth, columns]: [usize; 3]) -> Self {
        let steps = rows.div_ceil(2 * SIDE) * depth.div_ceil(SIDE) * columns.div_ceil(2 * SIDE);
        let lines = (floats * size_of::<f32>() / LINE_BYTES).div_ceil(steps.max(1)).min(2 * SIDE);
        Self { lines, ..Self::over(start, floats, Self::fetches(rows, depth, columns)) }
    }

    #[inline(always)]
    pub fn fetch_lines(&mut self) {
        for _ in 0..self.lines {
            prefetch(self.next);
            self.next = self.next.wrapping_add(LINE_BYTES);
        }
    }

    #[inline(always)]
    pub fn fetch(&mut self) {
        prefetch(self.next);
        self.next = self.next.wrapping_add(self.step);
    }
}

/// What is needed next. It is fetched a little at a time, in the shadow of the arithmetic.
#[derive(Clone, Copy)]
pub struct Lookahead {
    pub weights: Stream,
    pub activations: Stream,
    /// How many rows ahead the output and the addend are fetched.
    pub output_rows: usize,
    /// Whether AMX loads the left operand past the first-level cache, which it would only sweep clear of the weights.
    pub passes_rows: bool,
}

impl Lookahead {
    #[inline(always)]
    pub fn idle(at: *const f32) -> Self {
        Self { weights: Stream::idle(at), activations: Stream::idle(at), output_rows: 0, passes_rows: false }
    }
}

/// Runs of floats that wait to be fetched. Those that find no room are left to the hardware.
pub struct Runs {
    runs: [(*const f32, usize); 48],
    waiting: Range<usize>,
}

impl Default for Runs {
    fn default() -> Self {
        Self { runs: [(std::ptr::null(), 0); 48], waiting: 0..0 }
    }
}

impl Runs {
    #[inline(always)]
    pub fn push(&mut self, start: *const f32, floats: usize) {
        if let Some(run) = self.runs.get_mut(self.waiting.end) {
            *run = (start, floats);
            self.waiting.end += 1;
        }
    }

    #[inline(always)]
    pub fn take(&mut self, fetches: usize) -> Option<Stream> {
        let (start, floats) = self.runs[self.waiting.clone()].first_mut()?;
        let stream = Stream::over(*start, *floats, fetches);
        let taken = (fetches * MAX_LANES).min(*floats);
        *start = start.wrapping_add(taken);
        *floats -= taken;
        self.waiting.start += usize::from(*floats == 0);
        Some(stream)
    }
}
