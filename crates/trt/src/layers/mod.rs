//! The layers that can be added by hand. Each is one entry: its class, the methods that add it, its settings with their
//! defaults, and the ONNX operators that it stands for.

mod arithmetic;
mod attention;
mod control;
mod experts;
mod images;
mod indexing;
mod movement;
mod quantization;
mod recurrent;
mod restructure;

pub(crate) use restructure::restructure;
use tensorkiln::Result;

use crate::table::Class;

pub(crate) const GROUPS: &[&[Class]] = &[
    arithmetic::CLASSES,
    images::CLASSES,
    movement::CLASSES,
    indexing::CLASSES,
    quantization::CLASSES,
    control::CLASSES,
    recurrent::CLASSES,
    attention::CLASSES,
    experts::CLASSES,
    crate::plugins::LAYERS,
];

/// An axis that may count from the back.
fn axis_of(axis: i64, rank: usize) -> Result<usize> {
    tk_ir::ensure!((-(rank as i64)..rank as i64).contains(&axis), "its axis is {axis}, but there are {rank} axes");
    Ok(axis.rem_euclid(rank as i64) as usize)
}

/// The axis of layers that are not given one: the third from the end, or else the first.
fn usual_axis(call: &crate::table::Call) -> Result<i64> {
    let definition = crate::network::of(call.this)?;
    let first = definition.layer_def(call.this.part)?.inputs.first().copied().flatten();
    Ok(first.map_or(Ok(0), |id| definition.network.tensor(id).map(|tensor| tensor.shape.len().saturating_sub(3)))?
        as i64)
}

/// The getter of a setting whose default is [`usual_axis`].
fn axis_or_usual(call: &crate::table::Call) -> Result<crate::Value> {
    let axis = crate::network::read(call, call.function.name)?;
    Ok(if axis.is_none() { usual_axis(call)?.into() } else { axis })
}
