//! Makes the rotary embedding of queries and keys the epilogue of the product that makes them and the values.
//!
//! A rotation mixes two channels of a head. Scores do not change when queries and keys reorder their channels alike, so
//! the weights' columns are sorted until each such pair are neighbours, which one thread holds.

use tk_ir::{Binary, DType, Dim, Expr, ExprId, Graph, Literal, Node, Op, Origin, Result, Scalar, Unary, ValueId};

use super::integers::sums_bytes;
use super::rotary::with_integer;
use super::siblings::stays_fp32;
use super::simplify::least_map;
use crate::constants::is_view;
use crate::trace::{decline, require};
use crate::{BufferId, Rewriter, Target, View};

/// Attention's operands are `[batch, heads, tokens, channels]`.
const HEAD_AXIS: usize = 1;
const CHANNEL_AXIS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
enum Pairing {
    Neighbours,
    Halves,
}

/// A value as a view of the row-major result of `maker`.
struct Viewed<'a> {
    maker: &'a Node,
    /// All from the maker to the value.
    nodes: Vec<&'a Node>,
    view: View,
}

/// A map that makes a weighted sum of each element of `source` and its partner.
struct Rotation<'a> {
    map: &'a Node,
    nodes: Vec<&'a Node>,
    expr: &'a Expr,
    /// The position of the source among the map's inputs.
    source: usize,
    pairing: Pairing,
}

/// Heads that are a run of a product's columns.
struct Projection<'a> {
    product: &'a Node,
    nodes: Vec<&'a Node>,
    first_column: Dim,
    heads: Dim,
    width: Dim,
}

/// The channels that a coordinate pairs, if it depends on the channel alone.
fn pairing(expr: &Expr, coordinate: ExprId, width: usize) -> Option<Pairing> {
    let expr = expr.rooted_at(coordinate);
    let is_foreign = |step: &Scalar| {
        matches!(step, Scalar::Input(_) | Scalar::Load(..) | Scalar::Size(_) | Scalar::Index(..CHANNEL_AXIS))
    };
    (!expr.steps.iter().any(is_foreign) && width.is_multiple_of(2)).then_some(())?;
    let mut graph = Graph::default();
    let shape = vec![Dim::ONE, Dim::ONE, Dim::ONE, width.into()];
    graph.add_node("partners", Op::Map { shape, expr }, &[]).ok()?;
    let partners = tk_reference::eval_node(graph.nodes().last()?, &[], &mut Default::default()).ok()?[0].to_i64();
    let are = |partner: &dyn Fn(usize) -> usize| (0..width).all(|own| partners[own] == partner(own) as i64);
    match () {
        _ if are(&|own| own ^ 1) => Some(Pairing::Neighbours),
        _ if are(&|own| (own + width / 2) % width) => Some(Pairing::Halves),
        _ => None,
    }
}

/// Whether the expression is a weighted sum of what it reads from this input.
fn is_linear_in(expr: &Expr, input: usize) -> bool {
    let mut is_term: Vec<bool> = Vec::new();
    for step in &expr.steps {
        let terms: Vec<bool> = step.operands().iter().map(|id| is_term[id.index()]).collect();
        is_term.push(match (step, &terms[..]) {
            (Scalar::Input(k) | Scalar::Load(k, _), _) if !terms.contains(&true) => *k == input,
            _ if !terms.contains(&true) => false,
            (Scalar::Unary(Unary::Neg, _), _)
            | (Scalar::Binary(Binary::Add | Binary::Sub, ..), [true, true])
            | (Scalar::Binary(Binary::Mul, ..), [true, false] | [false, true])
            | (Scalar::Select(..), [false, true, true]) => true,
            (Scalar::Cast(DType::F16 | DType::BF16 | DType::F32, _), _) => true,
            _ => return false,
        });
    }
    is_term.last() == Some(&true)
}

/// If the step loads at the map's own position on all axes but the last, the input and that last coordinate.
fn load_along_rows(expr: &Expr, step: &Scalar, shape: &[Dim]) -> Option<(usize, ExprId)> {
    let Scalar::Load(input, coordinates) = step else { return None };
    let (&last, rows) = coordinates.split_last().filter(|_| coordinates.len() == shape.len())?;
    let is_own = |(axis, &id): (usize, &ExprId)| expr[id] == Scalar::Index(axis) || shape[axis].is(1);
    rows.iter().enumerate().all(is_own).then_some((*input, last))
}

fn loads_of(expr: &Expr, input: usize) -> impl Iterator<Item = &Scalar> {
    expr.steps.iter().filter(move |step| matches!(step, Scalar::Load(k, _) if *k == input))
}

