//! Turns a decoder's graph into the steps that generate tokens.
//!
//! An exported decoder takes its whole KV cache and gives back a longer copy, wants a mask and positions from its
//! caller, and scores every position. A step appends to caches that stay put, works out the mask and the positions
//! itself, scores the last position alone, and picks its best token. So nothing but sizes comes from the host.

mod caches;
mod ports;
mod replay;
mod sampling;
mod step;

use tk_ir::{Graph, Result, Symbol, ensure};

use caches::{Growth, Recognized};
use ports::Ports;
pub use ports::takes_tokens;
pub use sampling::{BANNED, BANNED_FIRST, SEEN, Sampling};
use step::{Phase, StepBuilder};

/// The most tokens of one row in one step. It bounds a step's activations, and keeps their positions in 32 bits.
const LONGEST_CHUNK: i64 = 4096;

/// How a batch of prompts of unequal length is made rectangular.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Padding {
    /// The model cannot be told which tokens are padding.
    None,
    Left,
    /// A row's next token then takes the place of its first padding.
    Right,
}

/// What lasts from step to step.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum StateKind {
    /// A KV cache: the result of an [`tk_ir::Op::Append`], which must get the same memory in every step.
    Cache,
    /// The same, of one length from the start. The model masks the rows that no step has written, so they must be finite.
    StaticCache,
    /// Any other output that feeds an input, such as the state of a recurrent layer. It starts as zeros.
    Carried,
    /// What the prompt's step computes once, such as the keys and values of an encoder's output.
    Fixed,
}

/// What an input of a step takes.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Feed {
    /// I64 `[batch, length]`.
    Tokens,
    /// I64 `[batch]`: how many of each row's positions are padding.
    Padding,
    /// Its length is the number of positions before this step. Nothing reads it.
    Past,
    State(usize),
    /// An input of the model that the caller gives, by its position among the model's inputs.
    Extra(usize),
}

/// What an output of a step gives.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
pub enum Yield {
    /// I64 `[batch, 1]`: the token with the best score.
    Token,
    /// F32 `[batch, vocabulary]`.
    Scores,
    State(usize),
}

pub struct Step {
    pub graph: Graph,
    /// By input.
    pub feeds: Vec<Feed>,
    /// By output.
    pub yields: Vec<Yield>,
}

pub struct Steps {
    /// Takes many tokens of each row.
    pub prompt: Step,
    /// Takes one.
    pub token: Step,
    pub sampling: Sampling,
    pub states: Vec<StateKind>,
    pub padding: Padding,
    /// Whether the prompt's step can follow earlier positions. If not, it must be the first.
    pub resumes: bool,
    /// The most positions that the graph's bounds allow.
    pub most_positions: i64,
    pub vocabulary: usize,
}

/// Whether the graph's ports are those of a decoder with a cache. It is quick, and [`Steps::new`] may still refuse.
pub fn is_decoder(graph: &Graph) -> bool {
    Ports::find(graph).is_ok()
}

impl Steps {
    /// `context_length` is the most positions that the model was made for, if that is known.
    pub fn new(model: &Graph, context_length: Option<usize>) -> Result<Self> {
        let ports = Ports::find(model)?;
        let with_cache = replay::with_flags(model, &ports, true)?;
        let without_cache = ports.branch_flag.map(|_| replay::with_flags(model, &ports, false)).transpose()?;
        let recognized = Recognized::new(&with_cache, &ports);
        let states: Vec<StateKind> = recognized.states.iter().map(|state| state.kind).collect();
        let is_merged = without_cache.is_some();
        ensure!(
            is_merged || !states.contains(&StateKind::Fixed),
            "it needs a cache that it cannot make; use the merged decoder"
        );

        let counts_rows = |state: &caches::State| matches!(state.growth, Some(Growth { starts: Some(_), .. }));
        let has_room = |state: &caches::State| state.growth.as_ref().is_some_and(|growth| growth.has_room);
        // A model may take the place that it scatters to from something that knows nothing of padding.
        let scatters = ports.write_starts.is_some() || recognized.states.iter().any(has_room);
        let padding = match () {
            () if ports.mask.is_none() || scatters || states.contains(&StateKind::Carried) => Padding::None,
            () if recognized.states.iter().any(counts_rows) => Padding::Right,
            () if ports.positions.is_some() => Padding::Left,
            () => Padding::None,
        };
        let most_positions = recognized
            .most_positions(&with_cache, &ports)
            .min(context_length.map_or(Symbol::UNBOUNDED, |length| length as i64));
        let builder = StepBuilder { ports: &ports, recognized: &recognized, padding, most_positions };
        let prompt = match &without_cache {
            Some(graph) => builder.build(graph, Phase::First)?,
            None => builder.build(&with_cache, Phase::Prompt)?,
        };
        let token = builder.build(&with_cache, Phase::Token)?;
        let scores = &token.graph.ty(token.graph.outputs()[1].value).shape;
        let vocabulary = scores[1].as_usize().filter(|&size| size > 0);
        let vocabulary = vocabulary.ok_or_else(|| unsupported!("a decoder whose vocabulary has no fixed size"))?;
        let sampling = Sampling::new(vocabulary)?;
        Ok(Self { prompt, token, sampling, states, padding, resumes: !is_merged, most_positions, vocabulary })
    }
}
