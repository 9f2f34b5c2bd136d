//! Runs the instructions of one procedure, and keeps what they need from run to run.

use std::collections::HashMap;
use std::time::Instant;

use tk_ir::{Dim, Origin, Sizes, Symbol, ensure};
use tk_passes::{BufferId, Home, View};

use super::control::ControlState;
use super::placement::{Headroom, OutputSize, Placements, Planner};
use super::scratch::{Chunk, Scratch, ScratchAllocator};
use super::{Outputs, PluginMaker};
use crate::plan::{BindSizes, Bindings, Call, Instruction, Procedure};
use crate::queue::{CustomOp, DeviceTensor, Interrupt, Kernels, Launches, Mirror, Queue};
use crate::{Address, Error, Result};

/// A count stays on the device only if the buffers of that capacity take no more than this, or the run is captured.
const MOST_CAPACITY_BYTES: usize = 64 << 20;

/// What all frames of one run share.
pub struct Run<'a, 'b> {
    pub kernels: &'a dyn Kernels,
    pub scratch: &'a mut Scratch,
    pub allocator: Option<&'b mut ScratchAllocator<'b>>,
    pub headroom: Headroom,
    pub interrupt: Interrupt<'b>,
}

impl Run<'_, '_> {
    pub fn push(&mut self, bytes: usize, queue: &mut dyn Queue) -> Result<Address> {
        self.scratch.push(bytes, queue, self.allocator.as_deref_mut())
    }

    pub fn check_interrupt(&self) -> Result<()> {
        if (self.interrupt)() { Err(Error::Interrupted) } else { Ok(()) }
    }
}

/// A result of a branch or a round, in memory that grows with it.
#[derive(Default)]
pub struct KeptTensor {
    pub tensor: DeviceTensor,
    pub memory: Option<Chunk>,
}

