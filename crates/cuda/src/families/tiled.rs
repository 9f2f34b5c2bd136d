//! The general implicit GEMM, on mma.sync or FMA (`tiled.cuh`).

use serde::{Deserialize, Serialize};
use tk_ir::{Dim, Window};
use tk_passes::View;

use super::product::Product;
use super::ranked;
use crate::codegen::{Grid, Source, access_width, coalesce, emit, stored_type};
use crate::launch::Launch;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    rows: usize,
    columns: usize,
    warps_m: usize,
    warps_n: usize,
    row_bytes: usize,
    stages: usize,
}

impl Config {
    fn shared_bytes(&self) -> usize {
        self.stages * (self.rows + self.columns) * (self.row_bytes + 16)
    }
}

/// Rows, columns, and warps along each.
const SHAPES: [(usize, usize, usize, usize); 13] = [
    (32, 32, 2, 2),
    (16, 64, 1, 4),
    (64, 16, 4, 1),
    (64, 32, 4, 1),
    (32, 64, 2, 2),
    (64, 64, 2, 2),
    (32, 64, 2, 1),
    (64, 64, 4, 1),
    (128, 16, 4, 1),
    (128, 32, 4, 1),
    (128, 64, 4, 1),
    (64, 128, 2, 2),
    (128, 128, 2, 4),
];

/// How many neighbouring elements of K one load of `view` can take.
fn width(product: &Product, view: &View, k_axis: usize) -> usize {
    let others =
        (0..view.rank()).filter(|&axis| axis != k_axis && !view.shape[axis].is(1)).map(|axis| &view.strides[axis]);
    if view.strides[k_axis].is(1) {
        access_width(view, 16 / product.format.size(), others.chain([&product.channels]))
    } else {
        1
    }
}

pub fn candidates(product: &Product) -> Vec<Config> {
    let setting = product.setting;
    let size = product.format.size();
    let [batch, m, n] = [&product.batch, &product.rows, &product.columns].map(|dim| setting.size(dim));
    let k_bytes = (setting.size(&product.channels) * product.taps() * size).max(1);
    let piece = width(product, product.input(), product.channel_axis) * size;
    let mut estimates = Vec::new();
    for ((rows, columns, warps_m, warps_n), row_bytes) in
        SHAPES.into_iter().flat_map(|shape| [(shape, 64), (shape, 128)])
    {
        let steps = k_bytes.div_ceil(row_bytes);
        let deepest = if !setting.arch.has_tf32() {
            2
        } else if rows + columns <= 128 {
            4
        } else {
            3
        };
        let config = Config { rows, columns, warps_m, warps_n, row_bytes, stages: deepest.min(steps + 1) };
        let loads_per_thread = rows * row_bytes / piece / (32 * warps_m * warps_n);
        let holds_gates = (columns / warps_n).is_multiple_of(product.column_multiple());
        if config.shared_bytes() > setting.arch.shared_per_block() || loads_per_thread > 32 || !holds_gates {
            continue;
        }
        let products =
            (rows * columns * row_bytes) as f64 / if product.tensor_cores { 2400.0 } else { 90.0 * size as f64 };
        let loads = (rows * row_bytes / piece) as f64 / 6.0 + ((rows + columns) * row_bytes) as f64 / 50.0;
        let step = products.max(loads) + 0.3 * products.min(loads) + 20.0;
        let rounds = (batch * m.div_ceil(rows) * n.div_ceil(columns)).div_ceil(setting.arch.multiprocessors);
        let throughput = rounds as f64 * (steps as f64 * step + (rows * columns) as f64 / 16.0);
        estimates.push((throughput + steps as f64 * 600.0 / config.stages as f64, config));
    }
    ranked(estimates).into_iter().take(8).collect()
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
    emit!(source, "  struct Row {{ idx offset; bool inside; {fields} }};");
    emit!(source, "  static DEVICE const {stored}* base(const Args& a) {{ return a.{}; }}", name.to_lowercase());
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

fn declare_input(product: &Product, source: &mut Source) {
    let input = product.input();
    let axis = product.channel_axis;
    let mut code =
        Addressing { fields: String::new(), row: "    r.inside = row < a.rows();\n".into(), element: String::new() };
    if !product.batch_axes.is_empty() {
        code.row += &walk(source, input, &product.batch_axes, "batch", "r.offset");
    } else if !product.batch.is(1) {
        code.row += &format!("    r.offset = batch * {};\n", source.size(&product.channels * &input.strides[axis]));
    }
    if let Some(window) = &product.window {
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
        (width(product, input, axis), !input.is_unit(axis), false),
        &code,
    );
}

fn declare_weights(product: &Product, source: &mut Source) {
    let mut code =
        Addressing { fields: String::new(), row: "    r.inside = row < a.columns();\n".into(), element: String::new() };
    if product.packed {
        let [groups, columns, channels] =
            [&product.batch, &product.columns, &product.channels].map(|dim| dim.constant_term() as usize);
        let pitch = (channels * product.taps()).next_multiple_of(128 / product.format.size());
        let packed = product
            .pack(groups * columns * pitch, |group, column, tap| (group * columns + column) * pitch + tap * channels);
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
        (width(product, weights, k_axis), !weights.is_unit(k_axis), false),
        &code,
    );
}

pub fn emit(product: &Product, config: &Config, mut source: Source) -> Launch {
    let row_tiles = product.rows.ceil_div(config.rows);
    let column_tiles = product.columns.ceil_div(config.columns);
    let depth = &product.channels * product.taps();
    source.constants([
        ("BM", config.rows),
        ("BN", config.columns),
        ("WARPS_M", config.warps_m),
        ("WARPS_N", config.warps_n),
    ]);
    source.constants([("ROW_BYTES", config.row_bytes), ("STAGES", config.stages)]);
    source.constants([("TENSOR_CORES", product.tensor_cores), ("HAS_BIAS", product.packed)]);
    let steps = depth.ceil_div(config.row_bytes / product.format.size());
    source.sizes([("row_tiles", &row_tiles), ("column_tiles", &column_tiles), ("depth", &depth), ("steps", &steps)]);
    product.declare_results(&mut source, product.lanes(config.columns / config.warps_n));
    declare_input(product, &mut source);
    declare_weights(product, &mut source);
    let grid = Grid::new(&product.batch * row_tiles * column_tiles, 32 * config.warps_m * config.warps_n);
    source.finish("tiled", Grid { shared_bytes: config.shared_bytes(), ..grid })
}
