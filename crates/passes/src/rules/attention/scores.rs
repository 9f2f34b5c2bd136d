//! Turns the maps between attention's first product and its softmax into a scale, a band and one expression.

use tk_ir::{
    Band, Binary, DType, Dim, Expr, ExprId, Literal, Node, Op, Origin, PlainMask, Result, Scalar, Type, ValueId,
};

use super::bands::BandFinder;
use super::masks::{InsideBand, adds_only};
use crate::rules::{Operand, binary_forms, is_loaded, plain_operands};
use crate::{BufferId, Rewriter, View};

/// Adding this to a score gives the same as putting it in the score's place.
const ABSORBS_SCORES: f64 = -1e30;
/// With fewer queries, mending the rows that a finite mask hides whole costs more than a band saves.
const FEWEST_MENDED_QUERIES: i64 = 512;

/// A map on the way from the product to the softmax, and which of its inputs holds the scores.
#[derive(Clone, Copy)]
pub struct Link<'a> {
    pub map: &'a Node,
    pub scores: ValueId,
}

/// A link that does nothing but mask.
pub enum Masking {
    Added(ValueId),
    /// `fill` stands where the condition equals `masked_when`.
    Filled {
        condition: ValueId,
        masked_when: bool,
        fill: Literal,
    },
}

impl Link<'_> {
    /// The positive literal by which it multiplies the scores, if that is all it does.
    pub fn factor(&self) -> Option<f64> {
        match *binary_forms(self.map).first()? {
            (Binary::Mul, _, Operand::Literal(by)) => Some(by.to_f64()),
            (Binary::Div, _, Operand::Literal(by)) => Some(by.to_f64().recip()),
            _ => None,
        }
        .filter(|factor| *factor > 0.0 && factor.is_finite())
    }

    fn masking(&self) -> Option<Masking> {
        let scores = Operand::Value(self.scores);
        let (root, operands) = plain_operands(self.map)?;
        match (root, &operands[..]) {
            (Scalar::Binary(Binary::Add, ..), &[a, Operand::Value(b)] | &[Operand::Value(b), a])
                if a == scores && b != self.scores =>
            {
                Some(Masking::Added(b))
            }
            (Scalar::Select(..), &[Operand::Value(condition), Operand::Literal(fill), kept]) if kept == scores => {
                Some(Masking::Filled { condition, masked_when: true, fill })
            }
            (Scalar::Select(..), &[Operand::Value(condition), kept, Operand::Literal(fill)]) if kept == scores => {
                Some(Masking::Filled { condition, masked_when: false, fill })
            }
            _ => None,
        }
    }

    pub fn is_cast(&self) -> bool {
        matches!(plain_operands(self.map), Some((Scalar::Cast(to, _), _)) if to.is_float())
    }

    /// Whether a score of minus infinity still gets no weight after it.
    fn keeps_keys_hidden(&self) -> bool {
        match self.masking() {
            Some(Masking::Added(_)) => true,
            Some(Masking::Filled { fill, .. }) => fill.to_f64() == f64::NEG_INFINITY,
            None => self.is_cast() || self.factor().is_some(),
        }
    }
}

/// What a link's mask does outside its band, and whether it does anything inside.
struct Hiding {
    band: Band,
    with: f64,
    acts_inside: bool,
}

fn hiding(rewriter: &Rewriter, link: &Link, finder: &BandFinder) -> Option<Hiding> {
    let dtype = rewriter.old.ty(link.scores).dtype;
    let least = if dtype == DType::F16 { -65504.0 } else { ABSORBS_SCORES };
    let hiding = match link.masking()? {
        Masking::Added(mask) => {
            let banded = finder.find(rewriter.old, mask)?.readings().find(|banded| banded.outside <= least)?;
            Hiding { band: banded.band, with: banded.outside, acts_inside: banded.inside != Some(0.0) }
        }
        Masking::Filled { condition, masked_when, fill } => {
            let masked = f64::from(masked_when);
            let banded = finder.find(rewriter.old, condition)?.readings().find(|banded| banded.outside == masked)?;
            Hiding { band: banded.band, with: fill.to_f64(), acts_inside: banded.inside != Some(1.0 - masked) }
        }
    };
    (hiding.with <= least).then_some(hiding)
}

pub struct WithoutBand<'a> {
    pub band: Band,
    /// Those that still act inside the band.
    pub links: Vec<Link<'a>>,
    /// A finite mask that may hide a row whole. The band gives such a row another result.
    pub hides_rows: Option<Masking>,
}

