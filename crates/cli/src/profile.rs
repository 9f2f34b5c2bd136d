//! The layer profile: trtexec's table, the roofline, totals by kind, and the layers that are far too slow.

use std::collections::BTreeMap;

use serde_json::{Value, json};
use tensorkiln::{DeviceInfo, Engine, Layer, Result, Tensor, shape_text};

use crate::made_up;
use crate::report::Sample;
use crate::timing::Lane;

/// A layer is named if it takes more than this share of a run, at less than this share of both ceilings.
const CLIFF_SHARE: f64 = 0.05;
const CLIFF_UTILIZATION: f64 = 0.1;
/// A shorter layer is mostly its launch, which no kernel avoids.
const CLIFF_MS: f64 = 0.01;

/// Each layer's times over some runs.
pub struct Profile {
    layers: Vec<(Layer, Sample)>,
    runs: usize,
    bandwidth: Option<f64>,
}

impl Profile {
    pub fn new(layers: Vec<Layer>, runs: &[Vec<f32>], device: &DeviceInfo) -> Self {
        let times = |layer: usize| Sample::new(runs.iter().map(|run| run.get(layer).copied().unwrap_or(0.0).into()));
        let layers = layers.into_iter().enumerate().map(|(position, layer)| (layer, times(position))).collect();
        Self { layers, runs: runs.len(), bandwidth: device.memory_bandwidth }
    }

    /// Times the layers on these inputs, or else on made-up ones of the shapes that the first profile was tuned for.
    pub fn measure(engine: &Engine, inputs: Option<Vec<Tensor>>, runs: usize) -> Result<Self> {
        let shapes: Vec<_> = engine.profile(0)?.iter().map(|range| range.opt.clone()).collect();
        let made_up = || (0..shapes.len()).map(|input| made_up::input(engine.inputs(), &shapes, input)).collect();
        let inputs = inputs.map_or_else(made_up, Ok)?;
        let profile = engine.profile_for(&inputs);
        // A plain run checks the inputs' types, which a lane takes on trust.
        engine.create_context(profile)?.run(&inputs)?;
        let mut lane = Lane::new(engine, profile, &inputs, true)?;
        let times = lane.layer_times(runs, 0.0)?;
        Ok(Self::new(lane.context.layers()?, &times, engine.device().info()))
    }

    fn total(&self, of: fn(&Sample) -> f64) -> f64 {
        self.layers.iter().map(|(_, times)| of(times)).sum()
    }

    /// trtexec's table, then ours, so that readers of the first need no change.
    pub fn print(&self, print: &mut dyn FnMut(&str)) {
        let total = self.total(Sample::sum);
        let row = |sum: f64, median: f64, name: &str| {
            let mean = sum / self.runs as f64;
            let share = 100.0 * sum / total;
            format!("{sum:>12.2}{mean:>13.4}{median:>13.4}{share:>10.1}   {name}")
        };
        print("");
        print(&format!("=== Profile ({} iterations ) ===", self.runs));
        print("    Time(ms)     Avg.(ms)   Median(ms)   Time(%)   Layer");
        self.layers.iter().for_each(|(layer, times)| print(&row(times.sum(), times.median(), &layer.name)));
        print(&row(total, self.total(Sample::median), "Total"));
        self.print_roofline(print);
        self.print_kinds(print);
        self.cliffs().into_iter().for_each(|cliff| print(&cliff));
    }

    fn print_roofline(&self, print: &mut dyn FnMut(&str)) {
        print("");
        print("=== Roofline (median times; % is the share of the device's ceiling) ===");
        print("      us   TFLOP/s      %     GB/s      %   Tactic | Shapes | Layer");
        for (layer, times) in &self.layers {
            let figure = |amount: Option<f64>, unit: Option<f64>, decimals: usize| {
                let rate = amount.zip(unit).map(|(amount, unit)| amount / times.median() * 1e3 / unit);
                rate.filter(|rate| rate.is_finite()).map_or("-".into(), |rate| format!("{rate:.decimals$}"))
            };
            let percent = |ceiling: Option<f64>| ceiling.map(|ceiling| ceiling / 100.0);
            print(&format!(
                "{:>8.1}{:>10}{:>7}{:>9}{:>7}   {} | {} | {}",
                times.median() * 1e3,
                figure(layer.flops, Some(1e12), 3),
                figure(layer.flops, percent(layer.peak_flops), 1),
                figure(layer.bytes, Some(1e9), 1),
                figure(layer.bytes, percent(self.bandwidth), 1),
                layer.tactic,
                signature(layer),
                layer.name,
            ));
        }
    }

    /// The milliseconds and the launches of each kind of layer, slowest first.
    fn kinds(&self) -> Vec<(&str, f64, usize)> {
        let mut totals = BTreeMap::<&str, (f64, usize)>::new();
        for (layer, times) in &self.layers {
            let (ms, launches) = totals.entry(&layer.kind).or_default();
            *ms += times.median();
            *launches += 1;
        }
        let mut kinds: Vec<_> = totals.into_iter().map(|(kind, (ms, launches))| (kind, ms, launches)).collect();
        kinds.sort_by(|a, b| b.1.total_cmp(&a.1));
        kinds
    }

    fn print_kinds(&self, print: &mut dyn FnMut(&str)) {
        let total = self.total(Sample::median);
        print("");
        print("=== Totals by kind of layer ===");
        print("      us      %  Launches   Kind");
        for (kind, ms, launches) in self.kinds() {
            print(&format!("{:>8.1}{:>7.1}{launches:>10}   {kind}", ms * 1e3, 100.0 * ms / total));
        }
    }

