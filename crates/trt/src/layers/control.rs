//! The boundaries of loops and conditionals, and assertions. Each leaves a marker, which [`super::restructure`] reads.

use tensorkiln::{DType, Result};
use tk_ir::ensure;

use super::axis_of;
use super::restructure::{DOMAIN, Marker};
use crate::network::{NO_COLLECTIVES, Site, add, attribute, layer, this_layer};
use crate::table::{Class, class, getter, refused, setting};
use crate::value::ok;

fn mark(site: &Site, marker: Marker, inputs: &[&str]) -> String {
    let output = site.op_with(&format!("{marker:?}"), inputs, &[("scope", (site.layer.scope as i64).into())]);
    site.edit_last(|node| node.domain = DOMAIN.into());
    output
}

/// A marker whose output is like its first input.
fn boundary(site: &Site, marker: Marker, inputs: usize) -> Result<Vec<String>> {
    let first = site.input(0)?;
    if site.is_for_types {
        return Ok(vec![site.stand_in(first.dtype, first.shape.clone())]);
    }
    Ok(vec![mark(site, marker, &(0..inputs).map(|input| site.key(input)).collect::<Result<Vec<_>>>()?)])
}

/// The value keeps its shape from round to round. Saying so makes the loop's output shapes known before it runs.
fn recurrence(site: &Site) -> Result<Vec<String>> {
    if site.is_for_types {
        return boundary(site, Marker::Recurrence, 1);
    }
    let first = site.key(0)?;
    let next = site.reshape_to(site.key(1)?, &[&site.op("Shape", &[first])]);
    Ok(vec![mark(site, Marker::Recurrence, &[first, &next])])
}

fn iterator(site: &Site) -> Result<Vec<String>> {
    let x = site.input(0)?;
    let axis = axis_of(site.int("axis"), x.shape.len())?;
    if site.is_for_types {
        return Ok(vec![site.stand_in(x.dtype, [&x.shape[..axis], &x.shape[axis + 1..]].concat())]);
    }
    let last = site.op("Sub", &[&site.size(&x.key, axis as i64), &site.number(1)]);
    // A loop's condition is also worked out for the round after its last.
    let mut position = site.op("Min", &[&mark(site, Marker::Round, &[]), &last]);
    if site.is("reverse") {
        position = site.op("Sub", &[&last, &position]);
    }
    Ok(vec![site.along("Gather", &[&x.key, &position], axis as i64)])
}

fn loop_output(site: &Site) -> Result<Vec<String>> {
    let kind = site.choice("kind")?;
    if kind == "LAST_VALUE" {
        return boundary(site, Marker::LastValue, 1);
    }
    let x = site.input(0)?;
    let rank = x.shape.len() as i64;
    let axis = axis_of(site.int("axis"), x.shape.len() + 1)?;
    if site.is_for_types {
        let length =
            site.optional(1).and_then(|length| length.value.as_ref()?.to_i64().first().map(|&length| length as usize));
        return Ok(vec![site.stand_in(x.dtype, [&x.shape[..axis], &[length], &x.shape[axis..]].concat())]);
    }
    let mut stack = mark(site, Marker::Stack, &[&x.key]);
    let rounds = site.size(&stack, 0);
    let length = site.indices(1).map_or(rounds.clone(), |length| site.reshape(&length, []));
    let mut rows = site.count_to(&length);
    if kind == "REVERSE" {
        rows = site.op("Sub", &[&site.op("Sub", &[&length, &site.number(1)]), &rows]);
    }
    // Rows that no round filled read a row of zeros.
    stack = site.op("Pad", &[&stack, &site.ints([0, 1]), "", &site.ints([0])]);
    stack = site.op("Gather", &[&stack, &site.op("Min", &[&rows, &rounds])]);
    Ok(vec![site.transpose(&stack, (1..=axis as i64).chain([0]).chain(axis as i64 + 1..=rank))])
}

fn conditional_output(site: &Site) -> Result<Vec<String>> {
    let [yes, no] = [site.input(0)?, site.input(1)?];
    ensure!(yes.dtype == no.dtype && yes.shape.len() == no.shape.len(), "its two inputs differ in type or rank");
    if site.is_for_types {
        let shape = yes.shape.iter().zip(&no.shape).map(|(a, b)| a.filter(|_| a == b)).collect();
        return Ok(vec![site.stand_in(yes.dtype, shape)]);
    }
    Ok(vec![mark(site, Marker::Choice, &[&yes.key, &no.key])])
}

