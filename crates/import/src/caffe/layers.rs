//! What each type of Caffe layer means in ONNX layers.

use tk_ir::{Dim, Result, Tensor, ensure};

use super::Translator;
use super::text::Message;
use crate::NetworkLayer;
use crate::call::axis_of;

/// Takes the layer's settings, its inputs and the number of its tops, and gives its outputs.
type Translate = fn(&mut Translator, &Message, &[&str], usize) -> Result<Vec<String>>;

pub struct Translation {
    /// In lower case, without underscores, which matches both of Caffe's spellings.
    kind: &'static str,
    /// The message that holds the settings, and the fields that it may have.
    pub settings: &'static str,
    pub fields: &'static str,
    pub translate: Translate,
}

const fn layer(kind: &'static str, settings: &'static str, fields: &'static str, translate: Translate) -> Translation {
    Translation { kind, settings, fields, translate }
}

const CONVOLUTION: &str = "num_output bias_term pad kernel_size stride dilation pad_h pad_w kernel_h kernel_w stride_h stride_w \
                           group weight_filler bias_filler engine force_nd_im2col";
const POOLING: &str = "pool pad pad_h pad_w kernel_size kernel_h kernel_w stride stride_h stride_w engine global_pooling round_mode ceil_mode";

const LAYERS: &[Translation] = &[
    layer("absval", "", "", |t, _, x, _| t.only(op("Abs", x))),
    layer("batchnorm", "batch_norm_param", "use_global_stats moving_average_fraction eps", batch_norm),
    layer("bias", "bias_param", "axis num_axes filler", |t, p, x, _| Ok(vec![t.along_axes(p, "Add", x, 0)?])),
    layer("bnll", "", "", |t, _, x, _| t.only(op("Softplus", x))),
    layer("concat", "concat_param", "axis concat_dim", |t, p, x, _| {
        t.only(op("Concat", x).with("axis", p.get("axis", p.get("concat_dim", 1i64)?)?))
    }),
    layer("convolution", "convolution_param", CONVOLUTION, |t, p, x, _| {
        x.iter().map(|x| convolution(t, p, x, false)).collect()
    }),
    layer("crop", "crop_param", "axis offset", crop),
    layer("deconvolution", "convolution_param", CONVOLUTION, |t, p, x, _| {
        x.iter().map(|x| convolution(t, p, x, true)).collect()
    }),
    layer("dropout", "dropout_param", "dropout_ratio", |t, _, x, _| t.only(op("Identity", x))),
    layer("eltwise", "eltwise_param", "operation coeff stable_prod_grad", eltwise),
    layer("elu", "elu_param", "alpha", |t, p, x, _| t.only(op("Elu", x).with("alpha", p.get("alpha", 1f32)?))),
    layer("flatten", "flatten_param", "axis end_axis", |t, p, x, _| {
        let rank = t.shape(x[0])?.len();
        Ok(vec![t.reshape(
            x[0],
            axis_of(p.get("axis", 1)?, rank)?,
            &[-1],
            axis_of(p.get("end_axis", -1)?, rank)? + 1,
        )?])
    }),
    layer(
        "innerproduct",
        "inner_product_param",
        "num_output bias_term weight_filler bias_filler axis transpose",
        inner_product,
    ),
    layer("lrn", "lrn_param", "local_size alpha beta norm_region k engine", local_response),
    layer("pooling", "pooling_param", POOLING, pooling),
    layer("power", "power_param", "power scale shift", |t, p, x, _| {
        let line = t.add(op("Affine", x).with("alpha", p.get("scale", 1f32)?).with("beta", p.get("shift", 0f32)?))?;
        Ok(vec![t.with_number("Pow", &line, p.get("power", 1.0)?)?])
    }),
    layer("prelu", "prelu_param", "filler channel_shared", |t, p, x, _| {
        let shape = t.shape(x[0])?;
        let channels =
            shape.get(1).filter(|_| p.flag("channel_shared", false) == Ok(false)).cloned().unwrap_or(Dim::ONE);
        let slopes = t.weight(0, &[vec![channels], vec![Dim::ONE; shape.len().saturating_sub(2)]].concat())?;
        t.only(op("PRelu", &[x[0], &slopes]))
    }),
    layer("relu", "relu_param", "negative_slope engine", |t, p, x, _| match p.get("negative_slope", 0f32)? {
        0.0 => t.only(op("Relu", x)),
        slope => t.only(op("LeakyRelu", x).with("alpha", slope)),
    }),
    layer("reshape", "reshape_param", "shape axis num_axes", |t, p, x, _| {
        let rank = t.shape(x[0])?.len();
        let count = p.get("num_axes", -1i32)?;
        let first = axis_of(p.get("axis", 0)?, rank + 1)?;
        Ok(vec![t.reshape(
            x[0],
            first,
            &p.message("shape").all("dim")?,
            usize::try_from(count).map_or(rank, |count| first + count),
        )?])
    }),
    layer("scale", "scale_param", "axis num_axes filler bias_term bias_filler", scale),
    layer("sigmoid", "sigmoid_param", "engine", |t, _, x, _| t.only(op("Sigmoid", x))),
    layer("silence", "", "", |_, _, _, _| Ok(Vec::new())),
    layer("slice", "slice_param", "axis slice_point slice_dim", slice),
    layer("softmax", "softmax_param", "axis engine", |t, p, x, _| {
        t.only(op("Softmax", x).with("axis", p.get("axis", 1i64)?))
    }),
    layer("split", "", "", |t, _, x, tops| (0..tops).map(|_| t.add(op("Identity", x))).collect()),
    layer("tanh", "tanh_param", "engine", |t, _, x, _| t.only(op("Tanh", x))),
];

