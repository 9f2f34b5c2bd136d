//! Loads and calls NVRTC. Versions 12 and 13 have the same interface for what we use.

mod choice;
#[cfg(target_os = "linux")]
mod copies;

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::ptr;

use libloading::{Library, Symbol};
use tk_engine::{Error, Result};

use crate::driver::CudaVersion;
use crate::libraries::children;
use choice::INSTALL_12;
pub use choice::{OLDEST_FOR_8_BITS, nvrtc_version};

type Program = *mut c_void;
type Texts = *const *const c_char;
type Status = c_int;

/// The first with `-minimal`, which leaves out language features that we do not use and so compiles sooner.
const HAS_MINIMAL: CudaVersion = CudaVersion::new(12, 4);
/// The first that would keep a second copy of each kernel in the driver's cache, which all threads share.
const HAS_OWN_CACHE: CudaVersion = CudaVersion::new(12, 9);
/// NVRTC 12.8 and 12.9 say this of every kernel for a GPU before sm_75, and have no option to stop it.
const DEPRECATION_REMARK: &str = "are deprecated and may be removed in a future release";
const SPILL_REMARK: &str = "Registers are spilled to local memory";

pub struct Nvrtc {
    library: Library,
    _builtins: Vec<Library>,
    path: PathBuf,
    pub version: CudaVersion,
    /// The compute capabilities that it compiles for, times ten.
    capabilities: Vec<u32>,
    #[cfg(target_os = "linux")]
    copies: copies::Copies,
}

pub struct Compiled {
    /// A cubin, or for a `compute_` target PTX that ends in a NUL.
    pub image: Vec<u8>,
    /// The compiler's warnings about the kernel.
    pub remarks: String,
}

impl Compiled {
    /// Whether the kernel needs more registers than a thread has. PTX never does.
    pub fn spills(&self) -> bool {
        self.remarks.contains(SPILL_REMARK)
    }

    pub fn remarks_but_spills(&self) -> String {
        self.remarks.lines().filter(|line| !line.contains(SPILL_REMARK)).collect::<Vec<_>>().join("\n")
    }
}

fn unusable(path: &Path, error: &libloading::Error) -> String {
    format!("{} is not a usable NVRTC library: {}", path.display(), std::error::Error::source(error).unwrap_or(error))
}

/// Those beside the library. NVRTC opens its built-ins by bare name, which finds them once they are loaded.
fn load_builtins(nvrtc: &Path) -> Vec<Library> {
    let is_builtins = |name: &str| name.contains("nvrtc-builtins") && !name.contains("alt");
    // SAFETY: their initializers have no preconditions.
    let load = |path: PathBuf| unsafe { Library::new(path) }.ok();
    children(nvrtc.parent().unwrap_or(nvrtc), is_builtins).into_iter().filter_map(load).collect()
}

fn c_text(text: &str) -> CString {
    CString::new(text).expect("generated source has no NUL")
}

fn pointers(texts: &[CString]) -> Vec<*const c_char> {
    texts.iter().map(|text| text.as_ptr()).collect()
}

impl Nvrtc {
    fn open(path: &Path) -> Result<Self, libloading::Error> {
        type Version = unsafe extern "C" fn(*mut c_int, *mut c_int) -> Status;
        type Integers = unsafe extern "C" fn(*mut u32) -> Status;
        // SAFETY: the file is NVRTC, whose initializers have no preconditions.
        let library = unsafe { Library::new(path) }?;
        let mut version = CudaVersion::new(0, 0);
        let mut count = 0;
        // SAFETY: the signatures are NVRTC's, the outputs are live, and the list is as long as NVRTC said.
        let capabilities = unsafe {
            library.get::<Version>("nvrtcVersion")?(&mut version.major, &mut version.minor);
            library.get::<Integers>("nvrtcGetNumSupportedArchs")?(&mut count);
            let mut capabilities = vec![0; count as usize];
            library.get::<Integers>("nvrtcGetSupportedArchs")?(capabilities.as_mut_ptr());
            capabilities
        };
        Ok(Self {
            library,
            _builtins: load_builtins(path),
            path: path.into(),
            version,
            capabilities,
            #[cfg(target_os = "linux")]
            copies: Default::default(),
        })
    }

