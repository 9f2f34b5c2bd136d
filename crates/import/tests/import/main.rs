//! Models through the importer and the interpreter.

mod caffe;
mod damage;
mod files;
mod lowering;
mod models;

use std::path::PathBuf;

use tk_import::{Axis, Input, Network, NetworkLayer, Settings};
use tk_ir::{DType, Graph, Tensor};

const TOLERANCE: f64 = 4e-6;

fn data(path: &str) -> PathBuf {
    PathBuf::from(env!("CARGO_MANIFEST_DIR")).join("tests").join(path)
}

/// A network with one F32 input `x`, where a size of 0 is dynamic, and the output `y`.
fn network(shape: &[usize], layers: impl IntoIterator<Item = NetworkLayer>) -> Network {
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
    let difference = tk_reference::compare::compare_above(found, expected, 1.0);
    assert!(difference.is_within(TOLERANCE), "{what}: {difference}");
}
