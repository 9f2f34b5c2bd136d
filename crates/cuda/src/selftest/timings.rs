//! Times a few generated models, so that a report from any card says how fast the kernels are on it.

use tk_engine::{Address, Backend, Options, Outputs, Precision, Result};
use tk_ir::Tensor;

use super::cases::{self, Case};
use super::{Warnings, profile_of};
use crate::CudaBackend;
use crate::driver::{Memory, Stream};

/// The first runs make the CUDA graph.
const WARM_UP_RUNS: usize = 3;
const TIMED_RUNS: usize = 50;

struct OneOutput(Address);

impl Outputs for OneOutput {
    fn place(&mut self, _output: usize, _shape: &[usize]) -> Result<Address> {
        Ok(self.0)
    }
}

fn time(ordinal: usize, case: &Case) -> Result<String> {
    let graph = &case.graph;
    let mut options = Options::untuned(Precision::FP16, vec![profile_of(case)]);
    options.optimization_level = 1;
    let backend = CudaBackend::open(ordinal)?;
    let plan = backend.plan(graph, &options, &mut Default::default(), &Warnings(Default::default()))?;
    let executable = backend.load(graph, &options, &plan)?;
    let (gpu, _) = backend.into_parts();
    let stream = Stream::new(&gpu)?;
    let upload = |tensor: &Tensor| {
        let memory = Memory::new(&gpu, tensor.bytes().len())?;
        memory.write(0, tensor.bytes(), &stream).map(|()| memory)
    };
    let inputs = case.inputs.iter().map(upload).collect::<Result<Vec<_>>>()?;
    let addresses: Vec<Address> = inputs.iter().map(|memory| memory.address).collect();
    let result = graph.ty(graph.outputs()[0].value);
    let output = Memory::new(&gpu, result.elements().constant_term() as usize * result.dtype.size())?;
    let sizes = graph.bind(&case.inputs.iter().map(Tensor::shape).collect::<Vec<_>>())?;

    let mut session = executable.clone().session(0)?;
    let mut run = |count: usize| {
        for _ in 0..count {
            // SAFETY: the tensors have their full sizes, and freeing them waits for the device.
            unsafe {
                session.enqueue(&sizes, &addresses, &mut OneOutput(output.address), stream.handle, Default::default())
            }?;
        }
        stream.mark()
    };
    let start = run(WARM_UP_RUNS)?;
    let ms = f64::from(run(TIMED_RUNS)?.ms_since(&start)?) / TIMED_RUNS as f64;
    let layers = executable.layers(0);
    let flops: f64 = layers.iter().map(|layer| layer.flops.constant_term() as f64).sum();
    let bytes: f64 = layers.iter().map(|layer| layer.bytes.constant_term() as f64).sum();
    Ok(format!("{}: {ms:.3} ms, {:.0} TFLOP/s, {:.0} GB/s", case.name, flops / ms / 1e9, bytes / ms / 1e6))
}

/// Reports a line for each model, in FP16.
pub fn time_models(ordinal: usize, report: &mut dyn FnMut(&str)) -> Result<()> {
    cases::models()?.iter().try_for_each(|case| time(ordinal, case).map(|line| report(&line)))
}
