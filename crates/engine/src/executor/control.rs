//! `If` and `Loop`. The host reads the condition and calls the body; or, where the device can branch by itself,
//! both are recorded in a graph and nothing waits.

use tk_ir::{DType, ensure};

use super::frame::{Destination, Frame, KeptTensor, Locals, Operands, Run};
use super::scratch::{Chunk, Mark};
use crate::plan::{Bindings, Control, Instruction, Loop, Procedure};
use crate::queue::{Condition, DeviceTensor, Queue, Recording};
use crate::{Address, Result};

/// The graphs that an instruction keeps. Callers often alternate between a few sets of addresses.
const MOST_RECORDINGS: usize = 4;
/// A loop's inputs are the most rounds, whether to start, and then the body's own from its second on.
const LOOP_HEADER: usize = 2;

/// All that a recording depends on.
#[derive(Default, PartialEq)]
struct Circumstances {
    bindings: Bindings,
    addresses: Vec<Address>,
    stack_top: Mark,
    scratch_generation: u64,
}

/// What one `If` or `Loop` keeps between runs.
pub struct ControlState {
    /// The latest first. Circumstances that were met only once have no recording yet.
    recordings: Vec<(Circumstances, Option<Box<dyn Recording>>)>,
    present: Circumstances,
    /// Recording is slow, so it ends once it has failed, or if the circumstances keep changing.
    recordings_left: usize,
    callees: Callees,
}

struct Callees {
    frames: Vec<Frame>,
    operands: Operands,
    /// The inputs of a loop's body.
    arguments: Vec<DeviceTensor>,
    /// The outputs of the last call. A loop's rounds alternate, since each reads those of the one before.
    kept: [Vec<KeptTensor>; 2],
    stacks: Vec<KeptTensor>,
    round: Option<Chunk>,
    /// The instruction's results, if they are not in its outputs yet.
    results: Vec<DeviceTensor>,
}

fn byte_size(shape: &[usize], dtype: DType) -> usize {
    shape.iter().fold(dtype.size(), |bytes, &size| bytes.saturating_mul(size))
}

/// Copies tensors without allocating, once `to` has had their ranks.
fn assign<'a>(to: &mut [DeviceTensor], from: impl IntoIterator<Item = &'a DeviceTensor>) {
    for (to, from) in to.iter_mut().zip(from) {
        to.address = from.address;
        to.shape.clone_from(&from.shape);
    }
}

/// # Safety
/// The address holds a boolean.
unsafe fn read_flag(queue: &mut dyn Queue, address: Address) -> Result<bool> {
    let mut flag = [0];
    // SAFETY: the caller's promise.
    unsafe { queue.read(&mut flag, address) }?;
    Ok(flag[0] != 0)
}

impl ControlState {
    pub fn new(frames: Vec<Frame>) -> Self {
        let callees = Callees {
            frames,
            operands: Operands::default(),
            arguments: Vec::new(),
            kept: Default::default(),
            stacks: Vec::new(),
            round: None,
            results: Vec::new(),
        };
        Self {
            recordings: Vec::new(),
            present: Circumstances::default(),
            recordings_left: 2 * MOST_RECORDINGS,
            callees,
        }
    }

    /// Runs the instruction. Returns whether the results are in its outputs; if not, they are still to be copied.
    ///
    /// # Safety
    /// The inputs have been written, and if the instruction binds no sizes, the outputs have their memory.
    pub unsafe fn execute(
        &mut self,
        instruction: &Instruction,
        control: &Control,
        outer: &Locals,
        queue: &mut dyn Queue,
        run: &mut Run,
    ) -> Result<bool> {
        outer.resolve(&control.call.inputs, &mut self.callees.operands.inputs)?;
        if control.symbols.is_empty() {
            outer.resolve(&control.call.outputs, &mut self.callees.operands.outputs)?;
        }
        let bindings = &outer.bindings;
        // SAFETY: the caller vouches for the operands.
        unsafe {
            if control.is_self_contained && queue.has_conditionals() {
                if queue.is_capturing() {
                    return self.callees.record(instruction, bindings, queue, run).map(|()| true);
                }
                if let Some(recording) = self.recording(instruction, bindings, queue, run) {
                    return recording.replay(queue.stream()).map(|()| true);
                }
            }
            queue.ensure_may_wait(&control.call.name)?;
            match instruction {
                Instruction::If(_, branches) => self.callees.choose(control, branches, bindings, queue, run),
                Instruction::Loop(_, repeated) => {
                    self.callees.repeat(control, repeated, bindings, queue, run).map(|()| false)
                }
                _ => unreachable!("only these two have a control state"),
            }
        }
    }

