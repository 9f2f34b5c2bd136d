"""Times one call at batch 1, by the wall clock from Python: natively, through torch.compile and through ONNX Runtime.

Each call ends with a wait for the device, and its tensors are on the device. A GPU runs FP16, and the CPU FP32.
"""

from __future__ import annotations

import argparse
import os
import statistics
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
import torch
from models import MODELS
from torch.utils._pytree import tree_leaves

import tensorkiln
import tensorkiln.ort
from tensorkiln._torch.backend import compile_graph  # Found by name only where the package is installed.

ALLOWED_ERROR = 3e-2
#: "unguarded" is torch.compile without TorchDynamo's checks that the modules are unchanged.
FRONTS = ["compile", "unguarded", "provider"]
Call = Callable[[], Any]


def median_us(call: Call, wait: Call, seconds: float) -> float:
    times = []
    end = time.perf_counter() + seconds
    while (start := time.perf_counter()) < end:
        call()
        wait()
        times.append(time.perf_counter() - start)
    return 1e6 * statistics.median(times)


def through_provider(program: Any, inputs: Sequence[torch.Tensor], results: Sequence[torch.Tensor]) -> Call:
    """A run with bound tensors, which writes into `results`."""
    os.environ["ORT_DISABLE_TELEMETRY"] = "1"
    import onnxruntime

    tensorkiln.ort.register()
    model = torch.onnx.export(program, opset_version=20, optimize=False, verbose=False).model_proto
    options = onnxruntime.SessionOptions()
    options.add_session_config_entry("session.disable_cpu_ep_fallback", "1")
    devices = [device for device in onnxruntime.get_ep_devices() if device.ep_name == tensorkiln.ort.get_ep_name()]
    options.add_provider_for_devices(devices[:1], {"trt_fp16_enable": str(inputs[0].is_cuda)})
    session = onnxruntime.InferenceSession(model.SerializeToString(), options)
    binding = session.io_binding()
    sides = (binding.bind_input, session.get_inputs(), inputs), (binding.bind_output, session.get_outputs(), results)
    for bind, ports, tensors in sides:
        for port, tensor in zip(ports, tensors, strict=True):
            dtype = np.dtype(str(tensor.dtype).removeprefix("torch.")).type
            bind(port.name, tensor.device.type, 0, dtype, tuple(tensor.shape), tensor.data_ptr())

    def call() -> Sequence[torch.Tensor]:
        session.run_with_iobinding(binding)
        return results

    return call


def measure(name: str, args: argparse.Namespace) -> None:
    spec = MODELS[name]
    dtype = torch.float16 if args.device == "cuda" else torch.float32
    module = spec.build().to(args.device)
    inputs = [tensor.to(args.device) for tensor in spec.inputs(1)]
    expected = tree_leaves(module(*inputs))
    module.to(dtype)
    inputs = [tensor.to(dtype) if tensor.is_floating_point() else tensor for tensor in inputs]
    program = torch.export.export(module, tuple(inputs))
    engine = tensorkiln.build(program)
    calls: dict[str, Call] = {"native": lambda: engine(*inputs)}
    if "compile" in args.fronts:
        compiled = torch.compile(module, backend=compile_graph, options={"require_full_compilation": True})
        calls["compile"] = lambda: compiled(*inputs)
    if "unguarded" in args.fronts:
        options = {"require_full_compilation": True, "guard_filter_fn": torch.compiler.skip_guard_on_all_nn_modules_unsafe}
        unguarded = torch.compile(lambda *tensors: module(*tensors), backend=compile_graph, options=options)
        calls["unguarded"] = lambda: unguarded(*inputs)
    if "provider" in args.fronts:
        calls["provider"] = through_provider(program, inputs, [torch.zeros_like(x, dtype=dtype) for x in expected])
    wait = torch.cuda.synchronize if args.device == "cuda" else lambda: None
    wait()
    for front, call in calls.items():
        for got, wanted in zip(tree_leaves(call()), expected, strict=True):
            if not (error := (got - wanted).norm() / wanted.norm()) <= ALLOWED_ERROR:
                sys.exit(f"{name} through {front}: the relative error is {error:.1e}")
    rounds = [{front: median_us(call, wait, args.seconds) for front, call in calls.items()} for _ in range(3)]
    best = {front: min(times[front] for times in rounds) for front in calls}
    for front, us in best.items():
        print(f"{name:12}{front:10}{us:10.1f} us{us - best['native']:+9.1f} us", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--device", choices=["cuda", "cpu"], default="cuda")
    parser.add_argument("--models", nargs="+", choices=MODELS, default=["resnet50", "bert_base"])
    parser.add_argument("--fronts", nargs="+", choices=FRONTS, default=FRONTS)
    parser.add_argument("--seconds", type=float, default=0.2, help="for each front, in each of three rounds")
    args = parser.parse_args()
    os.environ["TENSORKILN_BACKEND"] = args.device
    with torch.no_grad():
        for name in args.models:
            measure(name, args)


if __name__ == "__main__":
    main()
