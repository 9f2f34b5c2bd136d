//! What a GPU generation offers.

use tk_engine::{Error, Result};

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct Arch {
    /// The compute capability, times ten.
    pub version: u32,
    /// Whether plans hold PTX, which the driver compiles for this and any later GPU.
    pub portable: bool,
    pub multiprocessors: usize,
}

const VERSIONS: [u32; 20] = [50, 52, 53, 60, 61, 62, 70, 72, 75, 80, 86, 87, 88, 89, 90, 100, 103, 110, 120, 121];

impl Arch {
    /// Reads `sm_90` or `compute_80`. The multiprocessors are those of the generation's best-known card.
    pub fn parse(name: &str) -> Result<Self> {
        let (portable, number) =
            name.strip_prefix("compute_").map_or((false, name.strip_prefix("sm_")), |rest| (true, Some(rest)));
        let version = number
            .and_then(|number| number.trim_end_matches('a').parse().ok())
            .filter(|version| VERSIONS.contains(version));
        let Some(version) = version else {
            let known = VERSIONS.map(|version| format!("sm_{version}")).join(", ");
            return Err(Error::Device(format!("unknown target {name:?}; the GPU targets are {known}")));
        };
        let multiprocessors = match version {
            53 | 62 | 72 | 87 | 110 => 16,
            ..=75 => 40,
            80 => 108,
            86..=89 => 80,
            _ => 132,
        };
        Ok(Self { version, portable, multiprocessors })
    }

    pub fn name(&self) -> String {
        format!("{}_{}", if self.portable { "compute" } else { "sm" }, self.version)
    }

    /// The name that NVRTC takes.
    pub fn compiler_name(&self) -> String {
        self.name() + if self.has_wgmma() { "a" } else { "" }
    }

    pub fn has_wgmma(&self) -> bool {
        self.version == 90 && !self.portable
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

    pub fn has_dependent_launch(&self) -> bool {
        self.version >= 90
    }

    /// The most shared memory for one block, in bytes. PTX must fit every later card as well.
    pub fn shared_per_block(&self) -> usize {
        let kib = match self.version {
            ..70 => 48,
            75 => 64,
            70 | 72 if self.portable => 64,
            70 | 72 => 96,
            80 | 87 if !self.portable => 163,
            90..120 if !self.portable => 227,
            _ => 99,
        };
        kib << 10
    }

    /// [`Self::flops_per_clock`] as mma.sync reaches it, or a typical rate where the version does not decide it.
    pub fn typical_flops_per_clock(&self, bytes: Option<usize>) -> usize {
        let tensor = match self.version {
            80 | 87 => 2048,
            90..120 => 2560,
            _ => 1024,
        };
        bytes.map_or(if self.version > 80 { 200 } else { 128 }, |bytes| tensor * 2 / bytes)
    }

    /// Dense operations per clock and multiprocessor with FP32 sums, for operands of `bytes` on tensor
    /// cores or (`None`) for FMA. Known for the data-centre chips, whose rate the version decides.
    pub fn flops_per_clock(&self, bytes: Option<usize>) -> Option<usize> {
        let (tensor, fma) = match self.version {
            80 => (2048, 128),
            90 => (4096, 256),
            _ => return None,
        };
        Some(bytes.map_or(fma, |bytes| tensor * 2 / bytes))
    }
}
