//! Generating tokens with a language or speech decoder.

pub(crate) mod folder;
mod memory;
pub(crate) mod plan;
mod stepper;

use std::collections::{BTreeMap, VecDeque};
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use tk_import::decoder::{Feed, Padding, Step};
use tk_ir::{Sizes, ensure};

use crate::error::name_list;
use crate::{Engine, Error, Result, Tensor};
use folder::FolderSettings;
use plan::LoadedSteps;
use stepper::{Batch, Stepper, longest_chunk};

/// How tokens are chosen, and when to stop. [`Decoder::options`] gives those that suit a model.
#[derive(Debug, Clone)]
#[non_exhaustive]
pub struct GenerationOptions {
    pub max_new_tokens: usize,
    /// Zero takes the best token. Above zero, tokens are drawn from the softmax of the scores divided by this.
    pub temperature: f32,
    /// Draws among this many of the best tokens. Zero sets no limit.
    pub top_k: usize,
    /// Draws among the fewest best tokens whose probabilities add up to this.
    pub top_p: f32,
    /// Divides the positive scores of tokens that have occurred, and multiplies their negative ones.
    pub repetition_penalty: f32,
    /// The same seed draws the same tokens for the same prompts. `None` takes a new one each time.
    pub seed: Option<u64>,
    /// A row ends with the first of these that it gets.
    pub end_tokens: Vec<u32>,
    /// Never chosen.
    pub banned_tokens: Vec<u32>,
    /// Not chosen as the first new token.
    pub banned_first_tokens: Vec<u32>,
    /// The model's other inputs by name, such as `encoder_hidden_states`, with a row for each prompt.
    pub inputs: BTreeMap<String, Tensor>,
}

/// Why a row has ended.
#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub enum Finish {
    EndToken,
    MaxNewTokens,
    /// The model has no more positions.
    ContextLength,
}

#[derive(Debug, Clone, Copy, PartialEq, Eq)]
#[non_exhaustive]
pub struct Token {
    /// The position of its prompt.
    pub row: usize,
    pub id: u32,
    /// Present on a row's last token.
    pub finish: Option<Finish>,
}

/// A call of [`Decoder::start`] whose tokens are not all out yet.
struct Request {
    prompts: Vec<Vec<u32>>,
    options: GenerationOptions,
    seed: u64,
    /// The rows of each batch that is still to run.
    waiting: VecDeque<Vec<usize>>,
    /// The rows of the batch that runs, or `None` for those that have ended.
    running: Vec<Option<usize>>,
    /// How many tokens that batch has got, and may get.
    made: usize,
    most_tokens: usize,
    ready: VecDeque<Token>,
}

/// Generates tokens with an engine whose model has a KV cache. It serves one thread at a time, and any number of
/// decoders share their engine's weights.
///
/// The cache stays on the device from call to call. So a prompt that begins with the last one and its answer, as the
/// next turn of a conversation does, costs only its new tokens.
pub struct Decoder {
    stepper: Stepper,
    request: Option<Request>,
    reused_tokens: usize,
    context_length: usize,
    settings: FolderSettings,
    loaded: Arc<LoadedSteps>,
    engine: Engine,
}

/// The most positions that the step's checks allow, such as those on the length of rotary tables.
fn checked_positions(step: &Step) -> usize {
    let past = step.feeds.iter().position(|feed| *feed == Feed::Past).expect("every step has a past");
    let past = &step.graph.ty(step.graph.inputs()[past].value).shape[0];
    let Some(symbol) = past.as_symbol() else { return past.constant_term() as usize + 1 };
    let holds = |past: i64| {
        let mut sizes = Sizes::default();
        sizes.set(symbol.id, past);
        step.graph.check(&sizes).is_ok()
    };
    let mut allowed = symbol.min;
    let mut refused = symbol.max + 1;
    while refused - allowed > 1 {
        let middle = allowed.midpoint(refused);
        *(if holds(middle) { &mut allowed } else { &mut refused }) = middle;
    }
    allowed as usize + 1
}

/// These rows of a tensor.
fn rows_of(tensor: &Tensor, rows: &[usize]) -> Result<Tensor> {
    let row_bytes = tensor.bytes().len() / tensor.shape()[0];
    let picked: Vec<&[u8]> = rows.iter().map(|row| &tensor.bytes()[row * row_bytes..][..row_bytes]).collect();
    Ok(Tensor::from_bytes(tensor.dtype(), [&[rows.len()], &tensor.shape()[1..]].concat(), picked.concat())?)
}

