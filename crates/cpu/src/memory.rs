//! Large blocks for packed weights, activations and scratch space.

use memmap2::{MmapMut, MmapRaw};
use tk_engine::queue::Allocation;
use tk_engine::{Address, Error, Result};

const HUGE_PAGE: usize = 2 << 20;

/// Returns the heap's free pages to the system. glibc keeps those of large temporaries, and a [`Memory`] cannot use them.
pub fn trim_heap() {
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    // SAFETY: it has no preconditions, and touches no live allocation.
    unsafe {
        libc::malloc_trim(0);
    }
}

/// Page-aligned bytes that start as zeros and cost nothing until they are touched.
#[derive(Default)]
pub struct Memory {
    map: Option<MmapRaw>,
    skip: usize,
    bytes: usize,
}

impl Allocation for Memory {
    fn address(&self) -> Address {
        self.at(0) as Address
    }
}

impl Memory {
    pub fn new(bytes: usize) -> Result<Self> {
        // Huge pages take far fewer faults to fill and fewer address translations to stream through.
        let huge = bytes >= HUGE_PAGE / 2;
        let length = if huge { bytes.saturating_add(2 * HUGE_PAGE) } else { bytes.max(1) };
        let map = MmapMut::map_anon(length).map_err(|_| Error::OutOfMemory { place: "host", bytes })?;
        #[cfg(target_os = "linux")]
        if huge {
            // Only a hint: a kernel without transparent huge pages refuses it.
            map.advise(memmap2::Advice::HugePage).ok();
        }
        let skip = if huge { map.as_ptr().align_offset(HUGE_PAGE) } else { 0 };
        Ok(Self { map: Some(map.into()), skip, bytes })
    }

    /// Makes room for `bytes`. Growing loses the contents, and at least doubles the room, so that it is rare.
    pub fn reserve(&mut self, bytes: usize) -> Result<()> {
        if bytes > self.bytes || self.map.is_none() {
            let doubled = self.bytes.saturating_mul(2).max(bytes);
            *self = Self::default();
            *self = Self::new(doubled).or_else(|_| Self::new(bytes))?;
        }
        Ok(())
    }

    /// Reads one of `parts` shares into the cache.
    pub fn touch(&self, part: usize, parts: usize) {
        const CACHE_LINE: usize = 64;
        for offset in (self.bytes * part / parts..self.bytes * (part + 1) / parts).step_by(CACHE_LINE) {
            // SAFETY: the offset is inside the mapping.
            unsafe { self.at(offset).read_volatile() };
        }
    }

    pub fn at(&self, offset: usize) -> *mut u8 {
        self.map.as_ref().map_or(std::ptr::null_mut(), |map| map.as_mut_ptr().wrapping_add(self.skip + offset))
    }
}
