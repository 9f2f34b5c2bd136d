//! Finds and calls NVRTC. Versions 12 and 13 have the same interface for what we use.

use std::ffi::{CString, c_char, c_int, c_void};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::{env, ptr};

use libloading::Library;
use tk_engine::{Error, Result};

use crate::libraries::{children, places};

type Program = *mut c_void;

const NAMES: [&str; 2] =
    if cfg!(windows) { ["nvrtc64_130_0.dll", "nvrtc64_120_0.dll"] } else { ["libnvrtc.so.13", "libnvrtc.so.12"] };

pub struct Nvrtc {
    library: Library,
    /// NVRTC opens its built-ins by bare name, which finds them once they are loaded.
    _builtins: Vec<Library>,
    path: PathBuf,
    pub version: (i32, i32),
}

fn unusable(path: &Path, error: &libloading::Error) -> String {
    format!("{} is not a usable NVRTC library: {}", path.display(), std::error::Error::source(error).unwrap_or(error))
}

impl Nvrtc {
    fn open(path: &Path) -> Result<Self, libloading::Error> {
        // SAFETY: the file is NVRTC or its built-ins, whose initializers have no preconditions.
        let open = |path: &Path| unsafe { Library::new(path) };
        let library = open(path)?;
        let builtins =
            children(path.parent().unwrap_or(path), |name| name.contains("nvrtc-builtins") && !name.contains("alt"));
        let mut version = (0, 0);
        // SAFETY: this is the function's signature, and both pointers are to live integers.
        unsafe {
            library.get::<unsafe extern "C" fn(*mut c_int, *mut c_int) -> c_int>("nvrtcVersion")?(
                &mut version.0,
                &mut version.1,
            )
        };
        Ok(Self {
            library,
            _builtins: builtins.iter().filter_map(|path| open(path).ok()).collect(),
            path: path.into(),
            version,
        })
    }

    /// The first that loads. If there is none, a file that failed is named.
    fn search() -> Result<Self, String> {
        let mut failure = None;
        for path in places(NAMES, "cuda_nvrtc") {
            match Self::open(&path) {
                Ok(nvrtc) => return Ok(nvrtc),
                Err(error) if path.is_file() => failure = failure.or_else(|| Some(unusable(&path, &error))),
                Err(_) => {}
            }
        }
        let advice = "run `pip install nvidia-cuda-nvrtc`, or set TENSORKILN_NVRTC to the library's path";
        Err(failure.unwrap_or_else(|| format!("NVRTC, which compiles GPU kernels, was not found; {advice}")))
    }

    pub fn get() -> Result<&'static Self> {
        static LOADED: OnceLock<Result<Nvrtc, String>> = OnceLock::new();
        let load = || match env::var_os("TENSORKILN_NVRTC") {
            Some(path) => Self::open(path.as_ref())
                .map_err(|error| format!("TENSORKILN_NVRTC: {}", unusable(path.as_ref(), &error))),
            None => Self::search(),
        };
        LOADED.get_or_init(load).as_ref().map_err(|why| Error::Device(why.clone()))
    }

    /// Returns a cubin, or for a `compute_` target PTX that ends in a NUL, and the compiler's messages.
    pub fn compile(&self, source: &str, headers: &[(&str, &str)], target: &str) -> Result<(Vec<u8>, String)> {
        let text = |text: &str| CString::new(text).expect("generated source has no NUL");
        let pointers = |texts: &[CString]| texts.iter().map(|text| text.as_ptr()).collect::<Vec<_>>();
        let (names, contents): (Vec<_>, Vec<_>) =
            headers.iter().map(|(name, content)| (text(name), text(content))).unzip();
        let mut options = vec![
            text(&format!("-arch={target}")),
            text("-std=c++17"),
            text("-default-device"),
            text("--diag-suppress=177,186,550,128,68,514"),
        ];
        options.extend((self.version >= (12, 4)).then(|| text("-minimal")));
        let missing = |error| Error::Device(unusable(&self.path, &error));
        type Texts = *const *const c_char;
        // SAFETY: the signatures are NVRTC's. The strings and arrays outlive the calls that read them,
        // each output is as large as NVRTC said, and the program is destroyed once, last.
        unsafe {
            let create = self.library.get::<unsafe extern "C" fn(
                *mut Program,
                *const c_char,
                *const c_char,
                c_int,
                Texts,
                Texts,
            ) -> c_int>("nvrtcCreateProgram");
            let compile =
                self.library.get::<unsafe extern "C" fn(Program, c_int, Texts) -> c_int>("nvrtcCompileProgram");
            let destroy = self.library.get::<unsafe extern "C" fn(*mut Program) -> c_int>("nvrtcDestroyProgram");
            let create = create.map_err(missing)?;
            let compile = compile.map_err(missing)?;
            let destroy = destroy.map_err(missing)?;
            let mut program = ptr::null_mut();
            create(
                &mut program,
                text(source).as_ptr(),
                c"layer.cu".as_ptr(),
                headers.len() as c_int,
                pointers(&contents).as_ptr(),
                pointers(&names).as_ptr(),
            );
            let status = compile(program, options.len() as c_int, pointers(&options).as_ptr());
            let fetch = |what: &str| {
                let mut size = 0;
                self.library
                    .get::<unsafe extern "C" fn(Program, *mut usize) -> c_int>(&format!("nvrtcGet{what}Size"))?(
                    program, &mut size,
                );
                let mut bytes = vec![0u8; size];
                if size > 0 {
                    self.library.get::<unsafe extern "C" fn(Program, *mut u8) -> c_int>(&format!("nvrtcGet{what}"))?(
                        program,
                        bytes.as_mut_ptr(),
                    );
                }
                Ok(bytes)
            };
            let log = fetch("ProgramLog");
            let image = fetch(if target.starts_with("compute") { "PTX" } else { "CUBIN" });
            destroy(&mut program);
            let log = String::from_utf8_lossy(&log.map_err(missing)?).trim_matches(['\0', '\n']).to_string();
            if status != 0 {
                let hint = if log.contains("gpu-architecture") {
                    "; cards before sm_75 need NVRTC 12, and the newest need 12.8 or later"
                } else {
                    ""
                };
                return Err(Error::Device(format!(
                    "NVRTC {}.{} could not compile a kernel for {target}{hint}: {log}",
                    self.version.0, self.version.1
                )));
            }
            Ok((image.map_err(missing)?, log))
        }
    }
}

/// The major and minor version of the NVRTC that builds would use, and where it was found.
pub fn nvrtc_version() -> Result<(i32, i32, PathBuf)> {
    Nvrtc::get().map(|nvrtc| (nvrtc.version.0, nvrtc.version.1, nvrtc.path.clone()))
}