/// Whether the map loads `value`, which has its shape, only from the other column of each even and odd pair.
pub fn loads_only_neighbours(map: &Node, value: ValueId) -> bool {
    let Op::Map { shape, expr } = &map.op else { return false };
    let is_neighbour = |step: &Scalar| match load_along_rows(expr, step, shape).map(|(_, last)| &expr[last]) {
        Some(&Scalar::Binary(Binary::Xor, column, bit)) => {
            expr[column] == Scalar::Index(shape.len() - 1)
                && expr[bit] == Scalar::Const(Literal::integer(DType::I64, 1))
        }
        _ => false,
    };
    let mut inputs = (0..map.inputs.len()).filter(|&input| map.inputs[input] == value);
    shape.last().is_some_and(|columns| columns.proves_multiple(2))
        && inputs.all(|input| loads_of(expr, input).all(is_neighbour))
}

impl<'a> Viewed<'a> {
    fn of(graph: &'a Graph, value: ValueId) -> Option<Self> {
        let source = |node: &&'a Node| is_view(&node.op).then(|| graph.producer(node.inputs[0]))?;
        let mut nodes: Vec<&Node> = std::iter::successors(graph.producer(value), source).collect();
        nodes.reverse();
        let (&maker, views) = nodes.split_first().filter(|(maker, _)| maker.outputs.len() == 1)?;
        let ty = graph.ty(maker.outputs[0]);
        let whole = View::dense(BufferId(0), ty, &(0..ty.rank()).collect::<Vec<_>>(), 1).0;
        let view = views.iter().try_fold(whole, |view, node| view.apply(&node.op))?;
        Some(Self { maker, nodes, view })
    }
}

impl<'a> Rotation<'a> {
    fn of(graph: &'a Graph, value: ValueId) -> Option<Self> {
        let Viewed { maker: map, nodes, view } = Viewed::of(graph, value)?;
        let Op::Map { shape, expr } = &map.op else { return None };
        (view.shape == *shape && view.is_row_major() && view.offset.is(0)).then_some(())?;
        let width = shape[CHANNEL_AXIS].as_usize()?;
        expr.steps.iter().find_map(|step| {
            let (source, partner) = load_along_rows(expr, step, shape)?;
            let is_rotated = graph.ty(map.inputs[source]) == graph.ty(value)
                && loads_of(expr, source).count() == 1
                && is_linear_in(expr, source);
            is_rotated.then_some(())?;
            Some(Self { map, nodes: nodes.clone(), expr, source, pairing: pairing(expr, partner, width)? })
        })
    }

    /// The factors of each element and of its partner, as maps of the same inputs.
    fn factors(&self, dtype: DType) -> [Expr; 2] {
        [[1.0, 0.0], [0.0, 1.0]].map(|[own, partner]| {
            let mut expr = Expr::default();
            let root = expr.inline(self.expr, |expr, step| {
                expr.push(match step {
                    Scalar::Input(k) if k == self.source => Scalar::Const(Literal::float(dtype, own)),
                    Scalar::Load(k, _) if k == self.source => Scalar::Const(Literal::float(dtype, partner)),
                    step => step,
                })
            });
            expr.rooted_at(root)
        })
    }

    /// The factors as the epilogue reads them: `[batch, tokens, width]`, sorted, and as narrow as the heads are stored.
    fn tables(&self, rewriter: &mut Rewriter, target: &dyn Target) -> Result<Option<Vec<ValueId>>> {
        let ty = rewriter.old.ty(self.map.outputs[0]);
        let width = &ty.shape[CHANNEL_AXIS];
        let stored = target.narrow_type().filter(|_| ty.dtype == DType::F32).unwrap_or(ty.dtype);
        let name = Origin::helper(format!("{} (factors)", self.map.name));
        let angles = rewriter.inputs(self.map);
        let mut tables = Vec::new();
        for mut factor in self.factors(ty.dtype) {
            let narrowed = factor.push(Scalar::Cast(stored, factor.root()));
            let table = least_map(rewriter, &name, &ty.shape, &factor.rooted_at(narrowed), &angles)?;
            let mut shape = rewriter.new.ty(table).shape.clone();
            if !shape.remove(HEAD_AXIS).is(1) || shape.last() != Some(width) {
                return Ok(decline(self.map, "its angles are not one table for all heads"));
            }
            let rows = rewriter.reshape(&name, table, shape)?;
            tables.push(sort_pairs(rewriter, &name, rows, width, self.pairing)?);
        }
        Ok(Some(tables))
    }

    fn turns_as(&self, other: &Self, dtype: DType) -> bool {
        let tables = |own: &Self| [&own.map.inputs[..own.source], &own.map.inputs[own.source + 1..]].map(<[_]>::to_vec);
        self.pairing == other.pairing && tables(self) == tables(other) && self.factors(dtype) == other.factors(dtype)
    }
}

