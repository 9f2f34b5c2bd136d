//! `tensorkiln generate`: text from a language model's folder.

mod folder;
mod template;

use std::io::{self, IsTerminal};
use std::time::Instant;

use tensorkiln::{Decoder, Engine, Error, Finish, GenerationOptions, Result, Tensor};
use tk_ir::ensure;
use tokenizers::{DecodeOptions, EncodeOptions, Override, Tokenizer};

use crate::Call;
use crate::console::{say, say_part};
use folder::Folder;
use template::{ChatTemplate, Message};

const USUAL_MAX_NEW_TOKENS: usize = 512;

/// The text encoder of a model such as T5.
struct Encoder {
    engine: Engine,
    /// What the decoder's prompt is.
    start_token: u32,
}

struct Speaker<'a> {
    call: &'a Call,
    tokenizer: Tokenizer,
    template: Option<ChatTemplate>,
    encoder: Option<Encoder>,
    decoder: Decoder,
    options: GenerationOptions,
    /// The chat so far.
    messages: Vec<Message>,
}

fn tokenizer_failed(error: tokenizers::Error) -> Error {
    Error::Invalid(format!("the tokenizer failed: {error}"))
}

fn read_tokenizer(folder: &Folder) -> Result<Tokenizer> {
    let path = folder.path("tokenizer.json");
    let missing = || Error::Invalid(format!("{} is missing; copy it from the model's repository", path.display()));
    let text = folder.text("tokenizer.json")?.ok_or_else(missing)?;
    tokenizers::from_str(&text).map_err(|error| Error::Invalid(format!("cannot read {}: {error}", path.display())))
}

fn options(call: &Call, decoder: &Decoder) -> Result<GenerationOptions> {
    let args = &call.args;
    let mut options = decoder.suggested_options(args.number("maxNewTokens")?.unwrap_or(USUAL_MAX_NEW_TOKENS));
    options.temperature = args.number("temperature")?.unwrap_or(options.temperature);
    options.top_k = args.number("topK")?.unwrap_or(options.top_k);
    options.top_p = args.number("topP")?.unwrap_or(options.top_p);
    options.repetition_penalty = args.number("repetitionPenalty")?.unwrap_or(options.repetition_penalty);
    options.seed = args.number("seed")?;
    if options.temperature == 0.0 {
        call.warn_unread("topK topP seed", "the best token is taken; set --temperature above 0 to draw");
    }
    Ok(options)
}

impl Encoder {
    fn new(engine: Engine, folder: &Folder) -> Result<Self> {
        let takes_text =
            engine.inputs().iter().all(|input| matches!(input.name.as_str(), "input_ids" | "attention_mask"));
        if !takes_text {
            return Err(Error::Unsupported(
                "an encoder of sound or images here; give its output to a Decoder in Python or Rust".into(),
            ));
        }
        let start_token =
            folder.json("config.json")?["decoder_start_token_id"].as_u64().and_then(|token| token.try_into().ok());
        let missing =
            || Error::Invalid(format!("{} names no decoder_start_token_id", folder.path("config.json").display()));
        Ok(Self { engine, start_token: start_token.ok_or_else(missing)? })
    }

    /// Gives the decoder the inputs that it takes of the encoded text.
    fn encode(&self, ids: &[u32], options: &mut GenerationOptions) -> Result<()> {
        let row = |values: Vec<i64>| Tensor::new([1, ids.len()], values);
        let mask = row(vec![1; ids.len()]);
        let input = |input: &tensorkiln::IoTensor| {
            let given = if input.name == "input_ids" {
                row(ids.iter().copied().map(i64::from).collect())
            } else {
                mask.clone()
            };
            tk_reference::cast(&given, input.dtype)
        };
        let inputs = self.engine.inputs().iter().map(input).collect::<tk_ir::Result<Vec<_>>>()?;
        let states = self.engine.create_context(0)?.run(&inputs)?.swap_remove(0);
        options.inputs.insert("encoder_hidden_states".into(), states);
        options.inputs.insert("encoder_attention_mask".into(), mask);
        Ok(())
    }
}

