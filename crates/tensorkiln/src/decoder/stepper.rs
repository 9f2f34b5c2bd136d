//! Runs a decoder's steps on one rectangular batch. A step takes its token from the device, so the host can start
//! it before the step before it has ended.

use std::collections::VecDeque;
use std::sync::Arc;

use tk_engine::{Extras, Session};
use tk_import::decoder::{BANNED, BANNED_FIRST, Feed, Padding, SEEN, StateKind, Step, Yield};

use super::GenerationOptions;
use super::memory::{Kept, Ready, Results, State};
use super::plan::{LoadedSteps, PROMPT, SAMPLING, TOKEN};
use crate::{Address, Device, Event, PinnedBuffer, Result, Stream, Tensor};

/// The steps that may be under way on a GPU. With two, one runs while the host reads the other's token.
const STEPS_AHEAD: usize = 2;
/// A long prompt is taken in parts of about this many tokens, over all rows.
const CHUNK_TOKENS: usize = 16384;

/// Prompts that run together.
pub struct Batch<'a> {
    pub prompts: Vec<&'a [u32]>,
    /// By row.
    pub seeds: Vec<u64>,
    /// Their rows of the model's other inputs, by the input's position.
    pub extras: Vec<(usize, Tensor)>,
}

/// Where one step's tokens reach the host.
struct Mailbox {
    tokens: PinnedBuffer,
    arrived: Event,
}

/// What the sampling step takes besides the scores.
#[derive(Default)]
struct Sampler {
    flags: Kept,
    settings: Kept,
    seeds: Kept,
    /// `None` if the best score decides.
    top_k: Option<usize>,
}

pub struct Stepper {
    // Dropping the stream waits for it, so it goes before the memory that its work uses.
    stream: Stream,
    sessions: Vec<Session>,
    states: Vec<State>,
    prompt: Kept,
    padding: Kept,
    token: Kept,
    scores: Kept,
    extras: Vec<(usize, Kept)>,
    sampler: Sampler,
    idle: Vec<Mailbox>,
    /// The oldest first.
    under_way: VecDeque<Mailbox>,
    rows: usize,
    /// The positions that the steps so far have filled.
    past: usize,
    planned_positions: usize,
    drawn: usize,
    /// By row, the tokens at those positions, as far as the host has them. It is empty if they cannot be used again.
    history: Vec<Vec<u32>>,
    device: Device,
    loaded: Arc<LoadedSteps>,
}

fn as_i64(values: impl IntoIterator<Item = impl Into<i64>>) -> Vec<i64> {
    values.into_iter().map(Into::into).collect()
}

/// The most tokens of a row that the prompt's step takes.
pub fn longest_chunk(step: &Step) -> usize {
    step.graph.ty(step.graph.inputs()[0].value).shape[1].bounds().1 as usize
}

impl Stepper {
    pub fn new(loaded: Arc<LoadedSteps>, device: &Device) -> Result<Self> {
        let _entered = device.enter()?;
        let sessions = [PROMPT, TOKEN, SAMPLING].map(|entry| loaded.executable.clone().session(entry));
        Ok(Self {
            stream: device.create_stream()?,
            sessions: sessions.into_iter().collect::<tk_engine::Result<_>>()?,
            states: loaded.steps.states.iter().copied().map(State::new).collect(),
            prompt: Kept::default(),
            padding: Kept::default(),
            token: Kept::default(),
            scores: Kept::default(),
            extras: Vec::new(),
            sampler: Sampler::default(),
            idle: Vec::new(),
            under_way: VecDeque::new(),
            rows: 0,
            past: 0,
            planned_positions: 0,
            drawn: 0,
            history: Vec::new(),
            device: device.clone(),
            loaded,
        })
    }

    /// How many of the first positions the caches hold already. The last token always runs, for its scores.
    fn known_positions(&self, history: &[Vec<u32>], prompts: &[&[u32]]) -> usize {
        let shared = |(old, new): (&Vec<u32>, &&[u32])| {
            old.iter().zip(&new[..new.len() - 1]).take_while(|(a, b)| a == b).count()
        };
        let least = history.iter().zip(prompts).map(shared).min().filter(|_| history.len() == prompts.len());
        least.unwrap_or(0).min(self.past)
    }

