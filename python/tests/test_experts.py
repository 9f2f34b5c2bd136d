"""Mixtures of experts and FP8 weights, against NumPy."""

import ml_dtypes
import numpy as np
import onnx
import onnx.parser
import pytest
from conftest import random
from stand_in import has_real_gpu

import tensorkiln

NEEDS_GPU = pytest.mark.skipif(not has_real_gpu(), reason="needs a GPU")
BACKENDS = ["cpu", pytest.param("cuda", marks=NEEDS_GPU)]
EXPERTS, CHOSEN, WIDTH, HIDDEN, BLOCK = 12, 3, 128, 96, 32


def save(graph, **weights):
    proto = onnx.parser.parse_model(f'<ir_version: 10, opset_import: ["": 21, "com.microsoft": 1]> {graph}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    onnx.save(proto, "model.onnx")
    return "model.onnx"


def stack(form, outputs, inputs):
    """A layer's codes or floats, its scales, and the weights that they stand for."""
    shape = (EXPERTS, outputs, inputs)
    if form == "floats":
        weights = random(*shape) / np.float32(inputs**0.5)
        return weights, None, weights
    if form == "fp8":
        codes = (50 * random(*shape)).astype(ml_dtypes.float8_e4m3fn)
        scales = random(EXPERTS, outputs // BLOCK, inputs // BLOCK) / 500
        return codes, scales, codes.astype("f") * scales.repeat(BLOCK, 1).repeat(BLOCK, 2)
    codes = np.random.default_rng(shape).integers(0, 16, shape, np.uint8)
    scales = random(EXPERTS, outputs, inputs // BLOCK) / 50
    return codes[..., ::2] | codes[..., 1::2] << 4, scales, (codes.astype("f") - 8) * scales.repeat(BLOCK, 2)


def mixture(form):
    """The model's file, and its function."""
    (w1, s1, first), (w2, s2, second) = stack(form, 2 * HIDDEN, WIDTH), stack(form, WIDTH, HIDDEN)
    bias = random(EXPERTS, WIDTH) / 10
    settings = f'k={CHOSEN}, activation_type="swiglu", swiglu_fusion=1, normalize_routing_weights=1'
    weights = {"w1": w1, "w2": w2, "bias": bias}
    if form == "floats":
        node = f"MoE<{settings}>(x, logits, w1, , w2, bias)"
    else:
        node = f'QMoE<{settings}, block_size={BLOCK}, quant_type="{form}">(x, logits, w1, s1, , w2, s2, bias)'
        weights |= {"s1": s1, "s2": s2}
    ports = f"(float[N, {WIDTH}] x, float[N, {EXPERTS}] logits) => (float[N, {WIDTH}] y)"

    def function(x, logits):
        y = np.zeros_like(x)
        for token, scores in enumerate(logits):
            chosen = np.argsort(-scores)[:CHOSEN]
            for expert, share in zip(chosen, np.exp(scores[chosen]) / np.exp(scores[chosen]).sum(), strict=True):
                gate, linear = (first[expert] @ x[token]).reshape(-1, 2).T
                y[token] += share * (second[expert] @ (gate / (1 + np.exp(-gate)) * linear) + bias[expert])
        return y

    return save(f"g {ports} {{ y = com.microsoft.{node} }}", **weights), function


def error(found, expected):
    return np.abs(found - expected).max() / np.abs(expected).max()


@pytest.mark.parametrize("backend", BACKENDS)
@pytest.mark.parametrize("form", ["floats", "int", "fp8"])
def test_a_stored_mixture_takes_any_number_of_tokens_and_repeats_its_bits(form, backend):
    path, function = mixture(form)
    built = tensorkiln.build(path, backend=backend, fp16=backend == "cuda")
    engine = tensorkiln.load(bytes(built), backend=backend)
    for tokens in 1, 10, 11, 300, 2, 11:
        inputs = {"x": random(tokens, WIDTH), "logits": random(tokens, EXPERTS)}
        found = engine.run(inputs)["y"]
        assert error(found, function(**inputs)) < {"cpu": 1e-5, "cuda": 3e-3}[backend]
        for _ in range(3):
            np.testing.assert_array_equal(engine.run(inputs)["y"], found)


def test_the_build_quantizes_the_weights_of_experts():
    path, function = mixture("floats")
    engine = tensorkiln.build(path, weight_bits=8)
    inputs = {"x": random(9, WIDTH), "logits": random(9, EXPERTS)}
    assert 1e-4 < error(engine.run(inputs)["y"], function(**inputs)) < 2e-2
    assert len(bytes(engine)) < 1.2 * EXPERTS * 3 * WIDTH * HIDDEN


def test_a_router_for_other_experts_is_refused():
    graph = "g (float[2, 8] x, float[2, 5] logits) => (float[2, 8] y) { y = com.microsoft.MoE<k=1>(x, logits, w, , w) }"
    with pytest.raises(tensorkiln.Error, match="the router and the weights differ in their numbers of experts"):
        tensorkiln.build(save(graph, w=random(4, 8, 8)))


@pytest.mark.parametrize("backend", BACKENDS)
def test_fp8_weights_take_one_byte_each_in_the_engine(backend):
    codes, scales = (50 * random(1024, 512)).astype(ml_dtypes.float8_e4m3fn), np.abs(random(512)) / 500
    nodes = "w = DequantizeLinear<axis=1>(codes, scales) y = MatMul(x, w)"
    path = save(f"g (float[N, 1024] x) => (float[N, 512] y) {{ {nodes} }}", codes=codes, scales=scales)
    engine = tensorkiln.build(path, backend=backend, fp16=backend == "cuda")
    assert len(bytes(engine)) < 1.3 * codes.size
    for rows in 1, 40:
        x = random(rows, 1024)
        assert error(engine(x), x @ (codes.astype("f") * scales)) < {"cpu": 1e-5, "cuda": 3e-3}[backend]
