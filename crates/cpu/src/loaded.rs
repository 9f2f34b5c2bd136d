//! Programs with their constants and packed weights. Equal weights are kept once, whichever programs use them.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use tk_engine::{ConstantId, ConstantIds, Result};
use tk_ir::{DType, Sizes, Tensor};
use tk_passes::{BufferId, Constants, Home, View};

use crate::kernels::{self, Choice, Stages};
use crate::legalize::CpuProgram;
use crate::memory::{Memory, trim_heap};
use crate::pool::Pool;
use crate::stage::{Machine, Stage};

/// Trimming walks the whole process's heap, which a small model should not pay for.
const WORTH_TRIMMING_BYTES: usize = 32 << 20;

pub struct LoadedProgram {
    pub program: CpuProgram,
    pub machine: Machine,
    /// See [`CpuProgram::users`].
    pub users: Vec<Vec<usize>>,
    /// By layer, the symbols whose values its stages are specialized for.
    pub symbols: Vec<Vec<u32>>,
    /// By buffer, for those that layers read as they are.
    pub constants: Vec<Option<Tensor>>,
    /// By layer.
    pub choices: Vec<Choice>,
    /// By layer, the address of its packed weights.
    pub packed: Vec<Option<usize>>,
    pub packed_bytes: Vec<usize>,
}

/// A model's programs, by the id of their procedures.
pub struct LoadedModel {
    pub programs: Vec<LoadedProgram>,
    pub pool: Arc<Pool>,
    pub weight_bytes: usize,
    /// What [`LoadedProgram::packed`] points into.
    _packed: Memory,
}

/// All that a layer's packed weights depend on.
#[derive(PartialEq, Eq, Hash)]
struct PackingKey {
    /// The weights and the bias, with their buffers' numbers cleared.
    sources: Vec<(Option<ConstantId>, View)>,
    input_type: DType,
    op: String,
    choice: String,
}

/// Weights that are still to be packed.
struct Packing {
    program: usize,
    layer: usize,
    offset: usize,
    stages: Stages,
}

fn constant(program: &CpuProgram, view: &View) -> Result<Option<Tensor>> {
    let buffer = &program.buffers[view.buffer.0];
    let Home::Constant(value) = buffer.home else { return Ok(None) };
    Ok(Some(tk_reference::cast(&Constants::new(&program.graph).get(value)?, buffer.dtype)?))
}

/// Gives back the engine file's pages under the weights that a constant is made from, so that a loaded
/// model does not hold them twice.
fn release_sources(program: &CpuProgram, view: &View) {
    let Home::Constant(value) = program.buffers[view.buffer.0].home else { return };
    let mut pending = vec![value];
    let mut seen = HashSet::new();
    while let Some(value) = pending.pop() {
        program.graph.constant(value).inspect(|tensor| tk_engine::release_mapped(tensor.bytes()));
        let inputs = program.graph.producer(value).into_iter().flat_map(|node| &node.inputs);
        pending.extend(inputs.filter(|&&input| seen.insert(input)));
    }
}

/// Gathers the weights of one program after another.
#[derive(Default)]
pub struct Loader {
    ids: ConstantIds,
    plain: HashMap<(ConstantId, DType), Tensor>,
    /// Each with its offset and size.
    packed: HashMap<PackingKey, (usize, usize)>,
    packings: Vec<Packing>,
    packed_bytes: usize,
    /// Until [`Loader::finish`], their packed addresses are offsets.
    programs: Vec<LoadedProgram>,
}

