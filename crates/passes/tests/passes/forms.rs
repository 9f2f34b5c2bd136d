//! The forms that suit tensor cores and channels-last memory, and copies that become addressing.

use tk_ir::{DType, Op, Tensor};

use super::{EXACT, HALF, Model, image, tokens, wavy};

fn list(values: &[i64]) -> Tensor {
    Tensor::new([values.len()], values.to_vec())
}

fn launches(model: &Model, outputs: &str) -> usize {
    model.program(outputs, &EXACT).kernels.len()
}

fn group_norm(groups: i64) -> Model {
    image()
        .constant("grouped", list(&[2, groups, -1]))
        .constant("whole", list(&[2, 16, 8, 8]))
        .weights("gain offset", &[groups as usize])
        .layers("c = Conv x w; g = Reshape c grouped; n = InstanceNormalization g gain offset; r = Reshape n whole")
        .layers("m = Mul r scale; a = Relu m; y = Conv a v")
}

#[test]
fn group_norms_stay_on_the_image() {
    assert_eq!(group_norm(4).kernels("y"), "Conv GroupNormalize+ Conv");
    assert_eq!(group_norm(1).kernels("y"), "Conv Normalize+ Conv");
    assert_eq!(group_norm(16).kernels("y"), "Conv Normalize+ Conv");
    assert_eq!(group_norm(4).kernels("y n"), "Conv Normalize+ Map Conv");
}

#[test]
fn only_moderate_images_reach_a_norm_in_16_bits() {
    let second_norm = |reach: f32| {
        let model = group_norm(4).constant("u", wavy(&[16, 16, 1, 1], reach)).weights("one zero", &[16]);
        let model = model.layers("d = Conv a u; i = InstanceNormalization d one zero; z = Conv i v");
        [model.stored("z", "c", &HALF), model.stored("z", "d", &HALF)]
    };
    assert_eq!(second_norm(0.3), [DType::F32, DType::F16]);
    assert_eq!(second_norm(6e4), [DType::F32, DType::F32]);
}

#[test]
fn linear_attention_keeps_its_long_sums_wide() {
    let model = Model::new(&[1, 2000, 16], 9.0).weights("wq wk wo", &[16, 16]).layers(
        "a = MatMul x wq; q = Relu a; b = MatMul x wk; k = Relu b; t = Transpose k perm=0,2,1; kv = MatMul t k; \
         top = MatMul q kv; sums = ReduceMax top axes=-1; bottom = Add sums 1; mixed = Div top bottom; y = MatMul mixed wo",
    );
    assert_eq!(
        ["kv", "top", "mixed"].map(|layer| model.stored("y", layer, &HALF)),
        [DType::F32, DType::F32, DType::F16]
    );
}

#[test]
fn upsampling_joins_the_convolution_after_it() {
    let model = |factors: [f32; 2]| {
        let scales = Tensor::new([4], [[1.0; 2], factors].concat());
        let model = image().weights("k", &[8, 16, 3, 5]).constant("by", scales).layers("c = Conv x w");
        let mut model = model.layers("u = Resize c by by; y = Conv u k pads=1,2,0,1; z = Conv u k strides=2,2");
        model.0.layers[1].inputs[1].clear();
        model
    };
    assert_eq!(model([2.0, 3.0]).kernels("y"), "Conv ConvTranspose");
    assert_eq!(model([2.0, 1.5]).kernels("y"), "Conv Map Conv");
    assert_eq!(model([2.0, 2.0]).kernels("z"), "Conv Map Conv");
}

#[test]
fn a_pyramid_s_small_image_is_convolved_before_it_is_upsampled() {
    let model = |parts: &str, conv: &str| {
        let model = image().weights("k", &[8, 48, 1, 1]).weights("k3", &[8, 48, 3, 3]).weights("b", &[8]);
        let mut model = model.constant("by", Tensor::new([4], vec![1f32, 1.0, 2.0, 2.0])).layers(&format!(
            "s = Conv x w strides=2,2; u = Resize s by by; c = Conv x v; d = Conv c w; \
             j = Concat {parts} axis=1; y = Conv j {conv}"
        ));
        model.0.layers[1].inputs[1].clear();
        model
    };
    for parts in ["u c d", "c u d", "c d u"] {
        assert!(model(parts, "k b").kernels("y").ends_with("Conv Conv+"));
    }
    assert!(model("u c d", "k3").kernels("y").contains("Map"));
    assert!(model("u c d", "k").kernels("y u").contains("Map"));
    assert!(model("u c d", "k").kernels("y j").contains("Map"));
}

#[test]
fn widening_convolutions_that_are_added_become_one() {
    let convs = |outputs: &str, columns: usize, biases: [&str; 2]| {
        let model = image().weights("ka kb", &[columns, 16, 1, 1]).weights("ba bb", &[columns]);
        let [first, second] = biases;
        let text = format!("p = Conv x w; q = Conv p v; a = Conv q ka {first}; b = Conv p kb {second}; y = Add a b");
        let kernels = model.layers(&text).program(outputs, &EXACT).kernels;
        kernels.iter().filter(|kernel| matches!(kernel.op, Op::Conv { .. })).count()
    };
    for biases in [["ba", "bb"], ["", "bb"], ["ba", ""], ["", ""]] {
        assert_eq!(convs("y", 32, biases), 3);
    }
    assert_eq!(convs("y a", 32, ["", ""]), 4);
    assert_eq!(convs("y", 24, ["", ""]), 4);
}

