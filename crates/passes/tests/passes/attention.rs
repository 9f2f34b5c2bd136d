//! What attention keeps of its structure.

use tk_ir::{Attention, Band, Dim, Op, Tensor};

use super::{EXACT, Model, wavy};

pub const LENGTH: usize = 40;

/// Queries `x`, their products `s` with keys, and values `v`.
pub fn heads() -> Model {
    Model::new(&[2, 4, LENGTH, 8], 1.0)
        .weights("wk wv", &[8, 8])
        .layers("k = MatMul x wk; v = MatMul x wv; t = Transpose k perm=0,1,3,2; s = MatMul x t")
}

pub fn matrix(entry: impl Fn(i64) -> f32) -> Tensor {
    let diagonal = |at: usize| (at % LENGTH) as i64 - (at / LENGTH) as i64;
    Tensor::new([LENGTH, LENGTH], (0..LENGTH * LENGTH).map(|at| entry(diagonal(at))).collect())
}

/// The fused op for the scores `masked`, and the number of its inputs.
fn fused(model: Model) -> (Attention, usize) {
    let program = model.layers("p = Softmax masked; y = MatMul p v").program("y", &EXACT);
    let attention = |kernel: &tk_passes::Kernel| match &kernel.op {
        Op::Attention(op) => Some((op.clone(), kernel.inputs.len())),
        _ => None,
    };
    program.kernels.iter().find_map(attention).expect("it fuses")
}

fn band(low: Option<i64>, high: Option<i64>) -> Band {
    Band { low: low.map(Dim::from), high: high.map(Dim::from) }
}

#[test]
fn constant_masks_become_bands() {
    let with = |mask: Tensor| fused(heads().constant("mask", mask).layers("masked = Add s mask"));
    let (causal, inputs) = with(matrix(|diagonal| if diagonal <= 0 { 0.0 } else { f32::MIN }));
    assert_eq!((causal.band, inputs), (band(None, Some(0)), 3));
    let (window, inputs) = with(matrix(|diagonal| if (-7..=2).contains(&diagonal) { 0.0 } else { f32::NEG_INFINITY }));
    assert_eq!((window.band, inputs), (band(Some(-7), Some(2)), 3));

    // Hidden keys still count a little, and in the second the first query sees all keys alike.
    assert!(with(matrix(|diagonal| if diagonal <= 0 { 0.0 } else { -3.0 })).0.band.is_unlimited());
    assert!(with(matrix(|diagonal| if diagonal < 0 { 0.0 } else { f32::MIN })).0.band.is_unlimited());
    assert!(with(wavy(&[LENGTH, LENGTH], 1.0)).0.band.is_unlimited());
}

#[test]
fn a_mask_that_is_stored_for_each_of_a_batch_becomes_a_band_if_all_agree() {
    let with = |reaches: [i64; 2]| {
        let masks = reaches.map(|reach| matrix(|diagonal| if diagonal <= reach { 0.0 } else { f32::MIN }).to_f32());
        let mask = Tensor::new([2, 1, LENGTH, LENGTH], masks.concat());
        fused(heads().constant("mask", mask).layers("masked = Add s mask")).0.band
    };
    assert_eq!(with([0, 0]), band(None, Some(0)));
    assert!(with([0, 1]).is_unlimited());
}

#[test]
fn computed_masks_become_bands() {
    let positions = || Tensor::new([LENGTH], (0..LENGTH as i64).collect());
    let compared = heads()
        .constant("keys", positions())
        .constant("queries", positions().reshaped([LENGTH, 1]).unwrap())
        .layers("later = Greater keys queries");
    let (op, inputs) = fused(compared.clone().layers("masked = Where later -inf s"));
    assert_eq!((op.band, inputs), (band(None, Some(0)), 3));

    let padding = "least = ReduceMin x axes=-1; column = Transpose least perm=0,1,3,2; real = Less column 9; \
                   earlier = Not later; seen = And earlier real";
    let (op, inputs) = fused(compared.layers(padding).layers("mask = Where seen 0 -inf; masked = Add s mask"));
    assert_eq!((op.band, inputs), (band(None, Some(0)), 4));

    let triangle =
        heads().constant("ones", matrix(|_| 1.0)).layers("lower = Trilu ones upper=0; hidden = Equal lower 0");
    assert_eq!(fused(triangle.layers("masked = Where hidden -inf s")).0.band, band(None, Some(0)));
}

#[test]
fn biases_and_caps_become_an_expression() {
    let model = heads()
        .weights("bias", &[4, LENGTH, LENGTH])
        .weights("shift", &[2, 1, LENGTH, LENGTH])
        .constant("split", Tensor::new([5], vec![1i64, 2, 4, -1, LENGTH as i64]))
        .constant("whole", Tensor::new([4], vec![2i64, 4, -1, LENGTH as i64]))
        .layers("c = Tanh s; b = Add c bias; w = Reshape b split; m = Add w shift; masked = Reshape m whole");
    assert_eq!(fused(model).1, 5);
}

