//! Pads that a window takes in.

use tk_ir::Tensor;

use super::{Model, image};

fn padded(amounts: [i64; 8], fill: &str) -> Model {
    let model = image().weights("w3", &[16, 16, 3, 3]).constant("amounts", Tensor::new([8], amounts.into()));
    model.layers(&format!("r = Relu x; p = Pad x amounts {fill}; q = Pad r amounts {fill}"))
}

const UNEVEN: [i64; 8] = [0, 0, 0, 1, 0, 0, 1, 2];

#[test]
fn a_convolution_takes_a_pad_of_zeros() {
    let convolved = |amounts, fill| padded(amounts, fill).layers("y = Conv p w3 strides=2,2 pads=1,0,0,1").kernels("y");
    assert_eq!(convolved(UNEVEN, "0"), "Conv");
    assert_eq!(convolved(UNEVEN, "1"), "Map Conv");
    // The convolution's own padding must not reach what was cut off.
    assert_eq!(convolved([0, 0, 0, 1, 0, 0, 1, -2], "0"), "Map Conv");
    assert_eq!(convolved([1, 0, 0, 0, 0, 0, 0, 0], "0"), "Map Conv");

    let channels_last = padded([0, 1, 0, 0, 0, 2, 1, 0], "0").weights("w8", &[16, 8, 3, 3]);
    assert_eq!(channels_last.layers("t = Transpose p perm=0,3,1,2; y = Conv t w8").kernels("y"), "Conv");
}

#[test]
fn a_pool_takes_a_pad_that_acts_like_its_own() {
    let pooled = |fill, pool: &str| padded(UNEVEN, fill).layers(&format!("y = {pool} strides=2,2")).kernels("y");
    assert_eq!(pooled("-inf", "MaxPool p kernel_shape=3,3"), "Pool");
    assert_eq!(pooled("0", "MaxPool q kernel_shape=3,3"), "Map Pool");
    assert_eq!(pooled("0", "MaxPool p kernel_shape=3,3"), "Map Pool");
    // The last window lies wholly in the pad.
    assert_eq!(pooled("0", "MaxPool q kernel_shape=1,1"), "Map Map Pool");
    assert_eq!(pooled("0", "AveragePool p kernel_shape=3,3"), "Pool");
    assert_eq!(pooled("0", "AveragePool p kernel_shape=3,3 pads=1,1,1,1"), "Map Pool");
}