    /// # Safety
    /// `F` is the function's type.
    unsafe fn function<F>(&self, name: &str) -> Result<Symbol<'_, F>> {
        // SAFETY: the caller vouches for the type.
        unsafe { self.library.get(name) }.map_err(|error| Error::Device(unusable(&self.path, &error)))
    }

    /// Calls `nvrtcGet{what}Size` and `nvrtcGet{what}`.
    ///
    /// # Safety
    /// The program is live.
    unsafe fn fetch(&self, program: Program, what: &str) -> Result<Vec<u8>> {
        type Size = unsafe extern "C" fn(Program, *mut usize) -> Status;
        type Contents = unsafe extern "C" fn(Program, *mut u8) -> Status;
        let mut size = 0;
        // SAFETY: the signatures are NVRTC's, and the output is as large as NVRTC said.
        unsafe {
            self.function::<Size>(&format!("nvrtcGet{what}Size"))?(program, &mut size);
            let mut bytes = vec![0u8; size];
            if size > 0 {
                self.function::<Contents>(&format!("nvrtcGet{what}"))?(program, bytes.as_mut_ptr());
            }
            Ok(bytes)
        }
    }

    fn options(&self, target: &str) -> Vec<CString> {
        let arch = format!("-arch={target}");
        let always = [&arch, "-std=c++17", "-default-device", "--diag-suppress=177,186,550,128,68,514"];
        // It would raise the whole process's limit for a moment, which does nothing for a pool's threads.
        let always = always.into_iter().chain(cfg!(target_os = "linux").then_some("-modify-stack-limit=false"));
        let newer = [(HAS_MINIMAL, "-minimal"), (HAS_OWN_CACHE, "--no-cache")];
        let known = newer.into_iter().filter(|&(since, _)| self.version >= since).map(|(_, option)| option);
        let for_cubins = target.starts_with("sm").then_some("--ptxas-options=--warn-on-spills");
        always.chain(known).chain(for_cubins).map(c_text).collect()
    }

    /// `headers` are the names and texts of the files that the source may include.
    pub fn compile(&self, source: &str, headers: &[(&str, &str)], target: &str) -> Result<Compiled> {
        #[cfg(target_os = "linux")]
        return self.with_instance(target, |instance| instance.compile_itself(source, headers, target));
        #[cfg(not(target_os = "linux"))]
        self.compile_itself(source, headers, target)
    }

    fn compile_itself(&self, source: &str, headers: &[(&str, &str)], target: &str) -> Result<Compiled> {
        type Create = unsafe extern "C" fn(*mut Program, *const c_char, *const c_char, c_int, Texts, Texts) -> Status;
        type Compile = unsafe extern "C" fn(Program, c_int, Texts) -> Status;
        type Destroy = unsafe extern "C" fn(*mut Program) -> Status;
        let names: Vec<_> = headers.iter().map(|(name, _)| c_text(name)).collect();
        let contents: Vec<_> = headers.iter().map(|(_, content)| c_text(content)).collect();
        let options = self.options(target);
        let mut program = ptr::null_mut();
        // SAFETY: the signatures are NVRTC's. The strings and arrays outlive the calls that read them,
        // and the program is destroyed once, last.
        let (status, log, image) = unsafe {
            let create = self.function::<Create>("nvrtcCreateProgram")?;
            let compile = self.function::<Compile>("nvrtcCompileProgram")?;
            let destroy = self.function::<Destroy>("nvrtcDestroyProgram")?;
            create(
                &mut program,
                c_text(source).as_ptr(),
                c"layer.cu".as_ptr(),
                headers.len() as c_int,
                pointers(&contents).as_ptr(),
                pointers(&names).as_ptr(),
            );
            let status = compile(program, options.len() as c_int, pointers(&options).as_ptr());
            let log = self.fetch(program, "ProgramLog");
            let image = self.fetch(program, if target.starts_with("compute") { "PTX" } else { "CUBIN" });
            destroy(&mut program);
            (status, log?, image?)
        };
        let log = String::from_utf8_lossy(&log);
        let lines = log.trim_end_matches('\0').lines().filter(|line| !line.contains(DEPRECATION_REMARK));
        let remarks = lines.collect::<Vec<_>>().join("\n").trim().to_string();
        if status != 0 {
            let version = self.version;
            let lacks_int8 = source.contains(".u8.s8") && remarks.contains("wgmma");
            let lacks_fp8 = source.contains("using Operand = u8;\nusing Sum = float;");
            if version < OLDEST_FOR_8_BITS && (lacks_int8 || lacks_fp8) {
                let codes = if lacks_int8 { "INT8" } else { "FP8" };
                let problem = format!("{codes} on this GPU needs NVRTC {OLDEST_FOR_8_BITS} or later, not {version}");
                return Err(Error::Device(format!("{problem}; run `{INSTALL_12}`")));
            }
            return Err(Error::Device(format!("NVRTC {version} could not compile a kernel for {target}: {remarks}")));
        }
        Ok(Compiled { image, remarks })
    }
}
