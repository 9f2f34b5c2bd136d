//! The CPU as the executor sees it. Its queue does each piece of work at once, and sizes that it has met lately
//! cost no shape work and no allocation.

use std::collections::HashMap;
use std::sync::Arc;

use tk_engine::arena::Block;
use tk_engine::plan::{KernelInfo, Procedure, Region};
use tk_engine::queue::{Allocation, Interrupt, Kernels, Launcher, Launches, Queue, Work};
use tk_engine::{Address, Executable, LayerInfo, Result, StreamHandle};
use tk_ir::Sizes;
use tk_passes::BufferId;

use crate::describe;
use crate::kernels::Choice;
use crate::legalize::CpuProgram;
use crate::loaded::{LoadedModel, Loader};
use crate::memory::Memory;
use crate::pool::{Pool, Team};
use crate::schedule::{Runner, Schedule, Workspace};
use crate::stage::Machine;

/// For how many sets of sizes each range of layers stays specialized.
const REMEMBERED_SIZES: usize = 16;

/// Gives a program's choices, by layer.
pub type Chooser<'a> = dyn Fn(&CpuProgram) -> Result<Vec<Choice>> + 'a;

pub fn load(programs: Vec<CpuProgram>, choose: &Chooser, machine: Machine) -> Result<Arc<Executable>> {
    let mut loader = Loader::default();
    let procedures = programs.into_iter().map(|program| add_procedure(&mut loader, program, choose, machine));
    let procedures = procedures.collect::<Result<_>>()?;
    let model = loader.finish(Pool::shared(machine.threads))?;
    Ok(Executable::new(procedures, Arc::new(model)))
}

fn add_procedure(
    loader: &mut Loader,
    mut program: CpuProgram,
    choose: &Chooser,
    machine: Machine,
) -> Result<Procedure> {
    let bodies = std::mem::take(&mut program.bodies).into_iter();
    let callees = bodies.map(|body| add_procedure(loader, body, choose, machine)).collect::<Result<_>>()?;
    let choices = choose(&program)?;
    program.narrow_activations(&choices);
    let (id, program) = loader.add(program, choices, machine)?;
    let info = |position: usize| KernelInfo {
        kernel: &program.layers[position].kernel,
        is_chained: program.layers[position].feeds_next || program.chain_start(position) != position,
        waits: false,
        device_limit: None,
        overwrite: None,
    };
    let kernels: Vec<KernelInfo> = (0..program.layers.len()).map(info).collect();
    Ok(Procedure::new(id, &program.graph, &program.buffers, &kernels, callees))
}

impl Kernels for LoadedModel {
    fn launcher(self: Arc<Self>) -> Box<dyn Launcher> {
        Box::new(CpuLauncher { model: self, schedules: HashMap::new(), workspace: Workspace::default() })
    }

    fn constant(&self, procedure: usize, buffer: BufferId) -> Option<Address> {
        Some(self.programs[procedure].constants[buffer.0].as_ref()?.bytes().as_ptr() as Address)
    }

    fn weight_bytes(&self) -> usize {
        self.weight_bytes
    }

    fn layers(&self, procedure: usize) -> Vec<LayerInfo> {
        let loaded = &self.programs[procedure];
        describe::layers(&loaded.program, &loaded.choices, loaded.machine.isa)
    }

    fn ends_before(&self, _: usize, earlier: usize, later: usize) -> bool {
        earlier < later
    }

    /// Layers take turns on lines and slices, but never across one that is interpreted.
    fn never_overlap(&self, procedure: usize, earlier: usize, later: usize) -> bool {
        earlier < later
            && self.programs[procedure].program.layers[earlier..=later].iter().any(|layer| layer.interpreted)
    }

    fn adjust_blocks(&self, procedure: usize, region: &Region, sizes: &Sizes, blocks: &mut [Block]) {
        self.programs[procedure].adjust_blocks(region, sizes, blocks);
    }
}

/// By procedure and first layer, with the latest sizes first.
type Schedules = HashMap<(usize, usize), Vec<Schedule>>;

struct CpuLauncher {
    model: Arc<LoadedModel>,
    schedules: Schedules,
    workspace: Workspace,
}

struct CpuQueue<'a> {
    model: &'a LoadedModel,
    team: Team<'a>,
    schedules: &'a mut Schedules,
    workspace: &'a mut Workspace,
    stream: StreamHandle,
    interrupt: Interrupt<'a>,
}

impl Launcher for CpuLauncher {
    unsafe fn with_queue(&mut self, stream: StreamHandle, interrupt: Interrupt, work: Work) -> Result<()> {
        let Self { model, schedules, workspace } = self;
        work(&mut CpuQueue { model, team: model.pool.team(), schedules, workspace, stream, interrupt })
    }
}

impl Queue for CpuQueue<'_> {
    fn stream(&self) -> StreamHandle {
        self.stream
    }

    fn allocate(&mut self, bytes: usize) -> Result<Box<dyn Allocation>> {
        Ok(Box::new(Memory::new(bytes)?))
    }

    fn freeing_waits(&self) -> bool {
        false
    }

    unsafe fn launch(&mut self, launches: Launches) -> Result<()> {
        let Launches { procedure, kernels, bindings, addresses, layer_ms } = launches;
        let loaded = &self.model.programs[procedure];
        let schedules = self.schedules.entry((procedure, kernels.start)).or_default();
        match schedules.iter().position(|schedule| schedule.sizes == bindings.sizes) {
            Some(known) => schedules[..=known].rotate_right(1),
            None => {
                schedules.truncate(REMEMBERED_SIZES - 1);
                schedules.insert(0, Schedule::new(loaded, kernels, &bindings.sizes, schedules.first())?);
            }
        }
        let buffers = bytemuck::cast_slice_mut(addresses);
        schedules[0].run(
            loaded,
            Runner { team: &mut self.team, workspace: self.workspace, buffers, interrupt: self.interrupt },
            layer_ms,
        )
    }

    unsafe fn copy(&mut self, to: Address, from: Address, bytes: usize) -> Result<()> {
        if bytes > 0 {
            (to as *mut u8).copy_from_nonoverlapping(from as *const u8, bytes);
        }
        Ok(())
    }

    unsafe fn write(&mut self, to: Address, from: &[u8]) -> Result<()> {
        self.copy(to, from.as_ptr() as Address, from.len())
    }

    unsafe fn read(&mut self, to: &mut [u8], from: Address) -> Result<()> {
        self.copy(to.as_mut_ptr() as Address, from, to.len())
    }

    fn wait(&mut self) -> Result<()> {
        Ok(())
    }
}
