//! Finds out whether a mask is causal or a sliding window, however it is stored or computed.
//!
//! The mask is evaluated for an unknown query `i` and key `j`, back through the maps and views that make it, to
//! positions, literals and constants.

use std::cell::RefCell;
use std::collections::HashMap;

use tk_ir::{Band, Binary, DType, Dim, Expr, Graph, Op, Scalar, Tensor, Unary, ValueId};

/// The values that one question may visit. Masks take a dozen.
const MOST_VISITS: usize = 64;

/// `queries * i + keys * j + offset`.
#[derive(Clone, PartialEq)]
struct Linear {
    queries: i64,
    keys: i64,
    offset: Dim,
}

impl Linear {
    fn constant(offset: impl Into<Dim>) -> Self {
        Self { queries: 0, keys: 0, offset: offset.into() }
    }

    /// `self + times * other`.
    fn plus(&self, other: &Self, times: i64) -> Option<Self> {
        Some(Self {
            queries: self.queries.checked_add(other.queries.checked_mul(times)?)?,
            keys: self.keys.checked_add(other.keys.checked_mul(times)?)?,
            offset: &self.offset + &other.offset * times,
        })
    }

    /// Where it is not negative.
    fn band(&self) -> Option<Band> {
        match (self.queries, self.keys) {
            (1, -1) => Some(Band { low: None, high: Some(self.offset.clone()) }),
            (-1, 1) => Some(Band { low: Some(-self.offset.clone()), high: None }),
            _ => None,
        }
    }
}

/// A value that is `outside` wherever the query does not see the key.
#[derive(Clone)]
pub struct Banded {
    pub band: Band,
    /// `None` if it varies inside the band, as when padding is masked too.
    pub inside: Option<f64>,
    pub outside: f64,
}

impl Banded {
    /// The same value, described by its band and by the complement of that.
    pub fn readings(&self) -> impl Iterator<Item = Self> {
        let flipped = self.band.complement().zip(self.inside);
        let flipped = flipped.map(|(band, inside)| Self { band, inside: Some(self.outside), outside: inside });
        [self.clone()].into_iter().chain(flipped)
    }
}

#[derive(Clone)]
enum Known {
    Nothing,
    Number(f64),
    Linear(Linear),
    /// The absolute value of it.
    Distance(Linear),
    Banded(Banded),
}

impl Known {
    fn linear(&self) -> Option<Linear> {
        match self {
            Self::Linear(linear) => Some(linear.clone()),
            Self::Number(number) if number.fract() == 0.0 && number.abs() < 1e15 => {
                Some(Linear::constant(*number as i64))
            }
            _ => None,
        }
    }

    fn number(&self) -> Option<f64> {
        if let Self::Number(number) = self { Some(*number) } else { None }
    }
}

/// Applies a step to operands that are numbers, or unknown.
type Function<'a> = &'a dyn Fn(&[Option<f64>]) -> Option<f64>;

/// The function of operands of which some are banded. The result's band is the intersection of theirs, if the function
/// has one value wherever any of them is outside its own.
fn apply(operands: &[Known], function: Function) -> Known {
    let numbers: Vec<Option<f64>> = operands.iter().map(Known::number).collect();
    let banded = operands.iter().enumerate().filter_map(|(at, known)| match known {
        Known::Banded(banded) => Some((at, banded)),
        _ => None,
    });
    let with = |values: &[(usize, Option<f64>)]| {
        let mut numbers = numbers.clone();
        values.iter().for_each(|&(at, value)| numbers[at] = value);
        function(&numbers)
    };
    let found = match banded.collect::<Vec<_>>()[..] {
        [] => return function(&numbers).map_or(Known::Nothing, Known::Number),
        [(at, only)] => only.readings().find_map(|own| {
            Some(Banded {
                outside: with(&[(at, Some(own.outside))])?,
                inside: with(&[(at, own.inside)]),
                band: own.band,
            })
        }),
        [(first_at, first), (second_at, second)] => first.readings().find_map(|a| {
            second.readings().find_map(|b| {
                let of = |first: Option<f64>, second: Option<f64>| with(&[(first_at, first), (second_at, second)]);
                let outside = of(Some(a.outside), Some(b.outside))?;
                let is_one_value =
                    of(a.inside, Some(b.outside))? == outside && of(Some(a.outside), b.inside)? == outside;
                is_one_value.then(|| Banded {
                    band: a.band.intersection(&b.band),
                    inside: of(a.inside, b.inside),
                    outside,
                })
            })
        }),
        _ => None,
    };
    found.map_or(Known::Nothing, Known::Banded)
}

