"""The GPU kernels' results, on an emulated GPU. This is a sample; `scripts/emulate` runs the whole self-test."""

import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
from conftest import command, model, random
from onnx.reference import ReferenceEvaluator
from stand_in import emulator

pytestmark = pytest.mark.skipif(not emulator.is_available(), reason="the emulator needs Linux and F16C")


@pytest.fixture
def emulate(monkeypatch):
    def install(capability):
        for name, value in emulator.environment(capability).items():
            monkeypatch.setenv(name, value)

    return install


@pytest.mark.parametrize(
    ("capability", "trials"),
    [
        (90, "is noticed"),
        (90, "gathers along a row"),
        (90, "reductions of maps"),
        (90, "conv 3x3 narrow fp16 sm_90"),
        (90, "conv 3x3 narrow fp16 compute_80"),
        (90, "conv 3x3 narrow fp16 compute_75"),
        (90, "conv 1x1 deep fp16 sm_90"),
        (90, "attention on a grid fp16"),
        (90, "attention padded fp16 sm_90"),
        (90, "4 bits in blocks of 32 fp16 sm_90"),
        (90, "decoding attention window fp16 sm_90"),
        (90, "conv 1-D long fp16 sm_90"),
        (90, "products and norms wide fp16 sm_90"),
        (90, "conv 3x3 narrow fp16 compute_90"),
        (90, "selection"),
        (90, "attention with a few rotary positions fp16 sm_90"),
        (90, "attention projected fp16 sm_90"),
        (90, "attention projected causal fp16 sm_90"),
        (80, "products and norms narrow fp16 sm_80"),
        (80, "conv prologues fp16 sm_80"),
        (75, "conv dense block fp16"),
    ],
)
def test_the_self_test_passes(emulate, capability, trials):
    emulate(capability)
    lines = command("selftest", trials).stdout.splitlines()
    assert lines
    assert all(line.startswith("ok ") for line in lines)


@pytest.mark.parametrize("capability", [80, 90])
def test_a_tuned_engine_agrees_with_onnx_s_evaluator(emulate, capability):
    graph = """g (float[N,16,12,W] x) => (float[N,32,12,W] y) {
        p = Pad(x, pads) a = Conv(p, wide) r = Relu(a) y = Conv(r, pointwise)
    }"""
    weights = {"wide": random(24, 16, 3, 3) / 12, "pointwise": random(32, 24, 1, 1) / 5}
    path = model(graph, pads=np.int64([0, 0, 1, 2, 0, 0, 1, 0]), **weights)
    emulate(capability)
    flags = [f"--onnx={path}", "--fp16", "--shapes=x:3x16x12x19", "--skipInference", "--timingCacheFile=t.cache"]
    build = command(*flags, "--saveEngine=m.engine", "--verbose")
    assert "disagrees" not in build.stdout + build.stderr
    assert "us in the model" in build.stdout

    again = command(*flags, "--saveEngine=again.engine", "--verbose")
    assert "us in the model" not in again.stdout
    assert Path("again.engine").read_bytes() == Path("m.engine").read_bytes()

    np.save("x.npy", random(3, 16, 12, 19))
    command("run", "m.engine", "--inputs=x.npy", "--outputs=y.npy")
    [expected] = ReferenceEvaluator(str(path)).run(None, {"x": np.load("x.npy")})
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=5e-3)


def test_attention_joins_its_product_for_a_range_of_short_sequences(emulate):
    graph = """g (float[N,S,64] x) => (float[N,2,S,32] y) {
        all = MatMul(x, mix) parts = Reshape(all, heads) t = Transpose<perm=[0,2,1,3]>(parts)
        q, k, v = Split<axis=3>(t, widths) kt = Transpose<perm=[0,1,3,2]>(k)
        s = MatMul(q, kt) p = Softmax(s) y = MatMul(p, v)
    }"""
    path = model(graph, heads=np.int64([0, 0, 2, 96]), widths=np.int64([32] * 3), mix=random(64, 192) / 12)
    emulate(90)
    profile = ["--minShapes=x:1x1x64", "--optShapes=x:48x100x64", "--maxShapes=x:48x100x64"]
    command(f"--onnx={path}", "--fp16", *profile, "--builderOptimizationLevel=0", "--saveEngine=m", "--skipInference")
    assert "Projected" in command("inspect", "m").stdout

    for shape in [(1, 1, 64), (3, 70, 64), (48, 100, 64)]:
        np.save("x.npy", random(*shape))
        command("run", "m", "--inputs=x.npy", "--outputs=y.npy")
        [expected] = ReferenceEvaluator(str(path)).run(None, {"x": np.load("x.npy")})
        np.testing.assert_allclose(np.load("y.npy"), expected, atol=1e-2)


