//! Convolutions and pools.

use tk_ir::{Binary, DType, Dim, Op, PoolKind, ReduceKind, Result, Window, ensure};

use super::indexing::{require_inside, scatter};
use super::{Operator, many, one};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const CONV: &str = "auto_pad dilations group kernel_shape pads strides";

pub const OPERATORS: &[Operator] = &[
    one("AveragePool", "auto_pad ceil_mode count_include_pad dilations kernel_shape pads strides", |b, n| {
        let x = n.input(0)?;
        let (window, pads_after) = pool_window(b, n, x)?;
        let counts_padding =
            n.flag("count_include_pad", false)? && !window.pads.iter().chain(&pads_after).all(|pad| pad.is(0));
        let kind = if counts_padding { PoolKind::PaddedAverage { pads_after } } else { PoolKind::Average };
        b.add(Op::Pool { kind, window }, &[x])
    }),
    one("Col2Im", "dilations pads strides", columns_to_image),
    one("Conv", CONV, |b, n| conv(b, n, n.input(0)?, n.input(1)?, n.optional(2))),
    one(
        "ConvTranspose",
        "auto_pad dilations group kernel_shape output_padding output_shape pads strides",
        conv_transpose,
    ),
    one("LpPool", "auto_pad ceil_mode dilations kernel_shape p pads strides", lp_pool),
    many("MaxPool", "auto_pad ceil_mode dilations kernel_shape pads storage_order strides", max_pool),
    one("MaxUnpool", "kernel_shape pads strides", max_unpool),
];

/// A window that has no output sizes yet, and the padding after each axis.
fn explicit(n: &Call, kernel: Vec<usize>) -> Result<(Window, Vec<Dim>)> {
    let rank = kernel.len();
    let pads = n.ints("pads")?.filter(|pads| !pads.is_empty()).unwrap_or_else(|| vec![0; 2 * rank]);
    let sound = pads.len() == 2 * rank && pads.iter().all(|&pad| i32::try_from(pad).is_ok());
    ensure!(sound, "{pads:?} is not two pads for each of {rank} axes");
    let taps = kernel.iter().try_fold(1i32, |taps, &size| taps.checked_mul(size.try_into().ok()?));
    ensure!(taps.is_some_and(|taps| taps > 0), "{kernel:?} is not a possible kernel shape");
    let is_valid = n.choice("auto_pad", AUTO_PAD)? == "VALID";
    let mut pads: Vec<Dim> = pads.into_iter().map(|pad| if is_valid { 0 } else { pad }.into()).collect();
    let strides = n.counts("strides", rank, 1)?;
    let dilations = n.counts("dilations", rank, 1)?;
    let after = pads.split_off(rank);
    Ok((Window { kernel, strides, dilations, pads, output: Vec::new() }, after))
}

const AUTO_PAD: &str = "NOTSET VALID SAME_UPPER SAME_LOWER";

fn extent(window: &Window, axis: usize) -> i64 {
    ((window.kernel[axis] - 1) * window.dilations[axis] + 1) as i64
}

/// The window as it slides over an image of these sizes, and the padding after each axis.
pub fn sliding(b: &mut Builder, n: &Call, image: &[Dim], kernel: Vec<usize>) -> Result<(Window, Vec<Dim>)> {
    ensure!(image.len() == kernel.len(), "the kernel {kernel:?} does not suit an image of {image:?}");
    let (mut window, mut after) = explicit(n, kernel)?;
    let mode = n.choice("auto_pad", AUTO_PAD)?;
    for (axis, size) in image.iter().enumerate() {
        let stride = window.strides[axis] as i64;
        let extent = extent(&window, axis);
        let room = size + &window.pads[axis] + &after[axis] - extent;
        let output = if mode.starts_with("SAME") {
            let output = size.ceil_div(stride);
            let total = ((&output - 1) * stride + extent - size).maximum(0);
            window.pads[axis] = if mode == "SAME_UPPER" { total.floor_div(2) } else { total.ceil_div(2) };
            after[axis] = total - &window.pads[axis];
            output
        } else if !n.flag("ceil_mode", false)? {
            room.floor_div(stride) + 1
        } else if (&after[axis] + stride).proves_le(&extent.into()) {
            room.ceil_div(stride) + 1
        } else {
            // The last window must start before the padding at the end.
            (room.ceil_div(stride) + 1).minimum((size + &window.pads[axis]).ceil_div(stride))
        };
        // Only an empty image may have an empty result.
        b.require_le(&size.minimum(1), &output, "the image is smaller than the window")?;
        window.output.push(output);
    }
    Ok((window, after))
}

