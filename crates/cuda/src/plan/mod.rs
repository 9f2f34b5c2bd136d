//! From a graph to launches, and the choices and machine code that an engine stores about them.

mod describe;
mod device_counts;
mod emit;
mod lowered;
mod overwrites;
mod stored;

pub use emit::Emitted;
pub use lowered::Lowered;
pub use stored::{Plan, ProfilePlan, stale};
