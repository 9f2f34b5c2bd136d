//! Weights of 4 or 8 bits with a scale for each block of the depth, which stay packed.
//!
//! For each block, a panel holds a row of scales, then one of zero points if there are any, and then the codes. A word
//! has eight or four steps of one column, as in the model.
//!
//! Where the model permits it, each block of the left operand is rounded to 8 bits too, and integer dot products do the
//! sums. Such a block is its scale, a word that accounts for the zero points, and its codes.

use tk_ir::Blocks;

use super::compact::fetch_ahead;
use crate::kernels::gemm::{Panels, Rows, Strip};
use crate::simd::{Half, Isa, MAX_LANES, UNSIGNED_QUADS, Vector};
use crate::stage::{Frame, Machine, Place, Stage, share};
use crate::strided::Strided;

/// The width of a panel for dot products, whose sums take two registers each.
pub const DOT_VECTORS: usize = 2;
/// The words before the codes in a block of the left operand.
const HEADER_WORDS: usize = 2;

/// The instructions that multiply codes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Dots {
    Quads,
    /// `vpmaddubsw`, which cannot saturate on weights of 4 bits.
    BytePairs,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub struct BlockForm {
    pub bits: usize,
    pub block: usize,
    has_zeros: bool,
    /// The type of the scales and zero points, unless it is FP32.
    half: Option<Half>,
    /// `None` for FP32 arithmetic.
    pub dots: Option<Dots>,
}

impl BlockForm {
    pub fn new(blocks: Blocks, has_zeros: bool, half: Option<Half>, isa: Isa) -> Self {
        let dots = match blocks.rounds_input {
            true if isa.has_quads() => Some(Dots::Quads),
            true if isa.has_byte_pairs() && blocks.bits == 4 => Some(Dots::BytePairs),
            _ => None,
        };
        Self { bits: blocks.bits, block: blocks.block, has_zeros, half, dots }
    }

    /// The bytes of one scale.
    #[inline(always)]
    fn scale_bytes(self) -> usize {
        if self.half.is_some() { 2 } else { 4 }
    }

    /// The bytes that a block has for each column before its codes.
    #[inline(always)]
    pub fn header_bytes(self) -> usize {
        self.scale_bytes() << usize::from(self.has_zeros)
    }

    /// The words of codes that a block has for each column.
    #[inline(always)]
    pub fn code_words(self) -> usize {
        self.block * self.bits / 32
    }

    #[inline(always)]
    pub fn weight_words(self, steps: usize) -> usize {
        (steps / self.block * (self.header_bytes() + 4 * self.code_words())).div_ceil(4)
    }

    #[inline(always)]
    pub fn encoded_words(self, steps: usize) -> Option<usize> {
        self.dots.map(|_| steps / self.block * (HEADER_WORDS + self.block / 4))
    }

    /// What the packed codes are less than the model's. Arm's dot product takes them as signed.
    #[inline(always)]
    fn shift(self) -> u8 {
        if self.bits == 8 && self.dots.is_some() && !UNSIGNED_QUADS { 128 } else { 0 }
    }

    /// The zero point of the packed codes, for weights that have none of their own.
    #[inline(always)]
    fn middle(self) -> f32 {
        ((1 << (self.bits - 1)) - i32::from(self.shift())) as f32
    }

    /// A vector of the scales and zero points at the start of a block, which count as one list.
    #[inline(always)]
    unsafe fn header<V: Vector>(self, block: *const u8, position: usize) -> V {
        match self.half {
            Some(Half::F16) => V::load_narrow(block.cast::<u16>().add(position), Half::F16),
            Some(Half::BF16) => V::load_narrow(block.cast::<u16>().add(position), Half::BF16),
            None => V::load(block.cast::<f32>().add(position)),
        }
    }

    /// The scales of a vector of columns, and the weights that a packed code of zero stands for.
    ///
    /// # Safety
    /// `block` is the start of one in a panel of this width.
    #[inline(always)]
    pub unsafe fn scales<V: Vector>(self, block: *const u8, column: usize, width: usize) -> (V, V) {
        let scales = self.header::<V>(block, column);
        let steps = match self.has_zeros {
            true => V::splat(self.shift().into()) - self.header(block, width + column),
            false => V::splat(-self.middle()),
        };
        (scales, steps * scales)
    }

