use tk_import::{Attribute, Block, Function, Network, NetworkLayer, Settings};
use tk_ir::{Code, DType, Op, Tensor};

use crate::{lowered, network, refusal};

fn run(network: &Network, x: &[f32]) -> Tensor {
    tk_reference::run(&lowered(network), &[Tensor::new([x.len()], x.to_vec())]).unwrap().remove(0)
}

fn constant(name: &str, values: &[i64]) -> NetworkLayer {
    NetworkLayer::new("Constant", &[], &[name]).with("value_ints", values.to_vec())
}

#[test]
fn shape_arithmetic_leaves_no_nodes() {
    let layers = [
        NetworkLayer::new("Reshape", &["x", "shape"], &["y"]),
        NetworkLayer::new("Concat", &["rows", "rest"], &["shape"]).with("axis", 0i64),
        NetworkLayer::new("Shape", &["x"], &["sizes"]).with("end", 2i64),
        NetworkLayer::new("ReduceProd", &["sizes"], &["rows"]),
        constant("rest", &[2, -1]),
    ];
    let graph = lowered(&network(&[0, 0, 6], layers));
    assert!(matches!(graph.nodes(), [node] if matches!(node.op, Op::Reshape { .. })) && graph.checks().is_empty());
    assert_eq!(graph.ty(graph.outputs()[0].value).to_string(), "f32[s0*s1, 2, 3]");
}

#[test]
fn every_problem_is_listed_at_once() {
    let layers = [
        NetworkLayer::new("Frobnicate", &["x"], &["a"]),
        NetworkLayer::new("Frobnicate", &["a"], &["b"]),
        NetworkLayer::new("Relu", &["x"], &["c"]).with("slope", 1f32),
        NetworkLayer::new("Softmax", &["x"], &["d"]).with("axis", 5i64),
        NetworkLayer::new("Sum", &["b", "c", "d"], &["y"]),
        NetworkLayer::new("Unused", &["x"], &["z"]),
    ];
    let expected = [
        "node \"Frobnicate_a\" (Frobnicate): unsupported: the operator \"Frobnicate\" of domain \"ai.onnx\", for which no \
         plugin is loaded (and 1 more like it)",
        "node \"Relu_c\" (Relu): unsupported: the attribute \"slope\"",
        "node \"Softmax_d\" (Softmax): there is no axis 5 among 1",
    ];
    assert_eq!(refusal(&network(&[2], layers)), expected.join("\n"));
}

#[test]
fn broken_wiring_is_named() {
    let relu = |from: &str, to: &str| NetworkLayer::new("Relu", &[from], &[to]);
    assert!(refusal(&network(&[2], [relu("a", "y"), relu("y", "a")])).ends_with("depends on its own output"));
    assert!(refusal(&network(&[2], [relu("x", "y"), relu("x", "y")])).ends_with("two nodes make the tensor \"y\""));
    assert!(refusal(&network(&[2], [relu("z", "y")])).ends_with("nothing makes the tensor \"z\""));
    assert!(
        refusal(&network(&[2], [NetworkLayer { opset: 99, ..relu("x", "y") }]))
            .contains("unsupported: operator set 99")
    );
}

#[test]
fn shapes_are_readable_before_outputs_are_marked() {
    let mut network =
        network(&[0, 3], [NetworkLayer::new("Transpose", &["x"], &["t"]), NetworkLayer::new("Conv", &["t"], &["bad"])]);
    network.outputs.clear();
    let types = network.tensor_types(&Settings { ranges: [("x".into(), vec![(5, 5), (3, 3)])].into(), plugins: None });
    assert_eq!((types["t"].to_string(), types.get("bad")), ("f32[3, 5]".into(), None));
}

fn with_function(layers: Vec<NetworkLayer>, call: NetworkLayer) -> Network {
    let body = Block { inputs: vec!["in".into()], layers, outputs: vec!["out".into()], ..Block::default() };
    let attributes = [("slope".into(), Some(0.5f32.into()))].into();
    Network {
        functions: vec![Function { name: "Mine".into(), attributes, body, ..Function::default() }],
        ..network(&[2], [call])
    }
}

