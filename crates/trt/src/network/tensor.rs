//! `ITensor`.

use tensorkiln::network::TensorId;
use tensorkiln::{DType, IoTensor, Result, TensorFormat};

use super::of;
use crate::table::{Call, Class, class, constant, getter, idle, method, property, setting};
use crate::value::ok;
use crate::{Value, enums};

fn id(call: &Call) -> TensorId {
    TensorId(call.this.part)
}

fn describe(call: &Call) -> Result<IoTensor> {
    of(call.this)?.network.tensor(id(call))
}

fn range(call: &Call) -> Result<Option<f64>> {
    Ok(of(call.this)?.ranges.get(&call.this.part).map(|&magnitude| magnitude.into()))
}

/// Ranges are symmetric.
fn set_range(call: &Call, bounds: &[Value]) -> Result<Value> {
    let magnitude = bounds.iter().map(|bound| bound.float().abs() as f32).fold(0.0, f32::max);
    tk_ir::ensure!(
        bounds.len() == 2 && bounds.iter().all(|bound| bound.float().is_finite()),
        "a range is two finite numbers"
    );
    of(call.this)?.ranges.insert(call.this.part, magnitude);
    ok(true)
}

fn is_shape_tensor(call: &Call) -> Result<bool> {
    let definition = of(call.this)?;
    let network = &definition.network;
    let tensor = network.tensor(id(call))?;
    if !matches!(tensor.dtype, DType::I32 | DType::I64) || tensor.shape.len() > 1 {
        return Ok(false);
    }
    Ok(match network.input_ids().iter().position(|&input| input == id(call)) {
        Some(input) => network.shape_inputs().is_ok_and(|inputs| inputs.contains(&input)),
        None => definition.on_host.contains(&call.this.part),
    })
}

fn name_axis(call: &Call, name: Option<&str>) -> Result<Value> {
    let mut definition = of(call.this)?;
    let Some(own) = definition.network.axis_name(id(call), call.index("index")) else {
        drop(definition);
        return ok(name.map(|_| call.no_effect("only the dynamic axes of inputs have names")));
    };
    name.inspect(|name| *own = (*name).into());
    ok(Some(own.clone()).filter(|own| !own.is_empty()))
}

pub(super) const TENSOR: Class = class(
    "ITensor",
    &[
        property(
            "name: text",
            |call| ok(of(call.this)?.network.tensor_name(id(call))?),
            |call| ok(of(call.this)?.network.set_tensor_name(id(call), call.text("value"))?),
        ),
        property(
            "shape|Dimensions: dims&",
            |call| Ok(Value::shape(&describe(call)?.shape)),
            |call| ok(of(call.this)?.network.set_input_shape(id(call), &call.arg("value").dynamic_shape())?),
        ),
        property(
            "dtype|Type: DataType",
            |call| enums::data_type(describe(call)?.dtype),
            |call| {
                of(call.this)?.network.set_tensor_type(id(call), call.arg("value").dtype()?)?;
                call.store()
            },
        ),
        getter("is_network_input|isNetworkInput: bool", |call| {
            ok(of(call.this)?.network.input_ids().contains(&id(call)))
        }),
        getter("is_network_output|isNetworkOutput: bool", |call| {
            ok(of(call.this)?.network.output_ids().contains(&id(call)))
        }),
        getter("is_shape_tensor|isShapeTensor: bool", |call| ok(is_shape_tensor(call)?)),
        constant("is_execution_tensor|isExecutionTensor: bool = true"),
        property(
            "location: TensorLocation",
            |call| ok(i64::from(is_shape_tensor(call)? || of(call.this)?.on_host.contains(&call.this.part))),
            |call| {
                let on_host = &mut of(call.this)?.on_host;
                ok(if call.arg("value").choice() == "HOST" {
                    on_host.insert(call.this.part)
                } else {
                    on_host.remove(&call.this.part)
                })
            },
        ),
        setting("allowed_formats: u32 = 1").set_by(|call| {
            let format = TensorFormat::best_of(call.int("value") as u32)?;
            of(call.this)?.network.set_tensor_format(id(call), format)?;
            call.store()
        }),
        idle("broadcast_across_batch: bool = false", "an input holds every item of a batch").set_by(|call| {
            let is_implicit = of(call.this)?.may_have_implicit_batch(call.common());
            match call.arg("value").is_true() {
                true if is_implicit => {
                    return Err(unsupported!("one item that serves a whole batch; use an explicit batch"));
                }
                true => call.no_effect(call.note()),
                false => {}
            }
            call.store()
        }),
        property(
            "dynamic_range|-: floats?",
            |call| ok(range(call)?.map(|magnitude| Value::list_of([-magnitude, magnitude]))),
            |call| match call.arg("value").given() {
                Some(bounds) => set_range(call, bounds.list()),
                None => ok(of(call.this)?.ranges.remove(&call.this.part).map(drop)),
            },
        ),
        method("set_dynamic_range(min: f32, max: f32) -> bool", |call| {
            set_range(call, &[call.arg("min").clone(), call.arg("max").clone()])
        }),
        method("reset_dynamic_range()", |call| ok(of(call.this)?.ranges.remove(&call.this.part).map(drop))),
        method("-|dynamicRangeIsSet() -> bool", |call| ok(range(call)?.is_some())),
        method("-|getDynamicRangeMin() -> f32", |call| ok(range(call)?.map(|magnitude| -magnitude))),
        method("-|getDynamicRangeMax,getDynamicRange() -> f32", |call| ok(range(call)?)),
        method("set_dimension_name(index: i32, name: text?)", |call| {
            name_axis(call, Some(call.text("name"))).map(|_| Value::None)
        }),
        method("get_dimension_name(index: i32) -> text", |call| name_axis(call, None)),
    ],
);
