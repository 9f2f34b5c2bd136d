"""The command when memory or the disk runs out, files are huge or damaged, and names are hostile."""

import json
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import BUILD, MODEL, command, model, random

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's resource limits and sparse files")

BUILDING = "--saveEngine=m.engine", "--skipInference"
QUICK = "--duration=0", "--warmUp=0", "--iterations=1"
GIB = 1 << 30


def failure_under(limit, *arguments):
    """What the command says when it fails under a `ulimit`. A write past the limit fails as on a full disk."""
    line = ["bash", "-c", f'trap "" XFSZ; ulimit {limit}; exec "$@"', "-", BUILD / "tensorkiln", *arguments]
    done = subprocess.run([*line, "--cpuThreads=1"], capture_output=True, text=True, timeout=60)
    assert done.returncode == 1, done.stderr
    return done.stderr


def sparse_file(path, size, end=b""):
    with open(path, "wb") as file:
        file.truncate(size)
        file.seek(size - len(end))
        file.write(end)


def with_external_weight(count, offset):
    proto = onnx.load(model(f"g (float[{count}] x) => (float[{count}] y) {{ y = Add(x, w) }}"))
    weight = proto.graph.initializer.add(name="w", dims=[count], data_type=1, data_location=onnx.TensorProto.EXTERNAL)
    weight.external_data.add(key="location", value="data")
    weight.external_data.add(key="offset", value=str(offset))
    Path("model.onnx").write_bytes(proto.SerializeToString())
    return "--onnx=model.onnx"


def test_external_data_is_found_past_four_gibibytes():
    sparse_file("data", 5 * GIB + 32, random(8).tobytes())
    command(with_external_weight(8, 5 * GIB), *BUILDING)
    np.save("x.npy", np.zeros(8, np.float32))
    command("run", "m.engine", "--inputs=x.npy", "--outputs=y.npy")
    assert (np.load("y.npy") == random(8)).all()


@pytest.mark.parametrize("flag", ["onnx", "deploy"])
def test_a_huge_model_file_is_refused_unread(flag):
    sparse_file("huge", 500 * GIB)
    assert "a model file of more than 4294967296 bytes" in command(f"--{flag}=huge", status=1).stderr


def test_running_out_of_memory_names_the_size():
    limit, needed = "-v 4000000", f"out of host memory: {8 * GIB} bytes were needed"
    sparse_file("data", 8 * GIB)
    assert needed in failure_under(limit, with_external_weight(2 * GIB, 0))
    assert needed in failure_under(limit, "--loadEngine=data")
    relu = model("g (float[N,M] x) => (float[N,M] y) { y = Relu(x) }")
    assert needed in failure_under(limit, f"--onnx={relu}", "--shapes=x:65536x32768")
    grow = model("g (float[1] x) => (float[N,M] y) { y = Expand(x, shape) }", shape=np.array([65536, 32768]))
    assert needed in failure_under(limit, f"--onnx={grow}")


def test_a_write_that_fails_half_way_keeps_the_old_engine():
    Path("m.engine").write_bytes(b"old")
    assert "cannot write m.engine" in failure_under("-f 4", f"--onnx={MODEL}", *BUILDING)
    assert Path("m.engine").read_bytes() == b"old"
    assert [path.name for path in Path().iterdir()] == ["m.engine"]


@pytest.mark.parametrize("seed", range(4))
def test_damaged_caches_are_rebuilt(seed):
    def damage(path):
        data, dice = bytearray(path.read_bytes()), np.random.default_rng(seed)
        # The first 12 bytes of a timing cache say whose it is, and another program's is never replaced.
        at = dice.integers(12, len(data))
        data[at] ^= 1 << dice.integers(8)
        path.write_bytes(data[:at] if seed % 2 else data)

    path = model("g (float[8] x) => (float[8] y) { y = Relu(x) }")
    build = f"--onnx={path}", "--target=sm_75", "--timingCacheFile=timings", *BUILDING
    run = "--loadEngine=m.engine", *QUICK
    command(*build), command(*run)
    files = [Path("m.engine"), Path("timings"), *(path for path in Path("cache").rglob("*") if path.is_file())]
    whole = [path.read_bytes() for path in files]
    assert {path.parts[1] for path in files[2:]} == {"kernels", "plans"}
    for path in files[1:]:
        damage(path)
    assert "starting with an empty one" in command(*build).stderr
    assert "so one is made now" in command(*run).stderr
    assert [path.read_bytes() for path in files] == whole


def test_names_change_no_cuda_source_and_make_usable_file_names():
    def build(first, second):
        proto = onnx.load(model("g (float[N] a, float[N] b) => (float[N] y) { y = Add(a, b) }"))
        node, inputs = proto.graph.node[0], proto.graph.input
        node.name = inputs[0].name = node.input[0] = first
        inputs[1].name = node.input[1] = second
        inputs[0].type.tensor_type.shape.dim[0].dim_param = inputs[1].type.tensor_type.shape.dim[0].dim_param = first
        onnx.save(proto, "model.onnx")
        command("--onnx=model.onnx", "--target=sm_90,cpu", *BUILDING)
        # Each kernel is cached under the hash of its source.
        return set(Path("cache/kernels").glob("*/*"))

    hostile = '*/"\n#error x\\\0../' + "é" * 400
    assert build("a", "b") == build(hostile, hostile.upper())
    command("--loadEngine=m.engine", "--dumpRawBindingsToFile", *QUICK)
    assert len({path.name.lower() for path in Path().glob("*.raw")}) == 3
    described = json.loads(command("inspect", "m.engine", "--json", "--target=cpu").stdout)
    assert (described["inputs"][0]["name"], described["activationBytes"]) == (hostile, 0)