    /// Rounds each block of a row to 8 bits.
    ///
    /// # Safety
    /// `to` has room for the row's [`BlockForm::encoded_words`].
    #[inline(always)]
    pub unsafe fn encode<V: Vector>(self, from: *const f32, to: *mut f32, steps: usize) {
        let blocks = steps / self.block;
        let pitch = HEADER_WORDS + self.block / 4;
        // A vector's worth of blocks go together, each with one lane of the scales.
        for first in (0..blocks).step_by(V::LANES) {
            let count = V::LANES.min(blocks - first);
            let values = Rows::new(from.add(first * self.block).cast_mut(), self.block);
            let encoded = Rows::new(to.add(first * pitch), pitch);
            let mut partials = [V::splat(0.0); MAX_LANES];
            for (block, largest) in partials[..count].iter_mut().enumerate() {
                for at in (0..self.block).step_by(V::LANES) {
                    *largest = largest.maximum(V::load(values.at(block, at)).bit_field(0, u32::MAX >> 1));
                }
            }
            let scale = V::fold_each(partials, V::maximum) / V::splat(127.0);
            let mut scales = [0.0; MAX_LANES];
            let mut inverses = [0.0; MAX_LANES];
            scale.store(scales.as_mut_ptr());
            V::select(scale.less(V::splat(f32::MIN_POSITIVE)), V::splat(0.0), V::splat(1.0) / scale)
                .store(inverses.as_mut_ptr());
            for (block, partial) in partials[..count].iter_mut().enumerate() {
                let mut total = V::splat(0.0);
                for at in (0..self.block).step_by(V::LANES) {
                    let rounded = (V::load(values.at(block, at)) * V::splat(inverses[block])).round();
                    rounded.store_codes(encoded.at(block, HEADER_WORDS).cast::<u8>().add(at));
                    total = total + rounded;
                }
                *partial = total;
            }
            let mut totals = [0.0; MAX_LANES];
            V::fold_each(partials, V::add).store(totals.as_mut_ptr());
            for block in 0..count {
                *encoded.at(block, 0) = scales[block];
                *encoded.at(block, 1) = match self.has_zeros {
                    true => totals[block] * scales[block],
                    false => f32::from_bits((-self.middle() * totals[block]) as i32 as u32),
                };
                // The low halves of a word's bytes are its even steps.
                for sixteen in 0..if self.bits == 4 { self.block / 16 } else { 0 } {
                    evens_first(encoded.at(block, HEADER_WORDS + 4 * sixteen).cast());
                }
            }
        }
    }

