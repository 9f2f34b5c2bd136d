//! One kernel launch, described in symbolic sizes and without addresses.

use std::collections::BTreeSet;
use std::sync::Arc;

use tk_ir::{DType, Dim, ValueId, fp8};
use tk_passes::{BufferId, View};

/// A storage format of operands, numbered as in `service.cuh`.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash)]
pub enum Format {
    F32 = 1,
    /// FP32 storage, rounded for tensor cores.
    Tf32,
    F16,
    Bf16,
    I8,
    U8,
    E4m3,
}

impl Format {
    /// For a float type.
    pub fn of(dtype: DType) -> Option<Self> {
        match dtype {
            DType::F32 => Some(Self::F32),
            DType::F16 => Some(Self::F16),
            DType::BF16 => Some(Self::Bf16),
            _ => None,
        }
    }

    /// Also for the 8-bit codes that tensor cores multiply.
    pub fn of_operand(dtype: DType) -> Option<Self> {
        match dtype {
            DType::I8 => Some(Self::I8),
            DType::U8 => Some(Self::U8),
            fp8::E4M3 => Some(Self::E4m3),
            _ => Self::of(dtype),
        }
    }

    pub fn dtype(self) -> DType {
        match self {
            Self::F32 | Self::Tf32 => DType::F32,
            Self::F16 => DType::F16,
            Self::Bf16 => DType::BF16,
            Self::I8 => DType::I8,
            Self::U8 => DType::U8,
            Self::E4m3 => fp8::E4M3,
        }
    }

    /// The type in which tensor cores add up products.
    pub fn sum_type(self) -> DType {
        if self.dtype().is_integer() { DType::I32 } else { DType::F32 }
    }

    pub fn size(self) -> usize {
        self.dtype().size()
    }
}

/// The recipe for weights as a kernel wants them: `len` zeros, overwritten by runs of a constant.
#[derive(Debug, PartialEq, Eq, Hash)]
pub struct Packing {
    pub source: Option<ValueId>,
    pub format: Format,
    pub len: usize,
    /// Where each run starts in the source and in the result.
    pub runs: Vec<[i64; 2]>,
    pub run_length: usize,
    /// A run's stride in the source. In the result it is dense.
    pub run_stride: i64,
}

