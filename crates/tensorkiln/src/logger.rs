use std::io::Write;
use std::ops::ControlFlow;
use std::sync::{Mutex, PoisonError};

use tk_engine::Race;

use crate::Severity;

/// Hears messages and progress, from any thread.
pub trait Logger: Send + Sync {
    fn log(&self, severity: Severity, message: &str);

    /// Reports that `done` of `total` steps of a build's phase are done. `Break` cancels the build.
    fn progress(&self, _phase: &str, _done: usize, _total: usize) -> ControlFlow<()> {
        ControlFlow::Continue(())
    }
}

/// Prints the messages of this severity or worse on standard error.
#[derive(Debug, Clone, Copy)]
pub struct StderrLogger(pub Severity);

impl Logger for StderrLogger {
    fn log(&self, severity: Severity, message: &str) {
        if severity <= self.0 {
            let _ = writeln!(std::io::stderr(), "tensorkiln: {severity:?}: {message}");
        }
    }
}

/// A logger as the backends see it.
pub(crate) struct Observing<'a>(pub &'a dyn Logger);

impl tk_engine::Observer for Observing<'_> {
    fn log(&self, severity: Severity, message: &str) {
        self.0.log(severity, message);
    }

    fn progress(&self, phase: &str, done: usize, total: usize) -> tk_engine::Result<()> {
        self.0.progress(phase, done, total).continue_value().ok_or(tk_engine::Error::Cancelled)
    }
}

/// [`Observing`] that also collects what the backends time.
pub(crate) struct Collecting<'a> {
    pub observer: Observing<'a>,
    pub races: Mutex<Vec<Race>>,
}

impl tk_engine::Observer for Collecting<'_> {
    fn log(&self, severity: Severity, message: &str) {
        self.observer.log(severity, message);
    }

    fn progress(&self, phase: &str, done: usize, total: usize) -> tk_engine::Result<()> {
        self.observer.progress(phase, done, total)
    }

    fn timed(&self, race: Race) {
        self.races.lock().unwrap_or_else(PoisonError::into_inner).push(race);
    }
}
