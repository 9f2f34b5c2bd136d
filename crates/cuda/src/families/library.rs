//! Plain products through cuBLASLt: constant weights, a bias, and no other epilogue.

use tk_ir::Dim;

use super::product::{Product, packed_bias};
use crate::launch::{Format, Launch, LibraryProduct};

pub fn emit(product: &Product) -> Option<Launch> {
    let kernel = product.kernel;
    let input = product.input();
    let output = &product.tail.output;
    let operands = product.format;
    let result = Format::of(output.dtype)
        .filter(|result| result.dtype() == operands.dtype() && input.dtype == operands.dtype())?;
    let plain = product.packed
        && product.window.is_none()
        && product.batch.is(1)
        && !product.has_phases()
        && kernel.epilogue.is_none();
    let multiple = 16 / operands.size();
    let depth = product.channels.as_usize()?;
    let columns = product.columns.as_usize()?;
    let constant_bias = kernel.inputs.get(2).is_none_or(|bias| product.setting.constant(bias).is_some());
    (plain && constant_bias && depth > 0 && depth % multiple == 0 && columns % multiple == 0).then_some(())?;
    let pitch = |view: &tk_passes::View, width: usize| {
        let stride =
            if product.rows.is(1) { width.into() } else { view.merged_stride(product.row_axes.iter().copied())? };
        (view.is_aligned(product.channel_axis, multiple) && Dim::from(width).proves_le(&stride)).then_some(stride)
    };
    let weights = product.pack(columns * depth, |_, column, _| column * depth);
    let bias = packed_bias(kernel.inputs.get(2), product.setting, result, (columns, columns), &[[0, 0]]);
    Some(Launch {
        source: String::new(),
        library: Some(LibraryProduct { operands, result }),
        blocks: product.rows.minimum(1),
        cluster: 1,
        threads: 0,
        shared_bytes: 0,
        maps: Vec::new(),
        extents: Vec::new(),
        before: None,
        prefetches: false,
        streamed_weights: None,
        stored_in_step: Vec::new(),
        pointers: vec![input.into(), weights, bias, output.into()],
        sizes: vec![
            product.rows.clone(),
            columns.into(),
            depth.into(),
            pitch(input, depth)?,
            depth.into(),
            pitch(output, columns)?,
        ],
    })
}
