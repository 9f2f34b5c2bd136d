//! Products of two activations, whose B is read where it lies and not from packed weights.

use tk_ir::{Dim, Op};
use tk_passes::View;

use super::Config;
use crate::codegen::Source;
use crate::families::product::Product;
use crate::launch::{TensorMap, Traversal};

/// Nothing permutes B's columns, so stores are narrow. Only a product that is deep enough to hide that gains.
const LEAST_DEPTH: usize = 256;
const FEWEST_COLUMNS: usize = 64;
/// Where B's columns are neighbours, it loads in square panels of this side.
pub const PANEL: usize = 64;

/// Neighbouring axes of the batch that both operands walk as one.
struct BatchAxis {
    size: Dim,
    /// Of A and of B. It is zero where an operand repeats.
    strides: [Dim; 2],
}

pub struct Batched {
    /// Innermost first.
    axes: [BatchAxis; 2],
    /// Whether B's columns are neighbours in memory, and not its elements along K.
    pub is_transposed: bool,
}

fn moves_forward(size: &Dim, stride: &Dim) -> bool {
    size.is(1) || (stride.bounds().0 >= 0 && !stride.is(0))
}

impl Batched {
    pub fn of(product: &Product) -> Option<Self> {
        let [a, b] = product.kernel.inputs.first_chunk()?.each_ref();
        let format = product.format;
        (product.kernel.op == Op::MatMul && !product.packed && !product.kernel.is_gated() && format.size() > 1)
            .then_some(())?;
        (product.channels.as_usize()? >= LEAST_DEPTH && product.columns.as_usize()? >= FEWEST_COLUMNS).then_some(())?;
        let (k_axis, column_axis) = product.weight_axes();
        let is_transposed = !b.is_unit(k_axis);
        let [inner, outer] = if is_transposed { [column_axis, k_axis] } else { [k_axis, column_axis] };
        let is_readable = b.dtype == format.dtype()
            && b.is_aligned(inner, 16 / format.size())
            && moves_forward(&b.shape[outer], &b.strides[outer])
            && (!is_transposed || format.size() == 2);
        is_readable.then_some(())?;

        let mut axes: Vec<BatchAxis> = Vec::new();
        for &axis in product.batch_axes.iter().rev().filter(|&&axis| !a.shape[axis].is(1)) {
            let strides = [a, b].map(|view| view.strides[axis].clone());
            strides.iter().all(|stride| stride.bounds().0 >= 0).then_some(())?;
            match axes.last_mut() {
                Some(inner) if inner.strides.each_ref().map(|stride| stride * &inner.size) == strides => {
                    inner.size = &inner.size * &a.shape[axis]
                }
                _ => axes.push(BatchAxis { size: a.shape[axis].clone(), strides }),
            }
        }
        // A stride that is zero in some runs alone cannot be told from one that moves.
        let is_known = |stride: &Dim| stride.is(0) || !stride.substitute(&|symbol| symbol.min.max(1).into()).is(0);
        axes.iter().flat_map(|axis| &axis.strides).all(is_known).then_some(())?;
        axes.resize_with(axes.len().max(2), || BatchAxis { size: Dim::ONE, strides: [Dim::ZERO; 2] });
        Some(Self { axes: axes.try_into().ok()?, is_transposed })
    }

    /// Operand number `operand`, in boxes of `rows` of its second axis. `matrix` has the sizes of its first two axes.
    fn map(
        &self,
        product: &Product,
        operand: usize,
        matrix: [&Dim; 2],
        stride: &Dim,
        [row_bytes, rows]: [usize; 2],
    ) -> TensorMap {
        let view: &View = &product.kernel.inputs[operand];
        let one = Dim::ONE;
        let batch = self.axes.iter().map(|axis| match &axis.strides[operand] {
            stride if stride.is(0) => (&one, stride),
            stride => (&axis.size, stride),
        });
        let outer: Vec<(&Dim, &Dim)> = [(matrix[1], stride)].into_iter().chain(batch).collect();
        let bytes =
            |&(size, stride): &(&Dim, &Dim)| if size.is(1) { 16.into() } else { stride * product.format.size() };
        TensorMap {
            base: view.into(),
            format: product.format,
            sizes: [matrix[0]].into_iter().chain(outer.iter().map(|axis| axis.0)).cloned().collect(),
            strides: outer.iter().map(bytes).collect(),
            row_bytes,
            traversal: Traversal::Tiled(vec![rows, 1, 1]),
        }
    }

    pub fn map_of_a(&self, product: &Product, row_stride: &Dim, config: &Config) -> TensorMap {
        self.map(product, 0, [&product.channels, &product.rows], row_stride, [config.row_bytes, config.rows()])
    }

    pub fn map_of_b(&self, product: &Product, config: &Config) -> TensorMap {
        let strides = &product.kernel.inputs[1].strides;
        let (k_axis, column_axis) = product.weight_axes();
        let (depth, columns) = (&product.channels, &product.columns);
        match self.is_transposed {
            true => self.map(product, 1, [columns, depth], &strides[k_axis], [config.row_bytes, PANEL]),
            false => self.map(product, 1, [depth, columns], &strides[column_axis], [config.row_bytes, config.columns]),
        }
    }
}

/// Declares what `wgmma_tiles.cuh` needs to know of the batch.
pub fn declare(batched: Option<&Batched>, source: &mut Source) {
    source.constants([("TRANSPOSED_B", batched.is_some_and(|batched| batched.is_transposed))]);
    let moves = |operand: usize| {
        let bit = |at: usize| usize::from(batched.is_some_and(|own| !own.axes[at].strides[operand].is(0))) << at;
        bit(0) | bit(1)
    };
    source.constants([("A_MOVES", moves(0)), ("B_MOVES", moves(1))]);
    source.sizes([("inner_batch", batched.map_or(Dim::ONE, |batched| batched.axes[0].size.clone()))]);
}