    /// The share of the nearer ceiling that a layer reaches, if the device's memory ceiling is known.
    fn utilization(&self, layer: &Layer, ms: f64) -> Option<f64> {
        let memory_seconds = layer.bytes? / self.bandwidth?;
        let arithmetic_seconds = layer.flops.zip(layer.peak_flops).map_or(0.0, |(flops, peak)| flops / peak);
        Some(memory_seconds.max(arithmetic_seconds) * 1e3 / ms)
    }

    /// A sentence for each layer that takes much of a run, far below both ceilings.
    fn cliffs(&self) -> Vec<String> {
        let total = self.total(Sample::median);
        let describe = |(layer, times): &(Layer, Sample)| {
            let ms = times.median();
            let utilization = self.utilization(layer, ms)?;
            let is_cliff = ms > CLIFF_SHARE * total && ms > CLIFF_MS && utilization < CLIFF_UTILIZATION;
            is_cliff.then(|| {
                format!(
                    "Slow layer: {} takes {:.0}% of the run at {:.1}% of the nearer ceiling. \
                     Build with --dumpPasses=DIR to see which fusions declined, and why.",
                    layer.name,
                    100.0 * ms / total,
                    100.0 * utilization
                )
            })
        };
        self.layers.iter().filter_map(describe).collect()
    }

    pub fn to_json(&self) -> Value {
        let total = self.total(Sample::sum);
        let layers = self.layers.iter().map(|(layer, times)| {
            json!({
                "name": layer.name, "timeMs": times.sum(), "averageMs": times.mean(), "medianMs": times.median(),
                "percentage": 100.0 * times.sum() / total,
                "kind": layer.kind, "tactic": layer.tactic, "flops": layer.flops, "bytes": layer.bytes, "peakFlops": layer.peak_flops,
            })
        });
        std::iter::once(json!({ "count": self.runs })).chain(layers).collect()
    }
}

/// A layer's operands and results, such as `f16 1x64x56x56, f16 64x64x3x3 -> f16 1x64x56x56`.
pub fn signature(layer: &Layer) -> String {
    let list = |tensors: &[tensorkiln::LayerTensor]| {
        tensors
            .iter()
            .map(|tensor| format!("{} {}", tensor.dtype, shape_text(&tensor.shape)))
            .collect::<Vec<_>>()
            .join(", ")
    };
    format!("{} -> {}", list(&layer.inputs), list(&layer.outputs))
}

#[cfg(test)]
mod tests {
    use std::sync::Arc;

    use tensorkiln::{Builder, BuilderConfig, Device, DeviceOptions, Network, Runtime, Severity, StderrLogger, Tensor};

    use super::*;

    /// Only the library can make a `Layer`.
    fn any_layer() -> Layer {
        let logger = Arc::new(StderrLogger(Severity::Error));
        let device = Device::open(&DeviceOptions::default(), &*logger).unwrap();
        let model = concat!(env!("CARGO_MANIFEST_DIR"), "/../../examples/shapes/shapes.onnx");
        let network = Network::from_onnx_file(model).unwrap();
        let serialized = Builder::new(&device, logger.clone()).build(&network, &BuilderConfig::default()).unwrap();
        let mut context = Runtime::new(&device, logger).deserialize(&serialized).unwrap().create_context(0).unwrap();
        context.run(&[Tensor::new([1, 1, 28, 28], vec![0f32; 28 * 28])]).unwrap();
        context.layers().unwrap().remove(0)
    }

    /// On a device of 1 TFLOP/s and 1 GB/s, from each layer's kind, operations, bytes and milliseconds.
    fn profile(rows: &[(&str, f64, f64, f64)]) -> Profile {
        let pattern = any_layer();
        let timed = |&(kind, flops, bytes, ms): &(&str, f64, f64, f64)| {
            let mut layer = pattern.clone();
            layer.name = format!("{kind} of {ms} ms");
            layer.kind = kind.into();
            layer.flops = Some(flops);
            layer.bytes = Some(bytes);
            layer.peak_flops = Some(1e12);
            (layer, Sample::new([ms].into_iter()))
        };
        Profile { layers: rows.iter().map(timed).collect(), runs: 1, bandwidth: Some(1e9) }
    }

    #[test]
    fn kinds_are_summed_and_sorted() {
        let profile = profile(&[("Conv", 0.0, 0.0, 1.0), ("Norm", 0.0, 0.0, 4.0), ("Conv", 0.0, 0.0, 2.0)]);
        assert_eq!(profile.kinds(), [("Norm", 4.0, 1), ("Conv", 3.0, 2)]);
    }

    #[test]
    fn only_a_long_layer_under_both_ceilings_is_named() {
        let near_arithmetic = ("Conv", 5e8, 1e3, 1.0);
        let near_memory = ("Map", 0.0, 5e5, 1.0);
        let short = ("Copy", 0.0, 1.0, 0.1);
        let cliffs = profile(&[near_arithmetic, near_memory, short, ("Norm", 1e6, 1e5, 2.0)]).cliffs();
        assert_eq!(cliffs.len(), 1);
        assert!(cliffs[0].contains("Norm of 2 ms takes 49% of the run at 5.0%"), "{}", cliffs[0]);
        assert!(profile(&[("Map", 0.0, 1.0, 0.002)]).cliffs().is_empty());
    }
}