def test_two_products_on_transposed_heads_build_and_agree(emulate):
    graph = """g (float[4,40,48] x) => (float[4,3,40,16] y) {
        m = MatMul(x, mix) s = Reshape(m, heads) t = Transpose<perm=[0,2,1,3]>(s)
        a = MatMul(t, down) r = Relu(a) y = MatMul(r, up)
    }"""
    weights = {"mix": random(48, 48) / 7, "down": random(16, 8) / 4, "up": random(8, 16) / 3}
    path = model(graph, heads=np.int64([4, 40, 3, 16]), **weights)
    emulate(90)
    command(f"--onnx={path}", "--fp16", "--builderOptimizationLevel=1", "--saveEngine=m.engine", "--skipInference")

    np.save("x.npy", random(4, 40, 48))
    command("run", "m.engine", "--inputs=x.npy", "--outputs=y.npy")
    [expected] = ReferenceEvaluator(str(path)).run(None, {"x": np.load("x.npy")})
    np.testing.assert_allclose(np.load("y.npy"), expected, atol=5e-3)


#: The emulated GPU's memory is the host's.
RUN_WITH_A_PROFILER = """
import ctypes
import numpy as np
from stand_in import Cuda
from tensorkiln import trt

class Profiler(trt.IProfiler):
    def report_layer_time(self, name, ms):
        pass

cuda = Cuda()
engine = trt.Runtime(trt.Logger()).deserialize_cuda_engine(open("m.engine", "rb").read())
context = engine.create_execution_context()
context.profiler = Profiler()
cuda("cuCtxSetCurrent", cuda.get("cuDevicePrimaryCtxRetain", 0))
x = np.load("x.npy")
addresses = [cuda.get("cuMemAlloc_v2", x.nbytes) for _ in "xy"]
ctypes.memmove(addresses[0], x.ctypes.data, x.nbytes)
assert context.execute_v2(addresses)
y = np.frombuffer(ctypes.string_at(addresses[1], x.nbytes), x.dtype)
np.savez("out.npz", y=y, scratch=engine.device_memory_size)
"""


@pytest.mark.parametrize("capability", [80, 90])
def test_a_residual_is_overwritten_once_even_while_layers_are_timed(emulate, monkeypatch, capability):
    graph = """g (float[1,16,20,20] x) => (float[1,16,20,20] y) {
        a = Conv<pads=[1,1,1,1]>(x, first) b = Conv<pads=[1,1,1,1]>(a, down) r = Relu(b)
        c = Conv<pads=[1,1,1,1]>(r, up) s = Add(c, a) y = Conv<pads=[1,1,1,1]>(s, last)
    }"""
    shapes = {"first": (128, 16), "down": (16, 128), "up": (128, 16), "last": (16, 128)}
    path = model(graph, **{name: random(*shape, 3, 3) / (3 * shape[1] ** 0.5) for name, shape in shapes.items()})
    emulate(capability)
    # With no room for partial sums, the scratch memory holds the activations alone.
    flags = ["--fp16", "--builderOptimizationLevel=0", "--memPoolSize=workspace:1K", "--skipInference"]
    command(f"--onnx={path}", "--saveEngine=m.engine", *flags)

    np.save("x.npy", random(1, 16, 20, 20))
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=":")
    subprocess.run([sys.executable, "-c", RUN_WITH_A_PROFILER], check=True)
    [expected] = ReferenceEvaluator(str(path)).run(None, {"x": np.load("x.npy")})
    np.testing.assert_allclose(np.load("out.npz")["y"], expected.ravel(), atol=2e-2)
    residual_bytes = 128 * 20 * 20 * 2
    assert residual_bytes < np.load("out.npz")["scratch"] < 2 * residual_bytes
