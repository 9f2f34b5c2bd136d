//! The structs `A` and `B` of `tiled.cuh`, which say where each element of an operand lies.

use tk_ir::{Dim, Window};
use tk_passes::View;

use crate::codegen::{Source, access_width, coalesce, emit, stored_type};
use crate::families::product::{PackedMatrix, Product};

/// How many neighbouring elements of K one load of `view` can take.
pub fn load_width(product: &Product, view: &View, k_axis: usize) -> usize {
    let others =
        (0..view.rank()).filter(|&axis| axis != k_axis && !view.shape[axis].is(1)).map(|axis| &view.strides[axis]);
    if view.strides[k_axis].is(1) {
        access_width(view, 16 / product.format.size(), others.chain([&product.channels]))
    } else {
        1
    }
}

/// Statements that spread the variable `rest` over `axes` of the view, and add to `offset`.
fn walk(source: &mut Source, view: &View, axes: &[usize], rest: &str, offset: &str) -> String {
    let mut code = String::new();
    for (depth, group) in coalesce(axes.iter().copied(), std::slice::from_ref(view), &[]).iter().enumerate().rev() {
        let size = Dim::product(group.iter().map(|&axis| &view.shape[axis]));
        let digit = if depth == 0 { rest.into() } else { format!("take_digit({rest}, {})", source.size(size)) };
        code += &format!("    {offset} += {digit} * {};\n", source.size(&view.strides[group[group.len() - 1]]));
    }
    code
}

/// The bodies of an operand's two addressing functions.
struct Addressing {
    fields: String,
    row: String,
    element: String,
}

fn declare_operand(source: &mut Source, name: &str, stored: &str, flags: (usize, bool, bool), code: &Addressing) {
    let Addressing { fields, row, element } = code;
    let (width, across, packed) = flags;
    emit!(source, "struct {name} {{\n  static constexpr int WIDTH = {width}, ACROSS = {across}, PACKED = {packed};");
    emit!(source, "  using Stored = {stored};");
    emit!(source, "  struct Row {{ idx offset; bool inside; {fields} }};");
    emit!(source, "  static DEVICE const Stored* base(const Args& a) {{ return a.{}; }}", name.to_lowercase());
    emit!(
        source,
        "  static DEVICE Row row(const Args& a, idx batch, idx row) {{\n    Row r{{}};\n{row}    return r;\n  }}"
    );
    emit!(source, "  static DEVICE idx element(const Args& a, const Row& r, idx k, bool& inside) {{");
    emit!(
        source,
        "    idx offset = r.offset;\n    inside = r.inside{};\n{element}    return offset;\n  }}\n}};",
        if packed { "" } else { " && k < a.depth()" }
    );
}

/// A row keeps the offset of its window's corner, and for each axis a bit for each tap that lies in the image. An
/// element then costs one addition and one test, since what depends on K is the same for all of a thread's rows.
fn masked_window_addressing(product: &Product, window: &Window, source: &mut Source, code: &mut Addressing) {
    let input = product.input();
    code.fields = "u32 taps;".into();
    let channels = source.size(&product.channels);
    code.element = format!(
        "    u32 needed = 0;\n    idx from_corner = take_digit(k, {channels}) * {};\n",
        source.size(&input.strides[1])
    );
    let mut first_bit = 0;
    for axis in (0..window.kernel.len()).rev() {
        let [size, stride, pad, output] =
            [&input.shape[axis + 2], &input.strides[axis + 2], &window.pads[axis], &window.output[axis]]
                .map(|dim| source.size(dim));
        let taps = window.kernel[axis];
        let dilation = window.dilations[axis];
        code.row +=
            &format!("    const idx at{axis} = take_digit(row, {output}) * {} - {pad};\n", window.strides[axis]);
        code.row += &format!("    r.offset += at{axis} * {stride};\n");
        code.row += &format!("    r.taps |= taps_inside<{taps}, {dilation}>(at{axis}, {size}) << {first_bit};\n");
        code.element += &format!("    const int tap{axis} = take_digit(k, {taps});\n");
        code.element += &format!(
            "    from_corner += tap{axis} * {dilation} * {stride};\n    needed |= 1u << {first_bit} << tap{axis};\n"
        );
        first_bit += taps;
    }
    code.row += &format!(
        "    r.offset += row * {};\n    if (!r.inside) r.taps = 0;\n    r.inside = true;\n",
        source.size(&input.strides[0])
    );
    code.element += "    offset += from_corner;\n    inside &= (r.taps & needed) == needed;\n";
}

