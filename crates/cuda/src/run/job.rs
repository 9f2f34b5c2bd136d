//! A range of layers with one run's sizes and addresses.

use std::ops::Range;

use tk_engine::plan::Bindings;
use tk_engine::{Address, Result};
use tk_passes::BufferId;

use super::loaded::LoadedProgram;
use crate::driver::{Bound, GraphBuilder, LaunchGraph, Memory, Stream};
use crate::layer::{Binder, LoadedLayer};
use crate::mailbox::Mailboxes;

/// Updating a graph is quick if this many layers change at most, or else a third of them.
const FEW_LAYERS: usize = 16;
/// A profiled layer runs this many times in a row, so that its time is the one it has between its neighbours.
const PROFILE_REPEATS: usize = 8;

/// The layers to launch, with this run's sizes and addresses.
#[derive(Clone, Copy)]
pub struct Job<'a> {
    pub program: &'a LoadedProgram,
    pub kernels: &'a Range<usize>,
    pub variant: usize,
    pub bindings: &'a Bindings,
    /// By buffer.
    pub addresses: &'a [Address],
    pub mailboxes: &'a Mailboxes,
}

impl<'a> Job<'a> {
    pub fn layers(self) -> impl Iterator<Item = &'a LoadedLayer> {
        self.program.variants[self.variant].layers[self.kernels.clone()].iter().flatten()
    }

    pub fn starts_early(self) -> bool {
        self.program.lowered.arch.has_dependent_launch()
    }

    pub fn bind<'b>(self, layer: &LoadedLayer, binder: &'b mut Binder) -> Result<&'b Bound> {
        layer.bind_into(binder, self.bindings, self.mailboxes, |buffer| self.addresses[buffer.0])
    }

    pub fn addresses_of(self, layer: &'a LoadedLayer) -> impl Iterator<Item = Address> {
        layer.buffers.iter().map(move |buffer| self.addresses[buffer.0])
    }

    pub fn is_resized(self, layer: &LoadedLayer, before: &Bindings) -> bool {
        let differs = |&symbol: &u32| before.sizes.get(symbol) != self.bindings.sizes.get(symbol);
        layer.symbols.iter().any(differs) || before.on_device != self.bindings.on_device
    }

    pub fn resizes_few(self, before: &Bindings) -> bool {
        let few = FEW_LAYERS.max(self.kernels.len() / 3);
        self.layers().filter(|layer| self.is_resized(layer, before)).nth(few).is_none()
    }

    pub fn add_to(self, builder: &mut GraphBuilder, binder: &mut Binder) -> Result<()> {
        let first = self.kernels.start;
        for (position, layer) in self.kernels.clone().zip(self.layers()) {
            let bound = self.bind(layer, binder)?;
            // What came before the range has ended.
            let waits_for = self.program.schedule.waits_for(position).iter();
            builder.add(bound, waits_for.filter_map(|earlier| earlier.checked_sub(first)))?;
        }
        Ok(())
    }

    /// # Safety
    /// For this and the next methods: every buffer has its full size, and outlives the work.
    pub unsafe fn launch_one_by_one(self, binder: &mut Binder, stream: &Stream) -> Result<()> {
        let entered = stream.gpu.enter()?;
        for layer in self.layers() {
            let bound = self.bind(layer, binder)?;
            // SAFETY: the caller vouches for the memory.
            unsafe { bound.launch_in(&entered, stream, self.starts_early()) }?;
        }
        Ok(())
    }

    /// Adds the layers to the graph that the stream is capturing.
    pub fn capture(self, binder: &mut Binder, stream: &Stream) -> Result<()> {
        stream.capture_layers(self.starts_early(), |builder| self.add_to(builder, binder))
    }

    /// Runs each layer alone, and pushes its milliseconds.
    pub unsafe fn time(self, binder: &mut Binder, stream: &Stream, times: &mut Vec<f32>) -> Result<()> {
        for layer in self.layers() {
            // SAFETY: the caller vouches for the memory.
            times.push(unsafe { self.time_layer(layer, binder, stream) }?);
        }
        Ok(())
    }

    unsafe fn time_layer(self, layer: &LoadedLayer, binder: &mut Binder, stream: &Stream) -> Result<f32> {
        let shares =
            |[a, b]: [BufferId; 2]| a != b && self.addresses[a.0] == self.addresses[b.0] && self.addresses[a.0] != 0;
        // A layer that writes over its residual would add it up again and again, so it is timed on a spare output.
        if let Some([output, _]) = layer.overwrite.filter(|&buffers| shares(buffers)) {
            let buffer = &self.program.lowered.program.buffers[output.0];
            let spare = Memory::new(&stream.gpu, self.bindings.capacity(&buffer.len)? * buffer.dtype.size())?;
            let mut addresses = self.addresses.to_vec();
            addresses[output.0] = spare.address;
            // SAFETY: the spare memory has the output's size, and timing waits for the work on it.
            unsafe {
                let time = Job { addresses: &addresses, ..self }.time_layer(layer, binder, stream)?;
                return self.bind(layer, binder)?.launch(stream, false).map(|()| time);
            }
        }
        let bound = self.bind(layer, binder)?;
        if bound.is_empty() {
            return Ok(0.0);
        }
        // A layer that updates a tensor in place must run only once.
        let is_in_place = layer.buffers.iter().any(|&a| layer.buffers.iter().any(|&b| shares([a, b])));
        let repeats = if is_in_place { 1 } else { PROFILE_REPEATS };
        let graph = LaunchGraph::chain(&stream.gpu, bound, repeats, self.starts_early())?;
        // SAFETY: the caller vouches for the memory.
        unsafe {
            if !is_in_place {
                graph.launch(stream)?;
            }
            let start = stream.mark()?;
            graph.launch(stream)?;
            Ok(stream.mark()?.ms_since(&start)? / repeats as f32)
        }
    }
}
