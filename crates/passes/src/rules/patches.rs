//! A convolution whose large windows tile the image (a patch embedding) is a matrix product.

use tk_ir::{Node, Op, Result, ValueId};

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
    if window.taps() < FEWEST_TAPS {
        return Ok(None);
    }
    if super::integers::sums_bytes(rewriter.old, node) {
        return Ok(decline(node, "it multiplies 8-bit codes"));
    }
    let spatial = window.kernel.len();
    if !(0..spatial).all(tiles) {
        return Ok(decline(node, "its windows do not tile the image"));
    }
    let name = &node.name;
    let mut inputs = rewriter.inputs(node);
    let inner = &image[1] * window.taps();
    let in_windows = output[2..].iter().zip(&window.kernel).flat_map(|(count, &taps)| [count.clone(), taps.into()]);
    let split = rewriter.reshape(name, inputs[0], image[..2].iter().cloned().chain(in_windows).collect())?;
    // The batch and the windows' places are now the even axes, and the channels and the taps the odd ones.
    let every_other = |first: usize| (first..2 + 2 * spatial).step_by(2);
    let patches = rewriter.transpose(name, split, &every_other(0).chain(every_other(1)).collect::<Vec<_>>())?;
    inputs[0] = rewriter.reshape(name, patches, [&output[..1], &output[2..], std::slice::from_ref(&inner)].concat())?;
    let weights = rewriter.reshape(name, inputs[1], vec![output[1].clone(), inner])?;
    inputs[1] = rewriter.transpose(name, weights, &[1, 0])?;
    let product = rewriter.add(name, Op::MatMul, &inputs)?;
    let channels_first: Vec<usize> = [0, spatial + 1].into_iter().chain(1..=spatial).collect();
    rewriter.transpose(name, product, &channels_first).map(Some)
}
