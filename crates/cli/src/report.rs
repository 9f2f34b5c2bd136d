//! The performance summary and the JSON exports, in trtexec's forms.

use std::collections::HashSet;
use std::path::Path;

use serde_json::{Value, json};
use tensorkiln::{IoTensor, Result, Tensor, shape_text};

use crate::console::{Console, g};
use crate::files::write_file;
use crate::timing::Trace;

/// At least one measurement, in ascending order.
pub struct Sample(Vec<f64>);

impl Sample {
    pub fn new(values: impl Iterator<Item = f64>) -> Self {
        let mut values: Vec<_> = values.collect();
        values.sort_by(f64::total_cmp);
        Self(values)
    }

    pub fn sum(&self) -> f64 {
        self.0.iter().sum()
    }

    pub fn mean(&self) -> f64 {
        self.sum() / self.0.len() as f64
    }

    pub fn median(&self) -> f64 {
        (self.0[(self.0.len() - 1) / 2] + self.0[self.0.len() / 2]) / 2.0
    }

    fn percentile(&self, percent: f64) -> f64 {
        let above = ((100.0 - percent) * self.0.len() as f64 / 100.0) as usize;
        self.0[(self.0.len() - 1).saturating_sub(above)]
    }

    fn variation(&self) -> f64 {
        let mean = self.mean();
        (self.0.iter().map(|value| (value - mean).powi(2)).sum::<f64>() / self.0.len() as f64).sqrt() / mean
    }

    fn describe(&self, percentiles: &[f64]) -> String {
        let named =
            [("min", self.0[0]), ("max", self.percentile(100.0)), ("mean", self.mean()), ("median", self.median())];
        let named = named.into_iter().map(|(name, ms)| format!("{name} = {} ms", g(ms)));
        let rest = percentiles.iter().map(|&p| format!("percentile({}%) = {} ms", g(p), g(self.percentile(p))));
        named.chain(rest).collect::<Vec<_>>().join(", ")
    }
}

pub struct Summary<'a> {
    pub warm_up: &'a [Trace],
    pub warm_up_ms: f64,
    /// Never empty.
    pub runs: &'a [Trace],
    pub runs_per_average: usize,
    pub percentiles: &'a [f64],
    pub streams: usize,
    pub on_cpu: bool,
}

impl Summary<'_> {
    pub fn print(&self, console: &Console) {
        let Self { runs, runs_per_average, .. } = *self;
        let sample = |runs: &[Trace], field: fn(&Trace) -> f64| Sample::new(runs.iter().map(field));
        let wall = (sample(runs, |run| run.download.end()).percentile(100.0)
            - sample(runs, |run| run.upload.start).0[0])
            / 1e3;
        console.info(format!("Warmup completed {} queries over {} ms", self.warm_up.len(), g(self.warm_up_ms)));
        console.info(format!("Timing trace has {} queries over {} s", runs.len(), g(wall)));
        console.info("");
        console.info("=== Trace details ===");
        console.info(format!("Trace averages of {runs_per_average} runs:"));
        // Runs of microseconds would fill the terminal, and take longer to print than to time.
        const SHOWN_AT_EACH_END: usize = 10;
        let groups = runs.len() / runs_per_average;
        let hidden = SHOWN_AT_EACH_END..groups.saturating_sub(SHOWN_AT_EACH_END);
        for (position, group) in runs.chunks_exact(runs_per_average).enumerate() {
            if !hidden.contains(&position) {
                let mean = |field| g(sample(group, field).mean());
                let compute = mean(|run| run.compute.ms);
                let host = mean(Trace::latency);
                let enqueue = mean(|run| run.enqueue.ms);
                console.info(format!(
                    "Average on {runs_per_average} runs - GPU latency: {compute} ms - Host latency: {host} ms (enqueue {enqueue} ms)"
                ));
            } else if position == hidden.start {
                console.info(format!("... {} more; --exportTimes writes every run", hidden.len()));
            }
        }
        let enqueue = sample(runs, |run| run.enqueue.ms);
        let compute = sample(runs, |run| run.compute.ms);
        let upload = sample(runs, |run| run.upload.ms);
        let download = sample(runs, |run| run.download.ms);
        console.info("");
        console.info("=== Performance summary ===");
        console.info(format!("Throughput: {} qps", g(runs.len() as f64 / wall)));
        for (title, sample) in [
            ("Latency", &sample(runs, Trace::latency)),
            ("Enqueue Time", &enqueue),
            ("H2D Latency", &upload),
            ("GPU Compute Time", &compute),
            ("D2H Latency", &download),
        ] {
            console.info(format!("{title}: {}", sample.describe(self.percentiles)));
        }
        console.info(format!("Total Host Walltime: {} s", g(wall)));
        console.info(format!("Total GPU Compute Time: {} s", g(compute.sum() / 1e3)));

        if !self.on_cpu && enqueue.median() > 0.8 * compute.median() {
            console.warn("* Enqueueing takes about as long as computing, so the GPU may be waiting for the host.");
        }
        if upload.median().max(download.median()) >= compute.median() {
            console.warn(
                "* A copy takes as long as computing, and may limit throughput; --noDataTransfers leaves copies out.",
            );
        }
        if compute.variation() > 0.025 {
            console.warn(format!(
                "* Compute time is unsteady: coefficient of variance = {}%.",
                g(compute.variation() * 100.0)
            ));
        }
        if self.streams > 1 {
            console.warn("* Several streams ran at once, so latencies include waiting; go by the throughput.");
        }
    }
}

