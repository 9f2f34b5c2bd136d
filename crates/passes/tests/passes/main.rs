//! The passes against the interpreter, through the simulator and a target like a GPU's.
//!
//! What a pass makes is kept as text in `snapshots`. `INSTA_UPDATE=always cargo test -p tk-passes` writes it anew.

mod attention;
mod forms;
mod fp8;
mod needed_rows;
mod packed_weights;
mod pads;
mod rotary;
mod routes;
mod views;

use insta::assert_snapshot;
use tk_import::{Axis, Input, Network, NetworkLayer, Settings};
use tk_ir::{DType, Graph, Op, Tensor};
use tk_passes::quantize::{self, Calibration, Codes, Quantizer};
use tk_passes::{Program, Target, View, compile, overflowing_layers, prepare_for_storage, simulate, trace};
use tk_reference::compare::compare_above;
use tk_reference::random;

#[derive(Default)]
struct Gpu {
    narrow: Option<DType>,
    pinned: Vec<String>,
}

const EXACT: Gpu = Gpu { narrow: None, pinned: Vec::new() };
const HALF: Gpu = Gpu { narrow: Some(DType::F16), pinned: Vec::new() };

impl Target for Gpu {
    fn narrow_type(&self) -> Option<DType> {
        self.narrow
    }

    fn keeps_fp32(&self, layer: &str) -> bool {
        self.pinned.iter().any(|pinned| pinned == layer)
    }

    fn channel_alignment(&self) -> usize {
        16
    }

    fn fuses_attention(&self, key_width: usize, value_width: usize) -> bool {
        key_width.is_multiple_of(8) && value_width.is_multiple_of(8)
    }

    fn keeps_attention_structure(&self) -> bool {
        true
    }

    fn launches_are_costly(&self) -> bool {
        true
    }

    fn prefers_tensor_core_forms(&self) -> bool {
        true
    }

    fn ends_attention_with_map(&self) -> bool {
        true
    }

    fn gates_products(&self, width: usize) -> bool {
        width.is_multiple_of(32)
    }

    fn swaps_neighbours(&self) -> bool {
        true
    }

    fn multiplies_bytes(&self, op: &Op, _: &tk_ir::Type) -> bool {
        !matches!(op, Op::Conv { groups: 2.., .. })
    }

    fn multiplies_blocks(&self, _: &Op, _: DType, _: DType) -> bool {
        self.narrow.is_some()
    }

    fn takes_epilogue(&self, op: &Op, _: DType) -> bool {
        !matches!(op, Op::Attention { .. } | Op::Cumulate { .. })
    }

    fn reads(&self, op: &Op, input: usize, view: &View) -> bool {
        let is_operand = |axis: usize| {
            view.is_aligned(axis, 16 / view.dtype.size())
                && (view.logical != DType::F32 || view.dtype == self.narrow.unwrap_or(DType::F32))
        };
        match (op, input) {
            (Op::Conv { .. } | Op::ConvTranspose { .. }, 0) => view.shape[1].bounds().1 < 12 || is_operand(1),
            (Op::Pool { .. }, 0) => view.is_unit(1),
            (Op::MatMul, 0) => view.is_unit(view.rank() - 1),
            (Op::Attention { .. }, ..3) => is_operand(3),
            _ => true,
        }
    }
}

/// The program, and the distance of its worst output from the interpreter's.
fn planned(graph: &Graph, inputs: &[Tensor], target: &Gpu) -> tk_ir::Result<(Program, f64)> {
    let program = compile(&prepare_for_storage(graph, target.narrow, &target.pinned)?, &[], target)?;
    let found = simulate(&program, inputs)?;
    let expected = tk_reference::run(graph, inputs)?;
    let error = |(found, expected)| compare_above(found, expected, random::MAGNITUDE).error();
    Ok((program, found.iter().zip(&expected).map(error).fold(0.0, f64::max)))
}

