//! What a run executes: stages of independent tasks, over addresses that are found as late as possible.

use std::ops::Range;

use tk_ir::Sizes;

use crate::memory::Memory;
use crate::pool::{Team, Worker};
use crate::simd::{Isa, Vector, VectorJob};

/// What stages are specialized for, beside the sizes.
#[derive(Debug, Clone, Copy)]
pub struct Machine {
    pub isa: Isa,
    pub threads: usize,
}

impl Machine {
    /// How many tasks to cut `cycles` of work into: enough to even out the threads, each worth its dispatch.
    pub fn tasks(&self, cycles: usize) -> usize {
        const PER_THREAD: usize = 8;
        const LEAST_CYCLES: usize = 6000;
        match cycles / LEAST_CYCLES {
            _ if self.threads == 1 => 1,
            few if few < self.threads => few.max(1),
            many => (many / self.threads).div_ceil(3).min(PER_THREAD) * self.threads,
        }
    }

    pub fn stage(&self, routine: impl Routine) -> Stage {
        let isa = self.isa;
        // SAFETY: only the methods of `Stage` call it, whose callers vouch for the frame.
        Stage::new(routine.tasks(), routine.scratch(), move |task, frame| unsafe {
            isa.run(Task { routine: &routine, number: task, frame })
        })
    }
}

/// Part number `part` of `0..total` cut into `parts` nearly equal ranges.
#[inline(always)]
pub fn share(total: usize, parts: usize, part: usize) -> Range<usize> {
    total * part / parts..total * (part + 1) / parts
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Place {
    /// A buffer of the program.
    Buffer(usize),
    /// Memory that the stages of one layer hand to each other.
    Shared,
    /// An address in memory that the executable owns.
    Fixed(usize),
}

/// The addresses that one task sees.
#[derive(Clone, Copy)]
pub struct Frame<'a> {
    pub buffers: &'a [usize],
    /// Those of this run, which may differ from those that the routine was made for in what it did not depend on.
    pub sizes: &'a Sizes,
    pub shared: usize,
    /// This thread's own, aligned to a cache line.
    pub scratch: *mut f32,
    /// Whether the scratch memory is as another task of the same round left it.
    pub continues: bool,
    /// In a chain: buffers that lie at other addresses, and the output pixels to compute in place of a task's own.
    pub bands: &'a [(usize, usize)],
    pub pixels: Option<(usize, usize)>,
}

impl Frame<'_> {
    #[inline(always)]
    pub fn address(&self, place: Place) -> *mut u8 {
        let address = match place {
            Place::Buffer(id) => self.bands.iter().find(|band| band.0 == id).map_or(self.buffers[id], |band| band.1),
            Place::Shared => self.shared,
            Place::Fixed(address) => address,
        };
        address as *mut u8
    }

    #[inline(always)]
    pub fn floats(&self, place: Place) -> *mut f32 {
        self.address(place).cast()
    }

    /// This frame without the first `floats` of its scratch memory.
    #[inline(always)]
    pub fn after(&self, floats: usize) -> Self {
        Self { scratch: self.scratch.wrapping_add(floats), ..*self }
    }
}

/// A kernel specialized for its sizes. Its tasks write disjoint memory.
pub trait Routine: Send + Sync + 'static {
    fn tasks(&self) -> usize;

    /// The floats of scratch memory that a task needs.
    fn scratch(&self) -> usize {
        0
    }

    /// # Safety
    /// `task` is below the count of all rounds, no other thread runs it, each place of the frame holds the views
    /// that the routine was made from, and the scratch memory is as large as asked.
    unsafe fn run<V: Vector>(&self, task: usize, frame: &Frame);
}

struct Task<'a, R> {
    routine: &'a R,
    number: usize,
    frame: &'a Frame<'a>,
}

impl<R: Routine> VectorJob for Task<'_, R> {
    /// # Safety
    /// As for [`Routine::run`].
    #[inline(always)]
    unsafe fn run<V: Vector>(self) {
        self.routine.run::<V>(self.number, self.frame);
    }
}

type Body = dyn Fn(usize, &Frame) + Send + Sync;

pub struct Stage {
    tasks: usize,
    rounds: usize,
    scratch: usize,
    body: Box<Body>,
    lines: Lines,
}

/// The lines of an image that a stage writes: `count` of them, `period` apart from `first` on.
#[derive(Clone, Copy, Default)]
pub struct Lines {
    pub first: usize,
    pub period: usize,
    pub count: usize,
    /// The pixels that it writes in each.
    pub width: usize,
}

impl Lines {
    pub fn all(shape: &[usize]) -> Self {
        let [.., count, width] = *shape else { return Self::default() };
        Self { first: 0, period: 1, count, width }
    }
}

impl Stage {
    pub fn new(tasks: usize, scratch: usize, body: impl Fn(usize, &Frame) + Send + Sync + 'static) -> Self {
        Self { tasks, rounds: 1, scratch, body: Box::new(body), lines: Lines::default() }
    }

    /// Runs all tasks this many times, each round after the one before has ended. Their numbers count on.
    pub fn repeated(self, rounds: usize) -> Self {
        Self { rounds, ..self }
    }

    /// Lets a chain run it. Its routine must heed [`Frame::pixels`].
    pub fn writing(self, lines: Lines) -> Self {
        Self { lines, ..self }
    }

    /// Computes its part of some lines of one image.
    ///
    /// # Safety
    /// As for [`Routine::run`], for those lines.
    pub unsafe fn run_lines(&self, image: usize, lines: Range<usize>, frame: &Frame) {
        let Lines { first, period, count, width } = self.lines;
        let [start, end] =
            [lines.start, lines.end].map(|y| (image * count + y.saturating_sub(first).div_ceil(period)) * width);
        if start < end {
            (self.body)(0, &Frame { pixels: Some((start, end)), continues: false, ..*frame });
        }
    }

    /// Runs all tasks on this thread.
    ///
    /// # Safety
    /// As for [`Routine::run`].
    pub unsafe fn run_alone(&self, frame: &Frame) {
        let run = |task: usize| (self.body)(task, &Frame { continues: !task.is_multiple_of(self.tasks), ..*frame });
        (0..self.rounds * self.tasks).for_each(run);
    }

    /// The scratch memory of one thread, in whole pages so that threads do not prefetch each other's.
    pub fn scratch_bytes(&self) -> usize {
        (self.scratch * size_of::<f32>()).next_multiple_of(4096)
    }

    /// # Safety
    /// `buffers` and `shared` are as [`Routine::run`] needs them, and `scratch` has `scratch_bytes`
    /// bytes for each thread of the pool, no fewer than [`Stage::scratch_bytes`].
    pub unsafe fn run(
        &self,
        team: &mut Team,
        (buffers, sizes): (&[usize], &Sizes),
        shared: usize,
        scratch: &Memory,
        scratch_bytes: usize,
    ) {
        let body = &*self.body;
        for round in 0..self.rounds {
            team.run(self.tasks, &|task, Worker { thread, continues }| {
                let scratch = scratch.at(thread * scratch_bytes).cast();
                body(
                    round * self.tasks + task,
                    &Frame { buffers, sizes, shared, scratch, continues, bands: &[], pixels: None },
                );
            });
        }
    }
}
