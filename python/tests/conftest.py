import os
import signal
import subprocess
from pathlib import Path

import numpy as np
import onnx
import onnx.parser
import pytest

ROOT = Path(__file__).parents[2]
#: Holds the command and the C library.
BUILD = Path(os.environ.get("TENSORKILN_BUILD", ROOT / "target/debug")).resolve()
MODEL = ROOT / "examples/shapes/shapes.onnx"
CAFFE = Path(__file__).with_name("pool.prototxt")
IMAGES = np.load(ROOT / "examples/shapes/images.npy")

# A shell's background job ignores Ctrl-C, and the tests that send it would never end.
signal.signal(signal.SIGINT, signal.default_int_handler)


@pytest.fixture(autouse=True)
def isolated(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TENSORKILN_CACHE", str(tmp_path / "cache"))
    monkeypatch.setenv("TENSORKILN_BACKEND", "cpu")
    monkeypatch.setenv(
        "PYTHONPATH", os.pathsep.join([str(ROOT / "python"), *filter(None, [os.environ.get("PYTHONPATH")])])
    )


def model(graph, path="model.onnx", **weights):
    """Saves a graph given in ONNX's text form."""
    proto = onnx.parser.parse_model(f'<ir_version: 9, opset_import: ["": 18, "custom": 1]> {graph}')
    proto.graph.initializer.extend(onnx.numpy_helper.from_array(value, name) for name, value in weights.items())
    onnx.save(proto, path)
    return Path(path)


def execute(*line, status=0):
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, timeout=300)
    assert done.returncode == status, done.stdout[-2000:] + done.stderr[-4000:]
    return done


def command(*arguments, status=0):
    return execute(BUILD / "tensorkiln", *arguments, status=status)


def random(*shape):
    return np.random.default_rng(shape).standard_normal(shape, np.float32)
