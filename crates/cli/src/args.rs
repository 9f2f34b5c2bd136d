//! The command line, in trtexec's grammar and as it arrives when pasted from a web page.

use std::path::PathBuf;
use std::str::FromStr;

use tensorkiln::{Error, Result};
use tk_ir::ensure;

use crate::console::Console;
use crate::flags::{self, COMMANDS, Command, EXEC, Effect, Flag};
use crate::values::{self, unquote};

pub struct Args {
    pub command: &'static Command,
    pub operands: Vec<String>,
    /// In order: the flag, the spelling used, and the value.
    given: Vec<(&'static Flag, String, String)>,
}

fn is_dash(c: char) -> bool {
    matches!(c, '-' | '\u{2010}'..='\u{2015}' | '\u{2212}' | '\u{ff0d}')
}

/// Whether the word is a flag, without its value, that takes free text such as a prompt.
fn takes_text(word: &str) -> bool {
    let name = word.trim_start_matches(is_dash);
    let mut with_text = flags::all().filter(|flag| flag.placeholder() == Some("TEXT"));
    word.starts_with(is_dash) && with_text.any(|flag| flag.names().any(|known| known == name))
}

/// The arguments as words. Free text stays as it is, but for the end of a line from Windows.
fn words(arguments: &[String]) -> Vec<String> {
    let mut words: Vec<String> = Vec::new();
    for argument in arguments {
        let follows_flag = words.last().is_some_and(|last| takes_text(last));
        let has_text = argument.split_once('=').is_some_and(|(flag, _)| takes_text(flag));
        if follows_flag || has_text {
            words.push(argument.trim_end_matches('\r').into());
        } else {
            words.extend(cleaned(argument));
        }
    }
    words
}

/// Drops what a paste leaves around words, and splits at the spaces that a shell does not know.
fn cleaned(argument: &str) -> Vec<String> {
    let mut words = Vec::new();
    let mut start = 0;
    for (at, space) in argument.match_indices(['\u{a0}', '\u{3000}']) {
        if argument[at + space.len()..].starts_with(is_dash) {
            words.push(&argument[start..at]);
            start = at;
        }
    }
    words.push(&argument[start..]);
    let invisible = |c: char| c.is_whitespace() || matches!(c, '\u{200b}' | '\u{feff}');
    let trimmed = words.into_iter().map(|word| word.trim_matches(invisible));
    trimmed.filter(|word| !matches!(*word, "" | "\\" | "^" | "`")).map(String::from).collect()
}

fn closest<'a>(word: &str, known: impl Iterator<Item = &'a str>) -> Option<&'a str> {
    let plain = |text: &str| text.to_lowercase().replace(['-', '_'], "");
    let distances = known.map(|name| (strsim::damerau_levenshtein(&plain(word), &plain(name)), name));
    distances.min().filter(|(distance, _)| *distance <= word.len() / 3).map(|(_, name)| name)
}

fn find_flag(name: &str, command: &Command) -> Result<&'static Flag> {
    let Some(flag) = flags::all().find(|flag| flag.names().any(|known| known == name)) else {
        let known = flags::all().filter(|flag| flag.commands & command.id != 0).flat_map(Flag::names);
        let advice =
            closest(name, known).map_or("--help lists the flags".into(), |near| format!("did you mean --{near}?"));
        return Err(Error::Invalid(format!("Unknown option: --{name}; {advice}")));
    };
    let spelled = |command: &Command| format!("`{}`", format!("tensorkiln {}", command.name).trim_end());
    let homes = || COMMANDS.iter().filter(|c| flag.commands & c.id != 0).map(spelled).collect::<Vec<_>>().join(", ");
    ensure!(flag.commands & command.id != 0, "--{name} is not a flag of {}, but of {}", spelled(command), homes());
    Ok(flag)
}

fn expand_home(path: &str) -> PathBuf {
    match (path.strip_prefix('~').and_then(|rest| rest.strip_prefix(std::path::is_separator)), std::env::home_dir()) {
        (Some(rest), Some(home)) => home.join(rest),
        _ => path.into(),
    }
}

/// A path as typed: quotes that the shell left are dropped, and `~` is the home folder.
pub fn path(text: &str) -> PathBuf {
    expand_home(unquote(text))
}

