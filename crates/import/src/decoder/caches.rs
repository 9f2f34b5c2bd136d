//! Recognizes KV caches by their structure.

use tk_ir::{Binary, DType, Dim, Expr, ExprId, Graph, Node, Op, Scalar, Source, Symbol, ValueId};

use super::StateKind;
use super::ports::Ports;

/// How a cache gets its new rows.
pub struct Growth {
    /// The past with the new rows in it.
    pub joined: ValueId,
    pub rows: ValueId,
    pub axis: usize,
    pub dtype: DType,
    /// Where each row of the batch goes on, if not after the past: an expression of the batch's axis, on these inputs.
    pub starts: Option<(Expr, Vec<ValueId>)>,
    /// Whether the past is a buffer that has room for the new rows, as in `TensorScatter`. A step makes it just that long,
    /// unless it has a fixed length.
    pub has_room: bool,
    pub fixed_length: Option<i64>,
    /// The past, and what only leads from it to `joined`.
    path: Vec<ValueId>,
}

pub struct State {
    pub input: usize,
    pub output: usize,
    pub kind: StateKind,
    /// Present for a cache.
    pub growth: Option<Growth>,
}

pub struct Recognized {
    pub states: Vec<State>,
}

/// The value, and then those that it is cast from.
fn through_casts(graph: &Graph, value: ValueId) -> Vec<ValueId> {
    let source = |&value: &ValueId| match graph.producer(value)? {
        Node { op: Op::Map { expr, .. }, inputs, .. }
            if matches!(expr.steps[..], [Scalar::Input(0), Scalar::Cast(..)]) =>
        {
            Some(inputs[0]).filter(|&input| graph.ty(input).shape == graph.ty(value).shape)
        }
        _ => None,
    };
    std::iter::successors(Some(value), source).collect()
}

/// The part of the node's expression that ends at `root`, with just the inputs that it reads.
fn part_of(node: &Node, expr: &Expr, root: ExprId) -> (Expr, Vec<ValueId>) {
    let mut inputs = Vec::new();
    let mut part = expr.rooted_at(root);
    for step in &mut part.steps {
        if let Scalar::Input(input) | Scalar::Load(input, _) = step {
            inputs.push(node.inputs[*input]);
            *input = inputs.len() - 1;
        }
    }
    (part, inputs)
}

/// The past, the new rows, the axis and the starts of `position - start < 0 ? past[position] : rows[position - start]`,
/// with zeros after the rows. GroupQueryAttention is imported so, since each row of its batch has a length of its own.
fn placed_rows(node: &Node, expr: &Expr) -> Option<(ValueId, ValueId, usize, ExprId)> {
    let &Scalar::Select(is_past, from_past, from_rows) = &expr[expr.root()] else { return None };
    let &Scalar::Binary(Binary::Less, offset, _) = &expr[is_past] else { return None };
    let &Scalar::Binary(Binary::Sub, position, start) = &expr[offset] else { return None };
    let &Scalar::Index(axis) = &expr[position] else { return None };
    let &Scalar::Select(_, from_rows, _) = &expr[from_rows] else { return None };
    let loaded_at = |load: ExprId, along: ExprId| {
        let Scalar::Load(input, place) = &expr[load] else { return None };
        let is_in_place =
            |(own, &id): (usize, &ExprId)| if own == axis { id == along } else { expr[id] == Scalar::Index(own) };
        place.iter().enumerate().all(is_in_place).then_some(node.inputs[*input])
    };
    let is_by_row =
        expr.rooted_at(start).steps.iter().all(|step| !matches!(step, Scalar::Index(1..) | Scalar::Input(_)));
    Some((loaded_at(from_past, position)?, loaded_at(from_rows, offset)?, axis, start)).filter(|_| is_by_row)
}

/// The same of `position - start` inside the rows `? rows[position - start] : past`, as `TensorScatter` is imported.
fn scattered_rows(node: &Node, expr: &Expr) -> Option<(ValueId, ValueId, usize, ExprId)> {
    let &Scalar::Select(is_new, from_rows, from_past) = &expr[expr.root()] else { return None };
    let (&Scalar::Input(past), Scalar::Load(rows, place)) = (&expr[from_past], &expr[from_rows]) else { return None };
    let moved: Vec<usize> = (0..place.len()).filter(|&axis| expr[place[axis]] != Scalar::Index(axis)).collect();
    let &[axis] = &moved[..] else { return None };
    let &Scalar::Binary(Binary::Sub, position, start) = &expr[place[axis]] else { return None };
    let &Scalar::Binary(Binary::And, _, is_before_end) = &expr[is_new] else { return None };
    let is_bounded = matches!(expr[is_before_end], Scalar::Binary(Binary::Less, offset, _) if offset == place[axis]);
    let is_by_row = matches!(&expr[start], Scalar::Load(_, row) if row.len() == 1 && expr[row[0]] == Scalar::Index(0));
    let matches = is_bounded && is_by_row && expr[position] == Scalar::Index(axis);
    matches.then_some((node.inputs[past], node.inputs[*rows], axis, start))
}

