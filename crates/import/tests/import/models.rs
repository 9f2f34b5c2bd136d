//! The models that the scripts in `peers` wrote, against the outputs that they hold.

use tk_import::{Network, Settings};
use tk_ir::Tensor;

use crate::{TOLERANCE, data};

/// Each model's name and bytes.
pub fn all() -> Vec<(String, Vec<u8>)> {
    let paths = std::fs::read_dir(data("models")).unwrap().map(|entry| entry.unwrap().path());
    let mut models: Vec<_> =
        paths.map(|path| (path.file_name().unwrap().display().to_string(), std::fs::read(path).unwrap())).collect();
    models.sort();
    models
}

pub fn inputs(network: &Network, run: usize) -> Option<Vec<Tensor>> {
    network.inputs.iter().map(|input| network.weights.get(&format!("{run}/{}", input.name)).cloned()).collect()
}

#[test]
fn they_match_their_peers_with_free_and_with_fixed_shapes() {
    let mut runs = 0;
    for (name, bytes) in all() {
        let network = Network::from_onnx(bytes.into(), None).unwrap();
        // A model says so itself where its peer only approximates the operator.
        let stated = network.metadata.iter().find(|(key, _)| key == "tolerance");
        let tolerance = stated.map_or(TOLERANCE, |(_, text)| text.parse().unwrap());
        for (run, inputs) in (0..).map_while(|run| Some((run, inputs(&network, run)?))) {
            let exact = |tensor: &Tensor| tensor.shape().iter().map(|&size| (size, size)).collect();
            let ranges = network.inputs.iter().map(|input| input.name.clone()).zip(inputs.iter().map(exact)).collect();
            for settings in [Settings::default(), Settings { ranges, plugins: None }] {
                let graph = network.lower(&settings).unwrap_or_else(|why| panic!("{name}: {why}"));
                let found = tk_reference::run(&graph, &inputs).unwrap_or_else(|why| panic!("{name}, run {run}: {why}"));
                for (output, found) in network.outputs.iter().zip(&found) {
                    let expected = &network.weights[&format!("{run}/{output}")];
                    let difference = tk_reference::compare::compare_above(found, expected, 1.0);
                    assert!(difference.is_within(tolerance), "{name}, run {run}, {output}: {difference}");
                }
            }
            runs += 1;
        }
    }
    assert!(runs > 50, "only {runs} runs were found");
}
