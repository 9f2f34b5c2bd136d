//! LSTM, GRU and RNN. The inputs of all steps are projected in one product, before the recurrence.

use tk_ir::{Cell, DType, Dim, Op, Result, ensure};

use super::elementwise::activation;
use super::{Operator, many};
use crate::Attribute;
use crate::build::{Builder, Ex, Val};
use crate::call::Call;

pub const OPERATORS: &[Operator] = &[
    many(
        "GRU",
        "activation_alpha activation_beta activations clip direction hidden_size layout linear_before_reset",
        |b, n| recurrent(b, n, Kind::Gru { resets_last: n.flag("linear_before_reset", false)? }),
    ),
    many(
        "LSTM",
        "activation_alpha activation_beta activations clip direction hidden_size input_forget layout",
        |b, n| recurrent(b, n, Kind::Lstm),
    ),
    many("RNN", "activation_alpha activation_beta activations clip direction hidden_size layout", |b, n| {
        recurrent(b, n, Kind::Plain)
    }),
];

#[derive(Clone, Copy, PartialEq)]
pub enum Kind {
    Plain,
    Gru { resets_last: bool },
    Lstm,
}

impl Kind {
    fn gates(self) -> usize {
        match self {
            Self::Plain => 1,
            Self::Gru { .. } => 3,
            Self::Lstm => 4,
        }
    }

    fn usual_activations(self) -> &'static [&'static str] {
        match self {
            Self::Plain => &["tanh"],
            Self::Gru { .. } => &["sigmoid", "tanh"],
            Self::Lstm => &["sigmoid", "tanh", "tanh"],
        }
    }
}

struct Activation {
    name: String,
    alpha: Option<f64>,
    beta: Option<f64>,
}

/// The activations of each direction in turn. Each takes the next alpha and beta only if it has one.
fn activations(n: &Call, kind: Kind, directions: usize) -> Result<Vec<Activation>> {
    let lower = |text: &bytes::Bytes| String::from_utf8_lossy(text).to_ascii_lowercase();
    let read = |value: &Attribute| {
        if let Attribute::Texts(names) = value { Some(names.iter().map(lower).collect()) } else { None }
    };
    let usual = kind.usual_activations().repeat(directions);
    let names: Vec<String> =
        n.attribute("activations", "names", read)?.unwrap_or_else(|| usual.iter().map(|&name| name.into()).collect());
    ensure!(names.len() >= usual.len(), "{} activations are needed, not {}", usual.len(), names.len());
    let alphas = n.floats("activation_alpha")?;
    let betas = n.floats("activation_beta")?;
    let [mut alphas, mut betas] = [alphas, betas].map(|values| values.into_iter().flatten().map(f64::from));
    let with_parameters = |name: String| {
        let has_beta = matches!(&*name, "affine" | "scaledtanh" | "hardsigmoid");
        let has_alpha = has_beta || matches!(&*name, "leakyrelu" | "thresholdedrelu" | "elu");
        Activation {
            name,
            alpha: has_alpha.then(|| alphas.next()).flatten(),
            beta: has_beta.then(|| betas.next()).flatten(),
        }
    };
    Ok(names.into_iter().take(usual.len()).map(with_parameters).collect())
}

/// The operands of [`Op::Recurrent`], with what only the general form has.
struct Recurrence {
    kind: Kind,
    gates: Val,
    weights: Val,
    lengths: Val,
    states: Vec<Val>,
    /// `[directions, hidden]`: the part of a GRU's bias that the reset gate may scale.
    late_bias: Val,
    peepholes: Option<Val>,
    activations: Vec<Activation>,
    clip: Option<f64>,
    couples_gates: bool,
}

