//! What the files beside a decoder say about generating with it. The engine keeps that in its metadata.

use std::path::Path;

use serde::{Deserialize, Serialize};
use serde_json::Value;

use crate::{Error, Provenance, Result};

pub const METADATA_KEY: &str = "tensorkiln.generation";

/// In the order in which they count, each with the parts of it that hold settings.
const FILES: [(&str, &[&str]); 3] = [
    ("genai_config.json", &["/search", "/model"]),
    ("generation_config.json", &[""]),
    ("config.json", &["", "/text_config"]),
];

/// The names under which architectures give their longest sequence.
const LENGTH_NAMES: [&str; 5] =
    ["context_length", "max_target_positions", "max_position_embeddings", "n_positions", "max_seq_len"];

#[derive(Debug, Default, Clone, Serialize, Deserialize)]
#[serde(default)]
pub struct FolderSettings {
    pub context_length: Option<usize>,
    pub end_tokens: Vec<u32>,
    pub banned_tokens: Vec<u32>,
    pub banned_first_tokens: Vec<u32>,
    /// Zero unless the model asks for sampling.
    pub temperature: f32,
    pub top_k: usize,
    pub top_p: Option<f32>,
    pub repetition_penalty: Option<f32>,
    /// Why a file could not be read. It only matters to those who generate.
    pub problem: Option<String>,
}

fn read_sections(folder: &Path) -> Result<Vec<Value>> {
    let mut sections = Vec::new();
    for (name, parts) in FILES {
        // The hub keeps a model's ONNX files in a folder of their own.
        let above = folder.parent().filter(|_| folder.ends_with("onnx"));
        let Some(path) = [folder].into_iter().chain(above).map(|folder| folder.join(name)).find(|path| path.is_file())
        else {
            continue;
        };
        let text = std::fs::read_to_string(&path).map_err(Error::file("read", &path))?;
        let whole: Value = serde_json::from_str(text.trim_start_matches('\u{feff}'))
            .map_err(|error| Error::Invalid(format!("{} is not JSON: {error}", path.display())))?;
        sections.extend(parts.iter().filter_map(|part| whole.pointer(part).cloned()));
    }
    Ok(sections)
}

impl FolderSettings {
    /// `None` if the model has no such files.
    pub fn beside(model: &Path) -> Option<Self> {
        let sections = match read_sections(std::path::absolute(model).ok()?.parent()?) {
            Ok(sections) if sections.is_empty() => return None,
            Ok(sections) => sections,
            Err(error) => return Some(Self { problem: Some(error.to_string()), ..Self::default() }),
        };
        let get = |name: &str| sections.iter().find_map(|section| section.get(name).filter(|value| !value.is_null()));
        let count = |name: &str| Some(get(name)?.as_u64()? as usize);
        let real = |name: &str| Some(get(name)?.as_f64()? as f32);
        let tokens = |name: &str| {
            let listed = get(name).map(|value| value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice));
            listed.into_iter().flatten().filter_map(|token| token.as_u64()?.try_into().ok()).collect()
        };
        let samples = get("do_sample").and_then(Value::as_bool) == Some(true);
        // T5's positions are relative, and its `n_positions` only says what it was trained on.
        let is_relative = get("relative_attention_num_buckets").is_some();
        Some(Self {
            context_length: LENGTH_NAMES.into_iter().find_map(count).filter(|&length| length > 1 && !is_relative),
            end_tokens: tokens("eos_token_id"),
            banned_tokens: tokens("suppress_tokens"),
            banned_first_tokens: tokens("begin_suppress_tokens"),
            temperature: if samples { real("temperature").unwrap_or(1.0) } else { 0.0 },
            top_k: count("top_k").unwrap_or(0),
            top_p: real("top_p"),
            repetition_penalty: real("repetition_penalty"),
            problem: None,
        })
    }

    pub fn to_metadata(&self) -> (String, String) {
        (METADATA_KEY.into(), serde_json::to_string(self).expect("settings are plain data"))
    }

    pub fn of(provenance: &Provenance) -> Result<Self> {
        let Some(text) = provenance.model_metadata.get(METADATA_KEY) else { return Ok(Self::default()) };
        let settings: Self = serde_json::from_str(text)
            .map_err(|error| Error::Invalid(format!("the model's metadata {METADATA_KEY:?} is damaged: {error}")))?;
        match &settings.problem {
            Some(problem) => Err(Error::Invalid(format!("{problem}; mend it, and build the engine again"))),
            None => Ok(settings),
        }
    }
}
