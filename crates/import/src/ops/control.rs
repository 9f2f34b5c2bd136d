//! Branches, loops and optionals.

use tk_ir::{DType, Dim, Error, Result, Tensor, ensure};

use super::indexing::gather;
use super::sequence::Sequence;
use super::{Operator, items, many, one};
use crate::build::{Body, Builder, Draft, Ex, Outcome, Round, Val};
use crate::call::{Call, axis_of};
use crate::scope::Item;

pub const OPERATORS: &[Operator] = &[
    items("If", "else_branch then_branch", |b, n| {
        branch(b, n.input(0)?, &|b, holds| n.scope.enter(b, n.block(branch_name(holds))?, Vec::new()))
    }),
    items("Loop", "body", looped),
    items("Optional", "type", |_, n| Ok(vec![n.item(0).clone()])),
    items("OptionalGetElement", "", |_, n| match n.item(0) {
        Item::Absent => Err(invalid!("the optional is empty")),
        Item::Maybe { value, .. } => Ok(vec![Item::Tensor(value.clone())]),
        item => Ok(vec![item.clone()]),
    }),
    one("OptionalHasElement", "", |_, n| Ok(presence(n.item(0)))),
    many(
        "Scan",
        "body directions num_scan_inputs scan_input_axes scan_input_directions scan_output_axes scan_output_directions",
        scan,
    ),
];

pub fn branch_name(holds: bool) -> &'static str {
    if holds { "then_branch" } else { "else_branch" }
}

fn presence(item: &Item) -> Val {
    match item {
        Item::Maybe { present, .. } => present.clone(),
        _ => Val::scalar(DType::Bool, (!matches!(item, Item::Absent)).into()),
    }
}

/// The tensors in which an item enters or leaves a nested graph, where `other` may come in its place.
fn pack(b: &mut Builder, item: &Item, other: &Item) -> Result<Vec<Val>> {
    Ok(match (item, other) {
        (Item::Strings, _) | (_, Item::Strings) => return Err(unsupported!("tensors of strings")),
        (Item::Tensor(value), Item::Tensor(_)) => vec![value.clone()],
        (Item::Absent, Item::Absent) => Vec::new(),
        (Item::Sequence(sequence), Item::Sequence(other)) => sequence.packed(b, other.rank().unwrap_or(0))?.into(),
        (Item::Sequence(_), _) | (_, Item::Sequence(_)) => {
            return Err(unsupported!("a value that is a sequence in some runs only"));
        }
        (Item::Tensor(value) | Item::Maybe { value, .. }, _) => vec![presence(item), value.clone()],
        (Item::Absent, Item::Tensor(like) | Item::Maybe { value: like, .. }) => {
            vec![presence(item), b.map(&vec![Dim::ONE; like.rank()], like.ex().same(0))?]
        }
    })
}

fn pack_all(b: &mut Builder, items: &[Item], others: &[Item]) -> Result<Vec<Val>> {
    ensure!(items.len() == others.len(), "one body gives {} values where {} are needed", items.len(), others.len());
    Ok(items.iter().zip(others).map(|(item, other)| pack(b, item, other)).collect::<Result<Vec<_>>>()?.concat())
}

/// Undoes [`pack_all`].
fn unpack_all(values: &[Val], items: &[Item], others: &[Item]) -> Result<Vec<Item>> {
    let mut values = values.iter().cloned();
    let mut next = || values.next().ok_or_else(|| unsupported!("a value that is absent in some rounds only"));
    let unpack = |pair: (&Item, &Item)| {
        Ok(match pair {
            (Item::Tensor(_), Item::Tensor(_)) => Item::Tensor(next()?),
            (Item::Absent, Item::Absent) => Item::Absent,
            (Item::Sequence(_), _) => Item::Sequence(Sequence::Packed([next()?, next()?])),
            _ => Item::Maybe { present: next()?, value: next()? },
        })
    };
    items.iter().zip(others).map(unpack).collect()
}

/// What `side` gives for the value that the condition has.
pub fn branch(
    b: &mut Builder,
    condition: &Val,
    side: &dyn Fn(&mut Builder, bool) -> Result<Vec<Item>>,
) -> Result<Vec<Item>> {
    if let Some(truth) = condition.number() {
        return side(b, truth != 0.0);
    }
    let mark = b.mark();
    let mut first = Draft::default();
    let mut second = Draft::default();
    let (holds, results, why) =
        match (b.inside(&mut first, |b| side(b, true)), b.inside(&mut second, |b| side(b, false))) {
            (Ok(yes), Ok(no)) => {
                let yes_values = b.inside(&mut first, |b| pack_all(b, &yes, &no))?;
                let no_values = b.inside(&mut second, |b| pack_all(b, &no, &yes))?;
                return unpack_all(&b.join(condition, mark, [(first, yes_values), (second, no_values)])?, &yes, &no);
            }
            (Ok(results), Err(Error::Invalid(why))) => (true, results, why),
            (Err(Error::Invalid(why)), Ok(results)) => (false, results, why),
            (Err(error), _) | (_, Err(error)) => return Err(error),
        };
    // A branch that cannot work with these shapes is one that no valid run takes.
    let condition = b.reshape(condition, &[])?;
    let truth = b.read_within(&condition, 0, 1)?.remove(0);
    b.require(&truth, i64::from(holds), &format!("the branch taken fails ({why})"))?;
    b.adopt(if holds { first } else { second });
    Ok(results)
}