/// `TENSORKILN_SEEDS=20000` makes it a long test.
#[test]
fn random_graphs_keep_their_meaning() {
    let seeds = std::env::var("TENSORKILN_SEEDS").map_or(150, |count| count.parse().unwrap());
    let mut failures = Vec::new();
    for seed in 0..seeds {
        let (graph, inputs) = random::graph(seed);
        for (target, tolerance) in [(EXACT, 1e-5), (HALF, 1e-2)] {
            match planned(&graph, &inputs, &target).map(|outcome| outcome.1) {
                Ok(distance) if distance <= tolerance => {}
                outcome => failures.push(format!("seed {seed}, {:?}: {outcome:?}", target.narrow)),
            }
        }
    }
    assert!(failures.is_empty(), "{}", failures.join("\n"));
}

/// A network whose layers are named after their outputs, with one input `x`.
#[derive(Clone)]
struct Model(Network, Tensor);

fn wavy(shape: &[usize], reach: f32) -> Tensor {
    Tensor::new(shape, (0..shape.iter().product()).map(|at: usize| ((at * at) as f32 + 0.7).sin() * reach).collect())
}

impl Model {
    fn new(shape: &[usize], reach: f32) -> Self {
        let input = Input {
            name: "x".into(),
            dtype: DType::F32,
            shape: Some(shape.iter().copied().map(Axis::Fixed).collect()),
        };
        Self(Network { inputs: vec![input], ..Network::default() }, wavy(shape, reach))
    }

    fn constant(mut self, name: &str, tensor: Tensor) -> Self {
        self.0.weights.insert(name.into(), tensor);
        self
    }

    fn weights(self, names: &str, shape: &[usize]) -> Self {
        names
            .split(' ')
            .zip(0..)
            .fold(self, |model, (name, k)| model.constant(name, wavy(shape, 0.3 + 0.01 * k as f32)))
    }

    /// Lines of `output = Operator input...`, where `name=1,2` is an attribute and a number is a constant.
    fn layers(mut self, text: &str) -> Self {
        for words in text.split(';').map(|line| line.split_whitespace().collect::<Vec<_>>()) {
            let (attributes, inputs): (Vec<&str>, Vec<&str>) = words[3..].iter().partition(|word| word.contains('='));
            let mut layer =
                NetworkLayer { name: words[0].into(), opset: 17, ..NetworkLayer::new(words[2], &inputs, &words[..1]) };
            for (name, values) in attributes.iter().filter_map(|word| word.split_once('=')) {
                layer = layer.with(name, values.split(',').map(|value| value.parse().unwrap()).collect::<Vec<i64>>());
            }
            self.0.weights.extend(
                inputs.iter().filter_map(|word| Some((word.to_string(), Tensor::scalar(word.parse::<f32>().ok()?)))),
            );
            self.0.layers.push(layer);
        }
        self
    }

    fn graph(&self, outputs: &str) -> Graph {
        Network { outputs: outputs.split(' ').map(String::from).collect(), ..self.0.clone() }
            .lower(&Settings::default())
            .unwrap()
    }

    fn program(&self, outputs: &str, target: &Gpu) -> Program {
        let (program, distance) = planned(&self.graph(outputs), std::slice::from_ref(&self.1), target).unwrap();
        assert!(distance < if target.narrow.is_some() { 1e-2 } else { 1e-5 }, "off by {distance}");
        program
    }

    /// The text of one pass for each set of outputs, without its constants. The outputs must keep their values.
    fn after(&self, pass: &str, cases: &[&str]) -> String {
        let text_of = |outputs: &&str| {
            let (_, passes) = trace::record(|| self.program(outputs, &EXACT));
            let text = passes.iter().find(|record| record.name == pass).unwrap().to_string();
            let lines: Vec<&str> = text.lines().filter(|line| !line.contains(" = constant ")).collect();
            format!("With the outputs {outputs}:\n{}\n", lines.join("\n"))
        };
        cases.iter().map(text_of).collect::<Vec<_>>().join("\n")
    }

