//! A decoupled model: each request is a prompt, and each new token is a response. The names are TensorRT-LLM's.

use serde_json::{Value, json};
use tensorkiln::{DType, Decoder, Engine, Error, Finish, GenerationOptions, Result, Tensor, Token};
use tk_ir::ensure;

use super::api::{self, Status, data_type, now};
use super::config::{Config, list};
use super::request::{Port, Request, Response, Times};
use super::staging::Copier;

const PROMPT: Port = Port { name: "input_ids", dtype: DType::I32 };
const LENGTH: Port = Port { name: "request_output_len", dtype: DType::I32 };
const TEMPERATURE: Port = Port { name: "temperature", dtype: DType::F32 };
const TOP_K: Port = Port { name: "runtime_top_k", dtype: DType::I32 };
const TOP_P: Port = Port { name: "runtime_top_p", dtype: DType::F32 };
const PENALTY: Port = Port { name: "repetition_penalty", dtype: DType::F32 };
const SEED: Port = Port { name: "seed", dtype: DType::U64 };
const END: Port = Port { name: "end_id", dtype: DType::I32 };
const TOKEN: Port = Port { name: "output_ids", dtype: DType::I32 };

/// Declares the inputs and the output, which are the same for every decoder.
pub fn complete(config: &mut Config) -> Result<()> {
    let advice = "a decoupled model generates tokens, and its inputs and outputs are filled in; leave them out";
    ensure!(list(&config.0["input"]).is_empty() && list(&config.0["output"]).is_empty(), "{advice}");
    let entry = |port: Port| Ok(json!({ "name": port.name, "data_type": data_type(port.dtype)?.1, "dims": [1] }));
    let mut prompt = entry(PROMPT)?;
    prompt["dims"] = json!([-1]);
    prompt["allow_ragged_batch"] = (config.max_batch() > 0).into();
    let optional = |port: Port| -> Result<Value> {
        let mut optional = entry(port)?;
        optional["optional"] = true.into();
        Ok(optional)
    };
    let options = [TEMPERATURE, TOP_K, TOP_P, PENALTY, SEED, END].map(optional);
    config.0["input"] = [Ok(prompt), entry(LENGTH)].into_iter().chain(options).collect::<Result<_>>()?;
    config.0["output"] = json!([entry(TOKEN)?]);
    Ok(())
}

struct Job<'a> {
    /// Absent once it has had its last answer.
    request: Option<Request<'a>>,
    prompt: Vec<u32>,
    options: GenerationOptions,
    made: usize,
}

impl Job<'_> {
    /// A row's draws depend on its place in the batch, so a request with a seed runs alone.
    fn joins(&self, other: &Self) -> bool {
        let sampling = |o: &GenerationOptions| (o.temperature, o.top_k, o.top_p, o.repetition_penalty, o.seed);
        let same_end = self.options.end_tokens == other.options.end_tokens;
        self.options.seed.is_none() && sampling(&self.options) == sampling(&other.options) && same_end
    }
}

pub struct Generator {
    copier: Copier,
    decoder: Decoder,
    /// That of one token, with the batch axis if the model has one.
    token_shape: Vec<usize>,
}

fn count(port: Port, value: f64) -> Result<u32> {
    ensure!(value >= 0.0, "{} holds {value}, but must not be negative", port.name);
    Ok(value as u32)
}

impl Generator {
    pub fn new(engine: &Engine, config: &Config) -> Result<Self> {
        Ok(Self {
            copier: Copier::new(engine.device())?,
            decoder: Decoder::new(engine)?,
            token_shape: vec![1; 1 + usize::from(config.max_batch() > 0)],
        })
    }

    fn tensor(&mut self, request: &Request, port: Port) -> Result<Tensor> {
        let input = request.input(port, None)?;
        ensure!(input.shape.iter().rev().skip(1).all(|&rows| rows == 1), "a request holds one prompt");
        // SAFETY: the request keeps its buffers.
        Ok(Tensor::from_bytes(port.dtype, input.shape, unsafe { self.copier.read(&input.buffers) }?)?)
    }

