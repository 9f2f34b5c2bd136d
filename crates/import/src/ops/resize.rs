//! Resize and its forerunner Upsample.

use tk_ir::{DType, Dim, ReduceKind, Result, ensure};

use super::numbers::integer_range;
use super::{Operator, one};
use crate::build::{Builder, Ex, Operand, Ratio, Val};
use crate::call::{Call, distinct_axes};

pub const OPERATORS: &[Operator] = &[
    one(
        "Resize",
        "antialias axes coordinate_transformation_mode cubic_coeff_a exclude_outside extrapolation_value \
         keep_aspect_ratio_policy mode nearest_mode",
        resize,
    ),
    one("Upsample", "mode scales", resize),
];

const TRANSFORMS: &str = "half_pixel half_pixel_symmetric pytorch_half_pixel align_corners asymmetric tf_half_pixel_for_nn tf_crop_and_resize";
/// One `Map` interpolates along as many axes as keep it within this many reads.
const MOST_READS: usize = 16;

/// One axis that changes.
struct Stretch {
    axis: usize,
    from: Dim,
    to: Dim,
    scale: Ex,
    /// The scale, where it is an exact fraction.
    ratio: Option<Ratio>,
    region: Option<[Ex; 2]>,
}

struct Method {
    transform: &'static str,
    rounding: &'static str,
    /// The coefficient of a cubic filter; without it the filter is linear.
    cubic: Option<f64>,
    excludes_outside: bool,
    /// The type of coordinates and weights.
    real: DType,
}

impl Stretch {
    fn is_identity(&self) -> bool {
        self.from == self.to
            && self.region.is_none()
            && self.ratio.as_ref().is_some_and(|ratio| ratio.above == ratio.below)
    }

    /// The input coordinate of an output position.
    fn source(&self, method: &Method, position: &Ex) -> Ex {
        let at = position.cast(method.real);
        let real = |size: Dim| size.like(method.real);
        let centred = (&at + 0.5) / &self.scale;
        let last = real(&self.from - 1);
        let steps = real((&self.to - 1).maximum(1));
        let is_single = Ex::size(&self.to).le(1);
        match (method.transform, &self.region) {
            (_, Some([start, end])) => {
                start * &last + is_single.select(at.same(0.5), &at / steps) * (end - start) * last
            }
            ("asymmetric", _) => at / &self.scale,
            ("align_corners" | "tf_crop_and_resize", _) => at * last / steps,
            ("tf_half_pixel_for_nn", _) => centred,
            ("pytorch_half_pixel", _) if self.to.bounds().0 <= 1 => is_single.select(at.same(0), centred - 0.5),
            ("half_pixel_symmetric", _) => {
                centred - 0.5 + (real(self.from.clone()) - real(self.to.clone()) / &self.scale) * 0.5
            }
            _ => centred - 0.5,
        }
    }

    fn nearest(&self, method: &Method) -> Ex {
        let at = Ex::index(self.axis);
        let exact = match (method.transform, &self.ratio) {
            ("half_pixel" | "pytorch_half_pixel", Some(ratio))
                if ratio.below.is(1) && method.rounding.starts_with("round") =>
            {
                return at / &ratio.above;
            }
            ("asymmetric", Some(ratio)) => Some((&at * &ratio.below, ratio.above.clone())),
            ("half_pixel", Some(ratio)) => Some(((&at * 2 + 1) * &ratio.below - &ratio.above, &ratio.above * 2)),
            ("align_corners", _) => Some((&at * (&self.from - 1), (&self.to - 1).maximum(1))),
            _ => None,
        };
        // Fractions are divided as integers, so that no rounding moves a position that lies on a tie.
        let rounded = |rounding: &str| match (&exact, self.source(method, &at)) {
            (Some((above, below)), _) => match rounding {
                "floor" => above / below,
                "ceil" => (above + (below - 1)) / below,
                "round_prefer_ceil" => (above * 2 + below) / (below * 2),
                _ => (above * 2 + (below - 1)) / (below * 2),
            },
            (None, source) => match rounding {
                "floor" => source.floor(),
                "ceil" => source.ceil(),
                "round_prefer_ceil" => (source + 0.5).floor(),
                _ => (source - 0.5).ceil(),
            }
            .cast(DType::I64),
        };
        match method.rounding {
            // Before operator set 11, shrinking rounds up.
            "old" if self.from.proves_le(&self.to) => rounded("floor"),
            "old" => self.scale.lt(1).select(rounded("ceil"), rounded("floor")),
            rounding => rounded(rounding),
        }
    }

