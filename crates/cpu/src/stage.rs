//! What a run executes: stages of independent tasks, over addresses that are found as late as possible.

use std::ops::Range;

use crate::memory::Memory;
use crate::pool::Team;
use crate::simd::{Isa, Vector};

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
        Stage {
            tasks: routine.tasks(),
            scratch: routine.scratch(),
            // SAFETY: only `Stage::run` calls it, whose caller vouches for the frame.
            body: Box::new(move |task, frame| unsafe { isa.run(&routine, task, frame) }),
        }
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
    pub shared: usize,
    /// This thread's own, aligned to a cache line.
    pub scratch: *mut f32,
}

impl Frame<'_> {
    #[inline(always)]
    pub fn address(&self, place: Place) -> *mut u8 {
        let address = match place {
            Place::Buffer(id) => self.buffers[id],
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
    /// `task` is below the count, no other thread runs it, each place of the frame holds the views
    /// that the routine was made from, and the scratch memory is as large as asked.
    unsafe fn run<V: Vector>(&self, task: usize, frame: &Frame);
}

type Body = dyn Fn(usize, &Frame) + Send + Sync;

pub struct Stage {
    tasks: usize,
    scratch: usize,
    body: Box<Body>,
}

impl Stage {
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
        buffers: &[usize],
        shared: usize,
        scratch: &Memory,
        scratch_bytes: usize,
    ) {
        let body = &*self.body;
        team.run(self.tasks, &|task, thread| {
            body(task, &Frame { buffers, shared, scratch: scratch.at(thread * scratch_bytes).cast() });
        });
    }
}
