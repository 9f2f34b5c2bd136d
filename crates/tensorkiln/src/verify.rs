//! Comparing engines with the interpreter.

use tk_ir::memory::elements;
use tk_ir::{DType, Graph, Op};
use tk_reference::compare::{Difference, compare, compare_numbers};

use crate::builder::lower;
use crate::{Builder, BuilderConfig, Network, Result, Runtime, Tensor, TimingCache};

/// The first fused layer whose results are off.
#[derive(Debug, Clone, PartialEq)]
#[non_exhaustive]
pub struct Departure {
    pub layer: crate::Layer,
    /// The least tolerance that its results would pass.
    pub error: f64,
}

/// `|got - expected| / |expected|` in the Euclidean norm for floats, and the share of elements that
/// differ otherwise. It is infinite if the types, the shapes or the places of NaN and infinity differ.
pub fn relative_error(got: &Tensor, expected: &Tensor) -> f64 {
    if (got.dtype(), got.shape()) != (expected.dtype(), expected.shape()) {
        return f64::INFINITY;
    } else if !got.dtype().is_float() {
        let differing =
            elements(got, Tensor::to_i64).zip(elements(expected, Tensor::to_i64)).filter(|(a, b)| a != b).count();
        return differing as f64 / got.len().max(1) as f64;
    }
    let mut off = 0.0;
    let mut size = 0.0;
    for (got, expected) in elements(got, Tensor::to_f64).zip(elements(expected, Tensor::to_f64)) {
        if got.is_finite() && expected.is_finite() {
            off += (got - expected).powi(2);
            size += expected.powi(2);
        } else if got != expected && !(got.is_nan() && expected.is_nan()) {
            return f64::INFINITY;
        }
    }
    if off == 0.0 { 0.0 } else { (off / size).sqrt() }
}

/// The comparison of `verify`. Rounding may move a quantized code by a step, so bytes are compared as numbers. It may
/// also decide a near tie the other way, so the error of other integers is the share that differ.
pub fn difference(got: &Tensor, expected: &Tensor) -> Difference {
    let strict = compare(got, expected);
    if strict.worst.is_none() || expected.dtype().is_float() {
        strict
    } else if matches!(expected.dtype(), DType::I8 | DType::U8) {
        compare_numbers(&got.to_f64(), &expected.to_f64(), 0.0)
    } else {
        Difference { overall: relative_error(got, expected), worst: None, ..strict }
    }
}

/// Adds the types that the graph rounds floats to.
fn collect_roundings(graph: &Graph, found: &mut Vec<DType>) {
    for node in graph.nodes() {
        if let Op::If(nested) | Op::Loop { body: nested, .. } = &node.op {
            nested.graphs.iter().for_each(|graph| collect_roundings(graph, found));
        }
        if node.inputs.iter().any(|&input| graph.ty(input).dtype.is_float()) {
            found.extend(node.outputs.iter().map(|&output| graph.ty(output).dtype));
        }
    }
}

impl Network {
    /// The coarsest type that the model itself rounds floats to: a byte, BF16 or F16. It is F32 if there is none.
    #[doc(hidden)]
    pub fn coarsest_type(&self, config: &BuilderConfig) -> Result<DType> {
        let mut found = Vec::new();
        collect_roundings(&lower(self, config)?.0, &mut found);
        let byte = found.iter().copied().find(|dtype| matches!(dtype, DType::I8 | DType::U8 | DType::Coded(_)));
        let half = [DType::BF16, DType::F16].into_iter().find(|dtype| found.contains(dtype));
        Ok(byte.or(half).unwrap_or(DType::F32))
    }

    /// The outputs by the plain interpreter, in the model's own types: slow, and the measure of engines.
    pub fn interpret(&self, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
        let mut config = BuilderConfig::default();
        config.profiles.push(Default::default());
        for (input, tensor) in self.inputs().iter().zip(inputs) {
            config.profiles[0].set_shape(&input.name, tensor.shape(), tensor.shape(), tensor.shape())?;
        }
        Ok(tk_reference::run(&lower(self, &config)?.0, inputs)?)
    }
}

impl Builder {
    /// Finds the first of an engine's `layers` after which the error passes `tolerance`. It builds
    /// ever shorter or longer beginnings of the network, each cut between fused layers, so that no
    /// fusion is broken up. `cache` is that of the whole build, and keeps the tactics the same.
    pub fn find_departure(
        &self,
        network: &Network,
        config: &BuilderConfig,
        cache: &mut TimingCache,
        layers: &[crate::Layer],
        inputs: &[Tensor],
        tolerance: f64,
    ) -> Result<Option<Departure>> {
        let mut error_after = |count: usize| -> Result<f64> {
            let Some(beginning) =
                network.beginning(layers[..count].iter().flat_map(|layer| &layer.model_layers).map(String::as_str))
            else {
                return Ok(0.0);
            };
            let serialized = self.build_unaudited(&beginning, config, cache)?;
            let engine = Runtime::new(&self.device, self.logger.clone()).deserialize(&serialized)?;
            let got = engine.create_context(engine.profile_for(inputs))?.run(inputs)?;
            Ok(got
                .iter()
                .zip(beginning.interpret(inputs)?)
                .map(|(got, expected)| difference(got, &expected).error())
                .fold(0.0, f64::max))
        };
        let mut good = 0;
        let mut bad = layers.len() + 1;
        let mut found = None;
        while bad - good > 1 {
            let middle = good.midpoint(bad);
            match error_after(middle)? {
                error if error > tolerance => {
                    bad = middle;
                    found = Some(Departure { layer: layers[middle - 1].clone(), error });
                }
                _ => good = middle,
            }
        }
        Ok(found)
    }
}
