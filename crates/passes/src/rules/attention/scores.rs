//! Turns the maps between attention's first product and its softmax into a scale, a band and one expression.

use tk_ir::{Band, Binary, DType, Dim, Expr, ExprId, Literal, Node, Op, Origin, PlainMask, Result, Scalar, ValueId};

use super::bands::BandFinder;
use crate::Rewriter;
use crate::rules::{Operand, binary_forms, plain_operands};

/// Adding this to a score gives the same as putting it in the score's place.
const ABSORBS_SCORES: f64 = -1e30;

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

/// The band of the links' masks, and the links that still act inside it. `[queries, keys]` are the scores' sizes.
pub fn take_band<'a>(
    rewriter: &Rewriter,
    links: &[Link<'a>],
    [queries, keys]: [&Dim; 2],
    finder: &BandFinder,
) -> (Band, Vec<Link<'a>>) {
    let mut band = Band::default();
    let mut kept = Vec::new();
    let masks = links.iter().filter(|link| link.map.inputs.len() > 1).count();
    for (at, link) in links.iter().enumerate() {
        // A finite mask ties with the others in a row that they hide whole, and then every key counts.
        let is_exact = |hiding: &Hiding| {
            hiding.with == f64::NEG_INFINITY
                || (masks == 1 && !hiding.acts_inside && hiding.band.reaches_every_query(queries, keys))
        };
        let lasts = links[at + 1..].iter().all(Link::keeps_keys_hidden);
        match hiding(rewriter, link, finder).filter(|hiding| lasts && is_exact(hiding)) {
            Some(hiding) => {
                band = band.intersection(&hiding.band);
                kept.extend(hiding.acts_inside.then_some(*link));
            }
            None => kept.push(*link),
        }
    }
    (band, kept)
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

fn size_step(size: &Dim) -> Scalar {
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

impl Scores {
    /// All the links as one expression over `shape`, which is `[b, h, s, t]`.
    pub fn compose(rewriter: &mut Rewriter, links: &[Link], shape: &[Dim]) -> Self {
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
            for &input in &link.map.inputs {
                if input != link.scores {
                    operands.push(rewriter.get(input));
                }
                numbers.push(operands.len());
            }
            let graph = rewriter.old;
            score = expr.inline(steps, |expr, step| match step {
                Scalar::Input(input) if link.map.inputs[input] == link.scores => score,
                Scalar::Input(input) if lines_up => expr.push(Scalar::Input(numbers[input])),
                // A load clamps its coordinates, which broadcasts an axis of size 1.
                Scalar::Input(input) => {
                    let rank = graph.ty(link.map.inputs[input]).rank();
                    expr.push(Scalar::Load(numbers[input], at[at.len() - rank..].to_vec()))
                }
                Scalar::Load(input, coordinates) => expr.push(Scalar::Load(numbers[input], coordinates)),
                Scalar::Index(axis) => at[axis],
                step => expr.push(step),
            });
        }
        Self { expr: expr.rooted_at(score), operands }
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
