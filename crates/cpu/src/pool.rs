//! The worker threads. They spin between the layers of a run, and sleep soon after it.
//!
//! A job is a count of tasks, dealt to the threads in equal ranges so that a thread meets the same
//! rows in one layer after another; a thread that runs out takes from the far end of another's range.
//! A job ends when its tasks have, so it never waits for a worker that the system has not woken yet.
//! Each caller works too, and displaces one worker, so concurrent runs do not oversubscribe the cores.

use std::any::Any;
use std::cell::UnsafeCell;
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release, SeqCst};
use std::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize};
use std::sync::{Arc, Mutex, PoisonError, Weak};
use std::thread::{self, Thread};
use std::time::{Duration, Instant};

/// How long a worker waits for the next job before it sleeps.
const PATIENCE: Duration = Duration::from_micros(500);
const SPINS_PER_YIELD: u32 = 256;

/// Who runs a task.
#[derive(Clone, Copy)]
pub struct Worker {
    /// No other thread in the job has this number.
    pub thread: usize,
    /// Whether the last thing that the thread did was another task of this job.
    pub continues: bool,
}

type Job<'a> = &'a (dyn Fn(usize, Worker) + Sync);

#[derive(Default)]
#[repr(align(128))]
struct Padded<T>(T);

/// Where one caller posts its jobs.
struct Board {
    taken: AtomicBool,
    job: UnsafeCell<Job<'static>>,
    /// The unclaimed tasks of each thread, as `start << 32 | end`.
    ranges: Box<[Padded<AtomicU64>]>,
    unfinished: Padded<AtomicUsize>,
    /// What a task of the job panicked with.
    panic: Mutex<Option<Box<dyn Any + Send>>>,
}

// SAFETY: `job` is written only by the board's one caller while no task is unfinished, and read only
// by a thread that holds an unfinished task.
unsafe impl Sync for Board {}

impl Board {
    fn claim(&self, owner: usize, from_start: bool) -> Option<usize> {
        let shrink = |range: u64| {
            (range >> 32 < range & 0xffff_ffff).then(|| if from_start { range + (1 << 32) } else { range - 1 })
        };
        let range = self.ranges[owner].0.fetch_update(Acquire, Relaxed, shrink).ok()?;
        Some(if from_start { range >> 32 } else { (range & 0xffff_ffff) - 1 } as usize)
    }

    fn drain(&self, thread: usize) {
        let mut done = 0;
        for owner in (thread..self.ranges.len()).chain(0..thread) {
            while let Some(task) = self.claim(owner, owner == thread) {
                // SAFETY: the claimed task keeps the caller inside `Team::run`, and so the job alive.
                let job = unsafe { *self.job.get() };
                // Unwinding would leave the caller waiting for ever, or free the job under the other threads.
                if let Err(panic) = catch_unwind(AssertUnwindSafe(|| job(task, Worker { thread, continues: done > 0 })))
                {
                    *self.panic.lock().unwrap_or_else(PoisonError::into_inner) = Some(panic);
                }
                done += 1;
            }
        }
        if done > 0 {
            self.unfinished.0.fetch_sub(done, AcqRel);
        }
    }
}

struct Shared {
    boards: Box<[Board]>,
    callers: AtomicUsize,
    /// Counts the jobs posted.
    posts: Padded<AtomicUsize>,
    asleep: Box<[AtomicBool]>,
    closed: AtomicBool,
}

impl Shared {
    /// The workers numbered below this have a core to run on.
    fn awake_limit(&self) -> usize {
        (self.boards.len() + 1).saturating_sub(self.callers.load(Relaxed).max(1))
    }

    fn work(&self, thread: usize) {
        while !self.closed.load(Acquire) {
            let seen = self.posts.0.load(SeqCst);
            if thread < self.awake_limit() {
                // Starting from different boards spreads the workers over the callers.
                let callers = self.callers.load(Relaxed).max(1);
                let (before, after) = self.boards.split_at(thread % callers);
                let taken = after.iter().chain(before).filter(|board| board.taken.load(Relaxed));
                taken.for_each(|board| board.drain(thread));
                let since = Instant::now();
                if spin_until(|| self.posts.0.load(Relaxed) != seen, || since.elapsed() > PATIENCE) {
                    continue;
                }
            }
            self.asleep[thread].store(true, SeqCst);
            if self.posts.0.load(SeqCst) == seen {
                thread::park();
            }
            self.asleep[thread].store(false, SeqCst);
        }
    }
}

/// Returns whether `ready` came true. It yields now and then, in case the awaited thread needs this core.
fn spin_until(ready: impl Fn() -> bool, give_up: impl Fn() -> bool) -> bool {
    loop {
        for _ in 0..SPINS_PER_YIELD {
            if ready() {
                return true;
            }
            std::hint::spin_loop();
        }
        if give_up() {
            return false;
        }
        thread::yield_now();
    }
}

pub struct Pool {
    shared: Arc<Shared>,
    /// Threads 1 and up; a caller is thread 0.
    workers: Vec<Thread>,
}

impl Pool {
    /// The process's pool of this size, so that several engines share their workers.
    pub fn shared(threads: usize) -> Arc<Self> {
        static POOLS: Mutex<Vec<Weak<Pool>>> = Mutex::new(Vec::new());
        let mut pools = POOLS.lock().unwrap_or_else(PoisonError::into_inner);
        pools.retain(|pool| pool.strong_count() > 0);
        let existing = pools.iter().filter_map(Weak::upgrade).find(|pool| pool.threads() == threads);
        existing.unwrap_or_else(|| {
            let pool = Arc::new(Self::new(threads));
            pools.push(Arc::downgrade(&pool));
            pool
        })
    }

