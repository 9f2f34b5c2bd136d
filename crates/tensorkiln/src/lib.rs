//! Turns ONNX models into tuned engines and runs them on NVIDIA GPUs and CPUs.
