//! Ends the command with its usual error when memory is refused, where Rust would abort.
//!
//! The library returns that error for tensors and files. This also covers the small allocations around them.

use std::alloc::{GlobalAlloc, Layout, System};
use std::io::{Write, stderr, stdout};
use std::sync::OnceLock;

/// What stands before the error, and what follows it on standard output. Unset in a program that is not the command.
static ENDING: OnceLock<(&str, String)> = OnceLock::new();

pub fn fail_with(prefix: &'static str, last_words: String) {
    ENDING.get_or_init(|| (prefix, last_words));
}

fn granted(block: *mut u8, bytes: usize) -> *mut u8 {
    if block.is_null()
        && let Some((prefix, last_words)) = ENDING.get()
    {
        // None of this allocates. The lock stays held, so that only one thread reports.
        let mut errors = stderr().lock();
        let _ = writeln!(errors, "{prefix}{}", tk_ir::Error::OutOfMemory(bytes));
        let _ = stdout().write_all(last_words.as_bytes());
        std::process::exit(1);
    }
    block
}

struct Reporting;

#[global_allocator]
static ALLOCATOR: Reporting = Reporting;

// SAFETY: each call passes its arguments, and its caller's promises, to the system's allocator. None unwinds.
unsafe impl GlobalAlloc for Reporting {
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        granted(unsafe { System.alloc(layout) }, layout.size())
    }

    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        // SAFETY: as above.
        granted(unsafe { System.alloc_zeroed(layout) }, layout.size())
    }

    unsafe fn realloc(&self, block: *mut u8, layout: Layout, bytes: usize) -> *mut u8 {
        // SAFETY: as above.
        granted(unsafe { System.realloc(block, layout, bytes) }, bytes)
    }

    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        // SAFETY: as above.
        unsafe { System.dealloc(block, layout) }
    }
}
