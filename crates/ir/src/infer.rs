//! The one place where ops are verified and their output types computed.

use crate::{
    Append, Binary, Blocks, Cell, Check, DType, Dim, Graph, Nested, Op, PoolKind, Port, ReduceKind, Result, Scalar,
    Type, Window, ensure,
};

/// Collects the sizes that must be equal; the graph proves, refutes or records each pair.
struct Needs<'a>(&'a mut Vec<Check>);

impl Needs<'_> {
    fn equal(&mut self, left: &Dim, right: &Dim, what: &str) {
        if left != right {
            self.0.push(Check { left: left.clone(), right: right.clone(), what: what.into() });
        }
    }

    fn all_equal(&mut self, left: &[Dim], right: &[Dim], what: &str) -> Result<()> {
        ensure!(left.len() == right.len(), "{what}: {left:?} against {right:?}");
        left.iter().zip(right).for_each(|(left, right)| self.equal(left, right, what));
        Ok(())
    }

    fn typed(&mut self, input: &Type, dtype: DType, shape: &[&Dim]) -> Result<()> {
        let needed = Type::new(dtype, shape.iter().copied());
        ensure!(input.dtype == dtype, "an input is {input}, but must be {needed}");
        self.all_equal(&input.shape, &needed.shape, "the sizes of the inputs do not match")
    }

    fn broadcasts(&mut self, input: &[Dim], output: &[Dim]) {
        for (size, full) in input.iter().rev().zip(output.iter().rev()).filter(|(size, _)| !size.is(1)) {
            self.equal(size, full, "shapes do not broadcast");
        }
    }
}

impl Op {
    /// The types of the outputs. Pairs of sizes that must be equal, and are not provably so, go to `unproved`.
    pub fn infer(&self, inputs: &[&Type], unproved: &mut Vec<Check>) -> Result<Vec<Type>> {
        infer(self, inputs, &mut Needs(unproved))
    }
}

