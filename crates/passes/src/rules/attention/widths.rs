//! Pads heads with zeros to a width that the target's attention takes. Where the heads come from products, or go to one,
//! it is the weights that get the zeros.

use tk_ir::{Binary, DType, Dim, Expr, Literal, Node, Op, Origin, Result, Scalar, ValueId};

use super::LONGEST_PATH;
use crate::Rewriter;
use crate::rules::integers::sums_bytes;
use crate::rules::simplify::cut;

/// Rows of 16-bit elements must start at multiples of 16 bytes.
const WIDTH_MULTIPLE: usize = 8;

/// Makes each head of `narrow` elements one of `wide`.
#[derive(Clone, Copy)]
pub struct Widening {
    pub narrow: usize,
    pub wide: usize,
}

/// The views that lead to a tensor of heads, last first, each with the axis that runs through the heads' elements.
pub struct Path<'a> {
    views: Vec<(&'a Node, usize)>,
    source: ValueId,
    axis: usize,
}

impl<'a> Path<'a> {
    /// The product with weights whose columns become the heads.
    pub fn product(&self, rewriter: &Rewriter<'a>) -> Option<&'a Node> {
        let is_columns = self.axis + 1 == rewriter.old.ty(self.source).rank();
        rewriter.old.producer(self.source).filter(|node| is_columns && has_plain_weights(rewriter, node))
    }

    fn is_private(&self, rewriter: &Rewriter) -> bool {
        let mut values = self.views.iter().map(|(view, _)| view.outputs[0]).chain([self.source]);
        values.all(|value| rewriter.uses.is_private(value))
    }
}

impl Widening {
    pub fn of(narrow: usize) -> Self {
        Self { narrow, wide: narrow.next_multiple_of(WIDTH_MULTIPLE) }
    }

    fn holds_heads(self, size: &Dim) -> bool {
        size.proves_multiple(self.narrow as i64)
    }

    fn scaled(self, sizes: &[Dim], axis: usize) -> Vec<Dim> {
        let mut sizes = sizes.to_vec();
        sizes[axis] = sizes[axis].floor_div(self.narrow) * self.wide;
        sizes
    }

    /// `map` of the new `inputs`, which has `shape` and one head along `axis`, with zeros after the head.
    fn padded_map(
        self,
        rewriter: &mut Rewriter,
        name: &Origin,
        map: (&[Dim], &Expr, &[ValueId]),
        axis: usize,
    ) -> Result<ValueId> {
        let (shape, own, inputs) = map;
        let graph = &rewriter.new;
        let mut expr = Expr::default();
        let at: Vec<_> = (0..shape.len()).map(|axis| expr.push(Scalar::Index(axis))).collect();
        let element = expr.inline(own, |expr, step| match step {
            // A load clamps its coordinates, which broadcasts an axis of size 1.
            Scalar::Input(input) => {
                expr.push(Scalar::Load(input, at[at.len() - graph.ty(inputs[input]).rank()..].to_vec()))
            }
            step => expr.push(step),
        });
        let dtypes: Vec<DType> = inputs.iter().map(|&input| graph.ty(input).dtype).collect();
        let zero = expr.push(Scalar::Const(Literal::float(expr.dtypes(&dtypes)[element.index()], 0.0)));
        let narrow = expr.push(Scalar::Const(Literal::integer(DType::I64, self.narrow as i64)));
        let is_kept = expr.push(Scalar::Binary(Binary::Less, at[axis], narrow));
        expr.push(Scalar::Select(is_kept, element, zero));
        rewriter.add(name, Op::Map { shape: self.scaled(shape, axis), expr }, inputs)
    }

    /// A copy of a new value, whose `axis` is whole heads.
    fn pad(self, rewriter: &mut Rewriter, name: &Origin, value: ValueId, axis: usize) -> Result<ValueId> {
        let shape = rewriter.new.ty(value).shape.clone();
        let split = [shape[axis].floor_div(self.narrow), self.narrow.into()];
        let by_head = [&shape[..axis], &split, &shape[axis + 1..]].concat();
        let heads = rewriter.reshape(name, value, by_head.clone())?;
        let padded = self.padded_map(rewriter, name, (&by_head, &Expr::identity(), &[heads]), axis + 1)?;
        rewriter.reshape(name, padded, self.scaled(&shape, axis))
    }

    /// The axis of a view's input that becomes `axis`, if the view keeps heads whole.
    fn axis_before(self, rewriter: &Rewriter, view: &Node, axis: usize) -> Option<usize> {
        let source = &rewriter.old.ty(*view.inputs.first()?).shape;
        let own = match &view.op {
            Op::Transpose { perm } => perm[axis],
            Op::Reshape { shape } => {
                let own = (axis + source.len()).checked_sub(shape.len())?;
                (source[own + 1..] == shape[axis + 1..]).then_some(own)?
            }
            Op::Slice { starts, steps, .. } if steps[axis] == 1 && self.holds_heads(&starts[axis]) => axis,
            _ => return None,
        };
        self.holds_heads(&source[own]).then_some(own)
    }

