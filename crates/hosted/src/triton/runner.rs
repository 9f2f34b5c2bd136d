//! One instance of a model: runs the batches that Triton forms.

use std::sync::Arc;

use tensorkiln::{Context, Engine, Error, Result, RunOptions, shape_text};
use tk_ir::ensure;

use super::api::{self, now};
use super::config::list;
use super::model::{Model, Place};
use super::request::{Buffer, Input, Request, Response, Times, byte_size};
use super::staging::{Copier, Slot};

/// A request with its inputs, in the engine's order.
struct Job<'a> {
    request: Request<'a>,
    inputs: Vec<Input>,
    /// What a state that starts from nothing is read from.
    _zeros: Vec<Vec<u8>>,
}

impl Job<'_> {
    fn rows(&self) -> usize {
        self.inputs.first().and_then(|input| input.shape.first().copied()).unwrap_or(1)
    }

    fn joins(&self, other: &Self) -> bool {
        self.inputs.iter().zip(&other.inputs).all(|(a, b)| a.shape.get(1..) == b.shape.get(1..))
    }
}

pub struct Runner {
    copier: Copier,
    /// One for each profile that it may use.
    contexts: Vec<Context>,
    input_slots: Vec<Slot>,
    output_slots: Vec<Slot>,
    /// Those of the last run.
    output_shapes: Vec<Vec<usize>>,
    gpu: Option<usize>,
    is_batched: bool,
    engine: Engine,
    model: Arc<Model>,
}

impl Runner {
    pub fn new(raw: &api::Instance, model: Arc<Model>) -> Result<Self> {
        let place = Place::of(raw)?;
        let engine = model.engine_at(place)?;
        let number =
            |name: &String| name.parse().map_err(|_| Error::Invalid(format!("the profile {name:?} is not a number")));
        let names = api::names(raw, raw.profile_count()?, api::TRITONBACKEND_ModelInstanceProfileName)?;
        let mut profiles = names.iter().map(number).collect::<Result<Vec<usize>>>()?;
        if profiles.is_empty() {
            profiles.extend(0..engine.options().profiles.len());
        }
        let ordinal = if let Place::Gpu(ordinal) = place { ordinal } else { 0 };
        Ok(Self {
            copier: Copier::new(engine.device())?,
            contexts: profiles.into_iter().map(|profile| engine.create_context(profile)).collect::<Result<_>>()?,
            input_slots: engine.inputs().iter().map(|_| Slot::default()).collect(),
            output_slots: engine.outputs().iter().map(|_| Slot::default()).collect(),
            output_shapes: vec![Vec::new(); engine.outputs().len()],
            gpu: (!engine.device().is_cpu()).then_some(ordinal),
            is_batched: model.config.max_batch() > 0,
            engine,
            model,
        })
    }

    pub fn execute(&mut self, raw: &api::Instance, requests: Vec<Request>) {
        let mut jobs = Vec::new();
        for mut request in requests {
            match self.read_inputs(&request) {
                Ok((inputs, zeros)) => jobs.push(Job { request, inputs, _zeros: zeros }),
                Err(error) => request.fail(&error),
            }
        }
        let is_batched = self.is_batched;
        for batch in jobs.chunk_by_mut(|a, b| is_batched && a.joins(b)) {
            self.serve(raw, batch);
        }
    }

    fn read_inputs(&self, request: &Request) -> Result<(Vec<Input>, Vec<Vec<u8>>)> {
        let mut inputs = Vec::new();
        let mut all_zeros = Vec::new();
        for tensor in self.engine.inputs() {
            let mut input = request.input(tensor.into(), self.gpu)?;
            // With no initial_state, Triton leaves a new sequence's state as it finds the memory.
            let state = self.model.config.state("input", &tensor.name);
            if state.is_some_and(|state| list(&state["initial_state"]).is_empty()) && request.starts_sequence()? {
                let zeros = tk_ir::memory::zeroed::<u8>(byte_size(tensor.into(), &input.shape))?;
                input.buffers = vec![Buffer { address: zeros.as_ptr() as u64, bytes: zeros.len(), gpu: None }];
                all_zeros.push(zeros);
            }
            inputs.push(input);
        }
        let has_same_rows = |input: &Input| !input.shape.is_empty() && input.shape.first() == inputs[0].shape.first();
        ensure!(!self.is_batched || inputs.iter().all(has_same_rows), "the inputs differ in their batch size");
        Ok((inputs, all_zeros))
    }