    /// The graph for the present circumstances, which is made when they come up for the second time.
    ///
    /// # Safety
    /// As for [`ControlState::execute`], with the operands resolved.
    unsafe fn recording(
        &mut self,
        instruction: &Instruction,
        bindings: &Bindings,
        queue: &mut dyn Queue,
        run: &mut Run,
    ) -> Option<&dyn Recording> {
        // An allocator's memory does not outlast the run.
        if run.allocator.is_some() {
            return None;
        }
        let Operands { inputs, outputs } = &self.callees.operands;
        self.present.bindings.clone_from(bindings);
        self.present.addresses.clear();
        self.present.addresses.extend(inputs.iter().chain(outputs).map(|tensor| tensor.address));
        self.present.stack_top = run.scratch.top;
        self.present.scratch_generation = run.scratch.generation;
        let Some(known) = self.recordings.iter().position(|(circumstances, _)| *circumstances == self.present) else {
            if self.recordings.len() < MOST_RECORDINGS {
                self.recordings.push((Circumstances::default(), None));
            }
            self.recordings.rotate_right(1);
            std::mem::swap(&mut self.recordings[0].0, &mut self.present);
            self.recordings[0].1 = None;
            return None;
        };
        self.recordings[..=known].rotate_right(1);
        let recording = &mut self.recordings[0].1;
        if recording.is_none() && self.recordings_left > 0 {
            let top = run.scratch.top;
            // SAFETY: the caller vouches for the operands.
            let recorded = unsafe { queue.record(&mut |queue| self.callees.record(instruction, bindings, queue, run)) };
            run.scratch.top = top;
            // Recording fails if these sizes do not suit a branch, which is no error as long as it is not taken.
            self.recordings_left = if recorded.is_ok() { self.recordings_left - 1 } else { 0 };
            *recording = recorded.ok();
        }
        recording.as_deref()
    }

    /// Binds the sizes that the results have shown.
    pub fn bind_results(&self, control: &Control, bindings: &mut Bindings) -> Result<()> {
        for (result, view) in self.callees.results.iter().zip(&control.call.outputs) {
            bindings.conform(&result.shape, &view.shape, &control.symbols, &control.call.name)?;
        }
        Ok(())
    }

    /// # Safety
    /// The outputs have their memory.
    pub unsafe fn copy_results(&mut self, control: &Control, outer: &Locals, queue: &mut dyn Queue) -> Result<()> {
        let Callees { operands, results, .. } = &mut self.callees;
        outer.resolve(&control.call.outputs, &mut operands.outputs)?;
        for ((result, output), view) in results.iter().zip(&operands.outputs).zip(&control.call.outputs) {
            ensure!(
                result.shape == output.shape,
                "node {:?}: a value has the shape {:?}, but must have {:?}",
                control.call.name,
                result.shape,
                output.shape
            );
            // SAFETY: both have this shape.
            unsafe { queue.copy(output.address, result.address, byte_size(&result.shape, view.dtype)) }?;
        }
        Ok(())
    }
}