impl Packing {
    pub fn bytes(&self) -> usize {
        self.len * self.format.size()
    }
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Pointer {
    /// With an offset in bytes.
    Buffer(BufferId, Dim),
    Packed(Arc<Packing>),
    /// That of the kernel's lane.
    Mailbox,
}

impl Pointer {
    /// Cuts each run of a packing into pieces of `length`. `place(the run's start, position in it)` moves each.
    pub fn in_pieces(&self, length: usize, place: impl Fn(usize, usize) -> usize) -> Option<Self> {
        let Self::Packed(whole) = self else { return None };
        let starts = || (0..whole.run_length).step_by(length);
        let pieces = whole.runs.iter().flat_map(|&run| starts().map(move |k| (run, k)));
        let runs = pieces.map(|([from, to], k)| [from + k as i64 * whole.run_stride, place(to as usize, k) as i64]);
        Some(Self::Packed(Arc::new(Packing { runs: runs.collect(), run_length: length, ..**whole })))
    }
}

impl From<&View> for Pointer {
    fn from(view: &View) -> Self {
        Self::Buffer(view.buffer, &view.offset * view.dtype.size())
    }
}

/// The arguments of a tensor map. Axes are listed innermost first.
#[derive(Debug, Clone, PartialEq)]
pub struct TensorMap {
    pub base: Pointer,
    pub format: Format,
    pub sizes: Vec<Dim>,
    /// In bytes, for every axis but the first.
    pub strides: Vec<Dim>,
    pub row_bytes: usize,
    pub traversal: Traversal,
}

#[derive(Debug, Clone, PartialEq, Eq, Hash)]
pub enum Traversal {
    /// The box's size on every axis but the first.
    Tiled(Vec<usize>),
    Im2col {
        /// The corners and steps have an entry for each of two or three spatial axes.
        lower: Vec<Dim>,
        upper: Vec<Dim>,
        steps: Vec<usize>,
        pixels: usize,
    },
}

#[derive(Debug, Clone, Copy, PartialEq)]
pub struct LibraryProduct {
    pub operands: Format,
    pub result: Format,
}

/// The kernel takes one struct: the maps, then the pointers, then the sizes.
#[derive(Debug, Clone, PartialEq)]
pub struct Launch {
    pub source: String,
    /// With this there is no source, and the arguments go to cuBLASLt.
    pub library: Option<LibraryProduct>,
    /// The launch is skipped when there are no blocks.
    pub blocks: Dim,
    /// Blocks per cluster, along z.
    pub cluster: usize,
    pub threads: usize,
    pub shared_bytes: usize,
    pub maps: Vec<TensorMap>,
    pub pointers: Vec<Pointer>,
    pub sizes: Vec<Dim>,
    /// Sizes that may pass [`SHORT_POSITIONS`] in some run, though the kernel counts in 32 bits. Such a run is refused.
    pub extents: Vec<Dim>,
    /// A launch of the same layer that must end before this one, and leaves its results in the layer's scratch.
    pub before: Option<Box<Launch>>,
    /// Whether the first pointer and the first size are weights that it fetches into L2 for a later launch.
    pub prefetches: bool,
    /// The packed weights of a `Wgmma` or `Tiled` product. Those of a chain are its first product's.
    pub streamed_weights: Option<Arc<Packing>>,
    /// The outputs of which each element is made once, by the one thread that uses the epilogue's operands for it.
    pub stored_in_step: Vec<BufferId>,
}

/// The most elements that 32-bit positions reach, with room for the overhang of tiles.
pub const SHORT_POSITIONS: i64 = (1 << 31) - (1 << 26);

impl Launch {
    /// The layer's launches in the order in which they run, ending with this one.
    pub fn stages(&self) -> Vec<&Self> {
        let mut stages: Vec<&Self> = std::iter::successors(Some(self), |launch| launch.before.as_deref()).collect();
        stages.reverse();
        stages
    }

    /// The symbols that the layer's grids and arguments depend on.
    pub fn symbols(&self) -> BTreeSet<u32> {
        let mut symbols = BTreeSet::new();
        let mut note = |dim: &Dim| dim.visit_symbols(&mut |symbol| _ = symbols.insert(symbol.id));
        for launch in self.stages() {
            note(&launch.blocks);
            launch.sizes.iter().chain(&launch.extents).for_each(&mut note);
            for pointer in launch.memory() {
                if let Pointer::Buffer(_, offset) = pointer {
                    note(offset);
                }
            }
            for map in &launch.maps {
                map.sizes.iter().chain(&map.strides).for_each(&mut note);
                if let Traversal::Im2col { lower, upper, .. } = &map.traversal {
                    lower.iter().chain(upper).for_each(&mut note);
                }
            }
        }
        symbols
    }

    pub fn has_mailbox(&self) -> bool {
        self.pointers.contains(&Pointer::Mailbox)
    }

    pub fn own_source(&self) -> Option<&str> {
        self.library.is_none().then_some(&self.source)
    }

    /// If it prefetches, it takes these weights in place of those that it was made for.
    pub fn redirect_prefetch(&mut self, weights: &mut Option<Arc<Packing>>) {
        if let Some(weights) = weights.take_if(|_| self.prefetches) {
            self.sizes[0] = weights.bytes().into();
            self.pointers[0] = Pointer::Packed(weights);
        }
    }

    /// The bases of the maps, then the pointers.
    pub fn memory(&self) -> impl Iterator<Item = &Pointer> {
        self.maps.iter().map(|map| &map.base).chain(&self.pointers)
    }
}
