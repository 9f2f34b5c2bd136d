//! What attention keeps of its structure, so that a kernel can skip keys and never writes a mask or a score.

use crate::{Binary, DType, Dim, Expr, Literal, Scalar};

/// `softmax(scores(scale q kᵀ)) v`, over the keys that `band` leaves.
///
/// Inputs: q `[b, h, s, d]`, k `[b, g, t, d]`, v `[b, g, t, e]`, and then the operands of `scores`. Each of the `g` heads
/// of keys and values serves `h / g` neighbouring heads of queries. Only the passes form it, so it is never stored.
#[derive(Debug, Clone, PartialEq)]
pub struct Attention {
    pub scale: f32,
    /// Masks, biases and caps, as a `Map` of shape `[b, h, s, t]`. `Input(0)` is the scaled product, and `Input(k)` is
    /// the op's input `k + 2`.
    pub scores: Expr,
    pub band: Band,
    /// Whether weights that are NaN (a row masked whole) count as zero.
    pub zero_nan: bool,
}

/// Query `i` sees key `j` if `low <= j - i <= high`. A causal mask has only `high`, and a sliding window both.
#[derive(Debug, Clone, Default, PartialEq, Eq)]
pub struct Band {
    pub low: Option<Dim>,
    pub high: Option<Dim>,
}

impl Band {
    pub fn is_unlimited(&self) -> bool {
        self.low.is_none() && self.high.is_none()
    }

    pub fn intersection(&self, other: &Self) -> Self {
        let both = |a: &Option<Dim>, b: &Option<Dim>| a.iter().chain(b).cloned().collect::<Vec<_>>().into_iter();
        Self {
            low: both(&self.low, &other.low).reduce(|a, b| a.maximum(b)),
            high: both(&self.high, &other.high).reduce(|a, b| a.minimum(b)),
        }
    }

    /// The pairs that this band leaves out, if they are a band too.
    pub fn complement(&self) -> Option<Self> {
        match (&self.low, &self.high) {
            (Some(low), None) => Some(Self { low: None, high: Some(low - 1) }),
            (None, Some(high)) => Some(Self { low: Some(high + 1), high: None }),
            _ => None,
        }
    }

    /// Whether each of the queries provably sees one of the keys.
    pub fn reaches_every_query(&self, queries: &Dim, keys: &Dim) -> bool {
        let is_ordered = self.low.as_ref().zip(self.high.as_ref()).is_none_or(|(low, high)| low.proves_le(high));
        is_ordered
            && self.high.as_ref().is_none_or(|high| Dim::ZERO.proves_le(high))
            && self.low.as_ref().is_none_or(|low| low.proves_le(&(keys - queries)))
    }

    pub(crate) fn map_dims(&self, f: &dyn Fn(&Dim) -> Dim) -> Self {
        Self { low: self.low.as_ref().map(f), high: self.high.as_ref().map(f) }
    }
}

/// The forms of [`Attention::scores`] that a kernel can apply without evaluating expressions. The mask is input 3.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum PlainMask {
    Absent,
    Added,
    /// An entry that is not zero takes the score's place, so that it hides a key even if that holds NaN.
    Replacing,
}

impl PlainMask {
    pub fn expression(self, dtype: DType) -> Expr {
        let mut expr = Expr::identity();
        let score = expr.root();
        if self == Self::Absent {
            return expr;
        }
        let mask = expr.push(Scalar::Input(1));
        if self == Self::Added {
            expr.push(Scalar::Binary(Binary::Add, score, mask));
            return expr;
        }
        let zero = expr.push(Scalar::Const(Literal::float(dtype, 0.0)));
        let is_kept = expr.push(Scalar::Binary(Binary::Equal, mask, zero));
        expr.push(Scalar::Select(is_kept, score, mask));
        expr
    }
}

impl Attention {
    /// The mask's form, if the op has no band and nothing else is done to its scores.
    pub fn plain_mask(&self) -> Option<PlainMask> {
        let forms = [PlainMask::Absent, PlainMask::Added, PlainMask::Replacing];
        let is_it = |form: &PlainMask| {
            [DType::F32, DType::F16, DType::BF16].iter().any(|&dtype| form.expression(dtype) == self.scores)
        };
        forms.into_iter().find(is_it).filter(|_| self.band.is_unlimited())
    }
}