pub fn find(kind: &str) -> Option<&'static Translation> {
    LAYERS.iter().find(|translation| translation.kind == kind)
}

fn op(op_type: &str, inputs: &[&str]) -> NetworkLayer {
    NetworkLayer::new(op_type, inputs, &[])
}

/// A size as `Reshape` and `Slice` take it: the one that follows the batch is -1.
fn number(size: &Dim) -> i64 {
    size.as_const().unwrap_or(-1)
}

impl Translator<'_> {
    fn only(&mut self, layer: NetworkLayer) -> Result<Vec<String>> {
        Ok(vec![self.add(layer)?])
    }

    fn with_number(&mut self, op_type: &str, x: &str, number: f32) -> Result<String> {
        let number = self.constant(Tensor::scalar(number));
        self.add(op(op_type, &[x, &number]))
    }

    /// Puts `sizes` in the place of the axes `first..end`.
    fn reshape(&mut self, x: &str, first: usize, sizes: &[i64], end: usize) -> Result<String> {
        let shape = self.shape(x)?;
        ensure!(first <= end && end <= shape.len(), "{shape:?} has no axes {first} to {end}");
        let sizes: Vec<i64> =
            vec![0; first].into_iter().chain(sizes.iter().copied()).chain(shape[end..].iter().map(number)).collect();
        let sizes = self.constant(Tensor::new([sizes.len()], sizes));
        self.add(op("Reshape", &[x, &sizes]))
    }

    fn part(&mut self, x: &str, axis: usize, start: i64, end: i64) -> Result<String> {
        let size = number(&self.shape(x)?[axis]);
        ensure!(0 <= start && start <= end && end <= size, "{start} to {end} is not a part of axis {axis}");
        self.add(op("Slice", &[x]).with("starts", vec![start]).with("ends", vec![end]).with("axes", vec![axis as i64]))
    }

    /// Combines the first input with the second, or with a trained blob, whose axes start at `axis`.
    fn along_axes(&mut self, p: &Message, op_type: &str, x: &[&str], blob: usize) -> Result<String> {
        let shape = self.shape(x[0])?;
        let count = p.get("num_axes", 1i32)?;
        let axis = axis_of(p.get("axis", 1)?, shape.len())?;
        let other = match x.get(1) {
            Some(&other) => other.into(),
            None => {
                let end = usize::try_from(count).map_or(shape.len(), |count| axis + count);
                self.weight(
                    blob,
                    shape.get(axis..end).ok_or_else(|| invalid!("{shape:?} has no axes {axis} to {end}"))?,
                )?
            }
        };
        let rank = self.shape(&other)?.len();
        let other = self.reshape(&other, rank, &vec![1; shape.len().saturating_sub(axis + rank)], rank)?;
        self.add(op(op_type, &[x[0], &other]))
    }
}

/// A setting for each of `rank` spatial axes, given once, once for each, or by height and width.
fn spatial(p: &Message, name: &str, rank: usize, default: u16) -> Result<Vec<i64>> {
    let stem = name.trim_end_matches("_size");
    let height = format!("{stem}_h");
    let width = format!("{stem}_w");
    let given = if p.has(&height) || p.has(&width) {
        vec![p.get(&height, default)?, p.get(&width, default)?]
    } else {
        p.all(name)?
    };
    let values = if given.len() < 2 { vec![given.first().copied().unwrap_or(default); rank] } else { given };
    ensure!(values.len() == rank, "{name} has {} values for {rank} axes", values.len());
    Ok(values.into_iter().map(i64::from).collect())
}

