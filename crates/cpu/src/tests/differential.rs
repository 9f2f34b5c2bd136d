//! Random graphs, saved, read back and run on the CPU, against the interpreter.

use tk_engine::{Backend, stored_graph};
use tk_ir::Tensor;
use tk_reference::compare::compare_above;
use tk_reference::random;

use super::{options, run};
use crate::CpuBackend;

/// `TENSORKILN_SEEDS=20000` makes it a long test.
#[test]
fn stored_graphs_match_the_interpreter() {
    let backend = CpuBackend::new(Some(2));
    for seed in 0..std::env::var("TENSORKILN_SEEDS").map_or(150, |count| count.parse().unwrap()) {
        let (graph, inputs) = random::graph(seed);
        let (bytes, weights) = stored_graph::encode(&tk_passes::prepare_for_storage(&graph, None, &[]).unwrap());
        let stored =
            stored_graph::decode(&bytes, &|position| weights.get(position).map(Tensor::bytes).cloned()).unwrap();
        let mut session = backend.load(&stored, &options(&stored, &inputs), &[]).unwrap().session(0).unwrap();
        for (found, expected) in
            run(&mut session, &stored, &inputs).iter().zip(tk_reference::run(&graph, &inputs).unwrap())
        {
            let difference = compare_above(found, &expected, random::MAGNITUDE);
            assert!(difference.is_within(2e-5), "seed {seed} has {difference}:\n{graph}");
        }
    }
}
