//! Layers that compute on elements, rows and matrices.

use tensorkiln::network::LayerOp;
use tensorkiln::{DType, Result};
use tk_ir::ensure;

use super::{axis_or_usual, usual_axis};
use crate::network::{Site, add, attribute, change, layer, layer_type, read, weights};
use crate::table::{Call, Class, Member, method, property};
use crate::value::ok;
use crate::{Value, enums};

/// In Python, `type` tells the layer's class but sets its operation, whose enumeration is `choices`.
pub(super) const fn python_type(choices: &'static str) -> Member {
    let set = |call: &Call| {
        change(call, |layer| layer.set("Operation", Value::Enum(enums::named(call.note()), call.int("value"))))
    };
    property("type|-: LayerType", layer_type, set).noting(choices)
}

/// The operation that [`python_type`] sets.
pub(super) const fn cpp_type(text: &'static str) -> Member {
    let set = |call: &Call| change(call, |layer| layer.set("Operation", call.arg("value").clone()));
    property(text, |call| read(call, "Operation"), set).noting("kind")
}

fn activation_parameter(call: &Call) -> Result<Value> {
    let value = read(call, call.function.name)?;
    let kind = tensorkiln::network::Activation::try_from(read(call, "Operation")?.int() as usize).unwrap_or_default();
    let (alpha, beta) = kind.usual_parameters();
    Ok(if value.is_none() { f64::from(if call.function.name == "alpha" { alpha } else { beta }).into() } else { value })
}

fn operation_name(call: &Call) -> &'static str {
    if call.int("index") == 0 { "op0" } else { "op1" }
}

fn ragged_softmax(site: &Site) -> Result<Vec<String>> {
    let x = site.input(0)?;
    let is_inside = site.op("Less", &[&site.count_to(&site.size(&x.key, -1)), &site.indices(1)?]);
    let scores = site.op("Where", &[&is_inside, &x.key, &site.scalar(f64::NEG_INFINITY, x.dtype)]);
    let weights = site.along("Softmax", &[&scores], -1);
    Ok(vec![site.op("Where", &[&is_inside, &weights, &site.scalar(0.0, x.dtype)])])
}

fn fill(site: &Site) -> Result<Vec<String>> {
    let dtype = site.output_type("to_type", 0)?;
    let is_linear = site.choice("operation")? == "LINSPACE";
    let working = if dtype.is_float() || !is_linear { DType::F32 } else { dtype };
    let (shape, rank) = match site.optional(0) {
        Some(sizes) => (site.indices(0)?, sizes.shape.first().copied().flatten()),
        None => (site.ints(site.dims("shape")), Some(site.dims("shape").len())),
    };
    let rank = rank.ok_or_else(|| invalid!("its shape must be a vector of a fixed length"))?;
    let parameter = |input: usize, name: &'static str| match (site.optional(input), site.layer.get(name)) {
        (Some(given), _) => site.cast(&given.key, working),
        (None, Value::Int(number)) => site.cast(&site.number(number), working),
        (None, number) => site.scalar(number.float(), working),
    };
    let alpha = site.reshape(&parameter(1, "alpha"), []);
    let beta = parameter(2, "beta");
    let mut values = site.op("Expand", &[&alpha, &shape]);
    if is_linear {
        ensure!(rank <= 1 || site.optional(2).is_some(), "with {rank} axes it needs a step for each, as its input 2");
        let steps = site.reshape(&beta, [-1]);
        for axis in 0..rank {
            let positions = site.cast(&site.count_to(&site.element(&shape, axis as i64)), working);
            let offsets = site.op("Mul", &[&positions, &site.element(&steps, axis as i64)]);
            values = site.op("Add", &[&values, &site.on_axis(&offsets, axis, rank)]);
        }
    } else {
        let is_uniform = site.choice("operation")? == "RANDOM_UNIFORM";
        let draws = site.op(if is_uniform { "RandomUniformLike" } else { "RandomNormalLike" }, &[&values]);
        let beta = site.reshape(&beta, []);
        let spread = if is_uniform { site.op("Sub", &[&beta, &alpha]) } else { beta };
        values = site.op("Add", &[&site.op("Mul", &[&draws, &spread]), &alpha]);
    }
    Ok(vec![site.cast(&values, dtype)])
}

