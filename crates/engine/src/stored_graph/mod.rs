//! The graph as engine files keep it. Decoding gives back an equal graph, and verifies each node again.

mod read;
mod schema;
mod write;

pub use read::decode;
pub use write::encode;

#[cfg(test)]
mod tests;
