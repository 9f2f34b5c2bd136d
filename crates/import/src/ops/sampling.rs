//! Operators that read an image between its pixels, at places given by a tensor.

use tk_ir::{DType, Dim, Op, ReduceKind, Result, Window, ensure};

use super::resize::{blend, cubic_weights};
use super::window::{all_inside, kernel_of, sliding, tap_coordinates};
use super::{ANY, Operator, one};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;
use crate::limits::{MOST_UNROLLED, at_most};

const GRID_SAMPLE: &str = "align_corners mode padding_mode";

pub const OPERATORS: &[Operator] = &[
    one("AffineGrid", "align_corners", affine_grid),
    one("DeformConv", "dilations group kernel_shape offset_group pads strides", |b, n| {
        let [x, weights, offsets] = n.inputs()?;
        let (window, _) = sliding(b, n, &x.of_rank_from(3)?.shape[2..], kernel_of(n, weights)?)?;
        let deformation = Deformation { window, offsets, mask: n.optional(4), groups: n.count("offset_group", 1)? };
        deformation.conv(b, x, weights, n.optional(3), n.count("group", 1)?)
    }),
    one("GridSample", GRID_SAMPLE, grid_sample),
    one("MaxRoiPool", "pooled_shape spatial_scale", max_roi_pool),
    one("RoiAlign", ROI_ALIGN, |b, n| {
        let choices = if n.opset() < 16 { "output_half_pixel half_pixel" } else { "half_pixel output_half_pixel" };
        roi_align(
            b,
            n,
            n.choice("coordinate_transformation_mode", choices)? == "half_pixel",
            n.choice("mode", "avg max")? == "avg",
        )
    }),
    one("GridSample", GRID_SAMPLE, grid_sample).of(super::MICROSOFT),
    one("ModulatedDeformConv2d", "deformable_group dilation group padding stride", modulated_conv).of(ANY),
    one("MultiscaleDeformableAttnPlugin_TRT", "", deformable_attention).of(ANY),
    one("ROIAlign_TRT", ROI_ALIGN, |b, n| {
        roi_align(b, n, n.flag("coordinate_transformation_mode", true)?, n.flag("mode", true)?)
    })
    .of(ANY),
];

const ROI_ALIGN: &str = "coordinate_transformation_mode mode output_height output_width sampling_ratio spatial_scale";
/// Samples of a region's bin are summed in one `Map` up to this many.
pub const MOST_FUSED_SAMPLES: usize = 4;

pub fn linear_taps(at: &Ex) -> Vec<(Ex, Ex)> {
    let base = at.floor().cast(DType::I64);
    let fraction = at - at.floor();
    vec![(base.clone(), fraction.same(1) - &fraction), (base + 1, fraction)]
}

fn at_most_taps(each: usize, axes: usize) -> Result<()> {
    at_most(each.saturating_pow(axes as u32), MOST_UNROLLED, "neighbours of a sampled point")
}

fn affine_grid(b: &mut Builder, n: &Call) -> Result<Val> {
    let theta = n.input(0)?;
    let sizes = b.read_sizes(n.input(1)?)?;
    let aligned = n.flag("align_corners", false)?;
    ensure!(matches!(sizes.len(), 4 | 5), "the size {sizes:?} is not that of a 2-D or 3-D image");
    let space = &sizes[2..];
    let rank = sizes.len() - 2;
    let entry = |column: usize| theta.at([Ex::index(0), Ex::index(rank + 1), Ex::int(column as i64)]).wide();
    let point = space.iter().enumerate().fold(entry(rank), |sum, (axis, size)| {
        let at = Ex::index(axis + 1).cast(sum.dtype()) * 2;
        sum + entry(rank - 1 - axis) * (if aligned { at / (size - 1).maximum(1) } else { (at + 1) / size } - 1)
    });
    b.map(&[&sizes[..1], space, &[rank.into()]].concat(), point.cast(theta.dtype))
}