impl<'a> Projection<'a> {
    fn of(rewriter: &Rewriter<'a>, heads: ValueId) -> Option<Self> {
        let graph = rewriter.old;
        let Viewed { maker: product, nodes, view } = Viewed::of(graph, heads)?;
        let has_weights = product.op == Op::MatMul
            && graph.ty(product.inputs[1]).rank() == 2
            && product.inputs[1..].iter().all(|&input| rewriter.is_constant(input))
            && !rewriter.is_constant(product.inputs[0]);
        has_weights.then_some(())?;

        let (columns, rows) = graph.ty(product.outputs[0]).shape.split_last()?;
        let [batch, heads, tokens, width] = <[Dim; 4]>::try_from(view.shape.clone()).ok()?;
        let strides = [&tokens * columns, width.clone(), columns.clone(), Dim::ONE];
        let is_run_of_columns = (0..4).all(|axis| view.shape[axis].is(1) || view.strides[axis] == strides[axis])
            && Dim::product(rows) == &batch * &tokens
            && (&view.offset + &heads * &width).as_const()? <= columns.as_const()?;
        is_run_of_columns.then_some(Self { product, nodes, first_column: view.offset, heads, width })
    }

    fn columns(&self) -> Dim {
        &self.heads * &self.width
    }

    /// Its part of the product's weights or bias, which is this input.
    fn part(&self, rewriter: &mut Rewriter, name: &Origin, input: usize, pairing: Pairing) -> Result<ValueId> {
        let whole = rewriter.get(self.product.inputs[input]);
        let axis = rewriter.new.ty(whole).rank() - 1;
        let own = rewriter.narrow(name, whole, axis, self.first_column.clone(), self.columns())?;
        sort_pairs(rewriter, name, own, &self.width, pairing)
    }
}

/// Makes neighbours of the partners in each `width` positions of the last axis.
fn sort_pairs(
    rewriter: &mut Rewriter,
    name: &Origin,
    value: ValueId,
    width: &Dim,
    pairing: Pairing,
) -> Result<ValueId> {
    if pairing == Pairing::Neighbours {
        return Ok(value);
    }
    let shape = rewriter.new.ty(value).shape.clone();
    let (columns, rows) = shape.split_last().expect("it has channels");
    let heads = Dim::product(rows) * columns.floor_div(width);
    let halves = rewriter.reshape(name, value, vec![heads, 2.into(), width.floor_div(2)])?;
    let pairs = rewriter.transpose(name, halves, &[0, 2, 1])?;
    rewriter.reshape(name, pairs, shape)
}

/// Whether the projections can be columns of one product.
fn can_join(graph: &Graph, projections: &[Projection], target: &dyn Target) -> bool {
    let form = |product: &Node| {
        let dtypes: Vec<DType> = product.inputs.iter().map(|&input| graph.ty(input).dtype).collect();
        (product.inputs[0], dtypes)
    };
    projections.iter().all(|own| {
        form(own.product) == form(projections[0].product)
            && !stays_fp32(graph, own.product, target)
            && !sums_bytes(graph, own.product)
    })
}

/// Whether only attention and these nodes themselves read their results. The values keep their order, so later nodes
/// may read those too.
fn serve_only(rewriter: &Rewriter, nodes: &[&Node], attention: &Node) -> bool {
    nodes.iter().map(|node| node.outputs[0]).all(|result| {
        let is_allowed = |&reader: &usize| {
            let made = &rewriter.old.nodes()[reader].outputs;
            let reads_values_later = result == attention.inputs[2] && *made > attention.outputs;
            *made == attention.outputs || reads_values_later || nodes.iter().any(|node| node.outputs == *made)
        };
        !rewriter.uses.is_output(result) && rewriter.uses.readers(result).iter().all(is_allowed)
    })
}

/// The map of the joined product `[batch, tokens, columns]` and the two tables of factors `[batch, tokens, width]`.
fn rotate_columns(dtype: DType, width: usize, rotated_columns: usize) -> Expr {
    let mut expr = Expr::default();
    let [batch, token, column] = [0, 1, 2].map(|axis| expr.push(Scalar::Index(axis)));
    let neighbour = with_integer(&mut expr, Binary::Xor, column, 1);
    let channel = with_integer(&mut expr, Binary::Rem, column, width);
    let own = expr.push(Scalar::Input(0));
    let partner = expr.push(Scalar::Load(0, vec![batch, token, neighbour]));
    let [first, second] = [(own, 1), (partner, 2)].map(|(element, table)| {
        let stored = expr.push(Scalar::Load(table, vec![batch, token, channel]));
        let factor = expr.push(Scalar::Cast(dtype, stored));
        expr.push(Scalar::Binary(Binary::Mul, element, factor))
    });
    let rotated = expr.push(Scalar::Binary(Binary::Add, first, second));
    let is_rotated = with_integer(&mut expr, Binary::Less, column, rotated_columns);
    let root = expr.push(Scalar::Select(is_rotated, rotated, own));
    expr.rooted_at(root)
}

