//! Layers that move elements, or only change their type.

use tensorkiln::network::custom::Operand;
use tensorkiln::network::{LayerOp, SampleMode};
use tensorkiln::{DType, Result};
use tk_ir::ensure;

use super::{axis_of, axis_or_usual};
use crate::Value;
use crate::network::{self, Site, add, add_from, attribute, layer, read, weights};
use crate::table::{Call, Class};
use crate::value::ok;

/// To the type `to`. An INT8 tensor with a dynamic range stands for floats, and so is scaled.
fn convert(site: &Site, to: DType) -> Result<Vec<String>> {
    let x = site.key(0)?;
    let Some(scale) = site.layer.scale else { return Ok(vec![site.cast(x, to)]) };
    let inputs = [&site.cast(x, DType::F32), &site.scalar(scale.into(), DType::F32)];
    Ok(vec![site.op_with(
        "QuantizeLinear",
        &inputs.map(String::as_str),
        &[("output_dtype", i64::from(to.number()).into())],
    )])
}

/// Programs set an identity's output type to cast, before there was a layer for that. Without strong typing, a
/// narrower float is only a permission, and the tensor keeps its type.
fn identity(site: &Site) -> Result<Vec<String>> {
    let from = site.input(0)?.dtype;
    let to = site.layer.output_types.get(&0).copied().unwrap_or(from);
    let only_permits = from.is_float() && to.is_float() && to != DType::F32 && !site.layer.is_strongly_typed;
    if only_permits || to == from { site.builtin(LayerOp::Identity) } else { convert(site, to) }
}

fn permutation(call: &Call) -> Result<Value> {
    let order = read(call, call.function.name)?;
    ok(order.ints().iter().copied().chain(order.ints().len() as i64..8).collect::<Vec<_>>())
}

/// The start, size and stride of a slice: each is an input, or else a setting.
const BOUNDS: [(usize, &str); 3] = [(1, "start"), (2, "shape"), (3, "stride")];

/// A slice along one axis at a time, as a gather. It serves every mode, whatever is dynamic.
fn sampled(site: &Site, axes: &[usize], bounds: &[String]) -> Result<String> {
    let x = site.input(0)?;
    let mut value = x.key.clone();
    for (position, &axis) in axes.iter().enumerate() {
        let [start, size, stride] = [0, 1, 2].map(|bound| site.element(&bounds[bound], position as i64));
        let wanted = site.op("Add", &[&start, &site.op("Mul", &[&site.count_to(&size), &stride])]);
        let full_axis = axis as i64 + i64::from(site.has_batch);
        let length = site.size(&x.key, full_axis);
        let last = site.op("Sub", &[&length, &site.number(1)]);
        let mode = site.choice("mode")?;
        let read = match mode {
            "WRAP" => site.op("Mod", &[&wanted, &length]),
            "REFLECT" => {
                let period = site.op("Max", &[&site.op("Add", &[&last, &last]), &site.number(1)]);
                let phase = site.op("Mod", &[&wanted, &period]);
                site.op("Min", &[&phase, &site.op("Sub", &[&period, &phase])])
            }
            _ => site.op("Min", &[&site.op("Max", &[&wanted, &site.number(0)]), &last]),
        };
        value = site.along("Gather", &[&value, &read], full_axis);
        if mode == "FILL" {
            let fill = site
                .optional(4)
                .map_or_else(|| site.scalar(0.0, x.dtype), |fill| site.reshape(&site.cast(&fill.key, x.dtype), []));
            let is_inside = site.on_axis(&site.op("Equal", &[&read, &wanted]), axis, x.shape.len());
            value = site.op("Where", &[&is_inside, &value, &fill]);
        }
    }
    Ok(value)
}

