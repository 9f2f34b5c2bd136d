"""Exports the field's models, times them in PyTorch, or checks and times them in tensorkiln.

export  writes DIR/NAME/model.onnx, with inputs and PyTorch's FP32 output in DIR/NAME/data
peers   prints the milliseconds of PyTorch's better mode, eager or compiled, as JSON for --peers
speed   builds each model with --fp16, checks its output, and prints its speed-up over the peer
"""

from __future__ import annotations

import argparse
import json
import os
import re
import statistics
import sys
import tempfile
import time
from itertools import pairwise
from pathlib import Path

import field_models
import onnx
import survey_models
import torch
from speed import ALLOWED_ERROR, HERE, output_of, worst_error
from torch import Tensor, nn

MODELS = field_models.MODELS | survey_models.MODELS
#: These go through torch.export, as some must.
DYNAMO_MODELS = {"llama_prefill", "eva02", "t5_encoder", "modernbert", "qwen3_prefill", "flux"}
CHANNELS_LAST = {4: torch.channels_last, 5: torch.channels_last_3d}


def instantiate(name: str, device: str) -> tuple[nn.Module, list[Tensor]]:
    """The model with no constant parameter, and with batch norms that fit its activations."""
    torch.manual_seed(0)
    with torch.device(device):
        module = MODELS[name].build().to(device).eval()
        inputs = MODELS[name].inputs()
    for parameter in module.parameters():
        if parameter.min() == parameter.max():
            parameter += torch.randn_like(parameter) * (0.1 if parameter.dim() == 1 else 0.02)
    norms = [layer for layer in module.modules() if isinstance(layer, nn.BatchNorm2d)]
    for norm in norms:
        norm.train().momentum = 1.0
    if norms:
        module(*inputs)
    return module.eval(), inputs


def export(name: str, folder: Path, device: str) -> None:
    torch.backends.cudnn.allow_tf32 = False
    module, inputs = instantiate(name, device)
    data = folder / "data"
    data.mkdir(parents=True, exist_ok=True)
    names = [f"x{position}" for position in range(len(inputs))]
    exporter = {"dynamo": True} if name in DYNAMO_MODELS else {"dynamo": False, "opset_version": 17}
    torch.onnx.export(
        module, tuple(inputs), str(folder / "model.onnx"), input_names=names, output_names=["y"], **exporter
    )
    for position, tensor in enumerate(inputs):
        onnx.save_tensor(
            onnx.numpy_helper.from_array(tensor.cpu().numpy(), names[position]), data / f"input_{position}.pb"
        )
    onnx.save_tensor(onnx.numpy_helper.from_array(module(*inputs).cpu().numpy(), "y"), data / "output_0.pb")


def replayed_ms(module: nn.Module, inputs: list[Tensor]) -> float:
    """The median time of a run that is replayed as a CUDA graph."""
    for _ in range(3):
        module(*inputs)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=torch.cuda.current_stream()):
        module(*inputs)
    for _ in range(10):
        graph.replay()
    events = [torch.cuda.Event(enable_timing=True) for _ in range(31)]
    for event in events:
        graph.replay()
        event.record()
    torch.cuda.synchronize()
    return statistics.median(start.elapsed_time(end) for start, end in pairwise(events))


def peer_ms(name: str) -> float:
    os.environ["TORCHINDUCTOR_FREEZING"] = "1"
    torch.backends.cudnn.benchmark = True
    torch.cuda.set_stream(torch.cuda.Stream())
    module, inputs = instantiate(name, "cuda")
    inputs = [x.half() if x.is_floating_point() else x for x in inputs]
    inputs = [x.contiguous(memory_format=CHANNELS_LAST.get(x.dim(), torch.contiguous_format)) for x in inputs]
    module = module.half().to(memory_format=CHANNELS_LAST.get(inputs[0].dim(), torch.channels_last))
    return min(replayed_ms(module, inputs), replayed_ms(torch.compile(module, dynamic=False), inputs))


def speedup(args: argparse.Namespace, name: str, scratch: Path) -> float:
    """Prints one row. A wrong answer ends the run."""
    folder = args.dir / name
    engine = scratch / "model.engine"
    backend = f"--backend={args.backend}"
    start = time.perf_counter()
    flags = ["--fp16", "--noHostFallback", "--skipInference", backend]
    output_of(args.command, f"--onnx={folder / 'model.onnx'}", f"--saveEngine={engine}", *flags)
    build_s = time.perf_counter() - start
    output_of(args.command, "run", engine, f"--inputs={folder / 'data'}", f"--outputs={scratch}", backend)
    error = worst_error(name, scratch, folder / "data")
    if not error <= ALLOWED_ERROR["fp16"]:
        sys.exit(f"{name}: the relative error is {error:.1e}")
    report = output_of(args.command, f"--loadEngine={engine}", "--noDataTransfers", "--duration=1", backend)
    ours = float(re.findall(r"GPU Compute Time: .*median = (\S+) ms", report)[0])
    peer = float(json.loads(args.peers.read_text())[name])
    print(f"{name:17}{ours:9.3f} ms  peer{peer:9.3f} ms{peer / ours:6.2f}x  error {error:.1e}  build{build_s:6.1f} s")
    return peer / ours


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("job", choices=["export", "peers", "speed"])
    parser.add_argument("--dir", type=Path, default=Path(tempfile.gettempdir(), "field"))
    parser.add_argument("--models", nargs="+", choices=MODELS, default=list(field_models.MODELS))
    parser.add_argument("--survey", action="store_const", const=list(survey_models.MODELS), dest="models")
    parser.add_argument("--backend", choices=["cpu", "cuda"], default="cuda", help="for export and speed")
    parser.add_argument("--peers", type=Path, default=HERE / "field_h100.json")
    parser.add_argument("--command", type=Path, default=HERE.parent / "target/release/tensorkiln")
    args = parser.parse_args()
    torch.set_grad_enabled(False)
    if args.job == "export":
        for name in args.models:
            export(name, args.dir / name, args.backend)
    elif args.job == "peers":
        print(json.dumps({name: round(peer_ms(name), 4) for name in args.models}, indent=2))
    elif untimed := set(args.models) - json.loads(args.peers.read_text()).keys():
        parser.error(f"{args.peers} has no time for {', '.join(sorted(untimed))}; the `peers` job measures them")
    else:
        with tempfile.TemporaryDirectory() as scratch:
            speedups = [speedup(args, name, Path(scratch)) for name in args.models]
        print(f"geometric mean {statistics.geometric_mean(speedups):.2f}x, worst {min(speedups):.2f}x")


if __name__ == "__main__":
    main()
