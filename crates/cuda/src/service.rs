//! The kernels of `service.cuh`.

use std::sync::Arc;

use tk_engine::{Address, Result};

use crate::driver::{Bound, Function, Gpu, Memory, Module, Stream};
use crate::launch::{Format, Packing};

pub const SOURCE: &str =
    "using idx = int;\nconstexpr bool BACKWARD = false;\n#include \"common.cuh\"\n#include \"service.cuh\"\n";

pub struct Service {
    _module: Module,
    pack: Function,
    fill: Function,
    compare: Function,
}

/// # Safety
/// As for [`Bound::launch`].
unsafe fn launch(function: Function, elements: usize, words: &[u64], stream: &Stream) -> Result<()> {
    // SAFETY: the caller vouches for the memory.
    unsafe { Bound::plain(function, elements.div_ceil(256).clamp(1, 4096) as u32, 256, words).launch(stream, false) }
}

impl Service {
    pub fn load(gpu: &Arc<Gpu>, image: &[u8]) -> Result<Self> {
        let module = Module::load(gpu, image)?;
        let pack = module.function(c"pack_weights", 0)?;
        let fill = module.function(c"fill_random", 0)?;
        Ok(Self { pack, fill, compare: module.function(c"count_differences", 0)?, _module: module })
    }

    /// # Safety
    /// `to` has room for the packing, `from` holds its source in `format`, and `runs` holds its runs.
    pub unsafe fn pack(
        &self,
        packing: &Packing,
        to: Address,
        (from, format): (Address, Format),
        runs: Address,
        stream: &Stream,
    ) -> Result<()> {
        let count = packing.runs.len();
        let length = packing.run_length;
        let words = [
            to,
            from,
            runs,
            count as u64,
            length as u64,
            packing.run_stride as u64,
            format as u64,
            packing.format as u64,
        ];
        // SAFETY: the caller vouches for the memory.
        unsafe { launch(self.pack, count * length, &words, stream) }
    }

    pub fn fill_random(&self, memory: &Memory, format: Format, seed: usize, stream: &Stream) -> Result<()> {
        let count = memory.bytes / format.size();
        // SAFETY: the kernel writes `count` elements, and freeing memory waits for it.
        unsafe { launch(self.fill, count, &[memory.address, count as u64, format as u64, seed as u64], stream) }
    }

    /// Whether the two agree but for rounding. `counter` is four bytes of scratch.
    pub fn agree(
        &self,
        got: &Memory,
        want: &Memory,
        format: Format,
        counter: &Memory,
        stream: &Stream,
    ) -> Result<bool> {
        let count = got.bytes.min(want.bytes) / format.size();
        assert!(counter.bytes >= 4);
        counter.clear(stream)?;
        // SAFETY: the kernel reads `count` elements of each, and writes the counter.
        unsafe {
            launch(
                self.compare,
                count,
                &[got.address, want.address, counter.address, count as u64, format as u64],
                stream,
            )
        }?;
        Ok(counter.read(stream)?.iter().all(|&byte| byte == 0))
    }
}