    /// Starts the work that gives the first token, and says how many positions were known from the last batch.
    pub fn begin(&mut self, batch: &Batch, options: &GenerationOptions, most_tokens: usize) -> Result<usize> {
        let history = std::mem::take(&mut self.history);
        self.stream.synchronize()?;
        self.idle.extend(self.under_way.drain(..));
        let loaded = self.loaded.clone();
        let steps = &loaded.steps;
        let length = batch.prompts.iter().map(|prompt| prompt.len()).max().unwrap_or(0);
        let is_padded = batch.prompts.iter().any(|prompt| prompt.len() < length);
        let keeps_history =
            steps.resumes && !is_padded && batch.extras.is_empty() && !steps.states.contains(&StateKind::Carried);
        let known = if keeps_history { self.known_positions(&history, &batch.prompts) } else { 0 };
        self.rows = batch.prompts.len();
        self.past = known;
        self.planned_positions = length + most_tokens;
        self.drawn = 0;
        self.upload(batch, length)?;
        self.prepare_sampling(batch, options)?;
        self.start_states(is_padded)?;

        let token_at = |prompt: &[u32], position: usize| {
            let first = if steps.padding == Padding::Left { length - prompt.len() } else { 0 };
            // Any token will do for padding.
            prompt[position.saturating_sub(first).min(prompt.len() - 1)]
        };
        let may_cut = steps.resumes && !(is_padded && steps.padding == Padding::Right);
        let chunk = longest_chunk(&steps.prompt).min(if may_cut { (CHUNK_TOKENS / self.rows).max(1) } else { length });
        while self.past < length {
            let is_single = self.past > 0 && (!steps.resumes || self.past + 1 == length);
            let part = self.past..length.min(self.past + if is_single { 1 } else { chunk });
            let tokens =
                as_i64(batch.prompts.iter().flat_map(|prompt| part.clone().map(|position| token_at(prompt, position))));
            self.prompt.write(&[self.rows, part.len()], bytemuck::cast_slice(&tokens), &self.device, &self.stream)?;
            self.run(if is_single { TOKEN } else { PROMPT }, self.prompt.address(), part.len())?;
        }
        self.draw()?;
        if keeps_history {
            self.history = batch.prompts.iter().map(|prompt| prompt.to_vec()).collect();
        }
        Ok(known)
    }

    fn upload(&mut self, batch: &Batch, length: usize) -> Result<()> {
        let Self { device, stream, rows, .. } = self;
        let vocabulary = self.loaded.steps.vocabulary;
        let padding = as_i64(batch.prompts.iter().map(|prompt| (length - prompt.len()) as i64));
        self.padding.write(&[*rows], bytemuck::cast_slice(&padding), device, stream)?;
        self.token.reserve(&[*rows, 1], *rows * size_of::<i64>(), device)?;
        self.scores.reserve(&[*rows, vocabulary], *rows * vocabulary * size_of::<f32>(), device)?;
        self.extras.resize_with(batch.extras.len(), Default::default);
        for ((position, kept), (input, tensor)) in self.extras.iter_mut().zip(&batch.extras) {
            *position = *input;
            kept.write(tensor.shape(), tensor.bytes(), device, stream)?;
        }
        Ok(())
    }

    fn prepare_sampling(&mut self, batch: &Batch, options: &GenerationOptions) -> Result<()> {
        let vocabulary = self.loaded.steps.vocabulary;
        let is_random = options.temperature > 0.0;
        let bans = [(&options.banned_tokens, BANNED), (&options.banned_first_tokens, BANNED_FIRST)];
        let changes_scores = options.repetition_penalty != 1.0 || bans.iter().any(|(tokens, _)| !tokens.is_empty());
        let top_k = match options.top_k {
            _ if !is_random => 0,
            0 if options.top_p < 1.0 => vocabulary,
            top_k => top_k.min(vocabulary),
        };
        let Sampler { flags, settings, seeds, top_k: chosen } = &mut self.sampler;
        *chosen = (is_random || changes_scores).then_some(top_k);
        if chosen.is_none() {
            return Ok(());
        }
        let mut all_flags = tk_ir::memory::zeroed::<u8>(self.rows * vocabulary)?;
        for (row, prompt) in all_flags.chunks_mut(vocabulary).zip(&batch.prompts) {
            let banned = bans.iter().flat_map(|&(tokens, flag)| tokens.iter().map(move |token| (token, flag)));
            for (&token, flag) in prompt.iter().map(|token| (token, SEEN)).chain(banned) {
                row[token as usize] |= flag;
            }
        }
        // No sum of shares is under infinity by rounding alone, as it may be under 1.
        let top_p = if options.top_p < 1.0 { options.top_p } else { f32::INFINITY };
        let numbers = [options.temperature, top_p, options.repetition_penalty];
        flags.write(&[self.rows, vocabulary], &all_flags, &self.device, &self.stream)?;
        settings.write(&[numbers.len()], bytemuck::cast_slice(&numbers), &self.device, &self.stream)?;
        seeds.write(&[self.rows], bytemuck::cast_slice(&batch.seeds), &self.device, &self.stream)
    }

    fn start_states(&mut self, is_padded: bool) -> Result<()> {
        let Step { graph, feeds, .. } = &self.loaded.steps.prompt;
        for (port, feed) in graph.inputs().iter().zip(feeds) {
            let &Feed::State(state) = feed else { continue };
            let ty = graph.ty(port.value);
            let batch = &graph.ty(graph.inputs()[0].value).shape[0];
            let size = |size: &tk_ir::Dim| if size == batch { self.rows } else { size.bounds().0 as usize };
            let shape: Vec<usize> = ty.shape.iter().map(size).collect();
            let value = &mut self.states[state].value;
            value.reserve(&shape, shape.iter().product::<usize>() * ty.dtype.size(), &self.device)?;
            value.clear(&self.stream)?;
        }
        // A short row's cache, and a static one, have positions that no step has written. They get no weight, but must be finite.
        let has_gaps = is_padded && self.loaded.steps.padding == Padding::Right;
        if has_gaps || (self.past == 0 && self.loaded.steps.states.contains(&StateKind::StaticCache)) {
            self.states.iter_mut().try_for_each(|state| state.value.clear(&self.stream))?;
        }
        Ok(())
    }

