//! Finds, by timing on the builder's device, the layers that run faster in floats than in 8 bits.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use tk_engine::{EngineFile, Provenance};
use tk_ir::Graph;
use tk_passes::quantize::{Codes, Quantizer, Ranges};

use crate::builder::narrow_type;
use crate::{Builder, Options, Result, RunOptions, Runtime, SerializedEngine, Severity, TimingCache};

/// In the keys of the timing cache's entries that list such layers.
pub(crate) const KEY_MARK: &str = "/int8/";
/// A mix with fewer 8-bit layers must be this much faster, since it is larger.
const LEAST_GAIN: f32 = 0.015;
/// On the CPU, a difference under this is as likely to be noise.
const CPU_NOISE_MS: f32 = 0.1;
const BURSTS: usize = 5;
const BURST_MS: f32 = 10.0;

struct Timing {
    milliseconds: f32,
    /// For each quantizable layer, its share of the launches that it is in.
    layers: Vec<f32>,
}

struct Race<'a> {
    builder: &'a Builder,
    quantizer: &'a Quantizer,
    ranges: &'a Ranges,
    options: &'a Options,
    layers: Vec<(usize, &'a tk_ir::Origin)>,
}

impl Race<'_> {
    fn engine(&self, spared: &BTreeSet<usize>, cache: &mut TimingCache) -> Result<SerializedEngine> {
        let options = self.options.clone();
        let graph = self.quantizer.apply_except(self.ranges, spared)?;
        let graph = tk_passes::prepare_for_storage(&graph, narrow_type(options.precision), &options.fp32_layers)?;
        let mut file = EngineFile { provenance: Provenance::default(), options, graph, plans: Vec::new() };
        self.builder.add_plans(&mut file, &[self.builder.device.info().target.clone()], cache)?;
        SerializedEngine::encode(&file)
    }

    /// Runs on zeros, at the first profile's opt shapes.
    fn time(&self, spared: &BTreeSet<usize>, cache: &mut TimingCache) -> Result<Timing> {
        let Builder { device, logger } = self.builder;
        let engine = Runtime::new(device, Arc::clone(logger)).deserialize(&self.engine(spared, cache)?)?;
        let stream = device.create_stream()?;
        let mut buffers = Vec::new();
        let mut context = engine.create_context(0)?;
        for (input, range) in engine.inputs().iter().zip(engine.profile(0)?) {
            context.set_input_shape(&input.name, &range.opt)?;
            let zeros = tk_ir::memory::zeroed(range.opt.iter().product::<usize>() * input.dtype.size())?;
            let buffer = device.allocate(zeros.len())?;
            // SAFETY: the buffer has room, and both sides outlive the wait.
            unsafe { stream.upload(buffer.address(), &zeros) }.and(stream.synchronize())?;
            context.set_tensor_address(&input.name, buffer.address())?;
            buffers.push(buffer);
        }
        for output in engine.outputs() {
            let buffer = device.allocate(context.max_output_bytes(&output.name)?.unwrap_or(0))?;
            context.set_tensor_address(&output.name, buffer.address())?;
            buffers.push(buffer);
        }
        let mut launch_ms = Vec::new();
        let mut start = device.create_event(true)?;
        let mut end = device.create_event(true)?;
        let profile = RunOptions { layer_ms: Some(&mut launch_ms), ..RunOptions::default() };
        // SAFETY: every tensor has a buffer of its own, of its full size since no size depends on data. The call waits.
        unsafe { context.enqueue_with(stream.handle(), profile) }?;
        // The CPU's first run waits for its pages, and other processes disturb any run.
        for _ in 0..if device.is_cpu() { BURSTS } else { 0 } {
            let mut again = Vec::new();
            // SAFETY: as above.
            unsafe {
                context
                    .enqueue_with(stream.handle(), RunOptions { layer_ms: Some(&mut again), ..RunOptions::default() })
            }?;
            launch_ms.iter_mut().zip(again).for_each(|(least, time)| *least = time.min(*least));
        }
        let runs = (BURST_MS / launch_ms.iter().sum::<f32>()).clamp(3.0, 100.0) as usize;
        let mut milliseconds = if device.is_cpu() { launch_ms.iter().sum() } else { f32::MAX };
        for _ in 0..if device.is_cpu() { 0 } else { BURSTS } {
            stream.record(&mut start)?;
            // SAFETY: as above, and the buffers outlive the wait.
            let ran = (0..runs).try_for_each(|_| unsafe { context.enqueue(stream.handle()) });
            ran.and(stream.record(&mut end)).and(stream.synchronize())?;
            milliseconds = milliseconds.min(end.milliseconds_since(&start)? / runs as f32);
        }
        let launches = context.layers()?;
        let layers = self.shares(launches.iter().map(|launch| &launch.model_layers[..]).zip(launch_ms));
        Ok(Timing { milliseconds, layers })
    }

    fn shares<'n>(&self, launches: impl Iterator<Item = (&'n [String], f32)>) -> Vec<f32> {
        let own = self.layers.iter().enumerate().filter_map(|(at, (_, name))| Some((name.layers().next()?, at)));
        let by_name = own.collect::<HashMap<_, _>>();
        let mut shares = vec![0.0; self.layers.len()];
        for (layers, milliseconds) in launches {
            let held: BTreeSet<usize> =
                layers.iter().filter_map(|layer| by_name.get(layer.as_str())).copied().collect();
            held.iter().for_each(|&at| shares[at] += milliseconds / held.len() as f32);
        }
        shares
    }

    /// Conversions make a layer's time depend on its neighbours, so whole engines have the last word.
    fn run(&self, cache: &mut TimingCache) -> Result<BTreeSet<usize>> {
        let all: BTreeSet<usize> = self.layers.iter().map(|layer| layer.0).collect();
        let integer = self.time(&BTreeSet::new(), cache)?;
        let float = self.time(&all, cache)?;
        let is_slower = |&at: &usize| integer.layers[at] * (1.0 - LEAST_GAIN) > float.layers[at];
        let slower: BTreeSet<usize> = (0..all.len()).filter(is_slower).map(|at| self.layers[at].0).collect();
        let mut entries = vec![(BTreeSet::new(), integer.milliseconds)];
        if (1..all.len()).contains(&slower.len()) {
            let mixed = self.time(&slower, cache)?;
            entries.push((slower, mixed.milliseconds));
        }
        entries.push((all, float.milliseconds));
        for (spared, milliseconds) in &entries {
            let count = self.layers.len() - spared.len();
            self.builder.logger.log(
                Severity::Info,
                &format!("{}: {milliseconds:.4} ms with {count} 8-bit layers", self.quantizer.codes),
            );
        }
        let fastest = entries.iter().map(|entry| entry.1).fold(f32::MAX, f32::min);
        let noise = if self.builder.device.is_cpu() { CPU_NOISE_MS } else { 0.0 };
        Ok(entries.into_iter().find(|entry| entry.1 * (1.0 - LEAST_GAIN) <= fastest + noise).unwrap_or_default().0)
    }
}