/// # Safety
/// For every method: as for [`ControlState::execute`], with the operands resolved.
impl Callees {
    /// Runs the branch that the condition picks. Returns whether it wrote straight into the outputs.
    unsafe fn choose(
        &mut self,
        control: &Control,
        branches: &[Procedure; 2],
        bindings: &Bindings,
        queue: &mut dyn Queue,
        run: &mut Run,
    ) -> Result<bool> {
        let Operands { inputs, outputs } = &self.operands;
        // SAFETY: the first input is the condition.
        let taken = usize::from(!unsafe { read_flag(queue, inputs[0].address) }?);
        let branch = &branches[taken];
        let frame = &mut self.frames[taken];
        frame.start_call(branch, bindings, &inputs[1..], &[], &control.call.name)?;
        if control.symbols.is_empty() {
            // SAFETY: the inputs' shapes were just compared, and the outputs' are when they are placed.
            return unsafe { frame.execute(branch, Destination::Fixed(outputs), queue, run, None) }.map(|()| true);
        }
        let kept = &mut self.kept[0];
        kept.resize_with(control.call.outputs.len(), KeptTensor::default);
        // SAFETY: the inputs' shapes were just compared, and kept tensors grow to fit.
        unsafe { frame.execute(branch, Destination::Kept(kept), queue, run, None) }?;
        self.results.resize_with(kept.len(), DeviceTensor::default);
        assign(&mut self.results, kept.iter().map(|kept| &kept.tensor));
        Ok(false)
    }

    /// Makes the loop's inputs the arguments of the first round, after the address of the round's number.
    fn start_arguments(&mut self, round: Address) {
        let inputs = &self.operands.inputs[LOOP_HEADER..];
        self.arguments.resize_with(1 + inputs.len(), DeviceTensor::default);
        self.arguments[0].address = round;
        assign(&mut self.arguments[1..], inputs);
    }

    unsafe fn repeat(
        &mut self,
        control: &Control,
        Loop { body, carried, is_counted }: &Loop,
        bindings: &Bindings,
        queue: &mut dyn Queue,
        run: &mut Run,
    ) -> Result<()> {
        let mut most = [0; size_of::<i64>()];
        // SAFETY: the first two inputs are an I64 and a boolean.
        let mut goes_on = unsafe {
            queue.read(&mut most, self.operands.inputs[0].address)?;
            read_flag(queue, self.operands.inputs[1].address)?
        };
        let most = i64::from_le_bytes(most).max(0) as usize;
        let round_address = run.scratch.grow(&mut self.round, size_of::<i64>(), 0, queue)?;
        self.start_arguments(round_address);

        let stacked = &control.call.outputs[*carried..];
        self.stacks.resize_with(stacked.len(), KeptTensor::default);
        for (stack, view) in self.stacks.iter_mut().zip(stacked) {
            // With no round, a size that only a round could show is zero.
            let layer =
                view.shape[1..].iter().map(|dim| dim.eval(&bindings.sizes).map_or(0, |size| size.max(0) as usize));
            stack.tensor.shape.clear();
            stack.tensor.shape.extend([0].into_iter().chain(layer));
        }

        let mut round = 0;
        while goes_on && round < most {
            run.check_interrupt()?;
            let kept = &mut self.kept[round % 2];
            kept.resize_with(body.graph.outputs().len(), KeptTensor::default);
            let frame = &mut self.frames[0];
            frame.start_call(body, bindings, &self.arguments, &control.symbols, &control.call.name)?;
            // SAFETY: the arguments are the caller's, or the results of the round before, which this one leaves alone.
            unsafe {
                queue.write(round_address, &(round as i64).to_le_bytes())?;
                frame.execute(body, Destination::Kept(kept), queue, run, None)?;
            }
            assign(&mut self.arguments[1..=*carried], kept[1..].iter().map(|kept| &kept.tensor));
            for ((stack, layer), view) in self.stacks.iter_mut().zip(&kept[1 + carried..]).zip(stacked) {
                // SAFETY: the body has just written the layer.
                unsafe { push_layer(stack, &layer.tensor, view.dtype, queue, run) }?;
            }
            // SAFETY: the body's first output is a boolean.
            goes_on = *is_counted || unsafe { read_flag(queue, kept[0].tensor.address) }?;
            round += 1;
        }
        self.results.resize_with(control.call.outputs.len(), DeviceTensor::default);
        let stacks = self.stacks.iter().map(|stack| &stack.tensor);
        assign(&mut self.results, self.arguments[1..=*carried].iter().chain(stacks));
        Ok(())
    }

