//! LSTM and GRU layers, one row of the batch at a time.

use tk_ir::{Cell, Result, Tensor};

use crate::column::{Column, Number};
use crate::linear::add_product;
use crate::walk;

fn sigmoid(x: f64) -> f64 {
    1.0 / (1.0 + (-x).exp())
}

pub fn recurrent(inputs: &[&Tensor], cell: Cell, reverse: &[bool]) -> Result<Vec<Tensor>> {
    let steps = inputs[0].shape()[0];
    let batch = inputs[0].shape()[2];
    let parts = inputs[0].shape()[3];
    let state_shape = inputs[3].shape();
    let hidden = inputs[3].shape()[2];
    let gates = f64::all(inputs[0])?;
    let weights = f64::all(inputs[1])?;
    let lengths = i64::all(inputs[2])?;
    let mut states = f64::all(inputs[3])?;
    let mut extra = f64::all(inputs[4])?;
    let shape = [&[steps], state_shape].concat();
    let rows = reverse.len() * batch;
    let mut history = walk::filled(&shape, 0.0)?;
    for (row, h) in states.chunks_mut(hidden.max(1)).enumerate() {
        let direction = row / batch;
        let length = lengths[row % batch].clamp(0, steps as i64) as usize;
        for step in (0..length).map(|step| if reverse[direction] { length - 1 - step } else { step }) {
            let x = &gates[(step * rows + row) * parts..][..parts];
            let mut r = vec![0.0; parts];
            add_product(h, &weights[direction * hidden * parts..][..hidden * parts], &mut r, hidden, parts);
            for (j, h) in h.iter_mut().enumerate() {
                let sum = |part: usize| x[part * hidden + j] + r[part * hidden + j];
                *h = match cell {
                    Cell::Lstm => {
                        let c = &mut extra[row * hidden + j];
                        *c = sigmoid(sum(2)) * *c + sigmoid(sum(0)) * sum(3).tanh();
                        sigmoid(sum(1)) * c.tanh()
                    }
                    Cell::Gru => {
                        let recalled = r[2 * hidden + j] + extra[direction * hidden + j];
                        let candidate = (x[2 * hidden + j] + sigmoid(sum(1)) * recalled).tanh();
                        candidate + sigmoid(sum(0)) * (*h - candidate)
                    }
                };
            }
            history[(step * rows + row) * hidden..][..hidden].copy_from_slice(h);
        }
    }
    let memory = (cell == Cell::Lstm).then_some((extra, state_shape));
    let outputs = [(history, &shape[..]), (states, state_shape)].into_iter().chain(memory);
    outputs.map(|(values, shape)| Column::Float(values).into_tensor(inputs[0].dtype(), shape)).collect()
}
