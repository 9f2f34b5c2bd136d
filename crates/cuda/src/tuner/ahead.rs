//! Compiles kernels in the background, so that the GPU times the first while the cores work on the rest.

use std::collections::HashSet;
use std::sync::mpsc::{Receiver, channel};

use rayon::prelude::*;
use tk_engine::{Observer, Result, thread_pool};

use crate::arch::Arch;
use crate::compiler::{self, Images};

/// Kernels as they come from the compiler.
pub struct Arrivals {
    receiver: Receiver<(String, Result<Vec<u8>>)>,
    /// By [`compiler::key`].
    taken: HashSet<String>,
}

impl Arrivals {
    /// Waits until these sources are compiled, and gives the images that have come since the last call. `progress` hears
    /// how many of how many awaited ones are there, and may stop the wait.
    pub fn take<'a>(
        &mut self,
        sources: impl IntoIterator<Item = &'a str>,
        progress: &dyn Fn(usize, usize) -> Result<()>,
    ) -> Result<Images> {
        let mut awaited: HashSet<String> =
            sources.into_iter().map(compiler::key).filter(|key| !self.taken.contains(key)).collect();
        let total = awaited.len();
        let mut images = Images::new();
        while !awaited.is_empty() {
            let (key, image) = self.receiver.recv().expect("an awaited source is among those that are compiled");
            images.insert(key.clone(), image?);
            if awaited.remove(&key) {
                progress(total - awaited.len(), total)?;
            }
            self.taken.insert(key);
        }
        Ok(images)
    }
}

/// Compiles the sources in their order while `work` runs, and no further once it has ended.
pub fn compile_ahead<'a, T>(
    arch: Arch,
    sources: impl IntoIterator<Item = &'a str>,
    observer: &dyn Observer,
    work: impl FnOnce(Arrivals) -> Result<T>,
) -> Result<T> {
    let mut listed = HashSet::new();
    let keyed = sources.into_iter().map(|source| (compiler::key(source), source));
    let distinct: Vec<(String, &str)> = keyed.filter(|(key, _)| listed.insert(key.clone())).collect();
    let (sender, receiver) = channel();
    thread_pool()?.in_place_scope(|scope| {
        scope.spawn(move |_| {
            // Sending fails once nothing listens.
            distinct.into_iter().par_bridge().try_for_each(|(key, source)| {
                let image = compiler::compile_one(arch, &key, source, observer).map(|compiled| compiled.image);
                sender.send((key, image)).ok()
            });
        });
        work(Arrivals { receiver, taken: HashSet::new() })
    })
}

#[cfg(test)]
mod tests {
    use tk_engine::{Error, Severity};

    use super::*;

    struct Silent;

    impl Observer for Silent {
        fn log(&self, _: Severity, _: &str) {}

        fn progress(&self, _: &str, _: usize, _: usize) -> Result<()> {
            Ok(())
        }
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn nvrtc_gives_each_kernel_once_and_reports_errors_and_stops() {
        let arch = Arch::parse("sm_80").unwrap();
        let [first, second, broken] = ["__global__ void a() {}", "__global__ void b() {}", "not C++"];
        let goes_on = |_, _| Ok(());
        let counts = compile_ahead(arch, [first, second, first], &Silent, |mut arrivals| {
            let early = arrivals.take([first], &goes_on)?;
            assert!(early.contains_key(&compiler::key(first)));
            Ok(early.len() + arrivals.take([first, second], &goes_on)?.len())
        });
        assert_eq!(counts.unwrap(), 2);
        assert!(compile_ahead(arch, [broken], &Silent, |mut arrivals| arrivals.take([broken], &goes_on)).is_err());
        let cancels = |_, _| Err(Error::Cancelled);
        let stopped = compile_ahead(arch, [first, second], &Silent, |mut arrivals| arrivals.take([first], &cancels));
        assert!(matches!(stopped, Err(Error::Cancelled)));
    }
}