/// One element fits only the shape `[1]`, so a false condition fails as any other wrong shape does.
fn assertion(site: &Site) -> Result<Vec<String>> {
    if site.is_for_types {
        return boundary(site, Marker::Assertion, 1);
    }
    let holds = site.op_with("ReduceMin", &[&site.indices(0)?], &[("keepdims", 0.into())]);
    let checked = site.reshape_to(&site.ints([0]), &[&site.reshape(&holds, [1])]);
    site.edit_last(|node| node.name = format!("{}, which asserts: {}", node.name, site.layer.get("message").text()));
    Ok(vec![mark(site, Marker::Assertion, &[&checked])])
}

const IN_LOOP: &str = "ILoopBoundaryLayer";
const IN_CONDITIONAL: &str = "IIfConditionalBoundaryLayer";

pub(super) const CLASSES: &[Class] = &[
    class("ILoop", &[setting("name: text")]),
    class(IN_LOOP, &[getter("loop: ILoop", |call| ok(call.this.part("ILoop", this_layer(call)?.scope)))])
        .under("ILayer"),
    layer(
        "ITripLimitLayer",
        ("TRIP_LIMIT", "TripLimit"),
        &[
            add("add_trip_limit(tensor: ITensor, kind: TripLimit)").of("ILoop"),
            attribute("kind|TripLimit: TripLimit").read_only(),
        ],
        |site| match site.choice("kind")? {
            _ if site.is_for_types => boundary(site, Marker::Count, 1),
            "COUNT" => Ok(vec![mark(site, Marker::Count, &[&site.reshape(&site.indices(0)?, [])])]),
            _ => Ok(vec![mark(site, Marker::While, &[&site.reshape(&site.cast(site.key(0)?, DType::Bool), [])])]),
        },
    )
    .under(IN_LOOP)
    .with_outputs(1, |_| 0)
    .explicit(),
    layer(
        "IRecurrenceLayer",
        ("RECURRENCE", "Recurrence"),
        &[add("add_recurrence(initial_value: ITensor)").of("ILoop")],
        recurrence,
    )
    .under(IN_LOOP)
    .typed_by(1)
    .explicit(),
    layer(
        "IIteratorLayer",
        ("ITERATOR", "Iterator"),
        &[
            add("add_iterator(tensor: ITensor, axis: i32 = 0, reverse: bool = false)").of("ILoop"),
            attribute("axis: i32"),
            attribute("reverse: bool"),
        ],
        iterator,
    )
    .under(IN_LOOP)
    .explicit(),
    layer(
        "ILoopOutputLayer",
        ("LOOP_OUTPUT", "LoopOutput"),
        &[
            add("add_loop_output(tensor: ITensor, kind: LoopOutput, axis: i32 = 0)").of("ILoop"),
            attribute("kind|LoopOutput: LoopOutput").read_only(),
            attribute("axis: i32"),
        ],
        loop_output,
    )
    .under(IN_LOOP)
    .explicit(),
    class("IIfConditional", &[setting("name: text")]),
    class(
        IN_CONDITIONAL,
        &[getter("conditional: IIfConditional", |call| ok(call.this.part("IIfConditional", this_layer(call)?.scope)))],
    )
    .under("ILayer"),
    layer(
        "IConditionLayer",
        ("CONDITION", "Condition"),
        &[add("set_condition(condition: ITensor)").of("IIfConditional")],
        |site| boundary(site, Marker::Condition, 1),
    )
    .under(IN_CONDITIONAL)
    .with_outputs(1, |_| 0)
    .explicit(),
    layer(
        "IIfConditionalInputLayer",
        ("CONDITIONAL_INPUT", "ConditionalInput"),
        &[add("add_input(input: ITensor)").of("IIfConditional")],
        |site| boundary(site, Marker::Entry, 1),
    )
    .under(IN_CONDITIONAL)
    .explicit(),
    layer(
        "IIfConditionalOutputLayer",
        ("CONDITIONAL_OUTPUT", "ConditionalOutput"),
        &[add("add_output(true_subgraph_output: ITensor, false_subgraph_output: ITensor)").of("IIfConditional")],
        conditional_output,
    )
    .under(IN_CONDITIONAL)
    .explicit(),
    layer(
        "IAssertionLayer",
        ("ASSERTION", "Assertion"),
        &[add("add_assertion(condition: ITensor, message: text)"), attribute("message: text")],
        assertion,
    )
    .with_outputs(1, |_| 0)
    .explicit(),
    class(
        "IDistCollectiveLayer",
        &[refused(
            "add_dist_collective(input: ITensor, dist_collective_op: CollectiveOperation, reduce_op: ReduceOperation, \
             root: i64, groups: ints?) -> IDistCollectiveLayer",
            NO_COLLECTIVES,
        )
        .of("INetworkDefinition")],
    )
    .under("ILayer"),
];
