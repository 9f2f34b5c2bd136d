//! Weights that stay in 4 or 8 bits: FP8 matrices, and the stacks of experts.

use tk_import::NetworkLayer;
use tk_ir::{DType, Op, Tensor, fp8};
use tk_passes::{Home, Program};

use super::{EXACT, HALF, Model, wavy};

/// Of every value but NaN.
fn fp8_codes(shape: &[usize]) -> Tensor {
    let codes = (0..shape.iter().product()).map(|at: usize| (at * at % 127 + at % 2 * 128) as u8);
    Tensor::from_bytes(fp8::E4M3, shape, codes.collect::<Vec<u8>>()).unwrap()
}

/// `w` is `[128, 96]` or its transpose, with these scales.
fn dequantized(rows: usize, codes: &[usize], scales: Tensor, attributes: &str) -> Model {
    let model = Model::new(&[rows, 128], 1.0).constant("codes", fp8_codes(codes)).constant("scales", scales);
    model.weights("bias", &[96]).layers(&format!("w = DequantizeLinear codes scales {attributes}"))
}

fn blocks_of(program: &Program) -> Vec<usize> {
    program.kernels.iter().filter_map(|kernel| Some(kernel.op.blocks()?.block)).collect()
}

fn weight_bytes(program: &Program) -> usize {
    let constants = program.buffers.iter().filter(|buffer| matches!(buffer.home, Home::Constant(_)));
    constants.map(|buffer| buffer.len.as_usize().unwrap() * buffer.dtype.size()).sum()
}

#[test]
fn fp8_weights_stay_one_byte_with_scales_of_every_granularity() {
    let forms = [
        ([128, 96], &[][..], "", 128),
        ([128, 96], &[96], "axis=1", 128),
        ([128, 96], &[4, 96], "axis=0 block_size=32", 32),
        ([96, 128], &[96], "axis=0", 128),
        ([96, 128], &[96, 8], "axis=1 block_size=16", 16),
    ];
    for (codes, scales, attributes, block) in forms {
        let product = if codes[0] == 96 { "y = Gemm x w bias transB=1" } else { "y = MatMul x w" };
        let program = dequantized(3, &codes, wavy(scales, 1e-3), attributes).layers(product).program("y", &HALF);
        assert_eq!(blocks_of(&program), [block], "{attributes}");
        assert!(weight_bytes(&program) < 128 * 96 * 4 / 3, "{attributes}");
    }
}

#[test]
fn fp8_weights_are_widened_where_that_is_faster_or_safer() {
    let widens = |model: Model| blocks_of(&model.program("y", &HALF)).is_empty();
    let plain = |rows: usize, scale: f32| dequantized(rows, &[128, 96], Tensor::scalar(scale), "");
    assert!(!widens(plain(64, 1e-3).layers("y = MatMul x w")));
    assert!(widens(plain(65, 1e-3).layers("y = MatMul x w")));
    assert!(widens(plain(3, 1e-9).layers("y = MatMul x w")));
    for (scales, attributes) in [(&[128][..], "axis=0"), (&[128, 3], "axis=1 block_size=32")] {
        assert!(widens(dequantized(3, &[128, 96], wavy(scales, 1e-3), attributes).layers("y = MatMul x w")));
    }
    let rounded = plain(3, 1e-3).layers("q = QuantizeLinear x 0.01 output_dtype=17; d = DequantizeLinear q 0.01");
    assert!(widens(rounded.layers("y = MatMul d w")));
}

/// Five tokens, each for two of four experts.
fn experts(inputs: &[&str], settings: impl FnOnce(NetworkLayer) -> NetworkLayer) -> Model {
    let mut model = Model::new(&[5, 64], 1.0).weights("router", &[64, 4]).layers("logits = MatMul x router");
    let layer = NetworkLayer::new("QMoE", &[&["x", "logits"], inputs].concat(), &["y"]);
    model.0.layers.push(settings(NetworkLayer { domain: "com.microsoft".into(), ..layer }.with("k", 2i64)));
    model
}

#[test]
fn experts_stay_packed_or_are_widened_to_the_same_values() {
    let bytes = |shape: [usize; 3]| {
        Tensor::new(shape, (0..shape.iter().product()).map(|at: usize| (at * at % 251) as u8).collect())
    };
    let integers =
        experts(&["w", "s", "", "w", "s", "", "", "", "", "z", "z"], |layer| layer.with("block_size", 32i64))
            .constant("w", bytes([4, 64, 32]))
            .constant("z", bytes([4, 64, 1]))
            .constant("s", wavy(&[4, 64, 2], 0.02));
    let fp8 = experts(&["w", "s", "", "w", "s"], |layer| layer.with("block_size", 32i64).with("quant_type", "fp8"))
        .constant("w", fp8_codes(&[4, 64, 64]))
        .constant("s", wavy(&[4, 2, 2], 1e-3));
    for model in [integers, fp8] {
        assert_eq!(blocks_of(&model.program("y", &HALF)), [32, 32]);
        let widened = model.program("y", &EXACT);
        let stacks = widened.kernels.iter().filter(|kernel| kernel.op == Op::RoutedMatMul(None));
        assert_eq!(stacks.map(|kernel| kernel.inputs[1].dtype).collect::<Vec<_>>(), [DType::F32; 2]);
    }
}
