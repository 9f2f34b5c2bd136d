//! Folds channel shuffles and splits into weights, and pads odd channel counts, for targets whose
//! wide accesses need aligned channels. For a target that picks channels itself, nothing is padded or compacted: each
//! unit's channels are appended to one growing image, from which convolutions gather theirs.
//!
//! An image that only convolutions read, in the end, may keep its channels in any order and with spare
//! ones among them: the readers' weights are permuted to match, and are zero for the spare channels.

use std::collections::HashMap;

use tk_ir::{Binary, DType, Dim, Expr, Graph, Literal, Node, Op, Origin, Result, Scalar, Tensor, Unary, ValueId};

use crate::Rewriter;

/// Enough for 16-byte accesses to 16-bit data.
const MULTIPLE: usize = 8;
/// How many spare channels a growing image may have for each one in use.
const MOST_SPARE: usize = 15;

/// An image of the old graph as channels of a new value.
#[derive(Clone)]
struct Picked {
    stored: ValueId,
    channels: Vec<usize>,
}

/// What a node does to the channels of its first input, or for `Join` of them all.
enum Role {
    Mix,
    Depthwise,
    /// The same for every channel, and finite on a spare one.
    Each,
    Pick(ValueId, Vec<usize>),
    Join,
}

fn channel_count(graph: &Graph, value: ValueId) -> Option<usize> {
    graph.ty(value).shape.get(1).filter(|_| graph.ty(value).rank() > 2 && graph.ty(value).dtype.is_float())?.as_usize()
}

/// The source and order of `reshape(transpose(reshape(x)))` as a channel shuffle.
fn shuffle(rewriter: &Rewriter, node: &Node) -> Option<(ValueId, Vec<usize>)> {
    let graph = rewriter.old;
    let before = |node: &Node| graph.producer(node.inputs[0]).filter(|_| rewriter.uses.is_private(node.inputs[0]));
    let transpose = before(node)?;
    let (Op::Transpose { perm }, Node { op: Op::Reshape { shape: split }, inputs, .. }) =
        (&transpose.op, before(transpose)?)
    else {
        return None;
    };
    let shape = &graph.ty(inputs[0]).shape;
    let swaps = perm.len() == shape.len() + 1
        && perm.iter().enumerate().all(|(at, &axis)| axis == if matches!(at, 1 | 2) { 3 - at } else { at });
    (swaps && *shape == graph.ty(node.outputs[0]).shape && split[0] == shape[0] && split[3..] == shape[2..])
        .then_some(())?;
    let groups = split[1].as_usize()?;
    let each = split[2].as_usize()?;
    Some((inputs[0], (0..groups * each).map(|channel| channel % groups * each + channel / groups).collect()))
}

fn stays_finite(expr: &Expr) -> bool {
    expr.steps.iter().all(|step| match step {
        Scalar::Input(_) | Scalar::Const(_) | Scalar::Select(..) => true,
        Scalar::Unary(op, _) => matches!(op, Unary::Neg | Unary::Abs | Unary::Sigmoid | Unary::Tanh | Unary::Erf),
        Scalar::Binary(Binary::Div, _, divisor) => matches!(expr[*divisor], Scalar::Const(_)),
        Scalar::Binary(op, ..) => !matches!(op, Binary::Pow | Binary::Rem),
        _ => false,
    })
}

fn role(rewriter: &Rewriter, node: &Node) -> Option<Role> {
    let graph = rewriter.old;
    let &input = node.inputs.first()?;
    let &output = node.outputs.first()?;
    let count = channel_count(graph, output).filter(|_| !rewriter.is_constant(output))?;
    let shape = &graph.ty(input).shape;
    if matches!(node.op, Op::Reshape { .. }) {
        return shuffle(rewriter, node).map(|(source, order)| Role::Pick(source, order));
    }
    let before = channel_count(graph, input)?;
    let weighted = node.inputs[1..].iter().all(|&input| rewriter.is_constant(input));
    match &node.op {
        Op::Conv { groups: 1, .. } if weighted => Some(Role::Mix),
        Op::Conv { groups, .. } if weighted && (*groups, *groups) == (before, count) => Some(Role::Depthwise),
        Op::Pool { .. } => Some(Role::Each),
        Op::Map { shape: own, expr } if node.inputs.len() == 1 && own == shape && stays_finite(expr) => {
            Some(Role::Each)
        }
        Op::Slice { starts, steps, shape: own }
            if steps.iter().all(|&step| step == 1) && own[0] == shape[0] && own[2..] == shape[2..] =>
        {
            Some(Role::Pick(input, (starts[1].as_usize()?..).take(count).collect()))
        }
        Op::Concat { axis: 1 } => Some(Role::Join),
        _ => None,
    }
}

