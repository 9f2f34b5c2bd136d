//! More instances of NVRTC in one process, so that all cores can compile.
//!
//! NVRTC parses one source at a time, under a lock of its own, and that is a sixth of its work. So one instance keeps
//! about six cores busy at best. The loader makes another instance only of another file, hence the copies.

use std::ffi::{CStr, OsStr, c_void};
use std::fs::File;
use std::os::fd::AsRawFd;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Mutex, OnceLock, PoisonError};

use libloading::Library;

use super::{Nvrtc, load_builtins};

const THREADS_PER_INSTANCE: usize = 4;
/// Each takes about 100 MB of disk until the process ends.
const MOST_COPIES: usize = 7;
/// A small build would be done before the copies had paid.
const KERNELS_BEFORE_COPYING: usize = 8;

struct Instance {
    nvrtc: Box<Nvrtc>,
    /// The loader knows the library by this descriptor's number, which no other copy may get.
    _file: File,
}

/// Where the loader found a library, which may have been named without a folder.
fn file_of(library: &Library) -> Option<PathBuf> {
    // SAFETY: the symbol is only used as an address. `Dl_info` is plain data, and once `dladdr` has succeeded, its name
    // is a C string that lives as long as the library.
    let name = unsafe {
        let address = *library.get::<*const c_void>("nvrtcVersion").ok()?;
        let mut info: libc::Dl_info = std::mem::zeroed();
        (libc::dladdr(address, &mut info) != 0).then(|| CStr::from_ptr(info.dli_fname))?
    };
    Some(OsStr::from_bytes(name.to_bytes()).into())
}

impl Instance {
    /// `None` if there is no room for the copy, or if its folder does not allow programs.
    fn copy_of(original: &Nvrtc, target: &str) -> Option<Self> {
        static FIRST_COMPILATION: Mutex<()> = Mutex::new(());
        let path = file_of(&original.library)?;
        let file = tk_engine::unnamed_copy(&path)?;
        let mut nvrtc = Nvrtc::open(Path::new(&format!("/proc/self/fd/{}", file.as_raw_fd()))).ok()?;
        nvrtc._builtins = load_builtins(&path);
        // An instance swaps the handlers of SIGINT and SIGTERM during its first compilation. If two did so at once,
        // the second would put back the first one's.
        let _alone = FIRST_COMPILATION.lock().unwrap_or_else(PoisonError::into_inner);
        nvrtc.compile_itself("", &[], target).ok()?;
        Some(Self { nvrtc: Box::new(nvrtc), _file: file })
    }
}

#[derive(Default)]
pub struct Copies {
    kernels_done: AtomicUsize,
    made: [OnceLock<Option<Instance>>; MOST_COPIES],
}

impl Nvrtc {
    /// Calls `compile` with the instance that serves this thread of a pool.
    pub(super) fn with_instance<T>(&self, target: &str, compile: impl FnOnce(&Self) -> T) -> T {
        let Copies { kernels_done, made } = &self.copies;
        let number = rayon::current_thread_index().unwrap_or(0) / THREADS_PER_INSTANCE % (MOST_COPIES + 1);
        let copy = match number > 0 && kernels_done.load(Ordering::Acquire) >= KERNELS_BEFORE_COPYING {
            true => made[number - 1].get_or_init(|| Instance::copy_of(self, target)).as_ref(),
            false => None,
        };
        let result = compile(copy.map_or(self, |copy| &copy.nvrtc));
        kernels_done.fetch_add(1, Ordering::Release);
        result
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashSet;

    use super::*;
    use crate::arch::Arch;
    use crate::{compiler, service};

    fn interrupt_handler() -> libc::sighandler_t {
        // SAFETY: `sigaction` is plain data, and with no new action the call only reads.
        unsafe {
            let mut action: libc::sigaction = std::mem::zeroed();
            libc::sigaction(libc::SIGINT, std::ptr::null(), &mut action);
            action.sa_sigaction
        }
    }

    #[test]
    #[ignore = "needs NVRTC"]
    fn nvrtc_copies_make_the_same_code_and_leave_the_signals_alone() {
        let nvrtc = Nvrtc::for_target(Arch::parse("sm_80").unwrap()).unwrap();
        let compile = || nvrtc.compile(service::SOURCE, compiler::TEMPLATES, "sm_80").unwrap().image;
        let expected = compile();
        let handler = interrupt_handler();
        nvrtc.copies.kernels_done.store(KERNELS_BEFORE_COPYING, Ordering::Release);
        let file = || nvrtc.with_instance("sm_80", |instance| file_of(&instance.library).unwrap());
        let pool = rayon::ThreadPoolBuilder::new().num_threads(4 * THREADS_PER_INSTANCE).build().unwrap();
        let results = pool.broadcast(|_| (compile(), file()));
        assert!(results.iter().all(|(image, _)| *image == expected));
        assert_eq!(results.iter().map(|(_, file)| file).collect::<HashSet<_>>().len(), 4);
        assert_eq!(interrupt_handler(), handler);
    }
}
