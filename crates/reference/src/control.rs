//! Branches and loops.

use tk_ir::{Dim, Graph, Nested, Result, Sizes, Symbol, Tensor, Type, ensure};

use crate::column::build;
use crate::{bind, concrete, movement, run_bound};

/// Binds the sizes of `ty` that are among `symbols` to those of `tensor`, and compares the others.
fn conform(tensor: &Tensor, ty: &Type, symbols: &[Symbol], sizes: &mut Sizes) -> Result<()> {
    for (dim, &size) in ty.shape.iter().zip(tensor.shape()) {
        if let Some(symbol) = dim.as_symbol().filter(|symbol| symbols.contains(symbol)) {
            bind(symbol, size as i64, sizes)?;
        }
    }
    let needed = concrete(&ty.shape, sizes)?;
    ensure!(tensor.shape() == needed, "a value has the shape {:?}, but must have {needed:?}", tensor.shape());
    Ok(())
}

/// Symbols that the graph binds stay inside, so that no check sees the value of an earlier round.
fn call(graph: &Graph, inputs: &[Tensor], varying: &[Symbol], sizes: &Sizes) -> Result<Vec<Tensor>> {
    let sizes = &mut sizes.clone();
    for (port, input) in graph.inputs().iter().zip(inputs) {
        conform(input, graph.ty(port.value), varying, sizes)?;
    }
    graph.check(sizes)?;
    run_bound(graph, inputs, sizes, &mut |_, _| {})
}

fn finish(nested: &Nested, outputs: Vec<Tensor>, sizes: &mut Sizes) -> Result<Vec<Tensor>> {
    outputs.iter().zip(&nested.outputs).try_for_each(|(output, ty)| conform(output, ty, &nested.symbols, sizes))?;
    Ok(outputs)
}

fn holds(condition: &Tensor) -> bool {
    condition.bytes()[0] != 0
}

pub fn choose(branches: &Nested, inputs: &[&Tensor], sizes: &mut Sizes) -> Result<Vec<Tensor>> {
    let arguments: Vec<Tensor> = inputs[1..].iter().copied().cloned().collect();
    let outputs = call(&branches.graphs[usize::from(!holds(inputs[0]))], &arguments, &[], sizes)?;
    finish(branches, outputs, sizes)
}

pub fn repeat(body: &Nested, carried: usize, inputs: &[&Tensor], sizes: &mut Sizes) -> Result<Vec<Tensor>> {
    let most = inputs[0].to_i64()[0];
    let mut goes_on = holds(inputs[1]);
    let mut arguments: Vec<Tensor> = inputs[1..].iter().copied().cloned().collect();
    let mut stacks = vec![Vec::new(); body.outputs.len() - carried];
    for round in 0..most {
        if !goes_on {
            break;
        }
        arguments[0] = Tensor::scalar(round);
        let results = call(&body.graphs[0], &arguments, &body.symbols, sizes)?;
        goes_on = holds(&results[0]);
        arguments[1..=carried].clone_from_slice(&results[1..=carried]);
        for (stack, result) in stacks.iter_mut().zip(&results[1 + carried..]) {
            stack.push(result.reshaped([&[1], result.shape()].concat())?);
        }
    }
    let mut outputs = arguments[1..=carried].to_vec();
    for (stack, ty) in stacks.iter().zip(&body.outputs[carried..]) {
        outputs.push(if stack.is_empty() {
            let size = |dim: &Dim| dim.eval(sizes).unwrap_or(0).max(0) as usize;
            let shape: Vec<usize> = [0].into_iter().chain(ty.shape[1..].iter().map(size)).collect();
            build(ty.dtype, &shape, |_| Ok(()))?
        } else {
            movement::concat(&stack.iter().collect::<Vec<_>>(), 0)?
        });
    }
    finish(body, outputs, sizes)
}
