//! `tensorkiln doctor` and `tensorkiln selftest`: what this machine can do.

use std::cell::RefCell;
use std::fmt::Write;
use std::path::Path;
use std::process::Command;

use tensorkiln::{BackendKind, Device, DeviceOptions, Error, Result, Severity, StderrLogger};
use tk_ir::ensure;

use crate::Call;
use crate::console::say;
use crate::files::write_file;

fn open(backend: BackendKind, ordinal: usize) -> Result<Device> {
    let mut options = DeviceOptions::default();
    options.backend = Some(backend);
    options.ordinal = ordinal;
    Device::open(&options, &StderrLogger(Severity::Warning))
}

fn cpu_features() -> Vec<&'static str> {
    macro_rules! found {
        ($detect:ident: $($name:tt)*) => { [$(($name, std::arch::$detect!($name))),*].into_iter().filter(|f| f.1).map(|f| f.0).collect() };
    }
    #[cfg(target_arch = "x86_64")]
    return found!(is_x86_feature_detected: "avx2" "fma" "f16c" "avxvnni" "avx512f" "avx512vnni" "avx512bf16");
    #[cfg(target_arch = "aarch64")]
    return found!(is_aarch64_feature_detected: "neon" "fp16" "dotprod");
    #[cfg(not(any(target_arch = "x86_64", target_arch = "aarch64")))]
    Vec::new()
}

fn driver_remedy() -> &'static str {
    if cfg!(windows) {
        "it is at https://www.nvidia.com/drivers"
    } else if Path::new("/etc/nv_tegra_release").exists() {
        "sudo apt install nvidia-jetpack (JetPack 6 or later)"
    } else {
        "on Ubuntu, sudo ubuntu-drivers install"
    }
}

pub fn doctor(call: &Call) -> Result<()> {
    describe_machine(call, &|line| say(line))
}

fn describe_machine(call: &Call, say: &dyn Fn(&str)) -> Result<()> {
    let line = |topic: &str, text: &str| say(&format!("{topic:<8}{text}"));
    say(&format!("tensorkiln {} on {} {}", tensorkiln::VERSION, std::env::consts::OS, std::env::consts::ARCH));
    let cpu = open(BackendKind::Cpu, 0)?;
    line("CPU", &format!("{}, {} threads, {}", cpu.info().name, cpu.info().processors, cpu_features().join(" ")));
    tk_cpu::CpuBackend::new(None).prospects().iter().for_each(|prospect| line("", prospect));

    let driver = tk_cuda::driver_version();
    line("Driver", &driver.map_or("none".into(), |version| format!("supports CUDA {version}")));
    let gpu = open(BackendKind::Cuda, call.args.number("device")?.unwrap_or(0));
    let has_gpu = tk_cuda::why_no_gpu().is_none();
    match gpu.as_ref().map(Device::info) {
        Ok(gpu) => line(
            "GPU",
            &format!("{} ({}), {} SMs, {} MiB", gpu.name, gpu.target, gpu.processors, gpu.memory_bytes >> 20),
        ),
        Err(why) if has_gpu => {
            line("GPU", &format!("cannot be used: {why}"));
            line("", &format!("To update or reinstall NVIDIA's driver: {}", driver_remedy()));
        }
        Err(why) => {
            line("GPU", &format!("none: {why}"));
            line("", &format!("If this machine has one, install or update NVIDIA's driver: {}", driver_remedy()));
            line("", "A container must be started with the GPU: docker run --gpus all");
        }
    }
    let nvrtc = tk_cuda::nvrtc_version(gpu.as_ref().ok().map(|gpu| gpu.info().target.as_str()));
    match &nvrtc {
        Ok((version, path)) => line("NVRTC", &format!("{version} at {}", path.display())),
        Err(why) => line("NVRTC", &format!("none: {why}")),
    }
    match tk_engine::cache_dir().map(|folder| (tk_engine::write_atomically(&folder.join("probe"), b""), folder)) {
        Some((Ok(()), folder)) => line("Cache", &folder.display().to_string()),
        Some((Err(why), folder)) => {
            line("Cache", &format!("{}: {why}; set TENSORKILN_CACHE to a folder that can be written", folder.display()))
        }
        None => line("Cache", "none: set TENSORKILN_CACHE to a folder"),
    }
    say(match (gpu.is_ok(), nvrtc.is_ok()) {
        (true, true) => "This machine builds and runs engines on the GPU and the CPU.",
        (true, false) => "This machine runs GPU engines that hold a fitting plan, and builds for the CPU only.",
        (false, _) if has_gpu => "Until the GPU can be used, this machine works only with TENSORKILN_BACKEND=cpu.",
        (false, true) => "This machine runs engines on the CPU, and builds for GPUs with --target.",
        (false, false) => "This machine builds and runs engines on the CPU only.",
    });
    Ok(())
}

pub fn selftest(call: &Call) -> Result<()> {
    let filter = call.args.operands.first().map_or("", String::as_str);
    let ordinal = call.args.number("device")?.unwrap_or(0);
    let first = call.args.number("from")?.unwrap_or(0);
    let report = call.args.path("report");
    // A process that takes over adds to the report of the one before it.
    let earlier = report.as_ref().filter(|_| first > 0).and_then(|path| std::fs::read_to_string(path).ok());
    let text = RefCell::new(earlier.unwrap_or_default());
    let note = |line: &str| {
        say(line);
        writeln!(text.borrow_mut(), "{line}").expect("a string takes any text");
    };
    if report.is_some() && first == 0 {
        describe_machine(call, &note)?;
    }
    let outcome = tk_cuda::selftest(ordinal, filter, first, report.is_some(), &mut &note).and_then(|outcome| {
        if report.is_some() && outcome.resume_at.is_none() {
            tk_cuda::time_models(ordinal, &mut &note)?;
        }
        Ok(outcome)
    });
    if let Some(path) = &report {
        let failure = outcome.as_ref().err().map_or(String::new(), |error| format!("error: {error}\n"));
        write_file(path, text.take() + &failure)?;
    }
    let outcome = outcome?;
    // A kernel that faults ends this process's use of the GPU, so another does the rest.
    if let Some(next) = outcome.resume_at {
        let arguments = ["selftest".into(), filter.into(), format!("--device={ordinal}"), format!("--from={next}")];
        let report = report.map(|path| format!("--report={}", path.display()));
        Command::new(&call.program).args(arguments).args(report).status().map_err(Error::file("run", &call.program))?;
    }
    ensure!(outcome.failures == 0 && outcome.resume_at.is_none(), "the self-test failed");
    Ok(())
}
