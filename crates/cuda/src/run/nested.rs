//! `If` and `Loop`: the host reads the condition, and the graphs inside run on the GPU.

use std::collections::HashMap;

use tk_engine::{Address, Outputs, Result};
use tk_ir::{Nested, Sizes, Symbol, Type, ensure};

use super::LoadedProfile;
use super::session::Runner;
use crate::driver::{Memory, Stream};

/// A row-major tensor on the GPU.
#[derive(Clone)]
pub struct Value {
    pub address: Address,
    pub shape: Vec<usize>,
}

/// The outputs of one run of a graph, in memory that is kept for the next.
struct Results<'a> {
    profile: &'a LoadedProfile,
    stream: &'a Stream,
    memories: &'a mut HashMap<usize, Memory>,
    values: Vec<Value>,
}

impl Outputs for Results<'_> {
    fn place(&mut self, output: usize, shape: &[usize]) -> Result<Address> {
        let graph = &self.profile.lowered.program.graph;
        let bytes = shape.iter().product::<usize>() * graph.ty(graph.outputs()[output].value).dtype.size();
        let memory = Memory::at_least(self.memories.remove(&output), bytes, self.stream)?;
        self.values[output] = Value { address: memory.address, shape: shape.to_vec() };
        Ok(self.memories.entry(output).or_insert(memory).address)
    }
}

/// What one `If` or `Loop` keeps between runs.
#[derive(Default)]
pub struct State {
    runners: [Runner; 2],
    /// A loop's rounds alternate, since each reads the results of the one before.
    results: [HashMap<usize, Memory>; 2],
    round: Option<Memory>,
    stacks: HashMap<usize, Memory>,
}

/// Binds the sizes of `ty` that are among `symbols`, and compares the others.
pub fn conform(shape: &[usize], ty: &Type, symbols: &[Symbol], sizes: &mut Sizes) -> Result<()> {
    for (dim, &size) in ty.shape.iter().zip(shape) {
        if let Some(Symbol { id, min, max }) =
            dim.as_symbol().filter(|symbol| symbols.iter().any(|other| other.id == symbol.id))
        {
            ensure!(
                (min..=max).contains(&(size as i64)),
                "a size that depends on data is {size}, outside {min} to {max}"
            );
            sizes.set(id, size as i64);
        }
    }
    let needed = sizes.shape(&ty.shape).unwrap_or_default();
    ensure!(shape == needed, "a value has the shape {shape:?}, but must have {needed:?}");
    Ok(())
}

/// # Safety
/// The inputs are live tensors of the graph's types.
unsafe fn call(
    profile: &LoadedProfile,
    runner: &mut Runner,
    mut results: Results,
    inputs: &[Value],
    varying: &[Symbol],
    sizes: &Sizes,
) -> Result<Vec<Value>> {
    let graph = &profile.lowered.program.graph;
    let mut sizes = sizes.clone();
    let stream = results.stream;
    graph
        .inputs()
        .iter()
        .zip(inputs)
        .try_for_each(|(port, input)| conform(&input.shape, graph.ty(port.value), varying, &mut sizes))?;
    results.values = vec![Value { address: 0, shape: Vec::new() }; graph.outputs().len()];
    let addresses: Vec<Address> = inputs.iter().map(|input| input.address).collect();
    // SAFETY: the inputs' shapes were just compared, and `results` sizes the outputs.
    unsafe { runner.run(profile, &sizes, &addresses, &mut results, stream, None) }?;
    Ok(results.values)
}

impl State {
    /// # Safety
    /// The inputs are live tensors of the node's types.
    pub unsafe fn choose(
        &mut self,
        branches: &[LoadedProfile],
        inputs: &[Value],
        sizes: &Sizes,
        stream: &Stream,
    ) -> Result<Vec<Value>> {
        // SAFETY: the condition is one byte, and the rest are the branch's inputs.
        unsafe {
            let taken = usize::from(stream.read::<u8>(inputs[0].address)? == 0);
            let results =
                Results { profile: &branches[taken], stream, memories: &mut self.results[taken], values: Vec::new() };
            call(&branches[taken], &mut self.runners[taken], results, &inputs[1..], &[], sizes)
        }
    }

    /// # Safety
    /// The inputs are live tensors of the node's types.
    pub unsafe fn repeat(
        &mut self,
        profile: &LoadedProfile,
        (body, carried): (&Nested, usize),
        inputs: &[Value],
        sizes: &Sizes,
        stream: &Stream,
    ) -> Result<Vec<Value>> {
        // SAFETY: these are an I64 and a boolean.
        let (most, mut goes_on) =
            unsafe { (stream.read::<i64>(inputs[0].address)?, stream.read::<u8>(inputs[1].address)? != 0) };
        let round_memory = Memory::at_least(self.round.take(), 8, stream)?;
        let round_memory = &*self.round.insert(round_memory);
        let graph = &profile.lowered.program.graph;
        let always = graph.constant(graph.outputs()[0].value).is_some_and(|condition| condition.bytes()[0] != 0);
        let mut arguments = [&[Value { address: round_memory.address, shape: Vec::new() }], &inputs[2..]].concat();
        let no_rounds = |ty: &Type| {
            [0].into_iter()
                .chain(ty.shape[1..].iter().map(|dim| dim.eval(sizes).unwrap_or(0).max(0) as usize))
                .collect()
        };
        let mut stacks: Vec<Value> =
            body.outputs[carried..].iter().map(|ty| Value { address: 0, shape: no_rounds(ty) }).collect();
        let mut round = 0;
        while goes_on && (round as i64) < most {
            round_memory.write(0, &(round as i64).to_le_bytes(), stream)?;
            let results = Results { profile, stream, memories: &mut self.results[round % 2], values: Vec::new() };
            // SAFETY: the arguments are the caller's, or the results of the round before, which this one leaves alone.
            let values =
                unsafe { call(profile, &mut self.runners[round % 2], results, &arguments, &body.symbols, sizes) }?;
            arguments[1..=carried].clone_from_slice(&values[1..=carried]);
            for (position, (stack, layer)) in stacks.iter_mut().zip(&values[1 + carried..]).enumerate() {
                ensure!(
                    round == 0 || stack.shape[1..] == layer.shape,
                    "a loop stacks the shapes {:?} and {:?}",
                    &stack.shape[1..],
                    layer.shape
                );
                let bytes = layer.shape.iter().product::<usize>() * body.outputs[carried + position].dtype.size();
                let memory = match self.stacks.remove(&position) {
                    Some(old) if old.bytes < (round + 1) * bytes => old.grown(2 * (round + 1) * bytes, stream)?,
                    kept => Memory::at_least(kept, (round + 1) * bytes, stream)?,
                };
                // SAFETY: the stack has room for this round, and the layer is `bytes` long.
                unsafe { stream.copy(memory.address + (round * bytes) as u64, layer.address, bytes) }?;
                *stack = Value { address: memory.address, shape: [&[round + 1], &layer.shape[..]].concat() };
                self.stacks.insert(position, memory);
            }
            // SAFETY: the body's first output is a boolean.
            goes_on = always || unsafe { stream.read::<u8>(values[0].address) }? != 0;
            round += 1;
        }
        Ok([&arguments[1..=carried], &stacks].concat())
    }
}
