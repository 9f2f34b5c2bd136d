//! The objects that fronts hold, and what all of them have: a logger, an error recorder and plain settings.

use std::any::Any;
use std::collections::BTreeMap;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tensorkiln::{Device, DeviceOptions, Error, Logger, Result, Severity};

use crate::table::{self, Type};
use crate::{Value, enums};

/// Something long, such as a build, that reports to the logger that it is given.
pub type Work<'a> = &'a mut (dyn FnMut(Arc<dyn Logger>) -> Result<()> + Send);

/// What a front's language does in its own way.
pub trait Host: Sync {
    fn open_device(&self, logger: Arc<dyn Logger>) -> Result<Device> {
        Device::open(&DeviceOptions::current(), &*logger)
    }

    fn watch(&self, logger: Arc<dyn Logger>, work: Work) -> Result<()> {
        work(logger)
    }

    /// Asked often during a run, which ends if it is true.
    fn is_interrupted(&self) -> bool {
        false
    }
}

/// Who is calling.
#[derive(Clone, Copy)]
pub struct Front {
    /// The version of TensorRT that the program is told.
    pub major_version: u32,
    pub is_version_chosen: bool,
    pub host: &'static dyn Host,
}

impl Front {
    /// Before version 10, shapes and a model's 64-bit inputs and outputs were 32-bit.
    pub(crate) fn has_narrow_indices(&self) -> bool {
        self.major_version < 10
    }
}

pub(crate) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

pub(crate) struct Common {
    pub front: Front,
    class: &'static str,
    pub logger: Value,
    /// By part and name. Those that are absent have the table's defaults.
    settings: Mutex<BTreeMap<(usize, &'static str), Value>>,
}

/// The settings that an object takes from the one that makes it.
const INHERITED: [&str; 2] = ["error_recorder", "gpu_allocator"];

impl Common {
    pub fn new(front: Front, class: &'static str) -> Self {
        Self { front, class, logger: Value::None, settings: Mutex::default() }
    }

    /// For an object that this one makes.
    pub fn child(&self, class: &'static str) -> Self {
        let settings = INHERITED.into_iter().map(|name| ((0, name), self.setting(name))).collect();
        Self { front: self.front, class, logger: self.logger.clone(), settings: Mutex::new(settings) }
    }

    pub fn with_logger(self, logger: &Value) -> Self {
        Self { logger: logger.clone(), ..self }
    }

    pub fn stored(&self, part: usize, name: &'static str) -> Option<Value> {
        lock(&self.settings).get(&(part, name)).cloned()
    }

    pub fn store(&self, part: usize, name: &'static str, value: Value) {
        // The old value goes after the lock is released, since that may run the user's code.
        let _old = lock(&self.settings).insert((part, name), value);
    }

    pub fn setting(&self, name: &'static str) -> Value {
        self.stored(0, name).unwrap_or_else(|| table::default_of(self.class, name))
    }

    pub fn set(&self, name: &'static str, value: impl Into<Value>) {
        self.store(0, name, value.into());
    }

    pub fn reset(&self) {
        let _old = std::mem::take(&mut *lock(&self.settings));
    }

    pub fn log(&self, severity: Severity, message: &str) {
        log(&self.logger, severity, message);
    }

    pub fn no_effect(&self, what: &str, why: &str) {
        self.log(Severity::Warning, &format!("{what} has no effect: {why}"));
    }

    /// Tells the logger, and the error recorder if there is one.
    pub fn report(&self, place: &str, error: &Error) {
        let message = format!("{place}: {error}");
        self.log(Severity::Error, &message);
        let code = match error {
            Error::Invalid(_) | Error::File { .. } => "INVALID_ARGUMENT",
            Error::Unsupported(_) => "UNSUPPORTED_STATE",
            Error::OutOfMemory { .. } => "FAILED_ALLOCATION",
            Error::Device(_) => "FAILED_EXECUTION",
            _ => "UNSPECIFIED_ERROR",
        };
        let arguments = [enums::choice("ErrorCodeTRT", code), message.into()];
        let _ = self.setting("error_recorder").call("report_error", &arguments, Type::Unit);
    }

    pub fn open_device(&self) -> Result<Device> {
        self.front.host.open_device(Arc::new(Watcher::new(&self.logger, Value::None)))
    }

