//! Plugins and contrib operators that cut regions out of an image, or out of the fitting level of a feature pyramid.
//! Their results are `[regions, channels, height, width]`, so a region's numbers are read along axis 0.

use tk_ir::{DType, Dim, ReduceKind, Result, Unary, ensure};

use super::resize::blend;
use super::sampling::{MOST_FUSED_SAMPLES, linear_taps, most};
use super::{ANY, MICROSOFT, Operator, one};
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    one("CropAndResize", "extrapolation_value mode", |b, n| {
        let [x, boxes, images, sizes] = n.inputs()?;
        let sizes = b.reshape(sizes, &[2.into()]).and_then(|sizes| b.read_sizes(&sizes))?;
        let image = b.flatten(images)?.at([Ex::index(0)]);
        crop_and_resize(b, n, x, boxes, image, &sizes)
    })
    .of(MICROSOFT),
    one("CropAndResize", "crop_height crop_width", crop_each_image).of(ANY),
    one("CropAndResizeDynamic", "crop_height crop_width", crop_each_image).of(ANY),
    one(
        "MMCVMultiLevelRoiAlign",
        "aligned featmap_strides finest_scale output_height output_width pool_mode roi_scale_factor sampling_ratio",
        |b, n| multi_level(b, n, false),
    )
    .of(ANY),
    one(
        "MMCVMultiLevelRotatedRoiAlign",
        "aligned clockwise featmap_strides finest_scale output_height output_width roi_scale_factor sampling_ratio",
        |b, n| multi_level(b, n, true),
    )
    .of(ANY),
    one("MMCVRoIAlignRotated", "aligned clockwise output_height output_width sampling_ratio spatial_scale", |b, n| {
        single_level(b, n, true)
    })
    .of(ANY),
    one("MMCVRoiAlign", "aligned mode output_height output_width sampling_ratio spatial_scale", |b, n| {
        single_level(b, n, false)
    })
    .of(ANY),
    one("MultilevelCropAndResize_TRT", "image_size pooled_size", multilevel_crop).of(ANY),
    one(
        "PyramidROIAlign_TRT",
        "fpn_scale image_size legacy pooled_size roi_coords_absolute roi_coords_plusone roi_coords_swap \
         roi_coords_transform sampling_ratio",
        pyramid_align,
    )
    .of(ANY),
];

/// The side of a region that belongs to the level of stride 16, in the paper on feature pyramids.
const CANONICAL_SIDE: i64 = 224;
/// The side of the image that TensorRT's pyramid plugin assumes.
const USUAL_IMAGE_SIDE: i64 = 1024;

/// The plane that each region is cut from.
struct Plane {
    /// `[batch, channels, pixels]`, with the levels one after another.
    pixels: Val,
    image: Ex,
    first: Ex,
    /// The height and the width.
    sizes: [Ex; 2],
}

impl Plane {
    fn new(b: &mut Builder, levels: &[Val], level: &Ex, image: Ex) -> Result<Self> {
        let mut flat = Vec::new();
        let mut firsts = vec![Dim::ZERO];
        for x in levels {
            let [batch, channels, height, width] = x.dims()?;
            firsts.push(&firsts[flat.len()] + &height * &width);
            flat.push(b.reshape(x, &[batch, channels, height * width])?);
        }
        Ok(Self {
            pixels: b.concat(&flat, 2)?,
            image: image.cast(DType::I64),
            first: level.pick(firsts[..levels.len()].iter().map(Ex::size)),
            sizes: [2, 3].map(|axis| level.pick(levels.iter().map(|x| Ex::size(&x.shape[axis])))),
        })
    }

    fn last(&self, axis: usize) -> Ex {
        (&self.sizes[axis] - 1).wide()
    }

    fn pixel(&self, at: &[Ex]) -> Ex {
        let [row, column] = [0, 1].map(|axis| at[axis].min(&self.sizes[axis] - 1));
        self.pixels.at([self.image.clone(), Ex::index(1), &self.first + row * &self.sizes[1] + column]).cast(DType::F32)
    }

