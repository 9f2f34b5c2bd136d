//! Layers over the last axes of images.

use tensorkiln::Result;
use tensorkiln::network::{LayerOp, Pooling, Window};
use tk_ir::ensure;

use super::arithmetic::{cpp_type, python_type};
use crate::Value;
use crate::network::{Site, add, attribute, change, layer, read, weights};
use crate::table::{Call, Class, Member, property};
use crate::value::ok;

/// The setting `name` of a window, which has `default` on every axis until it is set.
fn window_setting(call: &Call, name: &'static str, default: i64) -> Result<Value> {
    let value = read(call, name)?;
    if !value.is_none() {
        return Ok(value);
    }
    let rank = read(call, "kernel_size_nd")?.ints().len().max(read(call, "window_size_nd")?.ints().len());
    ok(vec![default; rank])
}

const fn zeros(text: &'static str) -> Member {
    attribute(text).got_by(|call| window_setting(call, call.function.name, 0))
}

const fn ones(text: &'static str) -> Member {
    attribute(text).got_by(|call| window_setting(call, call.function.name, 1))
}

const WINDOW: &[Member] = &[
    ones("stride_nd,stride: dims").noting("strides"),
    zeros("pre_padding: dims"),
    zeros("post_padding: dims"),
    property(
        "padding_nd,padding: dims",
        |call| window_setting(call, "pre_padding", 0),
        |call| {
            change(call, |layer| {
                ["pre_padding", "post_padding"].into_iter().for_each(|side| layer.set(side, call.arg("value").clone()))
            })
        },
    ),
    attribute("padding_mode: PaddingMode = EXPLICIT_ROUND_DOWN"),
];

const KERNEL: &[Member] =
    &[weights("kernel|KernelWeights: weights", 1, "KERNEL"), weights("bias|BiasWeights: weights", 2, "BIAS")];

const FILTERS: &[Member] = &[
    attribute("kernel_size_nd,kernel_size: dims").noting("size"),
    ones("dilation_nd,dilation: dims").noting("dilations"),
    attribute("num_output_maps|NbOutputMaps: i64").noting("maps"),
    attribute("num_groups|NbGroups: i64 = 1").noting("groups"),
];

fn window(site: &Site, size: &'static str) -> Result<Window> {
    let mut window = Window::default();
    window.size = site.dims(size);
    window.strides = site.dims("stride_nd");
    window.dilations = site.dims("dilation_nd");
    window.pre_padding = site.dims("pre_padding");
    window.post_padding = site.dims("post_padding");
    window.padding_mode = site.numbered("padding_mode")?;
    Ok(window)
}

fn pooling(site: &Site) -> Result<Vec<String>> {
    let pool = |kind: Pooling| {
        let average_excludes_padding = site.is("average_count_excludes_padding");
        site.builtin_of(
            LayerOp::Pooling { kind, average_excludes_padding, window: window(site, "window_size_nd")? },
            site.operands,
        )
    };
    if site.choice("Operation")? != "MAX_AVERAGE_BLEND" {
        return Ok(vec![pool(site.numbered("Operation")?)?]);
    }
    let dtype = site.input(0)?.dtype;
    let blend = f64::from(site.float("blend_factor"));
    let largest = site.op("Mul", &[&pool(Pooling::Max)?, &site.scalar(1.0 - blend, dtype)]);
    let mean = site.op("Mul", &[&pool(Pooling::Average)?, &site.scalar(blend, dtype)]);
    Ok(vec![site.op("Add", &[&largest, &mean])])
}

fn resize(site: &Site) -> Result<Vec<String>> {
    let scales: Option<Vec<f32>> =
        site.layer.get("scales").given().map(|scales| scales.list().iter().map(|scale| scale.float() as f32).collect());
    // TensorRT maps coordinates by the ratio of the sizes, where ONNX would take the scale as it is.
    let scaled = |(size, scale): (&Option<usize>, &f32)| Some(((*size)? as f32 * scale) as i64);
    let sizes = &site.input(0)?.shape;
    let fractional =
        scales.as_ref().filter(|scales| scales.len() == sizes.len() && scales.iter().any(|scale| scale.fract() != 0.0));
    let shape = site.optional_dims("shape").or_else(|| sizes.iter().zip(fractional?).map(scaled).collect());
    let resized = site.builtin(LayerOp::Resize {
        shape,
        scales,
        mode: site.numbered("resize_mode")?,
        transformation: site.numbered("coordinate_transformation")?,
        rounding: site.numbered("nearest_rounding")?,
        cubic_coefficient: site.float("cubic_coeff"),
    })?;
    site.amend("Resize", "exclude_outside", site.int("exclude_outside"));
    // The other transformations take the first pixel anyway.
    if site.choice("selector_for_single_pixel")? == "UPPER" && site.choice("coordinate_transformation")? == "HALF_PIXEL"
    {
        site.amend("Resize", "coordinate_transformation_mode", "pytorch_half_pixel");
    }
    Ok(resized)
}

/// A resize has a shape or scales, whichever was given last. The member's note names the other.
const fn resize_target(text: &'static str, other: &'static str) -> Member {
    let set = |call: &Call| {
        change(call, |layer| {
            layer.unset(call.note());
            layer.set(call.function.name, call.arg("value").clone());
        })
    };
    attribute(text).noting(other).set_by(set)
}

