//! The Jinja template that turns a chat into a model's prompt.

use minijinja::syntax::SyntaxConfig;
use minijinja::{Environment, ErrorKind, Value};
use tensorkiln::{Error, Result};

use super::folder::Folder;

pub struct Message {
    pub role: &'static str,
    pub content: String,
}

pub struct ChatTemplate {
    source: String,
    /// Such as `bos_token`, with their text.
    special_tokens: Vec<(String, String)>,
}

impl ChatTemplate {
    /// `None` if the model has none.
    pub fn of(folder: &Folder) -> Result<Option<Self>> {
        let config = folder.json("tokenizer_config.json")?;
        let listed = &config["chat_template"];
        // A model with several templates lists them by name.
        let default = listed.as_array().and_then(|all| all.iter().find(|entry| entry["name"] == "default"));
        let own = default.map_or(listed, |entry| &entry["template"]).as_str().map(String::from);
        let token = |(name, token): (&String, &serde_json::Value)| {
            let text = token.get("content").unwrap_or(token).as_str().filter(|_| name.ends_with("_token"))?;
            Some((name.clone(), text.to_owned()))
        };
        let special_tokens = config.as_object().into_iter().flatten().filter_map(token).collect();
        Ok(folder.text("chat_template.jinja")?.or(own).map(|source| Self { source, special_tokens }))
    }

    /// The prompt that asks for the assistant's next message. The environment is the one that transformers sets up.
    pub fn render(&self, messages: &[Message]) -> Result<String> {
        let failed = |error: minijinja::Error| Error::Invalid(format!("the model's chat template failed: {error}"));
        let mut environment = Environment::new();
        environment.set_syntax(SyntaxConfig::builder().trim_blocks(true).lstrip_blocks(true).build().map_err(failed)?);
        environment.set_unknown_method_callback(minijinja_contrib::pycompat::unknown_method_callback);
        environment.add_function("raise_exception", |why: String| {
            Err::<Value, _>(minijinja::Error::new(ErrorKind::InvalidOperation, why))
        });
        environment.add_function("strftime_now", |format: String| {
            let mut text = String::new();
            let written = chrono::Local::now().format(&format).write_to(&mut text);
            written
                .map(|()| text)
                .map_err(|_| minijinja::Error::new(ErrorKind::InvalidOperation, "the date's format is unknown"))
        });
        let as_value = |message: &Message| Value::from_pairs([("role", message.role), ("content", &message.content)]);
        let chat =
            [("messages", messages.iter().map(as_value).collect()), ("add_generation_prompt", Value::from(true))];
        let tokens = self.special_tokens.iter().map(|(name, text)| (name.as_str(), Value::from(text.as_str())));
        environment.render_str(&self.source, Value::from_pairs(tokens.chain(chat))).map_err(failed)
    }
}