fn infer(op: &Op, inputs: &[&Type], needs: &mut Needs) -> Result<Vec<Type>> {
    let arity = match op {
        Op::Map { .. } | Op::Plugin(_) => 0..=usize::MAX,
        Op::Concat { .. } | Op::If(_) => 1..=usize::MAX,
        Op::Loop { carried, .. } => carried.saturating_add(2)..=usize::MAX,
        Op::Seed => 0..=0,
        Op::Scatter { .. } | Op::Suppress { .. } => 3..=3,
        Op::Recurrent { .. } => 5..=5,
        Op::Conv { .. } | Op::ConvTranspose { .. } | Op::MatMul => 2..=3,
        Op::BlockMatMul(_) => 3..=4,
        Op::RoutedMatMul(None) => 3..=3,
        Op::RoutedMatMul(Some(_)) => 4..=5,
        Op::Attention(_) => 3..=usize::MAX,
        Op::Append(_) => 1..=usize::MAX,
        _ => 1..=1,
    };
    ensure!(arity.contains(&inputs.len()), "it does not take {} inputs", inputs.len());
    let like_first = |shape: Vec<Dim>| Type { dtype: inputs[0].dtype, shape };
    let output = match op {
        Op::Map { shape, expr } => {
            let dtype = expr.check(inputs, shape.len())?;
            for step in &expr.steps {
                if let Scalar::Input(k) = step {
                    needs.broadcasts(&inputs[*k].shape, shape);
                }
            }
            Type { dtype, shape: shape.clone() }
        }
        Op::Reshape { shape } => {
            needs.equal(&inputs[0].elements(), &Dim::product(shape), "element counts differ");
            like_first(shape.clone())
        }
        Op::Transpose { perm } => {
            let rank = inputs[0].rank();
            let complete = (0..perm.len()).all(|axis| perm.contains(&axis));
            ensure!(complete && perm.len() == rank, "{perm:?} is not a permutation of {rank} axes");
            like_first(perm.iter().map(|&axis| inputs[0].shape[axis].clone()).collect())
        }
        Op::Slice { starts, steps, shape } => {
            ensure!([starts.len(), steps.len(), shape.len()] == [inputs[0].rank(); 3], "it must list every axis");
            like_first(shape.clone())
        }
        Op::Expand { shape } => {
            ensure!(shape.len() == inputs[0].rank(), "{} does not expand to {shape:?}", inputs[0]);
            for (size, full) in inputs[0].shape.iter().zip(shape) {
                needs.equal(&((size - 1) * (size - full)), &Dim::ZERO, "an axis is neither 1 nor of the full size");
            }
            like_first(shape.clone())
        }
        Op::Concat { axis } => like_first(concat(inputs, *axis, needs)?),
        Op::Conv { window, groups } => like_first(conv(inputs, window, *groups, false, needs)?),
        Op::ConvTranspose { window, groups } => like_first(conv(inputs, window, *groups, true, needs)?),
        Op::MatMul => like_first(matmul(inputs, needs)?),
        Op::BlockMatMul(blocks) => like_first(block_matmul(*blocks, inputs, needs)?),
        Op::RoutedMatMul(blocks) => like_first(routed_matmul(*blocks, inputs, needs)?),
        Op::Append(op) => append(op, inputs, needs)?,
        Op::Attention(op) => like_first(attention(op, inputs, needs)?),
        Op::Pool { kind, window } => {
            if let PoolKind::PaddedAverage { pads_after } = kind {
                ensure!(pads_after.len() == window.kernel.len(), "the padding must list every spatial axis");
            }
            like_first(windowed(inputs[0], window)?)
        }
        Op::Reduce { kind, axes } => {
            let mut ty = inputs[0].clone();
            let sorted = axes.is_sorted_by(|a, b| a < b);
            ensure!(sorted && axes.iter().all(|&axis| axis < ty.rank()), "{ty} has no axes {axes:?}");
            axes.iter().for_each(|&axis| ty.shape[axis] = Dim::ONE);
            if matches!(kind, ReduceKind::ArgMax { .. } | ReduceKind::ArgMin { .. }) {
                ensure!(axes.len() == 1, "a position is along one axis");
                ty.dtype = DType::I64;
            }
            ty
        }
        Op::Softmax { axis, .. } | Op::Normalize { first_axis: axis, .. } => {
            ensure!(inputs[0].dtype.is_float() && *axis < inputs[0].rank(), "{} has no float axis {axis}", inputs[0]);
            inputs[0].clone()
        }
        Op::GroupNormalize { groups, .. } => {
            let image = inputs[0];
            let divides = *groups > 0 && image.rank() > 2 && image.shape[1].proves_multiple(*groups as i64);
            ensure!(image.dtype.is_float() && divides, "{image} is not an image of {groups} groups of channels");
            image.clone()
        }
        Op::BindSizes { symbols } => {
            ensure!(inputs[0].dtype == DType::I64, "sizes are i64, not {}", inputs[0].dtype);
            needs.equal(&inputs[0].elements(), &symbols.len().into(), "there must be one value for each size");
            return Ok(Vec::new());
        }
        Op::BitCast { dtype } => {
            ensure!(dtype.size() == inputs[0].dtype.size(), "{} and {dtype} differ in size", inputs[0].dtype);
            Type { dtype: *dtype, shape: inputs[0].shape.clone() }
        }
        Op::Cumulate { axis, .. } => {
            ensure!(*axis < inputs[0].rank(), "{} has no axis {axis}", inputs[0]);
            inputs[0].clone()
        }
        Op::Scatter { combine } => {
            let [_, width] = sizes(inputs[0])?;
            let [count] = sizes(inputs[1])?;
            needs.typed(inputs[1], DType::I64, &[count])?;
            needs.typed(inputs[2], inputs[0].dtype, &[count, width])?;
            let known = matches!(combine, None | Some(Binary::Add | Binary::Mul | Binary::Min | Binary::Max));
            ensure!(known, "updates do not combine by {combine:?}");
            inputs[0].clone()
        }
        Op::TopK { k, .. } => {
            let [rows, length] = sizes(inputs[0])?;
            needs.equal(&k.minimum(length), k, "k is more than the length of the axis");
            Type::new(DType::I64, [rows, k])
        }
        Op::NonZero { count } => {
            needs.typed(inputs[0], DType::Bool, &[&inputs[0].elements()])?;
            Type::new(DType::I64, [*count])
        }
        Op::Suppress { .. } => {
            let [groups, count] = sizes(inputs[1])?;
            needs.typed(inputs[0], DType::F32, &[groups, count, &4.into()])?;
            needs.typed(inputs[1], DType::I64, &[groups, count])?;
            needs.typed(inputs[2], DType::F32, &[])?;
            Type::new(DType::Bool, [groups, count])
        }
        Op::Recurrent { cell, reverse } => return recurrent(inputs, *cell, reverse.len(), needs),
        Op::Seed => Type { dtype: DType::I64, shape: Vec::new() },
        Op::If(branches) => return choice(inputs, branches, needs),
        Op::Loop { carried, body } => return repetition(inputs, *carried, body, needs),
        Op::Plugin(plugin) => return Ok(plugin.outputs.clone()),
    };
    ensure!(output.shape.iter().all(|size| size.bounds().1 >= 0), "the output would be {output}");
    Ok(vec![output])
}

