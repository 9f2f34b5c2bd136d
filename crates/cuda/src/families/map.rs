//! Element-wise kernels, copies and appends to a cache (`map.cuh`).

use serde::{Deserialize, Serialize};
use tk_ir::{Append, Dim, Expr, Op};
use tk_passes::{Kernel, View};

use super::Setting;
use crate::codegen::{Domain, Grid, Source, Tail, coalesce, emit};
use crate::launch::Launch;

const THREADS: usize = 128;
const MOST_LANES: usize = 8;
/// The results for a thread when no tensor allows vector accesses. They still share its index arithmetic.
const SCALAR_LANES: usize = 4;

#[derive(Debug, Clone, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub struct Config {
    /// The axes, from the one that threads step through last to the one that a run lies along.
    order: Vec<usize>,
    /// The results of one thread: a run.
    lanes: usize,
}

fn domain(tail: &Tail, order: &[usize], lanes: usize) -> Domain {
    let shape = &tail.output.shape;
    Domain::new(shape, coalesce(order.iter().copied(), &tail.views(shape), &tail.pinned_axes()), lanes)
}

pub fn candidates(kernel: &Kernel, setting: &Setting) -> Vec<Config> {
    let tail = Tail::of(kernel);
    let views = tail.views(&tail.output.shape);
    let order = tail.output.axis_order();
    let own = domain(&tail, &order, MOST_LANES);
    let widest = views.iter().map(|view| own.width(view)).max().unwrap_or(1);
    if let Op::Append(_) = kernel.op {
        // A run has one start, so it must not cross the batch.
        return vec![Config { lanes: if own.is_lane_axis(0) { 1 } else { widest }, order }];
    }
    let mut configs = vec![Config { order: order.clone(), lanes: widest }];
    // A transposing kernel may do better to run along its input, with neighbouring threads along its output.
    let dense_elsewhere = |view: &View| {
        let axis = *view.axis_order().last()?;
        (view.strides[axis].is(1) && !own.is_lane_axis(axis) && !own.lane_stride(view).is(0)).then_some(axis)
    };
    if let Some(axis) = views.iter().find_map(dense_elsewhere) {
        let order: Vec<usize> = order.iter().copied().filter(|&other| other != axis).chain([axis]).collect();
        let across = domain(&tail, &order, MOST_LANES);
        configs.push(Config { order, lanes: views.iter().map(|view| across.width(view)).max().unwrap_or(1) });
    }
    if widest == 1 && setting.size(&own.stretch) >= SCALAR_LANES {
        configs.push(Config { order, lanes: SCALAR_LANES });
    }
    configs
}

pub fn emit(kernel: &Kernel, config: &Config, mut source: Source) -> Option<Launch> {
    if !matches!(&kernel.op, Op::Map { shape, .. } | Op::Append(Append { shape, .. }) if shape.len() == config.order.len())
    {
        return None;
    }
    let tail = Tail::of(kernel);
    let mut domain = domain(&tail, &config.order, config.lanes);
    // In a transposing kernel, neighbouring threads go along the output, so that their stores coalesce.
    if config.order != tail.output.axis_order() && domain.groups.len() > 1 {
        let last = domain.lane_group;
        domain.groups.swap(last, last - 1);
        domain.lane_group -= 1;
    }
    let steps = |group: usize| domain.size(group).ceil_div(if group == domain.lane_group { domain.lanes } else { 1 });
    let runs = (0..domain.groups.len()).fold(Dim::ONE, |runs, group| runs * steps(group));
    source.sizes([("runs", &runs)]);
    domain.declare(&mut source);
    let spread = domain.spread(&mut source, "run", 0..domain.groups.len());
    let count = domain.count(&mut source, &format!("p.at[{}]", domain.lane_group));
    emit!(
        source,
        "DEVICE Place locate(const Args& a, idx run) {{\n  Place p;\n{spread}  p.count = {count};\n  return p;\n}}"
    );
    tail.emit(&mut source, &domain);
    Some(source.finish("map", Grid::new(runs.ceil_div(THREADS), THREADS)))
}

/// A copy that reads its input as the output's type.
pub fn emit_bit_cast(kernel: &Kernel, setting: &Setting, source: Source) -> Option<Launch> {
    let Op::BitCast { dtype } = kernel.op else { return None };
    let input = View { dtype, logical: dtype, ..kernel.inputs[0].clone() };
    let copy = Kernel {
        op: Op::Map { shape: input.shape.clone(), expr: Expr::identity() },
        inputs: vec![input],
        ..kernel.clone()
    };
    emit(&copy, &candidates(&copy, setting)[0], source)
}
