"""`tensorkiln verify` passes what is sound, and fails where it proved nothing."""

import json
from pathlib import Path

import numpy as np
import pytest
from conftest import command, model, random


def test_nothing_but_nan_proves_nothing():
    path = model("g (float[4] x) => (float[4] fine, float[4] y) { fine = Neg(x) zero = Sub(x, x) y = Div(zero, zero) }")
    assert 'nothing was compared in ["y"]' in command("verify", path, status=1).stderr


def test_empty_outputs_prove_nothing():
    path = model("g (float[4] x) => (int64[1,N] y) { zero = Sub(x, x) y = NonZero(zero) }")
    assert "every output is empty" in command("verify", path, status=1).stderr


def test_a_model_that_needs_positive_inputs_gets_them():
    path = model("g (float[64] x) => (float[1] y) { logs = Log(x) y = ReduceSum(logs) }")
    assert "made-up positive inputs" in command("verify", path).stdout


def test_made_up_inputs_are_plausible():
    inputs = {
        "input_ids": "int64[1,6]",
        "attention_mask": "int64[1,6]",
        "token_type_ids": "int64[1,6]",
        "positionIds": "int64[1,6]",
        "key_padding_mask": "bool[1,6]",
        "input_lengths": "int32[1]",
        "image": "float[1,3,4,5]",
        "orig_target_sizes": "int64[1,2]",
        "k": "int64[1]",
    }
    ports = [", ".join(f"{kind} {prefix}{name}" for name, kind in inputs.items()) for prefix in ("", "same_")]
    nodes = " ".join(f"same_{name} = Identity({name})" for name in inputs)
    path = model(f"g ({ports[0]}) => ({ports[1]}) {{ {nodes} }}")
    command(f"--onnx={path}", "--duration=0", "--warmUp=0", "--exportOutput=out.json")
    made = {entry["name"].removeprefix("same_"): entry["values"] for entry in json.loads(Path("out.json").read_text())}
    ids, image = made.pop("input_ids"), made.pop("image")
    assert len(set(ids)) > 1 and all(0 <= token < 100 for token in ids)
    assert -1 <= min(image) < 0 < max(image) <= 1
    assert made == {
        "attention_mask": [1] * 6,
        "token_type_ids": [0] * 6,
        "positionIds": [0, 1, 2, 3, 4, 5],
        "key_padding_mask": [0] * 6,
        "input_lengths": [6],
        "orig_target_sizes": [4, 5],
        "k": [1],
    }


def test_a_sound_fp16_file_passes():
    layers = " ".join(f"p{k} = MatMul(t{k}, w) t{k + 1} = Tanh(p{k})" for k in range(6))
    path = model(
        f"g (float16[32,256] t0) => (float16[32,256] t6) {{ {layers} }}", w=(random(256, 256) / 12).astype("e")
    )
    assert "within 2.0e-2" in command("verify", path).stdout
    advice = command("verify", path, "--tolerance=1e-9", status=1).stderr
    assert "the model's own types" in advice and "FP32" not in advice


def test_a_sound_int8_file_passes():
    layer = "q{0} = QuantizeLinear(t{0}, step, zero) d{0} = DequantizeLinear(q{0}, step, zero) t{1} = MatMul(d{0}, w)"
    layers = " ".join(layer.format(k, k + 1) for k in range(6))
    graph = f"g (float[64,256] t0) => (float[64,256] t6) {{ w = DequantizeLinear(codes, scale, zero) {layers} }}"
    codes = (random(256, 256) * 30).clip(-127, 127).astype(np.int8)
    path = model(graph, codes=codes, scale=np.array(1 / 480, "f"), step=np.array(0.02, "f"), zero=np.array(0, np.int8))
    assert "within 5.0e-2" in command("verify", path).stdout


@pytest.mark.parametrize("draw", ["RandomNormalLike", "RandomUniformLike"])
def test_a_model_with_random_operators_is_compared_on_the_same_draws(draw):
    path = model(f"g (float[64] x) => (float[64] y) {{ noise = {draw}(x) y = Add(x, noise) }}")
    assert "within 1.0e-4" in command("verify", path).stdout
