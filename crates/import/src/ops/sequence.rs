//! Sequences of tensors. They exist only while importing: the graph sees plain tensors.

use tk_ir::{CumulateKind, DType, Dim, Op, ReduceKind, Result, ensure};

use super::control::repeat_items;
use super::movement::split_into;
use super::{Operator, items, one};
use crate::build::{Builder, Ex, Logic, Round, Val};
use crate::call::Call;
use crate::limits::MOST_UNROLLED;
use crate::scope::Item;

pub const OPERATORS: &[Operator] = &[
    one("ConcatFromSequence", "axis new_axis", concat),
    one("SequenceAt", "", |b, n| sequence(n)?.at(b, n.input(1)?)),
    items("SequenceConstruct", "", |_, n| Ok(listed(n.input(0)?.dtype, n.all_inputs()?))),
    items("SequenceEmpty", "dtype", |_, n| Ok(listed(n.dtype("dtype", DType::F32)?, Vec::new()))),
    items("SequenceErase", "", |b, n| Ok(vec![Item::Sequence(sequence(n)?.splice(b, n.optional(1), None)?)])),
    items("SequenceInsert", "", |b, n| {
        Ok(vec![Item::Sequence(sequence(n)?.splice(b, n.optional(2), Some(n.input(1)?))?)])
    }),
    one("SequenceLength", "", |b, n| b.map(&[], Ex::size(&sequence(n)?.length()))),
    items("SequenceMap", "body", map),
    items("SplitToSequence", "axis keepdims", split),
];

#[derive(Clone)]
pub enum Sequence {
    Listed(DType, Vec<Val>),
    /// Where the length or a position is known only while running: the elements of all tensors end to
    /// end, and their shapes as I64 `[length, rank]`.
    Packed([Val; 2]),
}

fn sequence<'a>(n: &'a Call) -> Result<&'a Sequence> {
    if let Item::Sequence(sequence) = n.item(0) { Ok(sequence) } else { Err(invalid!("input 0 must be a sequence")) }
}

fn listed(dtype: DType, values: Vec<Val>) -> Vec<Item> {
    vec![Item::Sequence(Sequence::Listed(dtype, values))]
}

/// How many elements the tensors before `position` have.
fn offset(b: &mut Builder, shapes: &Val, position: &Dim) -> Result<Dim> {
    let counts = b.reduce(shapes, ReduceKind::Product, [1])?;
    let before = b.each(Ex::index(0).lt(position).select(&counts, 0))?;
    let total = b.sum(&before, 0)?;
    b.read_size(&total)
}

fn shape_at(b: &mut Builder, shapes: &Val, position: &Dim) -> Result<Vec<Dim>> {
    let row = b.map(&shapes.shape[1..], shapes.at([Ex::size(position), Ex::index(0)]))?;
    b.read_sizes(&row)
}

impl Sequence {
    fn length(&self) -> Dim {
        match self {
            Self::Listed(_, values) => values.len().into(),
            Self::Packed([_, shapes]) => shapes.shape[0].clone(),
        }
    }

    pub fn rank(&self) -> Option<usize> {
        match self {
            Self::Listed(_, values) => values.first().map(|value| value.rank()),
            Self::Packed([_, shapes]) => shapes.shape[1].as_usize(),
        }
    }

    /// `rank` is for an empty sequence.
    pub fn packed(&self, b: &mut Builder, rank: usize) -> Result<[Val; 2]> {
        let (dtype, values, rank) = match self {
            Self::Packed(parts) => return Ok(parts.clone()),
            Self::Listed(dtype, values) => (*dtype, values, self.rank().unwrap_or(rank)),
        };
        let mut data = vec![b.map(&[Dim::ZERO], Val::scalar(dtype, 0.0).ex())?];
        let mut shapes = vec![b.map(&[Dim::ZERO, rank.into()], Ex::int(0))?];
        for value in values {
            if value.rank() != rank {
                return Err(unsupported!("a sequence that varies while running and whose tensors differ in rank"));
            }
            data.push(b.flatten(value)?);
            shapes.push(b.map(&[Dim::ONE, rank.into()], Ex::index(1).pick(value.shape.iter().map(Ex::size)))?);
        }
        Ok([b.concat(&data, 0)?, b.concat(&shapes, 0)?])
    }