fn grid_sample(b: &mut Builder, n: &Call) -> Result<Val> {
    let [x, grid] = n.inputs()?;
    let aligned = n.flag("align_corners", false)?;
    let mode = n.choice("mode", "linear nearest cubic bilinear bicubic")?.trim_start_matches("bi");
    let padding = n.choice("padding_mode", "zeros border reflection")?;
    let rank = x.of_rank_from(3)?.rank() - 2;
    ensure!(grid.rank() == x.rank(), "{} and the grid {} differ in rank", **x, **grid);
    b.require(&grid.shape[rank + 1], rank, "the grid does not give one coordinate for each spatial axis")?;
    at_most_taps(if mode == "cubic" { 4 } else { 2 }, rank)?;
    let space = &x.shape[2..];
    let real = x.ex().wide().dtype();
    let taps = space.iter().enumerate().map(|(axis, size)| {
        let place = [vec![Ex::index(0)], Ex::indices(2..x.rank()), vec![Ex::int((rank - 1 - axis) as i64)]].concat();
        let given = grid.at(place).cast(real) + 1;
        let at = if aligned { given * 0.5 * (size - 1) } else { (given * size - 1) * 0.5 };
        let taps = match mode {
            "nearest" => vec![(at.round().cast(DType::I64), at.same(1))],
            "linear" => linear_taps(&at),
            _ => (-1..)
                .map(|offset: i64| at.floor().cast(DType::I64) + offset)
                .zip(cubic_weights(&(&at - at.floor()), -0.75))
                .collect(),
        };
        let reflected = |at: Ex| {
            let period = if aligned { (size * 2 - 2).maximum(1) } else { size * 2 };
            let phase = at.modulo(&period);
            phase.min(Ex::size(&period) - i64::from(!aligned) - &phase)
        };
        taps.into_iter()
            .map(|(at, weight)| (if padding == "reflection" { reflected(at) } else { at }, weight))
            .collect()
    });
    let sample = blend(&taps.collect::<Vec<_>>(), &[], &|at| {
        let pixel = x.at([&Ex::indices(0..2), at].concat()).cast(real);
        if padding == "zeros" { all_inside(at, space).select(pixel, 0) } else { pixel }
    });
    b.map(&[&x.shape[..2], &grid.shape[1..=rank]].concat(), sample.cast(x.dtype))
}

struct Deformation<'a> {
    window: Window,
    offsets: &'a Val,
    mask: Option<&'a Val>,
    groups: usize,
}

impl Deformation<'_> {
    /// Samples each tap into a channel of its own, so that a 1x1 convolution finishes the job.
    fn conv(&self, b: &mut Builder, x: &Val, weights: &Val, bias: Option<&Val>, groups: usize) -> Result<Val> {
        let window = &self.window;
        let rank = self.window.kernel.len();
        let taps = self.window.taps();
        at_most_taps(2, rank)?;
        let place = Ex::indices(2..2 + rank);
        let tap = Ex::index(1) % taps;
        let channel = Ex::index(1) / taps;
        let slot = &channel / x.shape[1].floor_div(self.groups) * taps + &tap;
        let read = |value: &Val, slot: Ex| value.at([vec![Ex::index(0), slot], place.clone()].concat()).wide();
        let moved = |(axis, at): (usize, Ex)| {
            let offset = read(self.offsets, &slot * rank + axis);
            linear_taps(&(at.cast(offset.dtype()) + offset))
        };
        let corners: Vec<_> = tap_coordinates(window, &place, &tap).into_iter().enumerate().map(moved).collect();
        let pixel = |at: &[Ex]| {
            all_inside(at, &x.shape[2..]).select(x.at([&[Ex::index(0), channel.clone()], at].concat()).wide(), 0)
        };
        let sample =
            self.mask.iter().fold(blend(&corners, &[], &pixel), |sample, mask| sample * read(mask, slot.clone()));
        let columns =
            b.map(&[&[x.shape[0].clone(), &x.shape[1] * taps], &window.output[..]].concat(), sample.cast(x.dtype))?;
        let weights = b.as_matrix(weights, 1).and_then(|weights| b.on_axis(&weights, 0, rank + 2))?;
        let ones = vec![1; rank];
        let window = Window {
            kernel: ones.clone(),
            strides: ones.clone(),
            dilations: ones,
            pads: vec![Dim::ZERO; rank],
            output: window.output.clone(),
        };
        b.add(Op::Conv { window, groups }, &[&columns, &weights].into_iter().chain(bias).collect::<Vec<_>>())
    }
}

