//! The network that users hold, the model readers, and lowering to the graph.
