//! The register-blocked matrix product that every convolution and product ends in.
//!
//! The right operand is packed in panels a few vectors wide. The left one is read where it lies, one
//! broadcast float at a time. A tile of up to six rows by one panel stays in registers for the whole
//! depth, and gets its bias, residual and activation before it is stored.

use std::ops::Range;

use super::finish::Activation;
use super::lookahead::Lookahead;
use super::micro::MicroKernel;
use crate::simd::{Isa, MAX_LANES, Vector, prefetch};

pub const TILE_ROWS: usize = 6;
/// Two multiply-adds start in a cycle, and each takes four.
const SUMS_IN_FLIGHT: usize = 8;

/// How the columns of a matrix are cut into panels. A panel holds a row of biases and then `depth`
/// rows of words, padded with zeros to whole vectors. Their micro-kernel says what a word holds.
#[derive(Debug, Clone, Copy)]
pub struct Panels {
    pub micro: MicroKernel,
    pub columns: usize,
    /// The products in each sum.
    pub steps: usize,
    pub depth: usize,
    pub count: usize,
    /// The columns are padded to a multiple of this power of two.
    pub(super) lanes: usize,
    /// The columns of every panel but the last.
    pub width: usize,
}

impl Panels {
    /// Panels of floats.
    pub fn new(columns: usize, depth: usize, isa: Isa) -> Self {
        let lanes = isa.lanes();
        let vectors = isa.registers() / 8;
        let needed = columns.div_ceil(lanes);
        // A panel of one vector has too few sums to hide their latency, so with two vectors to a
        // panel the odd one joins the last; it then runs as four rows by three vectors.
        let count = if vectors == 2 { (needed / 2).max(1) } else { needed.div_ceil(vectors) };
        Self { micro: MicroKernel::Floats, columns, steps: depth, depth, count, lanes, width: vectors * lanes }
    }

    /// The same matrix in panels of this width, with the last one padded to a multiple of `lanes`.
    pub(super) fn cut(self, width: usize, lanes: usize) -> Self {
        Self { count: self.columns.div_ceil(width), lanes, width, ..self }
    }

    /// All columns in one panel.
    pub fn single(columns: usize, depth: usize, isa: Isa) -> Self {
        Self { count: 1, width: columns.next_multiple_of(isa.lanes()), ..Self::new(columns, depth, isa) }
    }

    #[inline(always)]
    pub fn columns_of(&self, panels: Range<usize>) -> Range<usize> {
        panels.start * self.width..if panels.end == self.count { self.columns } else { panels.end * self.width }
    }

    /// The floats in each row of a panel.
    #[inline(always)]
    pub fn pitch(&self, panel: usize) -> usize {
        if panel + 1 == self.count { self.padded_columns() - panel * self.width } else { self.width }
    }

    #[inline(always)]
    pub fn padded_columns(&self) -> usize {
        (self.columns + self.lanes - 1) & !(self.lanes - 1)
    }

    #[inline(always)]
    pub fn offset(&self, panel: usize) -> usize {
        panel * self.width * (self.depth + 1)
    }

    /// The floats of all panels, in whole cache lines.
    #[inline(always)]
    pub fn floats(&self) -> usize {
        (self.padded_columns() * (self.depth + 1)).next_multiple_of(MAX_LANES)
    }
}

/// Rounds up to an odd number of cache lines, so that rows this far apart spread over the cache sets.
#[inline(always)]
pub fn odd_lines(floats: usize) -> usize {
    (floats.div_ceil(MAX_LANES) | 1) * MAX_LANES
}

/// Rows of floats at a constant stride.
#[derive(Clone, Copy)]
pub struct Rows {
    pub start: *mut f32,
    pub stride: isize,
}

impl Rows {
    pub const NONE: Self = Self { start: std::ptr::null_mut(), stride: 0 };

    #[inline(always)]
    pub fn new(start: *mut f32, stride: usize) -> Self {
        Self { start, stride: stride as isize }
    }