impl Recurrence {
    /// The states after one step, from the gates `[batch, parts hidden]` and one direction's weights.
    fn step(&self, b: &mut Builder, direction: usize, gates: &Val, weights: &Val, states: &[Val]) -> Result<Vec<Ex>> {
        let h = &states[0];
        let hidden = &states[0].shape[1];
        let part = |value: &Val, row: Ex, gate: usize| value.at([row, Ex::index(1) + hidden * gate]);
        let recalled = b.matmul(h, weights)?;
        let sum = |gate: usize| part(gates, Ex::index(0), gate) + part(&recalled, Ex::index(0), gate);
        let unclipped = |which: usize, x: Ex| {
            let Activation { name, alpha, beta } =
                &self.activations[direction * self.kind.usual_activations().len() + which];
            activation(name, &x, *alpha, *beta)
        };
        let act = |which: usize, x: Ex| unclipped(which, self.clip.map_or(x.clone(), |clip| x.clamp(-clip, clip)));
        Ok(match self.kind {
            Kind::Plain => vec![act(0, sum(0))?],
            Kind::Gru { resets_last } => {
                let update = act(0, sum(0))?;
                let reset = act(0, sum(1))?;
                let bias = part(&self.late_bias, Ex::int(direction as i64), 0);
                let memory = if resets_last {
                    reset * (part(&recalled, Ex::index(0), 2) + bias)
                } else {
                    let kept = b.map(&h.shape, reset * h)?;
                    let last = b.narrow(weights, 1, hidden * 2, hidden)?;
                    &b.matmul(&kept, &last)? + bias
                };
                let candidate = act(1, part(gates, Ex::index(0), 2) + memory)?;
                vec![update * (h - &candidate) + candidate]
            }
            Kind::Lstm => {
                let gate = |gate: usize, c: &Ex| {
                    let peek =
                        self.peepholes.iter().map(|peepholes| part(peepholes, Ex::int(direction as i64), gate) * c);
                    act(0, peek.fold(sum(gate), |sum, peek| sum + peek))
                };
                let input = gate(0, &states[1].ex())?;
                let forget = if self.couples_gates { input.same(1) - &input } else { gate(2, &states[1].ex())? };
                let c = forget * &states[1] + input * act(1, sum(3))?;
                vec![gate(1, &c)? * unclipped(2, c.clone())?, c]
            }
        })
    }

    /// One direction as a loop of plain ops: each step's `h`, then the last states.
    fn spelled_out(&self, b: &mut Builder, direction: usize, reverse: bool) -> Result<Vec<Val>> {
        let [steps, _, batch, parts] = self.gates.dims()?;
        let weights = b.take(&self.weights, 0, direction)?;
        let first = self.states.iter().map(|state| b.take(state, 0, direction)).collect::<Result<Vec<_>>>()?;
        let length = |row: usize| self.lengths.at([Ex::index(row)]);
        let time = |round: Ex, row: usize| if reverse { length(row) - 1 - round } else { round };
        let (last, history) = b.repeat(&steps, &first, |b, round, states| {
            let at = [time(round.ex(), 0), Ex::int(direction as i64), Ex::index(0), Ex::index(1)];
            let gates = b.map(&[batch.clone(), parts.clone()], self.gates.at(at))?;
            let next = self.step(b, direction, &gates, &weights, states)?.into_iter().zip(states);
            let next = next
                .map(|(new, old)| b.map(&old.shape, round.ex().lt(length(0)).select(new, old)))
                .collect::<Result<Vec<_>>>()?;
            Ok((next.clone(), next[..1].to_vec()))
        })?;
        let ordered = Ex::index(0).lt(length(1)).select(history[0].along(0, time(Ex::index(0), 1)), 0);
        Ok([vec![b.map(&history[0].shape, ordered)?], last].concat())
    }

    fn run(&self, b: &mut Builder, reverse: Vec<bool>) -> Result<Vec<Val>> {
        let usual = self
            .activations
            .iter()
            .map(|activation| &activation.name)
            .eq(self.kind.usual_activations().repeat(reverse.len()));
        let whole = match self.kind {
            _ if !usual || self.clip.is_some() || self.peepholes.is_some() || self.couples_gates => None,
            _ if self.gates.shape[0].is(1) => None,
            Kind::Lstm => Some((Cell::Lstm, &self.states[1])),
            Kind::Gru { resets_last: true } => Some((Cell::Gru, &self.late_bias)),
            _ => None,
        };
        if let Some((cell, extra)) = whole {
            return b.add_many(
                Op::Recurrent { cell, reverse },
                &[&self.gates, &self.weights, &self.lengths, &self.states[0], extra],
            );
        }
        let sides = reverse.iter().enumerate().map(|(direction, &reverse)| self.spelled_out(b, direction, reverse));
        let sides = sides.collect::<Result<Vec<_>>>()?;
        let both = |output: usize| sides.iter().map(|side| side[output].clone()).collect::<Vec<_>>();
        (0..sides[0].len()).map(|output| b.stack(&both(output), usize::from(output == 0))).collect()
    }
}

