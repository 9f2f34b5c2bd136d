"""FP8 by calibration: what the flags say and do, and that a GPU computes what the CPU's rounding predicts."""

import numpy as np
import pytest
from conftest import command, model, random
from stand_in import has_real_gpu, needs_nvrtc

import tensorkiln

ROWS = random(200, 256)
UNTIMED = "--builderOptimizationLevel=0"


def feed_forward():
    graph = """g (float[200, 256] x) => (float[200, 256] y) {
        t = MatMul(x, up) r = Relu(t) d = MatMul(r, down) y = Add(d, x) }"""
    return model(graph, up=random(256, 512) / 16, down=random(512, 256) / 16)


def build(*flags):
    np.save("rows.npy", ROWS)
    return command(f"--onnx={feed_forward()}", "--saveEngine=m.engine", "--skipInference", UNTIMED, *flags)


def distance(got, want):
    return np.linalg.norm(got - want) / np.linalg.norm(want)


def test_the_cpu_rounds_to_fp8_and_says_that_it_gains_nothing():
    done = build("--fp8", "--calibData=rows.npy")
    assert "FP8: 2 layers quantized" in done.stdout and "cpu has no FP8 arithmetic" in done.stderr
    rounded = tensorkiln.load("m.engine")(ROWS)
    assert 0.02 < distance(rounded, tensorkiln.build(feed_forward())(ROWS)) < 0.05
    from_python = tensorkiln.build(feed_forward(), fp8=True, samples=[{"x": ROWS}], optimization_level=0)
    assert np.array_equal(from_python(ROWS), rounded)


def test_with_no_calibration_it_warns_and_stays_exact():
    assert "FP8: 2 of 2 layers have no range" in build("--fp8").stderr
    assert distance(tensorkiln.load("m.engine")(ROWS), tensorkiln.build(feed_forward())(ROWS)) < 1e-5


def test_both_kinds_of_codes_cannot_be_had():
    done = build("--fp8", "--int8", "--calibData=rows.npy")
    assert "--fp8" in done.stderr and "INT8: 2 layers quantized" in done.stdout
    with pytest.raises(ValueError, match="not both"):
        tensorkiln.build(feed_forward(), fp8=True, int8=True)


@needs_nvrtc
@pytest.mark.parametrize(("target", "products"), [("sm_80", 0), ("sm_89", 2), ("sm_90", 2)])
def test_only_cards_with_the_instruction_multiply_codes(target, products):
    done = build("--fp8", "--fp16", "--calibData=rows.npy", f"--target={target}")
    assert ("no FP8 arithmetic" in done.stderr) == (products == 0)
    assert command("inspect", "m.engine").stdout.count("| MatMul | f8e4m3") == products


@pytest.mark.skipif(not has_real_gpu(), reason="needs a GPU")
def test_gpu_results_are_those_of_the_cpu():
    options = {"fp8": True, "samples": [{"x": ROWS}], "optimization_level": 0}
    on_cpu, on_gpu = (tensorkiln.build(feed_forward(), backend=name, **options)(ROWS) for name in ("cpu", "cuda"))
    exact = tensorkiln.build(feed_forward(), backend="cpu")(ROWS)
    assert distance(on_gpu, on_cpu) < distance(on_cpu, exact) / 5
