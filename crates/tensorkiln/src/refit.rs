//! New weights under the old plans. A plan holds no weights, so nothing is tuned again.

use std::collections::BTreeMap;

use tk_engine::{EngineFile, stored_graph};
use tk_ir::{Graph, Source, ensure, memory};

use crate::network::custom::KEEPS_WEIGHTS;
use crate::{Builder, BuilderConfig, Error, Network, OptimizationProfile, Provenance, Result, SerializedEngine};
use crate::{ShapeRange, Tensor, shape_text};

/// The checks of sizes are left out, since a later release may derive more of them from the same model.
fn has_same_structure(old: &Graph, new: &Graph) -> bool {
    let same_value = |value| {
        let same_source = match (old.source(value), new.source(value)) {
            (Source::Constant { name, .. }, Source::Constant { name: new_name, .. }) => name == new_name,
            (source, new_source) => source == new_source,
        };
        same_source && old.ty(value) == new.ty(value)
    };
    let same_ports = old.inputs() == new.inputs() && old.outputs() == new.outputs();
    same_ports && old.nodes() == new.nodes() && old.values().len() == new.values().len() && old.values().all(same_value)
}

fn first_difference(old: &Graph, new: &Graph) -> String {
    let same = |(a, b): &(&tk_ir::Node, &tk_ir::Node)| {
        a.op == b.op && a.inputs == b.inputs && a.inputs.iter().all(|&input| old.ty(input) == new.ty(input))
    };
    match old.nodes().iter().zip(new.nodes()).find(|pair| !same(pair)) {
        Some((_, node)) => format!("at node {:?}", node.name),
        None => "in its names, inputs, outputs or length".into(),
    }
}

impl Builder {
    /// The engine with the weights of a network that differs from its own in nothing else.
    pub fn refit(&self, engine: &SerializedEngine, network: &Network) -> Result<SerializedEngine> {
        let old = engine.file();
        if old.provenance.metadata.contains_key(crate::four_bits::KEY) {
            let why = "a refit from a model, of an engine with inputs or outputs of four bits; refit it by name";
            return Err(Error::Unsupported(why.into()));
        }
        let mut network = network.clone();
        if old.provenance.metadata.contains_key(KEEPS_WEIGHTS) {
            network.keep_weights();
        }
        for tensor in engine.inputs().iter().chain(engine.outputs()) {
            network.set_io_type(&tensor.name, tensor.dtype)?;
            network.find_tensor(&tensor.name).map_or(Ok(()), |id| network.set_tensor_format(id, tensor.format))?;
        }
        let mut config = BuilderConfig { precision: old.options.precision, ..Default::default() };
        config.fp32_layers = old.options.fp32_layers.clone();
        config.weight_bits =
            old.provenance.metadata.get(crate::builder::WEIGHT_BITS_KEY).and_then(|bits| bits.parse().ok());
        config.implicit_batch = Some(old.provenance.implicit_batch).filter(|&batch| batch > 0);
        for stored in engine.options().profiles.iter().filter(|_| config.implicit_batch.is_none()) {
            let mut profile = OptimizationProfile::default();
            for (input, ShapeRange { min, opt, max }) in engine.inputs().iter().zip(&stored.inputs) {
                profile.set_shape(&input.name, min, opt, max)?;
            }
            config.profiles.push(profile);
        }
        let EngineFile { graph, provenance, .. } = self.unplanned(&network, &config, &mut Default::default())?;
        ensure!(
            has_same_structure(&old.graph, &graph),
            "the model differs from the engine's in more than its weights, {}; build it anew, \
             which a timing cache makes quick",
            first_difference(&old.graph, &graph)
        );
        let weights = stored_graph::encode(&graph).1;
        let weight = |position: usize| Some(weights.get(position)?.bytes().clone());
        let graph = stored_graph::decode(&stored_graph::encode(&old.graph).0, &weight)?;
        let Provenance { model_hash, model_metadata, .. } = provenance;
        let mut provenance = old.provenance.clone();
        provenance.model_hash = model_hash;
        provenance.model_metadata = model_metadata;
        SerializedEngine::encode(&EngineFile {
            graph,
            provenance,
            options: old.options.clone(),
            plans: old.plans.clone(),
        })
    }

    /// The engine with some of [`SerializedEngine::weights`] replaced. Floats are converted to the
    /// stored type, and a vector of the right length stands for any shape.
    pub fn refit_weights(
        &self,
        engine: &SerializedEngine,
        weights: &BTreeMap<String, Tensor>,
    ) -> Result<SerializedEngine> {
        let mut replacements = BTreeMap::new();
        for (name, new) in weights {
            let mut stored =
                engine.weights().enumerate().filter(|(_, weight)| weight.0 == name && !name.is_empty()).peekable();
            let unknown =
                || Error::Invalid(format!("the engine has no weight named {name:?}; --dumpRefit lists the names"));
            stored.peek().ok_or_else(unknown)?;
            for (position, (_, old)) in stored {
                let describe = |tensor: &Tensor| format!("{} {}", tensor.dtype(), shape_text(tensor.shape()));
                let types_fit = new.dtype() == old.dtype() || (new.dtype().is_float() && old.dtype().is_float());
                let shapes_fit = new.shape() == old.shape() || new.shape() == [old.len()];
                ensure!(
                    types_fit && shapes_fit,
                    "weight {name:?} is {}, but the engine's is {}",
                    describe(new),
                    describe(old)
                );
                let converted = tk_reference::cast(new, old.dtype())?.reshaped(old.shape())?;
                let finite = |tensor: &Tensor| {
                    memory::elements(tensor, Tensor::to_f64).filter(|value| value.is_finite()).count()
                };
                ensure!(
                    finite(&converted) == finite(new),
                    "weight {name:?} overflows {}; build the engine anew",
                    old.dtype()
                );
                replacements.insert(position, converted);
            }
        }
        let mut file = engine.file().clone();
        let (structure, old) = stored_graph::encode(&file.graph);
        let weight = |position: usize| Some(replacements.get(&position).or(old.get(position))?.bytes().clone());
        file.graph = stored_graph::decode(&structure, &weight)?;
        // No model file has these weights.
        file.provenance.model_hash.clear();
        SerializedEngine::encode(&file)
    }
}