/// For each value, whether all of its readers take its channels in any order.
fn flexible_values(rewriter: &Rewriter, roles: &[Option<Role>]) -> Vec<bool> {
    let graph = rewriter.old;
    let mut flexible: Vec<bool> = graph.values().map(|value| !rewriter.uses.is_output(value)).collect();
    let mut shuffled = vec![false; flexible.len()];
    let mut within_shuffle = vec![false; flexible.len()];
    for (node, role) in graph.nodes().iter().zip(roles).rev() {
        let output = node.outputs.first().map(|output| output.index());
        let passes = output.is_some_and(|output| flexible[output]);
        let takes = match role {
            Some(Role::Mix) => true,
            Some(Role::Pick(source, _)) if *source != node.inputs[0] => {
                shuffled[source.index()] = true;
                within_shuffle[node.inputs[0].index()] = true;
                true
            }
            // Without a shuffle, addressing serves a concat or a split, and better.
            Some(Role::Join) => output.is_some_and(|output| shuffled[output]) && passes,
            Some(Role::Pick(source, _)) => {
                graph.producer(*source).is_some_and(|node| matches!(node.op, Op::Reshape { .. }))
            }
            Some(Role::Depthwise | Role::Each) => passes,
            None if output.is_some_and(|output| within_shuffle[output]) => {
                within_shuffle[node.inputs[0].index()] = matches!(node.op, Op::Transpose { .. });
                true
            }
            None => false,
        };
        node.inputs.iter().for_each(|input| flexible[input.index()] &= takes);
    }
    flexible
}

struct Folder<'a> {
    rewriter: Rewriter<'a>,
    flexible: Vec<bool>,
    picked: HashMap<ValueId, Picked>,
    grows: bool,
}