fn windowed(layer: NetworkLayer, p: &Message, rank: usize) -> Result<NetworkLayer> {
    let layer =
        layer.with("kernel_shape", spatial(p, "kernel_size", rank, 0)?).with("strides", spatial(p, "stride", rank, 1)?);
    Ok(layer.with("pads", spatial(p, "pad", rank, 0)?.repeat(2)))
}

fn convolution(t: &mut Translator, p: &Message, x: &str, transposed: bool) -> Result<String> {
    let shape = t.shape(x)?;
    let filters = Dim::from(p.get("num_output", 0i32)?);
    let groups = p.get("group", 1i64)?;
    ensure!(shape.len() > 2, "its input {shape:?} is not an image");
    let (whole, grouped) = if transposed { (&shape[1], &filters) } else { (&filters, &shape[1]) };
    let kernel = spatial(p, "kernel_size", shape.len() - 2, 0)?.into_iter().map(Dim::from);
    let weights =
        t.weight(0, &[whole.clone(), grouped.floor_div(groups)].into_iter().chain(kernel).collect::<Vec<_>>())?;
    let bias = if p.flag("bias_term", true)? { t.weight(1, &[filters])? } else { String::new() };
    let layer =
        windowed(op(if transposed { "ConvTranspose" } else { "Conv" }, &[x, &weights, &bias]), p, shape.len() - 2)?;
    t.add(layer.with("dilations", spatial(p, "dilation", shape.len() - 2, 1)?).with("group", groups))
}

fn pooling(t: &mut Translator, p: &Message, x: &[&str], _: usize) -> Result<Vec<String>> {
    let averages = p.choice("pool", &["MAX", "AVE"], 0)? == 1;
    if p.flag("global_pooling", false)? {
        return t.only(op(if averages { "GlobalAveragePool" } else { "GlobalMaxPool" }, x));
    }
    let rounds_up = p.choice("round_mode", &["CEIL", "FLOOR"], 0)? == 0 && p.flag("ceil_mode", true)?;
    let layer = if averages { op("AveragePool", x).with("count_include_pad", 1i64) } else { op("MaxPool", x) };
    let pooled = t.add(windowed(layer, p, 2)?.with("ceil_mode", i64::from(rounds_up)))?;
    let kernel = spatial(p, "kernel_size", 2, 0)?;
    let strides = spatial(p, "stride", 2, 1)?;
    let image = t.shape(x[0])?;
    let misses =
        |axis: usize| (&image[axis + 2] - kernel[axis]).ceil_div(strides[axis]) * strides[axis] - &image[axis + 2];
    if rounds_up && spatial(p, "pad", 2, 0)? == [0, 0] && (0..2).any(|axis| misses(axis).bounds().0 >= 0) {
        return Err(unsupported!("a last window that lies wholly outside the image"));
    }
    Ok(vec![pooled])
}

fn inner_product(t: &mut Translator, p: &Message, x: &[&str], _: usize) -> Result<Vec<String>> {
    let shape = t.shape(x[0])?;
    let columns = Dim::from(p.get("num_output", 0i32)?);
    let is_transposed = p.flag("transpose", false)?;
    let axis = axis_of(p.get("axis", 1)?, shape.len())?;
    let rows = t.reshape(x[0], axis, &[-1], shape.len())?;
    let inner = Dim::product(&shape[axis..]);
    let weights = t.weight(0, &if is_transposed { [inner, columns.clone()] } else { [columns.clone(), inner] })?;
    let bias = if p.flag("bias_term", true)? { t.weight(1, &[columns])? } else { String::new() };
    t.only(op("Gemm", &[&rows, &weights, &bias]).with("transB", i64::from(!is_transposed)))
}

/// Caffe keeps sums of the mean and the variance, and the weight of all that went into them.
fn batch_norm(t: &mut Translator, p: &Message, x: &[&str], _: usize) -> Result<Vec<String>> {
    if !p.flag("use_global_stats", true)? {
        return Err(unsupported!("use_global_stats: false"));
    }
    let channels = [t.shape(x[0])?.get(1).cloned().unwrap_or(Dim::ONE)];
    let weight = t.blob(2, &[Dim::ONE])?.to_f32()[0];
    let sums = [t.blob(0, &channels)?, t.blob(1, &channels)?];
    let factor = if weight == 0.0 { 0.0 } else { weight.recip() };
    let mut list = |sum: &Tensor, f: &dyn Fn(f32) -> f32| {
        t.constant(Tensor::new(sum.shape(), sum.to_f32().into_iter().map(f).collect()))
    };
    let [mean, variance] = sums.each_ref().map(|sum| list(sum, &|sum| sum * factor));
    let [ones, zeros] = [1.0, 0.0].map(|value| list(&sums[0], &|_| value));
    t.only(op("BatchNormalization", &[x[0], &ones, &zeros, &mean, &variance]).with("epsilon", p.get("eps", 1e-5f32)?))
}

