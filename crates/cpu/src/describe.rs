//! What reports say about a program's layers.

use std::ops::Range;

use tk_engine::plan::is_instruction;
use tk_engine::{LayerInfo, TensorInfo};
use tk_ir::{Dim, Origin};
use tk_passes::{Kernel, View};

use crate::kernels::{Choice, MicroKernel, has_weights};
use crate::legalize::CpuProgram;
use crate::simd::Isa;

/// One for each chain. `choices` are by layer.
pub fn layers(program: &CpuProgram, choices: &[Choice], isa: Isa) -> Vec<LayerInfo> {
    let tensor = |view: &View| TensorInfo::of(view, &program.graph, &program.buffers);
    let describe = |chain: Range<usize>| {
        let layers = &program.layers[chain.clone()];
        let kernels = || layers.iter().map(|layer| &layer.kernel);
        let last = &layers[layers.len() - 1];
        let passed = || layers.iter().filter(|layer| layer.feeds_next).map(|layer| &layer.kernel.outputs[0]);
        let inputs = kernels().flat_map(Kernel::reads).filter(|view| passed().all(|other| other != *view));
        let spared_bytes = passed().fold(Dim::ZERO, |sum, view| sum + view.elements() * (2 * view.dtype.size()));
        let weighted = kernels()
            .zip(&choices[chain.clone()])
            .filter(|&(kernel, &choice)| has_weights(&kernel.op) || choice == Choice::Bf16);
        let micro_kernels = weighted.map(|(kernel, choice)| choice.micro_kernel(kernel, isa));
        let narrow = micro_kernels.filter(|&micro| !last.interpreted && micro != MicroKernel::Floats).last();
        let isa = narrow.unwrap_or(MicroKernel::Floats).name(isa);
        let tactic = match choices[chain.start] {
            _ if is_instruction(&last.kernel.op) => LayerInfo::instruction_tactic(&last.kernel.op),
            _ if last.interpreted => "interpreter".into(),
            _ if layers.len() > 1 => format!("{isa} chain of {}", layers.len()),
            Choice::Winograd(tile) => format!("{isa} {tile}"),
            _ => isa,
        };
        LayerInfo {
            name: Origin::joined(kernels().map(|kernel| &kernel.name)),
            kind: layers[0].kernel.op.kind(),
            tactic,
            inputs: inputs.map(tensor).collect(),
            outputs: last.kernel.outputs.iter().map(tensor).collect(),
            flops: kernels().fold(Dim::ZERO, |sum, kernel| sum + kernel.flops()),
            bytes: kernels().fold(-spared_bytes, |sum, kernel| sum + kernel.bytes()),
            peak_flops: None,
            on_host: false,
        }
    };
    program.chains(0..program.layers.len()).map(describe).collect()
}