fn concat(inputs: &[&Type], axis: usize, needs: &mut Needs) -> Result<Vec<Dim>> {
    let mut shape = inputs[0].shape.clone();
    ensure!(axis < shape.len(), "{} has no axis {axis}", inputs[0]);
    for input in &inputs[1..] {
        ensure!((input.dtype, input.rank()) == (inputs[0].dtype, shape.len()), "{input} does not join {}", inputs[0]);
        for other in (0..shape.len()).filter(|&other| other != axis) {
            needs.equal(&shape[other], &input.shape[other], "sizes off the joined axis differ");
        }
        shape[axis] = &shape[axis] + &input.shape[axis];
    }
    Ok(shape)
}

fn windowed(image: &Type, window: &Window) -> Result<Vec<Dim>> {
    let Window { kernel, strides, dilations, pads, output } = window;
    let lengths = [strides.len(), dilations.len(), pads.len(), output.len()];
    ensure!(lengths == [kernel.len(); 4] && image.rank() == kernel.len() + 2, "the window does not suit {image}");
    ensure!(kernel.iter().chain(strides).chain(dilations).all(|&x| x > 0), "a kernel size, stride or dilation is zero");
    Ok(image.shape[..2].iter().chain(output).cloned().collect())
}

fn weights_and_bias(inputs: &[&Type], columns: &Dim, needs: &mut Needs) -> Result<()> {
    for other in &inputs[1..] {
        let mixes = other.dtype == inputs[0].dtype || (other.dtype.is_float() && inputs[0].dtype.is_float());
        ensure!(mixes, "{} does not combine with {other}", inputs[0]);
    }
    let columns = std::slice::from_ref(columns);
    inputs.get(2).map_or(Ok(()), |bias| needs.all_equal(&bias.shape, columns, "the bias does not match the outputs"))
}

fn conv(inputs: &[&Type], window: &Window, groups: usize, transposed: bool, needs: &mut Needs) -> Result<Vec<Dim>> {
    let mut shape = windowed(inputs[0], window)?;
    let weights = &inputs[1].shape;
    ensure!(groups > 0 && weights.len() == shape.len(), "weights {} do not suit the input {}", inputs[1], inputs[0]);
    let kernel: Vec<Dim> = window.kernel.iter().map(|&size| size.into()).collect();
    needs.all_equal(&weights[2..], &kernel, "the weights do not match the kernel shape")?;
    needs.equal(&weights[0].modulo(groups), &Dim::ZERO, "the groups do not divide the channels");
    let whole = weights[0].clone();
    let grouped = &weights[1] * groups;
    let (read, written) = if transposed { (whole, grouped) } else { (grouped, whole) };
    needs.equal(&shape[1], &read, "the input's channels do not match the weights");
    weights_and_bias(inputs, &written, needs)?;
    shape[1] = written;
    Ok(shape)
}

fn matmul(inputs: &[&Type], needs: &mut Needs) -> Result<Vec<Dim>> {
    let ([a_batch @ .., m, a_inner], [b_batch @ .., b_inner, n]) = (&inputs[0].shape[..], &inputs[1].shape[..]) else {
        return Err(crate::Error::Invalid(format!("{} and {} are not both matrices", inputs[0], inputs[1])));
    };
    needs.equal(a_inner, b_inner, &format!("inner sizes of {} x {} differ", inputs[0], inputs[1]));
    if !b_batch.is_empty() {
        needs.all_equal(a_batch, b_batch, "leading sizes differ")?;
    }
    weights_and_bias(inputs, n, needs)?;
    Ok(a_batch.iter().chain([m, n]).cloned().collect())
}

