//! Fused attention: what its kernels have in common (`online_softmax.cuh`).

mod mma;
mod projected;
mod wgmma;

use serde::{Deserialize, Serialize};
use tk_ir::{Attention, DType, Dim, Op, Scalar};
use tk_passes::{Kernel, View};

use super::{Setting, ranked};
use crate::codegen::{Domain, Source, Tail, emit, float_literal, stored_type};
use crate::launch::{Format, Launch};
pub use mma::scratch_bytes;
pub use projected::{Config as ProjectedConfig, Projected};
pub use wgmma::value_parts;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Config {
    Mma(mma::Config),
    Wgmma(wgmma::Config),
}

/// An attention layer that tensor cores can run.
struct Heads<'a> {
    kernel: &'a Kernel,
    op: &'a Attention,
    setting: &'a Setting<'a>,
    format: Format,
    key_width: usize,
    value_width: usize,
    /// Batch, heads, queries and keys.
    scores: [Dim; 4],
}

impl<'a> Heads<'a> {
    fn of(kernel: &'a Kernel, setting: &'a Setting<'a>) -> Option<Self> {
        let Op::Attention(op) = &kernel.op else { return None };
        let (format, true) = setting.arithmetic(kernel)? else { return None };
        let is_operand = |view: &View| view.dtype == format.dtype() && view.is_aligned(3, 16 / format.size());
        kernel.inputs[..3].iter().all(is_operand).then_some(())?;
        let queries = &kernel.inputs[0].shape;
        let values = &kernel.inputs[2].shape;
        let scores = [&queries[0], &queries[1], &queries[2], &values[2]].map(Dim::clone);
        Some(Self {
            kernel,
            op,
            setting,
            format,
            key_width: queries[3].as_usize()?,
            value_width: values[3].as_usize()?,
            scores,
        })
    }

    /// Present if the queries are so few that blocks share out the keys.
    fn scratch(&self) -> Option<&View> {
        self.kernel.outputs.get(1)
    }

    /// The sizes of [`Self::scores`] to choose for.
    fn sizes(&self) -> [usize; 4] {
        self.scores.each_ref().map(|size| self.setting.size(size).max(1))
    }

    /// The chunks of `keys` that the tile of `queries` from `first` on sees.
    fn chunks(&self, first: usize, queries: usize, keys: usize) -> usize {
        let length = self.sizes()[3] as i64;
        let limit = |limit: &Option<Dim>| limit.as_ref().and_then(|limit| limit.eval(self.setting.sizes));
        let start = limit(&self.op.band.low).map_or(0, |low| (first as i64 + low).clamp(0, length));
        let end = limit(&self.op.band.high).map_or(length, |high| ((first + queries) as i64 + high).clamp(0, length));
        (end as usize).div_ceil(keys).saturating_sub(start as usize / keys).max(1)
    }

    /// The mean of [`Self::chunks`] over a head's tiles.
    fn mean_chunks(&self, queries: usize, keys: usize) -> f64 {
        let firsts = (0..self.sizes()[2]).step_by(queries);
        firsts.clone().map(|first| self.chunks(first, queries, keys)).sum::<usize>() as f64 / firsts.len() as f64
    }

    /// Without an expression the scale joins the exponent's factor, which only a positive one can.
    fn has_expression(&self) -> bool {
        !self.op.scores.is_identity() || self.op.scale <= 0.0
    }

    /// How many of a thread's two rows need operands of their own.
    fn score_rows(&self) -> usize {
        let varies = |step: &Scalar| match step {
            Scalar::Input(input @ 1..) => !self.kernel.inputs[input + 2].broadcast_to(&self.scores).strides[2].is(0),
            Scalar::Load(..) => true,
            _ => false,
        };
        1 + usize::from(self.op.scores.steps.iter().any(varies))
    }

    /// The registers that hold the expression's operands for a chunk of `keys`.
    fn operand_registers(&self, keys: usize) -> usize {
        let for_a_pair: usize = self.kernel.inputs[3..].iter().map(|view| (2 * view.dtype.size()).div_ceil(4)).sum();
        keys / 8 * self.score_rows() * for_a_pair
    }