impl Speaker<'_> {
    /// The tokens that the decoder goes on from.
    fn prompt(&mut self, text: String) -> Result<Vec<u32>> {
        let mut encoding = EncodeOptions::default();
        // A template writes the special tokens itself.
        encoding.add_special_tokens = self.template.is_none();
        encoding.padding = Override::Off;
        encoding.truncation = Override::Off;
        let text = match &self.template {
            Some(template) => {
                self.messages.push(Message { role: "user", content: text });
                template.render(&self.messages)?
            }
            None => text,
        };
        let encoded = self.tokenizer.encode(text.as_str(), &encoding).wait().map_err(tokenizer_failed)?;
        let ids = encoded[0].ids();
        let Some(encoder) = &self.encoder else { return Ok(ids.to_vec()) };
        encoder.encode(ids, &mut self.options)?;
        Ok(vec![encoder.start_token])
    }

    fn answer(&mut self, text: String) -> Result<()> {
        let started = Instant::now();
        let prompt = self.prompt(text)?;
        // A continuation keeps the space that it starts with, which only shows after the prompt.
        let before = if self.template.is_none() && self.encoder.is_none() { prompt.clone() } else { Vec::new() };
        let mut pieces = self.tokenizer.decode_stream(before, DecodeOptions::default());
        self.decoder.start(std::slice::from_ref(&prompt), &self.options)?;
        let mut answer = String::new();
        let mut times = Vec::new();
        let mut finish = None;
        while let Some(token) = self.decoder.next_token()? {
            times.push(started.elapsed().as_secs_f64());
            finish = token.finish;
            if finish != Some(Finish::EndToken) {
                let piece = pieces.step(&[token.id]).map_err(tokenizer_failed)?.unwrap_or_default();
                say_part(&piece);
                answer += &piece;
            }
        }
        say("");
        self.messages.push(Message { role: "assistant", content: answer });

        let console = &self.call.console;
        match finish {
            Some(Finish::ContextLength) => console.warn("The answer stops at the model's context length"),
            Some(Finish::MaxNewTokens) => console.info("The answer stops at --maxNewTokens"),
            _ => {}
        }
        let Some((first, last)) = times.first().zip(times.last()) else { return Ok(()) };
        let fresh = prompt.len() - self.decoder.reused_tokens();
        let rate = if times.len() > 1 {
            format!(", {:.1} tokens/s", (times.len() - 1) as f64 / (last - first))
        } else {
            String::new()
        };
        console.info(format!("{fresh} prompt tokens in {:.0} ms; {} new tokens{rate}", 1e3 * first, times.len()));
        Ok(())
    }

    fn chat(&mut self) -> Result<()> {
        let is_typed = io::stdin().is_terminal();
        if is_typed {
            self.call.console.info("Type a message, or Ctrl-D to leave");
        }
        let mut lines = io::stdin().lines();
        loop {
            if is_typed {
                say_part("> ");
            }
            let Some(line) = lines.next() else { return Ok(()) };
            let line = line.map_err(Error::file("read", "standard input".as_ref()))?;
            let line = line.trim_start_matches('\u{feff}');
            if !line.trim().is_empty() {
                self.answer(line.into())?;
            }
        }
    }
}

pub fn generate(call: &Call) -> Result<()> {
    let folder = Folder::named_by(call)?;
    let tokenizer = read_tokenizer(&folder)?;
    let template = if call.args.has("noChatTemplate") { None } else { ChatTemplate::of(&folder)? };
    ensure!(template.is_some() || !call.args.has("system"), "--system needs a chat template, and none is in use");
    let device = call.device()?;
    let encoder =
        folder.encoder().map(|model| Encoder::new(folder.engine(call, &device, &model)?, &folder)).transpose()?;
    let decoder = Decoder::new(&folder.engine(call, &device, &folder.decoder)?)?;
    let options = options(call, &decoder)?;
    let system = call.args.value("system").map(|content| Message { role: "system", content: content.into() });
    let mut speaker =
        Speaker { call, tokenizer, template, encoder, decoder, options, messages: system.into_iter().collect() };
    match call.args.value("prompt") {
        Some(prompt) => speaker.answer(prompt.into()),
        None => speaker.chat(),
    }
}