/// `a op b`. Some operands decide the result alone.
fn binary(op: Binary, dtype: DType, a: Option<f64>, b: Option<f64>) -> Option<f64> {
    let absorbing = match op {
        Binary::And if dtype == DType::Bool => 0.0,
        Binary::Or if dtype == DType::Bool => 1.0,
        Binary::Mul if !dtype.is_float() => 0.0,
        Binary::Add | Binary::Min => f64::NEG_INFINITY,
        _ => f64::NAN,
    };
    if [a, b].contains(&Some(absorbing)) {
        return Some(absorbing);
    }
    let [a, b] = [a?, b?];
    Some(match op {
        Binary::Add => a + b,
        Binary::Sub => a - b,
        Binary::Mul => a * b,
        Binary::Min => a.min(b),
        Binary::Max => a.max(b),
        Binary::And if dtype == DType::Bool => a.min(b),
        Binary::Or if dtype == DType::Bool => a.max(b),
        Binary::Equal => f64::from(a == b),
        Binary::Less => f64::from(a < b),
        Binary::LessEqual => f64::from(a <= b),
        _ => return None,
    })
}

fn linear_binary(op: Binary, a: &Linear, b: &Linear) -> Option<Known> {
    let scaled = |value: &Linear, by: &Linear| {
        let by = by.offset.as_const().filter(|_| by.queries == 0 && by.keys == 0)?;
        Linear::constant(0).plus(value, by)
    };
    let holds_where =
        |margin: Linear| Some(Known::Banded(Banded { band: margin.band()?, inside: Some(1.0), outside: 0.0 }));
    match op {
        Binary::Add => a.plus(b, 1).map(Known::Linear),
        Binary::Sub => a.plus(b, -1).map(Known::Linear),
        Binary::Mul => scaled(a, b).or_else(|| scaled(b, a)).map(Known::Linear),
        Binary::LessEqual => holds_where(b.plus(a, -1)?),
        Binary::Less => holds_where(b.plus(a, -1)?.plus(&Linear::constant(1), -1)?),
        _ => None,
    }
}

/// Where `|from| op limit` holds, or with `is_second` where `limit op |from|` does.
fn compare_distance(op: Binary, from: &Linear, limit: &Known, is_second: bool) -> Option<Known> {
    let is_strict = match op {
        Binary::Less => !is_second,
        Binary::LessEqual => is_second,
        _ => return None,
    };
    let reach = limit.linear()?.plus(&Linear::constant(i64::from(is_strict)), -1)?;
    let band = reach.plus(from, -1)?.band()?.intersection(&reach.plus(from, 1)?.band()?);
    Some(Known::Banded(Banded { band, inside: Some(f64::from(!is_second)), outside: f64::from(is_second) }))
}

/// What a constant holds, by its own positions.
#[derive(Clone)]
enum Contents {
    Other,
    Uniform(f64),
    /// `first + step * position`, along its one axis.
    Progression {
        first: i64,
        step: i64,
    },
    /// A matrix, with rows as queries and columns as keys, perhaps repeated for a batch or for heads.
    Banded(Banded),
}

fn banded_matrix(values: &[f64], columns: usize) -> Option<Banded> {
    let rows = values.len() / columns;
    let is_toeplitz =
        values.chunks(columns).zip(values.chunks(columns).skip(1)).all(|(above, row)| above[..columns - 1] == row[1..]);
    is_toeplitz.then_some(())?;
    // From the bottom left corner to the top right.
    let diagonals: Vec<f64> =
        (1..rows).rev().map(|row| values[row * columns]).chain(values[..columns].iter().copied()).collect();
    let runs: Vec<&[f64]> = diagonals.chunk_by(|a, b| a == b).collect();
    let first_end = runs[0].len() as i64 - rows as i64;
    let band = match runs[..] {
        [_, _] => Band { low: Some((first_end + 1).into()), high: None },
        [before, inside, after] if before[0] == after[0] => {
            Band { low: Some((first_end + 1).into()), high: Some((first_end + inside.len() as i64).into()) }
        }
        _ => return None,
    };
    Some(Banded { band, inside: Some(runs[1][0]), outside: runs[0][0] })
}

