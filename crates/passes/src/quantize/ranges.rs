//! From the magnitudes that a tensor takes to the range that its codes cover, and TensorRT's file of ranges.

use std::collections::BTreeMap;

use tk_ir::{Binary, Error, Expr, Graph, Literal, Op, ReduceKind, Result, Scalar, Unary, ValueId, ensure};

/// The greatest magnitude that each tensor's codes stand for, by its name.
pub type Ranges = BTreeMap<String, f32>;

const BINS: usize = 2048;
/// A calibration cache holds scales, and a range is this many times its scale.
const LARGEST_CODE: f32 = 127.0;
/// The share of the elements that [`Calibration::Percentile`] leaves unclipped.
const COVERED: f64 = 0.99999;

/// How a range is chosen.
#[derive(Debug, Clone, Copy, Default, PartialEq, Eq)]
pub enum Calibration {
    /// The greatest magnitude seen.
    #[default]
    MinMax,
    /// The magnitude that 99.999% of the nonzero elements stay under.
    Percentile,
    /// The range whose codes lose the least information, by Kullback-Leibler divergence.
    Entropy,
}

/// Adds a small tensor with the same greatest finite magnitude as `value`, so that the backend does the search.
pub fn add_peaks(graph: &mut Graph, value: ValueId) -> Result<ValueId> {
    let ty = graph.ty(value).clone();
    let mut expr = Expr::identity();
    if ty.rank() <= 2 {
        return Ok(value);
    }
    let size = expr.push(Scalar::Unary(Unary::Abs, expr.root()));
    let [zero, infinity] =
        [0.0, f64::INFINITY].map(|number| expr.push(Scalar::Const(Literal::float(ty.dtype, number))));
    let is_finite = expr.push(Scalar::Binary(Binary::Less, size, infinity));
    expr.push(Scalar::Select(is_finite, size, zero));
    let name = format!("peaks {}", value.0);
    let axes = (2..ty.rank()).collect();
    let sizes = graph.add(&name, Op::Map { shape: ty.shape, expr }, &[value])?;
    graph.add(&name, Op::Reduce { kind: ReduceKind::Max, axes }, &[sizes])
}

/// Counts of the nonzero magnitudes, in equal bins up to the greatest.
pub struct Histogram {
    peak: f32,
    counts: Vec<f64>,
}

impl Histogram {
    pub fn new(peak: f32) -> Self {
        Self { peak, counts: vec![0.0; BINS] }
    }

    pub fn add(&mut self, values: &[f32]) {
        const RUN: usize = 64;
        let per_unit = BINS as f32 / self.peak;
        // No branch on the many zeros after a ReLU: they go to spare bins, of which neighbours have their own.
        let mut counts = vec![0u64; BINS + RUN];
        let mut bins = [0u16; RUN];
        for run in values.chunks(RUN) {
            for (at, (bin, value)) in bins.iter_mut().zip(run).enumerate() {
                let own = (value.abs() * per_unit).min((BINS - 1) as f32) as u16;
                *bin = if (*value != 0.0) & value.is_finite() { own } else { (BINS + at) as u16 };
            }
            bins[..run.len()].iter().for_each(|&bin| counts[usize::from(bin)] += 1);
        }
        self.counts.iter_mut().zip(counts).for_each(|(all, count)| *all += count as f64);
    }

    /// `levels` is the number of codes that magnitudes have.
    pub fn range(&self, method: Calibration, levels: usize) -> f32 {
        let bins = match method {
            Calibration::MinMax => BINS,
            Calibration::Percentile => self.bins_covering(COVERED),
            Calibration::Entropy => self.bins_of_least_divergence(levels),
        };
        self.peak * bins as f32 / BINS as f32
    }

    /// The fewest bins that hold this share of the counts.
    fn bins_covering(&self, share: f64) -> usize {
        let needed = share * self.counts.iter().sum::<f64>();
        let running_totals = self.counts.iter().scan(0.0, |total, count| {
            *total += count;
            Some(*total)
        });
        1 + running_totals.take_while(|&total| total < needed).count()
    }

    fn bins_of_least_divergence(&self, levels: usize) -> usize {
        const SEARCH_STEP: usize = 4;
        let losses = (levels..=BINS).rev().step_by(SEARCH_STEP).map(|bins| (self.divergence(bins, levels), bins));
        losses.min_by(|(a, _), (b, _)| a.total_cmp(b)).map_or(BINS, |(_, bins)| bins)
    }

    /// The Kullback-Leibler divergence between two distributions: the first `bins` with all later ones clipped into
    /// the last, and those bins merged into `levels` codes.
    fn divergence(&self, bins: usize, levels: usize) -> f64 {
        let kept = self.counts[..bins].iter().sum::<f64>();
        let clipped = self.counts[bins..].iter().sum::<f64>();
        let actual = |bin: usize| self.counts[bin] + if bin + 1 == bins { clipped } else { 0.0 };
        let of_level = |level: usize| {
            let own = level * bins / levels..(level + 1) * bins / levels;
            let used = || own.clone().filter(|&bin| actual(bin) > 0.0);
            let merged = self.counts[own.clone()].iter().sum::<f64>().max(0.5) / used().count() as f64 / kept.max(1.0);
            used().map(|bin| actual(bin) / (kept + clipped)).map(|share| share * (share / merged).ln()).sum::<f64>()
        };
        (0..levels).map(of_level).sum()
    }
}

/// The name and the range on one line of a calibration cache.
fn read_entry(line: &str) -> Option<(String, f32)> {
    let (name, hex) = line.rsplit_once(':')?;
    let scale = f32::from_bits(u32::from_str_radix(hex.trim(), 16).ok()?);
    let range = scale * LARGEST_CODE;
    (range.is_finite() && range >= 0.0).then(|| (name.into(), range))
}

/// Reads TensorRT's calibration cache: a heading, then `name: bits of the F32 scale in hex` on each line.
pub fn read_cache(text: &str) -> Result<Ranges> {
    let numbered = text.trim_start_matches('\u{feff}').lines().map(str::trim).zip(1..);
    let mut lines = numbered.filter(|(line, _)| !line.is_empty());
    let has_heading = lines.next().is_some_and(|(line, _)| line.starts_with("TRT-"));
    ensure!(has_heading, "not a calibration cache: it does not begin with TRT-");
    let entry = |(line, number): (&str, usize)| {
        read_entry(line).ok_or_else(|| {
            Error::Invalid(format!("line {number} of the calibration cache is not a name, a colon and a scale in hex"))
        })
    };
    lines.map(entry).collect()
}

pub fn write_cache(ranges: &Ranges, method: Calibration) -> String {
    let algorithm = if method == Calibration::Entropy { "EntropyCalibration2" } else { "MinMaxCalibration" };
    let lines = ranges.iter().map(|(name, range)| format!("{name}: {:08x}\n", (range / LARGEST_CODE).to_bits()));
    format!("TRT-100300-{algorithm}\n{}", lines.collect::<String>())
}