    /// Bilinear, with the edge's value beyond the edge.
    fn sample(&self, at: &[Ex; 2]) -> Ex {
        let corners = [0, 1].map(|axis| linear_taps(&at[axis].clamp(0, self.last(axis))));
        blend(&corners, &[], &|at| self.pixel(at))
    }

    /// As `RoiAlign` samples: zero from one pixel beyond the edge.
    fn sample_near(&self, at: &[Ex; 2]) -> Ex {
        let [rows, columns] = [0, 1].map(|axis| at[axis].ge(-1) & at[axis].le(self.sizes[axis].wide()));
        (rows & columns).select(self.sample(at), 0)
    }
}

/// How the bins lie in a region. Each pair is for the rows, then the columns.
struct Bins {
    regions: Dim,
    counts: [usize; 2],
    starts: [Ex; 2],
    steps: [Ex; 2],
    /// The samples along each side of a bin, or 0 for one in each pixel.
    ratio: usize,
    /// Where a sample lies in its share of the bin.
    offset: f64,
    averages: bool,
}

impl Bins {
    fn pool(&self, b: &mut Builder, plane: &Plane, sample: impl Fn(&[Ex; 2]) -> Ex) -> Result<Val> {
        let samples = self.steps.each_ref().map(|step| match self.ratio {
            0 => step.ceil().cast(DType::I64).max(1),
            ratio => Ex::int(ratio as i64),
        });
        let [rows, columns] = samples.each_ref().map(|samples| match self.ratio {
            0 => most(b, &self.regions, samples),
            ratio => Ok(ratio.into()),
        });
        let columns = columns?;
        let total = rows? * &columns;
        let term = |number: Ex| {
            let which = [&number / &columns, &number % &columns];
            let within = |axis: usize| (which[axis].wide() + self.offset) / samples[axis].wide();
            let at =
                [0, 1].map(|axis| &self.starts[axis] + (Ex::index(2 + axis).wide() + within(axis)) * &self.steps[axis]);
            let counts = which[0].lt(&samples[0]) & which[1].lt(&samples[1]);
            counts.select(sample(&at), if self.averages { 0.0 } else { f64::NEG_INFINITY })
        };
        let shape = [self.regions.clone(), plane.pixels.shape[1].clone(), self.counts[0].into(), self.counts[1].into()];
        let pooled = match total.as_usize().filter(|&total| total <= MOST_FUSED_SAMPLES) {
            Some(total) => {
                let combine = |all: Ex, next: Ex| if self.averages { all + next } else { all.max(next) };
                (1..total as i64).map(Ex::int).map(term).fold(term(Ex::int(0)), combine)
            }
            None => {
                let all = b.map(&[&shape[..], &[total]].concat(), term(Ex::index(4)))?;
                let pooled = b.reduce(&all, if self.averages { ReduceKind::Sum } else { ReduceKind::Max }, [4])?;
                b.reshape(&pooled, &shape)?.ex()
            }
        };
        let pooled = if self.averages { pooled / (&samples[0] * &samples[1]).wide() } else { pooled };
        b.map(&shape, pooled.cast(plane.pixels.dtype))
    }
}

fn entry(regions: &Val, column: usize) -> Ex {
    regions.at([Ex::index(0), Ex::int(column as i64)]).cast(DType::F32)
}

/// A region of MMCV. Its row holds the image, then two corners, or else the centre, the size and the angle.
struct Region {
    centre: [Ex; 2],
    extent: [Ex; 2],
    angle: Option<Ex>,
    /// In pixels of the plane.
    least_extent: i64,
}