    fn new(threads: usize) -> Self {
        let board = |_| Board {
            taken: AtomicBool::new(false),
            job: UnsafeCell::new(&|_, _| ()),
            ranges: (0..threads).map(|_| Padded::default()).collect(),
            unfinished: Padded::default(),
            panic: Mutex::default(),
        };
        let shared = Arc::new(Shared {
            boards: (0..threads).map(board).collect(),
            callers: AtomicUsize::new(0),
            posts: Padded::default(),
            asleep: (0..threads).map(|_| AtomicBool::new(false)).collect(),
            closed: AtomicBool::new(false),
        });
        // Where the system refuses more threads, the others take the tasks of those that are missing.
        let spawn = |thread| {
            let shared = Arc::clone(&shared);
            thread::Builder::new().name(format!("tensorkiln-{thread}")).spawn(move || shared.work(thread)).ok()
        };
        let workers = (1..threads).map_while(spawn).map(|handle| handle.thread().clone()).collect();
        Self { shared, workers }
    }

    pub fn threads(&self) -> usize {
        self.shared.boards.len()
    }

    pub fn team(&self) -> Team<'_> {
        self.shared.callers.fetch_add(1, Relaxed);
        Team { pool: self, board: self.shared.boards.iter().find(|board| !board.taken.swap(true, Acquire)) }
    }
}

impl Drop for Pool {
    fn drop(&mut self) {
        self.shared.closed.store(true, Release);
        self.workers.iter().for_each(Thread::unpark);
    }
}

/// One caller's share of the pool, for the length of a run.
pub struct Team<'a> {
    pool: &'a Pool,
    /// None if there are more callers than threads; then the caller works alone.
    board: Option<&'a Board>,
}

impl Team<'_> {
    /// Runs `job` on each task, and returns when all have ended. If one panicked, the panic then goes on in the caller.
    pub fn run(&mut self, tasks: usize, job: Job) {
        let shared = &*self.pool.shared;
        let threads = shared.awake_limit().min(tasks);
        let Some(board) = self.board.filter(|_| threads > 1 && u32::try_from(tasks).is_ok()) else {
            return (0..tasks).for_each(|task| job(task, Worker { thread: 0, continues: task > 0 }));
        };
        // SAFETY: no task is unfinished, so nothing reads the job; and this call outlasts every use of it.
        unsafe { *board.job.get() = std::mem::transmute::<Job<'_>, Job<'static>>(job) };
        board.unfinished.0.store(tasks, Relaxed);
        for (thread, range) in board.ranges[..threads].iter().enumerate() {
            let [start, end] = [thread, thread + 1].map(|part| (part * tasks).div_ceil(threads) as u64);
            range.0.store(start << 32 | end, Release);
        }
        shared.posts.0.fetch_add(1, SeqCst);
        for (worker, asleep) in self.pool.workers.iter().zip(&shared.asleep[1..threads]) {
            if asleep.load(SeqCst) && asleep.swap(false, SeqCst) {
                worker.unpark();
            }
        }
        board.drain(0);
        spin_until(|| board.unfinished.0.load(Acquire) == 0, || false);
        let panic = board.panic.lock().unwrap_or_else(PoisonError::into_inner).take();
        if let Some(panic) = panic {
            resume_unwind(panic);
        }
    }
}

impl Drop for Team<'_> {
    fn drop(&mut self) {
        self.board.inspect(|board| board.taken.store(false, Release));
        self.pool.shared.callers.fetch_sub(1, Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn concurrent_callers_each_get_every_task_run_once_on_threads_with_distinct_numbers() {
        let pool = Pool::new(3);
        let call = || {
            for tasks in (0..40).cycle().take(2000) {
                let runs: Vec<_> = (0..tasks).map(|_| AtomicUsize::new(0)).collect();
                let busy = [(); 3].map(|()| AtomicBool::new(false));
                pool.team().run(tasks, &|task, Worker { thread, .. }| {
                    let clashed = busy[thread].swap(true, SeqCst);
                    runs[task].fetch_add(if clashed { 100 } else { 1 }, Relaxed);
                    busy[thread].store(false, SeqCst);
                });
                assert!(runs.iter().all(|count| count.load(Relaxed) == 1));
            }
        };
        for callers in [1, 2, 5] {
            thread::scope(|scope| (0..callers).for_each(|_| drop(scope.spawn(call))));
        }
    }

    #[test]
    fn a_panic_in_a_task_reaches_the_caller_and_spares_the_pool() {
        let pool = Pool::new(3);
        for faulty in 0..6 {
            let job = |task: usize, _| assert!(task != faulty, "a bug");
            let panic = catch_unwind(AssertUnwindSafe(|| pool.team().run(6, &job))).unwrap_err();
            assert_eq!(panic.downcast_ref(), Some(&"a bug"));
            let done = AtomicUsize::new(0);
            pool.team().run(6, &|_, _| _ = done.fetch_add(1, Relaxed));
            assert_eq!(done.into_inner(), 6);
        }
    }

    #[test]
    fn idle_workers_go_to_sleep() {
        let pool = Pool::new(3);
        pool.team().run(8, &|_, _| ());
        let since = Instant::now();
        let asleep = || pool.shared.asleep[1..].iter().all(|asleep| asleep.load(SeqCst));
        assert!(spin_until(asleep, || since.elapsed() > Duration::from_secs(60)));
    }
}
