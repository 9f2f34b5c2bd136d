//! Making a model's random operators repeatable, so that two ways of running it can be compared.

use tk_import::{Attribute, NetworkLayer};

use super::{LayerOp, Network};

fn is_random(layer: &NetworkLayer) -> bool {
    let name = layer.op_type.as_str();
    let may_train = name == "Dropout" && layer.inputs.len() > 2;
    layer.domain.is_empty() && (name.starts_with("Random") || matches!(name, "Bernoulli" | "Multinomial") || may_train)
}

/// `count` numbers the random layers, so that each draws other numbers.
fn seed(layer: &mut NetworkLayer, count: &mut u32) {
    if is_random(layer) {
        *count += 1;
        layer.attributes.entry("seed".into()).or_insert(Attribute::Float(*count as f32));
    }
    for attribute in layer.attributes.values_mut() {
        if let Attribute::Block(block) = attribute {
            block.layers.iter_mut().for_each(|layer| seed(layer, count));
        }
    }
}

impl Network {
    /// Gives a seed to each parsed random operator that has none. Says whether the model has any random operator.
    #[doc(hidden)]
    pub fn seed_random_layers(&mut self) -> bool {
        let mut count = 0;
        for layer in &mut self.layers {
            if let LayerOp::Parsed(parsed) = &mut layer.op {
                seed(&mut parsed.0, &mut count);
            }
        }
        for function in &mut self.model.functions {
            function.body.layers.iter_mut().for_each(|layer| seed(layer, &mut count));
        }
        count > 0
    }
}