#[test]
fn repeated_heads_are_read_once() {
    let model = Model::new(&[2, 4, LENGTH, 8], 1.0)
        .constant("pairs", Tensor::new([5], vec![2i64, 2, 2, LENGTH as i64, 8]))
        .constant("whole", Tensor::new([4], vec![2i64, 4, LENGTH as i64, 8]))
        .layers("g = Reshape x pairs");
    let key_heads = |axis: usize| {
        let attention = "e = Expand few pairs; v = Reshape e whole; t = Transpose v perm=0,1,3,2; s = MatMul x t; \
                         p = Softmax s; y = MatMul p v";
        let model = model.clone().layers(&format!("few = ReduceMax g axes={axis}")).layers(attention);
        let kernels = model.program("y", &EXACT).kernels;
        kernels.iter().find(|kernel| matches!(kernel.op, Op::Attention(_))).unwrap().inputs[1].shape[1].clone()
    };
    assert_eq!(key_heads(2), 2.into());
    // Here the heads repeat as a b a b, which is no grouping.
    assert_eq!(key_heads(1), 4.into());
}

#[test]
fn the_heads_of_one_query_that_share_keys_are_stacked() {
    let model = Model::new(&[2, 4, LENGTH, 8], 1.0)
        .constant("pairs", Tensor::new([5], vec![2i64, 2, 2, LENGTH as i64, 8]))
        .constant("whole", Tensor::new([4], vec![2i64, 4, LENGTH as i64, 8]))
        .weights("bias", &[4, 1, LENGTH])
        .layers("g = Reshape x pairs; few = ReduceMax g axes=2; e = Expand few pairs; v = Reshape e whole")
        .layers("q = ReduceMin x axes=2; t = Transpose v perm=0,1,3,2; s = MatMul q t; b = Add s bias")
        .layers("p = Softmax b; y = MatMul p v");
    let kernels = model.program("y", &EXACT).kernels;
    let attention = kernels.iter().find(|kernel| matches!(kernel.op, Op::Attention(_))).unwrap();
    assert_eq!(attention.inputs[0].shape, [2, 2, 2, 8].map(Dim::from));
}

/// Causal or windowed attention over 512 keys, of which the first and the last hundred are padding.
fn padded_attention(seen: &str, masked: &str) -> Vec<tk_passes::Kernel> {
    const LONG: usize = 512;
    let positions = || Tensor::new([LONG], (0..LONG as i64).collect());
    let real = Tensor::new([LONG], (0..LONG).map(|key| f32::from((100..412).contains(&key))).collect());
    let model = Model::new(&[1, 2, LONG, 8], 1.0)
        .constant("keys", positions())
        .constant("queries", positions().reshaped([LONG, 1]).unwrap())
        .constant("reach", Tensor::scalar(20i64))
        .constant("real", real)
        .layers("top = ReduceMax x; limit = Mul top 0.5; is_real = Greater real limit")
        .layers("t = Transpose x perm=0,1,3,2; s = MatMul x t; apart = Sub keys queries; distance = Abs apart")
        .layers(&format!("near = {seen}; seen = And near is_real; {masked}; p = Softmax masked; y = MatMul p x"));
    model.program("y", &EXACT).kernels.into_iter().filter(|kernel| matches!(kernel.op, Op::Attention(_))).collect()
}

#[test]
fn a_finite_mask_with_padding_keeps_its_band_and_its_hidden_rows() {
    let added = "mask = Where seen 0 -3e38; masked = Add s mask";
    for (seen, masked, expected) in [
        ("LessOrEqual keys queries", added, band(None, Some(0))),
        ("LessOrEqual distance reach", added, band(Some(-20), Some(20))),
        ("Less distance reach", "masked = Where seen s -3e38", band(Some(-19), Some(19))),
    ] {
        let kernel = &padded_attention(seen, masked)[0];
        assert!(matches!(&kernel.op, Op::Attention(op) if op.band == expected), "{:?}", kernel.op);
        assert!(kernel.epilogue.is_some());
        // Inside the band, all that is left is the padding.
        assert_eq!(kernel.inputs[3].elements(), 512.into());
    }
    // Here a row's hidden keys do not all tie.
    let uneven = "low = Where is_real 0 -1e38; mask = Where near low -3e38; masked = Add s mask";
    let kernel = &padded_attention("LessOrEqual keys queries", uneven)[0];
    assert!(matches!(&kernel.op, Op::Attention(op) if op.band.is_unlimited()));
}