fn grid_sample(site: &Site) -> Result<Vec<String>> {
    let padding = match site.choice("sample_mode")? {
        "FILL" => "zeros",
        "CLAMP" => "border",
        "REFLECT" => "reflection",
        other => return Err(invalid!("its sample mode is {other}, but must be FILL, CLAMP or REFLECT")),
    };
    let attributes = [
        ("mode", site.choice("interpolation_mode")?.to_lowercase().as_str().into()),
        ("padding_mode", padding.into()),
        ("align_corners", site.int("align_corners").into()),
    ];
    Ok(vec![site.op_with("GridSample", &[site.key(0)?, site.key(1)?], &attributes)])
}

pub(super) const CLASSES: &[Class] = &[
    layer(
        "IConvolutionLayer",
        ("CONVOLUTION", "Convolution"),
        &[add("add_convolution_nd,add_convolution(input: ITensor, num_output_maps: i64, \
               kernel_shape@kernel_size_nd: dims, kernel: weights, bias: weights = none)")],
        |site| {
            site.builtin(LayerOp::Convolution {
                maps: site.int("num_output_maps"),
                groups: site.int("num_groups"),
                window: window(site, "kernel_size_nd")?,
            })
        },
    )
    .sharing(&[WINDOW, FILTERS, KERNEL]),
    layer(
        "IDeconvolutionLayer",
        ("DECONVOLUTION", "Deconvolution"),
        &[add("add_deconvolution_nd,add_deconvolution(input: ITensor, num_output_maps: i64, \
               kernel_shape@kernel_size_nd: dims, kernel: weights, bias: weights = none)")],
        |site| {
            site.builtin(LayerOp::Deconvolution {
                maps: site.int("num_output_maps"),
                groups: site.int("num_groups"),
                window: window(site, "kernel_size_nd")?,
            })
        },
    )
    .sharing(&[WINDOW, FILTERS, KERNEL]),
    layer(
        "IFullyConnectedLayer",
        ("FULLY_CONNECTED", "FullyConnected"),
        &[
            add("add_fully_connected(input: ITensor, num_outputs@num_output_channels: i32, kernel: weights, \
                 bias: weights = none)"),
            attribute("num_output_channels|NbOutputChannels: i32"),
        ],
        |site| site.builtin(LayerOp::FullyConnected { maps: site.int("num_output_channels") }),
    )
    .sharing(&[KERNEL]),
    layer(
        "IPoolingLayer",
        ("POOLING", "Pooling"),
        &[
            add("add_pooling_nd,add_pooling(input: ITensor, type@Operation: PoolingType, \
                 window_size@window_size_nd: dims)"),
            python_type("PoolingType"),
            cpp_type("-|PoolingType: PoolingType"),
            attribute("window_size_nd,window_size: dims").noting("size"),
            attribute("blend_factor: f32 = 0"),
            attribute("average_count_excludes_padding: bool = true"),
        ],
        pooling,
    )
    .sharing(&[WINDOW]),
    layer(
        "ILRNLayer",
        ("LRN", "Lrn"),
        &[
            add("add_lrn|addLRN(input: ITensor, window@window_size: i64, alpha: f32, beta: f32, k: f32)"),
            attribute("window_size: i64"),
            attribute("alpha: f32"),
            attribute("beta: f32"),
            attribute("k: f32"),
        ],
        |site| {
            site.builtin(LayerOp::Lrn {
                size: site.int("window_size"),
                alpha: site.float("alpha"),
                beta: site.float("beta"),
                k: site.float("k"),
            })
        },
    ),
    layer(
        "IPaddingLayer",
        ("PADDING", "Padding"),
        &[
            add("add_padding_nd,add_padding(input: ITensor, pre_padding@pre_padding_nd: dims, \
                 post_padding@post_padding_nd: dims)"),
            attribute("pre_padding_nd,pre_padding: dims"),
            attribute("post_padding_nd,post_padding: dims"),
        ],
        |site| {
            let pre_padding = site.dims("pre_padding_nd");
            let post_padding = site.dims("post_padding_nd");
            ensure!(pre_padding.len() == post_padding.len(), "its two paddings differ in length");
            site.builtin(LayerOp::Padding { pre_padding, post_padding })
        },
    ),
    layer(
        "IResizeLayer",
        ("RESIZE", "Resize"),
        &[
            add("add_resize(input: ITensor)"),
            resize_target("shape|OutputDimensions: dims", "scales"),
            resize_target("scales: floats", "shape"),
            attribute("resize_mode: InterpolationMode = NEAREST"),
            attribute("coordinate_transformation: ResizeCoordinateTransformation = ASYMMETRIC"),
            attribute("selector_for_single_pixel: ResizeSelector = FORMULA"),
            attribute("nearest_rounding: ResizeRoundMode = FLOOR"),
            attribute("cubic_coeff: f32 = -0.75"),
            attribute("exclude_outside: bool = false"),
            property(
                "align_corners: bool",
                |call| ok(read(call, "coordinate_transformation")?.choice() == "ALIGN_CORNERS"),
                |call| {
                    let name = if call.arg("value").is_true() { "ALIGN_CORNERS" } else { "ASYMMETRIC" };
                    change(call, |layer| {
                        layer.set(
                            "coordinate_transformation",
                            crate::enums::choice("ResizeCoordinateTransformation", name),
                        )
                    })
                },
            ),
        ],
        resize,
    ),
    layer(
        "IGridSampleLayer",
        ("GRID_SAMPLE", "GridSample"),
        &[
            add("add_grid_sample(input: ITensor, grid: ITensor)"),
            attribute("interpolation_mode: InterpolationMode = LINEAR"),
            attribute("align_corners: bool = false"),
            attribute("sample_mode: SampleMode = FILL"),
        ],
        grid_sample,
    )
    .explicit(),
];