impl Folder<'_> {
    fn multiple(&self) -> usize {
        if self.grows { 1 } else { MULTIPLE }
    }

    /// Position `i` along `axis` is position `sources[i]` of the value, or zero.
    fn gather(&mut self, name: &Origin, value: ValueId, axis: usize, sources: &[Option<usize>]) -> Result<ValueId> {
        let tk_ir::Type { dtype, mut shape } = self.rewriter.new.ty(value).clone();
        if shape[axis].is(sources.len() as i64) && sources.iter().enumerate().all(|(at, &source)| source == Some(at)) {
            return Ok(value);
        }
        shape[axis] = sources.len().into();
        let table_shape = [vec![sources.len()], vec![1; shape.len() - axis - 1]].concat();
        let table = Tensor::new(table_shape, sources.iter().map(|source| source.map_or(-1, |at| at as i32)).collect());
        let table = self.rewriter.new.add_constant("", table);
        let mut expr = Expr::default();
        let entry = expr.push(Scalar::Input(1));
        let source = expr.push(Scalar::Cast(DType::I64, entry));
        let coordinates =
            (0..shape.len()).map(|own| if own == axis { source } else { expr.push(Scalar::Index(own)) }).collect();
        let element = expr.push(Scalar::Load(0, coordinates));
        let [first, zero] = [DType::I32, dtype].map(|dtype| expr.push(Scalar::Const(Literal::integer(dtype, 0))));
        let spare = expr.push(Scalar::Binary(Binary::Less, entry, first));
        expr.push(Scalar::Select(spare, zero, element));
        self.rewriter.add(name, Op::Map { shape, expr }, &[value, table])
    }

    fn picked(&mut self, old: ValueId) -> Picked {
        let all = (0..channel_count(self.rewriter.old, old).unwrap_or(0)).collect();
        self.picked.get(&old).cloned().unwrap_or_else(|| Picked { stored: self.rewriter.get(old), channels: all })
    }

    fn width(&self, picked: &Picked) -> usize {
        channel_count(&self.rewriter.new, picked.stored).unwrap_or(0)
    }

    /// For each stored channel, the channel of the image that it is.
    fn inverse(&self, picked: &Picked) -> Vec<Option<usize>> {
        let mut inverse = vec![None; self.width(picked)];
        picked.channels.iter().enumerate().for_each(|(own, &stored)| inverse[stored] = Some(own));
        inverse
    }

    /// A copy with no more than `slack` spare channels, and a whole multiple in all.
    fn compact(&mut self, name: &Origin, picked: Picked, slack: usize) -> Result<Picked> {
        let width = self.width(&picked);
        let count = picked.channels.len();
        if width <= count.next_multiple_of(self.multiple()) + slack {
            return Ok(picked);
        }
        let sources: Vec<_> =
            (0..count.next_multiple_of(self.multiple())).map(|at| picked.channels.get(at).copied()).collect();
        Ok(Picked { stored: self.gather(name, picked.stored, 1, &sources)?, channels: (0..count).collect() })
    }

    fn convolution(&mut self, node: &Node, depthwise: bool) -> Result<Picked> {
        let Op::Conv { window, .. } = &node.op else { unreachable!("these roles are convolutions") };
        let name = &node.name;
        let input = self.picked(node.inputs[0]);
        // Reading spare channels beats a copy, unless every tap would pay for them.
        let slack = match window.taps() {
            _ if self.grows => usize::from(depthwise) * MOST_SPARE * input.channels.len(),
            1 => input.channels.len() + 2 * MULTIPLE,
            _ => 2 * MULTIPLE,
        };
        let input = self.compact(name, input, slack)?;
        let order = self.inverse(&input);
        let count = channel_count(self.rewriter.old, node.outputs[0]).unwrap_or(0);
        let padded = if self.flexible[node.outputs[0].index()] && count > MULTIPLE {
            count.next_multiple_of(self.multiple())
        } else {
            count
        };
        let filters = if depthwise {
            order.clone()
        } else {
            (0..padded).map(|filter| (filter < count).then_some(filter)).collect()
        };
        let mut inputs = vec![input.stored];
        for &parameter in &node.inputs[1..] {
            let parameter = self.rewriter.get(parameter);
            inputs.push(self.gather(name, parameter, 0, &filters)?);
        }
        if !depthwise {
            inputs[1] = self.gather(name, inputs[1], 1, &order)?;
        }
        let stored = self.rewriter.add(
            name,
            Op::Conv { window: window.clone(), groups: if depthwise { order.len() } else { 1 } },
            &inputs,
        )?;
        Ok(Picked { stored, channels: if depthwise { input.channels } else { (0..count).collect() } })
    }

    fn fold(&mut self, node: &Node, role: &Role) -> Result<Picked> {
        match role {
            Role::Mix | Role::Depthwise => self.convolution(node, matches!(role, Role::Depthwise)),
            Role::Pick(source, order) => {
                let source = self.picked(*source);
                Ok(Picked {
                    stored: source.stored,
                    channels: order.iter().map(|&channel| source.channels[channel]).collect(),
                })
            }
            Role::Each => {
                let input = self.picked(node.inputs[0]);
                let slack = if self.grows { MOST_SPARE * input.channels.len() } else { 2 * MULTIPLE };
                let input = self.compact(&node.name, input, slack)?;
                let op = match &node.op {
                    Op::Map { expr, .. } => {
                        Op::Map { shape: self.rewriter.new.ty(input.stored).shape.clone(), expr: expr.clone() }
                    }
                    pool => pool.clone(),
                };
                Ok(Picked { stored: self.rewriter.add(&node.name, op, &[input.stored])?, ..input })
            }
            Role::Join => {
                let mut parts = Vec::new();
                let mut channels = Vec::new();
                let mut width = 0;
                for &input in &node.inputs {
                    let part = self.picked(input);
                    let slack = if self.grows && parts.is_empty() { MOST_SPARE * part.channels.len() } else { 0 };
                    let part = self.compact(&node.name, part, slack)?;
                    channels.extend(part.channels.iter().map(|channel| channel + width));
                    width += self.width(&part);
                    parts.push(part.stored);
                }
                Ok(Picked { stored: self.rewriter.add(&node.name, Op::Concat { axis: 1 }, &parts)?, channels })
            }
        }
    }

    /// The image itself, for readers that need it.
    fn restore(&mut self, name: &Origin, picked: &Picked) -> Result<ValueId> {
        let count = picked.channels.len();
        let first = picked.channels.first().copied().unwrap_or(0);
        if count < self.width(picked) && picked.channels.iter().copied().eq(first..first + count) {
            return self.rewriter.narrow(name, picked.stored, 1, first.into(), Dim::from(count));
        }
        self.gather(name, picked.stored, 1, &picked.channels.iter().copied().map(Some).collect::<Vec<_>>())
    }
}

pub fn fold_channels(graph: &Graph, grows: bool) -> Result<Graph> {
    let rewriter = Rewriter::new(graph)?;
    let roles: Vec<Option<Role>> = graph.nodes().iter().map(|node| role(&rewriter, node)).collect();
    let mut folder = Folder { flexible: flexible_values(&rewriter, &roles), rewriter, picked: HashMap::new(), grows };
    for (node, role) in graph.nodes().iter().zip(&roles) {
        let reads_picked =
            node.inputs.iter().any(|input| folder.picked.contains_key(input) && folder.flexible[input.index()]);
        let folds = |role: &&Role| match (role, &node.op) {
            (Role::Mix, _) => reads_picked || !grows,
            (Role::Pick(..), Op::Reshape { .. }) => reads_picked || !grows || folder.flexible[node.outputs[0].index()],
            _ => reads_picked,
        };
        let Some(role) = role.as_ref().filter(folds) else {
            folder.rewriter.copy(node)?;
            continue;
        };
        // What no reader takes in the end is pruned.
        let picked = folder.fold(node, role)?;
        let restored = folder.restore(&node.name, &picked)?;
        folder.rewriter.replace(node.outputs[0], restored);
        if restored != picked.stored && folder.flexible[node.outputs[0].index()] {
            folder.picked.insert(node.outputs[0], picked);
        }
    }
    folder.rewriter.finish()
}