impl Args {
    /// The command that the arguments name.
    pub fn command(arguments: &[String]) -> &'static Command {
        COMMANDS
            .iter()
            .find(|command| arguments.first().is_some_and(|word| word == command.name))
            .unwrap_or(&COMMANDS[0])
    }

    pub fn parse(arguments: &[String]) -> Result<Self> {
        let command = Self::command(arguments);
        let mut args = Self { command, operands: Vec::new(), given: Vec::new() };
        let mut words = words(&arguments[usize::from(command.id != EXEC)..]).into_iter().peekable();
        while let Some(word) = words.next() {
            if !word.starts_with(is_dash) {
                args.operands.push(word);
                continue;
            }
            let word = word.trim_start_matches(is_dash);
            let (name, value) =
                word.split_once(['=', '＝']).map_or((word, None), |(name, value)| (name, Some(value.to_owned())));
            let flag = find_flag(name, command)?;
            let value = match (flag.placeholder(), value) {
                (None, value) => {
                    let affirms =
                        |value: &str| matches!(value.to_lowercase().as_str(), "" | "1" | "true" | "on" | "yes");
                    ensure!(
                        value.as_deref().is_none_or(affirms),
                        "--{name} takes no value; leave it out to turn it off"
                    );
                    String::new()
                }
                (Some(placeholder), value) => {
                    // `--name value`, `--name= value` and `--name = value` mean `--name=value`.
                    words.next_if(|next| next == "=");
                    let value = value.filter(|value| !value.is_empty());
                    let mut value =
                        value.or_else(|| words.next_if(|next| !next.starts_with(is_dash))).ok_or_else(|| {
                            Error::Invalid(format!(
                                "--{name} needs a value: --{name}={}",
                                placeholder.trim_end_matches('.')
                            ))
                        })?;
                    // A list with a space after a comma arrives in pieces.
                    while let Some(rest) = words
                        .next_if(|next| value.ends_with(',') && placeholder != "TEXT" && !next.starts_with(is_dash))
                    {
                        value += &rest;
                    }
                    value
                }
            };
            if let Some(earlier) = args.value(flag.name()).filter(|_| !flag.repeats()) {
                ensure!(earlier == value, "--{name} is given twice, as {earlier:?} and as {value:?}");
            }
            args.given.push((flag, name.into(), value));
        }
        args.check_operands()?;
        Ok(args)
    }

    fn check_operands(&self) -> Result<()> {
        let Command { id, name, operands, .. } = self.command;
        if let Some(extra) = self.operands.get(usize::from(!operands.is_empty())) {
            let advice = match closest(extra, COMMANDS.iter().map(|command| command.name)) {
                Some(near) if *id == EXEC => format!("did you mean `tensorkiln {near}`, with the command first?"),
                _ if *id == EXEC && extra.ends_with(".onnx") => format!("did you mean --onnx={extra}?"),
                _ => "flags look like --name=value, and a path with spaces needs straight quotes".into(),
            };
            return Err(Error::Invalid(format!("Unknown option: {extra}; {advice}")));
        }
        let optional = operands.is_empty() || operands.starts_with('[') || self.has("help") || self.has("version");
        ensure!(optional || !self.operands.is_empty(), "a file is missing: tensorkiln {name} {operands} [flags]");
        Ok(())
    }

    /// Speaks up for the flags that do nothing here, and fails on those that cannot be honoured.
    pub fn announce(&self, console: &Console) -> Result<()> {
        for (flag, name, _) in &self.given {
            match flag.effect {
                Effect::Works(_) => {}
                Effect::Implied(why) => console.info(format!("--{name} is not needed: {why}")),
                Effect::None(why) => console.warn(format!("--{name} has no effect: {why}")),
                Effect::Refused(why) => return Err(Error::Unsupported(format!("--{name}: {why}"))),
            }
        }
        Ok(())
    }

    /// Each flag's usual name and its value, in order.
    pub fn in_order(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.given.iter().map(|(flag, _, value)| (flag.name(), value.as_str()))
    }

    pub fn values<'a>(&'a self, name: &'a str) -> impl Iterator<Item = &'a str> {
        debug_assert!(flags::all().any(|flag| flag.name() == name), "--{name} is not in the table");
        self.in_order().filter(move |(other, _)| *other == name).map(|(_, value)| value)
    }

    pub fn value<'a>(&'a self, name: &'a str) -> Option<&'a str> {
        self.values(name).next()
    }

    pub fn has(&self, name: &str) -> bool {
        self.value(name).is_some()
    }

    pub fn path(&self, name: &str) -> Option<PathBuf> {
        self.value(name).map(path)
    }

    /// The file that follows the command's name.
    pub fn operand(&self) -> PathBuf {
        path(self.operands.first().map_or("", String::as_str))
    }

    /// The value as `parse` reads it. Its errors name the flag.
    pub fn parsed<T>(&self, name: &str, parse: impl FnOnce(&str) -> Result<T>) -> Result<Option<T>> {
        self.value(name).map(|value| parse(unquote(value)).map_err(about(name))).transpose()
    }

    /// All `NAME:VALUE` items of a flag that may repeat.
    pub fn pairs<T>(&self, name: &str, parse: impl Fn(&str) -> Result<T>) -> Result<Vec<(String, T)>> {
        let one = |item| values::pair(item).and_then(|(key, value)| Ok((key.to_owned(), parse(value)?)));
        self.values(name).flat_map(values::items).map(one).collect::<Result<_>>().map_err(about(name))
    }

    pub fn number<T: FromStr>(&self, name: &str) -> Result<Option<T>> {
        self.parsed(name, values::number)
    }

    /// The value in lower case, which must be one of `choices`.
    pub fn choice(&self, name: &str, choices: &[&'static str]) -> Result<Option<&'static str>> {
        self.parsed(name, |value| {
            let choice = choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(value));
            choice.ok_or_else(|| Error::Invalid(format!("{value:?} is none of {}", choices.join(", "))))
        })
    }
}