    /// Starts the step of this entry on `length` tokens of each row.
    fn run(&mut self, entry: usize, tokens: Address, length: usize) -> Result<()> {
        let steps = &self.loaded.steps;
        let step = if entry == PROMPT { &steps.prompt } else { &steps.token };
        let token_shape = [self.rows, length];
        let past_shape = [self.past];
        let source = |feed: &Feed| {
            let kept = match *feed {
                Feed::Tokens => return (&token_shape[..], tokens),
                Feed::Past => return (&past_shape[..], tokens),
                Feed::Padding => &self.padding,
                Feed::State(state) => &self.states[state].value,
                Feed::Extra(input) => {
                    &self.extras.iter().find(|extra| extra.0 == input).expect("each extra is given").1
                }
            };
            (&kept.shape[..], kept.address())
        };
        let (shapes, inputs): (Vec<&[usize]>, Vec<Address>) = step.feeds.iter().map(source).unzip();
        let sizes = step.graph.bind(&shapes)?;
        let mut results = Results {
            step,
            token: self.token.address(),
            scores: self.scores.address(),
            states: &mut self.states,
            positions: self.past + length,
            planned_positions: self.planned_positions,
            device: &self.device,
            stream: &self.stream,
            failure: None,
        };
        // SAFETY: all memory is ours and of the bound sizes, the caches hold the rows of the earlier steps, and every
        // step runs in our stream, which is waited for before any of it is freed.
        let started = unsafe {
            self.sessions[entry].enqueue(&sizes, &inputs, &mut results, self.stream.handle(), Extras::default())
        };
        started.map_err(|error| results.failure.take().unwrap_or(error.into()))?;
        for what in &step.yields {
            if let &Yield::State(state) = what {
                self.states[state].advance();
            }
        }
        self.past += length;
        Ok(())
    }

    /// Chooses the token from the last step's scores, and sends it to the host.
    fn draw(&mut self) -> Result<()> {
        if let Sampler { flags, settings, seeds, top_k: Some(top_k) } = &self.sampler {
            let given = [&self.scores, flags, settings, seeds];
            let lengths = [[self.drawn], [*top_k]];
            let shapes: Vec<&[usize]> =
                given.iter().map(|kept| &kept.shape[..]).chain(lengths.iter().map(|length| &length[..])).collect();
            let sizes = self.loaded.steps.sampling.graph.bind(&shapes)?;
            let inputs: Vec<Address> = given.map(Kept::address).into_iter().chain([seeds.address(); 2]).collect();
            let mut outputs = Ready(&[self.token.address(), flags.address()]);
            // SAFETY: as for a step. Nothing reads the last two inputs.
            unsafe {
                self.sessions[SAMPLING].enqueue(&sizes, &inputs, &mut outputs, self.stream.handle(), Extras::default())
            }?;
        }
        self.drawn += 1;
        let bytes = self.rows * size_of::<i64>();
        let mut mailbox = match self.idle.pop().filter(|mailbox| mailbox.tokens.len() >= bytes) {
            Some(mailbox) => mailbox,
            None => Mailbox { tokens: self.device.allocate_pinned(bytes)?, arrived: self.device.create_event(true)? },
        };
        // SAFETY: both sides have room, and the mailbox is only read or freed once the stream has passed the copy.
        let sent = unsafe { self.stream.download(&mut mailbox.tokens[..bytes], self.token.address()) };
        let sent = sent.and_then(|()| self.stream.record(&mut mailbox.arrived));
        self.under_way.push_back(mailbox);
        sent
    }

    /// The next token of each row. No step is started that would draw more than `most_tokens` in all.
    pub fn next_tokens(&mut self, most_tokens: usize) -> Result<Vec<u32>> {
        // A step that fails leaves the caches in doubt.
        let mut history = std::mem::take(&mut self.history);
        let ahead = if self.device.is_cpu() { 1 } else { STEPS_AHEAD };
        while self.under_way.len() < ahead && self.drawn < most_tokens {
            self.run(TOKEN, self.token.address(), 1)?;
            self.draw()?;
        }
        self.under_way.front().expect("no more tokens are asked for than are drawn").arrived.wait()?;
        let mailbox = self.under_way.pop_front().expect("it was just waited for");
        let words = mailbox.tokens.as_chunks().0[..self.rows].iter();
        let tokens: Vec<u32> = words.map(|word| i64::from_le_bytes(*word) as u32).collect();
        self.idle.push(mailbox);
        history.iter_mut().zip(&tokens).for_each(|(row, &token)| row.push(token));
        self.history = history;
        Ok(tokens)
    }
}