/// Whether the rows that the link hides whole can be found, and are worth it. `shape` is `[b, h, s, t]`.
fn can_mend(rewriter: &Rewriter, link: &Link, fill: f64, shape: &[Dim], finder: &BandFinder) -> bool {
    let queries = &shape[2];
    // With a cache, a run may have one query, and the mean of the values would cost as much as its attention.
    let are_many =
        queries.bounds().1 >= FEWEST_MENDED_QUERIES && (queries.as_const().is_some() || *queries == shape[3]);
    let ties = match link.masking() {
        Some(Masking::Added(mask)) => adds_only(rewriter, mask, fill, finder),
        _ => true,
    };
    are_many && ties && fill <= ABSORBS_SCORES && rewriter.old.ty(link.map.outputs[0]).shape == shape
}

/// Takes the band out of the links' masks. `shape` is `[b, h, s, t]`.
pub fn take_band<'a>(rewriter: &Rewriter, links: &[Link<'a>], shape: &[Dim], finder: &BandFinder) -> WithoutBand<'a> {
    let [queries, keys] = [&shape[2], &shape[3]];
    let mut band = Band::default();
    let mut kept = Vec::new();
    let mut hides_rows = None;
    let masks = links.iter().filter(|link| link.map.inputs.len() > 1).count();
    for (at, link) in links.iter().enumerate() {
        // A finite mask ties with the others in a row that they hide whole, and then every key counts.
        let is_exact = |hiding: &Hiding| {
            hiding.with == f64::NEG_INFINITY
                || (masks == 1 && !hiding.acts_inside && hiding.band.reaches_every_query(queries, keys))
        };
        let lasts = links[at + 1..].iter().all(Link::keeps_keys_hidden);
        let is_last = masks == 1 && at + 1 == links.len();
        let is_mendable = |hiding: &Hiding| is_last && can_mend(rewriter, link, hiding.with, shape, finder);
        match hiding(rewriter, link, finder).filter(|hiding| lasts && (is_exact(hiding) || is_mendable(hiding))) {
            Some(hiding) => {
                hides_rows = link.masking().filter(|_| !is_exact(&hiding));
                band = band.intersection(&hiding.band);
                kept.extend(hiding.acts_inside.then_some(*link));
            }
            None => kept.push(*link),
        }
    }
    WithoutBand { band, links: kept, hides_rows }
}

/// An expression on the scores, and the new values that it reads after them.
pub struct Scores {
    pub expr: Expr,
    pub operands: Vec<ValueId>,
}

pub fn with_rank_4(rewriter: &mut Rewriter, name: &Origin, value: ValueId) -> Result<ValueId> {
    let shape = &rewriter.new.ty(value).shape;
    let shape = [&vec![Dim::ONE; 4 - shape.len()], &shape[..]].concat();
    rewriter.reshape(name, value, shape)
}

pub fn size_step(size: &Dim) -> Scalar {
    size.as_const().map_or(Scalar::Size(size.clone()), |size| Scalar::Const(Literal::integer(DType::I64, size)))
}

/// The position along each axis of `own`, which holds scores of shape `[b, h, s, t]` with its leading axes cut otherwise.
fn coordinates(expr: &mut Expr, own: &[Dim], shape: &[Dim]) -> Vec<ExprId> {
    let [batch, head, query, key] = [0, 1, 2, 3].map(|axis| expr.push(Scalar::Index(axis)));
    let heads = expr.push(size_step(&shape[1]));
    let first_head = expr.push(Scalar::Binary(Binary::Mul, batch, heads));
    let mut rest = expr.push(Scalar::Binary(Binary::Add, first_head, head));
    let mut found = vec![key, query];
    for size in own[..own.len() - 2].iter().rev() {
        let size = expr.push(size_step(size));
        found.push(expr.push(Scalar::Binary(Binary::Rem, rest, size)));
        rest = expr.push(Scalar::Binary(Binary::Div, rest, size));
    }
    found.reverse();
    found
}

/// The shape in which an operand that is broadcast to `own` broadcasts to `shape`, which is a reshape of that.
pub fn lined_up_shape(operand: &Type, own: &[Dim], shape: &[Dim]) -> Option<Vec<Dim>> {
    (Dim::product(own) == Dim::product(shape)).then_some(())?;
    let row_major: Vec<usize> = (0..operand.rank()).collect();
    let stretched = View::dense(BufferId(0), operand, &row_major, 1).0.broadcast_to(own);
    let seen = stretched.apply(&Op::Reshape { shape: shape.to_vec() })?;
    let sizes =
        shape.iter().zip(&seen.strides).map(|(size, stride)| if stride.is(0) { Dim::ONE } else { size.clone() });
    Some(sizes.collect::<Vec<_>>()).filter(|sizes| Dim::product(sizes) == operand.elements())
}

