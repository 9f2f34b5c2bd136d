//! Intel's AMX: eight tile registers of 16 rows by 64 bytes, and an emulation of them for tests on other processors.
//!
//! Tiles 0 to 3 hold sums, 4 and 5 the left operand, and 6 and 7 the right one, whose rows are words as for VNNI.

#![cfg_attr(not(target_arch = "x86_64"), allow(unused))]

/// The rows of a tile, and the 32-bit words in each.
pub const SIDE: usize = 16;

/// # Safety
/// For every method: the unit exists, and but for `configure` this thread has configured it. The rows that a method
/// touches are valid. `stride` is in bytes.
#[allow(clippy::missing_safety_doc)]
pub trait TileUnit {
    /// Gives every tile its full size.
    unsafe fn configure();
    /// Frees the system from saving the tiles whenever this thread is switched out.
    unsafe fn release();
    unsafe fn zero<const TILE: usize>();
    unsafe fn load<const TILE: usize>(from: *const f32, stride: isize);
    /// Loads rows that need not stay in the first-level cache.
    unsafe fn load_in_passing<const TILE: usize>(from: *const f32, stride: isize) {
        Self::load::<TILE>(from, stride);
    }
    unsafe fn store<const TILE: usize>(to: *mut f32, stride: isize);
    /// Adds to float sums the product of pairs of BF16.
    unsafe fn dot_bf16<const SUMS: usize, const LEFT: usize, const RIGHT: usize>();
    /// Adds to integer sums the product of quads of bytes. The left ones are unsigned, and the right ones signed.
    unsafe fn dot_quads<const SUMS: usize, const LEFT: usize, const RIGHT: usize>();
}

#[cfg(target_arch = "x86_64")]
pub use hardware::{Amx, is_usable};

#[cfg(target_arch = "x86_64")]
mod hardware {
    use std::arch::asm;
    use std::arch::x86_64::{__cpuid_count, _xgetbv};
    use std::sync::LazyLock;

    use super::{SIDE, TileUnit};

    /// The operand of `ldtilecfg`.
    #[repr(C, align(64))]
    struct Configuration {
        palette: u8,
        start_row: u8,
        reserved: [u8; 14],
        row_bytes: [u16; 16],
        rows: [u8; 16],
    }

    static FULL_TILES: Configuration = {
        let mut all = Configuration { palette: 1, start_row: 0, reserved: [0; 14], row_bytes: [0; 16], rows: [0; 16] };
        let mut tile = 0;
        while tile < 8 {
            all.row_bytes[tile] = 4 * SIDE as u16;
            all.rows[tile] = SIDE as u8;
            tile += 1;
        }
        all
    };

    /// Whether the processor has AMX for BF16 and INT8, and the system lets this process use it.
    pub fn is_usable() -> bool {
        /// AMX-BF16, AMX-TILE and AMX-INT8, in EDX of CPUID's leaf 7.
        const FEATURES: u32 = 1 << 22 | 1 << 24 | 1 << 25;
        /// The tiles' configuration and data, among the states that the system saves.
        const STATES: u64 = 1 << 17 | 1 << 18;
        static USABLE: LazyLock<bool> = LazyLock::new(|| {
            // SAFETY: a processor with AVX-512 has this leaf, and its system has enabled `xgetbv`.
            let is_present = is_x86_feature_detected!("avx512f")
                && unsafe { __cpuid_count(7, 0).edx & FEATURES == FEATURES && _xgetbv(0) & STATES == STATES };
            is_present && request_permission()
        });
        *USABLE
    }

    /// Linux enlarges the saved state of a process's threads only once it has asked.
    #[cfg(target_os = "linux")]
    fn request_permission() -> bool {
        const SYS_ARCH_PRCTL: i64 = 158;
        const ARCH_REQ_XCOMP_PERM: i64 = 0x1023;
        const XFEATURE_XTILEDATA: i64 = 18;
        let result: i64;
        // SAFETY: the call touches no memory, and `syscall` changes only the registers that are named.
        unsafe {
            asm!(
                "syscall",
                inout("rax") SYS_ARCH_PRCTL => result, in("rdi") ARCH_REQ_XCOMP_PERM, in("rsi") XFEATURE_XTILEDATA,
                out("rcx") _, out("r11") _, options(nostack)
            );
        }
        result == 0
    }

    #[cfg(not(target_os = "linux"))]
    fn request_permission() -> bool {
        false
    }

    /// The compiler never uses tile registers, so they keep their values from one block of assembly to the next.
    pub struct Amx;

    impl TileUnit for Amx {
        #[inline(always)]
        unsafe fn configure() {
            asm!("ldtilecfg [{}]", in(reg) &FULL_TILES, options(nostack, preserves_flags));
        }