    #[inline(always)]
    pub fn at(self, row: usize, column: usize) -> *mut f32 {
        self.start.wrapping_offset(row as isize * self.stride + column as isize)
    }

    /// The rows from this element on; none stays none.
    #[inline(always)]
    pub fn from(self, row: usize, column: usize) -> Self {
        if self.start.is_null() { self } else { Self { start: self.at(row, column), ..self } }
    }
}

/// What the words of both operands hold, and how a vector of sums takes their products.
pub trait Terms {
    const ARE_CODES: bool;
    /// # Safety
    /// The instruction set has the instruction.
    unsafe fn add_products<V: Vector>(sums: V, left: V, right: V) -> V;
}

macro_rules! terms {
    ($($name:ident $are_codes:literal |$sums:ident, $left:ident, $right:ident| $body:expr;)*) => {$(
        pub struct $name;

        impl Terms for $name {
            const ARE_CODES: bool = $are_codes;

            #[inline(always)]
            unsafe fn add_products<V: Vector>($sums: V, $left: V, $right: V) -> V {
                $body
            }
        }
    )*};
}
terms! {
    Floats false |sums, left, right| left.mul_add(right, sums).in_order();
    Bf16Pairs false |sums, left, right| sums.dot_bf16(left, right);
    Pairs true |sums, left, right| sums.dot_pairs(left, right);
    Quads true |sums, left, right| sums.dot_quads(left, right);
    SmallQuads true |sums, left, right| sums.dot_pairs(left.byte_pairs(right), V::splat(f32::from_bits(0x0001_0001)));
}

/// `output = activation(bias + left * weights + addend)`, for the columns of one panel.
#[derive(Clone, Copy)]
pub struct Strip {
    pub left: Rows,
    /// Where each step of the depth lies in a row of `left`; null if they are consecutive.
    pub offsets: *const isize,
    pub depth: usize,
    pub weights: *const f32,
    /// May be null.
    pub bias: *const f32,
    pub columns: usize,
    /// May be none, or the output itself.
    pub addend: Rows,
    pub activation: Activation,
    pub output: Rows,
}

impl Strip {
    /// A product with nothing added, of a left operand whose depth is dense.
    #[inline(always)]
    pub fn bare(left: Rows, depth: usize, weights: *const f32, columns: usize, output: Rows) -> Self {
        let offsets = std::ptr::null();
        let bias = std::ptr::null();
        Self { left, offsets, depth, weights, bias, columns, addend: Rows::NONE, activation: Activation::None, output }
    }

    /// Without `FULL` it stores the bare product, and fetches no output ahead.
    ///
    /// # Safety
    /// All that the fields name is valid for this many rows.
    #[inline(always)]
    pub unsafe fn multiply<V: Vector, const FULL: bool>(&self, rows: usize, lookahead: &mut Lookahead) {
        self.cover::<V, FULL, Floats>(rows, lookahead);
    }

    /// Gives the first `vectors` in each row of a tile of bare products their bias, addend and activation, and stores
    /// them. They may reach past the strip's columns.
    ///
    /// # Safety
    /// As for [`Strip::multiply`], for these rows.
    #[inline(always)]
    pub unsafe fn complete_all<V: Vector, const ROWS: usize, const WIDTH: usize>(
        &self,
        mut sums: [[V; WIDTH]; ROWS],
        vectors: usize,
        first_row: usize,
    ) {
        macro_rules! each_sum {
            (|$sum:ident, $row:ident, $column:ident, $count:ident| $body:expr) => {
                for v in 0..WIDTH {
                    let $column = v * V::LANES;
                    if v < vectors && $column < self.columns {
                        let $count = self.columns - $column;
                        for r in 0..ROWS {
                            let $sum = &mut sums[r][v];
                            let $row = first_row + r;
                            $body;
                        }
                    }
                }
            };
        }
        if !self.bias.is_null() {
            each_sum!(|sum, _row, column, _count| *sum = *sum + V::load(self.bias.add(column)));
        }
        if !self.addend.start.is_null() {
            each_sum!(|sum, row, column, count| *sum = *sum + V::load_up_to(self.addend.at(row, column), count));
        }
        if self.activation != Activation::None {
            for r in 0..ROWS {
                self.activation.apply_all(&mut sums[r][..vectors]);
            }
        }
        each_sum!(|sum, row, column, count| sum.store_up_to(self.output.at(row, column), count));
    }

