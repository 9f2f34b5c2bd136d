"""Checks the Python and C++ fronts and engine portability on a GPU. It needs NumPy, PyTorch and nvcc.

The check of memory reads what is free on the whole GPU, so nothing else may be using it.

Usage: cargo build --release --workspace && python python/tests/gpu_checks.py [BUILD_FOLDER]
"""

import os
import shutil
import subprocess
import sys
import tempfile
import traceback
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import numpy as np
import torch

ROOT = Path(__file__).resolve().parents[2]
BUILD = Path(sys.argv[1] if len(sys.argv) > 1 else ROOT / "target/release").resolve()
MODEL, DRAWINGS = ROOT / "examples/shapes/shapes.onnx", ROOT / "examples/shapes/images.npy"
IMAGES = np.load(DRAWINGS)

scratch = tempfile.TemporaryDirectory()
os.chdir(scratch.name)
shutil.copytree(ROOT / "python/tensorkiln", "tensorkiln")
shutil.copy(BUILD / "libtensorkiln_python.so", "tensorkiln/_native.abi3.so")
sys.path.insert(0, scratch.name)
os.environ["TENSORKILN_BACKEND"] = "cuda"

import tensorkiln  # noqa: E402
import tensorkiln.trt as trt  # noqa: E402

EXPECTED = tensorkiln.build(MODEL, backend="cpu")(IMAGES)


def close(got, rows=4):
    np.testing.assert_allclose(got.cpu().numpy() if torch.is_tensor(got) else got, EXPECTED[:rows], atol=1e-2)


def execute(*line, **variables):
    done = subprocess.run(list(map(str, line)), capture_output=True, text=True, env=os.environ | variables)
    assert done.returncode == 0, done.stderr[-2000:]
    return done.stderr


def check_host_arrays_and_threads():
    engine = tensorkiln.build(MODEL, fp16=True)
    alone = [engine(IMAGES[: k % 4 + 1]) for k in range(64)]
    close(alone[3])
    with ThreadPoolExecutor(8) as pool:
        together = list(pool.map(lambda k: engine(IMAGES[: k % 4 + 1]), range(64)))
    assert all((a == b).all() for a, b in zip(alone, together, strict=True))


def check_torch_tensors_in_stream_order():
    engine, images = tensorkiln.build(MODEL), torch.from_numpy(IMAGES).cuda()
    for stream in (torch.cuda.default_stream(), torch.cuda.Stream()):
        with torch.cuda.stream(stream):
            for rows in (4, 4, 4, 1, 3):
                late = torch.zeros_like(images[:rows])
                torch.cuda._sleep(20_000_000)
                close(engine(late.add_(images[:rows])), rows)


def check_dlpack_in_and_out():
    engine, stream = tensorkiln.build(MODEL), torch.cuda.Stream()
    for _ in range(5):
        result = engine.run({"image": torch.from_numpy(IMAGES).cuda()}, stream=stream.cuda_stream)["probabilities"]
        close(torch.from_dlpack(result))


def check_tensorrt_calls_and_graph_capture():
    builder = trt.Builder(logger := trt.Logger())
    network = builder.create_network()
    assert trt.OnnxParser(network, logger).parse_from_file(MODEL)
    context = builder.build_engine(network).create_execution_context()
    x, y = torch.from_numpy(IMAGES).cuda(), torch.zeros(4, 4, device="cuda")
    assert context.set_input_shape("image", x.shape) and context.execute_v2([x.data_ptr(), y.data_ptr()])
    close(y)
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        assert context.execute_async_v3(torch.cuda.current_stream().cuda_stream)
    y.zero_()
    graph.replay()
    close(y)


def check_a_host_address_does_no_harm():
    engine = trt.Runtime(trt.Logger(trt.Logger.INTERNAL_ERROR)).deserialize_cuda_engine(bytes(tensorkiln.build(MODEL)))
    context, x, y = engine.create_execution_context(), torch.tensor(IMAGES), torch.zeros(4, 4, device="cuda")
    assert context.set_input_shape("image", x.shape)
    # Some systems let the GPU read all of the host's memory.
    if context.execute_v2([x.data_ptr(), y.data_ptr()]):
        close(y)
    for reachable in (x.pin_memory(), x.cuda()):
        assert context.execute_v2([reachable.data_ptr(), y.zero_().data_ptr()])
        close(y)


def check_formats_other_than_row_major():
    images, weights = torch.randn(2, 3, 9, 7), torch.randn(20, 3, 3, 3) / 4
    expected = torch.nn.functional.conv2d(images, weights)
    for name, lanes in [("HWC8", 8), ("CHW16", 16)]:
        builder = trt.Builder(trt.Logger())
        network, config = builder.create_network(1), builder.create_builder_config()
        x = network.add_input("x", trt.float32, images.shape)
        network.mark_output(y := network.add_convolution_nd(x, 20, (3, 3), weights.numpy()).get_output(0))
        x.dtype = y.dtype = trt.float16
        x.allowed_formats = y.allowed_formats = 1 << trt.TensorFormat[name]
        config.set_flag(trt.BuilderFlag.FP16)
        source = torch.nn.functional.pad(images.permute(0, 2, 3, 1), (0, lanes - 3)).half().contiguous().cuda()
        stored = torch.ones((2, 1, 7, 5, 24) if name == "HWC8" else (2, 2, 7, 5, 16), dtype=torch.half, device="cuda")
        assert (
            builder.build_engine(network, config)
            .create_execution_context()
            .execute_v2([source.data_ptr(), stored.data_ptr()])
        )
        got = stored.permute(0, 1, 4, 2, 3).flatten(1, 2).float().cpu()
        torch.testing.assert_close(got[:, :20], expected, atol=2e-2, rtol=1e-2)
        assert not got[:, 20:].any()


def check_memory_stays_flat():
    free = []
    for _ in range(100):
        tensorkiln.load(bytes(tensorkiln.build(MODEL, optimization_level=0)))(IMAGES)
        free.append(torch.cuda.mem_get_info()[0])
    assert free[9] - free[-1] < 16 << 20, free


def check_a_cuda_plugin():
    link = f"-L{BUILD}", "-ltensorkiln", "-Xlinker", f"-rpath={BUILD}"
    execute("nvcc", "-arch=native", f"-I{ROOT}/include", ROOT / "python/tests/cpp/cuda_plugin.cu", *link)
    execute("./a.out")


def check_engines_built_elsewhere():
    own = "sm_{}{}".format(*torch.cuda.get_device_capability())
    hidden = {"TENSORKILN_NVRTC": "hidden"}
    for target, variables, replans in [(own, hidden, False), ("compute_80", hidden, False), ("sm_75", {}, True)]:
        flags = f"--onnx={MODEL}", "--fp16", f"--target={target}", "--saveEngine=m.engine", "--backend=cpu"
        execute(BUILD / "tensorkiln", *flags)
        run = "run", "m.engine", f"--inputs={DRAWINGS}", "--outputs=y.npy"
        assert ("no plan" in execute(BUILD / "tensorkiln", *run, **variables)) == replans
        close(np.load("y.npy"))


def check_timing_modes():
    for flags in ([], ["--streams=2", "--threads"], ["--exposeDMA", "--noSpinWait", "--dumpProfile"]):
        execute(BUILD / "tensorkiln", f"--onnx={MODEL}", "--duration=0.1", *flags)


failures = 0
for name, check in list(globals().items()):
    if name.startswith("check_"):
        try:
            check()
            print("ok  ", name, flush=True)
        except Exception:
            failures += 1
            print("FAIL", name, traceback.format_exc(), flush=True)
sys.exit(failures > 0)
