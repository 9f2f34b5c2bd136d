"""Nothing that is read is lost, and nothing that is loaded changes."""

import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from conftest import BUILD, MODEL, command, execute, model, random

import tensorkiln

LOOKUP = "g (int64[N] ids) => (float[N,64] y) { y = Gather(table, ids) }"


@pytest.mark.parametrize("rows", [5_000, 270_000], ids=["read", "mapped"])
def test_a_loaded_engine_outlives_its_file(rows):
    table, ids = random(rows, 64), np.array([5, rows - 1])
    tensorkiln.build(model(LOOKUP, table=table)).save("m.engine")
    tensorkiln.build(model(LOOKUP, table=-table)).save("other.engine")
    engine = tensorkiln.load("m.engine")
    with open("m.engine", "wb") as file:
        file.write(bytes(engine))
    assert (tensorkiln.load("m.engine")(ids) == table[ids]).all()
    for replacement in "other.engine", MODEL:
        shutil.copyfile(replacement, "m.engine")
        assert (engine(ids) == table[ids]).all()
    assert not [path for path in Path().glob("cache/*") if path.is_file()]


def test_a_large_engine_loads_where_no_copy_can_be_written():
    tensorkiln.build(model(LOOKUP, table=random(270_000, 64))).save("m.engine")
    execute("sh", "-c", 'ulimit -f 1000; exec "$0" inspect m.engine', BUILD / "tensorkiln")


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        ("refit m.engine --onnx=model.onnx --saveEngine=./model.onnx", "overwrite the model,"),
        ("refit m.engine --onnx=model.onnx --saveEngine=weights.bin", "overwrite the model's weights"),
        ("refit m.engine --weights=new.npz --saveEngine=new.npz", "overwrite the new weights"),
        ("--onnx=model.onnx --saveEngine=weights.bin", "overwrite the model's weights"),
        ("--onnx=model.onnx --exportProfile=link", "overwrite the model,"),
        ("--onnx=model.onnx --loadInputs=ids:data/output_0.npy --exportOutput=data/output_0.npy", "overwrite an input"),
        ("--onnx=model.onnx --int8 --calibData=data --saveEngine=data/output_0.npy", "overwrite calibration data"),
        ("--onnx=model.onnx --saveEngine=new/e --exportLayerInfo=new/e", "would both write"),
        ("--loadEngine=m.engine --exportTimes=m.engine", "overwrite the engine"),
        ("inspect m.engine --html=m.engine", "overwrite the engine"),
        ("run m.engine --inputs=ids:data/output_0.npy --outputs=data", "overwrite an input"),
    ],
)
def test_no_output_replaces_a_file_that_is_read(line, cause):
    proto = onnx.load(model(LOOKUP, table=random(10, 64)))
    onnx.save(proto, "model.onnx", save_as_external_data=True, location="weights.bin")
    command("--onnx=model.onnx", "--saveEngine=m.engine", "--skipInference")
    Path("link").symlink_to("model.onnx")
    Path("data").mkdir()
    np.save("data/output_0.npy", np.array([1]))
    np.savez("new.npz", table=random(10, 64))

    def contents():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    before = contents()
    assert cause in command(*line.split(), status=1).stderr
    assert contents() == before


@pytest.mark.skipif(not Path("/dev/full").exists(), reason="needs /dev/full")
@pytest.mark.parametrize("line", [["--version"], ["check", MODEL], [f"--onnx={MODEL}", "--skipInference"]])
def test_a_failed_write_to_standard_output_is_an_error(line):
    with open("/dev/full", "w") as full:
        done = subprocess.run([BUILD / "tensorkiln", *line], stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1 and "cannot write to standard output" in done.stderr


def test_a_reader_that_has_gone_is_no_error():
    with subprocess.Popen([BUILD / "tensorkiln", "check", MODEL], stdout=subprocess.PIPE) as check:
        check.stdout.close()
    assert check.returncode == 0
