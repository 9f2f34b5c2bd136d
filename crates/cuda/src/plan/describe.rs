//! What reports say about a program's layers.

use tk_engine::{LayerInfo, TensorInfo};
use tk_passes::{Kernel, View};

use super::lowered::Lowered;
use crate::driver::Gpu;
use crate::families::Tactic;

impl Lowered {
    /// `tactics` has one for each kernel. The ceilings are only known with a GPU.
    pub fn describe(&self, tactics: &[Tactic], gpu: Option<&Gpu>) -> Vec<LayerInfo> {
        let setting = self.setting(0);
        let tensor = |view: &View| TensorInfo::of(view, &self.program.graph, &self.program.buffers);
        let describe = |(position, (kernel, tactic)): (usize, (&Kernel, &Tactic))| {
            let chain = self.chain(position);
            let separable = chain.filter(|_| matches!(tactic, Tactic::Separable(_)));
            let product = separable.map_or(kernel, |chain| &chain.parts[1]);
            let operand_bytes = tactic.uses_tensor_cores(product, &setting).then(|| product.math.size());
            let peak_flops = |gpu: &Gpu| {
                Some((gpu.arch.flops_per_clock(operand_bytes)? * gpu.arch.multiprocessors) as f64 * gpu.clock_hz)
            };
            LayerInfo {
                name: kernel.name.clone(),
                kind: kernel.op.kind(),
                tactic: match tactic {
                    Tactic::Instruction => LayerInfo::instruction_tactic(&kernel.op),
                    tactic => tactic.to_string(),
                },
                inputs: kernel.reads().map(tensor).collect(),
                outputs: kernel.outputs.iter().map(tensor).collect(),
                flops: chain.map_or_else(|| kernel.flops(), |chain| chain.parts[0].flops() + chain.parts[1].flops()),
                bytes: kernel.bytes(),
                peak_flops: gpu.and_then(peak_flops),
                on_host: *tactic == Tactic::Host,
            }
        };
        self.program.kernels.iter().zip(tactics).enumerate().map(describe).collect()
    }
}