fn recurrent(b: &mut Builder, n: &Call, kind: Kind) -> Result<Vec<Val>> {
    let [_, input_weights, weights] = n.inputs()?;
    let weights = b.flip_matrix(weights)?;
    recurrent_layer(b, n, kind, &weights, &|b, x, bias| {
        let projection = b.as_matrix(input_weights.of_rank_from(3)?, 2)?;
        let projection = b.flip_matrix(&projection)?;
        b.add(Op::MatMul, &[x, &projection, bias])
    })
}

/// Takes the input and a bias, and gives the gates of all directions side by side.
type Projection<'a> = &'a dyn Fn(&mut Builder, &Val, &Val) -> Result<Val>;

/// `weights` are those of the recurrence, as `[directions, hidden, gates]`.
pub fn recurrent_layer(b: &mut Builder, n: &Call, kind: Kind, weights: &Val, project: Projection) -> Result<Vec<Val>> {
    let x = n.input(0)?;
    let batch_first = n.flag("layout", false)?;
    let in_order =
        |b: &mut Builder, value: &Val| if batch_first { b.transpose(value, &[1, 0, 2]) } else { Ok(value.clone()) };
    let reverse = match n.choice("direction", "forward reverse bidirectional")? {
        "bidirectional" => vec![false, true],
        one => vec![one == "reverse"],
    };
    let x = in_order(b, x)?;
    let [steps, batch, _] = x.dims()?;
    let [_, hidden, _] = weights.dims()?;
    let directions = Dim::from(reverse.len());
    let parts = &hidden * kind.gates();
    let zero = x.ex().same(0);
    if n.has("hidden_size") {
        b.require(&hidden, n.count("hidden_size", 1)?, "hidden_size does not match the weights")?;
    }
    let biases = n.filled(3).cloned().map_or_else(|| b.map(&[directions.clone(), &parts * 2], zero.clone()), Ok)?;
    let biases = b.reshape(&biases, &[directions.clone(), &parts * 2])?;
    let early = if matches!(kind, Kind::Gru { .. }) { &hidden * 2 } else { parts.clone() };
    let second = Ex::index(1).lt(&early).select(biases.along(1, Ex::index(1) + &parts), 0);
    let bias = b.map(&[directions.clone(), parts.clone()], biases.along(1, Ex::index(1)) + second)?;
    let bias = b.flatten(&bias)?;
    let gates = project(b, &x, &bias)?;
    let gates = b.reshape(&gates, &[steps.clone(), batch.clone(), directions.clone(), parts.clone()])?;
    let state_shape = [directions, batch.clone(), hidden.clone()];
    let mut states = Vec::new();
    for position in 5..6 + usize::from(kind == Kind::Lstm) {
        let given = n.optional(position).map(|state| in_order(b, state)).transpose()?;
        states.push(b.map(&state_shape, given.map_or(zero.clone(), |state| state.ex()))?);
    }
    let layer = Recurrence {
        kind,
        gates: b.transpose(&gates, &[0, 2, 1, 3])?,
        weights: weights.clone(),
        lengths: b.map(
            &[batch],
            n.optional(4).map_or(Ex::size(&steps), |lengths| lengths.ex().cast(DType::I64).min(&steps)),
        )?,
        states,
        late_bias: b.narrow(&biases, 1, &parts * 2 - &hidden, &hidden)?,
        peepholes: n.filled(7).cloned(),
        activations: activations(n, kind, reverse.len())?,
        clip: n.optional_float("clip")?,
        couples_gates: n.flag("input_forget", false)?,
    };
    let mut outputs = layer.run(b, reverse)?;
    outputs[0] = if batch_first { b.transpose(&outputs[0], &[2, 0, 1, 3])? } else { outputs[0].clone() };
    outputs
        .iter()
        .enumerate()
        .map(|(position, output)| if position == 0 { Ok(output.clone()) } else { in_order(b, output) })
        .collect()
}
