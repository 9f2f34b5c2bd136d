//! A decoder's steps as the entries of a plan, which an engine stores beside its own.

use std::sync::Arc;

use tk_engine::{EngineFile, Entry, Executable};
use tk_import::decoder::{Feed, Step, Steps};
use tk_ir::{Dim, Graph, Sizes};

use super::folder::FolderSettings;
use crate::shape_search::nearest_valid;
use crate::{Error, Result};

/// The steps' plan is filed under this and the device's target.
pub const TARGET_PREFIX: &str = "decoder/";

/// The positions of the entries.
pub const PROMPT: usize = 0;
pub const TOKEN: usize = 1;
pub const SAMPLING: usize = 2;

/// The batches, new tokens and earlier positions to tune for. A run takes the nearest in work.
const PROMPT_SIZES: [[i64; 3]; 3] = [[1, 32, 0], [1, 256, 0], [8, 512, 0]];
const TOKEN_SIZES: [[i64; 3]; 4] = [[1, 1, 384], [4, 1, 384], [16, 1, 384], [32, 1, 384]];
/// The batch, the tokens drawn before, and top-k.
const SAMPLING_SIZES: [i64; 3] = [1, 1, 50];

pub struct LoadedSteps {
    pub steps: Steps,
    pub executable: Arc<Executable>,
}

fn set(sizes: &mut Sizes, size: &Dim, wanted: i64) {
    if let Some(symbol) = size.as_symbol() {
        sizes.set(symbol.id, wanted.clamp(symbol.min, symbol.max));
    }
}

fn shape_of(graph: &Graph, input: usize) -> &[Dim] {
    &graph.ty(graph.inputs()[input].value).shape
}

/// `usual` has the sizes that the model's own plan is tuned for.
fn entry(step: &Step, wanted: &[[i64; 3]], usual: &Sizes) -> Result<Entry> {
    let graph = &step.graph;
    let mut points = Vec::new();
    let mut refusal = None;
    for &[batch, length, past] in wanted {
        let mut sizes = Sizes::default();
        let mut free = Vec::new();
        for (input, feed) in step.feeds.iter().enumerate() {
            let shape = shape_of(graph, input);
            match feed {
                Feed::Tokens => {
                    shape.iter().zip([batch, length]).for_each(|(size, wanted)| set(&mut sizes, size, wanted))
                }
                Feed::Past => set(&mut sizes, &shape[0], past),
                _ => {
                    for symbol in shape.iter().filter_map(Dim::as_symbol) {
                        if sizes.get(symbol.id).is_none() {
                            set(&mut sizes, &symbol.into(), usual.get(symbol.id).unwrap_or(1));
                            free.push(symbol);
                        }
                    }
                }
            }
        }
        refusal = refusal.or(graph.check(&sizes).err());
        points.extend(nearest_valid(graph, &sizes, &free).filter(|sizes| !points.contains(sizes)));
    }
    if let Some(why) = refusal.filter(|_| points.is_empty()) {
        return Err(Error::Unsupported(format!("a decoder that takes none of the usual batches and lengths: {why}")));
    }
    Ok(Entry { graph: graph.clone(), points })
}

/// The steps of an engine's graph, and the entries that run them.
pub fn derive(file: &EngineFile) -> Result<(Steps, Vec<Entry>)> {
    let settings = FolderSettings::of(&file.provenance)?;
    let steps = Steps::new(&file.graph, settings.context_length).map_err(|error| match error {
        tk_ir::Error::Invalid(why) => Error::Invalid(format!("this engine cannot generate tokens: {why}")),
        error => error.into(),
    })?;
    let (_, usual) = file.options.profiles[0].symbols(&file.graph);
    let graph = steps.sampling.graph.clone();
    let mut sizes = Sizes::default();
    for (input, wanted) in [0, 4, 5].into_iter().zip(SAMPLING_SIZES) {
        set(&mut sizes, &shape_of(&graph, input)[0], wanted);
    }
    let sampling = Entry { graph, points: vec![sizes] };
    let entries =
        vec![entry(&steps.prompt, &PROMPT_SIZES, &usual)?, entry(&steps.token, &TOKEN_SIZES, &usual)?, sampling];
    Ok((steps, entries))
}