impl Region {
    fn new(b: &mut Builder, n: &Call, regions: &Val, is_rotated: bool) -> Result<Self> {
        b.require(&regions.dims::<2>()?[1], 5 + usize::from(is_rotated), "a region has the wrong number of values")?;
        let [first, second] = [[2, 1], [4, 3]].map(|columns| columns.map(|column| entry(regions, column)));
        let least_extent = i64::from(!n.flag("aligned", true)?);
        if is_rotated {
            let angle = if n.flag("clockwise", false)? { -entry(regions, 5) } else { entry(regions, 5) };
            return Ok(Self { centre: first, extent: second, angle: Some(angle), least_extent });
        }
        let centre = [0, 1].map(|axis| (&first[axis] + &second[axis]) * 0.5);
        Ok(Self { centre, extent: [0, 1].map(|axis| &second[axis] - &first[axis]), angle: None, least_extent })
    }

    /// `scale` takes the region's coordinates to the plane's.
    fn align(
        &self,
        b: &mut Builder,
        n: &Call,
        regions: &Val,
        plane: &Plane,
        scale: &Ex,
        averages: bool,
    ) -> Result<Val> {
        let is_aligned = n.flag("aligned", true)?;
        let counts = [n.given_count("output_height")?, n.given_count("output_width")?];
        let centre = self.centre.each_ref().map(|centre| centre * scale - if is_aligned { 0.5 } else { 0.0 });
        let given = self.extent.each_ref().map(|extent| extent * scale);
        let extent = given.each_ref().map(|extent| extent.max(self.least_extent));
        let bins = Bins {
            regions: regions.shape[0].clone(),
            counts,
            // A region that is too small grows from its centre if it is rotated, and else from its first corner.
            starts: if self.angle.is_some() { &extent } else { &given }.each_ref().map(|extent| extent * -0.5),
            steps: [0, 1].map(|axis| &extent[axis] / counts[axis]),
            ratio: n.int("sampling_ratio", 0)?.clamp(0, i32::MAX.into()) as usize,
            offset: 0.5,
            averages,
        };
        bins.pool(b, plane, |[down, across]| {
            let Some(angle) = &self.angle else { return plane.sample_near(&[down + &centre[0], across + &centre[1]]) };
            let [cosine, sine] = [Unary::Cos, Unary::Sin].map(|op| angle.unary(op));
            plane.sample_near(&[
                down * &cosine - across * &sine + &centre[0],
                down * sine + across * cosine + &centre[1],
            ])
        })
    }
}

fn single_level(b: &mut Builder, n: &Call, is_rotated: bool) -> Result<Val> {
    let [x, regions] = n.inputs()?;
    let region = Region::new(b, n, regions, is_rotated)?;
    let plane = Plane::new(b, std::slice::from_ref(x), &Ex::int(0), entry(regions, 0))?;
    let scale = Val::scalar(DType::F32, n.float("spatial_scale", 1.0)?).ex();
    region.align(b, n, regions, &plane, &scale, n.choice("mode", "avg max")? == "avg")
}

/// The level of an area, where each next one takes areas four times as large.
fn level_of(area: &Ex, first_limit: f64, levels: usize, is_above: fn(&Ex, f64) -> Ex) -> Ex {
    let limits = (1..levels).map(|level| first_limit * 4f64.powi(level as i32 - 1));
    limits.fold(Ex::int(0), |level, limit| level + is_above(area, limit).cast(DType::I64))
}

fn multi_level(b: &mut Builder, n: &Call, is_rotated: bool) -> Result<Val> {
    let inputs = n.needs("aligned featmap_strides sampling_ratio")?.all_inputs()?;
    let strides = n.floats("featmap_strides")?.unwrap_or_default();
    let levels = inputs.get(1..=strides.len()).filter(|levels| !levels.is_empty());
    let levels = levels.ok_or_else(|| invalid!("it does not have a feature map for each of its strides"))?;
    let regions = &inputs[0];
    let mut region = Region::new(b, n, regions, is_rotated)?;
    if is_rotated {
        region.least_extent = 1;
    }
    let area = &region.extent[0] * &region.extent[1];
    let level =
        level_of(&area, (2.0 * n.float("finest_scale", 56.0)?).powi(2), levels.len(), |area, limit| area.ge(limit));
    let factor = n.float("roi_scale_factor", -1.0)?;
    if factor > 0.0 {
        // Corners count as pixels inside the region.
        let margin = i64::from(!is_rotated);
        region.extent = region.extent.map(|extent| (extent + margin) * factor - margin);
    }
    let plane = Plane::new(b, levels, &level, entry(regions, 0))?;
    let scale = Val::list(strides.iter().map(|stride| stride.recip()).collect()).at([level]);
    region.align(b, n, regions, &plane, &scale, is_rotated || n.flag("pool_mode", false)?)
}

