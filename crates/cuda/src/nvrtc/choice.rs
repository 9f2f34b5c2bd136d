//! Which of the installed NVRTC libraries compiles for a target. It must know the GPU, and the driver must load its code.

use std::env;
use std::path::PathBuf;
use std::sync::{LazyLock, OnceLock};

use tk_engine::{Error, Result};

use super::{Nvrtc, unusable};
use crate::arch::Arch;
use crate::driver::{CudaVersion, driver_version};
use crate::libraries::places;

const NAMES: [&str; 2] =
    if cfg!(windows) { ["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"] } else { ["libnvrtc.so.13", "libnvrtc.so.12"] };
const VARIABLE: &str = "TENSORKILN_NVRTC";
pub const INSTALL_12: &str = "pip install -U nvidia-cuda-nvrtc-cu12";
/// Every CUDA 13 driver loads the PTX of 13.0.
const INSTALL_13: &str = "pip install \"nvidia-cuda-nvrtc==13.0.*\"";

// scripts/test compiles the kernels with each of these three.
const OLDEST: CudaVersion = CudaVersion::new(12, 0);
/// The first with `st.async`.
const OLDEST_FOR_TMA: CudaVersion = CudaVersion::new(12, 1);
/// The first whose wgmma multiplies unsigned by signed bytes, and whose mma.sync multiplies FP8.
pub const OLDEST_FOR_8_BITS: CudaVersion = CudaVersion::new(12, 4);

/// NVRTC 13 dropped the GPUs before sm_75.
const OLDEST_CAPABILITY_OF_13: u32 = 75;
/// The GPUs that no NVRTC 12 knows.
const CAPABILITIES_NEW_IN_13: [u32; 2] = [88, 110];

/// A place where NVRTC may be. The libraries are large, so each is opened only if none before it fits.
struct Candidate {
    path: PathBuf,
    opened: OnceLock<Result<Nvrtc, Option<String>>>,
}

impl Candidate {
    /// The error says why a file that is there does not load.
    fn open(&self) -> &Result<Nvrtc, Option<String>> {
        self.opened.get_or_init(|| {
            Nvrtc::open(&self.path).map_err(|error| match env::var_os(VARIABLE) {
                Some(_) => Some(format!("{VARIABLE}: {}", unusable(&self.path, &error))),
                None => self.path.is_file().then(|| unusable(&self.path, &error)),
            })
        })
    }
}

static CANDIDATES: LazyLock<Vec<Candidate>> = LazyLock::new(|| {
    let paths = env::var_os(VARIABLE).map_or_else(|| places(NAMES, "cuda_nvrtc"), |path| vec![path.into()]);
    paths.into_iter().map(|path| Candidate { path, opened: OnceLock::new() }).collect()
});

fn installed() -> impl Iterator<Item = &'static Nvrtc> {
    CANDIDATES.iter().filter_map(|candidate| candidate.open().as_ref().ok())
}

/// What NVRTC is wanted for. A part that is `None` rules nothing out.
#[derive(Clone, Copy)]
struct Need {
    arch: Option<Arch>,
    driver: Option<CudaVersion>,
}

impl Need {
    fn objection(self, nvrtc: &Nvrtc) -> Option<String> {
        let oldest = if self.arch.is_some_and(|arch| arch.has_tma()) { OLDEST_FOR_TMA } else { OLDEST };
        if nvrtc.version < oldest {
            return Some(format!("is too old, since this target needs {oldest}"));
        }
        if let Some(arch) = self.arch.filter(|arch| !nvrtc.capabilities.contains(&arch.version)) {
            return Some(format!("does not compile for {}", arch.name()));
        }
        // A driver loads the cubins of every release with its own major version, or an earlier one.
        let driver = self.driver.filter(|driver| driver.major < nvrtc.version.major)?;
        Some(format!("makes code that a driver for CUDA {driver} cannot load"))
    }

    fn prefers(self, nvrtc: &Nvrtc) -> bool {
        match self.arch {
            // PTX loads only on a driver that is as new as its compiler, down to the minor version.
            Some(arch) if arch.is_ptx() => self.driver.is_none_or(|driver| nvrtc.version <= driver),
            Some(arch) if arch.has_fp8_mma() => nvrtc.version >= OLDEST_FOR_8_BITS,
            _ => true,
        }
    }

    fn find(self) -> Option<&'static Nvrtc> {
        let fitting = || installed().filter(|nvrtc| self.objection(nvrtc).is_none());
        fitting().find(|nvrtc| self.prefers(nvrtc)).or_else(|| fitting().next())
    }

    fn advice(self) -> String {
        let driver_is_12 = self.driver.is_some_and(|driver| driver.major <= 12);
        let capability = self.arch.map(|arch| arch.version);
        let install = match capability {
            Some(..OLDEST_CAPABILITY_OF_13) => format!("run `{INSTALL_12}`"),
            Some(capability) if driver_is_12 && CAPABILITIES_NEW_IN_13.contains(&capability) => {
                format!("update the driver to CUDA 13 and run `{INSTALL_13}`")
            }
            _ => format!("run `{}`", if driver_is_12 { INSTALL_12 } else { INSTALL_13 }),
        };
        match env::var_os(VARIABLE) {
            Some(_) => format!("{install}, and unset {VARIABLE} or set it to that library's path"),
            None => format!("{install}, and set {VARIABLE} to that library's path if it is still not found"),
        }
    }

    fn refusal(self) -> Error {
        let mut reasons = Vec::new();
        for candidate in CANDIDATES.iter() {
            let reason = match candidate.open() {
                Ok(nvrtc) => self.objection(nvrtc).map(|objection| format!("NVRTC {} {objection}", nvrtc.version)),
                Err(reason) => reason.clone(),
            };
            reasons.extend(reason.filter(|reason| !reasons.contains(reason)));
        }
        if reasons.is_empty() {
            reasons.push("NVRTC, which compiles GPU kernels, was not found".into());
        }
        Error::Device(format!("{}; {}", reasons.join("; "), self.advice()))
    }

    fn choose(self) -> Result<&'static Nvrtc> {
        self.find().ok_or_else(|| self.refusal())
    }
}

impl Nvrtc {
    /// One whose code this machine's driver loads, or failing that any, since the code may be for another machine.
    pub fn for_target(arch: Arch) -> Result<&'static Self> {
        let here = Need { arch: Some(arch), driver: driver_version() };
        here.find().map_or_else(|| Need { driver: None, ..here }.choose(), Ok)
    }

    /// The same as [`Self::for_target`], but it fails if this machine's driver could not load the code.
    pub fn for_this_machine(arch: Arch) -> Result<&'static Self> {
        Need { arch: Some(arch), driver: driver_version() }.choose()
    }
}

/// The version and place of the NVRTC that builds for this machine would use. `target` names its GPU, if it has one.
pub fn nvrtc_version(target: Option<&str>) -> Result<(CudaVersion, PathBuf)> {
    // A GPU that is newer than this release has no `Arch` to parse, and leaves the choice to the driver.
    let arch = target.and_then(|name| Arch::parse(name).ok());
    let nvrtc = Need { arch, driver: target.and(driver_version()) }.choose()?;
    Ok((nvrtc.version, nvrtc.path.clone()))
}
