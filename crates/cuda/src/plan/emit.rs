//! Generates the launches of a program, with the choices that depend on a layer's neighbours.

use std::sync::Arc;

use tk_engine::Result;
use tk_passes::{Home, Kernel, View};

use super::device_counts::{self, DeviceCounts};
use super::lowered::Lowered;
use super::stored::{ProfilePlan, stale};
use crate::codegen::{Form, Source};
use crate::families::{self, Setting, Tactic};
use crate::launch::{Launch, Packing};
use crate::{control, dump};

pub struct Emitted {
    /// For each point and kernel; `None` launches nothing itself.
    pub launches: Vec<Vec<Option<Launch>>>,
    pub device_counts: DeviceCounts,
}

impl Lowered {
    /// The source of every launch, those of nested graphs too.
    pub fn sources(&self, plan: &ProfilePlan) -> Result<Vec<String>> {
        let launches = self.emit(plan)?.launches;
        let stages = launches.iter().flatten().flatten().flat_map(Launch::stages);
        let mut sources: Vec<String> = stages.filter_map(Launch::own_source).map(String::from).collect();
        if !self.nested.is_empty() {
            sources.push(control::SOURCE.into());
        }
        for ((_, inner), plan) in self.nested.iter().zip(&plan.nested) {
            sources.extend(inner.sources(plan)?);
        }
        Ok(sources)
    }

    pub fn emit(&self, plan: &ProfilePlan) -> Result<Emitted> {
        let kernels = self.program.kernels.len();
        if plan.tactics.len() != self.points.len() || plan.tactics.iter().any(|tactics| tactics.len() != kernels) {
            return Err(stale());
        }
        let launches = plan.tactics.iter().enumerate().map(|(point, tactics)| self.emit_at(point, tactics));
        let mut launches = launches.collect::<Result<Vec<_>>>()?;
        let device_counts = device_counts::find(&self.program, &launches);
        if !device_counts.is_empty() {
            launches.iter_mut().flatten().flatten().for_each(|launch| device_counts::adapt(launch, &device_counts));
        }
        for (tactics, launches) in plan.tactics.iter().zip(&launches) {
            for (position, kernel) in self.program.kernels.iter().enumerate() {
                dump::write_sources(position, kernel, &tactics[position], launches[position].as_ref())?;
            }
        }
        Ok(Emitted { launches, device_counts })
    }

    /// Weights that cannot all stay in L2 are prefetched by the product before the one that needs them, so the
    /// kernels are emitted from the last to the first.
    pub fn emit_at(&self, point: usize, tactics: &[Tactic]) -> Result<Vec<Option<Launch>>> {
        let constants = self.program.buffers.iter().filter(|buffer| matches!(buffer.home, Home::Constant(_)));
        let weight_bytes: usize =
            constants.map(|buffer| buffer.len.constant_term() as usize * buffer.dtype.size()).sum();
        let prefetches = weight_bytes > 3 * self.arch.kept_in_l2();
        let setting = self.setting(point);
        let directions = self.directions(&setting);
        let spent = self.spent_inputs(&setting);
        let mut launches = Vec::new();
        let mut next_weights = None;
        for (position, (kernel, tactic)) in self.program.kernels.iter().zip(tactics).enumerate().rev() {
            let is_product =
                matches!(tactic, Tactic::Wgmma(_) | Tactic::Tma(_) | Tactic::Tiled(_) | Tactic::Projected(_));
            let prefetched = next_weights.take_if(|_| is_product);
            let source = Source::new(directions[position]).spending_input(spent[position]).prefetching(prefetched);
            let launch = families::emit(kernel, tactic, &setting.with_chain(self.chain(position)), source);
            if launch.is_none() && !matches!(tactic, Tactic::Host | Tactic::Instruction) {
                return Err(stale());
            }
            let own_weights = launch.as_ref().filter(|_| prefetches).and_then(|launch| self.prefetched_weights(launch));
            next_weights = own_weights.or(next_weights);
            launches.push(launch);
        }
        launches.reverse();
        Ok(launches)
    }

    /// The launch's weights, if the product before it may fetch them into L2.
    pub fn prefetched_weights(&self, launch: &Launch) -> Option<Arc<Packing>> {
        launch.streamed_weights.clone().filter(|weights| weights.bytes() <= self.arch.prefetched_bytes())
    }

    /// For each kernel, whether its first input is large and no later kernel reads it. It should then make room in L2.
    fn spent_inputs(&self, setting: &Setting) -> Vec<bool> {
        let mut is_read_later = vec![false; self.program.buffers.len()];
        let mut spent = vec![false; self.program.kernels.len()];
        for (kernel, is_spent) in self.program.kernels.iter().zip(&mut spent).rev() {
            kernel.reads().skip(1).for_each(|view| is_read_later[view.buffer.0] = true);
            let Some(input) = kernel.inputs.first() else { continue };
            let is_needed = std::mem::replace(&mut is_read_later[input.buffer.0], true);
            *is_spent = !is_needed && setting.size(&input.elements()) * input.dtype.size() >= self.arch.kept_in_l2();
        }
        spent
    }

    /// To hit in L2, a kernel walks a large tensor backwards if the previous kernel walked it forwards.
    fn directions(&self, setting: &Setting) -> Vec<Form> {
        let mut last = vec![Form::Backward; self.program.buffers.len()];
        let bytes = |view: &View| setting.size(&view.elements()) * view.dtype.size();
        let direct = |kernel: &Kernel| {
            let activations = kernel.reads().filter(|view| self.program.buffers[view.buffer.0].home == Home::Arena);
            let largest =
                activations.max_by_key(|view| bytes(view)).filter(|view| bytes(view) >= self.arch.kept_in_l2());
            let form = if largest.is_some_and(|view| last[view.buffer.0] == Form::Forward) {
                Form::Backward
            } else {
                Form::Forward
            };
            kernel.reads().chain(&kernel.outputs).for_each(|view| last[view.buffer.0] = form);
            form
        };
        self.program.kernels.iter().map(direct).collect()
    }
}