/// The rotations of attention's queries and keys, and the projections of those and of the values.
fn find<'a>(
    rewriter: &Rewriter<'a>,
    attention: &Node,
    target: &dyn Target,
) -> Option<([Rotation<'a>; 2], [Projection<'a>; 3])> {
    let graph = rewriter.old;
    let queries = Rotation::of(graph, attention.inputs[0])?;
    let keys = Rotation::of(graph, attention.inputs[1])?;
    let dtype = graph.ty(attention.inputs[0]).dtype;
    require(queries.turns_as(&keys, dtype), attention, "its queries and keys turn by different angles")?;
    let is_pinned = |map: &Node| map.name.layers().any(|layer| target.keeps_fp32(layer));
    require(!is_pinned(queries.map) && !is_pinned(keys.map), attention, "its rotation is pinned to FP32")?;

    let heads = [queries.map.inputs[queries.source], keys.map.inputs[keys.source], attention.inputs[2]];
    let [Some(first), Some(second), Some(third)] = heads.map(|own| Projection::of(rewriter, own)) else {
        return decline(attention, "its heads are not columns of products");
    };
    let projections = [first, second, third];
    let have_one_batch = heads.iter().all(|&own| graph.ty(own).shape[0] == graph.ty(heads[0]).shape[0]);
    require(have_one_batch && can_join(graph, &projections, target), attention, "its products differ")?;
    let paths = projections.iter().map(|own| &own.nodes).chain([&queries.nodes, &keys.nodes]);
    let replaced: Vec<&Node> = paths.flatten().copied().collect();
    require(serve_only(rewriter, &replaced, attention), attention, "something else reads its heads")?;
    Some(([queries, keys], projections))
}

pub fn fold_rotary(rewriter: &mut Rewriter, attention: &Node, target: &dyn Target) -> Result<Option<ValueId>> {
    let graph = rewriter.old;
    let Op::Attention(_) = attention.op else { return Ok(None) };
    let Some(([queries, keys], projections)) = find(rewriter, attention, target) else { return Ok(None) };
    let ty = graph.ty(attention.inputs[0]);
    let [batch, _, tokens, width] = &ty.shape[..] else { unreachable!("heads have four axes") };
    let Some(tables) = queries.tables(rewriter, target)? else { return Ok(None) };

    let name = Origin::joined(projections.iter().map(|own| &own.product.name));
    let product = projections[0].product;
    let depth = graph.ty(product.inputs[1]).shape[0].clone();
    let rows = rewriter.get(product.inputs[0]);
    let mut operands = vec![rewriter.reshape(&name, rows, vec![batch.clone(), tokens.clone(), depth])?];
    for input in 1..product.inputs.len() {
        let pairings = [queries.pairing, keys.pairing, Pairing::Neighbours];
        let parts = projections.iter().zip(pairings).map(|(own, pairing)| own.part(rewriter, &name, input, pairing));
        let parts = parts.collect::<Result<Vec<_>>>()?;
        let axis = rewriter.new.ty(parts[0]).rank() - 1;
        operands.push(rewriter.add(&name, Op::Concat { axis }, &parts)?);
    }
    let mut inputs = vec![rewriter.add(&name, Op::MatMul, &operands)?];
    inputs.extend(tables);

    let rotated_columns = projections[0].columns() + projections[1].columns();
    let expr = rotate_columns(ty.dtype, width.constant_term() as usize, rotated_columns.constant_term() as usize);
    let shape = rewriter.new.ty(inputs[0]).shape.clone();
    let name = Origin::joined([&queries.map.name, &keys.map.name]);
    let joined = rewriter.add(&name, Op::Map { shape, expr }, &inputs)?;

    let mut inputs = rewriter.inputs(attention);
    let mut first_column = Dim::ZERO;
    for (input, own) in inputs.iter_mut().zip(&projections) {
        let columns = rewriter.narrow(&name, joined, 2, first_column.clone(), own.columns())?;
        let shape = vec![batch.clone(), tokens.clone(), own.heads.clone(), own.width.clone()];
        let heads = rewriter.reshape(&name, columns, shape)?;
        *input = rewriter.transpose(&name, heads, &[0, 2, 1, 3])?;
        first_column = first_column + own.columns();
    }
    rewriter.replace(attention.inputs[2], inputs[2]);
    rewriter.add(&attention.name, attention.op.clone(), &inputs).map(Some)
}