#[test]
fn narrow_groups_are_joined() {
    let groups = |channels: usize, groups: usize| {
        let model = Model::new(&[1, channels, 5, 5], 1.0).weights("w", &[channels, channels / groups, 3, 3]);
        let kernels = model.layers(&format!("y = Conv x w group={groups}")).program("y", &EXACT).kernels;
        kernels.iter().find_map(|kernel| if let Op::Conv { groups, .. } = kernel.op { Some(groups) } else { None })
    };
    assert_eq!(groups(128, 32), Some(4));
    assert_eq!(groups(72, 12), Some(3));
    assert_eq!(groups(128, 4), Some(4));
    assert_eq!(groups(64, 64), Some(64));
}

#[test]
fn growing_concats_share_one_buffer() {
    let model =
        image().weights("two", &[16, 32, 1, 1]).weights("three", &[16, 48, 1, 1]).weights("four", &[16, 64, 1, 1]);
    let start = "a = Conv x w; b = Conv a v; j = Concat a b axis=1; c = Conv j two";
    let copies = |rest: &str| {
        let kernels = model.clone().layers(start).layers(rest).program("y", &EXACT).kernels;
        kernels.iter().filter(|kernel| kernel.name.to_string().starts_with(['j', 'k', 'l'])).count()
    };
    assert_eq!(copies("k = Concat a b c axis=1; d = Conv k three; l = Concat a b c d axis=1; y = Conv l four"), 0);
    assert_eq!(copies("k = Concat c a b axis=1; y = Conv k three"), 0);
    assert_eq!(copies("k = Concat b a c axis=1; y = Conv k three"), 2);
}

/// Rows `x` of 2 by 4 by 4 pixels, and a product `p` of their windows of 2 by 2, put back in place as `back`.
fn windows(shift: &str) -> Model {
    let model = Model::new(&[2, 4, 4, 16], 1.0).weights("wq wk", &[16, 16]).weights("gain", &[16]);
    let sizes = [
        ("tiles", &[2, 2, 2, 2, 2, 16][..]),
        ("rows", &[8, 4, 16]),
        ("whole", &[2, 4, 4, 16]),
        ("zero", &[0]),
        ("one", &[1]),
        ("end", &[4]),
    ];
    let model = sizes.into_iter().fold(model, |model, (name, values)| model.constant(name, list(values)));
    model.layers(shift).layers(
        "a = Reshape moved tiles; b = Transpose a perm=0,1,3,2,4,5; c = Reshape b rows; p = MatMul c wq; \
         d = Reshape p tiles; e = Transpose d perm=0,1,3,2,4,5; back = Reshape e whole",
    )
}

#[test]
fn maps_reach_a_product_through_views() {
    let model = windows("moved = Relu x").layers("scaled = Mul back gain; y = Add scaled x");
    assert_eq!(model.kernels("y"), "Map MatMul+");
    assert_eq!(model.kernels("y back"), "Map MatMul Map");
}

#[test]
fn a_roll_and_a_partition_are_one_gather() {
    let model = windows("low = Slice x zero one one; high = Slice x one end one; moved = Concat high low axis=1");
    assert_eq!(launches(&model, "p"), 2);
    assert!(launches(&model, "p low") > 3);
}

#[test]
fn gated_units_are_one_product() {
    let model = || tokens(1.0).weights("gate up", &[16, 32]).weights("both", &[16, 64]).weights("bias", &[32]);
    let separate = model().layers("g = MatMul x gate; m = MatMul x up; u = Add m bias; s = Sigmoid g; y = Mul s u");
    assert_eq!(separate.kernels("y"), "MatMul+");
    assert_eq!(separate.kernels("y g"), "MatMul MatMul+");

    let halves = [("zero", 0), ("half", 32), ("end", 64), ("last", 2)]
        .into_iter()
        .fold(model(), |model, (name, value)| model.constant(name, list(&[value])));
    let halves = halves
        .layers("p = MatMul x both; a = Slice p zero half last; b = Slice p half end last; t = Tanh b; y = Sub t a");
    assert_eq!(halves.kernels("y"), "MatMul+");
    assert_eq!(halves.kernels("y a"), "MatMul Map");
}

#[test]
fn ranges_of_dynamic_length_are_computed_by_their_readers() {
    let mut model = Model::new(&[5, 5], 1.0)
        .constant("zero", Tensor::scalar(0i64))
        .constant("one", Tensor::scalar(1i64))
        .constant("last", list(&[1]))
        .layers("s = Shape x; n = Gather s zero; r = Range zero n one; rows = Unsqueeze r last");
    model.0.inputs[0].shape = Some(vec![tk_import::Axis::Dynamic("n".into()); 2]);
    let causal = model.clone().layers("m = LessOrEqual r rows; y = Where m 1 0");
    assert_eq!(launches(&causal, "y"), 1);
    // Positions that are data may have to be clamped, so that range stays in memory.
    let picked = model.layers("i = ArgMax x axis=1; y = Gather r i");
    assert_eq!(picked.kernels("y"), "Map Reduce Map");
}

#[test]
fn patches_of_a_video_or_a_sound_are_a_product() {
    let video = Model::new(&[2, 3, 4, 8, 16], 1.0).weights("w", &[5, 3, 2, 4, 8]).weights("b", &[5]);
    assert_eq!(video.layers("y = Conv x w b strides=2,4,8").kernels("y"), "MatMul");
    let sound = Model::new(&[2, 3, 192], 1.0).weights("w", &[5, 3, 64]);
    assert_eq!(sound.layers("y = Conv x w strides=64").kernels("y"), "MatMul");
}