    fn read(&mut self, request: &Request) -> Result<(Vec<u32>, GenerationOptions)> {
        let prompt = self.tensor(request, PROMPT)?.to_f64().into_iter().map(|id| count(PROMPT, id));
        let prompt = prompt.collect::<Result<_>>()?;
        let given = request.input_names()?;
        let mut options = self.decoder.options(0);
        let mut scalar = |port: Port| -> Result<Option<Tensor>> {
            given.iter().any(|name| name == port.name).then(|| self.tensor(request, port)).transpose()
        };
        options.seed = scalar(SEED)?.and_then(|seed| seed.as_slice::<u64>()?.first().copied());
        let mut number = |port: Port| Ok::<_, Error>(scalar(port)?.and_then(|value| value.to_f64().pop()));
        options.max_new_tokens = count(LENGTH, number(LENGTH)?.unwrap_or(0.0))? as usize;
        ensure!(options.max_new_tokens > 0, "{} must be 1 or more", LENGTH.name);
        options.temperature = number(TEMPERATURE)?.map_or(options.temperature, |value| value as f32);
        options.top_p = number(TOP_P)?.map_or(options.top_p, |value| value as f32);
        options.repetition_penalty = number(PENALTY)?.map_or(options.repetition_penalty, |value| value as f32);
        options.top_k = count(TOP_K, number(TOP_K)?.unwrap_or(0.0))? as usize;
        if let Some(end) = number(END)? {
            options.end_tokens = vec![count(END, end)?];
        }
        Ok((prompt, options))
    }

    pub fn execute(&mut self, raw: &api::Instance, requests: Vec<Request>) {
        let mut jobs = Vec::new();
        for mut request in requests {
            // Starting checks the prompt and the options, and runs nothing.
            let checked = self.read(&request).and_then(|(prompt, options)| {
                self.decoder.start(std::slice::from_ref(&prompt), &options).map(|()| (prompt, options))
            });
            match checked {
                Ok((prompt, options)) => jobs.push(Job { request: Some(request), prompt, options, made: 0 }),
                Err(error) => request.fail(&error),
            }
        }
        // Rows of a batch share the room that its longest prompt leaves, so one that may reach the end runs alone.
        let longest = jobs.iter().map(|job| job.prompt.len()).max().unwrap_or(0);
        let room = self.decoder.context_length().map_or(usize::MAX, |length| length - longest);
        let has_room = |job: &Job| job.options.max_new_tokens <= room;
        for batch in jobs.chunk_by_mut(|a, b| a.joins(b) && has_room(a) && has_room(b)) {
            let start = now();
            if let Err(error) = self.stream(batch, start) {
                batch.iter_mut().filter_map(|job| job.request.take()).for_each(|mut request| request.fail(&error));
            } else {
                raw.report_batch(batch.len(), Times { start, compute_start: start, compute_end: now() });
            }
        }
    }

    fn stream(&mut self, jobs: &mut [Job], start: u64) -> Result<()> {
        let mut options = jobs[0].options.clone();
        options.max_new_tokens = jobs.iter().map(|job| job.options.max_new_tokens).max().unwrap_or(0);
        self.decoder.start(&jobs.iter().map(|job| job.prompt.clone()).collect::<Vec<_>>(), &options)?;
        while jobs.iter().any(|job| job.request.is_some())
            && let Some(Token { row, id, finish, .. }) = self.decoder.next_token()?
        {
            let job = &mut jobs[row];
            let Some(request) = &mut job.request else { continue };
            job.made += 1;
            let finish = finish.or((job.made == job.options.max_new_tokens).then_some(Finish::MaxNewTokens));
            let times = Times { start, compute_start: start, compute_end: now() };
            match (self.response(request, id, finish), finish) {
                (Ok(response), None) => {
                    // A client that has gone shows as cancelled at the next token.
                    let _ = response.send(false, &Status::OK);
                    continue;
                }
                (Ok(response), Some(_)) => request.finish(Ok(response), times),
                (Err(error), _) => request.finish(Err(&error), times),
            }
            job.request = None;
        }
        Ok(())
    }

    fn response(&mut self, request: &Request, token: u32, finish: Option<Finish>) -> Result<Response> {
        if request.raw.is_cancelled()? {
            return Err(Error::Interrupted);
        }
        let response = request.new_response()?;
        let buffer = response.add(TOKEN, &self.token_shape, None)?;
        // SAFETY: the response keeps the buffer, which has room for one token.
        unsafe { self.copier.write(buffer, &token.to_le_bytes()) }?;
        let reason = finish.map(|finish| if finish == Finish::EndToken { c"stop" } else { c"length" });
        reason.map_or(Ok(()), |reason| response.set_parameter(c"finish_reason", reason))?;
        Ok(response)
    }
}
