//! A map that makes the rows of A as they load: a scale and an activation before a convolution, or a gate
//! (`tiled_loads.cuh`).

use tk_ir::Op;
use tk_passes::Kernel;

use super::strips::Strips;
use crate::codegen::{Domain, Source, Tail, coalesce, emit};
use crate::families::product::Product;

/// Each tile of columns computes the map again.
const MOST_COLUMNS: usize = 256;
/// A prologue slows the products and saves a pass over the input. So it can only gain if few products use each element,
/// and fewer where wgmma would otherwise run them.
const MOST_USES: usize = 1152;
const MOST_USES_WITH_WGMMA: usize = 576;
/// Its operands wait in registers.
const MOST_OPERAND_BYTES: usize = 8;

pub fn tail(map: &Kernel) -> Tail {
    let mut tail = Tail::of(map);
    tail.share_columns();
    tail
}

fn lanes(product: &Product) -> usize {
    16 / product.format.size()
}

pub fn applies(map: &Kernel, product: &Product) -> bool {
    let (Op::Map { .. }, Some(columns)) = (&map.op, product.columns.as_usize()) else { return false };
    let most_uses = if product.setting.arch.has_wgmma() { MOST_USES_WITH_WGMMA } else { MOST_USES };
    let pays = columns <= MOST_COLUMNS && columns * product.taps() <= most_uses;
    let is_plain = product.tensor_cores && product.packed && product.batch.is(1) && !product.shares_matrix();
    let link = &map.outputs[0];
    let tail = tail(map);
    // A gather or a transpose is better off with the order of a kernel of its own.
    let runs_along_channels =
        |view: &tk_passes::View| view.is_unit(product.channel_axis) || view.strides[product.channel_axis].is(0);
    pays && is_plain
        && (product.window.is_none() || Strips::of(product).is_some())
        && link.dtype == product.format.dtype()
        && product.channels.proves_multiple(lanes(product) as i64)
        && tail.is_in_step()
        && tail.views(&link.shape).iter().all(runs_along_channels)
        && tail.operand_bytes() <= MOST_OPERAND_BYTES
}

/// Writes the map, and where each element of A lies in its tensors. `product` has the window that the rows load with.
pub fn declare(map: &Kernel, product: &Product, source: &mut Source) {
    let tail = tail(map);
    let shape = &tail.output.shape;
    let row_axes = product.row_axes.iter().copied();
    let mut groups = match product.window {
        Some(_) => row_axes.map(|axis| vec![axis]).collect(),
        None => coalesce(row_axes, &tail.views(shape), &[]),
    };
    let channel_group = groups.len();
    groups.push(vec![product.channel_axis]);
    let lanes = lanes(product);
    let domain = Domain::new(shape, groups, lanes);
    source.line("#define HAS_PROLOGUE");
    source.begin_next();
    source.sizes([("rows", product.rows.clone()), ("depth", &product.channels * product.taps())]);
    domain.declare(source);

    let mut of_row = String::new();
    let mut of_tap = String::new();
    if let Some(window) = &product.window {
        for axis in (0..window.kernel.len()).rev() {
            let at = format!("p.at[{}]", axis + 1);
            let [size, pad, output] =
                [&shape[axis + 2], &window.pads[axis], &window.output[axis]].map(|dim| source.size(dim));
            of_row += &format!("  {at} = take_digit(row, {output}) * {} - {pad};\n", window.strides[axis]);
            of_tap += &format!("  {at} += take_digit(k, {}) * {};\n", window.kernel[axis], window.dilations[axis]);
            of_tap += &format!("  if ({at} < 0 || {at} >= {size}) p.count = 0;\n");
        }
        of_row += "  p.at[0] = row;\n";
    } else {
        of_row = domain.spread(source, "row", 0..channel_group);
    }
    let channel =
        if product.taps() > 1 { format!("take_digit(k, {})", source.size(&product.channels)) } else { "k".into() };
    let of_channel = format!("  if (k >= a.depth()) p.count = 0;\n  p.at[{channel_group}] = {channel};\n");
    emit!(source, "DEVICE Place locate_row(const Args& a, idx row) {{\n  Place p;");
    emit!(
        source,
        "  p.count = row >= 0 && row < a.rows() ? {lanes} : 0;\n  row = greatest<idx>(row, 0);\n{of_row}  return p;\n}}"
    );
    emit!(source, "DEVICE Place locate(const Args& a, Place p, idx k) {{\n{of_channel}{of_tap}  return p;\n}}");
    emit!(
        source,
        "DEVICE Place locate_channels(const Args& a, idx k) {{\n  Place p{{{{}}, {lanes}}};\n{of_channel}  return p;\n}}"
    );
    tail.emit(source, &domain);
}