impl Scores {
    /// All the links as one expression over `shape`, which is `[b, h, s, t]`.
    pub fn compose(rewriter: &mut Rewriter, links: &[Link], shape: &[Dim], inside: &InsideBand) -> Result<Self> {
        let mut expr = Expr::identity();
        let mut operands = Vec::new();
        let mut score = expr.root();
        for link in links {
            let Op::Map { shape: own, expr: steps } = &link.map.op else { unreachable!("links are maps") };
            let lines_up =
                own.len() <= 4 && shape.ends_with(own) && shape[..4 - own.len()].iter().all(|size| size.is(1));
            let at = match lines_up {
                true => (4 - own.len()..4).map(|axis| expr.push(Scalar::Index(axis))).collect(),
                false => coordinates(&mut expr, own, shape),
            };
            let mut numbers = Vec::new();
            let mut reads = Vec::new();
            for &input in &link.map.inputs {
                let number = operands.len() + 1;
                let mut read = Scalar::Input(number);
                if is_loaded(steps, &link.map.inputs, input) {
                    operands.push(rewriter.get(input));
                } else if input != link.scores {
                    operands.push(inside.simplify(rewriter, input)?);
                }
                if let Some(operand) = operands.last_mut().filter(|_| input != link.scores && !lines_up) {
                    let ty = rewriter.new.ty(*operand);
                    match lined_up_shape(ty, own, shape).filter(|_| !is_loaded(steps, &link.map.inputs, input)) {
                        Some(lined_up) => *operand = rewriter.reshape(&link.map.name, *operand, lined_up)?,
                        // A load clamps its coordinates, which broadcasts an axis of size 1.
                        None => read = Scalar::Load(number, at[at.len().saturating_sub(ty.rank())..].to_vec()),
                    }
                }
                numbers.push(number);
                reads.push(read);
            }
            score = expr.inline(steps, |expr, step| match step {
                Scalar::Input(input) if link.map.inputs[input] == link.scores => score,
                Scalar::Input(input) => expr.push(reads[input].clone()),
                Scalar::Load(input, coordinates) => expr.push(Scalar::Load(numbers[input], coordinates)),
                Scalar::Index(axis) => at[axis],
                step => expr.push(step),
            });
        }
        Ok(Self { expr: expr.rooted_at(score), operands })
    }

    /// The links as a [`PlainMask`] of `dtype`, for a target that has nothing else.
    pub fn plain(rewriter: &mut Rewriter, name: &Origin, mask: Option<Masking>, dtype: DType) -> Result<Self> {
        let (form, mask) = match mask {
            None => return Ok(Self { expr: Expr::identity(), operands: Vec::new() }),
            Some(Masking::Added(mask)) => (PlainMask::Added, rewriter.get(mask)),
            Some(Masking::Filled { condition, masked_when, fill }) => {
                let mut expr = Expr::identity();
                let test = expr.root();
                let [fill, zero] = [fill, Literal::float(dtype, 0.0)].map(|literal| expr.push(Scalar::Const(literal)));
                expr.push(if masked_when {
                    Scalar::Select(test, fill, zero)
                } else {
                    Scalar::Select(test, zero, fill)
                });
                let shape = rewriter.old.ty(condition).shape.clone();
                let condition = rewriter.get(condition);
                (PlainMask::Replacing, rewriter.add(name, Op::Map { shape, expr }, &[condition])?)
            }
        };
        Ok(Self { expr: form.expression(dtype), operands: vec![with_rank_4(rewriter, name, mask)?] })
    }
}

/// The links' one mask, or none, if [`Scores::plain`] can stand for them. The scores have the shape `own`.
pub fn plain_masking(rewriter: &Rewriter, links: &[Link], own: &[Dim]) -> Option<Option<Masking>> {
    match links {
        [] => Some(None),
        [link] if rewriter.old.ty(link.scores).shape == own => link
            .masking()
            .filter(|mask| !matches!(mask, Masking::Filled { fill, .. } if fill.to_f64() > ABSORBS_SCORES))
            .map(Some),
        _ => None,
    }
}
