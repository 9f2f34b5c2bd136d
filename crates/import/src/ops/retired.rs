//! The experimental operators that ONNX has retired, which old converters wrote.

use tk_ir::{DType, Dim, Result, Tensor};

use super::{Operator, one};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    one("ConstantFill", "dtype extra_shape input_as_shape shape value", |b, n| {
        let shape = shape_to_fill(b, n)?;
        let value = Val::scalar(DType::F32, n.float("value", 0.0)?);
        b.map(&shape, value.ex().cast(n.dtype("dtype", DType::F32)?))
    }),
    one("Crop", "border scale", crop),
    one("DynamicSlice", "", |b, n| n.alias("Slice").lower(b, &n.all_inputs()?)),
    one("GRUUnit", "drop_states", gru_unit),
    one("GivenTensorFill", "extra_shape input_as_shape shape values", |b, n| {
        let shape = shape_to_fill(b, n)?;
        let values = n.needs("values")?.floats("values")?.unwrap_or_default();
        b.reshape(&Tensor::new([values.len()], values).into(), &shape)
    }),
    one("Scale", "scale", |b, n| b.each(n.input(0)? * n.float("scale", 1.0)?)),
];

fn shape_to_fill(b: &mut Builder, n: &Call) -> Result<Vec<Dim>> {
    let mut listed = |name: &str| b.read_sizes(&Val::list(n.ints(name)?.unwrap_or_default()));
    let Some(input) = n.optional(0) else { return listed("shape") };
    let extra = listed("extra_shape")?;
    let first = if n.flag("input_as_shape", false)? { b.read_sizes(input)? } else { input.shape.clone() };
    Ok([first, extra].concat())
}

/// `border` is left, top, right and bottom. `scale`, a height and a width, takes the place of the last two.
fn crop(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let [_, _, height, width] = x.dims()?;
    let border = n.needs("border")?.counts("border", 4, 0)?;
    let kept: Vec<Dim> = match n.ints("scale")?.is_some_and(|sizes| !sizes.is_empty()) {
        true => n.counts("scale", 2, 0)?.into_iter().map(Dim::from).collect(),
        false => vec![height - border[1] - border[3], width - border[0] - border[2]],
    };
    let rows = b.narrow(x, 2, border[1], &kept[0])?;
    b.narrow(&rows, 3, border[0], &kept[1])
}

/// Caffe2's step of a GRU. Its gates are reset, update and candidate, and the first has been applied already.
fn gru_unit(b: &mut Builder, n: &Call) -> Result<Val> {
    let [state, gates, lengths, time] = n.inputs()?;
    let [_, _, hidden] = state.dims()?;
    let gate = |number: usize| gates.along(2, Ex::index(2) + &hidden * number);
    let update = gate(1).sigmoid();
    let next = state * &update + gate(2).tanh() * (update.same(1) - &update);
    let is_running = time.item(0).cast(DType::I64).lt(b.flatten(lengths)?.at([Ex::index(1)]).cast(DType::I64));
    let finished = if n.flag("drop_states", false)? { state.ex().same(0) } else { state.ex() };
    b.map(&state.shape, is_running.select(next, finished))
}