pub fn times_json(runs: &[Trace]) -> Value {
    let one = |run @ Trace { enqueue, upload, compute, download }: &Trace| {
        json!({
            "startEnqMs": enqueue.start, "endEnqMs": enqueue.end(),
            "startH2dMs": upload.start, "endH2dMs": upload.end(),
            "startComputeMs": compute.start, "endComputeMs": compute.end(),
            "startD2hMs": download.start, "endD2hMs": download.end(),
            "h2dMs": upload.ms, "computeMs": compute.ms, "d2hMs": download.ms, "latencyMs": run.latency(),
        })
    };
    runs.iter().map(one).collect()
}

pub fn values_text(tensor: &Tensor) -> Vec<String> {
    match tensor.dtype().is_float() {
        true => tensor.to_f64().into_iter().map(g).collect(),
        false => tensor.to_i64().iter().map(i64::to_string).collect(),
    }
}

pub fn outputs_json(outputs: &[IoTensor], tensors: &[Tensor]) -> Value {
    let one = |(output, tensor): (&IoTensor, &Tensor)| {
        let values: Value = if tensor.dtype().is_float() { tensor.to_f64().into() } else { tensor.to_i64().into() };
        json!({ "name": output.name, "dimensions": shape_text(tensor.shape()), "values": values })
    };
    outputs.iter().zip(tensors).map(one).collect()
}

/// A tensor's name as the start of a file name that is short, legal and new on every file system.
pub fn file_stem(name: &str, taken: &mut HashSet<String>) -> String {
    const MOST_BYTES: usize = 160;
    let plain = name.replace(|c: char| !c.is_alphanumeric() && c != '-', "_");
    let mut stem: String = plain.char_indices().take_while(|(at, _)| *at < MOST_BYTES).map(|(_, c)| c).collect();
    let is_device = |stem: &str| {
        cfg!(windows) && ["con", "prn", "aux", "nul", "com", "lpt"].contains(&stem.trim_end_matches(char::is_numeric))
    };
    while is_device(&stem.to_lowercase()) || !taken.insert(stem.to_lowercase()) {
        stem.push('_');
    }
    stem
}

pub fn write_json(path: &Path, value: &Value) -> Result<()> {
    write_file(path, format!("{value:#}\n"))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn statistics_follow_trtexec() {
        let sample = Sample::new((1..=20).rev().map(f64::from));
        let expected = "min = 1 ms, max = 20 ms, mean = 10.5 ms, median = 10.5 ms, \
                        percentile(0%) = 1 ms, percentile(90%) = 18 ms, percentile(99%) = 20 ms";
        assert_eq!(sample.describe(&[0.0, 90.0, 99.0]), expected);
    }
}
