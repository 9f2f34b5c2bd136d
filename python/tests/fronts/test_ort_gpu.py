"""The provider's GPU memory, streams and copies: with the stand-in driver, and with a GPU if there is one."""

import gc
import os
from pathlib import Path

import numpy as np
import onnxruntime
import pytest
from conftest import model, random
from stand_in import needs_nvrtc, on_real_gpu, on_stand_in
from test_ort import AROUND_STRINGS, NAME, PRODUCT, WEIGHT, agree, session

import tensorkiln.ort

QUICK = {"trt_builder_optimization_level": 0, "use_tf32": 0}

#: The stand-in copies but does not compute. A GPU plan runs these pools on the host.
POOLS = """g(float[n,1,1,1,1,8] x) => (float[n,1,1,1,1,6] y) {
    a = MaxPool<kernel_shape=[1,1,1,2]>(x) b = Neg(a) y = MaxPool<kernel_shape=[1,1,1,2]>(b) }"""


def pooled(x):
    return np.maximum(x[..., 1:], x[..., :-1])


@pytest.fixture(autouse=True)
def importable(monkeypatch):
    """Each test's own process imports this module."""
    monkeypatch.setenv("PYTHONPATH", str(Path(__file__).parent), prepend=os.pathsep)


def bind(ours, x):
    binding = ours.io_binding()
    binding.bind_ortvalue_input("x", onnxruntime.OrtValue.ortvalue_from_numpy(x, "cuda", 0))
    binding.bind_output("y", "cuda")
    return binding


@needs_nvrtc
@on_stand_in(gpus=(90, 80))
def test_each_gpu_is_a_device(cuda):
    tensorkiln.ort.register()
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == NAME]
    assert [device.ep_metadata["device_id"] for device in devices] == ["0", "1"]
    options = {"device_id": 1, **QUICK}
    onnxruntime.InferenceSession(model(PRODUCT, w=WEIGHT), providers=[(NAME, options)]).run(None, {"x": WEIGHT})
    assert cuda.calls("cuLaunchKernelEx") + cuda.calls("cuGraphLaunch") > 0


@needs_nvrtc
@on_stand_in()
def test_bound_tensors_stay_on_the_gpu_and_runs_allocate_nothing(cuda):
    ours = session(model(PRODUCT, w=WEIGHT), **QUICK)
    binding = bind(ours, WEIGHT)
    np.testing.assert_array_equal(onnxruntime.OrtValue.ortvalue_from_numpy(WEIGHT, "cuda", 0).numpy(), WEIGHT)
    counts = []
    for _ in range(3):
        for _ in range(5):
            binding.bind_output("y", "cuda")
            ours.run_with_iobinding(binding)
        counts.append([cuda.calls(name) for name in ("cuMemAlloc_v2", "cuMemcpyHtoDAsync_v2", "cuMemcpyDtoHAsync_v2")])
    assert counts[1] == counts[2]
    assert binding.get_outputs()[0].device_name() == "cuda"
    del ours, binding
    gc.collect()
    assert cuda.live("module") == 0


@needs_nvrtc
@on_stand_in()
def test_cpu_nodes_between_parts_get_copies_on_the_user_s_stream(cuda):
    cuda("cuInit", 0)
    context = np.zeros(1, np.uint64)
    cuda("cuDevicePrimaryCtxRetain", context.ctypes.data, 0)
    cuda("cuCtxPushCurrent_v2", int(context[0]))
    stream = cuda.get("cuStreamCreate", 1)
    streams = []
    for options in ({"user_compute_stream": stream}, {}):
        ours = session(model(POOLS), **QUICK, trt_op_types_to_exclude="Neg", **options)
        for rows in (8, 3):
            x = random(rows, 1, 1, 1, 1, 8)
            np.testing.assert_array_equal(ours.run(None, {"x": x})[0], pooled(-pooled(x)))
        streams.append(cuda.live("stream"))
        del ours
    assert streams[0] == streams[1] - 1


@on_real_gpu
def test_gpu_results_are_onnx_runtime_s(cuda):
    path = model(AROUND_STRINGS, w=WEIGHT)
    ours = session(path, **QUICK)
    for rows in (8, 3, 100):
        agree(ours, path, x=random(rows, 8))
    ours = session(path := model(PRODUCT, w=WEIGHT), **QUICK)
    ours.run_with_iobinding(binding := bind(ours, WEIGHT))
    np.testing.assert_array_equal(binding.copy_outputs_to_cpu()[0], ours.run(None, {"x": WEIGHT})[0])
    agree(ours, path, x=WEIGHT)