impl Builder {
    /// The positions of the quantizer's layers that should stay in floating point for speed. There are none
    /// without the device to time, on a GPU without 16-bit arithmetic, or if made-up inputs could change what runs.
    pub(crate) fn faster_in_floats(
        &self,
        (graph, options): (&Graph, &Options),
        (quantizer, ranges): (&Quantizer, &Ranges),
        targets: &[String],
        cache: &mut TimingCache,
    ) -> Result<BTreeSet<usize>> {
        let layers = quantizer.layers(ranges);
        let target = &targets[0];
        let shapes: Vec<_> = options.profiles[0].inputs.iter().map(|range| &range.opt[..]).collect();
        // Unlike a GPU's, the CPU's target does not say which instructions it has.
        let processor = if target == crate::device::CPU { self.device.info().name.as_str() } else { "" };
        // Stored keys for INT8 do not name it.
        let codes = if quantizer.codes == Codes::Fp8 { " FP8" } else { "" };
        let problem = format!("{graph} {layers:?} {shapes:?} {:?}{processor}{codes}", options.precision);
        let key = format!("{target}{KEY_MARK}{}", &blake3::hash(problem.as_bytes()).to_hex()[..24]);
        if let Some(spared) = cache.entries.get(&key).and_then(|entry| serde_json::from_str(entry).ok()) {
            return Ok(spared);
        }
        let is_present = self.device.info().target == *target;
        let is_fixed = graph.nodes().iter().all(|node| node.op.is_pure())
            && graph.bind(&shapes).is_ok_and(|sizes| graph.check(&sizes).is_ok());
        let has_rival = self.device.is_cpu() || narrow_type(options.precision).is_some();
        if !(is_present && is_fixed && has_rival && options.optimization_level > 0) {
            return Ok(BTreeSet::new());
        }
        let spared = Race { builder: self, quantizer, ranges, options, layers }.run(cache)?;
        cache.entries.insert(key, serde_json::json!(spared).to_string());
        Ok(spared)
    }
}