    /// The ops of the kernels, copies left out. A `+` marks an epilogue.
    fn kernels(&self, outputs: &str) -> String {
        let kernels = self.program(outputs, &EXACT).kernels.into_iter();
        let computing = kernels.filter(|kernel| !matches!(&kernel.op, Op::Map { expr, .. } if expr.is_identity()));
        computing
            .map(|kernel| kernel.op.kind() + if kernel.epilogue.is_some() { "+" } else { "" })
            .collect::<Vec<_>>()
            .join(" ")
    }

    /// The type in which the kernel that ends with this layer stores its result, under FP16.
    fn stored(&self, outputs: &str, layer: &str, target: &Gpu) -> DType {
        let program = self.program(outputs, target);
        program.kernels.iter().find(|kernel| kernel.name.to_string().ends_with(layer)).unwrap().outputs[0].dtype
    }
}

fn image() -> Model {
    Model::new(&[2, 16, 8, 8], 1.0)
        .weights("w v", &[16, 16, 1, 1])
        .weights("scale shift", &[16, 1, 1])
        .weights("plane", &[8, 8])
}

fn tokens(reach: f32) -> Model {
    Model::new(&[2, 5, 16], reach).weights("wq wk wv", &[16, 16])
}

#[test]
fn batch_norms_fold_unless_tapped_or_spatial() {
    let model = image().layers("c = Conv x w; m = Mul c scale; a = Add m shift; r = Relu a; p = Mul c plane");
    assert_snapshot!(model.after("fold_affine", &["a", "c r", "p"]));
    assert_eq!(model.kernels("a"), "Conv");
    assert_eq!(model.kernels("r"), "Conv+");
    assert_eq!(model.kernels("c r"), "Conv Map");
    assert_eq!(model.kernels("p"), "Conv+");
}

#[test]
fn residuals_join_the_epilogue() {
    let model = image().layers("c = Conv x w; r = Relu c; d = Conv r v; s = Add d r; y = Relu s");
    assert_snapshot!(model.after("lower", &["y", "d y"]));
}

#[test]
fn concats_are_written_in_place() {
    let model =
        image().weights("u", &[4, 32, 1, 1]).layers("a = Conv x w; b = Conv a v; j = Concat a b axis=1; y = Conv j u");
    assert!(model.program("y", &EXACT).kernels.iter().all(|kernel| !kernel.name.to_string().starts_with('j')));
    let twice = model.layers("k = Concat a a axis=1; z = Conv k u");
    assert!(twice.program("z", &EXACT).kernels.iter().any(|kernel| kernel.name.to_string() == "k"));
}

#[test]
fn patch_embeddings_become_products_only_if_they_tile() {
    let model = Model::new(&[1, 3, 16, 16], 1.0)
        .weights("w", &[8, 3, 8, 8])
        .layers("y = Conv x w strides=8,8; z = Conv x w strides=4,4");
    assert_snapshot!(model.after("patches_as_product", &["y", "z"]));
}

const SCORES: &str =
    "q = MatMul x wq; k = MatMul x wk; v = MatMul x wv; t = Transpose k perm=0,2,1; s = MatMul q t; d = Div s 4";

#[test]
fn attention_fuses_unless_its_weights_are_tapped_or_its_softmax_runs_across() {
    let model = tokens(1.0)
        .layers(SCORES)
        .layers("p = Softmax d; y = MatMul p v; across = Softmax d axis=1; z = MatMul across v");
    assert_snapshot!(model.after("fuse_attention", &["y", "y p", "z"]));
    assert_eq!(model.kernels("y"), "MatMul Attention");
    assert_eq!(model.kernels("y p"), "MatMul MatMul+ Softmax MatMul");
    assert_eq!(model.kernels("z"), "MatMul MatMul+ Softmax MatMul");
}

#[test]
fn siblings_merge_unless_they_write_in_place() {
    let model =
        tokens(1.0).layers("q = MatMul x wq; k = MatMul x wk; y = Concat q k axis=0; p = Softmax q; s = Softmax k");
    assert_snapshot!(model.after("merge_siblings", &["p s", "q s", "y"]));
}