pub fn kernel_of(n: &Call, weights: &Val) -> Result<Vec<usize>> {
    let spatial = &weights.of_rank_from(3)?.shape[2..];
    if n.has("kernel_shape") {
        return n.counts("kernel_shape", spatial.len(), 1);
    }
    spatial
        .iter()
        .map(Dim::as_usize)
        .collect::<Option<_>>()
        .ok_or_else(|| unsupported!("a kernel, {}, whose size varies", **weights))
}

pub fn conv(b: &mut Builder, n: &Call, x: &Val, weights: &Val, bias: Option<&Val>) -> Result<Val> {
    let (window, _) = sliding(b, n, &x.of_rank_from(3)?.shape[2..], kernel_of(n, weights)?)?;
    let inputs: Vec<&Val> = [x, weights].into_iter().chain(bias.filter(|bias| !bias.elements().is(0))).collect();
    b.add(Op::Conv { window, groups: n.count("group", 1)? }, &inputs)
}

fn conv_transpose(b: &mut Builder, n: &Call) -> Result<Val> {
    let [x, weights] = n.inputs()?;
    let mode = n.choice("auto_pad", AUTO_PAD)?;
    let (mut window, after) = explicit(n, kernel_of(n, weights)?)?;
    let rank = window.kernel.len();
    ensure!(x.rank() == rank + 2, "the weights {} do not suit the input {}", **weights, **x);
    let extra = n.counts("output_padding", rank, 0)?;
    let given = n.ints("output_shape")?.filter(|shape| !shape.is_empty());
    ensure!(given.iter().all(|shape| shape.len() >= rank), "output_shape does not list every spatial axis");
    for (axis, size) in x.shape[2..].iter().enumerate() {
        let full = (size - 1) * window.strides[axis] + extra[axis] + extent(&window, axis);
        let same = mode.starts_with("SAME").then(|| size * window.strides[axis]);
        let asked = given.as_ref().map(|shape| Dim::from(shape[shape.len() - rank + axis])).or(same);
        if let Some(asked) = &asked {
            let total = (&full - asked).maximum(0);
            window.pads[axis] = if mode == "SAME_UPPER" { total.floor_div(2) } else { total.ceil_div(2) };
        }
        let output = asked.unwrap_or_else(|| full - &window.pads[axis] - &after[axis]);
        b.require_le(&size.minimum(1), &output, "the pads remove the whole result")?;
        window.output.push(output);
    }
    let inputs: Vec<&Val> = [x, weights].into_iter().chain(n.filled(2)).collect();
    b.add(Op::ConvTranspose { window, groups: n.count("group", 1)? }, &inputs)
}

fn pool_window(b: &mut Builder, n: &Call, x: &Val) -> Result<(Window, Vec<Dim>)> {
    let image = &x.of_rank_from(3)?.shape[2..];
    sliding(b, n, image, n.needs("kernel_shape")?.counts("kernel_shape", image.len(), 1)?)
}

fn lp_pool(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let p = n.float("p", 2.0)?;
    let (window, _) = pool_window(b, n, x)?;
    // With this much padding every tap counts, so the mean times their number is the sum.
    let pads_after =
        (0..window.kernel.len()).map(|axis| Dim::from(extent(&window, axis)) + window.strides[axis]).collect();
    let taps = window.taps();
    let powers = b.each(x.ex().wide().abs().pow(p))?;
    let mean = b.add(Op::Pool { kind: PoolKind::PaddedAverage { pads_after }, window }, &[&powers])?;
    b.each((&mean * taps).pow(p.recip()).cast(x.dtype))
}

/// The image coordinates of a tap, numbered row-major, of the window at `place`.
pub fn tap_coordinates(window: &Window, place: &[Ex], tap: &Ex) -> Vec<Ex> {
    let offsets = tap.coordinates(&window.kernel.iter().map(|&size| size.into()).collect::<Vec<_>>());
    (0..offsets.len())
        .map(|axis| &place[axis] * window.strides[axis] + &offsets[axis] * window.dilations[axis] - &window.pads[axis])
        .collect()
}

pub fn all_inside(coordinates: &[Ex], sizes: &[Dim]) -> Ex {
    coordinates.iter().zip(sizes).fold(Ex::truth(true), |inside, (at, size)| inside & at.is_inside(size))
}