    /// Goes back from an old value for as long as views keep its heads whole.
    pub fn path<'a>(self, rewriter: &Rewriter<'a>, value: ValueId, axis: usize) -> Path<'a> {
        let mut path = Path { views: Vec::new(), source: value, axis };
        while let Some(view) = rewriter.old.producer(path.source).filter(|_| path.views.len() < LONGEST_PATH)
            && let Some(axis) = self.axis_before(rewriter, view, path.axis)
        {
            path.views.push((view, path.axis));
            path.source = view.inputs[0];
            path.axis = axis;
        }
        path
    }

    /// Takes a new value with wide heads through the path's views.
    fn retrace(self, rewriter: &mut Rewriter, path: &Path, start: ValueId) -> Result<ValueId> {
        path.views.iter().rev().try_fold(start, |value, &(view, axis)| {
            let op = match &view.op {
                Op::Reshape { shape } => Op::Reshape { shape: self.scaled(shape, axis) },
                Op::Slice { starts, steps, shape } => Op::Slice {
                    starts: self.scaled(starts, axis),
                    steps: steps.clone(),
                    shape: self.scaled(shape, axis),
                },
                transpose => transpose.clone(),
            };
            rewriter.add(&view.name, op, &[value])
        })
    }

    /// The wide heads at the end of the path. `widens_shared` says that all who read its product take a wide one.
    pub fn widen(self, rewriter: &mut Rewriter, name: &Origin, path: &Path, widens_shared: bool) -> Result<ValueId> {
        let is_private = path.is_private(rewriter);
        let wide = match (path.product(rewriter), rewriter.old.producer(path.source)) {
            _ if self.narrow == self.wide => rewriter.get(path.source),
            (Some(product), _) if is_private || widens_shared => {
                let mut inputs = rewriter.inputs(product);
                for parameter in &mut inputs[1..] {
                    let columns = rewriter.new.ty(*parameter).rank() - 1;
                    *parameter = self.pad(rewriter, &product.name, *parameter, columns)?;
                }
                rewriter.add(&product.name, Op::MatMul, &inputs)?
            }
            (_, Some(map @ Node { op: Op::Map { shape, expr }, .. }))
                if is_private && shape[path.axis] == self.narrow.into() =>
            {
                let inputs = rewriter.inputs(map);
                self.padded_map(rewriter, &map.name, (shape, expr, &inputs), path.axis)?
            }
            _ => {
                let narrow = rewriter.get(path.source);
                self.pad(rewriter, name, narrow, path.axis)?
            }
        };
        self.retrace(rewriter, path, wide)
    }
}

fn has_plain_weights(rewriter: &Rewriter, node: &Node) -> bool {
    node.op == Op::MatMul
        && rewriter.old.ty(node.inputs[1]).rank() == 2
        && node.inputs[1..].iter().all(|&input| rewriter.is_constant(input))
        && !sums_bytes(rewriter.old, node)
}

/// Lets a product read the wide heads of an attention, and so saves the copy that would narrow them.
pub fn read_wide_heads(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let graph = rewriter.old;
    if !has_plain_weights(rewriter, node) {
        return Ok(None);
    }
    let earlier = |later: &&Node| graph.producer(*later.inputs.first()?);
    let narrows_attention = |slice: &&Node| {
        let source = cut(graph, slice.outputs[0], 3).filter(|(_, start)| start.is(0));
        source.and_then(|(source, _)| graph.producer(source)).is_some_and(|node| matches!(node.op, Op::Attention(_)))
    };
    let slices = std::iter::successors(Some(node), earlier).take(LONGEST_PATH);
    let is_slice = |node: &&Node| matches!(&node.op, Op::Slice { shape, .. } if shape.len() == 4);
    let Some(slice) = slices.filter(is_slice).find(narrows_attention) else { return Ok(None) };
    let widths = [slice.outputs[0], slice.inputs[0]].map(|value| graph.ty(value).shape[3].as_usize());
    let [Some(narrow @ 1..), Some(wide)] = widths else { return Ok(None) };
    let widening = Widening { narrow, wide };
    let rows = graph.ty(node.inputs[0]);
    let path = widening.path(rewriter, node.inputs[0], rows.rank() - 1);
    if path.source != slice.outputs[0] || path.axis != 3 || !widening.holds_heads(&rows.shape[rows.rank() - 1]) {
        return Ok(None);
    }

    let mut inputs = rewriter.inputs(node);
    let heads = rewriter.get(slice.inputs[0]);
    inputs[0] = widening.retrace(rewriter, &path, heads)?;
    inputs[1] = widening.pad(rewriter, &node.name, inputs[1], 0)?;
    rewriter.add(&node.name, Op::MatMul, &inputs).map(Some)
}
