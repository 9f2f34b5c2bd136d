"""The drivers and NVRTC libraries that people have, against the stand-in driver."""

import os
import subprocess

import pytest
import stand_in
from conftest import IMAGES, MODEL, command
from stand_in import needs_nvrtc, on_stand_in

import tensorkiln

STUB_LIBRARY = 34
SYSTEM_DRIVER_MISMATCH = 803
FROM_A_FUTURE_DRIVER = 12345


def build(*flags, status=0):
    done = command(f"--onnx={MODEL}", "--skipInference", *flags, status=status)
    return done.stdout + done.stderr


@pytest.mark.parametrize(
    ("machine", "cause"),
    [
        ({"gpus": [80], "version": 11080}, "supports CUDA 11.8, and the Stand-in GPU 0 needs 12.0"),
        ({"gpus": [90], "version": 12020}, "needs 12.3"),
        ({"fail": {"cuInit": SYSTEM_DRIVER_MISMATCH}}, "CUDA_ERROR_SYSTEM_DRIVER_MISMATCH"),
        ({"fail": {"cuInit": FROM_A_FUTURE_DRIVER}}, "code 12345 in cuInit"),
    ],
)
def test_a_gpu_that_cannot_be_used_does_not_become_the_cpu(monkeypatch, machine, cause):
    stand_in.install(monkeypatch, **machine)
    said = build(status=1)
    assert cause in said
    assert "TENSORKILN_BACKEND=cpu" in said
    assert "cpu backend" in build("--backend=cpu")


@pytest.mark.parametrize(
    ("machine", "cause"), [({"gpus": []}, "sees no GPU"), ({"fail": {"cuInit": STUB_LIBRARY}}, "toolkit's stub")]
)
def test_the_cpu_is_used_when_there_is_no_gpu(monkeypatch, machine, cause):
    stand_in.install(monkeypatch, **machine)
    said = build()
    assert "cpu backend" in said
    assert cause in said


def test_the_toolkits_stub_does_not_hide_the_driver(monkeypatch, tmp_path):
    stand_in.install(monkeypatch)
    stub = f"int cuInit(unsigned flags) {{ return {STUB_LIBRARY}; }}"
    subprocess.run(["cc", "-shared", "-fPIC", "-xc", "-", "-o", "libcuda.so"], input=stub, text=True, check=True)
    monkeypatch.setenv("LD_LIBRARY_PATH", str(tmp_path), prepend=os.pathsep)
    assert "Stand-in GPU 0 (sm_90)" in command("doctor").stdout


@needs_nvrtc
@on_stand_in()
def test_any_status_from_the_driver_is_an_exception(cuda):
    engine = tensorkiln.build(MODEL, optimization_level=0)
    for function in ("cuMemAlloc_v2", "cuLaunchKernelEx", "cuStreamSynchronize"):
        cuda.fail(function, FROM_A_FUTURE_DRIVER)
        with pytest.raises(tensorkiln.Error, match=f"code 12345 in {function}"):
            engine(IMAGES)
        cuda.fail(function, 0)
    assert len(engine(IMAGES)) == len(IMAGES)
