//! Ops that move elements without looking at them.

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use tk_ir::{Result, Tensor, ensure};

use crate::column::build;
use crate::walk::{self, Walk};

fn copy<T: Pod>(from: &[u8], to: &mut [u8], mut walk: Walk) {
    let from: &[T] = cast_slice(from);
    let to: &mut [T] = cast_slice_mut(to);
    let mut done = 0;
    walk.runs(to.len(), |first, stride, length| {
        let run = &mut to[done..done + length];
        if stride == 1 {
            run.copy_from_slice(&from[first as usize..][..length]);
        } else {
            run.iter_mut().zip(0..).for_each(|(to, i)| *to = from[(first + i * stride) as usize]);
        }
        done += length;
    });
}

fn strided(input: &Tensor, shape: &[usize], strides: &[i64], offset: i64) -> Result<Tensor> {
    build(input.dtype(), shape, |bytes| {
        let copy = match input.dtype().size() {
            1 => copy::<u8>,
            2 => copy::<u16>,
            4 => copy::<u32>,
            _ => copy::<u64>,
        };
        copy(input.bytes(), bytes, Walk::new(shape, strides, offset));
        Ok(())
    })
}

pub fn transpose(input: &Tensor, perm: &[usize]) -> Result<Tensor> {
    let own = walk::strides(input.shape());
    let (shape, strides): (Vec<usize>, Vec<i64>) = perm.iter().map(|&axis| (input.shape()[axis], own[axis])).unzip();
    if perm.iter().filter(|&&axis| input.shape()[axis] != 1).is_sorted() {
        return input.reshaped(shape);
    }
    strided(input, &shape, &strides, 0)
}

pub fn slice(input: &Tensor, starts: &[i64], steps: &[i64], shape: &[usize]) -> Result<Tensor> {
    let mut strides = walk::strides(input.shape());
    let mut offset = 0;
    for axis in (0..shape.len()).filter(|_| !shape.contains(&0)) {
        let inside = 0..input.shape()[axis] as i64;
        let step = if shape[axis] == 1 { 0 } else { steps[axis] };
        let last = step.saturating_mul(shape[axis] as i64 - 1).saturating_add(starts[axis]);
        ensure!(inside.contains(&starts[axis]) && inside.contains(&last), "the slice leaves {:?}", input.shape());
        offset += starts[axis] * strides[axis];
        strides[axis] *= step;
    }
    strided(input, shape, &strides, offset)
}

pub fn expand(input: &Tensor, shape: &[usize]) -> Result<Tensor> {
    let fits = input.shape().iter().zip(shape).all(|(size, full)| size == full || *size == 1);
    ensure!(fits, "{:?} does not expand to {shape:?}", input.shape());
    strided(input, shape, &walk::broadcast_strides(input.shape(), shape.len()), 0)
}

pub fn concat(inputs: &[&Tensor], axis: usize) -> Result<Tensor> {
    let mut shape = inputs[0].shape().to_vec();
    for input in &inputs[1..] {
        let fits = (0..shape.len()).all(|other| other == axis || input.shape().get(other) == Some(&shape[other]));
        ensure!(fits, "{:?} does not join {:?} along axis {axis}", input.shape(), inputs[0].shape());
        shape[axis] += input.shape()[axis];
    }
    let rows: usize = shape[..axis].iter().product();
    build(inputs[0].dtype(), &shape, |bytes| {
        let mut done = 0;
        for row in 0..rows {
            for input in inputs {
                let length = input.bytes().len() / rows;
                bytes[done..done + length].copy_from_slice(&input.bytes()[row * length..][..length]);
                done += length;
            }
        }
        Ok(())
    })
}

/// Zeros of this `length` along `axis`, with the rows of each entry of the first axis from its start on.
pub fn append(rows: &Tensor, starts: &[i64], axis: usize, length: usize) -> Result<Tensor> {
    let mut shape = rows.shape().to_vec();
    let count = std::mem::replace(&mut shape[axis], length);
    let row_bytes = shape[axis + 1..].iter().product::<usize>() * rows.dtype().size();
    let runs_per_entry: usize = shape[1..axis].iter().product();
    let mut cache = tk_ir::memory::zeroed::<u8>(walk::count(&shape)? * rows.dtype().size())?;
    for (run, added) in rows.bytes().chunks((count * row_bytes).max(1)).enumerate() {
        let start = starts[run / runs_per_entry];
        tk_ir::ensure!(start >= 0 && start as usize + count <= length, "rows from {start} on do not fit in the cache");
        cache[(run * length + start as usize) * row_bytes..][..added.len()].copy_from_slice(added);
    }
    Tensor::from_bytes(rows.dtype(), shape, cache)
}
