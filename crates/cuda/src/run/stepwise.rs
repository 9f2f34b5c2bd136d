//! Runs a program kernel by kernel: for host layers, for sizes that depend on data, and for profiling.

use tk_engine::arena::Layout;
use tk_engine::{Address, Outputs, Result};
use tk_ir::{Sizes, ensure};
use tk_passes::{BufferId, Home};

use super::session::{check_address, check_length};
use super::{LoadedProfile, host};
use crate::driver::{LaunchGraph, Memory, Stream};

/// A profiled layer runs this many times in a row, so that its time is the one it has between its neighbours.
const PROFILE_REPEATS: usize = 8;

pub struct Places<'a> {
    pub inputs: &'a [Address],
    pub outputs: &'a mut dyn Outputs,
    pub layout: &'a Layout,
    pub arena: Address,
    /// By buffer: memory for the activations that the layout could not size.
    pub late: &'a mut Vec<Option<Memory>>,
}

impl Places<'_> {
    fn locate(
        &mut self,
        profile: &LoadedProfile,
        id: BufferId,
        [at_start, now]: [&Sizes; 2],
        stream: &Stream,
    ) -> Result<Address> {
        let (graph, buffer) = (&profile.lowered.program.graph, &profile.lowered.program.buffers[id.0]);
        let len = buffer.len.eval(now).unwrap_or(0).max(0);
        Ok(match buffer.home {
            Home::Constant(_) => 0,
            Home::Input(position) => self.inputs[position],
            Home::Arena if buffer.len.eval(at_start).is_some() => self.arena + self.layout.offsets[id.0] as u64,
            Home::Output(position) => {
                let port = &graph.outputs()[position];
                check_length(&profile.lowered, len)?;
                let shape = now.shape(&graph.ty(port.value).shape);
                ensure!(shape.is_some(), "internal error: {:?} is written before its shape is known", port.name);
                check_address(self.outputs.place(position, &shape.unwrap_or_default())?, &port.name)?
            }
            Home::Arena => {
                check_length(&profile.lowered, len)?;
                let bytes = len as usize * buffer.dtype.size();
                let kept = self.late[id.0].take().filter(|memory| memory.bytes >= bytes);
                self.late[id.0].insert(kept.map_or_else(|| Memory::new(&stream.gpu, bytes + bytes / 2), Ok)?).address
            }
        })
    }
}

/// # Safety
/// The inputs, outputs and arena are as large as `sizes` makes them, and outlive the run.
pub unsafe fn run(
    profile: &LoadedProfile,
    at_start: Sizes,
    mut places: Places,
    stream: &Stream,
    mut layer_ms: Option<&mut Vec<f32>>,
) -> Result<()> {
    let (program, early) = (&profile.lowered.program, profile.lowered.arch.has_dependent_launch());
    let (mut sizes, mut bases) = (at_start.clone(), vec![None; program.buffers.len()]);
    places.late.resize_with(program.buffers.len(), || None);
    for (kernel, step) in program.kernels.iter().zip(profile.steps(&at_start)) {
        let mut locate = |id: BufferId, sizes: &Sizes| -> Result<Address> {
            let address = bases[id.0].map_or_else(|| places.locate(profile, id, [&at_start, sizes], stream), Ok)?;
            Ok(*bases[id.0].insert(address))
        };
        let Some(step) = step else {
            ensure!(
                !stream.is_capturing()?,
                "layer {:?} waits for the GPU, so this engine cannot run in a stream capture",
                kernel.name
            );
            let started = std::time::Instant::now();
            // SAFETY: `locate` gives memory of each buffer's full size.
            unsafe { host::run(program, kernel, &mut sizes, &mut locate, stream) }?;
            layer_ms.iter_mut().for_each(|times| times.push(1e3 * started.elapsed().as_secs_f32()));
            continue;
        };
        kernel.reads().chain(&kernel.outputs).try_for_each(|view| locate(view.buffer, &sizes).map(drop))?;
        // SAFETY: every buffer has its full size. A kernel never reads what it writes, so it may repeat.
        unsafe {
            match (step.bind(&sizes, |buffer| bases[buffer.0].unwrap_or(0))?, &mut layer_ms) {
                (None, times) => times.iter_mut().for_each(|times| times.push(0.0)),
                (Some(bound), None) => bound.launch(stream, early)?,
                (Some(bound), Some(times)) => {
                    let chain: Vec<_> = (1..PROFILE_REPEATS).map(|next| (next - 1, next)).collect();
                    let graph =
                        LaunchGraph::new(&stream.gpu, std::iter::repeat_n(&bound, PROFILE_REPEATS), &chain, early)?;
                    graph.launch(stream)?;
                    let start = stream.mark()?;
                    graph.launch(stream)?;
                    times.push(stream.mark()?.ms_since(&start)? / PROFILE_REPEATS as f32);
                }
            }
        }
    }
    Ok(())
}
