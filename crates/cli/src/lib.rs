//! The `tensorkiln` command. It is a library so that the Python wheel can install it too.

mod allocator;
mod args;
mod build;
mod check;
mod console;
mod doctor;
mod exec;
mod files;
mod flags;
mod generate;
mod inputs;
mod inspect;
mod int8;
mod made_up;
mod profile;
mod report;
mod rework;
mod run;
mod shapes;
mod tensor_files;
mod timing;
mod values;
mod verify;

use std::ffi::OsString;
use std::path::PathBuf;
use std::sync::Arc;

use tensorkiln::{Builder, Device, DeviceOptions, Error, Result, Runtime};

use args::Args;
use console::{Console, printable, say};
use files::Files;
#[doc(hidden)]
pub use profile::Profile;

/// One call of the command.
struct Call {
    program: PathBuf,
    args: Args,
    console: Arc<Console>,
    files: Files,
}

impl Call {
    fn device(&self) -> Result<Device> {
        let mut options = DeviceOptions::default();
        options.backend = self.args.parsed("backend", str::parse)?;
        options.ordinal = self.args.number("device")?.unwrap_or(0);
        options.cpu_threads = self.args.number("cpuThreads")?;
        let device = Device::open(&options, &*self.console)?;
        if device.is_cpu() && options.ordinal > 0 {
            self.warn_unread("device", "it numbers GPUs, and the backend is the CPU");
        } else if !device.is_cpu() && !self.args.has("calibData") {
            self.warn_unread("cpuThreads", "the backend is a GPU");
        }
        Ok(device)
    }

    /// Warns of each of these flags, separated by spaces, that is given.
    fn warn_unread(&self, flags: &str, why: &str) {
        for flag in flags.split_whitespace().filter(|flag| self.args.has(flag)) {
            self.console.warn(format!("--{flag} has no effect: {why}"));
        }
    }

    fn builder(&self, device: &Device) -> Builder {
        Builder::new(device, self.console.clone())
    }

    fn runtime(&self, device: &Device) -> Runtime {
        Runtime::new(device, self.console.clone()).allow_replan(!self.args.has("noReplan"))
    }

    fn profile(&self) -> Result<usize> {
        Ok(self.args.number("useProfile")?.unwrap_or(0))
    }

    fn perform(&self) -> Result<()> {
        self.args.announce(&self.console)?;
        if let Some(folder) = self.args.path("dumpPasses") {
            tk_passes::dump::set_folder(folder);
        }
        for library in self.args.values("plugins") {
            // SAFETY: the user asked for this library's code to run.
            unsafe { tensorkiln::plugin::load_library(args::path(library)) }?;
        }
        match self.args.command.id {
            flags::RUN => run::run(self),
            flags::GENERATE => generate::generate(self),
            flags::CHECK => check::check(self),
            flags::VERIFY => verify::verify(self),
            flags::INSPECT => inspect::inspect(self),
            flags::RETARGET => rework::retarget(self),
            flags::REFIT => rework::refit(self),
            flags::DOCTOR => doctor::doctor(self),
            flags::SELFTEST => doctor::selftest(self),
            _ => exec::exec(self),
        }
    }
}

/// Runs a command line, whose first word is the program, and returns the exit status.
pub fn main(line: Vec<OsString>) -> u8 {
    let status = execute(line);
    let Some(cause) = console::take_output_failure() else { return status };
    Console::new(false, false).error(format!("cannot write to standard output: {cause}"));
    1
}

fn execute(line: Vec<OsString>) -> u8 {
    let words: Vec<String> = line.iter().map(|word| word.to_string_lossy().into_owned()).collect();
    let arguments = words.get(1..).unwrap_or_default();
    let command = Args::command(arguments);
    let args = match line.iter().find(|word| word.to_str().is_none()) {
        Some(word) => Err(Error::Invalid(format!("the argument {word:?} is not valid Unicode"))),
        None => Args::parse(arguments),
    };
    let has = |flag| args.as_ref().is_ok_and(|args| args.has(flag));
    if has("version") {
        say(format!("tensorkiln {}", tensorkiln::VERSION));
        return 0;
    } else if has("help") || arguments.is_empty() {
        say(flags::help(command).trim_end());
        return 0;
    }
    let trtexec = command.id == flags::EXEC;
    let console = Arc::new(Console::new(has("verbose"), trtexec));
    let banner = |state: &str| {
        let (major, minor, patch) = tensorkiln::TENSORRT_INTERFACE;
        let text =
            format!("&&&& {state} TensorRT.trtexec [TensorRT v{major}{minor:02}{patch:02}] # {}", words.join(" "));
        if trtexec { printable(&text) + "\n" } else { String::new() }
    };
    let announce = |state| banner(state).lines().for_each(say);
    announce("RUNNING");
    allocator::fail_with(if trtexec { "[E] " } else { "error: " }, banner("FAILED"));
    let outcome = args.and_then(|args| {
        let files = Files::named_by(&args)?;
        Call { program: line[0].clone().into(), args, console: console.clone(), files }.perform()
    });
    console.clear_progress();
    if let Err(error) = &outcome {
        error.to_string().lines().for_each(|line| console.error(line));
    }
    announce(if outcome.is_ok() { "PASSED" } else { "FAILED" });
    outcome.is_err().into()
}