#[test]
fn maps_move_before_a_concat_that_nothing_else_reads() {
    let model = image().layers("a = Conv x w; b = Conv x v; j = Concat a b axis=1; y = Relu j");
    assert_snapshot!(model.after("map_before_concat", &["y", "y a"]));
}

const NORM: &str = "m = ReduceMean x axes=-1; c = Sub x m; s = Pow c 2; v = ReduceMean s axes=-1; e = Add v 1e-5; r = Sqrt e; n = Div c r";

#[test]
fn spelled_out_norms_fuse() {
    assert_eq!(tokens(1.0).layers(NORM).kernels("n"), "Normalize");
    assert_eq!(image().layers(&NORM.replace("-1", "1")).kernels("n"), "Normalize");
    let rms =
        "s = Mul x x; v = ReduceMean s axes=-1; e = Add v 1e-6; r = Sqrt e; i = Reciprocal r; n = Mul i x; y = Mul n 2";
    assert_eq!(tokens(1.0).layers(rms).kernels("y"), "Normalize+");
    assert_eq!(tokens(1.0).layers(&NORM.replacen("-1", "1", 1)).kernels("n"), "Reduce Map Normalize");
    assert_snapshot!(tokens(1.0).layers(NORM).layers("wrong = Div x r").after("fuse_norm", &["n", "wrong"]));
}

#[test]
fn fp16_keeps_squares_masks_and_residual_streams_wide() {
    let large = tokens(2000.0).layers("h = MatMul x wq").layers(&NORM.replace(" x ", " h ")).layers("y = MatMul n wk");
    assert_eq!(large.stored("y", "h", &HALF), DType::F32);
    assert_eq!(large.stored("y", "n", &HALF), DType::F16);

    let masked = tokens(1.0).layers(SCORES).layers(
        "g = ReduceMax x axes=-1; f = Transpose g perm=0,2,1; l = Less f 0.98; o = Cast l to=1; mask = Mul o -3.4028235e38; \
         a = Add d mask; p = Softmax a; y = MatMul p v",
    );
    assert_eq!(masked.stored("y", "mask", &HALF), DType::F32);

    let stream = tokens(1.0).weights("g", &[16]).layers(
        "a = MatMul x wq; h = Add a x; n = LayerNormalization h g; u = MatMul n wk; r = Relu u; d = MatMul r wv; y = Add d h",
    );
    assert_eq!([stream.stored("y", "h", &HALF), stream.stored("y", "r", &HALF)], [DType::F32, DType::F16]);
}

#[test]
fn measured_ranges_pin_what_would_overflow() {
    let model = image().constant("huge", wavy(&[16, 16, 1, 1], 4e4)).constant("tiny", wavy(&[16, 16, 1, 1], 1e-4));
    let model = model.layers("a = Conv x w; b = Relu a; c = Conv b huge; p = MaxPool c kernel_shape=2,2; d = Conv p tiny; e = Relu d; y = Conv e v");
    let graph = model.graph("y");
    let samples = [vec![model.1.clone()]];
    assert_eq!(planned(&graph, &samples[0], &HALF).unwrap().1, f64::INFINITY);
    let pinned: Vec<String> =
        overflowing_layers(&graph, &[], &samples).unwrap().into_iter().map(|found| found.layer).collect();
    assert_eq!(pinned, ["c", "p", "d"]);
    model.program("y", &Gpu { pinned, ..HALF });
    assert_eq!(overflowing_layers(&model.graph("b"), &[], &samples).unwrap(), []);
}

#[test]
fn a_pinned_layer_reads_and_stores_fp32() {
    let model =
        image().layers("a = Conv x w; p = MaxPool a kernel_shape=2,2; q = MaxPool p kernel_shape=2,2; y = Conv q v");
    let pinned = Gpu { pinned: vec!["p".into()], ..HALF };
    assert_eq!(["a", "p", "q"].map(|layer| model.stored("y", layer, &HALF)), [DType::F16; 3]);
    assert_eq!(["a", "p", "q"].map(|layer| model.stored("y", layer, &pinned)), [DType::F32, DType::F32, DType::F16]);
}