fn window_addressing(product: &Product, window: &Window, source: &mut Source, code: &mut Addressing) {
    let input = product.input();
    code.fields = format!("idx at[{}];", window.kernel.len());
    code.element = format!(
        "    offset += take_digit(k, {}) * {};\n",
        source.size(&product.channels),
        source.size(&input.strides[1])
    );
    for axis in (0..window.kernel.len()).rev() {
        let [size, stride, pad, output] =
            [&input.shape[axis + 2], &input.strides[axis + 2], &window.pads[axis], &window.output[axis]]
                .map(|dim| source.size(dim));
        let step = window.strides[axis];
        let dilation = window.dilations[axis];
        let tap = format!("take_digit(k, {}) * {dilation}", window.kernel[axis]);
        if product.scatters {
            code.row += &format!("    r.at[{axis}] = take_digit(row, {output}) + {pad};\n");
            code.element += &format!(
                "    idx at{axis} = r.at[{axis}] - {tap};\n    inside &= at{axis} % {step} == 0;\n    at{axis} /= {step};\n"
            );
        } else {
            code.row += &format!("    r.at[{axis}] = take_digit(row, {output}) * {step} - {pad};\n");
            code.element += &format!("    const idx at{axis} = r.at[{axis}] + {tap};\n");
        }
        code.element +=
            &format!("    inside &= at{axis} >= 0 && at{axis} < {size};\n    offset += at{axis} * {stride};\n");
    }
    code.row += &format!("    r.offset += row * {};\n", source.size(&input.strides[0]));
}

/// With `starts_early`, a strip has rows before the first.
pub fn declare_input(product: &Product, starts_early: bool, source: &mut Source) {
    let input = product.input();
    let axis = product.channel_axis;
    let mut code =
        Addressing { fields: String::new(), row: "    r.inside = row < a.rows();\n".into(), element: String::new() };
    if starts_early {
        code.row += "    r.inside &= row >= 0;\n    row = greatest<idx>(row, 0);\n";
    }
    if !product.batch_axes.is_empty() {
        code.row += &walk(source, input, &product.batch_axes, "batch", "r.offset");
    } else if !product.batch.is(1) {
        code.row += &format!("    r.offset = batch * {};\n", source.size(&product.channels * &input.strides[axis]));
    }
    if let Some(window) =
        product.window.as_ref().filter(|window| !product.scatters && window.kernel.iter().sum::<usize>() <= 32)
    {
        masked_window_addressing(product, window, source, &mut code);
    } else if let Some(window) = &product.window {
        window_addressing(product, window, source, &mut code);
    } else {
        code.row += &walk(source, input, &product.row_axes, "row", "r.offset");
        code.element = walk(source, input, &[axis], "k", "offset");
    }
    source.pointer("a", input.dtype, input);
    declare_operand(
        source,
        "A",
        stored_type(input.dtype),
        (load_width(product, input, axis), !input.is_unit(axis), false),
        &code,
    );
}

/// Each of the `strip_taps` taps that share a strip has its own stretch of a row of weights.
pub fn declare_weights(product: &Product, row_bytes: usize, strip_taps: usize, source: &mut Source) {
    let depth = product.channels.as_usize().unwrap_or(0) * product.taps() / strip_taps;
    let tap_pitch = depth.next_multiple_of(row_bytes.max(128) / product.format.size());
    source.sizes([("tap_pitch", if strip_taps > 1 { tap_pitch } else { 0 })]);
    let mut code =
        Addressing { fields: String::new(), row: "    r.inside = row < a.columns();\n".into(), element: String::new() };
    let has_whole_steps = product.channels.proves_multiple((row_bytes.max(128) / product.format.size()) as i64);
    if product.shares_matrix() && has_whole_steps {
        let PackedMatrix { pointer, pitch, lanes } = product.pack_matrix();
        source.streams(&pointer);
        source.pointer("b", product.format.dtype(), pointer);
        code.row += &format!("    r.offset = slot_of_column<{lanes}>(row) * {};\n", source.size(pitch));
        code.element += "    offset += k;\n";
        return declare_operand(source, "B", "Operand", (16 / product.format.size(), false, true), &code);
    }
    if product.packed {
        let [groups, columns, channels] =
            [&product.batch, &product.columns, &product.channels].map(|dim| dim.constant_term() as usize);
        let pitch = strip_taps * tap_pitch;
        let in_row = |tap: usize| tap % strip_taps * tap_pitch + tap / strip_taps * channels;
        let packed = product
            .pack(groups * columns * pitch, |group, column, tap| (group * columns + column) * pitch + in_row(tap));
        source.streams(&packed);
        source.pointer("b", product.format.dtype(), packed);
        code.row += &format!("    r.offset = (batch * a.columns() + row) * {};\n", source.size(pitch));
        code.element += "    offset += k;\n";
        return declare_operand(source, "B", "Operand", (16 / product.format.size(), false, true), &code);
    }
    let weights = &product.kernel.inputs[1];
    let (k_axis, column_axis) = product.weight_axes();
    code.row += &format!("    r.offset = batch * {};\n", source.size(product.weight_group_stride()));
    code.row += &(walk(source, weights, &product.batch_axes, "batch", "r.offset")
        + &walk(source, weights, &[column_axis], "row", "r.offset"));
    code.element = format!(
        "    offset += take_digit(k, {}) * {};\n",
        source.size(product.channels.maximum(1)),
        source.size(&weights.strides[k_axis])
    );
    if product.window.is_some() {
        code.element += &walk(source, weights, &(2..weights.rank()).collect::<Vec<_>>(), "k", "offset");
    }
    source.pointer("b", weights.dtype, weights);
    declare_operand(
        source,
        "B",
        stored_type(weights.dtype),
        (load_width(product, weights, k_axis), !weights.is_unit(k_axis), false),
        &code,
    );
}