impl Decoder {
    /// Fails, and says why, if the engine's model is no decoder.
    pub fn new(engine: &Engine) -> Result<Self> {
        let loaded = engine.steps()?;
        Ok(Self {
            stepper: Stepper::new(loaded.clone(), engine.device())?,
            request: None,
            reused_tokens: 0,
            context_length: checked_positions(&loaded.steps.token),
            settings: FolderSettings::of(engine.provenance())?,
            loaded,
            engine: engine.clone(),
        })
    }

    /// Greedy, with the end tokens and banned tokens that the files beside the model named when the engine was built.
    pub fn options(&self, max_new_tokens: usize) -> GenerationOptions {
        // Small models inherit lists that were written for a larger vocabulary.
        let known = |tokens: &[u32]| {
            tokens.iter().copied().filter(|&token| (token as usize) < self.loaded.steps.vocabulary).collect()
        };
        GenerationOptions {
            max_new_tokens,
            temperature: 0.0,
            top_k: 0,
            top_p: 1.0,
            repetition_penalty: 1.0,
            seed: None,
            end_tokens: known(&self.settings.end_tokens),
            banned_tokens: known(&self.settings.banned_tokens),
            banned_first_tokens: known(&self.settings.banned_first_tokens),
            inputs: BTreeMap::new(),
        }
    }

    /// [`Decoder::options`], with the sampling that those files suggest.
    pub fn suggested_options(&self, max_new_tokens: usize) -> GenerationOptions {
        let FolderSettings { temperature, top_k, top_p, repetition_penalty, .. } = self.settings;
        let top_p = top_p.unwrap_or(1.0);
        let repetition_penalty = repetition_penalty.unwrap_or(1.0);
        GenerationOptions { temperature, top_k, top_p, repetition_penalty, ..self.options(max_new_tokens) }
    }

    /// The most tokens in a row, prompt included, or `None` if the model names no limit.
    pub fn context_length(&self) -> Option<usize> {
        Some(self.context_length).filter(|&length| length < crate::UNBOUNDED)
    }

    /// How many tokens of each of the latest prompts the cache held already.
    pub fn reused_tokens(&self) -> usize {
        self.reused_tokens
    }

    /// The new tokens of each prompt, end token included, and why it ended.
    pub fn generate(&mut self, prompts: &[Vec<u32>], options: &GenerationOptions) -> Result<Vec<(Vec<u32>, Finish)>> {
        self.start(prompts, options)?;
        let mut rows = vec![(Vec::new(), Finish::MaxNewTokens); prompts.len()];
        while let Some(Token { row, id, finish }) = self.next_token()? {
            rows[row].0.push(id);
            rows[row].1 = finish.unwrap_or(rows[row].1);
        }
        Ok(rows)
    }

    /// Takes prompts whose tokens [`Decoder::next_token`] then gives. It abandons an earlier request.
    pub fn start(&mut self, prompts: &[Vec<u32>], options: &GenerationOptions) -> Result<()> {
        self.request = None;
        self.check(prompts, options)?;
        self.request = Some(Request {
            prompts: prompts.to_vec(),
            options: options.clone(),
            seed: options.seed.unwrap_or_else(|| RandomState::new().hash_one(())),
            waiting: if options.max_new_tokens == 0 { VecDeque::new() } else { self.batches(prompts) },
            running: Vec::new(),
            made: 0,
            most_tokens: 0,
            ready: VecDeque::new(),
        });
        Ok(())
    }

    /// Waits for the next token of any row. `None` once all have ended. An error ends the request.
    pub fn next_token(&mut self) -> Result<Option<Token>> {
        let Some(mut request) = self.request.take() else { return Ok(None) };
        if request.ready.is_empty() {
            let _entered = self.engine.device().enter()?;
            if request.running.iter().all(Option::is_none) {
                let Some(rows) = request.waiting.pop_front() else { return Ok(None) };
                self.begin(&mut request, rows)?;
            }
            let tokens = self.stepper.next_tokens(request.most_tokens)?;
            request.deliver(&tokens);
        }
        let token = request.ready.pop_front();
        self.request = Some(request);
        Ok(token)
    }

    /// The positions among the model's inputs of those that the caller gives.
    fn extra_inputs(&self) -> Vec<usize> {
        let extra = |feed: &Feed| if let Feed::Extra(input) = feed { Some(*input) } else { None };
        self.loaded.steps.prompt.feeds.iter().filter_map(extra).collect()
    }

