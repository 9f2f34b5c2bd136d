//! Long work with the GIL released, its messages delivered on the calling thread, and Ctrl-C heard.

use std::ops::ControlFlow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use pyo3::prelude::*;
use tensorkiln::{Logger, Severity};
use tk_cuda::CudaContext;

use crate::{Result, refusal, wording};

enum News {
    Log(Severity, String),
    Progress(String, usize, usize),
    Done,
}

struct Relay {
    news: Sender<News>,
    cancelled: AtomicBool,
    /// Held while Python decides about a step, so that its answer counts for that very step.
    answer: Mutex<std::sync::mpsc::Receiver<()>>,
}

impl Logger for Relay {
    fn log(&self, severity: Severity, message: &str) {
        let _ = self.news.send(News::Log(severity, wording::for_python(message)));
    }

    fn progress(&self, phase: &str, done: usize, total: usize) -> ControlFlow<()> {
        if let Ok(answer) = self.answer.lock()
            && self.news.send(News::Progress(phase.into(), done, total)).is_ok()
        {
            let _ = answer.recv();
        }
        if self.cancelled.load(Ordering::Relaxed) { ControlFlow::Break(()) } else { ControlFlow::Continue(()) }
    }
}

/// Does `work` on another thread, in this thread's CUDA context. `watcher` has `log(severity, message)` and
/// `progress(phase, done, total)`; the work is cancelled if the second returns false, or if Python raises.
pub fn watched<T: Send>(
    watcher: &Bound<PyAny>,
    work: impl FnOnce(Arc<dyn Logger>) -> tensorkiln::Result<T> + Send,
) -> Result<T> {
    const STACK_BYTES: usize = 16 << 20;
    let (news, inbox) = channel();
    let (answered, answer) = channel();
    let relay = Arc::new(Relay { news, cancelled: AtomicBool::new(false), answer: answer.into() });
    let callers_context = CudaContext::current();
    let py = watcher.py();
    let watcher = watcher.clone().unbind();
    py.detach(move || {
        std::thread::scope(|scope| {
            let worker = std::thread::Builder::new().stack_size(STACK_BYTES).spawn_scoped(scope, || {
                let entered = callers_context.map(CudaContext::enter).transpose();
                let result = entered.map_err(Into::into).and_then(|_entered| work(relay.clone()));
                let _ = relay.news.send(News::Done);
                result
            });
            let worker = worker.map_err(refusal)?;
            let mut raised = None;
            loop {
                let news = inbox.recv_timeout(Duration::from_millis(50));
                if matches!(news, Ok(News::Done))
                    || (matches!(news, Err(RecvTimeoutError::Timeout)) && worker.is_finished())
                {
                    break;
                }
                let carry_on = Python::attach(|py| {
                    py.check_signals()?;
                    match &news {
                        Ok(News::Log(severity, text)) => {
                            watcher.call_method1(py, "log", (*severity as u8, text)).map(|_| true)
                        }
                        Ok(News::Progress(phase, done, total)) => {
                            watcher.call_method1(py, "progress", (phase, done, total))?.is_truthy(py)
                        }
                        _ => Ok(true),
                    }
                });
                relay.cancelled.fetch_or(!matches!(carry_on, Ok(true)), Ordering::Relaxed);
                raised = raised.or(carry_on.err());
                if matches!(news, Ok(News::Progress(..))) {
                    let _ = answered.send(());
                }
            }
            let result = worker.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
            raised.map_or(Ok(()), Err)?;
            Ok(result?)
        })
    })
}