    /// Puts the instruction in the graph that the queue is capturing.
    unsafe fn record(
        &mut self,
        instruction: &Instruction,
        bindings: &Bindings,
        queue: &mut dyn Queue,
        run: &mut Run,
    ) -> Result<()> {
        match instruction {
            Instruction::If(control, branches) => {
                let Operands { inputs, outputs } = &self.operands;
                for ((branch, frame), value) in branches.iter().zip(&mut self.frames).zip([true, false]) {
                    frame.start_call(branch, bindings, &inputs[1..], &[], &control.call.name)?;
                    let condition = Condition::Is { flag: inputs[0].address, value };
                    // SAFETY: the caller vouches for the operands, whose shapes are compared with the branch's.
                    unsafe {
                        queue.conditional(condition, &mut |queue| {
                            frame.execute(branch, Destination::Fixed(outputs), queue, run, None)
                        })?;
                    }
                }
                Ok(())
            }
            // SAFETY: the same promise.
            Instruction::Loop(control, repeated) => unsafe {
                self.record_loop(control, repeated, bindings, queue, run)
            },
            _ => unreachable!("only these two have a control state"),
        }
    }

    /// The carried values live in the loop's outputs. A round reads them there, and writes the next ones apart.
    unsafe fn record_loop(
        &mut self,
        control: &Control,
        Loop { body, carried, .. }: &Loop,
        bindings: &Bindings,
        queue: &mut dyn Queue,
        run: &mut Run,
    ) -> Result<()> {
        let top = run.scratch.top;
        let round = run.push(size_of::<i64>(), queue)?;
        self.start_arguments(round);
        let Operands { inputs, outputs } = &self.operands;
        let mut results = vec![DeviceTensor { address: run.push(size_of::<bool>(), queue)?, shape: Vec::new() }];
        let mut sizes = Vec::new();
        for (position, (output, view)) in outputs.iter().zip(&control.call.outputs).enumerate() {
            let shape = &output.shape[usize::from(position >= *carried)..];
            sizes.push(byte_size(shape, view.dtype));
            results.push(DeviceTensor { address: run.push(sizes[position], queue)?, shape: shape.to_vec() });
        }
        let frame = &mut self.frames[0];
        for (position, output) in outputs[..*carried].iter().enumerate() {
            let first = &mut self.arguments[1 + position];
            ensure!(first.shape == output.shape, "a loop carries {:?}, but gives {:?}", first.shape, output.shape);
            // SAFETY: both have this shape.
            unsafe { queue.copy(output.address, first.address, sizes[position]) }?;
            first.address = output.address;
        }
        frame.start_call(body, bindings, &self.arguments, &[], &control.call.name)?;
        // SAFETY: each result has the size of its output, or of one layer of it.
        let mut one_round = |queue: &mut dyn Queue| unsafe {
            frame.execute(body, Destination::Fixed(&results), queue, run, None)?;
            for (position, (output, result)) in outputs.iter().zip(&results[1..]).enumerate() {
                if position < *carried {
                    queue.copy(output.address, result.address, sizes[position])?;
                } else {
                    queue.stack(output.address, result.address, sizes[position], round, output.shape[0])?;
                }
            }
            Ok(())
        };
        let condition =
            Condition::While { round, most: inputs[0].address, starts: inputs[1].address, goes_on: results[0].address };
        // SAFETY: the condition's addresses hold the types that it names.
        unsafe { queue.conditional(condition, &mut one_round) }?;
        run.scratch.top = top;
        Ok(())
    }
}

/// Appends a round's result to a stack, whose first axis counts the rounds.
///
/// # Safety
/// The layer has been written.
unsafe fn push_layer(
    stack: &mut KeptTensor,
    layer: &DeviceTensor,
    dtype: DType,
    queue: &mut dyn Queue,
    run: &mut Run,
) -> Result<()> {
    let shape = &mut stack.tensor.shape;
    let rounds = shape[0];
    ensure!(
        rounds == 0 || shape[1..] == layer.shape,
        "a loop stacks the shapes {:?} and {:?}",
        &shape[1..],
        layer.shape
    );
    shape[0] += 1;
    shape[1..].copy_from_slice(&layer.shape);
    let bytes = byte_size(&layer.shape, dtype);
    let filled = rounds * bytes;
    stack.tensor.address = run.scratch.grow(&mut stack.memory, filled + bytes, filled, queue)?;
    // SAFETY: the stack has room for one more layer.
    unsafe { queue.copy(stack.tensor.address + filled as Address, layer.address, bytes) }
}
