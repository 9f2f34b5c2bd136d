//! FP8 products, from calibration and from a model's own quantize and dequantize nodes.

use tk_ir::fp8::E4M3;

use super::*;

/// A block of a transformer that normalizes before its residual, and has a gated feed-forward part.
fn block() -> Model {
    let sizes = |sizes: &[i64]| Tensor::new([sizes.len()], sizes.to_vec());
    let model = Model::new(&[1, 12, 32], 1.0).weights("wq wk wv wo wg wu wd", &[32, 32]).weights("gain bias", &[32]);
    model.constant("heads", sizes(&[1, 12, 2, 16])).constant("rows", sizes(&[1, 12, 32])).layers(
        "n = LayerNormalization x gain bias; \
         q = MatMul n wq; qb = Add q bias; qs = Reshape qb heads; qt = Transpose qs perm=0,2,1,3; \
         k = MatMul n wk; kb = Add k bias; ks = Reshape kb heads; kt = Transpose ks perm=0,2,3,1; \
         v = MatMul n wv; vb = Add v bias; vs = Reshape vb heads; vt = Transpose vs perm=0,2,1,3; \
         s = MatMul qt kt; p = Softmax s; m = MatMul p vt; mt = Transpose m perm=0,2,1,3; mr = Reshape mt rows; \
         o = MatMul mr wo; r = Add o n; \
         g = MatMul r wg; a = Relu g; u = MatMul r wu; h = Mul a u; y = MatMul h wd",
    )
}

#[test]
fn a_calibrated_transformer_keeps_its_fusions() {
    let model = block();
    let quantizer = Quantizer::new(&model.graph("y"), &|layer| Some(layer.into()), &[], Codes::Fp8).unwrap();
    let batches = [vec![model.1]];
    let ranges = quantizer.calibrate(&batches, Calibration::MinMax, &interpret).unwrap();
    let fit = quantizer.fit(&ranges, &batches, None, &interpret).unwrap();
    assert!((0.01..0.2).contains(&fit.error), "{}", fit.error);
    let (_, distance) = planned(&fit.graph, &batches[0], &EXACT).unwrap();
    assert!(distance < 1e-5, "{distance}");
    let expected = [
        "Normalize f32 > f16",
        "Map f16 > f8e4m3",
        "MatMul! f8e4m3 > f16",
        "Attention f16 f16 f16 > f8e4m3",
        "MatMul! f8e4m3 f16 > f8e4m3",
        "MatMul! f8e4m3 > f8e4m3",
        "MatMul! f8e4m3 > f32",
    ];
    assert_eq!(traffic(&planned(&fit.graph, &batches[0], &HALF).unwrap().0), expected);
}

#[test]
fn a_model_s_own_fp8_nodes_reach_the_kernels_through_casts() {
    let zero = Tensor::from_bytes(E4M3, [0usize; 0], vec![0]).unwrap();
    let half = |scale: f32| tk_reference::cast(&Tensor::scalar(scale), DType::F16).unwrap();
    let model = Model::new(&[5, 32], 3.0).weights("w", &[48, 32]).constant("zero", zero).constant("half", half(0.25));
    let model = model.layers(
        "xq = QuantizeLinear x 0.01 zero; wq = QuantizeLinear w 0.001 zero; \
         xd = DequantizeLinear xq 0.01 zero; wd = DequantizeLinear wq 0.001 zero; \
         wt = Transpose wd perm=1,0; plain = MatMul xd wt; \
         xh = DequantizeLinear xq half zero; wh = Cast wd to=10; wht = Transpose wh perm=1,0; halves = MatMul xh wht",
    );
    for (output, stored) in [("plain", "f32"), ("halves", "f16")] {
        assert_eq!(
            traffic(&model.program(output, &HALF)),
            ["Map f32 > f8e4m3".into(), format!("MatMul! f8e4m3 > {stored}")]
        );
    }
}

#[test]
fn a_layer_with_next_to_no_work_is_not_rounded() {
    let model = Model::new(&[1, 400, 32], 1.0).weights("body head", &[32, 32]);
    let graph = model.layers("h = MatMul x body; m = ReduceMean h axes=1; y = MatMul m head").graph("y");
    let eligible = |codes| {
        Quantizer::new(&graph, &|layer| Some(layer.into()), &[], codes).unwrap().coverage(&Default::default()).1
    };
    assert_eq!([Codes::Fp8, Codes::Int8].map(eligible), [1, 2]);
}
