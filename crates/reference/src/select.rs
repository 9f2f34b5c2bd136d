//! Ops whose data says which elements to touch: scatter, sorting and suppression.

use std::cmp::Ordering;

use tk_ir::{Binary, DType, Result, Tensor, ensure, memory};

use crate::column::{Column, Number, build, order_flip};
use crate::reduce::beats;

pub fn scatter(inputs: &[&Tensor], combine: Option<Binary>) -> Result<Tensor> {
    let data = inputs[0];
    let rows = i64::all(inputs[1])?;
    let updates = inputs[2];
    let count = data.shape()[0];
    let width = data.shape()[1];
    let targets = rows.iter().enumerate().filter(|(_, row)| (0..count as i64).contains(row));
    let targets = targets.map(|(update, &row)| (update * width, row as usize * width));
    let Some(op) = combine else {
        let size = data.dtype().size();
        return build(data.dtype(), data.shape(), |bytes| {
            bytes.copy_from_slice(data.bytes());
            for (from, to) in targets {
                bytes[to * size..][..width * size].copy_from_slice(&updates.bytes()[from * size..][..width * size]);
            }
            Ok(())
        });
    };
    let elements = targets.flat_map(|(from, to)| (from..from + width).zip(to..));
    let mut values = Column::whole(data)?;
    let updates = Column::whole(updates)?;
    let flip = order_flip(data.dtype());
    match &mut values {
        Column::Float(values) => {
            elements.for_each(|(from, to)| values[to] = combined(op, values[to], updates.floats()[from], |x| x));
        }
        Column::Integer(values) => {
            elements
                .for_each(|(from, to)| values[to] = combined(op, values[to], updates.integers()[from], |x| x ^ flip));
        }
    }
    values.into_tensor(data.dtype(), data.shape())
}

fn combined<T: Number>(op: Binary, old: T, new: T, key: impl Fn(T) -> T) -> T {
    match op {
        Binary::Add => old.plus(new),
        Binary::Mul => old.times(new),
        _ if beats(key(new), key(old), op == Binary::Max) => new,
        _ => old,
    }
}

pub fn top_k(input: &Tensor, k: usize, largest: bool) -> Result<Tensor> {
    let rows = input.shape()[0];
    let length = input.shape()[1];
    let flip = order_flip(input.dtype());
    ensure!(k <= length, "k is {k}, but the axis has {length} elements");
    let values = Column::whole(input)?;
    let ascending = |a: usize, b: usize| match &values {
        Column::Float(x) => x[a].partial_cmp(&x[b]).unwrap_or_else(|| x[a].is_nan().cmp(&x[b].is_nan())),
        Column::Integer(x) => (x[a] ^ flip).cmp(&(x[b] ^ flip)),
    };
    let order = |&a: &usize, &b: &usize| -> Ordering {
        if largest { ascending(b, a) } else { ascending(a, b) }.then(a.cmp(&b))
    };
    let mut positions = memory::reserve(rows * k)?;
    for start in (0..rows).filter(|_| k > 0).map(|row| row * length) {
        let mut row = memory::collect(length, start..start + length)?;
        row.select_nth_unstable_by(k - 1, order);
        row[..k].sort_unstable_by(order);
        positions.extend(row[..k].iter().map(|position| (position - start) as i64));
    }
    Ok(Tensor::new([rows, k], positions))
}

pub fn suppress(inputs: &[&Tensor], limit: usize) -> Result<Tensor> {
    let corners = memory::converted(inputs[0], Tensor::to_f32)?;
    let labels = i64::all(inputs[1])?;
    let threshold = inputs[2].to_f32()[0];
    let boxes = corners.as_chunks::<4>().0;
    let count = inputs[1].shape()[1];
    let area = |b: [f32; 4]| (b[2] - b[0]).max(0.0) * (b[3] - b[1]).max(0.0);
    let overlaps = |a: [f32; 4], b: [f32; 4]| {
        let shared = area([a[0].max(b[0]), a[1].max(b[1]), a[2].min(b[2]), a[3].min(b[3])]);
        shared > 0.0 && shared / (area(a) + area(b) - shared) > threshold
    };
    build(DType::Bool, inputs[1].shape(), |keeps| {
        for ((keeps, boxes), labels) in keeps.chunks_mut(count).zip(boxes.chunks(count)).zip(labels.chunks(count)) {
            let mut kept: Vec<usize> = Vec::new();
            for i in (0..count).filter(|&i| labels[i] >= 0) {
                if kept.len() < limit && !kept.iter().any(|&j| labels[j] == labels[i] && overlaps(boxes[i], boxes[j])) {
                    kept.push(i);
                    keeps[i] = 1;
                }
            }
        }
        Ok(())
    })
}
