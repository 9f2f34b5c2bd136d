//! Models through the importer and the interpreter.

mod caffe;
mod damage;
mod files;
mod lowering;
mod models;

use std::path::PathBuf;

use tk_import::{Axis, Input, Layer, Network, Settings};
use tk_ir::{DType, Graph, Tensor};

fn data(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests").join(path)
}

/// A network with one F32 input `x`, where a size of 0 is dynamic, and the output `y`.
fn network(shape: &[usize], layers: impl IntoIterator<Item = Layer>) -> Network {
    let axis = |&size: &usize| if size == 0 { Axis::Dynamic(String::new()) } else { Axis::Fixed(size) };
    let input = Input { name: "x".into(), dtype: DType::F32, shape: Some(shape.iter().map(axis).collect()) };
    Network {
        inputs: vec![input],
        layers: layers.into_iter().collect(),
        outputs: vec!["y".into()],
        ..Network::default()
    }
}

fn lowered(network: &Network) -> Graph {
    network.lower(&Settings::default()).unwrap()
}

fn refusal(network: &Network) -> String {
    network.lower(&Settings::default()).unwrap_err().to_string()
}

#[track_caller]
fn assert_close(found: &Tensor, expected: &Tensor, what: &str) {
    assert_eq!((found.dtype(), found.shape()), (expected.dtype(), expected.shape()), "{what}");
    let close = |(a, b): (&f64, f64)| (a - b).abs() <= 2e-5 + 2e-5 * b.abs();
    let agrees =
        found == expected || (found.dtype().is_float() && found.to_f64().iter().zip(expected.to_f64()).all(close));
    assert!(agrees, "{what}: {:?} against {:?}", found.to_f64(), expected.to_f64());
}
