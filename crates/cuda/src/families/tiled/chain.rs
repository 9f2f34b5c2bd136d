//! The second product of a chain (`tiled_chain.cuh`).

use crate::codegen::Source;
use crate::families::product::Product;

/// The widest tile whose sums, and then whose results, fit in a warp's registers.
const MOST_RESULT_BYTES: usize = 512;
pub const MOST_COLUMNS: usize = 256;

/// The columns of a tile that holds all of the first product's, if the two can be a chain.
pub fn first_width(first: &Product, second: &Product) -> Option<usize> {
    let is_plain = |product: &Product| {
        product.tensor_cores
            && product.packed
            && product.batch.is(1)
            && !product.has_phases()
            && !product.kernel.is_gated()
    };
    let link = &first.tail.output;
    let is_operand = link.dtype == second.format.dtype() && link.is_unit(first.channel_axis);
    let are_alike = first.channel_axis == second.channel_axis && second.window.is_none() && !second.shares_matrix();
    // Hopper has chains of its own.
    (is_plain(first) && is_plain(second) && is_operand && are_alike && !first.setting.arch.has_wgmma()).then_some(())?;
    let columns = first.columns.as_usize().filter(|&columns| columns > 0 && columns.is_multiple_of(8))?;
    let width = columns.next_multiple_of((32 / second.format.size()).max(16));
    (width <= MOST_COLUMNS && width * second.format.size() <= MOST_RESULT_BYTES).then_some(width)
}

/// Writes the second product's arguments and epilogue. It has `depth` channels, and makes `width` columns at a time.
pub fn declare(second: &Product, depth: usize, width: usize, source: &mut Source) -> Option<()> {
    let rows = second.columns.as_usize()?.next_multiple_of(width);
    source.line("#define HAS_SECOND_PRODUCT");
    source.begin_next();
    source.pointer("weights", second.format.dtype(), second.pack(rows * depth, |_, column, _| column * depth));
    source.constants([("BN", width), ("KEEPS_INPUT", second.setting.chain?.keeps_input.into())]);
    second.declare_results(source, second.lanes(width));
    Some(())
}