    /// The input positions and weights of a filter of fixed width.
    fn taps(&self, method: &Method) -> Vec<(Ex, Ex)> {
        let source = self.source(method, &Ex::index(self.axis));
        let base = source.floor().cast(DType::I64);
        let fraction = &source - source.floor();
        let weights = match method.cubic {
            Some(a) => (-1..).zip(cubic_weights(&fraction, a)).collect(),
            None => vec![(0i64, fraction.same(1) - &fraction), (1, fraction)],
        };
        let taps = weights.into_iter().map(|(offset, weight)| (&base + offset, weight));
        if !method.excludes_outside {
            return taps.collect();
        }
        let taps: Vec<(Ex, Ex)> =
            taps.map(|(at, weight)| (at.clone(), at.is_inside(&self.from).select(weight, 0))).collect();
        let total = taps[1..].iter().fold(taps[0].1.clone(), |total, tap| total + &tap.1);
        taps.into_iter().map(|(at, weight)| (at, weight / total.equals(0).select(total.same(1), &total))).collect()
    }

    /// Filters along this axis with a filter that widens as the image shrinks.
    fn antialiased(&self, b: &mut Builder, x: &Val, method: &Method) -> Result<Val> {
        let scale = self.scale.min(1);
        let reach =
            b.each((scale.same(if method.cubic.is_some() { 2 } else { 1 }) / &scale).ceil().cast(DType::I64))?;
        let reach = b.read_size(&reach)?;
        let tap = |position: usize| {
            let source = self.source(method, &Ex::index(position));
            (source.floor().cast(DType::I64) + Ex::index(position + 1) - (&reach - 1), source)
        };
        let (at, source) = tap(0);
        let distance = ((at.cast(method.real) - source) * &scale).abs();
        let weight = match method.cubic {
            Some(a) => {
                distance.le(1).select(cubic_near(&distance, a), distance.lt(2).select(cubic_far(&distance, a), 0))
            }
            None => (distance.same(1) - &distance).max(0),
        };
        let counts = if method.excludes_outside { at.is_inside(&self.from) } else { Ex::truth(true) };
        let weights = b.map(&[self.to.clone(), &reach * 2], counts.select(weight, 0))?;
        let total = b.reduce(&weights, ReduceKind::Sum, [1])?;
        let weights = b.each(&weights / &total)?;
        let axis = self.axis;
        let shape = [&x.shape[..axis], &weights.shape, &x.shape[axis + 1..]].concat();
        let read = x.at([Ex::indices(0..axis), vec![tap(axis).0], Ex::indices(axis + 2..shape.len())].concat());
        let terms = b.map(&shape, read.cast(method.real) * weights.at(Ex::indices(axis..axis + 2)))?;
        b.sum(&terms, axis + 1)
    }
}

fn cubic_near(distance: &Ex, a: f64) -> Ex {
    (distance * (a + 2.0) - (a + 3.0)) * distance.square() + 1
}

fn cubic_far(distance: &Ex, a: f64) -> Ex {
    (((distance - 5) * distance + 8) * distance - 4) * a
}

/// The weights of the four neighbours of a point that lies `fraction` past the second.
pub fn cubic_weights(fraction: &Ex, a: f64) -> [Ex; 4] {
    let rest = fraction.same(1) - fraction;
    [cubic_far(&(fraction + 1), a), cubic_near(fraction, a), cubic_near(&rest, a), cubic_far(&(&rest + 1), a)]
}

/// The weighted sum over every combination of taps, which `read` gets as one coordinate for each axis.
pub fn blend(taps: &[Vec<(Ex, Ex)>], chosen: &[Ex], read: &dyn Fn(&[Ex]) -> Ex) -> Ex {
    let Some((first, rest)) = taps.split_first() else { return read(chosen) };
    let terms =
        first.iter().map(|(at, weight)| blend(rest, &[chosen, std::slice::from_ref(at)].concat(), read) * weight);
    terms.reduce(|sum, term| sum + term).unwrap_or_else(|| read(chosen))
}