#[test]
fn a_bias_of_small_parts_is_never_written() {
    let model = heads()
        .weights("by_row", &[8, 5])
        .weights("by_column", &[8, 8])
        .sizes("rows", &[8, LENGTH as i64, 5, 1])
        .sizes("columns", &[8, LENGTH as i64, 1, 8])
        .sizes("whole", &[2, 4, LENGTH as i64, LENGTH as i64])
        .layers("r = MatMul x by_row; c = MatMul v by_column; rr = Reshape r rows; cc = Reshape c columns")
        .layers("grid = Add rr cc; bias = Reshape grid whole; masked = Add s bias");
    assert_eq!(fused(model).1, 5);

    let model = heads().weights("bias", &[4, LENGTH, LENGTH]).weights("shifts", &[2, 1, 1, LENGTH]);
    let padding = "top = ReduceMax x; real = Less shifts top; mask = Where real bias -3e38; masked = Add s mask";
    assert_eq!(fused(model.layers(padding)).1, 5);
}

/// Self-attention with three heads of `width`, which `bmm` takes as a part of the batch.
fn joined_heads(width: usize, queries: &str) -> Model {
    let all = 3 * width;
    let mut model = Model::new(&[2, 10, all], 1.0)
        .weights("wq wk wv wo", &[all, all])
        .weights("bias", &[all])
        .sizes("split", &[2, 10, 3, width as i64])
        .sizes("joined", &[6, 10, width as i64])
        .sizes("apart", &[2, 3, 10, width as i64])
        .sizes("whole", &[2, 10, all as i64]);
    for name in ["q", "k", "v"] {
        model = model.layers(&format!(
            "{name}0 = MatMul x w{name}; {name}1 = Add {name}0 bias; {name}2 = Reshape {name}1 split; \
             {name}3 = Transpose {name}2 perm=0,2,1,3; {name} = Reshape {name}3 joined"
        ));
    }
    model
        .layers(&format!(
            "own = {queries}; t = Transpose k perm=0,2,1; s = MatMul own t; p = Softmax s; a = MatMul p v"
        ))
        .layers("b = Reshape a apart; c = Transpose b perm=0,2,1,3; d = Reshape c whole; y = MatMul d wo")
}

#[test]
fn heads_that_were_joined_with_the_batch_are_not_copied() {
    let model = joined_heads(8, "Identity q");
    assert_eq!((model.kernels("y").as_str(), model.copies("y")), ("MatMul Attention MatMul", 0));
}

#[test]
fn heads_of_any_width_fuse() {
    let model = joined_heads(6, "Identity q");
    assert_eq!((model.kernels("y").as_str(), model.copies("y")), ("MatMul Attention MatMul", 0));
    for queries in ["Tanh q", "Softmax q"] {
        assert!(joined_heads(6, queries).kernels("y").ends_with("Attention MatMul"), "{queries}");
    }
}

#[test]
fn a_peak_that_is_subtracted_before_the_softmax_is_dropped() {
    let shifted = |axis: i64| {
        let layers = format!("peak = ReduceMax s axes={axis}; d = Sub s peak; p = Softmax d; y = MatMul p v");
        heads().layers(&layers).kernels("y")
    };
    assert!(shifted(-1).contains("Attention"));
    assert!(shifted(-2).contains("Softmax"));
}

#[test]
fn the_batch_may_be_joined_with_the_heads_in_the_first_product_alone() {
    let sizes = |sizes: &[i64]| Tensor::new([sizes.len()], sizes.to_vec());
    let model = heads().constant("joined", sizes(&[8, -1, 8])).constant("apart", sizes(&[2, 4, 40, 40]));
    let model = model.weights("slopes", &[8, 1, LENGTH]).layers(
        "q3 = Reshape x joined; k3 = Reshape k joined; t3 = Transpose k3 perm=0,2,1; s3 = MatMul q3 t3; \
         biased = Add s3 slopes; masked = Reshape biased apart",
    );
    assert_eq!(fused(model).1, 4);
}

#[test]
fn a_sink_becomes_the_first_key() {
    let band_with = |mask: Tensor| {
        let bounds = |bound: i64| Tensor::new([1], vec![bound]);
        let model = heads().constant("mask", mask).weights("sinks", &[2, 4, LENGTH, 1]).weights("bias", &[LENGTH]);
        let model = model.constant("first", bounds(0)).constant("last", bounds(-1)).layers(
            "biased = Add s bias; masked = Add biased mask; all = Concat masked sinks axis=3; p = Softmax all; \
             kept = Slice p first last last; y = MatMul kept v",
        );
        let band_of = |kernel: &tk_passes::Kernel| match &kernel.op {
            Op::Attention(op) => Some(op.band.clone()),
            _ => None,
        };
        model.program("y", &EXACT).kernels.iter().find_map(band_of).expect("it fuses")
    };
    let within = |seen: std::ops::RangeInclusive<i64>| {
        band_with(matrix(|diagonal| if seen.contains(&diagonal) { 0.0 } else { f32::NEG_INFINITY }))
    };
    assert_eq!(within(-99..=0), band(None, Some(1)));
    // These bands would hide the sink from some queries.
    assert!(within(-7..=0).is_unlimited());
    assert!(within(-99..=-3).is_unlimited());
}
