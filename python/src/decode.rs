//! The Rust `Decoder`.

use std::collections::BTreeMap;
use std::sync::{Mutex, MutexGuard};

use pyo3::prelude::*;
use tensorkiln::{Finish, Token};

use crate::run::Engine;
use crate::{HostArray, Result, refusal};

#[pyclass(module = "tensorkiln._native", frozen)]
pub struct Decoder(Mutex<tensorkiln::Decoder>);

/// `None` leaves a list as the model's folder has it.
#[derive(FromPyObject)]
struct Settings {
    max_new_tokens: usize,
    temperature: f32,
    top_k: usize,
    top_p: f32,
    repetition_penalty: f32,
    seed: Option<u64>,
    end_tokens: Option<Vec<u32>>,
    banned_tokens: Option<Vec<u32>>,
}

impl Decoder {
    fn native(&self) -> Result<MutexGuard<'_, tensorkiln::Decoder>> {
        self.0.try_lock().map_err(|_| refusal("this decoder is in use; each thread needs one of its own"))
    }
}

fn reason(finish: Finish) -> &'static str {
    match finish {
        Finish::EndToken => "end_token",
        Finish::ContextLength => "context_length",
        _ => "max_new_tokens",
    }
}

#[pymethods]
impl Decoder {
    #[new]
    fn new(py: Python, engine: &Engine) -> Result<Self> {
        Ok(Self(py.detach(|| tensorkiln::Decoder::new(&engine.0))?.into()))
    }

    fn context_length(&self) -> Result<Option<usize>> {
        Ok(self.native()?.context_length())
    }

    fn reused_tokens(&self) -> Result<usize> {
        Ok(self.native()?.reused_tokens())
    }

    fn start(&self, prompts: Vec<Vec<u32>>, settings: Settings, inputs: BTreeMap<String, HostArray>) -> Result<()> {
        let mut decoder = self.native()?;
        let mut options = decoder.options(settings.max_new_tokens);
        options.temperature = settings.temperature;
        options.top_k = settings.top_k;
        options.top_p = settings.top_p;
        options.repetition_penalty = settings.repetition_penalty;
        options.seed = settings.seed;
        options.end_tokens = settings.end_tokens.unwrap_or(options.end_tokens);
        if let Some(banned) = settings.banned_tokens {
            options.banned_tokens = banned;
            options.banned_first_tokens.clear();
        }
        for (name, array) in inputs {
            options.inputs.insert(name, array.copied()?);
        }
        Ok(decoder.start(&prompts, &options)?)
    }

    /// The row, the token, and on a row's last one why it ends.
    fn next_token(&self, py: Python) -> Result<Option<(usize, u32, Option<&'static str>)>> {
        let token = py.detach(|| Ok::<_, crate::Failure>(self.native()?.next_token()?))?;
        Ok(token.map(|Token { row, id, finish, .. }| (row, id, finish.map(reason))))
    }
}
