//! What can be said of a build without doing it.

use tk_cpu::CpuBackend;
use tk_cuda::CudaBackend;

use crate::builder::lower;
use crate::device::CPU;
use crate::{BuilderConfig, IoTensor, Network, OptimizationProfile, Result, profile};

#[derive(Debug, Clone, PartialEq, Eq)]
#[non_exhaustive]
pub struct Findings {
    pub outputs: Vec<IoTensor>,
    /// The layers that a GPU plan would run on the host.
    pub host_layers: Vec<String>,
    /// The layers that would be slow on the CPU, each with the cause.
    pub slow_cpu_layers: Vec<String>,
    /// Shapes of the dynamic inputs to start from, which the model accepts.
    pub suggested_profile: OptimizationProfile,
}

impl Network {
    /// Fails as a build would for the network's own faults, naming every node that is refused. It
    /// needs no device and no compiler.
    pub fn check(&self, config: &BuilderConfig) -> Result<Findings> {
        let (graph, options) = lower(self, config)?;
        let target = config.targets.iter().find(|target| *target != CPU).map_or("sm_90", String::as_str);
        let host_layers = CudaBackend::for_target(target)?.host_layers(&graph, &options)?;
        Ok(Findings {
            outputs: IoTensor::all(&graph, graph.outputs()),
            host_layers,
            slow_cpu_layers: CpuBackend::slow_layers(&graph, &options)?,
            suggested_profile: profile::suggest(&graph)?,
        })
    }
}
