//! TensorRT's API, versions 7 to 11: its defaults, what each setting means, what warns and what fails.
//!
//! Every class is a list of members in one [`table`], each with its signature and what it does. A front turns its
//! language's arguments into [`Value`]s and calls a [`table::Function`] on an [`Object`]; [`generate`] writes the code
//! that does so. A member either acts, logs that it has no effect, or fails by name.

// An action that gives nothing is written `ok(act())`, and a range of axes may end at a negative one.
#![allow(clippy::unit_arg, clippy::reversed_empty_ranges)]

/// An [`tensorkiln::Error::Invalid`] with a formatted message.
macro_rules! invalid {
    ($($message:tt)+) => { tensorkiln::Error::Invalid(format!($($message)+)) };
}

/// An [`tensorkiln::Error::Unsupported`] with a formatted message.
macro_rules! unsupported {
    ($($message:tt)+) => { tensorkiln::Error::Unsupported(format!($($message)+)) };
}

mod builder;
mod enums;
pub mod generate;
mod layers;
mod manifest;
mod network;
mod object;
mod parser;
mod plugins;
mod refit;
mod root;
mod run;
mod stripped;
pub mod table;
mod value;

pub use object::{Front, Host, Object, Work};
pub use plugins::plugin_instance;
pub use root::root;
pub use value::{Callback, Value, Weights};