/// TensorRT's boxes of `[batch, count, 4]`, as one list, with the image that each belongs to.
fn listed_boxes(b: &mut Builder, boxes: &Val) -> Result<(Val, Ex)> {
    let [batch, count] = [0, 1].map(|axis| boxes.of_rank_from(3).map(|boxes| boxes.shape[axis].clone()));
    let count = count?;
    Ok((b.reshape(boxes, &[batch? * &count, 4.into()])?, Ex::index(0) / count))
}

fn by_image(b: &mut Builder, crops: &Val, boxes: &Val) -> Result<Val> {
    b.reshape(crops, &[&boxes.shape[..2], &crops.shape[1..]].concat())
}

fn pyramid_align(b: &mut Builder, n: &Call) -> Result<Val> {
    let inputs = n.inputs::<5>()?.map(Val::clone);
    let (boxes, image) = listed_boxes(b, &inputs[0])?;
    let image_sizes = n.counts("image_size", 2, USUAL_IMAGE_SIDE)?;
    let count = n.count("pooled_size", 7)?;
    let is_legacy = n.flag("legacy", false)?;
    let is_swapped = is_legacy || n.flag("roi_coords_swap", false)?;
    let is_absolute = !is_legacy && n.flag("roi_coords_absolute", true)?;
    let margin = f64::from(!is_legacy && n.flag("roi_coords_plusone", false)?);
    let transform = if is_legacy { -1 } else { n.int("roi_coords_transform", 2)? };
    ensure!((-1..=2).contains(&transform), "roi_coords_transform is {transform}, but must be -1 to 2");

    // The two edges along each axis, as shares of the image.
    let edges = [0, 1].map(|axis| {
        let column = if is_swapped { axis } else { 1 - axis };
        let unit = if is_absolute { image_sizes[axis] } else { 1 };
        let [one, other] = [column, column + 2].map(|column| (entry(&boxes, column) / unit).clamp(0, 1));
        [one.min(&other), one.max(other)]
    });
    let [height, width] = [0, 1].map(|axis| &edges[axis][1] - &edges[axis][0] + margin / image_sizes[axis] as f64);
    let side = if is_legacy { CANONICAL_SIDE as f64 } else { n.count("fpn_scale", CANONICAL_SIDE)? as f64 };
    let first_limit = side * side / (image_sizes[0] * image_sizes[1]) as f64 / if is_legacy { 8.0 } else { 4.0 };
    let level = level_of(&(height * width), first_limit, 4, |area, limit| area.gt(limit));
    let plane = Plane::new(b, &inputs[1..], &level, image)?;
    // The oldest transform puts the first and the last sample on the edges.
    let on_edges = transform == -1;
    let span = |axis: usize| if on_edges { plane.last(axis) } else { plane.sizes[axis].wide() };
    let bins = Bins {
        regions: boxes.shape[0].clone(),
        counts: [count; 2],
        starts: [0, 1].map(|axis| &edges[axis][0] * span(axis) - if transform == 2 { 0.5 } else { 0.0 }),
        steps: [0, 1].map(|axis| (&edges[axis][1] - &edges[axis][0]) * span(axis) / (count - usize::from(on_edges))),
        ratio: if is_legacy { 1 } else { n.count("sampling_ratio", 0)? },
        offset: if transform > 0 { 0.5 } else { 0.0 },
        averages: true,
    };
    if on_edges && bins.ratio == 0 {
        return Err(unsupported!("roi_coords_transform=-1 without a sampling_ratio"));
    }
    let crops = bins.pool(b, &plane, |at| plane.sample(at))?;
    by_image(b, &crops, &inputs[0])
}