/// Where a procedure's outputs go.
pub enum Destination<'a> {
    Caller(&'a mut dyn Outputs),
    /// Into tensors whose shapes were known beforehand.
    Fixed(&'a [DeviceTensor]),
    Kept(&'a mut [KeptTensor]),
}

struct PluginState {
    instance: Box<dyn CustomOp>,
    operands: Operands,
    /// The sizes that it was last prepared for, and the workspace that it then asked for.
    prepared: Option<(Sizes, usize)>,
}

#[derive(Default)]
struct BindState {
    values: Vec<u8>,
    /// The sizes for which it was last decided whether the count stays on the device, and the decision.
    decided: Option<(Bindings, bool)>,
}

enum InstructionState {
    Launch,
    Plugin(PluginState),
    BindSizes(BindState),
    Control(Box<ControlState>),
}

/// An instruction's tensors in this run.
#[derive(Default)]
pub struct Operands {
    pub inputs: Vec<DeviceTensor>,
    pub outputs: Vec<DeviceTensor>,
}

/// The sizes and addresses of a procedure that is running.
pub struct Locals {
    pub bindings: Bindings,
    /// By buffer.
    addresses: Vec<Address>,
    /// The buffer of each graph input that is read.
    input_buffers: Vec<(usize, BufferId)>,
    /// By region.
    placements: Vec<Placements>,
    next_region: usize,
    /// By input and output, for the pairs that were ever given the same address.
    can_share: HashMap<(usize, usize), bool>,
    /// The caller's addresses that the queue last accepted, by buffer.
    accepted: Vec<Address>,
    /// Copies of the counts that stayed on the device in a captured run, by symbol.
    captured_counts: HashMap<u32, Option<Box<dyn Mirror>>>,
}

pub struct Frame {
    pub locals: Locals,
    /// By instruction.
    states: Vec<InstructionState>,
}

pub fn can_share(procedure: &Procedure, kernels: &dyn Kernels, input: usize, output: usize) -> bool {
    let never_overlap = |earlier, later| kernels.never_overlap(procedure.id, earlier, later);
    procedure.port_accesses.can_share(input, output, never_overlap)
}

fn overlap(a: Address, a_bytes: usize, b: Address, b_bytes: usize) -> bool {
    a.max(b) < a.saturating_add(a_bytes as Address).min(b.saturating_add(b_bytes as Address))
}

impl Frame {
    pub fn new(procedure: &Procedure, kernels: &dyn Kernels, make_plugin: &PluginMaker) -> Result<Self> {
        let mut addresses = vec![0; procedure.buffers.len()];
        let mut input_buffers = Vec::new();
        for (id, buffer) in procedure.buffers.iter().enumerate() {
            match buffer.home {
                Home::Constant(_) => addresses[id] = kernels.constant(procedure.id, BufferId(id)).unwrap_or_default(),
                Home::Input(position) => input_buffers.push((position, BufferId(id))),
                Home::Output(_) | Home::Arena => {}
            }
        }
        let state = |instruction: &Instruction| {
            Ok(match instruction {
                Instruction::Launch(_) => InstructionState::Launch,
                Instruction::BindSizes(_) => InstructionState::BindSizes(BindState::default()),
                Instruction::Plugin(call, plugin) => {
                    let input_types: Vec<_> = call.inputs.iter().map(|view| view.dtype).collect();
                    let instance = make_plugin(&call.name.to_string(), plugin, &input_types)?;
                    InstructionState::Plugin(PluginState { instance, operands: Operands::default(), prepared: None })
                }
                Instruction::If(..) | Instruction::Loop(..) => {
                    let frames = instruction.callees().iter().map(|callee| Self::new(callee, kernels, make_plugin));
                    InstructionState::Control(Box::new(ControlState::new(frames.collect::<Result<_>>()?)))
                }
            })
        };
        let locals = Locals {
            bindings: Bindings::default(),
            accepted: vec![0; addresses.len()],
            addresses,
            input_buffers,
            placements: procedure.regions.iter().map(|_| Placements::default()).collect(),
            next_region: 0,
            can_share: HashMap::new(),
            captured_counts: HashMap::new(),
        };
        Ok(Self { locals, states: procedure.instructions.iter().map(state).collect::<Result<_>>()? })
    }

    /// Takes the caller's sizes and inputs.
    pub fn start(&mut self, procedure: &Procedure, sizes: &Sizes, inputs: &[Address], queue: &dyn Queue) -> Result<()> {
        let locals = &mut self.locals;
        locals.bindings.sizes.clone_from(sizes);
        locals.bindings.on_device.clear();
        for &(input, buffer) in &locals.input_buffers {
            let address = inputs[input];
            locals.addresses[buffer.0] = address;
            if locals.accepted[buffer.0] != address && locals.bindings.value(&procedure.buffers[buffer.0].len)? > 0 {
                queue.check_address(address, &procedure.graph.inputs()[input].name)?;
                locals.accepted[buffer.0] = address;
            }
        }
        Ok(())
    }

    /// Takes the sizes and inputs of the instruction that calls it. `varying` are bound from the inputs' shapes.
    pub fn start_call(
        &mut self,
        procedure: &Procedure,
        outer: &Bindings,
        inputs: &[DeviceTensor],
        varying: &[Symbol],
        layer: &Origin,
    ) -> Result<()> {
        let locals = &mut self.locals;
        locals.bindings.clone_from(outer);
        for (port, input) in procedure.graph.inputs().iter().zip(inputs) {
            locals.bindings.conform(&input.shape, &procedure.graph.ty(port.value).shape, varying, layer)?;
        }
        for &(input, buffer) in &locals.input_buffers {
            locals.addresses[buffer.0] = inputs[input].address;
        }
        Ok(())
    }

    /// Runs a frame that was just started.
    ///
    /// # Safety
    /// The inputs and the destination hold their tensors until the queue has passed the run.
    pub unsafe fn execute(
        &mut self,
        procedure: &Procedure,
        mut destination: Destination,
        queue: &mut dyn Queue,
        run: &mut Run,
        mut layer_ms: Option<&mut Vec<f32>>,
    ) -> Result<()> {
        let bottom = run.scratch.top;
        let locals = &mut self.locals;
        locals.next_region = 0;
        locals.enter_region(procedure, &mut destination, queue, run)?;
        for (instruction, state) in procedure.instructions.iter().zip(&mut self.states) {
            if let Instruction::Launch(launch) = instruction {
                let launches = Launches {
                    procedure: procedure.id,
                    kernels: launch.kernels.clone(),
                    bindings: &locals.bindings,
                    addresses: &mut locals.addresses,
                    layer_ms: layer_ms.as_deref_mut(),
                };
                // SAFETY: entering the regions so far gave every buffer of these kernels its memory.
                unsafe { queue.launch(launches) }?;
                continue;
            }
            let started = layer_ms.as_ref().map(|_| queue.wait().map(|()| Instant::now())).transpose()?;
            // SAFETY: as above, for the instruction's operands.
            unsafe { locals.execute(instruction, state, procedure, &mut destination, queue, run) }?;
            if let (Some(times), Some(started)) = (&mut layer_ms, started) {
                queue.wait()?;
                times.push(started.elapsed().as_secs_f32() * 1e3);
            }
        }
        run.scratch.top = bottom;
        Ok(())
    }

    pub fn captured_sizes(&self) -> Sizes {
        let Locals { bindings, captured_counts, .. } = &self.locals;
        let mut sizes = bindings.sizes.clone();
        for symbol in &bindings.on_device {
            if let Some(Some(count)) = captured_counts.get(&symbol.id) {
                sizes.set(symbol.id, count.value().min(symbol.max));
            }
        }
        sizes
    }
}

impl Locals {
    /// Runs any instruction but a launch.
    ///
    /// # Safety
    /// The instructions before it have been queued.
    unsafe fn execute(
        &mut self,
        instruction: &Instruction,
        state: &mut InstructionState,
        procedure: &Procedure,
        destination: &mut Destination,
        queue: &mut dyn Queue,
        run: &mut Run,
    ) -> Result<()> {
        // SAFETY: the operands lie in buffers that have their memory, and that earlier instructions filled.
        unsafe {
            match (instruction, state) {
                (Instruction::Plugin(call, plugin), InstructionState::Plugin(state)) => {
                    self.call_plugin(call, plugin, state, queue, run)
                }
                (Instruction::BindSizes(bind), InstructionState::BindSizes(state)) => {
                    self.bind_sizes(bind, state, procedure, queue)?;
                    self.enter_region(procedure, destination, queue, run)
                }
                (Instruction::If(control, _) | Instruction::Loop(control, _), InstructionState::Control(state)) => {
                    let is_written = state.execute(instruction, control, self, queue, run)?;
                    if !control.symbols.is_empty() {
                        state.bind_results(control, &mut self.bindings)?;
                        self.enter_region(procedure, destination, queue, run)?;
                    }
                    if is_written { Ok(()) } else { state.copy_results(control, self, queue) }
                }
                _ => unreachable!("each instruction has a state of its kind"),
            }
        }
    }

    fn address(&self, view: &View) -> Result<Address> {
        let offset = self.bindings.value(&view.offset)? * view.dtype.size() as i64;
        Ok(self.addresses[view.buffer.0].wrapping_add_signed(offset))
    }

    /// Writes the views' addresses and shapes over `tensors`.
    pub fn resolve(&self, views: &[View], tensors: &mut Vec<DeviceTensor>) -> Result<()> {
        tensors.resize_with(views.len(), DeviceTensor::default);
        for (view, tensor) in views.iter().zip(tensors) {
            tensor.address = self.address(view)?;
            self.bindings.shape_into(&view.shape, &mut tensor.shape)?;
        }
        Ok(())
    }

    /// Gives the next region's activations and outputs their memory.
    fn enter_region(
        &mut self,
        procedure: &Procedure,
        destination: &mut Destination,
        queue: &mut dyn Queue,
        run: &mut Run,
    ) -> Result<()> {
        let region = &procedure.regions[self.next_region];
        let planner = Planner { kernels: run.kernels, procedure, region };
        let placement = self.placements[self.next_region].get(planner, &self.bindings, run.headroom)?;
        self.next_region += 1;
        let base = run.push(placement.layout.bytes, queue)?;
        for (buffer, &offset) in region.activations.iter().zip(&placement.layout.offsets) {
            self.addresses[buffer.0] = base + offset as Address;
        }
        for (&(output, buffer), size) in region.outputs.iter().zip(&placement.outputs) {
            let address = destination.place(output, size, queue, run)?;
            self.addresses[buffer.0] = address;
            if size.bytes == 0 || !matches!(destination, Destination::Caller(_)) {
                continue;
            }
            if self.accepted[buffer.0] != address {
                queue.check_address(address, &procedure.graph.outputs()[output].name)?;
                self.accepted[buffer.0] = address;
            }
            for &(input, input_buffer) in &self.input_buffers {
                let input_address = self.addresses[input_buffer.0];
                let input_bytes = placement.input_bytes[input];
                let decide = || can_share(procedure, run.kernels, input, output);
                let is_in_place =
                    input_address == address && *self.can_share.entry((input, output)).or_insert_with(decide);
                // An input that this output would spoil moves out of its way.
                if !is_in_place && overlap(input_address, input_bytes, address, size.bytes) {
                    let copy = run.push(input_bytes, queue)?;
                    // SAFETY: the caller's input is this long, and so is the room that was just pushed.
                    unsafe { queue.copy(copy, input_address, input_bytes) }?;
                    self.addresses[input_buffer.0] = copy;
                }
            }
        }
        Ok(())
    }

    /// # Safety
    /// The operands have their memory.
    unsafe fn call_plugin(
        &self,
        call: &Call,
        plugin: &tk_ir::Plugin,
        state: &mut PluginState,
        queue: &mut dyn Queue,
        run: &mut Run,
    ) -> Result<()> {
        let Operands { inputs, outputs } = &mut state.operands;
        self.resolve(&call.inputs, inputs)?;
        self.resolve(&call.outputs, outputs)?;
        for (&output, &input) in &plugin.aliases {
            let bytes = |views: &[View], tensors: &[DeviceTensor], position: usize| {
                Some(tensors.get(position)?.shape.iter().product::<usize>() * views[position].dtype.size())
            };
            let size = bytes(&call.inputs, inputs, input);
            ensure!(
                size.is_some() && size == bytes(&call.outputs, outputs, output),
                "node {:?}: output {output} does not have the size of input {input}, which it aliases",
                call.name
            );
            // SAFETY: both have their memory, and this size.
            unsafe { queue.copy(outputs[output].address, inputs[input].address, size.unwrap_or(0)) }?;
            inputs[input].address = outputs[output].address;
        }
        let workspace_bytes = match &state.prepared {
            Some((sizes, bytes)) if *sizes == self.bindings.sizes => *bytes,
            _ => {
                state.prepared = None;
                let bytes = state.instance.prepare(inputs, outputs)?;
                state.prepared = Some((self.bindings.sizes.clone(), bytes));
                bytes
            }
        };
        let top = run.scratch.top;
        let workspace = run.push(workspace_bytes, queue)?;
        run.scratch.top = top;
        // SAFETY: the tensors are as prepared, and only later work reuses the workspace.
        unsafe { state.instance.enqueue(inputs, outputs, workspace, queue.stream()) }
    }

    /// # Safety
    /// The source has been written.
    unsafe fn bind_sizes(
        &mut self,
        bind: &BindSizes,
        state: &mut BindState,
        procedure: &Procedure,
        queue: &mut dyn Queue,
    ) -> Result<()> {
        let source = self.address(&bind.source)?;
        if let (Some(limit), &[symbol]) = (&bind.device_limit, &bind.symbols[..]) {
            let most = (self.bindings.capacity(limit)? as i64).min(symbol.max);
            self.bindings.on_device.push(Symbol { max: most.max(symbol.min), ..symbol });
            if queue.is_capturing() {
                // SAFETY: the source is one I64.
                return unsafe { queue.mirror(self.captured_counts.entry(symbol.id).or_default(), source) };
            }
            if state.decided.as_ref().is_none_or(|(bindings, _)| *bindings != self.bindings) {
                state.decided = Some((self.bindings.clone(), self.pays_on_device(symbol, procedure)));
            }
            if matches!(state.decided, Some((_, true))) {
                return Ok(());
            }
            self.bindings.on_device.pop();
        }
        queue.ensure_may_wait(&bind.name)?;
        state.values.resize(bind.symbols.len() * size_of::<i64>(), 0);
        // SAFETY: the source has one I64 for each symbol.
        unsafe { queue.read(&mut state.values, source) }?;
        for (&symbol, value) in bind.symbols.iter().zip(state.values.as_chunks().0) {
            self.bindings.bind(symbol, i64::from_le_bytes(*value), &bind.name)?;
        }
        Ok(())
    }

    /// Whether to leave a count on the device although the run could wait for it. The caller must not need it for
    /// the shape of an output, and working at capacity must be cheap.
    fn pays_on_device(&self, count: Symbol, procedure: &Procedure) -> bool {
        let depends = |dim: &Dim| dim.mentions(count.id);
        let graph = &procedure.graph;
        let shapes_an_output = graph.outputs().iter().any(|port| graph.ty(port.value).shape.iter().any(depends));
        let mut total = 0usize;
        for buffer in procedure.buffers.iter().filter(|buffer| depends(&buffer.len)) {
            // A size that also depends on a later count is bounded by its symbols alone.
            let len = self.bindings.capacity(&buffer.len).unwrap_or(buffer.len.bounds().1.max(0) as usize);
            total = total.saturating_add(len.saturating_mul(buffer.dtype.size()));
        }
        !shapes_an_output && total <= MOST_CAPACITY_BYTES
    }
}

impl Destination<'_> {
    fn place(&mut self, output: usize, size: &OutputSize, queue: &mut dyn Queue, run: &mut Run) -> Result<Address> {
        match self {
            Self::Caller(outputs) if size.is_exact => outputs.place(output, &size.shape),
            Self::Caller(outputs) => outputs.reserve(output, &size.shape),
            Self::Fixed(tensors) => {
                let DeviceTensor { address, shape } = &tensors[output];
                ensure!(*shape == size.shape, "a value has the shape {:?}, but must have {shape:?}", size.shape);
                Ok(*address)
            }
            Self::Kept(tensors) => {
                let KeptTensor { tensor, memory } = &mut tensors[output];
                tensor.address = run.scratch.grow(memory, size.bytes, 0, queue)?;
                tensor.shape.clone_from(&size.shape);
                Ok(tensor.address)
            }
        }
    }
}