impl Loader {
    /// Returns the program's id, and the program.
    pub fn add(&mut self, program: CpuProgram, choices: Vec<Choice>, machine: Machine) -> Result<(usize, &CpuProgram)> {
        let id = self.programs.len();
        let constant_ids = self.ids.of_graph(&program.graph);
        let id_of = |view: &View| match program.buffers[view.buffer.0].home {
            Home::Constant(value) => constant_ids[value.index()],
            _ => None,
        };
        let mut constants = vec![None; program.buffers.len()];
        let mut packed = vec![None; program.layers.len()];
        let mut packed_bytes = vec![0; program.layers.len()];
        for (position, layer) in program.layers.iter().enumerate() {
            let kernel = &layer.kernel;
            let packed_inputs = if program.is_prepacked(layer) { kernels::packed_inputs(kernel) } else { 0..0 };
            for (_, view) in kernel.reads().enumerate().filter(|(input, _)| !packed_inputs.contains(input)) {
                let Some(key) = id_of(view).map(|id| (id, program.buffers[view.buffer.0].dtype)) else { continue };
                if !self.plain.contains_key(&key) {
                    self.plain.extend(constant(&program, view)?.map(|tensor| (key, tensor)));
                }
                constants[view.buffer.0] = self.plain.get(&key).cloned();
            }
            if packed_inputs.is_empty() {
                continue;
            }
            let source = |view: &View| (id_of(view), View { buffer: BufferId(0), ..view.clone() });
            let key = PackingKey {
                sources: kernel.inputs[packed_inputs].iter().map(source).collect(),
                input_type: kernel.inputs[0].dtype,
                op: format!("{:?}", kernel.op),
                choice: choices[position].to_string(),
            };
            let (offset, bytes) = match self.packed.get(&key) {
                Some(&place) => place,
                None => {
                    let stages = kernels::pack(kernel, choices[position], &Sizes::default(), &machine)?;
                    // One block in the order of use, so that fetching ahead runs on into the next layer's weights.
                    let offset = self.packed_bytes;
                    let bytes = stages.shared * size_of::<f32>();
                    self.packed_bytes += bytes;
                    self.packings.push(Packing { program: id, layer: position, offset, stages });
                    self.packed.insert(key, (offset, bytes));
                    (offset, bytes)
                }
            };
            packed[position] = Some(offset);
            packed_bytes[position] = bytes;
        }
        let users = program.users();
        let symbols = program.layers.iter().map(|layer| kernels::specialized_symbols(&layer.kernel)).collect();
        self.programs.push(LoadedProgram {
            program,
            machine,
            users,
            symbols,
            constants,
            choices,
            packed,
            packed_bytes,
        });
        Ok((id, &self.programs[id].program))
    }

    /// Packs the weights.
    pub fn finish(mut self, pool: Arc<Pool>) -> Result<LoadedModel> {
        // Runs read only some rows of a large table, such as that of the embeddings.
        self.plain.values().for_each(|tensor| tk_engine::release_mapped(tensor.bytes()));
        if self.packed_bytes >= WORTH_TRIMMING_BYTES {
            trim_heap();
        }
        let memory = Memory::new(self.packed_bytes)?;
        let stages = self.packings.iter().flat_map(|packing| &packing.stages.stages);
        let scratch_bytes = stages.map(Stage::scratch_bytes).max().unwrap_or(0);
        let scratch = Memory::new(scratch_bytes * pool.threads())?;
        let most_buffers = self.programs.iter().map(|loaded| loaded.program.buffers.len()).max();
        let mut buffers = vec![0; most_buffers.unwrap_or(0)];
        let mut team = pool.team();
        for Packing { program, layer, offset, stages } in self.packings {
            let program = &self.programs[program].program;
            let kernel = &program.layers[layer].kernel;
            let views = &kernel.inputs[kernels::packed_inputs(kernel)];
            let mut sources = Vec::new();
            for view in views {
                sources.extend(constant(program, view)?);
                buffers[view.buffer.0] = sources.last().map_or(0, |tensor: &Tensor| tensor.bytes().as_ptr() as usize);
            }
            for stage in &stages.stages {
                // SAFETY: `sources` keeps the weights alive, and both blocks were sized for these stages.
                unsafe {
                    stage.run(
                        &mut team,
                        (&buffers, &Sizes::default()),
                        memory.at(offset) as usize,
                        &scratch,
                        scratch_bytes,
                    )
                };
            }
            views.iter().for_each(|view| release_sources(program, view));
        }
        drop(team);
        for place in self.programs.iter_mut().flat_map(|program| &mut program.packed).flatten() {
            *place = memory.at(*place) as usize;
        }
        let plain_bytes: usize = self.plain.values().map(|tensor| tensor.bytes().len()).sum();
        Ok(LoadedModel {
            programs: self.programs,
            pool,
            weight_bytes: self.packed_bytes + plain_bytes,
            _packed: memory,
        })
    }
}
