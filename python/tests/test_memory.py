"""Each allocation in turn is refused, and must end in an error that names its size."""

import platform
import re
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import MODEL, command, execute, model, random

pytestmark = pytest.mark.skipif(platform.libc_ver()[0] != "glibc", reason="replaces glibc's malloc")

REFUSE_EACH = """
import ctypes, itertools, re, sys
import numpy as np
import tensorkiln

refuse, x = ctypes.CDLL(None).refuse, np.load("x.npy")

def job():
    options = {name: True for name in sys.argv[1:]}
    tensorkiln.build("model.onnx", samples=[{"x": x}], optimization_level=0, **options).save("m.engine")
    engine = tensorkiln.load("m.engine")
    bytes(engine)
    return engine(x)

expected, errors = job(), 0
for position in itertools.count(1):
    refuse(position, ctypes.c_size_t(128 << 10))
    try:
        outputs = job()
    except MemoryError as error:
        assert re.fullmatch(r"out of host memory: \\d{6,} bytes were needed", str(error)), repr(error)
        errors += 1
        continue
    is_past_the_last = refuse(0, 0) > 0
    assert all(map(np.array_equal, outputs, expected))
    if is_past_the_last:
        break
print(errors)
"""


@pytest.fixture
def preload(monkeypatch):
    execute("cc", "-shared", "-fPIC", Path(__file__).with_name("cpp") / "refuse.c", "-o", "refuse.so")
    monkeypatch.setenv("LD_PRELOAD", str(Path("refuse.so").resolve()))


@pytest.mark.parametrize("precision", ["tf32", "fp16", "int8"])
def test_the_library_survives_the_refusal_of_any_tensor(preload, precision):
    graph = """g (float[1,128,16,16] x) => (float[1,128,16,256] y, float[1,128,16,256] top, int64[1,128,16,256] at) {
        a = Conv<pads=[1,1,1,1]>(x, kernel) b = Mul(a, scale) c = Relu(b) d = MatMul(c, matrix) e = Add(d, listed)
        y = Softmax(e) top, at = TopK(d, k)
    }"""
    weights = {"kernel": random(128, 128, 3, 3), "scale": random(128, 1, 1), "matrix": random(16, 256)}
    proto = onnx.load(model(graph, k=np.array([256]), **weights))
    listed = onnx.helper.make_tensor("listed", onnx.TensorProto.FLOAT, [128, 1, 256], random(128 * 256))
    proto.graph.initializer.append(listed)
    onnx.save(proto, "model.onnx")
    np.save("x.npy", random(1, 128, 16, 16))
    assert int(execute(sys.executable, "-c", REFUSE_EACH, precision).stdout) >= 8


@pytest.mark.parametrize("position", [150, 300, 1000, 3000])
def test_the_command_reports_the_refusal_of_a_small_allocation(preload, monkeypatch, position):
    monkeypatch.setenv("REFUSED", str(position))
    monkeypatch.setenv("LEAST", "1")
    done = command(f"--onnx={MODEL}", "--skipInference", status=1)
    assert re.search(r"\[E\] out of host memory: \d+ bytes were needed", done.stderr)
    assert "&&&& FAILED" in done.stdout


def test_a_forked_child_loads_a_large_engine():
    model("g (float[1,2048] x) => (float[1,1024] y) { y = MatMul(x, w) }", w=random(2048, 1024))
    program = """
import multiprocessing, numpy as np, tensorkiln
def run():
    return tensorkiln.load("m.engine")(np.ones((1, 2048), np.float32))
tensorkiln.build("model.onnx").save("m.engine")
with multiprocessing.get_context("fork").Pool(1) as pool:
    assert (pool.apply_async(run).get(60) == run()).all()
"""
    execute(sys.executable, "-c", program)
