//! A convolution whose large windows tile the image (a patch embedding) is a matrix product.

use tk_ir::{Dim, Node, Op, Result, ValueId};

use crate::Rewriter;
use crate::trace::decline;

/// With fewer taps the convolution kernels do as well, and need no copy.
const FEWEST_TAPS: usize = 64;

pub fn patches_as_product(rewriter: &mut Rewriter, node: &Node) -> Result<Option<ValueId>> {
    let Op::Conv { window, groups: 1 } = &node.op else { return Ok(None) };
    let image = &rewriter.old.ty(node.inputs[0]).shape;
    let output = &rewriter.old.ty(node.outputs[0]).shape;
    let tiles = |axis: usize| {
        (window.strides[axis], window.dilations[axis]) == (window.kernel[axis], 1)
            && window.pads[axis].is(0)
            && image[axis + 2] == &window.output[axis] * window.kernel[axis]
    };
    if window.kernel.len() != 2 || window.taps() < FEWEST_TAPS {
        return Ok(None);
    }
    if super::integers::sums_bytes(rewriter.old, node) {
        return Ok(decline(node, "it multiplies 8-bit codes"));
    }
    if !tiles(0) || !tiles(1) {
        return Ok(decline(node, "its windows do not tile the image"));
    }
    let name = &node.name;
    let mut inputs = rewriter.inputs(node);
    let [batch, filters, rows, columns] = [0, 1, 2, 3].map(|axis| output[axis].clone());
    let [height, width] = [0, 1].map(|axis| Dim::from(window.kernel[axis]));
    let inner = &image[1] * window.taps();
    let split = vec![batch.clone(), image[1].clone(), rows.clone(), height, columns.clone(), width];
    let split = rewriter.reshape(name, inputs[0], split)?;
    let patches = rewriter.transpose(name, split, &[0, 2, 4, 1, 3, 5])?;
    inputs[0] = rewriter.reshape(name, patches, vec![batch, rows, columns, inner.clone()])?;
    let weights = rewriter.reshape(name, inputs[1], vec![filters, inner])?;
    inputs[1] = rewriter.transpose(name, weights, &[1, 0])?;
    let product = rewriter.add(name, Op::MatMul, &inputs)?;
    rewriter.transpose(name, product, &[0, 3, 1, 2]).map(Some)
}