    /// A position counted from the front, which must be `last` at most.
    fn position(&self, b: &mut Builder, given: Option<&Val>, last: Dim) -> Result<Dim> {
        let given = given.map(|given| b.reshape(given, &[])).transpose()?;
        let position =
            given.map_or(Ok(last.clone()), |given| b.read_offsets(&given).map(|mut offsets| offsets.remove(0)))?;
        let position = &position + position.is_below(0) * self.length();
        b.require_le(&Dim::ZERO, &position, "the position is before the sequence")?;
        b.require_le(&position, last, "the position is past the sequence")?;
        Ok(position)
    }

    fn at(&self, b: &mut Builder, position: &Val) -> Result<Val> {
        let position = self.position(b, Some(position), self.length() - 1)?;
        if let (Self::Listed(_, values), Some(position)) = (self, position.as_usize()) {
            return Ok(values[position].clone());
        }
        let [data, shapes] = self.packed(b, 0)?;
        let start = offset(b, &shapes, &position)?;
        let shape = shape_at(b, &shapes, &position)?;
        let part = b.narrow(&data, 0, start, Dim::product(&shape))?;
        b.reshape(&part, &shape)
    }

    /// Inserts `new`, or erases without it, at a position or at the end.
    fn splice(&self, b: &mut Builder, position: Option<&Val>, new: Option<&Val>) -> Result<Self> {
        let erased = usize::from(new.is_none());
        let length = self.length();
        let position = self.position(b, position, &length - erased)?;
        if let (Self::Listed(dtype, values), Some(at)) = (self, position.as_usize()) {
            let values: Vec<Val> = values[..at].iter().chain(new).chain(&values[at + erased..]).cloned().collect();
            return Ok(Self::Listed(values.first().map_or(*dtype, |value| value.dtype), values));
        }
        let [data, shapes] = self.packed(b, new.map_or(0, |new| new.rank()))?;
        let middle =
            Self::Listed(data.dtype, new.into_iter().cloned().collect()).packed(b, self.rank().unwrap_or(0))?;
        let rows = [position.clone(), position + erased];
        let [head, tail] =
            rows.each_ref().map(|row| if *row == length { Ok(data.elements()) } else { offset(b, &shapes, row) });
        let mut join = |whole: &Val, [head, tail]: [Dim; 2], middle: &Val| {
            let parts =
                [b.narrow(whole, 0, 0, head)?, middle.clone(), b.narrow(whole, 0, &tail, &whole.shape[0] - &tail)?];
            b.concat(&parts, 0)
        };
        Ok(Self::Packed([join(&data, [head?, tail?], &middle[0])?, join(&shapes, rows, &middle[1])?]))
    }
}

/// For tensors of `[outer, length, inner]` with these lengths, laid end to end: where each element of
/// their concatenation `[outer, total, inner]` lies.
fn packed_positions(b: &mut Builder, lengths: &Val, [outer, total, inner]: &[Dim; 3]) -> Result<Ex> {
    let ends = b.add(Op::Cumulate { kind: CumulateKind::Sum, axis: 0 }, &[lengths])?;
    let passed = b.map(&[total.clone(), lengths.elements()], ends.ex().le(Ex::index(0)).cast(DType::I64))?;
    let owner = b.sum(&passed, 1)?.at([Ex::index(1)]);
    let length = lengths.at([owner.clone()]);
    let start = ends.at([owner]) - &length;
    Ok((&start * outer + Ex::index(0) * length + Ex::index(1) - start) * inner + Ex::index(2))
}

