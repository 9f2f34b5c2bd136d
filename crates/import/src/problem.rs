use std::fmt;

use tk_ir::Error;

use crate::NetworkLayer;

/// One reason why a network cannot be built.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problem {
    /// The position in [`crate::Network::layers`] of the layer at fault, or of the one that contains it.
    pub index: Option<usize>,
    /// Empty, like `op_type`, if no layer is at fault.
    pub name: String,
    pub op_type: String,
    pub error: Error,
}

/// Every problem found, in the order of the layers. It is never empty.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Problems(pub Vec<Problem>);

impl Problem {
    pub(crate) fn at(index: usize, layer: &NetworkLayer, error: Error) -> Self {
        Self { index: Some(index), name: layer.label(), op_type: layer.op_type.clone(), error }
    }
}

impl From<Error> for Problems {
    fn from(error: Error) -> Self {
        Self(vec![Problem { index: None, name: String::new(), op_type: String::new(), error }])
    }
}

impl fmt::Display for Problem {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.index.is_some() {
            write!(f, "node {:?} ({}): ", self.name, self.op_type)?;
        }
        self.error.fmt(f)
    }
}

/// One line for each cause, which names the first node that has it and counts the others.
impl fmt::Display for Problems {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut causes: Vec<(&Problem, usize)> = Vec::new();
        let mut positions = std::collections::HashMap::new();
        for problem in &self.0 {
            let position = *positions.entry((&problem.op_type, problem.error.to_string())).or_insert(causes.len());
            match causes.get_mut(position) {
                Some(cause) => cause.1 += 1,
                None => causes.push((problem, 0)),
            }
        }
        let lines = causes.iter().map(|(first, more)| match more {
            0 => first.to_string(),
            _ => format!("{first} (and {more} more like it)"),
        });
        f.write_str(&lines.collect::<Vec<_>>().join("\n"))
    }
}

impl std::error::Error for Problems {}

/// The same error, saying where it arose.
pub(crate) fn within(error: Error, place: &str) -> Error {
    match error {
        Error::Invalid(why) => Error::Invalid(format!("{place}: {why}")),
        Error::Unsupported(why) => Error::Unsupported(format!("{place}: {why}")),
        Error::OutOfMemory(_) => error,
    }
}