/// Each kernel's op with the types of what it reads per element and what it writes; `!` marks 8-bit arithmetic.
fn traffic(program: &Program) -> Vec<String> {
    let describe = |kernel: &tk_passes::Kernel| {
        let is_variable = |view: &&View| !matches!(program.buffers[view.buffer.0].home, tk_passes::Home::Constant(_));
        let reads: Vec<String> = kernel.reads().filter(is_variable).map(|view| view.dtype.to_string()).collect();
        format!(
            "{}{} {} > {}",
            kernel.op.kind(),
            if kernel.math.size() == 1 && kernel.inputs.len() == 2 { "!" } else { "" },
            reads.join(" "),
            kernel.outputs[0].dtype
        )
    };
    program.kernels.iter().map(describe).collect()
}

fn codes(shape: &[usize]) -> Tensor {
    tk_reference::cast(&wavy(shape, 127.0), DType::I8).unwrap()
}

#[test]
fn quantized_models_multiply_codes_whatever_their_zero_point() {
    for (zero, expected) in [
        (Tensor::scalar(-128i8), "Conv! u8 > f32"),
        (Tensor::scalar(9i8), "Conv! i8 > f32"),
        (Tensor::scalar(97u8), "Conv! u8 > f32"),
    ] {
        let model = image()
            .constant("z", zero)
            .constant("k", codes(&[16, 16, 3, 3]))
            .constant("m", codes(&[200, 8]))
            .weights("b", &[16]);
        let model = model.constant("s", Tensor::new([16], (1..17).map(|at| at as f32 * 1e-4).collect())).layers(
            "q = QuantizeLinear x 0.0078125 z; d = DequantizeLinear q 0.0078125 z; f = DequantizeLinear k s axis=0; \
             y = Conv d f b pads=1,0,2,1 strides=2,1; g = DequantizeLinear m 0.01; t = Transpose g; p = MatMul d t",
        );
        assert_eq!(traffic(&model.program("y", &HALF)).last().unwrap(), expected);
        model.program("y", &EXACT);
        assert_eq!(traffic(&model.program("p", &EXACT)).last().unwrap(), &expected.replace("Conv", "MatMul"));
    }
    let dynamic = tokens(1.0).constant("m", codes(&[16, 80]));
    let mut dynamic =
        dynamic.layers("q = DynamicQuantizeLinear x; i = MatMulInteger q m zero; f = Cast i to=1; y = Mul f scale");
    dynamic.0.layers[0].outputs.extend(["scale".into(), "zero".into()]);
    assert_eq!(traffic(&dynamic.program("y", &EXACT)).last().unwrap(), "MatMul! u8 u8 f32 > f32");
    assert!(!traffic(&dynamic.program("i", &EXACT)).concat().contains('!'));
    let biased = dynamic.constant("bias", Tensor::new([80], (0..80i32).collect()));
    let biased = biased.layers("j = Add i bias; g = Cast j to=1; z = Mul g scale");
    assert_eq!(traffic(&biased.program("z", &EXACT)).last().unwrap(), "MatMul! u8 u8 f32 > f32");
    assert!(!traffic(&biased.program("j", &EXACT)).concat().contains('!'));
}

fn interpret(graph: &Graph, batches: &[Vec<Tensor>], take: &mut dyn FnMut(Vec<Tensor>)) -> tk_ir::Result<()> {
    batches.iter().try_for_each(|batch| tk_reference::run(graph, batch).map(&mut *take))
}

/// Two residual blocks, the first with a projection, behind a pool.
fn residual_network() -> (Quantizer, [Vec<Tensor>; 1]) {
    let model = image().weights("a b c d", &[16, 16, 3, 3]).layers(
        "stem = Conv x a pads=1,1,1,1; n = Mul stem scale; r = Relu n; p = MaxPool r kernel_shape=2,2; \
         one = Conv p b pads=1,1,1,1; r1 = Relu one; two = Conv r1 c pads=1,1,1,1; side = Conv p d pads=1,1,1,1; s = Add two side; r2 = Relu s; \
         three = Conv r2 a pads=1,1,1,1; t = Add three r2; y = Relu t",
    );
    (Quantizer::new(&model.graph("y"), &|layer| Some(layer.into()), &[], Codes::Int8).unwrap(), [vec![model.1]])
}

