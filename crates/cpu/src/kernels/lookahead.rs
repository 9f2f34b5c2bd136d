//! Software prefetching that the matrix product does for what comes after it.

use std::ops::Range;

use super::gemm::TILE_ROWS;
use crate::simd::{MAX_LANES, prefetch};

/// Addresses to fetch into the cache, `step` bytes apart.
#[derive(Clone, Copy)]
pub struct Stream {
    next: *const u8,
    step: usize,
}

impl Stream {
    /// Stays at one address.
    #[inline(always)]
    pub fn idle(at: *const f32) -> Self {
        Self { next: at.cast(), step: 0 }
    }

    /// Keeps pace with the weights that `rows` rows pass over.
    #[inline(always)]
    pub fn weights(next: *const f32, rows: usize) -> Self {
        Self { next: next.cast(), step: 128usize.div_ceil(rows.div_ceil(TILE_ROWS).max(2)) }
    }

    /// Takes a new cache line with each fetch, unless it is idle.
    #[inline(always)]
    pub fn by_lines(self) -> Self {
        Self { step: if self.step == 0 { 0 } else { 64 }, ..self }
    }

    /// How many activation fetches a product of this size makes. Each may take a cache line.
    #[inline(always)]
    pub fn fetches(rows: usize, depth: usize, columns: usize) -> usize {
        rows.div_ceil(TILE_ROWS) * (depth / 4) * columns.div_ceil(MAX_LANES)
    }

    /// Covers as much of a run of floats as that many fetches can.
    #[inline(always)]
    pub fn over(start: *const f32, floats: usize, fetches: usize) -> Self {
        Self { next: start.cast(), step: (floats * size_of::<f32>()).div_ceil(fetches.max(1)).min(64) }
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
    /// How far ahead the output and the addend are fetched, in rows and columns.
    pub output: (usize, usize),
}

impl Lookahead {
    #[inline(always)]
    pub fn idle(at: *const f32) -> Self {
        Self { weights: Stream::idle(at), activations: Stream::idle(at), output: (0, 0) }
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
