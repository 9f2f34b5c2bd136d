//! Spreads work on large tensors over a few threads. They end with the call, so a process may fork afterwards.

use std::num::NonZero;
use std::sync::{Mutex, PoisonError};
use std::thread;

/// Such work waits for memory and for page faults, which more threads would not speed up.
const MOST_THREADS: usize = 8;

/// The results of `work`, in the order of the items. Where the system refuses a thread, the others take its share.
pub fn map<T: Send, R: Send>(items: Vec<T>, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let threads = thread::available_parallelism().map_or(1, NonZero::get).min(MOST_THREADS).min(items.len());
    let items = Mutex::new(items.into_iter().enumerate());
    let next = || items.lock().unwrap_or_else(PoisonError::into_inner).next();
    let take_share = || std::iter::from_fn(next).map(|(position, item)| (position, work(item))).collect::<Vec<_>>();
    let mut results = thread::scope(|scope| {
        let spawn = |_| thread::Builder::new().spawn_scoped(scope, take_share).ok();
        let helpers: Vec<_> = (1..threads).map_while(spawn).collect();
        let mut results = take_share();
        for helper in helpers {
            results.extend(helper.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
        }
        results
    });
    results.sort_by_key(|&(position, _)| position);
    results.into_iter().map(|(_, result)| result).collect()
}

#[cfg(test)]
mod tests {
    #[test]
    fn results_keep_their_order() {
        let slowly_doubled = |item: usize| {
            std::thread::sleep(std::time::Duration::from_micros(200));
            2 * item
        };
        assert_eq!(super::map((0..50).collect(), slowly_doubled), (0..100).step_by(2).collect::<Vec<_>>());
    }
}