    /// Does long work, whose progress goes to `monitor`.
    pub fn watched<T: Send>(
        &self,
        monitor: Value,
        mut work: impl FnMut(Arc<dyn Logger>) -> Result<T> + Send,
    ) -> Result<T> {
        let watcher = Arc::new(Watcher::new(&self.logger, monitor));
        let mut result = None;
        let done = self.front.host.watch(watcher.clone(), &mut |logger| work(logger).map(|value| result = Some(value)));
        done.and(watcher.finish(&mut lock(&watcher.phase)))?;
        result.ok_or(Error::Cancelled)
    }
}

fn log(logger: &Value, severity: Severity, message: &str) {
    if logger.is_none() {
        return tensorkiln::StderrLogger(Severity::Warning).log(severity, message);
    }
    let _ = logger.call("log", &[Value::Enum(enums::named("Severity"), severity as i64), message.into()], Type::Unit);
}

/// A logger and a progress monitor as a build calls them, one call at a time.
struct Watcher {
    logger: Value,
    monitor: Value,
    /// Its name and its number of steps.
    phase: Mutex<Option<(String, usize)>>,
}

impl Watcher {
    fn new(logger: &Value, monitor: Value) -> Self {
        Self { logger: logger.clone(), monitor, phase: Mutex::default() }
    }

    fn finish(&self, phase: &mut Option<(String, usize)>) -> Result<()> {
        phase.take().map_or(Ok(()), |(name, _)| self.monitor.call("phase_finish", &[name.into()], Type::Unit).map(drop))
    }

    fn step(&self, name: &str, done: usize, total: usize) -> Result<bool> {
        let mut phase = lock(&self.phase);
        if *phase != Some((name.into(), total)) {
            self.finish(&mut phase)?;
            *phase = Some((name.into(), total));
            self.monitor.call("phase_start", &[name.into(), Value::None, total.into()], Type::Unit)?;
        }
        Ok(done == 0 || self.monitor.call("step_complete", &[name.into(), (done - 1).into()], Type::Bool)?.is_true())
    }
}

impl Logger for Watcher {
    fn log(&self, severity: Severity, message: &str) {
        let _one_at_a_time = lock(&self.phase);
        log(&self.logger, severity, message);
    }

    fn progress(&self, phase: &str, done: usize, total: usize) -> ControlFlow<()> {
        let carries_on = self.monitor.is_none() || self.step(phase, done, total).unwrap_or(false);
        if carries_on { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
    }
}

pub(crate) trait Body: Any + Send + Sync {
    fn common(&self) -> &Common;
}

/// A class's own state, beside what all have.
pub(crate) struct With<T> {
    pub common: Common,
    state: T,
}

impl<T> std::ops::Deref for With<T> {
    type Target = T;

    fn deref(&self) -> &T {
        &self.state
    }
}

impl<T: Send + Sync + 'static> Body for With<T> {
    fn common(&self) -> &Common {
        &self.common
    }
}

/// An instance of one of the table's classes. It is a whole, such as a network, or a numbered part of one.
#[derive(Clone)]
pub struct Object {
    class: &'static str,
    body: Arc<dyn Body>,
    pub(crate) part: usize,
}

impl Object {
    pub(crate) fn new<T: Send + Sync + 'static>(common: Common, state: T) -> Self {
        Self { class: common.class, body: Arc::new(With { common, state }), part: 0 }
    }

    pub(crate) fn part(&self, class: &'static str, part: usize) -> Self {
        Self { class, body: self.body.clone(), part }
    }

    /// Its name in Python.
    pub fn class(&self) -> &'static str {
        self.class
    }

    /// Equal for two values that stand for one object, while either lives. The first number is the whole's.
    pub fn identity(&self) -> (usize, &'static str, usize) {
        (Arc::as_ptr(&self.body).addr(), self.class, self.part)
    }

    pub fn is_whole(&self) -> bool {
        self.class == self.common().class
    }

    pub(crate) fn shares_whole_with(&self, other: &Self) -> bool {
        self.identity().0 == other.identity().0
    }

    pub(crate) fn common(&self) -> &Common {
        self.body.common()
    }

    pub(crate) fn state<T: 'static>(&self) -> Result<&With<T>> {
        let body: &dyn Any = &*self.body;
        body.downcast_ref().ok_or_else(|| invalid!("an object of the class {} does not serve here", self.class))
    }
}