/// A loop whose carried values may be sequences and optionals.
pub fn repeat_items(
    b: &mut Builder,
    count: &Val,
    start: Option<&Val>,
    carried: &[Item],
    body: Body<Item>,
) -> Result<Outcome<Item>> {
    if let Some(outcome) = b.unroll(count, start, carried, body)? {
        return Ok(outcome);
    }
    // A trial round shows what an empty sequence or optional will hold.
    let later = match carried.iter().all(|item| matches!(item, Item::Tensor(_))) {
        true => carried.to_vec(),
        false => b.inside(&mut Draft::default(), |b| body(b, &Val::scalar(DType::I64, 0.0), carried))?.carried,
    };
    let forms = unpack_all(&pack_all(b, carried, &later)?, carried, &later)?;
    let first = pack_all(b, carried, &forms)?;
    let (last, stacked) = b.looped(count, start, &first, &|b, number, values| {
        let Round { more, carried, stacked } = body(b, number, &unpack_all(values, &forms, &forms)?)?;
        Ok(Round { more, carried: pack_all(b, &carried, &forms)?, stacked })
    })?;
    Ok((unpack_all(&last, &forms, &forms)?, stacked))
}

fn looped(b: &mut Builder, n: &Call) -> Result<Vec<Item>> {
    let block = n.block("body")?;
    let carried = n.items.get(2..).unwrap_or_default();
    ensure!(block.outputs.len() > carried.len(), "the body gives too few values");
    let count = n.optional(0).cloned().unwrap_or_else(|| Tensor::scalar(i64::MAX).into());
    let (last, stacked) = repeat_items(b, &count, n.optional(1), carried, &|b, number, values| {
        let counters = [number.clone(), Val::scalar(DType::Bool, 1.0)].map(Item::Tensor);
        let results = n.scope.enter(b, block, [&counters, values].concat())?;
        let more = results[0].tensor()?.clone();
        let stacked = Item::tensors(&results[1 + values.len()..])?;
        Ok(Round { more: Some(more), carried: results[1..=values.len()].to_vec(), stacked })
    })?;
    Ok(last.into_iter().chain(stacked.into_iter().map(Item::Tensor)).collect())
}

fn scan(b: &mut Builder, n: &Call) -> Result<Vec<Val>> {
    if n.opset() >= 9 {
        return scan_over(b, n, &n.all_inputs()?);
    }
    // Operator set 8 scans each row of a batch.
    if n.optional(0).is_some() {
        return Err(unsupported!("sequence_lens"));
    }
    let batch = &n.input(1)?.of_rank_from(1)?.shape[0];
    let inputs = Item::tensors(&n.items[1..])?;
    let outcome = b.repeat(batch, &[], |b, row, _| {
        let rows = inputs.iter().map(|input| gather(b, input, row, 0)).collect::<Result<Vec<_>>>()?;
        Ok((Vec::new(), scan_over(b, n, &rows)?))
    })?;
    Ok(outcome.1)
}

fn scan_over(b: &mut Builder, n: &Call, inputs: &[Val]) -> Result<Vec<Val>> {
    let block = n.block("body")?;
    let scanned = n.given_count("num_scan_inputs")?;
    ensure!(
        scanned <= inputs.len() && inputs.len() - scanned <= block.outputs.len(),
        "num_scan_inputs does not suit the body"
    );
    let (states, scanned) = inputs.split_at(inputs.len() - scanned);
    let entry = |name: &str, position: usize| -> Result<i64> {
        Ok(n.ints(name)?.and_then(|list| list.get(position).copied()).unwrap_or(0))
    };
    let mut series: Vec<Val> = Vec::new();
    for (position, input) in scanned.iter().enumerate() {
        let moved = b.move_axis(input, axis_of(entry("scan_input_axes", position)?, input.rank())?, 0)?;
        let backward = entry("scan_input_directions", position)? != 0 || entry("directions", position)? != 0;
        series.push(if backward { b.reverse(&moved, 0)? } else { moved });
        b.require(&series[position].shape[0], &series[0].shape[0], "the scanned inputs differ in length")?;
    }
    let (mut outputs, stacked) = b.repeat(&series[0].shape[0], states, |b, step, states| {
        let slices = series.iter().map(|input| step_of(b, input, step)).collect::<Result<Vec<_>>>()?;
        let mut results = Item::tensors(&n.scope.enter(
            b,
            block,
            states.iter().cloned().chain(slices).map(Item::Tensor).collect(),
        )?)?;
        let stacked = results.split_off(states.len());
        Ok((results, stacked))
    })?;
    for (position, stack) in stacked.into_iter().enumerate() {
        let stack = if entry("scan_output_directions", position)? != 0 { b.reverse(&stack, 0)? } else { stack };
        outputs.push(b.move_axis(&stack, 0, axis_of(entry("scan_output_axes", position)?, stack.rank())?)?);
    }
    Ok(outputs)
}

/// The part of a series that belongs to a round.
pub fn step_of(b: &mut Builder, series: &Val, round: &Val) -> Result<Val> {
    match round.number() {
        Some(round) => b.take(series, 0, round as i64),
        None => b.map(&series.shape[1..], series.at([round.ex()].into_iter().chain(Ex::indices(0..series.rank() - 1)))),
    }
}