/// Boxes are `top, left, bottom, right` in pixels, and the first level has a stride of 4.
fn multilevel_crop(b: &mut Builder, n: &Call) -> Result<Val> {
    let inputs = n.all_inputs()?;
    ensure!((5..=6).contains(&inputs.len()), "it takes the boxes, and four or five feature maps");
    let (boxes, image) = listed_boxes(b, &inputs[0])?;
    let image_sizes = n.needs("image_size")?.counts("image_size", 3, 1)?;
    let count = n.given_count("pooled_size")?;
    let extent = [0, 1].map(|axis| entry(&boxes, axis + 2) - entry(&boxes, axis));
    let [rows, columns] = [0, 1]
        .map(|axis| entry(&boxes, axis).ge(0) & extent[axis].gt(0) & entry(&boxes, axis + 2).le(image_sizes[axis + 1]));
    let is_valid = rows & columns;
    let first_limit = (CANONICAL_SIDE * CANONICAL_SIDE / 4) as f64;
    let level = level_of(&(&extent[0] * &extent[1]), first_limit, inputs.len() - 1, |area, limit| area.gt(limit));
    let stride = (Ex::int(4) << &level).wide();
    let plane = Plane::new(b, &inputs[1..], &level, image)?;
    let bins = Bins {
        regions: boxes.shape[0].clone(),
        counts: [count; 2],
        starts: [0, 1].map(|axis| entry(&boxes, axis) / &stride),
        steps: extent.map(|extent| extent / &stride / count),
        ratio: 1,
        offset: 0.5,
        averages: true,
    };
    let crops = bins.pool(b, &plane, |at| is_valid.select(plane.sample(at), 0))?;
    by_image(b, &crops, &inputs[0])
}

fn crop_each_image(b: &mut Builder, n: &Call) -> Result<Val> {
    let [x, given] = n.inputs()?;
    let (boxes, image) = listed_boxes(b, given)?;
    let sizes = [n.given_count("crop_height")?.into(), n.given_count("crop_width")?.into()];
    let crops = crop_and_resize(b, n, x, &boxes, image, &sizes)?;
    by_image(b, &crops, given)
}

/// TensorFlow's operator. Boxes are `top, left, bottom, right` as shares of the image, and the corners are sampled.
fn crop_and_resize(b: &mut Builder, n: &Call, x: &Val, boxes: &Val, image: Ex, sizes: &[Dim]) -> Result<Val> {
    let [count, _] = boxes.dims()?;
    let plane = Plane::new(b, std::slice::from_ref(x), &Ex::int(0), image)?;
    let at = [0, 1].map(|axis| {
        let [first, last] = [axis, axis + 2].map(|column| entry(boxes, column));
        let step = (&last - &first) * plane.last(axis) / (&sizes[axis] - 1);
        let spread = &first * plane.last(axis) + Ex::index(2 + axis).wide() * step;
        // Rounding must not push the last sample off the image.
        let spread = Ex::index(2 + axis).equals(&sizes[axis] - 1).select(&last * plane.last(axis), spread);
        Ex::size(&sizes[axis]).gt(1).select(spread, (first + last) * 0.5 * plane.last(axis))
    });
    let value = match n.choice("mode", "bilinear nearest")? {
        "bilinear" => plane.sample(&at),
        _ => plane.pixel(&at.each_ref().map(|at| (at + 0.5).floor().cast(DType::I64))),
    };
    let [rows, columns] = [0, 1].map(|axis| at[axis].ge(0) & at[axis].le(plane.last(axis)));
    let value = (rows & columns).select(value, n.float("extrapolation_value", 0.0)?);
    b.map(&[&[count, x.shape[1].clone()], sizes].concat(), value.cast(x.dtype))
}