/// For `map_err`: puts the flag's name before the message.
pub fn about(flag: &str) -> impl Fn(Error) -> Error {
    move |error| match error {
        Error::Unsupported(why) => Error::Unsupported(format!("--{flag}: {why}")),
        other => Error::Invalid(format!("--{flag}: {other}")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(line: &str) -> Result<Args> {
        Args::parse(&line.split(' ').map(String::from).collect::<Vec<_>>())
    }

    #[test]
    fn pasted_lines_mean_what_clean_ones_do() {
        for line in [
            "--onnx=m.onnx --fp16",
            "—onnx=m.onnx –fp16",
            "--onnx=“m.onnx” --fp16\r",
            "--onnx=m.onnx\u{a0}--fp16",
            "--onnx m.onnx \\ -fp16",
            "--onnx = 'm.onnx' --fp16=true --fp16",
        ] {
            let args = parse(line).unwrap();
            assert_eq!((args.path("onnx"), args.has("fp16")), (Some("m.onnx".into()), true), "{line}");
        }
    }

    #[test]
    fn a_prompt_keeps_its_spaces() {
        for text in [" once upon ", "a\u{a0}- b\n", " ", "^"] {
            for flag in [vec![format!("--prompt={text}")], vec!["--prompt".into(), text.into()]] {
                let args = Args::parse(&[&["generate".into(), "folder".into()], &flag[..]].concat()).unwrap();
                assert_eq!(args.value("prompt"), Some(text));
            }
        }
    }

    #[test]
    fn mistakes_name_their_cause() {
        for (line, cause) in [
            ("--saveengine=e", "did you mean --saveEngine?"),
            ("--min-shapes=x:1", "did you mean --minShapes?"),
            ("--onnx", "--onnx needs a value"),
            ("--fp16=0", "takes no value"),
            ("--onnx=a --onnx=b", "given twice"),
            ("m.onnx", "did you mean --onnx=m.onnx?"),
            ("inpsect e", "`tensorkiln inspect`"),
            ("run e --fp16", "not a flag of `tensorkiln run`"),
            ("run", "a file is missing"),
        ] {
            let message = parse(line).err().unwrap().to_string();
            assert!(message.contains(cause), "{line}: {message}");
        }
    }

    #[test]
    fn no_spelling_belongs_to_two_flags() {
        let mut seen = std::collections::HashSet::new();
        flags::all().flat_map(Flag::names).for_each(|name| assert!(seen.insert(name), "{name}"));
    }
}