fn set_fill_integer(call: &Call, input: usize) -> Result<Value> {
    change(call, |layer| layer.set(call.note(), call.int("value")))?;
    ok(crate::network::of(call.this)?.connect(call.this.part, input, None)?)
}

pub(super) const CLASSES: &[Class] = &[
    layer(
        "IActivationLayer",
        ("ACTIVATION", "Activation"),
        &[
            add("add_activation(input: ITensor, type@Operation: ActivationType)"),
            python_type("ActivationType"),
            cpp_type("-|ActivationType: ActivationType"),
            attribute("alpha: f32").got_by(activation_parameter),
            attribute("beta: f32").got_by(activation_parameter),
        ],
        |site| {
            let given = |name| site.layer.is_set(name).then(|| site.float(name));
            site.builtin(LayerOp::Activation { kind: site.numbered("Operation")?, alpha: given("alpha"), beta: given("beta") })
        },
    ),
    layer(
        "IElementWiseLayer",
        ("ELEMENTWISE", "ElementWise"),
        &[
            add("add_elementwise|addElementWise(input1: ITensor, input2: ITensor, op: ElementWiseOperation)"),
            attribute("op|Operation: ElementWiseOperation").noting("kind"),
        ],
        |site| site.builtin(LayerOp::ElementWise { kind: site.numbered("op")? }),
    ),
    layer(
        "IUnaryLayer",
        ("UNARY", "Unary"),
        &[add("add_unary(input: ITensor, op: UnaryOperation)"), attribute("op|Operation: UnaryOperation").noting("kind")],
        |site| site.builtin(LayerOp::Unary { kind: site.numbered("op")? }),
    ),
    layer(
        "IScaleLayer",
        ("SCALE", "Scale"),
        &[
            add("add_scale,add_scale_nd(input: ITensor, mode: ScaleMode, shift: weights = none, scale: weights = none, \
                 power: weights = none, channel_axis: i32 = none)"),
            attribute("mode: ScaleMode"),
            attribute("channel_axis: i32").got_by(axis_or_usual),
            weights("shift: weights", 1, "SHIFT"),
            weights("scale: weights", 2, "SCALE"),
            weights("power: weights", 3, "ANY"),
        ],
        |site| site.builtin(LayerOp::Scale { mode: site.numbered("mode")?, axis: site.optional_int("channel_axis") }),
    ),
    layer(
        "IParametricReLULayer",
        ("PARAMETRIC_RELU", "ParametricRelu"),
        &[add("add_parametric_relu|addParametricReLU(input: ITensor, slopes: ITensor)")],
        |site| site.builtin(LayerOp::ParametricRelu),
    ),
    layer(
        "ISelectLayer",
        ("SELECT", "Select"),
        &[add("add_select(condition: ITensor, then_input: ITensor, else_input: ITensor)")],
        |site| site.builtin(LayerOp::Select),
    ),
    layer(
        "IMatrixMultiplyLayer",
        ("MATRIX_MULTIPLY", "MatrixMultiply"),
        &[
            add("add_matrix_multiply(input0: ITensor, op0: MatrixOperation, input1: ITensor, op1: MatrixOperation)"),
            attribute("op0|-: MatrixOperation"),
            attribute("op1|-: MatrixOperation"),
            method("-|setOperation(index: i32, op: MatrixOperation)", |call| {
                change(call, |layer| layer.set(operation_name(call), call.arg("op").clone()))
            }),
            method("-|getOperation(index: i32) -> MatrixOperation", |call| read(call, operation_name(call))),
        ],
        |site| site.builtin(LayerOp::MatrixMultiply { left: site.numbered("op0")?, right: site.numbered("op1")? }),
    ),
    layer(
        "IEinsumLayer",
        ("EINSUM", "Einsum"),
        &[add("add_einsum(inputs: tensors, equation: text)"), attribute("equation: text")],
        |site| site.builtin(LayerOp::Einsum { equation: site.layer.get("equation").text().into() }),
    ),
    layer(
        "IReduceLayer",
        ("REDUCE", "Reduce"),
        &[
            add("add_reduce(input: ITensor, op: ReduceOperation, axes: u32, keep_dims: bool)"),
            attribute("op|Operation: ReduceOperation").noting("kind"),
            attribute("axes|ReduceAxes: u32"),
            attribute("keep_dims|KeepDimensions: bool"),
        ],
        |site| site.builtin(LayerOp::Reduce { kind: site.numbered("op")?, axes: site.int("axes") as u32, keep_dims: site.is("keep_dims") }),
    ),
    layer(
        "ICumulativeLayer",
        ("CUMULATIVE", "Cumulative"),
        &[
            add("add_cumulative(input: ITensor, axis: ITensor, op: CumulativeOperation, exclusive: bool, reverse: bool)"),
            attribute("op|Operation: CumulativeOperation"),
            attribute("exclusive: bool"),
            attribute("reverse: bool"),
        ],
        |site| {
            site.choice("op")?;
            let direction = [("exclusive", site.int("exclusive").into()), ("reverse", site.int("reverse").into())];
            Ok(vec![site.op_with("CumSum", &[site.key(0)?, site.key(1)?], &direction)])
        },
    )
    .explicit(),
    layer(
        "ISoftMaxLayer",
        ("SOFTMAX", "Softmax"),
        &[
            add("add_softmax|addSoftMax(input: ITensor)"),
            attribute("axes: u32").got_by(|call| {
                let axes = read(call, "axes")?;
                if axes.is_none() { ok(1i64 << usual_axis(call)?) } else { Ok(axes) }
            }),
        ],
        |site| site.builtin(LayerOp::Softmax { axes: site.optional_int("axes").map(|axes| axes as u32) }),
    ),
    layer(
        "IRaggedSoftMaxLayer",
        ("RAGGED_SOFTMAX", "Ragged Softmax"),
        &[add("add_ragged_softmax|addRaggedSoftMax(input: ITensor, bounds: ITensor)")],
        ragged_softmax,
    ),
    layer(
        "INormalizationLayer",
        ("NORMALIZATION", "Normalization"),
        &[
            add("add_normalization(input: ITensor, scale: ITensor, bias: ITensor, axesMask@axes: u32)"),
            add("add_normalization_v2(input: ITensor, scale: ITensor, bias: ITensor, axesMask@axes: u32, \
                 _v2@is_v2: bool = true)"),
            attribute("epsilon: f32 = 1e-5"),
            attribute("axes: u32"),
            attribute("num_groups|NbGroups: i64 = 1"),
            attribute("is_v2|isV2: bool = false").read_only(),
            // Norms always compute in FP32, which satisfies any precision asked for.
            attribute("compute_precision: DataType = FLOAT"),
        ],
        |site| {
            site.builtin(LayerOp::Normalization { axes: site.int("axes") as u32, epsilon: site.float("epsilon"), groups: site.int("num_groups") })
        },
    ),
    layer(
        "IFillLayer",
        ("FILL", "Fill"),
        &[
            add("add_fill(shape: dims, op@operation: FillOperation, output_type@to_type: DataType = none)"),
            attribute("shape|Dimensions: dims").at_input(0),
            attribute("operation: FillOperation"),
            attribute("alpha: number = 0").at_input(1),
            attribute("beta: number = 1").at_input(2),
            attribute("to_type: DataType = FLOAT"),
            property("-|AlphaInt64: i64", |call| ok(read(call, "alpha")?.int()), |call| set_fill_integer(call, 1)).noting("alpha"),
            property("-|BetaInt64: i64", |call| ok(read(call, "beta")?.int()), |call| set_fill_integer(call, 2)).noting("beta"),
            method("is_alpha_beta_int64() -> bool", |call| {
                ok(matches!((read(call, "alpha")?, read(call, "beta")?), (Value::Int(_), Value::Int(_))))
            }),
        ],
        fill,
    )
    .explicit(),
];
