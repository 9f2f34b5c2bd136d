//! The GPU as the executor sees it: loaded kernels, and a queue that launches them in a stream.

mod host;
mod instance;
mod job;
mod launcher;
mod loaded;
mod replay;

use std::sync::Arc;

use tk_engine::queue::{Kernels, Launcher};
use tk_engine::{Address, Executable, LayerInfo, Result};
use tk_passes::BufferId;

use crate::driver::Gpu;
use crate::plan::{Lowered, Plan};
use launcher::GpuLauncher;
use loaded::LoadedModel;

/// `profiles` have adopted the plan's choices.
pub fn load(gpu: &Arc<Gpu>, profiles: Vec<Lowered>, plan: &Plan) -> Result<Arc<Executable>> {
    let (model, procedures) = LoadedModel::new(gpu, profiles, plan)?;
    Ok(Executable::new(procedures, Arc::new(model)))
}

impl Kernels for LoadedModel {
    fn launcher(self: Arc<Self>) -> Box<dyn Launcher> {
        Box::new(GpuLauncher::new(self))
    }

    fn constant(&self, procedure: usize, buffer: BufferId) -> Option<Address> {
        self.programs[procedure].weights.buffer(buffer)
    }

    fn weight_bytes(&self) -> usize {
        self.programs.iter().map(|program| program.weights.own_bytes()).sum()
    }

    fn layers(&self, procedure: usize) -> Vec<LayerInfo> {
        let program = &self.programs[procedure];
        program.lowered.describe(&program.opt_tactics, Some(&self.gpu))
    }

    fn ends_before(&self, procedure: usize, earlier: usize, later: usize) -> bool {
        self.programs[procedure].schedule.ends_before(earlier, later)
    }
}