    /// The product of rows that were encoded.
    ///
    /// # Safety
    /// As for [`Strip::multiply`].
    #[inline(always)]
    pub unsafe fn multiply<V: Vector>(self, strip: &Strip, rows: usize) {
        let mut first = 0;
        while first < rows {
            macro_rules! heights {
                ($($rows:literal)*) => {
                    match rows - first {
                        $($rows.. if const { $rows < 6 || V::REGISTERS >= 32 } => {
                            match (self.bits, self.dots) {
                                (4, Some(Dots::Quads)) => V::outlined(#[inline(always)] || self.tile::<V, $rows, 4, true>(strip, first)),
                                (4, _) => V::outlined(#[inline(always)] || self.tile::<V, $rows, 4, false>(strip, first)),
                                _ => V::outlined(#[inline(always)] || self.tile::<V, $rows, 8, true>(strip, first)),
                            }
                            $rows
                        })*
                        _ => unreachable!("a row is left"),
                    }
                };
            }
            first += heights!(6 3 2 1);
        }
    }

    #[inline(always)]
    unsafe fn tile<V: Vector, const ROWS: usize, const BITS: usize, const QUADS: bool>(
        self,
        strip: &Strip,
        first: usize,
    ) {
        const NIBBLES: u32 = 0x0f0f_0f0f;
        let width = DOT_VECTORS * V::LANES;
        let ones = V::splat(f32::from_bits(1 << 16 | 1));
        let mut sums = [[V::splat(0.0); DOT_VECTORS]; ROWS];
        let mut left = strip.left.from(first, 0);
        let mut block = strip.weights.cast::<u8>();
        for _ in 0..strip.depth / self.block {
            let mut dots = [[V::splat(0.0); DOT_VECTORS]; ROWS];
            for r in 0..if self.has_zeros { 0 } else { ROWS } {
                dots[r] = [V::splat(*left.at(r, 1)); DOT_VECTORS];
            }
            fetch_ahead(block, width * size_of::<f32>());
            let mut words = block.add(width * self.header_bytes()).cast::<f32>();
            let mut codes = Rows { start: left.at(0, HEADER_WORDS), ..left };
            for _ in 0..self.block * BITS / 32 {
                fetch_ahead(words.cast(), width * size_of::<f32>());
                // The even and the odd steps of 4-bit weights, or all of 8-bit ones.
                let mut weights = [[V::splat(0.0); DOT_VECTORS]; 2];
                for v in 0..DOT_VECTORS {
                    let word = V::load(words.add(v * V::LANES));
                    weights[0][v] = if BITS == 4 { word.bit_field(0, NIBBLES) } else { word };
                    weights[1][v] = word.bit_field(4, NIBBLES);
                }
                if QUADS {
                    for part in 0..8 / BITS {
                        for r in 0..ROWS {
                            let quad = V::splat(*codes.at(r, part));
                            for v in 0..DOT_VECTORS {
                                dots[r][v] = dots[r][v].dot_quads(weights[part][v], quad);
                            }
                        }
                    }
                } else {
                    for r in 0..ROWS {
                        let even = V::splat(*codes.at(r, 0));
                        let odd = V::splat(*codes.at(r, 1));
                        for v in 0..DOT_VECTORS {
                            let pairs = weights[0][v].byte_pairs(even).add_halves(weights[1][v].byte_pairs(odd));
                            dots[r][v] = dots[r][v].dot_pairs(pairs, ones);
                        }
                    }
                }
                words = words.add(width);
                codes.start = codes.at(0, 8 / BITS);
            }
            for v in 0..DOT_VECTORS {
                let (scales, offsets) = self.scales::<V>(block, v * V::LANES, width);
                for r in 0..ROWS {
                    sums[r][v] = dots[r][v].words_to_floats().mul_add(scales * V::splat(*left.at(r, 0)), sums[r][v]);
                }
                for r in 0..if self.has_zeros { ROWS } else { 0 } {
                    sums[r][v] = offsets.mul_add(V::splat(*left.at(r, 1)), sums[r][v]);
                }
            }
            block = words.cast();
            left = codes;
        }
        strip.complete_all(sums, DOT_VECTORS, first);
    }

    /// Packs the weights of an [`tk_ir::Op::BlockMatMul`] into [`Place::Shared`], from `start` floats on. Its codes are
    /// dense along their rows.
    pub fn pack(self, weights: Vec<Strided>, panels: Panels, start: usize, machine: &Machine) -> Stage {
        let tasks = machine.tasks(panels.floats()).min(panels.count);
        // SAFETY: only the methods of `Stage` call it, whose callers vouch for the frame.
        Stage::new(tasks, 0, move |task, frame: &Frame| unsafe {
            for panel in share(panels.count, tasks, task) {
                let biases = frame.floats(Place::Shared).add(start + panels.offset(panel));
                biases.write_bytes(0, panels.width * (panels.depth + 1));
                for (own, column) in panels.columns_of(panel..panel + 1).enumerate() {
                    self.pack_column(&weights, column, (biases.add(panels.width).cast(), own), panels.width, frame);
                }
            }
        })
    }

    /// `own` is the column's place in the panel whose first block is `block`.
    unsafe fn pack_column(
        self,
        weights: &[Strided],
        column: usize,
        (mut block, own): (*mut u8, usize),
        width: usize,
        frame: &Frame,
    ) {
        let flip = u32::from_ne_bytes([self.shift(); 4]);
        let size = self.scale_bytes();
        let mut codes = weights[0].codes(frame).offset(column as isize * weights[0].strides[0]).cast::<u32>();
        for position in 0..weights[1].shape[1] as isize {
            for (row, view) in weights[1..].iter().enumerate() {
                let element = view.offset + column as isize * view.strides[0] + position * view.strides[1];
                let from = frame.address(view.place).offset(element * size as isize);
                block.add((row * width + own) * size).copy_from_nonoverlapping(from, size);
            }
            let words = block.add(width * self.header_bytes()).cast::<u32>();
            for word in 0..self.code_words() {
                *words.add(word * width + own) = codes.add(word).read_unaligned() ^ flip;
            }
            codes = codes.add(self.code_words());
            block = words.add(self.code_words() * width).cast();
        }
    }
}

/// Sorts each eight bytes into those at even places and those at odd ones.
#[inline(always)]
unsafe fn evens_first(bytes: *mut [u64; 2]) {
    let exchanged = |word: u64, distance: u32, lower: u64| {
        let difference = (word ^ (word >> distance)) & lower;
        word ^ difference ^ (difference << distance)
    };
    let sorted = |word: u64| exchanged(exchanged(word, 8, 0x0000_ff00_0000_ff00), 16, 0x0000_0000_ffff_0000);
    bytes.write_unaligned(bytes.read_unaligned().map(sorted));
}
