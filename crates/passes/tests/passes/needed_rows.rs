//! Layers of which only some rows are read.

use tk_import::{Axis, Input};
use tk_ir::{DType, Op, Tensor};

use super::attention::{LENGTH, heads, matrix};
use super::{EXACT, Model, planned, wavy};

fn integers(values: &[i64]) -> Tensor {
    Tensor::new([values.len()], values.to_vec())
}

/// Adds `y`, which has the positions `start..end` of `whole` along `axis`.
fn sliced(model: Model, whole: &str, axis: i64, [start, end]: [i64; 2]) -> Model {
    let model = model.constant("start", integers(&[start])).constant("end", integers(&[end]));
    model.constant("axis", integers(&[axis])).layers(&format!("y = Slice {whole} start end axis"))
}

/// For each product and attention, the rows that it makes. The outputs must keep their values.
fn rows_made(model: &Model, outputs: &str) -> Vec<usize> {
    let kernels = model.program(outputs, &EXACT).kernels.into_iter();
    let heavy = kernels.filter(|kernel| matches!(kernel.op, Op::MatMul | Op::Attention(_)));
    let rows = |shape: &[tk_ir::Dim]| shape.iter().rev().skip(1).map(|size| size.as_usize().unwrap()).product();
    heavy.map(|kernel| rows(&kernel.outputs[0].shape)).collect()
}

fn block() -> Model {
    let model = Model::new(&[2, 6, 16], 1.0).weights("up down", &[16, 16]).weights("gain", &[16]);
    model.weights("places", &[6, 16]).layers(
        "h = MatMul x up; r = Add h x; p = Add r places; n = LayerNormalization p gain; \
         d = MatMul n down; s = Softmax d; out = Add s r",
    )
}

#[test]
fn a_block_makes_only_the_tokens_that_are_read() {
    assert_eq!(rows_made(&sliced(block(), "out", 1, [4, 5]), "y"), [2, 2]);
    assert_eq!(rows_made(&sliced(block(), "out", 1, [1, 4]), "y"), [6, 6]);
    assert_eq!(rows_made(&sliced(block(), "out", 0, [1, 2]), "y"), [6, 6]);
    // This map depends on each element's position.
    assert_eq!(rows_made(&sliced(block().layers("t = Trilu out"), "t", 1, [4, 5]), "y"), [2, 2]);
}

#[test]
fn what_is_read_whole_or_mixed_along_the_axis_stays_whole() {
    let one_token = sliced(block(), "out", 1, [4, 5]);
    assert_eq!(rows_made(&one_token, "y r"), [12, 2]);
    assert_eq!(rows_made(&one_token, "y out"), [12, 12]);
    assert_eq!(rows_made(&sliced(block(), "out", 2, [0, 4]), "y"), [12, 12]);
    for mixing in ["Softmax d axis=1", "LayerNormalization d places axis=1"] {
        let mixed = block().layers(&format!("m = {mixing}"));
        assert_eq!(rows_made(&sliced(mixed, "m", 1, [4, 5]), "y"), [12, 12]);
    }

    let other_token = one_token.constant("first", Tensor::scalar(0i64)).layers("z = Gather out first axis=1");
    assert_eq!(rows_made(&other_token, "y z"), [12, 12]);
}

#[test]
fn tokens_are_found_among_rows_that_were_joined_or_moved() {
    let model = block().constant("flat", integers(&[12, 16])).constant("back", integers(&[6, 2, 16]));
    let model = model.layers("t = Transpose x perm=1,0,2; f = Reshape t flat; g = Gemm f up gain; b = Reshape g back");
    assert_eq!(rows_made(&sliced(model.clone(), "b", 0, [5, 6]), "y"), [2]);
    assert_eq!(rows_made(&sliced(model.clone(), "b", 1, [1, 2]), "y"), [6]);
    assert_eq!(rows_made(&sliced(model.layers("u = Transpose b perm=2,0,1"), "u", 1, [2, 4]), "y"), [4]);
}

#[test]
fn the_queries_that_are_read_keep_their_masks_and_see_all_keys() {
    let positions = || Tensor::new([LENGTH], (0..LENGTH as i64).collect());
    let window = matrix(|diagonal| if (-7..=0).contains(&diagonal) { 0.0 } else { f32::NEG_INFINITY });
    let computed = heads()
        .constant("keys", positions())
        .constant("queries", positions().reshaped([LENGTH, 1]).unwrap())
        .layers("same = Equal keys queries; masked = Where same -9 s");
    let stored = [window, wavy(&[LENGTH, LENGTH], 1.0), wavy(&[LENGTH], 1.0)];
    let stored = stored.map(|mask| heads().constant("mask", mask).layers("masked = Add s mask"));
    for model in stored.into_iter().chain([computed]) {
        let model = sliced(model.layers("p = Softmax masked; o = MatMul p v"), "o", 2, [20, 23]);
        assert_eq!(rows_made(&model, "y"), [2 * 4 * LENGTH, 2 * 4 * 3]);
    }
}

#[test]
fn a_slice_stays_behind_the_node_that_finds_its_start() {
    let mut model = block().constant("axis", integers(&[1])).constant("end", integers(&[3]));
    model.0.inputs.push(Input { name: "start".into(), dtype: DType::I64, shape: Some(vec![Axis::Fixed(1)]) });
    let graph = model.clone().layers("y = Slice out start end axis").graph("y");
    let (_, distance) = planned(&graph, &[model.1, integers(&[1])], &EXACT).unwrap();
    assert!(distance < 1e-5, "off by {distance}");
}