fn modulated_conv(b: &mut Builder, n: &Call) -> Result<Val> {
    let [x, offsets, mask, weights] = n.inputs()?;
    let [_, _, height, width] = offsets.dims()?;
    let [_, _, _, _] = x.dims()?;
    let [_, _, _, _] = weights.dims()?;
    let window = Window {
        kernel: kernel_of(n, weights)?,
        strides: n.counts("stride", 2, 1)?,
        dilations: n.counts("dilation", 2, 1)?,
        pads: n.counts("padding", 2, 0)?.into_iter().map(Dim::from).collect(),
        output: vec![height, width],
    };
    let deformation = Deformation { window, offsets, mask: Some(mask), groups: n.count("deformable_group", 1)? };
    deformation.conv(b, x, weights, n.optional(4), n.count("group", 1)?)
}

fn deformable_attention(b: &mut Builder, n: &Call) -> Result<Val> {
    let [values, sizes, starts, places, weights] = n.inputs()?;
    let [batch, queries, heads, levels, points] = weights.dims()?;
    let [_, _, _, width] = values.dims()?;
    let level = Ex::index(3) / &points;
    let point = [Ex::indices(0..3), vec![level.clone(), Ex::index(3) % &points]].concat();
    let size = [0, 1].map(|axis| sizes.at([level.clone(), Ex::int(axis)]).cast(DType::I64));
    let corners = [0, 1].map(|axis| {
        let at = places.at([&point[..], &[Ex::int(1 - axis as i64)]].concat()).wide();
        linear_taps(&(&at * size[axis].cast(at.dtype()) - 0.5))
    });
    let sample = blend(&corners, &[], &|at| {
        let position = starts.at([level.clone()]).cast(DType::I64) + &at[0] * &size[1] + &at[1];
        (at[0].is_inside(&size[0]) & at[1].is_inside(&size[1]))
            .select(values.at([Ex::index(0), position, Ex::index(2), Ex::index(4)]).wide(), 0)
    });
    let terms = b.map(&[batch, queries, heads, levels * points, width], sample * weights.at(point).wide())?;
    b.sum(&terms, 3).and_then(|sum| b.cast(&sum, values.dtype))
}

/// The greatest value that a count takes among the regions, and at least 1.
pub fn most(b: &mut Builder, regions: &Dim, count: &Ex) -> Result<Dim> {
    let counts = b.map(std::slice::from_ref(regions), count.clone())?;
    let most = b.reduce(&counts, ReduceKind::Max, [0])?;
    b.each(most.ex().max(1)).and_then(|most| b.read_size(&most))
}