fn max_pool(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    let x = n.input(0)?;
    let (window, _) = pool_window(b, n, x)?;
    let best = b.add(Op::Pool { kind: PoolKind::Max, window: window.clone() }, &[x])?;
    if !n.wants(1) {
        return Ok(vec![best]);
    }
    let rank = x.rank();
    let place = Ex::indices(2..x.rank());
    let plane = Ex::indices(0..2);
    let at = tap_coordinates(&window, &place, &Ex::index(rank));
    let value = x.at([&plane[..], &at].concat());
    let wins = all_inside(&at, &x.shape[2..]) & (value.equals(best.at(Ex::indices(0..rank))) | !value.equals(&value));
    let wins = b.map(&[&best.shape[..], &[window.taps().into()]].concat(), wins.cast(DType::I32))?;
    let first = b.reduce(&wins, ReduceKind::ArgMax { last: false }, [rank])?;
    let mut at = [plane, tap_coordinates(&window, &place, &b.remove_axis(&first, rank)?.ex())].concat();
    let mut shape = x.shape.clone();
    if n.flag("storage_order", false)? {
        at[2..].reverse();
        shape[2..].reverse();
    }
    let positions = b.map(&best.shape, Ex::flat_index(&shape, &at))?;
    Ok(vec![best, positions])
}

fn max_unpool(b: &mut Builder, n: &Call) -> Result<Val> {
    let [x, indices] = n.inputs()?;
    let (window, after) =
        explicit(n, n.needs("kernel_shape")?.counts("kernel_shape", x.of_rank_from(3)?.rank() - 2, 1)?)?;
    let mut shape = x.shape.clone();
    for (axis, size) in shape[2..].iter_mut().enumerate() {
        *size = (&*size - 1) * window.strides[axis] + window.kernel[axis] - &window.pads[axis] - &after[axis];
        b.require_le(&Dim::ZERO, &*size, "the pads remove more than the result has")?;
    }
    let shape = n.optional(2).map_or(Ok(shape), |shape| b.read_sizes(shape))?;
    require_inside(b, indices, &[Dim::product(&shape)])?;
    let zeros = b.map(&[Dim::product(&shape)], x.ex().same(0))?;
    let filled = scatter(b, &zeros, &indices.shape, &[indices.ex()], x, None)?;
    b.reshape(&filled, &shape)
}

fn columns_to_image(b: &mut Builder, n: &Call) -> Result<Val> {
    let [x, image, block] = n.inputs()?;
    let [batch, rows, _] = x.dims()?;
    let image = b.read_sizes(image)?;
    let block = b.read_sizes(block)?;
    ensure!(image.len() == block.len(), "the image {image:?} and the block {block:?} differ in rank");
    let (window, after) = explicit(n, vec![1; block.len()])?;
    let places = (0..block.len()).map(|axis| {
        let room = &image[axis] + &window.pads[axis] + &after[axis] - (&block[axis] - 1) * window.dilations[axis] - 1;
        room.floor_div(window.strides[axis]) + 1
    });
    let places: Vec<Dim> = places.collect();
    let taps = Dim::product(&block);
    b.require(&Dim::product(&places), &x.shape[2], "the number of blocks does not suit the image")?;
    let tiles = |axis: usize| {
        block[axis] == window.strides[axis].into()
            && window.dilations[axis] == 1
            && window.pads[axis].is(0)
            && image[axis] == &places[axis] * &block[axis]
    };
    let spatial = block.len();
    if (0..spatial).all(tiles) && rows.exact_div(&taps).is_some() {
        let leading = [batch, rows.floor_div(&taps)];
        let split = b.reshape(x, &[&leading[..], &block, &places].concat())?;
        let interleaved = (2..2 + spatial).flat_map(|tap_axis| [tap_axis + spatial, tap_axis]);
        let pixels = b.transpose(&split, &(0..2).chain(interleaved).collect::<Vec<_>>())?;
        return b.reshape(&pixels, &[&leading[..], &image].concat());
    }
    let place = Ex::index(2).coordinates(&places);
    let tap = (Ex::index(1) % &taps).coordinates(&block);
    let at = (0..block.len())
        .map(|axis| &place[axis] * window.strides[axis] + &tap[axis] * window.dilations[axis] - &window.pads[axis]);
    let at: Vec<Ex> = [Ex::index(0), Ex::index(1) / &taps].into_iter().chain(at).collect();
    let zeros = b.map(&[&[batch, rows.floor_div(taps)], &image[..]].concat(), x.ex().same(0))?;
    scatter(b, &zeros, &x.shape, &at, x, Some(Binary::Add))
}