        #[inline(always)]
        unsafe fn release() {
            asm!("tilerelease", options(nostack, preserves_flags));
        }

        #[inline(always)]
        unsafe fn zero<const TILE: usize>() {
            asm!("tilezero tmm{}", const TILE, options(nostack, preserves_flags));
        }

        #[inline(always)]
        unsafe fn load<const TILE: usize>(from: *const f32, stride: isize) {
            asm!("tileloadd tmm{}, [{} + {} * 1]", const TILE, in(reg) from, in(reg) stride, options(nostack, preserves_flags));
        }

        #[inline(always)]
        unsafe fn load_in_passing<const TILE: usize>(from: *const f32, stride: isize) {
            asm!("tileloaddt1 tmm{}, [{} + {} * 1]", const TILE, in(reg) from, in(reg) stride, options(nostack, preserves_flags));
        }

        #[inline(always)]
        unsafe fn store<const TILE: usize>(to: *mut f32, stride: isize) {
            asm!("tilestored [{} + {} * 1], tmm{}", in(reg) to, in(reg) stride, const TILE, options(nostack, preserves_flags));
        }

        #[inline(always)]
        unsafe fn dot_bf16<const SUMS: usize, const LEFT: usize, const RIGHT: usize>() {
            asm!("tdpbf16ps tmm{}, tmm{}, tmm{}", const SUMS, const LEFT, const RIGHT, options(nostack, preserves_flags));
        }

        #[inline(always)]
        unsafe fn dot_quads<const SUMS: usize, const LEFT: usize, const RIGHT: usize>() {
            asm!("tdpbusd tmm{}, tmm{}, tmm{}", const SUMS, const LEFT, const RIGHT, options(nostack, preserves_flags));
        }
    }
}

#[cfg(test)]
pub use emulation::Emulated;

#[cfg(test)]
mod emulation {
    use std::cell::RefCell;

    use super::{SIDE, TileUnit};
    use crate::simd::Half;

    type Tile = [[u32; SIDE]; SIDE];

    thread_local!(static TILES: RefCell<Option<[Tile; 8]>> = const { RefCell::new(None) });

    /// The processor would fault where this panics.
    fn with_tiles(work: impl FnOnce(&mut [Tile; 8])) {
        TILES.with_borrow_mut(|tiles| work(tiles.as_mut().expect("the tiles are not configured")));
    }

    fn multiply([sums, left, right]: [usize; 3], add_products: impl Fn(u32, u32, u32) -> u32) {
        with_tiles(|tiles| {
            let [sums, left, right] = tiles.get_disjoint_mut([sums, left, right]).expect("the tiles must differ");
            for (sums, left) in sums.iter_mut().zip(left) {
                for (&left, right) in left.iter().zip(&*right) {
                    sums.iter_mut().zip(right).for_each(|(sum, &right)| *sum = add_products(*sum, left, right));
                }
            }
        });
    }

    pub struct Emulated;

    impl TileUnit for Emulated {
        unsafe fn configure() {
            assert!(TILES.replace(Some(Default::default())).is_none(), "the tiles were not released");
        }

        unsafe fn release() {
            TILES.set(None);
        }

        unsafe fn zero<const TILE: usize>() {
            with_tiles(|tiles| tiles[TILE] = Tile::default());
        }

        unsafe fn load<const TILE: usize>(from: *const f32, stride: isize) {
            let row = |row: usize| from.byte_offset(row as isize * stride).cast::<[u32; SIDE]>().read();
            with_tiles(|tiles| tiles[TILE] = std::array::from_fn(row));
        }

        unsafe fn store<const TILE: usize>(to: *mut f32, stride: isize) {
            let place = |row: usize| to.byte_offset(row as isize * stride).cast::<[u32; SIDE]>();
            with_tiles(|tiles| (0..SIDE).for_each(|row| place(row).write(tiles[TILE][row])));
        }

        unsafe fn dot_bf16<const SUMS: usize, const LEFT: usize, const RIGHT: usize>() {
            multiply([SUMS, LEFT, RIGHT], |sum, left, right| {
                let product =
                    |shift: u32| Half::BF16.widen((left >> shift) as u16) * Half::BF16.widen((right >> shift) as u16);
                (f32::from_bits(sum) + product(0) + product(16)).to_bits()
            });
        }

        unsafe fn dot_quads<const SUMS: usize, const LEFT: usize, const RIGHT: usize>() {
            multiply([SUMS, LEFT, RIGHT], |sum, left, right| {
                let product = |shift: u32| i32::from((left >> shift) as u8) * i32::from((right >> shift) as i8);
                sum.wrapping_add_signed(product(0) + product(8) + product(16) + product(24))
            });
        }
    }
}
