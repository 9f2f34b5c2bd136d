//! From the products of queries and keys to the weights of the values: the scale, masks, the band and the softmax.

use std::ops::Range;

use tk_ir::{Band, DType, Dim, PlainMask, Result, Sizes};

use crate::kernels::gemm::Rows;
use crate::kernels::rowwise::{exponentiate, scale, subtract_maximum, sum};
use crate::map::Formula;
use crate::simd::{MAX_LANES, Vector, each_vector};
use crate::stage::{Frame, Place};
use crate::strided::{Strided, Walk, evaluate};

/// The form of the op's expression on the scores, if it needs no evaluator.
pub fn plain_mask(op: &tk_ir::Attention) -> Option<PlainMask> {
    tk_ir::Attention { band: Band::default(), ..op.clone() }.plain_mask()
}

enum Scoring {
    Scaled,
    Masked {
        mask: Strided,
        rows: Walk,
        replaces: bool,
    },
    /// It finds the scores in [`Place::Shared`], which is moved onto them.
    Formula(Formula),
}

pub struct Weights {
    scale: f32,
    scoring: Scoring,
    /// Query `i` sees the keys from `i + band.start` to before `i + band.end`.
    band: Range<isize>,
    zero_nan: bool,
    queries: usize,
    keys: usize,
}

fn pitch(keys: usize) -> usize {
    keys.next_multiple_of(2 * MAX_LANES) + MAX_LANES
}

impl Weights {
    /// `shape` is that of the scores. A plain mask is FP32.
    pub fn new(op: &tk_ir::Attention, shape: [usize; 4], operands: &[Strided], sizes: &Sizes) -> Result<Self> {
        let [_, heads, queries, keys] = shape;
        let scoring = match plain_mask(op).filter(|_| keys > 0) {
            Some(form @ (PlainMask::Added | PlainMask::Replacing)) => {
                let mask = operands[0].broadcast_to(&shape);
                Scoring::Masked { rows: mask.rows(3), mask, replaces: form == PlainMask::Replacing }
            }
            None if keys > 0 => {
                let strides = [heads * queries * pitch(keys), queries * pitch(keys), pitch(keys), 1];
                let strides = strides.map(|stride| stride as isize).into();
                let scores =
                    Strided { place: Place::Shared, dtype: DType::F32, offset: 0, shape: shape.into(), strides };
                let inputs = [std::slice::from_ref(&scores), operands].concat();
                Scoring::Formula(Formula::new(&op.scores, &inputs, &scores, Some(3), sizes)?)
            }
            _ => Scoring::Scaled,
        };
        let reach = (queries + keys) as isize;
        let limit = |limit: &Option<Dim>, absent: isize| -> Result<isize> {
            Ok(limit.as_ref().map_or(Ok(absent), |limit| evaluate(limit, sizes))?.clamp(-reach, reach))
        };
        let band = limit(&op.band.low, -reach)?..limit(&op.band.high, reach)? + 1;
        Ok(Self { scale: op.scale, scoring, band, zero_nan: op.zero_nan, queries, keys })
    }

    /// The floats from one row of scores to the next. A row has a vector to spare.
    #[inline(always)]
    pub fn pitch(&self) -> usize {
        pitch(self.keys)
    }

    pub fn scratch(&self) -> usize {
        if let Scoring::Formula(formula) = &self.scoring { formula.scratch() } else { 0 }
    }

    /// The part of `keys` that a query sees.
    #[inline(always)]
    fn visible(&self, query: usize, keys: &Range<usize>) -> Range<usize> {
        let edge = |offset: isize| query.saturating_add_signed(offset).clamp(keys.start, keys.end);
        edge(self.band.start)..edge(self.band.end).max(edge(self.band.start))
    }

    /// At least one key, and all that any of these queries sees.
    #[inline(always)]
    pub fn seen_by(&self, queries: Range<usize>) -> Range<usize> {
        let all = 0..self.keys;
        let start = self.visible(queries.start, &all).start.min(self.keys - 1);
        start..self.visible(queries.end - 1, &all).end.max(start + 1)
    }

    /// Scales a run of products, and applies a plain mask.
    #[inline(always)]
    unsafe fn score<V: Vector>(&self, scores: *mut f32, row: usize, keys: &Range<usize>, frame: &Frame) {
        let Scoring::Masked { ref mask, ref rows, replaces } = self.scoring else {
            return scale::<V>(scores, keys.len(), self.scale);
        };
        let stride = mask.strides[3];
        let entries = mask.floats(frame).wrapping_offset(rows.offset(row) + keys.start as isize * stride);
        match stride {
            1 if replaces => each_vector!(V, keys.len(), |at, count| {
                let entry = V::load_up_to(entries.add(at), count);
                let score = V::load(scores.add(at)) * V::splat(self.scale);
                V::select(entry.equal(V::splat(0.0)), score, entry).store(scores.add(at));
            }),
            1 => each_vector!(V, keys.len(), |at, count| {
                let entry = V::load_up_to(entries.add(at), count);
                V::load(scores.add(at)).mul_add(V::splat(self.scale), entry).store(scores.add(at));
            }),
            _ => {
                for at in 0..keys.len() {
                    let entry = *entries.offset(at as isize * stride);
                    let score = *scores.add(at) * self.scale;
                    *scores.add(at) = if replaces && entry != 0.0 { entry } else { score + entry };
                }
            }
        }
    }

    /// Turns the products of some rows with some keys into weights, and gives the factors that make each row's sum one.
    /// `rows` count through the queries of all heads of the batch.
    ///
    /// # Safety
    /// `products` has those rows, [`Weights::pitch`] apart, and the frame is as [`Formula::apply`] needs it.
    pub unsafe fn exponentiate<V: Vector>(
        &self,
        products: Rows,
        rows: Range<usize>,
        keys: Range<usize>,
        factors: &mut [f32],
        frame: &Frame,
    ) {
        V::outlined(
            #[inline(always)]
            || {
                let scores = products.from(0, keys.start);
                for (own, row) in rows.clone().enumerate() {
                    self.score::<V>(scores.at(own, 0), row, &keys, frame);
                }
                if let Scoring::Formula(formula) = &self.scoring {
                    let shared = products.start.wrapping_sub(rows.start * self.pitch()) as usize;
                    formula.apply::<V>(rows.clone(), keys.clone(), &Frame { shared, ..*frame });
                }
                for (own, row) in rows.clone().enumerate() {
                    let visible = self.visible(row % self.queries, &keys);
                    for hidden in [keys.start..visible.start, visible.end..keys.end] {
                        std::slice::from_raw_parts_mut(products.at(own, hidden.start), hidden.len())
                            .fill(f32::NEG_INFINITY);
                    }
                    subtract_maximum::<V>(scores.at(own, 0), scores.at(own, 0), keys.len());
                }
                for own in 0..rows.len() {
                    exponentiate::<V>(scores.at(own, 0), keys.len().next_multiple_of(V::LANES));
                }
                for (own, factor) in factors[..rows.len()].iter_mut().enumerate() {
                    let total = sum::<V>(scores.at(own, 0), keys.len());
                    *factor = 1.0 / total;
                    if self.zero_nan && total.is_nan() {
                        scores.at(own, 0).write_bytes(0, keys.len());
                        *factor = 1.0;
                    }
                }
            },
        );
    }
}