#[test]
fn functions_take_attributes_and_defaults() {
    let body =
        vec![NetworkLayer::new("LeakyRelu", &["in"], &["out"]).with("alpha", Attribute::Reference("slope".into()))];
    let call = NetworkLayer::new("Mine", &["x"], &["y"]);
    assert_eq!(run(&with_function(body.clone(), call.clone()), &[-4.0, 1.0]).to_f32(), [-2.0, 1.0]);
    assert_eq!(run(&with_function(body, call.with("slope", 0.25f32)), &[-4.0, 1.0]).to_f32(), [-1.0, 1.0]);
}

#[test]
fn limits_refuse_what_would_never_end() {
    let endless =
        with_function(vec![NetworkLayer::new("Mine", &["in"], &["out"])], NetworkLayer::new("Mine", &["x"], &["y"]));
    assert!(refusal(&endless).contains("more than 24 branches, loops and functions"));
    let huge = [constant("shape", &[1 << 30, 1 << 30]), NetworkLayer::new("ConstantOfShape", &["shape"], &["y"])];
    assert!(refusal(&network(&[1], huge)).contains("does not fit in memory"));
    assert!(refusal(&network(&[1; 33], [NetworkLayer::new("Relu", &["x"], &["y"])])).contains("more than 32 axes"));
}

#[test]
fn long_chains_of_size_formulas_stay_short() {
    let names: Vec<String> = (0..=300)
        .map(|at| {
            if at == 0 {
                "x".into()
            } else if at == 300 {
                "y".into()
            } else {
                at.to_string()
            }
        })
        .collect();
    let cut = |pair: &[String]| {
        NetworkLayer::new("Slice", &[&pair[0]], &[&pair[1]]).with("starts", vec![1i64]).with("ends", vec![-1i64])
    };
    let x: Vec<f32> = (0..602).map(|at| at as f32).collect();
    assert_eq!(run(&network(&[0], names.windows(2).map(cut)), &x).to_f32(), [300.0, 301.0]);
}

#[test]
fn narrow_floats_round_to_even_and_saturate() {
    let through = |code: Code, saturate: i64, x: &[f32]| {
        let to = |dtype: DType| i64::from(dtype.number());
        let there =
            NetworkLayer::new("Cast", &["x"], &["q"]).with("to", to(DType::Coded(code))).with("saturate", saturate);
        format!(
            "{:?}",
            run(&network(&[0], [there, NetworkLayer::new("Cast", &["q"], &["y"]).with("to", to(DType::F32))]), x)
                .to_f32()
        )
    };
    assert_eq!(
        through(Code::F8E4M3, 1, &[17.0, 19.0, -1e9, 0.001, f32::NAN]),
        "[16.0, 20.0, -448.0, 0.001953125, NaN]"
    );
    assert_eq!(through(Code::F8E5M2, 0, &[1e9, -0.0, 57344.0]), "[inf, -0.0, 57344.0]");
    assert_eq!(through(Code::F8E4M3Fnuz, 0, &[1e9, -0.0]), "[NaN, 0.0]");
    assert_eq!(through(Code::F4E2M1, 1, &[0.25, 0.75, 2.5, -9.0]), "[0.0, 1.0, 2.0, -6.0]");
    assert_eq!(through(Code::F8E8M0, 1, &[3.0, 4.0]), "[4.0, 4.0]");
    assert_eq!(through(Code::I4, 1, &[-8.0, 7.9, -1.0]), "[-8.0, 7.0, -1.0]");
}

