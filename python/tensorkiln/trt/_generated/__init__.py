"""The parts of the API that crates/trt generates from its table."""