fn contents(tensor: &Tensor) -> Contents {
    let values = tensor.to_f64();
    let moving: Vec<usize> = tensor.shape().iter().copied().filter(|&size| size != 1).collect();
    let Some(&first) = values.first() else { return Contents::Other };
    if values.iter().all(|&value| value == first) {
        return Contents::Uniform(first);
    }
    match moving[..] {
        [_] => {
            let step = values[1] - first;
            let is_regular = values.iter().zip(0..).all(|(&value, at)| value == first + step * f64::from(at));
            let is_whole = first.fract() == 0.0 && step.fract() == 0.0;
            if is_regular && is_whole {
                Contents::Progression { first: first as i64, step: step as i64 }
            } else {
                Contents::Other
            }
        }
        [.., rows, columns] => {
            let matrix = &values[..rows * columns];
            let is_repeated = values.chunks(matrix.len()).all(|other| other == matrix);
            banded_matrix(matrix, columns).filter(|_| is_repeated).map_or(Contents::Other, Contents::Banded)
        }
        _ => Contents::Other,
    }
}

/// Every layer of a model asks about the same mask, so each constant is read once.
#[derive(Default)]
pub struct BandFinder {
    constants: RefCell<HashMap<ValueId, Contents>>,
}

struct Question<'a> {
    finder: &'a BandFinder,
    graph: &'a Graph,
    visits: usize,
}

impl BandFinder {
    /// The mask's band. Its last two axes are those of the queries and the keys.
    pub fn find(&self, graph: &Graph, mask: ValueId) -> Option<Banded> {
        let mut at = vec![None; graph.ty(mask).rank().checked_sub(2)?];
        at.push(Some(Linear { queries: 1, keys: 0, offset: Dim::ZERO }));
        at.push(Some(Linear { queries: 0, keys: 1, offset: Dim::ZERO }));
        match (Question { finder: self, graph, visits: 0 }).element(mask, &at) {
            Known::Banded(banded) => Some(banded),
            _ => None,
        }
    }
}