fn concat(b: &mut Builder, n: &Call) -> Result<Val> {
    let sequence = sequence(n)?;
    let is_new = n.flag("new_axis", false)?;
    let rank = sequence.rank().ok_or_else(|| invalid!("the sequence is empty"))?;
    let axis = n.needs("axis")?.axis("axis", 0, rank + usize::from(is_new))?;
    let [data, shapes] = match sequence {
        Sequence::Listed(_, values) => return if is_new { b.stack(values, axis) } else { b.concat(values, axis) },
        Sequence::Packed(parts) => parts,
    };
    let mut shape = shape_at(b, shapes, &Dim::ZERO)?;
    if is_new {
        let stacked = b.reshape(data, &[&[sequence.length()], &shape[..]].concat())?;
        return b.move_axis(&stacked, 0, axis);
    }
    let lengths = b.take(shapes, 1, axis)?;
    let total = b.sum(&lengths, 0)?;
    shape[axis] = b.read_size(&total)?;
    let parts = [Dim::product(&shape[..axis]), shape[axis].clone(), Dim::product(&shape[axis + 1..])];
    b.require(&Dim::product(&shape), data.elements(), "the tensors differ in size off the joined axis")?;
    let positions = packed_positions(b, &lengths, &parts)?;
    let joined = b.map(&parts, data.at([positions]))?;
    b.reshape(&joined, &shape)
}

fn split(b: &mut Builder, n: &Call) -> Result<Vec<Item>> {
    let x = n.input(0)?;
    let axis = n.axis("axis", 0, n.input(0)?.rank())?;
    let size = &x.shape[axis];
    let keeps_axis = n.optional(1).is_some() || n.flag("keepdims", true)?;
    let lengths = match n.optional(1) {
        Some(lengths) if lengths.rank() > 0 => b.flatten(lengths).and_then(|lengths| b.cast(&lengths, DType::I64))?,
        given => {
            let part = given.map_or(Ok(Dim::ONE), |part| b.read_size(part))?;
            b.require_le(&Dim::ONE, &part, "the parts have no length")?;
            b.map(&[size.ceil_div(&part)], (Ex::size(size) - Ex::index(0) * &part).min(&part))?
        }
    };
    if lengths.elements().as_usize().is_some_and(|count| count <= MOST_UNROLLED) {
        let lengths = b.read_sizes(&lengths)?;
        let parts = split_into(b, x, axis, &lengths)?;
        let parts = parts.into_iter().map(|part| if keeps_axis { Ok(part) } else { b.remove_axis(&part, axis) });
        return Ok(listed(x.dtype, parts.collect::<Result<_>>()?));
    }
    let rows = b.around(x, &axis.into())?;
    let positions = packed_positions(b, &lengths, &rows.dims()?)?;
    let zeros = b.map(&[x.elements()], x.ex().same(0))?;
    let data = super::indexing::scatter(b, &zeros, &rows.shape, &[positions], &rows, None)?;
    let size = |at: usize| if at == axis { lengths.at([Ex::index(0)]) } else { Ex::size(&x.shape[at]) };
    let sizes: Vec<Ex> = (0..x.rank()).filter(|&at| keeps_axis || at != axis).map(size).collect();
    let shapes = b.map(&[lengths.elements(), sizes.len().into()], Ex::index(1).pick(sizes))?;
    Ok(vec![Item::Sequence(Sequence::Packed([data, shapes]))])
}

fn map(b: &mut Builder, n: &Call) -> Result<Vec<Item>> {
    let block = n.block("body")?;
    let count = b.map(&[], Ex::size(&sequence(n)?.length()))?;
    let apply = |b: &mut Builder, position: &Val| {
        let argument = |item: &Item| {
            if let Item::Sequence(each) = item { each.at(b, position).map(Item::Tensor) } else { Ok(item.clone()) }
        };
        let arguments = n.items.iter().map(argument).collect::<Result<_>>()?;
        Item::tensors(&n.scope.enter(b, block, arguments)?)
    };
    let any = Val::new(tk_ir::Type::clone(&count));
    let first = if count.number().is_some_and(|count| count > 0.0) { Val::scalar(DType::I64, 0.0) } else { any };
    let samples = b.inside(&mut Default::default(), |b| apply(b, &first))?;
    let empty: Vec<Item> = samples.iter().flat_map(|sample| listed(sample.dtype, Vec::new())).collect();
    let outcome = repeat_items(b, &count, None, &empty, &|b, position, so_far| {
        let mut carried = Vec::new();
        for (item, result) in so_far.iter().zip(apply(b, position)?) {
            ensure!(matches!(item, Item::Sequence(_)), "a result is not a sequence");
            if let Item::Sequence(sequence) = item {
                carried.push(Item::Sequence(sequence.splice(b, None, Some(&result))?));
            }
        }
        Ok(Round { more: None, carried, stacked: Vec::new() })
    })?;
    Ok(outcome.0)
}
