//! Finds, from sample inputs, the layers that FP16 would overflow in.

use tk_ir::{DType, Graph, Op, Result, Tensor, ValueId};

use crate::constants::constant_values;
use crate::precision::{assign, operand_count};
use crate::rewrite::Uses;
use crate::{Target, View, optimize};

/// A quarter of FP16's greatest number, since other inputs go further than the samples.
const SAFE_PEAK: f32 = 16376.0;

/// A layer that must stay in FP32.
#[derive(Debug, Clone, PartialEq, Eq)]
pub struct Overflow {
    pub layer: String,
    pub reason: String,
}

/// A target that narrows whatever any backend may.
struct Narrowest(Vec<String>);

impl Target for Narrowest {
    fn narrow_type(&self) -> Option<DType> {
        Some(DType::F16)
    }

    fn keeps_fp32(&self, layer: &str) -> bool {
        self.0.iter().any(|pinned| pinned == layer)
    }

    fn takes_epilogue(&self, _: &Op, _: DType) -> bool {
        false
    }

    fn reads(&self, _: &Op, _: usize, _: &View) -> bool {
        true
    }
}

/// The greatest finite magnitude of each F32 value over the samples.
fn peaks<'a>(graph: &Graph, samples: impl IntoIterator<Item = &'a Vec<Tensor>>) -> Result<Vec<f32>> {
    let mut peaks = vec![0f32; graph.values().len()];
    for inputs in samples {
        tk_reference::run_watched(graph, inputs, &mut |value: ValueId, tensor: &Tensor| {
            let sizes = tensor.as_slice::<f32>().unwrap_or_default().iter().map(|element| element.abs());
            peaks[value.index()] = sizes.filter(|size| size.is_finite()).fold(peaks[value.index()], f32::max);
        })?;
    }
    Ok(peaks)
}

/// The layers to add to `fp32_layers` so that no tensor near FP16's limit on these samples is rounded to it.
/// Large tensors that stay in FP32 anyway, such as masks, cost nothing.
pub fn overflowing_layers<'a>(
    graph: &Graph,
    fp32_layers: &[String],
    samples: impl IntoIterator<Item = &'a Vec<Tensor>>,
) -> Result<Vec<Overflow>> {
    let mut target = Narrowest(fp32_layers.to_vec());
    let mut found = Vec::new();
    let graph = &optimize(graph, &[], &target)?;
    let peaks = peaks(graph, samples)?;
    let constant = constant_values(graph);
    let uses = Uses::new(graph);
    loop {
        let precisions = assign(graph, &constant, &target)?;
        let before = found.len();
        for value in graph.values().filter(|value| peaks[value.index()] > SAFE_PEAK) {
            let rounds = |&reader: &usize| {
                let node = &graph.nodes()[reader];
                precisions.math[reader] == DType::F16 && node.inputs[..operand_count(&node.op)].contains(&value)
            };
            if precisions.storage[value.index()] != DType::F16 && !uses.readers(value).iter().any(rounds) {
                continue;
            }
            let readers = uses.readers(value).iter().map(|&reader| (&graph.nodes()[reader], "an input"));
            for (node, role) in graph.producer(value).map(|node| (node, "its output")).into_iter().chain(readers) {
                for layer in node.name.layers() {
                    if !target.keeps_fp32(layer) {
                        let reason = format!("{role} reaches {:.3e}, and FP16 ends at 65504", peaks[value.index()]);
                        found.push(Overflow { layer: layer.into(), reason });
                        target.0.push(layer.into());
                    }
                }
            }
        }
        if found.len() == before {
            return Ok(found);
        }
    }
}
