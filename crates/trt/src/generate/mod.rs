//! The repetitive parts of the fronts, written from the table. `tests/generated.rs` keeps the files current.

mod cpp;
mod python;

use crate::table::{FUNCTIONS, Function, Parameter};

pub use cpp::{cpp_classes, cpp_enums};
pub use python::{python_classes, python_enums};

const NOTICE: &str = "crates/trt generates this file from its table. Do not edit it.";

fn functions_of(class: &str) -> impl Iterator<Item = &'static Function> {
    FUNCTIONS.iter().filter(move |function| function.owner == class)
}

/// The parameters that a program passes.
fn shown(function: &Function) -> Vec<&Parameter> {
    function.parameters.iter().filter(|parameter| !parameter.is_hidden()).collect()
}

/// Whether the hand-written code has a class of this name, from which the generated one then derives.
fn defines(hand_written: &str, class: &str) -> bool {
    let rest = |line: &str| line.strip_prefix("class ")?.strip_prefix(class)?.chars().next();
    hand_written.lines().any(|line| matches!(rest(line), Some(' ' | '(')))
}