fn block_matmul(blocks: Blocks, inputs: &[&Type], needs: &mut Needs) -> Result<Vec<Dim>> {
    let [columns, bytes] = sizes(inputs[1])?;
    let depth =
        bytes.as_usize().map(|bytes| bytes * 8 / blocks.bits.max(1)).filter(|&depth| blocks.is_valid_for(depth));
    let (Some(depth), [rows @ .., inner]) = (depth, &inputs[0].shape[..]) else {
        return Err(crate::Error::Invalid(format!("{} does not multiply {} in {blocks:?}", inputs[0], inputs[1])));
    };
    let are_floats = inputs[0].dtype.is_float() && inputs[2].dtype.is_float();
    ensure!(are_floats && !rows.is_empty(), "{} is no matrix of floats, or its scales are no floats", inputs[0]);
    needs.equal(inner, &depth.into(), "the inner sizes differ");
    let is_fp8 = inputs[1].dtype == crate::fp8::E4M3 && blocks.bits == 8 && inputs.len() == 3;
    needs.typed(inputs[1], if is_fp8 { crate::fp8::E4M3 } else { DType::U8 }, &[columns, bytes])?;
    for per_block in &inputs[2..] {
        needs.typed(per_block, inputs[2].dtype, &[columns, &(depth / blocks.block).into()])?;
    }
    Ok(rows.iter().chain([columns]).cloned().collect())
}

fn routed_matmul(blocks: Option<Blocks>, inputs: &[&Type], needs: &mut Needs) -> Result<Vec<Dim>> {
    let is_single = |input: &Type| matches!(input.dtype, DType::F16 | DType::BF16 | DType::F32);
    let [tokens, slots, depth] = sizes(inputs[0])?;
    let [matrices, columns, row] = sizes(inputs[1])?;
    let (choices, stacks) = inputs[1..].split_last().expect("the arity is checked");
    needs.typed(choices, DType::I64, &[tokens, slots])?;
    needs.equal(&matrices.minimum(1), &Dim::ONE, "there is no matrix to choose");
    let floats = if blocks.is_some() { stacks[1] } else { stacks[0] };
    ensure!(is_single(inputs[0]) && is_single(floats), "{} and {floats} must be f16, bf16 or f32", inputs[0]);
    let Some(blocks) = blocks else {
        needs.equal(depth, row, "the inner sizes differ");
        return Ok(vec![tokens.clone(), slots.clone(), columns.clone()]);
    };
    let mut of_one_matrix = vec![inputs[0].clone()];
    for stack in stacks {
        let [count, rows, row] = sizes(stack)?;
        needs.equal(count, matrices, "the stacks differ in their numbers of matrices");
        of_one_matrix.push(Type::new(stack.dtype, [rows, row]));
    }
    block_matmul(blocks, &of_one_matrix.iter().collect::<Vec<_>>(), needs)
}

fn append(op: &Append, inputs: &[&Type], needs: &mut Needs) -> Result<Type> {
    ensure!((1..op.shape.len()).contains(&op.axis), "a cache grows along an axis after that of the batch");
    let (starts, operands) = inputs.split_last().expect("the arity is checked");
    needs.typed(starts, DType::I64, &[&op.shape[0]])?;
    let mut cache = infer(&Op::Map { shape: op.shape.clone(), expr: op.expr.clone() }, operands, needs)?.remove(0);
    cache.shape[op.axis] = op.length.clone();
    Ok(cache)
}

fn attention(op: &crate::Attention, inputs: &[&Type], needs: &mut Needs) -> Result<Vec<Dim>> {
    ensure!(inputs[..3].iter().all(|input| input.rank() == 4 && input.dtype.is_float()), "inputs are floats of rank 4");
    let q = &inputs[0].shape;
    let k = &inputs[1].shape;
    let v = &inputs[2].shape;
    needs.equal(&q[0], &k[0], "queries and keys differ in batch");
    let is_grouped = k[1].as_const().is_some_and(|key_heads| key_heads > 0 && q[1].proves_multiple(key_heads));
    if !is_grouped {
        needs.equal(&q[1], &k[1], "queries and keys differ in heads");
    }
    needs.all_equal(&k[..3], &v[..3], "keys and values differ in number")?;
    needs.equal(&q[3], &k[3], "queries and keys differ in width");
    let products = Type { dtype: inputs[0].dtype, shape: [&q[..3], &k[2..3]].concat() };
    let scores = Op::Map { shape: products.shape.clone(), expr: op.scores.clone() };
    let scores = infer(&scores, &[&[&products], &inputs[3..]].concat(), needs)?;
    ensure!(scores[0].dtype.is_float(), "the scores must be floats");
    Ok([&q[..3], &v[3..]].concat())
}