fn slice(site: &Site) -> Result<Vec<String>> {
    let x = site.input(0)?;
    let rank = x.shape.len();
    let known = |input: usize, name| {
        site.optional(input).map_or(Some(site.dims(name)), |given| Some(given.value.as_ref()?.to_i64()))
    };
    let listed = known(5, "axes").ok_or_else(|| unsupported!("a slice whose axes are not constant"))?;
    let mut axes = listed.iter().map(|&axis| axis_of(axis, rank)).collect::<Result<Vec<_>>>()?;
    ensure!((1..axes.len()).all(|end| !axes[..end].contains(&axes[end])), "its axes {listed:?} repeat");
    if listed.is_empty() {
        axes = (0..rank).collect();
    }
    let bounds = BOUNDS.map(|(input, name)| known(input, name));
    ensure!(
        bounds.iter().flatten().all(|values| values.len() == axes.len()),
        "its start, size and stride each need {} entries",
        axes.len()
    );
    let mode: SampleMode = site.numbered("mode")?;
    let is_strict = mode == SampleMode::StrictBounds;
    if let [Some(start), Some(size), Some(stride)] = &bounds
        && (0..rank).all(|axis| x.shape[axis].is_some() || (is_strict && axes.contains(&axis)))
        // Padding cannot reflect or wrap around more than once.
        && (!matches!(mode, SampleMode::Wrap | SampleMode::Reflect))
    {
        let whole = |values: &[i64], other: &dyn Fn(usize) -> i64| {
            (0..rank)
                .map(|axis| axes.iter().position(|&own| own == axis).map_or(other(axis), |at| values[at]))
                .collect()
        };
        let size = whole(size, &|axis| x.shape[axis].unwrap_or(0) as i64);
        let op = LayerOp::Slice { start: whole(start, &|_| 0), size, stride: whole(stride, &|_| 1), mode };
        return Ok(vec![site.builtin_of(op, &[Some(x.clone()), None, None, None, site.optional(4).cloned()])?]);
    }
    let vector =
        |&(input, name): &(usize, &'static str)| site.indices(input).unwrap_or_else(|_| site.ints(site.dims(name)));
    let vectors: Vec<String> = BOUNDS.iter().map(vector).collect();
    if is_strict && bounds[2].as_ref().is_some_and(|strides| strides.iter().all(|&stride| stride > 0)) {
        let ends = site.op("Add", &[&vectors[0], &site.op("Mul", &[&vectors[1], &vectors[2]])]);
        let axes = site.ints(axes.iter().map(|&axis| axis as i64 + i64::from(site.has_batch)));
        return Ok(vec![site.op("Slice", &[&x.key, &vectors[0], &ends, &axes, &vectors[2]])]);
    }
    Ok(vec![sampled(site, &axes, &vectors)?])
}

fn constant(site: &Site) -> Result<Vec<String>> {
    let shape = site.dims("shape");
    let count = site.input(0)?.shape.iter().flatten().product::<usize>();
    let needed = shape.iter().try_fold(1usize, |count, &size| count.checked_mul(size.try_into().ok()?));
    ensure!(needed == Some(count), "{count} weights do not fill the shape {shape:?}");
    site.builtin(LayerOp::Constant { shape })
}

fn add_shape(call: &Call) -> Result<Value> {
    let position = add_from(call)?;
    if call.common().front.has_narrow_indices() {
        let network = &mut network::of(call.this)?.network;
        network.set_tensor_type(network.layers()[position].outputs()[0], DType::I32)?;
    }
    ok(call.this.part("IShapeLayer", position))
}

/// An operator of a tensor and its axes.
fn with_axes(site: &Site, op_type: &str) -> Result<Vec<String>> {
    let Operand { key, .. } = site.input(0)?;
    Ok(vec![site.op(op_type, &[key, &site.reshape(&site.indices(1)?, [-1])])])
}

pub(super) const CLASSES: &[Class] = &[
    layer(
        "IConstantLayer",
        ("CONSTANT", "Constant"),
        &[
            add("add_constant(shape: dims, weights: weights)"),
            attribute("shape|Dimensions: dims"),
            weights("weights: weights", 0, "CONSTANT"),
        ],
        constant,
    ),
    layer("IIdentityLayer", ("IDENTITY", "Identity"), &[add("add_identity(input: ITensor)")], identity),
    layer(
        "ICastLayer",
        ("CAST", "Cast"),
        &[add("add_cast(input: ITensor, to_type: DataType)"), attribute("to_type: DataType")],
        |site| convert(site, site.output_type("to_type", 0)?),
    ),
    layer("IShapeLayer", ("SHAPE", "Shape"), &[add("add_shape(input: ITensor)").got_by(add_shape)], |site| {
        site.builtin(LayerOp::Shape)
    }),
    layer(
        "IConcatenationLayer",
        ("CONCATENATION", "Concatenation"),
        &[add("add_concatenation(inputs: tensors)"), attribute("axis: i32").got_by(axis_or_usual)],
        |site| site.builtin(LayerOp::Concatenation { axis: site.optional_int("axis") }),
    ),
    layer(
        "IShuffleLayer",
        ("SHUFFLE", "Shuffle"),
        &[
            add("add_shuffle(input: ITensor)"),
            attribute("first_transpose: permutation").got_by(permutation),
            attribute("reshape_dims|ReshapeDimensions: dims").at_input(1),
            attribute("second_transpose: permutation").got_by(permutation),
            attribute("zero_is_placeholder: bool = true"),
        ],
        |site| {
            site.builtin(LayerOp::Shuffle {
                first_transpose: site.optional_dims("first_transpose"),
                shape: site.optional_dims("reshape_dims"),
                second_transpose: site.optional_dims("second_transpose"),
                zero_is_placeholder: site.is("zero_is_placeholder"),
            })
        },
    ),
    layer(
        "ISliceLayer",
        ("SLICE", "Slice"),
        &[
            add("add_slice(input: ITensor, start: dims, shape: dims, stride: dims)"),
            attribute("start: dims").at_input(1),
            attribute("shape|Size: dims").at_input(2),
            attribute("stride: dims").at_input(3),
            attribute("axes: dims = ()").at_input(5),
            attribute("mode: SampleMode = STRICT_BOUNDS"),
        ],
        slice,
    ),
    layer("ISqueezeLayer", ("SQUEEZE", "Squeeze"), &[add("add_squeeze(input: ITensor, axes: ITensor)")], |site| {
        with_axes(site, "Squeeze")
    })
    .explicit(),
    layer(
        "IUnsqueezeLayer",
        ("UNSQUEEZE", "Unsqueeze"),
        &[add("add_unsqueeze(input: ITensor, axes: ITensor)")],
        |site| with_axes(site, "Unsqueeze"),
    )
    .explicit(),
    layer(
        "IReverseSequenceLayer",
        ("REVERSE_SEQUENCE", "ReverseSequence"),
        &[
            add("add_reverse_sequence(input: ITensor, sequence_lens: ITensor)"),
            attribute("batch_axis: i32 = 1"),
            attribute("sequence_axis: i32 = 0"),
        ],
        |site| {
            // ONNX takes only the first two axes.
            let rank = site.input(0)?.shape.len();
            let front = [axis_of(site.int("sequence_axis"), rank)?, axis_of(site.int("batch_axis"), rank)?];
            ensure!(front[0] != front[1], "its batch and its sequence share an axis");
            let order: Vec<usize> = front.into_iter().chain((0..rank).filter(|axis| !front.contains(axis))).collect();
            let moved = site.transpose(site.key(0)?, order.iter().map(|&axis| axis as i64));
            let reversed = site.op("ReverseSequence", &[&moved, &site.indices(1)?]);
            let back = (0..rank).filter_map(|axis| order.iter().position(|&own| own == axis));
            Ok(vec![site.transpose(&reversed, back.map(|axis| axis as i64))])
        },
    )
    .explicit(),
];
