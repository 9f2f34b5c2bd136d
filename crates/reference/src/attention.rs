//! Attention, step by step as [`Attention`] defines it.

use tk_ir::{Attention, Dim, Op, Result, Sizes, Tensor};

use crate::column::{Column, Number};
use crate::linear::add_product;
use crate::{movement, reduce, walk};

pub fn attention(inputs: &[&Tensor], op: &Attention, sizes: &mut Sizes) -> Result<Tensor> {
    let &[batch, heads, queries, key_width] = inputs[0].shape() else { unreachable!("the graph checks the rank") };
    let &[_, key_heads, keys, value_width] = inputs[2].shape() else { unreachable!("the graph checks the rank") };
    let dtype = inputs[0].dtype();
    let shape = [batch, heads, queries, value_width];
    let mut output = walk::filled(&shape, 0.0)?;
    if keys == 0 || output.is_empty() {
        return Column::Float(output).into_tensor(dtype, &shape);
    }
    let key_head = |head: usize| head / (heads / key_heads);

    let q = f64::all(inputs[0])?;
    let k = f64::all(&movement::transpose(inputs[1], &[0, 1, 3, 2])?)?;
    let scores_shape = [batch, heads, queries, keys];
    let mut products = walk::filled(&scores_shape, 0.0)?;
    for (head, products) in products.chunks_mut(queries * keys).enumerate() {
        let own_queries = &q[head * queries * key_width..][..queries * key_width];
        let own_keys = &k[key_head(head) * key_width * keys..][..key_width * keys];
        add_product(own_queries, own_keys, products, key_width, keys);
    }
    products.iter_mut().for_each(|product| *product *= f64::from(op.scale));
    let products = Column::Float(products).into_tensor(dtype, &scores_shape)?;
    let map = Op::Map { shape: scores_shape.map(Dim::from).into(), expr: op.scores.clone() };
    let mut weights = f64::all(&crate::eval_op(&map, &[&[&products], &inputs[3..]].concat(), sizes)?[0])?;

    let limit = |limit: &Option<Dim>, absent: i64| limit.as_ref().and_then(|limit| limit.eval(sizes)).unwrap_or(absent);
    let visible = limit(&op.band.low, i64::MIN)..=limit(&op.band.high, i64::MAX);
    for (row, weights) in weights.chunks_mut(keys).enumerate() {
        for (key, weight) in weights.iter_mut().enumerate() {
            if !visible.contains(&(key as i64 - (row % queries) as i64)) {
                *weight = f64::NEG_INFINITY;
            }
        }
        reduce::softmax_row(weights, false);
        weights.iter_mut().filter(|weight| op.zero_nan && weight.is_nan()).for_each(|weight| *weight = 0.0);
    }

    let v = f64::all(inputs[2])?;
    for (head, output) in output.chunks_mut(queries * value_width).enumerate() {
        let own_values = &v[key_head(head) * keys * value_width..][..keys * value_width];
        add_product(&weights[head * queries * keys..][..queries * keys], own_values, output, keys, value_width);
    }
    Column::Float(output).into_tensor(dtype, &shape)
}