fn sizes<const RANK: usize>(input: &Type) -> Result<[&Dim; RANK]> {
    ensure!(input.rank() == RANK, "an input is {input}, but must have {RANK} axes");
    Ok(std::array::from_fn(|axis| &input.shape[axis]))
}

fn recurrent(inputs: &[&Type], cell: Cell, directions: usize, needs: &mut Needs) -> Result<Vec<Type>> {
    let [steps, _, batch, _] = sizes(inputs[0])?;
    let [_, _, hidden] = sizes(inputs[3])?;
    let dtype = inputs[0].dtype;
    let directions = &Dim::from(directions);
    let is_lstm = cell == Cell::Lstm;
    ensure!(dtype.is_float(), "the gates are {dtype}, but must be floats");
    let gates = &(hidden * if is_lstm { 4 } else { 3 });
    let state = [directions, batch, hidden];
    needs.typed(inputs[0], dtype, &[steps, directions, batch, gates])?;
    needs.typed(inputs[1], dtype, &[directions, hidden, gates])?;
    needs.typed(inputs[2], DType::I64, &[batch])?;
    needs.typed(inputs[3], dtype, &state)?;
    needs.typed(inputs[4], dtype, &if is_lstm { state.to_vec() } else { vec![directions, hidden] })?;
    let states = std::iter::repeat_n(Type::new(dtype, state), 1 + usize::from(is_lstm));
    Ok([Type::new(dtype, [steps, directions, batch, hidden])].into_iter().chain(states).collect())
}

/// What can be said of values that enter or leave a nested graph; their sizes are compared while running.
fn kinds<'a>(types: impl IntoIterator<Item = &'a Type>) -> Vec<(DType, usize)> {
    types.into_iter().map(|ty| (ty.dtype, ty.rank())).collect()
}

fn port_kinds(graph: &Graph, ports: &[Port]) -> Vec<(DType, usize)> {
    kinds(ports.iter().map(|port| graph.ty(port.value)))
}

fn choice(inputs: &[&Type], branches: &Nested, needs: &mut Needs) -> Result<Vec<Type>> {
    needs.typed(inputs[0], DType::Bool, &[])?;
    ensure!(branches.graphs.len() == 2, "there must be two branches");
    for graph in &branches.graphs {
        ensure!(port_kinds(graph, graph.inputs()) == kinds(inputs[1..].iter().copied()), "a branch takes other types");
        ensure!(port_kinds(graph, graph.outputs()) == kinds(&branches.outputs), "the branches give different types");
    }
    Ok(branches.outputs.clone())
}

fn repetition(inputs: &[&Type], carried: usize, body: &Nested, needs: &mut Needs) -> Result<Vec<Type>> {
    needs.typed(inputs[0], DType::I64, &[])?;
    needs.typed(inputs[1], DType::Bool, &[])?;
    ensure!(body.graphs.len() == 1 && body.outputs.len() >= carried, "the body does not suit the loop");
    let graph = &body.graphs[0];
    let given = kinds(inputs.iter().copied());
    let outputs = kinds(&body.outputs);
    ensure!(port_kinds(graph, graph.inputs()) == [&given[..1], &given[2..]].concat(), "the body takes other types");
    let stacked = outputs[carried..].iter().map(|&(dtype, rank)| (dtype, rank.wrapping_sub(1)));
    let results: Vec<_> = given[1..2 + carried].iter().copied().chain(stacked).collect();
    let fits = port_kinds(graph, graph.outputs()) == results && outputs[..carried] == given[2..2 + carried];
    ensure!(fits, "the body changes the type or rank of a value");
    Ok(body.outputs.clone())
}