#[test]
fn calibration_leaves_only_codes_between_layers() {
    let (quantizer, batches) = residual_network();
    let ranges = quantizer.calibrate(&batches, Calibration::MinMax, &interpret).unwrap();
    assert_eq!(ranges.keys().collect::<Vec<_>>(), ["p", "r1", "r2", "side", "x"]);
    let fit = quantizer.fit(&ranges, &batches, None, &interpret).unwrap();
    let (program, distance) = planned(&fit.graph, &batches[0], &HALF).unwrap();
    assert!(fit.error > 0.0 && fit.error < 0.05 && distance < 5e-3, "{} {distance}", fit.error);
    let expected = [
        "Map f32 > i8",
        "Conv! i8 > u8",
        "Pool u8 > u8",
        "Conv! u8 > u8",
        "Conv! u8 > i8",
        "Conv! u8 i8 > u8",
        "Conv! u8 u8 > f32",
    ];
    assert_eq!(traffic(&program), expected);
}

#[test]
fn a_limit_on_the_error_spares_the_harmful_layer() {
    let (quantizer, batches) = residual_network();
    let mut ranges = quantizer.calibrate(&batches, Calibration::MinMax, &interpret).unwrap();
    ranges.entry("r1".into()).and_modify(|range| *range /= 20.0);
    let fit = quantizer.fit(&ranges, &batches, Some(0.05), &interpret).unwrap();
    assert!(fit.spared == ["two"] && fit.error < 0.05, "{:?} {}", fit.spared, fit.error);
    assert_eq!(quantizer.fit(&ranges, &batches, Some(0.0), &interpret).unwrap().spared.len(), 5);
}

#[test]
fn percentile_and_entropy_clip_an_outlier() {
    let mut values = wavy(&[20_000, 16], 1.0).to_f32();
    values[7] = 8.0;
    let graph = Model::new(&[20_000, 16], 1.0).weights("w", &[16, 2]).layers("y = MatMul x w").graph("y");
    let quantizer = Quantizer::new(&graph, &|_| None, &[], Codes::Int8).unwrap();
    let batches = [vec![Tensor::new([20_000, 16], values)]];
    let range = |method| quantizer.calibrate(&batches, method, &interpret).unwrap()["x"];
    assert_eq!(range(Calibration::MinMax), 8.0);
    assert!([Calibration::Percentile, Calibration::Entropy].map(range).iter().all(|range| (0.95..1.1).contains(range)));
}

#[test]
fn calibration_caches_come_back() {
    let ranges = quantize::read_cache("\u{feff}TRT-8510-EntropyCalibration2\r\n/a/b:0: 3f000000\r\n\r\n").unwrap();
    assert_eq!(ranges, [("/a/b:0".into(), 63.5)].into());
    assert_eq!(
        quantize::write_cache(&ranges, Calibration::Entropy),
        "TRT-100300-EntropyCalibration2\n/a/b:0: 3f000000\n"
    );
    assert!(quantize::read_cache("TRT-8\nx: 0.5").unwrap_err().to_string().starts_with("line 2"));
}

#[test]
fn quantized_random_graphs_keep_their_meaning() {
    for seed in 0..std::env::var("TENSORKILN_SEEDS").map_or(100, |count| count.parse().unwrap()) {
        let (graph, inputs) = random::graph(seed);
        let quantizer = Quantizer::new(&graph, &|layer| Some(layer.into()), &[], Codes::Int8).unwrap();
        let batches = [inputs];
        let graph = quantizer.apply(&quantizer.calibrate(&batches, Calibration::MinMax, &interpret).unwrap()).unwrap();
        // A rounding error may move a code by one.
        let distance = planned(&graph, &batches[0], &HALF).unwrap_or_else(|why| panic!("seed {seed}: {why}")).1;
        assert!(distance < 3e-2, "seed {seed} is off by {distance}");
    }
}
