//! ONNX tensors and models: parsing, lowering, and the way into an engine and back.
#![no_main]

use tk_engine::stored_graph;
use tk_import::{Network, Settings, read_tensor};

libfuzzer_sys::fuzz_target!(|bytes: &[u8]| {
    let _ = read_tensor(bytes.to_vec().into());
    let Ok(network) = Network::from_onnx(bytes.to_vec().into(), None) else { return };
    network.problems(None);
    let Ok(graph) = network.lower(&Settings::default()) else { return };
    let (stored, weights) = stored_graph::encode(&graph);
    stored_graph::decode(&stored, &|position| Some(weights.get(position)?.bytes().clone())).unwrap();
});