fn stretches(b: &mut Builder, n: &Call, x: &Val, method: &Method) -> Result<Vec<Stretch>> {
    let axes = distinct_axes(&n.ints("axes")?.unwrap_or_else(|| (0..x.rank() as i64).collect()), x.rank())?;
    let from: Vec<Dim> = axes.iter().map(|&axis| x.shape[axis].clone()).collect();
    let scales = n.floats("scales")?.map(Val::list).or(n.filled(if is_old(n) { 1 } else { 2 }).cloned());
    let given = n.filled(3).or(scales.as_ref()).ok_or_else(|| invalid!("scales or sizes must be given"))?;
    ensure!(given.shape == [axes.len().into()], "{} does not give a value for each of {} axes", **given, axes.len());
    let real = |ratio: &Ratio| (&ratio.above).like(method.real) / &ratio.below;
    let (mut ratios, mut factors): (Vec<Option<Ratio>>, Vec<Ex>);
    let mut rounding = 0.0;
    if n.filled(3).is_some() {
        let sizes = b.read_sizes(given)?;
        let exact: Vec<Ratio> = sizes.into_iter().zip(&from).map(|(to, from)| Ratio::new(to, from.clone())).collect();
        factors = exact.iter().map(real).collect();
        ratios = exact.into_iter().map(Some).collect();
        let policy = n.choice("keep_aspect_ratio_policy", "stretch not_larger not_smaller")?;
        if policy != "stretch" {
            let common =
                factors.iter().cloned().reduce(|a, b| if policy == "not_larger" { a.min(b) } else { a.max(b) });
            factors = common.into_iter().cycle().take(axes.len()).collect();
            ratios = vec![None; axes.len()];
            rounding = 0.5;
        }
    } else {
        ratios = (0..axes.len()).map(|k| given.element(k)).collect();
        let factor = |k: usize| ratios[k].as_ref().map_or_else(|| given.item(k).cast(method.real), real);
        factors = (0..axes.len()).map(factor).collect();
        let positive = given.tensor().is_none_or(|scales| scales.to_f32().iter().all(|&scale| scale > 0.0));
        ensure!(positive, "the scales must be positive");
    }
    let mut to: Vec<Option<Dim>> = ratios
        .iter()
        .zip(&from)
        .map(|(ratio, from)| ratio.as_ref().map(|by| (from * &by.above).floor_div(&by.below)))
        .collect();
    if to.contains(&None) {
        let sizes = factors
            .iter()
            .zip(&from)
            .map(|(factor, from)| (factor.cast(DType::F32) * from + rounding).floor().cast(DType::I64));
        let inexact: Vec<Ex> = sizes.zip(&to).filter(|(_, to)| to.is_none()).map(|(size, _)| size).collect();
        let sizes = b.map(&[inexact.len().into()], Ex::index(0).pick(inexact))?;
        to.iter_mut().filter(|to| to.is_none()).zip(b.read_sizes(&sizes)?).for_each(|(to, size)| *to = Some(size));
    }
    let region = n.filled(1).filter(|_| method.transform == "tf_crop_and_resize");
    let stretch = |(k, to): (usize, Dim)| {
        let region = region.map(|region| [k, axes.len() + k].map(|at| region.item(at).cast(method.real)));
        Stretch {
            axis: axes[k],
            from: from[k].clone(),
            to,
            scale: factors[k].clone(),
            ratio: ratios[k].clone(),
            region,
        }
    };
    Ok(to.into_iter().flatten().enumerate().map(stretch).filter(|stretch| !stretch.is_identity()).collect())
}

fn is_old(n: &Call) -> bool {
    n.opset() < 11 || n.layer.op_type == "Upsample"
}

fn resize(b: &mut Builder, n: &Call) -> Result<Val> {
    let x = n.input(0)?;
    let mode = n.choice("mode", "nearest linear bilinear cubic")?;
    let method = &Method {
        transform: if is_old(n) { "asymmetric" } else { n.choice("coordinate_transformation_mode", TRANSFORMS)? },
        rounding: if is_old(n) {
            "old"
        } else {
            n.choice("nearest_mode", "round_prefer_floor round_prefer_ceil floor ceil")?
        },
        cubic: (mode == "cubic").then_some(n.float("cubic_coeff_a", -0.75)?),
        excludes_outside: n.flag("exclude_outside", false)?,
        real: x.ex().wide().dtype(),
    };
    let stretches = stretches(b, n, x, method)?;
    let sample = |x: &Val, group: &[Stretch], chosen: &[Ex]| {
        let mut coordinates = Ex::indices(0..x.rank());
        group.iter().zip(chosen).for_each(|(stretch, at)| coordinates[stretch.axis] = at.clone());
        x.at(coordinates)
    };
    let stretched = |x: &Val, group: &[Stretch]| {
        let mut shape = x.shape.clone();
        group.iter().for_each(|stretch| shape[stretch.axis] = stretch.to.clone());
        shape
    };
    let mut y = x.clone();
    if mode == "nearest" && !stretches.is_empty() {
        let chosen: Vec<Ex> = stretches.iter().map(|stretch| stretch.nearest(method)).collect();
        y = b.map(&stretched(x, &stretches), sample(x, &stretches, &chosen))?;
    } else if n.flag("antialias", false)? {
        y = stretches.iter().try_fold(y, |y, stretch| stretch.antialiased(b, &y, method))?;
    } else {
        for group in stretches.chunks(MOST_READS.ilog(if method.cubic.is_some() { 4 } else { 2 }) as usize) {
            let taps: Vec<_> = group.iter().map(|stretch| stretch.taps(method)).collect();
            y =
                b.map(&stretched(&y, group), blend(&taps, &[], &|chosen| sample(&y, group, chosen).cast(method.real)))?;
        }
    }
    let mut result = y.ex();
    for stretch in stretches.iter().filter(|stretch| stretch.region.is_some()) {
        let source = stretch.source(method, &Ex::index(stretch.axis));
        result = (source.ge(0) & source.le(&stretch.from - 1)).select(result, n.float("extrapolation_value", 0.0)?);
    }
    if let Some((low, high)) = integer_range(x.dtype).filter(|_| y.dtype != x.dtype) {
        result = result.round().clamp(low, high);
    }
    b.map(&y.shape, result.cast(x.dtype))
}
