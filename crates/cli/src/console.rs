//! Log lines in trtexec's form, and the progress bar.

use std::fmt::Display;
use std::io::{self, Write};
use std::ops::ControlFlow;
use std::sync::{Mutex, PoisonError};

use indicatif::{ProgressBar, ProgressStyle};
use tensorkiln::{Logger, Severity};

pub struct Console {
    verbose: bool,
    /// trtexec's timestamps, with information on standard output. The other commands keep that for their results.
    trtexec: bool,
    bar: Mutex<Option<ProgressBar>>,
}

/// Names come from models, and must not steer the terminal.
pub fn printable(text: &str) -> String {
    let escaped = |c: char| if c.is_control() && c != '\n' { c.escape_default().to_string() } else { c.into() };
    if text.contains(char::is_control) { text.chars().map(escaped).collect() } else { text.into() }
}

/// The first failure to write to standard output. The work goes on, since it may have files to write too.
static OUTPUT_FAILURE: Mutex<Option<io::Error>> = Mutex::new(None);

pub fn take_output_failure() -> Option<io::Error> {
    OUTPUT_FAILURE.lock().unwrap_or_else(PoisonError::into_inner).take()
}

/// A reader that has gone away, as `head` does, is no failure.
fn write_output(text: &str) {
    if let Err(cause) = io::stdout().write_all(text.as_bytes())
        && cause.kind() != io::ErrorKind::BrokenPipe
    {
        OUTPUT_FAILURE.lock().unwrap_or_else(PoisonError::into_inner).get_or_insert(cause);
    }
}

/// Prints a line on standard output.
pub fn say(text: impl Display) {
    write_output(&(printable(&text.to_string()) + "\n"));
}

/// Prints a part of a line at once. Tabs are kept, since a model's text may be code.
pub fn say_part(text: &str) {
    write_output(&text.split('\t').map(printable).collect::<Vec<_>>().join("\t"));
    let _ = io::stdout().flush();
}

/// As C's `%g` prints it.
pub fn g(value: impl Into<f64>) -> String {
    let value = value.into();
    let scientific = format!("{value:.5e}");
    let Some((digits, Ok(exponent))) = scientific.split_once('e').map(|(digits, power)| (digits, power.parse::<i32>()))
    else {
        return scientific.to_lowercase();
    };
    let trimmed = |text: &str| {
        if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }.to_owned()
    };
    if (-4..6).contains(&exponent) {
        trimmed(&format!("{value:.*}", (5 - exponent) as usize))
    } else {
        format!("{}e{exponent:+03}", trimmed(digits))
    }
}

pub fn mebibytes(bytes: usize) -> String {
    g(bytes as f64 / f64::from(1 << 20))
}

impl Console {
    pub fn new(verbose: bool, trtexec: bool) -> Self {
        Self { verbose, trtexec, bar: Mutex::default() }
    }

    fn write(&self, severity: Severity, origin: &str, message: &dyn Display) {
        if severity == Severity::Verbose && !self.verbose {
            return;
        }
        let level = severity as usize;
        let message = printable(&message.to_string());
        let line = if self.trtexec {
            let time = chrono::Local::now().format("%m/%d/%Y-%H:%M:%S");
            format!("[{time}] [{}] {origin}{message}\n", ["F", "E", "W", "I", "V"][level])
        } else {
            format!("{}{message}\n", ["error: ", "error: ", "warning: ", "", ""][level])
        };
        let print = || {
            if self.trtexec && severity >= Severity::Info {
                write_output(&line);
            } else {
                let _ = io::stderr().write_all(line.as_bytes());
            }
        };
        match &*self.bar.lock().unwrap_or_else(PoisonError::into_inner) {
            Some(bar) => bar.suspend(print),
            None => print(),
        }
    }

    pub fn info(&self, message: impl Display) {
        self.write(Severity::Info, "", &message);
    }

    pub fn warn(&self, message: impl Display) {
        self.write(Severity::Warning, "", &message);
    }

    pub fn error(&self, message: impl Display) {
        self.write(Severity::Error, "", &message);
    }

    pub fn clear_progress(&self) {
        if let Some(bar) = self.bar.lock().unwrap_or_else(PoisonError::into_inner).take() {
            bar.finish_and_clear();
        }
    }
}

impl Logger for Console {
    fn log(&self, severity: Severity, message: &str) {
        self.write(severity, "[TRT] ", &message);
    }

    /// The bar draws itself only on a terminal.
    fn progress(&self, phase: &str, done: usize, total: usize) -> ControlFlow<()> {
        let mut bar = self.bar.lock().unwrap_or_else(PoisonError::into_inner);
        let bar = bar.get_or_insert_with(|| {
            let style = ProgressStyle::with_template("{msg} {wide_bar} {pos}/{len} {elapsed}");
            ProgressBar::no_length().with_style(style.unwrap_or_else(|_| ProgressStyle::default_bar()))
        });
        bar.set_length(total as u64);
        bar.set_position(done as u64);
        bar.set_message(printable(phase));
        ControlFlow::Continue(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn numbers_print_as_in_c() {
        let printed = [0.0, 100.0, 0.123456789, 999999.7, 0.00001234, -2.5, f64::INFINITY].map(g);
        assert_eq!(printed, ["0", "100", "0.123457", "1e+06", "1.234e-05", "-2.5", "inf"]);
    }

    #[test]
    fn escape_sequences_stay_text() {
        assert_eq!(printable("a\x1b[2J\r"), "a\\u{1b}[2J\\r");
    }
}