    /// [`Strip::multiply`] for words of any kind. The sums of codes stay integers, unless there is a bias: that is
    /// words too, and the sums are then stored as floats.
    ///
    /// # Safety
    /// As for [`Strip::multiply`] and [`Terms::add_products`].
    #[inline(always)]
    pub unsafe fn cover<V: Vector, const FULL: bool, T: Terms>(&self, rows: usize, lookahead: &mut Lookahead) {
        let vectors = self.columns.div_ceil(V::LANES);
        // Tiles of nearly equal height, since a low one would wait on its few sums.
        let tiles = if vectors == 3 && V::REGISTERS < 32 { rows.div_ceil(4) } else { rows.div_ceil(TILE_ROWS) };
        let height = rows / tiles;
        let taller = rows % tiles;
        if taller > 0 {
            self.dispatch::<V, FULL, T>(height + 1, vectors, 0, taller, lookahead);
        }
        self.dispatch::<V, FULL, T>(height, vectors, taller * (height + 1), tiles - taller, lookahead);
    }

    #[inline(always)]
    unsafe fn dispatch<V: Vector, const FULL: bool, T: Terms>(
        &self,
        height: usize,
        vectors: usize,
        row: usize,
        tiles: usize,
        ahead: &mut Lookahead,
    ) {
        macro_rules! shapes {
            ($($rows:literal x $($vectors:literal)*;)*) => {
                match (height, vectors) {
                    $($(($rows, $vectors) if const { fits::<V>($rows, $vectors) } => {
                        V::outlined(#[inline(always)] || self.tiles::<V, FULL, T, $rows, $vectors>(row, tiles, ahead))
                    })*)*
                    _ => unreachable!("no tile is {height} rows by {vectors} vectors"),
                }
            };
        }
        shapes!(1 x 1 2 3 4; 2 x 1 2 3 4; 3 x 1 2 3 4; 4 x 1 2 3 4; 5 x 1 2 3 4; 6 x 1 2 3 4;);
    }

    #[inline(always)]
    unsafe fn tiles<V: Vector, const FULL: bool, T: Terms, const ROWS: usize, const VECTORS: usize>(
        &self,
        first_row: usize,
        tiles: usize,
        lookahead: &mut Lookahead,
    ) {
        if const { !fits::<V>(ROWS, VECTORS) } {
            return;
        }
        let pitch = VECTORS * V::LANES;
        let lines = (VECTORS * V::LANES).div_ceil(MAX_LANES);
        let mut ahead = *lookahead;
        let depth = self.depth;
        let offsets = self.offsets;
        for row in (first_row..).step_by(ROWS).take(tiles) {
            let output = self.output.from(row, 0);
            let addend = self.addend.from(row, 0);
            let mut sums = [[V::splat(0.0); VECTORS]; ROWS];
            let mut left = [self.left.start.cast_const(); ROWS];
            for r in 0..ROWS {
                left[r] = self.left.at(row + r, 0);
                for line in 0..if FULL { lines } else { 0 } {
                    let r = r + ahead.output_rows;
                    let column = line * MAX_LANES;
                    prefetch(output.at(r, column));
                    if !addend.start.is_null() {
                        prefetch(addend.at(r, column));
                    }
                }
            }
            if (FULL || T::ARE_CODES) && !self.bias.is_null() {
                for v in 0..VECTORS {
                    let bias = V::load(self.bias.add(v * V::LANES));
                    for sums in &mut sums {
                        sums[v] = bias;
                    }
                }
            }

            // A low tile has too few sums to hide their latency, so the steps take turns with several sets.
            let sets = if FULL || T::ARE_CODES { 1 } else { (SUMS_IN_FLIGHT / (ROWS * VECTORS)).clamp(1, 4) };
            let mut other_sums = [[[V::splat(0.0); VECTORS]; ROWS]; 3];
            let mut weights = self.weights;
            macro_rules! accumulate {
                (|$k:ident| $offset:expr) => {{
                    let mut $k = 0usize;
                    for _ in 0..depth / 4 {
                        for step in 0..4 {
                            for _ in 0..lines {
                                match step {
                                    0 | 2 => ahead.weights.fetch(),
                                    1 if !T::ARE_CODES => ahead.activations.fetch(),
                                    _ => {}
                                }
                            }
                            let own = if step % sets == 0 { &mut sums } else { &mut other_sums[step % sets - 1] };
                            rank_one::<V, T, ROWS, VECTORS>(own, &left, $offset, weights);
                            $k += 1;
                            weights = weights.add(pitch);
                        }
                    }
                    for _ in 0..depth % 4 {
                        rank_one::<V, T, ROWS, VECTORS>(&mut sums, &left, $offset, weights);
                        $k += 1;
                        weights = weights.add(pitch);
                    }
                }};
            }
            if !FULL || self.offsets.is_null() {
                accumulate!(|k| k as isize)
            } else {
                accumulate!(|k| *offsets.add(k))
            }

            let last = self.columns - (VECTORS - 1) * V::LANES;
            macro_rules! each_sum {
                ($last:expr, |$sum:ident, $r:ident, $at:ident, $count:ident| $body:expr) => {
                    for $r in 0..ROWS {
                        for v in 0..VECTORS {
                            let $sum = &mut sums[$r][v];
                            let $at = v * V::LANES;
                            let $count = if v + 1 == VECTORS { $last } else { V::LANES };
                            $body;
                        }
                    }
                };
            }
            for other in &other_sums[..sets - 1] {
                each_sum!(last, |sum, r, at, _count| *sum = *sum + other[r][at / V::LANES]);
            }
            if FULL && !addend.start.is_null() {
                each_sum!(last, |sum, r, at, count| *sum = *sum + V::load_up_to(addend.at(r, at), count));
            }
            if FULL {
                self.activation.apply_all(sums.as_flattened_mut());
            }
            if T::ARE_CODES && !self.bias.is_null() {
                each_sum!(last, |sum, r, _at, _count| *sum = sum.words_to_floats());
            }
            if last == V::LANES {
                each_sum!(V::LANES, |sum, r, at, _count| sum.store(output.at(r, at)));
            } else {
                each_sum!(last % V::LANES, |sum, r, at, count| sum.store_up_to(output.at(r, at), count));
            }
        }
        *lookahead = ahead;
    }
}

/// Whether the sums, a row of weights and one broadcast fit the registers.
const fn fits<V: Vector>(rows: usize, vectors: usize) -> bool {
    (rows + 1) * vectors < V::REGISTERS && (vectors < 4 || V::REGISTERS >= 32)
}

#[inline(always)]
unsafe fn rank_one<V: Vector, T: Terms, const ROWS: usize, const VECTORS: usize>(
    sums: &mut [[V; VECTORS]; ROWS],
    left: &[*const f32; ROWS],
    offset: isize,
    weights: *const f32,
) {
    let mut row = [V::splat(0.0); VECTORS];
    for v in 0..VECTORS {
        row[v] = V::load(weights.add(v * V::LANES));
    }
    for r in 0..ROWS {
        let factor = V::splat(*left[r].wrapping_offset(offset));
        for v in 0..VECTORS {
            sums[r][v] = T::add_products(sums[r][v], factor, row[v]);
        }
    }
}
