//! What each GPU generation offers.

use tk_engine::{Error, Result};

/// What a plan holds.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Code {
    /// Machine code for one generation.
    Native,
    /// PTX, which the driver compiles for this and any later GPU. It keeps within the limits of all of them.
    Portable,
    /// PTX with one generation's own limits, so that a later GPU can check the kernels that it would get.
    StandIn,
}

const PREFIXES: [(Code, &str); 3] = [(Code::Native, "sm_"), (Code::Portable, "compute_"), (Code::StandIn, "ptx_")];

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Arch {
    /// The compute capability, times ten.
    pub version: u32,
    pub code: Code,
    pub multiprocessors: usize,
}

/// A generation, with the sizes of its best-known card.
struct Generation {
    version: u32,
    multiprocessors: usize,
    /// The most for one block.
    shared_kib: usize,
    l2_kib: usize,
    /// Operations in a clock of one SM, as kernels reach them: by mma.sync in FP16 with FP32 sums, and by FMA.
    reached: [usize; 2],
    /// The same at their peak, for the chips whose version decides it.
    peak: Option<[usize; 2]>,
}

const fn generation(
    version: u32,
    multiprocessors: usize,
    shared_kib: usize,
    l2_kib: usize,
    reached: [usize; 2],
) -> Generation {
    Generation { version, multiprocessors, shared_kib, l2_kib, reached, peak: None }
}

#[rustfmt::skip]
const GENERATIONS: [Generation; 20] = [
    generation(50, 40, 48, 2048, [1024, 128]),
    generation(52, 40, 48, 2048, [1024, 128]),
    generation(53, 16, 48, 256, [1024, 128]),
    generation(60, 40, 48, 4096, [1024, 128]),
    generation(61, 40, 48, 2048, [1024, 128]),
    generation(62, 16, 48, 512, [1024, 128]),
    generation(70, 40, 96, 6144, [1024, 128]),
    generation(72, 16, 96, 512, [1024, 128]),
    generation(75, 40, 64, 4096, [1024, 128]),
    Generation { peak: Some([2048, 128]), ..generation(80, 108, 163, 40 << 10, [2048, 128]) },
    generation(86, 80, 99, 6144, [1024, 200]),
    generation(87, 16, 163, 4096, [2048, 200]),
    generation(88, 80, 99, 4096, [1024, 200]),
    generation(89, 80, 99, 48 << 10, [1024, 200]),
    Generation { peak: Some([4096, 256]), ..generation(90, 132, 227, 50 << 10, [2560, 200]) },
    generation(100, 132, 227, 126 << 10, [2560, 200]),
    generation(103, 132, 227, 126 << 10, [2560, 200]),
    generation(110, 16, 227, 32 << 10, [2560, 200]),
    generation(120, 132, 99, 64 << 10, [1024, 200]),
    generation(121, 132, 99, 24 << 10, [1024, 200]),
];

/// Scales a rate for FP16 to operands of `bytes` on tensor cores, or with `None` gives that of FMA.
fn rate_for([tensor, fma]: [usize; 2], bytes: Option<usize>) -> usize {
    bytes.map_or(fma, |bytes| tensor * 2 / bytes)
}

impl Arch {
    /// Reads `sm_90` or `compute_80`. The multiprocessors are those of the generation's best-known card.
    pub fn parse(name: &str) -> Result<Self> {
        let found = PREFIXES.into_iter().find_map(|(code, prefix)| {
            let version: u32 = name.strip_prefix(prefix)?.trim_end_matches('a').parse().ok()?;
            let known = GENERATIONS.iter().find(|known| known.version == version)?;
            Some(Self { version, code, multiprocessors: known.multiprocessors })
        });
        found.ok_or_else(|| {
            let known = GENERATIONS.each_ref().map(|known| format!("sm_{}", known.version)).join(", ");
            Error::Device(format!("unknown target {name:?}; the GPU targets are {known}"))
        })
    }

    /// A GPU that is newer than this release counts as the newest that it knows.
    fn generation(&self) -> &'static Generation {
        GENERATIONS.iter().rfind(|known| known.version <= self.version).unwrap_or(&GENERATIONS[0])
    }

    pub fn is_ptx(&self) -> bool {
        self.code != Code::Native
    }

    pub fn name(&self) -> String {
        let (_, prefix) = PREFIXES.into_iter().find(|(code, _)| *code == self.code).expect("each has a prefix");
        format!("{prefix}{}", self.version)
    }

    /// The name that NVRTC takes.
    pub fn compiler_name(&self) -> String {
        format!(
            "{}_{}{}",
            if self.is_ptx() { "compute" } else { "sm" },
            self.version,
            if self.has_wgmma() { "a" } else { "" }
        )
    }

    pub fn has_wgmma(&self) -> bool {
        self.version == 90 && !self.is_ptx()
    }

    pub fn has_fp16_mma(&self) -> bool {
        self.version >= 75
    }

    pub fn has_async_copies(&self) -> bool {
        self.version >= 80
    }

    /// Also BF16 products.
    pub fn has_tf32(&self) -> bool {
        self.version >= 80
    }

    pub fn has_fp8_mma(&self) -> bool {
        self.version >= 89
    }

    pub fn has_tma(&self) -> bool {
        self.version >= 90
    }

    pub fn has_clusters(&self) -> bool {
        self.version >= 90
    }

    pub fn has_dependent_launch(&self) -> bool {
        self.version >= 90
    }

    /// The most shared memory for one block, in bytes.
    pub fn shared_per_block(&self) -> usize {
        let own = self.generation();
        let later = GENERATIONS.iter().filter(|later| later.version > self.version && self.code == Code::Portable);
        later.map(|later| later.shared_kib).fold(own.shared_kib, usize::min) << 10
    }

    /// From about this many bytes on, the start of a tensor has left L2 when its end is written. A layer has several
    /// tensors, and a large L2 keeps each line in both of its halves.
    pub fn kept_in_l2(&self) -> usize {
        ((self.generation().l2_kib << 10) / 6).next_power_of_two() / 2
    }

    /// The most weights that one layer fetches into L2 for the next.
    pub fn prefetched_bytes(&self) -> usize {
        (self.generation().l2_kib << 10) / 6
    }

    /// Operations in a clock of one SM as mma.sync reaches them, for operands of `bytes` on tensor cores or (`None`)
    /// for FMA.
    pub fn typical_flops_per_clock(&self, bytes: Option<usize>) -> usize {
        rate_for(self.generation().reached, bytes)
    }

    /// The same at the peak, where the version decides it.
    pub fn flops_per_clock(&self, bytes: Option<usize>) -> Option<usize> {
        Some(rate_for(self.generation().peak?, bytes))
    }
}

/// Whether a target, such as `sm_90`, is a GPU with tensor cores for FP8.
pub fn multiplies_fp8(target: &str) -> bool {
    Arch::parse(target).is_ok_and(|arch| arch.has_fp8_mma())
}

#[cfg(test)]
mod tests {
    use super::Arch;

    #[test]
    fn portable_code_fits_every_later_card_and_a_stand_in_its_own() {
        let kib = |name| Arch::parse(name).unwrap().shared_per_block() >> 10;
        assert_eq!(
            ["sm_80", "ptx_80", "compute_80", "ptx_86", "compute_70", "sm_90"].map(kib),
            [163, 163, 99, 99, 64, 227]
        );
        assert_eq!(Arch::parse("ptx_86").unwrap().compiler_name(), "compute_86");
        assert_eq!(Arch::parse("sm_90").unwrap().kept_in_l2(), 8 << 20);
    }
}
