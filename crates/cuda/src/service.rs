//! The kernels of `service.cuh`.

use std::sync::Arc;

use tk_engine::{Address, Result};
use tk_ir::{DType, fp8};
use tk_reference::compare::{ELEMENT_ALLOWANCE, compare_numbers};

use crate::driver::{Bound, Function, Gpu, Memory, Module, Stream};
use crate::launch::{Format, Packing};

pub const SOURCE: &str =
    "using idx = int;\nconstexpr bool BACKWARD = false;\n#include \"common.cuh\"\n#include \"service.cuh\"\n";

/// The threads that scan a tensor for [`Service::agree`].
const SCAN_THREADS: usize = 128 * 256;
/// How far two kernels for one layer may differ. They sum in different orders, and round results to 8 bits or more.
const TOLERANCE: f64 = 4e-3;
/// The same where FP8 is multiplied or made. Neighbouring codes are an eighth apart, and wgmma sums them in 14 bits.
const FP8_TOLERANCE: f64 = 3e-2;

pub struct Service {
    _module: Module,
    pack: Function,
    fill: Function,
    sum_squares: Function,
    worst_pairs: Function,
    /// Two floats from each thread of a scan.
    found: Memory,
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
        let sum_squares = module.function(c"sum_squares", 0)?;
        let worst_pairs = module.function(c"worst_pairs", 0)?;
        Ok(Self { pack, fill, sum_squares, worst_pairs, found: Memory::new(gpu, SCAN_THREADS * 8)?, _module: module })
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

    /// Runs a scan with these arguments after its results' address, and returns each thread's two floats.
    ///
    /// # Safety
    /// The arguments are what the kernel takes, and their memory is live.
    unsafe fn scan(&self, function: Function, arguments: &[u64], stream: &Stream) -> Result<Vec<[f32; 2]>> {
        let words = [&[self.found.address], arguments].concat();
        // SAFETY: `found` has room for every thread, and the caller vouches for the rest.
        unsafe { launch(function, SCAN_THREADS, &words, stream) }?;
        Ok(bytemuck::pod_collect_to_vec(&self.found.read(stream)?))
    }

    /// Whether each element agrees but for rounding. The tensors are too large to bring to the host, so the GPU finds
    /// each thread's worst pair, and the host's comparison judges those.
    pub fn agree(&self, got: &Memory, want: &Memory, format: Format, math: DType, stream: &Stream) -> Result<bool> {
        let tolerance = if [format.dtype(), math].contains(&fp8::E4M3) { FP8_TOLERANCE } else { TOLERANCE };
        let count = (got.bytes.min(want.bytes) / format.size()) as u64;
        // SAFETY: the kernel reads `count` elements.
        let parts = unsafe { self.scan(self.sum_squares, &[want.address, count, format as u64], stream) }?;
        let total = |field: usize| parts.iter().map(|part| f64::from(part[field])).sum::<f64>();
        let typical = (total(0) / total(1).max(1.0)).sqrt();

        let arguments = [got.address, want.address, count, format as u64, (typical as f32).to_bits().into()];
        // SAFETY: the kernel reads `count` elements of each.
        let pairs = unsafe { self.scan(self.worst_pairs, &arguments, stream) }?;
        Ok(pairs.iter().all(|&[got, want]| {
            let one_code_apart = format.dtype().is_integer() && (got - want).abs() <= 1.0;
            let worst = || compare_numbers(&[got.into()], &[want.into()], typical).worst;
            got == want || one_code_apart || worst().is_none_or(|worst| worst.error <= ELEMENT_ALLOWANCE * tolerance)
        }))
    }
}