    /// Declares what `online_softmax.cuh` needs, for tiles of `queries` and chunks of `keys`. It begins the source's
    /// second scope, so it comes last.
    fn declare(&self, queries: usize, keys: usize, source: &mut Source) {
        let [_, heads, rows, length] = &self.scores;
        let band = &self.op.band;
        // A limit beyond the tensors changes nothing, and might not fit in a position.
        let limit = |limit: &Option<Dim>| {
            limit.as_ref().map_or(Dim::ZERO, |limit| limit.minimum(length).maximum(-rows.clone()))
        };
        source.constants([("KEY_WIDTH", self.key_width), ("VALUE_WIDTH", self.value_width), ("KEYS", keys)]);
        source.constants([
            ("HAS_LOW", band.low.is_some()),
            ("HAS_HIGH", band.high.is_some()),
            ("ZERO_NAN", self.op.zero_nan),
        ]);
        source.sizes([("heads", heads), ("queries", rows), ("keys", length), ("query_tiles", &rows.ceil_div(queries))]);
        source.sizes([("heads_per_key", heads.floor_div(&self.kernel.inputs[1].shape[1]))]);
        source.sizes([("band_low", limit(&band.low)), ("band_high", limit(&band.high))]);

        let tail = Tail::of(self.kernel);
        let domain = |shape: &[Dim], lanes: usize| Domain::new(shape, (0..4).map(|axis| vec![axis]).collect(), lanes);
        // An epilogue gets results that were rounded like the operands.
        let has_epilogue = self.kernel.epilogue.is_some();
        let rounded = if has_epilogue { self.format.dtype() } else { tail.output.dtype };
        let is_wide = rounded.size() == 2 && domain(&tail.output.shape, 8).width(&tail.output) == 8;
        let results = domain(&tail.output.shape, if is_wide { 8 } else { 2 });
        source.constants([
            ("V", results.lanes),
            ("SCORE_ROWS", self.score_rows()),
            ("HAS_EPILOGUE", has_epilogue.into()),
        ]);
        emit!(source, "using Operand = {};", stored_type(self.format.dtype()));
        emit!(source, "using Output = {};", stored_type(rounded));
        emit!(source, "DEVICE float scale() {{ return {}; }}", float_literal(self.op.scale));
        results.declare(source);
        tail.emit(source, &results);

        if self.has_expression() {
            source.begin_next();
            source.sizes([("queries", rows), ("keys", length)]);
            let scores = domain(&self.scores, 2);
            scores.declare(source);
            // The expression's results stay in registers, so this view is never stored to.
            let nowhere =
                View { dtype: DType::F32, shape: self.scores.to_vec(), strides: vec![Dim::ZERO; 4], ..tail.output };
            Tail::after(self.kernel.inputs[0].logical, &self.op.scores, &self.kernel.inputs[3..], nowhere)
                .emit(source, &scores);
        }
    }
}

pub fn candidates(kernel: &Kernel, setting: &Setting) -> Vec<Config> {
    let Some(heads) = Heads::of(kernel, setting) else { return Vec::new() };
    let mut wgmma = if heads.scratch().is_some() { Vec::new() } else { wgmma::estimates(&heads) };
    let mut mma = mma::estimates(&heads);
    wgmma.sort_by(|a, b| a.0.total_cmp(&b.0));
    mma.sort_by(|a, b| a.0.total_cmp(&b.0));
    // The two models are not alike enough to rule out one kind, unless it is far behind.
    let best = wgmma.first().map_or(f64::INFINITY, |best| best.0);
    let contenders = mma.iter().take_while(|other| other.0 < 2.0 * best).count();
    mma.truncate(if wgmma.is_empty() { 8 } else { contenders.clamp(1, 5) });
    // Where its warpgroups are full, wgmma wins more often than the models say.
    if let Some(best) = wgmma.first_mut().filter(|_| heads.sizes()[2] >= 64) {
        best.0 = 0.0;
    }
    let wgmma = wgmma.into_iter().map(|(estimate, config)| (estimate, Config::Wgmma(config)));
    ranked(wgmma.chain(mma.into_iter().map(|(estimate, config)| (estimate, Config::Mma(config)))).collect())
}

pub fn emit(kernel: &Kernel, config: &Config, setting: &Setting, source: Source) -> Option<Launch> {
    let heads = Heads::of(kernel, setting)?;
    match config {
        Config::Mma(config) => Some(mma::emit(&heads, config, source)),
        Config::Wgmma(config) => wgmma::emit(&heads, config, source),
    }
}