/// The length of the cache, if the output is one that `TensorScatter` fills.
fn room_in(graph: &Graph, output: ValueId) -> Option<&Dim> {
    let node = graph.producer(*through_casts(graph, output).last()?)?;
    let Op::Map { shape, expr } = &node.op else { return None };
    scattered_rows(node, expr).map(|(_, _, axis, _)| &shape[axis])
}

/// If the output is an input with new rows, that input and how it grows.
fn growth(graph: &Graph, output: ValueId) -> Option<(usize, Growth)> {
    let joined = *through_casts(graph, output).last()?;
    let node = graph.producer(joined)?;
    let (past, rows, axis, starts) = match (&node.op, &node.inputs[..]) {
        (&Op::Concat { axis }, &[past, rows]) => (past, rows, axis, None),
        (Op::Map { expr, .. }, _) => {
            let (past, rows, axis, start) = placed_rows(node, expr).or_else(|| scattered_rows(node, expr))?;
            (past, rows, axis, Some(part_of(node, expr, start)))
        }
        _ => return None,
    };
    let path = through_casts(graph, past);
    let &Source::Input(input) = graph.source(*path.last()?) else { return None };
    let dtype = graph.ty(rows).dtype;
    let room = room_in(graph, joined);
    let has_room = room.is_some();
    let fixed_length = room.map(|room| room.bounds().0).filter(|&least| least > 1);
    let takes_more = fixed_length.is_some() || graph.ty(past).shape[axis].as_symbol().is_some();
    // A mask or the tokens may be handed on like this too.
    let grows = axis > 0 && graph.ty(past).rank() > 2 && takes_more;
    grows.then_some((input, Growth { joined, rows, axis, dtype, starts, has_room, fixed_length, path }))
}

/// The input that this output extends, if any.
pub fn past_of(graph: &Graph, output: ValueId) -> Option<usize> {
    growth(graph, output).map(|(input, _)| input)
}

impl Recognized {
    /// `graph` is the one that uses the caches.
    pub fn new(graph: &Graph, ports: &Ports) -> Self {
        let mut readers = vec![0; graph.values().len()];
        let mut follows_tokens = vec![false; readers.len()];
        follows_tokens[graph.inputs()[ports.tokens].value.index()] = true;
        for node in graph.nodes() {
            node.inputs.iter().for_each(|input| readers[input.index()] += 1);
            let follows = node.inputs.iter().any(|input| follows_tokens[input.index()]);
            node.outputs.iter().for_each(|output| follows_tokens[output.index()] = follows);
        }
        let state = |&[input, output]: &[usize; 2]| {
            let value = graph.outputs()[output].value;
            // A past that anything else reads must be handed over whole.
            let is_private = |growth: &Growth| growth.path.iter().all(|value| readers[value.index()] == 1);
            // A merged decoder's first branch makes a fixed cache whole.
            let appends = |growth: &Growth| growth.fixed_length.is_none() || ports.branch_flag.is_none();
            let growth =
                growth(graph, value).filter(|(own, growth)| *own == input && is_private(growth) && appends(growth));
            let growth = growth.map(|found| found.1);
            let kind = match &growth {
                Some(Growth { fixed_length: Some(_), .. }) => StateKind::StaticCache,
                Some(_) => StateKind::Cache,
                None if follows_tokens[value.index()] => StateKind::Carried,
                None => StateKind::Fixed,
            };
            State { input, output, kind, growth }
        };
        Self { states: ports.states.iter().map(state).collect() }
    }

    /// The most positions that the bounds of the caches and of the mask allow.
    pub fn most_positions(&self, graph: &Graph, ports: &Ports) -> i64 {
        let most = |input: usize, axis: usize| graph.ty(graph.inputs()[input].value).shape[axis].bounds().1;
        let of_caches = self.states.iter().filter_map(|state| Some(most(state.input, state.growth.as_ref()?.axis) + 1));
        // A buffer that does not grow has its least size.
        let of_buffers = self.states.iter().filter_map(|state| {
            let (least, most) = room_in(graph, graph.outputs()[state.output].value)?.bounds();
            Some(if least > 1 { least } else { most })
        });
        of_caches.chain(of_buffers).chain(ports.mask.map(|mask| most(mask, 1))).fold(Symbol::UNBOUNDED, i64::min)
    }
}
