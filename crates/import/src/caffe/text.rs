//! Protobuf's text format, read without a schema.

use std::iter::Peekable;
use std::str::FromStr;

use tk_ir::{Result, ensure};

use crate::limits::{MOST_NESTING, at_most};

#[derive(Default)]
pub struct Message {
    fields: Vec<(String, Value)>,
}

enum Value {
    Word(String),
    Message(Message),
}

static EMPTY: Message = Message { fields: Vec::new() };

#[derive(PartialEq)]
enum Token {
    Mark(char),
    Word(String),
}

/// Each token with its line.
fn tokens(text: &str) -> Result<Vec<(Token, usize)>> {
    let mut tokens = Vec::new();
    let is_word = |c: &char| c.is_ascii_alphanumeric() || "_.+-".contains(*c);
    for (line, number) in text.lines().zip(1..) {
        let mut chars = line.chars().peekable();
        while let Some(first) = chars.next().filter(|&first| first != '#') {
            let token = match first {
                _ if first.is_whitespace() || first == ',' || first == ';' => continue,
                '{' | '<' => Token::Mark('{'),
                '}' | '>' => Token::Mark('}'),
                ':' | '[' | ']' => Token::Mark(first),
                '"' | '\'' => {
                    let mut word = String::new();
                    while let Some(next) = chars.next_if(|&next| next != first) {
                        word.extend(if next == '\\' { chars.next() } else { Some(next) });
                    }
                    ensure!(chars.next().is_some(), "line {number}: a quote is not closed");
                    Token::Word(word)
                }
                _ if is_word(&first) => {
                    Token::Word([first].into_iter().chain(std::iter::from_fn(|| chars.next_if(is_word))).collect())
                }
                _ => return Err(invalid!("line {number}: the character {first:?} has no place here")),
            };
            tokens.push((token, number));
        }
    }
    Ok(tokens)
}

type Tokens = Peekable<std::vec::IntoIter<(Token, usize)>>;

fn skip(tokens: &mut Tokens, mark: char) -> bool {
    tokens.next_if(|token| token.0 == Token::Mark(mark)).is_some()
}

fn message(tokens: &mut Tokens, depth: usize) -> Result<Message> {
    at_most(depth, MOST_NESTING, "braces inside each other")?;
    let mut fields = Vec::new();
    loop {
        let (name, line) = match tokens.next() {
            Some((Token::Word(name), line)) => (name, line),
            Some((Token::Mark('}'), _)) if depth > 0 => return Ok(Message { fields }),
            Some((Token::Mark(mark), line)) => {
                return Err(invalid!("line {line}: a field's name must come before {mark:?}"));
            }
            None if depth == 0 => return Ok(Message { fields }),
            None => return Err(invalid!("the text ends inside braces")),
        };
        let has_colon = skip(tokens, ':');
        let is_list = skip(tokens, '[');
        while !(is_list && skip(tokens, ']')) {
            let value = match tokens.next() {
                Some((Token::Mark('{'), _)) => Value::Message(message(tokens, depth + 1)?),
                Some((Token::Word(word), _)) if has_colon => Value::Word(word),
                _ => {
                    return Err(invalid!(
                        "line {line}: {name:?} must be followed by a colon and a value, or by braces"
                    ));
                }
            };
            fields.push((name.clone(), value));
            if !is_list {
                break;
            }
        }
    }
}

impl Message {
    pub fn parse(text: &str) -> Result<Self> {
        message(&mut tokens(text.trim_start_matches('\u{feff}'))?.into_iter().peekable(), 0)
    }

    fn values<'a>(&'a self, name: &str) -> impl Iterator<Item = &'a Value> {
        self.fields.iter().filter(move |field| field.0 == name).map(|field| &field.1)
    }

    pub fn has(&self, name: &str) -> bool {
        self.values(name).next().is_some()
    }

    pub fn messages(&self, name: &str) -> impl Iterator<Item = &Self> {
        self.values(name).filter_map(|value| if let Value::Message(message) = value { Some(message) } else { None })
    }

    pub fn message(&self, name: &str) -> &Self {
        self.messages(name).last().unwrap_or(&EMPTY)
    }

    pub fn all<T: FromStr>(&self, name: &str) -> Result<Vec<T>> {
        let read = |value: &Value| match value {
            Value::Word(word) => word.parse().map_err(|_| invalid!("{word:?} is not a possible value of {name}")),
            Value::Message(_) => Err(invalid!("{name} takes a value, not braces")),
        };
        self.values(name).map(read).collect()
    }

    pub fn get<T: FromStr>(&self, name: &str, default: T) -> Result<T> {
        Ok(self.all(name)?.pop().unwrap_or(default))
    }

    /// The position among `options`, which are in the order of their numbers, of an enum's value.
    pub fn choice(&self, name: &str, options: &[&str], default: usize) -> Result<usize> {
        let given = self.get(name, default.to_string())?;
        let found = (0..options.len()).find(|&at| options[at].eq_ignore_ascii_case(&given) || at.to_string() == given);
        found.ok_or_else(|| unsupported!("{name}: {given}"))
    }

    pub fn flag(&self, name: &str, default: bool) -> Result<bool> {
        Ok(self.choice(name, &["false", "true"], default.into())? == 1)
    }

    /// Refuses the fields that are not among `known`.
    pub fn only(&self, known: &str) -> Result<&Self> {
        let unknown = self.fields.iter().find(|field| !known.split(' ').any(|name| name == field.0));
        unknown.map_or(Ok(self), |field| Err(unsupported!("the field {:?}", field.0)))
    }
}
