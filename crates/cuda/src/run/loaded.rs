//! Puts a plan's code and weights on the GPU.

use std::collections::BTreeSet;
use std::sync::Arc;

use tk_engine::Result;
use tk_engine::plan::{KernelInfo, Procedure, is_instruction, is_plain_copy};
use tk_ir::Sizes;

use crate::compiler::{self, Images};
use crate::control::ControlKernels;
use crate::driver::{Gpu, Stream};
use crate::families::Tactic;
use crate::launch::{Launch, Pointer};
use crate::layer::{LoadedLayer, Modules};
use crate::plan::{Emitted, Lowered, Plan, ProfilePlan, stale};
use crate::schedule::Schedule;
use crate::service::{self, Service};
use crate::weights::{SharedWeights, Weights};

/// A program's layers with the tactics of one of [`Lowered::points`].
pub struct Variant {
    /// The point's [`Lowered::work`].
    work: f64,
    /// By kernel; `None` launches nothing itself.
    pub layers: Vec<Option<LoadedLayer>>,
}

pub struct LoadedProgram {
    pub lowered: Lowered,
    pub schedule: Schedule,
    pub variants: Vec<Variant>,
    pub mailbox_lanes: BTreeSet<usize>,
    /// Those of the first variant, for reports.
    pub opt_tactics: Vec<Tactic>,
    pub weights: Weights,
}

pub struct LoadedModel {
    pub gpu: Arc<Gpu>,
    /// By the id of their procedures. A program may use the weights of an earlier one.
    pub programs: Vec<LoadedProgram>,
    pub control: Option<ControlKernels>,
    _modules: Modules,
}

struct Loader<'a> {
    images: &'a Images,
    service: Service,
    modules: Modules,
    stream: Stream,
    shared_weights: SharedWeights,
    programs: Vec<LoadedProgram>,
}

impl LoadedProgram {
    /// The variant whose tactics suit these sizes best.
    pub fn variant_for(&self, sizes: &Sizes) -> usize {
        if self.variants.len() == 1 {
            return 0;
        }
        let work = self.lowered.work(sizes);
        let distance = |variant: &usize| (self.variants[*variant].work - work).abs();
        (0..self.variants.len()).min_by(|a, b| distance(a).total_cmp(&distance(b))).unwrap_or(0)
    }
}

impl Loader<'_> {
    fn load(&mut self, mut lowered: Lowered, choices: &ProfilePlan) -> Result<Procedure> {
        let Emitted { launches, device_counts } = lowered.emit(choices)?;
        // A stale plan shows here, before any of its launches can run.
        let stages = || launches.iter().flatten().flatten().flat_map(Launch::stages);
        stages().try_for_each(|launch| self.modules.code(launch, self.images).map(drop))?;

        let mut callees = Vec::new();
        for (position, (_, body)) in std::mem::take(&mut lowered.nested).into_iter().enumerate() {
            callees.push(self.load(body, choices.nested.get(position).ok_or_else(stale)?)?);
        }

        let program = &lowered.program;
        let instructions = program.kernels.iter().filter(|kernel| is_instruction(&kernel.op));
        let operands: Vec<Pointer> = instructions.flat_map(|kernel| kernel.reads().map(Pointer::from)).collect();
        let pointers = stages().flat_map(Launch::memory).chain(&operands);
        let weights = self.shared_weights.derive(program, pointers, &self.service, &self.stream)?;

        let info = |position: usize| KernelInfo {
            kernel: &program.kernels[position],
            is_chained: lowered.chain(position).is_some(),
            waits: launches.iter().any(|launches| launches[position].is_none()),
            device_limit: None,
            overwrite: lowered.overwrite(position, launches.iter().map(|launches| launches[position].as_ref())),
        };
        let mut kernels: Vec<KernelInfo> = (0..program.kernels.len()).map(info).collect();
        for count in device_counts.into_values() {
            kernels[count.binder].device_limit = Some(count.limit);
        }

        let schedule = Schedule::new(program, choices.lanes);
        let mut variants: Vec<Variant> = Vec::new();
        for (point, launches) in lowered.points.iter().zip(launches) {
            let layers = launches.into_iter().enumerate().map(|(position, launch)| {
                let load = |launch| self.load_layer(launch, &kernels[position], schedule.lane(position), &weights);
                launch.map(load).transpose()
            });
            variants.push(Variant { work: lowered.work(point), layers: layers.collect::<Result<_>>()? });
        }
        let procedure = Procedure::new(self.programs.len(), &program.graph, &program.buffers, &kernels, callees);
        let layers = variants.iter().flat_map(|variant| &variant.layers).flatten();
        self.programs.push(LoadedProgram {
            mailbox_lanes: layers.filter_map(LoadedLayer::mailbox).collect(),
            lowered,
            schedule,
            variants,
            opt_tactics: choices.tactics[0].clone(),
            weights,
        });
        Ok(procedure)
    }

    fn load_layer(&mut self, launch: Launch, info: &KernelInfo, lane: usize, weights: &Weights) -> Result<LoadedLayer> {
        let mut layer = LoadedLayer::new(launch, weights, &mut self.modules, self.images)?;
        layer.lane = lane;
        layer.overwrite = info.overwrite;
        if !info.is_chained && is_plain_copy(info.kernel) {
            layer.copies = Some([info.kernel.inputs[0].buffer, info.kernel.outputs[0].buffer]);
        }
        Ok(layer)
    }
}

impl LoadedModel {
    /// Also gives the procedure of each profile.
    pub fn new(gpu: &Arc<Gpu>, profiles: Vec<Lowered>, plan: &Plan) -> Result<(Self, Vec<Procedure>)> {
        let _entered = gpu.enter()?;
        let mut loader = Loader {
            images: &plan.images,
            service: Service::load(gpu, plan.images.get(&compiler::key(service::SOURCE)).ok_or_else(stale)?)?,
            modules: Modules::new(gpu, &plan.images)?,
            stream: Stream::new(gpu)?,
            shared_weights: SharedWeights::default(),
            programs: Vec::new(),
        };
        let mut procedures = Vec::new();
        for (position, lowered) in profiles.into_iter().enumerate() {
            procedures.push(loader.load(lowered, plan.profiles.get(position).ok_or_else(stale)?)?);
        }
        let control = ControlKernels::load(gpu, &plan.images);
        Ok((Self { gpu: gpu.clone(), programs: loader.programs, control, _modules: loader.modules }, procedures))
    }
}
