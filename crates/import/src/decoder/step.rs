//! Builds one step of a decoder.

use std::collections::HashMap;

use tk_ir::{Append, DType, Dim, Expr, Graph, Node, Op, ReduceKind, Result, Scalar, Type, ValueId, ensure};

use super::caches::{Growth, Recognized};
use super::ports::Ports;
use super::replay::{Replay, Values};
use super::{Feed, LONGEST_CHUNK, Padding, StateKind, Step, Yield};
use crate::build::{Builder, Ex, Val};

#[derive(Clone, Copy, PartialEq)]
pub enum Phase {
    /// The branch of a merged decoder that has no past.
    First,
    Prompt,
    Token,
}

pub struct StepBuilder<'a> {
    pub ports: &'a Ports,
    pub recognized: &'a Recognized,
    pub padding: Padding,
    pub most_positions: i64,
}

struct Inputs {
    /// What stands for each of the model's inputs.
    inputs: Vec<Val>,
    /// Those that the step takes from outside.
    feeds: Vec<(Feed, Val)>,
}

/// The sizes of a step, and where each row's padding lies.
struct Timeline {
    batch: Dim,
    length: Dim,
    past: Dim,
    side: Padding,
    /// I64 `[batch]`.
    padding: Val,
}

impl Timeline {
    fn total(&self) -> Dim {
        &self.past + &self.length
    }

    /// This and the next are read with the batch on axis 0.
    fn padding_of_row(&self) -> Ex {
        if self.side == Padding::None { Ex::int(0) } else { self.padding.at([Ex::index(0)]) }
    }

    /// The last token of this step that is no padding.
    fn last_token(&self) -> Ex {
        let last = Ex::size(&(&self.length - 1));
        match self.side {
            Padding::Right => Ex::size(&self.past).equals(0).select(&last - self.padding_of_row(), &last),
            _ => last,
        }
    }

    /// With the positions on axis 1.
    fn mask(&self) -> Ex {
        match self.side {
            Padding::Right => Ex::index(1).lt(Ex::size(&self.total()) - self.padding_of_row()),
            _ => Ex::index(1).ge(self.padding_of_row()),
        }
    }

    /// With this step's tokens on axis 1.
    fn position(&self) -> Ex {
        let first = Ex::size(&self.past) - self.padding_of_row();
        match self.side {
            Padding::Right => first.max(0) + Ex::index(1),
            _ => (first + Ex::index(1)).max(0),
        }
    }

    /// The length of a cache after this step.
    fn length_of(&self, growth: &Growth) -> Dim {
        growth.fixed_length.map_or_else(|| self.total(), Dim::from)
    }

    /// A cache that has the rows after its past, or else from `starts` on.
    fn append(&self, b: &mut Builder, rows: &Val, growth: &Growth, starts: Option<Val>) -> Result<Val> {
        let axis = growth.axis;
        b.require(&rows.shape[axis], &self.length, "a cache does not grow by one row for each token")?;
        let starts = starts.map_or_else(|| b.map(&rows.shape[..1], Ex::size(&self.past)), Ok)?;
        let op = Append { shape: rows.shape.clone(), expr: Expr::identity(), axis, length: self.length_of(growth) };
        b.add(Op::Append(op), &[rows, &starts])
    }
}

/// The input of a node that treats each position alike and alone, if the node's other inputs are the same for all.
fn input_by_position(graph: &Graph, node: &Node) -> Option<ValueId> {
    let is_shared = |input: &ValueId| graph.ty(*input).rank() <= 1;
    let first = *node.inputs.first().filter(|&&first| graph.ty(first).rank() == 3)?;
    let is_by_position = match &node.op {
        Op::MatMul => graph.ty(node.inputs[1]).rank() == 2,
        Op::BlockMatMul(_) => true,
        Op::Map { shape, expr } => {
            let is_positional = expr.steps.iter().any(|step| matches!(step, Scalar::Index(_) | Scalar::Load(..)));
            !is_positional && graph.ty(first).shape == *shape && node.inputs[1..].iter().all(is_shared)
        }
        _ => false,
    };
    is_by_position.then_some(first)
}

/// The scores `[batch, vocabulary]` of each row's last token. The layers that end the model only see that token.
fn last_scores(replay: &mut Replay, graph: &Graph, values: &Values, logits: ValueId, time: &Timeline) -> Result<Val> {
    let mut head = Vec::new();
    let mut source = logits;
    while let Some((node, input)) =
        graph.producer(source).and_then(|node| Some((node, input_by_position(graph, node)?)))
    {
        head.push(node);
        source = input;
        if !matches!(node.op, Op::Map { .. }) {
            break;
        }
    }
    let mut scores = values[source].clone();
    if scores.rank() == 3 && !scores.shape[1].is(1) {
        scores = replay.builder.map(&scores.resized(1, 1), scores.along(1, time.last_token()))?;
    }
    for node in head.into_iter().rev() {
        let op = match node.op.map_dims(&|size| replay.size(size)) {
            Op::Map { expr, .. } => Op::Map { shape: scores.shape.clone(), expr },
            op => op,
        };
        replay.builder.name = node.name.to_string();
        let others = node.inputs[1..].iter().map(|&input| &values[input]);
        scores = replay.builder.add(op, &[&scores].into_iter().chain(others).collect::<Vec<_>>())?;
    }
    let scores = replay.builder.cast(&scores, DType::F32)?;
    replay.builder.reshape(&scores, &[time.batch.clone(), scores.shape[scores.rank() - 1].clone()])
}