fn scale(t: &mut Translator, p: &Message, x: &[&str], _: usize) -> Result<Vec<String>> {
    let scaled = t.along_axes(p, "Mul", x, 0)?;
    if !p.flag("bias_term", false)? {
        return Ok(vec![scaled]);
    }
    let given = x.get(1).map(|factor| t.shape(factor).and_then(|shape| t.weight(0, &shape))).transpose()?;
    Ok(vec![t.along_axes(p, "Add", &[&scaled].into_iter().chain(&given).map(String::as_str).collect::<Vec<_>>(), 1)?])
}

fn eltwise(t: &mut Translator, p: &Message, x: &[&str], _: usize) -> Result<Vec<String>> {
    let op_type = ["Mul", "Add", "Max"][p.choice("operation", &["PROD", "SUM", "MAX"], 1)?];
    let factors = p.all::<f32>("coeff")?;
    ensure!(
        x.len() > 1 && (factors.is_empty() || factors.len() == x.len()),
        "it needs two bottoms or more, and a coeff for each or none"
    );
    let term = |t: &mut Translator, at: usize| match factors.get(at) {
        Some(&factor) if factor != 1.0 => t.with_number("Mul", x[at], factor),
        _ => Ok(x[at].into()),
    };
    let result = (1..x.len())
        .try_fold(term(t, 0)?, |result, at| term(t, at).and_then(|next| t.add(op(op_type, &[&result, &next]))))?;
    Ok(vec![result])
}

fn local_response(t: &mut Translator, p: &Message, x: &[&str], _: usize) -> Result<Vec<String>> {
    let size = p.get("local_size", 5i64)?;
    let alpha = p.get("alpha", 1f32)?;
    let beta = p.get("beta", 0.75f32)?;
    ensure!(size % 2 == 1, "local_size must be odd");
    if p.choice("norm_region", &["ACROSS_CHANNELS", "WITHIN_CHANNEL"], 0)? == 0 {
        return t.only(
            op("LRN", x).with("size", size).with("alpha", alpha).with("beta", beta).with("bias", p.get("k", 1f32)?),
        );
    }
    let squares = t.add(op("Mul", &[x[0], x[0]]))?;
    let pool = op("AveragePool", &[&squares]).with("kernel_shape", vec![size; 2]).with("pads", vec![size / 2; 4]);
    let means = t.add(pool.with("count_include_pad", 1i64))?;
    let base = t.add(op("Affine", &[&means]).with("alpha", alpha).with("beta", 1f32))?;
    let factor = t.with_number("Pow", &base, -beta)?;
    t.only(op("Mul", &[x[0], &factor]))
}

fn slice(t: &mut Translator, p: &Message, x: &[&str], tops: usize) -> Result<Vec<String>> {
    let shape = t.shape(x[0])?;
    let points = p.all::<i64>("slice_point")?;
    let axis = axis_of(p.get("axis", p.get("slice_dim", 1)?)?, shape.len())?;
    let size = shape[axis].as_const().ok_or_else(|| unsupported!("slicing the batch"))?;
    let count = tops.max(1) as i64;
    ensure!(!points.is_empty() || size % count == 0, "{size} does not divide into {count} parts");
    let edges: Vec<i64> = if points.is_empty() {
        (0..=count).map(|at| size / count * at).collect()
    } else {
        [&[0], &points[..], &[size]].concat()
    };
    edges.windows(2).map(|edges| t.part(x[0], axis, edges[0], edges[1])).collect()
}

fn crop(t: &mut Translator, p: &Message, x: &[&str], _: usize) -> Result<Vec<String>> {
    let like = t.shape(x[x.len() - 1])?;
    let offsets = p.all::<u32>("offset")?;
    ensure!(x.len() == 2 && like.len() == t.shape(x[0])?.len(), "it needs two bottoms of one rank");
    let first = axis_of(p.get("axis", 2)?, like.len())?;
    let mut cropped = String::from(x[0]);
    for (axis, size) in like.iter().enumerate().skip(first) {
        let offset = offsets.get(axis - first).or(offsets.first()).map_or(0, |&offset| offset.into());
        cropped = t.part(&cropped, axis, offset, offset + number(size))?;
    }
    Ok(vec![cropped])
}