    fn check(&self, prompts: &[Vec<u32>], options: &GenerationOptions) -> Result<()> {
        let GenerationOptions { temperature, top_p, repetition_penalty: penalty, .. } = *options;
        ensure!(
            temperature >= 0.0 && temperature.is_finite(),
            "the temperature is {temperature}, but must be 0 or more"
        );
        ensure!(top_p > 0.0 && top_p <= 1.0, "top-p is {top_p}, but must be above 0 and at most 1");
        ensure!(penalty > 0.0 && penalty.is_finite(), "the repetition penalty is {penalty}, but must be above 0");
        let vocabulary = self.loaded.steps.vocabulary;
        let lists = prompts.iter().chain([&options.end_tokens, &options.banned_tokens, &options.banned_first_tokens]);
        if let Some(token) = lists.flatten().find(|&&token| token as usize >= vocabulary) {
            return Err(Error::Invalid(format!("there is no token {token}: the model has {vocabulary}")));
        }
        for (row, length) in prompts.iter().map(Vec::len).enumerate() {
            let context = self.context_length;
            ensure!(length > 0, "prompt {row} is empty; give at least the token that starts a text");
            ensure!(
                length < context,
                "prompt {row} has {length} tokens, which leaves no room in the model's context length of {context}"
            );
        }

        let needed: Vec<_> = self.extra_inputs().into_iter().map(|input| &self.engine.inputs()[input]).collect();
        let names = name_list(needed.iter().map(|input| &input.name));
        for name in options.inputs.keys() {
            ensure!(
                needed.iter().any(|input| input.name == *name),
                "the decoder takes no input {name:?}; it takes {names}"
            );
        }
        for input in needed {
            let name = &input.name;
            let given = options
                .inputs
                .get(name)
                .ok_or_else(|| Error::Invalid(format!("the decoder needs the input {name:?}")))?;
            ensure!(
                given.dtype() == input.dtype,
                "input {name:?} is {}, but must be {}; convert it",
                given.dtype(),
                input.dtype
            );
            let has_rows = given.shape().first() == Some(&prompts.len());
            ensure!(
                has_rows,
                "input {name:?} is {:?}, but needs a row for each of {} prompts",
                given.shape(),
                prompts.len()
            );
        }
        Ok(())
    }

    /// All rows together if the model can be told of their padding, and else those of each length.
    fn batches(&self, prompts: &[Vec<u32>]) -> VecDeque<Vec<usize>> {
        let steps = &self.loaded.steps;
        let longest = prompts.iter().map(Vec::len).max().unwrap_or(0);
        let may_pad = match steps.padding {
            Padding::None => false,
            Padding::Left => true,
            Padding::Right => longest <= longest_chunk(&steps.prompt),
        };
        let mut by_length: BTreeMap<usize, Vec<usize>> = BTreeMap::new();
        for (row, prompt) in prompts.iter().enumerate() {
            by_length.entry(if may_pad { longest } else { prompt.len() }).or_default().push(row);
        }
        let graph = &steps.token.graph;
        let most_rows = graph.ty(graph.inputs()[0].value).shape[0].bounds().1 as usize;
        by_length.values().flat_map(|rows| rows.chunks(most_rows)).map(<[usize]>::to_vec).collect()
    }

    fn begin(&mut self, request: &mut Request, rows: Vec<usize>) -> Result<()> {
        let Request { prompts, options, seed, .. } = request;
        let extra = |input: usize| Ok((input, rows_of(&options.inputs[&self.engine.inputs()[input].name], &rows)?));
        let batch = Batch {
            prompts: rows.iter().map(|&row| &prompts[row][..]).collect(),
            // The row goes in the high bits, so that neighbouring seeds share no row's.
            seeds: rows.iter().map(|&row| *seed ^ (row as u64).reverse_bits()).collect(),
            extras: self.extra_inputs().into_iter().map(extra).collect::<Result<_>>()?,
        };
        let longest = batch.prompts.iter().map(|prompt| prompt.len()).max().unwrap_or(0);
        request.most_tokens = options.max_new_tokens.min(self.context_length - longest);
        self.reused_tokens = self.stepper.begin(&batch, options, request.most_tokens)?;
        request.made = 0;
        request.running = rows.into_iter().map(Some).collect();
        Ok(())
    }
}

impl Request {
    fn deliver(&mut self, tokens: &[u32]) {
        self.made += 1;
        for (running, &id) in self.running.iter_mut().zip(tokens) {
            let Some(row) = *running else { continue };
            let finish = match self.made {
                _ if self.options.end_tokens.contains(&id) => Some(Finish::EndToken),
                made if made == self.options.max_new_tokens => Some(Finish::MaxNewTokens),
                made => (made == self.most_tokens).then_some(Finish::ContextLength),
            };
            running.take_if(|_| finish.is_some());
            self.ready.push_back(Token { row, id, finish });
        }
    }
}