impl StepBuilder<'_> {
    /// Makes the step's sizes, and lets them stand for the model's.
    fn timeline(&self, replay: &mut Replay, graph: &Graph, phase: Phase) -> Result<Timeline> {
        let shape = |input: usize| &graph.ty(graph.inputs()[input].value).shape;
        let tokens = shape(self.ports.tokens);
        ensure!(tokens[1].bounds().0 <= 1, "its profile must let it take one token at a time");
        let mut size = |name: &str, min: i64, max: i64| Dim::from(replay.builder.symbol(name, min, max.max(min)));
        let batch = size("batch", tokens[0].bounds().0.max(1), tokens[0].bounds().1);
        let longest = tokens[1].bounds().1.min(LONGEST_CHUNK).min(self.most_positions);
        let length = if phase == Phase::Token { Dim::ONE } else { size("tokens", 1, longest) };
        let past = match phase {
            Phase::First => Dim::ZERO,
            _ => size("past", i64::from(phase == Phase::Token), self.most_positions - 1),
        };
        let padding = Val::new(Type::new(DType::I64, [&batch]));
        let time = Timeline { batch, length, past, side: self.padding, padding };

        let mut define = |input: Option<usize>, sizes: &[&Dim]| {
            for (old, &new) in input.map_or(&[][..], |input| shape(input)).iter().zip(sizes) {
                replay.define(old, new.clone());
            }
        };
        define(Some(self.ports.tokens), &[&time.batch, &time.length]);
        define(self.ports.positions, &[&time.batch, &time.length]);
        define(self.ports.cache_positions, &[&time.length]);
        define(self.ports.write_starts, &[&time.batch]);
        define(self.ports.key_counts, &[&time.batch]);
        define(self.ports.mask, &[&time.batch, &time.total()]);
        for state in &self.recognized.states {
            replay.define(&shape(state.input)[0], time.batch.clone());
            let Some(growth) = &state.growth else { continue };
            let past = &shape(state.input)[growth.axis];
            let shortest = i64::from(phase != Phase::Prompt || growth.has_room);
            let may_start = past.bounds().0 <= shortest || growth.fixed_length.is_some();
            ensure!(may_start, "its profile must let the cache start empty");
            replay.define(past, if growth.has_room { time.length_of(growth) } else { time.past.clone() });
        }
        for state in self.recognized.states.iter().filter(|state| state.kind == StateKind::Carried) {
            let kept = &graph.ty(graph.outputs()[state.output].value).shape;
            // Such a state would start empty and stay so.
            let is_open = |(size, kept): (&Dim, &Dim)| {
                size == kept && size.bounds().0 == 0 && replay.size(size) == *size && !self.is_callers_size(graph, size)
            };
            let name = &graph.inputs()[state.input].name;
            let is_sized = !shape(state.input).iter().zip(kept).filter(|(size, _)| !size.is(0)).any(is_open);
            ensure!(is_sized, "nothing says how long its state {name:?} is; give that input a fixed shape");
        }
        Ok(time)
    }

    /// Whether an input that is no state has this size.
    fn is_callers_size(&self, graph: &Graph, size: &Dim) -> bool {
        let is_state = |input: usize| self.recognized.states.iter().any(|state| state.input == input);
        let mut others = graph.inputs().iter().enumerate().filter(|(input, _)| !is_state(*input));
        others.any(|(_, port)| graph.ty(port.value).shape.contains(size))
    }

    fn inputs(&self, replay: &mut Replay, graph: &Graph, phase: Phase, time: &Timeline) -> Result<Inputs> {
        let tokens = Val::new(Type::new(DType::I64, [&time.batch, &time.length]));
        let mut feeds = vec![(Feed::Tokens, tokens.clone()), (Feed::Padding, time.padding.clone())];
        feeds.push((Feed::Past, Val::new(Type::new(DType::U8, [&time.past]))));
        let mut inputs = Vec::new();
        for (position, port) in graph.inputs().iter().enumerate() {
            let given = replay.like(graph, port.value);
            let b = &mut replay.builder;
            b.name.clone_from(&port.name);
            let mut filled = |shape: &[Dim], value: Ex| {
                ensure!(given.shape == shape, "its input {:?} must be {shape:?}, but is {:?}", port.name, given.shape);
                b.map(shape, value.cast(given.dtype))
            };
            let state = self.recognized.states.iter().position(|state| state.input == position);
            let is = |port: Option<usize>| port == Some(position);
            inputs.push(match state.map(|state| (state, self.recognized.states[state].kind)) {
                _ if position == self.ports.tokens => filled(&tokens.shape, tokens.ex())?,
                _ if is(self.ports.mask) => filled(&[time.batch.clone(), time.total()], time.mask())?,
                _ if is(self.ports.positions) => filled(&tokens.shape, time.position())?,
                _ if is(self.ports.cache_positions) => filled(&tokens.shape[1..], Ex::size(&time.past) + Ex::index(0))?,
                _ if is(self.ports.write_starts) => filled(&tokens.shape[..1], Ex::size(&time.past))?,
                _ if is(self.ports.key_counts) => filled(&tokens.shape[..1], Ex::size(&time.total()))?,
                // Nothing reads these any more.
                _ if is(self.ports.branch_flag) || is(self.ports.scored_count) => given,
                Some((_, StateKind::Cache | StateKind::StaticCache)) if phase != Phase::First => given,
                Some(_) if phase == Phase::First => {
                    // An encoder's cache may share its length with the encoder's output, which is not empty.
                    for size in given.shape[1..].iter().filter(|size| !self.is_callers_size(graph, size)) {
                        replay.define(size, Dim::ZERO);
                    }
                    let empty = replay.like(graph, port.value);
                    replay.builder.map(&empty.shape, empty.ex().same(0))?
                }
                state => {
                    feeds.push((state.map_or(Feed::Extra(position), |(state, _)| Feed::State(state)), given.clone()));
                    given
                }
            });
        }
        Ok(Inputs { inputs, feeds })
    }

    pub fn build(&self, graph: &Graph, phase: Phase) -> Result<Step> {
        let mut replay = Replay::new(graph);
        let time = self.timeline(&mut replay, graph, phase)?;
        // The growths name values of the graph that uses the caches.
        let states = self.recognized.states.iter().filter(|_| phase != Phase::First);
        let mut growths: HashMap<ValueId, &Growth> = HashMap::new();
        for (state, growth) in states.filter_map(|state| Some((state, state.growth.as_ref()?))) {
            // Some exporters leave the width of a head open.
            let past = graph.ty(graph.inputs()[state.input].value);
            for (open, size) in past.shape.iter().zip(&graph.ty(growth.rows).shape) {
                replay.define(open, replay.size(size));
            }
            growths.insert(growth.joined, growth);
        }
        let Inputs { inputs, feeds } = self.inputs(&mut replay, graph, phase, &time)?;

        let mut caches = HashMap::new();
        let values = replay.run(graph, &inputs, &mut |replay, node, values| {
            let Some(growth) = node.outputs.first().and_then(|output| growths.get(output)) else { return Ok(None) };
            let rows = &values[growth.rows];
            let starts = growth.starts.as_ref().map(|(expr, inputs)| {
                let op = Op::Map { shape: rows.shape[..1].to_vec(), expr: expr.map_dims(&|size| replay.size(size)) };
                let starts = replay.builder.add(op, &inputs.iter().map(|&input| &values[input]).collect::<Vec<_>>())?;
                // The rows must end within the cache, wherever the model says that they go.
                if growth.has_room { replay.builder.each(starts.ex().clamp(0, &time.past)) } else { Ok(starts) }
            });
            let cache = time.append(&mut replay.builder, rows, growth, starts.transpose()?)?;
            caches.insert(growth.joined, cache.clone());
            Ok(Some(cache))
        })?;

        let scores = last_scores(&mut replay, graph, &values, graph.outputs()[self.ports.logits].value, &time)?;
        let mut b = replay.builder;
        b.name = "best token".into();
        let token = b.reduce(&scores, ReduceKind::ArgMax { last: false }, [1])?;
        let mut yields = vec![(Yield::Token, token), (Yield::Scores, scores)];
        for (position, state) in self.recognized.states.iter().enumerate() {
            let port = &graph.outputs()[state.output];
            b.name.clone_from(&port.name);
            let value = match &state.growth {
                Some(growth) if phase == Phase::First => {
                    let rows = b.cast(&values[port.value], growth.dtype)?;
                    time.append(&mut b, &rows, growth, None)?
                }
                Some(growth) => caches[&growth.joined].clone(),
                None if state.kind == StateKind::Fixed && phase != Phase::First => continue,
                None => values[port.value].clone(),
            };
            yields.push((Yield::State(position), value));
        }

        let input_name = |feed: &Feed| match *feed {
            Feed::Extra(input) => graph.inputs()[input].name.clone(),
            Feed::State(state) => graph.inputs()[self.recognized.states[state].input].name.clone(),
            _ => format!("{feed:?}").to_lowercase(),
        };
        let inputs: Vec<(String, Val)> = feeds.iter().map(|(feed, value)| (input_name(feed), value.clone())).collect();
        let outputs: Vec<(String, Val)> =
            yields.iter().map(|(what, value)| (format!("{what:?}").to_lowercase(), value.clone())).collect();
        Ok(Step {
            graph: b.finish(&inputs, &outputs)?,
            feeds: feeds.into_iter().map(|(feed, _)| feed).collect(),
            yields: yields.into_iter().map(|(what, _)| what).collect(),
        })
    }
}