#[test]
fn random_numbers_have_their_moments_and_repeat_only_with_a_seed() {
    let x = vec![0.25; 20_000];
    let draws = |layer: NetworkLayer| run(&network(&[0], [layer]), &x).to_f64();
    let of = |op_type: &str| NetworkLayer::new(op_type, &["x"], &["y"]);
    for (op_type, mean, variance) in
        [("RandomNormalLike", 0.0, 1.0), ("RandomUniformLike", 0.5, 1.0 / 12.0), ("Bernoulli", 0.25, 0.1875)]
    {
        let values = draws(of(op_type).with("seed", 1f32));
        let moment = |power: i32| values.iter().map(|value| (value - mean).powi(power)).sum::<f64>() / x.len() as f64;
        assert!(
            moment(1).abs() < 0.02 && (moment(2) / variance - 1.0).abs() < 0.03,
            "{op_type}: {} {}",
            moment(1),
            moment(2)
        );
        assert_eq!(values, draws(of(op_type).with("seed", 1f32)));
        assert_ne!(draws(of(op_type)), draws(of(op_type)));
    }
    let choices = lowered(&network(&[1, 3], [of("Multinomial").with("sample_size", 9000i64).with("seed", 2f32)]));
    let logits = Tensor::new([1, 3], vec![0.0, f32::NEG_INFINITY, 2f32.ln()]);
    let picks = tk_reference::run(&choices, &[logits]).unwrap()[0].to_i64();
    let counts = [0, 1, 2].map(|class| picks.iter().filter(|&&pick| pick == class).count());
    assert!(counts[0].abs_diff(3000) < 150 && counts[1] == 0 && counts[0] + counts[2] == 9000, "{counts:?}");
}

#[test]
fn an_average_leaves_out_what_hangs_over_the_padding() {
    let pool =
        NetworkLayer::new("AveragePool", &["x"], &["y"]).with("kernel_shape", vec![3i64]).with("strides", vec![2i64]);
    let graph = lowered(&network(&[1, 1, 4], [pool.with("ceil_mode", 1i64).with("count_include_pad", 1i64)]));
    assert_eq!(tk_reference::run(&graph, &[Tensor::new([1, 1, 4], vec![1f32; 4])]).unwrap()[0].to_f32(), [1.0, 1.0]);
}

#[test]
fn the_bins_of_a_short_steady_frame_do_not_cancel_to_zero() {
    let hann: Vec<f32> = (0..20).map(|at| 0.5 - 0.5 * (at as f32 * std::f32::consts::TAU / 20.0).cos()).collect();
    let mut network = network(&[1, 20, 1], [NetworkLayer::new("STFT", &["x", "step", "window"], &["y"])]);
    network.weights.extend([("step".into(), Tensor::scalar(5i64)), ("window".into(), Tensor::new([20], hann.clone()))]);
    let bins = tk_reference::run(&lowered(&network), &[Tensor::new([1, 20, 1], vec![1f32; 20])]).unwrap()[0].to_f64();
    for (bin, found) in bins.chunks(2).enumerate() {
        let angle = |at: usize| (bin * at) as f64 * std::f64::consts::TAU / 20.0;
        let exact: f64 = hann.iter().enumerate().map(|(at, &weight)| f64::from(weight) * angle(at).cos()).sum();
        assert!((found[0] - exact).abs() <= 1e-13 + 1e-6 * exact.abs(), "bin {bin}: {} against {exact}", found[0]);
    }
}

#[test]
fn axes_of_one_name_keep_one_size_where_they_meet() {
    let sizes = |op_type: &str, attributes: &[(&str, Attribute)]| {
        let mut layer = NetworkLayer::new(op_type, &["x", "other"], &["y"]);
        layer.attributes.extend(attributes.iter().map(|(name, value)| (name.to_string(), value.clone())));
        let mut network = network(&[], [layer]);
        network.inputs[0].shape = Some(vec![tk_import::Axis::Dynamic("n".into())]);
        network.inputs.push(tk_import::Input { name: "other".into(), ..network.inputs[0].clone() });
        lowered(&network).symbols().len()
    };
    assert_eq!(sizes("Add", &[]), 1);
    assert_eq!(sizes("Concat", &[("axis", Attribute::Int(0))]), 2);
}

#[test]
fn an_output_keeps_the_dynamic_axis_that_a_squeeze_would_drop() {
    let graph = lowered(&network(&[0, 1, 2], [NetworkLayer::new("Squeeze", &["x"], &["y"])]));
    let found = tk_reference::run(&graph, &[Tensor::new([1, 1, 2], vec![3f32, 4.0])]).unwrap();
    assert_eq!(found, [Tensor::new([1, 2], vec![3f32, 4.0])]);
}