impl Question<'_> {
    /// The element at these coordinates, which align at the right and broadcast. `None` is any position.
    fn element(&mut self, value: ValueId, at: &[Option<Linear>]) -> Known {
        self.visits += 1;
        let shape = &self.graph.ty(value).shape;
        let own = |(size, at): (&Dim, &Option<Linear>)| if size.is(1) { Some(Linear::constant(0)) } else { at.clone() };
        let at: Vec<Option<Linear>> = shape.iter().zip(&at[at.len() - shape.len()..]).map(own).collect();
        let moving = || shape.iter().zip(&at).filter(|(size, _)| !size.is(1));
        if let Some(tensor) = self.graph.constant(value) {
            let moving: Vec<Option<Linear>> = moving().map(|(_, at)| at.clone()).collect();
            return self.in_constant(value, tensor, &moving).unwrap_or(Known::Nothing);
        }
        let Some(node) = self.graph.producer(value).filter(|_| self.visits <= MOST_VISITS) else {
            return Known::Nothing;
        };
        let source_shape = node.inputs.first().map_or(&[][..], |&input| &self.graph.ty(input).shape);
        let source_at: Vec<Option<Linear>> = match &node.op {
            Op::Map { expr, .. } => return self.expression(expr, &node.inputs, &at),
            Op::Expand { .. } => {
                let is_sure = |axis: usize| source_shape[axis] == shape[axis];
                (0..at.len()).map(|axis| at[axis].clone().filter(|_| is_sure(axis))).collect()
            }
            Op::Transpose { perm } => {
                (0..perm.len()).map(|axis| at[perm.iter().position(|&moved| moved == axis)?].clone()).collect()
            }
            Op::Slice { starts, steps, .. } => (0..at.len())
                .map(|axis| Linear::constant(&starts[axis]).plus(at[axis].as_ref()?, steps[axis]))
                .collect(),
            Op::Reshape { .. } if source_shape.iter().filter(|size| !size.is(1)).eq(moving().map(|(size, _)| size)) => {
                let mut moving = moving();
                source_shape.iter().map(|size| if size.is(1) { None } else { moving.next()?.1.clone() }).collect()
            }
            _ => return Known::Nothing,
        };
        self.element(node.inputs[0], &source_at)
    }

    fn in_constant(&self, value: ValueId, tensor: &Tensor, moving: &[Option<Linear>]) -> Option<Known> {
        let contents = self.finder.constants.borrow_mut().entry(value).or_insert_with(|| contents(tensor)).clone();
        match (contents, moving) {
            (Contents::Uniform(number), _) => Some(Known::Number(number)),
            (Contents::Progression { first, step }, [Some(at)]) => {
                Linear::constant(first).plus(at, step).map(Known::Linear)
            }
            (Contents::Banded(own), [.., Some(row), Some(column)]) => {
                let diagonal = column.plus(row, -1).filter(|diagonal| diagonal.queries == -1 && diagonal.keys == 1)?;
                let shifted = |limit: Option<Dim>| limit.map(|limit| limit - &diagonal.offset);
                Some(Known::Banded(Banded {
                    band: Band { low: shifted(own.band.low), high: shifted(own.band.high) },
                    ..own
                }))
            }
            _ => None,
        }
    }

    fn expression(&mut self, expr: &Expr, inputs: &[ValueId], at: &[Option<Linear>]) -> Known {
        let dtypes = expr.dtypes(&inputs.iter().map(|&input| self.graph.ty(input).dtype).collect::<Vec<_>>());
        let mut known: Vec<Known> = Vec::new();
        for step in &expr.steps {
            let operands: Vec<Known> = step.operands().iter().map(|id| known[id.index()].clone()).collect();
            let dtype = step.operands().first().map_or(DType::Bool, |id| dtypes[id.index()]);
            // Narrower types may round or wrap a position.
            let counts_exactly = |dtype: DType| matches!(dtype, DType::I32 | DType::I64 | DType::F32 | DType::F64);
            known.push(match (step, &operands[..]) {
                (Scalar::Input(input), _) => self.element(inputs[*input], at),
                (Scalar::Index(axis), _) => at[*axis].clone().map_or(Known::Nothing, Known::Linear),
                (Scalar::Size(size), _) => Known::Linear(Linear::constant(size)),
                (Scalar::Const(literal), _) => Known::Number(literal.to_f64()),
                (Scalar::Cast(..), _) if dtype.is_coded() => Known::Nothing,
                (Scalar::Cast(to, _), [Known::Linear(_)]) if counts_exactly(*to) => operands[0].clone(),
                (Scalar::Cast(to, _), _) => apply(&operands, &|x| cast(x[0]?, *to)),
                (Scalar::Unary(Unary::Not, _), _) if dtype == DType::Bool => apply(&operands, &|x| Some(1.0 - x[0]?)),
                (Scalar::Unary(Unary::Neg, _), _) => apply(&operands, &|x| Some(-x[0]?)),
                (Scalar::Unary(Unary::Abs, _), [Known::Linear(from)]) => Known::Distance(from.clone()),
                (Scalar::Binary(op, ..), [Known::Distance(from), limit] | [limit, Known::Distance(from)]) => {
                    let is_second = matches!(operands[1], Known::Distance(_));
                    compare_distance(*op, from, limit, is_second).unwrap_or(Known::Nothing)
                }
                (Scalar::Binary(op, ..), [a, b]) if matches!(a, Known::Linear(_)) || matches!(b, Known::Linear(_)) => {
                    let both = a.linear().zip(b.linear()).filter(|_| counts_exactly(dtype));
                    both.and_then(|(a, b)| linear_binary(*op, &a, &b)).unwrap_or(Known::Nothing)
                }
                (Scalar::Binary(op, ..), _) => apply(&operands, &|x| binary(*op, dtype, x[0], x[1])),
                (Scalar::Select(..), [Known::Number(condition), a, b]) => if *condition != 0.0 { a } else { b }.clone(),
                (Scalar::Select(..), _) => apply(&operands, &|x| match x[0] {
                    Some(condition) => x[if condition != 0.0 { 1 } else { 2 }],
                    None => x[1].filter(|_| x[1] == x[2]),
                }),
                _ => Known::Nothing,
            });
        }
        known.pop().unwrap_or(Known::Nothing)
    }
}

fn cast(number: f64, to: DType) -> Option<f64> {
    tk_reference::cast(&Tensor::scalar(number), to).ok().map(|tensor| tensor.to_f64()[0])
}