fn roi_align(b: &mut Builder, n: &Call, half_pixel: bool, averages: bool) -> Result<Val> {
    let [x, regions, images] = n.inputs()?;
    let ratio = n.int("sampling_ratio", 0)?.clamp(0, i32::MAX.into());
    let [_, channels, height, width] = x.dims()?;
    let [count, _] = regions.dims()?;
    let bins = [n.count("output_height", 1)?, n.count("output_width", 1)?];
    let scale = n.float("spatial_scale", 1.0)?;
    let edge =
        |column: usize| regions.along(1, Ex::int(column as i64)).wide() * scale - if half_pixel { 0.5 } else { 0.0 };
    let extent = |axis: usize| edge(3 - axis) - edge(1 - axis);
    let step = [0, 1].map(|axis| if half_pixel { extent(axis) } else { extent(axis).max(1) } / bins[axis]);
    let samples = step.each_ref().map(|step| if ratio > 0 { Ex::int(ratio) } else { step.ceil().cast(DType::I64) });
    let [rows, columns] =
        samples.each_ref().map(|samples| if ratio > 0 { Ok(ratio.into()) } else { most(b, &count, samples) });
    let rows: Dim = rows?;
    let columns: Dim = columns?;
    let real = step[0].dtype();
    let sample = |number: Ex| {
        let which = [&number / &columns, &number % &columns];
        let mut counts = Ex::truth(true);
        let mut inside = Ex::truth(true);
        let corners = [(0, &height), (1, &width)].map(|(axis, size)| {
            let within = (which[axis].cast(real) + 0.5) * &step[axis] / samples[axis].cast(real);
            let at = edge(1 - axis) + Ex::index(2 + axis).cast(real) * &step[axis] + within;
            counts = &counts & which[axis].lt(&samples[axis]);
            inside = &inside & at.ge(-1) & at.le(size);
            linear_taps(&at.clamp(0, size - 1))
        });
        let pixel =
            |at: &[Ex]| x.at([&[images.at([Ex::index(0)]).cast(DType::I64), Ex::index(1)], at].concat()).cast(real);
        let corner = |row: usize, column: usize| {
            let y = &corners[0][row];
            let x = &corners[1][column];
            pixel(&[y.0.clone(), x.0.clone()]) * &y.1 * &x.1
        };
        let value = if averages {
            blend(&corners, &[], &pixel)
        } else {
            corner(0, 0).max(corner(0, 1)).max(corner(1, 0)).max(corner(1, 1))
        };
        counts.select(inside.select(value, 0), if averages { 0.0 } else { f64::NEG_INFINITY })
    };
    let shape = [count, channels, bins[0].into(), bins[1].into()];
    let total = &rows * &columns;
    let pooled = match total.as_usize().filter(|&total| total <= MOST_FUSED_SAMPLES) {
        Some(total) => (1..total as i64)
            .map(Ex::int)
            .map(sample)
            .fold(sample(Ex::int(0)), |a, b| if averages { a + b } else { a.max(b) }),
        None => {
            let all = b.map(&[&shape[..], &[total]].concat(), sample(Ex::index(4)))?;
            let pooled = b.reduce(&all, if averages { ReduceKind::Sum } else { ReduceKind::Max }, [4])?;
            b.reshape(&pooled, &shape)?.ex()
        }
    };
    let used = samples[0].max(0) * samples[1].max(0);
    b.map(&shape, used.gt(0).select(if averages { pooled / used.cast(real) } else { pooled }, 0).cast(x.dtype))
}

fn max_roi_pool(b: &mut Builder, n: &Call) -> Result<Val> {
    let [x, regions] = n.inputs()?;
    let bins = n.needs("pooled_shape")?.counts("pooled_shape", 2, 1)?;
    let scale = n.float("spatial_scale", 1.0)?;
    let [_, channels, height, width] = x.dims()?;
    let [count, _] = regions.dims()?;
    let entry = |column: usize| regions.along(1, Ex::int(column as i64)).wide();
    let edge = |column: usize| {
        let at = entry(column) * scale;
        at.lt(0).select((&at - 0.5).ceil(), (&at + 0.5).floor())
    };
    let mut shape = vec![count.clone(), channels, bins[0].into(), bins[1].into()];
    let mut at = vec![entry(0).cast(DType::I64), Ex::index(1)];
    let mut is_filled = Ex::truth(true);
    for (axis, size) in [height, width].iter().enumerate() {
        let start = edge(2 - axis);
        let bin = Ex::index(2 + axis).cast(entry(0).dtype());
        let step = (edge(4 - axis) - &start + 1).max(1) / bins[axis];
        let [first, end] = [(&bin * &step).floor(), ((bin + 1) * &step).ceil()]
            .map(|offset| (offset + &start).cast(DType::I64).clamp(0, size));
        shape.push(most(b, &count, &(step.ceil().cast(DType::I64) + 1).min(size))?);
        at.push((&first + Ex::index(4 + axis)).min(&end - 1));
        is_filled = is_filled & first.lt(end);
    }
    let all = b.map(&shape, is_filled.select(x.at(at), 0))?;
    b.reduce(&all, ReduceKind::Max, [4, 5]).and_then(|best| b.reshape(&best, &shape[..4]))
}
