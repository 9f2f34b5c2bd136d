//! The second product of a chain (`chain.cuh`).

use serde::{Deserialize, Serialize};
use tk_ir::Dim;

use super::{Operands, TmaProduct, declare_instruction, staged_pitch};
use crate::codegen::Source;
use crate::families::product::{Product, slot_in_fragment};

/// The tile widths that can hold a first product's whole output.
const WIDTHS: [usize; 10] = [16, 32, 48, 64, 80, 96, 128, 160, 192, 256];

#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Next {
    pub width: usize,
    pub chunks: usize,
}

pub fn first_width(first: &TmaProduct, second: &Product) -> Option<usize> {
    WIDTHS.into_iter().find(|&width| width >= first.columns && (width * second.format.size()).is_multiple_of(32))
}

pub fn applies(first: &Product, second: &Product) -> bool {
    let (Some(problem), Some(_)) = (TmaProduct::of(first), TmaProduct::of(second)) else { return false };
    let plain = [first, second].iter().all(|product| {
        product.packed
            && !product.has_phases()
            && !product.kernel.is_gated()
            && product.batch.is(1)
            && product.format.size() <= 2
    });
    let alike = first.channel_axis == second.channel_axis;
    let can_load = problem.row_stride.is_some() || problem.axes.is_some();
    let fits = problem.columns % 8 == 0 && first_width(&problem, second).is_some();
    problem.has_wgmma() && plain && alike && can_load && second.window.is_none() && fits
}

impl Next {
    /// The ways to share out `columns` among blocks and chunks.
    pub fn all(columns: usize) -> Vec<Self> {
        let widths = [16, 32, 48, 64, 80, 96, 128]
            .into_iter()
            .filter(|&width| columns.next_multiple_of(width) * 8 <= columns.next_multiple_of(16) * 9);
        let ways = |width: usize| {
            let total = columns.div_ceil(width);
            (1..=total)
                .filter(move |&chunks| total.is_multiple_of(chunks) && (chunks == 1 || width >= 48))
                .map(move |chunks| Self { width, chunks })
        };
        widths.flat_map(ways).collect()
    }

    pub fn columns(&self) -> usize {
        self.width * self.chunks
    }
}

/// Writes the second product's arguments and epilogue. The first makes tiles `depth` wide, in runs of `first_lanes`.
pub fn declare(
    second: &Product,
    next: Next,
    (depth, first_lanes): (usize, usize),
    keeps_input: bool,
    source: &mut Source,
) -> Option<()> {
    let problem = TmaProduct::of(second)?;
    let lanes = second.lanes(next.width);
    let row_bytes = [128, 64, 32].into_iter().find(|&bytes| (second.format.size() * depth).is_multiple_of(bytes))?;
    let mut map = problem.weight_map([row_bytes, next.width, 1], lanes, depth);

    // K follows the order of the first product's accumulators, which keeps the channels of a word together.
    let word = 4 / second.format.size();
    map.base = map.base.in_pieces(word, |row, k| row + slot_in_fragment(k, first_lanes, word))?;
    debug_assert_eq!(map.sizes[0], Dim::from(depth));
    source.line("#define HAS_SECOND_PRODUCT");
    source.begin_next();
    source.map("weights", map);
    source.constants([
        ("BN", next.width),
        ("CHUNKS", next.chunks),
        ("ROW_BYTES", row_bytes),
        ("KEEPS_INPUT", keeps_input.into()),
        ("STAGED_PITCH", staged_pitch(&second.tail, lanes)),
    ]);
    second.declare_results(source, lanes);
    declare_instruction(source, second.format, next.width, Operands::Registers);
    Some(())
}
