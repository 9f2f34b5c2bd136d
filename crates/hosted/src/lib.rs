//! tensorkiln inside other programs: an ONNX Runtime execution provider and a Triton backend.
//!
//! The C library and the Python module link this crate, and so export its entry points. Nothing of either host is
//! linked: their functions are found at run time. Pointers arrive as references, which the hosts' headers promise
//! are valid for the call. Every entry point catches panics. The tests are in `python/tests/fronts`.
#![cfg(target_os = "linux")]

mod calibration_table;
mod foreign;
mod options;
mod ort;
mod triton;
