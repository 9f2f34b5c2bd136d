//! The interpreter that defines what every op means.
//!
//! It is the oracle of the tests, folds constants, derives packed weights, and runs the ops that a
//! backend has no kernel for. Sums are taken in `f64`, so it is at least as exact as any kernel.
#![forbid(unsafe_code)]

mod attention;
mod column;
pub mod compare;
mod control;
mod linear;
mod map;
mod movement;
pub mod random;
mod recurrent;
mod reduce;
mod select;
mod walk;
mod window;

use std::hash::{BuildHasher, RandomState};

use tk_ir::{DType, Dim, Error, Expr, Graph, Node, Op, Result, Scalar, Sizes, Symbol, Tensor, ValueId, ensure, memory};

/// Runs a graph on inputs given in its order.
pub fn run(graph: &Graph, inputs: &[Tensor]) -> Result<Vec<Tensor>> {
    run_watched(graph, inputs, &mut |_, _| {})
}

/// Sees each input and each node's results.
pub type Watcher<'a> = &'a mut dyn FnMut(ValueId, &Tensor);

pub fn run_watched(graph: &Graph, inputs: &[Tensor], watch: Watcher) -> Result<Vec<Tensor>> {
    let mut sizes = graph.bind(&inputs.iter().map(Tensor::shape).collect::<Vec<_>>())?;
    for (port, input) in graph.inputs().iter().zip(inputs) {
        let given = input.dtype();
        let needed = graph.ty(port.value).dtype;
        ensure!(given == needed, "input {:?} is {given}, but must be {needed}", port.name);
    }
    run_bound(graph, inputs, &mut sizes, watch)
}

/// Runs a graph whose inputs' symbols are bound, and drops each value after its last use.
fn run_bound(graph: &Graph, inputs: &[Tensor], sizes: &mut Sizes, watch: Watcher) -> Result<Vec<Tensor>> {
    let mut values: Vec<Option<Tensor>> = graph.values().map(|value| graph.constant(value).cloned()).collect();
    for (port, input) in graph.inputs().iter().zip(inputs) {
        watch(port.value, input);
        values[port.value.index()] = Some(input.clone());
    }
    let mut last_use = vec![0; values.len()];
    for (position, node) in graph.nodes().iter().enumerate() {
        node.inputs.iter().for_each(|input| last_use[input.index()] = position);
    }
    graph.outputs().iter().for_each(|port| last_use[port.value.index()] = usize::MAX);
    for (position, node) in graph.nodes().iter().enumerate() {
        let operands: Vec<&Tensor> = node.inputs.iter().flat_map(|input| &values[input.index()]).collect();
        let results = eval_node(node, &operands, sizes)?;
        if !node.op.binds().is_empty() {
            graph.check(sizes)?;
        }
        for (&output, result) in node.outputs.iter().zip(results) {
            watch(output, values[output.index()].insert(result));
        }
        for value in node.inputs.iter().chain(&node.outputs).filter(|value| last_use[value.index()] <= position) {
            values[value.index()] = None;
        }
    }
    Ok(graph.outputs().iter().flat_map(|port| values[port.value.index()].clone()).collect())
}

/// Runs one node of a graph whose checks hold for `sizes`, and binds the symbols that its op finds.
pub fn eval_node(node: &Node, inputs: &[&Tensor], sizes: &mut Sizes) -> Result<Vec<Tensor>> {
    eval_op(&node.op, inputs, sizes).map_err(|error| match error {
        Error::Invalid(why) => Error::Invalid(format!("node {:?}: {why}", node.name)),
        Error::Unsupported(why) => Error::Unsupported(format!("node {:?}: {why}", node.name)),
        Error::OutOfMemory(_) => error,
    })
}

