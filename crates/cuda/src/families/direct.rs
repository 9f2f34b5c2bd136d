//! Convolutions and GEMMs of integers and doubles, with one thread for each result (`direct.cuh`).

use tk_ir::{Binary, Dim, Op, Window};
use tk_passes::{Kernel, View};

use crate::codegen::{Domain, Grid, Source, Tail, combination, emit};
use crate::launch::Launch;

const THREADS: usize = 128;

/// The element of `view` at these coordinates.
fn element(source: &mut Source, name: &str, view: &View, coordinates: &[String]) -> String {
    let terms: Vec<String> =
        coordinates.iter().zip(&view.strides).map(|(at, stride)| format!("({at}) * {}", source.size(stride))).collect();
    format!("Result(widen(a.{name}[{}]))", terms.join(" + "))
}

/// Opens the loops over a convolution's channels and taps, and gives the coordinates in both operands.
fn open_window(source: &mut Source, kernel: &Kernel, window: &Window, groups: usize) -> [Vec<String>; 2] {
    let input = &kernel.inputs[0];
    let transposed = matches!(kernel.op, Op::ConvTranspose { .. });
    // Both are those of one group.
    let channels = source.size(input.shape[1].floor_div(groups));
    let filters = source.size(kernel.outputs[0].shape[1].floor_div(groups));
    emit!(source, "  for (idx c = 0; c < {channels}; c++)");
    let channel = format!("p.at[1] / {filters} * {channels} + c");
    let mut weights = if transposed {
        vec![channel.clone(), format!("p.at[1] % {filters}")]
    } else {
        vec!["p.at[1]".into(), "c".into()]
    };
    let mut image = vec!["p.at[0]".into(), channel];
    for axis in 0..window.kernel.len() {
        let size = source.size(&input.shape[axis + 2]);
        let pad = source.size(&window.pads[axis]);
        let own = format!("p.at[{}]", axis + 2);
        let stride = window.strides[axis];
        let tap = format!("k{axis} * {}", window.dilations[axis]);
        // The tap reads input `reach / step`, if that is a whole number inside the image.
        let reach =
            if transposed { format!("{own} + {pad} - {tap}") } else { format!("{own} * {stride} + {tap} - {pad}") };
        let step = if transposed { stride } else { 1 };
        emit!(source, "  for (int k{axis} = 0; k{axis} < {}; k{axis}++)", window.kernel[axis]);
        emit!(
            source,
            "  if (const idx r{axis} = {reach}; r{axis} >= 0 && r{axis} % {step} == 0 && r{axis} / {step} < {size})"
        );
        image.push(format!("r{axis} / {step}"));
        weights.push(format!("k{axis}"));
    }
    [image, weights]
}

pub fn emit(kernel: &Kernel, mut source: Source) -> Option<Launch> {
    if !matches!(kernel.op, Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul) {
        return None;
    }
    let mut tail = Tail::of(kernel);
    let left = &kernel.inputs[0];
    let right = &kernel.inputs[1];
    let shape = &kernel.outputs[0].shape;
    let rank = left.rank();
    if let Some(bias) = kernel.inputs.get(2) {
        let channel_axis = if kernel.op == Op::MatMul { rank - 1 } else { 1 };
        tail.add_first(bias, channel_axis);
    }
    let domain = Domain::new(shape, (0..rank).map(|axis| vec![axis]).collect(), 1);
    let runs = Dim::product(shape);
    source.sizes([("runs", &runs)]);
    source.pointer("left", left.dtype, left);
    source.pointer("right", right.dtype, right);
    domain.declare(&mut source);
    let spread = domain.spread(&mut source, "run", 0..rank);
    emit!(
        source,
        "DEVICE Place locate(const Args& a, idx run) {{\n  Place p;\n{spread}  p.count = 1;\n  return p;\n}}"
    );
    tail.emit(&mut source, &domain);
    emit!(source, "DEVICE Result sum(const Args& a, const Place& p) {{\n  Result total = 0;");
    let [in_left, in_right] = if let Op::Conv { window, groups } | Op::ConvTranspose { window, groups } = &kernel.op {
        open_window(&mut source, kernel, window, *groups)
    } else {
        emit!(source, "  for (idx k = 0; k < {}; k++)", source.size(&left.shape[rank - 1]));
        let at = |axis: usize, k_axis: usize| if axis == k_axis { "k".into() } else { format!("p.at[{axis}]") };
        [
            (0..rank).map(|axis| at(axis, rank - 1)).collect(),
            (rank - right.rank()..rank).map(|axis| at(axis, rank - 2)).collect(),
        ]
    };
    let x = element(&mut source, "left", left, &in_left);
    let y = element(&mut source, "right", right, &in_right);
    let product = combination(Binary::Mul, left.logical, &x, &y);
    emit!(
        source,
        "    total = Result({});\n  return total;\n}}",
        combination(Binary::Add, left.logical, "total", &product)
    );
    Some(source.finish("direct", Grid::new(runs.ceil_div(THREADS), THREADS)))
}
