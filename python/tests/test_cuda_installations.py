"""The drivers and NVRTC libraries that people have, against the stand-in driver."""

import os
import subprocess
from pathlib import Path

import pytest
import stand_in
from conftest import IMAGES, MODEL, command, model
from stand_in import needs_nvrtc, on_stand_in

import tensorkiln

STUB_LIBRARY = 34
SYSTEM_DRIVER_MISMATCH = 803
FROM_A_FUTURE_DRIVER = 12345
INVALID_IMAGE = 200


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


def test_doctor_tells_an_unusable_gpu_from_none(monkeypatch):
    stand_in.install(monkeypatch, version=12020)
    said = command("doctor").stdout
    assert "cannot be used: the driver supports CUDA 12.2" in said
    assert "only with TENSORKILN_BACKEND=cpu" in said


@needs_nvrtc
def test_an_engine_whose_code_the_driver_refuses_needs_a_new_plan(monkeypatch):
    build("--target=sm_90", "--saveEngine=model.engine")
    stand_in.install(monkeypatch, fail={"cuModuleLoadData": INVALID_IMAGE})
    said = command("--loadEngine=model.engine", "--noReplan", status=1).stderr
    assert "no plan that fits" in said
    assert "from a newer CUDA" in said


@pytest.fixture
def install_nvrtcs(monkeypatch, tmp_path):
    """Gives a function that leaves just these versions to be found, in this order."""
    if "TENSORKILN_OLDER_NVRTCS" not in os.environ:
        pytest.skip("needs the versions of NVRTC that scripts/test installs")
    if Path("/usr/local/cuda").exists():
        pytest.skip("the CUDA toolkit's NVRTC would be found too")
    older = Path(os.environ["TENSORKILN_OLDER_NVRTCS"])
    folders = {folder.name: folder / "nvidia/cuda_nvrtc/lib" for folder in older.iterdir()}
    folders["13.0"] = Path(os.environ["TENSORKILN_NVRTC"]).parent

    def install(*versions):
        for name in ("TENSORKILN_NVRTC", "VIRTUAL_ENV", "PATH", "CUDA_HOME", "CUDA_PATH", "CONDA_PREFIX"):
            monkeypatch.delenv(name, raising=False)
        for variable, version in zip(("CUDA_HOME", "CUDA_PATH"), versions, strict=False):
            (tmp_path / version).mkdir()
            (tmp_path / version / "lib").symlink_to(folders[version])
            monkeypatch.setenv(variable, str(tmp_path / version))

    return install


@pytest.mark.parametrize(
    ("driver", "gpu", "installed", "chosen"),
    [
        (13000, 90, ["13.0", "12.9"], "13.0"),
        (12040, 90, ["13.0", "12.9"], "12.9"),
        (13000, 61, ["13.0", "12.9"], "12.9"),
        (13000, 120, ["12.4", "13.0"], "13.0"),
        (12040, 90, ["12.1", "12.4"], "12.4"),
        (12040, 90, ["12.0", "12.1"], "12.1"),
        (12000, 80, ["12.0"], "12.0"),
    ],
)
def test_nvrtc_is_chosen_by_driver_and_gpu(monkeypatch, install_nvrtcs, driver, gpu, installed, chosen):
    stand_in.install(monkeypatch, gpus=[gpu], version=driver)
    install_nvrtcs(*installed)
    assert f"NVRTC   {chosen} at" in command("doctor").stdout
    path = model("g (float[4] x) => (float[4] y) { y = Relu(x) }")
    command(f"--onnx={path}", "--skipInference", "--builderOptimizationLevel=0")
    # Kernels are cached whatever the compiler remarks, as 12.9 does on every kernel for sm_61.
    assert [folder.name for folder in Path("cache/kernels").iterdir()] == [f"sm_{gpu}-nvrtc{chosen}"]


@pytest.mark.parametrize(
    ("driver", "gpu", "installed", "cause", "package"),
    [
        (12040, 90, "13.0", "a driver for CUDA 12.4 cannot load", "nvidia-cuda-nvrtc-cu12"),
        (13000, 61, "13.0", "does not compile for sm_61", "nvidia-cuda-nvrtc-cu12"),
        (13000, 120, "12.4", "does not compile for sm_120", "nvidia-cuda-nvrtc==13.0"),
        (12040, 90, "12.0", "needs 12.1", "nvidia-cuda-nvrtc-cu12"),
    ],
)
def test_advice_when_no_nvrtc_fits(monkeypatch, install_nvrtcs, driver, gpu, installed, cause, package):
    stand_in.install(monkeypatch, gpus=[gpu], version=driver)
    install_nvrtcs(installed)
    doctor = command("doctor").stdout
    assert "builds for the CPU only" in doctor
    for said in (doctor, build(status=1)):
        assert cause in said
        assert package in said


def test_the_driver_does_not_limit_a_build_for_another_gpu(monkeypatch, install_nvrtcs):
    stand_in.install(monkeypatch, gpus=[80], version=12040)
    install_nvrtcs("13.0")
    build("--target=sm_90")
    assert [folder.name for folder in Path("cache/kernels").iterdir()] == ["sm_90-nvrtc13.0"]