fn eval_op(op: &Op, inputs: &[&Tensor], sizes: &mut Sizes) -> Result<Vec<Tensor>> {
    let output = match op {
        Op::Map { shape, expr } => map::map(expr, inputs, &concrete(shape, sizes)?, sizes)?,
        Op::Reshape { shape } => inputs[0].reshaped(concrete(shape, sizes)?)?,
        Op::Transpose { perm } => movement::transpose(inputs[0], perm)?,
        Op::Slice { starts, steps, shape } => {
            movement::slice(inputs[0], &signed(starts, sizes)?, steps, &concrete(shape, sizes)?)?
        }
        Op::Expand { shape } => movement::expand(inputs[0], &concrete(shape, sizes)?)?,
        Op::Concat { axis } => movement::concat(inputs, *axis)?,
        Op::Conv { window, groups } => window::conv(inputs, window, *groups, false, sizes)?,
        Op::ConvTranspose { window, groups } => window::conv(inputs, window, *groups, true, sizes)?,
        Op::MatMul => linear::matmul(inputs)?,
        Op::BlockMatMul(blocks) => linear::block_matmul(inputs, *blocks)?,
        Op::RoutedMatMul(blocks) => linear::routed_matmul(inputs, *blocks)?,
        Op::Append(op) => {
            let (starts, operands) = inputs.split_last().expect("the graph checks the arity");
            let rows = map::map(&op.expr, operands, &concrete(&op.shape, sizes)?, sizes)?;
            movement::append(&rows, &starts.to_i64(), op.axis, size(&op.length, sizes)?)?
        }
        Op::Attention(op) => attention::attention(inputs, op, sizes)?,
        Op::Pool { kind, window } => window::pool(inputs[0], kind, window, sizes)?,
        Op::Reduce { kind, axes } => reduce::reduce(inputs[0], *kind, axes)?,
        Op::Softmax { axis, log } => reduce::softmax(inputs[0], *axis, *log)?,
        Op::Normalize { first_axis, epsilon, centre } => reduce::normalize(inputs[0], *first_axis, *epsilon, *centre)?,
        Op::GroupNormalize { groups, epsilon } => reduce::normalize_groups(inputs[0], *groups, *epsilon)?,
        Op::BindSizes { symbols } => {
            symbols.iter().zip(inputs[0].to_i64()).try_for_each(|(symbol, value)| bind(*symbol, value, sizes))?;
            return Ok(Vec::new());
        }
        Op::BitCast { dtype } => Tensor::from_bytes(*dtype, inputs[0].shape(), inputs[0].bytes().clone())?,
        Op::Cumulate { kind, axis } => reduce::cumulate(inputs[0], *kind, *axis)?,
        Op::Scatter { combine } => select::scatter(inputs, *combine)?,
        Op::TopK { k, largest } => select::top_k(inputs[0], size(k, sizes)?, *largest)?,
        Op::NonZero { count } => {
            let positions = (0i64..).zip(inputs[0].bytes()).filter(|x| *x.1 != 0).map(|x| x.0);
            let positions = memory::collect(positions.clone().count(), positions)?;
            bind(*count, positions.len() as i64, sizes)?;
            Tensor::new([positions.len()], positions)
        }
        Op::Suppress { limit } => select::suppress(inputs, size(limit, sizes)?)?,
        Op::Recurrent { cell, reverse } => return recurrent::recurrent(inputs, *cell, reverse),
        Op::Seed => Tensor::scalar(RandomState::new().hash_one(()) as i64),
        Op::If(branches) => return control::choose(branches, inputs, sizes),
        Op::Loop { carried, body } => return control::repeat(body, *carried, inputs, sizes),
        Op::Plugin(plugin) => return Err(Error::Unsupported(format!("the plugin {:?} cannot run here", plugin.name))),
    };
    Ok(vec![output])
}

/// Converts the elements as [`Scalar::Cast`] does.
pub fn cast(tensor: &Tensor, dtype: DType) -> Result<Tensor> {
    if tensor.dtype() == dtype {
        return Ok(tensor.clone());
    }
    let mut expr = Expr::identity();
    expr.push(Scalar::Cast(dtype, expr.root()));
    map::map(&expr, &[tensor], tensor.shape(), &Sizes::default())
}

/// A tensor of no axes.
pub fn scalar(dtype: DType, value: f64) -> Tensor {
    cast(&Tensor::scalar(value), dtype).expect("one element fits in memory")
}

fn bind(symbol: Symbol, value: i64, sizes: &mut Sizes) -> Result<()> {
    let Symbol { id, min, max } = symbol;
    ensure!((min..=max).contains(&value), "a size or position is {value}, but must be {min} to {max}");
    sizes.set(id, value);
    Ok(())
}

fn signed(dims: &[Dim], sizes: &Sizes) -> Result<Vec<i64>> {
    let value = |dim: &Dim| dim.eval(sizes).ok_or_else(|| Error::Invalid(format!("the size {dim} is not known yet")));
    dims.iter().map(value).collect()
}

fn size(dim: &Dim, sizes: &Sizes) -> Result<usize> {
    Ok(signed(std::slice::from_ref(dim), sizes)?[0].max(0) as usize)
}

fn concrete(dims: &[Dim], sizes: &Sizes) -> Result<Vec<usize>> {
    let shape: Vec<usize> = signed(dims, sizes)?.into_iter().map(|size| size.max(0) as usize).collect();
    walk::count(&shape)?;
    Ok(shape)
}

#[cfg(test)]
mod tests;