    /// Answers every job. A batch that fails is tried in halves, so that a bad request fails alone.
    fn serve(&mut self, raw: &api::Instance, jobs: &mut [Job]) {
        let rows = if self.is_batched { jobs.iter().map(Job::rows).sum() } else { 1 };
        let ran = self.run(jobs, rows);
        // The buffers of a run that failed halfway are still in use.
        let times = match (self.copier.stream.synchronize().and(ran), &mut *jobs) {
            (Ok(times), _) => Times { compute_end: now(), ..times },
            (Err(error), [job]) => return job.request.fail(&error),
            (Err(_), _) => {
                let (first, second) = jobs.split_at_mut(jobs.len() / 2);
                self.serve(raw, first);
                return self.serve(raw, second);
            }
        };
        let mut first_row = 0;
        let mut answers = Vec::new();
        for job in jobs.iter() {
            answers.push(self.answer(job, first_row));
            first_row += job.rows();
        }
        raw.report_batch(rows, times);
        for (job, answer) in jobs.iter_mut().zip(answers) {
            match answer {
                Ok(response) => job.request.finish(Ok(response), times),
                Err(error) => job.request.finish(Err(&error), times),
            }
        }
    }

    /// Of the profiles that hold the shapes, the one that was tuned nearest to them. Without any, the first says why.
    fn context_for(&self, shapes: &[Vec<usize>]) -> usize {
        let distance = |context: &Context| {
            let profile = &self.engine.options().profiles[context.profile()];
            let sizes = profile.inputs.iter().zip(shapes).flat_map(|(range, shape)| range.opt.iter().zip(shape));
            let holds = profile.holds(shapes.iter().map(Vec::as_slice));
            if holds { sizes.map(|(tuned, size)| tuned.abs_diff(*size)).sum() } else { usize::MAX }
        };
        (0..self.contexts.len()).min_by_key(|&context| distance(&self.contexts[context])).unwrap_or(0)
    }

    /// Starts a run. The caller waits for the stream before it drops the jobs.
    fn run(&mut self, jobs: &[Job], rows: usize) -> Result<Times> {
        let start = now();
        let mut shapes: Vec<_> = jobs[0].inputs.iter().map(|input| input.shape.clone()).collect();
        shapes.iter_mut().filter(|_| self.is_batched).for_each(|shape| shape[0] = rows);
        let chosen = self.context_for(&shapes);
        let context = &mut self.contexts[chosen];
        for (position, tensor) in self.engine.inputs().iter().enumerate() {
            context.set_input_shape(&tensor.name, &shapes[position])?;
            let buffers: Vec<_> = jobs.iter().flat_map(|job| job.inputs[position].buffers.iter().copied()).collect();
            // SAFETY: the jobs and the slot are left alone until the caller's wait.
            let address = unsafe { self.copier.gather(&buffers, &mut self.input_slots[position]) }?;
            context.set_tensor_address(&tensor.name, address)?;
        }
        // So that the statistics tell the copies from the computation.
        self.copier.stream.synchronize()?;
        let compute_start = now();
        let mut place_output = |output: usize, shape: &[usize], bytes: usize| {
            shape.clone_into(&mut self.output_shapes[output]);
            self.output_slots[output].reserve(bytes, self.engine.device()).map(Some)
        };
        let mut options = RunOptions::default();
        options.allocator = Some(&mut place_output);
        // SAFETY: each slot has room for its tensor, and this context runs on no other stream.
        unsafe { context.enqueue_with(self.copier.stream.handle(), options) }?;
        let config = &self.model.config;
        for (tensor, shape) in self.engine.outputs().iter().zip(&self.output_shapes).filter(|_| self.is_batched) {
            let is_used = config.entry("output", &tensor.name).or(config.state("output", &tensor.name)).is_some();
            ensure!(
                !is_used || shape.first() == Some(&rows),
                "output {:?} is {} for a batch of {rows}; a model whose first axis is no batch needs max_batch_size: 0",
                tensor.name,
                shape_text(shape)
            );
        }
        Ok(Times { start, compute_start, compute_end: compute_start })
    }

    /// A job's share of the last run's outputs.
    fn answer(&mut self, job: &Job, first_row: usize) -> Result<Response> {
        let response = job.request.new_response()?;
        let wanted = job.request.wanted_outputs()?;
        let mut states = Vec::new();
        let mut fill = || {
            for (output, tensor) in self.engine.outputs().iter().enumerate() {
                let mut shape = self.output_shapes[output].clone();
                let mut offset = 0;
                if let Some(rows) = shape.first_mut().filter(|_| self.is_batched) {
                    *rows = job.rows();
                    offset = first_row * byte_size(tensor.into(), &shape[1..]);
                }
                let mut buffers = Vec::new();
                if wanted.contains(&tensor.name) {
                    buffers.push(response.add(tensor.into(), &shape, self.gpu)?);
                }
                if self.model.config.state("output", &tensor.name).is_some() {
                    let (state, buffer) = job.request.new_state(tensor.into(), &shape, self.gpu)?;
                    states.push(state);
                    buffers.push(buffer);
                }
                // SAFETY: `run` checked that the output has these rows, and the wait comes before anything is dropped.
                let copy = |buffer| unsafe { self.copier.scatter(buffer, &mut self.output_slots[output], offset) };
                buffers.into_iter().try_for_each(copy)?;
            }
            Ok(())
        };
        let filled: Result<()> = fill();
        self.copier.stream.synchronize().and(filled)?;
        // SAFETY: the job holds the request.
        states.iter().try_for_each(|state| unsafe { state.update() })?;
        Ok(response)
    }
}
